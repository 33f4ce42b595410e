"""Every back end against the reference table, and the default one against mpmath."""

import itertools
import math

import mpmath as mp
import numpy as np
import pytest
import sympy as sp
from scipy import stats

from numerics import ConvergenceError, NoSolutionError, generate
from tests.reference import TABLE, misfit, potential
from theory import Potential, catalog
from theory.precise import reference
from theory.symbols import beta, lam, t, x

AWKWARD = [
    -sp.log(lam) - sp.log(1 - lam),
    sp.sqrt(abs(lam)),
    sp.Max(0, 1 - lam) ** 1.5,
    (lam**2 - 1) ** 2,
    sp.cos(5 * lam) + lam**2 / 10,
    -5 * sp.exp(-(10**6) * (lam - 2) ** 2),
    3 * sp.exp(-(10**6) * (lam - 1) ** 2),
    1 / (1 + sp.exp(1000 * lam)),
    sp.Max(sp.exp(-lam), 2 - lam),
    sp.Heaviside(-lam) + sp.log(sp.cosh(lam)),
    sp.exp(-2 * lam) - 2 * sp.exp(-lam),
    sp.Piecewise((sp.oo, lam <= 0), (lam * sp.log(lam), True)),
    -sp.log(sp.erfc(-lam) / 2),
]


def draw_point(rng, index, widest):
    wide = index % 3 == 2
    b = math.inf if index % 2 else 10 ** rng.uniform(-1.5, widest if wide else 2)
    t = rng.normal() * (10 ** rng.uniform(0, widest) if wide else 2)
    return t, 10 ** (rng.uniform(-8, 3) if wide else rng.uniform(-2, 1.5)), b


def draw_term(rng, smooth):
    a, b, c = (sp.Rational(round(8 * v), 8) for v in (rng.uniform(0.2, 3), *rng.normal(size=2)))
    u = (lam - b) * int(rng.choice([-1, 1]))
    quadratic = [
        *(a * sp.Max(0, u), a * sp.Max(0, u) ** 2, c * sp.Heaviside(u), c * abs(u), a * u**2),
        *(sp.Min(a, u**2), sp.Max(0, a - u**2), sp.Piecewise((sp.oo, u > 2), (0, True))),
    ]
    other = [
        *(a * sp.log(1 + sp.exp(a * u)), c * sp.tanh(3 * u), a * sp.log(1 + u**2), sp.exp(u)),
        *(c * sp.exp(-20 * u**2), sp.Max(0, u) ** (a / 2), sp.sin(a * u), u**4, -sp.log(3 + u)),
    ]
    options = other if smooth else quadratic
    return options[rng.integers(len(options))]


@pytest.mark.parametrize("backend", ["numba", "mpmath"])
@pytest.mark.parametrize("text", TABLE)
def test_the_reference_table(text, backend):
    kind, (b, t, x, *right) = TABLE[text]
    got = generate(potential(text).effective(beta), backend)(t, x, beta=b)
    assert misfit(got, right, b, x, kind) < 1


def assert_back_ends_agree(V, rng, points, kind):
    E = V.effective(beta)
    fast, precise = generate(E), generate(E, "mpmath")
    for index in range(points):
        t, x, b = draw_point(rng, index, 5 if kind == "closed" else 3)
        right = precise.with_ratio(t, x, beta=b)
        # Beside a breakpoint, doubles resolve the distance from it only this finely.
        mean = float(t - x * right[1])
        edges = [float(edge) for edge in V.breakpoints if kind == "numeric"]
        grain = max((math.ulp(e) / max(abs(mean - e), 1e-13) for e in edges), default=0)
        try:
            got = fast.with_ratio(t, x, beta=b)
        except ConvergenceError:
            assert grain > 1e-10 and b < math.inf, (V, t, x, b)
            continue
        assert misfit(got[:3], right[:3], b, x, kind) < 1, (V, t, x, b)
        assert got[3] == pytest.approx(float(right[3]), 1e-6 + 8 * grain, 1e-20), (V, t, x, b)


