"""The equations of `theory.macroscopic.full_covariance`, on a grid in ln ξ.

The student's length q and its angle θ to the teacher are measured from the teacher's baseline.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from scipy.optimize.elementwise import find_root

from numerics.averages import Averager, Nodes
from numerics.backends import arrays
from numerics.codegen.equations import as_function
from numerics.core.checks import Floats
from numerics.functions.programs import compile_expressions
from numerics.model.modes import Modes
from numerics.online.curves.flow import Path
from numerics.online.curves.limits import refuse_rank_loss
from numerics.sides.example import Student
from theory.macroscopic import full_covariance
from theory.macroscopic.symbols import F, K
from theory.macroscopic.system import System
from theory.spelling import by_name

# A state holds ln √q, artanh(cos θ), ln x and the grid's top, then four functions on the grid:
# ln P₁₁, ln P₂₂, P₁₂/√(P₁₁P₂₂) and μ/P₂₂. These keep their digits when P and μ span many decades.
LENGTH, ALIGNMENT, LOG_X, TOP, FUNCTIONS = range(5)

NODE_WEIGHTS = [weight.name for weight in full_covariance.NODE_WEIGHTS]

NEXT_TO_X = 1e-5
"""Within this relative distance of ξ = x, a derivative keeps more digits than a quotient."""
OFF_THE_NODE = 1e-100
"""Keeps the barycentric formula finite at a point of the grid."""


class ChebyshevGrid(NamedTuple):
    """Chebyshev points on [0, 1], their barycentric weights, and the differentiation matrix."""

    points: Floats
    weights: Floats
    derivative: Floats

    @classmethod
    def of(cls, size: int) -> "ChebyshevGrid":
        points = (1 - np.cos(np.linspace(0, np.pi, size))) / 2
        weights = np.where(np.arange(size) % 2, -1.0, 1.0)
        weights[[0, -1]] /= 2
        matrix = np.outer(1 / weights, weights) / (points[:, None] - points + np.eye(size))
        return cls(points, weights, matrix - np.diag(matrix.sum(axis=1)))

    def extend(self, values: Floats, point: float) -> Floats:
        """Append each row's interpolated value at `point`."""
        shares = self.weights / (point - self.points + OFF_THE_NODE)
        first = values[:, :1]  # Taking it out keeps a constant exact.
        return np.hstack([values, first + (values - first) @ (shares / shares.sum())[:, None]])


def order_parameters(states: Floats) -> Path:
    """The student of a state, or of each column of an array of states."""
    length, alignment = np.exp(states[LENGTH]), states[ALIGNMENT]
    D = (length / np.cosh(alignment)) ** 2
    return Path(length * np.tanh(alignment), D, np.exp(states[LOG_X]))


def _quotients(values: Floats, tangents: Floats, xi: Floats) -> Floats:
    """g[ξ, x] for each row g, with x last. Next to x, the tangents keep more digits."""
    gaps = xi - xi[-1]
    near = (tangents + tangents[:, -1:]) / 2
    return np.divide(values - values[:, -1:], gaps, out=near, where=np.abs(gaps) > NEXT_TO_X * xi)


def _on_grid(outputs: Sequence[sp.Expr]) -> Callable[..., Floats]:
    """Machine code for expressions in ξ and in named values, which may vary with ξ."""
    stored = by_name(sp.Tuple(*outputs).free_symbols - {full_covariance.xi})
    address = compile_expressions(tuple(outputs), (full_covariance.xi,), stored, "numba").address
    names = [symbol.name for symbol in stored]

    def function(xi: Floats, **known: Any) -> Floats:
        given, found = np.empty((len(names), xi.size)), np.empty((len(outputs), xi.size))
        for line, name in enumerate(names):
            given[line] = known[name]
        arrays.apply(address, xi, xi, given.T, found)
        return found

    return function


class CompiledSystem(NamedTuple):
    """The rates, the averages' terms at each node, and the factor by which ξ damps some."""

    rates: Callable[..., Any]
    names: list[str]
    plain: Callable[..., Any]
    damped: Callable[..., Any]
    damping: Callable[..., Floats]


@cache
def compile_system(system: System) -> CompiledSystem:
    """The code of the full covariance's equations."""
    full = full_covariance
    plain, damped, damping = full.solver_means(system)
    example = F, K, full.ratio, full.sine, *full.NODE_WEIGHTS
    return CompiledSystem(
        _on_grid(full.solver_rates(system)),
        [name.name for name in plain | damped],
        as_function(tuple(plain.values()), example, arrays=True),
        as_function(tuple(damped.values()), example, arrays=True),
        as_function(damping, (K, full.ratio, full.xi), arrays=True),
    )


