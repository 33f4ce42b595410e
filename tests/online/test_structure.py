"""Learning curves for inputs with a spectrum, and for clusters.

The table's values come from a separate solver that was checked against simulation.
"""

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from scipy import stats

from numerics import (
    Clusters,
    GradientDescent,
    Teacher,
    UnsupportedError,
    compare,
    equilibrium,
    learning_curve,
    simulate,
)
from numerics.online.curves import spectral
from tests.model.teachers import SIGMOID, A, B, assert_values
from theory import Potential, catalog
from theory.symbols import lam, y

LOGISTIC = catalog.logistic().effective(beta=sp.oo)
SQUARE = Potential(lam**2 / 2)
SOFT = Teacher(probability=SIGMOID, **B)
WIDE = {"spectrum": [0, 1e-6, 1e-3, 1, 1e2], "weights": [3, 300, 20, 1, 0.1], "outside": 0.1}


@pytest.mark.parametrize(
    ("rule", "options", "values"),
    [
        (GradientDescent(catalog.logistic()), {"teacher": SOFT}, "R 0.4575913 q 0.8471553"),
        (
            LOGISTIC,
            {"teacher": SOFT, "covariance": "scalar", "ridge": 0.25},
            "R 0.5605913 q 1.0808805 x 1.0441059",
        ),
        (
            LOGISTIC,
            {"teacher": SOFT, "covariance": "diagonal", "ridge": 0.25},
            "R 0.7000870 q 1.0465120 x 0.8041643",
        ),
        (LOGISTIC, {"teacher": SOFT, "ridge": 0.25}, "R 0.728087 q 1.013514 x 0.729902"),
        (
            catalog.huber(0).effective(beta=sp.oo),
            {"teacher": Teacher(output=y, noise=stats.laplace(), **B), "ridge": 0.5},
            "R 0.595640 q 0.595466 x 0.257153",
        ),
        (
            LOGISTIC,
            {"teacher": Clusters(1, spectrum=[0.2, 1.8])},
            "R 0.859881 q 0.512408 x 0.4131015",
        ),
    ],
    ids=["descent", "scalar", "diagonal", "full", "Huber", "clusters"],
)
def test_reference_values(rule, options, values):
    curve = learning_curve(rule, 5, **options)
    assert_values(curve, values)
    assert "T &=" in sp.latex(curve.equations)


@pytest.mark.parametrize("covariance", ["descent", "scalar", "diagonal", "full"])
@pytest.mark.parametrize(
    ("V", "teacher", "norm"),
    [
        (catalog.hinge(), Teacher(flip=0.1, outside=0.3, **A), 0),
        (
            catalog.huber(0),
            Teacher(output=2 * y, noise=0.5, spectrum=[0, 0.3, 3], weights=stats.laplace()),
            1,
        ),
        (catalog.step(1), Clusters([0.5, 1], spectrum=[0.2, 1.8], share=0.3), 0),
    ],
    ids=["outside", "random start", "clusters"],
)
def test_curves_agree_with_simulation(V, teacher, norm, covariance):
    options = {"teacher": teacher, "initial_norm": norm}
    rule = GradientDescent(catalog.hinge() if V.has_jump else V, rate=0.5)
    if covariance != "descent":
        rule, options["covariance"] = V.effective(beta=1), covariance
    curve = learning_curve(rule, [0.5, 4], **options)
    runs = [
        simulate(rule, curve.alphas, dim=dim, runs=100, seed=dim, **options) for dim in (30, 90)
    ]
    for quantity in ("error", "test_error", "R", "q", "x"):
        compare(curve, runs, quantity=quantity).check(precision=0.15)


@pytest.mark.parametrize(
    "teacher",
    [
        Teacher(output=y, noise=0.1, **WIDE),
        Teacher(flip=0.1, **WIDE),
        Teacher.power_law(1000, 2.5, 0.25, output=y),
        Clusters(1, spectrum=[0.2, 1.8]),
    ],
    ids=["regression", "signs", "power law", "clusters"],
)
def test_a_quadratic_is_learnt_exactly_with_a_full_covariance(teacher):
    E, alphas = (
        catalog.quadratic(0 if teacher.task == "regression" else 1).effective(beta=1),
        [0, 0.1, 1, 100],
    )
    curve, state = (f(E, alphas, teacher=teacher, ridge=0.1) for f in (learning_curve, equilibrium))
    for quantity in ("error", "R", "q", "x"):
        assert_allclose(getattr(curve, quantity), getattr(state, quantity), rtol=3e-5, atol=1e-12)


def test_least_mean_squares_has_its_closed_form_over_eight_decades():
    spectrum, rate = np.geomspace(1e-6, 1e2, 50), 0.1
    teacher, alphas = (
        Teacher(output=y, noise=0.1, spectrum=spectrum, weights=1),
        [1e-3, 1, 1e3, 1e6],
    )
    curve = learning_curve(GradientDescent(SQUARE, rate=rate), alphas, teacher=teacher)
    # Each mode's squared distance from the teacher obeys one linear equation.
    matrix = -2 * rate * np.diag(spectrum) + rate**2 * np.outer(spectrum, spectrum) / 50
    values, vectors = np.linalg.eigh(matrix)
    floor = np.full(50, rate * 0.01 / (2 - rate * spectrum.mean()))
    distances = [floor + vectors @ (np.exp(values * a) * (vectors.T @ (1 - floor))) for a in alphas]
    assert_allclose(curve.error, np.array(distances) @ spectrum / 50, rtol=1e-6)


def test_a_few_modes_stand_for_many(monkeypatch):
    options = {"teacher": Teacher.power_law(60, 1, 0.5, flip=0.1), "covariance": "scalar"}
    few = learning_curve(LOGISTIC, [0.1, 10, 1e3], **options)
    monkeypatch.setattr(spectral, "BIN_ORDER", 60)
    every = learning_curve(LOGISTIC, [0.1, 10, 1e3], **options)
    assert_allclose([few.error, few.q, few.x], [every.error, every.q, every.x], rtol=1e-7)
    assert not np.array_equal(few.error, every.error)  # The two did take different modes.


@pytest.mark.parametrize("covariance", ["scalar", "diagonal", "full"])
def test_rescaled_inputs_only_rescale_the_ridge(covariance):
    E, options = catalog.hard_wall(0.1).effective(beta=1), {"covariance": covariance}
    plain = learning_curve(E, [0.01, 1, 10], **options)
    scaled = learning_curve(E, [0.01, 1, 10], teacher=Teacher(spectrum=1e4), ridge=1e4, **options)
    assert_allclose([scaled.error, scaled.q, scaled.x], [plain.error, plain.q, plain.x], rtol=2e-5)


@pytest.mark.parametrize("function", [learning_curve, simulate])
@pytest.mark.parametrize(
    "options", [{"penalty": Potential(abs(lam))}, {"intercept": True}], ids=str
)
def test_a_penalty_or_an_intercept_is_refused_on_line(function, options):
    with pytest.raises(UnsupportedError, match="equilibrium"):
        function(LOGISTIC, 1, **options)
