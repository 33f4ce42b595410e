"""The teacher of a real data set: what it accepts, and what it draws."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import RidgeCV

from numerics import InputError, Teacher, equilibrium
from numerics.model.empirical import normal_mixture
from numerics.model.linear_fit import best_fit
from numerics.sweeps.fingerprint import fingerprint
from theory import catalog

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 4)) + 1
TARGETS = X @ [1.0, -1.0, 0.5, 0.0] + RNG.normal(size=60)
POSITIVE = TARGETS > 0.5
WORDS = np.where(POSITIVE, "yes", "no")


@pytest.mark.parametrize(
    "labels",
    [POSITIVE, 1 * POSITIVE, WORDS, list(WORDS), pd.Series(WORDS), pd.Categorical(WORDS)],
)
def test_any_two_labels_give_one_teacher(labels):
    teacher = Teacher.from_data(pd.DataFrame(X), labels)
    assert teacher == Teacher.from_data(X, 2 * POSITIVE - 1)


@pytest.mark.parametrize(
    ("inputs", "labels", "message"),
    [
        (np.where(X > 3, np.nan, X), POSITIVE, "is nan"),
        (X, np.where(POSITIVE, 1, np.nan), "missing"),
        (X, [None, *WORDS[1:]], "missing"),
        (X, pd.Series([pd.NA, *POSITIVE[1:]], dtype="boolean"), "missing"),
        (X, np.ones(60), "have 1"),
        (X, np.arange(60) % 3, "have 3"),
        (X, TARGETS, "regression"),
        (X[1:], POSITIVE, "59 rows"),
        (0 * X, POSITIVE, "nothing to learn"),
        (X[:6], [0, 1] * 3, "at least"),
        (X, np.arange(60) == 0, "one has 1"),
    ],
)
def test_faulty_data_are_named(inputs, labels, message):
    with pytest.raises(InputError, match=message):
        Teacher.from_data(inputs, labels)


def test_it_is_a_value():
    inputs = X.copy()
    teacher = Teacher.from_data(inputs, POSITIVE)
    inputs[0, 0] += 1
    copy, other = pickle.loads(pickle.dumps(teacher)), Teacher.from_data(inputs, POSITIVE)
    assert len({teacher, copy, Teacher.from_data(X, POSITIVE)}) == 1
    assert teacher != other
    assert fingerprint(teacher, "") == fingerprint(copy, "") != fingerprint(other, "")
    assert repr(copy).startswith("DataTeacher(60 rows, 4 columns, classification")


def test_a_sample_has_different_rows_of_both_classes():
    teacher = Teacher.from_data(X, np.arange(60) > 56)
    for seed in range(10):
        rows, labels, _ = teacher.sample(4, 8, seed)
        places = [np.flatnonzero((row == X).all(axis=1))[0] for row in rows]
        assert len(set(places)) == 8
        assert labels.tolist() == [1 if place > 56 else -1 for place in places]
        assert set(labels) == {-1, 1}


def test_the_left_out_error_is_that_of_scikit_learn():
    centred = (X - X.mean(axis=0)) / X.std(axis=0)
    _, fit = best_fit(centred, TARGETS, is_regression=True)
    reference = RidgeCV(np.geomspace(1e-3, 1e3, 100)).fit(centred, TARGETS)
    assert fit.loss == pytest.approx(-reference.best_score_, rel=0.005)


def test_the_mixture_has_the_shape_of_the_residuals():
    residuals = stats.expon.ppf((np.arange(2000) + 0.5) / 2000) - 1
    points, parts = np.array([-0.5, 0.0, 1.0, 3.0]), normal_mixture(residuals)
    beyond = sum(share * law.sf(points) for share, law in parts)
    assert beyond == pytest.approx(np.exp(-1 - points), abs=0.02)


@pytest.mark.parametrize("scales", [[1e-8, 1e8, 1, 1e4], [1e8, 1, 1e-8, 1e-8]])
def test_without_a_ridge_the_units_of_the_columns_do_not_matter(scales):
    E = catalog.quadratic(0).effective(beta=float("inf"))
    teachers = [
        Teacher.from_data(inputs, TARGETS, task="regression")
        for inputs in (X, (X + 1.7e9 * np.array([0, 1, 0, 1])) * scales)
    ]
    model = {"ridge": 0, "intercept": True, "allow_inaccurate": True}
    plain, scaled = (equilibrium(E, 8, teacher=teacher, **model) for teacher in teachers)
    assert scaled.test_error == pytest.approx(plain.test_error, rel=0.01)
    assert scaled.x == pytest.approx(plain.x, rel=1e-4)
