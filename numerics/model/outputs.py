"""Channels whose labels are output(y) + noise.

A fresh example has the residual t = h − label. For a linear output that is a normal variable less
the noise. Any other output needs one more integral, over y.
"""

import math
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property, partial
from itertools import pairwise

import numpy as np
import sympy as sp

from numerics.core.checks import Floats
from numerics.core.quadrature_rules import NORMAL_FACTOR, normal_rule
from numerics.model import laws
from numerics.model.branches import (
    GROWTH,
    NORMAL_CUTS,
    Angle,
    Branches,
    Continuum,
    Examples,
    changed,
    graded_cuts,
)
from numerics.model.field_function import (
    FARTHEST,
    FINEST,
    PROBES,
    FieldFunction,
    Line,
    beside,
)
from numerics.model.noise import Noise, Tails
from numerics.model.preimages import Preimages
from numerics.model.real_labels import RAREST, RealLabels
from numerics.model.residuals import LEAST_LENGTH, OutputGrid, StraightPiece, linear_residuals
from numerics.model.smoothing import REACH, Features, Smoothable
from numerics.model.tables import Table, tabulate
from theory.errors import UnsupportedError
from theory.macroscopic.symbols import epsilon, label
from theory.symbols import y

ROUNDING = 1e-15
"""A smaller R, as a share of the baseline, must not give the student w = 0 a direction."""
NEGLIGIBLE = 1e-15
"""The share of a moment of the output that may lie beyond its table."""
OUTPUT_TOLERANCE = 1e-9
"""The last coefficients of the output's table are this small, and its errors a tenth of that."""
MOST_POWER = 8
"""The highest moment of an unbounded output that its table is made to hold."""
EVERY_POWER = 1000
"""An output whose table holds this moment counts as bounded."""
LONGEST_PANEL = 4.5
"""Over this many standard deviations, one Gauss rule integrates the teacher's field."""
FIELDS = np.linspace(-RAREST, RAREST, 148)
"""The fields at which the range of the labels is read."""


class Outputs(RealLabels):
    """What linear and nonlinear outputs share.

    Attributes:
        atoms: The exact values of the noise.
        folds: The fields at which a function of the noiseless label may bend or jump.
        lines: For each piece of the output, its line, or None if it is curved.
    """

    folds: Floats
    lines: Sequence[Line | None]

    def __init__(self, expr: sp.Expr, parts: list[laws.Part]) -> None:
        self.expr, self.parts, self.noise = expr, parts, Noise(parts)
        self.tails = Tails(left=self.noise.tails.right, right=self.noise.tails.left)
        self.noise_mean, self.noise_variance = self.noise.mean, self.noise.variance
        self.atoms = [part for part in parts if len(set(part.law.support())) == 1]
        self.is_noiseless = len(parts) == len(self.atoms) == 1

    @abstractmethod
    def output(self, fields: Floats) -> Floats:
        """The noiseless label."""

    @abstractmethod
    def residuals(self, excess: float, D: float, intercept: float | None) -> Examples:
        """The law of a fresh example's residual."""

    @property
    def mean(self) -> float:  # type: ignore[override]
        return self.offset

    def draw(self, fields: Floats, rng: np.random.Generator) -> Floats:
        return self.output(fields) + laws.draw(self.parts, fields.size, rng)

    def exact_lines(self, *, intercept: bool) -> list[Line]:
        """The students offset + slope·y that reproduce a share of the labels exactly."""
        lines = {exact for line in self.lines for _, exact in self._with_atoms(line)}
        return sorted(line for line in lines if intercept or not line.offset)

    def _with_atoms(self, line: Line | None) -> list[tuple[float, Line]]:
        """For each exact value of the noise, its share and the line on which its labels lie."""
        if line is None:
            return []
        return [
            (share, Line(line.offset + law.support()[0], line.slope)) for share, law in self.atoms
        ]

    def typical_labels(self) -> Floats:
        ends = np.clip(self.noise.law.outline(1.0, 0.0)[0], *laws.support(self.parts))
        return np.ravel(self.output(FIELDS)[:, None] + [ends.min(), ends.max()])

    def definitions(self) -> list[tuple[sp.Expr, sp.Expr]]:
        density = laws.density_formula(self.parts, epsilon)
        return [(label, self.expr + epsilon), (sp.Function("p")(epsilon), density)]

    def examples(self, excess: float, D: float, intercept: float | None, in_h: bool) -> Examples:
        if not in_h:
            return self.residuals(excess, D, intercept)
        is_across = math.isclose(excess, -self.baseline, rel_tol=ROUNDING)
        angle, constant = Angle.of(0.0 if is_across else self.baseline + excess, D), 0.0
        if intercept is not None:
            constant = intercept + self.offset
        parts: Examples = [self._exact(share, law.support()[0], angle) for share, law in self.atoms]
        if len(self.atoms) < len(self.parts):
            parts.append(
                Continuum(partial(self.given_labels, angle=angle), np.asarray, self._label_cuts)
            )
        parts = changed(parts, lambda found: found._replace(shift=found.shift + constant))
        if not self.baseline:
            return parts
        # The moments are those along and across the student's distance from the baseline.
        return changed(parts, lambda found: found.turned(angle, Angle.of(excess, D)))

    def _exact(self, share: float, noise: float, angle: Angle) -> Continuum:
        """The examples with one exact value of the noise, as a branch for each field."""

        def labels(fields: Floats) -> Floats:
            return self.output(fields) + noise

        def at(fields: Floats) -> Branches:
            weights = share * NORMAL_FACTOR * np.exp(-(fields**2) / 2)
            return Branches.at_fields(fields, weights, angle)._replace(labels=labels(fields))

        # About a corner, a nearly right student sees what happens within its own small angle.
        distances = GROWTH ** np.arange(math.ceil(math.log(REACH * angle.sine, GROWTH)), 0)
        cuts = self.folds[:, None] + np.concatenate([[0], distances, -distances])
        return Continuum(at, labels, np.union1d(NORMAL_CUTS, cuts.clip(-REACH, REACH)))

    @cached_property
    def _spread(self) -> Noise:
        """The part of the noise that has a density."""
        others = [part for part in self.parts if part not in self.atoms]
        return Noise(others) if self.atoms else self.noise

    @cached_property
    def _label_cuts(self) -> Floats:
        """For the labels that have a density. It may peak at the output of each corner."""
        ends, (centres, widths) = self._spread.law.outline(1.0, FINEST * self._spread.size)
        peaks = self.output(beside(self.corners))
        deviation = math.hypot(self.slope, math.sqrt(self.remainder), self._spread.size / REACH)
        features = Features(
            np.ravel(np.append(peaks, self.offset)[:, None] + centres)[None],
            np.append(np.tile(widths, peaks.size), np.hypot(widths, deviation))[None],
        )
        ends = np.ravel(self.output(FIELDS)[:, None] + ends)[None]
        return graded_cuts(ends, features)[0]

    def density(self, labels: Floats, fields: Floats) -> Floats:
        with np.errstate(all="ignore"):  # Far from where any example lies, an output may overflow.
            return self._spread.density(labels - self.output(fields))

    def landmarks(self, labels: Floats, fields: Floats) -> Floats:
        centres = np.unique(self._spread.law.outline(1.0, 0.0)[1].centres)
        return np.array([labels - self.output(fields) - centre for centre in centres])


