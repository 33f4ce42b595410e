"""What an equilibrium and its simulation are both about."""

from collections.abc import Mapping
from typing import Any

import sympy as sp

from numerics.averages.losses import has_energy
from numerics.core.checks import Floats
from numerics.core.declaration import Declaration, Quantity
from numerics.model.model import Model, build_model
from theory import Potential


def offline_model(solver: str, loss: Any, parameters: Mapping[str, Any], **parts: Any) -> Model:
    """`build_model`, where a plain V with no β stands for its minimum."""
    if isinstance(loss, Potential):
        parameters = {"beta": sp.oo, **parameters}
    model = build_model(solver, loss, parameters, **parts)
    has_energy(model.loss, model.teacher)
    return model


def offline_declaration(model: Model, alphas: Floats, *quantities: Quantity) -> Declaration:
    """The declaration of a result with these quantities at each α."""
    settings = model.settings()
    return Declaration(
        "alpha",
        [Quantity("alpha", alphas), *quantities],
        settings={name: value for name, value in settings.items() if value or name == "ridge"},
        model={"learning": "off-line", **settings},
        main="error" if model.teacher.is_synthetic else "test_error",
    )
