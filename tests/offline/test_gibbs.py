import pickle

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

from numerics import InputError, NoSolutionError, Teacher, UnsupportedError, gibbs_sample
from numerics.offline import MixingError
from numerics.offline.sample import chains
from numerics.offline.sample.gibbs import diagnose
from theory import Potential, catalog
from theory.symbols import lam

CLEAN = Teacher().sample(2, 8)[:2]
NOISY = Teacher(flip=0.3).sample(2, 30)[:2]
HINGE = catalog.hinge().effective(beta=2)


def assert_mean(traces, expected, rare=0):
    """Values that are expected in fewer than `rare` draws may be missed."""
    stderr = traces.std() / np.sqrt(diagnose(traces)[1])
    assert abs(traces.mean() - expected) <= 4.5 * stderr + rare / traces.size + 1e-12


@pytest.mark.parametrize("ridge", [0, 0.5])
def test_a_quadratic_potential_gives_the_exact_gaussian(ridge):
    rng = np.random.default_rng(1)
    X, y = rng.normal(size=(40, 5)) * [1, 100, 0.01, 1, 1], rng.normal(size=40)
    E = catalog.quadratic(0).effective(beta=3)
    sample = gibbs_sample(E, X, y, ridge=ridge, task="regression")
    covariance = np.linalg.inv(2 * X.T @ X / 5 + ridge * np.eye(5))
    mean = covariance @ (2 * X.T @ y / np.sqrt(5))
    assert np.all(np.abs(sample.weights - mean) < 4.5 * sample.stderr)
    tolerance = 4.5 * np.sqrt(2 / sample.effective_size)
    assert_allclose(sample.covariance.diagonal(), covariance.diagonal(), rtol=tolerance)
    deviations = sample.samples - mean
    assert_mean(3 * np.sum(deviations @ np.linalg.inv(covariance) * deviations, axis=2), 5)


@pytest.mark.parametrize(
    ("V", "data"),
    [
        (catalog.hinge(), NOISY),
        (catalog.step(), NOISY),
        (catalog.sigmoid(), NOISY),
        (catalog.hard_wall(), CLEAN),
        (Potential(sp.Piecewise((sp.oo, lam < 0.1), (sp.Abs(lam - 1), True))), CLEAN),
    ],
)
def test_agrees_with_direct_integration_in_two_dimensions(V, data):
    X, y = data
    axis = np.linspace(-7, 7, 600)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    value = sp.lambdify(lam, V.value if V.breakpoints else V.expr)
    losses = sum(value(grid @ (row * label)) for row, label in zip(X / 2**0.5, y, strict=True))
    mass = np.exp(-0.8 * (losses + np.sum(grid**2, axis=1) / 2))
    mass /= mass.sum()
    sample = gibbs_sample(V.effective(beta=0.8), X, y, draws=3000)
    for i in range(2):
        assert_mean(sample.samples[..., i], mass @ grid[:, i])
        assert_mean(sample.samples[..., i] ** 2, mass @ grid[:, i] ** 2)
    assert_mean(sample.training_energies, mass[mass > 0] @ losses[mass > 0] / len(y))


def test_a_narrow_version_space_is_found_and_never_left():
    X, y, _ = Teacher().sample(10, 500)
    sample = gibbs_sample(catalog.hard_wall().effective(beta=1), X, y)
    assert (sample.samples @ X.T * y).min() >= 0
    assert_mean(np.sum(sample.samples**2, axis=2), 10)  # a cone leaves the prior's norm alone


def test_separate_modes_are_reported():
    X, y, _ = Teacher().sample(3, 60)
    E = Potential(sp.Min((lam - 1) ** 2, (lam + 1) ** 2)).effective(beta=200)
    with pytest.raises(MixingError, match="not mixed") as caught:
        gibbs_sample(E, X, y, draws=100, chains=8)
    assert pickle.loads(pickle.dumps(caught.value)).sample.rhat > 1.1


def test_effective_size_of_an_autoregressive_chain():
    traces = lfilter([1], [1, -0.8], np.random.default_rng(0).normal(size=(4, 50_000)))
    rhat, size = diagnose(traces)
    assert rhat < 1.001
    assert size == pytest.approx(traces.size * 0.2 / 1.8, rel=0.1)
    assert diagnose(traces + 3 * np.arange(4)[:, None])[0] > 2


