import pickle

import mpmath
import numpy as np
import pytest
from scipy import stats

from numerics import (
    Clusters,
    Cyclic,
    Diffusion,
    DivergenceError,
    InputError,
    LinearTheory,
    Minibatch,
    NoSolutionError,
    Shared,
    Sitewise,
    Teacher,
    TrainingSet,
    UnsupportedError,
    generate,
    train,
)
from tests.finite import literal
from tests.finite.literal import KINDS, RANDOM, awkward_set
from theory import finite_set

every_case = pytest.mark.parametrize(
    ("kind", "selection"), [(kind, each) for kind in KINDS for each in RANDOM], ids=str
)


@pytest.mark.parametrize(
    ("selection", "eta", "energy", "largest"),
    [
        (Sitewise(), 0.5, 287.355558, 1.424600),
        (Shared(), 0.5, 293.350509, 1.182040),
        (Minibatch(1), 0.5, 286.521052, 1.429373),
        (Sitewise(8 / 442), 0.25, 246.200612, 0.574008),
        (Shared(8 / 442), 0.25, 254.060627, 0.469651),
        (Minibatch(8), 0.25, 252.547065, 0.514281),
    ],
)
def test_diabetes_reference_values(selection, eta, energy, largest):
    linear = LinearTheory(literal.diabetes(), selection=selection)
    assert linear.minimum_energy == pytest.approx(213.155197, abs=1e-6)
    assert linear.stationary_energy(eta) == pytest.approx(energy, abs=1e-6)
    assert linear.max_rate == pytest.approx(largest, abs=1e-6)


@every_case
def test_rates_against_the_dense_operator(kind, selection):
    data = awkward_set(kind)
    linear = LinearTheory(data, selection)

    def decay(eta):
        return literal.slowest_decay(data, selection, eta)

    assert decay(linear.max_rate * (1 - 1e-6)) > 0 > decay(linear.max_rate * (1 + 1e-6))
    for eta in linear.max_rate * np.array([0.1, 0.6, 0.99, 0.99999]):
        assert 1 / linear.relaxation_time(eta) == pytest.approx(decay(eta), rel=1e-5)
    best = linear.fastest_rate
    assert decay(best) > max(decay(best * (1 - 1e-4)), decay(best * (1 + 1e-4)))


@every_case
def test_energy_curve_against_the_dense_operator(kind, selection):
    data = awkward_set(kind)
    linear = LinearTheory(data, selection)
    start = np.linspace(-1, 1, data.dim) if kind == "sparse" else None
    times = [7.0, 0, 0.33, 1, 2, 3, 7.0, 40, 130, 131, 900]
    for eta in 0.03 * linear.max_rate, linear.fastest_rate, 0.99 * linear.max_rate:
        moments = [literal.moments_at(data, selection, eta, time, start) for time in times]
        expected = [literal.energy_of(data, each) for each in moments]
        found = linear.energy_curve(eta, times, start=start)
        np.testing.assert_allclose(found, expected, rtol=2e-7, atol=1e-8)


@every_case
def test_stationary_state_against_the_dense_operator(kind, selection):
    data = awkward_set(kind)
    linear = LinearTheory(data, selection)
    eta = 0.7 * linear.max_rate
    moments = literal.moments_at(data, selection, eta, 30 * linear.relaxation_time(eta))
    mean, floor = moments[-1, :-1], linear.stationary_energy(eta)
    assert floor == pytest.approx(literal.energy_of(data, moments), rel=1e-7, abs=1e-9)
    assert linear.energy_curve(eta, 1e15) == pytest.approx(floor, rel=1e-12)
    np.testing.assert_allclose(linear.minimum_weights, mean, atol=1e-7)
    excess = (floor - linear.minimum_energy) / data.size
    assert linear.excess_test_error(eta, data) == pytest.approx(excess, rel=1e-9, abs=1e-12)

    if "repeated" in kind and selection in (Sitewise(), Sitewise(0.6), Diffusion()):
        with pytest.raises(NoSolutionError, match="wander"):
            linear.stationary_covariance(eta)
        with pytest.raises(NoSolutionError, match="wander"):
            linear.excess_test_error(eta, np.eye(data.dim))
    else:
        expected = moments[:-1, :-1] - np.outer(mean, mean)
        np.testing.assert_allclose(linear.stationary_covariance(eta), expected, 1e-6, 1e-7)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("family", [Sitewise, Shared])
def test_critical_rate_is_the_fastest_rate_of_the_online_limit(kind, family):
    data = awkward_set(kind)
    critical = LinearTheory(data, family(0.5)).critical_rate
    limit = LinearTheory(data, family(1e-12))
    assert critical == pytest.approx(limit.fastest_rate, rel=1e-8)
    assert 1 / limit.relaxation_time(critical) == pytest.approx(critical * limit.spectrum[0])


