"""The mean energy and test error of the linear unit at given times, to a given tolerance."""

from functools import cached_property, partial

import numpy as np

from numerics.core.checks import Floats
from numerics.finite.linear import evolution
from numerics.finite.linear.march import March
from numerics.finite.linear.modes import Modes
from numerics.finite.linear.moments import Moments, moments_of
from numerics.finite.linear.recursion import recursion
from numerics.finite.linear.refinement import FIRST_LEVEL, Refinement, nodes
from numerics.finite.linear.stable_rates import BLOW_UP, UnstableRateError, max_rate, safe_rate
from numerics.finite.optimiser import Optimiser
from numerics.finite.selections import Selection, Shuffled
from numerics.finite.subjects import EXACT_FIT
from numerics.model.training_set import TrainingSet
from theory.errors import UnsupportedError

# Work is counted in multiplications, of which a core does some 10¹⁰ in a second.
EXACT_WORK = 4e10  # up to this, every step is a node
CHEAP_NOISE = 2e7  # pN² at which the hundreds of products of `evolution` take a second
LONG_RUN = 150  # steps per example beyond which those products cost less than the steps
FINEST_MARCH = 1e-7  # a smaller tolerance takes more nodes than those products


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
        return self.modes.is_white or self.modes.noise_work <= CHEAP_NOISE

    def values(
        self, optimiser: Optimiser, tolerance: float, exact_work: float = EXACT_WORK
    ) -> Floats:
        """The values to this relative tolerance, and exactly if that takes `exact_work` at most."""
        if self._skips_steps(optimiser, tolerance):
            problem = self._moments, optimiser.rate, self.times, self._offset
            return np.array([evolution.energy_curve(*problem)])
        march = self._march(optimiser)
        last, diverges = march.marks[-1], partial(self._diverges, optimiser, march)
        if self.modes.is_white:
            path = march.through(np.unique([0, last]), coupled=False)
        elif not last or march.work(last) <= exact_work:
            path = march.through(np.arange(last + 1), coupled=True)
        else:
            refinement = Refinement(march, tolerance, self.resolution, diverges)
            safe = safe_rate(self.data, self.modes.selection.independent(), optimiser)
            path = refinement.solve(safe=bool(march.steps.rates.max(initial=0) < safe))
        if diverges(path):
            raise UnstableRateError(
                f"{optimiser} is unstable with {self.selection}: the mean energy grows more than "
                f"{BLOW_UP:g} times by time {self.times[-1]:g}. Use a smaller eta."
            )
        return march.values(path)

    def rough(self, optimiser: Optimiser) -> Floats:
        """The values for uncorrelated modes and few nodes. They are a guess, to be checked."""
        if self._skips_steps(optimiser, 1.0):
            return self.values(optimiser, 1.0)
        march = self._march(optimiser)
        return march.values(march.through(nodes(march, FIRST_LEVEL), coupled=False))

    def noiseless(self, optimiser: Optimiser) -> Floats:
        """The values of the mean weights. Noise can only add to them."""
        if self._skips_steps(optimiser, 0.0):
            problem = self._moments, optimiser.rate, self.times, self._offset
            return np.array([evolution.energy_of_mean(*problem)])
        march = self._march(optimiser)
        return march.values(march.noiseless())

    def _skips_steps(self, optimiser: Optimiser, tolerance: float) -> bool:
        """Whether all steps are one map, whose powers `evolution` finds faster than a march."""
        if not optimiser.is_plain or self.modes.test is not None or self.is_approximate:
            return False
        is_long = self.marks[-1] > LONG_RUN * self.data.size
        return self.is_small or is_long or tolerance < FINEST_MARCH

    @cached_property
    def _moments(self) -> Moments:
        return moments_of(self.data, self.modes.selection)

    @property
    def _offset(self) -> Floats:
        return self.modes.spectrum.offset(self.start)

    def _march(self, optimiser: Optimiser) -> March:
        steps = recursion(self.modes.selection, self.data.size, optimiser, int(self.marks[-1]))
        return March(self.modes, steps, self.marks.astype(int))

    def _diverges(self, optimiser: Optimiser, march: March, path: Floats) -> bool:
        """Whether the energy grows vastly, at a rate that is not known to be stable."""
        if np.all(path[:2] <= BLOW_UP * self.typical):
            return False
        if self.is_approximate:
            return True
        return march.steps.rates.max(initial=0) >= max_rate(
            self.data, self.modes.selection, optimiser
        )
