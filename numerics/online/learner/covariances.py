"""The three kinds of covariance."""

import numpy as np
from scipy.linalg import blas, cholesky

from numerics.backends.kernel import Kernel
from numerics.core.checks import Floats
from numerics.online.learner.blocked import block_scratch, learn_blocks, mirror
from numerics.online.learner.square_root import learn_singly
from numerics.online.learner.step import PRECISION, Batch

ABSENT = np.empty((0, 0))

MOST_SINGLE_WORK = 10**8
"""The limit on N² times the examples in one call of `learn_singly`, for the sake of Ctrl-C."""


class FullCovariance:
    """C̃ = rootᵀ·matrix·root, held in upper triangles. An absent factor is the identity.

    The blocked update works on `matrix`, and is accurate while that is well conditioned. When an
    example would end this, `matrix` is absorbed into `root`, which takes examples one at a time
    without cancellation. After a run of mild examples, blocks resume on a fresh `matrix`.
    """

    def __init__(self, dim: int, ridge: float) -> None:
        self.dim, self.unit, self.mild = dim, 1 / ridge, 0
        self.matrix, self.root = np.zeros((dim, dim)), ABSENT
        np.fill_diagonal(self.matrix, self.unit)

    def advance(
        self, kernel: Kernel, batch: Batch, sites: Floats | None, weights: Floats, record: Floats
    ) -> int:
        """Learn the examples, and return the index of the first that failed."""
        done, count = 0, len(batch.inputs)
        if sites is not None:  # A site that is skipped stays as it is.
            record[PRECISION:] = sites.T
        # So many single updates cost about as much as absorbing `matrix` into `root` once.
        stretch = 8 + self.dim // 8
        while done < count:
            if self.matrix.size:
                state = weights, self.matrix, self.root, self.unit, block_scratch(self.dim, count)
                done = learn_blocks(kernel, batch, sites, done, *state, record)
                if done < count:
                    self.as_root()
                continue
            last = min(count, done + min(stretch - self.mild, 1 + MOST_SINGLE_WORK // self.dim**2))
            spare = np.empty((3, self.dim + 1))
            done, self.mild = learn_singly(
                kernel, batch, sites, done, last, weights, self.root, self.mild, spare, record
            )
            if done < last:
                break
            if self.mild == stretch:
                self.matrix, self.unit = np.eye(self.dim), 1.0
        if sites is not None:
            sites[:done] = record[PRECISION:, :done].T
        return done

    def as_root(self) -> Floats:
        """Absorb `matrix` into `root`, which is returned for updates in place."""
        self.root, self.matrix, self.mild = self.whole_root(), ABSENT, 0
        return self.root

    def whole_root(self) -> Floats:
        """The upper triangle R with C̃ = RᵀR."""
        if not self.matrix.size:
            return self.root
        lower = cholesky(self.matrix.T, lower=True, check_finite=False)
        if self.root.size:
            lower = blas.dtrmm(1.0, self.root.T, lower, lower=True, overwrite_b=True)
        return np.ascontiguousarray(lower.T)

    def values(self) -> Floats:
        """C̃ as a symmetric matrix, which may be a view of the state."""
        if not self.root.size:
            mirror(self.matrix)
            return self.matrix.view()
        root = self.whole_root()
        product = root.T @ root
        if root.diagonal().all():  # Round outwards, so that the product stays definite.
            product[np.diag_indices(self.dim)] *= 1 + 4 * self.dim * np.finfo(float).eps
        return product

    def mean_variance(self) -> float:
        """tr C̃/N."""
        total = np.sum(self.whole_root() ** 2) if self.root.size else np.trace(self.matrix)
        return float(total) / self.dim

    def stiffness(self, inputs: Floats) -> Floats:
        """x = S·C̃S/N for each row S."""
        columns = inputs.T
        if self.root.size:
            columns = blas.dtrmm(1.0, self.root.T, columns, lower=True, trans_a=True)
        images = (
            blas.dsymm(1.0, self.matrix.T, columns, lower=True) if self.matrix.size else columns
        )
        return np.einsum("ik,ik->k", columns, images) / self.dim


class DiagonalCovariance:
    """C̃ = diag(variances)."""

    def __init__(self, dim: int, ridge: float) -> None:
        self.variances = np.full(dim, 1 / ridge)

    def values(self) -> Floats | float:
        """The diagonal of C̃."""
        return self.variances.copy()

    def mean_variance(self) -> float:
        """tr C̃/N."""
        return float(self.variances.mean())

    def stiffness(self, inputs: Floats) -> Floats:
        """x = S·C̃S/N for each row S."""
        return (inputs**2 * self.variances).mean(axis=1)


class ScalarCovariance(DiagonalCovariance):
    """C̃ = variances[0]·I."""

    def __init__(self, dim: int, ridge: float) -> None:
        self.variances = np.full(1, 1 / ridge)

    def values(self) -> float:
        """The one variance."""
        return self.mean_variance()


Covariance = FullCovariance | DiagonalCovariance
KINDS: dict[str, type[Covariance]] = {
    "full": FullCovariance,
    "diagonal": DiagonalCovariance,
    "scalar": ScalarCovariance,
}
