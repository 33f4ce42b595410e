"""A function of one variable as a polynomial on each of many panels.

Compiled code can evaluate such a table, whether the function came from SymPy or from SciPy.
`tabulate` makes one, and `smoothed` averages it over a normal variable.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

from numerics.core.caching import cached_jit
from numerics.core.checks import Floats
from numerics.core.quadrature_rules import NORMAL_FACTOR, ORDER, POINTS, WEIGHTS, gauss_rule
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
MOST_PANELS = 20_000
BEYOND = 1e300
"""A table is zero from its last edge out to here."""

_NEAR_ENDS = np.array([-1, 1]) * (1 - 1e-9)  # A kink may hide between an end and the last point.
_AT_ENDS = legendre.legvander(_NEAR_ENDS, ORDER - 1).T


WINDOW = 8.0
"""The standard deviations that an average covers. The weight beyond is 10⁻¹⁵."""
WIDEST_PIECE = 5.5
"""The standard deviations over which one Gauss rule integrates a normal density to 10⁻¹²."""
WIDEST_MERGED = 2.5
"""The standard deviations over which a normal density is as good as a panel's polynomial."""

CUTOFF = 9.0
"""`bell` is zero beyond this many standard deviations."""
_TAYLOR = tuple((-1 / 128) ** n / math.factorial(n) for n in reversed(range(15)))

inlined = cached_jit(inline="always")
vectorised = cached_jit(error_model="numpy", fastmath=True, _nrt=False)
"""This compiles a loop over Gauss points, which has finite numbers and allocates nothing."""


def _series(values: Floats) -> Floats:
    """Legendre coefficients from values at the Gauss points. A constant stays exact."""
    series = (values - values[:, :1]) @ TO_LEGENDRE
    series[:, 0] += values[:, 0]
    return series


class Table(NamedTuple):
    """Panel i lies between edges[i] and edges[i + 1], and has a coordinate from −1 to 1.

    Row i of `series` holds its Legendre coefficients, and of `powers` its ordinary ones.
    """

    edges: Floats
    series: Floats
    powers: Floats

    @classmethod
    def of(cls, edges: Floats, series: Floats) -> "Table":
        """The table with these panels, and with a panel of zeros on either side."""
        series = np.pad(series, ((1, 1), (0, 0)))
        return cls(np.concatenate([[-BEYOND], edges, [BEYOND]]), series, series @ TO_POWERS)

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

    def merged(self, span: float) -> "Table":
        """The table with runs of narrow panels joined into panels of at most `span`.

        A joined panel holds the projection of the function onto polynomials. So it gives the same
        integral with any factor that is smooth on the scale of `span`, at a lower cost.
        """
        edges, firsts = self.edges[1:-1], [0]
        reach = (np.searchsorted(edges, edges + span, side="right") - 1).tolist()
        while firsts[-1] < len(edges) - 1:
            firsts.append(max(reach[firsts[-1]], firsts[-1] + 1))
        joined, counts = edges[firsts], np.diff(firsts)
        series = self.series[1:-1][firsts[:-1]]
        for panel in np.flatnonzero(counts > 1):
            first, last = firsts[panel : panel + 2]
            local = 2 * (edges[first : last + 1] - edges[first]) / np.diff(joined)[panel] - 1
            points, weights = gauss_rule(local)
            values = legendre.legval(POINTS, self.series[first + 1 : last + 1].T)
            basis = legendre.legvander(points.ravel(), ORDER - 1)
            series[panel] = (values * weights).ravel() @ basis * _HALF_NORMS
        return Table.of(joined, series)


def tabulate(
    function: Callable[[Floats], Floats],
    edges: Floats,
    *,
    what: str,
    negligible: float,
    finest: float,
    probes: Floats | None = None,
) -> Table:
    """Halve the panels between `edges` until a polynomial fits `function` on each.

    Args:
        what: The function's name, for an error.
        negligible: An absolute error that needs no more panels.
        finest: A width that is not halved, which ends the search at a jump or a pole.
        probes: Sorted points at which the fit is checked too, so that no narrow bump is missed.
    """
    lows, highs, earlier = edges[:-1], edges[1:], np.full(len(edges) - 1, np.inf)
    probed = None if probes is None else function(probes)
    kept_lows, kept_series = [], []
    while lows.size:
        if lows.size > MOST_PANELS:
            raise ConvergenceError(
                f"{what} is too rough or too inaccurate to tabulate near {np.median(lows):.6g}. "
                "Use a smoother one."
            )
        widths = highs - lows
        points = lows[:, None] + widths[:, None] / 2 * (1 + np.append(POINTS, _NEAR_ENDS))
        values = function(points.ravel()).reshape(points.shape)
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
        fits = (errors <= TOLERANCE * size + negligible + rounding) | stalled | (widths <= finest)
        kept_lows.append(lows[fits])
        kept_series.append(series[fits])
        lows, middles, highs = lows[~fits], (lows + highs)[~fits] / 2, highs[~fits]
        lows, highs = np.c_[lows, middles].ravel(), np.c_[middles, highs].ravel()
        earlier = np.repeat(errors[~fits], 2)
    lows = np.concatenate(kept_lows)
    order = np.argsort(lows)
    return Table.of(np.append(lows[order], edges[-1]), np.concatenate(kept_series)[order])


@inlined
def bell(z: float) -> float:
    """φ(z) to 10⁻¹³, and 0 beyond |z| = 9. Unlike a call of exp, it runs on vector registers."""
    square, root = min(z * z, CUTOFF**2), 0.0
    for coefficient in _TAYLOR:  # of the 64th root
        root = root * square + coefficient
    for _ in range(6):
        root *= root
    return NORMAL_FACTOR * root if square < CUTOFF**2 else 0.0


@inlined
def polynomial(powers: Floats, panel: int, point: float) -> float:
    """A panel's value at a point of its own coordinate."""
    total = 0.0
    for n in range(ORDER):
        total = total * point + powers[panel, ORDER - 1 - n]
    return total


@vectorised
def panel_of(edges: Floats, point: float) -> int:
    """The panel that holds a point, or the nearest one."""
    low, high = 0, len(edges) - 1
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if edges[middle] <= point else (low, middle)
    return low


@vectorised
def smoothed(table: Table, centre: float, width: float) -> tuple[float, float, float]:
    """The means of f, z f and (z² − 1) f, for f at centre + width·z and a standard normal z.

    The last two are width times the first derivative of the mean, and width² times the second.
    """
    edges = table.edges
    panel = panel_of(edges, centre)
    # Taking out f(centre) keeps the digits of the derivatives when the width is tiny.
    local = 2 * (centre - edges[panel]) / (edges[panel + 1] - edges[panel]) - 1
    level = polynomial(table.powers, panel, local)
    while panel and edges[panel] - centre > -WINDOW * width:
        panel -= 1
    low, value, first, second = -WINDOW, 0.0, 0.0, 0.0
    while low < WINDOW:
        end = min(edges[panel + 1] - centre, 2 * WINDOW * width) / width
        high = max(low, min(end, low + WIDEST_PIECE, WINDOW))
        inverse = 2 / (edges[panel + 1] - edges[panel])
        origin, half = (centre - edges[panel]) * inverse - 1, (high - low) / 2
        for i in range(ORDER):
            z = low + half * (1 + POINTS[i])
            term = (
                half
                * WEIGHTS[i]
                * bell(z)
                * (polynomial(table.powers, panel, origin + width * inverse * z) - level)
            )
            value, first, second = value + term, first + term * z, second + term * (z * z - 1)
        low = high
        if high >= end:
            panel += 1
    return level + value, first, second
