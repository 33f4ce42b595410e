"""Laws of one random variable: frozen SciPy distributions, exact values, and mixtures of them."""

import copy
import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from scipy.special import ndtr

from numerics.core import checks
from numerics.core.checks import Floats
from numerics.core.results import public
from theory.errors import InputError, UnsupportedError

SUM_TOLERANCE = 1e-9
"""How far from 1 the sum of a mixture's probabilities may be."""
RAREST = 1e-15
"""The probability of a discrete law's tail that is left out."""
MOST_VALUES = 500
"""The most values that a discrete law may have. Each is a peak that the averages must resolve."""
PROBES = np.sinh(np.linspace(-12, 12, 2001))
"""The distances from the median, in interquartile ranges, at which a user's own density is read."""


class Normal(NamedTuple):
    """A normal law, with SciPy's names for its methods. With no deviation, it is an exact value."""

    mean: float
    deviation: float

    def rvs(self, size: int, random_state: np.random.Generator) -> Floats:
        """Draw `size` independent values."""
        return self.mean + self.deviation * random_state.standard_normal(size)

    def sf(self, points: Floats) -> Floats:
        """The probability of a value at or above each point."""
        if not self.deviation:
            return np.where(self.mean >= points, 1.0, 0.0)
        return ndtr((self.mean - points) / self.deviation)

    def support(self) -> tuple[float, float]:
        """The least and the greatest value."""
        return (-math.inf, math.inf) if self.deviation else (self.mean, self.mean)

    def mean_and_variance(self) -> tuple[float, float]:
        """The mean and the variance."""
        return self.mean, self.deviation**2

    def shifted(self, offset: float) -> "Normal":
        """The law with `offset` added to its values."""
        return Normal(self.mean + offset, self.deviation)


def content_of(family: Any) -> tuple[Any, ...]:
    """A SciPy family's class and the data that it holds, such as a histogram's bins."""
    data = sorted(
        (name, np.asarray(value).tobytes())
        for name, value in vars(family).items()
        if isinstance(value, numbers.Number | str | np.ndarray) and name != "__doc__"
    )
    return type(family), *data


@dataclass(frozen=True)
class Continuous:
    """A continuous SciPy distribution. Unlike SciPy's own objects, it compares by its content.

    Attributes:
        family: The instance of `rv_continuous`. It is never frozen here, since freezing builds a
            new one and drops whatever a subclass holds.
        parameters: The values of its shape parameters, of loc and of scale.
        content: What `content_of` gives for it.
        probes: Points at which the density is read, if the class is a user's own. Its code may
            depend on variables that neither the class nor its data show.
        readings: The density at those points.
    """

    family: Any = field(compare=False, repr=False)
    parameters: tuple[float, ...]
    content: tuple[Any, ...]
    probes: Floats | None = field(default=None, compare=False, repr=False)
    readings: bytes = b""

    @classmethod
    def of(cls, family: Any, parameters: tuple[float, ...]) -> "Continuous":
        """The member of `family` that has these parameters."""
        law = cls(family, parameters, content_of(family))
        if type(family).__module__.startswith("scipy."):
            return law
        lower, median, upper = law.quartiles()
        probes = median + (upper - lower) * PROBES
        return replace(law, probes=probes, readings=law.pdf(probes).tobytes())

    def has_changed(self) -> bool:
        """Whether a user's own class now gives another density than it did at first."""
        return self.probes is not None and self.pdf(self.probes).tobytes() != self.readings

    def pdf(self, points: Floats) -> Floats:
        """The density at each point."""
        with np.errstate(all="ignore"):  # SciPy's formulas overflow far out in the tails.
            return self.family.pdf(points, *self.parameters)

    def sf(self, points: Floats) -> Floats:
        """The probability of a value above each point."""
        with np.errstate(all="ignore"):
            return self.family.sf(points, *self.parameters)

    def rvs(self, size: int, random_state: np.random.Generator) -> Floats:
        """Draw `size` independent values."""
        return self.family.rvs(*self.parameters, size=size, random_state=random_state)

    def support(self) -> tuple[float, float]:
        """The least and the greatest value."""
        return self.family.support(*self.parameters)

    def quartiles(self) -> Floats:
        """The lower quartile, the median and the upper quartile."""
        return self.family.ppf([0.25, 0.5, 0.75], *self.parameters)

    def mean_and_variance(self) -> tuple[float, float]:
        """The mean and the variance."""
        return self.family.stats(*self.parameters, moments="mv")

    def shifted(self, offset: float) -> "Continuous":
        """The law with `offset` added to its values."""
        *shapes, loc, scale = self.parameters
        return self.of(self.family, (*shapes, loc + offset, scale))

    def __str__(self) -> str:
        return f"{self.family.name}({', '.join(f'{value:g}' for value in self.parameters)})"


