"""How loops, compiled or not, call a generated function.

A loop takes the function's address as data, so it is compiled and cached once for all potentials.
"""

import math
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from numerics.backends.scalar import NUMBER, ROUTINE, VECTOR, for_python, in_any_order, invoke
from numerics.core.caching import cached_jit
from numerics.core.checks import Floats
from theory.errors import ConvergenceError, UnsupportedError
from theory.precise.reference import unbounded

# A failed evaluation gives NaN for the value, slope and curvature, and one of these for the ratio.
UNBOUNDED = -1.0
INACCURATE = -2.0

NO_LABEL = np.zeros(1)


class Kernel(NamedTuple):
    """A generated function with its parameters set. It is valid in this process only."""

    address: int
    data: Floats

    def __reduce__(self) -> NoReturn:
        raise UnsupportedError(
            "A kernel holds addresses of this process, so it cannot be pickled. Pass the potential "
            "or the expression instead, and call bind or compile_kernel where the kernel is used."
        )

    def __deepcopy__(self, memo: Any) -> "Kernel":
        return Kernel(self.address, self.data.copy())


def _emit_call(builder: Any, address: Any, *arguments: Any) -> None:
    first, second, data, out, label = arguments
    data, out = builder.inttoptr(data, VECTOR), builder.inttoptr(out, VECTOR)
    builder.call(builder.inttoptr(address, ROUTINE.as_pointer()), [first, second, data, out, label])


def _call_into(context: Any, address: Any, first: Any, second: Any, data: Any, out: Any) -> Any:
    """Call a generated function from numba; `data` and `out` are addresses too."""
    signature = types.void(types.intp, types.float64, types.float64, types.intp, types.intp)
    return signature, lambda context, builder, _, given: _emit_call(builder, *given, NUMBER(0))


def _call(_: Any, address: Any, first: Any, second: Any, data: Any, label: Any = 0.0) -> Any:
    """The same for a function of at most four outputs, which are returned."""
    result, number = types.UniTuple(types.float64, 4), types.float64
    has_label = isinstance(label, types.Number)

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        out = cgutils.alloca_once(builder, context.get_value_type(result), zfill=True)
        address = builder.ptrtoint(out, cgutils.intp_t)
        _emit_call(builder, *given[:4], address, given[4] if has_label else NUMBER(0))
        return builder.load(out)

    last = number if has_label else types.Omitted(0.0)
    return result(types.intp, number, number, types.intp, last), emit


call_into: Any = intrinsic(_call_into)
call: Any = intrinsic(_call)


@cached_jit(inline="always")
def evaluate(
    kernel: Kernel, t: float, x: float, label: float = 0.0
) -> tuple[float, float, float, float]:
    """Return E, ∂E/∂t, ∂²E/∂t² and the variance ratio 1 − x ∂²E/∂t², for finite t and x > 0.

    The ratio is computed directly, so it keeps its digits when it is tiny. The slope is NaN after
    a failure, which `raise_failure` explains. Only a loss of the score and the label reads `label`.
    """
    return call(kernel.address, t, x, kernel.data.ctypes.data, label)


@in_any_order
def _fill(
    t: Floats,
    x: Floats,
    rows: Floats,
    labels: Floats,
    out: Floats,
    buffer: Floats,
    address: int,
    outputs: int,
    width: int,
    start: int,
    stop: int,
    t_step: int,
    x_step: int,
    row_step: int,
    label_step: int,
) -> int:
    doubtful = 0
    for i in range(start, stop):
        first, second = t[i * t_step], x[i * x_step]
        invoke(address, first, second, rows[i * row_step :], buffer, labels[i * label_step])
        total = first + second if second > 0.0 else math.nan
        for k in range(outputs):
            out[k * width + i] = buffer[k]
            total += buffer[k]
        doubtful += not math.isfinite(total)
    return doubtful


def fill(
    address: int, t: Floats, x: Floats, rows: Floats, labels: Floats, out: Floats, span: range
) -> bool:
    """Fill some columns of `out`, of shape (outputs, points). Say if x > 0 and all is finite.

    `rows` has the function's data at each point. An input of length 1 repeats.
    """
    t, x, rows, labels = (np.ascontiguousarray(each, float) for each in (t, x, rows, labels))
    if not {len(t), len(x), len(rows), len(labels)} <= {1, out.shape[1]}:
        raise ValueError("The inputs of a kernel differ in length.")
    arrays = t, x, rows, labels, out, np.zeros(len(out) + 4)
    steps = len(t) > 1, len(x) > 1, (len(rows) > 1) * rows.shape[1], len(labels) > 1
    return not for_python(_fill)(*arrays, address, *out.shape, span.start, span.stop, *steps)


def evaluate_many(kernel: Kernel, t: Floats, x: Floats, labels: Floats | None = None) -> Floats:
    """`evaluate` along a vector t, with one x and label or one for each t. The shape is (4, n)."""
    out, labels = np.empty((4, len(t))), NO_LABEL if labels is None else labels
    fill(kernel.address, t, x, kernel.data[None], labels, out, range(len(t)))
    return out


def raise_failure(kernel: Kernel, t: float, x: float, label: float = 0.0) -> NoReturn:
    """Raise the error that explains why `evaluate` failed at (t, x)."""
    if evaluate_many(kernel, *np.array([[t], [x], [label]]))[3, 0] == UNBOUNDED:
        raise unbounded(t, x)
    raise ConvergenceError(
        f"The effective potential cannot be evaluated accurately in double precision at t = {t:g}, "
        f'x = {x:g}. Rescale V or the inputs, or use generate(E, backend="mpmath").'
    )
