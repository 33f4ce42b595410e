"""Learning rules: an effective potential, or plain gradient descent as the baseline."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import lru_cache

import numpy as np
import sympy as sp

from numerics.codegen import Kernel, bind, evaluate, evaluate_many
from numerics.core.caching import cached_jit
from numerics.core.checks import Floats
from numerics.core.results import public
from numerics.functions.programs import kernel_of, rests_at_zero
from numerics.functions.schedule import Schedule, as_schedule, rate_function
from numerics.model.task import REGRESSION
from theory import EffectivePotential, Potential
from theory.errors import InputError, UnsupportedError
from theory.macroscopic.symbols import alpha
from theory.symbols import h

BESIDE_ZERO = (1e-300, 1e-280)
"""Two distances from λ = 0. A slope that is the same at both has a finite limit there."""
NO_SLOPE = 1e-150
"""A smaller slope at the first is that of a smooth minimum."""


@public
@dataclass(frozen=True)
class GradientDescent:
    """Plain stochastic gradient descent on a loss, one example at a time: w −= rate·∇V.

    At w = 0, a kink of V acts with a slope that is not zero, so Rosenblatt's rule gets going.

    Args:
        potential: The loss V.
        rate: A number or a schedule in α = examples/N: a SymPy expression in a symbol named
            ``alpha``, or a function.

    Example:
        >>> from numerics import GradientDescent, learning_curve
        >>> from theory import catalog
        >>> rule = GradientDescent(catalog.logistic(), rate=0.5)
        >>> learning_curve(rule, [1, 10]).error.round(3)
        array([0.28 , 0.095])
    """

    potential: Potential
    _: KW_ONLY
    rate: Schedule = 1.0

    def __post_init__(self) -> None:
        if not isinstance(self.potential, Potential):
            raise InputError(
                f"GradientDescent takes a Potential, such as catalog.rosenblatt(), not "
                f"{self.potential!r}. An effective potential is a rule by itself."
            )
        object.__setattr__(self, "rate", as_schedule("rate", self.rate, "alpha"))

    def __repr__(self) -> str:
        rate = getattr(self.rate, "__name__", self.rate)
        return f"GradientDescent({self.potential!r}, rate={rate})"

    def schedule(self) -> Callable[[Floats], Floats]:
        """The function that gives the checked rate at each of an array of α."""
        return rate_function(self.rate, "α")

    def formula(self) -> sp.Expr:
        """The rate as an expression in α. A Python function stays an unknown function."""
        if isinstance(self.rate, float | sp.Expr):
            rate = sp.S(self.rate)
            return rate.xreplace(dict.fromkeys(rate.free_symbols, alpha))
        return sp.Function("rate")(alpha)

    def kernel(self) -> Kernel:
        """V and V′ in the places of E and ∂E/∂t, whatever x is."""
        return kernel_of(self.potential.value, self.potential.slope)


Rule = EffectivePotential | GradientDescent


@cached_jit()
def beside_zero(kernel: Kernel, label: float) -> float:
    """The t whose slope descent takes at t = 0: that to the left or, if it is 0, to the right."""
    for side in range(-1, 2, 2):
        t = side * BESIDE_ZERO[0]
        if abs(evaluate(kernel, t, 1.0, label)[1]) > NO_SLOPE:
            return t
    return 0.0


@lru_cache(maxsize=64)
def is_stuck_at_zero(rule: Rule, task: str) -> bool:
    """Whether F vanishes at w = 0 for every example, as it does for a loss that is even in h."""
    V = rule.potential
    if V.is_of_field:
        return sp.expand(V.expr.xreplace({h: -h})) == sp.expand(V.expr)
    if task == REGRESSION:
        return False
    if not isinstance(rule, GradientDescent):
        return rests_at_zero(bind(rule), float(rule.beta) if rule.beta.is_finite else 1.0)
    slopes = evaluate_many(rule.kernel(), np.outer([-1, 1], BESIDE_ZERO).ravel(), np.ones(1))[1]
    for near, far in slopes.reshape(2, 2):
        if near and math.isclose(near, far):
            return False
        if not abs(near) <= abs(far):
            raise UnsupportedError(
                "V has no finite slope at 0, so gradient descent has no first step. "
                "Use V.effective(beta=...), whose update is finite."
            )
    return True
