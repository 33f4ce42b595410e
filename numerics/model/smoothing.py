"""Functions of one variable, averaged over a normal distribution about each of many points.

Every teacher comes down to this. The function is the likelihood of a label, or the density of a
noise or of a field. An object here holds one such function on each of its rows. Points come as an
array with one line for each panel of a quadrature, and `rows` gives the row of each line.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from numerics.backends.scalar import for_python, in_any_order, scratch
from numerics.codegen import Kernel, evaluate_many
from numerics.core.checks import Floats
from numerics.core.quadrature_rules import NORMAL_FACTOR, ORDER, POINTS, WEIGHTS
from numerics.model.tables import BEYOND, Table

REACH = 8.5
"""The standard deviations of a normal variable that an average covers."""
FINEST_PEAK = 1e-6
"""The least width of a peak as a share of its position, which is rounded."""
WIDEST_PIECE = 5.7
"""The standard deviations over which one Gauss rule integrates a normal density to 10⁻¹²."""
LEAST_SLOPE = 1e-200
"""This stands for a slope of 0."""
FEW_PARTS, UNDERFLOW = 16, 38.0
"""A mixture of so few parts is followed to this many deviations, and a larger one to `REACH`."""
HERMITE_ORDER = ORDER // 2 + 1
HERMITE_POINTS, HERMITE_WEIGHTS = map(np.array, hermegauss(HERMITE_ORDER))
"""Within one panel of a table, this rule is exact."""
HERMITE_WEIGHTS *= np.exp(HERMITE_POINTS**2 / 2)  # `_add_points` multiplies by the bell itself.
HELD = 12 * ORDER
"""So many points are gathered before they are added, since a long loop costs less for each."""
SQUARINGS = 9
ROOT_SERIES = np.array([(0.5 / 2**SQUARINGS) ** n / math.factorial(n) for n in range(1, ORDER + 1)])
"""The series in z² of (r − 1)/z², for the r that so many squarings turn into exp(z²/2)."""
LATTICE_WIDTH, SPACING = 0.78, 0.5
"""A lattice is smoothed over at most this share of a width, and its step is this share of that.
The trapezoid rule on it then does the rest of the smoothing to 10⁻¹³."""
BAND = 27
"""That rule covers at most this many steps on either side."""
LATTICE_PER_POINT, LONGEST_LATTICE = 4, 2048
"""The entries that a lattice may have on either side, for each point and in all."""


class Features(NamedTuple):
    """Where a function may change quickly, and over what distance. A jump or a kink has width 0.

    Each has one line for each row, or one for all. A centre that is NaN pads a line.
    """

    centres: Floats
    widths: Floats


def per_panel(values: Any, rows: np.ndarray) -> Any:
    """Values for each row, as a column with one for each panel. A single number serves all."""
    return values[rows, None] if isinstance(values, np.ndarray) else values


class Smoothable(ABC):
    """A function f on each row."""

    @abstractmethod
    def smoothed(self, rows: np.ndarray, centre: Floats, width: float) -> Floats:
        """The means of f, z·f and (z² − 1)·f, for f at centre + width·z and a standard normal z.

        The last two are width times the first derivative of the mean, and width² times the second.
        """


class ClosedForm(Smoothable):
    """The same function on all rows. Its `kernel` gives those means from a centre and a width."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel

    def smoothed(self, rows: np.ndarray, centre: Floats, width: float) -> Floats:
        found = evaluate_many(self.kernel, centre.ravel(), np.array([width]))
        return found[:3].reshape(3, *centre.shape)


class Law(Smoothable):
    """The density of a variable a on each row. A law of one row serves any."""

    def smoothed(self, rows: np.ndarray, centre: Floats, width: float) -> Floats:
        return self.joint(rows, centre, 1.0, width)[:3]

    @abstractmethod
    def joint(self, rows: np.ndarray, u: Floats, slope: Any, width: Any) -> Floats:
        """The density of u = slope·a − width·z, times the means given u of six quantities.

        They are 1, z, z² − 1, a, az and a². The slope and the width are numbers or columns.
        """

    @abstractmethod
    def outline(self, slope: Any, width: Any) -> tuple[Floats, Features]:
        """Points that enclose the bulk of that u, and the features of its density."""


