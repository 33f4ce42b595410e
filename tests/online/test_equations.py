"""Each kind of curve obeys the equations that it shows."""

import math

import numpy as np
import pytest
import sympy as sp
from scipy.integrate import simpson, solve_ivp

from numerics import GradientDescent, Teacher, learning_curve
from numerics.averages import Averager
from numerics.online.curves import full as full_solver
from numerics.online.curves.full_equations import FUNCTIONS, TOP
from theory import Potential, catalog
from theory.macroscopic import full_covariance as full
from theory.macroscopic.averages import Mean, ModeMean
from theory.macroscopic.online import a, rate_of, v
from theory.macroscopic.symbols import F, K, R, T, alpha, c, h, q, ridge, s, sigma, teacher_weight
from theory.symbols import beta, lam, x, y

HUBER = catalog.huber(0.5).effective(beta=2)
DESCENT = GradientDescent(Potential((lam - 1) ** 2 / 2), rate=1 / (1 + sp.Symbol("alpha")))
NEAR_TWO = np.array([2, 1.999, 2.001])


def slope(values):
    return (values[2] - values[1]) / (NEAR_TWO[2] - NEAR_TWO[1])


def shown(curve):
    return {row.lhs: row.rhs for row in curve.equations}


def averages(curve, overlap, norm, size):
    """The averages in the equations. Those of `DESCENT` are those of its E as x → 0."""
    rule, teacher = curve.rule, curve.teacher
    if isinstance(rule, GradientDescent):
        rule, size = rule.potential.effective(beta=sp.oo), 1e-12
    mean = Averager.of(rule, teacher)(overlap, norm - overlap**2 / teacher.modes.variance, size)
    found = {K: mean.K, F**2: mean.FF, sigma * y * F: mean.yF, sigma * h * F: mean.hF}
    return {Mean(integrand): value for integrand, value in found.items()}


@pytest.mark.parametrize("rule", [HUBER, DESCENT], ids=["scalar", "descent"])
def test_one_step_size(rule):
    teacher = Teacher(noise=0.5, weights=2)
    curve = learning_curve(rule, NEAR_TWO, teacher=teacher, covariance="scalar", ridge=0.3)
    rows, paths = shown(curve), {R: curve.R, q: curve.q, x: curve.x}
    values = averages(curve, curve.R[0], curve.q[0], curve.x[0]) | {ridge: rows[ridge]}
    values |= {name: path[0] for name, path in paths.items()}
    if rule is DESCENT:
        assert rows[x].subs(alpha, 2) == pytest.approx(paths.pop(x)[0])
    for name, path in paths.items():
        assert float(rows[rate_of(name)].xreplace(values)) == pytest.approx(slope(path), rel=1e-4)


@pytest.mark.parametrize("covariance", ["scalar", "diagonal", None])
def test_mode_by_mode(covariance):
    """The modes are not returned, so the rows are integrated anew."""
    spectrum, weights = np.array([0.4, 1.5]), np.array([2.0, 0.5])
    teacher = Teacher(flip=0.1, spectrum=spectrum, weights=weights, outside=0.2)
    options = {"teacher": teacher, "covariance": covariance or "full", "initial_norm": 0.5}
    curve = learning_curve(HUBER if covariance else DESCENT, 2, ridge=0.3, **options)
    rows = shown(curve)

    def evaluate(at, state):
        columns = zip(spectrum, weights, *state.reshape(3, -1), strict=True)
        modes = [dict(zip((s, teacher_weight, a, v, c), mode, strict=True)) for mode in columns]
        modes = [mode | ({} if covariance else {c: rows[c].subs(alpha, at)}) for mode in modes]

        def number(expr, known):
            averaged = expr.replace(ModeMean, lambda f: sum(f.xreplace(m) for m in modes) / 2)
            return float(averaged.xreplace(known))

        sums = {name: number(rows.get(name, sp.S.One), {}) for name in (R, q, x, T, ridge)}
        known = sums | averages(curve, sums[R], sums[q], sums[x])
        rates = [rows.get(rate_of(name), sp.S.Zero) for name in (a, v, c)]
        return [number(rate, known | mode) for rate in rates for mode in modes], sums

    start = np.repeat([0, 0.25, 1 / 0.3], 2)
    end = solve_ivp(lambda *at: evaluate(*at)[0], (0, 2), start, rtol=1e-6, atol=1e-8).y[:, -1]
    sums = evaluate(2, end)[1]
    assert (sums[R], sums[q]) == pytest.approx((curve.R[0], curve.q[0]), rel=1e-4)
    assert not covariance or sums[x] == pytest.approx(curve.x[0], rel=1e-4)


