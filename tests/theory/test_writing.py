"""Printed formulas: their very rows have the right values, and their lines fit a page."""

import copy
import pickle
import re
import subprocess
import sys
from functools import cache

import mpmath as mp
import numpy as np
import pytest
import sympy as sp
from sympy.core.function import AppliedUndef

from numerics import generate
from tests.codegen.test_accuracy import draw_term
from theory import Equations, Potential, SquaredError, catalog, optimal, parent
from theory.errors import InputError
from theory.naming import LINE, size
from theory.precise import reference
from theory.precise.nodes import precise
from theory.symbols import beta, kappa, lam, t, x

QUANTITIES = (None, "modulation", "curvature")
POINTS = [{"t": -0.37, "x": 0.61}, {"t": 1.3, "x": 2.9}]
DUMMIES = ("z", "lam")  # A name without arguments does not depend on these.
RELATIONS = {"<": "__lt__", "<=": "__le__", ">": "__gt__", ">=": "__ge__", "==": "__eq__"}
FUNCTIONS = {
    "Add": lambda *terms: mp.fsum(terms),
    "Mul": lambda *factors: mp.fprod(factors),
    "Pow": mp.power,
    "Root": mp.sqrt,
    "Exp": mp.exp,
    "Phi": mp.ncdf,
    "phi": mp.npdf,
    "Abs": abs,
    "Min": min,
    "Max": max,
    "LambertW": mp.lambertw,
    "Heaviside": lambda u, _: int(u > 0),
    "And": lambda *parts: all(parts),
    "Or": lambda *parts: any(parts),
}


def lowest(function):
    """Where a function with one minimum is least, by golden sections."""
    low, high = mp.mpf(-12), mp.mpf(12)
    for _ in range(55):
        step = (high - low) / mp.phi
        low, high = (
            (low, low + step)
            if function(high - step) < function(low + step)
            else (high - step, high)
        )
    return low


def read(equations, **given):
    """The value of the first printed row, as a reader with mpmath would work it out."""
    first, *rest = equations.as_printed()
    meanings = {row.lhs.name: row for row in rest}
    assert len(meanings) == len(rest)

    @cache
    def defined(name, known):
        return value(meanings[name].rhs, dict(known))

    def value(node, known):
        def of(body, variable):
            return lambda point: value(body, known | {variable.name: point})

        head = type(node).__name__
        if node.is_Symbol:
            if node.name not in meanings:
                return known[node.name]
            return defined(
                node.name, tuple(item for item in known.items() if item[0] not in DUMMIES)
            )
        if not node.args:
            return bool(node) if node in (sp.true, sp.false) else precise(node)
        if isinstance(node, AppliedUndef):
            row = meanings[node.name]
            moved = {v.name: value(a, known) for v, a in zip(row.lhs.args, node.args, strict=True)}
            return value(row.rhs, known | moved)
        if node.is_Piecewise:
            return next(value(e, known) for e, when in node.args if value(when, known))
        if head == "Integral":
            variable, low, _ = node.limits[0]
            ends = [0, 1] if low == 0 else [-12, -3, 0, 1, 4, 16]
            return mp.quad(of(node.function, variable), ends, method="gauss-legendre", maxdegree=3)
        if head in ("Minimum", "Maximum", "ArgMin"):
            function, sign = of(*node.args), -1 if head == "Maximum" else 1
            best = lowest(lambda point: sign * function(point))
            return best if head == "ArgMin" else function(best)
        if head == "Subs":
            return of(node.expr, node.variables[0])(value(node.point[0], known))
        if head == "Derivative":
            ((variable, order),) = node.variable_count
            at = known[variable.name]
            return mp.diff(of(node.expr, variable), at, int(order), h=mp.mpf(10) ** -5)
        args = [value(arg, known) for arg in node.args]
        if node.is_Relational:
            return getattr(mp.mpf(args[0]), RELATIONS[node.rel_op])(args[1])
        return (FUNCTIONS.get(head) or getattr(mp, head))(*args)

    with mp.workdps(30):
        return float(value(first.rhs, {name: mp.mpf(number) for name, number in given.items()}))