class Sum(Law):
    """The sum of two densities."""

    def __init__(self, first: Law, second: Law) -> None:
        self.parts = first, second

    def smoothed(self, rows: np.ndarray, centre: Floats, width: float) -> Floats:
        return np.add(*(part.smoothed(rows, centre, width) for part in self.parts))

    def joint(self, rows: np.ndarray, u: Floats, slope: Any, width: Any) -> Floats:
        return np.add(*(part.joint(rows, u, slope, width) for part in self.parts))

    def outline(self, slope: Any, width: Any) -> tuple[Floats, Features]:
        ends, features = zip(*(part.outline(slope, width) for part in self.parts), strict=True)
        return np.hstack(ends), Features(*map(np.hstack, zip(*features, strict=True)))


class _Points(NamedTuple):
    """The arguments of `Law.joint`, as a loop takes them. Each line has its own `settings`."""

    sums: Floats
    u: Floats
    settings: Floats
    lines: int
    length: int

    @classmethod
    def of(cls, rows: Any, u: Floats, slope: Any, width: Any) -> "_Points":
        settings = np.empty((len(u), 3))
        settings[:, 0], settings[:, 1:2], settings[:, 2:] = rows, slope, width
        return cls(np.zeros((6, *u.shape)), np.ascontiguousarray(u, float), settings, *u.shape)


@in_any_order
def polynomial(powers: Floats, point: float) -> float:
    """A panel's value at a point of its own coordinate. Two short sums are quicker than one."""
    square, even, odd = point * point, powers[ORDER - 2], powers[ORDER - 1]
    for n in range(2, ORDER, 2):
        even, odd = even * square + powers[ORDER - 2 - n], odd * square + powers[ORDER - 1 - n]
    return even + point * odd


@in_any_order
def bell(z: float) -> float:
    """exp(−z²/2) in arithmetic alone, which a loop can do on several z at once."""
    excess = z * z * polynomial(ROOT_SERIES, z * z)
    for _ in range(SQUARINGS):
        excess *= 2 + excess
    return 1 / (1 + excess)


def _plain_bell(z: float) -> float:
    return math.exp(-0.5 * z * z)


@cache
def _over_normals(has_many: bool) -> Callable[..., float]:
    """Code for the sums of `Law.joint`. Only many parts repay the time to vectorise it."""
    shape, reach = (bell, REACH) if has_many else (_plain_bell, UNDERFLOW)

    def over_normals(points: _Points, parts: Floats, count: int, finest: float) -> float:
        sums, u, settings, lines, length = points
        size = lines * length
        for line in range(lines):
            row, slope, width = settings[3 * line], settings[3 * line + 1], settings[3 * line + 2]
            least, most = math.inf, -math.inf
            for i in range(line * length, (line + 1) * length):
                least, most = min(least, u[i]), max(most, u[i])
            for index in range(count):
                part = parts[3 * (row * count + index) :]
                mean, deviation = part[1], part[2]
                total = max(math.hypot(slope * deviation, width), abs(finest * slope * mean))
                if not least - reach * total < slope * mean < most + reach * total:
                    continue
                height, inverse, share = NORMAL_FACTOR * part[0] / total, 1 / total, width / total
                pull, spread = slope * deviation * deviation / total, deviation * share
                for i in range(line * length, (line + 1) * length):
                    distance = (slope * mean - u[i]) * inverse
                    is_near = abs(distance) < reach  # To skip the others would not vectorise.
                    distance = distance if is_near else 0.0
                    # Within one part, a and z are jointly normal given u.
                    density = is_near * height * shape(distance)
                    z, a = share * distance, mean - pull * distance
                    sums[i] += density
                    sums[i + size] += density * z
                    sums[i + 2 * size] += density * (z * z - share * share)
                    sums[i + 3 * size] += density * a
                    sums[i + 4 * size] += density * (a * z + pull * share)
                    sums[i + 5 * size] += density * (a * a + spread * spread)
        return 0.0

    return for_python(over_normals)


class Normals(Law):
    """A mixture of normal laws and atoms. Each array has a line for each row.

    No peak is narrower than the share `finest` of its distance from zero.
    """

    def __init__(self, shares: Floats, means: Floats, deviations: Floats, finest: float = 0.0):
        self.parts = np.stack([shares, means, deviations], axis=2, dtype=float).copy()
        self.means, self.deviations, self.finest = means, deviations, finest

    def joint(self, rows: np.ndarray, u: Floats, slope: Any, width: Any) -> Floats:
        points = _Points.of(rows if len(self.parts) > 1 else 0, u, slope, width)
        count = self.parts.shape[1]
        _over_normals(count > FEW_PARTS)(*points, self.parts, count, self.finest)
        return points.sums

    def outline(self, slope: Any, width: Any) -> tuple[Floats, Features]:
        centres, widths = slope * self.means, np.hypot(slope * self.deviations, width)
        widths = np.maximum(widths, self.finest * np.abs(centres))
        ends = np.concatenate([centres - REACH * widths, centres + REACH * widths], axis=1)
        return ends, Features(centres, widths)


