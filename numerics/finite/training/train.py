"""Simulate training on a fixed set."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from numerics.core import checks
from numerics.core.checks import Floats
from numerics.core.declaration import Declaration, Quantity
from numerics.core.errors import StuckError
from numerics.core.results import Measurement, public
from numerics.core.runs import Advance, map_runs, mean_and_stderr
from numerics.finite.optimiser import FIXED_SET, FixedSetResult, Optimiser, held_out
from numerics.finite.selections import SITEWISE, Selection, selection_of, whole_steps
from numerics.finite.training.stepper import CompiledLoss, Stepper, compile_loss, fields_of
from numerics.functions.schedule import Schedule
from numerics.model.model import build_model
from numerics.model.task import CLASSIFICATION, REGRESSION, TASKS, row_map
from numerics.model.training_set import TrainingSet, initial_weights, training_set
from theory import Potential, losses
from theory.errors import InputError, UnsupportedError
from theory.losses import Loss, SquaredError

LINEAR = SquaredError()


@public
@dataclass(frozen=True, eq=False, repr=False)
class Training(FixedSetResult, Measurement):
    """The runs of `train`, with its arguments as further attributes.

    Attributes:
        times: The times of the records, in epochs.
        energies: The summed loss without the ridge, with a row per run.
        noise: Σε², with a row per run. The temperature of LO eq. 10 is η·noise/N.
        weights: The weights, of shape (runs, times, N), if they were kept.
        intercept: The intercept b, with a row per run. It is zero unless `has_intercept`.
        test_errors: The error on the test set, with a row per run, if there was one.

    Example:
        >>> from numerics import TrainingSet, train
        >>> data = TrainingSet.random(dim=20, alpha=3, seed=0)
        >>> run = train(data, [0, 1, 10], eta=0.2, runs=8)
        >>> run.energy.round(), run.weights.shape
        (array([60., 23., 13.]), (8, 3, 20))
    """

    energies: Floats
    noise: Floats
    weights: Floats | None
    test_errors: Floats | None
    loss: Loss
    seed: int
    task: str = CLASSIFICATION
    penalty: Potential | None = None
    has_intercept: bool = False
    intercept: Floats | float = 0.0
    norm: float | None = None

    @property
    def runs(self) -> int:
        """The number of runs."""
        return len(self.energies)

    @property
    def energy(self) -> Floats:
        """The mean over runs of the summed loss, at each time."""
        return self._summary(self.energies)[0]

    @property
    def stderr(self) -> Floats:
        """The standard error of `energy`."""
        return self._summary(self.energies)[1]

    @property
    def training_energy(self) -> Floats:
        """The mean energy per example."""
        return self.energy / self.data.size

    @property
    def test_error(self) -> Floats:
        """The share of wrong signs for a potential and labels ±1, or else the mean squared error.

        For a loss in `h` and other labels, it is the mean loss.
        """
        return self._summary(self.test_errors)[0]

    @property
    def test_stderr(self) -> Floats:
        """The standard error of `test_error` over runs, for this test set."""
        return self._summary(self.test_errors)[1]

    @staticmethod
    def _summary(samples: Floats | None) -> tuple[Floats, Floats]:
        if samples is None:
            raise InputError("No test error was recorded. Pass test=TrainingSet(X, y) to train.")
        mean, stderr = mean_and_stderr(samples - samples[0])  # equal runs give exactly no spread
        return samples[0] + mean, stderr

    def declaration(self) -> Declaration:
        summed = self._measured("energy", self.energies, stderr_column="stderr")
        scaled = [self._measured("training_energy", self.energies / self.data.size, table=False)]
        if self.test_errors is not None:
            column = "test_stderr"
            scaled.append(self._measured("test_error", self.test_errors, stderr_column=column))
        if self.has_intercept:
            scaled.append(self._measured("intercept", np.asarray(self.intercept), table=False))
        recorded = [Quantity("noise_runs", self.noise, ("run", "times"), plot=False)]
        if self.weights is not None:
            axes = "run", "times", "index"
            recorded.append(Quantity("weight_runs", self.weights, axes, plot=False))
        declared = self._declaration(self.loss, summed, *scaled, *recorded)
        declared = declared.adding(**self._named("loss", "runs", "seed"))
        # The summed energy grows with N, so it has no limit.
        ensemble = replace(declared, quantities=[declared.grid, *scaled], model=self._drawn_alike())
        return replace(declared, ensemble=ensemble)

    def _measured(self, name: str, runs: Floats, **options: Any) -> Quantity:
        mean, stderr = self._summary(runs)
        return Quantity(name, mean, stderr=stderr, runs=runs, **options)

    def _drawn_alike(self) -> dict[str, Any]:
        """The settings that runs on other sets, at any N, can share with these."""
        return {
            "learning": FIXED_SET,
            "alpha": self.data.alpha,
            "teacher": self.data.teacher,
            "inputs": "binary" if self.data.is_binary else "real",
            **self._optimiser.settings(),
            **self._named("selection", "loss", "task"),
            "start": bool(self.start.any()),  # weights at different N cannot be equal
        }


def _with_constant(data: TrainingSet) -> TrainingSet:
    """The set with a further input of 1, whose weight is √N times the intercept.

    The inputs are rescaled, so that the fields and the steps are still divided by √N.
    """
    X = np.column_stack([data.X, np.ones(data.size)])
    return TrainingSet(X * np.sqrt(1 + 1 / data.dim), data.y)


def _start(start: ArrayLike | None, dim: int, optimiser: Optimiser, seed: int) -> Floats:
    weights = initial_weights(start, dim)
    if not optimiser.norm:
        return weights
    if optimiser.penalty:
        raise UnsupportedError("train takes a penalty or a norm, and not both.")
    if start is None:  # The plain seed would draw the teacher of a random set.
        weights = np.random.default_rng([checks.integer("seed", seed, 0), 1]).standard_normal(dim)
    if not weights.any():
        raise InputError("With norm=, start must give a direction, so it cannot be zero.")
    return weights * optimiser.norm * np.sqrt(dim) / np.linalg.norm(weights)


def _require_moving(data: TrainingSet, loss: Loss, compiled: CompiledLoss, start: Floats) -> None:
    (energy,), (noise,), _ = compiled.sums(fields_of(data, start), data.y)
    if not np.isfinite(energy + noise):
        raise InputError(
            f"{loss} or its slope is not finite at the initial weights. "
            "Pass other weights as start=, or rescale the data."
        )
    fitted = isinstance(loss, SquaredError) and not energy
    if not (noise or start.any() or fitted):
        raise StuckError(
            f"{loss} has no slope at w = 0, so training can never move. "
            "Pass other initial weights as start=."
        )


def train(
    data: TrainingSet,
    times: ArrayLike,
    *,
    eta: Schedule = 1.0,
    selection: Selection = SITEWISE,
    loss: Loss = LINEAR,
    task: str | None = None,
    momentum: float = 0.0,
    nesterov: bool = False,
    ridge: float = 0.0,
    penalty: Potential | None = None,
    intercept: bool = False,
    norm: float | None = None,
    average_from: float | None = None,
    runs: int = 32,
    seed: int = 0,
    start: ArrayLike | None = None,
    test: TrainingSet | None = None,
    keep_weights: bool = True,
    threads: int | None = None,
    progress: bool = True,
    **parameters: Any,
) -> Training:
    """Train a linear model on a fixed set by stochastic gradient descent, in several random runs.

    A step adds Δw = η Σ ε ξ/√N, summed over the examples that `selection` picks (LO eq. 2).
    With the options, it takes g = Σ ε ξ/√N − γ·ridge·w/2 and v ← momentum·v + g. Then Δw = ηv,
    or η(g + momentum·v) for Nesterov's rule. A penalty U then moves each weight from its value t
    to the minimum of U(w) + (w − t)²/2x, with x = ηγ/2(1 − momentum). So batch descent on a smooth
    convex loss converges to the `batch_minimum` with the same ridge, penalty and intercept.

    Args:
        data: The training set.
        times: When to record. Time is γ·steps, and each is rounded to a whole number of steps.
        eta: The learning rate η: a number, or a SymPy expression in one symbol or a function of
            the time at which a step starts.
        selection: How a step picks its examples. The default is the paper's site-wise rule;
            the SGD of libraries is `Shuffled`.
        loss: A `SquaredError`, or a `Potential`. The error signal is ε = −½ ∂loss/∂h.
        task: A loss in `lam` acts on σh for "classification", and on h − y for "regression". The
            default is the task of a random set's teacher, and otherwise the first.
        momentum: The share of the velocity that a step keeps, below 1.
        nesterov: Whether the momentum is Nesterov's and not the heavy ball's.
        ridge: Adds ``ridge·|w|²/2`` to what is descended. The recorded energies leave it out.
        penalty: Adds U(wᵢ) for each weight, which the recorded energies leave out too.
        intercept: Whether the field is h = w·ξ/√N + b. The intercept b starts at zero, moves by
            η Σ ε/N, and bears no ridge or penalty.
        norm: A value to which ``|w|/√N`` is scaled back after each step.
        average_from: After this time, results are those of the mean of the iterates since then.
        runs: The number of independent runs on this set.
        seed: It decides all the picks, whatever `threads` is.
        start: The initial weights of every run, by default w = 0, or with `norm` a direction
            that `seed` draws.
        test: A set whose error is recorded too.
        keep_weights: Whether to keep the weights of each run at each time.
        threads: How many runs go at once, by default one per core.
        progress: Whether long work shows a bar.
        **parameters: The free parameters of the loss.

    Example:
        >>> from numerics import Shuffled, TrainingSet, train
        >>> data = TrainingSet.random(dim=20, alpha=3, seed=0)
        >>> run = train(data, [0, 1, 10], eta=0.1, selection=Shuffled(8), momentum=0.5)
        >>> run.training_energy.round(2)
        array([1.  , 0.34, 0.19])
    """
    data, selection = training_set("data", data), selection_of(selection)
    task = checks.choice("task", task or getattr(data.teacher, "task", CLASSIFICATION), TASKS)
    loss, test = losses.trainable(loss, parameters), held_out(test, data)
    sets = [data] if test is None else [data, test]
    is_potential = isinstance(loss, Potential)  # A squared error has no task.
    is_of_field = isinstance(loss, Potential) and loss.is_of_field
    if is_of_field:
        task = CLASSIFICATION if all(np.all(abs(one.y) == 1) for one in sets) else REGRESSION
    for one in sets:
        if not (one.has_labels or (is_of_field and not loss.has_label)):  # type: ignore[union-attr]
            raise InputError("This loss needs labels. Without them, write it in the score h alone.")
        if isinstance(loss, Potential):
            row_map(loss, one.y, task)
    terms: dict[str, Any] = {"ridge": ridge, "penalty": penalty, "intercept": intercept}
    terms |= {"norm": norm, "task": task if is_potential else None, "effective": False}
    model = build_model("train", loss, {}, **terms)
    rule = eta, momentum, nesterov, ridge, average_from
    optimiser = Optimiser(*rule, penalty, model.intercept, model.norm)
    optimiser.require_steps(selection, data.size)
    runs, start = checks.integer("runs", runs), _start(start, data.dim, optimiser, seed)
    times = whole_steps(checks.grid("times", times), selection.time_per_step(data.size))
    kept = data.dim if keep_weights else 0
    remedy = "Pass keep_weights=False, or ask for fewer times or runs."
    checks.memory("The record", 16.0 * runs * len(times) * (4 + kept), remedy)

    trained, *tested = (each.derived(_with_constant) for each in sets) if intercept else sets
    compiled, initial = compile_loss(loss, task == REGRESSION), np.pad(start, (0, int(intercept)))
    _require_moving(trained, loss, compiled, initial)
    distinct, order = np.unique(times, return_inverse=True)
    stepper = Stepper(trained, selection, compiled, optimiser, distinct, initial)

    def run(rng: np.random.Generator, advance: Advance) -> tuple[Floats, Floats]:
        """Rows of the energy, Σε², the test error and the intercept, and then the weights."""
        measured, snapshots = [], []
        for w, sums in stepper.run(rng, advance):
            errors = [compiled.sums(fields_of(one, w), one.y)[2] / one.size for one in tested]
            b = w[:, -1] / np.sqrt(data.dim) if intercept else np.zeros(len(w))
            measured.append([*sums, errors[0] if errors else np.zeros(len(w)), b])
            snapshots.append(w[:, :kept].copy())
        return np.hstack(measured)[:, order], np.vstack(snapshots)[order]

    repeats = 1 if selection.is_random else runs  # without random picks, one run stands for all
    options: dict[str, Any] = {"description": "train", "threads": threads, "progress": progress}
    measured, weights = zip(*map_runs(run, runs // repeats, seed, **options) * repeats, strict=True)
    energies, noise, test_errors, intercepts = np.stack(measured, axis=1)
    return Training(
        times=times,
        energies=energies,
        noise=noise,
        weights=np.array(weights) if keep_weights else None,
        test_errors=None if test is None else test_errors,
        data=data,
        selection=selection,
        loss=loss,
        start=start,
        seed=seed,
        test=test,
        task=task,
        intercept=intercepts,
        eta=optimiser.eta,
        **optimiser.options,
    )
