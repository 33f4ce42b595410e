"""Scalar code for the values and bounds of a parent, from the kernel of its on-line potential."""

import math
from typing import Any

import numpy as np

from numerics.backends.kernel import Kernel, evaluate_many
from numerics.backends.scalar import invoke, scratch
from numerics.core.checks import Floats
from numerics.envelope.minima import EPSILON, midpoint
from theory.inverse import Online, invert

NEAREST = 1e-4  # Nearer to a wall than this, in units of E's scale, t − xE′ has lost its digits.
LARGEST_MISS = 1e-8  # If t − xE′ misses λ by a larger share, it jumps over λ.
MOST_GROWTH = 1e3  # Until the root is bracketed, a step multiplies |t| by no more than this.
MOST_STEPS = 400
Triple = tuple[float, float, float]

STIFFNESS, LOW, HIGH, REACH, ADDRESS, KERNEL_DATA = range(6)
"""The settings of a parent: its x, its walls, how near to them it is solved, and E's kernel."""


def _solve(settings: Floats, position: float) -> Triple:
    """V, V′ and V″, from the t at which t − x E′(t) is `position`."""
    at, low, high, x = position, -math.inf, math.inf, settings[STIFFNESS]
    out = scratch(4)
    last = before_last = math.inf
    for _ in range(MOST_STEPS):
        invoke(settings[ADDRESS], at, x, settings[KERNEL_DATA:], out, 0.0)
        value, slope, bend, ratio = out[0], out[1], out[2], out[3]
        miss = (at - position) - x * slope
        if math.isnan(miss):
            break
        low, high = (at, high) if miss < 0.0 else (low, at)
        stuck = high - low <= 4.0 * EPSILON * abs(at)
        if stuck or abs(miss) <= 4.0 * EPSILON * (abs(at) + abs(position)):
            if abs(miss) > LARGEST_MISS * (abs(at) + abs(position)):  # t is on a concave kink.
                slope, bend, ratio = (at - position) / x, -1.0, x
            _, value, slope, bend = invert(at, x, value, slope, bend, ratio)
            return value, slope, bend
        target, limit = at - miss / ratio, MOST_GROWTH * (1.0 + abs(at))
        if high - low == math.inf:
            target = at - math.copysign(min(abs(miss / ratio), limit), miss)
        elif not (low < target < high and abs(target - at) < 0.5 * before_last):
            target = midpoint(low, high)
        at, last, before_last = target, abs(target - at), last
    return math.nan, math.nan, math.nan


def _parent(settings: Floats, position: float) -> Triple:
    """`_solve`, continued towards a wall by the logarithmic barrier that V has there."""
    low, high, nearest = settings[LOW], settings[HIGH], settings[REACH]
    if not low < position < high:
        return math.inf, (-math.inf if position <= low else math.inf), math.inf
    wall = low if position - low < high - position else high
    distance = position - wall
    if abs(distance) >= nearest:
        return _solve(settings, position)
    reach = math.copysign(nearest, distance)
    value, slope, _ = _solve(settings, wall + reach)
    strength = slope * reach
    value += strength * math.log(distance / reach)
    return value, strength / distance, -strength / distance / distance


def parent_functions(online: Online, kernel: Kernel) -> dict[str, Any]:
    """Scalar code for ``values(λ) -> (V, V′, V″)`` and ``bounds(order, low, high)``.

    They come under the names by which lowered code calls them. `kernel` evaluates `online`.
    """
    x, (left, right) = float(online.x), map(float, online.domain)
    reach = NEAREST * min(online.scale, right - left)
    settings = np.array([x, left, right, reach, kernel.address, *kernel.data])
    grid = np.array(online.grid(100))
    table = np.vstack([grid, evaluate_many(kernel, grid, np.array([x]))]).T
    found = enumerate(online.turns(table.tolist()))
    # Each turn of V, V′ or V″ has that order, the ends of a bracket, and the extreme value.
    turns = np.array([[order, *turn] for order, each in found for turn in each], float).ravel()
    size = turns.size

    def values(position: float) -> Triple:
        return _parent(settings, position)

    def bounds(order: int, low: float, high: float) -> tuple[float, float]:
        a, b = values(low)[order], values(high)[order]
        if math.isnan(a) or math.isnan(b):
            return -math.inf, math.inf
        least, most = min(a, b), max(a, b)
        for i in range(0, size, 4):
            if turns[i] == order and turns[i + 1] <= high and low <= turns[i + 2]:
                least, most = min(least, turns[i + 3]), max(most, turns[i + 3])
        return least, most

    return {f"values_{online.tag}": values, f"bounds_{online.tag}": bounds}
