"""Slice sampling of the Gibbs distribution along fixed directions and along the walker's own ray.

A slice sampler needs only values of V, so kinks, jumps and walls are all the same to it.

The walker's position is mostly the weights themselves. Under a prior it holds their normal scores,
of which the weights are the quantiles, so that an atom becomes an interval. At a fixed norm the
weights are the position scaled to that norm. In both cases the position has a normal prior.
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

# Nothing here allocates, and counting the references to arrays would cost more than a small sum.
compiled = cached_jit(_nrt=False, error_model="numpy")


class Target(NamedTuple):
    """A distribution of `dim` weights and any intercept.

    Attributes:
        size: So many rows of the matrix are examples. Any further rows are the penalty's weights.
        precisions: Those of the position's normal prior.
        scores, quantiles: The table of a prior, or nothing.
        wall: What an example inside a wall costs.
        grain: Adding and subtracting it rounds a margin, so that a sum of atoms can hit a jump.
    """

    potential: Kernel
    penalty: Kernel
    size: int
    dim: int
    matrix: Floats
    offsets: Floats
    labels: Floats
    precisions: Floats
    scores: Floats
    quantiles: Floats
    has_norm: bool
    wall: float
    grain: float


class Walkers(NamedTuple):
    """A position and its ΣV + ΣU at each β. The first is sampled, and the others help it to mix.

    `fields` are the rows times the weights of the one that is moving, before a norm scales them.
    """

    betas: Floats
    positions: Floats
    losses: Floats
    fields: Floats


@compiled
def _weight(target: Target, position: Floats, i: int, step: float) -> float:
    """The weight of coordinate i after a step in it, before a norm scales it."""
    scores, quantiles, score = target.scores, target.quantiles, position[i] + step
    if not scores.size or i >= target.dim:
        return score
    low, high = 0, scores.size - 1
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if scores[middle] < score else (low, middle)
    share = (score - scores[low]) / (scores[high] - scores[low])
    return quantiles[low] + share * (quantiles[high] - quantiles[low])


@compiled
def _loss(target: Target, fields: Floats, move: Floats, step: float, stretch: float) -> float:
    """ΣV + ΣU, a `step` along one direction."""
    offsets, labels, grain, wall = target.offsets, target.labels, target.grain, target.wall
    total = 0.0
    kernel, first, last = target.penalty, target.size, fields.size  # Its walls end a sum soonest.
    for _ in range(2):
        for row in range(np.uint64(first), np.uint64(last)):  # No index can be negative.
            argument = stretch * (fields[row] + step * move[row]) + offsets[row] + grain - grain
            value = evaluate(kernel, argument, 1.0, labels[row])[0]
            total += value if value < math.inf else wall  # It is NaN inside a wall.
            if total == math.inf:
                return total
        kernel, first, last = target.potential, 0, target.size
    return total


@compiled
def _slice(
    target: Target,
    walkers: Walkers,
    rung: int,
    k: int,
    direction: Floats,
    move: Floats,
    rng: np.random.Generator,
) -> None:
    """Resample along direction k, or along the ray if k < 0. `move` is the rows' direction."""
    beta, position, fields = walkers.betas[rung], walkers.positions[rung], walkers.fields
    loss, root = walkers.losses[rung], math.sqrt(position.size)
    constant = linear = square = 0.0
    for i in range(position.size):
        constant += target.precisions[i] * position[i] ** 2 / 2
        linear += target.precisions[i] * position[i] * direction[i]
        square += target.precisions[i] * direction[i] ** 2 / 2

    def probe(place: float) -> tuple[float, float, float, float]:
        """Along the ray, `place` is √N times the logarithm of the scale, and volume counts."""
        step = shift = math.expm1(place / root) if k < 0 else place
        rise, stretch = step * (linear + step * square), 1.0
        entropy = root * place if k < 0 else 0.0
        if target.has_norm:  # The intercept is scaled too, which its flat prior must make up for.
            stretch = math.sqrt(target.dim / 2 / (constant + rise))
            entropy -= (position.size - target.dim) * math.log1p(rise / constant) / 2
        if target.scores.size:  # Under a prior, direction k changes coordinate k alone.
            moved = _weight(target, position, k, step * direction[k])
            shift = (moved - _weight(target, position, k, 0.0)) / direction[k]
        losses = _loss(target, fields, move, shift, stretch) if shift else loss
        return beta * losses + rise - entropy, losses, step, shift

    level = beta * loss - math.log(1 - rng.random())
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
        height, losses, step, shift = probe(place)
        if height <= level:
            for i in range(position.size):
                position[i] += step * direction[i]
            for row in range(fields.size):
                fields[row] += shift * move[row]
            walkers.losses[rung] = losses
            return
        if place < 0:
            low = place
        else:
            high = place


@compiled
def _refresh(target: Target, position: Floats, fields: Floats, weights: Floats) -> float:
    """Fill in the `fields` and the `weights` of a position. Return the scaling to a fixed norm."""
    square = 0.0
    for i in range(position.size):
        weights[i] = _weight(target, position, i, 0.0)
        square += target.precisions[i] * position[i] ** 2
    for row in range(fields.size):
        fields[row] = 0.0
        for i in range(position.size):
            fields[row] += target.matrix[row, i] * weights[i]
    stretch = math.sqrt(target.dim / square) if target.has_norm else 1.0
    for i in range(position.size):
        weights[i] *= stretch
    return stretch


@compiled
def walk(
    target: Target,
    walkers: Walkers,
    directions: Floats,
    moves: Floats,
    thinning: int,
    span: tuple[int, int],
    rng: np.random.Generator,
    samples: Floats,
) -> None:
    """Take the steps in ``range(*span)``: along each of the `directions`, for each of the walkers.

    `moves[k]` is the change of the fields along `directions[k]`. Without a prior's table, a sweep
    begins with a step along the ray. It ends with an offer to change places with the next colder
    walker (parallel tempering). Every `thinning` sweeps, `samples` receives the coldest's weights.
    """
    betas, positions, losses, fields = walkers
    for step in range(span[0], span[1]):
        sweep, k = divmod(step, len(directions))
        rung = betas.size - 1 - sweep % betas.size  # The hottest goes first.
        sample = samples[sweep // betas.size // thinning]
        if k == 0:  # The fields are computed afresh, since the ray multiplies their errors.
            stretch = _refresh(target, positions[rung], fields, sample)
            losses[rung] = _loss(target, fields, fields, 0.0, stretch)
        takes_ray = k == 0 and not target.scores.size
        for j in range(-1 if takes_ray else k, k + 1):
            direction, move = (positions[rung], fields) if j < 0 else (directions[j], moves[j])
            _slice(target, walkers, rung, j, direction, move, rng)
        if k < len(directions) - 1:
            continue
        if rung == 0:
            _refresh(target, positions[0], fields[:0], sample)
            continue
        cold = rung - 1
        if math.log(1 - rng.random()) < (betas[cold] - betas[rung]) * (losses[cold] - losses[rung]):
            losses[rung], losses[cold] = losses[cold], losses[rung]
            for i in range(sample.size):
                positions[rung, i], positions[cold, i] = positions[cold, i], positions[rung, i]
