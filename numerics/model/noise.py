"""A law in the form that the averages take: normal parts, and one table for all the others."""

import math
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from numerics.core.checks import Floats
from numerics.core.quadrature_rules import NORMAL_FACTOR, ORDER
from numerics.model.branches import graded_cuts
from numerics.model.laws import Continuous, Normal, Part, parts_of
from numerics.model.smoothing import FINEST_PEAK, Features, Law, Normals, Sum, Tabulated
from numerics.model.tables import Table, tabulate
from theory.errors import UnsupportedError

NORMAL = np.dtype([("share", float), ("mean", float), ("deviation", float)])

FARTHEST = 1e100
"""How far a heavy tail is tabulated, in units of its law's interquartile range."""
FINEST = 1e-9
"""The narrowest panel, in the same units. It gets its mass from the distribution function."""
UNDERFLOW = 1e-290
"""A smaller density counts as zero."""
MASS_TOLERANCE = 1e-8
"""How far a table's integral may be from the probability that it should hold."""
OUTSIDE_BULK = 1e-12
"""The probability on either side of the bulk, from which the averages start."""
LIGHT = 100.0
"""A tail that falls faster than this power is taken to have every moment."""
TAIL_ROUNDING = 1e-3
"""How well a tail's power is known."""


class Tails(NamedTuple):
    """The probability beyond ∓u falls like u^−ν, with these ν. A light tail has ν = ∞."""

    left: float = math.inf
    right: float = math.inf


class Noise:
    """The law of a teacher's noise, or of its weights.

    Attributes:
        normals: Its normal parts and exact values, as an array of `NORMAL`.
        table: The density of the rest, which is zero if there is none.
        bulk: The range that holds all but `OUTSIDE_BULK` of that table.
        sharp: The features of that table.
        size: A typical distance of the noise from zero.
        tails: The powers with which its tails fall.
        mean: Its mean, which is taken as 0 if `variance` is infinite.
    """

    def __init__(self, parts: list[Part]) -> None:
        normals = [(share, *law) for share, law in parts if isinstance(law, Normal)]
        self.normals = np.array(normals, dtype=NORMAL)
        self._others = [(share, law) for share, law in parts if isinstance(law, Continuous)]
        self.size = max((math.hypot(*normal[1:]) for normal in normals), default=0.0)
        self.table, self.tails = Table.of(np.zeros(1), np.empty((0, ORDER))), Tails()
        self.bulk, self.sharp = np.empty(0), Features(np.empty(0), np.empty(0))
        self._cuts = lru_cache(lambda blur: graded_cuts(*self.law.outline(1.0, blur)))
        if self._others:
            with np.errstate(all="ignore"):  # SciPy's formulas overflow far out in the tails.
                self._tabulate()
        self.mean, self.variance = 0.0, math.inf
        if min(self.tails) > 2 + TAIL_ROUNDING:
            shares = np.array([part.share for part in parts])
            means, variances = np.array([part.law.mean_and_variance() for part in parts]).T
            self.mean = float(shares @ means)
            self.variance = float(shares @ (variances + (means - self.mean) ** 2))

    @property
    def is_tabulated(self) -> bool:
        """Whether some part is not normal."""
        return bool(self._others)

    @cached_property
    def law(self) -> Law:
        """The density, as a function that can be smoothed."""
        laws: list[Law] = [Tabulated(self.table, self.bulk, self.sharp)] if self._others else []
        if self.normals.size:
            parts = self.normals[None]
            laws.append(Normals(parts["share"], parts["mean"], parts["deviation"], FINEST_PEAK))
        return Sum(*laws) if len(laws) > 1 else laws[0]

    def cuts(self, blur: float) -> Floats:
        """The first cuts for the noise plus a normal variable of deviation `blur`."""
        return self._cuts(2.0 ** (math.ceil(2 * math.log2(blur)) / 2))

    def density(self, points: Floats) -> Floats:
        """The density at each point. The noise must have no exact values."""
        values = self._density(points) if self._others else 0.0
        for share, mean, deviation in self.normals:
            distances = (points - mean) / deviation
            values = values + share * NORMAL_FACTOR / deviation * np.exp(-(distances**2) / 2)
        return np.nan_to_num(values)

    def _density(self, points: Floats) -> Floats:
        values = sum(share * law.pdf(points) for share, law in self._others)
        return np.where(np.isfinite(values), values, 0.0)

    def _tabulate(self) -> None:
        """Set `table`, `bulk`, `sharp` and `tails` from the parts that are not normal."""
        outlines = [_Outline.of(law) for _, law in self._others]
        scale = min(outline.scale for outline in outlines)
        edges = np.unique(np.concatenate([outline.edges for outline in outlines]))
        names = ", ".join(str(law) for _, law in self._others)
        what, finest = f"The density of {names}", FINEST * scale
        table = tabulate(self._density, edges, what=what, negligible=UNDERFLOW, finest=finest)
        edges, series = table.edges[1:-1], table.series[1:-1]
        narrow = np.flatnonzero(np.diff(edges) <= finest)
        lows, highs = edges[narrow], edges[narrow + 1]
        masses = sum(share * (law.sf(lows) - law.sf(highs)) for share, law in self._others)
        series[narrow] = np.outer(masses / (highs - lows), np.eye(ORDER)[0])
        self.table = Table.of(edges, series)

        masses, expected = self.table.masses(), sum(share for share, _ in self._others)
        if not abs(masses.sum() - expected) < MASS_TOLERANCE:
            raise UnsupportedError(
                f"{what} integrates to {masses.sum() / expected:.9g} and not to 1. Its tail may be "
                "too heavy, or SciPy's formula for it too inaccurate. Use another law."
            )
        outside = OUTSIDE_BULK * expected
        first = np.searchsorted(np.cumsum(masses), outside)
        last = len(masses) - np.searchsorted(np.cumsum(masses[::-1]), outside)
        self.bulk = self.table.edges[[first, last]]
        centres, widths = self.table.narrowest(below=scale / 4)
        inside = (self.bulk[0] <= centres) & (centres <= self.bulk[1])
        known = np.concatenate([outline.corners for outline in outlines])
        self.sharp = Features(
            np.append(known, centres[inside]), np.append(0 * known, widths[inside] / 8)
        )
        self.tails = Tails(*np.min([outline.tails for outline in outlines], axis=0).tolist())
        self.size = max(self.size, *(math.hypot(each.corners[0], each.scale) for each in outlines))


