"""Losses of the score and the label, and learning without labels."""

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from scipy import stats

from numerics import (
    CollapseError,
    Conditional,
    GradientDescent,
    InputError,
    Mixture,
    Teacher,
    Unlabelled,
    batch_minimum,
    compare,
    learn,
    learning_curve,
    simulate,
)
from numerics.online.failures import StuckError
from theory import Potential, catalog
from theory.symbols import h, label, lam, y

KINDS = ["full", "diagonal", "scalar"]
POISSON, VARIANCE = catalog.poisson(), Potential(-(h**2) / 2)
SPIKED, COUNTS = (
    Unlabelled(stats.norm(0, 2**0.5)),
    Teacher(labels=Conditional(stats.poisson, mu=sp.exp(y / 2))),
)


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


@pytest.mark.parametrize(
    ("V", "argument", "teacher", "covariance"),
    [
        *((catalog.hinge(), label * h, Teacher(flip=0.1), kind) for kind in [*KINDS, None]),
        (catalog.rosenblatt(), label * h, Teacher(spectrum=[0.5, 1.5]), None),
        (catalog.huber(0), h - label, Teacher(output=y, noise=0.5), "diagonal"),
    ],
)
def test_either_spelling_has_the_same_curve_and_runs(V, argument, teacher, covariance):
    def results(V):
        rule = V.effective(beta=1) if covariance else GradientDescent(V)
        model = {"teacher": teacher, "covariance": covariance or "full"}
        return learning_curve(rule, 2, **model), simulate(rule, 2, dim=10, runs=2, **model)

    (curve, runs), (same_curve, same_runs) = results(V), results(in_score(V, argument))
    for name in ("R", "q", "x", "error"):
        assert_allclose(getattr(same_curve, name), getattr(curve, name), rtol=1e-6)
    if covariance == "full":  # The Markov chain spends its random numbers on other variables.
        assert_allclose(same_runs.R, runs.R)


def test_descent_on_the_sphere_has_its_known_overlaps():
    oja = GradientDescent(VARIANCE, rate=0.5)
    curve = learning_curve(oja, [2, 5], teacher=SPIKED, norm=1, initial_overlap=0.1)
    assert_allclose(curve.R, [0.20581274, 0.50130226], rtol=1e-7)
    assert_allclose(curve.error, np.arccos(curve.R) / np.pi)
    assert_allclose(curve.test_error, -(1 + curve.R**2) / 2)
    phases = GradientDescent(Potential((h**2 - label) ** 2 / 4), rate=0.04)
    model = {"teacher": Teacher(output=y**2), "norm": 1, "initial_overlap": 0.3}
    assert_allclose(learning_curve(phases, [5, 15], **model).R, [0.40821478, 0.6706425], rtol=2e-7)


def test_no_overlap_is_an_answer_only_where_it_is_stable():
    assert not learning_curve(GradientDescent(VARIANCE, rate=3), 5, teacher=SPIKED, norm=1).R.round(
        9
    )
    with pytest.raises(StuckError, match="initial_overlap"):
        learning_curve(GradientDescent(VARIANCE, rate=0.5), 5, teacher=SPIKED, norm=1)
    for function in (learning_curve, simulate):
        with pytest.raises(StuckError):
            function(GradientDescent(VARIANCE), 5, teacher=SPIKED)


PAIR = Unlabelled(Mixture((0.5, stats.norm(-1.5, 1)), (0.5, stats.norm(1.5, 1))))
MIXED = Potential(-sp.log(sp.cosh(h)))
START = {"teacher": PAIR, "initial_overlap": 0.4, "ridge": 5}


@pytest.mark.parametrize(
    ("rule", "model", "dim"),
    [
        (POISSON.effective(beta=sp.oo), {"teacher": COUNTS, "covariance": "diagonal"}, 200),
        (GradientDescent(POISSON, rate=0.2), {"teacher": COUNTS}, 2000),
        (GradientDescent(MIXED, rate=0.7), {**START, "norm": 1}, 2000),
        (MIXED.effective(beta=sp.oo), {**START, "norm": 1, "covariance": "scalar"}, 2000),
        (Potential(h**2 / 2 + MIXED.expr).effective(beta=sp.oo), {**START, "initial_norm": 1}, 100),
    ],
    ids=["counts", "counts by descent", "clusters by descent", "clusters", "clusters, full"],
)
def test_the_curve_agrees_with_its_simulation(rule, model, dim):
    curve, runs = (
        learning_curve(rule, [1, 3], **model),
        simulate(rule, [1, 3], dim=dim, runs=16, **model),
    )
    for quantity in ("error", "test_error", "mse"):
        compare(curve, runs, quantity=quantity).check()


def test_curves_and_runs_have_any_mean():
    rule, model = GradientDescent(catalog.logistic()), {"teacher": Teacher(flip=0.1)}
    for result in (learning_curve(rule, 2, **model), simulate(rule, 2, dim=20, runs=2, **model)):
        assert_allclose(result.test_mean((h - y) ** 2), result.mse, rtol=1e-7)
        assert_allclose(result.test_loss, result.test_mean(sp.log(1 + sp.exp(-label * h))))
        assert_allclose(result.class_errors[1].mean(), result.test_error)


@pytest.mark.parametrize("output", [y, 2 * y + 1, y / 1000])
@pytest.mark.parametrize("model", [{"ridge": 3}, {"penalty": Potential(abs(lam))}], ids=str)
def test_a_term_in_the_label_alone_leaves_the_curve_of_a_linear_teacher(output, model):
    """The one is averaged over residuals, and the other over labels, starting from w = 0."""
    options = {"teacher": Teacher(output=output, noise=1), "covariance": "diagonal", **model}
    first, second = (
        learning_curve(Potential(expr), 3, beta=sp.oo, **options)
        for expr in (lam**2 / 2, h**2 / 2 - h * label)
    )
    assert_allclose([second.R, second.q, second.x], [first.R, first.q, first.x], rtol=1e-6)
