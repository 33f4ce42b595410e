"""The errors of the best prediction of a label, given a normal posterior of the teacher's score."""

import math

import numpy as np
from scipy.optimize import brentq

from numerics.core.checks import Floats
from numerics.model.any_teacher import AnyTeacher
from numerics.model.channel import Errors
from numerics.model.labels import Labels, SignLabels
from numerics.model.outputs import LinearOutputs

LEAST_SHARE = 1e-24
"""This share of the score's variance stands for none."""
TIE = 1e-10
"""Within this distance of ½, rounding may decide which label is likelier."""


def has_best_prediction(teacher: AnyTeacher) -> bool:
    """Whether its errors are those of a predicted label. Otherwise there is only the score's."""
    return isinstance(teacher.channel, Labels | LinearOutputs)


def bayes_errors(teacher: AnyTeacher, q: Floats, gap: Floats) -> Errors:
    """The errors where the posterior mean has the variance q, and the posterior itself `gap`."""
    channel, known, unknown = teacher.channel, q / (q + gap), gap / (q + gap)
    if isinstance(channel, LinearOutputs):
        slope = channel.slope
        return channel.errors(-slope * unknown, slope**2 * known * unknown, channel.offset)
    if isinstance(channel, SignLabels):
        return channel.errors(known, known * unknown)
    if isinstance(channel, Labels):
        shares = np.maximum([known, unknown], LEAST_SHARE).T.tolist()
        return Errors(*np.transpose([_of_likelier_label(channel, *pair) for pair in shares]))
    return Errors(gap, np.full_like(gap, math.nan))


def _of_likelier_label(channel: Labels, known: float, unknown: float) -> Floats:
    """The prediction is a sum of steps in the posterior mean t, and an error is linear in it."""
    likelihood, probes = channel.likelihood(np.ones(1)), channel.usual_rule.fields

    def lead(t: Floats | float) -> Floats:
        points = np.reshape(t, (1, -1))
        return likelihood.smoothed(np.zeros(1, int), points, math.sqrt(unknown))[0][0] - 0.5

    def of_step(slope: float, intercept: float) -> Floats:
        along = np.array(slope * known)
        return np.array(channel.errors(along, along * unknown, intercept))

    leads = lead(probes)
    is_clear = np.abs(leads) >= min(TIE, np.abs(leads).max())
    probes, is_plus = probes[is_clear], (leads[is_clear] > 0).astype(int)
    total = of_step(0.0, 1.0 if is_plus[0] else -1.0)
    for i in np.flatnonzero(np.diff(is_plus)):
        threshold = brentq(lambda t: lead(t)[0], probes[i], probes[i + 1])
        total += (is_plus[i + 1] - is_plus[i]) * (of_step(1.0, -threshold) - of_step(0.0, -1.0))
    return total
