import math
from itertools import pairwise

import numpy as np
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.integrate import quad
from scipy.special import ndtr

from numerics import ConvergenceError, InputError, NoSolutionError, Teacher, generate
from numerics.averages import Averager
from numerics.codegen import compile_kernel
from theory import Potential, catalog
from theory.symbols import lam, t, x, y

WALL = catalog.step().hard().effective(beta=1)
HINGE = catalog.hinge().effective(beta=sp.oo)
STEP = catalog.step(kappa=sp.Rational(3, 10)).effective(beta=sp.oo)
LOGISTIC = catalog.logistic().effective(beta=1)
TEACHERS = [Teacher(), Teacher(flip=0.1), Teacher(noise=0.5), Teacher(flip=0.2, noise=2)]


def plain(value, slope, teacher):
    kernel = compile_kernel([value, slope], (t, x), {})
    return Averager(kernel, np.empty(0), teacher, has_curvature=False)


@pytest.mark.parametrize("teacher", TEACHERS)
@pytest.mark.parametrize("overlap", [0.8, -0.4])
def test_averages_equal_a_double_integral_over_both_fields(teacher, overlap):
    spread, stiffness = 0.3, 0.6
    points, weights = np.polynomial.legendre.leggauss(70)
    y = np.concatenate([4 * (points - 1), 4 * (points + 1)])[:, None]
    g = 8 * points
    mass = np.exp(-(y**2 + g**2) / 2) / (2 * np.pi) * np.outer(np.tile(4 * weights, 2), 8 * weights)
    # By symmetry, label +1 with twice its probability stands for both labels.
    agrees = ndtr(y / teacher.noise) if teacher.noise else y > 0
    mass *= 2 * (teacher.flip + (1 - 2 * teacher.flip) * agrees)
    field, Q = overlap * y + math.sqrt(spread) * g, overlap**2 + spread
    E, slope, K = generate(WALL)(field, stiffness)
    F = -slope
    integrands = {
        "E": E,
        "F": F,
        "FF": F**2,
        "tF": field * F,
        "hF": field * F,
        "yF": y * F,
        "signal": F * (y - overlap * field / Q) * Q / spread,
        "K": K,
        "KK": K**2,
        "ratio": 1 - stiffness * K,
        "jump": 0 * K,
    }
    expected = {name: np.sum(mass * values) for name, values in integrands.items()}
    got = Averager.of(WALL, teacher)(overlap, spread, stiffness)
    assert {name: getattr(got, name) for name in expected} == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("stiffness", [1.0, 1e-3, 1e-7])
@pytest.mark.parametrize("hints", [[0.3], []])
def test_a_narrow_band_and_its_jump_are_found(stiffness, hints):
    teacher, overlap, spread = Teacher(flip=0.1), 1.0, 0.01
    kernel = Averager.of(STEP, teacher).kernel
    got = Averager(kernel, np.array(hints), teacher)(overlap, spread, stiffness)
    edge = 0.3 - math.sqrt(2 * stiffness)  # F = (0.3 − t)/x from here to 0.3, and 0 elsewhere.

    def mean(power):
        def integrand(s):
            return (
                Averager.of(STEP, teacher).density(s, overlap, spread)
                * (0.3 - s) ** power
                / stiffness
            )

        return quad(integrand, edge, 0.3, epsabs=0, epsrel=1e-11)[0]

    jump = -math.sqrt(2 / stiffness) * Averager.of(STEP, teacher).density(edge, overlap, spread)
    assert (got.K, got.F, got.FF, got.jump) == pytest.approx(
        (mean(0), mean(1), mean(2) / stiffness, jump), rel=1e-9
    )


@pytest.mark.parametrize("scale", [1e-4, 1e-8, 1e-12])
def test_a_nearly_perfect_student_keeps_its_digits(scale):
    def integrand(u):
        f = math.exp(-u * u / 2) / math.sqrt(2 * math.pi) / ndtr(u)
        return ndtr(u) * f * (f + u)

    integral = sum(quad(integrand, a, b, epsabs=1e-14)[0] for a, b in pairwise([-12, 0, 12]))
    got = Averager.of(WALL, Teacher())(1.0, scale**2, scale**2)
    assert got.K * scale == pytest.approx(math.sqrt(2 / math.pi) * integral, rel=1e-7)


