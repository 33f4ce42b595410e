"""The least error that any algorithm can have, and the α at which it changes suddenly."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from numerics.bayesian.curve import ROUNDING, CurvePoint, curve_of
from numerics.bayesian.errors import bayes_errors, has_best_prediction
from numerics.bayesian.evolution import LEARNING, declare
from numerics.core import checks
from numerics.core.checks import Floats
from numerics.core.declaration import Declaration
from numerics.core.results import Prediction, Result, public
from numerics.model import laws
from numerics.model.any_teacher import AnyTeacher
from numerics.model.teacher import as_teacher
from theory.errors import UnsupportedError
from theory.macroscopic import bayes as equations
from theory.macroscopic.system import System
from theory.symbols import lam

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PLOTTED, BEYOND = 100, 1.3
"""A figure has so many points on a line, and goes on to this multiple of the last threshold."""


@public
@dataclass(frozen=True, eq=False, repr=False)
class BayesOptimum(Prediction):
    """The least errors that are possible at each α, as N → ∞.

    Attributes:
        alphas: The numbers of examples per weight. Each quantity is an array over them.
        error: That of `Equilibrium`, for the best prediction of a label ±1 or of a linear output.
            For other labels it is `mse`.
        mse: The mean squared distance T − 2R + q of the student's score from the teacher's.
        q, x: The variance of the posterior mean of a score, and its posterior variance.
        g: The signal-to-noise ratio with which the examples show each weight.
        teacher: The setting.
        reachable: The same for the solution that message passing finds from the prior.

    Example:
        >>> from numerics import bayes
        >>> bayes([1, 2]).error.round(3)
        array([0.254, 0.175])
    """

    alphas: Floats
    error: Floats
    _test_error: Floats
    mse: Floats
    q: Floats
    x: Floats
    g: Floats
    teacher: AnyTeacher
    reachable: Any = None

    @property
    def test_error(self) -> Floats:
        """The same on fresh labels, noise included."""
        if not has_best_prediction(self.teacher):
            raise UnsupportedError("test_error needs labels ±1 or a linear output. Use mse.")
        return self._test_error

    @property
    def R(self) -> Floats:
        """The covariance of the student's score with the teacher's, which equals q."""
        return self.q

    @property
    def equations(self) -> System:
        """The equations that were solved, in SymPy."""
        density = laws.density_formula(curve_of(self.teacher).prior.parts, lam)
        return equations.stated(
            self.teacher.channel.definitions(), density, self.teacher.modes.outside
        )

    def declaration(self) -> Declaration:
        learning = "Bayes optimum" if self.reachable else LEARNING
        model = {"learning": learning, "teacher": self.teacher}
        return declare(self, "alpha", self.alphas, model)


def _of_points(teacher: AnyTeacher, alphas: Floats, points: list[CurvePoint]) -> BayesOptimum:
    g, q, x = np.array([(point.g, point.q, point.x) for point in points]).T.copy()
    mse = x + teacher.modes.outside
    return BayesOptimum(alphas, *bayes_errors(teacher, q, mse), mse, q, x, g, teacher)


def bayes(alphas: ArrayLike, *, teacher: AnyTeacher | None = None) -> BayesOptimum:
    """Predict the least error that any algorithm can have with αN examples, as N → ∞.

    That is the error of the posterior under the teacher's own prior and likelihood. Where the
    equations have several stable solutions, it is that of the greatest free entropy.

    Args:
        alphas: Numbers of examples per weight.
        teacher: How examples arise. Its weights are normal, unless it has another distribution.

    Example:
        >>> from numerics import Mixture, Teacher, bayes
        >>> best = bayes([1, 1.4], teacher=Teacher(weights=Mixture((0.5, -1), (0.5, 1))))
        >>> best.mse.round(3), best.reachable.mse.round(3)
        (array([0.439, 0.   ]), array([0.439, 0.21 ]))
    """
    teacher, alphas = as_teacher(teacher), checks.grid("alphas", alphas)
    curve, first, best = curve_of(teacher), [], []
    known = list(curve.points)
    for alpha in alphas.tolist():
        found = curve.solutions(alpha, known)
        first.append(found[0])
        best.append(found[np.argmax([point.entropy(alpha) for point in found])])
    return replace(_of_points(teacher, alphas, best), reachable=_of_points(teacher, alphas, first))


@public
@dataclass(frozen=True, eq=False, repr=False)
class Transitions(Result):
    """The α at which learning changes suddenly. Each is None if the teacher has none.

    Attributes:
        weak: Below it, message passing learns nothing at all.
        information: Here the optimal error drops to its lowest branch, or reaches zero.
        algorithmic: Here message passing does. Between the two lies the hard phase.
        teacher: The setting.

    Example:
        >>> from numerics import Teacher, transitions
        >>> from theory.symbols import y
        >>> found = transitions(teacher=Teacher(output=abs(y)))
        >>> print(f"{found.weak:.3f} {found.information:.3f} {found.algorithmic:.3f}")
        0.500 1.000 1.128
    """

    weak: float | None
    information: float | None
    algorithmic: float | None
    teacher: AnyTeacher

    def declaration(self) -> Declaration:
        settings = self._named("weak", "information", "algorithmic", "teacher")
        return Declaration("", [], settings=settings)

    def plot(
        self,
        quantity: str | None = None,
        *,
        ax: "Axes | None" = None,
        label: str | None = None,
        **style: Any,
    ) -> "Axes":
        """Draw the optimum, message passing and all other solutions, and shade the hard phase.

        Args:
            quantity: "mse", the default, or another quantity of `bayes`.
            ax, label: As for any result.
            **style: Options of `Axes.plot`.
        """
        quantity, curve = quantity or "mse", curve_of(self.teacher)
        marks = [mark for mark in (self.weak, self.information, self.algorithmic) if mark]
        reach = BEYOND * max(marks, default=2.0)
        beside = np.outer(marks, [1 - ROUNDING, 1 + ROUNDING])
        best = bayes(np.append(np.linspace(0, reach, PLOTTED), beside), teacher=self.teacher)
        ax = best.plot(quantity, ax=ax, label=label, **style)
        if (low := self.information) != (high := self.algorithmic):
            logs = np.log([point.g for point in curve.points])
            finer = np.interp(np.arange(0, logs.size - 1, 0.25), np.arange(logs.size), logs)
            points = [point for u in finer if (point := curve.at(math.exp(u))).alpha < reach]
            every = _of_points(self.teacher, np.array([point.alpha for point in points]), points)
            ax.plot(every.alphas, every.predicted(quantity), ":k", lw=1, label="all solutions")
            ax.axvspan(low or 0.0, high or 0.0, color="0.9", zorder=0, label="hard phase")
        return best.reachable.plot(
            quantity, ax=ax, label=label and "", **style | {"linestyle": "--"}
        )


def transitions(*, teacher: AnyTeacher | None = None) -> Transitions:
    """Find the numbers of examples per weight at which the best error changes suddenly.

    Args:
        teacher: As in `bayes`.

    Example:
        >>> from numerics import Mixture, Teacher, transitions
        >>> found = transitions(teacher=Teacher(weights=Mixture((0.5, -1), (0.5, 1))))
        >>> print(found.weak, f"{found.information:.4f} {found.algorithmic:.4f}")
        None 1.2447 1.4926
    """
    teacher = as_teacher(teacher)
    curve = curve_of(teacher)
    information, algorithmic = curve.jump()
    return Transitions(curve.weak, information, algorithmic, teacher)
