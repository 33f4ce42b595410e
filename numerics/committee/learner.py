"""CO's algorithm for a two-layer network, on the user's own examples."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from numerics.committee.network import Network, require_distinct
from numerics.committee.scenario import COVARIANCES, Kalman, Rule, response_of, settle
from numerics.committee.steps import Student, learn_block, learn_rows
from numerics.core import checks
from numerics.core.checks import Floats
from numerics.core.declaration import Declaration, Quantity
from numerics.core.errors import LearningError
from numerics.core.results import Result, public
from numerics.core.runs import progress_bar, timed_spans
from numerics.functions.programs import values_of
from numerics.online.learner.blocked import block_size, mirror
from numerics.online.rules import GradientDescent
from theory import EffectivePotential
from theory.errors import InputError

INITIAL_VARIANCE = 0.1  # of each random initial weight


class StepError(LearningError):
    """An example could not be learnt accurately."""

    explanation = (
        "Learning fails at {where}: the weights overflow, or the example is far sharper than the "
        "covariance, or far outside it. Lower the rate or β, raise the ridge, or rescale the "
        "inputs and labels."
    )


@public
@dataclass(frozen=True, eq=False, repr=False)
class CommitteePosterior(Result):
    """A Gaussian over the first layer's weights, after `examples` examples.

    Attributes:
        weights: The mean ŵ, with a row for each unit.
        covariance: "full" or "units".
        matrix: C̃, which is β times the covariance. It is KN×KN in the order of
            ``weights.ravel()``, or the K×K matrix c of C̃ = c ⊗ I.

    Example:
        >>> import numpy as np
        >>> from numerics.committee import Kalman, Network, learn
        >>> X = np.random.default_rng(0).standard_normal((200, 4))
        >>> post = learn(Kalman(), X, np.tanh(X[:, 0]), student=Network(2))
        >>> post.weights.shape, post.matrix.shape, post.examples
        ((2, 4), (8, 8), 200)
    """

    rule: EffectivePotential | Kalman
    student: Network
    covariance: str
    ridge: float
    examples: int
    weights: Floats
    matrix: Floats

    def predict(self, X: ArrayLike) -> Floats:
        """The output of the network with the mean weights, for each row of the inputs `X`."""
        inputs, dim = checks.finite_array("X", X, 2), self.weights.shape[1]
        if inputs.shape[1] != dim:
            raise InputError(f"X has {inputs.shape[1]} columns, and the network has {dim} inputs.")
        fields = inputs @ self.weights.T / np.sqrt(dim)
        return values_of(self.student.shape.value, fields) @ self.student.output

    def declaration(self) -> Declaration:
        settings = self._named("rule", "student", "covariance", "ridge", "examples")
        settings["dim"] = self.weights.shape[1]
        axes = ("unit", "index") if self.covariance == "full" else ("unit",)
        matrix = self.matrix.reshape(2 * self.weights.shape[: len(axes)])
        quantities = [
            Quantity("weight", self.weights, ("unit", "index")),
            Quantity("matrix", matrix, (*axes, *(f"other_{axis}" for axis in axes)), plot=False),
        ]
        return Declaration(
            "index", quantities, settings=settings, model=settings, title="on-line posterior mean"
        )


def learn(
    rule: EffectivePotential | Kalman,
    X: ArrayLike,
    labels: ArrayLike,
    *,
    student: Network | None = None,
    covariance: str | None = None,
    ridge: float | None = None,
    start: CommitteePosterior | ArrayLike | None = None,
    seed: int = 0,
    progress: bool = True,
    **parameters: Any,
) -> CommitteePosterior:
    """Train a two-layer network's first layer in one pass, with no learning rate.

    This is CO's projection onto a Gaussian. With t = ŵS/√N, U = C̃(I ⊗ S)/√N, and F = −∇E and
    K = ∇∇E at t, an example does::

        ŵ += UF,    C̃ −= UKUᵀ.

    Args:
        rule: An effective potential of the residual at finite β, or `Kalman`. For normal noise of
            deviation σ and weights of variance 1, V = r²/2 with β = 1/σ² and ridge σ² is matched.
        X, labels: One row and one real label per example. Fields are w·S/√N, so the entries of X
            should be of order one.
        student: The network, whose second layer stays fixed.
        covariance: "full" (the default), or "units" for one K×K matrix.
        ridge: The start is C̃ = I/ridge. The default is 1.
        start: A result to continue, whose settings then hold, or K×N initial weights. The
            default is random weights of variance 0.1.
        seed: For those random weights.
        progress: Whether long work shows a bar.
        **parameters: Values for the free parameters of the rule.

    Example:
        >>> import numpy as np
        >>> from numerics.committee import Kalman, Network, learn
        >>> X = np.random.default_rng(0).standard_normal((200, 4))
        >>> post = learn(Kalman(), X, np.tanh(X[:, 0]), student=Network(2))
        >>> post.predict([[1, 0, 0, 0]]).round(1)
        array([0.7])
    """
    inputs, targets = checks.examples(X, labels)
    given = {"student": student, "covariance": covariance, "ridge": ridge}
    if isinstance(start, CommitteePosterior):
        for name, value in given.items():
            if value is not None and value != getattr(start, name):
                raise InputError(f"start has {name}={getattr(start, name)!r}. Leave out {name}=.")
        student = start.student
    if student is None:
        raise InputError("Give the network to train, as in student=committee.Network(units=2).")
    settled, ridge = settle("committee.learn", rule, student, parameters, ridge)
    if isinstance(settled, GradientDescent):
        raise InputError("learn takes an effective potential or committee.Kalman().")
    shape = student.units, inputs.shape[1]
    if isinstance(start, CommitteePosterior):
        covariance, ridge, seen = start.covariance, start.ridge, start.examples
        weights, matrix = start.weights.copy(), start.matrix.copy()
    else:
        covariance = checks.choice("covariance", covariance or "full", COVARIANCES)
        seen = 0
        if start is None:
            rng = np.random.default_rng(checks.integer("seed", seed, 0))
            start = np.sqrt(INITIAL_VARIANCE) * rng.standard_normal(shape)
        weights = checks.finite_array("start", start, 2).copy()
        matrix = prior(covariance, *shape, ridge)
    if weights.shape != shape:
        raise InputError(f"start has weights of shape {weights.shape}, and X needs {shape}.")
    if not seen:
        require_distinct(weights @ weights.T, student)

    learner, block = at_work(settled, student, matrix), block_size(weights.size)
    with progress_bar(targets.size, "Learning", progress) as bar:
        for first, last in timed_spans(0, -(-targets.size // block), initial=1):
            span = slice(first * block, last * block)
            rows = inputs[span]
            done = learn_span(learner, rows, targets[span], weights, covariance == "full")
            if done < len(rows):
                raise StepError.at(seen + span.start + done)
            bar.update(done)
    mirror(matrix)
    return CommitteePosterior(
        settled, student, covariance, ridge, seen + targets.size, weights, matrix
    )


def prior(covariance: str, units: int, dim: int, ridge: float) -> Floats:
    """C̃ before any example."""
    size = units * dim if covariance == "full" else units
    checks.memory("The covariance", 8.0 * size**2, 'Use fewer weights, or "units".')
    return np.diag(np.full(size, 1 / ridge))


def at_work(
    rule: Rule, student: Network, matrix: Floats, decay: float = 0.0, output_rate: float = 0.0
) -> Student:
    """A settled rule and its network as compiled loops take them, for one run."""
    units = student.units
    given, found = np.pad(student.output, (units, units**2)), np.zeros((units + 1) ** 2)
    return Student(response_of(rule, student), given, found, matrix, decay, output_rate)


def learn_span(
    student: Student, inputs: Floats, labels: Floats, weights: Floats, full: bool
) -> int:
    """Learn these rows by CO's algorithm, in place, and return how many were learnt."""
    if not full:
        return learn_rows(student, inputs, labels, weights, np.ones(labels.size))
    block = block_size(weights.size)
    for first in range(0, labels.size, block):
        span = slice(first, first + block)
        if (done := learn_block(student, inputs[span], labels[span], weights)) < len(labels[span]):
            return first + done
    return labels.size
