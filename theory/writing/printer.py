"""LaTeX and plain text for the right-hand side of an equation."""

import math
import re

import sympy as sp
from sympy.core.function import AppliedUndef
from sympy.printing.latex import LatexPrinter, latex_escape
from sympy.printing.printer import Printer
from sympy.printing.str import StrPrinter

from theory.notation import GREEK
from theory.symbols import beta, x
from theory.writing.names import LINE, SHORT, size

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


class _Habits(Printer):
    """What both printers do unlike SymPy's."""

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


class Text(_Habits, StrPrinter):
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


class Latex(_Habits, LatexPrinter):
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