def bare(expr):
    return Equations(sp.Eq(sp.Symbol("y"), expr, evaluate=False))


def assert_fits(equations):
    for row in equations.as_printed():
        assert max(map(size, row.rhs.args if row.rhs.is_Add else [row.rhs])) <= LINE, row
    text = sp.latex(equations)
    assert max(map(len, text.splitlines())) < 330
    assert not re.search(r"\\log|erf|Mills|Weighted|Dummy|operatorname\{", text)


def by_definition(pieces, t, x, b):
    """E, F and K from the minimum or the integral itself."""
    if b == mp.inf:
        value, slope, curvature, *_ = reference.solve(pieces, mp.mpf(t), mp.mpf(x), mp.inf)
        return [value, -slope, curvature]
    moments = np.zeros(3)
    for piece in (piece for piece in pieces if not piece.is_wall):
        V = sp.lambdify(lam, piece.expr, "math")
        ends = np.linspace(max(float(piece.lower), -22), min(float(piece.upper), 32), 10).tolist()

        def weight(at, V=V):
            return mp.fp.exp(-b * (V(at) + (at - t) ** 2 / (2 * x)))

        moments += [mp.fp.quad(lambda at, n=n: weight(at) * (at - t) ** n, ends) for n in range(3)]
    _, mean, square = moments / moments[0]
    value = -np.log(moments[0] * np.sqrt(b / (2 * np.pi * x))) / b
    return [value, mean / x, 1 / x - b * (square - mean**2) / x**2]


def assert_right(V, b, **values):
    E, pieces = V.effective(b), V.subs(**{n: v for n, v in values.items() if n != "beta"}).pieces
    formulas = [E.formula(quantity) for quantity in QUANTITIES]
    for point in POINTS:
        right = by_definition(pieces, *point.values(), float(values.get("beta", b)))
        found = [read(formula, **point, **values) for formula in formulas]
        assert found == pytest.approx(right, 1e-7, 1e-7)
    shown = bare(E.curvature)
    assert read(shown, **point, **values) == pytest.approx(right[2], 1e-7, 1e-7)
    for formula in (*formulas, shown):
        assert_fits(formula)


@pytest.mark.parametrize("b", [1, sp.oo])
@pytest.mark.parametrize("name", sorted(set(catalog.POTENTIALS) - {"sigmoid"}))
def test_the_catalogue(name, b):
    assert_right(catalog.POTENTIALS[name](), b)


@pytest.mark.parametrize("seed", range(3))
def test_random_potentials(seed):
    rng = np.random.default_rng(seed)
    V = Potential(sum(draw_term(rng, False) for _ in range(2)))
    assert_right(V, 0.5)
    assert_right(V, sp.oo)


def test_parameters_floats_and_names_that_clash():
    a, Z, u = sp.symbols("a Z_1 u1")
    assert_right(catalog.adatron(kappa), sp.Symbol("beta"), kappa=0.4, beta=3)
    assert_right(catalog.rosenblatt(0.7310585786300049), 0.37)
    assert_right(Potential(sp.Max(0, 1 - a * lam) + Z * lam + u), 1, a=-2, Z_1=0.3, u1=1)
    assert_right(Potential(sp.Max(0, 1 - lam**2)), 1)
    assert_right(Potential(sp.Max(0, 1 - lam) + sp.exp(-lam)), sp.oo)


def test_expressions_made_from_the_derived_ones():
    hinge, logistic = catalog.hinge().effective(2), catalog.logistic().effective(beta)
    best = optimal.offline_potential(0.3, 0.1)
    known = {t: -0.37, x: 0.61, beta: 2, lam: 0.4}
    for expr in [
        *(hinge.curvature.diff(t), hinge.modulation.subs(x, 0.5), hinge.curvature.subs(t, 0)),
        *(hinge.curvature.subs({t: 0, x: 1}), logistic.expr.subs({t: 0, x: 1, beta: 2})),
        *(x * hinge.curvature**2, hinge.series(1 / beta), logistic.series(x, 2)),
        *(logistic.series(1 / beta), logistic.expr.diff(beta), logistic.expr.subs(t, lam)),
        *(optimal.online_modulation(0.1), best.expr, best.slope),
    ]:
        found = read(bare(expr), **{symbol.name: value for symbol, value in known.items()})
        assert found == pytest.approx(float(expr.subs(known).evalf(10)), 1e-7), expr
        assert_fits(bare(expr))


