"""The law of the residual t = h − label, for labels that are an output plus a noise."""

import math
from functools import cache

import numpy as np

from numerics.core.checks import Floats
from numerics.core.quadrature_rules import NORMAL_FACTOR, POINTS, WEIGHTS
from numerics.model.branches import FROM_JOINT, Angle, Branches, graded_cuts, turning
from numerics.model.field_function import FieldFunction
from numerics.model.noise import Noise
from numerics.model.smoothing import Features
from numerics.model.tables import ranges

LEAST_LENGTH = 1e-100
"""This stands for the zero distance of a perfect student from its teacher."""
LEAST_BLUR = 1e-5
"""A noiseless output's law is blurred by this share of its width, lest its peaks be infinite."""
COARSE, FINE, NARROW = 32, 1024, 1e-2
"""The steps in each panel of an output's grid. A blur below this share of its width needs more."""
WIDEST_PIECE = 4.0
"""The deviations of the blurred noise that one Gauss rule over the field spans."""
MOST_SHARED = 24
"""Up to this many such pieces, all t share them. Otherwise each t takes those near it."""


def linear_residuals(noise: Noise, length: float) -> Branches:
    """The law of t = length·f₁ − noise."""
    length = max(length, LEAST_LENGTH)
    scale = math.hypot(length, noise.size)

    def law(rows: np.ndarray, z: Floats, with_squares: bool) -> Floats:
        value, first, second = noise.law.smoothed(rows, -scale * z, length)
        moments = np.zeros((6 if with_squares else 3, *z.shape))
        moments[0], moments[1] = np.maximum(value, 0.0), first
        if with_squares:
            moments[3], moments[5] = moments[0] + second, moments[0]
        return scale * moments

    return Branches(law, noise.cuts(length)[:, ::-1] / -scale, scale)


