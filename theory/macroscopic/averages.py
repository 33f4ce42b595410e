"""Averages in SymPy, and the two rules that every derivation here uses.

One is the derivative of an effective potential. The other is integration by parts against a normal
variable.
"""

from functools import cache
from typing import Any, ClassVar, NamedTuple

import sympy as sp

from theory.macroscopic import symbols
from theory.macroscopic.symbols import D, E, F, K, R, h, sigma, z
from theory.symbols import beta, t, y


class Average(sp.Function):
    """A linear average over the symbols in `random`. It prints between `brackets`."""

    is_real = True
    random: ClassVar[tuple[sp.Symbol, ...]]
    brackets: ClassVar[tuple[str, str]]

    @classmethod
    def of(cls, integrand: sp.Expr) -> sp.Expr:
        """The average, with sums split and constant factors taken out."""
        total = sp.S.Zero
        for term in sp.Add.make_args(sp.expand_mul(integrand)):
            constant, rest = term.as_independent(*cls.random, as_Add=False)
            total += constant if rest.is_number else constant * cls(rest)
        return total

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        left, right = self.brackets
        text = rf"\left{left} {printer._print(self.args[0])} \right{right}"
        return text if exp is None else f"{text}^{{{exp}}}"


class Mean(Average):
    """⟨·⟩, the average over a fresh example."""

    random = (sigma, y, h, z, t, E, F, K)
    brackets = (r"\langle", r"\rangle")


class ModeMean(Average):
    """[·], the average over the N modes of the inputs."""

    random = (symbols.s, symbols.teacher_weight, symbols.input_mean, symbols.w, symbols.c, z)
    brackets = ("[", "]")


class Smoothed(NamedTuple):
    """An effective potential: symbols for E, F and K, and the t and x at which they stand."""

    E: sp.Symbol
    F: sp.Symbol
    K: sp.Symbol
    t: sp.Expr
    x: sp.Expr

    def derivative(self, expr: sp.Expr, variable: sp.Symbol) -> sp.Expr:
        """d expr/d variable. `expr` may hold E, and also F if x does not move.

        exp(−βE) obeys the heat equation in the variance x/β, so ∂E/∂x = K/2β − F²/2.
        """
        dt, dx = self.t.diff(variable), self.x.diff(variable)
        of_value = -self.F * dt + (self.K / (2 * beta) - self.F**2 / 2) * dx
        return expr.diff(variable) + expr.diff(self.E) * of_value - expr.diff(self.F) * self.K * dt

    def by_parts(self, expr: sp.Expr) -> sp.Expr:
        """An expression without z that has the same average, by ⟨z G⟩ = ⟨∂G/∂z⟩."""
        total = sp.S.Zero
        for term in sp.Add.make_args(sp.expand(expr)):
            total += self.by_parts(self.derivative(term / z, z)) if term.has(z) else term
        return total


def normal_mean(expr: sp.Expr, *normals: sp.Symbol) -> sp.Expr:
    """The mean over independent standard normal variables, of an `expr` at most cubic in them.

    Nothing is expanded, so a difference that is squared keeps its digits.
    """
    bends = (expr.diff(normal, 2) / 2 for normal in normals)
    return sp.Add(expr, *bends).xreplace(dict.fromkeys(normals, sp.S.Zero))


def solve_linear(equation: sp.Expr, unknown: sp.Expr) -> sp.Expr:
    """The root of an expression that is linear in `unknown`."""
    equation = sp.expand(equation)
    slope = equation.coeff(unknown)
    return sp.expand(-equation.coeff(unknown, 0) / slope)


@cache
def in_solver_averages() -> dict[sp.Expr, sp.Expr]:
    """⟨σyF⟩, ⟨K⟩ and the like in terms of `signal`, `hF` and `FF`, for T = 1.

    Those two averages keep their digits when the student is nearly right, where ⟨σyF⟩ + R⟨K⟩ or
    R⟨σyF⟩ − D⟨K⟩ would cancel. They also count a jump of F, which no value of K shows.
    """
    field = R * sigma * y + sp.sqrt(D) * z
    definitions = [
        Mean(sigma * y * F) + R * Mean(K) - symbols.signal,
        Mean.of(Smoothed(E, F, K, field, sp.S.One).by_parts(field * F)) - symbols.hF,
    ]
    unknowns = [Mean(sigma * y * F), Mean(K)]
    matrix, values = sp.linear_eq_to_matrix(definitions, unknowns)
    found = dict(zip(unknowns, matrix.adjugate() * values / matrix.det(), strict=True))
    return found | {Mean(sigma * h * F): symbols.hF, Mean(F**2): symbols.FF}


def collected(expr: sp.Expr) -> sp.Expr:
    """A sum of the solver's averages, each with its factor in lowest terms, so none cancels."""
    averages = symbols.signal, symbols.hF, symbols.FF, symbols.mean_K
    rest = expr.xreplace(dict.fromkeys(averages, sp.S.Zero))
    return sp.factor(rest) + sp.Add(*(sp.factor(expr.diff(mean)) * mean for mean in averages))