class NoiseLikelihood(Smoothable):
    """The density of a noise at value − slope·y, with one of `values` on each row."""

    def __init__(self, noise: Noise, values: Floats, slope: float) -> None:
        self.law, self.values, self.slope = noise.law, values, slope

    def smoothed(self, rows: np.ndarray, centre: Floats, width: float) -> Floats:
        needed = self.values[rows, None] - self.slope * centre
        found = self.law.smoothed(rows, needed, max(abs(self.slope) * width, LEAST_LENGTH))
        found[1] *= -np.sign(self.slope)
        return found


class LinearOutputs(Outputs):
    """The label is offset + slope·y + noise, so t = √(excess² + D)·f₁ − offset − noise."""

    corners = folds = np.empty(0)

    def __init__(self, expr: sp.Expr, parts: list[laws.Part], deviation: float) -> None:
        super().__init__(expr, parts)
        self.offset, self.slope = float(expr.subs(y, 0)), deviation * float(expr.diff(y))
        self.baseline, self.lines = self.slope, [Line(self.offset, self.slope)]
        # A student with no intercept sees the offset as a part of the noise.
        shifted = [laws.Part(share, law.shifted(self.offset)) for share, law in parts]
        self.shifted = Noise(shifted) if self.offset else self.noise

    def output(self, fields: Floats) -> Floats:
        return self.offset + self.slope * fields

    def fits_within(self, low: float, high: float) -> bool:
        least, most = laws.support(self.parts)
        return low <= -most - self.offset and -least - self.offset <= high

    def residuals(self, excess: float, D: float, intercept: float | None) -> Examples:
        noise = self.shifted if intercept is None else self.noise
        found = linear_residuals(noise, math.hypot(excess, math.sqrt(D)))
        return [found._replace(shift=intercept) if intercept else found]

    def likelihood(self, labels: Floats, fields: Floats | None = None) -> Smoothable:
        return NoiseLikelihood(self.noise, labels - self.offset, self.slope)

    def likelihoods(self, labels: Floats) -> tuple[Smoothable, Features]:
        centres, widths = self._spread.law.outline(1.0, 0.0)[1]
        values, slope = labels - self.offset, self.slope or LEAST_LENGTH
        peaks = (values[:, None] - centres) / slope
        features = Features(np.where(np.abs(peaks) < FARTHEST, peaks, np.nan), widths / abs(slope))
        return NoiseLikelihood(self._spread, values, self.slope), features


