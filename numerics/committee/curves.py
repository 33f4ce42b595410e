"""The learning curve of a two-layer student, as N → ∞ with Gaussian inputs."""

from dataclasses import dataclass
from itertools import combinations, count, product
from typing import Any

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from numerics.committee.motion import Accuracy, Motion, solve
from numerics.committee.network import Network, Overlaps, joint
from numerics.committee.quadrature import distance
from numerics.committee.scenario import (
    AXES,
    RESOLUTION,
    CommitteeScenario,
    Kalman,
    Rule,
    check_scenario,
)
from numerics.core.checks import Floats
from numerics.core.declaration import Declaration, Quantity
from numerics.core.errors import ConvergenceError, InputError, StuckError, UnsupportedError
from numerics.core.results import Prediction, public
from numerics.functions.programs import values_of
from numerics.online.curves.flow import EARLIEST
from numerics.online.curves.rate import SampledRate
from numerics.online.rules import GradientDescent
from theory.committee.motion import V, eta, eta_v, g, r
from theory.macroscopic.symbols import ridge as ridge_symbol
from theory.symbols import beta, lam, y
from theory.writing import Equations

AGREEMENT = 1e-3  # the greatest relative gap between two solutions; the finer one is far better
NUDGE = 1e-14  # Each solution moves its start at random by this much, which exceeds rounding.
SYMMETRIC = 1e-12  # A start that an exchange of units changes by less is symmetric.
CHECKPOINTS = 0.8 ** np.arange(1, 100)  # shares of the last α at which solutions are compared too
SEED_OVERLAP, GROWTH = 1e-4, 3.0  # A start is unstable if so small an overlap grows by this factor.
STEPS_PER_LOOK = 64  # between two looks at the error, which cost as much as several steps


@public
@dataclass(frozen=True, eq=False, repr=False)
class CommitteeCurve(CommitteeScenario, Prediction):
    """A two-layer student at each α of `alphas`, as N → ∞.

    Attributes:
        error: The mean squared distance from the teacher's noiseless output.
        Q, R, v: The overlaps and the second layer's weights. The first axis is α.
        c: The K×K covariance, or None for gradient descent.
        gap: The change in `error` from the last coarser solution. It overstates the fault.

    Example:
        >>> from numerics import GradientDescent, committee
        >>> from theory import catalog
        >>> rule, net = GradientDescent(catalog.quadratic(0), rate=0.5), committee.Network(2)
        >>> start = committee.Overlaps(Q=[[0.5, 0], [0, 0.25]], R=[[0.2, 0.05], [0, 0.1]])
        >>> curve = committee.learning_curve(rule, [1, 10], student=net, teacher=net, start=start)
        >>> curve.R[-1].round(2).tolist()
        [[0.57, 0.38], [0.33, 0.51]]
    """

    error: Floats
    Q: Floats
    R: Floats
    v: Floats
    c: Floats | None
    gap: Floats

    @property
    def test_error(self) -> Floats:
        """The mean squared error on fresh examples, noise included."""
        return self.error + self.teacher.noise**2

    @property
    def equations(self) -> Equations:
        """The equations that were solved, in SymPy."""
        rule = self.rule
        values = {g(y): self.student.activation, eta_v: self.output_rate, ridge_symbol: self.ridge}
        if isinstance(rule, GradientDescent):
            values[eta] = rule.formula()
        elif not isinstance(rule, Kalman):
            values[beta] = rule.beta
        if not isinstance(rule, Kalman):
            values[V(r)] = rule.potential.expr.xreplace({lam: r})
        return self.system.where((name, sp.S(value)) for name, value in values.items() if value)

    def declaration(self) -> Declaration:
        own = [Quantity("gap", self.gap, table=False, plot=False)]
        if self.c is not None:
            own.append(Quantity("c", self.c, ("alpha", *AXES["Q"]), plot=False))
        return super().declaration().adding(*own)


