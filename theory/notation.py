"""The notation of a written formula that SymPy lacks: Φ, φ, roots that stay whole, and extrema."""

from functools import cache
from typing import Any, ClassVar

import mpmath as mp
import sympy as sp
from sympy.printing.pretty.pretty_symbology import greek_unicode

LONG_INTEGER = 100
GREEK = {"lam": "λ", **greek_unicode}
"""The Greek letters by their names. Of several names for one letter, LaTeX knows the last."""


class OwnPrinting:
    """Lets a SymPy object print in its own way, while in all else it is the ordinary object.

    SymPy's printers ask the class of an object, so this is a subclass of the ordinary class. It
    reports that class as its own, which is what SymPy compares, sorts and rebuilds by.
    """

    __slots__ = ()
    _hashable_content: Any

    @classmethod
    @cache
    def subclass_of(cls, ordinary: type) -> type:
        """The subclass of `ordinary` that prints in this way. SymPy hashes the name of a class."""
        return type(ordinary.__name__, (cls, ordinary), {"__module__": cls.__module__})

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self).__bases__[-1]

    def __eq__(self, other: Any) -> bool:
        is_alike = other.__class__ is self.__class__
        return is_alike and self._hashable_content() == other._hashable_content()

    __hash__ = sp.Basic.__hash__


class Typeset(sp.Function):
    """A real function that LaTeX sets by a `template` with a place for each argument."""

    is_real = True
    template: ClassVar[str]
    in_mpmath: ClassVar[str]

    def _eval_mpmath(self) -> tuple[Any, tuple[sp.Basic, ...]]:
        return getattr(mp, self.in_mpmath), self.args

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        text = self.template % tuple(map(printer._print, self.args))
        return text if exp is None else rf"\left[{text}\right]^{{{exp}}}"


def normal_density(u: sp.Expr) -> sp.Expr:
    """φ(u), spelt out."""
    return sp.exp(-(u**2) / 2) / sp.sqrt(2 * sp.pi)


class Phi(Typeset):
    """The normal distribution function Φ."""

    template, in_mpmath = r"\Phi\!\left(%s\right)", "ncdf"

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return normal_density(self.args[0])

    def _eval_rewrite_as_erfc(self, u: sp.Expr, **hints: object) -> sp.Expr:
        # SymPy would turn erfc(−u) into 2 − erfc(u), which has no digits left in the tail.
        return sp.erfc(-u / sp.sqrt(2), evaluate=False) / 2


class phi(Typeset):
    """The normal density φ."""

    template, in_mpmath = r"\varphi\!\left(%s\right)", "npdf"


class Root(Typeset):
    """A square root that stays whole, where SymPy would turn 1/√(2x) into √2/(2√x)."""

    template, in_mpmath = r"\sqrt{%s}", "sqrt"

    def _sympystr(self, printer: Any) -> str:
        return f"sqrt({printer._print(self.args[0])})"


class Exp(Typeset):
    """An exponential that stays whole, where SymPy would set exp(−1/2) below a fraction's line."""

    template, in_mpmath = r"e^{%s}", "exp"

    def _sympystr(self, printer: Any) -> str:
        return f"exp({printer._print(self.args[0])})"


class Extremum(sp.Function):
    """The arguments are an expression, and the variable over which it is searched."""

    is_real = True
    template: ClassVar[str]

    @property
    def free_symbols(self) -> set[sp.Basic]:
        return self.args[0].free_symbols - {self.args[1]}

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        expr, variable = map(printer._print, self.args)
        text = rf"{self.template}_{{{variable}}}\left[{expr}\right]"
        return text if exp is None else rf"\left({text}\right)^{{{exp}}}"


class Minimum(Extremum):
    """``Minimum(expr, variable)`` is the least value of `expr` over `variable`."""

    template = r"\min"


class Maximum(Extremum):
    """``Maximum(expr, variable)`` is the greatest value of `expr` over `variable`."""

    template = r"\max"


class ArgMin(Extremum):
    """``ArgMin(expr, variable)`` is the `variable` at which `expr` is least."""

    template = r"\operatorname*{arg\,min}"


def smoothed(objective: sp.Expr, variable: sp.Symbol, x: sp.Expr, beta: sp.Expr) -> sp.Expr:
    """CO eq. 12, or eq. 16 at β = ∞, from the objective V(λ) + (λ − t)²/2x."""
    if beta is sp.oo:
        return Minimum(objective, variable)
    mass = sp.Integral(sp.exp(-beta * objective), (variable, -sp.oo, sp.oo))
    return -sp.log(mass * sp.sqrt(beta / (2 * sp.pi * x))) / beta


def tidy(expr: sp.Expr) -> sp.Expr:
    """`expr` in factors as one would write them: (1 − t)/x rather than −(t − 1)/x."""
    if expr.has(sp.Float):
        return expr
    number, factors = sp.S.One, []
    for factor in sp.Mul.make_args(sp.factor(expr)):
        base, power = factor.as_base_exp()
        if factor.is_Rational:
            number *= factor
            continue
        if base.is_Add and power.is_Rational:
            # Factoring clears denominators, which turns t − 0.123 into 1000t − 123.
            sizes = [abs(term.as_coeff_Mul()[0]) for term in base.as_ordered_terms()]
            if max(sizes) > LONG_INTEGER:
                unit = sizes[0] if power > 0 else sizes[-1]
                base, number = base / unit, number * unit**power
        factors.append((base, power))
    return unsigned(sp.Mul(number, *(base**power for base, power in factors)))


def unsigned(product: sp.Expr) -> sp.Expr:
    """The product with its minus sign moved into a difference, if it has both."""
    factors = list(sp.Mul.make_args(product))
    if factors[0].is_Number and factors[0].is_negative:
        for index, factor in enumerate(factors):
            if factor.is_Add and any(term.could_extract_minus_sign() for term in factor.args):
                factors[0], factors[index] = -factors[0], -factor
                return sp.Mul(*factors)
    return product


class Writer:
    """Spells named functions out in this notation, in one expression.

    `theory.naming` extends it to give names to the parts.
    """

    def spell(self, expr: sp.Basic) -> sp.Basic:
        """`expr` with each function that has a `written` form in that form."""
        if hasattr(expr, "written"):
            return expr.written(self)
        args = tuple(map(self.spell, expr.args))
        return expr if args == expr.args else expr.func(*args)

    def let(self, name: str, expr: sp.Expr, *variables: sp.Symbol) -> sp.Expr:
        """What stands for `expr`, a function of `variables` that deserves a name."""
        return expr

    def variable(self, symbol: sp.Symbol, around: sp.Basic) -> sp.Symbol:
        """A variable to integrate or search over: `symbol`, primed if `around` has its name."""
        name = symbol.name
        while any(other.name == name for other in around.free_symbols):
            name += "prime"
        return symbol if name == symbol.name else sp.Symbol(name, **symbol.assumptions0)
