"""Rewrite the forms that would overflow or cancel, such as ln(1 + exp(−λ)) and √(1 + λ²) − λ."""

from collections import defaultdict
from functools import lru_cache
from itertools import permutations

import sympy as sp
from sympy.codegen.cfunctions import expm1, log1p

from theory.mixtures import LogSumExp, Sigmoid, Softplus, Squareplus
from theory.symbols import lam
from theory.tails import LogPhi


def _logs_of_terms(total: sp.Expr) -> list[sp.Expr] | None:
    """The ln cᵢ + uᵢ of a sum Σ cᵢ exp(uᵢ), if every factor cᵢ is positive."""
    if not total.is_Add:
        return None
    factors: dict[sp.Expr, sp.Expr] = defaultdict(int)
    for term in sp.Add.make_args(sp.expand_mul(total.rewrite([sp.cosh], sp.exp))):
        parts = sp.Mul.make_args(term)
        exponent = sp.Add(*(part.args[0] for part in parts if isinstance(part, sp.exp)))
        factors[exponent] += sp.Mul(*(part for part in parts if not isinstance(part, sp.exp)))
    if len(factors) < 2 or not all(factor.is_positive for factor in factors.values()):
        return None
    logs = [sp.log(factor) + exponent for exponent, factor in factors.items()]
    return sorted(logs, key=lambda log: (sp.count_ops(log) + log.has(lam), str(log)))


def _log_sum(*logs: sp.Expr) -> sp.Expr:
    total = logs[0]
    for log in logs[1:]:
        total += Softplus(log - total)
    return total


def _log_of_normal_tail(argument: sp.Expr) -> sp.Expr | None:
    """ln(c ± c·erf u) as `LogPhi`."""
    argument = argument.replace(sp.erfc, lambda u: 1 - sp.erf(u))
    if len(argument.atoms(sp.erf)) != 1:
        return None
    (error_function,) = argument.atoms(sp.erf)
    for side in (1, -1):
        probability = sp.Dummy()
        scale = sp.expand_mul(argument.xreplace({error_function: side * (2 * probability - 1)}))
        scale /= probability
        if not scale.has(probability, lam) and scale.is_positive:
            return sp.log(scale) + LogPhi(sp.expand_mul(side * sp.sqrt(2) * error_function.args[0]))
    return None


def _safe_log(argument: sp.Expr) -> sp.Expr:
    if (tail := _log_of_normal_tail(argument)) is not None:
        return tail
    if logs := _logs_of_terms(argument):
        return _log_sum(*logs)
    if isinstance(argument, Sigmoid):
        return -Softplus(-argument.args[0])
    if isinstance(argument, sp.cosh):
        return _log_sum(argument.args[0], -argument.args[0]) - sp.log(2)
    if argument.is_Mul and all(factor.is_positive for factor in argument.args):
        return sp.Add(*map(_safe_log, argument.args))
    if argument.is_Pow and argument.base.is_positive:
        return argument.exp * _safe_log(argument.base)
    if argument.is_Add and sp.S.One in argument.args:
        return log1p(argument - 1)
    return sp.log(argument)


def _safe_difference(node: sp.Expr) -> sp.Expr:
    """c − c·f(u) for an f that comes close to 1."""
    constant, term = node.as_independent(lam, as_Add=True)
    part = -term / constant if constant != 0 else node
    if isinstance(part, sp.exp):
        return -constant * expm1(part.args[0])
    if isinstance(part, Sigmoid):
        return constant * Sigmoid(-part.args[0])
    for side in (1, -1):
        if isinstance(side * part, sp.erf):
            return constant * sp.erfc(side * (side * part).args[0])
        if isinstance(side * part, sp.tanh):
            return 2 * constant * Sigmoid(-2 * side * (side * part).args[0])
    return node


