"""`training_curve` against closed forms, simulations and the theories of its stationary states."""

import pickle
from dataclasses import dataclass

import numpy as np
import pytest
import sympy as sp
from scipy import integrate, stats

from numerics import (
    Conditional,
    Cyclic,
    Diffusion,
    InputError,
    Minibatch,
    Mixture,
    NoSolutionError,
    Shared,
    Shuffled,
    Sitewise,
    StuckError,
    Teacher,
    TooLargeError,
    TrainingSet,
    UnstableRateError,
    UnsupportedError,
    compare,
    effective_temperature,
    equilibrium,
    train,
    training_curve,
)
from numerics.finite.mean_field.paths import SobolGenerator
from theory import Potential, SquaredError, catalog, mean_field
from theory.symbols import kappa, lam, y

FLIPS, LINEAR, BATCH = Teacher(flip=0.1), SquaredError(), Sitewise(1)
HINGE, LOGISTIC = catalog.hinge(), catalog.logistic()
SIGMAS = 4.5  # The errors are estimated from 16 runs.
t = sp.Symbol("t")


def assert_near(curve, quantity, expected, stderr=0.0, *, precision):
    own = curve.stderrs[quantity]
    assert np.all(own < precision)
    assert np.all(np.abs(getattr(curve, quantity) - expected) <= SIGMAS * np.hypot(own, stderr))


# α = 3 and 10% flips. The linear rows are exact, and the last three come from long simulations.
@pytest.mark.parametrize(
    ("loss", "selection", "eta", "ridge", "energies", "errors", "stderr", "precision"),
    [
        (LINEAR, BATCH, 0.2, 0, [0.410922, 0.395102], [0.212236, 0.223561], 1e-6, 2e-4),
        (LINEAR, Shared(), 0.5, 0, [0.597674, 0.529668], [0.272873, 0.251777], 1e-6, 8e-3),
        (LINEAR, Sitewise(), 0.5, 0, [0.585196, 0.529324], [0.285002, 0.264207], 1e-6, 8e-3),
        (LOGISTIC, BATCH, 1, 0, [0.36447, 0.26451], [0.21449, 0.21843], 3e-5, 2e-4),
        (HINGE, BATCH, 0.5, 0, [0.32690, 0.23519], [0.20940, 0.21301], 6e-5, 6e-4),
        (LOGISTIC, Minibatch(1), 2, 0, [0.4766, 0.3431], [0.2718, 0.2288], 4e-4, 2e-3),
        (catalog.adatron(1), Cyclic(), 0.5, 0, [0.4605, 0.3529], [0.2307, 0.2281], 5e-4, 5e-3),
        (LOGISTIC, Shuffled(1), 2, 0.2, [0.4515, 0.3607], [0.2245, 0.2128], 3e-4, 2e-3),
    ],
)
def test_reference_values(loss, selection, eta, ridge, energies, errors, stderr, precision):
    times = [4, 20] if selection == BATCH else [1, 4]
    curve = training_curve(loss, 3, times, eta=eta, selection=selection, teacher=FLIPS, ridge=ridge)
    assert_near(curve, "training_energy", energies, stderr, precision=precision)
    assert_near(curve, "error", errors, stderr, precision=precision)


def linear_batch_energy(alpha, eta, steps):
    """For random labels, each mode of the Marchenko-Pastur law keeps (1 − ηλ)^steps of its part."""
    edges = (1 - np.sqrt(alpha)) ** 2, (1 + np.sqrt(alpha)) ** 2
    kept = integrate.quad(
        lambda x: (1 - eta * x) ** (2 * steps) / x, *edges, weight="alg", wvar=(0.5, 0.5)
    )[0]
    return max(1 - 1 / alpha, 0) + kept / (2 * np.pi * alpha)


@pytest.mark.parametrize("alpha", [0.5, 3])
def test_the_standard_errors_are_honest_where_few_paths_have_a_large_bias(alpha):
    options = {"eta": 0.2, "selection": BATCH, "teacher": Teacher(flip=0.5), "paths": 512}
    curves = [training_curve(LINEAR, alpha, 6, seed=seed, **options) for seed in range(24)]
    z = [(c.training_energy - linear_batch_energy(alpha, 0.2, 6)) / c.stderr for c in curves]
    assert abs(np.mean(z)) < 0.85 and 0.45 < np.std(z) < 1.7


def test_a_long_time_step_shows_in_the_standard_error():
    options = {"eta": 0.5, "selection": Shared(), "teacher": FLIPS}
    coarse = training_curve(LINEAR, 3, [1, 4], step=1 / 8, **options)
    assert np.all(coarse.stderr > 0.01)
    assert_near(coarse, "training_energy", [0.597674, 0.529668], precision=np.inf)