@pytest.mark.parametrize("seed", range(8))
def test_random_quadratic_potentials(seed):
    rng = np.random.default_rng(seed)
    V = Potential(sum(draw_term(rng, False) for _ in range(3)))
    assert V.effective(beta).method == "closed form"
    assert_back_ends_agree(V, rng, 12, "closed")
    t, x, b = draw_point(rng, 0, 0)  # and the derivation against direct integration
    direct = reference.solve(V.pieces, mp.mpf(t), mp.mpf(x), mp.mpf(b))[:3]
    assert misfit(generate(V.effective(beta))(t, x, beta=b), direct, b, x, "closed") < 1
    direct = reference.solve(V.pieces, mp.mpf(t), mp.mpf(x), mp.inf)[:3]
    assert misfit(generate(V.effective(sp.oo))(t, x), direct, 1.0, x, "closed") < 1


@pytest.mark.parametrize("seed", range(8))
def test_random_general_potentials(seed):
    rng = np.random.default_rng(seed)
    V = Potential(draw_term(rng, True) + draw_term(rng, True) + draw_term(rng, False))
    assert_back_ends_agree(V, rng, 6, "numeric")


@pytest.mark.parametrize("expr", AWKWARD, ids=str)
def test_awkward_potentials(expr):
    assert_back_ends_agree(Potential(expr), np.random.default_rng(0), 6, "numeric")


@pytest.mark.parametrize("expr", [*AWKWARD, sp.Max(0, 1 - lam) ** 0.3], ids=str)
def test_awkward_potentials_obey_the_heat_equation_everywhere(expr):
    """∂E/∂x = K/2β − F²/2 ties the three results together, at more points than mpmath affords."""
    rng, function = np.random.default_rng(0), generate(Potential(expr).effective(beta))
    t, x, b = 2 * rng.normal(size=300), *10 ** rng.uniform(-1.5, 1.5, (2, 300))
    _, slope, curvature = function(t, x, beta=b)
    above, below = (function(t, x * (1 + step), beta=b)[0] for step in (1e-5, -1e-5))
    expected = b * x * (curvature / b - slope**2) / 2
    assert b * (above - below) / 2e-5 == pytest.approx(expected, rel=1e-5, abs=1e-5)


a, c = sp.symbols("a c")


@pytest.mark.parametrize(
    "expr",
    [
        sp.Max(0, c - a * lam),
        catalog.huber(c, a).expr,
        sp.Min(a, (lam - c) ** 2),
        sp.Heaviside(lam - a) + sp.Heaviside(c - lam),
        sp.Piecewise((sp.oo, lam < a), (lam, lam < c), (2, True)),
    ],
    ids=str,
)
def test_parameters_may_reorder_the_breakpoints(expr):
    V, points = Potential(expr), np.array([-1.7, 0.2, 0.9])
    function, shown = generate(V.effective(beta)), V.effective(2).expr
    displayed = sp.lambdify((t, x, a, c), shown)
    assert function.method == "closed form"
    for first, second in itertools.product([-1.0, 0.0, 0.5], repeat=2):
        pieces = V.subs(a=first, c=second).pieces
        for b in (math.inf, 2.0):
            right = reference.solve(pieces, mp.mpf(0.2), mp.mpf(0.8), mp.mpf(b))[:3]
            got = np.array(function(points, 0.8, beta=b, a=first, c=second))[:, 1]
            assert misfit(got, right, b, 0.8, "closed") < 1
        with np.errstate(all="ignore"):
            value = displayed(points, 0.8, np.float64(first), np.float64(second))[1]
        assert value == pytest.approx(float(right[0]))


def test_a_narrow_well_far_from_t_is_found():
    V = Potential(-50 * sp.exp(-(10**10) * (lam - 7) ** 2))
    assert generate(V.effective(sp.oo))(0.0, 1.0)[0] == pytest.approx(49 / 2 - 50)
    laplace = 49 / 2 - 50 + math.log(1e12) / 2
    assert generate(V.effective(1))(0.0, 1.0)[0] == pytest.approx(laplace, abs=0.02)


@pytest.mark.parametrize("backend", ["numba", "mpmath"])
def test_a_minimum_on_a_cusp_is_exact(backend):
    V = Potential(abs(lam - sp.sqrt(2)) ** 0.1)
    got = generate(V.effective(sp.oo), backend)(1.0, 1.0)
    assert list(got) == pytest.approx([(2**0.5 - 1) ** 2 / 2, 1 - 2**0.5, 1], rel=1e-13)