class OutputGrid:
    """A nonlinear output on a grid, which follows the `edges` of panels on which it is smooth.

    Given y, the residual t = u(y) + width·z − noise, with u = excess·y − output(y), fixes the value
    that the noise would need at z = 0. The density of t is the mean over y of the noise's density
    there, blurred by z. The grid shows where that integrand lives.
    """

    def __init__(self, output: FieldFunction, edges: Floats) -> None:
        self.output, self.edges = output, edges
        self._grid = cache(self._make_grid)

    def _make_grid(self, steps: int) -> tuple[Floats, Floats]:
        """The fields and the outputs. Each panel has a line, whose ends lie just inside it."""
        shares = np.linspace(1e-12, 1 - 1e-12, steps + 1)
        fields = self.edges[:-1, None] + np.diff(self.edges)[:, None] * shares
        return fields, self.output(fields)

    def residuals(
        self, noise: Noise, excess: float, D: float, mean: float, deviation: float
    ) -> Branches:
        """The law of t for a student whose u has this `mean` and this `deviation`."""
        angle = Angle.of(excess, max(D, LEAST_LENGTH**2, (1e-15 * excess) ** 2))
        across = angle.length * angle.sine
        width = max(across, LEAST_BLUR * deviation)
        scale = math.hypot(width, deviation, mean, noise.size)
        ends, (centres, widths) = noise.law.outline(1.0, width)
        fields, outputs = self._grid(FINE if widths.min() < NARROW * deviation else COARSE)
        u = excess * fields - outputs
        # Only a narrow noise leaves the peaks of u's density standing. The bulk is always there.
        peaks, is_narrow = self._peaks(fields, u), widths < deviation / 4
        features = Features(
            np.append(peaks[:, None] - centres[is_narrow], mean - centres)[None],
            np.append(np.tile(widths[is_narrow], peaks.size), np.hypot(widths, deviation))[None],
        )
        cuts = graded_cuts(np.array([[u.min() - ends.max(), u.max() - ends.min()]]), features)
        variation = np.abs(np.diff(u, prepend=u[:, :1])).cumsum()
        pieces = math.ceil(variation[-1] / (WIDEST_PIECE * widths.min()))

        def law(rows: np.ndarray, z: Floats, with_squares: bool) -> Floats:
            t = scale * z.ravel()
            if pieces <= MOST_SHARED * (1 + 2 * noise.is_tabulated):
                levels = np.linspace(0, variation[-1], pieces + 1)[1:-1]
                edges = np.union1d(self.edges, np.interp(levels, variation, fields.ravel()))
                y, weights = map(np.ravel, _normal_rule(edges[:-1], edges[1:]))
                needed = excess * y - self.output(y) - t[:, None]
                found = noise.law.smoothed(np.zeros(t.size, int), needed, width)
                sums = (found @ (weights * y ** np.arange(3)[:, None]).T).transpose(0, 2, 1)
            else:
                owners, lows, highs = self._pieces(fields.ravel(), u.ravel(), t, noise, width)
                y, weights = _normal_rule(lows, highs)
                needed = excess * y - self.output(y) - t[owners, None]
                found = noise.law.smoothed(np.zeros(owners.size, int), needed, width)
                terms = np.einsum("ipn,jpn->ijp", found, [weights, weights * y, weights * y * y])
                sums = np.array(
                    [[np.bincount(owners, each, t.size) for each in line] for line in terms]
                )
            # In the order of `Law.joint`, whose z is minus the student's.
            factors = scale * (-across / width) ** np.array([0, 1, 2, 0, 1, 0])
            joint = sums[[0, 1, 2, 0, 1, 0], [0, 0, 0, 1, 1, 2]] * factors[:, None]
            return joint.reshape(6, *z.shape)

        matrix = turning(angle.cosine, angle.sine, 1.0, angle.sine) @ FROM_JOINT
        return Branches(law, cuts / scale, scale).mapped(matrix)

    def _peaks(self, fields: Floats, u: Floats) -> Floats:
        """The values of u at which its density has a pole or a jump, or its bulk ends."""
        steps = np.diff(u.ravel())
        rising = np.sign(steps) * (np.abs(steps) > 1e-15 * np.abs(u).max())
        moving = np.flatnonzero(rising)
        turns = moving[1:][np.diff(rising[moving]) != 0]
        beside = np.ravel(self.output.breakpoints[:, None] + [-1e-9, 1e-9])
        return np.append(u.ravel()[turns], np.interp([*beside, -3, 3], fields.ravel(), u.ravel()))

    def _pieces(
        self, fields: Floats, u: Floats, t: Floats, noise: Noise, width: float
    ) -> tuple[np.ndarray, Floats, Floats]:
        """Ranges of y on which the blurred noise at u − t is smooth and not zero, with their t."""
        marks = noise.cuts(width)[0]
        if noise.is_tabulated:
            edges = noise.table.edges.clip(*noise.bulk)
            marks = np.append(marks, np.rint(edges / (WIDEST_PIECE * width)) * WIDEST_PIECE * width)
        marks = np.unique(marks.clip(marks[0], marks.max()))
        targets = np.ravel(t[:, None] + marks)
        order = np.argsort(targets)
        passed = np.searchsorted(targets[order], u)
        steps, places = ranges(np.minimum(passed[:-1], passed[1:]), np.abs(np.diff(passed)))
        shares = (targets[order[places]] - u[steps]) / (u[steps + 1] - u[steps])
        crossings = fields[steps] + shares * (fields[steps + 1] - fields[steps])
        ends = np.ravel(np.arange(t.size)[:, None] + 1j * self.edges)
        keys = np.sort(np.append(ends, order[places] // marks.size + 1j * crossings))
        owners, lows, highs = keys.real[1:].astype(np.intp), keys.imag[:-1], keys.imag[1:]
        is_kept = lows < highs
        if not noise.is_tabulated:
            needed = np.interp((lows + highs) / 2, fields, u) - t[owners]
            is_kept &= (marks[0] <= needed) & (needed <= marks[-1])
        return owners[is_kept], lows[is_kept], highs[is_kept]


def _normal_rule(lows: Floats, highs: Floats) -> tuple[Floats, Floats]:
    """A line of Gauss points on each piece, and their weights in a standard normal average."""
    half = (highs - lows)[:, None] / 2
    points = lows[:, None] + half * (1 + POINTS)
    return points, NORMAL_FACTOR * half * WEIGHTS * np.exp(-0.5 * points**2)
