"""Channels whose labels are real: output(y) + noise.

A fresh example has the residual t = h − label. For a linear output that is a normal variable less
the noise. Any other output needs one more integral, over y, which costs three to eight times more.
"""

import math
from abc import abstractmethod
from functools import cached_property

import numpy as np
import sympy as sp

from numerics.core.checks import Floats
from numerics.core.quadrature_rules import normal_rule
from numerics.model import laws
from numerics.model.channel import Branch, Channel, Errors
from numerics.model.densities import FINEST_PEAK, REACH, Density, LinearOutput
from numerics.model.field_function import FINEST, PROBES, FieldFunction
from numerics.model.noise import Features, Noise, Tails
from numerics.model.nonlinear import BlurredNoise, NonlinearOutput, derivative_bounds
from numerics.model.tables import WIDEST_MERGED, Table, tabulate
from numerics.model.task import REGRESSION
from theory.errors import UnsupportedError
from theory.macroscopic.symbols import epsilon, label
from theory.symbols import y

LEAST_LENGTH = 1e-100
"""This stands for the zero distance of a perfect student from its teacher."""
LEAST_BLUR = 1e-5
"""A noiseless output's law is blurred by this share of its width, lest its peaks be infinite."""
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


def _outline(noise: Noise, blur: float) -> tuple[float, float, Features]:
    """The range and the features of a noise plus a normal variable of deviation `blur`."""
    means = noise.normals["mean"]
    widths = np.maximum(np.hypot(noise.normals["deviation"], blur), FINEST_PEAK * np.abs(means))
    reach, beyond = REACH * widths, REACH * blur
    ends = np.concatenate([means - reach, means + reach, noise.bulk - beyond, noise.bulk + beyond])
    centres = np.concatenate([means, noise.sharp.centres])
    widths = np.concatenate([widths, np.hypot(noise.sharp.widths, blur)])
    return float(ends.min()), float(ends.max()), Features(centres, widths)


class Outputs(Channel):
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

    @abstractmethod
    def density(self, excess: float, D: float, intercept: float | None = None) -> Density:
        """The law of a fresh example's residual."""

    def branches(self, excess: float, D: float, intercept: float | None) -> list[Branch]:
        return [Branch(1, 1.0, self.density(excess, D, intercept))]

    def draw(self, fields: Floats, rng: np.random.Generator) -> Floats:
        return self.output(fields) + laws.draw(self.parts, fields.size, rng)

    def errors(self, excess: Floats, D: Floats, intercept: Floats | float = 0.0) -> Errors:
        centred = (excess + (self.baseline - self.slope)) ** 2 + D + self.remainder
        noisy = centred + (self.offset - intercept + self.noise.mean) ** 2 + self.noise.variance
        return Errors(centred + (self.offset - intercept) ** 2, noisy)

    def definitions(self) -> list[tuple[sp.Expr, sp.Expr]]:
        density = laws.density_formula(self.parts, epsilon)
        return [(label, self.expr + epsilon), (sp.Function("p")(epsilon), density)]


class LinearOutputs(Outputs):
    """The label is offset + slope·y + noise, so t = √(excess² + D)·f₁ − offset − noise."""

    def __init__(self, expr: sp.Expr, parts: list[laws.Part], deviation: float) -> None:
        super().__init__(expr, parts)
        self.offset, self.slope = float(expr.subs(y, 0)), deviation * float(expr.diff(y))
        self.baseline = self.slope
        # A student with no intercept sees the offset as a part of the noise.
        shifted = [laws.Part(share, law.shifted(self.offset)) for share, law in parts]
        self.shifted = Noise(shifted) if self.offset else self.noise

    def output(self, fields: Floats) -> Floats:
        return self.offset + self.slope * fields

    def has_exact_labels(self, *, intercept: bool) -> bool:
        """Whether the teacher's own weights reproduce a share of the labels exactly."""
        normals = (self.noise if intercept else self.shifted).normals
        return bool(np.any((normals["mean"] == 0) & (normals["deviation"] == 0)))

    def fits_within(self, low: float, high: float) -> bool:
        least, most = laws.support(self.parts)
        return low <= -most - self.offset and -least - self.offset <= high

    def density(self, excess: float, D: float, intercept: float | None = None) -> Density:
        noise = self.shifted if intercept is None else self.noise
        length = max(math.hypot(excess, math.sqrt(D)), LEAST_LENGTH)
        scale = math.hypot(length, noise.size)
        low, high, (centres, widths) = _outline(noise, length)
        law = LinearOutput(noise.normals, noise.merged(WIDEST_MERGED * length), length, scale)
        features = Features(-centres / scale, widths / scale)
        return Density(law, scale, -high / scale, -low / scale, features, intercept or 0.0)


