"""Draw series with Matplotlib, so that those of several results combine on one axes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import matplotlib.legend
import numpy as np
from matplotlib import cbook, rcParams, ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import PolyCollection
from matplotlib.legend_handler import HandlerTuple
from matplotlib.lines import Line2D

from numerics.core import wording
from numerics.core.checks import Floats
from numerics.core.declaration import Declaration, Series
from numerics.core.wording import Legend
from theory import figures

LOG_RATIO = 30  # Values that span this factor may get a logarithmic axis.
POWER_LAW_RATIO = 3  # Over a logarithmic grid this factor is enough, to show a power law.
CROWDED = 0.25  # On a linear axis, half of the values would lie in this share of it.
TICKS = {8: (1, 2, 3, 4, 6), 300: (1, 2, 5), np.inf: (1,)}  # in each decade, up to each span
PLAIN_LOW, PLAIN_HIGH = 1e-4, 1e5  # Between these, ticks are written without powers of ten.
MANY_POINTS = 60
LEGEND_WIDTH = 48  # characters
HEADROOMS = 0, 0.15, 0.3, 0.5, 0.75, 1  # By these shares an axis may grow, to hold a legend.
MOST_MARKERS = 3  # in an entry of the legend that several simulations share
MARKERS = "os^Dv"


@dataclass(eq=False)
class Drawn:
    """A series on an axes. `label` is the last automatic one, or None if the user gave one."""

    series: Series
    legend: Legend
    artist: Any
    colour: Any
    label: str | None
    linear: bool


@dataclass
class Contents:
    """What results have drawn on one axes, and the `_ticks` of each axis as they were left."""

    drawn: list[Drawn] = field(default_factory=list)
    artists: set[Artist] = field(default_factory=set)
    ticks: dict[str, tuple[Any, ...]] = field(default_factory=dict)


class _LogTicks(ticker.LogLocator):
    """Matplotlib's own would leave an axis of about one decade with a single number."""

    def tick_values(self, vmin: float, vmax: float) -> Any:
        span = max(vmin, vmax) / min(vmin, vmax)
        self.set_params(subs=next(subs for most, subs in TICKS.items() if span <= most))
        return super().tick_values(vmin, vmax)


class _LogLabels(ticker.LogFormatterSciNotation):
    """Writes 0.2 and not 2×10⁻¹, where all numbers on the axis are short."""

    def __init__(self) -> None:
        super().__init__(minor_thresholds=(np.inf, np.inf))

    def __call__(self, x: float, pos: int | None = None) -> str:
        assert self.axis
        low, high = sorted(self.axis.get_view_interval())
        return f"{x:g}" if low > PLAIN_LOW and high < PLAIN_HIGH else super().__call__(x, pos)


def draw(
    declared: Declaration,
    quantity: str,
    ax: Axes | None,
    label: str | None,
    style: Mapping[str, Any],
) -> Axes:
    """Draw a result's quantity on `ax` or the current axes, and renew labels, scales and legend."""
    if ax is None:
        import matplotlib.pyplot as plt  # It chooses a backend, which a given axes does not need.

        ax = plt.gca()
    contents, style = _contents(ax), cbook.normalize_kwargs(dict(style), Line2D)
    series, legend = declared.series(quantity), declared.legend()
    colours: dict[str, Any] = {}
    before = _data(ax)
    for one in map(_sorted, series):
        if one.mass:
            _mass(ax, one, contents.drawn[-1].colour)
            continue
        own = one.legend or legend
        own = replace(
            own,
            words=", ".join(filter(None, [own.words, one.part])),
            model={"quantity": wording.in_words(one.quantity), "part": one.part, **own.model},
        )
        twins = [other for other in contents.drawn if _same_model(own, other.legend)]
        is_first = one.part not in colours
        colour = colours.get(one.part) if not is_first else _shared_colour(one, twins)
        marker = MARKERS[sum(twin.series.points for twin in twins) % len(MARKERS)]
        given = {"color": colour} | style
        if one.points and not all(other.points for other in series):
            given.pop("linestyle", None)  # It is meant for the line, and would join the points.
        if not one.points and not is_first:  # It guides the eye along the line before it.
            given |= {"linestyle": "--", "linewidth": 1, "color": rcParams["text.color"]}
        artist, line = _points(ax, one, marker, given) if one.points else _line(ax, one, given)
        colours[one.part] = line.get_color()
        if label and is_first:
            artist.set_label(", ".join(filter(None, [label, one.part])))
        automatic = str(artist.get_label()) if label is None else None
        contents.drawn.append(Drawn(one, own, artist, line.get_color(), automatic, declared.linear))
    contents.artists |= _data(ax) - before
    _name_axes(ax, [drawn.series for drawn in contents.drawn])
    _scale_axes(ax, contents)
    _write_legend(ax, contents.drawn)
    return ax


