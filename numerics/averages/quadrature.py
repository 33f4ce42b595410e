"""The compiled quadrature of the averages: adaptive panels in z, for t = shift + scale·z.

Each panel has a Gauss-Kronrod rule. Its error estimate also compares ∫F dt and ∫K dt with the
changes of E and F across it, which exposes a feature that falls between the nodes. A
discontinuity is located by bisection and becomes the gap between two panels.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from numerics.backends.kernel import Kernel, evaluate
from numerics.core.caching import cached_jit
from numerics.core.checks import Floats
from numerics.core.quadrature_rules import gauss_kronrod
from numerics.model.densities import REACH, Density, FieldMoments, moments

CONVERGED, KERNEL_FAILED, EXHAUSTED = range(3)

NODE = np.dtype(
    [(name, float) for name in ("z", "rule", *FieldMoments._fields, "E", "F", "K", "ratio")]
)
"""A point of a panel. The first and the last are the panel's ends, where the rule has no weight."""
NODE_ROWS = len(FieldMoments._fields) + 5
OF_ONE, OF_E, OF_F, OF_FF, OF_ALONG, OF_TILT, OF_K, OF_KK, INTEGRALS = range(9)
"""The integrals whose errors are controlled, and their number."""

MOST_PANELS = 2048
MANY_PANELS = 128
"""After this many more panels the integrand counts as noisy, and the goal widens by RELAXATION."""
RELAXATION = 100
SLACK = 1e4
"""The goal for ⟨K²⟩ is this much wider: it diverges as F starts to jump, and is not solved for."""
ROUNDING = 1e-15
KERNEL_ERROR = 1e-11
"""The relative error of E and F that a panel's check allows for."""
LEAST_JUMP = 1e-7
"""A smaller relative step in F between two panels is the kernel's error."""
MASS_TOLERANCE = 1e-7
"""The density must integrate to 1 within this, or some of it has been missed."""
TINY = 1e-290
FLOOR, LOW_FLOOR = 1e-3, 1e-5
"""An integral is resolved no further than to its tolerance times these shares of a kindred one."""
LOST_AT_END = 1e-5
"""The share of an integral that the rounding of t at a panel's end may decide."""

inner = cached_jit(error_model="numpy", _nrt=False)
"""These functions allocate nothing, and so need no reference counts."""

NODES, WEIGHTS, EXCESS = gauss_kronrod(10)
LAST = NODES.size - 1


class Integrand(NamedTuple):
    """An effective potential at one x.

    Attributes:
        breakpoints: The t at which panels should end, as V's kinks are.
        has_curvature: False for a kernel that gives no K.
        has_energy: False if ⟨E⟩ is infinite, so that its tail is not to be followed.
    """

    kernel: Kernel
    x: float
    breakpoints: Floats
    has_curvature: bool
    has_energy: bool
    tolerance: float


class PanelSums(NamedTuple):
    """The averages over one `Density`, named as in `Averages`.

    `along` is ⟨f₁F⟩ and `signal` is ⟨f₂F⟩/sin θ, for the fields along and across the student.
    """

    E: float
    F: float
    FF: float
    tF: float
    along: float
    signal: float
    K: float
    KK: float
    ratio: float
    jump: float


class Room(NamedTuple):
    """The arrays that the quadrature works in.

    Attributes:
        panels: A row of `NODE`s for each panel that has been made.
        order: The panels that are in use, by z.
        sizes, errors: For each panel, the integrals of absolute values, and their errors.
        totals: The size of each integral over all panels.
        cuts: The first panels' ends.
    """

    panels: np.ndarray
    order: np.ndarray
    sizes: Floats
    errors: Floats
    totals: Floats
    cuts: Floats


