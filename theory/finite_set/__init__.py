"""Training on a fixed set, after López and Opper (LO). Each function derives one result."""
# ruff: noqa: F401

from theory.finite_set import marchenko_pastur, optimisers
from theory.finite_set.sitewise import (
    characteristic_polynomial,
    critical_rate,
    delta,
    energy_density,
    energy_law,
    excess_error,
    fokker_planck,
    mode_share,
    online_limit,
    relaxation_matrix,
    secular_function,
    slowest_eigenvalue_near_limit,
    stationary_density,
    stationary_energy,
    trace,
)
from theory.finite_set.steps import (
    Picks,
    coin_picks,
    diffusion,
    drift,
    mean_decay,
    minibatch_picks,
    noise_covariance,
    noise_strength,
    pair_decay,
    shuffled_picks,
)
from theory.finite_set.symbols import E0, E, L, N, a, alpha, eta, gamma, lam_i, lam_j, p, rank

__all__ = [
    name for name in dir() if name[0] != "_" and name not in ("sitewise", "steps", "symbols")
]
