"""The learning curve of a two-layer student, as N → ∞ with Gaussian inputs."""

from dataclasses import dataclass
from itertools import combinations, count, product
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from numerics.codegen import evaluate_many
from numerics.committee.distance import distance
from numerics.committee.motion import Motion, motions, pack, solve, unpack
from numerics.committee.network import Network, Overlaps, joint
from numerics.committee.rules import Kalman, Rule
from numerics.committee.scenario import AXES, RESOLUTION, CommitteeScenario, check_scenario
from numerics.core.checks import Floats
from numerics.core.declaration import Declaration, Quantity
from numerics.core.errors import ConvergenceError, InputError, StuckError, UnsupportedError
from numerics.core.results import Prediction, public
from numerics.online.curves.flow import EARLIEST
from numerics.online.curves.rate import SampledRate
from numerics.online.rules import GradientDescent
from theory.committee.motion import V, eta, eta_v, g, r
from theory.macroscopic.symbols import ridge as ridge_symbol
from theory.symbols import beta, lam, y
from theory.writing import Equations

AGREEMENT = 1e-3
"""The greatest relative gap between two successive solutions. The finer one is far better."""
NUDGE = 1e-14
"""Each solution moves its start at random by this much, which is more than rounding does."""
SYMMETRIC = 1e-12
"""A start that an exchange of units changes by less is symmetric."""
CHECKPOINTS = 0.8 ** np.arange(1, 100)
"""Further shares of the last α at which two solutions are compared."""
SEED_OVERLAP, GROWTH = 1e-4, 3.0
"""A symmetric start is unstable if so small an overlap, added to it, grows by this factor."""
STEPS_PER_LOOK = 32
"""Between two looks at the error, which cost about as much as several steps."""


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


