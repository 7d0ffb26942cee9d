"""`tiger estimate`."""

from dataclasses import replace
from math import isnan
from pathlib import Path
from typing import Annotated

import typer

from tiger.cli.options import (
    JsonFlag,
    ReportOption,
    SeedOption,
    SetOption,
    overrides,
    size_option,
)
from tiger.cli.output import print_json, printable, progress
from tiger.errors import InputError
from tiger.tables.site import load_site
from tiger.units import format_money, number
from workloads.commands.tracing import ColumnOption, FilesOption, print_skipped, read_with_progress
from workloads.report.metrics import OURS, compare
from workloads.report.page import page
from workloads.report.tables import broken_limits, caveats, print_runs, response_rows, shown

_FIGURES = (
    *("kwh_per_year", "cost_per_year", "co2_kg_per_year", "w_per_stored_tb", "raw_per_stored"),
    *(
        "mean_first_byte_s",
        "mean_read_s",
        "p99_response_s",
        "cold_read_share",
        "max_starts_per_day",
    ),
)
_HEADLINE = "kwh_saved_per_year", "cost_saved_per_year", "co2_kg_saved_per_year", "total_saved"


def estimate(
    log: Annotated[
        Path, typer.Argument(metavar="LOG", help="An access log of MinIO, Ceph RGW, S3 or the web.")
    ],
    files: FilesOption = None,
    today: Annotated[
        str | None,
        typer.Option(
            metavar="K+M|N",
            help="Your erasure coding, as 8+2, or copies, as 3.  [default: the site's, or 8+2]",
        ),
    ] = None,
    disks: Annotated[
        int | None, typer.Option(min=1, max=10**6, help="By default, enough to be 70% full.")
    ] = None,
    disk_size: Annotated[int | None, size_option(help="Of each disk.  [default: 18TB]")] = None,
    nodes: Annotated[int | None, typer.Option(min=1, max=10**6, help="Servers.")] = None,
    site: Annotated[
        str | None, typer.Option("--site", metavar="SITE", help="Your hardware, in place of these.")
    ] = None,
    column: ColumnOption = None,
    seed: SeedOption = 0,
    report: ReportOption = None,
    settings: SetOption = None,
    json: JsonFlag = False,
) -> None:
    """Model what TIGER would save for your own store, from its log and a listing of its files.

    Example: tiger estimate audit.log --files listing.json --today 12+4 --disks 64
    """
    from workloads import estimate as estimating

    if site and (disks or disk_size or nodes):
        raise InputError("give either --site, or --disks, --disk-size and --nodes")
    changes = (estimating.redundancy(today) if today else {}) | overrides(settings)
    given = load_site(site, changes) if site else None
    trace = read_with_progress(log, files, column)
    room = given or estimating.site_for(trace, changes, disks, disk_size, nodes)
    with progress("Simulating") as advance:
        found = estimating.estimate(room, trace, seed, advance)
    runs, notes = compare(room, found.results), found.assumptions + caveats(room, found.results)
    if report:
        method = {"log": log, "files": files, "site": site, "seed": seed, **changes}
        replace(page(room, found.results, method), notes=notes).save(report)
    kwh, cost, co2_kg, share = (runs[OURS][key] for key in _HEADLINE)
    currency = room.spec.tariff.currency
    if json:
        known = {
            name: {key: None if isnan(value) else value for key, value in run.items()}
            | {"broken_limits": list(found.results[name].broken_limits)}
            for name, run in runs.items()
        }
        headline = {key: known[OURS][key] for key in _HEADLINE} | {"currency": currency}
        print_json(headline | {"notes": notes, "policies": known, "skipped": dict(trace.skipped)})
        return
    if not isnan(kwh):
        verb = "save" if kwh >= 0 else "cost another"
        print(
            printable(
                f"TIGER would {verb} {number(abs(kwh), 'kWh')} ({abs(share):.1%}), "
                f"{format_money(abs(cost), currency)} and {number(abs(co2_kg), 'kg')} of CO2 "
                "a year."
            ),
            end="\n\n",
        )
    metrics = shown(room)
    alerts, by_size = broken_limits(found.results) + notes, response_rows(found.results)
    print_runs(runs, {key: metrics[key] for key in _FIGURES}, alerts, by_size)
    print_skipped(trace)
