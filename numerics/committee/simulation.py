"""Teacher-student experiments with two-layer networks at finite N, with Gaussian inputs."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from numerics.codegen import evaluate_many
from numerics.committee.chain import Coordinates, advance_chain
from numerics.committee.distance import distance
from numerics.committee.learner import INITIAL_VARIANCE, learn_span, prior, require_room
from numerics.committee.network import Network, Overlaps, joint
from numerics.committee.nodes import root_of
from numerics.committee.rules import Rule, StepError, response_of
from numerics.committee.scenario import CommitteeScenario, check_scenario
from numerics.committee.steps import learn_rows
from numerics.core import checks
from numerics.core.checks import Floats
from numerics.core.declaration import Declaration
from numerics.core.results import RunErrors, public
from numerics.core.runs import Advance, map_runs, thread_count, timed_spans
from numerics.online.learner.blocked import block_size
from numerics.online.rules import GradientDescent
from numerics.online.scenario import Stops

MOST_ENTRIES = 2**20
"""Of the inputs that an explicit run draws at a time."""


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
    """Let `runs` students with `dim` inputs learn, each from its own examples.

    It takes the arguments of `learning_curve`, and measures what that predicts.

    Args:
        rule: A `GradientDescent`, an effective potential at finite β, or `Kalman`.
        alphas: Numbers of examples per input.
        student, teacher: The two networks.
        start: The exact overlaps at α = 0. The default is random weights of variance 0.1.
        covariance: "full" or "units", as in `learn`.
        ridge: CO's algorithm starts from C̃ = I/ridge, and the default is 1. For gradient
            descent it is the first layer's weight decay, and the default is 0.
        output_rate: The rate at which gradient descent trains the second layer.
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
    scenario = check_scenario(
        "committee.simulate",
        rule,
        alphas,
        parameters,
        student,
        teacher,
        start=start,
        covariance=covariance,
        ridge=ridge,
        output_rate=output_rate,
    )
    fields = student.units + teacher.units
    dim, runs = checks.integer("dim", dim, fields + 1), checks.integer("runs", runs)
    stops, places = Stops.at(scenario.alphas, dim)
    examples = stops[places]
    explicit = bool(explicit) or scenario.covariance == "full"
    checks.memory("The results", 48.0 * runs * examples.size * fields**2, "Use fewer runs or α.")
    if explicit:
        require_room(scenario.covariance, student.units, dim, thread_count(threads, runs))
    run = partial(_Experiment(scenario, dim, explicit).run, stops)
    records = map_runs(
        run, runs, seed, description="Simulation", threads=threads, progress=progress
    )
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


class _Experiment:
    """What all runs share. It is compiled before their threads start."""

    def __init__(self, scenario: CommitteeScenario, dim: int, explicit: bool) -> None:
        self.scenario, self.dim, self.explicit, rule = scenario, dim, explicit, scenario.rule
        self.rule = response_of(rule, scenario.decay)
        self.student, self.teacher = scenario.student.layer(), scenario.teacher.layer()
        self.schedule = rule.schedule() if isinstance(rule, GradientDescent) else np.ones_like

    def start(self, rng: np.random.Generator) -> Coordinates:
        start, teacher = self.scenario.start, self.scenario.teacher
        units, span = self.scenario.student.units, teacher.units
        if start is None:
            # This is Bartlett's triangular form of K vectors of N − M normal entries.
            root = np.tril(rng.standard_normal((units, units)), -1)
            root += np.diag(np.sqrt(rng.chisquare(self.dim - span - np.arange(units))))
            rows = np.hstack([rng.standard_normal((units, span)), root])
            rows *= np.sqrt(INITIAL_VARIANCE / self.dim)
        else:
            teacher_first = np.roll(joint(start.Q, start.R, teacher), span, (0, 1))
            rows = root_of(teacher_first)[span:]
        inside, rest = rows[:, :span].copy(), rows[:, span:]
        return Coordinates(root_of(np.array(teacher.overlaps)), inside, rest @ rest.T)

    def run(
        self, stops: NDArray[np.int64], rng: np.random.Generator, advance: Advance
    ) -> tuple[Floats, ...]:
        """Q, R and v after each of these numbers of examples."""
        scenario, dim, state = self.scenario, self.dim, self.start(rng)
        (units, span), records, seen = state.inside.shape, [], 0
        rule, second, full = self.rule, scenario.output_rate, scenario.covariance == "full"
        student = self.student._replace(output=self.student.output.copy())
        matrix = prior(scenario.covariance, units, dim, scenario.ridge or 1.0)
        if self.explicit:
            # Inputs and prior are isotropic, so the basis may be the first coordinate axes.
            weights = np.zeros((units, dim))
            weights[:, : span + units] = np.hstack([state.inside, root_of(state.outside)])
            weights *= np.sqrt(dim)
        # Whole blocks keep the rounding of a run independent of the machine's speed.
        block = block_size(units * dim) if full else 1
        most = max(MOST_ENTRIES // (block * dim), 1) if self.explicit else MOST_ENTRIES
        for stop in stops:
            for first, last in timed_spans(0, -((seen - stop) // block), initial=8, most=most):
                examples = np.arange(seen + first * block, min(seen + last * block, stop))
                rates = self.schedule(examples / dim)
                if not self.explicit:
                    networks = student, self.teacher
                    done = advance_chain(rng, rule, *networks, state, matrix, rates, second, dim)
                elif scenario.covariance:
                    X, labels = self.examples(rng, state, rates.size)
                    done = learn_span(rule, student, X, labels, weights, matrix, full)
                else:
                    X, labels = self.examples(rng, state, rates.size)
                    done = learn_rows(rule, student, X, labels, weights, matrix, rates, second)
                if done < rates.size:
                    raise StepError.at(int(examples[done]))
                advance(done / stops[-1])
            if self.explicit:
                inside, rest = np.hsplit(weights / np.sqrt(dim), [span])
                state = Coordinates(state.teacher, inside, rest @ rest.T)
            records.append((*state.overlaps(), student.output.copy()))
            seen = stop
        return tuple(map(np.array, zip(*records, strict=True)))

    def examples(
        self, rng: np.random.Generator, state: Coordinates, count: int
    ) -> tuple[Floats, Floats]:
        """Fresh inputs and their labels."""
        draws, teacher = rng.standard_normal((count, self.dim + 1)), self.teacher
        fields = (draws[:, : len(state.teacher)] @ state.teacher.T).ravel()
        values = evaluate_many(teacher.activation, fields, fields)[0].reshape(count, -1)
        return draws[:, :-1].copy(), values @ teacher.output + teacher.noise * draws[:, -1]
