"""Real processes: users' code reaches them, and their deaths lose nothing."""

import importlib
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
import xarray as xr
from distributed import Client, LocalCluster

from numerics import load_sweep, sweep
from numerics.sweeps import SweepWarning, workers

NOTEBOOK = """
import dataclasses, functools, os
import numba, sympy as sp
from numerics import generate
from theory import Potential

u = sp.Symbol("u")
potentials = [Potential(sp.Max(0, 2 - u), variable=u), Potential((1 - u) ** 2, variable=u)]
SCALE = 3

@functools.cache
def factorial(n):
    return n * factorial(n - 1) if n else 1

@numba.njit
def scaled(value):
    return SCALE * value

class Half(sp.Function):
    def fdiff(self, argindex):
        return sp.S.Half

@dataclasses.dataclass
class Settings:
    x: float = 1.0

settings = Settings()

def cell(V, t):
    assert Half(u).diff(u) == sp.S.Half
    slope = generate(V.effective(beta=sp.oo))(t, settings.x)[1]
    return {"slope": scaled(float(slope)) / factorial(3), "process": os.getpid()}
"""

SCRIPT = """
import os, sys, time
from pathlib import Path
import numpy as np
from numerics import sweep

def cell(n, seed):
    with open("log", "a") as log:
        print(n, os.getpid(), file=log)
    while n >= 3 and Path("hold").exists():
        time.sleep(0.05)
    return np.random.default_rng([n, seed]).random(2)

sweep(cell, {"n": range(6)}, seeds=[5], store="store", workers=2, resume=True)
"""


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def dies_once(n, folder):
    marker = Path(folder, f"died {n}")
    if n == 2 and not marker.exists():
        marker.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return n**2


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_port": 0}
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(
            n_workers=1,
            threads_per_worker=1,
            processes=True,
            scheduler_kwargs=scheduler,
            **options,
        ) as local,
        Client(local) as client,
    ):
        yield client.get_executor()


@pytest.mark.parametrize("place", ["local", "cluster"])
def test_a_notebooks_code_and_potentials_reach_the_workers(place, request, tmp_path):
    options = {"workers": 1} if place == "local" else {"executor": request.getfixturevalue(place)}
    notebook = {"__name__": "__main__"}
    exec(NOTEBOOK, notebook)
    grid = {"V": notebook["potentials"], "t": [0.0, 1.5]}
    for scale in (3,) if place == "local" else (3, 6):  # a cluster's workers outlive a sweep
        notebook["SCALE"] = scale
        result = sweep(notebook["cell"], grid, store=tmp_path, resume=True, **options)
        slopes = np.array([[-1, -0.5], [-2 / 3, 1 / 3]])
        np.testing.assert_allclose(result.slope, scale * slopes / 6, rtol=1e-12)
        assert os.getpid() not in result.process


def test_a_cluster_survives_a_lost_worker_and_reports_failures(cluster, tmp_path):
    with pytest.warns(SweepWarning, match="n=text: TypeError"):
        result = sweep(
            dies_once,
            {"n": [1, 2, 3, "text"]},
            fixed={"folder": tmp_path},
            executor=cluster,
            store=tmp_path,
        )
    assert (tmp_path / "died 2").exists()
    np.testing.assert_array_equal(result.value, [1, 4, 9, np.nan])


def test_workers_run_the_module_as_it_is_here_not_as_it_is_on_disk(cluster, tmp_path, monkeypatch):
    source = "SCALE = 2\ndef scaled(n): return SCALE * n\n"
    (tmp_path / "sweep_helpers.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    helpers = importlib.import_module("sweep_helpers")
    (tmp_path / "sweep_helpers.py").write_text(source.replace("*", "+"))

    def rescaled(n):
        helpers.SCALE += 1
        return helpers.scaled(n)

    for helpers.SCALE in (5, 7):
        for function, scale in [(helpers.scaled, helpers.SCALE), (rescaled, helpers.SCALE + 1)]:
            result = sweep(
                function, {"n": [1, 2, 3]}, executor=cluster, store=tmp_path, resume=True
            )
            assert result.value.values.tolist() == [scale, 2 * scale, 3 * scale]


def test_a_sweep_shows_progress_and_its_workers_end_cleanly():
    cell = "lambda n: print(n) or time.sleep(2.1) or n"
    script = f"import time, numerics; numerics.sweep({cell}, dict(n=[7]))"
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("TQDM", "PYTHONUNBUF"))}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert done.stdout == b"7\n"
    assert b"sweep: 100%" in done.stderr
    assert b"Warning" not in done.stderr


def test_local_workers_share_the_cores_in_every_library(monkeypatch):
    monkeypatch.delenv("VECLIB_MAXIMUM_THREADS", raising=False)
    monkeypatch.setenv("MKL_NUM_THREADS", "7")
    monkeypatch.setattr(workers.loky, "cpu_count", lambda: 3)
    names = ["VECLIB_MAXIMUM_THREADS", "MKL_NUM_THREADS"]
    result = sweep(lambda name: os.environ[name], {"name": names}, workers=1)
    assert result.value.values.tolist() == ["3", "7"]


def test_a_crash_costs_only_its_own_cell(tmp_path):
    def crashes(n):
        return os._exit(1) if n == 3 else dies_once(n, tmp_path)

    with pytest.warns(SweepWarning, match="n=3: LostWorkerError"):
        result = sweep(crashes, {"n": [1, 2, 3, 4]}, workers=2)
    np.testing.assert_array_equal(result.value, [1, 4, np.nan, 16])


def test_a_broken_pool_keeps_its_finished_cells(quick_sweep, tmp_path):
    arguments = {"grid": {"n": [1, 2, 3]}, "fixed": {"folder": tmp_path}, "store": tmp_path}
    with (
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
        pytest.warns(SweepWarning, match="n=2: BrokenProcessPool"),
    ):
        assert sweep(dies_once, executor=pool, **arguments).value[0] == 1
    assert quick_sweep(dies_once, resume=True, **arguments).value.values.tolist() == [1, 4, 9]


@pytest.mark.parametrize("interruption", [signal.SIGKILL, signal.SIGINT], ids=["kill", "Ctrl-C"])
def test_an_interrupted_sweep_leaves_no_worker_and_resumes(interruption, tmp_path):
    def log():
        return np.loadtxt(tmp_path / "log", dtype=int, ndmin=2)

    def alive(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    (tmp_path / "hold").touch()
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, "script.py"]
    with subprocess.Popen(
        command,
        cwd=tmp_path,
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            wait_for(lambda: len(list(tmp_path.rglob("*.npz"))) == 3 and len(log()) == 5)
            process.send_signal(interruption)
            assert process.wait(60) == -interruption  # while two cells would never end
            wait_for(lambda: not any(map(alive, log()[:, 1].tolist())))
        finally:
            (tmp_path / "hold").unlink()
            process.kill()

    expected = np.array([[np.random.default_rng([n, 5]).random(2)] for n in range(6)])
    with pytest.warns(SweepWarning, match="n=3, seed=5: Not finished"):
        partial = load_sweep(tmp_path / "store")
    np.testing.assert_array_equal(partial.value[:3], expected[:3])

    (tmp_path / "log").unlink()
    subprocess.run(command, cwd=tmp_path, check=True)
    assert sorted(log()[:, 0]) == [3, 4, 5]
    np.testing.assert_array_equal(xr.load_dataset(tmp_path / "store/sweep.nc").value, expected)
