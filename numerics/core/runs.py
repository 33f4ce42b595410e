"""Independent seeded runs on threads, with a progress bar and a prompt Ctrl-C."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import TypeVar

import numpy as np
from numba import config
from threadpoolctl import ThreadpoolController
from tqdm import tqdm

from numerics.core import checks
from numerics.core.checks import Floats

T = TypeVar("T")
Advance = Callable[[float], None]

SPAN_SECONDS = 0.05
SPAN_GROWTH = 8
LONGEST_SPAN = 2**18

_limiting = threading.Lock()


class _StoppedError(Exception):
    """Ends a run whose result is no longer wanted."""


@cache
def _thread_pools() -> ThreadpoolController:
    """NumPy's and SciPy's BLAS. Finding them takes milliseconds, so it is done once."""
    import scipy.linalg  # noqa: F401

    return ThreadpoolController()


@contextmanager
def _one_blas_thread() -> Iterator[None]:
    """Limit BLAS to one thread, unless a call in another thread is already doing so.

    The limit belongs to the process. A second caller would find it set, and restore it for good.
    """
    with ExitStack() as stack:
        if _limiting.acquire(blocking=False):
            stack.callback(_limiting.release)
            stack.enter_context(_thread_pools().limit(limits=1, user_api="blas"))
        yield


def progress_bar(total: float, description: str, show: bool = True) -> tqdm:
    """A bar that appears only once the work has lasted two seconds. TQDM_DISABLE=1 hides it."""
    if not show:
        return _hidden_bar()
    layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    return tqdm(total=total, desc=description, delay=2, leave=False, bar_format=layout)


@cache
def _hidden_bar() -> tqdm:
    """It ignores every update, so all callers can share it."""
    return tqdm(total=1, disable=True)


def timed_spans(
    first: int, last: int, *, initial: int = 256, most: int = LONGEST_SPAN
) -> Iterator[tuple[int, int]]:
    """Cut ``range(first, last)`` into (first, last) spans whose work takes about `SPAN_SECONDS`.

    Compiled code cannot be interrupted, so Ctrl-C gets through only between calls, and the cost of
    one item varies a thousandfold. The loop's body is timed, and sets the length of the next span.
    The first span has `initial` items, and none has more than `most`.
    """
    size = initial
    while first < last:
        began, end = time.perf_counter(), min(first + min(size, most), last)
        yield first, end
        seconds = max(time.perf_counter() - began, SPAN_SECONDS / SPAN_GROWTH)
        first, size = end, max(1, int((end - first) * SPAN_SECONDS / seconds))


def thread_count(threads: int | None, runs: int) -> int:
    """How many runs go at once: `threads`, by default one per available core."""
    wanted = config.NUMBA_NUM_THREADS if threads is None else checks.integer("threads", threads)  # type: ignore[attr-defined]
    return min(wanted, runs)


def _result(future: Future[T]) -> T:
    """Wait in short spells: a Ctrl-C that lands on a worker does not wake the main thread."""
    while not future.done():
        wait([future], timeout=0.2)
    return future.result()


def map_runs(
    run: Callable[[np.random.Generator, Advance], T],
    runs: int,
    seed: int,
    *,
    description: str,
    threads: int | None = None,
    progress: bool = True,
) -> list[T]:
    """Call ``run(rng, advance)`` once per run, each with a random stream of its own.

    `run` should release the GIL, and call ``advance(fraction)`` several times a second with the
    share of its work just done. That call is where Ctrl-C, or another run's error, stops it.
    """
    streams = np.random.default_rng(checks.integer("seed", seed, 0)).spawn(
        checks.integer("runs", runs)
    )
    stop, lock = threading.Event(), threading.Lock()
    with (
        progress_bar(runs, description, progress) as bar,
        _one_blas_thread(),
        ThreadPoolExecutor(thread_count(threads, runs)) as pool,
    ):

        def advance(fraction: float) -> None:
            if stop.is_set():
                raise _StoppedError
            with lock:
                bar.update(min(fraction, runs - bar.n))

        try:
            return [_result(future) for future in [pool.submit(run, s, advance) for s in streams]]
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)


def mean_and_stderr(samples: Floats) -> tuple[Floats, Floats]:
    """The mean over runs (axis 0) and its standard error, which is NaN for a single run."""
    mean = samples.mean(axis=0)
    if len(samples) < 2:
        return mean, np.full_like(mean, np.nan)
    return mean, samples.std(axis=0, ddof=1) / np.sqrt(len(samples))
