"""`tune` against known optima, dense grids, and functions whose minimum is known."""

import math
import pickle

import numpy as np
import pytest
import sympy as sp
from matplotlib.figure import Figure
from scipy import stats
from sklearn.datasets import load_diabetes

from numerics import (
    Clusters,
    GradientDescent,
    InputError,
    Mixture,
    NoSolutionError,
    Teacher,
    UnsupportedError,
    compare,
    equilibrium,
    learning_curve,
    tune,
)
from numerics.analysis.line_search import LineSearch, SearchAxis
from theory import Potential, catalog
from theory.symbols import lam, y

HINGE, SQUARE = (V.effective(beta=sp.oo) for V in (catalog.hinge(), catalog.quadratic(0)))
FLIPS, LINEAR = Teacher(flip=0.1), Teacher(output=y, noise=0.5)
KAPPA, ALPHA = sp.symbols("kappa alpha")
EITHER = pytest.mark.parametrize(
    ("predict", "options"), [(equilibrium, {}), (learning_curve, {"covariance": "scalar"})]
)


@pytest.mark.parametrize("scale", [1e-9, 1, 1e7])
def test_ridge_regression_is_best_at_the_ratio_of_noise_to_signal(scale):
    teacher = Teacher(output=y, noise=0.5, spectrum=[0.2 * scale, 1.8 * scale], weights=scale**-0.5)
    best = tune(equilibrium, SQUARE, [3, 0.5], teacher=teacher)
    assert best.values["ridge"] == pytest.approx([0.5 * scale] * 2, rel=1e-3)
    assert not best.at_limit.any()
    assert not best.notes


def test_a_shallow_minimum_far_from_the_start_is_no_limit():
    teacher = Teacher(output=y, noise=0.5, spectrum=[1e-9], weights=1e9**0.5)
    best = tune(equilibrium, SQUARE, [1e4, 2e4, 5e4], teacher=teacher)
    assert best.values["ridge"] == pytest.approx([0.5e-9] * 3, rel=0.02)


def test_the_hinge_leaves_its_plateau_within_the_budget():
    calls = []

    def counted(E, alphas, **options):
        calls.extend(alphas)
        return equilibrium(E, alphas, **options)

    alphas = np.geomspace(0.5, 1e4, 10)
    best = tune(counted, HINGE, alphas, over="ridge")
    assert best.points == len(calls) <= 500
    assert (best.error < equilibrium(HINGE, alphas, ridge="0+").error).all()
    last, before = (best.values["ridge"] * alphas**2)[[-1, -2]]
    assert last == pytest.approx(before, rel=1e-3)
    for index in (0, 5, 9):
        ridges = np.geomspace(1e-12, 100, 57)
        dense = [equilibrium(HINGE, alphas[index], ridge=ridge).error[0] for ridge in ridges]
        assert best.error[index] <= min(dense)


def test_the_far_side_of_a_dip_is_not_taken_for_its_plateau():
    # Near α = 429.75, the scan meets the plateau's height on the slope beyond the dip.
    alphas = np.array([429.7, 429.753, 429.8, *np.geomspace(100, 1000, 9)])
    best = tune(equilibrium, HINGE, alphas)
    assert best.values["ridge"] * alphas**2 == pytest.approx(np.full(12, 0.782), rel=1e-3)


@EITHER
def test_the_best_beta_is_that_of_the_likelihood(predict, options):
    best = tune(predict, catalog.step(), 2, over="beta", teacher=FLIPS, **options)
    assert best.values["beta"] == pytest.approx(math.log(9), rel=1e-3)


def test_it_keeps_to_where_replica_symmetry_holds():
    # The training energy falls with β for ever, so only the instability stops the search.
    best = tune(
        equilibrium, catalog.step(), 5, over="beta", teacher=FLIPS, quantity="training_energy"
    )
    assert best.status["beta"] == "edge"
    assert "Replica symmetry is broken" in best.notes[0]
    assert 0.999 < best.states[0].instability < 1


def test_limits_are_named_and_computed_as_such():
    best = tune(equilibrium, SQUARE, [0.5, 2], teacher=Teacher(output=y))
    assert best.values["ridge"].tolist() == [0, 0]
    assert best.error == pytest.approx([0.5, 0])
    assert best.at_limit.all()
    assert "At α = 2, the optimum is the limit ridge → 0." in repr(best)
    useless = tune(equilibrium, SQUARE, 2, teacher=Teacher(output=0 * y + 1, noise=0.5))
    assert useless.values["ridge"] == math.inf
    assert useless.error == pytest.approx(1)


