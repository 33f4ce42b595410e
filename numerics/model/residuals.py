"""The law of the residual t = h − label, for labels that are an output plus a noise."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from numerics.backends.scalar import for_python, in_any_order, scratch
from numerics.core.checks import Floats
from numerics.core.quadrature_rules import NORMAL_FACTOR, ORDER, POINTS, WEIGHTS, gauss_rule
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
from numerics.model.smoothing import REACH, Features, Smoothable, bell, panel_of, polynomial
from numerics.model.tables import BEYOND, TO_LEGENDRE, TO_POWERS

LEAST_LENGTH = 1e-100
"""This stands for the zero distance of a perfect student from its teacher."""
LEAST_BLUR = 1e-5
"""A noiseless output's law is blurred by this share of its width, lest its peaks be infinite."""
NARROW = 1e-2
"""A blur below this share of that width needs the `FINE` resolution."""
LEAST_PIECE = 1e-12
"""The shortest piece, as a share of its panel. On a shorter one, u would vary by rounding alone."""
AT_ONCE = 64
"""The most values of t that share their pieces."""
PER_GAP = 1 / np.diff(POINTS)
"""These turn the differences between neighbouring Gauss points into slopes."""
BULK = (-3, 3)
"""The fields between which most examples lie."""
BLURRED_PANEL = 2.5
"""The standard deviations over which a normal density is as good as a panel's polynomial."""
BESIDE = np.arange(-4, 5)[:, None]
"""The panels of a blurred noise's table on either side of a feature."""


class _Resolution(NamedTuple):
    """How closely an output is followed. A narrow blur shows its slope, and magnifies errors.

    Attributes:
        steps: Those of the grid on each of its panels.
        parts: Into which its panels and the blurred noise's are cut, each with a polynomial.
        span: The parts of the blurred noise that one Gauss rule over the field may span.
    """

    steps: int
    parts: int
    span: float

    def cut(self, edges: Floats) -> Floats:
        """The ends of the parts of these panels."""
        places = np.arange(self.parts * (edges.size - 1) + 1) / self.parts
        return np.interp(places, np.arange(edges.size), edges)


COARSE, FINE = _Resolution(32, 1, 2.0), _Resolution(1024, 2, 3.5)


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


class _Panels(NamedTuple):
    """Polynomials on `size` panels. The `edges` have a further, empty panel on either side."""

    edges: Floats
    powers: Floats
    size: int

    @classmethod
    def of(cls, edges: Floats, values: Floats) -> "_Panels":
        """From the values at the Gauss points, which lie along the last axis."""
        padded = np.concatenate([[-BEYOND], edges, [BEYOND]])
        return cls(padded, values @ TO_LEGENDRE @ TO_POWERS, len(values))


class _Task(NamedTuple):
    """The `sums` that are wanted at some `lines` of t.

    `span` is as in `_Resolution`. Even the sharpest noise is smooth over the `least_panel`.
    """

    sums: Floats
    t: Floats
    lines: int
    length: int
    excess: float
    span: float
    least_panel: float


class _Piece(NamedTuple):
    """The Gauss points on a range of y, their weights in a normal average, and u there."""

    y: Floats
    weights: Floats
    u: Floats


class OutputGrid:
    """A nonlinear output on a grid, which follows the `edges` of panels on which it is smooth.

    Given y, the residual t = u(y) + width·z − noise, with u = excess·y − output(y), fixes the value
    that the noise would need at z = 0. The density of t is the mean over y of the noise's density
    there, blurred by z. The grid shows where that density peaks. The fields beyond its edges are
    left out.
    """

    def __init__(self, output: FieldFunction, edges: Floats) -> None:
        self.output, self.edges = output, edges
        self.corners = np.ravel(beside(output.breakpoints))
        self._grid = cache(self._make_grid)

    def _make_grid(self, resolution: _Resolution) -> tuple[Floats, Floats, _Panels]:
        """The fields, the outputs there, and the polynomials. No field lies on a panel's end."""
        shares = np.linspace(1e-12, 1 - 1e-12, resolution.steps + 1)
        fields = np.ravel(self.edges[:-1, None] + np.diff(self.edges)[:, None] * shares)
        edges = resolution.cut(self.edges)
        return fields, self.output(fields), _Panels.of(edges, self.output(gauss_rule(edges)[0]))

    def residuals(
        self, noise: Noise, excess: float, D: float, mean: float, deviation: float
    ) -> Branches:
        """The law of t for a student whose u has this `mean` and this `deviation`."""
        angle = Angle.of(excess, max(D, LEAST_LENGTH**2, (1e-15 * excess) ** 2))
        across = angle.length * angle.sine
        width = max(across, LEAST_BLUR * deviation)
        scale = math.hypot(width, deviation, mean, noise.size)
        ends, (centres, widths) = noise.law.outline(1.0, width)
        resolution = FINE if (narrowest := widths.min()) < NARROW * deviation else COARSE
        fields, outputs, polynomials = self._grid(resolution)
        u = excess * fields - outputs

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
        edges = resolution.cut(_blurred_edges(noise, Features(centres, widths), width))
        lengths = resolution.span, BLURRED_PANEL * narrowest / resolution.parts

        def law(rows: np.ndarray, z: Floats, with_squares: bool) -> Floats:
            t = scale * z
            first, last = np.searchsorted(edges, [least - t.max(), most - t.min()])
            used = edges[max(first - 2, 0) : last + 2]
            points, _ = gauss_rule(used)
            values = noise.law.smoothed(np.zeros(len(points), int), points, width)
            blurred = _Panels.of(used, values.transpose(1, 0, 2))
            sums = np.zeros((6, *z.shape))
            task = _Task(sums, t, len(t), t.shape[1], excess, *lengths)
            for_python(_over_fields)(*task, *polynomials, *blurred)
            sums[0] = np.maximum(sums[0], 0.0)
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


