"""The minimum of a smooth V under a penalty that holds many weights on its corners.

Coordinate descent finds out cheaply which weights those are, and Newton's method places the others.
Where that does not end in a clear, single minimum, the method of multipliers takes the free weights
over. Either way the optimality conditions of all weights are checked, so a poor guess can cost
time, but cannot change the result.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import sympy as sp
from numpy.linalg import norm

from numerics.backends.scalar import for_python, in_any_order, invoke
from numerics.codegen import bind, evaluate_many
from numerics.core.checks import Floats
from numerics.offline.sample.hessian import inverse_of
from numerics.offline.sample.lagrangian import OVERSHOOT, SHORT_STEP, TOLERANCE, Optimum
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
UNPENALISED = np.array([0.0, 0.0, 0.0, 1.0])  # what U's kernel would give for the intercept
UNSETTLED = np.empty(0, int)
ANY = np.array([[-np.inf], [np.inf]])


class _Alone(NamedTuple):
    """Where each weight would go if it moved alone, and U and its slope there."""

    weights: Floats
    values: Floats
    slopes: Floats
    is_held: Flags


class _Hessian:
    """That of the loss and the ridge for the `chosen` weights, to which more can be added."""

    def __init__(self, columns: Floats, curvatures: Floats, ridges: Floats) -> None:
        self.columns, self.curvatures, self.ridges = columns, curvatures, ridges
        self.chosen, self.blocks, self.matrix = np.empty(0, int), list[Floats](), np.empty((0, 0))

    def serves(self, curvatures: Floats, ridges: Floats) -> bool:
        """Whether it is near enough to the Hessian for these."""
        is_near = norm(curvatures - self.curvatures) <= STALE * norm(curvatures)
        return bool(is_near) and np.array_equal(ridges, self.ridges)

    def extend(self, wanted: Flags) -> None:
        wanted, known = wanted.copy(), self.chosen.size
        wanted[self.chosen] = False
        if (new := np.flatnonzero(wanted)).size:
            self.chosen = np.append(self.chosen, new)
            require_memory(size := self.chosen.size, size)
            self.blocks.append(block := self.columns.take(new, axis=1))
            if np.any(self.curvatures != 1):
                block *= np.sqrt(self.curvatures).astype(block.dtype)[:, None]
            matrix = np.empty((size, size))
            matrix[known:] = np.hstack([block.T @ other for other in self.blocks])
            matrix[:known, :known], matrix[:known, known:] = self.matrix, matrix[known:, :known].T
            matrix.flat[known * (size + 1) :: size + 1] += self.ridges[new]
            self.matrix = matrix


class WorkingSet:
    """An objective with a smooth V and a convex U that has corners.

    The `hessian` of an earlier fit to the same rows saves work if their curvatures are alike.
    """

    def __init__(self, objective: Objective, U: Potential, hessian: _Hessian | None) -> None:
        self.objective, self.rows, self.hessian = objective, objective.rows, hessian
        self.kernel, self.corners = bind(U.effective(beta=sp.oo)), np.array(corners(U))
        self.edges = np.concatenate([[-np.inf], self.corners, [np.inf]])
        self.is_weight = np.arange(len(objective.ridges)) < objective.dim  # and not the intercept
        is_large = min(self.rows.matrix.shape) >= LARGE
        self.columns = self.rows.single if is_large else self.rows.matrix
        self.resolution = max(CLEAR_RANK, 100 * float(np.finfo(self.columns.dtype).eps))
        self.stiffness = np.where(self.rows.lengths, self.rows.lengths**2, 1.0) + objective.ridges

    @np.errstate(all="ignore")  # An overflow only ends the descent.
    def minimum(self, start: Floats, solve: Callable[[Objective, Floats], Optimum]) -> Optimum:
        """`solve` minimises a part of the objective, from its weights."""
        weights = start.copy()
        slopes, found = self._descend(weights)
        forces = np.where(np.isfinite(slopes), -slopes, 0.0)
        here, free = self._conditions(weights, forces)
        # A weight that is only just held could be tied with others.
        if found and (not (free & here.is_held).any() or self._fixes(found.hessian, free)):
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

    def _fixes(self, hessian: _Hessian, free: Flags) -> bool:
        """Whether the energy clearly curves in every direction of the `free` weights."""
        hessian.extend(free)
        block = hessian.matrix[np.ix_(*[free[hessian.chosen]] * 2)]
        return bool(inverse_of(block, -self.resolution * block.diagonal()))

    def _nearest(self, weights: Floats) -> Floats:
        return self.corners[np.searchsorted(self.corners[1:] + self.corners[:-1], 2 * weights)]

    def _alone(self, weights: Floats, gradient: Floats, stiffness: Floats) -> _Alone:
        t = weights - gradient / stiffness
        outputs = evaluate_many(self.kernel, t, 1 / stiffness)
        values, slopes, _, ratios = np.where(self.is_weight, outputs, UNPENALISED[:, None])
        moved, is_held = t - slopes / stiffness, ratios == 0
        values -= slopes**2 / stiffness / 2  # CO eq. 16
        return _Alone(np.where(is_held, self._nearest(moved), moved), values, slopes, is_held)

    def _conditions(self, weights: Floats, forces: Floats) -> tuple[_Alone, Flags]:
        """Where the weights would go, and which of them a corner would not hold with a margin."""
        gradient = self.objective.ridges * weights - forces @ self.rows.matrix
        # Where the examples are fitted exactly, the forces are all rounding.
        least = MARGIN * (np.abs(weights) @ self.rows.lengths)
        margin = MARGIN * (norm(forces) + least) * self.rows.lengths
        # Any stiffness has the same fixed points. With too little, t would round the corners away.
        stiffness = self.stiffness + (np.abs(gradient) + margin) / (np.abs(self.corners).max() or 1)
        low, here, high = (
            self._alone(weights, gradient + by, stiffness) for by in (margin, 0, -margin)
        )
        return here, ~(here.is_held & (low.weights == high.weights) & (margin > 0))

    def _descend(self, weights: Floats) -> tuple[Floats, Optimum | None]:
        """Take proximal Newton steps in place, in a growing set of weights.

        Return each example's slope, and the solution if the steps reach a clear one.
        """
        loss, ridges, matrix = self.objective.loss, self.objective.ridges, self.rows.matrix
        t, lengths = self.rows.stabilities(weights), self.rows.lengths
        values, slopes, curvatures = loss.plain(t)
        hessian, is_clear = self.hessian, False
        waits = self.is_weight & (weights == self._nearest(weights))
        if not (hessian and hessian.serves(curvatures, ridges)):
            hessian = _Hessian(self.columns, curvatures, ridges)
        waits[hessian.chosen] = False
        tolerance = max(TOLERANCE / 100, self.objective.accuracy / np.sqrt(len(t)))
        for count in range(MOST_STEPS):
            gradient = ridges * weights + slopes @ matrix
            here, bend = self._alone(weights, gradient, self.stiffness), norm(curvatures)
            rounding = ROUNDING * float(np.abs(weights) @ lengths) / np.sqrt(len(t))
            slack, moves = tolerance * norm(slopes) + rounding * bend, here.weights != weights
            is_met = np.where(here.is_held, ~moves, abs(gradient + here.slopes) <= slack * lengths)
            if is_met.all() and (count or here.is_held.all()):  # Only a step shows if it is clear.
                totals = [float(values.sum()), float(here.values.sum())]
                found = Optimum(weights, [-slopes], totals, curvatures, field_error=rounding)
                found = found._replace(hessian=hessian, force_error=rounding * bend)
                return slopes, found if is_clear or here.is_held.all() else None
            if grows := (moves & waits).any():
                hoped = self._alone(weights, NEARLY * gradient, self.stiffness).weights
                hopes = np.where(waits, self.stiffness * (hoped - weights) ** 2, 0.0)
                best = np.argsort(-hopes)[: max(FEWEST_NEW, hessian.chosen.size)]
                waits[best[hopes[best] > 0]] = False
            if not hessian.serves(curvatures, ridges):
                hessian = _Hessian(self.columns, curvatures, ridges)
            hessian.extend(~waits)
            cycles = 1 if (moves & waits).any() else MOST_CYCLES  # More weights are still to come.
            end, is_clear = self._model_minimum(hessian, gradient, weights, cycles)
            step, length = end - weights, 1.0
            shift, own = matrix @ step, step[hessian.chosen]
            most = (1 + OVERSHOOT) * own @ hessian.matrix @ own + slack * norm(shift)
            # A step is halved while it meets much more curvature than the Hessian has.
            while not ((trial := loss.plain(t + length * shift))[1] - slopes) @ shift <= most:
                if (length := length / 2) < SHORT_STEP:
                    return slopes, None
            weights[:], t = end - (1 - length) * step, t + length * shift
            values, slopes, curvatures = trial
            if not (is_clear or grows):  # Some columns are too alike, or minima are tied.
                break
        return slopes, None

    def _model_minimum(
        self, hessian: _Hessian, gradient: Floats, weights: Floats, cycles: int
    ) -> tuple[Floats, bool]:
        """The weights that minimise the quadratic model plus ΣU, and whether they clearly do."""
        chosen, matrix, (address, data) = hessian.chosen, hessian.matrix, self.kernel
        w, gradient, is_weight = weights[chosen], gradient[chosen], self.is_weight[chosen]
        flags = is_weight.astype(float)
        outputs = np.tile(UNPENALISED, (len(w), 1))
        _, slopes, bends, ratios = outputs.T  # Each sweep fills these in.
        settled, block, is_clear = UNSETTLED, matrix, False
        for _ in range(cycles):
            for_python(_sweep)(matrix, gradient, w, flags, outputs, data, address, len(w))
            free = np.flatnonzero(ratios)
            pieces = np.where(ratios, np.searchsorted(self.edges, w), 0)
            np.copyto(w, self._nearest(w), where=ratios == 0)
            # The minimum is reached if the sweeps have left a whole Newton step as it was.
            if not free.size or np.array_equal(settled, pieces):
                margin = -self.resolution * block.diagonal()
                is_clear = not free.size or bool(inverse_of(block, margin))
                break
            block = matrix[free].take(free, axis=1)
            block.flat[:: free.size + 1] += bends[free] / ratios[free]
            if inverse := inverse_of(block.copy(), self.resolution / 100 * block.diagonal()):
                # Newton's step is cut off at the next corners, and halved until the energy falls.
                ends = self.edges[[pieces[free] - 1, pieces[free]]]
                pull = (gradient + slopes)[free]
                room = np.where(is_weight[free], ends - w[free], ANY)
                step = -inverse(pull)
                settled = pieces if np.all(step == step.clip(*room)) else UNSETTLED
                while (change := step.clip(*room)) @ (pull + block @ change / 2) > 0:
                    step /= 2
                w[free] += change
                gradient += change @ matrix[free]
        end = weights.copy()
        end[chosen] = w
        return end, is_clear


@in_any_order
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
