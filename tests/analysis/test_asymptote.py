"""`asymptote` against known constants, closed forms, and sequences whose law is known."""

import math
import pickle
from functools import partial

import numpy as np
import pytest
import sympy as sp
from matplotlib.figure import Figure
from sklearn.datasets import load_diabetes

from numerics import (
    CollapseError,
    GradientDescent,
    InputError,
    NoPowerLawError,
    NoSolutionError,
    Teacher,
    asymptote,
    bayes,
    equilibrium,
    learning_curve,
    simulate,
    tune,
)
from numerics.analysis.extrapolation import power_law
from theory import catalog
from theory.symbols import y

WALL, STEP = catalog.hard_wall().effective(beta=1), catalog.step().effective(beta=sp.log(9))
FLIPS, LINEAR = Teacher(flip=0.1), Teacher(output=y, noise=0.5)
SQUARE = catalog.quadratic(0).effective(beta=sp.oo)
ALPHA, GRID = sp.Symbol("alpha"), np.logspace(1, 12, 23)


@pytest.mark.parametrize(
    ("predict", "rule", "options", "constant", "exponent"),
    [
        (learning_curve, GradientDescent(catalog.rosenblatt()), {}, "0.27807", 1 / 3),
        (learning_curve, WALL, {"covariance": "scalar"}, "0.88340", 1),
        (equilibrium, WALL, {"quantity": "gibbs_error"}, "0.62466", 1),
        (learning_curve, STEP, {"teacher": FLIPS}, "1.4157", 1),
        (bayes, None, {}, "0.44170", 1),
        (bayes, None, {"teacher": FLIPS}, "0.9168", 1),
        (bayes, None, {"teacher": LINEAR, "quantity": "mse"}, "0.25000", 1),
    ],
)
def test_the_known_constants(predict, rule, options, constant, exponent):
    law = asymptote(predict, rule, **options)
    assert (law.floor, law.exponent) == (0, exponent)
    assert f"{law.constant:.{len(constant) - 2}f}" == constant
    assert law.accuracy.constant < 2e-5 * law.constant


def holds(law, floor, constant, exponent):
    gaps = np.subtract([law.floor, law.constant, law.exponent], [floor, constant, exponent])
    return (np.abs(gaps) <= law.accuracy).all()


def test_least_squares_has_its_textbook_floor_and_constant():
    law = asymptote(equilibrium, SQUARE, teacher=LINEAR, quantity="test_error")
    assert holds(law, 0.25, 0.25, 1)
    assert law.accuracy.constant < 1e-3


@pytest.mark.parametrize(
    ("teacher", "ridge", "variance"),
    [
        (Teacher.power_law(1000, 6, output=y, noise=0.5), 1, 0.25),
        (Teacher(output=y, noise=0.5, spectrum=[1, 1e-20]), 1, 0.25),
        (LINEAR, 1e5, 0.25),
        (Teacher(output=y, noise=1e-4), 1, 1e-8),
    ],
)
@pytest.mark.parametrize("quantity", ["error", "test_error"])
def test_least_squares_ends_in_one_law_after_any_transient(teacher, ridge, variance, quantity):
    law = asymptote(equilibrium, SQUARE, teacher=teacher, ridge=ridge, quantity=quantity)
    assert holds(law, variance * (quantity == "test_error"), variance, 1)
    assert law.constant == pytest.approx(variance, rel=1e-3)


def test_rare_flips_decide_the_law_in_the_end():
    E = catalog.logistic().effective(beta=sp.oo)
    assert asymptote(equilibrium, E).exponent == 2 / 3
    law = asymptote(equilibrium, E, teacher=Teacher(flip=1e-9))
    assert (law.floor, law.exponent) == (0, 1 / 2)


@pytest.mark.parametrize("ridge", [1, 1e-3])
def test_without_noise_only_the_bias_of_the_ridge_is_left(ridge):
    law = asymptote(equilibrium, SQUARE, teacher=Teacher(output=y), ridge=ridge)
    assert holds(law, 0, (ridge / 2) ** 2, 2)


def test_a_law_that_has_yet_to_give_way_is_refused():
    # The weak mode is learnt like α^−4·10⁻¹⁰, which looks like a floor.
    weak = Teacher(output=y, noise=0.5, spectrum=[1e-10, 1])
    rule = GradientDescent(catalog.quadratic(0), rate=1 / (1 + ALPHA))
    with pytest.raises(NoPowerLawError):
        asymptote(learning_curve, rule, teacher=weak)
    # The error falls like α^−2 until the noise takes over, near α = 10²⁰.
    with pytest.raises(NoPowerLawError):
        asymptote(equilibrium, SQUARE, teacher=Teacher(output=y, noise=1e-10))


