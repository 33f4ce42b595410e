"""Points and weights of the quadrature rules that the adaptive integrators share.

The last three functions replace many weighted points by a few that give the same average of any
smooth function.
"""

import math

import numpy as np
from numpy.polynomial import legendre
from scipy.linalg import eigh_tridiagonal

from numerics.core.checks import Floats

NORMAL_FACTOR = 1 / math.sqrt(2 * math.pi)
"""The standard normal density at 0."""
ORDER = 16
"""The usual number of Gauss points on a panel."""
POINTS, WEIGHTS = legendre.leggauss(ORDER)
EXHAUSTED = 1e-12
"""Below this, a step of the Lanczos recursion shows that no more distinct points are left."""


def gauss_legendre(order: int) -> tuple[Floats, Floats]:
    """The Gauss-Legendre points on [−1, 1], and their weights."""
    return legendre.leggauss(order)


def gauss_rule(edges: Floats) -> tuple[Floats, Floats]:
    """Gauss-Legendre points and weights on each panel between `edges`, along a new last axis."""
    half = np.diff(edges)[..., None] / 2
    return edges[..., :-1, None] + half * (1 + POINTS), half * WEIGHTS


def normal_rule(edges: Floats) -> tuple[Floats, Floats]:
    """The same points in one vector, with the weights of a standard normal average."""
    points, weights = map(np.ravel, gauss_rule(edges))
    return points, weights * NORMAL_FACTOR * np.exp(-(points**2) / 2)


def gauss_kronrod(order: int) -> tuple[Floats, Floats, Floats]:
    """Kronrod's points on [−1, 1], his weights, and their excess over those of Gauss's `order`.

    The excess gives an estimate of the error. Both ends are among the points, with no weight.
    """
    gauss, gauss_weights = gauss_legendre(order)
    exact, exact_weights = gauss_legendre(2 * order + 2)
    basis = legendre.legvander(exact, order + 1)
    # The added points are the roots of the polynomial orthogonal to P_n P_k for every k ≤ n.
    products = (basis[:, :-1].T * exact_weights * basis[:, order]) @ basis
    added = legendre.legroots([*np.linalg.solve(products[:, :-1], -products[:, -1]), 1.0])
    points = np.sort(np.concatenate([gauss, added.real]))
    weights = np.linalg.solve(legendre.legvander(points, 2 * order).T, 2 * np.eye(points.size)[0])
    excess = weights.copy()
    excess[1::2] -= gauss_weights
    return np.concatenate([[-1.0], points, [1.0]]), np.pad(weights, 1), np.pad(excess, 1)


def gauss_points(points: Floats, weights: Floats, order: int) -> tuple[Floats, Floats]:
    """The Gauss rule of positive `weights` at `points`, which is exact up to degree 2·order − 1."""
    points, owners = np.unique(points, return_inverse=True)
    weights = np.bincount(owners, weights).astype(float)
    if len(points) <= order:
        return points, weights
    centre, half = (points[0] + points[-1]) / 2, (points[-1] - points[0]) / 2
    scaled, basis = (points - centre) / half, np.sqrt(weights / weights.sum())[None]
    diagonal, beside = [], []
    for _ in range(order):
        image = scaled * basis[-1]
        diagonal.append(basis[-1] @ image)
        for _ in range(2):  # One pass leaves rounding errors that the recursion would amplify.
            image -= (basis @ image) @ basis
        beside.append(np.linalg.norm(image))
        if beside[-1] < EXHAUSTED:
            break
        basis = np.vstack([basis, image / beside[-1]])
    nodes, vectors = eigh_tridiagonal(diagonal, beside[:-1])
    return centre + half * nodes, weights.sum() * vectors[0] ** 2


def runs_within(coordinate: Floats, width: float) -> list[np.ndarray]:
    """The indices of the points in each bin of that width."""
    order = np.argsort(coordinate)
    bins = np.floor((coordinate[order] - coordinate[order[0]]) / width)
    return np.split(order, 1 + np.flatnonzero(np.diff(bins)))


def compressed(points: Floats, weights: Floats, width: float, order: int) -> tuple[Floats, Floats]:
    """A Gauss rule for each bin, for functions that are smooth on the scale of `width`."""
    points, weights = points[weights > 0], weights[weights > 0]
    if not points.size:
        return points, weights
    rules = [gauss_points(points[run], weights[run], order) for run in runs_within(points, width)]
    nodes, shares = map(np.concatenate, zip(*rules, strict=True))
    return nodes, shares
