import contextlib
import math
import pickle

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from scipy import stats

from numerics import ConvergenceError, InputError, NoSolutionError, Teacher, equilibrium, generate
from numerics.averages import Averager
from numerics.offline import BrokenSymmetryError, SeveralSolutionsError, capacity
from tests.offline import iteration
from theory import Potential, catalog
from theory.symbols import beta, h, kappa, label, lam, y

WALL = catalog.hard_wall().effective(beta=1)
HINGE = catalog.hinge().effective(beta=sp.oo)
STEP = catalog.step().effective(beta=sp.log(9))
LOGISTIC = catalog.logistic().effective(beta=sp.oo)
TWO_WELLS = Potential(sp.Min(4 * (lam - 0.5) ** 2, (lam - 5) ** 2 / 20)).effective(beta=1)
RANDOM = Teacher(flip=0.5)
TABLE = [1, 2, 5, 10]
WIDE = np.geomspace(0.01, 1e4, 13)


def test_hard_wall_matches_tree_amp():
    state = equilibrium(WALL, TABLE)
    assert_allclose(state.error, [0.25437297, 0.17453419, 0.08393517, 0.04357320], 0, 5e-9)
    assert_allclose(state.gibbs_error, [0.33835947, 0.24031159, 0.11800603, 0.06152527], 0, 5e-9)


def test_logistic_matches_gcm_project():
    state = equilibrium(LOGISTIC, TABLE, ridge=0.1)
    assert_allclose(state.error, [0.255864, 0.179662, 0.096036, 0.057376], 0, 5e-7)


def test_large_alpha_constants():
    alpha = 1e4
    state = equilibrium(WALL, alpha)
    assert_allclose(alpha * state.error, 0.44170, 0, 5e-6)
    assert_allclose(alpha * state.gibbs_error, 0.62466, 0, 5e-6)
    assert_allclose(alpha * equilibrium(STEP, alpha, teacher=Teacher(0.1)).error, 0.9168, 0, 5e-5)


@pytest.mark.parametrize(
    ("E", "teacher", "ridge"),
    [
        (WALL, Teacher(), 1),
        (STEP, Teacher(flip=0.1), 1 / math.log(9)),
        (catalog.probit(0.5).effective(beta=1), Teacher(noise=0.5), 1),
    ],
)
def test_the_bayes_posterior_cannot_tell_the_teacher_from_a_sample(E, teacher, ridge):
    state = equilibrium(E, WIDE, teacher=teacher, ridge=ridge)
    assert_allclose(state.R, state.q, rtol=1e-8)
    assert_allclose(state.Q, 1, rtol=1e-8)
    assert_allclose(state.D, state.q * state.x / float(E.beta), rtol=1e-8)


@pytest.mark.parametrize("ridge", [0, 1e-6, 3])
@pytest.mark.parametrize("temperature", [0, 0.5])
def test_quadratic_is_ridge_regression(ridge, temperature):
    alphas = WIDE if ridge else np.array([1.001, 1.5, 10, 1e4])
    E = catalog.quadratic().effective(beta=1 / temperature if temperature else sp.oo)
    state = equilibrium(E, alphas, teacher=Teacher(flip=0.2), ridge=ridge)
    b = ridge + 2 * alphas - 2  # x solves 2·ridge·x² + bx = 1, the Marchenko-Pastur equation
    root = np.sqrt(b**2 + 8 * ridge)
    x = np.array(
        [2 / (r + c) if c > 0 else (r - c) / (4 * ridge) for r, c in zip(root, b, strict=True)]
    )
    gain, mean = 2 * x / (1 + 2 * x), 0.6 * math.sqrt(2 / math.pi)
    R = alphas * gain * mean
    D = alphas * gain**2 * (1 - 2 * R * mean + R**2) / (1 - alphas * gain**2)
    assert_allclose([state.x, state.R, state.D], [x, R, D], rtol=1e-7)
    assert_allclose(state.instability, alphas * gain**2, rtol=1e-7)
    energy = (1 - 2 * R * mean + R**2 + D) / (1 + 2 * x) ** 2 + temperature * gain / 2
    assert_allclose(state.training_energy, energy, rtol=1e-6, atol=1e-12)


