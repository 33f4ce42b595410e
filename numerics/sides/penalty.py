"""The denoiser of a penalty U: each weight's mean and variance, at the nodes of a rule for [·].

A weight sees U at t′ = pull·w* + noise and at x′, as an example sees V at t and x. So the rule
comes from the quadrature that serves an example, with U's effective potential in place of V's.
A prior p is the penalty −ln p/β.
"""

import math
from collections.abc import Callable
from copy import copy
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from numpy.polynomial import Chebyshev

from numerics.averages import quadrature
from numerics.averages.averager import TOLERANCE, Nodes, raise_unconverged
from numerics.averages.quadrature import CONVERGED, NODE, NODES, WEIGHTS, Integrand, inner
from numerics.codegen import Kernel, bind, compile_kernel, evaluate, evaluate_many
from numerics.codegen.equations import of_system
from numerics.core.caching import cached_jit
from numerics.core.checks import Floats
from numerics.core.quadrature_rules import NORMAL_FACTOR, gauss_points, runs_within
from numerics.model.densities import REACH, ClosedFormLabels, Density
from numerics.model.laws import Mixture, Normal, Part, parts_of
from numerics.model.modes import Modes
from numerics.model.noise import Features
from numerics.model.outputs import LinearOutputs
from numerics.sides.prior import prior_denoiser, smoothed_prior
from theory import EffectivePotential, Potential, symbols
from theory.macroscopic import sides
from theory.macroscopic.system import System
from theory.potential.function import rises

ROUNDING = 1e-14
"""A weight on a kink that is smaller than this share of its t′ is exactly zero."""
ON_CORNER, AT_REST = 1e-6, 1e-10
"""A weight that does not respond is held by a corner within this share of its t′, or this near."""
FARTHEST_KINK = 12.0
"""The range reaches past a kink within this many deviations, since all weights may lie on it."""
LAW_TOLERANCE = 1e-7
"""For the pessimistic estimate of the error over a tabulated law. The means keep ten digits."""
LEAST_DEVIATION, LEAST_PULL = 1e-12, 1e-7
"""Such a law needs a noise and a signal above zero. The second is a share of the first."""
NARROW = 0.05
"""Over fewer deviations than this, the closed form of a normal variance would cancel."""
NO_MASS = 20.0
"""The deviations that stand for the far ends of a normal law."""
BESIDE = 1e-12
"""The distance from a kink of U at which its slopes are taken."""
BIN_WIDTH, BIN_ORDER = 2.0, 8
"""A Gauss rule of this order stands for the modes within this range of ln s, to about 10⁻⁹."""
FIT_TOLERANCE = 1e-10
"""Within this relative error, the teacher's weights count as a smooth function of ln s."""


class Fields(NamedTuple):
    """On each mode a weight has t′ = pull·w* + deviation·z, at x′ = `x`."""

    pull: Floats
    deviation: Floats
    x: Floats


class WeightNodes(NamedTuple):
    """A rule for [·]. Each node has a `share` of the weights, on a mode with the eigenvalue s.

    There the teacher's weight has the mean `truth` and the variance `truth_variance`. The student's
    has the mean w and the variance c/β, and adds `free_energy` to the whole.
    """

    share: Floats
    s: Floats
    truth: Floats
    truth_variance: Floats
    w: Floats
    c: Floats
    free_energy: Floats


class _Rule(NamedTuple):
    """The same nodes, with U's effective potential. `jump` is the mode's part of ⟨K⟩ in jumps."""

    share: Floats
    s: Floats
    truth: Floats
    truth_variance: Floats
    t: Floats
    x: Floats
    E: Floats
    F: Floats
    ratio: Floats
    jump: Floats


RULE_ROWS = len(_Rule._fields)


class _Normals(NamedTuple):
    """Groups of weights that share a mode, and on which w* is normal or exact."""

    mode: np.ndarray
    share: Floats
    s: Floats
    mean: Floats
    deviation: Floats


