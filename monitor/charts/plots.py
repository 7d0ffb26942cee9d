"""Figures of series on two axes: lines, areas, bars and points."""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike

from monitor.charts.figures import Figure, Json, colours_for, escaped, json_values
from tiger.arrays import Bools, Floats
from tiger.site.model import Site

Series = Mapping[str, ArrayLike]
Limit = tuple[str, float]

_LOG_AXIS = {"type": "log", "tickformat": ",~r", "nticks": 7}
_AXIS_TYPES = {"M": "date", "f": "linear", "i": "linear", "u": "linear"}
_ALARM = "#b42318"
_FEW_POINTS = 7
_BARS_MAX = 100
_CLOSE = 0.01
"""Lines that are within this share of the chart's height would hide each other."""


def lines(
    title: str,
    x: ArrayLike,
    series: Series,
    *,
    x_title: str = "",
    y_title: str = "",
    limit: Limit | None = None,
    log_y: bool = False,
    from_zero: bool = False,
    markers: bool = False,
    note: str = "",
) -> Figure:
    """`x` holds numbers, `datetime64`s or labels. A NaN leaves a gap."""
    data, values = _traces(x, series), [np.asarray(y, float) for y in series.values()]
    heights = [np.log(np.fmax(y, 1e-9)) for y in values] if log_y else values
    levels = [0.0] * from_zero + ([limit[1]] if limit else [])
    for trace, y, width in zip(data, values, _widths(heights, levels), strict=True):
        dotted = _alone(np.isfinite(y)) | markers
        trace |= {"type": "scatter", "mode": "lines" + "+markers" * bool(dotted.any())}
        trace["line"] = {"width": width}
        if dotted.any():
            trace["marker"] |= {"size": json_values(dotted * (width + 5)), "opacity": 1}
            trace["marker"]["line"] = {"width": 0}
    layout = _layout(x, x_title, y_title, limit)
    layout["yaxis"] |= _LOG_AXIS if log_y else {"rangemode": "tozero" if from_zero else "normal"}
    return Figure(title, data, layout, note)


def stacked(
    title: str,
    x: ArrayLike,
    series: Series,
    *,
    x_title: str = "",
    y_title: str = "",
    limit: Limit | None = None,
    note: str = "",
) -> Figure:
    """Areas that add up, the first at the bottom. Where all are NaN there is a gap."""
    x, values = np.asarray(x), {name: np.asarray(y, float) for name, y in series.items()}
    known = np.asarray(np.isfinite([np.full(len(x), np.nan), *values.values()]).any(axis=0))
    if _alone(known).any() and len(x) <= _BARS_MAX:  # a lone point has no area
        return bars(
            title, x, series, x_title=x_title, y_title=y_title, limit=limit, stack=True, note=note
        )
    data: list[Json] = []
    # Plotly fills a gap with zeros, so each stretch is a stack of its own.
    for start, end in np.flatnonzero(np.diff(np.r_[False, known, False])).reshape(-1, 2).tolist():
        style = {
            "type": "scatter",
            "mode": "none",
            "stackgroup": str(start),
            "showlegend": not data,
        }
        for trace in _traces(x[start:end], {name: y[start:end] for name, y in values.items()}):
            fill = {"fillcolor": trace["marker"]["color"], "legendgroup": trace["name"]}
            data.append(trace | style | fill)
    return Figure(title, data, _layout(x, x_title, y_title, limit), note)


def bars(
    title: str,
    x: ArrayLike,
    series: Series,
    *,
    x_title: str = "",
    y_title: str = "",
    limit: Limit | None = None,
    stack: bool = False,
    note: str = "",
) -> Figure:
    """One bar a series at each of `x`, side by side or stacked."""
    data = [trace | {"type": "bar"} for trace in _traces(x, series)]
    layout = _layout(x, x_title, y_title, limit)
    layout["barmode"] = "relative" if stack else "group"
    layout["yaxis"]["rangemode"] = "tozero"
    return Figure(title, data, layout, note)


def starts_against_budget(title: str, site: Site, starts: Series) -> Figure:
    """How many volumes made each number of starts in a day. A NaN is left out."""
    budget = site.spec.power.starts_per_day
    known = {name: np.asarray(values, float) for name, values in starts.items()}
    whole = {name: values[~np.isnan(values)].astype(int) for name, values in known.items()}
    x = np.unique(np.concatenate([[0], *whole.values()]))
    series = {name: np.bincount(np.searchsorted(x, v), None, len(x)) for name, v in whole.items()}
    figure = bars(title, x, series, x_title="starts in a day", y_title="volumes")
    if budget <= 10 * max(x[-1], 10):  # one far beyond the bars would squeeze them flat
        at = {"yref": "paper", "y0": 0, "y1": 1, "x0": budget + 0.5, "x1": budget + 0.5}
        figure.layout["shapes"] = [_rule("budget") | at]
    return figure