@inner
def _fill(
    integrand: Integrand, density: Density, panel: np.ndarray, sizes: Floats, errors: Floats
) -> bool:
    """Tabulate a panel whose ends are set, with the absolute integrals and their errors.

    Return whether the kernel gave a finite value at every node.
    """
    low, high, scale = panel[0].z, panel[LAST].z, density.scale
    half = (high - low) / 2
    for j in range(INTEGRALS):
        sizes[j] = errors[j] = 0.0
    area_f = area_k = most_f = most_k = most_weight = most_tilt = 0.0
    for i in range(LAST + 1):
        node = panel[i]
        node.z, node.rule = high if i == LAST else low + half * (1 + NODES[i]), half * WEIGHTS[i]
        value, slope, k, node.ratio = evaluate(
            integrand.kernel, density.shift + scale * node.z, integrand.x
        )
        if not math.isfinite(value + slope + k):
            panel[0].z = node.z
            return False
        f, law = -slope, moments(density.law, node.z)
        node.E, node.F, node.K = value, f, k
        (
            node.density,
            node.along,
            node.tilt,
            node.along_along,
            node.along_across,
            node.across_across,
        ) = law
        weight = law.density
        terms = (
            weight,
            weight * value,
            weight * f,
            weight * f * f,
            law.along * f,
            law.tilt * f,
            weight * k,
            weight * k * k,
        )
        for j in range(INTEGRALS):
            sizes[j] += node.rule * abs(terms[j])
            errors[j] += half * EXCESS[i] * terms[j]
        area_f, area_k = area_f + node.rule * f, area_k + node.rule * k
        most_f, most_k = max(most_f, abs(f)), max(most_k, abs(k))
        most_weight, most_tilt = max(most_weight, weight), max(most_tilt, abs(law.tilt))
    for j in range(INTEGRALS):
        errors[j] = abs(errors[j])
    if scale:
        blur = ROUNDING * (
            abs(density.shift) + abs(scale) * max(-low, high) + 100 * math.sqrt(integrand.x)
        )
        missed = _missed(panel[0].E, panel[LAST].E, area_f * scale, most_f * blur) / abs(scale)
        errors[OF_F] += most_weight * missed
        errors[OF_TILT] += most_tilt * missed
        if integrand.has_curvature:
            missed = _missed(panel[0].F, panel[LAST].F, area_k * scale, most_k * blur) / abs(scale)
            errors[OF_K] += most_weight * missed
    return True


@inner
def _missed(first: float, last: float, area: float, noise: float) -> float:
    """How much of the fall from `first` to `last` the integral of its rate fails to explain."""
    return max(abs(first - last - area) - noise - KERNEL_ERROR * (abs(first) + abs(last)), 0.0)


@inner
def _add_cut(cuts: Floats, count: int, point: float, slack: float) -> int:
    """Insert a point among the first `count` sorted cuts, unless one lies within `slack` of it."""
    if count == cuts.size or not cuts[0] < point < cuts[count - 1]:
        return count
    place = 1
    while cuts[place] < point:
        place += 1
    if min(point - cuts[place - 1], cuts[place] - point) <= slack:
        return count
    for i in range(count, place, -1):
        cuts[i] = cuts[i - 1]
    cuts[place] = point
    return count + 1


@inner
def _first_cuts(integrand: Integrand, density: Density, cuts: Floats) -> int:
    """Cut at V's breakpoints, and at distances that grow geometrically from each feature."""
    cuts[0], cuts[1], count = density.low, density.high, 2
    for point in integrand.breakpoints:
        if density.scale:
            count = _add_cut(cuts, count, (point - density.shift) / density.scale, 0.0)
    centres, widths = density.features
    for feature in range(centres.size + 1):
        if feature < centres.size:
            centre, width = centres[feature], widths[feature]
        elif abs(density.scale) > 2:  # V itself is expected to vary over t of order one.
            centre, width = -density.shift / density.scale, 1 / abs(density.scale)
        else:
            break
        count = _add_cut(cuts, count, centre, width)
        distance, growth = 3 * width, REACH / 3
        while centre - distance > density.low or centre + distance < density.high:
            count = _add_cut(cuts, count, centre - distance, 0.45 * distance)
            count = _add_cut(cuts, count, centre + distance, 0.45 * distance)
            distance, growth = distance * growth, 6.0
    return count


@inner
def _steepest_step(
    integrand: Integrand, density: Density, panel: np.ndarray
) -> tuple[float, float, bool]:
    """Bracket the step that dominates E, F or K in a panel, and say if it is a discontinuity."""
    dominance, which, row = 0.6, -1, 0
    for candidate in range(2, -1, -1):
        total, largest, where = 0.0, 0.0, 0
        for i in range(LAST):
            one, other = panel[i], panel[i + 1]
            step = abs((other.E - one.E, other.F - one.F, other.K - one.K)[candidate])
            total += step
            if step > largest:
                largest, where = step, i
        if largest > 1.01 * dominance * total:
            dominance, which, row = largest / total, candidate, where
    if which < 0:
        return panel[0].z, panel[LAST].z, False
    one, other = panel[row], panel[row + 1]
    low, left = one.z, (one.E, one.F, one.K)[which]
    high, right = other.z, (other.E, other.F, other.K)[which]
    size = abs(right - left)
    for _ in range(52):
        middle = (low + high) / 2
        if not low < middle < high:
            break
        value, slope, k, _ratio = evaluate(
            integrand.kernel, density.shift + density.scale * middle, integrand.x
        )
        centre = (value, -slope, k)[which]
        if abs(centre - left) > abs(right - centre):
            high, right = middle, centre
        else:
            low, left = middle, centre
        if not abs(right - left) > 0.3 * size:
            return low, high, False
    return low, high, True


