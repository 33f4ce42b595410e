"""What a result holds. Its table, its figures, its Dataset and `compare` all read this."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from numerics.core import wording
from numerics.core.checks import Floats
from numerics.core.runs import mean_and_stderr
from numerics.core.wording import Legend

MOST_ENTRIES = 4  # A table shows this many columns of a matrix.


@dataclass(frozen=True, eq=False)
class Quantity:
    """One array of a result. It always goes into the Dataset.

    Attributes:
        name: Its name as a column, as a variable, and as the `quantity` of `plot` and `compare`.
        source: Its values, or a function that computes them when they are first needed.
        axes: The names of its axes. The default is the one `axis` of its declaration.
        label: Its words on an axis, unless `wording.NAMES` has them.
        table: Whether the table shows it. By default it does, unless `axes` are given.
        plot: Whether `plot` and `compare` offer it.
        against: The quantity against which it is drawn, if that is not the declaration's axis.
        stderr: The standard errors of the values, unless they follow from `runs`.
        stderr_column: The name under which the table shows those. By default it does not.
        runs: The samples of which the values are the mean, with a row per run.
        format: How the table writes one value.
    """

    name: str
    source: ArrayLike | Callable[[], ArrayLike]
    axes: tuple[str, ...] | None = None
    _: KW_ONLY
    label: str = ""
    table: bool | None = None
    plot: bool = True
    against: str = ""
    stderr: Floats | None = None
    stderr_column: str = ""
    runs: Floats | None = None
    format: str = ".5g"

    @classmethod
    def measured(cls, name: str, runs: Floats, **options: Any) -> "Quantity":
        """The mean of `runs`, with its standard error. The table shows that of the "error"."""
        column = "stderr" if name == "error" else ""
        return cls(name, lambda: runs.mean(axis=0), stderr_column=column, runs=runs, **options)

    @cached_property
    def values(self) -> NDArray[Any]:
        """The array itself."""
        return np.asarray(self.source() if callable(self.source) else self.source)

    @cached_property
    def standard_error(self) -> Floats | None:
        """`stderr`, or else that of the mean of `runs`."""
        if self.stderr is not None or self.runs is None:
            return self.stderr
        with np.errstate(invalid="ignore"):  # An infinite mean has none.
            return mean_and_stderr(self.runs)[1]

    @property
    def words(self) -> str:
        """Its label on an axis."""
        return self.label or wording.in_words(self.name)

    def entries(self) -> Iterator[tuple[tuple[int, ...], "Quantity"]]:
        """Each index of the axes after the first, with the entry there, such as R[0, 1]."""
        for index in np.ndindex(self.values.shape[1:]):
            at, suffix = (..., *index), str(list(index))
            stderr, runs = (None if part is None else part[at] for part in (self.stderr, self.runs))
            entry = Quantity(self.name + suffix, self.values[at], label=self.words + suffix)
            yield index, replace(entry, stderr=stderr, runs=runs)


@dataclass(frozen=True, eq=False)
class Series:
    """The `values` of a `quantity` at each point of the `grid` of a `variable`.

    `wording.NAMES` turns both names into words. Any other text labels its axis as it
    stands. With an empty grid, one value is drawn as a level across the axes.

    Attributes:
        stderr: The half width of the error bars, or of the band around a line.
        points: Whether to draw points, as for a measurement, and not a line.
        mass: Whether its one value is the share of a point mass, beside the density before it.
        part: Words that set it apart from the other series of one result. Each part has a colour.
        legend: Its legend, if that is not the result's.
    """

    variable: str
    grid: ArrayLike
    quantity: str
    values: ArrayLike
    stderr: ArrayLike | None = None
    points: bool = False
    part: str = ""
    legend: Legend | None = None
    mass: bool = False


@dataclass(frozen=True, eq=False)
class Declaration:
    """The quantities of a result, and the settings under which they hold.

    Attributes:
        axis: The name of the axis along the table's rows, such as "alpha". A quantity of that name
            is its grid, and without one the rows are numbered. Single values have the axis "".
        quantities: The arrays, in the order of the table's columns.
        settings: The arguments and single values to show above the table.
        model: Everything that decides the expected values, by the name of its argument; N, the
            seed and tolerances do not. A legend names the parts that differ between results, and
            `compare` demands that none does. For that it must have "learning", the kind of it.
        title: What a legend always says, after the words that follow from "learning".
        main: The default of `plot` and `compare`, if that is not the first on offer.
        figures: For a figure that is not one quantity along an axis, a function that gives it.
        linear: Whether its values keep a linear axis where they span decades, as densities do.
        varied: The parts of `model` that change from row to row, and that a legend leaves out.
        notes: Sentences to show below the table.
        attributes: What the Dataset has as attributes, if not the `settings`.
        resolution: Differences in a quantity below this size come from rounding alone.
        freedom: The degrees of freedom of a prediction's standard errors.
        ensemble: Runs that share one training set are together one sample. This is what they
            measure along with runs on other sets that were drawn alike, at any N.
    """

    axis: str
    quantities: Sequence[Quantity]
    _: KW_ONLY
    settings: Mapping[str, Any] = field(default_factory=dict)
    model: Mapping[str, Any] = field(default_factory=dict)
    title: str = ""
    main: str = ""
    figures: Mapping[str, Callable[[], Sequence[Series]]] = field(default_factory=dict)
    linear: bool = False
    varied: Collection[str] = ()
    notes: Sequence[str] = ()
    attributes: Mapping[str, Any] | None = None
    resolution: float = 0.0
    freedom: float = math.inf
    ensemble: "Declaration | None" = None

    def adding(self, *quantities: Quantity, **settings: Any) -> "Declaration":
        """This declaration with more quantities and more settings."""
        return replace(
            self, quantities=[*self.quantities, *quantities], settings={**self.settings, **settings}
        )

    @property
    def variable(self) -> str:
        """What one point of the axis is called."""
        return "time" if self.axis == "times" else self.axis

    @cached_property
    def grid(self) -> Quantity:
        """The quantity that labels the rows."""
        if given := self._named.get(self.axis):
            return given
        first = next(one for one in self.quantities if self.axis in self._axes(one))
        rows = np.atleast_1d(first.values).shape[self._axes(first).index(self.axis)]
        return Quantity(self.axis, np.arange(rows))

    @cached_property
    def offered(self) -> dict[str, Quantity]:
        """The quantities with one value per row, which `compare` offers. The default is first."""
        found: dict[str, Quantity] = {}
        for one in self._drawn():
            if self._axes(one) == (self.axis,):
                found[one.name] = one
            elif self._axes(one)[:1] == (self.axis,):
                found |= {entry.name: entry for _, entry in one.entries()}
        return {self.main: found[self.main]} | found if self.main in found else found

    def columns(self) -> list[Quantity]:
        """The columns of the table."""
        columns = []
        for one in self.quantities:
            if not (one.axes is None if one.table is None else one.table):
                continue
            if len(self._axes(one)) == 2:
                shown = enumerate(one.values.T[:MOST_ENTRIES])
                columns += [Quantity(f"{one.name}[:, {i}]", column) for i, column in shown]
            else:
                columns.append(one)
            if one.stderr_column and one.standard_error is not None:
                columns.append(Quantity(one.stderr_column, one.standard_error))
        return columns

    def variables(self) -> Iterator[tuple[Quantity, tuple[str, ...]]]:
        """The variables of the Dataset, each with its axes."""
        if self.axis:
            yield self.grid, (self.axis,)
        for one in self.quantities:
            axes = self._axes(one)
            yield one, axes
            if one.standard_error is not None:
                for name in filter(None, [one.stderr_column, f"{one.name}_stderr"]):
                    yield Quantity(name, one.standard_error), axes
            if one.runs is not None:
                yield Quantity(f"{one.name}_runs", one.runs), ("run", *axes)

    def plots(self) -> list[str]:
        """The names of what `plot` can draw. The default is first."""
        names = [self.main, *self.figures, *self.offered, *(one.name for one in self._drawn())]
        return list(dict.fromkeys(filter(None, names)))

    def series(self, name: str) -> Sequence[Series]:
        """What `plot` draws for one of those names."""
        if name in self.figures:
            return self.figures[name]()
        if name in self.offered:
            return [self._series(self.offered[name])]
        if self._named[name].against:
            return [self._series(self._named[name])]
        matrix = self._named[name]
        first, last = self._axes(matrix)[0], self._axes(matrix)[-1]
        if first != self.axis:  # Each row is drawn along the last axis, as the weights of a unit.
            index, points = np.arange(matrix.values.shape[-1]), last == self.axis
            return [
                Series(last, index, matrix.words, row, points=points, part=f"{first} {number}")
                for number, row in enumerate(matrix.values)
            ]
        # A matrix with the axes a and other_a is symmetric, so its lower half would hide the upper.
        is_symmetric = last.startswith("other_")
        return [
            replace(self._series(entry), quantity=matrix.words, part=entry.name)
            for index, entry in matrix.entries()
            if not is_symmetric or index[0] <= index[1]
        ]

    def legend(self, dims: Sequence[int] = ()) -> Legend:
        """What a legend can say. `dims` are the sizes of a measurement that joins several."""
        if not dims and any(one.runs is not None for one in self.quantities):
            dims = [self.settings["dim"]]
        return wording.legend(self.title, self.model, self.settings, dims, self.varied)

    @cached_property
    def _named(self) -> dict[str, Quantity]:
        return {one.name: one for one in self.quantities}

    def _axes(self, quantity: Quantity) -> tuple[str, ...]:
        if quantity.axes is not None:
            return quantity.axes
        return (self.axis,) if self.axis else ()

    def _drawn(self) -> list[Quantity]:
        return [one for one in self.quantities if one.plot and one.name != self.axis]

    def _series(self, quantity: Quantity) -> Series:
        """A prediction on a grid is a line, and anything else is points."""
        along = self._named[quantity.against] if quantity.against else self.grid
        is_line = quantity.runs is None and along is self._named.get(self.axis)
        values, stderr = quantity.values, quantity.standard_error
        return Series(along.words, along.values, quantity.words, values, stderr, not is_line)
