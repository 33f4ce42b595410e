"""A penalty and an intercept in `train`."""

import numpy as np
import pytest
import sympy as sp
from scipy import stats
from sklearn.linear_model import SGDRegressor

from numerics import (
    Cyclic,
    Diffusion,
    InputError,
    LinearTheory,
    Minibatch,
    Shared,
    Shuffled,
    Sitewise,
    Teacher,
    TrainingSet,
    UnstableRateError,
    UnsupportedError,
    batch_minimum,
    compare,
    to_library,
    train,
    training_curve,
)
from tests.finite import literal
from tests.finite.test_optimisers import DATA, picks
from tests.finite.test_train import assert_mean
from theory import Potential, SquaredError, catalog
from theory.symbols import kappa, lam

L1 = Potential(2 * abs(lam))
BOX = Potential(sp.Piecewise((sp.oo, lam < 0.1), (0, lam <= 0.7), (sp.oo, True)))
PROXIMAL_MAPS = {
    None: lambda t, x: t,
    L1: lambda t, x: np.sign(t) * np.maximum(abs(t) - 2 * x, 0),
    BOX: lambda t, x: np.clip(t, 0.1, 0.7),
}
RULES = [{}, {"momentum": 0.6, "ridge": 0.5}, {"momentum": 0.5, "nesterov": True}]
SHIFTED = TrainingSet(DATA.X, DATA.y + 2)


def literal_run(counts, gamma, eta, penalty, momentum=0.0, nesterov=False, ridge=0.0):
    """The weights and then the intercept after each step, for picks by example and by site."""
    N, w, v, path = SHIFTED.dim, np.zeros(SHIFTED.dim + 1), 0, []
    for count in counts:
        errors = SHIFTED.y - w[..., :N] @ SHIFTED.X.T / np.sqrt(N) - w[..., N:]
        moves = np.column_stack([SHIFTED.X / np.sqrt(N), np.full(SHIFTED.size, 1 / N)])
        g = (errors[..., None] * moves * count).sum(axis=-2)
        g[..., :N] -= gamma * ridge * w[..., :N] / 2
        v = momentum * v + g
        w = w + eta * (g + momentum * v if nesterov else v)
        w[..., :N] = PROXIMAL_MAPS[penalty](w[..., :N], eta * gamma / (2 * (1 - momentum)))
        path.append(w)
    return np.array(path)


def weights_and_intercept(run):
    return np.concatenate([run.weights, run.intercept[..., None]], axis=-1)


@pytest.mark.parametrize("rule", RULES, ids=str)
@pytest.mark.parametrize("selection", [Cyclic(), Sitewise(1), Minibatch(5), Shuffled(4)], ids=str)
def test_each_step_matches_a_literal_loop(selection, rule):
    gamma, counts = selection.time_per_step(10), picks(selection, 4)
    times = gamma * np.arange(1, len(counts) + 1)
    for penalty in PROXIMAL_MAPS:
        options = {"eta": 0.1, "penalty": penalty, **rule}
        run = train(SHIFTED, times, selection=selection, intercept=True, test=DATA, **options)
        expected = literal_run(counts, gamma, **options)
        np.testing.assert_allclose(weights_and_intercept(run)[0], expected, atol=1e-12)
        fields = DATA.X @ expected[-1, :-1] / np.sqrt(5) + expected[-1, -1]
        assert run.energies[0, -1] == pytest.approx(np.sum((SHIFTED.y - fields) ** 2))
        assert run.test_errors[0, -1] == pytest.approx(np.mean((DATA.y - fields) ** 2))


@pytest.mark.parametrize("selection", [Sitewise(0.25), Shared(0.25)], ids=str)
def test_coins_match_a_literal_mask(selection):
    shape = 8, 1000, 10, 6 if selection.per_weight else 1
    options = {"eta": 0.2, "penalty": L1, **RULES[1]}
    expected = literal_run(np.random.default_rng(0).random(shape) < 0.25, 0.25, **options)[-1]
    run = train(SHIFTED, 2, selection=selection, intercept=True, runs=1000, **options)
    found = weights_and_intercept(run)[:, 0]
    for statistic in (lambda w: w, np.square):
        assert_mean(statistic(found), statistic(expected).mean(0), stats.sem(statistic(expected)))


