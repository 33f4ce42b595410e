"""Labels from a SciPy family whose arguments depend on the teacher's field."""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from scipy.special import expit, logit, ndtr

from numerics.core.checks import Floats
from numerics.core.quadrature_rules import normal_rule
from numerics.core.results import public
from numerics.model import laws
from numerics.model.branches import Angle, Branches, Continuum, Examples, graded_cuts
from numerics.model.field_function import FARTHEST, PROBES, FieldFunction, beside, in_field
from numerics.model.noise import Tails, tails_of
from numerics.model.real_labels import RAREST, RealLabels
from numerics.model.smoothing import REACH, Features
from theory import spelling
from theory.errors import InputError, UnsupportedError
from theory.symbols import label, y

QUARTILES = np.array([[0.25], [0.5], [0.75]])
USUAL_FIELDS = np.linspace(-1.2, 1.2, 6)
NORMAL_SPREAD = 1.35
"""The distance between a normal law's quartiles, in deviations."""
BEYOND = 1.25
"""The first panels reach this much beyond the rarest count, since its square may be averaged."""
FIRST_BLOCK = 16
"""The least number of counts in the first panel."""


@public
@dataclass(frozen=True, init=False, repr=False, eq=False)
class Conditional:
    """The distribution of a label given the teacher's score y, for `Teacher(labels=...)`.

    Args:
        family: A SciPy family that is not frozen, such as `stats.poisson` or `stats.gamma`.
        **arguments: Its shape parameters, `loc` and `scale` by name, each as a number or as a SymPy
            expression in `theory.symbols.y`.

    Example:
        >>> import sympy as sp
        >>> from scipy import stats
        >>> from numerics import Conditional, Teacher
        >>> from theory.symbols import y
        >>> counts = Teacher(labels=Conditional(stats.poisson, mu=sp.exp(y / 2)))
        >>> print(f"{counts.sample(dim=4, size=100_000)[1].mean():.1f}")
        1.1
    """

    family: Any
    arguments: tuple[tuple[str, sp.Expr], ...]

    def __init__(self, family: Any, **arguments: Any) -> None:
        from scipy import stats  # It is slow to import, and whoever has a family has done so.

        if not isinstance(family, stats.rv_continuous | stats.rv_discrete):
            raise InputError(
                "Conditional takes a SciPy family that is not frozen, and its arguments by name, "
                f"as in Conditional(stats.poisson, mu=sp.exp(y)), not {laws.describe(family)}."
            )
        shapes = (family.shapes or "").replace(",", " ").split()
        names = [*shapes, "loc"] if hasattr(family, "pmf") else [*shapes, "loc", "scale"]
        if not set(shapes) <= set(arguments) <= set(names):
            raise InputError(
                f"{family.name} takes the arguments {', '.join(names)}, of which only loc and "
                f"scale may be left out, but it was given {', '.join(arguments) or 'none'}."
            )
        given = ((name, in_field(name, arguments[name])) for name in names if name in arguments)
        vars(self).update(family=family, arguments=tuple(given))

    def _identity(self) -> tuple[Any, ...]:
        exact = ((name, spelling.exact(expr)) for name, expr in self.arguments)
        return laws.content_of(self.family), *exact

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Conditional) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        listed = (f"{name}={expr}" for name, expr in self.arguments)
        return f"Conditional({', '.join([self.family.name, *listed])})"


