"""Find every minimum of g(λ) = V(λ) + (λ − t)²/2x that can matter.

Interval bounds cut each piece into boxes that hold at most one root of eq. 15, or that lie too high
to matter, so no well is missed however narrow it is. The lowest gives E at β = ∞.

V arrives as `data`, a vector of doubles that `table` writes. It starts with a header, and goes on
with a row for each piece on which V is finite. This is scalar code, for `compile_scalar`.
"""

import math
from typing import Any, NamedTuple

from numerics.backends.kernel import INACCURATE, UNBOUNDED
from numerics.backends.scalar import invoke, scratch
from numerics.core.checks import Floats

# The header holds β, the addresses of the code for (V, V′, V″) and of the code for their bounds,
# and the table's shape.
BETA, DERIVATIVES, BOUNDS, ROWS, ROW_LENGTH, FIRST_ROW = range(6)

# The range on which V and V′ neither overflow nor are undefined. An end is open if V goes on
# beyond it.
LOW, HIGH, LOW_IS_OPEN, HIGH_IS_OPEN = range(4)
# The piece's exact edges and V's limits there. LOW and HIGH can lie just inside a singular edge.
LOW_EDGE, HIGH_EDGE, LOW_VALUE, HIGH_VALUE = range(4, 8)
# Bounds on V from below, on |V′| from above and on V″ from below.
LEAST_VALUE, STEEPEST, LEAST_BEND = range(8, 11)
# The range in which V's formula keeps its digits.
TRUSTED_LOW, TRUSTED_HIGH = range(11, 13)
# The number of pieces to the left, walls included.
PIECE = 13
# The row ends with the data of the generated code: V's inputs, and a choice in each tree.
BRANCH_DATA = 14

# Two positions count as one if they differ by this share of their size, or by this little near 0.
SAME_SHARE, SAME_DISTANCE = 1e-14, 1e-30

INTERIOR, EDGE, CREST = range(3)
"""The kinds of point: a minimum where g′ = 0, a minimum on an edge, and one that is no minimum."""
TOO_HIGH, SIMPLE, UNDECIDED = range(3)
"""The kinds of box: g stays above the ceiling, g turns once at most, or the box must be halved."""

EPSILON = 2.0**-52
MOST_BOXES = 200_000
MOST_STEPS = 2200  # Bisection alone narrows any bracket of doubles to a point in fewer.
STEADY = 1e-5  # Once g″ and the step shrink to this share, the cube of the step is below rounding.
END_MARGIN = 1e-9  # A root within this share of an end of the range may lie beyond that end.
SMALLEST_JUMP = 1e-12  # V's values on two sides of an edge may differ by this through rounding.
BOTTOMLESS = -1e20  # A V that is this low at an open end counts as having no lower bound.

MOST_ENDS = 512  # Halving takes fewer steps from the whole line down to a point.
MOST_POINTS = 8192
POINTS_SIZE = 1 + 6 * MOST_POINTS
"""A list of points is a vector that holds their number, and then the fields of each."""


class Point(NamedTuple):
    """V and its derivatives at a position in the piece whose row starts at `row`."""

    position: float
    value: float
    slope: float
    bend: float
    row: int
    kind: int


def probe(data: Floats, row: int, position: float) -> Point:
    """V, V′ and V″ at a position."""
    out = scratch(3)
    invoke(data[DERIVATIVES], position, 0.0, data[row + BRANCH_DATA :], out, 0.0)
    return Point(position, out[0], out[1], out[2], row, INTERIOR)


def _append(points: Any, point: Point) -> None:
    """Add a point to a list. One that is full only counts on."""
    fields = points[1 + 6 * min(points[0], MOST_POINTS - 1) :]
    fields[0], fields[1], fields[2], fields[3], fields[4], fields[5] = point
    points[0] += 1


def point_at(points: Any, index: int) -> Point:
    """A point of a list. Beyond its ends stand the first and the last."""
    fields = points[1 + 6 * min(max(index, 0), points[0] - 1) :]
    return Point(fields[0], fields[1], fields[2], fields[3], fields[4], fields[5])


