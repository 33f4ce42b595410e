"""A teacher's arguments, its sampler, and the law that it gives the averages."""

import math
import pickle
from itertools import pairwise

import numpy as np
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from scipy.integrate import quad

from numerics import (
    Clusters,
    InputError,
    Mixture,
    Teacher,
    TrainingSet,
    UnsupportedError,
    equilibrium,
    generate,
    learning_curve,
    simulate,
)
from numerics.averages import Averager
from tests.model.teachers import LAPLACE, TEACHERS, logistic
from theory import Potential, catalog
from theory.symbols import lam, y

HUBER = catalog.huber(sp.Rational(1, 3)).effective(beta=sp.oo)
SQUARE = Potential(lam**2 / 2).effective(beta=sp.oo)


@pytest.mark.parametrize("name", TEACHERS)
def test_the_averages_and_errors_are_those_of_the_teachers_own_labels(name):
    teacher, (R, D, x), rng = TEACHERS[name], (0.8, 0.3, 0.6), np.random.default_rng(0)
    fields, z = rng.standard_normal((2, 400_000))
    labels, h = teacher.label(fields, rng), R * fields + math.sqrt(D) * z
    sign, t = (1, h - labels) if teacher.task == "regression" else (labels, labels * h)
    _, slope, K = generate(HUBER)(t, x)
    average = Averager.of(HUBER, teacher)
    mean, nodes, overlap = average(R, D, x), average.nodes(R, D, x), R - teacher.channel.baseline
    length = math.hypot(overlap, math.sqrt(D))
    along = sign * (overlap * fields + math.sqrt(D) * z) / length
    across = sign * (math.sqrt(D) * fields - overlap * z) / length
    errors = teacher.channel.errors(np.array(overlap), np.array(D))
    for samples, expected in [
        (slope**2, mean.FF),
        (-sign * fields * slope, mean.yF),
        (-sign * h * slope, mean.hF),
        (R * K - sign * fields * slope, mean.signal),
        (K * along**2, nodes.along_along @ nodes.K),
        (K * along * across, nodes.along_across @ nodes.K),
        (K * across**2, nodes.across_across @ nodes.K),
        (t**2 if teacher.task == "regression" else t < 0, errors.test_error),
    ]:
        assert abs(samples.mean() - expected) < 4.5 * stats.sem(samples)


def integral(function, *points):
    return sum(
        quad(function, a, b, epsabs=1e-13, epsrel=1e-11, limit=200)[0] for a, b in pairwise(points)
    )


@pytest.mark.parametrize("D", [0.5, 1e-3])
@pytest.mark.parametrize(
    ("output", "noise", "kinks"),
    [
        (y, stats.laplace(0.3, 0.5), [0.3]),
        (2 - y, stats.beta(0.5, 2), [0, 1]),
        (y, stats.cauchy(), [0]),
        (y / 2, stats.lognorm(1), [0, 1]),
        (y, stats.triang(0.37), [0, 0.37, 1]),
    ],
    ids=["Laplace", "beta", "Cauchy", "lognormal", "triangle"],
)
def test_a_linear_teachers_density_is_a_convolution(output, noise, kinks, D):
    slope, offset = float(output.diff(y)), float(output.subs(y, 0))
    R = slope + math.sqrt(D) / 2
    width = math.hypot(R - slope, math.sqrt(D))
    for t in -offset - np.array([0.02, 0.4, 1.0]):
        centre = -t - offset
        points = np.union1d(
            np.clip(kinks, centre - 9 * width, centre + 9 * width),
            centre + width * np.array([-9, 0, 9]),
        )
        expected = integral(
            lambda e, centre=centre: noise.pdf(e) * math.exp(-((e - centre) ** 2) / (2 * width**2)),
            *points,
        )
        found = Averager.of(HUBER, Teacher(output=output, noise=noise)).density(t, R, D)
        assert found == pytest.approx(expected / (width * math.sqrt(2 * math.pi)), rel=2e-8)


def blurred_laplace(v, width):
    return sum(
        math.exp(width**2 / 2 + side * v) * math.erfc((width + side * v / width) / 2**0.5) / 4
        for side in (-1, 1)
    )


def blurred_zero(v, width):
    return math.exp(-((v / width) ** 2) / 2) / (width * math.sqrt(2 * math.pi))