def learning_curve(
    rule: Rule,
    alphas: ArrayLike,
    *,
    student: Network,
    teacher: Network,
    start: Overlaps,
    covariance: str = "full",
    ridge: float | None = None,
    output_rate: float = 0.0,
    progress: bool = True,
    **parameters: Any,
) -> CommitteeCurve:
    """Predict the error of a two-layer network that sees each example once, as N → ∞.

    `simulate` measures it. With the scores h of the student and y of the teacher, and steps
    p = ηF or p = cF::

        dR/dα = ⟨pyᵀ⟩,    dQ/dα = ⟨phᵀ + hpᵀ + ppᵀ⟩,    dc/dα = −c⟨K⟩c.

    They are solved at ever higher accuracy until two solutions agree.

    Args:
        rule: A `GradientDescent`, an effective potential at finite β, or `Kalman`. V is a function
            of the residual, which is the student's output minus the label.
        alphas: Numbers of examples per input.
        student, teacher: The two networks.
        start: The overlaps at α = 0. They must tell the units apart.
        covariance: CO's algorithm has a curve only for "units", one K×K matrix c.
        ridge: CO's algorithm starts from c = I/ridge, and the default is 1. For gradient
            descent it is the first layer's weight decay, and the default is 0.
        output_rate: The rate at which gradient descent trains the second layer.
        progress: Whether long work shows a bar.
        **parameters: Values for the free parameters of the rule.

    Example:
        >>> from numerics import GradientDescent, committee
        >>> from theory import catalog
        >>> rule, net = GradientDescent(catalog.quadratic(0), rate=0.5), committee.Network(2)
        >>> start = committee.Overlaps(Q=[[0.5, 0], [0, 0.25]], R=[[0.2, 0.05], [0, 0.1]])
        >>> curve = committee.learning_curve(rule, [1, 10], student=net, teacher=net, start=start)
        >>> curve.error.round(3)
        array([0.318, 0.041])
    """
    given = rule, alphas, parameters, student, teacher, start, covariance, ridge, output_rate
    scenario = check_scenario("committee.learning_curve", *given)
    if scenario.covariance == "full":
        raise UnsupportedError(
            "No closed equations are known for the full covariance with hidden units. "
            'Use covariance="units", or simulate.'
        )
    if start is None:
        raise InputError("A curve needs start=Overlaps(Q, R): random overlaps vanish as N → ∞.")
    _require_asymmetry(joint(start.Q, start.R, teacher), student, teacher)
    solver = _Solver(scenario, start)
    solver.require_full_rank(start)
    motion, times, floor = solver.motion, solver.times, solver.floor
    state, asked = motion.pack(start.Q, start.R), times.searchsorted(scenario.alphas)
    nudges, before = np.random.default_rng(0), None
    for accuracy in motion.accuracies:
        nudged = state + NUDGE * state[0] * nudges.standard_normal(state.size)
        states = solver.solve(nudged, accuracy, progress)
        error, without_c = solver.error(states[asked]), states[:, : motion.v[-1] + 1]
        if before is not None:
            gap = np.abs(error - before[0])
            apart = np.abs(without_c - before[1]).max(1) > AGREEMENT * np.abs(without_c).max(1)
            apart[asked[gap > AGREEMENT * error + 10 * floor]] = True
            if not apart.any():
                Q, R, v = (states[asked][:, places] for places in (motion.Q, motion.R, motion.v))
                c = None if motion.c is None else states[asked][:, motion.c]
                error[error < floor] = 0.0
                found: dict[str, Any] = {"error": error, "Q": Q, "R": R, "v": v, "c": c, "gap": gap}
                return CommitteeCurve(**scenario.arguments(), **found)
        before = error, without_c
    raise ConvergenceError(
        f"From α = {times[apart].min():.3g} on, the curve depends on rounding or on the "
        "quadrature. Either the start is too symmetric to decide when the units specialise, or the "
        "activation or loss is too rough. Start from less symmetric overlaps, or use simulate."
    )