def _marked(point: Point, kind: int) -> Point:
    return Point(point.position, point.value, point.slope, point.bend, point.row, kind)


def _end(data: Any, point: Point, side: int, kind: int) -> Point:
    """The lower (side 0) or upper end of a piece, from the usable point nearest to it."""
    position, value = data[point.row + LOW_EDGE + side], data[point.row + LOW_VALUE + side]
    if not math.isfinite(value):
        return _marked(point, kind)
    return Point(position, value, point.slope, point.bend, point.row, kind)


def height(point: Point, t: float, x: float) -> float:
    """g at the point."""
    return point.value + 0.5 * (point.position - t) ** 2 / x


def rise(point: Point, base: Point, t: float, x: float) -> float:
    """g at `point` less g at `base`."""
    middle = 0.5 * ((point.position - t) + (base.position - t))
    return (point.value - base.value) + (point.position - base.position) * middle / x


def residual(point: Point, t: float, x: float) -> float:
    """x g′, the left side of eq. 15 as a length."""
    return (point.position - t) + x * point.slope


def midpoint(low: float, high: float) -> float:
    """Where to halve an interval: in the logarithm while it spans orders of magnitude."""
    if low < 0.0 < high and high - low > 16.0:
        return 0.0
    near, far = 1.0 + min(abs(low), abs(high)), 1.0 + max(abs(low), abs(high))
    if far > 16.0 * near:
        return math.copysign(math.sqrt(near * far), low + high)
    return 0.5 * (low + high)


def _extrapolated(point: Point, step: float, third: float) -> Point:
    value = point.value + step * (point.slope + 0.5 * step * point.bend)
    slope, bend = point.slope + step * point.bend, point.bend + step * third
    return Point(point.position + step, value, slope, bend, point.row, point.kind)


def newton(
    data: Any, point: Point, t: float, x: float, low: float, high: float, sense: float, near: float
) -> Point:
    """The root of eq. 15 in a bracket where `sense`·g′ rises, by Newton's method and bisection.

    It stops early once the squared step times x g″ is below `near`.
    """
    last = before_last = math.inf
    convexity, moved = 1.0, 0.0  # The convexity is x g″.
    for _ in range(MOST_STEPS):
        force, convexity, earlier = residual(point, t, x), 1.0 + x * point.bend, convexity
        step, grain = -force / convexity, EPSILON * abs(point.position)
        noise = EPSILON * (abs(point.position - t) + 2.0 * abs(x * point.slope))
        if abs(force) <= noise < math.inf or math.isnan(force) or 0.0 < -step * force < near:
            break
        change = convexity - earlier
        steady = abs(change) < STEADY * min(abs(convexity), abs(convexity - 1.0))
        if steady and abs(step) < STEADY * abs(moved) and low < point.position + step < high:
            # V is a cubic here, to rounding, so the last step needs no evaluation.
            return _extrapolated(point, step, change / (x * moved))
        if abs(step) <= grain:
            # Beside a barrier the steps are tiny too, but there g″ changes from one to the next.
            if abs(change) < 0.1 * min(abs(earlier), abs(convexity)):
                break
            step = math.copysign(4.0 * grain, step)
        low, high = (point.position, high) if sense * force < 0.0 else (low, point.position)
        target = point.position + step
        if not (low < target < high and abs(step) < 0.5 * before_last):
            target = midpoint(low, high)
            if not low < target < high:
                break
        moved = target - point.position
        last, before_last = abs(moved), last
        point = probe(data, point.row, target)
    return point


def _trusted(data: Any, point: Point) -> bool:
    return data[point.row + TRUSTED_LOW] <= point.position <= data[point.row + TRUSTED_HIGH]


