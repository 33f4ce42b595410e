"""CO eqs. 13-14 on a triangular root of the covariance, for examples that change it drastically.

With C̃ = RᵀR and a = RS/√N, the new covariance is Rᵀ(I − K aaᵀ)R. The middle factor has a
triangular root in closed form, built from the levels ℓⱼ = 1 − K Σ_{i<j} aᵢ², which run from 1
to 1 − xK. Each level is summed from the end at which nothing cancels.
"""

import math

from numerics.backends.kernel import Kernel
from numerics.core.checks import Floats
from numerics.core.vectors import add_multiple, dot
from numerics.online.learner.blocked import MOST_CANCELLATION
from numerics.online.learner.intercept import centre_row, update_intercept
from numerics.online.learner.step import Batch, coefficients, compiled

MILD_RATIO = 10 / MOST_CANCELLATION
"""An update is mild if 1 − xK lies between this and its inverse, well within the blocks' range."""


@compiled()
def update_root(
    root: Floats, image: Floats, curvature: float, ratio: float, levels: Floats, gain: Floats
) -> None:
    """Apply C̃ −= K z zᵀ to the upper triangle `root`, and leave z = Rᵀ·image in `gain`."""
    dim = image.size
    if curvature > 0.0:
        levels[dim] = ratio
        for j in range(dim - 1, -1, -1):
            levels[j] = levels[j + 1] + curvature * image[j] * image[j]
    else:
        levels[0] = 1.0
        for j in range(dim):
            levels[j + 1] = levels[j] - curvature * image[j] * image[j]
    gain.fill(0.0)
    for j in range(dim - 1, -1, -1):
        outer, inner, entry = math.sqrt(levels[j]), math.sqrt(levels[j + 1]), image[j]
        keep = inner / outer if outer > 0.0 else 1.0
        mix = curvature * entry / outer / inner if inner > 0.0 else 0.0
        row, tail = root[j, j:], gain[j:]
        for i in range(row.size):
            old = row[i]
            row[i] = keep * old - mix * tail[i]
            tail[i] += entry * old


@compiled()
def learn_singly(
    kernel: Kernel,
    batch: Batch,
    sites: Floats | None,
    first: int,
    last: int,
    weights: Floats,
    root: Floats,
    mild: int,
    scratch: Floats,
    record: Floats,
) -> tuple[int, int]:
    """Learn examples `first` to `last`, stopping at a failure. `scratch` is 3 × (N + 1).

    Returns the index of the next example, and how many mild updates in a row led up to it.
    """
    dim, intercept = weights.size, batch.intercept
    image, gain, levels = scratch[0, :dim], scratch[1, :dim], scratch[2]
    norm = 1.0 / math.sqrt(dim)
    for k in range(first, last):
        row, common = batch.inputs[k], intercept.variance[0]
        if intercept.centre.size:
            centre_row(intercept, row, intercept.row)
            row = intercept.row
        for j in range(dim):
            image[j] = norm * dot(root[j, j:], row[j:])
        field, x = norm * dot(row, weights), dot(image, image) + common
        force, curvature, ratio = coefficients(kernel, batch, k, field, x, record, sites)
        if math.isnan(force):
            return k, mild
        level = ratio + curvature * common  # This is 1 − xK for the weights' part of x.
        update_root(root, image, curvature, level, levels, gain)
        add_multiple(weights, force, gain)
        if common:
            update_intercept(intercept, weights, force, curvature * common / level, ratio / level)
        mild = mild + 1 if MILD_RATIO < ratio < 1 / MILD_RATIO else 0
    return last, mild
