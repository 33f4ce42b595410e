"""The replica-symmetric equations of `theory.macroscopic.free_energy`, as residuals.

The variables are asinh(overlap/√D), ln √(overlap² + D), ln x and any intercept, with the overlap as
`Examples` takes it. The residuals are nearly linear in them.
"""

import math
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from numerics.averages import Averager, Averages
from numerics.averages.averager import TOLERANCE
from numerics.codegen.equations import as_function
from numerics.core.checks import Floats
from numerics.model.model import Model
from numerics.model.outputs import Outputs
from numerics.offline.replica.roots import Residual
from numerics.offline.replica.weights import Conjugates, PenalisedWeights, Response, Weights
from theory import symbols
from theory.errors import ConvergenceError, NoSolutionError
from theory.macroscopic import free_energy
from theory.macroscopic.averages import Mean
from theory.macroscopic.free_energy import SolverForm
from theory.macroscopic.symbols import FF, D, E, K, R, alpha, hF, ridge, signal

FARTHEST = 150.0
"""The range of the variables, within which q and x can be squared."""
NO_WEIGHTS = 1e-40
"""Stands for the D and the x of weights that a penalty holds at zero."""
DATA_TOLERANCE = 1e-6
"""Of the averages and the roots for real data, whose theory is good to a few percent."""
CANCELLED = 1e-12
"""The share of a difference of squares that is left to rounding."""


class Solution(NamedTuple):
    """A student as `Averager.means` takes it. The intercept is None if there is none."""

    overlap: float
    spread: float
    x: float
    intercept: float | None = None


class Description(NamedTuple):
    """Γ, the free energy, the mean of w², and the share of weights off the penalty's kinks."""

    instability: float
    free_energy: float
    norm: float
    support: float


@cache
def _solver_form() -> Callable[..., tuple[float, ...]]:
    arguments = R, D, symbols.x, alpha, ridge, free_energy.gain, signal, hF, FF
    return as_function(tuple(free_energy.solver_form()), arguments)


@cache
def _at_solution(frozen: bool) -> Callable[..., tuple[float, float]]:
    instability, warm, cold = free_energy.at_solution()
    means = {Mean(E): E, Mean(K**2): K}
    outputs = tuple(expr.xreplace(means) for expr in (instability, cold if frozen else warm))
    return as_function(outputs, (R, D, symbols.x, alpha, ridge, symbols.beta, *means.values()))


@cache
def _conjugates() -> Callable[..., tuple[float, float, float]]:
    return as_function(free_energy.solver_conjugates(), (R, D, alpha, signal, hF, FF))


