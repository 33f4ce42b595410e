"""What follows from a student's order parameters alone, in any prediction or simulation."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import sympy as sp

from numerics.averages import mean_of
from numerics.core.checks import Floats
from numerics.core.declaration import Declaration, Quantity
from numerics.core.results import Measurement, Result
from numerics.model.any_teacher import AnyTeacher
from numerics.model.task import REGRESSION
from theory.errors import InputError


def squared_distance(R: Any, D: Any, T: Any) -> Any:
    """T − 2R + q, as a sum of positive terms that keeps its digits when it is small."""
    return (T - R) ** 2 / T + D


def by_run(measure: Callable[..., Any], teacher: AnyTeacher, T: Any, *students: Any) -> Floats:
    """``measure(teacher, *students)`` for arrays of students, each with the teacher of its own T.

    `measure` takes vectors, and returns one or several vectors.
    """
    variances, *arrays = np.broadcast_arrays(T, *students)
    distinct, groups = np.unique(variances.ravel(), return_inverse=True)
    found = [
        measure(teacher.at_variance(value), *(array.ravel()[groups == i] for array in arrays))
        for i, value in enumerate(distinct)
    ]
    in_groups = np.concatenate(found, axis=-1)
    values = np.empty_like(in_groups)
    values[..., np.argsort(groups, kind="stable")] = in_groups
    return values.reshape(*values.shape[:-1], *variances.shape)


class StudentMeans(Result):
    """A result that has R and D = q − R²/T. What follows has their shape.

    In a simulation they have a row per run, and so has the teacher's variance `T`.
    """

    R: Floats
    D: Floats
    teacher: AnyTeacher

    @property
    def mse(self) -> Floats:
        """The mean squared distance T − 2R + q of the student's score from the teacher's."""
        return squared_distance(self.R, self.D, self._teacher_variance())

    def test_mean(self, expr: Any) -> Floats:
        """The mean of any expression over fresh examples.

        Args:
            expr: A SymPy expression in the score `h`, the `label` and the teacher's score `y` of
                `theory.symbols`. An inequality, such as ``label * h < 1``, gives a share.
        """

        def means(teacher: AnyTeacher, *students: Floats) -> list[float]:
            return [mean_of(expr, teacher, *one) for one in zip(*students, strict=True)]

        return by_run(means, self.teacher, self._teacher_variance(), *self._students())

    @cached_property
    def test_loss(self) -> Floats:
        """The mean of the loss V over fresh examples."""
        return self.test_mean(self.model.potential)  # type: ignore[attr-defined]

    @cached_property
    def class_errors(self) -> dict[int, Floats]:
        """For the labels −1 and +1, the share of their fresh examples that get the other one."""
        if self.teacher.task == REGRESSION:
            raise InputError("class_errors needs labels ±1. For other labels use test_mean.")
        return self._class_errors()

    def _class_errors(self) -> dict[int, Floats]:
        def both(teacher: AnyTeacher, *students: Floats) -> list[Floats]:
            found = teacher.channel.class_errors(*students)
            return [found[-1], found[1]]

        minus, plus = by_run(both, self.teacher, self._teacher_variance(), *self._students())
        return {-1: minus, 1: plus}

    def _teacher_variance(self) -> Any:
        return getattr(self, "T", self.teacher.modes.variance)

    def _students(self) -> tuple[Floats, Floats, Floats]:
        """The excess, D and the intercept, as the channel takes them."""
        T, channel = self._teacher_variance(), self.teacher.channel
        excess = self.R / np.sqrt(T) - channel.baseline * np.sqrt(T / self.teacher.modes.variance)
        return excess, np.maximum(self.D, 0), getattr(self, "intercept", 0 * excess)

    def _on_demand(self) -> dict[str, Callable[[], Floats]]:
        """The quantities that are too costly for every table and Dataset."""
        found = {"test_loss": lambda: self.test_loss} if hasattr(self, "model") else {}
        if self.teacher.task != REGRESSION:
            found["class_errors[-1]"] = lambda: self.class_errors[-1]
            found["class_errors[1]"] = lambda: self.class_errors[1]
        return found

    def offering(self, quantity: Any) -> tuple[Declaration, Any]:
        declared, sources = self.declaration(), self._on_demand()
        if isinstance(expr := quantity, sp.Basic):
            quantity = f"mean of {expr}"
            sources[quantity] = lambda: self.test_mean(expr)
        if quantity in sources and isinstance(self, Measurement):
            return declared.adding(Quantity.measured(quantity, sources[quantity]())), quantity
        if quantity in sources:
            return declared.adding(Quantity(quantity, sources[quantity])), quantity
        if quantity is None or quantity in declared.plots():
            return declared, quantity
        # The error for an unknown name lists these too.
        return declared.adding(*(Quantity(*pair) for pair in sources.items())), quantity
