"""`generate`, and the function that it makes from plain expressions."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import sympy as sp

from numerics.backends import arrays, c_backend, cancellation, mp_backend
from numerics.core.checks import Floats
from numerics.core.results import public
from numerics.functions.generated import EffectiveFunction, Generated, evaluated, routine_of
from theory import spelling
from theory.derivations.implicit import ImplicitFunction, Saddle
from theory.effective import EffectivePotential, Potential
from theory.errors import InputError, UnsupportedError
from theory.precise.nodes import NonElementary
from theory.symbols import beta, lam, t, x

STAGED = (sp.Sum, sp.Product, sp.Indexed, ImplicitFunction)
"""Nodes that are evaluated first, and enter the compiled expression as inputs."""


class _Mark(sp.Symbol):
    """The input that stands for such a node. It equals no symbol of the user's."""


def _outermost(expr: sp.Basic) -> list[sp.Basic]:
    if isinstance(expr, STAGED):
        return [expr]
    return [node for arg in expr.args for node in _outermost(arg)]


def _whole_numbers(expr: sp.Expr, values: Any) -> Any:
    numbers = np.asarray(values, dtype=float)
    if not np.all(np.isfinite(numbers) & (numbers == np.floor(numbers))):
        raise InputError(f"{expr} counts terms, so it must be a whole number, not {values}.")
    return numbers.astype(int)


class Stage:
    """Expressions with their sums, array elements and implicit functions split off."""

    def __init__(self, outputs: Sequence[sp.Expr], backend: str) -> None:
        self.backend, self.count = backend, len(outputs)
        nodes = dict.fromkeys(_outermost(sp.Tuple(*outputs)))
        marks = {node: _Mark(f"#{index}", real=True) for index, node in enumerate(nodes)}
        self.outputs = tuple(output.xreplace(marks) for output in outputs)
        self.scalars = spelling.by_name(sp.Tuple(*self.outputs).free_symbols - {*marks.values()})
        self.inputs = (*self.scalars, *marks.values())
        self.parts = {node: [Stage([e], backend) for e in self._inner(node)] for node in nodes}
        self.is_lookup = all(output.is_Symbol or output.is_Integer for output in self.outputs)

    def _inner(self, node: sp.Basic) -> Sequence[sp.Expr]:
        if isinstance(node, sp.Indexed):
            return node.indices
        if isinstance(node, ImplicitFunction):
            if self.backend != "mpmath" and (node.orders[0] > 2 or any(node.orders[1:])):
                raise UnsupportedError(f'{node} has no compiled form. Use backend="mpmath".')
            return node.args
        *inner, (_, low, high) = node.limits
        return [node.func(node.function, *inner) if inner else node.function, low, high]

    def compiled(self) -> Any:
        """The routine for the outer expressions."""
        return routine_of(self.outputs, self.inputs, self.backend)

    def _node(self, node: Any, scalars: Mapping[str, Any], tables: Mapping[str, Any]) -> Any:
        parts = self.parts[node]
        if isinstance(node, sp.Indexed):
            table = tables[node.base.name]
            index = tuple(_whole_numbers(node, part(scalars, tables)[0]) for part in parts)
            if table.ndim != len(index) or any(
                i.size and (i.min() < 0 or i.max() >= n)
                for i, n in zip(index, table.shape, strict=True)
            ):
                raise InputError(
                    f"{node} falls outside the array {node.base}, of shape {table.shape}."
                )
            return np.asarray(table[index])
        if isinstance(node, ImplicitFunction):
            return self._implicit(node, [part(scalars, tables)[0, ...] for part in parts])
        ends = [np.unique(_whole_numbers(node, part(scalars, tables)[0])) for part in parts[1:]]
        if any(len(end) != 1 for end in ends):
            raise InputError(f"The limits of {node} must be single numbers, not arrays.")
        (first,), (last,) = ends
        if last < first - 1:  # SymPy would subtract the terms in between, which nobody expects.
            raise InputError(f"{node} runs backwards, from {first} to {last}. Swap its limits.")
        counter = np.arange(first, last + 1, dtype=float)
        inner = {name: value[..., None] for name, value in scalars.items()}
        inner[node.limits[-1][0].name] = self._convert("index", counter)
        terms = parts[0](inner, tables)[0, ...]
        terms = np.broadcast_to(terms, (*terms.shape[:-1], len(counter)))
        return np.asarray(terms.sum(-1) if isinstance(node, sp.Sum) else terms.prod(-1))

    def _convert(self, name: str, values: Any) -> Any:
        return mp_backend.as_array(name, values) if self.backend == "mpmath" else np.asarray(values)

    def _implicit(self, node: ImplicitFunction, values: Sequence[Any]) -> Any:
        if self.backend == "mpmath":
            return mp_backend.pointwise(lambda *v: [node.precise(*v)], 1, values)[0, ...]
        frozen = node.args[2] is sp.oo
        effective = EffectivePotential(node.potential, sp.oo if frozen else beta)  # type: ignore[arg-type]
        function = EffectiveFunction(effective, self.backend, None)
        names = ("beta", *(symbol.name for symbol in node.potential.inputs))
        results = function(*values[:2], **dict(zip(names, values[2:], strict=True)))
        if isinstance(node, Saddle):  # CO eq. 17
            return np.asarray(values[0] - values[1] * results[1])
        return np.asarray(results[node.orders[0]])

    def __call__(self, scalars: Mapping[str, Any], tables: Mapping[str, Any]) -> Any:
        """The outputs, along the first axis."""
        values = [scalars[symbol.name] for symbol in self.scalars]
        values += [self._node(node, scalars, tables) for node in self.parts]
        if self.is_lookup and self.count == 1:
            return (values[0] if values else self._convert("n", float(self.outputs[0])))[None]
        return evaluated(self.outputs, self.inputs, values, self.backend)


