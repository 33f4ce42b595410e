"""The linear model of a data set that predicts left-out rows best."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import svd
from scipy.linalg.lapack import dgejsv
from scipy.optimize import lsq_linear
from scipy.special import expit

from numerics.codegen.equations import by_keyword
from numerics.core.checks import Floats
from numerics.model.leverage import Axes, RidgePath, gram, inverse_root, leverages, step
from theory.macroscopic.finite_size import RidgeForm, ridge_regression, ridge_scale

RIDGE_STEP = 10**0.5
"""The ratio of neighbouring ridges."""
NEWTON_TOLERANCE = 1e-4
"""The fall in the loss per row, as a share of that loss, below which a fit is complete."""
MOST_STEPS = 100
WEAKEST = 1e-6
"""The weakest ridge, over the sum of squares on the shortest axis. It also holds the intercept."""
CLEARLY_WORSE = 1.05
"""Weaker ridges are not tried once the logistic loss is this many times the least so far."""
RESOLVED = 1e-9
"""The usual SVD has six digits or more of a singular value above this share of the largest."""
RIDGES = 60
SPECTRUM_STEPS = 200
INERTIA = 0.02
"""The misfit of the error that counts as much as doubling a part of the model."""
LEAST_FACTOR = 1e-3


def rescaled(axes: Axes, scales: Floats) -> Axes:
    """The principal axes of the same inputs once each column is multiplied by its scale.

    They are as many, however short some become. The usual SVD would round the shortest away,
    and Jacobi's method, which is slower, keeps their digits.
    """
    lengths = np.linalg.norm(axes.scores, axis=0)
    small = (lengths[:, None] * axes.directions * scales).T
    right, values, left = svd(small, full_matrices=False)
    if values[-1] < RESOLVED * values[0]:
        values, right, left, (top, bottom, *_), *_ = dgejsv(small, joba=2)
        values, left = values * top / bottom, left.T
    return Axes(axes.scores @ (left.T / lengths[:, None] * values), right.T)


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
    axes, fits = rescaled(standard, scales), []
    scales[scales == 0] = 1.0
    for scores, directions in (axes, (standard.scores, standard.directions / scales)):
        path = (_least_squares if is_regression else _logistic)(scores, labels)
        fit = min(path, key=lambda fit: fit.loss)
        doubt = fit.doubt[:, None] * directions
        fits.append(fit._replace(weights=fit.weights @ directions, doubt=doubt))
    return axes, min(fits, key=lambda fit: fit.loss)


def _ridges(squares: Floats) -> Floats:
    """From a ridge that holds every axis, to one that holds none. `squares` are theirs."""
    high, low = RIDGE_STEP**4 * squares[0], WEAKEST * squares[-1]
    return high / RIDGE_STEP ** np.arange(math.log(high / low, RIDGE_STEP))


def _least_squares(scores: Floats, labels: Floats) -> Iterator[LinearFit]:
    path = RidgePath(scores, labels)
    for ridge in _ridges(path.squares):
        weights, fitted, left_out = path(ridge)
        loss = float(np.mean((labels - left_out) ** 2))
        yield LinearFit(loss, fitted, left_out, weights, (path.squares + ridge) ** -0.5)


def _logistic_loss(stabilities: Floats) -> float:
    return float(np.sum(np.log1p(np.exp(-np.abs(stabilities))) - np.minimum(stabilities, 0)))


def _logistic(scores: Floats, labels: Floats) -> Iterator[LinearFit]:
    """Newton's method down the ridges. One more step of it leaves each row out."""
    squares = np.append(np.einsum("ij,ij->j", scores, scores), len(labels))
    # Columns of unit length are within the range of single precision.
    rows = np.column_stack([scores, np.ones(len(labels))]) / np.sqrt(squares) * labels[:, None]
    rows = rows.astype(np.float32)
    weights, stabilities, least = np.zeros(rows.shape[1]), np.zeros(len(rows)), math.inf

    def energy(weights: Floats, stabilities: Floats) -> float:
        return _logistic_loss(stabilities) + ridges @ weights**2 / 2

    def derivatives(stabilities: Floats) -> tuple[Floats, Floats, Floats]:
        forces = expit(-stabilities)
        return forces, (curvatures := forces * (1 - forces)), gram(rows, curvatures)

    forces, curvatures, hessian = derivatives(stabilities)
    for ridge in _ridges(squares[:-1]):
        ridges = np.append(np.full(scores.shape[1], ridge), WEAKEST) / squares
        for _ in range(MOST_STEPS):
            root = inverse_root(rows, curvatures, ridges, hessian)
            pull = (forces.astype(np.float32) @ rows - ridges * weights) @ root
            if pull @ pull < NEWTON_TOLERANCE * (before := energy(weights, stabilities)):
                break
            move = root @ pull
            shift = rows @ move.astype(np.float32)
            while energy(weights + move, stabilities + shift) > before:
                move, shift = move / 2, shift / 2
            weights, stabilities = weights + move, stabilities + shift
            forces, curvatures, hessian = derivatives(stabilities)
        left_out, x, _ = step(stabilities, forces, curvatures, leverages(rows, root))
        loss = _logistic_loss(left_out) / len(rows)
        # The shift of the intercept would mark each row with its own label, so it is taken back.
        left_out += forces * (1 + x * curvatures) / (curvatures.sum() + WEAKEST)
        on_axes = (weights / np.sqrt(squares))[:-1]
        yield LinearFit(loss, labels * stabilities, labels * left_out, on_axes)
        if loss > CLEARLY_WORSE * (least := min(least, loss)):
            return


