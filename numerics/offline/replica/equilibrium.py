"""The prediction of a fit to all examples at once as N → ∞, in the replica-symmetric theory."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike, NDArray

from numerics.averages import errors, mean_of
from numerics.averages.losses import has_energy
from numerics.core import checks
from numerics.core.checks import Floats
from numerics.core.declaration import Declaration
from numerics.core.results import Prediction, public
from numerics.core.runs import progress_bar
from numerics.model.any_teacher import AnyTeacher
from numerics.model.model import VANISHING
from numerics.model.task import REGRESSION
from numerics.offline.limits import hard_constraint
from numerics.offline.model import FullFit, offline_model
from numerics.offline.replica.fixed_point import Solution
from numerics.offline.replica.refits import (
    LARGEST_GAP,
    misses,
    require_checkable,
    stderr_of,
    with_error_bars,
)
from numerics.offline.replica.solutions import solutions
from numerics.offline.replica.solver import NEARLY_EXACT
from numerics.offline.replica.stabilities import Stabilities
from numerics.sides.example import structure_of
from numerics.sides.prior import definitions
from theory import EffectivePotential, Potential
from theory.errors import InputError, NoSolutionError, UnsupportedError
from theory.macroscopic import closures, equations
from theory.macroscopic.system import System
from theory.symbols import lam

MARGINAL = 1 + 1e-7
"""A Γ up to this is 1, as it is for principal components below their threshold."""


@public
@dataclass(frozen=True, eq=False, repr=False)
class Equilibrium(FullFit, Prediction):
    """What a fit to all examples at once achieves at each α, as N → ∞.

    Each quantity is an array over `alphas`.

    Attributes:
        alphas: The numbers of examples per weight.
        error: Of the mean weights: the chance of missing the teacher's more probable label, or
            the mean squared distance from its noiseless output. For a loss in h and other labels
            than ±1 it is the mean of (h − y)², and without labels the angle to `w*` over π.
        test_error: Of the mean weights on fresh examples: the share of wrong labels, or the mean
            squared error. For a loss in h and other labels than ±1 it is `test_loss`.
        gibbs_error: The `error` of one sample of the weights.
        R: The covariance of the mean weights' score with the teacher's.
        D: q − R²/T at full precision, where T is the variance of the teacher's score.
        x: β times the variance of a score over samples of the weights.
        intercept: The constant part of the score.
        support: The share of weights off the penalty's kinks and constraints, or not 0 by a prior.
        instability: Γ, which is αx²⟨K²⟩ for isotropic inputs and no penalty.
        free_energy: Per weight. At β = ∞ it is the least objective over N.
        multiplier: At a fixed norm, the ridge that would give it. It may be negative.
        rule, teacher, ridge, penalty, prior, has_intercept, norm: The settings.

    Example:
        >>> from numerics import equilibrium
        >>> from theory import catalog
        >>> E = catalog.logistic().effective(beta=float("inf"))
        >>> state = equilibrium(E, 2, ridge=0.1)
        >>> state.R.round(3), state.q.round(3), state.x.round(3)
        (array([1.72]), array([4.146]), array([3.977]))
    """

    error: Floats
    test_error: Floats
    gibbs_error: Floats
    R: Floats
    D: Floats
    x: Floats
    intercept: Floats
    support: Floats
    instability: Floats
    free_energy: Floats
    multiplier: Floats | None = None

    @property
    def q(self) -> Floats:
        """The variance of the mean weights' score, which for isotropic inputs is `w·w/N`."""
        return self.R**2 / self.teacher.modes.variance + self.D

    @property
    def Q(self) -> Floats:
        """The same for a Gibbs sample, q + x/β."""
        return self.q + (0.0 if self.rule.beta is sp.oo else self.x / float(self.rule.beta))

    @property
    def stable(self) -> NDArray[np.bool_]:
        """Whether replica symmetry is locally stable: Γ < 1.

        A convex objective always is. Its Γ can equal 1, as for the hinge with no ridge.
        """
        return (self.instability < MARGINAL) | self.model.is_convex

    def training_mean(self, expr: Any) -> Floats:
        if np.isnan(self.x).any():
            raise _broken(self)
        return np.array([self._training_mean(expr, index) for index in range(self.x.size)])

    def _training_mean(self, expr: Any, index: int) -> float:
        # x vanishes where no weight is free, as when the student has recovered the teacher.
        E, x = self.rule, float(self.x[index]) or NEARLY_EXACT**2
        if x == math.inf and self.ridge == VANISHING:
            # In that limit each example moves just far enough to meet V's least.
            V = hard_constraint(E.potential)
            V = V if isinstance(V, Potential) else Potential(abs(lam - V))
            E = V.effective(beta=sp.oo)
        x = x if x < math.inf else NEARLY_EXACT**-2
        excess, D, intercept = (row[index] for row in self._students())
        return mean_of(expr, self.teacher, excess, D, intercept, learnt=(E, x))

    @cached_property
    def training_energy(self) -> Floats:
        """The mean of the loss V over the training examples."""
        if not has_energy(self.rule, self.teacher):
            return np.full(self.x.size, math.inf)
        V, found = self.rule.potential, np.full(self.x.size, math.nan)
        for index in np.flatnonzero(~np.isnan(self.x)).tolist():
            is_least = self.x[index] == math.inf
            found[index] = V.minimum if is_least else self._training_mean(V, index)
        return found

    @property
    def training_error(self) -> Floats:
        """The `test_error` on the training examples."""
        return self._training_errors

    @property
    def equations(self) -> System:
        """The equations that were solved, in SymPy."""
        teacher, structure = self.teacher, structure_of(self.model)
        form = equations.Form(
            is_regression=teacher.task == REGRESSION,
            is_isotropic=teacher.is_plain and not structure.has_penalty,
            has_intercept=self.has_intercept or structure.has_tied_intercept,
            outside=teacher.modes.outside,
            penalty=self.penalty,
            norm=self.norm,
        )
        own = [*teacher.channel.definitions(), *(definitions(self.prior) if self.prior else ())]
        ridge = None if self.norm else self.ridge
        return equations.stated(closures.equilibrium(structure), self.rule, own, ridge, form)

    def stabilities(self, index: int = 0) -> Stabilities:
        """The distribution of the training examples' margins, or residuals, at one α.

        Args:
            index: The place of that α in `alphas`.
        """
        if checks.integer("index", index, -len(self.alphas)) >= len(self.alphas):
            raise InputError(f"index must be below {len(self.alphas)}, the number of alphas.")
        R, D, x, b = (float(row[index]) for row in (self.R, self.D, self.x, self.intercept))
        if self.alphas[index] == 0:
            raise InputError("At α = 0 there are no training examples. Choose another index.")
        if not D:
            raise NoSolutionError(
                "The student is zero or equals the teacher here, so its stabilities have no law of "
                "their own. Choose another α."
            )
        if self.rule.potential.is_of_field or not math.isfinite(x):
            raise UnsupportedError(
                "stabilities needs a loss in lam and a finite x. Use training_mean, as in "
                "training_mean(label * h < 1). The maximal margin is catalog.hard_wall(1)."
            )
        intercept = b if self.has_intercept or b else None
        return Stabilities(self.rule, self.teacher, R, D, x, intercept, self.alphas[index])

    def declaration(self) -> Declaration:
        declared = self._declaration_with(
            *self._declare("error", "test_error", "gibbs_error", "R", "q", "x"),
            *self._declare("intercept", table=self.has_intercept),
            *self._declare("support", table=bool(self.penalty or self.prior)),
            *self._declare("free_energy"),
            *(self._declare("multiplier") if self.norm else ()),
            *self._declare("stable", plot=False),
            *self._declare("Q", "mse", "training_energy", table=False),
        )
        return with_error_bars(declared, self.teacher)

    @property
    def test_stderr(self) -> Floats:
        """For real data, the uncertainty of `test_error` from their finite number of rows."""
        return stderr_of(self.test_error, self.teacher)


