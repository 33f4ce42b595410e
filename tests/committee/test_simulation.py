import numpy as np
import pytest
import sympy as sp
from scipy import stats

from numerics import DivergenceError, GradientDescent, compare
from numerics.committee import Kalman, Network, Overlaps, learning_curve, simulate
from tests.committee.cases import ERF, HUBER, NOISY, RELU, START, V
from theory.symbols import y

alpha = sp.Symbol("alpha")
SKEWED = Network(2, output=[1, -2], noise=0.3, overlaps=[[1, 0.4], [0.4, 2]])
PLANAR = Network(3, overlaps=[[1, 0, 0.6], [0, 1, 0.8], [0.6, 0.8, 1]])
WIDE = Overlaps(np.diag([0.5, 0.3, 0.4]), [[0.2, 0], [0, 0.1], [0.1, -0.1]])
UNITS = {"covariance": "units", "ridge": 0.5}
SLOW = GradientDescent(V, rate=0.3)

CASES = {
    "schedule": (GradientDescent(V, rate=1 / (1 + alpha)), ERF, SKEWED, {"output_rate": 0.5}),
    "weight decay": (GradientDescent(V, rate=2 / (1 + alpha)), ERF, NOISY, {"ridge": 0.3}),
    "singular T": (SLOW, ERF, PLANAR, {"start": Overlaps(START.Q, [[0.1, 0, 0.06], [0, 0, 0]])}),
    "rectifiers": (
        SLOW,
        Network(3, sp.Max(y / 5, y)),
        Network(2, abs(y), noise=0.2, overlaps=SKEWED.overlaps),
        {"start": WIDE},
    ),
    "polynomials": (GradientDescent(V, rate=0.02), Network(2, y**2 - y), Network(2, y**2), {}),
    "ReLU learns erf": (SLOW, RELU, NOISY, {}),
    "Huber": (GradientDescent(HUBER, rate=0.5), ERF, NOISY, {}),
    "Kalman": (Kalman(), ERF, NOISY, UNITS),
    "finite beta": (V.effective(beta=2), ERF, NOISY, UNITS),
}


@pytest.mark.parametrize("name", CASES)
def test_the_chain_follows_the_curve(name):
    rule, student, teacher, options = CASES[name]
    options = {"student": student, "teacher": teacher, "start": START} | options
    curve = learning_curve(rule, [0.5, 2], **options)
    runs = simulate(rule, [0.5, 2], dim=1500, runs=16, **options)
    compare(curve, runs).check(precision=0.03)
    for quantity in "R[0, 1]", "Q[0, 1]", "Q[1, 1]", "v[1]":
        compare(curve, runs, quantity=quantity).check()


@pytest.mark.parametrize(
    ("rule", "options"),
    [
        (GradientDescent(V, rate=1.5), {"output_rate": 0.5, "ridge": 0.2}),
        (Kalman(), UNITS | {"start": START}),
    ],
)
def test_the_chain_has_the_law_of_explicit_vectors(rule, options):
    # At so small an N, any term of order 1/N that the chain missed would show.
    options = {"student": ERF, "teacher": SKEWED, "dim": 6, "runs": 1500, "threads": 1} | options
    chain = simulate(rule, [2], **options)
    vectors = simulate(rule, [2], explicit=True, seed=1, **options)
    for name in "error", "R[0, 1]", "Q[0, 0]", "Q[0, 1]", "v[0]":
        samples = (each.declaration().offered[name].runs.ravel() for each in (chain, vectors))
        assert stats.ks_2samp(*samples).pvalue > 1e-4


def test_a_random_start_has_the_law_of_normal_weights():
    runs = simulate(SLOW, [0], student=ERF, teacher=ERF, dim=5, runs=1500, threads=1)
    weights = np.sqrt(0.1) * np.random.default_rng(0).standard_normal((20_000, 2, 5))
    Q = weights @ weights.mT / 5
    for i, k in (0, 0), (0, 1), (1, 1):
        assert stats.ks_2samp(runs.Q[:, 0, i, k], Q[:, i, k]).pvalue > 1e-4


def test_the_full_covariance_reaches_the_cramer_rao_bound():
    options = {"student": ERF, "teacher": NOISY, "ridge": 0.04, "dim": 10, "runs": 12}
    runs = simulate(V.effective(beta=25), [600], **options)
    compare(2 * 0.2**2 / 600, runs).check(precision=0.2)


def test_a_run_depends_only_on_the_seed_and_its_index():
    options = {"student": ERF, "teacher": NOISY, "ridge": 0.04, "dim": 20}
    few, more = (simulate(Kalman(), [1, 30], runs=runs, **options) for runs in (2, 3))
    assert np.array_equal(few.R, more.R[:2])


def test_other_settings_are_noticed():
    curve = learning_curve(SLOW, [1], student=ERF, teacher=ERF, start=START)
    runs = simulate(SLOW, [1], student=ERF, teacher=NOISY, runs=2)
    assert compare(curve, runs).differing == ("teacher", "start")


@pytest.mark.parametrize("explicit", [False, True])
def test_divergence_is_an_error(explicit):
    net = Network(2, y**2)
    with pytest.raises(DivergenceError, match="rate"):
        simulate(GradientDescent(V), [50], student=net, teacher=net, dim=20, explicit=explicit)
