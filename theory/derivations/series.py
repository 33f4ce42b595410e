"""How the effective potential departs from its parent: series in x and in 1/β."""

from collections.abc import Sequence
from functools import cache

import sympy as sp

from theory.derivations import derive
from theory.derivations.envelope import Envelope
from theory.potential import branches
from theory.potential.function import PiecewiseSmooth
from theory.precise.intervals import Piece
from theory.symbols import lam, t, x

V = sp.Function("V")


def _at(template: sp.Expr, smooth: sp.Expr) -> sp.Expr:
    """Put a smooth expression in λ in the place of V(λ) and its derivatives."""
    orders = {d: smooth.diff(lam, d.derivative_count) for d in template.atoms(sp.Derivative)}
    return template.xreplace({**orders, V(lam): smooth})


def small_x(potential: PiecewiseSmooth, beta: sp.Expr, order: int) -> sp.Expr:
    """E up to xᵒʳᵈᵉʳ, for t away from the breakpoints.

    exp(−βE) obeys the heat equation, so ∂E/∂x = E″/2β − E′²/2, with E = V at x = 0.
    """
    terms = [V(lam)]
    for n in range(order):
        square = sum(terms[k].diff(lam) * terms[n - k].diff(lam) for k in range(n + 1))
        terms.append(sp.expand((terms[n].diff(lam, 2) / beta - square) / (2 * (n + 1))))
    template = sp.Add(*(term * x**n for n, term in enumerate(terms)))
    whole = branches.as_piecewise([branches.total(potential.terms)], lambda v: _at(template, v))
    return whole.xreplace({lam: t})


def _log_series(terms: Sequence[sp.Expr]) -> list[sp.Expr]:
    """The coefficients of ln(1 + Σ aₙTⁿ) from 1, a₁, a₂, …; the first is 0."""
    logs = [sp.S.Zero]
    for n in range(1, len(terms)):
        logs.append(terms[n] - sp.Add(*(k * logs[k] * terms[n - k] for k in range(n))) / n)
    return logs


@cache
def _laplace(order: int) -> list[sp.Expr]:
    """The coefficients of T = 1/β, T², … about a smooth minimum, from the moments of λ − λ₀."""
    z, variance = sp.Dummy("z"), sp.Dummy("variance")
    cubic_on = [
        -V(lam).diff(lam, k + 2) * z ** (k + 2) / sp.factorial(k + 2) for k in range(2 * order)
    ]
    powers = [sp.S.One]  # of √T in the exponential of the terms beyond the quadratic
    for n in range(1, 2 * order - 1):
        powers.append(sp.expand(sum(k * cubic_on[k] * powers[n - k] for k in range(1, n + 1)) / n))
    averages = [
        sum(c * sp.factorial2(n - 1) * variance ** (n // 2) for (n,), c in sp.Poly(p, z).terms())
        for p in powers[::2]
    ]
    precision = 1 + x * V(lam).diff(lam, 2)
    higher = (-sp.expand(log).subs(variance, x / precision) for log in _log_series(averages)[1:])
    return [sp.log(precision) / 2, *higher][:order]


def _watson(left: Piece, right: Piece, beta: sp.Expr, order: int) -> list[sp.Expr]:
    """The coefficients of T, T², … about a minimum on a breakpoint, by Watson's lemma.

    Each side on which V reaches down to the minimum is integrated by parts.
    """
    edge, terms = left.upper, [sp.S.Zero] * order
    heights = [piece.expr.subs(lam, edge) for piece in (left, right)]
    for piece, side in ((left, -1), (right, 1)):
        other, own = heights[::side]
        if piece.is_wall:
            continue
        gradient = piece.expr.diff(lam) + (lam - t) / x
        term = side / gradient
        for n in range(order):
            terms[n] += sp.Piecewise((term.subs(lam, edge), own <= other), (0, True))
            term = term.diff(lam) / gradient
    if not order:
        return []
    higher = (-log for log in _log_series([term / terms[0] for term in terms])[1:])
    return [sp.log(2 * sp.pi * x * beta / sp.factor(terms[0]) ** 2) / 2, *higher]


def low_temperature(potential: PiecewiseSmooth, beta: sp.Expr, order: int) -> sp.Expr:
    """E up to 1/βᵒʳᵈᵉʳ, by Laplace's method about the saddle point of eq. 15."""
    limit, pieces = derive(potential, sp.oo), potential.pieces

    def correction(place: Sequence[Piece], position: sp.Expr) -> sp.Expr:
        if len(place) == 2:
            terms = _watson(place[0], place[1], beta, order)
        else:
            terms = [_at(term, place[0].expr).xreplace({lam: position}) for term in _laplace(order)]
        return sp.Add(*(term / beta**n for n, term in enumerate(terms, 1)))

    if isinstance(limit, Envelope):
        values = (c.height + correction(c.pieces, c.position) for c in limit.candidates)
        return sp.Piecewise(*zip(values, limit.conditions, strict=True))
    cases, saddle = [], limit.saddle()
    for piece, following in zip(pieces, [*pieces[1:], None], strict=True):
        if not piece.is_wall:
            inside = saddle < piece.upper if following else True
            cases.append((correction([piece], saddle), inside))
        if following and not (piece.is_wall and following.is_wall):
            cases.append((correction([piece, following], piece.upper), saddle <= piece.upper))
    return limit.derivative(0) + sp.Piecewise(*cases)
