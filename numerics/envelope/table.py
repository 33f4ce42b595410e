"""Generate what the minimiser and the quadrature need: V, V′, V″, their bounds, and a table.

`minima` describes the table. Parameters and the choice of branch are data in it, so new values
need no new code.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import sympy as sp

from numerics.backends import arrays, cancellation
from numerics.backends.jit import Functions, compile_python
from numerics.backends.lowering import Lowering, variable
from numerics.backends.scalar import Routine
from numerics.core.checks import Floats
from numerics.envelope import labelled, minima
from numerics.envelope.enclosure import OPERATIONS, Enclosing
from theory.errors import ConvergenceError
from theory.potential.branches import WALL, leaves
from theory.potential.function import PiecewiseSmooth, bends_upwards
from theory.potential.labelled import regions
from theory.potential.overflow import derivative
from theory.precise.intervals import HORIZON, Piece
from theory.symbols import lam

GRID = np.sinh(np.linspace(-1, 1, 2801) * np.arcsinh(HORIZON))
LADDER = np.sort([*np.linspace(0, 1, 201), *np.logspace(-300, -1, 1000)])
"""Shares of the way from an unusable point to a usable one, tried in turn."""
LARGEST = 1e280  # This leaves room for the products that the methods form.
TOLERANCE = 2e-10  # V must be this accurate for E to reach its own stated accuracy.


def _reachable_leaves(potential: PiecewiseSmooth) -> list[dict[int, sp.Expr]]:
    """Each tree's leaves by their index. With free parameters, any of them may be needed."""
    return [
        {
            index: leaf
            for index, leaf in enumerate(leaves(tree))
            if potential.inputs or any(p.choice[term] == index for p in potential.pieces)
        }
        for term, tree in enumerate(potential.terms)
    ]


def _routine(
    potential: PiecewiseSmooth,
    lowering: Lowering,
    lower: Callable[[sp.Expr], Sequence[sp.Expr]],
    functions: Functions,
) -> Routine:
    """Code for what `lower` makes of V, V′ and V″ in turn, summed over the chosen leaves."""
    choices = [variable(f"branch{index}") for index in range(len(potential.terms))]
    reachable, outputs = _reachable_leaves(potential), []
    for order in range(3):
        terms = []
        for by_index, choice in zip(reachable, choices, strict=True):
            options = [
                lower(derivative(leaf.xreplace({WALL: sp.S.Zero}), order))
                for leaf in by_index.values()
            ]
            tests = [*(choice <= index for index in list(by_index)[:-1]), True]
            terms.append(
                [sp.Piecewise(*zip(o, tests, strict=True)) for o in zip(*options, strict=True)]
            )
        outputs += [sp.Add(*column) for column in zip(*terms, strict=True)]
    stored = [*(f"p{index}" for index in range(len(potential.inputs))), *map(str, choices)]
    return compile_python(lowering.finish(outputs), stored, {**OPERATIONS, **functions})


def _names(potential: PiecewiseSmooth) -> dict[sp.Symbol, str]:
    return {symbol: f"p{index}" for index, symbol in enumerate(potential.real_inputs)}


def _derivatives(potential: PiecewiseSmooth, functions: Functions) -> Routine:
    lowering = Lowering({lam: "t", **_names(potential)})
    return _routine(potential, lowering, lambda expr: [lowering(expr)], functions)


def _bounds(potential: PiecewiseSmooth, functions: Functions) -> Routine | None:
    """None if every branch is evidently convex: each then holds one minimum at most."""
    bends = (derivative(leaf, 2) for tree in potential.terms for leaf in leaves(tree))
    if all(bend.is_nonnegative or bend is sp.nan for bend in bends):
        return None
    enclosing = Enclosing(_names(potential))
    return _routine(potential, enclosing, enclosing.bounds, functions)


def _run(routine: Routine, first: Floats, second: Floats, data: Floats, count: int) -> Floats:
    out = np.empty((count, len(first)))
    arrays.apply(routine.address, first, second, data[None], out)
    return out


