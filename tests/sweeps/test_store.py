"""The store loses and hides no finished work."""

import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import netCDF4
import numpy as np
import pytest
import xarray as xr

from numerics import InputError, list_sweeps, load_sweep
from numerics.sweeps import SweepError, SweepWarning


def test_every_sweep_of_a_store_is_listed_and_loads(quick_sweep, tmp_path):
    def square(n):
        return n**2

    def shift(m, by):
        return m + by

    first = quick_sweep(square, {"n": [1, 2]}, store=tmp_path)
    second = quick_sweep(shift, {"m": [1, 2, 3]}, fixed={"by": 5}, store=tmp_path)
    assert list_sweeps(tmp_path).values.tolist() == [
        ["square", '["n"]', "{}", 2, 2],
        ["shift", '["m"]', '{"by": "5"}', 3, 3],
    ]
    xr.testing.assert_identical(load_sweep(tmp_path, 0), first)
    xr.testing.assert_identical(load_sweep(tmp_path), second)
    for index in (2, -3, "0"):
        with pytest.raises(InputError, match="index"):
            load_sweep(tmp_path, index)

    quick_sweep(square, {"n": [1, 2]}, store=tmp_path)
    assert list_sweeps(tmp_path).function.tolist() == ["shift", "square"]
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "sweep.nc"), first)


def test_a_result_without_its_cells_survives_the_next_sweep(quick_sweep, tmp_path):
    first = quick_sweep(lambda n: n, {"n": [1, 2]}, store=tmp_path / "a.nc")
    (tmp_path / "a.nc").rename(tmp_path / "b.nc")
    for _ in range(2):
        quick_sweep(lambda n: -n, {"n": [1, 2]}, store=tmp_path / "b.nc")
    assert len(list_sweeps(tmp_path / "b.nc")) == 2
    xr.testing.assert_identical(load_sweep(tmp_path / "b.nc", 0), first)


def test_a_failed_sweep_does_not_hide_a_good_one(quick_sweep, tmp_path):
    good = quick_sweep(lambda n: n, {"n": [1, 2]}, store=tmp_path)
    with pytest.raises(SweepError, match="AttributeError"):
        quick_sweep(lambda n: n.typo, {"n": [1, 2]}, store=tmp_path)
    xr.testing.assert_identical(load_sweep(tmp_path), good)
    assert len(list_sweeps(tmp_path)) == 1


def test_a_repeat_that_fails_shows_its_failure_and_keeps_the_result(quick_sweep, logged, tmp_path):
    function, _ = logged
    good = quick_sweep(function, {"n": [1, 2, 3]}, store=tmp_path)
    (tmp_path / "break 3").touch()
    with pytest.warns(SweepWarning, match="n=3"):
        failed = quick_sweep(function, {"n": [1, 2, 3]}, store=tmp_path)
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "sweep.nc"), failed)
    xr.testing.assert_identical(load_sweep(tmp_path, 0), good)


def test_the_same_cells_under_other_labels_are_another_sweep(quick_sweep, tmp_path):
    for label in "ab":
        quick_sweep(lambda n: n, {"n": {label: 1}}, store=tmp_path)
    assert [load_sweep(tmp_path, index).n.item() for index in (0, 1)] == ["a", "b"]


def test_a_sweep_that_is_interrupted_twice_keeps_all_its_cells(quick_sweep, logged, tmp_path):
    function, take = logged
    for stop in (3, 5):
        (tmp_path / f"stop {stop}").touch()
        with pytest.raises(KeyboardInterrupt):
            quick_sweep(function, {"n": [1, 2, 3, 4, 5]}, store=tmp_path, resume=True)
        quick_sweep(lambda n: n, {"n": [0]}, store=tmp_path)
        (tmp_path / f"stop {stop}").unlink()
        with pytest.warns(SweepWarning, match="Not finished"):
            partial = load_sweep(tmp_path, -2)
        assert partial.value.dropna("n").values.tolist() == list(range(1, stop))
    take()
    quick_sweep(function, {"n": [1, 2, 3, 4, 5]}, store=tmp_path, resume=True)
    assert take() == [5]
    assert list_sweeps(tmp_path).finished.tolist() == [1, 5]


def test_failed_cells_are_tried_again(quick_sweep, logged, tmp_path):
    function, take = logged
    (tmp_path / "break 2").touch()
    with pytest.warns(SweepWarning, match="n=2: RuntimeError: broken"):
        quick_sweep(function, {"n": [1, 2]}, store=tmp_path)
    (tmp_path / "break 2").unlink()
    resumed = quick_sweep(function, {"n": [1, 2]}, store=tmp_path, resume=True)
    assert resumed.value.values.tolist() == [1, 2]
    assert take() == [1, 2, 2]


def zeroed(content):
    """`content` with the number 1.1 wiped out."""
    assert np.float64(1.1).tobytes() in content
    return content.replace(np.float64(1.1).tobytes(), bytes(8))


DAMAGES = {"truncated": lambda content: content[:300], "empty": lambda _: b"", "zeroed": zeroed}