@inner
def _add_panel(panels: np.ndarray, count: int, low: float, high: float) -> int:
    """Set the ends of one more panel, unless it would be empty."""
    if low < high:
        panels[count, 0].z, panels[count, LAST].z = low, high
        return count + 1
    return count


@inner
def _split(
    integrand: Integrand, density: Density, panels: np.ndarray, worst: int, count: int, halve: bool
) -> int:
    """Add the panels that replace one: either side of a discontinuity, around a step, or halves."""
    start, end = panels[worst, 0].z, panels[worst, LAST].z
    low, high, broken = start, end, False
    if not halve:
        low, high, broken = _steepest_step(integrand, density, panels[worst])
    margin = 8 * (high - low)
    if not broken and 16 * margin > end - start:
        low = high = (start + end) / 2
    elif not broken:
        low, high = max(low - margin, start), min(high + margin, end)
        count = _add_panel(panels, count, low, high)
    return _add_panel(panels, _add_panel(panels, count, start, low), high, end)


@inner
def _measure(x: float, scale: float, sizes: Floats, live: np.ndarray, totals: Floats) -> None:
    """Set the size of each integral. Floors keep one that is mere rounding from being refined."""
    for j in range(INTEGRALS):
        totals[j] = TINY
        for panel in live:
            totals[j] += sizes[panel, j]
    root, f, k = math.sqrt(x), totals[OF_F], totals[OF_K]
    least_f, least_k = LOW_FLOOR * k * root, FLOOR * f / max(scale, root)
    totals[OF_E] += FLOOR * f * root
    totals[OF_F] += least_f
    totals[OF_FF] += least_f**2
    totals[OF_ALONG] += least_f + LOW_FLOOR * f
    totals[OF_TILT] += least_f + FLOOR * f
    totals[OF_K] += least_k
    totals[OF_KK] = SLACK * (totals[OF_KK] + least_k**2)


@inner
def _unresolved(end: Any, finest: float, totals: Floats) -> bool:
    """Whether F² or K is so large at a panel's end that the rounding of t there matters."""
    share = max(end.F**2 / totals[OF_FF], abs(end.K) / totals[OF_K])
    return share * end.density * ROUNDING * max(abs(end.z), FLOOR * finest) > LOST_AT_END


@inner
def _outer_edge(integrand: Integrand, end: Any, span: float, totals: Floats) -> float:
    """How much farther than `end` the range must go, since F² or E may outgrow the density."""
    share = max(end.F**2 / totals[OF_FF], integrand.has_energy * abs(end.E) / totals[OF_E])
    if abs(end.z) * end.density * share < 0.01 * integrand.tolerance:
        return 0.0
    return span * (0.15 if span < 10 * REACH else 3.0)  # Only a heavy tail reaches that far.


@inner
def adapt(integrand: Integrand, density: Density, room: Room) -> tuple[int, int, int]:
    """Return a status, the panel at which it arose, and how many panels `order` lists by z."""
    panels, order, sizes, errors, totals, cuts = room
    made = filled = count = worst = 0
    for i in range(_first_cuts(integrand, density, cuts) - 1):
        # Each end is moved inwards, to its own side of a kink.
        nudge = ROUNDING * FLOOR * (cuts[i + 1] - cuts[i])
        low = cuts[i] + ROUNDING * abs(cuts[i]) / 2 + nudge
        made = _add_panel(panels, made, low, cuts[i + 1] - ROUNDING * abs(cuts[i + 1]) / 2 - nudge)
    many = MANY_PANELS + made
    while filled < made <= len(panels) - 3:
        for new in range(filled, made):
            if not _fill(integrand, density, panels[new], sizes[new], errors[new]):
                return KERNEL_FAILED, new, 0
            place = count
            while place and panels[order[place - 1], 0].z > panels[new, 0].z:
                order[place], place = order[place - 1], place - 1
            order[place], count = new, count + 1
        filled = made
        _measure(integrand.x, abs(density.scale), sizes, order[:count], totals)
        total, largest, place = 0.0, 0.0, 0
        for i in range(count):
            error = 0.0
            for j in range(INTEGRALS):
                error += errors[order[i], j] / totals[j]
            total += error
            if error > largest:
                largest, place, worst = error, i, order[i]
        if not math.isfinite(total):
            break
        if total > integrand.tolerance * (1 if count < many else RELAXATION):
            # Where the density is what is unresolved, a step in a negligible F must not decide.
            halve = errors[worst, OF_ONE] > largest / 2
            made, count = _split(integrand, density, panels, worst, made, halve), count - 1
            for i in range(place, count):
                order[i] = order[i + 1]
            continue
        first, last = panels[order[0], 0], panels[order[count - 1], LAST]
        span = last.z - first.z
        made = _add_panel(
            panels, made, first.z - _outer_edge(integrand, first, span, totals), first.z
        )
        made = _add_panel(panels, made, last.z, last.z + _outer_edge(integrand, last, span, totals))
        if made > filled:
            continue
        finest = 1.0
        for width in density.features.widths:
            finest = min(finest, width)
        for panel in order[:count]:
            for end in (0, LAST):
                if _unresolved(panels[panel, end], finest, totals):
                    panels[panel, 0].z = panels[panel, end].z
                    return EXHAUSTED, panel, 0
        return (
            CONVERGED
            if abs(totals[OF_ONE] - 1) < MASS_TOLERANCE + integrand.tolerance
            else EXHAUSTED,
            worst,
            count,
        )
    return EXHAUSTED, worst, 0


