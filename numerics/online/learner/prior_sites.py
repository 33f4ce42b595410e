"""Expectation propagation for a prior that is not normal, beside a full covariance.

The Gaussian holds each weight's prior as a site exp(β(bw − Λw²/2)). Without that site, the weight
has the evidence (B, k). The new site gives it the prior's mean and variance under that evidence.
"""

import numpy as np

from numerics.backends.kernel import Kernel, evaluate
from numerics.core.checks import Floats
from numerics.core.vectors import add_multiple, dot
from numerics.online.learner.covariances import FullCovariance
from numerics.online.learner.denoiser import first_response
from numerics.online.learner.engine import Engine
from numerics.online.learner.square_root import update_root
from numerics.online.learner.step import compiled

WIDEST = 100.0
"""A site's greatest variance, in units of the prior's. A mixture may ask for a negative one, which
could leave other weights without a distribution. The mean is matched in any case."""
NARROWEST = 0.02
"""Its least variance, in units of the weight's without it. An atom would have none. The
examples would then seem to say nothing of weights that are all on atoms, and release them again."""
LONGEST_STEP, SHORTER, LONGER = 0.8, 0.6, 1.15
"""A site takes a share of its correction, since correlated weights oscillate with all of it. That
share shrinks when the weight's correction turns round, and otherwise grows again."""
SLOWER = 0.25
"""A variance follows more slowly by this factor, or nearly equal columns would take turns."""
SWEEPS = 2, 5
"""The least and the most sweeps after an epoch. Between those, they cost about as much as it."""

SHIFT, PRECISION, STEP, CORRECTION = range(4)
"""The rows of the sites: b, Λ, that share, and the latest correction of the weight's mean."""


@compiled()
def _sweep(
    denoiser: Kernel,
    sites: Floats,
    evidence: Floats,
    weights: Floats,
    root: Floats,
    scratch: Floats,
) -> None:
    """Update each weight's site in turn, and note its B and k in `evidence`."""
    dim, unit = weights.size, 1.0 / evaluate(denoiser, 0.0, 0.0)[1]
    image, gain, levels = scratch[0, :dim], scratch[1, :dim], scratch[2]
    for i in range(dim):
        for j in range(dim):
            image[j] = root[j, i]
        mean, variance, site = weights[i], dot(image, image), sites[:, i]
        B, k = mean / variance - site[SHIFT], 1.0 / variance - site[PRECISION]
        # A V that is not convex can give k < 0. Its tangent at the mean then stands for it.
        evidence[0, i], evidence[1, i] = B - min(k, 0.0) * mean, max(k, 0.0)
        w, c, _, _ = evaluate(denoiser, evidence[0, i], evidence[1, i])
        total = min(
            max(1.0 / c, evidence[1, i] + unit / WIDEST), (evidence[1, i] + unit) / NARROWEST
        )
        factor = SHORTER if (w - mean) * site[CORRECTION] < 0 else LONGER
        site[STEP], site[CORRECTION] = min(factor * site[STEP], LONGEST_STEP), w - mean
        ratio, move = (total * variance) ** (-SLOWER * site[STEP]), site[STEP] * (w - mean)
        site[SHIFT] = (mean + move) / (ratio * variance) - B
        site[PRECISION] = 1.0 / (ratio * variance) - k
        update_root(root, image, (1.0 - ratio) / variance, ratio, levels, gain)
        add_multiple(weights, move / variance, gain)


class PriorSites:
    """The sites in an engine that has seen no example, and so has the prior's own ŵ and c."""

    def __init__(self, engine: Engine, denoiser: Kernel, size: int) -> None:
        (mean, variance), dim = first_response(denoiser), engine.weights.size
        self.engine, self.denoiser, self.sweeps = engine, denoiser, np.clip(size // dim, *SWEEPS)
        self.sites = np.outer([mean / variance, 1 / variance, LONGEST_STEP, 0.0], np.ones(dim))

    def replace(self) -> Floats:
        """Update the sites and the engine. Return the corrections that ŵ needed last."""
        memory, weights = self.engine.memory, self.engine.weights
        assert isinstance(memory.covariance, FullCovariance)
        root, scratch = memory.covariance.as_root(), np.empty((3, weights.size + 1))
        for _ in range(self.sweeps):
            _sweep(self.denoiser, self.sites, memory.evidence, weights, root, scratch)
        return self.sites[CORRECTION]
