"""The law of the residual t = h − label, for labels that are an output plus a noise."""

import math
from functools import cache, lru_cache

import numpy as np

from numerics.backends.scalar import for_python
from numerics.core.checks import Floats
from numerics.core.quadrature_rules import NORMAL_FACTOR, ORDER, POINTS, WEIGHTS
from numerics.model.branches import (
    FROM_JOINT,
    LEAST_TABLE_SINE,
    Angle,
    Branches,
    graded_cuts,
    likelihood_cuts,
    turning,
)
from numerics.model.field_function import FieldFunction, Line, beside
from numerics.model.labels import sign_likelihood
from numerics.model.noise import Noise
from numerics.model.smoothing import REACH, Features, Smoothable, polynomial
from numerics.model.tables import TO_LEGENDRE, TO_POWERS, ranges

LEAST_LENGTH = 1e-100
"""This stands for the zero distance of a perfect student from its teacher."""
LEAST_BLUR = 1e-5
"""A noiseless output's law is blurred by this share of its width, lest its peaks be infinite."""
COARSE, FINE, NARROW = 32, 1024, 1e-2
"""The steps in each panel of an output's grid. A blur below this share of its width needs more."""
WIDEST_PIECE = 5.0
"""The deviations of the blurred noise that one Gauss rule over the field spans."""
MOST_SHARED = 40
"""Up to this many such pieces, all t share them. Otherwise each t takes those near it."""
BULK = (-3, 3)
"""The fields between which most examples lie."""
BLURRED_PANEL = 2.5
"""The standard deviations over which a normal density is as good as a panel's polynomial."""
BESIDE = np.arange(-4, 5)[:, None]
"""The panels of a blurred noise's table on either side of a feature."""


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


class StraightPiece(Smoothable):
    """The fields from `low` to `high`, at which a `share` of the labels lie exactly on a line.

    Their residual is the score of a student less that line, and the range acts as a likelihood.
    """

    def __init__(self, low: float, high: float, share: float, line: Line) -> None:
        self.ends, self.share, self.line = np.array([low, high]), share, line

    def smoothed(self, rows: np.ndarray, centre: Floats, width: float) -> Floats:
        # The range is a difference of two steps. Facing away from the centre, they keep its tail.
        side = np.copysign(1, self.ends.mean() - centre)
        step = sign_likelihood(flip=0.0, noise=0.0, count=1)
        steps = step.smoothed(rows, side * (centre - self.ends[:, None, None]), width)
        found = self.share * (steps[:, 0] - steps[:, 1])
        found[::2] *= side
        return found

    def residuals(self, excess: float, D: float) -> Branches:
        """The law of t."""
        D = max(D, LEAST_LENGTH**2, (LEAST_TABLE_SINE * excess) ** 2)
        angle, student = Angle.of(excess - self.line.slope, D), Angle.of(excess, D)
        cuts = likelihood_cuts(Features(self.ends[None], np.zeros((1, 2))), angle)
        found = Branches.of_likelihood(self, angle, cuts).turned(angle, student)
        # Turning divides the moment across the student by its sine, and so the rounding too.
        rounding = np.finfo(float).eps * angle.sine / student.sine
        return found._replace(shift=-self.line.offset, rounding=rounding)


