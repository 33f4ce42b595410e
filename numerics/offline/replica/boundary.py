"""The solutions with D = 0 or R = 0, which a search in logarithmic variables cannot reach.

One with D = 0 is the limit of students that each pass brings nearer to it. So that distance is
pinned at a tiny value, the other equations are solved, and the distance must then shrink.
"""

import math
from copy import copy

from numerics.averages import is_even
from numerics.averages.losses import shape_of
from numerics.core.checks import Floats
from numerics.model.conditional import Counts
from numerics.model.field_function import Line
from numerics.model.outputs import LinearOutputs, Outputs
from numerics.model.task import REGRESSION
from numerics.offline.replica.fixed_point import (
    ANGLE,
    LEAST_PINNED_X,
    LENGTH,
    VARIANCE,
    Solution,
    least_D,
)
from numerics.offline.replica.roots import find_root
from numerics.offline.replica.solver import FEW_STEPS, NEARLY_EXACT, SAME_ROOT, Solver
from numerics.sides.example import Student

SMALL_ANGLE = 1e-4
"""Of a student that starts next to the teacher, or next to R = 0."""
SHRINKING = 0.9
"""x vanishes with D if it falls below this share when √D falls a hundredfold."""
JUMP = 5.0
"""If one pass raises the logarithm of a tiny length by more, then F jumps at a score of 0."""


def on_boundary(solver: Solver, alpha: float) -> list[Solution]:
    """The solutions with D = 0: the teacher's weights or a multiple of them, and w = 0."""
    if solver.model.prior.law:
        exact = [_on_atoms(solver, alpha)]
    else:
        exact = [_exact_recovery(solver, line, alpha) for line in _exact_lines(solver, alpha)]
        if not (any(exact) or isinstance(solver.channel, LinearOutputs)):
            exact = [_along_teacher(solver, alpha)]
    return [found for found in (*exact, _at_rest(solver, alpha)) if found]


def near_teacher(solver: Solver, angle: float = SMALL_ANGLE) -> Student:
    """A student that has nearly the teacher's weights, and is sure of them."""
    channel, beta = solver.channel, float(solver.model.loss.beta)
    length = math.sqrt(solver.modes.variance)
    if channel.slope and not solver.model.potential.is_of_field:
        is_real = channel.task == REGRESSION
        length = channel.slope if is_real else math.copysign(length, channel.slope)
    D = (angle * length) ** 2
    return Student(length - channel.baseline, D, beta * D if beta < math.inf else math.sqrt(D))


def _exact_lines(solver: Solver, alpha: float) -> list[Line]:
    """The students that fit a share of the labels exactly, and on which a solution may rest."""
    channel, loss, V = solver.channel, solver.model.loss, solver.model.potential
    if isinstance(channel, Counts) and not solver.has_intercept:
        lines = [Line(0.0, 0.0)]  # w = 0 fits the count 0.
    elif isinstance(channel, Outputs) and not solver.modes.outside:
        lines = channel.exact_lines(intercept=solver.has_intercept)
    else:
        return []
    if isinstance(channel, LinearOutputs):  # Its other atoms are blurred: see `FINEST_PEAK`.
        return [line for line in lines if line.offset == channel.offset * solver.has_intercept]
    # Under a bent output the other examples pull, and only a kink at the residual 0 can hold.
    is_of_residual = not V.is_of_field or shape_of(V, solver.model.teacher).is_of_residual
    if not (lines and loss.beta.is_infinite and is_of_residual and 0 in V.given(0).breakpoints):
        return []
    # Averages over a curved piece are slow at a tiny D, so first look for an ordinary minimum.
    is_slow = solver.model.is_convex and not (isinstance(channel, Outputs) and all(channel.lines))
    return [] if is_slow and _has_ordinary_root(solver, alpha) else lines


def _has_ordinary_root(solver: Solver, alpha: float) -> bool:
    """Whether a rough search from the guess ends at a root, before D has become small."""
    least = SMALL_ANGLE * solver.guess(alpha).D

    def stop(point: Floats) -> bool:
        return least > solver.student_at(point).D

    change, start = solver.rough.change(alpha), solver.start(alpha)
    return find_root(change, start, SAME_ROOT, most_steps=FEW_STEPS, stop=stop).is_root


def _exact_recovery(solver: Solver, line: Line, alpha: float) -> Solution | None:
    """The solution whose score is that line in the teacher's, such as w = w*."""
    solver, channel = copy(solver), solver.channel
    origin = solver.origin = Student(
        line.slope - channel.baseline, 0, 0, line.offset - channel.offset
    )
    # Beside w = 0, a strong ridge makes every solution small.
    across = NEARLY_EXACT * (abs(line.slope) or 1 / (1 + solver.weight.ridge))
    # At β = ∞, walls can leave w* as the only choice, which shows only from the least x.
    is_warm = solver.model.loss.beta.is_finite
    x = solver.usual_x(alpha) if is_warm else LEAST_PINNED_X * 100 * across
    if not (far := solver.contracting(alpha, origin._replace(D=(100 * across) ** 2, x=x))):
        return None
    x = far.x if is_warm else far.x / 100
    if not (near := solver.contracting(alpha, origin._replace(D=across**2, x=x))):
        return None
    # Where x stays finite the examples' forces vanish, so any pull of the prior moves w. That
    # shows as an excess which does not shrink with √D.
    turn = solver.point_of(near)[ANGLE] - solver.point_of(far)[ANGLE]
    if (solver.weight.ridge or abs(turn) > SAME_ROOT) and near.x >= SHRINKING * far.x:
        return None
    # Noise on the other labels leaves a D that may be tiny, but that does not shrink with this one.
    left_far, left_near = (solver.respond(alpha, each).D for each in (far, near))
    if left_near > max(left_far / 100, least_D(line.slope)):
        return None
    return _limit(solver, alpha, far, near, origin.excess)._replace(intercept=line.offset)


