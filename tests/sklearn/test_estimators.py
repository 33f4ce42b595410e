import io
import itertools
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import sympy as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import quad
from scipy.special import expit, softmax
from scipy.stats import norm
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, load_diabetes, load_digits, load_iris, load_wine
from sklearn.linear_model import (
    LogisticRegression,
    QuantileRegressor,
    Ridge,
    RidgeCV,
    SGDClassifier,
)
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, cross_val_score, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from numerics import DivergenceError, InputError, Teacher, learn
from numerics.sklearn import PotentialClassifier, PotentialRegressor
from tests.sklearn.streams import stream
from tests.stored.test_pickles import PublicOnly
from theory import Potential, catalog
from theory.symbols import lam


@parametrize_with_checks([PotentialClassifier(), PotentialRegressor()])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_without_scaling_and_intercept_it_is_learn():
    X, y, _ = Teacher(flip=0.1).sample(8, 100)
    options = {"ridge": 0.5, "covariance": "diagonal"}
    bare = {"fit_intercept": False, "standardize": False}
    model = PotentialClassifier(catalog.hinge(), beta=2, **bare, **options).fit(X, y)
    post = learn(catalog.hinge().effective(beta=2), X, y, **options)
    assert_allclose(X @ model.coef_[0] + model.intercept_, post.fields(X))


def test_probabilities_average_the_likelihood_over_the_posterior():
    X, y, _ = Teacher(noise=0.5).sample(4, 15)
    model = PotentialClassifier(fit_intercept=False, standardize=False).fit(X[:12], y[:12])
    post = model.posteriors_[0]
    laws = map(norm, post.fields(X[12:]), np.sqrt(post.variances(X[12:])))
    expected = [quad(lambda h, law=law: expit(h) * law.pdf(h), -60, 60)[0] for law in laws]
    assert_allclose(model.predict_proba(X[12:])[:, 1], expected, rtol=1e-6)


@pytest.mark.parametrize("load", [load_breast_cancer, load_digits])
def test_one_pass_on_raw_features_rivals_the_batch_fit(load):
    X, y = load(return_X_y=True)
    peers = LogisticRegression(max_iter=1000), SGDClassifier("log_loss", max_iter=1, tol=None)
    models = PotentialClassifier(), *(make_pipeline(StandardScaler(), peer) for peer in peers)
    scores = []
    for seed in range(5):
        train, test, labels, truth = train_test_split(X, y, random_state=seed)
        peers[1].set_params(random_state=seed)
        answers = [model.fit(train, labels).predict_proba(test) for model in models]
        scores.append([(np.mean(p.argmax(1) == truth), log_loss(truth, p)) for p in answers])
    ours, batch, one_pass = np.mean(scores, axis=0)
    assert ours[0] > batch[0] - 0.01
    assert ours[1] < one_pass[1]


def test_label_noise_and_sorted_rows_cost_little():
    X, clean, _ = Teacher().sample(10, 6000)
    y = np.where(np.random.default_rng(0).random(6000) < 0.2, -clean, clean)
    order = np.argsort(y[:3000])
    model = PotentialClassifier().fit(X[order], y[order])
    batch = LogisticRegression().fit(X[order], y[order])
    assert model.score(X[3000:], clean[3000:]) > batch.score(X[3000:], clean[3000:]) - 0.01


def test_units_and_origins_of_the_features_do_not_matter():
    X, y = load_wine(return_X_y=True)
    X = np.column_stack([X, np.full(len(X), 0.1)])
    moved = (X + 100) * np.logspace(-9, 9, 14)
    for model, method in (
        (PotentialClassifier(), "predict_proba"),
        (PotentialRegressor(), "predict"),
    ):
        answers = [getattr(model.fit(data, y), method)(data) for data in (X, moved)]
        assert_allclose(*answers, atol=1e-8)


@pytest.mark.parametrize("intercept", [True, False])
def test_a_stream_of_least_squares_is_ridge_regression_behind_a_scaler(intercept):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((255, 4)) * np.linspace(0.1, 30, 255)[:, None] + [5, 0, -20, 1]
    X[:100, 1] = 0
    y = X.sum(axis=1) + 10 * rng.standard_normal(255)
    model = PotentialRegressor(ridge=3, fit_intercept=intercept)
    for first, last in itertools.pairwise([0, 1, 2, 9, 64, 65, 101, 200, 254, 255]):
        model = pickle.loads(pickle.dumps(model.partial_fit(X[first:last], y[first:last])))
    # The last row is a checkpoint, so the scales are those of all rows.
    scale = X.std(axis=0) if intercept else np.sqrt(np.mean(X**2, axis=0))
    exact = Ridge(3 * (4 + intercept) / 2, fit_intercept=intercept).fit(X / scale, y)
    assert_allclose(model.coef_, exact.coef_ / scale, rtol=1e-9)