class ConditionalLabels(RealLabels):
    """The channel of a `Conditional`, for a field y of standard deviation `deviation`.

    Its noiseless output is the label's mean given y, or the median if there is no mean.
    """

    noise_mean = 0.0

    def __init__(self, law: Conditional, deviation: float) -> None:
        self.law, self.deviation = law, deviation
        arguments = {"loc": sp.S.Zero} | dict(law.arguments)
        self.functions = {
            name: FieldFunction(name, arguments[name], deviation) for name in arguments
        }
        self.corners = np.unique(np.concatenate([f.corners for f in self.functions.values()]))
        self.is_even = all(function.is_even for function in self.functions.values())
        self.lows, self.highs = self._checked_ends()
        edges = np.concatenate([function.edges for function in self.functions.values()])
        fields, weights = normal_rule(np.unique(edges))
        means, variances = self._call("stats", fields, moments="mv")
        if not np.isfinite(means).all():
            means = self._call("ppf", fields, 0.5)
        self.mean, self.slope = float(weights @ means), float(weights @ (fields * means))
        self.remainder = float(weights @ (means - self.mean - self.slope * fields) ** 2)
        self.noise_variance = float(weights @ np.where(np.isnan(variances), np.inf, variances))

    def _arguments(self, fields: Floats) -> dict[str, Floats]:
        return {name: function(fields) for name, function in self.functions.items()}

    def _call(self, method: str, fields: Floats, *points: Any, **options: Any) -> Any:
        """A method of the family, with the arguments that it has at each field."""
        with np.errstate(all="ignore"):  # SciPy's formulas overflow far out in the tails.
            return getattr(self.law.family, method)(*points, **self._arguments(fields), **options)

    def _checked_ends(self) -> tuple[Floats, Floats]:
        """The least and the greatest label at many fields. Refuse arguments outside their range."""
        probes = [function.probes for function in self.functions.values()]
        far = np.linspace(REACH, FARTHEST, 100)
        fields = np.concatenate([*probes, beside(self.corners), far, -far])
        lows, highs = self._call("support", fields)
        is_valid = ~np.isnan(lows)
        for field in sorted(fields[~is_valid], key=abs):
            values = {name: float(value) for name, value in self._arguments(field).items()}
            # Far from where any example lies, an argument may round to an end of its range.
            varied = [values[name] for name, expr in self.law.arguments if expr.has(y)]
            if abs(field) < REACH or not {0, 1, math.inf} & set(varied):
                shown = ", ".join(f"{name} = {values[name]:.6g}" for name, _ in self.law.arguments)
                raise InputError(
                    f"{self.law} is no distribution at y = {self.deviation * field:.6g}, where "
                    f"{shown}. Keep its arguments in range for every y, as with exp, Min or Max."
                )
        return lows[is_valid], highs[is_valid]

    def density(self, labels: Floats, fields: Floats) -> Floats:
        found = self._call("pmf" if self.is_discrete else "pdf", fields, labels)
        return np.nan_to_num(found, posinf=0.0)

    def landmarks(self, labels: Floats, fields: Floats) -> Floats:
        low, high = self._call("support", fields)
        return np.array([self._call("cdf", fields, labels) - 0.5, labels - low, labels - high])

    def draw(self, fields: Floats, rng: np.random.Generator) -> Floats:
        arguments = self._arguments(fields)
        for name, values in arguments.items():
            if self.is_discrete and not np.any(values % 1):  # NumPy wants trials as integers.
                arguments[name] = values.astype(np.int64)
        return self.law.family.rvs(**arguments, size=fields.shape, random_state=rng).astype(float)

    def typical_labels(self) -> Floats:
        return self._extremes

    @cached_property
    def _extremes(self) -> Floats:
        """The labels on the circle where the field and the noise together are `RAREST`."""
        angles = np.linspace(0, math.pi, 18)
        fields, shares = RAREST * np.cos(angles), ndtr(-RAREST * np.sin(angles))
        found = np.append(self._call("ppf", fields, shares), self._call("isf", fields, shares))
        if self.is_discrete:
            return found[np.isfinite(found)]
        return found[(self.lows.min() < found) & (found < self.highs.max())]

    def _usual_quartiles(self) -> Floats:
        """Roughly the quartiles of the labels."""
        return np.quantile(self._call("ppf", USUAL_FIELDS, QUARTILES), QUARTILES)

    def _branches(
        self, labels: Floats, angle: Angle, intercept: float | None, in_h: bool
    ) -> Branches:
        found = self.given_labels(labels, angle)._replace(shift=intercept or 0.0)
        return found if in_h else found.in_lam(self.task)

    def fits_within(self, low: float, high: float) -> bool:
        return low <= -self.highs.max() and -self.lows.min() <= high

    def definitions(self) -> list[tuple[sp.Expr, sp.Expr]]:
        family = sp.Function(self.law.family.name)(label, *(expr for _, expr in self.law.arguments))
        return [(sp.Function("p")(label, y), family)]


