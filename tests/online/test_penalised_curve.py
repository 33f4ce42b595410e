"""The one-pass curve under a penalty, against a known value and against the learner itself."""

import numpy as np
import pytest
import sympy as sp
from scipy import stats

from numerics import (
    Conditional,
    Mixture,
    RankLossError,
    Teacher,
    UnsupportedError,
    compare,
    learning_curve,
    simulate,
)
from theory import Potential, catalog
from theory.symbols import lam, y

SQUARE, L1 = Potential(lam**2 / 2), Potential(abs(lam) / 10)
BOX = Potential(sp.Piecewise((0, abs(lam) <= 1), (sp.oo, True)))
SPARSE = Mixture((0.8, 0), (0.2, stats.norm()))


def test_the_lasso_in_one_pass_has_its_known_errors():
    teacher = Teacher(output=y, noise=0.1, weights=SPARSE)
    options = {"teacher": teacher, "covariance": "diagonal", "ridge": 0.1, "penalty": L1}
    curve = learning_curve(SQUARE, [0, 1, 3], beta=sp.oo, **options)
    np.testing.assert_allclose(curve.error, [0.2, 0.05815308, 0.01117134], rtol=0, atol=1e-8)


@pytest.mark.parametrize(
    ("V", "options"),
    [
        (
            catalog.logistic(),
            {"beta": 1, "ridge": 0.1, "penalty": BOX, "teacher": Teacher(flip=0.05, weights=1)},
        ),
        (
            catalog.huber(0),
            {
                "beta": sp.oo,
                "penalty": L1,
                "teacher": Teacher(output=y, noise=0.3, spectrum=[0.2, 2], weights=[1.5, 0]),
            },
        ),
    ],
    ids=["box", "L1 with a spectrum"],
)
def test_the_curve_agrees_with_the_learner(V, options):
    curve = learning_curve(V, [0.5, 3], covariance="diagonal", **options)
    runs = simulate(V, [0.5, 3], covariance="diagonal", dim=400, runs=16, **options)
    for quantity in ("error", "R"):
        compare(curve, runs, quantity=quantity).check()


@pytest.mark.parametrize("teacher", [Teacher(flip=0.1), Teacher(output=y, noise=0.5)], ids=str)
def test_the_sums_give_the_scalar_filter_for_isotropic_inputs(teacher):
    V = catalog.huber(0) if teacher.task == "regression" else catalog.hinge()
    sums, scalar = (
        learning_curve(V, [0.1, 5, 1e6], beta=2, teacher=teacher, covariance=covariance)
        for covariance in ("diagonal", "scalar")
    )
    for name in ("error", "R", "x"):
        np.testing.assert_allclose(getattr(sums, name), getattr(scalar, name), rtol=1e-6)


def test_a_penalty_needs_a_diagonal_covariance():
    with pytest.raises(UnsupportedError, match='learning_curve\\(covariance="diagonal"\\)'):
        learning_curve(catalog.logistic(), 1, beta=1, penalty=L1)


@pytest.mark.parametrize("run", [learning_curve, simulate])
@pytest.mark.parametrize(
    "labels", [{"labels": Conditional(stats.poisson, mu=sp.exp(y))}, {"output": sp.Max(0, y)}]
)
def test_a_lasso_cannot_start_with_examples_on_a_kink(run, labels):
    """Many labels are 0, which is also the score of the first student."""
    model = {"teacher": Teacher(**labels), "penalty": L1}
    with pytest.raises(RankLossError):
        run(Potential(abs(lam)), 2, beta=sp.oo, covariance="diagonal", **model)


def test_a_rare_label_on_a_kink_is_enough():
    """One count in 10⁸ is 0. As N → ∞ those make K infinite, and would freeze the weights."""
    teacher = Teacher(labels=Conditional(stats.poisson, mu=20 * sp.exp(y / 10)))
    with pytest.raises(RankLossError):
        learning_curve(
            Potential(abs(lam)), 2, beta=sp.oo, covariance="diagonal", teacher=teacher, penalty=L1
        )


def test_a_penalty_that_holds_the_weights_needs_no_ridge():
    model = {"beta": 4, "covariance": "diagonal", "penalty": Potential(abs(lam) / 3), "ridge": 0}
    runs = simulate(catalog.hinge(), 2, dim=200, runs=16, **model)
    compare(learning_curve(catalog.hinge(), 2, **model), runs).check(precision=0.1)
