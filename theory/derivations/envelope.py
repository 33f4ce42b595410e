"""Closed forms of CO eqs. 15-17: E at β = ∞ is the global minimum of g(λ) = V(λ) + (λ − t)²/2x.

For a piecewise-quadratic V, a local minimum is either the root of eq. 15 inside a piece, or a
breakpoint, where eq. 15 has no root. Each is one for a range of t. Where V is convex these ranges
tile the line; elsewhere they overlap, and the lowest candidate wins.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import sympy as sp
from sympy.core.relational import Relational

from theory.derivations.base import Derivation, Formula, Namer, Parabola, call
from theory.notation import tidy
from theory.potential.splitting import gap
from theory.precise import special
from theory.precise.intervals import Piece
from theory.symbols import lam, t, x


class Candidate(NamedTuple):
    """A local minimum of g. It exists for t above one threshold, `after`, and `before` another."""

    position: sp.Expr
    height: sp.Expr
    ratio: sp.Expr
    """The variance ratio 1 − x ∂²E/∂t²."""
    after: sp.Basic
    before: sp.Basic
    pieces: tuple[Piece, ...]
    """The piece that holds it, or the two that meet there."""


STRICT = (sp.StrictLessThan, sp.StrictGreaterThan)


def _threshold(piece: Piece, edge: sp.Expr, let: Namer) -> sp.Expr:
    """The t at which the piece's root of eq. 15 reaches the edge."""
    return let("threshold", edge + x * Parabola(piece.expr).slope(edge))


def _interior(piece: Piece, let: Namer) -> Candidate:
    """The minimum inside a piece."""
    g = Parabola(piece.expr)
    after = sp.true if piece.lower.is_infinite else t >= _threshold(piece, piece.lower, let)
    before = sp.true if piece.upper.is_infinite else t <= _threshold(piece, piece.upper, let)
    after &= g.precision > 0
    return Candidate(g.vertex, g.minimum, 1 / g.precision, after, before, (piece,))


def _on_breakpoint(left: Piece, right: Piece, let: Namer) -> Candidate | None:
    """The minimum on a breakpoint. There is none where V is smooth or has a concave kink."""
    edge = left.upper
    if left.is_wall or right.is_wall:
        jump = sp.S.One if right.is_wall else -sp.S.One
    else:
        jump = gap(left.expr, right.expr, edge)
        if jump == 0 and _kink(left, right).is_nonpositive:
            return None
    after = sp.true if left.is_wall else (jump < 0) | (t > _threshold(left, edge, let))
    before = sp.true if right.is_wall else (jump > 0) | (t < _threshold(right, edge, let))
    sides = [piece.expr.subs(lam, edge) for piece in (left, right)]
    floor = sides[0] if jump.is_nonnegative else sides[1] if jump.is_negative else sp.Min(*sides)
    height = floor + (t - edge) ** 2 / (2 * x)
    return Candidate(edge, height, sp.S.Zero, after, before, (left, right))


def _kink(left: Piece, right: Piece) -> sp.Expr:
    """How much V′ rises from one piece to the next."""
    return gap(left.expr.diff(lam), right.expr.diff(lam), left.upper)


def candidates(pieces: Sequence[Piece], let: Namer = lambda _, expr: expr) -> list[Candidate]:
    """The local minima of g from left to right."""
    found = []
    for previous, piece in zip([None, *pieces], pieces, strict=False):
        if previous and (joint := _on_breakpoint(previous, piece, let)):
            found.append(joint)
        if not piece.is_wall:
            found.append(_interior(piece, let))
    return found


def _convex(pieces: Sequence[Piece]) -> bool:
    """Whether V is known to be convex across these consecutive pieces."""
    pieces = pieces[pieces[0].is_wall : len(pieces) - pieces[-1].is_wall]
    return all(not p.is_wall and Parabola(p.expr).curvature.is_nonnegative for p in pieces) and all(
        gap(left.expr, right.expr, left.upper) == 0 and _kink(left, right).is_nonnegative
        for left, right in pairwise(pieces)
    )


def winners(
    pieces: Sequence[Piece], found: Sequence[Candidate], heights: Sequence[sp.Expr]
) -> list[sp.Basic]:
    """For each candidate, the condition that it is the global minimum, if no earlier one is."""
    if _convex(pieces):
        return [*(candidate.before for candidate in found[:-1]), sp.true]
    conditions = []
    for index, own in enumerate(found[:-1]):
        lowest = [
            _absent(own, other) | (heights[index] <= height)
            for other, height in zip(found[index + 1 :], heights[index + 1 :], strict=True)
            if not _exclusive(own, other)
        ]
        parts = sp.And.make_args(sp.And(own.after, own.before, *lowest).to_nnf(simplify=False))
        implied = {part.weak for part in parts if isinstance(part, STRICT)}
        conditions.append(sp.And(*(parts - implied)))
    return [*conditions, sp.true]


def _absent(own: Candidate, later: Candidate) -> sp.Basic:
    """The condition under which `own` need not be compared with the `later` candidate.

    A breakpoint that does not border on `own` can always be compared, since g has that value there.
    """
    distant = later.after is sp.true or own.pieces[-1] != later.pieces[0]
    return sp.false if len(later.pieces) == 2 and distant else ~later.after | ~later.before


def _exclusive(own: Candidate, later: Candidate) -> bool:
    """Whether `later` starts only where `own` ends."""
    return own.before.is_Relational and later.after == own.before.negated


def _cases(values: Sequence[sp.Expr], conditions: Sequence[sp.Basic]) -> sp.Expr:
    return sp.Piecewise(*zip(values, conditions, strict=True))