@pytest.mark.parametrize("count", [30, 700])
@pytest.mark.parametrize(
    "model",
    [PotentialClassifier(), PotentialClassifier(catalog.hard_wall()), PotentialRegressor()],
    ids=["logistic", "wall", "regressor"],
)
def test_a_pickle_holds_no_rows_and_names_no_private_module(model, count):
    X, y, _ = Teacher().sample(5, count)
    for fitted in clone(model).fit(X, y), stream(clone(model), X, y):
        stored = pickle.dumps(fitted)
        assert not any(value.tobytes() in stored for value in X.flat)
        assert len(stored) < 9000
        assert_array_equal(PublicOnly(io.BytesIO(stored)).load().predict(X), fitted.predict(X))


@pytest.mark.parametrize("kind", [PotentialClassifier, PotentialRegressor])
@pytest.mark.parametrize(
    "option",
    [
        {"beta": 50},
        {"ridge": 2},
        {"potential": catalog.huber(0)},
        {"covariance": "scalar"},
        {"fit_intercept": False},
        {"standardize": False},
    ],
    ids=str,
)
def test_a_stream_refuses_a_change_of_options(kind, option):
    X, y, _ = Teacher().sample(3, 40)
    model = kind().partial_fit(X, y)
    before = model.predict(X)
    with pytest.raises(InputError, match=f"{next(iter(option))}=.*start afresh"):
        model.set_params(**option).partial_fit(X, y)
    assert_array_equal(model.predict(X), before)


@pytest.mark.parametrize("kind", [PotentialClassifier, PotentialRegressor])
def test_later_batches_are_checked_like_the_first(kind):
    X, y, _ = Teacher().sample(3, 40)
    model = kind().partial_fit(X, y)
    for rows, targets in (X * np.nan, y), (X, y + np.inf), (X[:, 1:], y), (X, y[1:]), (X[:0], []):
        with pytest.raises(ValueError):
            model.partial_fit(rows, targets)
    assert model.n_samples_seen_ == 40


def test_coefficients_mean_what_they_do_in_scikit_learn():
    X, y = load_iris(return_X_y=True)
    two = PotentialClassifier().fit(X, y == 2)
    assert_array_equal((X @ two.coef_.T + two.intercept_).ravel() > 0, two.predict(X))
    three = PotentialClassifier().fit(X, y)
    for name in ("coef_", "intercept_"):
        with pytest.raises(AttributeError, match=f"pair_{name}"):
            getattr(three, name)
    fields = X[50:] @ three.pair_coef_[2] + three.pair_intercept_[2]
    assert_array_equal(1 + (fields > 0), three.predict(X[50:]))


def test_predictions_are_the_most_probable_classes_even_when_the_pairs_disagree():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((500, 4))
    model = PotentialClassifier().fit(X[:60], np.arange(60) % 7)
    assert_array_equal(model.predict(X), model.predict_proba(X).argmax(axis=1))


def test_the_probabilities_of_ten_digits_are_as_sure_as_they_are_right():
    X, y = load_digits(return_X_y=True)
    train, test, labels, truth = train_test_split(X, y, test_size=0.4, random_state=0)
    batch = make_pipeline(StandardScaler(), LogisticRegression()).fit(train, labels)
    for model in (
        PotentialClassifier().fit(train, labels),
        stream(PotentialClassifier(), train, labels),
    ):
        answers = model.predict_proba(test)
        excess = answers.max(axis=1) - (answers.argmax(axis=1) == truth)
        assert abs(excess.mean()) < 4 * excess.std() / np.sqrt(len(test))
        gain = np.log(answers / batch.predict_proba(test))[np.arange(len(test)), truth]
        assert gain.mean() > -3 * gain.std() / np.sqrt(len(test))


def test_probabilities_that_are_right_already_are_not_sharpened():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((6000, 3))
    truth = softmax(X @ rng.standard_normal((3, 4)), axis=1)
    y = (rng.random((6000, 1)) > truth.cumsum(axis=1)).sum(axis=1)
    assert np.abs(PotentialClassifier().fit(X, y).predict_proba(X) - truth).mean() < 0.025


def test_frames_text_labels_pipelines_and_a_search_over_potentials():
    data = load_iris(as_frame=True)
    X, y = data.data, pd.Series(data.target_names[data.target], dtype="category")
    own = Potential(sp.Max(0, 1 - lam) ** 2 + sp.Max(0, -lam))
    grid = {"potentialclassifier__potential": [own, catalog.hinge().effective(beta=2)]}
    search = GridSearchCV(make_pipeline(PolynomialFeatures(2), PotentialClassifier()), grid, cv=3)
    search = pickle.loads(pickle.dumps(search.fit(X, y)))
    assert search.cv_results_["mean_test_score"].min() > 0.93
    assert_array_equal(search.predict(X.iloc[[0, 60, 140]]), data.target_names)


