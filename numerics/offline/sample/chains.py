"""Markov chains for the Gibbs distribution of an objective: their start, directions and prior."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import cholesky, solve_triangular
from scipy.special import ndtr, ndtri

from numerics.codegen import evaluate_many
from numerics.core.checks import Floats
from numerics.core.runs import Advance, timed_spans
from numerics.functions.programs import kernel_of, losses_at
from numerics.model.laws import Normal, Part
from numerics.offline.sample.hessian import gram_root
from numerics.offline.sample.objective import Objective
from numerics.offline.sample.slice_sampler import Target, Walkers, walk
from numerics.offline.sample.sphere import inside_walls
from theory import Potential
from theory.errors import InputError, UnsupportedError

WARM_UP = (0.05, 0.05, 0.1, 0.1, 0.2)  # windows, as shares of the draws
SHORTEST_WINDOW = 10
FIRST_CALL = 200_000  # examples × steps in the first compiled call, before its speed is known
DISTANCES = np.geomspace(1e-6, 1e6, 121)  # at which a penalty is probed for its width
LEAST_SCALE = 1e-12  # keeps the directions of a chain that has not moved from vanishing
SCORES = np.sinh(np.linspace(0, math.asinh(37), 600))  # A normal tail underflows beyond 37.
FAR_SCORE = 1e6  # stands for the infinite score at the end of a distribution's range
WALL = 40.0  # Under a prior a wall has this height in βV, so that hotter walkers can cross it.
GRAIN = 2.0**20  # It rounds a margin to about 10⁻¹⁰.


class Sampler:
    """What all chains of one objective share."""

    def __init__(self, objective: Objective, start: ArrayLike | None) -> None:
        model, costs, dim = objective.model, objective.costs, objective.dim
        self.beta, self.size = float(model.loss.beta), len(objective.loss.scales)
        self.model = model
        parts, precisions = model.prior.parts, self.beta * objective.ridges
        match parts:
            case [Part(_, Normal(0, deviation))]:  # That is a ridge.
                precisions[:dim], parts = deviation**-2, []
        self.has_table = bool(parts)
        has_wall = any(cost.has_wall for cost in costs)
        if self.has_table or model.norm:
            precisions[:dim] = (model.norm or 1.0) ** -2
        matrix = np.vstack([cost.rows.matrix / cost.scales[:, None] for cost in costs])
        scores, quantiles = quantile_table(parts)
        self.target = Target(
            potential=kernel_of(model.potential.value),
            penalty=kernel_of(costs[-1].effective.potential.value),
            size=self.size,
            dim=dim,
            matrix=matrix,
            offsets=np.hstack([cost.rows.offsets / cost.scales for cost in costs]),
            labels=np.append(objective.examples.labels, np.zeros(len(matrix) - self.size)),
            precisions=precisions,
            scores=scores,
            quantiles=quantiles,
            has_norm=bool(model.norm),
            wall=WALL / self.beta if parts and has_wall else math.inf,
            grain=GRAIN if parts and (has_wall or model.potential.has_jump) else 0.0,
        )
        self.origin = self._origin(objective, start)
        self.scatters = start is None and (self.has_table or not has_wall)
        # Where V is flat on one side, an outlier is only a wall. Elsewhere it narrows the weights.
        felt = matrix[: self.size] if objective.loss.far_slopes.all() else objective.rows.matrix
        self.felt = np.vstack([felt, matrix[self.size :]])
        rough = precisions.copy()  # of each weight, for the first directions
        if U := model.prior.penalty:
            rough[:dim] += _width(U, self.beta, self.origin[0]) ** -2
        self.directions = np.eye(len(rough))
        if not self.has_table:
            root = gram_root(max(self.beta, 1.0) ** 0.5 * felt, rough)
            self.directions = solve_triangular(root, self.directions).T

    def _origin(self, objective: Objective, start: ArrayLike | None) -> Floats:
        """A position of finite energy, or under a prior of any energy."""
        weights, target = objective.start(start), self.target
        if self.has_table:  # An atom's score is the middle of its interval.
            last, own = target.scores.size - 1, weights[: target.dim]
            ends = [np.searchsorted(target.quantiles, own, side) for side in ("left", "right")]
            own[:] = target.scores[np.clip([ends[0], ends[1] - 1], 1, last - 1)].mean(axis=0)
            return weights
        if self.model.norm and start is not None:
            weights *= self.model.norm / np.sqrt(np.mean(weights[: target.dim] ** 2))
        for cost, name in zip(objective.costs, ("V", "the penalty"), strict=False):
            if start is None and any(map(_has_inner_wall, cost.potentials)):
                raise UnsupportedError(
                    f"The walls of {name} split the weights into separate regions, between which a "
                    "chain cannot be relied on to move. Pass start= to sample around one of them."
                )
            arguments = cost.rows.stabilities(weights) / cost.scales
            if start is not None and not np.isfinite(cost.plain(arguments)[0]).all():
                raise InputError(
                    f"The energy is infinite at start. Begin inside the walls of {name}."
                )
        if start is not None or not any(cost.has_wall for cost in objective.costs):
            return weights
        return inside_walls(objective) if self.model.norm else objective.require_room()

    def chain(
        self, draws: int, thinning: int, rungs: int, rng: np.random.Generator, advance: Advance
    ) -> Floats:
        """The draws of one chain, which has a walker at each of `rungs` temperatures."""
        target, directions, size = self.target, self.directions, len(self.origin)
        positions = np.tile(self.origin, (rungs, 1))
        if self.scatters:  # Chains that begin apart can find different modes.
            positions = rng.standard_normal(positions.shape) @ directions
            if target.has_norm:
                positions /= np.sqrt(target.precisions @ positions[0] ** 2 / target.dim)
            elif not self.has_table:  # The margins are then of order one.
                positions /= np.sqrt(np.mean((self.felt @ positions[0]) ** 2)) or 1.0
        # The energy varies by about √N/β, so that walkers at these β can still change places.
        betas = self.beta * np.exp(-2 * np.arange(rungs) / math.sqrt(size))
        walkers = Walkers(betas, positions, np.full(rungs, np.inf), np.empty(len(target.matrix)))
        counts = [*(max(SHORTEST_WINDOW, round(share * draws)) for share in WARM_UP), draws]
        samples, steps = np.empty((0, size)), thinning * rungs * size
        for count in counts:
            directions = np.ascontiguousarray(self._adapted(directions, samples))
            samples, moves = np.empty((count, size)), directions @ target.matrix.T
            for span in timed_spans(0, count * steps, initial=1 + FIRST_CALL // moves.shape[1]):
                walk(target, walkers, directions, moves, thinning, span, rng, samples)
                advance(len(range(*span)) / steps / sum(counts))
        return samples

    def _adapted(self, directions: Floats, samples: Floats) -> Floats:
        """Fit the directions to recent draws, trusting few draws for little more than scale.

        They are the rows of a square root of the covariance. Under a prior they stay the axes.
        """
        count, size = samples.shape
        if not count:
            return directions
        if self.has_table:
            widths = samples.std(axis=0).clip(LEAST_SCALE)
            return np.diag(np.where(np.arange(size) < self.target.dim, 1.0, widths))
        steps = np.linalg.solve(directions.T, (samples - samples.mean(axis=0)).T)
        covariance = steps @ steps.T / count
        scale = max(float(np.median(covariance.diagonal())), LEAST_SCALE)
        trust = count / (count + 10 * size)
        return cholesky(trust * covariance + (1 - trust) * scale * np.eye(size)) @ directions

    def losses(self, samples: Floats) -> Floats:
        """The mean of V at each draw."""
        target, size, means = self.target, self.size, []
        draws = samples.reshape(-1, samples.shape[-1])
        for some in np.array_split(draws, 1 + len(draws) * size // FIRST_CALL):
            t = (some @ target.matrix[:size].T + target.offsets[:size] + target.grain).ravel()
            labels = np.tile(target.labels[:size], len(some))
            values = evaluate_many(target.potential, t - target.grain, np.ones(1), labels)[0]
            means.append(values.reshape(-1, size).mean(axis=1))
        return np.concatenate(means).reshape(samples.shape[:-1])

    def is_even(self, samples: Floats) -> bool:
        """Whether the distribution is the same for −w as for w, to judge by these draws."""
        U, quantiles = self.model.prior.penalty, self.target.quantiles
        weights = samples[:, : self.target.dim].ravel()
        return (
            np.allclose(self.losses(samples), self.losses(-samples))
            and np.allclose(quantiles, -quantiles[::-1])
            and np.allclose(self.target.scores, -self.target.scores[::-1])
            and (U is None or np.allclose(losses_at(U, weights), losses_at(U, -weights)))
        )


def quantile_table(parts: list[Part]) -> tuple[Floats, Floats]:
    """Normal scores in order, and the quantile of a mixture at each. An atom has two."""
    if not parts:
        return np.empty(0), np.empty(0)
    with np.errstate(all="ignore"):  # SciPy's formulas overflow far out in the tails.
        points = np.unique(np.hstack([_quantiles(part.law) for part in parts]))
        points = points[np.isfinite(points)]
        below, above = np.sum([part.share * _tails(part.law, points) for part in parts], axis=0)
    scores = np.where(below < above, ndtri(below), -ndtri(above))
    scores = np.maximum.accumulate(scores.clip(-FAR_SCORE, FAR_SCORE))  # in spite of rounding
    knots = np.unique(np.column_stack([scores, points.repeat(2)]), axis=0)
    return knots[:, 0].copy(), knots[:, 1].copy()


def _quantiles(law: Any) -> Floats:
    """Points that cover one part of a mixture."""
    if isinstance(law, Normal):
        return law.mean + law.deviation * np.append(-SCORES, SCORES)
    return np.append(*(f(ndtr(-SCORES), *law.parameters) for f in (law.family.ppf, law.family.isf)))


def _tails(law: Any, points: Floats) -> Floats:
    """The probability below and that above, just before and just after each point."""
    twice = points.repeat(2)
    if not isinstance(law, Normal):
        return np.array([law.family.cdf(twice, *law.parameters), law.sf(twice)])
    if not law.deviation:
        twice = np.nextafter(points[:, None], [-np.inf, np.inf]).ravel()
    return np.array([Normal(-law.mean, law.deviation).sf(-twice), law.sf(twice)])


def _has_inner_wall(V: Potential) -> bool:
    """Whether V is infinite somewhere between two places where it is finite."""
    low, high = V.support
    return any(piece.is_wall and low < piece.upper < high for piece in V.pieces)


def _width(U: Potential, beta: float, inside: float) -> float:
    """Roughly how far a weight ranges under exp(−βU) alone, from a point `inside` its walls."""
    points = inside + np.concatenate([-DISTANCES, DISTANCES])
    energies = beta * losses_at(U, points)
    return max(float(np.ptp(points[energies <= energies.min() + 1])) / 2, DISTANCES[0])
