"""Predictions for a data set, against refits on its rows."""

import re

import numpy as np
import pytest
import sympy as sp
from matplotlib.figure import Figure
from sklearn.datasets import load_breast_cancer, load_diabetes, load_digits
from sklearn.linear_model import Ridge

from numerics import (
    ApproximationError,
    InputError,
    Teacher,
    TrainingSet,
    UnsupportedError,
    capacity,
    compare,
    equilibrium,
    learning_curve,
    simulate,
    simulate_equilibrium,
    tune,
)
from numerics.offline.replica import refits
from numerics.offline.simulation import minimum_of
from theory import Potential, catalog
from theory.symbols import lam

LOGISTIC = catalog.logistic().effective(beta=sp.oo)
HINGE = catalog.hinge().effective(beta=sp.oo)
SQUARE = catalog.quadratic(0).effective(beta=sp.oo)
HUBER = catalog.huber(0).effective(beta=sp.oo)


def gaussian(rows=3000, dim=40, *, mean=0.5, outliers=0.0):
    """Inputs with a 1/i spectrum in a random basis and a mean, and noisy linear targets."""
    rng = np.random.default_rng(0)
    basis = np.linalg.qr(rng.normal(size=(dim, dim)))[0]
    X = rng.normal(size=(rows, dim)) * np.sqrt(10 / np.arange(1, dim + 1)) @ basis
    noise = rng.normal(size=rows) * np.where(rng.random(rows) < outliers, 5.0, 0.5)
    targets = X @ rng.normal(size=dim) / np.sqrt(dim) + 0.5 + noise
    return X + mean * rng.normal(size=dim), targets


def assert_follows_refits(E, alphas, teacher, *quantities, within=0.03, **model):
    """`within` allows for the finite N."""
    state = equilibrium(E, alphas, teacher=teacher, **model)
    runs = simulate_equilibrium(E, alphas, teacher=teacher, runs=40, **model)
    for quantity in quantities or ["test_error"]:
        found = compare(state, runs, quantity=quantity)
        allowed = within * np.abs(found.measured) + 3 * found.stderr
        assert np.all(np.abs(found.predicted - found.measured) < allowed), found


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("E", [LOGISTIC, SQUARE], ids=["logistic", "square"])
def test_gaussian_data_follow_the_theory(E, intercept):
    X, targets = gaussian()
    data = (targets > 0, "classification") if E is LOGISTIC else (targets, "regression")
    teacher = Teacher.from_data(X, *data)
    assert_follows_refits(E, [2, 8], teacher, "test_error", "intercept", intercept=intercept)


def test_labels_that_the_inputs_do_not_explain():
    X, _ = gaussian(600, 10)
    teacher = Teacher.from_data(X, np.random.default_rng(1).random(600) < 0.5)
    assert_follows_refits(LOGISTIC, [5, 20], teacher, within=0.1, intercept=True)


def test_a_robust_loss_sees_the_outliers():
    teacher = Teacher.from_data(*gaussian(outliers=0.1), "regression")
    assert_follows_refits(HUBER, [3, 8], teacher, "error", within=0.15, intercept=True)


@pytest.mark.parametrize("mean", [0.0, 1e-8, 1e4])
def test_the_mean_may_have_any_size(mean):
    X, targets = gaussian()
    teacher = Teacher.from_data(X - X.mean(axis=0) + mean, targets > 0)
    assert_follows_refits(LOGISTIC, [2, 8], teacher)


@pytest.mark.parametrize("intercept", [True, False])
def test_constant_repeated_and_unscaled_columns_in_sorted_rows(intercept):
    X, targets = gaussian()
    X = np.column_stack([X * np.geomspace(0.01, 1000, 40), X[:, :5], X[:, :5], 0 * X[:, :2] + 0.3])
    order = np.argsort(targets)
    teacher = Teacher.from_data(X[order], targets[order], "regression")
    assert_follows_refits(SQUARE, [2, 8], teacher, intercept=intercept)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("E", [LOGISTIC, SQUARE], ids=["logistic", "square"])
