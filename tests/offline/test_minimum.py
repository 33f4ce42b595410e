import pickle

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from scipy.optimize import linprog, lsq_linear, nnls
from scipy.special import expit
from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.linear_model import ElasticNet, LogisticRegression
from sklearn.svm import SVC

from numerics import (
    InputError,
    NoSolutionError,
    Teacher,
    UnsupportedError,
    batch_minimum,
    gibbs_sample,
)
from numerics.offline.limits import hard_constraint
from theory import Potential, catalog
from theory.symbols import kappa, lam

CLEAN = Teacher().sample(20, 100)[:2]
NOISY = Teacher(flip=0.2).sample(20, 150)[:2]
WIDE = Teacher().sample(40, 15)[:2]


def signed(X, y):
    return X * y[:, None] / np.sqrt(X.shape[1])


@pytest.mark.parametrize(("data", "ridge"), [(NOISY, 0), (NOISY, 0.3), (WIDE, 0.3)])
def test_ridge_regression(data, ridge):
    X, y = data[0], np.random.default_rng(0).normal(size=len(data[1]))
    A = X / np.sqrt(X.shape[1])
    expected = np.linalg.solve(2 * A.T @ A + ridge * np.eye(A.shape[1]), 2 * A.T @ y)
    found = batch_minimum(catalog.quadratic(0), X, y, ridge=ridge, task="regression")
    assert_allclose(found.weights, expected, atol=1e-10)
    assert_allclose(found.forces, 2 * (y - A @ expected), atol=1e-9)
    assert found.training_energy == pytest.approx(np.mean((y - A @ expected) ** 2))


