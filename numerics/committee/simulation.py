"""Teacher-student experiments with two-layer networks at finite N, with Gaussian inputs."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from numerics.committee import steps
from numerics.committee.learner import INITIAL_VARIANCE, StepError, at_work, learn_span, prior
from numerics.committee.network import Network, Overlaps, joint
from numerics.committee.quadrature import distance, root_of
from numerics.committee.scenario import CommitteeScenario, Rule, check_scenario, response_of
from numerics.core import checks
from numerics.core.checks import Floats
from numerics.core.declaration import Declaration
from numerics.core.results import RunErrors, public
from numerics.core.runs import Advance, map_runs, thread_count, timed_spans
from numerics.functions.programs import kernel_of, values_of
from numerics.online.learner.blocked import block_size
from numerics.online.rules import GradientDescent
from numerics.online.scenario import Stops

MOST_ENTRIES = 2**20  # of the inputs that an explicit run draws at a time


@public
@dataclass(frozen=True, eq=False, repr=False)
class CommitteeSimulation(CommitteeScenario, RunErrors):
    """Two-layer students with `dim` inputs after `examples` examples, which is α·dim rounded.

    Attributes:
        errors, test_errors: As `error` and `test_error` of a `CommitteeCurve`, with a row per run.
        Q, R, v: The overlaps and the second layer's weights. The first axes are the run and α.

    Example:
        >>> from numerics import GradientDescent, committee
        >>> from theory import catalog
        >>> rule, net = GradientDescent(catalog.quadratic(0), rate=0.5), committee.Network(2)
        >>> runs = committee.simulate(rule, [1, 10], student=net, teacher=net, dim=100, runs=8)
        >>> runs.errors.shape, runs.R.shape
        ((8, 2), (8, 2, 2, 2))
    """

    dim: int
    runs: int
    seed: int
    explicit: bool
    examples: NDArray[np.int64]
    errors: Floats
    test_errors: Floats
    Q: Floats
    R: Floats
    v: Floats

    def declaration(self) -> Declaration:
        return super().declaration().adding(**self._named("dim", "runs", "seed"))


def simulate(
    rule: Rule,
    alphas: ArrayLike,
    *,
    student: Network,
    teacher: Network,
    start: Overlaps | None = None,
    covariance: str = "full",
    ridge: float | None = None,
    output_rate: float = 0.0,
    dim: int = 200,
    runs: int = 32,
    seed: int = 0,
    explicit: bool = False,
    threads: int | None = None,
    progress: bool = True,
    **parameters: Any,
) -> CommitteeSimulation:
    """Measure the error of two-layer networks with `dim` inputs that see each example once.

    Args:
        rule, alphas, student, teacher, ridge, output_rate: As in `learning_curve`.
        start: The exact overlaps at α = 0. The default is random weights of variance 0.1.
        covariance: "full" or "units", as in `learn`.
        dim: The number of inputs N.
        runs: The number of independent runs.
        seed: A run depends only on the seed and on its own index.
        explicit: Use N-dimensional vectors even for gradient descent or covariance="units". These
            otherwise run as an exact Markov chain, whose steps cost the same at any N.
        threads: How many runs go at once. The default is one per core.
        progress: Whether long work shows a bar.
        **parameters: Values for the free parameters of the rule.

    Example:
        >>> from numerics import GradientDescent, committee
        >>> from theory import catalog
        >>> rule, net = GradientDescent(catalog.quadratic(0), rate=0.5), committee.Network(2)
        >>> runs = committee.simulate(rule, [1, 10], student=net, teacher=net, dim=100, runs=8)
        >>> runs.error.round(2)
        array([0.32, 0.04])
    """
    given = rule, alphas, parameters, student, teacher, start, covariance, ridge, output_rate
    scenario = check_scenario("committee.simulate", *given)
    fields = student.units + teacher.units
    dim, runs = checks.integer("dim", dim, fields + 1), checks.integer("runs", runs)
    stops, places = Stops.at(scenario.alphas, dim)
    examples = stops[places]
    explicit = bool(explicit) or scenario.covariance == "full"
    checks.memory("The results", 48.0 * runs * examples.size * fields**2, "Use fewer runs or α.")
    size = student.units * dim if explicit else 0
    needed = (
        8.0 * thread_count(threads, runs) * size * (size if scenario.covariance == "full" else 3)
    )
    checks.memory(f"Learning {size} weights", needed, 'Use fewer, or covariance="units".')
    response_of(scenario.rule, student)  # It is compiled before the threads start.
    run = partial(_run, scenario, dim, explicit, stops)
    options: dict[str, Any] = {
        "description": "Simulation",
        "threads": threads,
        "progress": progress,
    }
    records = map_runs(run, runs, seed, **options)
    Q, R, v = (np.array(part)[:, places] for part in zip(*records, strict=True))
    errors = distance(student, teacher, Q, R, v)
    return CommitteeSimulation(
        **scenario.arguments(),
        dim=dim,
        runs=runs,
        seed=seed,
        explicit=explicit,
        examples=examples,
        errors=errors,
        test_errors=errors + teacher.noise**2,
        Q=Q,
        R=R,
        v=v,
    )


def _start(scenario: CommitteeScenario, dim: int, rng: np.random.Generator) -> Floats:
    """The weights over √N, in an orthonormal basis whose first M vectors span the teacher's."""
    start, units, span = scenario.start, scenario.student.units, scenario.teacher.units
    if start is not None:
        return root_of(np.roll(joint(start.Q, start.R, scenario.teacher), span, (0, 1)))[span:]
    # This is Bartlett's triangular form of K vectors of N − M normal entries.
    root = np.tril(rng.standard_normal((units, units)), -1)
    root += np.diag(np.sqrt(rng.chisquare(dim - span - np.arange(units))))
    return np.hstack([rng.standard_normal((units, span)), root]) * np.sqrt(INITIAL_VARIANCE / dim)