def _contents(ax: Axes) -> Contents:
    """The record of an axes, without the series that were cleared from it."""
    contents: Contents = vars(ax).setdefault(figures.RECORD, Contents())
    present = {id(artist) for artist in (*ax.lines, *ax.containers)}
    contents.drawn = [drawn for drawn in contents.drawn if id(drawn.artist) in present]
    if not contents.drawn:
        contents.artists, contents.ticks = set(), {}
    return contents


def _sorted(series: Series) -> Series:
    """The series in the order of its grid, with a gap for each value that is not finite."""
    grid = np.atleast_1d(np.asarray(series.grid, dtype=float))
    if not grid.size:
        return replace(series, grid=grid, values=np.atleast_1d(series.values))
    order = np.argsort(grid, kind="stable")

    def finite(values: Any) -> Floats:
        array = np.broadcast_to(np.asarray(values, dtype=float), grid.shape)[order]
        return np.where(np.isfinite(array), array, np.nan)

    stderr = None if series.stderr is None else finite(series.stderr)
    return replace(series, grid=finite(grid), values=finite(series.values), stderr=stderr)


def _same_model(first: Legend, second: Legend) -> bool:
    return all(second.model.get(name, text) == text for name, text in first.model.items())


def _shared_colour(series: Series, twins: Sequence[Drawn]) -> Any:
    """A prediction and the measurements of the same model share a colour."""
    lines = [twin for twin in twins if not twin.series.points]
    if series.points:
        return lines[-1].colour if lines else None
    return twins[0].colour if twins and not lines else None


def _line(ax: Axes, series: Series, style: dict[str, Any]) -> tuple[Any, Line2D]:
    grid, values = np.asarray(series.grid), np.asarray(series.values)
    if not grid.size:
        level: dict[str, Any] = {"linestyle": "--", "transform": ax.get_yaxis_transform()} | style
        (line,) = ax.plot([0, 1], values.repeat(2), scalex=False, **level)
        return line, line
    lone: dict[str, Any] = (
        {"marker": "_", "markersize": 20} if np.isfinite(values).sum() == 1 else {}
    )
    (line,) = ax.plot(grid, values, **lone | style)
    if series.stderr is not None and np.any(np.asarray(series.stderr) > 0):
        low, high = values - series.stderr, values + series.stderr
        ax.fill_between(grid, low, high, color=line.get_color(), alpha=0.25, linewidth=0)
    return line, line


def _points(ax: Axes, series: Series, marker: str, style: dict[str, Any]) -> tuple[Any, Line2D]:
    few = np.size(series.grid) <= MANY_POINTS
    usual: dict[str, Any] = {"marker": marker, "linestyle": "none"}
    usual |= {"markersize": 4, "capsize": 2} if few else {"markersize": 2, "elinewidth": 0.4}
    bars = ax.errorbar(series.grid, series.values, series.stderr, **usual | style)
    return bars, bars.lines[0]


def _mass(ax: Axes, series: Series, colour: Any) -> None:
    """An arrow marked with the share. It is no density, so its height is a share of the axes'."""
    at, share = np.asarray(series.grid).item(), np.asarray(series.values).item()
    place: dict[str, Any] = {"color": colour, "transform": ax.get_xaxis_transform()}
    (arrow,) = ax.plot([at, at], [0, share], lw=3, marker="^", ms=8, markevery=[1], **place)
    arrow.sticky_edges.y.append(0)
    ax.text(at, share, f"  mass {share:.2g}", va="center", fontsize="small", **place)


