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


def table(rng):
    X = rng.standard_normal((1300, 5))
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


def test_a_first_batch_of_wild_targets_cannot_choose_a_lasting_ridge():
    X, y, _ = table(np.random.default_rng(0))
    model = PotentialRegressor(HUBER, covariance="diagonal").partial_fit(X[:40], y[:40] + 99999)
    before = pickle.dumps(model)
    with pytest.raises(InputError, match="beyond the earlier ones"):
        model.partial_fit(X[40:], y[40:])
    assert pickle.dumps(model) == before


def test_a_robust_stream_holds_no_rows():
    X, y, _ = table(np.random.default_rng(0))
    stored = pickle.dumps(stream(PotentialRegressor(HUBER), X, y))
    assert not any(value.tobytes() in stored for value in [*X.flat, *y])
