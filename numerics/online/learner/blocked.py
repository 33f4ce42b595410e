"""CO eqs. 13-14 for a full covariance, a block of examples at a time, with level-3 BLAS.

With s = S/√N, example k changes w by σF z and C̃ by −K z zᵀ, where z = C̃s for the C̃ of that
moment. Each z is a combination of the vectors u = C̃s for the C̃ at the start of the block, and
the coefficients follow from the Gram matrix s·u alone. That costs 3N² flops an example.

BLAS sees the transpose of each array here, so its "L" is the upper triangle.
"""

import math
from typing import NamedTuple

import numpy as np

from numerics.backends.kernel import Kernel
from numerics.core.checks import Floats
from numerics.core.vectors import add_multiple, dot
from numerics.online.learner.blas import LANES, add_lanes, dgemm, dgemv, dsymm, dsyrk, dtrmm, dtrmv
from numerics.online.learner.intercept import Intercept, centre_row, update_intercept
from numerics.online.learner.step import Batch, coefficients, compiled, moments

MOST_CANCELLATION = 1e3
"""An update that would magnify rounding errors by more is left to the square-root form."""

NEGLIGIBLE = 2.0**-56
"""A smaller |xK| changes no variance by as much as a rounding error, so C̃ can skip the example."""

TILE = 24
"""Blocks and strips are multiples of this many rows, which BLAS's kernels divide evenly."""

MOST_BLOCK_WORK = 4 * 10**8
"""The limit on N² times a block's tiles, so that a block ends soon after a Ctrl-C."""


class Scratch(NamedTuple):
    """Working space for one block. Each array but the last has an entry or a row per example."""

    images: Floats
    """The vectors u = C̃s."""
    centred: Floats
    """The inputs less the intercept's centre."""
    whitened: Floats
    """The inputs times the covariance's root."""
    table: Floats
    """The Gram matrix s·u."""
    fields: Floats
    floors: Floats
    """The least x that is accurate enough, before the example's update and after it."""
    ceilings: Floats
    """The greatest such x."""
    curvatures: Floats
    precisions: Floats
    """The Λ = K/(1 − xK) that each example adds."""
    vector: Floats


