"""Compiled scalar code against the same functions in plain Python."""

import math
from typing import NamedTuple

import numpy as np
import pytest

from numerics.backends.scalar import for_python, in_any_order
from numerics.core.checks import Floats
from numerics.model.smoothing import bell


class Table(NamedTuple):
    values: Floats
    rows: int
    width: int


def row_sum(table, row):
    total = 0.0
    for column in range(table.width):
        total += table.values[row * table.width + column]
    return total


def records(scale: float, first: Table, shift: float, second: Table) -> float:
    return scale * row_sum(first, first.rows - 1) + shift * row_sum(second, 1) + second.rows


def loops(scale: float, first: Table, shift: float, second: Table) -> float:
    total = 0.0
    for i in range(first.rows * first.width - 1, -1, -2):
        total = total * scale + first.values[i] / (i + 1)
    for i in range(second.rows):
        for _ in range(0):
            total = math.nan
        i /= 2  # A counter that is assigned to is an ordinary number.
        total += i
    for i in (shift, scale):
        total += i
    while total < 1000:
        total = 2 * abs(total) + 1
        if total > 700:
            break
    return total


@in_any_order
def vectorised(scale: float, first: Table, shift: float, second: Table) -> float:
    total = 0.0
    for i in range(first.rows * first.width):
        total += (scale * first.values[i] + shift) ** 2
    return total


@pytest.mark.parametrize("function", [records, loops, vectorised])
@pytest.mark.parametrize("shape", [(2, 1), (3, 7), (40, 33)])
def test_compiled_code_computes_what_python_does(function, shape):
    rng = np.random.default_rng(shape)
    first, second = (
        Table(rng.normal(size=math.prod(shape)), *shape),
        Table(rng.normal(size=6), 3, 2),
    )
    scale, shift = rng.uniform(size=2)
    found = for_python(function)(scale, *first, shift, *second)
    assert found == pytest.approx(function(scale, first, shift, second), rel=1e-13)


def steps_taken(count: float) -> float:
    taken = 0
    for _ in range(count):
        taken += 1
    return taken


def test_a_loop_over_an_undefined_count_takes_no_step():
    assert [for_python(steps_taken)(count) for count in (3, -2, math.nan)] == [3, 0, 0]


def compiled_bell(z: float) -> float:
    return bell(z)


def test_the_bell_in_arithmetic_alone_is_the_exponential():
    points = np.linspace(-25, 25, 2001)
    found = list(map(for_python(compiled_bell), points))
    assert np.all(abs(found / np.exp(-(points**2) / 2) - 1) < 1e-15 * (2 + points**2))
    assert [for_python(compiled_bell)(z) for z in (40, -1e200, math.inf)] == [0, 0, 0]


@pytest.mark.parametrize("arguments", [(), (1, 2), ("three",), (None,)])
def test_a_compiled_function_refuses_arguments_that_are_not_its_own(arguments):
    with pytest.raises(TypeError):
        for_python(steps_taken)(*arguments)
