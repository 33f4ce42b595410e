"""The global minimum of an error over one parameter that has no known scale or bounds.

An error is often constant over many decades, and the theory often holds only in a part of the
range. So a scan goes outwards until nothing changes, and each dip in it is then refined.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Literal, NamedTuple

import numpy as np
from scipy.optimize.elementwise import find_minimum

Status = Literal["inside", "limit", "edge", "flat"]

CORE = 2.0
"""The scan always covers this many decades around its start, in halves of a decade."""
REACH = 15.0
"""It goes no further than this many decades, unless a minimum is expected beyond them."""
ZERO = 1.5
"""For a parameter of either sign, 0 counts as this many decades below the start."""
NARROWEST_DIP = 0.04
"""In decades. A plateau's end is searched for a dip down to this width."""
PRECISION = 2e-5
"""In decades. A minimum, or the edge of the valid range, is located to this width."""
PRECISION_AT_ZERO = 1e-7
"""The same near 0, for a parameter of either sign."""
LONG_WAY, SLOW_FALL = 3.0, 0.25
"""The scan ends this many decades after the last step that won back this share of the height."""
BARELY = 0.05
"""An error that has changed by a smaller share may still be on a plateau."""
WIDE = 0.5
"""In decades. Equal errors over a wider range are a plateau, and not the bottom of a dip."""


@dataclass(frozen=True)
class SearchAxis:
    """A parameter as a function of its place, which counts decades.

    With one sign it is start·10^place. With either sign it is a multiple of sinh(place·ln 10).
    """

    start: float
    is_signed: bool

    def value(self, place: float) -> float:
        """The parameter at a place."""
        if not self.is_signed:
            return self.start * 10.0**place
        return self.start * (math.sinh(place * math.log(10)) / math.sinh(ZERO * math.log(10)))

    @property
    def origin(self) -> float:
        """The place of the start."""
        return ZERO if self.is_signed else 0.0

    @property
    def core(self) -> list[float]:
        """The places that are always tried, from the start outwards."""
        end = ZERO + 1 if self.is_signed else CORE
        places = np.arange(-end, end + 0.25, 0.5).tolist()
        return sorted(places, key=lambda place: abs(place - self.origin))


class LineMinimum(NamedTuple):
    """Where the error is least.

    At an edge, `beyond` is the nearest place with no prediction. At a limit it is the limit's
    own place, and `place` is that too or else one at which the error has reached it.
    """

    place: float
    error: float
    status: Status
    beyond: float = math.nan


