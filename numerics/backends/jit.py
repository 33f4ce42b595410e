"""The default back end: lowered assignments are printed as a Python function, and compiled."""

import inspect
import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import sympy as sp
from sympy.printing.pycode import PythonCodePrinter

from numerics.backends.lowering import LIBRARY, Assignment, DoublePrinting
from numerics.backends.scalar import Routine, Source, compile_scalar
from theory.precise import special

Functions = Mapping[str, Any]
"""Functions beyond the standard ones, by the names under which lowered code calls them."""


class PythonPrinter(DoublePrinting, PythonCodePrinter):
    """Prints lowered assignments as Python."""

    spellings: ClassVar[dict[str, str]] = {"inf": "inf", "nan": "nan"}

    def _print_Piecewise(self, expr: sp.Piecewise) -> str:
        """SymPy nests a bracket for each case, and Python reads only 200 of them."""
        *cases, (otherwise, _) = expr.args
        tests = "".join(
            f"{self._print(value)} if {self._print(test)} else " for value, test in cases
        )
        return f"({tests}{self._print(otherwise)})"


def maximum(a: float, b: float) -> float:
    """The greater number, or NaN if either is."""
    return a if a > b or math.isnan(a) else b


def minimum(a: float, b: float) -> float:
    """The smaller number, or NaN if either is."""
    return a if a < b or math.isnan(a) else b


NAMESPACE = {
    **{name: getattr(math, name) for name in LIBRARY.values()},
    **{name: getattr(math, name) for name in ("sqrt", "pow", "lgamma", "atan2", "fmod")},
    "inf": math.inf,
    "nan": math.nan,
    "maximum": maximum,
    "minimum": minimum,
    **dict(inspect.getmembers(special, inspect.isfunction)),
}


def compile_python(
    assignments: Sequence[Assignment], stored: Sequence[str], functions: Functions
) -> Routine:
    """Compile ``formula(t, x, data, out, label)``. The variables in `stored` come from `data`."""
    printer = PythonPrinter()
    lines = [f"{name} = data[{index}]" for index, name in enumerate(stored)]
    lines += [f"{name} = {printer._print(value)}" for name, value in assignments]
    text = "\n    ".join(["def formula(t, x, data, out, label):", *lines]) + "\n"
    return compile_scalar(Source(text, {**NAMESPACE, **functions}))
