"""Find where compiled expressions lose their digits, by comparing them with mpmath.

δ²(√(1 + λ²/δ²) − 1) is λ²/2 for a large δ, but 0 in double precision. Every compiled form of a
potential is checked here.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial

import mpmath as mp
import numpy as np
import sympy as sp

from numerics.backends.mp_backend import Converged
from numerics.core.checks import Floats
from theory.errors import ConvergenceError
from theory.precise.nodes import Named, NonElementary

SAMPLES = np.sinh(
    [*np.arange(-21.3, -2.5, 0.5), *np.arange(-2.33, 2.5, 0.1), *np.arange(2.7, 22, 0.5)]
)
"""Points out to ±10⁹. They are densest where kinks usually lie, and avoid round numbers."""
EDGE_DISTANCES = 0.01 ** np.arange(0.5, 7)
NEAR_ZERO = np.outer([-1.37, 1.37], np.geomspace(1e-7, 1e-4, 5)).ravel()
"""The points at which `absolute_error` is measured. They avoid round numbers too."""
HARMLESS = 1e-10
"""It counts as rounding if it is below this share of the largest value within ±1."""
ORDINARY = 100.0
"""Stabilities up to this size are in everyday use."""
TOLERANCE = 1e-8
ROUNDING = 1e-14
"""An error is no fault if moving the argument by this share of itself would explain it."""
LEAST_PEAK = 1e-4
"""The height that is assumed for a peak, which may lie between the samples."""
LARGEST_EXPONENT = 1e4
"""Far beyond the range of doubles. mpmath would exhaust memory on a function of exp(10⁹)."""


def _limited(function: Callable[[mp.mpf], mp.mpf], argument: mp.mpf) -> mp.mpf:
    return function(argument * mp.inf if abs(argument) > LARGEST_EXPONENT else argument)


@cache
def _reference(outputs: tuple[sp.Expr, ...], inputs: tuple[sp.Symbol, ...]) -> Converged:
    growing = ("exp", "expm1", "sinh", "cosh")
    return Converged(outputs, inputs, {f: partial(_limited, getattr(mp, f)) for f in growing})


@cache
def can_cancel(outputs: tuple[sp.Expr, ...], variable: sp.Symbol) -> bool:
    """Whether a check is needed. Products, powers and exponentials of lines keep their digits."""

    def risky(node: sp.Basic) -> bool:
        if node.is_Add:
            return node.diff(variable).has(variable)
        return node.is_Function and not isinstance(node, sp.Piecewise | sp.exp | Named)

    whole = sp.Tuple(*outputs)
    nodes = (node for node in whole.atoms(sp.Add, sp.Function) if node.has(variable))
    return not whole.has(NonElementary) and any(map(risky, nodes))


def _typical(sizes: Floats) -> float:
    """The size against which errors are measured: the median of the samples that are not 0."""
    if not sizes.any():
        return 1.0
    # Most samples of a narrow peak lie in its tails, whose own digits are of no account.
    is_peak = np.median(sizes) < TOLERANCE * sizes.max()
    return max(float(np.median(sizes[sizes > 0])), LEAST_PEAK * is_peak)


def trusted_range(
    outputs: tuple[sp.Expr, ...],
    inputs: tuple[sp.Symbol, ...],
    others: Sequence[float],
    compiled: Callable[[Floats], Floats],
    *,
    low: float = -math.inf,
    high: float = math.inf,
    tolerance: float = TOLERANCE,
    scale: float | None = None,
    with_overflow: bool = False,
) -> tuple[float, float]:
    """The longest range of the first input over which `compiled` agrees with mpmath.

    An end is infinite where no fault lies beyond it.

    Args:
        outputs: The expressions.
        inputs: Their symbols.
        others: The values of all inputs but the first.
        compiled: From values of the first input to an array with a row for each output.
        low: The lower end of the range to check.
        high: Its upper end.
        tolerance: The error allowed, as a share of `scale` plus the output's size.
        scale: By default, the typical size of the outputs at ordinary arguments.
        with_overflow: Whether a finite value that comes out as ∞ or NaN is a fault too. Kernels
            find that by themselves.
    """
    distances = min(high - low, 1.0) * EDGE_DISTANCES
    points = np.unique([*SAMPLES, *(low + distances), *(high - distances)])
    points = points[(low < points) & (points < high) & (abs(points) <= SAMPLES[-1])]
    if not (points.size and (with_overflow or can_cancel(outputs, inputs[0]))):
        return -math.inf, math.inf

    def exact(point: float) -> Floats:
        return np.array(_reference(outputs, inputs).once(*map(mp.mpf, (point, *others))), float)

    right, found = np.array([exact(point) for point in points]), compiled(points).T
    if scale is None:
        scale = _typical(np.nan_to_num(abs(right[abs(points) < ORDINARY]), posinf=0).max(axis=1))
    with np.errstate(invalid="ignore"):
        error = np.where(np.isfinite(found), abs(found - right), math.inf if with_overflow else 0)
        excess = error - tolerance * (scale + abs(right))
        faults = [
            index
            for index in np.flatnonzero((excess > 0).any(axis=1))
            if np.any(excess[index] > abs(exact(points[index] * (1 + ROUNDING)) - right[index]))
        ]
    gaps = np.array([-1, *faults, len(points)])
    longest = np.argmax(np.diff(gaps))
    first, last = gaps[longest] + 1, gaps[longest + 1] - 1
    if last < first:
        return math.inf, -math.inf
    start = points[first] if first else -math.inf
    return start, points[last] if last + 1 < len(points) else math.inf


def absolute_error(
    expr: sp.Expr, variable: sp.Symbol, compiled: Callable[[Floats], Floats]
) -> float:
    """A bound on the rounding near 0 of a difference, such as √(1 + λ²) − 1 or ln cosh λ.

    It is 0 for an expression that keeps its digits there, or that loses more than a harmless few.
    """
    if not can_cancel((expr,), variable):
        return 0.0
    exact = _reference((expr,), (variable,)).once
    right = np.array([exact(mp.mpf(point))[0] for point in NEAR_ZERO], float)
    with np.errstate(invalid="ignore"):
        excess = abs(compiled(NEAR_ZERO) - right) - ROUNDING * abs(right)
    bound = 4 * excess.max(initial=0.0, where=np.isfinite(excess))
    size = np.nan_to_num(abs(compiled(SAMPLES[abs(SAMPLES) < 1])), posinf=0).max()
    return float(bound) if bound < HARMLESS * size else 0.0


def cancels(expr: sp.Basic, variable: sp.Symbol, low: float, high: float) -> ConvergenceError:
    """The error for an expression that can be trusted only from `low` to `high`."""
    where = f"outside {low:.3g} ≤ {variable} ≤ {high:.3g}" if low < high else "everywhere"
    return ConvergenceError(
        f"Terms of {expr} cancel, so that it loses its digits in double precision {where}. Write "
        "it in a form that does not, as u/(sqrt(1 + u) + 1) for sqrt(1 + u) - 1, or evaluate it "
        'with generate(..., backend="mpmath").'
    )


def overflows(expr: sp.Basic, variable: sp.Symbol, low: float, high: float) -> ConvergenceError:
    """The error for an expression whose parts are finite doubles only from `low` to `high`."""
    return ConvergenceError(
        f"A part of {expr} overflows or underflows outside {low:.3g} ≤ {variable} ≤ {high:.3g}, "
        "although the whole is finite. Write it in a form that does not, as tanh(u) for "
        'sinh(u)/cosh(u), or evaluate it with generate(..., backend="mpmath").'
    )