class _Penalty(NamedTuple):
    """At β = ∞, a weight reaches a kink at t′ = position + x′·slope, for either side's slope.

    `is_quadratic` says that E is a parabola between those t′, as for L1 or a box.
    """

    kernel: Kernel
    positions: Floats
    slopes: Floats
    is_quadratic: bool
    has_curvature: bool = True


@inner
def _normal_between(low: float, high: float) -> tuple[float, float, float]:
    """The probability of an interval of a standard normal z, and the mean and deviation there."""
    if high - low < NARROW:
        centre, half, mass, first, second = (low + high) / 2, (high - low) / 2, 0.0, 0.0, 0.0
        for i in range(NODES.size):
            term = WEIGHTS[i] * NORMAL_FACTOR * math.exp(-((centre + half * NODES[i]) ** 2) / 2)
            mass, first, second = (
                mass + term,
                first + term * NODES[i],
                second + term * NODES[i] ** 2,
            )
        mean = first / mass
        return half * mass, centre + half * mean, half * math.sqrt(second / mass - mean * mean)
    side = math.copysign(0.5**0.5, low + high)  # The tail's own side keeps the digits.
    mass = abs(math.erfc(side * low) - math.erfc(side * high)) / 2
    first, last = math.exp(-low * low / 2), math.exp(-high * high / 2)
    mean = NORMAL_FACTOR * (first - last) / mass
    return mass, mean, math.sqrt(1 + NORMAL_FACTOR * (low * first - high * last) / mass - mean**2)


@inner
def _exact_rule(
    kernel: Kernel, x: float, kinks: Floats, density: Density, nodes: np.ndarray
) -> int:
    """Two nodes between each pair of kinks, which are exact where E is a parabola. Count them."""
    count, low = 0, -NO_MASS
    for k in range(kinks.size + 1):
        high = NO_MASS
        if k < kinks.size and abs(kinks[k] - density.shift) < FARTHEST_KINK * density.scale:
            high = (kinks[k] - density.shift) / density.scale
        elif k < kinks.size:
            continue
        mass, mean, deviation = _normal_between(low, high)
        for z in (mean - deviation, mean + deviation):
            node, count = nodes[count], count + 1
            node.E, slope, _, node.ratio = evaluate(kernel, density.shift + density.scale * z, x)
            node.z, node.F, node.rule, node.density = z, -slope, 0.5, mass
        low = high
    return count


@cached_jit(error_model="numpy")
def _over_normals(
    penalty: _Penalty, normal: Density, fields: Fields, groups: _Normals
) -> tuple[int, float, float, Floats]:
    """Return a status, the t′ and x′ at which it arose, and the rows of a `_Rule`."""
    room, kinks = quadrature.make_room(), np.empty(penalty.positions.size)
    exact = np.empty(2 * kinks.size + 2, NODE)
    rule, count = np.empty((RULE_ROWS, exact.size * groups.mode.size)), 0
    for group, mode in enumerate(groups.mode):
        pull, deviation, x = fields.pull[mode], fields.deviation[mode], fields.x[mode]
        mean, scatter, jump = groups.mean[group], groups.deviation[group], 0.0
        centre, width = pull * mean, math.hypot(pull * scatter, deviation)
        low, high = normal.low, normal.high
        for k in range(kinks.size):
            kinks[k] = penalty.positions[k] + x * penalty.slopes[k]
            if abs(kinks[k] - centre) < FARTHEST_KINK * width:
                z = (kinks[k] - centre) / width
                low, high = min(low, z - 3), max(high, z + 3)
        density = Density(normal.law, width, low, high, normal.features, centre)
        if penalty.is_quadratic:
            nodes = exact[: _exact_rule(penalty.kernel, x, kinks, density, exact)]
        else:
            integrand = Integrand(penalty.kernel, x, kinks, penalty.has_curvature, True, TOLERANCE)
            status, culprit, panels = quadrature.adapt(integrand, density, room)
            if status != CONVERGED:
                return status, centre + width * room.panels[culprit, 0].z, x, rule
            nodes = room.panels[room.order[:panels]].ravel()
            jump = quadrature.integrate(x, density, room.panels, room.order[:panels]).jump
        if count + nodes.size > rule.shape[1]:
            earlier, rule = rule, np.empty((RULE_ROWS, 2 * (count + nodes.size)))
            for row in range(RULE_ROWS):
                for column in range(count):
                    rule[row, column] = earlier[row, column]
        # Given t′, the teacher's weight is normal again.
        slope = scatter**2 * pull / width if width else 0.0
        variance = (scatter * deviation / width) ** 2 if width else scatter**2
        for node in nodes:
            share, t = groups.share[group] * node.rule * node.density, centre + width * node.z
            where = share, groups.s[group], mean + slope * node.z, variance
            for row, value in enumerate((*where, t, x, node.E, node.F, node.ratio, jump)):
                rule[row, count] = value
            count += 1
    return CONVERGED, 0.0, 0.0, rule[:, :count]


