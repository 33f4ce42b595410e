"""The shared quadrature rules, on integrals that are known exactly."""

import numpy as np
import pytest
from scipy import stats

from numerics.core import quadrature_rules as rules


def test_kronrod_is_exact_to_a_higher_degree_than_its_gauss_rule():
    points, weights, excess = rules.gauss_kronrod(10)
    assert weights @ points**30 == pytest.approx(2 / 31, rel=1e-12)
    assert abs(excess @ points**18) < 1e-14 and abs(excess @ points**20) > 1e-7


def test_the_normal_rule_gives_the_moments_of_a_half_line():
    points, weights = rules.normal_rule(np.array([0, 0.1, 2, 5, 10]))
    moments = [weights @ points**power for power in range(5)]
    assert moments == pytest.approx([stats.halfnorm.moment(n) / 2 for n in range(5)], rel=1e-11)


def test_a_compressed_sample_keeps_its_smooth_averages():
    points, weights = np.random.default_rng(0).exponential(size=(2, 2000))
    few, shares = rules.compressed(points, weights, width=2.0, order=8)
    assert few.size < 60
    assert shares @ np.cos(few) == pytest.approx(weights @ np.cos(points), rel=1e-12)
