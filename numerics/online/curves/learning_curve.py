"""The on-line learning curve of a student of a `Teacher`, as N → ∞ with Gaussian inputs."""

import math
from dataclasses import dataclass
from typing import Any

from numpy.typing import ArrayLike

from numerics.averages import Averager, errors
from numerics.core.checks import Floats
from numerics.core.results import Prediction, public
from numerics.model.any_teacher import AnyTeacher
from numerics.model.task import REGRESSION
from numerics.online.curves.diagonal import Accumulation
from numerics.online.curves.flow import Path, follow
from numerics.online.curves.full import full_path
from numerics.online.curves.matched import matched_path
from numerics.online.curves.scalar import OneStepSize
from numerics.online.curves.spectral import ModeByMode
from numerics.online.rules import GradientDescent, Rule
from numerics.online.scenario import Scenario, check_scenario
from numerics.sides.example import structure_of
from numerics.sides.prior import definitions as prior_definitions
from theory import Potential
from theory.errors import UnsupportedError
from theory.macroscopic import closures, equations, full_covariance, online
from theory.macroscopic.symbols import c
from theory.macroscopic.system import System
from theory.symbols import x
from theory.writing import Equations


@public
@dataclass(frozen=True, eq=False, repr=False)
class LearningCurve(Scenario, Prediction):
    """A student at each α of `alphas`, as N → ∞.

    Attributes:
        error: The chance of missing the teacher's more probable label, or the mean squared
            distance from its noiseless output.
        test_error: The share of wrong labels, or the mean squared error, on fresh examples.
        R, q: The covariance of the student's field with the teacher's, and its variance.
        x: S·C̃S/N, or the rate of gradient descent.
        D: q − R²/T, where T is the variance of the teacher's score.

    Example:
        >>> from numerics import learning_curve
        >>> from theory import catalog
        >>> curve = learning_curve(catalog.logistic().effective(beta=1), [1, 10])
        >>> curve.error.round(3), curve.R.round(2)
        (array([0.272, 0.081]), array([0.29, 1.38]))
        >>> curve.plot().get_ylabel()
        'generalisation error'
    """

    error: Floats
    test_error: Floats
    R: Floats
    q: Floats
    x: Floats
    D: Floats

    @property
    def equations(self) -> Equations:
        """The equations that were solved, in SymPy."""
        rule, teacher = self.rule, self.teacher
        form = equations.Form(
            is_regression=teacher.task == REGRESSION,
            is_isotropic=teacher.is_plain and not (self.penalty or self.prior),
            outside=teacher.modes.outside,
            penalty=self.penalty,
        )
        is_matched = self.covariance == "full" and _matched(self)
        system = full_covariance.matched() if is_matched else _system(self)
        if isinstance(rule, GradientDescent):
            system = system.where([(x if teacher.modes.is_isotropic else c, rule.formula())])
        definitions = teacher.channel.definitions()
        if self.prior:
            definitions = [*definitions, *prior_definitions(self.prior)]
        ridge = 0.0 if self.prior else self.ridge
        return equations.stated(system, self.model.loss, definitions, ridge, form)


