"""The mean of any expression in the field h, the label and the teacher's field y.

For a fresh example, h is the t of `integrals`. For a training example it is what learning makes of
t: the λ₀ of CO eq. 15 at β = ∞, and at finite β a variable with the density
exp(−β[V(λ) + (λ − t)²/2x − E(t, x)])/√(2πx/β).
"""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
import sympy as sp

from numerics.averages.adaptive import NO_KINKS, measured
from numerics.averages.expressions import (
    cells_of,
    example_kernel,
    in_one_variable,
    of_residual,
    on_examples,
    parsed,
    rounding_near_zero,
    values_at,
    with_cells,
)
from numerics.averages.integrals import (
    MASS,
    TOLERANCE,
    OverBranches,
    average,
    refined_at_changes,
    require_all,
)
from numerics.averages.kernel_integrals import Loss
from numerics.averages.losses import BESIDE, shape_of
from numerics.averages.panels import ERROR, ROUNDING, Panels, nodes_of
from numerics.codegen import bind, kinks
from numerics.core.checks import Floats
from numerics.model.any_teacher import AnyTeacher
from numerics.model.branches import Angle, Branches, side_by_side
from numerics.model.channel import Errors
from numerics.model.smoothing import per_panel
from numerics.model.task import CLASSIFICATION, REGRESSION
from theory import EffectivePotential, Potential
from theory.errors import ConvergenceError, InputError, NoSolutionError
from theory.potential.overflow import stabilised
from theory.symbols import h, label, lam, y

Function = Callable[[np.ndarray, Floats, Floats | None], Floats]
"""It takes rows, t and the weight of each t. It gives a number for each cell within which it is
smooth, and after that its values. Without weights, only the cells are wanted."""
Values = Callable[[Floats, Any, Any], Floats]
"""It gives the same from the variable, the labels and the teacher's fields."""

DEVIATIONS = np.array([[-40.0, -8.5, -3, 0, 3, 8.5, 40]])
"""Where the first panels of a thermal average end, in deviations of λ from its mean."""
THERMAL_REACH = 9.0
"""They also cover this many of the deviations that λ would have without V."""
LARGEST_EXPONENT = 1e7
"""Beyond this β|E|, as in a heavy tail, the weight has too few digits, so λ is put at its mean."""
EXPONENT_ERROR = 1e-14
"""The relative error of E."""
FIELD_BLUR = 1e-6
"""The angle of the student whose field stands for y. The error is its square."""
LEAST_ANGLE = 1e-12
"""The angle to the teacher that stands for 0, at which a table could not be smoothed."""
MOST_ROWS = 2048
"""The inner integrals that are done at a time."""
PROBES = np.geomspace(1e-2, 10, 30)
"""The fields at which V is compared with its mirror image."""


class _InfiniteError(Exception):
    """An expression has this infinite value for a share of the examples."""


class Means(OverBranches):
    """The mass, and the means of a function's values.

    With the `angle` of the moments, those are the coefficients of 1, y and y² in one mean.
    `rounding` is the values' absolute error. If it `has_noise`, the function gives as many lines
    again, with a further error of each value.
    """

    rough, dominant = 1, 0.0

    def __init__(
        self,
        branches: Branches,
        function: Function,
        kinks: Floats = NO_KINKS,
        angle: Angle | None = None,
        tolerance: float = TOLERANCE,
        rounding: float = 0.0,
        has_noise: bool = False,
    ) -> None:
        super().__init__(branches, kinks, tolerance)
        self.function, self.angle, self.rounding = function, angle, rounding
        self.has_noise = has_noise

    def probe(self, rows: np.ndarray, z: Floats) -> Floats:
        return self.function(rows, self.branches.t(rows, z), None)

    def measure(self, heads: Floats) -> Panels:
        rows, half, z = nodes_of(heads)
        moments = self.branches.law(rows, z, self.angle is not None)
        values = self.function(rows, self.branches.t(rows, z), moments[0] * half[:, None])
        weights = moments[:1]
        if self.angle:
            _, c, s = self.angle
            of_square = c * c * moments[3] + 2 * c * s * moments[4] + s * s * moments[5]
            weights = np.array([moments[0], c * moments[1] + s * s * moments[2], of_square])
        own = np.where(moments[0] > 0, values[1:], 0.0)
        own, noise = np.split(own, 2) if self.has_noise else (own, None)
        terms = np.concatenate([moments[:1], own * weights])
        if np.isinf(terms).any():
            raise _InfiniteError(terms[np.isinf(terms)].sum())
        found = measured(heads, terms, values[:2])
        if noise is not None:  # No shorter panel would remove that part of the error.
            errors = found.integrals[ERROR, 1:]
            errors -= np.minimum(errors, 2 * half * np.abs(noise * weights).max(axis=2))
        return refined_at_changes(found)

    def floors(self, sizes: Floats) -> Floats:
        sizes[1:] += sizes[MASS] * self.rounding / self.tolerance
        return np.append(sizes[MASS], np.full(3, sizes[1:].sum())) if self.angle else sizes

    def failure(self, found: Panels, panel: int) -> Exception:
        rows, _, z = nodes_of(found.heads[:, [panel]])
        where = f"{self.branches.t(rows, z).mean():.3g}"
        if np.isnan(found.integrals[..., panel]).any():
            return InputError(
                f"The expression is undefined for the examples near {where}, so it has no mean. "
                "Give it a value there, as with Piecewise."
            )
        return ConvergenceError(
            f"The mean does not converge for the examples near {where}. It may be infinite, as the "
            "mean of V′² is at a cusp. Smooth the expression or the loss."
        )

    def on_each(self) -> tuple[Floats, Floats]:
        """The mass on each branch, and the means within that branch."""
        masses, *sums = self.run().by_row(self.branches.size)[0]
        return masses, np.divide(sums, masses, np.zeros_like(sums), where=masses > 0)


