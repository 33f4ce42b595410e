"""Slice sampling of the Gibbs distribution along fixed directions and along the weights' own ray.

A slice sampler needs only values of V, so kinks, jumps and walls are all the same to it.
"""

import math
from typing import NamedTuple

import numpy as np

from numerics.backends.kernel import Kernel, evaluate
from numerics.core.caching import cached_jit
from numerics.core.checks import Floats

WIDTH = 4.0  # of the first bracket, in standard deviations
MOST_WIDENINGS = 16
MOST_SHRINKS = 200


class Walker(NamedTuple):
    """A distribution, and a point that moves through it in place.

    The first `size` rows of the matrix are examples. Any further rows are the penalty's weights.
    """

    potential: Kernel
    penalty: Kernel
    size: int
    beta: float
    ridges: Floats
    matrix: Floats
    offsets: Floats
    weights: Floats
    stabilities: Floats


@cached_jit()
def _sum(kernel: Kernel, stabilities: Floats, move: Floats, step: float) -> float:
    """The sum of one potential, a `step` along one direction."""
    total = 0.0
    for example in range(stabilities.size):
        total += evaluate(kernel, stabilities[example] + step * move[example], 1.0)[0]
        if not total < math.inf:  # NaN inside a wall
            return math.inf
    return total


@cached_jit()
def _loss(walker: Walker, move: Floats, step: float) -> float:
    """ΣV + ΣU, a `step` along one direction."""
    size, stabilities = walker.size, walker.stabilities
    total = _sum(walker.penalty, stabilities[size:], move[size:], step)
    if total < math.inf:
        total += _sum(walker.potential, stabilities[:size], move[:size], step)
    return total


@cached_jit()
def _slice(
    walker: Walker,
    direction: Floats,
    move: Floats,
    radial: bool,
    loss: float,
    rng: np.random.Generator,
) -> float:
    """Resample along one line, and return the new ΣV + ΣU. `move` is the rows' direction."""
    beta, ridges = walker.beta, walker.ridges
    weights, stabilities = walker.weights, walker.stabilities
    linear = square = 0.0
    for i in range(weights.size):
        linear += ridges[i] * weights[i] * direction[i]
        square += ridges[i] * direction[i] ** 2 / 2
    root = math.sqrt(weights.size)

    def probe(place: float) -> tuple[float, float, float]:
        """Along the ray, `place` is √N times the logarithm of the stretch, and volume counts."""
        step = math.expm1(place / root) if radial else place
        losses = _loss(walker, move, step)
        entropy = root * place if radial else 0.0
        return losses + step * (linear + step * square) - entropy / beta, losses, step

    level = loss - math.log(1 - rng.random()) / beta
    low = -WIDTH * rng.random()
    high = low + WIDTH
    leftwards = int((MOST_WIDENINGS + 1) * rng.random())  # a random split keeps detailed balance
    for _ in range(leftwards):
        if probe(low)[0] > level:
            break
        low -= WIDTH
    for _ in range(MOST_WIDENINGS - leftwards):
        if probe(high)[0] > level:
            break
        high += WIDTH
    for _ in range(MOST_SHRINKS):
        place = low + (high - low) * rng.random()
        energy, losses, step = probe(place)
        if energy <= level:
            for i in range(weights.size):
                weights[i] += step * direction[i]
            for example in range(stabilities.size):
                stabilities[example] += step * move[example]
            return losses
        if place < 0:
            low = place
        else:
            high = place
    return loss


@cached_jit()
def walk(
    walker: Walker,
    directions: Floats,
    moves: Floats,
    thinning: int,
    span: tuple[int, int],
    rng: np.random.Generator,
    samples: Floats,
    losses: Floats,
) -> None:
    """Take the steps in ``range(*span)``, along each of the `directions` in turn.

    `moves[k]` is the change of the stabilities along `directions[k]`. Each sweep begins with a step
    along the ray. After every `thinning` sweeps, `samples` receives the weights and `losses` ΣV.
    """
    weights, stabilities = walker.weights, walker.stabilities
    fields = np.empty(stabilities.size)
    loss = _loss(walker, moves[0], 0.0) if span[0] % len(directions) else 0.0
    for step in range(span[0], span[1]):
        sweep, k = divmod(step, len(directions))
        if k == 0:  # The stabilities are computed afresh, since stretching multiplies their errors.
            for example in range(fields.size):
                field = 0.0
                for i in range(weights.size):
                    field += walker.matrix[example, i] * weights[i]
                fields[example], stabilities[example] = field, field + walker.offsets[example]
            loss = _loss(walker, moves[0], 0.0)
        for j in range(-1 if k == 0 else k, k + 1):
            direction, move = (weights, fields) if j < 0 else (directions[j], moves[j])
            loss = _slice(walker, direction, move, j < 0, loss, rng)
        if k == len(directions) - 1:
            losses[sweep // thinning] = _sum(
                walker.potential, stabilities[: walker.size], fields, 0.0
            )
            for i in range(weights.size):
                samples[sweep // thinning, i] = weights[i]
