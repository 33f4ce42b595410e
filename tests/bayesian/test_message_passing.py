"""Message passing against its state evolution, the minimum, the exact posterior and the truth."""

import pickle

import numpy as np
import pytest
import sympy as sp
from scipy import stats

from numerics import (
    Conditional,
    EquilearnError,
    InputError,
    Mixture,
    Teacher,
    UnsupportedError,
    batch_minimum,
    compare,
    equilibrium,
    message_passing,
    simulate_message_passing,
    state_evolution,
)
from tests.bayesian.laws import BINARY, WALL, sparse, squares
from theory import Potential, catalog
from theory.symbols import h, label, lam, y

PERCEPTRON = {"teacher": Teacher(weights=BINARY), "prior": BINARY}
SENSING = Teacher(output=y, noise=0.1, weights=sparse(0.2))
LASSO = {"ridge": 0, "penalty": Potential(abs(lam) / 10)}


def test_the_first_steps_on_binary_weights():
    path = state_evolution(WALL, 1.4, steps=3, **PERCEPTRON)
    assert path.mse == pytest.approx([0.4856839, 0.3492247, 0.2915174], abs=1e-7)
    assert pickle.loads(pickle.dumps(path)).mse.tolist() == path.mse.tolist()


def test_binary_weights_are_recovered_above_the_threshold_and_not_below():
    X, labels, truth = PERCEPTRON["teacher"].sample(2000, 3400)
    fit = message_passing(WALL, X, labels, prior=BINARY)
    assert np.abs(fit.weights - truth).max() < 1e-6
    assert state_evolution(WALL, 1.7, steps=30, **PERCEPTRON).mse[-1] < 1e-12

    stalled = message_passing(WALL, X[:2600], labels[:2600], prior=BINARY)
    predicted = state_evolution(WALL, 1.3, steps=100, **PERCEPTRON).mse[-1]
    # One set of this size scatters by 0.025.
    assert np.mean((stalled.weights - truth) ** 2) == pytest.approx(predicted, abs=0.1)


