"""Predictions for a linear unit that is trained on a given set."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats
from scipy.optimize.elementwise import find_root

from numerics.codegen import generate
from numerics.core import checks
from numerics.core.checks import Floats
from numerics.core.declaration import Declaration, Series
from numerics.core.results import Result, public
from numerics.finite.approximation import require_accurate
from numerics.finite.declarations import held_out
from numerics.finite.linear import stable_rates
from numerics.finite.linear.evolution import long_run_covariance
from numerics.finite.linear.forecast import Forecast, best_rate
from numerics.finite.linear.linear_curve import EnergyCurve, LinearCurve
from numerics.finite.linear.moment_map import MomentMap
from numerics.finite.linear.spectrum import Spectrum
from numerics.finite.optimiser import Optimiser
from numerics.finite.selections import (
    BATCH,
    SITEWISE,
    Diffusion,
    Selection,
    Shuffled,
    selection_of,
    whole_steps,
)
from numerics.functions.schedule import Schedule
from numerics.model.teacher import Teacher
from numerics.model.training_set import TrainingSet, initial_weights, training_set
from theory import finite_set
from theory.errors import InputError, NoSolutionError, UnsupportedError

BELOW_MAX_RATE = 10 * stable_rates.ROUNDING  # keeps `fastest_rate` among the accepted rates
CANCELLED = 1e-12  # a sum this much smaller than the sizes of its terms is zero
TOLERANCE, SHUFFLED_TOLERANCE = 1e-4, 1e-2
NUMERICAL_SHARE = 0.05  # of the tolerance of an approximate model; the rest is left for the model
TOLERANCES = 1e-9, 0.5
ROOTS_AT_ONCE = 512  # each trial root costs an array as long as the spectrum
PLOTTED_RATES = np.linspace(0.02, 0.94, 47)  # as shares of the largest stable rate
OF_RATE = {
    "stationary_energy": "stationary summed loss, E",
    "relaxation_time": "relaxation time in epochs, τ",
}


@cache
def _generated(derivation: Callable[[], Any]) -> Any:
    """A result of `theory.finite_set`, as a function that takes its symbols by name."""
    return generate(derivation())


class _SharedDiffusion(Diffusion):
    """The limit γ → 0 of shared picks, and of minibatches."""

    per_weight = False


class MaxRate(float):
    """The largest stable rate of plain steps. Call it for that with momentum or a ridge."""

    _of: Callable[[Optimiser], float]

    def __call__(
        self, *, momentum: float = 0.0, nesterov: bool = False, ridge: float = 0.0
    ) -> float:
        return self._of(Optimiser(momentum=momentum, nesterov=nesterov, ridge=ridge))

    def __reduce__(self) -> Any:
        return float, (float(self),)


@public
@dataclass(frozen=True, eq=False, repr=False)
class LinearTheory(Result):
    """What `train` gives for the squared error of a linear unit, averaged over the picks.

    The results hold for these data at any N and γ. `critical_rate` and `online_eigenvalues`
    belong by definition to the on-line limit γ → 0. Each is computed when it is first asked for.
    `plot` draws the noise floor against the rate, or else "relaxation_time" or "spectrum".

    Args:
        data: The training set.
        selection: How a step picks its examples. The default is the paper's site-wise rule, and
            not SGD. `Cyclic` has no theory, and `Shuffled` only `curve` and `best_rate`.

    Example:
        >>> from numerics import LinearTheory, Minibatch, TrainingSet
        >>> data = TrainingSet.random(dim=20, alpha=3, seed=0)
        >>> linear = LinearTheory(data, Minibatch(8))
        >>> round(linear.max_rate, 2), round(linear.stationary_energy(0.2), 1)
        (1.31, 12.7)
    """

    data: TrainingSet
    selection: Selection = SITEWISE

    def __post_init__(self) -> None:
        training_set("data", self.data)
        if not selection_of(self.selection).is_random:
            raise UnsupportedError(
                "Cyclic() is not random, so it has a limit cycle and no stationary law. "
                "One run of train gives its exact curve."
            )

    @property
    def _is_shuffled(self) -> bool:
        return isinstance(self.selection.canonical(self.data.size), Shuffled)

    @property
    def _exact(self) -> Selection:
        """The selection, for a result that needs an exact theory."""
        if self._is_shuffled:
            raise UnsupportedError(
                f"{self.selection} has no exact theory, so it offers only curve and best_rate. Use "
                f"train, or {self.selection.independent()}, whose picks are noisier."
            )
        return BATCH if isinstance(self.selection, Shuffled) else self.selection

    @cached_property
    def _moments(self) -> MomentMap:
        return MomentMap(self.data, self._exact)

    @property
    def _spectrum(self) -> Spectrum:
        return self.data.derived(Spectrum.of)

    @property
    def _is_papers_model(self) -> bool:
        return self.data.is_binary and self.selection.per_weight

    @property
    def _modes(self) -> dict[str, Any]:
        return {"L": self.spectrum, "rank": self.rank, "N": self.data.dim}

    def _stable(self, eta: float) -> float:
        eta = checks.positive("eta", eta)
        stable_rates.require_below(self.max_rate, eta, self.selection)
        return eta

    @property
    def gamma(self) -> float:
        """The time that one step takes."""
        return self.selection.time_per_step(self.data.size)

    @property
    def spectrum(self) -> Floats:
        """The eigenvalues of B = XᵀX/N that are not zero, in ascending order."""
        return self._spectrum.values.copy()

    @property
    def rank(self) -> int:
        """The number of independent features."""
        return len(self._spectrum.values)

    @property
    def minimum_energy(self) -> float:
        """E₀, the least sum of squared errors."""
        return self._spectrum.minimum

    @property
    def minimum_weights(self) -> Floats:
        """The shortest weights with energy E₀, to which the mean of the weights tends."""
        spectrum = self._spectrum
        return spectrum.right @ (spectrum.target / np.sqrt(spectrum.values))

    @property
    def max_rate(self) -> MaxRate:
        """The rate below which the mean energy stays bounded.

        It is a number that can also be called, as in ``max_rate(momentum=0.9, ridge=0.1)``.
        """
        rate_of = partial(stable_rates.max_rate, self.data, self._exact)
        plain = MaxRate(rate_of(Optimiser()))
        plain._of = rate_of
        return plain

    @cached_property
    def critical_rate(self) -> float:
        """The rate above which noise slows relaxation in the on-line limit (LO eq. 13)."""
        if self._is_papers_model:
            return float(_generated(finite_set.critical_rate)(**self._modes))
        limit = MomentMap(self.data, Diffusion() if self._exact.per_weight else _SharedDiffusion())
        return limit.threshold(limit.mean_decay[0])

    @cached_property
    def fastest_rate(self) -> float:
        """The rate with the shortest `relaxation_time`. It tends to `critical_rate` as γ → 0.

        It ignores the noise floor, and for ill-conditioned data it nears `max_rate`.
        """
        slow, fast = self._moments.mean_decay[[0, -1]]
        noise_limited = min(self._moments.threshold(slow), self.max_rate * (1 - BELOW_MAX_RATE))
        return float(1 / max(1 / noise_limited, self.gamma * (slow + fast) / 2))

    def _forecast(
        self, times: Floats, optimiser: Optimiser, start: ArrayLike | None, test: TrainingSet | None
    ) -> Forecast:
        optimiser.require_steps(self.selection, self.data.size)
        initial = initial_weights(start, self.data.dim)
        return Forecast(self.data, self.selection, times, initial, held_out(test, self.data))

    def _tolerances(self, tolerance: float | None) -> tuple[float, float]:
        """The tolerance of a result, and that to which its model is solved."""
        if tolerance is None:
            tolerance = SHUFFLED_TOLERANCE if self._is_shuffled else TOLERANCE
        tolerance = checks.number("tolerance", tolerance, *TOLERANCES)
        numerical = max(tolerance * NUMERICAL_SHARE, TOLERANCE) if self._is_shuffled else tolerance
        return tolerance, numerical

    def best_rate(
        self,
        time: float,
        *,
        momentum: float = 0.0,
        nesterov: bool = False,
        ridge: float = 0.0,
        average_from: float | None = None,
        start: ArrayLike | None = None,
        test: TrainingSet | None = None,
        tolerance: float | None = None,
    ) -> float:
        """The constant rate with the lowest mean energy at `time`, or the lowest error on `test`.

        A longer run favours a smaller rate, since it can afford a lower noise floor.

        Args:
            time: The length of the run, in epochs.
            momentum, nesterov, ridge, average_from, start, test: As in `train`.
            tolerance: As in `curve`.
        """
        reached = whole_steps(np.array([checks.positive("time", time)]), self.gamma)
        if not reached[0]:
            raise InputError(f"time={time:g} is less than one step, which takes {self.gamma:g}.")
        optimiser = Optimiser(1.0, momentum, nesterov, ridge, average_from)
        forecast = self._forecast(reached, optimiser, start, test)
        tolerance, numerical = self._tolerances(tolerance)
        best = replace(optimiser, eta=best_rate(forecast, optimiser, numerical))
        if forecast.is_approximate:
            require_accurate(forecast, best, forecast.values(best, numerical), tolerance)
        return best.rate

    def stationary_energy(self, eta: float) -> float:
        """The noise floor: the mean energy after a long time (LO eqs. 3-4 for ±1 inputs).

        Args:
            eta: The learning rate, below `max_rate`.
        """
        eta, minimum = self._stable(eta), self.minimum_energy
        if self._is_papers_model:
            formula = _generated(finite_set.stationary_energy)
            return float(formula(eta=eta, gamma=self.gamma, E0=minimum, **self._modes))
        return minimum + self._moments.energy(self._moments.stationary(eta))

    def relaxation_time(self, eta: float) -> float:
        """The time in which the slowest first or second moment of the weights shrinks by 1/e.

        In the on-line limit, for ±1 inputs, it is 1/min(ηλ₁, 2ηα₁) (LO eq. 12).

        Args:
            eta: The learning rate, below `max_rate`.
        """
        eta, (slow, fast) = self._stable(eta), self._moments.mean_decay[[0, -1]]
        if not self.gamma:
            return 1 / (eta * self._moments.slowest(eta, slow))
        step = eta * self.gamma
        shrink = step * self._moments.slowest(eta, min(slow, 2 / step - fast))
        return float(-self.gamma / np.log1p(-shrink)) if shrink < 1 else 0.0

    def curve(
        self,
        eta: Schedule,
        times: ArrayLike,
        *,
        momentum: float = 0.0,
        nesterov: bool = False,
        ridge: float = 0.0,
        average_from: float | None = None,
        start: ArrayLike | None = None,
        test: TrainingSet | None = None,
        tolerance: float | None = None,
    ) -> LinearCurve:
        """The means of the energy and the test error that `train` gives with the same arguments.

        Args:
            eta: The learning rate, or a schedule.
            times: When to predict, in epochs. Each is rounded to a whole number of steps.
            momentum, nesterov, ridge, average_from, start, test: As in `train`.
            tolerance: The relative error allowed, by default 10⁻⁴. Small problems are solved
                exactly. `Shuffled` has only an approximation, with a default of 10⁻². It is checked
                against runs of `train`, and refused unless they show it to be within the tolerance.
        """
        times = whole_steps(checks.grid("times", times), self.gamma)
        distinct, order = np.unique(times, return_inverse=True)
        optimiser = Optimiser(eta, momentum, nesterov, ridge, average_from)
        forecast = self._forecast(distinct, optimiser, start, test)
        tolerance, numerical = self._tolerances(tolerance)
        if optimiser.is_constant and not forecast.is_approximate:
            stable_rates.require_stable(self.data, self._exact, optimiser)
        values = forecast.values(optimiser, numerical)
        if forecast.is_approximate:
            require_accurate(forecast, optimiser, values, tolerance)
        return LinearCurve(
            times=times,
            energy=values[0, order],
            _test_error=None if test is None else values[1, order],
            data=self.data,
            selection=self.selection,
            start=forecast.start,
            test=test,
            tolerance=tolerance,
            eta=optimiser.eta,
            **optimiser.options,
        )

    def energy_curve(
        self,
        eta: Schedule,
        times: ArrayLike,
        *,
        start: ArrayLike | None = None,
        tolerance: float | None = None,
    ) -> EnergyCurve:
        """The energy of `curve`, as an array that also tells `compare` its settings.

        Args:
            eta, times, start, tolerance: As in `curve`.
        """
        curve = self.curve(eta, times, start=start, tolerance=tolerance)
        return EnergyCurve.of(curve.energy, curve)

    def stationary_covariance(self, eta: float) -> Floats:
        """The covariance of the weights long after a start at w = 0.

        Args:
            eta: The learning rate, below `max_rate`.
        """
        covariance, growth = long_run_covariance(self._moments, self._stable(eta))
        if growth.any():
            raise NoSolutionError(
                f"The inputs have rank {self.rank} of {self.data.dim}, and site-wise noise makes "
                "the weights wander for ever in the directions that change no field. "
                "Drop the dependent columns, or use Shared or Minibatch."
            )
        return covariance

    def excess_test_error(self, eta: float, inputs: TrainingSet | ArrayLike | None = None) -> float:
        """The stationary squared error per test example, less that of `minimum_weights`.

        It depends on the test `inputs` but not on their targets (LO eq. 9 in the on-line limit).
        For a set from `TrainingSet.random`, the default is the law that its inputs came from.

        Args:
            eta: The learning rate, below `max_rate`.
            inputs: A test set, or its inputs with a row per example.
        """
        correlation = self._test_correlation(inputs)
        covariance, growth = long_run_covariance(self._moments, self._stable(eta))
        if np.vdot(growth, correlation) > CANCELLED * np.vdot(np.abs(growth), np.abs(correlation)):
            raise NoSolutionError(
                "The test inputs have a direction that the training inputs lack, in which "
                "site-wise noise makes the weights wander for ever. Drop the dependent columns, "
                "or use Shared or Minibatch."
            )
        return float(np.vdot(covariance, correlation)) / self.data.dim

    def _test_correlation(self, inputs: TrainingSet | ArrayLike | None) -> Floats:
        if inputs is None:
            if not isinstance(teacher := self.data.teacher, Teacher):
                raise InputError("Give test inputs: only a Teacher's have a known correlation.")
            return np.diag(teacher.modes.spectrum_at(self.data.dim))
        X = (
            inputs.X
            if isinstance(inputs, TrainingSet)
            else checks.finite_array("inputs", inputs, 2)
        )
        if X.shape[1] != self.data.dim or not len(X):
            raise InputError(f"inputs must have rows of {self.data.dim} features, not {X.shape}.")
        return X.T @ X / len(X)

    def online_eigenvalues(self, eta: float) -> Floats:
        """The eigenvalues of the matrix A of LO eq. 12, ascending, for any η ≥ 0.

        A describes site-wise picks of ±1 inputs in the on-line limit.

        Args:
            eta: The learning rate.
        """
        if not self._is_papers_model:
            raise UnsupportedError(
                "The matrix A exists only for ±1 inputs with Sitewise or Diffusion. "
                "relaxation_time is exact for any inputs and selection."
            )
        eta, poles = checks.number("eta", eta, 0), self._moments.mean_decay

        def secular(trials: Floats) -> Floats:
            return _generated(finite_set.secular_function)(a=trials, eta=eta, **self._modes)

        # A is diagonal less rank one, so the function falls through zero once below each pole.
        lower = np.append(poles[0] - eta * self.spectrum.sum() / self.data.dim, poles[:-1])
        lower, upper = np.nextafter(lower, np.inf), np.nextafter(poles, -np.inf)
        roots, gaps = poles.copy(), np.flatnonzero((lower < upper) & (eta > 0))
        for first in range(0, len(gaps), ROOTS_AT_ONCE):
            chosen = gaps[first : first + ROOTS_AT_ONCE]
            found = find_root(secular, (lower[chosen], upper[chosen]))
            # Without a change of sign, the root is within rounding of one end.
            end = np.where(found.f_bracket[0] > 0, upper[chosen], lower[chosen])
            roots[chosen] = np.where(found.success, found.x, end)
        return roots

    def energy_distribution(self, eta: float) -> Any:
        """The stationary law of the energy (LO eq. 8), as a frozen `scipy.stats` distribution.

        Args:
            eta: The learning rate, below `max_rate`.
        """
        if self.gamma or not self.data.is_binary:
            raise UnsupportedError(
                "The law of the energy is known only for ±1 inputs in the on-line limit, which is "
                "selection=Diffusion(). Otherwise, stationary_energy gives its exact mean and "
                "train samples it."
            )
        law = _generated(finite_set.energy_law)
        first, second = law(eta=self._stable(eta), rank=self.rank, N=self.data.dim)
        if not self.minimum_energy:
            raise NoSolutionError("These data can be fitted exactly, so the energy tends to 0.")
        minimum = self.minimum_energy
        return stats.betaprime(float(second), float(first), loc=minimum, scale=minimum)

    def declaration(self) -> Declaration:
        rates = () if self._is_shuffled else ("max_rate", "critical_rate", "fastest_rate")
        quantities = [
            *self._declare("minimum_energy", *rates, plot=False),
            *self._declare("spectrum", axes=("mode",)),
            *self._declare("minimum_weights", axes=("index",), plot=False),
        ]
        shape = {"dim": self.data.dim, "size": self.data.size}
        figures = {name: partial(self._against_rate, name) for name in OF_RATE if rates}
        return Declaration(
            "",
            quantities,
            settings=shape | self._named("rank", "selection"),
            model=self._named("data", "selection"),
            title="theory for this set",
            figures={**figures, "spectrum": self._eigenvalues},
        )

    def _against_rate(self, name: str) -> list[Series]:
        rates = self.max_rate * PLOTTED_RATES
        return [Series("eta", rates, OF_RATE[name], [getattr(self, name)(eta) for eta in rates])]

    def _eigenvalues(self) -> list[Series]:
        modes = np.arange(1, self.rank + 1)
        return [Series("number of the mode", modes, "eigenvalue, λ", self.spectrum, points=True)]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_moments"}
