"""Averages over a fresh example of any teacher, as N → ∞.

A student's field is h = Ry/T + √D z, where T is the variance of y, and D = q − R²/T that of the
rest of h. D stands in for q because it keeps its digits when the student is nearly right.

The teacher's channel divides the examples into branches. An average is the sum over them of a
quadrature in one variable t: the margin, the residual, or for a loss of (h, label) the field h.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from numerics.averages import integrals
from numerics.averages.integrals import TOLERANCE
from numerics.averages.kernel_integrals import NO_SIZES, KernelIntegrals, Loss, Nodes, kernel_rule
from numerics.averages.losses import Shape, has_energy, shape_of
from numerics.codegen import Kernel, bind
from numerics.core.checks import Floats
from numerics.model.any_teacher import AnyTeacher
from numerics.model.branches import Branches, Examples
from numerics.model.smoothing import per_panel
from numerics.model.teacher import as_teacher
from theory import EffectivePotential, Potential
from theory.errors import InputError, UnsupportedError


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


@dataclass(eq=False)
class Averager:
    """Averages of one kernel under one teacher. Call it with R, D, x and any intercept.

    Solvers use `means` and `rule`, whose variables keep more digits.

    Attributes:
        tolerance: Bounds a pessimistic estimate of each average's error, relative to the average of
            the integrand's absolute value. An integrand that is noisy or has many features may end
            at 100 times that.
        has_curvature: False for a kernel that gives no K.
        has_energy: False if ⟨E⟩ is infinite.
        shape: What is known of the loss. None means a loss in λ with these `breakpoints`.
        beta: The β at which the kernel rounds the loss's kinks.

    Example:
        ``Averager.of(E, teacher)(0.8, 0.5, 0.5).FF`` is ⟨F²⟩ at R = 0.8, D = 0.5 and x = 0.5.
    """

    kernel: Kernel
    breakpoints: Floats
    teacher: AnyTeacher
    tolerance: float = TOLERANCE
    has_curvature: bool = True
    has_energy: bool = True
    shape: Shape | None = None
    beta: float = math.inf

    def __post_init__(self) -> None:
        self.channel = as_teacher(self.teacher).channel
        self._is_in_h = self.shape is not None and self.shape.is_in_h
        self._needs_labels = self._is_in_h and not (self.shape and self.shape.is_of_residual)

    @classmethod
    def of(
        cls,
        rule: EffectivePotential | Potential,
        teacher: AnyTeacher,
        *,
        tolerance: float = TOLERANCE,
        kernel: Kernel | None = None,
    ) -> "Averager":
        """The averages of an effective potential, or of descent on a V that has this `kernel`."""
        if isinstance(rule, Potential):
            assert kernel is not None
            has_energy(rule, teacher)  # It refuses an infinite ⟨F²⟩.
            shape = shape_of(rule, as_teacher(teacher))
            return cls(kernel, np.empty(0), teacher, tolerance, False, False, shape)
        shape, is_finite = shape_of(rule.potential, as_teacher(teacher)), has_energy(rule, teacher)
        return cls(
            bind(rule), np.empty(0), teacher, tolerance, True, is_finite, shape, float(rule.beta)
        )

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
        t, total = np.asarray(t), 0.0
        for part in self._examples(excess, D, intercept, self._is_in_h):
            if not isinstance(part, Branches):
                raise UnsupportedError(
                    "The density of t needs labels ±1, or an output and a noise."
                )
            rows = np.arange(part.size)
            scale = per_panel(part.scale, rows)
            z = (t.ravel() - per_panel(part.shift, rows)) / scale + np.zeros((part.size, 1))
            total += (part.law(rows, z, False)[0] / np.abs(scale)).sum(axis=0)
        return np.reshape(total, t.shape)

    def _shifted(self, R: float, intercept: float | None) -> tuple[float, float | None]:
        """A student's excess, and its intercept less the teacher's mean output."""
        excess = R / math.sqrt(self.teacher.modes.variance) - self.channel.baseline
        return excess, None if intercept is None else intercept - self.channel.offset

    def means(self, excess: float, D: float, x: float, intercept: float | None = None) -> Averages:
        """The averages for a student as `Channel` takes it, with y/√T and h − baseline·y/√T."""
        in_h = self._needs_labels

        def make(branches: Branches) -> KernelIntegrals:
            return KernelIntegrals(self._loss(branches, x, in_h), branches, self.tolerance)

        sums = integrals.average(self._examples(excess, D, intercept, in_h), make, self.tolerance)
        _, E, slope, K, ratio, FF, KK, along, tilt, of_t, jump, signed = sums.tolist()
        length, yF = math.hypot(excess, math.sqrt(D)), -tilt
        if length:
            yF = -(excess * along + D / length * tilt) / length
        if self._is_in_h and not in_h:
            constant = 0.0 if intercept is None else intercept + self.channel.offset
            of_t = length * along - self.channel.baseline * yF + constant * slope
        energy = E if self.has_energy else math.inf
        force = math.nan if intercept is None else -signed
        return Averages(
            energy, -slope, FF, -of_t, -length * along, yF, force, -tilt, K, KK, ratio, jump
        )

    def rule(self, excess: float, D: float, x: float, intercept: float | None = None) -> Nodes:
        """The rule that `means` uses, in order of t."""

        def make(branches: Branches) -> KernelIntegrals:
            return KernelIntegrals(self._loss(branches, x, self._is_in_h), branches, self.tolerance)

        parts, rows, sizes = [], 0, NO_SIZES
        for part in self._examples(excess, D, intercept, self._is_in_h):
            if not isinstance(part, Branches):
                outer = integrals.over_continuum(part, make, self.tolerance)
                part = outer.branches(*outer.rule(outer.run())).branches
            found = kernel_rule(self._loss(part, x, self._is_in_h), part, self.tolerance, sizes)
            labels = (
                np.broadcast_to(part.labels, part.size)[found.branch] if self._is_in_h else None
            )
            parts.append(found.nodes._replace(label=labels))
            rows, sizes = rows + part.size, sizes + found.sizes
        nodes = parts[0]
        if rows > 1:
            order = np.argsort(np.concatenate([part.t for part in parts]))
            lines = (line for line in zip(*parts, strict=True) if line[0] is not None)
            nodes = Nodes(*(np.concatenate(line)[order] for line in lines))
        integrals.require_all(nodes.weight.sum(), self.tolerance)
        return nodes

    def least_length(self, excess: float, D: float) -> float:
        """The deviation of the field that limits the digits of ⟨K⟩, when that is taken by parts.

        It is the student's distance from the baseline. Where `means` averages label by label, it
        is the deviation of h itself if that is smaller, as it is near w = 0.
        """
        along = abs(excess)
        if self._needs_labels:
            along = min(along, abs(self.channel.baseline + excess))
        return math.hypot(along, math.sqrt(D))

    def _examples(self, excess: float, D: float, intercept: float | None, in_h: bool) -> Examples:
        if not (math.isfinite(excess) and 0 <= D < math.inf):
            raise InputError(f"R and D must be finite, with D ≥ 0, not {excess} and {D}.")
        return self.channel.examples(float(excess), float(D), intercept, in_h)

    def _loss(self, branches: Branches, x: float, in_h: bool) -> Loss:
        if not 0 < x < math.inf:
            raise InputError(f"x must be finite and positive, not {x}.")
        kinks, rounding, is_quadratic = self.breakpoints[None], 0.0, False
        if self.shape:
            rounding, is_quadratic = self.shape.rounding, self.shape.is_quadratic
            kinks = self.shape.kinks(branches.labels if in_h else 0.0, x * self.has_curvature)
        options = self.has_curvature, self.has_energy, in_h, math.sqrt(x / self.beta)
        return Loss(self.kernel, float(x), kinks, *options, rounding, is_quadratic)
