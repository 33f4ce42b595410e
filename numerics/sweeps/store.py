"""Sweeps on disk. Each run of `sweep` writes a folder of its own, and nothing is ever removed.

NAME.nc                a copy of the latest result
NAME.cells/N-GRID/     the Nth run; GRID is a digest of its labels and its cells' keys
    KEY-DIGEST.npz     a cell that it computed, named by its inputs and its values
    plan.nc            its grid, and the earlier cells that it took over
    result.nc          its result, once it has ended
NAME.cells/0-*/        a result that stood in NAME.nc and had no other copy

Cells are not netCDF, because they are written while others run, and HDF5 crashes if a cell on a
thread uses it at the same time. Release 0.1.0 kept a plan and cells KEY.nc in NAME.cells itself.
"""

import filecmp
import hashlib
import json
import logging
import os
import re
import shutil
import uuid
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np
import xarray as xr

from numerics.core import checks
from numerics.sweeps import netcdf
from numerics.sweeps.cells import CellOutcome, Variable
from numerics.sweeps.dataset import assemble
from numerics.sweeps.grid import KEY_LENGTH
from theory.errors import InputError

UNFINISHED = CellOutcome(failure="Not finished. Run the sweep again to resume it.")
GRID_NAME_LENGTH = 16
DAMAGED = "The finished cells are safe. Delete only that file, and run again with resume=True."

logger = logging.getLogger(__name__)


def _digest(variables: dict[str, Variable]) -> str:
    """A digest that is equal for two cells only if their values are, to the last digit."""
    total = hashlib.sha256()
    for name, (axes, values, _) in sorted(variables.items()):
        if values.dtype.kind == "f":  # NaN has many bit patterns.
            values = np.where(np.isnan(values), np.nan, values)
        total.update(ascii((name, axes, values.shape, values.dtype.kind)).encode())
        text = values.dtype.kind == "U"  # Its bytes depend on how wide its array is.
        total.update(ascii(values.tolist()).encode() if text else values.tobytes())
    return total.hexdigest()[:KEY_LENGTH]


def _read_cell(path: Path) -> CellOutcome:
    """The stored outcome, or `UNFINISHED` if the file is damaged."""
    with suppress(Exception):  # A damaged archive may raise anything.
        if path.suffix == ".nc":
            arrays = netcdf.read(path).variables.items()
            return CellOutcome(
                {str(n): Variable(tuple(map(str, a.dims)), a.values) for n, a in arrays}
            )
        with path.open("rb") as file, np.load(file) as archive:
            notes = json.loads(archive["notes"].item())
            variables = {
                name: Variable(tuple(axes), archive[f"arr_{i}"], name in notes.get("matched", ()))
                for i, (name, axes) in enumerate(notes["axes"].items())
            }
        if path.stem.endswith(_digest(variables)):
            return CellOutcome(variables)
    return UNFINISHED


class Run:
    """The folder that one call of `sweep` writes."""

    def __init__(self, folder: Path, result_file: Path | None = None) -> None:
        self.folder = folder
        self.plan_file, self.result_file = folder / "plan.nc", result_file or folder / "result.nc"
        self.grid = folder.name.partition("-")[2]

    @cached_property
    def plan(self) -> xr.Dataset:
        return netcdf.read(self.plan_file, DAMAGED)

    @cached_property
    def keys(self) -> list[str]:
        return self.plan["cell key"].values.tolist() if self.plan_file.exists() else []

    @cached_property
    def cells(self) -> dict[str, Path]:
        """The file of each finished cell, computed or taken over, by its key."""
        reused = json.loads(self.plan.attrs.get("reused", "[]")) if self.keys else []
        paths = [*map(self.folder.parent.joinpath, reused), *self.folder.glob("*.n*")]
        files = {path.name[:KEY_LENGTH]: path for path in paths}
        return {key: files[key] for key in self.keys if key in files}

    def keep(self, cell: int, outcome: CellOutcome) -> None:
        variables = outcome.variables
        notes = {
            "axes": {name: variable.axes for name, variable in variables.items()},
            "matched": [name for name, variable in variables.items() if variable.matched],
        }
        path = self.folder / f"{self.keys[cell]}-{_digest(variables)}.npz"
        with netcdf.replacing(path) as partial, partial.open("wb") as file:
            np.savez(file, *(each.values for each in variables.values()), notes=json.dumps(notes))

    def includes(self, other: "Run") -> bool:
        """Whether this run has the grid of `other`, and all its cells with the same values."""
        if self.grid != other.grid or not other.cells:
            return False
        mine, theirs = ({path.name for path in run.cells.values()} for run in (self, other))
        return mine >= theirs

    def load(self) -> xr.Dataset:
        if self.result_file.exists():
            return netcdf.read(self.result_file, DAMAGED)
        layout = self.plan.drop_vars("cell key")
        layout.attrs = {name: value for name, value in layout.attrs.items() if name != "reused"}
        found = {key: _read_cell(path) for key, path in self.cells.items()}
        return assemble(layout, [found.get(key, UNFINISHED) for key in self.keys])


