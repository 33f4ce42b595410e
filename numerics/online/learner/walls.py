"""Proof that no weights keep every example clear of a hard wall.

Examples that arrive on the wrong side of the wall are kept. When there are more such violations
than consistent labels explain, or one lies far inside the wall, they are tested for a
contradiction. Consistent labels pass that test however badly they are being learnt.
"""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import nnls

from numerics.backends.kernel import NO_LABEL
from numerics.codegen import generate, kinks
from numerics.core.checks import Floats
from numerics.model.task import REGRESSION
from numerics.online.learner.step import Batch, Trace
from theory import Potential

MOST_ENTRIES = 3 * 2**20
"""The size of the kept violations, which keeps a test to about a second."""

SURPRISING = 4.5
"""After a violation of this many deviations, the violations stay under regular test."""

DEEPEST = 1e3
"""A full covariance does not recover from repeated violations of this many deviations."""

HULL_TOLERANCE = 1e-13
"""A mixture of unit vectors that is shorter than this is zero but for rounding."""

HOPELESS_SURPLUS = 3
"""Where too few violations can be kept for a proof, this many times the usual count is one."""


BY_LABEL = 0.0, 0.0
"""It stands for the walls of a loss in h, which each example has for itself."""

Range = tuple[Any, Any]


@lru_cache(maxsize=64)
def _support(V: Potential) -> tuple[float, float]:
    low, high = V.support
    return float(low), float(high)


def free_range(V: Potential, labels: Floats = NO_LABEL) -> Range:
    """The least and the greatest t at which V is finite. With a label, each is an array."""
    if not V.has_label:
        return _support(V)
    edges = kinks(V, labels)
    ends = np.array([edges.min(axis=1), edges.max(axis=1, where=edges < np.inf, initial=-np.inf)])
    sides = np.array([[-1.0], [1.0]])
    beyond = generate(V)(np.where(np.isfinite(ends), ends + sides, 0.0), label=labels)
    return tuple(np.where(beyond == np.inf, ends, sides * np.inf))


def allowed_range(potential: Potential, task: str) -> tuple[float, float] | None:
    """The range that consistent examples can keep λ in, or None if all examples are consistent."""
    if not potential.has_wall:
        return None
    if potential.is_of_field:
        return BY_LABEL
    low, high = free_range(potential)
    if task == REGRESSION:
        return None if (low, high) == (-math.inf, math.inf) else (low, high)
    if low < 0 < high:  # w = 0 suits every example.
        return None
    # Longer weights meet any margin, so that only the sign matters at a single wall.
    return (0.0 if high == math.inf else low, 0.0 if low == -math.inf else high)


def first_overrun(free: Range, trace: Trace, beta: float, skip: int) -> float:
    """The first example after `skip` that is hopelessly deep inside a wall, or infinity."""
    excess = np.maximum(free[0] - trace.t, trace.t - free[1])
    deep = (excess > DEEPEST * np.sqrt(np.abs(trace.x) / beta)) & trace.informative
    deep[: max(skip, 0)] = False
    return int(deep.argmax()) if deep.any() else math.inf


def usual_mistakes(examples: ArrayLike, dim: int) -> Floats:
    """N ln(1 + α): more mistakes than a wall makes on a noiseless teacher's Gaussian examples."""
    return dim * np.log1p(np.divide(examples, dim))


def contradictory(rows: Floats) -> bool:
    """Whether no v = (w, 1) has rows·v > 0 throughout.

    By Gordan's theorem, that is when 0 lies in the convex hull of the rows and (0, ..., 0, 1).
    """
    rows = np.vstack([rows, np.eye(1, rows.shape[1], rows.shape[1] - 1)])
    scales = np.abs(rows).max(axis=0)
    rows = rows[:, scales > 0] / scales[scales > 0]
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    system = np.vstack([rows.T, np.ones(len(rows))])
    target = np.zeros(len(system))
    target[-1] = 1
    mixture, _ = nnls(system, target, maxiter=100 * len(rows))
    # nnls can report a residual of zero for a mixture that does not have it.
    return bool(np.linalg.norm(system @ mixture.clip(0) - target) < HULL_TOLERANCE)


@dataclass(frozen=True)
class Violations:
    """The latest violations of the walls at `low` and `high`, and when to test them next."""

    low: float
    high: float
    rows: tuple[Floats, ...] = ()
    count: int = 0
    """How many there have been in all."""
    next_count: float = 2
    next_depth: float = SURPRISING
    """The next test is due at that count, or at a violation of this many deviations."""

    def extended(
        self, batch: Batch, trace: Trace, walls: Range, seen: int, beta: float
    ) -> "Violations | int":
        """The violations with this batch's added, or the index of the one that contradicts."""
        below, above = walls[0] - trace.t, trace.t - walls[1]
        excess = np.maximum(below, above)
        found = np.flatnonzero((excess >= 0) & trace.informative)
        if not found.size:
            return self
        dim = batch.inputs.shape[1]
        room = max(2, min(4 * dim + 32, MOST_ENTRIES // dim))
        fresh = _constraints(batch, found, below[found] >= 0, np.where(below >= 0, *walls)[found])
        counts = self.count + 1 + np.arange(found.size)
        surplus = counts / usual_mistakes(seen + 1 + found, dim)
        depths = excess[found] / np.sqrt(trace.x[found] / beta)
        next_count, next_depth, first = self.next_count, self.next_depth, 0
        while True:
            doubtful = (surplus > 1) | (next_depth > SURPRISING)
            due = (doubtful & (counts >= next_count) | (depths > next_depth))[first:]
            if not due.any():
                break
            k = first + int(due.argmax())
            rows = np.vstack([*self.rows, fresh[max(0, k - room) : k + 1]])[-room:]
            unprovable = room < 3 * dim and self.high - self.low == math.inf
            if contradictory(rows) or (unprovable and surplus[k] > HOPELESS_SURPLUS):
                return int(found[k])
            # Tests are spaced geometrically, so that they take a bounded share of the time.
            next_count, first = counts[k] * min(1.25, 1 + dim / 100), k + 1
            if depths[k] > next_depth:
                next_depth = 2 * depths[k]
        kept = (*self.rows, fresh)
        # The pieces are joined and trimmed only now and then, since that copies them all.
        if len(kept) > 64 or sum(map(len, kept)) > 1.25 * room:
            kept = (np.vstack(kept)[-room:].copy(),)
        return replace(
            self, rows=kept, count=int(counts[-1]), next_count=next_count, next_depth=next_depth
        )


def _constraints(batch: Batch, found: np.ndarray, below: np.ndarray, walls: Any) -> Floats:
    """A row r for each violation, such that r·(w/√N, 1) > 0 keeps clear of its wall.

    An intercept counts as one more weight.
    """
    sides = np.where(below, 1.0, -1.0)
    dim, signs = batch.inputs.shape[1], (sides * batch.signs[found])[:, None]
    rows = np.empty((found.size, dim + bool(batch.intercept.centre.size) + 1))
    np.multiply(batch.inputs[found], signs, out=rows[:, :dim])
    rows[:, dim:-1] = signs
    rows[:, -1] = sides * (batch.offsets[found] - walls)
    return rows
