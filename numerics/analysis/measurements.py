"""Means and their uncertainty from simulations, and their extrapolation in 1/N."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from numerics.analysis.settings import differences
from numerics.core import checks
from numerics.core.checks import Floats
from numerics.core.declaration import Declaration, Quantity
from numerics.core.results import Measurement
from numerics.core.runs import mean_and_stderr
from theory.errors import InputError

GRID_ROUNDING = 1e-12  # points of a grid that are relatively closer than this are one point
TAIL_SIGMAS = 4  # standard errors by which a tail may be heavier than it looks


@dataclass(frozen=True, eq=False)
class Estimate:
    """A mean and its standard error at each point.

    Attributes:
        freedom: The degrees of freedom of `stderr`.
        unseen_above: How much higher the mean may be, because of runs too rare to have occurred.
        unseen_below: How much lower it may be, since an extrapolation subtracts some means.
        lone_sets: Whether some N has one fixed set, so that `stderr` omits how sets differ.
        declared: What was measured, unless it came as plain arrays.
    """

    grid: Floats
    mean: Floats
    stderr: Floats
    variable: str
    quantity: str
    dims: tuple[int, ...] = ()
    freedom: float = np.inf
    unseen_above: Floats | float = 0.0
    unseen_below: Floats | float = 0.0
    lone_sets: bool = False
    declared: Declaration | None = None


def estimate(
    simulation: Any, quantity: Any, stderr: ArrayLike | None, at: ArrayLike | None
) -> Estimate:
    """Read any `simulation` that `compare` accepts."""
    listed = list(simulation) if isinstance(simulation, list | tuple) else [simulation]
    if listed and all(isinstance(result, Measurement) for result in listed):
        if stderr is not None or at is not None:
            raise InputError("A result has its own grid and standard errors. Drop stderr= and at=.")
        declared, names = zip(*(result.offering(quantity) for result in listed), strict=True)
        return _from_results(declared, names[0])
    labels = "point" if at is None else "at", "value" if quantity is None else str(quantity)
    if stderr is not None and not isinstance(simulation, Mapping):
        mean, errors = _vector("simulation", simulation), np.abs(_vector("stderr", stderr))
        return Estimate(_grid(at, len(mean), len(errors)), mean, errors, *labels)
    if not isinstance(simulation, Mapping):
        rows = _rows(simulation)
        return _combine([rows], np.ones(1), _grid(at, rows.shape[1]), *labels)
    if stderr is not None or not simulation:
        raise InputError("A dict must map each N to samples with one row per run; no stderr=.")
    by_size = {checks.integer("N", dim): _rows(rows) for dim, rows in simulation.items()}
    return _extrapolate(by_size, _grid(at, *(rows.shape[1] for rows in by_size.values())), *labels)


def offered(declared: Declaration, quantity: str | None, role: str) -> Quantity:
    """That quantity of the prediction or the simulation, or for None its default."""
    quantity = quantity or next(iter(declared.offered))
    if quantity not in declared.offered:
        raise InputError(
            f"The {role} has no {quantity!r}. As quantity= it offers "
            f"{', '.join(map(repr, declared.offered))}."
        )
    return declared.offered[quantity]


def _vector(name: str, values: ArrayLike) -> Floats:
    array = np.array(checks.real_array(name, values), ndmin=1)
    if array.ndim != 1 or not array.size:
        raise InputError(f"{name} must hold one value per point, but its shape is {array.shape}.")
    return array


def _rows(values: ArrayLike) -> Floats:
    samples = checks.real_array("simulation", values)
    if samples.ndim not in (1, 2) or not samples.size:
        raise InputError(
            f"Samples must have shape (runs,) or (runs, points), not {samples.shape}. "
            "Means need stderr=."
        )
    return samples.reshape(len(samples), -1)


def _grid(at: ArrayLike | None, *lengths: int) -> Floats:
    grid = np.arange(float(lengths[0])) if at is None else _vector("at", at)
    if set(lengths) != {len(grid)}:
        raise InputError(
            f"The grid has {len(grid)} point(s), and the simulated arrays have "
            f"{', '.join(map(str, lengths))}. Give one value per point, and one row per run."
        )
    return grid


def _from_results(results: Sequence[Declaration], quantity: str | None) -> Estimate:
    pooled = len(results) > 1 and all(each.ensemble for each in results)
    joined = [each.ensemble if pooled and each.ensemble else each for each in results]
    first, grid = joined[0], joined[0].grid.values
    quantity = quantity or next(iter(first.offered))
    groups: dict[int, list[Any]] = {}
    for each in joined:
        role = "list of simulations" if len(joined) > 1 else "simulation"
        groups.setdefault(each.settings["dim"], []).append(offered(each, quantity, role).runs)
    for each in joined[1:]:
        aligned = grid.shape == each.grid.values.shape and np.allclose(
            grid, each.grid.values, rtol=GRID_ROUNDING, atol=0
        )
        if (differing := differences(first.model, each.model)) or not aligned:
            raise InputError(
                f"The simulations differ in {', '.join(differing) or 'their grids'}. "
                "To extrapolate, vary only dim, runs and seed, and choose points that every size "
                "reaches in whole steps."
            )
    counts = [len(group) for group in groups.values()]
    if pooled and len({each.model["data"] for each in results}) < len(results):
        raise InputError("Two results share a training set. Draw each set with its own seed.")
    if not pooled and max(counts) > 1:
        raise InputError("Extrapolation needs each simulation at a different N.")
    # The runs on one set are not independent draws from the ensemble, but their mean is one.
    by_size = {
        dim: np.array([rows.mean(axis=0) for rows in group]) if len(group) > 1 else group[0]
        for dim, group in groups.items()
    }
    found = _extrapolate(by_size, grid, first.variable, quantity)
    return replace(found, declared=first, lone_sets=pooled and min(counts) == 1)


def _extrapolate(
    by_size: Mapping[int, Floats], grid: Floats, variable: str, quantity: str
) -> Estimate:
    """The intercept of a straight line in 1/N, fitted to each point by least squares.

    The weights are N·runs, as for a self-averaging quantity. Weights taken from the measured
    errors would correlate with the means and bias the intercept.
    """
    dims, samples = np.array(list(by_size)), list(by_size.values())
    root = np.sqrt(dims * np.array([len(rows) for rows in samples]))
    shares = np.ones(1)
    if len(dims) > 1:
        shares = np.linalg.pinv(np.column_stack([root, root / dims]))[0] * root
    return replace(_combine(samples, shares, grid, variable, quantity), dims=tuple(sorted(by_size)))


@np.errstate(invalid="ignore")  # an infinite sample leaves no standard error
def _combine(
    samples: Sequence[Floats], shares: Floats, grid: Floats, variable: str, quantity: str
) -> Estimate:
    """The sum of the means of several samples, each times its share."""
    runs = [len(rows) for rows in samples]
    if len(set(runs)) == 1:  # run by run, which stays right if a shared seed correlates the sizes
        mean, stderr = mean_and_stderr(np.tensordot(shares, np.array(samples), 1))
    else:
        means, errors = zip(*map(mean_and_stderr, samples), strict=True)
        mean, stderr = shares @ np.array(means), np.sqrt(shares**2 @ np.square(errors))
    unseen = np.abs(shares)[:, None] * np.array([_unseen_mean(rows) for rows in samples])
    return Estimate(
        grid,
        mean,
        stderr,
        variable,
        quantity,
        freedom=min(runs) - 1,
        unseen_above=unseen[shares > 0].sum(axis=0),
        unseen_below=unseen[shares < 0].sum(axis=0),
    )


@np.errstate(divide="ignore", invalid="ignore")
def _unseen_mean(rows: Floats) -> Floats:
    """How much runs too rare to have occurred may add to the mean of a non-negative quantity.

    The largest k values are fitted by a power law P(X > x) ∝ x^(−1/ξ) above the next value u.
    Hill's estimate of ξ has the standard error ξ/√k. The tail's mean is u/(1 − ξ), or ∞ if ξ ≥ 1.
    """
    count = min(int(np.ceil(2 * np.sqrt(len(rows)))), len(rows) // 2)
    if not count:
        return np.zeros(rows.shape[1])
    ordered = np.sort(rows, axis=0)
    tail, threshold = ordered[-count:], ordered[-count - 1]
    heaviest = np.log(tail / threshold).mean(axis=0) * (1 + TAIL_SIGMAS / np.sqrt(count))
    # The points of a curve share their runs. If one may have no mean, a point that may have no
    # variance (ξ ≥ 1/2) is taken to look lighter only by chance.
    limit = 0.5 if (heaviest[ordered[0] >= 0] >= 1).any() else 1
    tail_mean = np.where(heaviest < limit, threshold / (1 - heaviest), np.inf)
    extra = count / len(rows) * np.maximum(tail_mean - tail.mean(axis=0), 0)
    return np.where((ordered[0] >= 0) & (ordered[-1] > 0), extra, 0.0)
