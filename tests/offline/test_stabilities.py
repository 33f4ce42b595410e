import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from scipy import stats
from scipy.integrate import simpson

from numerics import InputError, NoSolutionError, Teacher, equilibrium
from theory import Potential, catalog
from theory.symbols import lam

POINTS = np.array([-1.5, -0.2, 0.01, 0.7, 1.3, 3.0])


@pytest.mark.parametrize("alpha", [0.01, 3, 1e4])
def test_a_bayes_sample_has_the_stabilities_of_the_teacher(alpha):
    E = catalog.step().effective(beta=sp.log(9))
    law = equilibrium(E, alpha, teacher=Teacher(flip=0.1), ridge=1 / np.log(9)).stabilities()
    assert_allclose(law.pdf(POINTS), stats.norm.pdf(POINTS) * np.where(POINTS < 0, 0.2, 1.8), 1e-7)
    expected = 0.2 * stats.norm.cdf(POINTS) + 1.6 * (stats.norm.cdf(POINTS) - 0.5).clip(0)
    assert_allclose(law.cdf(POINTS), expected, rtol=1e-7)
    assert law.atoms == {}


def test_a_wall_leaves_no_example_behind_it():
    law = equilibrium(catalog.hard_wall().effective(beta=1), 2).stabilities()
    assert_allclose(law.pdf(POINTS), stats.halfnorm.pdf(POINTS), rtol=1e-7)


def test_support_vectors_are_an_atom():
    state = equilibrium(catalog.hard_wall(1).effective(beta=sp.oo), 1.5, teacher=Teacher(flip=0.5))
    law, normal = state.stabilities(), stats.norm(scale=np.sqrt(state.q[0]))
    assert law.atoms == pytest.approx({1.0: normal.cdf(1)})
    assert_allclose(law.cdf([0.999, 1, 2]), [0, normal.cdf(1), normal.cdf(2)], atol=1e-10)
    assert_allclose(law.pdf([0.5, 1.5]), [0, normal.pdf(1.5)], atol=1e-10)


@pytest.mark.parametrize("V", [catalog.hinge(), catalog.logistic(), catalog.ramp()])
@pytest.mark.parametrize("beta", [4, sp.oo])
def test_the_law_is_normalised_and_gives_the_training_energy(V, beta):
    state = equilibrium(V.effective(beta=beta), 3, teacher=Teacher(0.1), allow_unstable=True)
    law, value = state.stabilities(), sp.lambdify(lam, V.value)
    grid = np.linspace(-9, 9, 1801) if beta == 4 else np.linspace(-9, 9, 36001) + 1e-9
    density, tolerance = law.pdf(grid), 1e-6 if beta == 4 else 3e-4  # Simpson's rule across jumps
    assert simpson(density, x=grid) + sum(law.atoms.values()) == pytest.approx(1, abs=tolerance)
    energy = simpson(density * value(grid), x=grid)
    assert energy == pytest.approx(state.training_energy[0], abs=tolerance)


def test_a_non_convex_potential_opens_a_gap():
    state = equilibrium(catalog.ramp().effective(beta=sp.oo), 3, allow_unstable=True)
    law, half = state.stabilities(), state.x[0] / 2
    assert_allclose(law.pdf([-0.99 * half, 0.99 * half]), 0)
    assert np.all(law.pdf([-1.01 * half, 1.01 * half]) > 0.05)
    assert list(law.atoms) == [1]


def test_a_cold_law_concentrates_on_the_kink():
    cold, frozen = (equilibrium(catalog.hinge().effective(beta=b), 3) for b in (1e5, sp.oo))
    share = np.diff(cold.stabilities().cdf([0.99, 1.01]))
    assert_allclose(share, np.diff(frozen.stabilities().cdf([0.99, 1.01])), rtol=2e-3)


def test_an_infinite_mean_is_refused():
    with pytest.raises(NoSolutionError, match="no finite mean"):
        equilibrium(catalog.hinge(), 2, beta=1).training_mean(1 / abs(lam - 1))


def test_shapes_and_bad_arguments():
    state = equilibrium(Potential((1 - lam) ** 2).effective(beta=1), [0, 2])
    law = state.stabilities(-1)
    assert law.pdf(np.zeros((2, 3))).shape == (2, 3)
    assert isinstance(law.cdf(0), float)
    for call in (lambda: law.pdf(np.nan), state.stabilities, lambda: state.stabilities(2)):
        with pytest.raises(InputError):
            call()
