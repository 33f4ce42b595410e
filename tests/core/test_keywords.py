"""An unknown keyword's error says what to use in its place."""

import inspect
import pickle
from dataclasses import is_dataclass

import numpy as np
import pytest
import sympy as sp

import numerics
from numerics import (
    GradientDescent,
    InputError,
    LinearTheory,
    Minibatch,
    Teacher,
    TrainingSet,
    UnsupportedError,
    committee,
    learn,
    learning_curve,
    simulate,
    sweep,
    train,
)
from numerics.sklearn import PotentialClassifier
from theory import catalog

V = catalog.quadratic()
E = V.effective(beta=1)
FREE = catalog.quadratic(sp.Symbol("kappa")).effective(beta=sp.Symbol("beta"))
DATA = TrainingSet.random(4, 2)
NETWORKS = dict.fromkeys(("student", "teacher"), committee.Network(2))

MISTAKES = [
    (lambda: learning_curve(E, 1, rigde=1), InputError, "'rigde'. Did you mean ridge=?"),
    (lambda: simulate(E, 1, techer=None), InputError, "Did you mean teacher=?"),
    (lambda: simulate(E, 1, random_state=0), InputError, "Did you mean seed=?"),
    (lambda: simulate(E, 1, n_runs=3), InputError, "Did you mean runs=?"),
    (lambda: simulate(E, 1, N=30), InputError, "Did you mean dim=?"),
    (lambda: simulate(E, alpha=1), TypeError, "Did you mean alphas= or ridge=?"),
    (lambda: simulate(E, 1, alpha=1), InputError, "Did you mean ridge=?"),
    (lambda: simulate(E, 1, flip=0.1), InputError, "teacher=Teacher(flip=0.1)"),
    (lambda: learning_curve(E, 1, noise=0.1), InputError, "teacher=Teacher(noise=0.5)"),
    (lambda: learning_curve(E, 1, beta=2), InputError, "V.effective(beta=2)"),
    (lambda: learning_curve(E, 1, dim=9), InputError, "Its simulator takes dim=."),
    (lambda: learning_curve(E, 1, n_runs=9), InputError, "a simulator takes runs=."),
    (lambda: learning_curve(E, 1, lr=1), InputError, "GradientDescent(V, rate=0.5)"),
    (lambda: learning_curve(E, 1, epochs=2), InputError, "Its arguments are: rule, alphas"),
    (lambda: learning_curve(E, 1, penalty=V), UnsupportedError, "equilibrium"),
    (lambda: learning_curve(FREE, 1, beta=1, kapa=1), InputError, "Did you mean kappa=?"),
    (lambda: numerics.equilibrium(E, 1, runs=2), InputError, "a simulator takes runs=."),
    (lambda: numerics.equilibrium(E, 1, covariance="full"), InputError, "parameter 'covariance'"),
    (lambda: numerics.equilibrium(E, 1, fit_intercept=True), InputError, "mean intercept=?"),
    (lambda: numerics.asymptote(learning_curve, E, rigde=1), InputError, "mean ridge=?"),
    (lambda: numerics.tune(learning_curve, E, 1, techer=None), InputError, "mean teacher=?"),
    (lambda: learn(E, DATA.X, DATA.y, max_iter=2), InputError, "Did you mean epochs=?"),
    (lambda: train(DATA, [1], lr=0.1), InputError, "Did you mean eta=?"),
    (lambda: train(DATA, [1], eta=1, batch_size=2), InputError, "Did you mean selection=?"),
    (lambda: LinearTheory(DATA).curve(1, [1], momentun=0), TypeError, "Did you mean momentum=?"),
    (lambda: GradientDescent(V, learning_rate=1), TypeError, "Did you mean rate=?"),
    (lambda: Minibatch(batch_size=2), TypeError, "Minibatch has no option 'batch_size'. Did you"),
    (lambda: TrainingSet.random(4, 2, random_state=1), TypeError, "Did you mean seed=?"),
    (lambda: Teacher(flips=0.1), TypeError, "Did you mean flip=?"),
    (lambda: PotentialClassifier(alpha=1), TypeError, "Did you mean ridge=?"),
    (lambda: sweep(abs, {}, n_jobs=2), TypeError, "Did you mean workers=?"),
    (
        lambda: committee.learning_curve(GradientDescent(V), 1, **NETWORKS, runs=2),
        TypeError,
        "a simulator takes runs=.",
    ),
    (
        lambda: committee.simulate(GradientDescent(V), 1, **NETWORKS, noise=1),
        InputError,
        "It belongs to the teacher",
    ),
]


@pytest.mark.parametrize(("call", "kind", "advice"), MISTAKES)
def test_the_error_keeps_its_type_and_gives_advice(call, kind, advice):
    with pytest.raises(kind) as caught:
        call()
    assert advice in str(caught.value)


FORWARDING = {"numerics.tune", "numerics.asymptote", "numerics.Conditional"}
"""The function or the family that they are given decides which keywords they take."""
EXPORTED = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (numerics, committee)
    for name in module.__all__
    if inspect.isfunction(getattr(module, name)) or is_dataclass(getattr(module, name))
}


@pytest.mark.parametrize("name", sorted(EXPORTED.keys() - FORWARDING))
def test_every_function_and_constructor_explains(name):
    with pytest.raises(TypeError, match=r"has no option.* 'colour'"):
        EXPORTED[name](colour=1)


def test_free_parameters_are_not_blamed_for_another_fault():
    with pytest.raises(InputError, match=r"^ridge must be"):
        learning_curve(FREE, 1, beta=1, kappa=1, ridge=-1)
    with pytest.raises(InputError, match=r"^An effective potential is needed"):
        learning_curve(FREE.potential.expr, 1, kappa=1)
    np.testing.assert_allclose(
        learning_curve(FREE, 1, beta=1, kappa=1).error, learning_curve(E, 1).error
    )


def test_functions_keep_their_signatures_and_pickle_by_name():
    assert list(inspect.signature(simulate).parameters)[:3] == ["rule", "alphas", "teacher"]
    assert list(inspect.signature(numerics.GradientDescent).parameters) == ["potential", "rate"]
    for function in (simulate, committee.simulate):
        assert pickle.loads(pickle.dumps(function)) is function