def calibrated(
    scores: Floats, labels: Floats, weights: Floats, noise: float, columns: int
) -> tuple[Floats, Floats, float]:
    """The spectrum, w*/√N, and a factor for `noise`, that give the left-out error at each ridge.

    With few rows per column the sample covariance misleads. Ridge regression shrinks each mode by a
    factor B, and the sample shows both ΣB and the error at each ridge. The model is fitted to them.
    `scores` and `weights` are on the principal axes. If the rows are too few to span the
    `columns` that vary, the modes that they miss come last.
    """
    (rows, rank), sample, labels = scores.shape, scores.var(axis=0), labels - labels.mean()
    missed = columns - rank if rank == rows - 1 else 0
    ridges = np.geomspace(10 * sample[0], sample[-1] / 30, RIDGES)[:, None]
    used = (1 / (sample + ridges)) @ sample
    # The mean takes one row. α, the ridge and [B] are all taken times N.
    alpha = rows - 1
    (kappa,) = by_keyword(ridge_scale)(ridge=ridges * alpha, alpha=alpha, used=used[:, None])

    def form(spectrum: Floats) -> RidgeForm:
        return RidgeForm(*by_keyword(ridge_regression)(s=spectrum, kappa=kappa, alpha=alpha))

    spectrum = np.pad(sample, (0, missed), "edge")
    for _ in range(SPECTRUM_STEPS):  # Each mode follows the misfit of ΣB at the κ near to it.
        shrinkage = form(spectrum).shrinkage
        nearness = shrinkage * (1 - shrinkage) / used[:, None]
        spectrum *= (used / shrinkage.sum(axis=1)) @ nearness / nearness.sum(axis=0)
    spectrum *= sample.sum() / spectrum.sum()
    _, bias, variance = form(spectrum)

    path = RidgePath(scores, labels)
    errors = np.array([np.mean((labels - path(rows * ridge)[2]) ** 2) for ridge in ridges[:, 0]])
    wanted = errors * (1 - variance.sum(axis=1))
    # The weights within each factor e of the spectrum share a factor, and the noise has its own.
    weights = np.append(weights, np.resize([1, -1], missed) * np.sqrt(np.mean(weights**2)))
    bands = np.log(spectrum.max() / spectrum).astype(int)
    parts = (bias * weights**2) @ np.eye(bands.max() + 1)[bands]
    parts = np.column_stack([parts, np.full(RIDGES, noise)]) / wanted[:, None]
    matrix = np.vstack([parts, INERTIA * np.eye(parts.shape[1])])
    aims = np.append(np.ones(RIDGES), np.full(parts.shape[1], INERTIA))
    factors = lsq_linear(matrix, aims, (LEAST_FACTOR, np.inf), method="bvls").x
    return spectrum, weights * np.sqrt(factors[bands]), float(factors[-1])
