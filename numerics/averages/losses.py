"""What the averages need to know of a loss: its variable, its kinks, and which means exist.

A quadrature cannot tell a slowly converging mean from an infinite one. So where the labels have
heavy tails, the growth of V is compared with the decay of the tail beforehand.
"""

import math
from functools import cached_property, lru_cache

import numpy as np

from numerics.averages.expressions import example_kernel, of_residual, rounding_near_zero
from numerics.codegen import Kernel, evaluate_many, generate, kinks
from numerics.core.checks import Floats
from numerics.model.any_teacher import AnyTeacher
from numerics.model.noise import TAIL_ROUNDING
from numerics.model.task import REGRESSION
from theory import EffectivePotential, Potential
from theory.errors import ConvergenceError, InputError, NoSolutionError, UnsupportedError
from theory.symbols import lam

FAR = np.array([1e10, 1e20])
"""The stabilities between which the growth of V is measured."""
NEAR, CRITICAL_POWER = np.array([1e-8, 1e-12]), 0.499
"""Two distances from a cusp, and the power of their ratio by which a slope may grow."""
MARGIN = 0.09
"""An average whose tail falls more slowly than this power is not complete within the tables."""
BESIDE = np.array([-4e-16, 4e-16])
"""The relative distances from a kink at which V's slopes are taken."""


class Shape:
    """A loss under a teacher.

    Attributes:
        is_in_h: Whether its variable is the field h, and not the margin or the residual.
        is_of_residual: Whether it is, and yet a function of the residual. It then has one
            dimension fewer to average over.
    """

    def __init__(self, V: Potential, teacher: AnyTeacher) -> None:
        if V.has_label and not teacher.has_labels:
            raise InputError(f"{teacher} has no labels, but the loss {V.expr} has. Write it in h.")
        if V.has_label:
            V.for_labels(teacher.channel.typical_labels().tolist())  # It refuses faulty labels.
        self.V, self.is_in_h = V, V.is_of_field
        self.is_of_residual = (
            self.is_in_h and teacher.task == REGRESSION and of_residual(V.in_lam, lam)
        )
        self._has_residuals = self.is_of_residual if self.is_in_h else teacher.task == REGRESSION

    def kinks(self, labels: Floats | float, x: float) -> Floats:
        """For each label, the t from which a step of size x leads to a breakpoint of V."""
        points, slopes = self._fixed
        if points.size and self.V.has_label:
            points, slopes = self._corners(np.ravel(labels))
        if x and self._may_jump_at_zero:
            return np.c_[points + x * slopes, np.zeros(len(points))]
        return points + x * slopes if points.size else points

    @cached_property
    def rounding(self) -> float:
        """The absolute error of V where the residuals of a nearly right student lie."""
        return rounding_near_zero(self.V.value) if self._has_residuals else 0.0

    @cached_property
    def is_quadratic(self) -> bool:
        """Whether V is a parabola between its kinks, and convex, so that F has no jump either."""
        return self.V.is_piecewise_quadratic and self.V.is_convex

    @cached_property
    def _may_jump_at_zero(self) -> bool:
        """An even V that is not convex has two minima there, between which F jumps."""
        return self.V.in_lam.xreplace({lam: -lam}) == self.V.in_lam and not self.V.is_convex

    @cached_property
    def _fixed(self) -> tuple[Floats, Floats]:
        return self._corners(np.zeros(1))

    @cached_property
    def _slope(self) -> Kernel:
        return example_kernel(self.V.slope)

    def _corners(self, labels: Floats) -> tuple[Floats, Floats]:
        """Each breakpoint twice, and V's slope on either side of it, or 0 for a wall."""
        points = kinks(self.V, labels)
        if not points.size:
            return points, points
        finite = np.where(np.isfinite(points), points, 0.0)[..., None]
        beside = np.ravel(finite + (np.abs(finite) + np.finfo(float).eps) * BESIDE)
        slopes = evaluate_many(self._slope, beside, np.ones(1), labels.repeat(2 * points.shape[1]))[
            0
        ]
        slopes = np.where(np.isfinite(slopes), slopes, 0.0).reshape(labels.size, -1)
        return points.repeat(2, axis=1), slopes


def require_square_mean(V: Potential) -> None:
    """Refuse descent on a V whose slope is so steep at a cusp that its square has no mean."""
    for each in V.for_labels():
        points = np.array(each.breakpoints, float)[:, None, None]
        beside = points + (1 + abs(points)) * np.outer([-1, 1], NEAR)
        slopes = evaluate_many(example_kernel(each.slope), beside.ravel(), np.ones(1))[0]
        far, near = np.abs(slopes).reshape(-1, 2).T
        if np.any(near > far * (NEAR[0] / NEAR[1]) ** CRITICAL_POWER):
            raise ConvergenceError(
                f"The slope of {V.expr} is so steep at a cusp that the squared update has no "
                "finite mean. Smooth the loss, or use V.effective(beta=...)."
            )


shape_of = lru_cache(maxsize=32)(Shape)


@lru_cache
def growth_of(V: Potential) -> tuple[float, float]:
    """The powers with which |V| grows to the left and to the right."""
    powers = []
    for near, far in np.abs(generate(V)(np.outer([-1, 1], FAR))).tolist():
        power = (
            math.log(far / near) / math.log(FAR[1] / FAR[0]) if 0 < near < math.inf and far else 0.0
        )
        powers.append(power if far < math.inf else math.inf)
    return powers[0], powers[1]


def has_energy(rule: EffectivePotential | Potential, teacher: AnyTeacher) -> bool:
    """Whether ⟨E⟩ is finite, or for descent on a `Potential` ⟨V⟩. Refuse an infinite ⟨F²⟩."""
    tails, finite = teacher.channel.tails, True
    if min(tails) == math.inf:
        return True
    is_descent = isinstance(rule, Potential)
    V = rule if isinstance(rule, Potential) else rule.potential
    if V.is_of_field:
        if teacher.has_labels and not of_residual(V.in_lam, lam):
            return True  # Should a mean not exist, the quadrature says so.
        V = V.given(0)
    for tail, power in zip(tails, growth_of(V), strict=True):
        if tail == math.inf:
            continue
        power = power if is_descent else min(power, 2.0)  # E grows no faster than t²/2x.
        of_force = 2 * (power - 1)
        facts = (
            f"The labels of {teacher} have a tail of power {tail:.3g}, and V grows with "
            f"power {power:.3g}."
        )
        remedy = (
            "Use a potential that grows more slowly, such as catalog.huber(0), or lighter noise."
        )
        if of_force > tail - TAIL_ROUNDING:
            raise NoSolutionError(
                f"{facts} So F² has no finite mean, and the student's error is infinite. {remedy}"
            )
        if of_force > tail - MARGIN or tail - MARGIN < power < tail - TAIL_ROUNDING:
            raise UnsupportedError(f"{facts} The averages converge too slowly to compute. {remedy}")
        finite &= power < tail - TAIL_ROUNDING
    return finite