class Part(NamedTuple):
    """One law within a mixture, and its probability."""

    share: float
    law: Normal | Continuous


@public
@dataclass(frozen=True, init=False, repr=False, eq=False)
class Mixture:
    """A distribution that is one of several, each with its own probability.

    Args:
        *components: Pairs (probability, part). A part is a frozen SciPy distribution, another
            `Mixture`, or a number, which is an exact value. The probabilities add up to 1.

    Example:
        >>> from scipy import stats
        >>> from numerics import Mixture, Teacher
        >>> sparse = Teacher(weights=Mixture((0.8, 0), (0.2, stats.norm())))
        >>> _, _, weights = sparse.sample(dim=10_000, size=1)
        >>> print(f"{(weights != 0).mean():.1f}")
        0.2
    """

    components: tuple[tuple[float, Any], ...]

    def __init__(self, *components: tuple[float, Any]) -> None:
        if not components or not all(
            isinstance(c, tuple | list) and len(c) == 2 for c in components
        ):
            raise InputError(
                "A Mixture takes pairs (probability, law), as in "
                "Mixture((0.8, 0), (0.2, stats.norm()))."
            )
        shares = [checks.number("A probability", share, 0, 1) for share, _ in components]
        if abs(sum(shares) - 1) > SUM_TOLERANCE:
            raise InputError(f"A Mixture's probabilities must add up to 1, not {sum(shares):.10g}.")
        laws = (copied(law) for _, law in components)
        object.__setattr__(self, "components", tuple(zip(shares, laws, strict=True)))
        parts_of(self)  # A faulty law fails here, where it was written.

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Mixture) and in_order(parts_of(self)) == in_order(parts_of(other))

    def __hash__(self) -> int:
        return hash(in_order(parts_of(self)))

    def __repr__(self) -> str:
        listed = ", ".join(f"({share:g}, {describe(law)})" for share, law in self.components)
        return f"Mixture({listed})"


def copied(law: Any) -> Any:
    """A copy that the user cannot change. It goes on sharing NumPy's global generator."""
    shared = np.random.mtrand._rand
    return copy.deepcopy(law, {id(shared): shared})


def is_number(law: Any) -> bool:
    """Whether a law was given as a plain number."""
    return isinstance(law, numbers.Number | sp.Expr | np.ndarray)


def parts_of(law: Any) -> list[Part]:
    """A law as a flat mixture. A number is an exact value."""
    if isinstance(law, Mixture):
        nested = ((share, part) for share, inner in law.components for part in parts_of(inner))
        return [Part(share * part.share, part.law) for share, part in nested if share]
    if isinstance(law, Normal):
        return [Part(1.0, law)]
    if is_number(law):
        return [Part(1.0, Normal(checks.number("An exact value", law), 0.0))]
    return _parts_of_distribution(law)


