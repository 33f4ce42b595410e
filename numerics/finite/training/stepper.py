"""One run of `train`: take the steps in short calls, measure, and watch for divergence."""

import itertools
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from numpy.random import Generator

from numerics.backends.scalar import for_python, invoke, scratch
from numerics.codegen import Kernel, bind, compile_kernel, evaluate_many
from numerics.core.checks import Floats, require_short
from numerics.core.runs import Advance, timed_spans
from numerics.finite.linear.stable_rates import (
    BLOW_UP,
    UnstableRateError,
    largest_eigenvalue,
    require_stable,
)
from numerics.finite.optimiser import Optimiser
from numerics.finite.selections import Cyclic, Diffusion, Minibatch, Selection, Shuffled, step_times
from numerics.finite.training import steps
from numerics.model.training_set import TrainingSet
from theory import losses
from theory.errors import InputError
from theory.losses import Loss, h, sigma

MOST_WORK = 5e11  # steps, or uses of an example, in one run; that many take hours at the least
FIRST_CALL = 2**21  # inputs that the first compiled call may read, before its speed is known
MOST_FIELDS, MOST_ROWS = 2**19, 256  # fields and snapshots that are measured together
WHOLE = 1 - 1e-12  # keeps rounding from adding a step to an interval
STILL_GROWING = 1.5  # growth over the length of a run at which it is carried on
SHORT_STEP = 1e-8  # a stiffness x at which any penalty that has a proximal step at all has one
LEAST_TYPICAL = 1e-100  # keeps the growth finite for a loss that is zero at all typical fields
PICKS = {Minibatch: steps.DRAWN, Shuffled: steps.SHUFFLED, Cyclic: steps.IN_TURN}


def _add_up(fields: Floats, y: Floats, sums: Floats, address: int, rows: int, size: int) -> None:
    """Sum the three outputs of a generated function over the examples, for each row of fields."""
    out = scratch(4)
    for row in range(rows):
        loss = noise = errors = 0.0
        for k in range(size):
            invoke(address, fields[row * size + k], y[k], out, out, 0.0)
            loss, noise, errors = loss + out[0], noise + out[1], errors + out[2]
        sums[3 * row], sums[3 * row + 1], sums[3 * row + 2] = loss, noise, errors


class CompiledLoss(NamedTuple):
    """A loss as generated code. `gain` is −∂ε/∂h if that is constant, and otherwise None."""

    epsilon: Kernel
    measures: Kernel
    gain: float | None

    def sums(self, fields: Floats, targets: Floats) -> Floats:
        """Rows of the summed loss, ε² and test error, with an entry for each row of fields."""
        arrays = np.ascontiguousarray(fields), np.ascontiguousarray(targets, float)
        sums = np.empty((len(fields), 3))
        for_python(_add_up)(*arrays, sums, self.measures.address, *fields.shape)
        return sums.T

    def typical(self, targets: Floats, *more_fields: Floats) -> Floats:
        """A column with the sizes of the summed loss and ε² at fields of order one."""
        fields = np.vstack([np.outer([-1.0, 0.0, 1.0], np.ones_like(targets)), *more_fields])
        sizes = np.abs(self.sums(fields, targets)[:2])
        return sizes.max(1, where=np.isfinite(sizes), initial=LEAST_TYPICAL, keepdims=True)


@lru_cache(maxsize=64)
def compile_loss(loss: Loss, of_residual: bool) -> CompiledLoss:
    """Generate the code for a loss whose parameters are set."""
    epsilon = losses.epsilon(loss, of_residual).xreplace({sp.nan: sp.oo})  # A wall ends the run.
    measures = [losses.loss_of(loss, of_residual), epsilon**2, losses.error_of(loss, of_residual)]
    gain = losses.gain(loss, of_residual)
    signal, measured = (compile_kernel(outputs, (h, sigma)) for outputs in ([epsilon], measures))
    return CompiledLoss(signal, measured, None if gain is None else float(gain))


@np.errstate(all="ignore")
def fields_of(data: TrainingSet, weights: Floats) -> Floats:
    """The field of each example, for each row of weights."""
    return np.atleast_2d(weights) @ data.X.T / np.sqrt(data.dim)


