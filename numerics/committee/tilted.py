"""The effective potential of K fields at finite β, by quadrature.

    E(t, X) = −(1/β) ln⟨exp(−βV(r(λ)))⟩,    λ ~ Normal(t, X/β)

Its gradient and Hessian follow from the mean and covariance of the tilted λ. The nodes form a
product grid in λ, so the activation is evaluated only along the axes, and its kinks are grid
planes. The weights are positive, so the tilted covariance is positive definite.
"""

import math
from typing import NamedTuple

import numpy as np

from numerics.backends.kernel import Kernel, evaluate
from numerics.committee.network import Layer
from numerics.committee.nodes import compiled, line, root_of
from numerics.core.checks import Floats

AXES = 3
"""The most units. A smaller network leaves the first axes with a single node."""
DEPTH = 18.0
"""A node whose exponent is this far above the least is negligible."""
FIRST_RADIUS, FAR_RADIUS = 6.6, 12.0
"""In deviations. Beyond the second, the grid grows only while its rim carries weight."""
FIRST_SPACING, REFINEMENT = 1.2, 1.3
"""The first step in units of the tilted density's width, and the factor between steps."""
AGREEMENT = 1e-3
"""For the moments on two successive grids. With smooth functions the finer is good to 1e-6."""
MOST_NODES = 1e8
SAFE_EXPONENT = 200.0


class Cost(NamedTuple):
    """V, as the quadrature takes it."""

    kernel: Kernel
    beta: float
    least: float
    """The minimum of V."""
    bend: float
    """About the greatest V″, which sets the width of the ridge along which r = 0."""


class TiltedSums(NamedTuple):
    """What one grid gives, in the whitened variables z."""

    moments: Floats
    """The sums of (1, z)(1, z)ᵀ times the weight, which carries a factor exp(shift)."""
    lowest: float
    """The least exponent."""
    farthest: float
    """The greatest |z| of a node that is not negligible beside exp(−shift)."""


@compiled()
def _axis(net: Layer, unit: int, t: float, reach: float, step: float) -> Floats:
    """Rows of λ − t, of weights, and of the unit's share of the output."""
    if unit < 0:
        return np.array([[0.0], [1.0], [0.0]])
    rule = line(reach, step, net.kinks - t)
    axis = np.empty((3, rule.shape[1]))
    for i in range(rule.shape[1]):
        axis[0, i], axis[1, i] = rule[0, i], rule[1, i]
        axis[2, i] = net.output[unit] * evaluate(net.activation, t + rule[0, i], 1.0)[0]
    return axis


@compiled(fastmath={"contract", "arcp"})
def _sums(
    cost: Cost, axes: tuple, root: Floats, label: float, radius: float, shift: float
) -> TiltedSums:
    first, second, third = axes
    moments, lowest, farthest = np.zeros((AXES + 1, AXES + 1)), math.inf, 0.0
    offsets = third[0]
    for i in range(first.shape[1]):
        z1 = first[0, i] / root[0, 0]
        for j in range(second.shape[1]):
            z2 = (second[0, j] - root[1, 0] * z1) / root[1, 1]
            outer = z1 * z1 + z2 * z2
            if outer >= radius**2:
                continue
            centre = root[2, 0] * z1 + root[2, 1] * z2
            half = root[2, 2] * math.sqrt(radius**2 - outer)
            partial, mass, mean, square = first[2, i] + second[2, j] - label, 0.0, 0.0, 0.0
            for k in range(np.searchsorted(offsets, centre - half), offsets.size):
                if offsets[k] > centre + half:
                    break
                z3 = (offsets[k] - centre) / root[2, 2]
                loss = evaluate(cost.kernel, partial + third[2, k], 1.0)[0] - cost.least
                exponent = (outer + z3 * z3) / 2 + cost.beta * loss
                if exponent > lowest + DEPTH:
                    continue
                lowest = min(lowest, exponent)
                if exponent < shift + DEPTH:
                    farthest = max(farthest, outer + z3 * z3)
                weight = third[1, k] * math.exp(shift - exponent)
                mass, mean, square = mass + weight, mean + weight * z3, square + weight * z3 * z3
            weight, known = first[1, i] * second[1, j], (1.0, z1, z2)
            for a in range(AXES):
                for b in range(a + 1):
                    moments[a, b] += weight * mass * known[a] * known[b]
                moments[AXES, a] += weight * mean * known[a]
            moments[AXES, AXES] += weight * square
    return TiltedSums(moments, lowest, math.sqrt(farthest))


