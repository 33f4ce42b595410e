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
BLOCK_ENTRIES, LEAST_BLOCK = 2**16, 512
"""The entries in a block of rows, and the rows that BLAS needs for its full speed."""


class LeftOutStep(NamedTuple):
    """For each row, its λ under the fit of the other rows, and x and K of CO eq. 16 there."""

    t: Floats
    x: Floats
    K: Floats


def step(stabilities: Floats, forces: Floats, curvatures: Floats, leverages: Floats) -> LeftOutStep:
    """Leave each row out. The first three arguments are its fitted λ, and −V′ and V″ there."""
    leverages = leverages / np.maximum(curvatures * leverages / (1 - LEAST_FREEDOM), 1)
    formulas = by_keyword(one_fit.left_out)
    return LeftOutStep(
        *formulas(lam=stabilities, force=forces, curvature=curvatures, leverage=leverages)
    )


def _is_resolved(condition: float, dtype: np.dtype) -> bool:
    return bool(0 < condition < np.finfo(dtype).eps ** (KEPT_DIGITS - 1))


def _blocks(rows: Floats) -> list[slice]:
    """Stretches of rows that fit the processor's cache. A copy of all would cost as much again."""
    size = max(BLOCK_ENTRIES // rows.shape[1], LEAST_BLOCK)
    return [slice(start, start + size) for start in range(0, len(rows), size)]


def gram(rows: Floats, curvatures: Floats) -> Floats:
    """The upper triangle of rowsᵀ·diag(curvatures)·rows, in the precision of the rows."""
    if curvatures.min(initial=0) < 0:
        return (rows.T * curvatures) @ rows
    roots = np.sqrt(curvatures).astype(rows.dtype)[:, None]
    # Curvatures near the end of the precision's range would only slow the products down.
    roots[roots < np.finfo(rows.dtype).tiny ** 0.25 * roots.max(initial=0)] = 0.0
    total, add = np.zeros((rows.shape[1],) * 2, rows.dtype), get_blas_funcs("syrk", [rows])
    for block in _blocks(rows):
        add(1.0, (rows[block] * roots[block]).T, 1.0, total.T, lower=1, overwrite_c=1)
    return total


def inverse_root(
    rows: Floats, curvatures: Floats, ridges: Floats, known: Floats | None = None
) -> Floats:
    """The upper triangle W with WWᵀ = H⁻¹. Their `gram` may be `known`.

    Rows in single precision halve the work.
    """
    hessian = gram(rows, curvatures) if known is None else known.copy()
    hessian.flat[:: len(ridges) + 1] += ridges
    cholesky, invert = get_lapack_funcs(("potrf", "trtri"), [hessian])
    factor, has_failed = cholesky(hessian.T, lower=1)
    if not has_failed:
        root = invert(factor, lower=1, overwrite_c=1)[0].T
        if _is_resolved(np.max(np.einsum("ij,ij->i", root, root) * hessian.diagonal()), rows.dtype):
            return root
    if rows.dtype != float:
        return inverse_root(rows.astype(float), curvatures, ridges)
    # QR tells nearly equal columns apart, and a trace of a ridge holds those that are equal.
    trace = LEAST_FREEDOM * np.sqrt(np.where(hessian.diagonal(), hessian.diagonal(), 1.0))
    weighted = rows * np.sqrt(curvatures)[:, None]
    (factor,) = qr(np.vstack([weighted, np.diag(np.sqrt(ridges) + trace)]), mode="r")
    return invert(factor[: len(ridges)])[0]


def leverages(rows: Floats, root: Floats) -> Floats:
    """The leverage of each row, from the `inverse_root` of H."""
    multiply = get_blas_funcs("trmm", [root])
    whitened = (multiply(1.0, root.T, rows[block].T, lower=1) for block in _blocks(rows))
    return np.concatenate([np.einsum("ij,ij->j", each, each) for each in whitened], dtype=float)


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
