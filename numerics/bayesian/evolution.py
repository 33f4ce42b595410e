"""The errors of message passing: predicted as N → ∞, and measured on fresh training sets."""

import math
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from numerics.averages import Averager, errors, is_even
from numerics.bayesian.curve import bayes_model
from numerics.bayesian.errors import bayes_errors, has_best_prediction
from numerics.bayesian.passing import Messages, Passing, Scheme, first_precision, first_variance
from numerics.core import checks
from numerics.core.checks import Floats
from numerics.core.declaration import Declaration, Quantity
from numerics.core.results import Prediction, RunErrors, public
from numerics.core.runs import Advance, map_runs
from numerics.model.any_teacher import AnyTeacher, Trial
from numerics.model.model import Model
from numerics.model.task import RowMap, row_map
from numerics.offline.model import offline_model
from numerics.sides.example import NO_WEIGHTS, Conjugates, ExampleSide, Student, structure_of
from numerics.sides.means import StudentMeans
from numerics.sides.weight import WeightSide
from theory import EffectivePotential, Potential
from theory.errors import DivergenceError, InputError, UnsupportedError
from theory.macroscopic import closures

LEARNING = "message passing"
EXACT = 1e-13
"""An uncertainty below this share of the score's variance counts as none."""
NEGLIGIBLE_JUMP = 1e-6
"""Jumps of F that change the weights' precision by a smaller share are neglected."""


def declare(
    result: Any, axis: str, grid: np.ndarray, model: dict[str, Any], **details: Any
) -> Declaration:
    """The declaration of a result that has a student's errors at each step or at each α."""
    names = ["error", "test_error", "mse", "R", "q", "x"]
    if "rule" not in model and not has_best_prediction(model["teacher"]):
        names.remove("test_error")
    quantities = result._declare(*names)
    shown = {name: value for name, value in model.items() if value and name != "learning"}
    return Declaration(
        axis, [Quantity(axis, grid), *quantities], settings=shown | details, model=model
    )


class OverlapResult(StudentMeans):
    """A result with R and D."""

    @property
    def q(self) -> Floats:
        """The variance of the mean weights' score."""
        return self.R**2 / self._teacher_variance() + self.D


class Evolution(Scheme):
    """Message passing as N → ∞, where a student and its conjugates are a few numbers."""

    def __init__(self, model: Model, alpha: float) -> None:
        system, self.alpha = closures.equilibrium(structure_of(model)), alpha
        self.example = ExampleSide(system, model, Averager.of(model.loss, model.teacher))
        self.weight = WeightSide(system, model)
        start = self.weight_side(Conjugates(0.0, 0.0, first_precision(model), 0.0))
        self.start = start._replace(x=first_variance(model, start.x))
        self.can_jump = model.beta is sp.oo and not model.is_convex

    def example_side(self, student: Student) -> Conjugates:
        """The conjugates that the examples give a student."""
        given = self.example(student, self.alpha)
        if given.k * self.weight.top + self.weight.ridge <= 0:
            raise DivergenceError(
                "Message passing diverges: the loss bends downwards more than the prior holds the "
                "weights. Use a narrower prior, a stronger ridge or a lower β."
            )
        if self.can_jump:
            share = self.alpha * student.x * abs(self.example.means(*student).jump)
            if share > NEGLIGIBLE_JUMP or self.weight.has_jump(given):
                raise UnsupportedError(
                    "At β = ∞ an update jumps, because the loss or the penalty is not convex. "
                    "Message passing does not feel that jump, so its state evolution fails. Use a "
                    "finite β, or simulate_message_passing."
                )
        return given

    def has_settled(self, last: Student, student: Student) -> bool:
        """Whether the student has found the teacher's weights."""
        size = self.example.overlap(student) ** 2 / self.example.variance
        return student.D + student.x < EXACT * size

    def weight_side(self, given: Conjugates) -> Student:
        """The student that they make."""
        step, D, x, _ = self.weight(given)
        deviation = math.sqrt(self.example.variance)
        excess = (given.R - deviation * self.example.channel.baseline + step) / deviation
        return Student(excess, max(D, 0.0), max(x, NO_WEIGHTS))