def test_results_depend_on_the_seed_and_not_on_the_threads():
    one, two, other = (
        gibbs_sample(HINGE, *NOISY, draws=100, seed=seed, threads=threads)
        for seed, threads in ((0, 1), (0, 2), (1, 2))
    )
    assert_array_equal(one.samples, pickle.loads(pickle.dumps(two)).samples)
    assert not np.allclose(one.samples, other.samples)
    assert "rhat" in repr(one)


def test_the_draws_do_not_depend_on_where_calls_end(monkeypatch):
    whole = gibbs_sample(HINGE, *NOISY, draws=100)

    def single_steps(first, last, initial):
        return ((step, step + 1) for step in range(first, last))

    monkeypatch.setattr(chains, "timed_spans", single_steps)
    assert_array_equal(gibbs_sample(HINGE, *NOISY, draws=100).samples, whole.samples)


BAND = Potential(sp.Piecewise((sp.oo, abs(lam) < 0.1), (0, True))).effective(beta=1)


@pytest.mark.parametrize(
    ("E", "data", "options", "error", "message"),
    [
        (catalog.hinge().effective(beta=sp.oo), NOISY, {}, UnsupportedError, "batch_minimum"),
        (catalog.hard_wall().effective(beta=1), NOISY, {}, NoSolutionError, "beyond capacity"),
        (HINGE, CLEAN, {"ridge": 0}, NoSolutionError, "separable"),
        (catalog.step().effective(beta=1), NOISY, {"ridge": 0}, UnsupportedError, "ridge > 0"),
        (Potential(-(lam**2)).effective(beta=1), NOISY, {}, NoSolutionError, "normalised"),
        (BAND, CLEAN, {}, UnsupportedError, "start="),
        (BAND, CLEAN, {"start": [0, 0]}, InputError, "infinite at start"),
        (HINGE, NOISY, {"draws": 10**13}, MemoryError, "the limit is 1e"),
        (HINGE, NOISY, {"chains": 10**13}, MemoryError, "GiB"),
    ],
)
def test_refusals(E, data, options, error, message):
    with pytest.raises(error, match=message):
        gibbs_sample(E, *data, **options)


L1, POSITIVE = Potential(abs(lam)), catalog.hard_wall()
BOX = Potential(sp.Piecewise((sp.oo, abs(lam - 1) > 0.5), (0, True)))


@pytest.mark.parametrize(("U", "ridge"), [(L1, 0), (BOX, 0), (POSITIVE, 1), (catalog.step(), 1)])
@pytest.mark.parametrize("intercept", [False, True])
def test_a_penalty_and_an_intercept_agree_with_direct_integration(U, ridge, intercept):
    # Without an intercept there are two weights and one example.
    X, y = (NOISY[0][:, :1], NOISY[1]) if intercept else (NOISY[0][:1], NOISY[1][:1])
    dim, axis = X.shape[1], np.arange(-7, 7, 0.025) + 0.0125
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    rows = np.column_stack([X, np.ones(len(y))]) if intercept else X / 2**0.5
    losses = (1 - grid @ rows.T * y).clip(0).sum(axis=1)
    prior = sp.lambdify(lam, U.value)(grid[:, :dim]) + ridge * grid[:, :dim] ** 2 / 2
    mass = np.exp(-2 * (losses + prior.sum(axis=1)))
    mass /= mass.sum()
    sample = gibbs_sample(HINGE, X, y, ridge=ridge, penalty=U, intercept=intercept, draws=3000)
    second = sample.intercepts if intercept else sample.samples[..., 1]
    for traces, values in zip((sample.samples[..., 0], second), grid.T, strict=True):
        assert_mean(traces, mass @ values)
        assert_mean(traces**2, mass @ values**2)
    assert_mean(sample.training_energies, mass @ losses / len(y))
    assert sample.intercept == pytest.approx(second.mean() * intercept)
    assert sample.weights.shape == sample.stderr.shape == (dim,)


@pytest.mark.parametrize(
    ("E", "labels", "options", "message"),
    [
        (HINGE, np.ones(8), {"intercept": True}, "labels are equal"),
        (catalog.step().effective(beta=1), CLEAN[1], {"intercept": True}, "no prior"),
        (HINGE, CLEAN[1], {"penalty": BOX, "start": [0, 0]}, "walls of the penalty"),
        (HINGE, CLEAN[1], {"penalty": Potential(-(lam**2))}, "penalty falls too fast"),
    ],
)
def test_refusals_of_penalties_and_intercepts(E, labels, options, message):
    with pytest.raises((InputError, NoSolutionError, UnsupportedError), match=message):
        gibbs_sample(E, CLEAN[0], labels, **options)
