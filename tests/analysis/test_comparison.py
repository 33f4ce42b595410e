"""z-scores, verdicts and the extrapolation in 1/N."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import sympy as sp
from matplotlib.figure import Figure
from scipy import stats

from numerics import (
    Diffusion,
    GradientDescent,
    InputError,
    LinearTheory,
    Minibatch,
    Shared,
    Sitewise,
    Teacher,
    TrainingSet,
    compare,
    equilibrium,
    learning_curve,
    simulate,
    train,
    training_curve,
)
from numerics.analysis.comparison import DisagreementError, UndecidedError
from numerics.analysis.settings import same
from theory import Potential, SquaredError, catalog
from theory.symbols import kappa, lam

ALPHAS = [1, 2, 5]


@pytest.fixture(scope="module")
def wall():
    return catalog.hard_wall().effective(beta=1)


@pytest.fixture(scope="module")
def curve(wall):
    return learning_curve(wall, [5, 0.5, 2, 1, 3], covariance="scalar")


@pytest.fixture(scope="module")
def runs(wall):
    return {n: simulate(wall, ALPHAS, dim=n, covariance="scalar", runs=2000) for n in (20, 40, 80)}


def test_z_is_students_statistic():
    samples = np.random.default_rng(0).normal([1, 2], [0.1, 3], (30, 2))
    expected = stats.ttest_1samp(samples, np.array([[1.1, 2]])).statistic
    np.testing.assert_allclose(compare([1.1, 2], samples).z, expected)
    np.testing.assert_allclose(compare(1.1, samples[:, 0]).z, expected[:1])


def test_the_verdict_names_the_point_and_respects_both_limits():
    comparison = compare(lambda eta: 2 * eta, [2.1, 4.7], stderr=[0.1, 0.2], at=[1, 2])
    assert comparison.check() is comparison
    with pytest.raises(DisagreementError, match=r"(?s)= 2 the gap is more than 3 .* 3\.5"):
        comparison.check(sigmas=3)
    assert comparison.agrees(precision=0.051)
    assert not comparison.agrees(precision=0.049)
    assert not compare(1, 2, stderr=0.1)


@pytest.mark.parametrize(
    ("predicted", "measured", "stderr", "agrees"),
    [
        (1, 1, np.nan, False),
        (1, 2, np.inf, False),
        (1, 1 + 1e-6, 0, False),
        (1e-20, 0, 0, False),
        (np.nan, 1, 1, False),
        (np.inf, 1, 1, False),
        (np.inf, np.inf, 0, False),
        (1, np.nan, 1, False),
        (0, 0, 0, True),
        (1, 1 + 1e-14, 1e-16, True),
    ],
)
def test_degenerate_values_agree_only_when_equal(predicted, measured, stderr, agrees):
    comparison = compare(predicted, measured, stderr=stderr)
    assert comparison.agrees() is agrees
    assert "predicted" in repr(comparison)


def test_one_run_never_agrees():
    with pytest.raises(UndecidedError, match="at least two runs"):
        compare(1.0, [1.0]).check()


@pytest.mark.parametrize(
    ("counts", "correlation"), [((60, 60, 60), 0), ((90, 60, 40), 0), ((60, 60, 60), 0.95)]
)
def test_extrapolation_removes_the_bias_and_its_errors_are_calibrated(counts, correlation):
    rng, points = np.random.default_rng(0), 4000
    common = rng.standard_normal((max(counts), points))
    samples = {}
    for dim, count in zip((10, 20, 50), counts, strict=True):
        own = rng.standard_normal((count, points))
        noise = correlation * common[:count] + np.sqrt(1 - correlation**2) * own
        samples[dim] = 3 + 20 / dim + noise / np.sqrt(dim)
    z = compare(3, samples).z
    assert abs(z.mean()) < 4 / np.sqrt(points)
    assert z.std() == pytest.approx(stats.t(59).std(), abs=4 / np.sqrt(2 * points))


def test_two_sizes_give_richardsons_formula():
    comparison = compare(0, {100: [1.0, 3.0], 200: [4.0, 5.0, 6.0]})
    assert comparison.measured == pytest.approx(2 * 5 - 2)
    assert comparison.stderr == pytest.approx(np.sqrt(4 / 3 + 1))


def test_a_curve_agrees_with_the_limit_and_not_with_a_small_system(curve, runs):
    comparison = compare(curve, list(runs.values())).check(precision=0.02)
    assert comparison.predicted == pytest.approx([0.2711470, 0.2042462, 0.1196050], abs=1e-6)
    assert "∞ from 20, 40, 80" in repr(comparison)
    assert not compare(curve, simulate(curve.rule, ALPHAS, dim=8, covariance="scalar", runs=4000))
    assert repr(pickle.loads(pickle.dumps(comparison))) == repr(comparison)


def test_different_settings_are_shown(wall, runs):
    comparison = compare(learning_curve(wall, ALPHAS), runs[80])
    assert "differing=covariance" in repr(comparison)
    assert not comparison.agrees()


def test_an_equilibrium_state_against_exact_on_line_learning():
    rule = catalog.quadratic().effective(beta=1)
    simulations = [simulate(rule, ALPHAS, dim=dim, runs=200) for dim in (20, 40)]
    state = equilibrium(rule, ALPHAS)
    assert compare(state, simulations).verdict() == "different settings"
    assert compare(state, simulations).differing == ("learning",)
    assert compare(state, simulations, across="learning").agrees(precision=0.05)
    assert compare(state, simulations, across="learning", quantity="R").agrees(precision=0.05)
    with pytest.raises(InputError, match="has no 'gibbs_error'"):
        compare(state, simulations, quantity="gibbs_error")


def test_training_against_predicted_energies(curve):
    data = TrainingSet.random(dim=10, alpha=3, seed=0)
    linear, run = LinearTheory(data), train(data, [0, 1, 4], eta=0.5, runs=400)
    assert compare(linear.energy_curve(0.5, run.times), run).agrees(precision=0.05)
    assert not compare(lambda times: linear.energy_curve(0.7, times), run).agrees()
    with pytest.raises(InputError, match="error over alpha"):
        compare(curve, run)
    with pytest.raises(InputError, match="share a training set"):
        compare(1.0, [run, run])


def test_mismatches_are_refused(wall, curve, runs):
    small, large = runs[20], runs[40]
    for arguments, message in [
        ((learning_curve(wall, [1, 2.0001, 5], covariance="scalar"), small), "not interpolate"),
        ((small, curve), "prediction first"),
        ((small, large), "prediction first"),
        ((curve, small.errors), "at="),
        (([0.3, 0.2], small), "one value per point"),
        ((small.error, small.error), "means need stderr"),
        ((curve, [small, small]), "different N"),
        ((curve, [small, replace(large, teacher=Teacher(flip=0.1))]), "differ in teacher"),
        ((curve, [small, replace(large, alphas=np.array([1, 2, 6]))]), "their grids"),
        ((1, []), "shape"),
        ((1, {}), "each N"),
    ]:
        with pytest.raises(InputError, match=message):
            compare(*arguments)


def test_the_plot_shows_the_whole_curve_and_the_error_bars(curve, runs):
    ax = compare(curve, runs[80]).plot(Figure().subplots())
    assert ax.lines[0].get_xdata().tolist() == [0.5, 1, 2, 3, 5]
    bars = np.array(ax.collections[0].get_segments())[:, :, 1]
    np.testing.assert_allclose(bars.mean(axis=1), runs[80].error)
    np.testing.assert_allclose(np.diff(bars)[:, 0], 2 * runs[80].stderr)
    assert ax.get_ylabel() == "generalisation error"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("rule", catalog.hinge().effective(beta=1)),
        ("rule", catalog.hard_wall().effective(beta=1.001)),
        ("teacher", Teacher(noise=0.01)),
        ("covariance", "diagonal"),
        ("ridge", 1.001),
        ("initial_norm", 0.001),
    ],
)
def test_different_settings_agree_only_on_request(curve, runs, name, value):
    other, simulations = replace(curve, **{name: value}), list(runs.values())
    assert not compare(other, simulations)
    assert not compare(other, simulations, across="learning")
    with pytest.raises(DisagreementError, match=f"differ in {name}"):
        compare(other, simulations).check()
    assert compare(other, simulations, across=name).check().differing == (name,)
    with pytest.raises(InputError, match="across must be one of"):
        compare(other, simulations, across="colour")


def test_settings_are_compared_by_meaning():
    assert same(Teacher(noise=0.5), Teacher(noise=stats.norm(0, 0.5)))
    hinge, alpha = catalog.hinge(), sp.Symbol("alpha")
    written = Potential(sp.Piecewise((1.0 - lam, lam < 1), (0, True)))
    positive = sp.Symbol("alpha", positive=True)
    for first, second in [
        (hinge.effective(beta=1), written.effective(beta=1.0)),
        (hinge.effective(beta=np.log(9)), hinge.effective(beta=sp.log(9))),
        (hinge.effective(beta=np.inf), catalog.rosenblatt(kappa).effective(sp.oo).subs(kappa=1.0)),
        (catalog.adatron(0.1), catalog.adatron(sp.Rational(1, 10))),
        (
            GradientDescent(hinge, rate=2 / (2 + alpha)),
            GradientDescent(hinge, rate=1 / (1 + 0.5 * positive)),
        ),
        (Teacher(noise=stats.laplace(0, 2)), Teacher(noise=stats.laplace(scale=2.0))),
    ]:
        assert same(first, second)
    for first, second in [
        (hinge, catalog.rosenblatt(1 + 1e-9)),
        (hinge, catalog.adatron(1)),
        (catalog.hard_wall(), catalog.step()),
        (hinge.effective(beta=1), GradientDescent(hinge)),
        (GradientDescent(hinge, rate=1 / (1 + alpha)), GradientDescent(hinge)),
        (stats.laplace(), stats.laplace(scale=2)),
        (None, 1.0),
    ]:
        assert not same(first, second)


@pytest.mark.parametrize("quantity", ["R", "q", "Q", "x"])
def test_any_shared_quantity_can_be_compared(curve, runs, quantity):
    comparison = compare(curve, runs[80], quantity=quantity)
    np.testing.assert_allclose(comparison.measured, getattr(runs[80], quantity).mean(axis=0))
    np.testing.assert_array_equal(comparison.predicted, getattr(curve, quantity)[[3, 2, 0]])
    arrays = compare(curve, getattr(runs[80], quantity), at=ALPHAS, quantity=quantity)
    np.testing.assert_array_equal(arrays.z, comparison.z)


def test_an_energy_curve_knows_its_settings_and_is_an_array():
    data, times = TrainingSet.random(dim=10, alpha=3), [0, 1]
    curve = LinearTheory(data).energy_curve(0.5, times)
    for name, value in {
        "data": TrainingSet(1.001 * data.X, data.y),
        "eta": 0.501,
        "selection": Minibatch(1),
        "loss": SquaredError(sp.tanh),
        "start": np.full(10, 1e-3),
    }.items():
        run = train(**{"data": data, "times": times, "eta": 0.5} | {name: value})
        assert compare(pickle.loads(pickle.dumps(curve)), run).differing == (name,)
        assert not compare(curve, run)
    for predicted, run in [
        (Sitewise(), Sitewise(1 / 30)),
        (Sitewise(1), Shared(1)),
        (Diffusion(), Diffusion(0.01)),
    ]:
        curve = LinearTheory(data, predicted).energy_curve(0.1, times)
        copy = TrainingSet(data.X, data.y)
        run = train(copy, times, eta=0.1, selection=run, runs=200)
        assert compare(curve, run)
        assert compare(curve, run, quantity="training_energy")
    assert compare(curve, run.energies)
    assert compare(curve.copy(), run)
    assert type(curve[::-1]) is type(curve / 30) is np.ndarray
    assert type(curve.sum()) is type(curve[0]) is np.float64


def test_an_exact_fit_agrees_down_to_rounding():
    data = TrainingSet.random(dim=10, alpha=0.3)
    run = train(data, [1, 3000], eta=0.2, runs=100)
    assert compare(LinearTheory(data).energy_curve(0.2, run.times), run)


def test_training_is_extrapolated_per_example_over_sets():
    """Least squares on random labels leaves the energy 1 − 1/α per example."""
    options = {"teacher": Teacher(flip=0.5), "inputs": "gaussian"}
    results = [
        train(data, [0, 200], eta=0.1, selection=Shared(1), runs=2, threads=1)
        for dim in (10, 20)
        for data in (TrainingSet.random(dim, 4, seed=seed, **options) for seed in range(40))
    ]
    comparison = compare([1, 0.75], results).check(precision=0.05)
    assert (comparison.quantity, comparison.dims) == ("training_energy", (10, 20))
    assert compare([1, 0.4], results).verdict() == "disagree"
    small, large = results[0], results[-1]
    lone = compare([1, 0.75], [small, large])
    assert lone.measured == pytest.approx(2 * large.energy / 80 - small.energy / 40)
    with pytest.raises(UndecidedError, match="several sets"):
        lone.check()
    with pytest.raises(InputError, match="no 'energy'"):
        compare(1, results, quantity="energy")
    with pytest.raises(InputError, match="differ in eta"):
        compare(1, [small, replace(large, eta=0.2)])


def test_rare_runs_leave_no_verdict_and_do_not_excuse_a_wrong_prediction():
    data, times, tries = TrainingSet.random(dim=10, alpha=3), [1, 5, 20], 40
    linear = LinearTheory(data)

    def comparisons(share, factor):
        eta = share * linear.max_rate
        energies = train(data, times, eta=eta, runs=32 * tries).energies
        predicted = factor * linear.energy_curve(eta, times)
        return [compare(predicted, part) for part in np.split(energies, tries)]

    # Rare runs put about a third of the tries beyond four standard errors.
    heavy = comparisons(0.95, 1)
    assert sum("rare runs carry the mean" in each.reason() for each in heavy) >= 3
    assert sum(each.verdict() == "disagree" for each in heavy) <= 1
    for share, factor in [(0.3, 2), (0.3, 0.7), (0.95, 0.01)]:
        assert sum(each.verdict() == "disagree" for each in comparisons(share, factor)) > tries / 2


def test_few_runs_do_not_disagree_by_chance():
    samples = 10 + np.random.default_rng(0).standard_normal((2000, 4))
    verdicts = [compare(10, rows).verdict() for rows in samples]
    expected = 2000 * 2 * stats.t(3).sf(4)
    assert verdicts.count("undecided") == pytest.approx(expected, abs=4 * np.sqrt(expected))
    assert verdicts.count("disagree") <= 3  # 0.13 are expected
    assert compare(-1000, samples[0]).verdict() == "disagree"


def test_a_sampled_prediction_brings_its_own_error():
    sampled = training_curve(catalog.hinge(), 2, [3, 1, 2], selection=Shared(0.5), paths=256)
    own, mean = sampled.stderr[[1, 0]], sampled.training_energy[[1, 0]]

    def shifted(gap):
        return compare(sampled, mean + gap * own, stderr=0.75 * own, at=[1, 3])

    near = shifted(3.75)  # five of the simulation's standard errors
    assert np.allclose(near.z, 3) and np.array_equal(near.predicted_stderr, own) and near.agrees()
    assert "predicted_stderr" in repr(near) and near.plot(Figure().subplots()).collections
    assert "prediction's standard error" in near.reason(precision=1e-6)
    assert np.allclose(near.freedom, 15 / 0.8**4)
    assert (shifted(5.25).verdict(), shifted(10).verdict()) == ("undecided", "disagree")
