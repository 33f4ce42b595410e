"""The cost of `batch_minimum` and of `Teacher.from_data`, in CPU time, beside scikit-learn."""

import time
import warnings
from functools import partial

import numpy as np
import sympy as sp
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import ElasticNet, LogisticRegression, PoissonRegressor, RidgeCV
from sklearn.svm import LinearSVC, LinearSVR

from numerics import Teacher, batch_minimum
from numerics.sklearn import PotentialRegressor
from tests.benchmarks.harness import Row, best_times
from theory import Potential, catalog
from theory.symbols import lam

SAME_ENERGY = SAME_WEIGHTS = 1e-8
TOLERANCES = 10.0 ** -np.arange(1, 13)
SHAPES = (3000, 400), (20_000, 50), (200, 600), (200, 20)
SQUARE = Potential(lam**2 / 2)
cpu_times = partial(best_times, clock=time.process_time)


def correlated(size, dim):
    """Inputs with a 1/i spectrum in a random basis, and noisy targets of a sparse teacher."""
    rng = np.random.default_rng(0)
    spectrum = 1 / np.arange(1, dim + 1)
    basis = np.linalg.qr(rng.normal(size=(dim, dim)))[0]
    X = rng.normal(size=(size, dim)) * np.sqrt(spectrum / spectrum.mean()) @ basis
    truth = 3 * rng.normal(size=dim) * (np.arange(dim) % 10 == 0)
    return X, X @ truth / np.sqrt(dim) + rng.normal(size=size) / 2


def problems(X, targets):
    """Each name, V, labels, our options, the energy of any weights, and scikit-learn's solvers."""
    A, signs = X / np.sqrt(X.shape[1]), np.sign(targets)
    for name, share, ridge in (
        ("Lasso", 0.1, 0),
        ("Weak lasso", 0.01, 0),
        ("Elastic net", 0.03, 1),
    ):
        l1 = float(share * np.abs(targets @ A).max())
        options = {"task": "regression", "ridge": ridge, "penalty": Potential(l1 * sp.Abs(lam))}

        def energy(w, l1=l1, ridge=ridge):
            return np.sum((A @ w - targets) ** 2) / 2 + l1 * np.abs(w).sum() + ridge * w @ w / 2

        peer = partial(ElasticNet, (l1 + ridge) / len(X), l1_ratio=l1 / (l1 + ridge))
        yield name, SQUARE, targets, options, energy, [peer(), peer(precompute=True)]
    solvers = [
        LogisticRegression(solver=name) for name in ("lbfgs", "newton-cg", "newton-cholesky")
    ]
    yield (
        "Logistic",
        catalog.logistic(),
        signs,
        {},
        lambda w: np.logaddexp(0, -signs * (A @ w)).sum() + w @ w / 2,
        solvers,
    )
    counts = np.random.default_rng(1).poisson(np.exp(targets / 2))
    yield (
        "Poisson",
        catalog.poisson(),
        counts,
        {},
        lambda w: np.sum(np.exp(A @ w) - counts * (A @ w)) + w @ w / 2,
        [PoissonRegressor(alpha=1 / len(X), solver=name) for name in ("lbfgs", "newton-cholesky")],
    )
    yield (
        "Hinge",
        catalog.hinge(),
        signs,
        {},
        lambda w: (1 - signs * (A @ w)).clip(0).sum() + w @ w / 2,
        [LinearSVC(loss="hinge", random_state=0)],
    )
    yield (
        "Absolute error",
        Potential(sp.Abs(lam)),
        targets,
        {"task": "regression"},
        lambda w: np.abs(A @ w - targets).sum() + w @ w / 2,
        [LinearSVR(random_state=0)],
    )


def loosest(peer, A, labels, energy, least):
    """The peer's fit at the loosest tolerance that comes within `SAME_ENERGY` of the `least`."""
    for tolerance in TOLERANCES:
        peer.set_params(tol=tolerance, max_iter=10**6, fit_intercept=False)
        excess = (energy(peer.fit(A, labels).coef_.ravel()) - least) / abs(least)
        assert excess > -1e-10, f"{peer} found a lower energy"
        if excess < SAME_ENERGY:
            return partial(peer.fit, A, labels)
    raise AssertionError(f"{peer} never reached the same energy")


def minima(size, dim):
    X, targets = correlated(size, dim)
    for name, V, labels, options, energy, peers in problems(X, targets):
        ours = partial(batch_minimum, V, X, labels, **options)
        found = ours()
        np.testing.assert_allclose(found.energy, energy(found.weights), rtol=1e-10)
        fits = [loosest(peer, X / np.sqrt(dim), labels, energy, found.energy) for peer in peers]
        own, *theirs = cpu_times(ours, *fits)
        has_target = name == "Poisson" or ((size, dim) == SHAPES[0] and name != "Elastic net")
        yield Row(
            f"Cost of batch_minimum: {name}, {size} × {dim}",
            f"{type(peers[0]).__name__} to 10⁻⁸ of the energy",
            own / min(theirs),
            1 if has_target else None,
            at_most=True,
            detail=f"{1e3 * own:.1f} ms against {1e3 * min(theirs):.1f} ms",
        )
        if name == "Poisson":
            fits = [with_weights(peer, X / np.sqrt(dim), labels, found.weights) for peer in peers]
            own, *theirs = cpu_times(ours, *filter(None, fits))
            work, against = f"The same, {size} × {dim}", "PoissonRegressor to 10⁻⁸ of the weights"
            yield Row(work, against, own / min(theirs), 1, at_most=True)


def with_weights(peer, A, labels, weights):
    """The peer's fit at the loosest tolerance that gives eight digits of the weights, if any."""
    for tolerance in TOLERANCES:
        missed = peer.set_params(tol=tolerance).fit(A, labels).coef_ - weights
        if np.linalg.norm(missed) < SAME_WEIGHTS * np.linalg.norm(weights):
            return partial(peer.fit, A, labels)
    return None


def teachers(size, dim):
    X, targets = correlated(size, dim)
    signs, rng = np.sign(targets), np.random.default_rng(0)
    peer = LogisticRegression().fit(X, signs)
    truth = Teacher.from_data(X, signs).sample(dim, 1)[2]
    assert np.corrcoef(X @ truth, peer.decision_function(X))[0, 1] > 0.9

    def ours():  # Equal teachers share their fit, so each gets the rows in a new order.
        order = rng.permutation(size)
        Teacher.from_data(X[order], signs[order])

    own, theirs = cpu_times(ours, partial(peer.fit, X, signs), repeats=2)
    work, detail = f"Cost of Teacher.from_data, {size} × {dim}", f"{own:.2f} s"
    yield Row(work, "LogisticRegression", own / theirs, 20, at_most=True, detail=detail)


def regressor(size, dim):
    X, targets = correlated(size, dim)
    ours, peer = (partial(model.fit, X, targets) for model in (PotentialRegressor(), RidgeCV()))
    assert abs(ours().score(X, targets) - peer().score(X, targets)) < 0.05
    own, theirs = cpu_times(ours, peer)
    work, detail = f"Cost of PotentialRegressor.fit, {size} × {dim}", f"{1e3 * own:.0f} ms"
    yield Row(work, "RidgeCV", own / theirs, 1 if (size, dim) == SHAPES[0] else None, True, detail)


def run():
    warnings.simplefilter("ignore", ConvergenceWarning)  # `loosest` judges by the energy.
    for shape in SHAPES:
        yield from minima(*shape)
    for shape in ((3000, 400), (50_000, 50)):
        yield from teachers(*shape)
        yield from regressor(*shape)
