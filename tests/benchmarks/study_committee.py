"""Does CO's full covariance leave the plateau at an α that is independent of N?

``python -m tests.benchmarks.study_committee`` prints the larger study that notebook 21 reports.
"""

from itertools import permutations
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from scipy import linalg, special

from numerics import GradientDescent, committee
from numerics.core.runs import mean_and_stderr
from theory import Potential
from theory.symbols import lam, y

V = Potential(lam**2 / 2)
ERF = sp.erf(y / sp.sqrt(2))
RESAMPLES = 2000


class Case(NamedTuple):
    name: str
    rule: Any
    last: float
    """The α at which runs end."""
    runs: tuple[int, ...]
    ridge: float = 0.04
    covariance: str = "full"
    units: int = 2
    activation: Any = ERF
    noise: float = 0.2
    dims: tuple[int, ...] = (50, 200, 800)


MATCHED = V.effective(beta=25)
FEWER = (40, 120, 360)
CASES = [
    Case("descent, η = 1.5", GradientDescent(V, rate=1.5), 120, (200, 200, 200), ridge=0),
    Case("K×K, matched β", MATCHED, 40, (60, 40, 24), covariance="units"),
    Case("full, Kalman's form", committee.Kalman(), 45, (80, 30, 7)),
    Case("full, matched β", MATCHED, 11, (100, 50, 20)),
    Case("full, 4 × matched β", V.effective(beta=100), 20, (40, 20, 7), ridge=0.01),
    Case("full, matched β / 4", V.effective(beta=6.25), 30, (30, 16, 8), ridge=0.16, dims=FEWER),
    Case(
        "full, σ = 0.4", V.effective(beta=6.25), 28, (40, 20, 8), ridge=0.16, noise=0.4, dims=FEWER
    ),
    Case("full, ReLU", MATCHED, 5, (40, 20, 12), activation=sp.Max(0, y), dims=FEWER),
    Case("full, K = 3", MATCHED, 22, (16, 10, 6), units=3, dims=(40, 100, 250)),
]


def specialisation(R):
    """The mean overlap of matched units minus that of the others, for the best matching."""
    units = R.shape[-1]
    matched = np.max([R[..., range(units), p].sum(-1) for p in permutations(range(units))], axis=0)
    return matched / units - (R.sum((-2, -1)) - matched) / (units * (units - 1))


def escapes(case, dim, runs):
    """The α at which each run's specialisation passes 1/2. It is infinite if it never does."""
    alphas, net = np.linspace(0, case.last, 201), (case.units, case.activation)
    result = committee.simulate(
        case.rule,
        alphas,
        student=committee.Network(*net),
        teacher=committee.Network(*net, noise=case.noise),
        covariance=case.covariance,
        ridge=case.ridge,
        dim=dim,
        runs=runs,
        seed=dim,
    )
    passed = specialisation(result.R) > 0.5
    return np.where(passed.any(axis=1), alphas[passed.argmax(axis=1)], np.inf)


def escape_row(case):
    rng, cells, resampled = np.random.default_rng(0), [], []
    for dim, runs in zip(case.dims, case.runs, strict=True):
        times = escapes(case, dim, runs)
        # A run that has not left counts as leaving at the end, which medians hardly notice.
        late, times = np.isinf(times).sum(), times.clip(max=case.last)
        resampled.append(np.median(rng.choice(times, (RESAMPLES, runs)), axis=1))
        count = f"{runs}, {late} late" if late else runs
        cells.append(f"{np.median(times):.1f} ± {resampled[-1].std():.1f} ({count})")
    spreads = np.std(resampled, axis=1).clip(min=case.last / 200)
    slopes = np.polyfit(np.log(case.dims), resampled, 1, w=1 / spreads)[0]
    dims, slope = ", ".join(map(str, case.dims)), f"{slopes.mean():.2f} ± {slopes.std():.2f}"
    return f"| {case.name} | {dims} | {' | '.join(cells)} | {slope} |"


def spectra(dim, alphas, seed, apart):
    """For each α: the top two eigenvalues' ratio, the top mode's overlap², and the specialisation.

    The overlap is with the direction in which the two units must part. The student's units start
    `apart` times as far from each other as usual.
    """
    rng = np.random.default_rng(seed)
    teacher = np.sqrt(dim) * np.linalg.qr(rng.standard_normal((dim, 2)))[0].T
    parting = np.kron([1, -1], teacher[0] - teacher[1]) / (2 * np.sqrt(dim))
    common, difference = np.sqrt(0.05) * rng.standard_normal((2, dim))
    state, rows = np.array([common + apart * difference, common - apart * difference]), []
    for count in np.diff(np.rint(dim * np.array([0, *alphas])).astype(int)):
        X = rng.standard_normal((count, dim))
        labels = special.erf(X @ teacher.T / np.sqrt(2 * dim)).sum(axis=1)
        labels += 0.2 * rng.standard_normal(count)
        net = committee.Network(2)
        state = committee.learn(MATCHED, X, labels, student=net, ridge=0.04, start=state)
        values, vectors = linalg.eigh(state.matrix, subset_by_index=[2 * dim - 2, 2 * dim - 1])
        R = state.weights @ teacher.T / dim
        rows.append((values[1] / values[0], (vectors[:, 1] @ parting) ** 2, specialisation(R)))
    return rows


def main():
    print("| Rule | N | Smallest | Middle | Largest | Slope in ln N |\n" + "|---" * 6 + "|")
    for case in CASES:
        print(escape_row(case), flush=True)
    alphas = (2, 4, 6, 8, 12)
    print("\n| N | Start | α | Eigenvalue ratio | Overlap² | Specialisation |\n" + "|---" * 6 + "|")
    for dim, runs, apart in (100, 12, 1), (400, 5, 1), (100, 12, 1e-4), (400, 5, 1e-4):
        found = np.array([spectra(dim, alphas, seed, apart) for seed in range(runs)])
        for alpha, means, errors in zip(alphas, *mean_and_stderr(found), strict=True):
            cells = " | ".join(f"{m:.2f} ± {e:.2f}" for m, e in zip(means, errors, strict=True))
            print(f"| {dim} | {apart:g} | {alpha} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
