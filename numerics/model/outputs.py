"""Teachers with real labels, output(y) + noise. A fresh example has t = Ry + √D z − label."""

import math
from abc import abstractmethod
from functools import cached_property

import numpy as np
import sympy as sp

from numerics.core.checks import Floats
from numerics.core.quadrature_rules import NORMAL_FACTOR, ORDER, gauss_rule
from numerics.model import laws
from numerics.model.densities import (
    FINEST_PEAK,
    REACH,
    Density,
    LinearOutput,
)
from numerics.model.examples import FINEST, PROBES, Branch, Errors, Examples, field_function
from numerics.model.noise import Features, Noise, Tails
from numerics.model.nonlinear import BlurredNoise, NonlinearOutput, derivative_bounds
from numerics.model.tables import WIDEST_MERGED, WINDOW, Table, tabulate
from numerics.model.task import REGRESSION
from theory.errors import UnsupportedError
from theory.macroscopic.symbols import epsilon, label
from theory.symbols import y

LEAST_LENGTH = 1e-100
"""Stands for the zero distance of a perfect student from its teacher."""
LEAST_BLUR = 1e-5
"""A noiseless output's law is blurred by this share of its spread, lest its peaks be infinite."""
NEGLIGIBLE = 1e-15
"""The share of a moment of the output that may lie beyond its table."""
OUTPUT_TOLERANCE = 1e-9
"""For the last coefficients of the output's table. Its values are some ten times as accurate."""
MOST_POWER = 8
"""The highest moment of an unbounded output that its table is made to hold."""


class Outputs(Examples):
    """What linear and nonlinear outputs share. The output is offset + slope·y + a remainder."""

    task = REGRESSION
    remainder: float = 0.0
    """The mean square of the part of the output that no student can follow."""

    def __init__(self, expr: sp.Expr, parts: list[laws.Part]) -> None:
        self.expr, self.parts, self.noise = expr, parts, Noise(parts)
        self.tails = Tails(left=self.noise.tails.right, right=self.noise.tails.left)

    @abstractmethod
    def output(self, fields: Floats) -> Floats:
        """The noiseless label."""

    def draw(self, fields: Floats, rng: np.random.Generator) -> Floats:
        return self.output(fields) + laws.draw(self.parts, fields.size, rng)

    def errors(self, overlap: Floats, spread: Floats, intercept: Floats | float = 0.0) -> Errors:
        centred = (overlap + (self.gain - self.slope)) ** 2 + spread + self.remainder
        noisy = centred + (self.offset - intercept + self.noise.mean) ** 2 + self.noise.variance
        return Errors(centred + (self.offset - intercept) ** 2, noisy)

    def definitions(self) -> list[tuple[sp.Expr, sp.Expr]]:
        density = laws.density_formula(self.parts, epsilon)
        return [(label, self.expr + epsilon), (sp.Function("p")(epsilon), density)]

    def _outline(self, noise: Noise, blur: float) -> tuple[float, float, Features]:
        """The range and the features of the noise, with a normal variable of deviation `blur`."""
        means = noise.normals["mean"]
        widths = np.maximum(np.hypot(noise.normals["deviation"], blur), FINEST_PEAK * np.abs(means))
        ends = np.concatenate(
            [
                means - REACH * widths,
                means + REACH * widths,
                noise.bulk - blur * REACH,
                noise.bulk + blur * REACH,
            ]
        )
        centres = np.concatenate([means, noise.sharp.centres])
        widths = np.concatenate([widths, np.hypot(noise.sharp.widths, blur)])
        return float(ends.min()), float(ends.max()), Features(centres, widths)


