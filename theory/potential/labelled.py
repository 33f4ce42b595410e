"""How the pieces of a loss V(h, label) move with the label. Here λ stands for h.

The labels fall into regions, in each of which V has the same pieces, whose edges are formulas in
the label. A region is one label at which something changes, or the interval between two such.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

import sympy as sp

from theory.errors import InputError, TooLargeError, UnsupportedError
from theory.potential import branches, splitting
from theory.potential.function import PiecewiseSmooth
from theory.precise.intervals import Piece
from theory.symbols import label, lam

LINE = Piece(-sp.oo, sp.oo, sp.S.Zero)
DIGITS, SAME_EDGE = 40, 1e-25


class Region(NamedTuple):
    """The labels that meet a `condition`, one `example` of them, and V's pieces there.

    `edges` are the breakpoints between the pieces, for any of these labels.
    """

    condition: sp.Basic
    example: sp.Expr
    pieces: tuple[Piece, ...]
    edges: tuple[sp.Expr, ...]


def _vanishing(potential: PiecewiseSmooth, numbers: dict[sp.Symbol, sp.Expr]) -> set[sp.Expr]:
    """The expressions that are zero wherever V has a kink, a jump or a singular point."""
    switches = [switch for tree in potential.terms for switch in branches.switches(tree)]
    leaves = [leaf for tree in potential.terms for leaf in branches.leaves(tree)]
    found = [*switches, *(zero for each in switches + leaves for zero in splitting.singular(each))]
    return {each for expr in found if not (each := expr.xreplace(numbers)).is_nonzero}


def _roots(expr: sp.Expr) -> list[sp.Expr]:
    """The λ at which `expr` is zero, as formulas in the label."""
    try:
        return [root for root in sp.solve(expr, lam, check=False) if not root.has(sp.I)]
    except NotImplementedError:
        raise UnsupportedError(
            f"V has a kink where {expr} = 0, and SymPy cannot solve that for the score (here lam). "
            "Write the condition with h alone on one side."
        ) from None


def _changes(vanishing: set[sp.Expr], edges: set[sp.Expr]) -> Iterator[sp.Expr]:
    """Expressions in the label that are zero where an edge appears, turns or meets another."""
    yield label
    for expr in vanishing:
        if expr.has(label) and expr.is_polynomial(lam):
            yield sp.Poly(expr, lam).LC()
    for edge in edges:
        yield from splitting.singular(edge)
    for one, other in combinations(edges, 2):
        yield sp.together(one - other)


def _formula_of(edge: sp.Expr, example: sp.Expr, formulas: set[sp.Expr]) -> sp.Expr:
    """The formula that gives this edge at the label `example`."""
    for formula in formulas:
        miss = (formula.xreplace({label: example}) - edge).evalf(DIGITS, chop=True)
        if miss.is_Number and miss.is_finite and abs(miss) < SAME_EDGE:
            return formula
    raise UnsupportedError(
        f"V has a breakpoint at h = {edge} for the label {example}, and no formula for it was "
        "found. Write its condition with h alone on one side."
    )


@lru_cache(maxsize=256)
def regions(potential: PiecewiseSmooth, values: tuple[float, ...]) -> tuple[Region, ...]:
    """The regions in which V is defined, once its free parameters have these `values`."""
    vanishing = _vanishing(potential, potential.numbers((*values, label)))
    formulas = {
        root
        for expr in vanishing
        if expr.has(lam)
        for root in (_roots(expr) if expr.has(label) else splitting.zeros(expr, LINE))
    }
    # The label takes the place of λ, so that the search for kinks serves it too.
    changes = (expr.xreplace({label: lam}) for expr in _changes(vanishing, formulas))
    between = splitting.cut(
        LINE, [zero for expr in changes for zero in splitting.zeros(expr, LINE)]
    )
    found = []
    cases = [(sp.Eq(label, part.lower), part.lower) for part in between[1:]]
    cases += [((label > part.lower) & (label < part.upper), part.probe) for part in between]
    for condition, example in cases:
        try:
            pieces = potential.pieces_at((*values, example))
        except InputError as error:  # V is no loss for these labels.
            if isinstance(error, TooLargeError | UnsupportedError):
                raise
            continue
        # At a single label an edge is the number itself, even where its formula is singular.
        edges = tuple(
            piece.lower if condition.is_Equality else _formula_of(piece.lower, example, formulas)
            for piece in pieces[1:]
        )
        found.append(Region(condition, example, pieces, edges))
    return tuple(found)
