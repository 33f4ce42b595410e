"""Fits and samples for losses of the score and the label, at a fixed norm, and under a prior."""

import itertools
import pickle

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from scipy import stats
from scipy.optimize import linprog
from scipy.special import logsumexp, softmax
from sklearn.linear_model import LogisticRegression, PoissonRegressor

from numerics import (
    ConvergenceError,
    InputError,
    Mixture,
    NoSolutionError,
    Teacher,
    UnsupportedError,
    batch_minimum,
    gibbs_sample,
)
from numerics.offline.sample.minimum import refit
from tests.offline.test_gibbs import assert_mean
from theory import Potential, catalog
from theory.symbols import h, label, lam

RNG = np.random.default_rng(0)
X = RNG.normal(size=(80, 9))
A, FIELDS = X / 3, X @ RNG.normal(size=9) / 3
SIGNS, REALS = np.sign(FIELDS + RNG.normal(size=80)), FIELDS + RNG.normal(size=80)
COUNTS = RNG.poisson(np.exp(FIELDS / 2))
POISSON, PCA, L1 = catalog.poisson(), Potential(-(h**2) / 2), Potential(abs(lam))
SQUARE, BINARY = Potential(lam**2 / 2), Mixture((0.5, -1), (0.5, 1))


@pytest.mark.parametrize("ridge", [0, 0.5, "0+"])
@pytest.mark.parametrize("scale", [1, 1e9])
def test_poisson_regression(ridge, scale):
    peer = PoissonRegressor(alpha=(ridge == 0.5) / 160, solver="newton-cholesky", tol=1e-12)
    peer.set_params(alpha=peer.alpha / scale).fit(A, COUNTS)
    found = batch_minimum(POISSON, X, scale * COUNTS, ridge=ridge, intercept=True)
    assert_allclose(found.weights, peer.coef_, atol=1e-8)
    assert_allclose(found.stabilities, np.log(scale * peer.predict(A)), atol=1e-8)


def test_class_weights():
    peer = LogisticRegression(class_weight={1: 4, -1: 1}, solver="newton-cholesky", tol=1e-12)
    V = catalog.weighted(catalog.logistic(), positive=4, negative=1)
    found = batch_minimum(V, X, SIGNS, intercept=True)
    assert_allclose(found.weights, peer.fit(A, SIGNS).coef_[0], atol=1e-8)


TUBE = Potential(sp.Piecewise((sp.oo, abs(lam) > 2.5), (abs(lam), True)))


@pytest.mark.parametrize(
    "options", [{}, {"ridge": "0+"}, {"ridge": 0, "penalty": L1, "intercept": True}], ids=str
)
@pytest.mark.parametrize(
    ("V", "task", "size"),
    [
        (catalog.hinge(), "classification", 80),
        (catalog.logistic(), "classification", 7),
        (catalog.huber(0), "regression", 80),
        (SQUARE, "regression", 7),
        (TUBE, "regression", 80),
    ],
)
def test_a_loss_in_the_margin_is_the_same_in_the_score(V, task, size, options):
    labels, argument = (REALS, h - label) if task == "regression" else (SIGNS, label * h)
    data = X[:size], labels[:size]
    expected = batch_minimum(V, *data, task=task, **options)
    found = batch_minimum(Potential(V(argument)), *data, **options)
    assert_allclose(found.weights, expected.weights, atol=1e-7)
    assert found.intercept == pytest.approx(expected.intercept, abs=1e-7)
    assert found.energy == pytest.approx(expected.energy, abs=1e-8)
    assert found.support == expected.support


def test_kinks_and_slopes_that_move_with_the_label():
    sizes = np.exp(REALS)
    dual = linprog(-sizes, A_eq=A.T, b_eq=np.zeros(9), bounds=np.outer(sizes, [-1, 1]))
    found = batch_minimum(Potential(label * abs(h - label)), X, sizes, ridge=0)
    assert found.energy == pytest.approx(-dual.fun)
    assert np.isinf(found.problem.local_form().curvatures).sum() == 9


@pytest.mark.parametrize(
    ("V", "labels", "options", "error", "message"),
    [
        (POISSON, SIGNS, {}, InputError, "label -1 is outside"),
        (POISSON, None, {}, InputError, "needs labels"),
        (catalog.hinge(), None, {}, InputError, "needs labels"),
        (POISSON, 0 * COUNTS, {"intercept": True}, NoSolutionError, "labels are equal"),
        (PCA, None, {}, NoSolutionError, "norm="),
        (PCA, None, {"norm": 1, "intercept": True}, NoSolutionError, "without bound"),
        (PCA, None, {"norm": 1, "start": np.zeros(9)}, InputError, "direction"),
        (catalog.hard_wall(0.5), SIGNS, {"norm": 1}, NoSolutionError, "beyond capacity"),
    ],
)
def test_refusals(V, labels, options, error, message):
    for solver in (batch_minimum, gibbs_sample):
        with pytest.raises(error, match=message):
            solver(V.effective(beta=1), X, labels, **options)


