"""The result of `LinearTheory.curve`."""

from dataclasses import dataclass, replace
from functools import wraps
from typing import Any

import numpy as np

from numerics.core.checks import Floats
from numerics.core.declaration import Declaration
from numerics.core.results import Prediction, public
from numerics.finite.declarations import training_declaration
from numerics.finite.optimiser import Optimiser
from numerics.finite.selections import Selection
from numerics.functions.schedule import Schedule
from numerics.model.training_set import TrainingSet
from theory.errors import InputError
from theory.losses import SquaredError


@public
@dataclass(frozen=True, eq=False, repr=False)
class LinearCurve(Prediction):
    """The means over all runs of `train`, with its arguments as further attributes.

    Attributes:
        times: The times of the prediction, in epochs.
        energy: The summed squared error at each time, without the ridge.
        tolerance: The relative error that the values may have.

    Example:
        >>> from numerics import LinearTheory, TrainingSet
        >>> data = TrainingSet.random(dim=20, alpha=3, seed=0)
        >>> curve = LinearTheory(data).curve(0.2, [0, 1, 10])
        >>> curve.training_energy.round(3)
        array([1.   , 0.399, 0.212])
    """

    times: Floats
    energy: Floats
    _test_error: Floats | None
    data: TrainingSet
    selection: Selection
    eta: Schedule
    start: Floats
    test: TrainingSet | None
    tolerance: float
    momentum: float = 0.0
    nesterov: bool = False
    ridge: float = 0.0
    average_from: float | None = None

    @property
    def _optimiser(self) -> Optimiser:
        return Optimiser(self.eta, self.momentum, self.nesterov, self.ridge, self.average_from)

    @property
    def training_energy(self) -> Floats:
        """The energy per example."""
        return self.energy / self.data.size

    @property
    def test_error(self) -> Floats:
        """The mean squared error per test example."""
        if self._test_error is None:
            raise InputError("No test error was predicted. Pass test=TrainingSet(X, y) to curve.")
        return self._test_error

    def declaration(self) -> Declaration:
        tested = [] if self.test is None else ["test_error"]
        quantities = self._declare("energy", "training_energy", *tested)
        declared = training_declaration(self, self._optimiser, SquaredError(), *quantities)
        return declared.adding(tolerance=self.tolerance)


@public
class EnergyCurve(np.ndarray):
    """An array of mean energies that remembers its times and settings, for `compare` to check.

    Any array that is made from it, by slicing, copying or arithmetic, has only the numbers.

    Example:
        >>> from numerics import LinearTheory, TrainingSet
        >>> data = TrainingSet.random(dim=20, alpha=3, seed=0)
        >>> energies = LinearTheory(data).energy_curve(0.2, [0, 1, 10])
        >>> (energies / data.size).round(3)
        array([1.   , 0.399, 0.212])
    """

    curve: LinearCurve | None = None

    @classmethod
    def of(cls, energies: Floats, curve: LinearCurve | None) -> "EnergyCurve":
        """The array `energies`, as the energy of a curve.

        Args:
            energies: The mean energy at each time.
            curve: The result that has its times and settings.
        """
        array = energies.view(cls)
        array.curve = curve and replace(curve, energy=energies)
        return array

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()] if return_scalar else np.asarray(array)

    def __getitem__(self, index: Any) -> Any:
        return np.asarray(self)[index]

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.of, (np.array(self), self.curve)

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    @wraps(LinearCurve.plot)
    def plot(self, *arguments: Any, **options: Any) -> Any:
        return self._curve().plot(*arguments, **options)

    def to_xarray(self) -> Any:
        """The energies over their times, as an `xarray.Dataset` with the settings as attributes."""
        return self._curve().to_xarray().assign_attrs(result=type(self).__name__)

    def _curve(self) -> LinearCurve:
        if self.curve is None:
            raise InputError("A copy of an energy curve has no times. Use the curve itself.")
        return self.curve
