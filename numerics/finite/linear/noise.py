"""One step of the linear unit: its formulas, and its noise S = Σ⟨ε²⟩ξξᵀ/N in the eigenbasis of B.

The weights enter through the mean and the covariance of z = `Spectrum.offset`. They give each
example's mean squared error ⟨ε²⟩, and those give S.
"""

from functools import cache, cached_property
from typing import Any

import numpy as np
import sympy as sp

from numerics.codegen.equations import as_function
from numerics.core.caching import cached_jit
from numerics.core.checks import Floats
from numerics.core.vectors import REORDER
from numerics.finite.linear.spectrum import Spectrum
from numerics.finite.optimiser import Optimiser
from numerics.finite.selections import BATCH, Minibatch, Selection, Shuffled
from numerics.model.training_set import TrainingSet
from theory import finite_set
from theory.finite_set import optimisers, steps

BLOCK = 1024  # rows per matrix product, so that Ctrl-C is seen in between
STRIP = 128  # columns of a symmetric matrix that are multiplied at once
LEAST_SHARE = 1e-15  # Products of smaller numbers are subnormal in single precision, and slow.


@cache
def _compiled(formula: sp.Expr) -> tuple[list[str], Any]:
    symbols = sorted(formula.free_symbols, key=str)
    return list(map(str, symbols)), as_function(formula, symbols, arrays=True)


class StepFormulas:
    """Evaluates formulas of `theory.finite_set` for one selection on a set of a given size.

    Attributes:
        pick_variance: The coefficient of S in the covariance of the noise of a gradient.
        noise_shape: That covariance over `pick_variance`, which is the same at every step.
    """

    def __init__(self, selection: Selection, examples: int) -> None:
        self.gamma, self.examples = selection.time_per_step(examples), examples
        if isinstance(selection, Shuffled):
            self.picks = finite_set.shuffled_picks()
        elif isinstance(selection, Minibatch):
            self.picks = finite_set.minibatch_picks()
        else:
            self.picks = finite_set.coin_picks()
        covariance = finite_set.noise_covariance(self.picks)
        self.pick_variance = covariance.coeff(steps.S)
        self.noise_shape = steps.S + covariance.coeff(steps.G) / self.pick_variance * steps.G

    def __call__(self, formula: sp.Expr, **values: Any) -> Any:
        """The value of a formula, given those of its symbols other than γ and p by their names."""
        names, function = _compiled(formula)
        values |= {"gamma": self.gamma, "p": self.examples}
        return function(*(values[name] for name in names))

    def _length(self, rule: Optimiser, eta: float, eigenvalues: Floats | float) -> Any:
        return self(optimisers.step_length(), eta=eta, ridge=rule.ridge, lambda_i=eigenvalues)

    def pair_gain(self, rule: Optimiser, eta: float, first: Floats, second: Floats) -> Floats:
        """The stationary covariance of the modes with these eigenvalues, over `noise_shape`."""
        x_i, x_j = self._length(rule, eta, first), self._length(rule, eta, second)
        gain = self(optimisers.pair_gain(rule.nesterov), x_i=x_i, x_j=x_j, mu=rule.momentum)
        return self(self.pick_variance) * eta**2 * gain

    def overshooting_rate(self, rule: Optimiser, eigenvalue: float) -> float:
        """The rate above which the mean of the mode with this eigenvalue grows."""
        limit = self(optimisers.largest_step(rule.nesterov), mu=rule.momentum)
        return float(limit / self._length(rule, 1.0, eigenvalue))


@cached_jit(fastmath=REORDER)
def _uncorrelated(
    left: Floats, residuals: Floats, offset: Floats, variances: Floats
) -> tuple[Floats, Floats]:
    """Each example's ⟨ε²⟩, and the diagonal of leftᵀ·diag⟨ε²⟩·left, in one pass over the data."""
    errors, gram = np.empty(len(left)), np.zeros(len(offset))
    for row in range(len(left)):
        field = variance = 0.0
        for i in range(len(offset)):
            field += left[row, i] * offset[i]
            variance += left[row, i] ** 2 * variances[i]
        errors[row] = error = (residuals[row] - field) ** 2 + variance
        for i in range(len(offset)):
            gram[i] += error * left[row, i] ** 2
    return errors, gram


def rounded(values: Floats, dtype: Any) -> tuple[Floats, float]:
    """The values in that precision, and a unit that brings them within its range."""
    if values.dtype == dtype:
        return values, 1.0
    shares = values / (unit := float(np.abs(values).max()) or 1.0)
    shares[abs(shares) < LEAST_SHARE] = 0.0
    return shares.astype(dtype), unit


