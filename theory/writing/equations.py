"""Equations that print as a paper would print them."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import sympy as sp

from theory.notation import ArgMin, Exp, OwnPrinting, Root, unsigned
from theory.precise.nodes import Named
from theory.writing.names import LINE, Names, rank, size
from theory.writing.printer import Approximation, Latex, Text

LONG_FRACTION = 10**4
NOTHING = sp.Symbol("")
"""The left-hand side of a bare expression."""


class Definition(sp.Eq):
    """An equation that says what a name in an earlier one stands for."""


def _joint_roots(product: sp.Mul) -> sp.Expr:
    """One root above the line and one below it: 1/√(2x) for √2/(2√x)."""
    roots = [f for f in product.args if f.is_Pow and abs(f.exp) == sp.S.Half and f.base.is_positive]
    if len(roots) < 2:
        return product
    rest = [factor for factor in product.args if factor not in roots]
    above: list[sp.Expr] = []
    below: list[sp.Expr] = []
    for base, power in (root.args for root in roots):
        if base.is_Integer and power > 0 and sp.denom(product.as_coeff_Mul()[0]) % base == 0:
            rest, power = [base, *rest], -power
        (above if power > 0 else below).append(base)
    top, bottom = (Root(sp.Mul(*bases)) if bases else sp.S.One for bases in (above, below))
    return sp.Mul(*rest, top, 1 / bottom)


def _polished(expr: sp.Basic) -> sp.Basic:
    """`expr` with decimals for long fractions, and its roots joined."""
    long = [r for r in expr.atoms(sp.Rational) if r.q > LONG_FRACTION]
    radicals = (power for power in expr.atoms(sp.Pow) if power.base.is_Integer and power.is_number)
    long += [radical for radical in radicals if radical.base > LONG_FRACTION]
    expr = expr.xreplace({number: number.evalf(17) for number in long})
    expr = expr.xreplace({e: Exp(e.exp) for e in expr.atoms(sp.exp) if e.exp.is_Rational})
    for change in (_joint_roots, unsigned):
        expr = expr.replace(lambda node: node.is_Mul, change)
    return expr


def _uses(expr: sp.Basic, part: sp.Expr) -> int:
    return expr.count(part.func if part.args else part)


def _put_back(expr: sp.Basic, parts: dict[sp.Expr, sp.Basic]) -> sp.Basic:
    for part, meaning in reversed(parts.items()):
        expr = expr.xreplace({part: meaning})
    return expr


def _laid_out(rows: Sequence[sp.Eq], names: Names) -> list[sp.Eq]:
    """The rows spelt out and made to fit, followed by the definitions of their parts."""
    rights = sp.Tuple(*(names.spell(row.rhs) for row in rows))
    rights = sp.Tuple(*(names.parts.get(right, right) for right in rights))
    whole = sp.Tuple(rights, *names.parts.values())
    # SymPy would work out an integral that is a plain number, merely to sort the terms around it.
    needs_names = whole.has(sp.Derivative) or (whole.has(sp.Integral) and rows[0].rhs.is_number)
    is_simple = not needs_names and all(
        _uses(whole, part) <= 1 and not meaning.has(sp.Piecewise, ArgMin)
        for part, meaning in names.parts.items()
    )
    if is_simple and max(map(size, inline := _put_back(rights, names.parts))) <= LINE:
        rights = inline
    done = [
        row.func(row.lhs, names.fit(_polished(right)), evaluate=False)
        for row, right in zip(rows, rights, strict=True)
    ]
    defined: dict[sp.Expr, sp.Basic] = {}
    while wanted := [
        part
        for part in names.parts
        if part not in defined and _uses(sp.Tuple(*done, *defined.values()), part)
    ]:
        part = min(wanted, key=rank)
        defined[part] = names.fit(_polished(names.parts[part]))
    return done + [Definition(p, defined[p], evaluate=False) for p in sorted(defined, key=rank)]


class Equations(sp.Tuple):
    """A sequence of SymPy equations that prints as one aligned block.

    `sympy.latex` and Jupyter set it with Φ, φ and ln, in a form that needs amsmath alone and goes
    inside a displayed equation. Where a line would be long, its parts get names.

    Args:
        *args: The equations, each a `sympy.Eq`.

    Example:
        >>> import sympy as sp
        >>> from theory import Equations, optimal
        >>> print(Equations(sp.Eq(sp.Symbol("F"), optimal.online_modulation())))
        F = phi(t/sqrt(x))/(sqrt(x)*Phi(t/sqrt(x)))
    """

    __module__ = "theory"

    def as_printed(self) -> "Equations":
        """The very equations that are printed, with the definitions of their named parts."""
        return _as_printed(self)

    def _latex(self, printer: Any) -> str:
        settings = {name: printer._settings[name] for name in Latex._default_settings}
        latex, rows = Latex(settings | {"ln_notation": True}), []
        for word, row in _introduced(self.as_printed()):
            sign = r"\simeq" if isinstance(row, Approximation) else "="
            sign = sign if isinstance(row.rhs, sp.Expr) else r"\iff"
            left = r"\text{where}\quad " * word + latex._print(row.lhs)
            right = " \\\\\n&\\qquad ".join(latex.lines(row))
            rows.append(("", right) if row.lhs == NOTHING else (f"{left} ", f"{sign} {right}"))
        if len(rows) == 1 and "&\\qquad" not in right:
            return "".join(rows[0])
        return "\\begin{aligned}\n" + " \\\\\n".join(map("&".join, rows)) + "\n\\end{aligned}"

    def _sympystr(self, printer: Any) -> str:
        text, rows = Text({"full_prec": False}), []
        for word, row in _introduced(self.as_printed()):
            sign = "~" if isinstance(row, Approximation) else "="
            left = "" if row.lhs == NOTHING else f"{text._print(row.lhs)} {sign} "
            left = "  " * isinstance(row, Definition) + left
            rows.append("where\n" * word + left + f"\n{' ' * len(left)}".join(text.lines(row)))
        return "\n".join(rows)

    def _repr_latex_(self) -> str:
        return rf"$\displaystyle {sp.latex(self)}$"


@lru_cache(maxsize=64)
def _as_printed(rows: Equations) -> Equations:
    return Equations(*_laid_out(rows.args, Names(*rows)))


def _introduced(rows: Equations) -> list[tuple[bool, sp.Eq]]:
    """Each row, with whether the word "where" stands before it."""
    first = next((row for row in rows if isinstance(row, Definition)), None)
    return [(row is first, row) for row in rows]


def written(
    left: sp.Expr, right: sp.Expr, names: Names | None = None, relation: type[sp.Eq] = sp.Eq
) -> Equations:
    """left = right as it is printed. `names` holds the parts of `right` that have names already."""
    row = relation(left, right, evaluate=False)
    return Equations(*_laid_out([row], names or Names(row)))


class Displayed:
    """Something that `sympy.latex` and Jupyter show as its formula."""

    def formula(self) -> Equations:
        """The equations that state it."""
        raise NotImplementedError

    def _latex(self, printer: Any) -> str:
        return printer._print(self.formula())

    def _repr_latex_(self) -> str:
        return self.formula()._repr_latex_()


class _RightSide(OwnPrinting):
    """Printed alone, it gets named parts and a "where". Inside another expression it cannot."""

    def _ordinary(self: Any) -> sp.Expr:
        return self.func(*self.args, evaluate=False)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return right_side, (self._ordinary(),)

    def _printed(self, printer: Any, is_written: bool) -> str:
        ordinary = self._ordinary()
        is_alone = printer._print_level == 1
        row = sp.Eq(NOTHING, ordinary, evaluate=False)
        return printer._print(Equations(row) if is_alone and is_written else ordinary)

    def _latex(self, printer: Any) -> str:
        return self._printed(printer, is_written=True)

    def _sympystr(self: Any, printer: Any) -> str:
        return self._printed(printer, not all(node.is_brief for node in self.atoms(Named)))


def right_side(expr: sp.Expr) -> sp.Expr:
    """An expression that equals `expr`, and prints like the right-hand side of `Equations`."""
    if not isinstance(expr, sp.Add | sp.Mul | sp.Pow | sp.Function):
        return expr
    return _RightSide.subclass_of(expr.func)(*expr.args, evaluate=False)


right_side.__module__ = "theory"
