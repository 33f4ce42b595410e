"""Compile kernels with numba, into a disk cache that is never stale and never in the way.

numba's own ``cache=True`` falls short in three ways. It numbers a function's files in order of
arrival, so two processes that compile at once can swap the code of two signatures. It keeps a
kernel when only a function or a constant that it uses has changed. And it trusts a damaged file.
Here each signature has a file of its own, with a checksum that also covers the sources.
"""

import _signal  # The wrappers in `signal` convert to enums, which costs more than a short kernel.
import gc
import hashlib
import pickle
import re
import threading
import uuid
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numba
from numba import types
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.core.serialize import dumps

from theory.errors import UnsupportedError

if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
    raise UnsupportedError(
        "equilearn calls its generated functions as machine code, so it cannot run without "
        "numba's compiler. Unset NUMBA_DISABLE_JIT."
    )

ROOT = Path(__file__).parents[2]
IMPORT = re.compile(r"^ *(?:from (\.*)([\w.]*) )?import (\([^)]*\)|.*)", re.MULTILINE)

_first_loads: dict[Path, Any] = {}


@cache
def _text(path: Path) -> str:
    """A file as it was when first needed, which is when it was imported. Empty if there is none."""
    return path.read_text("utf-8") if path.is_file() else ""


def _imported(text: str, folder: Path) -> Iterator[Path]:
    """The project's files that the import statements of `text` may refer to."""
    for dots, module, names in IMPORT.findall(text):
        if not dots and not (module or names).startswith(("numerics", "theory")):
            continue
        place = ([folder, *folder.parents][len(dots) - 1] if dots else ROOT).joinpath(
            *module.split(".")
        )
        if _text(file := place.with_suffix(".py")):
            yield file
            continue
        yield place / "__init__.py"
        for name in re.findall(r"[\w.]+", names):
            member = place.joinpath(*name.split("."))
            yield from (member.with_suffix(".py"), member / "__init__.py")
            # A package that loads its names lazily says in its stub where each comes from.
            for line in _text(place / "__init__.pyi").splitlines():
                if line.endswith(f" as {name}") and not line.startswith("from . "):
                    yield from _imported(line, place)


@cache
def _imports(source: Path) -> list[Path]:
    return [path for path in _imported(_text(source), source.parent) if _text(path)]


@cache
def stamp(source: Path) -> str:
    """A digest of a file and of every file of the project that its imports reach."""
    reached = [source]
    for path in reached:
        reached += [other for other in dict.fromkeys(_imports(path)) if other not in reached]
    return hashlib.sha256("".join(map(_text, reached)).encode()).hexdigest()


class _Files:
    """One function's entries in the cache. A file holds a checksum, and then the entry."""

    def __init__(self, stem: Path, sources: str) -> None:
        self.stem, self.stamp = stem, f"{numba.__version__} {sources}".encode()

    def _path(self, key: Any) -> Path:
        return Path(f"{self.stem}.{hashlib.sha256(repr(key).encode()).hexdigest()[:12]}.nbc")

    def _checksum(self, content: bytes) -> bytes:
        return hashlib.sha256(self.stamp + content).hexdigest().encode()

    def load(self, key: Any) -> Any:
        """The entry, or None if it is missing, stale or damaged."""
        with suppress(OSError):
            checksum, _, content = self._path(key).read_bytes().partition(b"\n")
            if checksum == self._checksum(content):
                stored_key, entry = pickle.loads(content)
                return entry if stored_key == key else None
        return None

    def save(self, key: Any, entry: Any) -> None:
        content, draft = dumps((key, entry)), Path(f"{self.stem}.{uuid.uuid4().hex[:12]}.tmp")
        try:
            draft.write_bytes(self._checksum(content) + b"\n" + content)
            draft.replace(self._path(key))
        finally:
            draft.unlink(missing_ok=True)


class _Cache(FunctionCache):
    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):  # A full disk only means that the next process compiles again.
            super().save_overload(sig, data)


def _replace(owner: Any, name: str, value: Any) -> None:
    """Set a private attribute of numba's. If numba renames it, setting it would do nothing."""
    getattr(owner, name)
    setattr(owner, name, value)


