"""Left-out scores, tuning and p-values from one fit, against refits and literal formulas."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sympy as sp
from scipy import stats
from scipy.special import expit
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LassoCV, RidgeCV

from numerics import InputError, NoSolutionError, UnsupportedError, batch_minimum, tune
from theory import Potential, catalog
from theory.symbols import h, label, lam

LOGISTIC, SQUARE, POISSON = catalog.logistic(), catalog.quadratic(0), catalog.poisson()
SIZE = sp.Symbol("size", positive=True)
L1 = Potential(SIZE * abs(lam))
REGRESSION = {"task": "regression", "intercept": True}


def examples(rows, dim, kind, seed=0, signal=1.0):
    """Correlated inputs with a mean, their labels, and the true weights, of which half are 0."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, dim + 1))
    X, truth = 0.8 * X[:, 1:] + 0.6 * X[:, :-1], np.resize([0, signal * 2**0.5], dim)
    y = X @ truth / np.sqrt(dim)
    labels = {
        "signs": np.sign(expit(y + 0.3) - rng.random(rows)),
        "counts": rng.poisson(np.exp(y.clip(max=5))),
        "real": y + 2 + rng.standard_t(4, rows) / 2,
    }
    return X + 0.5, labels[kind], truth


def refitted(V, X, labels, **model):
    fits = (
        batch_minimum(V, np.delete(X, i, 0), np.delete(labels, i), **model) for i in range(len(X))
    )
    return np.array(
        [x @ f.weights / len(x) ** 0.5 + f.intercept for x, f in zip(X, fits, strict=True)]
    )


@pytest.mark.parametrize(
    ("V", "kind", "dim", "model"),
    [
        (LOGISTIC, "signs", 100, {"ridge": 0.1, "intercept": True}),
        (LOGISTIC, "signs", 20, {"ridge": 0, "penalty": L1.subs(size=0.2)}),
        (catalog.hinge(), "signs", 8, {"intercept": True}),
        (POISSON, "counts", 10, {"ridge": 0, "intercept": True}),
        (SQUARE, "real", 80, {"ridge": 0, "penalty": L1.subs(size=0.5), **REGRESSION}),
        (SQUARE, "real", 80, {"ridge": 0, "penalty": Potential(sp.cosh(lam)), **REGRESSION}),
        (Potential(abs(lam)), "real", 5, REGRESSION),
    ],
    ids=["wide", "sparse", "hinge", "Poisson", "wide lasso", "smooth penalty", "absolute"],
)
def test_the_left_out_loss_and_error_are_those_of_refits(V, kind, dim, model):
    X, labels, _ = examples(60, dim, kind)
    found, true = batch_minimum(V, X, labels, **model).left_out, refitted(V, X, labels, **model)
    margins = true - labels if kind == "real" else true * labels
    losses = (
        np.exp(true) - labels * true if V is POISSON else map(sp.lambdify(lam, V.expr), margins)
    )
    loss = np.mean(list(losses))
    error = {"signs": np.mean(margins < 0), "counts": loss, "real": np.mean(margins**2)}[kind]
    assert (found.loss, found.error) == pytest.approx((loss, error), rel=0.03, abs=0.01)
    assert np.median(np.abs(found.fields - true)) < 0.05 * true.std()


def test_nearly_separable_rows_need_few_refits():
    X, benign = (part[:200] for part in load_breast_cancer(return_X_y=True))
    X, labels, model = stats.zscore(X), 2 * benign - 1, {"ridge": 1e-3, "intercept": True}
    found = batch_minimum(LOGISTIC, X, labels, **model).left_out
    true = np.logaddexp(0, -labels * refitted(LOGISTIC, X, labels, **model))
    assert found.loss == pytest.approx(true.mean(), rel=0.03)
    assert found.refits < 50


@pytest.mark.parametrize("dim", [10, 90])
@pytest.mark.parametrize("scale", [1, 1e4])
def test_least_squares_is_exact_with_repeated_columns_in_any_units(dim, scale):
    X, targets, _ = examples(50, dim, "real")
    X = np.hstack([X, X[:, :2]]) * np.geomspace(1, scale, dim + 2)
    fit = batch_minimum(SQUARE, X, targets, **REGRESSION)
    assert fit.left_out.fields == pytest.approx(
        refitted(SQUARE, X, targets, **REGRESSION), abs=1e-5
    )
    assert pickle.loads(pickle.dumps(fit)).left_out.error == fit.left_out.error


