"""The rounds of an adaptive quadrature, whose steps are in `panels`."""

from abc import ABC, abstractmethod
from itertools import count

import numpy as np

from numerics.averages import panels
from numerics.averages.panels import (
    ABSOLUTE,
    DONE,
    HEAD,
    INFINITE,
    LEFT,
    NEW,
    PROBED,
    RIGHT,
    ROUGH,
    ROW,
    SECTIONS,
    SHARE,
    SIZE,
    STATE,
    STEPPED,
    STUCK,
    TINY,
    Goal,
    Panels,
    apply_rule,
    narrow,
)
from numerics.backends.scalar import for_python
from numerics.core.checks import Floats
from theory.errors import NoSolutionError

NO_KINKS = np.empty((1, 0))


class Integrand(ABC):
    """Several functions of a row and of z.

    Attributes:
        tolerance, rough, dominant: As in `Goal`. `probe` gives the rough values alone.
        lines, kept: The numbers of integrals and of values at a node, if they are known at first.
    """

    tolerance: float
    rough, dominant = 0, 0.6
    lines = kept = 0

    @abstractmethod
    def scales(self, sizes: Floats, found: Panels) -> Floats:
        """What each integral's error is compared with, given its size over the panels found."""

    @abstractmethod
    def failure(self, found: Panels, panel: int) -> Exception:
        """The error for a panel that does not converge, or whose integrals are not finite."""

    def measure(self, heads: Floats) -> Panels:
        """Integrate over each of these panels."""
        raise NotImplementedError

    def probe(self, rows: np.ndarray, z: Floats) -> Floats:
        """The rough values."""
        raise NotImplementedError

    def integrate(self, cuts: Floats, kinks: Floats, settings: Floats) -> Panels:
        """Refine the panels that `panels.cut` makes of these arrays, until the goal is met."""
        rows, most = settings.shape[1], cuts.shape[1] + kinks.shape[1]
        room = Panels.empty(rows * most, self.lines, self.kept)
        given = *_cuts(cuts), *_cuts(kinks), settings, np.empty(most)
        first = int(for_python(panels.cut)(room.table, room.width, rows, *given))
        found = Panels(room.table, room.totals, first, room.width, room.lines)
        for turn in count():
            goal = Goal(self.tolerance, turn, first, self.rough, self.dominant)
            found, verdict = self.assess(found, goal)
            if verdict == DONE:
                return found
            if verdict in (STUCK, INFINITE):
                break
            table = np.empty((int(verdict), found.width))
            found = found._replace(table=table, size=int(for_python(panels.split)(*found, table)))
        if verdict == STUCK:
            raise self.failure(found, int(found.heads[SHARE].argmax()))
        raise NoSolutionError(
            "A mean over the examples does not exist: its integrand grows as fast as the examples "
            "become rare. Use a function that grows more slowly, or labels with lighter tails."
        )

    @np.errstate(all="ignore")  # Whatever is not finite ends in the integrand's own error.
    def assess(self, found: Panels, goal: Goal) -> tuple[Panels, float]:
        """One round: measure the new panels, `judge` all, and locate the steps that it brackets."""
        new = np.flatnonzero(found.heads[STATE] == NEW)
        fresh = self.measure(found.heads[:, new])
        if goal.turn:
            found.table[new] = fresh.table
        else:
            found = fresh
        for_python(panels.add_up)(*found)
        scales = self.scales(found.totals[ABSOLUTE] + TINY, found)
        verdict = for_python(panels.judge)(*found, scales, *goal)
        while verdict > 0 and (stepped := np.flatnonzero(found.heads[STATE] == STEPPED)).size:
            heads = found.heads[:, stepped]
            z = heads[LEFT, :, None] + (heads[RIGHT] - heads[LEFT])[:, None] * SECTIONS
            values = self.probe(heads[ROW].astype(np.intp), z)
            values = values[heads[ROUGH].astype(np.intp), np.arange(stepped.size)]
            for_python(_narrow_all)(*found, np.ascontiguousarray(values))
        return found, verdict


def _cuts(points: Floats) -> tuple[Floats, int, int]:
    """The `Cuts` of an array that has a line for each row, or one for all."""
    lines, size = points.shape
    return np.ascontiguousarray(points), size, size * (lines > 1)


def measured(heads: Floats, terms: Floats, nodes: Floats) -> Panels:
    """These panels, with the rule applied to the integrands' `terms`, and `nodes` kept."""
    found = Panels.empty(heads.shape[1], len(terms), len(nodes))
    found.table[:, :HEAD], found.nodes[:] = heads.T, nodes
    for_python(_apply_to_all)(*found, np.ascontiguousarray(terms))
    return found


def _apply_to_all(found: Panels, terms: Floats) -> float:
    for index in range(found.size):
        for line in range(found.lines):
            values = terms[(line * found.size + index) * SIZE :]
            apply_rule(found.table[index * found.width :], line, found.lines, values, True)
    return 0.0


def _narrow_all(found: Panels, values: Floats) -> float:
    for index in range(found.size):
        panel = found.table[index * found.width :]
        if panel[STATE] == STEPPED:
            narrow(panel, values)
            values = values[PROBED:]
    return 0.0
