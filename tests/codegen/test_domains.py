"""Every function that compiles has SymPy's value on the whole real line, on each back end."""

import itertools
import math
import operator
import os
import shutil
import sys
from functools import cache

import mpmath as mp
import numpy as np
import pytest
import sympy as sp
from sympy.codegen.cfunctions import expm1, log1p

from numerics import ConvergenceError, InputError, UnsupportedError, generate
from numerics.backends.lowering import FUNCTIONS
from theory import Potential, catalog, mixtures, tails
from theory.precise.nodes import Named, NonElementary
from theory.symbols import lam

a, b = sp.symbols("a b")
has_compiler = shutil.which("cc") or os.environ.get("CI")
C = pytest.param("c", marks=pytest.mark.skipif(not has_compiler, reason="no C compiler"))
BACKENDS = ["numba", "mpmath", C]


def both_signs(*sizes):
    return [0.0, *sizes, *(-size for size in sizes)]


NEAR_ONE = 1 - 2**-40, 1, 1 + 2**-40
LINE = both_signs(1e-9, 0.3678, 0.5, *NEAR_ONE, math.pi / 2, 2, 7.25, 170.5, 720, 1e15)
EXTREMES = [1e-300, -1e-300, 1e300, -1e300]
LINE += EXTREMES
PLANE = list(itertools.product(both_signs(1e-9, 0.5, 1, 3, 1e15), both_signs(0.25, 1, 2)))


def real(value):
    """A comparison, and all that rests on one, has no value unless its sides are real."""
    if mp.im(value) or mp.isnan(value):
        raise ValueError
    return mp.re(value)


def step(u, middle=0.5):
    return middle if real(u) == 0 else int(real(u) > 0)


def ncdf(u):
    return mp.erfc(-u / mp.sqrt(2)) / 2


def mills(u):
    return mp.npdf(u) / ncdf(u)


def log_window(u, width):
    u = min(u, width - u)  # The window is symmetric, and keeps its digits on this side.
    return mp.log(ncdf(u) - ncdf(u - width))


def log_unit(p, q):
    return mp.log(mp.quad(lambda z: mp.exp(-p * z - q * z**2 / 2), [0, 1], method="gauss-legendre"))


def weighted(u, v, power):
    return (mp.exp(u) * 2**power + mp.exp(v) * 5**power) / (mp.exp(u) + mp.exp(v))


SAME_NAME = "exp log sin cos tan asin acos atan sinh cosh tanh sech asinh acosh atanh erf gamma"
SAME_NAME += " loggamma factorial floor sign"
OF_ONE = {
    **{getattr(sp, name)(a): getattr(mp, name) for name in SAME_NAME.split()},
    **{a**n: lambda u, n=n: u ** mp.mpf(n) for n in (-9, -2, -1, 3, 9, 0.5, -0.5, 1.5)},
    **{n**a: lambda u, n=n: n**u for n in (-2, 0, 2)},
    sp.cbrt(a): mp.cbrt,
    sp.sqrt(-sp.cosh(a)): lambda u: mp.nan,
    sp.erfc(a): lambda u: mp.erfc(min(max(u, -50), 50)),
    log1p(a): mp.log1p,
    expm1(a): mp.expm1,
    sp.Abs(a): abs,
    sp.ceiling(a): mp.ceil,
    sp.LambertW(a): mp.lambertw,
    sp.LambertW(2 * sp.exp(a)): lambda u: mp.lambertw(2 * mp.exp(u)),
    sp.Heaviside(a): step,
    sp.Heaviside(a, 0): lambda u: step(u, 0),
    sp.Piecewise((a, a > 1)): lambda u: u if u > 1 else mp.nan,
    sp.Piecewise((sp.log(a), a > 0), (7, True)): lambda u: mp.log(u) if u > 0 else 7,
    mixtures.Softplus(a): lambda u: mp.log1p(mp.exp(u)),
    mixtures.Sigmoid(a): lambda u: 1 / (1 + mp.exp(-u)),
    mixtures.Squareplus(a): lambda u: mp.exp(mp.asinh(u)),
    mixtures.SquareplusSlope(a): lambda u: 2 / (1 + mp.exp(-2 * mp.asinh(u))),
}
OF_TWO = {
    a**b: mp.power,
    a / b: mp.fdiv,
    sp.Max(a, b, -1): lambda u, v: max(u, v, -1),
    sp.Min(a, b, 1): lambda u, v: min(u, v, 1),
    sp.Mod(a, b): lambda u, v: u - v * mp.floor(u / v),
    sp.atan2(-a, b): lambda u, v: mp.atan2(-u, v) if u or v else mp.nan,
    **{
        sp.Piecewise((2, compare(sp.sqrt(a), b)), (3, True)): (
            lambda u, v, compare=compare: 2 if compare(real(mp.sqrt(u)), v) else 3
        )
        for compare in (operator.lt, operator.le, operator.gt, operator.ge)
    },
    sp.Piecewise((2, sp.Eq(sp.sqrt(a), b)), (3, True)): lambda u, v: 3 - (real(mp.sqrt(u)) == v),
    sp.Piecewise((2, sp.Ne(sp.sqrt(a), b)), (3, True)): lambda u, v: 2 + (real(mp.sqrt(u)) == v),
    **{
        sp.Piecewise((2, join(a > 0, b <= a, b > 1)), (3, True)): (
            lambda u, v, join=join: 2 if join(u > 0, v <= u, v > 1) else 3
        )
        for join in (sp.And, sp.Or, sp.Xor, sp.ITE, sp.Nand)
    },
}
OF_THEORY = {
    tails.LogPhi(a): lambda u, _: mp.log(ncdf(u)),
    tails.Mills(a): lambda u, _: mills(u),
    tails.Shrinkage(a): lambda u, _: -mp.diff(mills, u),
    tails.LogWindow(a, b): log_window,
    tails.WindowMills(a, b): lambda u, v: mp.diff(log_window, (u, v), (1, 0)),
    tails.WindowShrinkage(a, b): lambda u, v: -mp.diff(log_window, (u, v), (2, 0)),
    tails.UnitLogMass(a, b): log_unit,
    tails.UnitMean(a, b): lambda u, v: -mp.diff(log_unit, (u, v), (1, 0)),
    tails.UnitVariance(a, b): lambda u, v: mp.diff(log_unit, (u, v), (2, 0)),
    mixtures.LogSumExp(a, b): lambda u, v: mp.log(mp.exp(u) + mp.exp(v)),
    mixtures.WeightedMean(a, b, 2, 5): lambda u, v: weighted(u, v, 1),
    mixtures.WeightedVariance(a, b, 2, 5): lambda u, v: weighted(u, v, 2) - weighted(u, v, 1) ** 2,
}
TABLES = {
    "one argument": (OF_ONE, [(u,) for u in LINE]),
    "two arguments": (OF_TWO, PLANE),
    "theory": (OF_THEORY, [(-30, 0.5), (-2, 3), (0, 1e-3), (0.7, 1), (5, 20), (1, -1)]),
}
EXPRESSIONS = [*OF_ONE, *OF_TWO, *OF_THEORY]


