"""How many predictions `tune` needs, and how close it comes to a dense grid."""

import time

import numpy as np
import sympy as sp
from scipy import stats

from numerics import Mixture, Teacher, equilibrium, tune
from tests.benchmarks.harness import Row
from theory import Potential, catalog
from theory.symbols import kappa, lam, y

ALPHAS = np.geomspace(0.5, 1000, 10)
FLIPS = Teacher(flip=0.1)


def cases():
    hinge = catalog.hinge().effective(beta=sp.oo)
    yield "ridge, hinge", hinge, "ridge", {}
    yield "ridge, hinge with flips", hinge, "ridge", {"teacher": FLIPS}
    yield "ridge, logistic", catalog.logistic().effective(beta=sp.oo), "ridge", {}
    yield (
        "β, hinge with flips",
        catalog.hinge().effective(sp.Symbol("beta")),
        "beta",
        {"teacher": FLIPS},
    )
    margin = catalog.rosenblatt(kappa).effective(beta=sp.oo)
    yield "margin, hinge with flips", margin, "kappa", {"teacher": FLIPS}


def tukey():
    """A loss that is not convex, so that each trial is searched from many starts."""
    c = sp.Symbol("c", positive=True)
    V = Potential(c**2 / 6 * sp.Piecewise((1 - (1 - (lam / c) ** 2) ** 3, abs(lam) < c), (1, True)))
    noise = Mixture((0.9, stats.norm(0, 0.5)), (0.1, stats.norm(0, 10)))
    teacher, began = Teacher(output=y, noise=noise), time.process_time()
    best = tune(equilibrium, V, 5, over="c", teacher=teacher)
    seconds = time.process_time() - began
    assert all(best.error < equilibrium(V, 5, teacher=teacher, c=each).error for each in (3, 5))
    return Row("tune the width of Tukey's loss", "seconds", seconds, detail=f"{best.points} points")


def run():
    yield tukey()
    for work, E, name, options in cases():
        best = tune(equilibrium, E, ALPHAS, over=name, **options)
        grid = np.geomspace(1e-8, 100, 101) if name == "ridge" else np.geomspace(1e-4, 100, 61)
        dense = [equilibrium(E, ALPHAS, **options, **{name: value}).error for value in grid]
        ratio = best.error / np.min(dense, axis=0)
        assert ratio.max() < 1 + 1e-5
        detail = f"its error is {ratio.min():.4f} to {ratio.max():.4f} of a dense grid's"
        yield Row(f"tune at ten α: {work}", "points", best.points, 500, at_most=True, detail=detail)
