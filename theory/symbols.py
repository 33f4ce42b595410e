"""The symbols that potentials and derived formulas share."""

import sympy as sp

from theory.notation import OwnPrinting


class _Lambda(OwnPrinting):
    """LaTeX sets it as λ, although `lambda` cannot be its name in Python."""

    def _latex(self, printer: object) -> str:
        return r"\lambda"

    def __reduce_ex__(self, protocol: object) -> str:
        return "lam"


lam = _Lambda.subclass_of(sp.Symbol)("lam", real=True)
"""The stability σ w·S/√N, or the residual w·S/√N − y in regression."""

t = sp.Symbol("t", real=True)
"""The stability under the current mean weights, before the example is learnt."""

x = sp.Symbol("x", positive=True)
"""The stiffness S·C̃S/N: β times the variance of the stability."""

beta = sp.Symbol("beta", positive=True)
"""The inverse temperature."""

kappa = sp.Symbol("kappa", real=True)
"""A margin."""

y = sp.Symbol("y", real=True)
"""The teacher's field w*·S/√N, in which a teacher's probability or output is written."""
