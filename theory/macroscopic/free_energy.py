"""The replica-symmetric free energy, and the equations and the stability that follow from it.

The energy is ΣV(λ) + Σ(U(wᵢ) + ridge·wᵢ²/2). The free energy per weight has a term for the
examples, a term for the weights, and products of the order parameters R, q, x with their conjugates
m, k, g. The teacher enters only through ⟨·⟩, and the inputs and the penalty only through [·].
"""

from functools import cache

import sympy as sp

from theory.macroscopic.averages import (
    Mean,
    ModeMean,
    Smoothed,
    solve_linear,
)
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
    g,
    input_mean,
    k,
    m,
    norm,
    nu,
    q,
    ridge,
    s,
    sigma,
    teacher_weight,
    w,
    z,
)
from theory.symbols import beta, t, x, y

EXAMPLE = Smoothed(E, F, K, R * sigma * y / T + sp.sqrt(q - R**2 / T) * z + sigma * b, x)
"""An example's stability. A regression subtracts the label, which no order parameter moves."""

_variance = 1 / (ridge + k * s)
_field = m * s * teacher_weight + nu * input_mean + sp.sqrt(g * s) * z
WEIGHT = Smoothed(E_U, F_U, K_U, _variance * _field, _variance)
"""A weight sees its penalty as an example sees V, at a t′ and an x′ of its own."""


EXAMPLES_TERM = alpha * E
WEIGHTS_TERM = E_U - WEIGHT.t**2 / WEIGHT.x / 2 - sp.log(2 * sp.pi * WEIGHT.x / beta) / (2 * beta)
COUPLING = m * R + nu * b - k * q / 2 + g * x / 2 - k * x / (2 * beta)
SPHERE_TERM = -ridge * norm**2 / 2
"""At a fixed norm, this turns the ridge into a Lagrange multiplier."""

MEAN_WEIGHT = WEIGHT.t + WEIGHT.x * F_U
WEIGHT_VARIANCE = WEIGHT.x * (1 - WEIGHT.x * K_U)
"""w and c: the mean of a weight, and β times its variance."""

Rules = dict[sp.Symbol, sp.Expr]


@cache
def conjugates() -> Rules:
    """k, g, m and ν as averages over an example. They make the free energy flat in q, x, R, b."""
    found: Rules = {}
    for variable, unknown in ((q, k), (x, g), (R, m), (b, nu)):
        slope = Mean.of(EXAMPLE.by_parts(EXAMPLE.derivative(EXAMPLES_TERM, variable)))
        found[unknown] = solve_linear((slope + COUPLING.diff(variable)).xreplace(found), unknown)
    return found


_MOMENTS = {F_U: (w - WEIGHT.t) / WEIGHT.x, K_U: (1 - c / WEIGHT.x) / WEIGHT.x}
"""F_U and K_U in terms of the weight's mean and variance, as for an example (CO eqs. 13-14)."""


def _in_moments(expr: sp.Expr) -> sp.Expr:
    """A derivative of the weights' term, with w and c in place of F_U and K_U."""
    # With 1/x′ as a symbol, x′ cancels on expansion.
    return sp.expand(expr.xreplace(_MOMENTS).xreplace({ridge: sp.Dummy(positive=True) - k * s}))


@cache
def _response() -> sp.Expr:
    """∂w/∂z: how a weight follows the noise in its field."""
    (mean,) = sp.solve(_MOMENTS[F_U] - F_U, w, simplify=False, check=False)
    return _in_moments(WEIGHT.derivative(mean, z))


@cache
def order_parameters() -> Rules:
    """x, q, R and b as averages over the modes. They make the free energy flat in g, k, m and ν.

    A free intercept is not made by the weights. It has ν = 0 in place of the last equation.
    """
    found: Rules = {}
    for variable, unknown in ((g, x), (k, q), (m, R), (nu, b)):
        slope = _in_moments(WEIGHT.derivative(WEIGHTS_TERM, variable))
        slope = ModeMean.of(slope.subs(z * w, _response()))  # by parts
        found[unknown] = solve_linear((slope + COUPLING.diff(variable)).xreplace(found), unknown)
    return found


@cache
def square_norm() -> sp.Expr:
    """norm² as an average over the modes. It makes the free energy flat in the multiplier."""
    slope = ModeMean.of(
        _in_moments(WEIGHT.derivative(WEIGHTS_TERM, ridge)).subs(z * w, _response())
    )
    return solve_linear(slope + SPHERE_TERM.diff(ridge), norm**2)


@cache
def instability() -> sp.Expr:
    """Γ, which must be below 1 for replica symmetry to be stable.

    Let two replicas' noises z differ slightly. The difference passes from the weights' fields to w,
    from there to the examples' fields, and through F back to the weights' fields. Γ is the factor
    by which one such round multiplies its mean square.
    """
    force = -EXAMPLE.derivative(E, z) / EXAMPLE.t.diff(z)
    of_examples = alpha * Mean.of((EXAMPLE.derivative(force, z) / EXAMPLE.t.diff(z)) ** 2)
    return of_examples * ModeMean.of(s * _response() ** 2 / g)


def point_constraint(position: float) -> tuple[sp.Expr, ...]:
    """E, its two derivatives in t, and 1 − xK at β = ∞, for a V that allows only one λ."""
    value = (t - position) ** 2 / (2 * x)
    return value, value.diff(t), value.diff(t, 2), 1 - x * value.diff(t, 2)
