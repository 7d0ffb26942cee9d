"""`tiger trace`: make, convert and describe traces."""

from pathlib import Path
from typing import Annotated

import typer

from tiger.cli.options import (
    JsonFlag,
    SeedOption,
    SetOption,
    duration_option,
    optional_site,
    output_option,
    size_option,
)
from tiger.cli.output import print_json, print_result, print_table, progress
from tiger.errors import InputError
from tiger.tables.table import write_table
from tiger.units import TIME_UNITS_S, format_bytes
from workloads.commands.tracing import (
    ColumnOption,
    FilesOption,
    SizeScaleOption,
    TimeScaleOption,
    TraceArgument,
    read_with_progress,
)
from workloads.traces.formats import EXTENT_BYTES, READERS
from workloads.traces.stats import trace_stats
from workloads.traces.trace import Trace

trace = typer.Typer(
    help="Make, convert and describe traces.\n\nExample: tiger trace zipf --out trace.csv"
)

_FilesOut = Annotated[Path | None, output_option("Write the files, with their rates.", "FILES")]
_Format = Annotated[
    str | None, typer.Option(help=f"If it is not recognised: {', '.join(READERS)}.")
]
_TimeUnit = Annotated[str | None, typer.Option(help="What a table's times count: s, ms, us, ns.")]
_Extent = Annotated[int, size_option(help="The part of a block device that counts as one file.")]
_SkipBad = Annotated[bool, typer.Option("--skip-bad", help="Skip and count a table's bad rows.")]


@trace.command()
def zipf(
    out: Annotated[Path | None, output_option("Write the trace.", "TRACE")] = None,
    files_out: _FilesOut = None,
    count: Annotated[int, typer.Option(help="The number of files.")] = 10_000,
    duration: Annotated[float, duration_option(help="The trace's length.")] = 86_400,
    rate: Annotated[float | None, typer.Option(help="Requests a second.  [default: 1]")] = None,
    utilization: Annotated[
        float | None, typer.Option(help="Instead of --rate: how busy the site's disks are, 0 to 1.")
    ] = None,
    site: Annotated[
        str | None, typer.Option(metavar="SITE", help="The site that --utilization means.")
    ] = None,
    skew: Annotated[float, typer.Option(help="Popularity falls as rank to this power.")] = 0.8,
    size_skew: Annotated[
        float | None, typer.Option(help="Size grows as rank to this power.  [default: --skew]")
    ] = None,
    mean_size: Annotated[int, size_option(help="The mean size of a file.")] = 1_000_000,
    write_share: Annotated[float, typer.Option(help="The share of requests that write.")] = 0.0,
    daily_swing: Annotated[float, typer.Option(help="The daily cycle's depth, 0 to 1.")] = 0.0,
    shift_period: Annotated[
        float | None, duration_option(help="Shift popularity so often.")
    ] = None,
    shift_share: Annotated[float, typer.Option(help="The share of files that a shift hits.")] = 0.2,
    seed: SeedOption = 0,
    settings: SetOption = None,
    json: JsonFlag = False,
) -> None:
    """Make a trace with Zipf popularity, in which popular files are small.

    Example: tiger trace zipf --out trace.csv --files-out files.csv --shift-period 6h
    """
    from workloads.traces.zipf import Zipf

    if not (out or files_out):
        raise InputError("give --out for the trace, --files-out for the files, or both")
    if rate is not None and utilization is not None:
        raise InputError("give --rate or --utilization, not both")
    workload = Zipf(
        files=count,
        duration_s=duration,
        rate_per_s=1.0 if rate is None else rate,
        skew=skew,
        size_skew=size_skew,
        mean_size_bytes=mean_size,
        write_share=write_share,
        daily_swing=daily_swing,
        shift_period_s=shift_period,
        shift_share=shift_share,
        site=optional_site(site, settings),
        utilization=utilization,
        seed=seed,
    )
    if files_out:
        write_table(files_out, workload.files_table())
    if out:
        with progress("Drawing requests") as advance:
            made = workload.trace(advance)
        _write(made, out)
        _describe(made, json)
    else:
        figures = {"files": count, "requests": 0, "reads": 0, "writes": 0, "span_s": 0.0}
        print_result(figures, json, f"Wrote {count:,} files to {files_out}")


