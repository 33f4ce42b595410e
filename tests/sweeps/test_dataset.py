"""Each value lands under the right labels, in memory and on disk."""

import json
import threading
import warnings
from collections import namedtuple

import numpy as np
import pandas as pd
import pytest
import sympy as sp
import xarray as xr
from scipy import stats

from numerics import (
    InputError,
    Teacher,
    TooLargeError,
    bayes,
    load_sweep,
    simulate,
    state_evolution,
    sweep,
    transitions,
)
from numerics.sweeps import SweepError, SweepWarning
from theory import catalog
from theory.symbols import lam, y


def test_values_land_under_their_labels(quick_sweep):
    result = quick_sweep(
        lambda a, word, seed, offset: offset + 100 * a + 10 * len(word) + seed,
        {"a": np.array([3, 1, 2]), "word": ["x", "yy"]},
        seeds=[7, 4],
        fixed={"offset": 1000},
    )
    assert result.value.dims == ("a", "word", "seed")
    assert result.a.values.tolist() == [3, 1, 2]
    for a, word, seed in np.ndindex(3, 2, 2):
        expected = 1000 + 100 * [3, 1, 2][a] + 10 * [1, 2][word] + [7, 4][seed]
        assert result.value[a, word, seed] == expected
    assert json.loads(result.attrs["fixed"]) == {"offset": "1000"}


def test_labels_of_symbolic_values_and_dicts(quick_sweep):
    result = quick_sweep(
        lambda V, beta, g: V.expr.subs(lam, -g(-2)),
        {
            "V": {"hinge": catalog.hinge()},
            "beta": [sp.Rational(1, 2), 2, sp.oo],
            "g": [abs, np.negative],
        },
    )
    assert result.beta.values.tolist() == [0.5, 2, np.inf]
    assert result.value.sel(V="hinge", beta=np.inf, g="abs") == 3
    assert json.loads(result.V.attrs["stands_for"]) == [str(catalog.hinge())]


RETURNS = {
    "array": (lambda n: np.full((2, 3), n), "value", ("value_0", "value_1")),
    "boolean": (lambda n: n > 1, "value", ()),
    "text": (lambda n: "β" * n, "value", ()),
    "SymPy number": (lambda n: sp.sqrt(n), "value", ()),
    "named tuple": (lambda n: namedtuple("Pair", "a b")(n, 0.5), "a", ()),
    "axes": (lambda n: {"t": ("t", [0.5, 1]), "y": ("t", [n, 0])}, "y", ("t",)),
    "DataArray": (lambda n: xr.DataArray([n, 0], {"t": ["a", "b"]}, name="y"), "y", ("t",)),
    "Dataset": (lambda n: xr.Dataset({"y": ("t", [n, 0])}, {"c": 1.5}), "y", ("t",)),
    "empty": (lambda n: np.zeros(n - 1), "value", ("value_0",)),
    "null character": (lambda n: "a\0b" * n, "value", ()),
    "lone surrogate": (lambda n: {"t": ("t", ["\udcff"]), "y": ("t", [n])}, "y", ("t",)),
    "combining hat": (lambda n: {"w\u0302": n, "\u0175": -n}, "w\u0302", ()),
    "long name": (lambda n: {"a" * 300: [n]}, "a" * 300, ("a" * 300 + "_0",)),
    "longest name": (lambda n: {"a" * 255: n, "é" * 128: n}, "a" * 255, ()),
    "padded integers": (lambda n: [2**62 + 1] * n, "value", ("value_0",)),
    "slash": (lambda n: {"train/loss": n, "renamed 0": -n, "": 0, "a ": 1}, "train/loss", ()),
    "reserved by netCDF": (lambda n: {"_nc4_non_coord_n": -n}, "_nc4_non_coord_n", ()),
    "no date": (lambda n: np.datetime64("2020" if n > 1 else "NaT"), "value", ()),
    "empty Series": (lambda n: pd.Series(np.zeros(n - 1)), "value", ("value_0",)),
    "our axis": (lambda n: {"w": [n, n], "w_0": [n]}, "w", ("w_0_",)),
    "our coordinate": (lambda n: {"failure": n, "failure_result": 0}, "failure_result_", ()),
    "axis like a parameter": (lambda n: {"y": ("n", [n, n])}, "y", ("n_result",)),
    "dates": (lambda n: np.array(["2020-02-29", "NaT"] * n, "M8[D]"), "value", ("value_0",)),
    "durations": (lambda n: [np.timedelta64(n, "ns")] * n, "value", ("value_0",)),
    "Series": (lambda n: pd.Series(n, list("ab"[-n:])), "value", ("value_0",)),
    "time series": (
        lambda n: pd.Series(1, pd.date_range("2020", periods=n)),
        "value",
        ("value_0",),
    ),
    "index like a variable": (lambda n: pd.Series([n]).rename_axis("value"), "value", ("value_",)),
    "DataFrame": (lambda n: pd.DataFrame({"a": [n], "b": ["text"]}), "b", ("index",)),
    "echo": (lambda n: {"n": n**2}, "n_result", ()),
}


