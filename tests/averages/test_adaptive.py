"""The adaptive quadrature on integrands with known integrals, over several rows at once."""

import numpy as np
import pytest
from scipy import stats

from numerics import ConvergenceError, NoSolutionError
from numerics.averages.adaptive import NO_KINKS, Integrand, measured
from numerics.averages.panels import HIGH, LOW, ROW, SUM, nodes_of


class Plain(Integrand):
    """A density, and its product with a function that differs from row to row."""

    tolerance, rough = 1e-10, 1

    def __init__(self, law, function):
        self.law, self.function = law, function

    def probe(self, rows, z):
        return self.function(rows, z)[None]

    def measure(self, heads):
        rows, _, z = nodes_of(heads)
        values, density = self.probe(rows, z), self.law.pdf(z)
        return measured(heads, np.array([density, density * values[0]]), values)

    def scales(self, sizes, found):
        return sizes

    def failure(self, found, panel):
        return ConvergenceError(f"near {found.heads[LOW, panel]:.3f}")

    def over(self, rows):
        return self.integrate(np.array([[-2.0, 0.5, 2.0]]), NO_KINKS, np.empty((2, rows)))


@pytest.mark.parametrize(
    "law", [stats.norm(), stats.laplace(0.3), stats.t(1.5)], ids=["normal", "Laplace", "t"]
)
@pytest.mark.parametrize("seed", range(4))
def test_jumps_anywhere_are_found_and_ranges_grow_into_the_tails(law, seed):
    rng = np.random.default_rng(seed)
    jumps, heights = rng.normal(0, 2, (6, 3)), rng.uniform(1, 2, (6, 3))

    def stairs(rows, z):
        return ((z[..., None] > jumps[rows, None]) * heights[rows, None]).sum(axis=2)

    found = Plain(law, stairs).over(6)
    masses, means = found.by_row(6)[SUM]
    assert masses == pytest.approx(1, abs=2e-9)
    assert means == pytest.approx((law.sf(jumps) * heights).sum(axis=1), abs=1e-8)
    assert found.totals[SUM] == pytest.approx([masses.sum(), means.sum()], rel=1e-13)
    rows, lows, highs = found.heads[[ROW, LOW, HIGH]]
    within = np.diff(rows) == 0
    assert (np.diff(rows) >= 0).all()
    assert lows[1:][within] == pytest.approx(highs[:-1][within], rel=1e-14)


def test_an_integrable_pole_converges_and_another_names_its_place():
    def pole(power):
        return Plain(stats.uniform(-2, 4), lambda rows, z: np.abs(z - 1 / 3) ** -power).over(1)

    exact = ((7 / 3) ** 0.8 + (5 / 3) ** 0.8) / 0.8 / 4
    assert pole(0.2).totals[SUM, 1] == pytest.approx(exact, rel=1e-9)
    with pytest.raises(ConvergenceError, match=r"near 0\.333"):
        pole(1.5)


def test_a_mean_that_the_tails_make_infinite_is_refused():
    with pytest.raises(NoSolutionError, match="does not exist"):
        Plain(stats.cauchy(), lambda rows, z: np.abs(z)).over(1)
