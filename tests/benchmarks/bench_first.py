"""The wait for a first result: a new process with an empty cache, and a loss that is new to it."""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.benchmarks.harness import Row

ROOT = Path(__file__).parents[2]
IMPORTS = "import sympy, numba, scipy.integrate, scipy.optimize, scipy.stats"
START = """
import numpy as np, sympy as sp
import numerics as n
from theory import Potential, catalog
from theory.symbols import h, label, lam, y
smooth = Potential(sp.sqrt(1 + (1 - lam) ** 2) + 1 - lam)
kinked = Potential(sp.Max(0, 1 - lam) + sp.Max(0, -lam) ** 2)
robust = Potential(sp.log(sp.cosh(lam)))
X = np.random.default_rng(0).normal(size=(200, 50))
signs = np.sign(X[:, 0])
"""
COMMITTEE = """
from numerics import committee as c
net, start = c.Network(2, sp.erf(y)), c.Overlaps(Q=np.eye(2) / 2, R=np.diag([0.2, 0.1]))
c.learning_curve(n.GradientDescent({}), 9, student=net, teacher=net, start=start)
"""
CALLS = {
    "`equilibrium`, a smooth loss": ("n.equilibrium(smooth, 2)", 2),
    "`equilibrium`, a loss with kinks": ("n.equilibrium(kinked, 2)", 2),
    "`equilibrium`, a nonlinear teacher at β = 2": (
        "n.equilibrium(robust, 2, beta=2, teacher=n.Teacher(output=sp.tanh(y), noise=0.3))",
        2,
    ),
    "`learning_curve`": ("n.learning_curve(smooth, [1, 5], beta=1)", 2),
    "`committee.learning_curve`, closed forms": (COMMITTEE.format("Potential(lam**2 / 3)"), 2),
    "`committee.learning_curve`, by quadrature": (COMMITTEE.format("robust"), 2),
    "`batch_minimum`": ("n.batch_minimum(smooth, X, signs)", 2),
    "`simulate`": ("n.simulate(smooth, [1, 2], beta=1, dim=50, runs=4)", 3),
    "`train`": ("n.train(n.TrainingSet(X, signs), [1], loss=smooth, eta=0.1, runs=2)", 3),
}


def cpu_time(script, repeats=3):
    """The least CPU time of a new process that has no compiled code to draw on."""
    times = []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as folder:
            environment = os.environ | {"NUMBA_CACHE_DIR": folder, "PYTHONPATH": str(ROOT)}
            environment.pop(
                "PYTHONDONTWRITEBYTECODE", None
            )  # An installed package has its bytecode.
            before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            command = [sys.executable, "-c", script]
            subprocess.run(command, env=environment, cwd=folder, check=True, stdout=subprocess.PIPE)
            times.append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)
    return min(times)


def run():
    unit = cpu_time(IMPORTS)
    for work, (call, target) in CALLS.items():
        seconds = cpu_time(START + call)
        yield Row(f"First {work}", "the imports", seconds / unit, target, True, f"{seconds:.1f} s")
    seconds = cpu_time("from numerics.cli import main; main([])", repeats=1)
    yield Row("The `equilearn` command", "the imports", seconds / unit, detail=f"{seconds:.1f} s")
