"""Losses of the score and the label, and learning without labels."""

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose

from numerics import CollapseError, InputError, Teacher, batch_minimum, learn
from numerics.online.failures import StuckError
from theory import Potential, catalog
from theory.symbols import h, label, lam

KINDS = ["full", "diagonal", "scalar"]
POISSON = catalog.poisson()


def in_score(V, argument=label * h):
    return Potential(V.expr.subs(lam, argument))


@pytest.mark.parametrize("covariance", KINDS)
@pytest.mark.parametrize("options", [{}, {"intercept": True, "epochs": 20}], ids=str)
def test_the_learner_takes_a_margin_loss_in_either_spelling(covariance, options):
    X, labels, _ = Teacher(flip=0.1).sample(6, 50)
    first, second = (
        learn(V, X, labels, beta=1, covariance=covariance, on_failure="continue", **options)
        for V in (catalog.hinge(), in_score(catalog.hinge()))
    )
    assert_allclose(second.fields(X), first.fields(X), atol=1e-8)
    assert_allclose(second.covariance, first.covariance, atol=1e-8)


def test_a_constraint_in_the_score_is_watched_for_contradictions():
    wall = in_score(catalog.hard_wall())
    X, labels, _ = Teacher().sample(10, 400)
    expected = learn(catalog.hard_wall(), X, labels, beta=1).weights
    assert_allclose(learn(wall, X, labels, beta=1).weights, expected, atol=1e-8)
    with pytest.raises(CollapseError):
        learn(wall, *Teacher(flip=0.2).sample(10, 400)[:2], beta=1)


def test_poisson_regression_reaches_the_batch_minimum():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((300, 5)) + 2
    counts = rng.poisson(np.exp(1 + (X[:, 0] - X[:, 1]) / 2))
    best = batch_minimum(POISSON, X, counts, intercept=True)
    once, settled = (
        learn(POISSON, X, counts, beta=sp.oo, intercept=True, epochs=n) for n in (1, 40)
    )
    assert_allclose(
        [*settled.weights, settled.intercept], [*best.weights, best.intercept], atol=1e-6
    )
    assert np.abs((once.weights - best.weights) / np.sqrt(np.diag(once.covariance))).max() < 3
    with pytest.raises(InputError, match="outside the domain"):
        learn(POISSON, X, counts - 1, beta=1)


def test_the_learner_finds_two_clusters_without_labels():
    rng, V = np.random.default_rng(0), Potential(h**2 / 8 - sp.log(sp.cosh(h)))
    X = rng.standard_normal((2000, 10))
    X[:, 0] += 2 * rng.choice([-1, 1], 2000)
    weights = learn(V, X, None, beta=sp.oo, ridge=4, start=rng.standard_normal(10)).weights
    assert abs(weights[0]) > 0.95 * np.linalg.norm(weights)
    for even, labels in ((V, None), (Potential((h**2 - label) ** 2), X[:, 0] ** 2)):
        with pytest.raises(StuckError):
            learn(even, X, labels, beta=sp.oo, ridge=4)