@cache
def reference(table):
    """The right values, with NaN at a pole and wherever they are not real."""

    def value(function, point):
        try:
            return float(real(function(*map(mp.mpf, point))))
        except (ValueError, ZeroDivisionError):
            return math.nan

    functions, points = TABLES[table]
    with mp.workdps(30 if table == "theory" else 400):
        return np.array([[value(f, point) for point in points] for f in functions.values()])


def descendants(cls):
    return {cls}.union(*map(descendants, cls.__subclasses__()))


def test_every_function_that_compiles_is_in_a_table():
    named = descendants(Named) - descendants(NonElementary) - {Named}
    public = {cls.__name__ for cls in (*FUNCTIONS, *named) if not cls.__name__.startswith("_")}
    assert public <= {type(expr).__name__ for expr in EXPRESSIONS}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("table", TABLES)
def test_the_whole_domain(table, backend):
    functions, points = TABLES[table]
    right = reference(table)
    if backend == "mpmath":  # It would work with thousands of digits there, for many seconds.
        kept = [index for index, point in enumerate(points) if point[0] not in EXTREMES]
        points, right = [points[index] for index in kept], right[:, kept]
    function = generate(list(functions), backend, args=(a, b)[: len(points[0])])
    found = np.array(function(*np.array(points).T), float)
    agree = np.isclose(found, right, rtol=1e-11, atol=1e-14 if table == "theory" else 1e-300)
    agree |= np.isnan(right) & ~np.isfinite(found)
    names = list(functions)
    assert not [(names[i], points[j], found[i, j], right[i, j]) for i, j in np.argwhere(~agree)]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("place", [a, b])
def test_no_function_makes_a_number_of_what_is_not_real(place, backend):
    inners = 1 + sp.sqrt(place), sp.Mod(1, place + 4)  # At −4 the second has no value at all.
    outers = [expr for expr in EXPRESSIONS if expr.has(place)]
    outers = [expr for expr in outers if not expr.has(sp.And, sp.Or, sp.Xor, sp.ITE)]
    exprs = [outer.xreplace({place: inner}) for outer in outers for inner in inners]
    point = {a: 0.5, b: 0.5, place: -4}
    values = generate(exprs, backend, args=(a, b))(*point.values())
    for expr, found in zip(exprs, values, strict=True):
        # mpmath can pass through complex numbers, as SymPy does, to a real result like |1 + 2i|.
        if not math.isnan(found):
            assert found == pytest.approx(float(expr.subs(point)), 1e-12), expr


