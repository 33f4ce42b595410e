"""Closed forms of CO eq. 12, for E at a finite β. Here g(λ) = V(λ) + (λ − t)²/2x.

A piecewise-quadratic V gives a mixture of truncated Gaussians. On each piece, completing the square
turns exp(−βg) into a Gaussian of variance 1/(βg″) about the vertex of g. The piece's weight is that
Gaussian's mass inside the piece. The modulation is the weighted mean of the pieces' own, and the
curvature follows from the law of total variance.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import sympy as sp
from sympy.codegen.cfunctions import log1p

from theory.derivations.base import Derivation, Formula, Parabola, call
from theory.mixtures import LogSumExp, WeightedMean, WeightedVariance
from theory.precise import special
from theory.precise.intervals import Piece
from theory.symbols import beta, lam, t, x
from theory.tails import LogPhi, LogWindow, UnitLogMass


def log_weight(piece: Piece, beta: sp.Expr) -> sp.Expr:
    """ln ∫ exp(−βg) dλ / √(2πx/β) over one piece."""
    g, width = Parabola(piece.expr), piece.upper - piece.lower
    if not width.is_infinite and not g.precision.is_positive:
        gradient = g.slope(piece.lower) + (piece.lower - t) / x
        mass = UnitLogMass(beta * width * gradient, beta * width**2 * g.precision / x)
        return (
            -beta * g.height(piece.lower) + sp.log(width * sp.sqrt(beta / (2 * sp.pi * x))) + mass
        )
    whole = -beta * g.minimum - sp.log(g.precision) / 2
    scale = sp.sqrt(beta) / (sp.sqrt(x) * sp.sqrt(g.precision))
    edges = [(e, side) for e, side in ((piece.lower, 1), (piece.upper, -1)) if not e.is_infinite]
    if not edges:
        return whole
    edge, side = edges[0]
    inside = scale * sp.expand(side * (t - edge - x * g.slope(edge)))
    if len(edges) == 1:
        return whole + LogPhi(inside)
    return whole + LogWindow(inside, scale * width * g.precision)


class _Part(NamedTuple):
    """The Gaussian of one piece: the lowest point of g there, and the moments about that point."""

    height: sp.Expr
    modulation: sp.Expr  # (t − λ)/x at the lowest point
    log_mass: sp.Expr
    offset: sp.Expr  # ⟨λ⟩ from the lowest point, in units of √(x/β)
    ratio: sp.Expr  # the variance in units of x/β
    shrinkage: sp.Expr  # 1 − ratio


def _part(piece: Piece, formula: Formula, width: sp.Expr) -> _Part:
    """The moments of one piece, given the Gaussian's `width` √(x/β)."""
    let, g = formula.let, Parabola(piece.expr)
    excess = x * g.curvature
    precision = let("precision", g.precision)
    vertex = (g.minimum, g.minimum.diff(t))

    def edge(point: sp.Expr) -> tuple[sp.Expr, tuple[sp.Expr, sp.Expr]]:
        """βg′·width at an edge, and the height and the modulation if g is lowest there."""
        distance = let("distance", t - point)
        height = g.potential.subs(lam, point) + distance**2 / (2 * x)
        return let("gradient", (x * g.slope(point) - distance) / width), (height, distance / x)

    if piece.lower.is_infinite or piece.upper.is_infinite:
        if not g.precision.is_positive:
            formula.exists &= g.precision > 0
        whole = -log1p(excess) / 2
        if piece.lower.is_infinite and piece.upper.is_infinite:
            return _Part(*vertex, whole, sp.S.Zero, 1 / precision, excess / precision)
        side, point = (-1, piece.upper) if piece.lower.is_infinite else (1, piece.lower)
        gradient, at_edge = edge(point)
        inside = let("u", -side * gradient / sp.sqrt(precision))
        _, _, shrinkage, log_mass, offset, variance = call(special.normal_tail, 6, inside)
        lowest = [
            sp.Piecewise((a, inside < 0), (b, True)) for a, b in zip(at_edge, vertex, strict=True)
        ]
        thermal = [log_mass + whole, side * offset / sp.sqrt(precision), variance / precision]
        thermal.append((excess + shrinkage) / precision)
    else:
        (left, at_left), (right, at_right) = edge(piece.lower), edge(piece.upper)
        length = (piece.upper - piece.lower) / width
        where, *thermal = call(special.window, 5, left, right, excess, length)
        lowest = [
            sp.Piecewise((a, where < 0), (b, where > 0), (c, True))
            for a, b, c in zip(at_left, at_right, vertex, strict=True)
        ]
    return _Part(*map(let, _Part._fields, [*lowest, *thermal]))


