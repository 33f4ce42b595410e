"""Training on a fixed set as N → ∞: the coefficients of its dynamical mean-field theory.

A step is w ← κw + Σ f ξ/√N, with the force f = η s ε(h) for an example that is picked s times.
One example then has the field hₖ = Rₖy + uₖ + Σⱼ Gₖⱼfⱼ, where u is Gaussian with the covariance
G(α⟨ffᵀ⟩ + θ)Gᵀ, and G is the response of a weight to an earlier force.
"""

from functools import cache
from typing import NamedTuple

import sympy as sp

from theory.finite_set.optimisers import MODE, plain_step
from theory.finite_set.steps import coin_picks, mean_response, noise_strength
from theory.finite_set.symbols import N, alpha, eta, gamma

duration = sp.Symbol("tau", positive=True)
"""The time that a step lasts. It is γ, or a step of the integration where γ → 0."""


class Coefficients(NamedTuple):
    """What one step does. Each coefficient adds up over steps that are taken as one.

    Attributes:
        shrinkage: 1 − κ.
        push: The mean of f/ε over the picks.
        noise: θ/⟨ε²⟩, where θ is the variance that a weight gains if it makes its own picks.

    Example:
        >>> from theory import mean_field
        >>> mean_field.coefficients().shrinkage
        eta*ridge*tau/2
    """

    shrinkage: sp.Expr
    push: sp.Expr
    noise: sp.Expr


@cache
def coefficients() -> Coefficients:
    """The coefficients of a step, in `eta`, `gamma`, `alpha`, `duration` and `ridge`.

    Example:
        >>> from theory import mean_field
        >>> step = mean_field.coefficients()
        >>> step.push, step.noise
        (eta*tau, alpha*eta**2*tau*(1 - gamma))
    """
    picks = coin_picks()
    shrinkage = -plain_step().diff(MODE.weight) * duration / gamma
    # A weight gets p = αN independent kicks, each of mean square η²⟨ε²⟩/N per pick.
    noise = alpha * eta**2 * duration * noise_strength(picks)
    return Coefficients(shrinkage, mean_response(picks) * duration, noise)


class PathStep(NamedTuple):
    """A step on a set of N Gaussian inputs that are drawn only along the directions in use.

    Each entry is a function, whose arguments are given below. The weights are √N times a vector of
    coordinates in an orthonormal basis, so each direction gives each example a standard normal
    field, and h is the sum of the fields times their coordinates.

    Attributes:
        kept: (shrinkage) → the factor κ on every coordinate.
        moved: (work, N) → the change of a coordinate, where work is Σ force·field over examples.
        scatter: (noise, ⟨ε²⟩, N, directions) → the length that noise gains in that many directions.
        new_coordinate: (‖f⊥‖, N, unused directions) → that of the direction which the part f⊥ of
            the force opens. f⊥ is orthogonal to all earlier forces.
        new_field: (f⊥/‖f⊥‖, normal, unused directions) → an example's field in that direction.

    Example:
        >>> from theory import mean_field
        >>> mean_field.path_step().kept(0.25)
        0.750000000000000
    """

    kept: sp.Lambda
    moved: sp.Lambda
    scatter: sp.Lambda
    new_coordinate: sp.Lambda
    new_field: sp.Lambda


@cache
def path_step() -> PathStep:
    """The recursion that the sampled paths follow.

    Example:
        >>> from theory import mean_field
        >>> mean_field.path_step().new_field
        Lambda((unit, normal, n), sqrt(n)*unit + normal)
    """
    shrinkage, work, unit, normal = sp.symbols("shrinkage work unit normal", real=True)
    noise, square, length, n = sp.symbols("noise square length n", nonnegative=True)
    # Δw = Σ fξ/√N, and both a coordinate and a field are a projection.
    moved = work / sp.sqrt(N) / sp.sqrt(N)
    # The fields of n unused directions along the unit force are n standard normals. The new
    # direction is their vector, of length √n, and its fields are still random across that force.
    along_force = sp.sqrt(n)
    return PathStep(
        kept=sp.Lambda(shrinkage, 1 - shrinkage),
        moved=sp.Lambda((work, N), moved),
        scatter=sp.Lambda((noise, square, N, n), sp.sqrt(n * noise * square / N)),
        new_coordinate=sp.Lambda((length, N, n), moved.subs(work, length * along_force)),
        new_field=sp.Lambda((unit, normal, n), along_force * unit + normal),
    )


@cache
def limit_weights(levels: int) -> tuple[sp.Rational, ...]:
    """The weights of x(δ), x(2δ), x(4δ), ... in x(0), if x is a polynomial of degree `levels` − 1.

    Here δ stands for the time step and for 1/N together.

    Args:
        levels: The number of step sizes.

    Example:
        >>> from theory import mean_field
        >>> mean_field.limit_weights(3)
        (8/3, -2, 1/3)
    """
    values = sp.symbols(f"x:{levels}")
    limit = sp.interpolate([(2**level, value) for level, value in enumerate(values)], 0)
    return tuple(limit.coeff(value) for value in values)
