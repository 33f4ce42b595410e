"""The settings of training: what a step does with its gradient, and in which units.

A library such as scikit-learn or PyTorch writes the model as ``X @ coef``, with coef = w/√N. It
descends the mean over a batch of half the loss, plus weight_decay·|coef|²/2.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import sympy as sp

from numerics.core import checks
from numerics.core.checks import Floats
from numerics.core.declaration import Declaration, Quantity
from numerics.core.results import Result
from numerics.finite.selections import TIME_ROUNDING, Selection, selection_of
from numerics.functions.schedule import Schedule, as_schedule, rate_function
from numerics.model.training_set import TrainingSet, training_set
from theory import Potential
from theory.errors import InputError, UnsupportedError
from theory.losses import Loss

FIXED_SET = "training on a fixed set"
EXACT_FIT = 1e-24  # an energy below this share of Σσ² is made of rounding errors
NEVER = 2**62  # more steps than any run takes


@dataclass(frozen=True)
class Optimiser:
    """The arguments of `train` with these names, and its `intercept` as `has_intercept`."""

    eta: Schedule = 1.0
    momentum: float = 0.0
    nesterov: bool = False
    ridge: float = 0.0
    average_from: float | None = None
    penalty: Potential | None = None
    has_intercept: bool = False
    norm: float | None = None

    def __post_init__(self) -> None:
        momentum = checks.number("momentum", self.momentum, 0, 1)
        if momentum == 1:
            raise InputError("momentum must be below 1, or the velocity never decays.")
        checked = {
            "eta": as_schedule("eta", self.eta),
            "momentum": momentum,
            "nesterov": bool(self.nesterov and momentum),
            "ridge": checks.number("ridge", self.ridge, 0),
        }
        if self.average_from is not None:
            checked["average_from"] = checks.number("average_from", self.average_from, 0)
        vars(self).update(checked)

    def __str__(self) -> str:
        eta = f"{self.eta:.7g}" if self.is_constant else getattr(self.eta, "__name__", self.eta)
        return ", ".join(f"{name}={value}" for name, value in ({"eta": eta} | self.options).items())

    @property
    def is_constant(self) -> bool:
        """Whether the rate is a number."""
        return isinstance(self.eta, float)

    @property
    def rate(self) -> float:
        """The rate, where it `is_constant`."""
        assert isinstance(self.eta, float)
        return self.eta

    @property
    def options(self) -> dict[str, Any]:
        """The arguments besides the rate that differ from their defaults."""
        given = [field for field in fields(self)[1:] if getattr(self, field.name) != field.default]
        return {field.name: getattr(self, field.name) for field in given}

    @property
    def is_plain(self) -> bool:
        """Whether this is the paper's rule, with a constant rate and nothing else."""
        return self.is_constant and not self.options

    @cached_property
    def rates(self) -> Callable[[Floats], Floats]:
        """The function that gives the rate at each of an array of times."""
        return rate_function(self.eta, "time")

    def settings(self) -> dict[str, Any]:
        """The arguments for `compare`, to which the name of a schedule's symbol means nothing."""
        eta = self.eta
        if isinstance(eta, sp.Expr):
            eta = eta.xreplace(dict.fromkeys(eta.free_symbols, sp.Symbol("time")))
        settings = {field.name: getattr(self, field.name) for field in fields(self)} | {"eta": eta}
        settings["intercept"] = settings.pop("has_intercept")
        return settings

    def unaveraged_steps(self, gamma: float) -> int:
        """How many steps of length γ end no later than `average_from`."""
        if self.average_from is None:
            return NEVER
        return math.floor(min(self.average_from / gamma * (1 + TIME_ROUNDING), NEVER))

    def require_steps(self, selection: Selection, examples: int) -> None:
        """Refuse a selection without steps, unless the rule is plain."""
        if not (replace(self, has_intercept=False).is_plain or selection.time_per_step(examples)):
            raise UnsupportedError(
                f"{selection} is the limit of the paper's rule, which has a constant rate and no "
                "momentum, ridge, penalty, norm or averaging. Use Sitewise(), whose steps it "
                "approximates."
            )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FixedSetResult(Result):
    """The arguments of `train` that both its runs and their prediction carry."""

    times: Floats
    data: TrainingSet
    selection: Selection
    start: Floats
    eta: Schedule
    momentum: float = 0.0
    nesterov: bool = False
    ridge: float = 0.0
    average_from: float | None = None
    test: TrainingSet | None = None

    @property
    def _optimiser(self) -> Optimiser:
        names = [field.name for field in fields(Optimiser) if hasattr(self, field.name)]
        return Optimiser(**self._named(*names))

    def _declaration(self, loss: Loss, *quantities: Quantity) -> Declaration:
        data, optimiser = self.data, self._optimiser
        model = {
            "learning": FIXED_SET,
            "data": data,
            "selection": self.selection.canonical(data.size),
            "loss": loss,
            "start": self.start,
            **optimiser.settings(),
            **({} if self.test is None else {"test": self.test}),
        }
        shown = self._named("eta", *optimiser.options, "selection")
        return Declaration(
            "times",
            [Quantity("times", self.times), *quantities],
            settings={"dim": data.dim, "size": data.size, **shown},
            model=model,
            resolution=EXACT_FIT * float(data.y @ data.y),
        )


