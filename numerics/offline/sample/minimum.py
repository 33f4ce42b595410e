"""The minimum of the total energy on a finite sample."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from numerics.codegen import settle
from numerics.core.checks import Floats
from numerics.core.declaration import Declaration, Quantity
from numerics.core.results import Result, public
from numerics.core.wording import in_words
from numerics.model.model import Model, build_model
from numerics.offline.sample.objective import Objective
from numerics.offline.sample.one_fit.inference import Inference, inference
from numerics.offline.sample.one_fit.left_out import LeftOut, left_out
from numerics.offline.sample.solved import Solved, solve
from numerics.offline.sample.terms import corners
from theory import EffectivePotential, Potential
from theory.errors import InputError

SCORE = "score of a training example, h"


@public
@dataclass(frozen=True, eq=False, repr=False)
class BatchMinimum(Result):
    """The weights that minimise a loss with its ridge and penalty on one set of examples.

    `plot()` draws the weights, and `plot("force")` each example's force against its margin.
    At ridge="0+" the forces and the energies are limits, to which the penalty adds nothing.

    Attributes:
        weights, intercept: The minimum.
        stabilities: Each example's margin λ there, or its score h if V is written in h.
        forces: −V′, or the Lagrange multiplier of an example on a kink or a constraint.
        energy: The objective ΣV + Σ(U(w) + ridge·w²/2).
        training_energy: The mean of V.
        support: The share of weights that are not on a kink, jump or constraint of U.
        is_global: Whether it is proved that no lower minimum exists.
        potential, ridge, task, penalty, norm: The settings.

    Example:
        >>> from numerics import batch_minimum
        >>> from theory import catalog
        >>> best = batch_minimum(catalog.hinge(), [[2.0], [-4.0]], [1, -1])
        >>> best.weights.round(3), best.stabilities.round(3), round(best.energy, 3)
        (array([0.5]), array([1., 2.]), 0.125)
    """

    weights: Floats
    stabilities: Floats
    forces: Floats
    energy: float
    training_energy: float
    is_global: bool
    potential: Potential
    ridge: float | str
    task: str
    penalty: Potential | None = None
    intercept: float = 0.0
    support: float = 1.0
    norm: float | None = None
    _problem: Solved | None = field(default=None, kw_only=True)

    @property
    def problem(self) -> Solved:
        """The solver's copy of the examples. A pickle leaves it out."""
        if self._problem is None:
            raise InputError("A stored fit does not keep its examples. Fit them again.")
        return self._problem

    @cached_property
    def left_out(self) -> LeftOut:
        """Leave-one-out cross-validation of this fit: its `fields`, `loss` and `error`."""
        return left_out(self.problem)

    def inference(self) -> Inference:
        """Standard errors, intervals and p-values of the weights, for ridge=0 and no penalty."""
        return inference(self.problem, self.intercept)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_problem": None}

    def declaration(self) -> Declaration:
        shown = ["potential", "ridge", "task", "energy", "training_energy", "is_global"]
        shown += ["penalty", "support"] if self.penalty else []
        shown += [name for name in ("intercept", "norm") if getattr(self, name)]
        model = self._named("potential", "ridge", "task", "penalty", "norm")
        label = SCORE if self.potential.is_of_field else in_words("stability")
        model["intercept"] = bool(self.intercept)
        examples = ("example",)
        quantities = [
            Quantity("weight", self.weights),
            Quantity("stability", self.stabilities, examples, label=label, plot=False),
            Quantity("force", self.forces, examples, label="force, −V′", against="stability"),
        ]
        return Declaration(
            "index", quantities, settings=self._named(*shown), model=model, title="minimum"
        )


