"""What a prior p(w) that mixes normal laws and atoms makes of the examples' evidence.

The examples give a weight the factor exp(β(Bw − kw²/2)). With Z as the integral of p times that
factor, the weight has the mean ∂(ln Z/β)/∂B, and c = ∂²(ln Z/β)/∂B² is β times its variance.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import sympy as sp

from theory.mixtures import LogSumExp, WeightedMean, WeightedVariance
from theory.symbols import beta

B, k, mu = sp.symbols("B k mu", real=True)
v = sp.Symbol("v", nonnegative=True)
"""The evidence, and the mean and the variance of one normal part. An atom has v = 0."""


class Denoiser(NamedTuple):
    """A weight's mean, β times its variance, ln Z, and the probability that it is not zero."""

    w: sp.Expr
    c: sp.Expr
    log_Z: sp.Expr
    nonzero: sp.Expr = sp.S.One


@cache
def normal_part() -> Denoiser:
    """The denoiser of one normal law. Its integral is a Gaussian one in u = (w − μ)/√v."""
    u = sp.Symbol("u", real=True)
    weight = mu + sp.sqrt(v) * u
    exponent = sp.expand(beta * (B * weight - k * weight**2 / 2) - u**2 / 2)
    precision = -exponent.diff(u, 2)
    peak = sp.factor(exponent.subs(u, exponent.coeff(u) / precision))
    log_Z = peak - sp.log(precision) / 2
    return Denoiser(sp.factor(log_Z.diff(B) / beta), sp.factor(log_Z.diff(B, 2) / beta), log_Z)


def denoiser(parts: Sequence[tuple[Any, Any, Any]]) -> Denoiser:
    """Derive the mean and the variance that a mixture of normal laws and atoms gives a weight.

    Args:
        parts: The probability, the mean and the variance of each part, as numbers or symbols.

    Example:
        >>> from theory import priors
        >>> signs = priors.denoiser([(0.5, -1, 0), (0.5, 1, 0)])
        >>> signs.w.subs({priors.B: 0.5, priors.k: 1, priors.beta: 1}).evalf(6)  # tanh(0.5)
        0.462117
    """
    each = [sp.Tuple(*normal_part()).subs({mu: mean, v: variance}) for _, mean, variance in parts]
    means, spreads, log_Zs, _ = zip(*each, strict=True)
    logs = [sp.log(share) + log_Z for (share, _, _), log_Z in zip(parts, log_Zs, strict=True)]
    return Denoiser(
        WeightedMean(*logs, *means),
        WeightedMean(*logs, *spreads) + beta * WeightedVariance(*logs, *means),
        LogSumExp(*logs),
        WeightedMean(*logs, *(int(bool(mean or variance)) for _, mean, variance in parts)),
    )
