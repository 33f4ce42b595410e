"""Follow a learning curve's equations in ln α, for descent or a covariance that is not full."""

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from scipy.integrate import LSODA

from numerics.averages import Averager, Averages
from numerics.averages.losses import require_square_mean
from numerics.core.checks import Floats
from numerics.core.ode import Ending, Method, integrate
from numerics.core.runs import progress_bar
from numerics.model.task import REGRESSION
from numerics.online.collapse import ViolationCount
from numerics.online.curves.limits import SymmetricStart, never_moves
from numerics.online.curves.rate import SampledRate
from numerics.online.rules import GradientDescent
from numerics.online.scenario import Scenario
from theory.errors import ConvergenceError, DivergenceError, InputError

EARLIEST = 1e-10
"""The first step, as a share of the first α asked for. It is taken to first order."""
TOLERANCES = (1e-10, 1e-8, 1e-6)
"""For a step's error. The later ones serve for noisy averages."""
LEAST_RELATIVE_TOLERANCE = 1e-13
"""The error of a logarithm is controlled absolutely."""
MOST_STEPS = 100_000
LOG_RANGE = 300.0
RANGE = math.exp(LOG_RANGE)
"""D and x stay within this factor of 1, so that their squares can be formed."""
BESIDE_KINK = 1e-40
"""It stands for D = 0 in descent, which must see both slopes of a kink at w = 0."""
UNRESOLVED, UNRESOLVED_STEPS = 1e-14, 1e-10
"""Without a linear teacher to measure from, a smaller D/q is lost in rounding. The second is for
descent, whose F is then a difference of nearly equal numbers."""
NUDGE = 1e-6
"""The relative distance from the one x at which a jump of F is born, and K is singular."""


class Path(NamedTuple):
    """A student, or one at each α: R/√T less the teacher's baseline, D = q − R²/T, and x."""

    excess: Floats
    D: Floats
    x: Floats


class Flow(ABC):
    """Equations of motion in variables of their own. A subclass gives three methods.

    Attributes:
        first: The tiny α from which the equations are followed.
        rate: The rate of gradient descent as a function of α, or None for a covariance.
        arrived: The squared relative distance within which descent has reached a linear teacher.
    """

    arrived = 0.0

    def __init__(self, scenario: Scenario) -> None:
        self.scenario, rule, teacher = scenario, scenario.rule, scenario.teacher
        alphas, modes = scenario.alphas, teacher.modes
        # The first step must be short for the fastest mode too.
        least = alphas.min(where=alphas > 0, initial=1.0)
        self.first = EARLIEST * float(least * modes.mean_variance / modes.spectrum.max())
        self.rate: SampledRate | None = None
        if isinstance(rule, GradientDescent):
            self.average = Averager.of(rule.potential, teacher, kernel=rule.kernel())
            self.rate = SampledRate(rule, self.first, float(alphas.max()))
        else:
            self.average = Averager.of(rule, teacher)

    @abstractmethod
    def start(self, alpha: float) -> Floats:
        """The variables at a tiny α."""

    @abstractmethod
    def __call__(self, log_alpha: float, variables: Floats) -> Any:
        """Their derivatives with respect to ln α. The variables may be only a solver's trial."""

    @abstractmethod
    def student(self, variables: Floats) -> Path:
        """The student of a vector of variables, or of each column of an array of them."""

    def options(self, tolerance: float) -> dict[str, Any]:
        """What LSODA needs for a relative `tolerance` in the student. This suits logarithms."""
        return {"rtol": LEAST_RELATIVE_TOLERANCE, "atol": tolerance}

    def initial(self) -> tuple[float, float, float]:
        """The student before any example."""
        return self.scenario.initial[:3]

    def first_step(self, alpha: float) -> tuple[float, float, float]:
        """⟨σyF⟩ and ⟨F²⟩ for the initial weights, and the step size at a tiny α."""
        scenario, (excess, D, x) = self.scenario, self.initial()
        if scenario.cannot_start():
            raise never_moves(scenario)
        if self.rate:
            require_square_mean(scenario.rule.potential)
        mean = self.average.means(excess, BESIDE_KINK if self.rate and not D else D, x)
        drift, diffusion = mean.yF, mean.FF
        if not diffusion:
            raise never_moves(scenario)
        step = self.rate(alpha) if self.rate else 1 / (scenario.ridge or 1.0)
        if not step and not D:
            raise InputError("The rate must be above zero just after α = 0. Shift the schedule.")
        if not D + step**2 * diffusion * alpha:
            raise self.runaway(alpha, -math.inf)
        return drift, diffusion, step

    def means(self, alpha: float, excess: float, D: float, x: float) -> Averages:
        """The averages for a student, which must be within range."""
        if not (abs(excess) < RANGE and 1 / RANGE < D < RANGE and 1 / RANGE < x < RANGE):
            raise self.runaway(alpha, math.log(D) if D > 0 else -math.inf)
        try:
            return self.average.means(excess, D, x)
        except ConvergenceError:
            return self.average.means(excess, D, x * (1 - NUDGE))

    def runaway(self, alpha: float, log_D: float) -> DivergenceError:
        """The error for a student that has left the range."""
        how = "blows up" if log_D > 0 else "shrinks to nothing"
        remedy = "Lower the rate" if self.rate else "Use a lower β or another ridge"
        return DivergenceError(
            f"The student {how} at α = {alpha:.4g}, where ln D = {log_D:.3g}. "
            f"{remedy}, or ask for smaller α."
        )