def corners_of(U: Potential) -> list[float]:
    """The kinks, jumps and walls of U: its breakpoints, but for those where it is smooth."""
    return [
        float(pair[0].upper)
        for pair in pairwise(U.pieces)
        if any(piece.is_wall for piece in pair) or any(rises(pair, 0)) or any(rises(pair, 1))
    ]


@lru_cache
def _compiled(penalty: EffectivePotential) -> tuple[_Penalty, Floats]:
    """The penalty as the quadrature takes it, and the corners of U."""
    U = penalty.potential
    points = np.array(U.breakpoints, dtype=float)
    beside = np.ravel(points[:, None] + np.outer(BESIDE * (1 + abs(points)), [-1, 1]))
    pair = symbols.lam, symbols.x
    slopes = evaluate_many(compile_kernel([U.slope], pair), beside, np.ones(beside.size))[0]
    finite = np.isfinite(slopes)
    is_quadratic = penalty.beta is sp.oo and U.is_convex
    is_quadratic &= all(p.is_wall or p.is_quadratic for p in U.pieces)
    compiled = _Penalty(bind(penalty), np.repeat(points, 2)[finite], slopes[finite], is_quadratic)
    return compiled, np.array(corners_of(U) if penalty.beta is sp.oo else [])


@lru_cache
def _standard_normal() -> Density:
    """Labels that ignore the field leave z standard normal."""
    law = ClosedFormLabels(compile_kernel([sp.S.One], (symbols.lam, symbols.x)), 0.0, 1.0, 1.0, 0.0)
    return Density(law, 1.0, -REACH, REACH, Features(np.zeros(1), np.ones(1)))