def test_counts_that_are_zero_wherever_a_column_is_not():
    telltale = np.column_stack([X, COUNTS == 0])
    for ridge in (0, "0+"):
        with pytest.raises(NoSolutionError, match="separable"):
            batch_minimum(POISSON, telltale, COUNTS, ridge=ridge)


def test_unequal_tails_have_no_maximal_margin():
    V = Potential(sp.exp(-label * h))
    with pytest.raises(UnsupportedError, match="depends on the label"):
        batch_minimum(V, X[:6], [1, -1, 2, -1, 1, 2], ridge="0+")


@pytest.mark.parametrize("size", [5, 80])
@pytest.mark.parametrize("scales", [1, np.geomspace(1e-3, 1e4, 9)])
def test_the_top_principal_component(size, scales):
    _, values, axes = np.linalg.svd(X[:size] * scales)
    found = batch_minimum(PCA, X[:size] * scales, None, norm=2)
    assert_allclose(found.weights * np.sign(found.weights @ axes[0]), 6 * axes[0], atol=1e-9)
    assert found.is_global and found.energy == pytest.approx(-2 * values[0] ** 2)


def circle(norm, count=20_000):
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
    return norm * 2**0.5 * np.column_stack([np.cos(angles), np.sin(angles)])


@pytest.mark.parametrize("norm", [0.3, 10])
@pytest.mark.parametrize("penalty", [None, L1])
@pytest.mark.parametrize(
    ("expr", "labels"),
    [
        (sp.Max(0, 1 - label * h), SIGNS),
        ((h**2 - label) ** 2 / 4, FIELDS**2),
        (-sp.log(sp.cosh(h)), None),
        (-abs(h), None),
    ],
)
def test_the_search_finds_the_lowest_point_of_a_circle(expr, labels, penalty, norm):
    value, labels = sp.lambdify((h, label), expr), None if labels is None else labels[:20]

    def energy(weights):
        losses = value(weights @ X[:20, :2].T / 2**0.5, labels).sum(axis=-1)
        return losses + bool(penalty) * abs(weights).sum(axis=-1)

    found = batch_minimum(Potential(expr), X[:20, :2], labels, norm=norm, penalty=penalty)
    assert found.weights @ found.weights == pytest.approx(2 * norm**2)
    assert found.energy == pytest.approx(energy(found.weights))
    assert found.energy <= energy(circle(norm)).min() + 1e-8


@pytest.mark.parametrize("V", [catalog.logistic(), catalog.hinge()])
def test_the_norm_of_a_ridge_fit_gives_that_fit(V):
    expected = batch_minimum(V, X, SIGNS, intercept=True)
    found = batch_minimum(V, X, SIGNS, intercept=True, norm=np.linalg.norm(expected.weights) / 3)
    assert_allclose(found.weights, expected.weights, atol=1e-8)
    assert found.is_global and found.intercept == pytest.approx(expected.intercept)


def test_no_search_is_offered_for_a_loss_that_jumps():
    with pytest.raises(UnsupportedError, match="jumps"):
        batch_minimum(catalog.step(), X, SIGNS, norm=1)


def test_phase_retrieval():
    found = batch_minimum(Potential((h**2 - label) ** 2), X, A.sum(axis=1) ** 2, norm=1)
    assert_allclose(found.weights * found.weights[0], 1, atol=1e-9)


@pytest.mark.parametrize("size", [7, 80])
@pytest.mark.parametrize(
    ("V", "labels", "penalty"),
    [(catalog.hinge(), SIGNS, None), (POISSON, COUNTS, None), (POISSON, COUNTS, L1)],
)
def test_refits_equal_fresh_fits(V, labels, penalty, size):
    data, options = (X[:size], labels[:size]), {"penalty": penalty, "intercept": True}
    found = batch_minimum(V, *data, **options)
    again = refit(found, found.problem.objective.model.with_prior(0.1, penalty))
    assert_allclose(again.weights, batch_minimum(V, *data, ridge=0.1, **options).weights, atol=1e-8)
    rest = batch_minimum(V, X[1:size], labels[1:size], **options)
    score = found.problem.stability_without(0) * found.problem.objective.examples.signs[0]
    assert score == pytest.approx(A[0] @ rest.weights + rest.intercept)
    with pytest.raises(InputError, match="Fit them again"):
        refit(pickle.loads(pickle.dumps(found)), again.problem.objective.model)


def assert_moments(sample, points, log_masses):
    masses = softmax(log_masses)
    draws = np.dstack([sample.samples, *[sample.intercepts] * (sample.intercepts is not None)])
    for traces, values in zip(np.moveaxis(draws, 2, 0), points.T, strict=True):
        for power in (1, 2):
            assert_mean(traces**power, masses @ values**power, rare=10)


def grid(*axes):
    return np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, len(axes))


def test_a_poisson_posterior():
    points = grid(*[np.linspace(-4, 4, 200)] * 2)
    scores = points @ np.vstack([X[:20, 0], np.ones(20)])
    energies = (np.exp(scores) - COUNTS[:20] * scores).sum(axis=1) + points[:, 0] ** 2 / 2
    sample = gibbs_sample(POISSON, X[:20, :1], COUNTS[:20], beta=1, intercept=True)
    assert_moments(sample, points, -energies)