def test_zero_temperature_with_epochs_is_the_batch_fit():
    X, y, _ = Teacher(flip=0.1).sample(9, 200)
    bare = {"fit_intercept": False, "standardize": False}
    model = PotentialClassifier(beta=np.inf, ridge=1 / 9, epochs=50, **bare).fit(X, y)
    batch = LogisticRegression(fit_intercept=False, tol=1e-10).fit(X, y)
    assert_allclose(model.coef_, batch.coef_, atol=1e-6)
    caution = model.decision_function(X) / batch.decision_function(X)
    assert np.all((caution > 0.7) & (caution < 1))


def test_kinks_at_zero_temperature_are_learnt_by_propagation():
    X, y = load_iris(return_X_y=True)
    cold = {"beta": np.inf, "epochs": 300}
    assert PotentialClassifier(catalog.hinge(), **cold).fit(X, y).score(X, y) > 0.95
    model = PotentialRegressor(Potential(abs(lam)), ridge=1e-4, **cold).fit(X[:, 1:], X[:, 0])
    peer = QuantileRegressor(alpha=0).fit(X[:, 1:], X[:, 0])
    assert_allclose(model.coef_, peer.coef_, atol=1e-3)


def test_a_failed_batch_leaves_the_model_as_it_was():
    X, y, _ = Teacher().sample(3, 400)
    model = PotentialClassifier(catalog.hard_wall()).fit(X[:200], y[:200])
    before = model.predict_proba(X)
    with pytest.raises(DivergenceError):
        model.partial_fit(X[200:], -y[200:])
    with pytest.raises(InputError, match="label 7"):
        model.partial_fit(X[:1], [7])
    assert_array_equal(model.predict_proba(X), before)
    assert model.n_samples_seen_ == 200


def test_bad_options():
    with pytest.raises(InputError, match="must be a Potential"):
        PotentialRegressor("huber").fit([[1.0]], [1.0])
    with pytest.raises(InputError, match="classes="):
        PotentialClassifier().partial_fit([[1.0]], [1])


def test_the_default_regressor_is_ridge_regression():
    X, y = load_diabetes(return_X_y=True, scaled=False)
    model = PotentialRegressor(ridge=2, fit_intercept=False, standardize=False).fit(X, y)
    assert_allclose(model.coef_, Ridge(10, fit_intercept=False).fit(X, y).coef_, rtol=1e-9)
    model = PotentialRegressor().fit(X, y)
    assert_allclose(X @ model.coef_ + model.intercept_, model.predict(X))
    scores = [cross_val_score(m, X, y).mean() for m in (model, Ridge())]
    assert scores[0] > scores[1] - 0.005


@pytest.mark.parametrize("noise", [0.05, 20])
@pytest.mark.parametrize(("potential", "epochs"), [(None, 1), (catalog.huber(0), 20)])
def test_predictive_deviations_are_calibrated_near_and_far(noise, potential, epochs):
    rng, squares = np.random.default_rng(0), []
    for _ in range(60):
        X = rng.standard_normal((500, 6)) * np.repeat([1, 1, 10], [300, 100, 100])[:, None]
        y = X.sum(axis=1) + 3 + noise * rng.standard_normal(500)
        model = PotentialRegressor(potential, epochs=epochs).fit(X[:300], y[:300])
        mean, deviation = model.predict(X[300:], return_std=True)
        squares.append((((y[300:] - mean) / deviation) ** 2).reshape(2, 100).mean(axis=1))
    assert np.all(np.abs(np.mean(squares, 0) - 1) < 4 * np.std(squares, 0) / np.sqrt(60))


def test_a_robust_potential_ignores_outliers():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((600, 3))
    y = X[:, 0] + 0.1 * rng.standard_normal(600) + 30 * (np.arange(600) % 20 == 7)
    robust = PotentialRegressor(Potential(abs(lam)), beta=30, epochs=30).fit(X, y)
    assert abs(robust.intercept_) < 0.05 < 1 < PotentialRegressor().fit(X, y).intercept_


@pytest.mark.parametrize(
    "V",
    [catalog.huber(), catalog.hinge(), catalog.logistic(), catalog.hebb(), catalog.adatron(0)],
    ids=str,
)
def test_a_regression_refuses_a_potential_that_is_not_least_at_zero(V):
    with pytest.raises(InputError, match=r"least at 0|rise on both sides"):
        PotentialRegressor(V).fit(*load_diabetes(return_X_y=True))


