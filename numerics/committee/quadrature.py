"""Averages over correlated normal fields, by rules that are split at the activations' kinks.

A learning rule sees only the student's fields h and the label. So for each node of h, the teacher's
fields and the noise are condensed into a Gauss rule for the label, at whose few nodes it is asked.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, lru_cache
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from scipy.linalg import eigh_tridiagonal

from numerics.backends.kernel import NO_LABEL, fill
from numerics.backends.scalar import Routine, for_python
from numerics.committee.network import Network, joint
from numerics.committee.response import ORDER, line
from numerics.committee.scenario import Kalman, Rule, response_of
from numerics.core.checks import Floats
from numerics.core.quadrature_rules import NORMAL_FACTOR
from numerics.functions.programs import compile_expressions, values_of
from numerics.online.rules import GradientDescent
from theory import EffectivePotential, Potential
from theory.committee import integrals
from theory.errors import ConvergenceError

NO_VARIANCE = 1e-15  # A smaller share of a field's variance is rounding.
NO_SPREAD = 1e-12  # Labels that differ by a smaller share of their size need no further node.
MOST_HERMITE = 24  # With more nodes, Gauss-Hermite is no better than equally spaced ones.
MOST_NODES, NODES_AT_ONCE, MOST_SCALE = 2**25, 2**15, 1e4
SHARPER = 1.8  # The factor 1/(1 + J·XJ) of Kalman's form needs this many times the nodes in h.
WIDEST = 100.0  # A larger covariance gets no more nodes for the label.
WIDEST_SERIES = 3.0  # A field of a greater deviation needs too long a Hermite series.
PAIR_AGREEMENT = 1e-8  # of two successive rules; the finer one is far better
FINENESS = (0.6, 1.0, 1.5, 3.0, 8.0, 24.0, 72.0, 216.0)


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


def root_of(covariance: Floats) -> Floats:
    """The lower triangular root of a covariance."""
    root = np.zeros(covariance.shape)
    factor(covariance, root)
    return root


def _needed(scale: float, fineness: float) -> int:
    """The Gauss-Hermite nodes for a function of scale·z that varies on a scale of 1."""
    if not scale < MOST_SCALE:
        raise FloatingPointError
    return math.ceil(fineness * (3 + 12 * scale + 20 * scale**2)) if scale else 1


def _depth(fineness: float) -> float:
    """A node is negligible if its weight is below exp(−depth)."""
    return 14 + 10 * min(fineness, 2)


@lru_cache(maxsize=32)
def _hermite(count: int) -> tuple[Floats, Floats]:
    """Gauss-Hermite points, and a row of weights times each orthonormal Hermite polynomial."""
    points, basis = eigh_tridiagonal(np.zeros(count), np.sqrt(np.arange(1, count)))
    kept = abs(basis[0]) > NO_VARIANCE
    return points[kept], (basis[0] * basis)[:, kept]


def _grow(
    centres: Floats,
    weights: Floats,
    kinks: Floats,
    hermite: Floats,
    out: Floats,
    parents: int,
    order: int,
    scale: float,
    step: float,
    least: float,
) -> int:
    """Write z, the weight and the parent of each new node in turn, and return their number.

    A parent takes the `hermite` rule of that `order`, unless this is 0 or it can reach a kink.
    """
    count = 0
    for parent in range(parents):
        reach, size = math.sqrt(2 * math.log(max(weights[parent] / least, 1.0))), order
        for k in range(MOST_NODES):
            if kinks[k] == math.inf:
                break
            if abs(kinks[k] - centres[parent]) < reach * scale:
                size = 0
        rule = hermite if size else out[3 * count :]
        for i in range(size or line(rule, MOST_NODES, kinks, centres[parent], scale, reach, step)):
            z, weight = rule[3 * i], weights[parent] * rule[3 * i + 1]
            weight *= 1.0 if size else NORMAL_FACTOR * math.exp(-z * z / 2)
            out[3 * count], out[3 * count + 1], out[3 * count + 2] = z, weight, parent
            if weight > least:
                count += 1
    return count


class Cubature(NamedTuple):
    """Weighted points, with a row of `values` for each variable, and ascending `owners`."""

    values: Floats
    weights: Floats
    owners: Any

    @classmethod
    def at(cls, values: Floats, weights: Floats) -> "Cubature":
        return cls(values, weights, np.arange(len(weights)))

    def heavier_than(self, least: float) -> "Cubature":
        """The nodes whose weight exceeds `least`."""
        kept = self.weights > least
        return Cubature(self.values[:, kept], self.weights[kept], self.owners[kept])

    def spread(self, column: Floats, row: int, kinks: Sequence[Any], fineness: float) -> "Cubature":
        """Add column·z for a standard normal z, with a rule that is split at the `kinks` of a row.

        Functions of the values may vary on a scale of 1. Nodes of negligible weight are dropped.
        """
        count, depth = _needed(np.abs(column).max(), fineness), _depth(fineness)
        order, parents = count if count <= MOST_HERMITE else 0, len(self.weights)
        step = math.pi / math.sqrt(max(count, 12 * fineness))
        most = 4 * math.ceil(math.sqrt(2 * depth) / step + 1) + ORDER * (len(kinks) + 1)
        if parents * most > MOST_NODES:
            raise FloatingPointError
        points, projections = _hermite(order or 1)
        hermite = np.column_stack([points, projections[0], points])
        out = np.empty((parents * most, 3))
        given = self.values[row].copy(), self.weights, np.array([*kinks, np.inf], float), hermite
        size = for_python(_grow)(*given, out, parents, order, column[row], step, math.exp(-depth))
        z, weights, chosen = out[: int(size)].T
        values = self.values.take(chosen := chosen.astype(np.intp), axis=1)
        for index in np.flatnonzero(column):
            values[index] += column[index] * z
        return Cubature(values, weights.copy(), self.owners[chosen])

    def condensed(self, size: int) -> "Cubature":
        """For each owner, the Gauss rule of the first variable, by Stieltjes's recurrence.

        The other variables become their means at each node.
        """
        starts = np.flatnonzero(np.diff(self.owners, prepend=-1))
        counts, labels = np.diff(starts, append=len(self.owners)), self.values[0]
        mass = np.add.reduceat(self.weights, starts)
        least = NO_SPREAD * np.maximum.reduceat(abs(labels), starts)
        jacobi = np.zeros((len(starts), size + 1, size + 1))
        moments = np.zeros((len(self.values) - 1, len(starts), size))
        current, previous, link = np.ones(len(labels)), 0.0, np.zeros(len(starts))
        for k in range(size):
            weighted = self.weights * current
            moments[..., k] = np.add.reduceat(self.values[1:] * weighted, starts, axis=1)
            following = labels * current
            jacobi[:, k, k] = centre = np.add.reduceat(following * weighted, starts) / mass
            if k + 1 < size:
                following -= centre.repeat(counts) * current + link.repeat(counts) * previous
                link = np.sqrt(np.add.reduceat(self.weights * following**2, starts) / mass)
                jacobi[:, k + 1, k] = link = np.where(link > least, link, 0.0)
                scales = 1 / np.where(link, link, np.inf)
                current, previous = following * scales.repeat(counts), current
        points, vectors = np.linalg.eigh(jacobi[:, :size, :size])
        owners, places = np.nonzero(vectors[:, 0] ** 2 > NO_VARIANCE)
        vectors, mass = vectors[owners, :, places], mass[owners]
        means = np.sum(moments[:, owners] * vectors, axis=2) / (mass * vectors[:, 0])
        values = np.vstack([points[owners, places], means])
        return Cubature(values, mass * vectors[:, 0] ** 2, self.owners[starts[owners]])


def _gauss_labels(
    means: Cubature, root: Floats, teacher: Network, fineness: float, size: int
) -> Cubature:
    """Nodes of the teacher's output and fields, from their `means` and the `root` of the rest."""
    nodes, g = means._replace(values=np.vstack([0 * means.weights, means.values])), teacher.shape
    for n, column in enumerate(np.vstack([0 * root[0], root]).T):
        nodes = nodes.spread(column, 1 + n, g.breakpoints, fineness)
        nodes.values[0] += teacher.output[n] * values_of(g.value, nodes.values[1 + n])
    return nodes.condensed(size)


