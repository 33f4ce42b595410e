"""Averages over a fresh example of any teacher, as N → ∞.

A student's field is h = Ry/T + √D z, where T is the variance of y, and D = q − R²/T that of the
rest of h. D stands in for q because it keeps its digits when the student is nearly right.

The teacher's channel divides the examples into branches. An average is the sum over them, by their
shares, of a quadrature in one variable.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple, NoReturn

import numpy as np

from numerics.averages import quadrature
from numerics.averages.moments import has_energy
from numerics.averages.quadrature import PanelSums
from numerics.codegen import Kernel, bind, raise_failure
from numerics.core.checks import Floats
from numerics.model.any_teacher import AnyTeacher
from numerics.model.channel import Branch, Channel
from numerics.model.densities import Density, densities
from numerics.model.teacher import as_teacher
from theory import EffectivePotential
from theory.errors import ConvergenceError, InputError

TOLERANCE = 1e-9
NO_WIDTH, FEW_ON_KINK = 1e-40, 1e-8
"""An x that stands for 0, and the share of examples on a kink of V below which it may."""


class Averages(NamedTuple):
    """⟨E⟩, ⟨F⟩, ⟨F²⟩, ⟨tF⟩, ⟨σhF⟩, ⟨σyF⟩, ⟨σF⟩, ⟨K⟩, ⟨K²⟩ and ⟨1 − xK⟩, with K point by point.

    Where F jumps, ⟨−∂F/∂t⟩ is ``K + jump``. `signal` is ⟨σyF⟩ + R⟨−∂F/∂t⟩. The field h leaves
    out the intercept, and ⟨σF⟩ is NaN for a student that has none.
    """

    E: float
    F: float
    FF: float
    tF: float
    hF: float
    yF: float
    sigmaF: float
    signal: float
    K: float
    KK: float
    ratio: float
    jump: float


class Nodes(NamedTuple):
    """A quadrature rule adapted to E, in order of t, with E, F, K and 1 − xK at its nodes.

    ⟨g(t)⟩ is ``weight @ g(t)``. The other weights put a factor inside that average, as in
    `numerics.model.densities.FieldMoments`.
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


