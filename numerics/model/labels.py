"""Teachers whose labels are ±1. A fresh example has t = Ra + √D z, where a = σy."""

import math
from abc import abstractmethod
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from scipy.optimize import brentq
from scipy.special import ndtr

from numerics.codegen import compile_kernel
from numerics.codegen.equations import as_function
from numerics.core.checks import Floats
from numerics.core.quadrature_rules import NORMAL_FACTOR, gauss_rule
from numerics.model import laws
from numerics.model.densities import REACH, ClosedFormLabels, Density, TabulatedLabels
from numerics.model.examples import FINEST, PROBES, Branch, Errors, Examples, field_function
from numerics.model.noise import Features
from numerics.model.tables import Table, tabulate
from numerics.model.task import CLASSIFICATION
from theory.errors import ConvergenceError, InputError, NoSolutionError
from theory.macroscopic import teachers
from theory.macroscopic.symbols import D, R, epsilon
from theory.symbols import y

ROUNDING = 4e-15
"""Of a probability."""
FARTHEST = 40.0
"""The field beyond which the normal density underflows."""
LEAST_SHARE = 1e-12
"""A rarer label counts as absent."""
LEAST_DEVIATION = 1e-150
"""Stands for √D = 0 in a quotient."""
CROSSING_TOLERANCE = 1e-15
FARTHEST_FIELD = 1e6
LEAST_WIDTH = 1e-30
"""Stands for the zero angle of a perfect student of a sign teacher."""
LEAST_SINE = 1e-13
"""Below this angle, a table's slope is lost to rounding."""
NORMAL_CUTS = np.arange(-10.0, 11.0, 2.0)
STEPS = np.outer([-1, 1], 3.0 ** np.arange(-32, 1)).ravel()
"""With these cuts about a student's threshold, its chance of a label is smooth on each panel."""


def angle_of(overlap: float, spread: float) -> tuple[float, float, float]:
    """√q, cos θ and sin θ. A student at the origin lies across the teacher."""
    length = math.hypot(overlap, math.sqrt(spread))
    return (length, overlap / length, math.sqrt(spread) / length) if length else (0.0, 0.0, 1.0)


def normal_rule(threshold: float, cuts: Floats) -> tuple[Floats, Floats]:
    """Points and weights for a normal average, with `cuts` and finest at `threshold`."""
    edges = np.concatenate([NORMAL_CUTS, cuts, [threshold], threshold + STEPS])
    points, weights = map(np.ravel, gauss_rule(np.unique(edges.clip(*NORMAL_CUTS[[0, -1]]))))
    return points, weights * NORMAL_FACTOR * np.exp(-(points**2) / 2)


class FieldRule(NamedTuple):
    """Points and weights for an average over the teacher's field.

    At each point, `plus` is the chance of the label +1. `best` is 1 if that is the more probable
    label, 0 if it is not, and ½ for a tie.
    """

    fields: Floats
    weights: Floats
    plus: Floats
    best: Floats


class Labels(Examples):
    """What follows from the law of the field and the chance of each label."""

    task = CLASSIFICATION

    @abstractmethod
    def rule(self, threshold: float = 0.0) -> FieldRule:
        """A rule for functions that may change suddenly at the field `threshold`."""

    @abstractmethod
    def density(self, overlap: float, spread: float, sign: int = 0) -> Density:
        """The law of a fresh example, or with a `sign` of one that has that label."""

    @cached_property
    def usual_rule(self) -> FieldRule:
        """The rule for students with no intercept."""
        return self.rule()

    @cached_property
    def slope(self) -> float:  # type: ignore[override]
        fields, weights, plus, _ = self.usual_rule
        return float(weights @ (fields * (2 * plus - 1)))

    @cached_property
    def positive_share(self) -> float:
        """The chance of the label +1."""
        return float(self.usual_rule.weights @ self.usual_rule.plus)

    def branches(self, overlap: float, spread: float, intercept: float) -> list[Branch]:
        if not LEAST_SHARE < self.positive_share < 1 - LEAST_SHARE:
            raise NoSolutionError("All labels are equal, so the intercept runs off. Leave it out.")
        shares = {1: self.positive_share, -1: 1 - self.positive_share}
        return [
            Branch(
                sign, share, self.density(overlap, spread, sign)._replace(shift=sign * intercept)
            )
            for sign, share in shares.items()
        ]

    def errors(self, overlap: Floats, spread: Floats, intercept: Floats | float = 0.0) -> Errors:
        students = np.broadcast(overlap, np.maximum(np.sqrt(spread), LEAST_DEVIATION), intercept)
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