@public
@dataclass(frozen=True, eq=False, repr=False)
class StateEvolution(OverlapResult, Prediction):
    """What message passing has reached after each of its steps, as N → ∞.

    Attributes:
        steps: 1, 2, and so on. Each quantity is an array over them.
        error, test_error, R, D, x: As in `Equilibrium`.
        alpha, teacher, model: The settings.

    Example:
        >>> from numerics import state_evolution
        >>> from theory import catalog
        >>> state_evolution(catalog.logistic(), 2, steps=3, ridge=0.1).error.round(3)
        array([0.231, 0.195, 0.184])
    """

    steps: np.ndarray
    error: Floats
    test_error: Floats
    R: Floats
    D: Floats
    x: Floats
    alpha: float
    teacher: AnyTeacher
    model: Model

    def declaration(self) -> Declaration:
        settings = {"learning": LEARNING, "alpha": self.alpha, **self.model.settings()}
        return declare(self, "step", self.steps, settings)


def state_evolution(
    E: EffectivePotential | Potential,
    alpha: float,
    *,
    steps: int = 20,
    teacher: AnyTeacher | None = None,
    prior: Any = None,
    ridge: float = 1.0,
    penalty: Potential | None = None,
    **parameters: float,
) -> StateEvolution:
    """Predict the error after each step of `message_passing`, as N → ∞.

    It iterates the equations of `equilibrium`, starting from the prior.

    Args:
        E, prior, ridge, penalty: As in `message_passing`.
        alpha: The number of examples per weight.
        steps: The number of steps.
        teacher: How examples arise. The default gives the sign of its score.
        **parameters: Values for the free parameters of `E`.

    Example:
        >>> from numerics import Mixture, Teacher, state_evolution
        >>> from theory import catalog
        >>> binary, E = Mixture((0.5, -1), (0.5, 1)), catalog.hard_wall().effective(beta=1)
        >>> path = state_evolution(E, 1.4, steps=3, teacher=Teacher(weights=binary), prior=binary)
        >>> path.mse.round(4)
        array([0.4857, 0.3492, 0.2915])
    """
    parts = {"teacher": teacher, "prior": prior, "ridge": ridge, "penalty": penalty}
    model = offline_model("state_evolution", E, parameters, **parts)
    alpha, steps = checks.positive("alpha", alpha), checks.integer("steps", steps)
    evolution, teacher = Evolution(model, alpha), model.teacher
    students = list(islice(evolution.path(evolution.start), steps))
    excess, D, x = np.array([student[:3] for student in students]).T
    R = np.array([evolution.example.overlap(student) for student in students])
    found = errors(model.potential, teacher, excess, D)
    return StateEvolution(np.arange(1, steps + 1), *found, R, D, x, alpha, teacher, model)


@public
@dataclass(frozen=True, eq=False, repr=False)
class MessagePassingSimulation(OverlapResult, RunErrors):
    """The errors of message passing on fresh training sets, after each step or at each α.

    Attributes:
        errors, test_errors, R, D, x: As in `Equilibrium`, with a row per run.
        T: The variance of each teacher's score, in the same shape.
        alphas, steps, teacher, model, dim, runs, seed: The settings.

    Example:
        >>> from numerics import simulate_message_passing
        >>> from theory import catalog
        >>> simulate_message_passing(catalog.logistic(), 2, steps=3, runs=8).mse.shape
        (8, 3)
    """

    errors: Floats
    test_errors: Floats
    R: Floats
    D: Floats
    x: Floats
    T: Floats
    alphas: Floats
    steps: int | None
    teacher: AnyTeacher
    model: Model
    dim: int
    runs: int
    seed: int

    def declaration(self) -> Declaration:
        settings = {"learning": LEARNING, **self.model.settings()}
        if self.model.loss is None:
            del settings["rule"]
        details = self._named("dim", "runs", "seed")
        if self.steps is None:
            return declare(self, "alpha", self.alphas, settings, **details)
        settings["alpha"] = float(self.alphas[0])
        return declare(self, "step", np.arange(1, self.steps + 1), settings, **details)


