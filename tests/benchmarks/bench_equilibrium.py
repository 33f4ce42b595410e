"""`equilibrium` against a damped iteration over `quad`, and for other teachers."""

from functools import partial

import numpy as np
import sympy as sp
from scipy import stats

from numerics import Teacher, equilibrium
from tests.benchmarks.harness import Row, best_times
from tests.model.teachers import CAUCHY, CUBIC, LAPLACE, OUTLIERS, TEACHERS
from tests.offline import iteration
from theory import catalog
from theory.symbols import y

ALPHAS = (1, 2, 5, 10)
CASES = [
    ("hard wall", catalog.hard_wall().effective(beta=1), iteration.wall, 0.0, 1.0, {}),
    (
        "logistic, β = ∞, ridge 0.1",
        catalog.logistic().effective(beta=sp.oo),
        iteration.logistic,
        0.0,
        0.1,
        {},
    ),
    (
        "hinge, β = ∞, 10% flips, with the peer told the kinks of E",
        catalog.hinge().effective(beta=sp.oo),
        iteration.hinge,
        0.1,
        1.0,
        {"kinks": lambda x: (1 - x, 1)},
    ),
    (
        "step, β = ln 9, 10% flips, from 22 starts to the peer's one",
        catalog.step().effective(beta=sp.log(9)),
        iteration.step,
        0.1,
        1.0,
        {},
    ),
]


def ours(E, flip, ridge):
    states = [equilibrium(E, alpha, teacher=Teacher(flip=flip), ridge=ridge) for alpha in ALPHAS]
    return np.array([np.concatenate([s.R, s.q, s.x, s.instability]) for s in states])


def peer(forces, **settings):
    return np.array([iteration.iterate(forces, alpha, **settings) for alpha in ALPHAS])


def points(E, teacher, alphas=ALPHAS, ridge=0.1):
    return [equilibrium(E, alpha, teacher=teacher, ridge=ridge) for alpha in alphas]


def other_teachers():
    logistic, huber = (V.effective(beta=sp.oo) for V in (catalog.logistic(), catalog.huber(0)))
    teachers = [TEACHERS["logistic"], CUBIC, LAPLACE, CAUCHY, OUTLIERS, TEACHERS["tanh"]]
    teachers += [
        Teacher(output=sp.tanh(2 * y), noise=law) for law in (stats.laplace(), stats.cauchy())
    ]
    for teacher in teachers:
        E = huber if teacher.task == "regression" else logistic
        own, usual = best_times(
            partial(points, E, teacher), partial(points, logistic, Teacher()), repeats=15
        )
        detail = f"{1e3 * own / len(ALPHAS):.2g} ms a point"
        yield Row(
            f"Cost of a point, {teacher}", "the logistic point", own / usual, 10, True, detail
        )


def along_a_grid():
    E, teacher = catalog.step().effective(beta=sp.log(9)), Teacher(flip=0.1)
    for alphas in (np.geomspace(0.5, 50, 30), np.linspace(1, 10, 50)):
        together = partial(equilibrium, E, alphas, teacher=teacher)
        alone = partial(points, E, teacher, alphas, 1.0)
        np.testing.assert_allclose(together().R, [state.R[0] for state in alone()], rtol=1e-7)
        fast, slow = best_times(together, alone, repeats=2)
        work = f"Step, {len(alphas)} values of α from {alphas[0]:g} to {alphas[-1]:g}"
        detail = f"{1e3 * fast / len(alphas):.2g} ms a point"
        yield Row(work, "a full search at each α", slow / fast, target=3, detail=detail)


def run():
    yield from against_iteration()
    yield from other_teachers()
    yield from along_a_grid()


def against_iteration():
    for name, E, forces, flip, ridge, options in CASES:
        fast = partial(ours, E, flip, ridge)
        slow = partial(peer, forces, flip=flip, ridge=ridge, **options)
        np.testing.assert_allclose(fast(), slow(), rtol=1e-6)
        ours_time, peer_time = best_times(fast, slow, repeats=5)
        yield Row(
            f"Equilibrium, {name}",
            "damped iteration over `quad`",
            peer_time / ours_time,
            target=50,
            detail=f"{1e3 * ours_time / len(ALPHAS):.2g} ms a point, α = 1, 2, 5, 10",
        )
