"""The cases in which the equilibrium is known in advance to have no finite solution."""

import math
import sys
from functools import lru_cache

import numpy as np
import sympy as sp

from numerics.averages import Averager
from numerics.codegen import bind, evaluate_many
from numerics.core.errors import StuckError
from numerics.functions.programs import losses_at, rests_at_zero
from numerics.model.model import Model
from numerics.model.task import REGRESSION
from numerics.offline.separability import separable_below
from theory import Potential
from theory.errors import InputError, NoSolutionError
from theory.potential.function import rises
from theory.potential.overflow import derivative

STIFFNESSES = np.array([1e-6, 1e-4, 1e-2, 1])
"""The x at which a force is looked for, in units of the prior's."""
WEAKEST_RIDGE = 1e-4
"""Stands for any weaker ridge in that unit."""
FAR = np.array([[-1e10, 1e10], [-1e20, 1e20]])
LEVEL = 0.01
"""V has levelled off if it changes by less than this share between those stabilities."""


class RestingError(StuckError, NoSolutionError):
    """Nothing moves the mean weights away from zero."""


def require_finite(model: Model, alpha: float) -> None:
    """Refuse a hard wall beyond capacity, and weights that nothing confines."""
    teacher, V = model.teacher, model.potential
    is_margin = teacher.task != REGRESSION and not V.is_of_field
    if is_margin and float(V.support[0]) >= 0:
        most = separable_below(teacher, intercept=model.intercept)
        if alpha >= most:
            raise NoSolutionError(
                f"At α = {alpha:g} no weights put every example inside the hard wall: this "
                f"teacher's labels are separable only below the capacity α = {most:.5g}. Use a "
                "potential that is finite everywhere, such as catalog.hinge()."
            )
    if model.norm and not alpha:
        raise InputError("At a fixed norm, α must be above 0. No weights are preferred at α = 0.")
    if model.norm or model.prior.law or (model.prior.penalty and alpha):
        return
    if V.is_of_field and _falls_without_bound(model):
        raise NoSolutionError(
            f"{V!r} is unbounded below, so the weights grow without end. Fix their norm, as in "
            "norm=1."
        )
    if model.prior.ridge == 0 and (cause := unconfined(model, alpha)):
        raise NoSolutionError(
            f"At α = {alpha:g} with no ridge there is no finite solution: {cause}. Use ridge > 0, "
            'or at β = ∞ the limit ridge="0+".'
        )


def _falls_without_bound(model: Model) -> bool:
    """Whether a loss in h falls for every label: faster than a line, if there is a ridge."""
    steepest = -math.inf if model.prior.ridge else -sys.float_info.min
    losses = model.potential.for_labels(model.teacher.channel.typical_labels())
    return all(min(-V.asymptotic_slopes[0], V.asymptotic_slopes[1]) <= steepest for V in losses)


def unconfined(model: Model, alpha: float) -> str | None:
    """Why the examples alone do not hold the weights, if a reason is known."""
    E, teacher, rank = model.loss, model.teacher, model.teacher.modes.rank
    if alpha <= rank:
        return "there are no more examples than weights"
    if E.beta != sp.oo and rank < 1:
        return "no example holds the weights on inputs that do not vary"
    if E.potential.is_of_field:
        return None
    left, right = E.potential.asymptotic_slopes
    if right < 0 or (right == 0 and (left < 0 or _never_rises(E.potential))):
        # Far out, real labels no longer matter, and the residuals are as random as coin flips.
        is_real = teacher.task == REGRESSION
        most = 2 * rank if is_real else separable_below(teacher, intercept=model.intercept)
        if right == 0 and alpha <= most:
            limit = "" if most == math.inf else f" up to α = {most:.5g}"
            return f"this teacher's labels are separable{limit}"
        if right < 0 and (left == right or alpha <= most):
            return "the energy falls without bound"
    if E.beta != sp.oo and _levels_off(E.potential):
        return "V is bounded, so the Gibbs distribution cannot be normalised"
    return None


def _never_rises(V: Potential) -> bool:
    """Whether it is evident that a larger margin never costs more, as for a sigmoid or a ramp."""
    falls = all(not p.is_wall and derivative(p.expr).is_nonpositive for p in V.pieces)
    return falls and all(jump <= 0 for jump in rises(V.pieces, 0))


def _levels_off(V: Potential) -> bool:
    """Whether V stays bounded as λ → ±∞, so that only a ridge can confine the weights."""
    if any(abs(slope) > 0 for slope in V.asymptotic_slopes):  # An oscillating one is NaN.
        return False
    far, farther = losses_at(V, FAR)
    return bool(np.allclose(far, farther, rtol=LEVEL, atol=LEVEL * np.abs(far).max()))


def _pulls_some_label(model: Model, x: float) -> bool:
    """Whether any real label exerts a force on w = 0. The typical ones mostly settle it."""
    residuals = -model.teacher.channel.typical_labels()
    if evaluate_many(bind(model.loss), residuals, np.array([x]))[1].any():
        return True
    return bool(Averager.of(model.loss, model.teacher)(0.0, 0.0, x).FF)


@lru_cache(maxsize=32)
def require_force(model: Model) -> None:
    """Refuse an E that exerts no force on w = 0, where R = q = 0 then solves the equations."""
    E, teacher = model.loss, model.teacher
    if model.norm or model.prior.law or E.potential.is_of_field:  # There w = 0 is an answer.
        return
    scale = teacher.modes.mean_variance
    stiffnesses = STIFFNESSES / max(float(model.prior.ridge) / scale, WEAKEST_RIDGE)
    if teacher.task == REGRESSION:
        if E.potential.is_convex and not _pulls_some_label(model, stiffnesses[-1]):
            raise RestingError(
                f"{E!r} exerts no force at any label of this teacher, so the mean weights rest at "
                "zero. Narrow the range in which V is flat."
            )
    elif rests_at_zero(bind(E), float(E.beta) if E.beta.is_finite else 1.0, stiffnesses):
        remedy = "Give V a margin, such as kappa=1, or use a finite beta."
        if rests_at_zero(bind(E.potential.effective(beta=1)), 1.0, stiffnesses):
            remedy = (
                "V treats both labels alike. For a regression, give the teacher real labels, as "
                "in Teacher(output=y). For labels ±1, give V a margin, such as kappa=1."
            )
        raise RestingError(
            f"{E!r} exerts no force at t = 0, so the mean weights can rest at zero, where they "
            f"have no generalisation error. {remedy}"
        )
