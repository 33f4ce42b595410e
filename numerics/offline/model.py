"""What an equilibrium and its simulation are both about."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import sympy as sp

from numerics.averages.losses import has_energy
from numerics.core.checks import Floats
from numerics.core.declaration import Declaration, Quantity
from numerics.model.any_teacher import AnyTeacher
from numerics.model.laws import Mixture
from numerics.model.model import Model, Prior, build_model
from numerics.model.random_features import RandomFeatures
from numerics.model.support import Feature
from numerics.model.task import REGRESSION
from numerics.sides.means import StudentMeans
from theory import EffectivePotential, Potential
from theory.errors import InputError, UnsupportedError
from theory.symbols import h, label

APART = [
    (Feature.NORM, Feature.VANISHING_RIDGE),
    (Feature.NORM, Feature.PRIOR),
    (Feature.NORM, Feature.REAL_DATA),
    (Feature.LOSS_IN_H, Feature.VANISHING_RIDGE),
    (Feature.RANDOM_FEATURES, Feature.PENALTY),
    (Feature.RANDOM_FEATURES, Feature.PRIOR),
    (Feature.REAL_DATA, Feature.PRIOR),
]
"""The parts of a model that the theory has, but not together."""


def offline_model(solver: str, loss: Any, parameters: Mapping[str, Any], **parts: Any) -> Model:
    """`build_model`, where a plain V with no β stands for its minimum."""
    if isinstance(loss, Potential):
        parameters = {"beta": sp.oo, **parameters}
    model = build_model(solver, loss, parameters, **parts)
    features = model.features()
    for first, second in APART:
        if {first, second} <= features:
            raise UnsupportedError(f"{solver} does not support {first} together with {second}.")
    if isinstance(model.teacher, RandomFeatures) and model.teacher.mean and not model.intercept:
        raise InputError(
            f"These features have the mean {model.teacher.mean:.6g}, which acts as a free "
            "intercept. Pass intercept=True, or subtract that mean from the activation."
        )
    has_energy(model.loss, model.teacher)
    # On a sphere the ridge only adds a constant.
    return model.with_prior(0.0, model.prior.penalty) if model.norm else model


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FullFit(StudentMeans):
    """Training on all examples at once, at each of `alphas`."""

    alphas: Floats
    rule: EffectivePotential
    teacher: AnyTeacher
    ridge: float | str
    penalty: Potential | None
    has_intercept: bool
    prior: Mixture | None = None
    norm: float | None = None

    @staticmethod
    def _settings_of(model: Model) -> dict[str, Any]:
        """The fields above, but for `alphas`."""
        prior = {"ridge": model.prior.ridge, "penalty": model.prior.penalty}
        others = {"prior": model.prior.law, "has_intercept": model.intercept, "norm": model.norm}
        return {"rule": model.loss, "teacher": model.teacher} | prior | others

    @property
    def model(self) -> Model:
        """The settings."""
        prior = Prior(self.ridge, self.penalty, self.prior)
        return Model(self.rule, prior, self.teacher, self.has_intercept, self.norm)

    def training_mean(self, expr: Any) -> Floats:
        """The mean of any expression over the training examples, after the fit.

        At a finite β it is also a mean over the samples of the weights.

        Args:
            expr: As in `test_mean`.
        """
        raise NotImplementedError

    @cached_property
    def _training_errors(self) -> Floats:
        """What `test_error` is on fresh examples."""
        V = self.rule.potential
        if self.teacher.task != REGRESSION:  # A score of zero is half wrong.
            return self.training_mean(sp.Heaviside(-label * h))
        is_loss = V.is_of_field or not self.teacher.has_labels
        return self.training_mean(V if is_loss else (h - label) ** 2)

    def _on_demand(self) -> dict[str, Callable[[], Floats]]:
        return super()._on_demand() | {"training_error": lambda: self._training_errors}

    def _declaration_with(self, *quantities: Quantity) -> Declaration:
        settings = self.model.settings()
        shown = {name: value for name, value in settings.items() if value or name == "ridge"}
        if self.norm:
            del shown["ridge"]
        return Declaration(
            "alpha",
            [Quantity("alpha", self.alphas), *quantities],
            settings=shown,
            model={"learning": "off-line", "prior": None, **settings},
            main="error" if self.teacher.is_synthetic else "test_error",
        )
