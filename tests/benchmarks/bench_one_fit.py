"""Tuning by the left-out loss, in CPU time, beside scikit-learn's cross-validation."""

import time
import warnings
from functools import partial

import numpy as np
from sklearn.linear_model import LassoCV, LogisticRegressionCV, RidgeCV

from numerics import batch_minimum, tune
from tests.benchmarks.bench_fit import correlated
from tests.benchmarks.harness import Row, best_times, peak_memory
from tests.benchmarks.study_one_fit import LASSO, SQUARE
from theory import catalog

ROWS, DIM = 2000, 500
cpu_times = partial(best_times, clock=time.process_time, repeats=1)


def tuned(V, X, labels, **model):
    return tune(batch_minimum, V, X, labels, intercept=True, **model).fit


def independent(size, dim):
    """Inputs on which scikit-learn's solvers need few iterations."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(size, dim))
    return X, X[:, ::5] @ rng.normal(size=dim // 5) / np.sqrt(dim / 5) + rng.normal(size=size)


def against_scikit_learn(inputs):
    """LogisticRegressionCV tries ten ridges by default, and RidgeCV is given as many."""
    X, targets = inputs(2 * ROWS, DIM)
    logistic, least_squares = {"V": catalog.logistic()}, {"V": SQUARE, "task": "regression"}
    lasso = least_squares | {"penalty": LASSO, "ridge": 0, "over": "strength"}
    for peer, labels, model in (
        (LogisticRegressionCV(scoring="neg_log_loss"), np.sign(targets), logistic),
        (LassoCV(), targets, lasso),
        (RidgeCV(np.logspace(-4, 4, 10)), targets, least_squares),
    ):
        ours = partial(tuned, X=X[:ROWS], labels=labels[:ROWS], **model)
        own, theirs = cpu_times(ours, partial(peer.fit, X[:ROWS], labels[:ROWS]))
        fit, fresh = ours(), labels[ROWS:]
        scores = np.array([X[ROWS:] @ fit.weights / np.sqrt(DIM), X[ROWS:] @ peer.coef_.ravel()])
        scores += [[fit.intercept], np.ravel(peer.intercept_)]
        losses = np.logaddexp(0, -fresh * scores) if model is logistic else (scores - fresh) ** 2
        ratio = np.divide(*losses.mean(axis=1))
        assert ratio < 1.02
        detail = f"{own:.2f} s; held-out loss {ratio:.3f} of theirs"
        work = f"Tuning, {ROWS} × {DIM} {inputs.__name__} inputs"
        yield Row(work, type(peer).__name__, theirs / own, 2, detail=detail)


def growth():
    """Many rows make the loss flat in the ridge, so its scan takes more trials."""
    X, targets = correlated(10 * ROWS, DIM)
    tuning = partial(tune, batch_minimum, catalog.logistic(), intercept=True)
    calls = [partial(tuning, X[:n], np.sign(targets[:n])) for n in (None, ROWS)]
    trials, times = [len(call().trials["loss"]) for call in calls], cpu_times(*calls)
    for name, figures in (
        ("time", times),
        ("time a trial", np.divide(times, trials)),
        ("memory", map(peak_memory, calls)),
    ):
        detail = "{} trials against {}".format(*trials)
        yield Row("Tuning on ten times the rows", name, np.divide(*figures), 12, True, detail)


def run():
    warnings.simplefilter("ignore")
    for inputs in (correlated, independent):
        yield from against_scikit_learn(inputs)
    yield from growth()
