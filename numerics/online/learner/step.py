"""What one example does to the distribution of its own field, whatever the covariance."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from numba import njit
from numpy.typing import NDArray

from numerics.backends.kernel import Kernel, evaluate
from numerics.codegen.equations import as_function
from numerics.core.caching import cached_jit
from numerics.core.checks import Floats
from numerics.core.declaration import Declaration, Quantity
from numerics.core.results import Result, public
from numerics.online.learner.intercept import Intercept
from theory.macroscopic import online

compiled = partial(cached_jit, error_model="numpy", _nrt=False)
"""Kernels allocate nothing, and so need no reference counts, which cost a third at N = 50."""

UPDATE, FREEZE, REPLACE = range(3)
"""Update the covariance, leave it alone, or first take out the example's earlier contribution."""

T, X, VALUE, MODULATION, CURVATURE, RATIO, PRECISION, SHIFT = range(8)
"""The rows of a record, which has a column per example. The last two hold the new sites."""

NO_VARIANCE = 1e-280
"""An example with a smaller x, such as a row of zeros, cannot change anything."""


def generated(outputs: Any, arguments: Sequence[sp.Symbol]) -> Any:
    """Derived formulas as a function that becomes part of the compiled loops that call it."""
    return njit(inline="always")(as_function(outputs, arguments))


after_example = generated(*online.after_example())
after_site = generated(*online.after_site())
site_of_example = generated(*online.site_of_example())


class Damping(NamedTuple):
    """Limits on what the revisit of an example may change. They leave fixed points in place."""

    step: float = 1.0
    """The share of the correction to apply."""
    reach: float = math.inf
    """The largest factor by which x may change."""
    ceiling: float = 0.0
    """The Λ of an example on a kink. Zero stands for 1/x, which serves until scales are known."""


UNDAMPED = Damping()


class Batch(NamedTuple):
    """Examples in the kernels' form: at the field h, example k has t = signs[k]·h + offsets[k]."""

    inputs: Floats
    signs: Floats
    offsets: Floats
    labels: Floats
    mode: int
    damping: Damping
    intercept: Intercept
    known: int
    """The example that started the intercept, and so is learnt already. It may be out of range."""


RESPONSES = {
    "value": "smoothed loss, E",
    "modulation": "update, F",
    "curvature": "curvature, K",
    "ratio": "share of the variance left, 1 − xK",
}


@public
@dataclass(frozen=True, eq=False, repr=False)
class Trace(Result):
    """What happened at each presentation of an example in `learn`.

    Attributes:
        t: The example's margin, its residual, or for a loss in h its score, on arrival.
        x: β times the variance of its score on arrival.
        value: E(t, x).
        modulation: F = −∂E/∂t.
        curvature: K = ∂²E/∂t².
        ratio: 1 − xK, the share of the score's variance that is left.

    Example:
        >>> from numerics import TrainingSet, learn
        >>> from theory import catalog
        >>> data = TrainingSet.random(dim=20, alpha=3, seed=0)
        >>> post = learn(catalog.logistic().effective(beta=1), data.X, data.y, trace=True)
        >>> post.trace.x[[0, -1]].round(2)
        array([1. , 0.7])
    """

    t: Floats
    x: Floats
    value: Floats
    modulation: Floats
    curvature: Floats
    ratio: Floats

    @classmethod
    def of(cls, record: Floats) -> "Trace":
        """The trace that the kernels wrote into `record`.

        Args:
            record: A row per attribute and a column per presentation.
        """
        return cls(*record[:PRECISION])

    @property
    def skipped(self) -> NDArray[np.bool_]:
        """The examples that propagation left alone, as their x would be negative without them."""
        return self.x < 0

    @property
    def informative(self) -> NDArray[np.bool_]:
        """The examples that found some variance along their input, and so could be learnt."""
        return self.x >= NO_VARIANCE

    def declaration(self) -> Declaration:
        quantities = [
            Quantity("t", self.t, label="margin or residual on arrival, t"),
            Quantity("x", self.x),
            *(
                Quantity(name, getattr(self, name), label=label, against="t")
                for name, label in RESPONSES.items()
            ),
        ]
        title = f"{len(self.t)} presentations"
        return Declaration("example", quantities, title=title, main="modulation")