def _with_cache(compiler: Any, function: Callable, role: str) -> Any:
    source, spec = Path(function.__code__.co_filename), function.__globals__.get("__spec__")
    if _first_loads.setdefault(source, spec) is not spec:
        return compiler  # After a reload, the files no longer say which code is in memory.
    try:
        disk: Any = _Cache(function)
        stem = Path(disk.cache_path, f"{disk._impl.filename_base}.{role}")
        _replace(disk, "_cache_file", _Files(stem, stamp(source)))
        _replace(compiler, "_cache", disk)
    except RuntimeError:  # This is how numba says that it can write to none of its folders.
        warnings.warn(
            "No folder for compiled code is writable, so each process compiles it again. Set "
            "NUMBA_CACHE_DIR to a writable folder.",
            stacklevel=1,
        )
    except AttributeError as error:
        warnings.warn(
            f"The cache of compiled code is off, since numba {numba.__version__} has changed "
            f"({error}). Each process compiles it again. Install numba 0.68, or a newer equilearn.",
            stacklevel=1,
        )
    return compiler


class _Holder(list):
    """A signal handler that keeps the signal for the `handler` that it stands in for."""

    handler: Callable[..., Any]

    def __call__(self, *received: Any) -> None:
        self[:] = [received]


def uninterrupted(function: Callable[..., Any], /, *args: Any, **named: Any) -> Any:
    """Call `function`. A Ctrl-C takes effect when it ends, or when a nested call of this does."""
    handler = holder = _signal.getsignal(_signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        return function(*args, **named)  # No Python handler can run here.
    if not isinstance(holder, _Holder):
        holder = _Holder()
        holder.handler = handler
    try:
        _signal.signal(_signal.SIGINT, holder)
        return function(*args, **named)
    finally:
        _signal.signal(_signal.SIGINT, handler)
        if holder:
            holder.handler(*holder.pop())


def guarded(compile_now: Callable[..., Any], *args: Any) -> Any:
    """Run one of numba's compilations without Ctrl-C and without the garbage collector.

    LLVM calls back into Python, where a KeyboardInterrupt is dropped and spoils the build. The
    collector would take a tenth of the time, going over SymPy's and numba's objects many times.
    """
    with global_compiler_lock, ExitStack() as stack:
        if gc.isenabled():
            stack.callback(gc.enable)
            gc.disable()
        return uninterrupted(compile_now, *args)


class _Compiler(CPUDispatcher):
    def compile(self, sig: Any) -> Any:
        return guarded(super().compile, sig)

    def get_call_template(self, args: Any, kws: Any) -> Any:
        # numba would compile the function again for each integer constant that a caller passes.
        args = [types.unliteral(a) if isinstance(a, types.IntegerLiteral) else a for a in args]
        return super().get_call_template(args, kws)


def _is_plain(kind: Any) -> bool:
    """Whether this numba type holds nothing but numbers in plain tuples."""
    if isinstance(kind, types.Tuple | types.UniTuple):
        return all(map(_is_plain, kind))
    return isinstance(kind, types.Number | types.Boolean | types.NoneType)


class _Function(_Compiler):
    """A compiled function as Python calls it.

    numba runs Python code to take a random generator, and to return a named tuple or a tuple with
    arrays. It does not expect that code to raise the KeyboardInterrupt of a pending Ctrl-C, and
    ends in a SystemError or a crash. Such calls hold Ctrl-C back; the others need not pay for that.
    """

    interruptible = False

    def add_overload(self, cres: Any) -> None:
        result, arguments = cres.signature.return_type, str(cres.signature.args)
        safe = (_is_plain(result) or isinstance(result, types.Array)) and "Random" not in arguments
        self.interruptible = safe and (self.interruptible or not self.overloads)
        super().add_overload(cres)

    def __call__(self, *args: Any, **named: Any) -> Any:
        if self.interruptible:
            return _call(self, *args, **named)
        return uninterrupted(_call, self, *args, **named)

    @cached_property
    def _callee(self) -> Any:
        options = self.targetoptions | {"no_cpython_wrapper": True}
        return _with_cache(_Compiler(self.py_func, targetoptions=options), self.py_func, "callee")

    @property
    def _numba_type_(self) -> Any:
        """Compiled callers get a twin without the conversions, which are slow to compile."""
        return numba.typeof(self._callee)


_call = CPUDispatcher.__call__


def cached_jit(**options: Any) -> Callable[[Callable], Any]:
    """``numba.njit`` with the cache, without the GIL, and safe from Ctrl-C."""
    options = {"nopython": True, "nogil": True, "no_cfunc_wrapper": True} | options
    return lambda function: _with_cache(_Function(function, targetoptions=options), function, "jit")
