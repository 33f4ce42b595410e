"""The terms of an energy, each a sum of one function over rows that are linear in the weights."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import TypeVar

import numpy as np

from numerics.codegen import Kernel, bind, compile_kernel, evaluate_many, raise_failure
from numerics.core.checks import Floats
from numerics.offline.limits import linear_pieces
from numerics.offline.potential_values import breakpoints_of
from numerics.offline.sample.rows import Rows
from numerics.sides.penalty import corners_of
from theory import EffectivePotential
from theory.symbols import lam, x

ROUNDING = 1e-13  # relative; a weight this near to a breakpoint is on it

# These take SymPy longer than a small fit takes.
corners, _linear_pieces = lru_cache(corners_of), lru_cache(linear_pieces)


@dataclass(frozen=True)
class Bounds:
    """Walls at `low` and `high` for each row, or with a `softness`, springs of that compliance."""

    rows: Rows
    low: Floats
    high: Floats
    softness: float = 0.0
    is_smooth = False

    def smoothed(self, t: Floats, x: Floats) -> Floats:
        """E and its two derivatives at each row's t."""
        excess = t - t.clip(self.low, self.high)
        is_held = (t <= self.low) | (t >= self.high)
        return np.array([excess**2 / 2, excess, is_held]) / (x + self.softness)


@dataclass(frozen=True)
class Cost:
    """Σ V(row/scale). The scales bring outliers and a penalty's rows to the size of the others."""

    effective: EffectivePotential
    rows: Rows
    scales: Floats

    @cached_property
    def _kernel(self) -> Kernel:
        return bind(self.effective)

    @property
    def is_smooth(self) -> bool:
        """Whether Newton's method applies to V itself. To an outlier, every bend is a kink."""
        return self.rows.precision.min() == 1 and _plain_kernel(self.effective) is not None

    def smoothed(self, t: Floats, x: Floats) -> Floats:
        """E and its two derivatives at each row's t. At x = 0 that is V, which may overflow."""
        own_t, own_x, is_plain = t / self.scales, x / self.scales**2, not x.any()
        kernel = _plain_kernel(self.effective) if is_plain else self._kernel
        values, slopes, curvatures, _ = evaluate_many(kernel, own_t, own_x)
        if not is_plain and (failed := np.isnan(slopes)).any():
            raise_failure(self._kernel, own_t[failed][0], own_x[failed][0])
        return np.array([values, slopes / self.scales, curvatures / self.scales**2])

    def walls(self) -> Bounds:
        """The outermost walls of V."""
        low, high = map(float, self.effective.potential.support)
        return Bounds(self.rows, low * self.scales, high * self.scales)

    def ties(self, weights: Floats, forces: Floats, force_error: float) -> Bounds:
        """Where each row lies in all minima of a convex energy, given one of them.

        They all have the same forces, so a row can move only along a linear piece of that slope.
        """
        here = self.rows.stabilities(weights)
        low, high = here.copy(), here.copy()
        for slope, lower, upper in _linear_pieces(self.effective.potential):
            # However rough the forces are, none that is nearer to zero than to a slope is on it.
            error = np.minimum(force_error, abs(slope) / 2 / self.scales) if slope else force_error
            free = np.abs(forces + slope / self.scales) <= error
            low[free], high[free] = lower * self.scales[free], upper * self.scales[free]
        return Bounds(self.rows, low, high)

    def snapped(self, weights: Floats, field_error: float) -> Floats:
        """The weights of a penalty, with those that are on a breakpoint put exactly on it."""
        weights = weights.copy()
        own, points = weights[: len(self.scales)], breakpoints_of(self.effective.potential)
        if points.size:
            nearest = points[np.abs(own[:, None] - points).argmin(axis=1)]
            errors = field_error * self.rows.precision / self.scales + ROUNDING * np.abs(nearest)
            np.copyto(own, nearest, where=np.abs(own - nearest) <= errors)
            own.clip(*map(float, self.effective.potential.support), out=own)
        return weights


@lru_cache
def _plain_kernel(E: EffectivePotential) -> Kernel | None:
    """V and its two derivatives, if V is smooth. All values of its parameters share the code."""
    if not E.potential.is_convex or corners(E.potential):
        return None
    V, values = E.origin or (E.potential, ())
    named = {symbol.name: value for symbol, value in zip(V.parameters, values, strict=True)}
    return compile_kernel([V.value, V.slope, V.slope.diff(lam)], (lam, x), named)


Term = Bounds | Cost
Kind = TypeVar("Kind", bound=Term)


def restricted(term: Kind, origin: Floats, basis: Floats) -> Kind:
    """The term as a function of u, for the weights ``origin + basis @ u``."""
    rows = Rows(term.rows.matrix @ basis, term.rows.stabilities(origin), term.rows.precision)
    return replace(term, rows=rows)
