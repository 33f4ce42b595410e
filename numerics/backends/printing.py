"""Print lowered assignments as Python or C, with every number a full-precision double."""

import math
from typing import Any, ClassVar

import sympy as sp
from sympy.printing.c import C99CodePrinter
from sympy.printing.precedence import PRECEDENCE
from sympy.printing.pycode import PythonCodePrinter


class _Doubles:
    """An integer literal could overflow, and SymPy prints a float with only 15 digits."""

    spellings: ClassVar[dict[str, str]]
    _print: Any
    parenthesize: Any

    def _print_Float(self, number: sp.Expr) -> str:
        value = float(number)
        if math.isfinite(value):
            return repr(value)
        return "-" * (value < 0) + self.spellings[repr(abs(value))]

    _print_Integer = _print_Rational = _print_Half = _print_Zero = _print_One = _print_Float
    _print_NegativeOne = _print_Infinity = _print_NegativeInfinity = _print_NaN = _print_Float

    def _print_Invoke(self, call: sp.Expr) -> str:
        name, *args = call.args
        return f"{self.spellings.get(name.name, name)}({', '.join(map(self._print, args))})"

    _print_InvokeSpecial = _print_Invoke

    def _print_Pow(self, power: sp.Pow) -> str:
        base, exponent = power.args
        if exponent.is_Number and exponent.is_negative:
            inverse = base if exponent == -1 else sp.Pow(base, -exponent, evaluate=False)
            return f"(1.0/({self._print(inverse)}))"
        if exponent == sp.S.Half:
            return f"sqrt({self._print(base)})"
        if exponent.is_Integer and exponent <= 8:
            return f"({'*'.join([self.parenthesize(base, PRECEDENCE['Pow'])] * int(exponent))})"
        return f"pow({self._print(base)}, {self._print(exponent)})"


class PythonPrinter(_Doubles, PythonCodePrinter):
    """For numba."""

    spellings: ClassVar[dict[str, str]] = {"inf": "inf", "nan": "nan"}

    def _print_Piecewise(self, expr: sp.Piecewise) -> str:
        """SymPy nests a bracket for each case, and Python reads only 200 of them."""
        *cases, (otherwise, _) = expr.args
        tests = "".join(
            f"{self._print(value)} if {self._print(test)} else " for value, test in cases
        )
        return f"({tests}{self._print(otherwise)})"


class CPrinter(_Doubles, C99CodePrinter):
    """For C99."""

    spellings: ClassVar[dict[str, str]] = {"inf": "INFINITY", "nan": "NAN", "gamma": "tgamma"}

    def _print_Symbol(self, symbol: sp.Symbol) -> str:
        is_output = symbol.name.startswith("out")
        return symbol.name if is_output else symbol.name.replace("[", ".at[")

    def _print_Piecewise(self, expr: sp.Piecewise) -> str:
        *cases, (otherwise, _) = expr.args
        tests = "".join(f"({self._print(test)}) ? {self._print(value)} : " for value, test in cases)
        return f"({tests}{self._print(otherwise)})"

    def _print_BooleanTrue(self, expr: sp.Basic) -> str:
        return "1"

    def _print_BooleanFalse(self, expr: sp.Basic) -> str:
        return "0"
