"""The derived equations against their printed forms, and against the free energy's definition."""

import numpy as np
import pytest
import sympy as sp

from numerics import GradientDescent, Teacher, learning_curve
from numerics.averages import Averager
from tests.model.teachers import LAPLACE, TEACHERS
from theory import catalog
from theory.macroscopic import free_energy, online
from theory.macroscopic import full_covariance as full
from theory.macroscopic.averages import Mean, ModeMean
from theory.macroscopic.symbols import (
    FF,
    E,
    F,
    K,
    R,
    T,
    alpha,
    b,
    c,
    g,
    h,
    input_mean,
    k,
    m,
    mean_K,
    nu,
    q,
    ridge,
    s,
    sigma,
    teacher_weight,
    w,
)
from theory.symbols import beta, x, y


def test_the_saddle_point_has_its_known_form():
    derived = free_energy.conjugates() | free_energy.order_parameters()
    known = {
        k: alpha * Mean(K),
        g: alpha * Mean(F**2),
        m: alpha * (Mean(sigma * y * F) + R * Mean(K)) / T,
        R: ModeMean(s * teacher_weight * w),
        q: ModeMean(s * w**2),
        x: ModeMean(s * c),
        nu: alpha * Mean(sigma * F),
        b: ModeMean(input_mean * w),
    }
    assert {name: sp.expand(derived[name] - known[name]) for name in known} == dict.fromkeys(
        derived, 0
    )
    assert free_energy.instability() == alpha * Mean(K**2) * ModeMean(s**2 * c**2)


def test_the_equations_of_motion_have_their_known_form():
    assert online.rates() == {
        R: x * Mean(sigma * y * F),
        q: 2 * x * Mean(sigma * h * F) + x**2 * Mean(F**2),
        x: -(x**2) * Mean(K),
    }


def resolvent_rate(M, M_z, d):
    """dM/dα at fixed ζ, for the block M of G in the plane, as the notebook derives it."""
    M_0, psi = full.P_0.adjugate() / full.P_0.det(), (full.chi_0 - full.chi) / full.zeta
    own = -M * full.lff * M + full.mean_l * (M_z + M * M)
    mixed = ((M_0 - M) / full.zeta - M * M_0) * full.Ff - full.chi * M * full.lFf
    outside = (FF * psi - full.lFF * full.chi**2) * d * d.T
    outside -= FF * full.chi_0 * full.both(M * d, d) / 2
    return own + full.both(mixed, d) / full.rho + outside / full.rho**2


def spelt_out(expr):
    """An expression in the full covariance's equations, with each abbreviation written out."""
    system = full.equations().xreplace({shown: name for name, shown in full.SHOWN.items()})
    expr = system.right(expr) if system.defines(expr) else expr
    names = *full.u, *full.b, *full.v, full.k, full.zeta, full.mu_quotient, *full.P_quotient
    expr = system.substituted(expr, *names, full.chi, full.chi_0)
    return expr.xreplace({full.damped_FF: FF - full.xi * full.lFF})


def test_the_closed_full_covariance_equations_follow_from_the_resolvent():
    """Both sides are rational functions, so equality at random rational points proves it."""
    rng, d = np.random.default_rng(0), sp.Matrix([sp.Rational(3, 5), -sp.Rational(4, 5)])
    P_z, inverse = sp.Matrix([[2, 7], [7, -3]]), full.P + full.zeta * sp.eye(2)
    M = inverse.adjugate() / inverse.det()
    M_rate = resolvent_rate(M, -M * (P_z + sp.eye(2)) * M, d)
    derived = -inverse * M_rate * inverse - full.mean_l * P_z  # ζ moves at the rate −⟨ℓ⟩.
    for pair in full.PAIRS:
        sides = sp.Tuple(spelt_out(derived[pair]), spelt_out(online.rate_of(full.P[pair])))
        sides = sides.xreplace(dict(zip(full.d, d, strict=True)))
        names = sorted(sides.free_symbols, key=str)
        assert len(set(sides.xreplace({n: sp.Integer(rng.integers(1, 10**6)) for n in names}))) == 1


def test_the_rate_of_mu_keeps_xi_fixed():
    zeta, ell = spelt_out(full.zeta), K / (1 - K * (x - full.xi))
    rate = sum(zeta.diff(name) * spelt_out(online.rate_of(name)) for name in (full.mu, x))
    # All is linear in the averages, so one value of K stands for all.
    assert sp.cancel(rate.xreplace({mean_K: K, full.l_ratio: ell * (1 - x * K)}) + ell) == 0


def numbers(rule, teacher, state):
    """Values for every symbol and average of the displayed equations."""
    mean = Averager.of(rule, teacher)(state.R[0], state.q[0] - state.R[0] ** 2, state.x[0])
    sign = 1 if teacher.task == "regression" else sigma
    averages = {E: mean.E, K: mean.K, K**2: mean.KK, F**2: mean.FF}
    averages |= {sign * y * F: mean.yF, sign * h * F: mean.hF}
    values = {R: state.R[0], q: state.q[0], x: state.x[0], alpha: state.alphas[0]}
    values |= {ridge: state.ridge, beta: rule.beta, FF: mean.FF}
    return values | {Mean(name): value for name, value in averages.items()}


@pytest.mark.parametrize("teacher", [Teacher(noise=0.5), TEACHERS["tanh"]], ids=str)
def test_a_curve_solves_the_equations_that_it_shows(teacher):
    rule = catalog.huber(0 if teacher.task == "regression" else 0.5).effective(beta=2)
    curve = learning_curve(rule, [2, 1.999, 2.001], teacher=teacher, covariance="scalar")
    for row, path in zip(curve.equations, (curve.R, curve.q, curve.x), strict=False):
        rate = float(row.rhs.xreplace(numbers(rule, teacher, curve)))
        assert rate == pytest.approx((path[2] - path[1]) / 0.002, rel=1e-4)


def test_each_kind_of_curve_shows_its_own_equations():
    wall, hinge = catalog.hard_wall().effective(beta=1), catalog.hinge().effective(beta=1)
    descent = GradientDescent(catalog.huber(0), rate=1 / (1 + sp.Symbol("alpha")))
    for curve, words in [
        (learning_curve(wall, 1), r"\int\limits_{0}^{\alpha}"),
        (learning_curve(hinge, 1), r"\frac{d}{d \alpha} P_{12}"),
        (learning_curve(descent, 1, teacher=LAPLACE), r"x &= \frac{1}{\alpha + 1}"),
    ]:
        assert words in sp.latex(curve.equations)
        assert all(isinstance(row, sp.Eq) for row in curve.equations)
