"""CO eq. 12 for any potential: the mass, mean and variance of exp(−βg), g = V + (λ − t)²/2x.

A lone smooth peak takes the trapezoid rule, which converges geometrically there. Anything else
takes adaptive Gauss-Legendre panels, laid outwards from each minimum of g. Both rules measure their
error by integrating, with the same nodes, derivatives whose integrals are known exactly.
This is scalar code, for `compile_scalar`.
"""

import math
from typing import Any

import numpy as np

from numerics.backends.kernel import INACCURATE
from numerics.backends.scalar import scratch
from numerics.core.checks import Floats
from numerics.core.quadrature_rules import gauss_rule
from numerics.envelope.minima import (
    BETA,
    CREST,
    EPSILON,
    HIGH,
    INTERIOR,
    LOW,
    POINTS_SIZE,
    Point,
    fail,
    find_minima,
    height,
    only_minimum,
    point_at,
    probe,
    residual,
    rise,
)

DEPTH = 60.0  # Weights below exp(−60) of the largest are left out.
PEAK_DEPTH = 30.0  # A lone peak needs less, since it has no far mass to add to its variance.
PEAK_TOLERANCE = 5e-10
PANEL_TOLERANCE = 2e-11
MOST_NOISE = 1e-8  # The rounding of V′ excuses an error only up to the accuracy promised for E.
MOST_NODES = 10_000
MOST_PANELS = 2000
SINGULAR = 1e8  # V″ counts as singular at an edge once βV″·length² exceeds this.
MOST_LEVERAGE = 1e30  # This keeps the weight of a far well in the variance from overflowing.
MOST_ENDS = MOST_PANELS + 1
UNDERFLOW = 1e-300


def _panel_rules() -> tuple[Floats, Floats]:
    """Nodes and weights on [0, 1]: Gauss-Legendre, and the same crowded towards 0 and towards 1."""
    plain, weights = map(np.ravel, gauss_rule(np.array([0.0, 1.0])))
    crowded = 4 * weights * plain**3
    return np.array([plain, plain**4, 1 - plain**4]), np.array([weights, crowded, crowded])


SHARES, WEIGHTS = map(np.ravel, _panel_rules())
RULE_SIZE = SHARES.size // 3


def _rise_at(
    data: Any, base: Point, gradient: float, offset: float, t: float, x: float
) -> tuple[float, float, float]:
    """g(λ₀ + offset) − g(λ₀), and V′ and V″ there; `gradient` is taken for g′(λ₀).

    A difference of V's values loses its digits over a short distance, where V′ and V″ give it
    better. That estimate is used whenever it agrees with the difference to within rounding.
    """
    grain = EPSILON * abs(offset)  # Rounding must not carry a node onto a barrier.
    low, high = data[base.row + LOW] + grain, data[base.row + HIGH] - grain
    position = min(max(base.position + offset, low), high)
    point = probe(data, base.row, position)
    moved, tilt = point.position - base.position, point.slope - base.slope
    estimate = moved * (0.5 * tilt - moved * (point.bend - base.bend) * (1 / 12))
    rounding = abs(point.value) + abs(base.value) + abs(point.slope * point.position)
    if abs(point.value - base.value - moved * base.slope - estimate) <= 4.0 * EPSILON * rounding:
        rest = offset - moved
        estimate += rest * (tilt + 0.5 * rest * point.bend)
        total = estimate + offset * (gradient + 0.5 * offset / x)
        return total, point.slope + rest * point.bend, point.bend
    return rise(point, base, t, x), point.slope, point.bend


def _write(out: Any, base: Point, t: float, x: float, beta: float, moments: Any) -> None:
    """Write the results from the mass, and the mean and variance of λ − λ₀."""
    mass, mean, variance = moments
    out[0] = height(base, t, x) - math.log(mass * math.sqrt(beta / (2.0 * math.pi * x))) / beta
    out[1] = ((t - base.position) - mean) / x
    out[3] = beta * variance / x
    out[2] = (1.0 - out[3]) / x