def _two_labels(means: Cubature, root: Floats, teacher: Network, fineness: float) -> Cubature:
    """The same for two nodes and a smooth activation, with no rule in several dimensions.

    By Mehler's formula, two units' outputs have the covariance Σ ρᵏaₖbₖ in their Hermite series.
    """
    deviations = np.linalg.norm(root, axis=1) + np.finfo(float).tiny
    count, rho = max(_needed(deviations.max(), fineness), 2), root / deviations[:, None]
    (points, projections), rho = _hermite(count), rho @ rho.T
    fields = means.values[..., None] + deviations[:, None, None] * points
    series = values_of(teacher.shape.value, fields) @ projections.T
    series *= np.reshape(teacher.output, (-1, 1, 1))
    powers, rest = rho[..., None] ** np.arange(1, count), series[..., 1:]
    spread = np.sqrt(np.abs(np.einsum("nhk,nmk,mhk->h", rest, powers, rest)))
    slopes = deviations[:, None] * rho @ series[..., 1] / np.where(spread, spread, np.inf)
    centres, shifts = np.vstack([series[..., 0].sum(0), means.values]), np.vstack([spread, slopes])
    values = (centres[..., None] + shifts[..., None] * [-1, 1]).reshape(len(centres), -1)
    return Cubature(values, means.weights.repeat(2) / 2, means.owners.repeat(2))


