"""Lays out the HTML report of a simulation."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from monitor import charts
from monitor.charts import Figure, HtmlPage, PageSection, Table, Tile, number
from tiger import disk
from tiger.arrays import Floats
from tiger.site.model import Site
from tiger.thermal.cooling import safe_supply_c
from tiger.units import HOUR_S, KWH_J, format_bytes, format_duration, time_unit
from workloads.report.headline import tariff_note, yearly_tiles
from workloads.report.metrics import Results, Runs, baseline_of, compare, subject_of
from workloads.report.tables import broken_limits, caveats, response_rows, shown, summary_rows
from workloads.simulator.result import Replan, Result, Series

_PERCENTILES = (10, 50, 75, 90, 95, 98, 99, 99.5, 99.9, 99.99, 100)
_REPLANS_MAX = 200
_RISE_MIN_C = 0.1


def write_report(
    site: Site, results: Results, path: str | Path, settings: Mapping[str, Any] | None = None
) -> None:
    """Write one offline page. `settings` lists the seed, inputs and options of the runs."""
    page(site, results, settings or {}).save(path)


def page(site: Site, results: Results, settings: Mapping[str, Any]) -> HtmlPage:
    runs, baseline = compare(site, results), baseline_of(results)
    subject = subject_of(runs, baseline)
    run, rows = results[subject], summary_rows(runs, shown(site))
    table = Table("Every policy", ["", *runs], rows, tariff_note(site, baseline))
    by_size = Table("Mean response by operation and size", ["", *runs], response_rows(results))
    sections = [
        PageSection("Energy", [_breakdown(results), _power(results)]),
        PageSection("Disks", [_states(name, result) for name, result in results.items()]),
        PageSection("Room", [*_maps(site, results), *_air(site, results)]),
        PageSection("Response and wear", [_tails(results), _starts(site, results), by_size]),
        PageSection("Figures", [table, *_limits(results), *_replans(results)]),
        charts.provenance(site, settings),
    ]
    return HtmlPage(
        subject if subject == baseline else f"{subject} against {baseline}",
        f"{run.requests:,} request{'s' * (run.requests != 1)} over {format_duration(run.span_s)}, "
        f"on {site.volumes.members.sum():,} disks in {len(site.nodes):,} nodes. "
        "Every figure is modelled.",
        _tiles(site, runs, subject, baseline),
        sections,
        broken_limits({subject: run}),
        notes=caveats(site, results),
    )


def _tiles(site: Site, runs: Runs, subject: str, baseline: str) -> list[Tile]:
    def tile(label: str, key: str, unit: str = "", per_unit: float = 1.0) -> Tile:
        ours, theirs = (number(runs[name][key] / per_unit, unit) for name in (subject, baseline))
        return Tile(label, ours, f"{baseline}: {theirs}" if subject != baseline else "")

    return [
        *yearly_tiles(site, runs, subject, baseline),
        tile("For each stored TB", "w_per_stored_tb", "W"),
        tile("First byte, mean", "mean_first_byte_s", "s"),
        tile("Cold reads", "cold_read_share", "%", 0.01),
    ]


def _over_time(
    title: str, results: Results, read: Callable[[Series], Floats], **style: Any
) -> Figure:
    """A line a policy, on the first one's clock: a run lasts until its own last request ends."""
    first = next(iter(results.values()))
    (unit, unit_s), time_s = time_unit(first.span_s), first.series.time_s
    series = {
        name: np.interp(time_s, result.series.time_s, read(result.series))
        for name, result in results.items()
    }
    return charts.lines(title, time_s / unit_s, series, x_title=unit, **style)


def _breakdown(results: Results) -> Figure:
    def parts_j(result: Result) -> dict[str, float]:
        states = result.state_energy_j
        return {
            "shelves and servers": result.it_energy_j - result.disk_energy_j,
            "cooling": result.cooling_energy_j,
            "asleep": states["asleep"],
            "spinning up and down": states["spinning_up"] + states["spinning_down"],
            "idle": states["idle"],
            "active": states["active"],
        }

    rows = [parts_j(result) for result in results.values()]
    kwh = {part: [row[part] / KWH_J for row in rows] for part in rows[0]}
    note = "The top four parts are the disks."
    return charts.bars(
        "Where the energy goes", [*results], kwh, y_title="kWh", stack=True, note=note
    )


