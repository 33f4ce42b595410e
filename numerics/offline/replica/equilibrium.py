"""The off-line equilibrium of a potential as N → ∞, in the replica-symmetric theory."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike, NDArray

from numerics.averages import Averager
from numerics.core import checks
from numerics.core.checks import Floats
from numerics.core.declaration import Declaration
from numerics.core.results import Prediction, public
from numerics.core.runs import progress_bar
from numerics.model.any_teacher import AnyTeacher
from numerics.model.model import Model, Prior
from numerics.model.task import REGRESSION
from numerics.offline.model import offline_declaration, offline_model
from numerics.offline.replica.fixed_point import Solution
from numerics.offline.replica.refits import (
    LARGEST_GAP,
    Verdict,
    misses,
    require_checkable,
    stderr_of,
    with_error_bars,
)
from numerics.offline.replica.solutions import solutions
from numerics.offline.replica.solver import NEARLY_EXACT
from numerics.offline.replica.stabilities import Stabilities
from numerics.offline.replica.thermal import training_energy
from numerics.sides.example import structure_of
from numerics.sides.means import StudentMeans
from theory import EffectivePotential, Potential
from theory.errors import InputError, NoSolutionError, UnsupportedError
from theory.macroscopic import closures, equations
from theory.macroscopic.system import System


@public
@dataclass(frozen=True, eq=False, repr=False)
class Equilibrium(StudentMeans, Prediction):
    """What training on all examples at once achieves at each α, as N → ∞.

    Each quantity is an array over `alphas`.

    Attributes:
        alphas: The numbers of examples per weight.
        error: Of the mean weights: the chance of missing the teacher's more probable label, or
            the mean squared distance from its noiseless output.
        test_error: Of the mean weights on fresh examples: the share of wrong labels, or the mean
            squared error.
        gibbs_error: The `error` of one sample of the weights.
        R: The covariance of the mean weights' field with the teacher's.
        D: q − R²/T at full precision, where T is the variance of the teacher's field.
        x: β times the thermal variance of a field.
        intercept: The constant part of the field.
        support: The share of weights that are off the kinks and walls of the penalty.
        instability: Γ, which is αx²⟨K²⟩ for isotropic inputs and no penalty.
        free_energy: Per weight. At β = ∞ it is the least energy over N.
        rule, teacher, ridge, penalty, has_intercept: The settings.

    Example:
        >>> from numerics import equilibrium
        >>> from theory import catalog
        >>> E = catalog.logistic().effective(beta=float("inf"))
        >>> state = equilibrium(E, 2, ridge=0.1)
        >>> state.R.round(3), state.q.round(3), state.x.round(3)
        (array([1.72]), array([4.146]), array([3.977]))
    """

    alphas: Floats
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
    rule: EffectivePotential
    teacher: AnyTeacher
    ridge: float | str
    penalty: Potential | None
    has_intercept: bool

    @property
    def model(self) -> Model:
        """The settings."""
        return Model(self.rule, Prior(self.ridge, self.penalty), self.teacher, self.has_intercept)

    @property
    def q(self) -> Floats:
        """The variance of the mean weights' field, which for isotropic inputs is `w·w/N`."""
        return self.R**2 / self.teacher.modes.variance + self.D

    @property
    def Q(self) -> Floats:
        """The same for a Gibbs sample, q + x/β."""
        return self.q + (0.0 if self.rule.beta is sp.oo else self.x / float(self.rule.beta))

    @property
    def stable(self) -> NDArray[np.bool_]:
        """Whether replica symmetry is locally stable: Γ < 1.

        A convex energy always is. Its Γ can equal 1, as for the hinge with no ridge.
        """
        return (self.instability < 1) | self.model.is_convex

    def _student(self, index: int) -> tuple[float, float, float, float | None]:
        R, D, x, intercept = (float(row[index]) for row in (self.R, self.D, self.x, self.intercept))
        # x vanishes where no weight is free, as when the student has recovered the teacher.
        return R, D, x or NEARLY_EXACT**2, intercept if self.has_intercept or intercept else None

    @cached_property
    def training_energy(self) -> Floats:
        """The mean of V(λ) per training example."""
        average = Averager.of(self.rule, self.teacher)
        return np.array(
            [
                training_energy(self.rule, average, *self._student(index))
                if x < math.inf
                else self.rule.potential.minimum
                for index, x in enumerate(self.x)
            ]
        )

    @property
    def equations(self) -> System:
        """The equations that were solved, in SymPy."""
        teacher, structure = self.teacher, structure_of(self.model)
        form = equations.Form(
            is_regression=teacher.task == REGRESSION,
            is_isotropic=teacher.is_plain and not self.penalty,
            has_intercept=self.has_intercept or structure.has_tied_intercept,
            outside=teacher.modes.outside,
            penalty=self.penalty,
        )
        system, definitions = closures.equilibrium(structure), teacher.channel.definitions()
        return equations.stated(system, self.rule, definitions, self.ridge, form)

    def stabilities(self, index: int = 0) -> Stabilities:
        """The distribution of the training examples' stabilities at one α.

        Args:
            index: The place of that α in `alphas`.
        """
        if checks.integer("index", index, -len(self.alphas)) >= len(self.alphas):
            raise InputError(f"index must be below {len(self.alphas)}, the number of alphas.")
        if self.alphas[index] == 0:
            raise InputError("At α = 0 there are no training examples. Choose another index.")
        if not self.D[index]:
            raise NoSolutionError(
                "The student is zero or equals the teacher here, so its stabilities have no law of "
                "their own. Choose another α."
            )
        if self.x[index] == math.inf:
            raise UnsupportedError(
                "In this limit every example has the least V. For the stabilities at the maximal "
                "margin, use catalog.hard_wall(1) at beta=oo."
            )
        return Stabilities(self.rule, self.teacher, *self._student(index), self.alphas[index])

    def declaration(self) -> Declaration:
        declared = offline_declaration(
            self.model,
            self.alphas,
            *self._declare("error", "test_error", "gibbs_error", "R", "q", "x"),
            *self._declare("intercept", table=self.has_intercept),
            *self._declare("support", table=bool(self.penalty)),
            *self._declare("free_energy"),
            *self._declare("stable", plot=False),
            *self._declare("Q", "mse", "training_energy", table=False),
        )
        return with_error_bars(declared, self.teacher)

    @property
    def test_stderr(self) -> Floats:
        """For real data, the uncertainty of `test_error` from their finite number of rows."""
        return stderr_of(self.test_error, self.teacher)


