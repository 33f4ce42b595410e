"""`LinearTheory.curve`, and the rates with momentum, a ridge and a test set."""

import pickle

import numpy as np
import pytest
import sympy as sp

from numerics import (
    Diffusion,
    DivergenceError,
    InputError,
    LinearTheory,
    Minibatch,
    Shared,
    Shuffled,
    Sitewise,
    TrainingSet,
    UnsupportedError,
    compare,
    train,
)
from numerics.finite.linear import forecast
from numerics.finite.optimiser import Optimiser
from tests.finite import literal
from tests.finite.literal import KINDS, OPTIONS, TINY, TINY_TEST, awkward_set

t = sp.Symbol("t")
TEST = awkward_set("real", seed=1)
SELECTIONS = [Sitewise(0.3), Shared(0.2), Minibatch(2), Sitewise(1)]
HEAVY = [{"ridge": 0.8}, {"momentum": 0.9}, {"momentum": 0.6, "nesterov": True, "ridge": 0.3}]


def uneven_sets(size, dim, noise=0.5):
    """Training and test examples with correlated features and unequal lengths."""
    rng = np.random.default_rng(0)
    X = (rng.standard_normal((2 * size, dim)) / np.sqrt(np.arange(1, dim + 1)) + 0.2) * 2
    X *= rng.uniform(0.5, 1.5, (2 * size, 1))
    y = X @ rng.standard_normal(dim) / np.sqrt(dim) + noise * rng.standard_normal(2 * size)
    return TrainingSet(X[:size], y[:size]), TrainingSet(X[size:], y[size:])


def values(curve):
    return np.array([curve.energy, curve.test_error])


@pytest.mark.parametrize(
    ("size", "options", "expected"),
    [
        (1, {}, [1.401608864175, 0.100181354866]),
        (1, {"momentum": 0.5}, [1.290879538738, 0.205183471465]),
        (2, {"momentum": 0.5, "nesterov": True, "ridge": 0.4}, [0.786893412030, 1.009219705718]),
        (
            2,
            {"momentum": 0.5, "nesterov": True, "ridge": 0.4, "average_from": 2 / 3},
            [0.903293370708, 0.680589104341],
        ),
    ],
)
def test_four_steps_against_every_sequence_of_picks(size, options, expected):
    gamma, counts = size / 3, literal.every_sequence(3, Minibatch(size), 4)

    def eta(time):
        return 0.3 - 0.05 * time / gamma

    linear = LinearTheory(TINY, Minibatch(size))
    curve = linear.curve(eta, 4 * gamma, test=TINY_TEST, **options)
    np.testing.assert_allclose([*curve.training_energy, *curve.test_error], expected, 0, 1e-12)
    weights = literal.optimised(TINY, counts, gamma, eta=eta, **options)[-1]
    enumerated = [literal.squared_error(each, weights) for each in (TINY, TINY_TEST)]
    np.testing.assert_allclose(enumerated, expected, 0, 1e-12)


@pytest.mark.parametrize("selection", SELECTIONS, ids=str)
@pytest.mark.parametrize("kind", KINDS)
def test_small_problems_are_exact(kind, selection):
    data, start = awkward_set(kind), np.linspace(-1, 1, 5)
    linear = LinearTheory(data, selection)
    rate, times = 0.1 * min(linear.max_rate, 1), linear.gamma * np.arange(1, 13)
    for options, eta in zip(OPTIONS, [rate, lambda time: rate / (1 + time)] * 3, strict=False):
        expected = literal.dense_curve(data, TEST, selection, 12, eta, start, **options)
        curve = linear.curve(eta, times, start=start, test=TEST, **options)
        np.testing.assert_allclose(values(curve), expected, rtol=1e-9)
        alone = linear.curve(eta, [times[-1], 0, times[3]], start=start, **options).energy
        np.testing.assert_allclose(alone[[0, 2]], expected[0, [-1, 3]], rtol=1e-8)


@pytest.mark.parametrize("share", [0.1, 0.9])
@pytest.mark.parametrize("selection", [Minibatch(1), Shared(0.1), Sitewise(0.1)], ids=str)
@pytest.mark.parametrize("options", [{}, {"momentum": 0.97}, OPTIONS[-1]], ids=str)
def test_few_nodes_meet_the_tolerance(selection, options, share):
    data, test = uneven_sets(60, 12)
    linear = LinearTheory(data, selection)
    rate = share * linear.max_rate(**{k: v for k, v in options.items() if k != "average_from"})
    times = linear.gamma * np.array([0, 7, 100, 300])
    problem = forecast.Forecast(data, selection, times, np.zeros(12), test)
    for eta in rate, sp.Piecewise((rate, t < 0.9 * times[-1]), (rate / 10, True)):
        exact = problem.values(Optimiser(eta, **options), 0, exact_work=np.inf)
        for tolerance in 1e-2, 1e-4:
            found = problem.values(Optimiser(eta, **options), tolerance, exact_work=0)
            np.testing.assert_allclose(found, exact, rtol=tolerance)


