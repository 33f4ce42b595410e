"""Write and read a Dataset so that every name and value comes back exactly, or not at all."""

import hashlib
import json
import os
import re
import threading
import unicodedata
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import netCDF4  # noqa: F401 (xarray would miss it only when it writes)
import numpy as np
import xarray as xr

from numerics.sweeps.cells import unused
from numerics.sweeps.failures import SweepError
from theory.errors import InputError

FORMAT_VERSION = 1
LONGEST_NAME = 255  # in bytes, which is netCDF's limit
NETCDF_NAME = re.compile(r"[^\W_][^/\x00-\x1f\x7f]*(?<! )")  # netCDF reserves a leading _.
UNFIT_TEXT = re.compile("[\0\ud800-\udfff]")
CHECKSUM = b"\nequilearn sha256 "  # It follows the end of the data, where netCDF does not look.

_hdf5 = threading.Lock()  # HDF5 is not thread-safe, and a cell on a thread may load a sweep.


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write, which then becomes `path`. A kill leaves no file half written."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except (OSError, RuntimeError) as error:
        raise SweepError(
            f"Cannot write {path} ({error}). The disk may be full. The cells stored so far are "
            "safe: make room, and run the sweep again with resume=True."
        ) from error
    finally:
        partial.unlink(missing_ok=True)


def write(dataset: xr.Dataset, path: Path) -> None:
    """Write plain netCDF, with JSON for the rare names and values that netCDF would change."""
    dataset = dataset.copy()
    for name, variable in list(dataset.variables.items()):
        kind, values = variable.dtype.kind, variable.values
        if kind == "O" or (kind == "U" and any(map(UNFIT_TEXT.search, values.flat))):
            encoded = np.reshape([*map(json.dumps, values.flat)], values.shape)
            dataset[name] = variable.dims, encoded, variable.attrs | {"json_of": values.dtype.str}
    names = sorted(map(str, {*dataset.variables, *dataset.dims}))
    unfit = [name for name in names if not _fits(name)]
    if aliases := {name: unused(f"renamed {i}", names) for i, name in enumerate(unfit)}:
        dataset = dataset.rename(aliases).assign_attrs(aliases=json.dumps(aliases))
    with replacing(path) as partial:
        with _hdf5:
            dataset.to_netcdf(partial, engine="netcdf4")
        with partial.open("rb+") as file:
            file.write(CHECKSUM + hashlib.file_digest(file, "sha256").hexdigest().encode())


def _fits(name: str) -> bool:
    plain = unicodedata.is_normalized("NFC", name) and not UNFIT_TEXT.search(name)
    return plain and bool(NETCDF_NAME.fullmatch(name)) and len(name.encode()) <= LONGEST_NAME


def read(path: Path, remedy: str = "") -> xr.Dataset:
    """Undo `write`. If the file is absent or damaged, the error ends with `remedy`."""
    try:
        data, marked, checksum = path.read_bytes().rpartition(CHECKSUM)
        if marked and hashlib.sha256(data).hexdigest().encode() != checksum:
            raise ValueError("its checksum is wrong")
        with _hdf5:
            dataset = xr.load_dataset(path, engine="netcdf4").drop_encoding()
    except (OSError, RuntimeError, ValueError) as error:
        raise InputError(f"{path} is not a readable sweep ({error}). {remedy}") from None
    if not {"format_version", "equilearn_version"} <= dataset.attrs.keys():
        raise InputError(f"{path} was not written by a sweep. Give another path.")
    if dataset.attrs["format_version"] != FORMAT_VERSION:
        raise InputError(
            f"{path} has format {dataset.attrs['format_version']}, and this equilearn reads format "
            f"{FORMAT_VERSION}. Install equilearn {dataset.attrs['equilearn_version']} or newer."
        )
    for name, variable in list(dataset.variables.items()):
        if dtype := variable.attrs.pop("json_of", None):
            decoded = np.array([*map(json.loads, variable.values.flat)], dtype)
            dataset[name] = variable.dims, decoded.reshape(variable.shape), variable.attrs
    aliases = json.loads(dataset.attrs.pop("aliases", "{}"))
    return dataset.rename({alias: name for name, alias in aliases.items()})
