"""The full-covariance learning curve of any potential, solved to a checked accuracy.

Each attempt refines the grid in ξ, the steps in ln α and the first α together. A curve is returned
once two attempts in a row agree, and the theory is said to end once two end at the same α.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.integrate import DOP853
from tqdm import tqdm

from numerics.averages import Averager
from numerics.core import checks
from numerics.core.checks import Floats
from numerics.core.ode import Ending, Method, integrate
from numerics.core.runs import progress_bar
from numerics.online.curves.flow import LEAST_RELATIVE_TOLERANCE, Path
from numerics.online.curves.full_equations import (
    ALIGNMENT,
    LOG_X,
    TOP,
    ChebyshevGrid,
    GridEquations,
    InitialCovariance,
    compile_system,
    order_parameters,
)
from numerics.online.curves.limits import (
    FullLimits,
    SymmetricStart,
    blows_up,
    never_moves,
    unresolved,
    vanishes,
)
from numerics.online.scenario import Scenario
from theory import EffectivePotential
from theory.macroscopic.system import System

ATTEMPTS = ((18, 1e-6), (26, 1e-7), (38, 1e-8), (56, 1e-8), (80, 1e-9), (116, 1e-9))
"""The size of the grid and the tolerance of a step."""
AGREEMENT = 1e-5  # In ln √q, artanh(cos θ) and ln x.
MARGIN = 2.0  # How far the grid reaches below the least ln x.
DEEPEST = 80.0  # The greatest fall of ln x that is followed.
LOG_RANGE = 200.0  # Keeps products of three variables finite.
WIDEST = 1e30  # Keeps the start within that range.
LEAST_ALPHA = 1e-200  # A smaller α counts as zero, since D could underflow.
MOST_STEPS = 4000
RESOLUTION = 1e-7  # In ln α.


class _Attempt(NamedTuple):
    """The order parameters at each α, which are NaN beyond `end`, and the range of ln x on the way.

    `end` is infinite if the attempt got through. ln x is greatest at α = `peak`. `concave` says
    whether any example had K < 0.
    """

    path: Floats
    end: float
    lowest: float
    highest: float
    peak: float
    concave: bool


def _integrate(
    scenario: Scenario, flow: GridEquations, tolerance: float, alphas: Floats, bar: tqdm
) -> _Attempt:
    """Follow the equations through `alphas`, or until they break down or x nears the floor."""
    logs = np.log(alphas)
    limits, symmetry = FullLimits(scenario), SymmetricStart(scenario, flow.average)
    first = math.log(tolerance / 10 * flow.shortest_time())
    start = flow.start(math.exp(first))
    sound, lowest, summit = first, start[LOG_X], (start[LOG_X], 0.0)

    def rates(log_alpha: float, state: Floats) -> Floats:
        if not np.abs(state).max() < LOG_RANGE:
            return np.full_like(state, np.nan)  # A Runge-Kutta solver rejects such a step.
        return math.exp(log_alpha) * flow.rate(math.exp(log_alpha), state)

    def breaks_down(log_alpha: float, state: Floats) -> bool:
        nonlocal sound, lowest, summit
        alpha, (_, D, x) = math.exp(log_alpha), map(float, order_parameters(state))
        lowest = min(lowest, state[LOG_X])
        symmetry.observe(alpha, D, x)
        limits.observe(flow.nodes(state), alpha, x)
        if not (flow.floor + MARGIN / 4 < state[LOG_X] and x < limits.ceiling):
            return True
        sound, summit = log_alpha, max(summit, (state[LOG_X], alpha))
        return False

    allowance = np.full_like(start, tolerance)
    allowance[ALIGNMENT] /= 100  # It starts near zero.
    options = {"rtol": LEAST_RELATIVE_TOLERANCE, "atol": allowance, "max_step": 2.0}
    method = Method(DOP853, [options], MOST_STEPS, RESOLUTION, first_step=0.5)
    share = (bar.total - bar.n) / 2  # An attempt fills half of what is left.
    found = integrate(rates, first, start, logs, method, watch=breaks_down, bar=bar, share=share)
    path, end = found.states.T[:TOP], math.inf
    if found.outcome is not Ending.FINISHED:
        path[:, logs > sound], end = np.nan, math.exp(sound)
    for index in np.flatnonzero(logs <= first):
        path[:, index] = flow.start(alphas[index])[:TOP]
    return _Attempt(path, end, lowest, *summit, limits.ceiling < math.inf)


def _refine(
    scenario: Scenario, system: System, average: Averager, alphas: Floats, bar: tqdm
) -> Floats:
    """The order parameters at each α, from the first attempt that confirms the one before."""
    prior = InitialCovariance(scenario.teacher.modes, scenario.ridge or 1.0)
    initial = math.log(prior.x)
    # A guess, deepened if need be: x falls like 1/α² at a wall, and more slowly in most cases.
    depth = min(max(initial, 0.0) + 2 * math.log1p(alphas.max()) + MARGIN, DEEPEST)
    top, peak = initial, 0.0
    previous, confirmed = None, np.zeros(alphas.size, dtype=bool)
    for size, tolerance in ATTEMPTS:
        while True:
            grid = ChebyshevGrid.of(size), initial - depth, top, peak
            flow = GridEquations(compile_system(system), average, prior, scenario.initial, *grid)
            attempt = _integrate(scenario, flow, tolerance, alphas, bar)
            if attempt.lowest > flow.floor + MARGIN / 4:
                break
            if depth >= DEEPEST:
                raise vanishes(attempt.end, depth)
            depth = min(2 * depth, DEEPEST)
        if previous:
            agreed = np.abs(attempt.path - previous.path).max(axis=0) < AGREEMENT
            if agreed.all():
                return attempt.path
            confirmed |= agreed
            if attempt.concave and abs(attempt.end / previous.end - 1) < 0.05:
                raise blows_up(min(attempt.end, previous.end))
        if math.isinf(attempt.end):
            depth = initial - attempt.lowest + MARGIN
        previous, top, peak = attempt, attempt.highest, attempt.peak
    raise unresolved(alphas[~confirmed].min(initial=alphas.max()))


def full_path(scenario: Scenario, system: System, progress: bool) -> Path:
    """The student at each of the scenario's α, with x = S·C̃S/N."""
    rule, ridge, norm = scenario.rule, scenario.ridge, scenario.initial_norm
    assert isinstance(rule, EffectivePotential) and ridge
    checks.number("With a full covariance, ridge", ridge, 1 / WIDEST, WIDEST)
    checks.number("With a full covariance, a nonzero initial_norm", norm or 1, 1 / WIDEST, WIDEST)
    average, later = Averager.of(rule, scenario.teacher), scenario.alphas > LEAST_ALPHA
    start = scenario.initial[:3]
    least_FF = math.exp(-LOG_RANGE) / scenario.initial.x**2
    if least_FF > average.means(*start).FF or scenario.cannot_start():
        raise never_moves(scenario)
    states = np.repeat(np.array(start)[:, None], later.size, axis=1)
    if later.any():
        # A trial step may overflow. It is then rejected.
        with progress_bar(1, "Learning curve", progress) as bar, np.errstate(all="ignore"):
            path = _refine(scenario, system, average, scenario.alphas[later], bar)
        states[:, later] = order_parameters(path)
    return Path(*states)