@pytest.mark.parametrize("switch", [sp.log(lam), sp.sqrt(lam) - 1, 1 - sp.sqrt(lam)], ids=str)
def test_a_potential_compares_only_what_is_real(switch):
    for expr in (sp.Heaviside(switch), sp.sign(switch), sp.Piecewise((1, switch < 0), (0, True))):
        with pytest.raises(InputError, match="not real beyond λ = 0"):
            Potential(expr)
        assert Potential(expr + catalog.hard_wall().expr).breakpoints == (0, 1)
    assert Potential(sp.Piecewise((1, (lam > 0) & (switch > 0)), (0, True))).breakpoints[-1] == 1
    assert Potential(sp.Piecewise((1, (lam <= 0) | (switch > 0)), (0, True))).breakpoints[-1] == 1
    with pytest.raises(InputError, match="not real beyond λ = 0"):
        Potential(sp.Piecewise((0, lam > 0), (switch, True)))
    assert Potential(sp.Max(0, -sp.log(lam))).support == (0, sp.oo)


def test_a_condition_may_guard_another():
    guarded = sp.Piecewise((1, (a > 0) & (sp.log(a) > 1)), (0, True))
    either = sp.Piecewise((1, (a > 0) | (sp.log(a) > 1)), (0, True))
    np.testing.assert_equal(generate([guarded, either])([-1, 3]), [[0, 1], [math.nan, 1]])


@pytest.mark.parametrize(
    "expr", [sp.beta(a, 2), sp.cot(a), sp.LambertW(a, -1), sp.zeta(a)], ids=str
)
def test_other_functions_are_refused(expr):
    with pytest.raises(UnsupportedError, match=r"mpmath.*loggamma"):
        generate(expr)
    assert generate(expr, "mpmath")(-0.25) == pytest.approx(float(expr.subs(a, -0.25)))


def test_the_errors_of_mpmath_become_ours():
    with pytest.raises(ConvergenceError, match="less extreme"):
        generate(sp.erfc(a), "mpmath")(1e300)
    for expr in (sp.DiracDelta(a), sp.Function("exp")(a), sp.Derivative(sp.Abs(a), a)):
        with pytest.raises(UnsupportedError, match="mpmath cannot evaluate"):
            generate(expr, "mpmath")(1)


def test_whole_numbers_keep_the_digits_of_mpmath():
    third = generate(1 / (2 + sp.Heaviside(a)), "mpmath", digits=40)(1)
    with mp.workdps(40):
        assert third == mp.mpf(1) / 3


def test_sympy_and_the_code_must_mean_the_same_arguments():
    n, i = sp.symbols("n i", integer=True)
    assert generate(sp.Sum(i, (i, 3, n)))(2) == 0
    with pytest.raises(InputError, match="runs backwards"):
        generate(sp.Sum(i, (i, 3, n)))(0)
    even = sp.Symbol("n", even=True)
    with pytest.raises(InputError, match="must be even"):
        generate((-1) ** even * even)(3)


@pytest.mark.parametrize("backend", BACKENDS)
def test_no_name_of_a_user_meets_ours(backend):
    names = "p1 p0 v0 r0 t x out data missing equilearn Results PEAK NAN int double errno real"
    names = [*names.split(), "attempt", "lambda", "self", "exp", "#0", "ϵ", "ε", "é", "a b", "*/"]
    symbols, i = [sp.Symbol(name, real=True) for name in names], sp.Symbol("p2", integer=True)
    total = sum(k * sp.exp(symbol) for k, symbol in enumerate(symbols, 1)) + sp.Sum(i, (i, 1, 3))
    values = {name: k / 10 for k, name in enumerate(names, 1)}
    right = sum(10 * value * math.exp(value) for value in values.values()) + 6
    assert float(generate(total, backend)(**values)) == pytest.approx(right)


def test_names_that_python_or_an_integral_would_take():
    p0 = sp.Symbol("p0")
    assert generate(sp.Integral(a * p0, (p0, 0, 1)), "mpmath")(6) == pytest.approx(3)
    hinge = generate(catalog.hinge().effective(1))(0, 1)
    assert generate(catalog.rosenblatt(sp.Symbol("self")).effective(1))(0, 1, self=1) == hinge
    V = catalog.rosenblatt(sp.Symbol("ϵ"))
    as_python_passes_it = {"ε": 1}
    assert generate(V)(0, **as_python_passes_it) == 1
    assert V.subs(**as_python_passes_it) == catalog.hinge()


@pytest.mark.parametrize("backend", [C])
def test_c_functions_stay_apart_in_a_shared_namespace(backend):
    generate(a)  # Only the generated modules are to be loaded globally.
    flags = sys.getdlopenflags()
    sys.setdlopenflags(flags | os.RTLD_GLOBAL)
    try:
        assert [generate(k * a + 23, backend)(10) for k in (2, 3)] == [43, 53]
    finally:
        sys.setdlopenflags(flags)
