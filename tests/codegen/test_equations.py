"""Generated sums over nodes against the same sums in NumPy."""

import numpy as np
import pytest
import sympy as sp

from numerics.codegen.equations import of_system
from theory.macroscopic.sides import Computation, dot

share, s, k, c, mean = sp.symbols("share s k c mean", real=True)


def mean_and_variance(_):
    steps = [(c, 1 / (1 + k * s)), (mean, dot(share, c))]
    return Computation(steps, (mean, dot(share, (c - mean) ** 2)))


@pytest.mark.parametrize("size", [1, 7, 1000])
@pytest.mark.parametrize("has_many_k", [False, True])
def test_sums_take_numbers_and_any_vectors(size, has_many_k):
    rng = np.random.default_rng(size)
    shares, spectrum = rng.dirichlet(np.ones(size)), rng.random((size, 2))[:, 0]
    factor = rng.integers(1, 5, size) if has_many_k else 3
    function = of_system(mean_and_variance, None, "share unused s k")
    values = 1 / (1 + factor * spectrum)
    expected = [shares @ values, shares @ (values - shares @ values) ** 2]
    found = function(shares, None, spectrum, factor)
    assert found == pytest.approx(expected, rel=1e-13, abs=1e-30)


def test_vectors_of_different_lengths_are_refused():
    with pytest.raises(ValueError):
        of_system(mean_and_variance, None, "share s k")(np.ones(3), np.ones(2), 1.0)