class SeveralSolutionsError(NoSolutionError):
    """The replica equations have more than one solution. `state` holds them all."""

    state: Equilibrium


class BrokenSymmetryError(NoSolutionError):
    """The replica-symmetric solution is unstable, so it is not the equilibrium. See `state`."""

    state: Equilibrium


class ApproximationError(UnsupportedError):
    """Refits on real rows contradict the prediction for them, which is in `state`."""

    state: Equilibrium


def equilibrium(
    E: EffectivePotential | Potential,
    alphas: ArrayLike,
    *,
    teacher: AnyTeacher | None = None,
    ridge: float | str = 1.0,
    penalty: Potential | None = None,
    intercept: bool = False,
    allow_unstable: bool = False,
    allow_several: bool = False,
    allow_inaccurate: bool = False,
    progress: bool = True,
    **parameters: float,
) -> Equilibrium:
    """Predict the result of training N weights on αN examples at once, as N → ∞.

    The weights follow the Gibbs distribution (CO eq. 2), which at β = ∞ is the minimum::

        P(w) ∝ exp(−β[ΣV(λ) + Σ(U(wᵢ) + ridge·wᵢ²/2)])

    With ⟨·⟩ over a fresh example, for isotropic inputs and no penalty U it solves::

        1/x = ridge + α⟨K⟩,    R = xα(⟨σyF⟩ + R⟨K⟩),    q = R² + x²α⟨F²⟩.

    Args:
        E: The loss V, for its minimum. For a finite β add ``beta=``, or pass `V.effective(beta)`.
        alphas: Numbers of examples per weight.
        teacher: How examples arise. The default gives the sign of its field.
        ridge: A number, which may be 0, or "0+" for the limit of the minimum as it vanishes.
        penalty: U, as a `Potential` of one weight.
        intercept: Whether the field has a constant part, on which no penalty acts.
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
    model = offline_model(
        "equilibrium",
        E,
        parameters,
        teacher=teacher,
        ridge=ridge,
        penalty=penalty,
        intercept=intercept,
    )
    alphas = checks.grid("alphas", alphas)
    if not model.teacher.is_synthetic:
        require_checkable(model)
    distinct = np.unique(alphas).tolist()
    with progress_bar(len(distinct), "Equilibrium", progress) as bar:
        rows = solutions(model, distinct, bar.update)
    if not allow_unstable:
        # Broken symmetry would only raise their free energy, so these are not the equilibrium.
        for first, *others in list(rows.values()):
            rows[first.alpha] = [first, *(row for row in others if row.instability < 1)]
    table = Solution(*np.array([row for alpha in alphas.tolist() for row in rows[alpha]]).T.copy())
    channel, beta = model.teacher.channel, float(model.loss.beta)
    errors = of_sample = channel.errors(table.excess, table.D, table.intercept)
    if beta < math.inf:
        of_sample = channel.errors(table.excess, table.D + table.x / beta, table.intercept)
    state = Equilibrium(
        alphas=table.alpha,
        **errors._asdict(),
        gibbs_error=of_sample.error,
        R=math.sqrt(model.teacher.modes.variance) * (channel.baseline + table.excess),
        D=table.D,
        x=table.x,
        intercept=table.intercept,
        support=table.support,
        instability=table.instability,
        free_energy=table.free_energy,
        rule=model.loss,
        teacher=model.teacher,
        ridge=model.prior.ridge,
        penalty=model.prior.penalty,
        has_intercept=model.intercept,
    )
    several = [alpha for alpha in distinct if len(rows[alpha]) > 1]
    if several and not allow_several:
        raise _several(state, several)
    if not allow_unstable and not state.stable.all():
        raise _broken(state)
    if not allow_inaccurate and (found := misses(model, table, state.test_error, progress)):
        raise _inaccurate(state, found)
    return state


def _listed(values: ArrayLike) -> str:
    shown = [f"{value:.4g}" for value in np.ravel(values)]
    return ", ".join(shown if len(shown) <= 6 else [*shown[:3], "...", shown[-1]])


def _several(state: Equilibrium, alphas: list[float]) -> SeveralSolutionsError:
    error = SeveralSolutionsError(
        f"The replica equations have several solutions at α = {_listed(alphas)}. At the first, "
        f"their errors are {_listed(state.error[state.alphas == alphas[0]])}. Pass "
        "allow_several=True and allow_unstable=True to get a row for each, with its free energy."
    )
    error.state = state
    return error


def _broken(state: Equilibrium) -> BrokenSymmetryError:
    unstable = ~state.stable
    error = BrokenSymmetryError(
        f"Replica symmetry is broken at α = {_listed(state.alphas[unstable])}: Γ is "
        f"{_listed(state.instability[unstable])}, and must be below 1. The symmetric solution is "
        "not the equilibrium there. Lower beta or use a convex potential, or pass "
        "allow_unstable=True to see it all the same."
    )
    error.state = state
    return error


def _inaccurate(state: Equilibrium, found: list[Verdict]) -> ApproximationError:
    error = ApproximationError(
        f"The theory misses these data by more than {LARGEST_GAP:.0%}. {' '.join(map(str, found))} "
        "Measure the error with simulate_equilibrium, or pass allow_inaccurate=True to see the "
        "prediction all the same. Rare values and long tails in the columns are the usual cause."
    )
    error.state = state
    return error
