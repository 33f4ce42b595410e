"""A smooth expression in λ on an interval: its values, bounds, sign changes and limits, in mpmath.

Bounds over a whole interval let a search discard it with certainty, however narrow a feature is.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Any

import mpmath as mp
import sympy as sp
from sympy.codegen.cfunctions import expm1, log1p

from theory.errors import ConvergenceError, UnsupportedError
from theory.precise.nodes import (
    Named,
    SelfBounding,
    cached_per_precision,
    extra_bits,
    precise,
    working_digits,
)
from theory.symbols import lam

Range = tuple[mp.mpf, mp.mpf]

HORIZON = 1e30
"""Searches cover |λ| up to here."""

RISING = (
    *(sp.exp, sp.log, log1p, sp.sinh, sp.tanh, sp.asinh, sp.acosh, sp.atanh, sp.asin, sp.atan),
    *(expm1, sp.erf, sp.LambertW),
)
FALLING = (sp.acos, sp.erfc)
SUPPORTED = (*RISING, *FALLING, sp.cosh, sp.sin, sp.cos)
DOMAINS = {
    sp.log: (0, sp.oo),
    log1p: (-1, sp.oo),
    sp.acosh: (1, sp.oo),
    sp.LambertW: (-1 / sp.E, sp.oo),
    **dict.fromkeys((sp.atanh, sp.asin, sp.acos), (-1, 1)),
}
LARGEST_EXPONENT = 1e100  # The exponential of more than this would exhaust memory.
NARROWEST = 1e-20  # A box this narrow, as a share of its position, counts as a point.
MOST_BOXES = 20_000
PROBE = sp.Rational(41421356, 10**8)  # A fraction at which nothing special is likely to happen.
LIMIT_DIGITS = 150
SETTLED = 1e-10  # Values on the way to a limit have settled once they differ by less.
ZERO_LIMIT = 1e-40  # A limit at an edge that is nearer to 0 than this is 0.
MOST_DEGREE = 20  # SymPy would take minutes to factor a polynomial of much higher degree.


def trend(head: Any) -> int:
    """1 for a function that is known to rise, −1 for one that falls, and otherwise 0."""
    return 1 if head in RISING else -1 if head in FALLING else getattr(head, "trend", 0)


def require_supported(expr: sp.Expr) -> None:
    """Refuse an expression that applies to λ a function whose shape is unknown."""
    for node in sp.preorder_traversal(expr):
        known = node.is_Atom or isinstance(node, (sp.Add, sp.Mul, sp.Pow, SelfBounding, *SUPPORTED))
        if not (known or trend(node.func)) and node.has(lam):
            names = ", ".join(function.__name__ for function in SUPPORTED)
            raise UnsupportedError(
                f"V applies {node.func.__name__} to λ, and the search for its modes cannot bound "
                f"that function. Write V with powers, Piecewise, Max, Min, Abs and {names}."
            )


def _function(head: Any) -> Callable[[mp.mpf], mp.mpf]:
    """The mpmath function that stands for a function of SymPy."""
    if issubclass(head, Named):
        return head.precise
    function = getattr(mp, head.__name__.lower())
    if head in (sp.exp, expm1, sp.sinh, sp.cosh, sp.erf, sp.erfc):
        return lambda u: function(u * mp.inf if abs(u) > LARGEST_EXPONENT else u)
    return function


def _power(base: mp.mpf, exponent: mp.mpf) -> mp.mpf:
    return mp.inf if base == 0 and exponent < 0 else base**exponent


@cached_per_precision
def _compiled(expr: sp.Expr) -> Callable[[mp.mpf], Any]:
    if expr == lam:
        return lambda point: point
    if not expr.has(lam):
        constant = precise(expr)
        return lambda point: constant
    parts = [_compiled(arg) for arg in expr.args]
    if expr.is_Add:
        return lambda point: mp.fsum(part(point) for part in parts)
    if expr.is_Mul:
        return lambda point: reduce(mp.fmul, (part(point) for part in parts))
    function = _power if expr.is_Pow else _function(expr.func)
    return lambda point: function(*(part(point) for part in parts))


def evaluator(expr: sp.Expr) -> Callable[[mp.mpf], mp.mpf]:
    """λ ↦ expr at the working precision, with NaN where it is not real."""
    compiled = _compiled(expr)
    return lambda point: mp.nan if isinstance(value := compiled(point), mp.mpc) else value


def _hull(*values: Any) -> Range:
    """The least interval that holds the values. It is the whole line if any is not real."""
    if any(isinstance(value, mp.mpc) or mp.isnan(value) for value in values):
        return -mp.inf, mp.inf
    return min(values), max(values)


def _magnitudes(low: mp.mpf, high: mp.mpf) -> Range:
    return max(low, -high, mp.mpf(0)), max(-low, high)


def _product(a: Range, b: Range) -> Range:
    return _hull(*(u * v if u and v else mp.mpf(0) for u in a for v in b))


def _power_bounds(base: Range, exponent: mp.mpf) -> Range:
    if not mp.isint(exponent):
        base = max(base[0], mp.mpf(0)), max(base[1], mp.mpf(0))
    elif int(exponent) % 2 == 0:
        base = _magnitudes(*base)
    elif exponent < 0 and base[0] < 0 <= base[1]:
        return -mp.inf, (mp.inf if base[1] else base[0] ** exponent)
    return _hull(*(_power(end, exponent) for end in base))


def _sine_bounds(low: mp.mpf, high: mp.mpf) -> Range:
    if not high - low < 2 * mp.pi:
        return mp.mpf(-1), mp.mpf(1)
    turns = range(int(mp.ceil(low / mp.pi - 0.5)), int(mp.floor(high / mp.pi - 0.5)) + 1)
    return _hull(mp.sin(low), mp.sin(high), *(mp.mpf(1 - 2 * (turn % 2)) for turn in turns))


def factored(expr: sp.Expr) -> sp.Expr:
    """`expr` as a product, whose bounds are tight where the terms of a sum would cancel."""
    # SymPy takes exp(nλ) for a polynomial of degree n in exp(λ), so steep ones are left whole.
    steep = {
        power: sp.Dummy(positive=True)
        for power in expr.atoms(sp.exp)
        if any(abs(number.p) > MOST_DEGREE for number in sp.expand(power.exp).atoms(sp.Rational))
    }
    return sp.factor(expr.xreplace(steep)).xreplace({new: old for old, new in steep.items()})


@lru_cache(maxsize=256)
def _factored_slope(total: sp.Expr) -> sp.Expr:
    return sp.Add(*(factored(term.diff(lam)) for term in total.args))


@cached_per_precision
def _value(expr: sp.Expr, point: mp.mpf) -> mp.mpf:
    """`expr` at a point, with enough extra digits for terms that cancel at large or small λ."""
    with extra_bits(point):
        return evaluator(expr)(point)


@cached_per_precision  # A derivative repeats the same parts many times.
def bounds(expr: sp.Expr, box: Range, depth: int = 0) -> Range:
    """A lower and an upper bound of `expr` for λ in `box`.

    Plain bounds are loose where terms cancel at large λ, as in √(1 + λ²) − λ. The growing parts
    drop out of a higher derivative, here (1 + λ²)^(−3/2). So a sum of undecided sign is also
    bounded by the mean value theorem, through up to `depth` derivatives.
    """
    if expr == lam:
        return box
    if not expr.has(lam):
        return _hull(_compiled(expr)(box[0]))
    parts = [bounds(arg, box, depth) for arg in expr.args]
    if expr.is_Add:
        least, most = _hull(*map(mp.fsum, zip(*parts, strict=True)))
        if not (depth and least < 0 < most):
            return least, most
        slopes, start = bounds(_factored_slope(expr), box, depth - 1), _value(expr, box[0])
        fall, climb = _product(slopes, (mp.mpf(0), box[1] - box[0]))
        return max(least, start + fall), min(most, start + climb)
    if expr.is_Mul:
        return reduce(_product, parts)
    inner = parts[0]
    if expr.is_Pow:
        return _power_bounds(inner, parts[1][0])
    if isinstance(expr, sp.sin | sp.cos):
        shift = mp.pi / 2 if isinstance(expr, sp.cos) else 0
        return _sine_bounds(inner[0] + shift, inner[1] + shift)
    if isinstance(expr, SelfBounding):
        return expr.bounds(*inner)
    if isinstance(expr, sp.cosh):
        inner = _magnitudes(*inner)
    if expr.func in DOMAINS:
        low, high = map(precise, DOMAINS[expr.func])
        inner = min(max(inner[0], low), high), min(max(inner[1], low), high)
    return _hull(*map(_function(expr.func), inner))


def midpoint(low: mp.mpf, high: mp.mpf) -> mp.mpf:
    """Where to halve an interval: in the logarithm while it spans orders of magnitude."""
    if low < 0 < high and high - low > 16:
        return mp.mpf(0)
    near, far = sorted((1 + abs(low), 1 + abs(high)))
    return mp.sign(low + high) * mp.sqrt(near * far) if far > 16 * near else (low + high) / 2


def root(function: Callable[[mp.mpf], mp.mpf], low: mp.mpf, high: mp.mpf) -> mp.mpf:
    """The point of a bracket where `function` changes sign, by safeguarded secant steps."""
    older, newer = (low, function(low)), (high, function(high))
    rising, lengths = older[1] < 0, [mp.inf, mp.inf]
    while newer[1] and high - low > 4 * mp.eps * max(abs(low), abs(high), mp.eps**8):
        rise = newer[1] - older[1]
        step = -newer[1] * (newer[0] - older[0]) / rise if rise else mp.inf
        point = newer[0] + step + mp.sign(low + high - 2 * newer[0]) * mp.eps * abs(newer[0])
        if not (low < point < high and abs(point - newer[0]) < lengths[-2] / 2):
            point = midpoint(low, high)
        lengths.append(abs(point - newer[0]))
        older, newer = newer, (point, function(point))
        low, high = (point, high) if (newer[1] < 0) == rising else (low, point)
    return newer[0]


def simple_boxes(
    value_bounds: Callable[[Range], Range],
    slope_bounds: Callable[[Range], Range],
    box: Range,
    irrelevant: Callable[[Range], bool] = lambda box: False,
    budget: int = MOST_BOXES,
) -> Iterator[tuple[Range, bool]]:
    """Cover `box`, left to right, with boxes in which a function has at most one sign change.

    A box is halved until the bounds show that the function or its slope keeps one sign there, or
    until it is `irrelevant`. Each box comes with whether it is relevant.
    """
    pending = [box]
    for _ in range(budget):
        if not pending:
            return
        low, high = box = pending.pop()
        if irrelevant(box):
            yield box, False
        elif high - low < NARROWEST * max(abs(low), NARROWEST) or any(
            not least < 0 < most
            for least, most in (bound(box) for bound in (value_bounds, slope_bounds))
        ):
            yield box, True
        else:
            middle = midpoint(low, high)
            pending += [(middle, high), (low, middle)]
    raise ConvergenceError(
        "Not all modes and kinks of V can be found: there are too many, or its terms cancel at "
        "large λ. Confine V between walls, or write it in a form that does not cancel, as "
        "exp(-lam) for cosh(lam) - sinh(lam)."
    )


def sign_changes(expr: sp.Expr, box: Range) -> list[Range]:
    """Brackets, one around each point of `box` where `expr` changes sign.

    The first search uses plain bounds, which are quick. If terms cancel, a second one uses tight
    bounds.
    """
    require_supported(expr)
    slope = expr.diff(lam)

    def search(depth: int, budget: int) -> list[Range]:
        boxes = simple_boxes(
            lambda box: bounds(expr, box, depth), lambda box: bounds(slope, box), box, budget=budget
        )
        return [(a, b) for (a, b), _ in boxes if (_value(expr, a) < 0) != (_value(expr, b) < 0)]

    try:
        return search(depth=0, budget=1000)
    except ConvergenceError:
        return search(depth=3, budget=4000)


@dataclass(frozen=True)
class Piece:
    """V = `expr`, which is smooth or infinite, for `lower` < λ < `upper`."""

    lower: sp.Expr
    upper: sp.Expr
    expr: sp.Expr
    choice: tuple[int, ...] = ()
    """Which leaf of each tree applies."""

    @property
    def is_wall(self) -> bool:
        return self.expr is sp.oo

    @property
    def is_quadratic(self) -> bool:
        """Whether V is a polynomial of at most second degree here."""
        return bool(self.expr.is_polynomial(lam)) and sp.expand(self.expr.diff(lam, 3)) == 0

    @property
    def is_self_bounding(self) -> bool:
        """Whether V here is one function that knows its own shape."""
        return isinstance(self.expr, SelfBounding) and self.expr.args == (lam,)

    @property
    def box(self) -> Range:
        """The part of the piece that searches cover."""
        return max(precise(self.lower), mp.mpf(-HORIZON)), min(precise(self.upper), mp.mpf(HORIZON))

    def limit(self, side: int) -> mp.mpf:
        """V's limit at the finite lower (side = 1) or upper (side = −1) edge."""
        return one_sided_limit(self.expr, self.lower if side > 0 else self.upper, side)

    @property
    def probe(self) -> sp.Expr:
        """A point inside."""
        if self.lower.is_infinite:
            return PROBE if self.upper.is_infinite else self.upper - PROBE
        return self.lower + PROBE * (1 if self.upper.is_infinite else self.upper - self.lower)


