"""Sorted rows give the quality of shuffled ones or an error, however the stream is divided."""

import pickle

import numpy as np
import pytest
from scipy.special import expit
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import scale

from numerics import generate, learn
from numerics.online.failures import OrderError
from numerics.sklearn import PotentialClassifier
from theory import catalog

LOSSES = {"logistic": catalog.logistic(), "hinge": catalog.hinge(), "huber": catalog.huber(0)}


def examples(loss, offset, bias=0.0, dim=20, size=4000):
    """Inputs with this mean, and labels whose mean it does not explain."""
    rng = np.random.default_rng(0)
    X, truth = rng.standard_normal((size, dim)), rng.standard_normal(dim)
    truth -= truth.mean()
    scores = 2 * X @ truth / np.linalg.norm(truth) + bias
    if loss == "huber":
        return X + offset, scores + rng.standard_normal(size)
    return X + offset, np.where(rng.random(size) < expit(scores), 1.0, -1.0)


def stream(loss, X, y, pieces, **options):
    task, post = "regression" if loss == "huber" else "classification", None
    for rows in np.array_split(np.arange(len(y)), pieces):
        post = learn(LOSSES[loss], X[rows], y[rows], beta=1, task=task, start=post, **options)
        post = pickle.loads(pickle.dumps(post))
    return post


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("covariance", ["full", "diagonal"])
@pytest.mark.parametrize("bias", [0, -2.5])
@pytest.mark.parametrize(("offset", "intercept"), [(0, 0), (0.1, 0), (0.3, 0), (3, 0), (0, 1)])
def test_a_sorted_stream_is_learnt_well_or_refused(loss, covariance, bias, offset, intercept):
    X, y = examples(loss, offset, bias)
    (X, fresh), (y, labels) = np.split(X, [1000]), np.split(y, [1000])
    order, options = (
        np.argsort(y, kind="stable"),
        {"covariance": covariance, "intercept": intercept},
    )

    def cost(post):
        scores = post.fields(fresh)
        return generate(LOSSES[loss])(
            scores - labels if loss == "huber" else scores * labels
        ).mean()

    shuffled = stream(loss, X, y, 3, **options)
    try:
        assert cost(stream(loss, X[order], y[order], 8, **options)) < 1.06 * cost(shuffled)
    except OrderError as error:
        assert "Shuffle" in str(error)
        assert offset or intercept or loss == "huber"  # Centred classes may come in any order.


@pytest.mark.parametrize("pieces", [1, 2, 100])
def test_no_piece_needs_to_show_the_trend_itself(pieces):
    X, y = examples("logistic", offset=3, size=300)
    order = np.argsort(y, kind="stable")
    with pytest.raises(OrderError):
        stream("logistic", X[order], y[order], pieces)
    assert stream("logistic", X[order], y[order], pieces, on_failure="continue").examples == 300


def test_a_fit_that_is_nearly_exact_is_not_refused():
    X = np.random.default_rng(0).standard_normal((3000, 10))
    y = X @ np.ones(10) / np.sqrt(10)
    post = stream("huber", X[np.argsort(y)], np.sort(y), 1)
    assert np.abs(post.weights - 1).max() < 0.02


@pytest.mark.parametrize("rare", [4, 8])
def test_a_few_examples_of_a_rare_class_at_the_end_are_a_trend(rare):
    X, y = examples("logistic", offset=0, size=500)[0], np.repeat([-1.0, 1.0], [500 - rare, rare])
    with pytest.raises(OrderError):
        stream("hinge", X, y, 1, intercept=True)
    for seed in range(20):
        stream("hinge", X, np.random.default_rng(seed).permutation(y), 1, intercept=True)


@pytest.mark.parametrize("covariance", ["full", "diagonal", "scalar"])
@pytest.mark.parametrize("prepared", [np.asarray, scale])
def test_the_weak_trend_of_a_real_table_is_harmless_and_passes(prepared, covariance):
    X, classes = load_breast_cancer(return_X_y=True)
    X, y = prepared(X), 2 * classes - 1
    errors = []
    for rows in np.arange(len(y)), np.random.default_rng(0).permutation(len(y)):
        options = {"beta": 1, "covariance": covariance, "intercept": True}
        post = learn(catalog.hinge(), X[rows], y[rows], **options)
        errors.append(np.mean(post.fields(X) * y < 0))
    assert errors[0] < errors[1] + 3 * np.sqrt(errors[1] / len(y))


@pytest.mark.parametrize("loss", ["logistic", "hinge"])
@pytest.mark.parametrize("pieces", [1, 2])
def test_a_short_table_that_is_sorted_by_class_is_refused(loss, pieces):
    X, y = examples(loss, offset=0, size=50, dim=80)[0], np.repeat([-1.0, 1.0], [45, 5])
    with pytest.raises(OrderError):
        stream(loss, X, y, pieces, intercept=True)


def test_an_estimator_is_not_stopped_by_the_chance_trend_of_its_own_shuffle():
    X, y = examples("hinge", offset=0, size=30)[0], np.repeat([-1.0, 1.0], [20, 10])
    undone = np.argsort(np.random.default_rng(0).permutation(30))  # `fit` sorts these rows again.
    assert PotentialClassifier().fit(X[undone], y[undone]).n_samples_seen_ == 30