def _name_axes(ax: Axes, series: Sequence[Series]) -> None:
    for axis, role in ((ax.xaxis, "variable"), (ax.yaxis, "quantity")):
        names = dict.fromkeys(wording.in_words(getattr(one, role)) for one in series)
        # Several quantities are named in the legend, and their symbols are enough here.
        symbols = (name.rpartition(", ")[2] for name in names)
        figures.label_axis(axis, ", ".join(symbols if len(names) > 1 else names))


def _scale_axes(ax: Axes, contents: Contents) -> None:
    """Choose the scales for all series together, where the user has left them open."""
    series = [drawn.series for drawn in contents.drawn]
    grid = np.concatenate([np.asarray(one.grid) for one in series])
    values = np.concatenate([np.asarray(one.values) for one in series])
    wide = any(_spans_decades(np.asarray(one.grid)) for one in series) and not (grid < 0).any()
    tall = _spans_decades(values) or (wide and _span(values) >= POWER_LAW_RATIO)
    tall = tall and not any(drawn.linear for drawn in contents.drawn)
    for name, data, logarithmic in (("x", grid, wide), ("y", values, tall)):
        if not _may_scale(ax, name, contents):
            continue
        axis, set_scale = getattr(ax, f"{name}axis"), getattr(ax, f"set_{name}scale")
        if logarithmic and (data == 0).any():  # This scale is linear from 0 to the next value.
            set_scale("symlog", linthresh=10 ** np.floor(np.log10(data[data > 0].min())))
        elif logarithmic:
            set_scale("log")
            axis.set_major_locator(_LogTicks())
            axis.set_major_formatter(_LogLabels())
            axis.set_minor_formatter(ticker.NullFormatter())
        elif axis.get_scale() != "linear":
            set_scale("linear")
        contents.ticks[name] = _ticks(axis)
    ax.autoscale_view()
    if ax.get_autoscalex_on() and not np.isfinite(ax.dataLim.x0) and not grid.size:
        ax.set_xlim(0, 1, auto=None)  # Levels alone leave the range open.


def _ticks(axis: Axis) -> tuple[Any, ...]:
    """The objects that place and write the ticks. Setting a scale or ticks replaces them."""
    return axis.major.locator, axis.major.formatter, axis.minor.locator, axis.minor.formatter


def _may_scale(ax: Axes, name: str, contents: Contents) -> bool:
    """Whether a new scale of the "x" or "y" axis would undo nothing that the user has done.

    Limits, ticks and other data were meant for the scale that they found.
    """
    axis = getattr(ax, f"{name}axis")
    if name in contents.ticks:
        untouched = contents.ticks[name] == _ticks(axis)
    else:
        ticks = "majloc", "majfmt", "minloc", "minfmt"
        untouched = axis.get_scale() == "linear" and all(
            getattr(axis, f"isDefault_{part}") for part in ticks
        )
    sharing = getattr(ax, f"get_shared_{name}_axes")().get_siblings(ax)
    others = {artist for each in sharing for artist in _data(each)} - contents.artists
    # A logarithmic scale of ours may always give way, or it would hide values below zero.
    is_free = not others or axis.get_scale() != "linear"
    return untouched and is_free and getattr(ax, f"get_autoscale{name}_on")()


def _data(ax: Axes) -> set[Artist]:
    return {*ax.lines, *ax.collections, *ax.patches, *ax.images}


def _span(values: Floats) -> float:
    """The ratio of the largest positive value to the smallest, or 1 if any is negative."""
    positive = values[values > 0]
    return float(positive.max() / positive.min()) if positive.size and not any(values < 0) else 1


def _spans_decades(values: Floats) -> bool:
    """Whether a linear axis would crowd the values, as it does not for an even grid from 0."""
    positive = values[values > 0]
    return _span(values) >= LOG_RATIO and bool(np.median(positive) < CROWDED * positive.max())


