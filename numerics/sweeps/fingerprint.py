"""A digest of a value and of the user's code and data that it reaches, equal in every process.

It is that of a pickle without what varies by chance: file names, line numbers, random identifiers
and the order of sets. Whatever else varies makes a sweep compute a cell again, which is safe.
"""

import dis
import hashlib
import importlib.util
import sys
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
import sympy as sp

from numerics.sweeps.shipping import CachedFunction, Jitted, contents, is_installed, is_own
from theory.errors import InputError

VALUES = (types.NoneType, int, float, complex, str, bytes, tuple, np.generic, np.dtype, sp.Basic)
"""Equal objects of these types are the same, whether or not they are one object."""
CODE_FIELDS = (
    *("co_argcount", "co_posonlyargcount", "co_kwonlyargcount", "co_flags", "co_code"),
    *("co_consts", "co_names", "co_varnames", "co_freevars", "co_cellvars", "co_exceptiontable"),
)
# Entries of a class that follow from the others, or from where it stands in its file.
BOOKKEEPING = {
    *("__dict__", "__doc__", "__firstlineno__", "__module__", "__slotnames__", "__weakref__"),
    *("_abc_impl", "_explicit_class_assumptions", "_prop_handler", "default_assumptions"),
}


def fingerprint(value: Any, name: str) -> str:
    """The digest of `value`, which an error calls `name`. Library code counts by its name only."""
    digest = hashlib.sha256()
    try:
        _Pickler(types.SimpleNamespace(write=digest.update), name).dump(value)
    except Exception as error:  # a __reduce__ method may raise anything
        raise InputError(
            f"A store cannot compare {name}, or a value that it uses ({error}). "
            "Create that object inside the function, or sweep without a store."
        ) from error
    return digest.hexdigest()


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: Any, name: str) -> None:
        super().__init__(file)
        self.name, self.fast = name, True  # Pickle's own memo would tell equal strings apart.
        self.seen: dict[int, tuple[int, Any]] = {}  # It holds each object, so no id is used twice.

    def persistent_id(self, value: Any) -> Any:
        """What stands for `value` in the pickle, or None if it stands for itself."""
        if type(value) in (set, frozenset):
            return "set", sorted(fingerprint(member, self.name) for member in value)
        if type(value) is np.ndarray and not value.dtype.hasobject:  # Its flags do not count.
            return "array", value.dtype, value.shape, value.tobytes()
        if isinstance(value, VALUES) and not isinstance(value, sp.Dummy):
            return None
        if id(value) in self.seen:
            return self.seen[id(value)][0]
        self.seen[id(value)] = len(self.seen), value
        if isinstance(value, sp.Dummy):  # Its own index is random.
            return "dummy", value.name, sorted(value.assumptions0.items())
        if value is np.random.mtrand._rand:  # SciPy's laws hold it, and each process has its own.
            return "NumPy's global generator"
        if isinstance(value, types.CodeType):
            return "code", *(getattr(value, field) for field in CODE_FIELDS)
        if isinstance(value, types.ModuleType):
            is_library = value.__name__ in sys.modules and not is_own(value.__name__)
            return "module", value.__name__ if is_library else contents(value)
        if not callable(value) or self._is_library(value):
            return None
        if isinstance(value, types.FunctionType):
            return "function", *_function_parts(value)
        if isinstance(value, CachedFunction):
            return "cached", value.__wrapped__
        if isinstance(value, Jitted):
            return "jitted", type(value), value._reduce_states() | {"uuid": None}
        if type(value) in self.dispatch_table:  # such as an undefined function of SymPy's
            return "reduced", self.dispatch_table[type(value)](value)
        if isinstance(value, type):
            entries = {key: entry for key, entry in vars(value).items() if key not in BOOKKEEPING}
            return "class", value.__name__, type(value), value.__bases__, entries
        return None

    def _is_library(self, code: Any) -> bool:
        """Whether a library offers this function or class by name, and has not just made it."""
        module = getattr(code, "__module__", "builtins")
        is_named = module == "builtins" or self.reducer_override(code) is NotImplemented
        return is_named and not is_own(module)


def _function_parts(function: types.FunctionType) -> tuple[Any, ...]:
    code, namespace = function.__code__, function.__globals__
    names = (s.argval for s in _instructions(code) if s.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    used = {name: namespace[name] for name in names if name in namespace}
    imported = list(_imported_code(code, namespace.get("__package__") or "", {"", "__main__"}))
    defaults = function.__defaults__, function.__kwdefaults__
    return function.__name__, code, defaults, vars(function), function.__closure__, used, imported


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    """The instructions of `code` and of all that is defined within it."""
    yield from (step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG")
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _instructions(constant)


def _imported_code(code: types.CodeType, package: str, seen: set[str]) -> Iterator[types.CodeType]:
    """The user's packages that `code` imports as it runs. A worker reads these from disk."""
    steps = list(_instructions(code))
    for level, step in zip(steps, steps[2:], strict=False):
        if step.opname != "IMPORT_NAME":
            continue
        name = (package if level.argval else step.argval).partition(".")[0]
        if name in seen or not (spec := importlib.util.find_spec(name)):
            continue
        seen.add(name)
        folders = [Path(f) for f in spec.submodule_search_locations or () if not is_installed(f)]
        files = {spec.origin or "", *(str(file) for f in folders for file in f.rglob("*.py"))}
        for file in sorted(files):
            if file.endswith(".py") and not is_installed(file):
                module = compile(Path(file).read_bytes(), file, "exec")
                yield module
                yield from _imported_code(module, name, seen)
