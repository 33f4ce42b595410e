"""When a hard wall counts as collapsed, for the Markov chain and the curves, which have no inputs.

Without inputs there is no proof of a contradiction. The teacher says whether one must come, and
the count of examples that arrive on the wrong side of the wall says when.
"""

import numpy as np

from numerics.averages import Nodes
from numerics.core.checks import Floats
from numerics.online.failures import CollapseError
from numerics.online.learner.walls import allowed_range, usual_mistakes
from numerics.online.scenario import Scenario

EARLIEST = 3.0
"""The α before which nothing counts as a collapse: half as much again as Cover's capacity."""

Walls = tuple[float, float]


def watched_walls(scenario: Scenario) -> Walls | None:
    """The range of t that a hard wall allows, if this teacher's labels can contradict it.

    The teacher can tell that only for a margin or a residual.
    """
    walls = allowed_range(scenario.rule.potential, scenario.teacher.task)
    if not walls or scenario.rule.potential.is_of_field or scenario.on_failure != "raise":
        return None
    teacher = scenario.teacher
    return None if not teacher.modes.outside and teacher.channel.fits_within(*walls) else walls


def most_violations(examples: Floats | float, dim: int) -> Floats:
    """The number of examples on the wrong side of a wall beyond which it has collapsed."""
    return np.where(np.greater(examples, EARLIEST * dim), usual_mistakes(examples, dim), np.inf)


def share_outside(nodes: Nodes, walls: Walls) -> float:
    """The share of examples that arrive on the wrong side of a wall."""
    return float(nodes.weight @ ((nodes.t <= walls[0]) | (nodes.t >= walls[1])))


class ViolationCount:
    """The violations of a wall along a learning curve, per weight."""

    def __init__(self, scenario: Scenario) -> None:
        self.walls, self.alpha, self.violations = watched_walls(scenario), 0.0, 0.0

    def advance(self, nodes: Nodes, alpha: float) -> None:
        """Count the examples since the last call, and raise once the wall has collapsed."""
        if self.walls:
            self.violations += (alpha - self.alpha) * share_outside(nodes, self.walls)
            self.alpha = alpha
            if self.violations > most_violations(alpha, 1):
                raise CollapseError(
                    f"The hard wall collapses near α = {alpha:.2g}: this teacher's labels "
                    "contradict each other, and the covariance shrinks around wrong weights. Use a "
                    "finite potential; for a share f of flipped labels, catalog.step() at "
                    'β = ln((1-f)/f). To follow the collapse, pass on_failure="continue".'
                )
