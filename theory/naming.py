"""Give names to the parts of a formula, until each line is short.

A mixture of truncated Gaussians is written through the weights Zᵢ of its pieces and their sum Z.
A piece's weight is A·Φ(u), and its own slope and curvature hold the ratio φ(u)/Φ(u). In the mean
over the pieces that ratio leaves A·φ(u), the density at the piece's edge. Two neighbours share it,
so it cancels in F where V is continuous: the hinge has F = Z₁/Z.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations_with_replacement, count

import sympy as sp
from sympy.core.function import AppliedUndef

from theory.mixtures import LogSumExp, WeightedMean, WeightedVariance, halves
from theory.notation import Phi, Writer, phi, tidy
from theory.symbols import h, lam, t
from theory.tails import UnitMean, UnitVariance

LINE = 22
"""The operations on one line. So many fit a page of LaTeX's article class."""
SHORT = 3  # A name for a part with so few operations would save nothing.
ORDER = "FaClwVEZmfsupqx"  # Definitions run from the whole to its details, by first letter.


def size(expr: sp.Basic) -> int:
    """The number of operations in `expr`. Cases stand below each other, so the largest counts."""
    if expr.is_Piecewise:
        return SHORT + sum(max(size(case[side]) for case in expr.args) for side in (0, 1))
    decimals = (repr(float(node)) for node in sp.preorder_traversal(expr) if node.is_Float)
    return sp.count_ops(expr) + len("".join(decimals)) // 2  # Two digits count as an operation.


def _parts(expr: sp.Basic) -> Iterator[sp.Basic]:
    """What could take a name inside `expr`: sums, cases, conditions and arguments."""
    for arg in expr.args:
        is_factor = (expr.is_Mul or expr.is_Pow) and not (arg.is_Add or arg.is_Piecewise)
        if not (is_factor or isinstance(arg, sp.Tuple)):
            yield arg
        yield from _parts(arg)


def rank(part: sp.Expr) -> tuple[int, int, str]:
    """Where the definition of a named part stands among the others."""
    return ORDER.index(part.name[0]), len(part.name), part.name


def _key(name: str) -> str:
    """A name without its punctuation, because Z1, Z_1 and Z_{1} look the same in print."""
    return "".join(filter(str.isalnum, name))


class Names(Writer):
    """The named parts of one formula, whose names differ from all those in `context`."""

    def __init__(self, *context: sp.Basic) -> None:
        self.parts: dict[sp.Expr, sp.Basic] = {}
        atoms = sp.Tuple(*context).atoms(sp.Symbol, AppliedUndef)
        self.taken = {_key(atom.name) for atom in atoms}
        self.bound = {lam, h}

    def spell(self, expr: sp.Basic) -> sp.Basic:
        if isinstance(expr, LogSumExp):
            return sp.log(sp.Add(*_named_weights(expr.args, self)))
        if isinstance(expr, WeightedMean):
            return _mean(expr, self)
        pooled = _total_variance(expr, self) if expr.is_Add else None
        return super().spell(expr) if pooled is None else pooled

    def variable(self, symbol: sp.Symbol, around: sp.Basic) -> sp.Symbol:
        variable = super().variable(symbol, around)
        self.bound.add(variable)
        return variable

    def let(self, name: str, expr: sp.Basic, *variables: sp.Symbol) -> sp.Expr:
        """A name for `expr`. It is numbered if `name` is taken or ends in an underscore."""
        for part, meaning in self.parts.items():
            if (meaning, part.args) == (expr, variables):
                return part
        stem = name.partition("_")[0]
        choices = (f"{stem}_{n}" if n else name for n in count(name.endswith("_")))
        name = next(choice for choice in choices if _key(choice) not in self.taken)
        self.taken.add(_key(name))
        facts = {"positive": True} if expr.is_Number and expr > 0 else {}
        part = sp.Function(name)(*variables) if variables else sp.Symbol(name, **facts)
        self.parts[part] = expr
        return part

    def fit(self, expr: sp.Basic) -> sp.Basic:
        """A right-hand side that fits a line, or a sum whose terms each do."""
        known = {u: part for part, u in self.parts.items() if part.name[0] == "u" and u != expr}
        expr = expr.xreplace(known)
        if size(expr) <= LINE:
            return expr
        repeats, (expr,) = sp.cse(expr, sp.numbered_symbols(cls=sp.Dummy), ignore=self.bound)
        names: dict[sp.Expr, sp.Basic] = {}
        for mark, repeat in repeats:
            part = repeat.xreplace(names)
            names[mark] = self._abbreviation("u_", part) if size(part) > SHORT else part
        expr = expr.xreplace(names)
        return sp.Add(*map(self._shortened, expr.args)) if expr.is_Add else self._shortened(expr)

    def _shortened(self, expr: sp.Basic) -> sp.Basic:
        """`expr` with its largest parts named, until it fits a line."""
        while size(expr) > LINE and size(part := max(_parts(expr), key=size)) > 1:
            expr = expr.xreplace({part: self._abbreviation("a_", part)})
        return expr

    def _abbreviation(self, name: str, expr: sp.Basic) -> sp.Expr:
        name = name if isinstance(expr, sp.Expr) else "C_"
        return self.let(name, expr, *sorted(expr.free_symbols & self.bound, key=str))


