"""The density of t for a nonlinear output: an integral over the teacher's field, in compiled code.

Given y, the residual t = excess·y − output(y) + width·z − noise fixes the value that the noise
would need at z = 0. The density of that value is the noise's, blurred by z.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

from numerics.core.checks import Floats
from numerics.core.quadrature_rules import NORMAL_FACTOR, ORDER, POINTS, WEIGHTS
from numerics.model.noise import Noise
from numerics.model.tables import (
    CUTOFF,
    TO_LEGENDRE,
    TO_POWERS,
    WIDEST_MERGED,
    WIDEST_PIECE,
    WINDOW,
    Table,
    bell,
    inlined,
    panel_of,
    polynomial,
    smoothed,
    vectorised,
)

BOUNDS = np.dtype([("least_slope", float), ("most_slope", float), ("most_bend", float)])
LEAST_PIECE = 1e-12
"""The shortest piece of a panel, whose own length is 2."""


class BlurredNoise(NamedTuple):
    """The results of `smoothed` for a tabulated noise, as a table that is filled on demand.

    Attributes:
        edges: Those of the blurred table. There are none if the noise has only normal parts.
        powers: For each panel that is `filled`, and for each power, the results' coefficients.
        series: Room for one panel's Legendre coefficients.
    """

    table: Table
    edges: Floats
    powers: Floats
    filled: np.ndarray
    series: Floats

    @classmethod
    def of(cls, noise: Noise, width: float) -> "BlurredNoise":
        """The empty table for a noise plus a normal variable of deviation `width`."""
        table, edges = noise.table, np.empty(0)
        if noise.is_tabulated:
            step = WIDEST_MERGED * width
            table = noise.merged(step)
            # A kink or a jump spreads over the whole window, and needs short panels there.
            sharp = np.append(noise.sharp.centres, table.edges[[1, -2]])
            count = math.ceil(WINDOW / WIDEST_MERGED)
            near = np.round(sharp / step)[:, None] + np.arange(-count, count + 1)
            inner = table.edges[1:-1]
            edges = np.union1d(near * step, inner[~np.isin(np.floor(inner / step), near[:, :-1])])
        powers, filled = np.empty((len(edges), ORDER, 3)), np.zeros(len(edges), dtype=bool)
        return cls(table, edges, powers, filled, np.empty((ORDER, 3)))


class NonlinearOutput(NamedTuple):
    """What `integrate_over_field` needs to know of the teacher and of one student.

    Attributes:
        bounds: The `derivative_bounds` of the output.
        normals, blurred: The normal parts of the noise, and the rest of it.
        across: The student's √D.
        width: The deviation by which the noise is blurred. It is √D, unless that is tiny.
        scale: The unit in which `Density` measures t.
    """

    output: Table
    bounds: np.ndarray
    normals: np.ndarray
    blurred: BlurredNoise
    excess: float
    across: float
    width: float
    scale: float


def derivative_bounds(table: Table) -> np.ndarray:
    """The range of the first derivative on each panel, and the size of the second."""
    points = np.linspace(-1, 1, 65)
    slopes, bends = (legendre.legval(points, legendre.legder(table.series.T, n)) for n in (1, 2))
    bends = np.abs(bends).max(axis=1)
    gap = bends * (points[1] - points[0]) / 2  # The most that a slope can change between points.
    columns = slopes.min(axis=1) - gap, slopes.max(axis=1) + gap, 1.1 * bends
    return np.array(list(zip(*columns, strict=True)), dtype=BOUNDS)


class _Piece(NamedTuple):
    """A part of a panel of the output, from `start` to `start + size` in the panel's coordinate."""

    panel: int
    start: float
    size: float
    centre: float
    half: float


@inlined
def _node(piece: _Piece, powers: Floats, excess: float, t: float, i: int) -> tuple[float, float]:
    """The field y at a Gauss point, and the value that the noise needs there."""
    local = piece.start + piece.size * (1 + POINTS[i]) / 2
    y = piece.centre + piece.half * local
    return y, excess * y - polynomial(powers, piece.panel, local) - t


@inlined
def _weight(piece: _Piece, y: float, i: int) -> float:
    """The Gauss weight times φ(y). Halving y keeps it within the range of `bell`."""
    return piece.half * piece.size / 2 * WEIGHTS[i] * bell(y / 2) ** 4 / NORMAL_FACTOR**3


@inlined
def _range(piece: _Piece, law: NonlinearOutput, t: float) -> tuple[float, float]:
    """Bounds on the needed value over a piece."""
    local, value, slope = piece.start + piece.size / 2, 0.0, 0.0
    for n in range(ORDER):
        value, slope = (
            value * local + law.output.powers[piece.panel, ORDER - 1 - n],
            slope * local + value,
        )
    value = law.excess * (piece.centre + piece.half * local) - value - t
    bounds, own = law.bounds[piece.panel], law.excess * piece.half
    steepest = min(
        abs(own - slope) + bounds.most_bend * piece.size / 2,
        max(own - bounds.least_slope, bounds.most_slope - own),
    )
    return value - steepest * piece.size / 2, value + steepest * piece.size / 2


