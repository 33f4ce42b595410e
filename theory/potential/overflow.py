"""Rewrite the forms that would overflow or lose their tails, such as ln(1 + exp(−λ))."""

import sympy as sp
from sympy.codegen.cfunctions import expm1, log1p

from theory.mixtures import LogSumExp, Sigmoid, Softplus
from theory.symbols import lam
from theory.tails import LogPhi


def _log_of_positive(term: sp.Expr) -> sp.Expr | None:
    """ln(term) if the term is a positive constant times exponentials."""
    parts = [f.args[0] if isinstance(f, sp.exp) else f for f in sp.Mul.make_args(term)]
    logs = []
    for factor, part in zip(sp.Mul.make_args(term), parts, strict=True):
        if part is factor and (factor.has(lam) or not factor.is_positive):
            return None
        logs.append(sp.log(factor) if part is factor else part)
    return sp.Add(*logs)


def _logs_of_terms(total: sp.Expr) -> list[sp.Expr] | None:
    if not (total.is_Add and total.has(sp.exp)):
        return None
    logs = [_log_of_positive(term) for term in total.args]
    if any(log is None for log in logs):
        return None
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
    plain, growing = argument.as_independent(sp.exp, as_Add=True)
    if plain.is_positive and (log := _log_of_positive(growing)) is not None:
        return _log_sum(sp.log(plain), log)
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
        if isinstance(side * part, sp.tanh):
            return 2 * constant * Sigmoid(-2 * side * (side * part).args[0])
    return node


def _safe_node(node: sp.Expr) -> sp.Expr:
    if isinstance(node, sp.log):
        return _safe_log(node.args[0])
    if isinstance(node, LogSumExp):
        return _log_sum(*node.args)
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
    if node.is_Mul:  # eᵘ/(1 + eᵘ)
        for factor in node.args:
            if isinstance(factor, Sigmoid) and sp.exp(-factor.args[0]) in node.args:
                return node / factor / sp.exp(-factor.args[0]) * Sigmoid(-factor.args[0])
    return node


def stabilised(expr: sp.Expr) -> sp.Expr:
    """Rewrite the parts of a smooth function of λ that would overflow or lose their tails."""
    if not expr.args or not expr.has(lam):
        return expr
    node = expr.func(*map(stabilised, expr.args))
    return _safe_node(node) if node.has(lam) else node
