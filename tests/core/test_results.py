"""Every result displays, plots and exports, and several combine on one axes."""

import io
import pickle
import subprocess
import sys
from dataclasses import fields, replace
from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pytest
import sympy as sp
import xarray as xr
from matplotlib.figure import Figure

import numerics as nm
from numerics import committee
from numerics.core.results import Result
from theory import Potential, SquaredError, catalog
from theory.symbols import lam, y

V = catalog.quadratic()
E = V.effective(beta=1)
ONE_SIDED = sp.Piecewise((lam**2, lam <= 0), (0, True))
ALPHAS = [0.5, 1, 2, 4]
DATA = nm.TrainingSet.random(8, 3)
DESCENT = nm.GradientDescent(Potential(lam**2 / 2), rate=1.0)
NETWORKS = dict.fromkeys(("student", "teacher"), committee.Network(2))
START = committee.Overlaps(Q=[[0.5, 0], [0, 0.25]], R=[[0.2, 0.05], [0, 0.1]])

EXAMPLES = {
    "LearningCurve": lambda: nm.learning_curve(E, ALPHAS),
    "Simulation": lambda: nm.simulate(E, ALPHAS, dim=20, runs=4),
    "Comparison": lambda: nm.compare(example("LearningCurve"), example("Simulation")),
    "Posterior": lambda: nm.learn(E, DATA.X, DATA.y, trace=True),
    "Trace": lambda: example("Posterior").trace,
    "TrainingSet": lambda: DATA,
    "Training": lambda: nm.train(DATA, [0, 1, 2], eta=0.3, runs=4, test=DATA),
    "LinearTheory": lambda: nm.LinearTheory(DATA),
    "LinearCurve": lambda: example("LinearTheory").curve(0.3, [0, 1, 2], test=DATA),
    "EnergyCurve": lambda: example("LinearTheory").energy_curve(0.3, [0, 1, 2]),
    "TrainingCurve": lambda: nm.training_curve(
        SquaredError(), 3, [0, 1, 2], eta=0.3, selection=nm.Shared(1), paths=256, runs=4
    ),
    "Equilibrium": lambda: nm.equilibrium(E, ALPHAS),
    "EquilibriumSimulation": lambda: nm.simulate_equilibrium(
        V.effective(beta=sp.oo), ALPHAS, dim=8, runs=3
    ),
    "Stabilities": lambda: example("Equilibrium").stabilities(),
    "BayesOptimum": lambda: nm.bayes(ALPHAS),
    "Transitions": lambda: nm.transitions(
        teacher=nm.Teacher(weights=nm.Mixture((0.5, -1), (0.5, 1)))
    ),
    "MessagePassing": lambda: nm.message_passing(E, *nm.Teacher().sample(50, 100)[:2]),
    "StateEvolution": lambda: nm.state_evolution(E, 2, steps=3),
    "MessagePassingSimulation": lambda: nm.simulate_message_passing(E, 2, steps=3, dim=30, runs=3),
    "LeftOut": lambda: nm.batch_minimum(V, DATA.X, DATA.y).left_out,
    "TunedFit": lambda: nm.tune(nm.batch_minimum, V, DATA.X, DATA.y),
    "Inference": lambda: nm.batch_minimum(
        catalog.quadratic(), *nm.Teacher().sample(3, 99)[:2], ridge=0
    ).inference(),
    "BatchMinimum": lambda: nm.batch_minimum(V, DATA.X, DATA.y),
    "GibbsSample": lambda: nm.gibbs_sample(E, DATA.X, DATA.y),
    "EffectiveTemperature": lambda: nm.effective_temperature(V, 3, [0.1, 0.2]),
    "Tuning": lambda: nm.tune(nm.equilibrium, V.effective(beta=sp.oo), [1, 3]),
    "TunedSimulation": lambda: example("Tuning").simulate(dim=8, runs=3),
    "Asymptote": lambda: nm.asymptote(nm.learning_curve, nm.GradientDescent(catalog.hebb())),
    "CommitteeCurve": lambda: committee.learning_curve(DESCENT, ALPHAS, **NETWORKS, start=START),
    "CommitteeSimulation": lambda: committee.simulate(
        DESCENT, ALPHAS, **NETWORKS, start=START, runs=4
    ),
    "CommitteePosterior": lambda: committee.learn(
        committee.Kalman(), DATA.X, DATA.y, student=committee.Network(2)
    ),
    "Plateau": lambda: committee.plateau(DESCENT, **NETWORKS),
}