@vectorised
def _over_normal(
    piece: _Piece, powers: Floats, excess: float, t: float, mean: float, inverse: float
) -> tuple[float, float, float, float, float, float]:
    """Integrals of φ(d) times 1, y, y², d, yd and d² − 1, for d = (mean − value)·inverse."""
    one = of_y = of_yy = of_d = of_yd = of_dd = 0.0
    for i in range(ORDER):
        y, value = _node(piece, powers, excess, t, i)
        d = (mean - value) * inverse
        term = _weight(piece, y, i) * bell(d)
        one, of_y, of_yy = one + term, of_y + term * y, of_yy + term * y * y
        of_d, of_yd, of_dd = of_d + term * d, of_yd + term * y * d, of_dd + term * (d * d - 1)
    return one, of_y, of_yy, of_d, of_yd, of_dd


@vectorised
def _fill(noise: BlurredNoise, panel: int, width: float) -> None:
    """Compute one panel of the blurred table."""
    low, high, series = noise.edges[panel], noise.edges[panel + 1], noise.series
    for i in range(ORDER):
        results = smoothed(noise.table, low + (high - low) * (1 + POINTS[i]) / 2, width)
        for n in range(ORDER):
            for result in range(3):
                so_far = series[n, result] if i else 0.0
                series[n, result] = so_far + results[result] * TO_LEGENDRE[i, n]
    for power in range(ORDER):
        for result in range(3):
            total = 0.0
            for n in range(ORDER):
                total += series[n, result] * TO_POWERS[n, power]
            noise.powers[panel, power, result] = total
    noise.filled[panel] = True


@vectorised
def _over_panel(
    piece: _Piece, law: NonlinearOutput, t: float, panel: int
) -> tuple[float, float, float, float, float, float]:
    """The integrals of `_over_normal` for the tabulated noise, from the points in one panel."""
    powers, table, excess = law.output.powers, law.blurred.powers, law.excess
    low, high = law.blurred.edges[panel], law.blurred.edges[panel + 1]
    one = of_y = of_yy = of_z = of_yz = of_zz = 0.0
    for i in range(ORDER):
        y, value = _node(piece, powers, excess, t, i)
        weight = _weight(piece, y, i) * (low <= value) * (value < high)
        local = min(max(2 * (value - low) / (high - low) - 1, -1.0), 1.0)
        term = first = second = 0.0
        for n in range(ORDER):
            term = term * local + table[panel, ORDER - 1 - n, 0]
            first = first * local + table[panel, ORDER - 1 - n, 1]
            second = second * local + table[panel, ORDER - 1 - n, 2]
        term, first = weight * term, weight * first
        one, of_y, of_yy = one + term, of_y + term * y, of_yy + term * y * y
        of_z, of_yz, of_zz = of_z + first, of_yz + first * y, of_zz + weight * second
    return one, of_y, of_yy, of_z, of_yz, of_zz


@vectorised
def _is_smooth(law: NonlinearOutput, low: float, high: float) -> bool:
    """Whether one Gauss rule can follow the blurred noise from `low` to `high`."""
    span = high - low
    if span <= WIDEST_PIECE * law.width:
        return True
    for part in law.normals:
        width = math.sqrt(law.width**2 + part.deviation**2)
        if span > WIDEST_PIECE * width and low - CUTOFF * width < part.mean < high + CUTOFF * width:
            return False
    edges = law.blurred.edges
    if len(edges) and low < edges[-1] and high > edges[0]:
        for panel in range(panel_of(edges, low), panel_of(edges, high) + 1):
            if span > 2 * (edges[panel + 1] - edges[panel]):
                return False
    return True


@vectorised
def integrate_over_field(
    law: NonlinearOutput, t: float
) -> tuple[float, float, float, float, float, float]:
    """The density of t, and that density times the means of y, y², z, yz and z² − 1 given t."""
    edges, powers, noise = law.output.edges, law.output.powers, law.blurred
    one = of_y = of_yy = of_z = of_yz = of_zz = 0.0
    for panel in range(1, len(edges) - 2):
        centre, half = (edges[panel] + edges[panel + 1]) / 2, (edges[panel + 1] - edges[panel]) / 2
        start, size = -1.0, 2.0
        while start < 1:
            size = min(size, 1 - start)
            piece = _Piece(panel, start, size, centre, half)
            low, high = _range(piece, law, t)
            if not _is_smooth(law, low, high) and size > LEAST_PIECE:
                size /= 2
                continue
            start, size = start + size, 2 * size
            for part in law.normals:
                width = math.sqrt(law.width**2 + part.deviation**2)
                if low - CUTOFF * width < part.mean < high + CUTOFF * width:
                    a, b, c, d, e, f = _over_normal(
                        piece, powers, law.excess, t, part.mean, 1 / width
                    )
                    height, share = part.share / width, law.width / width
                    one, of_y, of_yy = one + height * a, of_y + height * b, of_yy + height * c
                    height *= share
                    of_z, of_yz, of_zz = (
                        of_z + height * d,
                        of_yz + height * e,
                        of_zz + height * share * f,
                    )
            if len(noise.edges) and low < noise.edges[-1] and high > noise.edges[0]:
                for met in range(panel_of(noise.edges, low), panel_of(noise.edges, high) + 1):
                    if not noise.filled[met]:
                        _fill(noise, met, law.width)
                    a, b, c, d, e, f = _over_panel(piece, law, t, met)
                    one, of_y, of_yy = one + a, of_y + b, of_yy + c
                    of_z, of_yz, of_zz = of_z + d, of_yz + e, of_zz + f
    return one, of_y, of_yy, of_z, of_yz, of_zz