class _Solver:
    """Solves a scenario's equations from any state. An error below the `floor` reads zero."""

    def __init__(self, scenario: CommitteeScenario, start: Overlaps) -> None:
        self.networks, self.motion = (scenario.student, scenario.teacher), Motion(scenario)
        rule, last = scenario.rule, float(scenario.alphas.max())
        # Two solutions could escape at different times and yet agree at every α that was asked for.
        self.times = np.union1d(scenario.alphas, last * CHECKPOINTS[last * CHECKPOINTS > 1])
        # The teacher's mean square is the error of a student with no output.
        self.floor = RESOLUTION * distance(*self.networks, start.Q, start.R, np.zeros(len(start.Q)))
        is_descent = isinstance(rule, GradientDescent)
        self.rate = SampledRate(rule, EARLIEST * last, last) if is_descent else None  # type: ignore[arg-type]
        self.can_arrive = not (scenario.teacher.noise or scenario.ridge)

    def error(self, states: Floats) -> Floats:
        places = self.motion.Q, self.motion.R, self.motion.v
        return distance(*self.networks, *(states[..., each] for each in places))

    def solve(self, state: Floats, accuracy: Accuracy, progress: bool = False) -> Floats:
        """The states at `times`. A student that has reached the teacher stays there."""
        change, rate, steps = self.motion.change, self.rate, count(1)
        if rate is None:
            return solve(change, 1.0, state, self.times, accuracy, progress=progress)
        can_arrive = self.can_arrive and self.error(state) >= self.floor

        def arrived(alpha: float, now: Floats) -> bool:
            def leaves(later_rate: float) -> bool:
                moved = now.copy()
                moved[self.motion.Q.diagonal()] *= 1 + SEED_OVERLAP
                later = solve(change, later_rate, moved, np.array([alpha]), accuracy)[0]
                return bool(self.error(later) > self.error(moved))

            if not can_arrive or next(steps) % STEPS_PER_LOOK or self.error(now) >= self.floor:
                return False
            rate.require_rest(alpha, leaves)
            return True

        options = {"breaks": rate.turning_points(), "arrived": arrived, "progress": progress}
        return solve(change, rate.constant or rate, state, self.times, accuracy, **options)  # type: ignore[arg-type]

    def require_full_rank(self, start: Overlaps) -> None:
        """Refuse a start whose R lacks rank for good, though a small overlap would grow.

        That is the lot of an even activation that starts orthogonal to one of the teacher's units.
        """
        motion, units, Sigma = self.motion, len(start.Q), joint(start.Q, start.R, self.networks[1])
        lengths = np.sqrt(Sigma.diagonal())

        def least_overlap(states: Floats) -> Floats:
            own = np.sqrt(states[..., motion.Q.diagonal(), None])
            return np.linalg.svdvals(states[..., motion.R] / own / lengths[units:])[..., -1]

        if least_overlap(motion.pack(start.Q, start.R)) > SYMMETRIC:
            return
        direction, found = np.random.default_rng(0).standard_normal(start.R.shape), []
        direction *= lengths[:units, None] / lengths[units:] / np.linalg.norm(direction, 2)
        for seed in (0.0, SEED_OVERLAP):
            mixing = np.hstack([np.eye(units), seed * direction])  # It adds w* to w.
            state = motion.pack(mixing @ Sigma @ mixing.T, mixing @ Sigma[:, units:])
            found.append(least_overlap(self.solve(state, motion.accuracies[0])))
        if np.any((found[0] < SEED_OVERLAP / GROWTH) & (found[1] > SEED_OVERLAP * GROWTH)):
            raise StuckError(
                "By a symmetry of the start, as N → ∞ the student never finds some direction of "
                "the teacher's units, though a real run does. Give R small entries of full rank: "
                "random weights have entries of about √(Q/N)."
            )


def _exchanges(Sigma: Floats, net: Network, first: int) -> list[tuple[int, int]]:
    """The pairs of a network's units whose exchange changes neither its output nor Σ.

    An odd or even activation also lets both units change sign.
    """
    right, left = values_of(net.shape.value, np.outer([1, -1], np.linspace(0.1, 3, 7)))
    mirrors = [(1, 1)] + [(-1, parity) for parity in (1, -1) if np.allclose(left, parity * right)]
    found = []
    for (i, k), (sign, parity) in product(combinations(range(net.units), 2), mirrors):
        swap, pair = np.eye(len(Sigma)), [first + i, first + k]
        swap[pair] = sign * swap[pair[::-1]]
        unchanged = np.abs(swap @ Sigma @ swap.T - Sigma).max() <= SYMMETRIC * Sigma.max()
        if unchanged and net.output[i] == parity * net.output[k]:
            found.append((i, k))
    return found


def _require_asymmetry(Sigma: Floats, student: Network, teacher: Network) -> None:
    """Refuse a start with a symmetry that the equations keep, and that specialising must break."""
    twins = _exchanges(Sigma, student, 0)
    distinct = student.units - len({k for _, k in twins})
    if student.units > 1 and (pairs := _exchanges(Sigma, teacher, student.units)):
        cause = "treats the teacher's units {} and {} alike".format(*pairs[0])
    elif distinct < min(student.units, teacher.units):
        cause = "treats the student's units {} and {} alike".format(*twins[0])
    else:
        return
    raise StuckError(
        f"The start {cause}, so as N → ∞ the student can never specialise. Give R unequal entries: "
        "random weights have entries of about √(Q/N). For the symmetric state, use plateau."
    )
