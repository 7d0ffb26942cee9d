"""What the commands that take a trace share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from tiger.cli.options import column_mappings, column_option
from tiger.cli.output import printable, progress
from workloads.traces.reader import read_trace
from workloads.traces.trace import Trace

TraceArgument = Annotated[Path, typer.Argument(metavar="TRACE", help="In any known format.")]
FilesOption = Annotated[
    Path | None,
    typer.Option(
        "--files",
        metavar="FILES",
        help="A table or listing of the files at the start.",
    ),
]
ColumnOption = Annotated[list[str] | None, column_option("trace", "files")]
TimeScaleOption = Annotated[float, typer.Option(help="Multiply every time by this.")]
SizeScaleOption = Annotated[float, typer.Option(help="Multiply every size by this.")]


def read_with_progress(
    path: Path, files: Path | None, column: list[str] | None = None, **options: Any
) -> Trace:
    options["columns"], options["files_columns"] = column_mappings(column, "trace", "files")
    with progress(f"Reading {path.name}") as advance:
        return read_trace(path, files, progress=advance, **options)


def print_skipped(trace: Trace) -> None:
    for reason, count in trace.skipped.items():
        print(f"Skipped {count:,} rows of the trace: {printable(reason)}")
