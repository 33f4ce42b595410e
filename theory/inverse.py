"""From an on-line potential E(t) back to its off-line parent V(λ), by inverting CO eqs. 15-17.

The parent of a piecewise-quadratic E is explicit. Any other is an implicit function of λ.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from hashlib import sha256
from itertools import pairwise
from typing import Any, ClassVar

import mpmath as mp
import sympy as sp

from theory import spelling, symbols
from theory.derivations.implicit import solve
from theory.effective import EffectivePotential, Potential
from theory.errors import ConvergenceError, InputError, NoSolutionError
from theory.figures import setting
from theory.notation import Maximum, Writer
from theory.potential.function import rises
from theory.potential.splitting import sign
from theory.precise import intervals
from theory.precise.intervals import evaluator, far_limit
from theory.precise.nodes import SelfBounding, cached_per_precision, precise, working_digits
from theory.symbols import lam, t, x

Turn = tuple[float, float, float]
"""Two values of λ that bracket a local extremum, and a bound on the value of that extremum."""
MOST_GROWTH = 1e6  # While a root is being bracketed, a step grows by no more than this.


def invert(at: Any, x: Any, value: Any, slope: Any, curvature: Any, ratio: Any) -> tuple[Any, ...]:
    """λ, V, V′ and V″ from t, x, E, E′, E″ and 1 − x E″, by inverting CO eqs. 15-17.

    It is plain arithmetic, so that it serves SymPy, mpmath and compiled code alike.
    """
    return at - x * slope, value - x * slope * slope / 2, slope, curvature / ratio


@dataclass(frozen=True)
class Online:
    """E(t) at the stiffness `x`: an effective potential at finite β, or any function of t."""

    __module__ = "theory"

    subject: EffectivePotential | Potential
    x: sp.Expr

    def __reduce__(self) -> tuple[Any, ...]:
        return Online, (self.subject, self.x)

    @cached_property
    def tag(self) -> str:
        """A short name that tells this parent from any other."""
        content = self.potential.expr, getattr(self.subject, "beta", None), self.x
        return sha256(sp.srepr(content).encode()).hexdigest()[:12]

    @cached_property
    def potential(self) -> Potential:
        """The subject, or the potential that it comes from. Both have E's convexity and tails."""
        return self.subject if isinstance(self.subject, Potential) else self.subject.potential

    @cached_property
    def scale(self) -> float:
        """The distance over which E changes its shape."""
        return math.sqrt(self.x / getattr(self.subject, "beta", 1))

    @cached_property
    def _forms(self) -> list[tuple[sp.Expr, list[sp.Expr]]] | None:
        """E, E′ and E″ as expressions in `lam`, each up to some end; None if E is an integral."""
        if isinstance(self.subject, Potential):
            pieces = self.subject.pieces
            return [(p.upper, [p.expr.diff(lam, order) for order in range(3)]) for p in pieces]
        if self.subject.method != "closed form":
            return None
        forms = map(self.subject.derivation.derivative, range(3))
        return [(sp.oo, [form.xreplace({t: lam, x: self.x}) for form in forms])]

    def derivatives(self, at: mp.mpf, orders: Sequence[int] = (0, 1, 2)) -> list[mp.mpf]:
        """E, E′ and E″ at the working precision."""
        if self._forms is None:
            results = solve(self.potential, at, precise(self.x), precise(self.subject.beta))  # type: ignore[union-attr]
            return [results[order] for order in orders]
        forms = next(forms for end, forms in self._forms if at < precise(end))
        return [evaluator(forms[order])(at) for order in orders]

    @cached_property
    def domain(self) -> tuple[sp.Expr, sp.Expr]:
        """The range of λ = t − x E′(t). V is infinite outside it."""
        if isinstance(self.subject, EffectivePotential):
            return self.potential.support
        pieces = self.subject.pieces
        low, high = (
            sp.nsimplify(far_limit(lam - self.x * piece.expr.diff(lam), side), rational=True)
            for piece, side in ((pieces[0], -1), (pieces[-1], 1))
        )
        return low, high

    def grid(self, density: int) -> list[float]:
        """Values of t, with `density` of them to each `scale` near 0 and near each breakpoint."""
        centres = {0.0, *map(float, self.potential.breakpoints)}
        steps = range(-10 * density, 10 * density + 1)
        return sorted({c + self.scale * math.sinh(k / density) for c in centres for k in steps})

    def turns(self, table: Sequence[Sequence[float]]) -> list[list[Turn]]:
        """The local extrema of V, V′ and V″, from rows of t, E, E′, E″ and 1 − xE″ on a `grid`."""
        rows = [invert(at, float(self.x), *values) for at, *values in table if values[-1] > 0]
        return [
            [
                (a[0], c[0], b[k] + (b[k] - a[k]) + (b[k] - c[k]))
                for a, b, c in zip(rows, rows[1:], rows[2:], strict=False)
                if not (min(a[k], c[k]) < b[k] < max(a[k], c[k]) or a[k] == b[k] == c[k])
            ]
            for k in (1, 2, 3)
        ]

    @cached_property
    def table(self) -> list[list[float]]:
        """The rows for `turns`, from mpmath."""
        with working_digits(40 if self._forms else 15):
            rows = ((at, *self.derivatives(mp.mpf(at))) for at in self.grid(12))
            return [[*map(float, row), float(1 - precise(self.x) * row[3])] for row in rows]

    @cached_property
    def precise_turns(self) -> list[list[Turn]]:
        """The local extrema of V, V′ and V″, from mpmath."""
        return self.turns(self.table)

    def _argument(self, position: mp.mpf) -> mp.mpf:
        """The t at which t − x E′(t) is `position`."""

        @cache
        def miss(at: mp.mpf) -> mp.mpf:
            with mp.extraprec(2 * max(0, mp.mag(at))):
                return at - precise(self.x) * self.derivatives(at, [1])[0] - position

        near, step = position, -miss(position)
        step = mp.sign(step) * min(abs(step), 1 + abs(position))
        while miss(near) and (miss(near + step) < 0) == (miss(near) < 0):
            near, step = near + step, step * max(2, min(abs(step), MOST_GROWTH))
            if abs(near) > 1 / mp.eps**4:
                raise ConvergenceError(f"No t leads to λ = {position}. Raise the precision.")
        return intervals.root(miss, *sorted((near, near + step))) if miss(near) else near

    @cached_per_precision
    def parent(self, position: mp.mpf) -> tuple[mp.mpf, mp.mpf, mp.mpf]:
        """V, V′ and V″ at the working precision."""
        low, high = map(precise, self.domain)
        if not low < position < high:
            return mp.inf, (-mp.inf if position <= low else mp.inf), mp.inf
        try:
            with mp.extraprec(20):
                at = self._argument(position)
            with mp.extraprec(20 + 4 * max(0, mp.mag(at))):
                stiffness, (value, _, curvature) = precise(self.x), self.derivatives(at)
                slope = (at - position) / stiffness
                return invert(at, stiffness, value, slope, curvature, 1 - stiffness * curvature)[1:]
        except NoSolutionError:  # This t is beyond the reach of E's own quadrature.
            return mp.nan, mp.nan, mp.nan


