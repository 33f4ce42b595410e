"""A potential as a sum of decision trees, with a smooth expression at each leaf.

Max, Min, Abs, sign, Heaviside and Piecewise all become the same kind of fork, so nothing later
depends on how V was spelt, and no derivative holds a DiracDelta.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce
from typing import Union

import sympy as sp

from theory.errors import InputError, TooLargeError, UnsupportedError
from theory.potential.overflow import stabilised
from theory.symbols import label, lam

WALL = sp.Dummy("wall", positive=True)
"""Stands for ∞, so that ∞·0 is 0."""

MOST_PIECES = 100
MOST_FORKS = 300
MOST_NESTED = 6

BRANCHING = (sp.Max, sp.Min, sp.Abs, sp.sign, sp.Heaviside)

Tree = Union["Fork", sp.Expr]


@dataclass(frozen=True)
class Fork:
    """`above` where the smooth `switch` is positive, and `otherwise` elsewhere."""

    switch: sp.Expr
    above: Tree
    otherwise: Tree

    @cached_property
    def size(self) -> int:
        """The number of forks in the tree."""
        return 1 + sum(tree.size for tree in (self.above, self.otherwise) if isinstance(tree, Fork))


def require_few(count: int, most: int, what: str) -> None:
    """Refuse a V whose derivation and compilation would run on for many minutes."""
    if count > most:
        raise TooLargeError(
            f"V has more than {most} {what}, which is the limit. Write it with fewer, or "
            "approximate it by a simpler formula."
        )


@lru_cache(maxsize=4096)
def _line(switch: sp.Expr) -> tuple[sp.Expr, int] | None:
    """The zero of a switch and the sign of its slope, if it is a line whose slope has a sign."""
    slope = switch.diff(lam)
    if slope.has(lam) or not (slope.is_positive or slope.is_negative):
        return None
    return sp.expand_mul(-switch.xreplace({lam: sp.S.Zero}) / slope), 1 if slope.is_positive else -1


def _given(tree: Tree, switch: sp.Expr, above: bool) -> Tree:
    """The tree without the forks that are decided once the sign of `switch` is known."""
    if not isinstance(tree, Fork):
        return tree
    if tree.switch == switch:
        return tree.above if above else tree.otherwise
    if tree.switch == -switch and (above or switch.has(lam)):
        return tree.otherwise if above else tree.above
    if (known := _line(switch)) and (asked := _line(tree.switch)):
        side = known[1] if above else -known[1]  # λ is known to lie on this side of known[0].
        if (side * (known[0] - asked[0])).is_nonnegative:
            return _given(tree.above if side == asked[1] else tree.otherwise, switch, above)
    return Fork(
        tree.switch, _given(tree.above, switch, above), _given(tree.otherwise, switch, above)
    )


def _fork(switch: sp.Expr, above: Tree, otherwise: Tree) -> Tree:
    if switch.has(WALL):  # a comparison with ∞
        switch = switch.diff(WALL)
    if switch.is_number:
        return above if switch.is_extended_positive else otherwise
    above, otherwise = _given(above, switch, True), _given(otherwise, switch, False)
    fork = Fork(switch, above, otherwise)
    require_few(fork.size, MOST_FORKS, "nested comparisons")
    return above if above == otherwise else fork


def _apply(function: Callable[..., Tree], *trees: Tree) -> Tree:
    """Apply `function` to each combination of leaves."""
    for tree in trees:
        if isinstance(tree, Fork):
            sides = (
                _apply(function, *(_given(each, tree.switch, above) for each in trees))
                for above in (True, False)
            )
            return _fork(tree.switch, *sides)
    return function(*trees)


def _is_polynomial(side: sp.Basic) -> bool:
    return isinstance(side, sp.Expr) and bool(side.is_polynomial(lam))


def _choose(condition: sp.Basic, yes: Tree, no: Tree) -> Tree:
    """The tree that is `yes` where the condition holds, and `no` elsewhere."""
    if condition in (sp.true, sp.false):
        return yes if condition else no
    if isinstance(condition, sp.And | sp.Or):
        # The last part is asked first, so that λ > 0 can guard ln λ > 1.
        parts = sorted(condition.args, key=lambda part: all(map(_is_polynomial, part.args)))
        if isinstance(condition, sp.And):
            return reduce(lambda inner, part: _choose(part, inner, no), parts, yes)
        return reduce(lambda inner, part: _choose(part, yes, inner), parts, no)
    if isinstance(condition, sp.StrictGreaterThan | sp.StrictLessThan):
        return _apply(lambda s: _fork(s, yes, no), _tree(condition.gts - condition.lts))
    if isinstance(condition, sp.GreaterThan | sp.LessThan | sp.Eq):
        return _choose(condition.negated, no, yes)
    if isinstance(condition, sp.Ne) and not condition.has(lam):
        return _choose(sp.Or(condition.lhs < condition.rhs, condition.lhs > condition.rhs), yes, no)
    if isinstance(condition, sp.ITE | sp.Xor | sp.Not) and condition.to_nnf() != condition:
        return _choose(condition.to_nnf(), yes, no)
    raise UnsupportedError(
        f"The condition {condition} is not an inequality. A value at an isolated point has no "
        "weight at finite β; write V with <, <=, > or >= instead."
    )


def _leaf(head: Callable[..., sp.Expr], *args: sp.Expr) -> sp.Expr:
    return -WALL if head is sp.log and args[0] == 0 else head(*args)


def _tree(expr: sp.Expr) -> Tree:
    zero, one = sp.S.Zero, sp.S.One
    if isinstance(expr, sp.Piecewise):
        require_few(len(expr.args), MOST_PIECES, "pieces")
        result: Tree = sp.nan
        for value, condition in reversed(expr.args):
            result = _choose(condition, _tree(value), result)
        return result
    if expr.is_infinite and expr.is_Number:
        return sp.sign(expr) * WALL
    if not expr.args:
        return expr
    if isinstance(expr, BRANCHING) and expr.has(label) and not expr.has(lam):
        return _tree(expr.rewrite(sp.Piecewise))  # This keeps the value at a single label.
    if isinstance(expr, sp.Heaviside) and expr.has(lam):
        return _apply(lambda u: _fork(u, one, zero), _tree(expr.args[0]))
    args = [_tree(arg) for arg in expr.args]
    if isinstance(expr, sp.Max) and expr.has(lam):
        return reduce(lambda a, b: _apply(lambda u, v: _fork(u - v, u, v), a, b), args)
    if isinstance(expr, sp.Min) and expr.has(lam):
        return reduce(lambda a, b: _apply(lambda u, v: _fork(u - v, v, u), a, b), args)
    if isinstance(expr, sp.Abs) and expr.has(lam):
        return _apply(lambda u: _fork(u, u, -u), *args)
    if isinstance(expr, sp.sign) and expr.has(lam):
        return _apply(lambda u: _fork(u, one, -one), *args)
    return _apply(lambda *leaves: _leaf(expr.func, *leaves), *args)


def _nesting(expr: sp.Basic) -> int:
    """How deeply smooth functions of λ are nested. Each level multiplies the size of V″."""
    smooth = isinstance(expr, sp.Function) and not isinstance(expr, (sp.Piecewise, *BRANCHING))
    smooth |= bool(expr.is_Pow and not expr.exp.is_Integer)
    return smooth + max(map(_nesting, expr.args), default=0) if expr.has(lam) else 0


def trees(expr: sp.Expr) -> tuple[Tree, ...]:
    """One tree for each term of `expr` that has forks, and one for the smooth rest."""
    require_few(_nesting(expr), MOST_NESTED, "smooth functions inside one another")
    found = [_tree(term) for term in sp.Add.make_args(expr)]
    smooth = sp.Add(*(tree for tree in found if not isinstance(tree, Fork)))
    return tuple(map(_finish, [smooth, *(tree for tree in found if isinstance(tree, Fork))]))


def _finish(tree: Tree) -> Tree:
    """The tree with every switch and leaf in a form that cannot overflow."""
    if isinstance(tree, Fork):
        return Fork(stabilised(tree.switch), _finish(tree.above), _finish(tree.otherwise))
    if tree.has(sp.Abs) and (again := _tree(tree)) != tree:  # SymPy wrote √(λ²) as |λ|
        return _finish(again)
    if tree.has(WALL) and tree.diff(WALL).has(WALL):
        raise InputError(f"∞ enters V through {tree}. Write a wall as a Piecewise branch.")
    return stabilised(tree)


def leaves(tree: Tree) -> list[sp.Expr]:
    """The distinct leaves of a tree, in a fixed order."""
    if not isinstance(tree, Fork):
        return [tree]
    return list(dict.fromkeys(leaves(tree.above) + leaves(tree.otherwise)))


def switches(tree: Tree) -> list[sp.Expr]:
    """Every switch of a tree."""
    if not isinstance(tree, Fork):
        return []
    return [tree.switch, *switches(tree.above), *switches(tree.otherwise)]


def as_piecewise(
    terms: Sequence[Tree], function: Callable[[sp.Expr], sp.Expr], wall: sp.Expr = sp.nan
) -> sp.Expr:
    """The sum of the trees with the linear `function` applied to each leaf, or `wall`.

    A breakpoint belongs to the piece on its right.
    """

    def convert(tree: Tree) -> sp.Expr:
        if not isinstance(tree, Fork):
            return wall if tree.has(WALL) else function(tree)
        rising = tree.switch.diff(lam).is_positive
        condition = tree.switch >= 0 if rising else tree.switch > 0
        return sp.Piecewise((convert(tree.above), condition), (convert(tree.otherwise), True))

    return sp.Add(*map(convert, terms))


def total(terms: Sequence[Tree]) -> Tree:
    """The sum of trees as one tree."""
    return _apply(sp.Add, *terms)
