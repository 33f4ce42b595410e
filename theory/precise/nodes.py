"""The base of named SymPy functions, which print compactly and expand on request."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, wraps
from typing import Any, ClassVar, TypeVar

import mpmath as mp
import sympy as sp

from theory.errors import EquilearnError
from theory.notation import Writer

Result = TypeVar("Result")
GUARD_BITS = 40
_PRECISION = threading.RLock()


@contextmanager
def working_digits(digits: int) -> Iterator[None]:
    """Set mpmath's precision. It is global, so threads take turns."""
    with _PRECISION, mp.workdps(digits):
        yield


def cached_per_precision(function: Callable[..., Result]) -> Callable[..., Result]:
    """Cache a function whose result depends on mpmath's working precision too."""
    cached = lru_cache(maxsize=4096)(lambda prec, *args: function(*args))
    return wraps(function)(lambda *args: cached(mp.mp.prec, *args))


def precise(number: sp.Expr) -> mp.mpf:
    """A SymPy number at mpmath's working precision."""
    return mp.mpmathify(sp.S(number)._to_mpmath(mp.mp.prec, allow_ints=False))


class Named(sp.Function):
    """A real function that `diff`, `evalf` and `lambdify` handle; `sp.expand_func` spells it out.

    A subclass gives `precise`, and `definition` or its own `fdiff`.
    """

    is_real = True
    is_brief: ClassVar[bool] = False
    """Whether plain text shows the function by its name, and not written out."""
    source: ClassVar[tuple[Callable[..., tuple[float, ...]], int]]
    """The function of `theory.precise.special` that gives the value, and the value's place."""
    trend: ClassVar[int] = 0
    """1 if the function rises with its only argument, and −1 if it falls. Such may stand in V."""

    @classmethod
    def precise(cls, *values: mp.mpf) -> mp.mpf:
        """The value at mpmath's working precision."""
        raise NotImplementedError

    @classmethod
    def definition(cls, *args: sp.Expr) -> sp.Expr:
        """The function in simpler terms."""
        raise NotImplementedError

    @classmethod
    def double(cls, *values: float) -> float:
        """The value in double precision."""
        function, place = cls.source
        return function(*values)[place]

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        dummies = [sp.Dummy(real=True) for _ in self.args]
        derivative = self.definition(*dummies).diff(dummies[argindex - 1])
        return derivative.xreplace(dict(zip(dummies, self.args, strict=True)))

    def _eval_expand_func(self, **hints: Any) -> sp.Expr:
        return sp.expand_func(self.definition(*self.args))

    def _eval_evalf(self, prec: int) -> sp.Expr | None:
        if not self.is_number:
            return None
        # SymPy asks for one value many times, at creeping precisions; round up to share the work.
        return sp.Expr._from_mpmath(_evaluated(self, -(-prec // 32) * 32), prec)

    @classmethod
    def _imp_(cls, *values: Any) -> Any:
        """What `lambdify` calls."""
        if any(isinstance(value, mp.mpf) for value in values):
            return cls.precise(*map(mp.mpf, values))
        try:
            return cls.double(*map(float, values))
        except (ArithmeticError, ValueError) as error:
            if isinstance(error, EquilearnError):
                raise
            return math.nan  # NumPy evaluates the branches that it does not select, too

    def _call_code(self, printer: Any, function: str = "{}", argument: str = "{}") -> str:
        arguments = ", ".join(argument.format(printer._print(arg)) for arg in self.args)
        return f"{function.format(type(self).__name__)}({arguments})"

    def _pythoncode(self, printer: Any) -> str:
        return self._call_code(printer)

    def _mpmathcode(self, printer: Any) -> str:
        return self._call_code(printer, argument=printer._module_format("mpmath.mpf") + "({})")

    def _numpycode(self, printer: Any) -> str:
        vectorize = printer._module_format("numpy.vectorize")
        return self._call_code(printer, function=vectorize + "({}, otypes='d')") + "[()]"

    def written(self, writer: Writer) -> sp.Expr:
        """The function as a paper would write it."""
        return writer.spell(self.definition(*self.args))

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        text = rf"\left({printer._print(Writer().spell(self))}\right)"
        return text if exp is None else f"{text}^{{{exp}}}"

    def _sympystr(self, printer: Any) -> str:
        if self.is_brief:
            return printer._print_Function(self)
        return f"({printer._print(Writer().spell(self))})"

    def _pretty(self, printer: Any) -> Any:
        if self.is_brief:
            return printer._print_Function(self)
        return printer._print_seq([Writer().spell(self)], "(", ")")


@lru_cache(maxsize=4096)
def _evaluated(node: Named, prec: int) -> mp.mpf:
    rough = [arg.evalf(5) for arg in node.args]
    if not all(value.is_Number and value is not sp.nan for value in rough):
        return mp.nan
    # Large arguments enter exponentials, where their absolute error counts.
    size = max((mp.mag(1 + abs(mp.mpf(value))) for value in rough if value.is_finite), default=0)
    with _PRECISION, mp.workprec(prec + 16 + min(size, 1024)):
        return mp.mpf(node.precise(*map(precise, node.args)))


class NonElementary(Named):
    """A function that has no elementary definition, so that only mpmath evaluates it."""

    @classmethod
    def double(cls, *values: float) -> float:
        with working_digits(15):
            return float(cls.precise(*map(mp.mpf, values)))

    def _eval_expand_func(self, **hints: Any) -> sp.Expr:
        return self


class SelfBounding(NonElementary):
    """Such a function of one variable that can bound its own values, and so may stand in V."""

    @classmethod
    def bounds(cls, low: mp.mpf, high: mp.mpf) -> tuple[mp.mpf, mp.mpf]:
        """Its least and greatest value on an interval."""
        raise NotImplementedError

    @classmethod
    def far_slopes(cls) -> tuple[float, float]:
        """Its slopes at −∞ and +∞."""
        raise NotImplementedError

    @classmethod
    def infimum(cls) -> float:
        """Its greatest lower bound."""
        raise NotImplementedError


def extra_bits(*values: mp.mpf) -> Any:
    """A context with enough precision to survive cancellation among powers of `values`."""
    sizes = (abs(mp.mag(value)) for value in values if value and mp.isfinite(value))
    return mp.extraprec(GUARD_BITS + 6 * sum(sizes))
