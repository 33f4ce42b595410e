"""Add nodes to the steps of a curve until its answer is within a tolerance."""

import math
from collections.abc import Callable
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np

from numerics.core.checks import Floats, require_short
from numerics.finite.linear.stepwise import Stepwise

MOST_WORK = 1e14  # multiplications in one path; that many take hours
NODE_RATIO = 12  # of the end of a segment to its start, at most, before any is halved
BEND = 0.1  # the share of the rate by which it may leave a straight line between two nodes
SLIGHT_RATE = 0.1  # the share of the mean rate below which a rate's bends are measured against it
FIRST_LEVEL = 2  # halvings before two answers are compared; coarser ones can agree by chance
TRUSTED_LEVEL = 4  # halvings before growth is believed; a long segment can cause it too
AGREEMENT = 0.25  # the share of the tolerance by which two successive answers may differ
NEGLIGIBLE = 0.1  # the share below which a rough estimate of a correction needs no refinement


def _bends(rates: Floats, nodes: Any) -> list[int]:
    """The further nodes between which the rate is nearly linear.

    The noise changes its shape when the rate does. Two answers that both step over a burst of the
    rate would agree with each other, and be wrong.
    """
    found, segments, floor = [], list(pairwise(nodes)), SLIGHT_RATE * rates.mean()
    while segments:
        first, last = segments.pop()
        within = rates[first:last]
        deviations = abs(within - np.linspace(within[0], within[-1], len(within)))
        if deviations.max() > BEND * max(within.max(), floor):
            found.append(bend := first + int(deviations.argmax()))
            segments += [(first, bend), (bend, last)]
    return found


def nodes(run: Stepwise, level: int) -> Any:
    """The nodes after this many halvings. The earliest mark ends a segment of its own."""
    first, last = run.marks[run.marks > 0][[0, -1]]
    segments = math.ceil(math.log(last / first, NODE_RATIO))
    found = np.union1d(0, np.rint(np.geomspace(first, last, segments + 1)).astype(int))
    found = np.union1d(found, np.array(_bends(run.steps.rates, found), int))
    for _ in range(level + (not segments)):
        # Segments are split midway in the cube root, as the noise changes fastest at first.
        middles = np.rint((np.cbrt(found[:-1]) + np.cbrt(found[1:])) ** 3 / 8).astype(int)
        found = np.union1d(found, np.clip(middles, found[:-1] + 1, found[1:]))
    return found


class Refinement:
    """The path of a run, to a relative tolerance at its marks.

    Answers are compared over the second half of the way to each mark. The errors of an oscillating
    run can be equal at the mark alone.

    Args:
        run: What is refined.
        tolerance: The relative error allowed.
        resolution: For the energy and any test error, a difference that is only rounding.
        diverges: Whether a path shows growth without bound, so that it will never settle.
    """

    def __init__(
        self,
        run: Stepwise,
        tolerance: float,
        resolution: Floats,
        diverges: Callable[[Floats], bool],
    ) -> None:
        self.run, self.tolerance = run, tolerance
        self.resolution, self.diverges = np.vstack([resolution[0], resolution]), diverges
        steps = np.arange(run.marks[-1] + 1)
        self.watched = 2 * steps >= run.marks[run.marks.searchsorted(steps)]
        self.path = cache(self._path)

    def _path(self, level: int, coupled: bool) -> Floats:
        chosen = nodes(self.run, level)
        if coupled:
            remedy = f"Raise the tolerance, or use train with {self.run.modes.selection}."
            require_short(self.run.work(len(chosen)), MOST_WORK, "multiplications", remedy)
        return self.run.through(chosen, coupled=coupled)

    def _agree(self, first: Floats, second: Floats, share: float) -> bool:
        close = abs(first - second) <= share * self.tolerance * second + self.resolution
        return bool(close[:, self.watched].all())

    def _settled(self, path: Callable[[int], Floats], level: int) -> Floats:
        """Halve the segments until the answer stops changing, or each is one step."""
        while len(nodes(self.run, level)) <= self.run.marks[-1]:
            pair = path(level), path(level + 1)
            level += 1
            if self._agree(*pair, AGREEMENT):
                break
            if level > TRUSTED_LEVEL and all(map(self.diverges, pair)):
                break
        return path(level)

    @np.errstate(all="ignore")  # A path with too few nodes may overflow.
    def solve(self, *, safe: bool) -> Floats:
        """Refine the cheap path of uncorrelated modes, and then what their correlations add.

        At a `safe` rate, a rough estimate of that can show it to be negligible. At any other it
        cannot, since uncorrelated modes may be stable where the real ones are not.
        """
        fine = self._settled(lambda level: self.path(level, False), FIRST_LEVEL)
        if self.diverges(fine):
            return self._settled(lambda level: self.path(level, True), FIRST_LEVEL)

        def corrected(level: int) -> Floats:
            return self.path(level, True) + (fine - self.path(level, False))

        if safe and self._agree(fine, corrected(0), NEGLIGIBLE):
            return corrected(0)
        return self._settled(corrected, FIRST_LEVEL - safe)
