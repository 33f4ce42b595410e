"""What `compare` needs to know about training on a fixed set, measured or predicted."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from numerics.core.checks import Floats
from numerics.core.comparable import Prediction, Subject
from numerics.core.declaration import Declaration, Quantity
from numerics.core.results import Result, public
from numerics.finite.optimiser import Optimiser
from numerics.model.training_set import TrainingSet, training_set
from theory.errors import InputError
from theory.losses import Loss

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from xarray import Dataset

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


@public
class EnergyCurve(np.ndarray, Prediction):
    """An array of mean energies that remembers its times and settings, for `compare` to check.

    Any array that is made from it, by slicing, copying or arithmetic, has only the numbers.

    Example:
        >>> from numerics import LinearTheory, TrainingSet
        >>> data = TrainingSet.random(dim=20, alpha=3, seed=0)
        >>> energies = LinearTheory(data).energy_curve(0.2, [0, 1, 10])
        >>> (energies / data.size).round(3)
        array([1.   , 0.399, 0.212])
    """

    _subject: Subject | None = None

    @classmethod
    def of(cls, energies: Floats, subject: Subject | None) -> "EnergyCurve":
        """The array `energies`, with a subject.

        Args:
            energies: The mean energy at each time.
            subject: Its times and settings.
        """
        curve = energies.view(cls)
        curve._subject = subject
        return curve

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()] if return_scalar else np.asarray(array)

    def __getitem__(self, index: Any) -> Any:
        return np.asarray(self)[index]

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.of, (np.array(self), self._subject)

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def subject(self) -> Subject | None:
        return self._subject

    def predicted(self, quantity: str) -> Floats:
        assert self._subject
        return np.array(self) / (1 if quantity == "energy" else self._subject.settings["data"].size)

    def plot(
        self,
        quantity: str | None = None,
        *,
        ax: "Axes | None" = None,
        label: str | None = None,
        **style: Any,
    ) -> "Axes":
        """Draw the energy over time, as a `LinearCurve` does.

        Args:
            quantity: "energy", which is the default, or "training_energy".
            ax: The Matplotlib axes. The default is pyplot's current one.
            label: The text in the legend, in place of the automatic one.
            **style: Properties of a Matplotlib line, such as `color`.
        """
        return _Energies(self).plot(quantity, ax=ax, label=label, **style)

    def to_xarray(self) -> "Dataset":
        """The energies over their times, with the settings as attributes."""
        return _Energies(self).to_xarray().assign_attrs(result=type(self).__name__)


@dataclass(frozen=True, eq=False, repr=False)
class _Energies(Result, Prediction):
    """An `EnergyCurve` as a result. The curve itself displays and sweeps as a plain array."""

    curve: EnergyCurve

    def subject(self) -> Subject:
        if subject := self.curve.subject():
            return subject
        raise InputError("A copy of an energy curve has no times. Use the curve itself.")

    def predicted(self, quantity: str) -> Floats:
        return self.curve.predicted(quantity)

    def settings(self) -> dict[str, Any]:
        given = self.subject().settings
        shape = {"dim": given["data"].dim, "size": given["data"].size}
        return shape | {name: given[name] for name in ("eta", "selection")}

    def columns(self) -> dict[str, Floats]:
        return {"times": self.subject().grid}