@compiled()
def _inverse(root: Floats) -> Floats:
    inverse = np.zeros((AXES, AXES))
    for j in range(AXES):
        for i in range(j, AXES):
            entry = 1.0 if i == j else 0.0
            for k in range(j, i):
                entry -= root[i, k] * inverse[k, j]
            inverse[i, j] = entry / root[i, i]
    return inverse


@compiled()
def tilt(cost: Cost, net: Layer, t: Floats, X: Floats, label: float, F: Floats, K: Floats) -> float:
    """Return E, and write F = −∇E and K = ∇∇E. It is NaN if no grid is accurate enough."""
    units, spare = t.size, AXES - t.size
    covariance, centres = np.eye(AXES), np.zeros(AXES)
    for i in range(units):
        centres[spare + i] = t[i]
        for k in range(units):
            covariance[spare + i, spare + k] = X[i, k] / cost.beta
    root = root_of(covariance)
    inverse, deviations, widths, volume = _inverse(root), np.ones(AXES), np.ones(AXES), 1.0
    for a in range(spare, AXES):
        deviations[a], steepest = math.sqrt(covariance[a, a]), 0.0
        for side in range(-3, 4):
            slope = evaluate(net.activation, centres[a] + side * deviations[a], 1.0)[1]
            steepest = max(steepest, abs(slope * net.output[a - spare]))
        precision = 1.0 + cost.beta * cost.bend * steepest**2  # The 1 resolves the activation.
        for b in range(AXES):
            precision += inverse[b, a] ** 2
        widths[a] = 1 / math.sqrt(precision)
        volume *= root[a, a]

    radius, spacing, shift = FIRST_RADIUS, FIRST_SPACING, 0.0
    before = np.full((AXES + 1, AXES + 1), np.inf)
    while (2 * radius / spacing) ** units * volume / widths.prod() < MOST_NODES:
        axes = (
            _axis(net, -spare, centres[0], radius * deviations[0], spacing * widths[0]),
            _axis(net, 1 - spare, centres[1], radius * deviations[1], spacing * widths[1]),
            _axis(net, 2 - spare, centres[2], radius * deviations[2], spacing * widths[2]),
        )
        moments, lowest, farthest = _sums(cost, axes, root, label, radius, shift)
        if not math.isfinite(lowest):
            break
        used, shift, mass = shift, lowest, moments[0, 0]
        if abs(lowest - used) > SAFE_EXPONENT:
            continue
        # As V ≥ its minimum, no node beyond this radius can count.
        enough = math.sqrt(2 * (lowest + DEPTH))
        if radius < enough and (radius < FAR_RADIUS or farthest > radius - 2 * FIRST_SPACING):
            radius = min(enough + 0.5, max(FAR_RADIUS, 1.5 * radius))
            continue
        moments, gap = moments / mass, 0.0
        for a in range(1, AXES + 1):
            for b in range(a + 1):
                moments[a, b] -= moments[a, 0] * moments[b, 0] if b else 0.0
                gap = max(gap, abs(moments[a, b] - before[a, b]))
        if gap <= AGREEMENT:
            _derivatives(moments, inverse, cost.beta, F, K)
            mean = mass / (volume * (2 * math.pi) ** (units / 2))
            return cost.least + (used - math.log(mean)) / cost.beta
        before, spacing = moments, spacing / REFINEMENT
    return math.nan


@compiled()
def _derivatives(moments: Floats, inverse: Floats, beta: float, F: Floats, K: Floats) -> None:
    """With L the root of X/β: F = L⁻ᵀ⟨z⟩/β and K = L⁻ᵀ(I − covariance of z)L⁻¹/β."""
    spare = AXES - F.size
    F[:], K[:] = 0.0, 0.0
    for i in range(F.size):
        for a in range(spare, AXES):
            F[i] += inverse[a, spare + i] * moments[a + 1, 0] / beta
            for b in range(spare, AXES):
                lost = (a == b) - moments[max(a, b) + 1, min(a, b) + 1]
                for k in range(F.size):
                    K[i, k] += inverse[a, spare + i] * lost * inverse[b, spare + k] / beta