def test_what_has_no_left_out_scores_is_refused():
    X, labels, _ = examples(40, 3, "signs")
    for V, model in [(LOGISTIC, {"ridge": "0+"}), (catalog.sigmoid(), {"start": np.ones(3)})]:
        with pytest.raises(UnsupportedError, match="convex"):
            _ = batch_minimum(V, X, labels, **model).left_out
    alone = np.column_stack([X, np.arange(40) == 7])
    with pytest.raises(NoSolutionError, match="without row 7"):
        _ = batch_minimum(SQUARE, alone, labels, ridge=0, **REGRESSION).left_out


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("dim", "scale"), [(30, 1e-4), (150, 1), (30, np.repeat([1e3, 1], 15))])
def test_the_tuned_ridge_is_as_good_as_any_of_scikit_learn(dim, scale, intercept):
    X, targets, _ = examples(100, dim, "real")
    X *= scale
    best = tune(batch_minimum, SQUARE, X, targets, task="regression", intercept=intercept)
    peer = RidgeCV(np.logspace(-10, 10, 81), fit_intercept=intercept).fit(X, targets)
    assert best.fit.ridge == best.values["ridge"]
    assert best.fit.left_out.loss == pytest.approx(-peer.best_score_, rel=0.003)
    assert best.trials["loss"].min() == pytest.approx(best.fit.left_out.loss)


@pytest.mark.parametrize(
    "V",
    [catalog.weighted(LOGISTIC, positive=3), Potential(sp.Max(0, 1 - label * h))],
    ids=["weighted", "hinge"],
)
def test_no_other_ridge_is_better(V):
    X, labels, _ = examples(40, 6, "signs", signal=2)
    best = tune(batch_minimum, V.effective(beta=1), X, labels, over="ridge")
    others = [batch_minimum(V, X, labels, ridge=r).left_out.loss for r in (0.03, 0.3, 3, 30)]
    assert best.fit.left_out.loss < 1.03 * min(others)
    assert not best.notes


@pytest.mark.parametrize("unit", [1e-4, 1, 1e5])
def test_a_penalty_is_tuned_in_any_units(unit):
    X, targets, truth = examples(200, 40, "real")
    model = {"ridge": 0, "penalty": L1, **REGRESSION}
    best = tune(batch_minimum, SQUARE, X, unit * targets, over="size", **model)
    ours, theirs = best.fit.weights / unit, LassoCV().fit(X, targets).coef_ * 40**0.5
    assert np.linalg.norm(ours - truth) < 1.15 * np.linalg.norm(theirs - truth)


def test_a_loss_is_tuned_by_a_fixed_quantity():
    X, targets, _ = examples(100, 10, "real")
    targets[:10] += 30
    arguments, model = (batch_minimum, catalog.huber(0, SIZE), X, targets), REGRESSION
    best = tune(*arguments, over=["ridge", "size"], quantity=abs(h - label), **model)
    plain = batch_minimum(SQUARE, X, targets, **model).left_out.fields
    reached = np.abs(best.fit.left_out.fields - targets).mean()
    assert best.trials["quantity"].min() == pytest.approx(reached, rel=0.02)
    assert reached < 0.7 * np.abs(plain - targets).mean()
    assert tune(*arguments, over="size", **model).quantity == "error"
    with pytest.raises(InputError, match="fixed quantity"):
        tune(*arguments, over="size", quantity="loss", **model)


def test_separable_rows_do_not_drive_the_ridge_to_zero():
    X, _, truth = examples(2000, 3, "signs")
    scores = (X - 0.5) @ truth
    clear = np.flatnonzero(np.abs(scores) > 0.3)[:60]  # Fresh rows may fall into this gap.
    best = tune(batch_minimum, LOGISTIC, X[clear], np.sign(scores[clear]), intercept=True)
    assert best.fit.left_out.error == 0
    assert not best.notes
    assert np.abs(best.fit.weights).max() < 50


