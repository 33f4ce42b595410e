"""The parent potential V itself: its values, and where it is finite."""

from itertools import groupby
from operator import attrgetter

import numpy as np
import sympy as sp

from numerics.codegen import Kernel, compile_kernel, evaluate_many
from numerics.core.checks import Floats
from theory import Potential
from theory.symbols import lam, x

STABILITY = "margin of a training example, λ"
"""The label of an axis."""
FAR = np.array([[-1e10, 1e10], [-1e20, 1e20]])
LEVEL = 0.01
"""V has levelled off if it changes by less than this share between those stabilities."""


def kernel_of(*expressions: sp.Expr) -> Kernel:
    """Compile expressions in λ, which is the kernel's first argument."""
    return compile_kernel(list(expressions), (lam, x), {})


def values_of(V: Potential, stabilities: Floats) -> Floats:
    """V at each of a vector of stabilities, infinite inside a wall."""
    values = evaluate_many(kernel_of(V.value), stabilities, np.ones_like(stabilities))[0]
    return np.where(np.isnan(values), np.inf, values)


def breakpoints_of(V: Potential) -> Floats:
    """The kinks, jumps and walls of V, in increasing order."""
    return np.array([float(point) for point in V.breakpoints])


def allowed_intervals(V: Potential) -> list[tuple[float, float]]:
    """The intervals of λ between the walls of V."""
    runs = [list(run) for is_wall, run in groupby(V.pieces, attrgetter("is_wall")) if not is_wall]
    return [(float(run[0].lower), float(run[-1].upper)) for run in runs]


def levels_off(V: Potential) -> bool:
    """Whether V stays bounded as λ → ±∞, so that only a ridge can confine the weights."""
    if any(abs(slope) > 0 for slope in V.asymptotic_slopes):  # an oscillating one is NaN
        return False
    far, farther = values_of(V, FAR.ravel()).reshape(FAR.shape)
    return bool(np.allclose(far, farther, rtol=LEVEL, atol=LEVEL * np.abs(far).max()))