@pytest.mark.parametrize("ridge", [1e-8, 1e-10, 1e-12])
def test_an_interpolator_has_the_training_error_of_a_random_matrix(ridge):
    # The residuals are ridge·G⁻¹·labels, and the Gram matrix G has the Marchenko-Pastur law.
    alpha, teacher = 0.5, Teacher(output=y, noise=0.5)
    right = ridge**2 * (1 / (1 - alpha) + 0.5**2 / (1 - alpha) ** 3)
    state = equilibrium(Potential(lam**2 / 2), alpha, teacher=teacher, ridge=ridge)
    accuracy = 100 * ridge + 1e-15 / ridge  # The next order in the ridge, and rounding.
    assert_allclose([state.training_error, 2 * state.training_energy], right, rtol=accuracy)


def test_a_training_loss_below_rounding_is_that_small():
    V, teacher = Potential(abs(lam) ** 1.5), Teacher(output=y, noise=0.5)
    weak, weaker = (equilibrium(V, 0.5, teacher=teacher, ridge=ridge) for ridge in (1e-6, 1e-10))
    assert 0 <= weaker.training_energy < weak.training_energy < 1e-15


@pytest.mark.parametrize(("ridge", "square"), [(1, 2), (1e-12, 600)])
def test_rounding_does_not_excuse_an_infinite_training_mean(ridge, square):
    with pytest.raises((ConvergenceError, NoSolutionError), match="finite"):
        equilibrium(catalog.logistic(), 2, ridge=ridge).training_mean(1 / (lam**2 - square) ** 2)


def test_hebb():
    state = equilibrium(catalog.hebb().effective(beta=sp.oo), WIDE)
    assert_allclose(state.error, np.arctan(np.sqrt(np.pi / (2 * WIDE))) / np.pi, rtol=1e-9)


@pytest.mark.parametrize(
    ("E", "forces", "kinks", "ridge"),
    [
        (HINGE, iteration.hinge, lambda x: (1 - x, 1), 0.3),
        (HINGE, iteration.hinge, lambda x: (1 - x, 1), 0.0),
        (STEP, iteration.step, lambda x: (0,), 2.0),
    ],
)
def test_agrees_with_the_printed_equations(E, forces, kinks, ridge):
    state = equilibrium(E, 6, teacher=Teacher(flip=0.1, noise=0.4), ridge=ridge)
    expected = iteration.iterate(forces, 6, flip=0.1, noise=0.4, ridge=ridge, kinks=kinks)
    assert_allclose(np.ravel([state.R, state.q, state.x, state.instability]), expected, rtol=1e-6)


def test_solves_random_problems_from_a_cold_start():
    rng = np.random.default_rng(0)
    potentials = [catalog.hinge(), catalog.adatron(), catalog.huber(), catalog.logistic()]
    for _ in range(120):
        E = rng.choice(potentials).effective(beta=rng.choice([sp.oo, 10 ** rng.uniform(-1, 3)]))
        teacher = Teacher(rng.choice([0, rng.uniform(0, 0.5)]), rng.choice([0, rng.uniform(0, 2)]))
        alpha, ridge = 10 ** rng.uniform(-2, 4), 10 ** rng.uniform(-5, 3)
        state = equilibrium(E, alpha, teacher=teacher, ridge=ridge)
        (R,), (D,), (x,) = state.R, state.D, state.x
        K, signal, FF = iteration.panel_means(generate(E), R, D, x, teacher.flip, teacher.noise)
        right = [ridge + alpha * K, x * alpha * signal, x**2 * alpha * FF]
        assert_allclose([1 / x, R, D], right, rtol=1e-6)


@pytest.mark.parametrize("V", [catalog.hinge(), catalog.step(), catalog.logistic()])
def test_energy_is_the_derivative_of_the_free_energy(V):
    def state(value):
        return equilibrium(V.effective(beta=beta), 3, teacher=Teacher(flip=0.1), beta=value)

    below, middle, above = state(1.999), state(2), state(2.001)
    derivative = (2.001 * above.free_energy - 1.999 * below.free_energy) / 0.002
    assert_allclose(3 * middle.training_energy + middle.Q / 2, derivative, rtol=1e-6)


