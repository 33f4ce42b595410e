"""The compiled steps of `train`, one function per selection.

Each advances a `State` as a `Plan` says. What it draws depends only on the steps taken, not on how
a run is cut into calls. Unsigned indices spare the test for negative ones.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import uint64
from numpy.random import Generator

from numerics.backends.kernel import Kernel, evaluate
from numerics.core.caching import cached_jit
from numerics.core.checks import Floats
from numerics.core.vectors import REORDER, dot
from numerics.finite.training.bits import ROWS, selected_sums

PICKS = 2048  # site-wise picks that are handled together
DRAWN, SHUFFLED, IN_TURN = range(3)
SIGNS = np.array([-1.0, 1.0])
LONGEST_GAP = 1e18  # keeps the distance between two picks within a 64-bit integer
RESOLUTION = 20  # steps of the diffusion in the relaxation time of the fastest mode
MOST_SUBSTEPS = 2**16  # into which a sharp loss may divide one step of the diffusion
TRIAL_LENGTH = 8  # in steps; a trial must reach any kink that the step itself is likely to cross
NOISE_CHANGE = 0.1  # the share by which the strength of the noise may change in a trial step
KINK_SUBSTEP = 2**8  # in shortest substeps; at a kink the noise jumps however short the step is
ON_CORNER = 1e-14  # relative; the rounding error of a proximal step that ends on a kink or a wall
STANDSTILL = 1e-250  # a smaller velocity is zero, since subnormal numbers are slow to compute with


class Update(NamedTuple):
    """The optimiser. `decay` is γ·ridge/2, and the first `unaveraged` iterates are not averaged.

    The ridge and the penalty act on the first `regularised` weights, which leaves out an intercept.
    """

    momentum: float
    nesterov: bool
    decay: float
    unaveraged: int
    regularised: int


class Penalty(NamedTuple):
    """U's effective potential at β = ∞, and its breakpoints. A step has x = η·`stiffness`.

    The stiffness is zero where there is no penalty.
    """

    kernel: Kernel
    corners: Floats
    stiffness: float


class Problem(NamedTuple):
    """The examples, the loss and the rule. `bits` has no rows unless the inputs are ±1."""

    X: Floats
    y: Floats
    bits: Any
    epsilon: Kernel
    batch: int
    update: Update
    penalty: Penalty


class State(NamedTuple):
    """Where a run is. `w` is padded with zeros to a multiple of eight."""

    w: Floats
    velocity: Floats
    average: Floats
    order: Any
    """The examples in the order of the current shuffled epoch."""


class Plan(NamedTuple):
    """From step `first`, take steps of `durations[k]` up to `ends[k]`, and save w in `out[k]`.

    `rates` has an entry for each step, or one for all.
    """

    first: int
    ends: Any
    durations: Floats
    rates: Floats
    out: Floats


@cached_jit(inline="always")
def _steps_to(plan: Plan, k: int) -> Any:
    """The numbers of the steps that lead to record k."""
    return range(plan.ends[k - 1] if k else plan.first, plan.ends[k])


@cached_jit(inline="always")
def _rate(plan: Plan, step: int) -> float:
    return plan.rates[uint64(min(step - plan.first, len(plan.rates) - 1))]


@cached_jit()
def _save(problem: Problem, state: State, plan: Plan, k: int) -> None:
    w = state.average if plan.ends[k] > problem.update.unaveraged else state.w
    for i in range(plan.out.shape[1]):
        plan.out[k, i] = w[i]


@cached_jit(inline="always")
def _add_row(target: Floats, factor: float, X: Floats, row: int) -> None:
    for i in range(X.shape[1]):
        target[i] += factor * X[row, i]


@cached_jit(inline="always")
def _is_plain(problem: Problem, plan: Plan) -> bool:
    """Whether `_flush` can stand in for `_apply`, whose call costs as much as a small step."""
    update = problem.update
    has_options = update.momentum or update.decay or problem.penalty.stiffness
    return not has_options and plan.ends[-1] <= update.unaveraged


@cached_jit(inline="always")
def _flush(w: Floats, change: Floats, eta: float) -> None:
    """Apply the Σ ε ξ/√N that a step has gathered in `change`, and clear it."""
    for i in range(change.size):
        w[i] += eta * change[i]
        change[i] = 0.0


@cached_jit()
def _proximal_step(penalty: Penalty, w: Floats, count: int, x: float) -> None:
    """Move each of the first weights from t to the minimum of U(w) + (w − t)²/2x."""
    for i in range(count):
        t = w[i]
        w[i] = t - x * evaluate(penalty.kernel, t, x)[1]
        for k in range(penalty.corners.size):
            if abs(w[i] - penalty.corners[k]) <= ON_CORNER * (abs(t) + abs(w[i])):
                w[i] = penalty.corners[k]


@cached_jit()
def _apply(
    update: Update, penalty: Penalty, state: State, change: Floats, eta: float, step: int
) -> None:
    """`_flush` with momentum, the ridge, a penalty and averaging."""
    w, velocity, average, mu = state.w, state.velocity, state.average, update.momentum
    for i in range(update.regularised, change.size):
        change[i] += update.decay * w[i]  # This cancels the ridge below.
    if mu:
        for i in range(change.size):
            gradient = change[i] - update.decay * w[i]
            speed = mu * velocity[i] + gradient
            w[i] += eta * (gradient + mu * speed if update.nesterov else speed)
            velocity[i], change[i] = 0.0 if abs(speed) < STANDSTILL else speed, 0.0
    else:
        for i in range(change.size):
            w[i] += eta * (change[i] - update.decay * w[i])
            change[i] = 0.0
    if penalty.stiffness and eta:
        _proximal_step(penalty, w, update.regularised, eta * penalty.stiffness)
    if step >= update.unaveraged:
        share = 1 / (step + 1 - update.unaveraged)
        for i in range(change.size):
            average[i] += share * (w[i] - average[i])


@cached_jit(fastmath=REORDER)
def _total(w: Floats) -> float:
    total = 0.0
    for i in range(w.size):
        total += w[i]
    return total


@cached_jit(inline="always")
def _gap(rng: Generator, mean: float) -> int:
    """The distance to the next success of a coin with mean = −1/ln(1 − γ)."""
    return int(min(rng.standard_exponential() * mean, LONGEST_GAP)) + 1


@cached_jit()
def _draw(rng: Generator, mean: float, position: int, end: int, picks: Any) -> tuple[int, int]:
    """Fill `picks` with positions of successes before `end`. Return their number, and the next."""
    count = 0
    while position < end and count < PICKS:
        picks[uint64(count)] = position
        position += _gap(rng, mean)
        count += 1
    return count, position


@cached_jit(inline="always")
def _group(picks: Any, count: int, dim: int, rows: Any, slots: Any) -> int:
    """Turn positions in the mask into sites, and slots in the list of distinct `rows`."""
    distinct, previous, per_row = 0, -1, 1 / dim
    for pick in range(count):
        row = int((picks[pick] + 0.5) * per_row)
        distinct += row != previous
        rows[uint64(distinct - 1)] = previous = row
        picks[pick] -= row * dim
        slots[pick] = distinct - 1
    return distinct


@cached_jit()
def sitewise(problem: Problem, rng: Generator, state: State, plan: Plan) -> None:
    """LO eq. 2. Jump from pick to pick in the p×N mask, and compute only the fields needed."""
    X, y, bits, epsilon, w = problem.X, problem.y, problem.bits, problem.epsilon, state.w
    dim, mean = X.shape[1], -1 / math.log1p(-plan.durations[0])
    scale, change, plain = 1 / math.sqrt(dim), np.zeros(dim), _is_plain(problem, plan)
    update, penalty = problem.update, problem.penalty
    picks, slots = np.empty(PICKS, np.int64), np.empty(PICKS, np.uint64)
    rows, pushes = np.zeros(PICKS + ROWS, np.uint64), np.empty(PICKS + ROWS)
    for record in range(len(plan.ends)):
        for step in _steps_to(plan, record):
            position, total = _gap(rng, mean) - 1, _total(w)
            while position < X.size:
                count, position = _draw(rng, mean, position, X.size, picks)
                distinct = _group(picks, count, dim, rows, slots)
                if len(bits):
                    for slot in range(0, distinct, ROWS):
                        sums = selected_sums(bits, rows, slot, w)
                        for k in range(ROWS):
                            pushes[uint64(slot + k)] = 2 * sums[k] - total
                else:
                    for slot in range(distinct):
                        pushes[slot] = dot(X[rows[slot]], w)
                for slot in range(distinct):
                    error = evaluate(epsilon, pushes[slot] * scale, y[rows[slot]])[0]
                    pushes[slot] = scale * error
                for pick in range(count):
                    site, row = picks[pick], rows[slots[pick]]
                    if len(bits):
                        value = SIGNS[bits[row, uint64(site >> 3)] >> (site & 7) & 1]
                    else:
                        value = X[row, uint64(site)]
                    change[uint64(site)] += pushes[slots[pick]] * value
            eta = _rate(plan, step)
            if plain:
                _flush(w, change, eta)
            else:
                _apply(update, penalty, state, change, eta, step)
        _save(problem, state, plan, record)


@cached_jit()
def shared(problem: Problem, rng: Generator, state: State, plan: Plan) -> None:
    """One coin per example."""
    X, y, epsilon, w = problem.X, problem.y, problem.epsilon, state.w
    update, penalty, gamma = problem.update, problem.penalty, plan.durations[0]
    scale, mean = 1 / math.sqrt(X.shape[1]), -1 / math.log1p(-gamma) if gamma < 1 else 0.0
    change, plain = np.zeros(X.shape[1]), _is_plain(problem, plan)
    for record in range(len(plan.ends)):
        for step in _steps_to(plan, record):
            row = _gap(rng, mean) - 1
            while row < len(y):
                error = evaluate(epsilon, dot(X[row], w) * scale, y[row])[0]
                _add_row(change, scale * error, X, row)
                row += _gap(rng, mean)
            eta = _rate(plan, step)
            if plain:
                _flush(w, change, eta)
            else:
                _apply(update, penalty, state, change, eta, step)
        _save(problem, state, plan, record)


@cached_jit(inline="always")
def _batches(problem: Problem, rng: Generator, state: State, plan: Plan, kind: int) -> None:
    """Steps that use `problem.batch` examples each, which are picked in one of three ways."""
    X, y, epsilon, update = problem.X, problem.y, problem.epsilon, problem.update
    w, order, size, batch = state.w, state.order, len(y), problem.batch
    scale, plain, penalty = 1 / math.sqrt(X.shape[1]), _is_plain(problem, plan), problem.penalty
    # A plain step on one example is added to the weights at once, which saves a pass over them.
    direct = plain and batch == 1
    change = w if direct else np.zeros(X.shape[1])
    place = plan.first % -(-size // batch) * batch  # how far the epoch has got
    for record in range(len(plan.ends)):
        for step in _steps_to(plan, record):
            eta = _rate(plan, step)
            for _ in range(batch if kind == DRAWN else min(batch, size - place)):
                if kind == DRAWN:
                    row = int(rng.random() * size)
                elif kind == IN_TURN:
                    row = place
                else:  # One step of Fisher and Yates's shuffle.
                    other = uint64(place + int(rng.random() * (size - place)))
                    row = order[other]
                    order[other], order[uint64(place)] = order[uint64(place)], row
                place = place + 1 if place + 1 < size else 0
                error = evaluate(epsilon, dot(X[row], w) * scale, y[row])[0]
                _add_row(change, (eta * scale if direct else scale) * error, X, row)
            if not plain:
                _apply(update, penalty, state, change, eta, step)
            elif not direct:
                _flush(w, change, eta)
        _save(problem, state, plan, record)


@cached_jit()
def minibatch(problem: Problem, rng: Generator, state: State, plan: Plan) -> None:
    """Examples drawn with replacement."""
    _batches(problem, rng, state, plan, DRAWN)


@cached_jit()
def shuffled(problem: Problem, rng: Generator, state: State, plan: Plan) -> None:
    """The examples in a new order in each epoch."""
    _batches(problem, rng, state, plan, SHUFFLED)


@cached_jit()
def cyclic(problem: Problem, rng: Generator, state: State, plan: Plan) -> None:
    """The examples in turn."""
    _batches(problem, rng, state, plan, IN_TURN)


@cached_jit()
def _coefficients(problem: Problem, eta: float, w: Floats, drift: Floats, noise: Floats) -> None:
    """Fill in the drift and the diffusion of LO eq. 5."""
    X, y, epsilon = problem.X, problem.y, problem.epsilon
    scale = 1 / math.sqrt(X.shape[1])
    for i in range(X.shape[1]):
        drift[i] = noise[i] = 0.0
    for row in range(len(y)):
        push = eta * scale * evaluate(epsilon, dot(X[row], w) * scale, y[row])[0]
        for i in range(X.shape[1]):
            kick = push * X[row, i]
            drift[i] += kick
            noise[i] += kick * kick


@cached_jit(inline="always")
def _euler(w: Floats, drift: Floats, noise: Floats, dt: float, rng: Generator, out: Floats) -> None:
    for i in range(drift.size):
        out[i] = w[i] + (dt * drift[i] + math.sqrt(dt * noise[i]) * rng.standard_normal())


@cached_jit()
def _resolved_step(
    problem: Problem,
    eta: float,
    w: Floats,
    drift: Floats,
    noise: Floats,
    dt: float,
    least: float,
    rng: Any,
) -> float:
    """Halve `dt` until it resolves the changes of the drift and the noise in a trial step.

    The trial has noise of its own, since choosing a step by the noise that it uses would bias it.
    """
    trial, trial_drift, trial_noise = np.empty_like(drift), np.empty_like(drift), noise.copy()
    while dt > least:
        _euler(w, drift, noise, TRIAL_LENGTH * dt, rng, trial)
        _coefficients(problem, eta, trial, trial_drift, trial_noise)
        moved = changed = 0.0
        for i in range(drift.size):
            moved += (trial[i] - w[i]) ** 2
            changed += (trial_drift[i] - drift[i]) ** 2
        steady = abs(_total(trial_noise) - _total(noise)) <= NOISE_CHANGE * _total(noise)
        if (RESOLUTION * dt) ** 2 * changed <= moved and (steady or dt <= KINK_SUBSTEP * least):
            break
        dt /= 2
    return dt


@cached_jit()
def diffusion(problem: Problem, rng: Generator, state: State, plan: Plan, divide: bool) -> None:
    """LO eq. 6 as an Itô equation, with errors of order dt² in averages.

    An Euler half step is followed by one with coefficients extrapolated to the end of the step.
    With `divide`, each step is divided as finely as the loss needs where the run happens to be.
    """
    dim, eta, w = problem.X.shape[1], plan.rates[0], state.w
    drift, noise = np.empty(dim), np.empty(dim)
    later_drift, later_noise = np.empty(dim), np.empty(dim)
    for record in range(len(plan.ends)):
        least = plan.durations[record] / MOST_SUBSTEPS
        for _ in _steps_to(plan, record):
            remaining = dt = plan.durations[record]
            while remaining > least / 2:
                _coefficients(problem, eta, w, drift, noise)
                if divide:
                    dt = _resolved_step(
                        problem, eta, w, drift, noise, min(2 * dt, remaining), least, rng
                    )
                _euler(w, drift, noise, dt / 2, rng, w)
                _coefficients(problem, eta, w, later_drift, later_noise)
                for i in range(dim):
                    drift[i] = 2 * later_drift[i] - drift[i]
                    noise[i] = max(2 * later_noise[i] - noise[i], 0.0)
                _euler(w, drift, noise, dt / 2, rng, w)
                remaining -= dt
                if divide and not math.isfinite(_total(w)):
                    return
        _save(problem, state, plan, record)


METHODS = {
    step.__name__: step for step in (sitewise, shared, minibatch, shuffled, cyclic, diffusion)
}
