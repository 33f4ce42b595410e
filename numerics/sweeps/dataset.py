"""Gather the outcomes of all cells into one labelled Dataset."""

import json
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from numerics.core import checks
from numerics.sweeps.cells import CellOutcome, Variable, same, unused

EXACT_IN_FLOAT = 2**53  # Beyond this, float64 rounds integers.


class Axis(NamedTuple):
    """An axis of the returned values, for all cells together."""

    size: int
    labels: NDArray[Any] | None  # None if it only counts positions
    places: dict[int, NDArray[np.intp]]  # where each cell's entries go; empty if in their order


def assemble(layout: xr.Dataset, outcomes: Sequence[CellOutcome]) -> xr.Dataset:
    """Fill `layout` with one outcome per cell. Missing numbers are NaN, and missing text is ""."""
    parameters = tuple(json.loads(layout.attrs["parameters"]))
    shape = tuple(layout.sizes[name] for name in parameters)
    failures = [outcome.failure for outcome in outcomes]
    forms: dict[str, tuple[tuple[str, ...], str]] = {}
    found: dict[str, dict[int, Variable]] = {}
    lengths: dict[str, dict[int, int]] = {}
    for cell, outcome in enumerate(outcomes):
        own = {name: _form(variable) for name, variable in outcome.variables.items()}
        if odd := [name for name in own if forms.get(name, own[name]) != own[name]]:
            failures[cell] = f"Its {odd[0]} has other axes or another type than in earlier cells."
            continue
        forms |= own
        for name, variable in outcome.variables.items():
            found.setdefault(name, {})[cell] = variable
            for axis, length in zip(variable.axes, variable.values.shape, strict=True):
                lengths.setdefault(axis, {})[cell] = length
    axes = {name: _axis(lengths[name], found.get(name, {})) for name in lengths}

    taken = {*parameters, "failure", *found, *axes}
    names = {name: name for name in taken}
    names |= {name: unused(f"{name}_result", taken) for name in (*parameters, "failure")}
    dims = {
        name: unused(f"{name}_index", taken)
        if name in found and axis.labels is None
        else names[name]
        for name, axis in axes.items()
    }
    dataset = layout.assign_coords(failure=(parameters, np.reshape(failures, shape)))
    for name, (inner, kind) in forms.items():
        if name in axes and axes[name].labels is not None:
            dataset.coords[names[name]] = axes[name].labels
            continue
        block = _stack(found[name], len(outcomes), [axes[axis] for axis in inner])
        dataset[names[name]] = (
            (*parameters, *map(dims.get, inner)),
            block.reshape(shape + block.shape[1:]),
        )
        if name in parameters and not inner and kind not in ("m", "M"):
            echoes = (dataset[names[name]] == dataset[name]) | (dataset["failure"] != "")
            if echoes.all():
                del dataset[names[name]]
    return dataset


def _form(variable: Variable) -> tuple[tuple[str, ...], str]:
    """What all cells must agree on: the axes, and the kind of value, with all numbers as one."""
    kind = variable.values.dtype.kind
    return variable.axes, "f" if kind in "biu" else kind


def _axis(lengths: dict[int, int], labels: dict[int, Variable]) -> Axis:
    """Join the cells' labels if they are equal or can be matched, and count positions otherwise."""
    arrays = [variable.values for variable in labels.values()]
    if labels.keys() == lengths.keys():
        if all(same(arrays[0], array) for array in arrays):
            return Axis(len(arrays[0]), arrays[0], {})
        if all(v.matched and len(np.unique(v.values)) == len(v.values) for v in labels.values()):
            union = np.unique(np.concatenate(arrays))
            places = {cell: np.searchsorted(union, own.values) for cell, own in labels.items()}
            return Axis(len(union), union, places)
    return Axis(max(lengths.values()), None, {})


def _needs_integers(array: NDArray[Any]) -> bool:
    return array.dtype.kind in "iu" and bool((np.abs(array.astype(float)) >= EXACT_IN_FLOAT).any())


def _stack(variables: dict[int, Variable], cells: int, axes: list[Axis]) -> NDArray[Any]:
    """One variable of all cells, with the cell as the first axis."""
    shape = (cells, *(axis.size for axis in axes))
    checks.memory("The result", 8.0 * math.prod(shape), "Return less from each cell.")
    arrays = [variable.values for variable in variables.values()]
    dtype = np.result_type(*{array.dtype for array in arrays})
    if dtype.kind == "U" or sum(array.size for array in arrays) == math.prod(shape):
        block = np.zeros(shape, dtype)
    else:
        block = np.full(shape, "NaT", dtype) if dtype.kind in "mM" else np.full(shape, np.nan)
    if block.dtype.kind == "f" and any(map(_needs_integers, arrays)):
        block = block.astype(object)
    for cell, (_, array, _) in variables.items():
        index: Any = tuple(map(slice, array.shape))
        if any(axis.places for axis in axes):
            along = zip(axes, array.shape, strict=True)
            index = np.ix_(*(axis.places.get(cell, range(length)) for axis, length in along))
        block[cell, *index, ...] = array
    return block
