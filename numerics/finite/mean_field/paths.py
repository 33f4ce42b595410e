"""M paths of one example's field, with the memory and the noise that they generate themselves.

The paths are the examples of a set with N = M/α Gaussian inputs, whose matrix is drawn only along
the directions that training uses (Y. M. Lu's Householder Dice). The weights have coordinates c in
an orthonormal basis that starts with the teacher, and row j of `fields` holds the M fields of
direction j. A force moves the weights along the known directions, and by its part f⊥ that no
earlier force had, along one new direction. This needs no derivative of ε, so kinks are exact.
The formulas of a step are generated from `theory.mean_field.path_step`.

M paths have a bias of order 1/M, and a free time step adds one of its own order. So a run has three
levels. Each coarser one splits the paths into systems of half the size, and doubles a free step.
The levels share their random numbers, so their differences show the bias and little else.
"""

import itertools
import math
from dataclasses import dataclass
from functools import cache, reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.special import ndtri
from scipy.stats import qmc

from numerics.codegen import evaluate_many
from numerics.codegen.equations import as_function
from numerics.core.caching import cached_jit
from numerics.core.checks import Floats
from numerics.core.runs import Advance
from numerics.core.vectors import add_multiple, dot
from numerics.finite.linear.stable_rates import BLOW_UP, UnstableRateError
from numerics.finite.mean_field.steps import LEVELS, Picks, Steps
from numerics.finite.training.stepper import compile_loss
from numerics.model.outputs import Outputs
from numerics.model.task import REGRESSION
from numerics.model.teacher import Teacher
from theory import mean_field
from theory.losses import Loss, SquaredError, h

NEGLIGIBLE = 1e-4  # a smaller share f⊥/f changes the averages by its square, and is left out
CANCELLED = 0.3  # below this share, rounding has tilted f⊥, and it is projected once more
STORED = np.float32  # halves the memory traffic; all sums are taken in double precision
SOBOL_BITS = 30
EXAMPLE_DRAWS = 4  # Sobol coordinates for the teacher's field, the label and a fresh field
BATCH_DRAWS = 28  # and for the first directions of batch descent, which has no other randomness


@cache
def _generated() -> mean_field.PathStep:
    return mean_field.PathStep(*(as_function(f.expr, f.variables) for f in mean_field.path_step()))


@cached_jit()
def _project_out(basis: Any, vector: Floats) -> float:
    """Remove from `vector` its part in the span of orthonormal rows, and return its length."""
    for j in range(len(basis)):  # Iterating over the rows would hide that they are contiguous.
        add_multiple(vector, -dot(basis[j], vector), basis[j])
    return math.sqrt(dot(vector, vector))


@cached_jit()
def _move(fields: Any, coordinates: Floats, force: Floats) -> Floats:
    """Add to each coordinate the force along its direction, and return the student's fields."""
    h = np.zeros(len(force))
    for j in range(len(fields)):
        coordinates[j] += dot(fields[j], force)
        add_multiple(h, coordinates[j], fields[j])
    return h


def capacity(paths: int, alpha: float, directions: float) -> int:
    """The rows that `Paths` keeps, if training may open that many directions."""
    return math.ceil(min(1 + directions, paths / alpha))


