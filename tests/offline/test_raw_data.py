"""Fits on columns with large offsets, unequal scales and outliers, against exact solutions."""

import mpmath
import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from scipy.optimize import linprog, nnls
from sklearn.linear_model import LogisticRegression

from numerics import (
    ConvergenceError,
    Mixture,
    NoSolutionError,
    Teacher,
    batch_minimum,
    gibbs_sample,
)
from theory import Potential, catalog
from theory.symbols import h, label, lam

SQUARE, L1, POSITIVE = Potential(lam**2 / 2), Potential(abs(lam)), catalog.hard_wall()
SIZE, DIM, UNIX_TIME = 60, 4, 1.7e9
SEEDS = pytest.mark.parametrize("seed", range(4))
EITHER = pytest.mark.parametrize("intercept", [False, True])


def clean(seed):
    """A generator, inputs that a shift leaves exact, targets and noisy signs. Here √N = 2."""
    rng = np.random.default_rng(seed)
    X = np.round(1024 * rng.normal(size=(SIZE, DIM))) / 1024
    y = X @ [1, 1, -0.5, 0] + rng.normal(size=SIZE)
    return rng, X, y, np.sign(y + rng.normal(size=SIZE))


def spoilt(kind, X, rng):
    X = X.copy()
    if kind == "shifted":
        X += UNIX_TIME * np.array([1, 0, 1, -0.01])
    if kind == "scaled":
        X *= 10 ** rng.permutation([-8, 8, *rng.uniform(-8, 8, 2)])
    if kind == "entry":
        X[0, 0] = 1e10
    if kind == "row":
        X[0] *= 1e9
    return X


@SEEDS
@EITHER
@pytest.mark.parametrize("ridge", [0, 0.1, "0+"])
@pytest.mark.parametrize("kind", ["shifted", "scaled", "entry", "row"])
def test_least_squares_is_that_of_exact_arithmetic(kind, ridge, intercept, seed):
    rng, X, y, _ = clean(seed)
    X = spoilt(kind, X, rng)
    with mpmath.workdps(80):
        A = mpmath.matrix(np.column_stack([X / 2, np.ones((SIZE, int(intercept)))]))
        ridges = mpmath.diag([0 if ridge == "0+" else ridge] * DIM + [0] * intercept)
        exact = mpmath.lu_solve(A.T * A + ridges, A.T * mpmath.matrix(y))
        fields = np.array(list(A * exact), dtype=float)
    found = batch_minimum(SQUARE, X, y, task="regression", ridge=ridge, intercept=intercept)
    weights = np.append(found.weights, [found.intercept] * intercept)
    assert_allclose(weights, np.array(list(exact), dtype=float), rtol=1e-4)
    assert_allclose(found.stabilities, fields - y, atol=1e-4)


@SEEDS
@pytest.mark.parametrize("penalty", [None, L1, POSITIVE])
@pytest.mark.parametrize("ridge", [0, 1])
@pytest.mark.parametrize("V", [catalog.logistic(), catalog.hinge()], ids=["logistic", "hinge"])
def test_an_intercept_takes_up_any_shift(V, ridge, penalty, seed):
    rng, X, _, signs = clean(seed)
    model = {"ridge": ridge, "penalty": penalty, "intercept": True}
    plain, shifted = (batch_minimum(V, Z, signs, **model) for Z in (X, spoilt("shifted", X, rng)))
    assert_allclose(shifted.weights, plain.weights, atol=1e-9)
    fields = spoilt("shifted", X, rng) @ shifted.weights / 2 + shifted.intercept
    assert_allclose(signs * fields, plain.stabilities, atol=1e-5)


@SEEDS
@EITHER
@pytest.mark.parametrize("ridge", [0, 1])
@pytest.mark.parametrize("size", [1e6, 1e12])
def test_a_huge_row_on_the_right_side_changes_nothing(size, ridge, intercept, seed):
    _, X, _, signs = clean(seed)
    peer = LogisticRegression(C=1 / (ridge or 1e-15), fit_intercept=intercept, tol=1e-12)
    expected = peer.set_params(solver="newton-cholesky").fit(X[1:] / 2, signs[1:]).coef_[0]
    model = {"ridge": ridge, "intercept": intercept}
    sparse = batch_minimum(catalog.hinge(), X[1:], signs[1:], penalty=L1, **model)
    for direction in (np.sign(expected) * [1, 0, 0, 0], np.sign(expected) * [1, 2, 0, 0]):
        X[0] = size * signs[0] * direction
        found = batch_minimum(catalog.logistic(), X, signs, **model)
        assert_allclose(found.weights, expected, atol=1e-6)
        found = batch_minimum(catalog.hinge(), X, signs, penalty=L1, **model)
        if sparse.weights @ direction > 0:
            assert found.energy == pytest.approx(sparse.energy)