class LineSearch:
    """Minimises `error` over the places of an axis. It is infinite where the theory fails.

    `ties(a, b)` says whether two errors are equal within their accuracy. `limits` holds those of
    the places −∞ and ∞ at which `error` can be called. `spread` is the number of decades by which
    the model's own scales differ. Each of them can make a minimum, with a plateau between.
    """

    def __init__(
        self,
        error: Callable[[float], float],
        axis: SearchAxis,
        ties: Callable[[float, float], bool],
        limits: tuple[float, ...] = (),
        spread: float = 0.0,
    ) -> None:
        self.error, self.axis, self.ties, self.limits = error, axis, ties, limits
        self.seen: dict[float, float] = {}
        self.reach, self.spread = REACH, spread

    def __call__(self, place: float) -> float:
        if place not in self.seen:
            self.seen[place] = self.error(place)
        return self.seen[place]

    def minimum(self, hints: Iterable[float] = ()) -> LineMinimum:
        """Scan the axis, refine each dip that could hold the least error, and describe the best.

        `hints` are places near which a minimum is expected. The scan reaches at least that far.
        """
        distant = [float(round(at)) for at in hints if CORE + 1 < abs(at) < 2 * REACH]
        self.reach = max([REACH, *(abs(at) + LONG_WAY for at in distant)])
        for place in (*self.axis.core, *distant):
            self(place)
        self._extend(-1)
        self._extend(+1)
        if self._least == math.inf:
            return LineMinimum(self.axis.origin, math.inf, "edge")
        for place in sorted(self._dips(), key=self):
            # A dip is taken to fall no further below its lowest point than its sides rise above.
            rise = max((self(side) for side in self._sides(place)), default=math.inf) - self(place)
            if self(place) - rise <= self._least:
                self._refine(place)
        found = self._described()
        return found if math.isnan(found.beyond) else self._at_exact_limit(found) or found

    @property
    def _least(self) -> float:
        return min(self.seen.values())

    def _extend(self, direction: int) -> None:
        """Go outwards until nothing lower is to be expected. Solvers are slow at extreme values."""
        step = 1.0
        while not self._has_settled(places := sorted(self.seen, key=lambda at: direction * at)):
            self(direction * min(abs(places[-1]) + step, self.reach))
            # The steps stay short while the error changes, and double across a plateau.
            short = 2.0 if abs(places[-1]) > CORE + 1 else 1.0
            step = 2 * step if self._is_constant() else short

    def _is_constant(self) -> bool:
        return self.ties(self._least, max(self.seen.values()))

    def _has_settled(self, places: list[float]) -> bool:
        """Whether the scan can end at the last of `places`."""
        *_, before, end = places
        # What looks level near the start may be one plateau of several.
        if abs(end) >= self.reach or abs(end - before) < 1 or self._is_constant():
            return abs(end) >= self.reach
        level = abs(end - self._last_change(places))
        if self(end) < math.inf and self.spread > max(level, CORE):
            return False
        falls = [later for earlier, later in pairwise(places) if self._falls(earlier, later)]
        last_low = max([min(places, key=self), *falls], key=places.index)
        is_far = abs(end - last_low) >= LONG_WAY and self(end) < math.inf
        return (is_far and not self._leaves_plateau(places)) or self.ties(self(before), self(end))

    def _last_change(self, places: list[float]) -> float:
        """Where the last step ended that changed a clear share of the error, or of its range."""
        height = max(error for error in self.seen.values() if error < math.inf) - self._least
        changes = [
            later
            for earlier, later in pairwise(places)
            if abs(self(later) - self(earlier)) > BARELY * min(abs(self(later)), height)
        ]
        return changes[-1] if changes else self.axis.origin

    def _leaves_plateau(self, places: list[float]) -> bool:
        """Whether the error has hardly begun to rise, so that its real range still lies ahead."""
        first, second, last = map(self, places[-3:])
        rises_faster = max(second - first, 0.0) < last - second
        return rises_faster and last - self._least < BARELY * abs(self._least)

    def _falls(self, earlier: float, later: float) -> bool:
        """Whether a step wins back much of the height above the least error."""
        return self(earlier) - self(later) > SLOW_FALL * (self(later) - self._least)

    def _run(self, place: float) -> list[float]:
        """The places in a row, around this one, whose errors tie with its own."""
        runs = groupby(sorted(self.seen), key=lambda other: self.ties(self(other), self(place)))
        return next(run for run in (list(group) for _, group in runs) if place in run)

    def _sides(self, place: float) -> list[float]:
        """The nearest place on each side of that run, where there is one."""
        run, places = self._run(place), sorted(self.seen)
        below, above = places[: places.index(run[0])], places[places.index(run[-1]) + 1 :]
        return below[-1:] + above[:1]

    def _dips(self) -> Iterator[float]:
        """The lowest place of each run that is lower than its sides."""
        for place in self.seen:
            is_lowest = self(place) < math.inf and place == min(self._run(place), key=self)
            if is_lowest and all(self(side) > self(place) for side in self._sides(place)):
                yield place

    def _refine(self, place: float) -> None:
        while len(run := self._run(place)) > 1 or len(self._sides(place)) < 2:
            # A plateau, or the end of the scan. A lower error may hide where it begins.
            pairs = [(side, run[0] if side < place else run[-1]) for side in self._sides(place)]
            middles = [(side + end) / 2 for side, end in pairs if self._may_hide_dip(side, end)]
            if not middles:
                break
            if self(middles[0]) < self(place) and not self.ties(self(middles[0]), self(place)):
                place = middles[0]
        run = self._run(place)
        if len(sides := self._sides(place)) < 2 or run[-1] - run[0] > WIDE:
            return
        # SciPy stops at an infinite value. A large one makes it take golden sections instead.
        ceiling = 2 * max(abs(error) for error in self.seen.values() if error < math.inf) + 1
        at_zero = self.axis.is_signed and sides[0] <= 0 <= sides[1]
        find_minimum(
            np.vectorize(lambda at: min(self(float(at)), ceiling), otypes=[float]),
            (sides[0], min(run, key=self), sides[1]),
            tolerances={
                "xatol": PRECISION_AT_ZERO if at_zero else PRECISION,
                "xrtol": PRECISION if at_zero else 0.0,
            },
        )

    def _may_hide_dip(self, side: float, end: float) -> bool:
        """Whether to look between the `end` of a plateau and its higher `side`."""
        # Far out, each failure of a solver takes long, so an end of the theory is located roughly.
        return abs(side - end) > NARROWEST_DIP + (abs(end) / 2 if self(side) == math.inf else 0.0)

    def _at_exact_limit(self, found: LineMinimum) -> LineMinimum | None:
        """The limit beyond `found`, if it can be computed as such and is no worse."""
        limit = math.copysign(math.inf, found.beyond - found.place)
        if limit not in self.limits:
            return None
        error = self.error(limit)
        is_as_good = error < found.error or self.ties(error, found.error)
        return LineMinimum(limit, error, "limit", limit) if is_as_good else None

    def _described(self) -> LineMinimum:
        best = min(self.seen, key=self)
        run, sides = self._run(best), self._sides(best)
        higher = [side for side in sides if self(side) < math.inf]
        is_wide = run[-1] - run[0] > WIDE
        # A parameter that does nothing near its start has no limit worth naming.
        if len(sides) < 2 and higher and not set(self.axis.core) <= set(run):
            inmost, limit = (run[0], math.inf) if higher[0] < best else (run[-1], -math.inf)
            return LineMinimum(inmost, self(inmost), "limit", limit)
        if is_wide:
            nearest = min(run, key=lambda place: abs(place - self.axis.origin))
            return LineMinimum(nearest, self(nearest), "flat")
        if len(higher) < 2:
            beyond = next((side for side in sides if side not in higher), math.nan)
            if self.axis.is_signed and abs(best) < PRECISION:
                return LineMinimum(best, self(best), "limit", 0.0)
            return LineMinimum(best, self(best), "edge", beyond)
        return LineMinimum(best, self(best), "inside")