@settings(derandomize=True, deadline=None, max_examples=120)
@given(
    st.sampled_from([WALL, HINGE, STEP, LOGISTIC, catalog.ramp().effective(beta=30)]),
    st.sampled_from(TEACHERS),
    st.floats(-1, 2),
    st.floats(-5, 0.49),
    st.floats(-6, 2),
)
def test_the_curvature_agrees_with_integration_by_parts(E, teacher, length, angle, stiffness):
    length, angle, stiffness = 10**length, 10**angle, 10**stiffness
    state = length * math.cos(angle), (length * math.sin(angle)) ** 2, stiffness
    average = Averager.of(E, teacher)
    got, nodes = average(*state), average.nodes(*state)
    size = nodes.weight @ (abs(nodes.K) + abs(nodes.t * nodes.F) / length**2)
    by_parts = (state[0] * got.signal - got.tF) / length**2
    assert got.K + got.jump == pytest.approx(by_parts, abs=1e-8 * size)
    assert got.jump == 0 or E is STEP
    assert nodes.weight.sum() == pytest.approx(1, abs=1e-10)
    assert (nodes.weight @ nodes.F**2, nodes.tilt @ nodes.F) == pytest.approx((got.FF, got.signal))
    assert np.all(np.diff(nodes.t) >= 0)


def test_a_student_at_the_origin_sees_only_the_mean_field():
    got = Averager.of(catalog.hebb().effective(beta=1), Teacher(flip=0.1, noise=0.75))(0, 0, 1)
    assert got.yF == pytest.approx(0.8 * math.sqrt(2 / math.pi) / 1.25, rel=1e-12)
    assert (got.tF, got.K) == (0, 0)


def test_the_range_grows_with_an_integrand_that_outruns_the_density():
    got = plain(sp.exp(-t), -sp.exp(-t), Teacher())(0.0, 36.0, 1.0)
    assert pytest.approx(math.exp(72), rel=1e-9) == got.FF


def test_a_smooth_spike_between_the_nodes_is_found():
    value = sp.atan((t - sp.Rational(7, 10)) * 10**7) / sp.pi
    got = plain(-value, -value.diff(t), Teacher())(0.0, 1.0, 1.0)
    assert pytest.approx(math.exp(-0.245) / math.sqrt(2 * math.pi), rel=1e-6) == got.F


def test_an_average_that_does_not_exist_raises():
    size = sp.Abs(t - sp.Rational(1, 3)) + sp.Float(1e-200)
    average = plain(sp.sqrt(size), sp.sqrt(size).diff(t), Teacher())
    with pytest.raises(ConvergenceError, match=r"does not converge near t = 0\.333"):
        average(0.5, 0.5, 1.0)


def test_a_failure_of_the_potential_is_explained():
    with pytest.raises(NoSolutionError, match="no lower bound"):
        Averager.of(Potential(-(lam**2)).effective(beta=1), Teacher())(0.5, 0.5, 1.0)


@pytest.mark.parametrize("state", [(math.nan, 1, 1), (1, -1, 1), (1, 1, 0), (1, 1, math.inf)])
def test_impossible_states_are_refused(state):
    with pytest.raises(InputError):
        Averager.of(WALL, Teacher())(*state)


@pytest.mark.parametrize("edge", [0.3, 1.0, 2.7])
def test_a_kink_keeps_its_whole_curvature_however_narrow_it_is(edge):
    # As x → 0, K is a δ-function at ±edge, and the residual is normal with the variance 1.
    E = Potential(sp.Max(0, abs(lam) - edge)).effective(beta=sp.oo)
    average, expected = Averager.of(E, Teacher(output=y, noise=0.6)), 2 * stats.norm.pdf(edge)
    for stiffness in edge * np.geomspace(3e-14, 1e-9, 200):
        mean = average.means(0.0, 0.64, stiffness)
        assert [mean.K, mean.KK * stiffness] == pytest.approx([expected] * 2, rel=1e-8)
        assert not mean.jump


def test_a_narrow_blur_shows_the_exact_slope_of_an_output():
    """The residual is −tanh y, so ⟨K⟩ of the absolute loss is twice φ(0) over the slope at 0."""
    average = Averager.of(Potential(abs(lam)).effective(sp.oo), Teacher(output=sp.tanh(y)))
    mean = average.means(0.0, 1e-12, 1e-6)
    assert mean.K + mean.jump == pytest.approx(math.sqrt(2 / math.pi), rel=1e-8)


@pytest.mark.parametrize("excess, D", [(-81.0, 0.0024), (30.0, 1e-4), (0.6, 1e-5), (0.6, 0.1)])
def test_a_student_nearly_along_a_nonlinear_teacher_keeps_its_digits(excess, D):
    """Under the squared loss F is linear in t, so two integrals over y give the averages."""
    average = Averager.of(Potential(lam**2 / 2).effective(sp.oo), Teacher(output=sp.tanh(y)))
    mean = average.means(excess, D, 1.0)

    def over_y(function):
        return quad(lambda y: stats.norm.pdf(y) * function(y), -12, 12, epsabs=0, epsrel=1e-12)[0]

    square = over_y(lambda y: (excess * y - math.tanh(y)) ** 2) + D
    along = over_y(lambda y: y * math.tanh(y))
    assert [mean.FF, mean.signal] == pytest.approx([square / 4, along / 2], rel=1e-8)
