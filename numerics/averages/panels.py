"""Adaptive quadrature of several integrals over many rows at once.

Each panel has a Gauss-Kronrod rule. A round evaluates all new panels in one array, and then splits
those that hold most of the error. A discontinuity is located, and becomes the gap between two
panels. A range grows for as long as its ends matter.
"""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

from numerics.backends.scalar import for_python
from numerics.core.checks import Floats
from numerics.core.quadrature_rules import gauss_kronrod
from numerics.model.smoothing import REACH
from theory.errors import NoSolutionError

NODES, WEIGHTS, EXCESS = gauss_kronrod(15)
NUDGE = 1e-12
STEPS = 1 + NODES * np.where(np.abs(NODES) < 1, 1, 1 - NUDGE)
"""The nodes, in half panels. The two ends have no weight, and lie on their own side of a cut."""
_SERIES = np.linalg.inv(legendre.legvander(NODES[1:-1], NODES.size - 3))
_AT_ENDS = np.c_[[-1, 0], legendre.legvander([-1, 1], NODES.size - 3) @ _SERIES, [0, -1]]
END_WEIGHTS = STEPS[1] * _AT_ENDS.ravel()
"""For either end, these give the error from a jump between it and the nearest node."""
SIZE = STEPS.size

SUM, ABSOLUTE, ERROR, TAIL = range(4)
"""What is known of an integral on a panel: its value, that of the absolute value, the error, and
from TAIL on, bounds on what lies beyond either end."""
ROW, LOW, HIGH, BELOW, ABOVE = range(5)
"""The lines of an array of panels. The last two are the length of the row's range, at an end
beyond which that range may have to grow, and otherwise 0."""

ROUNDING, FINEST = 1e-15, 8e-15
"""The relative error of z, and the least relative length of a panel."""
TINY = 1e-290
MOST_ROUNDS, MOST_PANELS = 200, 2048
MANY_PANELS, RELAXATION = 128, 100
"""After this many more panels the integrand counts as noisy, and the goal widens by this factor."""
UNRESOLVED = 1e-4
"""This share of the error counts on a panel that rounding keeps from being split."""
PERSISTS = 0.3
"""A discontinuity keeps this share of a step, however closely it is bracketed."""
SECTIONS = np.linspace(0.0, 1.0, 65)
"""Where the bracket of a step is divided."""
LIGHT_GROWTH, HEAVY_GROWTH = np.array([0.0, 0.15]), 4.0 ** np.arange(5) - 1
"""The new cuts beyond an end, in lengths of the range. Only a heavy tail makes that very long."""
LEAST_DENSITY, FARTHEST = 1e-260, 1e95
"""An integral that is decided by rarer or more distant examples than this does not exist."""


class Measured(NamedTuple):
    """Panels, and what has been found on each.

    Attributes:
        integrals: Its axes run from SUM to the tails, over the integrals, and over the panels. The
            first integral is the mass.
        nodes: Whatever the integrand keeps. Its last two axes are the panels and their nodes.
    """

    panels: Floats
    integrals: Floats
    nodes: Floats

    @property
    def rows(self) -> np.ndarray:
        """The row of each panel."""
        return self.panels[ROW].astype(np.intp)

    def chosen(self, panels: np.ndarray) -> "Measured":
        """Some of the panels, by their indices."""
        return Measured(
            self.panels.take(panels, 1), self.integrals.take(panels, 2), self.nodes.take(panels, 1)
        )

    def by_row(self, count: int) -> Floats:
        """SUM and ABSOLUTE of each integral over each row."""
        lines = self.integrals[:ERROR].reshape(-1, self.rows.size)
        places = np.arange(len(lines))[:, None] * count + self.rows
        return (
            np.bincount(places.ravel(), lines.ravel(), len(lines) * count)
            .astype(float)
            .reshape(2, -1, count)
        )


