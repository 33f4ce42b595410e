"""Where each parameter that `tune` varies belongs: in the rule, in the penalty or in a keyword."""

import inspect
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import sympy as sp

from numerics.analysis.line_search import SearchAxis
from numerics.analysis.predictions import Predict
from numerics.core import checks
from numerics.online.rules import GradientDescent, Rule
from theory import EffectivePotential, Potential
from theory.errors import InputError, UnsupportedError

Values = tuple[tuple[str, float], ...]


class Tunable:
    """A rule and the keywords of a prediction, in which the parameters `names` have no value yet.

    Attributes:
        axes: The axis of each parameter. Those that change a formula come first, since the search
            changes the first least often.
    """

    def __init__(
        self,
        predict: Predict,
        rule: Rule | Potential,
        names: Sequence[str],
        options: dict[str, Any],
    ) -> None:
        if isinstance(rule, Potential) and "beta" in {*names, *options}:
            rule = rule.effective(options.pop("beta", 1))
        self.rule, self.penalty = rule, options.pop("penalty", None)
        self._of_rule = _symbols(rule.potential if isinstance(rule, GradientDescent) else rule)
        self._of_penalty = _symbols(self.penalty)
        symbols = self._of_rule | self._of_penalty
        arguments = inspect.signature(predict).parameters.values()
        keywords = {"ridge", *(each.name for each in arguments if each.kind is each.KEYWORD_ONLY)}
        if both := sorted(keywords & symbols.keys()):
            raise InputError(
                f"{both[0]} names both a symbol and an argument of the prediction. Rename the "
                "symbol."
            )
        axes = {name: self._axis(name, options.pop(name, None)) for name in names}
        self.axes = dict(sorted(axes.items(), key=lambda item: item[0] not in symbols))
        self._fixed = {name: options.pop(name) for name in symbols.keys() & options.keys()}
        self.options = options
        # Building a potential costs more than a prediction for it.
        self._formulas = lru_cache(maxsize=1)(self._build)

    def _axis(self, name: str, given: Any) -> SearchAxis:
        rule, symbol = self.rule, (self._of_rule | self._of_penalty).get(name)
        owner = {"beta": EffectivePotential, "rate": GradientDescent}.get(name)
        if symbol is None and owner:
            if not isinstance(rule, owner):
                raise InputError(
                    'An effective potential has "beta" and "ridge" to tune, and a GradientDescent '
                    f'has "rate". This rule has no "{name}".'
                )
            own = getattr(rule, name)
            if given is None and isinstance(own, float | sp.Number) and own < math.inf:
                given = float(own)
        if symbol is None or name == "beta":
            return SearchAxis(
                1.0 if given is None else checks.positive(f"The start of {name}", given), False
            )
        if symbol.is_integer:
            raise UnsupportedError(
                f"tune varies {name} continuously, but it was declared an integer."
            )
        sign = -1.0 if symbol.is_nonpositive else 1.0
        size = abs(checks.number(f"The start of {name}", 1.0 if given is None else given)) or 1.0
        return SearchAxis(sign * size, not (symbol.is_nonnegative or symbol.is_nonpositive))

    def is_of_penalty(self, name: str) -> bool:
        """Whether that parameter is a symbol of the penalty."""
        return name in self._of_penalty

    def exact_limits(self, name: str) -> tuple[float, ...]:
        """The places −∞ and ∞ at which a prediction may exist as such."""
        return {"ridge": (-math.inf,), "beta": (math.inf,)}.get(name, ())

    def arguments(self, values: Mapping[str, float]) -> tuple[Rule | Potential, dict[str, Any]]:
        """The rule and the keywords, with these values of the parameters."""
        inside = {*self._of_rule, *self._of_penalty, "beta", "rate"}
        keywords: dict[str, Any] = {n: value for n, value in values.items() if n not in inside}
        rule, penalty = self._formulas(tuple(item for item in values.items() if item[0] in inside))
        if penalty:
            keywords["penalty"] = penalty
        return rule, self.options | keywords

    def _build(self, values: Values) -> tuple[Rule | Potential, Potential | None]:
        given, rule = self._fixed | dict(values), self.rule
        of_rule, of_penalty = (
            {name: given[name] for name in symbols if name in given}
            for symbols in (self._of_rule, self._of_penalty)
        )
        if isinstance(rule, GradientDescent):
            rule = replace(rule, potential=rule.potential.subs(of_rule))
            if "rate" in given and "rate" not in of_rule:
                rule = replace(rule, rate=_with_size(rule.rate, given["rate"]))
        else:
            rule = _with_values(rule, of_rule)
            if "beta" in given and "beta" not in of_rule and isinstance(rule, EffectivePotential):
                rule = replace(rule, beta=given["beta"])
        return rule, _with_values(self.penalty, of_penalty)


def _symbols(formula: Any) -> dict[str, sp.Symbol]:
    return {symbol.name: symbol for symbol in getattr(formula, "parameters", ())}


def _with_values(formula: Any, values: Mapping[str, float]) -> Any:
    """`subs`, by way of an effective potential, whose compiled code serves all values."""
    if isinstance(formula, Potential):
        return formula.effective().subs(values).potential
    return formula.subs(values) if values else formula


def _with_size(schedule: Any, size: float) -> Any:
    """A constant rate becomes `size`, and any other schedule is multiplied by it."""
    if isinstance(schedule, float):
        return size
    return size * schedule if isinstance(schedule, sp.Expr) else lambda at: size * schedule(at)
