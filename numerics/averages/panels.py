"""The steps of an adaptive quadrature of several integrals over many rows at once.

Each panel has a Gauss-Kronrod rule. A round measures all new panels, and then splits those that
hold most of the error. A discontinuity is located, and becomes the gap between two panels. A range
grows for as long as its ends matter. The functions are scalar code, and `adaptive` runs them.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

from numerics.backends.scalar import scratch
from numerics.core.checks import Floats
from numerics.core.quadrature_rules import gauss_kronrod
from numerics.model.smoothing import REACH

NODES, WEIGHTS, EXCESS = gauss_kronrod(15)
NUDGE = 1e-12
STEPS = 1 + NODES * np.where(np.abs(NODES) < 1, 1, 1 - NUDGE)
"""The nodes, in half panels. The two ends have no weight, and lie on their own side of a cut."""
_SERIES = np.linalg.inv(legendre.legvander(NODES[1:-1], NODES.size - 3))
_AT_ENDS = np.c_[[-1, 0], legendre.legvander([-1, 1], NODES.size - 3) @ _SERIES, [0, -1]]
END_WEIGHTS = STEPS[1] * _AT_ENDS.ravel()
"""For either end, these give the error from a jump between it and the nearest node."""
SIZE = STEPS.size

ROW, LOW, HIGH, BELOW, ABOVE, STATE = range(6)
"""A panel starts with these. BELOW and ABOVE are the length of the row's range, at an end beyond
which that range may have to grow, and otherwise 0."""
SHARE = 6
"""Three places: how much the panel's error and its two tails add to the error of the whole."""
LEFT, RIGHT, ROUGH, LEAST_STEP, HEAD = range(9, 14)
"""The bracket of a step, which line of nodes has it, and its least height if it is a jump."""
NEW, KEPT, HALVED, STEPPED, JUMPS = range(5)
"""The states. A step is bracketed until it proves smooth, or a jump."""
SUM, ABSOLUTE, ERROR, TAIL, KNOWN = 0, 1, 2, 3, 5
"""What is known of an integral on a panel: its value, that of the absolute value, the error, and
from TAIL on, bounds on what lies beyond either end."""
DONE, STUCK, INFINITE = 0, -1, -2
"""How a quadrature ends."""

ROUNDING, FINEST = 1e-15, 8e-15
"""The relative error of z, and the least relative length of a panel."""
TINY = 1e-290
SAME_CUT = 0.25
"""A kink stands in for a cut of the law that is within this share of the panels beside it."""
MOST_ROUNDS, MOST_PANELS = 200, 2048
MANY_PANELS, RELAXATION = 128, 100
"""After this many more panels the integrand counts as noisy, and the goal widens by this factor."""
UNRESOLVED = 1e-4
"""This share of the error counts on a panel that rounding keeps from being split."""
PERSISTS = 0.3
"""A discontinuity keeps this share of a step, however closely it is bracketed."""
SECTIONS = np.linspace(0.0, 1.0, PROBED := 65)
"""Where the bracket of a step is divided."""
LIGHT_GROWTH, HEAVY_GROWTH = (0, 0, 0, 0.15), (3, 15, 63, 255)
"""The new cuts beyond an end, in lengths of the range. Only a heavy tail makes that very long.
The zeros add no cut. Compiled code needs both tuples to be equally long."""
MOST_PIECES = 4
"""That replace a panel, or that extend a range."""
MOST_EDGES = 3 * MOST_PIECES + 1
LEAST_DENSITY, FARTHEST = 1e-260, 1e95
"""An integral that is decided by rarer or more distant examples than this does not exist."""