@pytest.mark.parametrize("D", [0.5, 1e-3])
@pytest.mark.parametrize(
    ("noise", "blurred"), [(0, blurred_zero), (stats.laplace(), blurred_laplace)]
)
@pytest.mark.parametrize(
    "output", [sp.tanh(2 * y), sp.Abs(y - 1) + sp.sign(y), sp.sin(3 * y), y**3 / 5], ids=str
)
def test_a_nonlinear_teachers_density_is_an_integral_over_its_field(output, noise, blurred, D):
    g = sp.lambdify(y, output, "math")
    for t in (-0.9, 0.05, 0.7):
        expected = integral(
            lambda u, t=t: blurred_zero(u, 1) * blurred(0.6 * u - g(u) - t, math.sqrt(D)),
            *np.linspace(-8, 8, 65),
        )
        found = Averager.of(HUBER, Teacher(output=output, noise=noise)).density(t, 0.6, D)
        assert found == pytest.approx(expected, rel=2e-8, abs=1e-9)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.sampled_from(list(TEACHERS)), st.floats(-2, 2), st.floats(-8, 2), st.floats(-3, 2))
def test_the_curvature_of_any_teacher_agrees_with_integration_by_parts(name, R, log_D, log_x):
    D = 10**log_D
    mean = Averager.of(HUBER, TEACHERS[name])(R, D, 10**log_x)
    size = abs(R * mean.signal) + math.sqrt(mean.FF * (R**2 + D))
    assert pytest.approx(R * mean.signal - mean.hF, abs=1e-7 * size) == (R**2 + D) * mean.K


@pytest.mark.parametrize(
    "noise",
    [
        stats.skewnorm(5, 1, 2),
        stats.gumbel_r(),
        stats.chi2(1),
        stats.weibull_min(0.5),
        stats.arcsine(),
        stats.pareto(3),
        stats.laplace(scale=1e-6),
        stats.logistic(50, 1e3),
        stats.poisson(3),
        stats.rv_histogram(([3, 0, 1, 5], [-1.0, 0, 0.5, 2, 3]), density=False),
        Mixture((0.5, Mixture((0.5, -1), (0.5, 1))), (0.5, stats.expon())),
    ],
    ids=lambda law: getattr(getattr(law, "dist", law), "name", "mixture"),
)
def test_least_squares_finds_the_mean_square_of_any_noise(noise):
    square = 1.5 if isinstance(noise, Mixture) else noise.var() + noise.mean() ** 2
    state = equilibrium(SQUARE, 3, teacher=Teacher(output=y, noise=noise), ridge=0)
    assert_allclose([state.error, state.test_error], [[square / 2], [1.5 * square]], rtol=1e-7)


@pytest.mark.parametrize(
    ("argument", "inner", "width"),
    [
        ("probability", y - sp.Rational(3, 7), 3e-3),
        ("probability", y - sp.Rational(3, 7), 1e-5),
        ("probability", sp.tanh(y) - sp.tanh(sp.Rational(3, 7)), 1e-6),
        ("output", y - sp.Rational(3, 7), 1e-5),
    ],
    ids=str,
)
def test_a_narrow_bump_is_not_missed(argument, inner, width):
    """Hebb's F is 1, so ⟨σyF⟩ is the mean of y times the label. Least squares finds the same."""
    bump = sp.exp(-((inner / width) ** 2))
    at = sp.lambdify(y, y * bump, "math")
    expected = integral(lambda u: at(u) * blurred_zero(u, 1), *(3 / 7 + width * np.arange(-9, 10)))
    if argument == "probability":
        teacher = Teacher(probability=(1 + bump) / 2)
        found = Averager.of(catalog.hebb().effective(beta=1), teacher)(0.5, 0.5, 1).yF
    else:
        found = equilibrium(SQUARE, 3, teacher=Teacher(output=bump, noise=0.1), ridge=0).R[0]
    assert found == pytest.approx(expected, rel=1e-7, abs=1e-10)


def test_a_probability_that_leaves_its_range_in_a_narrow_bump_is_refused():
    with pytest.raises(InputError, match=r"is 1\.5 at y = 0\.428571"):
        Teacher(probability=0.5 + sp.exp(-(10**12) * (y - sp.Rational(3, 7)) ** 2))


def test_the_error_is_measured_against_the_more_probable_label():
    errors = Teacher(probability=1 / (1 + sp.exp(-2 * y - 1))).channel.errors
    # The teacher's own direction misses that label for −1/2 < y < 0.
    assert errors(np.ones(1), np.zeros(1)).error == pytest.approx(stats.norm.cdf(0.5) - 0.5)
    assert logistic(-3).channel.errors(-np.ones(1), np.ones(1)).error == pytest.approx(0.25)


