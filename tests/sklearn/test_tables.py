"""Tables as people have them give the quality of clean, shuffled ones."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone, is_classifier
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.preprocessing import scale

from numerics import InputError
from numerics.sklearn import PotentialClassifier, PotentialRegressor
from tests.sklearn.streams import stream
from theory import catalog

KINDS = ["full", "diagonal", "scalar"]
HUBER = catalog.huber(0)
SIZE = 3000


def fits(model, X, y):
    return clone(model).fit(X, y), stream(clone(model), X, y)


def late(X):
    X[:1100, 0] = 0
    return X + np.array([2020, 0, 0])


def faint_at_first(X):
    X[:1500, 0] *= 1e-7
    return X


def years(X):
    X[:, 0] = np.repeat(np.arange(5), SIZE // 5) - 2
    return X + np.array([2022, 0, 0])


def clock(X):
    ticks = np.arange(SIZE)
    X[:, 0] = scale(ticks)
    return np.column_stack([1.7e18 + 256 * ticks, X[:, 1:]])


def extreme_units(X):
    return X * [1e200, 1e-200, 1]


@pytest.mark.parametrize("covariance", KINDS)
@pytest.mark.parametrize("table", [late, faint_at_first, years, clock, extreme_units])
def test_awkward_columns_cost_nothing(table, covariance):
    rng = np.random.default_rng(0)
    clean = rng.standard_normal((SIZE, 3))
    X = table(clean)  # This leaves the clean form of the table in `clean`.
    y = 2 * clean[:, 0] + clean[:, 1] + rng.standard_normal(SIZE)
    for model, peer, targets in (
        (PotentialRegressor(), LinearRegression(), y),
        (PotentialRegressor(HUBER), LinearRegression(), y),
        (PotentialClassifier(), LogisticRegression(), y > 0),
    ):
        best = peer.fit(clean, targets).score(clean, targets)
        assert (
            model.set_params(covariance=covariance).fit(X, targets).score(X, targets) > best - 0.025
        )
        try:
            assert stream(clone(model), X, targets).score(X, targets) > best - 0.025
        except InputError as error:
            # Classes that follow the time cost these covariances up to a third of the log-loss.
            assert is_classifier(model) and covariance != "full" and table in (years, clock)
            assert "shuffle" in str(error)


@pytest.mark.parametrize("stored", [np.float32, np.float64])
def test_shares_that_sum_to_one_in_float32_are_constant(stored):
    rng = np.random.default_rng(0)
    shares = rng.dirichlet(np.ones(8), 300).astype(np.float32)
    X = np.column_stack([shares[:, 0], shares.sum(axis=1)]).astype(stored)
    assert len(set(X[:, 1])) > 1
    for fitted in fits(PotentialRegressor(), X, X[:, 0] + 0.1 * rng.standard_normal(300)):
        assert fitted.coef_[1] == 0


@pytest.mark.parametrize(
    ("covariance", "rows", "value"),
    [
        *((kind, [7], 99999) for kind in KINDS),
        *((kind, [0], -999) for kind in KINDS),
        *((kind, [0, 1, 2], 123456.7) for kind in KINDS),
        ("full", slice(3, None, 20), 99999),
    ],
    ids=str,
)
def test_wild_targets_do_not_move_hubers_fit(rows, value, covariance):
    X, y = load_diabetes(return_X_y=True, scaled=False)
    model, wild = PotentialRegressor(HUBER, covariance=covariance), y[:300].copy()
    wild[rows] = value
    clean = clone(model).fit(X[:300], y[:300]).score(X[300:], y[300:])
    for fitted in fits(model, X[:300], wild):
        assert fitted.score(X[300:], y[300:]) > clean - 0.05


def test_a_burst_of_wild_targets_does_not_become_the_scale():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((SIZE, 3))
    y = X.sum(axis=1) + 0.1 * rng.standard_normal(SIZE)
    wild, burst = np.where(np.arange(SIZE) < 2700, y, 99999), np.arange(2700, SIZE)
    assert PotentialRegressor(HUBER).fit(X, wild).score(X, y) > 0.99
    streamed = stream(PotentialRegressor(HUBER), X[:2700], y[:2700])
    with pytest.raises(InputError, match="lie beyond"):  # As one batch, it could be sorted rows.
        streamed.partial_fit(X[burst], wild[burst])
    for rows in np.split(burst, 60):
        streamed.partial_fit(X[rows], wild[rows])
    assert streamed.score(X, y) > 0.99


@pytest.mark.parametrize("number", [999, -999, 99999, 1e20])
def test_a_number_is_a_number(number):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 10, (200, 2))
    y = X.sum(axis=1) + rng.standard_normal(200)
    new = np.array([[number, 1.0]])
    model = PotentialRegressor().fit(X, y)
    assert_allclose(model.predict(new), new @ model.coef_ + model.intercept_)
    assert PotentialClassifier().fit(X, y > 10).predict(new) == (number > 0)
    X[::20, 0], y[5::20] = number, number
    exact = LinearRegression().fit(scale(X), y).predict(scale(X))
    for fitted in fits(PotentialRegressor(ridge=1e-9), X, y):
        assert_allclose(fitted.predict(X), exact, atol=1e-5 * abs(number))


@pytest.mark.parametrize("kind", [PotentialClassifier, PotentialRegressor])
def test_masks_are_refused(kind):
    X = np.random.default_rng(0).standard_normal((40, 2))
    y = (X[:, 0] > 0) * 1
    model, hidden = kind().fit(X, y), np.ma.masked_greater(X, 1)
    for rows, targets in (hidden, y), (list(hidden), y), (X, np.ma.masked_equal(y, 1)):
        for method in clone(model).fit, model.partial_fit, model.score:
            with pytest.raises(InputError, match="masked"):
                method(rows, targets)
    assert model.score(np.ma.array(X), np.ma.array(y), np.ones(40)) == model.score(X, y)


@pytest.mark.parametrize("value", [99999, -999])
@pytest.mark.parametrize("model", [PotentialClassifier(), PotentialRegressor(HUBER)], ids=str)
def test_one_wild_entry_is_refused_and_a_sparse_column_is_not(model, value):
    X = np.random.default_rng(0).standard_normal((300, 3))
    y = (X[:, 0] + X[:, 1] > 0) * 1
    X[:, 2] = 0
    X[:3, 2] = value, 1, 2
    assert model.fit(X, y).score(X, y) > 0.6
    X[7, 1] = value
    with pytest.raises(InputError, match=r"X\[7, 1\].*drop it"):
        model.fit(X, y)
