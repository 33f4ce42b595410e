"""Minima among the weights of one fixed norm. That set is not convex, so they are searched for."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg import eigh

from numerics.core.checks import Floats
from numerics.model.leverage import gram
from numerics.offline.sample.hessian import inverse_of
from numerics.offline.sample.lagrangian import (
    ENERGY_ROUNDING,
    MOST_NEWTON_STEPS,
    TOLERANCE,
    Iterate,
    Lagrangian,
    Optimum,
)
from numerics.offline.sample.objective import Objective
from numerics.offline.sample.terms import Term
from theory.errors import ConvergenceError, EquilearnError, UnsupportedError

RANDOM_STARTS = 4
CLEARANCE = 1e-3  # how far inside its walls a Markov chain begins
LEAST_DAMPING = 1e-9  # relative to the Hessian; a downward curvature below this counts as none


class OnSphere(Lagrangian):
    """The method of multipliers, with Newton steps along the sphere of an objective's norm."""

    def __init__(self, terms: Sequence[Term], objective: Objective) -> None:
        super().__init__(terms, objective.ridges, convex=False)
        self.is_weight = np.arange(len(objective.ridges)) < objective.dim  # and not the intercept
        self.radius = (objective.model.norm or 1.0) * math.sqrt(objective.dim)
        self.is_saddle = False
        if objective.loss.plunges and not terms[0].has_corners:
            self.shares[self.spans[0]] = 0.0  # At an outlier, such a V has no effective potential.

    def point(self, weights: Floats) -> Iterate:
        """The nearest point on the sphere."""
        stretch = self.radius / np.linalg.norm(weights[self.is_weight])
        weights = np.where(self.is_weight, stretch * weights, weights)
        return self.at(weights, self.rows.matrix @ weights)

    def derivatives(self, point: Iterate) -> tuple[Floats, Floats, float]:
        """The energy's gradient and Hessian under the ridge that holds the norm, and that ridge."""
        pulls = point.forces @ self.rows.matrix
        weights = np.where(self.is_weight, point.weights, 0.0)
        ridge = float(pulls @ weights) / self.radius**2
        hessian = np.triu(gram(self.rows.matrix, point.curvatures))
        hessian += np.triu(hessian, 1).T
        hessian[self.is_weight, self.is_weight] += ridge
        return ridge * weights - pulls, hessian, ridge

    def _minimise(self, point: Iterate) -> tuple[Iterate, bool]:
        """Newton's method, with as much damping as makes the energy fall (Levenberg's rule)."""
        point, damping = self.point(point.weights), 0.0
        for _ in range(MOST_NEWTON_STEPS):
            gradient, hessian, _ = self.derivatives(point)
            rounding = self.rows.rounding(point.weights)
            normal = np.where(self.is_weight, point.weights, 0.0) / self.radius
            # The gradient has the errors of the forces, and those of the ridge that they give.
            slack = TOLERANCE / 100 * np.abs(point.forces) + rounding * np.abs(point.curvatures)
            errors = slack @ np.abs(self.rows.matrix)
            errors += np.abs(normal) * (np.abs(normal) @ errors)
            # Across the sphere the Hessian is replaced by a spring, so that steps are tangent.
            image, size = hessian @ normal, np.abs(hessian).max()
            image -= (normal @ image + size) / 2 * normal
            hessian -= np.outer(image, normal) + np.outer(normal, image)
            if np.all(np.abs(gradient) <= errors):
                self.is_saddle = size > 0 and not inverse_of(hessian, LEAST_DAMPING * size)
                return point, True
            noise = ENERGY_ROUNDING * np.abs(point.values).sum() + rounding @ np.abs(point.forces)
            while math.isfinite(damping):
                if inverse := inverse_of(hessian.copy(), damping):
                    trial = self.point(point.weights - inverse(gradient))
                    if trial.energy <= point.energy + noise:
                        break
                damping = max(np.linalg.norm(gradient) / self.radius, 4 * damping)
            else:
                raise ConvergenceError("V overflows on this sphere. Use a smaller norm.")
            point, damping = trial, damping / 4
        raise ConvergenceError(
            f"No minimum on the sphere was reached in {MOST_NEWTON_STEPS} Newton steps. "
            "Standardise the features, or give another start."
        )

    def _is_saddle(self, point: Iterate) -> bool:
        return self.is_saddle


def on_sphere(objective: Objective, start: Floats | None) -> Optimum:
    """The minimum that descent reaches from `start`, or else the lowest from several starts."""
    if start is None and any(V.has_jump for V in objective.loss.potentials):
        raise UnsupportedError(
            "V jumps, so descent stops at once almost anywhere and no search finds its minimum. "
            "Use a continuous loss, or gibbs_sample at a large beta."
        )
    found: list[Optimum] = []
    for weights in _starts(objective) if start is None else [start]:
        problem = OnSphere(objective.costs, objective)
        try:
            found.append(problem.solve(weights))
        except EquilearnError as error:
            failure = error
            continue
        if _is_global(objective, problem, found[-1]):
            return found[-1]._replace(is_global=True)
    if found:
        return min(found, key=lambda each: sum(each.values))
    if any(cost.has_wall for cost in objective.costs):
        raise objective.no_room() from failure
    raise failure


def inside_walls(objective: Objective) -> Floats:
    """Weights on the sphere that are strictly inside the outermost walls of V and U."""
    walls = []
    for cost in objective.costs:
        wall = cost.walls()
        room = CLEARANCE * np.minimum(wall.high - wall.low, cost.scales)
        walls.append(replace(wall, low=wall.low + room, high=wall.high - room))
    try:
        return OnSphere(walls, objective).solve(np.ones(len(objective.ridges))).weights
    except EquilearnError as error:
        raise objective.no_room() from error


def _starts(objective: Objective) -> Iterator[Floats]:
    """The steepest descent from zero, the direction that curves down most, and random ones."""
    dim, problem = objective.dim, OnSphere([objective.loss], objective)
    origin = problem.at(objective.start(None), np.zeros(len(objective.rows.offsets)))
    gradient, hessian, _ = problem.derivatives(origin)
    gradient, hessian = np.nan_to_num(gradient), np.nan_to_num(hessian)  # V may be singular at 0.
    axis = eigh(hessian[:dim, :dim], subset_by_index=(0, 0))[1][:, 0]
    axis *= np.sign(axis[np.abs(axis).argmax()])
    others = np.random.default_rng(0).standard_normal((RANDOM_STARTS, dim))
    for weights in (-gradient[:dim], axis, -axis, *others):
        if weights.any():
            yield np.append(weights, origin.weights[dim:])


def _is_global(objective: Objective, problem: OnSphere, found: Optimum) -> bool:
    """Whether the energy is convex under the ridge that holds the norm, which proves it."""
    _, hessian, ridge = problem.derivatives(problem.point(found.weights))
    if all(V.is_quadratic for cost in objective.costs for V in cost.potentials):
        return bool(inverse_of(hessian, LEAST_DAMPING * np.abs(hessian).max()))
    return objective.is_convex and ridge >= 0
