"""The exact map of the linear unit's moments under plain steps, and its stationary state.

The state is Z = ⟨zzᵀ⟩ for z = `Spectrum.offset`, so the mean energy is E₀ + Tr Z. In these
coordinates small eigenvalues of B cost no digits. A step adds to Z

    ηγ·(η·strength·source(⟨ε²⟩) − decay∘Z),

where ⟨ε²⟩ is affine in Z and in the mean of z. The decay acts on each entry alone, so every
equation reduces to one for the p numbers ⟨ε²⟩.

The map is only ever applied, never formed. SciPy's `gmres` and `eigs` apply it 10% to 70% more
often than `arnoldi` below, and near the largest rate, rounding defeats the test of `gmres`.
"""

import sys
from collections.abc import Callable, Iterator
from functools import cache

import numpy as np
from scipy.optimize import brentq

from numerics.core import checks
from numerics.core.checks import Floats
from numerics.core.runs import progress_bar
from numerics.finite.linear.noise import StepNoise
from numerics.finite.optimiser import Optimiser
from numerics.finite.selections import Selection
from numerics.model.training_set import TrainingSet
from theory import finite_set
from theory.errors import ConvergenceError

Operator = Callable[[Floats], Floats]
MOST_VECTORS, USUAL_VECTORS = 400, 15
TOLERANCE = 1e-13
INVARIANT = 1e-15  # a new direction this much shorter than its source is a rounding error
ROUGH_VECTOR = 1e-8  # an eigenvector's residual at which its eigenvalue may already be exact
ROOT_TOLERANCE = 1e-12  # relative; the eigenvalues behind a root have one digit more
RESTART_SHARE = 1e-3  # of a uniform vector, added to the last eigenvector so that no mode is absent
BELOW_POLE = 1 - 1e-10  # of the rate at which the mean grows and noise is amplified without end
NEGLIGIBLE_STEP = 1e-14  # below this η·γ·λ the slack is linear in η, and its root is known


def arnoldi(apply: Operator, start: Floats, limit: int) -> Iterator[tuple[Floats, Floats, float]]:
    """Yield ever larger orthonormal rows Q, the projection H of the operator, and what it misses.

    The operator maps Qᵀ to QᵀH, but for a vector of length `missed` in the last column.
    `missed` is zero once the space is invariant.
    """
    limit = min(limit, start.size)
    basis, projection = np.empty((limit + 1, start.size)), np.zeros((limit + 1, limit))
    basis[0] = start / np.linalg.norm(start)
    for size in range(1, limit + 1):
        vector = apply(basis[size - 1])
        length = np.linalg.norm(vector)
        for _ in range(2):  # twice is enough for orthogonality
            overlaps = basis[:size] @ vector
            vector = vector - overlaps @ basis[:size]
            projection[:size, size - 1] += overlaps
        missed = float(np.linalg.norm(vector))
        if size == start.size or missed <= INVARIANT * length:
            yield basis[:size], projection[:size, :size], 0.0
            return
        yield basis[:size], projection[:size, :size], missed
        basis[size], projection[size, size - 1] = vector / missed, missed


def _spaces(apply: Operator, start: Floats) -> Iterator[tuple[Floats, Floats, float]]:
    """`arnoldi` with a progress bar, for a caller that must stop before the space is too large."""
    with progress_bar(USUAL_VECTORS, "second moments") as bar:
        for space in arnoldi(apply, start, MOST_VECTORS):
            yield space
            bar.update(bar.n < USUAL_VECTORS)
    raise ConvergenceError(
        "The second moments did not converge. Move eta away from max_rate, or standardise X."
    )


def _fixed_point(apply: Operator, source: Floats) -> Floats:
    """Solve u = source + apply(u)."""
    if not (length := np.linalg.norm(source)):
        return source
    for basis, projection, missed in _spaces(apply, source):
        identity = np.eye(len(basis))
        solution = np.linalg.solve(identity - projection, identity[0])
        if missed * abs(solution[-1]) <= TOLERANCE:
            break
    return length * solution @ basis


class _Perron:
    """Finds the largest eigenvalue of one operator after another, each from the last one's vector.

    The operators keep vectors positive, and `uniform` is a positive vector that has every mode.
    """

    def __init__(self, uniform: Floats) -> None:
        self.vector = self.uniform = uniform / np.linalg.norm(uniform)

    def __call__(self, apply: Operator) -> float:
        value, start = np.inf, self.vector + RESTART_SHARE * self.uniform
        for basis, projection, missed in _spaces(apply, start):
            values, vectors = np.linalg.eig(projection)
            top = np.argmax(values.real)
            previous, value = value, float(values[top].real)
            residual = missed and missed * abs(vectors[-1, top] / value)
            # A symmetric operator's eigenvalue has twice as many digits as its eigenvector.
            has_settled = abs(previous - value) <= TOLERANCE * abs(value)
            if residual <= (ROUGH_VECTOR if has_settled else TOLERANCE):
                self.vector = vectors[:, top].real @ basis
                break
        self.vector *= np.sign(self.vector @ self.uniform)
        return value


