"""Generated code, learning algorithms, their predictions and their simulators."""

from types import FunctionType
from typing import Any

import lazy_loader

# __init__.pyi is the export list. Names load on first use, which keeps start-up short.
_export, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        from importlib import metadata

        return metadata.version("equilearn")
    member = _export(name)
    if isinstance(member, FunctionType):
        from numerics.core.keywords import exported

        globals()[name] = member = exported(member, __name__)
    return member
