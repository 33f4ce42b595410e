import pickle
from functools import partial

import numpy as np
import pytest
import sympy as sp

from numerics import DivergenceError, InputError, StuckError, TooLargeError, UnsupportedError
from numerics.committee import CommitteePosterior, Kalman, Network, learn
from tests.committee import literal
from tests.committee.cases import ERF, HUBER, RELU, V
from theory import Potential
from theory.symbols import lam

T, X = np.array([0.3, -0.5]), np.array([[2, 0.5], [0.5, 1]])


def respond(rule, net, t, X, label):
    """F and K, from what one input of 1 does to the weights t with the covariance X."""
    start = CommitteePosterior(rule, net, "full", 1.0, 1, t[:, None], X)
    after, inverse = learn(rule, [[1.0]], [label], start=start), np.linalg.inv(X)
    return inverse @ (after.weights[:, 0] - t), inverse @ (X - after.matrix) @ inverse


def data(count, dim, units, seed=0):
    rng = np.random.default_rng(seed)
    inputs, (teacher, start) = rng.normal(size=(count, dim)), rng.normal(size=(2, units, dim))
    labels = literal.erf(inputs @ teacher.T / np.sqrt(dim)).sum(1) + 0.2 * rng.normal(size=count)
    return inputs, labels, 0.3 * start


def test_the_effective_potential_of_two_fields():
    F, K = respond(V.effective(beta=4), ERF, T, X, 1.2)
    assert list(F) == pytest.approx([0.2814465, 0.3890079], abs=5e-8)
    assert K[np.triu_indices(2)] == pytest.approx([0.178775, 0.100874, 0.234395], abs=5e-7)


@pytest.mark.parametrize(
    ("net", "potential", "t", "scale", "label", "options"),
    [
        (ERF, V, T, 20, 1.9, {}),  # a narrow ridge
        (ERF, V, T, 0.2, 9.0, {"reach": 24}),  # an outlier, far beyond the first grid
        (RELU, V, T, 3, 0.4, {"g": partial(np.maximum, 0)}),
        (RELU, V, T - 3, 2, 4.0, {"g": partial(np.maximum, 0), "reach": 24}),  # a distant mode
        (ERF, HUBER, T, 5, 1.9, {"V": lambda r: np.where(abs(r) < 1, r**2 / 2, abs(r) - 0.5)}),
        (ERF, Potential(sp.Abs(lam) / 4), T, 5, 0.5, {"V": lambda r: abs(r) / 4}),
    ],
)
def test_the_quadrature_matches_a_dense_grid(net, potential, t, scale, label, options):
    F, K = respond(potential.effective(beta=25), net, t, scale * X, label)
    expected = literal.tilted(t, scale * X, label, 25, points=901, **options)
    assert pytest.approx(expected[0], abs=2e-3 * np.abs(expected[0]).max()) == F
    assert pytest.approx(expected[1], abs=3e-3 * np.abs(expected[1]).max()) == K


@pytest.mark.parametrize("covariance", ["full", "units"])
@pytest.mark.parametrize(("units", "beta"), [(1, 4), (2, 4), (3, 2), (2, None), (5, None)])
def test_learn_is_the_literal_update(covariance, units, beta):
    inputs, labels, start = data(30 if beta else 130, 9, units)
    rule = V.effective(beta=beta) if beta else Kalman()
    step = partial(literal.tilted, beta=beta, points=33, reach=7) if beta else literal.kalman
    loop = literal.learn_full if covariance == "full" else literal.learn_units
    weights, matrix = loop(step, inputs, labels, start, 2.0)
    options = {"student": Network(units), "covariance": covariance, "ridge": 2.0, "start": start}
    posterior = learn(rule, inputs, labels, **options)
    assert posterior.weights == pytest.approx(weights, abs=1e-5 if beta else 1e-11)
    assert posterior.matrix == pytest.approx(matrix, abs=1e-5 if beta else 1e-11)


@pytest.mark.parametrize("covariance", ["full", "units"])
@pytest.mark.parametrize("rule", [Kalman(), V.effective(beta=25)])
def test_a_stream_continues_and_stays_positive(rule, covariance):
    inputs, labels, _ = data(1500, 12, 2)
    inputs[7] = 0.0
    options = {"student": ERF, "covariance": covariance, "ridge": 0.04}
    whole = learn(rule, inputs, labels, **options)
    first = pickle.loads(pickle.dumps(learn(rule, inputs[:101], labels[:101], **options)))
    kept = first.weights.copy()
    second = learn(rule, inputs[101:], labels[101:], start=first)
    assert second.examples == 1500
    assert np.array_equal(first.weights, kept)
    assert second.weights == pytest.approx(whole.weights, abs=1e-6)
    assert np.linalg.eigvalsh(whole.matrix)[0] > 0
    assert np.mean((whole.predict(inputs) - labels) ** 2) < 2 * 0.2**2


def test_what_cannot_be_learnt_is_refused():
    inputs, labels, _ = data(20, 5, 2)
    with pytest.raises(UnsupportedError, match="Kalman"):
        learn(V.effective(beta=sp.oo), inputs, labels, student=ERF)
    with pytest.raises(TooLargeError, match="Kalman"):
        learn(V.effective(beta=1), inputs, labels, student=Network(4))
    with pytest.raises(StuckError, match="never"):
        learn(Kalman(), inputs, labels, student=ERF, start=np.zeros((2, 5)))
    with pytest.raises(DivergenceError, match="ridge"):
        learn(Kalman(), inputs, labels, student=ERF, ridge=1e-18)
    with pytest.raises(InputError, match="ridge"):
        learn(Kalman(), inputs, labels, ridge=2, start=learn(Kalman(), inputs, labels, student=ERF))