@cache
def example(name):
    return EXAMPLES[name]()


def axes():
    return Figure().subplots()


def legend(*results):
    ax = axes()
    for result in results:
        result.plot(ax=ax)
    return [text.get_text().replace("\n", " ") for text in ax.get_legend().get_texts()]


def title(*results):
    ax = axes()
    for result in results:
        result.plot(ax=ax)
    return ax.get_legend().get_title().get_text()


def falling(**change):
    """A curve that gets two logarithmic axes if nothing speaks against them."""
    alphas = np.logspace(0, 3, 4)
    return replace(example("LearningCurve"), **{"alphas": alphas, "error": 0.4 / alphas} | change)


def test_every_result_has_an_example():
    exported = [getattr(module, name) for module in (nm, committee) for name in module.__all__]
    results = {c.__name__ for c in exported if isinstance(c, type) and issubclass(c, Result)}
    assert results <= EXAMPLES.keys()


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_result_displays_plots_and_exports(name, tmp_path):
    result = example(name)
    assert type(result).__name__ == name
    if isinstance(result, Result):
        assert "<td>" in result._repr_html_() and any(map(str.isdigit, repr(result)))
    for quantity in result.declaration().plots()[:4] if isinstance(result, Result) else [None]:
        ax = result.plot(quantity, ax=axes())
        assert ax.get_xlabel() and ax.get_ylabel() and ax.get_legend().get_texts()
        assert "_" not in ax.get_xlabel() + ax.get_ylabel()
        assert np.isfinite(ax.dataLim.intervaly).all()
    dataset = result.to_xarray()
    dataset.to_netcdf(tmp_path / "result.nc")
    assert dataset.attrs["result"] == name
    assert dataset.attrs["information"] > 1 if name == "Transitions" else dataset.data_vars
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "result.nc"), dataset)


def test_a_simulation_has_error_bars_and_the_colour_of_its_theory():
    curve, runs, ax = example("LearningCurve"), example("Simulation"), axes()
    for result in (replace(curve, ridge=2.0), curve, replace(curve, ridge=3.0), runs):
        result.plot("R", ax=ax)
    points, _, (bars,) = ax.containers[0]
    assert [line.get_color() == points.get_color() for line in ax.lines[:3]] == [False, True, False]
    assert points.get_linestyle() == "None"
    np.testing.assert_array_equal(ax.lines[1].get_xydata(), np.c_[ALPHAS, curve.R])
    mean, stderr = runs.R.mean(axis=0), runs.R.std(axis=0, ddof=1) / 2
    ends = np.array(bars.get_segments())[:, :, 1]
    np.testing.assert_allclose(ends, np.c_[mean - stderr, mean + stderr])
    assert ax.get_xlabel() == "examples per weight, α"


@pytest.mark.parametrize(
    ("change", "first", "second"),
    [
        ({"ridge": 0.1}, "ridge = 1", "ridge = 0.1"),
        ({"rule": V.effective(beta=sp.oo)}, "β = 1", "β = ∞"),
        ({"rule": catalog.hinge().effective(beta=1)}, "quadratic", "hinge"),
        ({"rule": Potential(lam**4).effective(beta=1)}, "quadratic", "V = λ^4"),
        ({"teacher": nm.Teacher(flip=0.1)}, "flip = 0", "flip = 0.1"),
        ({"rule": Potential(ONE_SIDED).effective(1)}, "quadratic", "V = {λ^2 if λ ≤ 0; else 0}"),
    ],
)
def test_the_legend_names_only_what_differs(change, first, second):
    curve, words = example("LearningCurve"), "one pass, full covariance"
    assert legend(curve) == [f"{words}, theory"]
    assert legend(curve, replace(curve, **change)) == [first, second]
    assert title(curve, replace(curve, **change)) == words


