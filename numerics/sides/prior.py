"""The denoiser of any law p(w): the moments of p(w)·exp(β(Bw − kw²/2)), in compiled code.

Each normal part and each atom has the closed form of `theory.priors`. The other parts share a table
of their density, whose panels are integrated by Gauss's rule.
"""

import math
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from numerics.backends.kernel import Kernel
from numerics.backends.scalar import Routine, compile_scalar, invoke, scratch
from numerics.core.checks import Floats
from numerics.core.quadrature_rules import ORDER, POINTS, WEIGHTS
from numerics.functions.programs import compile_expressions
from numerics.model import laws
from numerics.model.noise import Noise
from theory import priors
from theory.macroscopic import symbols
from theory.notation import smoothed
from theory.symbols import beta, lam

FORMULA, BETA, RIDGE, FIRST_PANEL, END, HEADER = range(6)
"""A kernel's data start with the address of a normal part's code, β, the ridge of `smoothed_prior`
and two places. Each normal part has a row (ln share, mean, variance) after this header."""
LOW, HIGH, LOG_MASS, LOG_SQUARE, IS_LAST, POWERS = range(6)
"""Then each panel has one: its ends, the logarithms of its mass and of its part in the mean of
1 + w², whether the table ends there though the law goes on, and the density's coefficients."""
NEGLIGIBLE = 40.0
"""A fall of the exponent by this much leaves nothing that a double could hold."""
STEEPEST, WIDEST = 14.0, 5.0
"""One Gauss rule spans at most this fall of the exponent, and this many deviations."""
ROUNDING = 1e-15
RIDGE_SHARE = 0.9
"""The share of the prior's least precision that `smoothed_prior` takes out as a ridge."""


class _Sums(NamedTuple):
    """The parts so far: their mass, its share off zero, their mean, and mass times variance.

    Masses are in units of exp(`scale`), so that none overflows.
    """

    scale: float
    mass: float
    nonzero: float
    mean: float
    spread: float


def _added(sums: _Sums, log_mass: float, mean: float, variance: float, is_zero: bool) -> _Sums:
    scale, factor = max(sums.scale, log_mass), math.exp(-abs(log_mass - sums.scale))
    old, new = (factor, 1.0) if log_mass > sums.scale else (1.0, factor)
    before = old * sums.mass
    mass, nonzero = before + new, old * sums.nonzero + (0.0 if is_zero else new)
    spread = old * sums.spread + new * (variance + before / mass * (mean - sums.mean) ** 2)
    return _Sums(scale, mass, nonzero, (before * sums.mean + new * mean) / mass, spread)


def _peak(low: float, high: float, B: float, k: float) -> tuple[float, float]:
    """Where Bu − ku²/2 is greatest between `low` and `high`, and its value there."""
    u = min(max(B / k, low), high) if k > 0 else (high if k * (low + high) < 2 * B else low)
    return u, u * (B - k * u / 2)


def _height(panel: Floats, origin: float, B: float, k: float) -> float:
    return _peak(panel[LOW] - origin, panel[HIGH] - origin, B, k)[1]


def _with_panel(sums: _Sums, panel: Floats, origin: float, B: float, k: float) -> _Sums:
    """Add the stretch of one panel on which exp(Bu − ku²/2) is not negligible."""
    low, high = panel[LOW] - origin, panel[HIGH] - origin
    peak, height = _peak(low, high, B, k)
    slope, root = B - k * peak, math.sqrt(abs(k))
    reach = 1 / max(abs(slope) / NEGLIGIBLE, root / math.sqrt(2 * NEGLIGIBLE))
    reach = reach if k >= 0 else math.inf
    first, last = max(low - peak, -reach), min(high - peak, reach)
    count = 1 + int((last - first) * (abs(slope) / STEEPEST + root / WIDEST))
    half = (last - first) / count / 2
    mass = moment = square = 0.0
    for piece in range(count):
        for i in range(ORDER):
            d = first + half * (2 * piece + 1 + POINTS[i])
            local, density = 2 * (peak - low + d) / (high - low) - 1, 0.0
            for power in range(ORDER - 1, -1, -1):
                density = density * local + panel[POWERS + power]
            term = half * WEIGHTS[i] * max(density, 0.0) * math.exp(d * (slope - k * d / 2))
            mass, moment, square = mass + term, moment + term * d, square + term * d * d
    if not mass:
        return sums
    shift = moment / mass
    return _added(sums, height + math.log(mass), peak + shift, square / mass - shift * shift, False)


