"""A digest of a value and of the user's code and data that it reaches, equal in every process.

A pickle will not do: it holds file names, line numbers, random identifiers and the order of sets.
"""

import dis
import hashlib
import importlib.util
import pickle
import sys
import types
from collections.abc import Iterator
from functools import reduce
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
import sympy as sp

from numerics.sweeps.shipping import CachedFunction, Jitted, contents, is_installed, is_own
from theory.errors import InputError

ATOMS = (type(None), bool, float, complex, str, range, type(...))
CODE_FIELDS = (
    *("co_argcount", "co_posonlyargcount", "co_kwonlyargcount", "co_flags", "co_code"),
    *("co_consts", "co_names", "co_varnames", "co_freevars", "co_cellvars", "co_exceptiontable"),
)
# Entries of a class that follow from the others, or from where it stands in its file.
BOOKKEEPING = {
    *("__dict__", "__doc__", "__firstlineno__", "__module__", "__slotnames__", "__weakref__"),
    *("_abc_impl", "_explicit_class_assumptions", "_prop_handler", "default_assumptions"),
}
IMMUTABLE_TYPE = 1 << 8  # the flag of a class that is written in C
PICKLE_PROTOCOL = 4
MOST_NAMES_SHOWN = 12
REDUCERS = cloudpickle.Pickler.dispatch_table


def fingerprint(value: Any, name: str) -> str:
    """The digest of `value`, which an error calls `name`. Library code counts by its name only."""
    walk = _Walk(name)
    try:
        return walk.digest(value).hex()
    except Exception as error:  # a __reduce__ method may raise anything
        raise InputError(
            f"Cannot fingerprint {' -> '.join(walk.names[:MOST_NAMES_SHOWN])}: {error}. "
            "Create it inside the function, or sweep without a store."
        ) from error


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


def _library_name(value: Any) -> tuple[str, str] | None:
    """The module and the name under which a library offers this function or class."""
    module, name = getattr(value, "__module__", None), getattr(value, "__qualname__", None)
    if not (isinstance(module, str) and isinstance(name, str)) or is_own(module):
        return None
    found = reduce(
        lambda at, part: getattr(at, part, None), name.split("."), sys.modules.get(module)
    )
    written_in_c = isinstance(value, type) and value.__flags__ & IMMUTABLE_TYPE
    return (module, name) if found is value or written_in_c else None


class _Walk:
    """A Merkle tree over the objects that pickling would visit."""

    def __init__(self, name: str) -> None:
        self.names = [name]  # the way to the current object, for error messages
        self.seen: dict[int, tuple[Any, bytes]] = {}  # holds each object, so no id is used twice
        self.dummies: dict[sp.Dummy, int] = {}
        self.depth = 0

    def digest(self, value: Any) -> bytes:
        kind = type(value)
        if kind in ATOMS or kind is int:
            text = hex(value) if kind is int else repr(value)
            return hashlib.sha256(f"{kind.__name__} {text}".encode()).digest()
        if kind is bytes:
            return hashlib.sha256(b"bytes " + hashlib.sha256(value).digest()).digest()
        if id(value) not in self.seen:
            self.depth += 1
            self.seen[id(value)] = value, self.digest(f"cycle to depth {self.depth}")[::-1]
            total = hashlib.sha256(b"node ")
            for part in self.parts(value):
                total.update(self.digest(part))
            self.seen[id(value)] = value, total.digest()
            self.depth -= 1
        return self.seen[id(value)][1]

    def named(self, namespace: dict[str, Any]) -> list[tuple[str, bytes]]:
        digests = []
        for name in sorted(namespace):
            self.names.append(name)
            digests.append((name, self.digest(namespace[name])))
            self.names.pop()
        return digests

    def parts(self, value: Any) -> tuple[Any, ...]:
        """A tag, and the values that define `value`."""
        kind = type(value)
        if kind in (list, tuple):
            return kind.__name__, *value
        if kind is dict:
            return "dict", *value.items()
        if kind in (set, frozenset):
            return kind.__name__, *sorted(map(self.digest, value))
        if kind is types.CodeType:
            return "code", *(getattr(value, field) for field in CODE_FIELDS)
        if isinstance(value, types.ModuleType):
            own = is_own(value.__name__) or value.__name__ not in sys.modules
            return "module", self.named(contents(value)) if own else value.__name__
        if callable(value) and (place := _library_name(value)):
            return "library", *place
        if kind is types.FunctionType:
            return self.function(value)
        if kind is CachedFunction:
            return "cached", value.__wrapped__
        if isinstance(value, Jitted):
            return "jitted", kind, self.named(value._reduce_states() | {"uuid": None})
        if isinstance(value, type) and kind not in REDUCERS:
            entries = {
                name: entry for name, entry in vars(value).items() if name not in BOOKKEEPING
            }
            return "class", value.__name__, kind, value.__bases__, self.named(entries)
        if value is np.random.mtrand._rand:  # SciPy's laws hold it, and each process has its own.
            return ("NumPy's global generator",)
        if kind is sp.Dummy:  # its own index is random
            order = self.dummies.setdefault(value, len(self.dummies))
            return "dummy", order, value.name, self.named(value.assumptions0)
        return self.reduced(value)

    def reduced(self, value: Any) -> tuple[Any, ...]:
        kind = type(value)
        recipe = REDUCERS[kind](value) if kind in REDUCERS else value.__reduce_ex__(PICKLE_PROTOCOL)
        if isinstance(recipe, str):
            module = pickle.whichmodule(value, recipe)  # type: ignore[attr-defined]
            if is_own(module):
                raise TypeError(f"a {kind.__name__} pickles as a bare name")
            return "library", module, recipe
        make, arguments, state, *items = (*recipe, None)[:5]
        return "object", kind, make, arguments, state, *(list(each or ()) for each in items)

    def function(self, function: types.FunctionType) -> tuple[Any, ...]:
        code, namespace = function.__code__, function.__globals__
        names = {s.argval for s in _instructions(code) if s.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
        used = {name: namespace[name] for name in names & namespace.keys() - {"__builtins__"}}
        imported = list(_imported_code(code, namespace.get("__package__") or "", {"", "__main__"}))
        closure = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        namespaces = function.__kwdefaults__ or {}, vars(function), closure, used
        defaults = function.__defaults__
        return "function", function.__name__, code, defaults, imported, *map(self.named, namespaces)
