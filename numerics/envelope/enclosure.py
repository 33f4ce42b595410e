"""Generate interval arithmetic: code that bounds an expression for λ between two ends.

A bound that cannot be formed is NaN or infinite, and so never excludes anything.
"""

import math

import sympy as sp

from numerics.backends.lowering import Lowering, variable
from theory.inverse import Parent
from theory.precise.intervals import DOMAINS, trend
from theory.symbols import lam

Range = tuple[float, float]
Bounds = tuple[sp.Expr, sp.Expr]


def _times(a: float, b: float) -> float:
    return 0.0 if a == 0.0 or b == 0.0 else a * b


def product(a: float, b: float, c: float, d: float) -> Range:
    """[a, b]·[c, d]."""
    if not (a <= b and c <= d):
        return -math.inf, math.inf
    ac, ad, bc, bd = _times(a, c), _times(a, d), _times(b, c), _times(b, d)
    return min(ac, ad, bc, bd), max(ac, ad, bc, bd)


def power(low: float, high: float, exponent: float) -> Range:
    """[low, high] to a fixed power."""
    if not low <= high:
        low, high = -math.inf, math.inf
    if exponent != math.floor(exponent):
        low, high = abs(max(low, 0.0)), abs(max(high, 0.0))
    elif exponent % 2.0 == 0.0:
        low, high = abs(max(low, -high, 0.0)), max(-low, high)
    elif exponent < 0.0 and low < 0.0 < high:
        return -math.inf, math.inf
    elif high == 0.0 and low < 0.0:
        high = -0.0
    a, b = (low * low, high * high) if exponent == 2.0 else (low**exponent, high**exponent)
    return min(a, b), max(a, b)


def sine(low: float, high: float) -> Range:
    """sin[low, high]."""
    if not high - low < 2.0 * math.pi:
        return -1.0, 1.0
    a, b = math.sin(low), math.sin(high)
    turns = low / (2.0 * math.pi), high / (2.0 * math.pi)
    trough = math.floor(turns[1] + 0.25) >= turns[0] + 0.25
    crest = math.floor(turns[1] - 0.25) >= turns[0] - 0.25
    return -1.0 if trough else min(a, b), 1.0 if crest else max(a, b)


OPERATIONS = {"product": product, "power": power, "sine": sine}


class Enclosing(Lowering):
    """Lowers bounds, for λ between the routine's two direct arguments."""

    def _operation(self, name: str, *args: sp.Expr) -> Bounds:
        return self.special(name, 0, *args), self.special(name, 1, *args)

    def _apply(self, function: sp.FunctionClass, argument: sp.Expr) -> sp.Expr:
        mark = sp.Dummy(real=True)
        self.lowered[mark] = argument
        return self(function(mark))

    def _times(self, a: Bounds, b: Bounds) -> Bounds:
        if a[0] == a[1] and a[0].is_Number:
            return (a[0] * b[0], a[0] * b[1])[:: 1 if a[0] >= 0 else -1]  # type: ignore[return-value]
        return self._operation("product", *a, *b)

    def bounds(self, expr: sp.Expr) -> Bounds:
        """The lowered lower and upper bound of `expr`."""
        if expr == lam:
            return variable("t"), variable("x")
        if not expr.has(lam):
            return self(expr), self(expr)
        parts = [self.bounds(arg) for arg in expr.args]
        low, high = result = parts[0]
        if expr.is_Add:
            return sp.Add(*(part[0] for part in parts)), sp.Add(*(part[1] for part in parts))
        if expr.is_Mul:
            for part in parts[1:]:
                result = self._times(result, part)
            return result
        if expr.is_Pow:
            return self._operation("power", low, high, parts[1][0])
        if isinstance(expr, sp.sin | sp.cos):
            shift = self(sp.pi / 2) if isinstance(expr, sp.cos) else 0
            return self._operation("sine", low + shift, high + shift)
        if isinstance(expr, Parent):
            return self._operation(f"bounds_{expr.online.tag}", sp.S(expr.order), low, high)
        if isinstance(expr, sp.cosh):
            low, high = map(sp.sqrt, self._operation("power", low, high, sp.S(2)))
        if expr.func in DOMAINS:
            least, most = map(self, map(sp.S, DOMAINS[expr.func]))
            low, high = self.invoke("maximum", low, least), self.invoke("minimum", high, most)
        ends = self._apply(expr.func, low), self._apply(expr.func, high)
        return (ends[1], ends[0]) if trend(expr.func) < 0 else ends
