"""The symbols that potentials and derived formulas share."""

import sympy as sp

from theory.notation import OwnPrinting


class _Lambda(OwnPrinting):
    """LaTeX sets it as λ, although `lambda` cannot be its name in Python."""

    def _latex(self, printer: object) -> str:
        return r"\lambda"

    def __reduce_ex__(self, protocol: object) -> str:
        return "lam"


class _Reserved(sp.Symbol):
    """A symbol that differs from any of its name that a user makes, and so keeps its meaning."""

    def __reduce_ex__(self, protocol: object) -> str:
        return self.name


lam = _Lambda.subclass_of(sp.Symbol)("lam", real=True)
"""The margin σ w·S/√N, or the residual w·S/√N − y in regression."""

h = _Reserved("h", real=True)
"""The student's score w·S/√N, with its intercept."""

label = _Reserved("label", real=True)
"""An example's label, of any kind: ±1, a count or a real number."""

t = sp.Symbol("t", real=True)
"""The margin or the score under the current mean weights, before the example is learnt."""

x = sp.Symbol("x", positive=True)
"""S·C̃S/N, which is β times the variance of the score."""

beta = sp.Symbol("beta", positive=True)
"""The inverse temperature."""

kappa = sp.Symbol("kappa", real=True)
"""A margin."""

y = sp.Symbol("y", real=True)
"""The teacher's score w*·S/√N, in which a teacher's probability or output is written."""
