"""Write the objects of 0.3.0, except estimators: ``python -m tests.stored.write_0_3_0 FOLDER``.

The folder 0.3.0 was written by commit a8391a1, and must never be written again.
"""

import json
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import sympy as sp
from scipy import stats

import numerics as nm
from numerics import committee
from tests.stored.readings import SIGNS, TARGETS, X
from tests.stored.readings_0_3_0 import read
from theory import Potential, SquaredError, catalog, optimal
from theory.symbols import lam, t, x, y

HINGE, HALF_SQUARE, L1 = catalog.hinge(), catalog.quadratic(0), Potential(abs(lam) / 10)
LOGISTIC, SQUARE = catalog.logistic().effective(beta=sp.oo), HALF_SQUARE.effective(beta=sp.oo)
WARM, WALL = HINGE.effective(beta=1), catalog.hard_wall().effective(beta=1)
FLIPS, LINE = nm.Teacher(flip=0.1), nm.Teacher(output=y, noise=0.5)
SPARSE = nm.Teacher(output=y, noise=0.1, weights=nm.Mixture((0.8, 0), (0.2, stats.norm())))
SPECTRUM = nm.Teacher(spectrum=[0.2, 1.8], weights=[2, 1 / 3], outside=0.25)
CLUSTERS = nm.Clusters(mean=1.0, spectrum=[0.2, 1.8], share=0.3)
ANNEALED = nm.GradientDescent(catalog.logistic(), rate=7 / (7 + sp.Symbol("alpha")))


def functions():
    kinked = Potential(sp.Max(0, sp.exp(-lam) - lam))
    yield "potential", kinked
    yield "effective", catalog.rosenblatt(sp.Symbol("kappa")).effective(beta=2).subs(kappa=1)
    yield "function", nm.generate(WARM)
    yield "function_parent", nm.generate(optimal.offline_potential(0.3).effective(beta=sp.oo))
    yield "function_named", nm.generate(WALL.modulation)
    yield "function_implicit", nm.generate(catalog.logistic().effective(beta=1).modulation)
    yield "function_crossing", nm.generate(kinked.breakpoints[0] * t + x)


def teachers():
    yield "teacher_noisy", nm.Teacher(flip=0.1, noise=0.5)
    yield "teacher_probability", nm.Teacher(probability=1 / (1 + sp.exp(-2 * y)))
    yield "teacher_nonlinear", nm.Teacher(output=sp.tanh(y), noise=0.2)
    yield "teacher_laplace", nm.Teacher(output=y, noise=stats.laplace())
    yield "teacher_outliers", nm.Teacher(output=y, noise=nm.Mixture((0.9, 0), (0.1, stats.norm())))
    yield "teacher_sparse", SPARSE
    yield "teacher_spectrum", SPECTRUM
    yield "teacher_power_law", nm.Teacher.power_law(4, decay=1, weight_decay=0.5, flip=0.1)
    yield "teacher_clusters", CLUSTERS
    yield "teacher_data", nm.Teacher.from_data(X[:40], SIGNS[:40])


def online():
    scalar = {"teacher": FLIPS, "covariance": "scalar"}
    curve = nm.learning_curve(WARM, [1, 2], **scalar)
    runs = [nm.simulate(WARM, [1, 2], dim=dim, runs=4, **scalar) for dim in (20, 40)]
    yield "curve", curve
    yield "curve_full", nm.learning_curve(WARM, [0, 1], ridge=0.5, initial_norm=1)
    yield "curve_descent", nm.learning_curve(ANNEALED, [1, 2], teacher=SPECTRUM)
    yield "simulation", runs[0]
    yield "simulation_descent", nm.simulate(ANNEALED, [1, 2], teacher=CLUSTERS, dim=20, runs=3)
    yield "comparison", nm.compare(curve, runs[0])
    yield "comparison_sizes", nm.compare(curve, runs, quantity="R")
    yield "comparison_differing", nm.compare(nm.learning_curve(ANNEALED, [1, 2]), runs[0])
    yield "comparison_arrays", nm.compare(curve.x, runs[0].x, at=[1, 2])
    for kind in ("full", "diagonal", "scalar"):
        yield f"posterior_{kind}", nm.learn(WARM, X[:30], SIGNS[:30], covariance=kind)
    yield "posterior_trace", nm.learn(WARM, X[:5], SIGNS[:5], trace=True)
    yield "trace", nm.learn(WARM, X[:5], SIGNS[:5], trace=True).trace
    yield "posterior_wall", nm.learn(WALL, X[:30], np.sign(X[:30, 0]))
    yield "posterior_epochs", nm.learn(WARM, X[:30], SIGNS[:30], epochs=20)
    square = HALF_SQUARE.effective(beta=1)
    yield "posterior_root", nm.learn(square, X[:5], TARGETS[:5], task="regression", ridge=1e-12)


