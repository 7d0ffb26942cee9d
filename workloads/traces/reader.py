"""Reads a trace file once, and keeps its requests in a compact form that replays quickly."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tiger.arrays import Floats
from tiger.errors import InputError, unknown
from tiger.progress import Progress, unwatched
from tiger.tables.files import MODIFIED
from tiger.tables.table import ROW, Integer, Number, Text, read_table
from tiger.units import DAY_S, YEAR_S, as_seconds
from workloads.traces.formats import EXTENT_BYTES, READERS, WHOLE, Frames, TraceFile, recognise
from workloads.traces.listings import in_log_names, read_listing, unquoted
from workloads.traces.names import Names
from workloads.traces.spool import Spool
from workloads.traces.trace import READ, Requests, Trace

_YEARS_MAX = 100
_TIMES_QUOTED = {"clf": 1, "s3": 2}
_READS_MATCHED, _FRAMES_MATCHED = 1_000, 20


def read_trace(
    path: str | Path,
    files: str | Path | None = None,
    *,
    format: str | None = None,
    columns: Mapping[str, str] | None = None,
    files_columns: Mapping[str, str] | None = None,
    time_unit_s: float | str | None = None,
    extent_bytes: int = EXTENT_BYTES,
    skip_bad: bool = False,
    progress: Progress = unwatched,
) -> Trace:
    """Read a trace in any known format. The table or listing `files` has those that exist already.

    `columns` maps `time_s`, `op`, `name`, `size_bytes` and `offset_bytes` to the headings of any
    table, or to positions from 1 if it has no header; `files_columns` does so for `files`. A bad
    row in a table is an error unless `skip_bad`; in the other formats it is skipped and counted.
    """
    unit_s = None if time_unit_s is None else as_seconds(time_unit_s)
    source = TraceFile(Path(path), columns or {}, unit_s, extent_bytes, skip_bad, progress)
    format = _checked_format(source, format)
    frames, table = READERS[format](source), None
    if files and not files_columns and (table := read_listing(Path(files))) is not None:
        table, frames = _matched(table, frames, format)
    elif files:
        table = _files_table(files, files_columns)
    known = _FileNumbers(files, table)
    spool = Spool(known.requests(_read_ahead(frames)))
    if spool.start_s == np.inf:
        reasons = "".join(f"; in {count:,}, {why}" for why, count in source.skipped.items())
        raise InputError(f"{path}: has no rows with a request{reasons}")
    # Our own format may start with a quiet spell; any other start is a clock's reading.
    if format != "tiger" or columns or spool.start_s >= DAY_S:
        spool.origin_s = spool.start_s
    trace = spool.trace(known.listed_size_bytes, known.names.known)
    if trace.span_s > _YEARS_MAX * YEAR_S:
        raise InputError(
            f"{path}: spans more than {_YEARS_MAX} years; check its times and their unit"
        )
    return replace(
        trace,
        size_bytes=known.sizes(trace),
        skipped=source.skipped,
        format=format,
        listed_files=len(known.listed_size_bytes),
        hint_per_s=known.hint_per_s,
        modified_s=_on_clock(known.modified_s, spool.origin_s, trace),
    )


def _read_ahead(frames: Frames) -> Frames:
    """The next frame is parsed on another core while this one's names are looked up."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, frames, None)
        while (frame := coming.result()) is not None:
            coming = pool.submit(next, frames, None)
            yield frame


def _files_table(path: str | Path, mapping: Mapping[str, str] | None) -> pl.DataFrame:
    rate = Number("rate_per_s", required=False, nullable=True)
    columns = [Text("name"), Integer("size_bytes"), rate, MODIFIED]
    return read_table(path, columns, mapping=mapping, numbered=True)


