"""Every fixed point of a model at each α, those on the boundary D = 0 included.

A convex energy has one. Any other is searched from many starts, among them the prior and the
teacher. That is a search and not a proof, but what it finds at one α depends on no other.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from itertools import combinations, product

import numpy as np
from scipy.optimize import brentq

from numerics.core.checks import Floats
from numerics.model.outputs import LinearOutputs
from numerics.model.task import REGRESSION
from numerics.offline.replica.fixed_point import LEAST_PINNED_X, FixedPoint, Solution, least_D
from numerics.offline.replica.roots import Outcome, extrapolated, find_root, size
from numerics.sides.example import NO_WEIGHTS, Conjugates, Student
from theory.errors import ConvergenceError, NoSolutionError

Advance = Callable[[int], object]

NEARLY_EXACT = 1e-8
"""The √D, as a share of the field's size, at which a student stands for one with D = 0."""
COLLAPSED, DISPLACED = 1e-10, 1e-4
"""Walls cannot be met if x falls to this share of its guess, while αx²⟨F²⟩/D stays above this."""
NO_SUPPORT = 1e-12
"""A floor of D or x stands for 0 only if kinks hold all weights but this share."""
RUNAWAY = 10.0
"""A search that ends with ln √q or ln x above this has run off to infinity."""
MOST_KNOWN = 6
"""The earlier roots of a convex energy from which the next is extrapolated."""
FEW_STEPS = 30
"""For a search that starts near a root, or from one of many starts."""
LEAST_STRIDE = 1e-5
"""In ln α, for following a solution until it ends."""
MOST_BISECTIONS = 5000
"""Brent's method may take the square of the bisections that a step of the force needs."""
NORMS = (0.1, 0.5, 2.0, 8.0, 40.0)
"""The values of √q at the starts. For real labels they are in units of half the guess's."""
NEAR_TEACHER = 1e-4
"""The angle to the teacher at the start that is next to it."""
SAME_ROOT, BESIDE = 1e-4, 0.02
"""Closer roots are one. A root far out is confirmed by a search from this distance."""


class BeyondCapacityError(NoSolutionError):
    """No weights keep every example clear of the walls of V."""


