"""The minimum of the total energy on a finite sample."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike
from scipy.linalg import block_diag, qr

from numerics.codegen import settle
from numerics.core.checks import Floats
from numerics.core.declaration import Declaration, Quantity
from numerics.core.results import Result, public
from numerics.model.model import VANISHING, build_model
from numerics.offline.potential_values import STABILITY
from numerics.offline.sample.lagrangian import Lagrangian, Solution
from numerics.offline.sample.objective import Objective
from numerics.offline.sample.terms import corners, restricted
from numerics.offline.sample.ties import central_intercept, least_norm, vanishing_ridge
from numerics.offline.sample.working_set import WorkingSet
from theory import EffectivePotential, Potential
from theory.errors import InputError, UnsupportedError


@public
@dataclass(frozen=True, eq=False, repr=False)
class BatchMinimum(Result):
    """The weights that minimise ΣV(λ) + Σ(U(w) + ridge·w²/2) on one sample.

    `plot()` draws the weights, and `plot("force")` each example's force against its stability.
    At ridge="0+" the forces and the energies are limits, to which the penalty adds nothing.

    Attributes:
        weights, intercept: The minimum.
        stabilities: Each example's λ there.
        forces: −V′(λ), or the Lagrange multiplier of an example on a kink or a wall.
        energy: The total that was minimised.
        training_energy: The mean of V.
        support: The share of weights that are not on a kink, jump or wall of U.
        is_global: False if V or U is not convex.
        potential, ridge, task, penalty: The settings.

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

    def declaration(self) -> Declaration:
        shown = ["potential", "ridge", "task", "energy", "training_energy", "is_global"]
        shown += ["penalty", "support"] * bool(self.penalty) + ["intercept"] * bool(self.intercept)
        model = self._named("potential", "ridge", "task", "penalty")
        model["intercept"] = bool(self.intercept)
        examples = ("example",)
        quantities = [
            Quantity("weight", self.weights),
            Quantity("stability", self.stabilities, examples, label=STABILITY, plot=False),
            Quantity("force", self.forces, examples, label="force, −V′(λ)", against="stability"),
        ]
        return Declaration(
            "index", quantities, settings=self._named(*shown), model=model, title="minimum"
        )


def batch_minimum(
    V: Potential | EffectivePotential,
    X: ArrayLike,
    y: ArrayLike,
    *,
    ridge: float | str = 1.0,
    penalty: Potential | None = None,
    intercept: bool = False,
    task: str = "classification",
    start: ArrayLike | None = None,
    **parameters: float,
) -> BatchMinimum:
    """Minimise ΣV(λ) + Σ(U(w) + ridge·w²/2), the Gibbs distribution (CO eq. 2) at β → ∞.

    An effective potential stands for its parent V, whatever its β. A non-convex V or U needs
    `start`, and the result is then the local minimum that descent reaches from there. Weights on a
    kink or a wall of U are exactly on it. X needs no centring or scaling, and may hold outliers.

    ``ridge="0+"`` is the limit of a vanishing ridge: the least norm among the minimisers of ΣV. A
    penalty vanishes too, but for its walls, and then the least ΣU comes before the least norm.
    Where V only tends to its infimum, as the logistic loss does on separable examples, the weights
    diverge. The result is then their direction, that of the maximal margin, scaled to a least
    stability of 1. With a penalty, that margin is measured by the leading power of U.

    Args:
        V: The potential.
        X: The inputs, one row per example.
        y: The labels ±1, or for regression the targets.
        ridge: The precision of the prior, or "0+". It may be zero if the examples or the penalty
            hold the weights. Of tied minima with a penalty, that of least norm is returned.
        penalty: The potential U of each weight.
        intercept: Whether the field h = w·S/√N + b has a b, which bears no ridge or penalty.
            If a whole interval of b is equally good, its middle is returned.
        task: "classification", with λ = σh, or "regression", with λ = h − y.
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
    model = build_model("batch_minimum", V.effective(beta=sp.oo), parameters, task=task, **parts)
    objective, vanishing = Objective(model, X, y, task), model.prior.ridge == VANISHING
    size, dim = len(objective.loss.rows.offsets), objective.dim
    weights = objective.start(start)
    if vanishing:
        found = vanishing_ridge(objective)
    elif start is None and not objective.is_convex:
        culprit = penalty if model.potential.is_convex else model.potential
        raise UnsupportedError(
            f"{culprit!r} is not known to be convex, so no method here finds the global minimum. "
            "Pass start= (the minimum of a convex potential is a good one) for a local minimum."
        )
    elif penalty and objective.is_convex and objective.loss.is_smooth and corners(penalty):
        found = WorkingSet(objective, penalty).minimum(weights, _minimum)
    else:
        found = _minimum(objective, weights)
    weights, support = found.weights.copy(), 1.0
    if intercept and objective.is_convex:
        weights[-1] = central_intercept(objective.loss, found)
    if penalty is not None:
        support = float(np.mean(~np.isin(weights[:dim], corners(penalty))))
    return BatchMinimum(
        weights=weights[:dim],
        stabilities=objective.loss.rows.stabilities(weights) / objective.loss.scales,
        forces=found.forces[0] * objective.loss.scales,
        energy=sum(found.values) + float(objective.ridges @ weights**2) / 2,
        training_energy=found.values[0] / size,
        is_global=objective.is_convex,
        potential=model.potential,
        ridge=model.prior.ridge,
        task=task,
        penalty=penalty,
        intercept=float(objective.intercept(weights)) if intercept else 0.0,
        support=support,
    )


def _minimum(objective: Objective, start: Floats, slopes: Floats | None = None) -> Solution:
    """The minimum at a ridge that is a number. `slopes` is a guess of U′ at each weight."""
    examples, dim, has_ridge = objective.loss.rows, objective.dim, objective.ridges.any()
    if objective.penalty is None and not has_ridge:
        examples.require_rank()
    if objective.penalty is None and dim > len(examples.offsets):
        # The minimum lies in the span of the examples.
        # With the longest columns first, QR keeps the digits of the short ones.
        order = np.argsort(-np.linalg.norm(examples.matrix[:, :dim], axis=0))
        span = qr(examples.matrix[:, order].T, mode="economic")[0][np.argsort(order)]
        basis = block_diag(span, np.eye(len(start) - dim))
        loss = restricted(objective.loss, np.zeros(len(start)), basis)
        costs, ridges, start = [loss], objective.ridges[-basis.shape[1] :], start @ basis
    else:
        costs, ridges, basis = objective.costs, objective.ridges, None
    problem = Lagrangian(costs, ridges, convex=objective.is_convex)
    if objective.penalty and slopes is not None:
        problem.multipliers[-dim:] = -slopes / objective.penalty.scales
    found = objective.solved(problem, start, objective.require_confinement)
    if objective.penalty is None:
        return found if basis is None else found._replace(weights=basis @ found.weights)
    found = found._replace(weights=objective.penalty.snapped(found.weights, found.field_error))
    return least_norm(objective, found) if objective.is_convex and not has_ridge else found