def held_out(test: TrainingSet | None, data: TrainingSet) -> TrainingSet | None:
    """Return `test` if it is None or a set with the features of `data`."""
    if test is not None and training_set("test", test).dim != data.dim:
        raise InputError(f"test has {test.dim} features, and the training set has {data.dim}.")
    return test


def _units(data: TrainingSet, selection: Selection) -> tuple[float, float]:
    """The library's rate at η = 1, and its weight decay at a ridge of 1."""
    size = training_set("data", data).size
    batch = selection_of(selection).batch_size(size)
    return batch / data.dim, selection.time_per_step(size) * data.dim / (2 * batch)


def to_library(
    data: TrainingSet, selection: Selection, *, eta: float, ridge: float = 0.0
) -> dict[str, float]:
    """Convert `eta` and `ridge` to the learning rate and weight decay of scikit-learn or PyTorch.

    For batches of b examples, these are bη/N and γN·ridge/2b. `SGDRegressor` calls them ``eta0``
    and ``alpha``. PyTorch's ``MSELoss`` lacks the ½, so halve the first and double the second.

    Args:
        data: The training set.
        selection: How a step picks its examples. Libraries run `Shuffled`.
        eta: The learning rate of `train`.
        ridge: The ridge of `train`.

    Example:
        >>> from numerics import Shuffled, TrainingSet, to_library
        >>> data = TrainingSet.random(dim=20, alpha=3, seed=0)
        >>> to_library(data, Shuffled(10), eta=0.5, ridge=3)
        {'rate': 0.25, 'weight_decay': 0.5}
    """
    rate, decay = _units(data, selection)
    return {
        "rate": rate * checks.positive("eta", eta),
        "weight_decay": decay * checks.number("ridge", ridge, 0),
    }


def from_library(
    data: TrainingSet, selection: Selection, *, rate: float, weight_decay: float = 0.0
) -> dict[str, float]:
    """Convert a library's settings to `eta` and `ridge`. It is the inverse of `to_library`.

    Args:
        data: The training set.
        selection: How a step picks its examples. Libraries run `Shuffled`.
        rate: The library's learning rate, for the mean over a batch of half the loss.
        weight_decay: The library's strength of the L2 penalty.

    Example:
        >>> from numerics import Shuffled, TrainingSet, from_library
        >>> data = TrainingSet.random(dim=20, alpha=3, seed=0)
        >>> from_library(data, Shuffled(10), rate=0.25, weight_decay=0.5)
        {'eta': 0.5, 'ridge': 3.0}
    """
    unit_rate, unit_decay = _units(data, selection)
    return {
        "eta": checks.positive("rate", rate) / unit_rate,
        "ridge": checks.number("weight_decay", weight_decay, 0) / unit_decay,
    }
