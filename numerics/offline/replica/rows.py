"""The solutions of a model at each α, the limit of a vanishing ridge included."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from numerics.averages import Averager
from numerics.codegen import compile_kernel
from numerics.model.model import VANISHING, Model
from numerics.model.task import REGRESSION
from numerics.offline.limits import far_form, hard_constraint, least_interval
from numerics.offline.replica.existence import require_finite, require_force
from numerics.offline.replica.saddle_point import NO_WEIGHTS, Solution
from numerics.offline.replica.search import solutions
from numerics.offline.replica.solver import Replica
from numerics.offline.separability import separable_below
from theory import Potential
from theory.errors import ConvergenceError, NoSolutionError, UnsupportedError
from theory.macroscopic import free_energy
from theory.symbols import lam, t, x

Advance = Callable[[int], object]
JUST_ABOVE = 1.0001


class Row(NamedTuple):
    """One solution, or with arrays all of them. The overlap is as `Examples` takes it."""

    alpha: Any
    overlap: Any
    spread: Any
    x: Any
    intercept: Any
    instability: Any
    free_energy: Any
    support: Any


def rows_of(model: Model, alphas: list[float], advance: Advance) -> dict[float, list[Row]]:
    """The solutions at each of `alphas`, which rise, with the lowest free energy first."""
    if model.prior.ridge == VANISHING:
        return {alpha: [row] for alpha, row in _limits(model, alphas, advance)}
    replica = Replica(model)
    for alpha in {alphas[0], alphas[-1]}:
        require_finite(model, alpha)
    require_force(model)
    return _solve(replica, alphas, advance)


def _row(replica: Replica, alpha: float, at: Solution) -> Row:
    found = replica.describe(alpha, at)
    intercept = 0.0 if at.intercept is None else at.intercept + replica.examples.offset
    if at.x < 2 * NO_WEIGHTS:  # The penalty holds every weight on a kink.
        at = at._replace(x=0.0)
        if at.spread < 2 * NO_WEIGHTS:
            at = at._replace(overlap=-replica.examples.gain, spread=0.0)
    return Row(alpha, *at[:3], intercept, found.instability, found.free_energy, found.support)


def _solve(replica: Replica, alphas: list[float], advance: Advance) -> dict[float, list[Row]]:
    rows = {}
    for alpha in alphas:
        if alpha == 0:
            prior = replica.origin(replica.ridge)
            if not replica.is_isotropic:
                prior = replica.iterate(prior, 0.0, replica.ridge) or prior
                prior = prior._replace(spread=prior.spread * (prior.spread > NO_WEIGHTS))
            rows[alpha] = [_row(replica, alpha, prior)]
        elif recovered := replica.exact_recovery(alpha):
            near, x_vanishes = recovered
            row = _row(replica, alpha, near)._replace(overlap=0.0, spread=0.0)
            row = row._replace(intercept=replica.examples.offset * replica.has_intercept)
            rows[alpha] = [row._replace(x=0.0) if x_vanishes else row]
    others = [alpha for alpha in alphas if alpha not in rows]
    for alpha, roots in zip(others, solutions(replica, others, advance), strict=True):
        for root in roots:
            replica.require_determined(alpha, root)
        described = (_row(replica, alpha, replica.solution_at(root)) for root in roots)
        rows[alpha] = sorted(described, key=lambda row: row.free_energy)
    return rows


def _limits(model: Model, alphas: list[float], advance: Advance) -> list[tuple[float, Row]]:
    """The limit "0+". While every example can have the least V, that is a constraint on them.

    The penalty, or else the norm, then chooses among the weights that meet it, and x is infinite.
    At larger α only the walls of the penalty are left, and the minimum is unique.
    """
    V, penalty = model.potential, model.prior.penalty
    if not (penalty is None or penalty.is_convex) or alphas[0] == 0:
        raise UnsupportedError('ridge="0+" needs α > 0, and a penalty that is convex.')
    constraint, walls = hard_constraint(V), None
    if penalty and penalty.has_wall:
        low, high = penalty.support
        walls = Potential(sp.Piecewise((sp.oo, lam < low), (sp.oo, lam > high), (0, True)))
    if penalty and math.isinf(least_interval(V)[0]) and len(set(least_interval(V))) == 1:
        if walls and all(end.is_finite for end in penalty.support):
            free = model.with_prior(0.0, walls)  # A box keeps the weights finite.
            return [(alpha, rows[0]) for alpha, rows in rows_of(free, alphas, advance).items()]
        penalty = far_form(penalty)
    is_flat = penalty is None or all(
        piece.is_wall or not piece.expr.has(lam) for piece in penalty.pieces
    )
    bound = model.with_prior(1.0 if is_flat else 0.0, penalty)
    if isinstance(constraint, Potential):
        constrained = Replica(replace(bound, loss=constraint.effective(beta=sp.oo)))
    else:
        kernel = compile_kernel(free_energy.point_constraint(constraint), (t, x))
        constrained = Replica(bound, Averager(kernel, np.empty(0), model.teacher))
    free, most = model.with_prior(0.0, walls), _most_constraints(model, constraint)
    found = []
    for alpha in alphas:
        try:
            if alpha >= (most or math.inf):
                raise NoSolutionError
            (row,) = _solve(constrained, [alpha], advance)[alpha]
            row = row._replace(x=math.inf, free_energy=alpha * V.minimum)
        except (NoSolutionError, ConvergenceError):
            if most and alpha < most and not walls:
                raise
            if alpha == most and not walls:
                row = _at_capacity(free, alpha)
            else:
                most = min(most or alpha, alpha)
                (row,) = rows_of(free, [alpha], advance)[alpha]
        found.append((alpha, row))
    return found


def _at_capacity(model: Model, alpha: float) -> Row:
    """The limit where the examples just determine the weights. It is finite only without noise."""
    replica, above = Replica(model), alpha * JUST_ABOVE
    if not replica.exact_recovery(above):
        raise NoSolutionError(
            f"α = {alpha:g} is the capacity, at which the weights of this limit diverge. Choose α "
            "on either side of it, or use ridge > 0."
        )
    (row,) = _solve(replica, [above], lambda _: None)[above]
    return row._replace(alpha=alpha, x=math.inf, instability=1.0)


def _most_constraints(model: Model, constraint: Potential | float) -> float | None:
    """The α up to which free weights can meet the constraint, or None if only trying tells."""
    if not isinstance(constraint, Potential):
        return model.teacher.modes.rank
    if model.teacher.task != REGRESSION and any(end.is_infinite for end in constraint.support):
        return separable_below(model.teacher, intercept=model.intercept)
    return None
