"""Equilibrium means of a function of the training examples' stability."""

import math

import numpy as np
import sympy as sp

from numerics.averages import Averager, Nodes
from numerics.backends.kernel import evaluate_many
from numerics.core.checks import Floats
from numerics.core.quadrature_rules import tanh_sinh
from numerics.offline.potential_values import breakpoints_of, kernel_of
from theory import EffectivePotential
from theory.errors import ConvergenceError

DEVIATIONS = np.array([-60.0, -8, -2.5, 0, 2.5, 8, 60])
"""Where panels end, in deviations of λ from its mean."""
LEVELS = 7
"""The most levels of the tanh-sinh rule."""
TOLERANCE = 1e-7
"""How far from 1 the total weight of λ may be. The mean must settle to ten times this."""
ROUNDING = 1e-14
"""The relative error of E."""
LARGEST_EXPONENT = 1e7
"""Beyond this β|E|, as in a heavy tail, the weight has too few digits, so λ is put at its mean."""


def training_energy(
    E: EffectivePotential, average: Averager, R: float, D: float, x: float, intercept: float | None
) -> float:
    """The mean of V per training example."""
    if not average.has_energy:
        return math.inf
    nodes = average.nodes(R, D, x, intercept)
    if E.beta != sp.oo:
        return thermal_mean(E, nodes, x, E.potential.value)
    losses = nodes.E - x * nodes.F**2 / 2  # V(λ₀), by CO eq. 16
    return float(nodes.weight @ (losses * (abs(losses) > ROUNDING * abs(nodes.E))))


def thermal_mean(E: EffectivePotential, nodes: Nodes, x: float, quantity: sp.Expr) -> float:
    """⟨g(λ)⟩ at finite β, for a g that is smooth wherever V is.

    For each t of `nodes`, λ has the weight exp(−β[V(λ) + (λ − t)²/2x]). It is integrated over
    panels cut at the kinks of V and around the mean of λ. Its total must be the exp(−βE) that is
    already known, so that no mode is missed.
    """
    beta, kernel = float(E.beta), kernel_of(E.potential.value, quantity)
    means, deviations = nodes.t + x * nodes.F, np.sqrt(x / beta * nodes.ratio)
    around = means[:, None] + deviations[:, None] * DEVIATIONS
    edges = np.hstack([around, nodes.t[:, None] + math.sqrt(x / beta) * np.array([-9.0, 9.0])])
    kinks = breakpoints_of(E.potential).clip(edges.min(axis=1)[:, None], edges.max(axis=1)[:, None])
    edges = np.sort(np.hstack([edges, kinks]), axis=1)
    far = beta * np.abs(nodes.E) > LARGEST_EXPONENT
    owners, columns = np.nonzero((np.diff(edges, axis=1) > 0) & ~far[:, None])
    lows, highs = edges[owners, columns, None], edges[owners, columns + 1, None]
    t, energies = nodes.t[owners, None], nodes.E[owners, None]
    of_far = nodes.weight[far] @ evaluate_many(kernel, means[far], np.ones(far.sum()))[1]
    of_near = nodes.weight * ~far

    def sums(level: int) -> Floats:
        """The weight, g and |g| at each t, summed over the points that a level adds."""
        lam, widths = tanh_sinh(lows, highs, level)
        losses, values = evaluate_many(kernel, lam.ravel(), np.ones(lam.size))[:2]
        excess = losses.reshape(lam.shape) + (lam - t) ** 2 / (2 * x) - energies
        weights = np.exp(-beta * excess) * widths
        inside = (weights > 0) & (lows < lam) & (lam < highs)
        weights = np.where(inside, weights, 0.0)
        terms = weights * np.where(inside, values.reshape(lam.shape), 0.0)
        parts = (weights, terms, np.abs(terms))
        return np.array([np.bincount(owners, part.sum(axis=1), len(means)) for part in parts])

    # SciPy's tanh-sinh rule settles each panel by itself, and takes five times as long.
    rounding = 10 * ROUNDING * beta * float(of_near @ np.abs(nodes.E))
    totals, last = np.zeros((3, len(means))), math.nan
    for level in range(LEVELS):
        totals = totals / 2 + sums(level)
        masses = totals[0] / math.sqrt(2 * math.pi * x / beta)
        mean, size = totals[1:] / np.maximum(totals[0], np.finfo(float).tiny) @ of_near
        complete = of_near @ np.abs(masses - 1) < TOLERANCE + rounding
        if complete and abs(mean - last) <= (10 * TOLERANCE + rounding) * size:
            return float(mean + of_far)
        last = mean
    raise ConvergenceError(
        f"The equilibrium mean of {quantity} does not converge at β = {beta:g}. It may be "
        "infinite, as the mean of V′² is at a cusp. Smooth the potential."
    )
