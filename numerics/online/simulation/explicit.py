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
from numerics.model.task import RowMap
from numerics.online.learner.covariances import Covariance
from numerics.online.learner.engine import Engine
from numerics.online.rules import GradientDescent, beside_zero
from numerics.online.scenario import Scenario
from numerics.online.simulation.experiment import RECORD, DescentError, Experiment

BLOCK_ENTRIES = 2**16


@cached_jit(error_model="numpy")
def _rescale(weights: Floats, norm: float) -> None:
    """Give the weights this |w|/√N."""
    scale = norm * math.sqrt(weights.size / dot(weights, weights))
    for i in range(weights.size):
        weights[i] *= scale


@cached_jit()
def _descend(
    kernel: Kernel,
    decay: float,
    norm: float,
    inputs: Floats,
    rows: RowMap,
    rates: Floats,
    w: Floats,
) -> int:
    """Take a gradient step on each example, and return how many had a finite one."""
    scale = 1 / math.sqrt(w.size)
    for k in range(rates.size):
        t, label = rows.signs[k] * scale * dot(inputs[k], w) + rows.offsets[k], rows.labels[k]
        slope = evaluate(kernel, t if t else beside_zero(kernel, label), 1.0, label)[1]
        step = -rates[k] * scale * rows.signs[k] * slope
        if not math.isfinite(t * t + step):
            return k
        if decay:
            add_multiple(w, -rates[k] * decay, w)
        add_multiple(w, step, inputs[k])
        if norm:
            _rescale(w, norm)
    return rates.size


def _mean_x(covariance: Covariance, trial: Trial) -> float:
    """The mean of x over fresh examples, which is tr ΣC̃/N."""
    if trial.modes.is_isotropic:
        return covariance.mean_variance()
    values = np.asarray(covariance.values())
    return float(np.mean(trial.spectrum * (values.diagonal() if values.ndim == 2 else values)))


def _initial_weights(scenario: Scenario, truth: Floats, direction: Floats) -> Floats:
    """Weights of the initial norm, in a random `direction` tilted to any initial overlap."""
    if not scenario.initial_overlap:
        return scenario.initial_norm * direction
    along, across = truth.copy(), direction - truth * (truth @ direction) / (truth @ truth)
    _rescale(along, scenario.initial_overlap / math.sqrt(scenario.teacher.modes.variance))
    _rescale(across, math.sqrt(scenario.initial.D))
    return along + across


def run_explicit(experiment: Experiment, rng: np.random.Generator, advance: Advance) -> np.ndarray:
    """A `RECORD` at each of the experiment's stops, for one student."""
    scenario, dim, norm = experiment.scenario, experiment.dim, experiment.scenario.norm or 0.0
    teacher, task = scenario.teacher, experiment.channel.task
    truth = teacher.draw_weights(dim, rng)
    start = _initial_weights(scenario, truth, random_direction(dim, rng))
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
                drawn = min(size, experiment.total - done)
                for row in range(0, drawn, rows):
                    block = rng.standard_normal(out=inputs[row : row + rows])
                    labels[row : row + rows] = teacher.present(truth, block, rng)
                examples = experiment.rows(labels[:drawn])
            count = 1 if engine and norm else min(size - first, stop - done)
            batch = inputs[first : first + count], examples.select(slice(first, first + count))
            if engine:
                engine.feed(*batch)
                if norm:
                    _rescale(weights, norm)
            else:
                rates = experiment.rates(done, done + count)
                taken = _descend(experiment.kernel, experiment.decay, norm, *batch, rates, weights)
                if taken < count:
                    raise DescentError.at(done + taken)
            done += count
            advance(count / experiment.total)
        x = _mean_x(engine.memory.covariance, trial) if engine else 0.0
        records[index] = *trial.position(weights), x, trial.variance
    experiment.check_moved(float(np.abs(weights - start).max()))
    return records
