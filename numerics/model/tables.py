"""Functions of one variable as a polynomial on each of many panels.

A table is quick to evaluate and to integrate, whether its functions came from SymPy or from SciPy.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import legendre

from numerics.core.checks import Floats
from numerics.core.quadrature_rules import ORDER, POINTS, WEIGHTS
from theory.errors import ConvergenceError

_HALF_NORMS = np.arange(ORDER) + 0.5
TO_LEGENDRE = legendre.legvander(POINTS, ORDER - 1) * WEIGHTS[:, None] * _HALF_NORMS
"""This matrix turns the values at a panel's Gauss points into Legendre coefficients."""
TO_POWERS = np.array(
    [np.pad(legendre.leg2poly(np.eye(n + 1)[n]), (0, ORDER - 1 - n)) for n in range(ORDER)]
)
"""This matrix turns Legendre coefficients into the coefficients of powers."""

TOLERANCE = 2e-11
"""A panel fits if its last two Legendre coefficients are below this share of the function."""
NOISY_TOLERANCE = 1e-8
"""This share is enough for a function whose own error is such that halving does not help."""
ROUNDING = 16 * np.finfo(float).eps
MOST_PANELS, MOST_PER_ROW = 20_000, 200
BEYOND = 1e300
"""A table is zero from its last edge out to here."""

_NEAR_ENDS = np.array([-1, 1]) * (1 - 1e-9)  # A kink may hide between an end and the last point.
_AT_ENDS = legendre.legvander(_NEAR_ENDS, ORDER - 1).T


def _series(values: Floats) -> Floats:
    """Legendre coefficients from values at the Gauss points. A constant stays exact."""
    series = (values - values[:, :1]) @ TO_LEGENDRE
    series[:, 0] += values[:, 0]
    return series


class Table(NamedTuple):
    """One function on each row. The rows follow each other, each from −`BEYOND` to `BEYOND`.

    Panel i lies between edges[i] and edges[i + 1], and has a coordinate from −1 to 1. The methods
    are for a table of one row.

    Attributes:
        series, powers: The Legendre coefficients of each panel, and its ordinary ones.
        keys: row + i·edge. NumPy orders complex numbers by row and then by edge.
    """

    edges: Floats
    series: Floats
    powers: Floats
    keys: np.ndarray

    @classmethod
    def of(cls, edges: Floats, series: Floats) -> "Table":
        """The table of one row with these panels."""
        return cls.of_rows(1j * edges[:-1], series, edges[-1:])

    @classmethod
    def of_rows(cls, starts: np.ndarray, series: Floats, ends: Floats) -> "Table":
        """The table of panels that start at these keys, and of zeros beyond each row's end."""
        rows = np.arange(ends.size)
        keys = np.concatenate([starts, rows + 1j * ends, rows - 1j * BEYOND, rows + 1j * BEYOND])
        order = np.argsort(keys)
        series = np.pad(series, ((0, 3 * rows.size), (0, 0)))[order[:-1]]
        return cls(keys.imag[order], series, series @ TO_POWERS, keys[order])

    def _locate(self, points: Floats) -> tuple[np.ndarray, Floats]:
        """The panel of each point, and its coordinate there."""
        panels = np.searchsorted(self.edges[1:-1], points, side="right")
        low, high = self.edges[panels], self.edges[panels + 1]
        return panels, 2 * (points - low) / (high - low) - 1

    def masses(self) -> Floats:
        """The integral over each panel."""
        return self.series[:, 0] * np.diff(self.edges)

    def integral_below(self, points: Floats) -> Floats:
        """The integral from −∞ to each point."""
        panels, local = self._locate(points)
        primitives = legendre.legint(np.moveaxis(self.series[panels], -1, 0), lbnd=-1)
        inside = legendre.legval(local, primitives, tensor=False) * np.diff(self.edges)[panels] / 2
        return np.append(0.0, np.cumsum(self.masses()))[panels] + inside

    def narrowest(self, below: float) -> tuple[Floats, Floats]:
        """The centres and widths of panels that are narrower than both neighbours and `below`.

        They mark where the function changes quickly.
        """
        widths = np.diff(self.edges)
        inner = widths[1:-1]
        found = 1 + np.flatnonzero((inner < below) & (inner < widths[:-2]) & (inner <= widths[2:]))
        return self.edges[found] + widths[found] / 2, widths[found]


def tabulate(function: Callable[[Floats], Floats], edges: Floats, **options: Any) -> Table:
    """`tabulate_rows` for a single function."""
    return tabulate_rows(lambda _, points: function(points), edges[None], **options)


def tabulate_rows(
    function: Callable[[np.ndarray, Floats], Floats],
    edges: Floats,
    *,
    what: str,
    negligible: float | Floats,
    finest: float,
    probes: Floats | None = None,
) -> Table:
    """Halve the panels between each row of `edges` until a polynomial fits on each.

    Args:
        function: It takes a vector of rows and one of points.
        edges: They are sorted within each row, and may repeat.
        what: The function's name, for an error.
        negligible: An absolute error that needs no more panels, for all rows or for each.
        finest: A width that is not halved, which ends the search at a jump or a pole.
        probes: Sorted points at which a single row is checked too, so that no bump is missed.
    """
    rows, columns = np.nonzero(np.diff(edges))
    lows, highs, earlier = edges[rows, columns], edges[rows, columns + 1], np.inf
    probed = None if probes is None else function(np.zeros(probes.size, int), probes)
    allowed = np.broadcast_to(negligible, len(edges))
    kept_starts, kept_series = [], []
    while lows.size:
        if lows.size > MOST_PANELS + MOST_PER_ROW * len(edges):
            raise ConvergenceError(
                f"{what} is too rough or too inaccurate to tabulate near {np.median(lows):.6g}. "
                "Use a smoother one."
            )
        widths = highs - lows
        points = lows[:, None] + widths[:, None] / 2 * (1 + np.append(POINTS, _NEAR_ENDS))
        values = function(rows.repeat(points.shape[1]), points.ravel()).reshape(points.shape)
        values, ends = values[:, :ORDER], values[:, ORDER:]
        series, size = _series(values), np.abs(values).max(axis=1)
        misses = np.abs(series @ _AT_ENDS - ends).max(axis=1)
        if probes is not None and probed is not None:
            owners = np.searchsorted(lows, probes) - 1
            inside = (owners >= 0) & (probes < highs[owners])
            owners = owners[inside]
            local = 2 * (probes[inside] - lows[owners]) / widths[owners] - 1
            fitted = legendre.legval(local, series[owners].T, tensor=False)
            np.maximum.at(misses, owners, np.abs(fitted - probed[inside]))
        errors = np.maximum(np.abs(series[:, -2:]).sum(axis=1), misses)
        rounding = ROUNDING * np.abs(lows) * np.ptp(values, axis=1) / widths
        stalled = (errors < NOISY_TOLERANCE * size) & (errors > earlier / 3)
        fits = (errors <= TOLERANCE * size + allowed[rows] + rounding) | stalled
        fits |= widths <= finest
        kept_starts.append(rows[fits] + 1j * lows[fits])
        kept_series.append(series[fits])
        lows, middles, highs = lows[~fits], (lows + highs)[~fits] / 2, highs[~fits]
        lows, highs = np.c_[lows, middles].ravel(), np.c_[middles, highs].ravel()
        rows, earlier = rows[~fits].repeat(2), errors[~fits].repeat(2)
    return Table.of_rows(np.concatenate(kept_starts), np.concatenate(kept_series), edges[:, -1])
