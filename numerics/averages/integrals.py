"""Integrals over a teacher's examples.

An average is a sum over branches of an integral over t. Where the branches form a continuum, an
outer integral, or a sum over counts, runs over them.
"""

import math
from abc import abstractmethod
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from numerics.averages.panels import (
    ABOVE,
    ABSOLUTE,
    BELOW,
    ERROR,
    HIGH,
    LOW,
    ROUNDING,
    SIZE,
    SUM,
    TINY,
    WEIGHTS,
    Integrand,
    Measured,
    first_panels,
    integrate,
    measured,
    nodes_of,
)
from numerics.core.checks import Floats
from numerics.model.branches import Branches, Continuum, Examples
from numerics.model.smoothing import per_panel
from theory.errors import ConvergenceError

TOLERANCE = 1e-9
MASS_TOLERANCE = 1e-7
"""The examples' shares must add up to 1 within this, or some of them have been missed."""
BLOCK = 16
"""A block of counts is summed exactly up to this length, and otherwise from this many of them."""

MASS = 0
"""The first integral of every integrand is the share of examples."""


class OverBranches(Integrand):
    """Functions of t, integrated over the law on each branch.

    The second line of their `Measured.nodes` holds the function that matters most.

    Attributes:
        kinks: The t at which panels should end, on a line for each branch or on one for all.
        elsewhere: The sizes of the integrals over other branches, to which these will be added.
        is_inner: Whether the branches belong to a continuum.
        noise: The relative error that the rounding of t leaves in the integrals.
    """

    def __init__(self, branches: Branches, kinks: Floats, tolerance: float) -> None:
        self.branches, self.kinks, self.tolerance = branches, kinks, tolerance
        self.elsewhere: Any = 0.0
        self.is_inner, self.noise = False, 0.0

    @abstractmethod
    def floors(self, sizes: Floats) -> Floats:
        """The sizes, raised so that an integral which is mere rounding is not refined."""

    def scales(self, sizes: Floats, found: Measured | None) -> Floats:
        scales, shift = self.floors(sizes + self.elsewhere), self.branches.shift
        if found is not None and (isinstance(shift, np.ndarray) or shift):
            self.noise = self._noise(found) / scales[MASS]
        if self.noise:
            scales[1:] *= 1 + self.noise / self.tolerance
        return scales

    def _noise(self, found: Measured) -> float:
        """Far from zero, t is rounded more coarsely than z. That matters if the values vary."""
        steps = np.fmin(ROUNDING * np.abs(np.divide(self.branches.shift, self.branches.scale)), 1.0)
        if steps.max() < self.tolerance / 100:
            return 0.0
        values, masses = np.nan_to_num(found.nodes[1]), found.integrals[ABSOLUTE, MASS]
        errors = np.ravel(per_panel(steps, found.rows)) * np.ptp(values, axis=1)
        return masses.sum() * (masses @ errors) / (masses @ np.abs(values).max(axis=1) + TINY)

    def run(self, elsewhere: Any = 0.0) -> Measured:
        """Integrate over all branches."""
        branches, kinks, self.elsewhere = self.branches, self.kinks, elsewhere
        with np.errstate(all="ignore"):
            if kinks.size:
                kinks = ((kinks.T - branches.shift) / branches.scale).T
            panels = first_panels(branches.cuts, kinks, branches.size)
            return integrate(self, panels, self.tolerance)


Maker = Callable[[Branches], OverBranches]
Cells = Callable[[Floats, Floats], Floats]
"""From the labels and the values of a continuum, a number that changes where a mean may jump."""


def refined_at_changes(found: Measured) -> Measured:
    """Count a panel's whole mass as an error if the first of its nodes' values changes on it."""
    changes = np.ptp(found.nodes[0], axis=1) > 0
    found.integrals[ERROR, MASS] += found.integrals[ABSOLUTE, MASS] * changes
    return found