@dataclass(frozen=True, eq=False)
class Averager:
    """Averages of one kernel under one teacher. Call it with R, D, x and any intercept.

    Solvers use `means` and `rule`, whose variables keep more digits.

    Attributes:
        tolerance: Bounds a pessimistic estimate of each average's error, relative to the average of
            the integrand's absolute value. An integrand that is noisy or has many features may end
            at 100 times that.
        has_curvature: False for a kernel that gives no K.
        has_energy: False if ⟨E⟩ is infinite.

    Example:
        ``Averager.of(E, teacher)(0.8, 0.5, 0.5).FF`` is ⟨F²⟩ at R = 0.8, D = 0.5 and x = 0.5.
    """

    kernel: Kernel
    breakpoints: Floats
    teacher: AnyTeacher
    tolerance: float = TOLERANCE
    has_curvature: bool = True
    has_energy: bool = True
    channel: Channel = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "channel", as_teacher(self.teacher).channel)

    @classmethod
    def of(
        cls, E: EffectivePotential, teacher: AnyTeacher, *, tolerance: float = TOLERANCE
    ) -> "Averager":
        """The averages of an effective potential whose parameters are set."""
        kernel, points = bind(E), np.array(E.potential.breakpoints, dtype=float)
        return cls(kernel, points, teacher, tolerance, has_energy=has_energy(E, teacher))

    def __call__(self, R: float, D: float, x: float, intercept: float | None = None) -> Averages:
        excess, intercept = self._shifted(R, intercept)
        mean, baseline = self.means(excess, D, x, intercept), self.channel.baseline
        deviation = math.sqrt(self.teacher.modes.variance)
        signal = mean.signal + baseline * (mean.K + mean.jump)
        return mean._replace(
            hF=mean.hF + baseline * mean.yF, yF=deviation * mean.yF, signal=deviation * signal
        )

    def nodes(self, R: float, D: float, x: float, intercept: float | None = None) -> Nodes:
        """The rule that a call with the same arguments uses."""
        excess, intercept = self._shifted(R, intercept)
        return self.rule(excess, D, x, intercept)

    def density(self, t: Floats, R: float, D: float, intercept: float | None = None) -> Floats:
        """The density of a fresh example's stability, for a student other than w = 0."""
        excess, intercept = self._shifted(R, intercept)
        parts = [
            share * densities(found.law, (np.ravel(t) - found.shift) / found.scale) / found.scale
            for _, share, found in self._branches(excess, D, intercept)
        ]
        return np.sum(parts, axis=0).reshape(np.shape(t))

    def _shifted(self, R: float, intercept: float | None) -> tuple[float, float | None]:
        """A student's excess, and its intercept less the teacher's mean output."""
        excess = R / math.sqrt(self.teacher.modes.variance) - self.channel.baseline
        return excess, None if intercept is None else intercept - self.channel.offset

    def means(self, excess: float, D: float, x: float, intercept: float | None = None) -> Averages:
        """The averages for a student as `Channel` takes it, with y/√T and h − baseline·y/√T."""
        signs, shares, laws = zip(*self._branches(excess, D, intercept), strict=True)
        parts = [self._over(law, x)[0] for law in laws]
        sums = parts[0] if len(parts) == 1 else PanelSums(*np.dot(shares, parts).tolist())
        force = math.nan
        if intercept is not None:
            force = float(np.multiply(signs, shares) @ [part.F for part in parts])
        length, yF = math.hypot(excess, math.sqrt(D)), sums.signal
        if length:
            yF = (excess * sums.along + D / length * sums.signal) / length
        energy, hF = sums.E if self.has_energy else math.inf, length * sums.along
        return Averages(energy, sums.F, sums.FF, sums.tF, hF, yF, force, *sums[-5:])

    def rule(self, excess: float, D: float, x: float, intercept: float | None = None) -> Nodes:
        """The rule that `means` uses."""
        branches = self._branches(excess, D, intercept)
        parts = [self._over(branch.density, x, with_nodes=True)[1] for branch in branches]
        if len(parts) == 1:
            return Nodes(*parts[0])
        for branch, part in zip(branches, parts, strict=True):
            part[Nodes._fields.index("weight") :] *= branch.share
        nodes = np.hstack(parts)
        return Nodes(*nodes.take(np.argsort(Nodes(*nodes).t), axis=1))

    def _branches(self, excess: float, D: float, intercept: float | None) -> list[Branch]:
        if not (math.isfinite(excess) and 0 <= D < math.inf):
            raise InputError(f"R and D must be finite, with D ≥ 0, not {excess} and {D}.")
        # Compiled code would be compiled again for any other type of number.
        intercept = None if intercept is None else float(intercept)
        return self.channel.branches(float(excess), float(D), intercept)

    def _over(
        self, law: Density, x: float, *, with_nodes: bool = False
    ) -> tuple[PanelSums, Floats]:
        """The sums over one branch, and if wanted the nodes."""
        if not 0 < x < math.inf:
            raise InputError(f"x must be finite and positive, not {x}.")
        options = self.breakpoints, self.has_curvature, self.has_energy, self.tolerance
        integrand = quadrature.Integrand(self.kernel, float(x), *options)
        status, t, sums, nodes = quadrature.solve(integrand, law, with_nodes)
        if status == quadrature.EXHAUSTED and self.has_curvature:
            # F crosses a kink of V within a range of t that is as short as x. Where rounding blurs
            # that range, so few examples fall in it that it is the jump which x → 0 leaves.
            found, _, limit, at = quadrature.solve(integrand._replace(x=NO_WIDTH), law, with_nodes)
            if found == quadrature.CONVERGED and 0 < x * limit.jump < FEW_ON_KINK:
                return limit, at
        if status != quadrature.CONVERGED:
            raise_unconverged(status, self.kernel, t, x)
        return sums, nodes


def raise_unconverged(status: int, kernel: Kernel, t: float, x: float) -> NoReturn:
    """Raise the error for a status of the quadrature that arose at t."""
    if status == quadrature.KERNEL_FAILED:
        raise_failure(kernel, t, x)
    raise ConvergenceError(
        f"The average over stabilities does not converge near t = {t:g}, at x = {x:g}. The "
        "modulation F is too rough there, or F² has no finite mean. Smooth the potential, or "
        "lower β."
    )
