"""Fresh examples as one student sees them: branches, each with the law of one variable t.

The student lies at an angle θ to the teacher. An example has the field f₁ along the student and f₂
across it, so that y = f₁ cos θ + f₂ sin θ. A law gives six moments at z = (t − shift)/scale. They
are the density of z, and that density times the means, given z, of f₁, f₂/sin θ, f₁², f₁f₂ and f₂².
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from numerics.backends.scalar import for_python, invoke, scratch
from numerics.codegen import Kernel
from numerics.core.checks import Floats
from numerics.core.quadrature_rules import NORMAL_FACTOR
from numerics.model.smoothing import REACH, ClosedForm, Features, Law, Smoothable, per_panel
from numerics.model.task import REGRESSION
from theory.errors import ConvergenceError

Moments = Callable[[np.ndarray, Floats, bool], Floats]
"""It takes the rows, the z, and whether the last three moments are wanted."""

LEAST_SINE = 1e-30
"""This stands for the zero angle of a perfect student."""
LEAST_TABLE_SINE = 1e-13
"""Below this angle, a table's slope is lost to rounding."""
PANEL, WIDEST_PANEL = 3.5, 6.0
"""The standard deviations of a normal density that a first panel should span, and may span."""
NORMAL_CUTS = np.array([[-REACH, -PANEL, 0.0, PANEL, REACH]])
NEEDED_FROM = np.array([0, 1e-4, 1e-9, 1e-4, 0])
"""A branch that is rarer than the commonest by these factors does without each of those cuts."""
BESIDE, GROWTH = (-3, -1, 0, 1, 3), 8.0
"""A feature has cuts so many steps away, and then panels that grow by this factor."""
BROAD = 0.3
"""A wider feature needs no cuts beside those of the standard normal density."""


class Angle(NamedTuple):
    """A student's length, cos θ and sin θ. A student at the origin lies across the teacher."""

    length: float
    cosine: float
    sine: float

    @classmethod
    def of(cls, along: float, D: float) -> "Angle":
        """The student whose field is along·y + √D z."""
        if not (length := math.hypot(along, math.sqrt(D))):
            return cls(0.0, 0.0, 1.0)
        return cls(length, along / length, max(math.sqrt(D) / length, LEAST_SINE))

    def for_tables(self) -> "Angle":
        """The same angle, if it is wide enough to show the slope of a tabulated likelihood."""
        if self.sine < LEAST_TABLE_SINE:
            raise ConvergenceError(
                f"The student lies within an angle of {LEAST_TABLE_SINE:g} of the teacher, where "
                "the averages lose their digits. Ask for smaller α."
            )
        return self


def normal_cuts(shares: Floats) -> Floats:
    """The cuts for a standard normal z, on branches with these shares of the examples."""
    return np.where(shares[:, None].clip(0) >= NEEDED_FROM * shares.max(), NORMAL_CUTS, -REACH)


def graded_cuts(ends: Floats, features: Features, widest: float = WIDEST_PANEL) -> Floats:
    """The least of `ends` on each line, cuts about each feature, and the greatest, in order.

    The cuts lie on grids whose steps are powers of two, so that nearby features share them. A step
    spans at most the `widest` number of its feature's widths.
    """
    low, high = ends.min(axis=1, keepdims=True), ends.max(axis=1, keepdims=True)
    if features.centres.shape[1] == 1 and (high - low <= (2 * REACH + 1) * features.widths).all():
        return (low + high) / 2 + (high - low) / (2 * REACH) * NORMAL_CUTS  # One normal peak.
    steps = np.exp2(np.floor(np.log2(widest * features.widths)))
    levels = math.ceil(math.log((high - low).max() / (2 * steps.min(initial=np.inf)) + 1, GROWTH))
    # Each cut is some steps from the nearest point of a grid. Each level has a coarser one.
    places = [(1.0, offset) for offset in BESIDE]
    places += [(GROWTH**level, offset) for level in range(1, levels) for offset in (-1, 0, 1)]
    factors, offsets = np.transpose(places)
    grids = steps[..., None] * factors
    cuts = (np.rint(features.centres[..., None] / grids) + offsets) * grids
    cuts = cuts.reshape(len(cuts), -1)
    return np.sort(side_by_side(low, np.fmin(np.fmax(cuts, low), high), high))


def side_by_side(*blocks: Floats) -> Floats:
    """Join the columns of arrays that have a line for each row, or one for all."""
    count = max(map(len, blocks))
    return np.concatenate([b if len(b) == count else b.repeat(count, 0) for b in blocks], axis=1)


def turning(cosine: float, sine: float, old_sine: float, new_sine: float) -> Floats:
    """The matrix that gives the six moments for a student whose angle is larger by this one."""
    cc, cs, ss = cosine * cosine, cosine * sine, sine * sine
    return np.array(
        [
            [1, 0, 0, 0, 0, 0],
            [0, cosine, -sine * old_sine, 0, 0, 0],
            [0, sine / new_sine, cosine * old_sine / new_sine, 0, 0, 0],
            [0, 0, 0, cc, -2 * cs, ss],
            [0, 0, 0, cs, cc - ss, -cs],
            [0, 0, 0, ss, 2 * cs, cc],
        ]
    )


