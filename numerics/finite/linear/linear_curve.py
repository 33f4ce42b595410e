"""The result of `LinearTheory.curve`."""

from dataclasses import dataclass

from numerics.core.checks import Floats
from numerics.core.declaration import Declaration
from numerics.core.results import Prediction, public
from numerics.finite.optimiser import Optimiser
from numerics.finite.selections import Selection
from numerics.finite.subjects import training_declaration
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
