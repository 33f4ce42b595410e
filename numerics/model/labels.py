"""Channels whose labels σ are ±1.

A fresh example has the stability t = excess·a + √D z, where a = σy is the teacher's field with the
label's sign. So the averages need only the law of a. Its likelihood is tabulated for any
probability of the label +1, and has a closed form for the sign teacher.
"""

import math
from abc import abstractmethod
from functools import cache, cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from scipy.optimize import brentq
from scipy.special import ndtr

from numerics.codegen import Kernel
from numerics.codegen.equations import as_function
from numerics.core.checks import Floats
from numerics.core.quadrature_rules import normal_rule
from numerics.functions.programs import compile_formula
from numerics.model import laws
from numerics.model.branches import (
    LEAST_SINE,
    PANEL,
    Angle,
    Branches,
    Examples,
    likelihood_cuts,
)
from numerics.model.channel import Channel, Errors
from numerics.model.field_function import FARTHEST, FINEST, PROBES, FieldFunction, beside
from numerics.model.smoothing import REACH, ClosedForm, Features, Smoothable, Tabulated
from numerics.model.tables import Table, tabulate, tabulate_rows
from numerics.model.task import CLASSIFICATION
from theory.errors import InputError, NoSolutionError
from theory.macroscopic import symbols, teachers
from theory.symbols import y

ROUNDING = 4e-15
"""The absolute error of a computed probability."""
FARTHEST_CHECKED = 1e6
"""The field up to which a user's probability is checked to lie in [0, 1]."""
LEAST_SHARE = 1e-12
"""A rarer label counts as absent."""
LEAST_DEVIATION = 1e-150
"""This stands for √D = 0 in a quotient."""
NARROW_PANEL = 0.3
"""A narrower panel of a table marks a place where its function changes quickly."""
CROSSING_TOLERANCE = 1e-15
"""The accuracy of a field at which both labels are equally probable."""
NORMAL_CUTS = np.arange(-10.0, 11.0, 2.0)
"""Panels between these cuts are short enough for the normal density."""
STEPS = np.outer([-1, 1], 3.0 ** np.arange(-32, 1)).ravel()
"""With these cuts about a student's threshold, its chance of a label is smooth on each panel."""

SIGNS = np.array([1.0, -1.0])
"""The labels of the two branches."""

PLUS = sp.Function("P_+")(y)
"""P(σ = +1 | y), as the equations display it."""


def rule_about(threshold: float, cuts: Floats) -> tuple[Floats, Floats]:
    """Points and weights for a normal average, with `cuts` and finest at `threshold`."""
    edges = np.concatenate([NORMAL_CUTS, cuts, [threshold], threshold + STEPS])
    return normal_rule(np.unique(edges.clip(*NORMAL_CUTS[[0, -1]])))


class FieldRule(NamedTuple):
    """Points and weights for an average over the teacher's field.

    At each point, `plus` is the chance of the label +1. `best` is 1 if that is the more probable
    label, 0 if it is not, and ½ for a tie.
    """

    fields: Floats
    weights: Floats
    plus: Floats
    best: Floats


