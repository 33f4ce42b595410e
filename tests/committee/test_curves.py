import itertools
import pickle

import numpy as np
import pytest
import sympy as sp

from numerics import (
    ConvergenceError,
    DivergenceError,
    GradientDescent,
    InputError,
    NoSolutionError,
    StuckError,
    TooLargeError,
    UnsupportedError,
    load_pickle,
)
from numerics.committee import Kalman, Network, Overlaps, learning_curve, max_rate, plateau
from tests.committee import literal
from tests.committee.cases import ERF, HUBER, NOISY, RELU, START, V
from theory import Potential
from theory.committee import motion
from theory.macroscopic.symbols import ridge
from theory.symbols import lam, x, y

alpha = sp.Symbol("alpha")
DESCENT = GradientDescent(V)
UNITS = {"covariance": "units", "ridge": 0.04, "teacher": NOISY}


def curve(rule, alphas, student=ERF, teacher=None, start=START, **options):
    networks = {"student": student, "teacher": teacher or student}
    return learning_curve(rule, alphas, start=start, **networks, **options)


def to_the_digits(*texts):
    """Each value may be off by one unit in its last digit."""
    units = (10.0 ** (int(text.split("e")[1]) - text.index("e") + 2) for text in texts)
    return [pytest.approx(float(text), abs=unit) for text, unit in zip(texts, units, strict=True)]


@pytest.mark.parametrize(
    ("rule", "alphas", "options", "halves"),
    [
        (DESCENT, [10, 100, 200], {}, ["2.0694423e-2", "8.87627e-5", "1.4579e-8"]),
        (GradientDescent(V, rate=0.5), [10, 50], {"student": RELU}, ["8.758176e-2", "2.65165e-4"]),
        (
            GradientDescent(V, rate=0.02),
            [5, 20],
            {"student": Network(2, y**2)},
            ["2.786136e0", "1.646152e0"],
        ),
        (DESCENT, [10, 50], {"student": Network(2, sp.tanh)}, ["5.082617e-2", "6.280333e-4"]),
        (
            GradientDescent(Potential(sp.log(sp.cosh(lam)))),
            [10, 50],
            {},
            ["1.979338e-2", "6.215822e-3"],
        ),
        (Kalman(), [1, 5, 20], UNITS, ["1.663198e-1", "3.294642e-2", "7.63390e-3"]),
    ],
    ids=["erf", "ReLU", "square", "tanh", "ln cosh", "Kalman"],
)
def test_known_curves(rule, alphas, options, halves):
    assert list(curve(rule, alphas, **options).error / 2) == to_the_digits(*halves)


def test_both_layers(tmp_path):
    teacher = Network(2, output=[1, 2], noise=0.1)
    found = curve(GradientDescent(V, rate=0.5), [50], ERF, teacher, output_rate=0.5)
    expected = to_the_digits("1.8631478e-2", "1.1540680e0", "1.2832128e0")
    assert [found.error[0] / 2, *found.v[0]] == expected
    assert found.equations.right(motion.eta_v) == 0.5
    (tmp_path / "curve").write_bytes(pickle.dumps(found))
    loaded = load_pickle(tmp_path / "curve")
    assert type(loaded) is type(found)
    assert loaded.teacher == teacher


def test_alphas_may_come_in_any_order():
    errors = curve(DESCENT, [10, 0, 3, 10]).error
    expected = literal.curve(literal.erf_integrals, 1, [0, 3, 10], START.Q, START.R, 1e-11)
    assert errors == pytest.approx(expected[[2, 0, 1, 2]], rel=1e-8)
    assert curve(DESCENT, 0).error == pytest.approx(expected[:1])


@pytest.mark.parametrize("net", [ERF, RELU], ids=["erf", "ReLU"])
def test_the_error_falls_exponentially_until_it_reads_zero(net):
    alphas = np.arange(100, 1000, 10)
    errors = curve(GradientDescent(V, rate=0.5), [*alphas, 1e6], net).error
    tail = np.log(errors[(errors < 1e-6) & (errors > 1e-9)])
    assert np.diff(tail) == pytest.approx(np.diff(tail).mean(), rel=0.02)
    assert errors[-1] == 0


