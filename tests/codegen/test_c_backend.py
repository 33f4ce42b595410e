import ctypes
import math
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import sympy as sp

from numerics import UnsupportedError, generate
from tests.reference import TABLE, misfit, potential
from theory import Potential, catalog, tails
from theory.mixtures import Sigmoid, Softplus, Squareplus, SquareplusSlope
from theory.symbols import beta, lam, t, x

needs_compiler = pytest.mark.skipif(
    not shutil.which("cc") and not os.environ.get("CI"), reason="no C compiler"
)


def build_alone(function, folder):
    function.save(folder / "f.c")
    flags = [
        "-std=c99",
        "-pedantic",
        "-Wall",
        "-Wno-unused-variable",
        "-Werror",
        "-shared",
        "-fPIC",
    ]
    subprocess.run(["cc", *flags, "f.c", "-o", "f.so", "-lm"], cwd=folder, check=True)
    return ctypes.CDLL(str(folder / "f.so")).equilearn


@needs_compiler
@pytest.mark.parametrize(
    "text", [text for text, (kind, _) in TABLE.items() if kind == "closed"][::2]
)
def test_the_reference_table_through_strided_arrays(text):
    b, t, x, *right = np.asfortranarray(TABLE[text][1])[:, ::-1]
    assert not t.flags.contiguous
    got = generate(potential(text).effective(beta), "c")(t, x, beta=b)
    assert misfit(got, right, b, x, "closed") < 1


@needs_compiler
def test_special_functions_equal_those_of_the_default_back_end():
    rng = np.random.default_rng(0)
    u, v = rng.normal(size=(2, 20_000)) * 10 ** rng.uniform(-3, 3, (2, 20_000))
    exprs = [f(t) for f in (tails.LogPhi, tails.Mills, tails.Shrinkage, Softplus, Sigmoid)]
    exprs += [Squareplus(t), SquareplusSlope(t)]
    exprs += [f(t, abs(lam)) for f in (tails.LogWindow, tails.WindowMills, tails.WindowShrinkage)]
    exprs += [f(t, lam) for f in (tails.UnitLogMass, tails.UnitMean, tails.UnitVariance)]
    exprs += [sp.LambertW(t), sp.LambertW(sp.exp(t)), sp.Max(0, sp.sqrt(t)), 10**20 * t]
    got, right = (generate(exprs, backend)(lam=v, t=u) for backend in ("c", "numba"))
    np.testing.assert_allclose(got, right, rtol=1e-11, atol=1e-14)


@needs_compiler
def test_the_saved_file_stands_alone(tmp_path):
    margin = sp.Symbol("*/ I; lambda ??/")
    function = generate(Potential(sp.Max(0, margin - lam)).effective(2), "c")
    compiled, out = build_alone(function, tmp_path), (ctypes.c_double * 4)()
    compiled(*map(ctypes.c_double, (-50.0, 0.5, 2.0, 1.0)), out)
    assert list(out) == pytest.approx(function.with_ratio(-50.0, 0.5, **{margin.name: 1}))
    compiled(*map(ctypes.c_double, (math.nan, 0.5, 2.0, 1.0)), out)
    assert all(map(math.isnan, out))


@needs_compiler
def test_a_saved_sum_is_a_loop(tmp_path):
    L, (i, n) = sp.IndexedBase("L"), sp.symbols("i n", integer=True)
    function = generate(n / sp.Sum(L[i] / (L[i] - x), (i, 0, n - 1)), "c")
    values, out = (ctypes.c_double * 3)(2, 3, 5), ctypes.c_double()
    build_alone(function, tmp_path)(*map(ctypes.c_double, (3, 1)), values, ctypes.byref(out))
    assert out.value == function(L=[2, 3, 5], n=3, x=1) == pytest.approx(3 / 4.75)


def test_a_missing_compiler_is_named(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(UnsupportedError, match="no-such-compiler was not found"):
        generate(t + 17, "c")


def test_an_integral_has_no_c_form():
    with pytest.raises(UnsupportedError, match="closed form"):
        generate(catalog.logistic().effective(1), "c")


@needs_compiler
def test_a_build_leaves_the_working_directory_and_other_builds_alone(monkeypatch):
    monkeypatch.delattr(os, "chdir")
    with ThreadPoolExecutor(2) as pool:
        functions = list(pool.map(lambda k: generate(k * t + 17, backend="c"), (2, 3)))
    assert [function(1.0) for function in functions] == [19, 20]