class OutputGrid:
    """A nonlinear output on a grid, which follows the `edges` of panels on which it is smooth.

    Given y, the residual t = u(y) + width·z − noise, with u = excess·y − output(y), fixes the value
    that the noise would need at z = 0. The density of t is the mean over y of the noise's density
    there, blurred by z. The grid shows where that integrand lives, and leaves out the fields beyond
    its edges.
    """

    def __init__(self, output: FieldFunction, edges: Floats) -> None:
        self.output, self.edges = output, edges
        self.corners = np.ravel(beside(output.breakpoints))
        self._grid, self._shared = cache(self._make_grid), lru_cache(self._make_shared)

    def _make_grid(self, steps: int) -> tuple[Floats, Floats]:
        """The fields and the outputs. The ends of each panel lie just inside it."""
        shares = np.linspace(1e-12, 1 - 1e-12, steps + 1)
        fields = np.ravel(self.edges[:-1, None] + np.diff(self.edges)[:, None] * shares)
        return fields, self.output(fields)

    def _rule(self, lows: Floats, highs: Floats) -> tuple[Floats, Floats, Floats]:
        """The Gauss points on these pieces, their weights in a normal average, and the outputs."""
        half = (highs - lows)[:, None] / 2
        fields = lows[:, None] + half * (1 + POINTS)
        return (
            fields,
            NORMAL_FACTOR * half * WEIGHTS * np.exp(-0.5 * fields**2),
            self.output(fields),
        )

    def _make_shared(self, counts: tuple[int, ...]) -> tuple[Floats, Floats, Floats]:
        """That rule, for so many equal pieces of each panel."""
        panels, places = ranges(0, np.array(counts))
        lengths = (np.diff(self.edges) / counts)[panels]
        lows = self.edges[panels] + places * lengths
        return self._rule(lows, lows + lengths)

    def residuals(
        self, noise: Noise, excess: float, D: float, mean: float, deviation: float
    ) -> Branches:
        """The law of t for a student whose u has this `mean` and this `deviation`."""
        angle = Angle.of(excess, max(D, LEAST_LENGTH**2, (1e-15 * excess) ** 2))
        across = angle.length * angle.sine
        width = max(across, LEAST_BLUR * deviation)
        scale = math.hypot(width, deviation, mean, noise.size)
        ends, (centres, widths) = noise.law.outline(1.0, width)
        steps = FINE if widths.min() < NARROW * deviation else COARSE
        fields, outputs = self._grid(steps)
        u = excess * fields - outputs
        slopes = np.abs(np.diff(u.reshape(-1, steps + 1))).max(axis=1) * steps
        counts = np.maximum(np.ceil(slopes / (WIDEST_PIECE * widths.min())), 1)

        # The noise at the bulk of u is a feature. Only a narrow noise leaves u's peaks standing.
        features, kinks = Features(mean - centres, np.hypot(widths, deviation)), np.empty((1, 0))
        if (is_narrow := widths < deviation / 4).any():
            peaks, narrow_centres = self._peaks(fields, u), centres[is_narrow]
            if noise.normals.size or noise.size < deviation / 4:
                peaks = np.append(peaks, np.interp(BULK, fields, u))
                narrow = np.subtract.outer(peaks, narrow_centres).reshape(1, -1)
                narrow_features = narrow, np.resize(widths[is_narrow], narrow.shape)
                features = Features(*map(np.hstack, zip(features, narrow_features, strict=True)))
            else:  # The edge of a broad noise only bends the density of t, within the blur.
                blurred = narrow_centres + np.outer([-REACH, 0, REACH], widths[is_narrow])
                kinks = np.subtract.outer(peaks, blurred).reshape(1, -1)
        least, most = u.min(), u.max()
        cuts = graded_cuts(np.array([[least - ends.max(), most - ends.min()]]), features)
        cuts = np.sort(np.hstack([cuts, kinks.clip(cuts.min(), cuts.max())]))
        edges = _blurred_edges(noise, Features(centres, widths), width)

        def law(rows: np.ndarray, z: Floats, with_squares: bool) -> Floats:
            t = scale * z.ravel()
            first, last = np.searchsorted(edges, [least - t.max(), most - t.min()])
            used = edges[max(first - 2, 0) : last + 2].copy()
            points = used[:-1, None] + np.diff(used)[:, None] / 2 * (1 + POINTS)
            values = noise.law.smoothed(np.zeros(len(points), int), points, width)
            powers = values.transpose(1, 0, 2) @ TO_LEGENDRE @ TO_POWERS
            if counts.sum() <= MOST_SHARED:
                y, weights, output = self._shared(tuple(counts.astype(int).tolist()))
                firsts, lasts = np.zeros(t.size), np.full(t.size, float(len(y)))
            else:
                owners, *pieces = self._pieces(fields, u, t, used)
                y, weights, output = self._rule(*pieces)
                bounds = np.searchsorted(owners, np.arange(t.size + 1)).astype(float)
                firsts, lasts = bounds[:-1], bounds[1:]
            sums, rule = np.empty((6, *z.shape)), (y, weights, excess * y - output)
            table = used, used.size, powers
            for_python(_over_fields)(sums, t, t.size, firsts, lasts, *rule, *table, with_squares)
            return sums

        # The z of `Law.joint` is minus the student's, which is a share of the blur.
        factors = scale * (-across / width) ** np.array([0, 1, 2, 0, 1, 0])
        matrix = turning(angle.cosine, angle.sine, 1.0, angle.sine) @ (FROM_JOINT * factors)
        # z is a difference of residuals over the width, and keeps only so many digits.
        rounding = np.finfo(float).eps * scale / width * (across / width)
        return Branches(law, cuts / scale, scale, rounding=rounding).mapped(matrix)

    def _peaks(self, fields: Floats, u: Floats) -> Floats:
        """The values of u at which its density has a pole or a jump."""
        steps = np.diff(u)
        moving = np.flatnonzero(np.abs(steps) > 1e-15 * np.abs(u).max())
        turns = moving[1:][np.diff(steps[moving] > 0)]
        return np.append(u[turns], np.interp(self.corners, fields, u))

    def _pieces(
        self, fields: Floats, u: Floats, t: Floats, edges: Floats
    ) -> tuple[np.ndarray, Floats, Floats]:
        """Ranges of y on which u − t stays between two of `edges`, in the order of their t."""
        targets = np.ravel(t[:, None] + edges)
        order = np.argsort(targets)
        passed = np.searchsorted(targets[order], u)
        steps, places = ranges(np.minimum(passed[:-1], passed[1:]), np.abs(np.diff(passed)))
        shares = (targets[order[places]] - u[steps]) / (u[steps + 1] - u[steps])
        crossings = fields[steps] + shares * (fields[steps + 1] - fields[steps])
        ends = np.ravel(np.arange(t.size)[:, None] + 1j * self.edges)
        keys = np.sort(np.append(ends, order[places] // edges.size + 1j * crossings))
        owners, lows, highs = keys.real[1:].astype(np.intp), keys.imag[:-1], keys.imag[1:]
        needed = np.interp((lows + highs) / 2, fields, u) - t[owners]
        is_kept = (lows < highs) & (edges[0] <= needed) & (needed <= edges[-1])
        return owners[is_kept], lows[is_kept], highs[is_kept]


def _blurred_edges(noise: Noise, features: Features, width: float) -> Floats:
    """The ends of panels on which the noise, blurred by `width`, is as good as a polynomial."""
    steps = BLURRED_PANEL * features.widths
    edges = (np.rint(features.centres / steps) + BESIDE) * steps
    if noise.is_tabulated:
        step, own = BLURRED_PANEL * width, noise.table.edges[1:-1]
        beyond = own[[0, -1]] + BESIDE * step
        edges = np.concatenate(
            [edges, np.rint(own / step) * step, np.rint(beyond / step) * step], axis=None
        )
    return np.unique(edges)


def _over_fields(
    sums: Floats,
    t: Floats,
    size: int,
    firsts: Floats,
    lasts: Floats,
    y: Floats,
    weights: Floats,
    u: Floats,
    edges: Floats,
    count: int,
    powers: Floats,
    with_squares: bool,
) -> float:
    """The sums of `Law.joint` at each t, over its pieces. `powers` has three lines for a panel.

    The sums of second order stay zero unless `with_squares` asks for them.
    """
    panel = 0
    for index in range(size):
        one = of_z = of_zz = of_y = of_yz = of_yy = 0.0
        for i in range(ORDER * firsts[index], ORDER * lasts[index]):
            needed = u[i] - t[index]
            if not edges[0] <= needed < edges[count - 1]:
                continue
            for _ in range(count):  # The next point is mostly in the same panel, or close by.
                if edges[panel] <= needed < edges[panel + 1]:
                    break
                panel += 1 if edges[panel] <= needed else -1
            own = powers[3 * ORDER * panel :]
            local = 2 * (needed - edges[panel]) / (edges[panel + 1] - edges[panel]) - 1
            value = weights[i] * polynomial(own, local)
            first = weights[i] * polynomial(own[ORDER:], local)
            one, of_y, of_z = one + value, of_y + value * y[i], of_z + first
            if with_squares:
                of_yy, of_yz = of_yy + value * y[i] * y[i], of_yz + first * y[i]
                of_zz += weights[i] * polynomial(own[2 * ORDER :], local)
        found = max(one, 0.0), of_z, of_zz, of_y, of_yz, of_yy
        for line in range(6):
            sums[line * size + index] = found[line]
    return 0.0
