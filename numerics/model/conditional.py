"""Labels from a SciPy family whose arguments depend on the teacher's field."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import sympy as sp
from scipy.special import expit, logit, ndtr

from numerics.core.checks import Floats
from numerics.core.quadrature_rules import normal_rule
from numerics.core.results import public
from numerics.model import laws
from numerics.model.branches import Angle, Branches, Continuum, Examples, graded_cuts
from numerics.model.field_function import FARTHEST, FINEST, PROBES, FieldFunction, in_field
from numerics.model.noise import Tails, tails_of
from numerics.model.real_labels import GRID, RAREST, RealLabels
from numerics.model.smoothing import REACH, Features
from theory import spelling
from theory.errors import InputError, UnsupportedError
from theory.symbols import label, y

QUARTILES = np.array([[0.25], [0.5], [0.75]])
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
        names = [*shapes, "loc", *["scale"] * isinstance(family, stats.rv_continuous)]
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

    def __init__(self, law: Conditional, deviation: float) -> None:
        self.law, self.deviation, self.is_discrete = law, deviation, hasattr(law.family, "pmf")
        self.functions = {
            name: FieldFunction(name, expr, deviation) for name, expr in law.arguments
        }
        functions = list(self.functions.values())
        self.corners = np.unique(np.concatenate([[], *(each.corners for each in functions)]))
        self.is_even = all(each.is_even for each in functions)
        self.support = self._checked_support()
        fields, weights = normal_rule(
            np.union1d(GRID[::4].clip(-10, 10), self.corners.clip(-10, 10))
        )
        means, variances = self._call("stats", fields, moments="mv")
        if not np.isfinite(means).all():
            means = self._call("ppf", fields, 0.5)
        self.mean, self.slope = float(weights @ means), float(weights @ (fields * means))
        self.remainder = float(weights @ (means - self.mean - self.slope * fields) ** 2)
        self.noise_mean, self.noise_variance = (
            0.0,
            float(np.nan_to_num(weights @ variances, nan=np.inf, posinf=np.inf)),
        )
        if not self.is_discrete:
            members = [
                self.law.family(**self._arguments(np.array(field))) for field in (-3.0, 0.1, 3.0)
            ]
            self.tails = Tails(
                *np.min([tails_of(member)[::-1] for member in members], axis=0).tolist()
            )

    def _arguments(self, fields: Floats) -> dict[str, Floats]:
        return {name: function(fields) for name, function in self.functions.items()}

    def _call(self, method: str, fields: Floats, *points: Any, **options: Any) -> Any:
        """A method of the family, with the arguments that it has at each field."""
        with np.errstate(all="ignore"):  # SciPy's formulas overflow far out in the tails.
            found = getattr(self.law.family, method)(*points, **self._arguments(fields), **options)
        return found if self.functions or points else np.add.outer(found, 0 * fields)

    def _checked_support(self) -> tuple[float, float]:
        """The least and the greatest label. Refuse arguments that leave their range."""
        probes = [each.probes for each in self.functions.values()]
        far = np.linspace(PROBES[-1], FARTHEST, 100)
        fields = np.concatenate(
            [PROBES, *probes, self.corners - FINEST, self.corners + FINEST, far, -far]
        )
        lows, highs = self._call("support", fields)
        values = np.abs([np.ones(fields.size) / 2, *self._arguments(fields).values()])
        # Far from where any example lies, a formula may overflow or round to an end of its range.
        is_rounded = (np.abs(fields) > REACH) & np.isin(
            np.nan_to_num(values, posinf=0), [0, 1]
        ).any(axis=0)
        if (is_wrong := np.isnan(lows) & ~is_rounded).any():
            field = fields[is_wrong][np.abs(fields[is_wrong]).argmin()]
            shown = ", ".join(
                f"{name} = {value:.6g}" for name, value in self._arguments(np.array(field)).items()
            )
            raise InputError(
                f"{self.law} is no distribution at y = {self.deviation * field:.6g}, where "
                f"{shown}. Keep its arguments in their range for every y, as with exp, Min or Max."
            )
        if (
            self.is_discrete
            and "loc" in self.functions
            and np.any(self.functions["loc"](PROBES) % 1)
        ):
            raise UnsupportedError(
                f"The labels of {self.law} must be whole numbers, so its loc must be."
            )
        lows, highs = lows[~np.isnan(lows)], highs[~np.isnan(lows)]
        if self.is_discrete:
            return float(lows.min()), float(highs.max())
        # An end that moves with y is no edge of the labels' density.
        return float(lows[0]) if (lows == lows[0]).all() else -math.inf, float(highs[0]) if (
            highs == highs[0]
        ).all() else math.inf

    def draw(self, fields: Floats, rng: np.random.Generator) -> Floats:
        arguments = self._arguments(fields)
        if self.is_discrete:  # NumPy's samplers want a number of trials as an integer.
            arguments = {
                k: v if np.any(v % 1) else v.astype(np.int64) for k, v in arguments.items()
            }
        return self.law.family.rvs(**arguments, size=fields.shape, random_state=rng).astype(float)

    def density(self, labels: Floats, fields: Floats) -> Floats:
        found = self._call("pmf" if self.is_discrete else "pdf", fields, labels)
        return np.nan_to_num(found + 0 * fields, posinf=0.0)

    def landmarks(self, labels: Floats, fields: Floats) -> Floats:
        below = self._call("cdf", fields, labels) - 0.5
        return np.array(
            [below + 0 * fields, *(labels - end for end in self._call("support", fields))]
        )

    def typical_labels(self) -> Floats:
        return self._extremes

    @cached_property
    def _extremes(self) -> Floats:
        """The labels on the circle where the field and the noise together are `RAREST`."""
        angles = np.linspace(0, math.pi, 18)
        fields, shares = RAREST * np.cos(angles), ndtr(-RAREST * np.sin(angles))
        found = np.append(self._call("ppf", fields, shares), self._call("isf", fields, shares))
        found = found[np.isfinite(found)]
        return (
            found
            if self.is_discrete
            else found[(self.support[0] < found) & (found < self.support[1])]
        )

    def _variable(self, labels: Floats) -> Floats:
        """A variable that has no ends, since a density may have a pole at one."""
        low, high = self.support
        if math.isfinite(low) and math.isfinite(high):
            return logit((labels - low) / (high - low))
        return (
            np.log(labels - low)
            if math.isfinite(low)
            else -np.log(high - labels)
            if math.isfinite(high)
            else labels
        )

    def _labels(self, values: Floats) -> tuple[Floats, Floats]:
        """The labels at values of that variable, and their derivatives."""
        low, high = self.support
        if math.isfinite(low) and math.isfinite(high):
            return low + (high - low) * expit(values), (high - low) * expit(values) * expit(-values)
        if math.isfinite(low):
            return low + np.exp(values), np.exp(values)
        return (
            (high - np.exp(-values), np.exp(-values))
            if math.isfinite(high)
            else (values, np.ones_like(values))
        )

    @cached_property
    def _cuts(self) -> Floats:
        """The first cuts, about the bulk of the labels and about their peak at each corner."""
        usual = self._call("ppf", np.linspace(-1.2, 1.2, 6), QUARTILES)
        if self.is_discrete:
            lower, median, upper = np.quantile(usual, QUARTILES.ravel()).round()
            ends, unit = (
                (self._extremes.min(), self._extremes.max() * BEYOND + 1),
                max(upper - lower, FIRST_BLOCK),
            )
            centre = ends[0] if median - ends[0] < unit else median
            distances = unit * 2.0 ** np.arange(round(math.log2(np.ptp(ends) / unit)))
            return np.unique(
                np.clip([*ends, centre, *(centre - distances), *(centre + distances)], *ends)
            )
        at_corners = self._call(
            "ppf", np.ravel(self.corners[:, None] + [-FINEST, FINEST]), QUARTILES
        )
        lower, medians, upper = self._variable(np.c_[np.quantile(usual, QUARTILES), at_corners])
        ends, is_kept = self._variable(self._extremes)[None], upper - lower > 0
        features = Features(medians[None, is_kept], (upper - lower)[None, is_kept] / NORMAL_SPREAD)
        return np.unique(graded_cuts(ends, features).clip(ends.min(), ends.max()))

    def examples(self, excess: float, D: float, intercept: float | None, in_h: bool) -> Examples:
        angle = Angle.of(excess, D)

        def at(values: Floats) -> Branches:
            labels, stretch = (values, None) if self.is_discrete else self._labels(values)
            found = self.given_labels(labels, angle)._replace(shift=intercept or 0.0)
            found = found if in_h else found.in_lam(self.task)
            return found if stretch is None else found.weighted(stretch)

        if self.is_discrete:
            return [Continuum(at, np.asarray, self._cuts, self.support)]
        return [Continuum(at, lambda values: self._labels(values)[0], self._cuts)]

    def fits_within(self, low: float, high: float) -> bool:
        return low <= -self.support[1] and -self.support[0] <= high

    def definitions(self) -> list[tuple[sp.Expr, sp.Expr]]:
        family = sp.Function(self.law.family.name)(label, *(expr for _, expr in self.law.arguments))
        return [(sp.Function("p")(label, y), family)]
