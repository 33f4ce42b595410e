"""The averages of an effective potential over branches of examples.

Solvers ask for these thousands of times, so each round of the quadrature is one compiled call.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from numerics.averages.integrals import (
    MASS,
    SCALE,
    SHIFT,
    TOLERANCE,
    OverBranches,
    allow_for_rounding,
)
from numerics.averages.panels import (
    ABSOLUTE,
    DONE,
    ERROR,
    HEAD,
    HIGH,
    KNOWN,
    LOW,
    NEW,
    NUDGE,
    PROBED,
    ROUGH,
    ROUNDING,
    ROW,
    SIZE,
    STATE,
    STEPPED,
    SUM,
    TINY,
    WEIGHTS,
    Goal,
    Panels,
    add_up,
    apply_rule,
    judge,
    narrow,
    node,
    nodes_of,
    section,
)
from numerics.backends.scalar import for_python, invoke, scratch
from numerics.codegen import Kernel, evaluate_many, raise_failure
from numerics.core.checks import Floats
from numerics.model.branches import (
    NOT_COMPILED,
    Branches,
    CompiledLaw,
    side_by_side,
    write_moments,
)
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
        rounding: The absolute error of E, where that is not a share of E itself.
        is_quadratic: Whether V is a parabola between its kinks, and so has no other feature.
        needs_ratio: Whether ⟨1 − xK⟩ must keep its own digits, however small it is.
    """

    kernel: Kernel
    x: Any
    kinks: Floats
    has_curvature: bool = True
    has_energy: bool = True
    has_label: bool = False
    blur: float = 0.0
    rounding: float = 0.0
    is_quadratic: bool = False
    needs_ratio: bool = False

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
X, LABEL, SIGN = range(SCALE + 1, SCALE + 4)
"""The further settings of each branch."""
AT_E, AT_SLOPE, AT_K, AT_RATIO, AT_MOMENTS = (HEAD + KNOWN * INTEGRALS + i * SIZE for i in range(5))
"""Where a panel keeps the kernel's values at its nodes, and then the moments."""
TERMS = INTEGRALS * SIZE


class _Task(NamedTuple):
    """What the compiled code knows of a `Loss` on `rows` branches.

    Attributes:
        root, length: The largest √x, and the largest scale of t.
        energy_rounding, law_rounding: The `rounding` of the loss, and that of the branches.
        moments: How many of the law's moments are kept.
    """

    address: int
    data: Floats
    root: float
    blur: float
    energy_rounding: float
    has_curvature: bool
    has_energy: bool
    needs_ratio: bool
    settings: Floats
    rows: int
    length: float
    law_rounding: float
    moments: int


def _setting(task: _Task, panel: Floats, which: int) -> float:
    return task.settings[which * task.rows + panel[ROW]]


def _evaluate(task: _Task, panel: Floats, z: float, values: Floats) -> float:
    """Write the kernel's values at one z of a panel, and return its t."""
    values[2] = values[3] = 0.0  # A kernel of descent leaves these alone.
    t = _setting(task, panel, SHIFT) + _setting(task, panel, SCALE) * z
    x, label = _setting(task, panel, X), _setting(task, panel, LABEL)
    invoke(task.address, t, x, task.data, values, label)
    return t


