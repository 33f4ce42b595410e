"""A loss as generated code."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import sympy as sp

from numerics.backends.kernel import Kernel, evaluate
from numerics.codegen import compile_kernel
from numerics.core.caching import cached_jit
from numerics.core.checks import Floats
from numerics.model.training_set import TrainingSet
from theory import losses
from theory.losses import Loss, h, sigma


@cached_jit()
def _sum_outputs(kernel: Kernel, fields: Floats, y: Floats) -> Floats:
    """Sum a generated function's first three outputs over the examples, for each row of fields."""
    sums = np.zeros((3, len(fields)))
    for k in range(len(fields)):
        first = second = third = 0.0
        for row in range(len(y)):
            outputs = evaluate(kernel, fields[k, row], y[row])
            first, second, third = first + outputs[0], second + outputs[1], third + outputs[2]
        sums[0, k], sums[1, k], sums[2, k] = first, second, third
    return sums


class LossSums(NamedTuple):
    """The loss, ε² and the test error, summed over the examples, for each of several weights."""

    energy: Floats
    noise: Floats
    errors: Floats


class CompiledLoss(NamedTuple):
    """`gain` is −∂ε/∂h for a loss that is quadratic in the field, and otherwise None."""

    epsilon: Kernel
    measures: Kernel
    gain: float | None

    def sums(self, data: TrainingSet, weights: Floats) -> LossSums:
        """The sums over `data`, for each row of weights."""
        with np.errstate(all="ignore"):
            fields = weights @ data.X.T / np.sqrt(data.dim)
        return self.sums_at(fields, data.y)

    def sums_at(self, fields: Floats, targets: Floats) -> LossSums:
        """The sums for each row of fields."""
        return LossSums(*_sum_outputs(self.measures, fields, targets))


@lru_cache(maxsize=64)
def compile_loss(loss: Loss, of_residual: bool = False) -> CompiledLoss:
    """Generate the code for a loss whose parameters are set."""
    # Crossing a wall ends the run.
    epsilon = losses.epsilon(loss, of_residual).xreplace({sp.nan: sp.oo})
    gain = losses.gain(loss, of_residual)
    measures = [losses.loss_of(loss, of_residual), epsilon**2, losses.error_of(loss, of_residual)]
    return CompiledLoss(
        compile_kernel([epsilon], (h, sigma), {}),
        compile_kernel(measures, (h, sigma), {}),
        None if gain is None else float(gain),
    )
