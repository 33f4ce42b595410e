"""The equations of `theory.macroscopic.online` for isotropic inputs, which have one step size."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from numerics.codegen.equations import as_function
from numerics.core.checks import Floats
from numerics.online.curves.flow import LOG_RANGE, Flow, Path
from numerics.online.scenario import Scenario
from theory import symbols
from theory.macroscopic import online
from theory.macroscopic import symbols as macroscopic
from theory.macroscopic.system import System


@cache
def _compiled(system: System) -> Callable[..., tuple[float, float, float]]:
    arguments = (
        macroscopic.R,
        macroscopic.D,
        symbols.x,
        *online.AVERAGES,
        online.baseline,
        macroscopic.ridge,
    )
    return as_function(online.solver_rates(system), arguments)


class OneStepSize(Flow):
    """The variables are asinh(excess/√D), ln D and ln x."""

    arrived = 1e-86

    def __init__(self, scenario: Scenario, system: System) -> None:
        super().__init__(scenario)
        self.rates = _compiled(system)
        self.constants = self.average.channel.baseline, scenario.ridge or 0.0

    def start(self, alpha: float) -> Floats:
        drift, diffusion, step = self.first_step(alpha)
        excess, D, x = self.initial()
        excess, D = excess + step * drift * alpha, D + step**2 * diffusion * alpha
        return np.array([math.asinh(excess / math.sqrt(D)), math.log(D), math.log(x)])

    def __call__(self, log_alpha: float, variables: Floats) -> list[float]:
        alpha = math.exp(log_alpha)
        angle, log_D, log_x = variables.tolist()
        if not (2 * abs(angle) < LOG_RANGE and abs(log_D) < LOG_RANGE and abs(log_x) < LOG_RANGE):
            raise self.runaway(alpha, log_D)
        excess, D, x = map(float, self.student(variables))
        mean, step = self.means(alpha, excess, D, x), self.rate(alpha) if self.rate else x
        averages = mean.signal, mean.hF, mean.FF, mean.K
        rates = self.rates(excess, D, step, *averages, *self.constants)
        return [alpha * rate for rate in rates]

    def student(self, variables: Floats) -> Path:
        angle, log_D, log_x = variables
        return Path(np.sinh(angle) * np.exp(log_D / 2), np.exp(log_D), np.exp(log_x))