class _Path(NamedTuple):
    error: Floats
    Q: Floats
    R: Floats
    v: Floats
    c: Floats | None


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
    """Predict what `simulate` measures, in the limit N → ∞.

    With the fields h of the student and y of the teacher, and steps p = ηF or p = cF::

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
    scenario = check_scenario(
        "committee.learning_curve",
        rule,
        alphas,
        parameters,
        student,
        teacher,
        start=start,
        covariance=covariance,
        ridge=ridge,
        output_rate=output_rate,
    )
    if scenario.covariance == "full":
        raise UnsupportedError(
            "No closed equations are known for the full covariance with hidden units. "
            'Use covariance="units", or simulate.'
        )
    if start is None:
        raise InputError("A curve needs start=Overlaps(Q, R): random overlaps vanish as N → ∞.")
    _require_asymmetry(joint(start.Q, start.R, teacher), student, teacher)
    c = np.eye(student.units) / scenario.ridge if scenario.covariance and scenario.ridge else None
    state = pack(start.Q, start.R, np.array(student.output), c)
    # The teacher's mean square is the error of a student with no output.
    power = float(distance(student, teacher, start.Q, start.R, np.zeros(student.units)))
    # Two solutions could escape at different times and yet agree at every α that was asked for.
    last = scenario.alphas.max()
    times = np.union1d(scenario.alphas, last * CHECKPOINTS[last * CHECKPOINTS > 1])
    asked, floor = np.searchsorted(times, scenario.alphas), RESOLUTION * power
    without_c = pack(start.Q, start.R, np.array(student.output)).size
    _require_full_rank(scenario, start, c, times, floor)
    nudges, before = np.random.default_rng(0), None
    for motion in motions(scenario):
        nudged = state + NUDGE * state[0] * nudges.standard_normal(state.size)
        states = _solve(scenario, motion, nudged, times, floor, progress)
        path, states = _path(scenario, states[asked]), states[:, :without_c]
        if before is not None:
            gap = np.abs(path.error - before[0])
            apart = np.abs(states - before[1]).max(1) > AGREEMENT * np.abs(states).max(1)
            apart[asked[gap > AGREEMENT * path.error + 10 * floor]] = True
            if not apart.any():
                path = path._replace(error=np.where(path.error < floor, 0.0, path.error))
                return CommitteeCurve(**scenario.arguments(), **path._asdict(), gap=gap)
        before = path.error, states
    raise ConvergenceError(
        f"From α = {times[apart].min():.3g} on, the curve depends on rounding or on the "
        "quadrature. Either the start is too symmetric to decide when the units specialise, or the "
        "activation or loss is too rough. Start from less symmetric overlaps, or use simulate."
    )


def _path(scenario: CommitteeScenario, states: Floats) -> _Path:
    student, teacher, units = scenario.student, scenario.teacher, scenario.student.units
    parts = (unpack(state, np.array(teacher.overlaps), units) for state in states)
    Sigma, v, c = map(np.array, zip(*parts, strict=True))
    Q, R = Sigma[:, :units, :units], Sigma[:, :units, units:]
    return _Path(distance(student, teacher, Q, R, v), Q, R, v, c if scenario.covariance else None)


def _solve(
    scenario: CommitteeScenario,
    motion: Motion,
    state: Floats,
    times: Floats,
    floor: float,
    progress: bool,
) -> Floats:
    """The states of one solution. Without noise it ends when the error falls below the `floor`."""
    rule, last = scenario.rule, float(times[-1])
    rate = SampledRate(rule, EARLIEST * last, last) if isinstance(rule, GradientDescent) else None
    is_exact, steps = not (scenario.teacher.noise or scenario.ridge), count(1)
    can_rest = is_exact and _path(scenario, state[None]).error[0] >= floor

    def arrived(alpha: float, now: Floats) -> bool:
        if not (rate and can_rest) or next(steps) % STEPS_PER_LOOK:
            return False
        if _path(scenario, now[None]).error[0] >= floor:
            return False
        if (greatest := rate.greatest_after(alpha)) > rate(alpha):
            _require_rest(scenario, motion, now, alpha, greatest)
        return True

    return solve(
        motion.change,
        (rate.constant or rate) if rate else 1.0,
        state,
        times,
        motion.accuracy,
        breaks=rate.turning_points() if rate else (),
        arrived=arrived,
        progress=progress,
    )


def _require_rest(
    scenario: CommitteeScenario, motion: Motion, state: Floats, alpha: float, rate: float
) -> None:
    """Refuse a later `rate` at which a student that has reached the teacher would leave it."""
    at = _path(scenario, state[None])
    moved = pack(at.Q[0] + SEED_OVERLAP * np.diag(at.Q[0].diagonal()), at.R[0], at.v[0])
    times = np.array([0, alpha])
    states = solve(motion.change, rate, moved, times, motion.accuracy)
    before, after = _path(scenario, states).error
    if after > before:
        raise ConvergenceError(
            f"By α = {alpha:.4g} the student equals the teacher to within rounding, and a later "
            f"rate of {rate:.3g} drives it away again. Lower that rate, or ask for smaller α."
        )


def _require_full_rank(
    scenario: CommitteeScenario, start: Overlaps, c: Floats | None, times: Floats, floor: float
) -> None:
    """Refuse a start whose R lacks rank for good, though a small overlap would grow.

    That is the lot of an even activation that starts orthogonal to one of the teacher's units.
    """
    units, Sigma = scenario.student.units, joint(start.Q, start.R, scenario.teacher)
    lengths = np.sqrt(Sigma.diagonal())

    def least_overlap(Q: Floats, R: Floats) -> Floats:
        cosines = R / np.sqrt(Q.diagonal(axis1=-2, axis2=-1))[..., None] / lengths[units:]
        return np.linalg.svdvals(cosines)[..., -1]

    if least_overlap(start.Q, start.R) > SYMMETRIC:
        return
    direction, found = np.random.default_rng(0).standard_normal(start.R.shape), []
    direction *= lengths[:units, None] / lengths[units:] / np.linalg.norm(direction, 2)
    for seed in (0.0, SEED_OVERLAP):
        mixing = np.hstack([np.eye(units), seed * direction])  # It adds w* to w.
        Q, R = mixing @ Sigma @ mixing.T, mixing @ Sigma[:, units:]
        state = pack(Q, R, np.array(scenario.student.output), c)
        path = _path(
            scenario, _solve(scenario, next(motions(scenario)), state, times, floor, False)
        )
        found.append(least_overlap(path.Q, path.R))
    kept, grown = found
    if np.any((kept < SEED_OVERLAP / GROWTH) & (grown > SEED_OVERLAP * GROWTH)):
        raise StuckError(
            "By a symmetry of the start, as N → ∞ the student never finds some direction of the "
            "teacher's units, though a real run does. Give R small entries of full rank: random "
            "weights have entries of about √(Q/N)."
        )


def _exchanges(Sigma: Floats, net: Network, first: int) -> list[tuple[int, int]]:
    """The pairs of a network's units whose exchange changes neither its output nor Σ.

    An odd or even activation also lets both units change sign.
    """
    points, kernel = np.linspace(0.1, 3, 7), net.layer().activation
    right, left = (evaluate_many(kernel, side * points, points)[0] for side in (1, -1))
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
