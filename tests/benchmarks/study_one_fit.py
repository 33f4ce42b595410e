"""Left-out losses against refits, tuned fits against scikit-learn's, and the level of p-values.

python -m tests.benchmarks.study_one_fit [left_out] [tuning] [calibration]
"""

import sys
import warnings
from itertools import product

import numpy as np
import sympy as sp
from mlxtend.data import autompg_data, boston_housing_data
from scipy.special import expit, ndtr
from sklearn.datasets import load_breast_cancer, load_diabetes, load_digits, load_wine
from sklearn.linear_model import LassoCV, LogisticRegressionCV, RidgeCV
from statsmodels import datasets

from numerics import EquilearnError, batch_minimum, tune
from theory import Potential, catalog
from theory.symbols import lam

MOST_ROWS = 400
REFITTED_ROWS = 200
STRENGTH = sp.Symbol("strength", positive=True)
LASSO = Potential(STRENGTH * abs(lam))
SQUARE = catalog.quadratic(0)


def table(name):
    loaded = getattr(datasets, name).load_pandas()
    return loaded.exog.to_numpy(), loaded.endog.to_numpy()


def tables():
    """Each name, its standardised columns in a random order of rows, its labels and its task."""
    (images, digit), (wines, wine) = load_digits(return_X_y=True), load_wine(return_X_y=True)
    (cars, mileage), (people, affairs) = autompg_data(), table("fair")
    found = {
        "breast cancer": load_breast_cancer(return_X_y=True),
        "digits, odd": (images, digit % 2),
        "digits, 3 or 8": (images[np.isin(digit, [3, 8])], digit[np.isin(digit, [3, 8])] == 3),
        "wine": (wines, wine == 1),
        "affairs": (people, affairs > 0),
        "diabetes": load_diabetes(return_X_y=True),
        "housing": boston_housing_data(),
        "mileage": (cars[:, :7], mileage),
        "doctor visits": table("randhie"),
    }
    for name, (X, labels) in found.items():
        order = np.random.default_rng(0).permutation(len(X))
        X, labels = (X - X.mean(axis=0))[order] / np.maximum(X.std(axis=0), 1e-9), labels[order]
        if len(set(labels)) == 2:
            yield name, X, np.where(labels, 1.0, -1.0), "classification"
        else:
            yield name, X, labels / labels.std(), "regression"


def refitted_loss(V, X, labels, **model):
    """The mean loss of each row under the fit of all the others."""
    scores = []
    for row in range(len(X)):
        fit = batch_minimum(V, np.delete(X, row, 0), np.delete(labels, row), **model)
        scores.append(X[row] @ fit.weights / np.sqrt(X.shape[1]) + fit.intercept)
    margins = scores - labels if model["task"] == "regression" else scores * labels
    return np.mean([*map(sp.lambdify(lam, V.expr), margins)])


def left_out(rows=REFITTED_ROWS):
    losses = {
        "classification": {
            "logistic": (catalog.logistic(), None),
            "hinge": (catalog.hinge(), None),
            "squared hinge": (catalog.adatron(), None),
            "logistic with L1": (catalog.logistic(), LASSO.subs(strength=0.05)),
        },
        "regression": {
            "square": (SQUARE, None),
            "Huber": (catalog.huber(0, 0.3), None),
            "absolute": (Potential(abs(lam)), None),
            "lasso": (SQUARE, LASSO.subs(strength=2)),
        },
    }
    for name, X, labels, task in tables():
        X, labels = X[:rows], labels[:rows]
        for (loss, (V, penalty)), C in product(losses[task].items(), (1, 30)):
            model = {"ridge": 1 / (C * X.shape[1]), "penalty": penalty, "intercept": True}
            found = batch_minimum(V, X, labels, task=task, **model).left_out
            true = refitted_loss(V, X, labels, task=task, **model)
            gap = f"{found.loss / true - 1:+.1%} of {true:.4f}"
            print(f"{name}, {loss}, C = {C}: {gap}, {found.refits} refits", flush=True)