class NormalFieldLabels(Labels):
    """Labels that depend on a standard normal field."""

    @abstractmethod
    def probability(self, fields: Floats) -> Floats:
        """The chance of the label +1."""

    @property
    def cuts(self) -> Floats:
        """Points between which that chance is smooth and stays on one side of ½."""
        return np.append(STEPS, 0.0)

    def rule(self, threshold: float = 0.0) -> FieldRule:
        fields, weights = normal_rule(threshold, self.cuts)
        plus = self.probability(fields)
        return FieldRule(fields, weights, plus, self.best(fields, plus))

    def best(self, fields: Floats, plus: Floats) -> Floats:
        """As in `FieldRule`."""
        return (1 + np.sign(plus - 0.5)) / 2


@cache
def _sign_errors() -> Any:
    return as_function(teachers.sign_errors(), (R, D, teachers.flip, teachers.noise), arrays=True)


class SignLabels(NormalFieldLabels):
    """The sign of y plus a normal noise, flipped at random. Its averages have closed forms."""

    def __init__(self, flip: float, noise: float, deviation: float) -> None:
        self.flip, self.given_noise, self.noise = flip, noise, noise / deviation

    @cached_property
    def _kernel(self) -> Any:
        return compile_kernel(
            teachers.smoothed_sign(), (y, teachers.sharpness), {"flip": self.flip}
        )

    def probability(self, fields: Floats) -> Floats:
        return teachers.flipped(ndtr(fields / max(self.noise, LEAST_WIDTH)), self.flip)

    def draw(self, fields: Floats, rng: np.random.Generator) -> Floats:
        if self.noise:
            fields = fields + self.noise * rng.standard_normal(fields.shape)
        positive = fields >= 0
        if self.flip:
            positive ^= rng.random(fields.shape) < self.flip
        return 2.0 * positive - 1.0

    def density(self, overlap: float, spread: float, sign: int = 0) -> Density:
        length, cosine, sine = angle_of(overlap, spread)
        width = max(math.hypot(sine, self.noise), LEAST_WIDTH)
        edge = width / math.hypot(width, cosine)
        wrong_side = REACH * (1.0 if self.flip else edge)  # Without flips, it is nearly empty.
        low, high = (-wrong_side, REACH) if cosine > 0 else (-REACH, wrong_side)
        law = ClosedFormLabels(self._kernel, cosine, sine, 1 / width, 0.0)
        return Density(law, length, low, high, Features(np.zeros(1), np.array([edge])))

    def best(self, fields: Floats, plus: Floats) -> Floats:
        return np.where(fields > 0, 1.0, 0.0)  # The teacher's own sign, for random labels too.

    def errors(self, overlap: Floats, spread: Floats, intercept: Floats | float = 0.0) -> Errors:
        if np.any(intercept):
            return super().errors(overlap, spread, intercept)
        # A student at the origin can only guess, as one across the teacher does.
        spread = np.where((overlap == 0) & (spread == 0), 1.0, spread)
        return Errors(*_sign_errors()(overlap, spread, self.flip, self.noise))

    def definitions(self) -> list[tuple[sp.Expr, sp.Expr]]:
        noise = laws.readable(self.given_noise)
        clean = teachers.Phi(y / noise) if noise else sp.Heaviside(y)
        return [(PLUS, teachers.flipped(clean, laws.readable(self.flip)))]


PLUS = sp.Function("P_+")(y)
"""P(σ = +1 | y), for display."""


