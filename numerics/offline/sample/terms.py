"""The terms of an energy, each a sum of one function over rows that are linear in the weights."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import NamedTuple, TypeVar

import numpy as np
import sympy as sp

from numerics.codegen import Kernel, bind, compile_kernel, evaluate_many, kinks, raise_failure
from numerics.core.checks import Floats
from numerics.offline.limits import FARTHEST, linear_pieces
from numerics.offline.sample.rows import Flags, Rows
from numerics.sides.penalty import corners_of
from theory import EffectivePotential, Potential
from theory.symbols import lam, x

HUGE = 1e300  # stands for an infinite value in an interpolation
BISECTIONS = 110  # They narrow ±FARTHEST down to 10⁻²⁰.
LEVELLED = 1e6  # a V that only tends to its infimum is read this far out
ONE = np.ones(1)

# These take SymPy longer than a small fit takes.
corners, _linear_pieces = lru_cache(corners_of), lru_cache(linear_pieces)


@dataclass(frozen=True)
class Bounds:
    """Walls at `low` and `high` for each row, or with a `softness`, springs of that compliance."""

    rows: Rows
    low: Floats
    high: Floats
    softness: float = 0.0
    has_corners, is_smooth = True, False

    @property
    def far_slopes(self) -> Floats:
        """Each row's slope towards −∞ and towards +∞."""
        return np.where(np.isinf([self.low, self.high]), 0.0, [[-math.inf], [math.inf]])

    def smoothed(self, t: Floats, x: Floats) -> Floats:
        """E, its two derivatives and the variance ratio at each row's t."""
        excess, compliance = t - t.clip(self.low, self.high), x + self.softness
        curvatures = np.where((t <= self.low) | (t >= self.high), 1 / compliance, 0.0)
        ratios = np.where(curvatures, self.softness / compliance, 1.0)
        return np.array([excess**2 / 2 / compliance, excess / compliance, curvatures, ratios])

    def ties(self, weights: Floats, forces: Floats, force_error: float) -> "Bounds":
        """Where each row lies in all minima of a convex energy: on its wall, if that pushes."""
        here, is_held = self.rows.stabilities(weights), np.abs(forces) > force_error
        return Bounds(self.rows, *np.where(is_held, here, [self.low, self.high]))


class Pieces(NamedTuple):
    """The intervals between the breakpoints of V, with a line for each row's label."""

    lower: Floats
    upper: Floats
    is_allowed: Flags
    slopes: Floats
    """NaN where V is not linear."""

    def span(self, chosen: Flags) -> tuple[Floats, Floats]:
        """The ends of each row's chosen intervals, or +∞ and −∞ if it has none."""
        lower, upper = np.where(chosen, self.lower, np.inf), np.where(chosen, self.upper, -np.inf)
        return lower.min(axis=1), upper.max(axis=1)