def _weight(log: sp.Expr, writer: Writer) -> sp.Expr:
    return sp.exp(writer.spell(log)).replace(sp.exp, lambda power: sp.exp(_shorter(power)))


def _shorter(expr: sp.Expr) -> sp.Expr:
    return min(expr, tidy(expr), key=sp.count_ops)


def _named_weights(logs: Sequence[sp.Expr], writer: Writer) -> list[sp.Expr]:
    """Z₁, Z₂, … from their logarithms."""
    return [writer.let("Z_", _weight(log, writer)) for log in logs]


def _at_edge(amplitude: sp.Expr, u: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    """A·φ(u) as a factor, and a density that is the same from both sides of the edge."""
    factor, exponential = amplitude.as_independent(sp.exp, as_Add=False)
    exponent = sp.expand(sp.cancel(sp.expand_log(sp.log(exponential), force=True) - u**2 / 2))
    if not (exponent.is_polynomial(t) and sp.degree(exponent, t) == 2):
        return factor / sp.sqrt(2 * sp.pi), sp.exp(tidy(exponent))
    precision = tidy(-exponent.diff(t, 2))
    edge = sp.expand(tidy(exponent.diff(t).subs(t, 0) / precision))
    height = sp.exp(tidy(exponent.subs(t, edge)))
    return factor * height, phi(tidy(sp.sqrt(precision) * (t - edge)))


def _linear(
    weight: sp.Expr, value: sp.Expr
) -> tuple[sp.Expr, list[tuple[sp.Expr, sp.Expr]]] | None:
    """Split weight·value into a·weight + Σ bₖ·densityₖ, as a and the pairs (bₖ, densityₖ).

    The result is None unless `value` is linear in the ratios φ/Φ.
    """
    amplitude, mass = weight.as_independent(Phi, as_Add=False)
    unit = sp.Dummy(positive=True)
    ratios = {density: sp.Dummy() for density in value.atoms(phi)}
    scaled = {density: ratio * unit for density, ratio in ratios.items()}
    value = value.xreplace(scaled | {mass: unit} if mass != 1 else {})
    pairs = combinations_with_replacement(ratios.values(), 2)
    if any(tidy(value.diff(*pair)) != 0 for pair in pairs):
        return None
    zeros = dict.fromkeys(ratios.values(), sp.S.Zero)
    own, *slopes = (part.xreplace(zeros) for part in (value, *map(value.diff, ratios.values())))
    if any(part.has(unit) for part in (own, *slopes)):
        return None
    edges = (_at_edge(amplitude, *density.args) for density in ratios)
    return own, [(s * factor, density) for s, (factor, density) in zip(slopes, edges, strict=True)]


def _mean(node: WeightedMean, writer: Writer) -> sp.Expr:
    """Σ Zᵢ Fᵢ / Z."""
    logs, values = halves(node.args)
    weights = _named_weights(logs, writer)
    factors: dict[sp.Expr, sp.Expr] = defaultdict(lambda: sp.S.Zero)
    total, rest = writer.let("Z", sp.Add(*weights)), sp.S.Zero
    for name, log, value in zip(weights, logs, values, strict=True):
        # Rounded numbers do not cancel exactly.
        is_plain = not node.has(sp.Float) and not value.has(WeightedMean, WeightedVariance)
        # A ratio φ/Φ must not hide behind a name here, but a moment that is an integral may.
        spelt = (writer if value.has(UnitMean, UnitVariance) else Writer()).spell(value)
        parts = _linear(_weight(log, writer), spelt) if is_plain else None
        if parts is None:
            rest += name * writer.spell(value)
            continue
        for factor, term in [(parts[0], name), *parts[1]]:
            factors[term] += factor
    return (rest + sp.Add(*(_factor(factor) * term for term, factor in factors.items()))) / total


def _factor(expr: sp.Expr) -> sp.Expr:
    """`tidy`, with the exponentials of a jump left whole."""
    hidden = {power: sp.Dummy(positive=True) for power in expr.atoms(sp.exp)}
    return tidy(expr.xreplace(hidden)).xreplace({new: old for old, new in hidden.items()})


def _total_variance(expr: sp.Add, writer: Writer) -> sp.Expr | None:
    """a⟨Kᵢ⟩ + b·var(Fᵢ) as ⟨aKᵢ + bFᵢ²⟩ − bF², where the squares of φ/Φ cancel."""
    for variance in sorted(expr.atoms(WeightedVariance), key=sp.default_sort_key):
        logs, modulations = halves(variance.args)
        factor, rest = expr.coeff(variance), expr.coeff(variance, 0)
        if (
            factor == 0
            or factor.has(WeightedMean, WeightedVariance)
            or factor * variance + rest != expr
        ):
            continue
        values = [factor * modulation**2 for modulation in modulations]
        for term in sp.Add.make_args(rest):
            scale, other = term.as_independent(WeightedMean, as_Add=False)
            if isinstance(other, WeightedMean) and halves(other.args)[0] == logs:
                values = [v + scale * k for v, k in zip(values, halves(other.args)[1], strict=True)]
                rest -= term
        modulation = writer.let("F", writer.spell(WeightedMean(*variance.args)))
        mean = writer.spell(rest + WeightedMean(*logs, *values))
        return mean - writer.spell(factor) * modulation**2
    return None
