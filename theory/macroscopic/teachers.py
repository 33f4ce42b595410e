"""What the equations need to know of a teacher whose labels are ±1, where it has a closed form.

a = σy is the teacher's field with the label's sign. A fresh example has t = Ra + √D z.
"""

import sympy as sp

from theory.derivations.base import Formula
from theory.macroscopic.symbols import D, R, z
from theory.notation import Phi, normal_density
from theory.symbols import y

flip, noise = sp.symbols("flip noise", nonnegative=True)
a = sp.Symbol("a", real=True)
width, sharpness, count = sp.symbols("width sharpness count", positive=True)


def flipped(probability: sp.Expr, rate: sp.Expr = flip) -> sp.Expr:
    """P(σ = +1) once a share `rate` of the labels has been flipped."""
    return rate + (1 - 2 * rate) * probability


def sign_probability() -> sp.Expr:
    """P(σ = +1 | y) for the sign of y plus a normal noise, with flips."""
    return flipped(Phi(y / noise))


def smoothed_sign() -> Formula:
    """That probability, averaged over a field ~ Normal(y, width²) and summed over `count` labels.

    Averaging Φ(y/noise) adds width² to the noise's variance. The first two derivatives in y follow
    the result, times width and width².
    """
    value = count * sign_probability().xreplace({noise: 1 / sharpness})
    means = (width**order * value.diff(y, order) for order in range(3))
    steps = [(sharpness, 1 / sp.sqrt(noise**2 + width**2))]
    return Formula(steps, tuple(mean.rewrite(Phi, sp.erfc) for mean in means))


def sign_errors() -> tuple[sp.Expr, sp.Expr]:
    """The chances of missing that teacher's more probable label, and of missing its label.

    Two jointly normal fields differ in sign with the probability (their angle)/π.
    """
    noisy = sp.atan2(sp.sqrt(D + noise**2 * (R**2 + D)), R) / sp.pi
    return noisy.subs(noise, 0), flipped(noisy)


def squared_violation() -> sp.Expr:
    """The mean over z of t²Θ(−t) for t = a + z. Its least average gives the capacity.

    That is the limit x → 0 of the equation D = αx²⟨F²⟩ for a hard wall, whose xF is −tΘ(−t).
    """
    # Two integrations by parts give the integral of (z + a)²φ(z) up to z = −a.
    primitive = (1 + a**2) * Phi(z) - (z + 2 * a) * normal_density(z)
    return primitive.subs(z, -a)
