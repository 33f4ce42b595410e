"""The score that each row would have had without its own label, from one Newton step.

The objective's Hessian is H = rowsᵀ·diag(curvatures)·rows + diag(ridges), and the leverage of a
row a is aH⁻¹a. The step is exact for least squares.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import get_blas_funcs, get_lapack_funcs, qr, svd

from numerics.codegen.equations import by_keyword
from numerics.core.checks import Floats
from theory import one_fit

LEAST_FREEDOM = 1e-12
"""A row's curvature times its leverage stays this far below 1, which rounding could pass."""
KEPT_DIGITS = 0.6
"""A Gram matrix is used if its inverse keeps this share of the digits of its precision."""


class Step(NamedTuple):
    """For each row, its λ under the fit of the other rows, and x and K of CO eq. 16 there."""

    t: Floats
    x: Floats
    K: Floats


def step(stabilities: Floats, forces: Floats, curvatures: Floats, leverages: Floats) -> Step:
    """Leave each row out. The first three arguments are its fitted λ, and −V′ and V″ there."""
    leverages = leverages / np.maximum(curvatures * leverages / (1 - LEAST_FREEDOM), 1)
    formulas = by_keyword(one_fit.left_out)
    return Step(*formulas(lam=stabilities, force=forces, curvature=curvatures, leverage=leverages))


def _is_resolved(condition: float, dtype: np.dtype) -> bool:
    return bool(0 < condition < np.finfo(dtype).eps ** (KEPT_DIGITS - 1))


def inverse_root(rows: Floats, curvatures: Floats, ridges: Floats) -> Floats:
    """The upper triangle W with WWᵀ = H⁻¹. Rows in single precision halve the work."""
    # Curvatures near the end of the precision's range would only slow the products down.
    is_felt = curvatures > np.sqrt(np.finfo(rows.dtype).tiny) * curvatures.max()
    weighted = rows * np.sqrt(curvatures * is_felt).astype(rows.dtype)[:, None]
    hessian = weighted.T @ weighted
    hessian.flat[:: len(ridges) + 1] += ridges
    cholesky, invert = get_lapack_funcs(("potrf", "trtri"), [hessian])
    factor, has_failed = cholesky(hessian.T)
    if not has_failed:
        root = invert(factor)[0]
        if _is_resolved(np.max(np.einsum("ij,ij->i", root, root) * hessian.diagonal()), rows.dtype):
            return root
    if rows.dtype != float:
        return inverse_root(rows.astype(float), curvatures, ridges)
    # QR tells nearly equal columns apart, and a trace of a ridge holds those that are equal.
    trace = LEAST_FREEDOM * np.sqrt(np.where(hessian.diagonal(), hessian.diagonal(), 1.0))
    (factor,) = qr(np.vstack([weighted, np.diag(np.sqrt(ridges) + trace)]), mode="r")
    return invert(factor[: len(ridges)])[0]


def leverages(rows: Floats, root: Floats) -> Floats:
    """The leverage of each row, from the `inverse_root` of H."""
    whitened = get_blas_funcs("trmm", [root])(1.0, root, rows.T, trans_a=1)
    return np.einsum("ij,ij->j", whitened, whitened).astype(float)


class Axes(NamedTuple):
    """Inputs are ``scores @ directions``. The directions are orthonormal rows."""

    scores: Floats
    directions: Floats

    @classmethod
    def of(cls, inputs: Floats) -> "Axes":
        """The principal axes along which the inputs vary by more than rounding."""
        if len(inputs) > inputs.shape[1]:  # The Gram matrix then takes a third of the time.
            squares, vectors = np.linalg.eigh(inputs.T @ inputs)
            if squares[0] > 0 and _is_resolved(squares[-1] / squares[0], inputs.dtype):
                directions = vectors.T[::-1].copy()
                return cls(inputs @ directions.T, directions)
        left, values, right = svd(inputs, full_matrices=False)
        kept = values > values[0] * max(inputs.shape) * np.finfo(float).eps
        return cls(left[:, kept] * values[kept], right[kept])


class RidgePath:
    """Least squares on the principal axes, where each ridge costs two passes over the `scores`.

    With an `intercept`, the scores must be centred.
    """

    def __init__(self, scores: Floats, targets: Floats, *, intercept: bool = True) -> None:
        self.scores, self.targets, self.entries = scores, targets, scores**2
        self.level = targets.mean() if intercept else 0.0
        self.least_leverage = 1 / len(targets) if intercept else 0.0
        self.squares, self.products = self.entries.sum(axis=0), (targets - self.level) @ scores

    def __call__(self, ridge: float) -> tuple[Floats, Floats, Floats]:
        """The weights on the axes, and each row's fitted and left-out score, for V = λ²/2."""
        variances = 1 / (self.squares + ridge)
        weights, own = variances * self.products, self.least_leverage + self.entries @ variances
        fitted = self.level + self.scores @ weights
        return weights, fitted, step(fitted, self.targets - fitted, np.ones(1), own).t
