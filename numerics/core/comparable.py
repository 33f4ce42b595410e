"""How a result tells `compare` what it predicts or measures, and under which settings."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from numerics.core.checks import Floats
from numerics.core.declaration import Declaration, Quantity


@dataclass(frozen=True, eq=False)
class Subject:
    """What a prediction or a measurement is about.

    Attributes:
        learning: The kind of learning. It counts as one more setting.
        variable: The name of the grid, such as "alpha" or "time".
        grid: The points at which each quantity is known.
        quantities: The names of the quantities on offer. The first is the default.
        settings: Everything else that decides their expected values, by the name of its argument.
            N, the number of runs, the seed and tolerances are not settings.
        resolution: Differences in a quantity below this size come from rounding alone.
    """

    learning: Literal["on-line", "off-line", "training on a fixed set"]
    variable: str
    grid: Floats
    quantities: tuple[str, ...]
    settings: Mapping[str, Any]
    resolution: float = 0.0

    def declared(self, quantities: list[Quantity], shown: Mapping[str, Any]) -> Declaration:
        """The same as a declaration."""
        axis = "times" if self.variable == "time" else self.variable
        return Declaration(
            axis,
            [Quantity(axis, self.grid), *quantities],
            settings=shown,
            model={"learning": self.learning, **self.settings},
            resolution=self.resolution,
        )


class Uncertainty(NamedTuple):
    """The standard error of a prediction at each point, and its degrees of freedom."""

    stderr: Floats | float = 0.0
    freedom: float = math.inf


class Prediction(ABC):
    """A result that can be the first argument of `compare`."""

    declaration: Any

    @abstractmethod
    def subject(self) -> Subject | None:
        """What is predicted, or None for an array that holds only numbers."""

    def predicted(self, quantity: str) -> Floats:
        """One of the subject's quantities at each point of its grid. It may be infinite.

        Args:
            quantity: Its name.
        """
        return getattr(self, quantity)

    def uncertainty(self, quantity: str) -> Uncertainty:
        """The error of one quantity. A prediction has none, unless it is computed by sampling.

        Args:
            quantity: Its name.
        """
        return Uncertainty()

    def as_declared(self, shown: Mapping[str, Any]) -> Declaration:
        """The same as a declaration.

        Args:
            shown: The settings to show.
        """
        subject = self.subject()
        assert subject
        errors = {name: self.uncertainty(name) for name in subject.quantities}
        found = [
            Quantity(
                name, partial(self.predicted, name), stderr=own[0] if np.ndim(own[0]) else None
            )  # type: ignore[arg-type]
            for name, own in errors.items()
        ]
        return replace(subject.declared(found, shown), freedom=errors[found[0].name].freedom)


class Measurement(ABC):
    """A result that can be the second argument of `compare`."""

    @abstractmethod
    def subject(self) -> Subject:
        """What was measured."""

    @abstractmethod
    def per_run(self, quantity: str) -> Mapping[int, Floats]:
        """For each simulated N, one of the subject's quantities, of shape (runs, points).

        Args:
            quantity: Its name.
        """
