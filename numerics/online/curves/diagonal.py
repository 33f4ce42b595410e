"""The filter with a diagonal covariance, as the ODE of the example side and the weight side.

Each weight only adds up what the examples tell it. So three sums describe all modes and any prior.
"""

import math

import numpy as np

from numerics.codegen.equations import of_system
from numerics.core.checks import Floats
from numerics.online.curves.flow import LOG_RANGE, Flow, Path
from numerics.online.curves.limits import never_moves
from numerics.online.failures import RankLossError
from numerics.online.learner.denoiser import NO_RIDGE
from numerics.online.scenario import Scenario
from numerics.sides.example import NO_WEIGHTS, Conjugates, ExampleSide, Student
from numerics.sides.weight import WeightSide
from theory.macroscopic import sides
from theory.macroscopic.system import System

SMALL_X = 1e10 * NO_WEIGHTS
"""A second x that stands for 0."""


class Accumulation(Flow):
    """The variables are asinh(drift/√g), ln(k + ridge/s) for the largest s, and ln g.

    The drift is taken at the R of a linear teacher, and otherwise at 0, which keeps its digits.
    """

    def __init__(self, scenario: Scenario, system: System) -> None:
        super().__init__(scenario)
        model = scenario.model
        if model.prior.penalty and not model.prior.ridge:  # As in the learner's denoiser.
            model = model.with_prior(NO_RIDGE, model.prior.penalty)
        self.example = ExampleSide(system, model, self.average)
        self.weight = WeightSide(system, model)
        self.deviation = math.sqrt(self.example.variance)
        self.origin = self.deviation * self.average.channel.baseline
        self.least_k = -self.weight.ridge / self.weight.top
        self._signal = of_system(sides.signal, system, "R drift k T")

    def initial(self) -> tuple[float, float, float]:
        return self._student(Conjugates(self.origin, 0.0, 0.0, 0.0))

    def start(self, alpha: float) -> Floats:
        excess, D, x = self.initial()
        if not x and self._is_on_kink(excess, D):
            raise RankLossError(
                "The penalty holds all weights at first, so the scores have no variance, and some "
                "lie exactly on a kink of V. There K is infinite. Use a finite β, or a smooth V."
            )
        drift, k, g = (alpha * rate for rate in self._rates(excess, D, x))
        if not g or self.scenario.cannot_start():
            raise never_moves(self.scenario)
        return np.array([math.asinh(drift / math.sqrt(g)), math.log(k - self.least_k), math.log(g)])

    def __call__(self, log_alpha: float, variables: Floats) -> list[float]:
        alpha = math.exp(log_alpha)
        if not np.abs(variables).max() < LOG_RANGE:
            raise self.runaway(alpha, variables[2] - 2 * variables[1])
        sums = self._sums(variables)
        drift, k, g = self._rates(*self._student(sums))
        turn = (drift - sums.drift * g / sums.g / 2) / math.hypot(sums.drift, math.sqrt(sums.g))
        return [alpha * turn, alpha * k / math.exp(variables[1]), alpha * g / sums.g]

    def student(self, variables: Floats) -> Path:
        columns = np.reshape(variables, (3, -1)).T
        students = np.transpose([self._student(self._sums(column)) for column in columns])
        return Path(*students.reshape(variables.shape))

    def _is_on_kink(self, excess: float, D: float) -> bool:
        """Whether any share of the examples, however small, has K = 1/x as x vanishes."""
        K, at_larger_x = (self.average.means(excess, D, x).K for x in (NO_WEIGHTS, SMALL_X))
        return 2 * abs(at_larger_x) < K

    def _sums(self, variables: Floats) -> Conjugates:
        angle, log_k, log_g = variables.tolist()
        g = math.exp(log_g)
        return Conjugates(self.origin, math.sinh(angle) * g**0.5, math.exp(log_k) + self.least_k, g)

    def _student(self, sums: Conjugates) -> tuple[float, float, float]:
        step, D, x, _ = self.weight(sums)
        return step / self.deviation, max(D, 0.0), x

    def _rates(self, excess: float, D: float, x: float) -> tuple[float, float, float]:
        """What one example adds to the three sums. A penalty can hold D and x at zero."""
        _, drift, k, g, _ = self.example(Student(excess, D, max(x, NO_WEIGHTS)))
        (at_origin,) = self._signal(excess * self.deviation, drift, k, self.example.variance)
        return at_origin, k, g