class Panels(NamedTuple):
    """Panels in the order of their rows and ranges, and what has been found on each.

    Attributes:
        table: A line of this `width` for each of `size` panels. It has the `HEAD`, then what is
            `KNOWN` of the integrals, and then whatever the integrand keeps at the nodes.
        totals: The SUM and the ABSOLUTE of each integral over all panels.
        lines: The number of integrals. The first is the mass.
    """

    table: Floats
    totals: Floats
    size: int
    width: int
    lines: int

    @classmethod
    def empty(cls, size: int, lines: int, kept: int) -> "Panels":
        """Room for so many panels, with `kept` values at each node."""
        width = HEAD + KNOWN * lines + kept * SIZE
        return cls(np.empty((size, width)), np.empty((ERROR, lines)), size, width, lines)

    @property
    def heads(self) -> Floats:
        """ROW, LOW and so on, each for all panels."""
        return self.table[: self.size, :HEAD].T

    @property
    def integrals(self) -> Floats:
        """Its axes run from SUM to the tails, over the integrals, and over the panels."""
        known = self.table[: self.size, HEAD : HEAD + KNOWN * self.lines]
        return known.reshape(self.size, KNOWN, -1).transpose(1, 2, 0)

    @property
    def nodes(self) -> Floats:
        """Its axes run over the kept values, the panels, and their nodes."""
        kept = self.table[: self.size, HEAD + KNOWN * self.lines :]
        return kept.reshape(self.size, -1, SIZE).transpose(1, 0, 2)

    def by_row(self, count: int) -> Floats:
        """SUM and ABSOLUTE of each integral over each row."""
        rows, lines = self.heads[ROW].astype(np.intp), self.integrals[:ERROR].reshape(-1, self.size)
        return np.reshape([np.bincount(rows, line, count) for line in lines], (ERROR, -1, count))


class Goal(NamedTuple):
    """What a round is judged by.

    Attributes:
        tolerance: For the sum of the errors, each over its integral's scale.
        turn, first: The number of earlier rounds, and of panels in the first.
        rough: How many of the values kept at the nodes may jump.
        dominant: A step in one of those is located if it has this share of a panel's variation.
    """

    tolerance: float
    turn: int
    first: int
    rough: int
    dominant: float


class Cuts(NamedTuple):
    """`size` points for each row. Those of two rows lie `step` apart, so 0 makes all share them."""

    points: Floats
    size: int
    step: int


def nodes_of(heads: Floats) -> tuple[np.ndarray, Floats, Floats]:
    """The row of each panel, half its length, and a line of its nodes."""
    half = (heads[HIGH] - heads[LOW]) / 2
    return heads[ROW].astype(np.intp), half, heads[LOW, :, None] + half[:, None] * STEPS


def node(panel: Floats, index: int) -> float:
    """The z at one of those."""
    return panel[LOW] + (panel[HIGH] - panel[LOW]) / 2 * STEPS[index]


def _insert(edges: Floats, known: int, point: float) -> int:
    """Put a point among the `known` edges, which are in order, and count it."""
    place = known
    for _ in range(known):
        if edges[place - 1] <= point:
            break
        edges[place], place = edges[place - 1], place - 1
    edges[place] = point
    return known + 1


def _open(panel: Floats, row: int, low: float, high: float) -> None:
    panel[ROW], panel[LOW], panel[HIGH], panel[STATE] = row, low, high, NEW


def cut(
    table: Floats, width: int, rows: int, cuts: Cuts, kinks: Cuts, settings: Floats, edges: Floats
) -> float:
    """Write the panels between the `cuts` of each row, cut again at its `kinks`, and count them.

    A kink is a value of t = shift + scale·z, and may be NaN or out of range. `settings` has the
    shifts of all rows, and then their scales. `edges` is room for the cuts of one row.
    """
    made = 0
    for row in range(rows):
        own, others = cuts.points[row * cuts.step :], kinks.points[row * kinks.step :]
        low, high, known = own[0], own[cuts.size - 1], 1
        edges[0] = low
        shift, scale = settings[row], settings[rows + row]
        for i in range(kinks.size):
            z = (others[i] - shift) / scale
            if low < z < high:
                known = _insert(edges, known, z)
        for i in range(1, cuts.size):
            z, nearest = own[i], math.inf
            for kink in range(kinks.size):
                nearest = min(nearest, abs((others[kink] - shift) / scale - z))
            room = min(z - own[i - 1], own[min(i + 1, cuts.size - 1)] - z)
            if low < z <= high and not nearest < SAME_CUT * room:
                known = _insert(edges, known, z)
        for i in range(1, known):
            if edges[i] - edges[i - 1] > FINEST * abs(edges[i]):
                panel = table[width * made :]
                _open(panel, row, edges[i - 1], edges[i])
                panel[BELOW] = (edges[i - 1] == low) * (high - low)
                panel[ABOVE] = (edges[i] == high) * (high - low)
                made += 1
    return made