@pytest.mark.parametrize("selection", [Sitewise(), Minibatch(2)])
@pytest.mark.parametrize("trouble", ["unscaled", "collinear"])
@pytest.mark.parametrize("share", [0.8, 0.99999])
def test_ill_conditioned_data_against_high_precision(selection, trouble, share):
    rng = np.random.default_rng(1)
    X, y = rng.standard_normal((8, 3)), rng.standard_normal(8)
    X = X * [1e-5, 1e4, 1] if trouble == "unscaled" else X * 1e-6 + X[:, :1]
    linear = LinearTheory(TrainingSet(X, y), selection)
    eta, gamma = share * linear.max_rate, linear.gamma
    with mpmath.workdps(80):
        exact = np.vectorize(mpmath.mpf)
        data = type("Exact", (), {"X": exact(X), "y": exact(y), "dim": 3, "size": 8})
        step = np.eye(16) + gamma * literal.moment_change(data, selection, mpmath.mpf(eta))
        expected = []
        for _ in range(72):
            expected.append(float(literal.energy_of(data, step[:, -1])))
            step = step @ step
    found = linear.energy_curve(eta, gamma * 2.0 ** np.arange(72))
    rounding = 1e-8 + 1e-16 * 1e6 / (1 - share)  # what the last bit of X does to the result
    np.testing.assert_allclose(found, expected, rtol=rounding)
    assert linear.stationary_energy(eta) == pytest.approx(expected[-1], rel=rounding)


@pytest.mark.parametrize("inputs", ["binary", "gaussian"])
def test_a_learnable_set_keeps_its_digits_far_down(inputs):
    data = TrainingSet.random(12, 0.5, inputs=inputs)
    linear = LinearTheory(data)
    eta = 0.95 * linear.max_rate  # so high that the energy is the slowest moment
    assert linear.minimum_energy == linear.stationary_energy(eta) == 0
    times = np.rint(linear.relaxation_time(eta) * np.array([40, 80, 120]))
    early, middle, late = linear.energy_curve(eta, times)
    assert 0 < late < 1e-40
    slopes = np.log([early / middle, middle / late]) / np.diff(times)
    np.testing.assert_allclose(slopes, 1 / linear.relaxation_time(eta), rtol=1e-5)


def test_few_examples_allow_rates_above_two():
    linear = LinearTheory(TrainingSet.random(200, 0.25), Diffusion())
    assert linear.max_rate == pytest.approx(8)


@pytest.mark.parametrize("kind", ["binary", "binary repeated", "wide binary", "orthogonal"])
def test_eigenvalues_of_a(kind):
    orthogonal = TrainingSet([[1, 1], [1, -1]] * 2, [1, 0, 0, 2])
    linear = LinearTheory(orthogonal if kind == "orthogonal" else awkward_set(kind))
    values, N = linear.spectrum, linear.data.dim
    for eta in (0, 0.3, 2, 9):
        expected = np.linalg.eigvals(np.diag(values) - eta / (2 * N) * values).real
        np.testing.assert_allclose(linear.online_eigenvalues(eta), np.sort(expected), atol=1e-12)
    assert linear.online_eigenvalues(linear.critical_rate)[0] == pytest.approx(values[0] / 2)


def test_a_large_random_set_follows_marchenko_pastur():
    alpha, eta, N = 3, 1.6, 600
    data = TrainingSet.random(N, alpha, teacher=Teacher(flip=0.5))
    linear, large = LinearTheory(data, Diffusion()), finite_set.marchenko_pastur
    values = {"alpha": alpha, "eta": eta, "E0": linear.minimum_energy, "N": N}

    def predicted(formula):
        return generate(formula)(**{s.name: values[s.name] for s in formula.free_symbols})

    # The edge of the spectrum fluctuates as N^(-2/3), and averages over it as 1/N.
    assert linear.critical_rate == pytest.approx(
        predicted(large.critical_rate()), rel=N ** (-2 / 3)
    )
    slowest = predicted(large.slowest_eigenvalue())
    assert linear.online_eigenvalues(eta)[0] == pytest.approx(slowest, rel=6 / N)
    assert linear.excess_test_error(eta) == pytest.approx(predicted(large.excess_error()), 6 / N)
    exact = generate(finite_set.excess_error())(
        eta=eta, E0=linear.minimum_energy, N=N, trace=np.sum(1 / linear.spectrum)
    )
    assert linear.excess_test_error(eta) == pytest.approx(exact, rel=1e-10)


