"""What follows from the expression of V alone: its pieces, its slope and its shape."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any

import mpmath as mp
import sympy as sp

from theory import spelling
from theory.errors import InputError
from theory.potential import branches
from theory.potential.overflow import derivative
from theory.potential.splitting import UnknownOrderError, cases, gap, split
from theory.precise import intervals
from theory.precise.intervals import Piece, bounds, evaluator, far_limit, one_sided_limit
from theory.precise.nodes import working_digits
from theory.symbols import h, label, lam

DIGITS = 30
MOST_BOXES = 400
SMALLEST_JUMP = 1e-14  # A smaller one comes from the rounding of a user's floats.


def rises(pieces: Sequence[Piece], order: int) -> Iterator[float]:
    """How much V's derivative of that order rises across each edge between finite pieces."""
    for left, right in pairwise(pieces):
        if left.is_wall or right.is_wall:
            continue
        before, after = left.expr.diff(lam, order), right.expr.diff(lam, order)
        if left.is_quadratic and right.is_quadratic:
            yield float(gap(before, after, left.upper))
        else:
            low = one_sided_limit(before, left.upper, -1)
            high = one_sided_limit(after, left.upper, 1)
            yield 0.0 if mp.almosteq(low, high, SMALLEST_JUMP, SMALLEST_JUMP) else float(high - low)


@lru_cache(maxsize=1024)  # The compiler asks too, and a proof takes longer than a prediction.
def bends_upwards(piece: Piece) -> bool:
    """Whether V is shown to be convex on this piece."""
    curvature = derivative(piece.expr, 2)
    if curvature.is_nonnegative or piece.is_self_bounding:
        return bool(curvature.is_nonnegative)
    with working_digits(DIGITS):
        forms, pending = (curvature, intervals.factored(curvature)), [piece.box]
        for _ in range(MOST_BOXES):
            box = pending.pop()
            if all(bounds(form, box)[0] < 0 for form in forms):
                middle = intervals.midpoint(*box)
                if evaluator(forms[1])(middle) < 0:
                    return False
                pending = [(box[0], middle), (middle, box[1]), *pending]
            if not pending:
                return True
    return False


def is_convex(pieces: Sequence[Piece]) -> bool:
    """Whether V is shown to be convex."""
    allowed = [index for index, piece in enumerate(pieces) if not piece.is_wall]
    return (
        len(allowed) == allowed[-1] - allowed[0] + 1
        and not any(rises(pieces, 0))
        and all(step >= 0 for step in rises(pieces, 1))
        and all(bends_upwards(pieces[index]) for index in allowed)
    )


@dataclass(frozen=True, repr=False)
class PiecewiseSmooth:
    """An expression in λ that is smooth or infinite between its breakpoints.

    This is the part of `theory.Potential` that derivations and compilers read. For them, λ stands
    for the h of a loss of the score, and its label is one more parameter.
    """

    expr: sp.Expr

    @cached_property
    def is_of_field(self) -> bool:
        """Whether V is written in the score h, and not in the margin or residual λ."""
        return self.expr.has(h, label)

    @cached_property
    def has_label(self) -> bool:
        """Whether V depends on the label other than through λ."""
        return self.expr.has(label)

    @cached_property
    def in_lam(self) -> sp.Expr:
        """The expression with λ as its variable."""
        return self.expr.xreplace({h: lam})

    @cached_property
    def parameters(self) -> tuple[sp.Symbol, ...]:
        """The free symbols other than the variable and the label, by name."""
        return spelling.by_name(self.in_lam.free_symbols - {lam, label})

    @cached_property
    def inputs(self) -> tuple[sp.Symbol, ...]:
        """The parameters, and then the label if V has one."""
        return (*self.parameters, label) if self.has_label else self.parameters

    @cached_property
    def real_inputs(self) -> tuple[sp.Symbol, ...]:
        """The inputs as they stand in `terms` and `pieces`, where all symbols are real."""
        return tuple(p if p.is_real else sp.Symbol(p.name, real=True) for p in self.inputs)

    @cached_property
    def terms(self) -> tuple[branches.Tree, ...]:
        """V as a sum of decision trees with exact numbers."""
        real = dict(zip(self.inputs, self.real_inputs, strict=True))
        return branches.trees(spelling.exact(self.in_lam).xreplace(real))

    @cached_property
    def pieces(self) -> tuple[Piece, ...]:
        """The intervals on which V is smooth or infinite, from left to right."""
        known = self.cases and self.cases[0][0] is sp.true
        return self.cases[0][1] if known else split(self.terms, {})

    @cached_property
    def cases(self) -> list[tuple[sp.Basic, tuple[Piece, ...]]]:
        """The pieces under each condition on the parameters; empty if only values can tell."""
        try:
            return cases(lambda: split(self.terms, {}))
        except UnknownOrderError:
            return []

    def numbers(self, values: tuple[Any, ...]) -> dict[sp.Symbol, sp.Expr]:
        """The exact value of each of `real_inputs`.

        Args:
            values: One number for each of `inputs`.
        """
        exact = (spelling.exact(sp.S(value)) for value in values)
        return dict(zip(self.real_inputs, exact, strict=True))

    def pieces_at(self, values: tuple[Any, ...]) -> tuple[Piece, ...]:
        """The pieces once the inputs are set.

        Args:
            values: One number for each of `inputs`.
        """
        return split(self.terms, self.numbers(values)) if values else self.pieces

    def in_own_symbols(self, expr: sp.Basic) -> sp.Basic:
        """Put a result back into the user's symbols and floats.

        Args:
            expr: A result derived from `terms`.
        """
        own = dict(zip(self.real_inputs, self.inputs, strict=True))
        return spelling.readable(expr.xreplace(own))

    @cached_property
    def slope(self) -> sp.Expr:
        """dV/dλ between the breakpoints, so without DiracDelta. It is NaN inside a wall."""
        return self.in_own_symbols(branches.as_piecewise(self.terms, derivative))

    @cached_property
    def value(self) -> sp.Expr:
        """V as a Piecewise of functions that do not overflow."""
        return self.in_own_symbols(branches.as_piecewise(self.terms, lambda v: v, sp.oo))

    @property
    def breakpoints(self) -> tuple[sp.Expr, ...]:
        """The kinks, jumps, singular points and edges of walls, from left to right."""
        return tuple(self.in_own_symbols(piece.lower) for piece in self.pieces[1:])

    @property
    def set_pieces(self) -> tuple[Piece, ...]:
        """The pieces of a V that has no inputs left."""
        spelling.require_set(self.parameters)
        if self.has_label:
            raise InputError("The shape of V depends on the label. Ask V.given(label) for it.")
        return self.pieces

    @property
    def support(self) -> tuple[sp.Expr, sp.Expr]:
        """The least and the greatest λ at which V is finite."""
        finite = [piece for piece in self.pieces if not piece.is_wall]
        return finite[0].lower, finite[-1].upper

    @cached_property
    def asymptotic_slopes(self) -> tuple[float, float]:
        """dV/dλ as λ → −∞ and +∞. A wall's is infinite, and an oscillating one NaN."""

        def slope(piece: Piece, side: int) -> float:
            if piece.is_self_bounding:
                return piece.expr.far_slopes()[side > 0]
            return side * math.inf if piece.is_wall else far_limit(piece.expr.diff(lam), side)

        return slope(self.set_pieces[0], -1), slope(self.set_pieces[-1], 1)