def _power(results: Results) -> Figure:
    style = {"y_title": "kW", "from_zero": True}
    return _over_time(
        "IT and cooling power", results, lambda s: (s.it_w + s.cooling_w) / 1e3, **style
    )


def _states(name: str, result: Result) -> Figure:
    series, (unit, unit_s) = result.series, time_unit(result.span_s)
    order = (disk.ACTIVE, disk.IDLE, disk.SPINNING_UP, disk.SPINNING_DOWN, disk.ASLEEP)
    disks = {disk.STATES[state].replace("_", " "): series.disks[:, state] for state in order}
    off = np.average(series.enclosures_off, weights=series.length_s)
    note = f"On average {number(off)} enclosures are off." if off else ""
    x = series.time_s / unit_s
    return charts.stacked(
        f"Disk states: {name}", x, disks, x_title=unit, y_title="disks", note=note
    )


def _maps(site: Site, results: Results) -> list[Figure]:
    """The rise, since a better layout earns warmer air, and its inlets would look worse for it."""

    def mean(series: Series, values: Floats) -> Floats:
        return np.asarray(np.average(values, axis=0, weights=series.length_s))

    series = {name: result.series for name, result in results.items()}
    rises_c = {name: mean(s, s.inlet_c - s.supply_c[:, None]) for name, s in series.items()}
    span = 0, max(rise_c.max() for rise_c in rises_c.values())
    if span[1] < _RISE_MIN_C:
        node_w = {name: mean(s, s.node_w) for name, s in series.items()}
        return charts.power_maps(site, node_w, "Hardly any heat reaches the inlets in this room.")
    note = "How far each inlet is above the supply, which averages {:.1f} °C."
    return [
        charts.room_map(
            f"Room heat: {name}",
            site,
            rises_c[name],
            span=span,
            note=note.format(mean(s, s.supply_c)),
        )
        for name, s in series.items()
    ]


def _air(site: Site, results: Results) -> list[Figure]:
    follows = site.spec.cooling.supply_c == "follow"
    supply = _over_time(
        "Warmest supply that the load allows",
        results,
        lambda series: series.allowed_supply_c,
        y_title="°C",
        limit=("safe with everything awake", safe_supply_c(site)),
        note="The cooling follows this." if follows else "The cooling does not follow this.",
    )
    hottest = _over_time(
        "Hottest inlet",
        results,
        lambda series: series.inlet_c.max(axis=1),
        y_title="°C",
        limit=("redline", site.spec.room.redline_c),
    )
    return [supply, hottest]


def _tails(results: Results) -> Figure:
    tails_s = {
        name: [result.response_s(percent / 100) for percent in _PERCENTILES]
        for name, result in results.items()
    }
    x = [f"{percent:g}" for percent in _PERCENTILES]
    style: dict[str, Any] = {"x_title": "percentile", "y_title": "seconds", "markers": True}
    return charts.lines("Response time", x, tails_s, log_y=True, **style)


def _starts(site: Site, results: Results) -> Figure:
    starts = {name: result.peak_starts_per_day for name, result in results.items()}
    return charts.starts_against_budget("Starts on each volume's worst day", site, starts)


def _limits(results: Results) -> list[Table]:
    rows = [[name, fault] for name, run in results.items() for fault in run.broken_limits]
    return [Table("Limits broken", (), rows, text_columns=2)] if rows else []


def _replans(results: Results) -> list[Table]:
    def amounts(plan: Replan) -> list[str]:
        return [number(plan.time_s / HOUR_S), f"{plan.moves:,}", format_bytes(plan.move_bytes)]

    rows = [
        [name, plan.trigger, " ".join(plan.reasons), *amounts(plan)]
        for name, result in results.items()
        for plan in result.replans[:_REPLANS_MAX]
    ]
    header = ["Policy", "Trigger", "Reasons", "Hour", "Moves", "Bytes"]
    note = f"At most the first {_REPLANS_MAX} of each policy."
    return [Table("Replans", header, rows, note, text_columns=3)] if rows else []
