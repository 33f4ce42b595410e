"""The check that a stream's order has spoilt its fit, from sums that span all calls.

One pass remembers a row only by V's shape near the score that the row had on arrival. If the labels
are sorted, an intercept or the columns' means follow the latest ones, and carry the earlier rows'
scores away from there. The mean of that drift needs only the sum of the inputs.
"""

import math
from typing import NamedTuple

import numpy as np

from numerics.core.checks import Floats
from numerics.model.task import CLASSIFICATION, REGRESSION
from numerics.online.learner.intercept import Intercept
from numerics.online.learner.step import Trace
from numerics.sides.penalty import corners_of
from theory import Potential

UNLIKELY, BEYOND_CHANCE = 3.3, 5.5
"""Shuffled labels have a trend of so many standard errors with probabilities of 10⁻³ and 4·10⁻⁸."""

MOST_DRIFT = {REGRESSION: 0.1, CLASSIFICATION: 0.3}
"""In units of Σ|F|/Σ|K|, the distance over which F changes by its own size. Up to here, a sorted
stream has about the test loss of a shuffled one. Sorted classes drift by about 0.05 with centred
columns, and by about 5 with an intercept."""

USUAL_DRIFT, LEAST_DRIFT = {REGRESSION: 0.1, CLASSIFICATION: 0.45}, 0.01
"""In deviations of the scores. Learning alone may move them by the first, which is allowed in so
far as the labels are not sorted. The second does no harm even where F is tiny, as in an exact fit.
"""

ONE, INDEX, LABEL, SCORE, FORCE, CURVATURE = range(6)
"""What is noted of each example. The last two are |F| and |K|."""


class Order(NamedTuple):
    """Sums over the examples as they arrived."""

    products: Floats = np.zeros((4, 6))
    """The sums of each of the first four entries above times each of the six."""
    inputs: Floats | float = 0.0
    origin: float = 0.0
    """The first label. Labels and scores count from it, so that an offset costs no digits."""

    def extended(self, inputs: Floats, labels: Floats, scores: Floats, trace: Trace) -> "Order":
        """The sums with these examples added."""
        seen = self.products.item(ONE, ONE)
        origin = self.origin if seen else labels.item(0)
        entries = np.empty((6, labels.size))
        entries[ONE] = 1.0
        entries[INDEX] = np.arange(seen, seen + labels.size)
        np.subtract(labels, origin, out=entries[LABEL])
        np.subtract(scores, origin, out=entries[SCORE])
        np.abs(trace.modulation, out=entries[FORCE])
        np.abs(trace.curvature, out=entries[CURVATURE])
        products = self.products + entries[:FORCE].dot(entries.T)
        return Order(products, self.inputs + entries[ONE].dot(inputs), origin)

    def is_harmful(self, weights: Floats, intercept: Intercept, task: str, most: float) -> bool:
        """Whether this fit has carried the scores too far from where they were on arrival."""
        sums, count = self.products[ONE], self.products[ONE, ONE]
        now = intercept.fields(self.inputs / count, weights) - self.origin
        drift = abs(now - sums[SCORE] / count)
        deviation = math.sqrt(abs(self._scatter(SCORE, SCORE))) / count
        usual = max(USUAL_DRIFT[task] * (1 - self._correlation()), LEAST_DRIFT) * deviation
        return bool(drift * sums[CURVATURE] > most * sums[FORCE] and drift > usual)

    def _correlation(self) -> float:
        """The size of the labels' correlation with their positions."""
        scale = self._scatter(INDEX, INDEX) * self._scatter(LABEL, LABEL)
        return abs(self._scatter(INDEX, LABEL)) / math.sqrt(scale) if scale > 0 else 0.0

    def _scatter(self, first: int, second: int) -> float:
        """The covariance of two entries, times the square of the count."""
        item = self.products.item
        return item(ONE, ONE) * item(first, second) - item(ONE, first) * item(ONE, second)

    def trend(self) -> float:
        """The labels' correlation with their positions, in standard errors."""
        item = self.products.item
        count, total, squares = item(ONE, ONE), item(ONE, LABEL), item(LABEL, LABEL)
        z2 = (count - 1) * self._correlation() ** 2
        if z2 and squares == -2 * self.origin * total:  # The labels are ±1.
            # A rare class can lie no further out than the end, so z is far from normal. This is
            # Chernoff's bound for the mean u of its positions, which are uniform in (−1, 1).
            others = total**2 / squares
            u2 = z2 / (3 * min(others, count - others))
            z2 *= (1 - 2 * math.log1p(-u2) / u2) / 3
        return math.sqrt(z2)

    def has_trend(self, added: int) -> bool:
        """Whether that is too much for chance, after a call that `added` so many rows.

        A stream is tested at each call, so a call gets only its share of the probability.
        """
        share = added / self.products.item(ONE, ONE)
        return self.trend() > min(math.sqrt(UNLIKELY**2 - 2 * math.log(share)), BEYOND_CHANCE)


def allowed_drift(V: Potential, task: str, covariance: str) -> float:
    """How far a fit may drift.

    A full covariance keeps V's whole second order. That is exact for a parabola, and holds twice
    as far as usual for any V without kinks.
    """
    shapes = V.for_labels()
    if covariance != "full" or any(map(corners_of, shapes)):
        return MOST_DRIFT[task]
    return math.inf if all(each.is_quadratic for each in shapes) else 2 * MOST_DRIFT[task]
