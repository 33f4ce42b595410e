"""The mean of any expression in the field h, the label and the teacher's field y.

For a fresh example, h is the t of `integrals`. For a training example it is what learning makes of
t: the λ₀ of CO eq. 15 at β = ∞, and at finite β a variable with the density
exp(−β[V(λ) + (λ − t)²/2x − E(t, x)])/√(2πx/β).
"""

import math
from collections.abc import Callable
from functools import lru_cache
from itertools import combinations
from typing import Any

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from numerics.averages.integrals import (
    MASS,
    TOLERANCE,
    Loss,
    OverBranches,
    average,
    refined_at_changes,
    require_all,
)
from numerics.averages.losses import kernel_of, of_residual, shape_of
from numerics.averages.panels import Measured, measured, nodes_of
from numerics.codegen import Kernel, bind, evaluate_many, kinks
from numerics.core.checks import Floats
from numerics.model.any_teacher import AnyTeacher
from numerics.model.branches import Angle, Branches, side_by_side
from numerics.model.channel import Errors
from numerics.model.smoothing import per_panel
from numerics.model.task import CLASSIFICATION, REGRESSION
from theory import EffectivePotential, Potential, spelling
from theory.errors import ConvergenceError, InputError, NoSolutionError, UnsupportedError
from theory.potential.overflow import stabilised
from theory.symbols import h, label, lam, y

Function = Callable[[np.ndarray, Floats, Floats | None], Floats]
"""It takes rows, t and the weight of each t. It gives a number for each cell within which it is
smooth, and after that its values. Without weights, only the cells are wanted."""

NO_KINKS = np.empty((1, 0))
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
    """

    rough, dominant = 1, 0.0

    def __init__(
        self,
        branches: Branches,
        function: Function,
        kinks: Floats = NO_KINKS,
        angle: Angle | None = None,
        tolerance: float = TOLERANCE,
    ) -> None:
        super().__init__(branches, kinks, tolerance)
        self.function, self.angle = function, angle

    def probe(self, rows: np.ndarray, z: Floats) -> Floats:
        return self.function(rows, self.branches.t(rows, z), None)

    def measure(self, panels: Floats) -> Measured:
        rows, half, z = nodes_of(panels)
        moments = self.branches.law(rows, z, self.angle is not None)
        values = self.function(rows, self.branches.t(rows, z), moments[0] * half[:, None])
        weights = moments[:1]
        if self.angle:
            _, c, s = self.angle
            of_square = c * c * moments[3] + 2 * c * s * moments[4] + s * s * moments[5]
            weights = np.array([moments[0], c * moments[1] + s * s * moments[2], of_square])
        terms = np.concatenate([moments[:1], np.where(moments[0] > 0, values[1:], 0.0) * weights])
        if np.isinf(terms).any():
            raise _InfiniteError(terms[np.isinf(terms)].sum())
        return refined_at_changes(measured(panels, terms, values[:1]))

    def floors(self, sizes: Floats) -> Floats:
        return np.append(sizes[MASS], np.full(3, sizes[1:].sum())) if self.angle else sizes

    def failure(self, found: Measured, panel: int) -> Exception:
        rows, _, z = nodes_of(found.panels[:, [panel]])
        where = f"{self.branches.t(rows, z).mean():.3g}"
        if np.isnan(found.integrals[..., panel]).any():
            return InputError(
                f"The expression is undefined for the examples near {where}, so it has no mean. "
                "Give it a value there, as with Piecewise."
            )
        return ConvergenceError(
            f"The mean does not converge for the examples near {where}. It may be infinite, as the "
            "mean of V′² is at a cusp. Smooth the expression or the potential."
        )

    def on_each(self) -> tuple[Floats, Floats]:
        """The mass on each branch, and the means within that branch."""
        masses, *sums = self.run().by_row(self.branches.count)[0]
        return masses, np.divide(sums, masses, np.zeros_like(sums), where=masses > 0)


def _at_nodes(inner: Callable[..., Floats], weights: Floats, *arrays: Any) -> Floats:
    """Inner means at the nodes that have a weight. `inner` takes vectors of all these arrays."""
    columns = np.array(np.broadcast_arrays(weights, *arrays))[:, weights > 0]
    batches = np.array_split(columns, columns.shape[1] // MOST_ROWS + 1, axis=1)
    found = [inner(*batch) for batch in batches] if columns.size else [np.zeros((1, 0))]
    values = np.zeros((1 + len(found[0]), *weights.shape))
    values[1:, weights > 0] = np.hstack(found)
    return values


def parsed(expr: Any) -> sp.Expr:
    """A user's expression in h, label, y and λ. A condition counts as 1 or 0."""
    if isinstance(expr, Potential):
        spelling.require_set(expr.parameters)
        return expr.value.xreplace({lam: h}) if expr.is_of_field else expr.value
    if isinstance(expr, sp.logic.boolalg.Boolean) and not isinstance(expr, sp.Symbol):
        expr = sp.Piecewise((1, expr), (0, True))
    expr, known = (
        spelling.expression("The expression", expr),
        {s.name: s for s in (h, label, y, lam)},
    )
    if others := sorted(s.name for s in expr.free_symbols if s.name not in known):
        raise InputError(
            f"A mean is taken of an expression in h, label and y, but {expr} also has "
            f"{', '.join(others)}. Give those values with .subs."
        )
    return expr.xreplace({symbol: known[symbol.name] for symbol in expr.free_symbols})