def test_a_term_in_the_label_alone_changes_no_refit_and_no_trial():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 60))
    counts = 1 + rng.poisson(np.exp(6 + X[:, :4].sum(axis=1) / 3))
    deviance = Potential(sp.exp(h) - label * h - label + label * sp.log(label))
    plain, centred = (
        tune(batch_minimum, V, X, counts, over="ridge", intercept=True) for V in (POISSON, deviance)
    )
    np.testing.assert_allclose(plain.trials["ridge"], centred.trials["ridge"], rtol=1e-3)
    assert plain.fit.left_out.refits == centred.fit.left_out.refits > 6
    true = refitted(POISSON, X, counts, ridge=plain.values["ridge"], intercept=True)
    excess = sp.lambdify((h, label), deviance.expr)
    found = excess(plain.fit.left_out.fields, counts).mean()
    assert found == pytest.approx(excess(true, counts).mean(), rel=0.03)


def test_a_limit_is_noted():
    X, _, truth = examples(50, 4, "real")
    assert tune(batch_minimum, SQUARE, X, X @ truth, **REGRESSION).notes


def test_least_squares_has_the_classical_table():
    X, targets, _ = examples(100, 3, "real")
    frame = pd.DataFrame(X, columns=["age", "dose", "mass"])
    table = batch_minimum(SQUARE, frame, targets, ridge=0, **REGRESSION).inference()
    design = np.column_stack([X / 3**0.5, np.ones(100)])
    weights, (squares,), *_ = np.linalg.lstsq(design, targets)
    stderr = np.sqrt(squares / 96 * np.linalg.inv(design.T @ design).diagonal())
    assert [*table.weights, table.intercept] == pytest.approx(weights)
    assert [*table.stderr, table.intercept_stderr] == pytest.approx(stderr)
    assert table.p_values == pytest.approx(2 * stats.t(96).sf(abs(weights / stderr))[:3])
    ends = stats.t(96, weights[:3], stderr[:3]).interval(0.9)
    assert table.intervals(0.9) == pytest.approx(np.transpose(ends))
    assert "dose" in repr(table)


@pytest.mark.parametrize(("V", "kind"), [(LOGISTIC, "signs"), (POISSON, "counts")])
def test_with_many_rows_the_figures_are_those_of_wald(V, kind):
    X, labels, _ = examples(10_000, 4, kind, signal=0.7)
    fit = batch_minimum(V, X, labels, ridge=0, intercept=True)
    design = np.column_stack([X / 2, np.ones(len(X))])
    scores, table = design @ [*fit.weights, fit.intercept], fit.inference()
    variances = np.exp(scores) if V is POISSON else expit(scores) * expit(-scores)
    wald = np.sqrt(np.linalg.inv(design.T * variances @ design).diagonal())
    assert [*table.stderr, table.intercept_stderr] == pytest.approx(wald, rel=0.03)
    assert table.weights == pytest.approx(fit.weights, rel=0.003)


@pytest.mark.parametrize(
    ("V", "kind", "signal", "inflation"),
    [
        (LOGISTIC, "signs", 5**0.5, 1.499),  # Sur and Candès, whose intercept is 0 and not 0.3
        (POISSON, "counts", 0.5, 1),
        (catalog.huber(0), "real", 1, 1),
    ],
    ids=["logistic", "Poisson", "Huber"],
)
def test_with_five_rows_per_weight_the_levels_hold(V, kind, signal, inflation):
    found = []
    for seed in range(20):
        X, labels, truth = examples(750, 150, kind, seed, signal)
        task = "regression" if kind == "real" else "classification"
        table = batch_minimum(V, X, labels, ridge=0, intercept=True, task=task).inference()
        low, high = table.intervals()[truth != 0].T
        missed = np.mean((truth[1] < low) | (high < truth[1]))
        found.append([np.mean(table.p_values[truth == 0] < 0.05), missed, table.inflation])
    gaps = np.mean(found, axis=0) - [0.05, 0.05, inflation]
    assert np.all(np.abs(gaps) <= 3.5 * stats.sem(found) + [0, 0, 0.03])  # That is for a finite N.


def test_a_column_of_ones_is_an_intercept():
    X, labels, _ = examples(300, 30, "counts", signal=0.5)
    own = batch_minimum(POISSON, X, labels, ridge=0, intercept=True).inference()
    added = batch_minimum(POISSON, np.column_stack([X, np.ones(300)]), labels, ridge=0).inference()
    assert added.weights / 31**0.5 == pytest.approx([*own.weights / 30**0.5, own.intercept], 1e-4)