@cache
def _at_start(**options: bool) -> Callable[..., Floats]:
    return _on_grid(full_covariance.start(**options))


class InitialCovariance:
    """C̃(0) for whitened inputs, where it has the eigenvalue c = s/ridge on each mode.

    Attributes:
        x: [c].
        level: [c]/[c²], which for isotropic inputs is the ridge.
        along_teacher: C̃(0) along the teacher's direction.
        shortest_time: The α over which the widest mode changes, relative to isotropic inputs.
    """

    def __init__(self, modes: Modes, ridge: float) -> None:
        self.modes, self.is_uniform = modes, modes.is_isotropic
        sizes, owners = np.unique(modes.spectrum / ridge, return_inverse=True)
        shares = np.bincount(owners) / owners.size
        of_teacher = np.bincount(owners, modes.spectrum * modes.squares) / owners.size
        self.sizes, self.shares, self.of_teacher = (
            a[sizes > 0] for a in (sizes, shares, of_teacher)
        )
        self.x = float(self.shares @ self.sizes)
        self.level = ridge if self.is_uniform else self.x / float(self.shares @ self.sizes**2)
        self.along_teacher = float(self.of_teacher @ self.sizes) / modes.variance
        self.shortest_time = self.x / float(sizes[-1]) / max(1.0, 1 / ridge * (not self.is_uniform))

    def functions(self, xi: Floats, alpha: float, means: dict | None) -> Floats:
        """μ, and P along and across the teacher, at each ξ. Random weights need no `means`."""
        options = {"is_isotropic": self.is_uniform, "is_random": means is None}
        known = (means or {"l": 0.0, "l_ratio": 0.0}) | (
            {} if self.is_uniform else self._resolvent(xi)
        )
        return _at_start(**options)(xi, alpha=alpha, ridge=self.level, **known)

    def _resolvent(self, xi: Floats) -> dict[str, Floats]:
        """The means over modes that `full_covariance.start` needs, at the ζ for which [G] = ξ."""
        gaps = 1 / self.sizes - 1 / self.sizes[-1]

        def G_at(log_distance: Floats) -> Floats:  # of ζ from the nearest pole
            return 1 / (gaps + np.exp(log_distance)[..., None])

        bracket = np.log(self.shares[-1] / xi) - 1, np.log(self.shares.sum() / xi) + 1
        found = find_root(lambda at, xi: np.log(G_at(at) @ self.shares / xi), bracket, args=(xi,))
        G = G_at(found.x)
        chi = G @ (self.shares * self.sizes)
        return {
            "zeta": np.exp(found.x) - 1 / self.sizes[-1],
            "chi": chi,
            "teacher_G": G @ self.of_teacher,
            "teacher_rest": self.modes.outside + G @ (self.of_teacher / self.sizes),
            "scatter": (G * (self.sizes - (chi / xi)[:, None]) ** 2) @ self.shares,
        }


