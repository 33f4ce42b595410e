"""The denoiser of any law p(w): the moments of p(w)·exp(β(Bw − kw²/2)), in compiled code.

Each normal part and each atom has the closed form of `theory.priors`. The other parts share a table
of their density, whose panels are integrated by Gauss's rule.
"""

import math
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from numba import carray

from numerics.backends.kernel import SIGNATURE, Kernel, call
from numerics.core.caching import cached_cfunc, cached_jit
from numerics.core.checks import Floats
from numerics.core.quadrature_rules import ORDER, POINTS, WEIGHTS
from numerics.functions.programs import compile_expressions
from numerics.model import laws
from numerics.model.noise import Noise
from numerics.model.tables import polynomial
from theory import priors
from theory.macroscopic import symbols
from theory.notation import smoothed
from theory.symbols import beta, lam

FORMULA, BETA, RIDGE, PARTS, PANELS = range(5)
"""The first row of a kernel's data: the address of a normal part's code, β, the ridge of
`smoothed_prior`, and two counts. Each normal part has a row (ln share, mean, variance) after it."""
LOW, HIGH, LOG_MASS, LOG_SQUARE, IS_LAST, POWERS = range(6)
"""Then each panel has one: its ends, the logarithms of its mass and of its part in the mean of
1 + w², whether the table ends there though the law goes on, and the density's coefficients."""
COLUMNS = POWERS + ORDER
NEGLIGIBLE = 40.0
"""A fall of the exponent by this much leaves nothing that a double could hold."""
STEEPEST, WIDEST = 14.0, 5.0
"""One Gauss rule spans at most this fall of the exponent, and this many deviations."""
RIDGE_SHARE = 0.9
"""The share of the prior's least precision that `smoothed_prior` takes out as a ridge."""

compiled = cached_jit(error_model="numpy", _nrt=False)


class _Sums(NamedTuple):
    """The parts so far: their mass, its share off zero, their mean, and mass times variance.

    Masses are in units of exp(`scale`), so that none overflows.
    """

    scale: float
    mass: float
    nonzero: float
    mean: float
    spread: float


@compiled
def _added(sums: _Sums, log_mass: float, mean: float, variance: float, is_zero: bool) -> _Sums:
    scale, factor = max(sums.scale, log_mass), math.exp(-abs(log_mass - sums.scale))
    old, new = (factor, 1.0) if log_mass > sums.scale else (1.0, factor)
    before = old * sums.mass
    mass, nonzero = before + new, old * sums.nonzero + (0.0 if is_zero else new)
    spread = old * sums.spread + new * (variance + before / mass * (mean - sums.mean) ** 2)
    return _Sums(scale, mass, nonzero, (before * sums.mean + new * mean) / mass, spread)


@compiled
def _peak(low: float, high: float, B: float, k: float) -> tuple[float, float]:
    """Where Bu − ku²/2 is greatest between `low` and `high`, and its value there."""
    u = min(max(B / k, low), high) if k > 0 else (high if k * (low + high) < 2 * B else low)
    return u, u * (B - k * u / 2)


@compiled
def _with_panel(sums: _Sums, panels: Floats, row: int, origin: float, B: float, k: float) -> _Sums:
    """Add the stretch of one panel on which exp(Bu − ku²/2) is not negligible."""
    low, high = panels[row, LOW] - origin, panels[row, HIGH] - origin
    peak, height = _peak(low, high, B, k)
    slope, root = B - k * peak, math.sqrt(abs(k))
    reach = 1 / max(abs(slope) / NEGLIGIBLE, root / math.sqrt(2 * NEGLIGIBLE))
    reach = reach if k >= 0 else math.inf
    first, last = max(low - peak, -reach), min(high - peak, reach)
    count = 1 + int((last - first) * (abs(slope) / STEEPEST + root / WIDEST))
    half, powers = (last - first) / count / 2, panels[:, POWERS:]
    mass = moment = square = 0.0
    for piece in range(count):
        for i in range(ORDER):
            d = first + half * (2 * piece + 1 + POINTS[i])
            density = polynomial(powers, row, 2 * (peak - low + d) / (high - low) - 1)
            term = half * WEIGHTS[i] * max(density, 0.0) * math.exp(d * (slope - k * d / 2))
            mass, moment, square = mass + term, moment + term * d, square + term * d * d
    if not mass:
        return sums
    shift = moment / mass
    return _added(sums, height + math.log(mass), peak + shift, square / mass - shift**2, False)


@cached_jit(inline="always")
def _write_moments(pointer: Any, origin: float, B: float, k: float, out: Any) -> None:
    """Write what `prior_denoiser` gives, for u = w − origin in place of w."""
    beta, count, rows = pointer[BETA], int(pointer[PARTS]), int(pointer[PANELS])
    data = carray(pointer, (1 + count + rows, COLUMNS))
    panels, sums = data[1 + count :], _Sums(-math.inf, 0.0, 0.0, 0.0, 0.0)
    for row in range(1, 1 + count):
        log_share, mean, variance = data[row, 0], data[row, 1], data[row, 2]
        out[0], out[1], out[2] = mean - origin, variance, beta  # They are the formula's data.
        w, c, log_Z, _ = call(int(pointer[FORMULA]), B, k, carray(out, 4).ctypes.data)
        sums = _added(sums, log_share + log_Z, w, c / beta, not (mean or variance))
    B, k, best = beta * B, beta * k, -math.inf
    for row in range(rows):
        _, height = _peak(panels[row, LOW] - origin, panels[row, HIGH] - origin, B, k)
        best = max(best, height + panels[row, LOG_MASS])
    for row in range(rows):
        _, height = _peak(panels[row, LOW] - origin, panels[row, HIGH] - origin, B, k)
        if height + panels[row, LOG_SQUARE] >= best - NEGLIGIBLE:
            if panels[row, IS_LAST]:
                out[0] = out[1] = out[2] = out[3] = math.nan
                return
            sums = _with_panel(sums, panels, row, origin, B, k)
    out[0], out[1] = sums.mean, beta * sums.spread / sums.mass
    out[2], out[3] = sums.scale + math.log(sums.mass), sums.nonzero / sums.mass


def _denoise(B: float, k: float, pointer: Any, out: Any, label: float) -> float:
    _write_moments(pointer, 0.0, B, k, out)
    return 0.0


def _smooth(t: float, x: float, pointer: Any, out: Any, label: float) -> float:
    """Moments about t keep their digits however small x is."""
    beta, ridge = pointer[BETA], pointer[RIDGE]
    _write_moments(pointer, t, ridge * t, 1 / x - ridge, out)
    step, c, log_Z = out[0], out[1], out[2]
    out[0] = (math.log(2 * math.pi * x / beta) / 2 - log_Z) / beta - ridge * t * t / 2
    out[1], out[2], out[3] = -step / x, c / x**2, c / x
    return 0.0


@cache
def _code(function: Any) -> Any:
    """Machine code, which only those who use a prior should wait for."""
    return cached_cfunc(SIGNATURE, error_model="numpy")(function)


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
    panels = [lows, highs, log_masses, log_squares, is_last, noise.table.powers[held]]
    ridge = RIDGE_SHARE / (beta_value * noise.size**2)
    header = [formula.address, beta_value, ridge, share.size, held.size]
    blocks = map(np.column_stack, (header, [np.log(share), mean, deviation**2], panels))
    return np.vstack([np.pad(b, [(0, 0), (0, COLUMNS - b.shape[1])]) for b in blocks]).ravel()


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