@lru_cache(maxsize=256)
def _trusted_range(
    stage: Stage, values: tuple[float, ...], with_overflow: bool
) -> tuple[float, float]:
    others = tuple(symbol for symbol in stage.inputs if symbol != lam)
    fixed = {symbol.name: np.array(value) for symbol, value in zip(others, values, strict=True)}
    return cancellation.trusted_range(
        stage.outputs,
        (lam, *others),
        values,
        lambda points: stage(fixed | {lam.name: points}, {}),
        with_overflow=with_overflow,
    )


def _require_digits(stage: Stage, scalars: Mapping[str, Any], out: Floats) -> None:
    """Refuse values of λ at which the expressions cancel, or a part of a finite value overflows.

    Cancellation is worst where a parameter is extreme, so an array is checked at its extremes.
    """
    others = np.broadcast_arrays(*(scalars[s.name] for s in stage.inputs if s != lam))
    sizes = [np.nan_to_num(abs(each), nan=1.0) for each in others if each.size]
    places = {place for size in sizes for place in (size.argmin(), size.argmax())}
    points, is_lost = scalars[lam.name], ~np.isfinite(out).all(axis=0)
    for values in {tuple(each.flat[i] for each in others) for i in places} if others else [()]:
        low, high = _trusted_range(stage, values, False)
        if np.any((points < low) | (points > high)):
            raise cancellation.cancels(stage.outputs[0], lam, low, high)
        if is_lost.any():
            low, high = _trusted_range(stage, values, True)
            if np.any(is_lost & ((points < low) | (points > high))):
                raise cancellation.overflows(stage.outputs[0], lam, low, high)