def field_means(
    rule: Rule, student: Network, teacher: Network, is_linear: bool, fineness: float, *state: Floats
) -> tuple[Floats, ...]:
    """⟨Fxᵀ⟩ for all fields x, ⟨FFᵀ⟩, ⟨G⟩ and ⟨K⟩ in the `state` Σ, v and c.

    If F `is_linear` in the label, two labels are exact. FloatingPointError says that the state is
    beyond the quadrature.
    """
    (Sigma, v, c), units, root = state, student.units, root_of(state[0])
    loss_kinks = rule.potential.breakpoints if isinstance(rule, GradientDescent) else ()
    count = 2 if is_linear else math.ceil(3 + 6 * fineness)
    if isinstance(rule, EffectivePotential):  # The wider the covariance, the less linear F is.
        count += math.ceil(5 * fineness * math.sqrt(min(np.abs(c).max(), WIDEST)))
    # Near the teacher, its kinks show in the student's fields too.
    kinks = student.shape.breakpoints or teacher.shape.breakpoints
    fields = Cubature.at(np.zeros((len(Sigma), 1)), np.ones(1))
    own_fineness = fineness * SHARPER if isinstance(rule, Kalman) else fineness
    for j in range(units):
        fields = fields.spread(root[:, j], j, kinks, own_fineness)
    rest, noise = root[units:, units:], teacher.noise * np.eye(1 + teacher.units)[0]
    # The product is a lower estimate of the teacher's nodes for each of the student's.
    if len(fields.weights) * np.prod(3 + 4 * np.abs(rest).max(axis=0)) > MOST_NODES:
        raise FloatingPointError
    has_series = is_linear and not teacher.shape.breakpoints and np.abs(rest).max() < WIDEST_SERIES
    at_once = 1 + NODES_AT_ONCE // (16 if has_series else 16 ** max(teacher.units, 2))
    sums = np.zeros((1 + 2 * units + units**2, 1 + len(Sigma) + units))
    address = response_of(rule, student)
    for first in range(0, len(fields.weights), at_once):
        h, means = np.split(fields.values[:, first : first + at_once], [units])
        nodes = Cubature.at(means, fields.weights[first : first + at_once])
        if has_series:
            nodes = _two_labels(nodes, rest, teacher, fineness)
        else:
            nodes = _gauss_labels(nodes, rest, teacher, fineness, count)
        if teacher.noise and loss_kinks:  # These are residuals, which stand in for the labels.
            outputs = v @ values_of(student.shape.value, h)
            nodes.values[0] = outputs[nodes.owners] - nodes.values[0]
            nodes = nodes.spread(noise, 0, loss_kinks, fineness)
            nodes.values[0] = outputs[nodes.owners] - nodes.values[0]
        elif teacher.noise:
            nodes = nodes.spread(noise, 0, (), max(fineness, count / 3)).condensed(count)
        nodes = nodes.heavier_than(math.exp(-_depth(fineness)))
        given = np.hstack([h.T, np.tile(np.append(v, c), (h.shape[1], 1))]).take(nodes.owners, 0)
        found, ones = np.empty((len(sums), len(given))), np.ones(len(given))
        if not fill(address, nodes.values[0], ones, given, NO_LABEL, found, range(len(given))):
            raise FloatingPointError
        # Each of E, F, G and K is averaged against 1, against every field, and against F.
        factors = np.vstack([ones, given.T[:units], nodes.values[1:], found[1 : 1 + units]])
        sums += found @ (factors * nodes.weights).T
    _, F, G, K = np.split(sums, [1, 1 + units, 1 + 2 * units])
    return F[:, 1:-units], F[:, -units:], G[:, 0], K[:, 0].reshape(c.shape)


