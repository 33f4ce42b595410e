"""What a learning curve and a simulation are both about."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from numerics.averages.losses import has_energy
from numerics.core import checks
from numerics.core.checks import Floats
from numerics.core.declaration import Declaration, Quantity
from numerics.model.any_teacher import AnyTeacher
from numerics.model.laws import Mixture
from numerics.model.model import Model, Prior, build_model
from numerics.online.learner.covariances import KINDS
from numerics.online.learner.denoiser import require_response
from numerics.online.rules import GradientDescent, Rule, is_stuck_at_zero
from numerics.sides.example import Student
from numerics.sides.means import StudentMeans
from theory import Potential
from theory.errors import InputError, UnsupportedError

MOST_EXAMPLES = 1e11
"""In one run. The Markov chain takes some hours for these."""


@dataclass(frozen=True, eq=False, repr=False)
class Scenario(StudentMeans):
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
    _: KW_ONLY
    penalty: Potential | None = None
    prior: Mixture | None = None
    norm: float | None = None
    initial_overlap: float = 0.0

    def __setstate__(self, state: dict[str, Any]) -> None:
        T = state["teacher"].modes.variance  # Earlier releases kept no D, and no T for each run.
        vars(self).update({"T": T, "D": (state["q"] - state["R"] ** 2 / T).clip(0)} | state)

    @property
    def model(self) -> Model:
        """What is learnt."""
        loss = self.rule.potential if isinstance(self.rule, GradientDescent) else self.rule
        return Model(
            loss, Prior(self.ridge or 0.0, self.penalty, self.prior), self.teacher, norm=self.norm
        )

    @property
    def Q(self) -> Floats:
        """The usual name of `q` in on-line learning, where there is one vector of weights."""
        return self.q  # type: ignore[attr-defined]

    @property
    def initial(self) -> Student:
        """The student before any example. Its x is the ridge's alone, and 1 serves for descent."""
        modes, ridge = self.teacher.modes, self.ridge if self.covariance and self.ridge else 1.0
        along = self.initial_overlap / math.sqrt(modes.variance)
        spread = modes.mean_variance
        D = spread * self.initial_norm**2 - along**2
        return Student(along - self.teacher.channel.baseline, D, spread / ridge)

    def cannot_start(self) -> bool:
        """Whether the student starts at w = 0, where F vanishes for good."""
        return not (self.initial_norm or self.prior) and is_stuck_at_zero(
            self.rule, self.teacher.task
        )

    def arguments(self) -> dict[str, Any]:
        """The fields above, from which a result is built."""
        return {field.name: getattr(self, field.name) for field in fields(Scenario)}

    def declaration(self) -> Declaration:
        model = self._named("rule", "teacher", "covariance", "ridge", "penalty", "initial_norm")
        model |= self._named("prior", "norm", "initial_overlap")
        given = model | self._named("on_failure")
        # The others are None if not in use.
        usual = {"initial_norm": self.norm or 0, "initial_overlap": 0, "on_failure": "raise"}
        quantities = [
            Quantity("alpha", self.alphas),
            *self._declare("error", "test_error", "R", "q", "x"),
            *self._declare("Q", "mse", table=False),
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
    covariance: str,
    initial_norm: float,
    initial_overlap: float,
    on_failure: str,
    **parts: Any,
) -> Scenario:
    """Check the arguments that `learning_curve` and `simulate` share. `solver` names the caller.

    The `parts` are those of a `Model`.
    """
    covariance = checks.choice("covariance", covariance, tuple(KINDS))
    is_descent = isinstance(rule, GradientDescent)
    if covariance == "diagonal" and not is_descent:
        solver += '(covariance="diagonal")'
    rule, model = rule_and_model(solver, rule, parameters, **parts)
    ridge = float(model.prior.ridge)
    has_energy(model.loss, model.teacher)
    initial_norm, initial_overlap = _checked_start(model, initial_norm, initial_overlap)
    return Scenario(
        rule,
        checks.grid("alphas", alphas),
        model.teacher,
        None if is_descent else covariance,
        None if (is_descent or model.prior.law) and not ridge else ridge,
        initial_norm,
        checks.choice("on_failure", on_failure, ("raise", "continue")),
        penalty=model.prior.penalty,
        prior=model.prior.law,
        norm=model.norm,
        initial_overlap=initial_overlap,
    )


def _checked_start(model: Model, norm: float, overlap: float) -> tuple[float, float]:
    """The initial norm, which a fixed norm sets, and the initial overlap."""
    modes, norm = model.teacher.modes, checks.number("initial_norm", norm, 0)
    if model.norm and norm not in (0, model.norm):
        raise InputError("With norm=, the weights start at that norm. Leave out initial_norm.")
    norm, overlap = model.norm or norm, checks.number("initial_overlap", overlap)
    if model.prior.law and norm:
        raise InputError("A prior sets the initial weights. Leave out norm and initial_norm.")
    if (model.norm or overlap) and (model.prior.penalty or not modes.is_isotropic):
        raise UnsupportedError(
            "In one pass, norm and initial_overlap need inputs of unit variance with no outside "
            "part, and take no penalty."
        )
    if overlap and not abs(overlap) < norm * math.sqrt(modes.variance):
        raise InputError(
            f"initial_overlap is the first R, and weights of norm {norm:g} cannot reach "
            f"{overlap:g}. Give a larger norm= or initial_norm=."
        )
    return norm, overlap


def rule_and_model(
    solver: str, rule: Rule, parameters: Mapping[str, Any], *, ridge: float | None, **parts: Any
) -> tuple[Rule, Model]:
    """The rule with its parameters set, and the model that it learns, from `build_model`.

    The ridge is by default 1 for an effective potential, and 0 for gradient descent.
    """
    if isinstance(rule, GradientDescent):
        parts |= {"ridge": 0.0 if ridge is None else ridge, "effective": False}
        model = build_model(solver, rule.potential, parameters, **parts)
        if model.loss.has_wall:
            raise UnsupportedError(
                "Gradient descent has no gradient to follow where V is infinite. "
                "Use V.effective(beta=...), which is finite everywhere."
            )
        return replace(rule, potential=model.loss), model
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
