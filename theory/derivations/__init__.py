"""The ways to derive an effective potential, and the choice among them."""

from functools import lru_cache

import sympy as sp

from theory.derivations.base import Cases, Derivation
from theory.derivations.envelope import Envelope, Lambert
from theory.derivations.implicit import Implicit
from theory.derivations.thermal import Probit, Thermal
from theory.potential.function import PiecewiseSmooth

MOST_CLOSED_PIECES = 16
"""A closed form grows as the square of the number of pieces, and so does its compilation."""


@lru_cache(maxsize=512)
def derive(potential: PiecewiseSmooth, beta: sp.Expr) -> Derivation:
    """A closed form where one is known, and otherwise the integral or minimum itself."""
    layouts = [pieces for _, pieces in potential.cases]
    settled = [condition for condition, _ in potential.cases] == [sp.true]
    few = layouts and max(map(len, layouts)) <= MOST_CLOSED_PIECES
    if few and all(piece.is_wall or piece.is_quadratic for each in layouts for piece in each):
        derived = [
            (condition, Envelope(pieces) if beta is sp.oo else Thermal(pieces, beta))
            for condition, pieces in potential.cases
        ]
        return derived[0][1] if settled else Cases(derived)
    if settled and len(layouts[0]) == 1:
        smooth = layouts[0][0].expr
        closed = Lambert.match(smooth) if beta is sp.oo else Probit.match(smooth, beta)
        if closed:
            return closed
    return Implicit(potential, beta)
