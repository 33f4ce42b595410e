"""Losses of the score and the label, sets without labels, and a fixed norm in `train`."""

import pickle

import numpy as np
import pytest
import sympy as sp
from sklearn.linear_model import GammaRegressor, PoissonRegressor

from numerics import (
    Cyclic,
    Diffusion,
    GradientDescent,
    InputError,
    LinearTheory,
    Minibatch,
    Shared,
    Sitewise,
    TrainingSet,
    UnstableRateError,
    UnsupportedError,
    committee,
    train,
    training_curve,
)
from tests.finite.test_optimisers import DATA
from theory import Potential, catalog
from theory.symbols import h, label, lam

VARIANCE, POISSON = Potential(-(h**2) / 2), catalog.poisson()
RNG = np.random.default_rng(0)
X = RNG.standard_normal((60, 4))
COUNTS = RNG.poisson(np.exp(X[:, 0] / 2))
UNLABELLED = TrainingSet(X * [2, 1, 1, 1], None)


@pytest.mark.parametrize(
    "V",
    [
        catalog.logistic(),
        catalog.rosenblatt(0),
        Potential(sp.Max(-lam, -lam / 4)),
        catalog.quadratic(),
        catalog.hinge(),
        catalog.adatron(),
    ],
    ids=str,
)
def test_a_margin_loss_trains_alike_in_either_spelling(V):
    options = {"eta": 0.3, "selection": Minibatch(2), "test": DATA, "runs": 2}
    spelt = Potential(V.expr.subs(lam, label * h))
    first, second = (train(DATA, [1, 3], loss=loss, **options) for loss in (V, spelt))
    for name in "weights", "energies", "test_errors":
        np.testing.assert_allclose(getattr(second, name), getattr(first, name), atol=1e-12)


@pytest.mark.parametrize(
    ("V", "peer", "labels"),
    [
        (POISSON, PoissonRegressor, COUNTS),
        (Potential(h + label * sp.exp(-h) - sp.log(label)), GammaRegressor, COUNTS + 0.5),
    ],
    ids=["Poisson", "gamma"],
)
def test_batch_descent_reaches_the_fit_of_scikit_learn(V, peer, labels):
    data, fit = TrainingSet(X, labels), peer(alpha=2 * 4 / 60, tol=1e-12).fit(X, labels)
    options = {"selection": Shared(1), "ridge": 2, "intercept": True, "test": data}
    run = train(data, 500, eta=0.05, loss=V, **options)
    np.testing.assert_allclose(run.weights[0, 0] / 2, fit.coef_, atol=1e-6)
    assert run.intercept[0] == pytest.approx(fit.intercept_, abs=1e-6)
    assert run.test_error == pytest.approx(run.training_energy)


def test_each_step_is_scaled_back_to_the_norm():
    w, velocity = np.full(4, 1.5), 0
    for row in UNLABELLED.X / 2:
        velocity = 0.5 * velocity + (row @ w) * row / 2
        w = w + 0.1 * velocity
        w *= 1.5 * 2 / np.linalg.norm(w)
    options = {"selection": Cyclic(), "momentum": 0.5, "norm": 1.5, "start": np.ones(4)}
    run = pickle.loads(pickle.dumps(train(UNLABELLED, 1, eta=0.1, loss=VARIANCE, **options)))
    np.testing.assert_allclose(run.weights[0, 0], w)
    assert "norm=1.5" in repr(run) and not run.data.has_labels


@pytest.mark.parametrize("selection", [Sitewise(), Minibatch(3)], ids=str)
def test_ojas_rule_finds_the_first_principal_component(selection):
    options = {"eta": lambda time: 1 / (10 + time), "selection": selection, "runs": 2}
    run = train(UNLABELLED, 3000, loss=VARIANCE, norm=1, **options)
    component = np.linalg.svd(UNLABELLED.X)[2][0]
    assert np.abs(run.weights[:, 0] @ component) == pytest.approx(2, rel=2e-3)


def test_the_random_start_knows_nothing_of_the_teacher():
    data = TrainingSet.random(400, 0.1)
    start = train(data, 0, loss=catalog.logistic(), norm=2, runs=1).start
    assert np.mean(start**2) == pytest.approx(4)
    assert abs(np.corrcoef(start, data.teacher_weights)[0, 1]) < 4.5 / 20


@pytest.mark.parametrize(
    ("data", "options", "error", "words"),
    [
        (UNLABELLED, {}, InputError, "needs labels"),
        (UNLABELLED, {"loss": POISSON}, InputError, "needs labels"),
        (DATA, {"loss": POISSON}, InputError, "domain"),
        (UNLABELLED, {"loss": VARIANCE, "start": np.ones(4)}, UnstableRateError, "norm="),
        (DATA, {"norm": 1, "start": np.zeros(5)}, InputError, "direction"),
        (DATA, {"norm": 1, "penalty": Potential(abs(lam))}, UnsupportedError, "not both"),
        (DATA, {"norm": 1, "selection": Diffusion()}, UnsupportedError, "norm"),
    ],
)
def test_refusals(data, options, error, words):
    with pytest.raises(error, match=words):
        train(data, 1, eta=0.1, **options)


def test_the_predictions_refuse_what_they_lack():
    nets = dict.fromkeys(("student", "teacher"), committee.Network(2))
    with pytest.raises(UnsupportedError, match="written in h"):
        training_curve(POISSON, 2, 1)
    with pytest.raises(UnsupportedError, match="written in h"):
        committee.simulate(GradientDescent(POISSON), 1, **nets)
    with pytest.raises(InputError, match="norm"):
        training_curve(catalog.logistic(), 2, 1, norm=1)
    with pytest.raises(InputError, match="labels"):
        LinearTheory(UNLABELLED)
