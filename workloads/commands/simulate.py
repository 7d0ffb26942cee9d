"""`tiger simulate`."""

from pathlib import Path
from typing import Annotated

import typer

from tiger.cli.options import (
    JsonFlag,
    ReportOption,
    SeedOption,
    SeriesOption,
    SetOption,
    SiteArgument,
    duration_option,
    output_option,
    overrides,
)
from tiger.cli.output import print_json, progress
from tiger.policies import load_modelled
from tiger.tables.site import load_site
from tiger.tables.toml import checked
from tiger.wire.memory import keep_arrays
from workloads.commands.tracing import (
    ColumnOption,
    FilesOption,
    TraceArgument,
    print_skipped,
    read_with_progress,
)
from workloads.report import print_summary, write_report, write_results, write_series
from workloads.simulator.options import Options, Sleep
from workloads.simulator.run import EVEN
from workloads.simulator.run import simulate as run


def simulate(
    site: SiteArgument,
    trace: TraceArgument,
    policy: Annotated[
        list[str] | None,
        typer.Option(
            metavar="P...",
            help="Names, such as the rival striped, or FILE.py.  [default: the site's]",
        ),
    ] = None,
    files: FilesOption = None,
    column: ColumnOption = None,
    warmup: Annotated[
        float, duration_option(help="Watch this long, unscored, then lay the files out for free.")
    ] = 0.0,
    start_from: Annotated[
        str | None,
        typer.Option(metavar="P", help="Pay for the conversion from this policy's layout."),
    ] = None,
    read_awake: Annotated[
        bool, typer.Option("--read-awake", help="Read from an awake copy under any policy.")
    ] = False,
    sleep: Annotated[
        Sleep, typer.Option(help="The idle timer, or one of the paper's cases.")
    ] = "timer",
    sleep_share: Annotated[
        float,
        typer.Option(min=0, max=1, help="The share of idle spells in which a disk may sleep."),
    ] = 1.0,
    replan: Annotated[bool, typer.Option(help="Let the triggers move files.")] = True,
    yardstick: Annotated[
        bool, typer.Option(help="Run random too, to measure the slowdown.")
    ] = True,
    interval: Annotated[
        float | None,
        duration_option(help="The control interval.  [default: 1m, or up to 10m at a steady load]"),
    ] = None,
    seed: SeedOption = 0,
    out: Annotated[Path | None, output_option("Write the totals as CSV or Parquet.")] = None,
    series: SeriesOption = None,
    report: ReportOption = None,
    settings: SetOption = None,
    json: JsonFlag = False,
) -> None:
    """Replay a trace offline, request by request, and model its energy and response times.

    Example: tiger simulate archive trace.csv --warmup 1d --policy random min-energy
    """
    keep_arrays()
    changes = overrides(settings) | ({"placement.read_awake": True} if read_awake else {})
    room = load_site(site, changes)
    names = dict.fromkeys(policy or [room.spec.placement.policy])
    for name in (*names, start_from):
        load_modelled(name, room)
    chosen = {"seed": seed, "warmup_s": warmup, "start_from": start_from, "sleep": sleep}
    chosen |= {"sleep_share": sleep_share, "replan": replan, "interval_s": interval}
    options = checked(Options, chosen | {"yardstick": yardstick})
    requests = read_with_progress(trace, files, column)
    finished = {}
    # The yardstick runs beside the first of the others, and then takes no time of its own.
    for name in sorted(names, key=lambda name: name == EVEN):
        with progress(name) as advance:
            finished[name] = run(room, requests, name, options, advance)
    results = {name: finished[name] for name in names}
    method = {"site": site, "trace": trace, "files": files, **options.model_dump(), **changes}
    if out:
        write_results(room, results, out, method)
    if series:
        write_series(room, results, series)
    if report:
        write_report(room, results, report, method)
    if json:
        policies = {name: result.summary() for name, result in results.items()}
        print_json({"policies": policies, "skipped": dict(requests.skipped), "seed": seed})
        return
    print_summary(room, results)
    print_skipped(requests)
