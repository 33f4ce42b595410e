"""Quadrature rules for correlated normal fields, split at the kinks of their activations."""

import math
from functools import partial

import numpy as np

from numerics.core.caching import cached_jit
from numerics.core.checks import Floats
from numerics.core.quadrature_rules import gauss_legendre

compiled = partial(cached_jit, error_model="numpy")

NO_VARIANCE = 1e-15
"""A smaller share of a field's variance is rounding."""

PANEL_NODES, PANEL_WEIGHTS = gauss_legendre(8)
PANEL_STEPS = 4.0
"""A Gauss-Legendre panel of this many steps is as accurate as the trapezoid rule."""

MOST_HERMITE = 24
"""With more nodes, Gauss-Hermite is no better than the trapezoid rule."""
HERMITE = np.zeros((MOST_HERMITE + 1, 2, MOST_HERMITE))
for _count in range(1, MOST_HERMITE + 1):
    HERMITE[_count, :, :_count] = np.polynomial.hermite_e.hermegauss(_count)
HERMITE[:, 1] /= math.sqrt(2 * math.pi)

MOST_NODES = 2**22


@compiled(inline="always")
def factor(covariance: Floats, root: Floats) -> None:
    """Write Cholesky's factor into the lower triangle of `root`. The covariance may be singular."""
    for i in range(len(covariance)):
        left = covariance[i, i]
        for j in range(i):
            entry = covariance[i, j]
            for k in range(j):
                entry -= root[i, k] * root[j, k]
            entry = entry / root[j, j] if root[j, j] else 0.0
            if entry * entry > left:  # Rounding must not give a field more than its variance.
                entry = math.copysign(math.sqrt(max(left, 0.0)), entry)
            root[i, j] = entry
            left -= entry * entry
        root[i, i] = math.sqrt(left) if left > NO_VARIANCE * covariance[i, i] else 0.0


@compiled()
def root_of(covariance: Floats) -> Floats:
    """The lower triangular root of a covariance."""
    root = np.zeros(covariance.shape)
    factor(covariance, root)
    return root


@compiled()
def line(reach: float, step: float, kinks: Floats) -> Floats:
    """Ascending nodes and their weights, as two rows, for a function that vanishes at ±reach."""
    edges = [-reach]
    for kink in kinks:
        if abs(kink) < reach:
            edges.append(kink)
    edges.append(reach)
    if len(edges) == 2:
        half = int(reach / step)
        rule = np.full((2, 2 * half + 1), step)
        for i in range(2 * half + 1):
            rule[0, i] = (i - half) * step
        return rule
    rule, count = np.empty((2, 8 * (int(2 * reach / (PANEL_STEPS * step)) + len(edges)))), 0
    for piece in range(len(edges) - 1):
        length = edges[piece + 1] - edges[piece]
        panels = math.ceil(length / (PANEL_STEPS * step))
        for panel in range(panels):
            for i in range(8):
                rule[0, count] = edges[piece] + length / panels * (panel + (1 + PANEL_NODES[i]) / 2)
                rule[1, count] = length / panels * PANEL_WEIGHTS[i] / 2
                count += 1
    return rule[:, :count].copy()


@compiled()
def normal_rule(spread: float, fineness: float, reach: float, kinks: Floats) -> Floats:
    """A rule for a standard normal z, for functions of spread·z that vary on a scale of 1."""
    count = math.ceil(fineness * (3 + 12 * spread + 20 * spread**2)) if spread else 1
    if count <= MOST_HERMITE and not (np.abs(kinks) < reach).any():
        return HERMITE[count, :, :count].copy()
    rule = line(reach, math.pi / math.sqrt(max(count, 12 * fineness)), kinks)
    for i in range(rule.shape[1]):
        rule[1, i] *= math.exp(-(rule[0, i] ** 2) / 2) / math.sqrt(2 * math.pi)
    return rule


@compiled()
def nodes(
    start: Floats, root: Floats, first: int, last: int, kinks: Floats, fineness: float
) -> Floats:
    """Spread a node over the normal variables `first` to `last` − 1 of fields = root·z.

    A node is a row that holds the fields and then a weight. As the root is triangular, variable j
    is the last that field j depends on, so its rule can be split at that field's kinks. Nodes of
    negligible weight are dropped. A rule that would be too large has the single weight NaN.
    """
    size, least = len(root), math.exp(-14 - 10 * min(fineness, 2.0))
    reach = math.sqrt(-2 * math.log(least))
    points = start.copy().reshape(1, size + 1)
    for j in range(first, last):
        spread = np.abs(root[:, j]).max()
        split = kinks.size > 0 and root[j, j] > 0
        rule = normal_rule(spread, fineness, reach, np.zeros(kinks.size if split else 0))
        room = len(points) * (rule.shape[1] + (16 * kinks.size if split else 0))
        if room > MOST_NODES:
            return np.full((1, size + 1), np.nan)
        grown, count = np.empty((room, size + 1)), 0
        for old in range(len(points)):
            weight = points[old, size]
            if split:
                near = math.sqrt(2 * math.log(max(weight / least, 1.0)))
                rule = normal_rule(spread, fineness, near, (kinks - points[old, j]) / root[j, j])
            for i in range(rule.shape[1]):
                if weight * rule[1, i] > least:
                    for k in range(size):
                        grown[count, k] = points[old, k] + root[k, j] * rule[0, i]
                    grown[count, size] = weight * rule[1, i]
                    count += 1
        points = grown[:count]
    return points


@compiled()
def all_nodes(root: Floats, last: int, kinks: Floats, fineness: float) -> Floats:
    """The nodes of the first `last` fields. The other fields stand at their conditional means."""
    start = np.zeros(len(root) + 1)
    start[-1] = 1.0
    return nodes(start, root, np.int64(0), last, kinks, fineness)
