"""The choice among tied minima, which is what a vanishing ridge or penalty makes.

The minima of a convex energy are the weights that keep each row inside an interval. So a weaker
term is minimised within those walls, and a still weaker one within the walls that this leaves.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg import null_space

from numerics.core.checks import Floats
from numerics.offline.limits import far_form, hard_constraint
from numerics.offline.sample.lagrangian import Lagrangian, Optimum
from numerics.offline.sample.objective import Objective
from numerics.offline.sample.rows import OUTLIER, ROUNDING, Rows
from numerics.offline.sample.terms import Bounds, Cost, Term, corners, restricted
from theory import Potential
from theory.errors import NoSolutionError, UnsupportedError
from theory.symbols import lam

RANK_TOLERANCE = 1e-11  # relative; a weaker direction of the examples counts as none
NEAR = 1e-6  # relative to the largest; only a weight this near to a corner is examined
TAIL, SAME_TAIL = (10.0, 20.0), 1e-4  # where the tails of V are compared, and how closely
FREE = Potential(0)
SQUARE = Potential(lam**2 / 2)


def vanishing_ridge(objective: Objective, start: Floats) -> Optimum:
    """The least ΣV, then the least ΣU, then the least norm. Forces and values are those of V."""
    loss, penalty = objective.loss, objective.penalty or objective.on_weights(FREE)
    goal, walls = loss.least(), penalty.walls()
    room, diverges = walls, np.isinf(goal.low) & (goal.low == goal.high)
    if diverges.all():  # The goal is a margin of 1. Seen from afar, every wall is at zero.
        sides = np.sign(goal.low)
        goal = Bounds(goal.rows, *np.sort([sides * loss.scales, goal.low], axis=0))
        low, high = (np.where(np.isinf(end), end, 0.0) for end in (walls.low, walls.high))
        room = Bounds(walls.rows, low, high)
    is_met = False
    if diverges.all() or not diverges.any():  # Springs tell if every example can be at its goal.
        found = Lagrangian([replace(goal, softness=1.0), room], objective.ridges).solve(start)
        is_met = np.abs(found.forces[0]).max() <= found.field_error
    if is_met:
        if diverges.all():
            _require_margin(loss, sides)
            penalty = objective.on_weights(far_form(penalty.effective.potential))
            values = np.broadcast_to(loss.of_rows(lambda V: V.minimum), sides.shape)
        else:
            values = loss.smoothed(np.clip(0.0, goal.low, goal.high), loss.scales**2)[0]
        ties = [goal, room]
        found = found._replace(forces=[np.zeros(len(values))], values=[float(values.sum())])
    else:
        found = _least_loss(objective, walls, start, diverges.any())
        ties, found = _ties([loss, walls], found), found._replace(values=found.values[:1])
    best, aim = found, ties[0]
    if objective.penalty is not None:
        best, ties = _within(ties, penalty, best)
    best, _ = _within(ties, objective.on_weights(SQUARE), best)
    # A first minimum that lay far out has passed on its rounding, which a second search leaves out.
    if not start.any() and 0 < OUTLIER * np.abs(best.weights).max() < np.abs(found.weights).max():
        return vanishing_ridge(objective, best.weights)
    here = loss.rows.stabilities(best.weights)
    found = found._replace(weights=snapped(penalty, best), field_error=best.field_error)
    missed = here - here.clip(aim.low, aim.high)
    return on_corners(objective, found, penalty.effective.potential, missed)


def least_norm(objective: Objective, found: Optimum) -> Optimum:
    """Of the minima of a convex energy with a penalty, of which one is `found`, the shortest."""
    best, _ = _within(_ties(objective.costs, found), objective.on_weights(SQUARE), found)
    return found._replace(weights=snapped(objective.costs[-1], best))


def central_intercept(loss: Cost, found: Optimum) -> float:
    """The middle of the interval of intercepts that are as good as the one found."""
    if not loss.has_linear_piece:
        return float(found.weights[-1])
    (ties,), slopes = _ties([loss], found), loss.rows.matrix[:, -1]
    ends = (np.array([ties.low, ties.high]) - loss.rows.stabilities(found.weights)) / slopes
    return float(found.weights[-1] + (ends.min(axis=0).max() + ends.max(axis=0).min()) / 2)


def on_corners(
    objective: Objective, found: Optimum, U: Potential, missed: Floats | float = 0.0
) -> Optimum:
    """The solution, with each weight that the examples cannot tell from a corner of U put on it.

    No multiplier holds such a weight, as when the true weights are sparse and are found exactly.
    The optimality conditions hold for each example within its own error, and these errors leave
    each weight a little room. They are at least what each example is known to have `missed`.
    """
    rows, weights = objective.rows, found.weights.copy()
    if not (points := np.array(corners(U))).size:
        return found
    own, gaps = weights[: objective.dim], np.full(len(weights), np.inf)
    nearest = points[np.abs(own[:, None] - points).argmin(axis=1)]
    gaps[: objective.dim] = np.abs(nearest - own)
    is_free, lengths = gaps > 0, rows.lengths
    is_near = is_free & (gaps * lengths <= NEAR * np.max(np.abs(weights) * lengths))
    if is_near.any():
        errors = found.field_error * rows.precision + rows.rounding(weights) + 2 * np.abs(missed)
        errors += ROUNDING * abs(objective.level) * rows.precision
        errors[errors == 0] = errors.max() or ROUNDING
        matrix, scales = replace(rows, matrix=rows.matrix / errors[:, None]).balanced()
        doubts = np.abs(np.linalg.pinv(matrix[:, is_free])).sum(axis=1) / scales[is_free]
        is_near[is_free] &= gaps[is_free] <= doubts
        is_free &= ~is_near
        np.copyto(own, nearest, where=is_near[: objective.dim])
        # The other weights make up for the move, which a column with a large offset would magnify.
        moves = matrix @ (scales * (found.weights - weights))
        weights[is_free] += np.linalg.lstsq(matrix[:, is_free], moves)[0] / scales[is_free]
    return found._replace(weights=weights)


def snapped(penalty: Cost, found: Optimum) -> Floats:
    """The weights, with those on a corner within the error of their own row put exactly on it."""
    weights, U = found.weights.copy(), penalty.effective.potential
    own = weights[: len(penalty.scales)]
    for point in corners(U):
        errors = found.field_error * penalty.rows.precision / penalty.scales + ROUNDING * abs(point)
        own[np.abs(own - point) <= errors] = point
    own.clip(*map(float, U.support), out=own)
    return weights


def _require_margin(loss: Cost, sides: Floats) -> None:
    """Refuse tails of V whose limit is not the maximal margin."""
    for V in loss.potentials:
        hard_constraint(V)
    if loss.potentials[1:]:
        near, far = (loss.plain(sides * distance)[1] for distance in TAIL)
        if not np.allclose(far / near, far[0] / near[0], rtol=SAME_TAIL, atol=0):
            raise UnsupportedError(
                'The tail of V falls at a rate that depends on the label, so its limit "0+" is not '
                "the maximal margin. Use ridge > 0."
            )


def _least_loss(objective: Objective, walls: Bounds, start: Floats, diverges: bool) -> Optimum:
    """One minimum of ΣV within the walls of the penalty."""
    terms: list[Term] = [objective.loss, walls]

    def require_attained(forces: Floats) -> None:
        """Refuse a V that falls for ever, if some examples can be separated from the rest."""
        if diverges and not objective.rises(terms, forces, strictly=False):
            raise NoSolutionError(
                'There is no limit "0+": the weights diverge, but with no margin, since V falls '
                "without bound or only some of the examples are separable. Use ridge > 0."
            )

    problem = Lagrangian(terms, objective.ridges)
    return objective.solved(problem, start, require_attained)


def _ties(terms: Sequence[Term], found: Optimum) -> list[Bounds]:
    """The intervals that the rows of these terms keep in all minima."""
    pairs = zip(terms, found.forces, strict=False)
    return [term.ties(found.weights, forces, found.force_error) for term, forces in pairs]


def _within(ties: list[Bounds], cost: Cost, found: Optimum) -> tuple[Optimum, list[Bounds]]:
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
    origin = snapped(cost, found)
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