class Solver(FixedPoint):
    """The equations of one model, with the ways to solve them."""

    def solve(self, alphas: list[float], advance: Advance) -> dict[float, list[Solution]]:
        """The solutions at each of `alphas`, which rise, with the lowest free energy first."""
        found, logs, roots = {}, list[float](), list[Outcome]()
        for alpha in alphas:
            solutions = [self._prior()] if alpha == 0 else self.exact_recovery(alpha)
            if alpha and not self.model.is_convex:
                solutions += self._search(alpha, is_recovered=bool(solutions))
            elif not solutions:
                # On a grid, the earlier roots only speed up the search for the one that there is.
                start = extrapolated(logs, roots, math.log(alpha)) if roots else None
                root = self.root(alpha, start)
                solutions = [self._solution_at(alpha, root)]
                logs, roots = [*logs, math.log(alpha)][-MOST_KNOWN:], [*roots, root][-MOST_KNOWN:]
            found[alpha] = sorted(solutions, key=lambda solution: solution.free_energy)
            advance(1)
        return found

    def root(self, alpha: float, near: Outcome | None = None) -> Outcome:
        """A fixed point, from a start `near` it or from the guess, or an error that says why."""
        self.failure = None
        near = near or self._for_normal_weights(alpha)
        if near and (found := self._settled(alpha, near, FEW_STEPS)).is_root:
            return found
        found = self._settled(alpha, Outcome(self.point_of(self.guess(alpha))))
        if found.is_root:
            return found
        if self.model.intercept and not self._has_collapsed(alpha, self.student_at(found.point)):
            slower = BalancedSolver(self.model, self.example.average, has_wall=self.has_wall)
            again = slower._settled(alpha, Outcome(slower.point_of(self.guess(alpha))))
            if again.is_root:
                return Outcome(self.point_of(slower.student_at(again.point)), True)
        return self._continued(alpha, found)

    def _settled(self, alpha: float, start: Outcome, most_steps: int = 300) -> Outcome:
        """Where the iteration leads from a start. It is a root only if the true equations hold."""

        def stop(point: Floats) -> bool:
            student = self.student_at(point)
            return self._has_collapsed(alpha, student) or self._is_on_kink(student)

        change = self.change(alpha)
        watch = stop if self.has_wall or self.model.intercept else None
        found = find_root(change, start, self.tolerance, most_steps=most_steps, stop=watch)
        student = self.student_at(found.point)
        if self.model.intercept and change(found.point) and self._is_on_kink(student):
            pinned = self._contracting(alpha, student)
            found = pinned or find_root(change, Outcome(found.point), self.tolerance)
        return found._replace(is_root=found.is_root and self._is_sound(alpha, found.point))

    def _is_sound(self, alpha: float, point: Floats, pinned: float | None = None) -> bool:
        """Whether a root solves the equations themselves, and not a floor that stands in for them.

        Far out, the equations can also hold to rounding all along a path to infinity. A true root
        is the one to which a search from beside it comes back.
        """
        student = self.student_at(point)
        k = (given := self.example(student, alpha)).k
        if self.least_k(student, k) > k or (pinned is None and self._has_collapsed(alpha, student)):
            return False
        # Beside the excess, a floored D is no part of a regression's error, but all of an angle.
        floor = least_D(0.0 if self.channel.task == REGRESSION else student.excess)
        is_floored = 2 * floor > student.D or student.x < 2 * NO_WEIGHTS
        if is_floored and self.weight.support(given) > NO_SUPPORT:
            return False
        if max(point[1:3]) < RUNAWAY:
            return True
        beside = Outcome(point + BESIDE * (np.arange(point.size) == 1))
        again = find_root(self.change(alpha, pinned), beside, self.tolerance, any_root=True)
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
        start = Outcome(self.point_of(self.guess(alpha)))
        found = find_root(simpler.change(alpha), start, SAME_ROOT, most_steps=FEW_STEPS)
        return found if found.is_root else None

    def _continued(self, alpha: float, failed: Outcome) -> Outcome:
        """Follow the solution up from a small α, where the prior holds it, or say where it ends."""
        lost = self.student_at(failed.point)
        if self.weight.ridge == 0 and max(failed.point[1:3]) > RUNAWAY:
            raise NoSolutionError(
                f"At α = {alpha:g} with no ridge there is no finite solution: it runs off, and was "
                f'followed to {self._where(lost)}. Use ridge > 0, or ridge="0+".'
            )
        if self.weight.ridge == 0 and self._has_collapsed(alpha, lost):
            # A small α needs a ridge, and whether walls can be met does not depend on it.
            model = self.model.with_prior(1.0, self.model.prior.penalty)
            held = Solver(model, self.example.average, has_wall=True).root(alpha)
            if (root := self._settled(alpha, Outcome(held.point))).is_root:
                return root
        for reached in (min(alpha, 1.0) / 100**power for power in range(1, 5)):
            root = self._settled(reached, Outcome(self.point_of(self.guess(reached))))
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
            allowed = " that the penalty allows" if self.model.prior.penalty else ""
            raise BeyondCapacityError(
                f"At α = {alpha:g} no weights{allowed} put every example inside the walls of V: "
                f"their capacity ends at α = {reached:.4g}. Use a smaller α, or a potential that "
                "is finite everywhere, such as catalog.hinge()."
            )
        if max(failed.point[1:3]) > RUNAWAY or isinstance(self.failure, NoSolutionError):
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

    def _prior(self) -> Solution:
        """The solution with no examples, at which a free intercept stays at the mean label."""
        weight = FixedPoint(replace(self.model, intercept=False), self.example.average).weight
        nothing = Conjugates(0.0, 0.0, 0.0, 0.0)
        R, D, x, _ = weight(nothing)
        D = D * (D > NO_WEIGHTS)
        found = weight.describe(nothing._replace(R=R), 0.0, 0.0, D, x, 0.0, 0.0)
        excess = R / math.sqrt(self.modes.variance) - self.channel.baseline
        intercept = self.channel.offset * self.model.intercept
        return Solution(
            0.0, excess, D, x, intercept, 0.0, found.free_energy, weight.support(nothing)
        )

    # A solution with D = 0 is the limit of students that each pass brings nearer to it. So that
    # distance is pinned at a tiny value, the other equations are solved, and it must then shrink.

    def _contracting(self, alpha: float, start: Student) -> Outcome | None:
        """The root of the other equations at the distance of `start`, if a pass would lower it."""
        point = self.point_of(start)
        # So near to the boundary, rounding leaves the equations only as many digits as √D has.
        change, most_steps = self.change(alpha, point[1]), 2 * FEW_STEPS
        if first := change(point):
            point[2] += first.values[2]  # x may have many decades to go.
        found = find_root(change, Outcome(point), NEARLY_EXACT, most_steps=most_steps)
        if not (found.is_root and self._is_sound(alpha, found.point, point[1])):
            return None
        unpinned = self.change(alpha)(found.point)
        return found if unpinned and unpinned.values[1] < 0 else None

    def _is_on_kink(self, student: Student) -> bool:
        """Whether the weights have all but vanished, and the intercept sits on a kink of V."""
        if not self.model.intercept or self.channel.baseline:
            return False
        least = NEARLY_EXACT * abs((student.intercept or 0.0) + self.channel.offset)
        return least**2 >= student.D and self.intercept_unit(student) < 1000 * least

    def _solution_at(self, alpha: float, root: Outcome) -> Solution:
        student = self.student_at(root.point)
        found = self.solution(alpha, student)
        if self._is_on_kink(student._replace(D=student.D / 2)):
            support = self.weight.support_along_teacher(0.0)
            return found._replace(excess=0.0, D=0.0, x=0.0, support=support)
        return found

    def exact_recovery(self, alpha: float) -> list[Solution]:
        """The solution w = w*, if it is one. That needs linear labels, some of them exact."""
        channel = self.channel
        if not isinstance(channel, LinearOutputs) or self.modes.outside:
            return []
        if not channel.has_exact_labels(intercept=self.has_intercept):
            return []
        across = NEARLY_EXACT * (abs(channel.baseline) or 1.0)
        # At β = ∞, walls can leave w* as the only choice, which shows only from the least x.
        is_warm = self.model.loss.beta.is_finite
        x = self.usual_x(alpha) if is_warm else LEAST_PINNED_X * 100 * across
        far = self._contracting(alpha, Student(0.0, (100 * across) ** 2, x))
        if not far:
            return []
        far_x = self.student_at(far.point).x
        near = self._contracting(alpha, Student(0.0, across**2, far_x if is_warm else far_x / 100))
        if not near:
            return []
        student = self.student_at(near.point)
        # Where x stays finite the examples' forces vanish, so any pull of the prior moves w. That
        # shows as an excess which does not shrink with √D.
        x_vanishes = student.x < 0.9 * far_x
        is_pulled = self.weight.ridge or abs(near.point[0] - far.point[0]) > SAME_ROOT
        if is_pulled and not x_vanishes:
            return []
        support = self.weight.support_along_teacher(
            math.sqrt(self.modes.variance) * channel.baseline
        )
        exact = {"excess": 0.0, "D": 0.0, "x": 0.0 if x_vanishes else student.x, "support": support}
        intercept = channel.offset * self.has_intercept
        return [self.solution(alpha, student)._replace(intercept=intercept, **exact)]

    def _search(self, alpha: float, *, is_recovered: bool) -> list[Solution]:
        """The solutions of an energy that is not convex, apart from exact recovery."""
        roots: list[Outcome] = []
        change, nearest = self.change(alpha), (NEAR_TEACHER * self.channel.baseline) ** 2 / 100

        def nears_teacher(point: Floats) -> bool:
            return nearest > self.student_at(point).D

        def add(start: Floats, most_steps: int, *, any_root: bool = False) -> None:
            found = find_root(
                change,
                Outcome(start),
                self.tolerance,
                most_steps=most_steps,
                any_root=any_root,
                known=[root.point for root in roots],
                stop=nears_teacher if is_recovered else None,
            )
            is_new = all(size(found.point - root.point) > SAME_ROOT for root in roots)
            if found.is_root and is_new and self._is_sound(alpha, found.point):
                roots.append(found)

        self.failure = None
        for student in (self.guess(alpha), self._near_teacher()):
            add(self.point_of(student), 3 * FEW_STEPS)
        for start in self._starts(alpha):
            add(start, FEW_STEPS, any_root=True)
        for start in _between([root.point for root in roots]):
            add(start, FEW_STEPS, any_root=True)
        if not (roots or is_recovered):
            roots.append(self.root(alpha))
        return [self._solution_at(alpha, root) for root in roots]

    def _near_teacher(self) -> Student:
        """A student that has nearly the teacher's weights, and is sure of them."""
        channel = self.channel
        is_real = channel.task == REGRESSION
        length = (
            channel.slope if is_real else math.copysign(self.modes.variance**0.5, channel.slope)
        )
        D, beta = (NEAR_TEACHER * (length or 1.0)) ** 2, float(self.model.loss.beta)
        return Student(length - channel.baseline, D, beta * D if beta < math.inf else math.sqrt(D))

    def _starts(self, alpha: float) -> Iterator[Floats]:
        """Points at four angles and five norms, whose x gives about that norm in a pass."""
        point = self.point_of(self.guess(alpha))
        usual, unit = point[0], math.exp(point[1]) / 2 if self.channel.task == REGRESSION else 1.0
        for angle, norm in product((-usual, usual / 4, usual, 2 * usual + 1), NORMS):
            point[:3] = angle, math.log(norm * unit), -math.log(self.weight.ridge + alpha)
            yield point.copy()


