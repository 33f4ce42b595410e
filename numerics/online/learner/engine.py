"""The running on-line learner, which `learn` and `simulate` feed with examples."""

import copy
import math
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from numerics.codegen import Kernel, bind, evaluate_many, raise_failure
from numerics.core.checks import Floats
from numerics.functions.programs import rests_at_zero
from numerics.model.model import Model
from numerics.model.task import CLASSIFICATION, stability_map
from numerics.online.failures import (
    CollapseError,
    LearningError,
    MarginError,
    OrderError,
    PriorError,
    RankLossError,
    StuckError,
)
from numerics.online.learner.blocked import block_size
from numerics.online.learner.covariances import ABSENT, KINDS, Covariance, FullCovariance
from numerics.online.learner.denoiser import penalty_denoiser
from numerics.online.learner.diagonal import LEAST_X, NORMAL_PRIOR, Conjugates, learn_diagonal
from numerics.online.learner.intercept import (
    NO_INTERCEPT,
    Intercept,
    Trend,
    first_site,
    most_typical,
)
from numerics.online.learner.step import (
    NO_VARIANCE,
    SHIFT,
    UNDAMPED,
    UPDATE,
    Batch,
    Damping,
    Trace,
)
from numerics.online.learner.walls import Violations, allowed_range, first_overrun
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
CHUNK_DENOISED = 2**16
"""The same for N times the rows with a penalty, whose denoiser may need a quadrature."""

NO_RIDGE = 1e-10
"""It stands for a ridge of zero, beside a penalty that has a finite response by itself."""
UNHELD = 0.01 / NO_RIDGE
"""A variance above this would be infinite without that stand-in."""

FIRST_ROWS = 32
"""An intercept starts from the most typical of so many examples."""

MOST_FORGOTTEN = 2.0
"""The factor by which examples may cost more after a pass than on arrival. It is mostly below 1."""

LEAST_START = 1e-6
"""The x from which an intercept starts if a penalty leaves the weights no variance."""


def footprint(dim: int, covariance: str) -> float:
    """The most bytes that an engine's state needs: a matrix, its root and a product of them."""
    return 8.0 * dim * (3 * dim if covariance == "full" else 2)


@dataclass
class Memory:
    """What a learner carries from one example to the next, apart from its weights."""

    covariance: Covariance
    ignored: int | None = 0
    """How many examples had a cost but no effect; None once the weights have moved."""
    violations: Violations | None = None
    intercept: Intercept = NO_INTERCEPT
    conjugates: Floats | None = None
    """With a penalty, a row of the weights' fields B and a row of their precisions k."""
    trend: Trend = field(default_factory=Trend)
    opening: tuple[Floats, Floats, Floats] | None = None
    """The initial weights, and all inputs and labels, until an intercept has its `FIRST_ROWS`."""

    def stored(self) -> dict[str, Any]:
        """The same as plain data, so that a pickle names none of these classes."""
        return vars(self) | {
            "covariance": vars(self.covariance),
            "violations": self.violations and vars(self.violations),
            "intercept": tuple(self.intercept),
            "trend": tuple(self.trend),
        }

    @classmethod
    def restored(cls, kind: str, stored: dict[str, Any]) -> "Memory":
        """The inverse of `stored`, for a covariance of that kind. Arrays that change are copied."""
        covariance = object.__new__(KINDS[kind])
        vars(covariance).update({k: copy.copy(value) for k, value in stored["covariance"].items()})
        intercept = stored.get("intercept", NO_INTERCEPT)
        return cls(
            covariance,
            stored["ignored"],
            stored["violations"] and Violations(**stored["violations"]),
            Intercept._make(map(np.array, intercept)) if intercept[0].size else NO_INTERCEPT,
            copy.copy(stored.get("conjugates")),
            Trend(*stored.get("trend", ())),
            stored.get("opening"),
        )


