"""The minimiser and the quadrature for a loss of the score and the label.

Their table describes V for one label. Here each region of labels has such a table, which is copied
and moved to the label at hand. The data are β, a header, and those tables at equal distances.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import sympy as sp

from numerics.backends.jit import compile_python
from numerics.backends.kernel import INACCURATE
from numerics.backends.lowering import Lowering
from numerics.backends.scalar import Routine, invoke, scratch
from numerics.core.checks import Floats
from numerics.envelope.minima import (
    BETA,
    BOUNDS,
    BRANCH_DATA,
    EPSILON,
    FIRST_ROW,
    HIGH,
    LEAST_BEND,
    LEAST_VALUE,
    LOW,
    LOW_EDGE,
    LOW_VALUE,
    PIECE,
    ROW_LENGTH,
    ROWS,
    STEEPEST,
    fail,
)
from theory.derivations.base import Formula
from theory.potential.branches import MOST_PIECES, require_few
from theory.potential.labelled import Region
from theory.symbols import label

METHOD, LAYOUT, LABEL_PLACE, TABLE_LENGTH, FIRST_TABLE = range(BETA + 1, BETA + 6)
"""The addresses of the method and of `layout`, the label's place in a row, and a table's length."""
LONGEST_TABLE = 2**14
LAYOUT_SIZE = 2 * MOST_PIECES


@lru_cache(maxsize=256)
def layout(regions: tuple[Region, ...]) -> tuple[Routine, int]:
    """The code for a label's region and V's edges there, padded with ∞, and the most edges.

    All are NaN for a label in no region.
    """
    most = max(len(region.edges) for region in regions)
    rows = [(i, *each.edges, *[sp.oo] * (most - len(each.edges))) for i, each in enumerate(regions)]
    conditions = [region.condition for region in regions]
    outputs = tuple(
        sp.Piecewise(*zip(column, conditions, strict=True)) for column in zip(*rows, strict=True)
    )
    return compile_python(Lowering({label: "label"}).formula(Formula([], outputs)), [], {}), most


def joined(method: Routine, edges: Routine, place: int, tables: Sequence[Floats]) -> Floats:
    """What follows β in the data, from what follows it in the table of each region."""
    length = BETA + 1 + max(map(len, tables))
    require_few(length, LONGEST_TABLE, "numbers in the description of its pieces")
    padded = [np.pad(table, (BETA + 1, length - BETA - 1 - len(table))) for table in tables]
    return np.concatenate([[method.address, edges.address, BRANCH_DATA + place, length], *padded])


def _move_edge(row: Floats, side: int, edge: float) -> None:
    """Move the lower (side 0) or upper edge of a piece, and the usable point beside it."""
    if edge != row[LOW_EDGE + side]:
        inset = row[LOW + side] - row[LOW_EDGE + side]
        if inset:  # V is singular on the edge.
            inset = math.copysign(max(abs(inset), 4.0 * EPSILON * abs(edge)), inset)
        row[LOW_EDGE + side], row[LOW + side] = edge, edge + inset


def at_label(t: float, x: float, data: Any, out: Floats, label: float) -> float:
    """The routine of the effective potential. This is scalar code."""
    found = scratch(LAYOUT_SIZE)
    invoke(data[LAYOUT], t, x, data, found, label)
    if math.isnan(found[0]):
        return fail(out, INACCURATE)
    table = scratch(LONGEST_TABLE)
    bounds = scratch(6)
    for i in range(data[TABLE_LENGTH]):
        table[i] = data[FIRST_TABLE + found[0] * data[TABLE_LENGTH] + i]
    table[BETA] = data[BETA]
    for i in range(table[ROWS]):
        row = table[FIRST_ROW + i * table[ROW_LENGTH] :]
        row[data[LABEL_PLACE]] = label
        for side in range(2):
            row[LOW_VALUE + side] = math.nan  # V at the usable point stands for its limit.
            if math.isfinite(row[LOW_EDGE + side]):
                _move_edge(row, side, found[row[PIECE] + side])
        if not row[LOW] <= row[HIGH]:
            return fail(out, INACCURATE)
        if table[BOUNDS]:
            invoke(table[BOUNDS], row[LOW], row[HIGH], row[BRANCH_DATA:], bounds, 0.0)
            row[LEAST_VALUE], row[LEAST_BEND] = max(-math.inf, bounds[0]), max(-math.inf, bounds[4])
            row[STEEPEST] = max(-bounds[2], bounds[3]) if bounds[2] <= bounds[3] else math.inf
    invoke(data[METHOD], t, x, table, out, label)
    return 0.0
