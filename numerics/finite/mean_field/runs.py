"""One run of the mean-field equations: the same random paths at three levels of resolution.

M paths have a bias of order 1/M, and a free time step adds one of its own order. Each coarser level
splits the paths into systems of half the size, and doubles a free step. The levels share their
random numbers, so their differences show the bias and little else.
"""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.special import ndtri
from scipy.stats import qmc

from numerics.codegen import evaluate_many
from numerics.core.checks import Floats
from numerics.core.runs import Advance
from numerics.finite.linear.stable_rates import BLOW_UP, UnstableRateError
from numerics.finite.mean_field.paths import STORED, Paths
from numerics.finite.mean_field.steps import LEVELS, Picks, Steps
from numerics.finite.training.compiled_loss import compile_loss
from numerics.model.outputs import Outputs
from numerics.model.task import REGRESSION
from numerics.model.teacher import Teacher
from theory.losses import Loss, SquaredError, h

SOBOL_BITS = 30
EXAMPLE_DRAWS = 4  # Sobol coordinates for the teacher's field, the label and a fresh field
BATCH_DRAWS = 28  # and for the first directions of batch descent, which has no other randomness


class SobolGenerator(Generator):
    """Answers each of its first `draws` requests for `size` numbers with a Sobol coordinate.

    Entry i of all those answers is one scrambled Sobol point, so it has the law that independent
    draws would give, while means over i converge faster. `size` is a power of two, and each half
    or quarter of the entries is evenly spread too. Any other request goes to `rng`.
    """

    def __init__(self, rng: Generator, size: int, draws: int) -> None:
        super().__init__(rng.bit_generator)
        points = qmc.Sobol(draws, bits=SOBOL_BITS, rng=rng).random(size)
        self.size, self.unused = size, list(points.T[::-1])

    def _is_spread(self, size: Any) -> bool:
        return bool(self.unused) and size in (self.size, (self.size,))

    def random(self, size: Any = None, *args: Any, **named: Any) -> Any:
        if not self._is_spread(size):
            return super().random(size, *args, **named)
        return self.unused.pop() + 2.0 ** -(SOBOL_BITS + 1)  # The middle of a cell is never 0.

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        return low + (high - low) * self.random(size)

    def standard_normal(self, size: Any = None, *args: Any, **named: Any) -> Any:
        if not self._is_spread(size):
            return super().standard_normal(size, *args, **named)
        return ndtri(self.random(size))


class Observables(NamedTuple):
    """What is recorded at one time."""

    training_energy: float
    error: float
    test_error: float
    R: float
    Q: float


class PathExamples(NamedTuple):
    """For each path, the teacher's field, a normal for a fresh field, and the label."""

    y: Floats
    fresh: Floats
    targets: Floats

    @classmethod
    def draw(cls, teacher: Teacher, paths: int, rng: Generator) -> "PathExamples":
        y = rng.standard_normal(paths).astype(STORED).astype(float)  # as `Paths` will hold it
        labels, fresh = teacher.label(y, rng), rng.standard_normal(paths)
        return cls(y, fresh, labels)


class _Step(NamedTuple):
    """One step or the sum of several. `normals` has a row for the force and one for any noise."""

    shrinkage: float
    pushes: Floats
    noise: float
    normals: Floats


def _joined(steps: list[_Step]) -> _Step:
    if len(steps) == 1:
        return steps[0]
    total = _Step(*(reduce(np.add, values) for values in zip(*steps, strict=True)))
    return total._replace(normals=total.normals / math.sqrt(len(steps)))


@dataclass(frozen=True)
class PathProblem:
    """What the runs of one curve share. `is_noisy` says that each weight makes its own picks."""

    loss: Loss
    teacher: Teacher
    alpha: float
    picks: Picks | None
    is_noisy: bool
    steps: Steps
    paths: int

    def stride(self, level: int) -> int:
        """How many steps a level takes as one."""
        return 2**level if self.steps.is_free else 1

    def directions(self, level: int) -> int:
        """The most directions that a level can open."""
        return (1 + self.is_noisy) * len(self.steps.push) // self.stride(level)

    def run(self, rng: Generator, advance: Advance) -> Floats:
        """The `Observables` of each level at each recorded time, of shape (levels, times, 5)."""
        steps, is_batch = self.steps, not (self.picks or self.is_noisy)
        sobol = SobolGenerator(rng, self.paths, EXAMPLE_DRAWS + is_batch * BATCH_DRAWS)
        examples = PathExamples.draw(self.teacher, self.paths, sobol)
        levels = [_Level(self, examples, level, rng) for level in range(LEVELS)]
        picks = self.picks(steps, self.paths, rng) if self.picks else None
        source, records = sobol if is_batch else rng, []
        for first, last in itertools.pairwise([0, *steps.marks]):
            for k in range(first, last):
                pushes = next(picks) if picks else np.full(self.paths, steps.push[k])
                normals = [source.standard_normal(self.paths) for _ in range(1 + self.is_noisy)]
                step = _Step(steps.shrinkage[k], pushes, steps.noise[k], np.array(normals))
                for level in levels:
                    level.take(step)
                advance(1 / len(steps.push))
            records.append([level.observables(steps.edges[last]) for level in levels])
        return np.swapaxes(records, 0, 1)


