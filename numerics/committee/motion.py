"""The equations of motion of the order parameters, as sums of the terms that SymPy derives.

Gradient descent on a quadratic V has closed forms for its averages if the activations do. Any other
averages come from the quadrature.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike
from scipy.integrate import LSODA, RK45, OdeSolver
from scipy.linalg.lapack import dsyev
from scipy.optimize import approx_fprime

from numerics.backends.scalar import Routine, compile_scalar, for_python, invoke, scratch
from numerics.committee.quadrature import compile_integral, field_means, has_closed_form
from numerics.committee.scenario import CommitteeScenario, Kalman
from numerics.core import checks
from numerics.core.checks import Floats
from numerics.core.ode import Ending, Method, integrate
from numerics.core.quadrature_rules import gauss_legendre
from numerics.core.runs import progress_bar
from numerics.online.rules import GradientDescent
from theory import EffectivePotential, Potential
from theory.committee import integrals
from theory.committee import motion as derived
from theory.errors import ConvergenceError, DivergenceError, TooLargeError
from theory.macroscopic.symbols import ridge
from theory.symbols import lam

MOST_FIELDS = 5  # for the quadrature, whose cost grows about twentyfold with each field
MOST_TILTED_UNITS = 2  # At finite β, each node of the quadrature holds another quadrature.
LARGEST = 1e30  # A rate of change beyond this has diverged.
MOST_STEPS, MOST_INPUTS, JACOBIAN_USES = 200_000, 16, 10
LEAST_EIGENVALUE = 1e-14  # relative; it keeps the determinants of four fields above rounding
PANEL_ORDER, PANEL_LENGTH = 14, 2.5  # These give the mean of four signs to about 1e-14.
PANEL_NODES, PANEL_WEIGHTS = gauss_legendre(PANEL_ORDER)


class Accuracy(NamedTuple):
    """The solver's tolerance for one step, the fineness of the quadrature, and the solver."""

    tolerance: float
    fineness: float = 0.0
    solver: type[OdeSolver] = LSODA


CLOSED = [Accuracy(tolerance) for tolerance in (1e-9, 1e-11, 1e-13)]
SMOOTH = [Accuracy(1e-5, 0.8), Accuracy(1e-8, 1.7), Accuracy(1e-9, 2.8), Accuracy(1e-9, 4.4)]
ROUGH = [Accuracy(1e-5, fineness, RK45) for fineness in (0.65, 0.95, 1.5, 2.3, 3.4)]
"""With a kink, or at finite β, the averages are too noisy for a multistep method."""


def _add_terms(table: Floats, rows: int, values: Floats) -> float:
    """Each row has a function's address, the place of its sum, and those of its counted inputs."""
    inputs = scratch(MOST_INPUTS)
    out = scratch(4)
    size = 0.0
    for _ in range(rows):
        for j in range(table[2]):
            inputs[j] = values[table[3 + j]]
        invoke(table[0], 0.0, 0.0, inputs, out, 0.0)
        values[table[1]] += out[0]
        size += abs(out[0])
        table = table[3 + table[2] :]
    return size


@cache
def _four_signs(symbols: tuple[sp.Symbol, ...]) -> Routine:
    """The integral over s from 0 to 1, in the logarithm of its distance from a singularity."""
    integrand, singularity = (
        compile_integral(each, symbols).address for each in integrals.four_signs_integrand()
    )

    def integral(_: float, __: float, Sigma: Floats, out: Floats, ___: float) -> None:
        invoke(singularity, 0.0, 0.0, Sigma, out, 0.0)
        gap, total = max(LEAST_EIGENVALUE, out[0]), 0.0
        length = math.log1p(1 / gap)
        panels = math.ceil(length / PANEL_LENGTH)
        for panel in range(panels):
            for i in range(PANEL_ORDER):
                away = gap * math.exp(length / panels * (panel + (1 + PANEL_NODES[i]) / 2))
                invoke(integrand, 1 + gap - away, 0.0, Sigma, out, 0.0)
                total += PANEL_WEIGHTS[i] * away * out[0]
        out[0] = total * length / (2 * panels)

    return compile_scalar(integral)


