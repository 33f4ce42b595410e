"""A finite sample as a linear map from weights to stabilities, and what that map allows."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.linalg import norm
from numpy.typing import NDArray
from scipy import sparse
from scipy.linalg.blas import dtrsv
from scipy.linalg.lapack import dgemqrt, dgeqrt, dpocon, dpotrf
from scipy.optimize import linprog

from numerics.core.checks import Floats
from theory.errors import ConvergenceError, NoSolutionError

Flags = NDArray[np.bool_]

ROUNDING = 16 * np.finfo(float).eps
DECADES = 12  # Single precision has the range for columns whose length is within so many of 1.
QR_BLOCK = 32
MEDIAN_ROWS = 101  # a typical value comes from at most so many rows, evenly spaced
OUTLIER = 1e3  # an entry that is this many times the typical size of its column
LEAST_CLEARANCE = 1e-9  # relative; a linear program that finds less has found none
INFEASIBLE = 2  # a status of linprog
CLEAR_OF_LIMIT = 1e-6  # as a share of the largest force; a force with less room is not adjusted
RANK_TOLERANCE = 1e-9  # relative; weaker directions are left to the linear program
WELL_CONDITIONED = 1e5  # a Gram matrix with a smaller condition number costs no digits that count
CLEAR_RANK = 1e-10  # relative; an eigenvalue of a Gram matrix above this is no rounding error


def times(matrix: Floats, vector: Floats) -> Floats:
    """Their product, formed in the precision of the matrix."""
    if not np.count_nonzero(vector):
        return np.zeros(len(matrix))
    return (matrix @ vector.astype(matrix.dtype, copy=False)).astype(float, copy=False)


def some_rows(values: Floats) -> Floats:
    """Enough rows for a typical value."""
    return values[:: math.ceil(len(values) / MEDIAN_ROWS)]


def typical_value(values: Floats) -> Floats:
    """A middle entry of each column, which no outlier moves."""
    ordered = np.sort(some_rows(values), axis=0)
    return ordered[len(ordered) // 2]


def typical_size(values: Floats) -> Floats:
    """The same among the sizes that are not zero, or 0 for a column of zeros."""
    sizes = np.sort(np.abs(some_rows(values)).T)  # Each column is now a line.
    middle = sizes.shape[-1] - 1 - (sizes > 0).sum(axis=-1) // 2
    found = sizes[middle] if sizes.ndim == 1 else sizes[np.arange(len(sizes)), middle]
    return found if found.all() else np.where(found, found, np.abs(values).max(axis=0))


@dataclass(frozen=True)
class Rows:
    """The stabilities of weights w are ``matrix @ w + offsets``.

    A row's `precision` is 1, or less where its errors count for more than its length suggests.
    """

    matrix: Floats
    offsets: Floats
    precision: Floats

    @classmethod
    def stacked(cls, parts: Iterable["Rows"]) -> "Rows":
        """The rows of all the parts, in order."""
        fields = [(part.matrix, part.offsets, part.precision) for part in parts]
        return cls(*map(np.concatenate, zip(*fields, strict=True)))

    @cached_property
    def lengths(self) -> Floats:
        """The norm of each column."""
        return np.sqrt(np.einsum("ij,ij->j", self.matrix, self.matrix), dtype=float)

    @cached_property
    def has_outliers(self) -> bool:
        return bool(self.precision.min() < 1)

    @cached_property
    def single(self) -> np.ndarray:
        """The matrix in single precision, if that has the range."""
        fits = np.all(np.abs(np.log10(self.lengths[self.lengths > 0])) < DECADES)
        return self.matrix.astype(np.float32 if fits else float, copy=False)

    @cached_property
    def magnitudes(self) -> Floats:
        return np.abs(self.single)

    def rounding(self, weights: Floats) -> Floats:
        """A bound on the rounding error of each stability."""
        return ROUNDING * (times(self.magnitudes, np.abs(weights)) + np.abs(self.offsets))

    def select(self, chosen: Flags) -> "Rows":
        return Rows(self.matrix[chosen], self.offsets[chosen], self.precision[chosen])

    def stabilities(self, weights: Floats) -> Floats:
        return times(self.matrix, weights) + self.offsets

    def shortened(self) -> "Rows":
        """The rows times their new `precision`, which brings those with an outlier down to size."""
        sizes = typical_size(self.matrix)
        if np.all(self.lengths <= OUTLIER * sizes):
            return self
        lengths = (np.abs(self.matrix) / np.where(sizes, sizes, 1.0)).max(axis=1)
        factors = 1 / np.where(lengths > OUTLIER, lengths, 1.0)
        return Rows(self.matrix * factors[:, None], self.offsets * factors, factors)

    def balanced(self) -> tuple[Floats, Floats]:
        """The matrix with columns of unit mean square, and the factors that it was divided by."""
        scales = np.where(self.lengths, self.lengths / math.sqrt(len(self.matrix)), 1.0)
        return self.matrix / scales, scales

    def whitened(self) -> tuple[Floats, Floats]:
        """Uncorrelated columns of unit mean square, ``matrix @ basis``, and that basis.

        A linear program would take columns that share a large offset for equal.
        """
        matrix, scales = self.balanced()
        _, values, right = np.linalg.svd(matrix, full_matrices=False)
        kept = values > values[0] * max(matrix.shape) * np.finfo(float).eps
        basis = right[kept].T * (math.sqrt(len(matrix)) / values[kept]) / scales[:, None]
        return self.matrix @ basis, basis

    def interior_point(self, low: Floats, high: Floats) -> Floats | None:
        """Weights that put each stability strictly between its two walls, or None if none do."""
        limits = np.concatenate([self.offsets - low, high - self.offsets])
        if not (walled := np.isfinite(limits)).any():
            return np.zeros(self.matrix.shape[1])
        (matrix, basis), unit = self.whitened(), float(typical_size(limits[walled])) or 1.0
        widths = np.tile(np.minimum((high - low) / unit, 1.0), 2)
        solution = _solve(
            np.append(np.zeros(basis.shape[1]), -1.0),  # maximise the clearance, up to one unit
            A_ub=np.column_stack([np.vstack([-matrix, matrix]), widths])[walled],
            b_ub=limits[walled] / unit,
            bounds=[(None, None)] * basis.shape[1] + [(None, 1.0)],
        )
        if solution is None or solution[-1] <= LEAST_CLEARANCE:
            return None
        return basis @ solution[:-1] * unit

    def has_clear_rank(self) -> bool:
        """Whether a few rows already show the columns to be independent, which saves an SVD."""
        size, dim = self.matrix.shape
        some = self.matrix[:: max(size // (2 * dim), 1)]
        return size >= dim and not dpotrf(some.T @ some - np.diag(CLEAR_RANK * self.lengths**2))[1]

    def require_rank(self) -> None:
        """Refuse examples that, with no ridge, leave some direction of the weights free."""
        size, dim = self.matrix.shape
        if not self.has_clear_rank() and (rank := np.linalg.matrix_rank(self.balanced()[0])) < dim:
            raise NoSolutionError(
                f"Without a ridge the weights are not determined: the {size} examples span only "
                f'{rank} of the {dim} directions. Use ridge > 0, or for a minimum ridge="0+".'
            )

    def can_balance(self, least: Floats, most: Floats, strict: Flags, forces: Floats) -> bool:
        """Whether forces between these limits can cancel, the `strict` ones clear of both.

        With the limits that the far slopes set, that is whether the energy rises along every ray
        that moves a strict row. `forces` from an attempt to minimise usually settle the matter at
        once. Otherwise a linear program does.
        """
        if np.any((least > most) | (least == math.inf) | (most == -math.inf)):
            return False
        if np.all((least <= 0) & (most >= 0)):  # Forces can then be scaled down: only signs count.
            least, most = np.where(least, -math.inf, 0.0), np.where(most, math.inf, 0.0)
        if np.all((least < 0) & (most > 0)) or _balances(self.balanced()[0], forces, least, most):
            return True
        (matrix, _), limits = self.whitened(), np.concatenate([-least, most])
        finite, clear = np.isfinite(limits), np.tile(strict & (least < most), 2)
        unit = float(typical_size(np.where(finite, limits, 0.0))) or 1.0
        identity = sparse.identity(len(matrix))
        sides = sparse.hstack([sparse.vstack([-identity, identity]), clear[:, None] * 1.0])
        solution = _solve(
            np.append(np.zeros(len(matrix)), -1.0),  # maximise the clearance, up to one unit
            A_ub=sides.tocsr()[finite],
            b_ub=limits[finite] / unit,
            A_eq=np.column_stack([matrix.T, np.zeros(matrix.shape[1])]),
            b_eq=np.zeros(matrix.shape[1]),
            bounds=[(None, None)] * len(matrix) + [(None, 1.0)],
        )
        return solution is not None and bool(solution[-1] > LEAST_CLEARANCE)


class Span:
    """Orthonormal coordinates in the span of rows that are fewer than their first `dim` columns.

    Any further column, which is the intercept's, stays as it is.
    """

    def __init__(self, rows: Rows, dim: int) -> None:
        self.inputs, size = rows.matrix[:, :dim], len(rows.offsets)
        # Cholesky's factor of the Gram matrix takes a quarter of the time, but squares the errors.
        gram = self.inputs @ self.inputs.T
        self.root, has_failed = dpotrf(gram.T, lower=1)
        self.reflections = None
        if has_failed or dpocon(self.root, norm(gram, 1), uplo="L")[0] < 1 / WELL_CONDITIONED:
            # With the longest columns first, QR keeps the digits of the short ones.
            self.order = np.argsort(-rows.lengths[:dim])
            columns = self.inputs.take(self.order, axis=1).T
            self.reflections = dgeqrt(min(QR_BLOCK, size), columns, overwrite_a=1)[:2]
            self.root = np.triu(self.reflections[0][:size]).T
        self.rows = Rows(np.hstack([self.root, rows.matrix[:, dim:]]), rows.offsets, rows.precision)

    def project(self, weights: Floats) -> Floats:
        """The coordinates of the part of these weights that lies in the span."""
        size, dim = self.inputs.shape
        if self.reflections:
            own = dgemqrt(*self.reflections, weights[self.order, None], trans="T")[0][:size]
        else:
            own = dtrsv(self.root, self.inputs @ weights[:dim], lower=1)
        return np.append(own, weights[dim:])

    def lift(self, coordinates: Floats) -> Floats:
        """The weights that have these coordinates."""
        size, dim = self.inputs.shape
        if self.reflections:
            rotated = np.pad(coordinates[:size], (0, dim - size))[:, None]
            own = dgemqrt(*self.reflections, rotated)[0][np.argsort(self.order)]
        else:
            own = dtrsv(self.root, coordinates[:size], lower=1, trans=1) @ self.inputs
        return np.append(own, coordinates[size:])


def _balances(matrix: Floats, forces: Floats, least: Floats, most: Floats) -> bool:
    """Whether forces near these cancel, with room to spare in every direction of the weights."""
    forces = forces.clip(least, most)
    room = np.minimum(forces - least, most - forces)
    free = room > CLEAR_OF_LIMIT * np.abs(forces).max()
    if free.sum() < matrix.shape[1]:
        return False
    change, _, rank, _ = np.linalg.lstsq(matrix[free].T, forces @ matrix, rcond=RANK_TOLERANCE)
    return bool(rank == matrix.shape[1] and np.all(np.abs(change) < room[free] / 2))


def _solve(costs: Floats, **constraints: object) -> Floats | None:
    """The solution of a linear program, or None if its constraints cannot be met."""
    result = linprog(costs, **constraints)
    if not result.success and result.status != INFEASIBLE:
        raise ConvergenceError(
            f"The test for separable examples failed ({result.message}) Standardise the features."
        )
    return result.x