def _in_one_variable(expr: sp.Expr, task: str, *, in_h: bool) -> sp.Expr:
    """The expression in λ alone, or with `in_h` in h alone, for which λ then stands."""
    if in_h:
        return expr.xreplace({h: lam, lam: lam - label if task == REGRESSION else lam * label})
    return expr.xreplace({h: lam + label if task == REGRESSION else lam * label})


def _cells(expr: sp.Expr, without: set[sp.Symbol]) -> sp.Expr:
    """A number that changes wherever the expression may jump or bend.

    Within a condition, the base of each power counts too, so that no narrow band is missed.
    """
    switches = {part.lhs - part.rhs for part in expr.atoms(sp.core.relational.Relational)}
    switches |= {part.args[0] for part in expr.atoms(sp.Abs, sp.sign, sp.Heaviside)}
    switches |= {
        a - b for part in expr.atoms(sp.Max, sp.Min) for a, b in combinations(part.args, 2)
    }
    switches |= {part.base for switch in switches for part in switch.atoms(sp.Pow)}
    kept = sorted((s for s in switches if s.free_symbols and not s.free_symbols & without), key=str)
    digits = [
        sp.Piecewise((1, stabilised(s) > 0), (-1, stabilised(s) < 0), (0, True)) for s in kept
    ]
    return sp.Add(*(3**place * digit for place, digit in enumerate(digits)))


@lru_cache(maxsize=256)
def _compiled(expr: sp.Expr, *, by_powers: bool = False) -> Kernel:
    """The cells and the value, or `by_powers` the cells and the coefficients of 1, y and y²."""
    parts = (
        [expr.diff(y, n).subs(y, 0) / math.factorial(n) for n in range(3)] if by_powers else [expr]
    )
    return kernel_of(_cells(expr, set()), *map(stabilised, parts))


def _values(kernel: Kernel, variable: Floats, labels: Any, fields: Any = 0.0) -> Floats:
    arrays = (np.ravel(array) for array in np.broadcast_arrays(variable, fields, labels))
    return evaluate_many(kernel, *arrays).reshape(4, *variable.shape)