class Sums:
    """A vector of numbers, to whose entries one call adds many terms, in the order given.

    Arrays of places in that vector broadcast like the indices of a formula.
    """

    def __init__(self) -> None:
        self.initial, self.table, self.rows = np.empty(0), np.empty(0), 0

    def hold(self, values: ArrayLike) -> Any:
        """New places, with these values before any term is added."""
        first, self.initial = len(self.initial), np.append(self.initial, values)
        return np.arange(first, len(self.initial)).reshape(np.shape(values))

    def symmetric(self, size: int) -> Any:
        """New places for a symmetric matrix of zeros."""
        places, (i, k) = np.empty((size, size), int), np.triu_indices(size)
        places[i, k] = places[k, i] = self.hold(np.zeros(len(i)))
        return places

    def add(self, targets: Any, term: Any, inputs: Mapping[sp.Symbol, Any], *factors: Any) -> None:
        """Add a formula or routine of the `inputs`, times the `factors`, to each target."""
        term = (
            term
            if isinstance(term, Routine)
            else compile_integral(sp.S(term), (*inputs,), len(factors))
        )
        row = term.address, targets, len(inputs) + len(factors), *inputs.values(), *factors
        rows = np.stack(np.broadcast_arrays(*row), axis=-1)
        self.table, self.rows = np.append(self.table, rows), self.rows + rows.size // len(row)


def _entries(Sigma: Any, *fields: Any) -> dict[sp.Symbol, Any]:
    """The places of the covariances of some fields, under their symbols in `integrals`."""
    pairs = combinations_with_replacement(range(len(fields)), 2)
    return {integrals.Sigma[i, j]: Sigma[fields[i], fields[j]] for i, j in pairs}


@cache
def _curvature(V: Potential) -> float | None:
    """V″ if V is a parabola around r = 0, and otherwise None."""
    ratio = sp.cancel(V.pieces[0].expr.diff(lam) / lam)
    return float(ratio) if len(V.pieces) == 1 and ratio.is_number else None