def test_a_parameter_of_either_sign_can_have_the_limit_zero():
    E = catalog.rosenblatt(KAPPA).effective(beta=sp.oo)
    best = tune(equilibrium, E, 50, over=KAPPA, teacher=FLIPS)
    assert (best.values["kappa"], best.status["kappa"]) == (0, "limit")
    assert best.error == pytest.approx(equilibrium(HINGE, 50, teacher=FLIPS, ridge=0).error)


def test_two_parameters_of_which_only_the_product_matters():
    E = catalog.rosenblatt(KAPPA).effective(beta=sp.oo)
    both = tune(equilibrium, E, 2, over=["ridge", "kappa"], teacher=FLIPS, kappa=3)
    one = tune(equilibrium, HINGE, 2, teacher=FLIPS)
    assert both.error == pytest.approx(one.error, rel=1e-7)
    assert both.values["ridge"] * both.values["kappa"] == pytest.approx(one.values["ridge"], 1e-3)
    assert both.status["kappa"] == "flat"
    assert "not unique" in both.notes[0]


def test_a_shifted_teacher_takes_an_intercept_and_not_a_margin():
    V, teacher = catalog.quadratic(KAPPA), Teacher(output=y + 2, noise=0.5)
    best = tune(equilibrium, V.subs(kappa=0), 2, teacher=teacher, intercept=True)
    assert best.values["ridge"] == pytest.approx(0.5, rel=1e-3)
    with pytest.raises(InputError, match="least at 0"):
        tune(equilibrium, V, 2, over=["ridge", "kappa"], teacher=teacher)


def test_a_third_dip_is_found_and_followed_to_its_limit():
    # As k grows, the best ridge moves away like k², behind two dips that belong to the hinge.
    k = sp.Symbol("k", positive=True)
    tail = sp.Piecewise((sp.exp(-k * lam), lam > 0), (1 - k * lam, True))
    E, teacher = Potential(tail + sp.Max(0, 1 - lam)).effective(sp.oo), Teacher(flip=0.05)
    alone = tune(equilibrium, Potential(tail).subs(k=1).effective(sp.oo), 1, teacher=teacher)
    steep = tune(equilibrium, E, 1, teacher=teacher, k=1000)
    assert steep.values["ridge"] == pytest.approx(1000**2 * alone.values["ridge"], rel=0.01)
    both = tune(equilibrium, E, 1, over=["k", "ridge"], teacher=teacher)
    assert both.at_limit.all()
    assert both.error == pytest.approx(alone.error, rel=1e-6)


def test_the_strength_of_a_penalty():
    teacher = Teacher(output=y, noise=0.1, weights=Mixture((0.85, 0), (0.15, stats.norm())))
    model = {"teacher": teacher, "ridge": 0}
    L1 = Potential(sp.Symbol("c", positive=True) * abs(lam))
    best = tune(equilibrium, SQUARE, 0.5, over="c", penalty=L1, **model)
    near = [L1.subs(c=best.values["c"][0] * factor) for factor in (0.99, 1, 1.01)]
    below, at, above = (equilibrium(SQUARE, 0.5, penalty=U, **model).error for U in near)
    assert below > at == best.error < above


def test_the_constant_rate_of_least_squares():
    # For V = λ²/2 at the rate η, dε/dα = −2ηε + η²(ε + σ²).
    rates, alphas = np.linspace(0.01, 1.99, 20_000)[:, None], np.array([1, 20])
    floors = rates * 0.25 / (2 - rates)
    errors = floors + (1 - floors) * np.exp(-rates * (2 - rates) * alphas)
    rule = GradientDescent(Potential(lam**2 / 2))
    best = tune(learning_curve, rule, alphas, over="rate", teacher=LINEAR)
    assert best.values["rate"] == pytest.approx(rates[errors.argmin(axis=0), 0], abs=2e-4)
    assert best.error == pytest.approx(errors.min(axis=0), rel=1e-6)


