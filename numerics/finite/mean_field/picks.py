"""When a step picks one example, as N → ∞."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise

import numpy as np
from numpy.random import Generator

from numerics.core.checks import Floats
from numerics.finite.mean_field.steps import Steps
from numerics.finite.selections import (
    Cyclic,
    Diffusion,
    Minibatch,
    Selection,
    Shared,
    Shuffled,
    Sitewise,
)
from theory.errors import UnsupportedError

Picks = Callable[[Steps, int, Generator], Iterator[Floats]]
"""Yields for each step, and for each of that many examples, the sum of the rates of its picks."""


def _coins(steps: Steps, paths: int, rng: Generator) -> Iterator[Floats]:
    for rate, gamma in zip(steps.rates(steps.edges[:-1]), np.diff(steps.edges), strict=True):
        yield rate * (rng.random(paths) < gamma)


def _poisson(steps: Steps, paths: int, rng: Generator) -> Iterator[Floats]:
    (clock,) = rng.spawn(1)
    for start, end in pairwise(steps.edges):
        chosen = rng.integers(paths, size=rng.poisson((end - start) * paths))
        yield np.bincount(chosen, steps.rates(clock.uniform(start, end, len(chosen))), paths)


def _once_an_epoch(steps: Steps, paths: int, rng: Generator, shuffle: bool) -> Iterator[Floats]:
    """Each example has its phase within the epoch. No step may straddle two epochs."""
    epoch = -1
    for start, end in pairwise(steps.edges):
        if start >= epoch + 1:
            epoch += 1
            if shuffle or not epoch:
                phases = rng.random(paths)
            rates = steps.rates(epoch + phases)
        yield rates * ((start - epoch <= phases) & (phases < end - epoch))


# Where each weight makes its own picks, an example's field feels only their mean.
LAWS: dict[type[Selection], Picks | None] = {
    Sitewise: None,
    Diffusion: None,
    Shared: _poisson,
    Minibatch: _poisson,
    Shuffled: partial(_once_an_epoch, shuffle=True),
    Cyclic: partial(_once_an_epoch, shuffle=False),
}


def limit_gamma(selection: Selection) -> float:
    """γ as N → ∞. It is 0 for a step that takes a fixed number of examples."""
    if type(selection) not in LAWS:
        known = ", ".join(kind.__name__ for kind in LAWS)
        raise UnsupportedError(
            f"The mean-field theory does not know how {type(selection).__name__} picks its "
            f"examples. Use one of {known}, or simulate it with train."
        )
    return (selection.gamma or 0.0) if isinstance(selection, Sitewise | Shared) else 0.0


def picks_of(selection: Selection) -> Picks | None:
    """The law of the picks, or None if each example feels their mean."""
    gamma, law = limit_gamma(selection), LAWS[type(selection)]
    if gamma == 1:
        return None
    return _coins if law and gamma else law
