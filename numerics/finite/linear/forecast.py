"""The mean energy and test error of the linear unit at given times, and the best rate for one.

Many plain steps are the powers of one map, which `evolution` finds. Any other run is followed by
`stepwise`, with nodes that are added until the answer is within its tolerance.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit

from numerics.core.checks import Floats, require_short
from numerics.core.runs import progress_bar
from numerics.finite.linear import evolution, stable_rates
from numerics.finite.linear.moment_map import MomentMap
from numerics.finite.linear.stable_rates import BLOW_UP, UnstableRateError, max_rate, safe_rate
from numerics.finite.linear.stepwise import InEigenbasis, Stepwise
from numerics.finite.optimiser import EXACT_FIT, Optimiser
from numerics.finite.selections import Minibatch, Selection, Shuffled
from numerics.model.training_set import TrainingSet
from theory.errors import UnsupportedError

# Work is counted in multiplications, of which a core does some 10¹⁰ in a second.
EXACT_WORK = 4e10  # up to this, every step is a node
MOST_WORK = 1e14  # in one path; that many take hours
CHEAP_NOISE = 2e7  # pN² at which the products of `evolution` take a second
KRYLOV_PRODUCTS = 50  # how often `evolution` computes the noise for a short curve
FINEST_STEPWISE = 1e-7  # a smaller tolerance takes more nodes than that
FINEST_SINGLE = 1e-4  # down to this tolerance, single precision serves, and halves the work

NODE_RATIO = 12  # of the end of a segment to its start, at most, before any is halved
BEND = 0.1  # the share of the rate by which it may leave a line or a power between two nodes
SLIGHT_RATE = 0.1  # the share of the mean rate below which a rate's bends are measured against it
FIRST_LEVEL = 2  # halvings before two answers are compared; coarser ones can agree by chance
TRUSTED_LEVEL = 4  # halvings before growth is believed; a long segment can cause it too
AGREEMENT = 0.25  # the share of the tolerance by which two successive answers may differ
NEGLIGIBLE = 0.1  # the share below which a rough estimate of a correction needs no refinement

USUAL_CURVES = 16  # the length of the progress bar
HIGHEST_ODDS = 12  # the largest ln(η/(ceiling − η)) that is tried
NEAR_CEILING = 0.9  # of the safe rate; above it, the best rate may be beyond the safe one
ODDS_TOLERANCE = 1e-3
LEAST_MOVE = 1e-3  # no rate is tried at which even the fastest mode moves by less than this share
SMOOTH = 0.1  # of the tolerance; the error of a small problem's curves must not look like a dip


def _nodes(run: Stepwise, level: int) -> Any:
    """The nodes after this many halvings. The earliest mark ends a segment of its own.

    So does each bend of the rate, since the noise changes its shape when the rate does. Two answers
    that both step over a burst of the rate would agree with each other, and be wrong.
    """
    (first, last), rates = run.marks[run.marks > 0][[0, -1]], run.steps.rates
    segments = math.ceil(math.log(last / first, NODE_RATIO))
    found = np.union1d(0, np.rint(np.geomspace(first, last, segments + 1)).astype(int))
    unchecked, slight = list(pairwise(found)), SLIGHT_RATE * rates.mean()
    for begin, end in unchecked:
        within, logs = rates[begin:end], np.log1p(np.arange(begin, end))
        deviations = abs(within - np.linspace(within[0], within[-1], len(within)))
        power = np.exp(np.interp(logs, logs[[0, -1]], np.log(within[[0, -1]].clip(1e-300))))
        if min(deviations.max(), abs(within - power).max()) > BEND * max(within.max(), slight):
            unchecked += [(begin, bend := begin + deviations.argmax()), (bend, end)]
    found = np.unique(unchecked)
    for _ in range(level if segments else level + 1):
        # Segments are split midway in the cube root, as the noise changes fastest at first.
        middles = np.rint((np.cbrt(found[:-1]) + np.cbrt(found[1:])) ** 3 / 8).astype(int)
        found = np.union1d(found, np.clip(middles, found[:-1] + 1, found[1:]))
    return found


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
        self.modes = InEigenbasis(data, canonical := selection.canonical(data.size), start, test)
        # Shuffled epochs have only an approximation, and borrow the stable rates of minibatches.
        self.is_approximate = isinstance(canonical, Shuffled)
        self.independent = (
            Minibatch(canonical.size) if isinstance(canonical, Shuffled) else canonical
        )
        self.is_small = self.modes.noise.is_white or self.modes.noise_work <= CHEAP_NOISE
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

    def values(self, rule: Optimiser, tolerance: float, exact_work: float = EXACT_WORK) -> Floats:
        """The values to this relative tolerance, and exactly if that takes `exact_work` at most."""
        if self._is_long(rule, tolerance):
            return self._by_powers(evolution.energy_curve, rule)
        run = Stepwise(self.modes, rule, self.marks.astype(int))
        last, diverges = run.marks[-1], partial(self._diverges, rule, run)
        if self.modes.noise.is_white:
            path = run.through(np.unique([0, last]), coupled=False)
        elif not last or run.work(last) <= exact_work:
            path = run.through(np.arange(last + 1), coupled=True)
        else:
            safe = run.steps.rates.max(initial=0) < safe_rate(self.data, self.independent, rule)
            dtype = np.float32 if tolerance >= FINEST_SINGLE else float
            self.modes.noise.left = self.modes.spectrum.left.astype(dtype, copy=False)
            path = self._refined(run, tolerance, diverges, bool(safe))
        if diverges(path):
            raise UnstableRateError(
                f"{rule} is unstable with {self.selection}: the mean energy grows more than "
                f"{BLOW_UP:g} times by time {self.times[-1]:g}. Use a smaller eta."
            )
        return path[1:, run.marks]

    def _rough(self, rule: Optimiser) -> Floats:
        """The values for uncorrelated modes and few nodes. They are a guess, to be checked."""
        if self._is_long(rule, 1.0):
            return self.values(rule, 1.0)
        run = Stepwise(self.modes, rule, self.marks.astype(int))
        return run.through(_nodes(run, FIRST_LEVEL), coupled=False)[1:, run.marks]

    def _noiseless(self, rule: Optimiser) -> Floats:
        """The values of the mean weights. Noise can only add to them."""
        if self._is_long(rule, 0.0):
            return self._by_powers(evolution.energy_of_mean, rule)
        run = Stepwise(self.modes, rule, self.marks.astype(int))
        return run.noiseless()[1:, run.marks]

    def _is_long(self, rule: Optimiser, tolerance: float) -> bool:
        """Whether all steps are one map, whose powers cost less than taking the steps one by one.

        A product with that map costs as much as a node, or as 3p steps between nodes.
        """
        if not rule.is_plain or self.modes.test is not None or self.is_approximate:
            return False
        needs_nodes = self.is_small or tolerance < FINEST_STEPWISE
        return self.marks[-1] > KRYLOV_PRODUCTS * (1 if needs_nodes else 3 * self.data.size)

    @cached_property
    def _moments(self) -> MomentMap:
        return MomentMap(self.data, self.modes.selection)

    def _by_powers(self, curve: Callable[..., Floats], rule: Optimiser) -> Floats:
        offset = self.modes.spectrum.offset(self.start)
        return curve(self._moments, rule.rate, self.times, offset)[None]

    def _diverges(self, rule: Optimiser, run: Stepwise, path: Floats) -> bool:
        """Whether the energy grows vastly, at a rate that is not known to be stable."""
        if np.all(path[:2] <= BLOW_UP * self.typical):
            return False
        greatest = run.steps.rates.max(initial=0)
        return self.is_approximate or greatest >= max_rate(self.data, self.independent, rule)

    @np.errstate(all="ignore")  # A path with too few nodes may overflow.
    def _refined(
        self, run: Stepwise, tolerance: float, diverges: Callable[[Floats], bool], safe: bool
    ) -> Floats:
        """Refine the cheap path of uncorrelated modes, and then what their correlations add.

        At a `safe` rate, a rough estimate of that can show it to be negligible. At any other it
        cannot, since uncorrelated modes may be stable where the real ones are not.
        """
        steps, nodes = np.arange(run.marks[-1] + 1), cache(partial(_nodes, run))
        # An oscillating run's errors can be equal at a mark alone, so half the way to it counts.
        watched = 2 * steps >= run.marks[run.marks.searchsorted(steps)]
        resolution = np.vstack([self.resolution[0], self.resolution])

        @cache
        def path(coupled: bool, level: int) -> Floats:
            remedy = f"Raise the tolerance, or use train with {self.selection}."
            if coupled:
                require_short(run.work(len(nodes(level))), MOST_WORK, "multiplications", remedy)
            return run.through(nodes(level), coupled=coupled)

        def agree(first: Floats, second: Floats, share: float) -> bool:
            close = abs(first - second) <= share * tolerance * second + resolution
            return bool(close[:, watched].all())

        def settled(answer: Callable[[int], Floats], level: int) -> Floats:
            """Halve the segments until the answer stops changing, or each is one step."""
            while len(nodes(level)) <= run.marks[-1]:
                pair, level = (answer(level), answer(level + 1)), level + 1
                if agree(*pair, AGREEMENT) or (level > TRUSTED_LEVEL and all(map(diverges, pair))):
                    break
            return answer(level)

        def corrected(level: int) -> Floats:
            return path(True, level) + (fine - path(False, level))

        fine = settled(partial(path, False), FIRST_LEVEL)
        if diverges(fine):
            return settled(partial(path, True), FIRST_LEVEL)
        if safe and agree(fine, corrected(0), NEGLIGIBLE):
            return corrected(0)
        return settled(corrected, FIRST_LEVEL - 1 if safe else FIRST_LEVEL)

    def best_rate(self, rule: Optimiser, tolerance: float) -> Optimiser:
        """The rule with the rate that minimises the last row of the values, at their one time.

        A large problem keeps the best rate of the rough model, if the full one confirms its value.
        """
        tolerance *= SMOOTH if self.is_small else 1
        values = partial(self.values, tolerance=tolerance, exact_work=EXACT_WORK / USUAL_CURVES)
        if not self.is_small:
            ceiling = safe_rate(self.data, self.independent, rule)
            guess = self._search(rule, ceiling, self._rough)
            is_inside = guess.rate < NEAR_CEILING * ceiling
            if is_inside and np.allclose(self._rough(guess), values(guess), tolerance, atol=0):
                return guess
        return self._search(rule, max_rate(self.data, self.independent, rule), values)

    def _search(self, rule: Optimiser, ceiling: float, values: Callable[..., Floats]) -> Optimiser:
        """Scan the log odds of η/ceiling, as there may be several dips, and refine the lowest."""
        fastest = self.data.derived(stable_rates.largest_eigenvalue) / (1 - rule.momentum)
        lowest = np.log(LEAST_MOVE / (self.times[0] * fastest * ceiling))

        def rule_at(odds: float) -> Optimiser:
            return replace(rule, eta=float(ceiling * expit(odds)))

        @cache
        def objective(odds: float) -> float:
            bar.update(bar.n < USUAL_CURVES)
            try:
                return values(rule_at(odds))[-1, 0]
            except UnstableRateError:
                return np.inf

        with progress_bar(USUAL_CURVES, "best rate") as bar:
            best = 1
            for odds in range(0, int(lowest) - 2, -1):
                if self._noiseless(rule_at(odds))[-1, 0] < objective(best):
                    best = min(best, odds, key=objective)
            while 0 < best < HIGHEST_ODDS and objective(best + 1) < objective(best):
                best += 1
            bounds, options = (best - 1, best + 1), {"xatol": ODDS_TOLERANCE}
            found = minimize_scalar(objective, bounds=bounds, options=options)
        return rule_at(min(best, found.x, key=objective))