@in_any_order
def _add_points(
    sums: Floats, size: int, terms: Floats, places: Floats, deviations: Floats, count: int
) -> None:
    """Add the sums of `Law.joint` over `terms` times the bell, at these a and these z."""
    one = of_z = of_zz = of_a = of_az = of_aa = 0.0
    for i in range(count):
        term, a, z = terms[i] * bell(deviations[i]), places[i], deviations[i]
        one, of_z, of_zz = one + term, of_z + term * z, of_zz + term * (z * z - 1)
        of_a, of_az, of_aa = of_a + term * a, of_az + term * a * z, of_aa + term * a * a
    found = one, of_z, of_zz, of_a, of_az, of_aa
    for line in range(6):
        sums[line * size] += found[line]


def _on_lattice(
    sums: Floats, size: int, values: Floats, place: float, gap: float, gain: float
) -> None:
    """The trapezoid rule about `place`, for values that are `gap` deviations apart."""
    first = math.ceil(place - REACH / gap)
    z = (first - place) * gap
    # One normal weight follows from the last by a ratio, which itself falls by a fixed factor.
    weight, ratio = NORMAL_FACTOR * gap * math.exp(-z * z / 2), math.exp(-gap * (z + gap / 2))
    factor, one, of_z, of_square = math.exp(-gap * gap), 0.0, 0.0, 0.0
    for i in range(first, math.ceil(place + REACH / gap)):
        term, z = weight * values[i], (i - place) * gap
        one, of_z, of_square = one + term, of_z + term * z, of_square + term * z * z
        weight, ratio = weight * ratio, ratio * factor
    sums[0], sums[size], sums[2 * size] = one, gain * of_z, gain * gain * (of_square - one)


def _by_pieces(
    sums: Floats, size: int, edges: Floats, powers: Floats, u: float, slope: float, width: float
) -> None:
    """A Gauss rule on each piece of a panel within reach of u, from the first of `edges` on."""
    # A narrow window is measured from its own centre, which keeps the digits of z.
    centre, reach, gain = u / slope, REACH * width / abs(slope), slope / width
    origin = centre if abs(centre) > 2 * reach else 0.0
    centre -= origin
    terms, places, deviations, held = scratch(HELD), scratch(HELD), scratch(HELD), 0
    while True:
        low, high = edges[0] - origin, edges[1] - origin
        start, end = max(low, centre - reach), min(high, centre + reach)
        count = math.ceil((end - start) * abs(gain) / WIDEST_PIECE) if powers[0] or powers[1] else 0
        half, stretch = (end - start) / count / 2, 2 / (edges[1] - edges[0])
        for piece in range(count):
            for i in range(ORDER):
                a = start + half * (2 * piece + 1 + POINTS[i])
                value = polynomial(powers, (a - low) * stretch - 1)
                terms[held + i] = NORMAL_FACTOR / width * half * WEIGHTS[i] * value
                places[held + i], deviations[held + i] = origin + a, (a - centre) * gain
            held += ORDER
            if held == HELD:
                _add_points(sums, size, terms, places, deviations, held)
                held = 0
        if not (high < centre + reach and edges[1] < BEYOND):
            break
        edges, powers = edges[1:], powers[ORDER:]
    _add_points(sums, size, terms, places, deviations, held)


def _within_panel(
    sums: Floats, size: int, edges: Floats, powers: Floats, u: float, slope: float, width: float
) -> None:
    """The same where all within reach lies in the first panel, and so is one polynomial."""
    centre, stretch = u / slope, 2 / (edges[1] - edges[0])
    terms, places = scratch(ORDER), scratch(ORDER)
    for i in range(HERMITE_ORDER):
        step = HERMITE_POINTS[i] * width / slope
        value = polynomial(powers, (centre - edges[0] + step) * stretch - 1)
        terms[i], places[i] = NORMAL_FACTOR * HERMITE_WEIGHTS[i] / abs(slope) * value, centre + step
    _add_points(sums, size, terms, places, HERMITE_POINTS, HERMITE_ORDER)


