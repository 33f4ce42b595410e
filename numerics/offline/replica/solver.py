"""One fixed point of a model at one α: inside, or on the boundary D = 0."""

import math
from copy import copy
from dataclasses import replace

import numpy as np
from scipy.optimize import brentq

from numerics.averages import is_even
from numerics.core.checks import Floats
from numerics.model.outputs import LinearOutputs
from numerics.model.task import REGRESSION
from numerics.offline.replica.fixed_point import (
    ANGLE,
    LEAST_PINNED_X,
    LENGTH,
    VARIANCE,
    FixedPoint,
    Solution,
    least_D,
)
from numerics.offline.replica.roots import Map, Outcome, find_root, size
from numerics.sides.example import NO_WEIGHTS, Conjugates, Student
from theory.errors import ConvergenceError, NoSolutionError

NEARLY_EXACT = 1e-8
"""The √D, as a share of the score's size, at which a student stands for one with D = 0."""
COLLAPSED, DISPLACED = 1e-10, 1e-4
"""Walls cannot be met if x falls to this share of its guess, while αx²⟨F²⟩/D stays above this."""
NO_SUPPORT = 1e-12
"""A floor of D or x stands for 0 only if kinks hold all weights but this share."""
RUNAWAY = 10.0
"""A search that ends with ln √q or ln x above this has run off to infinity."""
FEW_STEPS = 30
"""For a search that starts near a root, or from one of many starts."""
LEAST_STRIDE = 1e-5
"""In ln α, for following a solution until it ends."""
MOST_BISECTIONS = 5000
"""Brent's method may take the square of the bisections that a step of the force needs."""
SMALL_ANGLE = 1e-4
"""Of a student that starts next to the teacher, or next to R = 0."""
SAME_ROOT, BESIDE = 1e-4, 0.02
"""Closer roots are one. A root far out is confirmed by a search from this distance."""


class BeyondCapacityError(NoSolutionError):
    """No weights keep every example clear of the walls of V."""


