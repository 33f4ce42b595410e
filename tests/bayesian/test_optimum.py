"""The Bayes optimum and its transitions, against known values, other solvers and simulation."""

import math
import pickle

import numpy as np
import pytest
import sympy as sp
from matplotlib.figure import Figure
from scipy import integrate, stats

from numerics import (
    Clusters,
    Conditional,
    ConvergenceError,
    InputError,
    Mixture,
    Teacher,
    UnsupportedError,
    bayes,
    compare,
    equilibrium,
    simulate_message_passing,
    state_evolution,
    transitions,
)
from tests.bayesian.laws import BINARY, WALL, sparse, squares
from theory import catalog
from theory.macroscopic import symbols
from theory.macroscopic.averages import Mean, ModeMean
from theory.symbols import x, y

PERCEPTRON, MODULUS = Teacher(weights=BINARY), Teacher(output=abs(y))
QUIET = Teacher(output=y, noise=0.01, weights=sparse(0.1))
NOISY = Teacher(output=y, noise=0.1, weights=sparse(0.2))


@pytest.mark.parametrize(
    ("teacher", "expected"),
    [
        (PERCEPTRON, (None, 1.244684, 1.492632)),
        (Teacher(output=y, weights=sparse(0.1)), (None, 0.1, 0.2075591)),
        (Teacher(output=y, weights=sparse(0.2)), (None, 0.2, 0.3554108)),
        (QUIET, (None, 0.1929522, 0.2088284)),
        (MODULUS, (0.5, 1, 1.128471)),
        (Teacher(), (None, None, None)),
        (NOISY, (None, None, None)),
        # N equations fix N weights, whatever their density, and only the inputs that vary count.
        (Teacher(output=y, weights=stats.uniform()), (None, 1, 1)),
        (Teacher(output=y, spectrum=[0, 1, 7]), (None, 2 / 3, 2 / 3)),
        # The units of the weights and of the inputs do not matter.
        (
            Teacher(weights=Mixture((0.5, -30), (0.5, 30)), spectrum=[1e4]),
            (None, 1.244684, 1.492632),
        ),
    ],
    ids=str,
)
def test_thresholds(teacher, expected):
    found = transitions(teacher=teacher)
    values = np.array([found.weak, found.information, found.algorithmic], dtype=float)
    assert values == pytest.approx(np.array(expected, dtype=float), rel=5e-7, nan_ok=True)


def test_only_exact_labels_fix_weights():
    outliers = Teacher(output=y, noise=Mixture((0.9, 0), (0.1, stats.norm())))
    assert transitions(teacher=outliers).information == pytest.approx(1 / 0.9)
    assert transitions(teacher=Teacher(output=y, weights=BINARY)).information == 0


def test_a_balanced_even_label_reveals_binary_weights_at_one_bit_each():
    door = Teacher(probability=sp.Heaviside(abs(y) - stats.norm.ppf(0.75)), weights=BINARY)
    found, edge = transitions(teacher=door), stats.norm.ppf(0.75)
    assert found.information == pytest.approx(1)
    # α(0) = 1/⟨(E[y² − 1 | label])²⟩.
    assert found.weak == pytest.approx((4 * edge * stats.norm.pdf(edge)) ** -2)
    best = bayes([0.9, 1.2], teacher=door)
    assert best.error == pytest.approx([0.5, 0], abs=1e-9)
    assert best.reachable.error == pytest.approx([0.5, 0.5])


@pytest.mark.parametrize(
    ("teacher", "alpha", "optimal", "reachable"),
    [
        (PERCEPTRON, 0, 1, 1),
        (PERCEPTRON, 1, 0.4392853, 0.4392853),
        (PERCEPTRON, 1.4, 0, 0.2103010),
        (PERCEPTRON, 1.5, 0, 0),
        (NOISY, 0.5, 0.02457251, 0.02457251),
        (QUIET, 0.19, 0.0389490, 0.0389490),
        (MODULUS, 0.4, 1, 1),
        (MODULUS, 0.8, 0.7837725, 0.7837725),
        (Teacher(), 2, 0.2717018, 0.2717018),
        (Teacher(output=y), 0.3, 0.7, 0.7),
    ],
    ids=str,
)
def test_errors(teacher, alpha, optimal, reachable):
    best = bayes(alpha, teacher=teacher)
    assert (best.mse[0], best.reachable.mse[0]) == pytest.approx((optimal, reachable), rel=2e-6)


def test_both_branches_are_equilibria_of_the_matched_student():
    model = {"teacher": QUIET, "prior": sparse(0.1)}
    best = bayes(0.2, teacher=QUIET)
    state = equilibrium(squares(1e-4), [0.19, 0.2], allow_several=True, **model)
    assert state.mse[:2] == pytest.approx([0.0389490, 0.00030848], rel=2e-5)
    assert state.mse[2:] == pytest.approx([*best.mse, *best.reachable.mse], rel=1e-5)


@pytest.mark.parametrize(
    ("teacher", "E", "ridge"),
    [
        (Teacher(), WALL, 1),
        (Teacher(noise=1, spectrum=[0.1, 3]), catalog.probit().effective(beta=1), 1),
        (Teacher(output=y, noise=0.5), squares(0.25), 0.25),
    ],
)
def test_normal_weights_give_the_equilibrium_of_the_likelihood(teacher, E, ridge):
    alphas = [1e-3, 0.7, 5, 1e4]
    best, state = (
        bayes(alphas, teacher=teacher),
        equilibrium(E, alphas, teacher=teacher, ridge=ridge),
    )
    for name in ("error", "test_error", "mse", "R", "q"):
        assert getattr(best, name) == pytest.approx(getattr(state, name), rel=1e-6)