def _run(
    scenario: CommitteeScenario,
    dim: int,
    explicit: bool,
    stops: NDArray[np.int64],
    rng: np.random.Generator,
    advance: Advance,
) -> tuple[Floats, ...]:
    """Q, R and v after each of these numbers of examples."""
    rule, net, covariance = scenario.rule, scenario.teacher, scenario.covariance
    units, span, root = scenario.student.units, net.units, root_of(np.array(net.overlaps))
    matrix = (
        prior(covariance, units, dim, scenario.ridge or 1.0) if covariance else np.empty((0, 0))
    )
    student = at_work(rule, scenario.student, matrix, scenario.decay, scenario.output_rate)
    teacher = steps.Teacher(kernel_of(net.shape.value), np.array(net.output), root, net.noise)
    schedule = rule.schedule() if isinstance(rule, GradientDescent) else np.ones_like
    rows, records, seen = _start(scenario, dim, rng), [], 0
    inside, outside = rows[:, :span].copy(), rows[:, span:] @ rows[:, span:].T
    # Inputs and prior are isotropic, so the basis may be the first coordinate axes.
    weights = np.pad(rows, ((0, 0), (0, dim - span - units if explicit else 0))) * np.sqrt(dim)
    room = np.empty(span + units), np.empty(units), np.zeros((units, units))

    def learn(rates: Floats) -> int:
        if not explicit:
            return steps.advance_chain(rng, student, teacher, inside, outside, rates, dim, room)
        draws = rng.standard_normal((len(rates), dim + 1))
        X, outputs = draws[:, :-1].copy(), values_of(net.shape.value, draws[:, :span] @ root.T)
        labels = outputs @ teacher.output + net.noise * draws[:, -1]
        if covariance:
            return learn_span(student, X, labels, weights, covariance == "full")
        return steps.learn_rows(student, X, labels, weights, rates)

    # Whole blocks keep the rounding of a run independent of the machine's speed.
    block = block_size(units * dim) if covariance == "full" else 1
    most = max(MOST_ENTRIES // (block * dim), 1) if explicit else MOST_ENTRIES
    for stop in stops:
        for first, last in timed_spans(0, -((seen - stop) // block), initial=8, most=most):
            examples = np.arange(seen + first * block, min(seen + last * block, stop))
            if (done := learn(schedule(examples / dim))) < examples.size:
                raise StepError.at(int(examples[done]))
            advance(done / stops[-1])
        if explicit:
            inside, rest = np.hsplit(weights / np.sqrt(dim), [span])
            outside = rest @ rest.T
        v, seen = student.given[units : 2 * units].copy(), stop
        records.append((inside @ inside.T + outside, inside @ root.T, v))
    return tuple(map(np.array, zip(*records, strict=True)))
