"""The Gaussian that on-line learning leaves."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from numerics.codegen import evaluate_many
from numerics.core import checks
from numerics.core.checks import Floats
from numerics.core.declaration import Declaration, Quantity, Series
from numerics.core.results import Result, public
from numerics.model.laws import Mixture
from numerics.model.model import Model, Prior
from numerics.online.learner.engine import Memory
from numerics.online.learner.step import Trace
from numerics.sides.prior import prior_denoiser
from theory import EffectivePotential, Potential
from theory.errors import InputError


@public
@dataclass(frozen=True, eq=False, repr=False)
class Posterior(Result):
    """The weights' mean ŵ and scaled covariance C̃ = βC. ``learn(..., start=post)`` continues it.

    Attributes:
        weights: ŵ.
        rule: The effective potential that was learnt with.
        kind: The kind of covariance: "full", "diagonal" or "scalar".
        ridge: The prior's precision.
        task: "classification" or "regression".
        examples: How many examples have been presented, over all calls and epochs.
        reuse: How examples were reused, if several epochs were asked for.
        changes: How far each epoch of the last call moved the state, as a share of its size.
        trace: With ``trace=True``, what happened at each presentation in the last call.
        memory: The internal state from which `learn` continues.
        penalty, prior: The potential U of one weight, or its distribution, if there was one.

    Example:
        >>> from numerics import TrainingSet, learn
        >>> from theory import catalog
        >>> data = TrainingSet.random(dim=20, alpha=3, seed=0)
        >>> post = learn(catalog.logistic().effective(beta=1), data.X, data.y)
        >>> post.fields(data.X[:2]).round(2), post.variances(data.X[:2]).round(2)
        (array([ 0.68, -1.22]), array([0.58, 0.56]))
    """

    weights: Floats
    rule: EffectivePotential
    kind: str
    ridge: float
    task: str
    examples: int
    reuse: str | None
    changes: Floats
    trace: Trace | None
    memory: Memory
    penalty: Potential | None = None
    prior: Mixture | None = None

    def __getstate__(self) -> dict[str, Any]:
        state = {field.name: getattr(self, field.name) for field in fields(self)}
        return state | {"memory": self.memory.stored()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, memory=Memory.restored(state["kind"], state["memory"]))

    @cached_property
    def covariance(self) -> Floats | float:
        """C̃: an N×N matrix, the N entries of its diagonal, or one number. It is read-only."""
        values = self.memory.covariance.values()
        if isinstance(values, np.ndarray):
            values.flags.writeable = False
        return values

    @property
    def model(self) -> Model:
        """What was learnt."""
        prior = Prior(self.ridge, self.penalty, self.prior)
        return Model(self.rule, prior, intercept=self.has_intercept)

    @property
    def nonzero(self) -> Floats | None:
        """Each weight's probability of not being zero, or None if there was no `prior`."""
        if self.prior is None or self.memory.evidence is None:
            return None
        denoiser = prior_denoiser(self.prior, float(self.rule.beta))
        return evaluate_many(denoiser, *self.memory.evidence)[3]

    @property
    def has_intercept(self) -> bool:
        """Whether an intercept was learnt."""
        return bool(self.memory.intercept.centre.size)

    @property
    def intercept(self) -> float:
        """The mean b of the field's constant part, which is 0 if none was learnt."""
        return float(self.fields(np.zeros((1, self.weights.size)))[0])

    @property
    def epochs(self) -> int:
        """How many epochs the last call took."""
        return len(self.changes)

    def fields(self, X: ArrayLike) -> Floats:
        """The mean field ŵ·S/√N + b of each row S. Its sign is the predicted label.

        Args:
            X: The inputs, with a row per example.
        """
        return self.memory.intercept.fields(self._inputs(X), self.weights)

    def stiffness(self, X: ArrayLike) -> Floats:
        """x for each row S: β times the variance of its field. Without an intercept, S·C̃S/N.

        Args:
            X: The inputs, with a row per example.
        """
        inputs, intercept = self._inputs(X), self.memory.intercept
        if not len(inputs):
            return np.empty(0)
        return self.memory.covariance.stiffness(intercept.centred(inputs)) + intercept.variance[0]

    def variances(self, X: ArrayLike) -> Floats:
        """The variance x/β of each row's field, which is zero at β = ∞.

        Args:
            X: The inputs, with a row per example.
        """
        return self.stiffness(X) / float(self.rule.beta)

    def _inputs(self, X: ArrayLike) -> Floats:
        inputs = checks.finite_array("X", X, 2)
        if inputs.shape[1] != self.weights.size:
            raise InputError(
                f"X has {inputs.shape[1]} columns, but there are {self.weights.size} weights."
            )
        return inputs

    def declaration(self) -> Declaration:
        settings = {"rule": self.rule, "covariance": self.kind}
        settings |= self._named("prior" if self.prior else "ridge")
        settings |= {"penalty": self.penalty} if self.penalty else {}
        settings |= {"intercept": True} if self.has_intercept else {}
        settings |= {"task": self.task, "dim": self.weights.size, "examples": self.examples}
        settings |= self._named("reuse", "epochs") if self.reuse else {}
        quantities = [
            Quantity("weight", self.weights),
            Quantity("covariance", self._diagonal),
        ]
        if self.prior:
            quantities += self._declare("nonzero", label="probability of not being zero")
        if self.kind == "full":
            axes = "index", "other_index"
            quantities.append(Quantity("matrix", lambda: self.covariance, axes, plot=False))
        return Declaration(
            "index",
            quantities,
            settings=settings,
            model=settings,
            title=f"on-line posterior, {self.kind} covariance",
            figures={"weight": self._with_deviations} if self.rule.beta.is_finite else {},
        )

    def _diagonal(self) -> Floats:
        values = np.asarray(self.covariance)
        return values.diagonal() if values.ndim == 2 else np.full(self.weights.size, values)

    def _with_deviations(self) -> list[Series]:
        index, weights = np.arange(self.weights.size), self.weights
        spread = np.sqrt(self._diagonal() / float(self.rule.beta))
        return [Series("index", index, "weight", weights, spread, True, part="mean ± deviation")]
