"""The full-covariance learning curve of a potential that does not match its teacher."""

import numpy as np
import pytest
import sympy as sp

from numerics import Teacher, compare, equilibrium, learning_curve, simulate
from numerics.online.curves import full as tensor
from numerics.online.failures import CollapseError, MarginError, RankLossError, StuckError
from tests.online.tensor_cases import ALPHAS, CASES, CLEAN, FLIPS, case
from theory import Potential, catalog
from theory.errors import (
    ConvergenceError,
    DivergenceError,
    InputError,
    NoSolutionError,
    UnsupportedError,
)
from theory.macroscopic import full_covariance
from theory.symbols import lam

SEED = 0


def general_solution(E, alphas, teacher=CLEAN, ridge=1.0):
    """The error, R, Q and x from the general equations, even for a matched potential."""
    scenario = learning_curve(E, alphas, teacher=teacher, ridge=ridge)
    R, D, x = tensor.full_path(scenario, full_covariance.equations(), progress=False)
    return np.array([np.arctan2(np.sqrt(D), R) / np.pi, R, R**2 + D, x])


def table(curve):
    return np.array([curve.error, curve.R, curve.Q, curve.x])


def check_against_simulation(E, alphas, runs, precision, **settings):
    """Compare the error, R and x with their limits N → ∞."""
    curve = learning_curve(E, alphas, **settings)
    results = [
        simulate(E, alphas, dim=dim, runs=count, seed=SEED + dim, threads=1, **settings)
        for dim, count in runs.items()
    ]
    compare(curve, results).check(precision=precision)
    # R starts from zero, so its precision is measured against its final value.
    assert (
        compare(curve, results, quantity="R").check().stderr.max() < 2 * precision * curve.R.max()
    )
    # Late on, a few large eigenvalues add much to tr C̃/N, but they do so in proportion to 1/N.
    compare(curve, results, quantity="x").check(precision=3 * precision)


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_simulation(name):
    E, teacher = case(name)
    check_against_simulation(E, ALPHAS, {50: 240, 100: 200}, 0.03, teacher=teacher)


@pytest.mark.parametrize(
    ("V", "beta", "settings"),
    [
        (catalog.huber(), sp.oo, {"teacher": Teacher(noise=0.5, flip=0.05), "ridge": 0.1}),
        (catalog.step(1), 2, {}),
        (Potential(sp.Min(1, sp.Max(0, 1 - lam) ** 2)), sp.oo, {"teacher": FLIPS, "ridge": 0.5}),
        (catalog.hinge(), 1, {"teacher": FLIPS, "initial_norm": 2.0}),
        (catalog.hard_wall(), 1, {"teacher": FLIPS, "on_failure": "continue"}),
    ],
    ids=["field noise", "x grows at first", "F jumps", "random start", "collapsing wall"],
)
def test_other_potentials_and_teachers_agree_with_simulation(V, beta, settings):
    E = V.effective(beta=beta)
    check_against_simulation(E, [0.5, 2, 5], {50: 300, 150: 150}, 0.02, **settings)


@pytest.mark.parametrize(
    ("V", "beta", "teacher", "errors"),
    [
        (catalog.hard_wall(), 1, CLEAN, [0.25533, 0.17864, 0.09333, 0.05224]),
        (catalog.step(), sp.log(9), FLIPS, [0.30846, 0.24515, 0.15628, 0.09921]),
    ],
)
def test_gives_the_known_matched_errors(V, beta, teacher, errors):
    found = general_solution(V.effective(beta=beta), [1, 2, 5, 10], teacher)
    np.testing.assert_allclose(found[0], errors, atol=6e-6)


@pytest.mark.parametrize(
    ("V", "beta", "teacher", "ridge"),
    [
        (catalog.hard_wall(), 1, CLEAN, 1.0),
        (catalog.step(), sp.log(4), Teacher(flip=0.2), 5.0),
        (catalog.probit(sp.Rational(1, 2)), 1, Teacher(noise=0.5), 1.0),
    ],
)
def test_reduces_to_the_matched_equation(V, beta, teacher, ridge):
    E, alphas = V.effective(beta=beta), np.logspace(-2, 3, 11)
    matched = table(learning_curve(E, alphas, teacher=teacher, ridge=ridge))
    general = general_solution(E, alphas, teacher, ridge)
    np.testing.assert_allclose(general, matched, rtol=1e-5)
    assert not np.array_equal(general, matched), "the matched solver was not used"


@pytest.mark.parametrize("seed", range(6))
def test_reduces_to_equilibrium_for_a_quadratic(seed):
    rng = np.random.default_rng(seed)
    teacher = Teacher(flip=rng.uniform(0, 0.3), noise=rng.uniform(0, 1))
    settings = {"teacher": teacher, "ridge": 10 ** rng.uniform(-3, 3), "k": rng.uniform(-2, 2)}
    E = catalog.quadratic(sp.Symbol("k", real=True)).effective(beta=sp.oo if seed % 2 else 2)
    alphas = np.logspace(-2, 4, 13)
    curve, state = learning_curve(E, alphas, **settings), equilibrium(E, alphas, **settings)
    np.testing.assert_allclose(table(curve), [state.error, state.R, state.q, state.x], rtol=1e-5)