def _positive_bits(data: TrainingSet) -> Any:
    return np.packbits(data.X > 0, axis=1, bitorder="little")


def _update(optimiser: Optimiser, gamma: float, dim: int) -> steps.Update:
    """A step descends γ/2 times the energy, and momentum repeats each gradient 1/(1 − μ) times.

    The penalty gets the same factor, so that the minimum of the total is a fixed point.
    """
    U, mu, weights = optimiser.penalty, optimiser.momentum, dim - optimiser.has_intercept
    kernel = bind(U.effective(beta=sp.oo)) if U else Kernel(0, np.empty(0))
    if U and np.isnan(evaluate_many(kernel, np.ones(1), np.array([SHORT_STEP]))[1, 0]):
        raise InputError(
            f"The penalty {U} has no proximal step, since U(w) + (w − t)²/2x has no minimum. "
            "Use a penalty that is bounded below."
        )
    return steps.Update(
        momentum=mu,
        nesterov=optimiser.nesterov,
        decay=gamma * optimiser.ridge / 2,
        unaveraged=optimiser.unaveraged_steps(gamma),
        weights=weights,
        radius=(optimiser.norm or 0.0) * weights**0.5,
        penalty=kernel,
        corners=np.array(U.breakpoints if U else (), float),
        stiffness=gamma / (2 * (1 - mu)) if U else 0.0,
    )


