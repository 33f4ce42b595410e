"""The paper's model: site-wise picks of ±1 inputs, at rest (LO eqs. 3-9) and relaxing (12-13)."""

from functools import cache

import sympy as sp

from theory.finite_set.steps import (
    coin_picks,
    diffusion,
    eps,
    mean_decay,
    mean_response,
    pair_decay,
)
from theory.finite_set.symbols import E0, E, L, N, a, eta, gamma, i, lam_i, lam_j, mu, rank

trace = sp.Symbol("trace", positive=True)
"""Tr(B⁻¹B̃), where B̃ = ⟨ξξᵀ⟩ over the test inputs."""


def _over_modes(term: sp.Expr) -> sp.Expr:
    """Sum a term in `lam_i` over the eigenvalues `L`."""
    return sp.Sum(term.subs(lam_i, L[i]), (i, 0, rank - 1))


def _linear_diffusion() -> sp.Expr:
    """Eq. 5 for the linear unit, where Σ ε² is the energy."""
    return diffusion().function.coeff(eps[mu], 2) * E


@cache
def _mode_change() -> tuple[sp.Symbol, sp.Expr]:
    """A mode's second moment M, and its change per unit of time at mean energy E."""
    moment = sp.Symbol("M", positive=True)
    decay = eta * pair_decay(coin_picks()).subs(lam_j, lam_i)
    return moment, (1 - gamma) * _linear_diffusion() - decay * moment


@cache
def mode_share() -> sp.Expr:
    """The share λM/E of the energy that a mode holds when all decay as exp(−2ηa·time).

    Example:
        >>> from theory import finite_set
        >>> finite_set.mode_share().subs({finite_set.a: 0, finite_set.gamma: 0})
        eta/(2*N)
    """
    moment, change = _mode_change()
    (solution,) = sp.solve(change + 2 * eta * a * moment, moment)
    return sp.factor(lam_i * solution / E)


def delta() -> sp.Expr:
    """The share of the stationary energy that is noise (LO eq. 4), at any N and γ.

    Example:
        >>> from theory import finite_set
        >>> finite_set.online_limit(finite_set.delta())
        eta*rank/(2*N)
    """
    return _over_modes(sp.factor(mode_share().subs(a, 0)))


@cache
def stationary_energy() -> sp.Expr:
    """The solution E₀/(1 − δ) of E = E₀ + δE (LO eq. 3).

    Example:
        >>> from theory import finite_set
        >>> finite_set.online_limit(finite_set.stationary_energy())
        2*E0*N/(2*N - eta*rank)
    """
    share = sp.Dummy("delta")
    (solution,) = sp.solve(E0 + share * E - E, E)
    return solution.subs(share, delta())


def online_limit(formula: sp.Expr) -> sp.Expr:
    """Set γ = 0 and do the sums. δ becomes η·rank/2N, so the largest rate is 2 at full rank.

    Args:
        formula: A result in `gamma` with sums over the modes.

    Example:
        >>> from theory import finite_set
        >>> finite_set.online_limit(finite_set.delta())
        eta*rank/(2*N)
    """
    return sp.factor(formula.subs(gamma, 0).doit())


def _radial_current(density: sp.Expr) -> sp.Expr:
    """The current aP − ½∇(DP) of eq. 6 is this times ∇E, when P depends on E alone."""
    return (
        -mean_response(coin_picks()) / 2 * density - sp.diff(_linear_diffusion() * density, E) / 2
    )


def fokker_planck(density: sp.Expr, energy: sp.Expr, weights: list[sp.Symbol]) -> sp.Expr:
    """∂P/∂t by the Fokker-Planck equation of the linear unit (LO eq. 6).

    Args:
        density: The density P, as an expression in `E`.
        energy: The energy, as an expression in the weights.
        weights: The symbols of the weights.

    Example:
        >>> import sympy as sp
        >>> from theory import finite_set
        >>> w, density = sp.Symbol("w"), finite_set.stationary_density()
        >>> sp.simplify(finite_set.fokker_planck(density, 1 + w**2, [w]))
        0
    """
    values = {E: energy, N: len(weights)}
    P, D = density.subs(values), _linear_diffusion().subs(values)
    rate = mean_response(coin_picks())
    return sum(
        sp.diff(rate / 2 * energy.diff(w) * P, w) + sp.diff(D * P, w, 2) / 2 for w in weights
    )