def _over_fields(task: _Task, output: _Panels, noise: _Panels) -> float:
    """Add up the sums of `Law.joint` at each t, panel by panel of the output."""
    for line in range(task.lines):
        for first in range(0, task.length, AT_ONCE):
            count = min(task.length - first, AT_ONCE)
            for panel in range(output.size):
                _over_panel(task, line * task.length + first, count, output, panel, noise)
    return 0.0


def _over_panel(
    task: _Task, first: int, count: int, output: _Panels, panel: int, noise: _Panels
) -> None:
    """Halve a panel until a Gauss rule can follow the noise at each of `count` neighbouring t.

    They share the work on the pieces, and each takes the longest that it can.
    """
    piece = _Piece(scratch(ORDER), scratch(ORDER), scratch(ORDER))
    reached, start, size, lowest = scratch(AT_ONCE), 0.0, 1.0, 0
    for i in range(count):
        reached[i] = 0.0
    while start < 1:
        least, most, length = _fill(piece, output, panel, start, size, task.excess)
        is_done, may_halve = True, length > task.span * task.least_panel and size > LEAST_PIECE
        for i in range(count):
            if reached[i] > start:
                continue
            t = task.t[first + i]
            lowest = panel_of(noise.edges, least - t, lowest)
            if may_halve and _is_too_long(task, noise, (least + most) / 2 - t, length, lowest):
                is_done = False
                continue
            reached[i], highest = start + size, panel_of(noise.edges, most - t, lowest)
            for met in range(max(lowest, 1), min(highest, noise.size) + 1):
                _add_piece(task, first + i, piece, noise, met)
        if is_done:
            start += size
            while size < 1 and start % (2 * size) == 0:
                size *= 2
        else:
            size /= 2


@in_any_order
def _fill(
    piece: _Piece, output: _Panels, panel: int, start: float, size: float, excess: float
) -> tuple[float, float, float]:
    """Fill in the piece that starts at this share of a panel.

    Return its least and its greatest u, and the range that u would have at its steepest slope.
    """
    low, length = output.edges[panel + 1], output.edges[panel + 2] - output.edges[panel + 1]
    for i in range(ORDER):
        share = start + size * (1 + POINTS[i]) / 2
        piece.y[i] = y = low + length * share
        piece.weights[i] = NORMAL_FACTOR / 2 * length * size * WEIGHTS[i] * bell(y)
        piece.u[i] = excess * y - polynomial(output.powers[ORDER * panel :], 2 * share - 1)
    u, steepest = piece.u, 0.0
    least = most = u[0]
    for i in range(1, ORDER):
        least, most = min(least, u[i]), max(most, u[i])
        steepest = max(steepest, abs(u[i] - u[i - 1]) * PER_GAP[i - 1])
    return least, most, 2 * steepest


def _is_too_long(task: _Task, noise: _Panels, centre: float, length: float, near: int) -> bool:
    """Whether a range about this centre exceeds the `span` of some panel that it meets."""
    met = panel_of(noise.edges, centre - length / 2, near)
    while met <= noise.size and noise.edges[met] < centre + length / 2:
        if length > task.span * (noise.edges[met + 1] - noise.edges[met]):
            return True
        met += 1
    return False


@in_any_order
def _add_piece(task: _Task, index: int, piece: _Piece, noise: _Panels, met: int) -> None:
    """Add those points of a piece at which the noise would have to lie in the panel `met`."""
    low, high, t = noise.edges[met], noise.edges[met + 1], task.t[index]
    own = noise.powers[3 * ORDER * (met - 1) :]
    one = of_z = of_zz = of_y = of_yz = of_yy = 0.0
    for i in range(ORDER):
        needed, y = piece.u[i] - t, piece.y[i]
        weight = piece.weights[i] * (low <= needed < high)
        local = min(max(2 * (needed - low) / (high - low) - 1, -1.0), 1.0)
        value, first = weight * polynomial(own, local), weight * polynomial(own[ORDER:], local)
        one, of_y, of_z = one + value, of_y + value * y, of_z + first
        of_yy, of_yz = of_yy + value * y * y, of_yz + first * y
        of_zz += weight * polynomial(own[2 * ORDER :], local)
    found = one, of_z, of_zz, of_y, of_yz, of_yy
    for line in range(6):
        task.sums[line * task.lines * task.length + index] += found[line]