@inner
def integrate(x: float, density: Density, panels: np.ndarray, order: np.ndarray) -> PanelSums:
    """The averages over the panels in `order`."""
    scale = density.scale
    e = f = ff = zf = along = signal = k = kk = ratio = jump = 0.0
    for panel in order:
        for i in range(1, LAST):
            node = panels[panel, i]
            weight = node.rule * node.density
            e += weight * node.E
            f += weight * node.F
            ff += weight * node.F * node.F
            zf += weight * node.F * node.z
            along += node.rule * node.along * node.F
            signal += node.rule * node.tilt * node.F
            k += weight * node.K
            kk += weight * node.K * node.K
            ratio += weight * node.ratio
    for i in range(1, len(order)):
        left, right = panels[order[i - 1], LAST], panels[order[i], 0]
        gap = abs(scale) * (right.z - left.z) + 100 * ROUNDING * math.sqrt(x)
        noise = LEAST_JUMP * (abs(left.F) + abs(right.F) + math.sqrt(ff))
        if abs(left.F - right.F) > noise + 4 * gap * (abs(left.K) + abs(right.K)):
            jump += left.density * (left.F - right.F) / scale
    return PanelSums(e, f, ff, scale * zf + density.shift * f, along, signal, k, kk, ratio, jump)


@cached_jit()
def make_room() -> Room:
    """Room for the most panels. Memory that is not written to costs nothing."""
    panels, order = np.empty((MOST_PANELS, LAST + 1), NODE), np.empty(MOST_PANELS, np.int64)
    sizes, errors = np.empty((MOST_PANELS, INTEGRALS)), np.empty((MOST_PANELS, INTEGRALS))
    return Room(panels, order, sizes, errors, np.empty(INTEGRALS), np.empty(MOST_PANELS // 2))


def solve(
    integrand: Integrand, density: Density, with_nodes: bool
) -> tuple[int, float, PanelSums, Floats]:
    """Return a status, the t at which it arose, the averages, and if wanted the rule's nodes.

    The nodes are columns, in order of t, with a row for each field of `Nodes`.
    """
    found = _solve(integrand, density, with_nodes)
    status, t, *sums = found[:SCALARS].tolist()
    return int(status), t, PanelSums(*sums), found[SCALARS:].reshape(NODE_ROWS, -1)


SCALARS = 2 + len(PanelSums._fields)


@cached_jit()
def _solve(integrand: Integrand, density: Density, with_nodes: bool) -> Floats:
    """All of that in one array, since a tuple would need a slow guard against Ctrl-C."""
    room = make_room()
    panels, order = room.panels, room.order
    status, culprit, count = adapt(integrand, density, room)
    columns = with_nodes * count * (LAST - 1)
    found = np.empty(SCALARS + NODE_ROWS * columns)
    nodes = found[SCALARS:].reshape(NODE_ROWS, columns)
    for column in range(columns):
        node = panels[order[column // (LAST - 1)], 1 + column % (LAST - 1)]
        weights = (
            node.density,
            node.along,
            node.tilt,
            node.along_along,
            node.along_across,
            node.across_across,
        )
        values = density.shift + density.scale * node.z, node.E, node.F, node.K, node.ratio
        for row in range(len(values)):
            nodes[row, column] = values[row]
        for row in range(len(weights)):
            nodes[len(values) + row, column] = node.rule * weights[row]
    found[0], found[1] = status, density.shift + density.scale * panels[culprit, 0].z
    for place, value in enumerate(integrate(integrand.x, density, panels, order[:count])):
        found[2 + place] = value
    return found
