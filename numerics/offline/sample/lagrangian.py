"""The method of multipliers, which minimises a sum of potentials with kinks and walls.

Each potential is replaced by its effective potential (CO eq. 16), which has no convex kinks or
walls, so Newton's method applies and the answer carries no smoothing error.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from numerics.core.checks import Floats
from numerics.offline.sample.examples import Examples, typical_size
from numerics.offline.sample.hessian import Hessian
from numerics.offline.sample.terms import Term
from theory.errors import ConvergenceError, NoSolutionError

TOLERANCE = 1e-11  # relative, in the forces
SAFETY = 100  # the errors that a solution reports, over the tolerance that it met
ROUNDING = 16 * np.finfo(float).eps
MOST_ROUNDS = 60
MOST_NEWTON_STEPS = 600
MOST_ROUGH_STEPS = 50  # a round that needs more is crossing many kinks, and gets exact steps
LEAST_SHIFT = 1e-5  # x·F, as a share of the fields; a smaller x would cost digits of the forces
STALLED, STALLED_SHIFT = 0.5, 1e-11  # a gap that keeps this share of itself is worth those digits
FIRST_DAMPING, LEAST_DAMPING = 1e-6, 1e-12  # extra curvature, in units of 1/x, the most that E has
SUFFICIENT_FALL = 1e-4  # the share of the predicted fall that a step must achieve (Armijo's rule)
ENERGY_ROUNDING = 1e-13  # relative to the sum of the sizes of its terms
SOFTEST = 1e-4  # the first x, as a share of the ridge's own; with less, kinks are crossed singly
OVERSHOOT = 0.8  # the slope at the end of a step, as a share of the fall at its start
SHORTEST_STEP = 1e-30
FAR = 1e-7  # relative; multipliers that will change by less get an exact minimum
ROUGHNESS = 0.9  # the energy that a round may leave, as a share of what new multipliers bring


class _Point(NamedTuple):
    weights: Floats
    t: Floats
    values: Floats
    forces: Floats
    curvatures: Floats
    energy: float


class Solution(NamedTuple):
    """A minimum, with the forces and the value of each term there."""

    weights: Floats
    forces: list[Floats]
    values: list[float]
    force_error: float
    """How far a force may be from the true one."""
    field_error: float
    """How far the argument of a term may be from the true one."""


class Lagrangian:
    """Σ E(λ − x·f, x) + Σ ridge·w²/2, over the rows of all terms, for multipliers f.

    Once f = F(λ − x·f, x) at its minimum, that is the minimum of the true energy, for any x. So
    each row may have its own x. A row's gap, x·|F − f|, is how far its stability is from one at
    which V has the force F, and a minimum is returned only once every gap is within tolerance.
    """

    def __init__(self, terms: Sequence[Term], ridge: Floats) -> None:
        self.terms, self.ridge = terms, ridge
        self.examples = Examples.stacked(term.rows for term in terms)
        ends = np.cumsum([0, *(len(term.rows.offsets) for term in terms)])
        self.spans = [slice(*pair) for pair in pairwise(ends)]  # the rows of each term
        self.magnitudes = np.abs(self.examples.matrix)
        self.offset = float(typical_size(self.examples.offsets))
        self.hessian = Hessian(self.examples.matrix, ridge)
        self.multipliers = np.zeros(len(self.examples.offsets))
        length = float(np.mean(np.sum(terms[0].rows.matrix ** 2, axis=1)))
        self.x = length / ridge.max() if ridge.max() > length > 0 else 1.0
        self.least_x = min(SOFTEST * length / ridge.max(), 1 / SOFTEST**2) if ridge.any() else 0.0
        self.shares = np.ones(len(self.multipliers))  # each row's own x, as a share of `x`
        # Several terms can have tied minima, among which an undamped step would be all rounding.
        self.least_damping = LEAST_DAMPING if len(terms) > 1 and not ridge.any() else 0.0

    def solve(self, weights: Floats, *, convex: bool = True) -> Solution:
        """Alternate minimisation and f ← F."""
        # Gentle smoothing keeps the start's basin, where the energy is not convex.
        self.x = max(self.x, self.least_x) if convex else self.x / 100
        reach, precision = 0.0, self.examples.precision
        last_gaps = np.full(len(precision), np.inf)
        for _ in range(MOST_ROUNDS):
            point, is_exact = self._minimise(weights, ROUGHNESS * self.ridge.max() * convex)
            weights = point.weights
            fields = np.abs(self.examples.matrix @ weights) + self.offset
            reach = max(float(fields.max()), reach / 10)
            own_x = self.x * self.shares
            shifts = own_x * np.abs(point.forces)
            gaps = own_x * np.abs(point.forces - self.multipliers) + ROUNDING * shifts
            shift, gap, last_gap = shifts.max(), gaps.max(), last_gaps.max()
            # A row on a straight piece, such as one with a wild target, passes on no rounding.
            felt = np.minimum(own_x * np.abs(point.curvatures) / TOLERANCE, 1.0)
            rounding = self._rounding(weights)
            error = TOLERANCE * shift + (felt * rounding).max()
            # Newton's method may itself leave a row off by its rounding, so twice that is allowed.
            is_met = gaps <= precision * error + 2 * rounding
            # Where kinks hold every field at zero, there is no scale for x to meet.
            if is_exact and is_met.all() and (shift <= 10 * reach or fields.max() <= error):
                if not convex and not self.hessian.is_positive(point.curvatures):
                    raise NoSolutionError(
                        "Descent from this start ended on a saddle or a plateau of the energy, not "
                        "in a minimum. Try another start, or a larger ridge."
                    )
                values = point.values - own_x * point.forces**2 / 2  # CO eq. 16
                totals = [float(values[own].sum()) for own in self.spans]
                forces, error = [point.forces[own] for own in self.spans], SAFETY * error
                force_error, largest = error / self.x, np.abs(point.forces).max()
                if force_error < largest:  # A loose bound would make ties of unequal minima.
                    force_error = min(force_error, FAR * largest)
                return Solution(weights, forces, totals, force_error, error)
            # A smaller x follows V more closely, which speeds the multipliers up.
            least = reach * (STALLED_SHIFT if gap > STALLED * last_gap else LEAST_SHIFT)
            is_slow = gap > last_gap / 10 and shift > max(least, 10 * SAFETY * error)
            if shift > 10 * reach or is_slow:
                self.x /= 10
            # A row that needs more precision than the others gets a smaller x of its own.
            is_soft = (gaps > STALLED * last_gaps) | (shifts > LEAST_SHIFT * precision * reach)
            self.shares[~is_met & (precision < 1) & is_soft] /= 10
            self.multipliers, last_gaps = point.forces, gaps
        raise ConvergenceError(
            f"The minimum was not reached in {MOST_ROUNDS} rounds; the stabilities are still "
            f"uncertain by {gap:.1g}. Standardise the features or use a larger ridge."
        )

    def _rounding(self, weights: Floats) -> Floats:
        """A bound on the rounding error of each row's stability."""
        return ROUNDING * (self.magnitudes @ np.abs(weights) + np.abs(self.examples.offsets))

    def _at(self, weights: Floats, t: Floats | None = None) -> _Point:
        x = self.x * self.shares
        if t is None:
            t = self.examples.stabilities(weights) - x * self.multipliers
        parts = [
            term.smoothed(t[own], x[own]) for term, own in zip(self.terms, self.spans, strict=True)
        ]
        values, slopes, curvatures = np.hstack(parts)
        energy = values.sum() + self.ridge * weights @ weights / 2
        return _Point(weights, t, values, -slopes, curvatures, energy)

    def _minimise(self, weights: Floats, roughness: float) -> tuple[_Point, bool]:
        """Newton's method, with extra curvature wherever the Hessian has too little.

        At most |gradient|²/2·ridge is left to gain. Once that is small beside what new multipliers
        will bring, it ends early and returns False (Rockafellar's rule).
        """
        matrix, point, damping = self.examples.matrix, self._at(weights), 0.0
        shift_rounding = ROUNDING * self.x * self.shares * np.abs(self.multipliers)
        for count in range(MOST_NEWTON_STEPS):
            gradient = self.ridge * point.weights - point.forces @ matrix
            rounding = self._rounding(point.weights) + shift_rounding
            slack = TOLERANCE / 100 * np.abs(point.forces) + rounding * np.abs(point.curvatures)
            pull = np.abs(self.ridge * point.weights)
            floor = TOLERANCE / 100 * pull + slack @ self.magnitudes
            if count and np.all(np.abs(gradient) <= floor):
                if self._is_least(point, gradient, rounding):
                    return point, True
                self.hessian.is_collinear = True
            change = point.forces - self.multipliers
            is_far = np.abs(change).max() > FAR * np.abs(point.forces).max()
            if (
                count
                and is_far
                and gradient @ gradient < roughness * self.x * self.shares @ change**2
            ):
                return point, False
            self.hessian.is_exact |= count == MOST_ROUGH_STEPS
            damping = max(damping, self.least_damping / self.x)
            while (step := self.hessian.solve(point.curvatures + damping, -gradient)) is None:
                if (damping := max(4 * damping, FIRST_DAMPING / self.x)) * self.x > 1 / ROUNDING:
                    raise ConvergenceError(
                        "Some columns of X are equal but for rounding. Centre them, or drop some."
                    )
            point, length = self._search(point, step, float(gradient @ step), rounding)
            if length == 1:
                damping = damping / 10 if damping * self.x > LEAST_DAMPING else 0.0
            elif length < 0.01:
                damping = max(4 * damping, FIRST_DAMPING / self.x)
        raise ConvergenceError(
            f"The minimum was not reached in {MOST_NEWTON_STEPS} Newton steps; the energy may "
            "have none. Standardise the features or use a larger ridge."
        )

    def _is_least(self, point: _Point, gradient: Floats, rounding: Floats) -> bool:
        """Whether a Newton step would gain no more energy than rounding accounts for.

        Unlike the entries of the gradient, that gain is the same in all coordinates. So it shows a
        slope along the difference of two columns that are nearly equal.
        """
        assert self.hessian.last
        work = np.abs(point.forces) @ (np.abs(point.t - self.examples.offsets) + self.offset)
        noise = np.abs(point.curvatures) @ rounding**2 + ENERGY_ROUNDING * work
        return bool(gradient @ self.hessian.last(gradient) <= noise)

    def _search(
        self, point: _Point, step: Floats, slope: float, rounding: Floats
    ) -> tuple[_Point, float]:
        """Halve the step until the energy falls. Where rounding hides that, its slope tells."""
        noise = ENERGY_ROUNDING * (np.abs(point.values).sum() + abs(point.energy))
        noise += rounding @ np.abs(point.forces)
        length, trial = 1.0, self._at(point.weights + step)
        shift = trial.t - point.t
        while length >= SHORTEST_STEP:
            excess = trial.energy - point.energy - SUFFICIENT_FALL * length * slope
            rise = length * self.ridge * step @ step - (trial.forces - point.forces) @ shift
            if excess < -noise or (excess <= noise and rise <= (1 + OVERSHOOT) * abs(slope)):
                break
            length /= 2
            trial = self._at(point.weights + length * step, point.t + length * shift)
        return trial, length
