"""Predictions for a linear unit that is trained on a given set."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial, wraps
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from numerics.core import checks
from numerics.core.checks import Floats
from numerics.core.declaration import Declaration, Series
from numerics.core.results import Prediction, Result, public
from numerics.core.runs import mean_and_stderr
from numerics.finite import selections
from numerics.finite.linear import stable_rates
from numerics.finite.linear.evolution import long_run_covariance
from numerics.finite.linear.forecast import Forecast
from numerics.finite.linear.moment_map import MomentMap
from numerics.finite.linear.spectrum import Spectrum
from numerics.finite.optimiser import FixedSetResult, Optimiser, held_out
from numerics.finite.selections import Diffusion, Selection, Shuffled, whole_steps
from numerics.finite.training.train import train
from numerics.functions.schedule import Schedule
from numerics.model.teacher import Teacher
from numerics.model.training_set import TrainingSet, initial_weights, training_set
from theory import SquaredError, finite_set
from theory.errors import InputError, NoSolutionError, UnsupportedError

BELOW_MAX_RATE = 10 * stable_rates.ROUNDING  # keeps `fastest_rate` among the accepted rates
CANCELLED = 1e-12  # a sum this much smaller than the sizes of its terms is zero
TOLERANCE, SHUFFLED_TOLERANCE = 1e-4, 1e-2
NUMERICAL_SHARE = 0.05  # of the tolerance of an approximate model; the rest is left for the model
TOLERANCES = 1e-9, 0.5
FIRST_RUNS, MOST_RUNS = 32, 8192
SIGMAS = 4  # standard errors that are added to the measured error
FIRST_SEED = 2**32  # keeps these runs independent of those that a user compares the curve with
PLOTTED_RATES = np.linspace(0.02, 0.94, 47)  # as shares of the largest stable rate
OF_RATE = {
    "stationary_energy": "stationary summed loss, E",
    "relaxation_time": "relaxation time in epochs, τ",
}


@public
@dataclass(frozen=True, eq=False, repr=False)
class LinearCurve(FixedSetResult, Prediction):
    """The means over all runs of `train`, with its arguments as further attributes.

    Attributes:
        times: The times of the prediction, in epochs.
        energy: The summed squared error at each time, without the ridge.
        tolerance: The relative error that the values may have.

    Example:
        >>> from numerics import LinearTheory, TrainingSet
        >>> data = TrainingSet.random(dim=20, alpha=3, seed=0)
        >>> curve = LinearTheory(data).curve(0.2, [0, 1, 10])
        >>> curve.training_energy.round(3)
        array([1.   , 0.399, 0.212])
    """

    energy: Floats
    _test_error: Floats | None
    tolerance: float

    @property
    def training_energy(self) -> Floats:
        """The energy per example."""
        return self.energy / self.data.size

    @property
    def test_error(self) -> Floats:
        """The mean squared error per test example."""
        if self._test_error is None:
            raise InputError("No test error was predicted. Pass test=TrainingSet(X, y) to curve.")
        return self._test_error

    def declaration(self) -> Declaration:
        tested = [] if self.test is None else ["test_error"]
        quantities = self._declare("energy", "training_energy", *tested)
        return self._declaration(SquaredError(), *quantities).adding(tolerance=self.tolerance)


@public
class EnergyCurve(np.ndarray):
    """An array of mean energies that remembers its times and settings, for `compare` to check.

    Any array that is made from it, by slicing, copying or arithmetic, has only the numbers.

    Example:
        >>> from numerics import LinearTheory, TrainingSet
        >>> data = TrainingSet.random(dim=20, alpha=3, seed=0)
        >>> energies = LinearTheory(data).energy_curve(0.2, [0, 1, 10])
        >>> (energies / data.size).round(3)
        array([1.   , 0.399, 0.212])
    """

    curve: LinearCurve | None = None

    @classmethod
    def of(cls, energies: Floats, curve: LinearCurve | None) -> "EnergyCurve":
        """The array `energies`, as that of the `curve` which has its times and settings."""
        array = energies.view(cls)
        array.curve = curve and replace(curve, energy=energies)
        return array

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()] if return_scalar else np.asarray(array)

    def __getitem__(self, index: Any) -> Any:
        return np.asarray(self)[index]

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.of, (np.array(self), self.curve)

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    @wraps(LinearCurve.plot)
    def plot(self, *arguments: Any, **options: Any) -> Any:
        return self._curve().plot(*arguments, **options)

    def to_xarray(self) -> Any:
        """The energies over their times, as an `xarray.Dataset` with the settings as attributes."""
        return self._curve().to_xarray().assign_attrs(result=type(self).__name__)

    def _curve(self) -> LinearCurve:
        if self.curve is None:
            raise InputError("A copy of an energy curve has no times. Use the curve itself.")
        return self.curve


def _require_accurate(
    forecast: Forecast, rule: Optimiser, values: Floats, tolerance: float
) -> None:
    """Refuse approximate `values` unless runs show them to be within the relative tolerance.

    Shuffled epochs neglect an example's effect on its own residual. No formula is known that
    bounds this error without overstating it many times over, so it is measured.
    """
    allowed, samples = tolerance * values + forecast.resolution, np.empty((0, *values.shape))
    options = {
        "selection": forecast.selection,
        "start": forecast.start,
        "test": forecast.modes.test,
    }
    options |= {"eta": rule.eta, "keep_weights": False, **rule.options}
    for seed in count(FIRST_SEED):
        times, runs = forecast.times[: values.shape[1]], max(FIRST_RUNS, len(samples))
        run = train(forecast.data, times, runs=runs, seed=seed, **options)  # type: ignore[arg-type]
        rows = [run.energies] if run.test_errors is None else [run.energies, run.test_errors]
        samples = np.concatenate([samples, np.stack(rows, axis=1)])
        mean, stderr = mean_and_stderr(samples)
        error, margin = abs(mean - values), SIGMAS * stderr
        (unproven,) = np.nonzero(np.any(error + margin > allowed, axis=0))
        if not unproven.size:
            return
        at_best = np.maximum(error - margin, 0) + margin * np.sqrt(len(samples) / MOST_RUNS)
        if len(samples) >= MOST_RUNS or np.any(at_best > allowed):
            worst = np.unravel_index(np.argmax((error + margin) / allowed), values.shape)
            raise UnsupportedError(
                f"{forecast.selection} has only an approximate theory. At {rule}, its error "
                f"cannot be shown to be within tolerance={tolerance:g}: at time "
                f"{forecast.times[worst[1]]:g} it gives {values[worst]:.5g}, against "
                f"{mean[worst]:.5g} ± {stderr[worst]:.2g} from {len(samples)} runs. "
                "Use train, or raise the tolerance."
            )
        # Further runs can stop at the last time that is still in doubt.
        end = unproven[-1] + 1
        values, allowed, samples = values[:, :end], allowed[:, :end], samples[..., :end]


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
    """Predict SGD for least squares on your data: its stable rates, curves and noise floor.

    The results are means over the picks of `train`, at any N and γ. Only `critical_rate` and
    `online_eigenvalues` belong to the limit γ → 0. Each is computed when it is first asked for.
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
    selection: Selection = selections.SITEWISE

    def __post_init__(self) -> None:
        if not training_set("data", self.data).has_labels:
            raise InputError("Least squares needs labels, and this set has none.")
        if not selections.selection_of(self.selection).is_random:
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
                "train, or Minibatch, whose picks are noisier."
            )
        return selections.BATCH if isinstance(self.selection, Shuffled) else self.selection

    @cached_property
    def _moments(self) -> MomentMap:
        return MomentMap(self.data, self._exact)

    @property
    def _spectrum(self) -> Spectrum:
        return self.data.derived(Spectrum.of)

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
        best = forecast.best_rate(optimiser, numerical)
        if forecast.is_approximate:
            _require_accurate(forecast, best, forecast.values(best, numerical), tolerance)
        return best.rate

    def stationary_energy(self, eta: float) -> float:
        """The noise floor: the mean energy after a long time at the rate `eta` (LO eqs. 3-4)."""
        state = self._moments.stationary(self._stable(eta))
        return self.minimum_energy + self._moments.energy(state)

    def relaxation_time(self, eta: float) -> float:
        """The time in which the slowest mean or variance shrinks by 1/e at the rate `eta`.

        In the on-line limit, for ±1 inputs, it is 1/min(ηλ₁, 2ηα₁) (LO eq. 12).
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
        stable_rates.require_stable(self.data, self.selection, optimiser)
        values = forecast.values(optimiser, numerical)
        if forecast.is_approximate:
            _require_accurate(forecast, optimiser, values, tolerance)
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
        """The covariance of the weights at the rate `eta`, long after a start at w = 0."""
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
        X = checks.finite_array(
            "inputs", inputs.X if isinstance(inputs, TrainingSet) else inputs, 2
        )
        if X.shape[1] != self.data.dim or not len(X):
            raise InputError(f"inputs must have rows of {self.data.dim} features, not {X.shape}.")
        return X.T @ X / len(X)

    def online_eigenvalues(self, eta: float) -> Floats:
        """The eigenvalues of the matrix A of LO eq. 12, ascending, for any rate `eta` ≥ 0.

        A describes site-wise picks of ±1 inputs in the on-line limit.
        """
        if not (self.data.is_binary and self.selection.per_weight):
            raise UnsupportedError(
                "The matrix A exists only for ±1 inputs with Sitewise or Diffusion. "
                "relaxation_time is exact for any inputs and selection."
            )
        eta, limit = checks.number("eta", eta, 0), MomentMap(self.data, Diffusion())
        # The noise of each mode comes from the sum of all, so its part of A has rank one.
        roots = np.sqrt(eta * limit.strength * limit.source(np.ones(1)))
        return np.linalg.eigvalsh(np.diag(limit.decay(eta)) - np.outer(roots, roots)) / 2

    def energy_distribution(self, eta: float) -> Any:
        """The stationary energy at the rate `eta`, as a SciPy distribution (LO eq. 8)."""
        from scipy import stats  # It is slow to import.

        if self.gamma or not self.data.is_binary:
            raise UnsupportedError(
                "The energy's distribution is known only for ±1 inputs in the on-line limit, "
                "selection=Diffusion(). Otherwise, stationary_energy gives its exact mean and "
                "train samples it."
            )
        values = {"eta": self._stable(eta), "rank": self.rank, "N": self.data.dim}
        first, second = (self._moments.step(each, **values) for each in finite_set.energy_law())
        if not (minimum := self.minimum_energy):
            raise NoSolutionError("These data can be fitted exactly, so the energy tends to 0.")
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