class Solver(FixedPoint):
    """The equations of one model, with the ways to solve them."""

    def root(self, alpha: float, near: Outcome | None = None) -> Outcome:
        """A fixed point, from a start `near` it or from the guess, or an error that says why."""
        self.failure = None
        near = near or self._for_normal_weights(alpha)
        if near and (found := self._settled(alpha, near, FEW_STEPS)).is_root:
            return found
        found = self._settled(alpha, self.start(alpha))
        return found if found.is_root else self._continued(alpha, found)

    def start(self, alpha: float, student: Student | None = None) -> Outcome:
        """That student, or the guess. On a sphere V may fall, and then x must be small enough."""
        point = self.point_of(student or self.guess(alpha))
        for _ in range(FEW_STEPS if self.model.norm else 0):
            if self.change(alpha)(point):
                break
            point[VARIANCE] -= 1
        return Outcome(point)

    def _settled(self, alpha: float, start: Outcome, most_steps: int = 300) -> Outcome:
        """Where the iteration leads from a start. It is a root only if the true equations hold."""

        def stop(point: Floats) -> bool:
            student = self.student_at(point)
            return self._has_collapsed(alpha, student) or self._has_vanished(student)

        change = self.change(alpha)
        watch = stop if self.has_wall or self.model.intercept else None
        found = find_root(change, start, self.tolerance, most_steps=most_steps, stop=watch)
        student = self.student_at(found.point)
        if not found.is_root and self._has_vanished(student) and change(found.point):
            student = self._balanced(student)
            if self._is_on_kink(student) and (on_kink := self._contracting(alpha, student)):
                return Outcome(self.point_of(on_kink), True)
            found = find_root(change, Outcome(self.point_of(student)), self.tolerance)
        return found._replace(is_root=found.is_root and self.is_sound(alpha, found.point))

    def is_sound(self, alpha: float, point: Floats, pinned: Map | None = None) -> bool:
        """Whether a root solves the equations themselves, and not a floor that stands in for them.

        Far out, the equations can also hold to rounding all along a path to infinity. A true root
        is the one to which a search from beside it comes back. `pinned` may replace the equations.
        """
        student = self.student_at(point)
        k = (given := self.example(student, alpha)).k
        if self.least_k(student, k) > k or (not pinned and self._has_collapsed(alpha, student)):
            return False
        # Beside the excess, a floored D is no part of a regression's error, but all of an angle.
        floor = least_D(0.0 if self.channel.task == REGRESSION else student.excess)
        is_floored = 2 * floor > student.D or student.x < 2 * NO_WEIGHTS
        if is_floored and self.weight.support(given) > NO_SUPPORT:
            return False
        if max(point[LENGTH], point[VARIANCE]) < RUNAWAY:
            return True
        beside = Outcome(point + BESIDE * (np.arange(point.size) == LENGTH))
        again = find_root(pinned or self.change(alpha), beside, self.tolerance, any_root=True)
        return again.is_root and size(again.point - point) < SAME_ROOT

    def _has_collapsed(self, alpha: float, student: Student) -> bool:
        """Whether x has all but vanished, though walls still move the examples' fields by xF."""
        if not (self.has_wall and student.x < COLLAPSED * self.usual_x(alpha) * min(student.D, 1)):
            return False
        return alpha * student.x**2 * self.example.means(*student).FF > DISPLACED * student.D

    def _for_normal_weights(self, alpha: float) -> Outcome | None:
        """The root for normal weights, if the teacher's own law is slow to average over."""
        if not (weight := self.weight.with_normal_weights()):
            return None
        simpler = copy(self)
        simpler.weight = weight
        found = find_root(simpler.change(alpha), self.start(alpha), SAME_ROOT, most_steps=FEW_STEPS)
        return found if found.is_root else None

    def _continued(self, alpha: float, failed: Outcome) -> Outcome:
        """Follow the solution up from a small α, where the prior holds it, or say where it ends."""
        lost = self.student_at(failed.point)
        has_run_off = max(failed.point[LENGTH], failed.point[VARIANCE]) > RUNAWAY
        is_free = self.weight.ridge == 0 and not self.model.norm
        if is_free and has_run_off:
            raise NoSolutionError(
                f"At α = {alpha:g} with no ridge there is no finite solution: it runs off, and was "
                f'followed to {self._where(lost)}. Use ridge > 0, or ridge="0+".'
            )
        if is_free and self._has_collapsed(alpha, lost):
            # A small α needs a ridge, and whether walls can be met does not depend on it.
            model = self.model.with_prior(1.0, self.model.prior.penalty)
            held = Solver(model, self.example.average, has_wall=True).root(alpha)
            if (root := self._settled(alpha, Outcome(held.point))).is_root:
                return root
        for reached in (min(alpha, 1.0) / 100**power for power in range(1, 5)):
            root = self._settled(reached, self.start(reached))
            if root.is_root:
                break
        else:
            raise self.failure or ConvergenceError(
                f"The replica equations could not be solved at α = {alpha:g}, nor near α = 0. "
                "Rescale V so that it varies on a scale of order one near λ = 0."
            )
        stride = 1.0
        while reached < alpha and stride > LEAST_STRIDE:
            target = min(reached * math.exp(stride), alpha)
            if (moved := self._settled(target, Outcome(root.point), FEW_STEPS)).is_root:
                reached, root, stride = target, moved, min(1.5 * stride, 3.0)
            else:
                stride = math.log(target / reached) / 3
        if reached == alpha:
            return root
        where = f"α = {reached:.5g}, where it has {self._where(self.student_at(root.point))}"
        if self._has_collapsed(alpha, lost):
            is_limited = self.weight.denoiser or self.model.norm
            allowed = " that the model allows" if is_limited else ""
            raise BeyondCapacityError(
                f"At α = {alpha:g} no weights{allowed} put every example inside the walls of V: "
                f"their capacity ends at α = {reached:.4g}. Use a smaller α, or a potential that "
                "is finite everywhere, such as catalog.hinge()."
            )
        if has_run_off or isinstance(self.failure, NoSolutionError):
            raise NoSolutionError(
                f"No finite solution was found at α = {alpha:g}: the one that starts at α = 0 ends "
                f"at {where}. A large q marks an energy without a minimum. Use a smaller α, a "
                f"larger ridge or a softer potential. {self.failure or ''}".strip()
            )
        raise ConvergenceError(
            f"The replica equations could not be solved at α = {alpha:g}. The solution was lost at "
            f"{where}. {self.failure or 'Use a smaller α or beta, or a larger ridge.'}"
        )

    def _where(self, student: Student) -> str:
        q = (student.excess + self.channel.baseline) ** 2 + student.D
        return f"q = {q:.3g} and x = {student.x:.3g}"

    def untrained(self) -> Solution:
        """The solution with no examples, at which a free intercept stays at the mean label."""
        weight = FixedPoint(replace(self.model, intercept=False), self.example.average).weight
        nothing = Conjugates(0.0, 0.0, 0.0, 0.0)
        R, D, x, _ = weight(nothing)
        D = D * (D > NO_WEIGHTS)
        found = weight.describe(nothing._replace(R=R), 0.0, 0.0, D, x, 0.0, 0.0)
        excess = R / math.sqrt(self.modes.variance) - self.channel.baseline
        intercept = self.channel.offset * self.model.intercept
        rest = found.free_energy, weight.support(nothing), self.multiplier(weight)
        return Solution(0.0, excess, D, x, intercept, 0.0, *rest)

    def near_teacher(self, angle: float = SMALL_ANGLE) -> Student:
        """A student that has nearly the teacher's weights, and is sure of them."""
        channel, beta = self.channel, float(self.model.loss.beta)
        length = math.copysign(self.modes.variance**0.5, channel.slope)
        if channel.task == REGRESSION and not self.model.potential.is_of_field:
            length = channel.slope or length
        D = (angle * length) ** 2
        return Student(length - channel.baseline, D, beta * D if beta < math.inf else math.sqrt(D))

    def solution_at(self, alpha: float, root: Outcome) -> Solution:
        """All that is reported of a root."""
        student = self.student_at(root.point)
        found = self.solution(alpha, student, self.student_at(root.point + root.step))
        if self._is_on_kink(student):
            support = self.weight.support_along_teacher(0.0)
            return found._replace(excess=0.0, D=0.0, x=0.0, support=support)
        return found

    # A solution with D = 0 is the limit of students that each pass brings nearer to it. So that
    # distance is pinned at a tiny value, the other equations are solved, and it must then shrink.

    def on_boundary(self, alpha: float) -> list[Solution]:
        """The solutions with D = 0 that can be found directly: the teacher's weights, and w = 0."""
        exact = self._on_atoms(alpha) if self.model.prior.law else self._exact_recovery(alpha)
        return [found for found in (exact, self._at_rest(alpha)) if found]

    def _pinned(self, alpha: float, start: Student, *variables: int) -> Student | None:
        """The root of the other equations, while these variables stay as they are at `start`."""
        point = self.start(alpha, start).point
        change = self.change(alpha, {variable: point[variable] for variable in variables})
        if first := change(point):
            point[VARIANCE] += first.values[VARIANCE]  # x may have many decades to go.
        begin = self.start(alpha, self.student_at(point))
        found = find_root(change, begin, self.tolerance, most_steps=2 * FEW_STEPS)
        is_root = found.is_root and self.is_sound(alpha, found.point, change)
        return self.student_at(found.point) if is_root else None

    def _contracting(self, alpha: float, start: Student, *others: int) -> Student | None:
        """That root at the length of `start`, if a pass would shorten it."""
        found = self._pinned(alpha, start, LENGTH, *others)
        unpinned = found and self.change(alpha)(self.point_of(found))
        return found if unpinned and unpinned.values[LENGTH] < 0 else None

    def _has_vanished(self, student: Student) -> bool:
        """Whether the weights are all but zero, beside a free intercept."""
        is_possible = self.model.intercept and not self.channel.baseline
        return is_possible and (NEARLY_EXACT * self.label_size) ** 2 > student.D

    def _balanced(self, student: Student) -> Student:
        """The student with the intercept on which no net force acts. That force may be a step."""

        def force(intercept: float) -> float:
            return self.example.means(*student._replace(intercept=intercept)).sigmaF

        for width in self.label_size * 4.0 ** np.arange(FEW_STEPS):
            if force(-width) >= 0 >= force(width):
                accuracy = NEARLY_EXACT * math.sqrt(student.D)
                root = brentq(force, -width, width, xtol=accuracy, maxiter=MOST_BISECTIONS)
                return student._replace(intercept=root)
        return student

    def _is_on_kink(self, student: Student) -> bool:
        """Whether the weights have all but vanished, and the intercept sits on a kink of V."""
        narrow = 1000 * NEARLY_EXACT * self.label_size
        return self._has_vanished(student) and self.intercept_unit(student) < narrow

    def _exact_recovery(self, alpha: float) -> Solution | None:
        """The solution w = w*, if it is one. That needs linear labels, some of them exact."""
        channel = self.channel
        if not isinstance(channel, LinearOutputs) or self.modes.outside:
            return None
        if not channel.has_exact_labels(intercept=self.has_intercept):
            return None
        across = NEARLY_EXACT * (abs(channel.baseline) or 1.0)
        # At β = ∞, walls can leave w* as the only choice, which shows only from the least x.
        is_warm = self.model.loss.beta.is_finite
        x = self.usual_x(alpha) if is_warm else LEAST_PINNED_X * 100 * across
        far = self._contracting(alpha, Student(0.0, (100 * across) ** 2, x))
        near = far and self._contracting(
            alpha, Student(0.0, across**2, far.x if is_warm else far.x / 100)
        )
        if not (far and near):
            return None
        # Where x stays finite the examples' forces vanish, so any pull of the prior moves w. That
        # shows as an excess which does not shrink with √D.
        x_vanishes = near.x < 0.9 * far.x
        turn = self.point_of(near)[ANGLE] - self.point_of(far)[ANGLE]
        if (self.weight.ridge or abs(turn) > SAME_ROOT) and not x_vanishes:
            return None
        support = self.weight.support_along_teacher(
            math.sqrt(self.modes.variance) * channel.baseline
        )
        exact = {"excess": 0.0, "D": 0.0, "x": 0.0 if x_vanishes else near.x, "support": support}
        intercept = channel.offset * self.has_intercept
        return self.solution(alpha, near)._replace(intercept=intercept, **exact)

    def _on_atoms(self, alpha: float) -> Solution | None:
        """The solution in which each weight is frozen on the prior's atom that stands for w*."""
        found = []
        for angle in (SMALL_ANGLE, SMALL_ANGLE / 10):
            along = [LENGTH] if self.channel.baseline else []
            near = self._pinned(alpha, self.near_teacher(angle), ANGLE, VARIANCE, *along)
            new = near and self.respond(alpha, near)
            if not (near and new and max(new.D / near.D, new.x / near.x) < SMALL_ANGLE):
                return None
            if new.step**2 > near.D * self.modes.variance:
                return None
            excess = near.excess + new.step / math.sqrt(self.modes.variance)
            found.append(self.solution(alpha, near)._replace(excess=excess, D=0.0, x=0.0))
        # Nearer still, the terms of the free energy would cancel. It is linear in the angle.
        further, nearer = (solution.free_energy for solution in found)
        return found[-1]._replace(free_energy=nearer + (nearer - further) / 9)

    def _at_rest(self, alpha: float) -> Solution | None:
        """The solution whose mean weights are zero, if an even model has it and it attracts."""
        if self.channel.baseline or not is_even(self.model.potential, self.model.teacher):
            return None
        if self.model.norm and not self.model.loss.beta.is_finite:
            return None
        guess = self.guess(alpha)
        tiny = Student(0.0, (SMALL_ANGLE / 10) ** 2 * guess.D, guess.x)
        found = self._contracting(alpha, tiny, ANGLE)
        if not found or self.gains_overlap(alpha, found):
            return None
        return self.solution(alpha, found)._replace(excess=0.0, D=0.0)

    def without_overlap(self, alpha: float) -> Student | None:
        """The fixed point with R = 0 and D > 0 of an even model, where R is among the variables."""
        if self.channel.baseline:
            return None
        found = self._pinned(alpha, self.guess(alpha)._replace(excess=0.0), ANGLE)
        # A prior that is not even can pull R away from 0.
        is_root = found and self.respond(alpha, found).step ** 2 < NEARLY_EXACT**2 * found.D
        return found if is_root else None

    def gains_overlap(self, alpha: float, student: Student) -> bool:
        """Whether a pass enlarges a small R that is given to a student with none."""
        excess = SMALL_ANGLE * math.sqrt(student.D) - self.channel.baseline
        return self.respond(alpha, student._replace(excess=excess)).step > 0