def test_logistic_regression_on_unscaled_features():
    X, y = load_breast_cancer(return_X_y=True)
    peer = LogisticRegression(C=10, fit_intercept=False, solver="newton-cholesky", tol=1e-12)
    expected = peer.fit(X / np.sqrt(30), y).coef_[0]
    found = batch_minimum(catalog.logistic().effective(beta=1), X, 2 * y - 1, ridge=0.1)
    assert_allclose(found.weights, expected, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("seed", range(12))
def test_the_hinge_closes_its_duality_gap(seed):
    rng = np.random.default_rng(seed)
    X, y, _ = Teacher(flip=rng.choice([0, 0.2])).sample(
        rng.integers(1, 40), rng.integers(1, 200), seed
    )
    X, ridge = X * 10 ** rng.uniform(-2, 2, X.shape[1]), 10 ** rng.uniform(-4, 4)
    found, A = batch_minimum(catalog.hinge(), X, y, ridge=ridge), signed(X, y)
    forces = found.forces.clip(0, 1)
    lower = forces.sum() - np.sum((forces @ A) ** 2) / (2 * ridge)
    upper = np.sum((1 - A @ found.weights).clip(0)) + ridge * found.weights @ found.weights / 2
    assert_allclose([lower, upper], found.energy, rtol=1e-7, atol=1e-9)


def test_a_wall_gives_the_largest_margin():
    A = signed(*CLEAN)  # least-distance programming, through non-negative least squares
    system, target = np.vstack([A.T, np.ones(len(A))]), np.eye(21)[-1]
    residual = system @ nnls(system, target)[0] - target
    found = batch_minimum(catalog.hard_wall(kappa), *CLEAN, kappa=1)
    assert_allclose(found.weights, -residual[:-1] / residual[-1], atol=1e-8)
    assert found.stabilities.min() == pytest.approx(1, abs=1e-10)


def test_least_absolute_deviations():
    A = signed(*NOISY)
    dual = linprog(-np.ones(len(A)), A_eq=A.T, b_eq=np.zeros(20), bounds=(-1, 1))
    assert batch_minimum(Potential(abs(1 - lam)), *NOISY, ridge=0).energy == pytest.approx(
        -dual.fun
    )


def test_a_barrier_from_an_infeasible_start():
    found = batch_minimum(Potential(-sp.log(lam)), *CLEAN)
    assert_allclose(found.weights, (1 / found.stabilities) @ signed(*CLEAN), atol=1e-8)


def test_a_non_convex_potential_gets_a_local_minimum_on_request():
    with pytest.raises(UnsupportedError, match="start="):
        batch_minimum(catalog.ramp(), *NOISY)
    start = batch_minimum(catalog.hinge(), *NOISY).weights
    found, A = batch_minimum(catalog.ramp(), *NOISY, start=start), signed(*NOISY)
    nearby = found.weights + 1e-5 * np.random.default_rng(0).normal(size=(500, 20))
    energies = (1 - nearby @ A.T).clip(0, 1).sum(axis=1) + np.sum(nearby**2, axis=1) / 2
    assert not found.is_global
    assert found.energy < energies.min() < found.energy + 1e-3


def test_a_regression_refuses_a_loss_that_would_shift_every_prediction():
    for solver in (batch_minimum, gibbs_sample):
        with pytest.raises(InputError, match="least at 0"):
            solver(catalog.quadratic().effective(beta=1), *NOISY, task="regression")


def test_a_saddle_is_not_returned():
    with pytest.raises(NoSolutionError, match="saddle"):
        batch_minimum(Potential((lam**2 - 1) ** 2), *NOISY, start=np.zeros(20))


@pytest.mark.parametrize(
    ("V", "data", "ridge", "message"),
    [
        (catalog.logistic(), CLEAN, 0, "separable"),
        (catalog.hinge(), CLEAN, 0, "separable"),
        (Potential(sp.exp(lam)), CLEAN, 0, "separable"),
        (catalog.hebb(), NOISY, 0, "without bound"),
        (Potential(sp.Max(-lam, -lam / 2)), NOISY, 0, "without bound"),
        (catalog.quadratic(), WIDE, 0, "span only 15 of the 40"),
        (catalog.hard_wall(1), NOISY, 1, "beyond capacity"),
    ],
)
def test_says_when_there_is_no_minimum(V, data, ridge, message):
    with pytest.raises(NoSolutionError, match=message):
        batch_minimum(V, *data, ridge=ridge)


def test_partly_separable_data_have_no_minimum_without_a_ridge():
    X, y = NOISY
    telltale = y * (np.arange(len(y)) == 0)
    with pytest.raises(NoSolutionError, match="separable"):
        batch_minimum(catalog.logistic(), np.column_stack([X, telltale]), y, ridge=0)


def test_inputs_are_left_alone_and_the_result_pickles():
    X, y, start = NOISY[0].copy(), NOISY[1].copy(), np.ones(20)
    found = pickle.loads(pickle.dumps(batch_minimum(catalog.hinge(), X, y, start=start)))
    assert np.array_equal(X, NOISY[0]) and np.array_equal(y, NOISY[1]) and np.all(start == 1)
    assert "is_global=True" in repr(found)


@pytest.mark.parametrize(
    "change",
    [{"V": lam}, {"y": NOISY[1] > 0}, {"start": [1.0]}, {"ridge": -1}, {"task": "fit"}, {"eta": 1}],
)
def test_bad_arguments(change):
    with pytest.raises(InputError):
        batch_minimum(**({"V": catalog.hinge(), "X": NOISY[0], "y": NOISY[1]} | change))


SQUARE, L1 = Potential(lam**2 / 2), Potential(abs(lam))
POSITIVE = catalog.hard_wall()
BOX = Potential(sp.Piecewise((sp.oo, abs(lam) > 0.3), (0, True)))


def regression(size, dim, kind="plain"):
    """Inputs, targets from a sparse teacher, and the inputs over √N."""
    rng = np.random.default_rng(size)
    X = rng.normal(size=(size, dim))
    y = X @ (rng.normal(size=dim) * (rng.random(dim) < 0.2)) / dim**0.5 + rng.normal(size=size) / 9
    if kind == "unscaled":
        X = (X + 2) * 10 ** rng.uniform(-2, 3, dim)
    if kind == "repeated":
        X[:, 1], X[:, 2], X[:, 3] = X[:, 0], 1, 0
    return X, y, X / dim**0.5


def fit(V, X, y, **options):
    return batch_minimum(V, X, y, task="regression", **options)


KINDS = pytest.mark.parametrize("kind", ["plain", "unscaled", "repeated"])
SIZES = pytest.mark.parametrize("size", [25, 90])


@KINDS
@SIZES
@pytest.mark.parametrize(("ridge", "intercept"), [(0, False), (0, True), (0.2, True)])
def test_lasso_and_elastic_net(kind, size, ridge, intercept):
    X, y, A = regression(size, 40, kind)
    peer = ElasticNet((0.05 + ridge) / size, l1_ratio=0.05 / (0.05 + ridge), tol=1e-13)
    peer.set_params(fit_intercept=intercept, max_iter=10**6).fit(A, y)
    found = fit(SQUARE, X, y, ridge=ridge, penalty=Potential(abs(lam) / 20), intercept=intercept)
    expected = peer.coef_
    if kind == "repeated":
        expected[:2] = expected[:2].mean()
    assert_allclose(found.weights, expected, atol=1e-7)
    assert found.intercept == pytest.approx(peer.intercept_, abs=1e-7)
    assert found.support == np.mean(found.weights != 0) == np.mean(abs(expected) > 1e-12)
    total = np.sum((peer.predict(A) - y) ** 2) / 2 + abs(expected).sum() / 20
    assert found.energy == pytest.approx(total + ridge * expected @ expected / 2)


@KINDS
@pytest.mark.parametrize(("U", "bounds"), [(POSITIVE, (0, np.inf)), (BOX, (-0.3, 0.3))])
@pytest.mark.parametrize("ridge", [0, "0+"])
def test_bounded_least_squares(kind, U, bounds, ridge):
    X, y, A = regression(90, 40, kind)
    peer = lsq_linear(A, y, bounds, method="bvls", tol=1e-14)
    found = fit(SQUARE, X, y, ridge=ridge, penalty=U)
    assert_allclose(A @ found.weights, A @ peer.x, atol=1e-8)
    assert np.array_equal(np.isin(found.weights, bounds)[4:], peer.active_mask[4:] != 0)


def test_a_strong_penalty_leaves_only_the_intercept():
    X, y = NOISY
    for intercept in (False, True):
        U = Potential(100 * abs(lam))
        found = batch_minimum(catalog.logistic(), X, y, ridge=0, penalty=U, intercept=intercept)
        assert found.support == 0 and not found.weights.any()
        assert found.intercept == pytest.approx(intercept * np.log(sum(y > 0) / sum(y < 0)))


def test_sparse_logistic_regression_on_unscaled_features():
    X, y = load_breast_cancer(return_X_y=True)
    found = batch_minimum(catalog.logistic(), X, 2 * y - 1, ridge=0, penalty=L1, intercept=True)
    residuals = y - expit(X @ found.weights / 30**0.5 + found.intercept)
    pulls, active = residuals @ X / 30**0.5, found.weights != 0
    assert_allclose(pulls[active], np.sign(found.weights[active]), atol=1e-6)
    assert abs(pulls[~active]).max() < 1 and abs(residuals.sum()) < 1e-8


@pytest.mark.parametrize("data", [NOISY, WIDE])
def test_an_intercept_bears_no_ridge(data):
    A, y = data[0] / data[0].shape[1] ** 0.5, data[1]
    logistic = LogisticRegression(C=2, solver="newton-cholesky", tol=1e-12)
    machine = SVC(C=2, kernel="linear", tol=1e-9)
    for V, peer in ((catalog.logistic(), logistic), (catalog.hinge(), machine)):
        found = batch_minimum(V, *data, ridge=0.5, intercept=True)
        assert_allclose(found.weights, peer.fit(A, y).coef_[0], atol=1e-4)
        assert found.intercept == pytest.approx(peer.intercept_[0], abs=1e-4)


@pytest.mark.parametrize("ridge", [1, "0+"])
def test_tied_intercepts_give_their_middle(ridge):
    found = fit(L1, np.zeros((4, 1)), [0, 1, 3, 9], ridge=ridge, intercept=True)
    assert found.intercept == pytest.approx(2)


@KINDS
@SIZES
def test_the_ridgeless_limit_is_the_pseudo_inverse(kind, size):
    X, y, A = regression(size, 40, kind)
    assert_allclose(fit(SQUARE, X, y, ridge="0+").weights, np.linalg.pinv(A) @ y, atol=1e-7)
    found = fit(SQUARE, X, y, ridge="0+", intercept=True)
    assert_allclose(found.weights, np.linalg.pinv(A - A.mean(0), 1e-12) @ y, atol=1e-7)


@KINDS
def test_basis_pursuit(kind):
    X, y, A = regression(25, 40, kind)
    peer = linprog(np.ones(80), A_eq=np.hstack([A, -A]), b_eq=y)
    found = fit(SQUARE, X, y, ridge="0+", penalty=L1)
    assert abs(found.weights).sum() == pytest.approx(peer.fun)
    assert_allclose(A @ found.weights, y, atol=1e-8)
    assert np.count_nonzero(found.weights[1:]) <= 25


@pytest.mark.parametrize("shift", [0, 100])
def test_basis_pursuit_recovers_a_sparse_teacher(shift):
    X = regression(30, 60)[0] + shift
    truth = np.append([1, -2, 1e-3], np.zeros(57))
    found = fit(SQUARE, X, X @ truth / 60**0.5, ridge="0+", penalty=L1)
    assert_allclose(found.weights, truth, rtol=1e-9 * (1 + shift))


@pytest.mark.parametrize("name", ["logistic", "exponential", "probit", "hinge", "adatron"])
def test_the_limit_on_separable_examples_is_the_maximal_margin(name):
    V, (X, y) = catalog.POTENTIALS[name](), CLEAN
    peer = SVC(C=1e8, kernel="linear", tol=1e-9).fit(X / 20**0.5, y)
    found = batch_minimum(V, X, y, ridge="0+", intercept=True)
    assert_allclose(found.weights, peer.coef_[0], atol=1e-3)
    assert found.stabilities.min() == pytest.approx(1)
    assert found.energy == pytest.approx(0)


@pytest.mark.parametrize("U", [L1, catalog.huber(0)])
def test_the_maximal_l1_margin(U):
    A = signed(*CLEAN)
    peer = linprog(np.ones(40), A_ub=np.hstack([-A, A]), b_ub=-np.ones(len(A))).x
    found = batch_minimum(catalog.logistic(), *CLEAN, ridge="0+", penalty=U)
    assert_allclose(found.weights, peer[:20] - peer[20:], rtol=1e-7)


@pytest.mark.parametrize("V", [catalog.logistic(), catalog.hinge()])
def test_the_limit_shares_an_ordinary_minimum_between_repeated_columns(V):
    X, y = NOISY
    once = batch_minimum(V, X, y, ridge=0).weights
    twice = batch_minimum(V, np.hstack([X, X]), y, ridge="0+").weights
    assert_allclose(twice, np.tile(once, 2) / 2**0.5, atol=1e-7)


def test_a_box_keeps_the_weights_from_diverging():
    limit, plain = (
        batch_minimum(catalog.logistic(), *CLEAN, ridge=ridge, penalty=BOX) for ridge in ("0+", 0)
    )
    assert_allclose(limit.weights, plain.weights, atol=1e-8)


def test_a_non_convex_penalty_gets_a_local_minimum_on_request():
    U, y = Potential(sp.Min(abs(lam), 1)), np.array([0.5, -0.2, 3.0, -4.0])
    with pytest.raises(UnsupportedError, match="start="):
        fit(SQUARE, 2 * np.eye(4), y, ridge=0, penalty=U)
    found = fit(SQUARE, 2 * np.eye(4), y, ridge=0, penalty=U, start=y)
    assert_allclose(found.weights, [0, 0, 3, -4])
    assert found.support == 0.5 and not found.is_global


def test_a_smooth_join_of_the_penalty_is_no_kink():
    found = fit(SQUARE, np.zeros((2, 1)), [1, 2], penalty=catalog.adatron(0))
    assert found.weights == 0 and found.support == 1


@pytest.mark.parametrize("seed", range(6))
def test_the_hinge_with_l1_is_a_linear_program(seed):
    X, y, _ = Teacher(flip=0.1).sample(30, 15 * (1 + seed), seed)
    X = (X + 1) * 10 ** np.random.default_rng(seed).uniform(-3, 3, 30)
    A, size = signed(X, y), len(y)
    rows = np.column_stack([A, -A, np.eye(size), y, -y])
    peer = linprog(np.append(np.ones(60 + size), [0, 0]), A_ub=-rows, b_ub=-np.ones(size))
    found = batch_minimum(catalog.hinge(), X, y, ridge=0, penalty=L1, intercept=True)
    assert found.energy == pytest.approx(peer.fun)


POWER_TAIL = Potential(sp.sqrt(1 + lam**2) - lam)


def test_hard_constraints():
    assert hard_constraint(catalog.quadratic(0.5)) == pytest.approx(0.5)
    assert hard_constraint(Potential(lam - 2 * sp.log(lam))) == pytest.approx(2)
    assert hard_constraint(L1) == 0
    assert hard_constraint(Potential(sp.log(1 + sp.exp(lam)) - lam)).support == (1, sp.oo)
    assert hard_constraint(catalog.adatron(2)).support == (2, sp.oo)
    assert hard_constraint(catalog.logistic()).support == (1, sp.oo)
    assert hard_constraint(Potential(sp.exp(lam))).support == (-sp.oo, -1)
    assert hard_constraint(Potential(sp.Max(0, abs(lam) - 1))).support == (-1, 1)


TELLTALE = np.column_stack([NOISY[0], NOISY[1] * (np.arange(150) == 0)]), NOISY[1]


@pytest.mark.parametrize(
    ("V", "data", "options", "message"),
    [
        (catalog.logistic(), (NOISY[0], np.ones(150)), {"intercept": True}, "labels are equal"),
        (catalog.logistic(), CLEAN, {"ridge": 0, "intercept": True}, "separable"),
        (catalog.logistic(), WIDE, {"ridge": 0, "penalty": POSITIVE}, "separable"),
        (catalog.logistic(), TELLTALE, {"ridge": "0+"}, "only some"),
        (catalog.hard_wall(1), CLEAN, {"penalty": BOX}, "the penalty allows"),
        (catalog.hard_wall(1), NOISY, {"ridge": "0+"}, "beyond capacity"),
        (POWER_TAIL, CLEAN, {"ridge": "0+"}, "like a power"),
        (catalog.ramp(), CLEAN, {"ridge": "0+"}, "convex"),
        (catalog.hinge(), CLEAN, {"ridge": "0"}, "ridge, unless"),
        (catalog.hinge(), CLEAN, {"penalty": abs(lam)}, "penalty must"),
    ],
)
def test_refusals_of_penalties_intercepts_and_limits(V, data, options, message):
    with pytest.raises((InputError, NoSolutionError, UnsupportedError), match=message):
        batch_minimum(V, *data, **options)


@pytest.mark.parametrize("size", [180, 500])
@pytest.mark.parametrize("V", [catalog.logistic(), catalog.hinge()], ids=["logistic", "hinge"])
def test_many_unscaled_columns_give_forces_that_balance(V, size):
    X, y, _ = Teacher(flip=0.1).sample(240, size)
    X *= np.geomspace(0.01, 100, 240) * (np.random.default_rng(0).random(X.shape) < 0.3)
    found = batch_minimum(V, X, y, ridge=0.1, intercept=True)
    forces, margins = found.forces, found.stabilities
    np.testing.assert_allclose(0.1 * found.weights, forces * y @ X / np.sqrt(240), atol=1e-9)
    assert abs(forces @ y) < 1e-9
    if V.breakpoints:
        np.testing.assert_allclose(forces * (1 - margins), np.maximum(1 - margins, 0), atol=1e-8)
    else:
        np.testing.assert_allclose(forces, 1 / (1 + np.exp(margins)), atol=1e-9)


def test_steps_below_the_rounding_of_the_energy_do_not_cycle():
    X, iris = load_iris(return_X_y=True)
    X, y, _ = Teacher.from_data(X, iris == 2).sample(4, 26, 26994)
    found = batch_minimum(catalog.hinge(), X, y, intercept=1)
    peer = SVC(kernel="linear", tol=1e-9).fit(X / 2, y)
    np.testing.assert_allclose(found.weights, peer.coef_[0], atol=1e-4)


@pytest.mark.parametrize("V", [catalog.hard_wall(1), catalog.hinge()], ids=["wall", "hinge"])
def test_a_very_weak_ridge_gives_the_maximal_margin(V):
    X, y, _ = Teacher().sample(170, 500)
    widest = batch_minimum(catalog.hard_wall(1), X, y).weights
    assert_allclose(batch_minimum(V, X, y, ridge=1e-8).weights, widest, atol=1e-5)


def test_weights_that_no_example_pulls_end_at_zero():
    X, y, _ = Teacher(flip=0.05).sample(240, 500)
    X[:, :40] *= np.arange(500)[:, None] == np.arange(40)  # Each of these columns has one entry.
    found = batch_minimum(
        catalog.hinge(), X + (np.arange(240) >= 40), y, ridge=0.03, intercept=True
    )
    idle = found.forces[:40] == 0
    assert idle.any()
    assert_allclose(found.weights[:40][idle], 0, atol=1e-11)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("V", [SQUARE, catalog.huber(0)], ids=["square", "huber"])
def test_the_weights_left_out_of_a_sparse_fit_meet_its_conditions(V, seed):
    rng = np.random.default_rng(seed)
    size, dim = rng.integers(20, 300, 2)
    X = rng.normal(size=(size, dim)) + rng.uniform(0, 30) * rng.normal(size=(size, 1))
    y = X[:, :5].sum(axis=1) - 5 * X[:, -1] + rng.normal(size=size)
    found = fit(V, X, y, ridge=0, penalty=Potential(abs(lam) / 20), intercept=True)
    residuals = y - X @ found.weights / dim**0.5 - found.intercept
    forces = residuals if V is SQUARE else residuals.clip(-1, 1)
    pulls, active = 20 * forces @ X / dim**0.5, found.weights != 0
    assert_allclose(pulls[active], np.sign(found.weights[active]), atol=1e-6)
    assert np.all(abs(pulls[~active]) < 1) and abs(forces.sum()) < 1e-7


def test_huge_forces_hold_each_weight_on_the_right_wall():
    X, y, A = regression(12, 19)
    found = fit(Potential(lam**4), X, 1e6 * y, penalty=BOX)
    assert_allclose(found.weights, 0.3 * np.sign(y**3 @ A))
    assert found.energy == pytest.approx(np.sum((A @ found.weights - 1e6 * y) ** 4), rel=1e-10)


def test_a_smooth_loss_that_is_nearly_a_kink():
    X, y, _ = regression(90, 40)
    found = fit(Potential(sp.sqrt(lam**2 + sp.Rational(1, 10**16))), X, y)
    assert_allclose(found.weights, fit(L1, X, y).weights, atol=1e-6)