def test_a_posterior_on_the_sphere_with_an_intercept():
    weights, intercepts = circle(1.5, 200), np.linspace(-9, 9, 200)
    points = np.column_stack([weights.repeat(200, axis=0), np.tile(intercepts, 200)])
    margins = points @ np.vstack([X[:9, :2].T / 2**0.5, np.ones(9)]) * SIGNS[:9]
    options = {"beta": 1, "norm": 1.5, "intercept": True, "draws": 3000}
    sample = gibbs_sample(catalog.logistic(), X[:9, :2], SIGNS[:9], **options)
    assert_moments(sample, points, -np.logaddexp(0, -margins).sum(axis=1))


def test_a_margin_on_the_sphere():
    inputs, labels, _ = Teacher().sample(2, 4)
    points = circle(1)[(circle(1) @ inputs.T * labels).min(axis=1) > 0.05 * 2**0.5]
    sample = gibbs_sample(catalog.hard_wall(0.05), inputs, labels, beta=1, norm=1)
    assert_moments(sample, points, np.zeros(len(points)))


def test_the_chains_of_an_even_model_take_one_sign():
    spiked = X * np.append(3, np.ones(8))
    sample = gibbs_sample(PCA, spiked, None, beta=2, norm=1, chains=8, draws=300)
    assert_allclose(np.sum(sample.samples**2, axis=2), 9)
    assert abs(sample.weights @ np.linalg.svd(spiked)[2][0]) > 2.95


@pytest.mark.parametrize(
    ("V", "beta", "flip"),
    [(catalog.hinge(), 1, 0.1), (catalog.step(), 6, 0.1), (catalog.hard_wall(), 1, 0)],
)
def test_binary_weights_agree_with_enumeration(V, beta, flip):
    inputs = np.sign(np.random.default_rng(1).normal(size=(14, 10)))  # Some margins are just 0.
    labels = np.where(inputs.sum(axis=1) < 0, -1, 1) * np.where(np.arange(14) < 14 * flip, -1, 1)
    points = grid(*[[-1.0, 1.0]] * 10)
    losses = sp.lambdify(lam, V.value)(points @ inputs.T * labels / 10**0.5).sum(axis=1)
    sample = gibbs_sample(V, inputs, labels, beta=beta, prior=BINARY)
    assert_moments(sample, points, -beta * losses)
    assert sample.effective_size > 50 and pickle.loads(pickle.dumps(sample)).prior == BINARY


@pytest.mark.parametrize(("size", "noise"), [(20, 0.5), (5, 0.05)])
def test_sparse_weights_agree_with_enumeration_of_their_supports(size, noise):
    rng = np.random.default_rng(2)
    inputs = rng.normal(size=(size, 8)) + rng.normal(size=(size, 1))
    rows = inputs / 8**0.5
    targets = rows[:, :2] @ [1.5, -1] + noise * rng.normal(size=size)
    supports, evidence, means = np.array(list(itertools.product([0, 1], repeat=8))), [], []
    for support in supports:
        covariance = rows * support @ rows.T + noise**2 * np.eye(size)
        prior = stats.bernoulli(0.2).logpmf(support).sum()
        evidence.append(prior + stats.multivariate_normal(cov=covariance).logpdf(targets))
        means.append(support * (np.linalg.solve(covariance, targets) @ rows))
    masses, law = np.exp(evidence - logsumexp(evidence)), Mixture((0.8, 0), (0.2, stats.norm()))
    sample = gibbs_sample(SQUARE, inputs, targets, task="regression", beta=noise**-2, prior=law)
    for i in range(8):
        assert_mean(sample.samples[..., i], masses @ np.array(means)[:, i], rare=20)
        assert_mean(1.0 * (sample.samples[..., i] != 0), masses @ supports[:, i], rare=20)


@pytest.mark.parametrize(
    ("law", "target"),
    [
        (stats.norm(0, 0.5), 1),
        (stats.norm(1, 0.1), 100),
        (stats.cauchy(), 30),
        (stats.expon(), -20),
        (stats.uniform(-1, 3), 2),
    ],
)
def test_a_prior_with_a_density(law, target):
    points = np.arange(-10, 100, 0.0005) + 0.00025
    sample = gibbs_sample(SQUARE, [[1.0]], [target], task="regression", beta=9, prior=law)
    assert_moments(sample, points[:, None], law.logpdf(points) - 9 * (points - target) ** 2 / 2)


def test_refusals_of_a_prior():
    with pytest.raises(ConvergenceError, match="found no weights"):
        gibbs_sample(catalog.hard_wall(), X[:20, :2], SIGNS[:20], beta=1, prior=BINARY, draws=100)
    with pytest.raises(NoSolutionError, match="unbounded below"):
        gibbs_sample(PCA, X, None, beta=1, prior=stats.laplace())
    with pytest.raises(InputError, match="Give one"):
        gibbs_sample(PCA, X, None, beta=1, prior=BINARY, norm=1)
