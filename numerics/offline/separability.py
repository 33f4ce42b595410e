"""The load up to which some weights reproduce every label, with no margin."""

import math
from functools import cache, lru_cache
from typing import Any

import numpy as np
from scipy.optimize import minimize, minimize_scalar

from numerics.codegen.equations import as_function
from numerics.model.any_teacher import AnyTeacher
from numerics.model.labels import Labels
from theory.macroscopic import teachers

WIDEST_ANGLE = 25.0
"""The range of asinh(R/√D) that is searched."""
TOLERANCE = 1e-8
"""For that angle. The capacity is stationary there, so it gets twice as many digits."""


@cache
def _squared_violation() -> Any:
    return as_function(teachers.squared_violation(), (teachers.a,), arrays=True)


@lru_cache
def separable_below(teacher: AnyTeacher, *, intercept: bool = False, margin: float = 0.0) -> float:
    """That α. A `margin` for weights with |w|² = N needs inputs whose variances are all 1.

    The part of w across the teacher has the square norm D⊥ = α⟨(margin − t)₊²⟩/rank. The capacity
    is the greatest α at which some student solves that.
    """
    labels, modes = teacher.channel, teacher.modes
    if not isinstance(labels, Labels):
        exact = not modes.outside and labels.fits_within(0.0, 0.0)
        return math.inf if exact else modes.rank
    if not (modes.outside or margin) and labels.is_separable(intercept=intercept):
        return math.inf
    seen = math.sqrt(1 - modes.outside / modes.variance)

    def log_violation(angle: float, shift: float = 0.0) -> float:
        """ln ⟨(margin − t)₊²⟩ for D⊥ = 1 and a part sinh(angle) along the teacher's weights."""
        along, length = seen * math.sinh(angle), math.cosh(angle)
        across = math.hypot(1.0, math.sinh(angle) * math.sqrt(1 - seen**2))
        fields, weights, plus, _ = (
            labels.rule(-shift / along) if shift and along else labels.usual_rule
        )
        means = np.outer([1, -1], along * fields + shift) - margin * length
        violations = _squared_violation()(means / across) * [plus, 1 - plus]
        return math.log(max(across**2 * violations.sum(axis=0) @ weights, np.finfo(float).tiny))

    options = {"xatol": TOLERANCE}
    least = minimize_scalar(log_violation, bounds=(-WIDEST_ANGLE, WIDEST_ANGLE), options=options)
    if intercept:
        least = minimize(
            lambda point: log_violation(*point),
            [least.x, 0.1],
            method="Nelder-Mead",
            options=options,
        )
    return modes.rank * math.exp(-least.fun)
