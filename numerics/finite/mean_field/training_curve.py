"""The energy and the errors of training against time, as N → ∞."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from numerics.averages.losses import growth_of, has_energy
from numerics.codegen import evaluate_many
from numerics.core import checks
from numerics.core.checks import Floats, require_short
from numerics.core.declaration import Declaration, Quantity
from numerics.core.errors import StuckError
from numerics.core.results import Prediction, public
from numerics.core.runs import map_runs, mean_and_stderr, thread_count
from numerics.finite.linear.stable_rates import UnstableRateError
from numerics.finite.mean_field.paths import (
    STORED,
    Observables,
    PathExamples,
    PathProblem,
    capacity,
)
from numerics.finite.mean_field.steps import (
    COARSEST,
    LEVELS,
    FreeSteps,
    Steps,
    fixed_steps,
    limit_of,
)
from numerics.finite.optimiser import FIXED_SET, Optimiser
from numerics.finite.selections import SITEWISE, Selection, selection_of, whole_steps
from numerics.finite.training.stepper import compile_loss
from numerics.functions.schedule import Schedule
from numerics.model.model import build_model
from numerics.model.task import CLASSIFICATION, REGRESSION
from numerics.model.teacher import Teacher
from theory import Potential, catalog, losses, mean_field
from theory.errors import UnsupportedError
from theory.losses import Loss

LEAST_DIM = 32  # of the smallest system, whose bias must still be a series in 1/N
MOST_HALVINGS = 2  # of a step that the user did not choose
BIAS_SIGMAS = 2  # a bias of more standard errors than this is worth a shorter step
PROBES = 1024  # examples at which the loss is inspected
TYPICAL_FIELD = 2.0  # reaches past a margin of one
MOST_WORK = 1e14  # products in all runs; that many take hours
ROUNDING = 1e-7  # relative; the rows of the paths are kept in single precision


@public
@dataclass(frozen=True, eq=False, repr=False)
class TrainingCurve(Prediction):
    """The result of `training_curve`. Each array has one entry per time.

    Attributes:
        training_energy: The mean loss per example, without the ridge.
        error: The error against the teacher's best prediction.
        test_error: The error on fresh examples as `train` measures it. For a potential and labels
            ±1 it is the share of wrong signs, and otherwise the mean squared error.
        R, Q: ``w·w*/N`` and ``|w|²/N``.
        stderrs: The standard error of each of these, by name. It covers the sampling and the bias
            that is left by the number of paths and the time step.
        step: γ, or where γ → 0 the bound on the time step.

    Example:
        >>> from numerics import Sitewise, training_curve
        >>> from theory import catalog
        >>> curve = training_curve(catalog.logistic(), 3, [1, 4], selection=Sitewise(1), paths=1024)
        >>> curve.training_energy.round(2), bool(curve.stderr.max() < 0.01)
        (array([0.43, 0.26]), True)
    """

    times: Floats
    training_energy: Floats
    error: Floats
    test_error: Floats
    R: Floats
    Q: Floats
    stderrs: Mapping[str, Floats]
    loss: Loss
    alpha: float
    eta: Schedule
    selection: Selection
    teacher: Teacher
    ridge: float
    step: float
    paths: int
    runs: int
    seed: int

    @property
    def stderr(self) -> Floats:
        """The standard error of `training_energy`."""
        return self.stderrs["training_energy"]

    @property
    def error_stderr(self) -> Floats:
        """The standard error of `error`."""
        return self.stderrs["error"]

    @property
    def test_stderr(self) -> Floats:
        """The standard error of `test_error`."""
        return self.stderrs["test_error"]

    def declaration(self) -> Declaration:
        given = self._named("loss", "alpha", "eta", "selection", "teacher", "ridge")
        optimiser = Optimiser(self.eta, ridge=self.ridge)
        columns = {"training_energy": "stderr", "error": "error_stderr"}
        quantities = (
            Quantity(name, getattr(self, name), stderr=stderr, stderr_column=columns.get(name, ""))
            for name, stderr in self.stderrs.items()
        )
        return Declaration(
            "times",
            [Quantity("times", self.times), *quantities],
            settings=given | self._named("paths", "runs", "seed"),
            model={"learning": FIXED_SET, **given, **optimiser.settings(), "start": False},
            freedom=self.runs - 1,
        )


class _Limit(NamedTuple):
    """The extrapolated `Observables` at each time, with the two parts of their errors."""

    mean: Floats
    sampling: Floats
    bias: Floats

    def is_biased(self) -> bool:
        """Whether the bias dominates the largest error bar of the energy or of the error."""
        bias, sampling = (Observables(*part.max(axis=0)) for part in (self.bias, self.sampling))
        return (
            bias.training_energy > BIAS_SIGMAS * sampling.training_energy
            or bias.error > BIAS_SIGMAS * sampling.error
        )


def training_curve(
    loss: Loss,
    alpha: float,
    times: ArrayLike,
    *,
    eta: Schedule = 1.0,
    selection: Selection = SITEWISE,
    teacher: Teacher | None = None,
    ridge: float = 0.0,
    paths: int = 2**13,
    runs: int = 16,
    step: float | None = None,
    seed: int = 0,
    threads: int | None = None,
    progress: bool = True,
    **parameters: Any,
) -> TrainingCurve:
    """Predict the loss and the error of `train`, epoch by epoch, on a large random set.

    Training starts from w = 0 on αN examples, and N → ∞. By dynamical mean-field theory, one
    example has the score h(t) = R(t)y + u(t) + ∫G(t, s)f(s), with its own force f, a Gaussian noise
    u and a response G. These come from averages over sampled paths, which have standard errors.

    Args:
        loss: A `SquaredError`, or a continuous `Potential` of σh. For a teacher with real labels,
            a potential acts on the residual h − label.
        alpha: The number of examples per weight.
        times: When to record, in epochs. With a finite γ, each is rounded to whole steps.
        eta: The learning rate, or a schedule of the time.
        selection: How a step picks its examples. The default is LO's site-wise rule, not SGD.
        teacher: How examples are labelled, by default without noise.
        ridge: Adds ``ridge·|w|²/2`` to the energy that is descended.
        paths: The least number of paths in a run. It is raised to a power of two.
        runs: The number of independent runs, whose scatter gives the sampling error.
        step: The longest time step where γ → 0. By default it is chosen, and then shortened if its
            bias stands out from the sampling error.
        seed: It decides all the paths, whatever `threads` is.
        threads: How many runs go at once, by default one per core.
        progress: Whether long work shows a bar.
        **parameters: The free parameters of the loss.

    Example:
        >>> from numerics import Sitewise, training_curve
        >>> from theory import catalog
        >>> curve = training_curve(catalog.logistic(), 3, [1, 4], selection=Sitewise(1), paths=1024)
        >>> curve.error.round(2)
        array([0.2 , 0.16])
    """
    loss = losses.trainable(loss, parameters)
    task = None if isinstance(loss, Potential) else CLASSIFICATION  # A squared error suits any.
    options: dict[str, Any] = {"teacher": teacher, "ridge": ridge, "task": task}
    model = build_model("training_curve", loss, {}, **options, effective=False)
    teacher = cast(Teacher, model.teacher)  # Any other kind has been refused.
    alpha, optimiser = checks.positive("alpha", alpha), Optimiser(eta, ridge=ridge)
    (gamma, picks), runs = limit_of(selection_of(selection)), checks.integer("runs", runs, 2)
    times = whole_steps(checks.grid("times", times), gamma)
    distinct, order = np.unique(times, return_inverse=True)
    least = max(checks.integer("paths", paths), COARSEST * LEAST_DIM * max(alpha, 1))
    paths = 2 ** math.ceil(math.log2(least))
    growing_like = loss if isinstance(loss, Potential) else catalog.quadratic(0)
    finite_energy = has_energy(growing_like, teacher)
    gain = _checked_gain(loss, teacher)

    def solve(steps: Steps) -> _Limit:
        is_noisy = selection.per_weight and gamma < 1
        problem = PathProblem(loss, teacher, alpha, picks, is_noisy, steps, paths)
        _require_affordable(problem, runs, threads)
        options: dict[str, Any] = {"threads": threads, "progress": progress}
        samples = map_runs(problem.run, runs, seed, description="training_curve", **options)
        return _extrapolate(np.array(samples))

    if gamma:
        steps = fixed_steps(distinct, optimiser, gamma, alpha)
        limit = solve(steps)
    elif step is not None:
        steps = FreeSteps(distinct, optimiser, alpha, gain).within(checks.positive("step", step))
        limit = solve(steps)
    else:
        steps, limit = _refined(solve, FreeSteps(distinct, optimiser, alpha, gain))

    values = dict(zip(Observables._fields, limit.mean[order].T, strict=True))
    errors = np.hypot(limit.sampling * _tail_factors(growing_like, teacher), limit.bias)
    stderrs = dict(zip(values, errors[order].T, strict=True))
    if not finite_energy:
        values["training_energy"][:], stderrs["training_energy"][:] = np.inf, np.nan
    return TrainingCurve(
        times=times,
        **values,
        stderrs=stderrs,
        loss=loss,
        alpha=alpha,
        eta=optimiser.eta,
        selection=selection,
        teacher=teacher,
        ridge=optimiser.ridge,
        step=steps.longest,
        paths=paths,
        runs=runs,
        seed=seed,
    )


def _checked_gain(loss: Loss, teacher: Teacher) -> float:
    """The mean slope of ε over typical fields. Refuse a loss on which training cannot start."""
    if isinstance(loss, Potential) and loss.has_wall:
        raise UnsupportedError(
            f"{loss} has a wall. As N → ∞ some example crosses it at the first step, and the "
            "energy is infinite. Use a loss that is finite everywhere."
        )
    examples = PathExamples.draw(teacher, PROBES, np.random.default_rng(0))
    epsilon = compile_loss(loss, teacher.task == REGRESSION).epsilon
    below, start, above = (
        evaluate_many(epsilon, np.full(PROBES, field), examples.targets)[0]
        for field in (-TYPICAL_FIELD, 0.0, TYPICAL_FIELD)
    )
    if not start.any():
        raise StuckError(
            f"{loss} has no slope at w = 0, where the theory starts, so training can never move. "
            "Use a positive margin, or simulate with train and start=."
        )
    return np.maximum(np.abs(start - below), np.abs(above - start)).mean() / TYPICAL_FIELD


def _tail_factors(V: Potential, teacher: Teacher) -> Observables:
    """By how much the scatter of the runs understates each error, if labels have heavy tails.

    A quantity with a tail of power a < 2 has no variance. The values too rare to be drawn then add
    about 1/(a − 1) standard errors to its mean. Every average depends on ⟨ε²⟩, and the energy
    also on ⟨V⟩.
    """
    sides = zip(teacher.channel.tails, growth_of(V), strict=True)
    heavy = [(tail, power) for tail, power in sides if tail < math.inf]
    # These are the largest values of 1/a.
    of_force = max((2 * (power - 1) / tail for tail, power in heavy), default=0.0)
    of_energy = max([of_force, *(power / tail for tail, power in heavy)])
    energy, others = (x / (1 - x) if 0.5 < x < 1 else 1.0 for x in (of_energy, of_force))
    return Observables(energy, others, others, others, others)


def _refined(solve: Callable[[Steps], _Limit], free: FreeSteps) -> tuple[Steps, _Limit]:
    """Halve the steps while their bias dominates the errors. The errors include what is left."""
    for halvings in range(MOST_HALVINGS):
        steps = free.within(free.bounds / 2**halvings)
        with suppress(UnstableRateError):  # It may be only the time step that is unstable.
            if not (limit := solve(steps)).is_biased():
                return steps, limit
    steps = free.within(free.bounds / 2**MOST_HALVINGS)
    return steps, solve(steps)


def _require_affordable(problem: PathProblem, runs: int, threads: int | None) -> None:
    rows = [
        capacity(problem.paths // 2**level, problem.alpha, problem.directions(level))
        for level in range(LEVELS)
    ]
    remedy = "Ask for earlier or fewer times, or for fewer paths."
    products = float(runs) * problem.paths * len(problem.steps.push) * rows[0]
    require_short(products, MOST_WORK, "products", remedy)
    each = 2.0 * STORED().itemsize * problem.paths * sum(rows)
    checks.memory("The history of the paths", each * thread_count(threads, runs), remedy)


@np.errstate(invalid="ignore")  # A noise without variance makes the test error infinite.
def _extrapolate(samples: Floats) -> _Limit:
    """The limit of samples of shape (runs, levels, times, quantities).

    Its bias is taken to be as large as the change that the coarsest level makes to it.
    """
    finest = samples[:, 0]
    changes = np.where(np.isfinite(samples), samples - finest[:, None], 0.0)
    best, simpler = (
        np.einsum("l,rltq->rtq", np.array(mean_field.limit_weights(n), float), changes[:, :n])
        for n in (LEVELS, LEVELS - 1)
    )
    mean, sampling = mean_and_stderr(finest + best)
    return _Limit(mean, np.hypot(sampling, ROUNDING * mean), np.abs(np.mean(best - simpler, 0)))
