import pickle
from itertools import product

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from scipy.special import expit

from numerics import CollapseError, InputError, batch_minimum, generate, gibbs_sample, learn
from numerics.online.failures import OrderError
from tests.online.literal import as_matrix
from theory import catalog

KINDS = ["full", "diagonal", "scalar"]
SQUARE, LOGISTIC, HUBER = catalog.quadratic(0), catalog.logistic(), catalog.huber(0)


def examples(size, dim=10, bias=0.0, seed=0):
    """Inputs, their true fields, and labels of the logistic model."""
    rng = np.random.default_rng(seed)
    X, truth = rng.standard_normal((size, dim)), rng.standard_normal(dim)
    fields = 2 * X @ truth / np.linalg.norm(truth) + bias
    return X, fields, np.where(rng.random(size) < expit(fields), 1.0, -1.0)


@pytest.mark.parametrize(
    ("size", "ridge", "mean", "offset", "decades"),
    [(1, 1, 3, 1, 0), (4, 1e-6, 0, 0, 0), (200, 1e4, 1e6, 0, 0), (200, 0.5, 1e6, 1e6, 3)],
)
@pytest.mark.parametrize("epochs", [1, 5])
def test_a_quadratic_loss_gives_the_exact_fit(size, ridge, mean, offset, decades, epochs):
    X, y, _ = examples(size)
    X = (X + offset) * np.logspace(-decades, decades, 10)
    y = y + mean + np.random.default_rng(1).standard_normal(size)
    X, y = X[np.argsort(y)], np.sort(y)
    options = {"task": "regression", "ridge": ridge, "epochs": epochs}
    post = learn(SQUARE, X, y, beta=2, intercept=True, **options)
    A = (X - X.mean(axis=0)) / np.sqrt(10)
    C = np.linalg.inv(2 * A.T @ A + ridge * np.eye(10))
    w = 2 * C @ A.T @ (y - y.mean())
    assert_allclose(post.weights, w, rtol=1e-6, atol=1e-8)
    assert_allclose(post.fields(X), A @ w + y.mean(), rtol=0, atol=1e-7)
    assert_allclose(post.intercept, y.mean() - X.mean(axis=0) @ w / np.sqrt(10), rtol=1e-7)
    assert_allclose(post.stiffness(X), np.diag(A @ C @ A.T) + 1 / (2 * size), rtol=1e-7)


def test_a_quadratic_classifier_is_exact_too():
    X, _, y = examples(100, bias=-2)
    post = learn(catalog.quadratic(), X + 5, y, beta=1, intercept=True)
    best = batch_minimum(catalog.quadratic(), X + 5, y, intercept=True)
    assert_allclose([*post.weights, post.intercept], [*best.weights, best.intercept], atol=1e-8)


@pytest.mark.parametrize(
    "E", [LOGISTIC.effective(beta=1), catalog.step().effective(beta=2)], ids=str
)
@pytest.mark.parametrize("scale", [1, 100])
def test_a_full_covariance_goes_on_as_with_a_constant_column(E, scale):
    X, _, y = examples(150, bias=-1)
    X[60:] *= scale  # These rows go to the square root.
    first = learn(E, X[:40], y[:40], intercept=True)
    # The variances of the fields at the unit vectors give the covariances of w and b.
    C, corner = np.zeros((11, 11)), first.stiffness(np.zeros((1, 10)))[0]
    C[:10, :10], C[10, 10] = first.covariance, corner
    C[10, :10] = C[:10, 10] = (
        first.stiffness(np.sqrt(10) * np.eye(10)) - np.diag(C)[:10] - corner
    ) / 2
    w = np.append(first.weights, first.intercept)
    for row, sign in zip(X[40:], y[40:], strict=True):
        s = sign * np.append(row / np.sqrt(10), 1)
        _, slope, K = generate(E)(w @ s, s @ C @ s)
        w, C = w - slope * C @ s, C - K * np.outer(C @ s, C @ s)
    post = learn(E, X[40:], y[40:], start=first)
    assert_allclose([*post.weights, post.intercept], w, atol=1e-8)
    assert_allclose(post.covariance, C[:10, :10], atol=1e-8)


@pytest.mark.parametrize("covariance", KINDS)
def test_offsets_and_batches_change_nothing(covariance):
    X, fields, _ = examples(200)
    y = fields + np.random.default_rng(1).standard_t(2, 200)
    options = {"beta": 1, "task": "regression", "covariance": covariance, "intercept": True}
    whole, post = learn(HUBER, X, y, **options), None
    for rows in np.split(np.arange(200), [0, 1, 2, 2, 9, 33, 90]):
        post = learn(HUBER, X[rows] + 1e4, y[rows] + 1e6, start=post, **options)
        post = pickle.loads(pickle.dumps(post))
    assert post.examples == 200
    assert_allclose(post.fields(X + 1e4) - 1e6, whole.fields(X), atol=1e-7)
    assert_allclose(as_matrix(post), as_matrix(whole), atol=1e-9)
    with pytest.raises(InputError, match="start was learnt with intercept=True"):
        learn(HUBER, X, y, beta=1, start=post, intercept=False)


