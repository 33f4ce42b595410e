"""The cost of an equilibrium point for losses of the score and the label."""

from functools import partial

import sympy as sp
from scipy import stats

from numerics import Conditional, Teacher, equilibrium
from tests.benchmarks.harness import Row, best_times
from theory import catalog
from theory.symbols import y

ALPHAS = (1, 2, 5, 10)
COUNTS = Teacher(labels=Conditional(stats.poisson, mu=sp.exp(y / 2)))
RARE = Teacher(probability=1 / (1 + sp.exp(2 - 2 * y)))
CASES = {
    "Poisson regression": (catalog.poisson(), {"teacher": COUNTS, "ridge": 0.5}),
    "Poisson regression with a weak ridge": (catalog.poisson(), {"teacher": COUNTS, "ridge": 0.1}),
    "class weights": (catalog.weighted(catalog.logistic(), positive=4), {"ridge": 0.1}),
    "class weights and an intercept": (
        catalog.weighted(catalog.logistic(), positive=4, negative=1),
        {"teacher": RARE, "ridge": 0.1, "intercept": True},
    ),
}


def points(E, **model):
    return [equilibrium(E, alpha, **model) for alpha in ALPHAS]


def run():
    plain = partial(points, catalog.logistic().effective(beta=sp.oo), ridge=0.1)
    for name, (V, model) in CASES.items():
        own, usual = best_times(partial(points, V.effective(beta=sp.oo), **model), plain, repeats=9)
        detail = f"{1e3 * own / len(ALPHAS):.2g} ms a point"
        yield Row(f"Cost of a point, {name}", "the logistic point", own / usual, 10, True, detail)
