"""Which examples a step uses. Time is γ·steps, so each example is used once per unit of time."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import ClassVar

import numpy as np

from numerics.core import checks
from numerics.core.checks import Floats
from numerics.core.results import public
from theory.errors import InputError, UnsupportedError

TIME_ROUNDING = 1e-14  # a time this close to a whole number of steps is kept as it was given
LARGEST_NUMERATOR = 1e9  # of the fraction that a γ stands for


class Selection:
    """What the simulator and the theory need to know about a way of picking examples."""

    words: ClassVar[str]
    """The format of its name in a legend."""
    is_random: ClassVar[bool] = True
    per_weight: ClassVar[bool] = False
    """Whether each weight makes its own picks, so that the noise of a step is diagonal."""

    def time_per_step(self, examples: int) -> float:
        """γ, for a set of this many `examples`."""
        return 1 / examples

    def batch_size(self, examples: int) -> float:
        """How many of so many `examples` a step uses for each weight."""
        return self.time_per_step(examples) * examples

    def canonical(self, examples: int) -> "Selection":
        """The one spelling of all selections that pick among so many `examples` as this does."""
        return self

    def in_words(self, examples: int | None) -> str:
        """Its name in a legend, for a set of so many `examples`, or with None for N → ∞."""
        return self.words.format(self)


@dataclass(frozen=True)
class _Coin(Selection):
    gamma: float | None = None

    def __post_init__(self) -> None:
        if self.gamma is not None:
            gamma = checks.number("gamma", checks.positive("gamma", self.gamma), 0, 1)
            object.__setattr__(self, "gamma", gamma)

    def time_per_step(self, examples: int) -> float:
        return self.gamma or 1 / examples

    def canonical(self, examples: int) -> Selection:
        gamma = self.time_per_step(examples)
        return BATCH if gamma == 1 else replace(self, gamma=gamma)

    def in_words(self, examples: int | None) -> str:
        if self.gamma == 1:
            return "batch descent"
        is_default = self.gamma in (None, examples and 1 / examples)
        return self.words if is_default else f"{self.words} at γ = {self.gamma:.3g}"


@public
@dataclass(frozen=True)
class Sitewise(_Coin):
    """Each weight uses each example with probability `gamma`, by default 1/p (LO eq. 2).

    Args:
        gamma: The probability γ, which is also the time that a step takes. 1 is batch descent.

    Example:
        >>> from numerics import Sitewise, TrainingSet, train
        >>> data = TrainingSet.random(dim=20, alpha=3, seed=0)
        >>> train(data, [0, 2], eta=0.2, selection=Sitewise(0.1)).training_energy.round(2)
        array([1.  , 0.28])
    """

    words, per_weight = "site-wise picks", True


@public
@dataclass(frozen=True)
class Shared(_Coin):
    """Each example is used by all weights with probability `gamma`, by default 1/p.

    Args:
        gamma: The probability γ, which is also the time that a step takes. 1 is batch descent.

    Example:
        >>> from numerics import Shared, TrainingSet, train
        >>> data = TrainingSet.random(dim=20, alpha=3, seed=0)
        >>> train(data, [0, 2], eta=0.2, selection=Shared(1)).training_energy.round(2)
        array([1.  , 0.22])
    """

    words = "shared picks"


@dataclass(frozen=True)
class _Batches(Selection):
    size: int = 1

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", checks.integer("size", self.size))


@public
@dataclass(frozen=True)
class Minibatch(_Batches):
    """SGD with replacement: `size` examples are drawn afresh, and their gradients are summed.

    Args:
        size: The number of examples in a batch.

    Example:
        >>> from numerics import Minibatch, TrainingSet, train
        >>> data = TrainingSet.random(dim=20, alpha=3, seed=0)
        >>> train(data, [0, 2], eta=0.2, selection=Minibatch(4)).training_energy.round(2)
        array([1.  , 0.28])
    """

    words = "minibatches of {.size}"

    def time_per_step(self, examples: int) -> float:
        return self.size / examples


@public
@dataclass(frozen=True)
class Shuffled(_Batches):
    """SGD as libraries run it: each epoch cuts a new random order into batches of `size`.

    The gradients of a batch are summed, and the last batch of an epoch holds the examples left.

    Args:
        size: The number of examples in a batch.

    Example:
        >>> from numerics import Shuffled, TrainingSet, train
        >>> data = TrainingSet.random(dim=20, alpha=3, seed=0)
        >>> train(data, [0, 2], eta=0.2, selection=Shuffled(4)).training_energy.round(2)
        array([1.  , 0.24])
    """

    words = "shuffled batches of {.size}"

    def time_per_step(self, examples: int) -> float:
        return 1 / math.ceil(examples / self.size)

    def batch_size(self, examples: int) -> float:
        return min(self.size, examples)

    def canonical(self, examples: int) -> Selection:
        return BATCH if self.size >= examples else self


@public
@dataclass(frozen=True)
class Cyclic(Selection):
    """One example a step, in the order of the set, again and again.

    Example:
        >>> from numerics import Cyclic, TrainingSet, train
        >>> data = TrainingSet.random(dim=20, alpha=3, seed=0)
        >>> train(data, [0, 2], eta=0.2, selection=Cyclic()).training_energy.round(2)
        array([1.  , 0.24])
    """

    words, is_random = "cyclic order", False


@public
@dataclass(frozen=True)
class Diffusion(Selection):
    """The limit γ → 0 of `Sitewise`, as a stochastic differential equation (LO eq. 6).

    In Itô's sense, each weight follows::

        dwᵢ = η Σ ε ξᵢ/√N dt + η (Σ ε² ξᵢ²/N)^½ dWᵢ

    Args:
        step: The longest time step with which `train` integrates it; by default a twentieth of the
            time in which the fastest mode relaxes. Where a loss is sharper than that, the steps
            become shorter.

    Example:
        >>> from numerics import Diffusion, TrainingSet, train
        >>> data = TrainingSet.random(dim=20, alpha=3, seed=0)
        >>> train(data, [0, 2], eta=0.2, selection=Diffusion()).training_energy.round(2)
        array([1.  , 0.28])
    """

    step: float | None = None

    words, per_weight = "diffusion", True

    def __post_init__(self) -> None:
        if self.step is not None:
            object.__setattr__(self, "step", checks.positive("step", self.step))

    def time_per_step(self, examples: int) -> float:
        return 0.0

    def batch_size(self, examples: int) -> float:
        raise UnsupportedError("Diffusion() takes no steps, so it has no batches. Use Sitewise().")

    def canonical(self, examples: int) -> Selection:
        return Diffusion()


SITEWISE, BATCH = Sitewise(), Shared(1)


def selection_of(selection: object) -> Selection:
    """Return `selection` if it is one."""
    if not isinstance(selection, Selection):
        raise InputError(
            "selection must be Shuffled(), Minibatch(), Sitewise(), Shared(), Cyclic() or "
            f"Diffusion(), not {selection!r}."
        )
    return selection


def whole_steps(times: Floats, gamma: float) -> Floats:
    """Move each time to the nearest whole number of steps, unless it is one to rounding."""
    if not gamma:
        return times
    reached = np.rint(times / gamma) * gamma
    return np.where(np.isclose(reached, times, rtol=TIME_ROUNDING, atol=0), times, reached)


def step_times(first: int, last: int, gamma: float) -> Floats:
    """The times at which the steps ``range(first, last)`` start.

    γ is taken as a fraction. In floating point 49·(1/49) is below 1, and a schedule that changes
    after an epoch would change a step late.
    """
    step = Fraction(gamma).limit_denominator(math.ceil(LARGEST_NUMERATOR / gamma))
    return np.arange(first, last, dtype=float) * step.numerator / step.denominator