def test_no_setting_is_written_as_sympy_code():
    curve, training, bent = example("LearningCurve"), example("Training"), ONE_SIDED.subs(lam, y)
    changed = [
        replace(curve, teacher=nm.Teacher(output=bent, noise=0.5)),
        replace(curve, teacher=nm.Teacher(output=bent, spectrum=[1, 2])),
        replace(example("Equilibrium"), penalty=Potential(ONE_SIDED)),
        replace(training, eta=1 + bent),
        replace(training, loss=SquaredError(sp.Lambda(y, bent))),
    ]
    for result in changed:
        text = legend(example(type(result).__name__), result)[1]
        assert " if " in text and "Piecewise" not in text


@pytest.mark.parametrize(("count", "limits"), [(4, None), (4, (0, 1)), (16, None)])
def test_the_legend_covers_no_data(count, limits):
    ax, alphas = axes(), np.linspace(1, 2, 50)
    ax.set_ylim(limits, auto=limits is None)
    for k in range(count):
        error = 0.6 + 0.39 * np.sin(20 * alphas + k) - 0.2 * (k % 2)
        falling(alphas=alphas, error=error, ridge=1.0 + k).plot(ax=ax)
    ax.figure.draw_without_rendering()
    box = ax.get_legend().get_window_extent()
    for line in ax.lines:
        assert not box.count_contains(ax.transData.transform(line.get_xydata()))
    assert limits in (None, ax.get_ylim())


def test_no_two_entries_of_a_legend_are_equal():
    runs, state = example("Simulation"), example("Equilibrium")
    assert [text[-8:] for text in legend(runs, replace(runs, seed=1))] == ["seed = 0", "seed = 1"]
    assert legend(state, state) == ["no. 1", "no. 2"]
    assert legend(state, pickle.loads(pickle.dumps(state))) == legend(state, state)
    lasso = replace(state, penalty=Potential(sp.Abs(lam)))
    assert legend(state, lasso) == ["no penalty", "penalty |w|"]
    assert title(state, lasso) == "full fit"


def test_training_on_one_set_is_one_model_however_it_was_predicted():
    batch = nm.LinearTheory(DATA, nm.Sitewise(1)).energy_curve(0.1, [0, 1])
    assert legend(example("Training"), example("EnergyCurve"), batch) == [
        "site-wise picks, η = 0.3",
        "simulation, N = 8",
        "batch descent, η = 0.1",
    ]


def test_simulations_beside_their_lines_share_one_entry():
    curve, runs, state = map(example, ("LearningCurve", "Simulation", "Equilibrium"))
    pairs = [replace(one, ridge=ridge) for ridge in (1.0, 2.0) for one in (curve, runs)]
    assert legend(*pairs) == ["ridge = 1", "ridge = 2", "simulation, N = 20"]
    assert legend(curve, state) == ["one pass, full covariance", "full fit"]
    assert "ridge = 2" in legend(curve, replace(runs, ridge=2.0))[1]


def test_a_point_mass_is_an_arrow_with_its_share_and_leaves_the_scale_to_the_density():
    margins = nm.equilibrium(catalog.hinge(), 2).stabilities()
    ax = margins.plot(ax=axes())
    density, arrow = ax.lines
    assert list(arrow.get_xdata()) == [1, 1] and len(ax.get_legend().get_texts()) == 1
    assert [text.get_text().strip() for text in ax.texts] == [f"mass {margins.atoms[1]:.2g}"]
    assert ax.get_ylim()[0] == 0 and ax.dataLim.y1 == np.nanmax(density.get_ydata())


