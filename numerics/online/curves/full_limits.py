"""Where the full-covariance learning curve ends, because the algorithm fails or the theory does."""

import math

import numpy as np

from numerics.averages import Nodes
from numerics.online.collapse import ViolationCount, share_outside
from numerics.online.failures import MarginError, RankLossError
from numerics.online.learner.walls import DEEPEST, free_range
from numerics.online.scenario import Scenario
from theory import EffectivePotential
from theory.errors import ConvergenceError, DivergenceError, UnsupportedError

NOTICEABLE = 1e-3
"""The share of examples deep inside a wall at which it has collapsed."""
RATIO_ERROR = 1e-9
"""A ratio 1 − xK that exceeds 1 by more than this shows that K < 0."""
SINGULAR = 300.0
"""At β = ∞, a ratio 1 − xK above this shows that K is about to diverge."""


class TheoryEndsError(UnsupportedError, DivergenceError):
    """A term of the equations diverges for these values of the settings, though not for all."""


class Limits:
    """Follows the examples along a curve, and raises when a wall collapses or K diverges.

    `ceiling` is the least −1/Λ of any example with K < 0. Should x ever pass it, that example
    gives C̃⁻¹ a negative eigenvalue.
    """

    def __init__(self, scenario: Scenario) -> None:
        rule = scenario.rule
        assert isinstance(rule, EffectivePotential)
        self.count = ViolationCount(scenario)
        self.beta = float(rule.beta) if rule.beta.is_finite else 1.0  # as the learner takes it
        self.most_ratio = math.inf if rule.beta.is_finite else SINGULAR
        has_margin = scenario.on_failure == "raise" and rule.potential.has_wall
        self.free_range = free_range(rule.potential) if has_margin else None
        self.ceiling = math.inf

    def observe(self, nodes: Nodes, alpha: float, x: float) -> None:
        """Take in the examples that arrived since the last call."""
        concave = nodes.ratio > 1 + RATIO_ERROR
        self.ceiling = np.min(-nodes.ratio[concave] / nodes.K[concave], initial=self.ceiling)
        if nodes.ratio.max() > self.most_ratio:
            raise TheoryEndsError(
                f"The full-covariance curve cannot pass α = {alpha:.3g}: a jump of F opens or "
                f"closes at x = {x:.3g}, and K diverges there. Use a finite β, a ridge above "
                f"{1.1 / x:.2g}, or simulate."
            )
        self.count.advance(nodes, alpha)
        if self.free_range and alpha > 2:  # Until then, a distant start may be to blame.
            (low, high), depth = self.free_range, DEEPEST * math.sqrt(x / self.beta)
            if share_outside(nodes, (low - depth, high + depth)) > NOTICEABLE:
                raise MarginError(
                    f"The hard wall collapses near α = {alpha:.2g}: the examples keep missing its "
                    "margin, and the covariance shrinks around wrong weights. Use a smaller "
                    'margin, a finite potential or covariance="scalar".'
                )


def refuse_rank_loss(nodes: Nodes, x: float) -> None:
    """Raise if some examples have 1 − xK = 0, which makes C̃ singular."""
    if nodes.ratio.min() <= 0:
        raise RankLossError(
            f"The full covariance loses rank: at x = {x:.3g}, an example with t = "
            f"{nodes.t[nodes.ratio.argmin()]:.3g} lands on a kink, jump or wall of V, where "
            '1 - xK = 0. Use a finite β, a smooth potential or covariance="scalar".'
        )


def vanishes(alpha: float, depth: float) -> DivergenceError:
    """The error for an x that has fallen by a factor exp(depth)."""
    return DivergenceError(
        f"The covariance collapses: by α = {alpha:.3g} it has shrunk by a factor of about "
        f"1e{depth / math.log(10):.0f}. Lower β, or ask for smaller α."
    )


def blows_up(alpha: float) -> UnsupportedError:
    """The error for a covariance that stops being bounded."""
    return TheoryEndsError(
        f"The full-covariance theory ends near α = {alpha:.2g}: examples with K < 0 drive an "
        "eigenvalue of C̃⁻¹ to zero, and single directions then dominate the learning. Ask for "
        "smaller α, use simulate, or make V less concave where the examples fall (a lower β, "
        "margin or ridge)."
    )


def unresolved(alpha: float) -> ConvergenceError:
    """The error for a curve that no two attempts agree on."""
    return ConvergenceError(
        f"The full-covariance equations do not reach their accuracy at α = {alpha:.3g}. That "
        "happens when the covariance collapses, when examples with K < 0 make it grow, and at an "
        "extreme ridge or α. Ask for smaller α, bring the ridge nearer to 1, or use simulate."
    )
