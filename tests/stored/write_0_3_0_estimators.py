"""Wrote `0.3.0-estimators`, when run with release 0.3.0. Those files are never written again."""

import json
import pickle
from pathlib import Path

import joblib
import numpy as np

from numerics.sklearn import PotentialClassifier, PotentialRegressor
from theory import catalog

FOLDER = Path(__file__).parent / "0.3.0-estimators"


def table(count, seed):
    """Unscaled rows, with real targets, two classes and three."""
    rng = np.random.RandomState(seed)  # NumPy never changes the numbers of this generator.
    clean = rng.standard_normal((count, 3))
    field = clean @ [2, 1, -1] + 0.5 * rng.standard_normal(count)
    X = clean * [1, 10, 0.1] + [5, 100, 1]
    return X, 50 + 10 * field, np.where(field > 0, "yes", "no"), np.digitize(field, [-1, 1])


def answers(model):
    X = table(12, seed=1)[0]
    if hasattr(model, "classes_"):
        return model.predict_proba(X)
    return np.array(model.predict(X, return_std=True))


def streamed(model, X, y, **options):
    for rows in np.array_split(np.arange(len(y)), 20):
        model.partial_fit(X[rows], y[rows], **options)
    return model


def models():
    X, y, two, three = table(300, seed=0)
    huber, coded = catalog.huber(0), X.copy()
    coded[::10, 0], coded[5::20, 1], coded[77, 2] = -999, 99999, 3e7
    coded_y = np.where(np.arange(300) % 25 == 20, -999, y)
    by_class, by_target = np.argsort(three, kind="stable"), np.argsort(y)
    first, classes = by_class[:60], {"classes": [0, 1, 2]}
    bare = {"fit_intercept": False, "standardize": False}
    yield "classifier", PotentialClassifier().fit(X, two)
    yield "classifier_classes", PotentialClassifier().fit(X, three)
    yield "classifier_diagonal", PotentialClassifier(covariance="diagonal").fit(X, two)
    yield "classifier_stream", streamed(PotentialClassifier(), X, three, **classes)
    yield (
        "classifier_sorted",
        streamed(PotentialClassifier(), X[by_class], three[by_class], **classes),
    )
    yield "classifier_one_class", streamed(PotentialClassifier(), X[first], three[first], **classes)
    yield "classifier_codes", PotentialClassifier().fit(coded, three)
    yield "classifier_codes_scalar", PotentialClassifier(covariance="scalar").fit(coded, two)
    yield "classifier_unfitted", PotentialClassifier(catalog.hinge(), beta=2)
    yield "regressor", PotentialRegressor().fit(X, y)
    yield "regressor_short", PotentialRegressor().fit(X[:6], y[:6])
    yield "regressor_bare", PotentialRegressor(ridge=1, **bare).fit(X, y)
    yield "regressor_diagonal", PotentialRegressor(covariance="diagonal").fit(X, y)
    yield "regressor_huber", PotentialRegressor(huber).fit(X, y)
    yield "regressor_stream", streamed(PotentialRegressor(), X, y)
    yield "regressor_huber_stream", streamed(PotentialRegressor(huber), X, y)
    yield "regressor_sorted", streamed(PotentialRegressor(), X[by_target], y[by_target])
    yield "regressor_codes", PotentialRegressor().fit(coded, coded_y)
    yield "regressor_codes_stream", streamed(PotentialRegressor(huber), coded, coded_y)
    yield "regressor_target_codes", PotentialRegressor().fit(X, coded_y)
    yield "regressor_unfitted", PotentialRegressor(huber, ridge=2)


if __name__ == "__main__":
    FOLDER.mkdir()
    written = dict(models())
    for name, model in written.items():
        (FOLDER / f"{name}.pickle").write_bytes(pickle.dumps(model))
    for name in ("classifier_codes", "regressor_huber_stream"):
        joblib.dump(written[name], FOLDER / f"{name}.joblib")
    found = {
        name: answers(model).tolist() for name, model in written.items() if "unfit" not in name
    }
    (FOLDER / "answers.json").write_text(json.dumps(found))
