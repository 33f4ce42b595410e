"""The order parameters at finite N as an exact Markov chain, whose steps cost the same at any N.

An input acts only through its K + M components in the span of all weights, and through the squared
length of the rest, which is χ² with N − K − M degrees of freedom.
"""

import math
from typing import NamedTuple

import numpy as np

from numerics.committee.network import Layer
from numerics.committee.nodes import compiled, factor
from numerics.committee.rules import DESCENT, Response, descend, output_of, step_units
from numerics.core.checks import Floats


class Coordinates(NamedTuple):
    """Weights over √N, in an orthonormal basis whose first M vectors span the teacher's."""

    teacher: Floats
    """M×M."""
    inside: Floats
    """K×M: the student's components in that span."""
    outside: Floats
    """K×K: the overlaps of the rest."""

    def overlaps(self) -> tuple[Floats, Floats]:
        """Q and R."""
        return self.inside @ self.inside.T + self.outside, self.inside @ self.teacher.T


@compiled(fastmath={"contract", "arcp"})
def advance_chain(
    rng: np.random.Generator,
    rule: Response,
    student: Layer,
    teacher: Layer,
    state: Coordinates,
    c: Floats,
    rates: Floats,
    output_rate: float,
    dim: int,
) -> int:
    """Learn an example for each of the `rates`, in place, and return how many were learnt."""
    basis, inside, outside = state
    units, span = inside.shape
    z, y, root = np.empty(span + units), np.empty(span), np.zeros((units, units))
    h, beyond, step, G = np.empty(units), np.empty(units), np.empty(units), np.zeros(units)
    for example in range(rates.size):
        spare = rng.chisquare(dim - units - span)
        factor(outside, root)
        length = 0.0
        for a in range(span + units):
            z[a] = rng.standard_normal()
            if a < span:
                length += z[a] ** 2
            else:
                spare += z[a] ** 2
        for n in range(span):
            y[n] = 0.0
            for a in range(span):
                y[n] += basis[n, a] * z[a]
        for i in range(units):
            beyond[i] = 0.0
            for k in range(i + 1):
                beyond[i] += root[i, k] * z[span + k]
            h[i] = beyond[i]
            for a in range(span):
                h[i] += inside[i, a] * z[a]
        label = output_of(teacher, y)
        if teacher.noise:
            label += teacher.noise * rng.standard_normal()
        if rule.kind == DESCENT:
            descend(rule.cost.kernel, student, h, label, step, G)
        else:
            found = step_units(rule, student, h, c, label, (length + spare) / dim, dim)
            for i in range(units):
                step[i] = found[i]
        if rule.decay:
            kept = 1 - rates[example] * rule.decay / dim
            inside *= kept
            beyond *= kept
            outside *= kept**2
        for i in range(units):
            step[i] *= rates[example] / dim
            student.output[i] += output_rate * G[i] / dim
            for a in range(span):
                inside[i, a] += step[i] * z[a]
            for k in range(i + 1):
                outside[i, k] += step[i] * (beyond[k] + step[k] * spare) + beyond[i] * step[k]
                outside[k, i] = outside[i, k]
            if not math.isfinite(outside[i, i]):
                return example
    return rates.size