def points(
    title: str,
    series: Mapping[str, Mapping[str, ArrayLike]],
    *,
    x_title: str = "",
    y_title: str = "",
    log_x: bool = False,
    joined: bool = False,
    among: Sequence[str] = (),
    note: str = "",
) -> Figure:
    """Each series has its own `x` and `y`, and may have `x_error`, `y_error` and `label`.

    A line joins its points in order of `x`. Figures with the same `among` agree on colours.
    """
    data = []
    widths = _widths([np.asarray(columns["y"], float) for columns in series.values()])
    colours = colours_for(list(series), among)
    for (name, columns), colour, width in zip(series.items(), colours, widths, strict=True):
        if (x := np.asarray(columns["x"])).dtype.kind in _AXIS_TYPES:
            columns = {key: np.asarray(one)[x.argsort()] for key, one in columns.items()}
        trace: Json = {"type": "scatter", "mode": "lines+markers" if joined else "markers"}
        trace |= {"name": escaped(name), "marker": {"color": colour, "size": width + 6}}
        trace["line"] = {"width": width}
        trace["text"] = json_values(columns.get("label", []))
        for axis in "xy":
            trace[axis] = json_values(columns[axis])
            errors = json_values(columns.get(f"{axis}_error", []))
            trace[f"error_{axis}"] = {"array": errors, "thickness": 1, "color": colour}
        data.append(trace)
    layout = _layout(
        next((columns["x"] for columns in series.values()), []), x_title, y_title, None
    )
    layout["xaxis"] |= {"showgrid": True} | (_LOG_AXIS if log_x else {})
    return Figure(title, data, layout | {"hovermode": "closest"}, note)


def _alone(known: Bools) -> Bools:
    """The points that no line would reach."""
    return np.asarray(known & ~np.r_[False, known[:-1]] & ~np.r_[known[1:], False][: len(known)])


def _widths(lines: Sequence[Floats], levels: Sequence[float] = ()) -> list[float]:
    """A line that later ones cover for a good part of its length is drawn wider than they are.

    `levels` are other heights that the chart shows.
    """
    known = np.concatenate([levels, *(y[np.isfinite(y)] for y in lines)])
    close = _CLOSE * np.ptp(known) if known.size else 0
    widths = [2.0] * len(lines)
    for below, above in reversed(list(combinations(range(len(lines)), 2))):
        low, high = lines[below], lines[above]
        if len(low) == len(high) > 0 and np.isclose(low, high, 0, close).mean() > 0.25:
            widths[below] = max(widths[below], widths[above] + 3)
    return widths


def _traces(x: ArrayLike, series: Series) -> list[Json]:
    shared = json_values(x)
    return [
        {"name": escaped(name), "x": shared, "y": json_values(y), "marker": {"color": colour}}
        for (name, y), colour in zip(series.items(), colours_for(list(series)), strict=True)
    ]


def _layout(x: ArrayLike, x_title: str, y_title: str, limit: Limit | None) -> Json:
    kind = _AXIS_TYPES.get(np.asarray(x).dtype.kind, "category")
    layout: Json = {
        "xaxis": {"title": {"text": escaped(x_title)}, "type": kind},
        "yaxis": {"title": {"text": escaped(y_title)}},
        "hovermode": "x unified",
    }
    if kind == "date" and np.size(x) < _FEW_POINTS:  # plotly would tick parts of a day or second
        clock = "" if np.asarray(x).dtype == "datetime64[D]" else "<br>%H:%M:%S"
        layout["xaxis"] |= {"tickvals": json_values(x), "tickformat": f"%b %-d{clock}"}
    if kind == "category":
        layout["xaxis"]["dtick"] = np.size(x) // 25 + 1
    if limit:
        name, level = limit
        at = {"xref": "paper", "x0": 0, "x1": 1, "y0": level, "y1": level}
        layout["shapes"] = [_rule(name) | at]
    return layout


def _rule(name: str) -> Json:
    line = {"color": _ALARM, "width": 1.5, "dash": "dash"}
    return {"type": "line", "line": line, "name": escaped(name), "showlegend": True}