def _along_teacher(solver: Solver, alpha: float) -> Solution | None:
    """The solution parallel to w*, where a loss in h fits noiseless labels such as y²."""
    is_real = solver.channel.task == REGRESSION and solver.model.teacher.has_labels
    if not (is_real and solver.channel.is_noiseless and solver.model.potential.is_of_field):
        return None
    found, start = [], near_teacher(solver)._replace(x=solver.usual_x(alpha))
    for _ in range(2):
        near = solver.pinned(alpha, start, ANGLE)
        if not near or solver.respond(alpha, near).D >= near.D:
            return None
        found.append(near)
        start = near._replace(D=near.D / 100**2)
    far, near = found
    # The share of the examples that meet a jump of F vanishes with D.
    instability = solver.describe(alpha, near, with_jumps=False).instability
    return _limit(solver, alpha, far, near, near.excess)._replace(instability=instability)


def _limit(solver: Solver, alpha: float, far: Student, near: Student, excess: float) -> Solution:
    """The solution along w* that two students approach, whose √D differ a hundredfold."""
    support = solver.weight.support_along_teacher(
        solver.example.overlap(near._replace(excess=excess))
    )
    # x vanishes on a kink of V, and diverges where V is flatter than a parabola.
    x = 0.0 if near.x < SHRINKING * far.x else math.inf if far.x < SHRINKING * near.x else near.x
    found = _extrapolated(solver.solution(alpha, far), solver.solution(alpha, near), 100)
    return found._replace(excess=excess, D=0.0, x=x, support=support)


def _extrapolated(far: Solution, near: Solution, ratio: float) -> Solution:
    """`near` with the free energy at D = 0, which is linear in √D. Their √D have this `ratio`."""
    change = (near.free_energy - far.free_energy) / (ratio - 1)
    return near._replace(free_energy=near.free_energy + change)


def _on_atoms(solver: Solver, alpha: float) -> Solution | None:
    """The solution in which each weight is frozen on the prior's atom that stands for w*."""
    # For linear labels the length is the distance from the teacher.
    variables = (ANGLE, VARIANCE, LENGTH) if solver.channel.baseline else (ANGLE, VARIANCE)
    found = []
    for angle in (SMALL_ANGLE, SMALL_ANGLE / 10):
        if not (near := solver.pinned(alpha, near_teacher(solver, angle), *variables)):
            return None
        new = solver.respond(alpha, near)
        step = new.step / math.sqrt(solver.modes.variance)
        if max(new.D / near.D, new.x / near.x) > SMALL_ANGLE or step**2 > near.D:
            return None
        found.append(solver.solution(alpha, near)._replace(excess=near.excess + step, D=0.0, x=0.0))
    return _extrapolated(found[0], found[1], 10)


def _at_rest(solver: Solver, alpha: float) -> Solution | None:
    """The solution whose mean weights are zero, if an even model has it and it attracts."""
    model = solver.model
    is_minimum_on_sphere = model.norm and not model.loss.beta.is_finite
    if (
        is_minimum_on_sphere
        or solver.channel.baseline
        or not is_even(model.potential, model.teacher)
    ):
        return None
    guess = solver.guess(alpha)
    tiny = Student(0.0, (SMALL_ANGLE / 10) ** 2 * guess.D, guess.x)
    first = solver.change(alpha)(solver.point_of(tiny))
    if first and first.values[LENGTH] > JUMP:
        return None
    found = solver.contracting(alpha, tiny, ANGLE)
    if not found or gains_overlap(solver, alpha, found):
        return None
    return solver.solution(alpha, found)._replace(excess=0.0, D=0.0)


def without_overlap(solver: Solver, alpha: float) -> Student | None:
    """The fixed point with R = 0 and D > 0 of an even model, where R is among the variables."""
    if solver.channel.baseline:
        return None
    found = solver.pinned(alpha, solver.guess(alpha)._replace(excess=0.0), ANGLE)
    # A prior that is not even can pull R away from 0.
    is_root = found and solver.respond(alpha, found).step ** 2 < NEARLY_EXACT**2 * found.D
    return found if is_root else None


def gains_overlap(solver: Solver, alpha: float, student: Student) -> bool:
    """Whether a pass enlarges a small R that is given to a student with none."""
    excess = SMALL_ANGLE * math.sqrt(student.D) - solver.channel.baseline
    return solver.respond(alpha, student._replace(excess=excess)).step > 0
