"""Run cells on an executor, by default on local processes."""

import os
import queue
import threading
import uuid
from collections.abc import Callable, Generator
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from typing import Any

from joblib.externals import loky

from numerics.core import checks
from numerics.sweeps.cells import CellOutcome, prepare_worker, run_cell
from numerics.sweeps.shipping import pack
from theory.errors import EquilearnError, InputError

BYTES_IN_FLIGHT = 2**30  # of packed cells that wait in the executor
MOST_IN_FLIGHT = 10_000
ATTEMPTS = 3
THREAD_LIMITS = (
    *("NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"),
    "VECLIB_MAXIMUM_THREADS",  # Apple's Accelerate
)


class LostWorkerError(EquilearnError):
    """A cell's process died at every attempt."""


def require_executor(executor: Any, workers: Any) -> None:
    """Check the two arguments of `sweep` that say where its cells run."""
    if executor is not None and not isinstance(executor, Executor):
        raise InputError(
            f"executor must be a concurrent.futures.Executor, not a {type(executor).__name__}. "
            "For Dask, pass client.get_executor()."
        )
    if workers is not None:
        checks.integer("workers", workers)
        if executor is not None:
            raise InputError("An executor has its own workers. Give workers= or executor=.")


def run_cells(
    executor: Executor, work: dict[int, Any], by_value: bool
) -> Generator[tuple[int, CellOutcome], None, None]:
    """Yield (cell, outcome) as cells end. Closing the generator cancels those that wait.

    `work` has each cell's (function, arguments), and `by_value` says whether to pickle them.
    """
    token, waiting = uuid.uuid4(), list(reversed(work))
    running: dict[Future, int] = {}
    ended: queue.SimpleQueue[Future] = queue.SimpleQueue()
    window = MOST_IN_FLIGHT
    try:
        while waiting or running:
            if waiting and len(running) < window and ended.empty():
                cell = waiting.pop()
                task = pack(work[cell], token) if by_value else work[cell]
                if by_value:
                    window = max(os.cpu_count() or 1, min(window, BYTES_IN_FLIGHT // len(task)))
                try:
                    future = executor.submit(run_cell, task, token)
                except BrokenExecutor as error:
                    yield cell, CellOutcome.of_error(error)
                else:
                    running[future] = cell
                    future.add_done_callback(ended.put)
                continue
            future = ended.get()
            try:
                outcome = future.result()
            except Exception as error:  # the executor lost or cancelled the cell
                outcome = CellOutcome.of_error(error)
            yield running.pop(future), outcome
    finally:
        for future in running:
            future.cancel()


class LocalProcesses(ThreadPoolExecutor):
    """Each thread hands its tasks to a process of its own, so a crash costs only one cell."""

    def __init__(self, workers: int | None, cells: int) -> None:
        cores = loky.cpu_count()
        workers = max(1, min(workers or cores, cells))
        super().__init__(workers)
        share = str(max(1, cores // workers))
        self._environment = {name: os.environ.get(name, share) for name in THREAD_LIMITS}
        self._environment["TQDM_DISABLE"] = "1"
        self._pools: dict[int, Any] = {}
        self._pools_lock = threading.Lock()
        self._closed = False

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future:
        return super().submit(self._run, function, *args, **kwargs)

    def _run(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        thread = threading.get_ident()
        for _ in range(ATTEMPTS):
            try:
                with self._pools_lock:
                    if self._closed:
                        return None
                    if thread not in self._pools:
                        self._pools[thread] = loky.ProcessPoolExecutor(
                            1,
                            initializer=prepare_worker,
                            initargs=(os.getpid(),),
                            env=self._environment,
                        )
                    future = self._pools[thread].submit(function, *args, **kwargs)
                return future.result()
            except BrokenExecutor:
                with self._pools_lock:
                    self._pools.pop(thread).shutdown(wait=False)
        raise LostWorkerError(
            f"The worker process died {ATTEMPTS} times. The cell crashes it or runs out of memory; "
            "for the latter, use fewer workers."
        )

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        """After an error or Ctrl-C, stop at once, even in the middle of a cell."""
        self.shutdown(wait=False, cancel_futures=True)
        with self._pools_lock:
            self._closed = True
            pools = list(self._pools.values())
        for pool in pools:
            pool.shutdown(kill_workers=error is not None)
        self.shutdown()
