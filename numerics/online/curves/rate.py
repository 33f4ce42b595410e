"""What a solver must know of a learning rate's schedule before it steps over it."""

from collections.abc import Callable

import numpy as np
import sympy as sp
from sympy.core.relational import Relational

from numerics.core.checks import Floats
from numerics.online.rules import GradientDescent
from theory.errors import ConvergenceError
from theory.macroscopic.symbols import alpha

SAMPLES = 2**14
"""The schedule is sampled at so many α that are evenly spaced, and at as many in ln α."""
FLAT = 1e-12
"""A smaller relative change of the schedule is rounding."""


def _landmarks(formula: sp.Expr) -> Floats:
    """The zeros of a formula's linear parts, and a point between each two.

    A pulse that is written in SymPy has its edges or its centre there, however short it is.
    """
    parts = formula.atoms(sp.Add) | {test.lhs - test.rhs for test in formula.atoms(Relational)}
    linear = [part for part in parts if part.diff(alpha).is_number and part.diff(alpha)]
    zeros = np.unique([float(-part.subs(alpha, 0) / part.diff(alpha)) for part in linear])
    return np.union1d(zeros, (zeros[1:] + zeros[:-1]) / 2)


class SampledRate:
    """The rate of gradient descent from α = `first` to `last`. Call it with one α."""

    def __init__(self, rule: GradientDescent, first: float, last: float) -> None:
        self.schedule, self.last = rule.schedule(), last
        self.constant = rule.rate if isinstance(rule.rate, float) else None
        self.alphas = np.array([last])
        if not self.constant and first < last:
            spaced = np.linspace(first, last, SAMPLES), np.geomspace(first, last, SAMPLES)
            points = np.concatenate([*spaced, _landmarks(rule.formula())])
            self.alphas = np.unique(points.clip(first, last))
        self.rates = self.schedule(self.alphas)

    def __call__(self, at: float) -> float:
        # A solver may round α up.
        return self.constant or float(self.schedule(np.array([min(at, self.last)]))[0])

    def turning_points(self) -> Floats:
        """An α at each turn and within each plateau of the rate. No step may pass over them."""
        rates = self.rates
        changes = np.flatnonzero(np.abs(np.diff(rates)) > FLAT * rates[1:])
        rising = rates[changes + 1] > rates[changes]
        middles = (changes[:-1] + 1 + changes[1:]) // 2
        return self.alphas[middles[(rising[1:] != rising[:-1]) | (np.diff(changes) > 1)]]

    def require_rest(self, at: float, leaves: Callable[[float], bool]) -> None:
        """Refuse a later rate at which a student that has reached the teacher `leaves` it again."""
        greatest = float(self.rates[np.searchsorted(self.alphas, min(at, self.last)) :].max())
        if greatest > self(at) and leaves(greatest):
            raise ConvergenceError(
                f"By α = {at:.4g} the student equals the teacher to within rounding, and a later "
                f"rate of {greatest:.3g} drives it away again. Lower it, or ask for smaller α."
            )
