"""Checks of arguments. Each returns the value in the form that the kernels need."""

import math
import numbers
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from numpy.typing import ArrayLike, NDArray

from theory.errors import InputError, TooLargeError
from theory.spelling import choice as choice

Floats = NDArray[np.float64]

GIB = 2**30
SMALL_BYTES = 2**26  # Asking the system takes longer than most work that needs less than this.
MEMBERSHIPS, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
CGROUP_FILES = {"": ("memory.max", "anon"), "memory": ("memory.limit_in_bytes", "total_rss")}
"""For each version of cgroups, the file of its limit, and its name for the memory in use."""


def real_array(name: str, values: ArrayLike) -> Floats:
    """Return `values` as float64, refusing text, complex numbers and masked entries."""
    if np.ma.is_masked(values):
        raise InputError(f"{name} has masked entries. Drop or fill them first.")
    try:
        array = np.asarray(values)
        if array.dtype.kind not in "biufO":
            raise TypeError(f"its type is {array.dtype}")
        return array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a dense array of real numbers ({error}).") from None


def finite_array(name: str, values: ArrayLike, ndim: int) -> Floats:
    """Return a C-ordered float64 array with `ndim` axes and no NaN or infinity."""
    array = real_array(name, values)
    if array.ndim != ndim:
        raise InputError(f"{name} must have {ndim} axes, but its shape is {array.shape}.")
    finite = np.isfinite(array)
    if not finite.all():
        where = [int(i) for i in np.unravel_index(np.argmin(finite), array.shape)]
        raise InputError(f"{name}{where} is {array[tuple(where)]}. Drop or fill such entries.")
    return np.ascontiguousarray(array)


def examples(inputs: ArrayLike, targets: ArrayLike) -> tuple[Floats, Floats]:
    """Return finite X of shape (p, N) and y of shape (p,)."""
    X, y = finite_array("X", inputs, 2), finite_array("y", targets, 1)
    if len(X) != len(y):
        raise InputError(f"X has {len(X)} rows and y has {len(y)}. Give one row per example.")
    if X.shape[1] == 0:
        raise InputError("X has no columns. Give at least one feature.")
    return X, y


def signs(y: Floats) -> Floats:
    """Return `y` if every label is +1 or −1."""
    (wrong,) = (np.abs(y) != 1).nonzero()
    if wrong.size:
        raise InputError(
            f"Labels must be +1 or -1, but y[{wrong[0]}] is {y[wrong[0]]:g}. "
            "For labels 0 and 1, pass 2*y - 1."
        )
    return y


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    """Return a finite float with low ≤ value ≤ high."""
    array = real_array(name, value)
    if array.ndim or not (math.isfinite(array) and low <= float(array) <= high):
        raise InputError(f"{name} must be a finite number in [{low:g}, {high:g}], not {value!r}.")
    return float(array)


def positive(name: str, value: Any) -> float:
    """Return a finite float above zero."""
    array = real_array(name, value)
    if array.ndim or not 0 < array < math.inf:
        raise InputError(f"{name} must be a finite positive number, not {value!r}.")
    return float(array)


def integer(name: str, value: Any, low: int = 1) -> int:
    """Return a whole number of at least `low`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < low:
        raise InputError(f"{name} must be an integer of at least {low}, not {value!r}.")
    return int(value)


def grid(name: str, values: ArrayLike) -> Floats:
    """Return a copy of one or more non-negative points, in the order given."""
    points = finite_array(name, np.atleast_1d(real_array(name, values)), 1)
    if not points.size or points.min() < 0:
        raise InputError(f"{name} must hold at least one value, and none below zero.")
    return points.copy()


def memory(what: str, size: float, remedy: str) -> None:
    """Refuse work that needs `size` bytes when this process can have fewer."""
    if size < SMALL_BYTES:
        return
    free = min([psutil.virtual_memory().available, *_free_in_cgroups()])
    if size > free:
        raise TooLargeError(
            f"{what} needs {size / GIB:,.2f} GiB of memory, "
            f"and {free / GIB:,.2f} GiB is free. {remedy}"
        )


def _free_in_cgroups() -> Iterator[int]:
    """The bytes left under each limit that Linux sets for a container or a cluster's job."""
    for line in MEMBERSHIPS.read_text().splitlines() if MEMBERSHIPS.exists() else ():
        _, controller, path = line.split(":", 2)
        if controller not in CGROUP_FILES:
            continue
        limit, usage = CGROUP_FILES[controller]
        # A scheduler limits a group above the process's own, and a container sees only the top one.
        group = Path(path.lstrip("/"))
        for folder in (CGROUPS / controller / level for level in (group, *group.parents)):
            with suppress(OSError, ValueError):  # The group is hidden, or its limit is "max".
                amounts = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                yield int((folder / limit).read_text()) - int(amounts.get(usage, 0))


def require_short(length: float, most: float, unit: str, remedy: str) -> None:
    """Refuse a run of `length` steps, or any other `unit`, if that is more than `most`.

    Pass a float or a Python integer, since a product of NumPy integers can overflow.
    """
    if length > most:
        raise TooLargeError(
            f"A run would take {length:.3g} {unit}, and the limit is {most:.3g}. {remedy}"
        )
