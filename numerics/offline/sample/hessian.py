"""Newton steps for an energy that is a sum over rows, with few factorisations of its Hessian."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.linalg import qr
from scipy.linalg.blas import dtrsv
from scipy.linalg.lapack import dpotrf

from numerics.core.checks import Floats
from numerics.model.leverage import gram
from numerics.offline.sample.rows import Rows, times

Inverse = Callable[[Floats], Floats]

SIZE_PER_STEP = 40
"""Conjugate gradients must gain a digit within one step for each so many rows of the Hessian."""
FEWEST_STEPS = 4
"""They are allowed at least so many."""
SMALL = 3e6
"""A Hessian that takes fewer products to form is simply factorised."""
WORN = 0.4
"""A preconditioner that needs more than this share of those steps is not used again."""
ROUGHEST, FINEST = 0.25, 1e-4
"""The share of the gradient that conjugate gradients leave, in the preconditioner's norm."""
SINGULAR = 1e-14
"""A column that differs from the span of the others by less than this share lies in it."""


class Hessian:
    """``matrix.T @ diag(curvatures) @ matrix + diag(ridge)``, for curvatures that change.

    Conjugate gradients work in single precision, which halves their cost. That leaves an error in
    a step, which the next step corrects, and none in the minimum.

    Attributes:
        last: The inverse from the latest factorisation, or before the first, of the diagonal.
        roughest: The largest share of the gradient that a step may leave.
        is_exact: Whether every step comes from a factorisation.
        is_collinear: Whether forming the matrix would round some direction away.
    """

    def __init__(self, rows: Rows, ridge: Floats, roughest: float = ROUGHEST) -> None:
        self.matrix, self.squares, self.ridge = rows.matrix, rows.lengths**2, ridge
        self.roughest = roughest
        self.last: Inverse | None = None
        self.factorised_at = np.empty(0)  # the curvatures for which `last` is exact
        self.is_diagonal, self.is_worn, self.is_collinear = True, False, False
        self.is_exact = rows.matrix.size * len(ridge) < SMALL
        self.single = self.matrix if self.is_exact else rows.single

    def solve(self, curvatures: Floats, gradient: Floats, residual: float) -> Floats | None:
        """H⁻¹·gradient, but for a `residual` share of it, or None if H is not positive definite.

        A preconditioner serves for as long as that is cheaper than a better one.
        """
        if self.last and not self.is_collinear and np.array_equal(curvatures, self.factorised_at):
            return self.last(gradient)
        given, self.factorised_at = curvatures, np.empty(0)
        curved = slice(None) if curvatures.all() else np.flatnonzero(curvatures)
        curvatures = curvatures[curved]
        if not (self.is_exact or self.is_collinear) and curvatures.size and curvatures.min() > 0:
            rows: Floats = self.single[curved]
            iterated = partial(self._iterate, rows, curvatures, gradient, residual)
            if self.is_diagonal:
                diagonal = given.mean() * self.squares + self.ridge
                self.last = partial(np.multiply, 1 / np.where(diagonal, diagonal, 1.0))
            is_cheap = len(rows) < FEWEST_STEPS * SIZE_PER_STEP and len(rows) < len(given)
            if not (self.is_worn or is_cheap) and (found := iterated()) is not None:
                return found
            self.last, self.is_diagonal = self._preconditioner(rows, curvatures), False
            if (found := iterated()) is not None:
                return found
            self.single = self.matrix
        rows = self.matrix[curved].astype(float, copy=False)
        self.last, self.factorised_at = self._factorised(rows, curvatures), given
        self.is_diagonal = self.is_worn = False
        if self.last is None and given.min() > 0 and not self.is_collinear:
            self.is_collinear = True  # Only rounding can have made this H singular.
            self.last = self._factorised(rows, curvatures)
        return self.last(gradient) if self.last else None

    def is_positive(self, curvatures: Floats) -> bool:
        """Whether H is positive definite."""
        return self._factorised(self.matrix, curvatures) is not None

    def _factorised(self, rows: Floats, curvatures: Floats) -> Inverse | None:
        if not self.is_collinear or np.any(curvatures < 0):
            return inverse_of(gram(rows, curvatures), self.ridge)
        root = gram_root(rows * np.sqrt(curvatures)[:, None], self.ridge)
        is_regular = np.all(np.abs(root.diagonal()) > SINGULAR * np.linalg.norm(root, axis=0))
        return _solver(root.T) if is_regular else None

    def _preconditioner(self, rows: Floats, curvatures: Floats) -> Inverse | None:
        """An approximate inverse, if there is one that costs less than the exact one."""
        if len(rows) < len(self.ridge) and self.ridge.any():
            return _dual_inverse(rows * np.sqrt(curvatures)[:, None], self.ridge.max())
        return inverse_of(gram(rows, curvatures), self.ridge) if rows.dtype == np.float32 else None

    def _iterate(
        self, rows: Floats, curvatures: Floats, gradient: Floats, share: float
    ) -> Floats | None:
        """Conjugate gradients. SciPy's stop on a norm that depends on the units of the columns."""
        if self.last is None:
            return None
        found, residual, direction = np.zeros_like(gradient), gradient, self.last(gradient)
        first = square = residual @ direction
        steps = max(min(rows.shape) // SIZE_PER_STEP, FEWEST_STEPS)
        aim, count = min(max(share, FINEST), self.roughest) ** 2 * first, 0
        while count < steps and not abs(square) < aim:
            image = times(rows.T, curvatures * times(rows, direction)) + self.ridge * direction
            if not (square > 0 and 0 < (bend := direction @ image) < np.inf):
                return None
            found, residual = found + square / bend * direction, residual - square / bend * image
            before, square = square, residual @ (scaled := self.last(residual))
            direction, count = scaled + square / before * direction, count + 1
        gain = abs(square) / first
        self.is_worn = share < 1 and gain > 0.01 ** (count / max(WORN * steps, FEWEST_STEPS))
        return found if gain < self.roughest**2 else None


def gram_root(rows: Floats, ridge: Floats) -> Floats:
    """The triangle R with RᵀR = rowsᵀ·rows + diag(ridge), from a QR decomposition.

    It costs more than Cholesky's, but tells apart columns that agree to more than eight digits.
    """
    (root,) = qr(np.vstack([rows, np.diag(np.sqrt(ridge))]), mode="r", check_finite=False)
    return root[: len(ridge)]


def inverse_of(matrix: Floats, ridge: Floats | float) -> Inverse | None:
    """The inverse of matrix + diag(ridge), or None if that is not positive definite.

    It reads only the upper triangle, and may overwrite it.
    """
    matrix = matrix.astype(float, copy=False)
    matrix.flat[:: len(matrix) + 1] += ridge
    factor, has_failed = dpotrf(matrix.T, lower=1, clean=0, overwrite_a=1)
    return None if has_failed else _solver(factor)


def _solver(factor: Floats) -> Inverse:
    """The inverse of ``factor @ factor.T``, for a lower triangle."""
    return lambda vector: dtrsv(factor, dtrsv(factor, vector, lower=1), lower=1, trans=1)


def _dual_inverse(rows: Floats, ridge: float) -> Inverse | None:
    """The inverse of ``rows.T @ rows + ridge``, from the smaller ``rows @ rows.T`` (Woodbury)."""
    inner = inverse_of(rows @ rows.T, ridge)
    return inner and (lambda vector: (vector - inner(rows @ vector) @ rows) / ridge)
