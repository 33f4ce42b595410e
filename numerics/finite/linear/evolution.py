"""The moments of the linear unit under plain steps, at a cost that hardly grows with the time.

Early times come from a Krylov space of the operator H of `Transient`. Later ones come from Krylov
spaces of (shift + H)⁻¹, whose size does not depend on how ill-conditioned the data are.
Time is measured in spans, which are η·time.
"""

from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy import special

from numerics.core import checks
from numerics.core.checks import Floats
from numerics.core.runs import progress_bar
from numerics.finite.linear.moment_map import MomentMap, arnoldi
from theory.errors import ConvergenceError

EARLY = 200  # e-folds of the fastest mode that a polynomial covers
WINDOW = 30  # ratio of the last time to the first in one later window
FEWEST_VECTORS, MOST_VECTORS = 12, 120
TOLERANCE = 1e-9
UNDERFLOW = 750.0  # e-folds after which nothing is left
NEGLIGIBLE = 36  # e-folds after which a mode is below rounding
SPLITTING = 1e-13j  # separates two modes that decay alike
SMALL = 1e-3  # below this share of the first energy, a full Krylov space gives absolute accuracy
NO_GROWTH = 1e-20  # a product of two rounding errors in the projector on the free directions


class Transient:
    """x = (Z, the mean of z) obeys x ← x + ηγ(forcing − Hx), and tends to `limit`.

    The mean is left out where it has no effect on Z.
    """

    def __init__(self, moments: MomentMap, eta: float, offset: Floats) -> None:
        self.moments, self.noise, minimum = moments, moments.noise, moments.spectrum.minimum
        self.eta, self.step, self.decay = eta, eta * moments.step.gamma, moments.decay(eta)
        self.fastest = max(self.decay.max(), moments.mean_decay[-1])
        self.mean_decay = moments.mean_decay[: None if minimum and not self.noise.is_white else 0]
        self.unit = np.sqrt(minimum)  # makes both parts of x energies
        mean = self.unit * offset[: self.mean_decay.size]
        self.start = np.append(self.noise.outer(offset), mean)
        self.limit = np.append(moments.stationary(eta), 0 * mean)
        self.forcing = np.append(self._source(self.noise.at_minimum), 0 * mean)

    def _split(self, x: Floats) -> tuple[Floats, Floats]:
        return x[: self.decay.size].reshape(self.decay.shape), x[self.decay.size :]

    def _errors_of_mean(self, mean: Floats) -> Floats:
        """The term of ⟨ε²⟩ that is linear in the mean of z."""
        if not mean.size:
            return 0 * self.noise.at_minimum
        return -2 * self.noise.spectrum.residuals * (self.noise.spectrum.left @ mean) / self.unit

    def _source(self, errors: Floats) -> Floats:
        return self.eta * self.moments.strength * self.moments.source(errors)

    def errors(self, x: Floats) -> Floats:
        """What x adds to the mean squared errors."""
        state, mean = self._split(x)
        return self.noise.errors_of(state) + self._errors_of_mean(mean)

    def energy(self, x: Floats) -> float:
        """What x adds to the mean energy."""
        return self.moments.energy(self._split(x)[0])

    def units(self, typical: Floats) -> Floats:
        """A scale for each entry of x, in which modes that noise has amplified hide no others."""
        state, mean = self._split(typical)
        initial = self.moments.spectrum.minimum + self.energy(self.start) or 1.0
        growth = np.maximum(state.diagonal() if state.ndim == 2 else state, initial) / initial
        return np.append(self.noise.outer(np.sqrt(growth)), np.ones_like(mean))

    def apply(self, x: Floats) -> Floats:
        """Hx."""
        state, mean = self._split(x)
        return np.append(self.decay * state - self._source(self.errors(x)), self.mean_decay * mean)

    def invert(self, x: Floats, shift: float) -> Floats:
        """(shift + H)⁻¹x."""
        state, mean = self._split(x)
        mean = mean / (shift + self.mean_decay)
        state = self.moments.solve(self.eta, -shift, state, self._errors_of_mean(mean))
        return np.append(state, mean)


def _log_survival(rates: NDArray[np.inexact], spans: Floats, step: float) -> NDArray:
    """ln (1 − step·rate)^(span/step) for each span (rows) and complex rate, also at step = 0."""
    if not step:
        return -np.outer(spans, rates)
    return special.xlog1py(np.rint(spans / step)[:, None], -step * rates)