def mean_product(
    factors: Sequence[sp.Expr],
    covariance: Floats,
    kinks: Sequence[Any],
    agreement: float,
    first: int,
) -> float:
    """The mean of a product with a factor for each field, from ever finer rules.

    The rules start at the `first` of `FINENESS`, and end when two have that relative `agreement`.
    """
    root, before = np.vstack([root_of(covariance), np.zeros(len(covariance))]), np.inf
    with suppress(FloatingPointError):
        for fineness in FINENESS[first:]:
            # The last row is the product.
            nodes = Cubature.at(np.eye(len(root))[:, -1:], np.ones(1))
            for j, expr in enumerate(factors):
                nodes = nodes.spread(root[:, j], j, kinks, fineness)
                nodes.values[-1] *= values_of(expr, nodes.values[j])
            mean = float(nodes.values[-1] @ nodes.weights)
            if abs(mean - before) <= agreement * (np.abs(nodes.values[-1]) @ nodes.weights):
                return mean
            before = mean
    raise ConvergenceError(
        f"The activation is too sharp to be averaged accurately over fields with the covariance "
        f"{covariance.round(3).tolist()}. Lower the rate, or use a smoother activation."
    )


def has_closed_form(student: Network, teacher: Network) -> bool:
    """Whether both activations belong to one family with closed forms."""
    own, other = (integrals.family(net.shape) for net in (student, teacher))
    return own is not None and type(own) is type(other)


@cache
def compile_integral(formula: sp.Expr, inputs: tuple[sp.Symbol, ...], factors: int = 0) -> Routine:
    """The code of a formula times some factors. Its data are the `inputs`, and then the factors."""

    def real(root: sp.Expr) -> sp.Expr:
        """Rounding can make a determinant that is zero negative, and atan2(0, 0) is undefined."""
        return sp.Max(root.base, np.finfo(float).tiny, evaluate=False) ** root.exp

    guarded = formula.replace(lambda part: part.is_Pow and part.exp is sp.S.Half, real)
    named = sp.symbols(f"factor:{factors}", real=True)
    outputs = (guarded * sp.Mul(*named),)
    return compile_expressions(outputs, (integrals.shrink,), (*inputs, *named), "numba")


def _pair_means(g: Potential, f: Potential, is_closed: bool, entries: Floats) -> Floats:
    """⟨g(a) f(b)⟩ for each row of Σ_aa, Σ_ab and Σ_bb."""
    if is_closed:
        symbols = integrals.Sigma[0, 0], integrals.Sigma[0, 1], integrals.Sigma[1, 1]
        code, means = compile_integral(integrals.pair(g, f).values, symbols), np.empty(len(entries))
        fill(code.address, NO_LABEL, NO_LABEL, entries, NO_LABEL, means[None], range(len(means)))
        return means
    distinct, places = np.unique(entries, axis=0, return_inverse=True)
    factors, kinks = (g.value, f.value), sorted({*g.breakpoints, *f.breakpoints})
    matrices = distinct[:, [[0, 1], [1, 2]]]
    return np.array([mean_product(factors, one, kinks, PAIR_AGREEMENT, 2) for one in matrices])[
        places
    ]


def distance(student: Network, teacher: Network, Q: Floats, R: Floats, v: Floats) -> Floats:
    """The mean squared distance from the teacher's noiseless output, along any leading axes."""
    Sigma, units, errors = joint(Q, R, teacher), student.units, np.zeros(v.shape[:-1])
    variances, u = Sigma.diagonal(axis1=-2, axis2=-1), -np.array(teacher.output)
    sides = (student.shape, slice(units), v), (teacher.shape, slice(units, None), u)
    for (g, rows, left), (f, columns, right) in combinations_with_replacement(sides, 2):
        entries = np.empty((*(block := Sigma[..., rows, columns]).shape, 3))
        entries[..., 0], entries[..., 2] = variances[..., rows, None], variances[..., None, columns]
        entries[..., 1] = block
        means = _pair_means(g, f, has_closed_form(student, teacher), entries.reshape(-1, 3))
        terms = left[..., None] * means.reshape(block.shape) * right[..., None, :]
        errors += (1 if rows == columns else 2) * terms.sum(axis=(-2, -1))
    return np.maximum(errors, 0.0)
