"""Ridge regression in closed form, from which the teacher of a real data set is estimated."""

from typing import NamedTuple

import sympy as sp

from theory.macroscopic.averages import solve_linear
from theory.macroscopic.free_energy import WEIGHT
from theory.macroscopic.symbols import alpha, g, k, m, ridge, s, teacher_weight, z
from theory.symbols import t, x

kappa, used = sp.symbols("kappa used", positive=True)
"""ridge/k, the eigenvalue whose weight is halved, and [B], the share of the modes that are used."""

_ENVELOPE = t**2 / (2 * (1 + x))
"""E for V = λ²/2."""


class RidgeForm(NamedTuple):
    """One mode under ridge regression, whose test error is (noise + [bias·w*²])/(1 − [variance]).

    `shrinkage` is B, the mean weight over the teacher's.
    """

    shrinkage: sp.Expr
    bias: sp.Expr
    variance: sp.Expr


def ridge_regression() -> RidgeForm:
    """In terms of s, κ and α."""
    # F = −Kt with K = k/α. So m is k, and g is k²/α for each unit of the test error.
    field = WEIGHT.t.xreplace({m: k, g: k**2 / alpha, ridge: kappa * k})
    shrinkage, variance = field.diff(teacher_weight), field.diff(z) ** 2
    return RidgeForm(*map(sp.factor, (shrinkage, s * (1 - shrinkage) ** 2, s * variance)))


def ridge_scale() -> tuple[sp.Expr]:
    """κ in terms of the ridge, α and [B]. It solves k = αK, with x = [s x′] = [B]/k."""
    stiffness = (alpha / k - 1 / _ENVELOPE.diff(t, 2)).xreplace({x: used / k})
    return (ridge / solve_linear(sp.expand(k * stiffness), k),)
