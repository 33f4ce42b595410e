"""CO eqs. 13-14 when only the covariance's diagonal, or only the mean of that, is kept."""

import math

from numerics.backends.kernel import Kernel
from numerics.core.checks import Floats
from numerics.online.learner.step import (
    FREEZE,
    REPLACE,
    Batch,
    add_multiple,
    compiled,
    dot,
    moments,
    respond,
    skip,
)

SMALL_RATIO = 0.25
"""With a larger 1 − xK, the subtraction in a variance's update loses at most two bits."""


@compiled()
def update_diagonal(
    row: Floats, weights: Floats, variances: Floats, x: float, push: float, K: float, ratio: float
) -> None:
    """wᵢ += σF cᵢSᵢ/√N and cᵢ *= 1 − K cᵢSᵢ²/N."""
    dim = row.size
    step, shrink = push / math.sqrt(dim), K / dim
    leader, kept = -1, 0.0
    if ratio < SMALL_RATIO:
        # 1 − K cᵢSᵢ²/N can cancel only for a term that makes up most of x. That variance is
        # computed from 1 − xK and the other terms instead.
        rest = 0.0
        for i in range(dim):
            term = variances[i] * row[i] * row[i]
            if leader < 0 and term > 0.5 * x * dim:
                leader = i
            else:
                rest += term
        kept = variances[leader] * (ratio + shrink * rest)
    for i in range(dim):
        gain = variances[i] * row[i]
        weights[i] += step * gain
        variances[i] -= shrink * gain * gain
    if leader >= 0:
        variances[leader] = kept


@compiled()
def shift_site(site: Floats, sign: float, weights: Floats, variances: Floats) -> None:
    """Multiply the Gaussian by exp(sign·Σ(bᵢwᵢ − Λᵢwᵢ²/2)); `site` lists the bᵢ, then the Λᵢ."""
    dim = weights.size
    for i in range(dim):
        j = min(i, variances.size - 1)
        precision = 1.0 / variances[j] + sign * site[dim + j]
        weights[i] += sign * (site[i] - site[dim + j] * weights[i]) / precision
    for j in range(variances.size):
        variances[j] /= 1.0 + sign * site[dim + j] * variances[j]


@compiled()
def note_site(site: Floats, sign: float, weights: Floats, variances: Floats) -> None:
    """Add sign·(wᵢ/cᵢ, 1/cᵢ), the Gaussian's natural parameters, to `site`."""
    for i in range(weights.size):
        site[i] += sign * weights[i] / variances[min(i, variances.size - 1)]
    for j in range(variances.size):
        site[weights.size + j] += sign / variances[j]


@compiled()
def removable(site: Floats, variances: Floats) -> bool:
    """Whether every variance stays positive without the site."""
    dim, result = site.size - variances.size, True
    for j in range(variances.size):
        result &= site[dim + j] * variances[j] < 1.0
    return result


@compiled()
def learn_diagonal(
    kernel: Kernel, batch: Batch, weights: Floats, variances: Floats, record: Floats
) -> int:
    """Learn each example in turn, and return the index of the first that failed.

    `variances` has N entries, or one for a scalar covariance. Sites are replaced in place.
    """
    count, dim = batch.inputs.shape
    norm = 1.0 / math.sqrt(dim)
    for k in range(count):
        row = batch.inputs[k]
        if batch.mode == REPLACE:
            if not removable(batch.sites[k], variances):
                skip(kernel, 0.0, -1.0, record, k)
                continue
            shift_site(batch.sites[k], -1.0, weights, variances)
            batch.sites[k].fill(0.0)
            note_site(batch.sites[k], -1.0, weights, variances)
        if variances.size == dim:
            field, spread, _ = moments(row, weights, variances)
        else:
            field, spread = dot(row, weights), variances[0] * dot(row, row)
        t, x = batch.signs[k] * field * norm + batch.offsets[k], spread / dim
        modulation, curvature, ratio = respond(kernel, t, x, record, k)
        if math.isnan(modulation):
            return k
        if batch.mode == FREEZE:
            curvature, ratio = 0.0, 1.0
        push = batch.signs[k] * modulation
        if variances.size == dim:
            update_diagonal(row, weights, variances, x, push, curvature, ratio)
        else:
            add_multiple(weights, push * variances[0] * norm, row)
            variances[0] *= (dim - 1 + ratio) / dim
        if batch.mode == REPLACE:
            note_site(batch.sites[k], 1.0, weights, variances)
    return count
