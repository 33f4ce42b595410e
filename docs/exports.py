"""The public names, read from the export lists. The reference and its tests share them."""

import inspect
from functools import cached_property
from importlib import import_module
from types import FunctionType

PACKAGES = ("numerics", "numerics.sklearn", "theory")
# `theory` exports these only because pickled expressions refer to them.
INTERNAL = {"Crossing", "Energy", "Online", "Saddle", "node", "parent_function", "right_side"}
MEMBER = FunctionType | classmethod | staticmethod | property | cached_property


def exported(module):
    """What `__all__` lists or, without one, what the module itself defines."""
    if hasattr(module, "__all__"):
        return {name: getattr(module, name) for name in module.__all__ if name not in INTERNAL}
    return {
        name: value
        for name, value in vars(module).items()
        if not name.startswith("_") and getattr(value, "__module__", None) == module.__name__
    }


def public(modules=PACKAGES):
    """Map each public module's name to its functions and classes, by their names."""
    found = {}
    for name in modules:
        values = exported(import_module(name))
        found[name] = {
            key: value
            for key, value in values.items()
            if inspect.isclass(value) or inspect.isroutine(value)
        }
        found |= public([value.__name__ for value in values.values() if inspect.ismodule(value)])
    return found


def members(value):
    """The public methods and properties of a class, with those inherited within this project."""
    return {
        name: getattr(value, name)
        for base in getattr(value, "__mro__", ())
        if base.__module__.partition(".")[0] in ("numerics", "theory")
        for name, member in vars(base).items()
        if not name.startswith("_") or name == "__call__"
        if isinstance(member, MEMBER)
    }
