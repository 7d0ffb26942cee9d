"""`tiger replay`."""

import asyncio
import sys
from dataclasses import asdict
from typing import Annotated

import typer

from tiger.cli.options import ClusterOption, JsonFlag
from tiger.cli.output import print_json, print_table, progress
from tiger.client.asynchronous import AsyncClient
from tiger.errors import FullError, TigerError
from tiger.units import HOUR_S, KWH_J
from tiger.wire.connection import Connection
from workloads.commands.tracing import (
    ColumnOption,
    FilesOption,
    SizeScaleOption,
    TimeScaleOption,
    TraceArgument,
    print_skipped,
    read_with_progress,
)
from workloads.replay.run import PREFIX, Replay, ReplayResult
from workloads.traces.trace import Trace


def replay(
    trace: TraceArgument,
    files: FilesOption = None,
    column: ColumnOption = None,
    time_scale: TimeScaleOption = 1.0,
    size_scale: SizeScaleOption = 1.0,
    shrink: Annotated[
        float, typer.Option(help="Store this share of each file's bytes; the model sees them all.")
    ] = 1.0,
    prefix: Annotated[str, typer.Option(help="Put before every name.")] = PREFIX,
    cluster: ClusterOption = None,
    json: JsonFlag = False,
) -> None:
    """Replay a trace against the cluster, at the cluster's speed, and check every read.

    Example: tiger replay trace.csv --shrink 0.001 --cluster cluster
    """
    connection = Connection.find(cluster)
    requests = read_with_progress(trace, files, column)
    scaled = requests.scaled(time=time_scale, size=size_scale)
    result = asyncio.run(_run(connection, scaled, prefix, shrink))
    if json:
        print_json(asdict(result) | {"skipped": dict(requests.skipped)})
    else:
        _print(result)
        print_skipped(requests)
    if result.errors:
        first = next(iter(result.faults))
        raise TigerError(
            f"{result.errors:,} of {result.requests:,} requests failed; first, a {first}"
        )


async def _run(connection: Connection, trace: Trace, prefix: str, shrink: float) -> ReplayResult:
    async with AsyncClient(connection) as client:
        replay = Replay(client, trace, prefix=prefix, shrink=shrink)
        if (hours := trace.end_s / (await client.status())["speed"] / HOUR_S) > 1:
            advice = "run the cluster with --speed, or give --time-scale, to shorten it"
            print(f"This replay takes {hours:,.1f} hours; {advice}.", file=sys.stderr)
        with progress("Loading files") as advance:
            try:
                await replay.load(advance)
            except FullError as error:
                raise FullError(f"{error}; --size-scale makes the files smaller") from None
        with progress("Replaying") as advance:
            return await replay.play(advance)


def _print(result: ReplayResult) -> None:
    times_s = {
        "mean response": result.mean_response_s,
        "median response": result.p50_response_s,
        "99th percentile": result.p99_response_s,
        "slowest response": result.max_response_s,
        "furthest behind": result.max_lag_s,
    }
    rows = [
        *(
            (name, f"{getattr(result, name):,}")
            for name in ("reads", "writes", "deletes", "errors")
        ),
        ("reads of deleted files", f"{result.missing_reads:,}"),
        *((name, f"{time_s * 1e3:,.1f} ms") for name, time_s in times_s.items()),
        ("IT energy (modelled)", f"{result.it_energy_j / KWH_J:,.3f} kWh"),
        ("disk energy (modelled)", f"{result.disk_energy_j / KWH_J:,.3f} kWh"),
        ("cooling energy (modelled)", f"{result.cooling_energy_j / KWH_J:,.3f} kWh"),
        ("disk starts", f"{result.starts:,}"),
    ]
    title = f"Replayed in {result.elapsed_s:,.1f} s at speed {result.speed:g}; times are wall time."
    print_table(["requests", f"{result.requests:,}"], rows, title)
