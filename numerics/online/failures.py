"""The ways in which on-line learning fails while its numbers stay finite."""

from typing import Any

from numerics.core.errors import WATCH, LearningError, StuckError
from theory.errors import ConvergenceError

__all__ = [
    "CollapseError",
    "LearningError",
    "MarginError",
    "OrderError",
    "PriorError",
    "PropagationError",
    "RankLossError",
    "StuckError",
]


class RankLossError(LearningError):
    """The covariance became singular, which ends all learning in some direction."""

    explanation = (
        "The covariance loses rank at {where}: no variance is left along that input, so the "
        "weights could never again move that way. A kink or jump of V does this at β = ∞, and so "
        "can a wall. "
        f'Use a finite β, a smooth potential or covariance="scalar". {WATCH}'
    )


class CollapseError(LearningError):
    """A hard wall met examples that no weights can satisfy."""

    explanation = (
        "The hard wall collapses at {where}: the labels so far contradict each other, so no "
        "weights satisfy them all, and the covariance shrinks around wrong ones. Use a finite "
        "potential; for a share f of flipped labels, catalog.step() at β = ln((1-f)/f). "
        f"{WATCH}"
    )


class MarginError(CollapseError):
    """A full covariance shrank to nothing against a wall, before any contradiction showed."""

    explanation = (
        "The hard wall collapses at {where}, which lies over a thousand deviations inside it: the "
        "examples keep missing its margin, and the covariance has shrunk around wrong weights. "
        f'Use a smaller margin, a finite potential or covariance="scalar". {WATCH}'
    )


class OrderError(LearningError):
    """The examples were sorted by their label, and the fit followed the latest ones.

    Attributes:
        trend: The labels' correlation with their positions, in standard errors.
    """

    trend: float

    explanation = (
        "The labels rise or fall along the rows up to {where}, as when they are sorted, and one "
        "pass then forgets the earlier ones. Shuffle the rows, across all batches, or "
        f"give them in one call with epochs=20. {WATCH}"
    )


class PriorError(LearningError):
    """The examples and the penalty left a weight without a distribution."""

    explanation = (
        "A penalised weight has no finite mean after {where}: the ridge and V's curvature add up "
        "to no positive precision. A V that is not convex does this, and so does a linear piece of "
        "V with no ridge. Raise the ridge, lower β, or scale down the inputs."
    )


class PropagationError(ConvergenceError):
    """Expectation propagation had not settled. `posterior` is the last epoch's `Posterior`."""

    posterior: Any
