"""The equilibrium with a spectrum, clusters, an intercept, a penalty, or a vanishing ridge.

The table's values come from a separate solver that was checked against simulation, and the first
three rows also from GCMProject. Its q of 2.3387980 for "spectrum" is good to 10⁻⁷: a plain
iteration with a Gauss–Hermite rule gives 2.33879808.
"""

import math

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from scipy import stats
from scipy.optimize import brentq, minimize_scalar

from numerics import (
    Clusters,
    ConvergenceError,
    InputError,
    Mixture,
    NoSolutionError,
    Teacher,
    UnsupportedError,
    capacity,
    compare,
    effective_temperature,
    equilibrium,
    simulate_equilibrium,
)
from numerics.averages import Averager
from numerics.core.quadrature_rules import gauss_rule
from tests.model.teachers import SIGMOID, SPARSE, A, B, assert_digits, assert_values
from theory import Potential, catalog
from theory.symbols import lam, y

LOGISTIC = catalog.logistic().effective(beta=sp.oo)
HINGE = catalog.hinge().effective(beta=sp.oo)
HUBER = catalog.huber(0).effective(beta=sp.oo)
SQUARE = Potential(lam**2 / 2).effective(beta=sp.oo)
L1 = Potential(abs(lam) / 10)
POSITIVE = Potential(sp.Piecewise((sp.oo, lam < 0), (0, True)))
BOX = Potential(sp.Piecewise((0, abs(lam) <= 1), (sp.oo, True)))
SIGNS = Mixture((0.5, -1), (0.5, 1))
SPARSE_LABELS = {"output": y, "noise": 0.02**0.5, "weights": SPARSE}

