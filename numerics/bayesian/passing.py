"""Approximate message passing: the two sides in turn, on one training set."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, repeat
from typing import Any, NamedTuple, TypeVar

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from numerics.averages import bayes_force
from numerics.codegen import bind, evaluate_many
from numerics.core import checks
from numerics.core.checks import Floats
from numerics.core.declaration import Declaration, Quantity
from numerics.core.results import Result, public
from numerics.model.model import Model
from numerics.model.task import CLASSIFICATION, RowMap, checked_examples
from numerics.offline.model import offline_model
from numerics.online.learner.denoiser import first_response, penalty_denoiser
from numerics.sides.example import NO_WEIGHTS
from numerics.sides.penalty import corners_of
from numerics.sides.prior import prior_denoiser
from theory import EffectivePotential, Potential
from theory.errors import ConvergenceError, DivergenceError, UnsupportedError

TOLERANCE, MOST_STEPS = 1e-9, 3000
"""At a fixed point, a step moves the scores by less than this share of their size."""
MEMORY = 0.3
"""On the way to a fixed point, this share of the earlier evidence is kept. It damps oscillation."""
NUDGE = 0.01
"""The start is so many deviations off the prior's mean, which an even loss would never leave."""
LEAST_DOUBT = 0.01
"""While weights settle on a prior's atoms, x keeps this share of one weight's prior variance."""
SAMPLED_ROWS, MOST_CORRELATION = 256, 0.05
"""On so many rows, a column's squared correlations may exceed those of chance by this much."""
REMEDY = (
    "Message passing needs independent, centred columns. For others use expectation propagation, "
    "learn(E, X, labels, prior=..., epochs=...), or batch_minimum for a minimum."
)

State = TypeVar("State")


class Scheme:
    """What message passing and its state evolution share: the two sides take turns."""

    example_side: Any
    weight_side: Any
    has_settled: Any

    def path(self, state: State) -> Iterator[State]:
        """The state after each step, without end. Once no doubt is left, it stays as it is."""
        while True:
            last, state = state, self.weight_side(self.example_side(state))
            if self.has_settled(last, state):
                yield from repeat(state)
            yield state


def first_precision(model: Model) -> float:
    """The k at the start: none, unless the prior alone gives a weight no finite variance."""
    is_proper = model.prior.law or model.prior.ridge
    return 0.0 if is_proper and math.isfinite(first_response(_denoiser(model))[1]) else 1.0


def first_variance(model: Model, x: float) -> float:
    """The x at the start, given the prior's own. A convex problem's end does not depend on it.

    At the x = 0 of a lasso, no finite set would have an example on a kink of V, so K would be lost.
    """
    is_held = x <= NO_WEIGHTS and model.beta is sp.oo
    return 1.0 if is_held and any(map(corners_of, model.potential.for_labels())) else x


def _denoiser(model: Model) -> Any:
    prior, beta = model.prior, model.beta
    if prior.law:
        return prior_denoiser(prior.law, beta)
    ridge = float(prior.ridge) or NO_WEIGHTS  # The denoiser divides by it.
    return penalty_denoiser(prior.penalty or Potential(sp.S.Zero), ridge, beta)


class Messages(NamedTuple):
    """The examples' updates F, their evidence B and k, and what the prior makes of that."""

    forces: Floats
    B: Floats
    k: float
    weights: Any = None
    c: Any = None
    nonzero: Any = None
    x: float = 0.0


