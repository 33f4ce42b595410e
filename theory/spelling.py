"""Read a user's expressions and parameters exactly, and show results in the same terms."""

import math
import unicodedata
from collections.abc import Collection, Mapping
from fractions import Fraction
from typing import Any

import sympy as sp

from theory.errors import InputError
from theory.symbols import beta, h, label, lam

STABILITY_NAMES = ("lam", "lambda", "lamda", "λ", r"\lambda")
ASSUMPTIONS = ("positive", "nonnegative", "negative", "nonpositive", "nonzero")
LONG_FRACTION = 10**8


def expression(name: str, value: Any) -> sp.Expr:
    """Return `value` as a SymPy expression. Text is refused, never parsed."""
    try:
        result = sp.sympify(value, strict=True)
    except sp.SympifyError:
        result = None
    if not isinstance(result, sp.Expr) or result.is_Matrix or isinstance(result, sp.Lambda):
        raise InputError(
            f"{name} must be a number or a SymPy expression, not {value!r}. Text is never "
            "evaluated: build the expression from symbols, as in sp.Max(0, 1 - lam)."
        )
    if result.has(sp.nan, sp.zoo, sp.I):
        raise InputError(f"{name} must be real, but it is {result}.")
    return result


def formula(name: str, value: Any) -> sp.Expr:
    """`expression`, except that NaN may stand in a branch, as it does inside a wall."""
    is_branched = isinstance(value, sp.Expr) and value.has(sp.Piecewise)
    return value if is_branched else expression(name, value)


def by_name(symbols: set[sp.Symbol]) -> tuple[sp.Symbol, ...]:
    """Sort symbols by name, and refuse two that only their assumptions tell apart."""
    names = [symbol.name for symbol in symbols]
    for name in names:
        if names.count(name) > 1:
            raise InputError(
                f"Two different symbols are both named {name!r}, so SymPy treats them as "
                "unrelated. Create the symbol once and use it throughout."
            )
    return tuple(sorted(symbols, key=lambda symbol: symbol.name))


def in_stability(expr: sp.Expr, variable: sp.Symbol | None) -> sp.Expr:
    """Rewrite `expr` in `lam`: from `variable`, a symbol named like λ, or its only symbol."""
    symbols = expr.free_symbols
    if variable is None:
        chosen = {symbol for symbol in symbols if symbol.name in STABILITY_NAMES}
        if not chosen and len(symbols) == 1:
            chosen = symbols
        if symbols and len({symbol.name for symbol in chosen}) != 1:
            raise InputError(
                f"It is unclear which symbol of {expr} is the stability. "
                "Use theory.symbols.lam, or pass variable=."
            )
    elif isinstance(variable, sp.Symbol) and (variable in symbols or not symbols):
        chosen = {symbol for symbol in symbols if symbol.name == variable.name}
        if any(symbol.name == lam.name for symbol in symbols - chosen):
            raise InputError(f"A parameter of {expr} is named lam, like the stability. Rename it.")
    else:
        raise InputError(
            f"variable={variable!r} is not a symbol of {expr}. Pass the very symbol that the "
            "expression was built from: symbols with different assumptions are different."
        )
    for symbol in chosen:
        if symbol.is_nonnegative or symbol.is_nonpositive or symbol.is_integer:
            raise InputError(
                f"The stability ranges over all real numbers, but {symbol} was declared with a "
                "restriction, and SymPy may have dropped part of V. Declare it with real=True."
            )
    return expr.xreplace(dict.fromkeys(chosen, lam))


def as_loss(expr: sp.Expr, variable: sp.Symbol | None) -> sp.Expr:
    """Rewrite a loss in `h` and `label` if it has them, and otherwise in `lam`."""
    named = {symbol.name: symbol for symbol in expr.free_symbols}
    has_margin = bool(named.keys() & STABILITY_NAMES)
    has_both = {h.name, label.name} <= named.keys() and not has_margin and variable is None
    if not (has_both or expr.has(h, label)):
        return in_stability(expr, variable)
    if has_margin:
        raise InputError(f"A loss is written in lam, or in h and label, but {expr} mixes them.")
    scores = [s for s in expr.free_symbols if s.name == getattr(variable, "name", h.name)]
    if not scores:
        raise InputError(f"{expr} does not depend on the score. Write it in theory.symbols.h.")
    labels = {symbol: label for symbol in expr.free_symbols if symbol.name == label.name}
    return in_stability(expr, scores[0]).xreplace({lam: h} | labels)


def _rational(number: sp.Float) -> sp.Rational:
    value = float(number)
    if number._prec > 53 or not math.isfinite(value):
        return sp.Rational(number)
    simple = Fraction(value).limit_denominator(1000)
    for candidate in (simple, Fraction(f"{value:.9e}")):
        if abs(candidate - Fraction(value)) <= 2 * math.ulp(value):
            return sp.Rational(candidate)
    return sp.Rational(Fraction(repr(value)))


def exact(expr: sp.Expr) -> sp.Expr:
    """Replace each float by the number that it stands for: 0.1 by 1/10, and 1/3 by a third."""
    return expr.xreplace({number: _rational(number) for number in expr.atoms(sp.Float)})


def readable(expr: sp.Basic) -> sp.Basic:
    """Show the long fractions that came from floats as floats again."""
    long = (r for r in expr.atoms(sp.Rational) if min(abs(r.p), r.q) > LONG_FRACTION)
    return expr.xreplace({number: sp.Float(number, 17) for number in long})


def as_declared(keyword: str, names: Collection[str]) -> str:
    """The name that a keyword stands for. Python turns ϵ=1 into ε=1 before a function sees it."""
    spelt = {unicodedata.normalize("NFKC", name): name for name in names}
    return keyword if keyword in names else spelt.get(keyword, keyword)


def assignments(
    parameters: tuple[sp.Symbol, ...], mapping: Mapping[Any, Any] | None, named: Mapping[str, Any]
) -> dict[sp.Symbol, sp.Expr]:
    """Match values, keyed by symbol or by name, to parameters, and check their assumptions."""
    known = {symbol.name: symbol for symbol in parameters}
    result = {}
    for key, given in {**(mapping or {}), **named}.items():
        name = as_declared(getattr(key, "name", key), known)
        if name not in known:
            raise InputError(
                f"There is no option or free parameter {name!r}. "
                f"The free parameters are: {', '.join(known) or 'none'}."
            )
        value = expression(name, given)
        if value.is_infinite and name != beta.name:
            raise InputError(f"{name} must be finite.")
        for assumption in ASSUMPTIONS:
            wanted = getattr(known[name], f"is_{assumption}")
            if wanted and getattr(exact(value), f"is_extended_{assumption}", None) is False:
                raise InputError(f"{name} was declared {assumption}, so it cannot be {value}.")
        if known[name].is_integer and exact(value).is_integer is False:
            raise InputError(f"{name} was declared an integer, so it cannot be {value}.")
        result[known[name]] = value
    return result


def require_set(parameters: tuple[sp.Symbol, ...]) -> None:
    """Refuse to go on while any of `parameters` has no value."""
    if parameters:
        names = [symbol.name for symbol in parameters]
        raise InputError(
            f"The parameter{'s' * (len(names) > 1)} {', '.join(names)} must be set. "
            f"Pass {names[0]}=... by keyword, or use .subs({names[0]}=...)."
        )


def choice(name: str, value: str, choices: Collection[str]) -> str:
    """Return `value` if it is one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return value
