import math
import pickle

import numpy as np
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st

from numerics import (
    Clusters,
    ConvergenceError,
    DivergenceError,
    GradientDescent,
    InputError,
    Teacher,
    UnsupportedError,
    compare,
    learning_curve,
    simulate,
)
from numerics.averages import Averager
from numerics.online.curves.matched import matched_path
from numerics.online.failures import CollapseError, StuckError
from theory import Potential, catalog
from theory.symbols import beta, kappa, lam, y
from theory.tails import LogPhi

ALPHAS = [1, 2, 5, 10]
WALL = catalog.step().hard().effective(beta=1)
STEP = catalog.step().effective(beta=sp.log(9))
FLIPS = Teacher(flip=0.1)
SQUARE = Potential(lam**2 / 2)
alpha = sp.Symbol("alpha")


@pytest.mark.parametrize("covariance", ["scalar", "diagonal"])
@pytest.mark.parametrize("ridge", [1, 0.01, 30])
def test_reference_values_with_one_step_size(covariance, ridge):
    wall = learning_curve(WALL, ALPHAS, covariance=covariance, ridge=ridge)
    step = learning_curve(STEP, ALPHAS, teacher=FLIPS, covariance=covariance, ridge=ridge)
    assert wall.error == pytest.approx([0.2711470, 0.2042462, 0.1196050, 0.0711656], abs=6e-8)
    assert step.error == pytest.approx([0.3137069, 0.2550427, 0.1716209, 0.1143990], abs=6e-8)
    assert wall.Q * ridge == pytest.approx(1 - wall.x * ridge, rel=1e-7)


def test_reference_values_with_a_full_covariance():
    wall, step = learning_curve(WALL, ALPHAS), learning_curve(STEP, ALPHAS, teacher=FLIPS)
    assert wall.error == pytest.approx([0.25533, 0.17864, 0.09333, 0.05224], abs=6e-6)
    assert step.error == pytest.approx([0.30846, 0.24515, 0.15628, 0.09921], abs=6e-6)


@pytest.mark.parametrize(
    ("rule", "teacher", "covariance", "power", "constant"),
    [
        (catalog.hebb().effective(beta=1), Teacher(), "scalar", 1 / 2, "0.39894"),
        (GradientDescent(catalog.hebb()), Teacher(), "scalar", 1 / 2, "0.39894"),
        (WALL, Teacher(), "scalar", 1, "0.88340"),
        (WALL, Teacher(), "full", 1, "0.59716"),
        (STEP, FLIPS, "scalar", 1, "1.8336"),
        (STEP, FLIPS, "full", 1, "1.4157"),
    ],
)
def test_large_alpha_constants(rule, teacher, covariance, power, constant):
    curve = learning_curve(rule, 1e7, teacher=teacher, covariance=covariance)
    assert f"{curve.error[0] * 1e7**power:.{len(constant) - 2}f}" == constant


@pytest.mark.parametrize("rate", [1, 0.01])
def test_rosenblatt_decays_as_a_cube_root_at_any_rate(rate):
    curve = learning_curve(GradientDescent(catalog.rosenblatt(), rate=rate), 1e12)
    assert curve.error[0] * 1e4 == pytest.approx(0.27807, abs=6e-6)


@settings(derandomize=True, deadline=None, max_examples=15)
@given(st.floats(0, 0.5), st.floats(0, 3), st.floats(-6, 6), st.sampled_from([0, 0.1, 5]))
def test_hebb_is_exact_for_any_teacher_and_start(flip, noise, exponent, start):
    size, teacher = 10**exponent, Teacher(flip=flip, noise=noise)
    rule = GradientDescent(catalog.hebb(), rate=0.5)
    curve = learning_curve(rule, size, teacher=teacher, initial_norm=start)
    overlap = 0.5 * size * (1 - 2 * flip) * math.sqrt(2 / math.pi / (1 + noise**2))
    across = math.sqrt(start**2 + 0.25 * size)
    assert curve.error[0] == pytest.approx(math.atan2(across, overlap) / math.pi, rel=1e-7)
    assert curve.Q[0] == pytest.approx(overlap**2 + across**2, rel=1e-7)


