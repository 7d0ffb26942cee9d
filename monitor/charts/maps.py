"""Figures with a coloured cell for each node or volume."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from monitor.charts.figures import Figure, Json, colours_for, escaped, json_values
from tiger.arrays import Floats
from tiger.site.model import Site

_HEAT = ("#3b7ea1", "#9cc9d4", "#f6efd9", "#f0ad66", "#c8442b")
_LABELLED_CELLS_MAX = 120
_RACK_LABELS_MAX = 12


def room_map(
    title: str,
    site: Site,
    values: ArrayLike,
    *,
    unit: str = "°C",
    span: tuple[float, float] | None = None,
    note: str = "",
) -> Figure:
    """One value a node, with the racks seen from the front. `span` runs from blue to red."""
    room, nodes = site.spec.room, site.nodes
    column = nodes.rack + nodes.rack // room.racks_per_row  # a blank column parts the rows
    cells = np.full((room.nodes_per_rack, column.max() + 1), np.nan)
    names = np.full(cells.shape, "", object)
    cells[nodes.height, column] = values
    names[nodes.height, column] = list(map(escaped, site.hosts))
    trace = _heatmap(cells, names, _HEAT, span) | {
        "hovertemplate": f"%{{text}}: %{{z:.4~g}} {escaped(unit)}<extra></extra>",
        "texttemplate": _cell_format(cells) if cells.size <= _LABELLED_CELLS_MAX else "",
        "colorbar": {"title": {"text": escaped(unit)}, "thickness": 10, "outlinewidth": 0},
    }
    racks = np.arange(0, nodes.rack.max() + 1, nodes.rack.max() // _RACK_LABELS_MAX + 1)
    ticks = {"tickvals": racks + racks // room.racks_per_row, "ticktext": racks.astype(str)}
    rows = ", with a gap between rows" * bool(nodes.rack.max() >= room.racks_per_row)
    layout = {
        "xaxis": {"showline": False, "title": {"text": f"rack{rows}"}, "tickangle": 0} | ticks,
        "yaxis": _bare_axis("slot, from the floor", len(cells)),
    }
    return Figure(title, [trace], layout, note)


def power_maps(site: Site, node_w: Mapping[str, Floats], note: str = "") -> list[Figure]:
    """A map for each policy, all on one scale."""
    span = float(np.min([*node_w.values()])), float(np.max([*node_w.values()]))
    return [
        room_map(f"Mean power: {name}", site, watts, unit="W", span=span, note=note)
        for name, watts in node_w.items()
    ]


def grid(
    title: str,
    states: ArrayLike,
    names: Sequence[str],
    *,
    columns: ArrayLike,
    rows: ArrayLike,
    labels: Sequence[str],
    mark: tuple[str, ArrayLike] = ("", False),
    x_title: str = "",
    y_title: str = "",
    note: str = "",
) -> Figure:
    """A cell for each thing, at its column and row, coloured by its index into `names`.

    `mark` names a cross, and says which things get it.
    """
    at = np.asarray(rows), np.asarray(columns)
    cells = np.full([axis.max() + 1 for axis in at], np.nan)
    text = np.full(cells.shape, "", object)
    cells[at], text[at] = states, [escaped(label).replace("\n", "<br>") for label in labels]
    colours = colours_for(names)
    trace = _heatmap(cells, text, colours, (0, len(names) - 1))
    trace |= {"showscale": False, "hovertemplate": "%{text}<extra></extra>"}
    legend: list[Json] = [
        {
            "type": "bar",
            "x": [None],
            "y": [None],
            "name": escaped(name),
            "marker": {"color": colour},
        }
        for index, (name, colour) in enumerate(zip(names, colours, strict=True))
        if index in cells
    ]
    if np.any(marked := np.asarray(mark[1])):
        cross = {"symbol": "x-thin", "line": {"width": 1.5, "color": "#17212b"}}
        where = {"x": json_values(at[1][marked]), "y": json_values(at[0][marked])}
        style = {"type": "scatter", "mode": "markers", "marker": cross, "hoverinfo": "skip"}
        legend.append({"name": escaped(mark[0])} | style | where)
    layout = {
        "xaxis": _bare_axis(x_title, cells.shape[1]),
        "yaxis": _bare_axis(y_title, len(cells)),
        "showlegend": True,
        "legend": {"itemclick": False, "itemdoubleclick": False},
    }
    return Figure(title, [trace, *legend], layout, note)


def _heatmap(
    cells: ArrayLike, text: ArrayLike, colours: Sequence[str], span: tuple[float, float] | None
) -> Json:
    gap = 2 if np.size(cells) <= _LABELLED_CELLS_MAX else int(max(np.shape(cells)) <= 150)
    trace = {
        "type": "heatmap",
        "z": json_values(cells),
        "text": np.asarray(text).tolist(),
        "colorscale": list(zip(np.linspace(0, 1, len(colours)).tolist(), colours, strict=True)),
        "hoverongaps": False,
        "xgap": gap,
        "ygap": gap,
    }
    if span:
        trace |= {"zmin": min(span), "zmax": max(span), "reversescale": bool(span[0] > span[1])}
    return trace


def _cell_format(cells: Floats) -> str:
    """With decimals enough to tell the cells apart."""
    largest = np.fmax.reduce(abs(cells), axis=None, initial=0)
    return "%{z:.0f}" if largest >= 100 else "%{z:.1f}" if largest >= 1 else "%{z:.2~r}"


def _bare_axis(title: str, cells: int) -> Json:
    ticks = {"dtick": 1} if cells <= 8 else {"nticks": 7}
    return {"title": {"text": escaped(title)}, "showgrid": False, "showline": False} | ticks
