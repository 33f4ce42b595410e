"""Random convex models, and checks of their equilibria that share no code with the solver.

The tests run a few of them. For a long scan, give the numbers of cases to solve and to simulate:

    python -m tests.offline.random_models 3000 300
"""

import sys
from collections import Counter
from functools import cache

import numpy as np
import sympy as sp
from numpy.testing import assert_allclose
from scipy import stats
from scipy.optimize import linprog

from numerics import (
    Clusters,
    EquilearnError,
    Mixture,
    NoSolutionError,
    Teacher,
    compare,
    equilibrium,
    generate,
    simulate_equilibrium,
)
from numerics.averages import Averager
from theory import Potential, catalog
from theory.symbols import lam, y

HALF = sp.S.Half
OF_MARGIN = {
    "hinge": catalog.hinge(),
    "logistic": catalog.logistic(),
    "squared hinge": catalog.adatron(1),
    "quadratic": catalog.quadratic(),
    "wall": catalog.hard_wall(1),
}
OF_RESIDUAL = {
    "square": Potential(lam**2 / 2),
    "absolute": Potential(abs(lam)),
    "Huber": catalog.huber(0),
    "insensitive": Potential(sp.Max(0, abs(lam) - HALF / 2)),
    "quantile": Potential(sp.Max(lam, -lam / 3)),
    "band": Potential(sp.Piecewise((0, abs(lam) <= HALF), (sp.oo, True))),
}
PENALTIES = {
    "L1": abs(lam) / 4,
    "strong L1": 3 * abs(lam),
    "box": sp.Piecewise((0, abs(lam) <= 1), (sp.oo, True)),
    "positive": sp.Piecewise((sp.oo, lam < 0), (0, True)),
    "L1 in a box": sp.Piecewise((abs(lam) / 2, abs(lam) <= 1), (sp.oo, True)),
}
WEIGHTS = {
    "normal": [(1.0, 0.0, 1.0)],
    "sparse": [(0.8, 0.0, 0.0), (0.2, 0.0, 2.0)],
    "signs": [(0.5, -1.0, 0.0), (0.5, 1.0, 0.0)],
    "zero or one": [(0.7, 0.0, 0.0), (0.3, 1.0, 0.0)],
}
"""Each part's share, mean and deviation."""
SPECTRA = [(1.0,), (1.0,), (0.1, 2.0), (0.0, 2.0), (0.01, 0.5, 1.0, 8.0)]
SMALL = sp.Rational(1, 10**7)
NORMALS = np.linspace(-9, 9, 12_001)
NORMAL_SHARES = stats.norm.pdf(NORMALS) / stats.norm.pdf(NORMALS).sum()


@cache
def penalty_of(name, strength=1):
    return Potential(strength * PENALTIES[name]) if name else None