@dataclass(frozen=True)
class GridEquations:
    """The equations on a grid in ln ξ, which starts out from `floor` to `top`.

    Information travels along constant ξ, so the grid needs no boundary condition if it covers every
    later x. Its top therefore stays put until α = `peak`, where x is greatest, and then follows x.
    """

    compiled: CompiledSystem
    average: Averager
    prior: InitialCovariance
    initial: Student
    grid: ChebyshevGrid
    floor: float
    top: float
    peak: float

    @property
    def ridge(self) -> float:
        """The constant from which μ is measured."""
        return self.prior.level

    def shortest_time(self) -> float:
        """The α over which `start` stops being accurate."""
        if not self.initial.D:
            return self.prior.shortest_time
        return 1 / max(1.0, np.abs(self.rate(0.0, self._random_start())).max())

    def start(self, alpha: float) -> Floats:
        """The state to first order in α."""
        if self.initial.D:
            state = self._random_start()
            return state + alpha * self.rate(0.0, state)
        x, excess, xi = self.prior.x, self.initial.excess, self._labels(self.top)
        nodes, first = self.average.rule(excess, 0.0, x), self.average.means(excess, 0.0, x)
        refuse_rank_loss(nodes, x)
        excess += alpha * first.yF * self.prior.along_teacher
        across = math.sqrt(alpha) * math.sqrt(first.FF) * math.sqrt(x / self.ridge)
        means = self._means(nodes, 0.0, xi)
        log_x = math.log(x) - alpha * first.K / self.ridge
        return self._state(excess, across, log_x, *self.prior.functions(xi, alpha, means))

    def _random_start(self) -> Floats:
        excess, D, x, _ = self.initial
        functions = self.prior.functions(self._labels(self.top), 0.0, None)
        return self._state(excess, math.sqrt(D), math.log(x), *functions)

    def _state(
        self, excess: float, across: float, log_x: float, mu: Floats, P_ee: Floats, P_dd: Floats
    ) -> Floats:
        """The state whose P is diagonal on the axes along and across the teacher."""
        length = math.hypot(excess, across)
        cosine, sine, gap = excess / length, across / length, P_dd - P_ee
        P_11, P_22 = P_ee + sine**2 * gap, P_ee + cosine**2 * gap
        if np.abs(gap).max() > P_dd.min():  # That form keeps equal entries equal, but may cancel.
            P_11, P_22 = cosine**2 * P_ee + sine**2 * P_dd, sine**2 * P_ee + cosine**2 * P_dd
        correlation = -cosine * sine * gap / np.sqrt(P_11 * P_22)
        scalars = math.log(length), math.asinh(excess / across), log_x, self.top
        return np.concatenate([scalars, np.log(P_11), np.log(P_22), correlation, mu / P_22])

    def nodes(self, state: Floats) -> Nodes:
        """The quadrature rule for the next example, which must leave C̃ its rank."""
        excess, D, x = map(float, order_parameters(state))
        nodes = self.average.rule(excess, D, x)
        refuse_rank_loss(nodes, x)
        return nodes

    def rate(self, alpha: float, state: Floats) -> Floats:
        """d state/dα. It is NaN where the state describes no positive definite covariance."""
        span, height = state[TOP] - self.floor, state[LOG_X] - self.floor
        stored = state[FUNCTIONS:].reshape(4, -1)
        # From here on, each function has its value at ξ = x in an extra, last place.
        both = self.grid.extend(np.vstack([stored, stored @ self.grid.derivative.T]), height / span)
        functions, slopes = both[:4], both[4:] / span  # Slopes are with respect to ln ξ.
        xi = np.append(self._labels(state[TOP]), np.exp(state[LOG_X]))
        along, across = np.exp(functions[:2])
        mean = np.sqrt(along * across)
        correlation, mu = functions[2], functions[3] * across
        if not (abs(correlation[-1]) < 1 and self.ridge + mu[-1] > 0 and span > 0):
            return np.full_like(state, np.nan)

        values = np.array([along, across, correlation * mean, mu])
        tangents = values * (slopes[0], slopes[1], (slopes[0] + slopes[1]) / 2, slopes[1])
        tangents[2:] += slopes[2:] * (mean, across)
        quotients = _quotients(values, tangents / xi, xi)
        nodes, sine = self.nodes(state), 1 / math.cosh(state[ALIGNMENT])
        found = self.compiled.rates(
            length=math.exp(state[LENGTH]),
            cosine=math.tanh(state[ALIGNMENT]),
            sine=sine,
            ridge=self.ridge,
            baseline=self.average.channel.baseline,
            xi=xi,
            x=xi[-1],
            **self._means(nodes, sine, xi),
            **dict(zip(("P_11", "P_22", "P_12", "mu"), values, strict=True)),
            **dict(zip(("P0_11", "P0_22", "P0_12", "mu_0"), values[:, -1], strict=True)),
            **dict(zip(("Pprime_11", "Pprime_22", "Pprime_12", "muprime"), quotients, strict=True)),
        )
        scalars, rates = found[:TOP, 0], found[TOP:]
        if self.prior.is_uniform and not (mu.any() or rates[-1].any()):
            # K has been 0 so far. Keep rounding out of A = ridge·I.
            return np.concatenate([scalars, np.zeros(1 + stored.size)])
        top_dot = scalars[LOG_X] if alpha >= self.peak else 0.0
        moving = rates[:, :-1] + top_dot * self.grid.points * slopes[:, :-1]
        return np.concatenate([scalars, [top_dot], moving.ravel()])

    def _means(self, nodes: Nodes, sine: float, xi: Floats) -> dict[str, Floats]:
        """The averages over an example, under the names of their symbols. Some vary with ξ."""
        example = nodes.F, nodes.K, nodes.ratio, sine, *(getattr(nodes, n) for n in NODE_WEIGHTS)
        compiled = self.compiled
        damping = compiled.damping(nodes.K[:, None], nodes.ratio[:, None], xi)
        sums = [
            *np.add.reduce(compiled.plain(*example), 1),
            *np.array(compiled.damped(*example)) @ damping,
        ]
        return dict(zip(compiled.names, sums, strict=True))

    def _labels(self, top: float) -> Floats:
        return np.exp(self.floor + (top - self.floor) * self.grid.points)