@pytest.mark.parametrize("covariance", KINDS)
@pytest.mark.parametrize("bias", [0, -5])
def test_one_pass_predicts_nearly_as_well_as_the_batch_fit(covariance, bias):
    X, _, y = examples(22_000, bias=bias)
    (X, fresh), (y, labels) = np.split(X + 3, [2000]), np.split(y, [2000])
    post = learn(LOGISTIC, X, y, beta=1, ridge=0.25, covariance=covariance, intercept=True)
    best = batch_minimum(LOGISTIC, X, y, ridge=0.25, intercept=True)
    fields = post.fields(fresh), fresh @ best.weights / np.sqrt(10) + best.intercept
    loss, least = (np.logaddexp(0, -labels * h).mean() for h in fields)
    assert loss - least < 2 * 11 / (2 * 2000)  # The batch fit's own excess is about (N + 1)/2p.


@pytest.mark.parametrize("covariance", KINDS)
def test_a_robust_loss_forgets_an_outlier_in_the_first_row(covariance):
    X, fields, _ = examples(400, bias=50)
    y = np.append(1e6, fields[1:])
    post = learn(
        HUBER, X, y, beta=1, task="regression", covariance=covariance, intercept=True, ridge=0.25
    )
    assert np.abs(post.fields(X) - fields).mean() < 0.3


@pytest.mark.parametrize(
    ("V", "covariance"), [*product([LOGISTIC, HUBER], KINDS), (catalog.hinge(), "full")]
)
def test_propagation_reaches_the_batch_minimum(covariance, V):
    X, fields, y = examples(120, bias=-1.5)
    X, task = X + 7, "regression" if V is HUBER else "classification"
    y = 1e6 + fields + y if V is HUBER else y
    options = {"ridge": 0.5, "intercept": True, "task": task}
    post = learn(V, X, y, beta=sp.oo, covariance=covariance, epochs=1000, **options)
    best = batch_minimum(V, X, y, **options)
    assert_allclose(
        [*post.weights, post.intercept], [*best.weights, best.intercept], rtol=0, atol=1e-4
    )


@pytest.mark.parametrize("bias", [0, -5])
@pytest.mark.parametrize("direction", [1, -1])
def test_sorted_classes_are_refused_in_one_pass_and_right_after_several(bias, direction):
    X, _, y = examples(1000, bias=bias)
    order, options = np.argsort(direction * y, kind="stable"), {"beta": 1, "intercept": True}
    with pytest.raises(OrderError, match="Shuffle"):
        post = None
        for rows in np.split(order, 10):
            post = learn(LOGISTIC, X[rows], y[rows], start=post, **options)
    settled = learn(LOGISTIC, X[order], y[order], epochs=20, **options)
    assert_allclose(
        settled.fields(X), learn(LOGISTIC, X, y, epochs=20, **options).fields(X), atol=1e-4
    )


def test_a_trend_that_a_feature_explains_is_learnt():
    X, _, _ = examples(1000)
    X[:, 0] = np.linspace(0, 20, 1000)
    y = X @ np.ones(10) / np.sqrt(10) + np.random.default_rng(1).standard_normal(1000)
    post = learn(HUBER, X, y, beta=1, task="regression", intercept=True)
    assert np.abs(post.weights - 1).max() < 4 * np.sqrt(np.diag(post.covariance)).max()


def test_propagation_comes_near_the_posterior():
    X, _, y = examples(80, bias=-2)
    E = LOGISTIC.effective(beta=1)
    post, exact = learn(E, X, y, intercept=True, epochs=30), gibbs_sample(E, X, y, intercept=True)
    deviations = np.sqrt([*np.diag(post.covariance), *post.variances(np.zeros((1, 10)))])
    distances = np.append(post.weights - exact.weights, post.intercept - exact.intercept)
    assert np.abs(distances / deviations).max() < 0.2


def test_a_wall_counts_the_intercept_among_its_weights():
    X, fields, noisy = examples(2000, bias=-1.5)
    post = learn(catalog.hard_wall(), X, np.sign(fields), beta=1, intercept=True)
    assert np.mean(np.sign(post.fields(X)) != np.sign(fields)) < 0.02
    with pytest.raises(CollapseError):
        learn(catalog.hard_wall(), X, noisy, beta=1, intercept=True)
