"""The averages of an effective potential over branches of examples.

Solvers ask for these thousands of times, so the loops over a round's nodes are compiled.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from numerics.averages.integrals import MASS, TOLERANCE, OverBranches
from numerics.averages.panels import (
    ABSOLUTE,
    ERROR,
    HIGH,
    LOW,
    NUDGE,
    ROUNDING,
    ROW,
    SIZE,
    SUM,
    TAIL,
    WEIGHTS,
    Measured,
    apply_rule,
    nodes_of,
)
from numerics.backends.scalar import for_python, invoke, scratch
from numerics.codegen import Kernel, evaluate_many, raise_failure
from numerics.core.checks import Floats
from numerics.model.branches import Branches, side_by_side
from numerics.model.smoothing import per_panel
from theory.errors import ConvergenceError

OF_E, OF_SLOPE, OF_K, RATIO, OF_FF, OF_KK, ALONG, TILT, OF_T, JUMP, SIGNED = range(1, 12)
"""The integrals after the mass. ALONG, TILT, OF_T and SIGNED are those of ∂E/∂t times f₁, f₂/sin θ,
t and σ. JUMP is the part of ⟨−∂F/∂t⟩ that no value of K shows."""
LONG = 1.7
"""A feature of E needs cuts of its own if the deviation of t is this many times its width."""
SLACK = 1e4
"""The goal for ⟨K²⟩ is this much wider: it diverges as F starts to jump, and is not solved for."""
KERNEL_ERROR = 1e-11
"""The relative error of E and F that a panel's check allows for."""
LEAST_JUMP = 1e-7
"""A smaller relative step in F is the kernel's error, and so is K on a panel shorter than this."""
FLOOR, LOW_FLOOR = 1e-3, 1e-5
"""An integral is resolved no further than to its tolerance times these shares of a kindred one."""


class Loss(NamedTuple):
    """An effective potential at some x.

    Attributes:
        x: One number, or an array with one for each branch.
        kinks: The t at which F or K may change suddenly, on a line for each branch or for all.
        has_curvature: False for a kernel that gives no K.
        has_energy: False if ⟨E⟩ is infinite, so that its tail is not to be followed.
        has_label: Whether the kernel is given each branch's label.
        blur: The width √(x/β) over which the kinks are rounded.
    """

    kernel: Kernel
    x: Any
    kinks: Floats
    has_curvature: bool = True
    has_energy: bool = True
    has_label: bool = False
    blur: float = 0.0

    def __call__(self, branches: Branches, rows: np.ndarray, t: Floats) -> Floats:
        """E, ∂E/∂t, K and 1 − xK at each t."""
        x, labels = (
            each[rows].repeat(t.shape[1]) if isinstance(each, np.ndarray) else np.array([each])
            for each in (self.x, branches.labels if self.has_label else 0.0)
        )
        return evaluate_many(self.kernel, t.ravel(), x, labels).reshape(4, *t.shape)

    def raise_failure(self, branches: Branches, row: int, t: Floats) -> None:
        """Raise the kernel's own error, if it fails at one of these t on that row."""
        rows = np.array([row])
        for failed in t[~np.isfinite(self(branches, rows, t[None])[:3].sum(axis=0)[0])]:
            x, label = (
                float(np.ravel(per_panel(each, rows))[0]) for each in (self.x, branches.labels)
            )
            raise_failure(self.kernel, failed, x, label if self.has_label else 0.0)


INTEGRALS = SIGNED + 1
NO_SIZES = np.zeros(INTEGRALS)
"""The `elsewhere` of branches that have no others beside them."""
TERMS = INTEGRALS * SIZE
SHIFT, SCALE, X, LABEL, SIGN, BLUR, SETTINGS = range(7)
"""What the compiled loops know of each branch, and the number of those."""


