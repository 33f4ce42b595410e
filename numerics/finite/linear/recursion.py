"""The recursion of `finite_set.mode_recursion` in numbers, for each step of a run."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from numerics.codegen.equations import as_function
from numerics.core import checks
from numerics.core.checks import Floats
from numerics.finite.linear import formulas
from numerics.finite.optimiser import Optimiser
from numerics.finite.selections import Selection, Shuffled, step_times
from theory.finite_set import eta, gamma, optimisers
from theory.finite_set.optimisers import Mode


class Recursion(NamedTuple):
    """Step k maps a mode's state x to free[k]·x + drive[k]·(b − λx₀) + kick[k]·innovation.

    The state has only the parts that the optimiser needs. The weight is the first, and results are
    those of part `reported`. The innovation has `strength[k]` times the covariance `Modes.noise`.
    """

    free: Floats
    drive: Floats
    kick: Floats
    strength: Floats
    reported: int
    rates: Floats


@cache
def _coefficients(nesterov: bool) -> Any:
    """The rows of the matrix (F, d, n), as a function of the arguments listed here."""
    free, drive, kick = optimisers.mode_recursion(nesterov)
    names = "momentum", "ridge", "share", "repaid", "rho"
    arguments = [eta, gamma, *(getattr(optimisers, name) for name in names)]
    rows = free.row_join(drive).row_join(kick).tolist()
    return as_function(tuple(map(tuple, rows)), arguments, arrays=True)


def recursion(selection: Selection, examples: int, optimiser: Optimiser, steps: int) -> Recursion:
    """The first `steps` steps on a set of this many examples."""
    shuffled, averaged = isinstance(selection, Shuffled), optimiser.average_from is not None
    needed = Mode(weight=True, velocity=optimiser.momentum, epoch_noise=shuffled, average=averaged)
    parts = np.flatnonzero(needed)
    checks.memory("The curve", 16.0 * steps * (len(parts) + 2) ** 2, "Ask for earlier times.")

    step, length = np.arange(steps), selection.time_per_step(examples)
    batch: Any = selection.batch_size(examples)
    remaining: Any = np.inf
    if shuffled:
        remaining = examples - step % round(1 / length) * batch
        batch = np.minimum(batch, remaining)
    picks = formulas.picks(selection, examples, batch, remaining)
    rates = optimiser.rates(step_times(0, steps, length))
    rows = _coefficients(optimiser.nesterov)(
        eta=rates,
        gamma=length,
        mu=optimiser.momentum,
        ridge=optimiser.ridge,
        share=picks.mean,
        repaid=batch / remaining,
        rho=1 / np.maximum(step + 1 - optimiser.unaveraged_steps(length), 1),
    )
    table = np.empty((steps, len(parts), len(parts) + 2))
    for i, row in enumerate(parts):
        for j, column in enumerate([*parts, -2, -1]):
            table[:, i, j] = rows[row][column]
    return Recursion(
        free=table[..., :-2].copy(),
        drive=table[..., -2].copy(),
        kick=table[..., -1].copy(),
        strength=np.full(steps, picks.own),
        reported=len(parts) - 1 if averaged else 0,
        rates=rates,
    )
