"""The three learning rules, and what one example makes each of them do."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from numerics.backends.kernel import Kernel, evaluate, evaluate_many
from numerics.committee.network import Layer, Network, value_and_slope
from numerics.committee.nodes import compiled
from numerics.committee.tilted import AXES, Cost, tilt
from numerics.core.checks import Floats
from numerics.core.errors import LearningError
from numerics.core.results import public
from numerics.functions.programs import compile_expressions
from numerics.model.task import REGRESSION
from numerics.online.rules import GradientDescent
from numerics.online.scenario import rule_and_model
from theory import EffectivePotential, Potential
from theory.committee import motion
from theory.errors import InputError, TooLargeError, UnsupportedError
from theory.symbols import lam, x

DESCENT, KALMAN, TILTED = range(3)

MOST_CONTRACTION = 1e10
"""If one example shrinks a variance by more, rounding could make the covariance indefinite."""


@public
@dataclass(frozen=True)
class Kalman:
    """CO's algorithm for V = r²/2, with the network linearised at its mean weights.

    With J_k = v_k g′(t_k), it has F = −rJ/(1 + J·XJ) and K = JJᵀ/(1 + J·XJ). This is the extended
    Kalman filter. It needs no quadrature, so it serves for any number of units.

    Example:
        >>> import numpy as np
        >>> from numerics.committee import Kalman, Network, learn
        >>> X = np.random.default_rng(0).standard_normal((200, 4))
        >>> post = learn(Kalman(), X, np.tanh(X[:, 0]), student=Network(2))
        >>> post.predict([[1, 0, 0, 0]]).round(1)
        array([0.7])
    """


Rule = GradientDescent | EffectivePotential | Kalman


class StepError(LearningError):
    """An example could not be learnt accurately."""

    explanation = (
        "Learning fails at {where}: the weights overflow, or the example is far sharper than the "
        "covariance, or far outside it. Lower the rate or β, raise the ridge, or rescale the "
        "inputs and labels."
    )


class Response(NamedTuple):
    """A rule as compiled loops take it."""

    kind: int
    cost: Cost
    loss_kinks: Floats = np.empty(0)
    """The residuals at which F is not smooth. Only gradient descent has any."""
    decay: float = 0.0


def settle(
    solver: str, rule: Rule, student: Network, parameters: Mapping[str, Any], ridge: float | None
) -> tuple[Rule, float]:
    """The rule with its parameters set, and its ridge. `solver` names the caller."""
    if not isinstance(student, Network):
        raise InputError(f"student must be a committee.Network, not {student!r}.")
    given = _squared_loss() if isinstance(rule, Kalman) else rule
    settled, model = rule_and_model(solver, given, parameters, ridge=ridge, task=REGRESSION)
    if not isinstance(rule, Kalman):
        _require_suitable(rule := settled, student)
    return rule, float(model.prior.ridge)


@cache
def _squared_loss() -> EffectivePotential:
    """The loss of Kalman's model, whose learning does not depend on β."""
    return Potential(lam**2 / 2).effective(beta=1)


def _require_suitable(rule: GradientDescent | EffectivePotential, student: Network) -> None:
    """Refuse a rule that this student cannot follow."""
    if rule.potential.has_jump or rule.potential.has_wall:
        raise UnsupportedError("With hidden units, V must be finite and continuous.")
    if isinstance(rule, GradientDescent):
        return
    if rule.beta is sp.oo:
        raise UnsupportedError(
            "With hidden units, the curvature at β = ∞ is unbounded where the minimum splits. "
            "Use a finite β, or committee.Kalman()."
        )
    if student.units > AXES:
        raise TooLargeError(
            f"A finite β needs a quadrature over all {student.units} fields, and the limit is "
            f"{AXES}. committee.Kalman() and GradientDescent serve for any number of units."
        )


@cache
def stiffness(potential: Potential) -> float | None:
    """V″ if V is a parabola around r = 0, and otherwise None."""
    ratio = sp.cancel(potential.pieces[0].expr.diff(lam) / lam)
    return float(ratio) if len(potential.pieces) == 1 and ratio.is_number else None


