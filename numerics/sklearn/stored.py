"""Bring the state of an estimator that 0.3.0 stored up to date, however its file is opened."""

import math
import warnings
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from numerics.core.checks import Floats
from numerics.online.learner.covariances import KINDS, FullCovariance
from numerics.online.learner.order import Order
from numerics.online.learner.posterior import Posterior
from numerics.online.learner.step import PRECISION, Trace
from numerics.sklearn.residuals import ResidualSums, is_parabola

State = dict[str, Any]

OBSOLETE = {"_huge", "_missing", "_histories", "_targets", "_huge_target", "n_missing_targets_"}
OBSOLETE |= {"_histogram", "_squares", "_arrivals"}


def upgraded(old: State) -> State:
    """The state with today's attributes, and without the obsolete ones."""
    state = dict(old)
    if "_missing" in old and "n_samples_seen_" in old:
        state |= _since_0_3_0(old)
    if "_histogram" in old:  # It gave the targets' median, before the early rows were kept.
        state["_median"] = {"value": old["_centre"], "count": old["n_samples_seen_"]}
    if "posterior_" in old and "_early" not in old:
        state |= {"_early": None, "_parabola": is_parabola(old["rule_"].potential)}
    return {name: value for name, value in state.items() if name not in OBSOLETE}


def _since_0_3_0(old: State) -> State:
    """What replaces the attributes that served missing-value codes and sorted streams."""
    if np.any(old.get("_missing")) or old.get("n_missing_targets_"):
        warnings.warn(
            "This model took numbers such as -999 for missing values, but every number now counts "
            "as itself. Fill such values with SimpleImputer before you predict or learn.",
            stacklevel=4,
        )
    frame, moments, count = old["_frame"], old["_moments"], old["n_samples_seen_"]
    dim = len(frame["gain"]) + bool(frame["height"])
    state: State = {}
    state["_frame"] = {
        "centre": np.nan_to_num(frame["centre"]),
        "gain": frame["gain"],
        "height": frame["height"],
    }
    kept = "mean", "residue", "deviation", "precision"
    state["_moments"] = {"count": count} | {name: moments[name] for name in kept}
    if "classes_" in old:
        counts = [history["count"] for history in old["_histories"]] or [0] * len(old["classes_"])
        pairs = zip(old["posteriors_"], combinations(counts, 2), strict=True)
        row = np.append(np.zeros(dim - 1), frame["height"])
        return state | {
            "posteriors_": [_with_order(_without_flags(pair, dim), row, *n) for pair, n in pairs]
        }
    temperature = ResidualSums(**old["_noise"]).temperature
    return state | {
        "posterior_": _without_flags(old["posterior_"], dim),
        "_misfit": count * temperature if temperature < math.inf else 0.0,
        "_median": {"value": old["_targets"]["mean"].item(), "count": count},
        "_deviation": 1.0,
        "_widest": old["_widest"] if old["standardize"] else 0.0,
        "_lag": {"force": 0.0},
    }


def _with_order(
    posterior: Posterior, mean_row: Floats, negatives: int, positives: int
) -> Posterior:
    """Note that a pair has seen only one of its classes, in case the other follows in a block."""
    if bool(negatives) != bool(positives):
        rows = np.tile(mean_row, (count := int(negatives + positives), 1))
        labels, idle = np.full(count, 1.0 if positives else -1.0), np.zeros((PRECISION, count))
        order = Order().extended(rows, labels, posterior.fields(rows), Trace.of(idle))
        posterior.memory.order = order
    return posterior


def _without_flags(posterior: Posterior, dim: int) -> Posterior:
    """The marginal of the first `dim` weights. The others were for flags of missing values."""
    share = dim / len(posterior.weights)  # A field is divided by the root of the number of weights.
    if share == 1:
        return posterior
    old, covariance = posterior.memory.covariance, KINDS[posterior.kind](dim, 1.0)
    if isinstance(old, FullCovariance):
        vars(covariance)["root"] = math.sqrt(share) * old.whole_root()[:dim, :dim]
    else:
        vars(covariance)["variances"] = share * old.variances[:dim]
    return replace(
        posterior,
        weights=math.sqrt(share) * posterior.weights[:dim],
        ridge=posterior.ridge / share,
        memory=replace(posterior.memory, covariance=covariance),
    )