@pytest.mark.parametrize(
    "expr",
    [
        -sp.log((1 + sp.tanh(lam / 2)) / 2),
        -sp.log(1 - 1 / (1 + sp.exp(lam))),
        -sp.log(sp.exp(lam) / (1 + sp.exp(lam))),
        -sp.log(1 - sp.exp(-sp.exp(lam))),
    ],
    ids=str,
)
def test_likelihoods_keep_their_far_tail(expr):
    for b, value in ((sp.oo, 59.5), (1, 59.5)):  # V is −λ there
        assert generate(Potential(expr).effective(b))(-60.0, 1.0) == pytest.approx((value, -1, 0))


def test_a_formula_that_cancels_is_not_trusted():
    V = Potential(-sp.log(sp.sqrt(1 + lam**2 + sp.exp(-(lam**2))) + lam))
    function = generate(V.effective(sp.oo))
    assert function(-3.0, 1.0) == pytest.approx(generate(V.effective(sp.oo), "mpmath")(-3, 1))
    with pytest.raises(ConvergenceError, match="mpmath"):
        function(-1e6, 1.0)


def test_the_curvature_keeps_its_digits_as_x_vanishes():
    _, slope, curvature = generate(catalog.logistic().effective(1))(30.0, 1e-14)
    assert (slope, curvature) == pytest.approx((-math.exp(-30), math.exp(-30)), rel=1e-9, abs=0)


def test_the_variance_ratio_keeps_its_digits_in_the_tail():
    t = -np.logspace(4, 12, 5)
    for V in (catalog.hard_wall(), Potential(sp.Max(0, -lam) + catalog.hard_wall().expr)):
        assert generate(V.effective(1)).with_ratio(t, 1.0)[3] * t**2 == pytest.approx(1, rel=1e-7)


@pytest.mark.parametrize("V", [catalog.exponential(), Potential(sp.exp(2 * lam) + lam**2 - lam)])
def test_lambert_closed_form(V):
    t = np.array([-1e6, -800, -3, 0, 2, 50, 900])
    direct = [reference.solve(V.pieces, mp.mpf(at), mp.mpf(0.7), mp.inf)[:3] for at in t]
    assert V.effective(sp.oo).method == "closed form"
    assert (
        misfit(generate(V.effective(sp.oo))(t, 0.7), np.transpose(direct), 1.0, 0.7, "closed") < 1
    )


def test_probit_closed_form_and_another_beta():
    function, t = generate(catalog.probit(0.5).effective(1)), np.array([-40.0, -1, 0.3, 6])
    general = generate(catalog.probit(0.5).effective(beta))
    assert (function.method, general.method) == ("closed form", "quadrature")
    assert misfit(function(t, 2.0), general(t, 2.0, beta=1), 1.0, 2.0, "numeric") < 1
    assert np.array_equal(function(t, 2.0, beta=3), general(t, 2.0, beta=3))


@pytest.mark.parametrize("V", [catalog.hinge(), catalog.logistic()], ids=repr)
def test_mpmath_at_sixty_digits(V):
    value = generate(V.effective(2), "mpmath", digits=60)(sp.Rational(1, 3), 2)[0]
    with mp.workdps(70):
        cost, third = sp.lambdify(lam, V.expr, "mpmath"), mp.mpf(1) / 3
        mass = mp.quad(lambda u: mp.exp(-2 * cost(u)) * mp.npdf(u, third), [-30, -5, 1, 5, 30])
        assert abs(value + mp.log(mass) / 2) < 1e-59


@pytest.mark.parametrize("backend", ["numba", "mpmath"])
@pytest.mark.parametrize("b", [1, sp.oo])
def test_potentials_that_fall_too_fast(b, backend):
    for expr in (-(lam**4), -sp.exp(lam), sp.tanh(lam) - lam**2, -(lam**2)):
        with pytest.raises(NoSolutionError, match="no lower bound"):
            generate(Potential(expr).effective(b), backend)(0.3, 0.6)
    slope = generate(Potential(-(lam**2)).effective(b), backend)(0.3, 0.25)[1]
    assert float(slope) == pytest.approx(-1.2)


