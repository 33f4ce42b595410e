"""How results display, plot and export. A result only says what it holds."""

import inspect
from collections.abc import Mapping, Sequence
from functools import partial
from html import escape
from numbers import Real
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from numerics.core import checks
from numerics.core.checks import Floats
from numerics.core.declaration import Declaration, Quantity
from numerics.core.errors import needs_extra
from numerics.core.keywords import explains_keywords
from numerics.core.runs import mean_and_stderr

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from xarray import Dataset

MOST_ROWS = 24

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


def _rows(columns: Sequence[Quantity]) -> list[list[str]]:
    """The text of a table with its header. A long one has its middle left out."""
    rows = list(zip(*(np.atleast_1d(one.values) for one in columns), strict=True))
    if len(rows) > MOST_ROWS:
        rows[MOST_ROWS // 2 : -MOST_ROWS // 2] = [("...",) * len(columns)]
    header, formats = [one.name for one in columns], [one.format for one in columns]
    return [header, *(list(map(_cell, row, formats)) for row in rows)] if rows else []


def _storable(value: Any) -> Any:
    """A setting in a type that netCDF can hold."""
    if isinstance(value, Real) and np.asarray(value).dtype.kind in "if":
        return value
    return value.tolist() if isinstance(value, np.ndarray) and value.ndim == 1 else str(value)


class Result:
    """Base of results, each a ``@dataclass(frozen=True, eq=False, repr=False)``.

    A result gives only its `declaration`. Its display, `plot` and `to_xarray` follow from that.
    """

    def declaration(self) -> Declaration:
        """What this result holds: its quantities with their axes and labels, and its settings."""
        raise NotImplementedError

    def offering(self, quantity: Any) -> tuple[Declaration, Any]:
        """The declaration in which to look for a quantity, and the name to look for.

        Args:
            quantity: What a user asked for. Some results compute quantities only on demand.
        """
        return self.declaration(), quantity

    def _declare(self, *names: str, **options: Any) -> list[Quantity]:
        """The attributes of these names as quantities. Each is read only if it is needed."""
        return [Quantity(name, partial(getattr, self, name), **options) for name in names]

    def _named(self, *names: str) -> dict[str, Any]:
        """The attributes of these names, as settings."""
        return {name: getattr(self, name) for name in names}

    def settings(self) -> Mapping[str, Any]:
        """The parameters and single values to show above the table."""
        return self.declaration().settings

    def columns(self) -> Mapping[str, ArrayLike]:
        """The table, as columns of equal length; ``pandas.DataFrame`` accepts it."""
        return {one.name: np.atleast_1d(one.values) for one in self.declaration().columns()}

    def plot(
        self,
        quantity: Any = None,
        *,
        ax: "Axes | None" = None,
        label: str | None = None,
        **style: Any,
    ) -> "Axes":
        """Draw a prediction as a line, or a measurement as points ± one standard error.

        Results on one axes get legends that name the settings in which they differ, and a
        simulation takes the colour of its theory. Values that span decades get logarithmic axes.

        Args:
            quantity: What to draw, such as "test_error", "R", or an expression for its test mean.
                The default is the result's main quantity, and an unknown name gives the list.
            ax: The Matplotlib axes. The default is pyplot's current one.
            label: The text in the legend, in place of the automatic one. "" leaves it out.
            **style: Properties of a Matplotlib line, such as `color` or `linestyle`.

        Returns:
            The axes.
        """
        from numerics.core.drawing import draw  # Matplotlib is slow to import.

        declared, quantity = self.offering(quantity)
        offered = declared.plots()
        quantity = offered[0] if quantity is None else checks.choice("quantity", quantity, offered)
        return draw(declared, quantity, ax, label, style)

    def to_xarray(self) -> "Dataset":
        """The result as an `xarray.Dataset`, with its settings as attributes.

        A measured quantity such as `R` is the mean, beside `R_stderr` and `R_runs`, which has a
        row per run. The Dataset saves with `to_netcdf`. It needs the extra ``equilearn[sweep]``.
        """
        with needs_extra("sweep"):
            import xarray as xr

        declared = self.declaration()
        variables = {
            one.name: (axes, np.array(one.values, ndmin=len(axes)), {"long_name": one.words})
            for one, axes in declared.variables()
        }
        settings = declared.attributes or declared.settings
        attributes = {name: _storable(value) for name, value in settings.items()}
        return xr.Dataset(variables, attrs={"result": type(self).__name__} | attributes)

    def _heading(self, declared: Declaration) -> str:
        listed = ", ".join(f"{name}={_cell(value)}" for name, value in declared.settings.items())
        return f"{type(self).__name__}({listed})"

    def __repr__(self) -> str:
        declared = self.declaration()
        rows = _rows(declared.columns())
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ("  ".join(map(str.rjust, row, widths)) for row in rows)
        return "\n".join([self._heading(declared), *lines, *declared.notes])

    def _repr_html_(self) -> str:
        declared = self.declaration()
        rows, heading, lines = _rows(declared.columns()), self._heading(declared), []
        if not rows:  # Its single values are then the table.
            rows = [list(declared.settings), list(map(_cell, declared.settings.values()))]
            heading = type(self).__name__
        for index, row in enumerate(rows):
            tag = "td" if index else "th"
            lines.append("<tr>" + "".join(f"<{tag}>{escape(c)}</{tag}>" for c in row) + "</tr>")
        notes = "".join(f"<p>{escape(note)}</p>" for note in declared.notes)
        return f"<p><code>{escape(heading)}</code></p><table>{''.join(lines)}</table>{notes}"


class Prediction(Result):
    """A result that can be the first argument of `compare`."""

    def predicted(self, quantity: Any) -> Floats:
        """One quantity at each point of the grid. It may be infinite.

        Args:
            quantity: Its name, such as "error" or "R[0, 1]", or an expression for its test mean.
        """
        declared, name = self.offering(quantity)
        return declared.offered[name].values


class Measurement(Result):
    """A result that can be the second argument of `compare`.

    The quantities that it offers have `runs`, and its settings have N as "dim".
    """


class RunErrors(Measurement):
    """A simulation whose quantities have a row per run. For `error` those rows are `errors`."""

    errors: Floats
    test_errors: Floats

    @property
    def error(self) -> Floats:
        """The mean over runs of the error against the teacher's best prediction."""
        return self.errors.mean(axis=0)

    @property
    def stderr(self) -> Floats:
        """The standard error of `error`."""
        return mean_and_stderr(self.errors)[1]

    @property
    def test_error(self) -> Floats:
        """The mean over runs of the error on fresh examples, noise included."""
        return self.test_errors.mean(axis=0)

    @property
    def test_stderr(self) -> Floats:
        """The standard error of `test_error`. It is NaN if that is infinite."""
        with np.errstate(invalid="ignore"):
            return mean_and_stderr(self.test_errors)[1]

    def _declare(self, *names: str, **options: Any) -> list[Quantity]:
        return [
            Quantity.measured(
                name, getattr(self, f"{name}s" if name.endswith("error") else name), **options
            )
            for name in names
        ]
