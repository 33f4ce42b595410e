"""Lower a formula to assignments that Python and C can both print.

Users' symbols become p0, p1, …, so no name of theirs is ever read as code. A value that is not real
becomes NaN, and so does every result that depends on it, even through a comparison.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any, ClassVar

import sympy as sp
from sympy.codegen.cfunctions import expm1, log1p
from sympy.printing.precedence import PRECEDENCE

from numerics.backends.kernel import UNBOUNDED
from theory.derivations.base import Call, Formula
from theory.errors import UnsupportedError
from theory.inverse import Parent
from theory.mixtures import LogSumExp, Sigmoid, WeightedMean, WeightedVariance
from theory.precise import special
from theory.precise.nodes import Named, NonElementary

LIBRARY = {
    **{f: f.__name__ for f in (sp.exp, sp.log, log1p, expm1, sp.erf, sp.erfc, sp.gamma)},
    **{f: f.__name__ for f in (sp.sin, sp.cos, sp.tan, sp.asin, sp.acos, sp.atan, sp.floor)},
    **{f: f.__name__ for f in (sp.sinh, sp.cosh, sp.tanh, sp.asinh, sp.acosh, sp.atanh)},
    sp.Abs: "fabs",
    sp.ceiling: "ceil",
}
"""The functions that C's library computes as SymPy defines them, with their names there."""
STRUCTURE = (sp.Add, sp.Mul, sp.Pow, sp.core.relational.Relational, sp.And, sp.Or)

Assignment = tuple[sp.Symbol, sp.Basic]


class Invoke(sp.Function):
    """``Invoke(name, *args)`` calls a library function."""


class InvokeSpecial(Invoke):
    """The same for a function of `theory.precise.special`, which returns several values."""


def variable(name: str) -> sp.Symbol:
    """A symbol that prints as `name`. It may hold NaN, so SymPy must assume nothing about it."""
    return sp.Symbol(name)


def _call(name: str, *args: sp.Expr) -> sp.Expr:
    return Invoke(sp.Symbol(name), *args)


def _or_nan(*cases: tuple[sp.Expr | int, sp.Basic]) -> sp.Expr:
    """The value of the first case whose condition holds, and NaN if there is none."""
    ending = [] if cases[-1][1] is sp.true else [(sp.nan, True)]
    return sp.Piecewise(*cases, *ending, evaluate=False)


def _remainder(a: sp.Expr, b: sp.Expr) -> sp.Expr:
    """SymPy's remainder has the sign of b, and C's has that of a."""
    rest = _call("fmod", a, b)
    return _or_nan((rest + b, (rest < 0) & (b > 0) | (rest > 0) & (b < 0)), (rest, sp.true))


COMPOSED: dict[Any, Callable[..., sp.Expr]] = {
    sp.Heaviside: lambda u, middle: _or_nan((0, u < 0), (1, u > 0), (middle, sp.Eq(u, 0))),
    sp.sign: lambda u: _or_nan((-1, u < 0), (1, u > 0), (0, sp.Eq(u, 0))),
    sp.factorial: lambda n: _call("gamma", n + 1),
    # C's lgamma is ln|Γ|, and SymPy's loggamma is not real below 0.
    sp.loggamma: lambda u: _or_nan((_call("lgamma", u), u >= 0)),
    sp.sech: lambda u: 1 / _call("cosh", u),
    sp.Mod: _remainder,
    # C gives an angle at the origin too, and −π in place of π where a is −0.
    sp.atan2: lambda a, b: _or_nan(
        (_call("atan2", a, b), sp.Ne(a, 0)), (0, b > 0), (math.pi, b < 0)
    ),
}
"""The functions that take more than one call, in terms of variables that hold their arguments."""
FUNCTIONS = (*LIBRARY, *COMPOSED, sp.Max, sp.Min, sp.LambertW, sp.Piecewise)
"""Every function of SymPy that has a compiled form."""


def _unsupported(expr: sp.Basic) -> UnsupportedError:
    names = ", ".join(sorted((function.__name__ for function in FUNCTIONS), key=str.lower))
    return UnsupportedError(
        f"{expr} has no compiled form. Evaluate it in SymPy first, with .doit(), use "
        f'backend="mpmath", or write it with powers and {names}.'
    )


