"""The one loop that integrates ordinary differential equations.

A solver evaluates the equations at trial states, which may lie far from the solution. An error that
arises there only shortens the step. What holds of the solution is judged on accepted steps alone.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import Enum, auto
from itertools import chain, repeat
from typing import Any, NamedTuple

import numpy as np
from scipy.integrate import OdeSolver
from tqdm import tqdm

from numerics.core.checks import Floats
from theory.errors import ConvergenceError, DivergenceError, NoSolutionError

Rates = Callable[[float, Floats], Any]

TRIAL_ERRORS = ConvergenceError, DivergenceError, NoSolutionError
"""What the equations may raise at a state that they cannot describe."""
STEPS_PER_TOLERANCE = 2000
STEPS_PER_UPDATE = 8
"""Of the progress bar, whose update can cost more than a step."""
TINY_STEP, MOST_TINY_STEPS = 0.01, 8
"""A solver has stalled after so many steps in a row, each below this share of the resolution."""
SAME_STALL = 10_000
"""Two stalls within this many resolutions show that the solution itself is singular."""


class Method(NamedTuple):
    """How to integrate.

    Attributes:
        solver: One of SciPy's.
        options: Its keywords. Any further set takes over after `STEPS_PER_TOLERANCE`, since noisy
            equations need a looser tolerance.
        most_steps: The number of steps after which it gives up.
        resolution: The shortest span of time that matters. It is relative for times beyond 1.
        first_step: The step to try first, if the solver is not to choose it.
    """

    solver: type[OdeSolver]
    options: Sequence[Mapping[str, Any]]
    most_steps: int
    resolution: float = 1e-11
    first_step: float | None = None


class Ending(Enum):
    """Why an integration ended."""

    FINISHED = auto()
    STOPPED = auto()
    """The caller's `watch` asked for it."""
    SINGULAR = auto()
    TOO_MANY_STEPS = auto()


class Trajectory(NamedTuple):
    """The state at each time asked for, which is NaN beyond the last accepted `time`."""

    states: Floats
    outcome: Ending
    time: float
    state: Floats


def integrate(
    rates: Rates,
    first: float,
    start: Floats,
    times: Floats,
    method: Method,
    *,
    breaks: Sequence[float] | Floats = (),
    watch: Callable[[float, Floats], bool] = lambda time, state: False,
    bar: tqdm | None = None,
    share: float = 1.0,
) -> Trajectory:
    """Solve d state/d time = ``rates(time, state)``.

    Args:
        rates: The equations. One of `TRIAL_ERRORS` comes through only if no step can avoid it.
        first, start: The first time, and the state then. It stands for all earlier times too.
        times: Where the state is wanted, in any order.
        method: The solver and its accuracy.
        breaks: Rising times that no step may pass over, such as the edges of a pulse.
        watch: Sees each accepted step. It may raise, or return True to stop.
        bar, share: A progress bar, and how much this integration adds to it.
    """
    last = max(float(times.max()), first)
    states = np.where((times <= first)[:, None], start, np.nan)
    order = np.argsort(times)
    rising = times[order]
    known = int(np.searchsorted(rising, first, "right"))
    ends = [*(end for end in breaks if first < end < last), last]
    time, state, shown = first, start, first
    for count, step in enumerate(_accepted_steps(rates, first, start, ends, method)):
        if step is None:
            return Trajectory(states, Ending.SINGULAR, time, state)
        origin, solver = step
        time, state = origin + solver.t, solver.y
        if known < times.size and rising[known] <= time:
            passed = slice(known, known := int(np.searchsorted(rising, time, "right")))
            elapsed = (rising[passed] - origin).clip(solver.t_old, solver.t)
            states[order[passed]] = solver.dense_output()(elapsed).T
        if bar is not None and not count % STEPS_PER_UPDATE:
            bar.update(min(share * (time - shown) / (last - first), bar.total - bar.n))
            shown = time
        if watch(time, state):
            return Trajectory(states, Ending.STOPPED, time, state)
        if count > method.most_steps:
            return Trajectory(states, Ending.TOO_MANY_STEPS, time, state)
    states[order[known:]] = state  # These lie within the resolution of the last step.
    return Trajectory(states, Ending.FINISHED, time, state)


def _accepted_steps(
    rates: Rates, time: float, state: Floats, ends: Sequence[float], method: Method
) -> Iterator[tuple[float, OdeSolver] | None]:
    """Yield the solver and its origin after each step through `ends`, and None if it cannot go on.

    Each solver counts time from its own origin. Just after a jump of the equations, it can then
    take steps that are too short to change the time itself.
    """
    origin, tried, last_stall = time, time, -np.inf

    def trial(elapsed: float, candidate: Floats) -> Any:
        nonlocal tried
        tried = origin + elapsed
        return rates(tried, candidate)

    def from_origin(options: Mapping[str, Any]) -> Mapping[str, Any]:
        if "jac" not in options:
            return options
        return {**options, "jac": lambda elapsed, at: options["jac"](origin + elapsed, at)}

    for end in ends:
        tolerances = map(from_origin, chain(method.options, repeat(method.options[-1])))
        options, goal = next(tolerances), end
        while end - time > (resolution := method.resolution * max(1.0, abs(time))):
            origin, tiny_steps, failure = time, 0, None
            step = method.first_step and min(method.first_step, goal - origin)
            try:
                solver = method.solver(trial, 0.0, state, goal - origin, first_step=step, **options)
                for _ in range(STEPS_PER_TOLERANCE):
                    before = solver.t
                    solver.step()
                    is_tiny = solver.t - before <= TINY_STEP * method.resolution * before
                    tiny_steps = tiny_steps + 1 if is_tiny else 0
                    if solver.t > before:
                        time, state = origin + solver.t, solver.y
                        yield origin, solver
                    if solver.status != "running" or tiny_steps == MOST_TINY_STEPS:
                        break
                else:
                    options = next(tolerances)
                    continue
            except TRIAL_ERRORS as error:
                if tried - time > resolution:
                    goal = (time + tried) / 2
                    continue
                failure = error
            goal = end
            if failure or solver.status != "finished":
                # A solver stalls at a jump of the equations, and is moved past it.
                if time < last_stall + SAME_STALL * resolution:
                    if failure:
                        raise failure
                    yield None
                last_stall, time = time, time + resolution
