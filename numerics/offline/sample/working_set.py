"""The minimum of a smooth V under a penalty that holds many weights on its corners.

Coordinate descent finds out cheaply which weights those are, and Newton's method places the others.
Where that does not end in a clear, single minimum, the method of multipliers takes the free weights
over. Either way the optimality conditions of all weights are checked, so a poor guess can cost
time, but cannot change the result.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import sympy as sp

from numerics.backends.scalar import for_python, invoke
from numerics.codegen import bind, evaluate_many
from numerics.core.checks import Floats
from numerics.offline.sample.hessian import inverse_of
from numerics.offline.sample.lagrangian import OVERSHOOT, SHORT_STEP, TOLERANCE, Solution
from numerics.offline.sample.objective import Objective, require_memory
from numerics.offline.sample.rows import CLEAR_RANK, ROUNDING, Flags
from numerics.offline.sample.terms import corners
from theory import Potential

FEWEST_NEW = 50  # a step may take up this many weights, or as many as it has already
NEARLY = 1.25  # a weight is taken up if this many times its gradient would move it
MOST_STEPS, MOST_CYCLES, SWEEPS = 40, 30, 3  # steps of the fit, cycles in one, sweeps in a cycle
STALE = 0.03  # relative; the Hessian is formed anew once the curvatures have changed by this much
MARGIN = 1e-6  # relative; a weight that so small a force would pull off its corner is not held
LARGE = 256  # With so many examples and weights, the Hessian is formed in single precision.
UNBOUNDED = np.array([[-np.inf], [np.inf]])

_compiled = cache(for_python)


class _Alone(NamedTuple):
    """Where each weight would go if it moved alone, and U and its slope there."""

    weights: Floats
    values: Floats
    slopes: Floats
    is_held: Flags


class _Gram:
    """matrixᵀ·diag(curvatures)·matrix for the `chosen` columns, to which more can be added."""

    def __init__(self, matrix: Floats, curvatures: Floats) -> None:
        self.matrix, self.curvatures, self.blocks = matrix, curvatures, list[Floats]()
        self.chosen, self.values = np.empty(0, int), np.empty((0, 0))

    def extend(self, wanted: Flags) -> None:
        wanted, known = wanted.copy(), self.chosen.size
        wanted[self.chosen] = False
        if (new := np.flatnonzero(wanted)).size:
            self.chosen = np.append(self.chosen, new)
            require_memory(size := self.chosen.size, size)
            self.blocks.append(block := self.matrix.take(new, axis=1))
            block *= np.sqrt(self.curvatures).astype(block.dtype)[:, None]
            values = np.empty((size, size))
            values[known:] = np.hstack([block.T @ other for other in self.blocks])
            values[:known, :known], values[:known, known:] = self.values, values[known:, :known].T
            self.values = values


class WorkingSet:
    """An objective with a smooth V and a convex U that has corners."""

    def __init__(self, objective: Objective, U: Potential) -> None:
        self.objective, self.rows = objective, objective.rows
        self.kernel, self.corners = bind(U.effective(beta=sp.oo)), np.array(corners(U))
        self.edges = np.concatenate([[-np.inf], self.corners, [np.inf]])
        self.is_weight = np.arange(len(objective.ridges)) < objective.dim  # and not the intercept
        self.columns = (
            self.rows.single if min(self.rows.matrix.shape) >= LARGE else self.rows.matrix
        )
        self.resolution = max(CLEAR_RANK, 100 * float(np.finfo(self.columns.dtype).eps))
        self.stiffness = np.where(self.rows.lengths, self.rows.lengths**2, 1.0) + objective.ridges

    @np.errstate(all="ignore")  # An overflow only ends the descent.
    def minimum(self, start: Floats, solve: Callable[[Objective, Floats], Solution]) -> Solution:
        """`solve` minimises a part of the objective, from its weights."""
        weights, forces, found = self._descend(start.copy())
        here, free = self._conditions(weights, forces)
        if found and not (free & here.is_held).any():
            self.objective.require_confinement(forces)
            return found
        weights = np.where(here.is_held, here.weights, weights)
        free[0] |= not free[self.is_weight].any()  # A part needs a weight.
        while True:
            found = solve(self.objective.part(free, weights), weights[free])
            weights[free] = found.weights
            here, loose = self._conditions(weights, found.forces[0])
            if not (loose | (here.weights != weights))[~free].any():
                values = [*found.values, float(here.values[~free].sum())]
                return found._replace(weights=weights, values=values, inverse=None)
            free |= loose | (here.weights != weights)

    def _nearest(self, weights: Floats) -> Floats:
        return self.corners[np.searchsorted(self.corners[1:] + self.corners[:-1], 2 * weights)]

    def _alone(self, weights: Floats, gradient: Floats, stiffness: Floats) -> _Alone:
        t = weights - gradient / stiffness
        values, slopes, _, ratios = evaluate_many(self.kernel, t, 1 / stiffness) * self.is_weight
        moved, is_held = t - slopes / stiffness, self.is_weight & (ratios == 0)
        values -= slopes**2 / stiffness / 2  # CO eq. 16
        return _Alone(np.where(is_held, self._nearest(moved), moved), values, slopes, is_held)

    def _conditions(self, weights: Floats, forces: Floats) -> tuple[_Alone, Flags]:
        """Where the weights would go, and which of them a corner would not hold with a margin."""
        gradient = self.objective.ridges * weights - forces @ self.rows.matrix
        # Where the examples are fitted exactly, the forces are all rounding.
        least = MARGIN * (np.abs(weights) @ self.rows.lengths)
        margin = MARGIN * (np.linalg.norm(forces) + least) * self.rows.lengths
        # Any stiffness has the same fixed points. With too little, t would round the corners away.
        stiffness = self.stiffness + (np.abs(gradient) + margin) / (np.abs(self.corners).max() or 1)
        low, here, high = (
            self._alone(weights, gradient + by, stiffness) for by in (margin, 0, -margin)
        )
        return here, ~(here.is_held & (low.weights == high.weights) & (margin > 0))

    def _descend(self, weights: Floats) -> tuple[Floats, Floats, Solution | None]:
        """Proximal Newton steps in a growing set of weights, and the solution if they reach it."""
        loss, ridges, matrix = self.objective.loss, self.objective.ridges, self.rows.matrix
        t, no_x, lengths = self.rows.stabilities(weights), np.zeros(1), self.rows.lengths
        values, slopes, curvatures, _ = loss.smoothed(t, no_x)
        gram, is_clear = _Gram(self.columns, curvatures), False
        waits = self.is_weight & (weights == self._nearest(weights))
        for _ in range(MOST_STEPS):
            gradient = ridges * weights + slopes @ matrix
            here = self._alone(weights, gradient, self.stiffness)
            rounding = ROUNDING * float(np.abs(weights) @ lengths) / np.sqrt(len(t))
            slack = TOLERANCE / 100 * np.linalg.norm(slopes) + rounding * np.linalg.norm(curvatures)
            is_balanced, moves = (
                abs(gradient + here.slopes) <= slack * lengths,
                here.weights != weights,
            )
            if np.where(here.is_held, ~moves, is_balanced).all():
                totals = [float(values.sum()), float(here.values.sum())]
                found = Solution(weights, [-slopes], totals, curvatures, True, None, 0.0, rounding)
                return weights, -slopes, found if is_clear or here.is_held.all() else None
            if grows := (moves & waits).any():
                hoped = self._alone(weights, NEARLY * gradient, self.stiffness).weights
                hopes = self.stiffness * (hoped - weights) ** 2 * waits
                best = np.argsort(-hopes)[: max(FEWEST_NEW, gram.chosen.size)]
                waits[best[hopes[best] > 0]] = False
            if np.linalg.norm(curvatures - gram.curvatures) > STALE * np.linalg.norm(curvatures):
                gram = _Gram(self.columns, curvatures)
            gram.extend(~waits)
            hessian, end = gram.values + np.diag(ridges[chosen := gram.chosen]), weights[chosen]
            cycles = 1 if (moves & waits).any() else MOST_CYCLES  # More weights are still to come.
            is_clear = self._minimise(
                hessian, gradient[chosen], end, self.is_weight[chosen], cycles
            )
            step, length = np.zeros(len(weights)), 1.0
            step[chosen] = change = end - weights[chosen]
            shift = matrix @ step
            most = (1 + OVERSHOOT) * change @ hessian @ change + slack * np.linalg.norm(shift)
            # A step is halved while it meets much more curvature than the Hessian has.
            while (
                not ((trial := loss.smoothed(t + length * shift, no_x))[1] - slopes) @ shift <= most
            ):
                if (length := length / 2) < SHORT_STEP:
                    return weights, np.nan_to_num(-slopes, posinf=0.0, neginf=0.0), None
            weights[chosen] = end - (1 - length) * change
            t, (values, slopes, curvatures, _) = t + length * shift, trial
            if not (is_clear or grows):  # Some columns are too alike, or minima are tied.
                break
        return weights, np.nan_to_num(-slopes, posinf=0.0, neginf=0.0), None

    def _minimise(
        self, hessian: Floats, gradient: Floats, w: Floats, is_weight: Flags, cycles: int
    ) -> bool:
        """Minimise a quadratic plus ΣU in place. Tell whether a clear minimum was reached."""
        (address, data), outputs = self.kernel, np.zeros((len(w), 4))
        settled, block, outputs[:, 3] = None, hessian, 1.0
        for _ in range(cycles):
            _compiled(_sweep)(hessian, gradient, w, 1.0 * is_weight, outputs, data, address, len(w))
            _, slopes, bends, ratios = outputs.T
            free, pieces = np.flatnonzero(ratios), np.searchsorted(self.edges, w)
            np.copyto(w, self._nearest(w), where=ratios == 0)
            if not free.size or np.array_equal(settled, pieces * (ratios > 0)):
                return not free.size or bool(inverse_of(block, -self.resolution * block.diagonal()))
            block = hessian[free].take(free, axis=1) + np.diag(bends[free] / ratios[free])
            if not (inverse := inverse_of(block.copy(), self.resolution / 100 * block.diagonal())):
                continue
            # Newton's step is cut off at the next corners, and halved until the energy falls.
            pull, ends = (gradient + slopes)[free], self.edges[[pieces[free] - 1, pieces[free]]]
            step, room = -inverse(pull), np.where(is_weight[free], ends - w[free], UNBOUNDED)
            settled = pieces * (ratios > 0) if np.all(step == step.clip(*room)) else None
            while (change := step.clip(*room)) @ (pull + block @ change / 2) > 0:
                step /= 2
            w[free] += change
            gradient += change @ hessian[free]
        return False


def _sweep(
    hessian: Floats,
    gradient: Floats,
    weights: Floats,
    is_weight: Floats,
    outputs: Floats,
    data: Floats,
    address: int,
    size: int,
) -> float:
    """Lower a quadratic plus ΣU in place, one weight at a time. U's kernel fills `outputs`."""
    for _ in range(SWEEPS):
        for i in range(size):
            row = hessian[i * size :]
            if row[i] > 0.0:
                t = weights[i] - gradient[i] / row[i]
                if is_weight[i] > 0.0:
                    invoke(address, t, 1 / row[i], data, outputs[4 * i :], 0.0)
                    t -= outputs[4 * i + 1] / row[i]
                step, weights[i] = t - weights[i], t
                if abs(step) > ROUNDING * abs(outputs[4 * i + 1] / row[i]):
                    for j in range(size):
                        gradient[j] += step * row[j]
    return 0.0
