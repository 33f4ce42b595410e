"""The mpmath back end: any precision, at a cost of milliseconds or more a point."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import mpmath as mp
import numpy as np
import sympy as sp
from sympy.core.function import AppliedUndef
from sympy.printing.pycode import MpmathPrinter

from theory.derivations import derive
from theory.derivations.implicit import Implicit, solve
from theory.errors import ConvergenceError, EquilearnError, InputError, UnsupportedError
from theory.potential.function import PiecewiseSmooth
from theory.precise import reference
from theory.precise.nodes import Named, precise, working_digits
from theory.symbols import beta, t, x

GUARD_DIGITS = 15
DOUBLINGS = 6
MOST_EXTRA_DIGITS = 1000
REAL_ONLY = (sp.Rel, sp.Max, sp.Min, sp.Mod, sp.atan2, Named)
"""These have no value unless their arguments are real. Heaviside is printed as comparisons."""


def _number(name: str, value: Any) -> mp.mpf:
    if not isinstance(value, str | bytes):
        try:
            result = precise(value) if isinstance(value, sp.Expr) else mp.mpmathify(value)
            if isinstance(result, mp.mpf | mp.mp.constant):
                return +result
        except (TypeError, ValueError):
            pass
    raise InputError(f"{name} must be a real number, not {value!r}.")


def as_array(name: str, values: Any) -> Any:
    """An array of mpf. A float counts as its exact binary value; pass mpf or Rational for more."""
    given = np.asarray(values, dtype=object)
    return np.array([_number(name, value) for value in given.flat], object).reshape(given.shape)


def pointwise(function: Callable[..., Sequence[Any]], count: int, arrays: Sequence[Any]) -> Any:
    """Apply a function with `count` results at each point. NaN gives NaN."""
    points = np.broadcast_arrays(*arrays, np.empty(()))[:-1]
    out = np.empty((count, *np.broadcast_shapes(*(a.shape for a in arrays))), dtype=object)
    for index in np.ndindex(out.shape[1:]):
        values = [array[index] for array in points]
        out[:, *index] = mp.nan if any(map(mp.isnan, values)) else function(*values)
    return out


def _real(value: Any) -> mp.mpf:
    """`value` as an mpf. Like a pole in mpmath, anything else raises `ValueError`."""
    value = mp.mpmathify(value)
    if value.imag or mp.isnan(value):
        raise ValueError
    return value.real


def _chosen(value: Any) -> Any:
    """The value of a Piecewise, which is None if no case holds. Two ints would divide as floats."""
    return mp.nan if value is None else mp.mpmathify(value)


def _atan2(a: mp.mpf, b: mp.mpf) -> mp.mpf:
    return mp.atan2(a, b) if a or b else mp.nan


def _mod(a: mp.mpf, b: mp.mpf) -> mp.mpf:
    return a % b if b else mp.nan


def _attempt(output: Callable[[], Any]) -> mp.mpf:
    """The value of one output, or NaN where it is not real. mpmath's errors become ours."""
    try:
        return _real(output())
    except EquilearnError:
        raise
    except (ZeroDivisionError, ValueError):
        return mp.nan
    except (OverflowError, MemoryError, mp.mp.NoConvergence) as error:
        raise ConvergenceError(
            f"mpmath cannot reach this value ({error!r}). Use less extreme arguments."
        ) from None
    except (NameError, TypeError) as error:
        raise _unsupported(error) from None


def _unsupported(cause: object) -> UnsupportedError:
    return UnsupportedError(
        f"mpmath cannot evaluate this expression: {cause}. Evaluate that part in SymPy first, "
        "with .doit(), or write it with other functions."
    )


class _Printer(MpmathPrinter):
    """Writes code that never compares what is not real, and in which each output can fail alone."""

    def __init__(self) -> None:
        super().__init__({"fully_qualified_modules": False, "allow_unknown_functions": True})

    def doprint(self, outputs: Sequence[sp.Basic]) -> str:
        return f"[{', '.join(f'attempt(lambda: {self._print(each)})' for each in outputs)}]"

    def _print(self, expr: Any, **options: Any) -> str:
        if isinstance(expr, AppliedUndef):  # Its name would be read as code.
            raise _unsupported(f"the function {expr.name} has no definition")
        if isinstance(expr, REAL_ONLY):
            checked = (sp.Symbol(f"real({self._print(arg)})") for arg in expr.args)
            expr = expr.func(*checked, evaluate=False)
        text = super()._print(expr, **options)
        return f"chosen({text})" if isinstance(expr, sp.Piecewise) else text

    def _print_Mod(self, expr: sp.Mod) -> str:
        return f"mod({', '.join(map(self._print, expr.args))})"


