"""The example side of the Bayes student, whose loss is the teacher's own likelihood.

Given that student's field t, the teacher's is normal about t with the variance `gap` = T − q. The
label then has the probability Z, which is its likelihood smoothed over that. F is ∂ln Z/∂t.
"""

import math
from typing import NamedTuple

import numpy as np

from numerics.averages.integrals import average
from numerics.averages.means import Means
from numerics.core.checks import Floats
from numerics.model.any_teacher import AnyTeacher
from numerics.model.branches import Branches
from numerics.model.outputs import LinearOutputs
from numerics.model.smoothing import Smoothable
from theory.errors import ConvergenceError

TOLERANCE = 1e-7
"""For a pessimistic estimate of the error. The averages keep eight digits."""
LEAST_PROBABILITY = 1e-290
MOST_DEVIATIONS = 40.0
"""F·√gap is at most this, or Z would underflow."""
ROUNDING = 1e-14
"""The error of F·√gap and of ln Z."""


class BayesAverages(NamedTuple):
    """⟨F²⟩ and ⟨ln Z⟩. For labels that have a density, the second lacks a constant."""

    FF: float
    log_Z: float


class _BayesMeans(Means):
    """The means of gap·F² and of ln Z, for a y/√T that has the mean t/`unit` and this `width`."""

    rough = 0

    def __init__(self, branches: Branches, likelihood: Smoothable, unit: float, width: float):
        def function(rows: np.ndarray, t: Floats, _: Floats | None) -> Floats:
            value, first, _ = likelihood.smoothed(rows, t / unit, width)
            value = np.maximum(value, LEAST_PROBABILITY)
            return np.array(
                [0 * t, np.minimum((first / value) ** 2, MOST_DEVIATIONS**2), np.log(value)]
            )

        super().__init__(branches, function, tolerance=TOLERANCE)

    def floors(self, sizes: Floats) -> Floats:
        mass, square, log = sizes
        noise = ROUNDING / TOLERANCE * math.sqrt(mass * square)
        return np.array([mass, square + noise + ROUNDING**2 / TOLERANCE * mass, log + noise])


def bayes_averages(teacher: AnyTeacher, q: float, gap: float) -> BayesAverages:
    """The averages of the Bayes student. Both q and `gap` = T − q are given, and may be tiny."""
    channel, known, unknown = teacher.channel, q / (q + gap), gap / (q + gap)
    width = math.sqrt(unknown)
    if isinstance(channel, LinearOutputs) and channel.slope:  # Z depends on the residual alone.
        likelihood, slope = channel.likelihood(np.array([channel.offset])), channel.slope
        examples = channel.examples(-slope * unknown, slope**2 * known * unknown, 0.0, in_h=False)
        sums = average(
            examples, lambda found: _BayesMeans(found, likelihood, slope, width), TOLERANCE
        )
    else:

        def make(found: Branches) -> Means:
            return _BayesMeans(
                found, channel.likelihood(np.ravel(found.labels), found.fields), 1.0, width
            )

        sums = average(channel.examples(known, known * unknown, None, in_h=True), make, TOLERANCE)
    return BayesAverages(float(sums[1] / gap), float(sums[2]))


def bayes_force(
    teacher: AnyTeacher, t: Floats, gap: float, labels: Floats
) -> tuple[Floats, Floats]:
    """F and K = −∂F/∂t of the Bayes student, for examples with these fields and labels."""
    deviation = math.sqrt(teacher.modes.variance)
    distinct, rows = np.unique(labels, return_inverse=True)
    likelihood = teacher.channel.likelihood(distinct.astype(float))
    found = likelihood.smoothed(rows, t[:, None] / deviation, math.sqrt(gap) / deviation)
    value, first, second = (each[:, 0] for each in found)
    if not (value > LEAST_PROBABILITY).all():
        raise ConvergenceError(
            "Some label is impossible under the teacher's likelihood, given the student's field. "
            "The labels do not come from this teacher, or the student is surer than it should be."
        )
    return first / value / math.sqrt(gap), ((first / value) ** 2 - second / value) / gap