def first_panels(cuts: Floats, extra: Floats, count: int = 1) -> Floats:
    """The panels between the `cuts` on each of `count` rows, cut again at the `extra` points.

    Both have a line for each row, or one for all. An extra point may be NaN or out of range.
    """
    width, extra_width = cuts.shape[1], extra.shape[1]
    panels = np.empty((count * (width + extra_width) + 1, 5))
    cuts, extra = np.ascontiguousarray(cuts), np.ascontiguousarray(extra)
    steps = width * (len(cuts) > 1), extra_width * (len(extra) > 1)
    made = for_python(_cut)(
        panels, np.empty(len(panels)), count, cuts, width, extra, extra_width, *steps
    )
    return panels[: int(made)].T.copy()


def _cut(
    panels: Floats,
    edges: Floats,
    count: int,
    cuts: Floats,
    width: int,
    extra: Floats,
    extra_width: int,
    step: int,
    extra_step: int,
) -> float:
    made = 0
    for row in range(count):
        own = cuts[row * step :]
        others = extra[row * extra_step :]
        low, high, known = own[0], own[width - 1], 1
        edges[0] = low
        for i in range(1, width + extra_width):
            point = own[i] if i < width else others[i - width]
            if low < point <= high:  # Sort by insertion, since most points come in order.
                place, known = known, known + 1
                for _ in range(known):
                    if edges[place - 1] <= point:
                        break
                    edges[place], place = edges[place - 1], place - 1
                edges[place] = point
        for i in range(1, known):
            if edges[i] - edges[i - 1] > FINEST * abs(edges[i]):
                panel = panels[5 * made :]
                made = made + 1
                panel[ROW], panel[LOW], panel[HIGH] = row, edges[i - 1], edges[i]
                panel[BELOW] = (edges[i - 1] == low) * (high - low)
                panel[ABOVE] = (edges[i] == high) * (high - low)
    return made


def nodes_of(panels: Floats) -> tuple[np.ndarray, Floats, Floats]:
    """The row of each panel, half its length, and a line of its nodes."""
    half = (panels[HIGH] - panels[LOW]) / 2
    return panels[ROW].astype(np.intp), half, panels[LOW, :, None] + half[:, None] * STEPS


def measured(panels: Floats, terms: Floats, nodes: Floats) -> Measured:
    """Apply the rule to the integrands' values, which are checked at the panels' ends too."""
    integrals = np.empty((TAIL + 2, *terms.shape[:2]))
    for_python(_apply_to_all)(integrals, np.ascontiguousarray(terms), panels, *terms.shape[:2])
    return Measured(panels, integrals, nodes)


def _apply_to_all(
    integrals: Floats, terms: Floats, panels: Floats, lines: int, count: int
) -> float:
    for i in range(lines * count):
        apply_rule(
            integrals[i:], lines * count, terms[i * SIZE :], panels[i % count :], count, True
        )
    return 0.0


def apply_rule(
    found: Floats, step: int, values: Floats, panel: Floats, count: int, with_ends: bool
) -> None:
    """Fill SUM to the tails, which lie `step` apart, for one of `count` panels. It is compiled."""
    half = (panel[HIGH * count] - panel[LOW * count]) / 2
    total = absolute = excess = at_low = at_high = 0.0
    for i in range(SIZE):
        total, excess = total + WEIGHTS[i] * values[i], excess + EXCESS[i] * values[i]
        absolute += WEIGHTS[i] * abs(values[i])
    for i in range(SIZE * with_ends):
        at_low += END_WEIGHTS[i] * values[i]
        at_high += END_WEIGHTS[SIZE + i] * values[i]
    found[SUM * step], found[ABSOLUTE * step] = half * total, half * absolute
    found[ERROR * step] = half * (abs(excess) + abs(at_low) + abs(at_high))
    found[TAIL * step] = abs(values[0]) * panel[BELOW * count]
    found[(TAIL + 1) * step] = abs(values[SIZE - 1]) * panel[ABOVE * count]


