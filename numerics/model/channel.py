"""The channel: the law of the labels given the teacher's field, with the law of that field.

A channel draws labels for the simulators. For the predictions it divides the examples into
branches, and gives the law of the student's field on each. `labels` has the channels whose labels
are ±1, and `outputs` those whose labels are real.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
import sympy as sp

from numerics.core.checks import Floats
from numerics.model.densities import Density
from numerics.model.noise import Tails


class Errors(NamedTuple):
    """A student's error against the teacher's best prediction, and on fresh labels."""

    error: Floats
    test_error: Floats


class Branch(NamedTuple):
    """A share of the examples on which the loss is one function of one variable t.

    Attributes:
        sign: The σ in t = σh + a constant. It is the label ±1, or 1 for a residual. It is 0 for a
            branch that holds both labels ±1.
        share: The probability that an example belongs to this branch.
        density: The law of t, and of the teacher's field given t, within the branch.
    """

    sign: int
    share: float
    density: Density


class Channel(ABC):
    """The joint law of the label and the teacher's field, which here is y/√T, of variance 1.

    A student is given by three numbers, measured so that a nearly right one keeps its digits:
    its `excess` R/√T − `baseline`, the variance D = q − R²/T of the part of its field that the
    teacher's lacks, and its intercept less `offset`.
    """

    task: str
    slope: float
    """The mean of the field times the label, which is the slope of the best line through them."""
    baseline: float = 0.0
    """The R/√T from which the excess is measured: `slope` for a linear output, and otherwise 0."""
    offset: float = 0.0
    """The mean output, from which an intercept is measured."""
    tails: Tails = Tails()
    """The tails of a fresh example's stability t."""

    @abstractmethod
    def draw(self, fields: Floats, rng: np.random.Generator) -> Floats:
        """Draw a label for each of a vector of the teacher's fields."""

    @abstractmethod
    def branches(self, excess: float, D: float, intercept: float | None) -> list[Branch]:
        """The fresh examples as one student sees them. Its `intercept` is None if it has none."""

    @abstractmethod
    def errors(self, excess: Floats, D: Floats, intercept: Floats | float = 0.0) -> Errors:
        """The errors of each of several students. This intercept alone is measured from zero."""

    @abstractmethod
    def fits_within(self, low: float, high: float) -> bool:
        """Whether some student keeps the stability of every example between `low` and `high`."""

    @abstractmethod
    def definitions(self) -> list[tuple[sp.Expr, sp.Expr]]:
        """The two sides of each equation that states this teacher."""
