import numpy as np
from numpy.testing import assert_allclose

from numerics import learn
from numerics.sklearn.frame import Frame, Likelihood
from theory import Potential, catalog
from theory.symbols import lam


def test_a_change_of_frame_gives_what_learning_in_the_new_one_would():
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((20, 3)), rng.standard_normal(20)
    old = Frame(np.zeros(3), np.ones(3), 1.0)
    new = Frame(np.array([1, -2, 0.5]), np.array([0.01, 3, 1]), 5.0)
    E, origin = catalog.quadratic(0).effective(beta=1), np.array([0, 0, 0, np.sqrt(4) * 0.7])
    before = learn(E, old(X), y, task="regression", ridge=0.3)
    after = Likelihood(before, old.change_to(new), origin, factor=3.0).posterior(2.0)
    direct = learn(E, new(X), 3 * (y - 0.7), task="regression", ridge=2.0)
    assert_allclose(after.weights, direct.weights, atol=1e-12)
    assert_allclose(after.covariance, direct.covariance, atol=1e-12)


def test_negative_evidence_that_a_weaker_prior_cannot_outweigh_is_dropped():
    frame = Frame(np.zeros(2), np.ones(2), 0.0)
    before = learn(Potential(-(lam**2) / 2 - lam).effective(beta=1), [[1.0, 0]], [1], ridge=1)
    assert_allclose(before.covariance, np.diag([2, 1]))
    after = Likelihood(before, frame.change_to(frame)).posterior(0.1)
    assert_allclose(after.covariance, 10 * np.eye(2), atol=1e-12)
