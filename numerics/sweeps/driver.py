"""The public functions: run a sweep, and read the stored ones.

Each imports the extra when it is called, so that `numerics` loads whole without it, and a worker
process starts without xarray, SymPy and numba.
"""

import os
import uuid
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import closing, nullcontext
from typing import TYPE_CHECKING, Any

from numerics.core.errors import needs_extra
from numerics.sweeps.failures import SweepError, summary, warn_of_failures
from theory.errors import InputError

if TYPE_CHECKING:
    from pandas import DataFrame
    from xarray import Dataset


def sweep(
    function: Callable[..., Any],
    grid: Mapping[str, Any],
    *,
    seeds: int | Iterable[int] | None = None,
    fixed: Mapping[str, Any] | None = None,
    store: str | os.PathLike[str] | None = None,
    resume: bool = False,
    executor: Executor | None = None,
    workers: int | None = None,
    progress: bool = True,
) -> "Dataset":
    """Call ``function(**cell, **fixed)`` for every combination of the values in `grid`.

    A failed cell holds NaN, has its error in the coordinate ``failure``, and is listed in a
    `SweepWarning`. If all cells fail, `SweepError` is raised.

    Args:
        function: Returns a number, an array, a dict of those, a result, or a pandas or xarray
            object.
        grid: Maps each parameter to its values, or to a dict ``{label: value}``.
        seeds: A count or a list. It adds the parameter ``seed``.
        fixed: The arguments that all cells share.
        store: A path that keeps every finished cell.
        resume: True takes over the stored cells whose code and arguments are the same. What a
            cell reads as it runs, such as a data file, is not compared.
        executor: Runs the cells, in place of local processes.
        workers: The number of local processes, by default one per core.
        progress: False hides the progress bar.

    Example:
        >>> from concurrent.futures import ThreadPoolExecutor
        >>> from numerics import sweep
        >>> grid, pool = {"base": [2, 3], "exp": [1, 2]}, ThreadPoolExecutor(1)
        >>> sweep(lambda base, exp: base**exp, grid, executor=pool)["value"].values.tolist()
        [[2, 4], [3, 9]]
    """
    with needs_extra("sweep"):
        from numerics.core.runs import progress_bar
        from numerics.sweeps.dataset import assemble
        from numerics.sweeps.grid import Grid
        from numerics.sweeps.shipping import pack
        from numerics.sweeps.store import Store
        from numerics.sweeps.workers import LocalProcesses, require_executor, run_cells

    plan = Grid.of(function, grid, seeds, {} if fixed is None else fixed)
    require_executor(executor, workers)
    if resume and store is None:
        raise InputError("resume=True takes cells from a store. Give its path as store=.")
    by_value = not isinstance(executor, ThreadPoolExecutor)
    if by_value:  # Refuse what cannot be sent before any work is done.
        pack((function, plan.fixed, plan.values), uuid.uuid4())
    cells, layout = list(plan.cells()), plan.layout()
    disk = None if store is None else Store(store)
    run, outcomes = disk.begin(layout, plan.keys(), resume) if disk else (None, {})

    work = {i: (function, plan.fixed | cell) for i, cell in enumerate(cells) if i not in outcomes}
    with (
        progress_bar(len(work), "sweep", progress) as bar,
        nullcontext(executor) if executor else LocalProcesses(workers, len(work)) as pool,
        closing(run_cells(pool, work, by_value)) as ending,
    ):
        for index, outcome in ending:
            outcomes[index] = outcome
            if run and not outcome.failure:
                run.keep(index, outcome)
            bar.update()

    ordered = [outcomes[index] for index in range(len(cells))]
    dataset = assemble(layout, ordered)
    first_traceback = next((outcome.traceback for outcome in ordered if outcome.failure), "")
    if all(outcome.failure for outcome in ordered):
        raise SweepError(f"{summary(dataset)}\n{first_traceback}")
    if disk and run:
        disk.end(run, dataset)
    warn_of_failures(dataset, first_traceback)
    return dataset


def list_sweeps(store: str | os.PathLike[str]) -> "DataFrame":
    """A table of the sweeps in `store`, oldest first. Its index is that of `load_sweep`.

    Args:
        store: The path that `sweep` was given.

    Example:
        >>> from concurrent.futures import ThreadPoolExecutor
        >>> from numerics import list_sweeps, sweep
        >>> grid, pool = {"base": [2, 3], "exp": [1, 2]}, ThreadPoolExecutor(1)
        >>> done = sweep(lambda base, exp: base**exp, grid, executor=pool, store="powers.nc")
        >>> list_sweeps("powers.nc")[["cells", "finished"]].values.tolist()
        [[4, 4]]
    """
    with needs_extra("sweep"):
        from pandas import DataFrame

        from numerics.sweeps.store import Store

    rows = []
    for run in Store(store).sweeps():
        dataset = run.load()
        finished = dataset["failure"].values == ""
        described = {name: dataset.attrs[name] for name in ("function", "parameters", "fixed")}
        rows.append(described | {"cells": finished.size, "finished": finished.sum()})
    return DataFrame(rows)


def load_sweep(store: str | os.PathLike[str], index: int = -1) -> "Dataset":
    """Read a sweep, without running any code. An unfinished one gives its cells so far.

    Args:
        store: The path that `sweep` was given, or a copy of its result file.
        index: The sweep's row in `list_sweeps`. The default is the latest that has any result.

    Example:
        >>> from concurrent.futures import ThreadPoolExecutor
        >>> from numerics import load_sweep, sweep
        >>> grid, pool = {"base": [2, 3], "exp": [1, 2]}, ThreadPoolExecutor(1)
        >>> done = sweep(lambda base, exp: base**exp, grid, executor=pool, store="powers.nc")
        >>> load_sweep("powers.nc")["value"].sel(base=3, exp=2).item()
        9
    """
    with needs_extra("sweep"):
        from numerics.sweeps.store import Store

    dataset = Store(store).load(index)
    warn_of_failures(dataset)
    return dataset
