"""Whether two results have the same settings, however those were spelt."""

import math
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from numbers import Real
from typing import Any

import numpy as np
import sympy as sp

from numerics.finite.selections import Selection, Shared, Sitewise
from numerics.model.any_teacher import AnyTeacher
from theory import Potential, spelling

ROUNDING = 1e-14  # ln 9 computed by NumPy and by SymPy is the same β
BATCH_DESCENT = Sitewise(1), Shared(1)


def differences(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> dict[str, str]:
    """The settings that two models both have with different values, and those values as text."""
    return {
        name: f"{value!r} against {theirs[name]!r}"
        for name, value in ours.items()
        if name in theirs and not same(value, theirs[name])
    }


def same(first: Any, second: Any) -> bool:
    """Whether two settings mean the same. A Python function is the same only as itself."""
    pair = first, second
    if first is second:
        return True
    if all(isinstance(value, float) for value in pair):
        return math.isclose(first, second, rel_tol=ROUNDING)
    if all(isinstance(value, Real | sp.Expr) and not isinstance(value, bool) for value in pair):
        return _same_expression(sp.S(first), sp.S(second))
    if all(isinstance(value, np.ndarray) for value in pair):
        return np.array_equal(first, second)
    if all(isinstance(value, tuple | list) for value in pair):
        return len(first) == len(second) and all(map(same, first, second))
    if all(isinstance(value, Selection) and value in BATCH_DESCENT for value in pair):
        return True
    if type(first) is not type(second):
        return False
    if isinstance(first, Potential):
        # The pieces do not depend on whether V was written with Max, Abs or Piecewise.
        ours, theirs = ([(p.upper, p.expr) for p in V.pieces] for V in (first, second))
        return first == second or same(ours, theirs)
    if isinstance(first, AnyTeacher):
        return first == second or same(first._identity(), second._identity())
    if is_dataclass(first):
        names = [field.name for field in fields(first) if field.compare]
        return all(same(getattr(first, name), getattr(second, name)) for name in names)
    return bool(first == second)


def _same_expression(first: sp.Expr, second: sp.Expr) -> bool:
    if first.is_number and second.is_number:
        return math.isclose(first, second, rel_tol=ROUNDING)
    # Symbols of one name are one variable, whatever their assumptions.
    real = {s: sp.Symbol(s.name, real=True) for s in first.free_symbols | second.free_symbols}
    first, second = (spelling.exact(expr).xreplace(real) for expr in (first, second))
    return first == second or sp.simplify(first - second) == 0