@dataclass(frozen=True)
class Cost:
    """Σ V(row/scale, label). Scales bring outliers and a penalty's rows to the size of the rest.

    A loss in λ has one label, which stands for all rows.
    """

    effective: EffectivePotential
    rows: Rows
    scales: Floats
    labels: Floats = field(default_factory=lambda: np.zeros(1))

    @cached_property
    def _probes(self) -> list[float]:
        V = self.effective.potential
        return V.probe_labels(np.unique(self.labels).tolist()) if V.has_label else [0.0]

    @cached_property
    def potentials(self) -> list[Potential]:
        """V at enough labels to tell its shape."""
        V = self.effective.potential
        return [V.given(label) for label in self._probes] if V.is_of_field else [V]

    @cached_property
    def has_corners(self) -> bool:
        """Whether V has kinks, jumps or walls."""
        return any(map(corners, self.potentials))

    @cached_property
    def is_smooth(self) -> bool:
        """Whether Newton's method applies to V itself. To an outlier, every bend is a kink."""
        return not (self.rows.has_outliers or self.has_corners)

    @cached_property
    def far_slopes(self) -> Floats:
        """Each row's slope towards −∞ and towards +∞."""
        left = self.of_rows(lambda V: V.asymptotic_slopes[0])
        right = self.of_rows(lambda V: V.asymptotic_slopes[1])
        return np.array([left, right]) / self.scales

    @property
    def has_wall(self) -> bool:
        return any(V.has_wall for V in self.potentials)

    @property
    def grows(self) -> bool:
        """Whether V has a slope or a wall far out on some side, and oscillates on neither."""
        return bool(np.abs(self.far_slopes).sum() > 0)

    @property
    def plunges(self) -> bool:
        """Whether V falls faster than any straight line."""
        return bool(np.any(self.far_slopes == [[math.inf], [-math.inf]]))

    def of_rows(self, number: Callable[[Potential], float]) -> Floats:
        """A number that SymPy finds for the `potentials`, interpolated to each row's label."""
        known = np.clip([number(V) for V in self.potentials], -HUGE, HUGE)
        found = np.interp(self.labels, self._probes, known)
        return np.where(np.abs(found) > math.sqrt(HUGE), np.copysign(math.inf, found), found)

    @cached_property
    def _plain(self) -> Kernel:
        return plain_kernel(self.effective)

    @cached_property
    def _smoothed(self) -> Kernel:
        return bind(self.effective)

    def plain(self, arguments: Floats) -> Floats:
        """V and its two derivatives at one unscaled argument for each row."""
        return evaluate_many(self._plain, arguments, ONE, self.labels)[:3]

    def smoothed(self, t: Floats, x: Floats) -> Floats:
        """E, its two derivatives and the variance ratio. At x = 0, E is V, which may overflow."""
        is_plain = not x[0]
        if self._is_scaled:
            t, x = t / self.scales, x / self.scales**2
        found = evaluate_many(self._plain if is_plain else self._smoothed, t, x, self.labels)
        if not is_plain and np.isnan(found[1].sum()):
            row = np.isnan(found[1]).argmax()
            raise_failure(self._smoothed, t[row], x[row], self.labels[row % self.labels.size])
        if self._is_scaled:
            found[1:3] /= [self.scales, self.scales**2]
        return found

    @cached_property
    def _is_scaled(self) -> bool:
        return bool(np.any(self.scales != 1))

    @cached_property
    def pieces(self) -> Pieces:
        """They are read off the generated code, since SymPy is too slow to take each label."""
        edges = kinks(self.effective.potential, self.labels)
        edges = np.pad(edges, [(0, 0), (1, 1)], constant_values=(-np.inf, np.inf))
        lower, upper = edges[:, :-1], edges[:, 1:]
        # Each interval is read at one point near its end. V″ is unlikely to have a root just there.
        start = np.select([np.isfinite(lower), np.isfinite(upper)], [lower, upper - 1], 0.0)
        inside = start + np.minimum(upper - start, 1.0) / math.e
        values, slopes, curvatures = np.dstack([self.plain(each) for each in inside.T])
        is_linear = self.has_linear_piece & (curvatures == 0)  # Otherwise 0 is an underflow.
        is_allowed = lower < upper
        if self.has_wall:
            is_allowed &= np.isfinite(values)
        return Pieces(lower, upper, is_allowed, np.where(is_allowed & is_linear, slopes, np.nan))

    @property
    def has_linear_piece(self) -> bool:
        """Whether V is linear on some interval, without which minima cannot be tied."""
        return any(map(_linear_pieces, self.potentials))

    def walls(self) -> Bounds:
        """The outermost walls of V."""
        low, high = self.pieces.span(self.pieces.is_allowed)
        return Bounds(self.rows, low * self.scales, high * self.scales)

    def least(self) -> Bounds:
        """Where each row's convex V is least. Both ends are ±∞ if it falls for ever."""
        low, high = np.clip(self.pieces.span(self.pieces.is_allowed), -FARTHEST, FARTHEST)
        for _ in range(BISECTIONS):
            slopes = self.plain(middle := (low + high) / 2)[1]
            is_past = np.where(np.isnan(slopes), middle, slopes) >= 0  # NaN is an overflow.
            low, high = np.where(is_past, [low, middle], [middle, high])
        left, right = self.far_slopes
        point = np.select([right <= 0, left >= 0], [np.inf, -np.inf], high)
        low, high = self.pieces.span(self.pieces.slopes == 0)
        return Bounds(self.rows, *np.where(low < high, [low, high], [point, point]) * self.scales)

    @cached_property
    def lowest(self) -> Floats:
        """Each row's infimum of V, or 0 if it has none. Losses are judged by their excess.

        The Poisson loss, for one, is mostly a term in the label alone.
        """
        least = self.least()
        points, (left, right) = np.clip(0.0, least.low, least.high) / self.scales, self.far_slopes
        values = self.plain(np.nan_to_num(points, posinf=LEVELLED, neginf=-LEVELLED))[0]
        return np.where((left <= 0) & (right >= 0) & np.isfinite(values), values, 0.0)

    def ties(self, weights: Floats, forces: Floats, force_error: float) -> Bounds:
        """Where each row lies in all minima of a convex energy, given one of them.

        They all have the same forces, so a row can move only along a linear piece of that slope.
        """
        slopes = self.pieces.slopes / self.scales[:, None]
        # However rough the forces are, none that is nearer to zero than to a slope is on it.
        errors = np.where(slopes, np.minimum(force_error, np.abs(slopes) / 2), force_error)
        low, high = self.pieces.span(np.abs(forces[:, None] + slopes) <= errors)
        ends = np.multiply([low, high], self.scales)
        return Bounds(self.rows, *np.where(low < high, ends, self.rows.stabilities(weights)))


@lru_cache
def plain_kernel(E: EffectivePotential) -> Kernel:
    """V, its two derivatives and a ratio of 1. All values of its parameters share the code."""
    V, values = E.origin or (E.potential, ())
    named = {symbol.name: value for symbol, value in zip(V.parameters, values, strict=True)}
    return compile_kernel([V.value, V.slope, V.slope.diff(lam), sp.S.One], (lam, x), named)


Term = Bounds | Cost
Kind = TypeVar("Kind", bound=Term)


def restricted(term: Kind, origin: Floats, basis: Floats) -> Kind:
    """The term as a function of u, for the weights ``origin + basis @ u``."""
    rows = Rows(term.rows.matrix @ basis, term.rows.stabilities(origin), term.rows.precision)
    return replace(term, rows=rows)
