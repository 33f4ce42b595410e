"""The exact map of the linear unit's moments under plain steps, and its stationary state.

The state is Z = ⟨zzᵀ⟩ for z = `Spectrum.offset`, so the mean energy is E₀ + Tr Z. In these
coordinates small eigenvalues of B cost no digits. A step adds to Z

    ηγ·(η·strength·source(⟨ε²⟩) − decay∘Z),

where ⟨ε²⟩ is affine in Z and in the mean of z. The decay acts on each entry alone, so every
equation reduces to one for the p numbers ⟨ε²⟩.
"""

import sys
from collections.abc import Callable
from functools import cache

import numpy as np
from scipy.optimize import brentq

from numerics.core import checks
from numerics.core.checks import Floats
from numerics.finite.linear import krylov
from numerics.finite.linear.noise import Noise
from numerics.finite.optimiser import Optimiser
from numerics.finite.selections import Selection
from numerics.model.training_set import TrainingSet

ROOT_TOLERANCE = 1e-12  # relative; the eigenvalues behind a root have one digit more
RESTART_SHARE = 1e-3  # of a uniform vector, added to the last eigenvector so that no mode is absent
BELOW_POLE = 1 - 1e-10  # of the rate at which the mean grows and noise is amplified without end
NEGLIGIBLE_STEP = 1e-14  # below this η·γ·λ the slack is linear in η, and its root is known


def _root(function: Callable[[float], float], upper: float, lower: float = 0.0) -> float:
    return brentq(function, lower, upper, xtol=sys.float_info.min, rtol=ROOT_TOLERANCE, maxiter=500)


class MomentMap:
    """The map for one set and selection. Rates of decay are given over η.

    A `shift` asks for moments that decay as exp(−η·shift·time).
    """

    def __init__(self, data: TrainingSet, selection: Selection) -> None:
        self.noise = Noise(data, selection)
        self.spectrum, self.step = self.noise.spectrum, self.noise.step
        values = self.spectrum.values
        if not self.noise.is_white:
            checks.memory("The second moments", 80.0 * len(values) ** 2, "Use fewer features.")
        self._pairs = values if self.noise.is_white else values[:, None], values
        self._decay, self._overshoot = self.step.pair_decay(*self._pairs)
        self.mean_decay, self.strength = self.step.mean_decay(values), self.step.noise_strength()

    def source(self, errors: Floats) -> Floats:
        """The S of these mean squared errors, in the coordinates of Z."""
        return self.noise.scale * self.noise.matrix(errors)

    def energy(self, state: Floats) -> float:
        """E − E₀."""
        return float(state.sum() if self.noise.is_white else np.trace(state))

    def decay(self, eta: float, shift: float = 0.0) -> Floats:
        """How fast each entry of Z decays without noise, less `shift`."""
        return self._decay - shift - eta * self._overshoot

    def _feedback(self, gain: Floats) -> krylov.Operator:
        """The ⟨ε²⟩ that are caused by the noise of others, if Z is `gain` times its source."""
        return lambda errors: self.noise.errors_of(gain * self.source(errors))

    def solve(self, eta: float, shift: float, forcing: Floats | float, errors: Floats) -> Floats:
        """The Z with (decay − shift)∘Z = forcing + η·strength·source(errors + those of Z)."""
        decay = self.decay(eta, shift)
        gain, forced = eta * self.strength / decay, forcing / decay
        if np.ndim(forcing):
            errors = errors + self.noise.errors_of(forced)
        return forced + gain * self.source(krylov.fixed_point(self._feedback(gain), errors))

    def stationary(self, eta: float) -> Floats:
        """Z after a long time."""
        return self.solve(eta, 0.0, 0.0, self.noise.at_minimum)

    def _slack(self) -> Callable[[float, float], float]:
        """Make the function of η and shift that is positive while all moments decay faster.

        It is 1/k − η, where ηk is the factor by which noise reproduces itself. That is nearly
        linear in both arguments, and each eigenvector is a good start for the next.
        """
        vector = np.ones_like(self.noise.at_minimum)

        @cache
        def slack(eta: float, shift: float) -> float:
            nonlocal vector
            decay = self.decay(eta, shift)
            if decay.min() <= 0:
                return -eta
            start = vector + RESTART_SHARE * vector.mean()
            value, vector = krylov.perron(self._feedback(self.strength / decay), start)
            return 1 / value - eta

        return slack

    def threshold(self, shift: float) -> float:
        """The largest η at which every second moment decays at least as exp(−η·shift·time)."""
        overshoot = float(np.max(self._overshoot / (self._decay - shift)))
        if not self.strength:
            return 1 / overshoot
        slack = self._slack()
        upper = 1 / max(1 / slack(0.0, shift), overshoot)
        if upper * overshoot < NEGLIGIBLE_STEP or slack(upper, shift) >= 0:
            return upper
        return _root(lambda eta: slack(eta, shift), upper)

    def threshold_with(self, optimiser: Optimiser, safe: float) -> float:
        """The largest stable rate with momentum or a ridge, which is known to be at least `safe`.

        It is the rate at which noise reproduces itself. The eigenvalue is that of the map on Z,
        since with momentum the map on the errors alone need not keep them positive.
        """
        upper = self.step.overshooting_rate(optimiser, self.spectrum.values[-1])
        if not self.strength:
            return upper
        uniform = self.source(np.ones_like(self.noise.at_minimum))
        vector = uniform = uniform.ravel() / np.linalg.norm(uniform)

        @cache
        def slack(eta: float) -> float:
            nonlocal vector
            gain = self.step.pick_variance() * self.step.pair_gain(optimiser, eta, *self._pairs)

            def reproduce(flat: Floats) -> Floats:
                state = flat.reshape(gain.shape)
                S, G = self.source(self.noise.errors_of(state)), self.noise.scale**2 * state
                return np.ravel(gain * self.step.covariance(S, G))

            value, vector = krylov.perron(reproduce, vector + RESTART_SHARE * uniform)
            return eta * (1 / max(value, ROOT_TOLERANCE) - 1)

        low, high = BELOW_POLE * safe, BELOW_POLE * upper
        return upper if slack(high) >= 0 else _root(slack, high, low)

    def slowest(self, eta: float, upper: float) -> float:
        """The least of `upper` and the slowest decay of the second moments."""
        slack = self._slack()
        if not self.strength or slack(eta, upper) >= 0:
            return upper
        return _root(lambda shift: slack(eta, shift), upper)