def test_samples_and_training_sets_have_the_teachers_labels():
    X, labels, weights = LAPLACE.sample(dim=5, size=3000, seed=0)
    assert stats.kstest(labels - X @ weights / 5**0.5, "laplace").pvalue > 1e-4
    data = TrainingSet.random(dim=5, alpha=600, teacher=LAPLACE)
    assert stats.kstest(data.y - data.X @ data.teacher_weights / 5**0.5, "laplace").pvalue > 1e-4


@pytest.mark.parametrize(
    "teacher", [Teacher(0.1, 0.5), TEACHERS["biased"], Clusters(1.0, share=0.3)], ids=str
)
def test_the_branches_of_both_labels_add_up_to_all_examples(teacher):
    average = Averager.of(HUBER, teacher)
    pooled, by_label = average(0.8, 0.3, 0.6), average(0.8, 0.3, 0.6, intercept=0.0)
    assert_allclose(by_label._replace(sigmaF=math.nan), pooled, rtol=1e-7, atol=1e-12)


def test_teachers_that_mean_the_same_are_equal_and_pickle():
    field = sp.Symbol("u")
    same = (
        Teacher(output=y / 2, noise=0.3),
        Teacher(output=0.5 * field, noise=stats.norm(scale=0.3)),
    )
    assert same[0] == same[1] and len(set(same)) == 1
    assert Teacher(noise=stats.t(3, scale=2)) == Teacher(noise=stats.t(df=3, loc=0, scale=2.0))
    assert (
        len({*TEACHERS.values(), Teacher(output=y, noise=stats.laplace(0, 2))}) == len(TEACHERS) + 1
    )
    histograms = (
        stats.rv_histogram((counts, [0.0, 1, 2]), density=False) for counts in ([1, 2], [2, 1])
    )
    assert len({Teacher(output=y, noise=law) for law in histograms}) == 2
    for teacher in TEACHERS.values():
        copy = pickle.loads(pickle.dumps(teacher))
        assert copy == teacher and "0x" not in repr(copy)
        assert_allclose(copy.sample(3, 5)[1], teacher.sample(3, 5)[1], rtol=0)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"probability": sp.tanh(y)}, r"\[0, 1\].*at y = -"),
        ({"probability": 0.5 + y / 100}, r"\[0, 1\]"),
        ({"probability": 1.001 * sp.exp(-((y - 2) ** 2))}, r"is 1\.001 at y = (2|1\.99)"),
        ({"probability": 2}, r"\[0, 1\]"),
        ({"probability": "1/(1 + exp(-y))"}, "never evaluated"),
        ({"probability": 1 / (1 + sp.exp(-sp.Symbol("a") * y))}, "symbols a, y"),
        ({"probability": 0.5, "noise": 1}, "probability= or noise="),
        ({"probability": 0.5, "output": y}, "real labels"),
        ({"output": y, "flip": 0.1}, "real labels"),
        ({"output": sp.sqrt(y)}, "real and finite"),
        ({"output": 1 / y**2}, "real and finite"),
        ({"output": sp.log(abs(y))}, "real and finite"),
        ({"output": sp.exp(y**2 / 3)}, "mean square is infinite"),
        ({"output": y, "noise": -1}, "noise"),
        ({"output": y, "noise": stats.t}, "frozen SciPy distribution"),
        ({"output": y, "noise": "laplace"}, "frozen SciPy distribution"),
        ({"output": y, "noise": stats.t(-1)}, "valid single numbers"),
        ({"output": y, "noise": stats.norm([0, 1])}, "valid single numbers"),
        ({"output": y, "noise": stats.zipf(2)}, "whole numbers"),
    ],
)
def test_a_faulty_teacher_is_refused_where_it_is_written(arguments, words):
    with pytest.raises(InputError, match=words):
        Teacher(**arguments)


@pytest.mark.parametrize(
    "components", [[], [(0.5, 0), (0.4, 1)], [(1.5, 0), (-0.5, 1)], [0.5, 0.5]]
)
def test_a_faulty_mixture_is_refused(components):
    with pytest.raises(InputError, match=r"Mixture|probability"):
        Mixture(*components)


@pytest.mark.parametrize("function", [learning_curve, simulate, equilibrium])
def test_a_subclass_with_its_own_labels_is_refused(function):
    class Reversed(Teacher):
        def label(self, fields, rng):
            return -super().label(fields, rng)

    with pytest.raises(UnsupportedError, match="Reversed has its own label"):
        function(catalog.hinge().effective(beta=1), 1, teacher=Reversed())
