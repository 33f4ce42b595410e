"""Give names to the parts of a formula, until each line is short."""

from collections.abc import Iterator
from itertools import count

import sympy as sp
from sympy.core.function import AppliedUndef

from theory.mixtures import LogSumExp, WeightedMean
from theory.notation import Writer
from theory.symbols import lam
from theory.writing import weights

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
    """What is left of a name in print, where Z1, Z_1 and Z_{1} look the same."""
    return "".join(filter(str.isalnum, name))


class Names(Writer):
    """The named parts of one formula, whose names differ from all those in `context`."""

    def __init__(self, *context: sp.Basic) -> None:
        self.parts: dict[sp.Expr, sp.Basic] = {}
        atoms = sp.Tuple(*context).atoms(sp.Symbol, AppliedUndef)
        self.taken = {_key(atom.name) for atom in atoms}
        self.bound = {lam}

    def spell(self, expr: sp.Basic) -> sp.Basic:
        if isinstance(expr, LogSumExp):
            return sp.log(sp.Add(*weights.named_weights(expr.args, self)))
        if isinstance(expr, WeightedMean):
            return weights.mean(expr, self)
        pooled = weights.total_variance(expr, self) if expr.is_Add else None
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
