"""Every solution of the Bayes student's equations, as the curve α(g).

A stretch on which α rises is a stable branch. Knowing nothing (g = 0) and knowing the weights
exactly (g = ∞) can each be one more.
"""

import math
from bisect import bisect_left, insort
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.optimize import brentq, minimize_scalar

from numerics.averages import bayes_averages
from numerics.codegen.equations import of_system
from numerics.model import laws
from numerics.model.any_teacher import AnyTeacher
from numerics.model.model import Model, Prior
from numerics.model.support import require
from numerics.model.teacher import as_teacher
from numerics.sides.example import Conjugates
from numerics.sides.weight import WeightSide
from theory.errors import ConvergenceError, UnsupportedError
from theory.macroscopic import bayes, closures

FAINT, EXACT = 1e-8, 1e-13
"""The curve runs from this signal-to-noise ratio, until x is this share of the prior's x."""
NO_GAP = 1e-20
"""This share of T stands for the T − q = 0 of exact recovery."""
SHORT_STEP, LONG_STEP, BEND = 0.5, 3.0, 0.1
"""The steps in ln g. They grow where the slope of ln α changes by less than `BEND` in one."""
STEEP = 6.0
"""They shrink where x falls faster than this power of g."""
ROUNDING = 1e-6
"""A smaller relative change of α is no turn of the curve."""
TOLERANCE = 1e-8
NEIGHBOURS, MOST_POINTS = 8, 100
"""A solution is interpolated between so many points, and may need so many new ones."""


class CurvePoint(NamedTuple):
    """A solution. At any α, its free entropy is `of_weights` + α·`of_example`."""

    g: float
    alpha: float
    q: float
    x: float
    of_weights: float
    of_example: float

    def entropy(self, alpha: float) -> float:
        """φ at that α."""
        return self.of_weights + alpha * self.of_example


POSITIVE = 4
"""The first so many entries of a `CurvePoint` are interpolated by their logarithms."""


class Branch(NamedTuple):
    """The stable solutions from α = `low` to `high`. A single point is one for all those α."""

    low: float
    high: float
    points: list[CurvePoint]


class _Interpolant:
    """Newton's polynomial in u = ln g, through the points on either side of an index.

    SciPy's interpolators take about as long as a new point does, and give no estimate of the error.
    """

    def __init__(self, known: list[CurvePoint], index: int) -> None:
        nearest = sorted(range(len(known)), key=lambda i: abs(i - index + 0.25))[:NEIGHBOURS]
        terms = np.array([known[i] for i in nearest])
        terms[:, :POSITIVE] = np.log(terms[:, :POSITIVE])
        self.nodes, self.terms = terms[:, 0].copy(), terms
        for k in range(1, len(terms)):
            terms[k:] = (terms[k:] - terms[k - 1]) / (self.nodes[k:, None] - self.nodes[k - 1])
        self._of_alpha = list(zip(self.nodes.tolist(), terms[:, 1].tolist(), strict=True))[::-1]

    def log_alpha(self, u: float) -> float:
        total = 0.0
        for node, term in self._of_alpha:
            total = term + (u - node) * total
        return total

    def point(self, u: float) -> CurvePoint | None:
        """The solution there, or None if the last term shows that the points are too far apart."""
        factors = np.append(1.0, np.cumprod(u - self.nodes[:-1]))
        values = factors @ self.terms
        if np.any(abs(factors[-1] * self.terms[-1]) > TOLERANCE * np.maximum(abs(values), 1)):
            return None
        return CurvePoint(*np.exp(values[:POSITIVE]).tolist(), *values[POSITIVE:].tolist())