def _peak(data: Any, base: Point, t: float, x: float, out: Any) -> bool:
    """The trapezoid rule about a lone minimum inside a piece. Returns whether it converged."""
    beta = data[BETA]
    width = math.sqrt(x / (beta * (1.0 + x * base.bend)))
    if not 0.0 < width < math.inf:
        return False
    gradient = residual(base, t, x) / x
    if abs(beta * gradient * width) > 0.2:  # No double lies nearer to the minimum.
        gradient = 0.0
    mass, bend = 1.0, base.bend
    first = second = tilt = tilt_squared = cross = 0.0
    step, stride = 0.62 * width, 1
    for _ in range(4):
        for side in (-step, step):
            for node in range(1, MOST_NODES, stride):
                offset = side * node
                inside = data[base.row + LOW] < base.position + offset < data[base.row + HIGH]
                if not (inside and abs(offset) < 40.0 * width):
                    return False
                risen, slope, local_bend = _rise_at(data, base, gradient, offset, t, x)
                weight, turn = math.exp(-beta * risen), slope - base.slope
                mass += weight
                first += weight * offset
                second += weight * offset * offset
                tilt += weight * turn
                tilt_squared += weight * turn * turn
                cross += weight * turn * offset
                bend += weight * local_bend
                if not beta * risen < PEAK_DEPTH:
                    break
        mean, mean_tilt = first / mass, tilt / mass
        variance = second / mass - mean * mean
        ratio = beta * variance / x
        curvature = bend / mass - beta * (tilt_squared / mass - mean_tilt * mean_tilt)
        # By parts: ⟨g′⟩ = 0, β cov(λ, g′) = 1, and ∂²E/∂t² = ⟨V″⟩ − β var(V′).
        error = abs(beta * width * (gradient + mean_tilt + mean / x))
        error += abs(beta * (cross / mass - mean * mean_tilt) + ratio - 1.0)
        gentle = abs(ratio - 1.0) < 0.02
        if gentle:
            error += 4.0 * abs(x * curvature + ratio - 1.0)
        noise = 16.0 * EPSILON * beta * width * abs(base.slope)
        if error <= PEAK_TOLERANCE + (noise if gentle else min(noise, MOST_NOISE)):
            _write(out, base, t, x, beta, (mass * step, mean, variance))
            if gentle:  # These forms keep their digits as x/β → 0.
                out[1], out[2], out[3] = base.slope + mean_tilt, curvature, 1.0 - x * curvature
            return True
        step, stride = 0.5 * step, 2
    return False


def _first_length(
    data: Any, base: Point, gradient: float, span: float, t: float, x: float
) -> float:
    """A signed distance from `base`, within `span`, over which βg rises by about ten."""
    beta = data[BETA]
    length = math.copysign(min(abs(span), 4.5 * math.sqrt(x / beta)), span)
    for _ in range(600):
        if beta * _rise_at(data, base, gradient, length, t, x)[0] <= 20.0:
            break
        length *= 0.4
    return length