class LinearOutputs(Outputs):
    """The label is offset + gain·y + noise, so t = √(overlap² + D)·f₁ − offset − noise."""

    def __init__(self, expr: sp.Expr, parts: list[laws.Part], deviation: float) -> None:
        super().__init__(expr, parts)
        self.offset, self.slope = float(expr.subs(y, 0)), deviation * float(expr.diff(y))
        self.gain = self.slope
        shifted = [laws.Part(share, law.shifted(self.offset)) for share, law in parts]
        self.shifted = Noise(shifted) if self.offset else self.noise

    def output(self, fields: Floats) -> Floats:
        return self.offset + self.gain * fields

    def has_exact_labels(self, *, intercept: bool) -> bool:
        """Whether the teacher's own weights reproduce a share of the labels exactly."""
        normals = (self.noise if intercept else self.shifted).normals
        return bool(np.any((normals["mean"] == 0) & (normals["deviation"] == 0)))

    def fits_within(self, low: float, high: float) -> bool:
        least, most = laws.support(self.parts)
        return low <= -most - self.offset and -least - self.offset <= high

    def density(self, overlap: float, spread: float) -> Density:
        return self._density(overlap, spread, self.shifted)

    def branches(self, overlap: float, spread: float, intercept: float) -> list[Branch]:
        return [
            Branch(1, 1.0, self._density(overlap, spread, self.noise)._replace(shift=intercept))
        ]

    def _density(self, overlap: float, spread: float, noise: Noise) -> Density:
        length = max(math.hypot(overlap, math.sqrt(spread)), LEAST_LENGTH)
        scale = math.hypot(length, noise.size)
        low, high, (centres, widths) = self._outline(noise, length)
        law = LinearOutput(noise.normals, noise.merged(WIDEST_MERGED * length), length, scale)
        features = Features(-centres / scale, widths / scale)
        return Density(law, scale, -high / scale, -low / scale, features)


