"""The loops over examples: on vectors with no, a K×K or the full covariance, and as a chain.

With the full covariance, example S changes ŵ by UF and C̃ by −UKUᵀ, where U = C̃(I ⊗ S)/√N. For a
block of examples, each U is a combination of those for the C̃ at the start of the block, and the
coefficients follow from their Gram matrix. So C̃ is read and written once a block, by level-3 BLAS.
BLAS sees the transpose of each array, and only the upper triangle of C̃ is kept up to date.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from numerics.backends.kernel import Kernel, call_into, evaluate
from numerics.committee import quadrature
from numerics.core.caching import cached_jit
from numerics.core.checks import Floats
from numerics.core.vectors import add_multiple, dot
from numerics.online.learner.blas import dgemm, dgemv, dsymm
from numerics.online.learner.blocked import subtract_outer_products
from numerics.online.learner.step import NO_VARIANCE

NO_CURVATURE = 1e-14
"""A smaller share of the largest eigenvalue of K is rounding. Kalman's K has rank one."""

compiled = partial(cached_jit, error_model="numpy")
factor = compiled(inline="always")(quadrature.factor)


class Student(NamedTuple):
    """A rule at work on a network. `matrix` is its covariance, and is empty for descent.

    `given` and `found` are the vectors of its `response`. The output weights live in `given`.
    """

    response: int
    given: Floats
    found: Floats
    matrix: Floats
    decay: float
    output_rate: float


@compiled(_nrt=True)  # It allocates, whatever its caller does.
def _mix(student: Student, label: float, length: float, dim: int) -> None:
    """Learn an example with |S|²/N = `length` into the K×K covariance c, and turn F into cF."""
    given, found, c, units = student.given, student.found, student.matrix, len(student.matrix)
    for i in range(units):
        for k in range(units):
            given[(2 + i) * units + k] = c[i, k] * length
    call_into(student.response, label, 1.0, given.ctypes.data, found.ctypes.data)
    if not math.isfinite(found[0]):
        return
    X, K, F = given[2 * units :], found[1 + 2 * units :], found[1 : 1 + units].copy()
    for i in range(units):
        found[1 + i] = dot(F, X[i * units :]) / length
        for k in range(i + 1):
            for a in range(units):
                shrinking = X[i * units + a] * dot(K[a * units : (a + 1) * units], X[k * units :])
                c[k, i] = c[i, k] = c[i, k] - shrinking / (length * dim)


@compiled(inline="always")
def _respond(student: Student, units: int, label: float, length: float, dim: int) -> bool:
    """Put the step for the fields in `given` in the place of F, and say whether it is finite."""
    given, found = student.given, student.found
    if student.matrix.size:
        _mix(student, label, length, dim)
    else:
        call_into(student.response, label, 1.0, given.ctypes.data, found.ctypes.data)
        for k in range(units):
            given[units + k] += student.output_rate * found[1 + units + k] / dim
    return math.isfinite(found[0])


@compiled()
def learn_rows(
    student: Student, inputs: Floats, labels: Floats, weights: Floats, rates: Floats
) -> int:
    """Learn by descent or with a K×K covariance, in place. Return how many rows were learnt."""
    units, dim = weights.shape
    for row in range(labels.size):
        length = dot(inputs[row], inputs[row]) / dim
        for k in range(units):
            student.given[k] = dot(weights[k], inputs[row]) / math.sqrt(dim)
        if student.matrix.size and length < NO_VARIANCE:
            continue
        if not _respond(student, units, labels[row], length, dim):
            return row
        kept, scale = 1 - rates[row] * student.decay / dim, rates[row] / math.sqrt(dim)
        for k in range(units):
            step = scale * student.found[1 + k]
            for a in range(dim):
                weights[k, a] = kept * weights[k, a] + step * inputs[row, a]
    return labels.size


class Teacher(NamedTuple):
    """A teacher for compiled loops. Its weights are √N times the rows of the M×M `root`."""

    activation: Kernel
    output: Floats
    root: Floats
    noise: float


@compiled(fastmath={"contract", "arcp"}, _nrt=False)  # Reference counts would double its time.
def advance_chain(
    rng: np.random.Generator,
    student: Student,
    teacher: Teacher,
    inside: Floats,
    outside: Floats,
    rates: Floats,
    dim: int,
    room: tuple[Floats, Floats, Floats],
) -> int:
    """Learn an example for each of the `rates`, in place, and return how many were learnt.

    The order parameters form an exact Markov chain. An input acts only through its K + M components
    in the span of all weights, and through the squared length of the rest, which is χ². The weights
    over √N have the components `inside` the teacher's span, and the rest the overlaps `outside`.
    There must be `room` for K + M numbers, for K, and for K×K.
    """
    (units, span), h, step = inside.shape, student.given, student.found[1:]
    z, beyond, root = room
    for example in range(rates.size):
        spare, length, label = rng.chisquare(dim - units - span), 0.0, 0.0
        factor(outside, root)
        for a in range(span + units):
            z[a] = rng.standard_normal()
            if a < span:
                length += z[a] ** 2
            else:
                spare += z[a] ** 2
        for n in range(span):
            y = 0.0
            for a in range(span):
                y += teacher.root[n, a] * z[a]
            label += teacher.output[n] * evaluate(teacher.activation, y, 1.0)[0]
        for i in range(units):
            beyond[i] = 0.0
            for k in range(i + 1):
                beyond[i] += root[i, k] * z[span + k]
            h[i] = beyond[i]
            for a in range(span):
                h[i] += inside[i, a] * z[a]
        if teacher.noise:
            label += teacher.noise * rng.standard_normal()
        if not _respond(student, units, label, (length + spare) / dim, dim):
            return example
        kept = 1 - rates[example] * student.decay / dim
        for i in range(units):
            step[i], beyond[i] = step[i] * rates[example] / dim, kept * beyond[i]
            for a in range(span):
                inside[i, a] = kept * inside[i, a] + step[i] * z[a]
            for k in range(i + 1):
                change = step[i] * (beyond[k] + step[k] * spare) + beyond[i] * step[k]
                outside[i, k] = outside[k, i] = kept**2 * outside[i, k] + change
            if not math.isfinite(outside[i, i]):
                return example
    return rates.size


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
def learn_block(student: Student, rows: Floats, labels: Floats, weights: Floats) -> int:
    """Learn a block with the full covariance, in place. Return how many rows were learnt."""
    given, found, matrix = student.given, student.found, student.matrix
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
    F, K, rank, done = found[1:], found[1 + 2 * units :].reshape(units, units), 0, 0
    while done < count:
        first, last = done * units, (done + 1) * units
        if dot(rows[done], rows[done]) < NO_VARIANCE:
            done += 1
            continue
        for i in range(units):
            given[i] = state[first + i]
            for k in range(units):
                given[(2 + i) * units + k] = table[first + i, first + k]
        call_into(student.response, labels[done], 1.0, given.ctypes.data, found.ctypes.data)
        if not math.isfinite(found[0]):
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
