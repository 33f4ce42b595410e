"""How a predicted error falls at large α."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from numerics.analysis.extrapolation import DECADES, WINDOW, PowerLaw, local_exponents, power_law
from numerics.analysis.predictions import Predict, accuracy_of, chosen_quantity, require_function
from numerics.core.checks import Floats
from numerics.core.declaration import Declaration, Quantity, Series
from numerics.core.results import Result, public
from numerics.model.any_teacher import AnyTeacher
from numerics.online.rules import Rule
from theory.errors import ConvergenceError, NoSolutionError

FIRST, LAST = 1, 12
"""The decades of α on which a law is found."""
LATE = 6
"""The first decade for a model that has no solution at some smaller α."""
FEWEST, RETREAT = 3, 2
"""Where the solver does not converge, the range loses RETREAT decades, down to FEWEST."""
FURTHER = 6
"""A law must hold for this many more decades than it was found on, if the solver gets there."""
STEEP = 5
"""With variances this many decades apart, a floor may be a weak mode that is learnt very slowly."""
LEAST_ERROR = 1e-36
"""Solvers cannot tell a smaller error from exact recovery."""
ROUNDING = 1e-12
"""A test error this near to a linear function of the error is that function."""
POINTS_PER_DECADE = 2
CLOSE = 0.01
"""The law holds where it gives the distance from the floor to within this share."""


@public
@dataclass(frozen=True, eq=False, repr=False)
class Asymptote(Result):
    """The law ``floor + constant·α^−exponent`` of an error at large α. Call it with α.

    Attributes:
        floor: The limit of the error. It is 0 if it cannot be told from 0.
        constant: It is negative if the error rises to its floor.
        exponent: It is a simple fraction if one lies within its accuracy.
        accuracy: A bound on the error of each of those three, under the same names.
        curve: The prediction from which they come.
        quantity: The name of the error.

    Example:
        >>> from numerics import GradientDescent, asymptote, learning_curve
        >>> from theory import catalog
        >>> law = asymptote(learning_curve, GradientDescent(catalog.hebb()))
        >>> print(law(100).round(4), law.accuracy.constant < 1e-6)
        0.0399 True
    """

    floor: float
    constant: float
    exponent: float
    accuracy: PowerLaw
    curve: Any
    quantity: str

    def __call__(self, alphas: ArrayLike) -> Floats:
        """The law's values.

        Args:
            alphas: Numbers of examples per weight.
        """
        return self.floor + self.constant * np.asarray(alphas, dtype=float) ** -self.exponent

    @property
    def holds_from(self) -> float:
        """The α of `curve` from which the law is right to 1% of the distance from the floor."""
        alphas, values = self.curve.alphas, self.curve.predicted(self.quantity)
        allowed = CLOSE * np.abs(values - self.floor) + 2 * self.accuracy.floor + LEAST_ERROR
        misses = np.flatnonzero(np.abs(self(alphas) - values) > allowed)
        return float(np.append(alphas, np.inf)[misses.max(initial=-1) + 1])

    def declaration(self) -> Declaration:
        values = [getattr(self, name) for name in PowerLaw._fields]
        quantities = [
            Quantity("term", PowerLaw._fields),
            Quantity("value", values, plot=False),
            Quantity("accuracy", self.accuracy, plot=False),
        ]
        settings = {"quantity": self.quantity, **self.curve.settings(), **self._named("holds_from")}
        figures = {self.quantity: self._curve_and_law}
        return Declaration("term", quantities, settings=settings, figures=figures)

    def _curve_and_law(self) -> list[Series]:
        declared = self.curve.declaration()
        (curve,), legend = declared.series(self.quantity), declared.legend()
        power = f"{self.constant:.4g} ".replace("-", "−") + rf"$\alpha^{{-{self.exponent:.4g}}}$"
        formula = f"{self.floor:.4g} + {power}".replace("+ −", "− ") if self.floor else power
        law = replace(legend, words=f"power law {formula}")
        return [replace(curve, legend=legend), replace(curve, values=self(curve.grid), legend=law)]


class NoPowerLawError(NoSolutionError):
    """The error follows no power law at large α. `curve` is the prediction that shows it."""

    curve: Any


def asymptote(
    predict: Predict, rule: Rule | None = None, *, quantity: str | None = None, **options: Any
) -> Asymptote:
    """Find the law ``error ≈ floor + constant·α^−exponent`` as α → ∞.

    It extrapolates the local exponent, constant and floor of the predicted error, from the α at
    which the weakest mode of the inputs is learnt. The law must then hold for 17 decades, or as far
    as the solver converges.

    Args:
        predict: `learning_curve`, `equilibrium` or `bayes`, or a function that calls one.
        rule: The first argument of `predict`, such as a loss. `bayes` takes none.
        quantity: Another error than the default, such as "test_error" or "mse".
        options: The other arguments of `predict`, without `alphas`.

    Raises:
        NoPowerLawError: If the error grows, falls exponentially, or has a logarithmic factor.

    Example:
        >>> from numerics import asymptote, learning_curve
        >>> from theory import catalog
        >>> E = catalog.hard_wall().effective(beta=1)
        >>> law = asymptote(learning_curve, E, covariance="scalar")
        >>> print(law.floor, round(law.constant, 4), law.exponent)
        0.0 0.8834 1.0
    """
    require_function(predict, "asymptote")
    leading = () if rule is None else (rule,)

    def furthest(first: int, *lasts: int) -> Any:
        """The prediction up to the first of the decades `lasts` that the solver reaches."""
        try:
            count = POINTS_PER_DECADE * (lasts[0] - first) + 1
            return predict(*leading, np.logspace(first, lasts[0], count), **options)
        except ConvergenceError:
            if len(lasts) == 1:
                raise
        return furthest(first, *lasts[1:])

    def starting(first: int) -> Any:
        return furthest(first, LAST + FURTHER, *range(LAST, first + FEWEST - 1, -RETREAT))

    try:
        first, curve = FIRST, starting(FIRST)
    except NoSolutionError:
        first, curve = LATE, starting(LATE)
    quantity, onset = chosen_quantity(curve, quantity), _onset(curve)
    if onset > FIRST and curve.alphas[-1] >= 10.0**LAST:  # A weak mode begins its own law late.
        lasts = range(onset + DECADES + FURTHER, round(math.log10(curve.alphas[-1])), -FURTHER)
        with suppress(ConvergenceError):
            curve = furthest(first, *lasts)
    # The first law may be a transient.
    found = _law(curve, quantity, onset) or _law(curve, quantity, onset, DECADES)
    if not found:
        raise _no_power_law(curve, quantity, onset)
    law, accuracy = found
    return Asymptote(*law, accuracy, curve, quantity)


def _onset(curve: Any) -> int:
    """The decade of α before which the weakest mode of the inputs may not be learnt at all."""
    settings = curve.declaration().model
    if not isinstance(teacher := settings.get("teacher"), AnyTeacher):
        return FIRST
    spectrum, ridge = teacher.modes.spectrum, settings.get("ridge")
    strongest = max(spectrum.max(), ridge if isinstance(ridge, float) else 1.0)
    return max(FIRST, math.floor(math.log10(strongest / spectrum[spectrum > 0].min())))


@np.errstate(all="ignore")  # An error that is constant or infinite has no slope.
def _law(curve: Any, quantity: str, onset: int, skip: int = 0) -> tuple[PowerLaw, PowerLaw] | None:
    """The law that the curve approaches from `skip` decades after `onset`, and its accuracy."""
    values, accuracy = curve.predicted(quantity), accuracy_of(curve)
    shift, factor = 0.0, 1.0
    if quantity == "test_error":
        # The labels' noise swamps the last digits of a test error. Where it only shifts and
        # scales the error, as in regression or with flipped labels, the error keeps them.
        errors = curve.predicted("error")
        slope = (values[0] - values[-1]) / (errors[0] - errors[-1])
        noise = values[-1] - slope * errors[-1]
        is_linear = np.allclose(values, noise + slope * errors, rtol=ROUNDING, atol=0)
        if is_linear and np.ptp(values) > accuracy * values.max():
            values, shift, factor = errors, noise * (noise > ROUNDING * values[-1]), slope
    late = (curve.alphas >= 10.0 ** (onset + skip)) & (np.abs(values) > LEAST_ERROR)
    if late.sum() < WINDOW or not (found := power_law(curve.alphas[late], values[late], accuracy)):
        return None
    law, doubt = found
    # Before an error reaches a floor below 0, another law must take over.
    if str(quantity).endswith(("error", "mse")) and (
        law.floor < 0 or (law.floor and onset >= STEEP)
    ):
        return None
    return (
        PowerLaw(float(shift + factor * law.floor), float(factor * law.constant), law.exponent),
        PowerLaw(accuracy * shift + factor * doubt.floor, factor * doubt.constant, doubt.exponent),
    )


def _no_power_law(curve: Any, quantity: str, onset: int) -> NoPowerLawError:
    alphas, values = curve.alphas, curve.predicted(quantity)
    moving = np.flatnonzero(~np.isclose(values, values[-1], rtol=accuracy_of(curve), atol=0))
    if alphas[-1] < 10.0 ** (onset + FEWEST):
        cause = (
            f"the solver converges only up to α = {alphas[-1]:.3g}, and the weakest mode of the "
            f"inputs may only be learnt from α = {10.0**onset:.3g} on. Standardise the inputs"
        )
    elif moving.max(initial=0) < alphas.size - WINDOW:
        arrival = alphas[moving.max(initial=-1) + 1]
        cause = (
            f"it stays at {values[-1]:.6g} from α = {arrival:.3g} on, within the accuracy of the "
            "prediction, and shows no law before that"
        )
    elif values[-1] > values[-2] and np.diff(values)[-1] >= np.diff(values)[-2]:
        cause = f"it still grows at α = {alphas[-1]:.3g}, where it is {values[-1]:.4g}"
    else:
        local = local_exponents(alphas, values)[-1 - 2 * POINTS_PER_DECADE :: POINTS_PER_DECADE]
        cause = (
            f"over the three decades up to α = {alphas[-1]:.3g} its local exponent is "
            f"{', '.join(f'{power:.4f}' for power in local)}, which does not settle. A logarithmic "
            "factor does that, as do two nearly equal powers and a late change of regime"
        )
    error = NoPowerLawError(
        f"No power law fits {quantity!r}: {cause}. This exception's `curve` has the values."
    )
    error.curve = curve
    return error