def test_lost_accuracy_raises():
    with pytest.raises(ConvergenceError, match="mpmath"):
        generate(Potential(10**15 + sp.cos(lam) + sp.sqrt(abs(lam))).effective(1))(0.3, 1.0)


def test_many_pieces_are_evaluated_numerically():
    stairs = Potential(sp.Piecewise(*((k, lam < sp.S(k) / 10) for k in range(59)), (59, True)))
    edges = np.array([-np.inf, *np.arange(59) / 10, np.inf])
    mass = np.diff(stats.norm.cdf(edges, loc=2)) @ np.exp(-np.arange(60))
    assert generate(stairs.effective(1))(2.0, 1.0)[0] == pytest.approx(-np.log(mass), rel=1e-8)


@pytest.mark.parametrize(
    "expr",
    [
        sp.log((1 + sp.exp(lam)) * (1 + sp.exp(-2 * lam))),
        sp.log((1 + sp.exp(-lam)) ** 3),
        sp.log(2 + lam**2 + sp.exp(-lam)),
        sp.log(2 + lam**2 + sp.exp(lam) + sp.exp(-lam)),
        sp.log(1 + (1 + lam**2) * sp.exp(-lam)),
        sp.log(2 + sp.cosh(lam)),
        sp.exp(-2 * lam) / (1 + sp.exp(-lam)) ** 2,
        1 - sp.sech(lam),
        1 - sp.cosh(lam) ** -2,
        (1 + lam**2) ** (1 / (1 + sp.exp(lam))),
        abs(lam**5 - lam - 1),
    ],
)
def test_a_loss_is_right_where_its_parts_would_overflow(expr):
    points = [-800, -30, -1.5, 0.4, 40, 800]
    right = [float(expr.evalf(30, subs={lam: point}, maxn=1000)) for point in points]
    np.testing.assert_allclose(generate(Potential(expr))(np.array(points)), right, rtol=1e-12)


@pytest.mark.parametrize(
    "expr",
    [sp.log(lam**2 + sp.exp(-lam)), lam * sp.sinh(lam) / sp.cosh(lam), sp.asinh(sp.exp(-lam))],
)
def test_a_finite_value_whose_part_overflows_is_refused(expr):
    function = generate(Potential(expr))
    assert function(-30) == pytest.approx(float(expr.subs(lam, -30)))
    with pytest.raises(ConvergenceError, match="overflows"):
        function([-30, -800])


@pytest.mark.parametrize(
    "expr",
    [
        sp.sqrt(sp.Rational(1, 100) + (1 - lam) ** 2) + 1 - lam,
        (sp.sqrt(lam**2 + 4) + lam) / 2,
        (sp.sqrt(lam**2 - 2 * lam + 5) + 1 - lam) ** 2,
        sp.sqrt(1 + lam**4) - lam**2,
        -sp.log(sp.sqrt(1 + lam**2) + lam),
        lam / sp.sqrt(1 + lam**2),
        (lam - 1) ** 2 / (1 + (lam - 1) ** 2),
        sp.log(1 + sp.exp(lam)) - lam,
        1 - sp.erf(lam / 10),
    ],
)
def test_a_loss_and_its_slope_keep_their_digits_in_a_tail_whose_terms_cancel(expr):
    points, V = [-1e9, -30, -1.5, 0.4, 40, 200, 1e9], Potential(expr)
    for found, exact in ((V, expr), (V.slope, expr.diff(lam))):
        right = [float(exact.evalf(30, subs={lam: sp.Rational(at)}, maxn=1000)) for at in points]
        np.testing.assert_allclose(generate(found)(np.array(points)), right, rtol=1e-12)


@pytest.mark.parametrize("expr", [sp.log(sp.cosh(lam)), sp.exp(lam) - lam])
def test_a_slope_keeps_its_digits_at_the_minimum(expr):
    points = np.array([-1e-12, 1e-20])
    np.testing.assert_allclose(generate(Potential(expr).slope)(points), points, rtol=1e-11)


def test_a_value_beyond_the_doubles_is_infinite():
    assert generate(Potential(lam**2 + sp.exp(-lam)))(-800) == math.inf