def _add_flank(
    data: Any, base: Point, top: Point, best: Point, t: float, x: float, sums: Any
) -> bool:
    """Add to `sums` the moments about `best` of the weight from the minimum `base` to `top`."""
    beta, span = data[BETA], top.position - base.position
    actual = residual(base, t, x) / x
    gradient = 0.0 if base.kind == INTERIOR else actual
    drift = (base.position - t) / x - (actual if base.kind == INTERIOR else 0.0)
    base_exponent, shift = beta * rise(base, best, t, x), base.position - best.position
    initial, start, largest = math.exp(-base_exponent), 0.0, 0.0
    ends = scratch(MOST_ENDS)  # These are the far ends of the panels to come, the next one last.
    ends[0], pending = _first_length(data, base, gradient, span, t, x), 1
    for _ in range(MOST_PANELS):
        end = ends[pending - 1]
        length = end - start
        mass = first = second = linear = cubic = falling = noise = 0.0
        # A fractional power or a barrier makes V″ huge at an edge; crowd the nodes towards it.
        rough = SINGULAR / (beta * length * length)
        rule = 1 if start == 0.0 and abs(base.bend) > rough else 0
        rule = 2 if end == span and abs(top.bend) > rough else rule
        for index in range(rule * RULE_SIZE, (rule + 1) * RULE_SIZE):
            share = SHARES[index]
            offset = start + length * share
            risen, slope, _ = _rise_at(data, base, gradient, offset, t, x)
            weight = WEIGHTS[index] * math.exp(-base_exponent - beta * risen)
            mass += weight
            first += weight * (shift + offset)
            second += weight * (shift + offset) ** 2
            # With s = share, the derivatives of s·w, s³·w and (1 − s)²·w integrate to end values.
            decay = weight * length * (slope + drift + offset / x) * beta
            linear += weight - share * decay
            cubic += (3.0 * weight - share * decay) * share * share
            falling += (2.0 * weight + (1.0 - share) * decay) * (1.0 - share)
            noise += weight * abs(length * slope) * beta
        exponent = base_exponent + beta * _rise_at(data, base, gradient, end, t, x)[0]
        last = math.exp(-exponent)
        defect = abs(linear - last) + abs(cubic - last) + abs(falling - initial)
        error = abs(length) * (defect - min(16.0 * EPSILON * noise, MOST_NOISE * mass))
        leverage = 1.0 + min(beta * shift * shift / x, MOST_LEVERAGE)
        own = abs(length) * mass
        largest = max(largest, own)
        if error <= PANEL_TOLERANCE * (largest + sums[0] / leverage) + UNDERFLOW:
            sums[0] += own
            sums[1] += abs(length) * first
            sums[2] += abs(length) * second
            initial, start, pending = last, end, pending - 1
            if start == span or exponent > DEPTH:
                return True
            if not pending:
                ends[0], pending = span if abs(2.5 * start) >= abs(span) else 2.5 * start, 1
        elif math.isnan(error):
            break
        else:
            ends[pending] = start + (0.5, 0.2, 0.8)[rule] * length
            pending += 1
    return False


def _matters(point: Point, best: Point, t: float, x: float, beta: float) -> bool:
    """Whether this is a minimum whose weight counts beside that of the lowest."""
    return point.kind != CREST and beta * rise(point, best, t, x) < DEPTH


def integrate(t: float, x: float, data: Floats, out: Floats, label: float) -> float:
    """The routine of an effective potential at finite β."""
    beta = data[BETA]
    if not (math.isfinite(t) and 0.0 < x < math.inf):
        return fail(out, INACCURATE)
    peak = only_minimum(data, t, x, 0.01 * x / beta)
    if peak.kind != CREST and _peak(data, peak, t, x, out):
        return 0.0
    points = scratch(POINTS_SIZE)
    lowest, failure = find_minima(data, t, x, DEPTH / beta, points)
    if failure:
        return fail(out, failure)
    best = point_at(points, lowest)
    wells = 0
    for index in range(points[0]):
        wells += _matters(point_at(points, index), best, t, x, beta)
    if wells == 1 and best.kind == INTERIOR and peak.kind == CREST and _peak(data, best, t, x, out):
        return 0.0
    sums = scratch(3)
    sums[0] = sums[1] = sums[2] = 0.0
    for turn in range(points[0]):
        index = (lowest + turn) % points[0]  # The lowest comes first, and sets the tolerance.
        well = point_at(points, index)
        if _matters(well, best, t, x, beta):
            for side in (-1, 1):
                neighbour = point_at(points, index + side)
                has_flank = neighbour.row == well.row and neighbour.position != well.position
                if has_flank and not _add_flank(data, well, neighbour, best, t, x, sums):
                    return fail(out, INACCURATE)
    if not sums[0] > 0.0:
        return fail(out, INACCURATE)
    mean = sums[1] / sums[0]
    _write(out, best, t, x, beta, (sums[0], mean, sums[2] / sums[0] - mean * mean))
    return 0.0
