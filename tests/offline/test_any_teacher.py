"""The equilibrium of teachers beyond the sign of a field.

The table's values come from a separate solver that was checked against simulation. GCMProject gives
the first row too, with q = 4.1458037. A product Gauss rule of 200² points gives 4.14580362.
"""

import math

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from scipy import stats
from scipy.optimize import brentq, minimize_scalar

from numerics import (
    Mixture,
    NoSolutionError,
    Teacher,
    UnsupportedError,
    capacity,
    compare,
    effective_temperature,
    equilibrium,
    simulate_equilibrium,
)
from tests.model.teachers import (
    CAUCHY,
    CUBIC,
    LAPLACE,
    OUTLIERS,
    TEACHERS,
    assert_digits,
    assert_values,
    logistic,
)
from theory import Potential, catalog
from theory.symbols import lam, y

LOGISTIC = catalog.logistic().effective(beta=sp.oo)
HUBER = catalog.huber(0).effective(beta=sp.oo)
SQUARE = Potential(lam**2 / 2).effective(beta=sp.oo)
ABSOLUTE = Potential(abs(lam)).effective(beta=sp.oo)


@pytest.mark.parametrize(
    ("E", "teacher", "alpha", "ridge", "values"),
    [
        (LOGISTIC, Teacher(), 2, 0.1, "R 1.7203131 q 4.1458036 x 3.9765458 error 0.1796624"),
        (LOGISTIC, logistic(sp.sqrt(5)), 10, 0, "R 2.6112393 q 7.9385198 x 0.9604942"),
        (
            LOGISTIC,
            logistic(2),
            3,
            0.1,
            "R 1.5206015 q 4.0184600 x 2.4554598 test_error 0.3039069 instability 0.2263500",
        ),
        (LOGISTIC, CUBIC, 3, 0.1, "R 1.5581895 q 4.1222354 x 2.4671213 test_error 0.3085424"),
        (HUBER, LAPLACE, 3, 0.1, "R 0.9294551 q 1.5309046 x 0.7054485 error 0.6719943"),
        (HUBER, CAUCHY, 3, 0.1, "R 0.8995258 q 2.5368698 x 1.0047418"),
        (HUBER, OUTLIERS, 3, 0.1, "R 0.9449522 q 1.1372665 x 0.5504778 error 0.2473620"),
        (ABSOLUTE, LAPLACE, 2, 0, "error 2.32789165"),
        (ABSOLUTE, LAPLACE, 5, 0, "error 0.45192769"),
        (SQUARE, Teacher(output=y, noise=0.5), 2, "0+", "error 0.25000000"),
        (SQUARE, Teacher(output=y, noise=0.5), 0.5, "0+", "error 0.75000000"),
    ],
)
def test_reference_values(E, teacher, alpha, ridge, values):
    assert_values(equilibrium(E, alpha, teacher=teacher, ridge=ridge), values)


def test_the_bias_of_the_logistic_maximum_likelihood_estimate():
    state = equilibrium(LOGISTIC, 10, teacher=logistic(sp.sqrt(5)), ridge=0)
    assert_digits(state.R / math.sqrt(5), "1.1678")
    assert_digits(np.sqrt(10 * state.D), "3.3466")


def test_where_least_squares_overtakes_least_absolute_deviations():
    def excess(load):
        errors = (
            equilibrium(E, 1 / load, teacher=LAPLACE, ridge=0).error for E in (ABSOLUTE, SQUARE)
        )
        return np.subtract(*errors)[0]

    assert_digits(brentq(excess, 0.1, 0.5), "0.295029")


def test_the_best_ridge_of_least_squares_on_signs():
    E = Potential((1 - lam) ** 2 / 2).effective(beta=sp.oo)
    best = minimize_scalar(lambda ridge: equilibrium(E, 2, ridge=ridge).error[0], (0.1, 0.5, 2))
    assert best.x == pytest.approx(math.pi / 2 - 1, rel=1e-5)


