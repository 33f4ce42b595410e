"""An intercept with a flat prior, beside any kind of covariance.

The field is h = w·(S − centre)/√N + c. The centre follows the inputs' mean, weighted by each
example's precision, and that keeps c uncorrelated with w. So the intercept needs one variance and
no column, and an offset of the inputs or of the labels changes nothing else.
"""

import math
from typing import NamedTuple

import numpy as np

from numerics.backends.kernel import Kernel, evaluate_many
from numerics.core.caching import cached_jit
from numerics.core.checks import Floats
from numerics.core.vectors import add_multiple, dot

WIDENINGS = 4.0 ** np.arange(40)
"""The factors by which `first_site` widens x, in search of the scale on which V acts."""


class Intercept(NamedTuple):
    """The Gaussian of c, in arrays that the kernels update. With no intercept, c stays 0."""

    centre: Floats
    """It is empty if there is no intercept."""
    mean: Floats
    variance: Floats
    """The mean of c and β times its variance, each in an array of one entry."""
    row: Floats
    """Working space for S − centre."""

    @classmethod
    def flat(cls, dim: int) -> "Intercept":
        """The prior."""
        return cls(np.zeros(dim), np.zeros(1), np.full(1, math.inf), np.zeros(dim))

    def centred(self, inputs: Floats) -> Floats:
        """S − centre for each row S."""
        return inputs - self.centre if self.centre.size else inputs

    def fields(self, inputs: Floats, weights: Floats) -> Floats:
        """The mean of h for each row."""
        return self.centred(inputs) @ weights / math.sqrt(weights.size) + self.mean[0]


NO_INTERCEPT = Intercept(np.empty(0), np.zeros(1), np.zeros(1), np.empty(0))


def most_typical(inputs: Floats, labels: Floats) -> int:
    """The example whose row and whose label are both among the nearest to their medians."""
    ranks = []
    for values in (inputs, labels[:, None]):
        distances = np.abs(values - np.sort(values, axis=0)[len(values) // 2]).sum(axis=1)
        ranks.append(np.searchsorted(np.sort(distances), distances))
    return int(np.max(ranks, axis=0).argmin())


def first_site(kernel: Kernel, least_x: float, label: float) -> tuple[float, float]:
    """The mean and the variance that one example gives its own t, which had a flat prior.

    The update itself has no limit as x → ∞ if V flattens out, as a classifier's loss does. So this
    is the Gaussian factor that the example contributes at t = 0, and at the first x from `least_x`
    on whose variance it halves. A quadratic V contributes the same factor at any x, exactly.
    """
    x = least_x * WIDENINGS
    _, slope, curvature, ratio = evaluate_many(kernel, np.zeros_like(x), x, np.array([label]))
    k = np.argmax(np.isfinite(slope) & (ratio <= 0.5))
    if 0 < ratio[k] <= 0.5:
        return -slope[k] / curvature[k], ratio[k] / curvature[k]
    return -x[k] * slope[k], x[k]  # The factor has no finite width: V has a kink, or is too flat.


@cached_jit(inline="always")
def centre_row(intercept: Intercept, row: Floats, out: Floats) -> None:
    """Write S − centre to `out`."""
    for i in range(row.size):
        out[i] = row[i] - intercept.centre[i]


@cached_jit(inline="always")
def update_intercept(
    intercept: Intercept, weights: Floats, force: float, share: float, kept: float
) -> None:
    """Apply σF to c, move the centre by `share` of `intercept.row`, and scale c's variance."""
    moved = share * dot(intercept.row, weights) / math.sqrt(weights.size)
    intercept.mean[0] += force * intercept.variance[0] + moved
    intercept.variance[0] *= kept
    add_multiple(intercept.centre, share, intercept.row)