class _Level:
    """The paths of a run, as 2^level separate systems."""

    def __init__(
        self, problem: PathProblem, examples: PathExamples, level: int, rng: Generator
    ) -> None:
        self.problem, self.examples, self.rng = problem, examples, rng
        self.loss = compile_loss(problem.loss, problem.teacher.task == REGRESSION)
        self.stride = problem.stride(level)
        self.systems = [
            Paths(y, problem.alpha, problem.directions(level))
            for y in np.split(examples.y, 2**level)
        ]
        self.waiting: list[_Step] = []

    def _fields(self) -> Floats:
        return np.concatenate([system.h for system in self.systems])

    def _by_system(self, values: Floats) -> Floats:
        return values.reshape(*values.shape[:-1], len(self.systems), -1)

    @np.errstate(all="ignore")  # An overflow is reported at the next record.
    def take(self, step: _Step) -> None:
        """Take a step of the finest level, or keep it until a step of this level is complete."""
        self.waiting.append(step)
        if len(self.waiting) < self.stride:
            return
        step, self.waiting = _joined(self.waiting), []
        signals = evaluate_many(self.loss.epsilon, self._fields(), self.examples.targets)[0]
        forces, normals = self._by_system(step.pushes * signals), self._by_system(step.normals)
        for index, system in enumerate(self.systems):
            system.shrink(step.shrinkage)
            if self.problem.is_noisy:
                square = np.mean(self._by_system(signals)[index] ** 2)
                system.add_noise(step.noise, square, normals[1, index], self.rng)
            system.push(forces[index], normals[0, index])

    @np.errstate(all="ignore")
    def observables(self, time: float) -> Observables:
        """The means over the systems."""
        R, variance = np.array([(system.R, system.variance) for system in self.systems]).T
        sums = self.loss.sums_at(self._fields()[None], self.examples.targets)
        sizes = np.concatenate([sums.energy, sums.noise])
        if not np.all((sizes <= BLOW_UP * self._typical) & np.isfinite(sizes + variance.sum())):
            raise UnstableRateError(
                f"Training diverges by time {time:g}, so eta is unstable for this loss and α. "
                "Use a smaller eta, or a shorter step= if you chose one."
            )
        error, test_error = self._errors(R, variance)
        energy, Q = sums.energy[0] / self.problem.paths, np.mean(R**2 + variance)
        return Observables(energy, error, test_error, R.mean(), Q)

    @cached_property
    def _typical(self) -> Floats:
        """The summed loss and ε² at fields of order one."""
        fields = np.repeat([[-1.0], [0.0], [1.0]], self.problem.paths, axis=1)
        sums = self.loss.sums_at(fields, self.examples.targets)
        return np.abs([sums.energy, sums.noise]).max(axis=1)

    def _errors(self, R: Floats, variance: Floats) -> tuple[float, float]:
        """The teacher has formulas for the errors of h and its sign. Others are sampled."""
        loss, law = self.problem.loss, self.problem.teacher.channel
        error, test_error = np.mean(law.errors(R - law.baseline, variance), axis=1)
        if not isinstance(loss, SquaredError) or (isinstance(law, Outputs) and loss.g == h):
            return error, test_error
        y, fresh, labels = self.examples
        fields = R[:, None] * self._by_system(y) + np.sqrt(variance)[:, None] * self._by_system(
            fresh
        )

        def distance(targets: Floats) -> float:
            return self.loss.sums_at(fields.reshape(1, -1), targets).errors[0] / len(y)

        return distance(law.output(y)) if isinstance(law, Outputs) else error, distance(labels)