class Labels(Channel):
    """What follows from the law of the field, normal or not, and the chance of each label."""

    task, is_discrete = CLASSIFICATION, True

    @abstractmethod
    def rule(self, threshold: float = 0.0) -> FieldRule:
        """A rule for functions that may change suddenly at the field `threshold`."""

    @abstractmethod
    def margins(self, angle: Angle, *, by_label: bool) -> Branches:
        """The law of σh, on one branch, or on one for each of `SIGNS`."""

    @cached_property
    def usual_rule(self) -> FieldRule:
        """The rule for students with no intercept."""
        return self.rule()

    @cached_property
    def slope(self) -> float:  # type: ignore[override]
        fields, weights, plus, _ = self.usual_rule
        return float(weights @ (fields * (2 * plus - 1)))

    @cached_property
    def shares(self) -> dict[int, float]:
        """The chance of each label."""
        plus = float(self.usual_rule.weights @ self.usual_rule.plus)
        return {1: plus, -1: 1 - plus}

    def typical_labels(self) -> Floats:
        return SIGNS

    def examples(self, excess: float, D: float, intercept: float | None, in_h: bool) -> Examples:
        angle = Angle.of(excess, D)
        if intercept is None and not in_h:  # Nothing tells the labels apart.
            return [self.margins(angle, by_label=False)]
        if intercept is not None and min(self.shares.values()) <= LEAST_SHARE:
            raise NoSolutionError("All labels are equal, so the intercept runs off. Leave it out.")
        found = self.margins(angle, by_label=True)._replace(labels=SIGNS, size=2)
        if not in_h:
            return [found._replace(shift=SIGNS * intercept, signs=SIGNS)]
        found = found.weighted(SIGNS, slice(1, 3))  # From σf₁ and σf₂ to f₁ and f₂.
        return [found._replace(scale=SIGNS * angle.length, shift=intercept or 0.0)]

    def _misses(self, excess: Floats, D: Floats, intercept: Floats | float) -> Floats:
        """The shares of examples that are predicted −1 and +1, against each way of labelling them.

        The first axis has the more probable label and the drawn one, and the second has `SIGNS`.
        """
        students = np.broadcast(excess, np.maximum(np.sqrt(D), LEAST_DEVIATION), intercept)
        found = []
        for along, across, shift in students:
            rule = self.rule(-shift / along) if shift and along else self.usual_rule
            scores = (along * rule.fields + shift) / across
            # Both chances of a prediction follow from the smaller one, with all their digits.
            is_minus, smaller = np.signbit(scores), np.copysign(ndtr(-abs(scores)), scores)
            minus, plus = rule.weights * (is_minus + smaller), rule.weights * (~is_minus - smaller)
            chances = np.array([rule.best, rule.plus])
            found.append([chances @ minus, (1 - chances) @ plus])
        return np.transpose(found).reshape(2, 2, *students.shape)

    def errors(self, excess: Floats, D: Floats, intercept: Floats | float = 0.0) -> Errors:
        return Errors(*self._misses(excess, D, intercept).sum(axis=1))

    def class_errors(
        self, excess: Floats, D: Floats, intercept: Floats | float = 0.0
    ) -> dict[int, Floats]:
        plus, minus = self._misses(excess, D, intercept)[1]
        with np.errstate(invalid="ignore"):  # A label that never occurs has no error.
            return {-1: minus / self.shares[-1], 1: plus / self.shares[1]}

    def is_separable(self, *, intercept: bool = False) -> bool:
        """Whether the field's sign, or with an intercept a threshold on it, gives each label."""
        fields, weights, plus, _ = self.usual_rule
        positive, negative = fields[weights * plus > 0], fields[weights * (1 - plus) > 0]
        if not intercept:
            positive, negative = np.append(positive, 0.0), np.append(negative, 0.0)
        if not (positive.size and negative.size):
            return True
        return bool(positive.min() >= negative.max() or positive.max() <= negative.min())

    def fits_within(self, low: float, high: float) -> bool:
        return math.isinf(high - low) and self.is_separable()


class Mirrored(Smoothable):
    """The likelihood of each of `labels`, from the two rows that `SIGNS` have for a = σy."""

    def __init__(self, aligned: Smoothable, labels: Floats) -> None:
        self.aligned, self.labels = aligned, labels

    def smoothed(self, rows: np.ndarray, centre: Floats, width: float) -> Floats:
        signs = self.labels[rows, None]
        found = self.aligned.smoothed(np.where(signs[:, 0] > 0, 0, 1), signs * centre, width)
        found[1] *= signs
        return found