class Passing(Scheme):
    """The algorithm on one set. A weight's precision is k times its input's mean square s."""

    def __init__(self, model: Model, X: Floats, rows: RowMap) -> None:
        self.X, self.rows, (self.size, self.dim) = X, rows, X.shape
        self.model, self.denoiser = model, _denoiser(model)
        self.loss = model.loss and bind(model.loss)
        self.squares = np.einsum("ij,ij->j", X, X) / self.size
        self.memory = self.least_x = 0.0
        self.start = self.weight_side(
            Messages(np.zeros(self.size), np.zeros(self.dim), first_precision(model))
        )
        self.start = self.start._replace(x=first_variance(model, self.start.x))
        self.least_x = LEAST_DOUBT * self.start.x / self.dim if model.prior.law else 0.0

    def example_side(self, last: Messages) -> Messages:
        """t = Aŵ − xF, and from the new F and K there, k = ΣK/N and B = kŵ + AᵀF."""
        (signs, offsets, labels), root = self.rows, math.sqrt(self.dim)
        t = signs * (self.X @ last.weights / root - last.x * last.forces) + offsets
        if self.loss:
            _, slopes, K, _ = evaluate_many(self.loss, t, np.array([last.x]), labels)
            forces = -signs * slopes
        else:
            teacher = self.model.teacher
            forces, K = bayes_force(teacher, t, last.x + teacher.modes.outside, labels)
        k = K.sum() / self.dim
        B = k * self.squares * last.weights + forces @ self.X / root
        pairs = zip((forces, B, k), last, strict=False)
        return Messages(*(new + self.memory * (old - new) for new, old in pairs))

    def weight_side(self, given: Messages) -> Messages:
        """The weights' means and variances, and x = [sc]."""
        weights, c, _, nonzero = evaluate_many(self.denoiser, given.B, given.k * self.squares)
        x = float(self.squares @ c) / self.dim
        if not math.isfinite(x + weights.sum()):
            raise DivergenceError(f"Message passing has diverged. {REMEDY}")
        # With a far smaller x no example would be near a constraint, and the evidence would vanish.
        least = self.least_x if self.dim * x * given.k < 1 else 0.0
        return given._replace(weights=weights, c=c, nonzero=nonzero, x=max(x, least, NO_WEIGHTS))

    def has_settled(self, last: Messages, state: Messages) -> bool:
        """Whether every weight sits on an atom of the prior, and has stayed there."""
        is_certain = state.x == self.least_x and self.squares @ state.c < TOLERANCE * self.start.x
        return is_certain and np.abs(state.weights - last.weights).max() ** 2 < state.x

    def steps(self, count: int) -> list[Messages]:
        """The first steps from the prior, as `state_evolution` predicts them."""
        return list(islice(self.path(self.start), count))

    @np.errstate(all="ignore")  # An overflow is reported as divergence.
    def fixed_point(self) -> tuple[Messages, int]:
        """The state that a step leaves as it is, and the number of steps to it."""
        start, self.memory = self.start, MEMORY
        nudge = NUDGE * np.random.default_rng(0).standard_normal(self.dim) * np.sqrt(start.c)
        last = start._replace(weights=start.weights + nudge)
        for step, state in enumerate(islice(self.path(last), MOST_STEPS), 1):
            moved = np.mean(self.squares * (state.weights - last.weights) ** 2)
            moved += np.mean((state.x * (state.forces - last.forces)) ** 2)
            size = np.mean(self.squares * state.weights**2) + state.x / float(self.model.beta)
            if moved <= TOLERANCE**2 * size < math.inf:
                return state, step
            last = state
        raise ConvergenceError(
            f"Message passing has found no fixed point in {MOST_STEPS} steps. That can also happen "
            f"near a transition, or with a model that is far from the data. {REMEDY}"
        )


def require_independent(X: Floats) -> None:
    """Refuse columns whose correlations exceed those of chance, in their sum or in one pair."""
    rows = X[:: math.ceil(len(X) / SAMPLED_ROWS)]
    lengths = np.linalg.norm(rows, axis=0)
    columns = (rows[:, lengths > 0] / lengths[lengths > 0]).T.astype(np.float32)
    (dim, size), total, largest = columns.shape, 0.0, 0.0
    for first in range(0, dim, SAMPLED_ROWS):
        squares = np.triu(columns[first : first + SAMPLED_ROWS] @ columns[first:].T, 1) ** 2
        total, largest = total + 2 * squares.sum() / dim, max(largest, squares.max())
    # By chance each square is χ²/size. So their total scatters by 2/size, and the largest of them
    # is about 4·ln(dim)/size. Both get a margin that chance passes once in a million.
    excess = max(total - (dim + 12) / size, largest - (4 * math.log(dim + 1) + 28) / size)
    if excess > MOST_CORRELATION:
        raise UnsupportedError(f"The columns of X are correlated, or are not centred. {REMEDY}")


