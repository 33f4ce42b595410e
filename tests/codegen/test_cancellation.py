"""A potential whose formula cancels is evaluated rightly or refused, however it is compiled."""

import numpy as np
import pytest
import sympy as sp

from numerics import (
    ConvergenceError,
    GradientDescent,
    Teacher,
    TrainingSet,
    batch_minimum,
    generate,
    gibbs_sample,
    simulate,
    train,
)
from numerics.codegen import compile_kernel, evaluate_many
from theory import Potential, catalog
from theory.symbols import lam, x

delta = sp.Symbol("delta", positive=True)
ROOT = sp.sqrt(1 + (1 - lam) ** 2 / delta**2)
PSEUDO_HUBER = Potential(delta**2 * (ROOT - 1))
X, LABELS = Teacher().sample(dim=3, size=10, seed=0)[:2]
ENTRIES = {
    "generate": lambda V: generate(V)(0.5),
    "expression": lambda V: generate(V.expr)(0.5),
    "effective": lambda V: generate(V.effective(1))(0.5, 1.0),
    "train": lambda V: train(TrainingSet(X, LABELS), [0, 1], eta=0.1, loss=V),
    "descent": lambda V: simulate(GradientDescent(V), [1], dim=10, runs=1),
    "gibbs": lambda V: gibbs_sample(V.effective(1), X, LABELS),
    "minimum": lambda V: batch_minimum(V.effective(sp.oo), X, LABELS),
}


@pytest.mark.parametrize("entry", ENTRIES)
def test_every_entry_refuses_a_potential_that_cancels(entry):
    with pytest.raises(ConvergenceError, match="double precision"):
        ENTRIES[entry](PSEUDO_HUBER.subs(delta=10**9))


@pytest.mark.parametrize(
    "expr",
    [
        ROOT - 1,
        delta**2 * sp.log(sp.cosh(lam / delta)),
        delta**2 * (1 - sp.cos(lam / delta)),
        delta * (sp.log(delta + lam**2) - sp.log(delta)),
        (delta + lam**2) ** 2 - delta**2,
    ],
)
@pytest.mark.parametrize("size", [1e12, 1e40])
def test_other_formulas_that_cancel_are_refused(expr, size):
    V = Potential(expr)
    with pytest.raises(ConvergenceError, match="cancel"):
        generate(V)(0.5, delta=[1, size, 2])
    with pytest.raises(ConvergenceError, match="cancel"):
        compile_kernel([V.value, V.slope], (lam, x), {"delta": size})


def test_forms_that_keep_their_digits_are_right():
    assert generate(PSEUDO_HUBER)(-2.0, delta=4) == pytest.approx(4)
    assert generate(PSEUDO_HUBER, "mpmath")(0, delta=10**40) == pytest.approx(0.5)
    mended = Potential((1 - lam) ** 2 / (ROOT + 1))
    assert generate(mended)(0.0, delta=1e9) == pytest.approx(0.5)


def test_cancellation_far_out_spoils_only_the_values_there():
    V = Potential(-sp.log(sp.sqrt(1 + lam**2 + sp.exp(-(lam**2))) + lam))  # Far out, −asinh λ.
    points = np.array([-50.0, 1e8, -1e7])
    values = evaluate_many(compile_kernel([V.value], (lam, x)), points, np.ones(3))[0]
    np.testing.assert_allclose(values, [*-np.arcsinh(points[:2]), np.nan], rtol=1e-10)
    np.testing.assert_allclose(generate(V)(points[:2]), values[:2])
    with pytest.raises(ConvergenceError, match="outside"):
        generate(V)(points)


@pytest.mark.parametrize(
    "V",
    [
        catalog.huber(),
        catalog.probit(),
        catalog.sigmoid(),
        Potential(sp.exp(-sp.exp(lam)) + sp.log(1 + lam**2)),
        Potential(1 / (1 + sp.exp(sp.exp(lam))) + lam**2),
        Potential(-sp.log(lam) - sp.log(1 - lam)),
        Potential(sp.sqrt(1 + lam**2) - lam),
        Potential(sp.cos(5 * lam) + lam**2 / 10),
    ],
    ids=repr,
)
def test_sound_potentials_pass(V):
    points = np.array([0.25, 0.75])
    values = evaluate_many(compile_kernel([V.value, V.slope], (lam, x)), points, np.ones(2))
    np.testing.assert_allclose(values[0], [float(V(point)) for point in points], rtol=1e-12)


@pytest.mark.parametrize("width", [1, 0.1, 1e-3, 1e-4])
@pytest.mark.parametrize(("centre", "power"), [(0, 1), (0, 2), (1, 2)])
def test_the_tails_of_a_narrow_peak_are_no_fault(width, centre, power):
    peak = generate(sp.tanh((lam - centre) / width).diff(lam) ** power)
    u = np.linspace(-40, 40, 33)
    found = peak(centre + width * u) * width**power
    assert np.allclose(found, np.cosh(u) ** (-2 * power), rtol=1e-9, atol=1e-14)
