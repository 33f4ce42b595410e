"""M paths of one example's field, with the memory and the noise that they generate themselves.

The paths are the examples of a set with N = M/α Gaussian inputs, whose matrix is drawn only along
the directions that training uses (Y. M. Lu's Householder Dice). The weights have coordinates c in
an orthonormal basis that starts with the teacher, and row j of `fields` holds the M fields of
direction j. A force moves the weights along the known directions, and by its part f⊥ that no
earlier force had, along one new direction. This needs no derivative of ε, so kinks are exact.
"""

import math
from typing import Any

import numpy as np

from numerics.core.caching import cached_jit
from numerics.core.checks import Floats
from numerics.core.vectors import add_multiple, dot

NEGLIGIBLE = 1e-4  # a smaller share f⊥/f changes the averages by its square, and is left out
CANCELLED = 0.3  # below this share, rounding has tilted f⊥, and it is projected once more
STORED = np.float32  # halves the memory traffic; all sums are taken in double precision


@cached_jit()
def _project_out(basis: Any, vector: Floats) -> float:
    """Remove from `vector` its part in the span of orthonormal rows, and return its length."""
    for j in range(len(basis)):  # Iterating over the rows would hide that they are contiguous.
        add_multiple(vector, -dot(basis[j], vector), basis[j])
    return math.sqrt(dot(vector, vector))


@cached_jit()
def _move(fields: Any, coordinates: Floats, force: Floats) -> Floats:
    """Add to each coordinate the force along its direction, and return the student's fields."""
    h = np.zeros(len(force))
    for j in range(len(fields)):
        coordinates[j] += dot(fields[j], force)
        add_multiple(h, coordinates[j], fields[j])
    return h


def capacity(paths: int, alpha: float, directions: float) -> int:
    """The rows that `Paths` keeps, if training may open that many directions."""
    return math.ceil(min(1 + directions, paths / alpha))


class Paths:
    """The state of training from w = 0. `h` holds the student's field on each path."""

    def __init__(self, teacher_fields: Floats, alpha: float, directions: int) -> None:
        paths = len(teacher_fields)
        rows = capacity(paths, alpha, directions)
        self.dim, self.h = paths / alpha, np.zeros(paths)
        self.fields, self.forces = np.empty((rows, paths), STORED), np.empty((rows, paths), STORED)
        self.fields[0], self.coordinates = teacher_fields, np.zeros(rows)
        self.known_directions, self.known_forces = 1, 0

    @property
    def R(self) -> float:
        """The overlap w·w*/N."""
        return self.coordinates[0]

    @property
    def spread(self) -> float:
        """Q − R²."""
        return float(self.coordinates[1:] @ self.coordinates[1:])

    @property
    def _room(self) -> float:
        """The number of directions that are still unused."""
        return max(self.dim - self.known_directions, 0.0)

    def shrink(self, share: float) -> None:
        """Begin a step with w ← (1 − share)·w."""
        self.coordinates *= 1 - share

    def shake(self, variance: float, normals: Floats, rng: np.random.Generator) -> None:
        """Add independent noise of this variance to each weight. `normals` are fresh.

        Along the teacher and along w, the noise vanishes as N → ∞ and would only scatter R and Q.
        """
        known, size = self.coordinates[1 : self.known_directions], math.sqrt(variance / self.dim)
        kicks = size * rng.standard_normal(len(known))
        if self.spread:
            kicks -= known * (known @ kicks) / self.spread
        known += kicks
        if self._room:
            self._open(size * math.sqrt(self._room), self._unconstrained(normals))

    def push(self, force: Floats, normals: Floats) -> None:
        """End a step with w ← w + Σ force·ξ/√N, and update `h`. `normals` are fresh."""
        self.h = _move(self.fields[: self.known_directions], self.coordinates, force / self.dim)
        if not self._room:
            return
        basis, novel, whole = self.forces[: self.known_forces], force.copy(), np.linalg.norm(force)
        length = _project_out(basis, novel)
        if not length > NEGLIGIBLE * whole:
            return
        if length < CANCELLED * whole:
            length = _project_out(basis, novel)
        self.forces[self.known_forces] = novel = novel / length
        self.known_forces += 1
        reach = math.sqrt(self._room)
        coordinate, fields = reach * length / self.dim, reach * novel + self._unconstrained(normals)
        self._open(coordinate, fields)
        self.h += coordinate * fields

    def _unconstrained(self, normals: Floats) -> Floats:
        """The random part of a new direction's fields, on which the known forces do no work."""
        row = normals.copy()
        _project_out(self.forces[: self.known_forces], row)
        return row

    def _open(self, coordinate: float, fields: Floats) -> None:
        self.fields[self.known_directions] = fields
        self.coordinates[self.known_directions] = coordinate
        self.known_directions += 1
