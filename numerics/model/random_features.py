"""Random features: the student is linear in a fixed random layer, and the teacher is not."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import sympy as sp

from numerics.core import checks
from numerics.core.checks import Floats
from numerics.core.quadrature_rules import gauss_rule
from numerics.core.results import public
from numerics.model.any_teacher import USUAL_DIM, AnyTeacher, Position, Trial
from numerics.model.channel import Channel
from numerics.model.field_function import in_field
from numerics.model.modes import Modes
from numerics.model.outputs import Outputs
from numerics.model.teacher import NOISELESS, Teacher
from theory.errors import InputError, UnsupportedError

ANGLES = np.append(0, np.pi * 0.5 ** np.arange(16)[::-1])
"""Panels over the Marchenko-Pastur law. They narrow towards its lower edge, which may be near 0."""
FRESH_ROWS = 4000
"""A simulation measures R and q on this many new examples."""
LEAST_INPUTS = 40
"""The least d of a simulation whose size is not given."""
NO_MEAN = 1e-3
"""An activation's mean has no effect at any real size if it is below this share of its spread."""


@public
@dataclass(frozen=True, eq=False, repr=False)
class RandomFeatures(AnyTeacher):
    """Examples that the student sees only through a fixed random layer.

    `teacher` labels a vector u of d normal inputs. The student gets the N = width·d features
    activation(Wu/√d), where W is a normal matrix, and α counts examples per feature. A prediction
    uses normal features of the same covariance, and a simulation draws the real ones.

    Args:
        activation: An expression in `theory.symbols.y`. If its mean over a normal y is not zero,
            the features act as a free intercept, and a fit must have ``intercept=True``.
        width: N/d.
        teacher: A `Teacher` with no spectrum, weights or outside part. The default gives signs.

    Example:
        >>> import sympy as sp
        >>> from numerics import RandomFeatures, equilibrium
        >>> from theory import catalog
        >>> from theory.symbols import y
        >>> layer = RandomFeatures(sp.Max(y, 0), width=2)
        >>> state = equilibrium(catalog.logistic(), 1.5, teacher=layer, ridge=0.1, intercept=True)
        >>> state.error.round(3)
        array([0.252])
    """

    activation: sp.Expr
    width: float
    teacher: Teacher = NOISELESS

    def __post_init__(self) -> None:
        checked = in_field("activation", self.activation), checks.positive("width", self.width)
        vars(self).update(zip(("activation", "width"), checked, strict=True))
        if not (isinstance(self.teacher, Teacher) and self.teacher.is_plain):
            raise InputError(
                "RandomFeatures needs a Teacher with no spectrum, weights or outside part, such as "
                f"Teacher(flip=0.1), not {self.teacher!r}."
            )
        if not self._deviation:
            raise InputError(f"The activation {self.activation} is constant. Write it in y.")

    @cached_property
    def _unit(self) -> Outputs:
        """One feature, as its mean, its slope κ₁ and a remainder of variance κ*²."""
        channel = Teacher(output=self.activation).channel
        assert isinstance(channel, Outputs)
        return channel

    @property
    def _deviation(self) -> float:
        return math.sqrt(self._unit.slope**2 + self._unit.remainder)

    @property
    def mean(self) -> float:
        """The mean of a feature, or 0 if it is negligible."""
        return self._unit.offset if abs(self._unit.offset) > NO_MEAN * self._deviation else 0.0

    @cached_property
    def modes(self) -> Modes:
        """Each eigenvalue λ of WWᵀ/d is a mode of variance κ₁²λ + κ*²."""
        angles, steps = map(np.ravel, gauss_rule(ANGLES))
        root = math.sqrt(self.width)
        eigenvalues = (1 - root) ** 2 + 4 * root * np.sin(angles / 2) ** 2
        shares = steps * 2 * np.sin(angles) ** 2 / (np.pi * eigenvalues)
        linear = self._unit.slope**2 * eigenvalues
        spectrum = linear + self._unit.remainder
        weights = np.sqrt(self.width * linear) / spectrum
        outside = max(1 - float(shares @ (spectrum * weights**2)), 0.0)
        if self.width > 1:  # W has only d singular values.
            spectrum, weights = np.append(spectrum, self._unit.remainder), np.append(weights, 0.0)
            shares = np.append(shares, 1 - 1 / self.width)
        return Modes(spectrum, weights, outside=outside, shares=shares)

    @property
    def channel(self) -> Channel:
        return self.teacher.channel

    def present(self, truth: Floats, inputs: Floats, rng: np.random.Generator) -> Floats:
        raise UnsupportedError("Random features are not independent. Draw a set with sample.")

    def simulated_dim(self, dim: int | None) -> int:
        usual = self.width * max(round(USUAL_DIM / self.width), LEAST_INPUTS)
        return checks.integer(
            "dim", round(usual) if dim is None else dim, math.ceil(2 * self.width)
        )

    def sample(self, dim: int, size: int, seed: int = 0) -> tuple[Floats, Floats, Floats]:
        """Draw a layer and a training set. Return its features, its labels and the teacher's w*.

        Args:
            dim: The number of features N. There are N/width inputs, rounded, and as many w*.
            size: The number of examples.
            seed: It decides all three.
        """
        X, labels, trial = self.trial(dim, size, seed)
        return X, labels, trial.truth

    def trial(self, dim: int, size: int, seed: int) -> tuple[Floats, Floats, Trial]:
        dim, size = self.simulated_dim(dim), checks.integer("size", size)
        inputs = round(dim / self.width)
        checks.memory("The sample", 24.0 * (dim + inputs) * (size + FRESH_ROWS), "Draw less.")
        rng = np.random.default_rng(checks.integer("seed", seed, 0))
        truth = self.teacher.draw_weights(inputs, rng)
        layer = rng.standard_normal((inputs, dim)) / math.sqrt(inputs)
        rows = rng.standard_normal((size + FRESH_ROWS, inputs))
        features = self._unit.output((rows @ layer).ravel()).reshape(-1, dim)
        trial = _OnFreshRows(self.channel, truth, rows / math.sqrt(inputs), features[size:])
        return (
            features[:size],
            self.teacher.label(trial.teacher_scores(features[:size]), rng),
            trial,
        )

    def _identity(self) -> tuple[Any, ...]:
        return self.activation, self.width, self.teacher

    def __repr__(self) -> str:
        return f"RandomFeatures({self.activation}, width={self.width:g}, teacher={self.teacher!r})"