def block_size(dim: int) -> int:
    """Larger blocks suit BLAS, but their Gram matrices cost about block/N of the whole."""
    return TILE * max(1, min(round(math.sqrt(dim) / 11), MOST_BLOCK_WORK // dim**2))


def block_scratch(dim: int, count: int) -> Scratch:
    """Working space for `learn_blocks` to take `count` examples."""
    block = min(block_size(dim), count)
    width = LANES * math.ceil(block / LANES)
    rows, table, numbers = np.empty((3, block, dim)), np.zeros((block, width)), np.zeros((5, width))
    return Scratch._make([*rows, table, *numbers, np.empty(dim)])


@compiled(inline="always")
def eliminate(target: Floats, factor: float, table: Floats, k: int) -> None:
    """Add a multiple of row `k` to `target`, whose entry k turns from a product into a weight."""
    for j in range(0, target.size, LANES):
        add_lanes(target[j:], factor, table[k, j:])
    target[k] = factor


@compiled(inline="always")
def recurse(
    kernel: Kernel,
    batch: Batch,
    sites: Floats | None,
    first: int,
    size: int,
    scratch: Scratch,
    record: Floats,
) -> int:
    """Learn the block in its Gram matrix, and return how many examples that could be done for.

    This is Gauss-Jordan elimination in place. When example k comes up, row k of `table` gives its
    z as a combination of the earlier u, and then z·s for itself and each later example. Likewise,
    `fields` gives the change of w so far, and then the fields still to come.
    """
    table, fields, curvatures = scratch.table, scratch.fields, scratch.curvatures
    floors, ceilings = scratch.floors, scratch.ceilings
    for k in range(size):
        field, x = fields[k], table[k, k]
        if x < floors[k]:
            return k
        force, curvature, ratio = coefficients(kernel, batch, first + k, field, x, record, sites)
        if math.isnan(force) or not floors[k] <= x * ratio <= ceilings[k]:
            return k
        eliminate(fields, force, table, k)
        if abs(x * curvature) < NEGLIGIBLE:
            curvature = 0.0
            for i in range(k + 1, size):
                table[i, k] = 0.0
        else:
            for i in range(k + 1, size):
                eliminate(table[i], -curvature * table[k, i], table, k)
        table[k, k], curvatures[k], scratch.precisions[k] = 1.0, curvature, curvature / ratio
    return size


@compiled(inline="always")
def multiply(matrix: Floats, rows: Floats, scale: float, images: Floats) -> None:
    """images = scale·rows·matrix. dsymm packs slowly, so it gets only the diagonal tiles."""
    size, dim = rows.shape
    strip = TILE * max(3, min(dim // 72, 20))
    for top in range(0, dim, strip):
        end, keep = min(top + strip, dim), 1.0 if top else 0.0
        m, rest, here, into = end - top, dim - end, rows[0, top:], images[0, top:]
        dsymm("L", "L", m, size, scale, matrix[top, top:], dim, here, dim, keep, into, dim)
        if rest:
            side, beyond, onward = matrix[top, end:], rows[0, end:], images[0, end:]
            dgemm("N", "N", rest, size, m, scale, side, dim, here, dim, keep, onward, dim)
            dgemm("T", "N", m, size, rest, scale, side, dim, beyond, dim, 1.0, into, dim)


@compiled(inline="always")
def subtract_outer_products(
    matrix: Floats, images: Floats, mixing: Floats, curvatures: Floats, size: int
) -> None:
    """matrix −= Σ K z zᵀ over z = mixing·images. Only the lower triangle of `mixing` is read."""
    dim = matrix.shape[0]
    for k in range(size):
        scale = math.sqrt(abs(curvatures[k]))
        for j in range(k + 1):
            mixing[k, j] *= scale
    dtrmm("R", "U", "N", "N", dim, size, 1.0, mixing, mixing.shape[1], images, dim)
    start = 0
    for sign in (1.0, -1.0):
        stop = start
        for k in range(start, size):
            if sign * curvatures[k] > 0.0:
                if k != stop:
                    curvatures[k], curvatures[stop] = curvatures[stop], curvatures[k]
                    for i in range(dim):
                        images[k, i], images[stop, i] = images[stop, i], images[k, i]
                stop += 1
        if stop > start:
            dsyrk("L", "N", dim, stop - start, -sign, images[start], dim, 1.0, matrix, dim)
        start = stop


@compiled()
def absorb_block(intercept: Intercept, weights: Floats, scratch: Scratch, size: int) -> None:
    """Update the intercept for the first `size` examples of a block, after the weights."""
    force = precision = 0.0
    intercept.row.fill(0.0)
    for k in range(size):
        force += scratch.fields[k]
        precision += scratch.precisions[k]
        add_multiple(intercept.row, scratch.precisions[k], scratch.centred[k])
    kept = 1.0 / (1.0 + precision * intercept.variance[0])
    update_intercept(intercept, weights, force, kept * intercept.variance[0], kept)


@compiled()
def learn_blocks(
    kernel: Kernel,
    batch: Batch,
    sites: Floats | None,
    first: int,
    weights: Floats,
    matrix: Floats,
    root: Floats,
    unit: float,
    scratch: Scratch,
    record: Floats,
) -> int:
    """Learn from example `first` on, and return the index of the first that was not learnt.

    C̃ is rootᵀ·matrix·root, or `matrix` if `root` is empty. `matrix` started as unit·I.
    """
    count, dim = batch.inputs.shape
    images, whitened = scratch.images, scratch.whitened
    table, vector, intercept = scratch.table, scratch.vector, batch.intercept
    (block, width), norm = table.shape, 1.0 / math.sqrt(dim)
    while first < count:
        size = min(block, count - first)
        inputs, common = batch.inputs[first : first + size], intercept.variance[0]
        if intercept.centre.size:
            for k in range(size):
                centre_row(intercept, inputs[k], scratch.centred[k])
            inputs = scratch.centred[:size]
        rows = inputs
        if root.size:
            for k in range(size):
                for i in range(dim):
                    whitened[k, i] = inputs[k, i]
            dtrmm("L", "L", "T", "N", dim, size, 1.0, root, dim, whitened, dim)
            rows = whitened[:size]
        for i in range(dim):
            vector[i] = matrix[i, i]
        for k in range(size):
            field, variance, square = moments(rows[k], weights, vector)
            if root.size:
                field = dot(inputs[k], weights)
            scratch.fields[k] = field * norm
            scratch.floors[k] = (variance / dim + common) / MOST_CANCELLATION
            scratch.ceilings[k] = (square / dim * unit + common) * MOST_CANCELLATION
        multiply(matrix, rows, norm, images)
        for k in range(0, size, TILE):  # Only the upper triangle is needed.
            m, n, corner = size - k, min(TILE, size - k), table[k, k:]
            dgemm("T", "N", m, n, dim, norm, rows[k], dim, images[k], dim, 0.0, corner, width)
        if common:  # The intercept's variance is part of every covariance of two fields.
            for k in range(size):
                for j in range(k, size):
                    table[k, j] += common
        done = recurse(kernel, batch, sites, first, size, scratch, record)
        if done:
            dgemv("N", dim, done, 1.0, images, dim, scratch.fields, 1, 0.0, vector, 1)
            if root.size:
                dtrmv("L", "N", "N", dim, root, dim, vector, 1)
            add_multiple(weights, 1.0, vector)
            if intercept.centre.size:
                absorb_block(intercept, weights, scratch, done)
            subtract_outer_products(matrix, images, table, scratch.curvatures, done)
        first += done
        if done < size:
            break
    return first


@compiled()
def mirror(matrix: Floats) -> None:
    """Copy the upper triangle into the lower one, in tiles that fit the cache."""
    dim, tile = len(matrix), 32
    for top in range(0, dim, tile):
        for left in range(0, top + 1, tile):
            for i in range(top, min(top + tile, dim)):
                for j in range(left, min(left + tile, i)):
                    matrix[i, j] = matrix[j, i]
