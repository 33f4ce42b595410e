"""Labels, masks and types reach the function and the Dataset, or are refused."""

import datetime

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from numerics import load_sweep
from numerics.sweeps import SweepError

LABELS = {
    "text": pd.Index(["dog", "cat", "ant", "eel"]),
    "integers": pd.Index([3, 1, 0, 2]),
    "floats": pd.Index([1.0, -1.0, np.nan, 0.5]),
    "dates": pd.date_range("2020", periods=4),
    "categories": pd.CategoricalIndex(list("dcab")),
}
WRAPPERS = {
    "Series": lambda series: series,
    "in a dict": lambda series: {"value": series, "other": 1},
    "on a named axis": lambda series: {"value": ("kind", series)},
    "DataFrame": lambda series: pd.DataFrame({"value": series, "other": "text"}),
    "DataArray": lambda series: xr.DataArray(series.values, {"kind": np.array(series.index)}),
    "DataArray in a dict": lambda series: {"value": WRAPPERS["DataArray"](series)},
}
CASES = [(a, b) for a in LABELS for b in WRAPPERS if a != "floats" or "DataArray" not in b]


@pytest.mark.parametrize(("labels", "wrapper"), CASES)
def test_cells_are_aligned_as_pandas_aligns_them(quick_sweep, labels, wrapper):
    def series(seed):
        rng = np.random.default_rng(seed)
        index = LABELS[labels][rng.permutation(4)[:3]]
        return pd.Series(rng.random(3), index.rename("kind"))

    result = quick_sweep(lambda seed: WRAPPERS[wrapper](series(seed)), {}, seeds=4)
    for seed in range(4):
        got = result.value.sel(seed=seed).to_series()
        np.testing.assert_array_equal(got, series(seed).reindex(got.index))
        assert got.count() == 3


def test_stored_cells_are_aligned_too(quick_sweep, tmp_path):
    def counts(k):
        return pd.Series([1] * k + [0] * (10 - k), name="label").value_counts()

    quick_sweep(counts, {"k": [2]}, store=tmp_path)
    result = quick_sweep(counts, {"k": [2, 9, 10]}, store=tmp_path, resume=True)
    np.testing.assert_array_equal(result.value.sel(label=[1, 0]), [[2, 8], [9, 1], [10, np.nan]])
    xr.testing.assert_identical(load_sweep(tmp_path), result)


def test_a_table_with_numbers_for_columns_keeps_both_axes(quick_sweep):
    def confusion(n):
        return pd.crosstab(pd.Series([n, 5], name="true"), pd.Series([n, 7], name="predicted"))

    result = quick_sweep(confusion, {"n": [1, 9]})
    assert result.value.sel(true=5, predicted=7).values.tolist() == [1, 1]
    np.testing.assert_array_equal(result.value.sel(true=9, predicted=9), [np.nan, 1])


def test_the_columns_of_a_table_can_label_an_axis(quick_sweep):
    table = pd.DataFrame({"t": [0.5, 2], "y": [7, 8]})
    result = quick_sweep(lambda n: {name: ("t", table[name]) for name in table}, {"n": [0]})
    assert result.y.sel(t=2).item() == 8


def test_repeated_labels_stay_beside_their_values(quick_sweep):
    result = quick_sweep(lambda a: pd.Series([1, 2, 3], [a, "b", "b"]), {"a": ["a", "c"]})
    assert result.value.values.tolist() == [[1, 2, 3]] * 2
    assert result.value_0.values.tolist() == [list("abb"), list("cbb")]


def test_slices_of_one_array_keep_their_scalar_coordinates(quick_sweep):
    array = xr.DataArray([5, 6], {"t": [0.1, 0.2]})
    result = quick_sweep(lambda n: {"first": array[0], "last": array[1]}, {"n": [0]})
    assert (result.first_t.item(), result.last_t.item()) == (0.1, 0.2)


@pytest.mark.parametrize(
    "value",
    [
        np.ma.masked_equal([1, 9], 9),
        [1, np.ma.masked],
        [np.ma.masked_equal([1.0, 9.0], 9)],
        pd.Series([1, None], dtype="Int64"),
        pd.array([True, None]),
        pd.Categorical([1, None]),
        {"value": ("t", np.ma.masked_equal([1, 9], 9))},
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_masked_or_missing_number_is_nan(quick_sweep, value):
    result = quick_sweep(lambda n: value, {"n": [0]})
    np.testing.assert_array_equal(result.value.values.ravel(), [1, np.nan])


def test_dates_and_categories_keep_their_values(quick_sweep):
    dates = np.array(["2020-01-01", "2021-01-01"], "M8[ns]")
    value = {"date": np.ma.array(dates, mask=[0, 1]), "kind": pd.Categorical(["b", "a"])}
    result = quick_sweep(lambda n: value, {"n": [0]}).sel(n=0)
    np.testing.assert_array_equal(result.date, np.array(["2020-01-01", "NaT"], "M8[ns]"))
    assert result.kind.values.tolist() == ["b", "a"]


@pytest.mark.parametrize(
    "value",
    [
        [pd.Series({"a": 1, "b": 2}), pd.Series({"b": 2, "a": 1})],
        [xr.DataArray([1], {"t": ["a"]})],
        {"a": ("t", pd.Series({"x": 1})), "b": ("t", pd.Series({"y": 1}))},
        {"t": ("t", ["x", "y"]), "a": ("t", pd.Series({"y": 1, "x": 2}))},
        pd.Series({("a", 1): 1, ("b", 2): 2}),
        pd.Series([1], pd.interval_range(0, 1)),
        pd.Series(pd.date_range("2020", periods=1, tz="UTC")),
        pd.Series(["a", None]),
        pd.Series([2**62 + 1, None], dtype="Int64"),
        [np.datetime64("2020", "ns"), np.nan],
        datetime.date(2020, 1, 1),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_cannot_be_kept_is_refused(quick_sweep, value):
    with pytest.raises(SweepError, match="InputError"):
        quick_sweep(lambda n: value, {"n": [0]})


@pytest.mark.parametrize("container", [np.array, pd.Series, pd.Index, xr.DataArray])
def test_dates_in_a_grid_reach_the_function_as_dates(quick_sweep, container):
    days = container(np.array(["2020-01-01", "2021-01-01"], "M8[ns]"))
    result = quick_sweep(lambda day: str(day)[:10], {"day": days})
    assert result.value.values.tolist() == ["2020-01-01", "2021-01-01"]
    assert [label[:4] for label in result.day.values] == ["2020", "2021"]


def test_a_coordinate_of_one_sweep_is_a_grid_for_the_next(quick_sweep):
    first = quick_sweep(lambda n: n, {"n": [3, 5]})
    xr.testing.assert_equal(quick_sweep(lambda n: n, {"n": first.n}), first)
