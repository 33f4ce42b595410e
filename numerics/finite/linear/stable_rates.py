"""Whether a rate is stable for a loss that is quadratic in the field."""

from dataclasses import replace

import numpy as np
from scipy.optimize import brentq

from numerics.core.checks import Floats
from numerics.finite.linear.moment_map import BELOW_POLE, MomentMap, arnoldi
from numerics.finite.linear.noise import StepFormulas
from numerics.finite.linear.spectrum import Spectrum
from numerics.finite.optimiser import Optimiser
from numerics.finite.selections import Cyclic, Minibatch, Selection, Shuffled
from numerics.model.training_set import TrainingSet
from theory.errors import DivergenceError, InputError

ROUNDING = 1e-9  # a rate this close to the largest stable one cannot be told from it
BLOW_UP = 1e6  # growth at which a run without an exact limit on its rate counts as diverged
EQUAL_NORMS = 1e-12  # inputs whose square norms agree to this share have one length
LANCZOS_STEPS, LANCZOS_SAFETY = 30, 1.1  # that many steps miss λ_max by far less than this factor
LOG_RANGE = 100  # e-folds below the rate at which the mean grows, in which a safe rate is sought
TRIAL_MODES = np.geomspace(1e-9, 1, 64)  # shares of λ_max at which a bound on the noise is taken


class UnstableRateError(DivergenceError, InputError):
    """The mean energy grows without bound. `max_rate` is the largest stable rate, if known."""

    def __init__(self, message: str, max_rate: float | None = None) -> None:
        super().__init__(message)
        self.max_rate = max_rate


def _max_rate(data: TrainingSet, selection: Selection, rule: Optimiser) -> float:
    moments = MomentMap(data, selection)
    if rule.is_plain:
        return moments.threshold(0.0)
    return moments.threshold_with(rule, safe_rate(data, selection, rule))


def max_rate(data: TrainingSet, selection: Selection, optimiser: Optimiser) -> float:
    """The largest stable constant rate of the linear unit. It is computed once for each set."""
    rule = Optimiser(1.0, optimiser.momentum, optimiser.nesterov, optimiser.ridge)
    rule.require_steps(selection, data.size)
    return data.derived(_max_rate, selection, rule)


def safe_rate(data: TrainingSet, selection: Selection, optimiser: Optimiser) -> float:
    """A rate below `max_rate` that takes only a few passes over the data.

    A step's noise has a trace of at most pick_variance·max|ξ|²/N times the energy. It cannot
    reproduce itself while no mode turns a unit of it into as much energy as 1 over that factor.
    """
    step = StepFormulas(selection, data.size)
    values = LANCZOS_SAFETY * data.derived(largest_eigenvalue) * TRIAL_MODES
    upper = BELOW_POLE * step.overshooting_rate(optimiser, values[-1])
    noise = data.derived(square_norms).max() * values

    def slack(log_rate: float) -> float:
        return 1 - np.max(noise * step.pair_gain(optimiser, np.exp(log_rate), values, values))

    top = np.log(upper)
    return upper if slack(top) >= 0 else float(np.exp(brentq(slack, top - LOG_RANGE, top)))


def square_norms(data: TrainingSet) -> Floats:
    """|ξ|²/N for each example."""
    return np.einsum("ij,ij->i", data.X, data.X) / data.dim


def require_below(largest: float, eta: float, selection: Selection) -> None:
    """Refuse a rate that is not below the `largest` stable one by more than rounding."""
    if eta >= largest * (1 - ROUNDING):
        raise UnstableRateError(
            f"eta={eta:.7g} is unstable with {selection}: the mean energy grows without bound. "
            f"The largest stable rate for these data is {largest:.7g}. Use a smaller eta.",
            largest,
        )


def largest_eigenvalue(data: TrainingSet) -> float:
    """The largest eigenvalue of B to about 1%, from a few passes over the data."""
    X = data.X
    start = np.random.default_rng(0).standard_normal(data.dim)
    *_, (_, projection, _) = arnoldi(lambda w: X @ w @ X / data.dim, start, LANCZOS_STEPS)
    return float(np.linalg.eigvalsh(projection)[-1])


def _cycle_growth(data: TrainingSet, eta: float) -> float:
    """The spectral radius of one cyclic pass, on the directions that the data constrain."""
    spectrum = data.derived(Spectrum.of)
    product: Floats = np.eye(len(spectrum.values))
    with np.errstate(all="ignore"):
        for row in spectrum.left * np.sqrt(spectrum.values):
            product -= np.outer(eta * row, row @ product)
    return np.abs(np.linalg.eigvals(product)).max() if np.isfinite(product).all() else np.inf


def _require_stable_cycle(data: TrainingSet, eta: float, gain: float) -> None:
    norms = data.derived(square_norms)
    safe = 2 / (gain * norms.max())  # below this, no step lengthens w − w₀
    if np.allclose(norms, norms.max(), rtol=EQUAL_NORMS, atol=0):
        require_below(safe, eta, Cyclic())  # above it, every step expands volumes
    elif eta >= safe and _cycle_growth(data, gain * eta) > 1 + ROUNDING:
        raise UnstableRateError(
            f"eta={eta:.7g} is unstable with Cyclic(): the energy grows from pass to pass. "
            f"Every rate below {safe:.7g} is stable for these data. Use a smaller eta."
        )


def _shrinks(data: TrainingSet, selection: Selection, eta: float) -> bool:
    """Whether η(γ·λ_max + max|ξ|²/N) < 2, so that plain steps shorten w − w₀ on average."""
    norms, gamma = data.derived(square_norms), selection.time_per_step(data.size)
    longest = norms.max()
    if isinstance(selection, Minibatch):
        gamma -= 1 / data.size
    else:
        longest *= 1 - gamma
    room = 2 * (1 - ROUNDING) / eta - longest
    if room > gamma * norms.sum():  # the trace of B bounds λ_max
        return True
    return room > 0 and room > LANCZOS_SAFETY * gamma * data.derived(largest_eigenvalue)


def require_stable(
    data: TrainingSet, selection: Selection, optimiser: Optimiser, gain: float = 1.0
) -> bool:
    """Refuse an unstable rate for ε = constant − gain·h. Return False if no exact limit is known.

    A quick bound settles most cases without the exact theory, which can cost more than the run.
    """
    rule, is_cyclic = replace(optimiser, ridge=optimiser.ridge / gain), not selection.is_random
    selection = selection.canonical(data.size) if isinstance(selection, Shuffled) else selection
    # The exact theory has a constant rate, independent picks, and one ridge on all the weights.
    if not rule.is_constant or isinstance(selection, Shuffled) or rule.penalty or rule.norm:
        return False
    if (rule.has_intercept and rule.ridge) or (is_cyclic and (rule.momentum or rule.ridge)):
        return False
    if not data.derived(square_norms).any():
        return True
    if is_cyclic:
        _require_stable_cycle(data, rule.rate, gain)
        return True
    if rule.momentum or rule.ridge:
        is_safe = rule.rate * gain < safe_rate(data, selection, rule) * (1 - ROUNDING)
    else:
        is_safe = _shrinks(data, selection, rule.rate * gain)
    if not is_safe:
        require_below(max_rate(data, selection, rule) / gain, rule.rate, selection)
    return True
