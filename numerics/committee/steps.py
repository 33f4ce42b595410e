"""Learning on explicit vectors: gradient descent, one K×K covariance, or the full covariance.

With the full covariance, example S changes ŵ by UF and C̃ by −UKUᵀ, where U = C̃(I ⊗ S)/√N. For a
block of examples, each U is a combination of those for the C̃ at the start of the block, and the
coefficients follow from their Gram matrix. So C̃ is read and written once a block, by level-3 BLAS.
BLAS sees the transpose of each array, and only the upper triangle of C̃ is kept up to date.
"""

import math

import numpy as np

from numerics.committee.network import Layer
from numerics.committee.nodes import compiled
from numerics.committee.rules import DESCENT, Response, descend, project, step_units
from numerics.core.checks import Floats
from numerics.core.vectors import add_multiple, dot
from numerics.online.learner.blas import dgemm, dgemv, dsymm
from numerics.online.learner.blocked import subtract_outer_products
from numerics.online.learner.step import NO_VARIANCE

NO_CURVATURE = 1e-14
"""A smaller share of the largest eigenvalue of K is rounding. Kalman's K has rank one."""


@compiled()
def learn_rows(
    rule: Response,
    net: Layer,
    inputs: Floats,
    labels: Floats,
    weights: Floats,
    c: Floats,
    rates: Floats,
    output_rate: float,
) -> int:
    """Learn by descent or with a K×K covariance, in place. Return how many rows were learnt."""
    units, dim = weights.shape
    t, step, G = np.empty(units), np.empty(units), np.zeros(units)
    for row in range(labels.size):
        length = dot(inputs[row], inputs[row]) / dim
        for k in range(units):
            t[k] = dot(weights[k], inputs[row]) / math.sqrt(dim)
        if rule.kind == DESCENT:
            descend(rule.cost.kernel, net, t, labels[row], step, G)
        elif length < NO_VARIANCE:
            continue
        else:
            step = step_units(rule, net, t, c, labels[row], length, dim)
        if not math.isfinite(dot(step, step)):
            return row
        if rule.decay:
            weights *= 1 - rates[row] * rule.decay / dim
        for k in range(units):
            add_multiple(weights[k], rates[row] * step[k] / math.sqrt(dim), inputs[row])
            net.output[k] += output_rate * G[k] / dim
    return labels.size


@compiled()
def _images(matrix: Floats, rows: Floats, units: int) -> Floats:
    """C̃(e_k ⊗ S)/√N, in row (example·K + k). Each N×N block of C̃ meets only the inputs."""
    (count, dim), size = rows.shape, len(matrix)
    images, norm, stride = np.empty((count * units, size)), 1 / math.sqrt(dim), units * size
    for k in range(units):
        for m in range(units):
            block, into = matrix[min(k, m) * dim, max(k, m) * dim :], images[k, m * dim :]
            if k == m:
                dsymm("L", "L", dim, count, norm, block, size, rows, dim, 0.0, into, stride)
            elif k < m:
                dgemm("N", "N", dim, count, dim, norm, block, size, rows, dim, 0.0, into, stride)
            else:
                dgemm("T", "N", dim, count, dim, norm, block, size, rows, dim, 0.0, into, stride)
    return images


@compiled()
def learn_block(
    rule: Response, net: Layer, rows: Floats, labels: Floats, weights: Floats, matrix: Floats
) -> int:
    """Learn a block with the full covariance, in place. Return how many rows were learnt."""
    (count, dim), units, size = rows.shape, len(weights), len(matrix)
    images, width, norm = _images(matrix, rows, units), count * units, 1 / math.sqrt(dim)
    # Row j of `table` describes the current U of field j: first its products with the fields of
    # all inputs, and then its coefficients in the images. `state` describes the weights likewise.
    table, state = np.zeros((width, 2 * width)), np.zeros(2 * width)
    products = np.empty((width * units, count))
    dgemm("T", "N", count, width * units, dim, norm, rows, dim, images, dim, 0.0, products, count)
    for j in range(width):
        table[j, width + j] = 1.0
        state[j] = dot(weights[j % units], rows[j // units]) * norm
        for i in range(width):
            table[j, i] = products[j * units + i % units, i // units]

    mixing, curvatures = np.zeros((width, 2 * width)), np.empty(width)
    F, K, rank, done = np.empty(units), np.empty((units, units)), 0, 0
    while done < count:
        first, last = done * units, (done + 1) * units
        if dot(rows[done], rows[done]) < NO_VARIANCE:
            done += 1
            continue
        t, X = state[first:last].copy(), table[first:last, first:last].copy()
        if not math.isfinite(project(rule, net, t, X, labels[done], F, K)):
            break
        values, vectors = np.linalg.eigh(K)
        live = slice(last, width + last)
        for k in range(units):
            add_multiple(state[live], F[k], table[first + k, live])
        for a in range(units):
            if abs(values[a]) > NO_CURVATURE * max(-values[0], values[-1]):
                for k in range(units):
                    add_multiple(mixing[rank, live], vectors[k, a], table[first + k, live])
                for j in range(last, width):
                    add_multiple(table[j, live], -values[a] * mixing[rank, j], mixing[rank, live])
                curvatures[rank] = values[a]
                rank += 1
        done += 1

    dgemv("N", size, width, 1.0, images, size, state[width:], 1, 1.0, weights, 1)
    if rank:
        axes, start = np.empty((rank, size)), mixing[0, width:]
        dgemm("N", "N", size, rank, width, 1.0, images, size, start, 2 * width, 0.0, axes, size)
        subtract_outer_products(matrix, axes, np.eye(rank), curvatures, rank)
    return done