def learning_curve(
    rule: Rule,
    alphas: ArrayLike,
    *,
    teacher: AnyTeacher | None = None,
    covariance: str = "full",
    ridge: float | None = None,
    penalty: Potential | None = None,
    prior: Any = None,
    norm: float | None = None,
    initial_norm: float = 0.0,
    initial_overlap: float = 0.0,
    on_failure: str = "raise",
    progress: bool = True,
    **parameters: Any,
) -> LearningCurve:
    """Predict the error of N weights after one pass through αN examples, as N → ∞.

    With a scalar covariance x, and with ⟨·⟩ over a fresh example, the equations are::

        dR/dα = x⟨σyF⟩,    dq/dα = 2x⟨σhF⟩ + x²⟨F²⟩,    dx/dα = −x²⟨K⟩.

    The result's `equations` has those of any covariance.

    Args:
        rule: An effective potential, or a `GradientDescent`.
        alphas: Numbers of examples per weight.
        teacher: How examples arise. The default gives the sign of its field.
        covariance: "full", "diagonal" or "scalar", as in `learn`.
        ridge: The student starts from C̃ = I/ridge, and the default is 1. For gradient descent it
            is weight decay, w −= rate·ridge·w/N at each example, and the default is 0.
        penalty: A potential U of one weight, for a diagonal covariance.
        prior: Any distribution of one weight, in place of `ridge` and `penalty`. It needs a
            diagonal covariance and a finite β.
        norm: After each example, the weights are scaled back to this ``|w|/√N``.
        initial_norm: The student starts from random weights with this ``|w|/√N``, or with `norm`.
        initial_overlap: Those weights have this R, which a loss that is even in the score needs.
        on_failure: "continue" follows a hard wall into its collapse.
        progress: Whether long work shows a bar.
        **parameters: Values for the free parameters of the rule.

    Example:
        >>> from numerics import Teacher, learning_curve
        >>> from theory import catalog
        >>> E = catalog.logistic().effective(beta=1)
        >>> learning_curve(E, [1, 10], teacher=Teacher(flip=0.1)).error.round(3)
        array([0.312, 0.122])
    """
    scenario = check_scenario(
        "learning_curve",
        rule,
        alphas,
        parameters,
        teacher=teacher,
        covariance=covariance,
        ridge=ridge,
        penalty=penalty,
        prior=prior,
        norm=norm,
        initial_norm=initial_norm,
        initial_overlap=initial_overlap,
        on_failure=on_failure,
    )
    if scenario.covariance == "full":
        path = _matched(scenario) or full_path(scenario, _system(scenario), progress)
    elif _adds_up(scenario):
        path = follow(Accumulation(scenario, _system(scenario)), progress)
    else:
        flow = OneStepSize if scenario.teacher.modes.is_isotropic else ModeByMode
        path = follow(flow(scenario, _system(scenario)), progress)
    overlap = scenario.teacher.channel.baseline + path.excess
    found = errors(scenario.model.potential, scenario.teacher, path.excess, path.D)
    R, q = math.sqrt(scenario.teacher.modes.variance) * overlap, overlap**2 + path.D
    return LearningCurve(**scenario.arguments(), **found._asdict(), R=R, q=q, x=path.x, D=path.D)


def _system(scenario: Scenario) -> System:
    """The equations of motion, unless the student is matched."""
    if scenario.covariance == "full":
        return full_covariance.equations(bool(scenario.norm))
    if _adds_up(scenario):
        return closures.one_pass(structure_of(scenario.model))
    has_decay = bool(scenario.ridge and not scenario.covariance)
    if scenario.teacher.modes.is_isotropic:
        return online.one_step_size(scenario.covariance, has_decay, bool(scenario.norm))
    return online.mode_by_mode(scenario.covariance, has_decay)


def _adds_up(scenario: Scenario) -> bool:
    """Whether the conjugates, summed over the examples, say all about a diagonal covariance.

    They do not where F jumps, since no example lands on the jump, nor for a random start.
    """
    model = scenario.model
    if scenario.covariance != "diagonal":
        return False
    adds_up = (model.is_convex or model.loss.beta.is_finite) and not scenario.initial_norm
    if scenario.penalty and not adds_up:
        raise UnsupportedError(
            "The curve with a penalty starts from the prior, and at β = ∞ needs a convex V and U. "
            "Leave out initial_norm, use a finite β, or use simulate."
        )
    return bool(adds_up)


def _matched(scenario: Scenario) -> Path | None:
    """The curve with a full covariance, if the student is the Bayes classifier of its teacher.

    The general theory covers this case too, but takes some twenty times as long.
    """
    rule, teacher = scenario.rule, scenario.teacher
    if isinstance(rule, GradientDescent) or scenario.initial_norm or teacher.task == REGRESSION:
        return None
    if not teacher.is_plain:
        return None
    average = Averager.of(rule, teacher)
    return matched_path(average, scenario.alphas, float(rule.beta), 1 / scenario.initial.x)