def batch_minimum(
    V: Potential | EffectivePotential,
    X: ArrayLike,
    y: ArrayLike | None,
    *,
    ridge: float | str = 1.0,
    penalty: Potential | None = None,
    intercept: bool = False,
    norm: float | None = None,
    task: str = "classification",
    start: ArrayLike | None = None,
    **parameters: float,
) -> BatchMinimum:
    """Fit a linear model to examples under any loss: minimise ΣV + Σ(U(w) + ridge·w²/2).

    That is the Gibbs distribution (CO eq. 2) at β → ∞, so an effective potential stands for its
    parent V. A non-convex V or U needs `start`, and the result is then the local minimum that
    descent reaches from there. Weights on a kink or a constraint of U are exactly on it. X needs no
    centring or scaling, and may hold outliers.

    ``ridge="0+"`` is the limit of a vanishing ridge: the least norm among the minimisers of ΣV. A
    penalty vanishes too, but for its constraints, and the least ΣU comes before the least norm.
    Where V only tends to its infimum, as the logistic loss does on separable examples, the weights
    diverge. The result is then their direction, that of the maximal margin, scaled to a least
    margin of 1. With a penalty, that margin is measured by the leading power of U.

    Args:
        V: The loss, in the margin `lam`, or in the score `h` and the `label`.
        X: The inputs, one row per example.
        y: The labels, or None if V is in h alone.
        ridge: The precision of the prior, or "0+". It may be zero if the examples or the penalty
            hold the weights. Of tied minima with a penalty, that of least norm is returned.
        penalty: The cost U of each weight.
        intercept: Whether the score h = w·S/√N + b has a b, which bears no ridge or penalty.
            If a whole interval of b is equally good, its middle is returned.
        norm: Holds `|w|/√N` at this value, in place of the ridge. Without `start`, the result
            is the lowest minimum from up to seven starts, for any V.
        task: For a V in λ: "classification", with λ = σh for labels σ = ±1, or "regression", with
            λ = h − y.
        start: The weights from which the search begins.
        **parameters: The free parameters of V.

    Example:
        >>> from numerics import Teacher, batch_minimum
        >>> from theory import catalog
        >>> X, y, _ = Teacher(flip=0.1).sample(dim=3, size=50)
        >>> batch_minimum(catalog.logistic(), X, y, ridge=0.1).weights.round(2)
        array([-0.07, -0.65,  3.8 ])
    """
    if parameters and (isinstance(V, EffectivePotential) or "beta" in parameters):
        V, parameters = settle(V, parameters), {}
    if isinstance(V, EffectivePotential):  # The minimum does not depend on β.
        V = V.potential
    if not isinstance(V, Potential):
        raise InputError(f"V must be a Potential or an effective potential, not {V!r}.")
    parts: dict[str, Any] = {"ridge": ridge, "penalty": penalty, "intercept": intercept}
    E = V.effective(beta=sp.oo)
    model = build_model("batch_minimum", E, parameters, task=task, norm=norm, **parts)
    objective = Objective.of(model, X, y, task)
    return _result(solve(objective, None if start is None else objective.start(start)), task)


def refit(fit: BatchMinimum, model: Model, accuracy: float = 0.0) -> BatchMinimum:
    """The fit of the same examples under another ridge, penalty or parameter of the loss."""
    near = fit.problem.solution
    objective = replace(fit.problem.objective, model=model, accuracy=accuracy)
    return _result(solve(objective, near.weights, near), fit.task)


def _result(problem: Solved, task: str) -> BatchMinimum:
    objective, found, model = problem.objective, problem.solution, problem.objective.model
    weights, U = found.weights[: objective.dim].copy(), model.prior.penalty
    return BatchMinimum(
        weights=weights,
        stabilities=problem.stabilities,
        forces=found.forces[0] * objective.loss.scales,
        energy=sum(found.values) + float(objective.ridges @ found.weights**2) / 2,
        training_energy=found.values[0] / len(objective.loss.scales),
        is_global=found.is_global,
        potential=model.potential,
        ridge=0.0 if model.norm else model.prior.ridge,
        task=task,
        penalty=U,
        intercept=float(objective.intercept(found.weights)) if model.intercept else 0.0,
        support=float(np.mean((weights[:, None] != corners(U)).all(axis=1))) if U else 1.0,
        norm=model.norm,
        _problem=problem,
    )