def on_examples(
    expr: Any, task: str, scores: ArrayLike, labels: ArrayLike, fields: ArrayLike | None = None
) -> Floats:
    """The values of an expression or a loss on examples with these h, labels and y."""
    expr = _in_one_variable(parsed(expr), task, in_h=True)
    if fields is None and expr.has(y):
        raise UnsupportedError("These examples have no teacher's field y. Use h and label.")
    arrays = np.broadcast_arrays(scores, labels, 0.0 if fields is None else fields)
    return _values(_compiled(expr), *arrays)[1]


class _Learning:
    """Turns a function of the loss's variable after learning into one of t."""

    def __init__(self, E: EffectivePotential, x: float, teacher: AnyTeacher) -> None:
        self.V, self.x, self.beta = E.potential, x, float(E.beta)
        self.shape, self.loss = (
            shape_of(self.V, teacher),
            Loss(bind(E), x, NO_KINKS, has_label=True),
        )

    def __call__(self, after: Callable[..., Floats], branches: Branches) -> Function:
        def function(rows: np.ndarray, t: Floats, weights: Floats | None) -> Floats:
            E, slope, _, ratio = self.loss(branches, rows, t)
            if np.isnan(slope).any():
                self.loss.raise_failure(
                    branches, *(each[np.isnan(slope).any(axis=1)][0] for each in (rows, t))
                )
            labels, fields = (per_panel(each, rows) for each in (branches.labels, branches.fields))
            means, fields = t - self.x * slope, 0.0 if fields is None else fields
            if self.beta < math.inf:
                assert weights is not None  # The thermal mean is smooth, and so has no cells.
                inner = lambda *arrays: self._thermal(after, *arrays)  # noqa: E731
                return _at_nodes(inner, weights, t, E, means, ratio, labels, fields)
            if (points := kinks(self.V, np.ravel(labels + 0 * t[:, :1]))[:, None]).size:
                # An example on a kink lies exactly there, which decides an indicator.
                nearest = np.abs(points - means[..., None]).argmin(axis=2)
                nearest = np.take_along_axis(points[:, 0], nearest, axis=1)
                means = np.where((ratio == 0) & np.isfinite(nearest), nearest, means)
            return after(means, labels, fields)

        return function

    def _thermal(
        self,
        after: Callable[..., Floats],
        weights: Floats,
        t: Floats,
        E: Floats,
        means: Floats,
        ratio: Floats,
        labels: Floats,
        fields: Floats,
    ) -> Floats:
        """The means over λ at each t. Its weights must add up to 1, so that no mode is missed."""
        variance, value = self.x / self.beta, _compiled(self.V.value)
        deviations = np.sqrt(variance * np.maximum(ratio, EXPONENT_ERROR**2))
        is_near = self.beta * np.abs(E) <= LARGEST_EXPONENT
        factors = weights * is_near * deviations / math.sqrt(2 * math.pi * variance)

        def law(rows: np.ndarray, z: Floats, with_squares: bool) -> Floats:
            steps = deviations[rows, None] * z
            losses = _values(value, means[rows, None] + steps, labels[rows, None])[1]
            losses += ((means - t)[rows, None] + steps) ** 2 / (2 * self.x) - E[rows, None]
            exponents = -self.beta * losses * is_near[rows, None]
            return np.nan_to_num(factors[rows, None] * np.exp(exponents))[None]

        def function(rows: np.ndarray, points: Floats, _: Floats | None) -> Floats:
            return after(points, labels[rows, None], fields[rows, None])

        free = np.add.outer(t - means, THERMAL_REACH * math.sqrt(variance) * np.array([-1, 1]))
        cuts = np.sort(side_by_side(DEVIATIONS, free / deviations[:, None]))
        rounding = EXPONENT_ERROR * self.beta * np.average(np.abs(E) * is_near, weights=weights)
        inner = Branches(law, cuts, deviations, means, count=t.size)
        masses, found = Means(
            inner, function, kinks(self.V, labels), None, TOLERANCE + rounding
        ).on_each()
        require_all(1 + np.abs(masses - weights * is_near).sum() / weights.sum(), 10 * rounding)
        return np.where(is_near, found, after(means, labels, fields)[1:])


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
    given, task, channel = parsed(expr), teacher.task, teacher.channel
    if given.has(label) and not teacher.has_labels:
        raise InputError(f"{teacher} has no labels, so {given} has no mean. Use h and y.")
    learning = _Learning(*learnt, teacher) if learnt and learnt[1] else None
    in_h = given.has(h) if learning is None else learning.shape.is_in_h
    expr = _in_one_variable(given, task, in_h=in_h)
    is_of_residual = task == REGRESSION and not expr.has(y)
    is_of_residual &= of_residual(expr, lam) if in_h else not expr.has(label)
    is_of_residual &= not (learning and in_h and not learning.shape.is_of_residual)
    if not is_of_residual:
        D = max(D, (LEAST_ANGLE * (channel.baseline + excess)) ** 2)
    has_y = expr.has(y)
    by_powers = bool(has_y and expr.is_polynomial(y) and expr.diff(y, 3) == 0)
    deviation = math.sqrt(teacher.modes.variance)
    kernel, count = _compiled(expr, by_powers=by_powers), 4 if by_powers else 2

    def after(variable: Floats, labels: Any, fields: Any) -> Floats:
        return _values(kernel, variable, labels, deviation * fields)[:count]

    def over_t(branches: Branches) -> Means:
        if is_of_residual:
            branches = branches._replace(labels=0.0)
        elif not in_h:
            branches = branches.in_lam(task)

        def fresh(rows: np.ndarray, t: Floats, _: Floats | None) -> Floats:
            fields = 0.0 if branches.fields is None else branches.fields[rows, None]
            return after(t, per_panel(branches.labels, rows), fields)

        angle = Angle.of(excess, D) if by_powers else None
        if learning is None:
            return Means(branches, fresh, NO_KINKS, angle)
        return Means(
            branches,
            learning(after, branches),
            learning.shape.kinks(branches.labels, learning.x),
            angle,
        )

    def over_z(weights: Floats, fields: Floats, labels: Floats) -> Floats:
        found = Branches.at_fields(fields, weights, Angle.of(channel.baseline + excess, D))
        return over_t(found._replace(shift=found.shift + intercept, labels=labels)).on_each()[1]

    def over_y(branches: Branches) -> Means:
        """Any other function of y needs one more integral. Here t is y."""

        def function(rows: np.ndarray, t: Floats, weights: Floats | None) -> Floats:
            labels = per_panel(branches.labels, rows)
            cells = _values(kernel_of(_cells(expr, {lam})), t, labels, deviation * t)[:1]
            if weights is None:
                return cells
            return np.concatenate([cells, _at_nodes(over_z, weights, t, labels)[1:2]])

        return Means(branches, function)

    is_given = task == REGRESSION and channel.is_noiseless  # Then each branch has its own y.
    if has_y and not (by_powers or is_given):
        examples, make = channel.examples(1 - channel.baseline, FIELD_BLUR**2, None, True), over_y
    else:
        constant = intercept - channel.offset if intercept else None
        examples, make = channel.examples(excess, D, constant, not is_of_residual), over_t
    outer = _cells(expr, {lam} if is_given else {lam, y})

    def cells(labels: Floats, fields: Floats) -> Floats:
        return _values(kernel_of(outer), labels, labels, deviation * fields)[0]

    try:
        _, *sums = average(examples, make, TOLERANCE, cells if outer != 0 else None)
    except _InfiniteError as error:
        if given.has(sp.oo, -sp.oo) and not math.isnan(error.args[0]):
            return float(error.args[0])
        raise NoSolutionError(
            f"{given} has no finite mean over the examples of {teacher}."
        ) from None
    return float(sum(term * deviation**power for power, term in enumerate(sums)))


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

    def loss(*student: float) -> float:
        try:
            return mean_of(V, teacher, *student) if math.isfinite(sum(student)) else math.nan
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