TIMES = np.array([0.3, 1, 2.5])
PARTS = TIMES % 1


@pytest.mark.parametrize(
    ("selection", "variance"),
    [
        (Sitewise(), TIMES),
        (Diffusion(), TIMES),
        (Sitewise(0.1), 0.9 * TIMES),
        (Shared(0.1), 0.9 * TIMES),
        (Minibatch(32), TIMES),
        (Cyclic(), PARTS * (1 - PARTS)),
        (Shuffled(4), PARTS * (1 - PARTS)),
    ],
)
def test_hebbs_rule_counts_the_picks(selection, variance):
    """With η = 2 the weights are Σ (picks)·σξ/√N, and the picks have the mean t."""
    curve = training_curve(catalog.hebb(), 2, TIMES, eta=2, selection=selection, paths=2048)
    R = 2 * TIMES * np.sqrt(2 / np.pi)
    Q = R**2 + 2 * (TIMES**2 + variance)
    assert_near(curve, "R", R, precision=0.04 * R)
    assert_near(curve, "Q", Q, precision=0.04 * Q)


FAST_SCHEDULES = {
    "restarts": lambda time: (1 + np.cos(np.pi * (20 * time % 1))) / 2,
    "square wave": lambda time: 1.5 * (64 * time % 1 < 0.3),
    "fast decay": lambda time: 1 / (1 + 200 * time),
    "pulse": lambda time: 1.5 * (time > 0.3) * (time < 0.31),
}


@pytest.mark.parametrize("eta", FAST_SCHEDULES.values(), ids=FAST_SCHEDULES)
def test_a_first_shuffled_epoch_is_on_line_learning_for_any_schedule(eta):
    R = Q = 0
    for rate in eta((np.arange(20_000) + 0.5) / 20_000).tolist():
        change = 2 * rate * (R - Q) + rate**2 * (1.25 - 2 * R + Q)
        R, Q = R + 1e-4 * rate * (1 - R), Q + 1e-4 * change
    teacher = Teacher(output=y, noise=0.5)
    curve = training_curve(LINEAR, 2, 1, eta=eta, selection=Shuffled(), teacher=teacher, paths=4096)
    assert_near(curve, "error", 1 - 2 * R + Q, 1e-4, precision=0.01)
    assert_near(curve, "Q", Q, 1e-4 * Q, precision=0.1 * Q)


@pytest.mark.parametrize(
    ("selection", "variance"),
    [(Sitewise(), 0.6), (Minibatch(), 0.6), (Shuffled(), 2 * 0.21), (Cyclic(), 4 * 0.21)],
)
def test_each_pick_has_the_rate_of_its_own_moment(selection, variance):
    """The picks count for 30% of the time. A cycle gives an example the same rate in each epoch."""
    curve = training_curve(
        catalog.hebb(), 2, 2, eta=lambda time: 2 * (50 * time % 1 < 0.3), selection=selection
    )
    Q = (2 * 0.6) ** 2 * 2 / np.pi + 2 * (0.6**2 + variance)
    assert_near(curve, "Q", Q, precision=0.02 * Q)


def test_a_schedule_may_jump_within_a_step_and_a_ridge_forgets():
    curve = training_curve(
        catalog.hebb(), 2, 2, eta=lambda time: 2.0 * (time < 0.7), ridge=1, paths=2048
    )
    assert_near(curve, "R", 2 * np.sqrt(2 / np.pi) * (1 - np.exp(-0.7)), precision=0.005)


@pytest.mark.parametrize(
    ("loss", "teacher", "options"),
    [
        (HINGE, FLIPS, {"selection": Sitewise(0.5), "eta": 1.5 / (1 + t), "ridge": 0.3}),
        (catalog.rosenblatt(), Teacher(noise=0.5), {"selection": Shared(0.25)}),
        (SquaredError(sp.tanh), FLIPS, {"selection": Shuffled(2), "eta": 0.5}),
        (
            SquaredError(sp.tanh),
            Teacher(output=sp.tanh(2 * y), noise=stats.laplace(scale=0.2)),
            {"selection": Minibatch(1), "eta": 0.5},
        ),
    ],
)
def test_training_agrees_when_extrapolated(loss, teacher, options):
    curve = training_curve(loss, 2, [0, 1, 3], teacher=teacher, paths=4096, **options)
    runs = []
    for seed, dim in enumerate([50, 100] * 100):
        both = TrainingSet.random(dim, 6, teacher=teacher, seed=seed, inputs="gaussian")
        data = TrainingSet(both.X[: 2 * dim], both.y[: 2 * dim], teacher=teacher)
        test = TrainingSet(both.X[2 * dim :], both.y[2 * dim :])
        runs.append(train(data, [1, 3], loss=loss, test=test, runs=1, seed=seed, **options))
    for quantity in ("training_energy", "test_error"):
        compare(curve, runs, quantity=quantity).check(precision=0.1)


