"""The grid of a sweep: the values of each parameter, and the labels that stand for them."""

import hashlib
import inspect
import itertools
import json
import math
import numbers
import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass
from importlib import metadata
from typing import Any

import numpy as np
import pandas as pd
import sympy as sp
import xarray as xr
from numpy.typing import NDArray

from numerics.core import checks
from numerics.sweeps.fingerprint import fingerprint
from numerics.sweeps.netcdf import FORMAT_VERSION
from theory.errors import InputError

BYTES_PER_CELL = 2000  # of bookkeeping
KEY_LENGTH = 40


def describe(value: Any) -> str:
    """Short text for a value, without a memory address where that can be helped."""
    if hasattr(value, "dist") and hasattr(value, "kwds"):  # a frozen SciPy distribution
        arguments = [*map(str, value.args), *(f"{k}={v}" for k, v in value.kwds.items())]
        return f"{value.dist.name}({', '.join(arguments)})"
    return value.__name__ if inspect.isroutine(value) or inspect.isclass(value) else str(value)


def _labels(values: list[Any]) -> NDArray[Any]:
    """Numbers if all values are numbers, and text otherwise."""
    if all(isinstance(value, numbers.Integral | np.bool_) for value in values):
        array = np.array(
            [int(value) if isinstance(value, sp.Integer) else value for value in values]
        )
        if array.dtype.kind in "biu":
            return array
    elif all(
        value.is_comparable if isinstance(value, sp.Expr) else isinstance(value, numbers.Real)
        for value in values
    ):
        return np.array([float(value) for value in values])
    return np.array([describe(value) for value in values])


def _check_size(axes: Iterable[Any]) -> None:
    count = math.prod(operator.length_hint(values, 1) for values in axes)
    checks.memory(f"A sweep of {count:,} cells", BYTES_PER_CELL * count, "Use fewer cells.")


def _listed(name: str, given: Any) -> list[Any]:
    """The values of a parameter. A container is refused if listing it would lose something."""
    if isinstance(given, pd.Series | xr.DataArray) and given.ndim == 1:
        series = given if isinstance(given, pd.Series) else given.to_series()
        if series.index.tolist() not in (list(range(len(series))), series.tolist()):
            raise InputError(
                f"The values of {name} have labels. Give a dict {{label: value}} to use those, "
                "or a list to drop them."
            )
        given = given.values if isinstance(given, xr.DataArray) else given
    if isinstance(given, np.ndarray) and given.ndim == 1:
        if np.ma.is_masked(given):
            raise InputError(f"Some values of {name} are masked. Drop them with .compressed().")
        return list(given) if given.dtype.kind in "mM" else given.tolist()  # A date stays one.
    is_single = not isinstance(given, Iterable) or getattr(given, "ndim", 1) == 0
    if is_single or isinstance(given, str | bytes | Set | pd.DataFrame):
        raise InputError(
            f"The values of {name} must be a list, an array or a dict {{label: value}}, not "
            f"{given!r}. A single value belongs in fixed=."
        )
    return list(given.values() if isinstance(given, Mapping) else given)


def _axis(name: str, given: Any) -> tuple[list[Any], NDArray[Any]]:
    if not (isinstance(name, str) and name.isidentifier()) or name == "failure":
        raise InputError(f"{name!r} cannot name a parameter. Use an identifier but 'failure'.")
    values = _listed(name, given)
    if not values:
        raise InputError(f"{name} has no values. Give at least one.")
    labels = _labels(list(given) if isinstance(given, Mapping) else values)
    unique, counts = np.unique(labels, return_counts=True)
    if counts.max() > 1:
        raise InputError(
            f"Several values of {name} have the label {unique[counts.argmax()]}. Drop the "
            "repeats, or name the values with a dict {label: value}."
        )
    return values, labels


@dataclass(frozen=True)
class Grid:
    """A function, the values of each swept parameter, and the arguments that stay fixed."""

    function: Callable[..., Any]
    values: dict[str, list[Any]]
    labels: dict[str, NDArray[Any]]
    fixed: dict[str, Any]

    @classmethod
    def of(cls, function: Any, grid: Any, seeds: Any, fixed: Any) -> "Grid":
        """Check the arguments of `sweep`. The seeds become the last parameter."""
        if not (callable(function) and isinstance(grid, Mapping) and isinstance(fixed, Mapping)):
            raise InputError("Give a function, then dicts: {name: values} and fixed={name: value}.")
        axes = list(grid.items())
        if not isinstance(seeds, Iterable | None):
            seeds = range(min(checks.integer("seeds", seeds), sys.maxsize))
        _check_size([*grid.values(), seeds])  # before a long range becomes a list
        if seeds is not None:
            axes.append(("seed", [checks.integer("Each seed", seed, 0) for seed in seeds]))
        if not axes:
            raise InputError("There is nothing to sweep. Give a parameter or seeds=.")
        names = [name for name, _ in axes] + list(fixed)
        if twice := [name for name in names if names.count(name) > 1]:
            raise InputError(f"{twice[0]} is given twice. Put it in one of grid, seeds and fixed.")
        try:
            inspect.signature(function).bind(**dict.fromkeys(names))
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{describe(function)} cannot be called with the keywords {names}: {error}."
            ) from None
        values, labels = {}, {}
        for name, given in axes:
            values[name], labels[name] = _axis(name, given)
        _check_size(values.values())  # A generator has shown its length only now.
        return cls(function, values, labels, dict(fixed))

    def cells(self) -> Iterator[dict[str, Any]]:
        """The swept arguments of each cell, with the last parameter changing fastest."""
        for combination in itertools.product(*self.values.values()):
            yield dict(zip(self.values, combination, strict=True))

    def keys(self) -> list[str]:
        """A digest of each cell's code and arguments, which the rest of the grid leaves alone."""
        code = fingerprint((self.function, metadata.version("equilearn")), describe(self.function))
        arguments = self.values | {name: [value] for name, value in self.fixed.items()}
        digests = [
            [f"{name}={fingerprint(value, name)}" for value in values]
            for name, values in arguments.items()
        ]
        texts = (" ".join([code, *sorted(cell)]) for cell in itertools.product(*digests))
        return [hashlib.sha256(text.encode()).hexdigest()[:KEY_LENGTH] for text in texts]

    def layout(self) -> xr.Dataset:
        """A Dataset with the coordinates and the attributes of the result."""
        layout = xr.Dataset(coords=self.labels)
        for name, values in self.values.items():
            if not np.array_equal(_labels(values), self.labels[name]):
                layout[name].attrs["stands_for"] = json.dumps([*map(describe, values)])
        return layout.assign_attrs(
            format_version=FORMAT_VERSION,
            equilearn_version=metadata.version("equilearn"),
            function=describe(self.function),
            parameters=json.dumps(list(self.values)),
            fixed=json.dumps({name: describe(value) for name, value in self.fixed.items()}),
        )