def _window(transient: Transient, x: Floats, spans: Floats, is_early: bool) -> Floats:
    """The energies at these spans after the state x, from a Krylov space of enough size."""
    minimum, step = transient.moments.spectrum.minimum, transient.step
    # If the limit lies far above x, a difference from it would cancel digits, so x is the base.
    rises = transient.energy(transient.limit) > 10 * (minimum + transient.energy(x))
    base, shift = x if rises else transient.limit, 8 / np.sqrt(spans[0] * spans[-1])
    if is_early:
        apply, units, rise = transient.apply, np.ones(1), transient.forcing - transient.apply(x)
        # A polynomial of lower degree could overlook a slow mode, and seem to have settled.
        fewest = np.sqrt(20 * spans[-1] * transient.fastest)
    else:
        typical = transient.invert(transient.forcing + shift * x, shift)  # the window's average
        apply, units = partial(transient.invert, shift=shift), transient.units(typical)
        rise, fewest = typical - x, FEWEST_VECTORS

    def response(values: Floats) -> Floats:
        """What each span makes of the operator's modes with these eigenvalues."""
        share = values if is_early else 1 - shift * values
        rates = share if is_early else share / values
        alive = is_early | (np.abs(rates) < min(UNDERFLOW / spans[0], transient.fastest))
        logs = np.where(alive, _log_survival(rates, spans, step), -UNDERFLOW)
        return -special.expm1(logs) / share if rises else np.exp(logs)

    level, vector = minimum + transient.energy(base), (rise if rises else x - base) / units
    if not (length := np.linalg.norm(vector)):
        return np.array([level])
    readings, energies, change = [], np.array([np.inf]), np.array([np.inf])
    spaces = arnoldi(lambda each: apply(each * units) / units, vector, MOST_VECTORS)
    for basis, projection, missed in spaces:
        readings.append(transient.energy(basis[-1] * units))
        if missed and (len(basis) < fewest or len(basis) % 3):
            continue
        # At the fastest rate two modes decay alike, and have one eigenvector between them. A small
        # imaginary part separates them, and changes the real part of the result at second order.
        values, vectors = np.linalg.eig(projection + SPLITTING * projection.T)
        weights = length * (readings @ vectors) * np.linalg.solve(vectors, np.eye(len(basis))[0])
        with np.errstate(all="ignore"):  # a spurious mode may overflow, and the space then grows
            previous, energies = energies, level + (response(values) @ weights).real
            change = np.abs(energies - previous)
        if np.isfinite(energies).all() and (not missed or np.all(change <= TOLERANCE * energies)):
            return energies
    if np.isfinite(change).all() and np.all(change <= TOLERANCE * (energies + SMALL * length)):
        return energies
    raise ConvergenceError("The energy curve did not converge. Move eta away from max_rate.")


def energy_of_mean(moments: MomentMap, eta: float, times: Floats, offset: Floats) -> Floats:
    """The energy of the mean weights, which follow batch descent."""
    logs = _log_survival(moments.mean_decay + 0j, eta * times, eta * moments.step.gamma)
    return moments.spectrum.minimum + np.exp(2 * logs.real) @ offset**2


def energy_curve(moments: MomentMap, eta: float, times: Floats, offset: Floats) -> Floats:
    """The mean energy at ascending `times`, each a whole number of steps, for a stable η."""
    if not moments.strength:
        return energy_of_mean(moments, eta, times, offset)
    checks.memory("The curve", 8.0 * MOST_VECTORS * moments.noise.scale.size, "Use fewer features.")
    transient, minimum = Transient(moments, eta, offset), moments.spectrum.minimum
    x, step, spans = transient.start, transient.step, eta * times
    energies = np.full(len(times), minimum + transient.energy(x))
    done, overshoot = int(times[0] == 0), step * moments.mean_decay[-1] - 1
    # Single steps are taken until the modes that change sign at every step have died out.
    alternating = int(-NEGLIGIBLE / np.log(overshoot)) if overshoot > 0.5 else 0

    with progress_bar(len(times), "energy curve") as bar:
        for count in range(1, alternating + 1):
            if done == len(times):
                break
            x = x + step * (transient.forcing - transient.apply(x))
            spans = eta * times - count * step
            if spans[done] < step / 2:
                energies[done] = minimum + transient.energy(x)
                done += 1
        while done < len(times):
            bar.update(done - bar.n)
            early = spans[done] <= EARLY / transient.fastest
            last = EARLY / transient.fastest if early else WINDOW * spans[done]
            end = int(np.searchsorted(spans, last, "right"))
            energies[done:end] = _window(transient, x, spans[done:end], early)
            done = end
    return np.maximum(energies, minimum)


def long_run_covariance(moments: MomentMap, eta: float) -> tuple[Floats, Floats]:
    """Return C and G: long after a start at w = 0, the covariance is C + G·time.

    Site-wise noise also pushes the weights along directions that change no field. Nothing pulls
    them back, so they keep all the noise of the transient, and wander for ever if the noise lasts.
    Where G is not zero, C is right only for directions in which G vanishes.
    """
    spectrum, noise, dim = moments.spectrum, moments.noise, moments.noise.data.dim
    checks.memory("The covariance", 48.0 * dim**2, "Use fewer features.")
    state = moments.stationary(eta)
    modes = spectrum.right / np.sqrt(spectrum.values)
    covariance = (modes @ state if state.ndim == 2 else modes * state) @ modes.T
    growth = np.zeros((dim, dim))

    used = noise.data.X.any(axis=0)
    if noise.per_weight and len(spectrum.values) < used.sum():
        free = np.diag(used) - spectrum.right @ spectrum.right.T
        strength = eta**2 * moments.strength
        lasting = strength * noise.by_weight(noise.at_minimum + noise.errors_of(state))
        growth = (free * lasting) @ free
        if np.trace(growth) <= NO_GROWTH * lasting.max():
            growth[:] = 0
        transient = Transient(moments, eta, -spectrum.target)
        passing = transient.errors(transient.invert(transient.start - transient.limit, 0.0)) / eta
        covariance += (free * (strength * noise.by_weight(passing))) @ free
    return (covariance + covariance.T) / 2, growth
