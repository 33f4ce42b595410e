"""Losses of the score, unlabelled examples, a fixed norm, priors, random features and any mean."""

import pickle

import numpy as np
import pytest
import sympy as sp
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.linear_model import Ridge

from numerics import (
    Conditional,
    InputError,
    Mixture,
    NoSolutionError,
    RandomFeatures,
    Teacher,
    Unlabelled,
    UnsupportedError,
    compare,
    equilibrium,
    learning_curve,
    simulate_equilibrium,
    tune,
)
from numerics.offline import BrokenSymmetryError, SeveralSolutionsError
from theory import Potential, catalog
from theory.symbols import h, label, lam, y

LOGISTIC, SQUARE = catalog.logistic(), Potential(lam**2 / 2)
WEIGHTED = catalog.weighted(LOGISTIC, positive=4, negative=1)
VARIANCE, LOG_COSH = Potential(-(h**2) / 2), Potential(-sp.log(sp.cosh(h)))
COUNTS = Teacher(labels=Conditional(stats.poisson, mu=sp.exp(y / 2)))
RARE = Teacher(probability=1 / (1 + sp.exp(2 - 2 * y)))
SPIKED = Unlabelled(stats.norm(0, 2**0.5))
TWO_CLUSTERS = Unlabelled(Mixture((0.5, stats.norm(-1)), (0.5, stats.norm(1))))
RELU = sp.Max(y, 0) - 1 / sp.sqrt(2 * sp.pi)
SIGNS = Mixture((0.5, -1), (0.5, 1))


def sparse(share):
    return Mixture((1 - share, 0), (share, stats.norm()))


def assert_values(state, **expected):
    for name, value in expected.items():
        assert_allclose(getattr(state, name), value, rtol=1e-6, err_msg=name)


def test_poisson_regression():
    state = equilibrium(catalog.poisson(), 3, teacher=COUNTS, ridge=0.5)
    assert_values(state, R=0.39834714, q=0.42013012, x=0.35462282)
    assert_values(state, error=1 - 2 * state.R + state.q, mse=state.error)
    # E[e^h] and E[e^(y/2)·h] for jointly normal h and y
    assert_values(state, test_error=np.exp(state.q / 2) - state.R * np.exp(1 / 8) / 2)


def test_class_weights():
    model = {"teacher": RARE, "ridge": 0.1, "intercept": True}
    plain, weighted = (equilibrium(V, 3, **model) for V in (LOGISTIC, WEIGHTED))
    assert_values(plain, test_loss=0.4839227)
    assert_values(weighted, R=1.84446579, q=7.11875015, intercept=-1.36457796)
    found = [state.class_errors[sign][0] for state in (plain, weighted) for sign in (1, -1)]
    assert_allclose(found, [0.6418134, 0.0918109, 0.4202580, 0.2247095], rtol=1e-6)


@pytest.mark.parametrize("beta", [2, sp.oo])
def test_a_margin_may_be_written_in_the_score(beta):
    model = {"teacher": Teacher(flip=0.1), "intercept": True, "beta": beta}
    in_h = equilibrium(Potential(sp.Max(0, 1 - label * h)), 2, **model)
    in_lam = equilibrium(catalog.hinge(), 2, **model)
    names = "R", "q", "x", "error", "test_loss", "training_error", "free_energy"
    assert_values(in_h, **{name: getattr(in_lam, name) for name in names})


def test_principal_components_have_a_threshold():
    alphas = np.array([0.2, 0.999, 1, 1.001, 2, 1000])
    state = equilibrium(VARIANCE, alphas, teacher=SPIKED, norm=1)
    assert_allclose(state.R**2, ((alphas - 1) / (alphas + 1)).clip(0), rtol=1e-5)
    # The multiplier is the largest eigenvalue: the edge of the bulk, or the outlier.
    largest = np.where(alphas > 1, 2 * (alphas + 1), (1 + alphas**0.5) ** 2)
    assert_values(state, multiplier=largest, q=1, error=np.arccos(state.R) / np.pi)
    assert_values(state, training_energy=-largest / alphas / 2)


def test_a_hot_sphere_has_mean_weights_of_zero():
    state = equilibrium(VARIANCE, [0.5, 4], teacher=SPIKED, norm=1, beta=0.2)
    assert state.q[0] == state.R[0] == 0
    # The share 1 − x/β of the norm condenses on the top eigenvector, where x = 1/(α + 1).
    cold = equilibrium(VARIANCE, 4, teacher=SPIKED, norm=1, beta=2)
    assert_values(cold, q=0.9, R=(0.9 * 3 / 5) ** 0.5, Q=1)
    assert_values(state, Q=1)


def test_unlabelled_clusters():
    state = equilibrium(LOG_COSH, 5, teacher=TWO_CLUSTERS, norm=1)
    assert_values(state, R=0.82508802, x=0.32615891)


