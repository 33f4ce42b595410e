"""The fixed point of a map of a few logarithmic variables.

Far from it, the damped iteration of the map is reliable but can be very slow. Near it, Newton's
method is fast. An implicit Euler step along the iteration is the first when it is short and the
second when it is long, so each step here is as long as its linear model holds. This is
pseudo-transient continuation, with Broyden's updates of the Jacobian. SciPy has no such method,
and its root finders cannot take over the Jacobian from a neighbouring problem.

On so few variables, `dot` takes a third of the time of ``@``.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from numerics.core.checks import Floats

NOISY_TOLERANCE = 1e-6
"""Accepted for a Newton step, once the quadrature's noise stops further progress."""
NUDGE = 1e-5
"""The step of the finite differences, which is far above that noise."""
LONGEST_STEP = 2.0
"""Also the distance after which the Jacobian is taken afresh."""
NEAR = 0.1
"""A shorter Newton step is taken even towards a root that repels the iteration."""
SHORTEST_STEP = 1e-9
PLAIN_PASSES = 5
"""The most that are taken before the first Jacobian."""
MOST_KNOWN = 6
"""The earlier roots from which the next on a grid is extrapolated."""
ACROSS = 0.05
"""Two steps count as parallel if the squared sine of their angle is below this."""
GOOD_MISS, LARGEST_MISS = 0.3, 0.9
"""The linear model's error over a step, as a share of it, that lengthens steps and rejects one."""
GROWTH, MOST_PASSES = 4.0, 1e24
"""The factor between the numbers of passes that an implicit step may stand for, and the most."""


class Change(NamedTuple):
    """How far one pass moves each variable, in `units` that may depend on the point."""

    values: Floats
    units: Floats


Map = Callable[[Floats], Change | None]
"""It gives None where it cannot be evaluated."""


class Outcome(NamedTuple):
    """Where a search ended, with its Jacobian and the distance since that was last measured.

    At a root, `step` is Newton's next, which adds some digits to `point` without another pass.
    """

    point: Floats
    is_root: bool = False
    jacobian: Floats | None = None
    age: float = 0.0
    step: Floats | float = 0.0


def size(vector: Floats) -> float:
    """The largest entry, or infinity if one is not a number."""
    entries = vector.tolist()
    return max(map(abs, entries)) if math.isfinite(sum(entries)) else math.inf


def _jacobian(change: Map, point: Floats, here: Change) -> Floats:
    nudged = [(change(point + NUDGE * axis) or here).values for axis in np.diag(here.units)]
    slopes = (np.array(nudged) - here.values).T / NUDGE
    for index, value in enumerate(here.values.tolist()):
        if not (value or slopes[index].any()):
            slopes[index, index] = -1.0  # An equation that always holds leaves its variable alone.
    return slopes


def _after_passes(change: Map, point: Floats, here: Change) -> tuple[Floats, Change]:
    """Plain passes, while they are long and shrink. A Jacobian taken before them is soon stale."""
    for _ in range(PLAIN_PASSES):
        if (length := size(here.values)) < NEAR:
            break
        there = change(moved := point + here.values * here.units * min(1, LONGEST_STEP / length))
        if not there or size(there.values) > length:
            break
        point, here = moved, there
    return point, here


def _inverse(matrix: Floats) -> Floats:
    """The inverse, or NaN. NumPy's own function spends five times as long on its checks."""
    inverse, status = lapack.dgetri(*lapack.dgetrf(matrix)[:2])
    return inverse * math.nan if status else inverse


def _along_iteration(jacobian: Floats, values: Floats, longest: float) -> Floats:
    """The matrix of the longest implicit step, up to `longest`, that goes the iteration's way."""

    def matrix(passes: float) -> Floats | None:
        inverse = _inverse(np.eye(values.size) / passes - jacobian)
        return (
            inverse if size(inverse.dot(values)) <= longest and np.linalg.det(inverse) > 0 else None
        )

    passes = 1.0
    while (found := matrix(passes)) is None:
        if (passes := passes / GROWTH) < 1 / MOST_PASSES:
            return math.nan * jacobian
    while passes < MOST_PASSES and (longer := matrix(passes := passes * GROWTH)) is not None:
        found = longer
    return found


@np.errstate(all="ignore")  # A trial step may overflow, and is then rejected.
def find_root(
    change: Map,
    start: Outcome,
    tolerance: float,
    *,
    most_steps: int = 300,
    any_root: bool = False,
    known: Sequence[Floats] = (),
    stop: Callable[[Floats], bool] | None = None,
) -> Outcome:
    """Search until a Newton step is shorter than `tolerance`, or until `stop` holds at a point.

    A small change alone would not do, since it also vanishes along some paths to infinity. With
    `any_root`, every step has Newton's direction, so that roots which repel are found too. A step
    towards one of the `known` roots ends the search.
    """
    point, jacobian, age = start.point, start.jacobian, start.age
    here, radius, last = change(point), LONGEST_STEP, 0 * point
    if here and jacobian is None and not any_root:
        point, here = _after_passes(change, point, here)
    for _ in range(most_steps if here else 0):
        assert here
        if jacobian is None or age > LONGEST_STEP:
            jacobian, age = _jacobian(change, point, here), 0.0
        inverse = _inverse(-jacobian)
        remaining = size(step := inverse.dot(here.values))
        is_close = remaining < NOISY_TOLERANCE and size(here.values) < NOISY_TOLERANCE
        if is_close and remaining < tolerance:
            return Outcome(point, True, jacobian, age, step * here.units)
        is_direct = remaining <= 2 * radius and (remaining < NEAR or np.linalg.det(inverse) > 0)
        length = remaining
        if not (is_direct or (any_root and remaining < math.inf)):
            inverse = _along_iteration(jacobian, here.values, 2 * radius)
            length = size(step := inverse.dot(here.values))
        if not 0 < length < math.inf:
            break
        if length > radius:
            step, length = step * (radius / length), radius
        moved = point + step * here.units
        if known and any(size(moved - root) < NEAR for root in known):
            break
        miss, there = math.inf, change(moved)
        if there:
            error = there.values - here.values - jacobian.dot(step)
            miss = size(inverse.dot(error)) / length
        if miss < LARGEST_MISS:
            # An update across the last step keeps what that step has shown.
            square, along = float(step.dot(step)), float(step.dot(last))
            across, rest = step - along * last, square - along * along
            across, rest = (across, rest) if rest > ACROSS * square else (step, square)
            jacobian = blas.dger(1 / rest, error, across, a=jacobian)
            last = step / math.sqrt(square)
            point, here, age = moved, there, age + length
            radius = min(max(radius, 3 * length), LONGEST_STEP) if miss < GOOD_MISS else radius
            if stop and stop(point):
                break
        elif age:
            jacobian = None
        elif is_close:
            return Outcome(point, True, jacobian)
        elif (radius := length / 3) < SHORTEST_STEP:
            break
    return Outcome(point)


def extrapolated(trail: Mapping[float, Outcome], alpha: float) -> Outcome:
    """A start on the polynomial in ln α through the last roots of a grid, unless that strays."""
    roots = {math.log(earlier): trail[earlier] for earlier in list(trail)[-MOST_KNOWN:]}
    at, (before, last) = math.log(alpha), list(roots.items())[-1]
    shares = [math.prod((at - b) / (a - b) for b in roots if b != a) for a in roots]
    point = np.dot(shares, [root.point + root.step for root in roots.values()])
    if not size(point - last.point) < LONGEST_STEP:
        point = last.point
    moved = max(size(point - last.point), abs(at - before))
    return Outcome(point, False, last.jacobian, last.age + moved)
