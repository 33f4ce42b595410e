"""Channels whose labels σ are ±1.

A fresh example has the stability t = excess·a + √D z, where a = σy is the teacher's field with the
label's sign. So the averages need only the law of a. It is tabulated for any probability of the
label +1, and has a closed form for the sign teacher.
"""

import math
from abc import abstractmethod
from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from scipy.optimize import brentq
from scipy.special import ndtr

from numerics.codegen import Kernel, compile_kernel
from numerics.codegen.equations import as_function
from numerics.core.checks import Floats
from numerics.core.quadrature_rules import normal_rule
from numerics.model import laws
from numerics.model.channel import Branch, Channel, Errors
from numerics.model.densities import REACH, ClosedFormLabels, Density, TabulatedLabels
from numerics.model.field_function import FINEST, PROBES, FieldFunction
from numerics.model.noise import Features
from numerics.model.tables import tabulate
from numerics.model.task import CLASSIFICATION
from theory.errors import ConvergenceError, InputError, NoSolutionError
from theory.macroscopic import symbols, teachers
from theory.symbols import y

ROUNDING = 4e-15
"""The absolute error of a computed probability."""
FARTHEST = 40.0
"""The field beyond which the normal density underflows."""
FARTHEST_CHECKED = 1e6
"""The field up to which a user's probability is checked to lie in [0, 1]."""
LEAST_SHARE = 1e-12
"""A rarer label counts as absent."""
LEAST_DEVIATION = 1e-150
"""This stands for √D = 0 in a quotient."""
LEAST_WIDTH = 1e-30
"""This stands for the zero angle of a perfect student of a sign teacher."""
LEAST_SINE = 1e-13
"""Below this angle, a table's slope is lost to rounding."""
NARROW_PANEL = 0.3
"""A narrower panel of a table marks a place where its function changes quickly."""
CROSSING_TOLERANCE = 1e-15
"""The accuracy of a field at which both labels are equally probable."""
NORMAL_CUTS = np.arange(-10.0, 11.0, 2.0)
"""Panels between these cuts are short enough for the normal density."""
STEPS = np.outer([-1, 1], 3.0 ** np.arange(-32, 1)).ravel()
"""With these cuts about a student's threshold, its chance of a label is smooth on each panel."""

PLUS = sp.Function("P_+")(y)
"""P(σ = +1 | y), as the equations display it."""


def angle_of(excess: float, D: float) -> tuple[float, float, float]:
    """A student's √q, cos θ and sin θ. A student at the origin lies across the teacher."""
    length = math.hypot(excess, math.sqrt(D))
    return (length, excess / length, math.sqrt(D) / length) if length else (0.0, 0.0, 1.0)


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

    task = CLASSIFICATION

    @abstractmethod
    def rule(self, threshold: float = 0.0) -> FieldRule:
        """A rule for functions that may change suddenly at the field `threshold`."""

    @abstractmethod
    def density(self, excess: float, D: float, sign: int = 0) -> Density:
        """The law of σh among the examples whose label is `sign`, or for 0 among all."""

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

    def branches(self, excess: float, D: float, intercept: float | None) -> list[Branch]:
        if intercept is None:  # Nothing tells the labels apart, so one average serves both.
            return [Branch(0, 1.0, self.density(excess, D))]
        if min(self.shares.values()) <= LEAST_SHARE:
            raise NoSolutionError("All labels are equal, so the intercept runs off. Leave it out.")
        return [
            Branch(sign, share, self.density(excess, D, sign)._replace(shift=sign * intercept))
            for sign, share in self.shares.items()
        ]

    def errors(self, excess: Floats, D: Floats, intercept: Floats | float = 0.0) -> Errors:
        students = np.broadcast(excess, np.maximum(np.sqrt(D), LEAST_DEVIATION), intercept)
        found = []
        for along, across, shift in students:
            rule = self.rule(-shift / along) if shift and along else self.usual_rule
            scores = (along * rule.fields + shift) / across
            chances = np.array([rule.best, rule.plus])
            found.append((chances * ndtr(-scores) + (1 - chances) * ndtr(scores)) @ rule.weights)
        return Errors(*np.transpose(found).reshape(2, *students.shape))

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