def _rounded_hinge(total: sp.Expr) -> sp.Expr | None:
    """k·(√(c² + u²) + u) or k·(ln(1 + e⁻ᵘ) + u), and a constant, with one term in λ."""
    for term in total.args:
        (k, curve), rest = term.as_independent(lam, as_Add=False), total - term
        if not (rest.has(lam) and rest.is_polynomial(lam)):
            continue
        if isinstance(curve, Softplus):
            u = -curve.args[0]
            hinge = Softplus(u)
        elif curve.is_Pow and curve.exp == sp.S.Half and curve.base.is_polynomial(lam):
            u = sp.cancel(k * curve.base.diff(lam) / (2 * rest.diff(lam)))
            c = sp.sqrt(sp.expand(curve.base - u**2))
            if c.has(lam) or not c.is_positive:
                continue
            hinge = c * Squareplus(u / c)
        else:
            continue
        if not (constant := sp.expand(rest - k * u)).has(lam):
            return k * hinge + constant
    return None


def _safe_node(node: sp.Expr) -> sp.Expr:
    if isinstance(node, sp.log):
        return _safe_log(node.args[0])
    if isinstance(node, LogSumExp):
        return _log_sum(*node.args)
    if node.is_Add and (hinge := _rounded_hinge(node)) is not None:
        return hinge
    if node.is_Add and len(node.args) == 2:
        return _safe_difference(node)
    if isinstance(node, sp.tan):
        return sp.sin(node.args[0]) / sp.cos(node.args[0])
    if isinstance(node, sp.sech):
        return 2 * sp.exp(-_log_sum(node.args[0], -node.args[0]))
    if node.is_Pow and node.exp.has(lam):
        return sp.exp(node.exp * _safe_log(node.base))
    if node.is_Pow and node.exp.is_negative and isinstance(node.base, sp.cosh):
        return sp.exp(node.exp * _safe_log(node.base))
    if node.is_Pow and node.exp.is_negative and len(logs := _logs_of_terms(node.base) or []) == 2:
        return sp.exp(node.exp * logs[0]) * Sigmoid(logs[0] - logs[1]) ** -node.exp
    if node.is_Mul:  # exp(−ju)·Sigmoid(u)ᵏ, as in eᵘ/(1 + eᵘ)²
        for factor, other in permutations(node.args, 2):
            base, k = factor.as_base_exp()
            if isinstance(base, Sigmoid) and isinstance(other, sp.exp):
                j = sp.cancel(-other.args[0] / base.args[0])
                if j.is_Integer and j > 0 and (k - j).is_nonnegative:
                    return node / other / base**j * Sigmoid(-base.args[0]) ** j
    return node


def stabilised(expr: sp.Expr) -> sp.Expr:
    """Rewrite the parts of a smooth function of λ that would overflow or lose their tails."""
    if not expr.args or not expr.has(lam):
        return expr
    node = expr.func(*map(stabilised, expr.args))
    return _safe_node(node) if node.has(lam) else node


def _joined(total: sp.Expr) -> sp.Expr:
    """A sum of fractions as one, if its numerator is then too simple to cancel."""
    if not total.is_Add or any(each.has(lam) for each in total.atoms(sp.Function)):
        return total
    numerator, denominator = sp.fraction(sp.together(total))
    if not (denominator.has(lam) and numerator.is_polynomial(lam)):
        return total
    numerator = sp.Poly(numerator, lam)
    is_simple = numerator.is_linear or numerator.is_monomial
    return sp.factor(numerator.as_expr()) / denominator if is_simple else total


def _as_tanh(total: sp.Expr) -> sp.Expr:
    """c − 2c·Sigmoid(u), the slope of ln cosh, in the form that keeps its digits at u = 0."""
    constant, term = total.as_independent(lam, as_Add=True)
    part = -term / (2 * constant) if constant != 0 else total
    return -constant * sp.tanh(part.args[0] / 2) if isinstance(part, Sigmoid) else total


@lru_cache(maxsize=1024)
def derivative(expr: sp.Expr, order: int = 1) -> sp.Expr:
    """A derivative in λ that keeps its tails, which the product rule loses for λ/√(1 + λ²)."""
    for _ in range(order):
        expr = sp.Add(*(_joined(term.diff(lam)) for term in sp.Add.make_args(expr)))
    return stabilised(expr).replace(lambda node: node.is_Add, _as_tanh) if order else expr