class NormalFieldLabels(Labels):
    """Labels that are +1 with any probability of a normal field, and then flipped at random.

    Attributes:
        flip: The share of flipped labels.
        breakpoints: The kinks and jumps of the probability.
        probes: The fields at which its tables are checked.
    """

    flip: float
    breakpoints: Floats
    probes: Floats = PROBES

    @abstractmethod
    def _before_flips(self, fields: Floats) -> Floats:
        """The chance of the label +1 before the flips."""

    def probability(self, fields: Floats) -> Floats:
        """The chance of the label +1."""
        return teachers.flipped(self._before_flips(fields), self.flip)

    @cached_property
    def is_noiseless(self) -> bool:  # type: ignore[override]
        return bool(np.isin(self.probability(self.probes), [0, 1]).all())

    @cached_property
    def is_even(self) -> bool:  # type: ignore[override]
        return np.allclose(
            self.probability(self.probes), self.probability(-self.probes), 0, ROUNDING
        )

    @cached_property
    def _table(self) -> Table:
        """The probability."""
        corners = self.breakpoints.clip(-FARTHEST, FARTHEST)
        edges = np.union1d(np.linspace(-FARTHEST, FARTHEST, 11), corners)
        options = {"negligible": ROUNDING, "finest": FINEST, "probes": self.probes}
        return tabulate(self.probability, edges, what="The teacher's probability", **options)

    @cached_property
    def _features(self) -> Features:
        """Where the likelihood of a = σy changes quickly, for either label."""
        centres, widths = self._table.narrowest(below=NARROW_PANEL)
        centres = np.append(self.breakpoints, centres)
        widths = np.append(0 * self.breakpoints, widths / 2)
        return Features(np.append(centres, -centres)[None], np.tile(widths, (1, 2)))

    @cached_property
    def _aligned(self) -> dict[bool, Smoothable]:
        """The chance of each of `SIGNS` at y = σa for True, and the sum of the two for False."""

        def chance(rows: np.ndarray, a: Floats) -> Floats:
            plus = self.probability(SIGNS[rows] * a)
            return np.where(SIGNS[rows] > 0, plus, 1 - plus)

        def total(rows: np.ndarray, a: Floats) -> Floats:
            return chance(rows, a) + chance(rows + 1, a)

        edges = self._table.edges[1:-1]
        options: Any = {
            "what": "The teacher's probability",
            "negligible": ROUNDING,
            "finest": FINEST,
        }
        both = tabulate_rows(total, np.union1d(edges, -edges)[None], **options)
        each = tabulate_rows(chance, np.array([edges, -edges[::-1]]), **options)
        return {False: Tabulated(both), True: Tabulated(each)}

    def likelihood(self, labels: Floats, fields: Floats | None = None) -> Smoothable:
        return Mirrored(self._aligned[True], labels)

    def margins(self, angle: Angle, *, by_label: bool) -> Branches:
        cuts = likelihood_cuts(self._features, angle.for_tables())
        return Branches.of_likelihood(self._aligned[by_label], angle, cuts)

    @cached_property
    def cuts(self) -> Floats:
        """Fields between which the probability is smooth and stays on one side of ½."""

        def above_half(field: float) -> float:
            return float(self.probability(np.array([field]))[0]) - 0.5

        crossed = np.flatnonzero(np.diff(np.sign(self.probability(self.probes) - 0.5)))
        crossings = [
            brentq(above_half, *self.probes[i : i + 2], xtol=CROSSING_TOLERANCE) for i in crossed
        ]
        return np.append(self._table.edges, crossings)

    def rule(self, threshold: float = 0.0) -> FieldRule:
        fields, weights = rule_about(threshold, self.cuts)
        plus = self.probability(fields)
        return FieldRule(fields, weights, plus, (1 + np.sign(plus - 0.5)) / 2)

    def _flipped_signs(self, values: Floats, rng: np.random.Generator) -> Floats:
        """The sign of each value, flipped at random."""
        positive = values >= 0
        if self.flip:
            positive ^= rng.random(values.shape) < self.flip
        return 2.0 * positive - 1.0

    def _definition(self, before_flips: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
        """The equation that states the probability."""
        return PLUS, teachers.flipped(before_flips, laws.readable(self.flip))


class ProbableLabels(NormalFieldLabels):
    """The probability is a user's own expression in y, whose standard deviation is `deviation`."""

    def __init__(self, expr: sp.Expr, flip: float, deviation: float) -> None:
        self.function, self.flip = FieldFunction("probability", expr, deviation), flip
        self.breakpoints, self.probes = self.function.breakpoints, self.function.probes
        far = np.geomspace(PROBES[-1], FARTHEST_CHECKED, 500)
        corners = beside(self.breakpoints)
        fields = np.concatenate([self.probes, corners, far, -far])
        self._before_flips(fields[np.argsort(np.abs(fields))])  # It raises for a faulty formula.

    def _before_flips(self, fields: Floats) -> Floats:
        values = self.function(fields)
        # Far from where any example lies, a formula may overflow.
        undefined = np.isnan(values) & (np.abs(fields) <= FARTHEST)
        wrong = undefined | (np.abs(values - 0.5) > 0.5 + ROUNDING)
        if wrong.any():
            worst = np.nanargmax(np.nan_to_num(np.abs(values - 0.5).clip(max=1), nan=1) * wrong)
            raise InputError(
                f"The teacher's probability must lie in [0, 1] for every y, but "
                f"{self.function.expr} is {values[worst]:.6g} at y = "
                f"{self.function.deviation * fields[worst]:.6g}. Bound it with Min and Max, or "
                "pass a real-valued label as output=."
            )
        return values.clip(0, 1)

    def draw(self, fields: Floats, rng: np.random.Generator) -> Floats:
        return 2.0 * (rng.random(fields.shape) < self.probability(fields)) - 1.0

    def definitions(self) -> list[tuple[sp.Expr, sp.Expr]]:
        return [self._definition(self.function.expr)]


class NoisySignLabels(NormalFieldLabels):
    """The label is the sign of y plus a noise of any law."""

    def __init__(self, noise: list[laws.Part], flip: float, deviation: float) -> None:
        self.noise, self.flip, self.deviation = noise, flip, deviation
        normals = (law for _, law in noise if isinstance(law, laws.Normal))
        self.breakpoints = np.array([-law.mean for law in normals if not law.deviation]) / deviation

    def _before_flips(self, fields: Floats) -> Floats:
        return np.sum([share * law.sf(-self.deviation * fields) for share, law in self.noise], 0)

    def draw(self, fields: Floats, rng: np.random.Generator) -> Floats:
        noise = laws.draw(self.noise, fields.size, rng)
        return self._flipped_signs(self.deviation * fields + noise, rng)

    def definitions(self) -> list[tuple[sp.Expr, sp.Expr]]:
        density = sp.Function("p")(symbols.epsilon)
        return [
            self._definition(sp.Integral(density, (symbols.epsilon, -y, sp.oo))),
            (density, laws.density_formula(self.noise, symbols.epsilon)),
        ]


@cache
def _sign_errors() -> Any:
    arguments = symbols.R, symbols.D, teachers.flip, teachers.noise
    return as_function(teachers.sign_errors(), arguments, arrays=True)


@cache
def _smoothed_sign() -> int:
    stored = teachers.flip, teachers.noise, teachers.count
    return compile_formula(
        teachers.smoothed_sign(), (y, teachers.width), stored, "numba", {}
    ).address


@lru_cache
def sign_likelihood(flip: float, noise: float, count: int) -> ClosedForm:
    """The chance of the label σ at y = σa, which is the same for both, times `count`."""
    return ClosedForm(Kernel(_smoothed_sign(), np.array([flip, noise, count], float)))


@lru_cache
def _step_cuts(level: int, side: float) -> Floats:
    """Cuts for a normal density with a step of width 2^level at 0, and no mass on `side`."""
    distances = [PANEL * 2.0**level, REACH * 2.0**level]
    while distances[-1] < PANEL / 10:
        distances.append(6 * distances[-1])
    full = [distance for distance in distances if distance < PANEL / 1.5] + [PANEL, REACH]
    below, above = (distances[:2] if side == each else full for each in (-1, 1))
    return np.array([[*(-distance for distance in below[::-1]), 0.0, *above]])


class SignLabels(NormalFieldLabels):
    """The label is the sign of y plus a normal noise. Closed forms take the place of all tables."""

    cuts = np.append(STEPS, 0.0)

    def __init__(self, flip: float, noise: float, deviation: float) -> None:
        self.flip, self.given_noise, self.noise = flip, noise, noise / deviation

    def likelihood(self, labels: Floats, fields: Floats | None = None) -> Smoothable:
        return Mirrored(sign_likelihood(self.flip, self.noise, 1), labels)

    def _before_flips(self, fields: Floats) -> Floats:
        return ndtr(fields / max(self.noise, LEAST_SINE))

    def draw(self, fields: Floats, rng: np.random.Generator) -> Floats:
        if self.noise:
            fields = fields + self.noise * rng.standard_normal(fields.shape)
        return self._flipped_signs(fields, rng)

    def margins(self, angle: Angle, *, by_label: bool) -> Branches:
        width = math.hypot(angle.sine, self.noise)
        level = math.ceil(math.log2(width / math.hypot(width, angle.cosine)))
        # Without flips, the wrong side of the boundary is nearly empty.
        empty = 0 if self.flip else -math.copysign(1, angle.cosine)
        likelihood = sign_likelihood(self.flip, self.noise, 1 if by_label else 2)
        return Branches.of_likelihood(likelihood, angle, _step_cuts(level, empty))

    def rule(self, threshold: float = 0.0) -> FieldRule:
        rule = super().rule(threshold)
        # The error is measured against the teacher's own sign, for random labels too.
        return rule._replace(best=np.where(rule.fields > 0, 1.0, 0.0))

    def errors(self, excess: Floats, D: Floats, intercept: Floats | float = 0.0) -> Errors:
        if np.count_nonzero(intercept):
            return super().errors(excess, D, intercept)
        # A student at the origin can only guess, as one across the teacher does.
        D = np.where((excess == 0) & (D == 0), 1.0, D)
        return Errors(*_sign_errors()(excess, D, self.flip, self.noise))

    def definitions(self) -> list[tuple[sp.Expr, sp.Expr]]:
        noise = laws.readable(self.given_noise)
        return [self._definition(teachers.Phi(y / noise) if noise else sp.Heaviside(y))]
