"""What all generated functions share: their arguments, precision, source and pickling."""

import math
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from os import PathLike
from pathlib import Path
from typing import Any

import mpmath as mp
import numpy as np
import sympy as sp

from numerics.backends import arrays, mp_backend
from numerics.core import checks
from numerics.functions.programs import compile_expressions
from theory import spelling
from theory.errors import InputError
from theory.precise.nodes import working_digits

BACKENDS = ("numba", "mpmath", "c")
_UNUSED = np.ones(1)


def routine_of(outputs: tuple[sp.Expr, ...], inputs: tuple[sp.Symbol, ...], backend: str) -> Any:
    """The code of plain expressions."""
    if backend == "mpmath":
        return mp_backend.converged(outputs, inputs)
    return compile_expressions(outputs, (), inputs, backend)


def values_of(
    outputs: tuple[sp.Expr, ...], inputs: tuple[sp.Symbol, ...], values: Sequence[Any], backend: str
) -> Any:
    """Plain expressions, along the first axis, at arrays of their inputs that broadcast."""
    routine, count = routine_of(outputs, inputs, backend), len(outputs)
    if backend == "mpmath":
        return mp_backend.pointwise(routine, count, values)
    shape = np.broadcast_shapes(*(value.shape for value in values))
    arrays.reserve(shape, count + len(values))
    rows, out = arrays.as_rows(values, shape), np.empty((count, math.prod(shape)))
    arrays.apply(routine.address, _UNUSED, _UNUSED, rows, out)
    if np.isnan(rows).any():
        out[:, np.isnan(rows).any(axis=1)] = np.nan
    return out.reshape(count, *shape)


class Generated:
    """A numeric function made from SymPy. It pickles as its expression."""

    def __init__(self, subject: Any, backend: str, digits: int | None) -> None:
        self.subject, self.backend = subject, checks.choice("backend", backend, BACKENDS)
        if digits is not None and backend != "mpmath":
            raise InputError('digits needs backend="mpmath"; the others work in double precision.')
        self.digits = None if digits is None else checks.integer("digits", digits)

    @property
    def source(self) -> str:
        """The generated code. Parameters appear as p0, p1, …"""
        raise NotImplementedError

    def save(self, path: str | PathLike[str]) -> None:
        """Write `source` to a file. That of the C back end is a stand-alone C99 file.

        Args:
            path: The file, which is replaced.
        """
        Path(path).write_text(self.source, encoding="utf-8")

    def _precision(self, guard: int = 0) -> AbstractContextManager:
        return working_digits((self.digits or mp.mp.dps) + guard)

    def _as_array(self, name: str, values: Any) -> Any:
        if self.backend != "mpmath":
            return checks.real_array(name, values)
        with self._precision(2 * mp_backend.GUARD_DIGITS):
            return mp_backend.as_array(name, values)

    def _arguments(
        self,
        order: Sequence[str],
        required: Sequence[str],
        optional: Sequence[str],
        given: Sequence[Any],
        named: Mapping[str, Any],
    ) -> dict[str, Any]:
        """Match the arguments of a call to names, as arrays."""
        values = dict(zip(order, given, strict=False))
        known = list(dict.fromkeys([*order, *required, *optional]))
        named = {spelling.as_declared(name, known): value for name, value in named.items()}
        faults = [f"{name} is given twice" for name in named if name in values]
        faults += [f"there is no argument {name!r}" for name in named if name not in known]
        if len(given) > len(order):
            faults.append(f"only {len(order)} can be given by position (see args= of generate)")
        values |= named
        faults += [f"{name} is not set" for name in required if name not in values]
        if faults:
            raise InputError(
                f"Wrong arguments: {'; '.join(faults)}. This function takes "
                f"({', '.join(name if name in order else f'{name}=...' for name in known)})."
            )
        return {name: self._as_array(name, value) for name, value in values.items()}

    def __repr__(self) -> str:
        return f"generate({self.subject!r}, backend={self.backend!r})"