def _measure_kernel(
    integrals: Floats,
    nodes: Floats,
    panels: Floats,
    count: int,
    z: Floats,
    moments: Floats,
    settings: Floats,
    address: int,
    data: Floats,
    orders: int,
    elsewhere: Floats,
) -> float:
    """Fill `integrals`, and the first five lines of `nodes` with the kernel and the density."""
    size = count * SIZE
    terms = scratch(TERMS)
    for panel in range(count):
        branch = settings[SETTINGS * panels[panel] :]
        for node in range(SIZE):
            i = panel * SIZE + node
            _at_node(terms[node:], nodes[i:], moments[i:], size, z[i], branch, address, data)
        for line in range(INTEGRALS):
            found = integrals[line * count + panel :]
            apply_rule(found, INTEGRALS * count, terms[line * SIZE :], panels[panel:], count, False)
        errors = integrals[(ERROR * INTEGRALS + OF_SLOPE) * count + panel :]
        low, high = panels[LOW * count + panel], panels[HIGH * count + panel]
        for order in range(orders):
            missed = _missed(nodes[order * size + panel * SIZE :], size, order, branch, low, high)
            missed -= KERNEL_ERROR * elsewhere[OF_E + order]
            if missed > 0:
                errors[order * count] += _largest(terms) * missed / abs(branch[SCALE])
    return 0.0


def _at_node(
    terms: Floats,
    node: Floats,
    moments: Floats,
    size: int,
    z: float,
    branch: Floats,
    address: int,
    data: Floats,
) -> None:
    """Evaluate the kernel at one z, and form every integrand."""
    values = scratch(4)
    values[2] = values[3] = 0.0  # A kernel of descent leaves these alone.
    t = branch[SHIFT] + branch[SCALE] * z
    invoke(address, t, branch[X], data, values, branch[LABEL])
    terms[MASS * SIZE] = node[4 * size] = density = moments[0]
    for line in range(4):
        node[line * size] = values[line]
        terms[(OF_E + line) * SIZE] = density * values[line]
    slope, k = values[1], values[2]
    terms[OF_FF * SIZE], terms[OF_KK * SIZE] = density * slope * slope, density * k * k
    terms[ALONG * SIZE], terms[TILT * SIZE] = moments[size] * slope, moments[2 * size] * slope
    terms[OF_T * SIZE], terms[SIGNED * SIZE] = density * slope * t, density * slope * branch[SIGN]
    terms[JUMP * SIZE] = 0.0


def _missed(
    values: Floats, size: int, order: int, branch: Floats, low: float, high: float
) -> float:
    """The change of E or F across a panel that neither its rate nor rounding explains."""
    scale, x = branch[SCALE], branch[X]
    missed = abs(_unexplained(values, values[size:], scale * (high - low) / 2))
    # At finite β, E and F also have errors on their thermal scales 1/β and 1/√(βx).
    thermal = branch[BLUR] / x if order else branch[BLUR] * branch[BLUR] / x
    missed -= KERNEL_ERROR * (abs(values[0]) + abs(values[SIZE - 1]) + thermal)
    if missed > 0:
        reach = abs(branch[SHIFT]) + abs(scale) * max(-low, high) + 100 * math.sqrt(x)
        missed -= ROUNDING * reach * _largest(values[size:])
    return missed


def _unexplained(values: Floats, rates: Floats, half: float) -> float:
    """The rise of some values across a panel, less the integral of their rate."""
    area = 0.0
    for i in range(SIZE):
        area += WEIGHTS[i] * rates[i]
    return values[SIZE - 1] - values[0] - half * area


def _largest(values: Floats) -> float:
    found = 0.0
    for i in range(SIZE):
        found = max(found, abs(values[i]))
    return found