def apply_rule(panel: Floats, line: int, lines: int, values: Floats, with_ends: bool) -> None:
    """Fill in what is `KNOWN` of one integral. `with_ends` checks the panel's ends for a jump."""
    half, found = (panel[HIGH] - panel[LOW]) / 2, panel[HEAD + line :]
    total = absolute = excess = at_low = at_high = 0.0
    for i in range(SIZE):
        total, excess = total + WEIGHTS[i] * values[i], excess + EXCESS[i] * values[i]
        absolute += WEIGHTS[i] * abs(values[i])
    for i in range(SIZE * with_ends):
        at_low += END_WEIGHTS[i] * values[i]
        at_high += END_WEIGHTS[SIZE + i] * values[i]
    found[SUM * lines], found[ABSOLUTE * lines] = half * total, half * absolute
    found[ERROR * lines] = half * (abs(excess) + abs(at_low) + abs(at_high))
    found[TAIL * lines] = abs(values[0]) * panel[BELOW]
    found[(TAIL + 1) * lines] = abs(values[SIZE - 1]) * panel[ABOVE]


def add_up(panels: Panels) -> float:
    """Fill in the totals."""
    totals = panels.totals
    for i in range(ERROR * panels.lines):
        total = 0.0
        for index in range(panels.size):
            total += panels.table[index * panels.width + HEAD + i]
        totals[i] = total
    return 0.0


def _is_finest(panel: Floats) -> bool:
    return panel[HIGH] - panel[LOW] < FINEST * abs(panel[LOW])


def judge(panels: Panels, scales: Floats, goal: Goal) -> float:
    """Say how the quadrature ends, or mark what to refine and bound the next number of panels."""
    errors = tails = unresolved = 0.0
    for index in range(panels.size):
        panel = panels.table[index * panels.width :]
        panel[STATE] = KEPT
        for kind in range(KNOWN - ERROR):
            share, found = 0.0, panel[HEAD + (ERROR + kind) * panels.lines :]
            for line in range(panels.lines):
                share += found[line] / scales[line]
            panel[SHARE + kind] = share
        errors, tails = errors + panel[SHARE], tails + panel[SHARE + 1] + panel[SHARE + 2]
        unresolved += panel[SHARE] if _is_finest(panel) else 0.0
    if not math.isfinite(errors + tails):
        return STUCK
    if not goal.turn and errors + tails <= goal.tolerance:
        return DONE
    if _is_infinite(panels, scales, RELAXATION * goal.tolerance):
        return INFINITE
    # Noise is no reason to leave out more of the tails.
    slack = RELAXATION if panels.size > 3 * goal.first + MANY_PANELS else 1
    if (errors - (1 - UNRESOLVED) * unresolved) / slack + tails <= goal.tolerance:
        return DONE
    is_spent = goal.turn == MOST_ROUNDS or panels.size > 10 * goal.first + MOST_PANELS
    if is_spent or UNRESOLVED * unresolved > slack * goal.tolerance:
        return STUCK
    return _mark(panels, goal, slack)


def _is_infinite(panels: Panels, scales: Floats, share: float) -> bool:
    """Whether examples that are too rare or too far to count hold such a share of an integral."""
    for line in range(panels.lines):
        far = 0.0
        for index in range(panels.size):
            panel = panels.table[index * panels.width :]
            sizes = panel[HEAD + ABSOLUTE * panels.lines :]
            if sizes[0] < LEAST_DENSITY * (panel[HIGH] - panel[LOW]) or abs(panel[LOW]) > FARTHEST:
                far += sizes[line]
        if far > share * scales[line]:
            return True
    return False


def _mark(panels: Panels, goal: Goal, slack: float) -> float:
    """Clear the smallest shares, up to a third of the tolerance. The others are to be refined."""
    for index in range(panels.size):
        panel = panels.table[index * panels.width :]
        panel[SHARE] *= (UNRESOLVED if _is_finest(panel) else 1.0) / slack
    least = goal.tolerance / 3
    for _ in range(MOST_ROUNDS):
        rest = 0.0
        for index in range(panels.size):
            for kind in range(KNOWN - ERROR):
                share = panels.table[index * panels.width + SHARE + kind]
                rest += share if share < least else 0.0
        if rest < goal.tolerance / 3:
            break
        least /= 2
    added = 0
    for index in range(panels.size):
        panel = panels.table[index * panels.width :]
        for kind in range(KNOWN - ERROR):
            is_large = panel[SHARE + kind] >= least and (kind or not _is_finest(panel))
            if is_large:
                added += MOST_PIECES
            else:
                panel[SHARE + kind] = 0.0
        if panel[SHARE]:
            _bracket(panel, panel[HEAD + KNOWN * panels.lines :], goal)
    return panels.size + added if added else STUCK


