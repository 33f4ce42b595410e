"""Inputs that have no label, and differ from normal ones along one direction."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import sympy as sp

from numerics.core.checks import Floats
from numerics.core.results import public
from numerics.model import laws
from numerics.model.any_teacher import AnyTeacher
from numerics.model.branches import Angle, Branches, Examples
from numerics.model.channel import Channel, Errors
from numerics.model.modes import Modes
from numerics.model.noise import Noise, Tails
from numerics.model.task import REGRESSION
from theory.symbols import y

PROBES = np.linspace(0.1, 5, 50)
"""Where a density is compared with its mirror image, in units of its size."""


@public
@dataclass(frozen=True, eq=False, repr=False)
class Unlabelled(AnyTeacher):
    """Draws inputs with no label, whose score `y = w*·S/√N` has any distribution.

    Across the random direction `w*`, of length √N, the inputs are standard normal. A student's R is
    `w·w*/N`, and its `error` is its angle to `w*` over π.

    Args:
        law: The distribution of y: a frozen SciPy distribution, or a `Mixture`.

    Example:
        >>> from scipy import stats
        >>> from numerics import Unlabelled
        >>> X, _, weights = Unlabelled(stats.norm(0, 3)).sample(dim=4, size=10_000)
        >>> print(f"{(X @ weights / 2).std():.1f}")
        3.0
    """

    law: Any
    spectrum: ClassVar[None] = None  # type: ignore[misc]
    has_labels: ClassVar[bool] = False

    def __post_init__(self) -> None:
        vars(self).update(law=laws.copied(self.law))  # The user may go on to change it.
        self.channel  # noqa: B018 (a faulty law fails here, where it was written)

    @cached_property
    def modes(self) -> Modes:
        return Modes(np.ones(1))

    @cached_property
    def channel(self) -> "NoLabels":
        return NoLabels(laws.parts_of(self.law))

    def present(self, truth: Floats, inputs: Floats, rng: np.random.Generator) -> Floats:
        direction = truth / np.linalg.norm(truth)
        inputs += np.outer(
            self.channel.draw_fields(len(inputs), rng) - inputs @ direction, direction
        )
        return np.zeros(len(inputs))

    def _identity(self) -> tuple[Any, ...]:
        return laws.in_order(self.channel.parts)

    def __repr__(self) -> str:
        return f"Unlabelled({laws.describe(self.law)})"


class NoLabels(Channel):
    """The field is y itself, of any law. Every label is 0, so that the residual is h."""

    task, slope = REGRESSION, 0.0

    def __init__(self, parts: list[laws.Part]) -> None:
        self.parts, self.field = parts, Noise(parts)
        self.tails = Tails(*[min(self.field.tails)] * 2)
        size = self.field.size or 1.0
        points = size * np.outer([-1, 1], PROBES)
        left, right = self.field.law.smoothed(np.zeros(2, int), points, size / 10)[0]
        self.is_even = np.allclose(left, right, rtol=0, atol=1e-9 * right.max())

    def draw_fields(self, size: int, rng: np.random.Generator) -> Floats:
        return laws.draw(self.parts, size, rng)

    def draw(self, fields: Floats, rng: np.random.Generator) -> Floats:
        return np.zeros(fields.shape)

    def typical_labels(self) -> Floats:
        return np.zeros(1)

    def examples(self, excess: float, D: float, intercept: float | None, in_h: bool) -> Examples:
        return [
            Branches.of_field(self.field.law, Angle.of(excess, D))._replace(shift=intercept or 0.0)
        ]

    def errors(self, excess: Floats, D: Floats, intercept: Floats | float = 0.0) -> Errors:
        """The angle to the teacher over π, and the mean of h²."""
        square = (excess * self.field.mean + intercept) ** 2 + D
        across = np.where((excess == 0) & (D == 0), 1.0, np.sqrt(D))
        spread = np.where(excess == 0, 0.0, self.field.variance) * excess**2
        return Errors(np.arctan2(across, excess) / math.pi, square + spread)

    def fits_within(self, low: float, high: float) -> bool:
        return low <= 0 <= high

    def definitions(self) -> list[tuple[sp.Expr, sp.Expr]]:
        return [(sp.Function("p")(y), laws.density_formula(self.parts, y))]