@pytest.mark.parametrize("kind", ["binary", "binary repeated"])
def test_energy_distribution_against_the_diffusion(kind):
    data = awkward_set(kind)
    linear = LinearTheory(data, Diffusion())
    law = linear.energy_distribution(0.9)
    assert law.mean() == pytest.approx(linear.stationary_energy(0.9))
    times = 5 * linear.relaxation_time(0.9) * np.arange(2, 1002)
    run = train(data, times, eta=0.9, selection=Diffusion(), runs=4)
    assert stats.kstest(run.energies.ravel(), law.cdf).pvalue > 1e-4


@pytest.mark.parametrize("time", [1, 30])
@pytest.mark.parametrize("kind", ["real", "unscaled", "wide binary"])
@pytest.mark.parametrize("selection", [Minibatch(1), Sitewise(1)], ids=str)
def test_best_rate_for_a_given_time(selection, kind, time):
    linear = LinearTheory(awkward_set(kind), selection)
    rates = linear.max_rate * np.geomspace(1e-3, 0.99, 30)
    lowest = min(linear.energy_curve(eta, time)[0] for eta in rates)
    assert linear.energy_curve(linear.best_rate(time), time)[0] <= lowest


@pytest.mark.parametrize(
    "method", ["stationary_energy", "relaxation_time", "stationary_covariance", "excess_test_error"]
)
def test_an_unstable_rate_names_the_largest_stable_one(method):
    linear = LinearTheory(TrainingSet.random(10, 3), Diffusion())
    with pytest.raises(DivergenceError, match=r"largest stable rate for these data is 2\.") as info:
        getattr(linear, method)(2)
    assert pickle.loads(pickle.dumps(info.value)).max_rate == linear.max_rate


def test_formulas_are_refused_outside_their_range():
    binary, real = awkward_set("binary"), awkward_set("real")
    for linear in LinearTheory(real, Diffusion()), LinearTheory(binary, Shared()):
        with pytest.raises(UnsupportedError, match="±1"):
            linear.online_eigenvalues(0.1)
    for linear in LinearTheory(real, Diffusion()), LinearTheory(binary):
        with pytest.raises(UnsupportedError, match="Diffusion"):
            linear.energy_distribution(0.1)
    with pytest.raises(NoSolutionError, match="fitted exactly"):
        LinearTheory(awkward_set("wide binary"), Diffusion()).energy_distribution(1)
    with pytest.raises(UnsupportedError, match="limit cycle"):
        LinearTheory(binary, Cyclic())


@pytest.mark.parametrize(
    "call",
    [
        lambda data: LinearTheory(data.X),
        lambda data: LinearTheory(data, Sitewise),
        lambda data: LinearTheory(data).stationary_energy(-1),
        lambda data: LinearTheory(data).energy_curve(0.1, [-1]),
        lambda data: LinearTheory(data).energy_curve(50, [1]),
        lambda data: LinearTheory(data).excess_test_error(0.1),
        lambda data: LinearTheory(data).excess_test_error(0.1, np.eye(2)),
        lambda data: LinearTheory(data).best_rate(1e-3),
        lambda data: LinearTheory(TrainingSet(0 * data.X, data.y)).max_rate,
    ],
)
def test_bad_arguments(call):
    with pytest.raises(InputError):
        call(awkward_set("real"))


def test_display_and_pickle():
    linear = LinearTheory(literal.diabetes(), Minibatch(1))
    assert "1.4294" in repr(linear)
    assert pickle.loads(pickle.dumps(linear)).stationary_energy(0.5) == linear.stationary_energy(
        0.5
    )


def test_the_default_test_inputs_have_the_teachers_spectrum():
    teacher = Teacher(flip=0.2, spectrum=[0.1, 3])
    linear = LinearTheory(TrainingSet.random(6, 5, teacher=teacher), Minibatch(1))
    fresh = teacher.sample(6, 200_000)[0]
    assert linear.excess_test_error(0.1) == pytest.approx(
        linear.excess_test_error(0.1, fresh), 0.02
    )
    with pytest.raises(InputError, match="Give test inputs"):
        LinearTheory(TrainingSet.random(6, 5, teacher=Clusters())).excess_test_error(0.1)


def test_columns_whose_units_would_hide_one_are_refused():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 4))
    y = X.sum(axis=1) + 0.5 * rng.normal(size=100)
    least = np.linalg.lstsq(X, y)[1][0]
    scaled = TrainingSet(np.c_[X, X[:, 0]] * [1e-4, 1, 1e2, 1e4, 1], y)
    assert LinearTheory(scaled).minimum_energy == pytest.approx(least)
    with pytest.raises(InputError, match="Standardise"):
        LinearTheory(TrainingSet(X * [1e-8, 1, 1e4, 1e8], y)).minimum_energy  # noqa: B018