class Parent(SelfBounding):
    """V(λ), or one of its derivatives, for an `Online`. `parent_function` makes the subclasses."""

    is_brief = True
    online: ClassVar[Online]
    order: ClassVar[int]

    @classmethod
    def precise(cls, *values: mp.mpf) -> mp.mpf:
        if cls.order <= 2:
            return +cls.online.parent(values[0])[cls.order]
        return mp.diff(lambda position: cls.online.parent(position)[2], values[0], cls.order - 2)

    @classmethod
    def bounds(cls, low: mp.mpf, high: mp.mpf) -> tuple[mp.mpf, mp.mpf]:
        ends = [cls.precise(low), cls.precise(high)]
        if cls.order > 2 or any(map(mp.isnan, ends)):
            return -mp.inf, mp.inf
        if cls.online.potential.is_convex:
            least = (cls.infimum(), ends[0], 0)[cls.order]
            return mp.mpf(least), mp.inf if cls.order == 2 else max(ends)
        turns = cls.online.precise_turns[cls.order]
        ends += [mp.mpf(peak) for start, end, peak in turns if start <= high and low <= end]
        return min(ends), max(ends)

    @classmethod
    def far_slopes(cls) -> tuple[float, float]:
        return cls.online.potential.asymptotic_slopes

    @classmethod
    @cache
    def infimum(cls) -> float:
        """The lowest V is the lowest E."""
        online, (left, right) = cls.online, cls.far_slopes()
        if isinstance(online.subject, Potential) or online.potential.minimum == -math.inf:
            return online.potential.minimum

        def slope(at: mp.mpf) -> mp.mpf:
            return online.derivatives(at, [1])[0]

        if not online.potential.is_convex:
            index = min(range(len(online.table)), key=lambda i: online.table[i][1])
            bracket = [row[0] for row in online.table[max(index - 1, 0) : index + 2]]
        elif left < 0 < right:
            bracket = online.grid(1)
        else:
            return online.potential.minimum
        with working_digits(20):
            low, high = mp.mpf(bracket[0]), mp.mpf(bracket[-1])
            points = (
                [intervals.root(slope, low, high)] if slope(low) < 0 < slope(high) else [low, high]
            )
            return float(min(online.derivatives(at, [0])[0] for at in points))

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return parent_function(self.online, self.order + 1, *self.args)

    def _eval_is_extended_nonnegative(self) -> bool | None:
        return True if self.order == 2 and self.online.potential.is_convex else None

    def _energy(self, at: sp.Symbol, stiffness: sp.Expr) -> sp.Expr:
        return self.online.subject.expr.xreplace({lam: at, t: at, x: stiffness})

    def written(self, writer: Writer) -> sp.Expr:
        at, position = writer.variable(t, self), writer.spell(self.args[0])
        stiffness = writer.let("x", self.online.x)
        energy = writer.let("E", writer.spell(self._energy(at, stiffness)), at)
        if not self.order:
            return Maximum(energy - (position - at) ** 2 / (2 * stiffness), at)
        value = Maximum(energy - (lam - at) ** 2 / (2 * stiffness), at)
        return sp.Subs(sp.Derivative(writer.let("V", value, lam), lam, self.order), lam, position)

    def _sympystr(self, printer: Any) -> str:
        number = spelling.readable(self.online.x)
        parts = self._energy(t, number), number, self.args[0]
        energy, stiffness, position = map(printer._print, parts)
        return f"Parent({energy}, x={stiffness}){chr(39) * self.order}({position})"

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return parent_function, (self.online, self.order, *self.args)