class Paths:
    """The state of training from w = 0. `h` is the student's field on each path."""

    def __init__(self, teacher_fields: Floats, alpha: float, directions: int) -> None:
        paths = len(teacher_fields)
        rows = capacity(paths, alpha, directions)
        self.dim, self.h = paths / alpha, np.zeros(paths)
        self.fields, self.forces = np.empty((rows, paths), STORED), np.empty((rows, paths), STORED)
        self.fields[0], self.coordinates = teacher_fields, np.zeros(rows)
        self.known_directions, self.known_forces = 1, 0
        self.step = _generated()

    @property
    def variance(self) -> float:
        """Q − R², the variance of a fresh example's field once the teacher's field is given."""
        return float(self.coordinates[1:] @ self.coordinates[1:])

    @property
    def _unused(self) -> float:
        """The number of directions that are still unused."""
        return max(self.dim - self.known_directions, 0.0)

    def add_noise(self, noise: float, square: float, normals: Floats, rng: Generator) -> None:
        """Add the noise of each weight's own picks, where ⟨ε²⟩ = `square`. `normals` are fresh.

        Along the teacher and along w, the noise vanishes as N → ∞ and would only scatter R and Q.
        """
        known = self.coordinates[1 : self.known_directions]
        changes = self.step.scatter(noise, square, self.dim, 1) * rng.standard_normal(len(known))
        if self.variance:
            changes -= known * (known @ changes) / self.variance
        known += changes
        if self._unused:
            coordinate = self.step.scatter(noise, square, self.dim, self._unused)
            self._open(coordinate, self._across_forces(normals))

    def push(self, force: Floats, normals: Floats) -> None:
        """End a step with w ← w + Σ force·ξ/√N, and update `h`. `normals` are fresh."""
        per_field = self.step.moved(force, self.dim)  # A coordinate moves linearly in the work.
        self.h = _move(self.fields[: self.known_directions], self.coordinates, per_field)
        if not self._unused:
            return
        basis, novel, whole = self.forces[: self.known_forces], force.copy(), np.linalg.norm(force)
        length = _project_out(basis, novel)
        if not length > NEGLIGIBLE * whole:
            return
        if length < CANCELLED * whole:
            length = _project_out(basis, novel)
        self.forces[self.known_forces] = unit = novel / length
        self.known_forces += 1
        coordinate = self.step.new_coordinate(length, self.dim, self._unused)
        fields = self.step.new_field(unit, self._across_forces(normals), self._unused)
        self._open(coordinate, fields)
        self.h += coordinate * fields

    def _across_forces(self, normals: Floats) -> Floats:
        """The random part of a new direction's fields, which is orthogonal to the known forces."""
        row = normals.copy()
        _project_out(self.forces[: self.known_forces], row)
        return row

    def _open(self, coordinate: float, fields: Floats) -> None:
        self.fields[self.known_directions] = fields
        self.coordinates[self.known_directions] = coordinate
        self.known_directions += 1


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
        self.stride, self.typical = problem.stride(level), self.loss.typical(examples.targets)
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
        step = _Step(*(reduce(np.add, a) for a in zip(*self.waiting, strict=True)))
        self.waiting = []
        signals = evaluate_many(self.loss.epsilon, self._fields(), self.examples.targets)[0]
        forces, normals = self._by_system(step.pushes * signals), self._by_system(step.normals)
        normals = normals / math.sqrt(self.stride)
        for index, system in enumerate(self.systems):
            system.coordinates *= system.step.kept(step.shrinkage)
            if self.problem.is_noisy:
                square = np.mean(self._by_system(signals)[index] ** 2)
                system.add_noise(step.noise, square, normals[1, index], self.rng)
            system.push(forces[index], normals[0, index])

    @np.errstate(all="ignore")
    def observables(self, time: float) -> Observables:
        """The means over the systems."""
        R, variance = np.array([(one.coordinates[0], one.variance) for one in self.systems]).T
        sums = self.loss.sums(self._fields()[None], self.examples.targets)[:2]
        if not np.all((sums <= BLOW_UP * self.typical) & np.isfinite(sums + variance.sum())):
            raise UnstableRateError(
                f"Training diverges by time {time:g}, so eta is unstable for this loss and α. "
                "Use a smaller eta, or a shorter step= if you chose one."
            )
        error, test_error = self._errors(R, variance)
        energy, Q = sums[0, 0] / self.problem.paths, np.mean(R**2 + variance)
        return Observables(energy, error, test_error, R.mean(), Q)

    def _errors(self, R: Floats, variance: Floats) -> tuple[float, float]:
        """The teacher has formulas for the errors of h and its sign. Others are sampled."""
        loss, law = self.problem.loss, self.problem.teacher.channel
        error, test_error = np.mean(law.errors(R - law.baseline, variance), axis=1)
        if not isinstance(loss, SquaredError) or (isinstance(law, Outputs) and loss.g == h):
            return error, test_error
        y, fresh, labels = self.examples
        R, deviation = np.repeat([R, np.sqrt(variance)], len(y) // len(R), axis=1)

        def distance(targets: Floats) -> float:
            return self.loss.sums((R * y + deviation * fresh)[None], targets)[2, 0] / len(y)

        return distance(law.output(y)) if isinstance(law, Outputs) else error, distance(labels)
