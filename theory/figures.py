"""Draw a potential, or its effective potential against t, from mpmath's values."""

import math
import re
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import mpmath as mp
import sympy as sp

from theory.derivations import Derivation
from theory.errors import InputError
from theory.notation import GREEK
from theory.precise import reference
from theory.precise.intervals import Piece, evaluator, one_sided_limit
from theory.precise.nodes import working_digits
from theory.symbols import lam, t, x

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.legend import Legend

QUANTITIES = {
    "value": "smoothed loss E",
    "modulation": "update F",
    "curvature": "curvature K",
}
POINTS = 150  # A smooth curve across the axes has this many.
TOLERANCE = 5e-4  # An interpolation may miss by this share of the curve's height.
FINEST = 1e-4  # A change within this share of the range is drawn as sudden.
DIGITS = 30
LONGEST = 48  # A formula in a legend has no more characters than this.
RECORD = "_equilearn"  # This attribute of an artist holds what we set, to tell it from the user's.
SIGNS = GREEK | {"oo": "∞", "inf": "∞", "log": "ln"}
SIGNS |= {"Max": "max", "Min": "min", "Heaviside": "Θ", "LogPhi": "ln Φ"}
OPERATORS = {"**": "^", "*": "·", "<=": "≤", ">=": "≥"}

Limits = tuple[float, float]
Stroke = list[tuple[float, float]]
"""The points of one unbroken part of a curve."""


def usual_limits(pieces: Sequence[Piece], stiffness: float = 0.0) -> Limits:
    """A range that holds each breakpoint, and each t whose saddle point just reaches one."""
    features = [0.0]
    for piece in (piece for piece in pieces if not piece.is_wall):
        for edge, side in ((piece.lower, 1), (piece.upper, -1)):
            if edge.is_finite:
                slope = float(one_sided_limit(piece.expr.diff(lam), edge, side)) if stiffness else 0
                features += [float(edge), float(edge) + stiffness * slope]
    features = list(filter(math.isfinite, features))
    margin = 2 * max(1, math.sqrt(stiffness))
    return min(-3, min(features) - margin), max(3, max(features) + margin)


def _grid(low: float, high: float, steps: float) -> list[float]:
    count = math.ceil(steps)
    return [*(low + (high - low) * step / count for step in range(count)), high]


def potential_strokes(pieces: Sequence[Piece], limits: Limits) -> list[Stroke]:
    """V, broken at its jumps and walls."""
    strokes: list[Stroke] = []
    for piece in pieces:
        low, high = max(float(piece.lower), limits[0]), min(float(piece.upper), limits[1])
        if piece.is_wall or not low < high:
            continue
        grid = _grid(low, high, POINTS * max(0.2, (high - low) / (limits[1] - limits[0])))
        with working_digits(DIGITS):
            values = [float(evaluator(piece.expr)(mp.mpf(at))) for at in grid]
            for index, edge, side in ((0, piece.lower, 1), (-1, piece.upper, -1)):
                if grid[index] == float(edge) and not piece.is_self_bounding:
                    values[index] = float(piece.limit(side))
        stroke = [point for point in zip(grid, values, strict=True) if math.isfinite(point[1])]
        if strokes and stroke and math.dist(strokes[-1][-1], stroke[0]) < FINEST**2:
            strokes[-1] += stroke[1:]
        elif stroke:
            strokes.append(stroke)
    return strokes


class _Node(NamedTuple):
    """E and its two derivatives at one t."""

    t: float
    values: Sequence[float]


def _interpolated(left: _Node, right: _Node, at: float, order: int) -> float:
    """That derivative of the quintic Hermite interpolant between two nodes."""
    h = right.t - left.t
    (a, b, c), (d, e, f) = ([v * h**n for n, v in enumerate(node.values)] for node in (left, right))
    p, q, r = d - a - b - c / 2, e - b - c, f - c
    factors = [a, b, c / 2, 10 * p - 4 * q + r / 2, 7 * q - 15 * p - r, 6 * p - 3 * q + r / 2]
    share = (at - left.t) / h
    terms = (factors[n] * math.perm(n, order) * share ** (n - order) for n in range(order, 6))
    return sum(terms) / h**order


