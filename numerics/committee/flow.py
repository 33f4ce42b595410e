"""The right-hand side of the order-parameter equations, at increasing accuracy.

A state is a vector: the upper triangle of [Q, R] by rows, then v, and with a covariance the upper
triangle of c.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
import sympy as sp
from scipy.integrate import LSODA, RK45, OdeSolver

from numerics.backends.kernel import call
from numerics.committee.closed_forms import (
    Averages,
    Integrals,
    closed_averages,
    has_closed_form,
    integrals_of,
)
from numerics.committee.network import Layer, Network
from numerics.committee.nodes import compiled
from numerics.committee.quadrature import quadrature_averages
from numerics.committee.rules import (
    TILTED,
    Kalman,
    Response,
    Rule,
    response_of,
    sandwich,
    stiffness,
)
from numerics.core.checks import Floats
from numerics.core.runs import progress_bar
from numerics.functions.programs import compile_expressions
from numerics.online.rules import GradientDescent
from theory import EffectivePotential
from theory.committee import motion
from theory.errors import ConvergenceError, DivergenceError, TooLargeError

MOST_FIELDS = 5
"""For the quadrature, whose cost grows about twentyfold with each field."""
MOST_TILTED_UNITS = 2
"""At finite β, each node of the quadrature holds another quadrature."""
WIDEST = 100.0
"""A larger covariance gets no more nodes for the label."""
LARGEST = 1e30
"""An order parameter beyond this has diverged."""
MOST_STEPS = 200_000
STEPS_PER_LOOK = 32
"""Between two looks at the error, which cost about as much as several steps."""


class Accuracy(NamedTuple):
    """The solver's tolerance for one step, the fineness of the quadrature, and the solver."""

    tolerance: float
    fineness: float = 0.0
    solver: type[OdeSolver] = LSODA


CLOSED = [Accuracy(tolerance) for tolerance in (1e-9, 1e-11, 1e-13)]
SMOOTH = [Accuracy(1e-6, 0.8), Accuracy(1e-8, 1.7), Accuracy(1e-9, 2.8), Accuracy(1e-9, 4.4)]
ROUGH = [Accuracy(1e-5, fineness, RK45) for fineness in (0.65, 0.95, 1.5, 2.3, 3.4)]
"""With a kink, or at finite β, the averages are too noisy for a multistep method."""


class Setting(NamedTuple):
    """What the equations need beside the state."""

    rates: int
    """The address of the derived rates of R and Q."""
    T: Floats
    u: Floats
    units: int
    noise: float
    output_rate: float


class Flow(NamedTuple):
    """``change(state, rate)`` is d state/dα, to be integrated to that accuracy."""

    change: Callable[[Floats, float], Floats]
    accuracy: Accuracy


@cache
def _rates_address() -> int:
    p_i, p_k, h_i, h_k, y_n = motion.FieldMean.random
    means = [motion.FieldMean(term) for term in (p_i * y_n, p_i * h_k, h_i * p_k, p_i * p_k)]
    names = {mean: sp.Symbol(f"mean_{i}", real=True) for i, mean in enumerate(means)}
    outputs = tuple(rate.xreplace(names) for rate in motion.rates().values())
    return compile_expressions(outputs, (), tuple(names.values()), "numba").address


def pack(Q: Floats, R: Floats, v: Floats, c: Floats | None = None) -> Floats:
    """The state with these order parameters."""
    rows = [row[i:] for i, row in enumerate(np.hstack([Q, R]))]
    return np.concatenate([*rows, v, *(row[i:] for i, row in enumerate(() if c is None else c))])


@compiled()
def unpack(state: Floats, T: Floats, units: int) -> tuple[Floats, Floats, Floats]:
    """The covariance of all fields, v, and c, which is the identity if the state has none."""
    size, place = units + len(T), 0
    Sigma, c = np.empty((size, size)), np.eye(units)
    for i in range(size):
        for k in range(i, size):
            Sigma[i, k] = Sigma[k, i] = state[place] if i < units else T[i - units, k - units]
            place += i < units
    v, place = state[place : place + units].copy(), place + units
    for i in range(units if place < state.size else 0):
        for k in range(i, units):
            c[i, k] = c[k, i] = state[place]
            place += 1
    return Sigma, v, c


@compiled()
def _change(setting: Setting, mean: Averages, c: Floats, rate: float, length: int) -> Floats:
    """The state's rate of change, for steps p = rate·cF."""
    (units, size), change, data, place = mean.Fx.shape, np.zeros(length), np.zeros(4), 0
    px = np.zeros((units, size))
    for i in range(units):
        for a in range(units):
            for k in range(size):
                px[i, k] += rate * c[i, a] * mean.Fx[a, k]
    for i in range(units):
        for k in range(i, size):
            data[0] = data[1] = px[i, k]
            if k < units:
                data[2], data[3] = px[k, i], rate**2 * sandwich(c, mean.FF, i, k)
            of_R, of_Q, _, _ = call(setting.rates, 0.0, 0.0, data.ctypes.data)
            change[place] = of_Q if k < units else of_R
            place += 1
    for i in range(units):
        change[place + i] = setting.output_rate * mean.G[i]
    place += units
    for i in range(units if place < length else 0):
        for k in range(i, units):
            change[place] = -sandwich(c, mean.K, i, k)
            place += 1
    for value in change:
        if not abs(value) < LARGEST:
            raise FloatingPointError
    return change