def only_minimum(data: Any, t: float, x: float, near: float) -> Point:
    """The root of eq. 15 if g is smooth and convex on the whole line; otherwise kind CREST."""
    row = FIRST_ROW
    low, high, convexity = data[row + LOW], data[row + HIGH], 1.0 + x * data[row + LEAST_BEND]
    smooth = data[ROWS] == 1.0 and data[row + LOW_IS_OPEN] and data[row + HIGH_IS_OPEN]
    if smooth and convexity > 0.0:
        point = probe(data, row, min(max(t, low), high))
        reach = 1.5 * abs(residual(point, t, x)) / convexity + 4.0 * EPSILON * abs(t)
        left, right = max(low, point.position - reach), min(high, point.position + reach)
        point = newton(data, point, t, x, left, right, 1.0, near)
        inside = low + END_MARGIN * abs(low) < point.position < high - END_MARGIN * abs(high)
        if inside and _trusted(data, point):
            return point
    return Point(t, math.nan, math.nan, math.nan, row, CREST)


def _classify(data: Any, left: Point, high: float, t: float, x: float, ceiling: float) -> int:
    """What the bounds show about g in the box from `left` to `high`."""
    low, row = left.position, left.row
    if 1.0 + x * data[row + LEAST_BEND] > 0.0:
        return SIMPLE
    distance = max(low - t, t - high, 0.0)
    if data[row + LEAST_VALUE] + 0.5 * distance * distance / x > ceiling:
        return TOO_HIGH
    out = scratch(6)
    invoke(data[BOUNDS], low, high, data[row + BRANCH_DATA :], out, 0.0)
    least, least_slope, most_slope, least_bend, most_bend = out[0], out[2], out[3], out[4], out[5]
    if least + 0.5 * distance * distance / x > ceiling:
        return TOO_HIGH
    softest, stiffest, force = 1.0 + x * least_bend, 1.0 + x * most_bend, residual(left, t, x)
    one_turn = softest >= 0.0 or stiffest <= 0.0
    no_turn = (low - t) + x * least_slope > 0.0 or (high - t) + x * most_slope < 0.0
    out_of_reach = force + (high - low) * softest > 0.0 or force + (high - low) * stiffest < 0.0
    is_point = high - low <= SAME_SHARE * max(abs(low), SAME_DISTANCE)
    return SIMPLE if one_turn or no_turn or out_of_reach or is_point else UNDECIDED


def _search_piece(
    data: Floats, row: int, t: float, x: float, lowest: float, margin: float, points: Floats
) -> float:
    """Append the piece's points from left to right. Return the lowest g seen, or NaN on failure."""
    left = probe(data, row, data[row + LOW])
    force = residual(left, t, x)
    _append(points, _end(data, left, 0, EDGE if force > 0 else INTERIOR if force == 0 else CREST))
    ends = scratch(MOST_ENDS)  # These are the upper ends of the boxes to come, the next one last.
    ends[0], last = data[row + HIGH], 0
    # Cut first around the region that can matter, so that the rest goes in one step.
    excess = max(lowest + margin - data[row + LEAST_VALUE], 0.0)
    reach = 1.01 * min(x * data[row + STEEPEST], math.sqrt(2.0 * x * excess))
    for cut in (t + reach, t - reach):
        if left.position < cut < ends[last]:
            ends[last + 1] = cut
            last += 1
    for _ in range(MOST_BOXES):
        if last < 0:
            _append(points, _end(data, left, 1, EDGE if residual(left, t, x) < 0.0 else CREST))
            return lowest
        high = ends[last]
        verdict = _classify(data, left, high, t, x, lowest + margin + SAME_SHARE * abs(lowest))
        if verdict == UNDECIDED:
            if last + 1 == MOST_ENDS:
                break
            ends[last + 1] = midpoint(left.position, high)
            last += 1
            continue
        right = probe(data, row, high)
        last -= 1
        before, after = residual(left, t, x), residual(right, t, x)
        if verdict == TOO_HIGH:
            _append(points, _marked(left, CREST))
            _append(points, _marked(right, CREST))
        elif math.isnan(before + right.value) or math.isnan(after):
            break
        elif (before < 0.0) != (after < 0.0):
            inside = left.position < t < high
            start = probe(data, row, t) if inside else left if abs(before) < abs(after) else right
            root = newton(data, start, t, x, left.position, high, -math.copysign(1, before), 0.0)
            _append(points, _marked(root, INTERIOR if before < 0.0 else CREST))
            lowest = min(lowest, height(root, t, x))
        lowest = min(lowest, height(right, t, x))
        left = right
    return math.nan