def test_the_hinge_reads_as_one_would_write_it():
    E = catalog.hinge().effective(1)
    assert str(E.formula("modulation")).splitlines() == [
        "F(t, x) = Z_1/Z",
        "where",
        "  Z = Z_1 + Z_2",
        "  Z_1 = Phi((1 - t - x)/sqrt(x))*exp(t + x/2 - 1)",
        "  Z_2 = Phi((t - 1)/sqrt(x))",
    ]
    assert str(E.modulation) == str(E.formula("modulation")).removeprefix("F(t, x) = ")
    assert r"&\frac{Z_{1}}{Z} \\" in sp.latex(E.modulation)
    assert r"\varphi" in sp.latex(E.curvature) and r"\text{where}" in E.curvature._repr_latex_()
    assert r"\Phi" in sp.latex([E.modulation]) and "Φ" in sp.pretty(E.expr, use_unicode=True)
    assert pickle.loads(pickle.dumps(E.formula())) == E.formula()


def test_each_object_has_its_left_hand_side():
    E = catalog.logistic().effective(beta)
    for shown, start in [
        (E.potential, r"V{\left(\lambda \right)} = \ln"),
        (E, r"E{\left(t,x \right)} &= - \frac{1}{\beta} \ln"),
        (E.formula("curvature"), r"K{\left(t,x \right)} &="),
        (E.formula("saddle_point"), r"\lambda_{0}{\left(t,x \right)} &= \operatorname*{arg\,min}"),
        (E.formula("series", order=2), r"E{\left(t,x \right)} &\simeq \ln"),
        (parent(catalog.hinge().effective(1), 0.5), r"V{\left(\lambda \right)} &= \max_{t}"),
        (SquaredError(sp.tanh), r"\ell{\left(h,\sigma \right)} ="),
    ]:
        assert sp.latex(shown).removeprefix("\\begin{aligned}\n").startswith(start)
        assert shown._repr_latex_() == rf"$\displaystyle {sp.latex(shown)}$"
    with pytest.raises(InputError, match="'modulation', 'curvature'"):
        E.formula("slope")


@pytest.mark.parametrize(
    ("expr", "text"),
    [
        ((1 + 1 / x) / t * -3 / 2, r"- \frac{3}{2 t} \left(1 + \frac{1}{x}\right)"),
        (t * (t - 1) * sp.log(t) / x, r"\frac{t \left(t - 1\right)}{x} \ln{\left(t \right)}"),
        (t - (t + 1) * sp.log(t) / x, r"t - \frac{t + 1}{x} \ln{\left(t \right)}"),
        (t / sp.sqrt(2 * x) - 0.1, r"\frac{t}{\sqrt{2 x}} - 0.1"),
        (
            0.7310585786300049 * x + sp.Float("1e-400"),
            r"0.7310585786300049 x + 1.0 \cdot 10^{-400}",
        ),
        (t / x * sp.exp(-sp.S.Half), r"\frac{t e^{- \frac{1}{2}}}{x}"),
        (sp.Symbol("50%") * sp.Symbol("κ"), r"\text{50\%} \kappa"),
        (sp.Symbol("width") * x, r"\mathrm{width} \, x"),
    ],
)
def test_the_typesetting(expr, text):
    assert sp.latex(bare(expr)) == f"y = {text}"


def test_cases_on_the_left_keep_their_columns():
    row = sp.Eq(sp.Piecewise((t, t < 0), (x, True)), 0, evaluate=False)
    assert sp.latex(Equations(row)).count("&") == 2


