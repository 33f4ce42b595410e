"""The capacity of a teacher's examples."""

import math

import numpy as np
import sympy as sp
from scipy.optimize import brentq

from numerics.core import checks
from numerics.model.any_teacher import AnyTeacher
from numerics.model.model import Model, Prior
from numerics.model.task import REGRESSION
from numerics.model.teacher import as_teacher
from numerics.offline.replica.roots import Outcome
from numerics.offline.replica.solver import Solver
from numerics.offline.separability import separable_below
from theory import catalog
from theory.errors import InputError, UnsupportedError

TOLERANCE = 1e-10
"""In ln α."""


def capacity(teacher: AnyTeacher, margin: float = 0.0, *, intercept: bool = False) -> float:
    """The α = p/N below which, as N → ∞, some weights reproduce every label of a training set.

    For labels ±1 and no margin, 1/α = min over r of ⟨(z − rσy)₊²⟩ with a standard normal z. For
    real labels it is the inputs' rank per weight, unless the labels are linear in the inputs.

    Args:
        teacher: How examples arise.
        margin: The least stability σw·S/√N that weights with `w·w = N` must give each example.
        intercept: Whether the student's field has one.

    Example:
        >>> from numerics import Teacher, capacity
        >>> random_labels = Teacher(flip=0.5)
        >>> round(capacity(random_labels), 3), round(capacity(random_labels, margin=1), 3)
        (2.0, 0.52)
    """
    teacher, margin = as_teacher(teacher), checks.number("margin", margin, 0)
    if not teacher.is_synthetic:
        raise UnsupportedError(
            "The capacity of real data turns on single rows, which the theory does not describe. "
            "To see whether some rows are separable, give them to batch_minimum with "
            "catalog.hard_wall(1)."
        )
    if margin and teacher.task == REGRESSION:
        raise InputError("A margin needs labels ±1, and this teacher's are real.")
    if not margin or np.all(teacher.modes.spectrum == 1):
        return separable_below(teacher, intercept=intercept, margin=margin)
    # The shortest weights that give stabilities of at least `margin` have |w|² = N at capacity.
    wall = catalog.hard_wall(margin).effective(beta=sp.oo)
    solver = Solver(Model(wall, Prior(1.0), teacher, intercept))
    inverse = 1 / separable_below(teacher, intercept=intercept)
    last: Outcome | None = None

    def load(log: float) -> float:
        return 1 / (inverse + math.exp(-log))

    def log_norm(log: float) -> float:
        nonlocal last
        last = solver.root(load(log), last and Outcome(last.point))
        return math.log(solver.describe(load(log), solver.student_at(last.point + last.step)).norm)

    low = high = 0.0
    while log_norm(low) > 0:
        low, high = low - 1, low
    while log_norm(high) < 0:
        low, high = high, high + 1
    return load(brentq(log_norm, low, high, xtol=TOLERANCE))
