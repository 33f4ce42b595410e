import pickle

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm, truncnorm

from numerics import (
    InputError,
    Mixture,
    RankLossError,
    Teacher,
    UnsupportedError,
    generate,
    learn,
    simulate,
)
from numerics.online.failures import PriorError
from theory import Potential, catalog
from theory.symbols import lam

SQUARE = Potential(lam**2 / 2)
L1 = Potential(abs(lam) / 10)
BOX = Potential(sp.Piecewise((sp.oo, lam < sp.Rational(-3, 10)), (0, lam <= 0.5), (sp.oo, True)))
DIAGONAL = {"covariance": "diagonal"}


def soft_threshold(B, precision):
    w = np.sign(B) * np.maximum(np.abs(B) - 0.1, 0) / precision
    return w, (w != 0) / precision


def clipped(B, precision):
    w = np.clip(B / precision, -0.3, 0.5)
    return w, (w == B / precision) / precision


def truncated_normal(B, precision):
    mean, deviation = B / precision, (2 * precision) ** -0.5
    ends = (-0.3 - mean) / deviation, (0.5 - mean) / deviation
    w, variance = truncnorm.stats(*ends, mean, deviation)
    return w, 2 * variance


def literal(E, X, y, denoise, ridge):
    f, (B, k) = generate(E), np.zeros((2, X.shape[1]))
    w, c = denoise(B, k + ridge)
    for a in X * y[:, None] / np.sqrt(X.shape[1]):
        _, slope, K = f(a @ w, max(a**2 @ c, 1e-15))
        d = 1 - K * a**2 * c
        B, k = B + (-slope * a + K * a**2 * w) / d, k + K * a**2 / d
        w, c = denoise(B, k + ridge)
    return w, c


@pytest.mark.parametrize(
    ("U", "beta", "denoise"),
    [(L1, sp.oo, soft_threshold), (BOX, sp.oo, clipped), (BOX, 2, truncated_normal)],
    ids=["lasso", "box", "warm box"],
)
def test_equals_the_literal_update(U, beta, denoise):
    X, y, _ = Teacher(flip=0.1).sample(30, 80)
    post = learn(catalog.logistic(), X, y, beta=beta, penalty=U, ridge=0.4, **DIAGONAL)
    w, c = literal(catalog.logistic().effective(beta=beta), X, y, denoise, 0.4)
    assert_allclose(post.weights, w, atol=1e-9)
    assert_allclose(post.covariance, c, atol=1e-9)
    assert (c == 0).any() == (beta is sp.oo)
    assert_array_equal(post.weights[c == 0], w[c == 0])  # On a kink or a wall, to the last bit.


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("largest", [1, 1e12])
def test_a_quadratic_penalty_is_a_ridge(intercept, largest):
    X, y, _ = Teacher(flip=0.1).sample(12, 100)
    X[40, 3] = largest
    options = {"beta": sp.oo, "task": "regression", "intercept": intercept, **DIAGONAL}
    plain = learn(SQUARE, X, y, ridge=1.5, **options)
    for ridge, U in ((0.5, SQUARE), (0, Potential(3 * lam**2 / 4))):
        post = learn(SQUARE, X, y, ridge=ridge, penalty=U, **options)
        assert_allclose(
            [*post.weights, post.intercept],
            [*plain.weights, plain.intercept],
            atol=1e-4 if not ridge else 1e-9,
        )
        assert_allclose(post.covariance, plain.covariance, rtol=1e-4 if not ridge else 1e-9)


@pytest.mark.parametrize("intercept", [False, True])
def test_continuing_equals_one_pass(intercept):
    X, y, _ = Teacher(flip=0.1).sample(20, 120)
    E, options = catalog.logistic().effective(beta=sp.oo), {"penalty": L1, "intercept": intercept}
    first = learn(E, X[:50], y[:50], **options, **DIAGONAL)
    stored = pickle.dumps(first)
    whole = learn(E, X, y, **options, **DIAGONAL)
    for start in (first, pickle.loads(stored)):
        post = learn(E, X[50:], y[50:], start=start)
        assert post.penalty == L1
        assert_array_equal(post.fields(X), whole.fields(X))
    assert pickle.dumps(first) == stored
    with pytest.raises(InputError, match="start was learnt with penalty="):
        learn(E, X, y, start=first, penalty=BOX)


def test_what_has_no_meaning_is_refused():
    X, y, _ = Teacher(flip=0.2).sample(10, 100)
    E = catalog.logistic().effective(beta=sp.oo)
    for covariance in ("full", "scalar"):
        with pytest.raises(UnsupportedError, match=r'learn\(covariance="diagonal"\)'):
            learn(E, X, y, penalty=L1, covariance=covariance)
    with pytest.raises(UnsupportedError, match=r"epochs.* does not support a penalty"):
        learn(E, X, y, penalty=L1, epochs=2, **DIAGONAL)
    with pytest.raises(InputError, match="ridge must be above zero"):
        learn(E, X, y, penalty=BOX, ridge=0, **DIAGONAL)
    with pytest.raises(RankLossError, match="example 0"):  # No weight is free to clear the wall.
        learn(catalog.hard_wall(1), X, y, beta=sp.oo, penalty=L1, **DIAGONAL)
    with pytest.raises(PriorError, match="no ridge"):
        learn(catalog.hinge(), X, y, beta=sp.oo, penalty=L1, ridge=0, **DIAGONAL)
    bounded = Potential(sp.log(1 + lam**2)).effective(beta=sp.oo)
    with pytest.raises(PriorError, match="not convex") as caught:
        learn(bounded, X, 2 * y, task="regression", penalty=L1, ridge=1e-3, **DIAGONAL)
    assert np.isfinite(caught.value.posterior.weights).all()


def test_the_simulated_lasso_has_the_error_of_the_theory():
    sparse = Teacher(output=sp.Symbol("y"), noise=0.1, weights=Mixture((0.8, 0), (0.2, norm())))
    options = {"beta": sp.oo, "teacher": sparse, "ridge": 0.1, "penalty": L1, **DIAGONAL}
    runs = simulate(SQUARE, [1, 3], dim=400, runs=24, **options)
    assert np.all(np.abs(runs.error - [0.05815308, 0.01117134]) < 4 * runs.stderr)
    assert np.all(runs.stderr < 0.05 * runs.error)


def test_a_strong_penalty_may_hold_every_weight_at_zero():
    runs = simulate(
        catalog.logistic(),
        2,
        beta=sp.oo,
        penalty=Potential(9 * abs(lam)),
        dim=30,
        runs=2,
        **DIAGONAL,
    )
    assert not runs.q.any()
    assert_array_equal(runs.errors, 0.5)
