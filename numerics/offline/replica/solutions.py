"""The solutions of a model, the limit of a vanishing ridge included.

While every example can have the least V, that limit makes V a constraint on them. The penalty, or
else the norm, then chooses among the weights that meet it, and x is infinite. At larger α the
minimum is unique, and only the walls of the penalty are left.
"""

import math
from dataclasses import replace

import numpy as np
import sympy as sp

from numerics.averages import Averager
from numerics.codegen import compile_kernel
from numerics.model.model import VANISHING, Model
from numerics.model.task import REGRESSION
from numerics.offline.limits import far_form, hard_constraint, least_interval
from numerics.offline.replica.boundary import on_boundary
from numerics.offline.replica.existence import require_finite, require_force, unconfined
from numerics.offline.replica.fixed_point import Solution
from numerics.offline.replica.search import Advance, Solutions, solve, unique
from numerics.offline.replica.solver import BeyondCapacityError, Solver
from numerics.offline.separability import separable_below
from theory import Potential
from theory.errors import ConvergenceError, NoSolutionError, UnsupportedError
from theory.macroscopic import free_energy
from theory.symbols import lam, t, x

JUST_ABOVE = 1.0001


def solutions(model: Model, alphas: list[float], advance: Advance) -> Solutions:
    """The solutions at each of `alphas`, which rise, with the lowest free energy first."""
    if model.prior.ridge == VANISHING:
        return _limits(model, alphas, advance)
    solver = Solver(model)
    for alpha in {alphas[0], alphas[-1]}:
        require_finite(model, alpha)
    require_force(model)
    return solve(solver, alphas, advance)


def _limits(model: Model, alphas: list[float], advance: Advance) -> Solutions:
    V, penalty, walls = model.potential, model.prior.penalty, None
    if not (penalty is None or penalty.is_convex) or alphas[0] == 0:
        raise UnsupportedError('ridge="0+" needs α > 0, and a penalty that is convex.')
    if penalty and penalty.has_wall:
        low, high = penalty.support
        walls = Potential(sp.Piecewise((sp.oo, lam < low), (sp.oo, lam > high), (0, True)))
    free, constraint = model.with_prior(0.0, walls), hard_constraint(V)
    capacity, found = _most_constraints(model, constraint), {}
    if penalty and set(least_interval(V)) in ({math.inf}, {-math.inf}):  # The weights diverge.
        if all(end.is_finite for end in penalty.support):
            capacity = 0.0  # A box keeps them finite, so V is never least.
        else:
            penalty = far_form(penalty)
    below = [alpha for alpha in alphas if alpha < capacity]
    constrained = unique(_constrained(model, constraint, penalty), below, advance)
    for alpha in below:
        try:
            (solution,) = next(constrained)
        except BeyondCapacityError as error:
            if not walls and unconfined(free, alpha):  # The constraints can be met.
                raise ConvergenceError(
                    f"At α = {alpha:g} the weights of this limit are too large to resolve. Use a "
                    "smaller α, or ridge > 0."
                ) from error
            break
        found[alpha] = [solution._replace(x=math.inf, free_energy=alpha * V.minimum)]
    beyond = [alpha for alpha in alphas if alpha not in found]
    if not walls and capacity in beyond:
        beyond.remove(capacity)
        found[capacity] = [_with_support(model, free, _at_capacity(free, capacity))]
    for alpha, (solution,) in solutions(free, beyond, advance).items() if beyond else ():
        found[alpha] = [_with_support(model, free, solution)]
    return found


def _constrained(model: Model, constraint: Potential | float, penalty: Potential | None) -> Solver:
    """The least penalty under the constraint, or the least norm where the penalty is flat."""
    is_flat = penalty is None or all(
        piece.is_wall or not piece.expr.has(lam) for piece in penalty.pieces
    )
    bound = model.with_prior(1.0 if is_flat else 0.0, penalty)
    if isinstance(constraint, Potential):
        return Solver(replace(bound, loss=constraint.effective(beta=sp.oo)))
    kernel = compile_kernel(free_energy.point_constraint(constraint), (t, x))
    return Solver(bound, Averager(kernel, np.empty(0), model.teacher), has_wall=True)


def _with_support(model: Model, free: Model, solution: Solution) -> Solution:
    """The vanishing penalty still holds the weights that are exactly on its kinks."""
    if not model.prior.penalty:
        return solution
    own = Solver(model.with_prior(0.0, model.prior.penalty))
    if solution.D == 0:
        R = math.sqrt(own.modes.variance) * (own.channel.baseline + solution.excess)
        return solution._replace(support=own.weight.support_along_teacher(R))
    on_varied = solution.support - Solver(free).weight.idle_support
    return solution._replace(support=on_varied + own.weight.idle_support)


def _at_capacity(free: Model, alpha: float) -> Solution:
    """The limit where the examples just determine the weights. It is finite only without noise."""
    for solution in on_boundary(Solver(free), alpha * JUST_ABOVE):
        return solution._replace(alpha=alpha, x=math.inf, instability=1.0)
    raise NoSolutionError(
        f"α = {alpha:g} is the capacity, at which the weights of this limit diverge. Choose α on "
        "either side of it, or use ridge > 0."
    )


def _most_constraints(model: Model, constraint: Potential | float) -> float:
    """An α beyond which no weights meet the constraint, or infinity if only trying tells."""
    if not isinstance(constraint, Potential):
        return model.teacher.modes.rank
    if model.teacher.task != REGRESSION and any(end.is_infinite for end in constraint.support):
        return separable_below(model.teacher, intercept=model.intercept)
    return math.inf