def test_more_columns_than_rows(E, intercept):
    X, targets = gaussian(150, 200)
    data = (targets > 0.5, "classification") if E is LOGISTIC else (targets, "regression")
    teacher = Teacher.from_data(X, *data)
    # With so few rows a gap can come close to 15%, where the check may go either way.
    model = {"ridge": 0.1, "intercept": intercept, "allow_inaccurate": True}
    assert_follows_refits(E, [0.2, 0.5], teacher, within=0.1, **model)
    with pytest.raises(UnsupportedError, match="what more rows would teach"):
        equilibrium(E, 2, teacher=teacher)


def test_the_simulator_measures_what_scikit_learn_does():
    X, targets = load_diabetes(return_X_y=True, scaled=False)
    teacher, rng = Teacher.from_data(X, targets, "regression"), np.random.default_rng(0)
    runs = simulate_equilibrium(SQUARE, 6, teacher=teacher, ridge=2.0, intercept=True, runs=100)
    errors = []
    for _ in range(100):
        train, test = np.split(rng.permutation(len(X)), [60])
        fit = Ridge(10.0).fit(X[train], targets[train])
        errors.append(np.mean((fit.predict(X[test]) - targets[test]) ** 2))
    assert abs(runs.test_error[0] - np.mean(errors)) < 4 * np.sqrt(2) * runs.test_stderr[0]


@pytest.mark.parametrize("E", [LOGISTIC, SQUARE], ids=["logistic", "square"])
def test_the_error_bar_is_the_scatter_between_data_sets(E):
    X, targets = gaussian(20 * 300, 8)
    labels, task = (targets > 0.5, "classification") if E is LOGISTIC else (targets, "regression")
    model = {"intercept": True, "allow_inaccurate": True}
    teachers = (Teacher.from_data(X[k::20], labels[k::20], task) for k in range(20))
    states = [equilibrium(E, [10, 300], teacher=teacher, **model) for teacher in teachers]
    scatter = np.std([state.test_error for state in states], axis=0, ddof=1)
    # The deviation of 20 values is known to 16%.
    assert scatter == pytest.approx(np.mean([s.test_stderr for s in states], axis=0), rel=0.5)
    for state in (states[0], tune(equilibrium, E, [10, 300], teacher=states[0].teacher)):
        assert np.array_equal(state.columns()["test_stderr"], state.test_stderr)
        (band,) = state.plot(ax=Figure().subplots()).collections
        top = band.get_paths()[0].vertices[:, 1].max()
        assert top == pytest.approx(max(state.test_error + state.test_stderr))


def test_a_miss_is_an_error_that_holds_the_prediction():
    model = {"teacher": Teacher.from_data(*load_breast_cancer(return_X_y=True))}
    with pytest.raises(ApproximationError, match=r"For 30 rows .* a gap of \+\d\d%") as caught:
        equilibrium(LOGISTIC, 1, **model)
    state = equilibrium(LOGISTIC, 1, allow_inaccurate=True, **model)
    assert caught.value.state.test_error == state.test_error
    assert state.test_error > 1.15 * simulate_equilibrium(LOGISTIC, 1, runs=64, **model).test_error


def test_only_the_theory_goes_beyond_the_rows():
    teacher = Teacher.from_data(*gaussian(), "regression")
    state = equilibrium(SQUARE, [0, 1e4], teacher=teacher, intercept=True)
    assert state.test_error[1] == pytest.approx(0.25, rel=0.08)
    untrained = equilibrium(SQUARE, 0, teacher=teacher).test_error
    assert untrained == pytest.approx(np.mean(teacher.labels**2), rel=0.01)
    with pytest.raises(InputError, match="3000 rows, too few"):
        simulate_equilibrium(SQUARE, 75, teacher=teacher)
    with pytest.raises(InputError, match="40 columns"):
        simulate_equilibrium(SQUARE, 1, teacher=teacher, dim=80)


@pytest.mark.parametrize(
    "call",
    [
        lambda teacher: equilibrium(LOGISTIC, 1, teacher=teacher, penalty=Potential(abs(lam))),
        lambda teacher: equilibrium(catalog.hinge().effective(beta=1), 1, teacher=teacher),
        lambda teacher: equilibrium(catalog.ramp().effective(beta=sp.oo), 1, teacher=teacher),
        lambda teacher: learning_curve(LOGISTIC, [1], teacher=teacher),
        lambda teacher: simulate(LOGISTIC, [1], teacher=teacher),
        lambda teacher: TrainingSet.random(40, 1, teacher=teacher),
        capacity,
    ],
)
def test_what_the_theory_cannot_do_is_refused(call):
    X, targets = gaussian()
    with pytest.raises(UnsupportedError, match=r"[Rr]eal|from_data"):
        call(Teacher.from_data(X, targets > 0))