def test_a_factor_on_a_schedule_is_like_a_keyword_of_ones_own():
    V = catalog.quadratic(0)

    def annealed(rule, alphas, size, **options):
        return learning_curve(GradientDescent(V, rate=lambda a: size / (1 + a)), alphas, **options)

    rule = GradientDescent(V, rate=1 / (1 + ALPHA))
    factor = tune(learning_curve, rule, 10, over="rate", teacher=LINEAR).values["rate"]
    own = tune(annealed, rule, 10, over="size", teacher=LINEAR).values["size"]
    assert factor == pytest.approx(own, rel=1e-3)


def test_on_real_data_only_the_optimum_is_checked_by_refits():
    teacher, checked = Teacher.from_data(*load_diabetes(return_X_y=True), task="regression"), []

    def watched(E, alphas, **options):
        checked.extend([options["ridge"]] * ("allow_inaccurate" not in options))
        return equilibrium(E, alphas, **options)

    best = tune(watched, SQUARE, 10, teacher=teacher, intercept=True)
    assert checked == best.values["ridge"].tolist()
    assert best.quantity == "test_error"
    assert best.test_error < equilibrium(SQUARE, 10, teacher=teacher, intercept=True).test_error


@EITHER
def test_the_simulation_has_the_best_parameters_of_each_alpha(predict, options):
    E = catalog.quadratic().effective(beta=sp.oo)
    model = {"teacher": Teacher(flip=0.1, spectrum=[0.1, 1.9], weights=[2, 0.5])} | options
    best = pickle.loads(pickle.dumps(tune(predict, E, [4, 1], **model)))
    runs = [best.simulate(dim=dim, runs=40) for dim in (20, 60)]
    assert [state.ridge for state in runs[0].states] == best.values["ridge"].tolist()
    compare(best, runs).check()
    assert compare(predict(E, [4, 1], **model), runs[0]).differing == ("ridge",)
    ax = runs[0].plot(ax=best.plot(ax=Figure().subplots()))
    assert all("best ridge" in label for label in ax.get_legend_handles_labels()[1])
    assert best.plot("ridge", ax=Figure().subplots()).get_ylabel() == "ridge"
    assert best.to_xarray()["ridge"].sel(alpha=4) == best.values["ridge"][0]


@pytest.mark.parametrize(
    ("rule", "over", "message"),
    [
        (HINGE, "rigde", "rigde"),
        (HINGE, "rate", 'no "rate"'),
        (HINGE, [], "distinct names"),
        (catalog.rosenblatt(KAPPA).effective(beta=1), "ridge", "kappa must be set"),
    ],
)
def test_bad_requests_name_their_cause(rule, over, message):
    with pytest.raises(InputError, match=message):
        tune(equilibrium, rule, 1, over=over)


def test_a_model_without_any_solution_says_why():
    with pytest.raises(NoSolutionError, match="capacity"):
        tune(equilibrium, catalog.hard_wall(1).effective(beta=sp.oo), 10, teacher=FLIPS)


@pytest.mark.parametrize("refusal", [InputError, UnsupportedError])
@pytest.mark.parametrize("accepts", [lambda ridge: ridge == 1, lambda ridge: ridge > 0.7])
def test_a_refused_argument_is_no_edge(refusal, accepts):
    def choosy(E, alphas, ridge, **options):
        if not accepts(ridge):
            raise refusal("Not that ridge.")
        return equilibrium(E, alphas, ridge=ridge, **options)

    with pytest.raises(refusal, match="Not that ridge"):
        tune(choosy, SQUARE, 2, teacher=LINEAR)
    # Refusals far from the optimum do no harm.
    if accepts(2):
        best = tune(choosy, SQUARE, 2, teacher=Teacher(output=y, noise=1))
        assert best.values["ridge"] == pytest.approx(2, rel=1e-3)


@pytest.mark.parametrize("E", [HINGE, catalog.logistic().effective(beta=sp.oo)])
def test_real_fits_follow_an_optimum_with_an_intercept(E):
    # As N → ∞ the best ridge is infinite, where a real intercept would decide every label.
    best = tune(equilibrium, E, 1, teacher=Clusters(1.0), intercept=True)
    assert best.status["ridge"] == "edge"
    assert "intercept scatters" in best.notes[0]
    runs = best.simulate(dim=1000, runs=4)
    assert runs.test_error < 1.15 * best.test_error


