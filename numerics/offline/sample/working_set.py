"""The minimum under a penalty that holds many weights on its corners: kinks and walls.

Coordinate descent finds out cheaply which weights those are. The exact solver then takes only the
others, and the optimality conditions of the held ones are checked afterwards. So a poor guess can
cost time, but cannot change the result.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import sympy as sp

from numerics.codegen import Kernel, bind, evaluate, evaluate_many
from numerics.core.caching import cached_jit
from numerics.core.checks import Floats
from numerics.offline.sample.lagrangian import OVERSHOOT, SHORT_STEP, Solution
from numerics.offline.sample.objective import Objective, require_memory
from numerics.offline.sample.rows import Flags
from numerics.offline.sample.terms import corners
from theory import Potential

FEWEST_NEW = 50  # a step may take up this many weights, or as many as it has already
NEARLY = 1.25  # a weight is taken up if this many times its gradient would move it
MOST_STEPS, MOST_SWEEPS = 30, 300
SETTLED = 1e-10  # relative; descent ends once there is less energy to gain
SWEPT = 1e-4  # sweeps end once one gains less than this share of what the first did
MARGIN = 1e-6  # relative; a weight that so small a force would pull off its corner is left free


class _Alone(NamedTuple):
    """Where each weight would go if it moved alone, and U and its slope there."""

    weights: Floats
    values: Floats
    slopes: Floats
    is_held: Flags


class WorkingSet:
    """An objective with a smooth V and a convex U that has corners."""

    def __init__(self, objective: Objective, U: Potential) -> None:
        self.objective, self.rows = objective, objective.loss.rows
        self.kernel, self.corners = bind(U.effective(beta=sp.oo)), np.array(corners(U))
        self.is_weight = np.arange(len(objective.ridges)) < objective.dim  # and not the intercept
        self.stiffness = np.where(self.rows.lengths, self.rows.lengths**2, 1.0) + objective.ridges

    def minimum(
        self, start: Floats, solve: Callable[[Objective, Floats, Floats], Solution]
    ) -> Solution:
        """`solve` minimises a part of the objective, from its weights and a guess of each U′."""
        weights, forces = self._descend(start)
        here, free = self._conditions(weights, forces)
        weights = np.where(here.is_held, here.weights, weights)
        free[0] |= not free[self.is_weight].any()  # A part needs a weight.
        while True:
            part = self.objective.part(free, weights)
            found = solve(part, weights[free], here.slopes[free & self.is_weight])
            weights[free] = found.weights
            here, loose = self._conditions(weights, found.forces[0])
            if not (loose | (here.weights != weights))[~free].any():
                values = [*found.values, float(here.values[~free].sum())]
                return found._replace(weights=weights, forces=found.forces[:1], values=values)
            free |= loose | (here.weights != weights)

    def _alone(self, weights: Floats, gradient: Floats, stiffness: Floats) -> _Alone:
        t = weights - gradient / stiffness
        values, slopes, _, ratios = evaluate_many(self.kernel, t, 1 / stiffness)
        moved, is_held = t - self.is_weight * slopes / stiffness, self.is_weight & (ratios == 0)
        nearest = self.corners[np.abs(moved[:, None] - self.corners).argmin(axis=1)]
        values -= slopes**2 / stiffness / 2  # CO eq. 16
        return _Alone(np.where(is_held, nearest, moved), values, slopes, is_held)

    def _conditions(self, weights: Floats, forces: Floats) -> tuple[_Alone, Flags]:
        """Where the weights would go, and which of them a corner would not hold with a margin."""
        gradient = self.objective.ridges * weights - forces @ self.rows.matrix
        margin = MARGIN * np.linalg.norm(forces) * self.rows.lengths
        # Any stiffness has the same fixed points. With too little, t would round the corners away.
        stiffness = self.stiffness + (np.abs(gradient) + margin) / (np.abs(self.corners).max() or 1)
        low, here, high = (
            self._alone(weights, gradient + by, stiffness) for by in (margin, 0, -margin)
        )
        return here, ~(here.is_held & (low.weights == high.weights) & (margin > 0))

    @np.errstate(all="ignore")  # An overflow only ends the descent.
    def _descend(self, weights: Floats) -> tuple[Floats, Floats]:
        """Proximal Newton steps in a growing set of weights. The forces are returned too."""
        loss, ridges, matrix = self.objective.loss, self.objective.ridges, self.rows.matrix
        t, no_x = self.rows.stabilities(weights), np.zeros(len(matrix))
        values, slopes, curvatures = loss.smoothed(t, no_x)
        stiffness, waits = self.stiffness, self.is_weight & np.isin(weights, self.corners)
        chosen, gram, columns = np.empty(0, int), np.empty((0, 0)), np.empty(matrix.shape, "f4")
        for _ in range(MOST_STEPS):
            gradient = ridges * weights + slopes @ matrix
            gains, hopes = (
                stiffness * (self._alone(weights, pull, stiffness).weights - weights) ** 2
                for pull in (gradient, NEARLY * gradient)
            )
            if not gains.sum() > SETTLED * np.abs(values).sum():
                break
            if gains[waits].any():
                best = np.argsort(-hopes * waits)[: max(FEWEST_NEW, chosen.size)]
                waits[best[hopes[best] > 0]] = False
            new = np.setdiff1d(np.flatnonzero(~waits), chosen, assume_unique=True)
            chosen = np.append(chosen, new)
            require_memory(size := chosen.size, size)
            columns[:, size - new.size : size] = matrix.take(new, axis=1)
            gram = _extended(gram, columns[:, :size], curvatures)
            hessian, end = gram + np.diag(ridges[chosen]), weights[chosen]
            is_swept = _sweep(self.kernel, hessian, gradient[chosen], end, self.is_weight[chosen])
            step, length = np.zeros(len(weights)), 1.0
            step[chosen] = end - weights[chosen]
            shift, most = matrix @ step, (1 + OVERSHOOT) * step[chosen] @ hessian @ step[chosen]
            # A step is halved while it meets much more curvature than the Hessian has.
            while (
                not ((trial := loss.smoothed(t + length * shift, no_x))[1] - slopes) @ shift <= most
            ):
                if (length := length / 2) < SHORT_STEP:
                    return weights, np.nan_to_num(-slopes, posinf=0.0, neginf=0.0)
            gram = gram if np.array_equal(trial[2], curvatures) else np.empty((0, 0))
            weights, t = weights + length * step, t + length * shift
            values, slopes, curvatures = trial
            if not (is_swept or new.size):  # The columns are too alike for coordinate descent.
                break
        return weights, np.nan_to_num(-slopes, posinf=0.0, neginf=0.0)


def _extended(gram: Floats, columns: Floats, curvatures: Floats) -> Floats:
    """columnsᵀ·diag(curvatures)·columns, of which `gram` is the part for the first columns."""
    known, whole = len(gram), np.pad(gram, (0, columns.shape[1] - len(gram)))
    whole[known:] = (columns[:, known:].T * curvatures.astype(columns.dtype)) @ columns
    whole[:known, known:] = whole[known:, :known].T
    return whole


@cached_jit(error_model="numpy")
def _sweep(
    kernel: Kernel, hessian: Floats, gradient: Floats, weights: Floats, is_weight: Flags
) -> bool:
    """Minimise a quadratic plus ΣU in place, one weight at a time. Tell whether that has ended."""
    first = 0.0
    for sweep in range(MOST_SWEEPS):
        gain = 0.0
        for i in range(weights.size):
            stiffness = hessian[i, i]
            if stiffness > 0:
                t = weights[i] - gradient[i] / stiffness
                if is_weight[i]:
                    t -= evaluate(kernel, t, 1 / stiffness)[1] / stiffness
                step, weights[i] = t - weights[i], t
                gain += stiffness * step * step
                row = hessian[i]
                for j in range(row.size):
                    gradient[j] += step * row[j]
        first = first if sweep else gain
        if not gain > SWEPT * first:
            return True
    return False
