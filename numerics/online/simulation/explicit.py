"""One run with explicit weights and inputs."""

import math

import numpy as np

from numerics.backends.kernel import Kernel, evaluate
from numerics.core.caching import cached_jit
from numerics.core.checks import Floats
from numerics.core.runs import Advance
from numerics.core.vectors import add_multiple, dot
from numerics.model.any_teacher import Trial
from numerics.model.modes import random_direction
from numerics.model.task import StabilityMap, stability_map
from numerics.online.learner.covariances import Covariance
from numerics.online.learner.engine import Engine
from numerics.online.rules import GradientDescent
from numerics.online.simulation.experiment import RECORD, DescentError, Experiment

BLOCK_ENTRIES = 2**16


@cached_jit()
def _descend(
    kernel: Kernel,
    first_modulation: float,
    decay: float,
    inputs: Floats,
    labels: StabilityMap,
    rates: Floats,
    weights: Floats,
) -> int:
    """Take a gradient step on each example, and return how many had a finite one."""
    norm = 1 / math.sqrt(weights.size)
    for k in range(rates.size):
        t = labels.signs[k] * norm * dot(inputs[k], weights) + labels.offsets[k]
        modulation = -evaluate(kernel, t, 1.0)[1] if t else first_modulation
        step = rates[k] * norm * labels.signs[k] * modulation
        if not math.isfinite(t * t + step):
            return k
        if decay:
            weights *= 1.0 - rates[k] * decay
        add_multiple(weights, step, inputs[k])
    return rates.size


def _mean_x(covariance: Covariance, trial: Trial) -> float:
    """The mean of x over fresh examples, which is tr ΣC̃/N."""
    if trial.modes.is_isotropic:
        return covariance.mean_variance()
    values = np.asarray(covariance.values())
    return float(np.mean(trial.spectrum * (values.diagonal() if values.ndim == 2 else values)))


def run_explicit(experiment: Experiment, rng: np.random.Generator, advance: Advance) -> np.ndarray:
    """A `RECORD` at each of the experiment's stops, for one student."""
    scenario, dim = experiment.scenario, experiment.dim
    teacher, task = scenario.teacher, experiment.channel.task
    truth, start = (
        teacher.draw_weights(dim, rng),
        scenario.initial_norm * random_direction(dim, rng),
    )
    trial = Trial(teacher.modes, teacher.channel, truth)
    engine, weights, rows = None, start.copy(), max(1, BLOCK_ENTRIES // dim)
    if not isinstance(scenario.rule, GradientDescent):
        kind, on_failure = str(scenario.covariance), scenario.on_failure
        engine = Engine(scenario.model, start, covariance=kind, task=task, on_failure=on_failure)
        weights = engine.weights
        rows = min(engine.chunk, max(rows, 256) if scenario.covariance == "full" else rows)
    # Several blocks are learnt in one call, so that little time is spent holding the GIL.
    size = rows * (min(4, engine.chunk // rows) if engine else 1)
    inputs, labels = np.empty((size, dim)), np.empty(size)
    records, done = np.empty(experiment.stops.size, RECORD), 0
    for index, stop in enumerate(experiment.stops.tolist()):
        while done < stop:
            first = done % size
            if not first:  # Whole blocks, so that the examples do not depend on the stops.
                for row in range(0, min(size, experiment.total - done), rows):
                    block = rng.standard_normal(out=inputs[row : row + rows])
                    labels[row : row + rows] = teacher.present(truth, block, rng)
            count = min(size - first, stop - done)
            batch = slice(first, first + count)
            if engine:
                engine.feed(inputs[batch], labels[batch])
            else:
                rates = experiment.rates(done, done + count)
                taken = _descend(
                    experiment.kernel,
                    experiment.first_modulation,
                    experiment.decay,
                    inputs[batch],
                    stability_map(task, labels[batch]),
                    rates,
                    weights,
                )
                if taken < count:
                    raise DescentError.at(done + taken)
            done += count
            advance(count / experiment.total)
        x = _mean_x(engine.memory.covariance, trial) if engine else 0.0
        records[index] = *trial.position(weights), x
    experiment.check_moved(float(np.abs(weights - start).max()))
    return records
