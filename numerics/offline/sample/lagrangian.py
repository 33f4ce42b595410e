"""The method of multipliers, which minimises a sum of potentials with kinks and walls.

Each potential is replaced by its effective potential (CO eq. 16), which has no convex kinks or
walls, so Newton's method applies and the answer carries no smoothing error. A smooth potential is
taken as it is, at x = 0, until it turns out to be nearly a kink on the scale of the data.
"""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from numerics.core.checks import Floats
from numerics.offline.sample.hessian import ROUGHEST, Hessian, Inverse
from numerics.offline.sample.rows import ROUNDING, Rows, times, typical_size
from numerics.offline.sample.terms import Term
from theory.errors import ConvergenceError, NoSolutionError

# The accuracy of a result.
TOLERANCE = 1e-11  # relative, in the forces
SAFETY = 100  # the errors that a solution reports, over the tolerance that it met
ENERGY_ROUNDING = 1e-13  # relative to the sum of the sizes of its terms
HIDDEN = 1e-8  # the share of the largest force that the rounding of V's argument may hide
ROUGH_DISTANCE = 0.25  # the bound on |w − minimum|/|w| where a search ends early
ROUGH_ERROR = 0.04  # the estimated error of a rough minimum's stabilities, as a share of their size

# The others decide only how long it takes.
MOST_ROUNDS, MOST_NEWTON_STEPS = 120, 600
SOFTEST = 1e-4  # the first x, as a share of the ridge's own; with less, kinks are crossed singly
SHRINK = 3  # of x, in a round that gains less than two digits
FAR = 1e-7  # relative; multipliers that will change by less get an exact minimum
DAMPING = 1e-6  # the first extra curvature, in units of 1/x, which is the most that E has
OVERSHOOT = 0.8  # the slope at the end of a step, as a share of the fall at its start
ROUGH_RESIDUAL = 0.5  # the share of the gradient that a step towards a rough minimum may leave
SHORT_STEP = 0.01  # a step that is cut to this share has met much more curvature than it assumed


class Iterate(NamedTuple):
    """Weights, and what the smoothed terms give for each row there."""

    weights: Floats
    fields: Floats
    values: Floats
    forces: Floats
    curvatures: Floats
    ratios: Floats
    energy: float


class Optimum(NamedTuple):
    """A minimum, with the forces and the value of each term there."""

    weights: Floats
    forces: list[Floats]
    values: list[float]
    curvatures: Floats
    """V″ for each row of the first term. It is infinite where a kink or a wall holds the row."""
    is_global: bool = True
    inverse: Inverse | None = None
    """That of the Hessian, roughly. It speeds up the solution of a similar problem."""
    hessian: Any = None
    """The same for a `WorkingSet`, which keeps the Hessian itself."""
    force_error: float = 0.0
    """How far a force may be from the true one."""
    field_error: float = 0.0
    """How far the argument of a term may be from the true one."""


