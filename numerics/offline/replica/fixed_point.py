"""The equilibrium's equations: one pass through the example side and the weight side.

The solver's variables are asinh(excess/√D), ln √(excess² + D), ln x and any intercept in units of
the field. A pass is nearly linear in them.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from numerics.averages import Averager
from numerics.averages.averager import TOLERANCE
from numerics.core.checks import Floats
from numerics.model.model import Model
from numerics.model.outputs import Outputs
from numerics.model.real_labels import RealLabels
from numerics.offline.replica.roots import Change, Map
from numerics.sides.example import NO_WEIGHTS, ExampleSide, Student, structure_of
from numerics.sides.sphere import SphereSide
from numerics.sides.weight import Description, Response, WeightSide
from theory.errors import ConvergenceError, NoSolutionError
from theory.macroscopic import closures

ANGLE, LENGTH, VARIANCE = range(3)
"""The places of the first three variables."""
FARTHEST = 150.0
"""The range of the variables, within which q and x can be squared."""
UNRESOLVED = 1e-28
"""A smaller D/excess² is rounding."""
LAST_STEP = 1e-8
"""A search ends with a Newton step shorter than this, which leaves a far smaller error."""
ROUGH_TOLERANCE = 1e-6
"""Of the averages and the roots in a first search, and for real data, whose theory is rougher."""
BALANCED = 1e-13
"""A smaller net force on the intercept, as a share of one example's, is rounding."""
LEAST_PINNED_X = 1e-9
"""Beside a solution with D = 0, an x below this share of the distance stands for 0."""
PLAIN_UNITS = np.ones(3)
RETREAT = 100.0
"""Where a weight would have no minimum, a pass raises x by about this factor."""


class Solution(NamedTuple):
    """A fixed point at one α, or with arrays at many. Its intercept is measured from zero."""

    alpha: Any
    excess: Any
    D: Any
    x: Any
    intercept: Any
    instability: Any
    free_energy: Any
    support: Any
    multiplier: Any


def least_D(excess: float) -> float:
    """The floor of D, which keeps its logarithm finite."""
    return max(NO_WEIGHTS, UNRESOLVED * excess**2)