def test_follows_the_interpolation_peak_of_least_squares():
    E, alphas = catalog.quadratic().effective(beta=sp.oo), [0.5, 0.99, 1, 1.01, 2]
    curve = learning_curve(E, alphas, ridge=1e-5)
    assert curve.error.argmax() == 2
    np.testing.assert_allclose(curve.error, equilibrium(E, alphas, ridge=1e-5).error, rtol=1e-5)


def test_hebb_has_its_closed_form_at_any_alpha():
    alphas = np.array([1e-150, 1e-9, 1e-3, 1, 1e6, 1e12])
    curve = learning_curve(catalog.hebb().effective(beta=1), alphas, ridge=2)
    R = alphas * np.sqrt(2 / np.pi) / 2
    error = np.arctan(np.sqrt(np.pi / (2 * alphas))) / np.pi
    np.testing.assert_allclose(table(curve), [error, R, R**2 + alphas / 4, [0.5] * 6], rtol=1e-5)


def test_rescaling_the_energy_changes_only_x():
    V = catalog.hinge()
    plain = learning_curve(V.effective(beta=2), ALPHAS, teacher=FLIPS, ridge=0.5)
    E = Potential(1000 * V.expr).effective(beta=sp.Rational(2, 1000))
    scaled = learning_curve(E, ALPHAS, teacher=FLIPS, ridge=500)
    np.testing.assert_allclose(table(scaled) * [[1], [1], [1], [1000]], table(plain), rtol=1e-5)


def test_a_tiny_random_start_is_forgotten():
    E, teacher = case("hinge, β = 1, 10% flips")
    curves = [learning_curve(E, [1, 10], teacher=teacher, initial_norm=n) for n in (0, 1e-5)]
    np.testing.assert_allclose(*map(table, curves), rtol=1e-5)


def test_alphas_may_repeat_in_any_order_and_include_zero():
    E = catalog.adatron().effective(beta=sp.oo)
    mixed = table(learning_curve(E, [5, 0, 1, 5], ridge=2))
    ordered = table(learning_curve(E, [1, 5], ridge=2))
    np.testing.assert_array_equal(mixed[:, [2, 0, 3]], ordered[:, [0, 1, 1]])
    np.testing.assert_array_equal(mixed[:, 1], [0.5, 0, 0, 0.5])
    for nothing in (0, 5e-324):
        np.testing.assert_array_equal(table(learning_curve(E, nothing, ridge=2)), mixed[:, [1]])


@pytest.mark.parametrize("name", CASES)
def test_a_much_finer_grid_changes_nothing(name, monkeypatch):
    E, teacher = case(name)
    usual = general_solution(E, ALPHAS, teacher)
    monkeypatch.setattr(tensor, "ATTEMPTS", ((44, 1e-9), (52, 1e-9)))
    np.testing.assert_allclose(usual, general_solution(E, ALPHAS, teacher), rtol=1e-5)


def test_grids_that_disagree_give_no_curve(monkeypatch):
    monkeypatch.setattr(tensor, "ATTEMPTS", ((5, 1e-6), (7, 1e-6)))
    with pytest.raises(ConvergenceError, match="accuracy at α = 5"):
        learning_curve(catalog.adatron().effective(beta=sp.oo), [1e-6, 5])


@pytest.mark.parametrize(
    ("V", "beta", "settings", "error", "message"),
    [
        (catalog.hinge(), sp.oo, {}, RankLossError, "kink"),
        (catalog.hinge(), sp.oo, {"ridge": 0.5}, RankLossError, "t = -?0 "),
        (catalog.hinge(), sp.oo, {"ridge": 10}, RankLossError, "kink"),
        (catalog.rosenblatt(), sp.oo, {}, StuckError, "never move"),
        (catalog.quadratic(0), 1, {}, StuckError, "never move"),
        (catalog.hard_wall(), 1, {"teacher": FLIPS}, CollapseError, "contradict"),
        (catalog.hard_wall(1), 1, {}, MarginError, "margin"),
        (catalog.step(), 2, {"teacher": Teacher(flip=0.5)}, DivergenceError, "collapses"),
        (catalog.step(1), 2, {"ridge": 4}, UnsupportedError, r"ends near α = 2\.\d"),
        (catalog.sigmoid(sp.Rational(1, 2)), sp.oo, {}, UnsupportedError, "jump of F"),
        (Potential(-(lam**2) - lam), 1, {}, NoSolutionError, "no lower bound"),
        (catalog.hinge(), 1, {"ridge": 1e300}, InputError, "ridge"),
        (catalog.hinge(), 1, {"initial_norm": 1e-200}, InputError, "initial_norm"),
    ],
)
def test_refuses_where_the_algorithm_or_the_theory_fails(V, beta, settings, error, message):
    with pytest.raises(error, match=message):
        learning_curve(V.effective(beta=beta), [1, 1000], **settings)


def test_a_curve_exists_before_the_failure():
    """Until an example reaches its kink, the hinge is Hebb's rule."""
    curves = [
        learning_curve(V.effective(beta=sp.oo), [0.3], ridge=30)
        for V in (catalog.hinge(), catalog.hebb())
    ]
    np.testing.assert_allclose(*map(table, curves), rtol=1e-6)
