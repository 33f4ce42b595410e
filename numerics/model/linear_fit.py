"""The linear model of a data set that predicts left-out rows best."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular, svd
from scipy.linalg.lapack import dgejsv
from scipy.special import expit

from numerics.core.checks import Floats

RIDGE_STEP = 10**0.5
"""The ratio of neighbouring ridges."""
NEWTON_TOLERANCE = 1e-4
"""The fall in the loss per row, as a share of that loss, below which a fit is complete."""
LEAST_FREEDOM = 1e-6
"""A row's leverage stays this far below 1."""
CLEARLY_WORSE = 1.05
"""Weaker ridges are not tried once the logistic loss is this many times the least so far."""
RESOLVED = 1e-9
"""The usual SVD has six digits or more of a singular value above this share of the largest."""


class Axes(NamedTuple):
    """Centred inputs are ``scores @ directions``. The directions are orthonormal rows."""

    scores: Floats
    directions: Floats

    @classmethod
    def of(cls, centred: Floats) -> "Axes":
        """The principal axes along which the inputs vary by more than rounding."""
        left, values, right = svd(centred, full_matrices=False)
        kept = values > values[0] * max(centred.shape) * np.finfo(float).eps
        return cls(left[:, kept] * values[kept], right[kept])

    def rescaled(self, scales: Floats) -> "Axes":
        """The principal axes of these inputs once each column is multiplied by its scale.

        They are as many, however short some become. The usual SVD would round the shortest away,
        and Jacobi's method, which is slower, keeps their digits.
        """
        lengths = np.linalg.norm(self.scores, axis=0)
        small = (lengths[:, None] * self.directions * scales).T
        right, values, left = svd(small, full_matrices=False)
        if values[-1] < RESOLVED * values[0]:
            values, right, left, (top, bottom, *_), *_ = dgejsv(small, joba=2)
            values, left = values * top / bottom, left.T
        return Axes(self.scores / lengths @ left.T * values, right.T)


class LinearFit(NamedTuple):
    """A fit with an intercept, whose fields are ``centred @ weights`` + intercept.

    Attributes:
        loss: The mean loss of a row under the fit of all other rows.
        left_out: Its field under that fit, which for labels ±1 keeps the intercept of all rows.
        doubt: For least squares, the weights' posterior covariance per unit of noise is
            ``doubt.T @ doubt``.
    """

    loss: float
    fitted: Floats
    left_out: Floats
    weights: Floats
    doubt: Floats = np.ones(1)


def best_fit(centred: Floats, labels: Floats, *, is_regression: bool) -> tuple[Axes, LinearFit]:
    """The inputs' principal axes, and their best fit by least squares or logistic regression.

    That is the best over all ridges, on given and on standardised columns. The rank is that of the
    standardised columns, so that it does not depend on their units.
    """
    scales = centred.std(axis=0)
    standard = Axes.of(centred / np.where(scales, scales, 1.0))
    axes, fits = standard.rescaled(scales), []
    scales[scales == 0] = 1.0
    for scores, directions in (axes, (standard.scores, standard.directions / scales)):
        path = (_least_squares if is_regression else _logistic)(scores, labels)
        fit = min(path, key=lambda fit: fit.loss)
        doubt = fit.doubt[:, None] * directions
        fits.append(fit._replace(weights=fit.weights @ directions, doubt=doubt))
    return axes, min(fits, key=lambda fit: fit.loss)


def _ridges(squares: Floats, weakest: float) -> Floats:
    """From a ridge that holds every axis, to `weakest` times the least of their `squares`."""
    high, low = RIDGE_STEP**4 * squares[0], weakest * squares[-1]
    return high / RIDGE_STEP ** np.arange(math.log(high / low, RIDGE_STEP))


def _least_squares(scores: Floats, labels: Floats) -> Iterator[LinearFit]:
    entries = scores**2
    squares, products = entries.sum(axis=0), (labels - labels.mean()) @ scores
    for ridge in _ridges(squares, LEAST_FREEDOM):
        variances = 1 / (squares + ridge)
        fitted = labels.mean() + scores @ (variances * products)
        freedom = 1 - 1 / len(labels) - entries @ variances
        residuals = (labels - fitted) / np.maximum(freedom, LEAST_FREEDOM)
        loss = float(np.mean(residuals**2))
        yield LinearFit(loss, fitted, labels - residuals, variances * products, np.sqrt(variances))


def _logistic(scores: Floats, labels: Floats) -> Iterator[LinearFit]:
    """Newton's method down the ridges. One more step of it leaves each row out."""
    rows = np.column_stack([scores, np.ones(len(labels))]) * labels[:, None]
    weights, least = np.zeros(rows.shape[1]), math.inf

    def energy(weights: Floats, ridges: Floats) -> float:
        return np.logaddexp(0, -rows @ weights).sum() + ridges @ weights**2 / 2

    for ridge in _ridges(np.sum(scores**2, axis=0), LEAST_FREEDOM):
        ridges = np.append(np.full(scores.shape[1], ridge), LEAST_FREEDOM)
        while True:
            stabilities = rows @ weights
            forces = expit(-stabilities)
            curvatures = forces * (1 - forces)
            weighted = rows * np.sqrt(curvatures)[:, None]
            factor = cholesky(weighted.T @ weighted + np.diag(ridges), lower=True)
            pull = solve_triangular(factor, forces @ rows - ridges * weights, lower=True)
            if pull @ pull < NEWTON_TOLERANCE * (before := energy(weights, ridges)):
                break
            step = solve_triangular(factor.T, pull)
            while energy(weights + step, ridges) > before:
                step /= 2
            weights = weights + step
        responses = np.sum(solve_triangular(factor, rows.T, lower=True) ** 2, axis=0)
        freedom = np.maximum(1 - curvatures * responses, LEAST_FREEDOM)
        left_out = stabilities - forces * responses / freedom
        loss = float(np.logaddexp(0, -left_out).mean())
        # The shift of the intercept would mark each row with its own label, so it is taken back.
        left_out += forces / freedom / (curvatures.sum() + ridges[-1])
        yield LinearFit(loss, labels * stabilities, labels * left_out, weights[:-1])
        if loss > CLEARLY_WORSE * (least := min(least, loss)):
            return
