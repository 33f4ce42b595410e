"""`generate`, which makes the right kind of numeric function for its subject."""

from collections.abc import Sequence
from typing import Any

import sympy as sp

from numerics.functions.effective import EffectiveFunction
from numerics.functions.plain import PlainFunction
from theory import symbols
from theory.effective import EffectivePotential, Potential
from theory.errors import InputError


def generate(
    subject: Any,
    backend: str = "numba",
    *,
    beta: Any = None,
    args: Sequence[sp.Symbol] | None = None,
    digits: int | None = None,
) -> Any:
    """Turn an effective potential, a potential or any SymPy expression into a numeric function.

    Args:
        subject: An effective potential gives ``f(t, x) -> (E, ∂E/∂t, ∂²E/∂t²)``. A potential, an
            expression, or a list or Matrix of them, gives a function of its symbols by name.
        backend: "numba", "c" or "mpmath".
        beta: With a potential V, the subject is ``V.effective(beta)``.
        args: The symbols of an expression that may be given by position.
        digits: The precision of "mpmath", by default mpmath's own at the time of the call.

    Example:
        >>> from numerics import generate
        >>> from theory import catalog
        >>> value, slope, curvature = generate(catalog.hinge().effective(beta=1))([-1, 0, 1], 0.5)
        >>> value.round(3), slope.round(3)
        (array([1.753, 0.826, 0.213]), array([-0.986, -0.82 , -0.381]))
    """
    if beta is not None:
        if not isinstance(subject, Potential):
            raise InputError(
                f"beta= goes with a Potential, and not with {subject!r}. To set the β of an "
                "effective potential or an expression, pass beta= to the generated function."
            )
        subject = subject.effective(beta)
    if isinstance(subject, EffectivePotential):
        if args is not None:
            raise InputError("An effective potential's arguments are (t, x); leave out args.")
        return EffectiveFunction(subject, backend, digits)
    if isinstance(subject, Potential):
        subject, args = subject.value, (symbols.lam,) if args is None else args
    return PlainFunction(subject, backend, digits, args)
