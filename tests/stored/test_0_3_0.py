"""What release 0.3.0 stored opens whole, and still displays, plots and exports."""

import json
import pickle
import warnings
from pathlib import Path

import pytest
import xarray as xr
from matplotlib.figure import Figure

from numerics import committee, load_pickle, load_sweep
from numerics.sweeps import SweepWarning
from tests.stored.readings_0_3_0 import attributes, read

FOLDER = Path(__file__).parent / "0.3.0"
READINGS = json.loads((FOLDER / "readings.json").read_text())
SHOWN = json.loads((FOLDER / "shown.json").read_text())


def assert_same(found, expected, where=""):
    if isinstance(expected, dict):
        assert found.keys() == expected.keys(), where
        for name in expected:
            assert_same(found[name], expected[name], f"{where}.{name}")
    elif isinstance(expected, list):
        for one, other in zip(found, expected, strict=True):
            assert_same(one, other, where)
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=1e-6, abs=1e-12, nan_ok=True), where
    else:
        assert found == expected, where


@pytest.mark.parametrize("name", READINGS)
def test_a_pickle_opens_whole_and_pickles_again(name):
    stored = load_pickle(FOLDER / f"{name}.pickle")
    assert_same(read(stored), READINGS[name])
    assert repr(stored)
    assert_same(attributes(pickle.loads(pickle.dumps(stored))), attributes(stored))


@pytest.mark.parametrize("name", READINGS)
def test_plain_pickle_gives_the_right_object_or_fails(name):
    try:
        found = read(pickle.loads((FOLDER / f"{name}.pickle").read_bytes()))
    except (AttributeError, ImportError, KeyError, TypeError, pickle.UnpicklingError):
        return
    assert_same(found, READINGS[name])


@pytest.mark.parametrize("name", SHOWN)
def test_a_result_displays_plots_and_exports(name):
    stored, expected = load_pickle(FOLDER / f"{name}.pickle"), SHOWN[name]
    assert "<table>" in stored._repr_html_()
    assert set(stored.columns()) >= set(expected["columns"])
    assert stored.plot(ax=Figure().subplots()).has_data()
    dataset = stored.to_xarray()
    for variable, (axes, total) in expected["variables"].items():
        assert list(dataset[variable].dims) == axes
        if total is not None and name != "stabilities":  # Its grid follows the quadrature's nodes.
            assert_same(float(dataset[variable].sum()), total, variable)


def test_an_energy_curve_plots_and_exports():
    energies = load_pickle(FOLDER / "energy_curve.pickle")
    (line,) = energies.plot("energy", ax=Figure().subplots()).lines
    assert_same(line.get_ydata().tolist(), READINGS["energy_curve"]["values"])
    assert_same(energies.to_xarray().energy.values.tolist(), READINGS["energy_curve"]["values"])


@pytest.mark.parametrize("module", ["numerics.committee.learner", "numerics.committee"])
def test_a_function_of_the_committee_is_not_taken_for_its_namesake(module, tmp_path):
    (tmp_path / "function.pickle").write_bytes(f"c{module}\nlearn\n.".encode())
    assert load_pickle(tmp_path / "function.pickle") is committee.learn


def test_a_sweep_opens_whole():
    with warnings.catch_warnings(action="ignore", category=SweepWarning):
        loaded = load_sweep(FOLDER / "sweep.nc")
    expected = xr.Dataset.from_dict(json.loads((FOLDER / "sweep.json").read_text()))
    xr.testing.assert_identical(loaded, expected)