HELPERS = {"real": _real, "chosen": _chosen, "attempt": _attempt, "atan2": _atan2, "mod": _mod}


class Converged:
    """Expressions evaluated at doubling precision, until cancellation no longer shows."""

    def __init__(
        self,
        outputs: Sequence[sp.Basic],
        inputs: Sequence[sp.Symbol],
        functions: Mapping[str, Any] = {},
    ) -> None:
        self.constants = [precise(n) for n in sp.Tuple(*outputs).atoms(sp.Rational, sp.Float)]
        # The variables of integrals are renamed too, since one of them might be called p0.
        bound = sorted(sp.Tuple(*outputs).atoms(sp.Symbol) - set(inputs), key=str)
        safe = {s: sp.Symbol(f"p{i}", **s.assumptions0) for i, s in enumerate([*inputs, *bound])}
        try:
            self.function = sp.lambdify(
                [safe[symbol] for symbol in inputs],
                sp.Tuple(*outputs).xreplace(safe),
                [{**HELPERS, **functions}, "mpmath"],
                printer=_Printer(),
                docstring_limit=0,
            )
        except NotImplementedError as error:
            raise _unsupported(str(error).splitlines()[0]) from None
        self.source = inspect.getsource(self.function)

    def _at(self, digits: int, values: Sequence[mp.mpf]) -> list[Any]:
        with working_digits(digits):
            return self.function(*values)

    def _first_digits(self, values: Sequence[mp.mpf]) -> int:
        """The first precision to try. It resolves 1 + u³ for the largest or smallest number u."""
        sizes = (abs(mp.mag(v)) for v in (*values, *self.constants) if v and mp.isfinite(v))
        return mp.mp.dps + GUARD_DIGITS + min(max(sizes, default=0), MOST_EXTRA_DIGITS)

    def once(self, *values: mp.mpf) -> list[mp.mpf]:
        """The values at the first precision alone, which is already far above that of doubles."""
        return self._at(self._first_digits(values), values)

    def __call__(self, *values: mp.mpf) -> list[mp.mpf]:
        digits = self._first_digits(values)
        earlier = self._at(digits, values)
        for doubling in range(1, DOUBLINGS + 1):
            later = self._at(digits << doubling, values)
            # What only keeps shrinking as the precision grows is a zero.
            noise = mp.mpf(10) ** -(digits << (doubling - 2)) if doubling == DOUBLINGS else 0
            if all(
                a == b or abs(a - b) <= max(mp.eps * abs(b), noise) or mp.isnan(a) & mp.isnan(b)
                for a, b in zip(earlier, later, strict=True)
            ):
                return [+value for value in later]
            earlier = later
        raise ConvergenceError(f"The value at {values} does not settle as the precision grows.")


converged = cache(Converged)


@cache
def effective_function(potential: PiecewiseSmooth, derived_at: sp.Expr) -> tuple[Callable, str]:
    """(t, x, β, parameters) ↦ (E, ∂E/∂t, ∂²E/∂t², 1 − x ∂²E/∂t²), and its source.

    `derived_at` is the β for which the formula is derived: the symbol, a number or ∞.
    """
    derivation = derive(potential, derived_at)
    if isinstance(derivation, Implicit):
        source = f"# V = {str(potential.expr)!a}\n{inspect.getsource(reference)}"
        return lambda *values: solve(potential, *values)[:4], source
    inputs = (t, x, beta, *potential.real_inputs)
    value, slope, curvature = map(derivation.derivative, range(3))
    closed = Converged([value, slope, curvature, 1 - x * curvature], inputs)
    exists = Converged([sp.Piecewise((1, derivation.formula.exists), (0, True))], inputs)

    def function(*values: mp.mpf) -> list[mp.mpf]:
        if exists(*values)[0] != 1:
            potential.pieces_at(values[3:])  # raises if these values spoil V itself
            raise reference.unbounded(float(values[0]), float(values[1]))
        return closed(*values)

    return function, closed.source
