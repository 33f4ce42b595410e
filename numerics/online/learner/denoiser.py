"""A prior that is not normal, as the mean and variance that it gives a weight in a field.

The examples give a weight the factor exp(β(Bw − kw²/2)). A denoiser is a kernel from (B, k) to
(ŵ, c): the mean of the prior times that factor, and β times its variance.
"""

import math
from functools import cache, lru_cache
from typing import Any

import numpy as np
import sympy as sp

from numerics.backends.kernel import Kernel, evaluate_many
from numerics.backends.scalar import compile_scalar, invoke, scratch
from numerics.core.checks import Floats
from numerics.functions.programs import bind, compile_expressions
from numerics.model.model import Model
from theory import Potential
from theory.errors import InputError
from theory.macroscopic import symbols
from theory.macroscopic.free_energy import MEAN_WEIGHT, WEIGHT_VARIANCE
from theory.symbols import t, x

WIDE_PRIORS = np.array([1e8, 1e10])
"""Two values of 1/ridge. A response that is the same at both has a limit as the ridge vanishes."""
SAME_RESPONSE = 1e-2

TO_ARGUMENTS, POTENTIAL, TO_MOMENTS, RIDGE, LOWEST, HIGHEST, CORNERS, HEADER = range(8)
"""The data of a penalty's denoiser: three functions' addresses, the ridge, U's walls, and the
number of its corners. The corners come after this header, and then the data of U's kernel."""


@cache
def _generated() -> tuple[int, int]:
    """The code from (B, k) to U's arguments (t′, x′), and from those and its outputs to (ŵ, c)."""
    B, value, slope, curvature, ratio = sp.symbols("B value slope curvature ratio", real=True)
    # A mode of variance 1 with no noise has the field m·w*, which then stands for B.
    one_weight = {
        symbols.s: 1,
        symbols.m: 1,
        symbols.teacher_weight: B,
        symbols.nu: 0,
        symbols.z: 0,
    }
    moments = sp.Tuple(MEAN_WEIGHT, WEIGHT_VARIANCE).subs(one_weight)
    arguments = moments.subs({symbols.F_U: 0, symbols.K_U: 0})
    (in_arguments,) = sp.solve(
        list(sp.Matrix(arguments) - sp.Matrix([t, x])), [B, symbols.k], dict=True
    )
    of_kernel = {symbols.F_U: -slope, symbols.K_U: (1 - ratio) / x}
    moments = tuple(map(sp.expand, moments.subs(in_arguments | of_kernel)))
    first = compile_expressions(tuple(arguments), (B, symbols.k), (symbols.ridge,), "numba")
    second = compile_expressions(moments, (t, x), (value, slope, curvature, ratio), "numba")
    return first.address, second.address


def _denoise(field: float, precision: float, data: Any, out: Floats, label: float) -> float:
    """Write ŵ and c, or NaN if the weight has no distribution. This is scalar code."""
    corners = data[CORNERS]
    invoke(data[TO_ARGUMENTS], field, precision, data[RIDGE:], out, 0.0)
    t, x = out[0], out[1]
    if not (math.isfinite(t) and 0.0 < x < math.inf):
        out[0] = out[1] = math.nan
        return 0.0
    of_potential = scratch(4)
    invoke(data[POTENTIAL], t, x, data[HEADER + corners :], of_potential, 0.0)
    invoke(data[TO_MOMENTS], t, x, of_potential, out, 0.0)
    mean, variance = out[0], out[1]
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


@cache
def _compiled() -> Any:
    """`_denoise` as machine code, which only those who use a penalty should wait for."""
    return compile_scalar(_denoise)


@lru_cache(maxsize=64)
def penalty_denoiser(penalty: Potential, ridge: float, beta: sp.Expr) -> Kernel:
    """The denoiser of the prior exp(−β(U + ridge·w²/2)), through U's effective potential."""
    potential = bind(penalty.effective(beta=beta))
    to_arguments, to_moments = _generated()
    corners = penalty.breakpoints
    header = to_arguments, potential.address, to_moments, ridge, *penalty.support, len(corners)
    return Kernel(_compiled().address, np.array([*header, *corners, *potential.data], float))


def require_response(model: Model) -> None:
    """Refuse a prior whose response, which is the filter's first step size, is infinite."""
    prior = model.prior
    if prior.ridge:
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
