"""The one form in which equations pass from `theory` to a solver, and on to the reader."""

from collections.abc import Iterable
from typing import Any

import sympy as sp

from theory import Equations

Row = tuple[Any, Any]


class System(Equations):
    """Equations that a solver compiles, and that the result's `equations` then shows.

    A solver may change variables to keep digits, but it does so symbolically, on these very rows.
    So what is printed cannot differ from what was solved.
    """

    @classmethod
    def of(cls, rows: Iterable[Row]) -> "System":
        """The system with these left and right sides."""
        return cls(*(sp.Eq(left, right, evaluate=False) for left, right in rows))

    def where(self, definitions: Iterable[Row]) -> "System":
        """The same equations, followed by what their symbols stand for in one model."""
        return System(*self, *System.of(definitions))

    def defines(self, left: sp.Basic) -> bool:
        """Whether some equation has this left side."""
        return any(row.lhs == left for row in self)

    def right(self, left: sp.Basic) -> sp.Expr:
        """The right side of the equation for `left`."""
        return next(row.rhs for row in self if row.lhs == left)

    def substituted(self, expr: sp.Expr, *names: sp.Basic) -> sp.Expr:
        """`expr` with each of `names` in turn replaced by its right side, if it has one."""
        for name in filter(self.defines, names):
            expr = expr.xreplace({name: self.right(name)})
        return expr