class _HasState:
    """An error about a prediction that was computed all the same."""

    def __init__(self, message: str, state: Equilibrium | None = None) -> None:
        super().__init__(message)  # type: ignore[call-arg]
        self.state = state


class SeveralSolutionsError(_HasState, NoSolutionError):
    """The replica equations have more than one solution. `state` holds them all."""


class BrokenSymmetryError(_HasState, NoSolutionError):
    """The replica-symmetric solution is unstable, so it is not the equilibrium. See `state`."""


class ApproximationError(_HasState, UnsupportedError):
    """Refits on real rows contradict the prediction for them, which is in `state`."""


def equilibrium(
    E: EffectivePotential | Potential,
    alphas: ArrayLike,
    *,
    teacher: AnyTeacher | None = None,
    ridge: float | str = 1.0,
    penalty: Potential | None = None,
    prior: Any = None,
    intercept: bool = False,
    norm: float | None = None,
    allow_unstable: bool = False,
    allow_several: bool = False,
    allow_inaccurate: bool = False,
    progress: bool = True,
    **parameters: float,
) -> Equilibrium:
    """Predict the errors of N weights that are fitted to αN examples at once, as N → ∞.

    The weights follow the Gibbs distribution (CO eq. 2), which at β = ∞ is the minimum::

        P(w) ∝ exp(−β[ΣV(λ) + Σ(U(wᵢ) + ridge·wᵢ²/2)])

    With ⟨·⟩ over a fresh example, for isotropic inputs and no penalty U it solves::

        1/x = ridge + α⟨K⟩,    R = xα(⟨σyF⟩ + R⟨K⟩),    q = R² + x²α⟨F²⟩.

    Args:
        E: The loss V, for its minimum. For a finite β add ``beta=``, or pass `V.effective(beta)`.
        alphas: Numbers of examples per weight.
        teacher: How examples arise. The default gives the sign of its score.
        ridge: A number, which may be 0, or "0+" for the limit of the minimum as it vanishes.
        penalty: U, as a `Potential` of one weight.
        prior: The distribution of each weight, in place of ridge and penalty. It needs a finite β.
        intercept: Whether the score has a constant part, on which no penalty acts.
        norm: Holds ``|w|/√N`` at this value, in place of the ridge.
        allow_unstable: Keep solutions whose replica symmetry is unstable.
        allow_several: Return a row for each solution, lowest free energy first.
        allow_inaccurate: For real data, go on without the check against refits.
        progress: Whether long work shows a bar.
        **parameters: Values for the free parameters of `E`.

    Raises:
        NoSolutionError: Where no finite solution exists. Its subclasses mark one that is not
            unique, or not stable.
        ApproximationError: Where refits on real rows show that `test_error` is over 15% off.

    Example:
        >>> from numerics import equilibrium
        >>> from theory import catalog
        >>> equilibrium(catalog.logistic(), [1, 2], ridge=0.1).error.round(3)
        array([0.256, 0.18 ])
    """
    parts = {"ridge": ridge, "penalty": penalty, "prior": prior, "norm": norm}
    model = offline_model(
        "equilibrium", E, parameters, teacher=teacher, intercept=intercept, **parts
    )
    V, teacher, alphas = model.potential, model.teacher, checks.grid("alphas", alphas)
    if not teacher.is_synthetic:
        require_checkable(model)
    distinct = sorted(set(alphas.tolist()))
    with progress_bar(len(distinct), "Equilibrium", progress and len(distinct) > 1) as bar:
        rows = solutions(model, distinct, bar.update)
    for alpha, (first, *others) in rows.items():
        # Broken symmetry would only raise their free energy, so these are not the equilibrium.
        others = [row for row in others if allow_unstable or row.instability < 1]
        # Nor is a single point of a prior's atoms, and no sampler is led to it.
        rows[alpha] = [first, *(row for row in others if allow_several or row.x or not prior)]
    table = Solution(*np.array([row for alpha in alphas.tolist() for row in rows[alpha]]).T.copy())
    of_mean = of_sample = errors(V, teacher, table.excess, table.D, table.intercept)
    if (beta := float(model.loss.beta)) < math.inf:
        of_sample = errors(V, teacher, table.excess, table.D + table.x / beta, table.intercept)
    state = Equilibrium(
        alphas=table.alpha,
        **of_mean._asdict(),
        gibbs_error=of_sample.error,
        R=math.sqrt(teacher.modes.variance) * (teacher.channel.baseline + table.excess),
        **{name: getattr(table, name) for name in Solution._fields[2:]},
        **Equilibrium._settings_of(model),
    )
    if not allow_several and (several := [alpha for alpha in distinct if len(rows[alpha]) > 1]):
        raise SeveralSolutionsError(
            f"The replica equations have several solutions at α = {_listed(several)}. At the "
            f"first, their errors are {_listed(state.error[state.alphas == several[0]])}. Pass "
            "allow_several=True and allow_unstable=True for a row for each, with its free energy.",
            state,
        )
    if not allow_unstable and not state.stable.all():
        state = _without_broken(state)
    if not allow_inaccurate and (found := misses(model, table, state.test_error, progress)):
        raise ApproximationError(
            f"The theory misses these data by more than {LARGEST_GAP:.0%}. "
            f"{' '.join(map(str, found))} Measure the error with simulate_equilibrium, or pass "
            "allow_inaccurate=True to see the prediction all the same. Rare values and long tails "
            "in the columns are the usual cause.",
            state,
        )
    return state


