"""The running on-line learner, which `learn` and `simulate` feed with examples."""

import copy
import math
from typing import NoReturn

import numpy as np

from numerics.codegen import bind, raise_failure
from numerics.core.checks import Floats
from numerics.functions.programs import rests_at_zero
from numerics.model.task import CLASSIFICATION, stability_map
from numerics.online.failures import (
    CollapseError,
    LearningError,
    MarginError,
    RankLossError,
    StuckError,
)
from numerics.online.learner.blocked import block_size
from numerics.online.learner.covariances import ABSENT, KINDS
from numerics.online.learner.memory import Memory
from numerics.online.learner.step import (
    NO_VARIANCE,
    SHIFT,
    UNDAMPED,
    UPDATE,
    Batch,
    Damping,
    T,
    Trace,
    X,
)
from numerics.online.learner.walls import Violations, allowed_range, first_overrun
from theory import EffectivePotential
from theory.errors import EquilearnError

COVARIANCES = tuple(KINDS)

MOST_IGNORED = 32
"""Weights that have never moved are stuck once they have ignored this many costly examples."""

NO_COST = 1e-9
"""An E this close to the least value of V, absolutely or relatively, is no cost."""

NO_INPUT = 1e-100
"""A row with a larger entry cannot owe a vanishing x to its own size."""

CHUNK_ROWS, CHUNK_ENTRIES, CHUNK_WORK = 8192, 2**21, 2 * 10**9
"""Limits on the rows in one call of a kernel, and on N and N² times that, so Ctrl-C acts soon."""


def footprint(dim: int, covariance: str) -> float:
    """The most bytes that an engine's state needs: a matrix, its root and a product of them."""
    return 8.0 * dim * (3 * dim if covariance == "full" else 2)


class Engine:
    """Applies CO eqs. 13-14 or 18-19 in place. Its arguments must have been checked."""

    def __init__(
        self,
        rule: EffectivePotential,
        dim: int,
        *,
        covariance: str = "full",
        ridge: float = 1.0,
        task: str = CLASSIFICATION,
        on_failure: str = "raise",
        memory: Memory | None = None,
    ) -> None:
        self.rule, self.kernel = rule, bind(rule)
        self.kind, self.task, self.strict = covariance, task, on_failure == "raise"
        self.weights, self.count = np.zeros(dim), 0
        self.memory = memory or Memory(KINDS[covariance](dim, ridge))
        self.beta = float(rule.beta) if rule.beta.is_finite else 1.0
        self.walls = allowed_range(rule.potential, task) if self.strict else None
        self.chunk = max(1, min(CHUNK_ROWS, CHUNK_ENTRIES // dim))
        if covariance == "full":
            block = block_size(dim)
            self.chunk = block * max(1, min(self.chunk, CHUNK_WORK // dim**2) // block)

    def covariance(self) -> Floats | float:
        """A copy of C̃: a matrix, its diagonal or one number."""
        return copy.copy(self.memory.covariance.values())

    def mean_variance(self) -> float:
        """tr C̃/N."""
        return self.memory.covariance.mean_variance()

    def feed(
        self,
        inputs: Floats,
        targets: Floats,
        mode: int = UPDATE,
        sites: Floats = ABSENT,
        damping: Damping = UNDAMPED,
    ) -> Trace:
        """Learn the rows of `inputs` in order. After an error the engine is of no further use."""
        count = len(inputs)
        signs, offsets = stability_map(self.task, targets)
        if self.strict and count and self._cannot_start():
            raise StuckError.at(self.count)
        inputs = inputs.view()
        inputs.flags.writeable = False  # Then read-only inputs need no kernel of their own.
        batch = Batch(inputs, signs, offsets, mode, sites, damping)
        record = np.empty((SHIFT + 1, count))
        done = self.memory.covariance.advance(self.kernel, batch, self.weights, record)
        trace = Trace.of(record[:, :done])
        if self.strict:
            self._inspect(batch, trace)
        self._note_movement(inputs, trace)
        self.count += done
        if done < count:
            self._explain(record[T, done], record[X, done])
        if not np.isfinite(self.weights).all():
            raise LearningError.at(self.count - 1)
        return trace

    def finish(self) -> None:
        """Raise StuckError if the weights ignored all the examples that they got wrong."""
        if self.strict and (self.memory.ignored or 0) >= MOST_IGNORED:
            raise StuckError.at(self.count - 1)

    def _explain(self, t: float, x: float) -> NoReturn:
        """Say why the current example could not be learnt."""
        if not (math.isfinite(t) and math.isfinite(x)):
            raise LearningError.at(self.count)
        try:
            raise_failure(self.kernel, t, x)
        except EquilearnError as error:
            error.add_note(f"Learning stopped at example {self.count}.")
            vars(error)["example"] = self.count
            raise

    def _cannot_start(self) -> bool:
        """Whether every example has t = 0, where the rule does nothing."""
        at_zero = self.task == CLASSIFICATION and not self.weights.any()
        return at_zero and rests_at_zero(self.kernel, self.beta)

    def _note_movement(self, inputs: Floats, trace: Trace) -> None:
        if self.memory.ignored is None or not trace.t.size:
            return
        if trace.modulation.any():
            self.memory.ignored = None
        else:
            least = self.rule.potential.minimum
            costly = (trace.value > least) & ~np.isclose(trace.value, least, NO_COST, NO_COST)
            too_small = inputs[: trace.t.size].any(axis=1)
            ignored = np.where(trace.informative, costly & (trace.curvature <= 0), too_small)
            self.memory.ignored += int(ignored.sum())

    def _inspect(self, batch: Batch, trace: Trace) -> None:
        """Raise the error of the earliest example at which learning failed."""
        failures: dict[type[LearningError], float] = {}
        if self.walls:
            violations = self.memory.violations
            if violations is None or (violations.low, violations.high) != self.walls:
                violations = Violations(*self.walls)
            verdict = violations.extended(batch, trace, self.count, self.beta)
            if isinstance(verdict, Violations):
                self.memory.violations = verdict
            else:
                failures[CollapseError] = verdict
            if self.kind == "full" and batch.mode == UPDATE:
                # A start far from the data overruns a wall at first, and recovers.
                grace = 2 * self.weights.size + 20 - self.count
                failures[MarginError] = first_overrun(self.rule.potential, trace, self.beta, grace)
        failures[RankLossError] = self._rank_loss(batch, trace)
        kind, example = min(failures.items(), key=lambda failure: failure[1])
        if example < math.inf:
            raise kind.at(self.count + int(example))

    def _rank_loss(self, batch: Batch, trace: Trace) -> float:
        """The first example that leaves or finds no variance along its input, or infinity."""
        suspects = np.flatnonzero((trace.ratio == 0) | (np.abs(trace.x) < NO_VARIANCE))
        if not suspects.size:
            return math.inf
        rows, pinned = batch.inputs[suspects], trace.ratio[suspects] == 0
        if self.kind == "full":
            singular = np.full(len(rows), batch.mode == UPDATE)
        else:  # These lose rank only if a single variance makes up all of x.
            terms = np.count_nonzero(rows, axis=1) if self.kind == "diagonal" else rows.shape[1]
            singular = np.equal(terms, 1) & (batch.mode == UPDATE)
        lost = suspects[np.where(pinned, singular, np.abs(rows).max(axis=1) > NO_INPUT)]
        return lost[0] if lost.size else math.inf
