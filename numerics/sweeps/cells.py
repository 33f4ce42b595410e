"""What a worker does: call the function for one cell, and turn its value into named arrays.

Results and pandas and xarray objects are recognised by their classes' attributes, so that a worker
imports only what its function needs.
"""

import copy
import numbers
import os
import pickle
import signal
import threading
import traceback
import uuid
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import psutil
from numpy.typing import NDArray
from tqdm import tqdm

from theory.errors import InputError

SECONDS_BETWEEN_CHECKS = 0.5  # of whether the calling process still lives


class Variable(NamedTuple):
    """An array and the names of its axes. One that is named like its axis holds the labels."""

    axes: tuple[str, ...]
    values: NDArray[Any]
    matched: bool = False  # whether these are labels by which the cells are to be aligned


@dataclass(frozen=True)
class CellOutcome:
    """A cell's variables, or else why it failed."""

    variables: dict[str, Variable] = field(default_factory=dict)
    failure: str = ""
    traceback: str = ""

    @classmethod
    def of_error(cls, error: BaseException) -> "CellOutcome":
        details = "".join(traceback.format_exception(error))
        return cls(failure=f"{type(error).__name__}: {error}", traceback=details)


def prepare_worker(caller: int) -> None:
    """Leave Ctrl-C to the calling process, and do not outlive it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    tqdm.set_lock(threading.RLock())  # its own lock is a semaphore, which a kill would leak

    def watch() -> None:
        while psutil.Process().ppid() == caller:
            threading.Event().wait(SECONDS_BETWEEN_CHECKS)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def run_cell(work: Any, token: uuid.UUID) -> CellOutcome:
    """Run (function, arguments), which are pickled unless they have stayed in this process.

    `token` is new for each call of `sweep`, so that a cluster never answers from its own cache.
    An error comes back as text, since not every exception survives pickling.
    """
    try:
        if isinstance(work, bytes):
            function, arguments = pickle.loads(work)
        else:
            function, arguments = work[0], copy.deepcopy(work[1])
        return CellOutcome(_all_variables(_entries(function(**arguments))))
    except (Exception, SystemExit) as error:
        return CellOutcome.of_error(error)


def unused(name: str, taken: Container[str]) -> str:
    """`name`, with as many underscores after it as set it apart from the names in `taken`."""
    return unused(f"{name}_", taken) if name in taken else name


def same(first: NDArray[Any], second: NDArray[Any]) -> bool:
    """Whether two arrays are equal, with NaN equal to NaN."""
    may_be_nan = first.dtype.kind == second.dtype.kind != "U"
    return np.array_equal(first, second) or np.array_equal(first, second, equal_nan=may_be_nan)


def _entries(value: Any) -> Mapping[str, Any]:
    """The parts of a returned value, by name."""
    kind = type(value)
    if hasattr(kind, "declaration"):  # a result
        return _of_result(value.declaration())
    if hasattr(kind, "data_vars"):  # an xarray.Dataset
        return value.variables
    if hasattr(kind, "to_dataset"):  # an xarray.DataArray
        return value.to_dataset(name=value.name or "value").variables
    if hasattr(kind, "iterrows") and value.columns.is_unique:  # a pandas.DataFrame
        table = value.rename_axis("index") if value.index.names == [None] else value
        if all(isinstance(name, str) for name in table):
            return dict(table.items())
    if hasattr(kind, "_asdict"):
        return value._asdict()
    return value if isinstance(value, Mapping) else {"value": value}


def _of_result(declared: Any) -> dict[str, Any]:
    """A result's numbers, its table, and each other quantity that has one value per row."""
    settings = declared.settings
    if not declared.quantities:  # Its single values are the result, and None is a missing one.
        settings = {name: np.nan if value is None else value for name, value in settings.items()}
    settings = {name: value for name, value in settings.items() if isinstance(value, numbers.Real)}
    others = (one for one in declared.quantities if one.axes is None and declared.axis)
    columns = {one.name: np.atleast_1d(one.values) for one in (*declared.columns(), *others)}
    axis = next(iter(columns), "")  # The first column labels the rows, if there are several.
    return settings | {n: (axis, c) if len(c) != 1 else c[0] for n, c in columns.items()}


def _all_variables(entries: Mapping[str, Any]) -> dict[str, Variable]:
    """The variables of all entries, which must agree on each axis that they share."""
    if not entries:
        raise InputError("The function returned no values.")
    variables: dict[str, Variable] = {}
    for key, entry in entries.items():
        for name, variable in _variables(key, entry, taken=entries):
            if name in variables and not same(variables[name].values, variable.values):
                raise InputError(
                    f"The returned values differ in their labels for {name!r}. Align them, or "
                    "give their axes different names."
                )
            variables.setdefault(name, variable)
    sizes: dict[str, int] = {}
    for name, (axes, array, _) in variables.items():
        if not all(isinstance(each, str) for each in (name, *axes)):
            raise InputError(f"The name {name!r} and those of its axes must be text.")
        if not len(axes) == len(set(axes)) == array.ndim:
            raise InputError(f"{name} has shape {array.shape}, which does not fit the axes {axes}.")
        for axis, size in zip(axes, array.shape, strict=True):
            if sizes.setdefault(axis, size) != size:
                raise InputError(f"The axis {axis!r} has the lengths {sizes[axis]} and {size}.")
            if axis in variables and variables[axis].axes != (axis,):
                raise InputError(f"{axis!r} names an axis, so give it as ({axis!r}, values).")
    return variables


