"""The records in which a result says what it holds, for a figure or a Dataset."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numpy.typing import ArrayLike, NDArray


class Variable(NamedTuple):
    """An array, and the names of its axes."""

    axes: tuple[str, ...]
    values: NDArray[Any]


@dataclass(frozen=True)
class Legend:
    """What a legend can say about a result. `numerics.core.wording.legend` makes one.

    Attributes:
        words: What it always says, such as "on-line theory".
        model: A phrase for each setting that decides the expected values. It is shown when
            another result on the axes has another value.
        details: A phrase for each other setting, such as the seed. It is shown only when nothing
            else tells two results apart.
    """

    words: str
    model: Mapping[str, str] = field(default_factory=dict)
    details: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Series:
    """The `values` of a `quantity` at each point of the `grid` of a `variable`.

    `numerics.core.wording.NAMES` turns both names into words. Any other text labels its axis as it
    stands. With an empty grid, one value is drawn as a level across the axes.

    Attributes:
        stderr: The half width of the error bars, or of the band around a line.
        points: Whether to draw points, as for a measurement, and not a line.
        part: Words that set it apart from the other series of one result. Each part has a colour.
        legend: Its legend, if that is not the result's.
        linear: Whether it keeps a linear axis although it spans decades, as a density does.
    """

    variable: str
    grid: ArrayLike
    quantity: str
    values: ArrayLike
    stderr: ArrayLike | None = None
    points: bool = False
    part: str = ""
    legend: Legend | None = None
    linear: bool = False
