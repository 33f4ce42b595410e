"""Penalised weights against what is known of them without the replica equations."""

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from scipy import stats

from numerics import Mixture, NoSolutionError, Teacher, compare, equilibrium, simulate_equilibrium
from theory import Potential, catalog
from theory.symbols import lam, y

SQUARE = Potential(lam**2 / 2).effective(beta=sp.oo)
POSITIVE = Potential(sp.Piecewise((sp.oo, lam < 0), (0, True)))


@pytest.mark.parametrize("weights", [1, stats.norm(), stats.expon()], ids=["one", "normal", "law"])
@pytest.mark.parametrize("ridge", [0, 0.1])
def test_a_weight_that_no_input_moves_stays_on_its_wall(weights, ridge):
    def solve(spectrum, alphas):
        teacher = Teacher(output=y, noise=0.3, spectrum=spectrum, weights=weights)
        return equilibrium(SQUARE, alphas, teacher=teacher, ridge=ridge, penalty=POSITIVE)

    # Without its idle half, the same problem has half the weights and twice the load.
    padded, plain = solve([0, 2], np.array([1, 3])), solve(1, np.array([2, 6]))
    assert_allclose(padded.error, plain.error, rtol=1e-6)
    assert_allclose(padded.support, plain.support / 2, rtol=1e-6)


@pytest.mark.parametrize("weights", [None, stats.laplace()], ids=["normal", "law"])
def test_a_penalty_without_kinks_leaves_every_weight_free(weights):
    teacher = Teacher(output=y, noise=0.3, weights=weights)
    U = Potential(abs(lam) ** sp.Rational(3, 2))
    assert np.all(equilibrium(SQUARE, [0.3, 2], teacher=teacher, ridge=0, penalty=U).support == 1)


def test_weights_that_no_input_moves_need_no_ridge_in_a_simulation():
    model = {"teacher": Teacher(output=y, noise=0.3, spectrum=[0, 2]), "ridge": 0}
    runs = simulate_equilibrium(SQUARE, 2, dim=100, **model)
    compare(equilibrium(SQUARE, 2, **model), runs).check()
    logistic = catalog.logistic().effective(beta=sp.oo)
    with pytest.raises(NoSolutionError, match="separable"):
        simulate_equilibrium(logistic, 2, teacher=Teacher(spectrum=[0, 2]), ridge=0, dim=20)


@pytest.mark.parametrize("share", [0.005, 0.02, 0.1])
def test_recovery_is_exact_at_every_load_above_the_threshold(share):
    teacher = Teacher(output=y, weights=Mixture((1 - share, 0), (share, stats.norm())))
    pursuit = {"teacher": teacher, "penalty": Potential(abs(lam)), "ridge": "0+"}
    assert not equilibrium(SQUARE, np.linspace(0.35, 0.99, 33), **pursuit).error.any()
