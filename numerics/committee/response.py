"""What one example makes each rule do, as machine code that loops and quadratures call.

A response is called with the label, and with a vector `given` of the K fields t, the K output
weights and the K×K covariance X of the fields. It fills a vector `found` with E, F = −∇E, the
G = −∂V/∂v of gradient descent, and K = ∇∇E. For descent E is V. It is NaN after a failure.

At finite β, E(t, X) = −(1/β) ln⟨exp(−βV(r(λ)))⟩ over λ ~ Normal(t, X/β). With P = βX⁻¹ and the
tilted mean and covariance of u = P(λ − t), F = ⟨u⟩/β and K = (P − covariance)/β. The nodes form a
product grid in λ, so the activation is evaluated only along the axes, and its kinks are grid
planes. The weights are positive, so the tilted covariance is positive definite.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from numerics.backends.scalar import Routine, compile_scalar, invoke, scratch
from numerics.core.checks import Floats
from numerics.core.quadrature_rules import gauss_legendre
from numerics.functions.programs import compile_expressions, kernel_of, values_of
from theory import Potential
from theory.committee import motion
from theory.symbols import x

MOST_CONTRACTION = 1e10
"""If one example shrinks a variance by more, rounding could make the covariance indefinite."""
DEPTH = 18.0
"""A node whose exponent is this far above the least is negligible."""
FIRST_RADIUS, FAR_RADIUS = 6.6, 12.0
"""In deviations. Beyond the second, the grid grows only while its rim carries weight."""
FIRST_SPACING, REFINEMENT = 1.2, 1.3
"""The first step in units of the tilted density's width, and the factor between steps."""
AGREEMENT = 1e-3
"""For the moments on two successive grids. With smooth functions the finer is good to 1e-6."""
MOST_GRIDS, MOST_NODES, MOST_ON_AXES = 100, 2e8, 2**14
SAFE_EXPONENT = 200.0
ORDER, PANEL_STEPS = 8, 4.0
"""A Gauss-Legendre panel of this order and length is as accurate as equally spaced nodes."""
NODES, WEIGHTS = np.hstack([gauss_legendre(1), gauss_legendre(ORDER)])
"""The midpoint rule, and then that panel's."""


def _call(address: int, first: float, second: float) -> tuple[float, float, float]:
    out = scratch(4)
    invoke(address, first, second, out, out, 0.0)
    return out[0], out[1], out[2]


def _linearise(activation: int, units: int, label: float, given: Floats, found: Floats) -> float:
    """Return the residual, and put its gradients by t and by v in the places of F and G."""
    residual = -label
    for k in range(units):
        found[1 + units + k], slope, _ = _call(activation, given[k], 1.0)
        found[1 + k] = given[units + k] * slope
        residual += given[units + k] * found[1 + units + k]
    return residual


def _descent(activation: int, units: int, loss: int) -> Callable[..., None]:
    def respond(label: float, _: float, given: Floats, found: Floats, __: float) -> None:
        found[0], slope, _ = _call(loss, _linearise(activation, units, label, given, found), 1.0)
        for k in range(1, 1 + 2 * units):
            found[k] *= -slope

    return respond


def _kalman(activation: int, units: int) -> Callable[..., None]:
    outputs = motion.solver_linearised(motion.equations(None, is_linearised=True))
    formulas = compile_expressions(outputs, (motion.r, x), (), "numba").address

    def respond(label: float, _: float, given: Floats, found: Floats, __: float) -> None:
        residual, variance = _linearise(activation, units, label, given, found), 0.0
        J = found[1:]
        for i in range(units):
            for k in range(units):
                variance += J[i] * given[(2 + i) * units + k] * J[k]
        energy, update, curvature = _call(formulas, residual, variance)
        found[0] = energy if 0 < 1 + variance < MOST_CONTRACTION else math.nan
        for i in range(units):
            for k in range(units):
                found[1 + (2 + i) * units + k] = J[i] * J[k] * curvature
        for i in range(units):
            J[i] *= update

    return respond