def tails_of(distribution: Any) -> Tails:
    """The tails of a frozen continuous SciPy distribution."""
    ((_, law),) = parts_of(distribution)
    return _Outline.of(law).tails if isinstance(law, Continuous) else Tails()


class _Outline(NamedTuple):
    """A first look at a continuous law.

    Attributes:
        scale: Its interquartile range.
        corners: Its median, and then the points at which its density is known to jump or end.
        edges: The ends of the panels from which its table starts.
    """

    scale: float
    corners: Floats
    edges: Floats
    tails: Tails

    @classmethod
    def of(cls, law: Continuous) -> "_Outline":
        lower, median, upper = law.quartiles()
        distances = (upper - lower) * 2.0 ** np.arange(math.log2(FARTHEST))
        # No search would find a histogram's narrow bin far out, so its edges are read.
        *_, loc, scale = law.parameters
        steps = loc + scale * np.asarray(getattr(law.family, "_hbins", []))
        edges, corners, tails = [[median], steps], [median, *steps], []
        for side, end in zip((-1, 1), law.support(), strict=True):
            points = median + side * distances[distances < abs(end - median)]
            densities = law.pdf(points)
            count = np.flatnonzero(densities > UNDERFLOW).max(initial=-1) + 1
            edges.append(points[: count + 1])
            if math.isfinite(end):
                edges.append([end])
                corners.append(end)
            power = math.inf
            if math.isinf(end) and count > 1:
                power = math.log2(densities[count - 2] / densities[count - 1]) - 1
            tails.append(power if power < LIGHT else math.inf)
        return cls(upper - lower, np.array(corners), np.concatenate(edges), Tails(*tails))