def response_of(rule: Rule, decay: float = 0.0) -> Response:
    """The compiled form of a settled rule. Only gradient descent has a weight `decay`."""
    if isinstance(rule, Kalman):
        outputs = motion.solver_linearised(motion.equations(None, is_linearised=True))
        address = compile_expressions(outputs, (motion.r, x), (), "numba").address
        return Response(KALMAN, Cost(Kernel(address, np.empty(0)), 1.0, 0.0, 1.0))
    kernel = value_and_slope(rule.potential)
    if isinstance(rule, GradientDescent):
        return Response(
            DESCENT, Cost(kernel, 1.0, 0.0, 1.0), np.array(rule.potential.breakpoints, float), decay
        )
    beta = float(rule.beta)
    residuals = np.linspace(-2, 2, 9) / math.sqrt(beta)
    slopes = evaluate_many(kernel, residuals, np.ones(9))[1]
    bend = np.nanmax(np.abs(np.diff(slopes) / np.diff(residuals)))
    return Response(TILTED, Cost(kernel, beta, float(rule.potential.minimum), float(bend)))


@compiled(inline="always")
def output_of(net: Layer, fields: Floats) -> float:
    """The network's output, without noise."""
    total = 0.0
    for k in range(fields.size):
        total += net.output[k] * evaluate(net.activation, fields[k], 1.0)[0]
    return total


@compiled(inline="always")
def descend(loss: Kernel, net: Layer, t: Floats, label: float, F: Floats, G: Floats) -> float:
    """Return V, and write minus its gradients by the fields, F, and by the output weights, G."""
    residual = -label
    for k in range(t.size):
        G[k], F[k], _, _ = evaluate(net.activation, t[k], 1.0)
        residual += net.output[k] * G[k]
    value, slope, _, _ = evaluate(loss, residual, 1.0)
    for k in range(t.size):
        F[k] *= -slope * net.output[k]
        G[k] *= -slope
    return value


@compiled()
def project(
    rule: Response, net: Layer, t: Floats, X: Floats, label: float, F: Floats, K: Floats
) -> float:
    """Return E, and write F = −∇E and K = ∇∇E, for CO's algorithm. E is NaN after a failure."""
    if rule.kind == TILTED:
        return tilt(rule.cost, net, t, X, label, F, K)
    residual, variance = -label, 0.0
    for i in range(t.size):
        value, slope, _, _ = evaluate(net.activation, t[i], 1.0)
        residual += net.output[i] * value
        F[i] = net.output[i] * slope
    for i in range(t.size):
        for k in range(t.size):
            variance += F[i] * X[i, k] * F[k]
    energy, modulation, curvature, _ = evaluate(rule.cost.kernel, residual, variance)
    for i in range(t.size):
        for k in range(t.size):
            K[i, k] = F[i] * F[k] * curvature
    for i in range(t.size):
        F[i] *= modulation
    return energy if 0 < 1 + variance < MOST_CONTRACTION else math.nan


@compiled(inline="always")
def sandwich(outer: Floats, inner: Floats, i: int, k: int) -> float:
    """An entry of outer·inner·outer, for symmetric matrices."""
    total = 0.0
    for a in range(len(inner)):
        for b in range(len(inner)):
            total += outer[i, a] * inner[a, b] * outer[k, b]
    return total


@compiled()
def step_units(
    rule: Response, net: Layer, t: Floats, c: Floats, label: float, length: float, dim: int
) -> Floats:
    """Learn an example with |S|²/N = `length` into the K×K covariance c, and return cF.

    The result is NaN after a failure, and c is then unchanged.
    """
    F, K, step = np.empty(t.size), np.empty(c.shape), np.zeros(t.size)
    if not math.isfinite(project(rule, net, t, c * length, label, F, K)):
        return step * np.nan
    before = c.copy()
    for i in range(t.size):
        for k in range(t.size):
            step[i] += before[i, k] * F[k]
        for k in range(i + 1):
            c[i, k] = c[k, i] = before[i, k] - sandwich(before, K, i, k) * length / dim
    return step
