"""A prior that is not normal, as the mean and variance that it gives a weight in a field.

The examples give a weight the factor exp(β(Bw − kw²/2)). A denoiser is a kernel from (B, k) to
(ŵ, c): the mean of the prior times that factor, and β times its variance.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np
import sympy as sp

from numerics.backends.kernel import Kernel, evaluate_many
from numerics.backends.scalar import compile_scalar, invoke
from numerics.codegen.equations import as_function
from numerics.core.checks import Floats
from numerics.functions.programs import bind
from numerics.model.model import Model
from numerics.sides.prior import prior_denoiser
from theory import Potential
from theory.errors import InputError
from theory.macroscopic import online

NO_RIDGE = 1e-10
"""It stands for a ridge of zero, beside a penalty that has a finite response by itself."""

WIDE_PRIORS = np.array([1e8, 1e10])
"""Two values of 1/ridge. A response that is the same at both has a limit as the ridge vanishes."""
SAME_RESPONSE = 1e-2

POTENTIAL, RIDGE, LOWEST, HIGHEST, CORNERS, HEADER = range(6)
"""The data of a penalty's denoiser: the address of U's effective potential, the ridge, U's walls,
and the number of its corners. The corners come after this header, and then that kernel's data."""

_after_site = as_function(*online.after_site())
_after_example = as_function(*online.after_example())


def _denoise(field: float, precision: float, data: Any, out: Floats, label: float) -> float:
    """Write ŵ and c, or NaN if the weight has no distribution. This is scalar code.

    The ridge and (B, k) make a Gaussian, on which U acts like an example whose t is the weight.
    """
    corners = data[CORNERS]
    t, x = _after_site(0.0, 1.0 / data[RIDGE], field, precision)
    if not (math.isfinite(t) and 0.0 < x < math.inf):
        out[0] = out[1] = math.nan
        return 0.0
    invoke(data[POTENTIAL], t, x, data[HEADER + corners :], out, 0.0)
    mean, _ = _after_example(t, x, 1.0, -out[1], 0.0)
    variance = x * out[3]  # The kernel's 1 − xK has all its digits.
    # Rounding must neither leave a weight beside the corner that holds it, nor put it in a wall.
    if variance == 0.0 and corners:
        nearest = data[HEADER]
        for place in range(HEADER, HEADER + corners):
            if abs(data[place] - mean) < abs(nearest - mean):
                nearest = data[place]
        mean = nearest
    elif mean < data[LOWEST] or mean > data[HIGHEST]:
        mean = min(max(mean, data[LOWEST]), data[HIGHEST])
    out[0], out[1] = mean, variance
    return 0.0


@lru_cache(maxsize=64)
def penalty_denoiser(penalty: Potential, ridge: float, beta: sp.Expr) -> Kernel:
    """The denoiser of the prior exp(−β(U + ridge·w²/2)), through U's effective potential."""
    potential = bind(penalty.effective(beta=beta))
    corners = penalty.breakpoints
    header = potential.address, ridge, *penalty.support, len(corners)
    return Kernel(
        compile_scalar(_denoise).address, np.array([*header, *corners, *potential.data], float)
    )


def denoiser_of(model: Model) -> Kernel | None:
    """The denoiser of a model's prior or penalty, or None for a ridge alone."""
    prior, beta = model.prior, model.loss.beta
    if prior.law:
        return prior_denoiser(prior.law, float(beta))
    if prior.penalty:
        return penalty_denoiser(prior.penalty, float(prior.ridge) or NO_RIDGE, beta)
    return None


def first_response(denoiser: Kernel) -> tuple[float, float]:
    """A weight's ŵ and c before any example."""
    return tuple(evaluate_many(denoiser, np.zeros(1), np.zeros(1))[:2, 0])


def require_response(model: Model) -> None:
    """Refuse a prior whose response, which is the filter's first step size, is infinite."""
    prior = model.prior
    if prior.law and math.isnan(
        first_response(prior_denoiser(prior.law, float(model.loss.beta)))[1]
    ):
        raise InputError(
            f"prior={prior.law} needs a finite variance, which is the first step size."
        )
    if prior.ridge or prior.law:
        return
    if prior.penalty is None:
        raise InputError("ridge must be above zero, since the first step size is 1/ridge.")
    kernel = bind(prior.penalty.effective(beta=model.loss.beta))
    wide, wider = WIDE_PRIORS * evaluate_many(kernel, 0 * WIDE_PRIORS, WIDE_PRIORS)[3]
    if not math.isclose(wide, wider, rel_tol=SAME_RESPONSE):
        raise InputError(
            f"ridge must be above zero with the penalty {prior.penalty.expr}: alone it does not "
            "hold a weight in place, so the first step size would be infinite."
        )