def mixture(pieces: Sequence[Piece]) -> Formula:
    """Mix the pieces. Each is measured from its own lowest point, so nothing large cancels."""
    formula = Formula()
    let = formula.let
    width = let("width", sp.sqrt(x / beta, evaluate=False))
    parts = [_part(piece, formula, width) for piece in pieces if not piece.is_wall]
    if len(parts) == 1:
        height, log_mass, shares = parts[0].height, parts[0].log_mass, [sp.S.One]
    else:
        height = let("lowest", sp.Min(*(part.height for part in parts), evaluate=False))
        logs = [let("log", p.log_mass - beta * let("rise", p.height - height)) for p in parts]
        top = let("top", sp.Max(*logs, evaluate=False))
        weights = [let("weight", sp.exp(log - top)) for log in logs]
        others = sum(  # This sums every weight but the largest, which is 1.
            sp.Min(weight, sp.Max(*weights[:index], evaluate=False), evaluate=False)
            for index, weight in enumerate(weights[1:], 1)
        )
        others = let("others", others)
        log_mass = top + log1p(others)
        shares = [let("share", weight / (1 + others)) for weight in weights]

    def mean(values: Sequence[sp.Expr]) -> sp.Expr:
        return sp.Add(*(share * value for share, value in zip(shares, values, strict=True)))

    between = sp.S.Zero  # This is the variance between the pieces' means, in units of x/β.
    for (p, a), (q, b) in combinations(zip(shares, parts, strict=True), 2):
        apart, shift = let("apart", b.modulation - a.modulation), let("shift", a.offset - b.offset)
        between += p * q * (x * apart / width + shift) ** 2
    between = let("between", between)
    modulation, offset = mean([p.modulation for p in parts]), mean([p.offset for p in parts])
    formula.outputs = (
        height - log_mass / beta,
        modulation - width / x * offset,
        (mean([part.shrinkage for part in parts]) - between) / x,
        mean([part.ratio for part in parts]) + between,
    )
    return formula


class Thermal(Derivation):
    """E at finite β, for a V whose finite pieces are all quadratic."""

    def __init__(self, pieces: Sequence[Piece], beta: sp.Expr) -> None:
        self.pieces, self.beta = pieces, beta

    @cached_property
    def _logs(self) -> list[sp.Expr]:
        return [log_weight(piece, self.beta) for piece in self.pieces if not piece.is_wall]

    def _energy(self, log: sp.Expr) -> sp.Expr:
        """−log/β, term by term."""
        return sp.Add(*(-term / self.beta for term in sp.Add.make_args(log)))

    def derivative(self, order: int) -> sp.Expr:
        logs = self._logs
        if order == 0:
            return self._energy(LogSumExp(*logs))
        modulations = [-self._energy(log.diff(t)) for log in logs]
        if order == 1:
            return -WeightedMean(*logs, *modulations)
        curvatures = [self._energy(log.diff(t, 2)) for log in logs]
        return WeightedMean(*logs, *curvatures) - self.beta * WeightedVariance(*logs, *modulations)

    @cached_property
    def formula(self) -> Formula:
        return mixture(self.pieces)


class Probit(Derivation):
    """E for βV = constant − ln Φ(aλ + b).

    Φ(aλ + b) is the chance that aλ + b exceeds a standard normal variable, so its average over
    λ ~ Normal(t, x/β) is Φ((at + b)/√(1 + a²x/β)).
    """

    def __init__(self, constant: sp.Expr, argument: sp.Expr, beta: sp.Expr) -> None:
        self.constant, self.argument, self.beta = constant, argument, beta

    @classmethod
    def match(cls, potential: sp.Expr, beta: sp.Expr) -> "Probit | None":
        """The derivation, if βV has this form."""
        constant, term = potential.as_independent(lam, as_Add=True)
        tail = -beta * term
        if isinstance(tail, LogPhi) and not tail.args[0].diff(lam).has(lam):
            return cls(constant, tail.args[0], beta)
        return None

    def _variance(self, beta: sp.Expr) -> sp.Expr:
        """The variance of aλ + b."""
        return self.argument.diff(lam) ** 2 * x / beta

    def _argument(self, beta: sp.Expr) -> sp.Expr:
        """The argument of Φ after the average."""
        return self.argument.subs(lam, t) / sp.sqrt(1 + self._variance(beta))

    def derivative(self, order: int) -> sp.Expr:
        if order:
            return self.derivative(order - 1).diff(t)
        return self.constant - LogPhi(self._argument(self.beta)) / self.beta

    @cached_property
    def formula(self) -> Formula:
        value = self.constant - LogPhi(self._argument(beta)) / beta
        truncated_variance = call(special.normal_tail, 6, self._argument(beta))[5]
        ratio = (1 + self._variance(beta) * truncated_variance) / (1 + self._variance(beta))
        return Formula(outputs=(value, value.diff(t), value.diff(t, 2), ratio))
