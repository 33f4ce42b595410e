"""Bring the state of an estimator that 0.3.0 stored up to date, however its file is opened."""

import math
import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from numerics.online.learner.covariances import KINDS, FullCovariance
from numerics.online.learner.posterior import Posterior
from numerics.sklearn.order import Arrivals
from numerics.sklearn.residuals import Noise

OBSOLETE = "_huge", "_missing", "_histories", "_targets", "_huge_target", "n_missing_targets_"


def upgraded(old: dict[str, Any]) -> dict[str, Any]:
    """Drop what served missing-value codes and sorted streams, and add today's sums."""
    if "_histogram" in old:  # It summed up the targets, before the early rows were kept.
        median = {"value": old["_centre"], "count": old["n_samples_seen_"]}
        kept = {name: old[name] for name in old.keys() - {"_histogram", "_squares"}}
        return kept | {"_median": median, "_early": ()}
    if "n_samples_seen_" not in old or "_missing" not in old:
        return old
    if np.any(old.get("_missing")) or old.get("n_missing_targets_"):
        warnings.warn(
            "This model took numbers such as -999 for missing values, but every number now counts "
            "as itself. Fill such values with SimpleImputer before you predict or learn.",
            stacklevel=3,
        )
    state = {name: value for name, value in old.items() if name not in OBSOLETE}
    frame, moments, count = old["_frame"], old["_moments"], old["n_samples_seen_"]
    dim = len(frame["gain"]) + bool(frame["height"])
    state["_frame"] = {
        "centre": np.nan_to_num(frame["centre"]),
        "gain": frame["gain"],
        "height": frame["height"],
    }
    kept = "mean", "residue", "deviation", "precision"
    state["_moments"] = {"count": count} | {name: moments[name] for name in kept}
    if "classes_" in old:
        counts = [history["count"] for history in old["_histories"]] or [0] * len(old["classes_"])
        return state | {
            "posteriors_": [_without_flags(pair, dim) for pair in old["posteriors_"]],
            "_arrivals": vars(Arrivals.mixed(np.array(counts, float), dim)),
        }
    temperature = Noise(**old["_noise"]).temperature
    return state | {
        "posterior_": _without_flags(old["posterior_"], dim),
        "_misfit": count * temperature if temperature < math.inf else 0.0,
        "_early": (),
        "_median": {"value": old["_targets"]["mean"].item(), "count": count},
        "_deviation": 1.0,
        "_widest": old["_widest"] if old["standardize"] else 0.0,
        "_lag": {"force": 0.0},
    }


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