def test_capacities():
    assert_digits(capacity(logistic(1)), "2.2782205")
    assert_digits(capacity(logistic(sp.sqrt(5))), "3.0713605")
    assert capacity(logistic(-1)) == pytest.approx(capacity(logistic(1)), rel=1e-10)
    assert capacity(Teacher(probability=sp.Rational(4, 5))) == pytest.approx(2, rel=1e-10)
    assert capacity(Teacher(probability=sp.Heaviside(y))) == math.inf
    assert (capacity(LAPLACE), capacity(Teacher(output=2 * y))) == (1, math.inf)


@pytest.mark.parametrize("name", TEACHERS)
def test_minima_of_fresh_sets_agree(name):
    teacher = TEACHERS[name]
    E, options = (
        HUBER if teacher.task == "regression" else LOGISTIC,
        {"teacher": teacher, "ridge": 0.3},
    )
    state = equilibrium(E, [0.5, 3], **options)
    runs = [
        simulate_equilibrium(E, [0.5, 3], dim=dim, runs=60, seed=dim, **options) for dim in (20, 60)
    ]
    for quantity in ("error", "test_error", "R", "q", "training_energy", "free_energy"):
        compare(state, runs, quantity=quantity).check(precision=0.15)


@pytest.mark.parametrize(
    ("V", "teacher"), [(catalog.hinge(), logistic(2)), (catalog.huber(0), LAPLACE)], ids=str
)
def test_gibbs_samples_of_fresh_sets_agree(V, teacher):
    E, options = V.effective(beta=2), {"teacher": teacher, "ridge": 0.5}
    state = equilibrium(E, 2, **options)
    runs = [
        simulate_equilibrium(E, 2, dim=dim, runs=40, seed=dim, threads=1, **options)
        for dim in (10, 30)
    ]
    for quantity in ("error", "test_error", "gibbs_error", "R", "q", "Q", "x", "training_energy"):
        compare(state, runs, quantity=quantity).check(precision=0.15)


def test_a_set_depends_only_on_its_seed_run_and_size():
    first = simulate_equilibrium(HUBER, [2, 1], teacher=OUTLIERS, dim=8, runs=2)
    second = simulate_equilibrium(HUBER, [1, 3, 2], teacher=OUTLIERS, dim=8, runs=3)
    assert_allclose(second.errors[:2, [2, 0]], first.errors, rtol=1e-12)
    assert len(set(first.R.ravel())) == 4
    with pytest.raises(UnsupportedError, match="finite beta"):
        simulate_equilibrium(catalog.ramp().effective(beta=sp.oo), 2)


@pytest.mark.parametrize("name", [name for name in TEACHERS if TEACHERS[name].output is not None])
def test_least_squares_sees_only_two_moments_of_the_labels(name):
    teacher, alphas = TEACHERS[name], np.array([1.01, 3, 1e4])
    origin = equilibrium(SQUARE, 0, teacher=teacher)
    slope = sp.Integral(y * teacher.output * sp.exp(-(y**2) / 2), (y, -10, 0)).evalf()
    slope += sp.Integral(y * teacher.output * sp.exp(-(y**2) / 2), (y, 0, 10)).evalf()
    slope = float(slope) / math.sqrt(2 * math.pi)
    state = equilibrium(SQUARE, alphas, teacher=teacher, ridge=0)
    assert_allclose(state.R, slope, rtol=1e-7)
    assert_allclose(state.D, (origin.test_error - slope**2) / (alphas - 1), rtol=1e-7)


@pytest.mark.parametrize("beta", [2, sp.oo])
def test_means_that_do_not_exist_are_infinite(beta):
    E = catalog.huber(0).effective(beta=beta)
    state = equilibrium(E, 3, teacher=CAUCHY)
    assert state.test_error == state.free_energy == state.training_energy == math.inf
    assert np.isfinite(state.error) and np.isfinite(state.gibbs_error)
    run = simulate_equilibrium(E, 3, teacher=CAUCHY, dim=4, runs=2)
    assert np.isposinf([run.test_errors, run.training_energy]).all()
    # Student's law with 1.5 degrees of freedom has a mean, and no variance.
    state = equilibrium(E, 3, teacher=Teacher(output=y, noise=stats.t(1.5)))
    assert (
        state.test_error == math.inf
        and np.isfinite([state.free_energy, state.training_energy]).all()
    )


