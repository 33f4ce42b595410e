"""What a loss of the score and the label implies for an estimator's predictions."""

from collections.abc import Callable
from functools import lru_cache

import sympy as sp

from numerics.core.checks import Floats
from theory import EffectivePotential, Potential
from theory.errors import UnsupportedError
from theory.symbols import h, label, lam


def as_residual_loss(rule: EffectivePotential) -> EffectivePotential:
    """The same in λ if the loss depends on h − label alone, so that it can be scaled."""
    V = rule.potential
    shifted = V.expr.xreplace({h: lam + label})
    if not V.is_of_field or shifted.has(label):
        return rule
    return Potential(shifted).effective(rule.beta)


@lru_cache
def best_label(V: Potential) -> Callable[[Floats], Floats]:
    """The label for which each score is best, where ∂V/∂h = 0.

    If ∂V/∂h is linear in the label, as in any generalised linear model, this is the label's mean.
    """
    try:
        (solution,) = sp.solve(V.expr.diff(h), label)
    except (ValueError, NotImplementedError):
        raise UnsupportedError(
            f"The slope of {V.expr} is not zero at exactly one label, so a score predicts none. "
            "Compute the scores as X @ coef_ + intercept_."
        ) from None
    return sp.lambdify(h, solution, "scipy")


def mirrored(V: Potential) -> set[sp.Expr]:
    """The loss of each class as a function of the margin. They are one if the classes are alike."""
    if not V.is_of_field:
        return {V.expr}
    return {V.given(sign).expr.xreplace({lam: sign * lam}) for sign in (1, -1)}


@lru_cache
def of_margin(rule: EffectivePotential) -> EffectivePotential:
    """The loss of the margin, at a finite β, that turns a classifier's score into probabilities.

    Class weights have already moved the score. Left in the loss, they would move it back. So each
    class's loss loses its constant factor, and the two are averaged.
    """
    V, losses = rule.potential, mirrored(rule.potential)
    if len(losses) > 1:
        losses = {sp.factor_terms(loss).as_independent(lam, as_Add=False)[1] for loss in losses}
    if V.is_of_field:
        V = Potential(sp.Add(*losses) / len(losses))
    return V.effective(rule.beta if rule.beta.is_finite else 1)
