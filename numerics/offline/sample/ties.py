"""The choice among tied minima, which is what a vanishing ridge or penalty makes.

The minima of a convex energy are the weights that keep each row inside an interval. So a weaker
term is minimised within those walls, and a still weaker one within the walls that this leaves.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg import null_space

from numerics.core.checks import Floats
from numerics.offline.limits import far_form, hard_constraint, least_interval
from numerics.offline.sample.lagrangian import Lagrangian, Solution
from numerics.offline.sample.objective import Objective
from numerics.offline.sample.rows import Rows
from numerics.offline.sample.terms import Bounds, Cost, Term, restricted
from theory import Potential
from theory.errors import NoSolutionError, UnsupportedError
from theory.symbols import lam

RANK_TOLERANCE = 1e-11  # relative; a weaker direction of the examples counts as none
FREE = Potential(0)
SQUARE = Potential(lam**2 / 2)


def vanishing_ridge(objective: Objective) -> Solution:
    """The least ΣV, then the least ΣU, then the least norm. Forces and values are those of V."""
    loss, V = objective.loss, objective.loss.effective.potential
    penalty = objective.penalty or objective.on_weights(FREE)
    if not (U := penalty.effective.potential).is_convex:
        raise UnsupportedError(f'The penalty {U!r} is not known to be convex, which "0+" needs.')
    low, high = least_interval(V)
    walls = room = penalty.walls()
    if diverges := low == high and math.isinf(low):
        low, high = sorted((math.copysign(1, low), low))
        # Seen from diverging weights, every wall is at zero.
        lower, upper = (np.where(np.isinf(end), end, 0.0) for end in (walls.low, walls.high))
        room = Bounds(walls.rows, lower, upper)
    # Springs tell whether every example can be where V is least.
    goal = Bounds(loss.rows, low * loss.scales, high * loss.scales)
    found = Lagrangian([replace(goal, softness=1.0), room], objective.ridges).solve(
        objective.start(None)
    )
    if np.abs(found.forces[0]).max() <= found.field_error:
        if diverges:
            hard_constraint(V)  # It refuses a tail whose limit is not the maximal margin.
            penalty = objective.on_weights(far_form(U))
        ties = [goal, room]
        size = len(loss.scales)
        found = found._replace(forces=[np.zeros(size)], values=[V.minimum * size])
    else:
        found = _least_loss(objective, walls, diverges)
        ties = _ties([loss, walls], found)
        found = found._replace(values=found.values[:1])
    best = found
    if objective.penalty is not None:
        best, ties = _within(ties, penalty, best)
    best, _ = _within(ties, objective.on_weights(SQUARE), best)
    return found._replace(weights=penalty.snapped(best.weights, best.field_error))


def least_norm(objective: Objective, found: Solution) -> Solution:
    """Of the minima of a convex energy with a penalty, of which one is `found`, the shortest."""
    best, _ = _within(_ties(objective.costs, found), objective.on_weights(SQUARE), found)
    return found._replace(weights=objective.costs[-1].snapped(best.weights, best.field_error))


def central_intercept(loss: Cost, found: Solution) -> float:
    """The middle of the interval of intercepts that are as good as the one found."""
    (ties,), slopes = _ties([loss], found), loss.rows.matrix[:, -1]
    ends = (np.array([ties.low, ties.high]) - loss.rows.stabilities(found.weights)) / slopes
    return float(found.weights[-1] + (ends.min(axis=0).max() + ends.max(axis=0).min()) / 2)


def _least_loss(objective: Objective, walls: Bounds, diverges: bool) -> Solution:
    """One minimum of ΣV within the walls of the penalty."""
    loss = objective.loss

    def require_attained(forces: Floats) -> None:
        """Refuse a V that falls for ever, if some examples can be separated from the rest."""
        left, right = loss.effective.potential.asymptotic_slopes
        least = np.append(-right / loss.scales, np.where(np.isinf(walls.high), 0.0, -math.inf))
        most = np.append(-left / loss.scales, np.where(np.isinf(walls.low), 0.0, math.inf))
        rows, strict = (
            Rows.stacked([loss.rows, walls.rows]),
            np.arange(len(most)) < len(loss.scales),
        )
        if diverges and not rows.can_balance(least, most, strict, forces):
            raise NoSolutionError(
                'There is no limit "0+": the weights diverge, but with no margin, since V falls '
                "without bound or only some of the examples are separable. Use ridge > 0."
            )

    problem = Lagrangian([loss, walls], objective.ridges)
    return objective.solved(problem, objective.start(None), require_attained)


def _ties(terms: Sequence[Term], found: Solution) -> list[Bounds]:
    """The intervals that the rows of these terms keep in all minima."""
    ties = []
    for term, forces in zip(terms, found.forces, strict=False):
        if isinstance(term, Cost):
            ties.append(term.ties(found.weights, forces, found.force_error))
        else:
            here, held = term.rows.stabilities(found.weights), np.abs(forces) > found.force_error
            ties.append(Bounds(term.rows, *np.where(held, here, [term.low, term.high])))
    return ties


def _within(ties: list[Bounds], cost: Cost, found: Solution) -> tuple[Solution, list[Bounds]]:
    """The minimum of `cost` within the ties, which `found` keeps, and the ties that then remain."""
    rows = Rows.stacked(tie.rows for tie in ties)
    low, high = np.hstack([[tie.low, tie.high] for tie in ties])
    if rows.select(fixed := low == high).has_clear_rank():
        return found, ties
    matrix, scales = rows.balanced()
    basis = null_space(np.linalg.qr(matrix[fixed], mode="r"), rcond=RANK_TOLERANCE)
    if not basis.size:
        return found, ties
    basis[np.abs(basis) < RANK_TOLERANCE] = 0.0  # A weight that is fixed must not creep.
    origin = cost.snapped(found.weights, found.field_error)
    moves = np.abs(matrix @ basis).max(axis=1) > RANK_TOLERANCE * np.abs(matrix).max(axis=1)
    free, basis = moves & ~fixed & np.isfinite([low, high]).any(axis=0), basis / scales[:, None]
    # The walls make way for the rounding of the start, so that they can surely be met.
    here = rows.stabilities(origin)
    walls = Bounds(rows.select(free), np.minimum(low, here)[free], np.maximum(high, here)[free])
    terms: list[Term] = [cost, walls]
    zeros = np.zeros(basis.shape[1])
    best = Lagrangian([restricted(term, origin, basis) for term in terms], zeros).solve(zeros)
    error = max(found.field_error, best.field_error)
    best = best._replace(weights=origin + basis @ best.weights, field_error=error)
    return best, [Bounds(rows.select(fixed), low[fixed], high[fixed]), *_ties(terms, best)]
