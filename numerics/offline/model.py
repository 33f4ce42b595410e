"""What an equilibrium and its simulation are both about."""

from collections.abc import Mapping
from typing import Any

import sympy as sp

from numerics.averages.moments import has_energy
from numerics.model.model import Model, build_model
from theory import Potential


def offline_model(solver: str, loss: Any, parameters: Mapping[str, Any], **parts: Any) -> Model:
    """`build_model`, where a plain V with no β stands for its minimum."""
    if isinstance(loss, Potential):
        parameters = {"beta": sp.oo, **parameters}
    model = build_model(solver, loss, parameters, **parts)
    has_energy(model.loss, model.teacher)
    return model


def quantities(model: Model, *own: str) -> tuple[str, ...]:
    """What `compare` may ask about. For real data the default is the held-out error."""
    errors = ("error", "test_error") if model.teacher.is_synthetic else ("test_error", "error")
    return *errors, "gibbs_error", "R", "q", "Q", "training_energy", *own


def shown(model: Model) -> dict[str, Any]:
    """The settings without the options that are not in use, for display."""
    return {name: value for name, value in model.settings().items() if value or name == "ridge"}