def one_sided_limit(expr: sp.Expr, edge: sp.Expr, side: int) -> mp.mpf:
    """The limit of `expr` as λ approaches `edge` from above (side = 1) or below; maybe ±∞."""
    with working_digits(LIMIT_DIGITS):
        point, value = precise(edge), evaluator(expr)
        if expr.is_polynomial(lam):
            return value(point)
        far, middle, near = (value(point + side * mp.mpf(10) ** -power) for power in (20, 40, 60))
        first, second = middle - far, near - middle
        if abs(second) > max(abs(first) / 2, SETTLED):
            return mp.sign(second) * mp.inf
        tail = second**2 / (first - second) if first != second else 0  # This is exact for a power.
        return mp.chop(near + tail, ZERO_LIMIT)


def far_limit(expr: sp.Expr, side: int) -> float:
    """The limit of `expr` as λ → side·∞, read off at the horizon; NaN if it oscillates."""
    if expr.is_Number:
        return float(expr)
    with working_digits(LIMIT_DIGITS):
        first, second, third = (
            evaluator(expr)(side * mp.mpf(HORIZON) ** power) for power in (0.5, 0.75, 1)
        )
        if mp.almosteq(second, third, SETTLED, SETTLED):
            return float(mp.chop(third, SETTLED))
        if not (first < second < third or first > second > third):
            return math.nan
        ratio = (third - second) / (second - first)
        if ratio < 0.5:  # It converges like a power, so the rest is a geometric series.
            return float(mp.chop(third + (third - second) * ratio / (1 - ratio), SETTLED))
        return math.copysign(math.inf, third - second)
