"""The energy ΣV(λ) + Σ(U(w) + ridge·w²/2) of a finite sample, and whether it holds the weights."""

import math
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import cached_property

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from numerics.core import checks
from numerics.core.checks import Floats
from numerics.model.model import VANISHING, Model
from numerics.model.task import REGRESSION, stability_map
from numerics.model.training_set import initial_weights
from numerics.offline.sample.lagrangian import Lagrangian, Solution
from numerics.offline.sample.rows import (
    OUTLIER,
    Flags,
    Rows,
    some_rows,
    typical_size,
    typical_value,
)
from numerics.offline.sample.terms import Cost
from theory import Potential
from theory.errors import ConvergenceError, InputError, NoSolutionError
from theory.symbols import lam


class Objective:
    """The terms of the energy, as functions of `dim` weights and then the intercept, if any.

    With an intercept the data are centred, so here it is the field at the `centre` of X, less the
    `level` of the targets. Rows with an outlier are shortened, and the loss's `scales` undo that.
    Neither changes the energy, but no offset or outlier then sets a tolerance or a rank.
    """

    def __init__(self, model: Model, X: ArrayLike, y: ArrayLike, task: str) -> None:
        X, y = checks.examples(X, y)
        if not len(y):
            raise InputError("X has no rows. Give at least one example.")
        require_memory(*X.shape)
        self.dim, self.U, intercept = X.shape[1], model.prior.penalty, model.intercept
        self.is_convex = model.is_convex
        ridge = 0.0 if model.prior.ridge == VANISHING else model.prior.ridge
        self.ridges = np.append(np.full(self.dim, ridge), np.zeros(int(intercept)))
        self.centre = typical_value(X) if intercept else np.zeros(self.dim)
        self.level = float(typical_value(y)) if intercept and task == REGRESSION else 0.0
        signs, offsets = stability_map(task, y - self.level)
        matrix = np.empty((len(y), len(self.ridges)))
        inputs, matrix[:, self.dim :] = matrix[:, : self.dim], signs[:, None]
        centred = np.subtract(X, self.centre, out=inputs) if intercept else X
        np.einsum("ij,i->ij", centred, signs / math.sqrt(self.dim), out=inputs)
        rows = Rows(matrix, offsets, np.ones(len(y))).shortened()
        self.loss = Cost(model.loss, rows, rows.precision)
        if intercept:
            self._require_intercept()

    @cached_property
    def penalty(self) -> Cost | None:
        return self.on_weights(self.U) if self.U else None

    @property
    def costs(self) -> list[Cost]:
        return [self.loss] if self.penalty is None else [self.loss, self.penalty]

    def on_weights(self, U: Potential) -> Cost:
        """ΣU(w), with each row as long as the weight's column, without its outliers or offset."""
        require_memory(3 * self.dim, self.dim)
        rows, shares = self.loss.rows, self.loss.scales[:, None]
        given = rows if shares.min() == 1 else replace(rows, matrix=rows.matrix / shares)
        inputs, lengths = given.matrix[:, : self.dim], rows.lengths[: self.dim]
        deviations = (np.abs(some_rows(inputs)) - typical_size(inputs)) * some_rows(shares)
        spreads = np.sqrt(len(inputs) * np.mean(deviations**2, axis=0))
        has_offset = (spreads > 0) & (OUTLIER * spreads < lengths)
        scales = np.hypot(np.where(has_offset, spreads, lengths), math.sqrt(self.ridges[0]))
        scales[scales == 0] = 1.0
        # A weight must be exact enough for its column as given, and for U however short that is.
        fields = max(1.0, np.abs(rows.offsets).max()) / OUTLIER
        precision = scales / np.maximum(scales, given.lengths[: self.dim].clip(fields))
        matrix = np.eye(self.dim, len(self.ridges)) * scales[:, None]
        return Cost(U.effective(beta=sp.oo), Rows(matrix, np.zeros(self.dim), precision), scales)

    def part(self, free: Flags, weights: Floats) -> "Objective":
        """The energy of the `free` weights alone, while the others keep their values."""
        rows, part = self.loss.rows, copy(self)
        offsets = rows.stabilities(np.where(free, 0.0, weights))
        rows = Rows(rows.matrix.compress(free, axis=1), offsets, rows.precision)
        part.loss, part.ridges = replace(self.loss, rows=rows), self.ridges[free]
        part.dim = int(free[: self.dim].sum())
        vars(part).pop("penalty", None)
        return part

    def start(self, weights: ArrayLike | None) -> Floats:
        """A user's initial weights, with an intercept of zero."""
        start = np.append(initial_weights(weights, self.dim), np.zeros(len(self.ridges) - self.dim))
        if weights is not None:
            start[self.dim :] -= self.intercept(start)
        return start

    def intercept(self, weights: Floats) -> Floats:
        """The intercept for the data as given, of one vector of weights or of each in an array."""
        shift = weights[..., : self.dim] @ self.centre / math.sqrt(self.dim)
        return weights[..., -1] + self.level - shift

    def solved(
        self, problem: Lagrangian, start: Floats, check: Callable[[Floats], None]
    ) -> Solution:
        """Its solution. `check` is given the forces, even after a failure, and may refuse them."""
        try:
            found = problem.solve(start)
        except ConvergenceError:
            self.require_room()
            check(problem.multipliers)
            raise
        check(np.concatenate(found.forces))
        return found

    def require_room(self) -> Floats:
        """Weights strictly inside the outermost walls of V and U; an error if there are none."""
        walls = [cost.walls() for cost in self.costs]
        weights = Rows.stacked(wall.rows for wall in walls).interior_point(
            np.concatenate([wall.low for wall in walls]),
            np.concatenate([wall.high for wall in walls]),
        )
        if weights is None:
            allowed = " that the penalty allows" if self.penalty else ""
            raise NoSolutionError(
                f"No weights{allowed} put every example inside the hard wall, {walls[0].low[0]:g} "
                f"< λ < {walls[0].high[0]:g}: the sample is beyond capacity. Use a potential that "
                "is finite everywhere, such as catalog.hinge()."
            )
        return weights

    def require_confinement(self, forces: Floats | None = None, *, thermal: bool = False) -> None:
        """Refuse an energy that, with no ridge, fails to rise along some ray of weights.

        A minimum, unlike a `thermal` distribution, survives a ray along which a penalty is flat.
        """
        left, right = self.loss.effective.potential.asymptotic_slopes
        falls, rises = self.U.asymptotic_slopes if self.U else (0.0, 0.0)
        if self.ridges.any() or (falls < 0 < rises and left <= 0 <= right):
            return  # The ridge or U rises along every ray, and V cannot outweigh it.
        least, most, strict = [], [], []
        for cost in self.costs:
            V = cost.effective.potential
            first, last = V.asymptotic_slopes if grows(V) else (0.0, 0.0)
            if cost is self.loss and not grows(V) and not thermal:
                return  # Such a V can have a local minimum, about which its slopes say nothing.
            ends = V.pieces[0], V.pieces[-1]
            is_linear = all(end.is_wall or not end.expr.diff(lam).has(lam) for end in ends)
            least.append(-last / cost.scales)
            most.append(-first / cost.scales)
            strict.append(np.full(len(cost.scales), thermal or cost is self.loss or not is_linear))
        rows = Rows.stacked(cost.rows for cost in self.costs)
        forces = np.zeros(len(rows.offsets)) if forces is None else forces
        if not rows.can_balance(np.hstack(least), np.hstack(most), np.hstack(strict), forces):
            cause = "V falls without bound"
            if left <= 0 <= right:
                cause = "the examples are separable" if 0 in (left, right) else "the penalty fails"
            raise NoSolutionError(
                f"Without a ridge nothing holds the norm of the weights: {cause}, so the energy "
                "does not rise as they grow. Use ridge > 0."
            )

    def _require_intercept(self) -> None:
        """Refuse a sample on which ΣV does not rise as the intercept goes to +∞ and to −∞."""
        V, signs = self.loss.effective.potential, np.sign(self.loss.rows.matrix[:, -1])
        left, right = V.asymptotic_slopes
        if grows(V):
            rises = (np.where(side > 0, right, -left).sum() for side in (signs, -signs))
            is_held = all(rise > 0 for rise in rises)
        else:  # A bounded V may still have a well, or examples that pull both ways.
            is_held = bool(np.ptp(signs) > 0 or self.loss.rows.offsets.any())
        if not is_held:
            cause = "all labels are equal" if np.ptp(signs) == 0 else "V falls without bound"
            raise NoSolutionError(
                f"The intercept is not determined: {cause}, so the energy does not rise as it "
                "grows. Use intercept=False, or examples of both classes and a V with a minimum."
            )


def require_memory(rows: int, columns: int) -> None:
    """Refuse a matrix of which the solver's copies would not fit."""
    checks.memory("The fit", 48.0 * rows * columns, "Use fewer examples or features.")


def grows(V: Potential) -> bool:
    """Whether V has a slope or a wall far out on some side, and oscillates on neither."""
    return bool(np.abs(V.asymptotic_slopes).sum() > 0)
