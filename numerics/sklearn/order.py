"""The checks that refuse a stream of residuals whose order would spoil the model.

One pass remembers a row only by V's shape near the fit of that moment. So it forgets rows from
which the fit then moves far away, as it does when they are sorted. `learn` has a check for that,
which serves the other models. These follow a changing scale, and need no trend in the targets.
"""

import math
from dataclasses import dataclass

import numpy as np

from numerics.core.checks import Floats
from numerics.online.learner.order import BEYOND_CHANCE
from numerics.online.learner.step import Trace
from theory.errors import InputError

DISJOINT = 0.98
"""A batch lies beyond a value if this share of it is on one side."""

UNEXPLAINED = 0.5
"""The features explain a shift of the targets if the errors are below this share of it."""

MOST_LAG, MOST_TOLERANT_LAG = 0.6, 1.0
"""How many deviations of the residuals a regression may trail its targets by.

At the first, a quantile misses its share by about five points. The second is for a tolerant model:
a full covariance, and a V whose curved part widens with the scale to cover the lag.
"""


def sorted_stream(cause: str) -> InputError:
    """The refusal, with its remedy."""
    return InputError(
        f"{cause}, as in a sorted stream, and one pass in that order would forget the earlier "
        "rows. This batch was not learnt. Start afresh, and shuffle the rows across all batches "
        "or give them to fit together."
    )


@dataclass(frozen=True)
class Lag:
    """Sums over a regression's rows as they came. ΣF/ΣK is how far the fit has trailed them."""

    force: float = 0.0
    """ΣF, in which the intercept leaves no trend if the rows are shuffled."""
    curvature: float = 0.0
    """ΣK, times the residuals' deviation."""
    variance: float = 0.0
    """The variance of ΣF in a shuffled stream."""

    def extended(self, trace: Trace, deviation: float, usual_square: float) -> "Lag":
        """The sums with a trace added.

        A short stretch may lack the rare large forces of a far quantile, so the variance also
        counts the `usual_square` of F on normal residuals.
        """
        forces = trace.modulation
        return Lag(
            self.force + float(forces.sum()),
            self.curvature + deviation * float(trace.curvature.sum()),
            self.variance + float(forces @ forces) + usual_square * len(forces),
        )

    def is_beyond_chance(self) -> bool:
        """Whether the fit trails the targets more than it would in a shuffled stream."""
        return abs(self.force) > BEYOND_CHANCE * math.sqrt(self.variance)

    def require_harmless(self, tolerant: bool) -> None:
        """Refuse a lag at which V's shape near the fit cannot stand for the rows."""
        if abs(self.force) > (MOST_TOLERANT_LAG if tolerant else MOST_LAG) * self.curvature:
            raise sorted_stream("The targets have kept to one side of the fit")


@dataclass(frozen=True)
class Median:
    """The median of a stream's first `count` targets, which then moves along with the fit."""

    value: float
    count: int

    @classmethod
    def of(cls, targets: Floats) -> "Median":
        """That of these targets."""
        return cls(float(np.median(targets)), len(targets))

    def parts_from(self, targets: Floats) -> bool:
        """Whether a later batch lies on one side of it."""
        chance = BEYOND_CHANCE * math.sqrt(1 / self.count + 1 / len(targets))
        least_bias = max(2 * DISJOINT - 1, chance)
        return least_bias < 1 and abs(np.sign(targets - self.value).mean()) > least_bias

    def require_explained(self, targets: Floats, predictions: Floats) -> None:
        """Refuse such a batch, unless its features foretold where it would lie."""
        shift = abs(np.median(targets) - self.value)
        if np.median(np.abs(predictions - targets)) > UNEXPLAINED * shift:
            raise sorted_stream("The targets of this batch lie beyond the earlier ones")