class Counts(ConditionalLabels):
    """A discrete family, whose labels are whole numbers."""

    is_discrete = True

    def __init__(self, law: Conditional, deviation: float) -> None:
        super().__init__(law, deviation)
        if np.any(self.functions["loc"](PROBES) % 1):
            raise UnsupportedError(
                f"The labels of {law} must be whole numbers, so its loc must be."
            )
        # The first blocks double in length with their distance from the bulk.
        lower, median, upper = self._usual_quartiles().ravel().round()
        low, high = self._extremes.min(), self._extremes.max() * BEYOND + 1
        length = max(upper - lower, FIRST_BLOCK)
        centre = low if median - low < length else median
        distances = length * 2.0 ** np.arange(round(math.log2((high - low) / length)))
        cuts = np.concatenate([[low, centre, high], centre - distances, centre + distances])
        self.cuts = np.unique(cuts.clip(low, high))

    def examples(self, excess: float, D: float, intercept: float | None, in_h: bool) -> Examples:
        at = partial(self._branches, angle=Angle.of(excess, D), intercept=intercept, in_h=in_h)
        return [Continuum(at, np.asarray, self.cuts, (self.lows.min(), self.highs.max()))]


class Stretched(NamedTuple):
    """A variable for labels between `low` and `high` that itself has no ends.

    A density may have a pole at an end, and is smooth in that variable.
    """

    low: float
    high: float

    def variable(self, labels: Floats) -> Floats:
        """The variable at some labels."""
        if math.isinf(self.low):
            return labels
        if math.isinf(self.high):
            return np.log(labels - self.low)
        return logit((labels - self.low) / (self.high - self.low))

    def labels(self, values: Floats) -> tuple[Floats, Floats]:
        """The labels at values of the variable, and their derivatives."""
        if math.isinf(self.low):
            return values, np.ones_like(values)
        if math.isinf(self.high):
            return self.low + np.exp(values), np.exp(values)
        distances = (self.high - self.low) * expit(values)
        return self.low + distances, distances * expit(-values)


class Measurements(ConditionalLabels):
    """A continuous family."""

    def __init__(self, law: Conditional, deviation: float) -> None:
        super().__init__(law, deviation)
        members = [law.family(**self._arguments(field)) for field in USUAL_FIELDS]
        left, right = np.min([tails_of(member) for member in members], axis=0)
        self.tails = Tails(left=right, right=left)  # The residual has minus the label.
        # An end that moves with y is no edge of the labels' density.
        low = self.lows[0] if (self.lows == self.lows[0]).all() else -math.inf
        high = self.highs[0] if (self.highs == self.highs[0]).all() else math.inf
        self.stretched = Stretched(low, high)
        # The first cuts lie about the bulk of the labels, and about their peak at each corner.
        at_corners = self._call("ppf", beside(self.corners), QUARTILES)
        lower, medians, upper = self.stretched.variable(np.c_[self._usual_quartiles(), at_corners])
        is_peak = upper > lower
        features = Features(medians[None, is_peak], (upper - lower)[None, is_peak] / NORMAL_SPREAD)
        self.cuts = graded_cuts(self.stretched.variable(self._extremes)[None], features)[0]

    def examples(self, excess: float, D: float, intercept: float | None, in_h: bool) -> Examples:
        def at(values: Floats) -> Branches:
            labels, derivatives = self.stretched.labels(values)
            return self._branches(labels, Angle.of(excess, D), intercept, in_h).weighted(
                derivatives
            )

        return [Continuum(at, lambda values: self.stretched.labels(values)[0], self.cuts)]
