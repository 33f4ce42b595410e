"""Large-N forms for independent ±1 inputs, whose B follows the Marchenko-Pastur law.

Every result is an average of a function with one pole, so all follow from the resolvent.
`delta` holds at any load; the others need α > 1, where B has full rank.
"""

from functools import cache

import sympy as sp

from theory.finite_set import sitewise
from theory.finite_set.symbols import N, a, alpha, eta, gamma, lam_i

z = sp.Symbol("z", real=True)
_G = sp.Dummy("G")
_surplus = sp.Dummy("surplus", positive=True)


def _self_consistency() -> sp.Expr:
    """1/G = α/(1 + G) − z: each of the αN examples adds a rank-one term to B."""
    return sp.numer(sp.together(1 / _G - alpha / (1 + _G) + z))


@cache
def edges() -> tuple[sp.Expr, sp.Expr]:
    """The ends (√α ∓ 1)² of the spectrum, where the two roots for the resolvent meet.

    Example:
        >>> from theory.finite_set import alpha, marchenko_pastur
        >>> lower, upper = marchenko_pastur.edges()
        >>> lower.subs(alpha, 4), upper.subs(alpha, 4)
        (1, 9)
    """
    roots = sp.solve(sp.discriminant(_self_consistency(), _G), z)
    lower, upper = sorted(roots, key=lambda root: root.subs(alpha, 4))
    return lower, upper


@cache
def resolvent() -> sp.Expr:
    """G(z) = ⟨1/(λ − z)⟩ below the spectrum: the root that stays finite at z = 0.

    Example:
        >>> from theory.finite_set import alpha, marchenko_pastur
        >>> marchenko_pastur.resolvent().subs({alpha: 4, marchenko_pastur.z: 0})
        1/3
    """
    second, first, constant = sp.Poly(_self_consistency(), _G).all_coeffs()
    middle = -first / constant
    return 2 / (middle + sp.sqrt(middle**2 - 4 * second / constant))


def _average(term: sp.Expr, transform: sp.Expr | None = None) -> sp.Expr:
    """⟨term⟩ for a ratio of two linear functions of λ; `transform` stands for G at its pole."""
    numerator, denominator = sp.fraction(sp.together(term))
    quotient, remainder = sp.div(numerator, denominator, lam_i)
    slope, offset = sp.Poly(denominator, lam_i).all_coeffs()
    if transform is None:
        transform = resolvent().subs(z, sp.factor(-offset / slope))
    return quotient + remainder / slope * transform


def _online_share() -> sp.Expr:
    return sp.factor(N * sitewise.mode_share().subs(gamma, 0))


def mean_inverse() -> sp.Expr:
    """⟨1/λ⟩ = 1/(α − 1).

    Example:
        >>> from theory.finite_set import alpha, marchenko_pastur
        >>> marchenko_pastur.mean_inverse().subs(alpha, 4)
        1/3
    """
    return resolvent().subs({z: 0, alpha: 1 + _surplus}).subs(_surplus, alpha - 1)


@cache
def delta() -> sp.Expr:
    """LO eq. 4 at a fixed γ > 0, for ηγλ < 2. Its pole lies above the spectrum.

    Example:
        >>> from theory.finite_set import alpha, eta, gamma, marchenko_pastur
        >>> round(float(marchenko_pastur.delta().subs({alpha: 4, eta: 1, gamma: 0.1})), 4)
        0.5722
    """
    share = sp.factor(N * sitewise.mode_share().subs(a, 0))
    (pole,) = sp.solve(sp.denom(share), lam_i)
    other_root = resolvent().replace(
        lambda part: part.is_Pow and part.exp == sp.S.Half, lambda part: -part
    )
    zero_modes = sp.Max(0, 1 - alpha) * share.subs(lam_i, 0)
    return _average(share, other_root.subs(z, pole)) - zero_modes


def excess_error() -> sp.Expr:
    """LO eq. 9 for test inputs of the same kind, B̃ = I.

    Example:
        >>> from theory.finite_set import alpha, eta, marchenko_pastur
        >>> marchenko_pastur.excess_error().subs({alpha: 4, eta: 1})
        E0/(3*N)
    """
    return sitewise.excess_error().subs(sitewise.trace, N * mean_inverse())


@cache
def critical_rate() -> sp.Expr:
    """LO eq. 13.

    Example:
        >>> from theory.finite_set import alpha, marchenko_pastur
        >>> round(float(marchenko_pastur.critical_rate().subs(alpha, 4)), 4)
        1.6404
    """
    return 1 / _average(_online_share() / eta).subs(a, edges()[0] / 2)


@cache
def slowest_eigenvalue() -> sp.Expr:
    """The smallest eigenvalue of A. It leaves the edge of the spectrum at η = 2/√α.

    Example:
        >>> from theory.finite_set import alpha, eta, marchenko_pastur
        >>> formula = marchenko_pastur.slowest_eigenvalue()
        >>> round(float(formula.subs({alpha: 4, eta: 1.5})), 4)
        0.6667
    """
    (transform,) = sp.solve(_average(_online_share(), _G) - 1, _G)
    equation = _self_consistency().subs(z, a).subs(_G, transform)
    (outlier,) = sp.solve(sp.numer(sp.factor(equation)), a)
    turning = sp.solve(outlier.diff(eta), eta)  # where it touches the edge
    (departure,) = (rate for rate in turning if rate.is_positive)
    return sp.Piecewise((sp.factor(outlier), eta > departure), (edges()[0], True))


def slowest_eigenvalue_near_limit() -> sp.Expr:
    """`slowest_eigenvalue` to first order in 2 − η.

    Example:
        >>> from theory.finite_set import alpha, eta, marchenko_pastur
        >>> formula = marchenko_pastur.slowest_eigenvalue_near_limit()
        >>> round(float(formula.subs({alpha: 4, eta: 1.9})), 4)
        0.15
    """
    outlier = slowest_eigenvalue().args[0].expr
    return sp.factor(outlier.diff(eta).subs(eta, 2)) * (eta - 2)