class Case:
    def __init__(self, seed, penalties=tuple(PENALTIES), temperatures=(0, 0, 0, 0.5)):
        rng = np.random.default_rng(seed)

        def pick(options):
            return list(options)[rng.integers(len(options))]

        losses = pick([OF_MARGIN, OF_RESIDUAL])
        self.seed, self.loss, self.penalty = seed, pick(losses), pick([None, None, *penalties])
        self.beta = 1 / temperature if (temperature := pick(temperatures)) else sp.oo
        self.E = losses[self.loss].effective(beta=self.beta)
        self.alpha, self.intercept = float(10 ** rng.uniform(-1, 1.5)), bool(rng.random() < 0.3)
        self.ridge = pick([0.0, float(10 ** rng.uniform(-4, 1))] + ["0+"] * (not temperature))
        self.parts, self.spectrum = WEIGHTS[pick(WEIGHTS)], pick(SPECTRA)
        law = Mixture(*((p, stats.norm(m, d) if d else m) for p, m, d in self.parts))
        inputs = {"spectrum": self.spectrum, "weights": law}
        if losses is OF_RESIDUAL:
            noise = pick([0, 0.1, 1.0, Mixture((0.8, 0), (0.2, stats.norm(0, 3)))])
            self.teacher = Teacher(output=y + int(self.intercept), noise=noise, **inputs)
        elif rng.random() < 0.25:
            self.spectrum, self.parts = (1.0,), [(1.0, mean := pick([0.5, 1.5]), 0.0)]
            self.teacher = Clusters(mean, share=pick([0.2, 0.5]))
        else:
            self.teacher = Teacher(flip=pick([0, 0.1]), noise=pick([0, 0.5]), **inputs)
        self.options = {
            "teacher": self.teacher,
            "ridge": self.ridge,
            "penalty": penalty_of(self.penalty),
            "intercept": self.intercept,
        }

    def __repr__(self):
        return (
            f"{self.seed}: {self.loss}, β={self.beta}, α={self.alpha:.4g}, ridge={self.ridge}, "
            f"penalty={self.penalty}, intercept={self.intercept}, {self.teacher}"
        )

    def solve(self, **changes):
        return equilibrium(self.E, self.alpha, **self.options | changes)

    def check_equations(self, state):
        """One literal pass through both sides, on a fine grid, gives R, q and x back."""
        (R,), (D,), (x,), (b,) = state.R, state.D, state.x, state.intercept
        mean = Averager.of(self.E, self.teacher)(R, D, x, b if self.intercept else None)
        T = np.mean(self.spectrum) * sum(p * (m * m + d * d) for p, m, d in self.parts)
        k, g = self.alpha * (mean.K + mean.jump), self.alpha * mean.FF
        m, found = (self.alpha * mean.yF + R * k) / T, np.zeros(3)
        for s in filter(None, self.spectrum):
            for share, centre, deviation in self.parts:
                width = np.hypot(m * s * deviation, np.sqrt(g * s))
                c = 1 / (self.ridge + k * s)
                w = c * (m * s * centre + width * NORMALS)
                if self.penalty:
                    w = w - c * generate(state.penalty.effective(self.beta))(w, c)[1]
                truth = centre + m * s * deviation**2 / width * NORMALS
                terms = np.array([truth * w, w * w, w * NORMALS / width])  # The last is by parts.
                found += share * s / len(self.spectrum) * terms @ NORMAL_SHARES
        size = T + state.q[0]
        assert_allclose(found[:2], [R, state.q[0]], rtol=1e-4, atol=1e-6 * size)
        assert_allclose(found[2], x, rtol=1e-3, atol=1e-6 * size / np.sqrt(g))
        if self.intercept:
            assert abs(mean.sigmaF) < 1e-6 * np.sqrt(mean.FF)

    def check_limit(self, state):
        """A small ridge, or a small multiple of the penalty, gives nearly the same student."""
        has_slope = "L1" in (self.penalty or "")
        small = {
            "ridge": 0 if has_slope else float(SMALL),
            "penalty": penalty_of(self.penalty, SMALL),
        }
        near = self.solve(**small)
        for name in ("error", "R", "q", "training_energy"):
            assert_allclose(getattr(state, name), getattr(near, name), 0.01, 1e-3, err_msg=name)

    def is_feasible(self, load, dim=60):
        """Whether a linear programme finds weights within the walls, at `load` times α."""
        X, labels, _ = self.teacher.sample(dim, max(round(load * self.alpha * dim), 1), self.seed)
        A = np.c_[X / np.sqrt(dim), np.full(len(X), float(self.intercept))]
        rows, limits = -A * labels[:, None], -np.ones(len(A))
        if self.loss == "band":
            rows, limits = np.r_[A, -A], np.r_[labels, -labels] + 0.5
        U = penalty_of(self.penalty)
        bounds = [tuple(map(float, U.support)) if U else (None, None)] * dim + [(None, None)]
        return linprog(np.zeros(dim + 1), rows, limits, bounds=bounds).status == 0

    def check(self):
        """Return what became of the case, or fail."""
        has_wall = self.E.potential.has_wall
        try:
            state = self.solve()
        except NoSolutionError as error:
            if "capacity" in str(error):
                # A few sparse weights can happen to be small, so a larger set has the last word.
                assert has_wall and not (self.is_feasible(3) and self.is_feasible(2, 300)), error
                return "infeasible"
            assert self.ridge == 0, error
            return "no finite solution"
        if has_wall and self.alpha > 0.5:
            assert self.is_feasible(1 / 3)
        if self.ridge == "0+":
            is_regular = self.loss != "logistic" or state.x[0] < np.inf
            if is_regular:
                self.check_limit(state)
            return "limit" if is_regular else "maximal margin"
        if state.D[0] == 0 or state.x[0] == 0:
            return "on the boundary"
        self.check_equations(state)
        return "inside"

    def compared(self, dims=(48, 160), runs=12):
        """The test error against fits at two sizes."""
        fits = [
            simulate_equilibrium(self.E, self.alpha, dim=dim, runs=runs, seed=dim, **self.options)
            for dim in dims
        ]
        return compare(self.solve(), fits, quantity="test_error")


def scan(cases, check):
    outcomes = Counter()
    for case in cases:
        try:
            outcomes[check(case)] += 1
        except (AssertionError, EquilearnError) as error:
            outcomes["failed"] += 1
            print(case, "\n   ", type(error).__name__, " ".join(str(error).split())[:400])
    print(dict(outcomes))


def against_fits(case):
    try:
        case.solve()
    except NoSolutionError:
        return "no solution"
    case.compared().check()
    return "agrees"


if __name__ == "__main__":
    solved, simulated = map(int, sys.argv[1:])
    scan(map(Case, range(solved)), Case.check)
    scan((Case(seed, temperatures=[0]) for seed in range(simulated)), against_fits)
