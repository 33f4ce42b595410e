"""The likelihood of a label that is a nonlinear output with no noise.

It is a sum of atoms at the fields where the output has that value, each divided by the output's
slope there. If the output is flat at that value, it is 1 on that plateau instead.
"""

from functools import cached_property, lru_cache

import numpy as np

from numerics.core.checks import Floats
from numerics.model.field_function import FARTHEST, FINEST, TURN_ERROR, FieldFunction, beside
from numerics.model.real_labels import solutions
from numerics.model.smoothing import Normals, Smoothable, Tabulated
from numerics.model.tables import tabulate_rows

LEAST_SLOPE = 1e-100
"""This stands for the slope of an output that has saturated."""
ROUNDING = 1e-15
"""The relative error of a plateau's value."""


class _Likelihood(Smoothable):
    """The `atoms` of each row, or the row of `plateaus` that `which` names if it is not −1."""

    def __init__(self, atoms: Normals, plateaus: Tabulated | None, which: np.ndarray) -> None:
        self.atoms, self.plateaus, self.which = atoms, plateaus, which

    def smoothed(self, rows: np.ndarray, centre: Floats, width: float) -> Floats:
        found, which = self.atoms.smoothed(rows, centre, width), self.which[rows]
        if self.plateaus and (is_flat := which >= 0).any():
            found[:, is_flat] = self.plateaus.smoothed(which[is_flat], centre[is_flat], width)
        return found


class Preimages:
    """The fields at which an output has given values. `levels` are the values of its plateaus."""

    def __init__(self, output: FieldFunction) -> None:
        self.output = output
        self.levels = np.unique(output.plateaus[np.isfinite(output.plateaus)])
        self._cached = lru_cache(maxsize=64)(lambda *keys: self._make(*map(np.frombuffer, keys)))

    def likelihood(self, values: Floats, known: Floats | None) -> Smoothable:
        """A row for each value. `known` may give one field at which the output has it."""
        return self._cached(values.tobytes(), b"" if known is None else known.tobytes())

    @cached_property
    def folds(self) -> Floats:
        """The fields at which the number of preimages may change: all with a corner's value."""
        found = self._reaching(self.output(beside(self.output.corners)))
        others = found[_distances(found, self.output.corners) > TURN_ERROR**0.5]
        return np.union1d(self.output.corners, others.round(8))

    def _reaching(self, values: Floats) -> Floats:
        """The fields at which the output passes each value, or jumps over it."""

        def excess(value: Floats, fields: Floats) -> Floats:
            return (self.output(fields) - value)[None]

        return solutions(excess, values, self.output.corners)

    def _make(self, values: Floats, known: Floats) -> Smoothable:
        fields = self._reaching(values)
        fields[_distances(fields, self.output.breakpoints) <= FINEST] = np.nan  # These are jumps.
        if known.size:  # Where the output saturates, rounding hides the field from the label.
            stretches = self.output.corners.searchsorted(np.column_stack([known, fields]))
            fields = np.c_[known, np.where(stretches[:, 1:] == stretches[:, :1], np.nan, fields)]
        means = np.nan_to_num(fields)
        slopes = np.fmax(np.abs(self.output.slopes(means)), LEAST_SLOPE)
        shares = np.where(np.isnan(fields), 0.0, 1 / slopes)
        shares /= np.maximum(shares.sum(axis=1, keepdims=True), LEAST_SLOPE)
        which = np.full(values.size, -1)
        for index, level in enumerate(self.levels):
            which[np.abs(values - level) <= ROUNDING * abs(level)] = index
        return _Likelihood(Normals(shares, means, np.zeros_like(means)), self._plateaus, which)

    @cached_property
    def _plateaus(self) -> Tabulated | None:
        """For each of `levels`, a row that is 1 where the output has it."""
        if not self.levels.size:
            return None
        breakpoints = self.output.breakpoints

        def is_there(rows: np.ndarray, fields: Floats) -> Floats:
            heights = self.output.plateaus[np.searchsorted(breakpoints, fields)]
            return np.where(heights == self.levels[rows], 1.0, 0.0)

        edges = np.union1d([-FARTHEST, FARTHEST], breakpoints.clip(-FARTHEST, FARTHEST))
        edges = np.tile(edges, (self.levels.size, 1))
        return Tabulated(tabulate_rows(is_there, edges, what="", negligible=0.0, finest=np.inf))


def _distances(fields: Floats, points: Floats) -> Floats:
    """How far each field lies from the nearest of `points`."""
    return np.abs(fields[..., None] - points).min(axis=-1, initial=np.inf)