def _find_jumps(
    sums: Floats, nodes: Floats, panels: Floats, count: int, settings: Floats, square: float
) -> float:
    """The rise of ∂E/∂t that K does not explain, between panels and on very short ones.

    `square` is the part of ⟨F²⟩ on other branches.
    """
    size = count * SIZE
    for panel in range(count):
        square += sums[OF_FF * count + panel]
    for panel in range(count):
        branch = settings[SETTINGS * panels[panel] :]
        slopes = nodes[size + panel * SIZE :]
        curvatures = slopes[size:]
        low, high = panels[LOW * count + panel], panels[HIGH * count + panel]
        scale, rise = branch[SCALE], 0.0
        extent = abs(branch[SHIFT]) + abs(scale * low) + math.sqrt(branch[X])
        if abs(scale) * (high - low) < LEAST_JUMP * extent:
            rise = _unexplained(slopes, curvatures, scale * (high - low) / 2)
        if panel + 1 < count and panels[ROW + panel + 1] == panels[ROW + panel]:
            # The last node and the next panel's first lie a little apart, so K explains some step.
            gap = abs(scale) * NUDGE * (panels[HIGH * count + panel + 1] - low)
            steepest = abs(curvatures[SIZE]) + abs(curvatures[SIZE - 1])
            step = slopes[SIZE] - slopes[SIZE - 1]
            if rise or abs(step) > 4 * (gap + 100 * ROUNDING * extent) * steepest:
                rise += step
        noise = LEAST_JUMP * (abs(slopes[0]) + abs(slopes[SIZE - 1]) + math.sqrt(square))
        noise += KERNEL_ERROR * branch[BLUR] / branch[X]
        if scale and abs(rise) > noise:
            sums[JUMP * count + panel] = nodes[4 * size + (panel + 1) * SIZE - 1] * rise / scale
    return 0.0


class KernelIntegrals(OverBranches):
    """The integrals from the mass to `SIGNED`. `with_nodes` keeps all moments at each node.

    A panel's error also compares ∫F dt and ∫K dt with the changes of E and F across it, which
    exposes a feature that falls between the nodes.
    """

    rough = 3

    def __init__(self, loss: Loss, branches: Branches, tolerance: float, with_nodes: bool = False):
        self.loss, self.with_nodes = loss, with_nodes
        labels = branches.labels if loss.has_label else 0.0
        given = branches.shift, branches.scale, loss.x, labels, branches.signs, loss.blur
        self.settings = np.empty((branches.size, SETTINGS))
        for column, values in enumerate(given):
            self.settings[:, column] = values
        self.length = max(map(abs, self.settings[:, SCALE].tolist()))
        self.root = math.sqrt(max(self.settings[:, X].tolist()))
        kinks = loss.kinks
        if kinks.size and self.length > LONG * loss.blur > 0:
            beside = kinks[..., None] + loss.blur * _cuts_about(self.length / loss.blur)
            kinks = beside.reshape(len(kinks), -1)
        if self.length > LONG:  # V itself is expected to vary over t of order one.
            unit = _cuts_about(self.length)
            kinks = side_by_side(kinks, unit) if kinks.size else unit
        super().__init__(branches, kinks, tolerance)
        self.elsewhere = NO_SIZES

    def probe(self, rows: np.ndarray, z: Floats) -> Floats:
        return self.loss(self.branches, rows, self.branches.t(rows, z))

    def measure(self, panels: Floats) -> Measured:
        rows, _, z = nodes_of(panels)
        moments = np.ascontiguousarray(self.branches.law(rows, z, self.with_nodes))
        integrals = np.empty((TAIL + 2, INTEGRALS, rows.size))
        nodes = np.empty((10 if self.with_nodes else 5, *z.shape))
        arguments = self.settings, *self.loss.kernel, 2 if self.loss.has_curvature else 1
        for_python(_measure_kernel)(
            integrals, nodes, panels, rows.size, z, moments, *arguments, self.elsewhere
        )
        if self.with_nodes:
            nodes[4:] = moments
        return Measured(panels, integrals, nodes)

    def floors(self, sizes: Floats) -> Floats:
        mass, e, f, k, _, ff, kk, along, tilt, *_ = sizes.tolist()
        least_f = LOW_FLOOR * k * self.root
        least_k = FLOOR * f / max(self.length, self.root)
        if self.loss.blur:  # K = (1 − ratio)/x is rounded on the scale 1/x, and F on 1/√(βx).
            share = ROUNDING / self.root**2 / self.tolerance
            least_k += share * mass
            noisy = 1 + share * self.loss.blur / max(ff / f, 1.0)  # It matters below x = 10⁻¹².
            e, f, ff, along, tilt = noisy * e, noisy * f, noisy * ff, noisy * along, noisy * tilt
        e = e + FLOOR * f * self.root if self.loss.has_energy else math.inf
        ff, kk = ff + least_f * least_f / mass, SLACK * (kk + least_k * least_k / mass)
        if self.is_inner:  # At a label where F starts to jump, K is singular and K² has no mean.
            k, kk = SLACK * k, math.inf
        least_along = least_f + f * self.branches.rounding / self.tolerance
        along, tilt = along + least_along + LOW_FLOOR * f, tilt + least_along + FLOOR * f
        free = math.inf  # The other integrals follow from these, and need no goal of their own.
        return np.array(
            [mass, e, f + least_f, k + least_k, free, ff, kk, along, tilt, free, free, free]
        )

    def run(self, elsewhere: Any = 0.0) -> Measured:
        elsewhere = elsewhere + NO_SIZES  # Compiled code reads it as an array.
        panels, integrals, nodes = found = super().run(elsewhere)
        if self.loss.has_curvature:
            for_python(_find_jumps)(
                integrals[SUM], nodes, panels, panels.shape[1], self.settings, elsewhere[OF_FF]
            )
        return found

    def failure(self, found: Measured, panel: int) -> Exception:
        rows, _, z = nodes_of(found.panels[:, [panel]])
        t = self.branches.t(rows, z)[0]
        self.loss.raise_failure(self.branches, rows[0], t)
        return ConvergenceError(
            f"The average over examples does not converge near t = {t[0]:g}, at x = "
            f"{self.root**2:g}. The update F is too rough there, or F² has no finite mean. "
            "Smooth the loss, or lower β."
        )