class Engine:
    """Applies CO eqs. 13-14 or 18-19 in place. Its arguments must have been checked.

    It starts from `weights`, and from the prior unless it is given an earlier `memory`.
    """

    def __init__(
        self,
        model: Model,
        weights: Floats,
        *,
        covariance: str,
        task: str,
        on_failure: str,
        memory: Memory | None = None,
    ) -> None:
        self.rule, self.kernel = model.loss, bind(model.loss)
        self.kind, self.task, self.strict = covariance, task, on_failure == "raise"
        self.beta = float(self.rule.beta) if self.rule.beta.is_finite else 1.0
        self.walls = allowed_range(model.potential, task) if self.strict else None
        dim, ridge = weights.size, float(model.prior.ridge) or NO_RIDGE
        if model.intercept and (memory is None or memory.opening):  # See `start_intercept`.
            opening = (memory and memory.opening) or (
                weights.copy(),
                np.empty((0, dim)),
                np.empty(0),
            )
            memory = Memory(KINDS[covariance](dim, ridge), intercept=Intercept.flat(dim))
            weights, memory.opening = opening[0], opening
        self.memory = memory or Memory(KINDS[covariance](dim, ridge))
        self.weights, self.count, self.known = weights.copy(), 0, -1
        self.conjugates, self.has_ridge = NORMAL_PRIOR, bool(model.prior.ridge)
        self.chunk = max(1, min(CHUNK_ROWS, CHUNK_ENTRIES // dim))
        if model.prior.penalty is not None:
            self._use_denoiser(penalty_denoiser(model.prior.penalty, ridge, self.rule.beta), ridge)
            self.chunk = max(1, CHUNK_DENOISED // dim)
        if covariance == "full":
            block = block_size(dim)
            self.chunk = block * max(1, min(self.chunk, CHUNK_WORK // dim**2) // block)

    def _use_denoiser(self, denoiser: Kernel, ridge: float) -> None:
        """Let ŵ and c be the prior's response. Initial weights are the centre of its ridge."""
        memory = self.memory
        assert not isinstance(memory.covariance, FullCovariance)
        if memory.conjugates is None:
            memory.conjugates = np.array([ridge * self.weights, np.zeros_like(self.weights)])
        fields, precisions = memory.conjugates
        self.conjugates = Conjugates(fields, precisions, denoiser)
        self.weights, memory.covariance.variances = evaluate_many(denoiser, fields, precisions)[:2]

    def start_intercept(self, inputs: Floats, targets: Floats, is_one_pass: bool) -> Floats | None:
        """Let one example replace the flat prior. Return its site (Λ, b) if it is among `inputs`.

        It is a typical one, since a robust V would not forget an outlier. Earlier calls with too
        few to choose from are learnt afresh, so that the division into batches does not matter.
        """
        memory = self.memory
        if memory.opening is None:
            return None
        weights, earlier_inputs, earlier_targets = memory.opening
        inputs = np.vstack([earlier_inputs, inputs[: FIRST_ROWS - len(earlier_targets)]])
        targets = np.append(earlier_targets, targets[: FIRST_ROWS - len(earlier_targets)])
        if not targets.size:
            return None
        is_open = is_one_pass and targets.size < FIRST_ROWS
        memory.opening = (weights, inputs, targets) if is_open else None
        self.count -= earlier_targets.size

        k, intercept, covariance = (
            most_typical(inputs, targets),
            memory.intercept,
            memory.covariance,
        )
        intercept.centre[:], self.known = inputs[k], self.count + k
        x = np.median(covariance.stiffness(intercept.centred(inputs))) or covariance.mean_variance()
        t, variance = first_site(self.kernel, x or LEAST_START)
        (sign,), (offset,) = stability_map(self.task, targets[k : k + 1])
        intercept.mean[0], intercept.variance[0] = sign * (t - offset), variance
        self.feed(earlier_inputs, earlier_targets)
        return np.array([1, t]) / variance if k >= earlier_targets.size else None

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
        intercept, covariance = self.memory.intercept, self.memory.covariance
        known = self.known - self.count
        batch = Batch(inputs, signs, offsets, mode, sites, damping, intercept, known)
        record = np.empty((SHIFT + 1, count))
        if isinstance(covariance, FullCovariance):
            done = covariance.advance(self.kernel, batch, self.weights, record)
        else:
            state = self.weights, covariance.variances, self.conjugates
            done = learn_diagonal(self.kernel, batch, *state, record)
        trace = Trace.of(record[:, :done])
        if self.strict:
            self._inspect(batch, trace)
        self._note_movement(inputs, trace)
        if intercept.centre.size and mode == UPDATE and done:
            forces = signs[:done] * trace.modulation
            self.memory.trend = self.memory.trend.extended(targets[:done], forces)
        self.count += done
        if done < count:
            self._explain(Trace.of(record[:, done]))
        if not (np.isfinite(self.weights).all() and math.isfinite(intercept.mean[0])):
            raise LearningError.at(self.count - 1)
        if not self.has_ridge and np.max(covariance.values()) > UNHELD:
            raise PriorError.at(self.count - 1)
        return trace

    def finish(self) -> None:
        """Raise the errors that only the examples as a whole can show."""
        if self.strict and (self.memory.ignored or 0) >= MOST_IGNORED:
            raise StuckError.at(self.count - 1)
        trend = self.memory.trend
        if self.strict and trend.is_one_sided() and trend.is_beyond_chance():
            self._refuse_order()

    def check_recall(self, inputs: Floats, targets: Floats, on_arrival: float) -> None:
        """Refuse sorted examples whose mean E, which was `on_arrival`, has since grown much.

        Without an intercept, this happens only if the columns' means can play its part.
        """
        if len(targets) < FIRST_ROWS or not self.strict:
            return
        if Trend().extended(targets, np.empty(0)).is_beyond_chance():
            signs, offsets = stability_map(self.task, targets)
            t = signs * NO_INTERCEPT.fields(inputs, self.weights) + offsets
            x = self.memory.covariance.stiffness(inputs).clip(LEAST_X)
            now, least = evaluate_many(self.kernel, t, x)[0].mean(), self.rule.potential.minimum
            if now - least > MOST_FORGOTTEN * (on_arrival - least):
                self._refuse_order()

    def _refuse_order(self) -> None:
        """Raise OrderError, unless V is quadratic and the covariance full: that fit is exact."""
        first, *others = self.rule.potential.pieces
        if self.kind != "full" or others or not first.is_quadratic:
            raise OrderError.at(self.count - 1)

    def _explain(self, failed: Trace) -> NoReturn:
        """Say why the current example, which is all that `failed` holds, could not be learnt."""
        t, x = float(failed.t), float(failed.x)
        if not (math.isfinite(t) and math.isfinite(x)):
            raise LearningError.at(self.count)
        if math.isfinite(failed.modulation):
            raise (PriorError if failed.ratio else RankLossError).at(self.count)
        try:
            raise_failure(self.kernel, t, x)
        except EquilearnError as error:
            error.add_note(f"Learning stopped at example {self.count}.")
            vars(error)["example"] = self.count
            raise

    def _cannot_start(self) -> bool:
        """Whether every example has t = 0, where the rule does nothing."""
        at_zero = self.task == CLASSIFICATION and not self.weights.any()
        at_zero &= not self.memory.intercept.mean[0]
        return at_zero and rests_at_zero(self.kernel, self.beta)

    def _note_movement(self, inputs: Floats, trace: Trace) -> None:
        """Count the examples that were ignored in spite of a cost, until one moves the weights."""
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
            singular = np.equal(terms + bool(batch.intercept.centre.size), 1) & (
                batch.mode == UPDATE
            )
        lost = suspects[np.where(pinned, singular, np.abs(rows).max(axis=1) > NO_INPUT)]
        return lost[0] if lost.size else math.inf