@cache
def stationary_density() -> sp.Expr:
    """The density of the weights without a current, E^(−N/η − 1), unnormalised (LO eq. 7).

    The current scales like the density, so a power of E solves the equation.

    Example:
        >>> from theory import finite_set
        >>> finite_set.stationary_density().subs({finite_set.N: 10, finite_set.eta: 1})
        E**(-11)
    """
    power = sp.Dummy("power")
    (solution,) = sp.solve(sp.powsimp(sp.expand(_radial_current(E**power) / E**power)), power)
    return E ** sp.expand(solution)


def energy_density() -> sp.Expr:
    """The density of the energy, unnormalised (LO eq. 8): eq. 7 times the volume of a shell.

    Example:
        >>> from theory import finite_set
        >>> density = finite_set.energy_density()
        >>> density.subs({finite_set.N: 10, finite_set.rank: 10, finite_set.eta: 1})
        (E - E0)**4/E**11
    """
    radius = sp.Dummy("radius", positive=True)
    shell = sp.powsimp(sp.diff(radius ** (rank / 2), radius))
    return shell.as_independent(radius)[1].subs(radius, E - E0) * stationary_density()


@cache
def energy_law() -> tuple[sp.Expr, sp.Expr]:
    """The parameters of the Beta law of E₀/E that follows from `energy_density`.

    Example:
        >>> from theory import finite_set
        >>> first, second = finite_set.energy_law()
        >>> first, second
        (N/eta - rank/2 + 1, rank/2)
    """
    z = sp.Dummy("z", positive=True)
    density = energy_density().subs(E, E0 / z) * -sp.diff(E0 / z, z)
    slope = sp.cancel(sp.diff(sp.expand_log(sp.log(density), force=True), z) * z * (1 - z))
    # For Beta(first, second) this slope is (first − 1)(1 − z) − (second − 1)z.
    return sp.expand(1 + slope.subs(z, 0)), sp.expand(1 - slope.subs(z, 1))


@cache
def excess_error() -> sp.Expr:
    """The test error above that of the minimum, Tr(MB̃)/N, in the on-line limit (LO eq. 9).

    Example:
        >>> from theory import finite_set
        >>> finite_set.excess_error().subs(finite_set.eta, 1)
        E0*trace/N**2
    """
    energy_per_mode = sp.factor(mode_share().subs({a: 0, gamma: 0}))
    energy_per_mode *= online_limit(stationary_energy())  # the same for all, so M ∝ B⁻¹
    return sp.factor(energy_per_mode.subs(rank, N) * trace / N)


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
    moment, change = _mode_change()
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
        >>> finite_set.secular_function().subs(finite_set.rank, 1).doit()
        1 + eta*L[0]/(2*N*(a - L[0]))
    """
    return 1 - _over_modes(_share())


def characteristic_polynomial(n: int | None = None) -> sp.Expr:
    """det(A − a). A is diagonal plus rank one, so for any N it is Π(λ − a) times a sum.

    Args:
        n: The number of weights, for a result that is explicit in the eigenvalues `L`. None gives a
            sum that holds for any N.

    Example:
        >>> from theory import finite_set
        >>> finite_set.characteristic_polynomial(1)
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
        >>> finite_set.critical_rate(2).subs({finite_set.L[0]: 1, finite_set.L[1]: 2})
        6/5
    """
    if n is None:
        condition = 1 - eta * _over_modes(sp.factor(_share() / eta))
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
    at_zero = 1 - _over_modes(_share().subs(a, 0)).doit()
    (largest,) = sp.solve(at_zero, eta)
    return at_zero / _over_modes(sp.factor(_share().diff(a).subs({a: 0, eta: largest})))