@compiled()
def respond(
    kernel: Kernel, t: float, x: float, label: float, record: Floats, k: int
) -> tuple[float, float, float]:
    """Return F, K and 1 − xK, and note them in column `k`. F is NaN after a failure."""
    if not (math.isfinite(t) and math.isfinite(x)):
        value, slope, curvature, ratio = math.nan, math.nan, math.nan, math.nan
    elif x < NO_VARIANCE:
        value, slope, curvature, ratio = 0.0, 0.0, 0.0, 1.0
    else:
        value, slope, curvature, ratio = evaluate(kernel, t, x, label)
    record[T, k], record[X, k], record[VALUE, k] = t, x, value
    record[MODULATION, k], record[CURVATURE, k], record[RATIO, k] = -slope, curvature, ratio
    return -slope, curvature, ratio


@compiled()
def skip(kernel: Kernel, t: float, x: float, record: Floats, k: int) -> None:
    """Note in column `k` that an example with this t and x had no effect."""
    respond(kernel, t, 0.0, 0.0, record, k)
    record[X, k] = x


@compiled()
def replace_site(
    kernel: Kernel,
    t: float,
    x: float,
    label: float,
    site: Floats,
    damping: Damping,
    record: Floats,
    k: int,
) -> tuple[float, float, float]:
    """Expectation propagation as a single update: return its net F, K and 1 − xK.

    The state holds the example as the site exp(bλ − Λλ²/2). It is learnt afresh at the t and x that
    remain without that site, which gives the new one.

    On a kink at β = ∞, Λ is infinite and could never be taken out again, so it gets a ceiling.
    The weights' fixed point at β = ∞ does not depend on Λ.
    """
    precision, shift = site
    share = 1.0 - precision * x
    if share <= 0.0 or x < NO_VARIANCE:  # The site cannot be taken out, so it stays as it is.
        skip(kernel, t, -x if share <= 0.0 else x, record, k)
        return 0.0, 0.0, 1.0
    force = shift - precision * t
    t, x = after_site(t, x, -shift, -precision)
    modulation, curvature, ratio = respond(kernel, t, x, label, record, k)
    step, reach, ceiling = damping.step, damping.reach, damping.ceiling
    if ratio == 0.0:
        pinned = ceiling if ceiling else 1.0 / x
        ratio = 1.0 / (1.0 + pinned * x)
        curvature = pinned * ratio
    if not share / reach <= ratio <= share * reach:
        ratio = min(max(ratio, share / reach), share * reach)
        curvature = (1.0 - ratio) / x
    modulation += (1.0 - step) * (force - modulation)
    curvature += (1.0 - step) * (precision * share - curvature)
    ratio += (1.0 - step) * (share - ratio)
    record[SHIFT, k], fresh = site_of_example(t, 1.0, modulation, curvature, ratio)
    record[PRECISION, k] = fresh
    return (modulation - force) / share, (fresh - precision) * ratio / share, ratio / share


@compiled(inline="always")
def coefficients(
    kernel: Kernel,
    batch: Batch,
    k: int,
    field: float,
    x: float,
    record: Floats,
    sites: Floats | None,
) -> tuple[float, float, float]:
    """The σF, K and 1 − xK to apply for example `k`. `field` leaves out the intercept's mean.

    Propagation gives `sites`, with a row per example that holds its contribution so far.
    """
    t = batch.signs[k] * (field + batch.intercept.mean[0]) + batch.offsets[k]
    label = batch.labels[k]
    if k == batch.known:
        skip(kernel, t, x, record, k)
        return 0.0, 0.0, 1.0
    if sites is not None:
        modulation, curvature, ratio = replace_site(
            kernel, t, x, label, sites[k], batch.damping, record, k
        )
    else:
        modulation, curvature, ratio = respond(kernel, t, x, label, record, k)
    if batch.mode == FREEZE:
        curvature, ratio = 0.0, 1.0
    return batch.signs[k] * modulation, curvature, ratio


@compiled(fastmath={"reassoc", "contract"})
def moments(row: Floats, weights: Floats, variances: Floats) -> tuple[float, float, float]:
    """Σ Sᵢwᵢ, Σ Sᵢ²cᵢ and Σ Sᵢ², in one sweep."""
    field = variance = square = 0.0
    for i in range(row.size):
        field += row[i] * weights[i]
        variance += row[i] * row[i] * variances[i]
        square += row[i] * row[i]
    return field, variance, square