def test_a_pulse_of_the_rate_is_not_skipped():
    pulse = sp.Piecewise((1, (alpha > 500) & (alpha < 510)), (0, True))
    found = curve(GradientDescent(V, rate=pulse), [1000])
    assert found.error == pytest.approx(curve(DESCENT, [10]).error, rel=1e-6)


def test_known_plateaus():
    found = plateau(DESCENT, student=ERF, teacher=ERF)
    values = [*found.Q[0], found.R[0, 0], found.error / 2, found.escape_rate]
    expected = "4.350850e-1", "3.102128e-1", "4.261383e-1", "2.065653e-2", "5.91404e-2"
    assert values == to_the_digits(*expected)
    found = plateau(GradientDescent(V, rate=1e-8), student=RELU, teacher=RELU)
    values = [*found.Q[0], found.R[0, 0], found.escape_rate / 1e-8]
    assert values == to_the_digits("7.17756e-1", "3.82977e-1", "5.24579e-1", "2.39237e-1")


@pytest.mark.parametrize("K", [2, 3, 5])
def test_the_plateau_at_a_small_rate(K):
    found = plateau(GradientDescent(V, rate=1e-7), student=Network(K), teacher=Network(K))
    assert pytest.approx(1 / (2 * K - 1), rel=1e-5) == found.Q
    assert found.error / 2 == pytest.approx(K / 6 - K**2 / np.pi * np.arcsin(0.5 / K), rel=1e-5)
    growth = 2 * K / (np.pi * np.sqrt(2 * K - 1) * (2 * K + 1) ** 1.5)
    assert found.escape_rate / 1e-7 == pytest.approx(growth, rel=1e-5)


@pytest.mark.parametrize("seed", [1e-5, 1e-8])
def test_a_tiny_asymmetry_grows_at_the_escape_rate(seed):
    flat = plateau(DESCENT, student=ERF, teacher=ERF)
    R = curve(DESCENT, [70, 100], start=Overlaps(flat.Q, flat.R + np.diag([seed, 0]))).R
    early, late = R[:, 0, 0] - R[:, 0, 1] - R[:, 1, 0] + R[:, 1, 1]
    assert np.log(late / early) / 30 == pytest.approx(flat.escape_rate, rel=1e-3)


def test_a_long_run_with_noise_settles_where_a_shorter_one_does():
    early, late = curve(GradientDescent(V, rate=0.5), [2000, 1e7], ERF, NOISY).error
    assert late == pytest.approx(early, rel=1e-8)


def test_known_largest_rates():
    rates = [max_rate(V, Network(K)) for K in (1, 2, 3)]
    assert rates == to_the_digits("4.055779e0", "2.306828e0", "1.620675e0")
    rates = [max_rate(V, Network(K, sp.Max(0, y))) for K in (1, 2)]
    assert rates == to_the_digits("2.000000e0", "1.267949e0")
    assert max_rate(HUBER, Network(3, y)) == pytest.approx(2 / 3)


@pytest.mark.parametrize("activation", [ERF.activation, sp.Max(y / 4, y)])
def test_curves_bracket_the_largest_rate(activation):
    T = np.array([[1, 0.3], [0.3, 2]])
    net, loss = Network(2, activation, output=[1, -0.5], overlaps=T), Potential(lam**2)
    largest, near = max_rate(loss, net), Overlaps(T + 1e-7 * np.eye(2), T)
    for factor in 0.99, 1.01:
        rule = GradientDescent(loss, rate=factor * largest)
        found = curve(rule, [150, 200], net, start=near)
        outside = np.trace(found.Q - found.R @ np.linalg.inv(T) @ found.R.mT, axis1=1, axis2=2)
        assert (outside[1] > outside[0]) == (factor > 1)