class Lagrangian:
    """Σ E(λ − x·f, x) + Σ ridge·w²/2, over the rows of all terms, for multipliers f.

    Once f = F(λ − x·f, x) at its minimum, that is the minimum of the true energy, for any x. So
    each row may have its own x. A row's gap, x·|F − f|, is how far its stability is from one at
    which V has the force F, and a minimum is returned only once every gap is within tolerance.

    With a ridge, the search may end once the stabilities have a given relative `accuracy`. One of
    `ROUGH_ERROR` is good to about 1% in a held-out error, and its rows may be in single precision.
    """

    def __init__(
        self, terms: Sequence[Term], ridge: Floats, *, convex: bool = True, accuracy: float = 0
    ) -> None:
        self.terms, self.ridge, self.is_convex = terms, ridge, convex
        self.accuracy, self.is_rough = accuracy, accuracy >= ROUGH_ERROR
        self.rows = Rows.stacked(term.rows for term in terms) if terms[1:] else terms[0].rows
        self.sizes = sizes = [len(term.rows.offsets) for term in terms]
        self.spans = [slice(*pair) for pair in pairwise(np.cumsum([0, *sizes]))]  # of each term
        self.offset = float(typical_size(self.rows.offsets))
        self.hessian = Hessian(self.rows, ridge, ROUGH_RESIDUAL if self.is_rough else ROUGHEST)
        self.multipliers = np.zeros(sum(sizes))
        self.known = self.multipliers.copy(), np.zeros(len(ridge))  # forces, and their `_pulls`
        # Under the ridge alone, a unit force would move its row by this much.
        give = np.sum(terms[0].rows.lengths ** 2) / sizes[0] / ridge.max() if ridge.any() else 0.0
        x = give if 0 < give < 1 else 1.0
        if convex and give:  # An x above a margin of 1 makes the first Hessian regular.
            x = max(SHRINK * x, min(SOFTEST * give, 1 / SOFTEST**2))
        # Gentle smoothing keeps the start's basin, where the energy is not convex.
        self.x = x if convex else x / 100
        self.shares = np.repeat([0.0 if term.is_smooth else 1.0 for term in terms], sizes)
        """Each row's own x, as a share of `x`."""
        # Several terms can have tied minima, among which an undamped step would be all rounding.
        self.least_damping = DAMPING**2 if len(terms) > 1 and not ridge.any() else 0.0

    def resume(self, near: Optimum, start: Floats) -> None:
        """Begin with the forces and the preconditioner of a similar problem."""
        self.multipliers[: self.sizes[0]] = near.forces[0]
        reach = float(np.abs(self.rows.stabilities(start)).max()) + self.offset
        force = float(np.abs(near.forces[0]).max())
        if reach and force:  # Shifts x·f far beyond the fields would round those away.
            self.x = min(self.x, reach / SOFTEST / force)
        self.hessian.last, self.hessian.is_diagonal = near.inverse, near.inverse is None

    @np.errstate(all="ignore")  # A trial step may overflow, and is then cut.
    def solve(self, weights: Floats) -> Optimum:
        """Alternate minimisation and f ← F."""
        reach, precision = 0.0, self.rows.precision
        last_gaps, fields = np.full(len(precision), np.inf), times(self.rows.matrix, weights)
        for _ in range(MOST_ROUNDS):
            point, is_exact = self._minimise(self.at(weights, fields))
            weights, fields, own_x = point.weights, point.fields, self.x * self.shares
            largest_field = float(np.abs(fields).max()) + self.offset
            reach = max(largest_field, reach / 10)
            shifts = own_x * np.abs(point.forces)
            gaps = own_x * np.abs(point.forces - self.multipliers) + ROUNDING * shifts
            # Rows that take V itself have no shift, but their forces count towards the tolerance.
            usual_x = np.where(own_x, own_x, self.x)
            shift = max(shifts.max(), min((usual_x * np.abs(point.forces)).max(), reach))
            # A row on a straight piece, such as one with a wild target, passes on no rounding.
            felt = np.minimum(usual_x * np.abs(point.curvatures) / TOLERANCE, 1.0)
            rounding = self._rounding(weights, tight=is_exact and not self.is_rough and own_x.any())
            error = TOLERANCE * shift + (felt * rounding).max()
            # Newton's method may itself leave a row off by its rounding, so twice that is allowed.
            # More rows on kinks than there are weights can disagree by more, and their gaps stay.
            allowed = np.where(gaps > last_gaps / 2, SAFETY, 2) * rounding
            is_met = gaps <= precision * error + allowed
            # Where kinks hold every field at zero, there is no scale for x to meet.
            is_soft = shift > 10 * reach and largest_field > error
            if is_exact and (self.is_rough or (is_met.all() and not is_soft)):
                return self._solution(point, SAFETY * error)
            # A smaller x follows V more closely, which speeds the multipliers up. With a ridge the
            # next step is foreseen, and small changes of x keep that right.
            if is_soft or (gaps.max() > last_gaps.max() / 100 and shift > 10 * SAFETY * error):
                self.x /= SHRINK if self.ridge.any() and not is_soft else 10
            # A row that needs more precision than the others gets a smaller x of its own.
            self.shares[~is_met & (precision < 1) & (gaps > last_gaps / 10)] /= 10
            if self.is_convex and self.ridge.any():
                weights = weights + self._foreseen(point, own_x)
                fields = times(self.rows.matrix, weights)
            self.multipliers, last_gaps = point.forces, gaps
        raise ConvergenceError(
            f"The minimum was not reached in {MOST_ROUNDS} rounds; the stabilities are still "
            f"uncertain by {gaps.max():.1g}. Standardise the features or use a larger ridge."
        )

    def _foreseen(self, point: Iterate, last_x: Floats) -> Floats | float:
        """The step to the next round's minimum, if every row keeps its kink or its piece.

        At the old weights, the new multipliers would throw many rows off their kinks.
        """
        curvatures = point.curvatures / (point.ratios + self.x * self.shares * point.curvatures)
        forces = point.forces + curvatures * last_x * (point.forces - self.multipliers)
        pull = self._pulls(forces, afresh=False) - self.ridge * point.weights
        step = self.hessian.solve(curvatures, pull, residual=1 / 10)
        return 0.0 if step is None else step

    def _solution(self, point: Iterate, field_error: float) -> Optimum:
        if not self.is_convex and self._is_saddle(point):
            raise NoSolutionError(
                "Descent from this start ended on a saddle or a plateau of the energy, not in a "
                "minimum. Try another start, or a larger ridge."
            )
        values = point.values - self.x * self.shares * point.forces**2 / 2  # CO eq. 16
        force_error, largest = field_error / self.x, np.abs(point.forces).max()
        return Optimum(
            weights=point.weights,
            forces=[point.forces[own] for own in self.spans],
            values=[float(values[own].sum()) for own in self.spans],
            curvatures=(point.curvatures / point.ratios)[self.spans[0]],
            is_global=self.is_convex,
            inverse=self.hessian.last,
            # A loose bound would make ties of unequal minima.
            force_error=min(force_error, FAR * largest) if force_error < largest else force_error,
            field_error=field_error,
        )

    def _is_saddle(self, point: Iterate) -> bool:
        return not self.hessian.is_positive(point.curvatures)

    def _rounding(self, weights: Floats, *, tight: bool) -> Floats:
        """A bound on the rounding error of each row's stability. A tight one costs a pass."""
        if tight or self.rows.has_outliers:
            return self.rows.rounding(weights)
        # No entry exceeds the length of its column.
        return ROUNDING * (self.rows.lengths @ np.abs(weights) + np.abs(self.rows.offsets))

    def at(self, weights: Floats, fields: Floats) -> Iterate:
        """The smoothed terms at these weights, whose products with the rows are `fields`."""
        x = self.x * self.shares
        t = fields + self.rows.offsets - x * self.multipliers
        parts = [
            term.smoothed(t[own], x[own]) for term, own in zip(self.terms, self.spans, strict=True)
        ]
        values, slopes, curvatures, ratios = np.hstack(parts) if parts[1:] else parts[0]
        energy = values.sum() + self.ridge * weights @ weights / 2
        return Iterate(weights, fields, values, -slopes, curvatures, ratios, energy)

    def _minimise(self, point: Iterate) -> tuple[Iterate, bool]:
        """Newton's method, with extra curvature wherever the Hessian has too little.

        At most |gradient|²/2·ridge is left to gain. Once that is small beside what new multipliers
        will bring, it ends early and returns False (Rockafellar's rule).
        """
        damping, steepest, own_x = 0.0, 0.0, self.x * self.shares
        ridge = self.ridge.max() if self.is_convex else 0.0
        has_plain = not own_x.all()
        for count in range(MOST_NEWTON_STEPS):
            is_late = count == MOST_NEWTON_STEPS // 10  # The steps are crossing many kinks.
            rounding = self._rounding(point.weights, tight=False)
            if has_plain and (is_late or self._is_stiff(point, rounding)):
                self.shares[own_x == 0] = 1.0
                if not self.is_rough:  # The estimate of a fine accuracy fails on kinks.
                    self.accuracy = 0.0
                return self._minimise(self.at(point.weights, point.fields))
            change = point.forces - self.multipliers
            is_far = np.abs(change).max() > FAR * np.abs(point.forces).max()
            pulls = self._pulls(point.forces, afresh=has_plain or not is_far)
            gradient = self.ridge * point.weights - pulls
            square, brought = float(gradient @ gradient), own_x @ change**2
            has_stepped = bool(count or (ridge and self.hessian.last))  # as in `_foreseen`
            is_enough = has_stepped and is_far and square < ridge * brought
            if is_enough and not self.is_rough:
                return point, False
            is_least = has_stepped and self._is_least(point, gradient, rounding, brought)
            if is_least or is_enough:
                return point, is_least
            self.hessian.is_exact |= is_late
            damping, steepest = max(damping, self.least_damping / self.x), max(steepest, square)
            # Steps get more exact as the gradient falls, which keeps the convergence quadratic.
            residual = 1.0 if self.is_rough or not square else (square / steepest) ** 0.5
            newton = partial(self.hessian.solve, gradient=-gradient, residual=residual)
            while (step := newton(point.curvatures + damping)) is None:
                if (damping := max(4 * damping, DAMPING / self.x)) * self.x > 1 / ROUNDING:
                    raise ConvergenceError(
                        "Some columns of X are equal but for rounding. Centre them, or drop some."
                    )
            point, length = self._search(point, step, float(gradient @ step), rounding)
            if length == 1:
                damping = damping / 10 if damping * self.x > DAMPING**2 else 0.0
            # A ridge is mostly enough, but an intercept has none.
            elif length < (SHORT_STEP if damping or not ridge else ROUNDING):
                damping = max(4 * damping, DAMPING / self.x)
        raise ConvergenceError(
            f"The minimum was not reached in {MOST_NEWTON_STEPS} Newton steps; the energy may "
            "have none. Standardise the features or use a larger ridge."
        )

    def _is_stiff(self, point: Iterate, rounding: Floats) -> bool:
        """Whether V itself overflows, or rounding hides the forces that balance a weak prior."""
        has_prior = self.ridge.any() or len(self.terms) > 1
        noise = np.abs(rounding * point.curvatures).max() if has_prior else 0.0
        is_finite = np.isfinite(point.curvatures @ point.values)
        return not is_finite or noise > HIDDEN * np.abs(point.forces).max()

    def _pulls(self, forces: Floats, *, afresh: bool) -> Floats:
        """The force on each weight. Mostly only the few rows near a kink have changed theirs."""
        before, pulls = self.known
        afresh = afresh or self.hessian.is_exact
        if afresh or 5 * (changed := np.flatnonzero(forces != before)).size > forces.size:
            pulls = times(self.rows.matrix.T, forces)
        else:
            pulls = pulls + times(self.rows.matrix[changed].T, (forces - before)[changed])
        self.known = forces, pulls
        return pulls

    def _is_least(self, point: Iterate, gradient: Floats, rounding: Floats, brought: float) -> bool:
        """Whether rounding accounts for the gradient, and for the gain of a Newton step.

        Unlike the entries of the gradient, that gain is the same in all coordinates. So it shows a
        slope along the difference of two columns that are nearly equal.
        """
        assert self.hessian.last
        forces, curvatures = np.abs(point.forces), np.abs(point.curvatures)
        if self.accuracy:
            pulls = self.ridge * point.weights
            work = forces @ np.abs(point.fields + self.rows.offsets) + pulls @ point.weights
            is_near = gradient @ gradient <= ROUGH_DISTANCE**2 * pulls @ pulls
            gain = gradient @ self.hessian.last(gradient) + brought
            if (is_accurate := bool(is_near and gain <= self.accuracy**2 * work)) or self.is_rough:
                return is_accurate
        # A weight that no example pulls only tends to zero, so the others give it a scale.
        sizes, lengths = np.abs(point.weights), self.rows.lengths
        sizes = np.fmin(sizes.max(), (sizes * lengths).max() / lengths)
        excess = np.abs(gradient) - TOLERANCE / 100 * self.ridge * sizes
        shifts = self.x * self.shares * self.multipliers
        slack = TOLERANCE / 100 * forces + ROUNDING * np.abs(shifts) * curvatures
        if not (excess <= np.linalg.norm(slack + rounding * curvatures) * lengths).all():
            return False  # The Cauchy-Schwarz inequality has saved two passes over the rows.
        rounding = self._rounding(point.weights, tight=True)
        if not (excess <= times(self.rows.magnitudes.T, slack + rounding * curvatures)).all():
            return False
        work = forces @ (np.abs(point.fields - shifts) + self.offset)
        noise = curvatures @ (rounding + ROUNDING * np.abs(shifts)) ** 2 + ENERGY_ROUNDING * work
        if not self.ridge.any() and np.sum(forces**2 / curvatures, where=forces > 0) <= noise:
            return True  # Every row is at its own minimum, which leaves the Hessian singular.
        is_least = bool(gradient @ self.hessian.last(gradient) <= noise)
        self.hessian.is_collinear |= not is_least
        return is_least

    def _search(
        self, point: Iterate, step: Floats, slope: float, rounding: Floats
    ) -> tuple[Iterate, float]:
        """Shorten the step until the energy falls. Where rounding hides that, its slope tells."""
        noise = ENERGY_ROUNDING * (np.abs(point.values).sum() + abs(point.energy))
        noise += rounding @ np.abs(point.forces)
        length, end = 1.0, point.weights + step
        trial = self.at(end, times(self.rows.matrix, end))
        shift = trial.fields - point.fields
        while not (gain := point.energy - trial.energy) > noise and length > ROUNDING**2:
            rise = float(length * self.ridge * step @ step - (trial.forces - point.forces) @ shift)
            # A kink that lies within the rounding of a row must not stop the step.
            grain = ROUNDING * (np.abs(point.fields) + np.abs(self.rows.offsets))
            rise -= float(trial.curvatures @ (grain * np.abs(shift)))
            if gain >= -noise and rise <= (1 + OVERSHOOT) * abs(slope):
                break
            # The secant of a convex energy's slope tells roughly where it is least.
            length *= min(max(-slope / rise, 0.2), 0.5) if self.is_convex and rise > 0 else 0.5
            trial = self.at(point.weights + length * step, point.fields + length * shift)
        if length <= ROUNDING**2:  # Where V is all but straight, even that may go too far.
            return point, length
        if length < SHORT_STEP:  # The rounding of interpolated fields may be what stops the steps.
            trial = self.at(trial.weights, times(self.rows.matrix, trial.weights))
        return trial, length
