"""One pass and expectation propagation with any distribution as the prior."""

import pickle
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import softmax
from sklearn import datasets

from numerics import (
    InputError,
    Mixture,
    Teacher,
    UnsupportedError,
    compare,
    generate,
    learn,
    learning_curve,
    simulate,
)
from theory import catalog
from theory.symbols import y

SIGNS = Mixture((0.5, -1), (0.5, 1))
WALL, LOGISTIC = catalog.hard_wall().effective(beta=1), catalog.logistic().effective(beta=1)


def sparse(share, deviation=1):
    return Mixture((1 - share, 0), (share, stats.norm(0, deviation)))


def literal(E, X, labels, points, masses):
    """The filter, for a prior with these masses at these points."""
    B, k, beta = np.zeros(X.shape[1]), np.zeros(X.shape[1]), float(E.beta)

    def moments():
        shares = softmax(
            np.log(masses) + beta * (np.outer(B, points) - np.outer(k, points**2) / 2), 1
        )
        mean = shares @ points
        return mean, beta * (shares @ points**2 - mean**2), shares @ (points != 0)

    for a in X * labels[:, None] / np.sqrt(X.shape[1]):
        w, c, _ = moments()
        _, slope, K = generate(E)(a @ w, a**2 @ c)
        d = 1 - K * a**2 * c
        B, k = B + (K * a**2 * w - slope * a) / d, k + K * a**2 / d
    return moments()


GRID = np.linspace(-12, 12, 1200)
NORMAL = stats.norm(0.5, 1.2)


@pytest.mark.parametrize(
    ("prior", "points", "masses"),
    [
        (SIGNS, [-1, 1], [0.5, 0.5]),
        (
            Mixture((0.6, 0), (0.3, NORMAL), (0.1, -2)),
            [0, -2, *GRID],
            [0.6, 0.1, *0.3 * softmax(NORMAL.logpdf(GRID))],
        ),
        (stats.logistic(0, 0.3), GRID, softmax(stats.logistic(0, 0.3).logpdf(GRID))),
    ],
    ids=["signs", "mixture", "density"],
)
def test_one_pass_in_any_batches_is_the_literal_filter(prior, points, masses):
    E, (X, labels, _) = catalog.hinge().effective(beta=1.5), Teacher(flip=0.1).sample(11, 40)
    post = None
    for rows in np.split(np.arange(40), [0, 7]):
        post = learn(E, X[rows], labels[rows], prior=prior, covariance="diagonal", start=post)
        post = pickle.loads(pickle.dumps(post))
    expected = literal(E, X, labels, np.array(points, float), np.array(masses))
    assert_allclose([post.weights, post.covariance, post.nonzero], expected, atol=1e-8)


@pytest.mark.parametrize(("covariance", "epochs"), [("diagonal", 1), ("full", 100)])
def test_a_normal_prior_is_a_ridge(covariance, epochs):
    X, labels, _ = Teacher(flip=0.1).sample(8, 60)
    options = {"beta": 2, "covariance": covariance, "epochs": epochs, "intercept": True}
    ridge = learn(catalog.hinge(), X + 1, labels, ridge=0.125, **options)
    normal = learn(catalog.hinge(), X + 1, labels, prior=stats.norm(0, 2), **options)
    assert_allclose(normal.fields(X), ridge.fields(X), atol=1e-8)
    assert_allclose(normal.covariance, ridge.covariance, atol=1e-8)


def test_signs_are_learnt_exactly_from_a_finite_number_of_examples():
    model = {"teacher": Teacher(weights=SIGNS), "prior": SIGNS, "covariance": "diagonal"}
    curve = learning_curve(WALL, [0, 1, 2, 3, 4.367, 4.369, 50], **model)
    assert_allclose(curve.mse[:4], [1, 0.5280075, 0.2419343, 0.0755439], rtol=1e-6)
    assert curve.mse[4] > 1e-9
    assert_allclose([curve.error[5:], curve.mse[5:], curve.R[5:] - 1], 0, atol=1e-12)
    assert (
        simulate(WALL, 10, dim=100, runs=4, **model).mse.max() < 1 / 100
    )  # One wrong sign is 4/N.


def test_sparse_regression_has_its_known_errors():
    teacher = Teacher(output=y, noise=0.1, weights=sparse(0.2))
    model = {"teacher": teacher, "prior": sparse(0.2), "covariance": "diagonal", "beta": 50}
    curve = learning_curve(catalog.quadratic(0), [0.5, 1], **model)
    assert_allclose(curve.mse, [0.0855168, 0.0295742], rtol=2e-6)
    assert any(str(row.lhs) == "p(lam)" for row in curve.equations)