def _falls_across(point: Point, neighbour: Point) -> bool:
    """Whether g goes on falling across the edge that holds `point`, into the next piece."""
    rounding = 16.0 * EPSILON * (abs(point.value) + abs(point.position * neighbour.slope))
    touches = (
        abs(point.position - neighbour.position) <= SAME_SHARE * abs(point.position) + SAME_DISTANCE
    )
    across = touches and neighbour.row != point.row and neighbour.kind != EDGE
    return across and neighbour.value <= point.value + min(
        rounding, SMALLEST_JUMP * (1 + abs(point.value))
    )


def find_minima(data: Any, t: float, x: float, margin: float, points: Any) -> tuple[int, float]:
    """List all minima within `margin` of the lowest, each between the points where g stops rising.

    Return the index of the lowest, and 0 or the reason for a failure.
    """
    length = data[ROW_LENGTH]
    lowest, stop, points[0] = math.inf, FIRST_ROW + data[ROWS] * length, 0
    for row in range(FIRST_ROW, stop, length):
        nearest = probe(data, row, min(max(t, data[row + LOW]), data[row + HIGH]))
        lowest = min(lowest, height(nearest, t, x))
    for row in range(FIRST_ROW, stop, length):
        lowest = _search_piece(data, row, t, x, lowest, margin, points)
        if math.isnan(lowest) or points[0] > MOST_POINTS:
            return 0, INACCURATE
    best = -1
    least = point_at(points, 0)
    for index in range(points[0]):
        point = point_at(points, index)
        falls_on = point.kind == EDGE and (
            _falls_across(point, point_at(points, index - 1))
            or _falls_across(point, point_at(points, index + 1))
        )
        if point.kind != CREST and not falls_on and (best < 0 or rise(point, least, t, x) < 0):
            best = index
            least = point
    if best < 0 or not math.isfinite(height(least, t, x)):
        return 0, INACCURATE
    for index in range(points[0]):
        point = point_at(points, index)
        for side in range(2):
            is_end = point.position == data[point.row + LOW + side]
            if (
                is_end
                and data[point.row + LOW_IS_OPEN + side]
                and rise(point, least, t, x) <= margin
            ):
                return 0, UNBOUNDED if point.value < BOTTOMLESS else INACCURATE
    return best, 0.0 if _trusted(data, least) else INACCURATE


def fail(out: Any, reason: float) -> float:
    """Report a failure in the way that `kernel.raise_failure` reads."""
    out[0] = out[1] = out[2] = math.nan
    out[3] = reason
    return 0.0


def _write_minimum(point: Point, t: float, x: float, out: Floats) -> float:
    """Write E, ∂E/∂t, ∂²E/∂t² and the variance ratio at β = ∞, by CO eqs. 15-17."""
    ratio = 0.0 if point.kind == EDGE else 1.0 / (1.0 + x * point.bend)
    if not 0.0 <= ratio < math.inf:
        return fail(out, INACCURATE)
    out[0], out[3] = height(point, t, x), ratio
    # Either side of eq. 15 gives the slope; take the one that the error in λ₀ moves less.
    if ratio > 0.5:
        out[1], out[2] = point.slope, point.bend * ratio
    else:
        out[1], out[2] = (t - point.position) / x, (1.0 - ratio) / x
    return 0.0


def minimise(t: float, x: float, data: Floats, out: Floats, label: float) -> float:
    """The routine of an effective potential at β = ∞."""
    if not (math.isfinite(t) and 0.0 < x < math.inf):
        return fail(out, INACCURATE)
    point = only_minimum(data, t, x, 0.0)
    if point.kind == CREST:
        points = scratch(POINTS_SIZE)
        best, failure = find_minima(data, t, x, 0.0, points)
        if failure:
            return fail(out, failure)
        point = point_at(points, best)
    return _write_minimum(point, t, x, out)
