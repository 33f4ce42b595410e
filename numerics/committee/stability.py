"""Two fixed points of gradient descent: the symmetric plateau, and the teacher itself."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from itertools import combinations_with_replacement, permutations
from typing import Any

import numpy as np
from scipy.optimize import least_squares

from numerics.committee.motion import Accuracy, Motion, solve
from numerics.committee.network import Network
from numerics.committee.quadrature import distance, mean_product
from numerics.committee.scenario import AXES, PER_INPUT, Rule, check_scenario, settle
from numerics.core.checks import Floats
from numerics.core.declaration import Declaration, Quantity, Series
from numerics.core.errors import ConvergenceError, InputError, NoSolutionError, UnsupportedError
from numerics.core.results import Result, public
from numerics.online.rules import GradientDescent
from theory import Potential
from theory.symbols import lam

SETTLING, SETTLING_ACCURACY = 500.0, Accuracy(1e-6)  # the ηα for which a symmetric state settles
ROOT_TOLERANCE, MOMENT_AGREEMENT = 1e-12, 1e-7
NEARBY = (
    0.5  # A root that lies relatively farther from the settled state is one that it runs after.
)
AT_REST = 1e-6  # the greatest rate of change in ηα that counts as a fixed point
AGREEMENT = 1e-3  # the greatest relative gap between two solutions; the finer one is far better
NO_ESCAPE = 1e-6  # An escape rate is not known better than this multiple of the learning rate.
DIFFERENCE, STENCIL = 3e-4, np.array([-11, 18, -9, 2]) / 6  # one-sided, as D may be singular
SINGULAR = 1e-9  # An eigenvalue below this share belongs to a direction that the output ignores.


@public
@dataclass(frozen=True, eq=False, repr=False)
class Plateau(Result):
    """The fixed point at which each unit of the student resembles all the teacher's equally.

    `plot` draws it as a level across the axes of a learning curve.

    Attributes:
        Q, R, error: The overlaps and the error there.
        escape_rate: The largest growth rate λ in α of a small deviation. A random start leaves
            after ln N/2λ plus a constant. If λ is not positive, the plateau is stable.

    Example:
        >>> from numerics import GradientDescent, committee
        >>> from theory import catalog
        >>> rule, net = GradientDescent(catalog.quadratic(0), rate=0.5), committee.Network(2)
        >>> found = committee.plateau(rule, student=net, teacher=net)
        >>> found.R.round(2).tolist()
        [[0.43, 0.43], [0.43, 0.43]]
    """

    rule: Rule
    student: Network
    teacher: Network
    Q: Floats
    R: Floats
    error: float
    escape_rate: float

    def declaration(self) -> Declaration:
        model = self._named("rule", "student", "teacher")
        overlaps = {"Q_ii": self.Q[0, 0], "Q_ik": self.Q[0, 1], "R": self.R[0, 0]}
        quantities = [
            *self._declare("error", "escape_rate", table=False, plot=False),
            *(Quantity(name, getattr(self, name), AXES[name]) for name in ("R", "Q")),
        ]
        return Declaration(
            "",
            quantities,
            settings=overlaps | self._named("error", "escape_rate"),
            model=model,
            attributes=model,
            title=f"plateau, escape rate {self.escape_rate:.3g}",
            figures={name: partial(self._levels, name) for name in ("error", "R", "Q")},
        )

    def _levels(self, quantity: str) -> list[Series]:
        levels = {
            "error": {"": self.error},
            "R": {"": self.R[0, 0]},
            "Q": {"diagonal": self.Q[0, 0], "off the diagonal": self.Q[0, 1]},
        }[quantity]
        return [Series(PER_INPUT, (), quantity, level, part=part) for part, level in levels.items()]


def plateau(
    rule: GradientDescent, *, student: Network, teacher: Network, **parameters: Any
) -> Plateau:
    """Find the plateau of gradient descent, where all units are alike, and how fast it is left.

    Args:
        rule: Gradient descent at a constant rate.
        student, teacher: Networks of several units, which must be interchangeable within each.
        **parameters: Values for the free parameters of the loss.

    Example:
        >>> from numerics import GradientDescent, committee
        >>> from theory import catalog
        >>> rule, net = GradientDescent(catalog.quadratic(0), rate=0.5), committee.Network(2)
        >>> found = committee.plateau(rule, student=net, teacher=net)
        >>> round(found.error, 3), round(found.escape_rate, 3)
        (0.041, 0.059)
    """
    if not isinstance(rule, GradientDescent) or not isinstance(rate := rule.rate, float):
        raise InputError("A plateau is a fixed point of GradientDescent at a constant rate.")
    scenario = check_scenario("committee.learning_curve", rule, 0, parameters, student, teacher)
    T = np.array(teacher.overlaps)
    groups = student.output, teacher.output, T.diagonal(), T[np.triu_indices(teacher.units, 1)]
    if min(student.units, teacher.units) < 2 or any(map(np.ptp, groups)) or T[0, 0] == T[0, 1]:
        raise UnsupportedError(
            "A symmetric plateau needs at least two distinct units in each network, with equal "
            "output weights, and equal overlaps in the teacher. Otherwise use learning_curve."
        )
    motion, before = Motion(scenario), np.full(4, np.inf)
    for accuracy in motion.accuracies:
        change = partial(_in_remainders, motion, rate, accuracy.fineness)
        R, D = _symmetric_point(change, student.units, T)
        Q, growth = D + R @ np.linalg.solve(T, R.T), _largest_growth(change, R, D)
        found = np.array([Q[0, 0], Q[0, 1], R[0, 0], growth])
        scales = np.array([Q[0, 0], Q[0, 0], np.sqrt(Q[0, 0] * T[0, 0]), abs(growth)])
        if np.all(np.abs(found - before) <= AGREEMENT * scales + NO_ESCAPE):
            error = float(distance(student, teacher, Q, R, np.array(student.output)))
            escape = rate * growth if abs(growth) > NO_ESCAPE else 0.0
            return Plateau(scenario.rule, student, teacher, Q, R, error, escape)
        before = found
    raise ConvergenceError(
        "The plateau cannot be found accurately: the activation or loss is too rough. Use simulate."
    )


Change = Callable[[Floats, Floats], tuple[Floats, Floats]]


def _in_remainders(motion: Motion, rate: float, fineness: float, R: Floats, D: Floats) -> Any:
    """The rates in ηα of R and D = Q − RT⁻¹Rᵀ. Any R is possible with any positive D."""
    inside = np.linalg.solve(motion.scenario.teacher.overlaps, R.T)
    rates = motion.change(motion.pack(D + R @ inside, R), rate, fineness) / rate
    moved = rates[motion.R] @ inside
    return rates[motion.R], rates[motion.Q] - moved - moved.T


def _symmetric_point(change: Change, units: int, T: Floats) -> tuple[Floats, Floats]:
    """Integrate among symmetric states, and only then solve: slow modes would mislead Newton."""

    def matrices(state: Floats) -> tuple[Floats, Floats]:
        overlap, common, own = state
        return np.full((units, len(T)), overlap), common + own * (np.eye(units) - 1 / units)

    def symmetric(state: Floats) -> Floats:
        of_R, of_D = change(*matrices(state))
        own = (of_D.trace() - units * of_D.mean()) / (units - 1)
        return np.array([of_R.mean(), of_D.mean(), own])

    start = T[0, 0] * np.array([0.1 / len(T), 0.1, 0.1])
    near = solve(lambda z, *_: symmetric(z), 1.0, start, np.array([SETTLING]), SETTLING_ACCURACY)[0]
    lowest = np.array([-np.inf, 0.0, 0.0])
    stops = {"xtol": ROOT_TOLERANCE, "ftol": ROOT_TOLERANCE, "gtol": None}
    root = least_squares(symmetric, near.clip(lowest), "3-point", (lowest, np.inf), **stops)
    moved = np.abs(root.x - near).max() > NEARBY * np.abs(near).max()
    if moved or np.abs(root.fun).max() > AT_REST * T[0, 0]:
        raise NoSolutionError("The symmetric state never comes to rest. Lower the rate.")
    return matrices(root.x)


def _largest_growth(change: Change, R: Floats, D: Floats) -> float:
    """The largest real part among the eigenvalues of the Jacobian."""
    upper, axes = np.triu_indices(len(D)), np.eye(len(D))
    moves = [(each.reshape(R.shape), 0 * D) for each in np.eye(R.size)]
    moves += [
        (0 * R, np.outer(axes[i] + axes[k], axes[i] + axes[k])) for i, k in zip(*upper, strict=True)
    ]

    def flat(of_R: Floats, of_D: Floats) -> Floats:
        return np.concatenate([of_R.ravel(), of_D[upper]])

    steps = DIFFERENCE * np.arange(len(STENCIL))
    slopes = [
        STENCIL @ [flat(*change(R + step * in_R, D + step * in_D)) for step in steps] / DIFFERENCE
        for in_R, in_D in moves
    ]
    jacobian = np.linalg.solve([flat(*move) for move in moves], slopes)
    return float(np.linalg.eigvals(jacobian).real.max())


def max_rate(potential: Potential, network: Network, **parameters: Any) -> float:
    """The largest rate at which gradient descent converges to a noiseless teacher from nearby.

    The student has the teacher's form. With J_k = v_k g′(y_k) and A = ⟨JJᵀ⟩, the part D of Q that
    lies outside the teacher's span obeys, for V″(0) = 1::

        dD/dα = −η(AD + DA) + η²⟨JJᵀ (J·DJ)⟩,

    so the largest rate is a generalised eigenvalue.

    Args:
        potential: The loss V, which must have a smooth minimum at r = 0.
        network: The teacher, and the form of the student.
        **parameters: Values for the free parameters of the loss.

    Example:
        >>> from numerics import committee
        >>> from theory import catalog
        >>> round(committee.max_rate(catalog.quadratic(0), committee.Network(units=2)), 3)
        1.153
    """
    rule: Any = GradientDescent(potential)
    rule, _ = settle("committee.learning_curve", rule, network, parameters, None)
    near = [piece.expr for piece in rule.potential.pieces if piece.lower <= 0 <= piece.upper]
    slopes, bends = ({piece.diff(lam, n).subs(lam, 0) for piece in near} for n in (1, 2))
    if slopes != {0} or len(bends) > 1 or not (bend := bends.pop()).is_positive:
        raise UnsupportedError("max_rate needs V′(0) = 0 and one finite, positive V″(0).")
    if network.noise:
        raise UnsupportedError(
            "With noise no constant rate converges to the teacher. Pass a network without noise."
        )
    units, A = network.units, _slope_moments(network, 2)
    decay = np.kron(A, np.eye(units)) + np.kron(np.eye(units), A)
    growth = _slope_moments(network, 4).reshape(units**2, units**2)
    ratios = np.linalg.eigvals(np.linalg.pinv(decay, SINGULAR, hermitian=True) @ growth)
    return 1 / float(bend * ratios.real.max())


def _slope_moments(network: Network, order: int) -> Floats:
    """The tensor ⟨J ⊗ … ⊗ J⟩ at the teacher."""
    g, v, T = network.shape, np.array(network.output), np.array(network.overlaps)

    @cache
    def moment(covariance: tuple[float, ...], powers: tuple[int, ...]) -> float:
        matrix = np.reshape(covariance, (len(powers), -1))
        if len(powers) > 1 and not matrix[1:, 0].any():  # An independent field is a factor.
            return moment(covariance[:1], powers[:1]) * moment((*matrix[1:, 1:].flat,), powers[1:])
        factors = [g.slope**power for power in powers]
        return mean_product(factors, matrix, g.breakpoints, MOMENT_AGREEMENT, first=0)

    tensor = np.empty((network.units,) * order)
    for index in combinations_with_replacement(range(network.units), order):
        fields, powers = np.unique(index, return_counts=True)
        value = moment(tuple(T[np.ix_(fields, fields)].flat), tuple(powers.tolist()))
        for each in permutations(index):
            tensor[each] = value * v[list(index)].prod()
    return tensor