def tuning(splits=10):
    """The held-out loss of our tuned fit less that of scikit-learn's, as a share of theirs."""
    peers = {
        "LogisticRegressionCV": (
            LogisticRegressionCV(scoring="neg_log_loss", max_iter=1000),
            {"rule": catalog.logistic()},
        ),
        "RidgeCV": (RidgeCV(np.logspace(-3, 4, 29)), {"rule": SQUARE}),
        "LassoCV": (LassoCV(), {"rule": SQUARE, "penalty": LASSO, "ridge": 0, "over": "strength"}),
    }
    for (name, X, labels, task), (kind, (peer, model)) in product(tables(), peers.items()):
        if (task == "classification") != (kind == "LogisticRegressionCV"):
            continue
        rng, losses = np.random.default_rng(1), []
        for _ in range(splits):
            train, test = np.split(rng.permutation(len(X)), [min(2 * len(X) // 3, MOST_ROWS)])
            data = {"alphas": X[train], "labels": labels[train], "task": task}
            fit = tune(batch_minimum, intercept=True, **data, **model).fit
            ours = X[test] @ fit.weights / np.sqrt(X.shape[1]) + fit.intercept
            peer.fit(X[train], labels[train])
            if task == "regression":
                both = (np.array([ours, peer.predict(X[test])]) - labels[test]) ** 2
            else:
                both = np.logaddexp(0, -labels[test] * [ours, peer.decision_function(X[test])])
            losses.append(both.mean(axis=1))
        gaps = np.subtract(*np.transpose(losses)) / np.mean(losses, axis=0)[1]
        stderr = gaps.std(ddof=1) / np.sqrt(splits)
        print(f"{name}, against {kind}: {gaps.mean():+.1%} ± {stderr:.1%}", flush=True)


COLUMNS = {
    "normal": lambda rng, X: X,
    "binary": lambda rng, X: (X > 1) / 0.365,
    "rare binary": lambda rng, X: (X > 2.05) / 0.14,
    "Student 5": lambda rng, X: X / np.sqrt(rng.chisquare(5, X.shape) / 3),
    "Student 3": lambda rng, X: X / np.sqrt(rng.chisquare(3, X.shape)),
    "log-normal": lambda rng, X: np.exp(X) / 2.16,
    "long rows": lambda rng, X: X / np.sqrt(rng.chisquare(5, (len(X), 1)) / 3),
}
MODELS = {
    "logistic": (catalog.logistic(), 1.5, lambda rng, y: np.sign(expit(y) - rng.random(y.size))),
    "probit": (catalog.probit(), 1.0, lambda rng, y: np.sign(ndtr(y) - rng.random(y.size))),
    "Poisson": (catalog.poisson(), 0.5, lambda rng, y: rng.poisson(np.exp(y))),
    "Huber": (catalog.huber(0), 1.0, lambda rng, y: y + rng.standard_t(3, y.size)),
}


def trial(rng, model, columns, rows, dim):
    """The inference for correlated inputs, and the true weights, of which half are 0."""
    V, size, labels_of = MODELS[model]
    X = rng.normal(size=(rows, dim))
    for column in range(1, dim):
        X[:, column] = 0.6 * X[:, column - 1] + 0.8 * X[:, column]
    X, truth = COLUMNS[columns](rng, X), rng.normal(size=dim) * (np.arange(dim) % 2)
    scores = (X - X.mean(axis=0)) @ truth / np.sqrt(dim)
    labels = labels_of(rng, size * scores / scores.std() + 0.3)
    task = "regression" if model == "Huber" else "classification"
    fit = batch_minimum(V, X, labels, ridge=0, intercept=True, task=task)
    return fit.inference(), size * truth / scores.std()


def calibration(rows=1000, nulls=4000):
    for columns, model, dim in product(COLUMNS, MODELS, (rows // 20, rows // 5)):
        rng, passed, covered, runs = np.random.default_rng(dim), [], [], 2 * nulls // dim
        for _ in range(runs):
            try:
                found, truth = trial(rng, model, columns, rows, dim)
            except EquilearnError:
                continue
            low, high = found.intervals().T
            passed.append(np.mean(found.p_values[truth == 0] < 0.05))
            covered.append(np.mean(((low < truth) & (truth < high))[truth != 0]))
        line = f"{columns}, {model}, N/p = {dim / rows}: {1 - len(passed) / runs:.0%} refused"
        if len(passed) > 1:
            stderr = np.std(passed, ddof=1) / np.sqrt(len(passed))
            line += f", {np.mean(passed):.1%} ± {stderr:.1%} pass, {np.mean(covered):.1%} covered"
        print(line, flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for study in sys.argv[1:] or ["left_out", "tuning", "calibration"]:
        globals()[study]()
