"""The sizes of a regression's residuals, and what a potential makes of them."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from numerics.codegen import bind, evaluate_many
from numerics.core.checks import Floats
from numerics.model.task import require_least_at_zero
from numerics.online.learner.step import Trace
from theory import Potential
from theory.errors import InputError

FADING = 0.75
"""The share of the noise's sums that a stream keeps at each of its checkpoints."""

FAR = 1e12
"""V must have risen by this residual, in any units."""

WILD = 10
"""A size beyond so many times the median is wild. It is left out of a scale."""

SMOOTHING = 0.05
"""The x at which E stands for V, with its kinks spread over several points of the grid."""


class NormalFit(NamedTuple):
    """What a constant fitted with V leaves of normal targets."""

    curvature: float
    """The mean of V″ over the residuals: 2 for λ², and 0.18 for the 90% quantile's loss."""
    square: float
    """The mean of V′²."""
    median_error: float
    """The median size of the residuals, in deviations: 0.67 unless V is lopsided."""
    is_round: bool
    """Whether V still curves at residuals of that size, as Huber's does and |λ| does not."""

    def scale(self, errors: Floats, default: float) -> float:
        """The deviation of normal targets whose errors, apart from zeros, have this median size."""
        sizes = np.abs(errors[errors != 0])
        if not sizes.size:
            return default
        return float(np.median(sizes[~is_wild(sizes)])) / self.median_error


@lru_cache(maxsize=64)
def normal_fit(V: Potential, deviation: float = 1.0) -> NormalFit:
    """Average over a grid of residuals, for the constant on the same grid with the least mean E."""
    t = np.linspace(-8, 8, 321)
    x = np.full_like(t, SMOOTHING * deviation)
    value, force, curvature, ratio = evaluate_many(bind(V.effective(1)), deviation * t, x)
    constants = t[np.abs(t) <= 4]
    densities = np.exp(-((t - constants[:, None]) ** 2) / 2)
    best = np.argmin(densities @ value / densities.sum(axis=1))
    mean = densities[best] @ curvature / (densities[best] @ ratio)
    residuals = constants[best] + ndtri(np.linspace(0, 1, 1001)[1:-1])
    square, median = np.average(force**2, weights=densities[best]), np.median(np.abs(residuals))
    is_round = np.all(np.interp([-median, median], t, curvature - mean * ratio / 2) > 0)
    mean = mean if mean > 0 else 1.0
    return NormalFit(float(mean), float(square), float(median), bool(is_round))


@lru_cache(maxsize=64)
def require_valley(V: Potential) -> None:
    """Refuse a loss of the residual that is not least at 0, or that does not rise on both sides."""
    require_least_at_zero(V)
    if not all(float(V(side) - V(0)) > 0 for side in (-FAR, FAR)):
        raise InputError(
            f"V must rise on both sides of 0, or the fit runs away, and {V.expr} does not. "
            "Use one such as catalog.huber(0) or catalog.quadratic(0)."
        )


@lru_cache(maxsize=64)
def is_parabola(V: Potential) -> bool:
    """Whether V is a quadratic function of the residual."""
    return not V.is_of_field and V.is_quadratic


def is_wild(residuals: Floats) -> NDArray[np.bool_]:
    """Whether each residual is an outlier beside the others."""
    sizes = np.abs(residuals)
    return sizes > WILD * np.median(sizes)


@dataclass(frozen=True)
class ResidualSums:
    """Sums over the examples as they were learnt."""

    squares: float = 0.0
    """Σ(t + xF)², the squared residuals."""
    freedom: float = 0.0
    """Σ(1 − xK), their degrees of freedom."""
    forces: float = 0.0
    """ΣF²."""
    curvature: float = 0.0
    """ΣK."""

    def extended(self, trace: Trace, rows: slice) -> "ResidualSums":
        """The sums with those rows of a trace added."""
        force = trace.modulation[rows]
        residuals = trace.t[rows] + trace.x[rows] * force
        return ResidualSums(
            self.squares + float(residuals @ residuals),
            self.freedom + float(trace.ratio[rows].sum()),
            self.forces + float(force @ force),
            self.curvature + float(trace.curvature[rows].sum()),
        )

    def faded(self, factor: float) -> "ResidualSums":
        """The sums with less weight, for targets that are multiplied by `factor`."""
        square = FADING * factor**2
        return ResidualSums(
            square * self.squares,
            FADING * self.freedom,
            square * self.forces,
            FADING * self.curvature,
        )

    @property
    def variance(self) -> float:
        """The variance of a target about the true line."""
        return self.squares / self.freedom if self.freedom > 0 else math.inf

    @property
    def temperature(self) -> float:
        """The factor that turns C̃ into the covariance of the weights."""
        return self.forces / self.curvature if self.curvature > 0 else math.inf
