"""What the predictions and the simulators ask of a teacher."""

import math
from abc import ABC, abstractmethod
from dataclasses import fields
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from numerics.core import checks
from numerics.core.checks import Floats
from numerics.core.keywords import explains_keywords
from numerics.model import laws
from numerics.model.channel import Channel, Errors
from numerics.model.modes import Modes

MOST_SHOWN = 6
USUAL_DIM = 200
SAME_VARIANCE = 1e-12
"""Variances of the teacher's score that differ by a smaller share are equal."""
LEAST_VARIANCE = 1e-24
"""This share of T stands for the variance of a run whose teacher has drawn only zeros."""


class Position(NamedTuple):
    """Where a student's weights lie relative to the teacher. `Channel` explains excess and D."""

    R: float
    excess: float
    D: float
    q: float


class Trial:
    """A teacher at a finite N. The variance of its field differs from T by O(1/√N)."""

    def __init__(self, modes: Modes, channel: Channel, truth: Floats) -> None:
        self.modes, self.channel, self.truth = modes, channel, truth
        self.spectrum = modes.spectrum_at(truth.size)
        variance = self.product(truth, truth) + modes.outside
        self.variance = variance or LEAST_VARIANCE * modes.variance

    def product(self, first: Floats, second: Floats) -> float:
        """The covariance of the fields of two weight vectors, or its mean over rows of them."""
        return float(np.mean(self.spectrum * first * second))

    def position(self, first: Floats, second: Floats | None = None) -> Position:
        """Where weights lie. Two independent estimates of them give a D without bias."""
        second = first if second is None else second
        R = self.product((first + second) / 2, self.truth)
        share = R / self.variance
        across = self.product(first - share * self.truth, second - share * self.truth)
        D, deviation = across + share**2 * self.modes.outside, math.sqrt(self.variance)
        baseline = self.channel.baseline / math.sqrt(self.modes.variance)
        return Position(R, (share - baseline) * deviation, D, share * R + D)

    def teacher_scores(self, X: Floats) -> Floats | None:
        """The y of the training rows, or None if they do not show it."""
        is_hidden = self.modes.outside or self.modes.means is not None
        return None if is_hidden else X @ self.truth / math.sqrt(self.truth.size)

    def constant(self, weights: Floats, intercept: float) -> float:
        """The constant part of a student's field. Inputs with a mean would add to it."""
        return intercept

    def held_out_errors(self, weights: Floats, intercept: float) -> Errors | None:
        """The errors on the rows of real data that are left. Otherwise the `position` tells."""
        return None


class AnyTeacher(ABC):
    """What `Teacher`, `Clusters` and the teacher of real data have in common."""

    spectrum: Any
    is_synthetic: ClassVar[bool] = True
    """Whether it draws fresh examples without end, at any N and with independent inputs."""
    has_labels: ClassVar[bool] = True
    """Whether its examples have labels. If not, zeros stand for them within the library."""

    @property
    @abstractmethod
    def modes(self) -> Modes:
        """The inputs' spectrum and the teacher's weights."""

    @property
    @abstractmethod
    def channel(self) -> Channel:
        """The joint law of y/√T and the label. It draws labels, and supplies the averages."""

    @abstractmethod
    def present(self, truth: Floats, inputs: Floats, rng: np.random.Generator) -> Floats:
        """Turn rows of unit variance into this teacher's inputs, in place, and label them.

        Args:
            truth: The teacher's weights.
            inputs: The rows.
            rng: The source of the labels' noise.
        """

    @abstractmethod
    def _identity(self) -> tuple[Any, ...]:
        """What equal teachers have in common."""

    @property
    def task(self) -> str:
        """Either "classification" or "regression", as `learn` and `batch_minimum` take it."""
        return self.channel.task

    @property
    def is_plain(self) -> bool:
        """Whether the inputs are standard normal, and the teacher is a random direction."""
        modes = self.modes
        return modes.is_isotropic and modes.weights is None and modes.law is None

    def at_variance(self, T: float) -> "AnyTeacher":
        """A teacher with the same rule for the labels, whose score has the variance T.

        It gives the errors of one simulated run, since drawn weights miss the limit of T.

        Args:
            T: The variance of the score of that run's teacher.
        """
        return self._rescaled(T) if abs(T / self.modes.variance - 1) > SAME_VARIANCE else self

    def _rescaled(self, T: float) -> "AnyTeacher":
        """What `at_variance` returns. Only a teacher whose T can vary needs to say."""
        return self

    def draw_weights(self, dim: int, rng: np.random.Generator) -> Floats:
        """Draw the teacher's weights.

        Args:
            dim: Their number N.
            rng: Their source.
        """
        return self.modes.draw_weights(dim, rng)

    @explains_keywords
    def sample(self, dim: int, size: int, seed: int = 0) -> tuple[Floats, Any, Floats]:
        """Draw a training set. Return its inputs, its labels or None, and the teacher's weights.

        Args:
            dim: The number of entries N in an input.
            size: The number of examples.
            seed: It decides all three.
        """
        dim, size = checks.integer("dim", dim), checks.integer("size", size)
        checks.memory("The sample", 8.0 * dim * size, "Draw fewer examples at a time.")
        rng = np.random.default_rng(checks.integer("seed", seed, 0))
        weights = self.draw_weights(dim, rng)
        inputs = rng.standard_normal((size, dim))
        labels = self.present(weights, inputs, rng)
        return inputs, labels if self.has_labels else None, weights

    def simulated_dim(self, dim: int | None) -> int:
        """The N of a simulation.

        Args:
            dim: A user's choice. None gives the multiple of the number of entries nearest to 200.
        """
        count = self.modes.spectrum.size
        return (
            count * max(1, round(USUAL_DIM / count))
            if dim is None
            else checks.integer("dim", dim, 2)
        )

    def trial(self, dim: int, size: int, seed: int) -> tuple[Floats, Floats, Trial]:
        """A training set, and the means to judge a student that was fitted to it.

        Args:
            dim, size, seed: As in `sample`.
        """
        X, labels, truth = self.sample(dim, size, seed)
        return (
            X,
            np.zeros(size) if labels is None else labels,
            Trial(self.modes, self.channel, truth),
        )

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}  # type: ignore[arg-type]

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._key == other._key

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _key(self) -> tuple[Any, ...]:
        """The identity. Every cache asks for it and for its hash, and a spectrum can be long."""
        return self._identity()

    @cached_property
    def _hash(self) -> int:
        return hash(self._key)

    def _describe(self, shown: dict[str, Any]) -> str:
        def text(value: Any) -> str:
            if not isinstance(value, tuple):
                return laws.describe(value)
            numbers = [f"{number:.6g}" for number in value]
            if len(numbers) > MOST_SHOWN:
                numbers[2:-1] = [f"... {len(numbers) - 3} more"]
            return f"[{', '.join(numbers)}]"

        listed = ", ".join(f"{name}={text(value)}" for name, value in shown.items())
        return f"{type(self).__name__}({listed})"
