"""Split a potential at its kinks, jumps, walls and singular points.

Where the order of those points depends on the signs of parameters, each case is split in turn.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import replace
from functools import cmp_to_key, lru_cache
from itertools import pairwise
from typing import Any, TypeVar

import mpmath as mp
import sympy as sp
from sympy.codegen.cfunctions import expm1

from theory.errors import InputError, NoSolutionError, TooLargeError
from theory.potential.branches import MOST_PIECES, WALL, Fork, Tree, leaves, require_few
from theory.precise import intervals
from theory.precise.intervals import Piece, evaluator
from theory.precise.nodes import GUARD_BITS, precise, working_digits
from theory.symbols import lam

T = TypeVar("T")
DIGITS = 60
ZERO = 1e-45  # At that precision, anything smaller is a zero with rounding errors.
MOST_CASES = 27

_assumed: ContextVar[Mapping[sp.Expr, int] | None] = ContextVar("assumed", default=None)


class UnknownOrderError(InputError):
    """The order of the breakpoints depends on the values of free parameters."""

    def __str__(self) -> str:
        return (
            f"The pieces of V depend on the sign of {self.args[0]}. Set the parameters with "
            "subs, or declare their signs, as in sp.Symbol('a', positive=True)."
        )


def _in_signed_symbols(quantity: sp.Expr, assumed: Mapping[sp.Expr, int]) -> sp.Expr:
    """`quantity` in symbols whose signs SymPy knows. If a − b > 0 is assumed, a becomes b + p."""
    trades: dict[sp.Symbol, sp.Expr] = {}
    for known, value in assumed.items():
        rest = sp.expand(known.xreplace(trades)) - value * sp.Dummy(positive=True)
        for symbol in sorted(known.free_symbols - trades.keys(), key=str):
            if (rate := rest.diff(symbol)).is_Number and rate != 0:
                trade = {symbol: sp.expand(symbol - rest / rate)}
                trades = {key: entry.xreplace(trade) for key, entry in trades.items()} | trade
                break
    return quantity.xreplace(trades)


def sign(quantity: sp.Expr) -> int:
    """The sign of a number, or of an expression that assumptions or the current case settle."""
    if quantity.is_number and not (quantity.is_Rational or quantity.is_infinite):
        with working_digits(DIGITS):
            terms = [precise(term) for term in sp.Add.make_args(quantity)]
            total = mp.chop(mp.fsum(terms) / (max(map(abs, terms)) or 1), ZERO)
        return int(mp.sign(total.real))
    assumed = _assumed.get() or {}
    vanishing = {known: 0 for known, value in assumed.items() if not value}
    quantity = _in_signed_symbols(quantity, vanishing)
    if quantity.has(sp.zoo, sp.nan):
        raise InputError("V divides by zero. Give its parameters other values.")
    traded = _in_signed_symbols(quantity, assumed)
    for form, expr in ((sp.S, traded), (sp.expand, traded), (sp.factor, quantity)):
        attempt = form(expr)
        if attempt.is_zero or attempt.is_extended_positive or attempt.is_extended_negative:
            return 0 if attempt.is_zero else 1 if attempt.is_extended_positive else -1
    if attempt.is_Mul:
        return int(sp.prod(map(sign, attempt.args)))
    if attempt.is_Pow and attempt.exp.is_Rational:
        return sign(attempt.base) ** abs(attempt.exp.p)
    if attempt in assumed:
        return assumed[attempt]
    raise UnknownOrderError(attempt)


def cases(compute: Callable[[], T]) -> list[tuple[sp.Basic, T]]:
    """The result of `compute` under each combination of the signs that it asks for."""
    found: list[tuple[sp.Basic, T]] = []
    pending: list[dict[sp.Expr, int]] = [{}]
    while pending:
        assumed = pending.pop()
        relations = (sp.Rel(q, 0, ("==", ">", "<")[s]) for q, s in assumed.items())
        if (condition := sp.And(*relations)) is sp.false:
            continue
        token = _assumed.set(assumed)
        try:
            found.append((condition, compute()))
        except UnknownOrderError as error:
            (quantity,) = error.args
            plain = quantity.is_polynomial() and not quantity.has(lam)
            if not plain or len(found) + len(pending) + 3 > MOST_CASES:
                raise
            pending += [assumed | {quantity: value} for value in (0, -1, 1)]
        except InputError as error:  # V is no potential in this case.
            if not assumed or isinstance(error, TooLargeError):
                raise
        finally:
            _assumed.reset(token)
    return found


EDGE_MARGIN = 1e-25  # The search for zeros keeps this far from an edge, which may be singular.
LARGEST_DENOMINATOR = 10**6
FLOAT_ROUNDING = 4e-16
NOT_REAL = sp.acos(2 + lam**2)
"""A term that is real for no λ. It marks a piece on which V compares something that is not real."""


@lru_cache(maxsize=4096)
def _root(expr: sp.Expr, low: mp.mpf, high: mp.mpf, prec: int) -> mp.mpf:
    with mp.workprec(prec + GUARD_BITS):
        return intervals.root(evaluator(expr), low, high)


class Crossing(sp.AtomicExpr):
    """The one zero of a transcendental expression in a bracket, to any precision."""

    __module__ = "theory"
    is_number = is_real = is_comparable = is_commutative = True
    content: tuple[sp.Expr, mp.mpf, mp.mpf]

    def __new__(cls, expr: sp.Expr, low: mp.mpf, high: mp.mpf) -> "Crossing":
        self = super().__new__(cls)
        self.content = expr, low, high
        return self

    def __getnewargs__(self) -> tuple[Any, ...]:
        return self.content

    def _hashable_content(self) -> tuple[Any, ...]:
        return self.content

    def _eval_evalf(self, prec: int) -> sp.Expr:
        return sp.Expr._from_mpmath(_root(*self.content, prec), prec)

    def _sympystr(self, printer: Any) -> str:
        return str(self.evalf())

    _latex = _pythoncode = _numpycode = _mpmathcode = _sympystr


def _compare(a: sp.Expr, b: sp.Expr) -> int:
    if a == b or a.is_infinite or b.is_infinite:
        return 0 if a == b else sign(a) if a.is_infinite else -sign(b)
    return sign(a - b)


def zeros(expr: sp.Expr, piece: Piece) -> list[sp.Expr]:
    """Points that include every zero and pole of `expr` in the piece."""
    if not expr.has(lam) or expr.is_positive or expr.is_negative:
        return []
    if expr.is_Mul or expr.is_Pow or isinstance(expr, expm1):
        return [zero for part in expr.args for zero in zeros(part, piece)]
    if expr.is_polynomial(lam) and (polynomial := sp.Poly(expr, lam)).degree() <= 2:
        a, b, c = (polynomial.nth(power) for power in (2, 1, 0))
        if sign(a) == 0:
            return [-c / b] if sign(b) else []
        discriminant = sp.factor(b**2 - 4 * a * c)
        sides = (-1, 1) if sign(discriminant) >= 0 else ()
        return [sp.expand((side * sp.sqrt(discriminant) - b) / (2 * a)) for side in sides]
    if expr.free_symbols != {lam} or piece.probe.free_symbols:
        raise UnknownOrderError(expr)
    if expr.is_polynomial(lam) and sp.Poly(expr, lam).domain in (sp.ZZ, sp.QQ):
        return sp.real_roots(expr, lam)
    found = []
    for part in _smooth_parts(expr, piece):
        with working_digits(DIGITS):
            low, high = part.box
            margin = min(high - low, 1) * EDGE_MARGIN
            if not mp.isnan(evaluator(expr)(precise(part.probe))):
                brackets = intervals.sign_changes(expr, (low + margin, high - margin))
                found += [_identify(expr, Crossing(expr, *bracket)) for bracket in brackets]
        found.append(part.lower)
    return found


def _identify(expr: sp.Expr, crossing: Crossing) -> sp.Expr:
    """The crossing as a simple fraction, if it is one."""
    fraction = sp.Rational(crossing.evalf(30)).limit_denominator(LARGEST_DENOMINATOR)
    near = abs(precise(crossing) - precise(fraction)) < ZERO
    return fraction if near and abs(evaluator(expr)(precise(fraction))) < ZERO else crossing


def cut(piece: Piece, points: Sequence[sp.Expr]) -> list[Piece]:
    """The parts of a piece between those points that lie inside it."""
    inside = [p for p in set(points) if _compare(p, piece.lower) > 0 > _compare(p, piece.upper)]
    edges = [piece.lower, *sorted(inside, key=cmp_to_key(_compare)), piece.upper]
    return [replace(piece, lower=a, upper=b) for a, b in pairwise(edges) if _compare(a, b)]


def singular(expr: sp.Expr) -> Iterator[sp.Expr]:
    """The expressions that are zero wherever `expr` may be singular or leave its domain."""
    for node in sp.preorder_traversal(expr):
        if node.is_Pow and not (node.exp.is_integer and node.exp.is_nonnegative):
            yield node.base
        for limit in intervals.DOMAINS.get(node.func, ()):
            if limit is not sp.oo:
                yield node.args[0] - limit


def _smooth_parts(expr: sp.Expr, piece: Piece) -> list[Piece]:
    return cut(piece, [zero for each in singular(expr) for zero in zeros(each, piece)])


def _is_real(expr: sp.Expr, piece: Piece) -> bool:
    """Whether `expr` is real inside the piece. With free parameters, that is taken on trust."""
    if (expr.free_symbols | piece.probe.free_symbols) - {lam} or expr.is_polynomial(lam):
        return True
    with working_digits(DIGITS):
        return not mp.isnan(evaluator(expr)(precise(piece.probe)))


def _descend(tree: Tree, piece: Piece, values: Mapping) -> Iterator[tuple[Piece, sp.Expr]]:
    """The parts of a piece on each of which one leaf of the tree applies, with that leaf."""
    if not isinstance(tree, Fork):
        yield piece, tree
        return
    switch = tree.switch.xreplace(values)
    for part in cut(piece, zeros(switch, piece)):
        if not _is_real(switch, part):
            yield replace(part, expr=part.expr + NOT_REAL), leaves(tree)[0]
            continue
        above = sign(switch.xreplace({lam: part.probe})) > 0
        yield from _descend(tree.above if above else tree.otherwise, part, values)


def _with_walls(piece: Piece) -> Piece:
    """The piece with ∞ as its value if it holds a wall. An undefined V or −∞ is refused."""
    if piece.expr.has(sp.nan, sp.zoo):
        raise InputError(
            f"V is undefined for {piece.lower} < λ < {piece.upper}. End each Piecewise with a "
            "(value, True) branch, and do not divide by zero."
        )
    height = sign(piece.expr.diff(WALL).xreplace({lam: piece.probe}))
    if height < 0:
        raise NoSolutionError(f"V is -∞ for {piece.lower} < λ < {piece.upper}. Bound it below.")
    return replace(piece, expr=sp.oo if height else piece.expr.xreplace({WALL: sp.S.Zero}))


def _with_barriers(pieces: list[Piece]) -> list[Piece]:
    """Make a wall of the region beyond a barrier, such as λ < 0 for −ln λ."""
    plain = [p.is_wall or p.is_quadratic or p.is_self_bounding for p in pieces]
    real = [ok or _is_real(p.expr, p) for ok, p in zip(plain, pieces, strict=True)]
    for index, piece in enumerate(pieces):
        if piece.is_wall or piece.is_self_bounding or not real[index]:
            continue
        if piece.is_quadratic and all(real):  # It has no singular point, and no limit is needed.
            continue
        for edge, side in ((piece.lower, 1), (piece.upper, -1)):
            limit = piece.limit(side) if edge.is_finite else mp.inf
            if limit == -mp.inf:
                raise NoSolutionError(f"V falls to -∞ at λ = {edge}. Bound it from below.")
            if limit < mp.inf and not real[index - side]:
                raise InputError(
                    f"V is not real beyond λ = {edge}, where it is finite. Say what it is there, "
                    "with Max, Abs or Piecewise (sp.oo makes a wall)."
                )
    return [p if ok else replace(p, expr=sp.oo) for p, ok in zip(pieces, real, strict=True)]


def split(terms: Sequence[Tree], values: Mapping[sp.Symbol, sp.Expr]) -> tuple[Piece, ...]:
    """The pieces of a sum of trees, from left to right, with `values` for its parameters."""
    pieces = [Piece(-sp.oo, sp.oo, sp.S.Zero)]
    for tree in terms:
        options = leaves(tree)
        pieces = [
            replace(
                part,
                expr=part.expr + leaf.xreplace(values),
                choice=(*part.choice, options.index(leaf)),
            )
            for piece in pieces
            for part, leaf in _descend(tree, piece, values)
        ]
        require_few(len(pieces), MOST_PIECES, "pieces")
    merged: list[Piece] = []
    for piece in map(_with_walls, pieces):
        if merged and merged[-1].expr == piece.expr:
            piece = replace(merged.pop(), upper=piece.upper)
        merged.append(piece)
    if all((piece.expr.free_symbols | piece.probe.free_symbols) <= {lam} for piece in merged):
        for piece in merged:
            intervals.require_supported(piece.expr)
        merged = _with_barriers([part for p in merged for part in _smooth_parts(p.expr, p)])
    if all(piece.is_wall for piece in merged):
        raise NoSolutionError("V is infinite or not real for every λ. Leave some λ allowed.")
    return tuple(merged)


def gap(left: sp.Expr, right: sp.Expr, edge: sp.Expr) -> sp.Expr:
    """right − left at an edge, for polynomials; the rounding of a user's floats counts as zero."""
    difference = sp.expand((right - left).xreplace({lam: edge}))
    terms = (term for side in (left, right) for term in sp.Add.make_args(sp.expand(side)))
    scale = sp.Add(*(abs(term.xreplace({lam: edge})) for term in terms))
    negligible = scale.is_number and abs(difference.evalf()) <= FLOAT_ROUNDING * scale.evalf()
    return sp.S.Zero if negligible else difference
