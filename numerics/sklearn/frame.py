"""The coordinates in which an estimator learns, and the passage of its state to new ones."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from numerics.core.checks import Floats
from numerics.model.task import CLASSIFICATION
from numerics.online.learner.covariances import KINDS, FullCovariance
from numerics.online.learner.posterior import Posterior

ROUNDING_UNITS = 2
"""A column whose deviation is within this many units of its last place is constant."""

SINGLE, DOUBLE = float(np.finfo(np.float32).eps), float(np.finfo(np.float64).eps)

SINGLE_RANGE = 2.0**16
"""Larger numbers that fit float32 are more likely counts than the results of rounding."""

MOST_LOAD = 2.0
"""A frame is outgrown when the rows' mean square in it, which began as 1, exceeds this."""


@dataclass(frozen=True)
class Moments:
    """The running mean and deviation of each column of a table."""

    count: int
    mean: Floats
    residue: Floats
    """What rounding took from `mean`. Beside a huge offset, that is all of a row's effect."""
    deviation: Floats
    precision: Floats
    """The relative size of the last place of the column's values."""

    @classmethod
    def empty(cls, columns: int) -> "Moments":
        """The moments of no rows."""
        zeros = np.zeros(columns)
        return cls(0, zeros, zeros, zeros, np.full(columns, SINGLE))

    def extended(self, values: NDArray[Any]) -> "Moments":
        """The moments with these rows added, by the formulas of Chan, Golub and LeVeque."""
        precision, count = self._precision_with(values), self.count + len(values)
        values, share = values.astype(np.float64, copy=False), len(values) / count
        origin = self.mean if self.count else values[0]
        offsets = values - origin - self.residue
        shift = offsets.mean(axis=0)
        spread = _length(offsets - shift) / math.sqrt(count) if len(values) > 1 else 0.0
        earlier = math.sqrt(1 - share) * np.hypot(self.deviation, math.sqrt(share) * shift)
        step = self.residue + share * shift
        mean = origin + step
        return Moments(count, mean, step - (mean - origin), np.hypot(earlier, spread), precision)

    def _precision_with(self, values: NDArray[Any]) -> Floats:
        """A float32 column is known by its values too, since tables often widen their types."""
        if values.dtype == np.float32 or self.precision.max() == DOUBLE:
            return self.precision
        bounded = np.minimum(np.abs(values), SINGLE_RANGE)
        finer = (bounded == SINGLE_RANGE) | (np.abs(bounded.astype(np.float32) - bounded) > 0)
        return np.where(finer.any(axis=0), DOUBLE, self.precision)

    def varies(self) -> NDArray[np.bool_]:
        """Whether each column varies by more than rounding explains."""
        return self.deviation > ROUNDING_UNITS * self.precision * np.abs(self.mean)


def _length(columns: Floats) -> Floats:
    """The Euclidean length of each column, even where its square would overflow."""
    size = np.abs(columns).max(axis=0)
    return size * np.linalg.norm(columns / np.where(size > 0, size, 1.0), axis=0)


class FrameChange(NamedTuple):
    """The linear map A between two frames' inputs."""

    ratios: Floats
    """The diagonal of A."""
    shifts: Floats
    """The rest of its last column, by which the constant input carries the centres' move."""

    def __call__(self, inputs: Floats) -> Floats:
        """Apply A along the last axis."""
        return inputs * self.ratios + inputs[..., -1:] * self.shifts


@dataclass(frozen=True)
class Frame:
    """A row becomes (row − centre)·gain, followed by a constant if there is an intercept."""

    centre: Floats
    gain: Floats
    """Zero for a column that has been constant so far."""
    height: float
    """The constant, or 0 if there is no intercept."""

    @classmethod
    def of(cls, moments: Moments, height: float) -> "Frame":
        """Bring each column to mean square 1, and to mean 0 if there is an intercept."""
        if height:
            centre, scale = moments.mean, moments.deviation * moments.varies()
        else:
            centre, scale = np.zeros_like(moments.mean), np.hypot(moments.mean, moments.deviation)
        return cls(centre, 1 / np.where(scale > 0, scale, np.inf), height)

    @property
    def dim(self) -> int:
        """N, the number of weights."""
        return len(self.gain) + bool(self.height)

    def __call__(self, X: NDArray[Any]) -> Floats:
        """The rows in this frame."""
        inputs, features = np.empty((len(X), self.dim)), len(self.gain)
        np.multiply(X - self.centre, self.gain, out=inputs[:, :features])
        inputs[:, features:] = self.height
        return inputs

    def line(self, weights: Floats) -> tuple[Floats, float]:
        """The field as coefficients and an intercept for the features as given."""
        weights = weights / math.sqrt(self.dim)
        slopes = weights[: len(self.gain)] * self.gain
        return slopes, float(weights[-1] * self.height - slopes @ self.centre)

    def awakened(self, moments: Moments) -> "Frame":
        """Scale the columns that have begun to vary. Their weights still have their prior."""
        if self.gain.all():
            return self
        fresh = Frame.of(moments, self.height)
        return replace(self, gain=np.where(self.gain, self.gain, fresh.gain))

    def is_outgrown(self, moments: Moments) -> bool:
        """Whether the columns have grown or moved so far that the prior is much too wide."""
        sizes = np.hypot(moments.deviation, moments.mean - self.centre) * self.gain
        sizes = sizes[self.gain > 0]
        return math.hypot(*sizes.tolist()) > math.sqrt(MOST_LOAD * len(sizes))

    def change_to(self, new: "Frame") -> FrameChange:
        """The map from this frame's inputs to those of `new`."""
        features, ratios, shifts = len(self.gain), np.ones(self.dim), np.zeros(self.dim)
        np.divide(new.gain, self.gain, out=ratios[:features], where=self.gain > 0)
        if self.height:
            ratios[-1] = new.height / self.height
            shifts[:-1] = (self.centre - new.centre) * new.gain / self.height
        return FrameChange(ratios, shifts)