def test_no_overlap_is_an_answer_even_where_symmetry_is_broken():
    V = Potential(-abs(h))
    state = equilibrium(V, 0.3, teacher=TWO_CLUSTERS, norm=1)
    assert_values(state, R=0, error=0.5, test_loss=-((2 / np.pi) ** 0.5))
    assert not state.stable and np.isnan([state.x, state.training_energy]).all()
    with pytest.raises(BrokenSymmetryError):
        state.training_mean(h**2)


@pytest.mark.parametrize("options", [{}, {"beta": 3}, {"penalty": Potential(abs(lam) / 10)}])
def test_the_multiplier_is_the_ridge_that_gives_the_norm(options):
    options = options | {"teacher": Teacher(flip=0.1), "intercept": True}
    free = equilibrium(LOGISTIC, 2, ridge=0.3, **options)
    held = equilibrium(LOGISTIC, 2, norm=free.Q[0] ** 0.5, **options)
    assert_values(held, multiplier=0.3, R=free.R, x=free.x)
    assert_values(held, free_energy=free.free_energy - 0.3 * free.Q / 2)


def test_a_mismatched_prior():
    teacher = Teacher(output=y, noise=0.2, weights=sparse(0.3))
    state = equilibrium(Potential(5 * lam**2), 1, beta=1, teacher=teacher, prior=sparse(0.15))
    assert_values(state, R=0.21787641, q=0.19514797, x=0.04536413)


def test_the_search_starts_at_the_prior_as_well_as_at_the_teacher():
    model = {"teacher": Teacher(output=y, noise=0.01, weights=sparse(0.1)), "prior": sparse(0.1)}
    state = equilibrium(SQUARE, 0.19, beta=1e4, allow_several=True, **model)
    assert_allclose(state.mse, [0.0389490, 0.00030848], rtol=2e-5)


def test_phase_retrieval_ends_on_the_teacher():
    V, teacher = Potential((abs(h) - label) ** 2), Teacher(output=abs(y))
    state = equilibrium(V, 10, teacher=teacher, norm=1, allow_several=True)
    assert state.D[0] == 0
    assert_values(state, R=1, x=1 / 18)  # As for least squares, 1/x = 2(α − 1).


def test_a_normal_prior_is_a_ridge():
    ridge = equilibrium(LOGISTIC, 2, beta=2, ridge=0.125)
    prior = equilibrium(LOGISTIC, 2, beta=2, prior=stats.norm(0, 2))
    assert_values(prior, R=ridge.R, q=ridge.q, x=ridge.x)


def test_the_binary_perceptron_freezes_on_its_teacher():
    wall, model = (
        catalog.hard_wall(),
        {"beta": 1, "teacher": Teacher(weights=SIGNS), "prior": SIGNS},
    )
    assert_values(equilibrium(wall, [1, 1.6], **model), mse=[0.4392853, 0])
    with pytest.raises(SeveralSolutionsError) as caught:
        equilibrium(wall, [1.2446, 1.2448, 1.4], **model)
    state = caught.value.state  # The two free energies cross at α = 1.244684.
    assert state.alphas.tolist() == [1.2446, 1.2448, 1.2448, 1.4, 1.4]
    assert_allclose(state.mse[3:], [0, 0.2103010], rtol=1e-6)
    assert_allclose(state.free_energy[3], np.log(2), rtol=1e-6)


def test_random_features():
    noisy = RandomFeatures(RELU, 2, Teacher(output=y, noise=0.5))
    assert_values(equilibrium(SQUARE, 1.5, teacher=noisy, ridge=0.1), error=0.46019561)
    signs = pickle.loads(pickle.dumps(RandomFeatures(RELU, 2)))
    assert_values(equilibrium(LOGISTIC, 1.5, teacher=signs, ridge=0.1), error=0.25235371)


@pytest.mark.parametrize("width", [0.3, 1, 1.0001, 4])
def test_linear_features_are_a_random_projection(width):
    teacher = RandomFeatures(y, width, Teacher(output=y, noise=0.5))
    seen = min(width, 1)  # Least squares on that share of the inputs, with the rest as noise
    expected = 1 - seen + (1.25 - seen) / (3 * width / seen - 1)
    assert_values(equilibrium(SQUARE, 3, teacher=teacher, ridge="0+"), error=expected)


def test_a_sample_of_random_features_has_the_predicted_test_error():
    teacher, found = RandomFeatures(sp.Max(y, 0), 1.5, Teacher(output=y, noise=0.3)), []
    for seed in range(16):
        X, labels, _ = teacher.sample(150, 1300, seed)
        fit = Ridge(0.05 * 150).fit(X[:300], labels[:300])
        found.append(np.mean((fit.predict(X[300:]) - labels[300:]) ** 2))
    state = equilibrium(SQUARE, 2, teacher=teacher, ridge=0.05, intercept=True)
    compare(state, found, quantity="test_error", at=[2]).check(precision=0.05)


