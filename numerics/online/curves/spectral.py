"""The equations of `theory.macroscopic.online` for inputs with a spectrum, mode by mode."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from numerics.codegen.equations import as_function
from numerics.core.checks import Floats
from numerics.core.quadrature_rules import runs_within
from numerics.model.modes import Modes
from numerics.online.curves.flow import LOG_RANGE, RANGE, Flow, Path
from numerics.online.scenario import Scenario
from theory.macroscopic import online, symbols
from theory.macroscopic.symbols import R, T, c, ridge, s
from theory.macroscopic.system import System

BIN_WIDTH, BIN_ORDER = 1.5, 13
"""A mode's history is smooth in ln s. So many modes stand for all within this range of it."""
NUDGE = 1e-6
"""The relative step of the finite differences in the Jacobian."""
LEAST_MEAN = 1e-3
"""A mode's mean is followed to the solver's tolerance times this share of its natural size."""


class _OnModes(NamedTuple):
    """a − baseline/√T, v and c. Their first axis runs over the modes."""

    means: Floats
    variances: Floats
    sizes: Floats


class _Compiled(NamedTuple):
    """The rates on each mode, and the three order parameters as sums over the modes."""

    rates: Callable[..., Any]
    sums: Callable[..., Any]


@cache
def _compiled(system: System) -> _Compiled:
    mode = online.offset, online.v, c, s
    shared = online.rho, R, symbols.D, *online.AVERAGES, T, online.mean_s, ridge
    measures = online.of_all, online.of_teacher, online.of_outside
    summed = online.a, online.v, c, online.origin, T, *measures
    return _Compiled(
        as_function(online.solver_mode_rates(system), (*mode, *shared), arrays=True),
        as_function(online.solver_mode_sums(system), summed, arrays=True),
    )


def _stand_ins(modes: Modes) -> tuple[Floats, Floats, Floats]:
    """A few eigenvalues, and the weights with which they give the means of s·f and of s·w*²·f."""
    varied = modes.spectrum > 0
    logs, owners = np.unique(np.log(modes.spectrum[varied]), return_inverse=True)
    terms = modes.spectrum / modes.spectrum.size
    measures = np.array(
        [np.bincount(owners, (terms * factor)[varied]) for factor in (1, modes.squares)]
    )
    found = []
    for run in runs_within(logs, BIN_WIDTH):
        nodes, shares = logs[run], measures[:, run]
        if len(run) > BIN_ORDER:  # Interpolate from Chebyshev points.
            centre, half = (nodes[0] + nodes[-1]) / 2, (nodes[-1] - nodes[0]) / 2
            points = chebyshev.chebpts1(BIN_ORDER)
            moments = shares @ chebyshev.chebvander((nodes - centre) / half, BIN_ORDER - 1)
            shares = np.linalg.solve(chebyshev.chebvander(points, BIN_ORDER - 1).T, moments.T).T
            nodes = centre + half * points
        found.append(np.vstack([np.exp(nodes), shares]))
    spectrum, of_all, of_teacher = np.hstack(found)
    return spectrum, of_all, of_teacher