class OverContinuum(Integrand):
    """The integrals over each branch of a continuum, as functions of its variable."""

    dominant = 0.0

    def __init__(self, continuum: Continuum, make: Maker, cells: Cells | None):
        self.continuum, self.make, self.cells = continuum, make, cells
        self.inner: OverBranches | None = None
        self.sizes: Any = 0.0
        self.rough = 1 if cells and not continuum.support else 0

    def run(self, tolerance: float) -> Measured:
        """Integrate over the whole continuum."""
        panels = first_panels(self.continuum.cuts[None], np.empty((1, 0)))
        with np.errstate(all="ignore"):
            return integrate(self, panels, tolerance)

    def branches(self, values: Floats, weights: Floats) -> OverBranches:
        """The integrand on the branches at these values, with these weights."""
        inner = self.make(self.continuum.at(values).weighted(weights))
        inner.is_inner = True
        return inner

    def _integrals(self, values: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """The integrals on each branch, and their sizes."""
        inner = self.branches(values.ravel(), weights.ravel())
        self.inner = self.inner or inner  # The first has the bulk, and sets the outer goals too.
        found = inner.run(self.sizes)
        self.sizes = np.maximum(self.sizes, found.integrals[ABSOLUTE].sum(axis=1))
        sums, sizes = found.by_row(values.size).reshape(2, -1, *values.shape)
        return sums, sizes

    def measure(self, panels: Floats) -> Measured:
        rows, half, values = nodes_of(panels)
        # These weights tell the inner integrals how much each branch matters.
        weights = np.broadcast_to(half[:, None] * (2 / SIZE), values.shape)
        sums, sizes = (each / weights for each in self._integrals(values, weights))
        cells = self.probe(rows, values) if self.rough else values[None]
        found = measured(panels, sums, cells)
        found.integrals[ABSOLUTE] = sizes @ WEIGHTS * half
        return refined_at_changes(found) if self.rough else found

    def rule(self, found: Measured) -> tuple[Floats, Floats]:
        """The values and the weights of the rule that gave `found`."""
        _, half, values = nodes_of(found.panels)
        return values[:, 1:-1].ravel(), np.ravel(half[:, None] * WEIGHTS[1:-1])

    def probe(self, rows: np.ndarray, z: Floats) -> Floats:
        assert self.cells
        return self.cells(self.continuum.labels(z), z)[None]

    def scales(self, sizes: Floats, found: Measured | None) -> Floats:
        assert self.inner
        return self.inner.scales(sizes, None)

    def failure(self, found: Measured, panel: int) -> Exception:
        where = self.continuum.labels(found.panels[LOW, [panel]])[0]
        return ConvergenceError(
            f"The average over labels does not converge near {where:g}. The loss or the labels' "
            "distribution is too rough there, or the mean does not exist."
        )


class OverCounts(OverContinuum):
    """The same for whole numbers. A panel holds those from its low end to before its high end."""

    def measure(self, panels: Floats) -> Measured:
        assert self.continuum.support
        least, most = self.continuum.support
        panels[LOW:BELOW] = np.floor(panels[LOW:BELOW]).clip(least, most + 1)
        panels[BELOW, panels[LOW] == least] = panels[ABOVE, panels[HIGH] > most] = 0.0
        panels = panels[:, panels[LOW] < panels[HIGH]]
        lengths = panels[HIGH] - panels[LOW]
        offsets, weights, checks = np.stack([_block_rule(length) for length in lengths], axis=1)
        counts = panels[LOW, :, None] + offsets
        typical = np.broadcast_to(np.maximum(lengths / BLOCK, 1)[:, None], counts.shape)
        sums, sizes = (each / typical for each in self._integrals(counts, typical))
        tails = sizes[..., 0] * panels[BELOW], sizes[..., -1] * panels[ABOVE]
        terms = sums * weights, sizes * np.abs(weights), sums * checks
        sums, sizes, errors = np.sum(terms, axis=3)
        if self.cells:
            is_rough = (np.ptp(self.cells(counts, counts), axis=1) > 0) & (lengths > BLOCK)
            errors[MASS, is_rough] = sizes[MASS, is_rough]
        integrals = np.array([sums, sizes, np.abs(errors), *tails])
        return Measured(panels, integrals, np.array([counts, weights]))

    def rule(self, found: Measured) -> tuple[Floats, Floats]:
        counts, weights = found.nodes
        return counts[weights != 0], weights[weights != 0]


def over_continuum(continuum: Continuum, make: Maker, cells: Cells | None = None) -> OverContinuum:
    """The integrand for a continuum of either kind."""
    return (OverCounts if continuum.support else OverContinuum)(continuum, make, cells)


@lru_cache
def _block_rule(length: float) -> Floats:
    """Whole numbers below `length`, the weights that sum a polynomial, and those of its error."""
    places = np.arange(BLOCK)
    if length <= BLOCK:
        return np.array([np.minimum(places, length - 1), places < length, 0 * places], dtype=float)
    spread = (1 - np.cos(math.pi * places / (BLOCK - 1))) / 2
    offsets = places + np.rint((length - BLOCK) * spread)
    # These polynomials are orthonormal over the block, so all but the first sum to zero.
    links = places * np.sqrt((1 - (places / length) ** 2) / np.abs(4 * places**2 - 1))
    centred, basis = (2 * offsets + 1) / length - 1, [np.zeros(BLOCK), np.ones(BLOCK)]
    for degree in range(1, BLOCK):
        basis.append((centred * basis[-1] - links[degree - 1] * basis[-2]) / links[degree])
    coefficients = length * np.linalg.inv(np.transpose(basis[1:]))
    return np.array([offsets, coefficients[0], coefficients[-2] + coefficients[-1]])


def average(
    examples: Examples, make: Maker, tolerance: float, cells: Cells | None = None
) -> Floats:
    """The integrals of the integrand that `make` gives for any branches, over all examples."""
    totals: Any = 0.0
    sizes: Any = 0.0
    for part in examples:
        if isinstance(part, Branches):
            found = make(part).run(sizes)
        else:
            found = over_continuum(part, make, cells).run(tolerance)
        own = np.add.reduce(found.integrals[:ERROR], 2)
        totals, sizes = totals + own[SUM], sizes + own[ABSOLUTE]
    require_all(totals[MASS], tolerance)
    return totals


def require_all(mass: float, tolerance: float) -> None:
    """Raise unless a quadrature has found all examples."""
    if not abs(mass - 1) < MASS_TOLERANCE + tolerance:
        raise ConvergenceError(
            f"The averages cover a share {mass:.9g} of the examples, and not 1. The labels' "
            "distribution is too narrow or too rough somewhere. Use a smoother one."
        )
