"""The running on-line learner, which `learn` and `simulate` feed with examples."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NoReturn

import numpy as np

from numerics.codegen import Kernel, bind, evaluate_many, raise_failure
from numerics.core.checks import Floats
from numerics.model.model import Model
from numerics.model.task import RowMap, row_map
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
from numerics.online.learner.covariances import (
    ABSENT,
    KINDS,
    Covariance,
    DiagonalCovariance,
    FullCovariance,
)
from numerics.online.learner.denoiser import NO_RIDGE, denoiser_of, first_response
from numerics.online.learner.diagonal import learn_diagonal
from numerics.online.learner.intercept import NO_INTERCEPT, Intercept, first_site, most_typical
from numerics.online.learner.mixture import Parts
from numerics.online.learner.order import Order, allowed_drift
from numerics.online.learner.step import NO_VARIANCE, SHIFT, UNDAMPED, UPDATE, Batch, Damping, Trace
from numerics.online.learner.walls import Violations, allowed_range, first_overrun, free_range
from numerics.online.rules import is_stuck_at_zero
from theory import EffectivePotential
from theory.errors import EquilearnError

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

UNHELD = 0.01 / NO_RIDGE
"""A variance above this would be infinite without that stand-in."""

FIRST_ROWS = 32
"""An intercept starts from the most typical of so many examples."""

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
    evidence: Floats | None = None
    """With a penalty or prior, a row of the weights' fields B and a row of their precisions k."""
    order: Order | None = None
    """It is None where the order needs no check, as in a simulation or several epochs."""
    opening: tuple[Floats, Floats, Floats] | None = None
    """The initial weights, and all inputs and labels, until an intercept has its `FIRST_ROWS`."""

    def stored(self) -> dict[str, Any]:
        """The same as plain data, so that a pickle names none of these classes."""
        return vars(self) | {
            "covariance": vars(self.covariance),
            "violations": self.violations and vars(self.violations),
            "intercept": tuple(self.intercept),
            "order": self.order and tuple(self.order),
        }

    @classmethod
    def restored(cls, kind: str, stored: dict[str, Any]) -> "Memory":
        """The inverse of `stored`, for a covariance of that kind."""
        return cls(
            _rebuilt(KINDS[kind], stored["covariance"]),
            stored["ignored"],
            stored["violations"] and Violations(**stored["violations"]),
            Intercept(*stored.get("intercept", NO_INTERCEPT)),
            stored.get("evidence", stored.get("conjugates")),
            Order(*stored.get("order") or ()),
            stored.get("opening"),
        )

    def copied(self) -> "Memory":
        """The same, with copies of the arrays that learning changes."""
        intercept = self.intercept
        return Memory(
            _rebuilt(type(self.covariance), vars(self.covariance)),
            self.ignored,
            self.violations,
            Intercept._make(map(np.array, intercept)) if intercept.centre.size else NO_INTERCEPT,
            None if self.evidence is None else self.evidence.copy(),
            self.order,
            self.opening,
        )


def _rebuilt(kind: type[Covariance], attributes: dict[str, Any]) -> Covariance:
    """A covariance with copies of these attributes."""
    covariance = object.__new__(kind)
    for name, value in attributes.items():
        setattr(covariance, name, value.copy() if isinstance(value, np.ndarray) else value)
    return covariance


