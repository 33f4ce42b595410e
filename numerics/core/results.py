"""How results display, plot and export. A result only says what it holds."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from html import escape
from numbers import Real
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from numerics.core import checks, comparable, run_errors, wording
from numerics.core.checks import Floats
from numerics.core.comparable import Subject, Uncertainty
from numerics.core.declaration import Declaration, Quantity
from numerics.core.keywords import explains_keywords
from numerics.core.runs import mean_and_stderr
from numerics.core.series import Legend, Series, Variable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from xarray import Dataset

MOST_ROWS = 24
GRIDS = ("alpha", "times", "eta")  # A first column with another name does not label the rows.

Class = TypeVar("Class", bound=type)


def public(cls: Class) -> Class:
    """Pickle a class under its exported name, so that its file is free to move.

    Its constructor and its methods also explain unknown keywords.
    """
    is_committee = cls.__module__.startswith("numerics.committee")
    cls.__module__ = "numerics.committee" if is_committee else "numerics"
    for name, member in list(vars(cls).items()):
        if inspect.isfunction(member) and (name == "__init__" or not name.startswith("_")):
            setattr(cls, name, explains_keywords(member))
        elif isinstance(member, classmethod):
            setattr(cls, name, classmethod(explains_keywords(member.__func__)))
    return cls


def _cell(value: Any, format: str = ".5g") -> str:
    return f"{value:{format}}" if isinstance(value, float | np.floating) else str(value)


def _storable(value: Any) -> Any:
    """A setting in a type that netCDF can hold."""
    if isinstance(value, Real) and np.asarray(value).dtype.kind in "if":
        return value
    return value.tolist() if isinstance(value, np.ndarray) and value.ndim == 1 else str(value)


class Result:
    """Base of results, each a ``@dataclass(frozen=True, eq=False, repr=False)``.

    A result gives its `settings` and `columns`. From those, and from its subject if it is a
    `Prediction` or a `Measurement`, follow its display, `plot` and `to_xarray`. To refine them it
    overrides `_grid`, `_quantities`, `_series`, `_legend`, `_arrays` or `_attributes`.
    """

    def declaration(self) -> Declaration:
        """What this result holds: its quantities with their axes and labels, and its settings."""
        subject = self._subject()
        assert subject
        if isinstance(self, comparable.Measurement):
            found = [Quantity.measured(n, *self.per_run(n).values()) for n in subject.quantities]
            return subject.declared(found, self.settings())
        assert isinstance(self, comparable.Prediction)
        return self.as_declared(self.settings())

    def _declare(self, *names: str, **options: Any) -> list[Quantity]:
        """The attributes of these names as quantities. Each is read only if it is needed."""
        return [Quantity(name, partial(getattr, self, name), **options) for name in names]

    def _named(self, *names: str) -> dict[str, Any]:
        """The attributes of these names, as settings."""
        return {name: getattr(self, name) for name in names}

    @property
    def _is_declared(self) -> bool:
        return type(self).declaration is not Result.declaration

    def settings(self) -> Mapping[str, Any]:
        """The parameters and single values to show above the table."""
        return self.declaration().settings if self._is_declared else {}

    def columns(self) -> Mapping[str, ArrayLike]:
        """The table, as columns of equal length; ``pandas.DataFrame`` accepts it."""
        if not self._is_declared:
            return {}
        return {one.name: np.atleast_1d(one.values) for one in self.declaration().columns()}

    def plot(
        self,
        quantity: str | None = None,
        *,
        ax: "Axes | None" = None,
        label: str | None = None,
        **style: Any,
    ) -> "Axes":
        """Draw a prediction as a line, or a measurement as points ± one standard error.

        Results on one axes get legends that name the settings in which they differ, and a
        simulation takes the colour of its theory. Values that span decades get logarithmic axes.

        Args:
            quantity: What to draw, such as "test_error" or "R". The default is the result's main
                quantity, and an unknown name gives the list.
            ax: The Matplotlib axes. The default is pyplot's current one.
            label: The text in the legend, in place of the automatic one. "" leaves it out.
            **style: Properties of a Matplotlib line, such as `color` or `linestyle`.

        Returns:
            The axes.
        """
        from numerics.core.drawing import draw  # Matplotlib is slow to import.

        offered = self._quantities()
        quantity = offered[0] if quantity is None else checks.choice("quantity", quantity, offered)
        return draw(self._series(quantity), self._legend(), ax, label, style)

    def to_xarray(self) -> "Dataset":
        """The result as an `xarray.Dataset`, with its settings as attributes.

        A measured quantity such as `R` is the mean, beside `R_stderr` and `R_runs`, which has a
        row per run. The Dataset saves with `to_netcdf`. It needs the extra ``equilearn[sweep]``.
        """
        import xarray as xr  # It is an extra.

        if self._is_declared:
            declared = self.declaration()
            arrays = {
                one.name: (axes, np.array(one.values, ndmin=len(axes)), {"long_name": one.words})
                for one, axes in declared.variables()
            }
            attributes = declared.attributes or declared.settings
            attributes = {name: _storable(value) for name, value in attributes.items()}
            return xr.Dataset(arrays, attrs={"result": type(self).__name__} | attributes)
        variables = {
            name: (axes, np.array(values), {"long_name": wording.in_words(name)})
            for name, (axes, values) in self._arrays().items()
        }
        settings = {name: _storable(value) for name, value in self._attributes().items()}
        return xr.Dataset(variables, attrs={"result": type(self).__name__} | settings)

    def _subject(self) -> Subject | None:
        return (
            self.subject()
            if isinstance(self, comparable.Prediction | comparable.Measurement)
            else None
        )

    def _grid(self) -> tuple[str, ArrayLike]:
        """The name and the values of the variable that runs along the table's rows."""
        name, column = next(iter(self.columns().items()), ("", ()))
        return (name, column) if name in GRIDS else ("index", np.arange(np.size(column)))

    def _quantities(self) -> Sequence[str]:
        """What `plot` can draw. The first is the default."""
        if self._is_declared:
            return self.declaration().plots()
        if subject := self._subject():
            return subject.quantities
        variable = self._grid()[0]
        return [name for name in self.columns() if name != variable and "stderr" not in name]

    def _series(self, quantity: str) -> Sequence[Series]:
        """What `plot` draws for one of the `_quantities`."""
        if self._is_declared:
            declared = self.declaration()
            return [replace(one, linear=declared.linear) for one in declared.series(quantity)]
        variable, grid = self._grid()
        if isinstance(self, comparable.Measurement):
            (runs,) = self.per_run(quantity).values()
            with np.errstate(invalid="ignore"):  # An infinite mean has no standard error.
                return [Series(variable, grid, quantity, *mean_and_stderr(runs), points=True)]
        if isinstance(self, comparable.Prediction):
            sampled = self.uncertainty(quantity).stderr
            stderr = sampled if np.ndim(sampled) else None
            return [Series(variable, grid, quantity, self.predicted(quantity), stderr)]
        columns = self.columns()
        own = "stderr" if quantity == self._quantities()[0] else f"{quantity}_stderr"
        points = variable == "index"
        return [Series(variable, grid, quantity, columns[quantity], columns.get(own), points)]

    def _legend(self) -> Legend:
        """What a legend says about this result."""
        if self._is_declared:
            return self.declaration().legend()
        settings = self.settings()
        if subject := self._subject():
            dims = [settings["dim"]] if isinstance(self, comparable.Measurement) else None
            return wording.subject_legend(subject, dims, settings)
        return wording.legend(wording.class_in_words(type(self)), {}, settings)

    def _arrays(self) -> dict[str, Variable]:
        """The variables of `to_xarray`. One that is named like its axis is a coordinate."""
        axis, grid = self._grid()
        columns = {axis: grid, **self.columns()}
        arrays = {name: Variable((axis,), np.atleast_1d(c)) for name, c in columns.items()}
        for name in subject.quantities if (subject := self._subject()) else ():
            series = self._series(name)[0]
            arrays[name] = Variable((axis,), np.asarray(series.values))
            if series.stderr is not None:
                arrays[f"{name}_stderr"] = Variable((axis,), np.asarray(series.stderr))
            if isinstance(self, comparable.Measurement):
                arrays[f"{name}_runs"] = Variable(("run", axis), *self.per_run(name).values())
        return arrays

    def _attributes(self) -> Mapping[str, Any]:
        """The attributes of `to_xarray`."""
        return self.settings()

    def _heading(self) -> str:
        listed = ", ".join(f"{name}={_cell(value)}" for name, value in self.settings().items())
        return f"{type(self).__name__}({listed})"

    def _rows(self) -> list[list[str]]:
        columns = self.columns()
        shown = self.declaration().columns() if self._is_declared else ()
        formats = [one.format for one in shown] or [".5g"] * len(columns)
        rows = list(zip(*(np.atleast_1d(column) for column in columns.values()), strict=True))
        if len(rows) > MOST_ROWS:
            rows[MOST_ROWS // 2 : -MOST_ROWS // 2] = [("...",) * len(columns)]
        return [list(columns), *(list(map(_cell, row, formats)) for row in rows)] if rows else []

    def __repr__(self) -> str:
        rows = self._rows()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ("  ".join(map(str.rjust, row, widths)) for row in rows)
        return "\n".join([self._heading(), *lines, *self._notes()])

    def _repr_html_(self) -> str:
        rows, heading, lines = self._rows(), self._heading(), []
        if not rows:  # Its single values are then the table.
            settings, heading = self.settings(), type(self).__name__
            rows = [list(settings), list(map(_cell, settings.values()))]
        for index, row in enumerate(rows):
            tag = "td" if index else "th"
            lines.append("<tr>" + "".join(f"<{tag}>{escape(c)}</{tag}>" for c in row) + "</tr>")
        return f"<p><code>{escape(heading)}</code></p><table>{''.join(lines)}</table>" + "".join(
            f"<p>{escape(note)}</p>" for note in self._notes()
        )

    def _notes(self) -> Sequence[str]:
        return self.declaration().notes if self._is_declared else ()


class _Compared(Result):
    def subject(self) -> Subject:
        """What `compare` may ask about."""
        declared = self.declaration()
        settings, grid = dict(declared.model), declared.grid.values
        learning, offered = settings.pop("learning"), tuple(declared.offered)
        return Subject(learning, declared.variable, grid, offered, settings, declared.resolution)


class Prediction(_Compared, comparable.Prediction):
    """A result that can be the first argument of `compare`."""

    def predicted(self, quantity: str) -> Floats:
        return self.declaration().offered[quantity].values

    def uncertainty(self, quantity: str) -> Uncertainty:
        declared = self.declaration()
        stderr = declared.offered[quantity].stderr
        return Uncertainty() if stderr is None else Uncertainty(stderr, declared.freedom)


class Measurement(_Compared, comparable.Measurement):
    """A result that can be the second argument of `compare`."""

    def per_run(self, quantity: str) -> Mapping[int, Any]:
        declared = self.declaration()
        return {declared.settings["dim"]: declared.offered[quantity].runs}


class RunErrors(Measurement, run_errors.RunErrors):
    """A simulation whose quantities have a row per run. Its errors are `errors`, and so on."""

    def _declare(self, *names: str, **options: Any) -> list[Quantity]:
        return [
            Quantity.measured(
                name,
                getattr(self, f"{name}s" if name.endswith("error") else name),
                stderr_column="stderr" if name == "error" else "",
                **options,
            )
            for name in names
        ]