def test_what_would_give_wrong_p_values_is_refused():
    X, labels, _ = examples(200, 4, "signs")
    wild = np.where(np.arange(800).reshape(X.shape) == 42, 1e3, X)
    for V, inputs, model, message in [
        (LOGISTIC, X, {"ridge": 1}, "ridge=0"),
        (LOGISTIC, X, {"ridge": 0, "penalty": L1.subs(size=1)}, "no penalty"),
        (LOGISTIC, X * labels[:, None] + 3 * labels[:, None], {"ridge": "0+"}, r"0\+"),
        (catalog.hinge(), X, {"ridge": 0}, "kinks"),
        (SQUARE, wild, {"ridge": 0, **REGRESSION}, "column 2 .* row 10"),
    ]:
        with pytest.raises(UnsupportedError, match=message):
            batch_minimum(V, inputs, labels, **model).inference()


def test_a_lasso_without_weights_predicts_nothing_for_a_left_out_row():
    X, labels, _ = examples(30, 10, "signs")
    fit = batch_minimum(LOGISTIC, X, labels, penalty=L1.subs(size=100), ridge=0)
    assert fit.left_out.loss == pytest.approx(np.log(2))


@pytest.mark.parametrize("V", [LOGISTIC, catalog.quadratic(1)])
def test_a_constant_in_the_loss_does_not_move_the_best_ridge(V):
    X, labels, _ = examples(100, 10, "signs")
    first, second = (
        tune(batch_minimum, Potential(V.expr - shift), X, labels, over="ridge") for shift in (0, 5)
    )
    assert second.values == pytest.approx(first.values, rel=1e-3)


def test_a_loss_of_the_residual_has_no_inflation_in_either_spelling():
    X, labels, _ = examples(60, 5, "real")
    table = batch_minimum(SQUARE, X, labels, ridge=0, **REGRESSION).inference()
    V = Potential(h**2 / 2 - h * label)
    same = batch_minimum(V, X, labels, ridge=0, intercept=True).inference()
    np.testing.assert_allclose([same.weights, same.stderr], [table.weights, table.stderr])


@pytest.mark.parametrize("V", [catalog.huber(0), Potential(abs(lam))])
@pytest.mark.parametrize(("rows", "dim"), [(30, 40), (100, 10)])
def test_the_units_of_the_loss_do_not_change_the_best_fit(V, rows, dim):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, dim))
    y = X.sum(axis=1) / np.sqrt(dim) + rng.standard_t(3, rows)
    usual = tune(batch_minimum, V, X, y, **REGRESSION).fit
    small = Potential(V.expr.subs(lam, 10**5 * lam))
    found = tune(batch_minimum, small, X, y / 1e5, **REGRESSION).fit
    assert found.left_out.loss == pytest.approx(usual.left_out.loss, rel=0.015)


def test_refits_keep_their_digits_under_a_steep_loss_and_a_tiny_ridge():
    X, y = np.split(np.random.default_rng(0).normal(size=(30, 9)), [8], axis=1)
    usual = batch_minimum(Potential(abs(lam)), X, y[:, 0], ridge=0, **REGRESSION)
    steep = batch_minimum(Potential(1000 * abs(lam)), X, y[:, 0] / 1000, ridge=1e-14, **REGRESSION)
    assert steep.left_out.loss == pytest.approx(usual.left_out.loss, rel=0.015)


@pytest.mark.parametrize("seed", range(2))
def test_the_plateau_of_an_empty_lasso_does_not_end_the_search(seed):
    rng, V = np.random.default_rng(seed), Potential(lam**4 + lam**2)
    X = rng.normal(size=(30, 40))
    y = X[:, :5].sum(axis=1) / np.sqrt(5) + rng.standard_t(3, 30) / 2
    model = {"over": "size", "penalty": L1, "ridge": 0, "task": "regression"}
    usual, small = (tune(batch_minimum, V, unit * X, y, **model).fit for unit in (1, 1e-3))
    assert small.left_out.loss == pytest.approx(usual.left_out.loss, rel=0.02)


@pytest.mark.parametrize(("offset", "intercept"), [(0, True), (3, False)])
def test_the_best_lasso_may_need_columns_in_far_smaller_units(offset, intercept):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 8))
    y = X[:, :6].sum(axis=1) + 2 * X[:, 7] - X[:, 6] + rng.normal(size=200)
    X = X * np.repeat([1, 1e-6], 4) + offset
    model = {"ridge": 0, "task": "regression", "intercept": intercept}
    best = tune(batch_minimum, SQUARE, X, y, over="size", penalty=L1, **model)
    assert best.fit.left_out.loss <= 1.02 * batch_minimum(SQUARE, X, y, **model).left_out.loss