class NonlinearOutputs(Outputs):
    """Any other output, which is tabulated between its kinks and jumps."""

    def __init__(self, expr: sp.Expr, parts: list[laws.Part], deviation: float) -> None:
        super().__init__(expr, parts)
        self.function = FieldFunction("output", expr, deviation)
        reach, typical, power = self._growth()
        if power < EVERY_POWER:
            self.tails = Tails(*(min(tail, power) for tail in self.tails))
        self.table = self._tabulate(reach, typical)
        self.bounds = derivative_bounds(self.table)
        fields, weights = normal_rule(self.table.edges[1:-1])
        values = self.output(fields)
        self.offset, self.slope = float(weights @ values), float(weights @ (fields * values))
        self.remainder = float(weights @ (values - self.offset - self.slope * fields) ** 2)

    def output(self, fields: Floats) -> Floats:
        return self.function(fields)

    def fits_within(self, low: float, high: float) -> bool:
        least, most = laws.support(self.parts)
        values = np.append(self._grid[1], self.output(self.function.probes))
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

    @cached_property
    def _grid(self) -> tuple[Floats, Floats, np.ndarray]:
        """Fields that are 0.01 apart, the output at each, and which of them are at a corner."""
        corners = self.function.breakpoints[np.abs(self.function.breakpoints) < REACH]
        corners = np.append(corners[:, None] + [-FINEST, FINEST], [-3.0, 3.0])
        fields = np.union1d(np.arange(-850, 851) / 100, corners)
        return fields, self.output(fields), np.isin(fields, corners)

    def _extremes(self, excess: float) -> tuple[float, float, Floats]:
        """The range of excess·y − output(y), and where its density has a pole or a jump."""
        fields, values, at_corner = self._grid
        values = excess * fields - values
        steps = np.diff(values)
        rising = np.where(np.abs(steps) > NEGLIGIBLE * np.abs(values).max(), np.sign(steps), 0)
        turns = 1 + np.flatnonzero(rising[1:] * rising[:-1] < 0)
        # A parabola through three values locates a turning point to about 10⁻⁷.
        before, after = steps[turns - 1], steps[turns]
        extremes = values[turns] - (before + after) ** 2 / (8 * (after - before))
        return values.min(), values.max(), np.concatenate([values[at_corner], extremes])

    def density(self, excess: float, D: float, intercept: float | None = None) -> Density:
        deviation = math.sqrt((excess - self.slope) ** 2 + self.remainder)
        across = max(math.sqrt(D), LEAST_LENGTH, abs(excess) * NEGLIGIBLE)
        width = max(across, LEAST_BLUR * deviation)
        scale = math.hypot(width, deviation, self.offset, self.noise.size)
        low, high, (centres, widths) = _outline(self.noise, width)
        least, most, peaks = self._extremes(excess)
        # Only a narrow noise leaves the peaks standing. The bulk is a feature in any case.
        narrow = widths < deviation / 4
        features = Features(
            np.append(peaks[:, None] - centres[narrow], -self.offset - centres) / scale,
            np.append(np.tile(widths[narrow], len(peaks)), np.hypot(widths, deviation)) / scale,
        )
        normals, blurred = self.noise.normals, BlurredNoise.of(self.noise, width)
        law = NonlinearOutput(
            self.table, self.bounds, normals, blurred, excess, across, width, scale
        )
        shift = 0.0 if intercept is None else self.offset + intercept
        return Density(law, scale, (least - high) / scale, (most - low) / scale, features, shift)
