"""One fixed point of a model at one α: iterate from a guess, or else continue from a small α."""

import math
from copy import copy
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.optimize import brentq

from numerics.averages import Averager
from numerics.core.checks import Floats
from numerics.model.task import REGRESSION
from numerics.offline.replica.fixed_point import (
    LENGTH,
    ROUGH_TOLERANCE,
    VARIANCE,
    FixedPoint,
    Solution,
    least_D,
)
from numerics.offline.replica.roots import LONGEST_STEP, Change, Map, Outcome, find_root, size
from numerics.sides.example import NO_WEIGHTS, Conjugates, Student
from theory.errors import ConvergenceError, NoSolutionError

NEARLY_EXACT = 1e-8
"""The √D, as a share of the score's size, at which a student stands for one with D = 0."""
COLLAPSED, DISPLACED = 1e-10, 1e-4
"""Walls cannot be met if x falls to this share of its guess, while αx²⟨F²⟩/D stays above this."""
NO_SUPPORT = 1e-12
"""A floor of D or x stands for 0 only if kinks hold all weights but this share."""
RARE = 1e-6
"""No real fit has enough weights to show this share of them."""
LEAST_CURVATURE, SAFE_CURVATURE = 1e-11, 1e-8
"""With less from the examples and the ridge, in units of 1/x, a weight keeps under seven digits.
The second neither loses many, nor changes the weight by much."""
RUNAWAY = 10.0
"""A search that ends with ln √q or ln x above this has run off to infinity."""
FEW_STEPS = 30
"""For a search that starts near a root, or from one of many starts."""
HELD_PASSES = 3
"""These cross the many decades of x and D for which a search would need fifty steps."""
MOST_UNCONVERGED = 12
"""After so many averages have not converged, the root is taken to lie where none does."""
LEAST_STRIDE = 1e-5
"""In ln α, for following a solution until it ends."""
MOST_BISECTIONS = 5000
"""Brent's method may take the square of the bisections that a step of the force needs."""
SAME_ROOT, BESIDE = 1e-4, 0.02
"""Closer roots are one. A root far out is confirmed by a search from this distance."""


class BeyondCapacityError(NoSolutionError):
    """No weights keep every example clear of the walls of V."""


