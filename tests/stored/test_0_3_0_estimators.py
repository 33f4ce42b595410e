"""Estimators that release 0.3.0 stored open in any way, predict as they did, and go on learning."""

import json
import pickle

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import is_classifier

from numerics import InputError, load_pickle
from numerics.sklearn import PotentialRegressor
from tests.stored.write_0_3_0_estimators import FOLDER, answers, table
from theory import catalog

ANSWERS = json.loads((FOLDER / "answers.json").read_text())

pytestmark = pytest.mark.filterwarnings("ignore:This model took numbers")


def targets(model, count, seed):
    X, y, two, three = table(count, seed)
    return X, y if not is_classifier(model) else two if len(model.classes_) == 2 else three


@pytest.mark.parametrize("name", ANSWERS)
def test_it_predicts_as_before(name):
    path = FOLDER / f"{name}.pickle"
    for model in load_pickle(path), pickle.loads(path.read_bytes()):
        assert_allclose(answers(model), ANSWERS[name], rtol=1e-6)
        assert_allclose(answers(pickle.loads(pickle.dumps(model))), ANSWERS[name], rtol=1e-6)


@pytest.mark.parametrize("name", ["classifier_codes", "regressor_huber_stream"])
def test_joblib_opens_its_files(name):
    assert_allclose(answers(joblib.load(FOLDER / f"{name}.joblib")), ANSWERS[name], rtol=1e-6)


@pytest.mark.parametrize("name", [name for name in ANSWERS if "one_class" not in name])
def test_it_goes_on_learning(name):
    model = load_pickle(FOLDER / f"{name}.pickle")
    (X, y), test = targets(model, 600, seed=2), targets(model, 2000, seed=3)
    seen, before = model.n_samples_seen_, model.score(*test)
    for rows in np.split(np.arange(600), [1, 2, 50, 300]):
        model.partial_fit(X[rows], y[rows])
    assert model.n_samples_seen_ == seen + 600
    assert model.score(*test) > before - 0.02


@pytest.mark.parametrize("name", ["classifier_unfitted", "regressor_unfitted"])
def test_an_unfitted_one_keeps_its_options_and_fits(name):
    model = pickle.loads((FOLDER / f"{name}.pickle").read_bytes())
    X, y, two, _ = table(300, seed=0)
    y = two if is_classifier(model) else y
    assert 2 in (model.beta, model.ridge)
    assert model.fit(X, y).score(X, y) > 0.9


@pytest.mark.parametrize("name", [name for name in ANSWERS if "codes" in name])
def test_one_that_had_seen_codes_says_that_they_now_count(name):
    with pytest.warns(UserWarning, match="SimpleImputer"):
        load_pickle(FOLDER / f"{name}.pickle")


def test_a_sorted_stream_that_goes_on_sorted_is_refused():
    model = load_pickle(FOLDER / "classifier_one_class.pickle")
    X, y = targets(model, 300, seed=2)
    with pytest.raises(InputError, match="shuffle"):
        model.partial_fit(X[y == 1], y[y == 1])


def test_a_robust_stream_of_a_few_rows_goes_on():
    model = PotentialRegressor(catalog.huber(0)).partial_fit(*table(12, 0)[:2])
    state = pickle.loads(pickle.dumps(model)).__getstate__()
    del state["_early"]  # Earlier releases kept no rows.
    (stored := PotentialRegressor()).__setstate__(state)
    X, y, _, _ = table(300, 1)
    assert stored.partial_fit(X, y).score(X, y) > model.partial_fit(X, y).score(X, y) - 0.05