def test_the_state_evolution_ends_at_the_reachable_solution():
    law = Mixture((0.6, 0), (0.3, stats.expon()), (0.1, -1))
    model = {"teacher": Teacher(weights=law, spectrum=[0.5, 2])}
    path = state_evolution(WALL, 1, steps=30, prior=law, **model)
    assert bayes(1, **model).reachable.mse == pytest.approx(path.mse[-1], rel=1e-6)


def test_the_best_prediction_of_a_rare_label_has_a_threshold():
    teacher = Teacher(noise=stats.norm(-1, 0.5))
    best = bayes([0, 3], teacher=teacher)
    for q, found in zip(best.q, best.test_error, strict=True):

        def wrong(z, q=q):
            return stats.norm.pdf(z) * stats.norm.sf(abs(q**0.5 * z - 1) / (1.25 - q) ** 0.5)

        assert found == pytest.approx(integrate.quad(wrong, -9, 9, epsabs=1e-10)[0], rel=1e-6)


@pytest.mark.parametrize(
    ("teacher", "alphas"),
    [
        (PERCEPTRON, [0.8, 2.5]),
        (Teacher(output=y, weights=sparse(0.2), spectrum=[0.5, 2], outside=0.05), [0.3, 1]),
        (Teacher(labels=Conditional(stats.binom, n=2, p=1 / (1 + sp.exp(-2 * y)))), [1]),
    ],
    ids=["binary", "sparse", "counts"],
)
def test_message_passing_reaches_what_is_predicted(teacher, alphas):
    runs = simulate_message_passing(None, alphas, teacher=teacher, dim=300, runs=12)
    best = bayes(alphas, teacher=teacher)
    for quantity in ("error", "mse"):
        compare(best.reachable, runs, quantity=quantity).check()
    assert (runs.stderr <= 0.1 * runs.error + 1e-9).all()
    assert compare(best, runs).verdict() == "different settings"


def test_message_passing_leaves_the_origin_of_an_even_teacher():
    runs = simulate_message_passing(None, 2, teacher=MODULUS, dim=300, runs=3)
    assert runs.mse.max() < 1e-9


def test_the_printed_equations_hold():
    best = bayes(1.2, teacher=PERCEPTRON)
    g, q = best.g[0], best.q[0]
    z = np.linspace(-9, 9, 2001)
    weights = stats.norm.pdf(z) * (z[1] - z[0])
    w, u = np.tanh(g + g**0.5 * z), math.sqrt(q / (1 - q)) * z
    FF = 2 * weights @ np.exp(2 * stats.norm.logpdf(u) - stats.norm.logcdf(u)) / (1 - q)
    values = {
        Mean(symbols.F**2): FF,
        ModeMean(symbols.s * symbols.w**2): weights @ w**2,
        ModeMean(symbols.s * symbols.c): weights @ (1 - w**2),
        symbols.alpha: 1.2,
    }
    for name, value in [(symbols.g, g), (symbols.q, q), (x, best.x[0])]:
        assert float(best.equations.right(name).xreplace(values)) == pytest.approx(value, rel=1e-7)
    assert "DiracDelta" in str(best.equations)


def test_the_figure_shows_every_branch_and_the_hard_phase():
    found = pickle.loads(pickle.dumps(transitions(teacher=PERCEPTRON)))
    ax = found.plot(ax=Figure().subplots())
    (span,), (best, every, reached) = ax.patches, ax.lines
    assert (span.get_x(), span.get_width()) == pytest.approx((1.244684, 0.247948), abs=1e-6)
    assert np.diff(every.get_xdata()).min() < 0 < np.diff(every.get_xdata()).max()
    for line, threshold in [(best, found.information), (reached, found.algorithmic)]:
        assert line.get_xdata()[line.get_ydata() == 0].min() == pytest.approx(threshold, rel=1e-5)
    assert "1.2447" in repr(found)
    assert pickle.loads(pickle.dumps(bayes(1.4, teacher=PERCEPTRON))).reachable.mse > 0


def test_what_has_no_meaning_is_refused():
    for teacher, words in [
        (Teacher.power_law(5, 1), "listed"),
        (Clusters(mean=1), "Clusters"),
        (Teacher(flip=0.5), "say nothing"),
    ]:
        with pytest.raises(UnsupportedError, match=words):
            bayes(1, teacher=teacher)
    with pytest.raises(ConvergenceError, match="not zero"):
        bayes(1e9)
    assert "nan" not in repr(bayes(0.8, teacher=MODULUS))
    with pytest.raises(UnsupportedError, match="Use mse"):
        _ = bayes(0.8, teacher=MODULUS).test_error
    with pytest.raises(InputError, match="teacher decides"):
        simulate_message_passing(None, 1, prior=BINARY)


def test_the_best_prediction_of_a_threshold_off_zero():
    """The label is +1 for y > 1, and the prediction for a posterior mean above 1."""
    best = bayes([0.4, 1.5, 4], teacher=Teacher(probability=sp.Piecewise((1, y > 1), (0, True))))
    for error, q in zip(best.error, best.q, strict=True):

        def miss(mean, q=q):
            return stats.norm.sf(abs(mean - 1) / np.sqrt(1 - q))

        halves = (stats.norm(0, np.sqrt(q)).expect(miss, **end) for end in ({"ub": 1}, {"lb": 1}))
        assert error == pytest.approx(sum(halves), rel=1e-6)


def test_a_sign_with_a_faint_noise_on_it_teaches_as_much_as_the_sign():
    noisy = bayes([1, 100], teacher=Teacher(output=sp.sign(y), noise=0.15))
    assert noisy.mse == pytest.approx(bayes([1, 100]).mse, rel=1e-6)