@lru_cache(maxsize=64)  # A stream of single rows makes an engine for each.
def _kernel_and_beta(rule: EffectivePotential) -> tuple[Kernel, float]:
    """At β = ∞, depths inside a wall are measured as at β = 1."""
    return bind(rule), float(rule.beta) if rule.beta.is_finite else 1.0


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
        self.rule = model.loss
        self.kernel, self.beta = _kernel_and_beta(self.rule)
        self.kind, self.task, self.strict = covariance, task, on_failure == "raise"
        self.walls = allowed_range(model.potential, task) if self.strict else None
        dim, prior, self.denoiser = weights.size, model.prior, denoiser_of(model)
        ridge, self.has_ridge = float(prior.ridge) or NO_RIDGE, bool(prior.ridge or prior.law)
        self.mixture = Parts.of(model, dim) if prior.law else None
        if self.denoiser and covariance == "full":  # The prior starts as the site of its moments.
            mean, variance = first_response(self.denoiser)
            weights, ridge = np.full(dim, mean), 1 / variance
        if model.intercept and (memory is None or memory.opening):  # See `start_intercept`.
            no_rows = weights.copy(), np.empty((0, dim)), np.empty(0)
            opening = (memory and memory.opening) or no_rows
            memory = Memory(KINDS[covariance](dim, ridge), intercept=Intercept.flat(dim))
            weights, memory.opening = opening[0], opening
        self.memory = memory or Memory(KINDS[covariance](dim, ridge))
        self.weights, self.count, self.known = weights.copy(), 0, -1
        self.chunk = max(1, min(CHUNK_ROWS, CHUNK_ENTRIES // dim))
        if self.denoiser and self.memory.evidence is None:  # Initial weights centre the ridge.
            self.memory.evidence = np.outer([prior.ridge, 0.0], self.weights)
        if covariance == "full":
            block = block_size(dim)
            self.chunk = block * max(1, min(self.chunk, CHUNK_WORK // dim**2) // block)
        elif self.denoiser:
            self.denoise()
            self.chunk = self.chunk if self.mixture else max(1, CHUNK_DENOISED // dim)

    def denoise(self) -> None:
        """Let ŵ and a diagonal covariance be the prior's response to the evidence."""
        assert self.denoiser and self.memory.evidence is not None
        self.memory.covariance = covariance = DiagonalCovariance(self.weights.size, 1.0)
        self.weights, covariance.variances = evaluate_many(self.denoiser, *self.memory.evidence)[:2]

    def start_intercept(self, inputs: Floats, labels: Floats, is_one_pass: bool) -> Floats | None:
        """Let one example replace the flat prior. Return its site (Λ, b) if it is among `inputs`.

        It is a typical one, since a robust V would not forget an outlier. Earlier calls with too
        few to choose from are learnt afresh, so that the division into batches does not matter.
        """
        memory = self.memory
        if memory.opening is None:
            return None
        weights, earlier_inputs, earlier_targets = memory.opening
        inputs = np.vstack([earlier_inputs, inputs[: FIRST_ROWS - len(earlier_targets)]])
        targets = np.append(earlier_targets, labels[: FIRST_ROWS - len(earlier_targets)])
        if not targets.size:
            return None
        is_open = is_one_pass and targets.size < FIRST_ROWS
        memory.opening = (weights, inputs, targets) if is_open else None
        self.count -= earlier_targets.size

        k, rows = most_typical(inputs, targets), row_map(self.rule, targets, self.task)
        intercept, covariance = memory.intercept, memory.covariance
        intercept.centre[:], self.known = inputs[k], self.count + k
        x = np.median(covariance.stiffness(intercept.centred(inputs))) or covariance.mean_variance()
        t, variance = first_site(self.kernel, x or LEAST_START, rows.labels[k])
        intercept.mean[0], intercept.variance[0] = rows.signs[k] * (t - rows.offsets[k]), variance
        self.feed(earlier_inputs, rows.select(slice(earlier_targets.size)))
        return np.array([1, t]) / variance if k >= earlier_targets.size else None

    def feed(
        self,
        inputs: Floats,
        rows: RowMap,
        mode: int = UPDATE,
        sites: Floats | None = None,
        damping: Damping = UNDAMPED,
    ) -> Trace:
        """Learn the rows of `inputs` in order. After an error the engine is of no further use."""
        count = len(inputs)
        if self.strict and count and self._cannot_start():
            raise StuckError.at(self.count)
        inputs = inputs.view()
        inputs.flags.writeable = False  # Then read-only inputs need no kernel of their own.
        intercept, covariance = self.memory.intercept, self.memory.covariance
        known = self.known - self.count
        batch = Batch(inputs, *rows, mode, damping, intercept, known)
        record = np.empty((SHIFT + 1, count))
        if isinstance(covariance, FullCovariance):
            done = covariance.advance(self.kernel, batch, sites, self.weights, record)
        else:
            evidence = ABSENT if self.memory.evidence is None else self.memory.evidence
            prior = evidence, None if self.mixture else self.denoiser, self.mixture
            done = learn_diagonal(
                self.kernel, batch, self.weights, covariance.variances, *prior, sites, record
            )
        trace = Trace.of(record[:, :done])
        if self.strict:
            self._inspect(batch, trace)
        self._note_movement(inputs, trace)
        self.count += done
        if done < count:
            self._explain(Trace.of(record[:, done]), rows.labels[done])
        if self.memory.order and count:
            scores = rows.signs * (trace.t - rows.offsets)
            self.memory.order = self.memory.order.extended(inputs, rows.labels, scores, trace)
        if not (np.isfinite(self.weights).all() and math.isfinite(intercept.mean[0])):
            raise LearningError.at(self.count - 1)
        if not self.has_ridge and np.max(covariance.values()) > UNHELD:
            raise PriorError.at(self.count - 1)
        return trace

    def finish(self, added: int) -> None:
        """Raise the errors that only all examples together show, after so many were `added`."""
        if self.strict and (self.memory.ignored or 0) >= MOST_IGNORED:
            raise StuckError.at(self.count - 1)
        if self.strict and (order := self.memory.order) and order.has_trend(added):
            most = allowed_drift(self.rule.potential, self.task, self.kind)
            if order.is_harmful(self.weights, self.memory.intercept, self.task, most):
                error = OrderError.at(self.count - 1)
                error.trend = order.trend()
                raise error

    def _explain(self, failed: Trace, label: float) -> NoReturn:
        """Say why the current example, which is all that `failed` holds, could not be learnt."""
        t, x = float(failed.t), float(failed.x)
        if not (math.isfinite(t) and math.isfinite(x)):
            raise LearningError.at(self.count)
        if math.isfinite(failed.modulation):
            raise (PriorError if failed.ratio else RankLossError).at(self.count)
        try:
            raise_failure(self.kernel, t, x, label)
        except EquilearnError as error:
            error.add_note(f"Learning stopped at example {self.count}.")
            vars(error)["example"] = self.count
            raise

    def _cannot_start(self) -> bool:
        """Whether the weights have never left zero, and the rule does nothing there."""
        if self.memory.ignored is None or self.memory.intercept.mean[0] or self.weights.any():
            return False
        return is_stuck_at_zero(self.rule, self.task)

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
            free = free_range(self.rule.potential, batch.labels[: trace.t.size])
            allowed = free if self.rule.potential.is_of_field else self.walls
            verdict = violations.extended(batch, trace, allowed, self.count, self.beta)
            if isinstance(verdict, Violations):
                self.memory.violations = verdict
            else:
                failures[CollapseError] = verdict
            if self.kind == "full" and batch.mode == UPDATE:
                # A start far from the data overruns a wall at first, and recovers.
                grace = 2 * self.weights.size + 20 - self.count
                failures[MarginError] = first_overrun(free, trace, self.beta, grace)
        failures[RankLossError] = self._rank_loss(batch, trace)
        kind, example = min(failures.items(), key=lambda failure: failure[1])
        if example < math.inf:
            raise kind.at(self.count + int(example))

    def _rank_loss(self, batch: Batch, trace: Trace) -> float:
        """The first example that leaves or finds no variance along its input, or infinity."""
        (suspects,) = ((trace.ratio == 0) | (np.abs(trace.x) < NO_VARIANCE)).nonzero()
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