def _usable_range(derivatives: Routine, data: Floats, low: float, high: float) -> list[float]:
    """The part of a piece on which V and V′ neither overflow nor are undefined."""

    def usable(points: Floats) -> Floats:
        value, slope, bend = _run(derivatives, points, points, data, 3)
        return points[(abs(value) < LARGEST) & (abs(slope) < LARGEST) & ~np.isnan(bend)]

    inside = [*GRID[(low < GRID) & (high > GRID)], *np.linspace(low, high, 101)[1:-1]]
    grid = np.sort([low, *inside, high])
    good = usable(grid)
    if not good.size:
        raise ConvergenceError(
            f"V overflows throughout {low:g} < λ < {high:g}. Rescale it, or make it a wall there."
        )
    ends = []
    for inner, step in ((good[0], -1), (good[-1], 1)):
        outer = grid[np.clip(np.searchsorted(grid, inner) + step, 0, len(grid) - 1)]
        ends.append(usable(np.append(outer + (inner - outer) * LADDER, inner))[0])
    return ends


def _extremes(bounds: Routine, data: Floats, low: float, high: float) -> Floats:
    """Bounds on V from below, on |V′| from above and on V″ from below."""
    cuts = np.unique([*GRID[(low < GRID) & (high > GRID)], *np.linspace(low, high, 51)])
    value, slope, bend = _run(bounds, cuts[:-1], cuts[1:], data, 6).reshape(3, 2, -1)
    extremes = np.array([value[0].min(), abs(slope).max(), bend[0].min()])
    return np.where(np.isnan(extremes), [-np.inf, np.inf, -np.inf], extremes)


def _row(piece: Piece, values: Sequence[float], code: Routine, bounds: Routine | None) -> Floats:
    data = np.array([*values, *piece.choice], dtype=float)
    row = np.concatenate([np.empty(minima.BRANCH_DATA), data])
    edges = np.array([float(piece.lower), float(piece.upper)])
    low, high = _usable_range(code, data, *np.clip(edges, -HORIZON, HORIZON))
    open_ends = ~np.isclose([low, high], edges, minima.SAME_SHARE, minima.SAME_DISTANCE)
    row[[minima.LOW, minima.HIGH]] = low, high
    row[[minima.LOW_IS_OPEN, minima.HIGH_IS_OPEN]] = open_ends
    row[[minima.LOW_EDGE, minima.HIGH_EDGE]] = edges
    row[[minima.LOW_VALUE, minima.HIGH_VALUE]] = [
        np.nan if is_open or piece.is_self_bounding else float(piece.limit(side))
        for is_open, side in zip(open_ends, (1, -1), strict=True)
    ]
    row[[minima.LEAST_VALUE, minima.STEEPEST, minima.LEAST_BEND]] = (
        _extremes(bounds, data, low, high) if bounds else (-np.inf, np.inf, 0.0)
    )
    # Any negative bound makes the search slow at a large x, so a proof of convexity pays.
    if row[minima.LEAST_BEND] < 0 and bends_upwards(piece):
        row[minima.LEAST_BEND] = 0.0
    row[[minima.TRUSTED_LOW, minima.TRUSTED_HIGH]] = cancellation.trusted_range(
        tuple(derivative(piece.expr, order) for order in range(3)),
        (lam,),
        (),
        lambda points: _run(code, points, points, data, 3),
        low=low,
        high=high,
        tolerance=TOLERANCE,
        scale=1.0,
    )
    return row


class Tables:
    """The code of V's derivatives, and what follows β in the data for given parameters."""

    def __init__(self, potential: PiecewiseSmooth, functions: Functions) -> None:
        self.potential = potential
        self.code, self.bounds = _derivatives(potential, functions), _bounds(potential, functions)
        self._table = lru_cache(maxsize=256)(self._table_of)

    def _table_of(self, inputs: tuple[Any, ...]) -> Floats:
        pieces = self.potential.pieces_at(inputs)
        finite = [index for index, piece in enumerate(pieces) if not piece.is_wall]
        rows = np.array([_row(pieces[index], inputs, self.code, self.bounds) for index in finite])
        rows[:, minima.PIECE] = finite
        header = np.zeros(minima.FIRST_ROW)
        header[minima.DERIVATIVES] = self.code.address
        header[minima.BOUNDS] = self.bounds.address if self.bounds else 0
        header[[minima.ROWS, minima.ROW_LENGTH]] = rows.shape
        return np.concatenate([header[minima.BETA + 1 :], rows.ravel()])

    def __call__(self, method: Routine, values: tuple[float, ...]) -> Floats:
        """The table for `method` itself, or with a label the tables that `at_label` hands to it."""
        if not self.potential.has_label:
            return self._table(values)
        found = regions(self.potential, values)
        layout, _ = labelled.layout(found)
        tables = [self._table((*values, region.example)) for region in found]
        return labelled.joined(method, layout, len(values), tables)