def _at_nodes(inner: Callable[..., Floats], weights: Floats, *arrays: Any) -> Floats:
    """Inner means at the nodes that have a weight. `inner` takes vectors of all these arrays."""
    columns = np.array(np.broadcast_arrays(weights, *arrays))[:, weights > 0]
    batches = np.array_split(columns, columns.shape[1] // MOST_ROWS + 1, axis=1)
    found = [inner(*batch) for batch in batches] if columns.size else [np.zeros((1, 0))]
    values = np.zeros((1 + len(found[0]), *weights.shape))
    values[1:, weights > 0] = np.hstack(found)
    return values


def _labels_and_fields(branches: Branches, rows: np.ndarray) -> tuple[Any, Any]:
    fields = 0.0 if branches.fields is None else branches.fields
    return per_panel(branches.labels, rows), per_panel(fields, rows)


class _Learning:
    """What learning with E at the stiffness x makes of an example's t."""

    def __init__(self, E: EffectivePotential, x: float, teacher: AnyTeacher) -> None:
        self.V, self.x, self.beta = E.potential, x, float(E.beta)
        self.shape = shape_of(self.V, teacher)
        self.loss = Loss(bind(E), x, NO_KINKS, has_label=True)
        self.has_noise = self.beta == math.inf

    def values(
        self, after: Values, branches: Branches, rows: np.ndarray, t: Floats, weights: Floats | None
    ) -> Floats:
        """A `Function` of t, from one of the loss's variable `after` learning. See `has_noise`."""
        E, slope, _, ratio = self.loss(branches, rows, t)
        for failed in np.flatnonzero(np.isnan(slope).any(axis=1)):
            self.loss.raise_failure(branches, rows[failed], t[failed])
        means, (labels, fields) = t - self.x * slope, _labels_and_fields(branches, rows)
        if self.beta < math.inf:
            assert weights is not None  # The thermal mean is smooth, and so has no cells.
            return _at_nodes(
                partial(self._thermal, after), weights, t, E, means, ratio, labels, fields
            )
        if (points := kinks(self.V, np.ravel(labels + 0 * t[:, :1]))).size:
            # An example on a kink lies exactly there, which decides an indicator.
            nearest = np.abs(points[:, None] - means[..., None]).argmin(axis=2)
            nearest = np.take_along_axis(points, nearest, axis=1)
            means = np.where((ratio == 0) & np.isfinite(nearest), nearest, means)
        found = after(means, labels, fields)
        # At a large x, examples end near the minimum of V, and keep the far larger rounding of t.
        # A nudge back towards t measures that, and leaves each on its own side of a kink there.
        nudges = (ratio > 0) * np.sign(slope) * ROUNDING * (abs(t) + abs(means))
        nudged = after(means + nudges, labels, fields)
        # Only the rounding of the values at t is excused. More than that marks a pole.
        noise = np.minimum(abs(nudged - found), 10 * ROUNDING * abs(after(t, labels, fields)))
        noise = np.nan_to_num(noise, posinf=0)
        return np.concatenate([nudged[:1], found[1:], noise[1:]])

    def _thermal(
        self,
        after: Values,
        weights: Floats,
        t: Floats,
        E: Floats,
        means: Floats,
        ratio: Floats,
        labels: Floats,
        fields: Floats,
    ) -> Floats:
        """The means over λ at each t. Its weights must add up to 1, so that no mode is missed."""
        variance, value = self.x / self.beta, with_cells(self.V.value)
        deviations = np.sqrt(variance * np.maximum(ratio, EXPONENT_ERROR**2))
        is_near = self.beta * np.abs(E) <= LARGEST_EXPONENT
        factors = weights * is_near * deviations / math.sqrt(2 * math.pi * variance)

        def law(rows: np.ndarray, z: Floats, with_squares: bool) -> Floats:
            steps = deviations[rows, None] * z
            losses = values_at(value, means[rows, None] + steps, labels[rows, None])[1]
            losses += ((means - t)[rows, None] + steps) ** 2 / (2 * self.x) - E[rows, None]
            exponents = -self.beta * losses * is_near[rows, None]
            return np.nan_to_num(factors[rows, None] * np.exp(exponents))[None]

        def function(rows: np.ndarray, points: Floats, _: Floats | None) -> Floats:
            return after(points, labels[rows, None], fields[rows, None])

        free = np.add.outer(t - means, THERMAL_REACH * math.sqrt(variance) * np.array([-1, 1]))
        cuts = np.sort(side_by_side(DEVIATIONS, free / deviations[:, None]))
        rounding = EXPONENT_ERROR * self.beta * np.average(np.abs(E) * is_near, weights=weights)
        inner = Branches(law, cuts, deviations, means, size=t.size)
        masses, found = Means(
            inner, function, kinks(self.V, labels), None, TOLERANCE + rounding
        ).on_each()
        require_all(1 + np.abs(masses - weights * is_near).sum() / weights.sum(), 10 * rounding)
        return np.where(is_near, found, after(means, labels, fields)[1:])


class _Mean:
    """An expression and a student, and the fewest integrals that give the mean.

    Attributes:
        expr: The expression in the loss's variable, which is h if `in_h`.
        is_of_residual: Whether all depends on the residual alone, which needs no sum over labels.
        by_powers: Whether it is at most quadratic in y, so that the moments of y given t serve.
        jumps: Whether it is a loss with a jump or a wall, where it takes its lower value.
    """

    def __init__(
        self,
        given: sp.Expr,
        teacher: AnyTeacher,
        student: tuple[float, float, float],
        learning: _Learning | None,
        jumps: bool,
    ) -> None:
        self.jumps = jumps
        self.task, self.channel, self.learning = teacher.task, teacher.channel, learning
        self.in_h = learning.shape.is_in_h if learning else given.has(h)
        self.expr = expr = in_one_variable(given, self.task, in_h=self.in_h)
        self.is_of_residual = self.task == REGRESSION and not expr.has(y if self.in_h else label, y)
        if self.in_h:
            self.is_of_residual &= of_residual(expr, lam) and (
                not learning or learning.shape.is_of_residual
            )
        self.by_powers = bool(expr.has(y) and expr.is_polynomial(y) and expr.diff(y, 3) == 0)
        self.kernel = with_cells(expr, by_powers=self.by_powers)
        self.rounding = rounding_near_zero(stabilised(expr)) if self.is_of_residual else 0.0
        self.deviation = math.sqrt(teacher.modes.variance)
        self.excess, self.D, self.intercept = student
        if not self.is_of_residual:
            self.D = max(self.D, (LEAST_ANGLE * (self.channel.baseline + self.excess)) ** 2)

    def __call__(self) -> float:
        channel, make = self.channel, self._over_t
        has_fields = self.task == REGRESSION and channel.is_noiseless  # Each branch has one y.
        if self.expr.has(y) and not (self.by_powers or has_fields):
            examples = channel.examples(1 - channel.baseline, FIELD_BLUR**2, None, True)
            make = self._over_y
        else:
            constant = self.intercept - channel.offset if self.intercept else None
            examples = channel.examples(self.excess, self.D, constant, not self.is_of_residual)
        outer = cells_of(self.expr, lam) if has_fields else cells_of(self.expr, lam, y)
        cells = partial(self._cells, outer) if outer != 0 else None
        _, *sums = average(examples, make, TOLERANCE, cells)
        return float(sum(term * self.deviation**power for power, term in enumerate(sums)))

    def _cells(self, cells: sp.Expr, labels: Any, fields: Floats) -> Floats:
        return values_at(example_kernel(cells), fields, labels, self.deviation * fields)[0]

    def _values(self, variable: Floats, labels: Any, fields: Any) -> Floats:
        found = values_at(self.kernel, variable, labels, self.deviation * fields)
        if self.jumps and self.learning:  # Training examples can lie exactly on a jump.
            for side in BESIDE:
                moved = variable + side * (np.abs(variable) + np.abs(labels) + np.finfo(float).eps)
                found[1] = np.fmin(found[1], values_at(self.kernel, moved, labels, 0.0)[1])
        return found if self.by_powers else found[:2]

    def _over_t(self, branches: Branches) -> Means:
        if self.is_of_residual:
            branches = branches._replace(labels=0.0)
        elif not self.in_h:
            branches = branches.in_lam(self.task)
        angle = Angle.of(self.excess, self.D) if self.by_powers else None
        if learning := self.learning:
            function = partial(learning.values, self._values, branches)
            cuts = learning.shape.kinks(branches.labels, learning.x)
            return Means(
                branches, function, cuts, angle, TOLERANCE, self.rounding, learning.has_noise
            )

        def fresh(rows: np.ndarray, t: Floats, _: Floats | None) -> Floats:
            return self._values(t, *_labels_and_fields(branches, rows))

        return Means(branches, fresh, NO_KINKS, angle, rounding=self.rounding)

    def _over_y(self, branches: Branches) -> Means:
        """Any other function of y needs one more integral. On these branches t is y."""
        angle = Angle.of(self.channel.baseline + self.excess, self.D)
        of_y = cells_of(self.expr, lam)

        def given_y(weights: Floats, fields: Floats, labels: Floats) -> Floats:
            found = Branches.at_fields(fields, weights, angle)
            found = found._replace(shift=found.shift + self.intercept, labels=labels)
            return self._over_t(found).on_each()[1]

        def function(rows: np.ndarray, t: Floats, weights: Floats | None) -> Floats:
            labels = per_panel(branches.labels, rows)
            found = (
                np.empty((1, *t.shape))
                if weights is None
                else _at_nodes(given_y, weights, t, labels)
            )
            found[0] = self._cells(of_y, labels, t)
            return found

        return Means(branches, function)


def mean_of(
    expr: Any,
    teacher: AnyTeacher,
    excess: float,
    D: float,
    intercept: float = 0.0,
    learnt: tuple[EffectivePotential, float] | None = None,
) -> float:
    """The mean of an expression or a loss over fresh examples, or over training examples.

    Args:
        expr: An expression in h, label, y and the margin or residual λ, or a `Potential`.
        teacher: The source of the examples.
        excess, D, intercept: The student, as `Channel.errors` takes it.
        learnt: For training examples, the effective potential and the student's x.
    """
    given = parsed(expr)
    if given.has(label) and not teacher.has_labels:
        raise InputError(f"{teacher} has no labels, so {given} has no mean. Use h and y.")
    learning = _Learning(*learnt, teacher) if learnt and learnt[1] else None
    jumps = isinstance(expr, Potential) and (expr.has_wall or expr.has_jump)
    try:
        return _Mean(given, teacher, (excess, D, intercept), learning, jumps)()
    except _InfiniteError as error:
        if given.has(sp.oo, -sp.oo) and not math.isnan(error.args[0]):
            return float(error.args[0])
        raise NoSolutionError(
            f"{given} has no finite mean over the examples of {teacher}."
        ) from None


@lru_cache(maxsize=32)
def is_even(V: Potential, teacher: AnyTeacher) -> bool:
    """Whether the loss or the examples leave the sign of the student's overlap open."""
    labels = teacher.channel.typical_labels()[:, None]
    right, left = (on_examples(V, teacher.task, side * PROBES, labels) for side in (1, -1))
    return teacher.channel.is_even or np.allclose(left, right, rtol=1e-12, atol=0)


def errors(
    V: Potential, teacher: AnyTeacher, excess: Floats, D: Floats, intercept: Floats | float = 0.0
) -> Errors:
    """The errors of students who learn with V, which are given as `Channel.errors` takes them.

    A loss of (h, label) need not predict a real label by h. So its `error` is the mean of (h − y)²,
    or without labels the angle to the teacher over π. Its `test_error` is the mean loss.
    """
    channel = teacher.channel
    if teacher.task == CLASSIFICATION or (teacher.has_labels and not V.is_of_field):
        return channel.errors(excess, D, intercept)

    def loss(excess: float, D: float, intercept: float) -> float:
        if not math.isfinite(excess + D + intercept):  # A simulated run has failed.
            return math.nan
        try:
            return mean_of(V, teacher, excess, D, intercept)
        except NoSolutionError:
            return math.inf

    students, overlap = np.broadcast(excess, D, intercept), channel.baseline + np.asarray(excess)
    losses = np.reshape([loss(*map(float, student)) for student in students], students.shape)
    if is_even(V, teacher):
        excess = np.where(overlap < 0, -overlap - channel.baseline, excess)
    if not teacher.has_labels:
        return Errors(channel.errors(excess, D).error, losses)
    missed = excess + (channel.baseline - math.sqrt(teacher.modes.variance))
    return Errors(missed**2 + D + intercept**2, losses)
