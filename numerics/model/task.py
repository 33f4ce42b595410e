"""How an example's label and its score h = w·S/√N + b become the arguments of the loss."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from numerics.core import checks
from numerics.core.checks import Floats
from theory import EffectivePotential, Potential
from theory.errors import InputError

TASKS = CLASSIFICATION, REGRESSION = "classification", "regression"
LEAST_TOLERANCE = 1e-9
"""The accuracy of `Potential.minimum`."""


class RowMap(NamedTuple):
    """Example k costs V(signs[k]·h + offsets[k], labels[k]). A loss in λ ignores the label."""

    signs: Floats
    offsets: Floats
    labels: Floats

    def select(self, chosen: Any) -> "RowMap":
        """The map of the examples that an index picks."""
        return RowMap(*(column[chosen] for column in self))


def row_map(V: Potential | EffectivePotential, labels: Floats, task: str) -> RowMap:
    """λ = σh for classification, whose labels σ must be ±1, and λ = h − label for regression.

    A loss in h takes the score itself whatever the task, and any labels in its domain.
    """
    if (V := _plain(V)).is_of_field:
        V.for_labels(np.unique(labels).tolist() if len(labels) else None)
        return RowMap(np.ones(len(labels)), np.zeros(len(labels)), labels.copy())
    if checks.choice("task", task, TASKS) == REGRESSION:
        return RowMap(np.ones(len(labels)), -labels, labels.copy())
    return RowMap(checks.signs(labels).copy(), np.zeros(len(labels)), labels.copy())


def checked_examples(
    V: Potential | EffectivePotential, X: ArrayLike, labels: ArrayLike | None, task: str
) -> tuple[Floats, RowMap]:
    """A user's inputs as a finite matrix, and the map of their labels."""
    if labels is None:
        if _plain(V).has_label or not _plain(V).is_of_field:
            raise InputError(
                f"The loss {_plain(V).expr} needs labels. To learn without them, write a loss in "
                "the score h alone, such as Potential(-h**2 / 2)."
            )
        labels = np.zeros(np.shape(X)[:1])
    X, labels = checks.examples(X, labels)
    return X, row_map(V, labels, task)


def _plain(V: Potential | EffectivePotential) -> Potential:
    return V.potential if isinstance(V, EffectivePotential) else V


@lru_cache
def require_least_at_zero(V: Potential) -> None:
    """Refuse a loss of the residual that would shift every prediction."""
    if V.is_of_field:
        return
    at_zero = float(V(0)) if V(0).is_real else math.inf
    if not math.isclose(at_zero, V.minimum, rel_tol=LEAST_TOLERANCE, abs_tol=LEAST_TOLERANCE):
        raise InputError(
            f"With real labels V acts on the residual, so it must be least at 0. {V.expr} is not, "
            "and would shift every prediction. The catalogue's losses have a margin of 1 by "
            "default: use one such as catalog.quadratic(0) or catalog.huber(0)."
        )
