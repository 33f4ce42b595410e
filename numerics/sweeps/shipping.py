"""Pickle work so that a worker runs exactly what this process holds.

A module of the user's travels by value, as a notebook's code does. Imported afresh on a worker,
it could be missing, or newer or older than the code that was fingerprinted here.
"""

import functools
import io
import os
import sys
import sysconfig
import types
import uuid
from pathlib import Path
from typing import Any

import cloudpickle
from numba.core.serialize import ReduceMixin as Jitted

from theory.errors import InputError

CachedFunction = type(functools.cache(len))
SET_BY_IMPORT = {*vars(types.ModuleType("")), "__builtins__", "__cached__", "__file__", "__path__"}
_EQUILEARN = [str(Path(__file__).parents[2] / package) for package in ("numerics", "theory")]
_INSTALLED = tuple(
    os.path.realpath(folder) + os.sep for folder in (sysconfig.get_path("stdlib"), *_EQUILEARN)
)


def is_installed(path: str) -> bool:
    """Whether a file belongs to Python, to an installed package or to equilearn."""
    if {"site-packages", "dist-packages"} & set(path.split(os.sep)):
        return True
    return (os.path.realpath(path) + os.sep).startswith(_INSTALLED)


def is_own(module: str | None) -> bool:
    """Whether a module is the user's Python code: a notebook, a script, or a file beside them."""
    if module is None or module == "__main__":
        return True
    if module not in sys.modules:
        return False
    namespace = vars(sys.modules[module])
    if file := namespace.get("__file__"):
        return file.endswith(".py") and not is_installed(file)
    if "." in module:
        return is_own(module.partition(".")[0])
    if "__path__" in namespace:
        return not all(map(is_installed, namespace["__path__"]))
    return module not in sys.stdlib_module_names and namespace.get("__spec__") is None


class ShippedModule:
    """Stands for a module on a worker, and shares its namespace with the module's functions."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self.__dict__ = namespace


def contents(module: types.ModuleType) -> dict[str, Any]:
    """What a module defines, without the attributes that importing it sets."""
    return {name: value for name, value in vars(module).items() if name not in SET_BY_IMPORT}


def _cache(function: Any, options: dict[str, Any]) -> Any:
    return functools.lru_cache(**options)(function)


def _jit(kind: Any, states: dict[str, Any]) -> Any:
    return kind._rebuild(**states)


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, token: uuid.UUID) -> None:
        super().__init__(file)
        self.token = token
        self.registered: list[types.ModuleType] = []

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, types.ModuleType) and is_own(obj.__name__):
            namespace = self.globals_ref.setdefault(id(vars(obj)), {})
            for name in ("__name__", "__package__", "__file__"):
                namespace[name] = vars(obj).get(name)
            return ShippedModule, (namespace,), contents(obj)
        if isinstance(obj, CachedFunction) and is_own(obj.__module__):
            return _cache, (obj.__wrapped__, obj.cache_parameters())
        if isinstance(obj, Jitted) and is_own(obj.__module__):
            states = obj._reduce_states()
            # Under its old identity, a worker would keep the globals of an earlier sweep.
            if "uuid" in states:
                states["uuid"] += self.token.hex
            return _jit, (type(obj), states)
        if isinstance(obj, type | types.FunctionType) and is_own(obj.__module__):
            module = sys.modules.get(obj.__module__)
            if module and module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                self.registered.append(module)
        return super().reducer_override(obj)


def pack(work: Any, token: uuid.UUID) -> bytes:
    """Pickle `work` for the sweep that `token` identifies."""
    file = io.BytesIO()
    pickler = _Pickler(file, token)
    try:
        pickler.dump(work)
    except Exception as error:  # a __reduce__ method may raise anything
        raise InputError(
            f"The function, a value that it uses or an argument cannot be sent to another process "
            f"({error}). Create that object inside the function, or use a ThreadPoolExecutor."
        ) from error
    finally:
        for module in pickler.registered:
            cloudpickle.unregister_pickle_by_value(module)
    return file.getvalue()
