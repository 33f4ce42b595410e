"""Every solution of a model along a grid of α.

A convex objective has one. Any other is searched from many starts, among them the prior and the
teacher. That is a search and not a proof.
"""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import combinations, pairwise, product

import numpy as np

from numerics.averages import is_even
from numerics.core.checks import Floats
from numerics.model.task import REGRESSION
from numerics.offline.replica.boundary import (
    gains_overlap,
    near_teacher,
    on_boundary,
    without_overlap,
)
from numerics.offline.replica.fixed_point import (
    ANGLE,
    LENGTH,
    ROUGH_TOLERANCE,
    Solution,
)
from numerics.offline.replica.roots import LONGEST_STEP, Outcome, extrapolated, find_root, size
from numerics.offline.replica.solver import FEW_STEPS, SAME_ROOT, Solver
from numerics.sides.example import Student

Advance = Callable[[int], object]
Solutions = dict[float, list[Solution]]

NORMS = (0.1, 0.5, 2.0, 8.0, 40.0)
"""The values of √q at the starts. For real labels they are in units of half the guess's."""
UNSURE = 0.1
"""The mean weights at the start next to the prior, as a share of the teacher's."""
FIRST_PASSES, MERGED = 3, 0.3
"""Starts that so many plain passes bring this close to each other lead to the same root."""
SPAN = 5.0
"""On a grid, all starts are tried at both ends, and whenever α has grown by this factor."""


def solve(solver: Solver, alphas: list[float], advance: Advance) -> Solutions:
    """The solutions at each of `alphas`, which rise, with the lowest free energy first."""
    found = {}
    if alphas[0] == 0:
        found[0.0], alphas = [solver.untrained()], alphas[1:]
        advance(1)
    if not solver.model.is_convex:
        return found | _all(solver, alphas, advance)
    return found | dict(zip(alphas, unique(solver, alphas, advance), strict=True))


def unique(solver: Solver, alphas: list[float], advance: Advance) -> Iterator[list[Solution]]:
    """A convex model's solution at each α in turn. The earlier roots only speed up the search."""
    trail: dict[float, Outcome] = {}
    for alpha in alphas:
        if not (found := on_boundary(solver, alpha)):
            trail[alpha] = solver.root(alpha, extrapolated(trail, alpha) if trail else None)
            found = [solver.solution_at(alpha, trail[alpha])]
        advance(1)
        yield found


def _all(solver: Solver, alphas: list[float], advance: Advance) -> Solutions:
    """Search from all starts at some α, and follow each branch up and down between those."""
    searches: list[Search] = []
    trail: dict[float, Outcome] = {}  # The last roots, while there is only one at each α.
    searched_at = 0.0
    for alpha in alphas:
        search = Search(solver, alpha)
        earlier = searches[-1].roots if searches else []
        for start in [extrapolated(trail, alpha)] if trail else earlier:
            search.add(start)
        # A branch that is lost has folded, and others are likely to be near.
        if len(search.roots) < len(earlier) or alpha > SPAN * searched_at or alpha == alphas[-1]:
            search.from_all_starts()
            searched_at = alpha
        trail = trail | {alpha: search.roots[0]} if len(search.roots) == 1 else {}
        searches.append(search)
        advance(1)
    for later, search in pairwise(reversed(searches)):  # A branch may begin between two searches.
        if [root for root in later.roots if search.add(root)]:
            search.from_all_starts()
    return {search.alpha: search.solutions() for search in searches}


