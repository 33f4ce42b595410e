"""Losses of one example in a fixed set, and the error signal ε that each one gives (LO eq. 2)."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import sympy as sp

from theory import spelling, symbols
from theory.effective import Potential
from theory.errors import InputError, UnsupportedError
from theory.spelling import assignments, require_set
from theory.symbols import label, lam
from theory.writing import Displayed, Equations, written

h = sp.Symbol("h", real=True)
"""The score w·ξ/√N."""

sigma = sp.Symbol("sigma", real=True)
"""The target. A loss in λ acts on σh for a label ±1, and with `of_residual` on h − σ."""

BESIDE_ZERO = 1e-100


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
    mirrored = expr.xreplace({lam: side * lam, symbols.h: side * symbols.h} | neutral)
    shape = Potential(mirrored, lam if expr.has(lam) else None)
    return shape, {label: sigma} | {new: old for old, new in neutral.items()}


def _argument(loss: Loss, of_residual: bool) -> sp.Expr:
    """What λ stands for in V or g."""
    if isinstance(loss, SquaredError) or loss.is_of_field:
        return h
    return h - sigma if of_residual else sigma * h


def loss_of(loss: Loss, of_residual: bool = False) -> sp.Expr:
    """The loss of one example, in `h` and `sigma`. It is infinite beyond a wall."""
    shape, names = _as_potential(loss)
    value = shape.value.xreplace(names | {lam: _argument(loss, of_residual)})
    return (sigma - value) ** 2 if isinstance(loss, SquaredError) else value


def epsilon(loss: Loss, of_residual: bool = False) -> sp.Expr:
    """The error signal ε = −½ ∂loss/∂h, in `h` and `sigma`, with no DiracDelta.

    On a kink, a potential takes its slope from the left and a transfer function from the right,
    unless that leaves no slope at 0. Rosenblatt's rule, the ramp and a rectifier then leave w = 0.
    """
    side = 1 if isinstance(loss, SquaredError) else -1
    if _as_potential(loss, side)[0].slope.subs(lam, 0).is_zero:
        side = -side
    shape, names = _as_potential(loss, side)
    argument = side * _argument(loss, of_residual)
    derivative = shape.slope.xreplace(names | {lam: argument}) * argument.diff(h)
    if isinstance(loss, Potential):
        return -(_leaving_zero(derivative) if loss.has_label else derivative) / 2
    output = sp.Dummy("output")
    outer = -sp.diff((sigma - output) ** 2, output) / 2
    return outer.xreplace({output: shape.value.xreplace(names | {lam: argument})}) * derivative


def _leaving_zero(slope: sp.Expr) -> sp.Expr:
    """A slope that depends on the label, with the side at h = 0 that a loss of σh would take."""
    tests = slope.atoms(sp.core.relational.Relational)
    left, right = (
        slope.xreplace({test: test.subs(h, side * BESIDE_ZERO) for test in tests}).subs(h, 0)
        for side in (-1, 1)
    )
    if left == right:
        return slope
    is_left = sp.Eq(right, 0) | (sp.Ne(left, 0) & (sigma >= 0))
    return sp.Piecewise((slope, sp.Ne(h, 0)), (left, is_left), (right, True))


def error_of(loss: Loss, of_residual: bool = False) -> sp.Expr:
    """The test error of one example. For a potential and labels ±1, it counts a wrong sign.

    Otherwise it is the squared error, or the loss itself if that is written in h.
    """
    if isinstance(loss, Potential) and not of_residual:
        return sp.Piecewise((1, sigma * h < 0), (0, sigma * h > 0), (sp.S.Half, True))
    argument = _argument(loss, of_residual)
    return loss_of(loss) if argument == h else argument**2


def gain(loss: Loss, of_residual: bool = False) -> sp.Expr | None:
    """−∂ε/∂h if that is a positive constant: the loss then trains like a linear unit at η·gain."""
    if any(V.breakpoints for V in _as_potential(loss)[0].for_labels()):
        return None
    slope = -sp.expand_mul(epsilon(loss, of_residual).diff(h))
    slope = slope.subs(sigma**2, 1) if isinstance(loss, Potential) and not of_residual else slope
    return slope if slope.is_number and slope.is_positive else None


def trainable(loss: Loss, parameters: Mapping[str, Any]) -> Loss:
    """Set the `parameters`, and refuse a loss that a gradient cannot follow."""
    loss = _checked(loss).subs(**parameters) if parameters else _checked(loss)
    require_set(loss.parameters)
    shape = _as_potential(loss)[0]
    pieces = (piece for V in shape.for_labels() for piece in V.pieces)
    if shape.has_jump or not any(piece.expr.has(lam) for piece in pieces):
        raise UnsupportedError(
            f"{loss} has a jump or no slope, so a gradient step cannot follow it. "
            "Use a continuous loss, such as a ramp or a sigmoid in place of a step."
        )
    return loss