def _parts_of_distribution(law: Any) -> list[Part]:
    """The parts of a SciPy distribution. It must be frozen, unless it has no shape parameters."""
    from scipy import stats  # It is slow to import, and whoever has a distribution has done so.

    family = getattr(law, "dist", law)
    if not isinstance(family, stats.rv_continuous | stats.rv_discrete) or (
        law is family and family.numargs
    ):
        raise InputError(
            "A law must be a frozen SciPy distribution, such as stats.laplace() or stats.t(3), or "
            f"a Mixture, not {law!r}."
        )
    low, high = law.support()
    if np.ndim(low) or not low <= high:
        raise InputError(f"The parameters of {describe(law)} must be valid single numbers.")
    names = [*(family.shapes or "").replace(",", " ").split(), "loc", "scale"]
    given = {"loc": 0, "scale": 1}
    if law is not family:
        given |= dict(zip(names, law.args, strict=False)) | law.kwds
    if isinstance(family, stats.rv_discrete):
        return _exact_values(law, family, given["loc"])
    parameters = tuple(float(given[name]) for name in names)
    is_normal = type(family) is type(stats.norm)
    return [Part(1.0, Normal(*parameters) if is_normal else Continuous.of(family, parameters))]


def _exact_values(law: Any, family: Any, loc: float) -> list[Part]:
    """A discrete distribution as a mixture of its values."""
    if hasattr(family, "xk"):  # It came from rv_discrete(values=...).
        values, shares = family.xk + loc, family.pk
    else:
        values = law.ppf(RAREST) + np.arange(MOST_VALUES)
        shares = law.pmf(values)
    if len(values) > MOST_VALUES or not abs(shares.sum() - 1) < SUM_TOLERANCE:
        raise UnsupportedError(
            f"{describe(law)} does not lie on {MOST_VALUES} whole numbers in a row. List its "
            "values in a Mixture, or use a continuous law."
        )
    pairs = zip(shares.tolist(), values.tolist(), strict=True)
    return [Part(share, Normal(float(value), 0.0)) for share, value in pairs if share > RAREST]


def in_order(parts: Sequence[Part]) -> tuple[Part, ...]:
    """A mixture's parts in an order that does not depend on how they were listed."""
    return tuple(sorted(parts, key=repr))


def describe(law: Any) -> str:
    """A law as a user would write it."""
    if not hasattr(law, "dist"):
        return str(getattr(law, "name", law))
    given = [*map(str, law.args), *(f"{name}={value}" for name, value in law.kwds.items())]
    return f"{law.dist.name}({', '.join(given)})"


def density_formula(parts: list[Part], variable: sp.Symbol) -> sp.Expr:
    """A mixture's density for display, with SciPy's name and parameters for each distribution."""

    def of_part(law: Any) -> sp.Expr:
        if isinstance(law, Normal) and not law.deviation:
            return sp.DiracDelta(variable - readable(law.mean))
        if isinstance(law, Normal):
            return sp.Function("norm")(variable, *map(readable, law))
        return sp.Function(law.family.name)(variable, *map(readable, law.parameters))

    return sp.Add(*(readable(share) * of_part(law) for share, law in parts))


def readable(number: float) -> sp.Expr:
    """A number for display: 2 and not 2.0."""
    return sp.Integer(number) if math.isfinite(number) and number % 1 == 0 else sp.Float(number)


def draw(parts: list[Part], size: int, rng: np.random.Generator) -> Floats:
    """`size` independent values of a mixture."""
    if len(parts) == 1:
        return parts[0].law.rvs(size=size, random_state=rng)
    shares = np.array([part.share for part in parts])
    chosen, values = rng.choice(len(parts), size, p=shares / shares.sum()), np.empty(size)
    for index in np.unique(chosen):
        places = np.flatnonzero(chosen == index)
        values[places] = parts[index].law.rvs(size=len(places), random_state=rng)
    return values


def support(parts: list[Part]) -> tuple[float, float]:
    """The least and the greatest value of a mixture."""
    ends = [end for part in parts for end in part.law.support()]
    return float(min(ends)), float(max(ends))