GAMMA = Teacher(labels=Conditional(stats.gamma, a=3, scale=sp.exp(y / 2) / 3))
SIMULATED = {
    "gamma": (Potential(h + label * sp.exp(-h)), {"teacher": GAMMA, "intercept": True}),
    "weights": (catalog.weighted(catalog.hinge(), positive=2), {"teacher": RARE}),
    "spike": (VARIANCE, {"teacher": Unlabelled(stats.laplace(0, 1.5)), "norm": 2}),
    "sphere": (LOGISTIC, {"teacher": Teacher(flip=0.1, spectrum=[0.5, 1.5]), "norm": 1.5}),
    "features": (LOGISTIC, {"teacher": RandomFeatures(sp.tanh(y), 0.5, Teacher(flip=0.1))}),
    "warm sphere": (LOGISTIC, {"norm": 1, "beta": 2}),
    "prior": (LOGISTIC, {"teacher": Teacher(weights=sparse(0.5)), "prior": SIGNS, "beta": 1}),
}


@pytest.mark.parametrize("name", SIMULATED)
def test_a_prediction_agrees_with_its_simulation(name):
    V, model = SIMULATED[name]
    state = equilibrium(V, 3, **model)
    runs = simulate_equilibrium(V, 3, dim=40 if "beta" in model else 80, runs=12, **model)
    quantities = ["error", "mse", "test_loss", "training_error", h * y]
    for quantity in quantities + ["class_errors[1]"] * (state.teacher.task != "regression"):
        compare(state, runs, quantity=quantity).check()
    compare(state.training_mean(h * y), runs.training_mean(h * y)).check(precision=0.1)
    assert_allclose(
        runs.training_mean(V.expr), runs.training_energy, 0.1 if "beta" in model else 1e-7
    )


def test_training_means_in_the_limit_of_a_vanishing_ridge():
    widest, wall = (
        equilibrium(V, 2, ridge=r) for V, r in [(LOGISTIC, "0+"), (catalog.hard_wall(1), 1)]
    )
    assert_allclose(widest.training_mean(label * h), wall.training_mean(lam), rtol=1e-6)
    through = equilibrium(SQUARE, 0.5, teacher=Teacher(output=y, noise=1), ridge="0+")
    assert_allclose([through.training_error, through.training_mean(h**2)], [[0], [2]], atol=1e-7)


def test_real_data_are_judged_on_their_own_rows():
    teacher = Teacher.from_data(*Teacher(flip=0.1).sample(dim=6, size=80)[:2])
    runs = simulate_equilibrium(LOGISTIC, 5, teacher=teacher, runs=3, intercept=True)
    assert_allclose(runs.test_mean(label * h < 0), runs.test_errors)
    positives = runs.test_mean(label > 0)
    mixed = positives * runs.class_errors[1] + (1 - positives) * runs.class_errors[-1]
    assert_allclose(mixed, runs.test_errors)


def test_tune_and_plot_take_an_expression():
    model = {"teacher": Teacher(output=y, noise=0.5), "quantity": abs(h - label)}
    best = tune(equilibrium, SQUARE, [1, 2], **model)
    assert_allclose(best.values["ridge"], 0.25, rtol=1e-3)  # It is normal, so Bayes is best.
    runs = best.simulate(dim=60, runs=12)
    compare(best, runs).check()
    compare(best, runs, quantity="training_error").check()
    (line,) = best.states[0].plot(h**2, ax=Figure().subplots()).lines
    assert_allclose(line.get_ydata(), best.states[0].q)


FEATURES = RandomFeatures(sp.tanh(y), 2)


@pytest.mark.parametrize(
    ("V", "model", "error", "words"),
    [
        (VARIANCE, {"teacher": SPIKED}, NoSolutionError, "unbounded below.*norm=1"),
        (LOG_COSH, {"teacher": SPIKED, "ridge": 0}, NoSolutionError, "unbounded below"),
        (catalog.poisson(), {}, InputError, "label"),
        (WEIGHTED, {"ridge": "0+"}, UnsupportedError, "together"),
        (LOGISTIC, {"norm": 0}, InputError, "norm"),
        (LOGISTIC, {"teacher": RandomFeatures(abs(y), 2)}, InputError, "intercept=True"),
        (LOGISTIC, {"teacher": FEATURES, "penalty": SQUARE}, UnsupportedError, "together"),
    ],
)
def test_refusals(V, model, error, words):
    with pytest.raises(error, match=words):
        equilibrium(V, 2, **model)


def test_one_pass_refuses_random_features():
    with pytest.raises(UnsupportedError, match="RandomFeatures"):
        learning_curve(LOGISTIC, 1, beta=1, teacher=FEATURES)