def _root(function: Callable[[float], float], upper: float, lower: float = 0.0) -> float:
    return brentq(function, lower, upper, xtol=sys.float_info.min, rtol=ROOT_TOLERANCE, maxiter=500)


class MomentMap:
    """The map for one set and selection. Rates of decay are given over η.

    A `shift` asks for moments that decay as exp(−η·shift·time).
    """

    def __init__(self, data: TrainingSet, selection: Selection) -> None:
        self.noise = StepNoise(data, selection)
        self.spectrum, self.step = self.noise.spectrum, self.noise.step
        values = self.spectrum.values
        if not self.noise.is_white:
            checks.memory("The second moments", 80.0 * len(values) ** 2, "Use fewer features.")
        self._pairs = values if self.noise.is_white else values[:, None], values
        step, (first, second) = self.step, self._pairs
        decay, eta = finite_set.pair_decay(step.picks), finite_set.eta
        self._decay = step(decay.coeff(eta, 0), lambda_i=first, lambda_j=second)
        self._overshoot = -step(decay.coeff(eta, 1), lambda_i=first, lambda_j=second)
        self.mean_decay = step(finite_set.mean_decay(step.picks), lambda_i=values)
        self.strength = step(finite_set.noise_strength(step.picks))

    def source(self, errors: Floats) -> Floats:
        """The S of these mean squared errors, in the coordinates of Z."""
        return self.noise.scale * self.noise.matrix(errors)

    def energy(self, state: Floats) -> float:
        """E − E₀."""
        return float(state.sum() if self.noise.is_white else np.trace(state))

    def decay(self, eta: float, shift: float = 0.0) -> Floats:
        """How fast each entry of Z decays without noise, less `shift`."""
        return self._decay - shift - eta * self._overshoot

    def _feedback(self, gain: Floats) -> Operator:
        """The ⟨ε²⟩ that are caused by the noise of others, if Z is `gain` times its source."""
        return lambda errors: self.noise.errors_of(gain * self.source(errors))

    def solve(self, eta: float, shift: float, forcing: Floats | float, errors: Floats) -> Floats:
        """The Z with (decay − shift)∘Z = forcing + η·strength·source(errors + those of Z)."""
        decay = self.decay(eta, shift)
        gain, forced = eta * self.strength / decay, forcing / decay
        if np.ndim(forcing):
            errors = errors + self.noise.errors_of(forced)
        return forced + gain * self.source(_fixed_point(self._feedback(gain), errors))

    def stationary(self, eta: float) -> Floats:
        """Z after a long time."""
        return self.solve(eta, 0.0, 0.0, self.noise.at_minimum)

    def _slack(self) -> Callable[[float, float], float]:
        """Make the function of η and shift that is positive while all moments decay faster.

        It is 1/k − η, where ηk is the factor by which noise reproduces itself. That is nearly
        linear in both arguments.
        """
        largest = _Perron(np.ones_like(self.noise.at_minimum))

        @cache
        def slack(eta: float, shift: float) -> float:
            decay = self.decay(eta, shift)
            if decay.min() <= 0:
                return -eta
            return 1 / largest(self._feedback(self.strength / decay)) - eta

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
        largest = _Perron(self.source(np.ones_like(self.noise.at_minimum)).ravel())

        @cache
        def slack(eta: float) -> float:
            gain = self.step.pair_gain(optimiser, eta, *self._pairs)

            def reproduce(flat: Floats) -> Floats:
                state = flat.reshape(gain.shape)
                S, G = self.source(self.noise.errors_of(state)), self.noise.scale**2 * state
                return np.ravel(gain * self.step(self.step.noise_shape, S=S, G=G))

            return eta * (1 / max(largest(reproduce), ROOT_TOLERANCE) - 1)

        low, high = BELOW_POLE * safe, BELOW_POLE * upper
        return upper if slack(high) >= 0 else _root(slack, high, low)

    def slowest(self, eta: float, upper: float) -> float:
        """The least of `upper` and the slowest decay of the second moments."""
        slack = self._slack()
        if not self.strength or slack(eta, upper) >= 0:
            return upper
        return _root(lambda shift: slack(eta, shift), upper)