def _write_moments(data: Any, origin: float, B: float, k: float, out: Floats) -> None:
    """Write what `prior_denoiser` gives, for u = w − origin in place of w."""
    sums = _Sums(-math.inf, 0.0, 0.0, 0.0, 0.0)
    given = scratch(3)
    beta = data[BETA]
    for row in range(HEADER, data[FIRST_PANEL], 3):
        log_share, mean, variance = data[row], data[row + 1], data[row + 2]
        given[0], given[1], given[2] = mean - origin, variance, beta
        invoke(data[FORMULA], B, k, given, out, 0.0)
        sums = _added(sums, log_share + out[2], out[0], out[1] / beta, not (mean or variance))
    B, k, best = beta * B, beta * k, -math.inf
    for row in range(data[FIRST_PANEL], data[END], POWERS + ORDER):
        best = max(best, _height(data[row:], origin, B, k) + data[row + LOG_MASS])
    for row in range(data[FIRST_PANEL], data[END], POWERS + ORDER):
        if _height(data[row:], origin, B, k) + data[row + LOG_SQUARE] >= best - NEGLIGIBLE:
            if data[row + IS_LAST]:
                out[0] = out[1] = out[2] = out[3] = math.nan
                return
            sums = _with_panel(sums, data[row:], origin, B, k)
    out[0], out[1] = sums.mean, beta * sums.spread / sums.mass
    out[2], out[3] = sums.scale + math.log(sums.mass), sums.nonzero / sums.mass


def _denoise(B: float, k: float, data: Floats, out: Floats, label: float) -> float:
    _write_moments(data, 0.0, B, k, out)
    return 0.0


def _smooth(t: float, x: float, data: Floats, out: Floats, label: float) -> float:
    """Moments about t keep their digits however small x is."""
    beta, ridge = data[BETA], data[RIDGE]
    k = 1 / x - ridge
    # Under a heavy tail, a k that is a rounded zero must not be negative.
    _write_moments(data, t, ridge * t, k if abs(k) > ROUNDING * ridge else ROUNDING * ridge, out)
    step, c, log_Z = out[0], out[1], out[2]
    out[0] = (math.log(2 * math.pi * x / beta) / 2 - log_Z) / beta - ridge * t * t / 2
    out[1], out[2], out[3] = -step / x, c / x**2, c / x
    return 0.0


@cache
def _code(function: Any) -> Routine:
    """Machine code, which only those who use a prior should wait for."""
    return compile_scalar(function)


@lru_cache(maxsize=64)
def _data(law: laws.Mixture, beta_value: float) -> Floats:
    parts = laws.parts_of(law)
    noise, stored = Noise(parts), (priors.mu, priors.v, beta)
    formula = compile_expressions(priors.normal_part(), (priors.B, priors.k), stored, "numba")
    share, mean, deviation = (noise.normals[name] for name in ("share", "mean", "deviation"))
    held = np.flatnonzero(noise.table.masses() > 0)
    lows, highs = noise.table.edges[held], noise.table.edges[held + 1]
    log_masses, is_last = np.log(noise.table.masses()[held]), np.zeros(held.size)
    if held.size:
        others = [part for part in parts if isinstance(part.law, laws.Continuous)]
        is_last[[0, -1]] = np.isinf(laws.support(others))
    log_squares = log_masses + np.log1p(((abs(lows) + abs(highs)) / noise.size) ** 2)
    panels = np.column_stack(
        [lows, highs, log_masses, log_squares, is_last, noise.table.powers[held]]
    )
    ridge = RIDGE_SHARE / (beta_value * noise.size**2)
    normals = np.column_stack([np.log(share), mean, deviation**2])
    header = formula.address, beta_value, ridge, *HEADER + np.cumsum([normals.size, panels.size])
    return np.concatenate([header, normals.ravel(), panels.ravel()])


def prior_denoiser(law: laws.Mixture, beta: float) -> Kernel:
    """The kernel from (B, k) to the mean, β times the variance, ln Z and P(w ≠ 0).

    They are NaN where the weight has no variance, or lies so far out that the density underflows.
    """
    return Kernel(_code(_denoise).address, _data(law, float(beta)))


def smoothed_prior(law: laws.Mixture, beta: float) -> tuple[Kernel, float]:
    """The effective potential of the penalty U = −ln p/β − ridge·w²/2, and that ridge.

    The ridge keeps x′ = 1/(ridge + k) finite at k = 0. In place of K the kernel gives 1/x′ − K, so
    that a quadrature resolves the weight's variance even where that is tiny.
    """
    data = _data(law, float(beta))
    return Kernel(_code(_smooth).address, data), float(data[RIDGE])


def definitions(law: laws.Mixture) -> list[tuple[sp.Expr, sp.Expr]]:
    """The rows that state a prior as the penalty of a `System` whose ridge is 0."""
    p, U = sp.Function("p")(lam), sp.Function("U")(lam)
    t, x = symbols.t_prime, symbols.x_prime
    return [
        (symbols.E_U, smoothed(U + (lam - t) ** 2 / (2 * x), lam, x, beta)),
        (U, -sp.log(p) / beta),
        (p, laws.density_formula(laws.parts_of(law), lam)),
    ]