def _write_legend(ax: Axes, drawn: Sequence[Drawn]) -> None:
    """List everything on the axes that has a label, and say nothing twice."""
    ours = [one for one in drawn if one.label == str(one.artist.get_label())]
    phrases = dict(zip(ours, wording.labels([one.legend for one in ours]), strict=True))
    for one in ours:  # These whole labels serve a legend that the user makes.
        one.artist.set_label(", ".join(phrases[one]))
        one.label = one.artist.get_label()
    handles = ax.get_legend_handles_labels()[0]
    title: list[str] = []
    entries: dict[str, list[Any]] = {}
    # Points in the colour of a line follow it, and do not repeat its settings.
    lines = {str(one.colour): one for one in ours if not one.series.points}
    leaders = {one: lines.get(str(one.colour), one) if one.series.points else one for one in ours}
    leading = [one for one in ours if leaders[one] is one]
    labels = [phrases[one] for one in leading]
    if len(handles) == len(ours):  # A title would seem to describe the user's entries too.
        title, labels = wording.without_repeats(labels)
    texts = {id(one.artist): label for one, label in zip(leading, labels, strict=True)}
    for one in set(ours) - set(leading):
        rest = [phrase for phrase in phrases[one] if phrase not in phrases[leaders[one]]]
        texts[id(one.artist)] = rest or phrases[one]
    places = {id(one.artist): drawn.index(leaders.get(one, one)) for one in drawn}
    for handle in sorted(handles, key=lambda handle: places.get(id(handle), len(drawn))):
        text = _wrapped(texts.get(id(handle), [str(handle.get_label())]))
        entries[text] = [*entries.pop(text, []), handle]  # Equal entries join the last of them.
    size = "small" if rcParams["legend.fontsize"] == "medium" else rcParams["legend.fontsize"]
    options = {"title": _wrapped(title), "fontsize": size, "title_fontsize": size}
    keys = [tuple(shared[:MOST_MARKERS]) for shared in entries.values()]
    options["handler_map"] = {tuple: HandlerTuple(ndivide=None)}
    if entries and (legend := figures.renew_legend(ax, keys, list(entries), **options)):
        _uncover_data(ax, legend)


def _uncover_data(ax: Axes, legend: matplotlib.legend.Legend) -> None:
    """If even Matplotlib's best place covers data, make room above them or beside the axes."""
    if not _covers_data(ax, legend):
        return
    figure: Any = ax.figure.figure
    if engine := figure.get_layout_engine():  # It gives the axes the size that they will have.
        engine.execute(figure)
    may_grow = ax.get_autoscaley_on() and len(ax.get_shared_y_axes().get_siblings(ax)) == 1
    heights = [(0, 1 + share) for share in (HEADROOMS if may_grow else [0])]
    tops = (ax.transAxes - ax.transData).transform(heights)[:, 1]
    tops[0] = ax.get_ylim()[1]  # without the transform's rounding
    for top in tops:
        ax.set_ylim(top=top, auto=None)
        if not _covers_data(ax, legend):
            return
    ax.set_ylim(top=tops[0], auto=None)
    legend.set_loc("upper left")
    legend.set_bbox_to_anchor((1, 1))


def _covers_data(ax: Axes, legend: matplotlib.legend.Legend) -> bool:
    box = legend.get_window_extent()
    for line in ax.lines:
        path = line.get_transform().transform_path(line.get_path())
        is_joined = line.get_linestyle() != "None"
        if box.count_contains(path.vertices) or (is_joined and path.intersects_bbox(box, False)):
            return True
    bands = (band for band in ax.collections if isinstance(band, PolyCollection))
    outlines = (ax.transData.transform_path(path) for band in bands for path in band.get_paths())
    return any(path.intersects_bbox(box) for path in outlines)


def _wrapped(phrases: Sequence[str]) -> str:
    """Join phrases, and break the line between them so that the legend fits a narrow axes."""
    lines: list[str] = []
    for phrase in phrases:
        if lines and len(lines[-1]) + len(phrase) < LEGEND_WIDTH:
            lines[-1] += f", {phrase}"
        else:
            lines.append(phrase)
    return ",\n".join(lines)