@pytest.mark.parametrize("rule", RULES, ids=str)
@pytest.mark.parametrize("penalty", [L1, BOX, Potential(abs(lam) + sp.cosh(lam))], ids=str)
def test_batch_descent_converges_to_the_minimum(penalty, rule):
    data = TrainingSet.random(8, 5, teacher=Teacher(flip=0.1), inputs="gaussian")
    terms = {"ridge": rule.get("ridge", 0), "penalty": penalty, "intercept": True}
    best = batch_minimum(catalog.logistic(), data.X, data.y, **terms)
    run = train(data, 1000, eta=0.4, selection=Shared(1), loss=catalog.logistic(), **rule | terms)
    found = run.weights[0, 0]
    np.testing.assert_allclose([*found, run.intercept[0, 0]], [*best.weights, best.intercept], 1e-6)
    held = np.isin(best.weights, [0, 0.1, 0.7])
    assert held.any() and np.array_equal(found[held], best.weights[held])


@pytest.mark.parametrize(
    "selection", [Sitewise(), Shared(), Minibatch(2), Shuffled(5), Cyclic()], ids=str
)
def test_a_decaying_rate_takes_every_selection_to_the_minimum(selection):
    terms = {"ridge": 1.0, "penalty": L1, "intercept": True}
    best = batch_minimum(Potential(lam**2), SHIFTED.X, SHIFTED.y, task="regression", **terms)
    options = {"eta": lambda time: 1 / (20 + time), "momentum": 0.5, "runs": 4}
    run = train(SHIFTED, 20_000, selection=selection, **options, **terms)
    expected = np.tile([*best.weights, best.intercept], (4, 1))
    np.testing.assert_allclose(weights_and_intercept(run)[:, 0], expected, atol=0.05)


def test_the_intercept_is_that_of_scikit_learn():
    units = to_library(SHIFTED, Cyclic(), eta=0.3, ridge=0.5)
    peer = SGDRegressor(eta0=units["rate"], alpha=units["weight_decay"], learning_rate="constant")
    peer.set_params(shuffle=False).partial_fit(SHIFTED.X, SHIFTED.y)
    run = train(SHIFTED, 1, eta=0.3, ridge=0.5, selection=Cyclic(), intercept=True)
    np.testing.assert_allclose(run.weights[0, 0] / np.sqrt(5), peer.coef_)
    np.testing.assert_allclose(run.intercept[0], peer.intercept_)


@pytest.mark.parametrize("selection", [Minibatch(2), Diffusion()], ids=str)
def test_an_intercept_has_the_theory_of_a_column_of_ones(selection):
    ones = TrainingSet(np.column_stack([DATA.X, np.ones(10)]), SHIFTED.y)
    eta = 0.3 * 6 / 5  # The column counts in N.
    run = train(SHIFTED, [1, 3], eta=0.3, selection=selection, intercept=True, runs=400)
    linear = LinearTheory(ones, selection)
    assert_mean(run.energies, linear.curve(eta, [1, 3]).energy)
    with pytest.raises(UnstableRateError) as caught:
        train(SHIFTED, 1, eta=9, selection=selection, intercept=True)
    assert caught.value.max_rate == pytest.approx(linear.max_rate * 5 / 6)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"penalty": 0.1}, InputError, "must be a Potential"),
        ({"penalty": Potential(kappa * abs(lam))}, InputError, "parameters set"),
        ({"penalty": Potential(-(lam**4))}, InputError, "bounded below"),
        ({"penalty": L1, "selection": Diffusion()}, UnsupportedError, "penalty"),
        ({"penalty": L1, "eta": 3, "selection": Shared(1)}, UnstableRateError, "smaller eta"),
        ({"intercept": 0.5}, InputError, "True or False"),
        ({"loss": catalog.hinge(), "task": "regression"}, InputError, "least at 0"),
    ],
)
def test_refusals(options, error, words):
    with pytest.raises(error, match=words):
        train(SHIFTED, 10, **{"eta": 0.1} | options)


@pytest.mark.parametrize(("name", "value"), [("penalty", L1), ("intercept", True)])
def test_the_predictions_do_not_ignore_these_options(name, value):
    linear, options = LinearTheory(literal.TINY), {name: value}
    for predict in (
        lambda: linear.curve(0.1, 1, **options),
        lambda: training_curve(SquaredError(), 2, 1, **options),
    ):
        with pytest.raises((TypeError, InputError), match=name):
            predict()
    run = train(literal.TINY, 1, eta=0.1, **options)
    assert compare(linear.curve(0.1, 1), run).differing == (name,)
    curve = training_curve(SquaredError(), 2, 1, eta=0.1, paths=256, runs=2)
    runs = [train(TrainingSet.random(10, 2, seed=k), 1, eta=0.1, **options) for k in range(2)]
    assert compare(curve, runs).differing == (name,)
