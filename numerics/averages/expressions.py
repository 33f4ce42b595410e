"""A user's expression in the field h, the label and the teacher's field y, as compiled code.

Compiled, it is a function of one variable λ, the label and y. That variable stands for h, or for
the margin or the residual.
"""

import math
from functools import lru_cache
from itertools import combinations
from typing import Any

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from numerics.backends.cancellation import absolute_error
from numerics.codegen import Kernel, evaluate_many
from numerics.core.checks import Floats
from numerics.functions.programs import compile_expressions
from numerics.model.task import REGRESSION
from theory import Potential, spelling
from theory.errors import InputError, UnsupportedError
from theory.potential.overflow import stabilised
from theory.symbols import h, label, lam, y


def example_kernel(*outputs: sp.Expr) -> Kernel:
    """The kernel of up to four expressions in λ, y and the label."""
    return Kernel(compile_expressions(outputs, (lam, y), (), "numba").address, np.empty(0))


@lru_cache
def of_residual(expr: sp.Expr, variable: sp.Symbol) -> bool:
    """Whether an expression in the field `variable` and the label sees only their difference."""
    shifted = expr.xreplace({variable: variable + label})
    return not shifted.has(label) or (
        bool(shifted.is_polynomial()) and not shifted.expand().has(label)
    )


@lru_cache
def rounding_near_zero(expr: sp.Expr) -> float:
    """The absolute error of a function of the residual, for a nearly right student."""
    output = expr.xreplace({label: sp.S.Zero})
    return absolute_error(output, lam, lambda at: values_at(example_kernel(output), at, 0.0)[0])


def parsed(expr: Any) -> sp.Expr:
    """A user's expression in h, label, y and λ. A condition counts as 1 or 0."""
    if isinstance(expr, Potential):
        spelling.require_set(expr.parameters)
        return expr.value.xreplace({lam: h}) if expr.is_of_field else expr.value
    if isinstance(expr, sp.logic.boolalg.Boolean) and not isinstance(expr, sp.Symbol):
        expr = sp.Piecewise((1, expr), (0, True))
    expr = spelling.expression("The expression", expr)
    known = {s.name: s for s in (h, label, y, lam)}
    if others := sorted(s.name for s in expr.free_symbols if s.name not in known):
        raise InputError(
            f"A mean is taken of an expression in h, label and y, but {expr} also has "
            f"{', '.join(others)}. Give those values with .subs."
        )
    return expr.xreplace({symbol: known[symbol.name] for symbol in expr.free_symbols})


@lru_cache
def in_one_variable(expr: sp.Expr, task: str, *, in_h: bool) -> sp.Expr:
    """The expression in λ alone, or with `in_h` in h alone, for which λ then stands."""
    if in_h:
        return expr.xreplace({h: lam, lam: lam - label if task == REGRESSION else lam * label})
    return expr.xreplace({h: lam + label if task == REGRESSION else lam * label})


@lru_cache
def cells_of(expr: sp.Expr, *without: sp.Symbol) -> sp.Expr:
    """A number that changes wherever the expression may jump or bend.

    Conditions that hold a symbol of `without` are left out. Within a condition, the base of each
    power counts too, so that no narrow band is missed.
    """
    switches = {part.lhs - part.rhs for part in expr.atoms(sp.core.relational.Relational)}
    switches |= {part.args[0] for part in expr.atoms(sp.Abs, sp.sign, sp.Heaviside)}
    switches |= {
        a - b for part in expr.atoms(sp.Max, sp.Min) for a, b in combinations(part.args, 2)
    }
    switches |= {part.base for switch in switches for part in switch.atoms(sp.Pow)}
    kept = sorted((s for s in switches if s.free_symbols and not s.has(*without)), key=str)
    digits = [
        sp.Piecewise((1, stabilised(s) > 0), (-1, stabilised(s) < 0), (0, True)) for s in kept
    ]
    return sp.Add(*(3**place * digit for place, digit in enumerate(digits)))


@lru_cache(maxsize=256)
def with_cells(expr: sp.Expr, *, by_powers: bool = False) -> Kernel:
    """The cells and the value, or `by_powers` the cells and the coefficients of 1, y and y²."""
    parts = (
        [expr.diff(y, n).subs(y, 0) / math.factorial(n) for n in range(3)] if by_powers else [expr]
    )
    return example_kernel(cells_of(expr), *map(stabilised, parts))


def values_at(kernel: Kernel, variable: Floats, labels: Any, fields: Any = 0.0) -> Floats:
    """A kernel's four outputs at an array of λ, whose shape the labels and the fields fit."""
    arrays = (np.ravel(array) for array in np.broadcast_arrays(variable, fields, labels))
    return evaluate_many(kernel, *arrays).reshape(4, *variable.shape)


def on_examples(
    expr: Any, task: str, scores: ArrayLike, labels: ArrayLike, fields: ArrayLike | None = None
) -> Floats:
    """The values of an expression or a loss on examples with these h, labels and y."""
    expr = in_one_variable(parsed(expr), task, in_h=True)
    if fields is None and expr.has(y):
        raise UnsupportedError("These examples have no teacher's field y. Use h and label.")
    arrays = np.broadcast_arrays(scores, labels, 0.0 if fields is None else fields)
    return values_at(with_cells(expr), *arrays)[1]
