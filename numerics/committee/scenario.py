"""What the functions for two-layer networks are given: a rule, two networks and a start."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import sympy as sp
from numpy.typing import ArrayLike

from numerics.committee.network import Network, Overlaps, require_possible
from numerics.committee.response import compile_response
from numerics.core import checks
from numerics.core.checks import Floats
from numerics.core.declaration import Declaration, Quantity
from numerics.core.errors import InputError, TooLargeError, UnsupportedError
from numerics.core.results import Result, public
from numerics.model.task import REGRESSION
from numerics.online.rules import GradientDescent
from numerics.online.scenario import rule_and_model
from theory import EffectivePotential, Potential
from theory.committee import motion
from theory.macroscopic.system import System
from theory.symbols import lam

COVARIANCES = ("full", "units")
AXES = {"R": ("unit", "teacher_unit"), "Q": ("unit", "other_unit"), "v": ("unit",)}
PER_INPUT = "examples per input, α"  # A network of K units has KN weights.
MOST_UNITS = 3  # at finite β
SQUARED = Potential(lam**2 / 2)  # Kalman's loss
RESOLUTION = 1e-11
"""An error is a difference of terms of order one, so it is known only to about this much."""


@public
@dataclass(frozen=True)
class Kalman:
    """The extended Kalman filter, as a rule for any number of hidden units.

    It is CO's algorithm for V = r²/2, with the network linearised at its mean weights. With
    J_k = v_k g′(t_k), it has F = −rJ/(1 + J·XJ) and K = JJᵀ/(1 + J·XJ).

    Example:
        >>> import numpy as np
        >>> from numerics.committee import Kalman, Network, learn
        >>> X = np.random.default_rng(0).standard_normal((200, 4))
        >>> post = learn(Kalman(), X, np.tanh(X[:, 0]), student=Network(2))
        >>> post.predict([[1, 0, 0, 0]]).round(1)
        array([0.7])
    """


Rule = GradientDescent | EffectivePotential | Kalman


def settle(
    solver: str, rule: Rule, student: Network, parameters: Mapping[str, Any], ridge: float | None
) -> tuple[Rule, float]:
    """The rule with its parameters set, and its ridge. `solver` names the caller."""
    if not isinstance(student, Network):
        raise InputError(f"student must be a committee.Network, not {student!r}.")
    given = SQUARED.effective(beta=1) if isinstance(rule, Kalman) else rule
    settled, model = rule_and_model(solver, given, parameters, ridge=ridge, task=REGRESSION)
    if settled.potential.has_jump or settled.potential.has_wall:
        raise UnsupportedError("With hidden units, V must be finite and continuous.")
    is_tilted = not isinstance(rule, Kalman | GradientDescent)
    if is_tilted and model.loss.beta is sp.oo:
        raise UnsupportedError(
            "With hidden units, the curvature at β = ∞ is unbounded where the minimum splits. "
            "Use a finite β, or committee.Kalman()."
        )
    if is_tilted and student.units > MOST_UNITS:
        raise TooLargeError(
            f"A finite β needs a quadrature over all {student.units} fields, and the limit is "
            f"{MOST_UNITS}. committee.Kalman() and GradientDescent serve for any number."
        )
    return rule if isinstance(rule, Kalman) else settled, float(model.prior.ridge)


def response_of(rule: Rule, student: Network) -> int:
    """The address of a settled rule's compiled `response`."""
    V = None if isinstance(rule, Kalman) else rule.potential
    beta = float(rule.beta) if isinstance(rule, EffectivePotential) else None
    return compile_response(student.shape, student.units, V, beta).address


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
        require_possible(start, student, teacher)
    grid, kind = checks.grid("alphas", alphas), None if plain else covariance
    return CommitteeScenario(rule, grid, student, teacher, start, kind, ridge or None, output_rate)