@pytest.mark.parametrize(("function", "name", "axes"), RETURNS.values(), ids=RETURNS)
def test_fresh_resumed_and_loaded_results_are_identical(
    quick_sweep, tmp_path, function, name, axes
):
    fresh = quick_sweep(function, {"n": [1, 2]}, store=tmp_path)
    assert fresh[name].dims == ("n", *axes)
    loaded = load_sweep(tmp_path)
    resumed = quick_sweep(function, {"n": [1, 2]}, store=tmp_path, resume=True)
    assert not list(tmp_path.glob("*/2-*/*.npz"))  # No cell ran again.
    for again in (loaded, resumed):
        xr.testing.assert_identical(again, fresh)
        assert again[name].dtype.kind == fresh[name].dtype.kind


@pytest.mark.parametrize("other", [None, 0.5, np.uint64(2**63 + 1)])
def test_a_large_integer_stays_exact_beside_any_other_cell(quick_sweep, tmp_path, other):
    with warnings.catch_warnings(action="ignore", category=SweepWarning):
        fresh = quick_sweep(lambda n: other if n else 2**62 + 1, {"n": [0, 1]}, store=tmp_path)
        loaded = load_sweep(tmp_path)
    for result in (fresh, loaded):
        np.testing.assert_equal(result.value.values.tolist(), [2**62 + 1, other or np.nan])
        assert int(result.value[0]) == 2**62 + 1


@pytest.mark.parametrize("name", ["w\u0302", "a" * 300], ids=["combining hat", "long"])
def test_any_parameter_label_and_error_comes_back(quick_sweep, tmp_path, name):
    def function(**cell):
        if cell[name] == "a\0c":
            raise ValueError("x\0\udcff")
        return 1.0

    with pytest.warns(SweepWarning):
        fresh = quick_sweep(function, {name: ["a\0b", "a\0c"]}, store=tmp_path)
    with pytest.warns(SweepWarning):
        xr.testing.assert_identical(load_sweep(tmp_path), fresh)


def test_frozen_distributions_are_labelled_by_their_parameters(quick_sweep):
    result = quick_sweep(lambda law: law.var(), {"law": [stats.laplace(), stats.t(3, scale=2)]})
    assert result.value.sel(law=["laplace()", "t(3, scale=2)"]).values.tolist() == [2, 12]


def test_short_arrays_are_padded(quick_sweep):
    result = quick_sweep(lambda n: np.arange(n), {"n": [1, 3]})
    np.testing.assert_array_equal(result.value, [[0, np.nan, np.nan], [0, 1, 2]])


def test_an_axis_whose_labels_differ_counts_positions(quick_sweep):
    result = quick_sweep(lambda n: {"t": ("t", [n, 2 * n]), "y": ("t", [5, 6])}, {"n": [1, 3]})
    assert result.y.dims == ("n", "t_index")
    assert result.t.values.tolist() == [[1, 2], [3, 6]]


def test_a_result_becomes_its_table(quick_sweep):
    rule, fixed = catalog.hebb().effective(beta=1), {"alphas": [1, 2], "covariance": "scalar"}
    result = quick_sweep(simulate, {"rule": [rule], "dim": [10, 20]}, seeds=2, fixed=fixed)
    direct = simulate(rule, dim=20, seed=1, **fixed)
    cell = result.sel(rule=str(rule), dim=20, seed=1)
    assert cell.error.values.tolist() == direct.error.tolist()
    assert cell[cell.error.dims[0]].values.tolist() == [1, 2]
    assert not [name for name in result if name.endswith("_result")]


def test_other_results_keep_their_own_axes_and_single_values(quick_sweep):
    teacher, V = Teacher(output=y, noise=1), catalog.quadratic(0)
    best = quick_sweep(lambda n: bayes([1, 2], teacher=teacher), {"n": [0]})
    assert best.mse.sel(alpha=1).item() == pytest.approx((5**0.5 - 1) / 2)
    fixed = {"E": V.effective(beta=1), "teacher": teacher, "steps": 3}
    assert quick_sweep(state_evolution, {"alpha": [1]}, fixed=fixed).mse.dims == ("alpha", "step")
    assert quick_sweep(transitions, {"teacher": [teacher]}).weak.isnull()