@public
@dataclass(frozen=True, eq=False, repr=False)
class MessagePassing(Result):
    """The posterior of each weight, as `message_passing` estimates it.

    Attributes:
        weights, variances: The posterior means and variances. At β = ∞ the variances are zero.
        nonzero: The probability that each weight is not zero.
        steps: How many steps were taken.
        arguments: The settings.

    Example:
        >>> from numerics import Teacher, message_passing
        >>> from theory import catalog
        >>> X, labels, _ = Teacher().sample(dim=200, size=400)
        >>> fit = message_passing(catalog.logistic(), X, labels, beta=1)
        >>> print(f"{fit.variances.mean():.1f}")
        0.7
    """

    weights: Floats
    variances: Floats
    nonzero: Floats
    steps: int
    arguments: dict[str, Any]

    def declaration(self) -> Declaration:
        columns = {"weight": self.weights, "variance": self.variances, "nonzero": self.nonzero}
        quantities = [Quantity(name, values) for name, values in columns.items()]
        settings = self.arguments | {"dim": self.weights.size, "steps": self.steps}
        return Declaration("index", quantities, settings=settings, title="message passing")


def message_passing(
    E: EffectivePotential | Potential,
    X: ArrayLike,
    labels: ArrayLike,
    *,
    prior: Any = None,
    ridge: float = 1.0,
    penalty: Potential | None = None,
    task: str = CLASSIFICATION,
    steps: int | None = None,
    **parameters: float,
) -> MessagePassing:
    """Estimate each weight's posterior by approximate message passing, for independent inputs.

    With A = X/√N, and ŵ and c as the prior's response to B and k, each step is::

        t = Aŵ − xF,    F = −∂E/∂t,    k = Σ(∂²E/∂t²)/N,    B = kŵ + AᵀF,    x = mean(c).

    Args:
        E: The loss V, for its minimum. For a posterior add ``beta=``, or pass `V.effective(beta)`.
        X, labels: The inputs, with a row per example, and their labels.
        prior: Any distribution of a weight. It replaces the next two, and needs a finite β.
        ridge, penalty: As in `equilibrium`.
        task: "classification" for labels ±1, or "regression". A loss in h and label ignores it.
        steps: Take just so many steps. By default it runs, with damping, to the fixed point.
        **parameters: Values for the free parameters of `E`.

    Raises:
        DivergenceError, ConvergenceError, UnsupportedError: For correlated or uncentred columns.

    Example:
        >>> from numerics import Mixture, Teacher, message_passing
        >>> from theory import catalog
        >>> binary = Mixture((0.5, -1), (0.5, 1))
        >>> X, labels, truth = Teacher(weights=binary).sample(dim=300, size=750)
        >>> fit = message_passing(catalog.hard_wall(), X, labels, prior=binary, beta=1)
        >>> bool((fit.weights.round(6) == truth).all())
        True
    """
    parts = {"prior": prior, "ridge": ridge, "penalty": penalty}
    model = offline_model("message_passing", E, parameters, task=task, **parts)
    passing = Passing(model, *checked_examples(model.loss, X, labels, task))
    beta = float(model.beta)
    if steps is not None or beta < math.inf:  # A fixed point at β = ∞ is a minimum for any X.
        require_independent(passing.X)
    if steps is None:
        state, steps = passing.fixed_point()
    else:
        state = passing.steps(checks.integer("steps", steps))[-1]
    nonzero = state.nonzero
    if prior is None:  # Only a penalty's kink can hold a weight at zero.
        nonzero = np.where((state.weights == 0) & (state.c == 0), 0.0, 1.0)
    shown = {name: value for name, value in model.settings().items() if value and name != "teacher"}
    return MessagePassing(state.weights, state.c / beta, nonzero, steps, shown)
