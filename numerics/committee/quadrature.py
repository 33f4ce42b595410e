"""The averages of any rule, loss and activations, by quadrature.

A rule sees only the student's fields h and the label. So for each node of h, the teacher's fields
and the noise are condensed into a Gauss rule for the label, at whose few nodes the rule is asked.
"""

import math

import numpy as np

from numerics.backends.kernel import Kernel, evaluate
from numerics.committee.closed_forms import FieldMeans
from numerics.committee.network import Layer
from numerics.committee.nodes import (
    HERMITE,
    MOST_HERMITE,
    MOST_NODES,
    all_nodes,
    compiled,
    nodes,
    normal_rule,
    root_of,
)
from numerics.committee.rules import DESCENT, KALMAN, Response, descend, output_of, project
from numerics.core.checks import Floats

SHARPER = 1.8
"""The factor 1/(1 + J·XJ) of Kalman's form needs this many times the nodes in h."""
NOISE_REACH = 6.5
NO_SPREAD = 1e-12
"""Labels that differ by a smaller share of their size need no further node."""


@compiled(fastmath={"reassoc", "contract"})
def condense(table: Floats, most: int) -> Floats:
    """The Gauss rule of at most `most` nodes for a discrete law, by Stieltjes's recurrence.

    Both tables have rows of labels, of weights, and of the weights times each teacher's field.
    """
    rows, count = table.shape
    labels, weights, mass = table[0], table[1], table[1].sum()
    jacobi, coefficients = np.zeros((most, most)), np.zeros((rows, most))
    current, previous, size, link = np.ones(count), np.zeros(count), 0, 0.0
    while True:
        centre = square = 0.0
        for i in range(count):
            centre += weights[i] * labels[i] * current[i] ** 2 / mass
        for row in range(1, rows):
            total = 0.0
            for i in range(count):
                total += table[row, i] * current[i]
            coefficients[row, size] = total
        for i in range(count):
            previous[i] = (labels[i] - centre) * current[i] - link * previous[i]
            square += weights[i] * previous[i] ** 2
        jacobi[size, size], link, size = centre, math.sqrt(square / mass), size + 1
        if size == min(most, count) or link <= NO_SPREAD * abs(centre):
            break
        jacobi[size - 1, size] = jacobi[size, size - 1] = link
        current, previous = previous / link, current
    points, vectors = np.linalg.eigh(jacobi[:size, :size].copy())
    rule = np.zeros((rows, size))
    for i in range(size):
        rule[0, i] = points[i]
        for row in range(1, rows):
            for k in range(size):
                rule[row, i] += coefficients[row, k] * vectors[k, i] * vectors[0, i]
    return rule


@compiled()
def _outputs(teacher: Layer, points: Floats) -> Floats:
    """The table of the teacher's outputs at these nodes, as `condense` takes it."""
    units = teacher.output.size
    table, shares = np.zeros((2 + units, len(points))), np.zeros(units)
    for i in range(len(points)):
        table[1, i] = points[i, -1]
        for n in range(units):
            field = points[i, n - units - 1]
            if not i or field != points[i - 1, n - units - 1]:
                shares[n] = teacher.output[n] * evaluate(teacher.activation, field, 1.0)[0]
            table[0, i] += shares[n]
            table[2 + n, i] = field * points[i, -1]
    return table


@compiled()
def _with_noise(table: Floats, noise: float, count: int) -> Floats:
    noisy = np.empty((len(table), table.shape[1] * count))
    for i in range(table.shape[1]):
        for j in range(count):
            noisy[0, i * count + j] = table[0, i] + noise * HERMITE[count, 0, j]
            for row in range(1, len(table)):
                noisy[row, i * count + j] = table[row, i] * HERMITE[count, 1, j]
    return noisy


@compiled()
def _with_split_noise(table: Floats, noise: float, kinks: Floats, fineness: float) -> Floats:
    """`_with_noise` for a function with kinks at these ascending labels."""
    noisy = np.empty((len(table), 0))
    for i in range(table.shape[1]):
        rule = normal_rule(noise, fineness, NOISE_REACH, (kinks - table[0, i]) / noise)
        part = np.outer(table[:, i], rule[1])
        part[0] = table[0, i] + noise * rule[0]
        noisy = np.hstack((noisy, part))
    return noisy


@compiled()
def quadrature_averages(
    rule: Response,
    student: Layer,
    teacher: Layer,
    Sigma: Floats,
    c: Floats,
    fineness: float,
    label_nodes: int,
) -> FieldMeans:
    """The averages with the covariance c, which descent ignores. They are NaN after a failure."""
    units, size, root = len(c), len(Sigma), root_of(Sigma)
    Fx, FF, mean_G = np.zeros((units, size)), np.zeros((units, units)), np.zeros(units)
    F, G, K, mean_K = np.zeros(units), np.zeros(units), np.zeros(c.shape), np.zeros(c.shape)
    work, noise_nodes = 0, min(label_nodes, MOST_HERMITE)
    # Near the teacher, its kinks show in the student's fields too.
    kinks = student.kinks if student.kinks.size else teacher.kinks
    for node in all_nodes(root, units, kinks, fineness * (SHARPER if rule.kind == KALMAN else 1)):
        h, table = (
            node[:units],
            _outputs(teacher, nodes(node, root, units, size, teacher.kinks, fineness)),
        )
        work += table.shape[1]
        if work > 2 * MOST_NODES or not math.isfinite(table.sum() + node[-1]):
            return FieldMeans(Fx * np.nan, FF, mean_G, mean_K)
        if not table.size:
            continue
        table = condense(table, label_nodes)
        if teacher.noise and rule.loss_kinks.size:
            kinked = output_of(student, h) - rule.loss_kinks[::-1]
            table = _with_split_noise(table, teacher.noise, kinked, fineness)
        elif teacher.noise:
            table = condense(_with_noise(table, teacher.noise, noise_nodes), label_nodes)
        for j in range(table.shape[1]):
            label, weight = table[0, j], table[1, j]
            if rule.kind == DESCENT:
                descend(rule.cost.kernel, student, h, label, F, G)
            elif not math.isfinite(project(rule, student, h, c, label, F, K)):
                return FieldMeans(Fx * np.nan, FF, mean_G, mean_K)
            for i in range(units):
                mean_G[i] += weight * G[i]
                for k in range(units):
                    Fx[i, k] += weight * F[i] * h[k]
                    FF[i, k] += weight * F[i] * F[k]
                    mean_K[i, k] += weight * K[i, k]
                for n in range(size - units):
                    Fx[i, units + n] += table[2 + n, j] * F[i]
    return FieldMeans(Fx, FF, mean_G, mean_K)


@compiled()
def mean_product(
    first: Kernel, second: Kernel, covariance: Floats, kinks: Floats, fineness: float
) -> float:
    """⟨g(a) f(b)⟩ for two activations, and fields with that 2×2 covariance."""
    total, last, value = 0.0, math.nan, 0.0
    for node in all_nodes(root_of(covariance), len(covariance), kinks, fineness):
        if node[0] != last:
            last, value = node[0], evaluate(first, node[0], 1.0)[0]
        total += node[2] * value * evaluate(second, node[1], 1.0)[0]
    return total
