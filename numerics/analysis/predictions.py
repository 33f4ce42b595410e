"""What `tune` and `asymptote` need to know about the function that they call."""

import inspect
from collections.abc import Callable
from typing import Any

from numerics.analysis.measurements import offered
from numerics.core.results import Result
from numerics.offline.simulation import simulate_equilibrium
from numerics.online.curves.full import AGREEMENT
from numerics.online.simulation.simulate import simulate
from theory.errors import InputError

Predict = Callable[..., Any]
"""`equilibrium`, `learning_curve`, or a function with the same arguments that calls one."""

ACCURACY = 1e-7
"""A bound on the relative error of a prediction, unless it is for a full covariance."""


def require_function(predict: Any, caller: str) -> None:
    """Refuse a first argument that is no function, or is a simulator."""
    if not callable(predict) or inspect.unwrap(predict) in (simulate, simulate_equilibrium):
        raise InputError(
            f"{caller} takes a function that predicts, as in {caller}(equilibrium, E, ...) or "
            f"{caller}(learning_curve, E, ...)."
        )


def chosen_quantity(result: Result, quantity: Any) -> Any:
    """`quantity` if the result has it. The default is the first that the result offers."""
    name = offered(*result.offering(quantity), "prediction").name
    return name if quantity is None else quantity


def accuracy_of(result: Any) -> float:
    """A bound on the relative error of the result's quantities."""
    return AGREEMENT if getattr(result, "covariance", None) == "full" else ACCURACY