def test_a_small_error_is_checked_like_a_large_one():
    X, digit = load_digits(return_X_y=True)
    chosen = np.isin(digit, [3, 8])
    teacher = Teacher.from_data(X[chosen], digit[chosen])
    # The theory is 42% too low here, which is only about one row of the set.
    with pytest.raises(ApproximationError):
        equilibrium(
            catalog.logistic().effective(beta=sp.oo), 250 / 64, teacher=teacher, intercept=True
        )


def judged(rng, gap, scatter, size=100, dim=10):
    """The verdict on refits whose errors have the mean 1, and a skewed law with this deviation."""
    errors = rng.gamma(scatter**-2, scatter**2, refits.RUNS[-1])
    return refits.judge(size, dim, 1 + gap, 0.001, lambda runs: errors[:runs])


@pytest.mark.parametrize(("scatter", "size", "dim"), [(0.04, 2000, 800), (0.5, 100, 10)])
@pytest.mark.parametrize("gap", [-0.2, -0.1, 0.1, 0.2])
def test_a_verdict_is_rarely_wrong(gap, scatter, size, dim):
    rng = np.random.default_rng(0)
    passes = [judged(rng, gap, scatter, size, dim).is_within(0.15) for _ in range(300)]
    # At a rate of 1%, more than ten would happen once in 3000 seeds.
    assert passes.count(abs(gap) > 0.15) <= 10


def test_a_miss_between_two_doubtful_sizes_is_found():
    def search(gap_at):
        def judged(size):
            seen.append(size)
            return refits.Verdict(size, 1 + gap_at(size), np.ones(4), 0.001)

        seen = []
        return [miss.size for miss in refits.search(np.arange(100, 201, 10), 100, judged)], seen

    assert search(lambda size: 0.3 if size == 130 else 0.12)[0] == [130]
    assert sorted(search(lambda size: 0.02)[1]) == [100, 200]


def test_large_data_are_checked_with_the_loss_and_at_the_size_that_was_asked_for(monkeypatch):
    def doubled(model, table, errors, progress):
        return refits.misses(model, table, errors * [1, 2], progress)

    X, targets = gaussian(2000, 60)
    model = {"teacher": Teacher.from_data(X, targets > 0), "intercept": True}
    true = simulate_equilibrium(HINGE, 20, runs=8, **model).test_error[0]
    monkeypatch.setitem(equilibrium.__wrapped__.__globals__, "misses", doubled)
    with pytest.raises(ApproximationError, match=r"15%\. For 1200 rows") as caught:
        equilibrium(HINGE, [2, 20], **model)
    measured = re.search(r"refits give ([\d.]+)", str(caught.value))[1]
    assert float(measured) == pytest.approx(true, rel=0.08)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("ridge", [0.1, 1000])
@pytest.mark.parametrize("E", [LOGISTIC, HINGE, HUBER], ids=["logistic", "hinge", "huber"])
def test_a_rough_fit_is_near_the_minimum(E, ridge, intercept):
    X, targets = gaussian()
    data = (targets, "regression") if E is HUBER else (targets > 0.5, "classification")
    model = {"teacher": (teacher := Teacher.from_data(X, *data)), "intercept": intercept}
    state = equilibrium(E, 801 / 40, ridge=ridge, allow_inaccurate=True, **model)
    train, test = teacher.split(801, 0)
    rough = refits.refitted_fields(state.model, train)
    found = minimum_of(state.model, X[train], teacher.labels[train])
    exact = X @ found.weights / np.sqrt(40) + found.intercept
    assert 0 < np.linalg.norm(rough - exact) < 0.05 * np.linalg.norm(exact)
    errors = [teacher.test_error(fields[test], test) for fields in (rough, exact)]
    assert errors[0] == pytest.approx(errors[1], rel=0.03)


def test_repeated_columns_need_no_ridge():
    X, targets = gaussian()
    teacher = Teacher.from_data(np.hstack([X, X[:, :5]]), targets, "regression")
    assert_follows_refits(SQUARE, [4], teacher, ridge=0, intercept=True)
