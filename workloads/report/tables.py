"""Results as tables: on the terminal, and as tidy CSV or Parquet."""

from collections.abc import Mapping, Sequence
from importlib.metadata import version
from math import isnan, nan
from pathlib import Path
from typing import Any

import polars as pl

from tiger import disk
from tiger.cli.output import print_table, printable
from tiger.site.model import Site
from tiger.tables.table import write_table
from tiger.units import DAY_S, format_duration, number
from workloads.report.metrics import (
    YEARLY_SPAN_MIN_S,
    Metric,
    Results,
    Runs,
    baseline_of,
    compare,
    priced,
)
from workloads.simulator.result import SIZES, Series

_SWEEPS_ONLY = ("min_utilization", "volumes_near_min", "volumes_near_max")
_NEARLY_EMPTY = 0.1


def shown(site: Site) -> dict[str, Metric]:
    return {key: metric for key, metric in priced(site).items() if key not in _SWEEPS_ONLY}


def caveats(site: Site, results: Results) -> list[str]:
    """What would mislead a reader who did not know it."""
    span_s = min(run.span_s for run in results.values())
    full = max(run.raw_bytes for run in results.values()) / site.volumes.capacity_bytes.sum()
    return short_run(span_s) + [
        f"The disks are only {number(100 * full, '%')} full, and nearly empty disks sleep more "
        "than a real store's would. A log names only the files that were used, so give a listing "
        "of all the files with --files, or a smaller site."
    ] * int(full < _NEARLY_EMPTY)


def short_run(span_s: float) -> list[str]:
    covers = f"The run covers only {format_duration(span_s)}"
    if span_s < YEARLY_SPAN_MIN_S:
        return [f"{covers}, which is too short to show a saving or to scale to a year."]
    return [f"{covers}, so a year's figures lack the daily cycle."] * (span_s < 0.95 * DAY_S)


def summary_rows(runs: Runs, metrics: Mapping[str, Metric]) -> list[list[str]]:
    """A row a metric and a column a policy, without the rows that would say nothing."""
    return [
        [metric.heading, *(metric.text(run[key]) for run in runs.values())]
        for key, metric in metrics.items()
        if not all(isnan(run[key]) for run in runs.values())
        if len(runs) > 1 or "_saved" not in key
    ]


def response_rows(results: Results) -> list[list[str]]:
    """A row for each operation and size that has requests, and a column a policy."""
    means_s = [
        {(one.op, one.size): one.mean_response_s for one in run.responses if one.requests}
        for run in results.values()
    ]
    kinds = sorted(set().union(*means_s), key=lambda kind: (kind[0], SIZES.index(kind[1])))
    return [
        [f"{op.capitalize()}s of {size}, s", *(number(run.get((op, size), nan)) for run in means_s)]
        for op, size in kinds
    ]


def broken_limits(results: Results) -> list[str]:
    return [f"{name}: {fault}" for name, run in results.items() for fault in run.broken_limits]


def print_summary(site: Site, results: Results) -> None:
    alerts = broken_limits(results) + caveats(site, results)
    print_runs(compare(site, results), shown(site), alerts, response_rows(results))


def print_runs(
    runs: Runs, metrics: Mapping[str, Metric], alerts: list[str], more: Sequence[list[str]] = ()
) -> None:
    print_table(["Modelled", *runs], [*summary_rows(runs, metrics), *more])
    notes = [f"Savings are against {baseline_of(runs)}."] if len(runs) > 1 else []
    for line in notes + alerts:
        print(printable(line))


def write_results(
    site: Site, results: Results, path: str | Path, settings: Mapping[str, Any] | None = None
) -> None:
    """A row a policy, in the units that the column names give. `settings` become columns too."""
    method = {key: plain(value) for key, value in (settings or {}).items()}
    method["version"] = version("tiger-storage")
    rows = [{"policy": name} | method | run for name, run in compare(site, results).items()]
    write_table(path, tidy(rows))


def write_series(site: Site, results: Results, path: str | Path) -> None:
    """A row for each policy and span of time, ending in a column of watts for each host."""
    write_table(path, (_series(site, name, result.series) for name, result in results.items()))


def tidy(rows: list[dict[str, Any]]) -> pl.DataFrame:
    return pl.DataFrame(rows, infer_schema_length=None).fill_nan(None)


def plain(value: object) -> object:
    """What one cell of a table can hold."""
    return value if isinstance(value, int | float | None) else str(value)


def _series(site: Site, policy: str, series: Series) -> pl.DataFrame:
    totals = ("time_s", "length_s", "it_w", "cooling_w", "supply_c", "allowed_supply_c")
    columns = {"policy": policy} | {name: getattr(series, name) for name in totals}
    columns |= {
        "hottest_inlet_c": series.inlet_c.max(axis=1),
        "enclosures_off": series.enclosures_off,
    }
    columns |= {f"disks_{state}": series.disks[:, at] for at, state in enumerate(disk.STATES)}
    hosts = dict(zip(site.hosts, series.node_w.T, strict=True))
    return pl.DataFrame(columns).hstack(pl.DataFrame(hosts))