FROM_JOINT = np.eye(6)[[0, 3, 1, 5, 4, 2]]
FROM_JOINT[-1, 0] = 1.0
"""This turns the sums of `Law.joint` into the moments at θ = 0, with f₂ itself for f₂/sin θ."""


def _times_normal(
    moments: Floats, size: int, count: int, smoothed: Floats, step: int, z: float, sine: float
) -> None:
    """The first `count` moments at a standard normal z = f₁, from the likelihood smoothed over f₂.

    The moments lie `size` apart, and the likelihood's three means `step` apart.
    """
    normal = NORMAL_FACTOR * math.exp(-0.5 * z * z)
    density, across = normal * max(smoothed[0], 0.0), normal * smoothed[step]
    moments[0], moments[size], moments[2 * size] = density, z * density, across / sine
    if count > 3:
        moments[3 * size], moments[4 * size] = z * z * density, z * across
        moments[5 * size] = density + normal * smoothed[2 * step]


def _all_times_normal(
    moments: Floats, count: int, size: int, smoothed: Floats, z: Floats, sine: float
) -> float:
    for i in range(size):
        _times_normal(moments[i:], size, count, smoothed[i:], size, z[i], sine)
    return 0.0


def _normal_field(likelihood: Smoothable, cosine: float, sine: float) -> Moments:
    def law(rows: np.ndarray, z: Floats, with_squares: bool) -> Floats:
        smoothed = np.ascontiguousarray(likelihood.smoothed(rows, cosine * z, sine))
        moments = np.empty((6 if with_squares else 3, *z.shape))
        for_python(_all_times_normal)(moments, len(moments), z.size, smoothed, z, sine)
        return moments

    return law


class CompiledLaw(NamedTuple):
    """The `Moments` for a likelihood with a `ClosedForm`. `write_moments` compiles them."""

    address: int
    data: Floats
    cosine: float
    sine: float

    def __call__(self, rows: np.ndarray, z: Floats, with_squares: bool) -> Floats:
        likelihood = ClosedForm(Kernel(self.address, self.data))
        return _normal_field(likelihood, self.cosine, self.sine)(rows, z, with_squares)


NOT_COMPILED = CompiledLaw(0, np.empty(0), 0.0, 0.0)


def write_moments(law: CompiledLaw, z: float, moments: Floats, size: int, count: int) -> None:
    """Scalar code for the first `count` moments at one z, which are to lie `size` apart."""
    smoothed = scratch(4)
    invoke(law.address, law.cosine * z, law.sine, law.data, smoothed, 0.0)
    _times_normal(moments, size, count, smoothed, 1, z, law.sine)