class Motion:
    """The rate of change of a state, which is a vector of Q, R, v and any c.

    A result stands once it is the same at two successive `accuracies`.
    """

    def __init__(self, scenario: CommitteeScenario) -> None:
        rule, student, teacher = scenario.rule, scenario.student, scenario.teacher
        self.scenario, self.sums, units = scenario, Sums(), student.units
        sums, size, has_c = self.sums, units + teacher.units, bool(scenario.covariance)
        # All of the following are places in the vector of `sums`, which begins with the state.
        self.Q, self.R = sums.symmetric(units), sums.hold(np.zeros((units, teacher.units)))
        self.v = sums.hold(np.zeros(units))
        self.c = sums.symmetric(units) if has_c else None
        self.size = len(sums.initial)
        sums.hold(np.zeros(self.size))  # The rate of change of each entry lies `size` places on.
        self.rate, self.lift = sums.hold(np.zeros(2))
        self.Sigma = np.block([[self.Q, self.R], [self.R.T, sums.hold(teacher.overlaps)]])
        self.mixing: Any = self.c if has_c else sums.hold(np.eye(units))
        Fx, G = sums.hold(np.zeros((units, size))), sums.hold(np.zeros(units))
        # These are ⟨Fxᵀ⟩ for all fields x, ⟨FFᵀ⟩, ⟨G⟩ and ⟨K⟩.
        self.means = Fx, sums.symmetric(units), G, sums.symmetric(units)

        curvature = _curvature(rule.potential) if isinstance(rule, GradientDescent) else None
        self.is_linear, self.is_rectified = bool(curvature) or isinstance(rule, Kalman), False
        is_tilted = isinstance(rule, EffectivePotential)
        if curvature and has_closed_form(student, teacher):
            self.is_rectified = isinstance(integrals.family(student.shape), integrals.Rectifier)
            self._add_closed_means(curvature)
            self.accuracies = CLOSED
        elif size > MOST_FIELDS or (is_tilted and units > MOST_TILTED_UNITS):
            raise TooLargeError(
                f"These equations need a quadrature, which handles {MOST_FIELDS} units in both "
                f"networks together, and at finite β {MOST_TILTED_UNITS} in the student. Use "
                "simulate, or descent on a quadratic V with erf, ReLU or polynomial units."
            )
        else:
            shapes = student.shape, teacher.shape, *([] if self.is_linear else [rule.potential])  # type: ignore[union-attr]
            is_rough = is_tilted or any(shape.breakpoints for shape in shapes)
            self.accuracies = ROUGH if is_rough else SMOOTH
        self._add_rates()

    def _add_closed_means(self, curvature: float) -> None:
        """The means for V = curvature·r²/2, where r = Σ shares·activations − noise."""
        student, teacher, sums = self.scenario.student, self.scenario.teacher, self.sums
        (Fx, FF, G, _), g, Sigma, units = self.means, student.shape, self.Sigma, student.units
        shares = np.append(self.v, sums.hold(-np.array(teacher.output)))
        fields = np.arange(len(Sigma))
        pull, once, twice, noise = sums.hold(
            [-curvature, *curvature**2 * np.array([1, 2, teacher.noise**2])]
        )
        for f, c in (g, fields[:units, None]), (teacher.shape, fields[units:, None]):
            a = fields[:units, None, None]
            sums.add(G[a], integrals.pair(g, f).values, _entries(Sigma, a, c), pull, shares[c])
            triple, inputs = integrals.triple(g, f), _entries(Sigma, a, c, fields)
            sums.add(Fx[a, fields], triple, inputs, pull, shares[a], shares[c])
        a, b = np.array(np.triu_indices(units))[..., None]
        sums.add(
            FF[a, b],
            integrals.pair(g, g).slopes,
            _entries(Sigma, a, b),
            noise,
            shares[a],
            shares[b],
        )

        checks.memory("The equations", 400.0 * len(a) * len(Sigma) ** 2, "Use fewer units.")
        if self.is_rectified:  # `change` lifts the variances until the covariance is positive.
            Sigma, variances = Sigma.copy(), Sigma.diagonal()
            np.fill_diagonal(Sigma, sums.hold(np.zeros(len(Sigma))))
            sums.add(Sigma.diagonal(), 1, {}, np.stack(np.broadcast_arrays(variances, self.lift)))
        pairs = np.array(np.triu_indices(len(Sigma)))
        for taught in range(3):  # So many of the fields c and d are the teacher's.
            c, d = pairs[:, np.sum(pairs >= units, axis=0) == taught]
            inputs = _entries(Sigma, a, b, c, d)
            if self.is_rectified:
                inputs[integrals.four_signs] = self._add_four_signs(Sigma, a, b, c, d)
            formula = integrals.quadruple(g, *[g] * (2 - taught), *[teacher.shape] * taught)
            factors = np.where(c == d, once, twice), *(shares[each] for each in (a, b, c, d))
            sums.add(FF[a, b], formula, inputs, *factors)

    def _add_four_signs(self, Sigma: Any, *fields: Any) -> Any:
        """The places of the mean product of the fields' signs. Each distinct set is added once."""
        ordered = np.sort(np.stack(np.broadcast_arrays(*fields), axis=-1))
        sets, which = np.unique(ordered.reshape(-1, 4), axis=0, return_inverse=True)
        places, distinct = self.sums.hold(np.zeros(len(sets))), np.diff(sets).all(axis=1)
        inputs = _entries(Sigma, *sets[distinct].T)
        self.sums.add(places[distinct], _four_signs((*inputs,)), inputs)
        return places[which].reshape(ordered.shape[:-1])

    def _add_rates(self) -> None:
        """From the means of F to those of the step p = steps·F, and on to the rates of change."""
        scenario, sums, (Fx, FF, G, K), c = self.scenario, self.sums, self.means, self.mixing
        of_R, of_Q, of_v = derived.solver_rates(scenario.system)
        step, of_c = derived.solver_terms(scenario.system)
        decay, output_rate = sums.hold([scenario.decay, scenario.output_rate])
        known = {derived.eta: self.rate, ridge: decay, derived.eta_v: output_rate}
        steps, px, pp = (sums.hold(np.zeros(each.shape)) for each in (c, Fx, FF))
        # Descent does not mix the units, so its matrix of steps is diagonal.
        i, a = np.nonzero(np.eye(len(c)) if self.c is None else np.ones(c.shape))
        sums.add(steps[i, a], step, known | {derived.c_ia: c[i, a]})
        sums.add(px[i].T, 1, {}, steps[i, a], Fx[a].T)
        sums.add(pp[i[:, None], i], 1, {}, steps[i, a, None], steps[i, a], FF[a[:, None], a])
        py, ph, hp, products, of_output = derived.MEANS
        i, k = np.triu_indices(len(c))
        means = {ph: px[i, k], hp: px[k, i], products: pp[i, k], derived.Q_ik: self.Q[i, k]}
        sums.add(self.size + self.Q[i, k], of_Q, known | means)
        sums.add(self.size + self.R, of_R, known | {py: px[:, len(c) :], derived.R_in: self.R})
        sums.add(self.size + self.v, of_v, known | {of_output: G})
        if self.c is not None:
            a, b = np.indices(c.shape)[..., None]
            factors = zip(derived.FACTORS, (c[i, a], K[a, b], c[b, k]), strict=True)
            sums.add(self.size + c[i, k], of_c, known | dict(factors))

    def pack(self, Q: Floats, R: Floats) -> Floats:
        """The state with these overlaps, and with v and c as they start."""
        state = np.empty(self.size)
        state[self.Q], state[self.R], state[self.v] = Q, R, self.scenario.student.output
        if self.c is not None:
            state[self.c] = np.eye(len(Q)) / (self.scenario.ridge or 1.0)
        return state

    def change(self, state: Floats, rate: float, fineness: float) -> Floats:
        """d state/dα at this learning rate. FloatingPointError says that the state blew up."""
        sums, values = self.sums, self.sums.initial.copy()
        values[: self.size], values[self.rate] = state, rate
        if fineness:
            networks = self.scenario.rule, self.scenario.student, self.scenario.teacher
            now = (values[places] for places in (self.Sigma, self.v, self.mixing))
            means = field_means(*networks, self.is_linear, fineness, *now)
            for places, mean in zip(self.means, means, strict=True):
                values[places] = mean
        elif self.is_rectified:
            spectrum = dsyev(values[self.Sigma], compute_v=False)[0]
            values[self.lift] = max(LEAST_EIGENVALUE * spectrum[-1] - spectrum[0], 0.0)
        if not for_python(_add_terms)(sums.table, sums.rows, values) < LARGEST:
            raise FloatingPointError
        return values[self.size : 2 * self.size]


