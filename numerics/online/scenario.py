"""What a learning curve and a simulation are both about."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from numerics.averages.losses import has_energy
from numerics.codegen import bind
from numerics.core import checks
from numerics.core.checks import Floats
from numerics.core.declaration import Declaration, Quantity
from numerics.core.results import Result
from numerics.functions.programs import rests_at_zero
from numerics.model.any_teacher import AnyTeacher
from numerics.model.model import Model, Prior, build_model
from numerics.model.task import REGRESSION
from numerics.online.learner.denoiser import require_response
from numerics.online.learner.engine import COVARIANCES
from numerics.online.rules import GradientDescent, Rule, settle_rule
from theory import Potential

MOST_EXAMPLES = 1e11
"""In one run. The Markov chain takes some hours for these."""


@dataclass(frozen=True, eq=False, repr=False)
class Scenario(Result):
    """A rule that learns from a teacher.

    Gradient descent has no `covariance`. Its `ridge` is the weight decay, or None if it has none.
    """

    rule: Rule
    alphas: Floats
    teacher: AnyTeacher
    covariance: str | None
    ridge: float | None
    initial_norm: float
    on_failure: str
    penalty: Potential | None = field(default=None, kw_only=True)

    @property
    def model(self) -> Model:
        """What is learnt."""
        loss = self.rule.potential if isinstance(self.rule, GradientDescent) else self.rule
        return Model(loss, Prior(self.ridge or 0.0, self.penalty), self.teacher)

    @property
    def Q(self) -> Floats:
        """The usual name of `q` in on-line learning, where there is one vector of weights."""
        return self.q  # type: ignore[attr-defined]

    @property
    def initial_x(self) -> float:
        """The x of the ridge alone. Gradient descent ignores x, and any value serves."""
        ridge = self.ridge if self.covariance and self.ridge else 1.0
        return float(self.teacher.modes.spectrum.mean()) / ridge

    @property
    def initial_D(self) -> float:
        """The D of the initial weights."""
        return float(self.teacher.modes.spectrum.mean()) * self.initial_norm**2

    def cannot_start(self) -> bool:
        """Whether the student is a classifier at w = 0, where F vanishes for good."""
        rule = self.rule
        if self.initial_norm or self.teacher.task == REGRESSION:
            return False
        if isinstance(rule, GradientDescent):
            return rule.first_modulation() == 0
        return rests_at_zero(bind(rule), float(rule.beta) if rule.beta.is_finite else 1.0)

    def arguments(self) -> dict[str, Any]:
        """The fields above, from which a result is built."""
        return {field.name: getattr(self, field.name) for field in fields(Scenario)}

    def declaration(self) -> Declaration:
        model = self._named("rule", "teacher", "covariance", "ridge", "penalty", "initial_norm")
        given = model | self._named("on_failure")
        usual = {"initial_norm": 0, "on_failure": "raise"}  # The others are None if not in use.
        quantities = [
            Quantity("alpha", self.alphas),
            *self._declare("error", "test_error", "R", "q", "x"),
            *self._declare("Q", table=False),
        ]
        return Declaration(
            "alpha",
            quantities,
            settings={name: value for name, value in given.items() if value != usual.get(name)},
            model={"learning": "on-line", **model},
        )


def check_scenario(
    solver: str,
    rule: Rule,
    alphas: ArrayLike,
    parameters: Mapping[str, Any],
    *,
    teacher: AnyTeacher | None,
    covariance: str,
    ridge: float | None,
    penalty: Potential | None,
    initial_norm: float,
    on_failure: str,
) -> Scenario:
    """Check the arguments that `learning_curve` and `simulate` share. `solver` names the caller."""
    covariance = checks.choice("covariance", covariance, COVARIANCES)
    is_descent = isinstance(rule, GradientDescent)
    if covariance == "diagonal" and not is_descent:
        solver += '(covariance="diagonal")'
    rule, model = rule_and_model(
        solver, rule, parameters, ridge=ridge, teacher=teacher, penalty=penalty
    )
    ridge = float(model.prior.ridge)
    has_energy(model.loss, model.teacher)
    return Scenario(
        rule,
        checks.grid("alphas", alphas),
        model.teacher,
        None if is_descent else covariance,
        None if is_descent and not ridge else ridge,
        checks.number("initial_norm", initial_norm, 0),
        checks.choice("on_failure", on_failure, ("raise", "continue")),
        penalty=penalty,
    )


def rule_and_model(
    solver: str, rule: Rule, parameters: Mapping[str, Any], *, ridge: float | None, **parts: Any
) -> tuple[Rule, Model]:
    """The rule with its parameters set, and the model that it learns, from `build_model`.

    The ridge is by default 1 for an effective potential, and 0 for gradient descent.
    """
    if isinstance(rule, GradientDescent):
        parts |= {"ridge": 0.0 if ridge is None else ridge, "effective": False}
        model = build_model(solver, rule.potential, parameters, **parts)
        return settle_rule(replace(rule, potential=model.loss), {}), model
    model = build_model(solver, rule, parameters, ridge=1.0 if ridge is None else ridge, **parts)
    require_response(model)
    return model.loss, model


class Stops(NamedTuple):
    """Where a simulation measures its runs: ``distinct[places]`` is α·N rounded, for each α."""

    distinct: NDArray[np.int64]
    places: NDArray[np.intp]

    @classmethod
    def at(cls, alphas: Floats, dim: int) -> "Stops":
        """The stops of a run with `dim` inputs, which must not be too long."""
        remedy = "Lower α or dim, or use learning_curve."
        checks.require_short(float(alphas.max()) * dim, MOST_EXAMPLES, "examples", remedy)
        return cls(*np.unique(np.rint(alphas * dim).astype(np.int64), return_inverse=True))
