"""The figures and the offline page that every report and the dashboard share."""

from monitor.charts.figures import Figure
from monitor.charts.maps import grid, power_maps, room_map
from monitor.charts.page import (
    Block,
    Details,
    HtmlPage,
    PageSection,
    Table,
    Tile,
    provenance,
)
from monitor.charts.plots import bars, lines, points, stacked, starts_against_budget
from tiger.units import number

__all__ = [
    "Block",
    "Details",
    "Figure",
    "HtmlPage",
    "PageSection",
    "Table",
    "Tile",
    "bars",
    "grid",
    "lines",
    "number",
    "points",
    "power_maps",
    "provenance",
    "room_map",
    "stacked",
    "starts_against_budget",
]