@pytest.mark.parametrize(
    "rate",
    [
        sp.Piecewise((1, alpha < 2), (2 / alpha, True)),
        lambda a: 1 if a < 2 else 2 / a,
        lambda a: np.minimum(1, 2 / a),
    ],
)
def test_a_schedule_may_be_an_expression_or_any_function(rate):
    curve = learning_curve(GradientDescent(catalog.hebb(), rate=rate), [1, 8])
    overlap, spread = math.sqrt(2 / math.pi) * (2 + 2 * math.log(4)), 2 + 4 * (1 / 2 - 1 / 8)
    assert (curve.R[1], curve.Q[1]) == pytest.approx((overlap, overlap**2 + spread), rel=1e-7)
    assert list(curve.x) == [1, 0.25]


@pytest.mark.parametrize("spectrum", [1, [1, 1 + 1e-9]], ids=["isotropic", "mode by mode"])
@pytest.mark.parametrize(
    ("low", "begin", "end"), [(0.01, 3, 5), (0.01, 3, 4), (1e-7, 300, 310), (1e-12, 4, 4.0001)]
)
def test_a_jump_of_the_rate_is_no_divergence(low, begin, end, spectrum):
    """For least mean squares, the error falls at the rate 2η − η²."""
    rate = sp.Piecewise((1.0, (alpha > begin) & (alpha <= end)), (low, True))
    rule, last = GradientDescent(SQUARE, rate=rate), 5 * begin / 3
    curve = learning_curve(rule, last, teacher=Teacher(output=y, spectrum=spectrum))
    exponent = (2 * low - low**2) * (last - end + begin) + (end - begin)
    assert curve.error[0] == pytest.approx(math.exp(-exponent), rel=1e-6)


def test_a_student_that_has_arrived_stays_only_if_the_later_rate_is_stable():
    def later(rate):
        rule = GradientDescent(SQUARE, rate=lambda a: np.where(a < 300, 1, rate))
        return learning_curve(rule, 500, teacher=Teacher(output=y)).error

    assert later(1.9) == 0
    with pytest.raises(ConvergenceError, match="drives it away"):
        later(3)


CONCAVE, WELLS = Potential(-(lam**2) / 2), Potential((lam**2 - 4) ** 2 / 16)
CAUCHY, TWO_MODES = Potential(sp.log(1 + lam**2)), {"spectrum": [0.5, 1.5]}


@pytest.mark.parametrize(
    ("rule", "options"),
    [
        (GradientDescent(CONCAVE, rate=0.1), {"teacher": Clusters(1.5)}),
        (GradientDescent(WELLS, rate=0.05), {"teacher": Clusters(1.5, **TWO_MODES)}),
        *(
            (CONCAVE.effective(beta=1), {"teacher": Clusters(1.5), "ridge": 20, "covariance": kind})
            for kind in ("scalar", "diagonal", "full")
        ),
        (GradientDescent(CAUCHY, rate=0.1), {"teacher": Teacher(output=2 * y**2)}),
    ],
    ids=["clusters", "spectrum", "scalar", "diagonal", "full", "even teacher"],
)
def test_a_start_that_symmetry_traps_is_refused(rule, options):
    with pytest.raises(StuckError, match="simulate"):
        learning_curve(rule, 3, initial_norm=0.5, **options)
    assert abs(learning_curve(rule, 3, initial_norm=0.5, on_failure="continue", **options).R) < 1e-6