class Integrand(ABC):
    """Several functions of a row and of z.

    Attributes:
        rough: How many of the first `Measured.nodes` may jump. `probe` gives those alone.
        dominant: A step in one of them is located if it has this share of a panel's variation.
    """

    rough, dominant = 0, 0.6

    @abstractmethod
    def measure(self, panels: Floats) -> Measured:
        """Integrate over each panel."""

    @abstractmethod
    def scales(self, sizes: Floats, found: Measured | None) -> Floats:
        """What each integral's error is compared with, given its size over the panels found."""

    @abstractmethod
    def failure(self, found: Measured, panel: int) -> Exception:
        """The error for a panel that does not converge, or whose integrals are not finite."""

    def probe(self, rows: np.ndarray, z: Floats) -> Floats:
        """The rough values."""
        raise NotImplementedError


def integrate(integrand: Integrand, panels: Floats, tolerance: float) -> Measured:
    """Refine until the errors, each over its scale, add up to `tolerance`. Sort the panels.

    The caller silences NumPy's warnings: whatever is not finite ends in the integrand's own error.
    """
    found, first = integrand.measure(panels), panels.shape[1]
    for turn in range(MOST_ROUNDS):
        totals = np.add.reduce(found.integrals, 2)
        units = 1 / integrand.scales(totals[ABSOLUTE] + TINY, found)
        total = sum((totals[ERROR:] @ units).tolist())
        if not turn and total <= tolerance:
            return found
        shares = units @ found.integrals[ERROR:]
        errors, (lows, highs) = shares[0], found.panels[LOW:BELOW]
        if not math.isfinite(total):
            raise integrand.failure(
                found, int(np.isfinite(found.integrals.sum(axis=(0, 1))).argmin())
            )
        _require_existence(found, units, RELAXATION * tolerance)
        goal = tolerance * (RELAXATION if errors.size > 3 * first + MANY_PANELS else 1)
        is_finest = highs - lows < FINEST * np.abs(lows)
        errors[is_finest] *= UNRESOLVED
        shares[1:] *= goal / tolerance  # Noise is no reason to leave out more of the tails.
        if shares.sum() <= goal:
            return found.chosen(np.lexsort((lows, found.panels[ROW])))
        if errors[is_finest].sum() > goal or errors.size > 10 * first + MOST_PANELS:
            break
        is_large = _largest(shares, goal / 3)
        is_split = is_large[0] & ~is_finest
        new = [
            _beyond(found, is_large[1:]),
            _pieces(integrand, found.chosen(is_split.nonzero()[0])),
        ]
        if not (panels := np.ascontiguousarray(np.concatenate(new, axis=1))).size:
            break
        both = zip(found.chosen((~is_split).nonzero()[0]), integrand.measure(panels), strict=True)
        found = Measured(
            *(np.concatenate(pair, axis) for pair, axis in zip(both, (1, 2, 1), strict=True))
        )
    raise integrand.failure(found, int((units @ found.integrals[ERROR]).argmax()))


def _largest(errors: Floats, rest: float) -> np.ndarray:
    """Which errors must go, so that the others add up to less than `rest`."""
    ordered = np.sort(errors, axis=None)
    kept = np.searchsorted(ordered.cumsum(), rest)
    return errors >= (ordered[kept] if kept < ordered.size else math.inf)


def _require_existence(found: Measured, units: Floats, share: float) -> None:
    sizes, (lows, highs) = found.integrals[ABSOLUTE], found.panels[LOW:BELOW]
    is_far = (sizes[0] < LEAST_DENSITY * (highs - lows)) | (np.abs(lows) > FARTHEST)
    if is_far.any() and (units * sizes[:, is_far].sum(axis=1)).max() > share:
        raise NoSolutionError(
            "A mean over the examples does not exist: its integrand grows as fast as the examples "
            "become rare. Use a function that grows more slowly, or labels with lighter tails."
        )


