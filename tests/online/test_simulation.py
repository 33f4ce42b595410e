import math
import pickle
import signal
import subprocess
import sys
import threading
import time
import tracemalloc

import numpy as np
import pytest
import sympy as sp
from scipy.stats import ks_2samp

from numerics import (
    DivergenceError,
    GradientDescent,
    InputError,
    NoSolutionError,
    Teacher,
    TooLargeError,
    compare,
    generate,
    simulate,
)
from numerics.online.failures import CollapseError, RankLossError, StuckError
from theory import Potential, catalog
from theory.symbols import lam

WALL = catalog.step().hard().effective(beta=1)
SOFT_HINGE = catalog.hinge().effective(beta=2)
NOISY = Teacher(flip=0.1, noise=0.5)
ANNEALED = GradientDescent(catalog.rosenblatt(), rate=2 / (1 + sp.Symbol("alpha")))
KINDS = [
    {"covariance": "full"},
    {"covariance": "diagonal"},
    {"covariance": "scalar"},
    {"covariance": "scalar", "explicit": True},
]


def literal_students(rule, covariance, dim, examples, runs, initial_norm, decay=0):
    """R, Q and tr C̃/N of many students at once, from the update rules as the paper writes them."""
    rng = np.random.default_rng(5)
    truth, w = rng.standard_normal((2, runs, dim))
    truth *= math.sqrt(dim) / np.linalg.norm(truth, axis=1, keepdims=True)
    w *= initial_norm * math.sqrt(dim) / np.linalg.norm(w, axis=1, keepdims=True)
    C = np.tile(np.eye(dim), (runs, 1, 1))
    for example in range(examples):
        s = rng.standard_normal((runs, dim)) / math.sqrt(dim)
        s *= NOISY.label(np.sum(s * truth, axis=1), rng)[:, None]
        t, gain = np.sum(s * w, axis=1), np.einsum("rij,rj->ri", C, s)
        if rule is ANNEALED:
            w += 2 / (1 + example / dim) * ((t <= 0)[:, None] * s - decay * w / dim)
            continue
        _, slope, K = generate(rule)(t, np.sum(s * gain, axis=1))
        w -= slope[:, None] * gain
        C -= np.einsum("r,ri,rj->rij", K, gain, gain)
        if covariance == "diagonal":
            C *= np.eye(dim)
        if covariance == "scalar":
            C = np.einsum("rii,jk->rjk", C, np.eye(dim)) / dim
    return np.mean(w * truth, axis=1), np.mean(w * w, axis=1), np.einsum("rii->r", C) / dim


@pytest.mark.parametrize(("dim", "initial_norm"), [(2, 0), (3, 1.5), (6, 0)])
@pytest.mark.parametrize(
    ("rule", "options"),
    [*((SOFT_HINGE, kind) for kind in KINDS), (ANNEALED, {}), (ANNEALED, {"explicit": True})],
    ids=str,
)
def test_runs_have_the_law_of_the_literal_algorithm(rule, options, dim, initial_norm):
    # So small an N magnifies any error of order 1/N.
    runs = (
        400 if options.get("explicit") or options.get("covariance", "scalar") != "scalar" else 4000
    )
    run = simulate(rule, 3, teacher=NOISY, dim=dim, runs=runs, initial_norm=initial_norm, **options)
    R, Q, x = literal_students(rule, run.covariance, dim, 3 * dim, 20_000, initial_norm)
    pairs = [(run.R, R), (run.Q, Q), (run.errors, np.arccos(R / np.sqrt(Q)) / np.pi), (run.x, x)]
    for got, expected in pairs[: 3 if rule is ANNEALED else 4]:
        assert ks_2samp(got[:, 0], expected).pvalue > 1e-5


@pytest.mark.parametrize("explicit", [False, True])
@pytest.mark.parametrize("ridge", [0.6, 2.5])  # The larger one turns w round in the first steps.
def test_weight_decay_has_the_law_of_the_literal_algorithm(ridge, explicit):
    options = {"teacher": NOISY, "dim": 3, "initial_norm": 1.5, "ridge": ridge}
    run = simulate(
        ANNEALED, [1 / 3, 3], runs=400 if explicit else 4000, explicit=explicit, **options
    )
    for column, examples in enumerate(run.examples):
        R, Q, _ = literal_students(ANNEALED, None, 3, examples, 20_000, 1.5, decay=ridge)
        assert ks_2samp(run.R[:, column], R).pvalue > 1e-5
        assert ks_2samp(run.Q[:, column].round(9), Q.round(9)).pvalue > 1e-5


@pytest.mark.parametrize("rule", [WALL, ANNEALED], ids=str)
def test_the_chain_agrees_with_the_explicit_simulator(rule):
    options = {"dim": 20, "covariance": "scalar", "runs": 600}
    chain = simulate(rule, [1, 10], **options)
    explicit = simulate(rule, [1, 10], explicit=True, seed=1, **options)
    assert (chain.explicit, explicit.explicit) == (False, True)
    for name in ("errors", "R", "Q", "x"):
        assert ks_2samp(getattr(chain, name), getattr(explicit, name)).pvalue.min() > 1e-5


