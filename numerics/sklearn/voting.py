"""From a model for each pair of classes to the classes' probabilities."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from numerics.codegen import bind, evaluate_many, raise_failure
from numerics.core.checks import Floats
from numerics.online.learner.posterior import Posterior
from theory import EffectivePotential

LEAST_STIFFNESS = 1e-30
"""E needs x > 0, which a row of zeros does not have."""

SHARPNESSES = 2.0 ** np.linspace(-4, 4, 65)
"""The powers that may be applied to the probabilities."""

USUAL_SHARPNESS, SHARPNESS_SPREAD = 1.5, 0.5
"""The centre of the prior over those powers, and the deviation of its logarithm."""


@dataclass
class Ballot:
    """The posteriors of the pairs (0, 1), (0, 2), ..., whose scores favour the second class."""

    rule: EffectivePotential
    posteriors: Sequence[Posterior]
    classes: int

    def _posterior(self, one: int, other: int) -> Posterior:
        low, high = min(one, other), max(one, other)
        return self.posteriors[low * (2 * self.classes - low - 3) // 2 + high - 1]

    def log_odds(self, index: int, rivals: Sequence[int], inputs: Floats) -> Floats:
        """ln(pⱼ/pₖ) for k = `index`, with a row for each j in `rivals` and a column per input.

        A label's weight is ⟨exp(−βV(σh))⟩ = exp(−βE(σĥ, x)).
        """
        t, x = np.empty((2, 2, len(rivals), len(inputs)))
        for row, rival in enumerate(rivals):
            pair = self._posterior(index, rival)
            t[1, row] = inputs @ (pair.weights if rival > index else -pair.weights)
            x[:, row] = pair.memory.covariance.stiffness(inputs)
        t[1] /= math.sqrt(inputs.shape[1])
        t[0] = -t[1]
        kernel, x = bind(self.rule), np.maximum(x, LEAST_STIFFNESS)
        against, towards = energies = evaluate_many(kernel, t.ravel(), x.ravel())[0].reshape(
            t.shape
        )
        if (failed := np.isnan(energies)).any():
            raise_failure(kernel, t[failed][0], x[failed][0])
        return float(self.rule.beta) * (against - towards)

    def scores(self, inputs: Floats) -> Floats:
        """ln pₖ for each input and class, from 1/pₖ = 1 + Σⱼ pⱼ/pₖ. The pₖ need not sum to 1."""
        inverses = np.zeros((self.classes, len(inputs)))
        for index in range(self.classes - 1):
            odds = self.log_odds(index, range(index + 1, self.classes), inputs)
            inverses[index] = np.logaddexp(inverses[index], np.logaddexp.reduce(odds))
            inverses[index + 1 :] = np.logaddexp(inverses[index + 1 :], -odds)
        return -inverses.T

    def winners(self, inputs: Floats) -> NDArray[np.intp]:
        """The class with the highest score, which seldom needs more than one class's pairs."""
        if self.classes == 2:
            return (self.log_odds(0, [1], inputs)[0] > 0).astype(np.intp)
        leaders = np.zeros(len(inputs), np.intp)
        for rival in range(1, self.classes):
            weights = np.array([self._posterior(index, rival).weights for index in range(rival)])
            leaders[np.vecdot(inputs, weights[leaders]) > 0] = rival
        doubtful = np.zeros(len(inputs), bool)
        for leader in set(leaders.tolist()):
            rows, rivals = leaders == leader, [k for k in range(self.classes) if k != leader]
            odds = self.log_odds(leader, rivals, inputs[rows])
            # A rival's 1/p − 1 is at least the leader's odds against it.
            doubtful[rows] = np.logaddexp.reduce(odds) >= -odds.max(axis=0)
        if doubtful.any():
            leaders[doubtful] = self.scores(inputs[doubtful]).argmax(axis=1)
        return leaders


def log_losses(scores: Floats, indices: NDArray[np.intp]) -> Floats:
    """The total log-loss of the true classes `indices` at each of the `SHARPNESSES`."""
    gaps = scores - scores[np.arange(len(scores)), indices, None]
    return np.logaddexp.reduce(SHARPNESSES[:, None, None] * gaps, axis=2).sum(axis=1)


def best_sharpness(losses: Floats) -> float:
    """The most probable of the `SHARPNESSES`, given their log-losses."""
    prior = (np.log(SHARPNESSES / USUAL_SHARPNESS) / SHARPNESS_SPREAD) ** 2 / 2
    return float(SHARPNESSES[np.argmin(losses + prior)])
