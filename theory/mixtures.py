"""Named functions that mix pieces in log space, where no weight can overflow."""

import math
from collections.abc import Sequence
from typing import Any

import mpmath as mp
import sympy as sp

from theory.notation import Writer
from theory.precise import special
from theory.precise.nodes import Named


def _relative_weights(logs: Sequence[Any], library: Any) -> list[Any]:
    return [library.exp(log - max(logs)) for log in logs]


def halves(args: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any]]:
    """The logarithms of the weights and the values, from the arguments of a statistic."""
    return args[: len(args) // 2], args[len(args) // 2 :]


def _weight(logs: Sequence[sp.Expr], index: int) -> sp.Expr:
    return WeightedMean(*logs, *(int(i == index) for i in range(len(logs))))


class _Mixture(Named):
    """A function whose one formula serves doubles and mpmath alike."""

    @classmethod
    def compute(cls, library: Any, values: Sequence[Any]) -> Any:
        """The value, with `math` or `mpmath` as the library."""
        raise NotImplementedError

    @classmethod
    def precise(cls, *values: mp.mpf) -> mp.mpf:
        return cls.compute(mp, values)

    @classmethod
    def double(cls, *values: float) -> float:
        return cls.compute(math, values)


class LogSumExp(_Mixture):
    """ln Σ exp(Lᵢ)."""

    @classmethod
    def eval(cls, *logs: sp.Expr) -> sp.Expr | None:
        return logs[0] if len(logs) == 1 else None

    @classmethod
    def compute(cls, library: Any, values: Sequence[Any]) -> Any:
        return max(values) + library.log1p(sum(sorted(_relative_weights(values, library))[:-1]))

    @classmethod
    def definition(cls, *args: sp.Expr) -> sp.Expr:
        return sp.log(sp.Add(*map(sp.exp, args)))

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return _weight(self.args, argindex - 1)


class WeightedMean(_Mixture):
    """Σ exp(Lᵢ) Fᵢ / Σ exp(Lᵢ), from the arguments L₁…Lₙ, F₁…Fₙ."""

    @classmethod
    def eval(cls, *args: sp.Expr) -> sp.Expr | None:
        return args[-1] if len(set(halves(args)[1])) == 1 else None

    @classmethod
    def compute(cls, library: Any, values: Sequence[Any]) -> Any:
        logs, terms = halves(values)
        weights = _relative_weights(logs, library)
        return sum(w * term for w, term in zip(weights, terms, strict=True)) / sum(weights)

    @classmethod
    def definition(cls, *args: sp.Expr) -> sp.Expr:
        logs, terms = halves(args)
        total = sp.Add(*(sp.exp(log) * term for log, term in zip(logs, terms, strict=True)))
        return total / sp.Add(*map(sp.exp, logs))

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        logs, terms = halves(self.args)
        of_term, index = divmod(argindex - 1, len(logs))
        return _weight(logs, index) * (1 if of_term else terms[index] - self)


class WeightedVariance(_Mixture):
    """The variance of the Fᵢ under the weights of `WeightedMean`."""

    @classmethod
    def eval(cls, *args: sp.Expr) -> sp.Expr | None:
        return sp.S.Zero if len(set(halves(args)[1])) == 1 else None

    @classmethod
    def compute(cls, library: Any, values: Sequence[Any]) -> Any:
        logs, terms = halves(values)
        pairs = list(zip(_relative_weights(logs, library), terms, strict=True))
        spread = sum(v * w * (a - b) * (a - b) for v, a in pairs for w, b in pairs)
        return spread / (2 * sum(w for w, _ in pairs) ** 2)

    @classmethod
    def definition(cls, *args: sp.Expr) -> sp.Expr:
        logs, terms = halves(args)
        return WeightedMean(*logs, *((term - WeightedMean(*args)) ** 2 for term in terms))


class Softplus(Named):
    """ln(1 + eᵘ)."""

    source = (special.logistic, 0)
    is_brief = True
    trend = 1
    is_positive = True

    @classmethod
    def eval(cls, u: sp.Expr) -> sp.Expr | None:
        return sp.log(2) if u.is_zero else None

    @classmethod
    def precise(cls, *values: mp.mpf) -> mp.mpf:
        return max(values[0], 0) + mp.log1p(mp.exp(-abs(values[0])))

    @classmethod
    def definition(cls, *args: sp.Expr) -> sp.Expr:
        return sp.log(1 + sp.exp(args[0]))

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return Sigmoid(*self.args)


class Sigmoid(Named):
    """1/(1 + e⁻ᵘ)."""

    source = (special.logistic, 1)
    is_brief = True
    trend = 1
    is_positive = True

    @classmethod
    def eval(cls, u: sp.Expr) -> sp.Expr | None:
        return sp.S.Half if u.is_zero else None

    @classmethod
    def precise(cls, *values: mp.mpf) -> mp.mpf:
        return 1 / (1 + mp.exp(-values[0]))

    @classmethod
    def definition(cls, *args: sp.Expr) -> sp.Expr:
        return 1 / (1 + sp.exp(-args[0]))

    def written(self, writer: Writer) -> sp.Expr:
        (u,) = self.args
        if u.could_extract_minus_sign():
            return 1 - Sigmoid(-u).written(writer)
        return writer.let("s", super().written(writer))

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return self * Sigmoid(-self.args[0])


class Squareplus(Named):
    """u + √(1 + u²), whose terms cancel as u → −∞."""

    source = (special.squareplus, 0)
    trend = 1
    is_positive = True

    @classmethod
    def precise(cls, *values: mp.mpf) -> mp.mpf:
        return mp.exp(mp.asinh(values[0]))

    @classmethod
    def definition(cls, *args: sp.Expr) -> sp.Expr:
        return args[0] + sp.sqrt(1 + args[0] ** 2)

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return SquareplusSlope(*self.args)


class SquareplusSlope(Named):
    """1 + u/√(1 + u²)."""

    source = (special.squareplus, 1)
    trend = 1
    is_positive = True

    @classmethod
    def precise(cls, *values: mp.mpf) -> mp.mpf:
        return 2 / (1 + mp.exp(-2 * mp.asinh(values[0])))

    @classmethod
    def definition(cls, *args: sp.Expr) -> sp.Expr:
        return 1 + args[0] / sp.sqrt(1 + args[0] ** 2)

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return (1 + self.args[0] ** 2) ** sp.Rational(-3, 2)
