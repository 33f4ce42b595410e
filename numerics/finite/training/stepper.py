"""One run of `train`: take the steps in short calls, measure, and watch for divergence."""

import itertools
from collections.abc import Iterator
from functools import partial

import numpy as np
import sympy as sp
from numpy.random import Generator

from numerics.codegen import Kernel, bind, evaluate_many
from numerics.core.checks import Floats, require_short
from numerics.core.runs import Advance, timed_spans
from numerics.finite.linear.stable_rates import BLOW_UP, UnstableRateError, largest_eigenvalue
from numerics.finite.optimiser import Optimiser
from numerics.finite.selections import WHOLE, Selection, step_times
from numerics.finite.training import steps
from numerics.finite.training.bits import LANES, pack_signs
from numerics.finite.training.compiled_loss import CompiledLoss, LossSums
from numerics.model.training_set import TrainingSet
from theory.errors import InputError

MOST_WORK = 5e11  # steps, or uses of an example, in one run; that many take hours at the least
FIRST_CALL = 2**21  # inputs that the first compiled call may read, before its speed is known
MOST_ROWS = 256  # snapshots that are measured together
STILL_GROWING = 1.5  # growth over the length of a run at which it is carried on
SHORT_STEP = 1e-8  # a stiffness x at which any penalty that has a proximal step at all has one
LEAST_TYPICAL = 1e-100  # keeps the growth finite for a loss that is zero at all typical fields


def _typical_gain(loss: CompiledLoss, y: Floats) -> float:
    """The steepest slope of ε across typical fields, and at least that of a linear unit."""
    fields, targets = np.meshgrid(np.linspace(-2, 2, 33), [y.min(), y.max()])
    errors = evaluate_many(loss.epsilon, fields.ravel(), targets.ravel())[0].reshape(fields.shape)
    slopes = np.abs(np.diff(errors) / np.diff(fields))
    return float(slopes[np.isfinite(slopes)].max(initial=1.0))


def _sizes(sums: LossSums) -> Floats:
    """The two sums that both grow in a run that diverges. One alone may, for a bounded slope."""
    return np.abs([sums.energy, sums.noise])


def _compile_penalty(optimiser: Optimiser, gamma: float) -> steps.Penalty:
    """A step descends γ/2 times the energy, and momentum repeats each gradient 1/(1 − μ) times.

    The penalty gets the same factor, so that the minimum of the total is a fixed point.
    """
    if (U := optimiser.penalty) is None:
        return steps.Penalty(Kernel(0, np.empty(0)), np.empty(0), 0.0)
    kernel = bind(U.effective(beta=sp.oo))
    if np.isnan(evaluate_many(kernel, np.ones(1), np.array([SHORT_STEP]))[1, 0]):
        raise InputError(
            f"The penalty {U} has no proximal step, since U(w) + (w − t)²/2x has no minimum. "
            "Use a penalty that is bounded below."
        )
    corners = np.array(U.breakpoints, float)
    return steps.Penalty(kernel, corners, gamma / (2 * (1 - optimiser.momentum)))


