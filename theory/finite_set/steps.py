"""The first two moments of one step Δw = η Σ n ε ξ/√N (LO eq. 2), where n counts the picks."""

from functools import cache
from typing import NamedTuple

import sympy as sp

from theory.finite_set.optimisers import innovation, plain_step, share, slope
from theory.finite_set.symbols import N, eta, gamma, lam_i, lam_j, mu, p

eps = sp.IndexedBase("epsilon", real=True)
xi = sp.IndexedBase("xi", real=True)
site = sp.Symbol("i", integer=True)

batch, remaining = sp.symbols("b R", positive=True)
"""The examples that a step of a shuffled epoch uses, and those that it could choose from."""

S, G = sp.symbols("S G", real=True)
"""For two modes, Sᵢⱼ = Σ⟨ε²⟩ξᵢξⱼ/N and the mean product Gᵢⱼ of their slopes Σ εξ/√N.

Where every weight makes its own picks, S keeps only its diagonal in the basis of the weights.
"""

_s, _u = sp.symbols("s u", real=True)


class Picks(NamedTuple):
    """How often a step picks the examples μ and ν. The covariance is own·δ(μ, ν) + cross.

    Attributes:
        mean: The mean count.
        own: The variance of a count, less `cross`.
        cross: The covariance of the counts of two different examples.

    Example:
        >>> from theory import finite_set
        >>> picks = finite_set.coin_picks()
        >>> picks.mean, picks.cross
        (gamma, 0)
    """

    mean: sp.Expr
    own: sp.Expr
    cross: sp.Expr


def _picks(cumulants: sp.Expr) -> Picks:
    """Read the moments off the joint cumulant generating function of two examples' counts."""
    mean, variance, cross = (
        sp.factor(cumulants.diff(*variables).subs({_s: 0, _u: 0}))
        for variables in [(_s,), (_s, _s), (_s, _u)]
    )
    return Picks(mean, sp.factor(variance - cross), cross)


@cache
def coin_picks() -> Picks:
    """Each example is used with probability γ, independently of the others.

    Example:
        >>> from theory import finite_set
        >>> picks = finite_set.coin_picks()
        >>> picks.mean, picks.own, picks.cross
        (gamma, -gamma*(gamma - 1), 0)
    """
    return _picks(sum(sp.log(1 - gamma + gamma * sp.exp(source)) for source in (_s, _u)))


@cache
def minibatch_picks() -> Picks:
    """γp examples are drawn with replacement, so the counts are multinomial.

    Example:
        >>> from theory import finite_set
        >>> picks = finite_set.minibatch_picks()
        >>> picks.mean, picks.own, picks.cross
        (gamma, gamma, -gamma/p)
    """
    return _picks(gamma * p * sp.log((sp.exp(_s) + sp.exp(_u) + p - 2) / p))


@cache
def shuffled_picks() -> Picks:
    """The counts of a step of a shuffled epoch. The covariance is given the steps before it.

    An example remains with probability R/p, and is then picked with probability b/R. The counts sum
    to b, so each row of their covariance sums to zero.

    Example:
        >>> from theory import finite_set
        >>> picks = finite_set.shuffled_picks()
        >>> picks.mean, picks.own, picks.cross
        (b/p, -b*(-R + b)/(R*(p - 1)), b*(-R + b)/(R*p*(p - 1)))
    """
    chance = batch / remaining
    variance = remaining / p * chance * (1 - chance)
    cross = -variance / (p - 1)
    return Picks(batch / p, sp.factor(variance - cross), sp.factor(cross))


def _gradient() -> sp.Expr:
    """What example μ adds to the slope of weight i."""
    return eps[mu] * xi[mu, site] / sp.sqrt(N)


def mean_response(picks: Picks) -> sp.Expr:
    """How fast the mean of a weight moves for a unit of slope."""
    return sp.cancel(plain_step().diff(slope).subs(share, picks.mean) / gamma)


def drift() -> sp.Expr:
    """The mean step of weight i over γ: η Σ ε ξ/√N, which is −(η/2) ∂E/∂w (LO eq. 5).

    Example:
        >>> from theory import finite_set
        >>> finite_set.drift().function
        eta*epsilon[mu]*xi[mu, i]/sqrt(N)
    """
    return sp.Sum(mean_response(coin_picks()) * _gradient(), (mu, 1, p))


def diffusion(*, binary: bool = True) -> sp.Expr:
    """The variance of that step over γ(1 − γ): η² Σ ε² ξ²/N (LO eq. 5).

    For `binary` inputs ±1 it is the same for every weight.

    Example:
        >>> from theory import finite_set
        >>> finite_set.diffusion().function
        eta**2*epsilon[mu]**2/N
    """
    term = sp.cancel((eta * _gradient()) ** 2 * noise_strength(coin_picks()) / (1 - gamma))
    return sp.Sum(term.subs(xi[mu, site] ** 2, 1) if binary else term, (mu, 1, p))


@cache
def noise_covariance(picks: Picks) -> sp.Expr:
    """The covariance of the noise of these `picks` in two modes' gradients, in `S` and `G`.

    The gradient is Σ nεξ/√N over the counts n, whose covariance is own·δ(μ, ν) + cross.

    Example:
        >>> from theory import finite_set
        >>> finite_set.noise_covariance(finite_set.minibatch_picks())
        -G*gamma/p + S*gamma
    """
    return picks.own * S + picks.cross * G


@cache
def mean_decay(picks: Picks) -> sp.Expr:
    """How fast these `picks` make the mean weight decay along the mode `lam_i`, over η.

    Example:
        >>> from theory import finite_set
        >>> finite_set.mean_decay(finite_set.coin_picks())
        lambda_i
    """
    return mean_response(picks) * lam_i / eta  # since the slope is −B(w − w₀)


def _added_covariance(picks: Picks) -> sp.Expr:
    """What the noise of a step adds to the covariance of two modes' weights."""
    return plain_step().diff(innovation) ** 2 * noise_covariance(picks)


@cache
def pair_decay(picks: Picks) -> sp.Expr:
    """How fast these `picks` make M = ⟨(w − w₀)(w − w₀)ᵀ⟩ decay, in the eigenbasis of B.

    A step maps Mᵢⱼ to Mᵢⱼ + ηγ(η·noise_strength·Sᵢⱼ − pair_decay·Mᵢⱼ), with the `S` of
    `noise_covariance`.

    Example:
        >>> from theory import finite_set
        >>> finite_set.pair_decay(finite_set.coin_picks())
        -eta*gamma*lambda_i*lambda_j + lambda_i + lambda_j
    """
    mean_kept = 1 - eta * gamma * mean_decay(picks)
    kept = mean_kept * mean_kept.subs(lam_i, lam_j)
    kept += _added_covariance(picks).diff(G) * lam_i * lam_j  # since Gᵢⱼ = λᵢλⱼMᵢⱼ
    return sp.collect(sp.expand((1 - kept) / (eta * gamma)), eta, sp.factor)


@cache
def noise_strength(picks: Picks) -> sp.Expr:
    """The covariance that these `picks` give the weights per unit of time, over η²S.

    Example:
        >>> from theory import finite_set
        >>> finite_set.noise_strength(finite_set.coin_picks())
        1 - gamma
    """
    return sp.cancel(_added_covariance(picks).diff(S) / (eta**2 * gamma))
