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

BEYOND_CHANCE = 5.5
"""Shuffled labels have a trend of so many standard errors with a probability of about 4·10⁻⁸."""

ONE_SIDED = 0.5
"""The share |ΣσF|/Σ|F| from which an intercept has trailed its labels. Shuffled rows give about
0.1 or less, and sorted ones 0.9 or more."""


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


class Trend(NamedTuple):
    """Sums over the examples k = 0, 1, ... that show whether they were sorted by their label.

    Labels are measured from the first one, as u, so that an offset costs no digits.
    """

    origin: float = 0.0
    examples: float = 0.0
    u: float = 0.0
    uu: float = 0.0
    ku: float = 0.0
    net_force: float = 0.0
    total_force: float = 0.0

    def extended(self, labels: Floats, forces: Floats) -> "Trend":
        """The sums with these labels and their σF added."""
        origin = self.origin if self.examples else float(labels[0])
        u, k = labels - origin, self.examples + np.arange(labels.size)
        added = np.array([labels.size, u.sum(), u @ u, k @ u, forces.sum(), np.abs(forces).sum()])
        return Trend._make([origin, *(added + self[1:]).tolist()])

    def is_beyond_chance(self) -> bool:
        """Whether the labels rose or fell more than shuffled ones would."""
        n = self.examples
        variance = (n * self.uu - self.u**2) * (n + 1) / 12  # Of Σku, over all orders.
        return (self.ku - self.u * (n - 1) / 2) ** 2 > BEYOND_CHANCE**2 * variance

    def is_one_sided(self) -> bool:
        """Whether the fit kept trailing the labels."""
        return abs(self.net_force) > ONE_SIDED * self.total_force


def most_typical(inputs: Floats, labels: Floats) -> int:
    """The example whose row and whose label are both among the nearest to their medians."""
    ranks = []
    for values in (inputs, labels[:, None]):
        distances = np.abs(values - np.sort(values, axis=0)[len(values) // 2]).sum(axis=1)
        ranks.append(np.searchsorted(np.sort(distances), distances))
    return int(np.max(ranks, axis=0).argmin())


def first_site(kernel: Kernel, least_x: float) -> tuple[float, float]:
    """The mean and the variance that one example gives its own t, which had a flat prior.

    The update itself has no limit as x → ∞ if V flattens out, as a classifier's loss does. So this
    is the Gaussian factor that the example contributes at t = 0, and at the first x from `least_x`
    on whose variance it halves. A quadratic V contributes the same factor at any x, exactly.
    """
    x = least_x * WIDENINGS
    _, slope, curvature, ratio = evaluate_many(kernel, np.zeros_like(x), x)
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