@pytest.mark.parametrize(
    ("rule", "options"),
    [
        (catalog.hinge().effective(beta=1), {"teacher": Teacher(flip=0.5)}),
        (GradientDescent(catalog.sigmoid(1)), {"teacher": Teacher(flip=0.5, **TWO_MODES)}),
        (GradientDescent(CONCAVE, rate=0.1), {}),
        (GradientDescent(CONCAVE, rate=1), {"teacher": Clusters(0.5)}),
        (GradientDescent(catalog.quadratic(0), rate=0.1), {"teacher": Clusters(1.5)}),
        (GradientDescent(catalog.huber(0), rate=0.3), {"teacher": Teacher(output=y**2)}),
    ],
    ids=["random labels", "not convex", "blind", "noisy steps", "convex", "even teacher"],
)
def test_a_stable_zero_overlap_is_the_curve(rule, options):
    curve = learning_curve(rule, 5, initial_norm=1, **options)
    runs = simulate(rule, 5, initial_norm=1, dim=100, runs=16, **options)
    assert abs(curve.R) < 1e-6 * curve.q**0.5
    assert np.mean(runs.R**2 / runs.q) < 5 / runs.dim


@pytest.mark.parametrize(
    ("rule", "remedy"),
    [
        (catalog.quadratic(0).effective(beta=sp.oo), r"at any β.*output=y"),
        (catalog.rosenblatt().effective(beta=sp.oo), "Use a finite β"),
        (GradientDescent(catalog.adatron(0)), "Give V a slope"),
    ],
)
def test_the_remedy_for_a_start_that_never_moves_suits_the_loss(rule, remedy):
    with pytest.raises(StuckError, match=remedy):
        learning_curve(rule, 1)


@pytest.mark.parametrize("spectrum", [[1.0], [0.3, 1.7]])
@pytest.mark.parametrize("output", [None, 2 * y], ids=["signs", "linear"])
def test_weight_decay_follows_a_literal_loop(spectrum, output):
    dim, runs, rate, ridge, rng = 200, 40, 0.5, 0.4, np.random.default_rng(0)
    deviations = np.sqrt(np.resize(spectrum, dim))
    weights = np.zeros((runs, dim))
    for _ in range(4 * dim):
        inputs = deviations * rng.standard_normal((runs, dim)) / math.sqrt(dim)
        labels = 2 * inputs.sum(axis=1) if output else np.sign(inputs.sum(axis=1))
        misses = labels - np.sum(weights * inputs, axis=1)
        weights += rate * (misses[:, None] * inputs - ridge * weights / dim)
    rule = GradientDescent(SQUARE if output else Potential((lam - 1) ** 2 / 2), rate=rate)
    teacher = Teacher(output=output, spectrum=spectrum, weights=1)
    curve = learning_curve(rule, 4, teacher=teacher, ridge=ridge)
    for predicted, power in ((curve.R, 1), (curve.q, 2)):
        measured = np.mean(deviations**2 * weights**power, axis=1)
        assert abs(measured.mean() - predicted) < 4 * measured.std() / runs**0.5 + predicted / dim


def test_a_short_pulse_in_the_schedule_is_not_skipped():
    rule = GradientDescent(catalog.hebb(), rate=lambda a: np.where((a > 50) & (a < 52), 9, 0.1))
    overlap = math.sqrt(2 / math.pi) * (9 * 2 + 0.1 * 98)
    assert learning_curve(rule, 100).R[0] == pytest.approx(overlap, rel=1e-6)