def test_a_mismatched_prior_agrees_with_its_simulation():
    teacher = Teacher(flip=0.05, weights=sparse(0.4, 2), spectrum=[0.5, 1.5])
    prior = Mixture((0.5, 0), (0.3, stats.norm(0.3, 1.5)), (0.2, -1))
    model = {"teacher": teacher, "prior": prior, "covariance": "diagonal"}
    curve = learning_curve(LOGISTIC, [0.5, 3], **model)
    runs = simulate(LOGISTIC, [0.5, 3], dim=300, runs=32, **model)
    for quantity in ("error", "mse", "x"):
        compare(curve, runs, quantity=quantity).check()


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
@pytest.mark.parametrize("seed", range(3))
def test_propagation_comes_near_the_enumerated_posterior(covariance, seed):
    rng, dim, noise = np.random.default_rng(seed), 8, 0.5
    X = rng.standard_normal((60, dim)) + 0.7 * rng.standard_normal((60, 1)) + 3
    A = X / np.sqrt(dim)
    labels = A[:, :3] @ [2, -1, 0.5] + noise * rng.standard_normal(60)
    supports = np.array(list(product([0.0, 1.0], repeat=dim)))
    logs, means = [], []
    for on in supports:
        scatter = 4 * (A * on) @ A.T + noise**2 * np.eye(60)
        solved = np.linalg.solve(scatter, labels)
        evidence = -(np.linalg.slogdet(scatter)[1] + labels @ solved) / 2
        logs.append(evidence + on.sum() * np.log(0.3 / 0.7))
        means.append(4 * on * (A.T @ solved))
    E, options = catalog.quadratic(0).effective(beta=2), {"task": "regression", "epochs": 50}
    post = learn(E, X, labels, prior=sparse(0.3, 2), covariance=covariance, **options)
    # Propagation is an approximation. The prior alone would be off by 0.7 and by 2.
    assert_allclose(post.nonzero, softmax(logs) @ supports, atol=0.1)
    assert_allclose(post.weights, softmax(logs) @ means, atol=0.1)


@pytest.mark.parametrize(
    "V", [catalog.logistic(), catalog.hinge(), catalog.ramp()], ids=["logistic", "hinge", "ramp"]
)
@pytest.mark.parametrize("intercept", [False, True])
def test_propagation_converges_on_a_raw_table(V, intercept):
    X, classes = datasets.load_breast_cancer(return_X_y=True)
    X, labels = X / X.std(axis=0), 2.0 * classes - 1
    options = {"beta": 2, "prior": sparse(0.2, 5), "intercept": intercept}
    post = learn(V, X[::2], labels[::2], epochs=60, **options)
    assert np.mean(np.sign(post.fields(X[1::2])) == labels[1::2]) > 0.92
    assert np.median(post.nonzero) < 0.4 < post.nonzero.max()


def test_propagation_shares_a_weight_between_equal_columns():
    X, targets = datasets.load_diabetes(return_X_y=True, scaled=False)
    options = {"task": "regression", "intercept": True, "prior": sparse(0.3, 30), "epochs": 50}
    once, twice = (
        learn(catalog.quadratic(0), columns, targets, beta=1 / 6000, **options)
        for columns in (X, np.hstack([X, X]))
    )
    assert np.std(twice.fields(np.hstack([X, X])) - once.fields(X)) < 0.2 * once.fields(X).std()


def test_propagation_recovers_signs():
    X, labels, truth = Teacher(weights=SIGNS).sample(60, 240)
    assert_allclose(learn(WALL, X, labels, prior=SIGNS, epochs=100).weights, truth, atol=0.05)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({}, UnsupportedError, "diagonal.*epochs"),
        ({"covariance": "scalar", "epochs": 5}, UnsupportedError, "a prior"),
        ({"epochs": 5, "reuse": "naive"}, UnsupportedError, "reuse"),
        ({"covariance": "diagonal", "start": np.ones(4)}, UnsupportedError, "start"),
        ({"covariance": "diagonal", "prior": stats.cauchy()}, InputError, "finite variance"),
    ],
)
def test_what_a_prior_cannot_do_is_refused(options, error, words):
    with pytest.raises(error, match=words):
        learn(LOGISTIC, *Teacher().sample(4, 10)[:2], **{"prior": SIGNS} | options)
