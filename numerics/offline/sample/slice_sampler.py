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


@cached_jit()
def _quantile(target: Target, score: float) -> float:
    scores, quantiles = target.scores, target.quantiles
    k = min(max(np.searchsorted(scores, score), 1), scores.size - 1)
    share = (score - scores[k - 1]) / (scores[k] - scores[k - 1])
    return quantiles[k - 1] + share * (quantiles[k] - quantiles[k - 1])


@cached_jit()
def _weight(target: Target, position: Floats, i: int, step: float) -> float:
    """The weight of coordinate i after a step in it, before a norm scales it."""
    if target.scores.size and i < target.dim:
        return _quantile(target, position[i] + step)
    return position[i] + step


@cached_jit()
def energy(target: Target, fields: Floats, move: Floats, step: float, stretch: float) -> float:
    """ΣV + ΣU, a `step` along one direction."""
    total, offsets, labels = 0.0, target.offsets, target.labels
    for kernel, rows in (
        (target.penalty, range(target.size, fields.size)),
        (target.potential, range(target.size)),
    ):
        for row in rows:
            argument = stretch * (fields[row] + step * move[row]) + offsets[row]
            argument = argument + target.grain - target.grain
            value = evaluate(kernel, argument, 1.0, labels[row])[0]
            total += value if value < math.inf else target.wall  # It is NaN inside a wall.
            if total == math.inf:
                return total
    return total


@cached_jit()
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
        losses = energy(target, fields, move, shift, stretch) if shift else loss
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


@cached_jit()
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


@cached_jit()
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

    `moves[k]` is the change of the fields along `directions[k]`. Each sweep begins with a step
    along the ray, and ends with an offer to change places with the next colder walker (parallel
    tempering). `samples` receives the first walker's weights after every `thinning` sweeps.
    """
    betas, positions, losses, fields = walkers
    for step in range(span[0], span[1]):
        sweep, k = divmod(step, len(directions))
        rung, sample = betas.size - 1 - sweep % betas.size, samples[sweep // betas.size // thinning]
        if k == 0:  # The fields are computed afresh, since the ray multiplies their errors.
            stretch = _refresh(target, positions[rung], fields, sample)
            losses[rung] = energy(target, fields, fields, 0.0, stretch)
        for j in range(-1 if k == 0 and not target.scores.size else k, k + 1):
            direction, move = (positions[rung], fields) if j < 0 else (directions[j], moves[j])
            _slice(target, walkers, rung, j, direction, move, rng)
        if k < len(directions) - 1:
            continue
        if rung == 0:
            _refresh(target, positions[0], fields[:0], sample)
        elif math.log(1 - rng.random()) < (betas[rung - 1] - betas[rung]) * (
            losses[rung - 1] - losses[rung]
        ):
            for i in range(sample.size):
                positions[rung, i], positions[rung - 1, i] = (
                    positions[rung - 1, i],
                    positions[rung, i],
                )
            losses[rung], losses[rung - 1] = losses[rung - 1], losses[rung]
