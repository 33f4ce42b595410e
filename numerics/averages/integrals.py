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

from numerics.averages.adaptive import NO_KINKS, Integrand, measured
from numerics.averages.panels import (
    ABOVE,
    ABSOLUTE,
    BELOW,
    ERROR,
    HEAD,
    HIGH,
    KNOWN,
    LOW,
    ROUNDING,
    ROW,
    SIZE,
    SUM,
    TINY,
    WEIGHTS,
    Panels,
    nodes_of,
)
from numerics.backends.scalar import for_python
from numerics.core.checks import Floats
from numerics.model.branches import Branches, Continuum, Examples
from theory.errors import ConvergenceError

TOLERANCE = 1e-9
MASS_TOLERANCE = 1e-7
"""The examples' shares must add up to 1 within this, or some of them have been missed."""
BLOCK = 16
"""A block of counts is summed exactly up to this length, and otherwise from this many of them."""

MASS = 0
"""The first integral of every integrand is the share of examples."""
SHIFT, SCALE = range(2)
"""The first lines of the `settings` of some branches."""


class OverBranches(Integrand):
    """Functions of t, integrated over the law on each branch.

    The second value that they keep at the nodes is the function that matters most.

    Attributes:
        kinks: The t at which panels should end, on a line for each branch or on one for all.
        settings: The shift, the scale and any `further` numbers, with an entry for each branch.
        elsewhere: The sizes of the integrals over other branches, to which these will be added.
        is_inner: Whether the branches belong to a continuum.
    """

    elsewhere: Any = 0.0
    is_inner = False

    def __init__(self, branches: Branches, kinks: Floats, tolerance: float, *further: Any) -> None:
        self.branches, self.kinks, self.tolerance = branches, kinks, tolerance
        self.settings = np.empty((2 + len(further), branches.size))
        for line, values in enumerate((branches.shift, branches.scale, *further)):
            self.settings[line] = values

    @abstractmethod
    def floors(self, sizes: Floats) -> Floats:
        """The sizes, raised so that an integral which is mere rounding is not refined."""

    def scales(self, sizes: Floats, found: Panels) -> Floats:
        scales = self.floors(sizes + self.elsewhere)
        if self.settings[SHIFT].any():
            settings = self.settings, self.branches.size, self.tolerance
            for_python(allow_for_rounding)(scales, *found, *settings)
        return scales

    def run(self, elsewhere: Floats | None = None) -> Panels:
        """Integrate over all branches."""
        if elsewhere is not None:
            self.elsewhere = elsewhere
        return self.integrate(self.branches.cuts, self.kinks, self.settings)


def allow_for_rounding(
    scales: Floats, panels: Panels, settings: Floats, rows: int, tolerance: float
) -> float:
    """Far from zero, t is rounded more coarsely than z. Widen the scales if the values vary."""
    mass = error = size = 0.0
    for index in range(panels.size):
        panel = panels.table[index * panels.width :]
        branch, values = settings[panel[ROW] :], panel[HEAD + KNOWN * panels.lines + SIZE :]
        step = min(1.0, ROUNDING * abs(branch[SHIFT * rows] / branch[SCALE * rows]))
        least, most, own = math.inf, -math.inf, panel[HEAD + ABSOLUTE * panels.lines + MASS]
        for i in range(SIZE):
            value = values[i] if math.isfinite(values[i]) else 0.0
            least, most = min(least, value), max(most, value)
        mass, size = mass + own, size + own * max(-least, most)
        error += own * step * (most - least)
    noise = mass * error / (size + TINY) / scales[MASS]
    for line in range(1, panels.lines):
        scales[line] *= 1 + noise / tolerance
    return 0.0


Maker = Callable[[Branches], OverBranches]
Cells = Callable[[Floats, Floats], Floats]
"""From the labels and the values of a continuum, a number that changes where a mean may jump."""


def refined_at_changes(found: Panels) -> Panels:
    """Count a panel's whole mass as an error if the first of its nodes' values changes on it."""
    changes, integrals = np.ptp(found.nodes[0], axis=1) > 0, found.integrals
    integrals[ERROR, MASS] += integrals[ABSOLUTE, MASS] * changes
    return found