@pytest.mark.parametrize("scale", [1e-7, 1e7])
@pytest.mark.parametrize("ridge", [0, 1])
def test_the_unit_of_energy_does_not_matter(scale, ridge):
    def state(unit):
        E = Potential(unit * catalog.hinge().expr).effective(beta=2 / unit)
        return equilibrium(E, [4, 1e4], teacher=Teacher(flip=0.1), ridge=ridge * unit)

    assert_allclose(state(scale).gibbs_error, state(1).gibbs_error, rtol=1e-7)


def test_a_low_temperature_approaches_zero_temperature():
    cold, frozen = (equilibrium(catalog.hinge().effective(beta=b), TABLE) for b in (1e7, sp.oo))
    for name in ("error", "gibbs_error", "x", "free_energy", "training_energy"):
        assert_allclose(getattr(cold, name), getattr(frozen, name), rtol=1e-4)


def test_the_jump_of_the_modulation_counts_in_the_stiffness():
    E = catalog.ramp().effective(beta=sp.oo)
    state = equilibrium(E, 3, teacher=Teacher(flip=0.1), allow_unstable=True)
    mean = Averager.of(E, state.teacher)(state.R[0], state.D[0], state.x[0])
    assert mean.jump < -0.05
    assert_allclose(1 / state.x, 1 + 3 * (mean.K + mean.jump), rtol=1e-7)
    assert state.instability == np.inf


def test_capacity():
    assert capacity(RANDOM) == pytest.approx(2, rel=1e-10)  # Cover's theorem
    assert capacity(Teacher()) == math.inf
    teacher = Teacher(flip=0.1)
    close = equilibrium(WALL, capacity(teacher) * np.array([1 - 1e-5, 1 - 1e-6]), teacher=teacher)
    assert close.x[1] / close.x[0] == pytest.approx(0.1, rel=0.01)  # the version space vanishes


def test_the_largest_margin_follows_gardner():
    E = catalog.hard_wall(1).effective(beta=sp.oo)
    state = equilibrium(E, [0.5, 1, 1.9], teacher=RANDOM)
    for alpha, margin in zip(state.alphas, state.q**-0.5, strict=True):
        below, density = math.erfc(-margin / 2**0.5) / 2, math.exp(-(margin**2) / 2)
        moment = (1 + margin**2) * below + margin * density / math.sqrt(2 * math.pi)
        assert alpha * moment == pytest.approx(1, rel=1e-8)


BAND = Potential(sp.Piecewise((0, (lam > 0.5) & (lam < 2)), (sp.oo, True)))


@pytest.mark.parametrize(
    ("E", "alpha", "teacher", "ridge", "message"),
    [
        (LOGISTIC, 1e4, Teacher(), 0, "separable"),
        (HINGE, 2.9, Teacher(flip=0.1), 0, "separable up to α = 2.992"),
        (WALL, 3, Teacher(), 0, "separable"),
        (WALL, 2.01, RANDOM, 1, "capacity α = 2"),
        (BAND.effective(beta=1), 5, Teacher(), 1, "ends at α = 1.88"),
        (catalog.quadratic().effective(beta=1), 0.9, Teacher(), 0, "no more examples"),
        (catalog.hebb().effective(beta=1), 5, RANDOM, 0, "without bound"),
        (STEP, 5, Teacher(flip=0.1), 0, "cannot be normalised"),
        (catalog.ramp().effective(beta=sp.oo), 5, Teacher(flip=0.1), 0, "runs off"),
        (Potential(sp.Max(0, abs(lam - 1) - 3)).effective(beta=sp.oo), 5, Teacher(), 0, "no force"),
        (Potential(sp.Max(0, abs(lam - 9) - 8)).effective(beta=sp.oo), 2, Teacher(), 0, "runs off"),
        # The Hessian ridge − XᵀX/5N loses its sign at (1 + √α)² = 5.
        (Potential(-lam - lam**2 / 10).effective(beta=1), 2, Teacher(), 1, "ends at α = 1.5279"),
        (catalog.rosenblatt().effective(beta=sp.oo), 5, Teacher(), 1, "rest at zero"),
        (catalog.step().effective(beta=sp.oo), 5, Teacher(), 1, "rest at zero"),
        (catalog.quadratic(0).effective(beta=1), 5, Teacher(), 1, "rest at zero"),
    ],
)
def test_says_where_there_is_no_finite_solution(E, alpha, teacher, ridge, message):
    with pytest.raises(NoSolutionError, match=message):
        equilibrium(E, alpha, teacher=teacher, ridge=ridge, allow_unstable=True)