@trace.command()
def archive(
    out: Annotated[Path, output_option("Write the trace.", "TRACE")],
    files_out: Annotated[Path, output_option("Write the files, with their ages.", "FILES")],
    count: Annotated[int, typer.Option(help="The number of files at the start.")] = 100_000,
    stored: Annotated[int, size_option(help="Their size in all.")] = 350 * 10**12,
    duration: Annotated[float, duration_option(help="The trace's length.")] = 14 * 86_400,
    growth: Annotated[float, typer.Option(help="The share that it grows in a year.")] = 0.45,
    sessions: Annotated[float, typer.Option(help="Runs of reads in one folder, a day.")] = 200,
    stray_share: Annotated[float, typer.Option(help="Further reads, of any file.")] = 0.01,
    delete_share: Annotated[float, typer.Option(help="Folders deleted for each new one.")] = 0.25,
    seed: SeedOption = 0,
    json: JsonFlag = False,
) -> None:
    """Make a growing archive that is read a folder at a time, and mostly while young.

    Example: tiger trace archive --out trace.csv --files-out files.csv --count 10000 --stored 35TB
    """
    from workloads.traces.archive import Archive

    workload = Archive(count, stored, duration, growth, sessions, stray_share, delete_share, seed)
    with progress("Drawing requests"):
        made = workload.trace()
    write_table(files_out, workload.files_table())
    _write(made, out)
    _describe(made, json)


@trace.command()
def convert(
    source: TraceArgument,
    out: Annotated[Path, output_option("A .csv, .csv.gz or .parquet file.", "TRACE")],
    files_out: _FilesOut = None,
    format: _Format = None,
    column: ColumnOption = None,
    time_unit: _TimeUnit = None,
    extent: _Extent = EXTENT_BYTES,
    skip_bad: _SkipBad = False,
    time_scale: TimeScaleOption = 1.0,
    size_scale: SizeScaleOption = 1.0,
    json: JsonFlag = False,
) -> None:
    """Write a trace in TIGER's format, in time order.

    Example: tiger trace convert log.csv --out trace.csv --column time_s=when --time-unit ms
    """
    read = _read(source, None, format, column, time_unit, extent, skip_bad)
    scaled = read.scaled(time=time_scale, size=size_scale)
    _write(scaled, out)
    if files_out:
        write_table(files_out, scaled.files_table())
    _describe(scaled, json)


@trace.command()
def stats(
    source: TraceArgument,
    files: FilesOption = None,
    format: _Format = None,
    column: ColumnOption = None,
    time_unit: _TimeUnit = None,
    extent: _Extent = EXTENT_BYTES,
    skip_bad: _SkipBad = False,
    json: JsonFlag = False,
) -> None:
    """Count a trace's requests, files and bytes, and the rows that were skipped.

    Example: tiger trace stats rsrch_1.csv.gz
    """
    _describe(_read(source, files, format, column, time_unit, extent, skip_bad), json)


def _read(
    source: Path,
    files: Path | None,
    format: str | None,
    columns: list[str] | None,
    time_unit: str | None,
    extent_bytes: int,
    skip_bad: bool,
) -> Trace:
    if time_unit and time_unit not in TIME_UNITS_S:
        raise InputError(f"--time-unit {time_unit}: expected one of {', '.join(TIME_UNITS_S)}")
    return read_with_progress(
        source,
        files,
        columns,
        format=format,
        time_unit_s=TIME_UNITS_S[time_unit] if time_unit else None,
        extent_bytes=extent_bytes,
        skip_bad=skip_bad,
    )


def _write(written: Trace, out: Path) -> None:
    with progress(f"Writing {out.name}"):
        write_table(out, written.frames())


def _describe(described: Trace, json: bool) -> None:
    figures = trace_stats(described)
    if json:
        print_json(figures)
        return
    format, skipped = figures.pop("format"), figures.pop("skipped")
    rows = [(name, _shown(name, value)) for name, value in figures.items() if value is not None]
    rows += [(f"skipped: {reason}", f"{count:,}") for reason, count in skipped.items()]
    print_table(["format", format], rows)


def _shown(name: str, value: float) -> str:
    if name.endswith("_bytes"):
        return format_bytes(value)
    return f"{value:,.0f}" if isinstance(value, int) or value >= 1_000 else f"{value:.3g}"