def _resting_excess(flow: Flow, alpha: float, student: Path) -> float | None:
    """The excess of a student that has converged to a multiple of the teacher, or else None.

    Descent does that exponentially on noiseless real labels, and a prior with atoms even faster.
    """
    (excess, D, x), scenario, rate = map(float, student), flow.scenario, flow.rate
    baseline = flow.average.channel.baseline
    if rate and baseline and not scenario.model.potential.is_of_field:
        goal, is_near = 0.0, excess**2 + D < flow.arrived * baseline**2
    else:
        spread = (
            D / UNRESOLVED_STEPS if rate else (D + x / float(scenario.model.loss.beta)) / UNRESOLVED
        )
        goal, is_near = excess, spread < (baseline + excess) ** 2
    if is_near and rate:
        # The squared distance from the goal changes by the rate times pull + rate·noise.
        mean, modes = flow.means(alpha, excess, D, x), scenario.teacher.modes
        pull, noise = 2 * (mean.hF - goal * mean.yF), modes.mean_variance * mean.FF
        rate.require_rest(alpha, lambda later: pull + later * noise > 0)
    return goal if is_near else None


def follow(flow: Flow, progress: bool) -> Path:
    """The student at each of the scenario's α. For descent, x is the rate."""
    scenario, alphas, rate = flow.scenario, flow.scenario.alphas, flow.rate
    count, symmetry = ViolationCount(scenario), SymmetricStart(scenario, flow.average)
    is_real = scenario.teacher.task == REGRESSION
    can_arrive = scenario.prior or (rate and is_real and not scenario.ridge)

    def watch(log_alpha: float, variables: Floats) -> bool:
        if not (count.walls or symmetry.holds or can_arrive):
            return False
        alpha, student = math.exp(log_alpha), flow.student(variables)
        excess, D, x = map(float, student)
        symmetry.observe(alpha, D, rate(alpha) if rate else x)
        if count.walls:
            count.advance(flow.average.rule(excess, D, x), alpha)
        return bool(can_arrive) and _resting_excess(flow, alpha, student) is not None

    start, logs = flow.start(flow.first), np.log(alphas.clip(flow.first))
    options = [flow.options(tolerance) | {"max_step": 1.0} for tolerance in TOLERANCES]
    with progress_bar(1, "Learning curve", progress) as bar:
        found = integrate(
            flow,
            math.log(flow.first),
            start,
            logs,
            Method(LSODA, options, MOST_STEPS),
            breaks=np.log(rate.turning_points()) if rate else (),
            watch=watch,
            bar=bar,
        )
    if found.outcome is Ending.SINGULAR:
        raise flow.runaway(math.exp(found.time), math.log(flow.student(found.state).D))
    if found.outcome is Ending.TOO_MANY_STEPS:
        raise ConvergenceError(
            f"The learning curve is too rough to follow beyond α = {math.exp(found.time):.4g}. "
            "Smooth the schedule or the potential, or use simulate."
        )
    students, reached = np.zeros((3, alphas.size)), ~np.isnan(found.states[:, 0])
    if found.outcome is Ending.STOPPED:
        students[0] = _resting_excess(flow, math.exp(found.time), flow.student(found.state))
    if reached.any():
        students[:, reached] = flow.student(found.states[reached].T)
    students[:, alphas == 0] = np.array(flow.initial())[:, None]
    path = Path(*students)
    return path._replace(x=rate.schedule(alphas)) if rate else path
