"""A prior's denoiser and weight side, against integrals that share no code with them."""

import math

import numpy as np
import pytest
import sympy as sp
from scipy import integrate, stats

from numerics import Mixture, Teacher, batch_minimum
from numerics.codegen import evaluate_many
from numerics.model.model import Model, Prior, build_model
from numerics.sides.example import Conjugates, structure_of
from numerics.sides.prior import prior_denoiser
from numerics.sides.weight import WeightSide
from tests.bayesian.laws import BINARY, sparse
from theory import catalog, priors
from theory.errors import InputError, UnsupportedError
from theory.macroscopic import closures

SPARSE = sparse(0.2)
LAWS = {
    "binary": BINARY,
    "sparse": SPARSE,
    "lopsided": Mixture((0.5, 0), (0.3, stats.norm(1, 0.3)), (0.2, -2)),
    "spike and Laplace": Mixture((0.7, 0), (0.3, stats.laplace())),
    "uniform": Mixture((1, stats.uniform(-1, 3))),
    "Student": Mixture((1, stats.t(4))),
}


def denoise(law, B, k, beta=1.0):
    B, k = (np.array(each, float).ravel() for each in np.broadcast_arrays(B, k))
    return evaluate_many(prior_denoiser(law, beta), B, k)


def by_scipy(law, B, k, beta):
    def terms(w):
        return np.array([1, w, w * w, w != 0]) * math.exp(beta * (B * w - k * w * w / 2))

    sums = np.zeros(4)
    for share, part in law.components:
        if isinstance(part, int):
            sums += share * terms(part)
            continue
        low, high = np.clip(part.support(), -40, 40)
        weighted = lambda w: part.pdf(w) * terms(w)  # noqa: B023, E731
        sums += share * integrate.quad_vec(weighted, low, high, epsrel=1e-11, points=[0, 2])[0]
    _, mean, square, nonzero = sums / sums[0]
    return mean, beta * (square - mean**2), math.log(sums[0]), nonzero


@pytest.mark.parametrize("name", LAWS)
def test_the_denoiser_gives_the_moments_of_the_posterior(name):
    for B, k, beta in [(0.7, 0.5, 1.0), (-6.0, 4.0, 2.5)]:
        expected = by_scipy(LAWS[name], B, k, beta)
        assert denoise(LAWS[name], B, k, beta)[:, 0] == pytest.approx(expected, rel=1e-8)


def test_no_evidence_leaves_the_prior_and_strong_evidence_overrides_it():
    assert denoise(LAWS["Student"], 0, 0)[:, 0] == pytest.approx([0, 2, 0, 1], abs=1e-9)
    mean, c, *_ = denoise(LAWS["spike and Laplace"], 3e10, 1e10)[:, 0]
    assert (mean, c * 1e10) == pytest.approx((3 - 1e-10, 1), rel=1e-11)
    # Evidence for w = 50 presses the weight against the end at 2, with an exponential law.
    mean, c, *_ = denoise(LAWS["uniform"], 50e4, 1e4)[:, 0]
    assert (2 - mean, c**0.5) == pytest.approx((1 / 48e4, 1 / 48e4), rel=1e-6)
    assert denoise(BINARY, [1e4, 0.3], -5)[0] == pytest.approx([1, math.tanh(0.3)])


def test_a_weight_without_a_variance_is_not_a_number():
    laplace, cauchy = Mixture((1, stats.laplace())), Mixture((1, stats.cauchy()))
    for law, B, k in [(SPARSE, 0, -2), (cauchy, 0, 0), (laplace, 1.5, 0), (laplace, 1e4, 1)]:
        assert np.isnan(denoise(law, B, k)[:2]).all()


def test_the_printed_denoiser_is_the_compiled_one():
    derived = priors.denoiser([(0.5, 0, 0), (0.3, 1, 0.09), (0.2, -2, 0)])
    at = {priors.B: -1.3, priors.k: 0.8, priors.beta: 2}
    values = [float(each.subs(at)) for each in derived]
    assert values == pytest.approx(denoise(LAWS["lopsided"], -1.3, 0.8, 2)[:, 0], rel=1e-12)
    assert sp.simplify(priors.normal_part().c.subs({priors.v: 0})) == 0


def weight_side(prior, teacher, beta=1.0):
    model = Model(catalog.logistic().effective(beta=beta), prior, teacher)
    return WeightSide(closures.equilibrium(structure_of(model)), model)


@pytest.mark.parametrize("k", [-0.3, 0.0, 2.0, 1e9])
def test_the_weight_side_of_a_normal_prior_is_that_of_a_ridge(k):
    teacher = Teacher(spectrum=[0.0, 0.5, 2.0], weights=stats.laplace(), outside=0.1)
    given = Conjugates(0.4, 0.3 * (1 + k) ** 0.5, k, 0.7 * (1 + k))
    expected = weight_side(Prior(2.0), teacher, 2.0)(given)
    found = weight_side(Prior(0.0, law=Mixture((1, stats.norm(0, 0.5)))), teacher, 2.0)(given)
    assert found == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize("name", LAWS)
@pytest.mark.parametrize("g", [0.0, 0.5, 30.0, 1e8])
def test_a_matched_prior_knows_its_own_error(name, g):
    """With m = k = g, the posterior's variance is the squared error, and R = q."""
    teacher = Teacher(weights=LAWS[name], spectrum=[0.5, 1.5])
    T, side = teacher.modes.variance, weight_side(Prior(0.0, law=LAWS[name]), teacher)
    step, D, x, _ = side(Conjugates(T, 0.0, g, g))
    assert (-step, step**2 / T + D) == pytest.approx((x, x), rel=1e-6, abs=1e-15)
    atom = sum(share for share, part in LAWS[name].components if part == 0)
    assert side.support(Conjugates(T, 0.0, g, g)) == pytest.approx(1 - atom, rel=1e-6)


def test_a_prior_is_refused_where_it_has_no_meaning_or_no_solver():
    V = catalog.logistic()
    with pytest.raises(UnsupportedError, match="does not support a prior"):
        batch_minimum(V, [[1.0]], [1], prior=BINARY)
    for options, words in [
        ({"ridge": 0.5}, "replaces"),
        ({"penalty": V}, "replaces"),
        ({"prior": 1.0}, "single value"),
        ({"prior": "sparse"}, "SciPy"),
    ]:
        with pytest.raises(InputError, match=words):
            build_model("equilibrium", V, {"beta": 1}, **{"prior": BINARY} | options)