def offline():
    state = nm.equilibrium(HINGE.effective(beta=sp.oo), [1, 3], teacher=FLIPS, ridge=0.5)
    yield "equilibrium", state
    yield "stabilities", state.stabilities(1)
    yield "equilibrium_thermal", nm.equilibrium(WARM, 2, teacher=FLIPS)
    yield "equilibrium_vanishing_ridge", nm.equilibrium(SQUARE, [2, 3], teacher=LINE, ridge="0+")
    yield "equilibrium_spectrum", nm.equilibrium(LOGISTIC, [1, 2], teacher=SPECTRUM)
    yield "equilibrium_clusters", nm.equilibrium(LOGISTIC, [1, 2], teacher=CLUSTERS, intercept=True)
    bent = nm.Teacher(output=sp.tanh(y), noise=0.2)
    yield "equilibrium_nonlinear", nm.equilibrium(SQUARE, [1, 2], teacher=bent)
    lasso = {"ridge": 0, "penalty": L1}
    yield "equilibrium_lasso", nm.equilibrium(SQUARE, [0.5, 1], teacher=SPARSE, **lasso)
    real = {"teacher": nm.Teacher.from_data(X[:60], TARGETS[:60], "regression"), "intercept": True}
    state = nm.equilibrium(SQUARE, [8, 12], allow_inaccurate=True, **real)
    runs = nm.simulate_equilibrium(SQUARE, [8, 12], runs=4, **real)
    yield "equilibrium_data", state
    yield "fits_data", runs
    yield "comparison_data", nm.compare(state, runs)
    small = {"dim": 6, "runs": 2}
    yield "fits_lasso", nm.simulate_equilibrium(SQUARE, [1, 2], teacher=LINE, **small, **lasso)
    yield "fits_thermal", nm.simulate_equilibrium(WARM, 2, teacher=FLIPS, **small)
    random = nm.Teacher(flip=0.5)
    yield "temperature", nm.effective_temperature(HINGE, alpha=4, eta=[1.0], teacher=random)
    yield "minimum", nm.batch_minimum(HINGE, X[:10], SIGNS[:10])
    yield "minimum_lasso", nm.batch_minimum(LOGISTIC, X[:30], SIGNS[:30], intercept=True, **lasso)
    options = {"draws": 100, "chains": 2, "penalty": L1, "intercept": True}
    yield "gibbs", nm.gibbs_sample(WARM, X[:10, :2], SIGNS[:10], **options)


def analysis():
    yield "asymptote", nm.asymptote(nm.learning_curve, nm.GradientDescent(catalog.hebb()))
    best = nm.tune(nm.equilibrium, SQUARE, [1, 3], teacher=LINE)
    runs = best.simulate(dim=8, runs=3)
    yield "tuning", best
    yield "tuned_simulation", runs
    yield "comparison_tuned", nm.compare(best, runs)
    descent = nm.GradientDescent(catalog.logistic())
    yield "tuning_rate", nm.tune(nm.learning_curve, descent, [1, 2], over="rate")