@pytest.mark.parametrize("scaled", [True, False])
def test_least_squares_on_real_data(scaled):
    X, target = load_diabetes(return_X_y=True, scaled=scaled)
    teacher = Teacher.from_data(X, target, task="regression")
    law = asymptote(equilibrium, SQUARE, teacher=teacher, intercept=True)
    rows = np.column_stack([X, np.ones(len(X))])
    noise = np.linalg.lstsq(rows, target)[1][0] / (len(X) - rows.shape[1])
    assert law.exponent == 1
    assert law.floor == pytest.approx(noise, rel=0.02)
    assert law.constant == pytest.approx(noise, rel=0.15)


def test_an_exponent_that_is_no_simple_fraction():
    # Under the rate c/(1 + α), the distance from a linear teacher falls like α^−4c.
    slow = GradientDescent(catalog.quadratic(0), rate=0.1234 / (1 + ALPHA))
    law = asymptote(learning_curve, slow, teacher=LINEAR)
    assert abs(law.exponent - 0.4936) <= law.accuracy.exponent < 1e-6
    late = learning_curve(slow, 3e12, teacher=LINEAR).error
    assert law(3e12) == pytest.approx(late, rel=1e-5)


@pytest.mark.parametrize(
    ("rate", "cause"),
    [
        (0.25 / (1 + ALPHA), "does not settle"),  # At this c the law is ln α/α.
        (0.3, f"stays at {0.25 * 0.3 / 0.7:.6g}"),
    ],
)
def test_it_says_when_no_power_law_holds(rate, cause):
    with pytest.raises(NoPowerLawError, match=cause) as caught:
        asymptote(learning_curve, GradientDescent(catalog.quadratic(0), rate=rate), teacher=LINEAR)
    assert caught.value.curve.alphas[-1] == 1e18


def test_a_growing_quantity_has_no_law():
    with pytest.raises(NoPowerLawError, match="still grows"):
        asymptote(learning_curve, GradientDescent(catalog.hebb()), quantity="q")


def test_a_theory_that_ends_says_why():
    with pytest.raises(NoSolutionError, match="capacity"):
        asymptote(equilibrium, WALL, teacher=FLIPS)
    with pytest.raises(CollapseError):
        asymptote(learning_curve, WALL, teacher=FLIPS, covariance="scalar")
    with pytest.raises(InputError, match="function that predicts"):
        asymptote(simulate, WALL)


def test_the_law_of_a_tuned_error():
    # For least squares on signs, the constant is √(π/2 − 1)/π at any fixed ridge.
    law = asymptote(partial(tune, equilibrium), catalog.quadratic().effective(beta=sp.oo))
    assert holds(law, 0, math.sqrt(math.pi / 2 - 1) / math.pi, 0.5)


@pytest.mark.parametrize("seed", range(4))
def test_the_stated_accuracy_covers_random_laws(seed):
    rng, found = np.random.default_rng(seed), 0
    for _ in range(25):
        floor = rng.choice([0, rng.uniform(0.01, 0.5)])
        constant, exponent, gap = rng.uniform(0.1, 3), rng.uniform(0.2, 1.3), rng.uniform(0.3, 1)
        terms = rng.normal(size=3) @ GRID ** -(gap * np.arange(1, 4)[:, None])
        values = floor + constant * GRID**-exponent * (1 + terms)
        if result := power_law(GRID, values * (1 + 1e-10 * rng.normal(size=GRID.size)), 1e-7):
            law, accuracy = result
            assert (np.abs(np.subtract(law, (floor, constant, exponent))) <= accuracy).all()
            found += 1
    assert found >= 15


@pytest.mark.parametrize(
    "values",
    [
        *(np.log(GRID) ** power / GRID for power in (-1, 0.1, 1 / 3, 1, 2)),
        1 / np.log(GRID),
        0.1 + np.log(GRID) / GRID,
        0.1 + 1 / np.log(GRID),
        np.exp(-(GRID**0.1)),
        1 / GRID + 1e-7 / np.sqrt(GRID),  # The second term is about to take over.
        (2 + np.sin(np.log(GRID))) / GRID,
    ],
)
def test_look_alikes_are_refused(values):
    assert power_law(GRID, values, 1e-7) is None


def test_it_displays_plots_and_pickles():
    law = pickle.loads(pickle.dumps(asymptote(learning_curve, WALL, covariance="scalar")))
    assert "0.8834" in repr(law)
    assert law.to_xarray()["value"].sel(term="exponent") == 1
    _, line = law.plot(ax=Figure().subplots()).lines
    assert r"0.8834 $\alpha^{-1}$" in line.get_label()
    ratio = law(law.curve.alphas) / law.curve.error
    assert law.holds_from == law.curve.alphas[np.abs(ratio - 1) < 0.01][0]
