"""What all the runs of a simulation share."""

from typing import NoReturn

import numpy as np
from numpy.typing import NDArray

from numerics.codegen import bind, evaluate_many, raise_failure
from numerics.core.checks import Floats
from numerics.model.any_teacher import Position
from numerics.model.task import RowMap, row_map
from numerics.online.collapse import watched_walls
from numerics.online.failures import LearningError, StuckError
from numerics.online.learner.engine import MOST_IGNORED
from numerics.online.rules import GradientDescent
from numerics.online.scenario import Scenario

LEAST_DISTANCE = 1e-150
"""Weights that moved less than this have a square that underflows."""

RECORD = np.dtype([(name, float) for name in (*Position._fields, "x", "T")])
"""A student at one moment: its `Position`, the mean of S·C̃S/N, and its teacher's variance."""


class DescentError(LearningError):
    """Gradient descent diverged."""

    explanation = "Gradient descent overflowed at {where}. Lower the rate."


class Experiment:
    """A scenario at a finite N, with its code compiled before the runs start.

    Attributes:
        stops: The distinct numbers of examples at which to record, in rising order.
        decay: The share of w that an example takes away, at a rate of 1.
    """

    def __init__(self, scenario: Scenario, dim: int, stops: NDArray[np.int64]) -> None:
        self.scenario, self.dim, self.stops, self.total = scenario, dim, stops, int(stops[-1])
        self.walls, self.is_strict = watched_walls(scenario), scenario.on_failure == "raise"
        self.channel, rule = scenario.teacher.channel, scenario.rule
        self.schedule = rule.schedule() if isinstance(rule, GradientDescent) else None
        self.kernel = rule.kernel() if isinstance(rule, GradientDescent) else bind(rule)
        self.decay = (scenario.ridge or 0.0) / dim if self.schedule else 0.0
        if scenario.cannot_start() and self.is_strict:
            raise StuckError.at(0)

    def rows(self, labels: Floats) -> RowMap:
        """How the loss takes examples with these labels."""
        return row_map(self.scenario.rule.potential, labels, self.channel.task)

    def rates(self, first: int, last: int) -> Floats:
        """The rates of gradient descent for these examples."""
        assert self.schedule
        return self.schedule(np.arange(first, last) / self.dim)

    def check_moved(self, distance: float) -> None:
        """Refuse a run that ignored all of its examples. A penalty may rightly hold w at zero."""
        is_still = distance < LEAST_DISTANCE and not (self.scenario.penalty or self.scenario.prior)
        if is_still and self.total >= MOST_IGNORED and self.is_strict:
            raise StuckError.at(self.total - 1)

    def explain(self, example: int, t: float, x: float, label: float) -> NoReturn:
        """Say why an example left a state that is not finite."""
        if self.schedule:
            raise DescentError.at(example)
        if np.isfinite(t + x) and np.isnan(evaluate_many(self.kernel, *np.c_[[t, x, label]])[1, 0]):
            raise_failure(self.kernel, t, x, label)
        raise LearningError.at(example)
