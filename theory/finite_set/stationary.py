"""The stationary state of the linear unit under site-wise picks of ±1 inputs (LO eqs. 3-9)."""

from functools import cache

import sympy as sp

from theory.finite_set.steps import coin_picks, diffusion, eps, mean_response, pair_decay
from theory.finite_set.symbols import (
    E0,
    E,
    N,
    a,
    eta,
    gamma,
    lam_i,
    lam_j,
    mu,
    over_modes,
    rank,
)

trace = sp.Symbol("trace", positive=True)
"""Tr(B⁻¹B̃), where B̃ = ⟨ξξᵀ⟩ over the test inputs."""


def _linear_diffusion() -> sp.Expr:
    """Eq. 5 for the linear unit, where Σ ε² is the energy."""
    return diffusion().function.coeff(eps[mu], 2) * E


@cache
def mode_change() -> tuple[sp.Symbol, sp.Expr]:
    """A mode's second moment M, and its change per unit of time at mean energy E."""
    moment = sp.Symbol("M", positive=True)
    decay = eta * pair_decay(coin_picks()).subs(lam_j, lam_i)
    return moment, (1 - gamma) * _linear_diffusion() - decay * moment


@cache
def mode_share() -> sp.Expr:
    """The share λM/E of the energy that a mode holds when all decay as exp(−2ηa·time).

    Example:
        >>> from theory import finite_set
        >>> share = finite_set.mode_share()
        >>> share.subs({finite_set.a: 0, finite_set.gamma: 0})
        eta/(2*N)
    """
    moment, change = mode_change()
    (solution,) = sp.solve(change + 2 * eta * a * moment, moment)
    return sp.factor(lam_i * solution / E)


def delta() -> sp.Expr:
    """The share of the stationary energy that is noise (LO eq. 4), at any N and γ.

    Example:
        >>> from theory import finite_set
        >>> formula = finite_set.delta()
        >>> finite_set.online_limit(formula)
        eta*rank/(2*N)
    """
    return over_modes(sp.factor(mode_share().subs(a, 0)))


@cache
def stationary_energy() -> sp.Expr:
    """The solution E₀/(1 − δ) of E = E₀ + δE (LO eq. 3).

    Example:
        >>> from theory import finite_set
        >>> formula = finite_set.stationary_energy()
        >>> finite_set.online_limit(formula)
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
        >>> formula = finite_set.delta()
        >>> finite_set.online_limit(formula)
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
        >>> density = finite_set.stationary_density()
        >>> density.subs({finite_set.N: 10, finite_set.eta: 1})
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
        >>> excess = finite_set.excess_error()
        >>> excess.subs(finite_set.eta, 1)
        E0*trace/N**2
    """
    energy_per_mode = sp.factor(mode_share().subs({a: 0, gamma: 0}))
    energy_per_mode *= online_limit(stationary_energy())  # the same for all, so M ∝ B⁻¹
    return sp.factor(energy_per_mode.subs(rank, N) * trace / N)
