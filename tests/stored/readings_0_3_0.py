"""What the manual of 0.3.0 lets a user read from each stored object, as plain data."""

from operator import attrgetter

import numpy as np

import numerics as nm
from numerics import committee
from tests.stored.readings import SIGNS, TARGETS, X

ONLINE = "rule alphas teacher covariance ridge initial_norm on_failure error test_error R q Q x"
OFFLINE = (
    "rule alphas teacher ridge penalty has_intercept error test_error gibbs_error R q Q x "
    "intercept support training_energy free_energy"
)
COMMITTEE = "rule alphas student teacher start covariance ridge output_rate error test_error Q R v"
RUNS = "errors test_errors stderr test_stderr"
TUNED = "alphas values states quantity rule penalty error test_error"
OPTIMISER = "data eta selection momentum nesterov ridge average_from start test"
ATTRIBUTES = {
    "Potential": "expr",
    "EffectivePotential": "potential beta",
    "SquaredError": "",
    "EffectiveFunction": "",
    "PlainFunction": "",
    "GradientDescent": "potential rate",
    "Kalman": "",
    "Network": "units activation output noise overlaps",
    "Overlaps": "Q R",
    "Teacher": "flip probability output spectrum outside task",
    "Clusters": "mean spectrum share task",
    "DataTeacher": "X labels task",
    "TrainingSet": "X y teacher teacher_weights seed alpha dim",
    "Sitewise": "gamma",
    "Shared": "gamma",
    "Minibatch": "size",
    "Shuffled": "size",
    "Cyclic": "",
    "Diffusion": "step",
    "LearningCurve": ONLINE,
    "Simulation": f"{ONLINE} {RUNS} dim runs seed explicit examples",
    "Posterior": "weights covariance examples epochs changes rule kind ridge task reuse trace",
    "Trace": "t x value modulation curvature ratio",
    "Equilibrium": f"{OFFLINE} D instability stable",
    "EquilibriumSimulation": f"{OFFLINE} {RUNS} gibbs_errors examples dim runs seed",
    "Stabilities": "rule teacher alpha R D x",
    "EffectiveTemperature": "alpha eta beta temperature q training_energy error test_error "
    "gibbs_error potential teacher",
    "BatchMinimum": "weights stabilities forces energy training_energy is_global potential ridge "
    "task penalty intercept support",
    "GibbsSample": "samples weights stderr covariance training_energy training_energies rhat "
    "effective_size thinning rule ridge task seed penalty intercept intercepts",
    "Training": f"{OPTIMISER} times energy energies training_energy stderr test_errors "
    "noise weights loss seed task runs",
    "LinearTheory": "data selection minimum_energy minimum_weights spectrum rank max_rate",
    "LinearCurve": f"{OPTIMISER} times energy training_energy",
    "EnergyCurve": "",
    "TrainingCurve": "times training_energy error test_error R Q stderr error_stderr test_stderr "
    "loss alpha eta selection teacher ridge step paths runs seed",
    "Comparison": "grid predicted measured stderr z quantity differing",
    "Asymptote": "floor constant exponent accuracy.floor accuracy.constant accuracy.exponent "
    "quantity holds_from curve",
    "Tuning": f"{TUNED} status",
    "TunedSimulation": f"{TUNED} {RUNS}",
    "CommitteeCurve": f"{COMMITTEE} c",
    "CommitteeSimulation": f"{COMMITTEE} {RUNS} dim runs seed explicit examples",
    "CommitteePosterior": "rule student covariance ridge examples weights matrix",
    "Plateau": "rule student teacher Q R error escape_rate",
}


def _sample(teacher):
    return {"sample": teacher.sample(dim=4, size=6, seed=1)}


def _continued(posterior):
    labels = SIGNS if posterior.task == "classification" else TARGETS
    more = nm.learn(posterior.rule, X[:5], labels[:5], start=posterior, on_failure="continue")
    return {
        "fields": posterior.fields(X[:3]),
        "stiffness": posterior.stiffness(X[:3]),
        "continued": (more.weights, more.covariance),
    }


def _continued_committee(posterior):
    more = committee.learn(posterior.rule, X[:5], np.tanh(X[:5, 0]), start=posterior)
    return {"predictions": posterior.predict(X[:3]), "continued": more.weights}


def _equations(result):
    return {"has equations": len(result.equations) > 0}


def _equilibrium(state):
    return _equations(state) | {"stabilities": state.stabilities(0).cdf([-0.3, 0.4, 1.5])}


def _linear_theory(linear):
    return {
        "energies": np.asarray(linear.energy_curve(0.1, [0, 1, 5])),
        "stationary": linear.stationary_energy(0.1),
    }


CALLS = {
    "Teacher": _sample,
    "Clusters": _sample,
    "EffectiveFunction": lambda function: {"values": function(0.3, 0.5)},
    "PlainFunction": lambda function: {"values": function(0.3, 0.5)},
    "LearningCurve": _equations,
    "Posterior": _continued,
    "Equilibrium": _equilibrium,
    "Stabilities": lambda law: {
        "atoms": list(law.atoms.items()),
        "cdf": law.cdf([0, 1.5]),
        "pdf": law.pdf([0, 1.5]),
    },
    "Training": lambda run: {"test_error": run.test and (run.test_error, run.test_stderr)},
    "LinearTheory": _linear_theory,
    "LinearCurve": lambda curve: {"test_error": curve.test and curve.test_error},
    "EnergyCurve": lambda energies: {"values": np.asarray(energies)},
    "Comparison": lambda comparison: {"verdict": comparison.verdict()},
    "Asymptote": lambda law: {"values": law([10, 100])},
    "Tuning": lambda best: {"simulated": best.simulate(dim=8, runs=2).errors.shape},
    "CommitteeCurve": _equations,
    "CommitteePosterior": _continued_committee,
}


def _plain(value):
    if isinstance(value, dict):
        return {key: _plain(entry) for key, entry in value.items()}
    if isinstance(value, tuple | list):
        return [_plain(entry) for entry in value]
    if isinstance(value, np.ndarray | np.generic | float | int | str | None):
        return np.asarray(value).tolist()
    if type(value).__name__ in ATTRIBUTES:
        return attributes(value)
    return repr(value)


def attributes(stored):
    """The documented attributes of an object, and those of the objects that it holds."""
    kind = type(stored).__name__
    names = ATTRIBUTES[kind].split()
    return {"class": kind} | {name: _plain(attrgetter(name)(stored)) for name in names}


def read(stored):
    """The documented attributes of an object, and the results of its documented methods."""
    call = CALLS.get(type(stored).__name__)
    return attributes(stored) | (_plain(call(stored)) if call else {})