@SEEDS
@pytest.mark.parametrize("size", [1e9, 1e15])
def test_a_huge_row_does_not_stop_the_descent_at_a_smooth_join(size, seed):
    _, X, _, signs = clean(seed)
    expected = batch_minimum(catalog.adatron(1), X[1:], signs[1:]).weights
    X[0] = size * signs[0] * np.sign(expected)
    for options in ({}, {"norm": np.linalg.norm(expected) / 2}):
        found = batch_minimum(catalog.adatron(1), X, signs, **options)
        assert_allclose(found.weights, expected, atol=1e-7)


@SEEDS
def test_a_huge_entry_on_the_wrong_side_holds_its_weight_at_zero(seed):
    _, X, _, signs = clean(seed)
    others = batch_minimum(catalog.hinge(), X[1:, 1:] * np.sqrt(3 / 4), signs[1:], penalty=L1)
    X[0, 0] = -1e9 * signs[0]
    found = batch_minimum(catalog.hinge(), X, signs, penalty=L1)
    assert_allclose(found.weights, [0, *others.weights], atol=1e-6)
    assert found.energy == pytest.approx(others.energy)


@SEEDS
@pytest.mark.parametrize("V", [catalog.huber(0), L1], ids=["huber", "absolute"])
def test_a_robust_loss_ignores_how_wild_a_target_is(V, seed):
    _, X, y, _ = clean(seed)
    model = {"task": "regression", "penalty": L1, "intercept": True}
    mild, wild = (batch_minimum(V, X, np.append(first, y[1:]), **model) for first in (1e3, 1e15))
    assert_allclose(wild.weights, mild.weights, atol=1e-8)


@EITHER
@pytest.mark.parametrize("size", [22, 50])
@pytest.mark.parametrize(("U", "ridge"), [(L1, "0+"), (POSITIVE, "0+"), (POSITIVE, 0)])
@pytest.mark.parametrize("kind", ["row", "entry", "idle entry", "shifted", "target"])
def test_no_outlier_changes_which_weights_are_on_a_kink(kind, U, ridge, size, intercept):
    X, truth = np.random.default_rng(size).normal(size=(size, 30)), np.zeros(30)
    truth[:3] = 1, 2, 0.01
    X[0] *= 1e10 if kind == "row" else 1
    X[0, 7 * (kind == "idle entry")] += 1e10 * ("entry" in kind)
    X += 1e4 * (kind == "shifted")
    y, is_wild = X @ truth / 30**0.5, kind == "target" and size > 30
    y[0] += 1e10 * is_wild
    options = {"task": "regression", "ridge": ridge, "penalty": U, "intercept": intercept}
    found = batch_minimum(L1 if is_wild else SQUARE, X, y, **options)
    assert found.support == 0.1
    assert_allclose(found.weights, truth, rtol=1e-5)


@SEEDS
def test_walls_and_kinks_on_columns_of_any_scale(seed):
    rng, X, y, signs = clean(seed)
    scales = spoilt("scaled", np.ones(DIM), rng)
    found = batch_minimum(SQUARE, X * scales, y, task="regression", ridge=0, penalty=POSITIVE)
    assert_allclose(found.weights * scales, nnls(X / 2, y)[0], atol=1e-8)
    A = X * signs[:, None] / 2
    costs = np.concatenate([1 / scales, 1 / scales, np.ones(SIZE)])
    peer = linprog(costs, A_ub=np.hstack([-A, A, -np.eye(SIZE)]), b_ub=-np.ones(SIZE))
    found = batch_minimum(catalog.hinge(), X * scales, signs, ridge=0, penalty=L1)
    assert found.energy == pytest.approx(peer.fun)


@EITHER
@pytest.mark.parametrize("kind", ["shifted", "scaled", "entry", "row"])
def test_separable_examples_are_told_from_others(kind, intercept):
    rng, X, _, signs = clean(0)
    raw = np.column_stack([spoilt(kind, X, rng), np.ones((SIZE, int(not intercept)))])
    model = {"ridge": 0, "intercept": intercept}
    assert batch_minimum(catalog.logistic(), raw, signs, **model).training_energy > 0.1
    with pytest.raises(NoSolutionError, match="separable"):
        batch_minimum(catalog.logistic(), raw, np.sign(X[:, 1] + 1e-4), **model)


@EITHER
@pytest.mark.parametrize("kind", ["shifted", "scaled", "entry"])
def test_gibbs_samples_have_the_exact_mean_and_width(kind, intercept):
    rng, X, y, _ = clean(0)
    X = spoilt(kind, X, rng)
    with mpmath.workdps(80):
        A = mpmath.matrix(np.column_stack([X / 2, np.ones((SIZE, int(intercept)))]))
        covariance = (A.T * A) ** -1
        mean = np.array(list(covariance * A.T * mpmath.matrix(y)), dtype=float)
    widths = np.array([float(covariance[i, i]) for i in range(len(mean))]) ** 0.5
    model = {"task": "regression", "ridge": 0, "intercept": intercept}
    sample = gibbs_sample(SQUARE.effective(beta=sp.S.One), X, y, draws=400, **model)
    draws = np.dstack([sample.samples, *[sample.intercepts] * intercept])
    error = 5 / np.sqrt(sample.effective_size)
    assert_allclose((draws.mean(axis=(0, 1)) - mean) / widths, 0, atol=error)
    assert_allclose(draws.std(axis=(0, 1)), widths, rtol=error)


