"""What follows from a student's order parameters alone, in any prediction or simulation."""

from typing import Any

from numerics.core.checks import Floats
from numerics.core.results import Result
from numerics.model.any_teacher import AnyTeacher


def squared_distance(R: Any, D: Any, T: Any) -> Any:
    """T − 2R + q, as a sum of positive terms that keeps its digits when it is small."""
    return (T - R) ** 2 / T + D


class StudentMeans(Result):
    """A result that has R and D = q − R²/T. In a simulation they have a row per run."""

    R: Floats
    D: Floats
    teacher: AnyTeacher

    @property
    def mse(self) -> Floats:
        """The mean squared distance T − 2R + q of the student's score from the teacher's."""
        return squared_distance(self.R, self.D, self._teacher_variance())

    def _teacher_variance(self) -> Any:
        """A simulation has its own `T`, since each run has a teacher of finite size."""
        return getattr(self, "T", self.teacher.modes.variance)
