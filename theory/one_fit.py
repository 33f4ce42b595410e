"""What a single fit tells about the fits without one of its rows, and about the true weights."""

import sympy as sp

from theory.macroscopic.averages import solve_linear
from theory.macroscopic.free_energy import WEIGHT
from theory.macroscopic.symbols import g, k, m, nu, ridge, teacher_weight, z
from theory.symbols import lam, t, x, y

force, curvature, leverage = sp.symbols("force curvature leverage", real=True)
"""−V′ and V″ at a row's fitted λ, and ℓ = aH⁻¹a, by how much a unit force on the row moves λ."""


def left_out() -> tuple[sp.Expr, sp.Expr, sp.Expr]:
    """A row's t and x under the fit of the other rows, and the smoothed loss's curvature K there.

    The other rows hold λ at t, with the compliance x (CO eq. 16). The row's own loss moves it on.
    """
    push, move = sp.symbols("push move", real=True)
    own_loss = -force * move + curvature * move**2 / 2
    balance = sp.expand(x * (own_loss + (lam + move - t) ** 2 / (2 * x) - push * move).diff(move))
    own_x = sp.factor(solve_linear(balance.diff(push) + leverage * balance.diff(move), x))
    own_t = solve_linear(balance.xreplace({move: 0, push: 0}), t)
    K = own_loss.diff(move, 2) * -balance.diff(t) / balance.diff(move)
    return own_t.xreplace({x: own_x}), own_x, sp.factor(K.xreplace({x: own_x}))


def unpenalised_weight() -> tuple[sp.Expr, sp.Expr]:
    """With no prior, a weight's mean over the true one, and its variance over its entry in H⁻¹."""
    weight, response = (part.xreplace({ridge: 0, nu: 0}) for part in (WEIGHT.t, WEIGHT.x))
    inflation, dispersion = weight.diff(teacher_weight), weight.diff(z) ** 2 / response
    assert inflation.free_symbols | dispersion.free_symbols == {m, k, g}
    return inflation, dispersion


def signal_given_score() -> tuple[sp.Expr, sp.Expr]:
    """The mean and variance of a normal signal of mean 0, given its sum t with a normal noise."""
    signal, noise = sp.symbols("signal noise", positive=True)
    cost = y**2 / (2 * signal) + (t - y) ** 2 / (2 * noise)
    return sp.factor(solve_linear(sp.expand(cost.diff(y)), y)), sp.factor(1 / cost.diff(y, 2))
