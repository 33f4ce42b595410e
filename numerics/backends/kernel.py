"""How a compiled loop calls a generated function.

A loop takes the function's address as data, so it is compiled and cached once for all potentials.
"""

from typing import Any, NamedTuple, NoReturn

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from numerics.core.caching import cached_jit
from numerics.core.checks import Floats
from theory.errors import ConvergenceError, UnsupportedError
from theory.precise.reference import unbounded

POINTER = types.CPointer(types.float64)
SIGNATURE = types.float64(types.float64, types.float64, POINTER, POINTER)
"""``function(first, second, data, out)``, which fills `out` and returns nothing of use."""

# A failed evaluation gives NaN for the value, slope and curvature, and one of these for the ratio.
UNBOUNDED = -1.0
INACCURATE = -2.0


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


def _emit_call(builder: Any, address: Any, first: Any, second: Any, data: Any, out: Any) -> None:
    double = ir.DoubleType()
    pointer = double.as_pointer()
    kind = ir.FunctionType(double, [double, double, pointer, pointer])
    arguments = [first, second, builder.inttoptr(data, pointer), builder.inttoptr(out, pointer)]
    builder.call(builder.inttoptr(address, kind.as_pointer()), arguments)


def _call_into(context: Any, address: Any, first: Any, second: Any, data: Any, out: Any) -> Any:
    """Call a generated function; `data` and `out` are addresses too."""
    signature = types.void(types.intp, types.float64, types.float64, types.intp, types.intp)
    return signature, lambda context, builder, _, arguments: _emit_call(builder, *arguments)


call_into: Any = intrinsic(_call_into)


def call_with_outputs(size: int) -> Any:
    """Make the intrinsic ``call(address, first, second, data)`` that returns `size` doubles."""

    @intrinsic
    def call(typing_context: Any, address: Any, first: Any, second: Any, data: Any) -> Any:
        result = types.UniTuple(types.float64, size)

        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            out = cgutils.alloca_once(builder, context.get_value_type(result), zfill=True)
            _emit_call(builder, *arguments, builder.ptrtoint(out, cgutils.intp_t))  # type: ignore[call-arg]
            return builder.load(out)

        return result(types.intp, types.float64, types.float64, types.intp), emit

    return call


call = call_with_outputs(4)


@cached_jit(inline="always")
def evaluate(kernel: Kernel, t: float, x: float) -> tuple[float, float, float, float]:
    """Return E, ∂E/∂t, ∂²E/∂t² and the variance ratio 1 − x ∂²E/∂t², for finite t and x > 0.

    The ratio is computed directly, so it keeps its digits when it is tiny. The slope is NaN after
    a failure, which `raise_failure` explains.
    """
    return call(kernel.address, t, x, kernel.data.ctypes.data)


@cached_jit()
def evaluate_many(kernel: Kernel, t: Floats, x: Floats) -> Floats:
    """`evaluate` at each pair of two equally long vectors; the result has shape (4, n)."""
    out = np.empty((4, t.size))
    for i in range(t.size):
        out[0, i], out[1, i], out[2, i], out[3, i] = evaluate(kernel, t[i], x[i])
    return out


def raise_failure(kernel: Kernel, t: float, x: float) -> NoReturn:
    """Raise the error that explains why `evaluate` failed at (t, x)."""
    reason = evaluate_many(kernel, np.array([t]), np.array([x]))[3, 0]
    if reason == UNBOUNDED:
        raise unbounded(t, x)
    raise ConvergenceError(
        f"The effective potential cannot be evaluated accurately in double precision at t = {t:g}, "
        f'x = {x:g}. Rescale V or the inputs, or use generate(E, backend="mpmath").'
    )
