"""Losses of the score and the label, against the ordinary potential for each label."""

import pickle

import numpy as np
import pytest
import sympy as sp
from numba import njit
from scipy import integrate

from numerics import generate
from numerics.codegen import bind, compile_kernel, evaluate, evaluate_many, kinks
from theory import Potential, catalog
from theory.errors import InputError
from theory.symbols import h, kappa, label, lam, t, x

COUNTS, REALS, SIGNS = [0, 1, 7], [-2.5, 0, 0.3, 40], [-1, 1]
LOSSES = {
    "poisson": (catalog.poisson(), COUNTS),
    "weighted logistic": (catalog.weighted(positive=4), SIGNS),
    "weighted hinge": (catalog.weighted(catalog.hinge(), negative=3), SIGNS),
    "hinge": (Potential(sp.Max(0, 1 - label * h)), REALS),
    "phase retrieval": (Potential((h**2 - label) ** 2 / 4), REALS),
    "amplitude": (Potential((abs(h) - label) ** 2), REALS),
    "power": (Potential(abs(h - label) ** sp.Rational(3, 2)), REALS),
    "barrier": (Potential(h - label * sp.log(h)), [0.5, 3]),
    "moving wall": (Potential(sp.Piecewise((sp.oo, h < label), (sp.exp(h / 9), True))), REALS),
    "kink at a logarithm": (Potential(abs(sp.exp(h) - label)), [-1, 0.2, 5]),
    "cauchy": (Potential(sp.log(1 + (h - label) ** 2)), [-30, 0.5]),
    "ratio": (Potential(abs(h / label - 1)), [-2, 0.5]),
    "relative": (Potential((h - label) ** 2 / (1 + abs(label))), REALS),
}


@pytest.mark.parametrize("beta", [2, sp.oo])
@pytest.mark.parametrize("name", LOSSES)
def test_each_label_has_the_effective_potential_of_its_own_loss(name, beta):
    (V, labels), rng = LOSSES[name], np.random.default_rng(0)
    at, variance = 4 * rng.normal(size=60), np.exp(2 * rng.normal(size=60))
    found = np.array(generate(V, beta=beta)(at, variance, label=np.c_[labels]))
    for index, value in enumerate(labels):
        right = generate(V.given(value), beta=beta)(at, variance)
        np.testing.assert_allclose(found[:, index], right, rtol=1e-7, atol=1e-8)


@pytest.mark.parametrize("name", LOSSES)
def test_kinks(name):
    V, labels = LOSSES[name]
    for row, value in zip(kinks(V, np.array(labels, float)), labels, strict=True):
        assert row[row < np.inf] == pytest.approx(np.array(V.given(value).breakpoints, float))


def test_poisson_against_a_literal_integral():
    def weight(z):
        return np.exp(3 * z - np.exp(z) - (z - 0.4) ** 2 / 1.4) / np.sqrt(1.4 * np.pi)

    right = -np.log(integrate.quad(weight, -20, 20)[0])
    E = catalog.poisson().effective(1)
    assert generate(E)(0.4, 0.7, label=3)[0] == pytest.approx(right, rel=1e-9)
    assert float(E.expr.subs({t: 0.4, x: 0.7, label: 3})) == pytest.approx(right, rel=1e-9)
    assert float(generate(E, "mpmath")(0.4, 0.7, label=3)[0]) == pytest.approx(right, rel=1e-9)


def test_a_large_count_keeps_its_digits():
    E, points = catalog.poisson().effective(sp.oo), ([-3, 2, 40], [[1e-3], [1], [1e9]])
    right = np.array(generate(E, "mpmath", digits=40)(*points, label=10**6), float)
    np.testing.assert_allclose(generate(E)(*points, label=10**6), right, rtol=1e-11)


@pytest.mark.parametrize("V", [sp.Max(0, kappa - label * h), sp.cosh(sp.Max(0, kappa - label * h))])
def test_free_parameters_and_compiled_loops(V):
    E = Potential(V).effective(2)
    assert E.parameters == (kappa,)
    right = generate(Potential(V.subs({label: -1, h: lam, kappa: 0.5})), beta=2)(0.3, 1)
    assert generate(E)(0.3, 1, kappa=[0.5, 2], label=-1)[1][0] == pytest.approx(right[1])
    in_loop = njit(lambda kernel: evaluate(kernel, 0.3, 1.0, -1.0))
    assert in_loop(bind(E.subs(kappa=0.5)))[:3] == pytest.approx(right)


def test_plain_expressions():
    V = catalog.poisson()
    assert generate(V)(0, [1, 2]).tolist() == [1, 1]
    assert generate(V)(h=1, label=2) == pytest.approx(np.e - 2)
    slopes = evaluate_many(compile_kernel([V.slope], (lam, x)), np.zeros(2), np.ones(1), [3, 5])
    assert slopes[0].tolist() == [-2, -4]


def test_formulas_name_the_score_and_the_label():
    V = catalog.poisson()
    assert str(V.formula()).startswith("V(h, label) = ")
    assert "LambertW" in str(V.effective(sp.oo).formula("modulation"))
    for quantity in (None, "modulation", "curvature", "saddle_point"):
        text = sp.latex(catalog.weighted(positive=4).effective(1).formula(quantity))
        assert "label" in text and "lambda" not in text


def test_shape_depends_on_the_labels():
    V = LOSSES["phase retrieval"][0]
    assert not V.is_convex and all(each.is_convex for each in V.for_labels([-3.5, -0.1, 0]))
    assert catalog.poisson().is_convex and LOSSES["barrier"][0].has_wall
    assert len(V.for_labels(np.random.default_rng(0).normal(size=999))) == 4


@pytest.mark.parametrize(
    ("V", "labels"),
    [
        (catalog.poisson(), [-1, 1]),
        (catalog.weighted(), [0, 1]),
        (Potential(sp.log(1 + sp.exp(h)) - label * h), [0.2, 1.1]),
        (Potential((h - sp.log(label)) ** 2), [0, 2.5]),
    ],
)
def test_labels_outside_the_domain(V, labels):
    with pytest.raises(InputError, match="outside the domain"):
        V.for_labels(labels)


def test_symbols():
    own_h, own_label = sp.symbols("h label", real=True)
    assert Potential(own_h**2).expr == lam**2  # The only symbol is the margin.
    assert Potential(own_label * lam).parameters == (own_label,)
    assert Potential(sp.exp(own_h) - own_label * own_h) == catalog.poisson()
    assert pickle.loads(pickle.dumps(catalog.poisson())) == catalog.poisson()
    with pytest.raises(InputError, match="mixes"):
        Potential(lam * label)
    with pytest.raises(AttributeError, match=r"catalog\.adatron"):
        catalog.squared_hinge()


def test_a_parameter_may_be_replaced_by_the_label():
    E = Potential((h - kappa) ** 2 / 2).effective(1).subs(kappa=label)
    slope = evaluate_many(bind(E), np.zeros(1), np.ones(1), np.array([3.0]))[1]
    assert slope == pytest.approx(-1.5)
