"""The least-squares problem in the eigenbasis of B = XᵀX/N."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from numerics.core import checks
from numerics.core.checks import Floats
from numerics.model.training_set import TrainingSet
from theory.errors import InputError

EPSILON = float(np.finfo(np.float64).eps)
GRAM_RANGE = 1e-5  # eigenvalues of a Gram matrix keep 11 digits down to this share of the largest
SCALES = 1e-30, 1e30  # fourth powers of such numbers, and their products, stay in range
WIDE_SCALES = 1e-4  # a column below this share of the largest may be lost in the rank
EXACT_FIT = 64 * EPSILON  # residuals below this share of the terms of the fields are rounding
LARGEST_TERMS = 1e4  # relative to the targets; nearly dependent columns must not hide a real E₀


def _decompose(A: Floats) -> tuple[Floats, Floats, Floats]:
    """The thin SVD of a tall matrix, ascending, without the values that are zero to rounding.

    The Gram matrix is several times faster, but loses the small values. So only the directions
    that it leaves unresolved go through an SVD.
    """
    values, right = np.linalg.eigh(A.T @ A)
    small = np.count_nonzero(values < GRAM_RANGE * values[-1])
    singular, right, rest = np.sqrt(values[small:]), right[:, small:], right[:, :small]
    left, image = A @ (right / singular), A @ rest
    zero = len(A) * EPSILON * singular[-1]
    if np.all(np.linalg.norm(image, axis=0) <= zero):
        return left, singular, right
    leak = left.T @ image  # Rounding mixes a little of the resolved directions into the others.
    image, rest = image - left @ leak, rest - (right / singular) @ leak
    low_left, low, low_right = np.linalg.svd(image, full_matrices=False)
    kept = np.flatnonzero(low > zero)[::-1]
    return (
        np.hstack([low_left[:, kept], left]),
        np.append(low[kept], singular),
        np.hstack([rest @ low_right[kept].T, right]),
    )


def _require_rank(rescaled: Floats, found: int) -> None:
    """Refuse data whose units have made a real direction look like rounding."""
    if np.linalg.matrix_rank(rescaled) > found:
        raise InputError(
            "The columns of X differ so much in size that rounding hides the smallest, from this "
            "theory and from gradient steps alike. Standardise the columns."
        )


@dataclass(frozen=True, eq=False)
class Spectrum:
    """X/√N = left·diag(√values)·rightᵀ and y = left·target + residuals."""

    left: Floats
    values: Floats
    right: Floats
    target: Floats
    residuals: Floats

    @classmethod
    def of(cls, data: TrainingSet) -> "Spectrum":
        """Factorise a set. Call it through ``data.derived``, which keeps the result."""
        X, y = data.X, data.y
        size, dim = X.shape
        needed = 8.0 * (4 * size * dim + 6 * min(size, dim) ** 2)
        checks.memory("The theory", needed, "Use fewer examples or features.")
        scales = np.maximum(X.max(axis=0), -X.min(axis=0))
        if not SCALES[0] < scales.max() < SCALES[1] or np.abs(y).max() > SCALES[1]:
            raise InputError(
                f"The largest input is {scales.max():g} and the largest target is "
                f"{np.abs(y).max():g}. Rescale them towards 1."
            )
        # Large columns go first, which keeps the small singular values of unscaled data accurate.
        used = np.argsort(-scales, kind="stable")[: np.count_nonzero(scales)]
        A = X.take(used, axis=1)
        A /= np.sqrt(dim)
        tall = size >= len(used)
        pool = ThreadPoolExecutor(1)  # LAPACK ignores Ctrl-C, but a wait for its result does not
        factors = pool.submit(_decompose, A if tall else A.T)
        pool.shutdown(wait=False)
        left, singular, vectors = factors.result()
        if len(singular) < min(A.shape) and scales[used[-1]] < WIDE_SCALES * scales[used[0]]:
            _require_rank(A / scales[used], len(singular))
        if not tall:
            left, vectors = vectors, left
        right = np.zeros((dim, len(singular)))
        right[used] = vectors

        target, residuals = np.zeros(len(singular)), y
        for _ in range(2):  # the second pass removes the rounding errors of the first
            part = residuals @ left
            target, residuals = target + part, residuals - left @ part
        rounding = np.linalg.norm(np.abs(A) @ np.abs(vectors @ (target / singular)))
        rounding = min(rounding, LARGEST_TERMS * np.linalg.norm(y))
        if len(singular) == size or np.linalg.norm(residuals) <= EXACT_FIT * rounding:
            residuals = np.zeros(size)
        return cls(np.ascontiguousarray(left), singular**2, right, target, residuals)

    @property
    def minimum(self) -> float:
        """The least energy."""
        return float(self.residuals @ self.residuals)

    def offset(self, weights: Floats) -> Floats:
        """z, which is w − w₀ in the eigenbasis, scaled so that its squares sum to E − E₀."""
        return np.sqrt(self.values) * (weights @ self.right) - self.target
