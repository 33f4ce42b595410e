"""How a task turns an example's target and field h = w·S/√N into the argument of V."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from numerics.core import checks
from numerics.core.checks import Floats
from theory import Potential
from theory.errors import InputError

TASKS = CLASSIFICATION, REGRESSION = "classification", "regression"
LEAST_TOLERANCE = 1e-9
"""The accuracy of `Potential.minimum`."""


class StabilityMap(NamedTuple):
    """Example k has the stability t = signs[k]·h + offsets[k]."""

    signs: Floats
    offsets: Floats


def stability_map(task: str, targets: Floats) -> StabilityMap:
    """t = σh for classification, whose labels σ must be ±1, and t = h − y for regression."""
    if checks.choice("task", task, TASKS) == REGRESSION:
        return StabilityMap(np.ones(len(targets)), -targets)
    return StabilityMap(checks.signs(targets).copy(), np.zeros(len(targets)))


@lru_cache
def require_least_at_zero(V: Potential) -> None:
    """Refuse a loss of the residual that would shift every prediction."""
    at_zero = float(V(0)) if V(0).is_real else math.inf
    if not math.isclose(at_zero, V.minimum, rel_tol=LEAST_TOLERANCE, abs_tol=LEAST_TOLERANCE):
        raise InputError(
            f"With real labels V acts on the residual, so it must be least at 0. {V.expr} is not, "
            "and would shift every prediction. The catalogue's losses have a margin of 1 by "
            "default: use one such as catalog.quadratic(0) or catalog.huber(0)."
        )