class Stepper:
    """What the runs of one call of `train` share. `times` are distinct and ascending."""

    def __init__(
        self,
        data: TrainingSet,
        selection: Selection,
        loss: CompiledLoss,
        optimiser: Optimiser,
        times: Floats,
        start: Floats,
    ) -> None:
        self.data, self.loss, self.times, self.start = data, loss, times, start
        self.optimiser, self.selection = optimiser, selection
        self.gamma = gamma = selection.time_per_step(data.size)

        # Record k follows step marks[k], and each step that leads to it lasts durations[k].
        if isinstance(selection, Diffusion):
            intervals = np.diff(times, prepend=0)
            counts = np.ceil(intervals * self._steps_per_time(selection.step) * WHOLE)
            marks, self.durations = np.cumsum(counts), intervals / np.maximum(counts, 1)
        else:
            marks, self.durations = times / gamma, np.full_like(times, gamma)
        work = marks[-1] * max((gamma or 1) * data.size, 1)
        require_short(work, MOST_WORK, "steps or uses of an example", "Ask for earlier times.")
        self.marks = np.rint(marks).astype(np.int64)
        self.first_span = 1 + int(FIRST_CALL / (data.X.size * max(gamma, 1)))

        canonical, bits = selection.canonical(data.size), np.empty((0, 0), np.uint8)
        picks = next((PICKS[kind] for kind in PICKS if isinstance(canonical, kind)), steps.COINS)
        # Coins are tossed until one lies beyond the last example.
        batch = data.size + 1 if picks == steps.COINS else round(selection.batch_size(data.size))
        self.take_steps = steps.sitewise if canonical.per_weight else steps.by_examples
        if not gamma:  # Only a linear ε has one slope everywhere.
            self.take_steps = partial(steps.diffusion, divide=not loss.gain)
        elif canonical.per_weight and data.is_binary:
            bits = data.derived(_positive_bits)
        update = _update(optimiser, gamma, data.dim)
        self.problem = steps.Problem(data.X, data.y, bits, loss.epsilon, picks, batch, update)

        # A run is watched for growth unless the exact theory shows its rate to be stable.
        self.is_watched = not (loss.gain and require_stable(data, selection, optimiser, loss.gain))
        self.typical = loss.typical(data.y, fields_of(data, start))

    def _steps_per_time(self, step: float | None) -> float:
        """For the diffusion. Unless ε is linear, take its steepest slope at typical fields."""
        if not (gain := self.loss.gain):
            y = self.data.y
            fields, targets = np.meshgrid(np.linspace(-2, 2, 33), [y.min(), y.max()])
            errors = evaluate_many(self.loss.epsilon, fields.ravel(), targets.ravel())[0]
            slopes = np.abs(np.diff(errors.reshape(fields.shape)) / np.diff(fields))
            gain = slopes[np.isfinite(slopes)].max(initial=1.0)
        fastest = self.optimiser.rate * gain * self.data.derived(largest_eigenvalue)
        if step and self.loss.gain and step * fastest > 1:
            raise InputError(
                f"{self.selection} cannot follow the fastest mode, which relaxes in a time of "
                f"{1 / fastest:.3g}. Use a far smaller step, or the default."
            )
        return 1 / step if step else steps.RESOLUTION * fastest

    def _rates(self, begin: int, end: int) -> Floats:
        if self.optimiser.is_constant:
            return np.array([self.optimiser.rate])
        return self.optimiser.rates(step_times(begin, end, self.gamma))

    def _diverged(self, when: float, what: str) -> UnstableRateError:
        return UnstableRateError(
            f"The run diverged by time {when:g}: {what}. {self.optimiser} is unstable with "
            f"{self.selection} for this loss and these data, or a step left the range where the "
            "loss is finite. Use a smaller eta, or scale the inputs down. A loss with no lower "
            "bound needs norm=."
        )

    def _snapshots(self, rng: Generator, advance: Advance, start: Floats) -> Iterator[Floats]:
        """Yield the weights at the recorded times, as the rows of several blocks."""
        (size, dim), done, last = self.data.X.shape, 0, start
        w, rows = np.append(start, np.zeros(-dim % steps.LANES)), 1 + MOST_FIELDS // max(size, dim)
        state = steps.State(w, np.zeros(dim), np.zeros(dim), np.zeros(dim), np.arange(size))
        for first in range(0, len(self.marks), rows := min(rows, MOST_ROWS)):
            marks, durations = self.marks[first : first + rows], self.durations[first:]
            block = last[None].repeat(len(marks), axis=0)
            for begin, end in timed_spans(done, int(marks[-1]), initial=self.first_span):
                # A span may end between two records. The next call then overwrites the last row.
                saved, reached = marks.searchsorted([begin, end], "right")
                part = slice(saved, reached + 1)
                ends, rates = np.minimum(marks[part], end), self._rates(begin, end)
                plan = steps.Plan(begin, ends, durations[part], rates, block[part])
                self.take_steps(self.problem, rng, state, plan)
                if not np.isfinite(w).all():
                    when = self.times[first + np.searchsorted(marks, end)]
                    raise self._diverged(when, "the weights are no longer finite")
                advance((end - begin) / self.marks[-1])
            done, last = int(marks[-1]), block[-1]
            yield block

    def _measure(self, weights: Floats) -> tuple[Floats, Floats]:
        """The summed loss and ε² of each row of weights, and how far both exceed the typical.

        One of them alone may grow in a sound run, if the loss has a bounded slope.
        """
        sums = self.loss.sums(fields_of(self.data, weights), self.data.y)[:2]
        return sums, np.min(np.abs(sums) / self.typical, axis=0)

    def run(self, rng: Generator, advance: Advance) -> Iterator[tuple[Floats, Floats]]:
        """Yield blocks of the weights at the recorded times, each with its summed loss and ε²."""
        first = 0
        for weights in self._snapshots(rng, advance, self.start):
            sums, growth = self._measure(weights)
            sound = np.isfinite(sums).all(axis=0) & ((growth < BLOW_UP) | (not self.is_watched))
            if not sound.all():
                k = np.argmin(sound)
                raise self._diverged(self.times[first + k], f"the energy is {sums[0, k]:.3g}")
            first += len(weights)
            yield weights, sums
        if not (self.is_watched and self.optimiser.is_constant):  # A schedule ends with the run.
            return
        previous = 1.0  # A run is carried on while it grows, to see whether it blows up.
        for repeat in itertools.count(2):
            if growth[-1] < STILL_GROWING * previous:
                return
            for block in self._snapshots(rng, lambda _: advance(0), weights[-1]):
                weights = block
            previous, growth = growth[-1], self._measure(weights[-1])[1]
            if not growth[-1] < BLOW_UP:
                when = repeat * self.times[-1]
                raise self._diverged(when, "it was carried on, as it was growing")