class Effective:
    """E(t) at one x and β, for a potential whose parameters are set."""

    def __init__(
        self, pieces: Sequence[Piece], derived: Derivation, stiffness: float, beta: sp.Expr
    ) -> None:
        self.can_jump = beta is sp.oo  # At a finite β, E is smooth.
        self.is_closed = derived.method == "closed form"
        # A closed form does not notice that E diverges, but the search for the minimum does.
        reference.rough(pieces, 0.0, stiffness, math.inf)
        self.function: Callable[[mp.mpf], Sequence[mp.mpf]]
        if self.is_closed:
            forms = [derived.derivative(order) for order in range(3)]
            exact = sp.lambdify((t, x), forms, "mpmath", cse=not self.can_jump, docstring_limit=0)
            self.function = lambda at: exact(at, mp.mpf(stiffness))
        else:
            self.function = lambda at: reference.rough(pieces, at, stiffness, float(beta))[:3]

    def node(self, at: float) -> _Node:
        with working_digits(DIGITS):
            return _Node(at, [float(value) for value in self.function(mp.mpf(at))])

    def strokes(self, order: int, limits: Limits) -> list[Stroke]:
        """E, F or K for `order` 0, 1 or 2, broken at its jumps.

        An interval is halved until its ends predict its middle. The derivatives take part, so that
        a narrow peak of K between two points shows as a step in F.
        """
        span, sign = limits[1] - limits[0], (-1) ** order
        first = [self.node(at) for at in _grid(*limits, 8)]
        sizes = [max(abs(node.values[n]) for node in first) for n in range(3)]
        allowed = TOLERANCE * max(sizes[order], TOLERANCE * sizes[0] / span**order)
        strokes, pending = [[(limits[0], sign * first[0].values[order])]], [*pairwise(first)][::-1]
        while pending:
            left, right = pending.pop()
            if right.t - left.t < FINEST * span:
                step = abs(right.values[order] - left.values[order])
                strokes += [[]] if self.can_jump and order and step > 10 * allowed else []
                strokes[-1].append((right.t, sign * right.values[order]))
                continue
            middle = self.node((left.t + right.t) / 2)
            probe = (3 * left.t + right.t) / 4  # A symmetric fault would not show in the middle.
            misses = (
                _interpolated(left, right, middle.t, order) - middle.values[order],
                _interpolated(left, right, probe, order)
                - _interpolated(left, middle, probe, order),
            )
            if max(map(abs, misses)) > allowed:
                pending += [(middle, right), (left, middle)]
                continue
            for pair in ((left, middle), (middle, right)):
                for at in _grid(pair[0].t, pair[1].t, POINTS * (middle.t - left.t) / span)[1:-1]:
                    value = (
                        self.node(at).values[order]
                        if self.is_closed
                        else _interpolated(*pair, at, order)
                    )
                    strokes[-1].append((at, sign * value))
                strokes[-1].append((pair[1].t, sign * pair[1].values[order]))
        return strokes


def axes(ax: "Axes | None", limits: Limits | None, usual: Limits) -> tuple["Axes", Limits]:
    """The axes to draw on, and the range: `limits`, or else `usual` and what is drawn already."""
    if limits is not None and not (
        len(limits) == 2 and -math.inf < limits[0] < limits[1] < math.inf
    ):
        raise InputError(f"limits must be two finite numbers, the lower first, not {limits!r}.")
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.gca()
    if limits is not None:
        return ax, (float(limits[0]), float(limits[1]))
    return ax, (min(usual[0], float(ax.dataLim.x0)), max(usual[1], float(ax.dataLim.x1)))


def draw(
    ax: "Axes",
    strokes: Sequence[Stroke],
    *,
    label: str,
    names: tuple[str, str],
    style: dict[str, Any],
    walls: Sequence[Limits] = (),
) -> None:
    """Add one curve, with its jumps dotted and its walls shaded. `names` label the two axes."""
    gap = [(math.nan, math.nan)]
    points = [point for stroke in strokes for point in gap + stroke][1:]
    (line,) = ax.plot([p[0] for p in points], [p[1] for p in points], label=label, **style)
    for (*_, before), (after, *_) in pairwise(strokes):
        if not any(before[0] <= low and high <= after[0] for low, high in walls):
            ax.vlines(after[0], before[1], after[1], colors=line.get_color(), linestyles=":", lw=1)
    for index, wall in enumerate(walls):
        text = None if index else "wall, where V is infinite"
        ax.axvspan(*wall, color=line.get_color(), alpha=0.15, lw=0, label=text)
    for axis, name in zip((ax.xaxis, ax.yaxis), names, strict=True):
        shown = filter(None, axis.get_label_text().split(", "))
        label_axis(axis, ", ".join(dict.fromkeys([*shown, name])))
    renew_legend(ax)


def label_axis(axis: "Axis", text: str) -> None:
    """Label an axis, unless the user has."""
    ours, background = vars(axis).get(RECORD, (None, axis.axes.patch))
    if background is not axis.axes.patch:  # The axes were cleared, which empties the label.
        ours = ""
    if axis.isDefault_label or axis.get_label_text() == ours:
        ours = axis.set_label_text(text).get_text()
    vars(axis)[RECORD] = ours, axis.axes.patch


def renew_legend(ax: "Axes", *entries: Any, **options: Any) -> "Legend | None":
    """Call ``ax.legend``, unless the user has made a legend or given ours a title."""
    old = ax.get_legend()
    if old and old.get_title().get_text() != vars(old).get(RECORD):
        return None
    legend = ax.legend(*entries, **options)
    vars(legend)[RECORD] = legend.get_title().get_text()
    return legend


def _in_greek(text: str) -> str:
    return re.sub(r"\w+", lambda word: SIGNS.get(word[0], word[0]), text).replace("$", r"\$")


def setting(name: str, value: Any) -> str:
    """The text of a parameter in a legend, such as "β = 2"."""
    return _in_greek(f"{name} = {float(value):.4g}")


class _LegendPrinter(sp.StrPrinter):
    """Writes cases and absolute values as they are written by hand."""

    def _print_Piecewise(self, expr: sp.Piecewise) -> str:
        cases = (
            f"else {self._print(value)}"
            if condition is sp.true
            else f"{self._print(value)} if {self._print(condition)}"
            for value, condition in expr.args
        )
        return f"{{{'; '.join(cases)}}}"

    def _print_Abs(self, expr: sp.Abs) -> str:
        return f"|{self._print(expr.args[0])}|"


def short(expr: sp.Expr) -> str:
    """A formula for a legend, with its middle left out if it is long."""
    text = _in_greek(_LegendPrinter({"full_prec": False}).doprint(expr))
    for typed, written in OPERATORS.items():
        text = text.replace(typed, written)
    return text if len(text) <= LONGEST else f"{text[: LONGEST // 2]} … {text[-LONGEST // 2 :]}"
