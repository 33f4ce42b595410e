"""The on-line modulation and the off-line potential that generalise best, with label flips.

The error does not depend on the norm of the weights, so they are scaled to have R = Q. The
teacher's field is then normal around the student's, with a variance x = 1 − Q. Each optimum is
found by varying F at one t; that the two agree is the link of CO eq. 16.
"""

import sympy as sp

from theory import catalog
from theory.effective import Potential
from theory.errors import InputError
from theory.inverse import parent
from theory.spelling import expression
from theory.symbols import lam, t, x
from theory.writing import right_side

_F, _R, _Q = sp.symbols("F R Q", positive=True)


def _checked(flip: float | sp.Expr) -> sp.Expr:
    """A probability below one half, or a symbol for one."""
    value = expression("flip", flip)
    if value.free_symbols or 0 <= value < sp.S.Half:
        return sp.nsimplify(value, rational=True)
    raise InputError(f"flip must be a symbol or a number with 0 ≤ flip < 1/2, not {flip!r}.")


def likelihood(flip: float | sp.Expr = 0) -> Potential:
    """V = −ln P(σ | λ). At β = 1 and ridge 1, its Gibbs distribution is the Bayes posterior.

    Args:
        flip: The probability that a label is flipped: a symbol, or a number below 1/2.

    Example:
        >>> from theory import optimal
        >>> V = optimal.likelihood(flip=0.1)
        >>> V(-1), V(1)
        (log(10), -log(9/10))
    """
    flip = _checked(flip)
    return Potential(
        sp.Piecewise((-sp.log(flip) if flip else sp.oo, lam < 0), (-sp.log(1 - flip), True))
    )


def evidence(flip: float | sp.Expr = 0) -> sp.Expr:
    """The probability of the label given t: flip + (1 − 2 flip) Φ(t/√x).

    Args:
        flip: The probability that a label is flipped: a symbol, or a number below 1/2.

    Example:
        >>> from theory import optimal
        >>> from theory.symbols import t, x
        >>> round(float(optimal.evidence(flip=0.1).subs({t: -1, x: 1})), 4)
        0.2269
    """
    flip = _checked(flip)
    agreement = sp.exp(-catalog.step().hard().effective(beta=1).expr)
    return right_side(flip + (1 - 2 * flip) * agreement)


def _teacher_field(flip: float | sp.Expr) -> sp.Expr:
    """The mean of σy given t, by one integration by parts of a normal density."""
    return t + x * evidence(flip).diff(t) / evidence(flip)


def online_modulation(flip: float | sp.Expr = 0) -> sp.Expr:
    """The F(t, x) under which R²/Q grows fastest, for steps ŵ += σ x F S/√N.

    Args:
        flip: The probability that a label is flipped: a symbol, or a number below 1/2.

    Example:
        >>> from theory import optimal
        >>> from theory.symbols import t, x
        >>> round(float(optimal.online_modulation(flip=0.1).subs({t: -1, x: 1})), 4)
        0.853
    """
    field = sp.Dummy("field", real=True)
    overlap_rate, norm_rate = x * _F * field, 2 * x * t * _F + (x * _F) ** 2
    quality = _R**2 / _Q
    gain = quality.diff(_R) * overlap_rate + quality.diff(_Q) * norm_rate
    (best,) = sp.solve(gain.subs(_R, _Q).diff(_F), _F)
    return right_side(sp.factor(best).subs(field, _teacher_field(flip)))


def offline_modulation(flip: float | sp.Expr = 0) -> sp.Expr:
    """The F(t, x) for which the replica equations give the largest R²/(Q − R²).

    They are R = xα⟨F·tilt⟩ and Q − R² = x²α⟨F²⟩, with tilt = (σy − Rt/Q)/(1 − R²/Q).

    Args:
        flip: The probability that a label is flipped: a symbol, or a number below 1/2.

    Example:
        >>> from theory import optimal
        >>> from theory.symbols import t, x
        >>> round(float(optimal.offline_modulation(flip=0.1).subs({t: -1, x: 1})), 4)
        0.853
    """
    field, alpha = sp.Dummy("field", real=True), sp.Dummy("alpha", positive=True)
    tilt, spread = (field - _R * t / _Q) / (1 - _R**2 / _Q), _Q - _R**2
    # The variation of ln(R²/spread) when F changes at one t.
    variation = (
        2 * (x * alpha * _F * tilt).diff(_F) / _R - (alpha * (x * _F) ** 2).diff(_F) / spread
    )
    (best,) = sp.solve(variation.subs(_R, _Q).subs(_Q, 1 - x), _F)
    return right_side(sp.factor(best).subs(field, _teacher_field(flip)))


def online_potential(flip: float | sp.Expr = 0) -> sp.Expr:
    """E(t, x) = −ln evidence, whose slope is minus `online_modulation`.

    Args:
        flip: The probability that a label is flipped: a symbol, or a number below 1/2.

    Example:
        >>> from theory import optimal
        >>> from theory.symbols import t, x
        >>> round(float(optimal.online_potential(flip=0.1).subs({t: -1, x: 1})), 4)
        1.4831
    """
    return right_side(-sp.expand_log(sp.log(evidence(flip)), force=True))


def offline_potential(stiffness: float | sp.Expr, flip: float | sp.Expr = 0) -> Potential:
    """The V whose effective potential at β = ∞ is `online_potential`.

    The minimum of V with ridge 1 has the Bayes error. Without flips, V is infinite for λ < 0.

    Args:
        stiffness: The x of the Bayes equilibrium at the α in question.
        flip: The probability that a label is flipped: a symbol, or a number below 1/2.

    Example:
        >>> from theory import optimal
        >>> V = optimal.offline_potential(0.3)
        >>> V.has_wall, round(float(V(0.5)), 4)
        (True, 0.2936)
    """
    return parent(likelihood(flip).effective(beta=1), stiffness)
