"""`tiger jobs`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from tiger.cli.options import (
    JsonFlag,
    ReportOption,
    SeedOption,
    SeriesOption,
    SetOption,
    SiteArgument,
    column_mappings,
    column_option,
    duration_option,
    output_option,
    overrides,
)
from tiger.cli.output import print_json, progress


def _file(help: str) -> Any:
    return typer.Option(metavar="FILE", help=help)


def jobs(
    site: SiteArgument,
    log: Annotated[
        Path, typer.Argument(metavar="LOG", help="SWF, `sacct --parsable2` output, or a table.")
    ],
    policy: Annotated[
        list[str] | None,
        typer.Option(
            metavar="P...",
            help="fcfs, tash, thadoop, tasa, grid, milp, power-balance, min-energy or FILE.py. "
            "[default: fcfs min-energy]",
        ),
    ] = None,
    backfill: Annotated[bool, typer.Option("--backfill", help="Let jobs fill gaps.")] = False,
    order: Annotated[
        Literal["fifo", "fair"] | None, typer.Option(help="fair serves the least busy user.")
    ] = None,
    scale: Annotated[bool, typer.Option("--scale", help="Resize jobs to the site.")] = False,
    processors: Annotated[
        int | None, typer.Option(min=1, max=10**9, help="Scale from a machine of this size.")
    ] = None,
    time_scale: Annotated[
        float | None, typer.Option(min=0, help="Multiply every submit time by this.")
    ] = None,
    utilization: Annotated[
        float | None,
        typer.Option(min=1e-3, help="Instead of --time-scale: the share of the cores asked for."),
    ] = None,
    profiles: Annotated[str | None, _file("Job profiles, or `example`.")] = None,
    kinds: Annotated[Path | None, _file("The `kind` of each `job`; others are drawn.")] = None,
    column: Annotated[list[str] | None, column_option("log", "kinds", "profiles")] = None,
    seed: SeedOption = 0,
    out: Annotated[Path | None, output_option("Write each job's start, end and nodes.")] = None,
    series: SeriesOption = None,
    step: Annotated[float | None, duration_option(help="The step of --series.")] = None,
    report: ReportOption = None,
    settings: SetOption = None,
    json: JsonFlag = False,
) -> None:
    """Schedule a job log offline, and model its energy and temperatures.

    Example: tiger jobs compute curie.swf.gz --scale --utilization 0.5 --policy fcfs tash
    """
    from monitor.job_policies import load_scheduler
    from tiger.tables.profiles import profiles_for
    from tiger.tables.site import load_site
    from workloads.jobs import report as reports
    from workloads.jobs.reader import read_job_log
    from workloads.jobs.simulator import over_one_span, simulate_jobs

    names = list(dict.fromkeys(policy or ["fcfs", "min-energy"]))
    for name in names:
        load_scheduler(name)
    flags = {"jobs.backfill": backfill, "jobs.order": order}
    room = load_site(site, {key: on for key, on in flags.items() if on} | overrides(settings))
    of_log, of_kinds, of_profiles = column_mappings(column, "log", "kinds", "profiles")
    table = profiles_for(room, profiles, of_profiles)
    logged = read_job_log(log, kinds, columns=of_log, kinds_columns=of_kinds)
    fitted = logged.fitted(room, scale, processors, time_scale, utilization)
    results = {}
    for name in names:
        with progress(name) as advance:
            results[name] = simulate_jobs(
                room, fitted, name, table, seed=seed, step_s=step, progress=advance
            )
    results = over_one_span(results)
    if out:
        reports.write_schedule(room, fitted, results, out)
    if series:
        reports.write_series(room, results, series)
    if report:
        method = {"log": log, "scale": scale, "processors": processors, "time_scale": time_scale}
        method |= {"utilization": utilization, "profiles": profiles, "kinds": kinds, "seed": seed}
        reports.write_report(room, results, report, method)
    if json:
        print_json({"policies": {name: result.summary() for name, result in results.items()}})
    else:
        reports.print_summary(room, results)
