"""Generated functions as scripts use them."""

import copy
import math
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import mpmath as mp
import numpy as np
import pytest
import sympy as sp

from numerics import InputError, TooLargeError, UnsupportedError, generate
from numerics.backends import jit
from numerics.codegen import bind, evaluate_many
from theory import Potential, catalog
from theory.symbols import beta, kappa, lam, t, x

FAMILIES = [
    catalog.rosenblatt(kappa),
    Potential(sp.log(1 + sp.exp(kappa - lam)) + abs(kappa * lam)),
]
L, (i, n) = sp.IndexedBase("L"), sp.symbols("i n", integer=True)


@pytest.mark.parametrize("V", FAMILIES, ids=repr)
def test_everything_broadcasts(V):
    function = generate(V.effective(beta))
    points, betas = np.array([-1.0, 0.0, 2.0]), np.array([[0.5], [math.inf]])
    margins = np.array([0.0, -1.0, 0.5, 0.0]).reshape(4, 1, 1)
    together = np.array(function(points, 0.7, beta=betas, kappa=margins))
    assert together.shape == (3, 4, 2, 3)
    for k, b, p in np.ndindex(4, 2, 3):
        alone = generate(V.subs(kappa=margins.flat[k]).effective(betas.flat[b]))(points[p], 0.7)
        assert together[:, k, b, p] == pytest.approx(alone, rel=1e-9, abs=1e-10)
    assert function([], 1.0, beta=1, kappa=0)[0].shape == (0,)


@pytest.mark.parametrize("backend", ["numba", "mpmath"])
@pytest.mark.parametrize("V", FAMILIES, ids=repr)
def test_nan_gives_nan(V, backend):
    arguments = np.where(np.eye(5, 4, dtype=bool), math.nan, 1.0).T
    function = generate(V.effective(beta), backend)
    results = np.array(function(*arguments[:2], beta=arguments[2], kappa=arguments[3]), float)
    assert np.array_equal(np.isnan(results), np.tile([True] * 4 + [False], (3, 1)))
    assert math.isnan(generate(V.effective(sp.oo), backend)(math.nan, 1, kappa=1)[2])


@pytest.mark.parametrize("V", FAMILIES, ids=repr)
def test_new_values_compile_nothing(V, monkeypatch):
    function, E = generate(V.effective(2)), V.effective(beta)
    monkeypatch.setattr(jit, "compile_scalar", None)
    kernel = bind(E.subs(kappa=0.123, beta=7.5))
    expected = evaluate_many(kernel, np.array([0.3]), np.array([1.0]))[:3, 0]
    assert function(0.3, 1.0, kappa=0.123, beta=7.5) == pytest.approx(expected, rel=1e-12)


def test_a_potential_with_beta_is_its_effective_potential():
    V = catalog.quadratic()  # At β = ∞ its E is (1 − t)²/(1 + 2x).
    assert generate(V, beta=math.inf)(0.0, 1.0) == pytest.approx((1 / 3, -2 / 3, 2 / 3))
    assert generate(V, beta=2)(0.0, 1.0) == generate(V.effective(beta=2))(0.0, 1.0)
    with pytest.raises(InputError, match="goes with a Potential"):
        generate(V.effective(1), beta=2)


def test_beta_may_be_any_expression():
    temperature = sp.Symbol("T")
    got = generate(catalog.hinge().effective(1 / temperature))(0.3, 1.0, T=0.25)
    assert got == generate(catalog.hinge().effective(4))(0.3, 1.0)