def test_a_flat_range_rests_only_if_it_holds_every_real_label():
    V = Potential(sp.Max(0, abs(lam) - 1) ** 2 / 2)
    with pytest.raises(NoSolutionError, match="no force at any label"):
        equilibrium(V, 2, teacher=Teacher(output=sp.tanh(y) / 2))
    # Only a narrow band of fields has the label 3. To first order in α, R is αF⟨y⟩ over that band,
    # with the force F = (3 − 1)/(1 + x) at x = 1.
    low, high, alpha = 0.51, 0.53, 1e-4
    band = Teacher(output=sp.Piecewise((3, (y > low) & (y < high)), (0, True)))
    expected = alpha * (stats.norm.pdf(low) - stats.norm.pdf(high))
    assert equilibrium(V, alpha, teacher=band).R[0] == pytest.approx(expected, rel=1e-3)


def test_says_where_symmetry_breaks():
    E, teacher = catalog.step().effective(beta=20), Teacher(flip=0.1)
    with pytest.raises(BrokenSymmetryError, match="broken at α = 5:") as caught:
        equilibrium(E, [1, 5], teacher=teacher)
    state = equilibrium(E, [1, 5], teacher=teacher, allow_unstable=True)
    assert state.stable.tolist() == [True, False]
    assert_allclose(pickle.loads(pickle.dumps(caught.value)).state.error, state.error)


def test_says_where_there_are_several_solutions():
    settings = {"teacher": Teacher(flip=0.02), "ridge": 0.1, "allow_unstable": True}
    with pytest.raises(SeveralSolutionsError, match="several solutions at α = 30\\."):
        equilibrium(TWO_WELLS, [3, 30], **settings)
    state = equilibrium(TWO_WELLS, [3, 30], allow_several=True, **settings)
    assert state.alphas.tolist() == [3, 30, 30, 30]
    assert np.all(np.diff(state.free_energy[1:]) > 0)
    assert state.R[1:].min() < 1 < 3 < state.R[1:].max()  # one solution for each well


def test_alphas_may_come_in_any_order_and_include_zero():
    state = equilibrium(WALL, [10, 0, 1, 10])
    assert_allclose(state.error, [0.0435732, 0.5, 0.25437297, 0.0435732], rtol=1e-7)
    assert (state.gibbs_error[1], state.x[1], equilibrium(HINGE, 0).gibbs_error) == (0.5, 1, 0.5)


def test_parameters_display_and_pickle():
    state = equilibrium(catalog.rosenblatt(kappa).effective(beta=sp.oo), TABLE, kappa=1)
    copy = pickle.loads(pickle.dumps(state))
    assert_allclose(copy.training_energy, equilibrium(HINGE, TABLE).training_energy, rtol=1e-9)
    assert "gibbs_error" in repr(copy)


@pytest.mark.parametrize(
    ("E", "alphas", "options", "words"),
    [
        (lam**2, 1, {}, "effective potential is needed"),
        (catalog.rosenblatt(kappa).effective(beta=1), 1, {}, "kappa must be set"),
        (HINGE, [1, -1], {}, "alphas must"),
        (HINGE, [np.nan], {}, r"alphas\[0\] is nan"),
        (HINGE, 1, {"ridge": -1}, "ridge must be"),
        (HINGE, 1, {"teacher": 0.1}, "must be a Teacher"),
        (HINGE, 1, {"rigde": 1}, "no option or free parameter 'rigde'"),
    ],
)
def test_bad_arguments(E, alphas, options, words):
    with pytest.raises(InputError, match=words):
        equilibrium(E, alphas, **options)