class ModeByMode(Flow):
    """The variables are a − baseline/√T on each mode, then ln v, then ln c."""

    arrived = 1e-22

    def __init__(self, scenario: Scenario, system: System) -> None:
        super().__init__(scenario)
        modes, self.compiled = scenario.teacher.modes, _compiled(system)
        self.spectrum, self.of_all, of_teacher = _stand_ins(modes)
        self.measures = self.of_all, of_teacher, modes.outside
        self.variance, self.deviation = modes.variance, math.sqrt(modes.variance)
        self.constants = modes.variance, modes.mean_variance, scenario.ridge or 0.0
        self.origin = self.average.channel.baseline / self.deviation
        self.limits = np.repeat([RANGE, 2 * LOG_RANGE, 2 * LOG_RANGE], self.spectrum.size)

    def start(self, alpha: float) -> Floats:
        drift, diffusion, step = self.first_step(alpha)
        means = alpha * step * self.spectrum * drift / self.deviation - self.origin
        variances = self.scenario.initial_norm**2 + alpha * step**2 * self.spectrum * diffusion
        self.unit = abs(self.origin) or math.sqrt(self.of_all @ variances) / self.deviation
        sizes = np.full(self.spectrum.size, 0.0 if self.rate else math.log(step))
        return np.concatenate([means, np.log(variances), sizes])

    def _modes(self, variables: Floats) -> _OnModes:
        count = self.spectrum.size
        positive = np.exp(variables[count:])
        return _OnModes(variables[:count], positive[:count], positive[count:])

    def student(self, variables: Floats) -> Path:
        return self._summed(self._modes(variables))

    def _summed(self, modes: _OnModes) -> Path:
        centre, D, x = self.compiled.sums(*modes, self.origin, self.variance, *self.measures)
        return Path(self.deviation * centre, D, x)

    def _forces(self, alpha: float, student: Any) -> tuple[float, ...]:
        """What the modes feel of each other: the excess, D and the averages."""
        excess, D, x = map(float, student)
        mean = self.means(alpha, excess, D, x)
        return excess, D, mean.signal, mean.hF, mean.FF, mean.K

    def _rates_at(self, alpha: float, modes: _OnModes, forces: tuple[float, ...]) -> Floats:
        centre = forces[0] / self.deviation
        sizes = self.rate(alpha) if self.rate else modes.sizes
        mode = modes.means - centre, modes.variances, sizes, self.spectrum
        rates = np.empty((3, self.spectrum.size))
        rates[0], rates[1], rates[2] = self.compiled.rates(
            *mode, centre + self.origin, *forces, *self.constants
        )
        return alpha * rates.ravel()

    def __call__(self, log_alpha: float, variables: Floats) -> Floats:
        alpha, logs = math.exp(log_alpha), variables[self.spectrum.size :]
        if not (np.abs(variables) < self.limits).all():
            raise self.runaway(alpha, logs[np.abs(logs).argmax()])
        modes = self._modes(variables)
        return self._rates_at(alpha, modes, self._forces(alpha, self._summed(modes)))

    def _jacobian(self, log_alpha: float, variables: Floats) -> Floats:
        """A mode's own part, and the part that acts through the three order parameters.

        The fast modes make the equations stiff. Differences in each variable would cost an average
        apiece, and these cost four.
        """
        alpha, count = math.exp(log_alpha), self.spectrum.size
        student, modes = np.array(self.student(variables)), self._modes(variables)
        forces = self._forces(alpha, student)
        rates, across = self._rates_at(alpha, modes, forces), math.sqrt(student[1])
        nudges = NUDGE * np.repeat([across / self.deviation, 1.0, 1.0], count)
        gradients = (
            np.array(self.student(variables[:, None] + np.diag(nudges))) - student[:, None]
        ) / nudges
        jacobian = np.zeros((variables.size, variables.size))
        for index, step in enumerate(NUDGE * np.array([across, *student[1:]])):
            moved = self._forces(alpha, student + step * np.eye(3)[index])
            jacobian += np.outer(
                (self._rates_at(alpha, modes, moved) - rates) / step, gradients[index]
            )
        rows = np.arange(variables.size)
        for block in range(3):
            nudged = self._modes(variables + nudges * (rows // count == block))
            own = self._rates_at(alpha, nudged, forces) - rates
            jacobian[rows, block * count + rows % count] += own / nudges[block * count]
        return jacobian

    def options(self, tolerance: float) -> dict[str, Any]:
        count = self.spectrum.size
        floors = np.repeat([LEAST_MEAN * self.unit, 1.0, 1.0], count)
        return {"rtol": tolerance, "atol": tolerance * floors, "jac": self._jacobian}
