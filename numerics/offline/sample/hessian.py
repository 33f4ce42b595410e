"""Newton steps for an energy that is a sum over rows, with few factorisations of its Hessian."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, qr
from scipy.linalg.blas import dtrsv

from numerics.core.checks import Floats

Inverse = Callable[[Floats], Floats]

SIZE_PER_STEP = 40
"""A factorisation costs about one step of conjugate gradients for each so many rows of it."""
FEWEST_STEPS = 4
"""A matrix that costs fewer steps than this is simply factorised."""
WORN = 0.25
"""A factorisation that needs more than this share of those steps is not used again."""
RESIDUAL = 0.1
"""The share of the gradient that conjugate gradients may leave, in the preconditioner's norm."""
SINGULAR = 1e-14
"""A column that differs from the span of the others by less than this share lies in it."""


class Hessian:
    """``matrix.T @ diag(curvatures) @ matrix + diag(ridge)``, for curvatures that change.

    Attributes:
        last: The inverse from the latest factorisation.
        is_collinear: Whether forming the matrix would round some direction away.
    """

    def __init__(self, matrix: Floats, ridge: Floats) -> None:
        self.matrix, self.ridge = matrix, ridge
        self.last: Inverse | None = None
        self.is_worn = False
        self.is_exact = matrix.shape[1] < FEWEST_STEPS * SIZE_PER_STEP
        self.is_collinear = False

    def solve(self, curvatures: Floats, gradient: Floats) -> Floats | None:
        """H⁻¹·gradient, roughly unless `is_exact`, or None if H is not positive definite.

        The last factorisation preconditions conjugate gradients for as long as that is cheaper
        than a new one.
        """
        if (curved := curvatures != 0).all():
            rows = self.matrix
        else:
            rows, curvatures = self.matrix[curved], curvatures[curved]
        size, width = rows.shape
        if not (self.is_exact or self.is_collinear) and size and curvatures.min() > 0:
            steps = max(min(size, width) // SIZE_PER_STEP, FEWEST_STEPS)
            iterated = partial(self._iterate, rows, curvatures, gradient, steps)
            if (found := iterated()) is not None:
                return found
            if size < width and self.ridge.any():
                self.last = _dual_inverse(rows * np.sqrt(curvatures)[:, None], self.ridge.max())
                self.is_worn = False
                if (found := iterated()) is not None:
                    return found
        self.last, self.is_worn = self._factorised(rows, curvatures), False
        if self.last is None and curved.all() and curvatures.min() > 0 and not self.is_collinear:
            self.is_collinear = True  # Only rounding can have made this H singular.
            self.last = self._factorised(rows, curvatures)
        return self.last(gradient) if self.last else None

    def is_positive(self, curvatures: Floats) -> bool:
        """Whether H is positive definite."""
        return self._factorised(self.matrix, curvatures) is not None

    def _factorised(self, rows: Floats, curvatures: Floats) -> Inverse | None:
        if not self.is_collinear or np.any(curvatures < 0):
            return _inverse(_gram(rows, curvatures), self.ridge)
        root = gram_root(rows * np.sqrt(curvatures)[:, None], self.ridge)
        is_regular = np.all(np.abs(root.diagonal()) > SINGULAR * np.linalg.norm(root, axis=0))
        return _solver(root.T) if is_regular else None

    def _iterate(
        self, rows: Floats, curvatures: Floats, gradient: Floats, steps: int
    ) -> Floats | None:
        """Conjugate gradients. SciPy's stop on a norm that depends on the units of the columns."""
        if self.last is None or self.is_worn:
            return None
        found, residual, direction = np.zeros_like(gradient), gradient, self.last(gradient)
        first = square = residual @ direction
        for count in range(steps):
            image = curvatures * (rows @ direction) @ rows + self.ridge * direction
            if not (square > 0 and (bend := direction @ image) > 0):
                break
            found, residual = found + square / bend * direction, residual - square / bend * image
            before, square = square, residual @ (scaled := self.last(residual))
            if abs(square) < RESIDUAL**2 * first:
                self.is_worn = count > max(WORN * steps, FEWEST_STEPS)
                return found
            direction = scaled + square / before * direction
        return None


def gram_root(rows: Floats, ridge: Floats) -> Floats:
    """The triangle R with RᵀR = rowsᵀ·rows + diag(ridge), from a QR decomposition.

    It costs more than Cholesky's, but tells apart columns that agree to more than eight digits.
    """
    (root,) = qr(np.vstack([rows, np.diag(np.sqrt(ridge))]), mode="r", check_finite=False)
    return root[: len(ridge)]


def _gram(rows: Floats, curvatures: Floats) -> Floats:
    if np.any(curvatures < 0):
        return (rows.T * curvatures) @ rows
    scaled = rows * np.sqrt(curvatures)[:, None]
    return scaled.T @ scaled  # NumPy sees the symmetry, which halves the work.


def _inverse(gram: Floats, ridge: Floats | float) -> Inverse | None:
    """The inverse of gram + diag(ridge), or None if that is not positive definite."""
    gram.flat[:: len(gram) + 1] += ridge
    try:
        factor, _ = cho_factor(gram.T, lower=True, overwrite_a=True, check_finite=False)
    except LinAlgError:
        return None
    return _solver(factor)


def _solver(factor: Floats) -> Inverse:
    """The inverse of ``factor @ factor.T``, for a lower triangle."""
    return lambda vector: dtrsv(factor, dtrsv(factor, vector, lower=1), lower=1, trans=1)


def _dual_inverse(rows: Floats, ridge: float) -> Inverse | None:
    """The inverse of ``rows.T @ rows + ridge``, from the smaller ``rows @ rows.T`` (Woodbury)."""
    inner = _inverse(rows @ rows.T, ridge)
    return inner and (lambda vector: (vector - inner(rows @ vector) @ rows) / ridge)
