"""Equilibria beyond capacity, on the boundary D = 0, and at a first-order transition."""

from collections import Counter

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from scipy import stats
from scipy.optimize import linprog

from numerics import (
    Clusters,
    ConvergenceError,
    InputError,
    Mixture,
    NoSolutionError,
    Teacher,
    equilibrium,
    learning_curve,
    simulate_equilibrium,
)
from numerics.offline import SeveralSolutionsError
from tests.offline.random_models import Case
from theory import Potential, catalog
from theory.symbols import h, label, lam, y

SQUARE, L1 = Potential(lam**2 / 2), Potential(abs(lam))
BOX = Potential(sp.Piecewise((0, abs(lam) <= 1), (sp.oo, True)))
SIGNS, SPARSE = Mixture((0.5, -1), (0.5, 1)), Mixture((0.9, 0), (0.1, stats.norm()))


def test_random_models_solve_their_equations_or_are_rightly_refused():
    cases = (Case(seed, penalties=("L1", "box"), temperatures=[0]) for seed in range(40))
    assert Counter(case.check() for case in cases).keys() >= {"inside", "limit", "infeasible"}


def test_the_hinge_in_a_box_is_a_linear_programme():
    dim, size, found = 60, 600, []
    for seed in range(6):
        X, labels, truth = Teacher().sample(dim, size, seed)
        rows = -np.c_[X * labels[:, None] / dim**0.5, np.eye(size)]
        costs, bounds = np.r_[np.zeros(dim), np.ones(size)], [(-1, 1)] * dim + [(0, None)] * size
        best = linprog(costs, rows, -np.ones(size), bounds=bounds)
        cosine = best.x[:dim] @ truth / np.linalg.norm(best.x[:dim]) / dim**0.5
        found.append([np.arccos(cosine) / np.pi, best.fun / size])
    state = equilibrium(catalog.hinge(), 10, ridge="0+", penalty=BOX)
    gaps = np.ravel([state.error, state.training_energy]) - np.mean(found, axis=0)
    assert np.all(abs(gaps) < 5 * stats.sem(found))


def test_walls_that_no_weights_meet_are_refused_with_their_capacity():
    with pytest.raises(NoSolutionError, match="capacity ends at") as caught:
        equilibrium(catalog.hard_wall(1), 5, penalty=BOX)
    capacity = float(str(caught.value).split("ends at α = ")[1].split(". ")[0])
    options = {"penalty": BOX, "dim": 200, "runs": 1}
    assert simulate_equilibrium(catalog.hard_wall(1), 0.7 * capacity, **options).error < 0.5
    with pytest.raises(NoSolutionError, match="beyond capacity"):
        simulate_equilibrium(catalog.hard_wall(1), 1.3 * capacity, **options)


def test_a_first_order_transition_has_both_phases_on_any_grid():
    near_one = Potential(sp.Piecewise((0, abs(abs(lam) - 1) <= 0.01), (sp.oo, True)))
    law = Mixture((0.5, stats.uniform(-1.01, 0.02)), (0.5, stats.uniform(0.99, 0.02)))
    model = {"teacher": Teacher(weights=law), "ridge": 0, "penalty": near_one, "beta": 1}
    with pytest.raises(SeveralSolutionsError) as caught:
        equilibrium(catalog.hard_wall(), [1.4, 1.45], **model)
    state = caught.value.state
    assert state.alphas.tolist() == [1.4, 1.4, 1.45, 1.45]
    assert_allclose(state.error[:2], [0.00183, 0.1517], rtol=2e-3)
    assert_allclose(state.free_energy[:2], [3.9178, 3.9685], atol=1e-4)


@pytest.mark.parametrize("ridge", [0, "0+"])
@pytest.mark.parametrize("spectrum", [1, [0.1, 3]])
def test_a_box_recovers_signs_above_half_an_example_per_weight(ridge, spectrum):
    teacher = Teacher(output=y, weights=SIGNS, spectrum=spectrum)
    state = equilibrium(SQUARE, [0.51, 0.8, 1.5], teacher=teacher, ridge=ridge, penalty=BOX)
    assert not state.error.any() and not state.support.any()
    assert equilibrium(SQUARE, 0.49, teacher=teacher, ridge="0+", penalty=BOX).error > 1e-4


@pytest.mark.parametrize(("spectrum", "support"), [(1, 0.1), ([0, 2], 0.05)])
def test_exact_recovery_has_the_support_of_the_teacher(spectrum, support):
    teacher = Teacher(output=y, weights=SPARSE, spectrum=spectrum)
    state = equilibrium(SQUARE, [0.45, 1, 3], teacher=teacher, ridge="0+", penalty=L1)
    assert not state.error.any()
    assert_allclose(state.support, support)


@pytest.mark.parametrize(
    ("alpha", "share", "options"),
    [(20, 0.2, {}), (0.1, 0.1, {"ridge": 0, "penalty": L1}), (50, 0.9, {"ridge": 0})],
)
def test_a_machine_that_ignores_a_rare_class_has_no_weights(alpha, share, options):
    teacher, rare = Clusters(0.5, share=share), min(share, 1 - share)
    state = equilibrium(catalog.hinge(), alpha, teacher=teacher, intercept=True, **options)
    assert state.q == 0
    found = [state.test_error, state.intercept, state.training_energy]
    assert_allclose(np.ravel(found), [rare, np.sign(share - 0.5), 2 * rare], rtol=1e-6)