@pytest.mark.parametrize(
    ("teacher", "Q", "R"),
    [
        (ERF, START.Q, [[0, 0], [0, 0]]),
        (ERF, START.Q, [[0.1, 0.1], [0.2, 0.2]]),
        (ERF, np.eye(2), [[0.1, 0.2], [0.1, 0.2]]),
        (Network(2, output=[1, 2]), np.ones((2, 2)), [[0.1, 0.2], [0.1, 0.2]]),
        (Network(2, output=[1, -1]), START.Q, [[0.1, -0.1], [0.2, -0.2]]),
    ],
)
def test_a_start_that_cannot_specialise_is_refused(teacher, Q, R):
    with pytest.raises(StuckError, match="never"):
        curve(DESCENT, [1], ERF, teacher, Overlaps(Q, R))


@pytest.mark.parametrize(
    ("Q", "R"),
    [([[1]], [[0]]), (START.Q, [[0.1, 0], [0.2, 0]]), (START.Q, [[0.1, 0.05], [0.2, 0.1]])],
    ids=["one unit", "one unit unseen", "one mixture unseen"],
)
def test_an_even_activation_never_finds_what_it_starts_orthogonal_to(Q, R):
    with pytest.raises(StuckError, match="full rank"):
        curve(GradientDescent(V, rate=0.02), [100], Network(len(Q), y**2), start=Overlaps(Q, R))


def test_a_start_without_overlap_has_a_curve_if_it_escapes_or_is_stable():
    start, rule = Overlaps([[1]], [[0]]), GradientDescent(V, rate=0.05)
    assert curve(rule, [1000], Network(1), start=start).error < 1e-3
    assert abs(curve(rule, [100], Network(1), Network(1, y**2), start).R) < 1e-8


def test_rounding_cannot_fake_an_escape():
    start = Overlaps(START.Q, [[0.1, 0], [0.2, 2e-12]])
    with pytest.raises(ConvergenceError, match="symmetric"):
        curve(GradientDescent(V, rate=0.02), np.arange(2000), Network(2, y**2), start=start)


def test_a_jump_of_the_rate_is_no_divergence():
    net, pause = Network(2, y**2), sp.Piecewise((0, alpha < 1e4), (0.02, True))
    found = curve(GradientDescent(V, rate=pause), [1e4 + 5], net)
    assert found.error == pytest.approx(curve(GradientDescent(V, rate=0.02), [5], net).error)


def test_a_student_that_has_arrived_stays_only_if_the_later_rate_is_stable():
    def later(rate):
        return curve(GradientDescent(V, rate=sp.Piecewise((1, alpha < 600), (rate, True))), 2000)

    assert later(2.2).error == 0
    with pytest.raises(ConvergenceError, match="drives it away"):
        later(2.4)


