"""The mean energy and test error of the linear unit at given times, and the best rate for one."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, cached_property, partial

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit

from numerics.core.checks import Floats
from numerics.core.runs import progress_bar
from numerics.finite.declarations import EXACT_FIT
from numerics.finite.linear import evolution
from numerics.finite.linear.moment_map import MomentMap
from numerics.finite.linear.refinement import FIRST_LEVEL, Refinement, nodes
from numerics.finite.linear.stable_rates import (
    BLOW_UP,
    UnstableRateError,
    largest_eigenvalue,
    max_rate,
    safe_rate,
)
from numerics.finite.linear.stepwise import Modes, Stepwise
from numerics.finite.optimiser import Optimiser
from numerics.finite.selections import Selection, Shuffled
from numerics.model.training_set import TrainingSet
from theory.errors import UnsupportedError

# Work is counted in multiplications, of which a core does some 10¹⁰ in a second.
EXACT_WORK = 4e10  # up to this, every step is a node
CHEAP_NOISE = 2e7  # pN² at which the products of `evolution` take a second
KRYLOV_PRODUCTS = 50  # how often `evolution` computes the noise for a short curve
FINEST_STEPWISE = 1e-7  # a smaller tolerance takes more nodes than that

USUAL_CURVES = 16  # the length of the progress bar
HIGHEST_ODDS = 12  # the largest ln(η/(ceiling − η)) that is tried
NEAR_CEILING = 0.9  # of the safe rate; above it, the best rate may be beyond the safe one
ODDS_TOLERANCE = 1e-3
LEAST_MOVE = 1e-3  # no rate is tried at which even the fastest mode moves by less than this share
SMOOTH = 0.1  # of the tolerance; the error of a small problem's curves must not look like a dip


class Forecast:
    """The curves of one problem for any optimiser, at distinct ascending `times` of whole steps.

    Values have a row of energies and, if there is a `test` set, a row of test errors.
    """

    def __init__(
        self,
        data: TrainingSet,
        selection: Selection,
        times: Floats,
        start: Floats,
        test: TrainingSet | None,
    ) -> None:
        self.data, self.selection, self.times, self.start = data, selection, times, start
        self.modes = Modes(data, selection.canonical(data.size), start, test)
        gamma = selection.time_per_step(data.size)
        if not gamma and test is not None:
            raise UnsupportedError(
                f"{selection} has no curve of the test error. Use Sitewise(), whose steps it "
                "approximates, or excess_test_error for the stationary state."
            )
        self.marks = np.rint(times / gamma) if gamma else np.full_like(times, np.inf)
        sizes = [data.y @ data.y] if test is None else [data.y @ data.y, np.mean(test.y**2)]
        self.resolution = EXACT_FIT * np.array(sizes)[:, None]
        self.typical = data.y @ data.y + np.sum((data.X @ start) ** 2) / data.dim

    @property
    def is_approximate(self) -> bool:
        """Whether the model itself is an approximation, whatever the tolerance."""
        return isinstance(self.modes.selection, Shuffled)

    @property
    def is_small(self) -> bool:
        """Whether a curve is cheap enough for a search to compute many."""
        return self.modes.noise.is_white or self.modes.noise_work <= CHEAP_NOISE

    def values(
        self, optimiser: Optimiser, tolerance: float, exact_work: float = EXACT_WORK
    ) -> Floats:
        """The values to this relative tolerance, and exactly if that takes `exact_work` at most."""
        if self._is_long(optimiser, tolerance):
            problem = self._moments, optimiser.rate, self.times, self._offset
            return np.array([evolution.energy_curve(*problem)])
        run = self._stepwise(optimiser)
        last, diverges = run.marks[-1], partial(self._diverges, optimiser, run)
        if self.modes.noise.is_white:
            path = run.through(np.unique([0, last]), coupled=False)
        elif not last or run.work(last) <= exact_work:
            path = run.through(np.arange(last + 1), coupled=True)
        else:
            refinement = Refinement(run, tolerance, self.resolution, diverges)
            safe = safe_rate(self.data, self.modes.selection.independent(), optimiser)
            path = refinement.solve(safe=bool(run.steps.rates.max(initial=0) < safe))
        if diverges(path):
            raise UnstableRateError(
                f"{optimiser} is unstable with {self.selection}: the mean energy grows more than "
                f"{BLOW_UP:g} times by time {self.times[-1]:g}. Use a smaller eta."
            )
        return run.values(path)

    def rough(self, optimiser: Optimiser) -> Floats:
        """The values for uncorrelated modes and few nodes. They are a guess, to be checked."""
        if self._is_long(optimiser, 1.0):
            return self.values(optimiser, 1.0)
        run = self._stepwise(optimiser)
        return run.values(run.through(nodes(run, FIRST_LEVEL), coupled=False))

    def noiseless(self, optimiser: Optimiser) -> Floats:
        """The values of the mean weights. Noise can only add to them."""
        if self._is_long(optimiser, 0.0):
            problem = self._moments, optimiser.rate, self.times, self._offset
            return np.array([evolution.energy_of_mean(*problem)])
        run = self._stepwise(optimiser)
        return run.values(run.noiseless())

    def _is_long(self, optimiser: Optimiser, tolerance: float) -> bool:
        """Whether all steps are one map, whose powers cost less than taking the steps one by one.

        A product with that map costs as much as a node, or as 3p steps between nodes.
        """
        if not optimiser.is_plain or self.modes.test is not None or self.is_approximate:
            return False
        needs_nodes = self.is_small or tolerance < FINEST_STEPWISE
        return self.marks[-1] > KRYLOV_PRODUCTS * (1 if needs_nodes else 3 * self.data.size)

    @cached_property
    def _moments(self) -> MomentMap:
        return MomentMap(self.data, self.modes.selection)

    @property
    def _offset(self) -> Floats:
        return self.modes.spectrum.offset(self.start)

    def _stepwise(self, optimiser: Optimiser) -> Stepwise:
        steps = self.modes.noise.step.recursion(optimiser, int(self.marks[-1]))
        return Stepwise(self.modes, steps, self.marks.astype(int))

    def _diverges(self, optimiser: Optimiser, run: Stepwise, path: Floats) -> bool:
        """Whether the energy grows vastly, at a rate that is not known to be stable."""
        if np.all(path[:2] <= BLOW_UP * self.typical):
            return False
        if self.is_approximate:
            return True
        largest = max_rate(self.data, self.modes.selection, optimiser)
        return run.steps.rates.max(initial=0) >= largest


def _search(
    forecast: Forecast, optimiser: Optimiser, ceiling: float, values: Callable[[Optimiser], Floats]
) -> float:
    """Scan the log odds of η/ceiling, since there may be several dips, and refine the lowest."""
    fastest = forecast.data.derived(largest_eigenvalue) / (1 - optimiser.momentum)
    lowest = np.log(LEAST_MOVE / (forecast.times[0] * fastest * ceiling))

    def rule(odds: float) -> Optimiser:
        return replace(optimiser, eta=float(ceiling * expit(odds)))

    with progress_bar(USUAL_CURVES, "best rate") as bar:

        @cache
        def objective(odds: float) -> float:
            bar.update(bar.n < USUAL_CURVES)
            try:
                return values(rule(odds))[-1, 0]
            except UnstableRateError:
                return np.inf

        best = 1
        for odds in range(0, int(lowest) - 2, -1):
            if forecast.noiseless(rule(odds))[-1, 0] < objective(best):
                best = min(best, odds, key=objective)
        while 0 < best < HIGHEST_ODDS and objective(best + 1) < objective(best):
            best += 1
        found = minimize_scalar(
            objective, bounds=(best - 1, best + 1), options={"xatol": ODDS_TOLERANCE}
        )
    return rule(min(best, found.x, key=objective)).rate


def best_rate(forecast: Forecast, optimiser: Optimiser, tolerance: float) -> float:
    """The rate that minimises the last row of the forecast's values, at its one time.

    A large problem keeps the best rate of the rough model, if the full one confirms its value.
    """
    problem = forecast.data, forecast.modes.selection.independent(), optimiser
    if forecast.is_small:
        tolerance *= SMOOTH

    def values(rule: Optimiser) -> Floats:
        return forecast.values(rule, tolerance, EXACT_WORK / USUAL_CURVES)

    if not forecast.is_small:
        ceiling = safe_rate(*problem)
        guess = replace(optimiser, eta=_search(forecast, optimiser, ceiling, forecast.rough))
        if guess.rate < NEAR_CEILING * ceiling and np.allclose(
            forecast.rough(guess), values(guess), rtol=tolerance, atol=0
        ):
            return guess.rate
    return _search(forecast, optimiser, max_rate(*problem), values)