CASES = {
    "spectrum": (
        LOGISTIC,
        2,
        {"teacher": Teacher(**A)},
        "R 0.6790770 q 2.3387981 x 2.5071862 error 0.2838868",
    ),
    "power law": (
        LOGISTIC,
        2,
        {"teacher": Teacher.power_law(200, 1, 0.25)},
        "R 3.8853954 q 16.466978 x 3.1823464 error 0.09315989",
    ),
    "outside": (
        SQUARE,
        0.5,
        {"teacher": Teacher(output=y, outside=0.25, **A)},
        "R 0.129636907 q 0.469740895 x 4.084756931 error 0.960467080",
    ),
    "tanh": (
        HUBER,
        3,
        {"teacher": Teacher(output=sp.tanh(2 * y), noise=0.5, **B)},
        "R 0.6104079 q 0.5103376 x 0.4450295",
    ),
    "intercept": (
        LOGISTIC,
        2,
        {
            "teacher": Teacher(probability=SIGMOID.subs(y, y + 0.5), outside=0.25, **B),
            "intercept": True,
        },
        "R 0.6471549 q 2.0507552 x 2.4654304 intercept 0.7887329 free_energy 0.8565324",
    ),
    "lasso": (
        SQUARE,
        0.6,
        {"teacher": Teacher(**SPARSE_LABELS), "penalty": L1, "ridge": 0},
        "R 0.1443696 q 0.1278422 x 1.2386691 support 0.3319836",
    ),
    "elastic net": (
        SQUARE,
        0.6,
        {"teacher": Teacher(spectrum=[0.2, 1.8], **SPARSE_LABELS), "penalty": L1, "ridge": 0.05},
        "R 0.1465158 q 0.1332913 x 0.8352343 support 0.3091997",
    ),
    "non-negative": (
        SQUARE,
        1,
        {
            "teacher": Teacher(output=y, noise=0.1**0.5, weights=Mixture((0.25, 1), (0.75, 0))),
            "penalty": POSITIVE,
            "ridge": 0,
        },
        "R 0.2511892 q 0.4115954 x 1.6233670",
    ),
    "box": (
        LOGISTIC,
        2,
        {"teacher": Teacher(weights=SIGNS), "penalty": BOX, "ridge": 0},
        "R 0.8229625 q 0.8555862 x 0.6284604",
    ),
    "thermal": (
        catalog.logistic().effective(beta=2),
        3,
        {"teacher": Teacher(probability=SIGMOID, **B), "penalty": Potential(abs(lam) / 2)},
        "R 0.4493826 q 0.7392373 x 0.8962583",
    ),
    "clusters": (
        LOGISTIC,
        2,
        {"teacher": Clusters(1)},
        "R 1.3755960 q 3.5353568 x 4.0697686 test_error 0.2322061",
    ),
    "unequal clusters": (
        LOGISTIC,
        2,
        {"teacher": Clusters(1, spectrum=[0.2, 1.8], share=0.3), "intercept": True},
        "R 1.4799785 q 2.0182361 x 3.3174715 intercept -0.8381226 test_error 0.1336696",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_reference_values(name):
    E, alpha, options, values = CASES[name]
    state = equilibrium(E, alpha, **{"ridge": 0.1} | options)
    assert_values(state, values)
    assert r"\left\langle K \right\rangle" in sp.latex(state.equations)


def check_against_fits(E, alpha, options, dims=(20, 60), runs=50, skip=()):
    state = equilibrium(E, alpha, **options)
    fits = [
        simulate_equilibrium(E, alpha, dim=dim, runs=runs, seed=dim, threads=1, **options)
        for dim in dims
    ]
    compare(state, fits).check(precision=0.15)
    for quantity in set(fits[0].declaration().offered) - set(skip):
        compare(state, fits, quantity=quantity).check()


@pytest.mark.parametrize("name", [name for name in CASES if name != "power law"])
def test_fresh_sets_agree(name):
    E, alpha, options, _ = CASES[name]
    sizes = {"thermal": (10, 20)}.get(name, (40, 100) if "penalty" in options else (20, 60))
    check_against_fits(E, alpha, {"ridge": 0.1} | options, sizes, 120 if name == "lasso" else 40)


@pytest.mark.parametrize(
    ("E", "alpha", "options"),
    [
        (
            HINGE,
            2,
            {"teacher": Teacher(flip=0.1, spectrum=[0, 1e-4, 1, 1e4], weights=[5, 100, 1, 0.01])},
        ),
        (
            HUBER,
            2,
            {"teacher": Teacher(output=30 + y, noise=stats.expon(), **A), "intercept": True},
        ),
        (
            SQUARE,
            0.8,
            {
                "teacher": Teacher(
                    output=y, noise=0.3, spectrum=[0, 2], weights=stats.laplace(0.2)
                ),
                "penalty": Potential(sp.Max(lam, -lam / 3) + lam**4 / 20),
            },
        ),
        (LOGISTIC, 1.5, {"teacher": Teacher(flip=0.05, **A), "ridge": "0+"}),
        (SQUARE, 0.5, {"teacher": Teacher(output=y, noise=0.3, **A), "ridge": "0+"}),
        (SQUARE, 0.4, {"teacher": Teacher(**SPARSE_LABELS), "ridge": "0+", "penalty": L1}),
    ],
    ids=[
        "eight decades",
        "far offset",
        "invented penalty",
        "margin",
        "interpolator",
        "basis pursuit",
    ],
)
def test_harder_cases_agree_with_fresh_sets(E, alpha, options):
    check_against_fits(
        E, alpha, options, (40, 100), runs=40, skip=["training_energy", "free_energy"]
    )


def test_a_power_law_agrees_with_fresh_sets():
    teacher = Teacher.power_law(100, 1.5, 0.25, output=y, noise=0.3)
    fits = simulate_equilibrium(SQUARE, [0.3, 2], teacher=teacher, ridge=1e-2, runs=60, dim=200)
    compare(equilibrium(SQUARE, [0.3, 2], teacher=teacher, ridge=1e-2), fits).check(precision=0.05)


def test_ridge_regression_has_its_closed_form_for_any_spectrum():
    rng = np.random.default_rng(0)
    for _ in range(25):
        spectrum = (
            10 ** rng.uniform(-rng.uniform(0, 8), 0, 30)
            * (rng.random(30) < 0.9)
            * 10 ** rng.uniform(-3, 3)
        )
        weights, noise = rng.standard_normal(30), 10 ** rng.uniform(-3, 1)
        alpha, ridge = 10 ** rng.uniform(-2, 4), 10 ** rng.uniform(-8, 3)
        # Hastie and others' effective ridge κ, with its bias and its degrees of freedom.
        kappa = math.exp(
            brentq(
                lambda log, a=alpha, r=ridge, s=spectrum: (
                    a - r / math.exp(log) - np.mean(s / (s + math.exp(log)))
                ),
                -60,
                60,
                xtol=1e-14,
            )
        )
        bias = np.mean(spectrum * (weights * kappa / (spectrum + kappa)) ** 2)
        freedom = np.mean((spectrum / (spectrum + kappa)) ** 2) / alpha
        teacher = Teacher(output=y, noise=noise, spectrum=spectrum, weights=weights)
        state = equilibrium(SQUARE, alpha, teacher=teacher, ridge=ridge)
        assert_allclose(state.error, (bias + noise**2 * freedom) / (1 - freedom), rtol=1e-6)
        assert_allclose(state.instability, freedom, rtol=1e-6)


def test_rescaled_inputs_only_rescale_the_ridge():
    rng = np.random.default_rng(0)
    potentials = [catalog.hinge(), catalog.adatron(), catalog.logistic()]
    for _ in range(40):
        E = rng.choice(potentials).effective(beta=rng.choice([sp.oo, 10 ** rng.uniform(-1, 2)]))
        flip, scale = rng.choice([0, rng.uniform(0, 0.4)]), 10 ** rng.uniform(-4, 4)
        alpha, ridge = 10 ** rng.uniform(-2, 4), 10 ** rng.uniform(-4, 2)
        plain = equilibrium(E, alpha, teacher=Teacher(flip), ridge=ridge)
        scaled = equilibrium(E, alpha, teacher=Teacher(flip, spectrum=scale), ridge=ridge * scale)
        for name in ("error", "q", "x", "instability"):
            assert_allclose(getattr(scaled, name), getattr(plain, name), rtol=1e-6)


@pytest.mark.parametrize("beta", [3, sp.oo])
@pytest.mark.parametrize(
    "inputs",
    [
        {},
        {
            "spectrum": np.geomspace(1e-4, 1e2, 300),
            "weights": Mixture((0.5, stats.gamma(2)), (0.5, -1)),
        },
        {"spectrum": np.geomspace(1e-2, 1e2, 300), "weights": np.geomspace(5, 0.1, 300)},
        {"spectrum": np.geomspace(1e-2, 1e2, 40), "weights": np.sin(np.arange(40)), "outside": 1},
    ],
    ids=["isotropic", "law", "smooth weights", "rough weights"],
)
def test_a_quadratic_penalty_is_a_ridge(inputs, beta):
    E, teacher = catalog.hinge().effective(beta=beta), Teacher(flip=0.1, **inputs)
    penalised = equilibrium(E, [0, 3], teacher=teacher, ridge=0.1, penalty=Potential(lam**2 / 4))
    plain = equilibrium(E, [0, 3], teacher=teacher, ridge=0.6)
    for name in ("R", "q", "x", "instability", "free_energy"):
        assert_allclose(getattr(penalised, name), getattr(plain, name), rtol=2e-7, atol=1e-12)


def test_a_lasso_is_solved_from_no_weights_to_all_of_them():
    teacher, alphas = Teacher(**SPARSE_LABELS), np.geomspace(1e-3, 1e4, 15)
    for strength in (1e-5, 0.1, 30):
        options = {"teacher": teacher, "ridge": 0, "penalty": Potential(strength * abs(lam))}
        together = equilibrium(SQUARE, alphas, **options)
        alone = [equilibrium(SQUARE, alpha, **options).error[0] for alpha in alphas]
        assert_allclose(together.error, alone, rtol=1e-6)
        # The weights that are not zero use up the examples' degrees of freedom.
        assert_allclose(
            together.support, alphas * together.x / (1 + together.x), rtol=1e-6, atol=1e-20
        )
    assert together.error[0] == pytest.approx(0.2) and together.support[0] == 0


@pytest.mark.parametrize("strength", [30, 100, 1000])
def test_a_strong_lasso_leaves_a_classifier_no_weights(strength):
    penalty = Potential(strength * abs(lam))
    for alpha in (0.01, 0.3, 0.9, 1.5):
        state = equilibrium(LOGISTIC, alpha, teacher=Teacher(flip=0.1), ridge=0, penalty=penalty)
        assert (state.error, state.support) == (0.5, 0)


@pytest.mark.parametrize("power, strength", [(3, 1e6), (4, 1e6), (4, 100)])
def test_a_penalty_without_curvature_at_zero_keeps_the_digits_of_x(power, strength):
    """A weight solves U′(w) + kw = B for a normal B, so the means are integrals over w."""
    alpha, teacher = 0.01, Teacher(flip=0.1)
    penalty = Potential(strength * abs(lam) ** power)
    state = equilibrium(LOGISTIC, alpha, teacher=teacher, ridge=0, penalty=penalty)
    mean = Averager.of(LOGISTIC, teacher)(state.R[0], state.D[0], state.x[0])
    k, deviation = alpha * mean.K, math.hypot(alpha * mean.signal, (alpha * mean.FF) ** 0.5)
    w, weights = map(np.ravel, gauss_rule(np.append(0, np.geomspace(1e-14, 1, 500))))
    weights *= 2 * stats.norm.pdf(strength * power * w ** (power - 1) + k * w, scale=deviation)
    slopes = strength * power * (power - 1) * w ** (power - 2) + k
    assert_allclose([state.x[0], state.q[0]], [weights.sum(), weights @ (slopes * w**2)], rtol=1e-8)
    assert_allclose(state.instability, alpha * mean.KK * weights @ (1 / slopes), rtol=1e-5)


def test_a_penalty_that_alone_holds_the_weights_asks_for_a_ridge_that_works():
    """All margins lie on the hinge's straight part, where it has no curvature."""
    options = {"teacher": Teacher(flip=0.1), "penalty": Potential(abs(lam) / 10 + 10 * lam**2)}
    with pytest.raises(ConvergenceError, match="ridge of 2e-07"):
        equilibrium(HINGE, 1, ridge=0, **options)
    found = equilibrium(HINGE, 1, ridge=2e-7, **options)
    same = equilibrium(HINGE, 1, teacher=options["teacher"], ridge=20, penalty=L1)
    assert_allclose([found.R, found.q, found.x], [same.R, same.q, same.x], rtol=1e-7)


@pytest.mark.parametrize("law", [stats.laplace(0, 0.5**0.5), stats.uniform(-1, 3)])
def test_any_law_of_weights_keeps_the_digits_of_a_tiny_error(law):
    """Least squares has the error σ²/α. A weak lasso moves each weight by ±strength·x′."""
    alphas = np.array([1e12, 1e14, 1e16])
    noisy = equilibrium(SQUARE, alphas, teacher=Teacher(output=y, noise=1, weights=law), penalty=L1)
    assert_allclose(noisy.error * alphas, 1, rtol=1e-7)
    for strength in (1e-7, 1e-9):
        options = {"ridge": 0, "penalty": Potential(strength * abs(lam))}
        exact = equilibrium(SQUARE, 3, teacher=Teacher(output=y, weights=law), **options)
        assert_allclose(exact.error, 3 * strength**2 / 2**3, rtol=1e-5)


@pytest.mark.parametrize("weights", [None, stats.laplace(0, 0.5**0.5), [1.0]])
@pytest.mark.parametrize("penalty", [None, L1])
def test_the_free_energy_keeps_its_digits_however_many_examples_there_are(weights, penalty):
    """Without noise the weights tend to the teacher's, and cost what those cost."""
    teacher = Teacher(output=y, spectrum=[0.1, 1, 5], weights=weights)
    mean_size = 1 if weights == [1.0] else 0.5**0.5 if weights else (2 / math.pi) ** 0.5
    expected = 0.001 / 2 + (mean_size / 10 if penalty else 0)
    for loss, alphas in ((HUBER, [1e8, 1e9]), (Potential(abs(lam)), [100, 1e4])):
        state = equilibrium(loss, alphas, teacher=teacher, ridge=0.001, penalty=penalty)
        assert_allclose(state.free_energy, expected, rtol=1e-6)


def test_a_penalty_with_a_cusp_is_followed_until_it_no_longer_matters():
    penalty, options = Potential(abs(lam) ** 1.5 / 5), {"teacher": Teacher(flip=0.1)}
    found, plain = (equilibrium(LOGISTIC, 1e11, penalty=U, **options) for U in (penalty, None))
    assert_allclose(found.error, plain.error, rtol=1e-6)


def test_noise_on_some_labels_leaves_an_error_however_small():
    teacher = Teacher(output=y, noise=Mixture((0.8, 0), (0.2, stats.norm(0, 3))), weights=[10])
    assert_allclose(equilibrium(SQUARE, 1e15, teacher=teacher, ridge=0).error, 1.8e-15, rtol=1e-6)


def test_a_box_can_hold_all_weights_beside_inputs_that_do_not_vary():
    teacher = Teacher(output=y, noise=1, spectrum=[0, 1, 2], weights=[3])
    state = equilibrium(HUBER, [1e3, 1e9], teacher=teacher, penalty=BOX, intercept=True)
    assert_allclose([state.error, state.support], [[4, 4], [1 / 3, 1 / 3]])


def test_the_threshold_of_sparse_recovery():
    def error(share):
        teacher = Teacher(output=y, weights=Mixture((1 - share, 0), (share, stats.norm())))
        return equilibrium(SQUARE, 0.5, teacher=teacher, ridge="0+", penalty=L1).error[0]

    assert error(0.19284482) == 0
    # Beyond the threshold, √error rises linearly from zero.
    near, far = 0.192846, 0.192847
    assert_digits(near - (far - near) / (math.sqrt(error(far) / error(near)) - 1), "0.19284483")


def test_the_vanishing_ridge_is_a_true_limit():
    alpha = 1e4
    limit, tiny = (equilibrium(LOGISTIC, alpha, ridge=ridge) for ridge in ("0+", 1e-15))
    assert_digits(alpha * limit.error, "0.5005")
    assert alpha * tiny.error < 0.495
    assert (limit.x, limit.training_energy, limit.free_energy) == (math.inf, 0, 0)
    # Above the capacity the minimum is unique, and needs no ridge.
    noisy = Teacher(flip=0.1)
    state = equilibrium(HINGE, [2, 5], teacher=noisy, ridge="0+")
    margin = equilibrium(catalog.hard_wall(1).effective(beta=sp.oo), 2, teacher=noisy)
    assert_allclose(
        state.q, [*margin.q, *equilibrium(HINGE, 5, teacher=noisy, ridge=0).q], rtol=1e-8
    )


def test_capacities():
    assert_digits(capacity(Clusters(1)), "3.7000335")
    assert capacity(Teacher(flip=0.5, spectrum=[0, 1, 5, 9])) == pytest.approx(1.5)
    assert capacity(Teacher(flip=0.1, **B)) == pytest.approx(capacity(Teacher(flip=0.1)))
    assert capacity(Teacher(outside=0.25)) == pytest.approx(capacity(Teacher(noise=0.5)))
    normal = stats.norm()
    gardner = 1 / ((1 + 0.5**2) * normal.cdf(0.5) + 0.5 * normal.pdf(0.5))
    assert capacity(Teacher(flip=0.5), margin=0.5) == pytest.approx(gardner)
    for teacher in (Teacher(flip=0.1), Teacher()):
        wide = Teacher(flip=teacher.flip, spectrum=4)
        assert capacity(wide, margin=1) == pytest.approx(capacity(teacher, margin=0.5), rel=1e-7)


def test_an_intercept_raises_the_capacity_of_biased_labels():
    def violation(mean):
        return (1 + mean**2) * stats.norm.cdf(-mean) - mean * stats.norm.pdf(mean)

    gardner = 1 / minimize_scalar(lambda b: 0.9 * violation(b) + 0.1 * violation(-b)).fun
    assert capacity(Teacher(probability=0.9), intercept=True) == pytest.approx(gardner)
    assert capacity(Teacher(probability=sp.Heaviside(y - 1)), intercept=True) == math.inf


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: Teacher(spectrum=[1, -0.1]), InputError, "variances"),
        (lambda: Teacher(spectrum=[1, 2], weights=[1, 2, 3]), InputError, "2 entries"),
        (lambda: Teacher(weights=0), InputError, "variance above zero"),
        (lambda: Teacher(weights=stats.cauchy()), InputError, "finite variance"),
        (lambda: Teacher(spectrum=[1, 2, 3]).sample(dim=4, size=1), InputError, "multiple of 3"),
        (lambda: Clusters(1, spectrum=[0, 1]), InputError, "no variance"),
        (lambda: Clusters(1, share=1), InputError, "two clusters"),
        (lambda: equilibrium(HINGE, 1, ridge="tiny"), InputError, r"0\+"),
        (lambda: equilibrium(HINGE, 1, penalty=abs(lam)), InputError, "Potential of one weight"),
        (
            lambda: equilibrium(catalog.hinge().effective(1), 1, ridge="0+"),
            UnsupportedError,
            "beta=oo",
        ),
        (
            lambda: equilibrium(HINGE, 1, teacher=Teacher(probability=1), intercept=True),
            NoSolutionError,
            "labels are equal",
        ),
        (
            lambda: effective_temperature(catalog.hinge(), 4, 1, teacher=Clusters(1)),
            UnsupportedError,
            "does not support Clusters",
        ),
    ],
)
def test_what_has_no_theory_is_refused(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_a_penalty_that_lets_weights_jump_breaks_replica_symmetry():
    hard = Potential(sp.Min(abs(lam), sp.Rational(1, 10)))
    with pytest.raises(NoSolutionError, match="symmetry is broken"):
        equilibrium(SQUARE, 2, teacher=Teacher(**SPARSE_LABELS), penalty=hard, ridge=0.1)


@pytest.mark.parametrize("strength", [1e-4, 1, 1e3])
def test_basis_pursuit_ignores_the_strength_of_the_penalty(strength):
    options = {"teacher": Teacher(output=y, weights=SPARSE), "ridge": "0+"}
    alphas, penalty = [0.01, 0.2, 0.4, 0.6, 1, 2], Potential(strength * abs(lam))
    alone = [equilibrium(SQUARE, alpha, penalty=penalty, **options).error[0] for alpha in alphas]
    assert_allclose(alone, equilibrium(SQUARE, alphas, penalty=L1, **options).error, rtol=1e-6)
    assert alone[2] > 0 == max(alone[3:])


def test_weights_that_run_off_are_refused():
    teacher = Teacher(output=y, noise=0.3, spectrum=[0, 2], weights=1)
    with pytest.raises(NoSolutionError, match="runs off"):
        equilibrium(SQUARE, 1e-3, teacher=teacher, ridge=0, penalty=POSITIVE)
    with pytest.raises(NoSolutionError, match="is the capacity"):
        equilibrium(SQUARE, 0.5, teacher=teacher, ridge="0+")
