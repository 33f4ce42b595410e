"""A sweep computes every cell, unless it is to take over those with its code and arguments."""

import os
import sys
import warnings
from contextlib import suppress

import numpy as np
import pytest
from scipy import stats

from numerics import list_sweeps, load_sweep
from numerics.sweeps import SweepError, SweepWarning


@pytest.fixture
def values(quick_sweep, tmp_path):
    """Sweep over n with a store, and give the values as a list."""

    def run(function, grid, **options):
        result = quick_sweep(function, {"n": grid}, store=tmp_path / "store", **options)
        return result.value.values.tolist()

    return run


def test_a_changed_input_shows_and_the_old_result_stays(values, tmp_path, caplog):
    def function(n):
        return n * int((tmp_path / "data").read_text())

    (tmp_path / "data").write_text("1")
    assert values(function, [1, 2]) == [1, 2]
    assert not caplog.text
    (tmp_path / "data").write_text("5")
    assert values(function, [1, 2, 3]) == [5, 10, 15]
    assert "resume=True would take over 2 stored cells, of 3" in caplog.text
    assert load_sweep(tmp_path / "store", 0).value.values.tolist() == [1, 2]


def test_only_cells_with_new_arguments_are_computed(quick_sweep, logged, tmp_path):
    function, take = logged
    options = {"store": tmp_path / "new" / "store", "resume": True}
    quick_sweep(function, {"n": [1, 2]}, fixed={"scale": 10}, **options)
    assert take() == [1, 2]
    result = quick_sweep(function, {"scale": [10], "n": np.array([3, 2, 1])}, **options)
    assert take() == [3]
    assert result.value.values.tolist() == [[30, 20, 10]]
    assert quick_sweep(function, {"n": [1]}, fixed={"scale": 7}, **options).value == 7
    assert quick_sweep(function, {"n": [1]}, fixed={"scale": 7}, seeds=[2], **options).value == 9


def test_a_label_does_not_stand_in_for_its_value(values):
    for value in (1, 2):
        assert values(lambda n: n, {"same": value}, resume=True) == [value]


def test_a_frozen_distribution_is_the_same_after_a_draw(values, logged):
    function, take = logged
    for _ in range(2):
        options = {"fixed": {"law": stats.laplace(scale=2)}, "resume": True}
        assert values(lambda n, law: function(n, law.var()), [1, 2], **options) == [8, 16]
        options["fixed"]["law"].rvs()
    assert take() == [1, 2]


def test_a_module_that_a_cell_imports_is_part_of_its_code(values, tmp_path, monkeypatch):
    def function(n):
        import sweep_front

        return sweep_front.TABLE[n]

    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "sweep_front.py").write_text("import numpy\nfrom sweep_back.table import TABLE")
    (tmp_path / "sweep_back").mkdir()
    for table in ([1, 2], [100, 2], [1, 2]):
        (tmp_path / "sweep_back" / "table.py").write_text(f"TABLE = {table}")
        assert values(function, [0, 1], resume=True) == table
        imported = [sys.modules.pop(f"sweep_{m}", None) for m in ("front", "back", "back.table")]
    assert not any(imported)  # The last sweep took over the cells of the first.


@pytest.mark.parametrize(
    ("stop", "expected"), [(1, [1, 2, 3]), (2, [10, 20, 30]), (3, [10, 20, 30])]
)
def test_resuming_never_mixes_in_superseded_cells(
    values, logged, tmp_path, monkeypatch, stop, expected
):
    function, _ = logged

    def scaled(n):
        return function(n, int(os.getenv("SWEEP_SCALE")))

    monkeypatch.setenv("SWEEP_SCALE", "1")
    values(scaled, [1, 2, 3])
    monkeypatch.setenv("SWEEP_SCALE", "10")
    (tmp_path / f"stop {stop}").touch()
    for resume in (False, True):
        with suppress(KeyboardInterrupt):
            values(scaled, [1, 2, 3], resume=resume)
    (tmp_path / f"stop {stop}").unlink()
    assert values(scaled, [1, 2, 3], resume=True) == expected
    assert load_sweep(tmp_path / "store", 0).value.values.tolist() == [1, 2, 3]


@pytest.mark.parametrize("seed", range(2))
def test_no_history_of_runs_loses_a_cell_or_revives_one(values, tmp_path, monkeypatch, seed):
    """Each cell returns the number of its run, and a dict follows what resuming may take over."""

    def function(n):
        if n == int(os.getenv("SWEEP_BREAK")):
            raise RuntimeError
        return int(os.getenv("SWEEP_RUN"))

    rng, current, computed = np.random.default_rng(seed), {}, set()
    warnings.simplefilter("ignore", SweepWarning)
    for run in range(10):
        grid = rng.permutation(4)[: rng.integers(1, 5)].tolist()
        resume, broken = rng.random() < 0.5, rng.integers(4)
        monkeypatch.setenv("SWEEP_RUN", str(run))
        monkeypatch.setenv("SWEEP_BREAK", str(broken))
        fresh = {n: None if n == broken else run for n in grid}
        expected = fresh | {n: current[n] for n in grid if resume and current.get(n) is not None}
        if set(expected.values()) == {None}:
            with pytest.raises(SweepError):
                values(function, grid, resume=resume)
            continue
        got = values(function, grid, resume=resume)
        np.testing.assert_equal(got, np.array(list(expected.values()), float))
        current |= expected
        computed |= {cell for cell in expected.items() if cell[1] is not None}
    store = tmp_path / "store"
    loaded = [load_sweep(store, index).value.to_series() for index in list_sweeps(store).index]
    assert {cell for each in loaded for cell in each.dropna().items()} == computed