def test_functions_pickle_into_a_new_process():
    functions = [generate(catalog.logistic().effective(2)), generate(sp.sin(t) * x, "mpmath")]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for function in functions:
            assert pool.submit(function, 0.3, 2.0).result() == function(0.3, 2.0)
    assert b"normal_tail" not in pickle.dumps(generate(catalog.hinge().effective(1)))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda f: f(0, 1), "kappa is not set"),
        (lambda f: f(0, 1, kappa=0, kapa=1), "no argument 'kapa'"),
        (lambda f: f(0, [1, 0], kappa=0), "x must be positive"),
        (lambda f: f(0, -1, kappa=0), "x must be positive"),
        (lambda f: f(math.inf, 1, kappa=0), "finite"),
        (lambda f: f(0, 1, kappa=0, beta=0), "beta must be positive"),
        (lambda f: f([0, 1], [1, 2, 3], kappa=0), "broadcast"),
        (lambda f: f("1", 1, kappa=0), "real number"),
        (lambda f: f(1j, 1, kappa=0), "real number"),
    ],
)
@pytest.mark.parametrize("backend", ["numba", "mpmath"])
def test_bad_arguments(call, words, backend):
    with pytest.raises(InputError, match=words):
        call(generate(FAMILIES[0].effective(1), backend))


def test_a_huge_broadcast_is_refused():
    with pytest.raises(TooLargeError):
        generate(catalog.hinge().effective(1))(np.ones((10**6, 1)), np.ones(10**6))


@pytest.mark.parametrize("backend", ["numba", "mpmath"])
def test_names_stay_text(backend):
    names = ["lambda", "I", "exp", "a b", "x); raise SystemExit #", "*/ ??/"]
    symbols = [sp.Symbol(name) for name in names]
    function = generate(sp.exp(sp.Add(*symbols)) * 10**20, backend)
    assert float(function(**dict.fromkeys(names, 0.5))) == pytest.approx(math.exp(3) * 1e20)
    assert "SystemExit" not in function.source


@pytest.mark.parametrize("backend", ["numba", "mpmath"])
def test_plain_expressions(backend):
    a, b = sp.symbols("a b")
    matrix = generate(sp.Matrix([[a, 1], [a * b, sp.Max(0, b)]]), backend, args=(b, a))
    assert np.array_equal(matrix([-1, 3], 2).astype(float), [[[2, 1], [-2, 0]], [[2, 1], [6, 3]]])
    assert np.isnan(matrix(math.nan, 2).astype(float)).all()
    assert generate(sp.S.One, backend)(np.zeros(3), 1).shape == (3,)
    assert generate(0.1234567890123456789 * a, backend)(1.0) == 0.1234567890123456789
    total = generate(sp.Sum(1 / (L[i] - a), (i, 0, n - 1)) + L[0], backend)
    assert total(L=[1, 2, 4], a=[0, -4], n=3).astype(float) == pytest.approx([2.75, 1 + 59 / 120])
    with pytest.raises(InputError, match="outside the array"):
        total(L=[1, 2], a=0, n=3)


@pytest.mark.parametrize("V", [catalog.huber(), catalog.exponential(), catalog.sigmoid()], ids=repr)
@pytest.mark.parametrize("b", [2, sp.oo])
def test_derived_expressions_generate(V, b):
    E, points = V.effective(b), np.array([-900.0, -2, 0.3, 4])
    value, modulation, curvature = generate([E.expr, E.modulation, E.curvature])(points, 0.8)
    for got, right in zip((value, -modulation, curvature), generate(E)(points, 0.8), strict=True):
        assert got == pytest.approx(right, rel=1e-9, abs=1e-10)


def test_lambert_w():
    points = np.array([-0.3678, -0.3, -1e-3, -1e-30, 0, 1e-30, 0.5, 1, 30, 1e300])
    expected = [float(mp.lambertw(point).real) for point in points]
    assert generate(sp.LambertW(t))(points) == pytest.approx(expected, rel=1e-13, abs=0)


def test_an_unknown_function_points_to_mpmath():
    with pytest.raises(UnsupportedError, match="mpmath"):
        generate(sp.besselj(0, t))
    assert generate(sp.besselj(0, t), "mpmath")(2) == pytest.approx(0.2238907791412357)


def test_a_kernel_is_copied_but_not_pickled():
    kernel = bind(catalog.hebb().effective(1))
    assert evaluate_many(copy.deepcopy(kernel), np.zeros(1), np.ones(1))[1] == -1
    with pytest.raises(UnsupportedError, match="call bind"):
        pickle.dumps({"fixed": kernel})
