"""What training on a fixed set and its predictions have in common."""

from typing import Any

from numerics.core.declaration import Declaration, Quantity
from numerics.finite.optimiser import Optimiser
from numerics.model.training_set import TrainingSet, training_set
from theory.errors import InputError
from theory.losses import Loss

FIXED_SET = "training on a fixed set"
EXACT_FIT = 1e-24  # an energy below this share of Σσ² is made of rounding errors


def held_out(test: TrainingSet | None, data: TrainingSet) -> TrainingSet | None:
    """Return `test` if it is None or a set with the features of `data`."""
    if test is not None and training_set("test", test).dim != data.dim:
        raise InputError(f"test has {test.dim} features, and the training set has {data.dim}.")
    return test


def training_declaration(
    result: Any, optimiser: Optimiser, loss: Loss, *quantities: Quantity
) -> Declaration:
    """The declaration of a result that has the `times`, `data` and other arguments of `train`."""
    data = result.data
    model = {
        "learning": FIXED_SET,
        "data": data,
        "selection": result.selection.canonical(data.size),
        "loss": loss,
        "start": result.start,
        **optimiser.settings(),
        **({} if result.test is None else {"test": result.test}),
    }
    settings = {"dim": data.dim, "size": data.size, "eta": result.eta}
    settings |= {name: getattr(result, name) for name in (*optimiser.options, "selection")}
    return Declaration(
        "times",
        [Quantity("times", result.times), *quantities],
        settings=settings,
        model=model,
        resolution=EXACT_FIT * float(data.y @ data.y),
    )
