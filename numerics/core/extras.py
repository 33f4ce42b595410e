"""Name the extra to install when an optional dependency is missing."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Enclose the imports of the packages that `extra` installs."""
    try:
        yield
    except ImportError as error:
        raise ModuleNotFoundError(
            f"This needs the extra equilearn[{extra}] ({error}). "
            f'In a clone of equilearn, run: pip install ".[{extra}]"',
            name=error.name,
        ) from error
