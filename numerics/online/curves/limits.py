"""Where a learning curve cannot start or must end, because the algorithm or the theory fails."""

import math

import numpy as np

from numerics.averages import Averager, Nodes
from numerics.codegen import generate
from numerics.model.task import REGRESSION
from numerics.online.collapse import ViolationCount, share_outside
from numerics.online.failures import MarginError, RankLossError, StuckError
from numerics.online.learner.walls import DEEPEST, free_range
from numerics.online.scenario import Scenario
from theory import EffectivePotential
from theory.errors import ConvergenceError, DivergenceError, UnsupportedError

PROBES = np.geomspace(1e-3, 30, 50)
"""The λ at which V is compared with its mirror image."""
SMALL_COSINE = 1e-3
"""The overlap R/√(qT) at which the stability of R = 0 is tried."""
UNSEEN_PULL = 1e-4
"""A smaller ⟨σyF⟩, relative to the scatter of F, is below the fluctuations of any N up to 10⁸."""
NOTICEABLE = 1e-3
"""The share of examples deep inside a wall at which it has collapsed."""
RATIO_ERROR = 1e-9
"""A ratio 1 − xK that exceeds 1 by more than this shows that K < 0."""
SINGULAR = 300.0
"""At β = ∞, a ratio 1 − xK above this shows that K is about to diverge."""


class TheoryEndsError(UnsupportedError, DivergenceError):
    """A term of the equations diverges for these values of the settings, though not for all."""


def never_moves(scenario: Scenario) -> StuckError:
    """The error for a start at which F is zero, with the remedies that suit this loss."""
    V = scenario.model.potential
    if V.is_of_field:
        remedy = "Start from random weights, with norm= or initial_norm=, and an initial_overlap."
    elif scenario.teacher.task == REGRESSION:
        remedy = "V has no slope at any label. Narrow its flat part, or scale up the labels."
    elif np.allclose(generate(V)(-PROBES), generate(V)(PROBES), atol=0):
        remedy = (
            "V is even, so it ignores the labels ±1 at any β, and from any initial_norm. A loss of "
            "the residual needs real labels, as from teacher=Teacher(output=y). For labels ±1, "
            "give V a margin, as in catalog.quadratic(1)."
        )
    elif scenario.covariance is None:
        remedy = (
            "Descent follows only the slope of V, and ignores its jumps. Give V a slope at 0, as "
            "a positive margin κ does, or start from random weights with initial_norm=1."
        )
    else:
        remedy = (
            f"Use a {'lower' if scenario.model.loss.beta.is_finite else 'finite'} β or a small "
            "positive margin κ, lower the ridge, or start from random weights with initial_norm=1."
        )
    return StuckError(f"The weights never move: the update F is zero at their start. {remedy}")


class SymmetricStart:
    """Raises when R = 0 solves the equations by symmetry, but a small overlap would grow.

    A real run has an overlap of about 1/√N, and leaves after a time that grows with N. Where R = 0
    is stable, as for random labels, it is the right curve.

    Attributes:
        holds: Whether no example so far has pulled the student towards the teacher.
    """

    def __init__(self, scenario: Scenario, average: Averager) -> None:
        self.holds = scenario.on_failure == "raise" and not scenario.initial_overlap
        self.average, self.has_norm, modes = average, bool(scenario.norm), scenario.teacher.modes
        self.deviation = math.sqrt(modes.variance)
        self.has_one_step_size = modes.is_isotropic and scenario.covariance != "full"

    def observe(self, alpha: float, D: float, x: float) -> None:
        """Take in an accepted student with this D. For descent, x is the rate."""
        if not (self.holds and x and D):
            return
        length = math.sqrt(D)
        R = SMALL_COSINE * length * self.deviation
        up, down = (self.average(side * R, D, x) for side in (1, -1))
        unseen = UNSEEN_PULL * math.sqrt(up.FF)
        self.holds = abs(up.yF + down.yF) / 2 <= unseen * self.deviation
        # These are the growth rates of R, and of R against the rest of w, per unit of x.
        growth, advantage = (up.yF - down.yF) / (2 * R), (up.signal - down.signal) / (2 * R)
        if self.has_one_step_size:  # Otherwise the noise of the steps is not counted on to help.
            advantage -= x * up.FF / (2 * D)
        if (
            self.holds
            and (advantage if self.has_norm else min(growth, advantage)) > unseen / length
        ):
            raise StuckError(
                "By a symmetry of the loss or the labels, the overlap R with the teacher stays 0 "
                f"as N → ∞. But from α = {alpha:.2g} on any small overlap grows, so a real run "
                "leaves that curve, at an α that depends on N. Give an initial_overlap, use "
                "simulate, or break the symmetry, as a margin in V does. To follow R = 0, pass "
                'on_failure="continue".'
            )


class FullLimits:
    """Follows the examples of a full covariance, and raises when a wall collapses or K diverges.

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
        has_margin &= not rule.potential.is_of_field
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