@pytest.mark.parametrize("count", [6, 25])
def test_a_grid_finds_the_solutions_that_each_point_finds_alone(count):
    settings = {"teacher": Teacher(flip=0.02), "ridge": 0.1, "allow_unstable": True}
    alphas = np.geomspace(2, 300, count)
    grid = equilibrium(TWO_WELLS, alphas, allow_several=True, **settings)
    alone = [equilibrium(TWO_WELLS, alpha, allow_several=True, **settings) for alpha in alphas]
    assert_allclose(grid.R, np.concatenate([state.R for state in alone]), rtol=1e-6)
    assert len(grid.R) > count


@pytest.mark.parametrize("intercept", [False, True])
def test_a_fine_grid_has_the_solutions_of_its_points(intercept):
    E, alphas = catalog.hinge().effective(beta=sp.oo), [*np.geomspace(0.1, 10, 16), 10.001, 300]
    model = {"teacher": Teacher(flip=0.1), "ridge": 0.1, "intercept": intercept}
    together = equilibrium(E, alphas, **model)
    for name in ("R", "D", "x"):
        alone = [getattr(equilibrium(E, alpha, **model), name)[0] for alpha in alphas]
        np.testing.assert_allclose(getattr(together, name), alone, rtol=1e-7)


@pytest.mark.parametrize("options", [{}, {"teacher": Teacher(spectrum=[0.5, 1.5])}])
@pytest.mark.parametrize(
    ("V", "limit"), [(catalog.rosenblatt(), 0.5**0.5), (catalog.hard_wall(), 1)]
)
def test_a_huge_alpha_gives_the_right_norm_or_an_error(V, limit, options):
    found = []
    for alpha in 10.0 ** np.arange(9, 13):
        with contextlib.suppress(ConvergenceError):
            found += equilibrium(V.effective(beta=1), alpha, **options).R.tolist()
    assert found
    assert found == pytest.approx([limit] * len(found), rel=1e-5)


def test_a_convex_loss_with_a_ridge_is_never_said_to_have_no_minimum():
    with pytest.raises(ConvergenceError, match="smaller α"):
        equilibrium(catalog.exponential(), 1e20, ridge=1e-8)


def test_a_root_among_averages_that_do_not_converge_is_soon_given_up(monkeypatch):
    # Far to the right, this slope is a difference of two numbers near 1, which x magnifies.
    V, means, calls = Potential(lam * (sp.atan(lam) - sp.pi / 2)), Averager.means, []
    monkeypatch.setattr(Averager, "means", lambda *given: calls.append(1) or means(*given))
    with pytest.raises(ConvergenceError, match="larger ridge"):
        equilibrium(V, 1, ridge=1e-15, teacher=Teacher(flip=0.1))
    assert len(calls) < 200


@pytest.mark.parametrize(
    "expr",
    [
        sp.sqrt(1 + lam**2) - 1,
        sp.log(sp.cosh(lam)),
        100 * (sp.sqrt(1 + (h - label) ** 2 / 100) - 1),
    ],
)
def test_a_loss_that_is_a_difference_at_zero_is_least_squares_for_a_nearly_right_student(expr):
    V, teacher, alpha = Potential(expr), Teacher(output=y), 4
    for ridge in (1e-4, 1e-7):  # The leading order in the ridge, from Marchenko and Pastur's law.
        state = equilibrium(V, alpha, teacher=teacher, ridge=ridge)
        assert state.error == pytest.approx(
            ridge**2 * alpha / (alpha - 1) ** 3, rel=3 * ridge, abs=0
        )
        assert state.training_energy == pytest.approx(
            ridge**2 / alpha / (alpha - 1) / 2, 1e-3, 1e-13
        )
    assert equilibrium(V, alpha, teacher=teacher, ridge=0).error == 0