class StepNoise:
    """S for one set and selection, along the columns of `basis`. The first are the modes of B.

    Attributes:
        is_white: Whether S is the energy over N in every direction, as for site-wise picks of ±1
            inputs, or has no effect, as in batch descent. The energy then stands for all the ⟨ε²⟩,
            and every matrix is kept as its diagonal.
        at_minimum: The squared errors at the minimum.
        left: `Spectrum.left`, in the precision in which the large products are formed.
    """

    def __init__(self, data: TrainingSet, selection: Selection, basis: Floats | None = None):
        self.data, self.per_weight = data, selection.per_weight
        self.step, self.spectrum = StepFormulas(selection, data.size), data.derived(Spectrum.of)
        self.basis = self.spectrum.right if basis is None else basis
        is_batch = selection.canonical(data.size) == BATCH
        self.is_white = is_batch or (self.per_weight and data.is_binary)
        self.left, squares = self.spectrum.left, self.spectrum.residuals**2
        self.at_minimum = np.array([squares.sum()]) if self.is_white else squares

    def outer(self, vector: Floats) -> Floats:
        """The product of each entry with each, or only with itself if the noise is white."""
        return vector**2 if self.is_white else np.outer(vector, vector)

    @cached_property
    def scale(self) -> Floats:
        """√(λᵢλⱼ), which turns a second moment of the weights into one of z."""
        return self.outer(np.sqrt(self.spectrum.values))

    def errors_of(self, covariance: Floats) -> Floats:
        """What a covariance or a second moment of z adds to ⟨ε²⟩."""
        if self.is_white:
            return np.array([covariance.sum()])
        covariance, unit = rounded(covariance, self.left.dtype)
        variances = np.zeros(len(self.left))
        for first in range(0, len(covariance), STRIP):
            # The entries above a strip's square stand for their mirror images too.
            end = first + STRIP
            strip = covariance[:end, first:end].copy()
            strip[:first] *= 2
            for start in range(0, len(variances), BLOCK):
                rows = slice(start, start + BLOCK)
                left = self.left[rows, :end]
                variances[rows] += np.einsum("ij,ij->i", left @ strip, left[:, first:])
        return unit * variances

    @cached_property
    def _squared_inputs(self) -> Floats:
        return self.data.X**2 / self.data.dim

    def by_weight(self, errors: Floats) -> Floats:
        """The diagonal of S in the basis of the weights, for these ⟨ε²⟩."""
        if self.is_white:
            return np.full(self.data.dim, errors[0] / self.data.dim)
        return errors @ self._squared_inputs

    def matrix(self, errors: Floats) -> Floats:
        """S for these ⟨ε²⟩."""
        if self.is_white:
            return self.by_weight(errors)[: self.basis.shape[1]]
        if self.per_weight:
            return (self.basis.T * self.by_weight(errors)) @ self.basis
        roots, unit = rounded(abs(errors) ** 0.5, self.left.dtype)
        total = np.zeros_like(self.scale)
        for sign in (1, -1):  # two symmetric products cost half as much as a general one
            chosen = np.flatnonzero(sign * errors > 0)
            for first in range(0, len(chosen), BLOCK):
                rows = chosen[first : first + BLOCK]
                scaled = self.left[rows]
                scaled *= roots[rows, None]
                total += sign * (scaled.T @ scaled)
        return self._padded(unit**2 * self.scale * total)

    def _padded(self, moments: Floats) -> Floats:
        """Add zeros for the directions of the basis that change no field."""
        missing = self.basis.shape[1] - len(moments)
        return np.pad(moments, (0, missing)) if missing else moments

    def per_energy(self, mean: Floats, covariance: Floats) -> Floats:
        """`StepFormulas.noise_shape` over the mean energy, for weights with this mean of z.

        `covariance` is that of the weights along the basis. If it has one axis, the modes are taken
        as uncorrelated, and the result is a diagonal too.
        """
        spectrum, rank = self.spectrum, len(self.spectrum.values)
        if self.is_white:
            return self.matrix(np.ones(1))
        if covariance.ndim == 1:
            of_z = spectrum.values * covariance[:rank]
            errors, gram = _uncorrelated(spectrum.left, spectrum.residuals, mean, of_z)
            G = spectrum.values * (mean**2 + of_z)
            if self.per_weight:
                S = self.by_weight(errors) @ self.basis**2
            else:
                S = self._padded(spectrum.values * gram)
        else:
            of_z = self.scale * covariance[:rank, :rank]
            errors = (spectrum.residuals - spectrum.left @ mean) ** 2
            errors += self.errors_of(of_z) if of_z.any() else 0
            S, G = self.matrix(errors), self.scale * (self.outer(mean) + of_z)
        return self.step(self.step.noise_shape, S=S, G=self._padded(G)) / (errors.sum() or 1)