def test_a_cell_cannot_change_the_arguments_of_another(quick_sweep):
    def add(n, total):
        total += n
        return total[0]

    total = np.zeros(1)
    assert quick_sweep(add, {"n": [1, 2]}, fixed={"total": total}).value.values.tolist() == [1, 2]
    assert total[0] == 0


def test_a_failed_cell_is_reported_and_the_others_survive(quick_sweep, tmp_path):
    with pytest.warns(SweepWarning, match=r"(?s)1 of 4 .*n=1, seed=1: ZeroDivisionError.*line"):
        result = quick_sweep(
            lambda n, seed: 6 // (n - seed), {"n": [1, 3]}, seeds=2, store=tmp_path
        )
    np.testing.assert_array_equal(result.value, [[6, np.nan], [2, 3]])
    assert (result.failure != "").values.tolist() == [[False, True], [False, False]]
    with pytest.warns(SweepWarning, match="n=1, seed=1"):
        xr.testing.assert_identical(load_sweep(tmp_path), result)


@pytest.mark.parametrize(
    "value",
    [
        *(None, {}, 1j, np.array([1j]), [1, None], [1, "a"], [[1], [1, 2]], object()),
        *({1: 1}, {"a": ("t", [1]), "b": ("t", [1, 2])}, {"t": 1, "a": ("t", [1])}),
        *("text", [1.0], sp.Symbol("a")),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_that_does_not_fit_fails_its_cell_only(quick_sweep, tmp_path, value):
    with pytest.warns(SweepWarning, match="n=1"):
        result = quick_sweep(lambda n: value if n else 0.5, {"n": [0, 1]}, store=tmp_path)
    np.testing.assert_array_equal(result.value, [0.5, np.nan])


@pytest.mark.parametrize(
    "value", [2**70 + 1, [2**62 + 1, 0.5], np.ma.masked_equal([2**62 + 1, 0], 0), "a\0"], ids=repr
)
def test_a_value_that_an_array_would_change_is_refused(quick_sweep, value):
    with pytest.raises(SweepError, match="exactly"):
        quick_sweep(lambda n: value, {"n": [0]})


def test_an_error_if_every_cell_fails(quick_sweep):
    with pytest.raises(SweepError, match="n=2: SystemExit: 2"):
        quick_sweep(lambda n: exit_with(n), {"n": [1, 2]})


def exit_with(code):
    raise SystemExit(code)


@pytest.mark.parametrize(
    ("grid", "options", "message"),
    [
        ({}, {}, "nothing to sweep"),
        ([1, 2], {}, "dicts"),
        ({"n": []}, {}, "no values"),
        ({"n": 3}, {}, "fixed="),
        ({"n": "abc"}, {}, "fixed="),
        ({"n": {1, 2}}, {}, "a list"),
        ({"n": [1, 1.0]}, {}, "label 1.0"),
        ({"n": [lambda: 1, lambda: 2]}, {}, "name the values"),
        ({"m": [1]}, {}, "cannot be called"),
        ({"n": [1]}, {"fixed": {"n": 1}}, "given twice"),
        ({"n": [1]}, {"seeds": 0}, "seeds"),
        ({"n": [1]}, {"seeds": [0.5]}, "seed"),
        ({"n": [1]}, {"workers": 0}, "workers"),
        ({"n": [1]}, {"executor": "dask"}, "get_executor"),
        ({"n": [1]}, {"resume": True}, "store="),
        ({"n": np.ma.masked_equal([1, 2], 2)}, {}, "masked"),
        ({"n": pd.Series({"a": 1})}, {}, "have labels"),
        ({"n": xr.DataArray([1], {"t": [5]})}, {}, "have labels"),
        ({"n": pd.DataFrame({"a": [1]})}, {}, "a list"),
        ({"failure": [1]}, {}, "cannot"),
        ({"n": [1]}, {"store": 3}, "path"),
        ({"n": [threading.Lock()]}, {}, "cannot be sent"),
    ],
)
def test_bad_arguments(grid, options, message):
    with pytest.raises(InputError, match=message):
        sweep(lambda n=0, seed=0: n, grid, **options)


@pytest.mark.parametrize(
    ("grid", "seeds"),
    [
        (dict.fromkeys("abc", range(10_000)), None),
        ({name: (value for value in range(10_000)) for name in "abc"}, None),
        ({"a": range(10**12)}, None),
        ({}, 10**9),
        ({}, 10**30),
        ({}, range(10**12)),
    ],
)
def test_a_grid_too_large_is_refused_at_once(grid, seeds):
    with pytest.raises(TooLargeError):
        sweep(lambda **cell: 0, grid, seeds=seeds)
