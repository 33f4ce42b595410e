"""Relaxation of the linear unit in the on-line limit, for ±1 inputs (LO eqs. 12-13).

Given `n`, a result is explicit in the eigenvalues L[0], ..., L[n − 1] of a set with N = n.
Without it, the result is a sum that holds for any N and rank.
"""

from functools import cache

import sympy as sp

from theory.finite_set.stationary import mode_change, mode_share
from theory.finite_set.steps import coin_picks, mean_decay
from theory.finite_set.symbols import E0, E, L, N, a, eta, gamma, i, lam_i, over_modes, rank


def relaxation_matrix(n: int) -> sp.Matrix:
    """The matrix A in dM/dt = −2ηAM + constant, for the diagonal of M in the eigenbasis of B.

    Args:
        n: The number of weights.

    Example:
        >>> from theory import finite_set
        >>> A = finite_set.relaxation_matrix(2)
        >>> A[0, 0], A[0, 1]
        (-eta*L[0]/4 + L[0], -eta*L[1]/4)
    """
    moment, change = mode_change()
    moments = sp.symbols(f"M:{n}")
    energy = E0 + sum(L[k] * moments[k] for k in range(n))
    shared = {gamma: 0, N: n, E: energy}
    changes = [change.subs(shared | {lam_i: L[k], moment: moments[k]}) for k in range(n)]
    return (sp.Matrix(changes).jacobian(moments) / (-2 * eta)).expand()


def _share() -> sp.Expr:
    return sp.factor(mode_share().subs(gamma, 0))


def secular_function() -> sp.Expr:
    """One less the modes' shares of a decaying energy. Its zeros are the eigenvalues of A.

    Example:
        >>> from theory import finite_set
        >>> function = finite_set.secular_function()
        >>> function.subs(finite_set.rank, 1).doit()
        1 + eta*L[0]/(2*N*(a - L[0]))
    """
    return 1 - over_modes(_share())


def characteristic_polynomial(n: int | None = None) -> sp.Expr:
    """det(A − a). A is diagonal plus rank one, so for any N it is Π(λ − a) times a sum.

    Args:
        n: The number of weights, for a result that is explicit in the eigenvalues `L`. None gives a
            sum that holds for any N.

    Example:
        >>> from theory import finite_set
        >>> polynomial = finite_set.characteristic_polynomial(1)
        >>> polynomial
        -a - eta*L[0]/2 + L[0]
    """
    if n is None:
        return sp.Product(L[i] - a, (i, 0, rank - 1)) * secular_function()
    return sp.collect(sp.expand((relaxation_matrix(n) - a * sp.eye(n)).det("berkowitz")), a)


@cache
def critical_rate(n: int | None = None) -> sp.Expr:
    """The rate at which A has the eigenvalue λ₁/2, and relaxation is fastest (LO eq. 13).

    Args:
        n: The number of weights, for a result that is explicit in the eigenvalues `L`. None gives a
            sum that holds for any N.

    Example:
        >>> from theory import finite_set
        >>> rate = finite_set.critical_rate(2)
        >>> rate.subs({finite_set.L[0]: 1, finite_set.L[1]: 2})
        6/5
    """
    if n is None:
        condition = 1 - eta * over_modes(sp.factor(_share() / eta))
    else:
        condition = characteristic_polynomial(n)
    slowest_mean = mean_decay(coin_picks()).subs(lam_i, L[0])
    linear = sp.collect(condition.subs(a, slowest_mean / 2).expand(deep=n is not None), eta)
    return -linear.coeff(eta, 0) / linear.coeff(eta, 1)


@cache
def slowest_eigenvalue_near_limit() -> sp.Expr:
    """The smallest eigenvalue of A, to first order in the distance from the largest rate.

    Example:
        >>> from theory import finite_set
        >>> slowest = finite_set.slowest_eigenvalue_near_limit()
        >>> slowest.subs({finite_set.N: 1, finite_set.rank: 1}).doit()
        (1 - eta/2)*L[0]
    """
    at_zero = 1 - over_modes(_share().subs(a, 0)).doit()
    (largest,) = sp.solve(at_zero, eta)
    return at_zero / over_modes(sp.factor(_share().diff(a).subs({a: 0, eta: largest})))