class _TabulatedLabels(NormalFieldLabels):
    """Labels with any probability, which is tabulated between its `breakpoints`."""

    breakpoints: Floats

    def _agreement(self, sign: int, points: Floats) -> Floats:
        """The density of a = σy over φ(a), for all examples or for those with the label `sign`."""
        if sign > 0:
            return self.probability(points) / self.positive_share
        if sign < 0:
            return (1 - self.probability(-points)) / (1 - self.positive_share)
        return self.probability(points) + (1 - self.probability(-points))

    def _tabulate(self, function: Any, rounding: float) -> Table:
        corners = np.abs(self.breakpoints).clip(max=FARTHEST)
        edges = np.unique(np.concatenate([np.linspace(-1, 1, 11) * FARTHEST, corners, -corners]))
        what = "The teacher's probability"
        return tabulate(
            function, edges, what=what, negligible=rounding, finest=FINEST, probes=PROBES
        )

    @cached_property
    def _tables(self) -> dict[int, tuple[Table, Features]]:
        return {}

    def _table(self, sign: int) -> tuple[Table, Features]:
        if sign not in self._tables:
            rarer = min(self.positive_share, 1 - self.positive_share) if sign else 1.0
            table = self._tabulate(partial(self._agreement, sign), ROUNDING / rarer)
            centres, widths = table.narrowest(below=0.3)
            corners = np.unique([self.breakpoints, -self.breakpoints])
            # The normal density itself is a feature too.
            features = (
                np.concatenate([corners, [0.0], centres]),
                np.concatenate([0 * corners, [1.0], widths / 2]),
            )
            self._tables[sign] = table, Features(*features)
        return self._tables[sign]

    @cached_property
    def cuts(self) -> Floats:
        def excess(field: float) -> float:
            return float(self.probability(np.array([field]))[0]) - 0.5

        crossed = np.flatnonzero(np.diff(np.sign(self.probability(PROBES) - 0.5)))
        crossings = np.array(
            [brentq(excess, *PROBES[i : i + 2], xtol=CROSSING_TOLERANCE) for i in crossed]
        )
        return np.append(self._tabulate(self.probability, ROUNDING).edges, crossings)

    def density(self, overlap: float, spread: float, sign: int = 0) -> Density:
        length, cosine, sine = angle_of(overlap, spread)
        if sine < LEAST_SINE:
            raise ConvergenceError(
                f"The student lies within an angle of {LEAST_SINE:g} of the teacher, where the "
                "averages lose their digits. Ask for smaller α."
            )
        table, (centres, widths) = self._table(sign)
        stretch = 1 / max(abs(cosine), 1 / REACH**2)  # A smaller cosine leaves no feature in range.
        features = Features(centres * stretch, np.minimum(np.hypot(widths, sine) * stretch, 1.0))
        return Density(TabulatedLabels(table, cosine, sine), length, -REACH, REACH, features)


class ProbableLabels(_TabulatedLabels):
    """Labels with a user's own probability, and then flipped at random."""

    def __init__(self, expr: sp.Expr, flip: float, deviation: float) -> None:
        self.function, self.flip = field_function("probability", expr, deviation), flip
        self.deviation = deviation
        self.breakpoints = self.function.breakpoints
        far = np.geomspace(PROBES[-1], FARTHEST_FIELD, 500)
        corners = self.breakpoints[:, None] + [-FINEST, FINEST]
        fields = np.concatenate([PROBES, corners.ravel(), far, -far])
        self._checked(fields[np.argsort(np.abs(fields))])

    def _checked(self, fields: Floats) -> Floats:
        values = self.function.at(fields)
        # Far from where any example lies, a formula may overflow.
        wrong = (np.abs(values - 0.5) > 0.5 + ROUNDING) | np.isnan(values) & (
            np.abs(fields) <= FARTHEST
        )
        if wrong.any():
            worst = np.nanargmax(np.nan_to_num(np.abs(values - 0.5).clip(max=1), nan=1) * wrong)
            raise InputError(
                f"The teacher's probability must lie in [0, 1] for every y, but "
                f"{self.function.expr} is {values[worst]:.6g} at y = "
                f"{self.deviation * fields[worst]:.6g}. Bound it with Min and Max, or "
                "pass a real-valued label as output=."
            )
        return values.clip(0, 1)

    def probability(self, fields: Floats) -> Floats:
        return teachers.flipped(self._checked(fields), self.flip)

    def draw(self, fields: Floats, rng: np.random.Generator) -> Floats:
        return 2.0 * (rng.random(fields.shape) < self.probability(fields)) - 1.0

    def definitions(self) -> list[tuple[sp.Expr, sp.Expr]]:
        return [(PLUS, teachers.flipped(self.function.expr, laws.readable(self.flip)))]


class NoisySignLabels(_TabulatedLabels):
    """The sign of y plus a noise of any law, flipped at random."""

    def __init__(self, noise: list[laws.Part], flip: float, deviation: float) -> None:
        self.noise, self.flip, self.deviation = noise, flip, deviation
        normals = (law for _, law in noise if isinstance(law, laws.Normal))
        self.breakpoints = np.array([-law.mean for law in normals if not law.deviation]) / deviation

    def probability(self, fields: Floats) -> Floats:
        with np.errstate(all="ignore"):  # SciPy's formulas overflow far out in the tails.
            return teachers.flipped(
                sum(share * law.sf(-self.deviation * fields) for share, law in self.noise),
                self.flip,
            )

    def draw(self, fields: Floats, rng: np.random.Generator) -> Floats:
        return SignLabels(self.flip, 0.0, 1.0).draw(
            self.deviation * fields + laws.draw(self.noise, fields.size, rng), rng
        )

    def definitions(self) -> list[tuple[sp.Expr, sp.Expr]]:
        density = sp.Function("p")(epsilon)
        clean = sp.Integral(density, (epsilon, -y, sp.oo))
        return [
            (PLUS, teachers.flipped(clean, laws.readable(self.flip))),
            (density, laws.density_formula(self.noise, epsilon)),
        ]