def _without_broken(state: Equilibrium) -> Equilibrium:
    """Refuse an unstable solution, unless it is a minimum with R = 0 whose norm fixes q.

    Broken symmetry then changes nothing about fresh examples, and all else becomes NaN.
    """
    unstable = ~state.stable
    fixes_q = state.norm and state.rule.beta is sp.oo and state.teacher.modes.is_isotropic
    if not fixes_q or state.has_intercept or state.R[unstable].any():
        raise _broken(state)
    unknown: dict[str, Any] = {
        name: np.where(unstable, np.nan, getattr(state, name))
        for name in ("x", "free_energy", "multiplier", "support")
    }
    return replace(state, **unknown)


def _listed(values: ArrayLike) -> str:
    shown = [f"{value:.4g}" for value in np.ravel(values)]
    return ", ".join(shown if len(shown) <= 6 else [*shown[:3], "...", shown[-1]])


def _broken(state: Equilibrium) -> BrokenSymmetryError:
    unstable = ~state.stable
    return BrokenSymmetryError(
        f"Replica symmetry is broken at α = {_listed(state.alphas[unstable])}: Γ is "
        f"{_listed(state.instability[unstable])}, and must be below 1. The symmetric solution is "
        "not the equilibrium there. Lower beta or use a convex loss, or pass allow_unstable=True "
        "to see it all the same.",
        state,
    )