@pytest.mark.parametrize(
    ("rule", "options"),
    [
        (catalog.logistic().effective(beta=1), {"teacher": Teacher(noise=0.5), "ridge": 0.3}),
        (catalog.hinge().effective(beta=sp.oo), {"teacher": FLIPS}),
        (catalog.adatron().effective(beta=3), {"teacher": Teacher(flip=0.05, noise=0.3)}),
        (catalog.ramp().effective(beta=sp.oo), {"teacher": FLIPS, "ridge": 0.5}),
        (catalog.step(kappa=1).effective(beta=sp.oo), {"teacher": FLIPS}),
        (catalog.sigmoid(0.5).effective(beta=sp.oo), {}),  # F loses its jump on the way.
        (catalog.rosenblatt().effective(beta=sp.oo), {"initial_norm": 1}),
        (WALL, {"teacher": FLIPS, "on_failure": "continue"}),
        (GradientDescent(catalog.rosenblatt()), {}),
        (GradientDescent(catalog.ramp(), rate=0.5), {}),
        (GradientDescent(catalog.logistic(), rate=4 / (2 + alpha)), {"teacher": FLIPS}),
    ],
    ids=str,
)
def test_curves_agree_with_simulation_in_every_order_parameter(rule, options):
    options = options | {"covariance": "scalar"}
    curve = learning_curve(rule, [0.5, 2, 10], **options)
    runs = [simulate(rule, curve.alphas, dim=dim, runs=48, **options) for dim in (300, 1200)]
    compare(curve, runs).check(precision=0.05)
    for quantity in ("test_error", "R", "q", "x"):
        compare(curve, runs, quantity=quantity).check(precision=0.1)


def test_a_diagonal_covariance_follows_the_scalar_curve():
    E, options = catalog.hinge().effective(beta=2), {"teacher": FLIPS, "covariance": "diagonal"}
    runs = [simulate(E, ALPHAS, dim=dim, runs=100, **options) for dim in (40, 160)]
    compare(learning_curve(E, ALPHAS, **options), runs).check(precision=0.04)


def test_a_full_covariance_with_field_noise_follows_its_own_curve():
    E, options = catalog.probit(0.25).effective(beta=1), {"teacher": Teacher(noise=0.5), "ridge": 4}
    runs = [simulate(E, ALPHAS, dim=dim, runs=200, **options) for dim in (25, 100)]
    compare(learning_curve(E, ALPHAS, **options), runs).check(precision=0.02)
    assert not compare(
        learning_curve(E, ALPHAS, covariance="scalar", **options).error, runs
    ).agrees()


def matched_error(E, teacher, ridge=1.0):
    states = matched_path(Averager.of(E, teacher), np.array([3.0]), float(E.beta), ridge)
    return states and math.atan2(math.sqrt(states[1][0]), states[0][0]) / math.pi


@pytest.mark.parametrize(
    ("expr", "inverse_temperature", "ridge"),
    [
        (sp.Heaviside(-lam) * sp.log(9) + 7, 1, 1),
        (-sp.sign(lam), math.log(3), 0.02),
        (sp.Piecewise((-sp.log(0.1) / 5, lam < 0), (-sp.log(0.9) / 5, True)), 5, 40),
    ],
)
def test_a_match_is_recognised_in_any_spelling_and_scale(expr, inverse_temperature, ridge):
    E = Potential(expr).effective(beta=inverse_temperature)
    assert matched_error(E, FLIPS, ridge) == pytest.approx(matched_error(STEP, FLIPS), rel=1e-8)


def test_a_match_with_field_noise_depends_on_the_prior():
    teacher, E = Teacher(noise=0.5), catalog.probit(0.25).effective(beta=1)
    expected = matched_error(catalog.probit(0.5).effective(beta=1), teacher)
    assert matched_error(E, teacher, ridge=4) == pytest.approx(expected, rel=1e-8)
    assert matched_error(E, teacher) is None


def test_flips_and_field_noise_can_be_matched_together():
    likelihood = sp.Rational(1, 10) + sp.Rational(4, 5) * sp.exp(LogPhi(2 * lam))
    E, teacher = Potential(-sp.log(likelihood)).effective(beta=1), Teacher(flip=0.1, noise=0.5)
    runs = [simulate(E, 3, teacher=teacher, dim=dim, runs=100) for dim in (20, 60)]
    compare(matched_error(E, teacher), runs).check(precision=0.03)


