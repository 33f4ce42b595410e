"""Familiar losses. Each is an ordinary `Potential`; an argument may be a symbol."""

from collections.abc import Callable
from difflib import get_close_matches
from functools import wraps
from inspect import signature
from typing import Any, ParamSpec

import sympy as sp

from theory.effective import Potential
from theory.errors import InputError
from theory.figures import setting
from theory.spelling import expression
from theory.symbols import h, label, lam
from theory.tails import LogPhi

POTENTIALS: dict[str, Callable[..., Potential]] = {}
"""The losses of the margin or the residual, by name."""

Arguments = ParamSpec("Arguments")


def _named(function: Callable[Arguments, Potential]) -> Callable[Arguments, Potential]:
    """List a function in `POTENTIALS`, and let its potentials carry its name into legends."""

    @wraps(function)
    def make(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Potential:
        potential = function(*args, **kwargs)
        given = signature(function).bind(*args, **kwargs).arguments.items()
        settings = (setting(name, value) for name, value in given if sp.S(value).is_number)
        return potential.named(", ".join([function.__name__.replace("_", " "), *settings]))

    POTENTIALS[function.__name__] = make
    return make


def _shortfall(kappa: Any) -> sp.Expr:
    return expression("kappa", kappa) - lam


def _positive(name: str, value: Any) -> sp.Expr:
    size = expression(name, value)
    if size.is_positive is False:
        raise InputError(f"{name} must be positive and finite, not {value}.")
    return size


@_named
def hebb() -> Potential:
    """The loss of Hebb's rule: V = −λ.

    Example:
        >>> from theory import catalog
        >>> V = catalog.hebb()
        >>> [round(float(V(margin)), 3) for margin in (-2, 0.5, 2)]
        [2.0, -0.5, -2.0]
    """
    return Potential(-lam)


@_named
def rosenblatt(kappa: Any = 0) -> Potential:
    """The perceptron's loss: V = max(0, κ − λ).

    Args:
        kappa: The margin κ, a number or a symbol.

    Example:
        >>> from theory import catalog
        >>> V = catalog.rosenblatt(kappa=2)
        >>> [round(float(V(margin)), 3) for margin in (-2, 0.5, 2)]
        [4.0, 1.5, 0.0]
    """
    return Potential(sp.Max(0, _shortfall(kappa)))


@_named
def hinge() -> Potential:
    """The loss of a support vector machine: V = max(0, 1 − λ).

    Example:
        >>> from theory import catalog
        >>> V = catalog.hinge()
        >>> [round(float(V(margin)), 3) for margin in (-2, 0.5, 2)]
        [3.0, 0.5, 0.0]
    """
    return rosenblatt(1)


@_named
def adatron(kappa: Any = 1) -> Potential:
    """The squared hinge: V = max(0, κ − λ)².

    Args:
        kappa: The margin κ, a number or a symbol.

    Example:
        >>> from theory import catalog
        >>> V = catalog.adatron()
        >>> [round(float(V(margin)), 3) for margin in (-2, 0.5, 2)]
        [9.0, 0.25, 0.0]
    """
    return Potential(sp.Max(0, _shortfall(kappa)) ** 2)


@_named
def step(kappa: Any = 0) -> Potential:
    """The count of errors: V = Θ(κ − λ).

    Args:
        kappa: The margin κ, a number or a symbol.

    Example:
        >>> from theory import catalog
        >>> V = catalog.step()
        >>> [round(float(V(margin)), 3) for margin in (-2, 0.5, 2)]
        [1.0, 0.0, 0.0]
    """
    return Potential(sp.Heaviside(_shortfall(kappa)))


@_named
def hard_wall(kappa: Any = 0) -> Potential:
    """A constraint that rules out a small margin: V is ∞ below κ and 0 above it (CO eq. 21).

    Args:
        kappa: The margin κ, a number or a symbol.

    Example:
        >>> from theory import catalog
        >>> V = catalog.hard_wall()
        >>> [round(float(V(margin)), 3) for margin in (-2, 0.5, 2)]
        [inf, 0.0, 0.0]
    """
    return Potential(sp.Piecewise((sp.oo, lam < expression("kappa", kappa)), (0, True)))


@_named
def quadratic(kappa: Any = 1) -> Potential:
    """The squared error: V = (κ − λ)².

    Args:
        kappa: The target κ of the margin. For regression, use 0.

    Example:
        >>> from theory import catalog
        >>> V = catalog.quadratic()
        >>> [round(float(V(margin)), 3) for margin in (-2, 0.5, 2)]
        [9.0, 0.25, 1.0]
    """
    return Potential(_shortfall(kappa) ** 2)


@_named
def logistic() -> Potential:
    """The loss of logistic regression: V = ln(1 + exp(−λ)).

    Example:
        >>> from theory import catalog
        >>> V = catalog.logistic()
        >>> [round(float(V(margin)), 3) for margin in (-2, 0.5, 2)]
        [2.127, 0.474, 0.127]
    """
    return Potential(sp.log(1 + sp.exp(-lam)))


@_named
def exponential() -> Potential:
    """The loss of boosting: V = exp(−λ).

    Example:
        >>> from theory import catalog
        >>> V = catalog.exponential()
        >>> [round(float(V(margin)), 3) for margin in (-2, 0.5, 2)]
        [7.389, 0.607, 0.135]
    """
    return Potential(sp.exp(-lam))


@_named
def probit(width: Any = 1) -> Potential:
    """The loss of probit regression: V = −ln Φ(λ/width).

    Args:
        width: The standard deviation of the noise for which this is the likelihood.

    Example:
        >>> from theory import catalog
        >>> V = catalog.probit()
        >>> [round(float(V(margin)), 3) for margin in (-2, 0.5, 2)]
        [3.783, 0.369, 0.023]
    """
    return Potential(-LogPhi(lam / _positive("width", width)))


@_named
def huber(kappa: Any = 1, delta: Any = 1) -> Potential:
    """The robust loss of Huber: V = (κ − λ)²/2 within δ of κ, and linear beyond.

    Args:
        kappa: The target κ of the margin. For regression, use 0.
        delta: The distance δ at which V turns linear.

    Example:
        >>> from theory import catalog
        >>> V = catalog.huber(kappa=0)
        >>> [round(float(V(margin)), 3) for margin in (-2, 0.5, 2)]
        [1.5, 0.125, 1.5]
    """
    size, delta = abs(_shortfall(kappa)), _positive("delta", delta)
    core = _shortfall(kappa) ** 2 / 2
    return Potential(sp.Piecewise((core, size < delta), (delta * (size - delta / 2), True)))


@_named
def ramp() -> Potential:
    """The hinge, capped so that outliers exert no force: V = min(1, max(0, 1 − λ)).

    Example:
        >>> from theory import catalog
        >>> V = catalog.ramp()
        >>> [round(float(V(margin)), 3) for margin in (-2, 0.5, 2)]
        [1.0, 0.5, 0.0]
    """
    return Potential(sp.Min(1, sp.Max(0, 1 - lam)))


@_named
def sigmoid(width: Any = 1) -> Potential:
    """A smooth count of errors: V = 1 − tanh(λ/width).

    Args:
        width: The distance over which V falls.

    Example:
        >>> from theory import catalog
        >>> V = catalog.sigmoid()
        >>> [round(float(V(margin)), 3) for margin in (-2, 0.5, 2)]
        [1.964, 0.538, 0.036]
    """
    return Potential(1 - sp.tanh(lam / _positive("width", width)))


def poisson() -> Potential:
    """The loss of Poisson regression, for counts of the mean exp(h): V = exp(h) − label·h.

    Example:
        >>> from theory import catalog
        >>> [round(float(catalog.poisson()(score, 2)), 3) for score in (-2, 0.5, 2)]
        [4.135, 0.649, 3.389]
    """
    return Potential(sp.exp(h) - label * h).named("poisson")


def weighted(V: Potential | None = None, positive: Any = 1, negative: Any = 1) -> Potential:
    """A loss of the margin with a weight for each class, for the labels ±1.

    Args:
        V: The loss of the margin. The default is `logistic`.
        positive: The weight of the examples with the label +1, a number or a symbol.
        negative: The weight of the others.

    Example:
        >>> from theory import catalog
        >>> V = catalog.weighted(catalog.hinge(), positive=4)
        >>> V(0, 1), V(0, -1)
        (4, 1)
    """
    V = logistic() if V is None else V
    if not isinstance(V, Potential) or V.is_of_field:
        raise InputError(f"weighted takes a loss of the margin, such as logistic(), not {V!r}.")
    weights = {"positive": positive, "negative": negative}
    plus, minus = (_positive(*pair) for pair in weights.items())
    by_class = sp.Piecewise((plus * V(h), sp.Eq(label, 1)), (minus * V(-h), sp.Eq(label, -1)))
    settings = (setting(*pair) for pair in weights.items() if pair[1] != 1)
    return Potential(by_class).named(", ".join([V.name, *settings]))


OTHER_NAMES = {
    **dict.fromkeys(("squared_hinge", "relaxation"), "adatron"),
    **dict.fromkeys(("squared", "squared_error", "least_squares", "mse", "l2"), "quadratic"),
    **dict.fromkeys(("log_loss", "log", "cross_entropy", "logit", "softplus"), "logistic"),
    **dict.fromkeys(("class_weight", "class_weights", "balanced"), "weighted"),
    "perceptron": "rosenblatt",
    "svm": "hinge",
    "zero_one": "step",
    "adaboost": "exponential",
}
"""What other libraries call these losses."""


def __getattr__(name: str) -> Any:
    names = {known: known for known in (*POTENTIALS, "poisson", "weighted")}
    near = get_close_matches(name, names | OTHER_NAMES, 1)
    hint = f"Did you mean catalog.{(names | OTHER_NAMES)[near[0]]}? " if near else ""
    raise AttributeError(
        f"The catalogue has no {name!r}. {hint}It has {', '.join(names)}, and Potential takes any "
        "other formula."
    )