class PenaltyDenoiser:
    """Call it with the `Fields` on each of its `spectrum`, in which like modes are joined."""

    def __init__(self, system: System, penalty: Any, beta: Any, modes: Modes) -> None:
        self.modes, self.beta, self.normal = modes, float(beta), _standard_normal()
        self.penalty, self.corners = self._compile(penalty, beta)
        self.spectrum, self.shares, _ = _fewer_modes(modes)
        self.normals, self.other_share, self.other_law = _split_law(modes)
        self._denoise = of_system(sides.denoiser, system, "tprime xprime E_U F_U ratio beta")
        self._last: tuple[Floats, _Rule] | None = None

    def _compile(self, U: Any, beta: Any) -> tuple[_Penalty, Floats]:
        return _compiled(U.effective(beta))

    def __call__(self, fields: Fields) -> WeightNodes:
        at = self._rule(fields)
        w, c, energy = self._denoise(at.t, at.x, at.E, at.F, at.ratio - at.x * at.jump, self.beta)
        w[(at.ratio == 0) & (abs(w) < ROUNDING * abs(at.t))] = 0.0
        return WeightNodes(at.share, at.s, at.truth, at.truth_variance, w, c, energy)

    def has_jump(self, fields: Fields) -> bool:
        """Whether a weight jumps as its field grows, which needs a U that is not convex."""
        at = self._rule(fields)
        return not self.penalty.is_quadratic and bool((at.s * at.jump).any())

    def support(self, fields: Fields) -> float:
        """The share of weights that no corner of U holds."""
        at, w = self._rule(fields), self(fields).w
        gaps = abs(w - self.corners[:, None])
        is_pressed = (at.ratio == 0) & (
            gaps <= ON_CORNER * (abs(at.t) + abs(self.corners[:, None]))
        )
        # A weight that feels no force can touch a wall without pressing on it.
        is_resting = (abs(at.t) < AT_REST) & (gaps < AT_REST) & (at.s * fields.deviation.max() == 0)
        return float(np.average(~(is_pressed | is_resting).any(axis=0), weights=at.share))

    def support_of_multiple(self, factor: float) -> float:
        """The share of all weights that are on varied modes, and off the corners at factor·w*."""
        if not factor:
            return self.modes.rank * (0 not in self.corners)
        groups = self.normals
        on_corner = np.isclose(factor * groups.mean, self.corners[:, None], 0, AT_REST).any(axis=0)
        return self.modes.rank - groups.share @ (
            on_corner & (groups.deviation == 0) & (groups.s > 0)
        )

    def with_normal_weights(self) -> "PenaltyDenoiser":
        """The same for a normal law of w* with its two moments."""
        simpler, law = copy(self), self.modes.weight_law
        normal = Part(1.0, Normal(law.mean, math.sqrt(law.variance)))
        simpler.normals, simpler.other_law = _groups(self.modes, [normal]), None
        simpler._last = None
        return simpler

    def _rule(self, fields: Fields) -> _Rule:
        """The last rule is kept, since a solver ends on fields that its caller asks about next."""
        if self._last and np.array_equal(self._last[0], fields):
            return self._last[1]
        status, t, x, rows = _over_normals(self.penalty, self.normal, fields, self.normals)
        if status != CONVERGED:
            raise_unconverged(status, self.penalty.kernel, t, x)
        if self.other_law:
            rows = np.hstack([rows, self._over_other_law(self.other_law, fields)])
        self._last = np.array(fields), _Rule(*rows)
        return self._last[1]

    def _over_other_law(self, law: LinearOutputs, fields: Fields) -> Floats:
        """The rows of a `_Rule` for the parts of the law of w* that are not normal.

        That law is held as the noise of an output that is zero. The residual of such an output is
        blur·f₁ − w*, which is −t′/pull.
        """
        deviations = np.maximum(fields.deviation, LEAST_DEVIATION)
        pulls = np.copysign(np.maximum(abs(fields.pull), LEAST_PULL * deviations), fields.pull)
        blurs, parts, jumps = deviations / abs(pulls), [], []
        for pull, blur, x in zip(pulls.tolist(), blurs.tolist(), fields.x.tolist(), strict=True):
            density, kinks = (
                law.density(0.0, blur**2),
                self.penalty.positions + x * self.penalty.slopes,
            )
            options = self.penalty.has_curvature, True, LAW_TOLERANCE
            integrand = Integrand(self.penalty.kernel, x, kinks, *options)
            density = density._replace(scale=-pull * density.scale)
            status, t, sums, columns = quadrature.solve(integrand, density, True)
            if status != CONVERGED:
                raise_unconverged(status, self.penalty.kernel, t, x)
            parts.append(columns)
            jumps.append(sums.jump)
        at = Nodes(*np.hstack(parts))
        of_modes = [self.other_share * self.shares, self.spectrum, pulls, blurs, fields.x, jumps]
        share, s, pull, blur, xs, jump = np.repeat(
            np.array(of_modes), [p.shape[1] for p in parts], axis=1
        )
        weight = np.where(at.weight > 0, at.weight, 1.0)
        along = at.along / weight
        truth = at.t / pull + blur * along, blur**2 * (at.along_along / weight - along**2)
        return np.array([share * at.weight, s, *truth, at.t, xs, at.E, at.F, at.ratio, jump])


