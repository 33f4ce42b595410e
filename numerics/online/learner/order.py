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

BEYOND_CHANCE = 5.5
"""Shuffled labels have a trend of so many standard errors with a probability of about 4·10⁻⁸."""

MOST_DRIFT = 0.6
"""In units of Σ|F|/Σ|K|, the distance over which F changes by its own size. With centred columns
and no intercept, sorted classes drift by under 0.1. With an intercept they drift by about 5."""

LEAST_DRIFT = {REGRESSION: 0.15, CLASSIFICATION: 0.4}
"""In deviations of the scores. A smaller drift does no harm, even where F is tiny, as in a fit
that is nearly exact."""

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

    def is_harmful(self, weights: Floats, intercept: Intercept, task: str) -> bool:
        """Whether the labels rose or fell beyond chance, and this fit has drifted with them."""
        products = self.products.tolist()
        sums, count = products[ONE], products[ONE][ONE]

        def scatter(first: int, second: int) -> float:
            return count * products[first][second] - sums[first] * sums[second]

        by_chance = BEYOND_CHANCE**2 * scatter(INDEX, INDEX) * scatter(LABEL, LABEL)
        if not (count - 1) * scatter(INDEX, LABEL) ** 2 > by_chance > 0:
            return False
        now = intercept.fields(np.divide(self.inputs, count), weights) - self.origin
        drift, deviation = abs(now - sums[SCORE] / count), math.sqrt(abs(scatter(SCORE, SCORE)))
        is_far = drift * sums[CURVATURE] > MOST_DRIFT * sums[FORCE]
        return bool(is_far and drift > LEAST_DRIFT[task] * deviation / count)