class Store:
    """``NAME.nc`` and the folder ``NAME.cells``. Any other path is a folder with ``sweep.nc``."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not isinstance(path, str | os.PathLike) or path == "":
            raise InputError(f"The store must be a path, not {path!r}.")
        given = Path(path).expanduser().absolute()
        self.result = given if given.suffix == ".nc" or given.is_file() else given / "sweep.nc"
        self.folder = self.result.with_suffix(".cells")

    def sweeps(self) -> list[Run]:
        """The runs that have results, oldest first, without those that a later one includes."""
        runs = self._runs()
        if self._has_only_copy():
            ended = [place for place, run in enumerate(runs, 1) if run.result_file.exists()]
            runs.insert(max(ended, default=0), Run(self.result, result_file=self.result))
        listed: list[Run] = []
        for run in runs:
            if run.result_file.exists() or run.cells:
                listed = [earlier for earlier in listed if not run.includes(earlier)] + [run]
        return listed

    def load(self, index: int) -> xr.Dataset:
        """The result of one of the `sweeps`."""
        if not (runs := self.sweeps()):
            raise InputError(f"{self.result} is not a readable sweep: it has no finished cell.")
        if checks.integer("index", index, -len(runs)) >= len(runs):
            raise InputError(f"index must be below {len(runs)}, the number of sweeps in the store.")
        return runs[index].load()

    def begin(
        self, layout: xr.Dataset, keys: list[str], resume: bool
    ) -> tuple[Run, dict[int, CellOutcome]]:
        """Return a new run, and the cells that it takes over, by their place in `keys`."""
        self._has_only_copy()  # A foreign or damaged file is refused before any work is done.
        stored = self._latest_cells(keys)
        read = {key: _read_cell(path) for key, path in stored.items()} if resume else {}
        taken = {key: outcome for key, outcome in read.items() if not outcome.failure}
        if taken:
            logger.warning(f"Taking over {len(taken)} stored cells, of {len(keys)} in this sweep.")
        elif stored and not resume:
            logger.warning(
                f"Computing every cell afresh. resume=True would take over {len(stored)} stored "
                f"cells, of {len(keys)} in this sweep."
            )
        plan = layout.assign({"cell key": ("cell number", np.array(keys))})
        run = Run(
            self._new_folder(ascii([each.values.tolist() for each in plan.variables.values()]))
        )
        reused = [stored[key].relative_to(self.folder).as_posix() for key in taken]
        netcdf.write(plan.assign_attrs(reused=json.dumps(reused)), run.plan_file)
        run.keys = keys  # A cell on a thread may be using HDF5 by the time that they are needed.
        return run, {cell: taken[key] for cell, key in enumerate(keys) if key in taken}

    def end(self, run: Run, dataset: xr.Dataset) -> None:
        """Write the result of `run`, and copy it to ``NAME.nc``."""
        netcdf.write(dataset, run.result_file)
        if self._has_only_copy():
            _copy(self.result, self.folder / f"0-{uuid.uuid4().hex}" / "result.nc")
        _copy(run.result_file, self.result)

    def _latest_cells(self, keys: list[str]) -> dict[str, Path]:
        """The stored file for each key, from the latest run that set out to give that cell.

        If that run did not finish the cell, it has none. An older file may rest on other data than
        the cells which the run did finish. A run without any finished cell does not count.
        """
        files: dict[str, Path] = {}
        undecided = set(keys)
        for run in reversed(self._runs()):
            if undecided and run.cells:
                files |= {key: path for key, path in run.cells.items() if key in undecided}
                undecided -= set(run.keys)
        return files

    def _numbers(self) -> dict[Path, int]:
        starts = {path: re.match(r"(\d+)-", path.name) for path in self.folder.glob("*")}
        return {path: int(start[1]) for path, start in starts.items() if start}

    def _runs(self) -> list[Run]:
        """All runs, oldest first. That of release 0.1.0 comes after 0-* and before the first."""
        numbers = self._numbers() | {self.folder: 0.5}
        return [Run(folder) for folder in sorted(sorted(numbers), key=numbers.__getitem__)]

    def _new_folder(self, plan: str) -> Path:
        grid = hashlib.sha256(plan.encode()).hexdigest()[:GRID_NAME_LENGTH]
        number = max(self._numbers().values(), default=0)
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            while True:
                number += 1
                with suppress(FileExistsError):  # Another process has just taken that number.
                    (self.folder / f"{number}-{grid}").mkdir()
                    return self.folder / f"{number}-{grid}"
        except OSError as error:
            raise InputError(
                f"Cannot write to the store ({error}). Any cells in it are safe. "
                "Make room, or give another path."
            ) from None

    def _has_only_copy(self) -> bool:
        """Whether ``NAME.nc`` holds a result that no run has. Any other content is an error."""
        copies = (run.result_file for run in reversed(self._runs()) if run.result_file.exists())
        if not self.result.exists() or any(filecmp.cmp(c, self.result, False) for c in copies):
            return False
        netcdf.read(self.result, DAMAGED if self.folder.exists() else "Give another path.")
        return True


def _copy(source: Path, target: Path) -> None:
    with netcdf.replacing(target) as partial:
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, partial)
