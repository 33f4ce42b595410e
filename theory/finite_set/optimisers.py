"""One mode of the linear unit under momentum, a ridge, averaging and shuffled epochs.

In the eigenbasis of B, the picked examples give a mode the gradient share·slope + noise, where
slope = b − λw is that of the whole set. Every optimiser is linear in it.
"""

from functools import cache
from typing import NamedTuple

import sympy as sp

from theory.finite_set.symbols import eta, gamma, lam_i

momentum, ridge = sp.symbols("mu ridge", nonnegative=True)

share = sp.Symbol("share", positive=True)
"""The mean number of picks of an example in this step."""

repaid = sp.Symbol("repaid", nonnegative=True)
"""The share of an epoch's noise so far that this step undoes. A shuffled epoch's sums to zero."""

rho = sp.Symbol("rho", nonnegative=True)
"""The weight of the new iterate in the average."""

slope, innovation = sp.symbols("slope innovation", real=True)

x_i, x_j = sp.symbols("x_i x_j", positive=True)
"""The `step_length` of any two modes."""


class Mode(NamedTuple):
    """The state of a mode.

    Attributes:
        weight: The weight w along the mode.
        velocity: The gradients so far, each discounted by the momentum.
        epoch_noise: The sum of the noise of this epoch so far.
        average: The mean of the iterates.

    Example:
        >>> from theory.finite_set import optimisers
        >>> state = optimisers.MODE
        >>> state.weight, state.velocity
        (w, v)
    """

    weight: sp.Expr
    velocity: sp.Expr
    epoch_noise: sp.Expr
    average: sp.Expr


MODE = Mode(*sp.symbols("w v u wbar", real=True))


def update(nesterov: bool) -> Mode:
    """The state after a step of the heavy ball, or with `nesterov` of Nesterov's rule.

    The `innovation` is the part of the noise that has mean zero.

    Example:
        >>> from theory.finite_set import optimisers
        >>> optimisers.update(nesterov=False).epoch_noise
        innovation - repaid*u + u
    """
    noise = innovation - repaid * MODE.epoch_noise
    gradient = share * slope + noise - gamma * ridge * MODE.weight / 2
    velocity = momentum * MODE.velocity + gradient
    weight = MODE.weight + eta * (gradient + momentum * velocity if nesterov else velocity)
    average = MODE.average + rho * (weight - MODE.average)
    return Mode(weight, velocity, MODE.epoch_noise + noise, average)


@cache
def plain_step() -> sp.Expr:
    """The change of a mode's weight in `update`, without momentum and for independent picks.

    Every other result on a fixed set is derived from this step or from `update` itself.

    Example:
        >>> from theory.finite_set import optimisers
        >>> optimisers.plain_step()
        eta*(-gamma*ridge*w/2 + innovation + share*slope)
    """
    return update(nesterov=False).weight.subs({momentum: 0, repaid: 0}) - MODE.weight


@cache
def step_length() -> sp.Expr:
    """The x of a mode with the eigenvalue `lam_i`: it combines the rate and the ridge.

    Example:
        >>> from theory.finite_set import optimisers
        >>> optimisers.step_length()
        eta*gamma*(2*lambda_i + ridge)/2
    """
    restoring = -plain_step().subs({share: gamma, slope: -lam_i * MODE.weight}).diff(MODE.weight)
    return sp.factor(restoring / plain_step().diff(slope).subs({eta: 1, share: 1}))


@cache
def mode_recursion(nesterov: bool) -> tuple[sp.Matrix, sp.Matrix, sp.Matrix]:
    """F, d and n in state ← F·state + d·slope + n·innovation, for ``update(nesterov)``.

    Example:
        >>> from theory.finite_set import optimisers
        >>> free, drive, kick = optimisers.mode_recursion(nesterov=False)
        >>> list(kick)
        [eta, 1, 1, eta*rho]
    """
    after = sp.Matrix(update(nesterov))
    return after.jacobian(MODE), after.diff(slope), after.diff(innovation)


def _transition(nesterov: bool, x: sp.Symbol) -> tuple[sp.Matrix, sp.Matrix]:
    """The matrix T that moves (w, ηv) when picks are independent, and the n of η·innovation."""
    free, drive, kick = mode_recursion(nesterov)
    units = {eta: 1, share: 1, ridge: 0}  # The ridge and the rate act only through x.
    whole = free - x * drive * sp.eye(len(MODE))[0, :]
    return whole[:2, :2].subs(units), kick[:2, :].subs(units)


def _without_cancellation(polynomial: sp.Expr) -> sp.Expr:
    """Regroup by powers of xᵢ ± xⱼ with factored coefficients, to keep the digits as μ → 1."""
    total, gap = sp.Dummy("total"), sp.Dummy("gap")
    rotated = polynomial.subs({x_i: (total + gap) / 2, x_j: (total - gap) / 2})
    terms = sp.Poly(rotated, total, gap).terms()
    return sp.Add(*(sp.factor(c) * (x_i + x_j) ** m * (x_i - x_j) ** n for (m, n), c in terms))


@cache
def pair_gain(nesterov: bool) -> sp.Expr:
    """The stationary covariance of two modes' weights, over η² times that of their noise.

    It is the first entry of the solution of S = Tᵢ S Tⱼᵀ + nnᵀ, for ``update(nesterov)``.

    Example:
        >>> from theory.finite_set import optimisers
        >>> gain = optimisers.pair_gain(nesterov=False)
        >>> gain.subs({optimisers.momentum: 0, optimisers.x_j: optimisers.x_i}).factor()
        -1/(x_i*(x_i - 2))
    """
    (first, kick), (second, _) = _transition(nesterov, x_i), _transition(nesterov, x_j)
    system = sp.eye(4) - sp.kronecker_product(first, second)
    replaced = sp.Matrix.hstack(sp.kronecker_product(kick, kick), system[:, 1:])
    determinants = (matrix.expand().det("domain-ge") for matrix in (replaced, system))
    above, below = map(_without_cancellation, determinants)
    return above / below


@cache
def largest_step(nesterov: bool) -> sp.Expr:
    """The x above which ``update(nesterov)`` makes a mode grow, as T gets the eigenvalue −1.

    Example:
        >>> from theory.finite_set import optimisers
        >>> optimisers.largest_step(nesterov=False)
        2*(mu + 1)
    """
    (solution,) = sp.solve((_transition(nesterov, x_i)[0] + sp.eye(2)).det(), x_i)
    return sp.factor(solution)