class Curve:
    """The curve of one `bayes_model`."""

    def __init__(self, model: Model) -> None:
        self.teacher, self.modes, self.prior = model.teacher, model.teacher.modes, model.prior
        structure = closures.Structure(is_frozen=False, has_spectrum=True, has_penalty=True)
        self.weight = WeightSide(closures.equilibrium(structure), model)
        self._weights = of_system(bayes.weight_side, bayes.system(), "g share s w c f_w")
        self._examples = of_system(bayes.example_side, bayes.system(), "g FF mean_E")
        self.free = sum(share for share, law in self.prior.parts if np.ptp(law.support()))
        """The share of the weights that have a density."""
        self.origin = self.at(0.0)
        first = self.at(FAINT * self.modes.mean_variance / self.weight.top / self.origin.x)
        self.weak = self._weak(first)
        self.points = self._with_turns(self._trace(first))
        self.branches = self._branches()

    def at(self, g: float) -> CurvePoint:
        """The solution at one g. With R = T and no drift, the conjugates have m = k."""
        at = self.weight.nodes(Conjugates(self.modes.variance, 0.0, g, g))
        q, x, of_weights = self._weights(g, at.share, at.s, at.w, at.c, at.free_energy)
        FF, log_Z = bayes_averages(self.teacher, q, max(x, NO_GAP * q) + self.modes.outside)
        alpha, of_example = self._examples(g, FF or math.nan, -log_Z)
        return CurvePoint(float(g), float(alpha), q, x, of_weights, of_example)

    def _trace(self, first: CurvePoint) -> list[CurvePoint]:
        """Points so close that neither x nor the slope of ln α changes much between two."""
        points, step, slope = [first], LONG_STEP, 0.0 if self.weak else 1.0
        while (last := points[-1]).x > EXACT * self.origin.x:
            points.append(point := self.at(last.g * math.exp(step)))
            earlier, slope = slope, math.log(point.alpha / last.alpha) / step
            # A power law ends in a bend that grows at most as fast as g.
            straight = math.log(BEND / (abs(slope - earlier) + ROUNDING)) / 2
            fall = math.log(last.x / point.x) / step
            step = max(SHORT_STEP, min(straight, 2 * step, LONG_STEP)) / max(1.0, fall / STEEP)
        return points

    def _with_turns(self, points: list[CurvePoint]) -> list[CurvePoint]:
        """The points without those on which α has not moved, and with each turn located."""
        logs = np.log([point[:2] for point in points]).T
        # A spline shows a pair of turns that lies between two points.
        between = CubicSpline(*logs).derivative().roots(extrapolate=False)
        first, *rest = sorted(points + [self.at(math.exp(u)) for u in between])
        kept = [first]
        for point in rest:
            if abs(point.alpha / kept[-1].alpha - 1) > ROUNDING:
                kept.append(point)
        kept[-1] = rest[-1]  # The curve must end where x vanishes.
        for index in range(1, len(kept) - 1):
            before, point, after = kept[index - 1 : index + 2]
            if (point.alpha > before.alpha) == (point.alpha > after.alpha):
                kept[index] = self._turn(list(kept), index)
        return kept

    def _turn(self, known: list[CurvePoint], index: int) -> CurvePoint:
        """The extremum of α between the neighbours of one point."""
        before, point, after = known[index - 1 : index + 2]
        sign = -1 if point.alpha > before.alpha else 1

        def locate() -> tuple[_Interpolant, float]:
            inner = range(known.index(before) + 1, known.index(after))
            best = min(inner, key=lambda i: sign * known[i].alpha)
            near, bounds = _Interpolant(known, best), np.log([known[best - 1].g, known[best + 1].g])
            return near, minimize_scalar(lambda u: sign * near.log_alpha(u), bounds=bounds).x

        return self._refined(known, locate)

    def _refined(
        self, known: list[CurvePoint], locate: Callable[[], tuple[_Interpolant, float]]
    ) -> CurvePoint:
        """Add points to `known` where `locate` says, until interpolation is accurate there."""
        for _ in range(MOST_POINTS):
            near, u = locate()
            if point := near.point(u):
                return point
            insort(known, self.at(math.exp(u)))
        raise ConvergenceError(
            f"The Bayes equations are too rough near g = {math.exp(u):.3g}. Smooth the teacher."
        )

    def _weak(self, first: CurvePoint) -> float | None:
        """α(g → 0). It is zero if each example tells something to a student who knows nothing."""
        growth = self.at(2 * first.g).alpha / first.alpha
        if not growth > 2**-0.5:
            raise UnsupportedError(
                f"The labels of {self.teacher} say nothing about the mean of y or of y², so "
                "message passing never starts to learn, and there is no curve to trace."
            )
        return first.alpha if growth < 2**0.5 else None

    def _branches(self) -> list[Branch]:
        """The stable branches, in the order of g. The last has no greatest α."""
        found = [Branch(0.0, self.weak or 0.0, [self.origin])]
        for before, point in pairwise(self.points if self.weak else [self.origin, *self.points]):
            if point.alpha > before.alpha:
                # A rise extends the last branch if that ends here, and otherwise starts a new one.
                earlier = found.pop().points if found[-1].points[-1] is before else [before]
                found.append(Branch(earlier[0].alpha, point.alpha, [*earlier, point]))
        end, gap = self.points[-1], NO_GAP * self.modes.variance
        FF, log_Z = bayes_averages(self.teacher, end.q, gap + self.modes.outside)
        exact = CurvePoint(math.inf, math.inf, end.q + end.x, 0.0, end.of_weights, log_Z)
        is_rising, low = found[-1].points[-1] is end, 0.0
        if (pinned := gap * FF) > ROUNDING:
            # Each label that gives y exactly fixes one of the weights that have a density.
            low = end.alpha if is_rising else self.modes.rank * self.free / pinned
            exact = exact._replace(of_weights=math.inf)
        elif is_rising:  # The last branch goes on, beyond the least x that is resolved.
            return [*found[:-1], Branch(found[-1].low, math.inf, [*found[-1].points, exact])]
        return [*found, Branch(low, math.inf, [exact])]

    def _on(self, branch: Branch, alpha: float, known: list[CurvePoint]) -> CurvePoint:
        index = int(np.searchsorted([point.alpha for point in branch.points[:-1]], alpha))
        is_beyond = branch.points[index].g == math.inf
        if index and is_beyond and self.free:  # Only on atoms does x vanish faster than a power.
            raise ConvergenceError(
                f"Beyond α = {self.points[-1].alpha:.3g} the error is too small to resolve, though "
                "it is not zero. Use a smaller α, or asymptote(bayes, ...) for its limit."
            )
        if not index or is_beyond:
            return branch.points[index]
        low, high = branch.points[index - 1 : index + 1]
        if not low.g:  # So near to the origin, g is proportional to α.
            return self.at(high.g * alpha / high.alpha)

        def locate() -> tuple[_Interpolant, float]:
            span = bisect_left(known, low) + 1, bisect_left(known, high)
            index = bisect_left(known, alpha, *span, key=lambda point: point.alpha)
            near, goal = _Interpolant(known, index), np.log(alpha)
            above, below = near.nodes[:2]
            if near.log_alpha(below) >= goal:  # It is that point, but for rounding.
                return near, below
            return near, brentq(lambda u: near.log_alpha(u) - goal, below, above, xtol=1e-14)

        return self._refined(known, locate)

    def solutions(self, alpha: float, known: list[CurvePoint]) -> list[CurvePoint]:
        """The stable solutions at one α. Message passing stops at the first.

        `known` starts as a copy of `points`. It grows, which makes later α cheaper.
        """
        branches = (each for each in self.branches if each.low <= alpha <= each.high)
        return [self._on(branch, alpha, known) for branch in branches]

    def jump(self) -> tuple[float, float] | tuple[None, None]:
        """The α from which the last branch is the optimum, and that from which it is alone."""
        *earlier, last = self.branches
        if not earlier or last.low == self.weak:  # One branch, or one that rises from g = 0.
            return None, None
        alone, known = max(branch.high for branch in earlier), list(self.points)

        def lead(alpha: float) -> float:
            *others, own = (point.entropy(alpha) for point in self.solutions(alpha, known))
            return own - max(others)

        if lead(last.low) >= 0:
            return last.low, alone
        return brentq(lead, last.low, alone, xtol=1e-300, rtol=TOLERANCE), alone


def bayes_model(solver: str, teacher: AnyTeacher | None) -> Model:
    """The model of the student who knows the teacher's likelihood and the law of its weights."""
    model = Model(None, teacher=as_teacher(teacher))
    require(solver, model.features())
    if model.teacher.modes.weights is not None:
        raise UnsupportedError(
            "The Bayes student knows the distribution of the teacher's weights, but these are "
            "listed. Give weights= a distribution. For normal weights whose variance differs "
            "between inputs, multiply the spectrum by that variance instead."
        )
    law = getattr(teacher, "weights", None) or laws.Normal(0.0, 1.0)
    return replace(model, prior=Prior.checked(0.0, None, law))


@lru_cache(maxsize=32)
def curve_of(teacher: AnyTeacher) -> Curve:
    """The curve of a teacher, which is traced once."""
    return Curve(bayes_model("bayes", teacher))
