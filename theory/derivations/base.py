"""What every derivation provides, the form in which it is compiled, and one quadratic piece."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import sympy as sp

from theory.symbols import lam, t, x


class Call(sp.Function):
    """``Call(name, place, *args)`` is ``theory.precise.special.name(*args)[place]``."""

    is_real = True


def call(function: Callable[..., tuple[float, ...]], size: int, *args: sp.Expr) -> list[sp.Expr]:
    """The `size` results of a function of `theory.precise.special`."""
    return [Call(sp.Symbol(function.__name__), place, *args) for place in range(size)]


@dataclass
class Formula:
    """Assignments, outputs, and the condition under which the outputs exist.

    SymPy reorders the terms of a sum, but not assignments, so they fix the order of subtractions.
    """

    steps: list[tuple[sp.Symbol, sp.Expr]] = field(default_factory=list)
    outputs: tuple[sp.Expr, ...] = ()
    exists: sp.Basic = sp.true

    def let(self, name: str, expr: sp.Expr) -> sp.Expr:
        """Assign `expr` to a new variable and return the variable."""
        expr = sp.S(expr)
        if expr.is_Atom or expr.is_number:
            return expr
        for symbol, earlier in self.steps:
            if earlier == expr:
                return symbol
        self.steps.append((sp.Dummy(name, real=True), expr))
        return self.steps[-1][0]


Namer = Callable[[str, sp.Expr], sp.Expr]
"""Gives an expression a name, and returns what stands for it."""


class Derivation:
    """An effective potential in two forms: expressions to read, and a `Formula` to compile."""

    method = "closed form"

    def derivative(self, order: int) -> sp.Expr:
        """E(t, x), ∂E/∂t or ∂²E/∂t², for the order 0, 1 or 2."""
        raise NotImplementedError

    def saddle(self) -> sp.Expr:
        """The global minimum λ₀ of V(λ) + (λ − t)²/2x, in a derivation at β = ∞."""
        raise NotImplementedError

    @cached_property
    def formula(self) -> Formula:
        """E, ∂E/∂t, ∂²E/∂t² and 1 − x ∂²E/∂t² without cancellation, in t, x and a symbolic β."""
        raise NotImplementedError

    def quantity(self, name: str) -> sp.Expr:
        """The "value" E, the "modulation" −∂E/∂t, the "curvature" or the "saddle_point"."""
        if name == "saddle_point":
            return self.saddle()
        if name == "modulation":
            slope = self.derivative(1)
            return sp.piecewise_fold(-slope) if slope.is_Piecewise else -slope
        return self.derivative(0 if name == "value" else 2)

    def for_reading(self, name: str, let: Namer) -> sp.Expr:
        """That `quantity`, arranged for a reader."""
        return self.quantity(name)


@dataclass(frozen=True)
class Parabola:
    """g(λ) = V(λ) + (λ − t)²/2x for a V of at most second degree."""

    potential: sp.Expr

    @cached_property
    def curvature(self) -> sp.Expr:
        """V″."""
        return sp.expand(self.potential.diff(lam, 2))

    @cached_property
    def precision(self) -> sp.Expr:
        """x g″ = 1 + xV″, which is the precision of exp(−βg) in units of β/x."""
        return 1 + x * self.curvature

    @cached_property
    def vertex(self) -> sp.Expr:
        """The root of g′ = 0 (CO eq. 15): g′ is linear, so one Newton step from λ = 0."""
        gradient = self.height(lam).diff(lam)
        return sp.expand(-x * gradient.subs(lam, 0)) / self.precision

    @cached_property
    def minimum(self) -> sp.Expr:
        """g at its vertex (CO eq. 16), arranged around V(t)."""
        at_t = self.potential.subs(lam, t)
        rest = sp.factor(sp.cancel(self.height(self.vertex) * self.precision - at_t))
        return (at_t + rest) / self.precision

    def height(self, point: sp.Expr) -> sp.Expr:
        """g at a point."""
        return self.potential.subs(lam, point) + (t - point) ** 2 / (2 * x)

    def slope(self, point: sp.Expr) -> sp.Expr:
        """V′ at a point."""
        return sp.expand(self.potential.diff(lam).subs(lam, point))


class Cases(Derivation):
    """A closed form for each order in which free parameters can put the breakpoints."""

    def __init__(self, cases: Sequence[tuple[sp.Basic, Derivation]]) -> None:
        self.cases = cases

    def _by_case(self, part: Callable[[Derivation], sp.Expr]) -> sp.Expr:
        return sp.Piecewise(*((part(each), condition) for condition, each in self.cases))

    def derivative(self, order: int) -> sp.Expr:
        return self._by_case(lambda each: each.derivative(order))

    def saddle(self) -> sp.Expr:
        return self._by_case(lambda each: each.saddle())

    def for_reading(self, name: str, let: Namer) -> sp.Expr:
        return self._by_case(lambda each: each.for_reading(name, let))

    @cached_property
    def formula(self) -> Formula:
        return Formula(
            [step for _, each in self.cases for step in each.formula.steps],
            tuple(self._by_case(lambda each, k=k: each.formula.outputs[k]) for k in range(4)),  # type: ignore[misc]
            sp.Or(*(condition & each.formula.exists for condition, each in self.cases)),
        )
