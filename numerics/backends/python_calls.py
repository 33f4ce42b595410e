"""Machine code as a built-in function, through Python's stable C interface.

Solvers call short compiled steps many thousand times. ctypes would take five times as long to
convert their arguments.
"""

import ctypes
from collections.abc import Callable
from typing import Any

from llvmlite import ir

NUMBER, INDEX, OBJECT = ir.DoubleType(), ir.IntType(64), ir.IntType(8).as_pointer()
VECTOR, NOTHING = NUMBER.as_pointer(), ir.VoidType()
METH_FASTCALL = 0x80
FROM_PYTHON = ir.FunctionType(OBJECT, [OBJECT, OBJECT.as_pointer(), INDEX])
"""A function with that flag is given itself, its arguments, and their number."""
ARRAY_DATA = INDEX(object.__basicsize__ // 8)
"""Where NumPy's C interface puts the pointer to an array's numbers."""


class _Definition(ctypes.Structure):
    """C's `PyMethodDef`."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("address", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def emit_entry(
    emit: ir.IRBuilder, is_array: tuple[bool, ...], body: Callable[[list[Any]], Any]
) -> None:
    """Write a function `FROM_PYTHON`, which returns the number that `body` makes of its arguments.

    Each is a vector or a number, as `is_array` says. The body runs without the GIL.
    """

    def python(name: str, result: ir.Type, *arguments: Any) -> Any:
        address = ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value
        kind = ir.FunctionType(result, [each.type for each in arguments])
        return emit.call(emit.inttoptr(INDEX(address), kind.as_pointer()), arguments)

    def argument(place: int) -> Any:
        item = emit.load(emit.gep(items, [INDEX(place)]))
        if is_array[place]:
            return emit.load(emit.gep(emit.bitcast(item, VECTOR.as_pointer()), [ARRAY_DATA]))
        return python("PyFloat_AsDouble", NUMBER, item)

    (_, items, count), failure = emit.function.args, OBJECT(None)
    with emit.if_then(emit.icmp_signed("!=", count, INDEX(len(is_array)))):
        python("PyErr_BadArgument", NOTHING)
        emit.ret(failure)
    given = list(map(argument, range(len(is_array))))
    with emit.if_then(emit.icmp_unsigned("!=", python("PyErr_Occurred", OBJECT), failure)):
        emit.ret(failure)
    thread = python("PyEval_SaveThread", OBJECT)
    result = body(given)
    python("PyEval_RestoreThread", NOTHING, thread)
    emit.ret(python("PyFloat_FromDouble", OBJECT, result))


def as_builtin(address: int) -> Callable[..., float]:
    """The function `FROM_PYTHON` at an address."""
    kinds = ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    make = ctypes.PYFUNCTYPE(*kinds)(("PyCFunction_NewEx", ctypes.pythonapi))
    definition = _Definition(b"compiled", address, METH_FASTCALL)
    return make(ctypes.addressof(definition), definition, None)  # It keeps the second alive.
