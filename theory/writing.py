"""Equations in LaTeX and plain text as a paper would print them, with Φ, φ and named parts."""

import math
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import sympy as sp
from sympy.core.function import AppliedUndef
from sympy.printing.latex import LatexPrinter, latex_escape
from sympy.printing.printer import Printer
from sympy.printing.str import StrPrinter

from theory.naming import LINE, SHORT, Names, rank, size
from theory.notation import GREEK, ArgMin, Exp, OwnPrinting, Root, unsigned
from theory.precise.nodes import Named
from theory.symbols import beta, x

DOUBLE_BITS = range(53, 64)  # A float from `spelling.readable` has a few more than 53.
GREEK_NAMES = {ord(letter): name for name, letter in GREEK.items()}


class Approximation(sp.Eq):
    """An equation whose right-hand side is the start of a series."""


def _order(term: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    """The powers of x and of 1/β in a term of a series."""
    powers = term.as_powers_dict()
    return max(powers[x], 0), -powers[beta]


def _is_tall(factor: sp.Expr) -> bool:
    has_fraction = any(sp.fraction(e, exact=True)[1] != 1 for e in factor.atoms(sp.Mul, sp.Pow))
    return has_fraction or factor.has(sp.Integral, sp.log, sp.Piecewise)


class _SharedPrinting(Printer):
    """The rules in which both the LaTeX and the text printer differ from SymPy's."""

    word: str
    brackets: str
    at_most: str

    def lines(self, row: sp.Eq) -> list[str]:
        """The right-hand side, with a long sum broken into lines."""
        expr = row.rhs
        if not expr.is_Add:
            return [self._print(expr)]
        terms = self._as_ordered_terms(expr)
        lines: list[list[sp.Expr]] = [[]]
        for term in sorted(terms, key=_order) if isinstance(row, Approximation) else terms:
            if lines[-1] and size(sp.Add(*lines[-1], term)) > LINE:
                lines.append([])
            lines[-1].append(term)
        first, *rest = (" ".join(map(self._signed, line)) for line in lines)
        return [first.removeprefix("+ "), *rest]

    def _signed(self, term: sp.Expr) -> str:
        text = self._print(term)
        return f"- {text[1:].lstrip()}" if text[0] == "-" else f"+ {text}"

    def _as_ordered_terms(self, expr: sp.Expr, order: str | None = None) -> list[sp.Expr]:
        """A sum starts with a positive term: 1 − t, and not −t + 1."""
        terms = expr.as_ordered_terms()
        first = next((term for term in terms if not term.could_extract_minus_sign()), terms[0])
        terms.remove(first)
        return [first, *terms]

    def _print_Float(self, number: sp.Float) -> str:
        """A double is the shortest decimal that gives it, and is not rounded to 15 digits."""
        if number._prec in DOUBLE_BITS and 0 < abs(float(number)) < math.inf:
            number = sp.Float(repr(float(number)))
        return super()._print_Float(number)

    def _print_And(self, expr: sp.And) -> str:
        """Two bounds on one quantity are chained, as in 0 < t ≤ 1."""
        if len(expr.args) == 2 and all(hasattr(part, "lts") for part in expr.args):
            for low, high in (expr.args, expr.args[::-1]):
                if low.gts == high.lts:
                    first, second = (self.at_most if "=" in p.rel_op else "<" for p in (low, high))
                    a, b, c = map(self._print, (low.lts, low.gts, high.gts))
                    return f"{a} {first} {b} {second} {c}"
        return super()._print_And(expr)

    def _condition(self, when: sp.Basic) -> str:
        return self.word % "otherwise" if when is sp.true else self.word % "if " + self._print(when)

    def _primed(self, derivative: sp.Expr, at: sp.Expr) -> str | None:
        """V″(at), for a derivative of a potential V or a transfer function g."""
        function = derivative.args[0] if derivative.is_Derivative else None
        if not (isinstance(function, AppliedUndef) and function.name in ("V", "g")):
            return None
        return function.name + "'" * derivative.derivative_count + self.brackets % self._print(at)

    def _print_Derivative(self, expr: sp.Derivative) -> str:
        return self._primed(expr, expr.variables[0]) or super()._print_Derivative(expr)

    def _print_Subs(self, subs: sp.Subs) -> str:
        return self._primed(subs.expr, subs.point[0]) or self.brackets % super()._print_Subs(subs)


class Text(_SharedPrinting, StrPrinter):
    """Plain text in ASCII."""

    word, brackets, at_most = "%s", "(%s)", "<="

    def lines(self, row: sp.Eq) -> list[str]:
        if not (expr := row.rhs).is_Piecewise:
            return super().lines(row)
        values = [self._print(case.expr) for case in expr.args]
        return [
            f"{value:{max(map(len, values))}}  {self._condition(case.cond)}"
            for value, case in zip(values, expr.args, strict=True)
        ]

    def _print_Equality(self, expr: sp.Eq) -> str:
        return " = ".join(map(self._print, expr.args))


class Latex(_SharedPrinting, LatexPrinter):
    """LaTeX that needs amsmath alone."""

    word, brackets, at_most = r"\text{%s}", r"\left(%s\right)", r"\leq"

    def _deal_with_super_sub(self, string: str, style: str = "plain") -> str:
        """A word is upright. A name is LaTeX only if it has a backslash or a brace, as in SymPy."""
        string = re.sub("^lam(?=$|_|prime)", "λ", string).translate(GREEK_NAMES)
        if not re.fullmatch(r"([A-Za-z0-9][A-Za-z0-9_^*+]*)?|.*[\\{].*", string):
            return self.word % latex_escape(string)
        text = super()._deal_with_super_sub(string, style)
        word = r"^[A-Za-z]{2,}|(?<=[_^]\{)[A-Za-z]{3,}"
        return text if "\\" in string else re.sub(word, r"\\mathrm{\g<0>}", text)

    def _print_Mul(self, expr: sp.Expr) -> str:
        """Tall factors stand beside a fraction and not in it, and a word stands apart."""
        above, below = sp.fraction(expr, exact=True)
        tall = [factor for factor in sp.Mul.make_args(above) if _is_tall(factor)]
        if below == 1 or _is_tall(below) or not tall:
            text = super()._print_Mul(expr)
        else:
            fraction = sp.Mul._from_args([factor for factor in expr.args if factor not in tall])
            text = " ".join([self._print(fraction), *map(self._factor, tall)])
        text = re.sub(r"(\\mathrm\{\w+\}) (?=\w|\\[a-qs-z])", r"\1 \\, ", text)
        return re.sub(r"(?<=[\w}]) (?=\\mathrm)", r" \\, ", text)

    def _factor(self, expr: sp.Expr) -> str:
        text = self._print(expr)
        return self.brackets % text if expr.is_Add or expr.is_Piecewise else text

    def _needs_mul_brackets(self, expr: sp.Expr, first: bool = False, last: bool = False) -> bool:
        return not isinstance(expr, sp.Subs) and super()._needs_mul_brackets(expr, first, last)

    def _print_ExpBase(self, expr: sp.Expr, exp: str | None = None) -> str:
        power = self._print(expr.args[0])
        if size(expr.exp) <= SHORT and r"\frac" not in power:
            return super()._print_ExpBase(expr, exp)
        return self._do_exponent(rf"\exp\!\left({power}\right)", exp)

    def _print_Heaviside(self, expr: sp.Expr, exp: str | None = None) -> str:
        return self._do_exponent(rf"\Theta\!\left({self._print(expr.args[0])}\right)", exp)

    def _print_Piecewise(self, expr: sp.Piecewise) -> str:
        cases = (
            rf"\displaystyle {self._print(c.expr)} & {self._condition(c.cond)}" for c in expr.args
        )
        return "\\begin{cases}\n" + " \\\\[1ex]\n".join(cases) + "\n\\end{cases}"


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
    """An expression that prints with named parts and a "where", unless it is inside another."""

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
