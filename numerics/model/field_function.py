"""A user's function of the teacher's field y, such as a probability or an output."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from scipy.optimize.elementwise import find_minimum

from numerics.codegen import generate
from numerics.core.checks import Floats
from numerics.model.tables import tabulate
from theory import Potential, spelling
from theory.errors import InputError, UnsupportedError
from theory.symbols import lam, y

FINEST = 1e-9
"""The narrowest panel in the teacher's field."""
ROUNDING, TURN_ERROR = 1e-14, 1e-7
"""The relative error of a function, and the error that this leaves in a turning point."""
FARTHEST = 40.0
"""The field beyond which the normal density underflows."""
COARSE = np.linspace(-12, 12, 17)
"""Panels between these fields are short enough for the normal density."""
PROBES = np.linspace(-8.5, 8.5, 17_000)
"""The fields at which every function is inspected, a thousandth apart."""


def beside(fields: Floats) -> Floats:
    """The fields just below and just above each of these."""
    return np.ravel(fields[:, None] + [-FINEST, FINEST])


def in_field(name: str, value: Any) -> sp.Expr:
    """A user's expression, with `theory.symbols.y` for its one symbol."""
    expr = spelling.expression(name, value)
    names = sorted({symbol.name for symbol in expr.free_symbols})
    if len(names) > 1:
        raise InputError(
            f"{name} must depend on the teacher's field y alone, but {expr} has the symbols "
            f"{', '.join(names)}. Give the others values with .subs."
        )
    for symbol in expr.free_symbols:
        if symbol.is_nonnegative or symbol.is_nonpositive or symbol.is_integer:
            raise InputError(
                f"The teacher's field ranges over all real numbers, but {symbol} was declared "
                "with a restriction. Use theory.symbols.y."
            )
    return expr.xreplace(dict.fromkeys(expr.free_symbols, y))


class Line(NamedTuple):
    """A straight piece of a function of the field."""

    offset: float
    slope: float


class FieldFunction:
    """An expression in y, compiled as a function of y/`deviation`, which has the variance 1.

    Attributes:
        breakpoints: Its kinks and jumps.
        probes: The fields, in order, at which a table of it or of its mirror image is checked.
            Besides `PROBES`, they are those at which it may have a narrow bump.
    """

    def __init__(self, name: str, expr: sp.Expr, deviation: float) -> None:
        self.expr, self.deviation = expr, deviation
        fault = UnsupportedError(
            f"The teacher's {name} {expr} cannot be used. It must be real and finite for every y, "
            "with finitely many kinks and jumps."
        )
        try:
            function = Potential(expr.xreplace({y: lam}))
        except InputError as error:
            raise fault from error
        if function.has_wall or _has_pole(function):
            raise fault
        # In a symbol of its own, a probability may round to 0 or 1 without being refused.
        self._compiled = generate(function.value.xreplace({lam: y}), args=(y,))
        self._function = function
        self.breakpoints = np.array(function.breakpoints, dtype=float) / deviation
        # A table has a panel's end at 0 and at each breakpoint, and is checked there anyway.
        ends, peaks = np.append(self.breakpoints, 0.0), _possible_peaks(expr, deviation)
        peaks = peaks[np.abs(peaks[:, None] - ends).min(axis=1) > FINEST]
        self.probes = np.union1d(PROBES, [peaks, -peaks])

    def __call__(self, fields: Floats) -> Floats:
        return self._compiled(self.deviation * fields)

    def slopes(self, fields: Floats) -> Floats:
        """The derivative with respect to y."""
        return generate(self._function.slope.xreplace({lam: y}), args=(y,))(self.deviation * fields)

    @cached_property
    def lines(self) -> list[Line | None]:
        """The line on each piece between breakpoints, or None if it is curved."""
        return [
            None
            if slope.has(lam)
            else Line(float(expr.subs(lam, 0)), self.deviation * float(slope))
            for expr, slope in ((p.expr, p.expr.diff(lam)) for p in self._function.pieces)
        ]

    @cached_property
    def plateaus(self) -> Floats:
        """The value on each piece between breakpoints, or NaN if it varies there."""
        return np.array(
            [line.offset if line and not line.slope else math.nan for line in self.lines]
        )

    @cached_property
    def corners(self) -> Floats:
        """The fields between which the function is smooth, and only rises or only falls."""
        turns = _turns(self, self.probes)
        gaps = np.abs(turns[:, None] - self.breakpoints).min(axis=1, initial=np.inf)
        return np.union1d(self.breakpoints, turns[gaps > TURN_ERROR])

    @cached_property
    def edges(self) -> Floats:
        """The ends of panels on which the function is smooth, and that hold all examples."""
        edges = np.union1d(COARSE, self.corners.clip(COARSE[0], COARSE[-1]))
        negligible = ROUNDING * np.abs(self(COARSE / 4)).max()
        table = tabulate(self, edges, what=str(self.expr), negligible=negligible, finest=FINEST)
        return table.edges[1:-1]

    @cached_property
    def is_even(self) -> bool:
        """Whether the function is the same at y and at −y."""
        return np.allclose(self(self.probes), self(-self.probes), rtol=ROUNDING, atol=0)


def _turns(function: Callable[[Floats], Floats], fields: Floats) -> Floats:
    """The local minima and maxima of a function."""
    return np.append(_least(function, fields), _least(lambda at: -function(at), fields))


def _least(function: Callable[[Floats], Floats], fields: Floats) -> Floats:
    """The local minima of a function, each of which shows among its values at `fields`."""
    values = function(fields)
    steps, rounding = np.diff(values), ROUNDING * np.abs(values[1:])
    changes = np.flatnonzero(np.abs(steps) > rounding)
    falls, rises = changes[:-1], changes[1:]
    is_turn = (steps[falls] < 0) & (steps[rises] > 0) & (rises - falls <= 2)
    falls, rises = falls[is_turn], rises[is_turn]
    if not falls.size:
        return np.empty(0)
    middles = np.where(values[rises] < values[falls + 1], rises, falls + 1)
    brackets = fields[falls], fields[middles], fields[rises + 1]
    found = find_minimum(function, brackets, tolerances={"xatol": FINEST / 10, "xrtol": 0.0})
    return found.x[found.success]


def _has_pole(function: Potential) -> bool:
    """Whether a function runs off to infinity at one of its breakpoints."""
    return any(
        edge.is_finite and math.isinf(piece.limit(side))
        for piece in function.pieces
        for side, edge in ((1, piece.lower), (-1, piece.upper))
    )


def _possible_peaks(expr: sp.Expr, deviation: float) -> Floats:
    """The fields at which the argument of some function or power is zero, or turns.

    A formula makes a narrow bump from a steep argument, as exp(−10¹⁰(y − 1)²) does. The probes
    may miss the bump, but they show where the size of its argument is least or greatest.
    """
    outer = expr.atoms(sp.Function, sp.Pow, sp.Min, sp.Max)
    arguments = {part for each in outer for part in each.args if isinstance(part, sp.Expr)}
    peaks = [np.empty(0)]
    for argument in (part for part in arguments if part.has(y) and part != y):
        inner = sp.lambdify(y, argument, "scipy", docstring_limit=0)

        def size(fields: Floats, inner: Any = inner) -> Floats:
            return np.abs(inner(deviation * fields))

        with np.errstate(all="ignore"):  # A branch of a Piecewise may be undefined elsewhere.
            peaks.append(_turns(size, PROBES))
    return np.concatenate(peaks)