def line(
    out: Floats, room: int, kinks: Floats, centre: float, scale: float, reach: float, step: float
) -> int:
    """A rule for z within ±reach, split where centre + scale·z meets the `kinks`, which end in ∞.

    Write each node and its weight into the first two of three entries, and return their number.
    """
    reach = step * (reach // step + 0.5)  # Without a kink, the middle node is then at 0.
    count, left = 0, -reach
    for piece in range(room):
        right = max(min((kinks[piece] - centre) / scale, reach), left)
        order, steps = 1 if right - left == 2 * reach else ORDER, (right - left) / step
        panels = int(steps + 0.5) if order == 1 else math.ceil(steps / PANEL_STEPS)
        for i in range(min(order * panels, room - count)):
            node, width = 3 * (count + i), (right - left) / panels
            place = 0 if order == 1 else 1 + i % ORDER
            out[node] = left + width * (i // order + (1 + NODES[place]) / 2)
            out[node + 1] = width * WEIGHTS[place] / 2
        count, left = count + order * panels, right
        if kinks[piece] == math.inf:
            break
    return count


def _invert(matrix: Floats, size: int) -> float:
    """Invert a positive matrix in place by Gauss and Jordan, and return its determinant."""
    determinant = 1.0
    for j in range(size):
        pivot, matrix[j * size + j] = matrix[j * size + j], 1.0
        determinant *= pivot
        for k in range(size):
            matrix[j * size + k] /= pivot
        for i in range(size):
            if i != j:
                factor, matrix[i * size + j] = matrix[i * size + j], 0.0
                for k in range(size):
                    matrix[i * size + k] -= factor * matrix[j * size + k]
    return determinant


def _tilted(activation: int, units: int, g: Potential, V: Potential, beta: float) -> Callable:
    loss, least, last = kernel_of(V.value).address, float(V.minimum), units - 1
    kinks = np.array([*g.breakpoints, np.inf], float)
    residuals, value_only = np.linspace(-2, 2, 9) / math.sqrt(beta), kernel_of(g.value).address
    # About the greatest V″, which sets the width of the ridge along which r = 0.
    bend = np.nanmax(np.abs(np.diff(values_of(V.slope, residuals)) / np.diff(residuals)))
    square, size, table, room = units**2, units + units**2, 3 * MOST_ON_AXES, MOST_ON_AXES // units

    def add_up(
        axes: Floats,
        counts: Floats,
        P: Floats,
        label: float,
        radius: float,
        shift: float,
        sums: Floats,
    ) -> tuple[float, float, float]:
        """Fill in the weighted sums of u and uuᵀ, whose weights carry a factor exp(shift).

        Return the total weight, the least exponent, and the greatest radius that has any weight.
        """
        d = scratch(units)
        u = scratch(units)
        along = P[last * units :]
        inner = axes[3 * room * last :]
        total, lowest, farthest, lines = 0.0, math.inf, 0.0, 1
        for a in range(size):
            sums[a] = 0.0
        for a in range(last):
            lines *= counts[a]
        for index in range(lines):  # On each line along the last axis, d is the likeliest point.
            weight, residual, d[last], outer = 1.0, -label, 0.0, 0.0
            for a in range(last):
                node = axes[3 * (room * a + index % counts[a]) :]
                index //= counts[a]
                d[a], weight, residual = node[0], weight * node[1], residual + node[2]
                d[last] -= along[a] * d[a] / along[last]
            for a in range(units):
                u[a] = 0.0
                for b in range(units):
                    u[a] += P[a * units + b] * d[b]
                outer += d[a] * u[a]
            if outer >= radius * radius:
                continue
            mass = first = second = 0.0
            for k in range(0, 3 * counts[last], 3):
                offset = inner[k] - d[last]
                distance = outer + along[last] * offset * offset
                if distance > radius * radius:
                    if offset > 0:
                        break
                    continue
                exponent = distance / 2 + beta * (
                    _call(loss, residual + inner[k + 2], 1.0)[0] - least
                )
                if exponent > lowest + DEPTH:
                    continue
                lowest = min(lowest, exponent)
                if exponent < shift + DEPTH:
                    farthest = max(farthest, distance)
                term = weight * inner[k + 1] * math.exp(shift - exponent)
                mass, first, second = mass + term, first + term * offset, second + term * offset**2
            total += mass
            for a in range(units):
                plain, moment = mass * u[a] + first * along[a], first * u[a] + second * along[a]
                sums[a] += plain
                for b in range(units):
                    sums[units + a * units + b] += plain * u[b] + moment * along[b]
        return total, lowest, math.sqrt(farthest)

    def respond(label: float, _: float, given: Floats, found: Floats, __: float) -> None:
        X = given[2 * units :]
        K = found[1 + 2 * units :]
        P = scratch(square)
        widths = scratch(units)
        counts = scratch(units)
        axes = scratch(table)
        sums = scratch(size)
        found[0] = math.nan
        for a in range(square):
            P[a], K[a] = X[a] / beta, math.inf
        volume = math.sqrt(_invert(P, units) * (2 * math.pi) ** units)
        for a in range(units):
            deviation, steepest = math.sqrt(X[a * units + a] / beta), 0.0
            for side in range(-3, 4):
                slope = _call(activation, given[a] + side * deviation, 1.0)[1]
                steepest = max(steepest, abs(slope * given[units + a]))
            # The 1 resolves the activation itself.
            widths[a] = 1 / math.sqrt(1 + beta * bend * steepest**2 + P[a * units + a])
        radius, spacing, shift = FIRST_RADIUS, FIRST_SPACING, 0.0
        for _ in range(MOST_GRIDS):
            nodes = 1
            for a in range(units):
                reach, step = radius * math.sqrt(X[a * units + a] / beta), spacing * widths[a]
                axis = axes[3 * room * a :]  # λ − t, the weight and the unit's output, by node
                counts[a] = line(axis, room, kinks, given[a], 1.0, reach, step)
                nodes *= counts[a]
                if not (counts[a] <= room and nodes <= MOST_NODES):
                    return
                for i in range(0, 3 * counts[a], 3):
                    axis[i + 2] = given[units + a] * _call(value_only, given[a] + axis[i], 1.0)[0]
            mass, lowest, farthest = add_up(axes, counts, P, label, radius, shift, sums)
            used, shift = shift, lowest
            if not math.isfinite(lowest):
                return
            if abs(lowest - used) > SAFE_EXPONENT:
                continue
            enough = math.sqrt(2 * (lowest + DEPTH))  # As V ≥ least, no node beyond it can count.
            if radius < enough and (radius < FAR_RADIUS or farthest > radius - 2 * FIRST_SPACING):
                radius = min(enough + 0.5, max(FAR_RADIUS, 1.5 * radius))
                continue
            # F and K are compared with those of the last grid, in units of the Gaussian's width.
            gap, spacing = 0.0, spacing / REFINEMENT
            for a in range(units):
                scale, F = math.sqrt(P[a * units + a]), sums[a] / mass / beta
                gap, found[1 + a] = max(gap, beta * abs(F - found[1 + a]) / scale), F
                for b in range(a * units, (a + 1) * units):
                    covariance = (sums[units + b] - sums[a] * sums[b % units] / mass) / mass
                    before, K[b] = K[b], (P[b] - covariance) / beta
                    other = math.sqrt(P[b % units * (units + 1)])
                    gap = max(gap, beta * abs(K[b] - before) / (scale * other))
            if gap <= AGREEMENT:
                found[0] = least + (used - math.log(mass / volume)) / beta
                return

    return respond


@cache
def compile_response(g: Potential, units: int, V: Potential | None, beta: float | None) -> Routine:
    """The response of K units. Kalman's rule has no V of its own, and descent has no β."""
    activation = kernel_of(g.value, g.slope).address
    if V is None:
        return compile_scalar(_kalman(activation, units))
    if beta is None:
        return compile_scalar(_descent(activation, units, kernel_of(V.value, V.slope).address))
    return compile_scalar(_tilted(activation, units, g, V, beta))
