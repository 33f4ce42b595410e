"""A fixed norm, and a start that overlaps with the teacher."""

import pytest
from numpy.testing import assert_allclose

from numerics import (
    GradientDescent,
    InputError,
    Teacher,
    UnsupportedError,
    compare,
    learning_curve,
    simulate,
)
from theory import catalog
from theory.macroscopic import online
from theory.macroscopic.symbols import q
from theory.symbols import y

HINGE, HUBER = catalog.hinge().effective(beta=1), catalog.huber(0).effective(beta=1)
DESCENT, LINEAR = GradientDescent(catalog.logistic()), Teacher(output=y, noise=0.3)


@pytest.mark.parametrize("fixed", ["norm", "initial_norm"])
@pytest.mark.parametrize(
    ("rule", "model", "simulator"),
    [
        (DESCENT, {}, {"dim": 2000}),
        (DESCENT, {"teacher": Teacher(weights=2.0)}, {"dim": 200}),
        (HINGE, {"covariance": "scalar"}, {"dim": 2000}),
        (HUBER, {"teacher": LINEAR}, {"dim": 60}),
    ],
    ids=["chain", "explicit", "scalar", "full"],
)
def test_the_curve_agrees_with_its_simulation(rule, model, simulator, fixed):
    model = model | {fixed: 1.5, "initial_overlap": -0.3}
    curve = learning_curve(rule, [0, 1, 3], **model)
    runs = simulate(rule, [0, 1, 3], runs=16, **model, **simulator)
    assert_allclose([curve.R[0], *runs.R[:, 0]], -0.3)
    assert_allclose([curve.q[0], *runs.q[:, 0]], 2.25)
    if fixed == "norm":
        assert_allclose([curve.q, *runs.q], 2.25, rtol=1e-5)
    compare(curve, runs).check()


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"initial_overlap": 0.1}, InputError, "larger norm"),
        ({"norm": 1, "initial_overlap": 1.2}, InputError, "larger norm"),
        ({"norm": 1, "initial_norm": 2}, InputError, "Leave out initial_norm"),
        ({"norm": 1, "teacher": Teacher(spectrum=[1, 2])}, UnsupportedError, "unit variance"),
    ],
)
@pytest.mark.parametrize("function", [learning_curve, simulate])
def test_an_impossible_start_is_refused(function, options, error, words):
    with pytest.raises(error, match=words):
        function(DESCENT, 1, **options)


def test_the_printed_equations_keep_the_norm():
    rows = {row.lhs: row.rhs for row in learning_curve(DESCENT, 1, norm=1).equations}
    growth = rows[online.rate_of(q)]
    assert growth != 0
    assert growth.subs(online.gamma, rows[online.gamma]).expand() == 0