@pytest.mark.parametrize(
    ("V", "teacher"),
    [
        (LOGISTIC, Teacher(probability=1 / (1 + sp.exp(-2 * y)))),
        (catalog.adatron(1), Teacher(flip=0.05, noise=stats.laplace(scale=0.3))),
        (catalog.huber(0), Teacher(output=2 * y + 1, noise=stats.t(5))),
        (catalog.huber(0), Teacher(labels=Conditional(stats.binom, n=3, p=1 / (1 + sp.exp(-y))))),
        (catalog.huber(0), Teacher(output=sp.Max(y, 0), noise=Mixture((0.9, 0), (0.1, 3)))),
    ],
)
def test_late_batch_descent_reaches_the_equilibrium(V, teacher):
    options = {"teacher": teacher, "ridge": 1}
    curve = training_curve(V, 2, 60, eta=0.25, selection=BATCH, paths=2048, **options)
    state = equilibrium(V.effective(beta=sp.oo), 2, **options)
    for quantity in ("training_energy", "error", "test_error", "R", "Q"):
        expected = getattr(state, quantity)
        assert_near(curve, quantity, expected, precision=0.02 * expected)


def test_a_decaying_rate_reaches_the_equilibrium_on_a_kink():
    options = {"teacher": FLIPS, "ridge": 2}
    curve = training_curve(HINGE, 2, 200, eta=2 / (4 + t), selection=BATCH, paths=1024, **options)
    state = equilibrium(HINGE.effective(beta=sp.oo), 2, **options)
    for quantity in ("training_energy", "error", "Q"):
        assert_near(curve, quantity, getattr(state, quantity), precision=0.005)


def test_late_training_has_one_temperature_only_if_it_is_site_wise():
    options = {"eta": 2, "teacher": Teacher(flip=0.2)}
    state = effective_temperature(HINGE, 4, **options).states[0]
    sitewise, sgd = (
        training_curve(HINGE, 4, 40, selection=selection, paths=2048, step=1 / 16, **options)
        for selection in (Sitewise(), Minibatch(1))
    )
    assert_near(sitewise, "training_energy", state.training_energy, precision=0.02)
    assert_near(sitewise, "error", state.gibbs_error, precision=0.006)
    assert_near(sitewise, "Q", state.Q, precision=0.08 * state.Q)
    assert_near(sgd, "training_energy", 0.5445, 0.0023, precision=0.02)  # from a long simulation
    assert_near(sgd, "Q", 8.64, 0.09, precision=0.08 * 8.64)
    assert 3 * sgd.stderrs["Q"] < state.Q - sgd.Q  # The expected gap is six standard errors.


def test_the_error_of_a_nonlinear_student_is_its_distance_from_the_output():
    teacher = Teacher(output=sp.tanh(y), noise=0.5)
    curve = training_curve(SquaredError(sp.tanh), 4, 10, eta=0.1, selection=BATCH, teacher=teacher)
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    fields = curve.R * nodes[:, None] + np.sqrt(curve.Q - curve.R**2) * nodes
    distance = weights @ (np.tanh(fields) - np.tanh(nodes[:, None])) ** 2 @ weights / (2 * np.pi)
    assert_near(curve, "error", distance, precision=2e-4)
    assert_near(curve, "test_error", distance + 0.25, precision=1e-3)


def test_heavy_tails_give_infinite_means_or_a_refusal():
    options = {"selection": BATCH, "eta": 0.3, "teacher": Teacher(output=y, noise=stats.cauchy())}
    curve = training_curve(catalog.huber(0), 4, 3, paths=512, **options)
    assert curve.training_energy == curve.test_error == np.inf and 0 < curve.error < 1
    with pytest.raises(NoSolutionError, match="no finite mean"):
        training_curve(LINEAR, 4, 3, **options)


@pytest.mark.parametrize(("V", "tail"), [(catalog.huber(0), 1.3), (catalog.quadratic(0), 2.5)])
def test_the_errors_allow_for_labels_too_rare_to_be_drawn(V, tail):
    options = {"teacher": Teacher(output=y, noise=stats.t(tail)), "ridge": 4}
    state = equilibrium(V.effective(beta=sp.oo), 1, **options)
    curves = [
        training_curve(V, 1, 16, eta=0.2, selection=BATCH, paths=256, seed=seed, **options)
        for seed in range(12)
    ]
    for name in ("training_energy", "error"):
        z = [(getattr(c, name) - getattr(state, name)) / c.stderrs[name] for c in curves]
        assert 0.2 < np.sqrt(np.mean(np.square(z))) < 2


