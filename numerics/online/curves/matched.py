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
from numerics.backends.kernel import call
from numerics.codegen.equations import as_function
from numerics.core.caching import cached_jit
from numerics.core.checks import Floats
from numerics.functions.programs import compile_expressions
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
def _compiled() -> tuple[int, Callable[..., Any]]:
    """The address of the equation's two integrands, and the function that gives R and D."""
    full, system = full_covariance, full_covariance.matched()
    pair, stored = (full.share, full.ratio), (full.shrink,)
    integrands = compile_expressions(full.solver_shares(system), pair, stored, "numba")
    arguments = symbols.x, full.learnt, symbols.beta, macroscopic.ridge
    return integrands.address, as_function(full.solver_student(system), arguments, arrays=True)


class _Examples(NamedTuple):
    """Quadrature nodes for the examples that arrive at some depths: their xK and 1 − xK."""

    depth: Floats
    weight: Floats
    share: Floats
    ratio: Floats

    def integrands(self, depths: Floats) -> Floats:
        """⟨s⟩ and ⟨m⟩ of `solver_shares`, once the curve has reached each of these depths."""
        return _sums(_compiled()[0], self, np.exp(-depths), np.exp(self.depth))


@cached_jit(error_model="numpy")
def _sums(address: int, examples: _Examples, now: Floats, before: Floats) -> Floats:
    sums, shrink = np.empty((2, now.size)), np.empty(1)
    for j in range(now.size):
        first = second = 0.0
        for i, weight in enumerate(examples.weight):
            shrink[0] = now[j] * before[i]
            s, m, _, _ = call(address, examples.share[i], examples.ratio[i], shrink.ctypes.data)
            first, second = first + weight * s, second + weight * m
        sums[0, j], sums[1, j] = first, second
    return sums


def state(depth: Floats, beta: float, ridge: float) -> Path:
    """R, D and x at a depth."""
    x = np.exp(-depth) / ridge
    return Path(*_compiled()[1](x, -np.expm1(-depth), beta, ridge), x)


def _is_bayes(nodes: Nodes, beta: float, ridge: float) -> bool:
    """Whether F is the Bayes modulation, the mean of (σy − t)/x given t, at these nodes."""
    possible = nodes.weight > 0
    weight = nodes.weight[possible]
    bayes = nodes.tilt[possible] / weight
    excess = nodes.F[possible] * math.sqrt(beta / ridge) - bayes
    return bool(weight @ excess**2 < MATCH_TOLERANCE**2 * (weight @ bayes**2))


def _stages(average: Averager, depths: Floats, beta: float, ridge: float) -> Iterator[_Examples]:
    for depth, overlap, spread, x in zip(depths, *state(depths, beta, ridge), strict=True):
        nodes = average.nodes(overlap, spread, x)
        if not _is_bayes(nodes, beta, ridge):
            raise _MismatchError
        yield _Examples(np.full(nodes.t.size, depth), nodes.weight, x * nodes.K, nodes.ratio)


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
    past = _Examples(*np.empty((4, 0)))  # Their weights include the quadrature in α.
    start = reached = 0.0
    while not start or reached < alphas.max():
        depths, end = start + width * POINTS, start + width
        stages = list(_stages(average, depths, beta, ridge))
        # Inside the panel, interpolate between stages at a fixed lag: a negative one has poles.
        lags = np.append(width * np.outer(POINTS, 1 - POINTS), 0.0)
        shares, memory = np.stack([each.integrands(each.depth[0] + lags) for each in stages], -1)
        matrix = width * (PARTIAL * memory[:-1].reshape(PARTIAL.shape)).sum(axis=1)
        pace = np.linalg.solve(matrix + np.diag(shares[-1]), 1 - past.integrands(depths)[1])
        masses = width * WEIGHTS * pace
        added = (
            each._replace(weight=mass * each.weight)
            for each, mass in zip(stages, masses, strict=True)
        )
        past = _Examples(*np.hstack([past, *added]))
        if not abs(past.integrands(np.array([end]))[0, 0] + math.expm1(-end)) < RESIDUAL_TOLERANCE:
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