@pytest.mark.parametrize(
    "expr", [1 - sp.tanh(lam), 1 - lam / sp.sqrt(1 + lam**2), sp.Min(2, sp.Max(0, 1 - lam))]
)
def test_a_bounded_loss_has_no_minimum_on_separable_labels(expr):
    with pytest.raises(NoSolutionError, match="separable"):
        equilibrium(Potential(expr), 3, ridge=0)


@pytest.mark.parametrize(("power", "x"), [(1.5, 0), (2, 0.25), (2.5, np.inf), (4, np.inf)])
def test_x_at_exact_recovery_is_that_of_the_curvature_at_zero(power, x):
    state = equilibrium(Potential(abs(lam) ** power), 3, teacher=Teacher(output=y), ridge=0)
    assert state.error == 0
    assert_allclose(state.training_error, 0, atol=1e-20)
    assert_allclose(state.x, x, rtol=1e-6)  # Least squares has 1/x = V″·(α − 1).


@pytest.mark.parametrize("function", [equilibrium, simulate_equilibrium, learning_curve])
@pytest.mark.parametrize("V", [catalog.quadratic(), catalog.huber(), catalog.logistic()])
def test_a_regression_refuses_a_loss_with_a_margin(function, V):
    with pytest.raises(InputError, match="least at 0"):
        function(V, 2, teacher=Teacher(output=y, noise=0.5), beta=1)


@pytest.mark.parametrize("beta", [1, sp.oo])
def test_an_even_loss_for_signs_points_to_a_regression(beta):
    with pytest.raises(NoSolutionError, match=r"Teacher\(output=y\)") as caught:
        equilibrium(SQUARE, 2, beta=beta)
    assert "finite beta" not in str(caught.value)


def test_a_kink_too_narrow_to_resolve_counts_as_a_jump():
    state = equilibrium(catalog.hinge(), [1e8, 1e12], teacher=Teacher(flip=0.1))
    assert_allclose(state.error[0] / state.error[1], 100, rtol=1e-4)
    assert_allclose(state.instability[0], state.instability[1], rtol=1e-3)


def test_the_posterior_mean_of_a_flat_loss_is_a_noiseless_teacher():
    flat = Potential(sp.Max(0, abs(lam) - 0.25))
    state = equilibrium(flat, 12, beta=2, ridge=0, teacher=Teacher(output=y))
    assert state.error == 0 < state.gibbs_error


def test_a_floor_of_the_solver_does_not_pass_for_a_solution():
    with pytest.raises(ConvergenceError):
        equilibrium(catalog.hard_wall(), 1e17, beta=1)
    assert_allclose(equilibrium(SQUARE, 2, teacher=Teacher(output=y), ridge=1e18).error, 1)


def test_a_loss_stands_for_its_effective_potential():
    V = catalog.logistic()
    assert equilibrium(V, 2).error == equilibrium(V.effective(beta=sp.oo), 2).error
    assert equilibrium(V, 2, beta=3).error == equilibrium(V.effective(beta=3), 2).error


@pytest.mark.parametrize(
    "V", [BOX, Potential(sp.Piecewise((0, abs(h - label) <= 1), (sp.oo, True)))]
)
def test_examples_on_either_wall_cost_nothing(V):
    assert equilibrium(V, 3, teacher=Teacher(output=2 * y)).training_energy == 0


@pytest.mark.parametrize("seed", [5103, 5167])
def test_fits_that_are_exact_up_to_rounding_end_and_agree(seed):
    """One recovers its teacher. The other fits every row, with weights on a wall."""
    Case(seed, temperatures=[0]).compared().check()


@pytest.mark.parametrize("penalty", [BOX, Potential(sp.sqrt(1 + lam**2))])
def test_a_vanishing_penalty_on_separable_examples_agrees_with_simulation(penalty):
    """The logistic loss drives the weights into the box, or out to where U is like L1."""
    model = {"ridge": "0+", "penalty": penalty}
    state = equilibrium(catalog.logistic(), 2, **model)
    runs = simulate_equilibrium(catalog.logistic(), 2, dim=80, runs=12, **model)
    assert abs(state.error - runs.error) < 4 * runs.stderr


def test_a_simulated_training_error_counts_the_wrong_rows():
    model = {"teacher": Teacher(flip=0.1), "ridge": 0.3}
    state = equilibrium(catalog.logistic(), 3, **model)
    runs = simulate_equilibrium(catalog.logistic(), 3, dim=200, runs=16, **model)
    share = state.training_error
    assert abs(runs.training_error - share) < 4 * np.sqrt(share * (1 - share) / (16 * 600))


def test_a_sphere_that_holds_many_exact_fits_is_refused_with_its_cause():
    with pytest.raises(NoSolutionError, match="equally well"):
        equilibrium(SQUARE, 0.7, teacher=Teacher(output=y, noise=0.3), norm=1)