def _cuts_about(length: float) -> Floats:
    """Cuts about a feature of width 1 at 0, which first panels of this length would hide."""
    return _graded(math.ceil(math.log(length / LONG / 1.5, 6)))


@lru_cache
def _graded(levels: int) -> Floats:
    distances = 6.0 ** np.arange(1, levels + 1)
    return np.concatenate([-distances, [0.0], distances])[None]


class Nodes(NamedTuple):
    """A quadrature rule adapted to E, with E, F, K and 1 − xK at its nodes.

    ⟨g(t)⟩ is ``weight @ g(t)``. The other weights put a factor inside that average, as in
    `numerics.model.branches`. `label` is each node's label, if the loss has one of its own.
    """

    t: Floats
    E: Floats
    F: Floats
    K: Floats
    ratio: Floats
    weight: Floats
    along: Floats
    tilt: Floats
    along_along: Floats
    along_across: Floats
    across_across: Floats
    label: Floats | None = None


class Rule(NamedTuple):
    """The nodes on some branches, the branch of each node, and the `JUMP` of each branch.

    `sizes` has the integrals of the absolute values, for the `elsewhere` of further branches.
    """

    nodes: Nodes
    branch: np.ndarray
    jump: np.ndarray
    sizes: Floats


def kernel_rule(
    loss: Loss, branches: Branches, tolerance: float = TOLERANCE, elsewhere: Any = 0.0
) -> Rule:
    """A quadrature rule on each branch that is adapted to an effective potential."""
    found = KernelIntegrals(loss, branches, tolerance, with_nodes=True).run(elsewhere)
    rows, half, z = nodes_of(found.panels)
    found.nodes[1] *= -1
    found.nodes[4:] *= half[:, None] * WEIGHTS
    columns = found.nodes[..., 1:-1].reshape(len(found.nodes), -1)
    t = branches.t(rows, z[:, 1:-1])
    jumps = np.bincount(rows, found.integrals[SUM, JUMP], branches.size)
    sizes = found.integrals[ABSOLUTE].sum(axis=1)
    return Rule(Nodes(t.ravel(), *columns), rows.repeat(t.shape[1]), jumps, sizes)
