"""A stream whose order would spoil the model is refused, and no other."""

import pickle
from contextlib import suppress

import numpy as np
import pytest
import sympy as sp
from sklearn.base import clone, is_classifier
from sklearn.datasets import load_breast_cancer, load_diabetes, load_iris
from sklearn.metrics import log_loss

from numerics import InputError
from numerics.sklearn import PotentialClassifier, PotentialRegressor
from tests.sklearn.streams import stream
from theory import Potential, catalog
from theory.symbols import lam

SIZE = 2000
TIME = np.linspace(0, 1, SIZE)
UPPER = Potential(sp.Max(lam / 10, -9 * lam / 10))


def normal(seed=0):
    """Three features, and noise."""
    values = np.random.default_rng(seed).standard_normal((SIZE, 4))
    return values[:, :3], values[:, 3]


def assert_refused_and_unchanged(model, X, y, batch=20):
    options = {"classes": np.unique(y)} if is_classifier(model) else {}
    with pytest.raises(InputError, match="shuffle the rows"):
        for first in range(0, len(y), batch):
            before = pickle.dumps(model)
            model.partial_fit(X[first : first + batch], y[first : first + batch], **options)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize("batch", [1, 20])
@pytest.mark.parametrize("load", [load_iris, load_breast_cancer])
def test_a_stream_sorted_by_class_is_refused(load, batch):
    X, y = load(return_X_y=True)
    order = np.argsort(y, kind="stable")
    assert_refused_and_unchanged(PotentialClassifier(), X[order], y[order], batch)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_rare_class_at_one_end_is_refused_or_learnt(sign):
    y = (TIME < 0.01)[::sign]
    X = normal()[0] + y[:, None]
    with suppress(InputError):
        models = stream(PotentialClassifier(), X, y), PotentialClassifier().fit(X, y)
        streamed, best = (log_loss(y, model.predict_proba(X)) for model in models)
        assert streamed < 1.5 * best


@pytest.mark.parametrize("sign", [1, -1])
def test_a_loosely_sorted_stream_is_refused(sign):
    X, noise = normal()
    y = sign * (TIME - 0.5) + 0.1 * noise > 0
    assert_refused_and_unchanged(PotentialClassifier(), X + y[:, None], y)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("V", [UPPER, Potential(abs(lam))], ids=["upper", "median"])
def test_a_sorted_quantile_is_refused(V, sign):
    X, noise = normal()
    y = X[:, 0] ** 2 + 0.3 * noise
    for key in y, X[:, 0]:
        order = np.argsort(sign * key)
        assert_refused_and_unchanged(PotentialRegressor(V), X[order], y[order])


@pytest.mark.parametrize("batches", [2, 5])
def test_so_is_one_that_comes_in_large_batches_with_a_long_tail(batches):
    X, noise = normal()
    y = np.exp(X[:, 0] + noise)
    first, *later = np.array_split(np.argsort(-y), batches)
    model = PotentialRegressor(UPPER).partial_fit(X[first], y[first])
    with pytest.raises(InputError, match="sorted"):
        for rows in later:
            model.partial_fit(X[rows], y[rows])


def test_large_batches_of_a_trend_that_a_feature_explains_pass():
    X, noise = normal()
    X[:, 0] = TIME
    y = 100 * TIME + noise
    model = PotentialRegressor(UPPER)
    for rows in np.array_split(np.arange(SIZE), 4):
        model.partial_fit(X[rows], y[rows])
    assert np.mean(y < model.predict(X)) == pytest.approx(0.9, abs=0.05)


def test_least_squares_takes_any_order():
    X, y = load_diabetes(return_X_y=True)
    order, best = np.argsort(y), PotentialRegressor().fit(X, y).score(X, y)
    assert stream(PotentialRegressor(), X[order], y[order]).score(X, y) > best - 0.005


@pytest.mark.parametrize("standardize", [True, False])
def test_fit_takes_a_sorted_table(standardize):
    X, noise = normal()
    y = X[:, 0] ** 2 + X[:, 1] + 0.3 * noise
    y[0] = 99999
    order = np.argsort(y)
    upper = PotentialRegressor(UPPER, standardize=standardize)
    for model, targets in (upper, y), (PotentialClassifier(standardize=standardize), y > 1):
        shares = [
            np.mean(targets <= model.fit(X[rows], targets[rows]).predict(X))
            for rows in (order, slice(None))
        ]
        assert shares[0] == pytest.approx(shares[1], abs=3 * np.sqrt(0.25 / SIZE))


@pytest.mark.parametrize("seed", range(3))
def test_rare_classes_and_slow_drift_pass(seed):
    X, noise = normal(seed)
    field = X[:, 0] + X[:, 1] + noise
    turning = X[:, 0] * np.cos(TIME) + X[:, 1] * np.sin(TIME) + 0.3 * noise
    for model, y in (
        (PotentialClassifier(), field > 4.2),
        (PotentialClassifier(), field + 2 * TIME > 1),
        (PotentialClassifier(), turning > 0),
        (PotentialRegressor(catalog.huber(0)), field + 4 * TIME),
        (PotentialRegressor(Potential(abs(lam))), field + TIME),
    ):
        best = clone(model).fit(X, y).score(X, y)
        assert stream(model, X, y).score(X, y) > best - 0.02