class Likelihood:
    """A posterior with its prior divided out, in a new frame where it can take a new prior.

    The rows' cost is ½wᵀHw − bᵀw plus a constant, with H = C̃⁻¹ − ridge·I and b = C̃⁻¹ŵ. In the
    new frame these are AHAᵀ and Ab.

    Args:
        origin: Weights whose field is subtracted from the targets.
        factor: What the targets are then multiplied by.
        trust: The weight that the rows keep.

    Attributes:
        precision: H, or its diagonal if the covariance is not full.
        shift: b.
        explained: Twice what the cost at w = 0 exceeds the old posterior's least cost by.
    """

    def __init__(
        self,
        posterior: Posterior,
        change: FrameChange,
        origin: Floats | float = 0.0,
        factor: float = 1.0,
        trust: float = 1.0,
    ) -> None:
        self._old, self._change = posterior, change
        covariance, ridge = posterior.memory.covariance, posterior.ridge
        weights, origin = factor * (posterior.weights - origin), factor * origin
        if isinstance(covariance, FullCovariance):
            inverse = linalg.lapack.dtrtri(covariance.whole_root())[0]
            whole = inverse @ inverse.T
            pull = whole @ weights
            self.shift = trust * change(pull + ridge * origin)
            self.explained = trust * float(pull @ weights - ridge * np.sum(origin**2))
            self.precision = trust * change(change(whole - ridge * np.eye(len(whole))).T)
        else:
            whole = np.broadcast_to(1 / covariance.variances, weights.shape)
            self.shift = trust * change.ratios * whole * weights
            self.explained = trust * float(whole @ weights**2)
            self.precision = trust * change.ratios**2 * np.maximum(whole - ridge, 0)
            self._old_precision = trust * change.ratios**2 * whole

    def posterior(self, ridge: float) -> Posterior:
        """The posterior under the prior I/ridge in the new frame."""
        old, change = self._old, self._change
        covariance = KINDS[old.kind](len(self.shift), 1.0)
        if isinstance(covariance, FullCovariance):
            covariance.root = _root_of_inverse(self.precision, ridge)
            weights = covariance.root.T @ (covariance.root @ self.shift)
        else:
            whole = self.precision + ridge
            covariance.variances = (1 / whole).reshape(covariance.variances.size, -1).mean(axis=1)
            # Without their correlations, weights may shrink under the new prior but not grow, and
            # the intercept must make up for the move of the centre.
            weights = self.shift / np.maximum(whole, self._old_precision)
            if change.shifts.any():
                weights[-1] -= change.shifts @ weights / change.ratios[-1]
        violations = old.memory.violations
        if violations:  # A regression's walls move with its scale, so its old violations are void.
            kept = violations.rows if old.task == CLASSIFICATION else ()
            rows = (np.column_stack([change(part[:, :-1]), part[:, -1]]) for part in kept)
            violations = replace(violations, rows=tuple(rows))
        if order := old.memory.order:
            order = order._replace(inputs=change(order.inputs + np.zeros(len(weights))))
        memory = replace(old.memory, covariance=covariance, violations=violations, order=order)
        return replace(old, weights=weights, ridge=ridge, memory=memory)


def _root_of_inverse(precision: Floats, ridge: float) -> Floats:
    """The upper triangle R with RᵀR = (precision + ridge·I)⁻¹."""
    try:
        flipped = np.linalg.cholesky(precision[::-1, ::-1] + ridge * np.eye(len(precision)))
    except np.linalg.LinAlgError:
        # A V that is not convex can leave a negative precision, which the old prior outweighed.
        values, vectors = np.linalg.eigh(precision)
        return np.linalg.qr((vectors / np.sqrt(values.clip(0) + ridge)).T).R
    return np.ascontiguousarray(linalg.lapack.dtrtri(flipped[::-1, ::-1])[0])