@pytest.mark.parametrize("shift", [0, 1e4, 1e7])
@pytest.mark.parametrize("scale", [1e-50, 1, 1e50])
def test_single_precision_leaves_no_trace_in_a_large_fit(scale, shift):
    rng = np.random.default_rng(0)
    X, y = np.round(1024 * rng.normal(size=(400, 196))) / 1024, rng.normal(size=400)
    X[:, 0] = 1.0  # With this column, a shift of the others leaves the fields as they are.
    expected = X @ np.linalg.lstsq(X, y, rcond=None)[0] - y
    X[:, 1:] += shift
    found = batch_minimum(SQUARE, scale * X, y, task="regression", ridge=0)
    assert_allclose(found.stabilities, expected, atol=1e-10 + 1e-12 * shift)


def test_a_barely_separable_set_has_its_maximal_l1_margin():
    """Near capacity, the search for any separating weights ends with a singular Hessian."""
    teacher = Teacher(flip=0.1, noise=0.5, spectrum=[0.1, 2], weights=Mixture((0.7, 0), (0.3, 1)))
    seed = np.random.SeedSequence([160, 9, 387]).generate_state(1, np.uint64).item()
    X, labels, _ = teacher.sample(160, 387, seed)
    L1 = Potential(3 * abs(lam))
    found = batch_minimum(catalog.adatron(1), X, labels, ridge="0+", penalty=L1, intercept=True)
    rows = labels[:, None] * np.c_[X / 160**0.5, np.ones(387)]
    costs = np.tile(np.r_[np.ones(160), 0], 2)
    assert abs(found.weights).sum() == pytest.approx(
        linprog(costs, -np.c_[rows, -rows], -np.ones(387)).fun
    )


@pytest.mark.parametrize("ridge", [0.1, 1, 10])
@pytest.mark.parametrize("seed", range(4))
def test_an_intercept_crosses_the_straight_part_of_a_loss_of_the_score(seed, ridge):
    """From h = 0, the curvature at these labels is e^−100, and Newton's step is of no use."""
    rng, model = np.random.default_rng(seed), {"intercept": True, "ridge": ridge}
    X, labels = rng.normal(size=(30, 40)), 50 + rng.normal(size=30) / 50
    fit = batch_minimum(Potential(sp.log(sp.cosh(h - label))), X, labels, **model)
    V = Potential(sp.log(sp.cosh(lam)))
    same = batch_minimum(V, X, labels, task="regression", **model)
    np.testing.assert_allclose(fit.weights, same.weights, atol=1e-9)


SQUARED_HINGE = Potential(sp.Max(0, 1 - lam) ** 2)


def largest_margin(X, signs):
    """The shortest weights with all margins at least 1, as a least-distance problem."""
    rows = X * signs[:, None] / np.sqrt(X.shape[1])
    matrix, goal = np.vstack([rows.T, np.ones(len(X))]), np.eye(X.shape[1] + 1)[-1]
    residual = matrix @ nnls(matrix, goal)[0] - goal
    return -residual[:-1] / residual[-1]


@SEEDS
@pytest.mark.parametrize("scale", [1e5, 1e8, 1e9])
def test_a_ridge_that_large_columns_make_tiny_still_chooses_the_largest_margin(seed, scale):
    X, signs, _ = Teacher().sample(dim=8, size=20, seed=seed)
    fit = batch_minimum(SQUARED_HINGE, scale * X, signs)
    assert_allclose(scale * fit.weights, largest_margin(X, signs), atol=1e-5)
    others = (np.arange(20) != row for row in range(20))
    scores = [X[~kept] @ largest_margin(X[kept], signs[kept]) / np.sqrt(8) for kept in others]
    loss = np.mean(np.maximum(0, 1 - signs * np.ravel(scores)) ** 2)
    assert fit.left_out.loss == pytest.approx(loss, rel=0.015)


@pytest.mark.parametrize("V", [catalog.hinge(), SQUARED_HINGE])
@pytest.mark.parametrize(
    "prior", [{"ridge": 1e-28}, {"ridge": 0, "penalty": Potential(1e-28 * lam**2)}]
)
def test_a_prior_that_rounding_hides_is_refused(V, prior):
    with pytest.raises(ConvergenceError):
        batch_minimum(V, *Teacher().sample(dim=8, size=20)[:2], **prior)
