"""What all channels with real labels share: a normal field, and a likelihood for each label.

A loss of the field and the label is averaged over the labels, and for each label over the student's
field. The second average needs that label's likelihood, which is tabulated as a function of y.
"""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from numerics.core.checks import Floats
from numerics.model.branches import BROAD, PANEL, Angle, Branches, likelihood_cuts, normal_cuts
from numerics.model.channel import Channel, Errors
from numerics.model.field_function import FARTHEST, FINEST, beside
from numerics.model.smoothing import Features, Smoothable, Tabulated
from numerics.model.tables import tabulate_rows
from numerics.model.task import REGRESSION

EDGES = np.array([-FARTHEST, -12.0, -6.0, -2.0, 2.0, 6.0, 12.0, FARTHEST])
"""The fields at which the first panels of a likelihood's table end."""
GRID = np.union1d(np.linspace(-10, 10, 81), EDGES)
"""With a function's corners, these fields bracket those at which it reaches any value."""
BISECTIONS = 58
NEGLIGIBLE = 1e-14
"""The error of a likelihood's table, as a share of its greatest value."""
LEAST_JUMP = 1e-6
"""A likelihood jumps at a corner if it changes by this share of its greatest value."""
RAREST = 7.3
"""The deviations of the field and the noise within which the labels are first looked for."""


def solutions(
    equations: Callable[[Floats, Floats], Floats], labels: Floats, corners: Floats
) -> Floats:
    """The fields at which some of `equations(labels, fields)` changes its sign, for each label.

    The equations lie along a first axis. Each label has a line, in order and padded with NaN.
    """
    grid = np.union1d(GRID, beside(corners))
    is_above = equations(labels[:, None], grid) > 0
    rows, which, places = np.nonzero(np.diff(is_above).transpose(1, 0, 2))
    lows, highs, each = grid[places], grid[places + 1], np.arange(rows.size)
    for _ in range(BISECTIONS if rows.size else 0):
        middles = (lows + highs) / 2
        is_low = (equations(labels[rows], middles)[which, each] > 0) == is_above[
            which, rows, places
        ]
        lows, highs = np.where(is_low, middles, lows), np.where(is_low, highs, middles)
    columns = each - np.searchsorted(rows, rows)
    found = np.full((labels.size, columns.max(initial=0) + 1), np.nan)
    found[rows, columns] = highs
    return found


class _Rows(NamedTuple):
    """The likelihoods of some labels, and for each its first cuts and the moments of its y."""

    likelihood: Smoothable
    features: Features
    cuts: Floats
    means: Floats
    variances: Floats

    @classmethod
    def of(cls, likelihood: Smoothable, features: Features, labels: Floats) -> "_Rows":
        """Smoothed over the whole of a standard normal y, a likelihood gives those moments."""
        sums = likelihood.smoothed(np.arange(labels.size), np.zeros((labels.size, 1)), 1.0)
        means, squares = np.divide(sums[1:], sums[0], np.zeros_like(sums[1:]), where=sums[0] > 0)
        variances = np.maximum(squares + 1 - means**2, 0.0)
        return cls(likelihood, features, normal_cuts(sums[0, :, 0]), means, variances)


class RealLabels(Channel):
    """The label is a noiseless output plus a noise. That output is mean + slope·y + a remainder.

    Attributes:
        remainder: The mean square of the part of the output that no student can follow.
        noise_mean, noise_variance: Over all examples.
        corners: The fields between which the law of the label changes smoothly, and in one sense.
    """

    task = REGRESSION
    mean: float
    remainder: float = 0.0
    noise_mean: float
    noise_variance: float
    corners: Floats

    @abstractmethod
    def density(self, labels: Floats, fields: Floats) -> Floats:
        """The likelihood of each label at its field. Exact values of a noise are left out."""

    @abstractmethod
    def landmarks(self, labels: Floats, fields: Floats) -> Floats:
        """Functions, along a first axis, that change sign where a likelihood peaks or ends."""

    def errors(self, excess: Floats, D: Floats, intercept: Floats | float = 0.0) -> Errors:
        centred = (excess + (self.baseline - self.slope)) ** 2 + D + self.remainder
        noisy = centred + (self.mean - intercept + self.noise_mean) ** 2 + self.noise_variance
        return Errors(centred + (self.mean - intercept) ** 2, noisy)

    def likelihood(self, labels: Floats, fields: Floats | None = None) -> Smoothable:
        return self._rows(labels.tobytes()).likelihood

    @cached_property
    def _rows(self) -> Callable[[bytes], _Rows]:
        """The passes of a solver come back to the same labels."""

        def make(key: bytes) -> _Rows:
            labels = np.frombuffer(key)
            return _Rows.of(*self.likelihoods(labels), labels)

        return lru_cache(maxsize=32)(make)

    def likelihoods(self, labels: Floats) -> tuple[Smoothable, Features]:
        """The `density` of each label as a function of the field, and its features."""
        marks = solutions(self.landmarks, labels, self.corners)
        marks = np.hstack([marks, np.tile(self.corners, (labels.size, 1))])
        edges = np.hstack(
            [np.fmin(marks, FARTHEST).clip(-FARTHEST), np.tile(EDGES, (labels.size, 1))]
        )
        greatest = self.density(labels[:, None], edges + FINEST).max(axis=1)
        if self.is_discrete:  # SciPy's probabilities lose digits as the count grows.
            greatest *= 1 + np.abs(labels)
        table = tabulate_rows(
            lambda rows, fields: self.density(labels[rows], fields),
            np.sort(edges),
            what="The likelihood of a label",
            negligible=NEGLIGIBLE * greatest + np.finfo(float).tiny ** 0.5,
            finest=FINEST,
        )
        # The panels on either side of a mark show how quickly the likelihood changes there.
        keys = np.arange(labels.size)[:, None] + 1j * np.nan_to_num(marks).clip(-FARTHEST, FARTHEST)
        places, widths = np.searchsorted(table.keys, keys), np.diff(table.edges)
        widths = np.minimum(widths[places - 1], widths[places]) / PANEL
        if count := self.corners.size:  # No panel is narrow at a jump between flat stretches.
            steps = np.diff(self.density(labels[:, None], beside(self.corners)))[:, ::2]
            widths[:, -count:] *= np.abs(steps) < LEAST_JUMP * greatest[:, None]
        return Tabulated(table), Features(marks, widths)

    def given_labels(self, labels: Floats, angle: Angle) -> Branches:
        """A branch for each label, weighted by its probability or its density."""
        rows, (_, cosine, sine) = self._rows(labels.tobytes()), angle.for_tables()
        usual = rows.cuts
        if sine > BROAD * abs(cosine):  # Then each label's examples lie in one broad peak.
            usual = cosine * rows.means + np.sqrt(cosine**2 * rows.variances + sine**2) * usual
        cuts = likelihood_cuts(rows.features, angle, usual)
        found = Branches.of_likelihood(rows.likelihood, angle, cuts)
        return found._replace(labels=labels, size=labels.size)
