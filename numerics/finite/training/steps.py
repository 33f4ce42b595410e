"""The compiled steps of `train`: on whole examples, site-wise, and as a diffusion.

Each of the three advances a `State` as a `Plan` says. What it draws depends only on the steps
taken, not on how a run is cut into calls. Unsigned indices spare the test for negative ones.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types, uint64
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.random import Generator

from numerics.backends.kernel import Kernel, evaluate
from numerics.core.caching import cached_jit
from numerics.core.checks import Floats
from numerics.core.vectors import REORDER, dot

COINS, DRAWN, SHUFFLED, IN_TURN = range(4)
PICKS = 2048  # site-wise picks that are handled together
LANES = 8  # weights in a vector addition, whose ±1 inputs are one byte
ROWS = 8  # rows summed at once: they share the loads of the weights, and hide the adder's latency
SIGNS = 2.0 * (np.arange(2**LANES)[:, None] >> np.arange(LANES) & 1) - 1  # the inputs of each byte
LONGEST_GAP = 1e18  # keeps the distance between two picks within a 64-bit integer
RESOLUTION = 20  # steps of the diffusion in the relaxation time of the fastest mode
MOST_SUBSTEPS = 2**16  # into which a sharp loss may divide one step of the diffusion
TRIAL_LENGTH = 8  # in steps; a trial must reach any kink that the step itself is likely to cross
NOISE_CHANGE = 0.1  # the share by which the strength of the noise may change in a trial step
KINK_SUBSTEP = 2**8  # in shortest substeps; at a kink the noise jumps however short the step is
ON_CORNER = 1e-14  # relative; the rounding error of a proximal step that ends on a kink or a wall
STANDSTILL = 1e-250  # a smaller velocity is zero, since subnormal numbers are slow to compute with


class Update(NamedTuple):
    """What a step does besides adding its gradient to the weights.

    `decay` is γ·ridge/2, and the first `unaveraged` iterates are not averaged. The first `weights`
    entries of w, which leave out an intercept, bear the ridge and the penalty, and keep the length
    `radius` unless that is 0. `penalty` is U's effective potential at β = ∞, with its breakpoints
    as `corners`. A step takes it at x = η·`stiffness`, which is 0 where there is no penalty.
    """

    momentum: float
    nesterov: bool
    decay: float
    unaveraged: int
    weights: int
    radius: float
    penalty: Kernel
    corners: Floats
    stiffness: float


class Problem(NamedTuple):
    """The examples, the loss and the rule. `bits` has no rows unless the inputs are ±1.

    A step picks whole examples in the way `picks`, and at most `batch` of them.
    """

    X: Floats
    y: Floats
    bits: Any
    epsilon: Kernel
    picks: int
    batch: int
    update: Update


class State(NamedTuple):
    """Where a run is. `w` is padded with zeros to a multiple of eight."""

    w: Floats
    velocity: Floats
    average: Floats
    change: Floats
    """Room for the gradient, which is zero between steps."""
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


@cached_jit()
def _constrain(update: Update, w: Floats, eta: float) -> None:
    """Move each weight from t to the minimum of U(w) + (w − t)²/2x, and all onto their sphere."""
    x = eta * update.stiffness
    if x:
        for i in range(update.weights):
            t = w[i]
            w[i] = t - x * evaluate(update.penalty, t, x)[1]
            for k in range(update.corners.size):
                if abs(w[i] - update.corners[k]) <= ON_CORNER * (abs(t) + abs(w[i])):
                    w[i] = update.corners[k]
    if update.radius:
        factor = update.radius / math.sqrt(dot(w[: update.weights], w))
        for i in range(update.weights):
            w[i] *= factor


@cached_jit(inline="always")
def _apply(update: Update, state: State, change: Floats, eta: float, step: int) -> None:
    """Take the step whose Σ ε ξ/√N has been gathered in `change`, and clear that."""
    w, velocity, average, mu = state.w, state.velocity, state.average, update.momentum
    for i in range(update.weights, change.size):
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
    if update.stiffness or update.radius:
        _constrain(update, w, eta)
    if step >= update.unaveraged:
        share = 1 / (step + 1 - update.unaveraged)
        for i in range(change.size):
            average[i] += share * (w[i] - average[i])


@cached_jit(inline="always")
def _gap(rng: Generator, mean: float) -> int:
    """The distance to the next success of a coin with mean = −1/ln(1 − γ)."""
    return int(min(rng.standard_exponential() * mean, LONGEST_GAP)) + 1


@cached_jit(_nrt=False)  # Reference counts would cost a third of a small step with momentum.
def by_examples(problem: Problem, rng: Generator, state: State, plan: Plan) -> None:
    """Steps in which all weights use the same examples."""
    X, y, epsilon, update = problem.X, problem.y, problem.epsilon, problem.update
    w, order, size, picks, batch = state.w, state.order, len(y), problem.picks, problem.batch
    scale, gamma = 1 / math.sqrt(X.shape[1]), plan.durations[0]
    mean_gap = -1 / math.log1p(-gamma) if gamma < 1 else 0.0
    # A plain step avoids `_apply`, which costs as much as a small step. On one example it is
    # added to the weights at once, which also saves a pass over them.
    has_options = update.momentum or update.decay or update.stiffness or update.radius
    plain = not has_options and plan.ends[-1] <= update.unaveraged
    direct = plain and batch == 1
    change = w if direct else state.change
    place = plan.first % -(-size // batch) * batch  # how far the epoch has got
    for record in range(len(plan.ends)):
        for step in _steps_to(plan, record):
            eta, row = _rate(plan, step), -1
            for _ in range(batch if picks in (COINS, DRAWN) else min(batch, size - place)):
                if picks == COINS:
                    row += _gap(rng, mean_gap)
                    if row >= size:
                        break
                elif picks == DRAWN:
                    row = int(rng.random() * size)
                elif picks == IN_TURN:
                    row = place
                else:  # One step of Fisher and Yates's shuffle.
                    other = uint64(place + int(rng.random() * (size - place)))
                    row = order[other]
                    order[other], order[uint64(place)] = order[uint64(place)], row
                place = place + 1 if place + 1 < size else 0
                error = evaluate(epsilon, dot(X[row], w) * scale, y[row])[0]
                push = (eta * scale if direct else scale) * error
                for i in range(X.shape[1]):
                    change[i] += push * X[row, i]
            if not plain:
                _apply(update, state, change, eta, step)
            elif not direct:
                for i in range(change.size):
                    w[i] += eta * change[i]
                    change[i] = 0.0
        _save(problem, state, plan, record)


@intrinsic
def _signed_sums(typing_context: Any, bits: Any, rows: Any, first: Any, weights: Any) -> Any:
    """The product of the weights with each of ``rows[first:first + ROWS]``.

    As bits the whole set stays in the cache, and each byte gives the signs of eight weights.
    `weights` must be padded to eight times the width of `bits`.
    """
    result = types.UniTuple(types.float64, ROWS)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        table, chosen, values = (
            context.make_array(signature.args[k])(context, builder, arguments[k]) for k in (0, 1, 3)
        )
        vector = ir.VectorType(ir.DoubleType(), LANES)
        width = builder.extract_value(table.shape, 1)
        starts, totals = [], []
        for k in range(ROWS):
            index = builder.add(arguments[2], width.type(k))
            row = builder.load(builder.gep(chosen.data, [index]))
            starts.append(builder.gep(table.data, [builder.mul(row, width)]))
            totals.append(cgutils.alloca_once_value(builder, vector(None)))
        constant = ir.ArrayType(vector, len(SIGNS))(list(map(vector, SIGNS.tolist())))
        inputs = cgutils.global_constant(builder, "signs", constant)  # LLVM aligns it.
        groups = builder.bitcast(values.data, vector.as_pointer())
        # AVX-512 takes a byte as a mask. Other processors have registers for only half the sums.
        has_masks = "+avx512f" in context.codegen().magic_tuple()[2]
        for half in [slice(ROWS)] if has_masks else [slice(ROWS // 2), slice(ROWS // 2, None)]:
            with cgutils.for_range(builder, width) as loop:
                group = builder.load(builder.gep(groups, [loop.index]), align=8)
                for start, total in zip(starts[half], totals[half], strict=True):
                    byte = builder.load(builder.gep(start, [loop.index]))
                    if has_masks:
                        mask = builder.bitcast(byte, ir.VectorType(ir.IntType(1), LANES))
                        term = builder.select(mask, group, builder.fneg(group))
                    else:
                        place = [width.type(0), builder.zext(byte, width.type)]
                        signs = builder.load(builder.gep(inputs, place))
                        term = builder.fmul(signs, group, flags=["contract"])
                    builder.store(
                        builder.fadd(builder.load(total), term, flags=["contract"]), total
                    )

        # Adding even to odd lanes, pair by pair, leaves one vector that holds all eight sums.
        lanes = ir.VectorType(ir.IntType(32), LANES)
        halves = [lanes(list(range(parity, 2 * LANES, 2))) for parity in (0, 1)]
        sums = [builder.load(total) for total in totals]
        while len(sums) > 1:
            pairs = zip(sums[::2], sums[1::2], strict=True)
            sums = [
                builder.fadd(*(builder.shuffle_vector(*pair, half) for half in halves))
                for pair in pairs
            ]
        parts = [builder.extract_element(sums[0], ir.IntType(32)(k)) for k in range(ROWS)]
        return context.make_tuple(builder, result, parts)

    return result(bits, rows, types.intp, weights), emit


@cached_jit(fastmath=REORDER)
def _total(w: Floats) -> float:
    total = 0.0
    for i in range(w.size):
        total += w[i]
    return total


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
    scale, change, update = 1 / math.sqrt(dim), state.change, problem.update
    picks, slots = np.empty(PICKS, np.int64), np.empty(PICKS, np.uint64)
    rows, pushes = np.zeros(PICKS + ROWS, np.uint64), np.empty(PICKS + ROWS)
    for record in range(len(plan.ends)):
        for step in _steps_to(plan, record):
            position = _gap(rng, mean) - 1
            while position < X.size:
                count, position = _draw(rng, mean, position, X.size, picks)
                distinct = _group(picks, count, dim, rows, slots)
                if len(bits):
                    for slot in range(0, distinct, ROWS):
                        sums: Any = _signed_sums(bits, rows, slot, w)  # type: ignore[call-arg]
                        for k in range(ROWS):
                            pushes[uint64(slot + k)] = sums[k]
                else:
                    for slot in range(distinct):
                        pushes[slot] = dot(X[rows[slot]], w)
                for slot in range(distinct):
                    error = evaluate(epsilon, pushes[slot] * scale, y[rows[slot]])[0]
                    pushes[slot] = scale * error
                for pick in range(count):
                    site, row = picks[pick], rows[slots[pick]]
                    if len(bits):
                        value = SIGNS[bits[row, uint64(site >> 3)], uint64(site & 7)]
                    else:
                        value = X[row, uint64(site)]
                    change[uint64(site)] += pushes[slots[pick]] * value
            _apply(update, state, change, _rate(plan, step), step)
        _save(problem, state, plan, record)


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
def diffusion(problem: Problem, rng: Generator, state: State, plan: Plan, divide: bool) -> None:
    """LO eq. 6 as an Itô equation, with errors of order dt² in averages.

    An Euler half step is followed by one with coefficients extrapolated to the end of the step.
    With `divide`, dt is halved until it resolves how the drift and the noise change in a trial
    step. The trial has noise of its own, since choosing a step by its own noise would bias it.
    """
    dim, eta, w = problem.X.shape[1], plan.rates[0], state.w
    drift, noise, trial = np.empty(dim), np.empty(dim), np.empty(dim)
    later_drift, later_noise = np.empty(dim), np.empty(dim)
    for record in range(len(plan.ends)):
        least = plan.durations[record] / MOST_SUBSTEPS
        for _ in _steps_to(plan, record):
            remaining = dt = plan.durations[record]
            while remaining > least / 2:
                _coefficients(problem, eta, w, drift, noise)
                dt = min(2 * dt, remaining)
                while divide and dt > least:
                    _euler(w, drift, noise, TRIAL_LENGTH * dt, rng, trial)
                    _coefficients(problem, eta, trial, later_drift, later_noise)
                    moved = changed = 0.0
                    for i in range(dim):
                        moved += (trial[i] - w[i]) ** 2
                        changed += (later_drift[i] - drift[i]) ** 2
                    strength = _total(noise)
                    steady = abs(_total(later_noise) - strength) <= NOISE_CHANGE * strength
                    resolved = (RESOLUTION * dt) ** 2 * changed <= moved
                    if resolved and (steady or dt <= KINK_SUBSTEP * least):
                        break
                    dt /= 2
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