def finite():
    data = nm.TrainingSet.random(dim=4, alpha=2, teacher=FLIPS, seed=1)
    yield "training_set", data
    for selection in nm.Sitewise(), nm.Shared(0.5), nm.Shuffled(2), nm.Cyclic(), nm.Diffusion():
        run = nm.train(data, [0, 1], eta=0.2, selection=selection, runs=2)
        yield f"training_{type(selection).__name__.lower()}", run
    yield "training_tanh", nm.train(data, [1], loss=SquaredError(sp.tanh), runs=2, test=data)
    yield "training_hinge", nm.train(data, [1], loss=HINGE, runs=2, keep_weights=False)
    linear, schedule = nm.LinearTheory(data, nm.Minibatch(2)), 1 / (10 + sp.Symbol("t"))
    linear.curve(0.1, [1])  # A theory that has been used holds what it has computed.
    yield "linear", linear
    yield "linear_sitewise", nm.LinearTheory(data)
    yield "energy_curve", linear.energy_curve(0.1, [0, 1, 5])
    yield "linear_curve", linear.curve(0.1, [0, 1, 5])
    options = {"momentum": 0.5, "nesterov": True, "ridge": 0.1, "average_from": 1, "test": data}
    curve = linear.curve(schedule, [1, 3], **options)
    run = nm.train(data, [1, 3], eta=schedule, selection=nm.Minibatch(2), runs=4, **options)
    yield "linear_curve_momentum", curve
    yield "training_momentum", run
    yield "comparison_training", nm.compare(curve, run)
    limit = {"selection": nm.Shared(1), "teacher": FLIPS, "paths": 256, "runs": 4}
    yield "training_curve", nm.training_curve(catalog.logistic(), 3, [0.5, 1], eta=0.2, **limit)


def networks():
    net, descent = committee.Network(2), nm.GradientDescent(HALF_SQUARE, rate=0.5)
    start = committee.Overlaps(Q=[[0.5, 0], [0, 0.25]], R=[[0.2, 0.05], [0, 0.1]])
    setting = {"student": net, "teacher": committee.Network(2, noise=0.1), "start": start}
    curve = committee.learning_curve(descent, [1, 3], output_rate=0.1, **setting)
    runs = committee.simulate(descent, [1, 3], output_rate=0.1, dim=20, runs=3, **setting)
    yield "committee_curve", curve
    yield "committee_simulation", runs
    yield "comparison_committee", nm.compare(curve, runs, quantity="R[0, 1]")
    kalman = committee.Kalman()
    yield "committee_kalman", committee.learning_curve(kalman, [1], covariance="units", **setting)
    yield "network", committee.Network(2, sp.tanh, output=[1, 2], overlaps=[[1, 0.2], [0.2, 1]])
    yield "plateau", committee.plateau(descent, student=net, teacher=net)
    for kind in ("full", "units"):
        learnt = committee.learn(kalman, X[:20], np.tanh(X[:20, 0]), student=net, covariance=kind)
        yield f"committee_posterior_{kind}", learnt


def shown(result):
    """The names of a result's columns, and the axes and the sum of each variable of its Dataset."""
    variables = {
        name: (variable.dims, float(variable.sum()) if variable.dtype.kind in "fib" else None)
        for name, variable in result.to_xarray().variables.items()
    }
    return {"columns": list(result.columns()), "variables": variables}


def cell(ridge, seed):
    return nm.simulate_equilibrium(SQUARE, [1, 2], teacher=LINE, ridge=ridge, dim=6, seed=seed)


if __name__ == "__main__":
    folder, expected, displays = Path(sys.argv[1]), {}, {}
    folder.mkdir()
    for group in (functions, teachers, online, offline, analysis, finite, networks):
        for name, stored in group():
            expected[name] = read(stored)  # Read first: a used object may store more.
            (folder / f"{name}.pickle").write_bytes(pickle.dumps(stored))
            if hasattr(stored, "columns"):
                displays[name] = shown(stored)
    (folder / "shown.json").write_text(json.dumps(displays) + "\n")
    (folder / "readings.json").write_text(json.dumps(expected) + "\n")
    with ThreadPoolExecutor(1) as pool:
        nm.sweep(cell, {"ridge": [0.1, 1.0]}, seeds=1, store=folder / "sweep.nc", executor=pool)
    swept = nm.load_sweep(folder / "sweep.nc").to_dict()
    (folder / "sweep.json").write_text(json.dumps(swept, default=int) + "\n")
