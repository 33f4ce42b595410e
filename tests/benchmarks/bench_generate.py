"""Value, slope and curvature from generated code, against what a script would otherwise do."""

import math

import numpy as np
import sympy as sp
from scipy import integrate, optimize

from numerics import generate
from tests.benchmarks.harness import Row, best_times
from theory import catalog
from theory.symbols import lam, t, x


def points(size):
    rng = np.random.default_rng(0)
    return rng.normal(size=size), rng.uniform(0.5, 2.0, size)


def against_lambdify():
    naive = -sp.log(sp.erfc(-t / sp.sqrt(2 * x)) / 2)
    peer = sp.lambdify((t, x), [naive, naive.diff(t), naive.diff(t, 2)], "scipy", cse=True)
    ours, inputs = generate(catalog.hard_wall().effective(1)), points(100_000)
    np.testing.assert_allclose(ours(*inputs), peer(*inputs), rtol=1e-5)
    mine, theirs = best_times(lambda: ours(*inputs), lambda: peer(*inputs), repeats=20)
    detail = f"{mine * 1e4:.0f} ns a point"
    return Row("Eq. 21", "`lambdify` of the naive formulas", theirs / mine, 1, detail=detail)


def by_quad(cost, exp):
    def point(t, x):
        def moment(power):
            def weighted(z):
                return z**power * exp(-cost(t + width * z) - z * z / 2)

            return integrate.quad(weighted, -np.inf, np.inf)[0]

        width = math.sqrt(x)
        with np.errstate(over="ignore"):
            mass, first, second = map(moment, range(3))
        mean = first / mass
        value = -math.log(mass / math.sqrt(2 * math.pi))
        return value, -mean / width, (1 - second / mass + mean**2) / x

    return point


def softplus(stability):
    return max(-stability, 0.0) + math.log1p(math.exp(-abs(stability)))


def by_brentq(t, x):
    saddle = optimize.brentq(lambda u: u - t - x / (1 + math.exp(u)), t, t + x)
    force = 1 / (1 + math.exp(saddle))
    bend = force * (1 - force)
    return softplus(saddle) + x * force**2 / 2, -force, bend / (1 + x * bend)


def against_loop(work, beta, against, peer, target):
    ours, many = generate(catalog.logistic().effective(beta)), points(20_000)
    few = [array[:200].tolist() for array in many]
    np.testing.assert_allclose(ours(*few), np.transpose(list(map(peer, *few))), rtol=1e-7)
    mine, theirs = best_times(lambda: ours(*many), lambda: list(map(peer, *few)), repeats=9)
    mine, theirs = mine / len(many[0]), theirs / len(few[0])
    detail = f"{mine * 1e9:.0f} ns against {theirs * 1e6:.1f} µs a point"
    return Row(work, against, theirs / mine, target, detail=detail)


def run():
    yield against_lambdify()
    from_sympy = by_quad(sp.lambdify(lam, catalog.logistic().expr), np.exp)
    work, against = "Logistic, β = 1", "three `quad` calls"
    yield against_loop(work, 1, f"{against}, lambdified V", from_sympy, 200)
    yield against_loop(
        work, 1, f"{against}, hand-written `math` V", by_quad(softplus, math.exp), 200
    )
    yield against_loop("Logistic, β = ∞", sp.oo, "`brentq`", by_brentq, 50)