def _measure(task: _Task, panel: Floats, elsewhere: Floats) -> None:
    """Fill a panel that has its moments."""
    terms, values, sign = scratch(TERMS), scratch(4), _setting(task, panel, SIGN)
    for i in range(SIZE):
        t, term = _evaluate(task, panel, node(panel, i), values), terms[i:]
        moments = panel[AT_MOMENTS + i :]
        density, along, tilt = moments[0], moments[SIZE], moments[2 * SIZE]
        for line in range(4):
            panel[AT_E + line * SIZE + i] = values[line]
            term[(OF_E + line) * SIZE] = density * values[line]
        slope, k = values[1], values[2]
        term[MASS * SIZE], term[JUMP * SIZE] = density, 0.0
        term[OF_FF * SIZE], term[OF_KK * SIZE] = density * slope * slope, density * k * k
        term[ALONG * SIZE], term[TILT * SIZE] = along * slope, tilt * slope
        term[OF_T * SIZE], term[SIGNED * SIZE] = density * slope * t, density * slope * sign
    for line in range(INTEGRALS):
        apply_rule(panel, line, INTEGRALS, terms[line * SIZE :], False)
    errors = panel[HEAD + ERROR * INTEGRALS :]
    for order in range(1 + task.has_curvature):
        missed = _missed(task, panel, order) - KERNEL_ERROR * elsewhere[OF_E + order]
        if missed > 0:
            missed *= _largest(terms) / abs(_setting(task, panel, SCALE))
            errors[OF_SLOPE + order] += missed
            errors[RATIO] += order * missed * _setting(task, panel, X)


def _missed(task: _Task, panel: Floats, order: int) -> float:
    """The change of E or F across a panel that neither its rate nor rounding explains."""
    values = panel[AT_E + order * SIZE :]
    scale, x = _setting(task, panel, SCALE), _setting(task, panel, X)
    missed = abs(_unexplained(values, scale * (panel[HIGH] - panel[LOW]) / 2))
    # At finite β, E and F also have errors on their thermal scales 1/β and 1/√(βx).
    thermal = task.blur / x if order else task.blur * task.blur / x
    missed -= KERNEL_ERROR * (abs(values[0]) + abs(values[SIZE - 1]) + thermal)
    if not order:
        missed -= 2 * task.energy_rounding
    if missed > 0:
        reach = abs(_setting(task, panel, SHIFT)) + abs(scale) * max(-panel[LOW], panel[HIGH])
        missed -= ROUNDING * (reach + 100 * math.sqrt(x)) * _largest(values[SIZE:])
    return missed


def _unexplained(values: Floats, half: float) -> float:
    """The rise of some values across a panel, less the integral of the rates after them."""
    area = 0.0
    for i in range(SIZE):
        area += WEIGHTS[i] * values[SIZE + i]
    return values[SIZE - 1] - values[0] - half * area


def _largest(values: Floats) -> float:
    found = 0.0
    for i in range(SIZE):
        found = max(found, abs(values[i]))
    return found


def _raise_to_floors(task: _Task, sizes: Floats, tolerance: float, is_inner: bool) -> None:
    """`OverBranches.floors`, in place. It also runs as plain Python."""
    mass, f = sizes[MASS], sizes[OF_SLOPE]
    least_f = LOW_FLOOR * sizes[OF_K] * task.root
    least_k = FLOOR * f / max(task.length, task.root)
    if task.blur:  # K = (1 − ratio)/x is rounded on the scale 1/x, and F on 1/√(βx).
        share = ROUNDING / task.root**2 / tolerance
        least_k += share * mass
        noisy = 1 + share * task.blur / max(sizes[OF_FF] / f, 1.0)  # It matters below x = 10⁻¹².
        for line in (OF_E, OF_SLOPE, OF_FF, ALONG, TILT):
            sizes[line] *= noisy
        f *= noisy
    least_along = least_f + f * task.law_rounding / tolerance
    sizes[OF_E] += FLOOR * f * task.root if task.has_energy else math.inf
    sizes[OF_E] += mass * task.energy_rounding / tolerance
    sizes[OF_SLOPE] += least_f
    sizes[OF_FF] += least_f * least_f / mass
    sizes[ALONG] += least_along + LOW_FLOOR * f
    sizes[TILT] += least_along + FLOOR * f
    # At a label where F starts to jump, K is singular and K² has no mean.
    sizes[OF_K] = (SLACK if is_inner else 1) * sizes[OF_K] + least_k
    sizes[OF_KK] = math.inf if is_inner else SLACK * (sizes[OF_KK] + least_k * least_k / mass)
    sizes[RATIO] += mass * ROUNDING / tolerance if task.needs_ratio else math.inf
    # These follow from the others, and need no goal of their own.
    sizes[OF_T] = sizes[JUMP] = sizes[SIGNED] = math.inf


