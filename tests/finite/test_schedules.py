"""A schedule is a function of one number, wherever it is taken."""

import math

import numpy as np
import pytest

from numerics import (
    Cyclic,
    GradientDescent,
    InputError,
    LinearTheory,
    Shared,
    simulate,
    train,
    training_curve,
)
from tests.finite import literal
from theory import SquaredError, catalog

DATA = literal.awkward_set("real")
SCHEDULES = {
    "least of two": lambda t: 0.1 * np.min([(t + 0.1) / 2, (2 / (t + 0.1)) ** 0.5]),
    "milestones": lambda t: 0.1 * 0.1 ** np.sum([t >= m for m in (1, 3)]),
    "milestones and decay": lambda t: 0.1 / (1 + t) * 0.5 ** np.sum(t >= np.array([1, 3])),
    "added conditions": lambda t: 0.1 * 0.5 ** ((t >= 1) + (t >= 3)),
    "a window": lambda t: 0.1 / (1 + t) * (1 + np.all([t > 1.5, t < 2.5])),
    "a reduction": lambda t: 0.1 / (1 + np.max(t)) + 0 * t,
    "a product": lambda t: 0.1 / (1 + np.dot(t, t)) + 0 * t,
    "a branch": lambda t: 0.1 if t < 2 else 0.1 * math.exp(-t),
    "arithmetic": lambda t: np.where(t < 2, 0.1, np.clip(np.cos(t) ** 2, 0.01, 0.05)),
    "a constant": lambda t: 0.1,
}


def tabulated(eta):
    """The same schedule, which cannot be called with more than one number."""
    return lambda time: float(eta(float(time)))


@pytest.mark.parametrize("eta", SCHEDULES.values(), ids=SCHEDULES)
def test_training_and_its_theory_take_the_rate_of_each_step(eta):
    w, rows = np.zeros(DATA.dim), DATA.X / np.sqrt(DATA.dim)
    for step in range(4 * DATA.size):
        row, target = rows[step % DATA.size], DATA.y[step % DATA.size]
        w = w + eta(step / DATA.size) * (target - row @ w) * row
    np.testing.assert_allclose(train(DATA, 4, eta=eta, selection=Cyclic()).weights[0, 0], w)

    expected = literal.dense_curve(DATA, DATA, Shared(0.5), 8, eta, np.zeros(DATA.dim))[0, -1]
    assert LinearTheory(DATA, Shared(0.5)).curve(eta, 4).energy == pytest.approx(expected)


@pytest.mark.parametrize("name", ["least of two", "milestones and decay", "added conditions"])
def test_so_do_the_mean_field_theory_and_one_pass(name):
    rates = SCHEDULES[name], tabulated(SCHEDULES[name])
    options = {"selection": Shared(0.5), "paths": 512, "runs": 2}
    given, expected = (training_curve(SquaredError(), 2, 4, eta=eta, **options) for eta in rates)
    np.testing.assert_allclose(given.Q, expected.Q, rtol=1e-5)
    rules = (GradientDescent(catalog.logistic(), rate=rate) for rate in rates)
    given, expected = (simulate(rule, 4, dim=20, runs=2) for rule in rules)
    np.testing.assert_allclose(given.error, expected.error)


def test_arithmetic_takes_few_calls_in_a_long_run():
    calls = []
    train(DATA, 10_000, eta=lambda t: calls.append(1) or 0.1 / np.sqrt(1 + t), runs=1)
    assert len(calls) < 100


@pytest.mark.parametrize(
    ("eta", "words"),
    [
        (lambda t: 1 / t, "at time = 0"),
        (lambda t: [0.1, 0.2], "one number"),
        (lambda t: None, "nan"),
    ],
)
def test_bad_schedules(eta, words):
    with pytest.raises(InputError, match=words):
        train(DATA, 1, eta=eta)