class Branches(NamedTuple):
    """Examples on which a loss is a function of t = shift + scale·z. There is one for each row.

    Attributes:
        law: The moments. The densities of all branches together integrate to 1.
        cuts: The z at which the first panels end, on a line for each branch or on one for all.
            The first and the last enclose nearly all examples.
        scale, shift, labels, signs: Each is an array with an entry for each branch, or one number.
            `signs` is the σ in t = σh + a constant. Then the fields in the law are σf₁ and σf₂.
        size: The number of branches.
        fields: The y on each branch, if it has only one.
        rounding: The error of the moments of f₁ and f₂, as a share of the density.
    """

    law: Moments
    cuts: Floats
    scale: Any
    shift: Any = 0.0
    labels: Any = 0.0
    signs: Any = 1.0
    size: int = 1
    fields: Floats | None = None
    rounding: float = 0.0

    @classmethod
    def of_likelihood(cls, likelihood: Smoothable, angle: Angle, cuts: Floats) -> "Branches":
        """A normal y, whose label has this likelihood on each row. Then z is f₁."""
        length, cosine, sine = angle
        if isinstance(likelihood, ClosedForm):
            compiled: Any = CompiledLaw(*likelihood.kernel, cosine, sine)
            return cls(compiled, cuts, length)
        return cls(_normal_field(likelihood, cosine, sine), cuts, length)

    @classmethod
    def of_field(cls, field: Law, angle: Angle, widest: float = WIDEST_PANEL) -> "Branches":
        """A y that has any law on each row. Again z is f₁. `widest` is for `graded_cuts`."""
        length, cosine, sine = angle
        matrix = turning(cosine, sine, 1.0, sine) @ FROM_JOINT

        def law(rows: np.ndarray, z: Floats, with_squares: bool) -> Floats:
            return field.joint(rows, z, cosine, sine)

        return cls(law, graded_cuts(*field.outline(cosine, sine), widest), length).mapped(matrix)

    @classmethod
    def of_sum(cls, field: Law, slopes: Floats, widths: Floats) -> "Branches":
        """t = slope·y + width·z, with its own slope and width on each branch. Here f₁ is y."""
        lengths, cosines, sines = np.transpose(list(map(Angle.of, slopes, widths**2)))

        def law(rows: np.ndarray, z: Floats, with_squares: bool) -> Floats:
            return field.joint(rows, z, cosines[rows, None], sines[rows, None])

        cuts = graded_cuts(*field.outline(cosines[:, None], sines[:, None]))
        return cls(law, cuts, lengths, size=lengths.size).mapped(FROM_JOINT)

    @classmethod
    def at_fields(cls, fields: Floats, weights: Floats, angle: Angle) -> "Branches":
        """Each branch has one value of y, and one of these weights. Here z is the student's own."""
        length, cosine, sine = angle

        def law(rows: np.ndarray, z: Floats, with_squares: bool) -> Floats:
            y, density = fields[rows, None], weights[rows, None] * np.exp(-0.5 * z * z)
            along, across = cosine * y + sine * z, sine * y - cosine * z
            squares = [along * along, along * across, across * across] if with_squares else []
            factors = [np.ones_like(z), along, across / sine, *squares]
            return NORMAL_FACTOR * density * np.array(factors)

        found = cls(law, normal_cuts(weights), length * sine, length * cosine * fields)
        return found._replace(size=fields.size, fields=fields)

    def mapped(self, matrix: Floats) -> "Branches":
        """The same with a matrix applied to the moments. The first three depend on no others."""

        def law(rows: np.ndarray, z: Floats, with_squares: bool) -> Floats:
            moments = self.law(rows, z, with_squares)
            used = matrix[: 6 if with_squares else 3, : len(moments)]
            return (used @ moments.reshape(len(moments), -1)).reshape(-1, *z.shape)

        return self._replace(law=law)

    def turned(self, old: Angle, new: Angle) -> "Branches":
        """The same with the moments taken along and across a student at the `new` angle."""
        cosine = new.cosine * old.cosine + new.sine * old.sine
        sine = new.sine * old.cosine - new.cosine * old.sine
        return self.mapped(turning(cosine, sine, old.sine, new.sine))

    def weighted(self, factors: Floats, moments: slice = slice(None)) -> "Branches":
        """The same with some moments multiplied by a factor for each branch."""

        def law(rows: np.ndarray, z: Floats, with_squares: bool) -> Floats:
            found = self.law(rows, z, with_squares)
            found[moments] *= factors[rows, None]
            return found

        return self._replace(law=law)

    def in_lam(self, task: str) -> "Branches":
        """From t = h to the residual or the margin. The moments stay as they are."""
        if task == REGRESSION:
            return self._replace(shift=self.shift - self.labels)
        return self._replace(shift=self.shift * self.labels, scale=self.scale * self.labels)

    def t(self, rows: np.ndarray, z: Floats) -> Floats:
        """The t at each z."""
        return per_panel(self.shift, rows) + per_panel(self.scale, rows) * z


def likelihood_cuts(features: Features, angle: Angle, usual: Floats = NORMAL_CUTS) -> Floats:
    """The cuts of `Branches.of_likelihood`: the `usual` ones, and those for these features."""
    _, cosine, sine = angle
    peaks = features.centres * cosine
    # The examples of a rare label may all lie beyond the usual range.
    is_far = np.abs(peaks) > REACH - 1
    if sine > BROAD * abs(cosine) and not is_far.any():
        return usual
    stretch = math.copysign(1 / max(abs(cosine), 1 / REACH), cosine)
    widths = np.minimum(np.hypot(features.widths, sine) * abs(stretch), 1.0)
    narrow = np.where(widths < BROAD, features.centres * stretch, np.nan)
    ends = side_by_side(usual, np.where(is_far, peaks + np.sign(peaks) * (REACH * sine + 1), 0.0))
    cuts = graded_cuts(ends, Features(narrow, widths))
    return side_by_side(cuts[:, :1], usual, cuts[:, 1:])


class Continuum(NamedTuple):
    """Branches for every value of a further variable, such as a real label or a count.

    Attributes:
        at: The branches at a vector of values. Each is weighted by the variable's density.
        labels: The labels at an array of values.
        cuts: The values at which the first panels end.
        support: The range of a variable that takes whole numbers, and otherwise None.
    """

    at: Callable[[Floats], Branches]
    labels: Callable[[Floats], Floats]
    cuts: Floats
    support: tuple[float, float] | None = None


Examples = list[Branches | Continuum]
"""Parts whose shares add up to 1."""


def changed(examples: Examples, change: Callable[[Branches], Branches]) -> Examples:
    """The same examples with a change applied to all their branches."""

    def of_part(part: Branches | Continuum) -> Branches | Continuum:
        if isinstance(part, Branches):
            return change(part)
        return part._replace(at=lambda values: change(part.at(values)))

    return [of_part(part) for part in examples]
