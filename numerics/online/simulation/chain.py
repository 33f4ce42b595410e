"""A student with one step size c, simulated exactly at any N in O(1) work per example.

A Gaussian input S has a component y along the teacher, g along the rest of w, and N − 2 others
whose squares sum to a χ² variable. With s = σFc/N, one example does this to (R, D = q − R², c):

    h = Ry + √D g,   x = c|S|²/N,   R += sy,   D = (√D + sg)² + s²χ²,   c *= 1 − xK/N

For gradient descent c is the rate, and weight decay first multiplies R and √D by 1 − c·ridge/N.
A fixed norm rescales them afterwards.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from numerics.backends.kernel import Kernel, evaluate
from numerics.core.caching import cached_jit
from numerics.core.checks import Floats
from numerics.core.runs import Advance
from numerics.model.task import RowMap
from numerics.online.collapse import most_violations
from numerics.online.failures import CollapseError, RankLossError
from numerics.online.learner.step import NO_VARIANCE
from numerics.online.rules import beside_zero
from numerics.online.simulation.experiment import RECORD, Experiment

RUNNING, FAILED, NO_COVARIANCE, COLLAPSED = range(4)
NOTHING = np.empty(0)
FIRST_BLOCK, LARGEST_BLOCK = 2**10, 2**13
"""The teacher labels whole blocks, so that the examples do not depend on where a run ends."""


class _Settings(NamedTuple):
    """What the kernel needs of an `Experiment`."""

    kernel: Kernel
    dim: float
    is_strict: bool
    decay: float
    norm: float
    low_wall: float
    high_wall: float
    stops: NDArray[np.int64]


class _Block(NamedTuple):
    """The examples from number `first` on. Each array has an entry for each of them.

    `rates` are for gradient descent and `limits` for the violations of a wall. Either may be empty.
    """

    first: int
    fields: Floats
    rows: RowMap
    rates: Floats
    limits: Floats


class _State(NamedTuple):
    """R, √D, c, and how many examples have arrived on the wrong side of a wall."""

    overlap: float
    across: float
    step_size: float
    violations: float


class _Ending(NamedTuple):
    """Why a block ended, and the last example with its t, x and label."""

    status: int
    example: int
    t: float
    x: float
    label: float


@cached_jit(error_model="numpy", fastmath={"contract"}, _nrt=False)  # It allocates nothing.
def _learn_block(
    settings: _Settings, block: _Block, state: _State, rng: np.random.Generator, records: np.ndarray
) -> tuple[_State, _Ending]:
    """Learn the examples, and write a `RECORD` whenever their count reaches one of the stops."""
    overlap, across, size, violations = state
    dim, stops, is_descent = settings.dim, settings.stops, block.rates.size > 0
    share, stop = 1 / dim, 0
    while stops[stop] <= block.first:
        stop += 1
    status, t, x, label, rest = RUNNING, 0.0, 1.0, 0.0, 0.0
    for k in range(block.fields.size):
        y, g = block.rows.signs[k] * block.fields[k], rng.standard_normal()  # σg is as normal as g.
        t, label = overlap * y + across * g + block.rows.offsets[k], block.rows.labels[k]
        if is_descent:
            size = block.rates[k]
        else:
            rest = 2 * rng.standard_gamma(dim / 2 - 1)
            x = size * ((y * y + g * g + rest) * share)
        if is_descent and not t:
            t = beside_zero(settings.kernel, label)
        if x >= NO_VARIANCE:
            _, slope, _, ratio = evaluate(settings.kernel, t, x, label)
        else:
            slope, ratio = 0.0, 1.0
            status = NO_COVARIANCE if settings.is_strict else RUNNING
        if settings.decay:
            kept = 1.0 - size * settings.decay
            overlap, across = kept * overlap, kept * across
            if kept < 0.0:  # The part of w across the teacher turns round, and g with it.
                across, g = -across, -g
        if slope:
            if is_descent:  # Only now is the χ² needed.
                rest = 2 * rng.standard_gamma(dim / 2 - 1)
            step = -slope * (size * share)
            overlap += step * y
            across = math.sqrt((across + step * g) ** 2 + step * step * rest)
        if settings.norm:
            scale = settings.norm / math.sqrt(overlap * overlap + across * across)
            overlap, across = scale * overlap, scale * across
        if not is_descent:
            size *= (dim - 1 + ratio) * share
        if block.limits.size and not settings.low_wall < t < settings.high_wall:
            violations += 1
            if violations > block.limits[k]:
                status = COLLAPSED
        if not across + size < math.inf:
            status = FAILED
        if status != RUNNING:
            break
        if block.first + k + 1 == stops[stop]:
            records[stop].R, records[stop].D, records[stop].x = overlap, across * across, size
            stop += 1
    return _State(overlap, across, size, violations), _Ending(status, block.first + k, t, x, label)


def _draw(
    experiment: Experiment, first: int, last: int, size: int, rng: np.random.Generator
) -> _Block:
    """The examples from `first` to `last`, out of `size` that are drawn."""
    fields, limits = experiment.channel.draw_fields(size, rng), NOTHING
    rows = experiment.rows(experiment.channel.draw(fields, rng)[: last - first])
    if experiment.walls:
        limits = most_violations(np.arange(first + 1.0, last + 1), experiment.dim)
    rates = experiment.rates(first, last) if experiment.schedule else NOTHING
    return _Block(first, fields[: last - first], rows, rates, limits)


def run_chain(experiment: Experiment, rng: np.random.Generator, advance: Advance) -> np.ndarray:
    """A `RECORD` at each of the experiment's stops, for one student."""
    scenario, dim, total = experiment.scenario, experiment.dim, experiment.total
    low_wall, high_wall = experiment.walls or (0.0, 0.0)
    settings = _Settings(
        kernel=experiment.kernel,
        dim=float(dim),
        is_strict=experiment.is_strict,
        decay=experiment.decay,
        norm=scenario.norm or 0.0,
        low_wall=low_wall,
        high_wall=high_wall,
        stops=experiment.stops,
    )
    # A random direction has a normal component along the teacher, and a χ across it.
    along, across = rng.standard_normal(), math.sqrt(rng.chisquare(dim - 1))
    if scenario.initial_overlap:
        along, across = scenario.initial_overlap, math.sqrt(scenario.initial.D)
    scale = scenario.initial_norm / math.hypot(along, across)
    state = start = _State(scale * along, scale * across, scenario.initial.x, 0.0)
    records = np.empty(experiment.stops.size, RECORD)
    records[["R", "D", "x"]][0] = start.overlap, start.across**2, start.step_size
    done, size = 0, FIRST_BLOCK
    while done < total:
        last = min(done + size, total)
        state, end = _learn_block(
            settings, _draw(experiment, done, last, size, rng), state, rng, records
        )
        if end.status == FAILED:
            experiment.explain(end.example, end.t, end.x, end.label)
        if end.status != RUNNING:
            raise (CollapseError if end.status == COLLAPSED else RankLossError).at(end.example)
        advance((last - done) / total)
        done, size = last, min(2 * size, LARGEST_BLOCK)
    experiment.check_moved(math.hypot(state.overlap - start.overlap, state.across - start.across))
    records["excess"] = records["R"] - experiment.channel.baseline
    records["q"], records["T"] = records["R"] ** 2 + records["D"], 1.0
    return records
