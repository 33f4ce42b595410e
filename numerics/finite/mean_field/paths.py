"""M paths of one example's field, with the memory and the noise that they generate themselves.

The paths are the examples of a set with N = M/α Gaussian inputs, whose matrix is drawn only along
the directions that training uses (Y. M. Lu's Householder Dice). The weights have coordinates c in
an orthonormal basis that starts with the teacher, and row j of `fields` holds the M fields of
direction j. A force moves the weights along the known directions, and by its part f⊥ that no
earlier force had, along one new direction. This needs no derivative of ε, so kinks are exact.
The formulas of a step are generated from `theory.mean_field.path_step`.
"""

import math
from functools import cache
from typing import Any

import numpy as np
from numpy.random import Generator

from numerics.codegen.equations import as_function
from numerics.core.caching import cached_jit
from numerics.core.checks import Floats
from numerics.core.vectors import add_multiple, dot
from theory import mean_field

NEGLIGIBLE = 1e-4  # a smaller share f⊥/f changes the averages by its square, and is left out
CANCELLED = 0.3  # below this share, rounding has tilted f⊥, and it is projected once more
STORED = np.float32  # halves the memory traffic; all sums are taken in double precision


@cache
def _generated() -> mean_field.PathStep:
    return mean_field.PathStep(*(as_function(f.expr, f.variables) for f in mean_field.path_step()))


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
        self.step = _generated()

    @property
    def R(self) -> float:
        """The overlap w·w*/N."""
        return self.coordinates[0]

    @property
    def variance(self) -> float:
        """Q − R², the variance of a fresh example's field once the teacher's field is given."""
        return float(self.coordinates[1:] @ self.coordinates[1:])

    @property
    def _unused(self) -> float:
        """The number of directions that are still unused."""
        return max(self.dim - self.known_directions, 0.0)

    def shrink(self, shrinkage: float) -> None:
        """Begin a step with the ridge's w ← κw."""
        self.coordinates *= self.step.kept(shrinkage)

    def add_noise(self, noise: float, square: float, normals: Floats, rng: Generator) -> None:
        """Add the noise of each weight's own picks, where ⟨ε²⟩ = `square`. `normals` are fresh.

        Along the teacher and along w, the noise vanishes as N → ∞ and would only scatter R and Q.
        """
        known = self.coordinates[1 : self.known_directions]
        changes = self.step.scatter(noise, square, self.dim, 1) * rng.standard_normal(len(known))
        if self.variance:
            changes -= known * (known @ changes) / self.variance
        known += changes
        if self._unused:
            coordinate = self.step.scatter(noise, square, self.dim, self._unused)
            self._open(coordinate, self._across_forces(normals))

    def push(self, force: Floats, normals: Floats) -> None:
        """End a step with w ← w + Σ force·ξ/√N, and update `h`. `normals` are fresh."""
        per_field = self.step.moved(force, self.dim)  # A coordinate moves linearly in the work.
        self.h = _move(self.fields[: self.known_directions], self.coordinates, per_field)
        if not self._unused:
            return
        basis, novel, whole = self.forces[: self.known_forces], force.copy(), np.linalg.norm(force)
        length = _project_out(basis, novel)
        if not length > NEGLIGIBLE * whole:
            return
        if length < CANCELLED * whole:
            length = _project_out(basis, novel)
        self.forces[self.known_forces] = unit = novel / length
        self.known_forces += 1
        coordinate = self.step.new_coordinate(length, self.dim, self._unused)
        fields = self.step.new_field(unit, self._across_forces(normals), self._unused)
        self._open(coordinate, fields)
        self.h += coordinate * fields

    def _across_forces(self, normals: Floats) -> Floats:
        """The random part of a new direction's fields, which is orthogonal to the known forces."""
        row = normals.copy()
        _project_out(self.forces[: self.known_forces], row)
        return row

    def _open(self, coordinate: float, fields: Floats) -> None:
        self.fields[self.known_directions] = fields
        self.coordinates[self.known_directions] = coordinate
        self.known_directions += 1