class BalancedSolver(Solver):
    """The same with a free intercept set, at each point, to where the net force on it vanishes.

    That takes several times as many averages. But where the weights are tiny and V has a kink, the
    force is nearly a step, and an intercept that lags behind misleads the other equations.
    """

    def point_of(self, student: Student) -> Floats:
        return super().point_of(student)[:3]

    def student_at(self, point: Floats) -> Student:
        student = super().student_at(point)

        def force(intercept: float) -> float:
            return self.example.means(*student._replace(intercept=intercept)).sigmaF

        reach = math.hypot(student.excess, math.sqrt(student.D), self.label_size)
        for width in reach * 4.0 ** np.arange(FEW_STEPS):
            if force(-width) >= 0 >= force(width):
                accuracy = self.tolerance * math.sqrt(student.D) / 100
                root = brentq(force, -width, width, xtol=accuracy, maxiter=MOST_BISECTIONS)
                return student._replace(intercept=root)
        raise NoSolutionError("No intercept balances the examples, so it runs off. Leave it out.")


def _between(roots: Sequence[Floats]) -> Iterator[Floats]:
    """Starts for the saddles that lie between other solutions."""
    for (first, second), share in product(combinations(roots, 2), (0.25, 0.5, 0.75)):
        yield first + share * (second - first)