def solve(
    change: Callable[[Floats, float, float], Floats],
    rate: Callable[[float], float] | float,
    start: Floats,
    times: Floats,
    accuracy: Accuracy,
    *,
    breaks: Sequence[float] | Floats = (),
    arrived: Callable[[float, Floats], bool] = lambda time, state: False,
    progress: bool = False,
) -> Floats:
    """The state at each of `times`, from `start` at time 0. It rests once it has `arrived`."""

    def checked(time: float, state: Floats) -> Floats:
        try:
            return change(state, rate if isinstance(rate, float) else rate(time), accuracy.fineness)
        except FloatingPointError:
            raise DivergenceError(
                f"Near α = {time:.4g} the weights blow up, or grow too large for the quadrature. "
                "Lower the rate or β, raise the ridge, or ask for smaller α."
            ) from None

    kept: list[Floats] = []

    def jacobian(time: float, state: Floats) -> Floats:
        """It costs a call for each entry of the state, and an old one only slows the iteration."""
        if not kept:
            kept.extend([approx_fprime(state, partial(checked, time))] * JACOBIAN_USES)
        return kept.pop()

    options: dict[str, Any] = {"rtol": accuracy.tolerance, "atol": accuracy.tolerance / 10}
    options |= {"jac": jacobian} if accuracy.solver is LSODA else {}
    method = Method(accuracy.solver, [options], MOST_STEPS)
    with progress_bar(1, "Learning curve", progress) as bar:
        found = integrate(checked, 0.0, start, times, method, breaks=breaks, watch=arrived, bar=bar)
    if found.outcome not in (Ending.FINISHED, Ending.STOPPED):
        raise ConvergenceError(
            f"The order parameters change too abruptly to follow beyond α = {found.time:.4g}: the "
            "weights may blow up. Lower the rate, smooth the schedule or the loss, or use simulate."
        )
    return np.where(np.isnan(found.states), found.state, found.states)
