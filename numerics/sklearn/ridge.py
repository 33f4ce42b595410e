"""The ridge that suits a regression, from the marginal likelihood of its rows."""

import math

import numpy as np
from scipy.special import softmax

from numerics.core.checks import Floats

NOISE_TO_SIGNAL = np.logspace(-8, 3, 89)
"""The ratios of the noise's variance to the field's prior variance, equally likely at first."""

UNCORRELATED_LEAST = 0.02
"""The least ratio without a full covariance, where a wider prior wastes the first rows."""

MOST_ROWS = 2000
"""A table's ridge comes from no more rows. With more, the ridge matters less."""

ROUNDING = 1e-14
"""A smaller share of the targets' sum of squares is lost in the subtraction."""


def _likely_ridge(
    eigenvalues: Floats, shifts: Floats, total: float, count: int, kind: str
) -> float:
    """The ridge r whose degrees of freedom Σh/(h + r) are their posterior mean.

    Twice the cost of `count` independent rows is total + Σ(hw² − 2bw), over the `eigenvalues` h
    and `shifts` b. With the weights and the noise's variance integrated out, the likelihood of r
    is Π(1 + h/r)^(−1/2) · (total − Σb²/(h + r))^(−count/2). Its maximum would serve worse where
    there are about as many rows as weights, since it is flat there.
    """
    eigenvalues = eigenvalues.clip(0)
    if not (count > 0 and total > 0 and eigenvalues.any()):  # Every ridge leaves the weights at 0.
        return 1.0
    ridges = NOISE_TO_SIGNAL * eigenvalues.sum() / count
    if kind != "full":
        ridges = ridges[NOISE_TO_SIGNAL >= UNCORRELATED_LEAST]
    if count <= 1:  # Two points show no noise, so the line goes through both.
        return float(ridges[0])
    inverses = 1 / (eigenvalues + ridges[:, None])
    unexplained = np.maximum(1 - inverses @ shifts**2 / total, ROUNDING)
    costs = np.log1p(eigenvalues / ridges[:, None]).sum(axis=1) + count * np.log(unexplained)
    freedom = inverses @ eigenvalues
    return math.exp(np.interp(-softmax(-costs / 2) @ freedom, -freedom, np.log(ridges)))


def table_ridge(features: Floats, targets: Floats, intercept: bool, kind: str) -> float:
    """The ridge for least squares on these rows, per unit of V″."""
    step = math.ceil(len(targets) / MOST_ROWS)
    features, targets = features[::step], targets[::step]
    if intercept:
        features, targets = features - features.mean(axis=0), targets - targets.mean()
    if len(features) > features.shape[1]:
        eigenvalues, vectors = np.linalg.eigh(features.T @ features)
        shifts = targets @ features @ vectors
    else:
        eigenvalues, vectors = np.linalg.eigh(features @ features.T)
        shifts = targets @ vectors * np.sqrt(eigenvalues.clip(0))
    total = float(targets @ targets)
    return _likely_ridge(eigenvalues, shifts, total, len(targets) - intercept, kind)


def stream_ridge(
    precision: Floats, shift: Floats, total: float, count: int, intercept: bool
) -> float:
    """The ridge for rows that are gone, and whose cost is ½(total + wᵀHw) − bᵀw."""
    if intercept and precision[-1, -1] > 0:
        # The intercept, which is the last weight, takes its best value for any others.
        coupling = precision[-1] / precision[-1, -1]
        total -= shift[-1] ** 2 / precision[-1, -1]
        precision = precision - np.outer(coupling, precision[-1])
        shift = shift - coupling * shift[-1]
    slopes = slice(len(shift) - intercept)
    eigenvalues, vectors = np.linalg.eigh(precision[slopes, slopes])
    return _likely_ridge(eigenvalues, shift[slopes] @ vectors, total, count - intercept, "full")
