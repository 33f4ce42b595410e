"""What a learning curve and a simulation of a two-layer network are both about."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from itertools import combinations
from typing import Any

from numpy.typing import ArrayLike

from numerics.committee.network import Network, Overlaps
from numerics.committee.rules import Kalman, Rule, settle
from numerics.core import checks
from numerics.core.checks import Floats
from numerics.core.declaration import Declaration, Quantity
from numerics.core.errors import InputError, StuckError
from numerics.core.results import Result
from numerics.online.rules import GradientDescent
from theory.committee import motion
from theory.macroscopic.system import System

COVARIANCES = ("full", "units")
AXES = {"R": ("unit", "teacher_unit"), "Q": ("unit", "other_unit"), "v": ("unit",)}
PER_INPUT = "examples per input, α"  # A network of K units has KN weights.

SAME = 1e-12
"""Two units whose squared distance is a smaller share of their length are the same."""
RESOLUTION = 1e-11
"""An error is a difference of terms of order one, so it is known only to about this much."""


@dataclass(frozen=True, eq=False, repr=False)
class CommitteeScenario(Result):
    """A rule that learns from a teacher. Its `covariance` and `ridge` are as for one unit."""

    rule: Rule
    alphas: Floats
    student: Network
    teacher: Network
    start: Overlaps | None
    covariance: str | None
    ridge: float | None
    output_rate: float

    @property
    def decay(self) -> float:
        """The weight decay of gradient descent."""
        return 0.0 if self.covariance else self.ridge or 0.0

    @property
    def system(self) -> System:
        """The equations of motion as N → ∞."""
        if self.covariance:
            return motion.equations(None, is_linearised=isinstance(self.rule, Kalman))
        output_rate = motion.eta_v if self.output_rate else 0.0
        return motion.equations(motion.eta, output_rate, has_decay=bool(self.decay))

    def arguments(self) -> dict[str, Any]:
        """The fields above, from which a result is built."""
        return {field.name: getattr(self, field.name) for field in fields(CommitteeScenario)}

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
    solver: str,
    rule: Rule,
    alphas: ArrayLike,
    parameters: Mapping[str, Any],
    student: Network,
    teacher: Network,
    *,
    start: Overlaps | None = None,
    covariance: str = "full",
    ridge: float | None = None,
    output_rate: float = 0.0,
) -> CommitteeScenario:
    """Check the arguments that `learning_curve` and `simulate` share. `solver` names the caller."""
    rule, ridge = settle(solver, rule, student, parameters, ridge)
    if not isinstance(teacher, Network):
        raise InputError(f"teacher must be a committee.Network, not {teacher!r}.")
    covariance = checks.choice("covariance", covariance, COVARIANCES)
    output_rate = checks.number("output_rate", output_rate, 0)
    plain = isinstance(rule, GradientDescent)
    if output_rate and not plain:
        raise InputError("Only GradientDescent trains the second layer. Leave out output_rate.")
    if start is not None:
        if not isinstance(start, Overlaps):
            raise InputError(f"start must be a committee.Overlaps, not {start!r}.")
        start.require_possible(student, teacher)
        require_distinct(start.Q, student)
    return CommitteeScenario(
        rule,
        checks.grid("alphas", alphas),
        student,
        teacher,
        start,
        None if plain else covariance,
        None if plain and not ridge else ridge,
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
