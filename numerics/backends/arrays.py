"""Apply a compiled routine to arrays, with broadcasting."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import sympy as sp

from numerics.backends.kernel import NO_LABEL, fill
from numerics.core import checks
from numerics.core.checks import Floats
from numerics.core.runs import timed_spans
from theory.errors import InputError

FIRST_CHUNK, CHUNK = 256, 2**14  # These are the points in the first call, and the most in any.
SMALL_BYTES = 2**28  # A smaller result is not worth the time that a check of the memory takes.
ALLOWED: dict[str, Any] = {
    "positive": np.greater,
    "nonnegative": np.greater_equal,
    "negative": np.less,
    "nonpositive": np.less_equal,
    "nonzero": np.not_equal,
    "integer": lambda values, _: values % 1 == 0,
    "even": lambda values, _: values % 2 == 0,
    "odd": lambda values, _: values % 2 == 1,
}


def common_shape(arrays: Mapping[str, Any]) -> tuple[int, ...]:
    """The shape to which the named arrays broadcast."""
    shapes = {array.shape for array in arrays.values()} - {()}
    try:
        return shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    except ValueError:
        listed = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise InputError(f"These shapes do not broadcast together: {listed}.") from None


def require_assumptions(symbol: sp.Symbol, values: Any) -> None:
    """Refuse values that contradict what SymPy assumed when it simplified the expression."""
    for assumption, test in ALLOWED.items():
        if getattr(symbol, f"is_{assumption}"):
            wrong = np.logical_not(test(values, 0) | (values != values))
            if wrong.any():
                raise InputError(f"{symbol} must be {assumption}, not {values[wrong].flat[0]}.")


def flat(array: Floats, shape: tuple[int, ...]) -> Floats:
    """One value, or one for each point of `shape`."""
    if array.size != 1 and array.shape != shape:
        array = np.broadcast_to(array, shape)
    return array.ravel()


def as_rows(arrays: Sequence[Floats], shape: tuple[int, ...]) -> Floats:
    """The arrays as columns: one row, or one for each point of `shape`."""
    rows = np.empty((math.prod(shape) if any(a.size != 1 for a in arrays) else 1, len(arrays)))
    for column, array in enumerate(arrays):
        rows[:, column] = flat(array, shape)
    return rows


def reserve(shape: tuple[int, ...], columns: int) -> None:
    """Refuse a broadcast that would not fit in memory."""
    if (size := 8.0 * math.prod(shape) * columns) > SMALL_BYTES:
        checks.memory(f"A result of shape {shape}", size, "Evaluate fewer points at a time.")


def apply(
    address: int, t: Floats, x: Floats, rows: Floats, out: Floats, labels: Floats = NO_LABEL
) -> bool:
    """`fill` all of `out`, in spans between which Ctrl-C can act."""
    count = out.shape[1]
    if count <= FIRST_CHUNK:  # Timing would add a tenth to the cost of a call for one point.
        return fill(address, t, x, rows, labels, out, range(count))
    spans = timed_spans(0, count, initial=FIRST_CHUNK, most=CHUNK)
    return min(fill(address, t, x, rows, labels, out, range(*span)) for span in spans)