class Solver(FixedPoint):
    """The equations of one model, with the ways to solve them."""

    @cached_property
    def rough(self) -> "Solver":
        """The same equations with fewer digits, which is all that a search from afar needs."""
        model = self.model
        return Solver(model, Averager.of(model.loss, model.teacher, tolerance=ROUGH_TOLERANCE))

    def root(self, alpha: float, near: Outcome | None = None) -> Outcome:
        """A fixed point, from a start `near` it or from the guess, or an error that says why."""
        self.failure, self.unconverged = None, 0
        near = near or self._under_prior(alpha)
        if near and (found := self._settled(alpha, near, FEW_STEPS)).is_root:
            return found
        found = self._settled(alpha, self.start(alpha))
        return (
            found if found.is_root else self._root_on_kink(alpha) or self._continued(alpha, found)
        )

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

        def change(point: Floats) -> Change | None:
            return passes(point) if self.unconverged < MOST_UNCONVERGED else None

        passes = self.change(alpha)
        watch = stop if self.has_wall or self.model.intercept else None
        found = find_root(change, start, self.tolerance, most_steps=most_steps, stop=watch)
        student = self.student_at(found.point)
        if not found.is_root and self._has_vanished(student) and change(found.point):
            # Weights can shrink faster than the intercept reaches a kink, where it is to rest.
            if on_kink := self._root_on_kink(alpha):
                return on_kink
            start = Outcome(self.point_of(self._balanced(student)))
            found = find_root(change, start, self.tolerance)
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
        if is_floored and self._varied_support(given) > NO_SUPPORT:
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

    def _under_prior(self, alpha: float) -> Outcome | None:
        """A better start than the guess, which knows neither the prior nor the teacher's weights.

        It is the root for normal weights, if their own law is slow to average over.
        """
        if not self.weight.denoiser:
            return None
        simpler, start = copy(self), self.start(alpha)
        simpler.weight = self.weight.with_normal_weights() or self.weight
        first = simpler.change(alpha)(start.point) if self.model.prior.penalty else None
        is_held = first and first.values[VARIANCE] < math.log(RARE)
        if is_held and (held := self._while_held(alpha, start.point)):
            return held
        if simpler.weight is self.weight:
            return None
        found = find_root(simpler.change(alpha), start, SAME_ROOT)
        return found if found.is_root else None

    def _while_held(self, alpha: float, point: Floats) -> Outcome | None:
        """Where whole passes settle, as they do at once if a penalty holds nearly all weights."""
        for _ in range(HELD_PASSES):
            if not (here := self.change(alpha)(point)):
                return None
            point = point + here.units * here.values
        return Outcome(point) if here and size(here.values) < LONGEST_STEP else None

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
        if self.model.norm and has_run_off and not self.model.loss.beta.is_finite:
            raise NoSolutionError(
                f"At α = {alpha:g} no single minimum of norm {self.model.norm:g} was found: x runs "
                "off, as when many weights of that norm fit the examples equally well. Use a "
                "larger α, a smaller norm or a finite beta."
            )
        if is_free and self._first_support(alpha) < RARE:
            raise ConvergenceError(
                f"At α = {alpha:g} the penalty frees less than a share {RARE:g} of the weights, "
                "too few to solve for. Real fits have none. Weaken the penalty, or add a ridge."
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
            if self.change(alpha)(failed.point):
                self._require_curvature(alpha, lost)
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
        has_minimum = self.model.is_convex and not (is_free or self.has_wall)
        if (has_run_off and not has_minimum) or isinstance(self.failure, NoSolutionError):
            raise NoSolutionError(
                f"No finite solution was found at α = {alpha:g}: the one that starts at α = 0 ends "
                f"at {where}. A large q marks an energy without a minimum. Use a smaller α, a "
                f"larger ridge or a softer potential. {self.failure or ''}".strip()
            )
        raise ConvergenceError(
            f"The replica equations could not be solved at α = {alpha:g}. The solution was lost at "
            f"{where}. {self.failure or 'Use a smaller α or beta, or a larger ridge.'}"
        )

    def _first_support(self, alpha: float) -> float:
        """The share of the weights that the examples' forces at w = 0 pull off a penalty's kink."""
        if not self.model.prior.penalty or self.model.loss.beta.is_finite or self.has_wall:
            return 1.0
        given = self.example(Student(-self.channel.baseline, NEARLY_EXACT**2, NO_WEIGHTS), alpha)
        return self._varied_support(given._replace(k=1.0))

    def _varied_support(self, given: Conjugates) -> float:
        """The share of the weights that no kink holds, and whose inputs vary."""
        return self.weight.support(given) - self.weight.idle_support

    def _require_curvature(self, alpha: float, student: Student) -> None:
        """A penalised weight is t′ + x′F, whose terms cancel if the penalty alone holds it."""
        if not self.model.prior.penalty or self.model.norm:
            return
        given = self.example(student, alpha)
        if abs(given.k + self.weight.ridge / self.weight.top) * student.x > LEAST_CURVATURE:
            return
        # x is also that small if kinks hold nearly all weights, and those are exact.
        if self._varied_support(given._replace(k=max(given.k, LEAST_CURVATURE * alpha))) > RARE:
            ridge = SAFE_CURVATURE * self.weight.top / student.x
            raise ConvergenceError(
                f"At α = {alpha:g} the penalty is so strong that the examples and the ridge add "
                "no curvature to it, and rounding then hides the weights. Weaken it, or use a "
                f"ridge of {ridge:.0e}, which it still far outweighs."
            )

    def _where(self, student: Student) -> str:
        q = (student.excess + self.channel.baseline) ** 2 + student.D
        return f"q = {q:.3g} and x = {student.x:.3g}"

    def untrained(self) -> Solution:
        """The solution with no examples, at which a free intercept stays at the mean label."""
        weight = FixedPoint(replace(self.model, intercept=False), self.example.average).weight
        nothing = Conjugates(0.0, 0.0, 0.0, 0.0)
        R, D, x, _ = weight(nothing)
        D = D if D > NO_WEIGHTS else 0.0
        found = weight.describe(nothing._replace(R=R), 0.0, 0.0, D, x, 0.0, 0.0)
        excess = R / math.sqrt(self.modes.variance) - self.channel.baseline
        intercept = self.channel.offset if self.model.intercept else 0.0
        rest = found.free_energy, weight.support(nothing), self.multiplier(weight)
        return Solution(0.0, excess, D, x, intercept, 0.0, *rest)

    def solution_at(self, alpha: float, root: Outcome) -> Solution:
        """All that is reported of a root."""
        self._require_curvature(alpha, student := self.student_at(root.point))
        found = self.solution(alpha, student, self.student_at(root.point + root.step))
        if self._is_on_kink(student):
            support = self.weight.support_along_teacher(0.0)
            return found._replace(excess=0.0, D=0.0, x=0.0, support=support)
        return found

    def pinned(self, alpha: float, start: Student, *variables: int) -> Student | None:
        """The root of the other equations, while these variables stay as they are at `start`."""
        point = self.start(alpha, start).point
        change = self.change(alpha, {variable: point[variable] for variable in variables})
        if first := change(point):
            point[VARIANCE] += first.values[VARIANCE]  # x may have many decades to go.
        begin = self.start(alpha, self.student_at(point))
        found = find_root(change, begin, self.tolerance, most_steps=2 * FEW_STEPS)
        is_root = found.is_root and self.is_sound(alpha, found.point, change)
        return self.student_at(found.point + found.step) if is_root else None

    def contracting(self, alpha: float, start: Student, *others: int) -> Student | None:
        """That root at the length of `start`, if a pass would shorten it."""
        found = self.pinned(alpha, start, LENGTH, *others)
        unpinned = found and self.change(alpha)(self.point_of(found))
        return found if unpinned and unpinned.values[LENGTH] < 0 else None

    def _has_vanished(self, student: Student) -> bool:
        """Whether the weights are all but zero, beside a free intercept."""
        is_possible = self.model.intercept and not self.channel.baseline
        return is_possible and student.excess**2 + student.D < (NEARLY_EXACT * self.label_size) ** 2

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

    def _root_on_kink(self, alpha: float) -> Outcome | None:
        """The root with no weights and the intercept on a kink of V, if there is one.

        The weights are taken as large as still counts as none, lest the intercept's rounding hide
        them.
        """
        length = NEARLY_EXACT * self.label_size / 2
        student = Student(0.0, length**2, length, 0.0)
        if not (self._has_vanished(student) and self.change(alpha)(self.point_of(student))):
            return None
        student = self._balanced(student)
        found = self._is_on_kink(student) and self.contracting(alpha, student)
        return Outcome(self.point_of(found), True) if found else None

    def _is_on_kink(self, student: Student) -> bool:
        """Whether the weights have all but vanished, and the intercept sits on a kink of V."""
        narrow = 1000 * NEARLY_EXACT * self.label_size
        return self._has_vanished(student) and self.intercept_unit(student) < narrow