def test_a_million_weights_reach_the_limit_in_little_memory():
    options = {"dim": 10**6, "covariance": "scalar", "runs": 2}
    simulate(WALL, 0.001, **options)
    tracemalloc.start()
    run = simulate(WALL, 2, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**6
    small = simulate(WALL, 2, dim=1000, covariance="scalar", runs=200)
    deviation = small.errors.std() * math.sqrt(1000 / 10**6)
    assert run.errors == pytest.approx(0.2042462, abs=4 * deviation)


def test_a_full_covariance_follows_the_reference_curve():
    runs = [simulate(WALL, [1, 2, 5, 10], dim=dim, runs=200) for dim in (25, 100)]
    compare([0.25533, 0.17864, 0.09333, 0.05224], runs).check(precision=0.02)


@pytest.mark.parametrize("options", KINDS, ids=str)
def test_a_run_depends_on_its_seed_alone(options):
    options = options | {"teacher": NOISY, "dim": 30}
    first = simulate(SOFT_HINGE, [0.5, 200], runs=3, threads=1, **options)
    second = simulate(SOFT_HINGE, [200, 0, 7, 0.5, 200, 300], runs=4, threads=2, **options)
    assert second.errors[:3, [3, 0]] == pytest.approx(first.errors, rel=1e-9)
    assert list(second.errors[:, 1]) == [0.5] * 4
    assert np.all(first.R[:, :1] != simulate(SOFT_HINGE, 0.5, runs=3, seed=1, **options).R)


def test_the_result_carries_its_runs_and_pickles():
    run = pickle.loads(pickle.dumps(simulate(WALL, [0.26, 2], dim=10, runs=5, seed=3)))
    assert (run.dim, run.runs, run.seed, run.rule, list(run.examples)) == (10, 5, 3, WALL, [3, 20])
    assert run.errors == pytest.approx(np.arccos(run.R / np.sqrt(run.Q)) / np.pi)
    assert run.error == pytest.approx(run.errors.mean(axis=0))
    assert run.stderr == pytest.approx(run.errors.std(axis=0, ddof=1) / math.sqrt(5))
    assert "seed=3" in repr(run)


@pytest.mark.parametrize("options", KINDS, ids=str)
@pytest.mark.parametrize(
    "rule",
    [
        catalog.rosenblatt().effective(beta=sp.oo),
        catalog.step(kappa=5).effective(beta=sp.oo),
        GradientDescent(catalog.adatron(kappa=0)),
    ],
    ids=str,
)
def test_a_start_that_never_moves_raises_unless_it_is_watched(rule, options):
    options = options | {"dim": 40, "runs": 2}
    with pytest.raises(StuckError, match="initial_norm"):
        simulate(rule, 2, **options)
    assert not simulate(rule, 2, on_failure="continue", **options).Q.any()


@pytest.mark.parametrize("options", KINDS, ids=str)
def test_a_wall_collapses_on_flipped_labels_unless_it_is_watched(options):
    options = options | {"teacher": Teacher(flip=0.1), "dim": 40, "runs": 4}
    with pytest.raises(CollapseError, match=r"example \d+.*catalog\.step"):
        simulate(WALL, 40, **options)
    watched = simulate(WALL, 40, on_failure="continue", **options)
    assert watched.x.mean() < 0.1 * watched.errors.mean() ** 2 * np.pi**2


def test_a_kink_costs_a_full_covariance_its_rank():
    with pytest.raises(RankLossError):
        simulate(catalog.hinge().effective(beta=sp.oo), 2, dim=20, runs=2)


@pytest.mark.parametrize("explicit", [False, True])
def test_runaway_weights_raise(explicit):
    options = {"dim": 10, "runs": 2, "explicit": explicit, "covariance": "scalar"}
    with pytest.raises(DivergenceError, match="Lower the rate"):
        simulate(GradientDescent(catalog.quadratic(), rate=5), 500, **options)
    with pytest.raises(NoSolutionError, match="no lower bound"):
        simulate(Potential(-((lam + 1) ** 2)).effective(beta=1), 5, **options)
    shrinking = GradientDescent(catalog.adatron(kappa=0), rate=0.5)
    for alpha in (2500, 10_000):  # Q underflows first, and then the weights themselves.
        with pytest.raises(DivergenceError, match="range of floating-point"):
            simulate(shrinking, alpha, teacher=Teacher(flip=0.5), initial_norm=1, **options)


@pytest.mark.parametrize(
    "options", [{"dim": 1}, {"dim": 2.5}, {"runs": 0}, {"seed": -1}, {"threads": 0}], ids=str
)
def test_bad_sizes_are_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        simulate(WALL, 1, **options)


def test_impossible_work_is_refused_at_once():
    with pytest.raises(TooLargeError, match="scalar"):
        simulate(WALL, 1, dim=10**7)
    for alpha in (1e12, 1e300):
        with pytest.raises(TooLargeError, match="learning_curve"):
            simulate(WALL, alpha, covariance="scalar")


ENDLESS = f"""
import gc, signal, threading
from numerics import simulate
from theory import catalog

signal.signal(signal.SIGINT, signal.default_int_handler)
wall = catalog.hard_wall().effective(beta=1)
for options in {KINDS}:
    simulate(wall, 1, dim=100, runs=1, **options)
    gc.collect()  # Python drops an interrupt that arrives inside a finaliser.
    before = threading.active_count()
    try:
        print("running", flush=True)
        simulate(wall, 1e9, dim=100, **options)
    except KeyboardInterrupt:
        print("threads left:", threading.active_count() - before, flush=True)
"""


def test_ctrl_c_ends_work_that_would_take_days():
    with subprocess.Popen(
        [sys.executable, "-c", ENDLESS], stdout=subprocess.PIPE, text=True
    ) as child:
        watchdog = threading.Timer(300, child.kill)
        watchdog.start()
        try:
            for _ in KINDS:
                assert child.stdout.readline() == "running\n"
                time.sleep(0.5)
                child.send_signal(signal.SIGINT)
                assert child.stdout.readline() == "threads left: 0\n"
        finally:
            watchdog.cancel()
            child.kill()