def panel_of(edges: Floats, point: float, near: int) -> int:
    """The panel that holds a point, from one `near` it. The `edges` must end at ±`BEYOND`."""
    point, panel = min(max(point, -BEYOND), BEYOND / 2), near
    while edges[panel + 1] <= point:
        panel += 1
    while edges[panel] > point:
        panel -= 1
    return panel


def _over_table(
    points: _Points,
    starts: Floats,
    edges: Floats,
    powers: Floats,
    lattice: Floats,
    extent: int,
    done: float,
) -> float:
    """The sums of `Law.joint`. Within the `extent` of a lattice, only the first three are found."""
    sums, u, settings, lines, length = points
    size, panel = lines * length, 0
    for line in range(lines):
        row, width = int(settings[3 * line]), settings[3 * line + 2]
        panel = min(max(panel, starts[row]), starts[row + 1] - 2)
        slope = settings[3 * line + 1] or LEAST_SLOPE
        reach, rest = REACH * width / abs(slope), math.sqrt(width * width - done * done)
        for i in range(line * length, (line + 1) * length):
            centre = u[i] / slope
            place = centre / (SPACING * done)
            if abs(place) < extent:
                values = lattice[(2 * row + 1) * (extent + BAND) + row :]
                _on_lattice(sums[i:], size, values, place, SPACING * done / rest, width / rest)
                continue
            panel = panel_of(edges, centre - reach, panel)
            own = powers[ORDER * panel :]
            if centre + reach < edges[panel + 1]:
                _within_panel(sums[i:], size, edges[panel:], own, u[i], slope, width)
            else:
                _by_pieces(sums[i:], size, edges[panel:], own, u[i], slope, width)
    return 0.0


class Tabulated(Law):
    """The functions of a `Table`. Only its `outline` needs their bulk and their features."""

    def __init__(self, table: Table, bulk: Floats | None = None, sharp: Features | None = None):
        self.bulk, self.sharp, self.count = bulk, sharp, int(table.keys[-1].real) + 1
        starts = np.searchsorted(table.keys.real, np.arange(self.count + 1)).astype(float)
        self._arrays = starts, np.ascontiguousarray(table.edges), np.ascontiguousarray(table.powers)
        self._lattice = lru_cache(maxsize=8)(self._make_lattice)

    def outline(self, slope: Any, width: Any) -> tuple[Floats, Features]:
        assert self.bulk is not None and self.sharp is not None
        ends = slope * self.bulk[[[0, 0, 1, 1]]] + width * np.array([-REACH, REACH] * 2)
        widths = np.hypot(slope * self.sharp.widths[None], width)
        return ends, Features(slope * self.sharp.centres + 0 * widths, widths)

    def joint(self, rows: np.ndarray, u: Floats, slope: Any, width: Any) -> Floats:
        points = _Points.of(rows if self.count > 1 else 0, u, slope, width)
        for_python(_over_table)(*points, *self._arrays, points.sums, 0, 0.0)
        return points.sums

    def smoothed(self, rows: np.ndarray, centre: Floats, width: float) -> Floats:
        """Most of the smoothing is done once, on a lattice that serves all similar widths."""
        done = 2.0 ** (math.floor(2 * math.log2(LATTICE_WIDTH * width)) / 2)
        places = np.maximum(abs(centre[:, 0]), abs(centre[:, -1])) / (SPACING * done)
        most = min(LATTICE_PER_POINT * centre.size / self.count, LONGEST_LATTICE)
        near = places[places < most]
        if 4 * near.size < places.size + 1:
            return super().smoothed(rows, centre, width)
        extent = 2 ** math.ceil(math.log2(near.max() + 1))
        points = _Points.of(rows if self.count > 1 else 0, centre, 1.0, width)
        for_python(_over_table)(*points, *self._arrays, self._lattice(done, extent), extent, done)
        return points.sums[:3]

    def _make_lattice(self, width: float, extent: int) -> Floats:
        """The functions smoothed over `width`, at the steps of a lattice on either side of 0."""
        points = SPACING * width * np.arange(-extent - BAND, extent + BAND + 1)
        sums = self.joint(np.arange(self.count), np.tile(points, (self.count, 1)), 1.0, width)
        return sums[0].copy()