class _OnFreshRows(Trial):
    """Judges a student by the regression of its scores on the teacher's, over new examples."""

    def __init__(self, channel: Channel, truth: Floats, rows: Floats, features: Floats) -> None:
        """`rows` are all inputs over √d, and `features` those of the new examples at their end."""
        self.channel, self.truth, self.variance, self.rows = channel, truth, 1.0, rows
        self.features = features / math.sqrt(features.shape[1])

    def _scores(self, weights: Floats) -> Floats:
        scores = weights @ self.features.T
        return scores - scores.mean(axis=-1, keepdims=True)

    def product(self, first: Floats, second: Floats) -> float:
        return float(np.mean(self._scores(first) * self._scores(second)))

    def position(self, first: Floats, second: Floats | None = None) -> Position:
        scores = self._scores(np.array([first, first if second is None else second]))
        y = self.rows[-FRESH_ROWS:] @ self.truth
        R = float(np.mean(scores @ y) / (y @ y))
        D = float(np.mean(np.prod(scores - R * y, axis=0)))
        return Position(R, R - self.channel.baseline, D, R**2 + D)

    def constant(self, weights: Floats, intercept: float) -> float:
        return intercept + float(np.mean(self.features @ weights))

    def teacher_scores(self, X: Floats) -> Floats:
        return self.rows[: len(X)] @ self.truth