def _matched(listing: pl.DataFrame, frames: Frames, format: str) -> tuple[pl.DataFrame, Frames]:
    """Another tool's listing has files' own names, where a log may have them as in a URL."""
    for _ in range(_TIMES_QUOTED.get(format, 0)):
        frames = (frame.with_columns(name=unquoted(frame["name"])) for frame in frames)
    first, names = [], pl.Series(dtype=pl.String)
    for frame in frames:
        first.append(frame)
        names = pl.concat([names, frame.filter(op=READ)["name"]])
        if len(names) > _READS_MATCHED or len(first) == _FRAMES_MATCHED:
            break
    names = pl.concat([names, *(frame["name"] for frame in first)])
    return listing.with_columns(name=in_log_names(listing["name"], names)), chain(first, frames)


def _on_clock(modified_s: Floats | None, origin_s: float, trace: Trace) -> Floats | None:
    """Dates beside a trace that counts from 0 are taken to end where it starts."""
    if modified_s is None or np.isnan(modified_s).all():
        return None
    if np.nanmin(modified_s) - origin_s > trace.end_s:
        origin_s = np.nanmax(modified_s)
    return np.minimum(modified_s - origin_s, trace.start_s)


def _checked_format(source: TraceFile, format: str | None) -> str:
    format = format or ("tiger" if source.columns else recognise(source.path))
    if format not in READERS:
        raise InputError(unknown("trace format", format, READERS))
    if source.columns and format != "tiger":
        raise InputError(f"the {format} format has its own columns")
    if source.time_unit_s is not None and format not in ("tiger", "cloudphysics"):
        raise InputError(f"the {format} format has its own time unit")
    if not 0 < source.extent_bytes <= 2**40:
        raise InputError("an extent has from 1 byte to 1 TiB")
    if source.time_unit_s is not None and not source.time_unit_s > 0:
        raise InputError("the time unit must be above 0")
    return format


class _FileNumbers:
    """Numbers names from 0: first those that are listed, then the rest as they appear."""

    def __init__(self, path: str | Path | None, listed: pl.DataFrame | None) -> None:
        self.names = Names()
        self._whole_bytes = np.zeros(0, np.int64)
        self.hint_per_s: Floats | None = None
        self.modified_s: Floats | None = None
        self.listed_size_bytes = (
            np.zeros(0, np.int64) if listed is None else self._list(path, listed)
        )

    def _list(self, path: str | Path | None, table: pl.DataFrame) -> NDArray[np.int64]:
        if "rate_per_s" in table:
            self.hint_per_s = table["rate_per_s"].to_numpy()
        if MODIFIED.name in table:
            self.modified_s = table[MODIFIED.name].to_numpy()
        repeats = np.flatnonzero(self.names.numbers(table["name"]) != np.arange(len(table)))
        if repeats.size:
            first = table.row(int(repeats[0]), named=True)
            raise InputError(f"{path}: row {first[ROW]}: {first['name']!r} is listed twice")
        return table["size_bytes"].to_numpy()

    def requests(self, frames: Frames) -> Iterator[Requests]:
        for frame in frames:
            time_s, op, size_bytes = (frame[c].to_numpy() for c in ("time_s", "op", "size_bytes"))
            file = self.names.numbers(frame["name"])
            if WHOLE in frame and len(frame):
                more = max(0, int(file.max()) + 1 - len(self._whole_bytes))
                self._whole_bytes = np.pad(self._whole_bytes, (0, more))
                whole_bytes = frame[WHOLE].fill_null(0).to_numpy()
                np.maximum.at(self._whole_bytes, file, whole_bytes * (op == READ))
            yield Requests(time_s, op, file, size_bytes)

    def sizes(self, trace: Trace) -> NDArray[np.int64]:
        """The trace's sizes, raised where an unlisted file is known to be larger than its reads."""
        whole_bytes = np.pad(self._whole_bytes, (0, trace.file_count - len(self._whole_bytes)))
        whole_bytes[: len(self.listed_size_bytes)] = 0
        return np.asarray(np.maximum(trace.size_bytes, whole_bytes * trace.existing))
