"""The power law that a sequence of values approaches, from Aitken's extrapolation.

On a geometric grid, each power of α in an expansion is a geometric sequence. One pass of Aitken's
Δ² process removes the slowest of them, whatever its exponent.
"""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from numerics.core.checks import Floats

PASSES = 3
WINDOW = 4
"""So many estimates in a row must agree."""
SAFETY = 3.0
"""An estimate's error is taken as this many times its scatter."""
ROUGHNESS = 1e-9
"""How much a solver's relative error varies from one α to the next."""
COPIES = 16
"""The number of roughened copies of the values, which show how errors grow in each pass."""
LARGEST_DOUBT = 2e-3
"""An exponent that is less certain than this is not reported."""
SLOWEST_CORRECTION = 0.12
"""A correction that falls more slowly than this power of α cannot be told from a logarithm."""
SETTLED = 1e-4
"""A local exponent this near to its limit needs no such distinction."""
LARGEST_DENOMINATOR = 12
DECADES, LATE_DOUBT = 11, 1e-3
"""The law comes from so many decades. Later values are less exact, and only have to confirm its
exponent to this much."""


class PowerLaw(NamedTuple):
    """The three numbers in floor + constant·α^−exponent, or the accuracy of each."""

    floor: float
    constant: float
    exponent: float


class _Limit(NamedTuple):
    """An estimate, its error, and the last term of the sequence that it rests on."""

    value: float
    error: float
    last: int


def local_exponents(alphas: Floats, values: Floats) -> Floats:
    """The exponent of the law through each three values in a row, or NaN if there is none."""
    falls = -np.diff(values)
    with np.errstate(all="ignore"):
        return np.log(falls[..., :-1] / falls[..., 1:]) / math.log(alphas[1] / alphas[0])


@np.errstate(all="ignore")  # A sequence that has converged gives 0/0, which is never chosen.
def _limit(copies: Floats) -> _Limit:
    """The best limit of the sequence in the first row. The other rows are its roughened copies."""
    terms, best = copies.shape[1], _Limit(math.nan, math.inf, 0)
    for _ in range(PASSES + 1):
        for end in range(WINDOW, copies.shape[1] + 1):
            window = copies[:, end - WINDOW : end]
            error = SAFETY * (np.ptp(window[0]) + window[:, -1].std())
            if error < best.error:
                best = _Limit(float(window[0, -1]), float(error), terms - copies.shape[1] + end - 1)
        steps = np.diff(copies)
        copies = copies[:, 2:] - steps[:, 1:] ** 2 / np.diff(steps)
    return best


def _is_approached(exponent: _Limit, local: Floats, doubt: Floats, ratio: float) -> bool:
    """Whether the `local` exponents approach this one like a power of α, and never turn away."""
    gaps, last = np.abs(local - exponent.value), exponent.last
    earlier, latest = np.abs(np.diff(local[last - 2 : last + 1]))
    is_fast = gaps[last] < SETTLED + doubt[last] or latest < earlier * ratio**-SLOWEST_CORRECTION
    stays = (gaps <= gaps[last] + exponent.error + doubt) | (doubt > 1)
    return bool(is_fast and stays[last:].all())


def power_law(alphas: Floats, values: Floats, accuracy: float) -> tuple[PowerLaw, PowerLaw] | None:
    """The law that `values` approach and its accuracy, or None if they approach none.

    `alphas` rise geometrically, and `accuracy` bounds the relative error of each value.
    """
    ratio = alphas[1] / alphas[0]
    noise = np.random.default_rng(0).standard_normal((COPIES, values.size))
    copies = np.vstack([values, values * (1 + ROUGHNESS * noise)])
    local = local_exponents(alphas, copies)
    used = round(DECADES / math.log10(ratio)) + 1
    alphas, copies = alphas[:used], copies[:, :used]
    exponent = _limit(local[:, : used - 2])
    if not exponent.error < min(LARGEST_DOUBT, exponent.value / 100):
        return None
    with np.errstate(all="ignore"):
        # Near a floor, the errors of the values swamp their differences.
        doubt = SAFETY * accuracy * np.abs(values[2:] / np.diff(values)[1:])
    doubt[used - 2 :] += LATE_DOUBT
    if not _is_approached(exponent, local[0], np.nan_to_num(doubt, nan=math.inf), ratio):
        return None
    power, slack = exponent.value, exponent.error
    simple = float(Fraction(power).limit_denominator(LARGEST_DENOMINATOR))
    if abs(simple - power) <= exponent.error:
        power, slack = simple, 0.0
    decaying = -np.diff(copies) / (1 - ratio**-power)
    constant = _limit(decaying * alphas[:-1] ** power)
    floor = _limit(copies[:, :-1] - decaying)
    share = accuracy + slack * math.log(alphas[constant.last])
    errors = PowerLaw(
        floor.error + accuracy * abs(values[floor.last]),
        constant.error + share * abs(constant.value),
        exponent.error,
    )
    level = floor.value if abs(floor.value) > errors.floor else 0.0
    return PowerLaw(level, constant.value, power), errors