@pytest.mark.parametrize("covariance", ["full", "diagonal", "scalar"])
@pytest.mark.parametrize("share", [0.9, 0.25])
def test_a_quantile_loss_gives_its_quantile(share, covariance):
    X, y = load_diabetes(return_X_y=True, scaled=False)
    model = PotentialRegressor(
        Potential(sp.Max((1 - share) * lam, -share * lam)), covariance=covariance
    )
    for fitted in clone(model).fit(X, y), stream(model, X, y):
        below = np.mean(y < fitted.predict(X))
        assert abs(below - share) < 2.5 * np.sqrt(share * (1 - share) / len(y))


@pytest.mark.parametrize("noise", [1e-3, 1e3])
def test_the_scale_is_that_of_the_residuals(noise):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((2000, 3))
    y = X.sum(axis=1) + noise * rng.standard_normal(2000)
    model = PotentialRegressor(catalog.huber(0))
    for fitted in clone(model).fit(X, y), stream(model, X, y):
        assert fitted.scale_ == pytest.approx(noise, rel=0.3)  # A median of 256 is good to 7%.


def digit_values(rng):
    X, y = load_digits(return_X_y=True)
    pixels = PolynomialFeatures(2, include_bias=False).fit_transform(X[:, 26:46])
    return rng.permutation(np.column_stack([pixels, y]))


def linear_table(dim, noise):
    def table(rng):
        X = rng.standard_normal((1500, dim))
        return np.column_stack([X, X.mean(axis=1) + noise * rng.standard_normal(1500)])

    return table


@pytest.mark.parametrize(
    "table",
    [digit_values, linear_table(140, 10), linear_table(140, 0.05), linear_table(100, 1e-4)],
    ids=["digits", "noise", "square", "exact"],
)
def test_the_default_ridge_suits_wide_data(table):
    data = table(np.random.default_rng(0))
    train, test = ((part[:, :-1], part[:, -1]) for part in (data[:150], data[150:]))
    peer = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-4, 5, 40))).fit(*train)
    assert PotentialRegressor().fit(*train).score(*test) > peer.score(*test) - 0.05


@pytest.mark.parametrize("noise", [10, 0.1, 1e-4])
def test_a_stream_finds_its_ridge(noise):
    data = linear_table(60, noise)(np.random.default_rng(0))
    train, test = ((part[:, :-1], part[:, -1]) for part in (data[:300], data[300:]))
    peer = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-4, 5, 40))).fit(*train)
    assert stream(PotentialRegressor(), *train).score(*test) > peer.score(*test) - 0.05


@pytest.mark.parametrize("potential", [None, catalog.huber(0)], ids=["square", "huber"])
@pytest.mark.parametrize("noise", [10, 0.15])
def test_a_stream_does_not_lag_with_as_many_rows_as_weights(noise, potential):
    lags = []
    for seed in range(4):
        data = linear_table(40, noise)(np.random.default_rng(seed))
        train, test = ((part[:, :-1], part[:, -1]) for part in (data[:42], data[42:]))
        model = PotentialRegressor(potential)
        lags.append(clone(model).fit(*train).score(*test) - stream(model, *train).score(*test))
    assert np.mean(lags) < 0.05


@pytest.mark.parametrize("covariance", ["diagonal", "scalar"])
@pytest.mark.parametrize("noise", [1, 0.15, 0.01])
def test_without_correlations_a_stream_needs_its_early_rows_for_the_ridge(covariance, noise):
    data = linear_table(40, noise)(np.random.default_rng(0))
    X, y, test = data[:400, :-1], data[:400, -1], (data[400:, :-1], data[400:, -1])
    model = PotentialRegressor(covariance=covariance)
    assert stream(clone(model), X, y).score(*test) > model.fit(X, y).score(*test) - 0.05
    stored = pickle.dumps(model.fit(X[:94], y[:94]))
    with pytest.raises(InputError, match="stored after 94 rows"):
        pickle.loads(stored).partial_fit(X[94:], y[94:])


def test_without_scikit_learn_the_import_names_the_extra():
    script = "import sys; sys.modules['sklearn'] = None; import numerics.sklearn"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "equilearn[sklearn]" in done.stderr


@pytest.mark.parametrize("count", range(2, 9))
def test_a_few_points_on_a_line_give_that_line(count):
    X = np.arange(1.0, count + 1)[:, None]
    y = 2 * X[:, 0] + 1
    for fitted in PotentialRegressor().fit(X, y), stream(PotentialRegressor(), X, y):
        assert_allclose([*fitted.coef_, fitted.intercept_], [2, 1], atol=0.01)
