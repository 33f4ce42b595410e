"""The full-covariance learning curve when exp(−βV) is the teacher's own likelihood.

`full_covariance.matched` has the equation. It assumes freeness, which is not proved, though
simulations agree. The state is a function of the depth u = −ln(ridge·x) alone, so the equation is
linear in dα/du. Its derivative is a Volterra equation of the second kind, which is solved by
collocation on panels in u. The equation itself checks the result.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import Legendre, legendre

from numerics.averages import Averager, Nodes
from numerics.codegen.equations import as_function
from numerics.core.checks import Floats
from numerics.online.curves.flow import Path
from theory import symbols
from theory.errors import ConvergenceError
from theory.macroscopic import full_covariance
from theory.macroscopic import symbols as macroscopic

MATCH_TOLERANCE = 1e-6
RESIDUAL_TOLERANCE = 1e-8
PANEL_WIDTHS = (1.0, 0.5, 0.25, 0.125)

_points, _weights = legendre.leggauss(10)
POINTS, WEIGHTS = (_points + 1) / 2, _weights / 2
TO_SERIES = np.linalg.inv(legendre.legvander(_points, POINTS.size - 1))
# PARTIAL[i, m, j]: the weight of node j, at the m-th point of a Gauss rule from 0 to node i.
PARTIAL = np.outer(POINTS, WEIGHTS)[..., None] * (
    legendre.legvander(2 * np.outer(POINTS, POINTS) - 1, POINTS.size - 1) @ TO_SERIES
)


class _MismatchError(Exception):
    """The modulation is not the Bayes one."""


@cache
def _compiled() -> tuple[Callable[..., Any], Callable[..., Any]]:
    """The coefficients of the two integrands, and R and D."""
    full, system = full_covariance, full_covariance.matched()
    student = symbols.x, full.learnt, symbols.beta, macroscopic.ridge
    return (
        as_function(full.solver_integrands(system), (macroscopic.K, full.ratio), arrays=True),
        as_function(full.solver_student(system), student, arrays=True),
    )


class _Examples(NamedTuple):
    """Quadrature nodes, with the coefficients of s and m that `solver_integrands` gives."""

    weight: Floats
    share: Floats
    memory: Floats

    @classmethod
    def of(cls, nodes: Nodes) -> "_Examples":
        tables = np.empty((2, 6, nodes.t.size))
        for table, rows in zip(tables, _compiled()[0](nodes.K, nodes.ratio), strict=True):
            for index, row in enumerate(rows):
                table[index] = row
        return cls(nodes.weight, *tables)


def _mean(weight: Floats, table: Floats, xs: Floats) -> Floats:
    """The weighted sum of an integrand over the nodes, at each of these later x."""
    powers = np.vander(xs, 3, increasing=True)
    return (powers @ table[:3]) / (powers @ table[3:]) @ weight


def state(depth: Floats, beta: float, ridge: float) -> Path:
    """R, D and x at a depth."""
    x = np.exp(-depth) / ridge
    R, D = _compiled()[1](x, -np.expm1(-depth), beta, ridge)
    return Path(R, D, x)


def _is_bayes(nodes: Nodes, beta: float, ridge: float) -> bool:
    """Whether F is the Bayes modulation, the mean of (σy − t)/x given t, at these nodes."""
    possible = nodes.weight > 0
    weight = nodes.weight[possible]
    bayes = nodes.tilt[possible] / weight
    excess = nodes.F[possible] * math.sqrt(beta / ridge) - bayes
    return bool(weight @ excess**2 < MATCH_TOLERANCE**2 * (weight @ bayes**2))


def _stages(average: Averager, depths: Floats, beta: float, ridge: float) -> Iterator[_Examples]:
    for excess, D, x in zip(*state(depths, beta, ridge), strict=True):
        nodes = average.nodes(excess, D, x)
        if not _is_bayes(nodes, beta, ridge):
            raise _MismatchError
        yield _Examples.of(nodes)


def _invert(alpha_at: Legendre, alphas: Floats) -> Floats:
    """The depths at which a smooth rising series takes the values `alphas`, by Newton's method."""
    depths, pace = np.interp(alphas, alpha_at(alpha_at.domain), alpha_at.domain), alpha_at.deriv()
    for _ in range(8):
        depths -= (alpha_at(depths) - alphas) / pace(depths)
    return np.maximum(depths, 0.0)


def _march(
    average: Averager, alphas: Floats, beta: float, ridge: float, width: float
) -> Floats | None:
    """The depth at each α, or None if panels of this width miss the tolerance."""
    found = np.zeros_like(alphas)
    past: list[_Examples] = []  # One for each panel. Its weights include the quadrature in α.
    start = reached = 0.0
    while not past or reached < alphas.max():
        depths, end = start + width * POINTS, start + width
        stages, xs = list(_stages(average, depths, beta, ridge)), state(depths, beta, ridge).x
        room = np.ones(xs.size) - sum(_mean(each.weight, each.memory, xs) for each in past)
        # Inside the panel, interpolate between stages at a fixed lag: a negative one has poles.
        shrinks = np.exp(-width * np.outer(POINTS, 1 - POINTS)).ravel()
        pairs = list(zip(stages, xs[:, None], strict=True))
        memory = np.stack([_mean(each.weight, each.memory, x * shrinks) for each, x in pairs], -1)
        matrix = width * (PARTIAL * memory.reshape(PARTIAL.shape)).sum(axis=1)
        matrix += np.diag([_mean(each.weight, each.share, x)[0] for each, x in pairs])
        pace = np.linalg.solve(matrix, room)
        masses = np.repeat(width * WEIGHTS * pace, [each.weight.size for each in stages])
        weight, share, memory = map(np.hstack, zip(*stages, strict=True))
        past.append(_Examples(masses * weight, share, memory))
        last = state(np.array([end]), beta, ridge).x
        learnt = sum(_mean(each.weight, each.share, last)[0] for each in past)
        if not abs(learnt + math.expm1(-end)) < RESIDUAL_TOLERANCE:
            return None
        alpha_at = Legendre(TO_SERIES @ pace, [start, end]).integ(k=reached, lbnd=start)
        inside = (reached < alphas) & (alphas <= alpha_at(end))
        if inside.any():
            found[inside] = _invert(alpha_at, alphas[inside])
        start, reached = end, alpha_at(end)
    return found


def matched_path(average: Averager, alphas: Floats, beta: float, ridge: float) -> Path | None:
    """R, D and x at each α, or None unless the modulation is the Bayes one all along the curve."""
    if math.isinf(beta):
        return None
    for width in PANEL_WIDTHS:
        try:
            depths = _march(average, alphas, beta, ridge, width)
        except _MismatchError:
            return None
        if depths is not None:
            return state(depths, beta, ridge)
    raise ConvergenceError(
        "The full-covariance equation does not reach its accuracy for this teacher. "
        "Ask for smaller α, or use simulate."
    )
