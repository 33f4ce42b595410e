"""The steps that lead to the recorded times, the coefficients of each, and whom it picks.

Where γ → 0 the steps are a choice of the integration, and the rate may change within one. Every
coefficient is then an integral over the step, and every pick has the rate of its own moment.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.integrate import cumulative_trapezoid

from numerics.codegen.equations import as_function
from numerics.core.checks import Floats, require_short
from numerics.finite import selections
from numerics.finite.optimiser import Optimiser
from numerics.finite.selections import Selection, Shared, Sitewise, step_times
from theory import finite_set, mean_field
from theory.errors import UnsupportedError
from theory.finite_set import marchenko_pastur

LEVELS = 3
"""A run solves the equations this many times, with N halved and any free time step doubled."""
COARSEST = 2 ** (LEVELS - 1)
LONGEST_STEP = 1 / 16  # in epochs, however slowly the weights move
MOST_STEPS = 1e7
FIRST_SAMPLES, MOST_SAMPLES = 2**16, 2**22  # times at which a schedule is evaluated
SAMPLING_ERROR = 1e-9  # the share of ∫η² that interpolation may miss between two samples
COUNT_ROUNDING = 1e-6  # keeps the rounding of an integral from adding a step
IDLE = 1e-6  # the share of the mean activity that is added, so that a rate of zero has steps too


class Steps(NamedTuple):
    """Step k lasts from ``edges[k]`` to ``edges[k + 1]``, and record r follows ``marks[r]`` steps.

    The coefficients are those of `theory.mean_field.Coefficients`. `per_pick` gives the force of
    one pick over ε, at each of an array of times. `is_free` says that γ → 0, and `longest` is γ or
    the bound on a step.
    """

    edges: Floats
    marks: Any
    shrinkage: Floats
    push: Floats
    noise: Floats
    per_pick: Callable[[Floats], Any]
    longest: float
    is_free: bool


@cache
def _coefficients() -> Callable[..., Any]:
    symbols = finite_set.eta, finite_set.gamma, finite_set.alpha
    arguments = *symbols, mean_field.duration, finite_set.optimisers.ridge
    return as_function(tuple(mean_field.coefficients()), arguments, arrays=True)


def _require_few(steps: float) -> None:
    require_short(steps, MOST_STEPS, "steps", "Ask for earlier times, or use a smaller eta.")


def fixed_steps(times: Floats, optimiser: Optimiser, gamma: float, alpha: float) -> Steps:
    """Steps of γ to the ascending `times`. Each has the rate of its start."""
    _require_few(times[-1] / gamma)
    marks = np.rint(times / gamma).astype(int)
    edges = step_times(0, marks[-1] + 1, gamma)
    rates = optimiser.rates(edges[:-1])
    shrinkage, push, noise = _coefficients()(rates, gamma, alpha, gamma, optimiser.ridge)
    per_pick = partial(np.interp, xp=edges[:-1], fp=push / gamma)
    return Steps(edges, marks, shrinkage, push, noise, per_pick, gamma, is_free=False)


def _sample(optimiser: Optimiser, ends: Floats) -> tuple[Floats, Floats]:
    """Times that include `ends`, and their rates, so close that the rate is linear in between."""
    if optimiser.is_constant or not ends[-1]:
        return ends, optimiser.rates(ends)
    # A regular grid could meet a periodic schedule at the same phase each time.
    cells = np.arange(FIRST_SAMPLES) + np.random.default_rng(0).random(FIRST_SAMPLES)
    times = np.union1d(ends, cells * ends[-1] / FIRST_SAMPLES)
    # A jump at the last time must not count, and the schedule may be undefined from there on.
    rates = optimiser.rates(np.minimum(times, np.nextafter(ends[-1], 0)))
    rough = np.arange(len(times) - 1)
    while rough.size:
        remedy = "The schedule changes too often: use one that is smoother, or earlier times."
        require_short(len(times), MOST_SAMPLES, "samples of the schedule", remedy)
        left, right = times[rough], times[rough + 1]
        middles = (left + right) / 2
        found, guess = optimiser.rates(middles), (rates[rough] + rates[rough + 1]) / 2
        times, rates = np.insert(times, rough + 1, middles), np.insert(rates, rough + 1, found)
        allowed = SAMPLING_ERROR * np.trapezoid(rates**2, times)
        missed = (abs(found**2 - guess**2) * (right - left) > allowed) & (left < middles)
        halves = (rough + np.arange(rough.size))[missed & (middles < right)]
        rough = np.column_stack([halves, halves + 1]).ravel()
    return times, rates


class FreeSteps:
    """The steps to the ascending `times` where γ → 0. `gain` is a typical slope of ε."""

    def __init__(self, times: Floats, optimiser: Optimiser, alpha: float, gain: float) -> None:
        _require_few(times[-1] / LONGEST_STEP)
        self.times, self.ends = times, np.union1d(times, np.arange(math.floor(times[-1]) + 1))
        self.samples, rates = _sample(optimiser, self.ends)
        self.per_epoch = mean_field.Coefficients(
            *_coefficients()(rates, 0.0, alpha, 1.0, optimiser.ridge)
        )
        largest_eigenvalue = float(marchenko_pastur.edges()[1].subs(finite_set.alpha, alpha))
        fastest = gain * largest_eigenvalue * self.per_epoch.push + self.per_epoch.shrinkage
        self.activity = fastest + gain**2 * self.per_epoch.noise
        """How fast the drift and the noise change the state, at each sample."""
        self.bounds = 2.0 ** -np.ceil(np.log2(np.maximum(COARSEST * fastest, 1 / LONGEST_STEP)))
        """A power of two with which even the coarsest level follows the fastest mode."""

    def _integral(self, values: Floats, until: Floats) -> Floats:
        """The integral of a function that has these values at the samples, from 0 to each time."""
        return np.interp(until, self.samples, cumulative_trapezoid(values, self.samples, initial=0))

    def _divide(self, ends: Floats, counts: Any, density: Floats) -> Floats:
        """Divide each interval into its count of parts, with equal integrals of the density."""
        marks = np.concatenate([[0], np.cumsum(counts)]).astype(int)
        shares = np.interp(np.arange(marks[-1] + 1), marks, self._integral(density, ends))
        edges = np.interp(shares, self._integral(density, self.samples), self.samples)
        edges[marks] = ends
        return edges

    def within(self, bounds: Floats | float) -> Steps:
        """Steps of about these lengths. The coarsest level ends one at each record and each epoch.

        A coarse step is divided into parts of equal activity. A burst of the rate would otherwise
        lie within one step at every level, and no difference between them would show its error.
        """
        density = np.ones_like(self.samples) / (COARSEST * bounds)
        needed = np.diff(self._integral(density, self.ends))
        _require_few(COARSEST * needed.sum())
        coarse = self._divide(self.ends, np.maximum(np.ceil(needed - COUNT_ROUNDING), 1), density)
        activity = self.activity + (IDLE * self.activity.mean() or 1)
        edges = self._divide(coarse, np.full(len(coarse) - 1, COARSEST), activity)
        marks = edges.searchsorted(self.times, "right") - 1
        shrinkage, push, noise = (np.diff(self._integral(each, edges)) for each in self.per_epoch)
        per_pick = partial(np.interp, xp=self.samples, fp=self.per_epoch.push)
        longest = float(np.max(bounds))
        return Steps(edges, marks, shrinkage, push, noise, per_pick, longest, is_free=True)


Picks = Callable[[Steps, int, Generator], Iterator[Floats]]
"""Yields for each step, and for each of that many examples, its force over ε."""


def _coins(steps: Steps, paths: int, rng: Generator) -> Iterator[Floats]:
    for push, gamma in zip(steps.per_pick(steps.edges[:-1]), np.diff(steps.edges), strict=True):
        yield push * (rng.random(paths) < gamma)


def _poisson(steps: Steps, paths: int, rng: Generator) -> Iterator[Floats]:
    (clock,) = rng.spawn(1)  # The moments of the picks do not disturb the other draws.
    for start, end in pairwise(steps.edges):
        chosen = rng.integers(paths, size=rng.poisson((end - start) * paths))
        pushes = steps.per_pick(clock.uniform(start, end, len(chosen)))
        yield np.bincount(chosen, pushes, paths).astype(float)


def _once_an_epoch(steps: Steps, paths: int, rng: Generator, shuffle: bool) -> Iterator[Floats]:
    """Each example has its phase within the epoch. No step may straddle two epochs."""
    epoch = -1
    for start, end in pairwise(steps.edges):
        if start >= epoch + 1:
            epoch += 1
            if shuffle or not epoch:
                phases = rng.random(paths)
            pushes = steps.per_pick(epoch + phases)
        yield pushes * ((start - epoch <= phases) & (phases < end - epoch))


# Where each weight makes its own picks, an example's field feels only their mean.
LAWS: dict[type[Selection], Picks | None] = {
    Sitewise: None,
    selections.Diffusion: None,
    Shared: _poisson,
    selections.Minibatch: _poisson,
    selections.Shuffled: partial(_once_an_epoch, shuffle=True),
    selections.Cyclic: partial(_once_an_epoch, shuffle=False),
}


def limit_of(selection: Selection) -> tuple[float, Picks | None]:
    """γ as N → ∞, and the law of the picks, which is None if each example feels their mean."""
    if type(selection) not in LAWS:
        known = ", ".join(kind.__name__ for kind in LAWS)
        raise UnsupportedError(
            f"The mean-field theory does not know how {type(selection).__name__} picks its "
            f"examples. Use one of {known}, or simulate it with train."
        )
    gamma = (selection.gamma or 0.0) if isinstance(selection, Sitewise | Shared) else 0.0
    law = None if gamma == 1 else LAWS[type(selection)]
    return gamma, _coins if law and gamma else law
