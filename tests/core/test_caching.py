import os
import shutil
import subprocess
import sys
from importlib import import_module, reload
from pathlib import Path
from unittest import mock

import numba
import numpy as np
import pytest

from numerics.core import caching

# Each constant reaches the kernel by another kind of import.
PROJECT = {
    "numerics/__init__.py": "",
    "numerics/direct.py": "from numerics.indirect import B\nA = 1",
    "numerics/indirect.py": "B = 20",
    "numerics/whole.py": "C = 300",
    "numerics/lazy/__init__.py": "import lazy_loader\n"
    "__getattr__, _, _ = lazy_loader.attach_stub(__name__, __file__)",
    "numerics/lazy/__init__.pyi": "from .home import D as D\nfrom .other import E as E",
    "numerics/lazy/home.py": "D = 4000",
    "numerics/lazy/other.py": "E = 0",
    "numerics/kernel.py": "import numerics.whole\nfrom numerics.direct import A, B\n"
    "from numerics.lazy import D\n"
    "def total():\n    return A + B + numerics.whole.C + D + 50000",
}


def first(values):
    return values[0]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def run_afresh(tmp_path, folder, monkeypatch):
    """Import a small project as a new process would, and return its result and its cache hits."""
    for name, text in PROJECT.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(caching, "ROOT", tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(tmp_path)

    def run():
        for function in (caching._text, caching._imports, caching.stamp):
            function.cache_clear()
        caching._first_loads.clear()
        with mock.patch.dict(sys.modules):
            for name in [name for name in sys.modules if name.startswith("numerics")]:
                del sys.modules[name]
            function = caching.cached_jit()(import_module("numerics.kernel").total)
            return function(), len(function.stats.cache_hits)

    assert caching.cached_jit()(first)(np.ones(1)) == 1  # numba's own imports must outlive a run.
    return run


def test_an_edit_to_any_source_that_a_kernel_uses_renews_it(run_afresh, tmp_path):
    assert [run_afresh(), run_afresh()] == [(54321, 0), (54321, 1)]
    expected = 54321
    edits = {"direct": 1, "indirect": 20, "whole": 300, "lazy/home": 4000, "kernel": 50000}
    for name, value in edits.items():
        path = tmp_path / f"numerics/{name}.py"
        path.write_text(path.read_text().replace(f" {value}", f" {2 * value}"))
        expected += value
        assert run_afresh() == (expected, 0)
    (tmp_path / "numerics/lazy/other.py").write_text("E = 1")
    assert run_afresh() == (expected, 1)


def test_a_reloaded_module_gets_new_code(tmp_path, folder, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(tmp_path)
    (file := tmp_path / "edited.py").write_text("A = 1\ndef value(): return A")
    module = import_module("edited")
    assert caching.cached_jit()(module.value)() == 1
    file.write_text("A = 2\ndef value(): return A")
    assert caching.cached_jit()(reload(module).value)() == 2


def test_signatures_that_compile_at_once_keep_their_own_code(folder):
    floats, integers = np.array([1.5]), np.array([3], np.int8)
    one, other, later = (caching.cached_jit()(first) for _ in range(3))
    assert one(floats) == 1.5 and other(integers) == 3
    assert later(floats) == 1.5 and later(integers) == 3 and len(later.stats.cache_hits) == 2


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b[:900] + bytes(200) + b[1100:]],
    ids=["empty", "truncated", "zeroed"],
)
def test_a_damaged_file_is_replaced(folder, damage):
    caching.cached_jit()(first)(np.ones(1))
    (file,) = folder.rglob("*.nb?")
    file.write_bytes(damage(file.read_bytes()))
    for hits in (0, 1):
        later = caching.cached_jit()(first)
        assert later(np.ones(1)) == 1 and len(later.stats.cache_hits) == hits


def test_kernels_work_where_nothing_can_be_written(folder, monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_LOCATOR_CLASSES", "UserProvidedCacheLocator")
    made_earlier = caching.cached_jit()(first)
    shutil.rmtree(folder)
    folder.touch()  # Not even root can make a folder inside a file.
    with pytest.warns(UserWarning, match="NUMBA_CACHE_DIR"):
        made_later = caching.cached_jit()(first)
    assert made_earlier(np.ones(1)) == made_later(np.ones(1)) == 1


def test_a_function_serves_python_and_compiled_callers_in_either_order(folder):
    for _ in range(2):
        callee = caching.cached_jit()(first)
        assert numba.njit(lambda values: 2 * callee(values))(np.ones(1)) == 2  # noqa: B023
        assert callee(np.ones(1)) == 1


def test_a_rename_inside_numba_switches_the_cache_off(folder, monkeypatch):
    original = caching.FunctionCache.__init__

    def renamed(self, function):
        original(self, function)
        self._files = vars(self).pop("_cache_file")

    monkeypatch.setattr(caching.FunctionCache, "__init__", renamed)
    with pytest.warns(UserWarning, match="cache of compiled code is off.*_cache_file"):
        kernel = caching.cached_jit()(first)
    assert kernel(np.ones(1)) == 1 and not list(folder.rglob("*.nb?"))


def test_a_disabled_compiler_is_named():
    command = [sys.executable, "-c", "from numerics import generate"]
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    root = Path(__file__).parents[2]
    run = subprocess.run(command, env=environment, cwd=root, capture_output=True, text=True)
    assert "Unset NUMBA_DISABLE_JIT" in run.stderr.splitlines()[-1]
