"""Shuffled epochs, momentum, the ridge, schedules and averaging in `train`."""

import math
import pickle

import numpy as np
import pytest
import sympy as sp
from scipy import stats
from sklearn.linear_model import SGDRegressor

from numerics import (
    Cyclic,
    Diffusion,
    DivergenceError,
    InputError,
    Minibatch,
    Shared,
    Shuffled,
    Sitewise,
    TrainingSet,
    UnsupportedError,
    from_library,
    to_library,
    train,
)
from numerics.analysis.settings import differences
from tests.finite import literal
from tests.finite.literal import OPTIONS, TINY, TINY_TEST
from tests.finite.test_train import LOSSES, assert_mean
from theory import catalog

t = sp.Symbol("t")
DATA = TrainingSet.random(5, 2, inputs="gaussian")


def falling(time):
    return 0.1 / math.sqrt(1 + time)


def first_stream():
    return np.random.default_rng(0).spawn(1)[0]


def shuffled_orders(size, epochs):
    """The orders that the first run with seed 0 draws."""
    rng, order = first_stream(), list(range(size))
    for _ in range(epochs):
        for place in range(size):
            other = place + int(rng.random() * (size - place))
            order[place], order[other] = order[other], order[place]
        yield order.copy()


def picks(selection, epochs):
    """The picks of the first run with seed 0 on `DATA`."""
    if isinstance(selection, Minibatch):
        draws = first_stream().random((epochs * 10 // selection.size, selection.size))
        return np.eye(10)[(10 * draws).astype(int)].sum(axis=1)[..., None]
    orders = (
        shuffled_orders(10, epochs) if isinstance(selection, Shuffled) else [range(10)] * epochs
    )
    size = round(selection.batch_size(10))
    return [count for order in orders for count in literal.epoch_counts(order, size)]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize(
    "selection",
    [Cyclic(), Sitewise(1), Minibatch(1), Minibatch(5), Shuffled(1), Shuffled(4), Shuffled(99)],
    ids=str,
)
def test_every_option_matches_a_literal_loop(selection, options):
    gamma, counts, start = selection.time_per_step(10), picks(selection, 4), np.linspace(0, 1, 5)
    times = gamma * np.arange(1, len(counts) + 1)
    for (loss, value, epsilon), eta in zip(LOSSES, [falling, 0.05] * 4, strict=False):
        settings = {"eta": eta, "start": start, **options}
        expected = literal.optimised(DATA, counts, gamma, epsilon, **settings)
        run = train(DATA, times, selection=selection, loss=loss, runs=1, **settings)
        np.testing.assert_allclose(run.weights[0], expected, atol=1e-12)
        fields = DATA.X @ expected[-1] / np.sqrt(5)
        assert run.energy[-1] == pytest.approx(value(fields, DATA.y).sum())


@pytest.mark.parametrize("inputs", ["binary", "gaussian"])
@pytest.mark.parametrize("selection", [Sitewise(0.25), Shared(0.25)], ids=str)
def test_coins_with_every_option_match_a_literal_mask(selection, inputs):
    data, (loss, _, epsilon) = TrainingSet.random(5, 2, inputs=inputs), LOSSES[-1]
    shape = 8, 1500, 10, 5 if selection.per_weight else 1
    masks = np.random.default_rng(0).random(shape) < 0.25
    options = {"eta": lambda time: 2 / (1 + time), **OPTIONS[-1]}
    expected = literal.optimised(data, masks, 0.25, epsilon, **options)[-1]
    found = train(data, 2, selection=selection, loss=loss, runs=1500, **options).weights[:, 0]
    for statistic in (lambda w: w, np.square):
        assert_mean(statistic(found), statistic(expected).mean(0), stats.sem(statistic(expected)))


def test_two_shuffled_epochs_have_the_enumerated_law():
    counts = literal.every_sequence(3, Shuffled(1), 6)
    weights = literal.optimised(TINY, counts, 1 / 3, eta=0.3)[-1]
    exact = [literal.squared_error(each, weights) for each in (TINY, TINY_TEST)]
    np.testing.assert_allclose(exact, [0.861396014318, 0.212158391342], 0, 1e-12)
    run = train(TINY, 2, eta=0.3, selection=Shuffled(1), test=TINY_TEST, runs=1800)
    matches = np.isclose(run.weights, weights, rtol=0, atol=1e-12).all(axis=2)
    _, seen = np.unique(matches, axis=0, return_counts=True)  # Orthogonal examples commute.
    shares = np.unique(matches, axis=0).mean(axis=1)
    assert stats.chisquare(seen, 1800 * shares).pvalue > 1e-4
    assert_mean(np.hstack([run.energies / 3, run.test_errors]), exact)


@pytest.mark.parametrize("average", [False, True])
@pytest.mark.parametrize("schedule", ["constant", "invscaling"])
def test_shuffled_epochs_reproduce_scikit_learn(schedule, average):
    data = literal.diabetes()
    units = to_library(data, Shuffled(1), eta=0.3, ridge=5.0)
    peer = SGDRegressor(eta0=units["rate"], alpha=units["weight_decay"], learning_rate=schedule)
    peer.set_params(fit_intercept=False, shuffle=False, average=average)
    for order in shuffled_orders(data.size, 3):
        peer.partial_fit(data.X[order], data.y[order])
    eta = 0.3 if schedule == "constant" else 0.3 / (1 + data.size * t) ** 0.25
    options = {"eta": eta, "ridge": 5.0, "average_from": 0 if average else None}
    run = train(data, 3, selection=Shuffled(1), runs=1, **options)
    np.testing.assert_allclose(run.weights[0, 0] / np.sqrt(data.dim), peer.coef_, rtol=1e-9)


def test_a_library_averages_its_batch():
    coef, velocity = np.zeros(5), 0
    for rows in np.reshape(next(shuffled_orders(10, 1)), (2, 5)):
        X, y = DATA.X[rows], DATA.y[rows]
        velocity = 0.9 * velocity + X.T @ (X @ coef - y) / 5 + 0.2 * coef
        coef = coef - 0.1 * velocity
    settings = from_library(DATA, Shuffled(5), rate=0.1, weight_decay=0.2)
    run = train(DATA, 1, selection=Shuffled(5), momentum=0.9, runs=1, **settings)
    np.testing.assert_allclose(run.weights[0, 0] / np.sqrt(5), coef)


def test_a_schedule_changes_at_the_step_that_starts_its_epoch():
    data = TrainingSet.random(7, 7)  # 49·(1/49) is below 1
    for eta in sp.Piecewise((0.5, t < 1), (0, True)), lambda time: 0.5 if time < 1 else 0:
        run = train(data, [1, 3], eta=eta, selection=Shuffled(1), runs=1)
        np.testing.assert_array_equal(run.weights[0, 0], run.weights[0, 1])


def test_a_run_does_not_depend_on_how_it_is_cut_into_calls():
    options = {"eta": 0.1 * (1 - t / 900), "selection": Shuffled(3), "runs": 2, **OPTIONS[-1]}
    times = np.repeat(np.linspace(0, 900, 9001), 2)
    dense, sparse = (train(DATA, each, **options) for each in (times, times[[-3, -1]]))
    np.testing.assert_array_equal(dense.weights[:, [-3, -1]], sparse.weights)


@pytest.mark.parametrize(
    "options",
    [
        {"eta": 3, "selection": Shuffled(1)},
        {"eta": 1, "selection": Minibatch(1), "momentum": 0.9},
        {"eta": 1, "selection": Cyclic(), "ridge": 50},
        {"eta": 3 + t, "selection": Minibatch(1)},
        {"eta": 1, "selection": Shuffled(2), "ridge": 50, "loss": catalog.adatron(1)},
    ],
    ids=str,
)
def test_a_run_that_blows_up_is_refused(options):
    with pytest.raises(DivergenceError, match=r"(Shuffled|Minibatch|Cyclic)\(.*smaller eta"):
        train(DATA, 10, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"momentum": 1},
        {"momentum": -0.1},
        {"ridge": -1},
        {"average_from": -1},
        {"eta": 0.5 - t},
        {"eta": t * sp.Symbol("k")},
        {"eta": lambda time: np.nan},
    ],
    ids=lambda options: next(iter(options)),
)
def test_bad_options(options):
    with pytest.raises(InputError):
        train(DATA, 1, **{"eta": 0.1} | options)


def test_the_diffusion_takes_no_options():
    with pytest.raises(UnsupportedError, match="Sitewise"):
        train(DATA, 1, eta=0.1, selection=Diffusion(), momentum=0.5)


def test_results_carry_their_options():
    def run(eta=0.1 / (1 + t), **options):
        return train(DATA, 1, eta=eta, selection=Shuffled(2), runs=2, **options)

    plain, full = run(), pickle.loads(pickle.dumps(run(**OPTIONS[-1])))
    assert (
        differences(plain.declaration().model, full.declaration().model).keys()
        == OPTIONS[-1].keys()
    )
    assert (
        differences(plain.declaration().ensemble.model, full.declaration().ensemble.model).keys()
        == OPTIONS[-1].keys()
    )
    assert not differences(
        plain.declaration().model,
        run(0.1 / (1 + sp.Symbol("s")), nesterov=True).declaration().model,
    )
    assert "momentum=0.8, nesterov=True, ridge=0.3, average_from=0.4, selection=Shu" in repr(full)
    assert "momentum" not in repr(plain)
