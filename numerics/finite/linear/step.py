"""One step of the linear unit, in numbers. Every formula is generated from `theory.finite_set`.

The solvers take the drift, the decay and the strength of the noise from here and nowhere else.
"""

from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from numerics.codegen.equations import as_function
from numerics.core import checks
from numerics.core.checks import Floats
from numerics.finite.optimiser import Optimiser
from numerics.finite.selections import Selection, Shuffled, step_times
from theory import finite_set
from theory.finite_set import eta, gamma, lam_i, lam_j, optimisers, p, steps


@cache
def _compiled(formula: sp.Expr) -> tuple[list[sp.Symbol], Any]:
    symbols = sorted(formula.free_symbols, key=str)
    return symbols, as_function(formula, symbols, arrays=True)


@cache
def _relative_noise(picks: finite_set.Picks) -> tuple[sp.Expr, sp.Expr]:
    """The covariance of the noise as the coefficient of S, and the rest. Only the first varies."""
    covariance = finite_set.noise_covariance(picks)
    return covariance.diff(steps.S), sp.expand(sp.cancel(covariance / covariance.diff(steps.S)))


class Recursion(NamedTuple):
    """Step k maps a mode's state x to free[k]·x + drive[k]·(b − λx₀) + kick[k]·innovation.

    The state has only the parts that the optimiser needs. The weight is the first, and results are
    those of part `reported`. The innovation's covariance is `strength[k]` times that of
    `Step.covariance`, and `rates[k]` is the learning rate.
    """

    free: Floats
    drive: Floats
    kick: Floats
    strength: Floats
    reported: int
    rates: Floats


class Step:
    """The formulas for one selection on a set of a given size. Eigenvalues may be arrays."""

    def __init__(self, selection: Selection, examples: int) -> None:
        self.selection, self.examples = selection, examples
        self.gamma = selection.time_per_step(examples)
        if isinstance(selection, Shuffled):
            self.picks = finite_set.shuffled_picks()
        elif selection.with_replacement:
            self.picks = finite_set.minibatch_picks()
        else:
            self.picks = finite_set.coin_picks()

    def _value(self, formula: sp.Expr, values: Mapping[sp.Symbol, Any] = {}) -> Any:
        symbols, function = _compiled(formula)
        known = {gamma: self.gamma, p: self.examples, **values}
        return function(*(known[symbol] for symbol in symbols))

    def mean_decay(self, eigenvalues: Floats) -> Floats:
        """How fast the mean of each mode decays under plain steps, over η."""
        return self._value(finite_set.mean_decay(self.picks), {lam_i: eigenvalues})

    def pair_decay(self, first: Floats, second: Floats) -> tuple[Floats, Floats]:
        """A and B, where the second moment of two modes decays at the rate η(A − ηB)."""
        decay, pair = finite_set.pair_decay(self.picks), {lam_i: first, lam_j: second}
        return self._value(decay.coeff(eta, 0), pair), self._value(-decay.coeff(eta, 1), pair)

    def noise_strength(self) -> float:
        """The covariance that plain steps add to the weights per unit of time, over η²S."""
        return self._value(finite_set.noise_strength(self.picks))

    def pick_variance(self, epoch: Mapping[sp.Symbol, Any] = {}) -> Any:
        """The coefficient of S in the covariance of a gradient. Only shuffling needs `epoch`."""
        return self._value(_relative_noise(self.picks)[0], epoch)

    def covariance(self, S: Floats, G: Floats | float) -> Floats:
        """`finite_set.noise_covariance` over the `pick_variance`."""
        return self._value(_relative_noise(self.picks)[1], {steps.S: S, steps.G: G})

    def _length(self, optimiser: Optimiser, rate: float, eigenvalues: Floats | float) -> Any:
        values = {eta: rate, optimisers.ridge: optimiser.ridge, lam_i: eigenvalues}
        return self._value(optimisers.step_length(), values)

    def pair_gain(self, optimiser: Optimiser, rate: float, first: Floats, second: Floats) -> Floats:
        """The stationary covariance of two modes for a unit of noise in their gradients."""
        values = {
            optimisers.x_i: self._length(optimiser, rate, first),
            optimisers.x_j: self._length(optimiser, rate, second),
            optimisers.momentum: optimiser.momentum,
        }
        return rate**2 * self._value(optimisers.pair_gain(optimiser.nesterov), values)

    def overshooting_rate(self, optimiser: Optimiser, eigenvalue: float) -> float:
        """The rate above which the mean of the mode with this eigenvalue grows."""
        largest = optimisers.largest_step(optimiser.nesterov)
        limit = self._value(largest, {optimisers.momentum: optimiser.momentum})
        return float(limit / self._length(optimiser, 1.0, eigenvalue))

    def recursion(self, optimiser: Optimiser, count: int) -> Recursion:
        """The first `count` steps of a run."""
        is_shuffled = isinstance(self.selection, Shuffled)
        is_averaged = optimiser.average_from is not None
        parts = np.flatnonzero(optimisers.Mode(True, optimiser.momentum, is_shuffled, is_averaged))
        checks.memory("The curve", 16.0 * count * (len(parts) + 2) ** 2, "Ask for earlier times.")

        step, size = np.arange(count), self.selection.batch_size(self.examples)
        remaining = self.examples - step % round(1 / self.gamma) * size if is_shuffled else np.inf
        epoch = {steps.batch: np.minimum(size, remaining), steps.remaining: remaining}
        values = {
            eta: optimiser.rates(step_times(0, count, self.gamma)),
            optimisers.momentum: optimiser.momentum,
            optimisers.ridge: optimiser.ridge,
            optimisers.share: self._value(self.picks.mean, epoch),
            optimisers.repaid: epoch[steps.batch] / remaining,
            optimisers.rho: 1 / np.maximum(step + 1 - optimiser.unaveraged_steps(self.gamma), 1),
        }

        def by_step(formulas: list[sp.Expr]) -> Floats:
            table = np.empty((count, len(formulas)))
            for column, formula in enumerate(formulas):
                table[:, column] = self._value(formula, values)
            return table

        free, drive, kick = optimisers.mode_recursion(optimiser.nesterov)
        matrices = by_step([free[row, column] for row in parts for column in parts])
        return Recursion(
            free=matrices.reshape(count, len(parts), len(parts)),
            drive=by_step([drive[row] for row in parts]),
            kick=by_step([kick[row] for row in parts]),
            strength=np.full(count, self.pick_variance(epoch), float),
            reported=len(parts) - 1 if is_averaged else 0,
            rates=values[eta],
        )
