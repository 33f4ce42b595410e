"""Which averages exist when a teacher's labels have heavy tails.

A quadrature ends somewhere, and would return a finite number for an infinite mean. So the growth
of V is compared with the decay of the tail beforehand.
"""

import math
from functools import lru_cache

import numpy as np

from numerics.codegen import generate
from numerics.model.any_teacher import AnyTeacher
from numerics.model.noise import TAIL_ROUNDING
from theory import EffectivePotential, Potential
from theory.errors import NoSolutionError, UnsupportedError

FAR = np.array([1e10, 1e20])
"""The stabilities between which the growth of V is measured."""
MARGIN = 0.09
"""An average whose tail falls more slowly than this power is not complete within the tables."""


@lru_cache
def growth_of(V: Potential) -> tuple[float, float]:
    """The powers with which |V| grows to the left and to the right."""
    powers = []
    for near, far in np.abs(generate(V)(np.outer([-1, 1], FAR))).tolist():
        power = (
            math.log(far / near) / math.log(FAR[1] / FAR[0]) if 0 < near < math.inf and far else 0.0
        )
        powers.append(power if far < math.inf else math.inf)
    return powers[0], powers[1]


def has_energy(rule: EffectivePotential | Potential, teacher: AnyTeacher) -> bool:
    """Whether ⟨E⟩ is finite, or for descent on a `Potential` ⟨V⟩. Refuse an infinite ⟨F²⟩."""
    tails, finite = teacher.channel.tails, True
    if min(tails) == math.inf:
        return True
    is_descent = isinstance(rule, Potential)
    V = rule if isinstance(rule, Potential) else rule.potential
    for tail, power in zip(tails, growth_of(V), strict=True):
        if tail == math.inf:
            continue
        power = power if is_descent else min(power, 2.0)  # E grows no faster than t²/2x.
        of_force = 2 * (power - 1)
        facts = (
            f"The labels of {teacher} have a tail of power {tail:.3g}, and V grows with "
            f"power {power:.3g}."
        )
        remedy = (
            "Use a potential that grows more slowly, such as catalog.huber(0), or lighter noise."
        )
        if of_force > tail - TAIL_ROUNDING:
            raise NoSolutionError(
                f"{facts} So F² has no finite mean, and the student's error is infinite. {remedy}"
            )
        if of_force > tail - MARGIN or tail - MARGIN < power < tail - TAIL_ROUNDING:
            raise UnsupportedError(f"{facts} The averages converge too slowly to compute. {remedy}")
        finite &= power < tail - TAIL_ROUNDING
    return finite