def _strictly(condition: sp.Basic) -> sp.Basic:
    """`condition` with And, Or and only those comparisons that are false for NaN, so no ≠."""
    return condition.to_nnf(simplify=False).replace(sp.Ne, lambda a, b: (a < b) | (a > b))


class Lowering:
    """Collects assignments. Each function call gets one, so that it is made only once."""

    def __init__(self, inputs: Mapping[sp.Symbol, str]) -> None:
        self.assignments: list[Assignment] = []
        self._known: dict[sp.Basic, sp.Symbol] = {}
        self.lowered: dict[sp.Basic, sp.Basic] = {s: variable(name) for s, name in inputs.items()}

    def assign(self, stem: str, value: sp.Basic) -> sp.Symbol:
        """A variable that holds the already lowered `value`."""
        if value not in self._known:
            self._known[value] = variable(f"{stem}{len(self.assignments)}")
            self.assignments.append((self._known[value], value))
        return self._known[value]

    def invoke(self, name: str, *args: sp.Basic) -> sp.Symbol:
        """A variable that holds the result of a library function."""
        return self.assign("v", _call(name, *args))

    def special(self, name: str, place: int, *args: sp.Basic) -> sp.Symbol:
        """A variable that holds one of the results of a function that has several."""
        return variable(f"{self.assign('r', InvokeSpecial(sp.Symbol(name), *args))}[{place}]")

    def _extreme(self, name: str, args: Sequence[sp.Basic]) -> sp.Basic:
        return reduce(lambda a, b: self.invoke(name, a, b), args)

    def _mixture(self, expr: sp.Expr, args: list[sp.Expr]) -> sp.Expr:
        if isinstance(expr, LogSumExp):
            return reduce(
                lambda a, b: (
                    self.invoke("maximum", a, b)
                    + self.special("logistic", 0, -self.invoke("fabs", a - b))
                ),
                (self.assign("v", arg) for arg in args),
            )
        logs, terms = args[: len(args) // 2], [self.assign("v", a) for a in args[len(args) // 2 :]]
        logs = [self.assign("v", log) for log in logs]
        weights = [self.invoke("exp", log - self._extreme("maximum", logs)) for log in logs]
        pairs, total = list(zip(weights, terms, strict=True)), self.assign("v", sp.Add(*weights))
        if isinstance(expr, WeightedMean):
            return sum(weight * term for weight, term in pairs) / total
        return sum(v * w * (a - b) ** 2 for v, a in pairs for w, b in pairs) / (2 * total**2)

    def _lambert(self, argument: sp.Expr) -> sp.Expr:
        factor, exponential = argument.as_independent(sp.exp, as_Add=False)
        if isinstance(exponential, sp.exp) and factor.is_positive:
            return self.special("wright_omega", 0, self(sp.log(factor) + exponential.args[0]))
        return self.special("lambert_w", 0, self(argument))

    def _piecewise(self, expr: sp.Piecewise) -> sp.Symbol:
        """Lower the cases. One whose condition compares a NaN gives NaN, and not the next case."""
        cases = []
        for value, condition in expr.args:
            cases.append((self(value), self(_strictly(condition))))
            sides = (side for each in condition.atoms(sp.Rel) for side in each.args)
            # The catalogue's losses compare only what is always real, and are spared this test.
            if not all(isinstance(side, Call) or side.is_polynomial() for side in sides):
                cases.append((sp.nan, sp.Not(self(_strictly(~condition)), evaluate=False)))
        return self.assign("v", _or_nan(*cases))

    def _lower(self, expr: sp.Basic) -> sp.Basic:
        if expr.is_Number or expr in (sp.true, sp.false):
            return expr
        if expr.is_number and not expr.has(Call):
            if not (value := expr.evalf(20)).is_Number:
                raise UnsupportedError(f"{expr} is not a real number, and generated code is real.")
            return value
        if isinstance(expr, Call):
            return self.special(expr.args[0].name, expr.args[1], *map(self, expr.args[2:]))
        if isinstance(expr, sp.Piecewise):
            return self._piecewise(expr)
        if isinstance(expr, sp.LambertW) and len(expr.args) == 1:
            return self._lambert(expr.args[0])
        if expr.func in COMPOSED:
            held = [self.assign("v", self(arg)) for arg in expr.args]
            return self.assign("v", COMPOSED[expr.func](*held))
        if expr.func not in LIBRARY and not isinstance(expr, (*STRUCTURE, Named, sp.Max, sp.Min)):
            raise _unsupported(expr)
        args = [self(arg) for arg in expr.args]
        if isinstance(expr, STRUCTURE):
            return expr.func(*args, evaluate=False) if expr.is_Relational else expr.func(*args)
        if isinstance(expr, sp.Max | sp.Min):
            return self._extreme("maximum" if isinstance(expr, sp.Max) else "minimum", args)
        if isinstance(expr, LogSumExp | WeightedMean | WeightedVariance):
            return self._mixture(expr, args)
        if isinstance(expr, Sigmoid) and self._has(special.logistic.__name__, -args[0]):
            return self.special(special.logistic.__name__, 2, -args[0])
        if isinstance(expr, Parent) and expr.order <= 2:
            return self.special(f"values_{expr.online.tag}", expr.order, *args)
        if isinstance(expr, NonElementary):
            raise _unsupported(expr)
        if isinstance(expr, Named):
            return self.special(expr.source[0].__name__, expr.source[1], *args)
        return self.invoke(LIBRARY[expr.func], *args)

    def _has(self, name: str, *args: sp.Basic) -> bool:
        return InvokeSpecial(sp.Symbol(name), *args) in self._known

    def __call__(self, expr: sp.Basic) -> sp.Basic:
        """`expr` in terms of inputs, earlier assignments and arithmetic."""
        if expr not in self.lowered:
            self.lowered[expr] = self._lower(expr)
        return self.lowered[expr]

    def finish(self, outputs: Sequence[sp.Basic]) -> list[Assignment]:
        """All assignments, ending with those of the already lowered `outputs`."""
        results = ((variable(f"out[{index}]"), value) for index, value in enumerate(outputs))
        return [*self.assignments, *results]

    def formula(self, formula: Formula) -> list[Assignment]:
        """The assignments of a whole formula."""
        for symbol, value in formula.steps:
            lowered = self(value)
            self.lowered[symbol] = lowered if lowered.is_Atom else self.assign(symbol.name, lowered)
        outputs = formula.outputs
        if formula.exists is not sp.true:
            failed = (sp.nan, sp.nan, sp.nan, UNBOUNDED)
            outputs = tuple(
                sp.Piecewise((value, formula.exists), (otherwise, True))
                for value, otherwise in zip(outputs, failed, strict=True)
            )
        return self.finish([self(sp.S(output)) for output in outputs])


class DoublePrinting:
    """What the Python and C printers share: every number is a double with all its digits.

    An integer literal could overflow, and SymPy prints a float with only 15 digits.
    """

    spellings: ClassVar[dict[str, str]]
    _print: Any
    parenthesize: Any

    def _print_Float(self, number: sp.Expr) -> str:
        value = float(number)
        if math.isfinite(value):
            return repr(value)
        return "-" * (value < 0) + self.spellings[repr(abs(value))]

    _print_Integer = _print_Rational = _print_Half = _print_Zero = _print_One = _print_Float
    _print_NegativeOne = _print_Infinity = _print_NegativeInfinity = _print_NaN = _print_Float

    def _print_Invoke(self, call: sp.Expr) -> str:
        name, *args = call.args
        return f"{self.spellings.get(name.name, name)}({', '.join(map(self._print, args))})"

    _print_InvokeSpecial = _print_Invoke

    def _print_Pow(self, power: sp.Pow) -> str:
        base, exponent = power.args
        if exponent.is_Number and exponent.is_negative:
            inverse = base if exponent == -1 else sp.Pow(base, -exponent, evaluate=False)
            return f"(1.0/({self._print(inverse)}))"
        if exponent == sp.S.Half:
            return f"sqrt({self._print(base)})"
        if exponent.is_Integer and exponent <= 8:
            return f"({'*'.join([self.parenthesize(base, PRECEDENCE['Pow'])] * int(exponent))})"
        return f"pow({self._print(base)}, {self._print(exponent)})"