class PriorDenoiser(PenaltyDenoiser):
    """The same for a law, whose `Fields` are to be taken with its own `ridge`."""

    def _compile(self, law: Mixture, beta: Any) -> tuple[_Penalty, Floats]:
        (kernel, self.ridge), self._moments = smoothed_prior(law, beta), prior_denoiser(law, beta)
        # The mean weight bends at each atom and at each end of a part, and steps between atoms.
        ends = np.unique([part.law.support() for part in parts_of(law)])
        ends = ends[np.isfinite(ends)]
        points = np.append(ends, (ends[:-1] + ends[1:]) / 2)
        return _Penalty(kernel, points, -self.ridge * points, False, False), np.empty(0)

    def has_jump(self, fields: Fields) -> bool:
        """At a finite β, the mean weight is smooth."""
        return False

    def support(self, fields: Fields) -> float:
        """The mean probability that a weight is not zero."""
        at = self._rule(fields)
        nonzero = evaluate_many(self._moments, at.t / at.x, 1 / at.x - self.ridge)[3]
        return float(np.average(nonzero, weights=at.share))


def _groups(modes: Modes, law: list[Part]) -> _Normals:
    """Each normal part of the law of w* on each mode, or the teacher's own weights."""
    spectrum, shares, weights = _fewer_modes(modes)
    places = np.arange(spectrum.size)
    if modes.weights is not None:
        return _Normals(places, shares, spectrum, weights, np.zeros(spectrum.size))
    parts = np.reshape([(share, *part) for share, part in law if isinstance(part, Normal)], (-1, 3))
    share, mean, deviation = np.repeat(parts.T, spectrum.size, axis=1).copy()
    places = np.tile(places, len(parts))
    return _Normals(places, share * shares[places], spectrum[places], mean, deviation)


@lru_cache
def _split_law(modes: Modes) -> tuple[_Normals, float, LinearOutputs | None]:
    """The normal parts of the law of w*, and the share and the tables of all the others."""
    parts = modes.law or [Part(1.0, Normal(0.0, 1.0))]
    others = [part for part in parts if not isinstance(part.law, Normal)]
    total = sum(part.share for part in others)
    scaled = [Part(share / total, law) for share, law in others]
    return _groups(modes, parts), total, LinearOutputs(sp.S.Zero, scaled, 1.0) if others else None


@lru_cache
def _fewer_modes(modes: Modes) -> tuple[Floats, Floats, Floats]:
    """Eigenvalues, their shares and the teacher's weights, with the same means as all modes.

    A mode's means are smooth in ln s and in w*. So modes can share a Gauss rule where w* is random,
    or takes few values, or is itself a smooth function of ln s.
    """
    spectrum, share = modes.spectrum, 1 / modes.spectrum.size
    weights = np.zeros(spectrum.size) if modes.weights is None else modes.weights
    varied = spectrum > 0
    found = [(spectrum[~varied], np.full((~varied).sum(), share), weights[~varied])]
    logs, weights = np.log(spectrum[varied]), weights[varied]

    def add(chosen: np.ndarray, weight_at: Callable[[Floats], Floats]) -> None:
        nodes, shares = gauss_points(logs[chosen], np.full(len(chosen), share), BIN_ORDER)
        found.append((np.exp(nodes), shares, weight_at(nodes)))

    for run in runs_within(logs, BIN_WIDTH):
        values, owners = np.unique(weights[run], return_inverse=True)
        if min(len(values), len(np.unique(logs[run]))) > 4 * BIN_ORDER:
            fit = Chebyshev.fit(logs[run], weights[run], 2 * BIN_ORDER)
            if np.allclose(fit(logs[run]), weights[run], rtol=FIT_TOLERANCE, atol=0):
                growth = np.log(abs(values).max() / abs(values).min())
                for part in runs_within(logs[run], BIN_WIDTH / (1 + growth)):
                    add(run[part], fit)
                continue
        for index, value in enumerate(values):
            add(run[owners == index], partial(np.full_like, fill_value=value))
    spectrum, shares, weights = map(np.concatenate, zip(*found, strict=True))
    return spectrum, shares, weights