@pytest.mark.parametrize("name", ["alpha", "q", "error", "stderr", "dim", "z"])
def test_a_symbol_keeps_apart_from_a_column_of_its_name(name):
    E = Potential(sp.Symbol(name, positive=True) * lam**2 / 2).effective(beta=sp.oo)
    best = tune(equilibrium, E, [2], over=name, teacher=LINEAR)
    assert best.values[name] == pytest.approx(4, rel=1e-3)
    runs, column = best.simulate(dim=10, runs=2), f"tuned_{name}"
    for result, q in ((best, best.states[0].q), (runs, runs.states[0].q.mean())):
        for table in (result.columns(), result.to_xarray()):
            assert list(table["alpha"]) == [2]
            assert list(table["error"]) == list(result.error)
            assert list(table[column]) == list(best.values[name])
        assert result.to_xarray()["q"].item() == pytest.approx(q)
    (line,) = best.plot(column, ax=Figure().subplots()).lines
    assert line.get_ydata() == best.values[name]
    assert not compare(best, runs).differing


@pytest.mark.parametrize("name", ["ridge", "intercept"])
def test_a_symbol_named_like_an_argument_is_refused(name):
    penalty = Potential(sp.Symbol(name, positive=True) * abs(lam))
    with pytest.raises(InputError, match="Rename the symbol"):
        tune(equilibrium, SQUARE, 2, over=name, teacher=LINEAR, penalty=penalty)


def search(error):
    def ties(first, second):
        return math.isclose(first, second, rel_tol=1e-7)

    line = LineSearch(error, SearchAxis(1.0, is_signed=False), ties)
    return line.minimum(), len(line.seen)


@pytest.mark.parametrize("seed", range(5))
def test_a_narrow_dip_between_two_plateaus_is_found_anywhere(seed):
    rng = np.random.default_rng(seed)
    for _ in range(20):
        centre, width, heights = rng.uniform(-11, 11), rng.uniform(0.1, 3), rng.uniform(0.01, 1, 2)

        def error(place, centre=centre, width=width, heights=heights):
            return 1 + min(((place - centre) / width) ** 2, heights[int(place > centre)])

        found, points = search(error)
        assert (found.status, found.place) == ("inside", pytest.approx(centre, abs=1e-3))
        assert points <= 50


def test_a_rise_far_from_the_start_makes_no_limit():
    found, _ = search(lambda place: 1 + 10 ** (-place - 15))
    assert (found.status, found.place) == ("flat", 0)


def test_the_lower_of_two_dips_wins():
    found, _ = search(lambda place: min(1 + place**2, 0.9 + 3 * (place - 1.25) ** 2))
    assert found.place == pytest.approx(1.25, abs=1e-3)


def test_a_minimum_beside_an_edge_is_not_the_edge():
    found, _ = search(lambda place: 1 + (place - 0.45) ** 2 if place <= 0.5 else math.inf)
    assert (found.status, found.place) == ("inside", pytest.approx(0.45, abs=1e-3))


def test_a_start_far_out_on_a_slowly_rising_plateau_does_not_hide_the_minimum():
    V, spectrum = Potential(sp.Max(0, 1 - lam) ** 2), np.array([0.2, 1.8])
    usual, large = (
        tune(equilibrium, V, 2, beta=1, teacher=Teacher(flip=0.1, spectrum=scale * spectrum))
        for scale in (1, 1e10)
    )
    assert large.values["ridge"] == pytest.approx(1e10 * usual.values["ridge"], rel=1e-3)


def test_the_best_ridge_may_belong_to_inputs_in_far_smaller_units():
    teacher = Teacher(output=y, noise=3, spectrum=[1e-8, 1], weights=[1e4, 1])
    best = tune(equilibrium, SQUARE, 20, teacher=teacher, quantity="test_error")
    grid = [equilibrium(SQUARE, 20, teacher=teacher, ridge=r) for r in np.logspace(-10, 2, 13)]
    assert best.states[0].test_error <= min(state.test_error for state in grid)
    assert best.values["ridge"] < 1e-6


def test_a_fall_that_levels_off_above_the_minimum_is_not_followed_far():
    def error(place):
        """A dip at 0, and to its left a hill that descends to a level 2% above the dip."""
        hill = 0.05 * math.exp(1.5 * place) if place < 0 else 0.05 + place
        return 1.02 + hill - 0.07 * math.exp(-4 * place**2)

    line = LineSearch(error, SearchAxis(1.0, is_signed=False), math.isclose)
    assert line.minimum().place == pytest.approx(-0.12, abs=0.03)
    assert min(line.seen) > -6