@public
class PlainFunction(Generated):
    """An expression, a list of them or a Matrix as a function of its symbols, which broadcast.

    A list gives a tuple, and a Matrix an array with the matrix in its last two axes. An
    IndexedBase takes a whole array. `generate` makes this function.

    Args:
        subject: The expression, the list or the Matrix.
        backend: "numba", "c" or "mpmath".
        digits: The precision of "mpmath", or None.
        args: The symbols that may be given by position, or None for the evident ones.

    Example:
        >>> from numerics import generate
        >>> from theory.symbols import t, x
        >>> generate(t**2 / (1 + x))([1, 2], x=1)
        array([0.5, 2. ])
    """

    def __init__(
        self, subject: Any, backend: str, digits: int | None, args: Sequence[sp.Symbol] | None
    ) -> None:
        super().__init__(subject, backend, digits)
        several = isinstance(subject, list | tuple | sp.Tuple | sp.MatrixBase)
        entries = subject if several else [subject]
        outputs = sp.Tuple(*(spelling.formula("What generate takes", each) for each in entries))
        tables = {node.base.label for node in outputs.atoms(sp.Indexed)}
        free = {symbol for symbol in outputs.free_symbols if isinstance(symbol, sp.Symbol)}
        self._symbols, self._tables = spelling.by_name(free - tables), [s.name for s in tables]
        self.names = [symbol.name for symbol in spelling.by_name(free | tables)]
        self.args = _positional(free | tables) if args is None else _as_symbols(args)
        self._stage = Stage(outputs, backend)
        self._stage.compiled()
        direct = backend != "mpmath" and not self._stage.parts
        self._needs_check = direct and lam in self._symbols and not outputs.has(NonElementary)

    @property
    def source(self) -> str:
        """The generated code. Its inputs appear as p0, p1, …, in the order of their names."""
        if self.backend == "c" and self._stage.parts:
            return c_backend.staged_source(self._stage, self._symbols, sorted(self._tables))
        return _source(self._stage)

    def __call__(self, /, *given: Any, **named: Any) -> Any:
        """The value of the subject.

        Args:
            *given: Values of the symbols in `args`.
            **named: Values of any symbols, by name.
        """
        order = [symbol.name for symbol in self.args]
        scalars = self._arguments(order, self.names, (), given, named)
        tables = {name: scalars.pop(name) for name in self._tables}
        shape = arrays.common_shape(scalars)
        for symbol in self._symbols:
            arrays.require_assumptions(symbol, scalars[symbol.name])
        with self._precision(mp_backend.GUARD_DIGITS if self._stage.parts else 0):
            out = self._stage(scalars, tables)
        if self._needs_check:
            _require_digits(self._stage, scalars, out)
        if out.shape[1:] != shape or self._stage.is_lookup:
            out = np.array([np.broadcast_to(output, shape) for output in out])
        for name in scalars.keys() - set(self.names):  # an unused argument still gives NaN for NaN
            out[:, np.broadcast_to(scalars[name] != scalars[name], shape)] *= np.nan
        if isinstance(self.subject, sp.MatrixBase):
            return np.moveaxis(out, 0, -1).reshape(*shape, *self.subject.shape)
        return out[0] if isinstance(self.subject, sp.Expr | int | float) else tuple(out)

    def __reduce__(self) -> tuple[Any, ...]:
        return PlainFunction, (self.subject, self.backend, self.digits, self.args)


def _positional(symbols: set[sp.Symbol]) -> tuple[sp.Symbol, ...]:
    """The arguments that have an evident order."""
    if symbols & {t, x} or not symbols:
        return (lam, t, x) if lam in symbols else (t, x)
    return (lam,) if lam in symbols else tuple(symbols) if len(symbols) == 1 else ()


def _as_symbols(args: Any) -> tuple[sp.Symbol, ...]:
    listed = tuple(args) if isinstance(args, list | tuple) else (args,)
    if not all(isinstance(arg, sp.Symbol | sp.IndexedBase) for arg in listed):
        raise InputError(f"args must list SymPy symbols, not {args!r}.")
    return listed


def _source(stage: Stage) -> str:
    inner = (part for parts in stage.parts.values() for part in parts if not part.is_lookup)
    return "\n".join([stage.compiled().source, *map(_source, inner)])


def generate(
    subject: Any,
    backend: str = "numba",
    *,
    beta: Any = None,
    args: Sequence[sp.Symbol] | None = None,
    digits: int | None = None,
) -> Any:
    """Turn an effective potential, a potential or any SymPy expression into a numeric function.

    Args:
        subject: An effective potential gives ``f(t, x) -> (E, ∂E/∂t, ∂²E/∂t²)``. A potential, an
            expression, or a list or Matrix of them, gives a function of its symbols by name.
        backend: "numba", "c" or "mpmath".
        beta: With a potential V, the subject is ``V.effective(beta)``.
        args: The symbols of an expression that may be given by position.
        digits: The precision of "mpmath", by default mpmath's own at the time of the call.

    Example:
        >>> from numerics import generate
        >>> from theory import catalog
        >>> value, slope, curvature = generate(catalog.hinge().effective(beta=1))([-1, 0, 1], 0.5)
        >>> value.round(3), slope.round(3)
        (array([1.753, 0.826, 0.213]), array([-0.986, -0.82 , -0.381]))
    """
    if beta is not None:
        if not isinstance(subject, Potential):
            raise InputError(
                f"beta= goes with a Potential, and not with {subject!r}. To set the β of an "
                "effective potential or an expression, pass beta= to the generated function."
            )
        subject = subject.effective(beta)
    if isinstance(subject, EffectivePotential):
        if args is not None:
            raise InputError("An effective potential's arguments are (t, x); leave out args.")
        return EffectiveFunction(subject, backend, digits)
    if isinstance(subject, Potential):
        args = subject.variables if args is None else args
        subject = subject.value.xreplace({lam: subject.variables[0]})
    return PlainFunction(subject, backend, digits, args)
