"""The overall shape of a potential whose parameters are set: jumps, convexity and far field."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

import mpmath as mp

from theory.potential.splitting import gap
from theory.precise import intervals
from theory.precise.intervals import bounds, evaluator
from theory.precise.nodes import working_digits
from theory.precise.piece import Piece, far_limit, one_sided_limit
from theory.symbols import lam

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


def has_jump(pieces: Sequence[Piece]) -> bool:
    """Whether V is discontinuous between two finite pieces."""
    return any(rises(pieces, 0))


def bends_upwards(piece: Piece) -> bool:
    """Whether V is shown to be convex on this piece."""
    bend = piece.expr.diff(lam, 2)
    if bend.is_nonnegative or piece.is_self_bounding:
        return bool(bend.is_nonnegative)
    with working_digits(DIGITS):
        forms, pending = (bend, intervals.factored(bend)), [piece.box]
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
    """Whether V is shown to be convex; False also where that cannot be settled."""
    allowed = [index for index, piece in enumerate(pieces) if not piece.is_wall]
    return (
        len(allowed) == allowed[-1] - allowed[0] + 1
        and not has_jump(pieces)
        and all(step >= 0 for step in rises(pieces, 1))
        and all(bends_upwards(pieces[index]) for index in allowed)
    )


def asymptotic_slopes(pieces: Sequence[Piece]) -> tuple[float, float]:
    """dV/dλ as λ → −∞ and as λ → +∞; a wall counts as an infinite slope."""

    def slope(piece: Piece, side: int) -> float:
        if piece.is_self_bounding:
            return piece.expr.far_slopes()[side > 0]
        return side * math.inf if piece.is_wall else far_limit(piece.expr.diff(lam), side)

    return slope(pieces[0], -1), slope(pieces[-1], 1)