@pytest.mark.parametrize("rule", [GradientDescent(V, rate=0.5), Kalman()], ids=str)
def test_a_curve_obeys_the_equations_that_it_shows(rule):
    options = {"ridge": 0.3} | ({"covariance": "units"} if rule == Kalman() else {"output_rate": 2})
    found = curve(rule, [2, 1.99, 2.01], **options)
    rows, Q, R, v = found.equations, found.Q[0], found.R[0], found.v[0]
    points, weights = np.polynomial.hermite_e.hermegauss(20)
    weights = np.prod([*itertools.product(weights / weights.sum(), repeat=4)], axis=1)
    root = np.linalg.cholesky(np.block([[Q, R], [R.T, np.eye(2)]]))
    h, teacher = np.split(root @ np.transpose([*itertools.product(points, repeat=4)]), 2)
    residual = v @ literal.erf(h) - literal.erf(teacher).sum(axis=0)
    g, r, constants = motion.g(motion.h_i), motion.r, (motion.eta, motion.eta_v, ridge)

    def at_nodes(expr, known):
        """The value at each node. `known` gives arrays for some of its parts."""
        names = {part: sp.Dummy() for part in known}
        expr = rows.substituted(expr, *constants).xreplace(names)
        return sp.lambdify([*names.values()], expr)(*known.values())

    def mean_of(expr, known):
        means = {
            each: weights @ at_nodes(each.args[0], known) for each in expr.atoms(motion.FieldMean)
        }
        return at_nodes(expr, means | known)

    def unit(i):
        slopes = {g.diff(motion.h_i): literal.erf_slope(h[i]), motion.V(r).diff(r): residual}
        return slopes | {g: literal.erf(h[i]), motion.v_i: v[i]}

    if found.c is None:
        steps = [at_nodes(rows.right(motion.p_i), unit(i)) for i in range(2)]
        rates = [(mean_of(rows.right(motion.rate_of(motion.v_i)), unit(0)), found.v[:, 0])]
    else:
        c, J, (i, k, a, b) = (
            found.c[0],
            literal.erf_slope(h),
            (motion.i, motion.k, motion.a, motion.b),
        )

        def term(row, first, second, index=0):
            """The term (a, b) of a row's sum, for i = `index` and k = 1."""
            inner = rows.substituted(rows.right(row).function, motion.F[a], motion.K[a, b])
            known = {motion.c[i, a]: c[index, first], motion.c[b, k]: c[second, 1]}
            known |= {motion.J[a]: J[first], motion.J[b]: J[second], r: residual}
            return mean_of(inner, known | {x: np.sum(J * (c @ J), axis=0)})

        steps = [sum(term(motion.p_i, n, 0, index) for n in range(2)) for index in range(2)]
        terms = (term(motion.rate_of(motion.c_ik), *pair) for pair in np.ndindex(2, 2))
        rates = [(sum(terms), found.c[:, 0, 1])]
    known = {motion.p_i: steps[0], motion.p_k: steps[1], motion.h_i: h[0], motion.h_k: h[1]}
    known |= {motion.y_n: teacher[1], motion.R_in: R[0, 1], motion.Q_ik: Q[0, 1]}
    for name, path in ((motion.R_in, found.R), (motion.Q_ik, found.Q)):
        rates.append((mean_of(rows.right(motion.rate_of(name)), known), path[:, 0, 1]))
    for rate, path in rates:
        assert rate == pytest.approx((path[2] - path[1]) / 0.02, rel=2e-3)


def test_a_plain_loss_takes_beta_and_what_a_committee_lacks_is_refused():
    assert curve(V, 0, beta=2, covariance="units").rule == V.effective(beta=2)
    with pytest.raises(UnsupportedError, match="does not support a penalty"):
        curve(DESCENT, 1, penalty=V)
    with pytest.raises(InputError, match="least at 0"):
        curve(GradientDescent(Potential((lam - 1) ** 2)), 1)


def test_what_has_no_answer_is_refused():
    with pytest.raises(TooLargeError, match="simulate"):
        curve(DESCENT, [1], Network(3, sp.tanh), start=Overlaps(np.eye(3), np.eye(3) / 9))
    with pytest.raises(UnsupportedError, match="units"):
        curve(Kalman(), [1])
    with pytest.raises(InputError, match="No weights"):
        curve(DESCENT, [1], start=Overlaps(START.Q, np.eye(2)))
    with pytest.raises(UnsupportedError, match="jump"):
        Network(2, sp.sign(y))
    with pytest.raises(DivergenceError, match="blow up"):
        curve(DESCENT, [10], Network(2, y**2))
    with pytest.raises(NoSolutionError, match="rest"):
        plateau(GradientDescent(V, rate=5), student=ERF, teacher=ERF)
    with pytest.raises(UnsupportedError, match="equal"):
        plateau(DESCENT, student=ERF, teacher=Network(2, output=[1, 2]))
    with pytest.raises(UnsupportedError, match="V″"):
        max_rate(Potential(sp.Abs(lam)), ERF)
