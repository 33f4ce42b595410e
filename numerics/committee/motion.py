"""The right-hand side of the order-parameter equations, at increasing accuracy.

A state is a vector: the upper triangle of [Q, R] by rows, then v, and with a covariance the upper
triangle of c.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.integrate import LSODA, RK45, OdeSolver

from numerics.backends.kernel import call
from numerics.committee.closed_forms import (
    FieldMeans,
    Integrals,
    closed_averages,
    has_closed_form,
    integrals_of,
)
from numerics.committee.network import Layer
from numerics.committee.nodes import compiled
from numerics.committee.quadrature import quadrature_averages
from numerics.committee.rules import (
    TILTED,
    Kalman,
    Response,
    response_of,
    sandwich,
    stiffness,
)
from numerics.committee.scenario import CommitteeScenario
from numerics.core.checks import Floats
from numerics.core.ode import Method, Outcome, integrate
from numerics.core.runs import progress_bar
from numerics.functions.programs import compile_expressions
from numerics.online.rules import GradientDescent
from theory import EffectivePotential
from theory.committee import motion as derived
from theory.errors import ConvergenceError, DivergenceError, TooLargeError
from theory.macroscopic.symbols import ridge
from theory.macroscopic.system import System

MOST_FIELDS = 5
"""For the quadrature, whose cost grows about twentyfold with each field."""
MOST_TILTED_UNITS = 2
"""At finite β, each node of the quadrature holds another quadrature."""
WIDEST = 100.0
"""A larger covariance gets no more nodes for the label."""
LARGEST = 1e30
"""An order parameter beyond this has diverged."""
MOST_STEPS = 200_000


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
    terms: int
    """These two are the addresses of `derived.solver_rates` and of `derived.solver_terms`."""
    T: Floats
    u: Floats
    units: int
    noise: float
    output_rate: float
    decay: float


class Motion(NamedTuple):
    """``change(state, rate)`` is d state/dα, to be integrated to that accuracy."""

    change: Callable[[Floats, float], Floats]
    accuracy: Accuracy


@cache
def _addresses(system: System) -> tuple[int, int]:
    stored = *derived.MEANS, derived.R_in, derived.Q_ik, derived.eta_v
    pair = derived.eta, ridge
    rates = compile_expressions(derived.solver_rates(system), pair, stored, "numba")
    terms = compile_expressions(derived.solver_terms(system), pair, derived.FACTORS, "numba")
    return rates.address, terms.address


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
def _change(
    setting: Setting, mean: FieldMeans, Sigma: Floats, c: Floats, rate: float, length: int
) -> Floats:
    """The state's rate of change."""
    (units, size), change, data, place = mean.Fx.shape, np.zeros(length), np.zeros(8), 0
    steps, px = np.empty((units, units)), np.zeros((units, size))  # p is steps·F.
    for i in range(units):
        for a in range(units):
            data[0] = c[i, a]
            steps[i, a] = call(setting.terms, rate, setting.decay, data.ctypes.data)[0]
            for k in range(size):
                px[i, k] += steps[i, a] * mean.Fx[a, k]
    outputs = units * size - units * (units - 1) // 2  # The place of v in the state.
    for i in range(units):
        data[4], data[7] = mean.G[i], setting.output_rate
        for k in range(i, size):
            data[0] = data[1] = px[i, k]
            data[5] = data[6] = Sigma[i, k]
            if k < units:
                data[2], data[3] = px[k, i], sandwich(steps, mean.FF, i, k)
            of_R, of_Q, of_v, _ = call(setting.rates, rate, setting.decay, data.ctypes.data)
            change[place], change[outputs + i] = of_Q if k < units else of_R, of_v
            place += 1
    place += units
    for i in range(units if place < length else 0):
        for k in range(i, units):
            for a, b in np.ndindex(units, units):
                data[0], data[1], data[2] = c[i, a], mean.K[a, b], c[b, k]
                change[place] += call(setting.terms, rate, setting.decay, data.ctypes.data)[1]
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
    return _change(setting, mean, Sigma, c, rate, state.size)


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
    return _change(setting, mean, Sigma, c, rate, state.size)


def _motion(function: Callable, accuracy: Accuracy, *rest: object) -> Motion:
    return Motion(lambda state, rate: function(state, rate, *rest), accuracy)


def motions(scenario: CommitteeScenario) -> Iterator[Motion]:
    """The equations at one accuracy after another. A result stands once two of them agree."""
    rule, student, teacher = scenario.rule, scenario.student, scenario.teacher
    T, u = np.array(teacher.overlaps), np.array(teacher.output)
    rates = scenario.output_rate, scenario.decay
    setting = Setting(*_addresses(scenario.system), T, u, student.units, teacher.noise, *rates)
    bend = stiffness(rule.potential) if isinstance(rule, GradientDescent) else None
    if bend and has_closed_form(student, teacher):
        found = integrals_of(student.shape, teacher.shape)
        return (_motion(_closed_change, accuracy, setting, found, bend) for accuracy in CLOSED)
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
        _motion(
            _numeric_change, accuracy, *parts, accuracy.fineness, label_nodes(accuracy.fineness)
        )
        for accuracy in (ROUGH if rough else SMOOTH)
    )


def solve(
    change: Callable[[Floats, float], Floats],
    rate: Callable[[float], float] | float,
    start: Floats,
    times: Floats,
    accuracy: Accuracy,
    *,
    breaks: Sequence[float] | Floats = (),
    arrived: Callable[[float, Floats], bool] = lambda time, state: False,
    progress: bool = False,
) -> Floats:
    """The state at each of `times`, from `start` at time 0. It rests once it has `arrived`."""

    def checked(time: float, state: Floats) -> Floats:
        try:
            return change(state, rate if isinstance(rate, float) else rate(time))
        except FloatingPointError:
            raise DivergenceError(
                f"Near α = {time:.4g} the weights blow up, or grow too large for the quadrature. "
                "Lower the rate or β, raise the ridge, or ask for smaller α."
            ) from None

    options = {"rtol": accuracy.tolerance, "atol": accuracy.tolerance / 10}
    method = Method(accuracy.solver, [options], MOST_STEPS)
    with progress_bar(1, "Learning curve", progress) as bar:
        found = integrate(checked, 0.0, start, times, method, breaks=breaks, watch=arrived, bar=bar)
    if found.outcome not in (Outcome.FINISHED, Outcome.STOPPED):
        raise ConvergenceError(
            f"The order parameters change too abruptly to follow beyond α = {found.time:.4g}: the "
            "weights may blow up. Lower the rate, smooth the schedule or the loss, or use simulate."
        )
    return np.where(np.isnan(found.states), found.state, found.states)