def _largest_step(values: Floats, size: int) -> tuple[int, float, float]:
    """The place of the largest step between neighbouring values, its height, and that of all."""
    place, largest, total = 0, 0.0, 0.0
    for i in range(size - 1):
        step = abs(values[i + 1] - values[i])
        total += step
        if step > largest:
            place, largest = i, step
    return place, largest, total


def _bracket(panel: Floats, nodes: Floats, goal: Goal) -> None:
    """Mark a panel for halving, and bracket the step that most dominates a rough value."""
    panel[STATE], dominance = HALVED, goal.dominant
    panel[LEFT] = panel[RIGHT] = (panel[LOW] + panel[HIGH]) / 2
    for line in range(goal.rough):
        place, largest, total = _largest_step(nodes[line * SIZE :], SIZE)
        if largest / total > dominance:
            dominance = largest / total
            panel[STATE], panel[ROUGH], panel[LEAST_STEP] = STEPPED, line, PERSISTS * largest
            # A step that lies between an end's node and the end itself belongs to the bracket.
            panel[LEFT] = node(panel, place) if place else panel[LOW]
            panel[RIGHT] = node(panel, place + 1) if place < SIZE - 2 else panel[HIGH]


def section(panel: Floats, index: int) -> float:
    """The z at one of the `SECTIONS` of a panel's bracket."""
    return panel[LEFT] + (panel[RIGHT] - panel[LEFT]) * SECTIONS[index]


def narrow(panel: Floats, values: Floats) -> None:
    """Keep the section with the largest step of the `values`, or widen a bracket with no jump."""
    place, largest, _ = _largest_step(values, PROBED)
    left, right = panel[LEFT], panel[RIGHT]
    extent = max(abs(left), abs(right), (panel[HIGH] - panel[LOW]) / 2000)
    if largest > panel[LEAST_STEP]:
        panel[LEFT], panel[RIGHT] = section(panel, place), section(panel, place + 1)
        if panel[RIGHT] - panel[LEFT] <= ROUNDING * extent:
            panel[STATE] = JUMPS
    else:
        panel[STATE], panel[LEFT], panel[RIGHT] = HALVED, 2 * left - right, 2 * right - left


def _new_edges(panel: Floats, edges: Floats) -> int:
    """Write the edges of what replaces or extends a panel, and count them."""
    low, high, known = panel[LOW], panel[HIGH], 2
    edges[0], edges[1] = low, high
    if panel[STATE] != KEPT:
        # What looks like a jump at an end may be a pole, beside which the panel must shrink.
        is_parted = panel[STATE] == JUMPS and low < panel[LEFT] and panel[RIGHT] < high
        middle = panel[LEFT] if is_parted else (low + high) / 2
        for z in (panel[LEFT], middle, panel[RIGHT]):
            known = _insert(edges, known, min(max(z, low), high))
    for side in range(2):
        if panel[SHARE + 1 + side]:
            length = panel[BELOW + side]
            for growth in HEAVY_GROWTH if length > 10 * REACH else LIGHT_GROWTH:
                known = _insert(edges, known, panel[LOW + side] + (2 * side - 1) * length * growth)
    return known


def split(panels: Panels, table: Floats) -> float:
    """Write the panels of the next round into `table`, and count them."""
    edges, made = scratch(MOST_EDGES), 0
    for index in range(panels.size):
        old = panels.table[index * panels.width :]
        known = _new_edges(old, edges)
        first, last = edges[0], edges[known - 1]
        for i in range(1, known):
            low, high, new = edges[i - 1], edges[i], table[made * panels.width :]
            if low == high or (old[STATE] == JUMPS and low == old[LEFT]):
                continue
            if old[STATE] == KEPT and low == old[LOW]:
                for place in range(panels.width):
                    new[place] = old[place]
                for line in range(panels.lines):  # An end that has grown has no tail left.
                    new[HEAD + TAIL * panels.lines + line] *= low == first
                    new[HEAD + (TAIL + 1) * panels.lines + line] *= high == last
            else:
                _open(new, old[ROW], low, high)
            new[BELOW] = (low == first) * (old[BELOW] + (old[LOW] - first))
            new[ABOVE] = (high == last) * (old[ABOVE] + (last - old[HIGH]))
            made += 1
    return made
