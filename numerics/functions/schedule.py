"""A learning rate that may change as learning goes on."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn, TypeAlias

import numpy as np
import sympy as sp
from numpy.lib.mixins import NDArrayOperatorsMixin

from numerics.core import checks
from numerics.core.checks import Floats
from numerics.functions.generate import generate
from theory.errors import InputError

Schedule: TypeAlias = float | sp.Expr | Callable[[Any], Any]
"""A number, a SymPy expression in one symbol, or a function of one number."""


def as_schedule(name: str, rate: Any, symbol: str | None = None) -> Schedule:
    """Check the argument `name`, and make a constant a float. `symbol` names its one variable."""
    if isinstance(rate, sp.Expr) and rate.free_symbols:
        first, *others = rate.free_symbols
        if others or symbol not in (None, str(first)):
            named = f", named {symbol}" if symbol else ""
            raise InputError(
                f"A schedule has one symbol{named}, unlike {rate}. Give any other a value."
            )
        return rate
    if callable(rate) and not isinstance(rate, sp.Expr):
        return rate
    return checks.positive(name, rate)


class _Points(NDArrayOperatorsMixin):
    """Many points in the place of one number. Only operations on each point alone succeed.

    An array would not do: `np.min([t, 1 / t])` or `np.sum([t > 1, t > 3])` would mix its entries.
    """

    def __init__(self, values: Any) -> None:
        self.values = np.asarray(values, float)  # so that True + True is 2, as for one number

    @classmethod
    def _apply(cls, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
        if not all(isinstance(each, cls) or np.ndim(each) == 0 for each in operands):
            return NotImplemented
        return cls(function(*(each.values if isinstance(each, cls) else each for each in operands)))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        is_pointwise = method == "__call__" and ufunc.nout == 1 and not (options or ufunc.signature)
        return self._apply(ufunc, operands) if is_pointwise else NotImplemented

    def __array_function__(self, function: Any, types: Any, operands: Any, options: Any) -> Any:
        is_pointwise = function in (np.where, np.clip) and len(operands) == 3 and not options
        return self._apply(function, operands) if is_pointwise else NotImplemented

    def __array__(self, *arguments: Any, **options: Any) -> NoReturn:
        raise TypeError("These points stand for one number.")

    __bool__ = __array__


def _at_each(function: Callable[[Any], Any], points: Floats) -> Floats:
    """The value of a function of one number at each point, in one call if it is mere arithmetic."""
    with suppress(Exception):  # A real fault of the function is raised again below.
        if isinstance(together := function(_Points(points)), _Points):
            return together.values.copy()
    values = []
    for point in points.tolist():
        try:
            values.append(function(point))
        except ArithmeticError:  # such as 1/0, which the caller reports with its point
            values.append(np.nan)
    rates = checks.real_array("rate", values)
    if rates.size != points.size:
        raise InputError(f"A schedule must return one number, not {values[0]!r}.")
    return rates.reshape(points.shape)


def rate_function(rate: Schedule, variable: str) -> Callable[[Floats], Floats]:
    """The function that gives the checked rate at each of a row of points.

    `rate` comes from `as_schedule`, and error messages call its argument `variable`.
    """
    if isinstance(rate, float):
        return lambda points: np.full(points.shape, rate)
    function: Callable[[Floats], Any] = partial(_at_each, rate)
    if isinstance(rate, sp.Expr):  # It starts at 0, even in a symbol that was declared positive.
        symbol = sp.Symbol(variable, real=True)
        function = generate(rate.xreplace(dict.fromkeys(rate.free_symbols, symbol)), args=(symbol,))

    def checked(points: Floats) -> Floats:
        with np.errstate(all="ignore"):
            rates = function(points)
        wrong = np.flatnonzero(~(np.isfinite(rates) & (rates >= 0)))
        if wrong.size:
            raise InputError(
                f"The rate is {rates[wrong[0]]:g} at {variable} = {points[wrong[0]]:g}. "
                f"A schedule must be finite and not negative from {variable} = 0 on, "
                f"as 1/(1 + {variable}) is."
            )
        return rates

    checked(np.zeros(1))
    return checked