class OverContinuum(Integrand):
    """The integrals over each branch of a continuum, as functions of its variable."""

    dominant = 0.0

    def __init__(self, continuum: Continuum, make: Maker, tolerance: float, cells: Cells | None):
        self.continuum, self.make, self.tolerance, self.cells = continuum, make, tolerance, cells
        self.bulk: tuple[OverBranches, Panels] | None = None
        self.sizes: Floats | None = None
        self.rough = 1 if cells and not continuum.support else 0

    def run(self) -> Panels:
        """Integrate over the whole continuum."""
        return self.integrate(self.continuum.cuts[None], NO_KINKS, np.empty((2, 1)))

    def branches(self, values: Floats, weights: Floats) -> OverBranches:
        """The integrand on the branches at these values, with these weights."""
        inner = self.make(self.continuum.at(values).weighted(weights))
        inner.is_inner = True
        return inner

    def _integrals(self, values: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """The integrals on each branch, and their sizes."""
        inner = self.branches(values.ravel(), weights.ravel())
        found = inner.run(self.sizes)
        self.bulk = self.bulk or (inner, found)  # The first sets the outer goals too.
        self.sizes = np.maximum(inner.elsewhere, found.totals[ABSOLUTE])
        sums, sizes = found.by_row(values.size).reshape(2, -1, *values.shape)
        return sums, sizes

    def measure(self, heads: Floats) -> Panels:
        rows, half, values = nodes_of(heads)
        # These weights tell the inner integrals how much each branch matters.
        weights = np.broadcast_to(half[:, None] * (2 / SIZE), values.shape)
        sums, sizes = (each / weights for each in self._integrals(values, weights))
        found = measured(heads, sums, self.probe(rows, values) if self.rough else values[None])
        found.integrals[ABSOLUTE] = sizes @ WEIGHTS * half
        return refined_at_changes(found) if self.rough else found

    def rule(self, found: Panels) -> tuple[Floats, Floats]:
        """The values and the weights of the rule that gave `found`."""
        _, half, values = nodes_of(found.heads)
        return values[:, 1:-1].ravel(), np.ravel(half[:, None] * WEIGHTS[1:-1])

    def probe(self, rows: np.ndarray, z: Floats) -> Floats:
        assert self.cells
        return self.cells(self.continuum.labels(z), z)[None]

    def scales(self, sizes: Floats, found: Panels) -> Floats:
        assert self.bulk
        inner, its_panels = self.bulk
        return inner.scales(sizes, its_panels)

    def failure(self, found: Panels, panel: int) -> Exception:
        where = self.continuum.labels(found.heads[LOW, [panel]])[0]
        return ConvergenceError(
            f"The average over labels does not converge near {where:g}. The loss or the labels' "
            "distribution is too rough there, or the mean does not exist."
        )


class OverCounts(OverContinuum):
    """The same for whole numbers. A panel holds those from its low end to before its high end."""

    def measure(self, heads: Floats) -> Panels:
        assert self.continuum.support
        least, most = self.continuum.support
        heads[LOW:BELOW] = np.floor(heads[LOW:BELOW]).clip(least, most + 1)
        heads[BELOW, heads[LOW] == least] = heads[ABOVE, heads[HIGH] > most] = 0.0
        is_filled = heads[LOW] < heads[HIGH]
        filled = heads[:, is_filled]
        counts, weights, checks = _blocks(filled)
        lengths = filled[HIGH] - filled[LOW]
        typical = np.broadcast_to(np.maximum(lengths / BLOCK, 1)[:, None], counts.shape)
        sums, sizes = (each / typical for each in self._integrals(counts, typical))
        tails = sizes[..., 0] * filled[BELOW], sizes[..., -1] * filled[ABOVE]
        terms = sums * weights, sizes * np.abs(weights), sums * checks
        sums, sizes, errors = np.sum(terms, axis=3)
        if self.cells:
            is_rough = (np.ptp(self.cells(counts, counts), axis=1) > 0) & (lengths > BLOCK)
            errors[MASS, is_rough] = sizes[MASS, is_rough]
        found = Panels.empty(is_filled.size, len(sums), 0)
        found.heads[:], found.integrals[:] = heads, 0.0
        found.integrals[..., is_filled] = sums, sizes, np.abs(errors), *tails
        return found

    def rule(self, found: Panels) -> tuple[Floats, Floats]:
        counts, weights, _ = _blocks(found.heads)
        return counts[weights != 0], weights[weights != 0]


def over_continuum(
    continuum: Continuum, make: Maker, tolerance: float, cells: Cells | None = None
) -> OverContinuum:
    """The integrand for a continuum of either kind."""
    return (OverCounts if continuum.support else OverContinuum)(continuum, make, tolerance, cells)


def _blocks(heads: Floats) -> tuple[Floats, Floats, Floats]:
    """`_block_rule` on each panel."""
    rules = [_block_rule(length) for length in heads[HIGH] - heads[LOW]]
    offsets, weights, checks = np.stack(rules, axis=1)
    return heads[LOW, :, None] + offsets, weights, checks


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
    totals: Any = None
    for part in examples:
        if isinstance(part, Branches):
            found = make(part).run(None if totals is None else totals[ABSOLUTE])
        else:
            found = over_continuum(part, make, tolerance, cells).run()
        totals = found.totals if totals is None else totals + found.totals
    require_all(totals.item(SUM, MASS), tolerance)
    return totals[SUM]


def require_all(mass: float, tolerance: float) -> None:
    """Raise unless a quadrature has found all examples."""
    if not abs(mass - 1) < MASS_TOLERANCE + tolerance:
        raise ConvergenceError(
            f"The averages cover a share {mass:.9g} of the examples, and not 1. The labels' "
            "distribution is too narrow or too rough somewhere. Use a smoother one."
        )
