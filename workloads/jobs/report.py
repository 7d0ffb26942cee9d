"""The results of `tiger jobs`: on the terminal, as tables and as a page."""

from collections.abc import Mapping
from math import ceil, nan
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from monitor.charts import (
    Figure,
    HtmlPage,
    PageSection,
    Table,
    Tile,
    lines,
    number,
    power_maps,
    provenance,
)
from tiger.site.model import Site
from tiger.tables.table import write_table
from tiger.units import HOUR_S, format_duration
from workloads.jobs.log import JobLog
from workloads.jobs.simulator import JobsResult
from workloads.report.headline import tariff_note, yearly_tiles
from workloads.report.metrics import (
    METRICS,
    Metric,
    baseline_of,
    priced,
    subject_of,
    with_savings,
    yearly,
)
from workloads.report.tables import print_runs, short_run, summary_rows

Results = Mapping[str, JobsResult]

_POINTS_MAX = 1_000
_SHARED = "it_energy_j", "cooling_energy_j", "cooling_saved", "total_saved", "kwh_saved_per_year"
_METRICS = {
    "jobs": Metric("Jobs run"),
    "refused_jobs": Metric("Jobs refused"),
    "makespan_s": Metric("Last job ends", "h", HOUR_S),
    **{key: METRICS[key] for key in (*_SHARED, "cost_saved_per_year", "mean_supply_c")},
    "peak_inlet_c": METRICS["peak_inlet_c"],
    "mean_inlet_c": Metric("Mean inlet", "°C"),
    "peak_node_c": Metric("Peak node", "°C"),
    "mean_node_c": Metric("Mean node", "°C"),
    "mean_wait_s": Metric("Mean wait", "s"),
    "mean_response_s": Metric("Mean response", "s"),
    "p99_response_s": Metric("99th percentile", "s"),
    "utilization": Metric("Utilisation", "%", 0.01),
}
_CHARTS = {
    "it_w": Metric("IT power", "kW", 1e3),
    "cooling_w": Metric("Cooling power", "kW", 1e3),
    "supply_c": Metric("Supply", "°C"),
    "hottest_inlet_c": Metric("Hottest inlet", "°C"),
    "hottest_node_c": Metric("Hottest node", "°C"),
    "utilization": _METRICS["utilization"],
}


def print_summary(site: Site, results: Results) -> None:
    print_runs(_compared(site, results), _metrics(site), [_span_note(results), *_alerts(results)])


def write_schedule(site: Site, log: JobLog, results: Results, path: Path) -> None:
    """A row for each policy and job. A refused job has no start."""
    jobs, hosts = {"job": log.ids, "cores": log.cores}, np.array(site.hosts)
    frames = (
        {
            "policy": name,
            **jobs,
            "submit_s": run.submit_s,
            "start_s": run.start_s,
            "end_s": run.end_s,
            "nodes": [",".join(hosts[run.nodes.get(job, [])]) for job in range(len(log.cores))],
        }
        for name, run in results.items()
    )
    write_table(path, (pl.DataFrame(frame).fill_nan(None) for frame in frames))


def write_series(site: Site, results: Results, path: Path) -> None:
    """A row for each policy and step of time, ending in a column of watts for each host."""
    frames = (
        {"policy": name, "time_s": run.series.time_s, "length_s": run.series.length_s}
        | run.series.means
        | dict(zip(site.hosts, run.series.node_w.T, strict=True))
        for name, run in results.items()
    )
    write_table(path, map(pl.DataFrame, frames))


def write_report(site: Site, results: Results, path: Path, settings: Mapping[str, Any]) -> None:
    runs, baseline = _compared(site, results), baseline_of(results)
    subject = subject_of(runs, baseline)
    tiles = yearly_tiles(site, runs, subject, baseline) + [
        Tile(
            label,
            number(runs[subject][key], unit),
            f"{baseline}: {number(runs[baseline][key], unit)}",
        )
        for key, (label, unit, _) in _METRICS.items()
        if key in ("mean_wait_s", "peak_node_c")
    ]
    rows, note = summary_rows(runs, _metrics(site)), tariff_note(site, baseline)
    node_w = {
        name: np.average(r.series.node_w, 0, r.series.length_s) for name, r in results.items()
    }
    sections = [
        PageSection("Summary", [Table("Policies", ["Modelled", *results], rows, note)]),
        PageSection("Over time", [_chart(key, results) for key in _CHARTS]),
        PageSection("The room", power_maps(site, node_w)),
        provenance(site, settings),
    ]
    HtmlPage(
        f"Job schedules: {subject}" + f" against {baseline}" * (subject != baseline),
        f"{_span_note(results)} Every figure is modelled.",
        tiles,
        sections,
        _alerts(results),
        notes=short_run(runs[subject]["span_s"]),
    ).save(path)


def _metrics(site: Site) -> dict[str, Metric]:
    return _METRICS | {"cost_saved_per_year": priced(site)["cost_saved_per_year"]}


def _span_note(results: Results) -> str:
    span_s = max(result.series.length_s.sum() for result in results.values())
    return f"Energy is over {format_duration(span_s)}, until the last job of any policy ends."


def _compared(site: Site, results: Results) -> dict[str, dict[str, float]]:
    runs = {}
    for name, result in results.items():
        run = {key: nan if value is None else value for key, value in result.summary().items()}
        total_j, means = run["it_energy_j"] + run["cooling_energy_j"], result.series.means
        peak_w = float(np.max(means["it_w"] + means["cooling_w"]))
        runs[name] = run | yearly(site.spec.tariff, total_j, run["span_s"], peak_w)
        runs[name]["total_energy_j"] = total_j
    return with_savings(runs)


def _alerts(results: Results) -> list[str]:
    alerts = []
    for name, result in results.items():
        alerts += [
            f"{name}: refused {n:,}, each because {why}" for why, n in result.refused.items()
        ]
        if hot_s := result.series.integral("overheated"):
            alerts.append(f"{name}: the room is overheated for {number(hot_s / HOUR_S, 'h')}")
    return alerts


def _chart(key: str, results: Results) -> Figure:
    """Steps are merged to what a chart can show, and runs that end early leave a gap."""
    time_s = max((result.series.time_s for result in results.values()), key=len)
    merged, metric, series = ceil(len(time_s) / _POINTS_MAX), _CHARTS[key], {}
    for name, result in results.items():
        length_s = result.series.length_s
        point = np.arange(len(length_s)) // merged
        totals = np.bincount(point, result.series.means[key] * length_s)
        means = totals / np.bincount(point, length_s)
        series[name] = np.full(len(time_s[::merged]), nan)
        series[name][: len(means)] = means / metric.per_unit
    return lines(
        metric.label, time_s[::merged] / HOUR_S, series, x_title="hours", y_title=metric.unit
    )