@pytest.mark.parametrize(
    ("E", "teacher"),
    [
        (STEP, Teacher(flip=0.1001)),
        (WALL, Teacher(noise=0.01)),
        (catalog.step(kappa=0.001).hard().effective(beta=1), Teacher()),
        (catalog.step().hard().effective(beta=sp.oo), Teacher()),
        (STEP, Teacher(flip=0.5)),
    ],
    ids=str,
)
def test_a_near_match_is_no_match(E, teacher):
    assert matched_error(E, teacher) is None


@pytest.mark.parametrize("flip", [1e-6, 0.01, 0.45])
def test_the_matched_curve_lies_below_the_scalar_one_and_starts_with_it(flip):
    E, teacher = catalog.step().effective(beta=math.log((1 - flip) / flip)), Teacher(flip=flip)
    full, scalar = (
        learning_curve(E, [1e-6, 30, 1e4], teacher=teacher, covariance=kind)
        for kind in ("full", "scalar")
    )
    assert full.R[0] == pytest.approx(scalar.R[0], rel=1e-5)
    assert np.all(full.error[1:] < scalar.error[1:])
    assert np.all(full.error[1:] > scalar.error[1:] / 2)  # The Bayes error is no lower than this.


@pytest.mark.parametrize("covariance", ["scalar", "full"])
def test_alphas_may_come_in_any_order_with_zeros_and_repeats(covariance):
    curve = learning_curve(WALL, [5, 0, 1, 5], covariance=covariance, ridge=2)
    plain = learning_curve(WALL, [1, 5], covariance=covariance)
    assert curve.error == pytest.approx([plain.error[1], 0.5, *plain.error], rel=1e-6)
    assert (curve.Q[1], curve.x[1]) == (0, 0.5)
    assert list(learning_curve(WALL, 0, covariance=covariance).error) == [0.5]


def test_parameters_are_set_by_keyword_and_the_result_pickles():
    options = {"covariance": "scalar"}
    free = learning_curve(
        catalog.rosenblatt(kappa).effective(beta=beta), 2, kappa=1, beta=2, **options
    )
    fixed = learning_curve(catalog.hinge().effective(beta=2), 2, **options)
    assert pickle.loads(pickle.dumps(free)).error == pytest.approx(fixed.error, rel=1e-9)
    assert "covariance=scalar" in repr(free)
    descent = learning_curve(
        GradientDescent(catalog.rosenblatt(kappa), rate=1 / (1 + alpha)), 2, kappa=1
    )
    assert pickle.loads(pickle.dumps(descent)).rule.potential.parameters == ()


@pytest.mark.parametrize("covariance", ["scalar", "full"])
@pytest.mark.parametrize(
    "rule",
    [
        catalog.rosenblatt().effective(beta=sp.oo),
        catalog.step(kappa=3).effective(beta=sp.oo),
        Potential(lam**2).effective(beta=1),
        GradientDescent(catalog.adatron(kappa=0)),
        GradientDescent(catalog.step()),
    ],
    ids=str,
)
def test_a_start_that_never_moves_has_no_curve(rule, covariance):
    with pytest.raises(StuckError, match="initial_norm"):
        learning_curve(rule, 3, covariance=covariance)


@pytest.mark.parametrize("covariance", ["scalar", "full"])
@pytest.mark.parametrize("teacher", [FLIPS, Teacher(noise=0.5)])
def test_a_wall_collapses_on_noisy_labels(teacher, covariance):
    assert learning_curve(WALL, 1, teacher=teacher, covariance=covariance).error < 0.5
    with pytest.raises(CollapseError, match=r"near α = \d.*catalog\.step"):
        learning_curve(WALL, 50, teacher=teacher, covariance=covariance)


