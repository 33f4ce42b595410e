"""The off-line results as tables, figures and Datasets."""

import numpy as np
import pytest
import sympy as sp
from matplotlib.figure import Figure

import numerics as nm
from theory import catalog

HINGE = catalog.hinge()
COLD, WARM = HINGE.effective(beta=sp.oo), HINGE.effective(beta=2)
DATA = nm.TrainingSet.random(dim=3, alpha=10, teacher=nm.Teacher(flip=0.2))
RESULTS = {
    "equilibrium": lambda: nm.equilibrium(COLD, [1, 2, 4]),
    "simulation": lambda: nm.simulate_equilibrium(COLD, [1, 2], dim=10, runs=3),
    "stabilities": lambda: nm.equilibrium(COLD, 2).stabilities(),
    "minimum": lambda: nm.batch_minimum(HINGE, DATA.X, DATA.y),
    "sample": lambda: nm.gibbs_sample(WARM, DATA.X, DATA.y, intercept=True, draws=200),
    "temperature": lambda: nm.effective_temperature(HINGE, 4, [0.5, 1], teacher=nm.Teacher(0.5)),
    "set": lambda: DATA,
}


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_has_a_table_figures_and_a_dataset(name, tmp_path):
    result = RESULTS[name]()
    assert len(repr(result).splitlines()) > 2
    for quantity in result.declaration().plots():
        ax = result.plot(quantity, ax=Figure().subplots())
        assert ax.get_xlabel()
        assert np.isfinite(ax.lines[0].get_xydata()).all()
    result.to_xarray().to_netcdf(tmp_path / "result.nc")


@pytest.mark.parametrize("E", [COLD, WARM], ids=["cold", "warm"])
def test_the_figure_of_stabilities_holds_nearly_all_examples(E):
    curve, *atoms = nm.equilibrium(E, 2).stabilities().plot(ax=Figure().subplots()).lines
    total = np.trapezoid(curve.get_ydata(), curve.get_xdata())
    assert total + sum(atom.get_ydata()[-1] for atom in atoms) == pytest.approx(1, abs=0.01)


def test_the_temperature_is_drawn_against_what_varies():
    found = RESULTS["temperature"]()
    (line,) = found.plot(ax=Figure().subplots()).lines
    np.testing.assert_allclose(line.get_xydata(), np.column_stack([[0.5, 1], 1 / found.beta]))


@pytest.mark.parametrize(
    "call",
    [
        lambda **options: nm.equilibrium(COLD, 1, **options),
        lambda **options: nm.simulate_equilibrium(COLD, 1, **options),
        lambda **options: nm.batch_minimum(HINGE, DATA.X, DATA.y, **options),
        lambda **options: nm.gibbs_sample(WARM, DATA.X, DATA.y, **options),
        lambda **options: nm.capacity(nm.Teacher(), **options),
    ],
)
def test_an_unknown_keyword_gets_a_suggestion(call):
    with pytest.raises((TypeError, nm.InputError), match="Did you mean intercept="):
        call(fit_intercept=True)
