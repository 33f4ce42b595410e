"""Losses of the score and the label, against scikit-learn's own models."""

import pickle

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import GammaRegressor, LogisticRegression, PoissonRegressor

from numerics import InputError, UnsupportedError
from numerics.sklearn import PotentialClassifier, PotentialRegressor
from tests.sklearn.streams import stream
from tests.sklearn.test_order import assert_refused_and_unchanged
from theory import Potential, catalog
from theory.symbols import h, label, lam

POISSON = catalog.poisson()


def table(seed=0, size=1500):
    """Raw features, a score of variance 1/2, and the generator."""
    rng = np.random.default_rng(seed)
    clean = rng.standard_normal((size, 2))
    return clean * [100, 0.1] + [2000, 0], clean.sum(axis=1) / 2, rng


def peer_fit(peer, X, y):
    scaled = (X - X.mean(axis=0)) / X.std(axis=0)
    return peer.fit(scaled, y), scaled


@pytest.mark.parametrize(
    ("level", "covariance"), [(0.2, "full"), (1e4, "full"), (0.2, "diagonal"), (5, "scalar")]
)
def test_poisson_regression_predicts_the_mean(level, covariance):
    X, score, rng = table()
    y = rng.poisson(level * np.exp(score))
    peer, scaled = peer_fit(PoissonRegressor(alpha=0, tol=1e-9), X, y)
    model = PotentialRegressor(POISSON, covariance=covariance)
    stderr = np.sqrt(3 / y.sum())  # That of a score with three fitted numbers.
    for fitted in clone(model).fit(X, y), stream(model, X, y):
        predicted = pickle.loads(pickle.dumps(fitted)).predict(X)
        assert_allclose(predicted, np.exp(X @ fitted.coef_ + fitted.intercept_))
        assert np.sqrt(np.mean(np.log(predicted / peer.predict(scaled)) ** 2)) < 3 * stderr


def test_with_epochs_at_zero_temperature_any_such_model_is_the_batch_fit():
    X, score, rng = table(size=200)
    y = rng.gamma(2, np.exp(score))
    gamma = Potential(label * sp.exp(-h) + h)
    for V, peer in (POISSON, PoissonRegressor), (gamma, GammaRegressor):
        peer, scaled = peer_fit(peer(alpha=0, tol=1e-9), X, y)
        model = PotentialRegressor(V, beta=np.inf, ridge=1e-4, epochs=50).fit(X, y)
        assert_allclose(model.predict(X), peer.predict(scaled), rtol=1e-3)


def test_what_does_not_follow_from_the_loss_is_refused():
    X, score, rng = table(size=300)
    y = rng.poisson(5 * np.exp(score))
    with pytest.raises(UnsupportedError, match="return_std"):
        PotentialRegressor(POISSON).fit(X, y).predict(X, return_std=True)
    with pytest.raises(InputError, match="domain"):
        PotentialRegressor(POISSON).fit(X, y - 3)
    with pytest.raises(UnsupportedError, match="exactly one label"):
        PotentialRegressor(Potential((h - label**2) ** 2)).fit(X, y).predict(X)
    with pytest.raises(InputError, match="two classes"):
        PotentialClassifier(catalog.weighted(positive=2)).fit(X, y % 3)


def test_sorted_counts_are_refused():
    X, score, rng = table()
    y = rng.poisson(np.exp(score + rng.standard_normal(len(X))))
    order = np.argsort(y)
    assert_refused_and_unchanged(PotentialRegressor(POISSON), X[order], y[order])


def test_a_loss_of_the_margin_or_residual_may_be_written_either_way():
    X, score, rng = table(size=200)
    y = 1e3 * (score + rng.standard_normal(200))
    for kind, V, argument, targets, method in (
        (PotentialRegressor, abs(lam), h - label, y, "predict"),
        (
            PotentialClassifier,
            (1 - lam) ** 2 / 2,
            h * label,
            np.digitize(y, [0, 900]),
            "predict_proba",
        ),
    ):
        models = kind(Potential(V)), kind(Potential(V.subs(lam, argument)))
        assert_allclose(*(getattr(model.fit(X, targets), method)(X) for model in models))


@pytest.mark.parametrize("weights", [(1, 8), (0.4, 0.1)])
def test_class_weights_mean_what_they_do_in_scikit_learn(weights):
    X, score, rng = table(size=3000)
    y = np.where(2 * score + rng.logistic(size=len(X)) > 2, "rare", "common")
    named = dict(zip(("common", "rare"), weights, strict=True))
    peer, scaled = peer_fit(LogisticRegression(C=1e4, class_weight=named), X, y)
    model = PotentialClassifier(catalog.weighted(negative=weights[0], positive=weights[1]))
    for fitted in clone(model).fit(X, y), stream(model, X, y):
        assert_array_equal(fitted.predict(X) == "rare", X @ fitted.coef_[0] + fitted.intercept_ > 0)
        assert np.abs(fitted.predict_proba(X) - peer.predict_proba(scaled)).mean() < 0.02