def _measured(model: Model, state: Messages, trial: Trial) -> list[Any]:
    """The first fields of a `MessagePassingSimulation`. An even model may have found −w*."""
    V, teacher = model.potential, model.teacher.at_variance(trial.variance)
    at = trial.position(state.weights)
    if at.R < 0 and (is_even(V, teacher) if V else teacher.channel.is_even):
        at = trial.position(-state.weights)
    if V:
        found = errors(V, teacher, np.array([at.excess]), np.array([at.D]))
    else:
        gap = np.array([at.D / at.q if at.q else 1.0]) * teacher.modes.variance
        found = bayes_errors(teacher, teacher.modes.variance - gap, gap)
    return [*np.ravel(found), at.R, at.D, state.x, trial.variance]


def simulate_message_passing(
    E: EffectivePotential | Potential | None,
    alphas: ArrayLike,
    *,
    steps: int | None = None,
    teacher: AnyTeacher | None = None,
    prior: Any = None,
    ridge: float = 1.0,
    penalty: Potential | None = None,
    dim: int | None = None,
    runs: int = 32,
    seed: int = 0,
    threads: int | None = None,
    progress: bool = True,
    **parameters: float,
) -> MessagePassingSimulation:
    """Measure the error of `message_passing` on fresh sets of α·dim examples.

    Args:
        E: As in `message_passing`, or None for the teacher's own likelihood and prior.
        teacher, prior, ridge, penalty: As in `state_evolution`.
        alphas: Numbers of examples per weight.
        steps: For one α, measure each of so many steps, as `state_evolution` predicts them. By
            default the fixed point is measured, as ``bayes(...).reachable`` predicts it.
        dim, runs, seed, threads, progress: As in `simulate`.
        **parameters: Values for the free parameters of `E`.

    Example:
        >>> from numerics import compare, simulate_message_passing, state_evolution
        >>> from theory import catalog
        >>> runs = simulate_message_passing(catalog.logistic(), 2, steps=5)
        >>> compare(state_evolution(catalog.logistic(), 2, steps=5), runs).agrees()
        True
    """
    parts = {"teacher": teacher, "prior": prior, "ridge": ridge, "penalty": penalty}
    if E is not None:
        model = offline_model("simulate_message_passing", E, parameters, **parts)
    elif parameters or (prior, ridge, penalty) != (None, 1, None):
        raise InputError("With None as the loss, the teacher decides the prior and β. Drop them.")
    else:
        model = bayes_model("simulate_message_passing", teacher)
    source, alphas = model.teacher, checks.grid("alphas", alphas)
    dim = source.simulated_dim(dim)
    if steps is not None and checks.integer("steps", steps) and alphas.size > 1:
        raise InputError("With steps=, give one α. Without it, each α is run to its fixed point.")

    def run(rng: np.random.Generator, advance: Advance) -> list[list[float]]:
        rows = []
        for alpha in alphas:
            X, labels, trial = source.trial(dim, round(alpha * dim), int(rng.integers(2**63)))
            plain = RowMap(np.ones(labels.size), np.zeros(labels.size), labels)
            passing = Passing(model, X, row_map(model.loss, labels, source.task) if E else plain)
            states = passing.steps(steps) if steps else passing.fixed_point()[:1]
            rows += [_measured(model, state, trial) for state in states]
            advance(1 / alphas.size)
        return rows

    found = map_runs(run, runs, seed, description="Simulation", threads=threads, progress=progress)
    error, test_error, R, D, x, T = np.moveaxis(np.array(found, dtype=float), -1, 0)
    return MessagePassingSimulation(
        error, test_error, R, D, x, T, alphas, steps, source, model, dim, runs, seed
    )
