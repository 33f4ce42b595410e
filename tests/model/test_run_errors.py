"""A run's teacher has its own variance T. Its errors are checked on fresh examples."""

import numpy as np
import pytest
import sympy as sp
from scipy import stats

from numerics import (
    Clusters,
    Conditional,
    Mixture,
    Teacher,
    simulate,
    simulate_equilibrium,
    simulate_message_passing,
)
from theory import Potential, catalog
from theory.symbols import h, label, lam, y

SPARSE = Mixture((0.7, 0), (0.3, 2))
FRESH = 100_000


def fresh_examples(runs, place, rng):
    """The student's scores, the labels and the teacher's scores, in one run at one α."""
    R, D, T = runs.R[place], runs.D[place], runs.T[place]
    scores = np.sqrt(T) * rng.standard_normal(FRESH)
    if isinstance(runs.teacher, Clusters):
        labels = np.where(rng.random(FRESH) < runs.teacher.share, 1, -1)
        scores += labels * T
    else:
        labels = runs.teacher.label(scores, rng)
    intercept = runs.intercept[place] if hasattr(runs, "intercept") else 0
    return R / T * scores + np.sqrt(D) * rng.standard_normal(FRESH) + intercept, labels, scores


def assert_mean(value, samples):
    assert abs(value - samples.mean()) < 5 * samples.std() / np.sqrt(samples.size) + 1e-12


def offline(V, teacher):
    return simulate_equilibrium(V, [3, 6], teacher=teacher, intercept=True, dim=21, runs=3)


def online(V, teacher):
    return simulate(V.effective(beta=1), [3, 6], teacher=teacher, dim=21, runs=3)


def passing(V, teacher):
    return simulate_message_passing(V, 6, steps=2, teacher=teacher, dim=21, runs=3)


@pytest.mark.parametrize(
    ("simulator", "teacher"),
    [
        (offline, Teacher(probability=1 / (1 + sp.exp(1 - 2 * y)), weights=SPARSE)),
        (offline, Teacher(flip=0.1, weights=Mixture((0.97, 0), (0.03, 2)))),
        (offline, Clusters([0.2, 2], share=0.3)),
        (online, Teacher(noise=1, spectrum=[0.1] * 20 + [20])),
        (passing, Teacher(noise=1, weights=SPARSE)),
    ],
)
def test_the_errors_of_a_classifier(simulator, teacher):
    runs, rng = simulator(catalog.logistic(), teacher), np.random.default_rng(0)
    for place in np.ndindex(runs.R.shape):
        scores, labels, _ = fresh_examples(runs, place, rng)
        assert_mean(runs.test_errors[place], scores * labels < 0)
        assert_mean(runs.test_loss[place], np.logaddexp(0, -scores * labels))
        assert_mean(runs.class_errors[-1][place], scores[labels < 0] > 0)
    assert np.isfinite(runs.mse).all()


@pytest.mark.parametrize("simulator", [offline, online, passing])
def test_the_errors_of_a_regressor(simulator):
    teacher = Teacher(output=sp.Max(0, y / 2 + 1), weights=SPARSE)
    runs, rng = simulator(Potential(abs(lam)), teacher), np.random.default_rng(0)
    for place in np.ndindex(runs.R.shape):
        scores, labels, _ = fresh_examples(runs, place, rng)
        assert_mean(runs.errors[place], (scores - labels) ** 2)
        assert_mean(runs.test_loss[place], abs(scores - labels))


def test_the_errors_of_a_loss_in_h():
    teacher = Teacher(labels=Conditional(stats.poisson, mu=sp.exp(y / 2)), weights=SPARSE)
    runs, rng = offline(catalog.poisson(), teacher), np.random.default_rng(0)
    products = runs.test_mean(h * label)
    for place in np.ndindex(runs.R.shape):
        scores, labels, truths = fresh_examples(runs, place, rng)
        assert_mean(runs.errors[place], (scores - truths) ** 2)
        assert_mean(runs.test_errors[place], np.exp(scores) - labels * scores)
        assert_mean(products[place], scores * labels)