class Envelope(Derivation):
    """E at β = ∞, for a V whose finite pieces are all quadratic."""

    def __init__(self, pieces: Sequence[Piece]) -> None:
        self.pieces = pieces

    @cached_property
    def candidates(self) -> list[Candidate]:
        return candidates(self.pieces)

    @cached_property
    def conditions(self) -> list[sp.Basic]:
        """For each candidate, the condition that it is the global minimum."""
        heights = [candidate.height for candidate in self.candidates]
        return winners(self.pieces, self.candidates, heights)

    @cached_property
    def is_simple(self) -> bool:
        """Whether each condition is short enough to read."""
        return all(len(condition.atoms(Relational)) <= 2 for condition in self.conditions)

    def derivative(self, order: int) -> sp.Expr:
        if not order:
            return _cases([candidate.height for candidate in self.candidates], self.conditions)
        values = [sp.factor(c.height.diff(t, order)) for c in self.candidates]
        # SymPy would merge neighbours of equal value, and multiply their conditions out.
        return sp.Piecewise(*zip(values, self.conditions, strict=True), evaluate=self.is_simple)

    def saddle(self) -> sp.Expr:
        return _cases([candidate.position for candidate in self.candidates], self.conditions)

    def for_reading(self, name: str, let: Namer) -> sp.Expr:
        """Where the conditions grow long, the local minima are listed and the lowest is taken."""
        values = [
            {
                "value": each.height,
                "modulation": tidy(-each.height.diff(t)),
                "curvature": tidy(each.height.diff(t, 2)),
                "saddle_point": each.position,
            }[name]
            for each in self.candidates
        ]
        if self.is_simple:
            return _cases(values, self.conditions)
        heights = [
            let("E_", sp.Piecewise((each.height, each.after & each.before), (sp.oo, True)))
            for each in self.candidates
        ]
        if name == "value":
            return sp.Min(*heights)
        lowest = let("E", sp.Min(*heights))
        is_lowest = (sp.Eq(lowest, height) for height in heights)
        return sp.Piecewise(*zip(values, is_lowest, strict=True), evaluate=False)

    @cached_property
    def formula(self) -> Formula:
        formula = Formula()
        found = candidates(self.pieces, formula.let)
        heights = [formula.let("height", candidate.height) for candidate in found]
        conditions = winners(self.pieces, found, heights)
        winner = formula.let("winner", _cases(range(len(found)), conditions))
        chosen = [*(winner <= index for index in range(len(found) - 1)), sp.true]
        formula.outputs = (
            _cases(heights, chosen),
            *(_cases([c.height.diff(t, order) for c in found], chosen) for order in (1, 2)),
            _cases([candidate.ratio for candidate in found], chosen),
        )
        for piece in (self.pieces[0], self.pieces[-1]):
            if not piece.is_wall:
                formula.exists &= Parabola(piece.expr).precision > 0
        return formula


class Lambert(Derivation):
    """E at β = ∞ for V = A exp(cλ) + q(λ), with A > 0 and a convex q of at most second degree.

    With m the saddle point of q alone and W = c(m − λ₀), eq. 15 reads W exp(W) = u exp(cm).
    """

    def __init__(self, amplitude: sp.Expr, rate: sp.Expr, rest: Parabola) -> None:
        self.rate, self.rest = rate, rest
        self.scale = x * amplitude * rate**2 / rest.precision
        self.w = sp.LambertW(self.scale * sp.exp(rate * rest.vertex))

    @classmethod
    def match(cls, potential: sp.Expr) -> "Lambert | None":
        """The derivation, if V has this form."""
        rest, term = potential.as_independent(sp.exp, as_Add=True)
        rate = sp.cancel(term.diff(lam) / term) if term.has(lam) else lam
        if rate.has(lam) or not rate.is_nonzero or not rest.is_polynomial(lam):
            return None
        amplitude, curvature = term.subs(lam, 0), Parabola(rest).curvature
        fits = amplitude.is_positive and not curvature.has(lam) and curvature.is_nonnegative
        return cls(amplitude, rate, Parabola(rest)) if fits else None

    def _results(self, w: sp.Expr) -> tuple[sp.Expr, ...]:
        """E and its derivatives, from dW/dt = cW/((1 + W)(1 + xq″)), and the variance ratio."""
        unknown = sp.Dummy(positive=True)
        precision = self.rest.precision
        exponential = unknown * precision / (x * self.rate**2)  # A exp(cλ₀), by eq. 15
        quadratic = self.rest.minimum + precision * (unknown / self.rate) ** 2 / (2 * x)
        results = [exponential + quadratic]
        for _ in range(2):
            chain = results[-1].diff(unknown) * self.rate * unknown / (1 + unknown) / precision
            results.append(results[-1].diff(t) + sp.factor(chain))
        results.append(sp.factor(1 - x * results[-1]))
        return tuple(result.xreplace({unknown: w}) for result in results)

    def derivative(self, order: int) -> sp.Expr:
        return self._results(self.w)[order]

    def saddle(self) -> sp.Expr:
        return self.rest.vertex - self.w / self.rate

    @cached_property
    def formula(self) -> Formula:
        formula = Formula()
        (w,) = call(special.wright_omega, 1, sp.log(self.scale) + self.rate * self.rest.vertex)
        w = formula.let("w", w)
        value, slope, *rest = self._results(w)
        # A large W cancels against the saddle point of q, as for a large count. Its logarithm
        # gives λ₀ without that, since cλ₀ = cm − W = ln(W/u).
        saddle = formula.let("saddle", sp.log(w / self.scale) / self.rate)
        height = w * self.rest.precision / (x * self.rate**2) + self.rest.height(saddle)
        formula.outputs = (
            sp.Piecewise((value, w < 1), (height, True)),
            sp.Piecewise((slope, w < 1), ((t - saddle) / x, True)),
            *rest,
        )
        return formula
