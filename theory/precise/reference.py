"""CO eqs. 12 and 16 for any potential, in mpmath arithmetic at the working precision.

With g(λ) = V(λ) + (λ − t)²/2x, interval bounds find every stationary point of g that can matter.
The lowest gives eq. 16, and eq. 12 is integrated outwards from each minimum.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import mpmath as mp

from theory.errors import ConvergenceError, NoSolutionError
from theory.precise import intervals
from theory.precise.intervals import HORIZON, Piece, Range, bounds, evaluator, far_limit
from theory.precise.nodes import precise, working_digits
from theory.symbols import lam

GUARD_DIGITS = 10
ROUGH_DIGITS = 14
FAR_EDGE = 1e3  # If V is not finite at an edge beyond this, the cause is overflow and no pole.
HUGE_X = 1e40  # At this x, g is V itself.
ZERO_VALUE = 1e-15  # An infimum nearer to 0 than this is 0.


class EnvelopeValues(NamedTuple):
    """E, ∂E/∂t, ∂²E/∂t², 1 − x ∂²E/∂t², and the position of the lowest point of g."""

    value: mp.mpf
    slope: mp.mpf
    curvature: mp.mpf
    ratio: mp.mpf
    saddle: mp.mpf


class _Point(NamedTuple):
    height: mp.mpf
    position: mp.mpf
    on_edge: bool


def unbounded(t: float, x: float) -> NoSolutionError:
    """The error for a potential that falls too fast."""
    return NoSolutionError(
        f"The effective potential does not exist at t = {t:g}, x = {x:g}: V(λ) + (λ-t)²/2x has no "
        "lower bound, so its minimum and its integral diverge. Bound V from below or, if V falls "
        "no faster than -λ², use a smaller x (a larger ridge)."
    )


class _Objective:
    """g on one piece."""

    def __init__(self, piece: Piece, t: mp.mpf, x: mp.mpf) -> None:
        self.piece, self.t, self.x = piece, t, x
        self.forms = [piece.expr.diff(lam, order) for order in range(3)]
        self.value, self.slope, self.curvature = map(evaluator, self.forms)
        low, high = piece.box
        self.box = self._inside(low, high), self._inside(high, low)

    def _inside(self, edge: mp.mpf, other: mp.mpf) -> mp.mpf:
        """The edge, or the nearest point at which a singular V and its slope are defined."""
        step = mp.sign(other - edge) * mp.eps * max(abs(edge), mp.eps)
        while not mp.isfinite(self.value(edge) + self.slope(edge)):
            edge, step = (edge / 2, step) if abs(edge) > FAR_EDGE else (edge + step, 2 * step)
        return edge

    def height(self, point: mp.mpf) -> mp.mpf:
        return self.value(point) + (point - self.t) ** 2 / (2 * self.x)

    def gradient(self, point: mp.mpf) -> mp.mpf:
        return self.slope(point) + (point - self.t) / self.x

    def _gradient_bounds(self, box: Range) -> Range:
        least, most = bounds(self.forms[1], box)
        return least + (box[0] - self.t) / self.x, most + (box[1] - self.t) / self.x

    def _curvature_bounds(self, box: Range) -> Range:
        least, most = bounds(self.forms[2], box)
        return least + 1 / self.x, most + 1 / self.x

    def turning_points(self, lowest: mp.mpf, margin: mp.mpf) -> list[_Point]:
        """Points between which g is monotonic, or more than `margin` above `lowest`."""

        def is_too_high(box: Range) -> bool:
            nonlocal lowest
            lowest = min(lowest, self.height(intervals.midpoint(*box)))
            distance = max(box[0] - self.t, self.t - box[1], 0)
            floor = bounds(self.forms[0], box)[0] + distance**2 / (2 * self.x)
            return bool(floor > lowest + margin + mp.sqrt(mp.eps) * abs(lowest) * mp.sign(margin))

        points = []
        for (low, high), is_relevant in intervals.simple_boxes(
            self._gradient_bounds, self._curvature_bounds, self.box, is_too_high
        ):
            if not is_relevant:
                points += [low, high]
            elif (self.gradient(low) < 0) != (self.gradient(high) < 0):
                points.append(intervals.root(self.gradient, low, high))
        inner = (_Point(self.height(position), position, False) for position in points)
        return [self._end(0), *inner, self._end(1)]

    def _end(self, index: int) -> _Point:
        """An end of the piece. On a cusp, V is taken at the edge itself and not just inside."""
        edge, position = (self.piece.lower, self.piece.upper)[index], self.box[index]
        if edge.is_finite and position != precise(edge) and not self.piece.is_self_bounding:
            value = self.piece.limit(1 - 2 * index)
            if mp.isfinite(value):
                return _Point(value + (position - self.t) ** 2 / (2 * self.x), position, True)
        return _Point(self.height(position), position, True)


def _turning_points(
    pieces: Sequence[Piece], t: mp.mpf, x: mp.mpf, margin: mp.mpf
) -> list[tuple[_Objective, list[_Point]]]:
    objectives = [_Objective(piece, t, x) for piece in pieces if not piece.is_wall]
    lowest = min(each.height(min(max(t, each.box[0]), each.box[1])) for each in objectives)
    return [(each, each.turning_points(lowest, margin + mp.eps**2)) for each in objectives]


def _lowest(found: list[tuple[_Objective, list[_Point]]]) -> tuple[_Point, _Objective]:
    """The lowest point. On a tie, a stationary point wins over an edge."""
    candidates = [(point, each) for each, points in found for point in points]
    return min(candidates, key=lambda pair: (pair[0].height, pair[0].on_edge))


def _panels(
    exponent: Callable[[mp.mpf], mp.mpf], start: mp.mpf, end: mp.mpf, depth: mp.mpf
) -> Iterator[Range]:
    """Panels that grow from `start` until the rising exponent passes `depth`."""
    length = mp.sign(end - start) * min(abs(end - start), HORIZON)
    while exponent(start + length) > exponent(start) + 4:
        length /= 4
    position = start
    while position != end and exponent(position) < depth:
        following = end if abs(length) >= abs(end - start) else start + length
        yield position, following
        position, length = following, 4 * length


def _integrate(function: Callable, low: mp.mpf, high: mp.mpf, scale: mp.mpf, levels: int) -> mp.mpf:
    """∫ function over a panel, with an error that is small beside the result or `scale`."""
    width = abs(high - low)
    mean, error = mp.quad(lambda u: function(low + (high - low) * u), [0, 1], error=True)
    if error <= mp.eps * 10**GUARD_DIGITS * max(abs(mean), scale / width):
        return width * mean
    if not levels:
        raise ConvergenceError("The integral of eq. 12 did not converge. Smooth or rescale V.")
    middle = (low + high) / 2
    halves = ((low, middle), (middle, high))
    return mp.fsum(_integrate(function, a, b, scale, levels - 1) for a, b in halves)


def _moments(
    objective: _Objective, points: list[_Point], lowest: _Point, beta: mp.mpf, depth: mp.mpf
) -> Iterator[list[mp.mpf]]:
    """∫ exp(−β(g − g_min)) (λ − λ_min)ⁿ dλ for n = 0, 1, 2, panel by panel."""

    def exponent(point: mp.mpf) -> mp.mpf:
        return beta * (objective.height(point) - lowest.height)

    weight = cache(lambda point: mp.exp(-min(exponent(point), 10 * depth)))
    for pair in pairwise(points):
        start, end = (point.position for point in sorted(pair))
        for low, high in _panels(exponent, start, end, depth):
            reach = max(abs(low - lowest.position), abs(high - lowest.position))
            yield [
                reach**n
                * _integrate(
                    lambda at, n=n, r=reach: weight(at) * ((at - lowest.position) / r) ** n,
                    *(low, high, abs(high - low), 24),
                )
                for n in range(3)
            ]


def _solve(pieces: Sequence[Piece], t: mp.mpf, x: mp.mpf, beta: mp.mpf) -> EnvelopeValues:
    """The solution at the working precision, without guard digits."""
    depth = mp.mp.prec * mp.log(2) + 30
    found = _turning_points(pieces, t, x, depth / beta)
    lowest, objective = _lowest(found)
    saddle = lowest.position
    far = (point for _, points in found for point in points if abs(point.position) > HORIZON / 2)
    if any(point.height <= lowest.height + depth / beta for point in far):
        raise unbounded(float(t), float(x))
    if beta == mp.inf:
        if lowest.on_edge and objective.gradient(saddle):
            return EnvelopeValues(lowest.height, (t - saddle) / x, 1 / x, mp.mpf(0), saddle)
        curvature = objective.curvature(saddle)
        ratio = 1 / (1 + x * curvature)
        curvature = curvature * ratio if ratio else 1 / x
        return EnvelopeValues(lowest.height, objective.slope(saddle), curvature, ratio, saddle)
    panels = [row for each, points in found for row in _moments(each, points, lowest, beta, depth)]
    mass, first, second = map(mp.fsum, zip(*panels, strict=True))
    ratio = beta * (second / mass - (first / mass) ** 2) / x
    value = lowest.height - mp.log(mass * mp.sqrt(beta / (2 * mp.pi * x))) / beta
    return EnvelopeValues(value, (t - saddle - first / mass) / x, (1 - ratio) / x, ratio, saddle)


def solve(pieces: Sequence[Piece], t: mp.mpf, x: mp.mpf, beta: mp.mpf) -> EnvelopeValues:
    """E and its derivatives, to the working precision in units of 1/β, 1/√(βx) and 1/x."""
    with working_digits(20):
        lowest, _ = _lowest(_turning_points(pieces, t, x, mp.mpf(0)))
        size = abs(lowest.height) + (1 + abs(t) + abs(lowest.position)) ** 2 / x + 1 / x + x
        lost = int(mp.log10(size * (1 if beta == mp.inf else 1 + beta)))
    with working_digits(mp.mp.dps + 2 * GUARD_DIGITS + min(lost, 60)):
        solution = _solve(pieces, t, x, beta)
    return EnvelopeValues(*(+entry for entry in solution))


def rough(pieces: Sequence[Piece], t: float, x: float, beta: float) -> EnvelopeValues:
    """`solve` to the few digits that a figure needs, in a fraction of the time."""
    size = (1 + abs(t)) ** 2 * (x + 1 / x) * (1 if beta == math.inf else 1 + beta)
    with working_digits(ROUGH_DIGITS + int(math.log10(size))):
        return _solve(pieces, mp.mpf(t), mp.mpf(x), mp.mpf(beta))


def _lowest_value(piece: Piece) -> float:
    if piece.is_self_bounding:
        return piece.expr.infimum()
    limits = [
        float(piece.limit(side) if edge.is_finite else far_limit(piece.expr, -side))
        for edge, side in ((piece.lower, 1), (piece.upper, -1))
    ]
    if -math.inf in limits:
        return -math.inf
    with working_digits(30):
        point, objective = _lowest(_turning_points([piece], mp.mpf(0), mp.mpf(HUGE_X), mp.mpf(0)))
        inside = float(objective.value(point.position))
    lowest = min([inside, *(limit for limit in limits if not math.isnan(limit))])
    return 0.0 if abs(lowest) < ZERO_VALUE else lowest


def infimum(pieces: Sequence[Piece]) -> float:
    """The greatest lower bound of V."""
    return min(_lowest_value(piece) for piece in pieces if not piece.is_wall)
