"""The example side and the weight side as rows of a `System`, and the ways to close them.

The example side gives the conjugates m, k, g from the order parameters R, q, x. The weight side
gives R, q, x from m, k, g. Equilibrium is their fixed point, and one pass is their ODE.
"""

from functools import cache
from typing import NamedTuple

import sympy as sp

from theory.macroscopic import free_energy
from theory.macroscopic.averages import Mean, ModeMean, normal_mean
from theory.macroscopic.symbols import (
    E_U,
    F_U,
    K_U,
    Gamma,
    N,
    R,
    T,
    T_out,
    alpha,
    b,
    c,
    f,
    f_w,
    g,
    input_mean,
    k,
    m,
    norm,
    nu,
    q,
    s,
    t_prime,
    teacher_weight,
    w,
    x_prime,
    z,
)
from theory.macroscopic.system import Row, System
from theory.symbols import beta, x

chi_1, chi_2 = sp.symbols("chi_1 chi_2", real=True)
"""What one more weight, on an input that is constant, adds to N[sc] and to N[s²c²]."""


class Structure(NamedTuple):
    """Which parts of the general equations a model uses.

    Attributes:
        is_frozen: β = ∞.
        has_spectrum: The inputs' variances s are not all 1, or the teacher has an outside part.
        has_penalty: There is a penalty U beside the ridge.
        has_free_intercept: The field has a constant part b of its own.
        has_tied_intercept: The weights make that part, through the mean μ/√N of the inputs.
        is_finite: N is that of a real table, where the intercept counts as one of N + 1 weights.
        has_norm: The weights lie on a sphere, and the ridge is an unknown.
    """

    is_frozen: bool
    has_spectrum: bool = False
    has_penalty: bool = False
    has_free_intercept: bool = False
    has_tied_intercept: bool = False
    is_finite: bool = False
    has_norm: bool = False


@cache
def equilibrium(structure: Structure) -> System:
    """The fixed point of the two sides, with its free energy f and its instability Γ."""
    order, conjugates = dict(free_energy.order_parameters()), dict(free_energy.conjugates())
    force, tie = conjugates.pop(nu), order.pop(b)
    energy = Mean.of(free_energy.EXAMPLES_TERM) + ModeMean(f_w) + free_energy.COUPLING
    instability, intercept = free_energy.instability(), []
    if structure.has_tied_intercept:
        intercept = [(nu, force), (b, tie)]
    else:
        energy = energy.xreplace({nu: sp.S.Zero})
        intercept = [(nu, force), (sp.S.Zero, nu)] if structure.has_free_intercept else []
    if structure.is_finite and intercept:
        order[x], order[q] = order[x] + chi_1 / N, order[q] + g * chi_2 / N
        squares = ModeMean(s**2 * c**2)
        instability = instability.xreplace({squares: squares + chi_2 / N})
        intercept += _constant_input(structure)
    if structure.has_norm:
        order[norm**2] = free_energy.square_norm()
        energy += free_energy.SPHERE_TERM
    rows = [*order.items(), *conjugates.items(), *intercept, (f, energy), (Gamma, instability)]
    return _with_weights(rows, structure)


@cache
def one_pass(structure: Structure) -> System:
    """CO's filter with a diagonal covariance: each example adds its share to the conjugates."""
    conjugates, order = free_energy.conjugates(), free_energy.order_parameters()
    rates = [(sp.Derivative(name, alpha), conjugates[name].diff(alpha)) for name in (m, k, g)]
    return _with_weights([*rates, *((name, order[name]) for name in (R, q, x))], structure)


def _at_temperature(expr: sp.Expr, structure: Structure) -> sp.Expr:
    """At β = ∞ the terms that hold β have vanished."""
    return expr.as_independent(beta, as_Add=True)[0] if structure.is_frozen else expr


def _constant_input(structure: Structure) -> list[Row]:
    """N[sc] and N[s²c²] are derivatives in k of the logarithm of the Hessian's determinant.

    A free intercept multiplies that determinant by k. The inputs' mean adds kμμᵀ to the Hessian.
    """
    factor = 1 + k * input_mean * free_energy.WEIGHT.t.diff(nu)
    value, slope, bend = (
        ModeMean(sp.factor(factor.diff(k, order)))
        if structure.has_tied_intercept
        else k.diff(k, order)
        for order in range(3)
    )
    return [(chi_1, slope / value), (chi_2, (slope / value) ** 2 - bend / value)]


def _with_weights(rows: list[Row], structure: Structure) -> System:
    """`rows`, with what one weight does. Where all modes are alike, the means [·] are taken."""
    weight = free_energy.WEIGHT
    absent = [] if structure.has_penalty else [E_U, F_U, K_U]
    absent += [] if structure.has_tied_intercept else [nu]
    field = weight.t / weight.x

    def named(expr: sp.Expr) -> sp.Expr:
        names = {weight.x: x_prime, 1 / weight.x: 1 / x_prime}
        return expr.subs(field, t_prime / x_prime).xreplace(names)

    own = [
        (w, named(free_energy.MEAN_WEIGHT)),
        (c, named(free_energy.WEIGHT_VARIANCE)),
        (f_w, named(_at_temperature(free_energy.WEIGHTS_TERM, structure))),
        (t_prime, x_prime * field),
        (x_prime, weight.x),
    ]
    zeros = dict.fromkeys(absent, sp.S.Zero)
    rows = [(left, _at_temperature(right, structure)) for left, right in rows]
    one_weight = System.of((left, right.xreplace(zeros)) for left, right in own)
    if structure.has_spectrum or structure.has_penalty:
        variance = ModeMean(s * teacher_weight**2) + T_out
        return System(*System.of(rows), *one_weight).where([(T, variance)])

    def evaluated(integrand: sp.Expr) -> sp.Expr:
        plain = one_weight.substituted(integrand, w, c, f_w, t_prime, x_prime)
        plain = plain.xreplace({s: sp.S.One, teacher_weight: sp.sqrt(T) * teacher_weight})
        terms = (normal_mean(term, z, teacher_weight) for term in sp.Add.make_args(plain))
        return sp.Add(*map(sp.factor_terms, terms))

    return System.of((left, right.replace(ModeMean, evaluated)) for left, right in rows)
