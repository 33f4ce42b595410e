"""What a learning curve and a simulation of a two-layer network are both about."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from itertools import combinations
from typing import Any

from numpy.typing import ArrayLike

from numerics.committee.network import Network, Overlaps
from numerics.committee.rules import Rule, settle
from numerics.core import checks
from numerics.core.checks import Floats
from numerics.core.declaration import Declaration, Quantity
from numerics.core.errors import InputError, StuckError
from numerics.core.results import Result
from numerics.online.rules import GradientDescent

COVARIANCES = ("full", "units")
AXES = {"R": ("unit", "teacher_unit"), "Q": ("unit", "other_unit"), "v": ("unit",)}
PER_INPUT = "examples per input, α"  # A network of K units has KN weights.

SAME = 1e-12
"""Two units whose squared distance is a smaller share of their length are the same."""
RESOLUTION = 1e-11
"""An error is a difference of terms of order one, so it is known only to about this much."""


@dataclass(frozen=True, eq=False, repr=False)
class Scenario(Result):
    """A rule that learns from a teacher. Gradient descent has no `covariance` and no `ridge`."""

    rule: Rule
    alphas: Floats
    student: Network
    teacher: Network
    start: Overlaps | None
    covariance: str | None
    ridge: float | None
    output_rate: float

    def arguments(self) -> dict[str, Any]:
        """The fields above, from which a result is built."""
        return {field.name: getattr(self, field.name) for field in fields(Scenario)}

    def declaration(self) -> Declaration:
        model = {name: value for name, value in self.arguments().items() if name != "alphas"}
        quantities = [
            Quantity("alpha", self.alphas, label=PER_INPUT),
            *self._declare("error", "test_error"),
        ]
        for name, units in AXES.items():
            quantities += self._declare(name, axes=("alpha", *units))
        return Declaration(
            "alpha",
            quantities,
            settings={name: value for name, value in model.items() if value and name != "start"},
            model={"learning": "on-line", **model},
            resolution=RESOLUTION,
        )


def check_scenario(
    rule: Rule,
    alphas: ArrayLike,
    student: Network,
    teacher: Network,
    start: Overlaps | None,
    covariance: str,
    ridge: float,
    output_rate: float,
    parameters: Mapping[str, Any],
) -> Scenario:
    """Check the arguments that `learning_curve` and `simulate` share."""
    rule = settle(rule, student, parameters)
    if not isinstance(teacher, Network):
        raise InputError(f"teacher must be a committee.Network, not {teacher!r}.")
    covariance = checks.choice("covariance", covariance, COVARIANCES)
    ridge, output_rate = (
        checks.positive("ridge", ridge),
        checks.number("output_rate", output_rate, 0),
    )
    plain = isinstance(rule, GradientDescent)
    if plain and ridge != 1:
        raise InputError("Gradient descent has no ridge. Its step is set by its rate.")
    if output_rate and not plain:
        raise InputError("Only GradientDescent trains the second layer. Leave out output_rate.")
    if start is not None:
        if not isinstance(start, Overlaps):
            raise InputError(f"start must be a committee.Overlaps, not {start!r}.")
        start.require_possible(student, teacher)
        require_distinct(start.Q, student)
    return Scenario(
        rule,
        checks.grid("alphas", alphas),
        student,
        teacher,
        start,
        None if plain else covariance,
        None if plain else ridge,
        output_rate,
    )


def require_distinct(Q: Floats, student: Network) -> None:
    """Refuse two equal units, since every example changes them alike."""
    for i, k in combinations(range(student.units), 2):
        apart = Q[i, i] + Q[k, k] - 2 * Q[i, k] > SAME * Q[i, i]
        if not apart and student.output[i] == student.output[k]:
            raise StuckError(
                f"Units {i} and {k} start with the same weights, so they stay equal and can never "
                "specialise. Start them apart, as small random weights do."
            )