def test_a_matched_full_covariance():
    E, teacher = catalog.step().effective(beta=sp.log(9)), Teacher(flip=0.1)
    curve = learning_curve(E, np.linspace(1e-9, 2, 41), teacher=teacher, ridge=3)
    rows = shown(curve)
    values = {ridge: rows[ridge], beta: rows[beta], x: curve.x[-1], full.later: curve.x[-1]}
    (integral,) = rows[1 / full.later].atoms(sp.Integral)
    inner = integral.function.args[0].xreplace({full.later: curve.x[-1]})
    integrand, means = sp.lambdify((K, x), inner.subs(full.Lambda, rows[full.Lambda])), []
    for overlap, norm, size in zip(curve.R, curve.q, curve.x, strict=True):
        nodes = Averager.of(E, teacher).nodes(overlap, norm - overlap**2, size)
        means.append(nodes.weight @ integrand(nodes.K, size))
    values[integral] = simpson(means, x=curve.alphas)
    found = [float(rows[name].xreplace(values)) for name in (1 / full.later, R, q)]
    assert found == pytest.approx([1 / curve.x[-1], curve.R[-1], curve.q[-1]], rel=1e-5)


def test_any_full_covariance(monkeypatch):
    """P and μ are not returned, so they are read from the solver's last state."""
    ends, integrate = [], full_solver._integrate

    def record(scenario, flow, *rest):
        solve = full_solver.integrate

        def recorded(*arguments, **options):
            found = solve(*arguments, **options)
            ends.append((flow, found.states[0]))
            return found

        with monkeypatch.context() as patch:
            patch.setattr(full_solver, "integrate", recorded)
            return integrate(scenario, flow, *rest)

    monkeypatch.setattr(full_solver, "_integrate", record)
    teacher = Teacher(flip=0.1, spectrum=[0.4, 1.5], weights=2)
    curve = learning_curve(HUBER, NEAR_TWO, teacher=teacher, ridge=0.3)
    rows, (flow, state), variance = shown(curve), ends[-1], teacher.modes.variance
    height = (math.log(curve.x[0]) - flow.floor) / (state[TOP] - flow.floor)
    *logs, correlation, mu = flow.grid.extend(state[FUNCTIONS:].reshape(4, -1), height)[:, -1]
    along, across = np.exp(logs)
    mixed, rho = correlation * math.sqrt(along * across), np.sqrt(curve.q - curve.R**2 / variance)
    cosine, sine = np.array([curve.R[0] / math.sqrt(variance), rho[0]]) / math.sqrt(curve.q[0])
    turn = np.array([[cosine, sine], [sine, -cosine]])  # From the solver's axes to those shown.
    P = turn @ np.array([[along, mixed], [mixed, across]]) @ turn
    values = averages(curve, curve.R[0], curve.q[0], curve.x[0])
    values |= {
        Mean(F * full.f[0]): values[Mean(sigma * y * F)] / math.sqrt(variance),
        Mean(F * full.f[1]): -rho[0] * values[Mean(K)],
    }
    values |= {full.SHOWN[full.P_0[pair]]: P[pair] for pair in full.PAIRS}
    values |= {x: curve.x[0], full.rho: rho[0], T: variance, ridge: rows[ridge]}
    values[full.mu_0] = mu * across + flow.ridge - curve.ridge
    values |= {
        name: rows[name].xreplace(values) for name in (*full.e, *full.d, *full.v, full.chi_0)
    }
    for name, path in {R: curve.R, full.rho: rho, x: curve.x}.items():
        assert float(rows[rate_of(name)].xreplace(values)) == pytest.approx(slope(path), rel=1e-3)
