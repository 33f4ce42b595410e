"""The equations behind a result, as they would stand in a paper's appendix."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import sympy as sp

from theory import EffectivePotential, Potential, spelling
from theory.macroscopic import free_energy
from theory.macroscopic.averages import Mean, ModeMean
from theory.macroscopic.symbols import (
    E_U,
    F_U,
    K_U,
    E,
    F,
    K,
    R,
    T,
    alpha,
    b,
    c,
    h,
    label,
    nu,
    q,
    ridge,
    s,
    sigma,
    teacher_weight,
    w,
    z,
)
from theory.notation import Minimum, smoothed
from theory.symbols import beta, lam, t, x, y
from theory.writing.equations import Equations

V = sp.Function("V")
Rows = Sequence[tuple[Any, Any]]


class Form(NamedTuple):
    """Which parts of the general equations a model uses.

    Attributes:
        is_isotropic: s = 1 and T = 1, with no penalty beyond the ridge.
        is_tied: The weights make an intercept, through the mean μ/√N of the inputs.
    """

    is_regression: bool
    is_isotropic: bool
    has_intercept: bool = False
    is_tied: bool = False
    outside: float = 0.0


def _number(value: float) -> sp.Expr:
    return spelling.readable(spelling.exact(sp.S(value)))


def stated(
    rows: Rows,
    rule: EffectivePotential | Potential,
    teacher: Rows,
    strength: float | None,
    form: Form,
) -> Equations:
    """`rows`, followed by what their symbols stand for. A regression has σ = 1.

    ⟨·⟩ is the average over a fresh example: over the standard normal y and z, and over its label.
    [·] is the average over the modes of the inputs, which have the variance s.

    A plain `Potential` as the rule is followed by gradient descent, and `strength` is the ridge.
    """
    rows = [*rows, *_example(rule, form), *teacher]
    if not form.is_isotropic:
        rows += [(T, ModeMean(s * teacher_weight**2) + _number(form.outside))]
    rows += [] if strength is None else [(ridge, _number(strength))]
    unsigned = {sigma: sp.S.One} if form.is_regression else {}
    sides = ([side.xreplace(unsigned) for side in row] for row in rows)
    return Equations(*(sp.Eq(*pair, evaluate=False) for pair in sides))


def _example(rule: EffectivePotential | Potential, form: Form) -> Rows:
    variance, constant = (
        1 if form.is_isotropic else T,
        b if form.has_intercept or form.is_tied else 0,
    )
    field = (h, R * y / variance + sp.sqrt(q - R**2 / variance) * z)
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


def _compact(expr: sp.Expr) -> sp.Expr:
    """`expr` with common factors taken out, and a sum of logarithms as one."""
    return sp.factor_terms(expr).replace(
        lambda node: node.is_Add and all(term.has(sp.log) for term in node.args),
        lambda node: sp.logcombine(node, force=True),
    )


def equilibrium(form: Form, penalty: Potential | None, *, frozen: bool) -> Rows:
    """The saddle point, the free energy and Γ. `frozen` means β = ∞.

    E_U, F_U and K_U are E, F and K with the penalty U for V, at t′ and x′.
    """
    rules = free_energy.order_parameters() | free_energy.conjugates()
    force, tie = rules.pop(nu), rules.pop(b)
    rows: list[tuple[Any, Any]] = list(rules.items())
    if form.is_tied or form.has_intercept:
        rows += [(nu, force), (b, tie)] if form.is_tied else [(force / alpha, sp.S.Zero)]
    at_zero = dict.fromkeys([beta], sp.oo) if frozen else {}
    weights_term = free_energy.WEIGHTS_TERM
    weights_term = weights_term.as_independent(beta, as_Add=True)[0] if frozen else weights_term
    energy = alpha * Mean(E) + ModeMean(weights_term) + free_energy.COUPLING.subs(at_zero)
    if form.is_isotropic:
        rows += [(sp.Symbol("f"), energy), (sp.Symbol("Gamma"), free_energy.at_solution()[0])]
        return [(left, _compact(free_energy.isotropic(right))) for left, right in rows]
    rows += [(sp.Symbol("f"), energy), (sp.Symbol("Gamma"), free_energy.instability())]
    rows += [(w, free_energy.MEAN_WEIGHT), (c, free_energy.WEIGHT_VARIANCE)]
    field, stiffness = sp.symbols("tprime xprime", real=True)
    weight, absent = free_energy.WEIGHT, [] if form.is_tied else [nu]
    absent += [] if penalty else [E_U, F_U, K_U]
    names = {weight.x: stiffness, 1 / weight.x: 1 / stiffness}
    bare = weight.t / weight.x
    rows = [(left, right.subs(bare, field / stiffness).xreplace(names)) for left, right in rows]
    rows += [(field, stiffness * bare), (stiffness, weight.x)]
    rows += [(sp.Function("U")(lam), penalty.expr)] if penalty else []
    return [(left, right.xreplace(dict.fromkeys(absent, sp.S.Zero))) for left, right in rows]