def _find_jumps(task: _Task, found: Panels, square: float) -> None:
    """The rise of ∂E/∂t that K does not explain, between panels and on very short ones.

    It is added to `JUMP`, or to ⟨K⟩ if rounding explains it. `square` is the whole of ⟨F²⟩.
    """
    totals = found.totals[SUM * INTEGRALS :]
    for index in range(found.size):
        panel, after = found.table[index * found.width :], found.table[(index + 1) * found.width :]
        scale, x, rise = _setting(task, panel, SCALE), _setting(task, panel, X), 0.0
        low, high, last = panel[LOW], panel[HIGH], panel[SIZE - 1 :]
        extent = abs(_setting(task, panel, SHIFT)) + abs(scale) * max(-low, high) + math.sqrt(x)
        short = LEAST_JUMP * extent / abs(scale)
        if high - low < short:
            rise = _unexplained(panel[AT_SLOPE:], scale * (high - low) / 2)
        has_next = index + 1 < found.size and after[ROW] == panel[ROW]
        if has_next:
            # The last node and the next panel's first lie a little apart, so K explains some step.
            gap = abs(scale) * NUDGE * (after[HIGH] - low)
            steepest, step = abs(last[AT_K]) + abs(after[AT_K]), after[AT_SLOPE] - last[AT_SLOPE]
            is_beside_short = min(high - low, after[HIGH] - after[LOW]) < short
            if is_beside_short or abs(step) > 4 * (gap + 100 * ROUNDING * extent) * steepest:
                rise += step
        size = abs(panel[AT_SLOPE]) + abs(last[AT_SLOPE]) + math.sqrt(square)
        part, thermal = last[AT_MOMENTS] * rise / scale, KERNEL_ERROR * task.blur / x
        if not (scale and abs(rise) > KERNEL_ERROR * size + thermal):
            continue
        highest = max(_largest(panel[AT_K:]), _largest(after[AT_K:]) if has_next else 0.0)
        if abs(rise) < ROUNDING * extent * highest:  # Rounding has hidden a part of a narrow kink.
            totals[OF_K] += part
            totals[OF_KK] += part * highest
        elif abs(rise) > LEAST_JUMP * size + thermal:
            panel[HEAD + SUM * INTEGRALS + JUMP] = part
            totals[JUMP] += part


def _locate(task: _Task, panel: Floats) -> None:
    """Narrow the bracket of a panel's step, if it has one."""
    values, probed = scratch(4), scratch(PROBED)
    while panel[STATE] == STEPPED:
        for i in range(PROBED):
            _evaluate(task, panel, section(panel, i), values)
            probed[i] = values[panel[ROUGH]]
        narrow(panel, probed)


def _assess(
    found: Panels,
    goal: Goal,
    task: _Task,
    law: CompiledLaw,
    moments: Floats,
    new: int,
    elsewhere: Floats,
    is_inner: bool,
) -> float:
    """`Integrand.assess`. If the law is not compiled, `moments` has it on the `new` panels."""
    for index in range(found.size):
        panel = found.table[index * found.width :]
        if panel[STATE] == NEW:
            for i in range(SIZE):
                if law.address:
                    write_moments(law, node(panel, i), panel[AT_MOMENTS + i :], SIZE, task.moments)
                else:
                    for line in range(task.moments):
                        panel[AT_MOMENTS + line * SIZE + i] = moments[line * new * SIZE + i]
            moments = moments[SIZE:]
            _measure(task, panel, elsewhere)
    add_up(found)
    scales = scratch(INTEGRALS)
    for line in range(INTEGRALS):
        scales[line] = found.totals[ABSOLUTE * INTEGRALS + line] + TINY + elsewhere[line]
    _raise_to_floors(task, scales, goal.tolerance, is_inner)
    allow_for_rounding(scales, found, task.settings, task.rows, goal.tolerance)
    verdict = judge(found, scales, goal)
    if verdict == DONE and task.has_curvature:
        _find_jumps(task, found, found.totals[SUM * INTEGRALS + OF_FF] + elsewhere[OF_FF])
    for index in range(found.size):
        _locate(task, found.table[index * found.width :])
    return verdict