@pytest.mark.parametrize(
    ("name", "b"), [("hinge", 2), ("hinge", sp.oo), ("quadratic", 2), ("logistic", sp.oo)]
)
def test_a_derived_expression_is_an_ordinary_one(name, b):
    E, point, mark = catalog.POTENTIALS[name]().effective(b), {t: 0.3, x: 0.7}, sp.Symbol("mark")
    for derived, order, sign in [(E.expr, 0, 1), (E.modulation, 1, -1), (E.curvature, 2, 1)]:
        ordinary = derived.func(*derived.args)
        assert derived == ordinary and ordinary == derived and derived != ordinary + 1
        assert {ordinary: 1}[derived] and derived - ordinary == 0
        assert sp.srepr(derived) == sp.srepr(ordinary)
        assert sp.Tuple(ordinary, 1).subs(derived, mark) == (mark, 1)
        assert derived.diff(t) == ordinary.diff(t)
        assert pickle.loads(pickle.dumps(derived)) == copy.deepcopy(derived) == ordinary
        assert sp.latex(pickle.loads(pickle.dumps(derived))) == sp.latex(derived)
        right = sign * generate(E)(0.3, 0.7)[order]
        assert float(derived.subs(point)) == pytest.approx(right)
        assert sp.lambdify((t, x), derived)(0.3, 0.7) == pytest.approx(right)
        assert generate(derived)(0.3, 0.7) == pytest.approx(right)
        assert "where" not in sp.latex(sp.Eq(mark, 2 * derived, evaluate=False))
    assert sp.simplify(E.expr - E.expr.func(*E.expr.args)) == 0


def test_the_optimal_rule_is_set_in_normal_distribution_functions():
    assert sp.latex(optimal.online_potential()).startswith(r"- \ln{\left(\Phi")
    assert r"\log" not in sp.latex(optimal.evidence(0.1)) + sp.latex(optimal.online_modulation(0.1))


def test_simplify_sees_through_a_derived_expression():
    assert sp.simplify(catalog.quadratic().effective(1).modulation * (2 * x + 1)) == 2 - 2 * t


def test_only_our_own_symbol_is_set_as_lambda():
    theirs = sp.Symbol("lam", real=True)
    assert (sp.latex(lam), sp.latex(theirs)) == (r"\lambda", "lam")
    assert theirs == lam and theirs - lam == 0 and lam != sp.Symbol("lam")
    assert pickle.loads(pickle.dumps(lam)) is lam
    assert sp.latex(Potential(theirs**6)).endswith(r"= \lambda^{6}")


USE_EVERYTHING = """
import sys, warnings
import matplotlib, matplotlib.pyplot, mpmath, numba, numpy as np, scipy.stats, sympy as sp
import sympy.utilities.autowrap

def state():
    found = {}
    for name, module in list(sys.modules.items()):
        # lambdify fills the name spaces of its own module when it first needs them.
        if name.startswith(("sympy.", "mpmath.")) and name != "sympy.utilities.lambdify":
            for key, value in list(vars(module).items()):
                if isinstance(value, type) and value.__module__ == name:
                    found |= {(name, key, k): v for k, v in vars(value).items() if callable(v)}
                elif isinstance(value, dict) and name.startswith("sympy.printing"):
                    found[name, key] = set(map(id, value))
                elif callable(value):
                    found[name, key] = id(value)
    return found | {
        "precision": (mpmath.mp.prec, mpmath.iv.prec, mpmath.mp.pretty),
        "printer": dict(sp.printing.printer.Printer._global_settings),
        "evaluation": dict(vars(sp.core.parameters.global_parameters)),
        "numpy": (np.geterr(), np.get_printoptions(), np.random.get_state()[1].tolist()),
        "matplotlib": dict(matplotlib.rcParams),
    }

before = state()
import numerics, theory
E = theory.catalog.hinge().effective(2)
sp.latex(E), sp.latex(E.curvature), E.plot()
numerics.generate(E)(0, 1), numerics.generate(E, "mpmath", digits=40)(0, 1)
after = state()
print([key for key in before if key[-1] != "__builtins__" and before[key] != after[key]])
"""


def test_the_package_changes_nothing_in_other_libraries():
    run = subprocess.run([sys.executable, "-c", USE_EVERYTHING], capture_output=True, text=True)
    assert run.stdout.strip() == "[]", run.stderr