class NonlinearOutputs(Outputs):
    """Any other output. A table of it finds the panels on which it is smooth."""

    def __init__(self, expr: sp.Expr, parts: list[laws.Part], deviation: float) -> None:
        super().__init__(expr, parts)
        self.function = FieldFunction("output", expr, deviation)
        reach, typical, power = self._growth()
        if power < EVERY_POWER:
            self.tails = Tails(*(min(tail, power) for tail in self.tails))
        edges = self._tabulate(reach, typical).edges[1:-1]
        fields, weights = normal_rule(edges)
        values = self.output(fields)
        self.offset, self.slope = float(weights @ values), float(weights @ (fields * values))
        self.remainder = float(weights @ (values - self.offset - self.slope * fields) ** 2)
        self.preimages = Preimages(self.function)
        self.is_even, self.lines = self.function.is_even, self.function.lines
        self._divide(edges)
        self.is_discrete = self.atoms == parts and all(np.isfinite(self.function.plateaus))

    def output(self, fields: Floats) -> Floats:
        return self.function(fields)

    @property
    def corners(self) -> Floats:  # type: ignore[override]
        return self.function.corners

    def fits_within(self, low: float, high: float) -> bool:
        least, most = laws.support(self.parts)
        values = self.output(np.append(self.function.probes, beside(self.corners)))
        return low <= -most - values.max() and -least - values.min() <= high

    def _growth(self) -> tuple[float, float, float]:
        """How far the table must reach, the output's typical size, and the highest moment held.

        The moment of power p ends where |output|ᵖ·φ(y) has become `NEGLIGIBLE`.
        """
        fields = np.arange(0.5, 18.0, 0.25)
        sizes = np.maximum.accumulate(
            np.abs([self.output(fields), self.output(-fields)]).max(axis=0)
        )
        typical = sizes[fields <= 3].max() or sizes[-1] or 1.0
        growth = np.log(np.maximum(sizes / typical, 1.0)) + 1e-3
        powers = (fields**2 / 2 + math.log(NEGLIGIBLE)) / growth
        last = np.argmax(np.where(fields >= REACH, np.minimum(powers, MOST_POWER), -np.inf))
        if not powers[last] > 2:
            raise UnsupportedError(
                f"The output {self.expr} grows so fast that its mean square is infinite, or is "
                "decided by examples that no set will hold. Bound it, for example with Min and Max."
            )
        return fields[last], typical, powers[last]

    def _tabulate(self, reach: float, typical: float) -> Table:
        panels = 2 * math.ceil(reach / LONGEST_PANEL)
        corners = self.function.breakpoints.clip(-reach, reach)
        edges = np.union1d(np.linspace(-1, 1, panels + 1) * reach, corners)
        # A nearly linear output is resolved on the scale of what is left of it.
        weights, values = np.exp(-(PROBES**2) / 4), self.output(PROBES)
        left = values - np.polyval(np.polyfit(PROBES, values, 1, w=weights), PROBES)
        negligible = OUTPUT_TOLERANCE * np.abs(weights * left).max() + NEGLIGIBLE * typical
        options = {"negligible": negligible, "finest": FINEST, "probes": self.function.probes}
        return tabulate(self.output, edges, what="The teacher's output", **options)

    def residuals(self, excess: float, D: float, intercept: float | None) -> Examples:
        deviation = math.sqrt((excess - self.slope) ** 2 + self.remainder)
        constant = 0.0 if intercept is None else self.offset + intercept
        parts = [
            grid.residuals(noise, excess, D, -self.offset, deviation) for grid, noise in self._grids
        ]
        parts += [piece.residuals(excess, D) for piece in self._straight]
        parts = [part._replace(shift=part.shift + constant) for part in parts]
        # The largest residuals come first, since they set the accuracy that the others need.
        return [*sorted(parts, key=lambda part: -math.hypot(part.shift, part.scale))]

    def _divide(self, edges: Floats) -> None:
        """Set apart the exact labels on straight pieces, from those that need a grid.

        For a student on such a line, the residual has an atom, which a grid would blur.
        """
        self._straight: list[StraightPiece] = []
        self._grids = [(OutputGrid(self.function, edges), self.noise)]
        if not (self.atoms and any(self.lines)):
            return
        self._grids = []
        ends = pairwise([edges[0], *self.function.breakpoints.clip(edges[0], edges[-1]), edges[-1]])
        for (low, high), line in zip(ends, self.lines, strict=True):
            if low == high:
                continue
            self._straight += [StraightPiece(low, high, *each) for each in self._with_atoms(line)]
            if not line or self.atoms != self.parts:
                grid = OutputGrid(self.function, np.unique(edges.clip(low, high)))
                self._grids.append((grid, self._spread if line else self.noise))

    @property
    def folds(self) -> Floats:  # type: ignore[override]
        return self.preimages.folds

    def likelihood(self, labels: Floats, fields: Floats | None = None) -> Smoothable:
        if not self.atoms:
            return super().likelihood(labels)
        if not self.is_noiseless or self.noise.mean:
            raise UnsupportedError(
                "A nonlinear output has a likelihood only if it has no noise, or a noise with a "
                "density. Give the exact values of the noise a small deviation."
            )
        return self.preimages.likelihood(labels, fields)