def _beyond(found: Measured, grown: np.ndarray) -> Floats:
    """The panels that extend each range at its `grown` ends, which are then closed."""
    sides, panels = grown.nonzero()
    if not panels.size:
        return np.empty((5, 0))
    lengths = found.panels[BELOW + sides, panels]
    growth = HEAVY_GROWTH if lengths.min() > 10 * REACH else LIGHT_GROWTH
    cuts = found.panels[LOW + sides, panels, None] + np.outer((2 * sides - 1) * lengths, growth)
    new = np.zeros((5, panels.size, growth.size - 1))
    new[ROW] = found.panels[ROW, panels, None]
    new[LOW:BELOW] = np.sort([cuts[:, :-1], cuts[:, 1:]], axis=0)
    new[BELOW + sides, np.arange(panels.size), -1] = lengths * (1 + growth[-1])
    found.panels[BELOW + sides, panels] = found.integrals[TAIL + sides, :, panels] = 0.0
    return new.reshape(5, -1)


def _pieces(integrand: Integrand, found: Measured) -> Floats:
    """The panels that replace these: their halves, cut again about a step or at a discontinuity."""
    panels = found.panels
    left, is_gap = (panels[LOW] + panels[HIGH]) / 2, np.zeros(panels.shape[1], dtype=bool)
    middles, right = left.copy(), left.copy()
    if integrand.rough and panels.size:
        steps = np.abs(np.diff(found.nodes[: integrand.rough]))
        dominance = np.nan_to_num(steps.max(axis=2) / steps.sum(axis=2))
        if (stepped := np.flatnonzero(dominance.max(axis=0) > integrand.dominant)).size:
            which = dominance[:, stepped].argmax(axis=0)
            located = _locate(integrand, panels[:, stepped], which, steps[which, stepped])
            left[stepped], right[stepped], is_gap[stepped] = located
    middles = np.where(is_gap, left, middles)
    edges = np.sort(np.array([panels[LOW], left, middles, right, panels[HIGH]]), axis=0)
    lows, highs = np.clip(edges[:-1], *panels[LOW:BELOW]), np.clip(edges[1:], *panels[LOW:BELOW])
    below, above = (lows == panels[LOW]) * panels[BELOW], (highs == panels[HIGH]) * panels[ABOVE]
    is_kept = (lows < highs) & ~(is_gap & (lows == left))
    return np.array([panels[ROW] + 0 * lows, lows, highs, below, above])[:, is_kept]


def _locate(
    integrand: Integrand, panels: Floats, which: np.ndarray, steps: Floats
) -> tuple[Floats, Floats, np.ndarray]:
    """Bracket the largest of the `steps` of one rough value on each panel. Say if it is a jump."""
    (rows, half, z), each = nodes_of(panels), np.arange(which.size)
    places, least = steps.argmax(axis=1), PERSISTS * steps.max(axis=1)
    low, high = z[each, places], z[each, places + 1]
    # A step that lies between an end's node and the end itself belongs to the bracket.
    low, is_jump = np.where(places, low, panels[LOW]), np.ones(which.size, dtype=bool)
    high = np.where(places < steps.shape[1] - 1, high, panels[HIGH])
    finest = ROUNDING * np.max([np.abs(low), np.abs(high), half / 1000], axis=0)
    while (is_open := is_jump & (high - low > finest)).any():
        z = low[:, None] + (high - low)[:, None] * SECTIONS
        steps = np.abs(np.diff(integrand.probe(rows, z)[which, each]))
        places = steps.argmax(axis=1)
        is_jump &= ~is_open | (steps[each, places] > least)
        is_open &= is_jump
        low = np.where(is_open, z[each, places], low)
        high = np.where(is_open, z[each, places + 1], high)
    margin = np.where(is_jump, 0.0, high - low)
    return low - margin, high + margin, is_jump