class SaddlePoint:
    """The equations of one model, whose ridge is a number. `average` may replace that of its V."""

    def __init__(self, model: Model, average: Averager | None = None) -> None:
        self.tolerance = TOLERANCE if model.teacher.is_synthetic else DATA_TOLERANCE
        self.average = average or Averager.of(model.loss, model.teacher, tolerance=self.tolerance)
        self.examples, self.modes = self.average.examples, model.teacher.modes
        self.ridge, self.beta = float(model.prior.ridge), float(model.loss.beta)
        self.is_convex = all(V.is_convex for V in (model.potential, model.prior.penalty) if V)
        self.failure: Exception | None = None
        # A search ends on a point whose averages the caller wants next.
        self.means = lru_cache(maxsize=1)(self.average.means)
        # The mean of real inputs gives their field a constant part, even without an intercept.
        is_tied = not model.intercept and self.modes.means is not None and self.modes.means.any()
        self.has_intercept = model.intercept or bool(is_tied)
        self.is_isotropic = self.modes.is_isotropic and not (model.prior.penalty or model.intercept)
        self.weights = Weights(self.modes, self.beta, is_tied=bool(is_tied))
        if model.prior.penalty:
            self.weights = PenalisedWeights(
                self.modes, model.prior.penalty.effective(model.loss.beta)
            )
        self.intercept_unit = (
            self.examples.noise.size if isinstance(self.examples, Outputs) else 1.0
        )

    def solution_at(self, point: Floats) -> Solution:
        """The student at a point of the solver."""
        angle, log_norm, log_x, *rest = point.tolist()
        length = math.exp(log_norm)
        intercept = rest[0] * math.hypot(length, self.intercept_unit) if rest else None
        return Solution(
            length * math.tanh(angle), (length / math.cosh(angle)) ** 2, math.exp(log_x), intercept
        )

    def point_of(self, at: Solution) -> Floats:
        """The inverse of `solution_at`."""
        across = math.sqrt(at.spread)
        length = math.hypot(at.overlap, across)
        rest = [
            (at.intercept or 0.0) / math.hypot(length, self.intercept_unit)
        ] * self.has_intercept
        return np.array([math.asinh(at.overlap / across), math.log(length), math.log(at.x), *rest])

    def equations(self, alpha: float, ridge: float) -> Residual:
        """The residuals as a function of the solver's variables."""

        def residual(point: Floats) -> list[float] | None:
            if not math.hypot(*point.tolist()) < FARTHEST:
                return None
            at = self.solution_at(point)
            if self.is_isotropic:
                return self._guarded(self._isotropic_residuals, at, alpha, ridge)
            return self.residuals(at, alpha, ridge)

        return residual

    def _guarded(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except (ConvergenceError, NoSolutionError) as failure:
            self.failure = failure  # A trial step may stray. It is reported if all fail.
            return None

    def _isotropic_form(self, at: Solution, alpha: float, ridge: float) -> SolverForm:
        mean = self.means(*at)
        known = alpha, ridge, self.examples.gain, mean.signal, mean.hF, mean.FF
        return SolverForm(*_solver_form()(at.overlap, at.spread, at.x, *known))

    def _isotropic_residuals(self, at: Solution, alpha: float, ridge: float) -> list[float] | None:
        """With the conjugates eliminated. These need no k > 0, and no sums over modes."""
        form = self._isotropic_form(at, alpha, ridge)
        if not 0 < form.spread < math.inf:
            return None
        angle = math.asinh(at.overlap / math.sqrt(at.spread))
        return [
            math.asinh(form.overlap / math.sqrt(form.spread)) - angle,
            math.log(form.spread / at.spread) / 2,
            form.balance / form.size,
        ]

    def _respond(
        self, at: Solution, alpha: float, ridge: float, *, in_full: bool = False
    ) -> tuple[Averages, Conjugates, Response] | None:
        mean, deviation = self.means(*at), math.sqrt(self.modes.variance)
        # At w = 0 nothing is averaged by parts, and K is as it is at the one t.
        drift, k, g = alpha * mean.yF, alpha * mean.K, alpha * mean.FF
        if at.spread > NO_WEIGHTS**0.5 * at.x**2 * mean.FF:
            drift, k, g = _conjugates()(at.overlap, at.spread, alpha, mean.signal, mean.hF, mean.FF)
        given = Conjugates(deviation * (at.overlap + self.examples.gain), deviation * drift, k, g)
        if not (g < math.inf and self.weights.allows(ridge, k)):
            return None
        push = None
        if at.intercept is not None:
            push = alpha * mean.sigmaF + k * (at.intercept + self.examples.offset)
        return mean, given, self.weights.respond(given, ridge, push, in_full=in_full)

    def _next(self, at: Solution, alpha: float, ridge: float) -> tuple[Solution, float] | None:
        """The student that the weights' side returns, with a step in place of its overlap.

        The second value is the net force on the intercept, as a share of the examples' forces.
        """
        if not (found := self._respond(at, alpha, ridge)):
            return None
        (mean, given, response), variance = found, self.modes.variance
        unseen = given.R / variance * self.modes.outside
        step = (response.excess - unseen) / math.sqrt(variance)
        distance = response.spread + unseen * given.R / variance
        spread = max(distance - step**2, CANCELLED * distance, NO_WEIGHTS)
        intercept, force = at.intercept, 0.0
        if intercept is not None and alpha * mean.FF:
            net = alpha * mean.sigmaF - response.force
            reach = math.hypot(at.overlap, math.sqrt(at.spread), self.intercept_unit)
            stiffness = max(given.k, abs(net) / reach, NO_WEIGHTS)
            intercept, force = intercept + net / stiffness, net / (alpha * math.sqrt(mean.FF))
        if not abs(step) + spread + response.x < math.exp(FARTHEST):
            return None
        return Solution(step, spread, max(response.x, NO_WEIGHTS), intercept), force

    def iterate(self, at: Solution, alpha: float, ridge: float) -> Solution | None:
        """One pass through the examples' and the weights' equations."""
        found = self._guarded(self._next, at, alpha, ridge)
        return found and found[0]._replace(overlap=at.overlap + found[0].overlap)

    def residuals(self, at: Solution, alpha: float, ridge: float) -> list[float] | None:
        """How far one such pass moves the overlap, D, x and any intercept."""
        if not (found := self._guarded(self._next, at, alpha, ridge)):
            return None
        moved, force = found
        size = math.sqrt(at.spread) * (1 + math.sqrt(alpha)) + abs(at.overlap) * bool(
            self.examples.gain
        )
        changes = math.log(moved.spread / at.spread) / 2, math.log(moved.x / at.x)
        return [
            math.asinh(moved.overlap / size),
            *changes,
            *[math.asinh(force)] * self.has_intercept,
        ]

    def describe(self, alpha: float, at: Solution) -> Description:
        """What else is known of a solution."""
        mean, normalised = self.means(*at), at.overlap + self.examples.gain
        energy, q = mean.E if alpha else 0.0, normalised**2 + at.spread
        if self.is_isotropic:
            arguments = normalised, at.spread, at.x, alpha, self.ridge, self.beta, energy, mean.KK
            found = Description(*_at_solution(self.beta == math.inf)(*arguments), q, 1.0)
        else:
            _, given, response = self._respond(at, alpha, self.ridge, in_full=True)  # type: ignore[misc]
            intercept = (at.intercept or 0.0) + self.examples.offset
            coupling = self.weights.coupling(given, q, at.x, response.force, intercept)
            instability = alpha * mean.KK * response.squared_response if alpha * mean.KK else 0.0
            total = alpha * energy + response.energy + coupling
            found = Description(instability, total, response.norm, response.support)
        # A jump of F is a δ-function in K, whose square has no finite mean.
        return found._replace(instability=math.inf) if mean.jump and alpha else found
