"""What the Bayes optimum, its thresholds and a step of message passing cost."""

import time
from functools import partial

import numpy as np

from numerics import Teacher, bayes, equilibrium, message_passing, transitions
from numerics.bayesian.curve import curve_of
from tests.bayesian.laws import BINARY, WALL, sparse
from tests.benchmarks.harness import Row, best_times
from theory import catalog
from theory.symbols import y

POINTS, STEPS, DIM = 50, 100, 2000
TEACHERS = {
    "±1 weights": Teacher(weights=BINARY),
    "sparse weights": Teacher(output=y, noise=0.01, weights=sparse(0.1)),
    "the label abs(y)": Teacher(output=abs(y)),
}
cpu_times = partial(best_times, clock=time.process_time, repeats=3)


def logistic_points():
    equilibrium(catalog.logistic(), np.linspace(0.5, 5, POINTS), ridge=0.1)


def afresh(function, *alphas, teacher):
    curve_of.cache_clear()
    function(*alphas, teacher=teacher)


def predictions():
    for name, teacher in TEACHERS.items():
        grid = np.linspace(0.05, 1.5, POINTS) * transitions(teacher=teacher).algorithmic
        usual, points, thresholds = cpu_times(
            logistic_points,
            partial(afresh, bayes, grid, teacher=teacher),
            partial(afresh, transitions, teacher=teacher),
        )
        against = "a logistic equilibrium point on a grid"
        work = f"Cost of a point of `bayes` on a grid of {POINTS}, {name}"
        yield Row(work, against, points / usual, 3, True, f"{1e3 * points / POINTS:.1f} ms")
        work = f"Cost of all thresholds, {name}"
        yield Row(
            work, against, POINTS * thresholds / usual, 100, True, f"{1e3 * thresholds:.0f} ms"
        )


def step():
    X, labels, truth = Teacher(weights=BINARY).sample(DIM, int(1.3 * DIM))

    def products():
        for _ in range(STEPS):
            (X @ truth) @ X

    passing = partial(message_passing, WALL, X, labels, prior=BINARY)
    more, one, plain = cpu_times(
        partial(passing, steps=STEPS + 1), partial(passing, steps=1), products, repeats=5
    )
    work = f"Cost of a step of `message_passing`, N = {DIM}"
    detail = f"{1e3 * (more - one) / STEPS:.1f} ms, after {1e3 * one:.0f} ms for the checks of X"
    yield Row(work, "its two products", (more - one) / plain, 1.3, True, detail)


def run():
    yield from predictions()
    yield from step()
