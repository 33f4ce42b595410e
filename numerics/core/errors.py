"""The errors that several packages raise: `theory`'s, a failure to learn, a missing extra."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

from theory.errors import ConvergenceError as ConvergenceError
from theory.errors import DivergenceError as DivergenceError
from theory.errors import EquilearnError as EquilearnError
from theory.errors import InputError as InputError
from theory.errors import NoSolutionError as NoSolutionError
from theory.errors import TooLargeError as TooLargeError
from theory.errors import UnsupportedError as UnsupportedError

WATCH = 'To watch it happen, pass on_failure="continue".'


class LearningError(DivergenceError):
    """Learning failed at an example. From `learn`, `posterior` is the state just before it."""

    example: int
    """How many examples came before, over all calls and epochs."""
    posterior: Any = None
    explanation = (
        "The weights or the covariance overflowed at {where}. Rescale the inputs, raise the "
        "ridge, or use a loss that is bounded below."
    )

    @classmethod
    def at(cls, example: int) -> Self:
        """The error for that example.

        Args:
            example: How many examples came before it.
        """
        error = cls(cls.explanation.format(where=f"example {example}"))
        error.example = example
        return error


class StuckError(LearningError):
    """The weights cannot leave their starting point."""

    explanation = (
        "The weights have not moved up to {where}: the update F is zero at their start. "
        "Use a finite β or a positive margin κ, lower the ridge, scale up the inputs, or give "
        f"learn other initial weights with start=. {WATCH}"
    )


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