def test_descent_on_a_singular_slope_has_a_curve_only_if_its_square_has_a_mean():
    mild, wild = (GradientDescent(Potential(sp.Max(0, 1 - lam) ** power)) for power in (0.9, 0.5))
    runs = [simulate(mild, 2, dim=dim) for dim in (300, 1200)]
    compare(learning_curve(mild, 2), runs).check(precision=0.03)
    with pytest.raises(ConvergenceError, match="no finite mean"):
        learning_curve(wild, 2)


def test_a_long_staircase_keeps_its_digits():
    curve = learning_curve(GradientDescent(catalog.hebb(), rate=lambda a: 1 / np.floor(1 + a)), 80)
    total = sum(1 / step for step in range(1, 81))
    assert curve.R[0] == pytest.approx(total * math.sqrt(2 / math.pi), rel=1e-7)


def test_a_schedule_may_end_at_zero():
    curve = learning_curve(GradientDescent(catalog.hebb(), rate=1 - alpha / 10), 10)
    assert curve.R[0] == pytest.approx(5 * math.sqrt(2 / math.pi), rel=1e-7)


def test_a_runaway_student_raises():
    with pytest.raises(DivergenceError, match=r"blows up.*Lower the rate"):
        learning_curve(GradientDescent(catalog.quadratic(), rate=3), 100)
    with pytest.raises(DivergenceError, match=r"blows up.*Lower the rate"):
        learning_curve(GradientDescent(catalog.exponential(), rate=3), 100, teacher=FLIPS)
    with pytest.raises(DivergenceError, match="shrinks to nothing"):
        learning_curve(WALL, 1e4, teacher=FLIPS, covariance="scalar", on_failure="continue")


@pytest.mark.parametrize("function", [learning_curve, simulate])
@pytest.mark.parametrize(
    ("rule", "alphas", "options", "words"),
    [
        (WALL, [1, math.nan], {}, "alphas"),
        (WALL, [-1], {}, "alphas"),
        (WALL, [], {}, "alphas"),
        (WALL, 1, {"covariance": "tensor"}, "covariance"),
        (WALL, 1, {"ridge": 0}, "ridge"),
        (WALL, 1, {"teacher": 0.1}, "Teacher"),
        (WALL, 1, {"initial_norm": -1}, "initial_norm"),
        (WALL, 1, {"on_failure": "ignore"}, "on_failure"),
        (WALL, 1, {"flip": 0.1}, "flip"),
        (catalog.hinge(), 1, {}, "effective"),
        (catalog.rosenblatt(kappa).effective(beta=1), 1, {}, "kappa"),
        (GradientDescent(catalog.rosenblatt(kappa)), 1, {}, "kappa"),
        (GradientDescent(catalog.hinge()), 1, {"ridge": -2}, "ridge"),
        (GradientDescent(catalog.hinge(), rate=1 / alpha), 1, {}, "α = 0"),
        (GradientDescent(catalog.hinge(), rate=1 - alpha), 2, {}, "negative"),
    ],
)
def test_bad_arguments_are_named(function, rule, alphas, options, words):
    with pytest.raises(InputError, match=words):
        function(rule, alphas, **options)


def test_descent_refuses_what_it_cannot_follow():
    for rate in (0, -1, math.nan, "1/alpha", kappa / (1 + alpha)):
        with pytest.raises(InputError):
            GradientDescent(catalog.hinge(), rate=rate)
    with pytest.raises(InputError, match="takes a Potential"):
        GradientDescent(WALL)
    for potential in (catalog.step().hard(), Potential(sp.sqrt(sp.Max(0, -lam)))):
        with pytest.raises(UnsupportedError, match="effective"):
            learning_curve(GradientDescent(potential), 1)


def test_a_schedule_may_have_a_positive_symbol():
    symbols = sp.Symbol("alpha"), sp.Symbol("alpha", positive=True)
    rules = [GradientDescent(catalog.hinge(), rate=1 / (1 + alpha)) for alpha in symbols]
    assert learning_curve(rules[0], 3).error == learning_curve(rules[1], 3).error
