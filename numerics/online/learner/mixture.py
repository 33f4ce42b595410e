"""The denoiser of a mixture of normal laws and atoms, for all weights at once.

One pass denoises every weight after every example. These loops call nothing, so that the processor
takes several weights in each instruction. They equal `sides.prior.prior_denoiser` to rounding.
"""

import math
from typing import NamedTuple

import numpy as np
import sympy as sp

from numerics.core.checks import Floats
from numerics.model.laws import Normal
from numerics.model.model import Model
from numerics.online.learner.step import compiled, generated
from theory import priors
from theory.symbols import beta

LEAST_EXPONENT = -300.0
"""A smaller mass counts as this one, which keeps variances clear of slow subnormal numbers."""
TO_INTEGER = 1.5 * 2**52
"""Adding this rounds a number to an integer, which then stands in the last bits of the sum."""
LOG_2 = math.log(2)

_part = priors.normal_part()
_peak, _log_width = _part.log_Z.as_independent(sp.log, as_Add=True)
_outputs = sp.Tuple(_part.w, _part.c, _peak, sp.exp(_log_width))
_arguments = priors.B, priors.k, priors.mu, priors.v, beta
_normal, _atom = (
    generated(tuple(_outputs.subs(known)), _arguments) for known in ({}, {priors.v: 0})
)

Moments = tuple[Floats, Floats, Floats, Floats]
"""What those give each weight: a mean, β times a variance, and a mass as exponent and factor."""


@compiled(inline="always")
def _exp(x: float) -> float:
    """eˣ for x ≤ 0, as 2ⁿ times the Padé approximant of eʳ, which is exact to rounding."""
    x = x if x > LEAST_EXPONENT else LEAST_EXPONENT
    rounded = np.float64(x * (1 / LOG_2) + TO_INTEGER)
    power = np.int64((rounded.view(np.int64) + 1023) << 52).view(np.float64)
    r = x - (rounded - TO_INTEGER) * LOG_2
    square = r * r
    even, odd = 30240 + square * (3360 + 30 * square), r * (15120 + square * (420 + square))
    return power * (even + odd) / (even - odd)


class Parts(NamedTuple):
    """A row (share, mean, variance, β) for each part of a mixture, and 6 × N of working space."""

    table: Floats
    scratch: Floats

    @classmethod
    def of(cls, model: Model, dim: int) -> "Parts | None":
        """The parts of a model's prior, if each is a normal law or an atom."""
        beta, parts = float(model.loss.beta), model.prior.parts
        normals = [(share, law) for share, law in parts if isinstance(law, Normal)]
        table = [(share, law.mean, law.deviation**2, beta) for share, law in normals]
        return cls(np.array(table), np.empty((6, dim))) if len(normals) == len(parts) else None


@compiled(fastmath={"contract"})
def _write_part(part: Floats, B: Floats, k: Floats, out: Moments) -> None:
    share, mean, variance, beta = part[0], part[1], part[2], part[3]
    w, c, exponent, mass = out
    if variance:
        for i in range(B.size):
            w[i], c[i], exponent[i], factor = _normal(B[i], k[i], mean, variance, beta)
            mass[i] = share * factor
    else:
        for i in range(B.size):
            w[i], c[i], exponent[i], factor = _atom(B[i], k[i], mean, variance, beta)
            mass[i] = share * factor


@compiled(fastmath={"contract"})
def denoise_all(parts: Parts, evidence: Floats, weights: Floats, variances: Floats) -> None:
    """Write each ŵ and c, by adding one part after another to the first."""
    table, rows = parts
    beta, exponents, masses = table[0, 3], rows[0], rows[1]
    w, c, exponent, mass = rows[2], rows[3], rows[4], rows[5]
    _write_part(table[0], evidence[0], evidence[1], (weights, variances, exponents, masses))
    for j in range(1, len(table)):
        _write_part(table[j], evidence[0], evidence[1], (w, c, exponent, mass))
        for i in range(weights.size):  # Both masses go over to the larger exponent.
            gap = exponent[i] - exponents[i]
            factor = _exp(-abs(gap))
            exponents[i] = max(exponents[i], exponent[i])
            masses[i] *= factor if gap > 0 else 1.0
            mass[i] *= 1.0 if gap > 0 else factor
        for i in range(weights.size):
            total = masses[i] + mass[i]
            old, new = masses[i] * (1 / total), mass[i] * (1 / total)
            between = beta * old * new * (w[i] - weights[i]) ** 2
            variances[i] = old * variances[i] + new * c[i] + between
            weights[i], masses[i] = old * weights[i] + new * w[i], total
