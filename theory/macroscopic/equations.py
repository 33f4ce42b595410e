"""A solved `System` with its model's definitions, as it would stand in a paper's appendix."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import sympy as sp

from theory import EffectivePotential, Potential, spelling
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
    if strength is not None:
        value = sp.Symbol("0^+") if isinstance(strength, str) else _number(strength)
        system = system.where([(ridge, value)])
    known = {T_out: _number(form.outside)} | ({sigma: sp.S.One} if form.is_regression else {})
    known |= {T: sp.S.One} if form.is_isotropic else {}
    return System.of((row.lhs.xreplace(known), row.rhs.xreplace(known)) for row in system)


def _example(rule: EffectivePotential | Potential, form: Form) -> Rows:
    constant = b if form.has_intercept else 0
    field = (h, R * y / T + sp.sqrt(q - R**2 / T) * z)
    stability = (t, h + constant - label if form.is_regression else sigma * (h + constant))
    if isinstance(rule, Potential):
        return [(F, -sp.Derivative(V(t), t)), (V(lam), rule.expr), stability, field]
    energy = V(lam) + (lam - t) ** 2 / (2 * x)
    if rule.beta is sp.oo:
        definitions = [(E, Minimum(energy, lam))]
    else:
        definitions = [(E, smoothed(energy, lam, x, beta)), (beta, rule.beta)]
    slopes = [(F, -sp.Derivative(E, t)), (K, sp.Derivative(E, t, 2))]
    return [*slopes, *definitions, (V(lam), rule.potential.expr), stability, field]