@pytest.mark.parametrize("damage", [*DAMAGES, "swapped"])
def test_a_damaged_cell_is_computed_again(quick_sweep, logged, tmp_path, damage):
    function, take = logged
    arguments = {
        "grid": {"n": [1, 2, 3]},
        "fixed": {"scale": 1.1},
        "store": tmp_path,
        "resume": True,
    }
    before = quick_sweep(function, **arguments)
    first, second, _ = sorted(tmp_path.rglob("*.npz"), key=lambda path: np.load(path)["arr_0"])
    first.write_bytes(DAMAGES.get(damage, lambda _: second.read_bytes())(first.read_bytes()))
    xr.testing.assert_identical(quick_sweep(function, **arguments), before)
    assert take() == [1, 2, 3, 1]


@pytest.mark.parametrize("damage", DAMAGES.values(), ids=DAMAGES)
def test_a_damaged_result_costs_no_cell(quick_sweep, logged, tmp_path, damage):
    function, take = logged
    result = tmp_path / "a.nc"
    arguments = {"grid": {"n": [1, 2]}, "fixed": {"scale": 1.1}, "store": result, "resume": True}
    before = quick_sweep(function, **arguments)
    result.write_bytes(damage(result.read_bytes()))
    for attempt in (lambda: load_sweep(result), lambda: quick_sweep(function, **arguments)):
        with pytest.raises(InputError, match="cells are safe"):
            attempt()
    result.unlink()
    xr.testing.assert_identical(load_sweep(result), before)
    xr.testing.assert_identical(quick_sweep(function, **arguments), before)
    assert take() == [1, 2]


NO_ROOM = """
import resource
from concurrent.futures import ThreadPoolExecutor
import numpy as np, pytest
from numerics import load_sweep, sweep
from numerics.sweeps import SweepError

# There is room for a cell's file, and not for the result's.
resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, resource.RLIM_INFINITY))
with ThreadPoolExecutor(1) as pool, pytest.raises(SweepError, match="cells stored so far are safe"):
    sweep(lambda n: np.full(10_000, n), {"n": range(4)}, store="store", executor=pool)
assert load_sweep("store").value.mean("value_0").values.tolist() == [0, 1, 2, 3]
"""


def test_a_write_that_finds_no_room_says_that_the_cells_are_safe(tmp_path):
    done = subprocess.run([sys.executable, "-B", "-c", NO_ROOM], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


def test_the_result_is_plain_netcdf_that_describes_itself(quick_sweep, tmp_path):
    quick_sweep(lambda n, seed, c: n, {"n": [5]}, seeds=[3], fixed={"c": 0.25}, store=tmp_path)
    with netCDF4.Dataset(tmp_path / "sweep.nc") as file:
        assert file.format_version == 1
        assert file.equilearn_version == metadata.version("equilearn")
        assert file.fixed == '{"c": "0.25"}'
        assert (file["n"][0], file["seed"][0], file["value"][0, 0]) == (5, 3, 5)


def test_a_store_of_0_3_0_with_reused_cells_opens_and_outlasts_a_new_sweep(quick_sweep, tmp_path):
    """It swept 10·n over [1, 2] twice, and then over [1, 2, 3, 4] until Ctrl-C at 4."""
    store = shutil.copytree(Path(__file__).with_name("store_0_3_0"), tmp_path / "store")
    quick_sweep(lambda n: -n, {"n": [1, 2]}, store=store, resume=True)
    assert list_sweeps(store).finished.tolist() == [2, 3, 2]
    assert load_sweep(store, 0).value.values.tolist() == [10, 20]
    with pytest.warns(SweepWarning, match="n=4: Not finished"):
        np.testing.assert_array_equal(load_sweep(store, 1).value, [10, 20, 30, np.nan])


def test_a_file_of_format_1_still_opens():
    with pytest.warns(SweepWarning, match="name=b, beta=inf, seed=1: ValueError: on purpose"):
        result = load_sweep(Path(__file__).with_name("format_1.nc"))
    assert result.attrs["format_version"] == 1
    assert result.error.dims == ("name", "beta", "seed", "alpha")
    assert result.error.sel(name="a", beta=2, seed=1).values.tolist() == [1.5, 1.25]
    assert result.error.sel(name="b", beta=np.inf, seed=1).isnull().all()


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        (None, "not a readable sweep"),
        ({}, "not written by a sweep"),
        ({"format_version": 2, "equilearn_version": "7.0"}, "Install equilearn 7.0"),
    ],
)
def test_a_foreign_file_is_neither_read_nor_overwritten(quick_sweep, tmp_path, attributes, message):
    path = tmp_path / "other.nc"
    if attributes is None:
        path.write_text("notes")
    else:
        xr.Dataset({"a": 1}, attrs=attributes).to_netcdf(path)
    before = path.read_bytes()
    with pytest.raises(InputError, match=message):
        load_sweep(path)
    with pytest.raises(InputError, match=message):
        quick_sweep(lambda n: n, {"n": [1]}, store=path)
    assert path.read_bytes() == before


def test_an_unusable_store_is_refused_before_any_work(quick_sweep, logged, tmp_path):
    function, take = logged
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="Cannot write"):
        quick_sweep(function, {"n": [1]}, store=tmp_path / "file" / "store")
    assert take() == []
    with pytest.raises(InputError, match="not a readable sweep"):
        load_sweep(tmp_path / "absent")