class Search:
    """The solutions found so far at one α.

    Beside the `roots`, there are `special` ones with D = 0, and in an even model a `blind` one with
    R = 0.
    """

    def __init__(self, solver: Solver, alpha: float) -> None:
        self.solver, self.alpha, self.change = solver, alpha, solver.change(alpha)
        self.roots: list[Outcome] = []
        self.special = on_boundary(solver, alpha)
        # A search that comes below this D is on its way to a solution on the boundary.
        self.least_D = near_teacher(solver).D / 100 if self.special else 0.0
        self.is_even = is_even(solver.model.potential, solver.model.teacher)
        self.blind = without_overlap(solver, alpha) if self.is_even else None

    @cached_property
    def is_trapped(self) -> bool:
        """Whether the `blind` root attracts, as it does below an even model's threshold."""
        return self.blind is not None and not gains_overlap(self.solver, self.alpha, self.blind)

    def _known(self) -> list[Floats]:
        """The roots at which a search can end."""
        trap = [self.solver.point_of(self.blind)] if self.blind and self.is_trapped else []
        return [root.point for root in self.roots] + trap

    def _from_afar(
        self, start: Outcome, most_steps: int = FEW_STEPS, any_root: bool = True
    ) -> None:
        found = find_root(
            self.solver.rough.change(self.alpha),
            start,
            ROUGH_TOLERANCE,
            most_steps=most_steps,
            any_root=any_root,
            known=self._known(),
            stop=lambda point: self.least_D > self.solver.student_at(point).D,
        )
        if found.is_root:
            self.add(found)

    def add(self, start: Outcome) -> bool:
        """Search from a start near a root, and return whether that root is new."""
        solver, known = self.solver, self._known()
        found = find_root(
            self.change, start, solver.tolerance, most_steps=FEW_STEPS, any_root=True, known=known
        )
        if not (found.is_root and solver.is_sound(self.alpha, found.point)):
            return False
        if self.is_even:
            student = solver.student_at(found.point)
            overlap = (student.excess + solver.channel.baseline) / math.sqrt(student.D)
            if abs(overlap) < SAME_ROOT:
                self.blind = self.blind or student
                return False
            if overlap < 0:
                found = self._mirrored(student) or found
        if is_new := all(size(found.point - point) > SAME_ROOT for point in known):
            self.roots.append(found)
        return is_new

    def _mirrored(self, student: Student) -> Outcome | None:
        """The same root with the other sign of R, unless the prior tells them apart."""
        excess, D, x, b = student
        channel = self.solver.channel
        for intercept in [b] if b is None else [b, -b - 2 * channel.offset]:
            point = self.solver.point_of(Student(-excess - 2 * channel.baseline, D, x, intercept))
            if (there := self.change(point)) and size(there.values) < SAME_ROOT:
                return Outcome(point, True)
        return None

    def from_all_starts(self) -> None:
        """Search from the guess, the prior, the teacher and a lattice, and between the roots."""
        solver, visited = self.solver, [root.point for root in self.roots]
        # The guess of an even model has R = 0, and would stay there.
        guesses = [] if self.blind else [solver.guess(self.alpha)]
        if (beta := float(solver.model.loss.beta)) < math.inf:
            # Next to the prior, the mean weights are small and a draw is as large as the teacher.
            T, baseline = solver.modes.variance, solver.channel.baseline
            guesses.append(Student(UNSURE * math.sqrt(T) - baseline, UNSURE**2 * T, beta * T))
        for student in (*guesses, near_teacher(solver)):
            self._from_afar(solver.rough.start(self.alpha, student), 3 * FEW_STEPS, any_root=False)
        visited += [root.point for root in self.roots]
        for start in self._lattice():
            if (point := self._iterated(start, visited)) is not None:
                self._from_afar(Outcome(point))
        pairs = combinations([root.point for root in self.roots], 2)
        for (first, second), share in product(pairs, (0.25, 0.5, 0.75)):
            self._from_afar(Outcome(first + share * (second - first)))

    def _lattice(self) -> Iterator[Floats]:
        """Points at four angles and five norms, whose x gives about that norm in a pass."""
        solver = self.solver
        point = solver.point_of(solver.guess(self.alpha))
        usual = point[ANGLE]
        angles = (0.1, 1.0) if self.blind else (-usual, usual / 4, usual, 2 * usual + 1)
        unit = math.exp(point[LENGTH]) / 2 if solver.channel.task == REGRESSION else 1.0
        lengths = [point[LENGTH]] if solver.model.norm else np.log(np.multiply(NORMS, unit))
        for angle, length in product(angles, lengths):
            point[:3] = angle, length, -math.log(solver.weight.ridge + self.alpha)
            yield solver.rough.start(self.alpha, solver.student_at(point)).point

    def _iterated(self, point: Floats, visited: list[Floats]) -> Floats | None:
        """Where a few plain passes lead, or None if an earlier search has been there."""
        earlier = list(visited)
        for _ in range(FIRST_PASSES):
            if not (here := self.solver.rough.change(self.alpha)(point)):
                break
            point = point + here.units * here.values.clip(-LONGEST_STEP, LONGEST_STEP)
            if any(size(point - other) < MERGED for other in earlier):
                return None
            visited.append(point)
        return point

    def solutions(self) -> list[Solution]:
        """All that were found, with the lowest free energy first."""
        solver, alpha = self.solver, self.alpha
        found = self.special + [solver.solution_at(alpha, root) for root in self.roots]
        if self.blind and (self.is_trapped or not found):
            found += [solver.solution(alpha, self.blind)._replace(excess=-solver.channel.baseline)]
        found = found or [solver.solution_at(alpha, solver.root(alpha))]
        return sorted(found, key=lambda solution: solution.free_energy)