@pytest.mark.parametrize(
    ("usual", "burst", "first", "last"), [(0.1, 1.6, 27, 27.15), (0, 0.8, 29.7, 30)]
)
def test_a_burst_of_the_rate_is_not_stepped_over(usual, burst, first, last):
    data, test = uneven_sets(60, 12)
    largest = LinearTheory(data, Sitewise(0.02)).max_rate
    rule = Optimiser(lambda time: largest * (burst if first < time < last else usual))
    problem = forecast.Forecast(data, Sitewise(0.02), np.array([30.0]), np.zeros(12), test)
    exact = problem.values(rule, 0, exact_work=np.inf)
    for tolerance in 1e-2, 1e-3:
        np.testing.assert_allclose(problem.values(rule, tolerance, 0), exact, rtol=tolerance)


@pytest.mark.parametrize("power", [0.5, 2])
def test_a_power_law_meets_the_tolerance_without_nodes_of_its_own(power):
    data, test = uneven_sets(60, 12)
    rule = Optimiser(LinearTheory(data, Minibatch(1)).max_rate / (1 + 3 * t) ** power)
    problem = forecast.Forecast(data, Minibatch(1), np.array([0.1, 10]), np.zeros(12), test)
    exact = problem.values(rule, 0, exact_work=np.inf)
    for tolerance in 1e-2, 1e-4:
        np.testing.assert_allclose(problem.values(rule, tolerance, 0), exact, rtol=tolerance)


def test_a_large_problem_meets_its_tolerance():
    linear, times = LinearTheory(uneven_sets(1500, 120)[0], Minibatch(4)), [0.2, 1]
    exact = linear.energy_curve(1.0, times, tolerance=1e-9)
    errors = np.abs(linear.energy_curve(1.0, times) / exact - 1)
    assert 0 < errors.max() < 1e-4
    np.testing.assert_array_equal(linear.curve(1.0, times).energy, linear.energy_curve(1.0, times))


def test_one_long_example_makes_a_schedule_unstable():
    """Uncorrelated modes would spread this example's noise over all the others, and miss it."""
    data = TrainingSet.random(40, 10, inputs="gaussian")
    X = data.X * np.append(6.0, np.ones(399))[:, None]
    linear = LinearTheory(TrainingSet(X, data.y), Minibatch(1))
    rate = 2.3 * linear.max_rate
    for eta in rate, lambda time: rate:
        with pytest.raises(DivergenceError, match="unstable with Minibatch"):
            linear.curve(eta, 40)


@pytest.mark.parametrize("options", HEAVY, ids=str)
@pytest.mark.parametrize("selection", SELECTIONS, ids=str)
@pytest.mark.parametrize("kind", ["real", "binary", "unscaled"])
def test_the_largest_rate_against_the_dense_operator(kind, selection, options):
    data = awkward_set(kind, dim=3)
    linear = LinearTheory(data, selection)
    largest = linear.max_rate(**options)
    below, above = largest * (1 - 1e-6), largest * (1 + 1e-6)
    growth = [literal.growth_per_step(data, selection, eta, **options) for eta in (below, above)]
    assert growth[0] < 1 < growth[1]
    assert train(data, 1, eta=below, selection=selection, runs=1, **options).energy
    with pytest.raises(DivergenceError, match=f"{largest:.7g}"):
        train(data, 1, eta=above, selection=selection, **options)
    with pytest.raises(DivergenceError, match=f"{largest:.7g}"):
        linear.curve(above, 1, **options)


@pytest.mark.parametrize("nesterov", [False, True])
@pytest.mark.parametrize("momentum", [0.999, 0.9999])
def test_the_largest_rate_keeps_its_digits_at_high_momentum(momentum, nesterov):
    data, options = awkward_set("real", dim=3), {"momentum": momentum, "nesterov": nesterov}
    largest = LinearTheory(data, Minibatch(2)).max_rate(**options)
    rates = largest * (1 - 1e-5), largest * (1 + 1e-5)
    below, above = (literal.growth_per_step(data, Minibatch(2), eta, **options) for eta in rates)
    assert below < 1 < above


def test_the_largest_rate_is_still_a_number():
    largest = LinearTheory(TINY, Minibatch(1)).max_rate
    assert largest == largest() == pickle.loads(pickle.dumps(largest))
    assert largest(ridge=1e-12) == pytest.approx(largest, rel=1e-9)


@pytest.mark.parametrize("options", [{"momentum": 0.8}, OPTIONS[-1]], ids=str)
@pytest.mark.parametrize("aim", ["energy", "test_error"])
def test_the_best_rate_beats_a_scan(aim, options):
    data, test = uneven_sets(24, 16, noise=1.5)
    linear = LinearTheory(data, Minibatch(4))
    best = linear.best_rate(8, test=test if aim == "test_error" else None, **options)
    largest = linear.max_rate(**{k: v for k, v in options.items() if k != "average_from"})
    rates = [best, 0.98 * best, 1.02 * best, *largest * np.geomspace(1e-3, 0.99, 20)]
    scan = [getattr(linear.curve(eta, 8, test=test, **options), aim)[0] for eta in rates]
    assert np.argmin(scan) == 0