@cache
def _subclass(online: Online, order: int) -> Any:
    return type(f"Parent{order}_{online.tag}", (Parent,), {"online": online, "order": order})


def parent_function(online: Online, order: int, position: sp.Expr) -> sp.Expr:
    """That derivative of the parent, at `position`."""
    return _subclass(online, order)(position)


parent_function.__module__ = "theory"


def _no_parent(reason: str) -> NoSolutionError:
    return NoSolutionError(
        f"This on-line potential has no off-line parent: {reason}, and eq. 16 always gives "
        "x ∂²E/∂t² ≤ 1. Smooth the potential, or use a smaller x."
    )


def _quadratic_parent(energy: Potential, x: sp.Expr) -> Potential:
    """Invert λ = t − x E′(t) piece by piece. A concave kink of E gives a whole piece of V."""
    cases, reached = [], None
    for piece in energy.pieces:
        slope, curvature = piece.expr.diff(lam), piece.expr.diff(lam, 2)
        rate = sp.expand(1 - x * curvature)
        position, value, _, _ = map(sp.expand, invert(lam, x, piece.expr, slope, curvature, rate))
        if sign(rate) < 0:
            raise _no_parent(f"its curvature is {curvature} above t = {piece.lower}")
        start, end = (position.subs(lam, edge) for edge in (piece.lower, piece.upper))
        if reached is None:
            cases.append((sp.oo, lam < start))
        elif sign(start - reached) > 0:
            resting = piece.expr.subs(lam, piece.lower) - (lam - piece.lower) ** 2 / (2 * x)
            cases.append((resting, lam < start))
        if sign(rate):
            inverse = (lam - position.subs(lam, 0)) / rate
            cases.append((sp.factor(value.subs(lam, inverse)), lam <= end))
        reached = end
    return Potential(spelling.readable(sp.Piecewise(*cases, (sp.oo, True))))


def _as_function(online: Any, x: sp.Expr) -> Potential:
    """E(t) at the given x, with `lam` in the place of t."""
    expr = spelling.expression("An on-line potential", online)
    shared = {symbols.t.name: lam, symbols.x.name: x}
    spelling.require_set(spelling.by_name({s for s in expr.free_symbols if s.name not in shared}))
    energy = Potential(expr.xreplace({s: shared[s.name] for s in expr.free_symbols}))
    if energy.has_wall or energy.has_jump:
        raise _no_parent("it jumps or is infinite")
    kinks = zip(pairwise(energy.pieces), rises(energy.pieces, 1), strict=True)
    for (piece, _), rise in kinks:
        if rise > 0:
            raise _no_parent(f"it has a convex kink at t = {piece.upper}")
    return energy


def parent(online: Any, x: Any) -> Potential:
    """The off-line loss V whose effective potential at β = ∞ is a given E(t) (CO eq. 16).

    V is infinite where no t leads to λ, and elsewhere::

        V(λ) = max of E(t) − (λ − t)²/2x  over t

    Args:
        online: An effective potential, or an expression in `t` and `x`.
        x: The stiffness, a positive number.

    Example:
        >>> import sympy as sp
        >>> from theory import parent
        >>> from theory.symbols import t
        >>> print(parent(t**2, x=0.25).formula())
        V(lam) = 2*lam**2
    """
    stiffness = spelling.exact(spelling.expression("x", x))
    if not (stiffness.is_number and stiffness.is_positive):
        raise InputError(f"x must be a positive number, not {x}.")
    if isinstance(online, EffectivePotential):
        spelling.require_set(online.parameters)
        if online.potential.is_of_field:
            raise InputError("parent takes a loss in lam. For one label, use V.given(label).")
        if online.beta is sp.oo:
            return online.potential
        source = Online(online.potential.effective(spelling.exact(online.beta)), stiffness)
    else:
        energy = _as_function(online, stiffness)
        if all(piece.is_quadratic for piece in energy.pieces):
            return _quadratic_parent(energy, stiffness)
        source = Online(energy, stiffness)
        for at, _, _, curvature, ratio in source.table:
            if not ratio > 0:
                raise _no_parent(f"its curvature is {curvature:.4g} at {t} = {at:.4g}")
    low, high = source.domain
    outside = sp.Or(lam <= low, lam >= high)  # An infinite end gives False.
    result = Potential(sp.Piecewise((sp.oo, outside), (parent_function(source, 0, lam), True)))
    return result.named(f"parent of {source.potential.name} at {setting('x', stiffness)}")