class TabulatedField:
    """The law of a field a whose density is φ(a)·likelihood(a)/share.

    That is the law of the teacher's field among the examples with one label, of whatever kind.

    Args:
        likelihood: The probability of the label, as a function of a.
        share: The mean of that over a normal a, which is the label's share of all examples.
        breakpoints: The kinks and jumps of the likelihood.
        probes: The fields at which its table is checked.
    """

    def __init__(
        self,
        likelihood: Callable[[Floats], Floats],
        share: float,
        breakpoints: Floats,
        probes: Floats,
    ) -> None:
        edges = np.union1d(np.linspace(-1, 1, 11) * FARTHEST, breakpoints.clip(-FARTHEST, FARTHEST))
        self.table = tabulate(
            lambda fields: likelihood(fields) / share,
            edges,
            what="The teacher's probability",
            negligible=ROUNDING / share,
            finest=FINEST,
            probes=probes,
        )
        centres, widths = self.table.narrowest(below=NARROW_PANEL)
        # The normal density itself is a feature too.
        self.centres = np.concatenate([breakpoints, [0.0], centres])
        self.widths = np.concatenate([0 * breakpoints, [1.0], widths / 2])

    def density(self, excess: float, D: float) -> Density:
        """The law of excess·a + √D z."""
        length, cosine, sine = angle_of(excess, D)
        if sine < LEAST_SINE:
            raise ConvergenceError(
                f"The student lies within an angle of {LEAST_SINE:g} of the teacher, where the "
                "averages lose their digits. Ask for smaller α."
            )
        stretch = 1 / max(abs(cosine), 1 / REACH**2)  # A smaller cosine leaves no feature in range.
        widths = np.minimum(np.hypot(self.widths, sine) * stretch, 1.0)
        features = Features(self.centres * stretch, widths)
        return Density(TabulatedLabels(self.table, cosine, sine), length, -REACH, REACH, features)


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

    def _likelihood(self, sign: int, a: Floats) -> Floats:
        """The chance of the label `sign` at y = sign·a. For 0 it is the sum over both labels."""
        if sign == 0:
            return self._likelihood(1, a) + self._likelihood(-1, a)
        return self.probability(a) if sign > 0 else 1 - self.probability(-a)

    @cached_property
    def _field_laws(self) -> dict[int, TabulatedField]:
        """The law of a = σy for each `sign` that has been needed."""
        return {}

    def density(self, excess: float, D: float, sign: int = 0) -> Density:
        if sign not in self._field_laws:
            likelihood, share = partial(self._likelihood, sign), self.shares[sign] if sign else 1.0
            breakpoints = np.union1d(self.breakpoints, -self.breakpoints)
            self._field_laws[sign] = TabulatedField(likelihood, share, breakpoints, self.probes)
        return self._field_laws[sign].density(excess, D)

    @cached_property
    def cuts(self) -> Floats:
        """Fields between which the probability is smooth and stays on one side of ½."""

        def above_half(field: float) -> float:
            return float(self.probability(np.array([field]))[0]) - 0.5

        crossed = np.flatnonzero(np.diff(np.sign(self.probability(self.probes) - 0.5)))
        crossings = [
            brentq(above_half, *self.probes[i : i + 2], xtol=CROSSING_TOLERANCE) for i in crossed
        ]
        table = TabulatedField(self.probability, 1.0, self.breakpoints, self.probes).table
        return np.append(table.edges, crossings)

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
        corners = self.breakpoints[:, None] + [-FINEST, FINEST]
        fields = np.concatenate([self.probes, corners.ravel(), far, -far])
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


class SignLabels(NormalFieldLabels):
    """The label is the sign of y plus a normal noise. Closed forms take the place of all tables."""

    cuts = np.append(STEPS, 0.0)

    def __init__(self, flip: float, noise: float, deviation: float) -> None:
        self.flip, self.given_noise, self.noise = flip, noise, noise / deviation

    @cached_property
    def _kernel(self) -> Kernel:
        arguments = y, teachers.sharpness
        return compile_kernel(teachers.smoothed_sign(), arguments, {"flip": self.flip})

    def _before_flips(self, fields: Floats) -> Floats:
        return ndtr(fields / max(self.noise, LEAST_WIDTH))

    def draw(self, fields: Floats, rng: np.random.Generator) -> Floats:
        if self.noise:
            fields = fields + self.noise * rng.standard_normal(fields.shape)
        return self._flipped_signs(fields, rng)

    def density(self, excess: float, D: float, sign: int = 0) -> Density:
        length, cosine, sine = angle_of(excess, D)
        width = max(math.hypot(sine, self.noise), LEAST_WIDTH)
        edge = width / math.hypot(width, cosine)
        wrong_side = REACH * (1.0 if self.flip else edge)  # Without flips, it is nearly empty.
        low, high = (-wrong_side, REACH) if cosine > 0 else (-REACH, wrong_side)
        law = ClosedFormLabels(self._kernel, cosine, sine, 1 / width, 0.0)
        return Density(law, length, low, high, Features(np.zeros(1), np.array([edge])))

    def rule(self, threshold: float = 0.0) -> FieldRule:
        rule = super().rule(threshold)
        # The error is measured against the teacher's own sign, for random labels too.
        return rule._replace(best=np.where(rule.fields > 0, 1.0, 0.0))

    def errors(self, excess: Floats, D: Floats, intercept: Floats | float = 0.0) -> Errors:
        if np.any(intercept):
            return super().errors(excess, D, intercept)
        # A student at the origin can only guess, as one across the teacher does.
        D = np.where((excess == 0) & (D == 0), 1.0, D)
        return Errors(*_sign_errors()(excess, D, self.flip, self.noise))

    def definitions(self) -> list[tuple[sp.Expr, sp.Expr]]:
        noise = laws.readable(self.given_noise)
        return [self._definition(teachers.Phi(y / noise) if noise else sp.Heaviside(y))]