@compiled()
def _closed_change(
    state: Floats, rate: float, setting: Setting, found: Integrals, bend: float
) -> Floats:
    Sigma, v, c = unpack(state, setting.T, setting.units)
    shares = np.concatenate((v, -setting.u))
    mean = closed_averages(found, Sigma, shares, setting.units, setting.noise, bend)
    return _change(setting, mean, c, rate, state.size)


@compiled()
def _numeric_change(
    state: Floats,
    rate: float,
    setting: Setting,
    rule: Response,
    student: Layer,
    teacher: Layer,
    fineness: float,
    label_nodes: int,
) -> Floats:
    Sigma, v, c = unpack(state, setting.T, setting.units)
    student = Layer(student.activation, student.kinks, v, student.noise)
    if rule.kind == TILTED:  # The wider the covariance, the less linear F is in the label.
        label_nodes += math.ceil(5 * fineness * math.sqrt(min(np.abs(c).max(), WIDEST)))
    mean = quadrature_averages(rule, student, teacher, Sigma, c, fineness, label_nodes)
    return _change(setting, mean, c, rate, state.size)


def _flow(function: Callable, accuracy: Accuracy, *rest: object) -> Flow:
    return Flow(lambda state, rate: function(state, rate, *rest), accuracy)


def flows(rule: Rule, student: Network, teacher: Network, output_rate: float) -> Iterator[Flow]:
    """The equations at one accuracy after another. A result stands once two of them agree."""
    T, u = np.array(teacher.overlaps), np.array(teacher.output)
    setting = Setting(_rates_address(), T, u, student.units, teacher.noise, output_rate)
    bend = stiffness(rule.potential) if isinstance(rule, GradientDescent) else None
    if bend and has_closed_form(student, teacher):
        found = integrals_of(student.shape, teacher.shape)
        return (_flow(_closed_change, accuracy, setting, found, bend) for accuracy in CLOSED)
    tilted = isinstance(rule, EffectivePotential)
    if student.units + teacher.units > MOST_FIELDS or (
        tilted and student.units > MOST_TILTED_UNITS
    ):
        raise TooLargeError(
            f"These equations need a quadrature, which handles {MOST_FIELDS} units in student and "
            f"teacher together, and at finite β {MOST_TILTED_UNITS} in the student. Use simulate, "
            "or descent on a quadratic V with erf, ReLU or polynomial units, which has no limit."
        )
    kinked = [student.shape, teacher.shape, *([] if isinstance(rule, Kalman) else [rule.potential])]
    rough = tilted or any(function.breakpoints for function in kinked)
    parts = setting, response_of(rule), student.layer(), teacher.layer()

    def label_nodes(fineness: float) -> int:
        linear = bend or isinstance(rule, Kalman)  # Then two nodes are exact.
        return 2 if linear else math.ceil(3 + 6 * fineness)

    return (
        _flow(_numeric_change, accuracy, *parts, accuracy.fineness, label_nodes(accuracy.fineness))
        for accuracy in (ROUGH if rough else SMOOTH)
    )


def integrate(
    change: Callable[[float, Floats], Floats],
    start: Floats,
    times: Floats,
    accuracy: Accuracy,
    *,
    longest_step: float = np.inf,
    arrived: Callable[[float, Floats], bool] = lambda time, state: False,
    progress: bool = False,
) -> Floats:
    """The state at each of the ascending `times`, from `start` at time 0 until it has `arrived`."""

    def checked(time: float, state: Floats) -> Floats:
        try:
            return change(time, state)
        except FloatingPointError:
            raise DivergenceError(
                f"Near α = {time:.4g} the weights blow up, or grow too large for the quadrature. "
                "Lower the rate or β, raise the ridge, or ask for smaller α."
            ) from None

    options = {"rtol": accuracy.tolerance, "atol": accuracy.tolerance / 10}
    solver = accuracy.solver(checked, 0.0, start, times[-1], max_step=longest_step, **options)
    states, known = np.tile(start, (times.size, 1)), int(times[0] == 0)
    with progress_bar(times[-1], "Learning curve", progress) as bar:
        for steps in range(1, MOST_STEPS):
            if known == times.size:
                return states
            solver.step()
            if solver.status == "failed":
                break
            if solver.t >= times[known]:
                first, known = known, int(np.searchsorted(times, solver.t, "right"))
                states[first:known] = solver.dense_output()(times[first:known]).T
            if steps % STEPS_PER_LOOK == 0:
                bar.update(solver.t - bar.n)
                if arrived(solver.t, solver.y):
                    states[known:], known = solver.y, times.size
    raise ConvergenceError(
        f"The order parameters change too abruptly to follow beyond α = {solver.t:.4g}. Lower the "
        "rate, smooth the schedule or the loss, or use simulate."
    )
