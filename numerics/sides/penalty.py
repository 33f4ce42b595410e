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

from numerics.averages.kernel_integrals import Loss, kernel_rule
from numerics.backends.scalar import for_python
from numerics.codegen import Kernel, bind, evaluate_many
from numerics.codegen.equations import of_system
from numerics.core.checks import Floats
from numerics.core.quadrature_rules import (
    NORMAL_FACTOR,
    ORDER,
    POINTS,
    WEIGHTS,
    gauss_points,
    runs_within,
)
from numerics.functions.programs import values_of
from numerics.model.branches import NORMAL_CUTS, Branches
from numerics.model.laws import Mixture, Normal, Part, parts_of
from numerics.model.modes import Modes
from numerics.model.noise import Noise
from numerics.sides.prior import prior_denoiser, smoothed_prior
from theory import EffectivePotential, Potential
from theory.macroscopic import sides
from theory.macroscopic.system import System
from theory.potential.function import rises

ROUNDING = 1e-14
"""A weight on a kink that is smaller than this share of its t′ is exactly zero."""
ON_CORNER, AT_REST = 1e-6, 1e-10
"""A weight that does not respond is held by a corner within this share of its t′, or this near."""
FARTHEST_KINK = 12.0
"""The range reaches past a kink within this many deviations, since all weights may lie on it."""
TOLERANCE = 1e-7
"""For the pessimistic estimate of a quadrature's error. The means keep ten digits."""
LEAST_DEVIATION = 1e-12
"""Such a law needs a noise above zero."""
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
    has the mean w and the variance c/β, and adds `free_energy` to the whole. `cost` is
    that without the terms that grow with the number of examples.
    """

    share: Floats
    s: Floats
    truth: Floats
    truth_variance: Floats
    w: Floats
    c: Floats
    free_energy: Floats
    cost: Floats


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
    beta: float
    has_curvature: bool = True

    def kinks(self, x: Floats) -> Floats:
        """Those t′, on a line for each x′."""
        return self.positions + x[:, None] * self.slopes

    def at(self, x: Floats) -> Loss:
        """The same at one x′ for each branch."""
        blur = math.sqrt(x.min() / self.beta)
        given = self.kernel, x, self.kinks(x), self.has_curvature
        return Loss(*given, blur=blur, is_quadratic=self.is_quadratic, needs_ratio=True)


class _End(NamedTuple):
    """An end of an interval of a standard normal z. `tail` is the mass further from zero."""

    z: float
    tail: float
    density: float


def _end_at(z: float) -> _End:
    return _End(z, math.erfc(abs(z) * 0.5**0.5) / 2, NORMAL_FACTOR * math.exp(-z * z / 2))


def _normal_between(low: _End, high: _End) -> tuple[float, float, float]:
    """The probability of an interval of a standard normal z, and the mean and deviation there."""
    if high.z - low.z < NARROW:
        centre, half = (low.z + high.z) / 2, (high.z - low.z) / 2
        mass, first, second = 0.0, 0.0, 0.0
        for i in range(ORDER):
            u = POINTS[i]
            term = WEIGHTS[i] * NORMAL_FACTOR * math.exp(-((centre + half * u) ** 2) / 2)
            mass, first, second = mass + term, first + term * u, second + term * u * u
        mean = first / mass
        return half * mass, centre + half * mean, half * math.sqrt(second / mass - mean * mean)
    mass = 1 - low.tail - high.tail if low.z < 0 < high.z else abs(low.tail - high.tail)
    mean = (low.density - high.density) / mass
    square = 1 + (low.z * low.density - high.z * high.density) / mass
    return mass, mean, math.sqrt(square - mean**2)


def _write_exact_rule(rows: int, kinks: int, places: Floats, z: Floats, weights: Floats) -> float:
    """Two nodes between each pair of kinks, which are exact where E is a parabola.

    This is scalar code. Each of the `rows` has so many `kinks`, whose `places` are values of z.
    """
    for row in range(rows):
        low = _End(-NO_MASS, 0.0, 0.0)
        for kink in range(kinks + 1):
            place = places[row * kinks + kink] if kink < kinks else NO_MASS
            if kink == kinks or (low.z < place and abs(place) < FARTHEST_KINK):
                high = _end_at(place) if kink < kinks else _End(NO_MASS, 0.0, 0.0)
                mass, mean, deviation = _normal_between(low, high)
                node, low = 2 * (row * (kinks + 1) + kink), high
                z[node], z[node + 1] = mean - deviation, mean + deviation
                weights[node] = weights[node + 1] = mass / 2
    return 0.0


def _standard_normal(rows: np.ndarray, z: Floats, with_squares: bool) -> Floats:
    """The law of `Branches` on which z is standard normal, and stands in the place of f₁."""
    moments = np.zeros((6, *z.shape))
    moments[0] = NORMAL_FACTOR * np.exp(-z * z / 2)
    moments[1] = z * moments[0]
    return moments


@np.errstate(divide="ignore", invalid="ignore")  # Without noise or signal, t′ has no width.
def _over_normals(penalty: _Penalty, fields: Fields, groups: _Normals) -> _Rule:
    """The rule for the groups on which w*, and so t′, is normal."""
    pull, deviation, x = (each[groups.mode] for each in fields)
    centre, width = pull * groups.mean, np.hypot(pull * groups.deviation, deviation)
    kinks = penalty.kinks(x)
    places = (kinks - centre[:, None]) / width[:, None]
    if penalty.is_quadratic:
        z, weight = np.zeros((2, x.size, 2 * kinks.shape[1] + 2))
        for_python(_write_exact_rule)(*kinks.shape, places, z, weight)
        used = np.flatnonzero(weight != 0)
        group, jump = used // weight.shape[1], np.zeros(x.size)
        z, weight = z.take(used), weight.take(used)
        t = centre[group] + width[group] * z
        E, slope, _, ratio = evaluate_many(penalty.kernel, t, x[group])
        F = -slope
    else:
        cuts = NORMAL_CUTS.repeat(x.size, axis=0)
        reach = np.abs(places).max(axis=1, where=np.abs(places) < FARTHEST_KINK, initial=0.0) + 3
        cuts[:, -1] = np.maximum(cuts[:, -1], reach)
        cuts[:, 0] = -cuts[:, -1]
        branches = Branches(_standard_normal, cuts, width, centre, size=x.size)
        at, group, jump, _ = kernel_rule(penalty.at(x), branches, TOLERANCE)
        t, E, F, ratio, weight = at.t, at.E, at.F, at.ratio, at.weight
        z = np.nan_to_num(at.along / weight)
    # Given t′, the teacher's weight is normal again.
    share = np.where(width > 0, groups.deviation / width, 0.0)
    variance = np.where(width > 0, share * deviation, groups.deviation) ** 2
    truth = groups.mean[group] + (share * groups.deviation * pull)[group] * z
    where = groups.share[group] * weight, groups.s[group], truth, variance[group]
    return _Rule(*where, t, x[group], E, F, ratio, jump[group])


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
    slopes = values_of(U.slope, beside)
    finite = np.isfinite(slopes)
    is_quadratic = penalty.beta is sp.oo and U.is_piecewise_quadratic and U.is_convex
    kinks = np.repeat(points, 2)[finite], slopes[finite]
    compiled = _Penalty(bind(penalty), *kinks, is_quadratic, float(penalty.beta))
    return compiled, np.array(corners_of(U) if penalty.beta is sp.oo else [])


class PenaltyDenoiser:
    """Call it with the `Fields` on each of its `spectrum`, in which like modes are joined."""

    def __init__(self, system: System, penalty: Any, beta: Any, modes: Modes) -> None:
        self.modes, self.beta = modes, float(beta)
        self.penalty, self.corners = self._compile(penalty, beta)
        self.spectrum, self.shares, _ = _fewer_modes(modes)
        self.normals, self.other_share, self.other_law = _split_law(modes)
        self._denoise = of_system(sides.denoiser, system, "tprime xprime E_U F_U ratio beta")
        self._last: tuple[list[bytes], _Rule, WeightNodes] | None = None

    def _compile(self, U: Any, beta: Any) -> tuple[_Penalty, Floats]:
        return _compiled(U.effective(beta))

    def __call__(self, fields: Fields) -> WeightNodes:
        return self._solved(fields)[1]

    def _solved(self, fields: Fields) -> tuple[_Rule, WeightNodes]:
        """The last are kept, since a solver ends on fields that its caller asks about next."""
        key = [each.tobytes() for each in fields]
        if not (self._last and self._last[0] == key):
            at = self._rule(fields)
            w, *rest = self._denoise(at.t, at.x, at.E, at.F, at.ratio - at.x * at.jump, self.beta)
            w[(at.ratio == 0) & (abs(w) < ROUNDING * abs(at.t))] = 0.0
            nodes = WeightNodes(at.share, at.s, at.truth, at.truth_variance, w, *rest)
            self._last = key, at, nodes
        return self._last[1:]

    def has_jump(self, fields: Fields) -> bool:
        """Whether a weight jumps as its field grows, which needs a U that is not convex."""
        at, _ = self._solved(fields)
        return not self.penalty.is_quadratic and bool((at.s * at.jump).any())

    def support(self, fields: Fields) -> float:
        """The share of weights that no corner of U holds."""
        at, nodes = self._solved(fields)
        gaps = abs(nodes.w - self.corners[:, None])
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
        if self.other_law and not fields.pull.any():  # Then only two moments of w* matter.
            return self.with_normal_weights()._rule(fields)
        rules = [_over_normals(self.penalty, fields, self.normals)] if self.normals.s.size else []
        rules += [self._over_other_law(self.other_law, fields)] if self.other_law else []
        return _Rule(*np.hstack(rules)) if len(rules) > 1 else rules[0]

    def _over_other_law(self, law: Noise, fields: Fields) -> _Rule:
        """The rule for the parts of the law of w* that are not normal."""
        deviations, loss = np.maximum(fields.deviation, LEAST_DEVIATION), self.penalty.at(fields.x)
        branches = Branches.of_sum(law.law, fields.pull, deviations)
        at, mode, jump, _ = kernel_rule(loss, branches, TOLERANCE)
        weight = np.where(at.weight > 0, at.weight, 1.0)
        truth, share = at.along / weight, self.other_share * self.shares[mode] * at.weight
        variance = at.along_along / weight - truth**2
        if (is_sharp := deviations < abs(fields.pull) * law.size).any():
            # That difference would lose its digits. Given t′, w* varies exactly as the noise does.
            blur = np.divide(deviations, fields.pull, where=is_sharp, out=np.zeros(is_sharp.size))
            of_noise = at.across_across / weight - (at.tilt / weight) ** 2
            variance = np.where(is_sharp[mode], blur[mode] ** 2 * of_noise, variance)
        where = share, self.spectrum[mode], truth, variance
        return _Rule(*where, at.t, fields.x[mode], at.E, at.F, at.ratio, jump[mode])


class PriorDenoiser(PenaltyDenoiser):
    """The same for a law, whose `Fields` are to be taken with its own `ridge`."""

    def _compile(self, law: Mixture, beta: Any) -> tuple[_Penalty, Floats]:
        (kernel, self.ridge), self._moments = smoothed_prior(law, beta), prior_denoiser(law, beta)
        # The mean weight bends at each atom and at each end of a part, and steps between atoms.
        ends = np.unique([part.law.support() for part in parts_of(law)])
        ends = ends[np.isfinite(ends)]
        points = np.append(ends, (ends[:-1] + ends[1:]) / 2)
        kinks = points, -self.ridge * points
        return _Penalty(kernel, *kinks, False, float(beta), has_curvature=False), np.empty(0)

    def has_jump(self, fields: Fields) -> bool:
        """At a finite β, the mean weight is smooth."""
        return False

    def support(self, fields: Fields) -> float:
        """The mean probability that a weight is not zero."""
        at, _ = self._solved(fields)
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
def _split_law(modes: Modes) -> tuple[_Normals, float, Noise | None]:
    """The normal parts of the law of w*, and the share and the tables of all the others."""
    parts = modes.law or [Part(1.0, Normal(0.0, 1.0))]
    others = [part for part in parts if not isinstance(part.law, Normal)]
    total = sum(part.share for part in others)
    scaled = [Part(share / total, law) for share, law in others]
    return _groups(modes, parts), total, Noise(scaled) if others else None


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
