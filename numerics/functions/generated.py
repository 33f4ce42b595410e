"""What all generated functions share, and the function of an effective potential."""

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
from numerics.backends.kernel import NO_LABEL, Kernel, raise_failure
from numerics.core import checks
from numerics.core.checks import Floats
from numerics.core.results import public
from numerics.functions.programs import Program, compile_expressions, program
from theory import spelling, symbols
from theory.derivations import derive
from theory.effective import EffectivePotential
from theory.errors import InputError
from theory.precise.nodes import working_digits

BACKENDS = ("numba", "mpmath", "c")
_UNUSED = np.ones(1)


def routine_of(outputs: tuple[sp.Expr, ...], inputs: tuple[sp.Symbol, ...], backend: str) -> Any:
    """The code of plain expressions."""
    if backend == "mpmath":
        return mp_backend.converged(outputs, inputs)
    return compile_expressions(outputs, (), inputs, backend)


def evaluated(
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


@public
class EffectiveFunction(Generated):
    """``f(t, x, **parameters)`` gives E, ∂E/∂t and ∂²E/∂t². All arguments broadcast.

    Where β was a number, ``beta=`` replaces it. `generate` makes this function.

    Args:
        effective: The effective potential.
        backend: "numba", "c" or "mpmath".
        digits: The precision of "mpmath", or None.

    Example:
        >>> from numerics import generate
        >>> from theory import catalog
        >>> function = generate(catalog.hinge().effective(beta=1))
        >>> function(0.0, 1.0, beta=[1, 10])[0].round(3)
        array([0.772, 0.548])
    """

    def __init__(self, effective: EffectivePotential, backend: str, digits: int | None) -> None:
        super().__init__(effective, backend, digits)
        self.potential, beta = effective.potential, spelling.exact(effective.beta)
        self._names = [symbol.name for symbol in effective.parameters]
        self._names += [symbols.label.name] * self.potential.has_label
        self._beta, self._beta_inputs = beta, spelling.by_name(beta.free_symbols)
        if beta.is_number:
            self._default_beta = self._as_array("beta", beta)
        # A formula in the symbol β serves every finite β. The probit's closed form holds at one β
        # only, so it is derived at that number, and any other β falls to the quadrature.
        is_general = type(derive(self.potential, symbols.beta)) is type(effective.derivation)
        is_special = beta is sp.oo or (beta.is_number and not is_general)
        self._derived_at = beta if is_special else symbols.beta
        self.source  # noqa: B018 (compile now, so that a fault shows here)

    @property
    def method(self) -> str:
        """How the function evaluates E: "closed form", "quadrature" or "minimisation"."""
        return derive(self.potential, self._derived_at).method

    @property
    def source(self) -> str:
        """The generated code. β appears as p0, and the parameters, by name, as p1, p2, …"""
        if self.backend == "mpmath":
            return mp_backend.effective_function(self.potential, self._derived_at)[1]
        return program(self.potential, self._derived_at, self.backend).routine.source

    def __call__(self, /, t: Any, x: Any, **parameters: Any) -> tuple[Any, Any, Any]:
        """E, ∂E/∂t and ∂²E/∂t².

        Args:
            t: The margin, or the score, before learning.
            x: β times the variance of the score.
            **parameters: Values of the free parameters, of `beta`, or of the `label`.
        """
        return self._evaluate(t, x, parameters, 3)

    def with_ratio(self, /, t: Any, x: Any, **parameters: Any) -> tuple[Any, Any, Any, Any]:
        """E, its two derivatives, and 1 − x ∂²E/∂t², which keeps its digits when it is tiny.

        Args:
            t: The margin, or the score, before learning.
            x: β times the variance of the score.
            **parameters: Values of the free parameters, of `beta`, or of the `label`.
        """
        return self._evaluate(t, x, parameters, 4)

    def _evaluate(self, t: Any, x: Any, parameters: dict[str, Any], count: int) -> Any:
        optional = ["beta"] if self.subject.beta.is_number else []
        named = self._arguments(("t", "x"), self._names, optional, (t, x), parameters)
        shape = arrays.common_shape(named)
        arrays.reserve(shape, count + len(named) + 1)
        for symbol in self.potential.inputs:
            arrays.require_assumptions(symbol, named[symbol.name])
            if np.any(abs(named[symbol.name]) == math.inf):
                raise InputError(f"{symbol} must be finite.")
        if optional:
            beta = named.get("beta", self._default_beta)
        elif self._beta.is_Symbol:
            beta = named[self._beta.name]
        else:
            values = [named[symbol.name] for symbol in self._beta_inputs]
            for symbol, value in zip(self._beta_inputs, values, strict=True):
                arrays.require_assumptions(symbol, value)
            with self._precision():
                beta = evaluated((self._beta,), self._beta_inputs, values, self.backend)[0, ...]
        inputs = [named["t"], named["x"], beta]
        inputs += [named[symbol.name] for symbol in self.potential.inputs]
        if optional and "beta" not in named:
            out = self._compute(self._derived_at, inputs, shape, count)
        else:
            arrays.require_assumptions(symbols.beta, beta)
            out = self._at_any_beta(inputs, shape, count)
        return tuple(out.reshape(count, *shape))

    def _at_any_beta(self, inputs: Sequence[Any], shape: tuple[int, ...], count: int) -> Any:
        """The results where the call gives β. Finite and infinite β need different code."""
        beta = inputs[2]
        infinite = np.asarray(beta == math.inf)
        if infinite.all() or not infinite.any():
            is_special = self._derived_at.is_number and self._derived_at.is_finite
            is_own = is_special and np.all(beta == self._default_beta)
            derived_at = self._derived_at if is_own else sp.oo if infinite.any() else symbols.beta
            return self._compute(derived_at, inputs, shape, count)
        out = np.empty((count, *shape), dtype=beta.dtype)
        for part in np.broadcast_to(infinite, shape), np.broadcast_to(~infinite, shape):
            chosen = [np.broadcast_to(array, shape)[part] for array in inputs]
            out[:, part] = self._at_any_beta(chosen, chosen[0].shape, count)
        return out

    def _compute(
        self, derived_at: sp.Expr, inputs: Sequence[Any], shape: tuple[int, ...], count: int
    ) -> Any:
        if self.backend == "mpmath":
            _require_domain(*inputs[:2])
            function = mp_backend.effective_function(self.potential, derived_at)[0]
            with self._precision():
                return mp_backend.pointwise(function, 4, inputs)[:count]
        code = program(self.potential, derived_at, self.backend)
        t, x = (arrays.flat(array, shape) for array in inputs[:2])
        has_label = self.potential.has_label
        rows = arrays.as_rows(inputs[2 : len(inputs) - has_label], shape)
        labels = arrays.flat(inputs[-1], shape) if has_label else NO_LABEL
        out = np.empty((count, math.prod(shape)))
        is_missing = np.isnan(rows).any() or (has_label and np.isnan(labels).any())
        if not _apply(code, t, x, rows, out, labels) or is_missing:
            _require_domain(t, x)
            missing = np.isnan(t) | np.isnan(x) | np.isnan(rows).any(axis=1) | np.isnan(labels)
            out[:, np.broadcast_to(missing, out.shape[1:])] = np.nan
            for index in np.flatnonzero(~np.isfinite(out).all(axis=0) & ~missing)[:1]:
                (beta, *values), label = rows[index % len(rows)], labels[index % len(labels)]
                # This raises if these values spoil V itself.
                self.potential.pieces_at((*values, *[label] * has_label))
                kernel = Kernel(code.routine.address, code.data(beta, tuple(values)))
                raise_failure(kernel, t[index % len(t)], x[index % len(x)], label)
        return out

    def __reduce__(self) -> tuple[Any, ...]:
        return EffectiveFunction, (self.subject, self.backend, self.digits)


def _require_domain(t: Any, x: Any) -> None:
    arrays.require_assumptions(symbols.x, x)
    if np.any(abs(t) == math.inf) or np.any(x == math.inf):
        raise InputError("t and x must be finite.")


def _apply(code: Program, t: Floats, x: Floats, rows: Floats, out: Floats, labels: Floats) -> bool:
    """`arrays.apply`, with a table for each distinct row of β and parameters if one is needed."""
    address = code.routine.address
    if code.table is None:
        return arrays.apply(address, t, x, rows, out, labels)
    if len(rows) == 1 and not np.isnan(rows).any():
        data = code.data(rows[0, 0], tuple(rows[0, 1:]))
        return arrays.apply(address, t, x, data[None], out, labels)
    out[:] = np.nan
    points = np.flatnonzero(~np.isnan(rows).any(axis=1))
    distinct, group, sizes = np.unique(
        rows[points, 1:], axis=0, return_inverse=True, return_counts=True
    )
    members = np.split(points[np.argsort(group.ravel())], np.cumsum(sizes)[:-1])
    for values, indices in zip(distinct, members, strict=False):
        for part in np.array_split(indices, 1 + len(indices) // arrays.CHUNK):
            data = np.tile(code.data(0.0, tuple(values)), (len(part), 1))
            data[:, 0], result = rows[part, 0], np.empty((len(out), len(part)))
            own_t, own_x, own_labels = (each[part % len(each)] for each in (t, x, labels))
            arrays.apply(address, own_t, own_x, data, result, own_labels)
            out[:, part] = result
    return bool(np.isfinite(out).all())
