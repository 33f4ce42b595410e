"""Derived equations as Python functions, for solvers that call them a few times per step.

Such a call costs microseconds, which would not repay compiling it. Only sums over many nodes become
machine code.
"""

import math
from collections.abc import Callable, Container, Sequence
from functools import cache
from itertools import compress
from typing import Any

import numpy as np
import sympy as sp
from scipy.special import ndtr

from numerics.backends.scalar import Source, in_any_order, with_arguments
from theory.macroscopic.sides import Computation, dot

ARRAY_FUNCTIONS = {
    "Phi": ndtr,
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "atan2": np.arctan2,
    "dot": np.dot,
}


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
    """The array function of the `Computation` that `derivation` makes of a `System`.

    It takes the symbols with these `names` by position, whether or not it needs them.
    """
    steps, outputs = computation = derivation(system)
    everything = sp.Tuple(*steps, outputs)
    symbols = {each.name: each for each in everything.free_symbols}
    arguments = [symbols.get(name, sp.Symbol(name)) for name in names.split()]
    if everything.has(dot):
        return _with_sums(computation, arguments, symbols)
    lines, fresh = [], sp.numbered_symbols("common")
    for name, value in steps:
        common, (value,) = sp.cse(value, fresh)
        lines += [*common, (name, value)]
    common, outputs = sp.cse(outputs, fresh, list=False)
    program, modules = ([*lines, *common], outputs), [ARRAY_FUNCTIONS, "math"]
    return sp.lambdify(arguments, outputs, modules, cse=lambda _: program, docstring_limit=0)


def _with_sums(
    computation: Computation, arguments: list[sp.Symbol], needed: Container[str]
) -> Callable[..., list[float]]:
    """A function whose arguments are numbers, or vectors with a value for each node."""
    places = [place for place, each in enumerate(arguments) if each.name in needed]

    @cache
    def compiled(is_array: tuple[bool, ...]) -> Callable[..., float]:
        used = dict(zip((arguments[place] for place in places), is_array, strict=True))
        source = Source(_loops(computation, used), {"math": math, "plus": _plus})
        return with_arguments(source, (True, False, *is_array))

    def function(*values: Any) -> list[float]:
        given = [values[place] for place in places]
        is_array = tuple([type(value) is np.ndarray for value in given])
        for place in compress(range(len(given)), is_array):
            given[place] = np.ascontiguousarray(given[place], float)
        (count,) = {vector.size for vector in compress(given, is_array)}
        compiled(is_array)(out := np.empty(len(computation.outputs)), count, *given)
        return out.tolist()

    return function


@in_any_order
def _plus(total: float, term: float) -> float:
    return total + term


def _loops(computation: Computation, is_array: dict[sp.Symbol, bool]) -> str:
    """Scalar code with one loop for the sums of each step. No other array is ever stored."""
    fresh = sp.numbered_symbols("common")
    at_node = {each: sp.Symbol(f"{each}[node]") for each in is_array if is_array[each]}
    entries, lines = set(at_node.values()), list[str]()

    def after_sums(value: Any) -> Any:
        value = value.xreplace(at_node)
        sums = {each: next(fresh) for each in sp.ordered(value.atoms(dot))}
        common, terms = sp.cse([sp.Mul(*each.args) for each in sums], fresh)
        lines.extend(f"{total} = 0.0" for total in sums.values())
        lines.extend(["for node in range(count):"] if sums else [])
        lines.extend(f"    {name} = {sp.pycode(part)}" for name, part in common)
        for total, term in zip(sums.values(), terms, strict=True):
            lines.append(f"    {total} = plus({total}, {sp.pycode(term)})")
        return value.xreplace(sums)

    for name, value in computation.steps:
        if (value := after_sums(value)).free_symbols & entries:
            at_node[name] = value
        else:
            lines.append(f"{name} = {sp.pycode(value)}")
    for place, value in enumerate(after_sums(sp.Tuple(*computation.outputs))):
        lines.append(f"out[{place}] = {sp.pycode(value)}")
    header = f"def sums(out, count, {', '.join(map(str, is_array))}):"
    return "\n    ".join([header, *lines, "return 0.0"])


@cache
def by_keyword(derivation: Callable[..., Sequence[sp.Expr]], **options: Any) -> Callable[..., Any]:
    """The array function of ``derivation(**options)``, which takes each symbol by its name."""
    outputs = tuple(derivation(**options))
    return as_function(outputs, sorted(sp.Tuple(*outputs).free_symbols, key=str), arrays=True)