class KernelIntegrals(OverBranches):
    """The integrals from the mass to `SIGNED`. `with_squares` keeps all six moments at each node.

    A panel's error also compares ∫F dt and ∫K dt with the changes of E and F across it, which
    exposes a feature that falls between the nodes.
    """

    rough, lines, elsewhere = 3, INTEGRALS, NO_SIZES

    def __init__(
        self, loss: Loss, branches: Branches, tolerance: float, with_squares: bool = False
    ) -> None:
        labels = branches.labels if loss.has_label else 0.0
        super().__init__(branches, loss.kinks, tolerance, loss.x, labels, branches.signs)
        length, root = _greatest(branches.scale), math.sqrt(_greatest(loss.x))
        if self.kinks.size and length > LONG * loss.blur > 0:
            beside = self.kinks[..., None] + loss.blur * _cuts_about(length / loss.blur)
            self.kinks = beside.reshape(len(beside), -1)
        if length > LONG and not loss.is_quadratic:  # V is expected to vary over t of order one.
            unit = _cuts_about(length)
            self.kinks = side_by_side(self.kinks, unit) if self.kinks.size else unit
        moments = 6 if with_squares else 3
        wanted = loss.has_curvature, loss.has_energy, loss.needs_ratio
        of_loss = *loss.kernel, root, loss.blur, loss.rounding, *wanted
        self.task = _Task(
            *of_loss, self.settings, branches.size, length, branches.rounding, moments
        )
        self.loss, self.kept = loss, 4 + moments

    def assess(self, found: Panels, goal: Goal) -> tuple[Panels, float]:
        law: Any = self.branches.law
        moments, new = NO_SIZES, 0
        if not isinstance(law, CompiledLaw):
            heads = found.heads
            rows, _, z = nodes_of(heads[:, heads[STATE] == NEW] if goal.turn else heads)
            with np.errstate(all="ignore"):
                moments = np.ascontiguousarray(law(rows, z, self.task.moments > 3))
            law, new = NOT_COMPILED, rows.size
        rest = moments, new, self.elsewhere, self.is_inner
        return found, for_python(_assess)(*found, *goal, *self.task, *law, *rest)

    def floors(self, sizes: Floats) -> Floats:
        _raise_to_floors(self.task, sizes, self.tolerance, self.is_inner)
        return sizes

    def failure(self, found: Panels, panel: int) -> Exception:
        rows, _, z = nodes_of(found.heads[:, [panel]])
        t = self.branches.t(rows, z)[0]
        self.loss.raise_failure(self.branches, rows[0], t)
        return ConvergenceError(
            f"The average over examples does not converge near t = {t[0]:g}, at x = "
            f"{self.task.root**2:g}. The update F is too rough there, or F² has no finite mean. "
            "Smooth the loss, lower β, or if x is huge use a larger ridge."
        )


def _greatest(values: Any) -> float:
    """The size of a number, or the greatest in an array."""
    return abs(values) if isinstance(values, float) else float(np.abs(values).max())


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
    loss: Loss, branches: Branches, tolerance: float = TOLERANCE, elsewhere: Floats | None = None
) -> Rule:
    """A quadrature rule on each branch that is adapted to an effective potential."""
    found = KernelIntegrals(loss, branches, tolerance, with_squares=True).run(elsewhere)
    rows, half, z = nodes_of(found.heads)
    columns = found.nodes[..., 1:-1].copy()
    columns[1] *= -1
    columns[4:] *= half[:, None] * WEIGHTS[1:-1]
    t = branches.t(rows, z[:, 1:-1])
    jumps = np.bincount(rows, found.integrals[SUM, JUMP], branches.size)
    nodes = Nodes(t.ravel(), *columns.reshape(len(columns), -1))
    return Rule(nodes, rows.repeat(t.shape[1]), jumps, found.totals[ABSOLUTE])
