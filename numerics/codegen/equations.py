"""Derived equations as Python functions, for solvers that call them a few times per step.

Such a call costs microseconds, and compiling it to machine code would cost a good part of a second.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import sympy as sp
from scipy.special import ndtr

ARRAY_FUNCTIONS = {"Phi": ndtr, "exp": np.exp, "log": np.log, "sqrt": np.sqrt, "atan2": np.arctan2}


def as_function(
    outputs: Any, arguments: Sequence[sp.Symbol], *, arrays: bool = False
) -> Callable[..., Any]:
    """One or a tuple of the project's own expressions, as a function of numbers or of `arrays`.

    Arguments go by position, or by the names of their symbols.
    """
    modules = [ARRAY_FUNCTIONS, "math"] if arrays else "math"
    return sp.lambdify(arguments, outputs, modules, cse=True, docstring_limit=0)


@cache
def of_system(derivation: Callable[[Any], Any], system: Any, names: str) -> Callable[..., Any]:
    """The array function of the `Program` that `derivation` makes of a `System`.

    It takes the symbols with these `names` by position, whether or not the program needs them.
    """
    steps, outputs = derivation(system)
    symbols = {each.name: each for each in sp.Tuple(*steps, outputs).free_symbols}
    arguments = [symbols.get(name, sp.Symbol(name)) for name in names.split()]
    lines, fresh = [], sp.numbered_symbols("common")
    for name, value in steps:
        common, (value,) = sp.cse(value, fresh)
        lines += [*common, (name, value)]
    common, outputs = sp.cse(outputs, fresh, list=False)
    modules = [ARRAY_FUNCTIONS | {"dot": np.dot}, "math"]
    program = [*lines, *common], outputs
    return sp.lambdify(arguments, outputs, modules, cse=lambda _: program, docstring_limit=0)


@cache
def by_keyword(derivation: Callable[..., Sequence[sp.Expr]], **options: Any) -> Callable[..., Any]:
    """The array function of ``derivation(**options)``, which takes each symbol by its name."""
    outputs = tuple(derivation(**options))
    return as_function(outputs, sorted(sp.Tuple(*outputs).free_symbols, key=str), arrays=True)
