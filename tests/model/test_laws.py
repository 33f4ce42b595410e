"""Different laws never pass for one another, in a cache or in a comparison."""

import pickle
from itertools import combinations

import numpy as np
import pytest
import sympy as sp
from scipy import stats

from numerics import InputError, Mixture, Teacher, compare, equilibrium, simulate_equilibrium
from theory import Potential
from theory.symbols import lam, y

SQUARE = Potential(lam**2 / 2).effective(beta=sp.oo)


class Laplace(stats.rv_continuous):
    """Its width is an attribute, which SciPy's `freeze` would drop."""

    width = 1.0

    def _pdf(self, x):
        return np.exp(-np.abs(x) / self.width) / (2 * self.width)

    def _ppf(self, level):
        return stats.laplace.ppf(level, 0, self.width)

    def _stats(self):
        return 0.0, 2 * self.width**2, None, None


def laplace(width):
    law = Laplace()
    law.width = width
    return law


def outliers(far):
    edges = np.array([-far - 1, -far, -1, 1, far, far + 1.0])
    return stats.rv_histogram(([0.005, 0, 0.99, 0, 0.005], edges), density=False)


def listed(far):
    return stats.rv_discrete(values=([-far, 0.25, far], [0.001, 0.998, 0.001]))


def found_square(teacher):
    """At α = 2, the error of least squares is the mean square of the noise."""
    return equilibrium(SQUARE, 2, teacher=teacher, ridge=0).error[0]


LAWS = [
    *(outliers(5), outliers(50), outliers(50)(scale=2), outliers(3000)),
    *(listed(3), listed(30), listed(30)(loc=1)),
    *(laplace(2), laplace(3), Laplace(name="norm")(), stats.norm()),
]


def test_each_law_has_its_own_predictions_and_samples():
    teachers = [Teacher(output=y, noise=law) for law in LAWS]
    for law, teacher in zip(LAWS, teachers, strict=True):
        square = law.var() + law.mean() ** 2
        assert found_square(teacher) == pytest.approx(square, rel=1e-7)
        squares = teacher.label(np.zeros(100_000), np.random.default_rng(0)) ** 2
        assert abs(squares.mean() - square) < 5 * stats.sem(squares)


@pytest.mark.parametrize(
    "holder",
    [
        lambda law: Teacher(output=y, noise=law),
        lambda law: Teacher(noise=law),
        lambda law: Teacher(weights=law),
        lambda law: Mixture((0.5, 0), (0.5, law)),
    ],
    ids=["output", "sign", "weights", "mixture"],
)
def test_only_equal_laws_are_equal_also_after_pickling(holder):
    holders = [holder(law) for law in LAWS]
    assert all(first != second for first, second in combinations(holders, 2))
    assert holders == [holder(law) for law in LAWS]
    assert set(holders) == set(pickle.loads(pickle.dumps(holders)))


def test_compare_tells_histograms_apart_but_forgives_rounding():
    def differing(*laws):
        first, second = (Teacher(output=y, noise=law) for law in laws)
        runs = simulate_equilibrium(SQUARE, 2, teacher=second, dim=10, runs=3)
        return compare(equilibrium(SQUARE, 2, teacher=first), runs).differing

    assert differing(outliers(5)(), outliers(50)()) == ("teacher",)
    assert differing(stats.laplace(0, 0.1 + 0.2), stats.laplace(scale=0.3)) == ()


def test_a_teacher_keeps_the_law_as_it_was_given():
    law = stats.laplace(scale=1.25)
    before, mixture = Teacher(output=y, noise=law), Mixture((1, law))
    labels = before.sample(2, 5)[1]
    law.kwds["scale"] = 2.5
    after = Teacher(output=y, noise=law)
    assert before == pickle.loads(pickle.dumps(before)) == Teacher(output=y, noise=mixture) != after
    assert np.array_equal(before.sample(2, 5)[1], labels)
    assert [found_square(before), found_square(after)] == pytest.approx([3.125, 12.5])


def test_a_class_that_changes_gives_a_new_teacher_and_spoils_the_old(monkeypatch):
    before = Teacher(output=y, noise=Laplace()())
    monkeypatch.setattr(Laplace, "width", 4.0)
    assert found_square(Teacher(output=y, noise=Laplace()())) == pytest.approx(32)
    with pytest.raises(InputError, match="has changed since"):
        found_square(before)


def test_a_seed_draws_the_same_whichever_equal_teacher_came_first():
    pairs = [(0.5, -7), (0.5, 7)]
    teachers = [Teacher(output=y, noise=Mixture(*order)) for order in (pairs, pairs[::-1])]
    first, second = (each.label(np.zeros(9), np.random.default_rng(0)) for each in teachers)
    assert teachers[0] == teachers[1] and np.array_equal(first, -second)


def test_asking_for_a_regression_teacher_names_the_output():
    with pytest.raises(TypeError, match="output=y"):
        Teacher(task="regression")