def test_the_result_keeps_the_order_of_the_times_and_ignores_the_threads():
    options = {"selection": Shared(0.5), "paths": 500, "runs": 2, "kappa": 1}
    one, two = (
        training_curve(catalog.rosenblatt(kappa), 1, [2.1, 0, 2, 1], threads=n, **options)
        for n in (1, 2)
    )
    two = pickle.loads(pickle.dumps(two))
    assert repr(one) == repr(two) and one.paths == 512 and one.loss == HINGE
    assert one.times.tolist() == [2, 0, 2, 1] and one.error[0] == one.error[2]
    assert one.training_energy[1] == 1 and one.error[1] == 0.5 and one.Q[1] == 0


def test_compare_knows_the_settings():
    curve = training_curve(HINGE, 2, 1, eta=1 / (1 + t), selection=BATCH, paths=512)
    sets = [TrainingSet.random(20, 2, seed=seed) for seed in range(2)]
    options = {"loss": HINGE, "eta": 1 / (1 + lam), "selection": Shared(1), "runs": 1}

    def differing(**changes):
        return compare(curve, [train(data, 1, **options | changes) for data in sets]).differing

    assert differing() == ()
    assert differing(momentum=0.5) == ("momentum",)
    assert set(differing(selection=Cyclic(), ridge=1)) == {"selection", "ridge"}
    assert differing(start=np.ones(20)) == ("start",)
    with pytest.raises(InputError, match="several sets"):
        compare(curve, train(sets[0], 1, **options))


@dataclass(frozen=True)
class HardestFirst(Minibatch):
    pass


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"selection": HardestFirst()}, UnsupportedError, "does not know how HardestFirst"),
        ({"loss": catalog.step()}, UnsupportedError, "jump"),
        (
            {"loss": Potential(sp.Piecewise((sp.oo, lam <= -1), (1 / (1 + lam), True)))},
            UnsupportedError,
            "wall|jump",
        ),
        ({"loss": catalog.adatron(0)}, StuckError, "no slope"),
        ({"eta": 0.5, "selection": BATCH}, UnstableRateError, "smaller eta"),
        ({"eta": 4, "times": 2}, UnstableRateError, "smaller eta"),
        ({"loss": HINGE, "ridge": 10, "selection": BATCH}, UnstableRateError, "smaller eta"),
        ({"times": 1e9}, TooLargeError, "earlier times"),
        ({"runs": 1}, InputError, "runs"),
        ({"momentum": 0.9}, InputError, "momentum"),
    ],
)
def test_refusals(changes, error, words):
    with pytest.raises(error, match=words):
        training_curve(**{"loss": LINEAR, "alpha": 3, "times": 20, "paths": 512} | changes)


def test_sobol_draws_are_spread_evenly_and_then_run_out():
    rng = SobolGenerator(np.random.default_rng(0), 256, 2)
    assert len(rng.random(3)) == 3
    first, second, third = (
        rng.random(256),
        stats.norm.cdf(rng.standard_normal(256)),
        rng.random(256),
    )
    for values in (first[:64], first[64:128], second[:64]):
        assert np.array_equal(np.sort(np.floor(64 * values)), np.arange(64))
    assert len(np.unique(np.floor(256 * third))) < 200


def test_the_limit_removes_two_orders():
    values = [1 + 2**level * t + (2**level * t) ** 2 for level in range(3)]
    assert sp.expand(sp.Matrix(mean_field.limit_weights(3)).dot(values)) == 1


def test_a_potential_of_the_residual_is_trained_as_it_is_predicted():
    options = {"eta": 0.8, "selection": Shuffled(2), "ridge": 0.3}
    V, teacher = catalog.huber(0), Teacher(output=2 * y, noise=stats.laplace())
    curve = training_curve(V, 2, [1, 3], teacher=teacher, paths=4096, **options)
    sets = [
        TrainingSet.random(dim, 2, teacher=teacher, seed=i) for i, dim in enumerate([50, 100] * 100)
    ]
    runs = [train(data, [1, 3], loss=V, runs=1, seed=data.seed, **options) for data in sets]
    compare(curve, runs).check(precision=0.1)
    own = TrainingSet(sets[0].X, sets[0].y)
    square = train(own, 3, loss=Potential(lam**2), task="regression", test=sets[2], **options)
    linear = train(own, 3, test=sets[2], **options)
    assert square.energies == pytest.approx(linear.energies)
    assert square.test_errors == pytest.approx(linear.test_errors)