MODELS = {
    "binary": (WALL, 1.0, PERCEPTRON),
    "lasso": (catalog.huber(0), 1.0, {"teacher": SENSING, **LASSO}),
    "lasso, kinked loss": (
        Potential(abs(lam)),
        2.0,
        {"teacher": Teacher(output=y, noise=0.5), "penalty": Potential(abs(lam) / 3)},
    ),
    "wrong prior, spectrum": (
        catalog.logistic().effective(beta=2),
        1.5,
        {
            "teacher": Teacher(flip=0.1, spectrum=[0.5, 2], weights=stats.uniform(-1, 3)),
            "prior": Mixture((0.5, 0), (0.3, stats.laplace()), (0.2, 1)),
        },
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_each_step_follows_the_state_evolution(name):
    E, alpha, options = MODELS[name]
    path = state_evolution(E, alpha, steps=4, **options)
    runs = simulate_message_passing(E, alpha, steps=4, dim=400, runs=24, **options)
    for quantity in ("error", "mse", "x"):
        compare(path, runs, quantity=quantity).check(precision=0.08)
    other = state_evolution(E, 2 * alpha, steps=4, **options)
    assert compare(other, runs).verdict() == "different settings"


@pytest.mark.parametrize("options", [{"ridge": 0.1}, {"ridge": 0.5, "beta": 2}, LASSO])
def test_the_state_evolution_ends_at_the_equilibrium(options):
    model = {"teacher": Teacher(flip=0.1, spectrum=[0.5, 2])} | options
    path = state_evolution(catalog.logistic(), 2, steps=60, **model)
    state = equilibrium(catalog.logistic(), 2, **model)
    for name in ("R", "q", "x", "error"):
        assert getattr(path, name)[-1] == pytest.approx(getattr(state, name)[0], rel=1e-6)


@pytest.mark.parametrize(
    ("V", "teacher", "options"),
    [
        (catalog.hinge(), Teacher(flip=0.1, spectrum=[0.1, 5]), {"ridge": 0.3}),
        (catalog.quadratic(0), SENSING, LASSO),
        (catalog.huber(0), SENSING, {"ridge": 0}),
    ],
)
def test_the_fixed_point_of_a_convex_problem_is_the_minimum(V, teacher, options):
    X, labels, _ = teacher.sample(100, 200)
    fit = message_passing(V, X, labels, task=teacher.task, **options)
    minimum = batch_minimum(V, X, labels, task=teacher.task, **options)
    assert fit.weights == pytest.approx(minimum.weights, abs=1e-6)
    assert fit.nonzero.tolist() == (minimum.weights != 0).tolist()


def test_a_loss_of_the_score_ends_where_its_gradient_vanishes():
    X, _, truth = Teacher().sample(100, 300)
    counts = np.random.default_rng(0).poisson(np.exp(X @ truth / 20))
    fit = message_passing(Potential(sp.exp(h) - label * h), X, counts, ridge=0.5)
    gradient = (np.exp(X @ fit.weights / 10) - counts) @ X / 10 + 0.5 * fit.weights
    assert np.abs(gradient).max() < 1e-6


def test_a_normal_prior_gives_the_exact_posterior():
    X, labels, _ = Teacher(output=y, noise=0.5, spectrum=[0.5, 2]).sample(300, 450)
    fit = message_passing(squares(0.25), X, labels, prior=stats.norm(0, 2), task="regression")
    covariance = np.linalg.inv(X.T @ X / 300 / 0.25 + np.eye(300) / 4)
    assert fit.weights == pytest.approx(covariance @ X.T @ labels / 300**0.5 / 0.25, abs=1e-6)
    assert np.mean(fit.variances / covariance.diagonal()) == pytest.approx(1, abs=0.02)


def test_the_probabilities_of_not_being_zero_are_calibrated():
    X, labels, truth = SENSING.sample(1000, 600)
    fit = message_passing(squares(0.01), X, labels, prior=sparse(0.2), task="regression")
    for chosen in (fit.nonzero < 0.2, fit.nonzero >= 0.2):
        p = fit.nonzero[chosen]
        assert abs((truth[chosen] != 0).sum() - p.sum()) < 4 * np.sqrt(p @ (1 - p))


@pytest.mark.parametrize("steps", [None, 5])
@pytest.mark.parametrize("options", [{"prior": sparse(0.2), "beta": 100}, LASSO])
@pytest.mark.parametrize(
    "spoil",
    [
        lambda X: X + 1,
        lambda X: X + X[:, :1],
        lambda X: X + np.roll(X, 1, axis=1) / 2,
        lambda X: np.hstack([X, X[:, :1]]),
    ],
)
def test_dependent_columns_give_the_minimum_or_an_error_that_names_learn(spoil, options, steps):
    X, labels, _ = SENSING.sample(100, 150)
    problem = catalog.quadratic(0), spoil(X), labels
    try:
        fit = message_passing(*problem, task="regression", steps=steps, **options)
    except EquilearnError as error:
        assert "learn(E, X, labels, prior=..., epochs=...)" in str(error)
    else:
        assert (options, steps) == (LASSO, None)
        # Equal columns may share their weight in any way.
        ours, exact = fit.weights, batch_minimum(*problem, task="regression", **options).weights
        assert spoil(X) @ ours == pytest.approx(spoil(X) @ exact, abs=1e-5)
        assert np.abs(ours).sum() == pytest.approx(np.abs(exact).sum())


@pytest.mark.parametrize(("dim", "size"), [(1, 20), (5, 10), (10, 300), (300, 30), (200, 200)])
def test_independent_columns_are_never_refused(dim, size):
    for seed in range(20):
        X, labels, _ = Teacher().sample(dim, size, seed)
        assert message_passing(catalog.logistic(), X, labels, beta=1, steps=1).steps == 1


def test_what_has_no_meaning_is_refused():
    with pytest.raises(UnsupportedError, match="finite β"):
        state_evolution(catalog.logistic(), 1, prior=BINARY)
    with pytest.raises(UnsupportedError, match="an intercept"):
        message_passing(WALL, [[1.0]], [1], intercept=True)
    with pytest.raises(InputError, match="one α"):
        simulate_message_passing(WALL, [1, 2], steps=3)


def test_counts_follow_the_state_evolution():
    V = Potential(sp.exp(h) - label * h)
    model = {"teacher": Teacher(labels=Conditional(stats.poisson, mu=sp.exp(y / 2))), "ridge": 0.5}
    runs = simulate_message_passing(V, 3, steps=2, dim=300, runs=12, **model)
    compare(state_evolution(V, 3, steps=2, **model), runs).check(precision=0.05)


@pytest.mark.parametrize("part", ["E", "penalty"])
def test_a_jump_of_the_update_has_no_state_evolution(part):
    model = {"E": Potential(lam**2 / 2), part: Potential(sp.Min(1, abs(lam)))}
    with pytest.raises(UnsupportedError, match="jumps"):
        state_evolution(alpha=2, teacher=Teacher(output=y, noise=0.5), **model)


def test_columns_of_zeros_leave_the_other_variances_alone():
    X, labels, _ = Teacher(output=y, noise=0.5).sample(dim=40, size=160)
    model = {"beta": 1, "ridge": 0, "task": "regression"}
    alone = message_passing(Potential(lam**2 / 2), X, labels, **model)
    padded = message_passing(Potential(lam**2 / 2), np.sqrt(2) * np.c_[X, 0 * X], labels, **model)
    np.testing.assert_allclose(padded.variances[:40], alone.variances, rtol=1e-6)
