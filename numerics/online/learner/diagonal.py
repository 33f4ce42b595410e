"""CO eqs. 13-14 when only the covariance's diagonal, or only the mean of that, is kept."""

import math

from numerics.backends.kernel import Kernel, evaluate
from numerics.core.checks import Floats
from numerics.core.vectors import add_multiple, dot
from numerics.online.learner.intercept import centre_row, update_intercept
from numerics.online.learner.mixture import Parts, denoise_all
from numerics.online.learner.step import (
    NO_VARIANCE,
    REPLACE,
    Batch,
    after_example,
    after_site,
    coefficients,
    compiled,
    moments,
    site_of_example,
    skip,
)

SMALL_RATIO = 0.25
"""With a larger 1 − xK, the subtraction in a variance's update loses at most two bits."""

LEAST_X = 1e-100
"""It stands for x = 0, where a penalty holds every weight on a kink. E is then V itself."""


@compiled(inline="always")
def leading_term(
    row: Floats, variances: Floats, x: float, K: float, ratio: float
) -> tuple[int, float]:
    """The weight i, or −1, whose 1 − K cᵢSᵢ²/N would cancel, and that number with all its digits.

    Only a term that makes up most of x can cancel. Its value follows from 1 − xK and the others.
    """
    leader, rest = -1, 0.0
    if ratio < SMALL_RATIO:
        for i in range(row.size):
            term = variances[i] * row[i] * row[i]
            if leader < 0 and term > 0.5 * x * row.size:
                leader = i
            else:
                rest += term
    return leader, ratio + K / row.size * rest


@compiled()
def update_diagonal(
    row: Floats, weights: Floats, variances: Floats, x: float, force: float, K: float, ratio: float
) -> None:
    """Update each weight's mean and variance."""
    norm = 1.0 / math.sqrt(row.size)
    leader, kept = leading_term(row, variances, x, K, ratio)
    before = variances[leader]
    for i in range(row.size):
        weights[i], variances[i] = after_example(weights[i], variances[i], row[i] * norm, force, K)
    if leader >= 0:
        variances[leader] = before * kept


@compiled()
def update_evidence(
    evidence: Floats,
    row: Floats,
    weights: Floats,
    variances: Floats,
    x: float,
    force: float,
    K: float,
    ratio: float,
) -> None:
    """Add the example's site to each weight's field B and precision k."""
    fields, precisions, norm = evidence[0], evidence[1], 1.0 / math.sqrt(row.size)
    leader, kept = leading_term(row, variances, x, K, ratio)
    for i in range(row.size):
        a = row[i] * norm
        share = kept if i == leader else 1.0 - K * a * a * variances[i]
        field, precision = site_of_example(weights[i], a, force, K, share)
        fields[i] += field
        precisions[i] += precision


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
def take_out(site: Floats, weights: Floats, variances: Floats) -> None:
    """Divide the Gaussian by exp(Σ(bᵢwᵢ − Λᵢwᵢ²/2)), where `site` lists the bᵢ and then the Λᵢ.

    After the example's update, `note_site` with the sign +1 leaves the new site in its place.
    """
    dim = weights.size
    for i in range(dim):
        j = min(i, variances.size - 1)
        weights[i], _ = after_site(weights[i], variances[j], -site[i], -site[dim + j])
    for j in range(variances.size):
        _, variances[j] = after_site(0.0, variances[j], 0.0, -site[dim + j])
    site.fill(0.0)
    note_site(site, -1.0, weights, variances)


@compiled()
def learn_diagonal(
    kernel: Kernel,
    batch: Batch,
    weights: Floats,
    variances: Floats,
    evidence: Floats,
    denoiser: Kernel | None,
    mixture: Parts | None,
    sites: Floats | None,
    record: Floats,
) -> int:
    """Learn each example in turn, and return the index of the first that failed.

    `variances` has N entries, or one for a scalar covariance. Unless the prior is normal, its
    `denoiser` or its `mixture` turns the `evidence` into those. Any `sites` are replaced in place.
    Their last two entries are the intercept's, whose centre stays put meanwhile.

    numba compiles nothing for the options that are None.
    """
    count, dim = batch.inputs.shape
    norm, intercept = 1.0 / math.sqrt(dim), batch.intercept
    has_intercept, has_denoiser = intercept.centre.size > 0, evidence.size > 0
    for k in range(count):
        row, replaces = batch.inputs[k], batch.mode == REPLACE and k != batch.known
        if sites is not None and replaces:
            site, own = sites[k, :-2], sites[k, -2:]
            if not (removable(site, variances) and removable(own, intercept.variance)):
                skip(kernel, 0.0, -1.0, record, k)
                continue
            take_out(site, weights, variances)
            if has_intercept:
                take_out(own, intercept.mean, intercept.variance)
        if has_intercept:
            centre_row(intercept, row, intercept.row)
            row = intercept.row
        if variances.size == dim:
            field, variance, square = moments(row, weights, variances)
        else:
            field, square = dot(row, weights), dot(row, row)
            variance = variances[0] * square
        x, common = variance / dim, intercept.variance[0]
        is_held = has_denoiser and x + common < NO_VARIANCE < square
        whole_x = LEAST_X if is_held else x + common
        force, K, ratio = coefficients(kernel, batch, k, field * norm, whole_x, record, None)
        # An example that pins its own field needs weights that are free to carry it.
        if math.isnan(force) or (not ratio and not x):
            return k
        level = ratio + K * common  # This is 1 − xK for the weights' part of x.
        if mixture is not None:
            update_evidence(evidence, row, weights, variances, x, force, K, level)
            denoise_all(mixture, evidence, weights, variances)
        elif denoiser is not None:
            update_evidence(evidence, row, weights, variances, x, force, K, level)
            for i in range(dim):
                weights[i], variances[i], _, _ = evaluate(denoiser, evidence[0, i], evidence[1, i])
        elif variances.size == dim:
            update_diagonal(row, weights, variances, x, force, K, level)
        else:  # This is the mean of the diagonal's update.
            add_multiple(weights, force * variances[0] * norm, row)
            variances[0] *= (dim - 1 + level) / dim
        if has_denoiser and not math.isfinite(dot(weights, variances)):
            return k
        if has_intercept:
            update_intercept(
                intercept, weights, force, 0.0 if replaces else K * common, ratio + K * x
            )
        if sites is not None and replaces:
            note_site(sites[k, :-2], 1.0, weights, variances)
            if has_intercept:
                note_site(sites[k, -2:], 1.0, intercept.mean, intercept.variance)
    return count
