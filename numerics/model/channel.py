"""The channel: the law of the labels given the teacher's field, with the law of that field.

A channel draws labels for the simulators. For the predictions it divides the examples into
branches, and gives the law of the student's field on each. `labels` has the channels whose labels
are ±1, and `real_labels` what the others share.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
import sympy as sp

from numerics.core.checks import Floats
from numerics.model.branches import Examples
from numerics.model.noise import Tails
from numerics.model.smoothing import Smoothable
from theory.errors import UnsupportedError


class Errors(NamedTuple):
    """A student's error against the teacher's best prediction, and on fresh labels."""

    error: Floats
    test_error: Floats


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
    is_discrete: bool = False
    """Whether every label has a probability of its own, and none a density."""
    is_noiseless: bool = False
    """Whether the label is a function of the field."""
    is_even: bool = False
    """Whether the examples have the same law when the field changes its sign."""

    def draw_fields(self, size: int, rng: np.random.Generator) -> Floats:
        """Draw the teacher's fields of `size` examples."""
        return rng.standard_normal(size)

    @abstractmethod
    def draw(self, fields: Floats, rng: np.random.Generator) -> Floats:
        """Draw a label for each of a vector of the teacher's fields."""

    @abstractmethod
    def typical_labels(self) -> Floats:
        """Labels that span the range of all but the rarest examples."""

    @abstractmethod
    def examples(self, excess: float, D: float, intercept: float | None, in_h: bool) -> Examples:
        """The fresh examples as one student sees them. Its `intercept` is None if it has none.

        Their t is the student's field if `in_h`, and otherwise the margin or the residual.
        """

    def likelihood(self, labels: Floats, fields: Floats | None = None) -> Smoothable:
        """The probability or density of each label, as a function of a normal field.

        A row may lack a constant factor if its label has a density. `fields` may give a field that
        leads to each label, which a noiseless output then need not solve for.
        """
        raise UnsupportedError("Only a Teacher has a likelihood of a normal field y. Use one.")

    def class_errors(
        self, excess: Floats, D: Floats, intercept: Floats | float = 0.0
    ) -> dict[int, Floats]:
        """The share of wrong predictions among the fresh examples with each label ±1."""
        raise UnsupportedError("Class errors need labels ±1. For others, use test_mean.")

    @abstractmethod
    def errors(self, excess: Floats, D: Floats, intercept: Floats | float = 0.0) -> Errors:
        """The errors of each of several students. This intercept alone is measured from zero."""

    @abstractmethod
    def fits_within(self, low: float, high: float) -> bool:
        """Whether some student keeps the stability of every example between `low` and `high`."""

    @abstractmethod
    def definitions(self) -> list[tuple[sp.Expr, sp.Expr]]:
        """The two sides of each equation that states this teacher."""