def _variables(name: str, entry: Any, taken: Container[str]) -> Iterator[tuple[str, Variable]]:
    """One entry's variable and those of its labels. An axis that we name avoids `taken`."""
    if hasattr(type(entry), "dims"):  # xarray
        array = _array(name, entry.values)
        matched = entry.dims == (name,) and array.dtype.kind != "f"
        yield name, Variable(entry.dims, array, matched)
        for key, labels in getattr(entry, "coords", {}).items():
            # Two slices of one array differ in a scalar coordinate, so each keeps its own.
            own = key if labels.ndim else unused(f"{name}_{key}", taken)
            yield from _variables(own, labels.variable, taken)
        return
    given: tuple[str, ...] = ()
    if isinstance(entry, tuple) and len(entry) == 2 and np.ndim(entry[1]):
        names = entry[0] if isinstance(entry[0], tuple) else (entry[0],)
        if all(isinstance(axis, str) for axis in names):
            given, entry = names, entry[1]
    indexes = entry.axes if hasattr(type(entry), "iloc") else []  # pandas
    array = _array(name, _unwrapped(entry) if indexes else entry)
    titles = [index.name for index in indexes] or [None] * array.ndim
    axes = given or tuple(unused(str(t or f"{name}_{i}"), taken) for i, t in enumerate(titles))
    yield name, Variable(axes, array, matched=axes == (name,) and array.dtype.kind not in "iuf")
    for axis, index in zip(axes, indexes, strict=False):
        labels = _array(f"the index of {name}", index)
        # Row numbers give way to the labels that the function returns for that axis.
        if not (axis in taken and same(labels, np.arange(len(labels)))):
            yield axis, Variable((axis,), labels, matched=True)


def _unwrapped(entry: Any) -> NDArray[Any]:
    """The values of a pandas object, with NaN for missing ones and no integer rounded."""
    array = np.asarray(entry)
    may_lack_values = array.size and array.dtype.kind in "fO"
    return entry.to_numpy(object, na_value=np.nan) if may_lack_values else array


def _plain(entry: Any) -> Any:
    """`entry` with NaN for what is masked or missing. Labels within it are a `TypeError`."""
    if isinstance(entry, list | tuple):
        return entry if set(map(type, entry)) <= {float, int} else [_plain(item) for item in entry]
    has_index = hasattr(type(entry), "iloc") or len(getattr(entry, "indexes", ())) > 0
    if has_index or hasattr(entry, "columns"):
        raise TypeError
    if hasattr(type(entry), "isna"):  # a pandas Index or array
        return _unwrapped(entry)
    if not np.ma.is_masked(entry):
        return entry
    if entry.dtype.kind in "mM":
        return entry.filled(np.array("NaT", entry.dtype))
    return entry.astype(object).filled(np.nan)


def _array(name: str, entry: Any) -> NDArray[Any]:
    """A copy as booleans, integers, float64, NumPy's dates and durations, or text."""
    try:
        plain = _plain(entry)
        array = np.array(plain)
        if array.dtype.kind == "f" and isinstance(plain, np.ndarray):
            return array.astype(float, copy=False)
        if array.dtype.kind in "biu":
            return array
        if array.dtype.kind in "mM":  # xarray takes no unit longer than a second.
            return array.astype(np.result_type(array.dtype, f"{array.dtype.kind}8[s]"))
        items = np.array(plain, dtype=object).ravel()
        kinds = {np.dtype(kind).kind for kind in set(map(type, items))}
        if array.dtype.kind in "OU" and all(isinstance(item, str) for item in items):
            array = array.astype(str)
        elif array.dtype.kind in "Of" and kinds <= set("biufO"):  # SymPy's numbers are objects.
            array = np.reshape([float(item) for item in items], array.shape)
        else:
            raise TypeError
    except (TypeError, ValueError, NotImplementedError):
        raise InputError(
            f"A sweep cannot hold {name}, of type {type(entry).__name__}. Return real numbers, "
            "text, NumPy dates or arrays of one of these, a pandas or xarray object with such "
            "values and labels, a dict of those, or a result."
        ) from None
    for item, held in zip(items, array.ravel().tolist(), strict=True):
        rounded = isinstance(item, numbers.Integral) and int(item) != held
        if rounded or (isinstance(item, str) and item != held):
            raise InputError(f"{name} cannot hold {item!r} exactly. Return a float, or its repr.")
    return array