class FixedPoint:
    """The equations of one model, whose ridge is a number.

    `average` may replace that of its V, and `has_wall` then says whether it is that of a wall.
    The variables measure the excess and the intercept from those of `origin`.
    """

    origin = Student(0.0, 0.0, 0.0, 0.0)

    def __init__(
        self, model: Model, average: Averager | None = None, *, has_wall: bool = False
    ) -> None:
        self.has_wall = has_wall or model.potential.has_wall
        is_synthetic, structure = model.teacher.is_synthetic, structure_of(model)
        self.tolerance = LAST_STEP if is_synthetic else ROUGH_TOLERANCE
        average = average or Averager.of(
            model.loss, model.teacher, tolerance=TOLERANCE if is_synthetic else ROUGH_TOLERANCE
        )
        system = closures.equilibrium(structure)
        self.example = ExampleSide(system, model, average)
        self.weight = (SphereSide if model.norm else WeightSide)(system, model)
        self.model, self.channel, self.modes = model, average.channel, model.teacher.modes
        losses = model.potential.for_labels() if self.has_wall else ()
        self.margin = max((float(V.support[0]) for V in losses), default=0.0)
        self.is_tied = structure.has_tied_intercept
        self.has_intercept = model.intercept or self.is_tied
        self.label_size = self.channel.noise.size if isinstance(self.channel, Outputs) else 1.0
        self.failure: Exception | None = None
        """The last error of a quadrature. A trial step may stray, so it waits until all fail."""
        self.unconverged = 0
        """How many of those errors were for want of convergence, which takes long to find."""

    def student_at(self, point: Floats) -> Student:
        """The student at a point of the solver."""
        angle, log_length, log_x, *rest = point.tolist()
        length = math.exp(log_length)
        excess, across = self.origin.excess + length * math.tanh(angle), length / math.cosh(angle)
        b = self.origin.intercept + rest[0] * math.hypot(length, self.label_size) if rest else None
        return Student(excess, across**2, math.exp(log_x), b)

    def point_of(self, student: Student) -> Floats:
        """The inverse of `student_at`."""
        along, across = student.excess - self.origin.excess, math.sqrt(student.D)
        length = math.hypot(along, across)
        logs = math.asinh(along / across), math.log(length), math.log(student.x)
        intercept = (student.intercept or 0.0) - (self.origin.intercept or 0.0)
        intercept /= math.hypot(length, self.label_size)
        return np.array([*logs, intercept] if self.has_intercept else logs)

    def change(self, alpha: float, pinned: Mapping[int, float] | None = None) -> Map:
        """How far a pass moves the variables. Those in `pinned` go to the given values instead."""

        def change(point: Floats) -> Change | None:
            if not math.hypot(*point.tolist()[:3]) < FARTHEST:
                return None
            try:
                return self._change(alpha, point, pinned or {})
            except (ConvergenceError, NoSolutionError) as failure:
                self.failure = failure
                self.unconverged += isinstance(failure, ConvergenceError)
                return None
            except ArithmeticError:
                return None

        return change

    def respond(self, alpha: float, student: Student) -> Response:
        """One pass through the two sides."""
        given = self.example(student, alpha)
        if self.model.intercept:
            # An intercept that lags adds its net force to every F. That is no noise, and at a root
            # it vanishes.
            given = given._replace(g=max(given.g - given.force**2 / alpha, given.g / RETREAT))
        if (least := self.least_k(student, given.k)) > given.k:
            given = given._replace(k=least)
        return self.weight(given, self._intercept(student))

    def least_k(self, student: Student, k: float) -> float:
        """What replaces a `k` under which some weight would have no minimum, far from a root.

        It is so low that x grows. A V that is linear gives k = 0, and one that is not convex less.
        """
        if self.model.norm:  # The multiplier holds the weights at any k.
            return k
        least = 1 / (RETREAT * self.modes.spectrum.size * student.x)
        if self.model.intercept and not self.model.teacher.is_synthetic:
            return least  # There the intercept is one more weight, and has no ridge.
        lowest = -self.weight.ridge / self.weight.top
        return k if k > lowest else lowest + least

    def intercept_unit(self, student: Student) -> float:
        """The distance over which the examples' force on the intercept changes."""
        reach = math.hypot(student.excess, math.sqrt(student.D), self.label_size)
        mean = self.example.means(*student)
        force, curvature = math.sqrt(mean.FF), self.example.curvature(student, mean)
        return force / curvature if 0 < force < curvature * reach else reach

    def _intercept(self, student: Student) -> float:
        return 0.0 if student.intercept is None else student.intercept + self.channel.offset

    def _change(self, alpha: float, point: Floats, pinned: Mapping[int, float]) -> Change | None:
        student = self.student_at(point)
        excess, D, x = student.excess - self.origin.excess, student.D, student.x
        new = self.respond(alpha, student)
        step = new.step / math.sqrt(self.modes.variance)
        new_D = max(new.D, least_D(excess), least_D(excess + step))
        least_x = LEAST_PINNED_X * math.exp(pinned[LENGTH]) if LENGTH in pinned else NO_WEIGHTS
        square = excess**2 + D
        # At large α the length changes by a part in α², which a difference of logs would lose.
        growth = (step * (2 * excess + step) + (new_D - D)) / square
        values = [
            math.asinh((excess + step) / math.sqrt(new_D)) - math.asinh(excess / math.sqrt(D)),
            math.log1p(growth) / 2
            if growth > -0.5
            else math.log(((excess + step) ** 2 + new_D) / square) / 2,
            math.log(max(new.x, least_x) / x),
        ]
        for variable, value in pinned.items():
            values[variable] = value - point[variable]
        units = PLAIN_UNITS
        if point.size > len(values):
            unit, mean = self.intercept_unit(student), self.example.means(*student)
            net = self.example(student, alpha).force / alpha / math.sqrt(mean.FF or 1.0)
            net = net if abs(net) > BALANCED else 0.0
            values.append(math.asinh(new.shift / unit if self.is_tied else net))
            units = np.array([*units, unit / math.hypot(math.sqrt(square), self.label_size)])
        return Change(np.array(values), units) if math.isfinite(sum(values)) else None

    def usual_x(self, alpha: float) -> float:
        """Roughly the x of least squares."""
        return 1 / (self.weight.ridge / self.modes.mean_variance + alpha / 2)

    def guess(self, alpha: float) -> Student:
        """A rough solution, brought to the model's norm if it has one."""
        excess, D, x, _ = student = self._free_guess(alpha)
        if not self.model.norm:
            return student
        R = excess + self.channel.baseline
        factor = self.model.norm * math.sqrt(self.modes.mean_variance / (R**2 + D))
        return Student(factor * R - self.channel.baseline, factor**2 * D, factor * x)

    def _free_guess(self, alpha: float) -> Student:
        """The solution of least squares, or Hebb's rule for a classifier."""
        channel, ridge = self.channel, self.weight.ridge / self.modes.mean_variance
        x = self.usual_x(alpha)
        if not isinstance(channel, RealLabels):
            # To keep a wall's margin, the weights must grow with α.
            D = max(x, self.margin) ** 2 * (alpha + alpha**2) / (1 + alpha * channel.slope**2)
            return Student(channel.slope * math.sqrt(alpha * D), D, x)
        slope, offset = channel.slope, 0.0 if self.has_intercept else channel.offset
        size = math.hypot(offset, channel.remainder**0.5, self.label_size)
        if self.model.potential.is_of_field and not isinstance(channel, Outputs):
            slope, size = min(max(slope, -1.0), 1.0), 1.0  # The labels have other units.
        missed = slope * ridge * x
        D = alpha * (x * (math.hypot(missed, size) or abs(slope) or 1.0) / (1 + x)) ** 2
        return Student((slope - channel.baseline) - missed, D, x)

    def describe(self, alpha: float, student: Student, *, with_jumps: bool = True) -> Description:
        """Γ, the free energy and the mean of w² at a fixed point."""
        mean, given = self.example.means(*student), self.example(student, alpha)
        # A jump of F is a δ-function in K, whose square has no finite mean. For a convex V it is a
        # kink, on which K = 1/x, and which is too narrow to resolve.
        in_jumps = mean.jump / student.x if self.model.potential.is_convex else math.inf
        KK = mean.KK + in_jumps if mean.jump and with_jumps else mean.KK
        rest = alpha, student.D, student.x, mean.E, KK
        return self.weight.describe(given, self._intercept(student), *rest)

    def solution(self, alpha: float, student: Student, polished: Student | None = None) -> Solution:
        """All that is reported of a fixed point, with zeros for the floors of D and x.

        The order parameters may be those of a `polished` student, for which no pass was made.
        """
        found, support = self.describe(alpha, student), 1.0
        if self.weight.denoiser:
            support = self.weight.support(self.example(student, alpha))
        excess, D, x, _ = student = polished or student
        if 2 * least_D(excess) > D and found.norm < NO_WEIGHTS**0.5:
            excess, D = -self.channel.baseline, 0.0
        if x < 2 * NO_WEIGHTS:  # The penalty holds every weight on a kink.
            x = 0.0
        rest = found.instability, found.free_energy, support, self.multiplier(self.weight)
        return Solution(alpha, excess, D, x, self._intercept(student), *rest)

    def multiplier(self, weight: WeightSide) -> float:
        """The ridge that gave the norm in the last pass, or NaN if the norm is free."""
        return weight.ridges if self.model.norm else math.nan
