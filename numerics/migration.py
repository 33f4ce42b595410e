"""Open pickles that an earlier release wrote, whose classes have since moved or changed.

A public class that has only moved needs nothing here. For one whose attributes have changed, add a
function under `@_upgrades`. A private class that an old pickle names goes in `PRIVATE`.
"""

import os
import pickle
from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

import numpy as np

import numerics
import theory

State = dict[str, Any]
Upgrade = Callable[[State], State]

PRIVATE = {
    "numerics.online.engine.Memory",
    "numerics.online.covariances.FullCovariance",
    "numerics.online.covariances.DiagonalCovariance",
    "numerics.online.covariances.ScalarCovariance",
    "numerics.online.walls.Witnesses",
    "numerics.sklearn.base.Scaling",
}
"""Private classes of 0.1.0. Their objects reach an upgrade as bare holders of attributes."""

UPGRADES: dict[str, tuple[str, Upgrade]] = {}


def _upgrades(old: str, new: str) -> Callable[[Upgrade], Upgrade]:
    """Register a function from the attributes of the class `old` to the pickled state of `new`.

    Both are given by name, so that `new` is imported only for a file that needs it. Objects among
    the attributes have been upgraded already.
    """

    def register(upgrade: Upgrade) -> Upgrade:
        UPGRADES[old] = new, upgrade
        return upgrade

    return register


@_upgrades("numerics.online.posterior.Posterior", "numerics:Posterior")
def _posterior(state: State) -> State:
    old = state["memory"]
    memory = {
        "covariance": _renamed(vars(old.covariance), calm="mild"),
        "ignored": old.ignored,
        "violations": old.witnesses and _renamed(vars(old.witnesses), violations="count"),
    }
    return state | {"memory": memory}


def _estimator(state: State) -> State:
    """0.1.0's fixed scaling becomes the frame, and stands for the moments of all rows so far."""
    state = dict(state)
    scaling, features = state.pop("_scaling"), state["n_features_in_"]
    del state["_first"]
    fixed = "potential", "beta", "ridge", "covariance", "fit_intercept", "standardize"
    return state | {
        "_options": {name: state[name] for name in fixed},
        "_moments": _moments(scaling, state["n_samples_seen_"]),
        "_frame": {
            "centre": scaling.centre,
            "gain": 1 / scaling.scale,
            "height": features**0.5 * state["fit_intercept"],
            "flagged": np.empty(0, np.intp),
        },
        "_huge": np.full(features, np.nan),
        "_missing": np.zeros(features, np.int64),
    }


def _moments(scaling: Any, count: int) -> State:
    ones = np.ones(np.size(scaling.scale))
    return {
        "count": count * ones,
        "mean": scaling.centre * ones,
        "residue": 0 * ones,
        "deviation": scaling.scale * ones,
        "precision": np.finfo(float).eps * ones,
        "signed": ones > 0,
    }


@_upgrades(
    "numerics.sklearn.classifier.PotentialClassifier", "numerics.sklearn:PotentialClassifier"
)
def _classifier(state: State) -> State:
    if "n_samples_seen_" not in state:
        return state
    return _estimator(state) | {"sharpness_": 1.0, "_losses": 0.0, "_histories": []}


@_upgrades("numerics.sklearn.regressor.PotentialRegressor", "numerics.sklearn:PotentialRegressor")
def _regressor(state: State) -> State:
    if "n_samples_seen_" not in state:
        return state
    state = _estimator(state)
    units, sums = state.pop("_units"), state.pop("_sums")
    return state | {
        "_targets": _moments(units, state["n_samples_seen_"]),
        "_huge_target": np.full(1, np.nan),
        "n_missing_targets_": 0,
        "_centre": float(units.centre),
        "scale_": float(units.scale),
        "_widest": float(units.scale),
        "_noise": dict(zip(("squares", "freedom", "forces", "curvature"), sums, strict=True)),
        "_errors": np.empty(0),
    }


def _test_error(teacher: Any, error: Any) -> Any:
    """The teachers of 0.1.0 gave signs, so their error fixes the student's angle."""
    return teacher.channel.errors(np.cos(np.pi * error), np.sin(np.pi * error) ** 2).test_error


@_upgrades("numerics.online.curves.LearningCurve", "numerics:LearningCurve")
def _learning_curve(state: State) -> State:
    return _renamed(state, Q="q") | {"test_error": _test_error(state["teacher"], state["error"])}


@_upgrades("numerics.online.simulation.Simulation", "numerics:Simulation")
def _simulation(state: State) -> State:
    kept = {name: value for name, value in state.items() if name not in ("error", "stderr")}
    return _renamed(kept, Q="q") | {"test_errors": _test_error(state["teacher"], state["errors"])}


@_upgrades("numerics.offline.states.Equilibrium", "numerics:Equilibrium")
def _equilibrium(state: State) -> State:
    errors, variance = state["teacher"].channel.errors, state["x"] / float(state["rule"].beta)
    of_sample = errors(state["R"], state["D"] + variance)
    plain = {"intercept": 0 * variance, "support": np.ones_like(variance), "penalty": None}
    added = plain | {"has_intercept": False, "gibbs_error": of_sample.error}
    return state | errors(state["R"], state["D"])._asdict() | added


@_upgrades("numerics.core.comparable.Subject", "numerics:LinearCurve")
def _settings_of_energy_curve(state: State) -> State:
    """An `EnergyCurve` kept only its times and settings. It puts its energies in as it opens."""
    kept = {name: state["settings"][name] for name in ("data", "selection", "eta", "start")}
    missing = dict.fromkeys(("energy", "_test_error", "test"))
    return kept | missing | {"times": state["grid"], "tolerance": np.nan}


def _renamed(state: State, **names: str) -> State:
    return {names.get(name, name): value for name, value in state.items()}


class _Attributes:
    """An object of a class in `PRIVATE`."""


def _stand_in(new: str, upgrade: Upgrade) -> type:
    """A class whose objects turn into those of `new` as soon as they are given their state."""
    cls = resolve_name(new)

    def set_state(self: Any, state: State) -> None:
        object.__setattr__(self, "__class__", cls)
        restore = getattr(self, "__setstate__", vars(self).update)
        restore(upgrade(state))

    return type(cls.__name__, (cls,), {"__setstate__": set_state})


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        path = f"{module}.{name}"
        if path in PRIVATE:
            return _Attributes
        if path in UPGRADES:
            return _stand_in(*UPGRADES[path])
        # 0.1.0 named a public class, and 0.3.0 a public function, by the file that held it.
        is_committee = module.startswith("numerics.committee")
        for package in (numerics.committee,) if is_committee else (numerics, theory):
            if module.startswith(f"{package.__name__}.") and name in package.__all__:
                return getattr(package, name)
        return super().find_class(module, name)


def load_pickle(path: str | os.PathLike[str]) -> Any:
    """Open a pickle that this or any earlier release wrote.

    As with `pickle.load`, opening a file runs code that it names, so open only files you trust.

    Args:
        path: A file written by `pickle.dump`. It may hold results, estimators and anything else.

    Example:
        >>> import pathlib, pickle
        >>> from numerics import Minibatch, load_pickle
        >>> size = pathlib.Path("saved.pickle").write_bytes(pickle.dumps(Minibatch(8)))
        >>> load_pickle("saved.pickle")
        Minibatch(size=8)
    """
    with open(path, "rb") as file:
        return _Unpickler(file).load()