class Stepper:
    """What the runs of one call of `train` share. `times` are distinct and ascending.

    Runs are watched for growth unless their rate is `known_stable`.
    """

    known_stable = False

    def __init__(
        self,
        data: TrainingSet,
        selection: Selection,
        loss: CompiledLoss,
        optimiser: Optimiser,
        times: Floats,
        start: Floats,
    ) -> None:
        self.data, self.loss, self.times = data, loss, times
        self.optimiser, self.selection = optimiser, selection
        self.gamma = gamma = selection.time_per_step(data.size)
        self.take_steps = steps.METHODS[selection.canonical(data.size).method]
        if self.take_steps is steps.diffusion:  # Only a linear ε has one slope everywhere.
            self.take_steps = partial(steps.diffusion, divide=not loss.gain)
        packed = self.take_steps is steps.sitewise and data.is_binary
        bits = data.derived(pack_signs) if packed else np.empty((0, 0), np.uint8)
        batch = round(selection.batch_size(data.size)) if gamma else 0
        update = steps.Update(
            momentum=optimiser.momentum,
            nesterov=optimiser.nesterov,
            decay=gamma * optimiser.ridge / 2,
            unaveraged=optimiser.unaveraged_steps(gamma),
            regularised=data.dim - optimiser.has_intercept,
        )
        penalty = _compile_penalty(optimiser, gamma)
        self.problem = steps.Problem(data.X, data.y, bits, loss.epsilon, batch, update, penalty)

        # Record k follows step marks[k], and each step that leads to it lasts durations[k].
        if gamma:
            marks, self.durations = times / gamma, np.full_like(times, gamma)
        else:
            intervals = np.diff(times, prepend=0)
            counts = np.ceil(intervals * self._steps_per_time(selection, optimiser.rate) * WHOLE)
            marks, self.durations = np.cumsum(counts), intervals / np.maximum(counts, 1)
        work = marks[-1] * max((gamma or 1) * data.size, 1)
        require_short(work, MOST_WORK, "steps or uses of an example", "Ask for earlier times.")
        self.marks = np.rint(marks).astype(np.int64)
        self.first_span = 1 + int(FIRST_CALL / (data.X.size * max(gamma, 1)))

        # Growth is measured against the sums at the start and at fields of order one.
        fields = np.repeat([[-1.0], [0.0], [1.0]], data.size, axis=1)
        sizes = np.hstack(
            [_sizes(loss.sums_at(fields, data.y)), _sizes(loss.sums(data, start[None]))]
        )
        self.typical = sizes.max(1, where=np.isfinite(sizes), initial=LEAST_TYPICAL, keepdims=True)

    def _steps_per_time(self, selection: Selection, eta: float) -> float:
        gain = self.loss.gain or _typical_gain(self.loss, self.data.y)
        fastest = eta * gain * self.data.derived(largest_eigenvalue)
        step = selection.longest_step()
        if step and self.loss.gain and step * fastest > 1:
            raise InputError(
                f"{selection} cannot follow the fastest mode, which relaxes in a time of "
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
            "loss is finite. Use a smaller eta, or scale the inputs down."
        )

    def snapshots(
        self, rng: Generator, advance: Advance, rows: int, start: Floats
    ) -> Iterator[Floats]:
        """Yield the weights at the recorded times, at most `rows` of them at once."""
        dim, done = self.data.dim, 0
        w, order = np.pad(start, (0, -dim % LANES)), np.arange(self.data.size)
        state = steps.State(w, np.zeros(dim), np.zeros(dim), order)
        last = start
        for first in range(0, len(self.marks), rows):
            marks, durations = (
                self.marks[first : first + rows],
                self.durations[first : first + rows],
            )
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

    def _growth(self, sums: LossSums) -> Floats:
        """How far both the energy and Σε² exceed their typical sizes."""
        return np.min(_sizes(sums) / self.typical, axis=0)

    def measure(self, first: int, weights: Floats) -> LossSums:
        """The sums over the training set for the snapshots from record `first` on."""
        sums = self.loss.sums(self.data, weights)
        sound = np.isfinite(sums.energy) & np.isfinite(sums.noise)
        if not self.known_stable:
            sound &= self._growth(sums) < BLOW_UP
        if not sound.all():
            k = int(np.argmin(sound))
            raise self._diverged(self.times[first + k], f"the energy is {sums.energy[k]:.3g}")
        return sums

    def follow_growth(self, rng: Generator, advance: Advance, w: Floats) -> None:
        """Carry on a run that ends at `w` while its energy grows, to see whether it blows up."""
        growth = 1.0
        for repeat in itertools.count(1):
            previous, growth = growth, self._growth(self.loss.sums(self.data, w[None]))[0]
            if not growth < BLOW_UP:
                raise self._diverged(
                    repeat * self.times[-1], "it was carried on, as it was growing"
                )
            if growth < STILL_GROWING * previous:
                return
            for block in self.snapshots(rng, lambda _: advance(0), MOST_ROWS, w):
                w = block[-1]