@pytest.mark.parametrize("noise", [0.0, 2.0])
def test_the_rough_search_for_a_large_problem_is_checked(monkeypatch, noise):
    linear = LinearTheory(uneven_sets(300, 30, noise)[0], Minibatch(4))
    thorough = linear.best_rate(4, momentum=0.5)
    monkeypatch.setattr(forecast, "CHEAP_NOISE", 0)
    found = linear.best_rate(4, momentum=0.5)
    energies = [linear.curve(eta, 4, momentum=0.5).energy for eta in (found, thorough)]
    assert energies[0] == pytest.approx(energies[1], rel=1e-4)


def test_the_curve_meets_compare():
    data, test = uneven_sets(40, 8)
    options = {"momentum": 0.5, "ridge": 0.2, "average_from": 2.0, "test": test}
    eta, times = 0.1 / (1 + t), [0.5, 2, 5]
    curve = pickle.loads(
        pickle.dumps(LinearTheory(data, Minibatch(4)).curve(eta, times, **options))
    )
    run = train(data, times, eta=eta, selection=Minibatch(4), runs=400, **options)
    for quantity in "energy", "training_energy", "test_error":
        compare(curve, run, quantity=quantity).check()
    other = train(data, times, eta=eta, selection=Minibatch(4), test=data, ridge=0.2)
    assert set(compare(curve, other).differing) == {"momentum", "average_from", "test"}
    assert "selection=Minibatch(size=4), tolerance=0.0001" in repr(curve)


def test_shuffled_noise_is_exact_while_the_residuals_stay_put():
    """At second order in a small rate, the approximation has the spread of all the orders."""
    data, eta = awkward_set("real", size=5, dim=2), 1e-4
    start = LinearTheory(data).minimum_weights
    weights = literal.optimised(
        data, literal.every_sequence(5, Shuffled(2), 3), 1 / 3, eta=eta, start=start
    )
    problem = forecast.Forecast(data, Shuffled(2), np.arange(1, 4) / 3, start, None)
    minimum = LinearTheory(data).minimum_energy
    expected = [5 * literal.squared_error(data, each) - minimum for each in weights]
    found = problem.values(Optimiser(eta), 1e-4)[0] - minimum
    np.testing.assert_allclose(found, expected, atol=10 * eta * expected[0])


def test_shuffled_epochs_are_predicted_where_runs_confirm_it():
    data, test = uneven_sets(410, 10, noise=1.0)
    linear, options = LinearTheory(data, Shuffled(16)), {"momentum": 0.8, "test": test}
    eta, times = linear.best_rate(3, **options), [0.5, 1, 2.5, 3]
    curve = linear.curve(eta, times, **options)
    run = train(data, times, eta=eta, selection=Shuffled(16), runs=1000, **options)
    np.testing.assert_allclose(values(curve), values(run), rtol=curve.tolerance)
    replaced = LinearTheory(data, Minibatch(16)).curve(eta, 3, **options)
    assert replaced.energy > (1 + curve.tolerance) * run.energy[-1]
    assert "Shuffled(size=16)" in repr(linear)


def test_shuffled_epochs_are_refused_elsewhere():
    linear = LinearTheory(TINY, Shuffled(1))
    for call in (
        lambda: linear.curve(0.3, 2, test=TINY_TEST),
        lambda: linear.curve(0.01, 0.7, tolerance=1e-6),
        lambda: linear.best_rate(2),
        lambda: linear.max_rate,
        lambda: linear.critical_rate,
        lambda: linear.stationary_energy(0.1),
    ):
        with pytest.raises(UnsupportedError, match=r"Shuffled\(size=1\).*Use train"):
            call()


def test_one_shuffled_batch_is_batch_descent():
    linear, batch = LinearTheory(TINY, Shuffled(3)), LinearTheory(TINY, Shared(1))
    assert linear.max_rate == batch.max_rate
    run = train(TINY, 5, eta=0.2, selection=Shuffled(3), momentum=0.5)
    assert linear.curve(0.2, 5, momentum=0.5).energy == pytest.approx(run.energy, rel=1e-12)


def test_the_diffusion_has_only_the_plain_energy():
    linear = LinearTheory(TINY, Diffusion())
    for options in {"momentum": 0.5}, {"test": TINY_TEST}:
        with pytest.raises(UnsupportedError, match="Sitewise"):
            linear.curve(0.1, 1, **options)


@pytest.mark.parametrize(
    "call",
    [
        lambda linear: linear.curve(0.1, 1, test=TEST),
        lambda linear: linear.curve(0.1, 1, tolerance=0),
        lambda linear: linear.curve(0.1 - t, 1),
        lambda linear: linear.curve(0.1, 1).test_error,
        lambda linear: linear.curve(0.1, 1e15, momentum=0.1),
        lambda linear: linear.max_rate(momentum=1),
    ],
)
def test_bad_arguments(call):
    with pytest.raises(InputError):
        call(LinearTheory(TINY, Minibatch(1)))
