"""The effective temperature of site-wise on-line training on a fixed set (LO eq. 10)."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike
from scipy.optimize import brentq, minimize_scalar

from numerics.averages import mean_of
from numerics.core import checks
from numerics.core.declaration import Declaration
from numerics.core.results import Result, public
from numerics.core.runs import progress_bar
from numerics.model.any_teacher import AnyTeacher
from numerics.model.model import Model, Prior, build_model
from numerics.offline.replica.equilibrium import Equilibrium, equilibrium
from numerics.offline.replica.existence import require_force, unconfined
from numerics.offline.replica.roots import Outcome
from numerics.offline.replica.solver import Solver
from theory import Potential, SquaredError
from theory.errors import DivergenceError, InputError, NoSolutionError, UnsupportedError
from theory.losses import epsilon, h, loss_of, sigma
from theory.symbols import lam

STRIDE = math.log(3)  # in ln T
MOST_STRIDES = 30
TOLERANCE = 1e-10  # in ln T
LEVEL, RISING = 1e-6, 1e-3
"""Over a stride, a smaller rise of ln η is no rise, and a larger one is a clear rise."""


@public
@dataclass(frozen=True, eq=False, repr=False)
class EffectiveTemperature(Result):
    """The temperature at which an equilibrium has the means of training on a fixed set.

    Values are floats if `alpha` and `eta` were, and otherwise arrays. `plot()` draws the
    temperature against whichever of the two varies.

    Attributes:
        alpha, eta: The examples per weight and the learning rates, in pairs.
        beta: The inverse temperature for each pair.
        states: The `Equilibrium` at each of those β.
        potential, teacher: The settings.

    Example:
        >>> from numerics import Teacher, effective_temperature
        >>> from theory import catalog
        >>> found = effective_temperature(catalog.hinge(), 4, eta=1, teacher=Teacher(flip=0.5))
        >>> round(found.temperature, 3), round(found.training_energy, 3)
        (0.562, 0.702)
    """

    alpha: Any
    eta: Any
    beta: Any
    states: tuple[Equilibrium, ...]
    potential: Potential
    teacher: AnyTeacher

    def _gather(self, name: str) -> Any:
        values = np.concatenate([getattr(state, name) for state in self.states])
        return values if np.ndim(self.beta) else values.item()

    @property
    def temperature(self) -> Any:
        """1/β."""
        return 1 / self.beta

    @property
    def q(self) -> Any:
        """The square norm, per weight, of the time-averaged weights."""
        return self._gather("q")

    @property
    def error(self) -> Any:
        """The generalisation error of the time-averaged weights."""
        return self._gather("error")

    @property
    def test_error(self) -> Any:
        """The share of fresh labels that the time-averaged weights get wrong."""
        return self._gather("test_error")

    @property
    def gibbs_error(self) -> Any:
        """The generalisation error of the weights at one moment."""
        return self._gather("gibbs_error")

    @property
    def training_energy(self) -> Any:
        """The stationary mean of V per example."""
        return self._gather("training_energy")

    def declaration(self) -> Declaration:
        settings = self._named("potential", "teacher")
        pairs = {"alpha": np.ravel(self.alpha), "eta": np.ravel(self.eta)}
        fixed = {name: values[0] for name, values in pairs.items() if not np.ptp(values)}
        quantities = [
            *self._declare("alpha", "eta", plot=False),
            *self._declare("temperature", table=False),
            *self._declare("beta", "q", "training_energy", "error", "test_error", "gibbs_error"),
        ]
        return Declaration(
            "eta" if "alpha" in fixed else "alpha",
            quantities,
            settings=settings,
            model=settings | fixed,
            title="equilibrium at the effective temperature",
        )


def effective_temperature(
    V: Potential | SquaredError,
    alpha: ArrayLike,
    eta: ArrayLike,
    *,
    teacher: AnyTeacher | None = None,
    allow_unstable: bool = False,
    progress: bool = True,
    **parameters: float,
) -> EffectiveTemperature:
    """Find the temperature at which an equilibrium matches the noise of long training.

    It solves 1/β = ηα⟨ε²⟩, with ε = −V′/2 averaged in the equilibrium at that β and ridge 0.
    It describes the stationary means of `train` with `Sitewise` selection as N → ∞ (LO eq. 10).
    If V is steep enough to give two solutions, this is the colder. The hotter is the threshold
    beyond which the noise feeds on itself.

    Args:
        V: A continuous potential, or a `SquaredError` with an odd transfer function.
        alpha, eta: The examples per weight and the learning rate. Either may be an array.
        teacher: Any teacher with labels ±1 and isotropic inputs.
        allow_unstable: As in `equilibrium`.
        progress: Whether long work shows a bar.
        **parameters: Values for the free parameters of `V`.

    Example:
        >>> from numerics import Teacher, effective_temperature
        >>> from theory import catalog
        >>> found = effective_temperature(catalog.hinge(), 4, eta=1, teacher=Teacher(flip=0.5))
        >>> round(found.beta, 3)
        1.78
    """
    model = build_model(
        "effective_temperature", _as_potential(V), parameters, teacher=teacher, effective=False
    )
    V, teacher = model.potential, model.teacher
    if V.has_jump or V.has_wall:
        raise UnsupportedError(
            f"{V!r} has a jump or a wall, which gradient steps do not feel, so they do not sample "
            "its Gibbs distribution. Use a continuous potential."
        )
    alphas, etas = checks.grid("alpha", alpha), checks.grid("eta", eta)
    if len({len(alphas), len(etas)} - {1}) > 1:
        raise InputError("alpha and eta must be equally long, or one of them a single number.")
    alphas, etas = np.broadcast_arrays(alphas, etas)
    betas, states = [], []
    with progress_bar(len(etas), "Effective temperature", progress) as bar:
        for load, rate in zip(alphas.tolist(), etas.tolist(), strict=True):
            betas.append(_RateOfTemperature(V, load, teacher).beta_at(checks.positive("eta", rate)))
            E = V.effective(beta=betas[-1])
            states.append(
                equilibrium(E, load, teacher=teacher, ridge=0, allow_unstable=allow_unstable)
            )
            bar.update()
    if np.ndim(alpha) == np.ndim(eta) == 0:
        return EffectiveTemperature(alphas.item(), etas.item(), betas[0], tuple(states), V, teacher)
    return EffectiveTemperature(
        alphas.copy(), etas.copy(), np.array(betas), tuple(states), V, teacher
    )


def _as_potential(loss: Potential | SquaredError) -> Potential:
    if isinstance(loss, Potential):
        return loss
    if not isinstance(loss, SquaredError):
        raise InputError(
            f"V must be a Potential or a SquaredError, not {loss!r}. The temperature is the "
            "result, so pass V rather than V.effective(beta=...)."
        )
    plus, minus = (loss_of(loss).subs({sigma: label, h: label * lam}) for label in (1, -1))
    if sp.expand(plus - minus) != 0:
        raise UnsupportedError(
            f"{loss!r} is not a function of the stability σh alone. Use an odd transfer function."
        )
    return Potential(plus)


class _RateOfTemperature:
    """The rate η(T) = T/α⟨ε²⟩ at which training has the temperature T."""

    def __init__(self, V: Potential, alpha: float, teacher: AnyTeacher) -> None:
        if cause := unconfined(Model(V.effective(beta=1), Prior(0.0), teacher), alpha):
            raise NoSolutionError(
                f"At α = {alpha:g} training has no stationary temperature: {cause}. It needs a set "
                "that cannot be learnt exactly, such as Teacher(flip=0.5) gives above α = 2, and "
                "a potential that grows with the size of an error."
            )
        require_force(Model(V.effective(beta=1), Prior(0.0), teacher))
        self.V, self.alpha, self.teacher = V, alpha, teacher
        self.noise = epsilon(V).subs({sigma: 1, h: lam}) ** 2
        self.last: Outcome | None = None
        self.known: dict[float, float] = {}

    def log_rate(self, log_temperature: float) -> float:
        if log_temperature not in self.known:
            E = self.V.effective(beta=math.exp(-log_temperature))
            solver = Solver(Model(E, Prior(0.0), self.teacher))
            self.last = solver.root(self.alpha, self.last and Outcome(self.last.point))
            excess, D, x, _ = solver.student_at(self.last.point + self.last.step)
            noise = mean_of(self.noise, self.teacher, excess, D, learnt=(E, x))
            self.known[log_temperature] = log_temperature - math.log(self.alpha * noise)
        return self.known[log_temperature]

    def beta_at(self, eta: float) -> float:
        goal = math.log(eta)
        cold = self._too_cold(goal)
        for _ in range(MOST_STRIDES):
            hot = cold + STRIDE
            if self.log_rate(hot) < min(goal, self.log_rate(cold) + LEVEL):
                hot = self._peak(cold, goal)
                cold = min(cold, hot - STRIDE)
            if self.log_rate(hot) >= goal:
                return math.exp(
                    -brentq(lambda s: self.log_rate(s) - goal, cold, hot, xtol=TOLERANCE)
                )
            cold = hot
        raise DivergenceError(
            f"No temperature up to {math.exp(cold):.3g} balances the noise of eta = {eta:g}. "
            f"Use eta < {math.exp(self.log_rate(cold)):.4g}."
        )

    def _too_cold(self, goal: float) -> float:
        """A ln T below the solution, on the side where the rate still rises with T."""
        cold = min(goal, 0.0)
        for _ in range(MOST_STRIDES):
            if self.log_rate(cold) < min(goal, self.log_rate(cold + STRIDE) - RISING):
                return cold
            cold -= STRIDE
        raise NoSolutionError(
            "Training comes to rest, at zero temperature, because the noise dies with the energy. "
            "Use a larger α, or a teacher whose labels cannot be fitted."
        )

    def _peak(self, near: float, goal: float) -> float:
        """The ln T of the largest rate; an error if that rate falls short of the goal."""
        bounds = (near - STRIDE, near + STRIDE)
        peak = minimize_scalar(
            lambda s: -self.log_rate(s), bounds=bounds, options={"xatol": RISING}
        )
        if -peak.fun < goal:
            raise DivergenceError(
                f"At eta = {math.exp(goal):g} the noise feeds on itself and no temperature "
                f"balances it. The largest stable rate at α = {self.alpha:g} is "
                f"{math.exp(-peak.fun):.4g}."
            )
        return peak.x
