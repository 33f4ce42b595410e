"""A solved `System` with its model's definitions, as it would stand in a paper's appendix."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import sympy as sp

from theory import EffectivePotential, Potential, spelling, symbols
from theory.macroscopic.averages import ModeMean
from theory.macroscopic.symbols import (
    E,
    F,
    K,
    R,
    T,
    T_out,
    b,
    h,
    label,
    norm,
    q,
    ridge,
    s,
    sigma,
    teacher_weight,
    z,
)
from theory.macroscopic.system import System
from theory.notation import Minimum, smoothed
from theory.symbols import beta, lam, t, x, y

V = sp.Function("V")
Rows = Sequence[tuple[Any, Any]]


class Form(NamedTuple):
    """Which parts of the general equations a model uses.

    Attributes:
        is_isotropic: s = 1 and T = 1, with no penalty beyond the ridge.
    """

    is_regression: bool
    is_isotropic: bool
    has_intercept: bool = False
    outside: float = 0.0
    penalty: Potential | None = None
    norm: float | None = None


def _number(value: float) -> sp.Expr:
    return spelling.readable(spelling.exact(sp.S(value)))


def stated(
    rows: Rows | System,
    rule: EffectivePotential | Potential,
    teacher: Rows,
    strength: float | str | None,
    form: Form,
) -> System:
    """`rows`, followed by what their symbols stand for. A regression has σ = 1.

    ⟨·⟩ is the average over a fresh example: over the standard normal y and z, and over its label.
    [·] is the average over the modes of the inputs, which have the variance s. E_U, F_U and K_U are
    E, F and K with the penalty U for V, at t′ and x′.

    A plain `Potential` as the rule is followed by gradient descent, and `strength` is the ridge.
    """
    system = rows if isinstance(rows, System) else System.of(rows)
    system = system.where([*_example(rule, form), *teacher])
    if not (form.is_isotropic or system.defines(T)):
        system = system.where([(T, ModeMean(s * teacher_weight**2) + T_out)])
    if form.penalty:
        system = system.where([(sp.Function("U")(lam), form.penalty.expr)])
    if form.norm:
        system = system.where([(norm, _number(form.norm))])
    if strength is not None:
        value = sp.Symbol("0^+") if isinstance(strength, str) else _number(strength)
        system = system.where([(ridge, value)])
    is_signed = not (form.is_regression or _loss(rule).is_of_field)
    known = {T_out: _number(form.outside)} | ({} if is_signed else {sigma: sp.S.One})
    known |= {T: sp.S.One} if form.is_isotropic else {}

    def written(row: sp.Eq) -> tuple[Any, Any]:
        # For a loss in h, σ is left only where the teacher defines it, as the label.
        is_label = not form.is_regression and any(row.lhs == left for left, _ in teacher)
        names = known | ({sigma: label} if is_label and not is_signed else {})
        return row.lhs.xreplace(names), row.rhs.xreplace(names)

    return System.of(map(written, system))


def _loss(rule: EffectivePotential | Potential) -> Potential:
    return rule if isinstance(rule, Potential) else rule.potential


def _example(rule: EffectivePotential | Potential, form: Form) -> Rows:
    """F and K, and the argument t of V. A loss in h is written in λ for the score after a fit."""
    loss, score = _loss(rule), h + b if form.has_intercept else h
    others = (label,) if loss.expr.has(symbols.label) else ()
    margin = score - label if form.is_regression else sigma * score
    argument = score if loss.is_of_field else margin
    rows = [
        (V(lam, *others), loss.expr.xreplace({symbols.h: lam, symbols.label: label})),
        (t, argument),
    ]
    rows += [(h, R * y / T + sp.sqrt(q - R**2 / T) * z)]
    if isinstance(rule, Potential):
        return [(F, -sp.Derivative(V(t, *others), t)), *rows]
    energy = V(lam, *others) + (lam - t) ** 2 / (2 * x)
    if rule.beta is sp.oo:
        definitions = [(E, Minimum(energy, lam))]
    else:
        definitions = [(E, smoothed(energy, lam, x, beta)), (beta, rule.beta)]
    return [(F, -sp.Derivative(E, t)), (K, sp.Derivative(E, t, 2)), *definitions, *rows]
