"""Losses of one example in a fixed set, and the error signal ε that each one gives (LO eq. 2)."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import sympy as sp

from theory import spelling
from theory.effective import Potential
from theory.errors import InputError, UnsupportedError
from theory.spelling import assignments, require_set
from theory.symbols import lam
from theory.writing import Displayed, Equations, written

h = sp.Symbol("h", real=True)
"""The field w·ξ/√N."""

sigma = sp.Symbol("sigma", real=True)
"""The target. A `Potential` acts on σh for a label ±1, and with `of_residual` on h − σ."""


@dataclass(frozen=True, init=False, repr=False)
class SquaredError(Displayed):
    """The loss (σ − g(h))² of a unit with the field h and the target σ (LO eq. 1).

    Args:
        g: The transfer function: a SymPy function such as `sp.tanh`, or an expression. The default
            is linear.
        variable: The field of an expression. The default is its symbol named h, or else its only
            symbol. Other symbols are free parameters.

    Example:
        >>> import sympy as sp
        >>> from theory import SquaredError
        >>> print(SquaredError(sp.tanh).formula())
        ell(h, sigma) = (sigma - tanh(h))**2
    """

    __module__ = "theory"

    g: sp.Expr

    def __init__(
        self, g: sp.Expr | Callable[[sp.Expr], sp.Expr] = h, *, variable: sp.Symbol | None = None
    ) -> None:
        if isinstance(g, sp.Lambda) or (callable(g) and not isinstance(g, sp.Basic)):
            try:
                g = g(h)
            except TypeError as error:
                raise InputError(
                    f"g must accept a SymPy symbol, as sp.tanh does ({error})."
                ) from None
        expr = spelling.expression("g", g)
        variable = variable or next((s for s in expr.free_symbols if s.name == h.name), None)
        expr = spelling.in_stability(expr, variable)
        if not expr.has(lam):
            raise InputError(f"g = {g} does not depend on the field, so nothing can be learnt.")
        if any(symbol.name == h.name for symbol in expr.free_symbols):
            raise InputError(f"A parameter of {g} is named h, like the field. Rename it.")
        object.__setattr__(self, "g", expr.xreplace({lam: h}))

    @property
    def expr(self) -> sp.Expr:
        """The loss, in `h` and `sigma`."""
        return (sigma - self.g) ** 2

    @property
    def parameters(self) -> tuple[sp.Symbol, ...]:
        """The free symbols of g other than the field, by name."""
        return spelling.by_name(self.g.free_symbols - {h})

    def subs(self, mapping: Mapping[Any, Any] | None = None, /, **values: Any) -> "SquaredError":
        """The loss with some parameters set.

        Args:
            mapping: Values, keyed by symbol or by name.
            **values: Values, by name.
        """
        return SquaredError(self.g.xreplace(assignments(self.parameters, mapping, values)))

    def __repr__(self) -> str:
        return f"SquaredError({'' if self.g == h else self.g})"

    def formula(self) -> Equations:
        """ℓ(h, σ) = …, which `sympy.latex` and Jupyter show for the loss."""
        return written(sp.Function("ell")(h, sigma), self.expr)


Loss = SquaredError | Potential


def _checked(loss: Loss) -> Loss:
    if not isinstance(loss, Loss):
        raise InputError(
            f"loss must be a SquaredError or a Potential, not {loss!r}. "
            "For an effective potential E, pass E.potential."
        )
    return loss


@lru_cache(maxsize=64)
def _as_potential(loss: Loss, side: int = 1) -> tuple[Potential, dict[sp.Symbol, sp.Symbol]]:
    """V or g at side·λ as a `Potential`, and a map from its parameters back to those of the loss.

    The parameters are renamed, because a `Potential` reserves the names t, x and beta.
    """
    if any(parameter.name in (h.name, sigma.name) for parameter in _checked(loss).parameters):
        raise InputError(f"h and sigma are the field and the target. Set or rename them in {loss}.")
    neutral = {s: sp.Symbol(f"_{s.name}", **s.assumptions0) for s in loss.parameters}
    expr = loss.g.xreplace({h: lam}) if isinstance(loss, SquaredError) else loss.expr
    shape = Potential(expr.xreplace({lam: side * lam} | neutral), lam if expr.has(lam) else None)
    return shape, {new: old for old, new in neutral.items()}


def _stability(of_residual: bool) -> sp.Expr:
    return h - sigma if of_residual else sigma * h


def loss_of(loss: Loss, of_residual: bool = False) -> sp.Expr:
    """The loss of one example, in `h` and `sigma`. It is infinite beyond a wall."""
    shape, names = _as_potential(loss)
    if isinstance(loss, SquaredError):
        return (sigma - shape.value.xreplace(names | {lam: h})) ** 2
    return shape.value.xreplace(names | {lam: _stability(of_residual)})


def epsilon(loss: Loss, of_residual: bool = False) -> sp.Expr:
    """The error signal ε = −½ ∂loss/∂h, in `h` and `sigma`, with no DiracDelta.

    On a kink, a potential takes its slope from the left and a transfer function from the right,
    unless that leaves no slope at 0. Rosenblatt's rule, the ramp and a rectifier then leave w = 0.
    """
    side = 1 if isinstance(loss, SquaredError) else -1
    if _as_potential(loss, side)[0].slope.subs(lam, 0).is_zero:
        side = -side
    shape, names = _as_potential(loss, side)
    argument = side * (h if isinstance(loss, SquaredError) else _stability(of_residual))
    derivative = shape.slope.xreplace(names | {lam: argument}) * argument.diff(h)
    if isinstance(loss, Potential):
        return -derivative / 2
    output = sp.Dummy("output")
    outer = -sp.diff((sigma - output) ** 2, output) / 2
    return outer.xreplace({output: shape.value.xreplace(names | {lam: argument})}) * derivative


def error_of(loss: Loss, of_residual: bool = False) -> sp.Expr:
    """The test error of one example: the squared error, or for a potential of σh a wrong sign."""
    if isinstance(loss, SquaredError):
        return loss_of(loss)
    if of_residual:
        return _stability(of_residual) ** 2
    return sp.Piecewise((1, sigma * h < 0), (0, sigma * h > 0), (sp.S.Half, True))


def gain(loss: Loss, of_residual: bool = False) -> sp.Expr | None:
    """−∂ε/∂h if that is a positive constant: the loss then trains like a linear unit at η·gain."""
    if _as_potential(loss)[0].breakpoints:
        return None
    slope = -sp.expand_mul(epsilon(loss, of_residual).diff(h))
    slope = slope.subs(sigma**2, 1) if isinstance(loss, Potential) else slope
    return slope if slope.is_number and slope.is_positive else None


def trainable(loss: Loss, parameters: Mapping[str, Any]) -> Loss:
    """Set the `parameters`, and refuse a loss that a gradient cannot follow."""
    loss = _checked(loss).subs(**parameters) if parameters else _checked(loss)
    require_set(loss.parameters)
    shape = _as_potential(loss)[0]
    if shape.has_jump or not any(piece.expr.has(lam) for piece in shape.pieces):
        raise UnsupportedError(
            f"{loss} has a jump or no slope, so a gradient step cannot follow it. "
            "Use a continuous loss, such as a ramp or a sigmoid in place of a step."
        )
    return loss
