"""CO eqs. 13-14 on a triangular root of the covariance, for examples that change it drastically.

With C̃ = RᵀR and a = RS/√N, the new covariance is Rᵀ(I − K aaᵀ)R. The middle factor has a
triangular root in closed form, built from the levels ℓⱼ = 1 − K Σ_{i<j} aᵢ², which run from 1
to 1 − xK. Each level is summed from the end at which nothing cancels.
"""

import math

from numerics.backends.kernel import Kernel
from numerics.core.checks import Floats
from numerics.online.learner.blocked import MOST_CANCELLATION
from numerics.online.learner.step import Batch, add_multiple, compiled, dot, full_step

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
    first: int,
    last: int,
    weights: Floats,
    root: Floats,
    mild: int,
    image: Floats,
    gain: Floats,
    levels: Floats,
    record: Floats,
) -> tuple[int, int]:
    """Learn examples `first` to `last`, stopping at a failure.

    Returns the index of the next example, and how many mild updates in a row led up to it.
    `image`, `gain` and `levels` are working space, of N, N and N + 1 entries.
    """
    dim = weights.size
    norm = 1.0 / math.sqrt(dim)
    for k in range(first, last):
        row = batch.inputs[k]
        for j in range(dim):
            image[j] = norm * dot(root[j, j:], row[j:])
        field, x = norm * dot(row, weights), dot(image, image)
        push, curvature, ratio = full_step(kernel, batch, k, field, x, record)
        if math.isnan(push):
            return k, mild
        update_root(root, image, curvature, ratio, levels, gain)
        add_multiple(weights, push, gain)
        mild = mild + 1 if MILD_RATIO < ratio < 1 / MILD_RATIO else 0
    return last, mild