class NonlinearOutputs(Outputs):
    """Any other output, which is tabulated between its kinks and jumps."""

    def __init__(self, expr: sp.Expr, parts: list[laws.Part], deviation: float) -> None:
        super().__init__(expr, parts)
        self.function = field_function("output", expr, deviation)
        self.table = self._tabulate()
        self.bounds = derivative_bounds(self.table)
        fields, weights = map(np.ravel, gauss_rule(self.table.edges[1:-1]))
        weights *= NORMAL_FACTOR * np.exp(-(fields**2) / 2)
        values = self.output(fields)
        self.offset, self.slope = float(weights @ values), float(weights @ (fields * values))
        self.remainder = float(weights @ (values - self.offset - self.slope * fields) ** 2)

    def output(self, fields: Floats) -> Floats:
        return self.function.at(fields)

    def fits_within(self, low: float, high: float) -> bool:
        least, most = laws.support(self.parts)
        values = self._grid[1]
        return low <= -most - values.max() and -least - values.min() <= high

    def _tabulate(self) -> Table:
        """Cover the fields that matter, and note which moments of t those fields decide."""
        fields = np.arange(0.5, 18.0, 0.25)
        sizes = np.maximum.accumulate(
            np.abs([self.output(fields), self.output(-fields)]).max(axis=0)
        )
        typical = sizes[fields <= 3].max() or sizes[-1] or 1.0
        growth = np.log(np.maximum(sizes / typical, 1.0)) + 1e-3
        powers = (fields**2 / 2 + math.log(NEGLIGIBLE)) / growth  # the moments that end by here
        last = np.argmax(np.where(fields >= REACH, np.minimum(powers, MOST_POWER), -np.inf))
        if not powers[last] > 2:
            raise UnsupportedError(
                f"The output {self.expr} grows so fast that its mean square is infinite, or is "
                "decided by examples that no set will hold. Bound it, for example with Min and Max."
            )
        if powers[last] < 1000:
            self.tails = Tails(*(min(power, powers[last]) for power in self.tails))
        corners = self.function.breakpoints.clip(-fields[last], fields[last])
        edges = np.union1d(
            np.linspace(-1, 1, 2 * math.ceil(fields[last] / 4.5) + 1) * fields[last], corners
        )
        # A nearly linear output is resolved on the scale of what is left of it.
        weights, values = np.exp(-(PROBES**2) / 4), self.output(PROBES)
        left = values - np.polyval(np.polyfit(PROBES, values, 1, w=weights), PROBES)
        negligible = OUTPUT_TOLERANCE * np.abs(weights * left).max() + NEGLIGIBLE * typical
        options = {"negligible": negligible, "finest": FINEST, "probes": PROBES}
        return tabulate(self.output, edges, what="The teacher's output", **options)

    @cached_property
    def _grid(self) -> tuple[Floats, Floats, np.ndarray]:
        """Fields that are 0.01 apart, the output at each, and which of them are at a corner."""
        corners = self.function.breakpoints[np.abs(self.function.breakpoints) < REACH]
        corners = np.append(corners[:, None] + [-FINEST, FINEST], [-3.0, 3.0])
        fields = np.union1d(np.arange(-850, 851) / 100, corners)
        return fields, self.output(fields), np.isin(fields, corners)

    def _peaks(self, overlap: float) -> tuple[float, float, Floats]:
        """The range of Ry − output(y), and the values at which its density has a pole or a jump."""
        fields, values, at_corner = self._grid
        values = overlap * fields - values
        steps = np.diff(values)
        rising = np.where(np.abs(steps) > NEGLIGIBLE * np.abs(values).max(), np.sign(steps), 0)
        turns = 1 + np.flatnonzero(rising[1:] * rising[:-1] < 0)
        # A parabola through three values locates a turning point to about 10⁻⁷.
        before, after = steps[turns - 1], steps[turns]
        extremes = values[turns] - (before + after) ** 2 / (8 * (after - before))
        return values.min(), values.max(), np.concatenate([values[at_corner], extremes])

    def _blurred(self, width: float) -> BlurredNoise:
        table, edges = self.noise.table, np.empty(0)
        if self.noise.is_tabulated:
            table, step = self.noise.merged(WIDEST_MERGED * width), WIDEST_MERGED * width
            # A kink or a jump spreads over the whole window, and needs short panels there.
            sharp = np.append(self.noise.sharp.centres, table.edges[[1, -2]])
            count = math.ceil(WINDOW / WIDEST_MERGED)
            near = (np.round(sharp / step)[:, None] + np.arange(-count, count + 1)) * step
            inner = table.edges[1:-1]
            edges = np.union1d(
                near, inner[~np.isin(np.floor(inner / step), np.round(near / step)[:, :-1])]
            )
        powers, filled = np.empty((len(edges), ORDER, 3)), np.zeros(len(edges), dtype=bool)
        return BlurredNoise(table, edges, powers, filled, np.empty((ORDER, 3)))

    def branches(self, overlap: float, spread: float, intercept: float) -> list[Branch]:
        return [
            Branch(1, 1.0, self.density(overlap, spread)._replace(shift=self.offset + intercept))
        ]

    def density(self, overlap: float, spread: float) -> Density:
        deviation = math.sqrt((overlap - self.slope) ** 2 + self.remainder)
        across = max(math.sqrt(spread), LEAST_LENGTH, abs(overlap) * NEGLIGIBLE)
        width = max(across, LEAST_BLUR * deviation)
        scale = math.hypot(width, deviation, self.offset, self.noise.size)
        low, high, (centres, widths) = self._outline(self.noise, width)
        least, most, peaks = self._peaks(overlap)
        # Only a narrow noise leaves the peaks standing. The bulk is a feature in any case.
        narrow = widths < deviation / 4
        features = Features(
            np.append(peaks[:, None] - centres[narrow], -self.offset - centres) / scale,
            np.append(np.tile(widths[narrow], len(peaks)), np.hypot(widths, deviation)) / scale,
        )
        parts = self.table, self.bounds, self.noise.normals, self._blurred(width)
        law = NonlinearOutput(*parts, overlap, across, width, scale)
        return Density(law, scale, (least - high) / scale, (most - low) / scale, features)
