"""The example side: the conjugates that examples give a student, under any loss and labels."""

import math
from collections.abc import Callable
from functools import cache, lru_cache
from typing import NamedTuple

import sympy as sp

from numerics.averages import Averager, Averages
from numerics.codegen.equations import as_function, of_system
from numerics.model.model import Model
from theory.macroscopic import sides
from theory.macroscopic.averages import Mean, collected, in_solver_averages
from theory.macroscopic.closures import Structure
from theory.macroscopic.symbols import D, K, R, hF, signal
from theory.macroscopic.system import System

NO_WEIGHTS = 1e-40
"""Stands for the D = 0 and the x = 0 of weights that are all held on kinks."""
BY_PARTS = 1e-5
"""⟨K⟩ is integrated by parts if F changes by at least this share over the student's field."""


class Student(NamedTuple):
    """The order parameters, measured so that a nearly right student keeps its digits.

    Attributes:
        excess: R/√T, less the slope of a teacher whose output is linear.
        D: q − R²/T, the variance of the part of the student's field that the teacher's lacks.
        x: β times the thermal variance of the field.
        intercept: The intercept less the teacher's mean output, or None if there is none.
    """

    excess: float
    D: float
    x: float
    intercept: float | None = None


class Conjugates(NamedTuple):
    """What the examples tell each weight: a signal m, a precision k and a noise g.

    m is held as `drift` = m − Rk/T at some `R`, such as the present student's. `force` is the ν
    that they exert on an intercept.
    """

    R: float
    drift: float
    k: float
    g: float
    force: float = 0.0


def structure_of(model: Model) -> Structure:
    """Which parts of the general equations this model uses."""
    modes = model.teacher.modes
    # The mean of real inputs gives their field a constant part, even without an intercept.
    has_mean = modes.means is not None and bool(modes.means.any())
    return Structure(
        is_frozen=model.loss.beta is sp.oo,
        has_spectrum=not modes.is_isotropic,
        has_penalty=bool(model.prior.penalty or model.prior.law),
        has_free_intercept=model.intercept,
        has_tied_intercept=has_mean and not model.intercept,
        is_finite=modes.means is not None,
        has_norm=model.norm is not None,
    )


@cache
def _curvature_by_parts() -> Callable[..., float]:
    return as_function(collected(in_solver_averages()[Mean(K)]), (R, D, signal, hF))


class ExampleSide:
    """The rows of a `System` that have averages ⟨·⟩, with the quadrature that supplies those."""

    def __init__(self, system: System, model: Model, average: Averager) -> None:
        self.beta = float(model.loss.beta)
        self.average, self.channel = average, average.channel
        self.variance = average.teacher.modes.variance
        self._conjugates = of_system(sides.example_side, system, "alpha T yF restoring FF sigmaF")
        # A solver ends on a student whose averages its caller wants next.
        self.means: Callable[..., Averages] = lru_cache(maxsize=1)(average.means)

    def overlap(self, student: Student) -> float:
        """The student's R."""
        return math.sqrt(self.variance) * (self.channel.baseline + student.excess)

    def curvature(self, student: Student, mean: Averages) -> float:
        """⟨K⟩ with the jumps of F, from the student's averages.

        By parts it needs only F, and so misses no narrow peak of K. But that is a difference of
        values of F, which has no digits left if the student's field hardly varies, against F's own
        scale or against the thermal width √(x/β), on which K has no peaks.
        """
        length = self.average.least_length(student.excess, student.D)
        is_flat = length * abs(mean.K + mean.jump) <= BY_PARTS * math.sqrt(mean.FF)
        if is_flat or length**2 * self.beta < student.x:
            return mean.K + mean.jump
        return _curvature_by_parts()(student.excess, student.D, mean.signal, mean.hF)

    def __call__(self, student: Student, alpha: float = 1.0) -> Conjugates:
        """The conjugates of αN examples."""
        mean = self.means(*student)
        yF, curvature = math.sqrt(self.variance) * mean.yF, self.curvature(student, mean)
        found = self._conjugates(alpha, self.variance, yF, curvature, mean.FF, mean.sigmaF)
        return Conjugates(self.overlap(student), *found)
