"""The energy ΣV + Σ(U(w) + ridge·w²/2) of a finite sample, and whether it holds the weights."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from numerics.core import checks
from numerics.core.checks import Floats
from numerics.model.model import VANISHING, Model
from numerics.model.task import RowMap, checked_examples
from numerics.model.training_set import initial_weights
from numerics.offline.sample.lagrangian import Lagrangian, Optimum
from numerics.offline.sample.rows import (
    OUTLIER,
    Flags,
    Rows,
    some_rows,
    typical_size,
    typical_value,
)
from numerics.offline.sample.terms import Cost, Term
from theory import Potential
from theory.errors import ConvergenceError, InputError, NoSolutionError
from theory.symbols import lam


@dataclass(frozen=True, eq=False)
class Objective:
    """A model's energy on given examples, as a function of the weights and then any intercept.

    With an intercept the data are centred, so here it is the field at the `centre` of X, less the
    `level` of the targets. Rows with an outlier are shortened, and the loss's `scales` undo that.
    Neither changes the energy, but no offset or outlier then sets a tolerance or a rank.
    """

    model: Model
    rows: Rows
    examples: RowMap
    centre: Floats
    level: float
    columns: Any = None
    """The names of the columns, if X was a DataFrame."""
    accuracy: float = 0.0
    """The relative error that the stabilities may have, if V is smooth. At 0 they are exact."""

    @classmethod
    def of(cls, model: Model, X: ArrayLike, y: ArrayLike | None, task: str) -> "Objective":
        """Check a user's examples, and copy them."""
        columns = getattr(X, "columns", None)
        X, examples = checked_examples(model.loss, X, y, task)
        size, dim = X.shape
        signs, offsets, _ = examples
        if not size:
            raise InputError("X has no rows. Give at least one example.")
        require_memory(size, dim)
        centre = typical_value(X) if model.intercept else np.zeros(dim)
        level = float(typical_value(-offsets)) if model.intercept else 0.0
        matrix = np.empty((size, dim + int(model.intercept)))
        matrix[:, dim:] = signs[:, None]
        inputs = matrix[:, :dim]
        centred = np.subtract(X, centre, out=inputs) if model.intercept else X
        np.einsum("ij,i->ij", centred, signs / math.sqrt(dim), out=inputs)
        rows = Rows(matrix, offsets + level, np.ones(size)).shortened()
        return cls(model, rows, examples, centre, level, columns)

    @property
    def dim(self) -> int:
        """The number of weights, without the intercept."""
        return self.rows.matrix.shape[1] - int(self.model.intercept)

    @cached_property
    def ridges(self) -> Floats:
        """That of each weight and of the intercept. At a fixed norm it would only be a constant."""
        ridge, ridges = self.model.prior.ridge, np.zeros(self.rows.matrix.shape[1])
        ridges[: self.dim] = 0.0 if self.model.norm or ridge == VANISHING else ridge
        return ridges

    @cached_property
    def loss(self) -> Cost:
        labels = self.examples.labels if self.model.potential.has_label else np.zeros(1)
        return Cost(self.model.loss, self.rows, self.rows.precision, labels)

    @cached_property
    def penalty(self) -> Cost | None:
        return self.on_weights(U) if (U := self.model.prior.penalty) else None

    @property
    def costs(self) -> list[Cost]:
        return [self.loss] if self.penalty is None else [self.loss, self.penalty]

    @cached_property
    def is_convex(self) -> bool:
        """Whether V at these labels and U are known to be convex."""
        return all(V.is_convex for V in (*self.loss.potentials, self.model.prior.penalty) if V)

    def on_weights(self, U: Potential) -> Cost:
        """ΣU(w), as one row for each weight."""
        rows = self._weight_rows
        return Cost(U.effective(beta=sp.oo), rows, rows.matrix.diagonal())

    @cached_property
    def _weight_rows(self) -> Rows:
        """Each is as long as the weight's column, without its outliers or offset."""
        require_memory(3 * self.dim, self.dim)
        rows, shares = self.rows, self.rows.precision[:, None]
        given = rows if shares.min() == 1 else replace(rows, matrix=rows.matrix / shares)
        inputs, lengths = given.matrix[:, : self.dim], rows.lengths[: self.dim]
        deviations = (np.abs(some_rows(inputs)) - typical_size(inputs)) * some_rows(shares)
        spreads = np.sqrt(len(inputs) * np.mean(deviations**2, axis=0))
        has_offset = (spreads > 0) & (OUTLIER * spreads < lengths)
        scales = np.hypot(np.where(has_offset, spreads, lengths), math.sqrt(self.ridges[0]))
        scales[scales == 0] = 1.0
        # A weight must be exact enough for its column as given, and for U however short that is.
        fields = max(1.0, float(typical_size(rows.offsets))) / OUTLIER
        precision = scales / np.maximum(scales, given.lengths[: self.dim].clip(fields))
        matrix = np.eye(self.dim, len(self.ridges)) * scales[:, None]
        return Rows(matrix, np.zeros(self.dim), precision)

    def part(self, free: Flags, weights: Floats) -> "Objective":
        """The energy of the `free` weights alone, while the others keep their values."""
        offsets = self.rows.stabilities(np.where(free, 0.0, weights))
        matrix = self.rows.matrix.compress(free, axis=1)
        return replace(self, rows=Rows(matrix, offsets, self.rows.precision))

    def start(self, weights: ArrayLike | None) -> Floats:
        """A user's initial weights, with an intercept of zero."""
        start = np.zeros(len(self.ridges))
        start[: self.dim] = initial_weights(weights, self.dim)
        if weights is not None:
            if self.model.norm and not start.any():
                raise InputError("At a fixed norm, start gives a direction, so it cannot be zero.")
            start[self.dim :] -= self.intercept(start)
        return start

    def intercept(self, weights: Floats) -> Floats:
        """The intercept for the data as given, of one vector of weights or of each in an array."""
        shift = weights[..., : self.dim] @ self.centre / math.sqrt(self.dim)
        return weights[..., -1] + self.level - shift

    def solved(
        self, problem: Lagrangian, start: Floats, check: Callable[[Floats], None]
    ) -> Optimum:
        """Its solution. `check` is given the forces, even after a failure, and may refuse them."""
        try:
            found = problem.solve(start)
        except ConvergenceError:
            self.require_room()
            self.require_floor()
            check(problem.multipliers[: len(self.rows.offsets)])
            raise
        check(found.forces[0])
        return found

    def require_room(self) -> Floats:
        """Weights strictly inside the outermost walls of V and U; an error if there are none."""
        walls = [cost.walls() for cost in self.costs]
        low, high = np.hstack([[wall.low, wall.high] for wall in walls])
        if (weights := Rows.stacked(wall.rows for wall in walls).interior_point(low, high)) is None:
            raise self.no_room()
        return weights

    def no_room(self) -> NoSolutionError:
        """The error for walls that no weights can meet."""
        allowed = " of this norm" if self.model.norm else ""
        allowed += " that the penalty allows" if self.penalty else ""
        return NoSolutionError(
            f"No weights{allowed} put every example inside the hard wall of V: "
            "the sample is beyond capacity. Use a potential that is finite everywhere, such as "
            "catalog.hinge()."
        )

    def require_floor(self) -> None:
        """Refuse a V that falls so fast that only a fixed norm is sure to hold the weights."""
        if self.loss.plunges and not self.model.norm:
            raise NoSolutionError(
                f"{self.model.potential} is unbounded below, and falls faster than any straight "
                "line. Fix the norm of the weights with norm=, or use start= for a local minimum."
            )

    def require_confinement(self, forces: Floats | None = None, *, thermal: bool = False) -> None:
        """Refuse an energy that, with no ridge, fails to rise along some ray of weights.

        A minimum, unlike a `thermal` distribution, survives a ray along which a penalty is flat.
        """
        if self.ridges.any():
            return
        (left, right), U = self.loss.far_slopes, self.model.prior.penalty
        has_floor = left.max() <= 0 <= right.min()
        if U and U.asymptotic_slopes[0] < 0 < U.asymptotic_slopes[1] and has_floor:
            return  # U rises along every ray, and V cannot outweigh it.
        if not (self.loss.grows or thermal):
            return  # Such a V can have a local minimum, about which its slopes say nothing.
        ends = (U.pieces[0], U.pieces[-1]) if U else ()
        is_linear = all(end.is_wall or not end.expr.diff(lam).has(lam) for end in ends)
        if not self.rises(self.costs, forces, strictly=thermal or not is_linear):
            cause = "the penalty fails" if np.all([left, right]) else "the examples are separable"
            cause = cause if has_floor else "V falls without bound"
            raise NoSolutionError(
                f"Without a ridge nothing holds the norm of the weights: {cause}, so the energy "
                "does not rise as they grow. Use ridge > 0, or norm=."
            )

    def rises(self, terms: Sequence[Term], forces: Floats | None, *, strictly: bool) -> bool:
        """Whether the terms rise along each ray that moves an example, or if `strictly` any row.

        They are the loss and at most one term on the weights. The `forces` are the examples'.
        """
        size, rows = len(self.rows.offsets), Rows.stacked(term.rows for term in terms)
        slopes = np.hstack([term.far_slopes for term in terms])
        left, right = np.where(np.isnan(slopes).any(axis=0), 0.0, slopes)  # NaN oscillates.
        forces = np.zeros(size) if forces is None else forces
        if terms[1:]:  # The term on the weights bears what the examples leave unbalanced.
            pulls = forces @ self.rows.matrix[:, : self.dim]
            forces = np.append(forces, -pulls / self._weight_rows.matrix.diagonal())
        return rows.can_balance(-right, -left, strictly | (np.arange(len(left)) < size), forces)

    def require_intercept(self) -> None:
        """Refuse a sample on which ΣV does not rise as any intercept goes to +∞ and to −∞."""
        if not self.model.intercept:
            return
        (left, right), signs = self.loss.far_slopes * self.loss.scales, self.examples.signs
        is_uniform = not np.ptp(self.examples.labels)
        if self.loss.grows:
            is_held = all(np.where(side > 0, right, -left).sum() > 0 for side in (signs, -signs))
        else:  # A bounded V may still have a well, or examples that pull both ways.
            is_held = not is_uniform
        if not is_held:
            has_floor = left.max() <= 0 <= right.min() or not self.loss.grows
            cause = "all labels are equal" if is_uniform and has_floor else "V falls without bound"
            raise NoSolutionError(
                f"The intercept is not determined: {cause}, so the energy does not rise as it "
                "grows. Use intercept=False, or labels that differ and a V with a minimum."
            )


def require_memory(rows: int, columns: int) -> None:
    """Refuse a matrix of which the solver's copies would not fit."""
    checks.memory("The fit", 48.0 * rows * columns, "Use fewer examples or features.")