@pytest.mark.parametrize(
    "noise", [stats.cauchy(), stats.t(2), stats.pareto(1.5)], ids=["cauchy", "t", "pareto"]
)
@pytest.mark.parametrize("function", [equilibrium, simulate_equilibrium])
def test_least_squares_has_no_answer_without_a_variance(noise, function):
    with pytest.raises(NoSolutionError, match="no finite mean"):
        function(SQUARE, 3, teacher=Teacher(output=y, noise=noise))


def test_a_variance_that_barely_exists_is_complete():
    state = equilibrium(SQUARE, 3, teacher=Teacher(output=y, noise=stats.t(2.1)), ridge=0)
    assert_allclose([state.error, state.test_error], [[21 / 2], [21 * 3 / 2]], rtol=1e-7)


def test_a_logarithmic_loss_has_a_finite_energy_under_cauchy_noise():
    E = Potential(sp.log(1 + lam**2)).effective(beta=1)  # The likelihood, so this is Bayes.
    state = equilibrium(E, 3, teacher=CAUCHY)
    assert_allclose([state.R, state.Q], [state.q, [1]], rtol=1e-7)
    assert_allclose(state.training_energy, math.log(4), rtol=1e-6)


def test_noiseless_labels_are_recovered_exactly():
    clean = Teacher(output=2 * y)
    state = equilibrium(SQUARE, [1.5, 4], teacher=clean, ridge=0)
    assert_allclose([state.error, state.R, state.x], [[0, 0], [2, 2], [2, 1 / 3]], rtol=1e-8)
    # A ridge r leaves the error 4r²·α/(α − 1)³, however small that is.
    assert_allclose(equilibrium(SQUARE, 2, teacher=clean, ridge=1e-12).error, 8e-24, rtol=1e-7)


@pytest.mark.parametrize("ridge", [0, 0.1])
def test_absolute_deviations_ignore_outliers_above_a_threshold(ridge):
    options = {
        "teacher": Teacher(output=y, noise=Mixture((0.9, 0), (0.1, stats.norm(0, 5)))),
        "ridge": ridge,
    }
    state = equilibrium(ABSOLUTE, [1.2, 4], **options)
    runs = simulate_equilibrium(ABSOLUTE, [1.2, 4], dim=60, runs=20, **options)
    assert (state.error[1], state.x[1]) == (0, 0) and runs.errors[:, 1].max() < 1e-15
    assert state.error[0] > 0.1 and np.median(runs.errors[:, 0]) > 0.1
    assert_allclose(state.training_energy[1], 0.5 * math.sqrt(2 / math.pi), rtol=1e-7)


@pytest.mark.parametrize("beta", [3, sp.oo])
@pytest.mark.parametrize("teacher", [CAUCHY, TEACHERS["tanh"], CUBIC], ids=str)
def test_the_law_of_stabilities_gives_the_mean_force(teacher, beta):
    V = catalog.huber(0) if teacher.task == "regression" else catalog.huber(1)
    state = equilibrium(V.effective(beta=beta), 2, teacher=teacher)
    law, centre = state.stabilities(), 0 if teacher.task == "regression" else 1
    points, weights = np.polynomial.legendre.leggauss(30)
    inside = weights @ law.pdf(centre + points)
    assert np.diff(law.cdf([centre - 1, centre + 1])) == pytest.approx(inside, abs=2e-7)
    if beta is sp.oo:  # There K = 1/(1 + x) on Huber's parabola, and 0 elsewhere.
        assert 1 / state.x == pytest.approx(1 + 2 * inside / (1 + state.x), rel=1e-7)


def test_the_effective_temperature_takes_any_teacher_of_signs():
    written = Teacher(probability=0.2 + 0.6 * (1 + sp.erf(y)) / 2)
    named = Teacher(flip=0.2, noise=0.5**0.5)
    first, second = (
        effective_temperature(catalog.hinge(), 5, 1.0, teacher=t) for t in (written, named)
    )
    assert (first.beta, first.test_error) == pytest.approx(
        (second.beta, second.test_error), rel=1e-7
    )
    with pytest.raises(UnsupportedError, match="real labels"):
        effective_temperature(catalog.huber(0), 5, 1.0, teacher=LAPLACE)
