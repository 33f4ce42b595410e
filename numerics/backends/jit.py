"""The default back end: lambdify writes a Python function, and numba compiles it."""

import inspect
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any, ClassVar

import numpy as np
import sympy as sp
from numba import cfunc
from sympy.printing.pycode import PythonCodePrinter

from numerics.backends.kernel import SIGNATURE
from numerics.backends.lowering import LIBRARY, Assignment, DoublePrinting, variable
from numerics.core.caching import cached_jit, guarded
from theory.precise import special

Functions = Mapping[str, Any]
"""Compiled functions beyond the standard ones, by the names under which lowered code calls them."""


@dataclass(frozen=True)
class Routine:
    """Machine code with the signature of `kernel.SIGNATURE`, and the text it came from."""

    address: int
    source: str
    owner: object
    """Keeps the code loaded."""


class PythonPrinter(DoublePrinting, PythonCodePrinter):
    """Prints lowered assignments for numba."""

    spellings: ClassVar[dict[str, str]] = {"inf": "inf", "nan": "nan"}

    def _print_Piecewise(self, expr: sp.Piecewise) -> str:
        """SymPy nests a bracket for each case, and Python reads only 200 of them."""
        *cases, (otherwise, _) = expr.args
        tests = "".join(
            f"{self._print(value)} if {self._print(test)} else " for value, test in cases
        )
        return f"({tests}{self._print(otherwise)})"


def _compiled_specials() -> dict[str, Any]:
    """`theory.precise.special` with each function compiled, calling the others' compiled forms."""
    namespace, compiled = dict(vars(special)), {}
    for name, function in inspect.getmembers(special, inspect.isfunction):
        twin = FunctionType(function.__code__, namespace)
        namespace[name] = compiled[name] = cached_jit(error_model="numpy")(twin)
    return compiled


NAMESPACE = {
    **{name: getattr(math, name) for name in LIBRARY.values()},
    **{name: getattr(math, name) for name in ("sqrt", "pow", "lgamma", "atan2", "inf", "nan")},
    "fmod": np.fmod,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "floor": np.floor,
    "ceil": np.ceil,
    **_compiled_specials(),
}


def compile_python(
    assignments: Sequence[Assignment], stored: Sequence[str], functions: Functions
) -> Routine:
    """Compile ``function(t, x, data, out)``; the variables named in `stored` come from `data`."""
    loads = [(variable(name), variable(f"data[{index}]")) for index, name in enumerate(stored)]
    function = sp.lambdify(
        [variable(name) for name in ("t", "x", "data", "out")],
        sp.S.Zero,
        modules=[{**NAMESPACE, **functions}],
        printer=PythonPrinter(),
        cse=lambda result: ([*loads, *assignments], result),
    )
    compiled: Any = guarded(cfunc(SIGNATURE, error_model="numpy"), function)
    return Routine(compiled.address, inspect.getsource(function), compiled)
