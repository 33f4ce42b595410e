"""The inputs and the teacher's weights, in the eigenbasis of the inputs' covariance."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from numerics.core import checks
from numerics.core.checks import Floats
from numerics.model import laws
from numerics.model.noise import Noise
from theory.errors import InputError

ROUNDING = 1e-12
"""An eigenvalue this far below zero, as a share of the largest, is a rounded zero."""
LEAST_REPEATS = 10
"""With this many weights for each entry, shares that are unequal by one are a small error."""


def random_direction(dim: int, rng: np.random.Generator) -> Floats:
    """A random vector with |v|² = N."""
    vector = rng.standard_normal(dim)
    return vector * np.sqrt(dim / (vector @ vector))


def entries(name: str, values: Any) -> tuple[float, ...]:
    """One or more finite numbers."""
    array = checks.finite_array(name, np.atleast_1d(checks.real_array(name, values)), 1)
    if not array.size:
        raise InputError(f"{name} must hold at least one value.")
    return tuple(array.tolist())


def eigenvalues(values: Any) -> tuple[float, ...]:
    """A user's spectrum. The tiny negative values that `eigvalsh` gives for zero are zero."""
    spectrum = np.array(entries("spectrum", values))
    if not (spectrum.max() > 0 and spectrum.min() > -ROUNDING * spectrum.max()):
        raise InputError("spectrum must hold variances: none below zero, and at least one above.")
    return tuple(np.where(spectrum > -spectrum.min(), spectrum, 0.0).tolist())


def per_entry(name: str, spectrum: Any, values: Any) -> tuple[Floats, Floats]:
    """A spectrum, or ones for None, and `values` as arrays of one length."""
    spectrum = (1.0,) if spectrum is None else spectrum
    if len({len(spectrum), len(values)} - {1}) > 1:
        raise InputError(
            f"spectrum has {len(spectrum)} entries and {name} has {len(values)}. Give one value "
            "for each entry, or one for all."
        )
    first, second = np.broadcast_arrays(spectrum, values)
    return first.copy(), second.copy()


@dataclass(frozen=True, eq=False)
class Modes:
    """Each entry stands for an equal share of the N modes.

    Attributes:
        spectrum: The inputs' variance s on each.
        weights: The teacher's weight w* on each, or None if they are random.
        law: The law of random weights, or None for a random direction with |w*|² = N.
        outside: The variance of a part of the teacher's field that the student cannot see.
        means: √N times the inputs' mean on each mode, for real data. Then N is the length.
        shares: Unequal shares of the entries, for a quadrature rule over a continuous spectrum.
    """

    spectrum: Floats
    weights: Floats | None = None
    law: list[laws.Part] | None = None
    outside: float = 0.0
    means: Floats | None = None
    shares: Floats | None = None

    def __post_init__(self) -> None:
        if not 0 < self.variance < math.inf:
            raise InputError(
                "The teacher's field must have a finite variance above zero, but "
                f"mean(spectrum·weights²) + outside is {self.variance:g}."
            )

    @cached_property
    def weight_law(self) -> Noise:
        """The law of random weights, as the averages take it."""
        return Noise(self.law or [laws.Part(1.0, laws.Normal(0.0, 1.0))])

    @cached_property
    def squares(self) -> Floats:
        """The mean of w*² on each entry."""
        if self.weights is not None:
            return self.weights**2
        return np.full(self.spectrum.size, self.weight_law.variance + self.weight_law.mean**2)

    @cached_property
    def variance(self) -> float:
        """T, the variance of the teacher's field."""
        return float(np.average(self.spectrum * self.squares, weights=self.shares)) + self.outside

    @cached_property
    def mean_variance(self) -> float:
        """The mean of s."""
        return float(np.average(self.spectrum, weights=self.shares))

    @cached_property
    def rank(self) -> float:
        """The share of modes on which the inputs vary."""
        return float(np.average(self.spectrum > 0, weights=self.shares))

    @cached_property
    def is_isotropic(self) -> bool:
        """Whether all inputs have variance 1, and the student can see the teacher's whole field."""
        return bool(np.all(self.spectrum == 1)) and not self.outside and self.means is None

    def _entry_of_weight(self, dim: int) -> np.ndarray:
        count = self.spectrum.size
        if dim % count and dim < LEAST_REPEATS * count:
            raise InputError(
                f"The teacher has {count} entries, each for an equal share of the weights, and "
                f"dim = {dim} cannot be shared so. Use a multiple of {count}."
            )
        return (2 * np.arange(dim) + 1) * count // (2 * dim)

    def spectrum_at(self, dim: int) -> Floats:
        """The variance of each of `dim` inputs."""
        return self.spectrum[self._entry_of_weight(dim)]

    def draw_weights(self, dim: int, rng: np.random.Generator) -> Floats:
        """The teacher's `dim` weights."""
        if self.weights is not None:
            return self.weights[self._entry_of_weight(dim)]
        return laws.draw(self.law, dim, rng) if self.law else random_direction(dim, rng)
