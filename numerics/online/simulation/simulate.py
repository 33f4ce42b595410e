"""Teacher-student experiments at finite N, with Gaussian inputs."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from numerics.averages import errors
from numerics.core import checks
from numerics.core.checks import Floats
from numerics.core.declaration import Declaration
from numerics.core.results import RunErrors, public
from numerics.core.runs import map_runs, thread_count
from numerics.model.any_teacher import AnyTeacher
from numerics.model.channel import Errors
from numerics.model.task import REGRESSION
from numerics.online.failures import StuckError
from numerics.online.learner.engine import footprint
from numerics.online.rules import Rule
from numerics.online.scenario import Scenario, Stops, check_scenario
from numerics.online.simulation.chain import run_chain
from numerics.online.simulation.experiment import Experiment
from numerics.online.simulation.explicit import run_explicit
from numerics.sides.means import by_run
from theory import Potential
from theory.errors import DivergenceError

LARGEST_SQUARE = 1e300
"""A D outside 1/this to this is about to underflow or overflow."""


@public
@dataclass(frozen=True, eq=False, repr=False)
class Simulation(Scenario, RunErrors):
    """Students of `dim` weights after `examples` examples, which is α·dim rounded.

    Attributes:
        errors, test_errors: As `error` and `test_error` of a `LearningCurve`, with a row per run.
        R, q, x, D: The same as there too, with a row per run.
        T: The variance of the score of each run's teacher.

    Example:
        >>> from numerics import simulate
        >>> from theory import catalog
        >>> runs = simulate(catalog.logistic().effective(beta=1), [1, 10], dim=50, runs=16)
        >>> runs.errors.shape, runs.error.round(2), runs.stderr.round(2)
        ((16, 2), array([0.28, 0.08]), array([0.01, 0.  ]))
    """

    dim: int
    runs: int
    seed: int
    explicit: bool
    examples: NDArray[np.int64]
    errors: Floats
    test_errors: Floats
    R: Floats
    q: Floats
    x: Floats
    D: Floats
    T: Floats

    def declaration(self) -> Declaration:
        return super().declaration().adding(**self._named("dim", "runs", "seed"))


def simulate(
    rule: Rule,
    alphas: ArrayLike,
    *,
    teacher: AnyTeacher | None = None,
    dim: int | None = None,
    covariance: str = "full",
    ridge: float | None = None,
    penalty: Potential | None = None,
    prior: Any = None,
    norm: float | None = None,
    initial_norm: float = 0.0,
    initial_overlap: float = 0.0,
    runs: int = 32,
    seed: int = 0,
    explicit: bool = False,
    on_failure: str = "raise",
    threads: int | None = None,
    progress: bool = True,
    **parameters: Any,
) -> Simulation:
    """Measure the error of one pass, in several runs that each have their own examples.

    It takes the arguments of `learning_curve`, and measures what that predicts.

    Args:
        rule, alphas, teacher, covariance, ridge, penalty, prior: As in `learning_curve`.
        norm, initial_norm, initial_overlap: As there too.
        dim: The number of weights N, by default about 200.
        runs: The number of independent runs.
        seed: A run depends only on the seed and on its own index.
        explicit: Use N-dimensional vectors even for a scalar covariance or gradient descent. On
            standard inputs these otherwise run as an exact Markov chain, whose steps cost the same
            at any N.
        on_failure: "continue" lets a run go on when it is stuck, loses rank or collapses.
        threads: How many runs go at once. The default is one per core.
        progress: Whether long work shows a bar.
        **parameters: Values for the free parameters of the rule.

    Example:
        >>> from numerics import simulate
        >>> from theory import catalog
        >>> E = catalog.logistic().effective(beta=1)
        >>> simulate(E, [1, 10], dim=50, runs=16, seed=0).error.round(2)
        array([0.28, 0.08])
    """
    scenario = check_scenario(
        "simulate",
        rule,
        alphas,
        parameters,
        teacher=teacher,
        covariance=covariance,
        ridge=ridge,
        penalty=penalty,
        prior=prior,
        norm=norm,
        initial_norm=initial_norm,
        initial_overlap=initial_overlap,
        on_failure=on_failure,
    )
    dim, runs = scenario.teacher.simulated_dim(dim), checks.integer("runs", runs)
    stops, places = Stops.at(scenario.alphas, dim)
    examples = stops[places]
    explicit = (
        bool(explicit)
        or scenario.covariance in ("full", "diagonal")
        or not scenario.teacher.is_plain
    )
    checks.memory("The results", runs * (2000 + 96.0 * examples.size), "Use fewer runs or α.")
    if explicit:
        checks.memory(
            f"{thread_count(threads, runs)} students of {dim} weights at a time",
            thread_count(threads, runs) * (footprint(dim, scenario.covariance or "") + 48.0 * dim),
            'Lower dim or threads, or use covariance="scalar".',
        )
    try:
        experiment = Experiment(scenario, dim, stops)
        run = partial(run_explicit if explicit else run_chain, experiment)
        records = map_runs(
            run, runs, seed, description="Simulation", threads=threads, progress=progress
        )
    except StuckError as error:
        error.add_note("In simulate, initial_norm=1 starts from random weights.")
        raise
    table = np.array(records)[:, places]
    measured: dict[str, Any] = {name: table[name].copy() for name in ("R", "q", "x", "D", "T")}
    _check_range(table["R"], table["D"], scenario)
    if experiment.schedule:
        measured["x"][:] = experiment.schedule(scenario.alphas)
    measure = partial(errors, scenario.model.potential)
    found = Errors(*by_run(measure, scenario.teacher, table["T"], table["excess"], table["D"]))
    return Simulation(
        **scenario.arguments(),
        dim=dim,
        runs=runs,
        seed=seed,
        explicit=explicit,
        examples=examples,
        errors=found.error,
        test_errors=found.test_error,
        **measured,
    )


def _check_range(R: Floats, D: Floats, scenario: Scenario) -> None:
    """Refuse weights whose squares underflow or overflow, since their error would be wrong."""
    lost = ~((D < LARGEST_SQUARE) & (np.abs(R) < LARGEST_SQUARE**0.5))
    # A distance may be zero, and a prior's atoms can match the teacher exactly.
    if scenario.teacher.task != REGRESSION and not scenario.prior:
        lost |= (D <= 1 / LARGEST_SQUARE) & (
            (R != 0) | (D != 0) | (scenario.initial_norm > 0 and not scenario.penalty)
        )
    if lost.any():
        raise DivergenceError(
            f"The weights leave the range of floating-point numbers by α = "
            f"{scenario.alphas[lost.any(axis=0)].min():g}. Rescale the potential, or ask for "
            "smaller α."
        )
