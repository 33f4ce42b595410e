"""Compiled values and bounds of an off-line parent, from the kernel of its on-line potential."""

import math
from typing import Any

import numpy as np
from numba import njit

from numerics.backends.kernel import Kernel, evaluate, evaluate_many
from numerics.core.checks import Floats
from numerics.envelope.minima import EPSILON, compiled, midpoint
from theory.inverse import Online, invert

NEAREST = 1e-4  # Nearer to a wall than this, in units of E's scale, t − xE′ has lost its digits.
LARGEST_MISS = 1e-8  # If t − xE′ misses λ by a larger share, it jumps over λ.
MOST_GROWTH = 1e3  # Until the root is bracketed, a step multiplies |t| by no more than this.
MOST_STEPS = 400
Triple = tuple[float, float, float]

_inverse = compiled(invert)


@compiled
def _solve(kernel: Kernel, x: float, position: float) -> Triple:
    """V, V′ and V″, from the t at which t − x E′(t) is `position`."""
    at, low, high = position, -math.inf, math.inf
    last = before_last = math.inf
    for _ in range(MOST_STEPS):
        value, slope, bend, ratio = evaluate(kernel, at, x)
        miss = (at - position) - x * slope
        if math.isnan(miss):
            break
        low, high = (at, high) if miss < 0.0 else (low, at)
        stuck = high - low <= 4.0 * EPSILON * abs(at)
        if stuck or abs(miss) <= 4.0 * EPSILON * (abs(at) + abs(position)):
            if abs(miss) > LARGEST_MISS * (abs(at) + abs(position)):  # t is on a concave kink.
                slope, bend, ratio = (at - position) / x, -1.0, x
            return _inverse(at, x, value, slope, bend, ratio)[1:]
        target, limit = at - miss / ratio, MOST_GROWTH * (1.0 + abs(at))
        if high - low == math.inf:
            target = at - math.copysign(min(abs(miss / ratio), limit), miss)
        elif not (low < target < high and abs(target - at) < 0.5 * before_last):
            target = midpoint(low, high)
        at, last, before_last = target, abs(target - at), last
    return math.nan, math.nan, math.nan


@compiled
def _parent(kernel: Kernel, settings: Floats, position: float) -> Triple:
    """`_solve`, continued towards a wall by the logarithmic barrier that V has there."""
    x, low, high, nearest = settings[0], settings[1], settings[2], settings[3]
    if not low < position < high:
        return math.inf, (-math.inf if position <= low else math.inf), math.inf
    wall = low if position - low < high - position else high
    distance = position - wall
    if abs(distance) >= nearest:
        return _solve(kernel, x, position)
    reach = math.copysign(nearest, distance)
    value, slope, _ = _solve(kernel, x, wall + reach)
    strength = slope * reach
    value += strength * math.log(distance / reach)
    return value, strength / distance, -strength / distance / distance


@compiled
def _bounds(
    kernel: Kernel, settings: Floats, turns: Floats, order: int, low: float, high: float
) -> tuple[float, float]:
    a, b = _parent(kernel, settings, low)[order], _parent(kernel, settings, high)[order]
    if math.isnan(a) or math.isnan(b):
        return -math.inf, math.inf
    least, most = min(a, b), max(a, b)
    for turn in turns:
        if turn[0] == order and turn[1] <= high and low <= turn[2]:
            least, most = min(least, turn[3]), max(most, turn[3])
    return least, most


def parent_functions(online: Online, kernel: Kernel) -> dict[str, Any]:
    """Compiled ``values(λ) -> (V, V′, V″)`` and ``bounds(order, low, high)``.

    They come under the names by which lowered code calls them. `kernel` evaluates `online`.
    """
    address, data = kernel.address, np.append(kernel.data, 0.0)
    low, high = map(float, online.domain)
    settings = np.array([float(online.x), low, high, NEAREST * min(online.scale, high - low)])
    grid = np.array(online.grid(100))
    table = np.vstack([grid, evaluate_many(kernel, grid, np.full_like(grid, settings[0]))]).T
    found = enumerate(online.turns(table.tolist()))
    turns = np.array([[-1, 0, 0, 0], *([order, *turn] for order, each in found for turn in each)])
    turns = turns.astype(float)

    @njit
    def values(position: float) -> Triple:
        return _parent(Kernel(address, data), settings, position)

    @njit
    def bounds(order: float, low: float, high: float) -> tuple[float, float]:
        return _bounds(Kernel(address, data), settings, turns, int(order), low, high)

    return {f"values_{online.tag}": values, f"bounds_{online.tag}": bounds}
