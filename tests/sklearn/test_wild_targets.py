"""A robust stream with wild targets is about as good as `fit`, or is refused."""

import pickle

import numpy as np
import pytest
import sympy as sp
from sklearn.base import clone

from numerics import InputError
from numerics.sklearn import PotentialRegressor
from tests.sklearn.streams import stream
from theory import Potential, catalog
from theory.symbols import lam

HUBER = catalog.huber(0)
ROBUST = {"huber": HUBER, "median": Potential(abs(lam)), "low": Potential(sp.Max(3 * lam, -lam))}
ROWS = np.arange(300)

SPOILS = {
    "fifth": lambda rng, y: np.where(rng.random(300) < 0.2, 99999, y),
    "any_size": lambda rng, y: y + (rng.random(300) < 0.2) * (-10.0) ** rng.integers(2, 12, 300),
    "first": lambda rng, y: np.where(ROWS < 1, 99999, y),
    "block": lambda rng, y: np.where(ROWS < 30, 99999, y),
    "shifted_block": lambda rng, y: y + 99999 * (ROWS < 15),
}


def table(rng, features=5):
    X = rng.standard_normal((1300, features))
    y = 50 + 10 * X.sum(axis=1) + 5 * rng.standard_normal(1300)
    return X[:300], y[:300], (X[300:], y[300:])


@pytest.mark.parametrize("spoil", SPOILS)
@pytest.mark.parametrize("name", ROBUST)
def test_a_stream_is_as_good_as_fit(name, spoil):
    for seed in range(3):
        rng, model = np.random.default_rng(seed), PotentialRegressor(ROBUST[name])
        X, y, test = table(rng)
        wild = SPOILS[spoil](rng, y)
        clean, spoilt = (clone(model).fit(X, targets).score(*test) for targets in (y, wild))
        assert spoilt > clean - 0.05
        assert stream(model, X, wild).score(*test) > spoilt - 0.05


@pytest.mark.parametrize("spoil", ["fifth", "first", "shifted_block"])
def test_unscaled_and_uncentred_features_change_nothing(spoil):
    rng, model = np.random.default_rng(0), PotentialRegressor(HUBER, standardize=False)
    X, y, (new, truth) = table(rng)
    wild = SPOILS[spoil](rng, y)
    for fitted in clone(model).fit(X + 3, wild), stream(model, X + 3, wild):
        assert fitted.score(new + 3, truth) > 0.9  # The true line has 0.95.


@pytest.mark.parametrize("spoil", ["fifth", "any_size"])
@pytest.mark.parametrize("name", ["huber", "median"])
def test_so_is_one_with_ten_rows_per_feature(name, spoil):
    lags = []
    for seed in range(3):
        rng, model = np.random.default_rng(seed), PotentialRegressor(ROBUST[name])
        X, y, test = table(rng, features=30)
        wild = SPOILS[spoil](rng, y)
        lags.append(clone(model).fit(X, wild).score(*test) - stream(model, X, wild).score(*test))
    assert np.mean(lags) < 0.03


@pytest.mark.parametrize("block", [250, 600])
def test_an_opening_block_of_wild_targets_that_outlasts_the_kept_rows_is_refused(block):
    X = np.random.default_rng(0).standard_normal((1500, 5))
    y, model = np.where(np.arange(1500) < block, 99999, X.sum(axis=1)), PotentialRegressor(HUBER)
    with pytest.raises(InputError, match="shuffle"):
        for rows in np.split(np.arange(1500), 150):
            model.partial_fit(X[rows], y[rows])


@pytest.mark.parametrize("name", ["huber", "median"])
def test_outliers_among_the_first_rows_do_not_spoil_the_fit_of_precise_data(name):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        X = rng.standard_normal((600, 10))
        y = X.sum(axis=1) + 0.005 * rng.standard_normal(600)
        wild = y + (rng.random(600) < 0.2) * rng.normal(0, 15, 600)
        assert PotentialRegressor(ROBUST[name]).fit(X, wild).score(X, y) > 0.999


def test_a_first_batch_of_wild_targets_does_not_choose_a_lasting_ridge():
    X, y, test = table(np.random.default_rng(0))
    model = PotentialRegressor(HUBER, covariance="diagonal").partial_fit(X[:40], y[:40] + 99999)
    assert model.partial_fit(X[40:], y[40:]).score(*test) > 0.9


@pytest.mark.parametrize("count", [20, 300])
def test_the_pickle_of_a_robust_stream_holds_no_rows(count):
    X, y, _ = table(np.random.default_rng(0))
    stored = pickle.dumps(stream(PotentialRegressor(HUBER), X[:count], y[:count]))
    assert not any(value.tobytes() in stored for value in [*X.flat, *y])


def test_a_stored_stream_goes_on_unless_it_needs_its_early_rows():
    rng = np.random.default_rng(0)
    X, y, test = table(rng)
    y = SPOILS["fifth"](rng, y)

    def resumed(count):
        stored = pickle.dumps(stream(PotentialRegressor(HUBER), X[:count], y[:count]))
        return stream(pickle.loads(stored), X[count:], y[count:])

    with pytest.raises(InputError, match=r"stored after 20 rows.*has 60 rows"):
        resumed(20)
    assert resumed(60).score(*test) > PotentialRegressor(HUBER).fit(X, y).score(*test) - 0.05