def test_a_prediction_with_a_standard_error_has_a_band():
    curve = example("TrainingCurve")
    declared = curve.declaration()
    quantity = declared.offered[declared.plots()[0]]
    (band,) = curve.plot(ax=axes()).collections
    highest = np.max(quantity.values + quantity.standard_error)
    assert band.get_paths()[0].vertices[:, 1].max() == highest > quantity.values.max()


def test_two_lines_of_one_colour_differ_in_style():
    curve, law = example("Asymptote").plot(ax=axes()).lines
    assert (curve.get_linestyle(), law.get_linestyle()) == ("-", "--")


def test_what_the_user_chose_stays():
    curve, ax = replace(example("LearningCurve"), alphas=np.logspace(0, 3, 4)), axes()
    example("Comparison").plot(ax, label="mine", color="red", ls=":")
    curve.plot(ax=ax, label="").set(xscale="linear", ylabel="ε")
    curve.plot(ax=ax)
    texts = [text.get_text() for text in ax.get_legend().get_texts()]
    assert texts == ["mine", "one pass, full covariance, theory"]
    assert (ax.get_xscale(), ax.get_ylabel(), ax.lines[0].get_color()) == ("linear", "ε", "red")
    assert [line.get_linestyle() for line in ax.lines[:2]] == [":", "None"]


SETTINGS = {
    "limits": lambda ax: ax.set(xlim=(0, 50), ylim=(0, 0.5)),
    "one limit": lambda ax: (ax.set_xlim(left=0), ax.set_ylim(bottom=0)),
    "scales": lambda ax: ax.set(xscale="symlog", yscale="log", xlim=(0, 9), ylim=(0.1, 2)),
    "labels": lambda ax: ax.set(xlabel="mine", ylabel="", title="too", xlim=(0, 1), ylim=(1, 0)),
    "legend": lambda ax: (ax.axis([0, 1, 0, 1]), ax.legend(ax.plot([0, 1]), ["mine"], loc=3)),
}


def appearance(ax, name):
    if name == "labels":
        return ax.get_xlabel(), ax.get_ylabel(), ax.get_title()
    if name == "legend":
        return ax.get_legend(), [text.get_text() for text in ax.get_legend().get_texts()]
    return ax.get_xlim(), ax.get_ylim(), ax.get_xscale(), ax.get_yscale()


@pytest.mark.parametrize("name", SETTINGS)
def test_no_plot_overrides_what_was_set_before_it(name):
    ax = axes()
    SETTINGS[name](ax)
    before = appearance(ax, name)
    for drawn in (example("Plateau"), falling(), example("Stabilities"), example("Comparison"), V):
        assert appearance(drawn.plot(ax=ax), name) == before


def test_ticks_and_a_scale_that_were_set_stay():
    ax = axes()
    ax.set_yticks([0, 0.25])
    example("LearningCurve").plot(ax=ax).set_xscale("linear")
    falling().plot(ax=ax)
    assert (ax.get_xscale(), ax.get_yscale(), list(ax.get_yticks())) == (*2 * ["linear"], [0, 0.25])


@pytest.mark.parametrize("add", ["plot", "scatter", "bar", "fill_between"])
def test_other_data_keep_their_linear_axes(add):
    ax, (left, right) = axes(), Figure().subplots(1, 2, sharey=True)
    for holder, drawn in ((ax, ax), (left, right)):
        getattr(holder, add)([-1, 2], [-0.1, 0.3])
        falling().plot(ax=drawn)
        assert holder.get_xscale() == holder.get_yscale() == "linear"
        assert holder.get_xlim()[0] <= -1 and holder.get_ylim()[0] <= -0.1
    assert right.get_xscale() == "log"


