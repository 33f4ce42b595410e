"""CO eqs. 15-17 for any potential: the global minimum of V(λ) + (λ − t)²/2x."""

import math
from typing import Any

from numerics.backends.kernel import INACCURATE, SIGNATURE
from numerics.core.caching import cached_cfunc
from numerics.envelope.minima import CREST, EDGE, fail, find_minima, height, only_minimum


@cached_cfunc(SIGNATURE, error_model="numpy")
def minimise(t: float, x: float, data: Any, out: Any) -> float:
    """Write E, ∂E/∂t, ∂²E/∂t² and the variance ratio at β = ∞."""
    if not (math.isfinite(t) and 0.0 < x < math.inf):
        return fail(out, INACCURATE)
    point = only_minimum(data, t, x, 0.0)
    if point.kind == CREST:
        points, best, failure = find_minima(data, t, x, 0.0)
        if failure:
            return fail(out, failure)
        point = points[best]
    ratio = 0.0 if point.kind == EDGE else 1.0 / (1.0 + x * point.bend)
    if not 0.0 <= ratio < math.inf:
        return fail(out, INACCURATE)
    out[0], out[3] = height(point, t, x), ratio
    # Either side of eq. 15 gives the slope; take the one that the error in λ₀ moves less.
    if ratio > 0.5:
        out[1], out[2] = point.slope, point.bend * ratio
    else:
        out[1], out[2] = (t - point.position) / x, (1.0 - ratio) / x
    return 0.0
