"""What a potential and a penalty become in the limit ridge = "0+"."""

import math
from functools import lru_cache

import sympy as sp
from scipy.optimize import brentq

from theory import Potential
from theory.errors import NoSolutionError, UnsupportedError
from theory.potential.overflow import derivative
from theory.precise.intervals import Piece, evaluator, far_limit, one_sided_limit
from theory.precise.nodes import precise
from theory.symbols import lam

ROOT_TOLERANCE = 1e-15
FARTHEST = 1e12  # stands for an infinite edge in the search for a root
GROWTH_DIGITS = 6  # of a power or a coefficient that is read off far from the origin


@lru_cache
def hard_constraint(V: Potential) -> Potential | float:
    """The constraint on λ that a convex V becomes as the ridge falls to 0, if it can be met.

    That is a wall around the interval on which V is least, or the single point at which it is.
    A V that falls to its infimum at +∞ faster than any power gives λ ≥ 1 (at −∞, λ ≤ −1): the
    weights diverge in the direction of the maximal margin, and this fixes their scale.
    """
    low, high = least_interval(V)
    if low == high and math.isfinite(low):
        return low
    if low == high:
        side = 1 if low > 0 else -1
        if V.asymptotic_slopes[side > 0]:
            raise NoSolutionError(f'{V!r} falls without bound, so it has no limit "0+".')
        slope = derivative(_outermost(V, side).expr)
        if far_limit(-lam * slope.diff(lam) / slope, side) != math.inf:
            raise UnsupportedError(
                f'The tail of {V!r} falls like a power of λ, so its limit "0+" is not the maximal '
                "margin. Use ridge > 0, or a loss with an exponential tail such as the logistic."
            )
        low, high = sorted((side, side * math.inf))
    return _walls(low, high)


def least_interval(V: Potential) -> tuple[float, float]:
    """The ends of the interval on which a convex V is least. Both are ±∞ if V falls for ever."""
    if not V.is_convex:
        raise UnsupportedError(
            f'{V!r} is not known to be convex, which ridge="0+" needs. Use ridge > 0.'
        )
    for slope, low, high in linear_pieces(V):
        if slope == 0:
            return low, high
    left, right = V.asymptotic_slopes
    if left >= 0 or right <= 0:
        return (math.inf, math.inf) if right <= 0 else (-math.inf, -math.inf)
    for piece in (piece for piece in V.pieces if not piece.is_wall):
        if (point := _first_rise(piece)) is not None:
            return point, point
    return float(V.support[1]), float(V.support[1])


def linear_pieces(V: Potential) -> list[tuple[float, float, float]]:
    """The slope and the two ends of each interval on which a convex V is linear."""
    found: dict[float, tuple[float, float]] = {}
    for piece in V.pieces:
        if not piece.is_wall and piece.is_quadratic and sp.expand(piece.expr.diff(lam, 2)) == 0:
            slope = float(sp.expand(piece.expr.diff(lam)))
            found[slope] = found.get(slope, (float(piece.lower),))[0], float(piece.upper)
    return [(slope, *ends) for slope, ends in found.items()]


def _first_rise(piece: Piece) -> float | None:
    """Where a convex piece stops falling, or None if it falls throughout."""
    gradient = derivative(piece.expr)
    low, high = max(float(piece.lower), -FARTHEST), min(float(piece.upper), FARTHEST)
    ends = {
        end: float(one_sided_limit(gradient, edge if edge.is_finite else sp.S(end), side))
        for end, edge, side in ((low, piece.lower, 1), (high, piece.upper, -1))
    }
    if ends[low] >= 0 or ends[high] < 0:
        return low if ends[low] >= 0 else None

    def slope(point: float) -> float:  # The arctangent keeps a barrier's slope finite.
        return math.atan(ends.get(point) or evaluator(gradient)(precise(sp.S(point))))

    return high if ends[high] == 0 else brentq(slope, low, high, xtol=ROOT_TOLERANCE, maxiter=500)


def far_form(U: Potential) -> Potential:
    """The leading power of a convex penalty, which is all that diverging weights feel of it."""
    branches, powers = [], set()
    for side in (-1, 1):
        piece = _outermost(U, side)
        if piece.is_wall or not piece.expr.has(lam):
            branches.append(sp.oo if piece.is_wall else sp.S.Zero)
            continue
        slope = piece.expr.diff(lam)
        power = round(1 + far_limit(lam * slope.diff(lam) / slope, side), GROWTH_DIGITS)
        size = math.nan
        if 1 <= power < math.inf:
            size = far_limit(side * slope / (side * lam) ** sp.nsimplify(power - 1), side)
        powers.add(power)
        if not 0 < size < math.inf or len(powers) > 1:
            raise UnsupportedError(
                f"The weights diverge, and the penalty {U!r} does not grow like one power of them, "
                "so it defines no margin. Use ridge > 0, or a penalty such as |w|."
            )
        branches.append(size * (side * lam) ** sp.nsimplify(power))
    return Potential(sp.Piecewise((branches[0], lam < 0), (branches[1], True)))


def _outermost(V: Potential, side: int) -> Piece:
    return V.pieces[-1 if side > 0 else 0]


def _walls(low: float, high: float) -> Potential:
    beyond = [side for side, end in ((lam < low, low), (lam > high, high)) if math.isfinite(end)]
    return Potential(sp.Piecewise(*((sp.oo, side) for side in beyond), (0, True)))