@pytest.mark.parametrize(
    ("alphas", "error", "scales"),
    [
        (np.linspace(0, 9, 100), np.linspace(0.5, 0.01, 100), ("linear", "linear")),
        ([1, 10, 100, 1000], [0.3, 0.1, 0.01, 0.001], ("log", "log")),
        ([1000, 10, 100, 1], [1e-9, np.inf, np.nan, 0.3], ("log", "log")),
        ([0, 1, 10, 100], [0.5, 0.3, 0.01, 0], ("symlog", "symlog")),
        ([1, 10, 100, 1000], [-1, 0.1, 1, 100], ("log", "linear")),
        ([0], [np.inf], ("linear", "linear")),
    ],
)
def test_the_scales_show_every_finite_point(alphas, error, scales):
    alphas, error = np.array(alphas, float), np.array(error, float)
    rest = dict.fromkeys(("error", "test_error", "R", "q", "x"), error)
    ax = replace(example("LearningCurve"), alphas=alphas, **rest).plot(ax=axes())
    ax.figure.savefig(io.BytesIO(), dpi=20)
    assert (ax.get_xscale(), ax.get_yscale()) == scales
    for values, (low, high) in ((alphas, ax.get_xlim()), (error, ax.get_ylim())):
        assert all(low <= value <= high for value in values[np.isfinite(error)])


def test_the_default_is_the_current_axes_which_can_be_cleared_and_pickled():
    plt.switch_backend("Agg")
    ax = example("LearningCurve").plot()
    assert example("Simulation").plot() is ax is plt.gca()
    assert len(pickle.loads(pickle.dumps(ax)).get_legend().get_texts()) == 2
    ax.clear()
    assert example("Training").plot(ax=ax).get_xlabel() == "time in epochs, t"
    plt.close("all")
    with pytest.raises(nm.InputError, match="'error', 'test_error'"):
        example("LearningCurve").plot("eror")


def test_a_stored_comparison_plots_with_or_without_its_legends():
    stored = pickle.dumps(example("Comparison"))
    assert b"numerics.core" not in stored
    assert legend(pickle.loads(stored)) == legend(example("LearningCurve"), example("Simulation"))
    assert legend(replace(example("Comparison"), legends=())) == ["theory", "simulation, N = 20"]


def test_a_dataset_keeps_the_runs_the_matrices_and_the_settings():
    runs = example("Simulation")
    dataset = runs.to_xarray()
    np.testing.assert_array_equal(dataset.error_runs.sel(alpha=2), runs.errors[:, 2])
    np.testing.assert_allclose(dataset.R_runs.std("run", ddof=1) / 2, dataset.R_stderr)
    assert (dataset.attrs["ridge"], dataset.attrs["dim"]) == (1, 20)
    runs = example("CommitteeSimulation")
    entry = runs.to_xarray().R.isel(unit=0, teacher_unit=1)
    np.testing.assert_allclose(entry, runs.R[:, :, 0, 1].mean(axis=0))
    post = example("CommitteePosterior")
    entry = post.to_xarray().matrix.isel(unit=1, index=2, other_unit=0, other_index=3)
    assert entry == post.matrix[DATA.dim + 2, 3]


def test_one_declaration_serves_the_table_the_plot_the_dataset_and_compare():
    def with_distance(result):
        class Extended(type(result)):
            distance = property(lambda self: 1 - 2 * self.R + self.q)

            def declaration(self):
                return super().declaration().adding(*self._declare("distance", label="gap, d"))

        return Extended(**{field.name: getattr(result, field.name) for field in fields(result)})

    curve, runs = (with_distance(example(name)) for name in ("LearningCurve", "Simulation"))
    mean = 1 - 2 * runs.R.mean(axis=0) + runs.q.mean(axis=0)
    np.testing.assert_allclose(runs.columns()["distance"], mean)
    np.testing.assert_array_equal(runs.to_xarray().distance_runs, runs.distance)
    assert curve.to_xarray().distance.long_name == "gap, d"
    found = nm.compare(curve, runs, quantity="distance")
    np.testing.assert_allclose([found.predicted, found.measured], [curve.distance, mean])
    for result in (curve, runs, found):
        assert result.plot("distance", ax=axes()).get_ylabel() == "gap, d"


def test_a_result_loads_neither_matplotlib_nor_xarray():
    code = "import sys, numerics.core.results; print({'matplotlib', 'xarray'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
