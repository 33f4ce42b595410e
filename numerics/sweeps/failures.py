"""Report the cells of a sweep that have no result, each with its parameters."""

import warnings
from typing import TYPE_CHECKING

import numpy as np

from theory.errors import EquilearnError

if TYPE_CHECKING:
    from xarray import Dataset

MOST_LISTED = 10


class SweepError(EquilearnError):
    """Every cell of a sweep failed, or a file of its store cannot be written or read."""


class SweepWarning(UserWarning):
    """Some cells of a sweep failed or are unfinished, and hold NaN."""


def summary(dataset: "Dataset") -> str:
    """The cells without a result, or "" if there are none."""
    failure = dataset["failure"]
    cells = np.argwhere(failure.values != "")
    if not cells.size:
        return ""
    lines = [f'{len(cells)} of {failure.size} cells have no result; see the coordinate "failure".']
    for index in cells[:MOST_LISTED]:
        cell = failure[tuple(index)]
        where = ", ".join(f"{name}={cell[name].item()}" for name in failure.dims)
        lines.append(f"  {where}: {cell.item()}")
    return "\n".join(lines)


def warn_of_failures(dataset: "Dataset", details: str = "") -> None:
    """Warn the caller of `sweep` or `load_sweep` if cells have no result."""
    if listed := summary(dataset):
        caution = (
            "They hold NaN, which xarray's averages skip unless you pass skipna=False. "
            "With a store, sweep(..., resume=True) computes only these cells."
        )
        warnings.warn(f"{listed}\n{caution}\n{details}".strip(), SweepWarning, stacklevel=4)
