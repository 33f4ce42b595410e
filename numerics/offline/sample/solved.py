"""The minimum of an objective by the method that suits it, and what follows from that minimum."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import sympy as sp

from numerics.codegen import evaluate_many
from numerics.core.checks import Floats
from numerics.model.model import VANISHING
from numerics.offline.sample.lagrangian import Lagrangian, Optimum
from numerics.offline.sample.objective import Objective
from numerics.offline.sample.rows import Rows, Span
from numerics.offline.sample.sphere import on_sphere
from numerics.offline.sample.terms import ONE, corners, plain_kernel
from numerics.offline.sample.ties import (
    central_intercept,
    least_norm,
    on_corners,
    snapped,
    vanishing_ridge,
)
from numerics.offline.sample.working_set import WorkingSet
from theory.errors import ConvergenceError, UnsupportedError

TRIAL_ACCURACY = 1e-6
"""That of a fit which only yields left-out scores."""


class LocalForm(NamedTuple):
    """The energy to second order around its minimum, in the units of the data.

    Attributes:
        rows: The derivative of each example's argument of V by the weights and the intercept.
        centre: What was subtracted from the inputs, if there is an intercept.
        stabilities, values, forces: That argument, V, and −V′ or the multiplier on a corner.
        curvatures: V″, which is infinite for an example that a kink or a wall holds.
        weight_curvatures: ridge + U″ in the same sense, and 0 for the intercept.
    """

    rows: Rows
    centre: Floats
    stabilities: Floats
    values: Floats
    forces: Floats
    curvatures: Floats
    weight_curvatures: Floats


@dataclass(frozen=True, eq=False)
class Solved:
    """An objective and its minimum."""

    objective: Objective
    solution: Optimum

    @property
    def stabilities(self) -> Floats:
        """Each example's argument of V."""
        return self.objective.rows.stabilities(self.solution.weights) / self.objective.loss.scales

    def local_form(self) -> LocalForm:
        """The derivatives of the energy at the minimum."""
        objective, found, loss = self.objective, self.solution, self.objective.loss
        rows, bends = objective.rows, objective.ridges.copy()
        if U := objective.model.prior.penalty:
            own = found.weights[: objective.dim]
            smooth = evaluate_many(plain_kernel(U.effective(beta=sp.oo)), own, ONE)[2]
            bends[: objective.dim] += np.where(np.isin(own, corners(U)), np.inf, smooth)
        # V is read inside its walls, which rounding may have let an example pass.
        walls, stabilities = loss.walls(), self.stabilities
        inside = np.nextafter([walls.low, walls.high] / loss.scales, [[np.inf], [-np.inf]])
        if rows.has_outliers:
            rows = replace(rows, matrix=rows.matrix / loss.scales[:, None])
        return LocalForm(
            rows=rows,
            centre=objective.centre,
            stabilities=stabilities,
            values=loss.plain(stabilities.clip(*inside))[0],
            forces=found.forces[0] * loss.scales,
            curvatures=found.curvatures * loss.scales**2,
            weight_curvatures=bends,
        )

    def stability_without(self, row: int) -> float:
        """An example's argument of V under the fit of all the others."""
        whole, found = self.objective, self.solution
        kept = np.arange(len(whole.rows.offsets)) != row
        rest = replace(whole, rows=whole.rows.select(kept), examples=whole.examples.select(kept))
        rest = replace(rest, accuracy=TRIAL_ACCURACY)
        near = found._replace(forces=[found.forces[0][kept], *found.forces[1:]], hessian=None)
        return float(Solved(whole, solve(rest, found.weights, near).solution).stabilities[row])


def solve(objective: Objective, start: Floats | None, near: Optimum | None = None) -> Solved:
    """Minimise an objective. The solution of a `near` one with the same rows saves work."""
    model, U = objective.model, objective.model.prior.penalty
    objective.require_intercept()
    is_vanishing = model.prior.ridge == VANISHING
    if not (model.norm or objective.is_convex) and (start is None or is_vanishing):
        objective.require_floor()
        culprit = model.potential if U is None or U.is_convex else U
        raise UnsupportedError(
            f"{culprit!r} is not known to be convex, so no method here finds the global minimum. "
            "For a local one, pass start= (the minimum of a convex potential is a good one) and a "
            "number for the ridge. With norm=, several starts are searched."
        )
    weights = objective.start(None) if start is None else start
    if model.norm:
        found = on_sphere(objective, start)
        if objective.penalty:
            found = found._replace(weights=snapped(objective.penalty, found))
    elif is_vanishing:
        found = vanishing_ridge(objective, objective.start(None))
    elif U and corners(U) and objective.is_convex and objective.loss.is_smooth:
        found = WorkingSet(objective, U, near and near.hessian).minimum(weights, _minimum)
    else:
        found = _minimum(objective, weights, near)
    if not (model.norm or is_vanishing):
        _require_felt_prior(objective, found)
    if U and not (model.norm or is_vanishing or objective.ridges.any()):
        found = on_corners(objective, found, U)
    if model.intercept and objective.is_convex:
        found.weights[-1] = central_intercept(objective.loss, found)
    return Solved(objective, found)


def _require_felt_prior(objective: Objective, found: Optimum) -> None:
    """Refuse a ridge or a penalty that must choose among exact fits, but is lost in rounding."""
    if max(np.abs(forces).max() for forces in found.forces) >= found.force_error:
        return
    rows, own = objective.rows, found.weights[: objective.dim]
    pulls = objective.ridges.any() or (objective.penalty and objective.penalty.plain(own)[1].any())
    has_weights = np.abs(rows.matrix[:, : own.size] @ own).max() > found.field_error
    has_ties = np.any(objective.loss.pieces.slopes == 0) or not rows.has_clear_rank()
    if pulls and has_weights and has_ties:
        raise ConvergenceError(
            "Many weights fit these examples exactly, and beside the size of X the ridge or the "
            'penalty is too weak to choose among them. Standardise X, or use ridge="0+".'
        )


def _minimum(objective: Objective, start: Floats, near: Optimum | None = None) -> Optimum:
    """The minimum at a ridge that is a number, by the method of multipliers."""
    rows, penalty, has_ridge = objective.rows, objective.penalty, objective.ridges.any()
    if penalty is None and not has_ridge:
        rows.require_rank()
    costs, ridges, span = objective.costs, objective.ridges, None
    if penalty is None and objective.dim > len(rows.offsets):
        span = Span(rows, objective.dim)  # The minimum lies in it.
        start = span.project(start)
        costs, ridges = [replace(objective.loss, rows=span.rows)], ridges[-len(start) :]
    accuracy = objective.accuracy if all(cost.is_smooth for cost in costs) else 0.0
    problem = Lagrangian(costs, ridges, convex=objective.is_convex, accuracy=accuracy)
    if near:
        problem.resume(near._replace(inverse=None) if span else near, start)
    found = objective.solved(problem, start, objective.require_confinement)
    if penalty is None:
        return found._replace(weights=span.lift(found.weights)) if span else found
    found = found._replace(weights=snapped(penalty, found))
    return least_norm(objective, found) if objective.is_convex and not has_ridge else found
