"""How each trace format is recognised, and turned into rows of time, op, name and size."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from tiger.errors import InputError
from tiger.progress import Progress
from tiger.tables import text
from tiger.tables.table import (
    ROW,
    TOTAL,
    Column,
    Date,
    Fields,
    Header,
    Integer,
    Number,
    Pattern,
    Text,
    TextFormat,
    Word,
    columns_in,
    read_batches,
)
from tiger.tables.units import Unit
from workloads.traces import stores
from workloads.traces.records import opening
from workloads.traces.trace import DELETE, OPS, READ, WRITE

EXTENT_BYTES = 64 << 10
WHOLE = "whole_bytes"
"""A further column, where a format tells the size of a file that is read only in part."""

_OTHER = -1
_SECTOR_BYTES = 512
_FILETIME_1970 = 116_444_736_000_000_000
_OWN_COLUMNS = ("time_s", "op", "name", "size_bytes")
_WORDS = dict(zip(OPS, (READ, WRITE, DELETE), strict=True))
_SYNONYMS = {"r": READ, "get": READ, "w": WRITE, "put": WRITE, "del": DELETE, "remove": DELETE}
_SCSI_OPS = dict.fromkeys(("8", "08", "28", "a8", "88"), READ)
_SCSI_OPS |= dict.fromkeys(("a", "0a", "2a", "aa", "8a"), WRITE)
_OBJECT_OPS = {
    **dict.fromkeys(("REST.GET.OBJECT", "REST.COPY.OBJECT_GET", "WEBSITE.GET.OBJECT"), READ),
    **dict.fromkeys(("REST.PUT.OBJECT", "REST.COPY.OBJECT"), WRITE),
    **dict.fromkeys(("REST.POST.OBJECT", "REST.POST.UPLOAD"), WRITE),
    **dict.fromkeys(("REST.DELETE.OBJECT", "BATCH.DELETE.OBJECT", "S3.EXPIRE.OBJECT"), DELETE),
}

# Apache and nginx escape a request's quotes. A virtual host may precede the client or the request.
_CLF = (
    r"^(?P<before>\S+ +\S+ +\S+ (?:.*? )??)\[(?P<time_s>\d[^\]]+)\] +"
    r'(?:"?(?P<host>[\w.-]*[A-Za-z_][\w.:-]*)"? +)?"(?P<op>[A-Z]+) (?P<name>(?:[^"\\]|\\.)+)" +'
    r"(?P<status>\d{3}) +(?P<size_bytes>\d+|-)(?:\s|$)"
)
_USUAL_CLF = (
    r'^\S+ \S+ \S+ \[(?P<time_s>[0-9][^\]]+)\] "(?P<op>[A-Z]+) (?P<name>[^ ?"\\]+)'
    r'(?:\?[^"\\]*| HTTP/[0-9.]*)?" (?P<status>[0-9]{3}) (?P<size_bytes>[0-9]+|-)(?: |$)'
)
_VIRTUAL_HOST = r"(?:^| )([\w.-]*[A-Za-z_][\w.-]*|[\w.-]+:\d+) +[^-\s]\S* +\S+ +\S+ +$"
# S3 does not escape them, so its request ends only where the status and the sizes follow.
_S3 = (
    r"^\S+ +(?P<bucket>\S+) +\[(?P<time_s>[^\]]+)\] .*? (?P<op>[A-Z][A-Z0-9]+\.[A-Z]\S+) +"
    r'(?P<key>\S+) +(?:".*?"|-) +(?P<status>\d{3}|-) +\S+ +(?P<sent>\d+|-) +'
    r"(?P<whole_bytes>\d+|-)(?: |$)"
)
_USUAL_S3 = (
    r"^\S+ (?P<bucket>\S+) \[(?P<time_s>[^\]]+)\] \S+ \S+ \S+ (?P<op>[A-Z][A-Z0-9]+\.[A-Z]\S+) "
    r'(?P<key>\S+) (?:"[^"]*"|-) (?P<status>[0-9]{3}|-) \S+ (?P<sent>[0-9]+|-) '
    r"(?P<whole_bytes>[0-9]+|-)(?: |$)"
)
_BLKPARSE = (
    r"^ *(?P<disk>\d+,\d+) +\d+ +\d+ +(?P<time_s>\d+\.\d+) +\d+ +(?P<event>\S+) +(?P<flags>\S+)"
    r"(?: +(?P<sector>\d+) \+ (?P<sectors>\d+))?"
)

Frames = Iterator[pl.DataFrame]
_op, _size = pl.col("op"), pl.col("size_bytes")


@dataclass(frozen=True)
class TraceFile:
    """A trace file, how to read it, and the count of rows left out so far."""

    path: Path
    columns: Mapping[str, str]
    time_unit_s: float | None
    extent_bytes: int
    skip_bad: bool
    progress: Progress
    skipped: Counter[str] = field(default_factory=Counter)

    def rows(
        self, columns: Sequence[Column], layout: TextFormat, *, strict: bool = False
    ) -> Frames:
        skipped = None if strict else self.skipped
        return read_batches(
            self.path,
            columns,
            layout,
            mapping=self.columns,
            skipped=skipped,
            numbered=strict,
            progress=self.progress,
        )

    def keep(self, frame: pl.DataFrame, wanted: pl.Expr, or_else: str) -> pl.DataFrame:
        kept = frame.filter(wanted)
        if len(kept) < len(frame):
            self.skipped[or_else] += len(frame) - len(kept)
        return kept

    def known_ops(self, frame: pl.DataFrame) -> pl.DataFrame:
        return self.keep(frame, _op != _OTHER, "the request is not a read, write or delete")

    def extents(self, frame: pl.DataFrame, disk: pl.Expr, offset_bytes: pl.Expr) -> pl.DataFrame:
        """A block request goes to the extent in which it starts, and a write replaces all of it."""
        whole = _size.clip(lower_bound=self.extent_bytes)
        return frame.with_columns(
            whole.alias(WHOLE),
            name=pl.concat_str(disk, offset_bytes // self.extent_bytes, separator="/"),
            size_bytes=pl.when(_op == WRITE).then(whole).otherwise(_size),
        )


def _table(source: TraceFile) -> Frames:
    """Our own format, or any table through a column mapping."""
    for frame in source.rows(_table_columns(source), Header(), strict=not source.skip_bad):
        if "op" not in frame:
            frame = frame.with_columns(op=pl.lit(READ, pl.Int8))
        frame = source.known_ops(frame)
        if frame["size_bytes"].has_nulls():
            sized = _size.is_not_null() | (_op == DELETE)
            if not source.skip_bad and len(unsized := frame.filter(~sized)):
                raise InputError(f"{source.path}: row {unsized[ROW][0]}: size_bytes is empty")
            frame = source.keep(frame, sized, "size_bytes is empty").with_columns(
                _size.fill_null(0)
            )
        if "offset_bytes" in frame:
            disk = pl.col("name") if "name" in frame else pl.lit("disk")
            frame = source.extents(frame, disk, pl.col("offset_bytes"))
        yield frame


def _table_columns(source: TraceFile) -> list[Column]:
    given = source.columns
    blocks = any(name.startswith("offset") for name in given)
    unit = Unit("time", source.time_unit_s) if source.time_unit_s else None
    op = Word("op", _WORDS | _SYNONYMS, _OTHER, required=False) if given else Word("op", _WORDS)
    return [
        Date("time_s", unit_s=1.0, bare_unit=unit),
        op,
        Text("name", required=not blocks),
        Integer("size_bytes", nullable=True),
        *([Integer("offset_bytes")] if blocks else []),
    ]


def _msr(source: TraceFile) -> Frames:
    columns = [Integer("time", minimum=_FILETIME_1970), Text("host"), Integer("disk")]
    columns += [Word("op", _WORDS), Integer("offset"), Integer("size_bytes")]
    for frame in source.rows(columns, Fields()):
        frame = frame.with_columns(time_s=(pl.col("time") - _FILETIME_1970) / 1e7)
        yield source.extents(frame, pl.format("{}_{}", "host", "disk"), pl.col("offset"))


def _systor(source: TraceFile) -> Frames:
    columns = [Date("time_s", unit_s=1.0, at="Timestamp"), Word("op", _SYNONYMS, at="IOType")]
    columns += [Integer("LUN"), Integer("Offset"), Integer("size_bytes", at="Size")]
    for frame in source.rows(columns, Header()):
        yield source.extents(frame, pl.format("lun{}", "LUN"), pl.col("Offset"))


def _cloudphysics(source: TraceFile) -> Frames:
    columns = [Integer("time"), Word("op", _SCSI_OPS, _OTHER)]
    columns += [Integer("size_bytes", at="size"), Integer("lbn")]
    unit_s = source.time_unit_s
    for frame in source.rows(columns, Header()):
        # Copies count seconds or microseconds under one header; 1e10 seconds is three centuries.
        unit_s = unit_s or (1e-6 if frame["time"][0] > 1e10 else 1.0)
        frame = source.known_ops(frame).with_columns(time_s=pl.col("time") * unit_s)
        yield source.extents(frame, pl.lit("disk"), pl.col("lbn") * _SECTOR_BYTES)


def _blkparse(source: TraceFile) -> Frames:
    """A request shows as several events. We take the first kind, in its life, that was traced."""
    seen = {m["event"] for line in text.head(source.path) if (m := re.match(_BLKPARSE, line))}
    event = next((event for event in "QID" if event in seen), "C")
    columns = [Text("disk"), Number("time_s"), Text("event"), Text("flags")]
    columns += [Integer("sector", nullable=True), Integer("sectors", nullable=True)]
    has = pl.col("flags").str.contains
    no_data = pl.when(has("D") | pl.col("sector").is_null()).then(_OTHER)
    op = no_data.when(has("W")).then(WRITE).when(has("R")).then(READ).otherwise(_OTHER)
    for frame in source.rows(columns, Pattern(_BLKPARSE)):
        frame = source.keep(frame, pl.col("event") == event, f"the event is not {event}")
        frame = frame.with_columns(op=op, size_bytes=pl.col("sectors") * _SECTOR_BYTES)
        disk = pl.col("disk").str.replace(",", "_")
        yield source.extents(source.known_ops(frame), disk, pl.col("sector") * _SECTOR_BYTES)


def _ibm(source: TraceFile) -> Frames:
    columns = [Integer("time_ms"), Word("op", _OBJECT_OPS, _OTHER), Text("name")]
    columns += [Integer(name, nullable=True) for name in (WHOLE, "first", "last")]
    size = pl.coalesce(pl.col("last") - pl.col("first") + 1, WHOLE, pl.when(_op == DELETE).then(0))
    titled = "".join(text.head(source.path)[:1]).lower().startswith("timestamp")
    for frame in source.rows(columns, Fields(" ,;\t", skip_lines=int(titled))):
        frame = source.known_ops(frame).with_columns(
            time_s=pl.col("time_ms") / 1e3, size_bytes=size
        )
        yield source.keep(frame, _size >= 0, "the size is missing or negative")


def _swim(source: TraceFile) -> Frames:
    """A job reads its input and writes its output, both when it is submitted."""
    columns = [Text("job"), Integer("time_s"), Integer("input", at=3), Integer("output", at=5)]
    columns += [Text("input_path", at=6, nullable=True), Text("output_path", at=7, nullable=True)]
    for frame in source.rows(columns, Fields()):
        frame = source.keep(frame, ~pl.col("job").str.contains(TOTAL), "the row is a total")
        frame = source.keep(frame, pl.col("input") + pl.col("output") > 0, "the job moves no bytes")
        requests = (
            frame.select(
                "time_s",
                op=pl.lit(op),
                name=pl.coalesce(f"{side}_path", pl.col("job") + f"/{side}"),
                size_bytes=side,
            )
            for op, side in ((READ, "input"), (WRITE, "output"))
        )
        yield pl.concat(requests).filter(_size > 0)


def _clf(source: TraceFile) -> Frames:
    """Only reads: a web server's log does not hold the size of an upload."""
    columns = [Date("time_s"), Word("op", {"GET": READ}, _OTHER), Text("name"), Integer("status")]
    columns += [Integer("size_bytes", nullable=True, missing=("-",))]
    columns += [Text("before", nullable=True), Text("host", nullable=True)]
    host = pl.coalesce(pl.col("before").str.extract(_VIRTUAL_HOST), "host")
    host = host.str.replace(r":\d+$", "").str.to_lowercase()
    path = pl.col("name").str.replace(r"\?.*| +HTTP/[\d.]*$", "")
    for frame in source.rows(columns, Pattern(_CLF, usual=_USUAL_CLF)):
        frame = source.keep(frame, _op == READ, "the method is not GET")
        frame = source.keep(frame, pl.col("status").is_in([200, 206]), "the reply holds no file")
        yield frame.with_columns(_size.fill_null(0), name=host.fill_null("") + path)


def _s3(source: TraceFile) -> Frames:
    columns = [Text("bucket"), Date("time_s"), Word("op", _OBJECT_OPS, _OTHER), Text("key")]
    columns += [Integer(name, nullable=True, missing=("-",)) for name in ("status", "sent", WHOLE)]
    size = pl.coalesce(pl.when(_op == READ).then("sent"), pl.when(_op != DELETE).then(WHOLE), 0)
    for frame in source.rows(columns, Pattern(_S3, usual=_USUAL_S3)):
        succeeded = pl.col("status").fill_null(200).is_between(200, 299)
        frame = source.keep(source.known_ops(frame), succeeded, "the reply holds no file")
        yield frame.with_columns(name=pl.format("{}/{}", "bucket", "key"), size_bytes=size)


READERS: dict[str, Callable[[TraceFile], Frames]] = {
    "tiger": _table,
    "msr": _msr,
    "systor": _systor,
    "cloudphysics": _cloudphysics,
    "blkparse": _blkparse,
    "ibm": _ibm,
    "swim": _swim,
    "clf": _clf,
    "s3": _s3,
    "minio": lambda source: stores.minio(source.path, source.skipped, source.progress),
    "rgw": lambda source: stores.rgw(source.path, source.skipped, source.progress),
    "beast": lambda source: stores.beast(source.path, source.skipped, source.progress),
}
_HEADINGS: dict[str, list[Column]] = {
    "tiger": [Number("time_s")],
    "systor": [*map(Text, ("Timestamp", "IOType", "LUN", "Offset", "Size"))],
    "cloudphysics": [*map(Text, ("time", "op", "size", "lbn"))],
}
_LINES = {
    "msr": r'(?i)^"?\d{17,18}(?:\W{1,4}[\w.-]+\W{1,4}\d+\W{1,4})(?:read|write)\b',
    "blkparse": _BLKPARSE,
    "ibm": r"^\d+[ ,;\t]REST\.\w+\.OBJECT[ ,;\t]",
    "swim": r'^"?job\w*(?:"?[\t,;] ?"?\d+){5}',
    "s3": _S3,
    "clf": _CLF,
}


def recognise(path: Path) -> str:
    start = opening(path)
    for name, mark in stores.MARKS.items():
        if re.search(mark, start):
            return name
    found = columns_in(path, [column for columns in _HEADINGS.values() for column in columns])
    # A block trace's `time (s)` would pass for our own.
    for name, columns in reversed(_HEADINGS.items()):
        if found >= {column.name for column in columns}:
            return name
    lines = [line[:4_000] for line in text.head(path)[:200]]
    for name, pattern in _LINES.items():
        if any(re.match(pattern, line) for line in lines):
            return name
    raise InputError(
        f"{path}: is in no known trace format. A table needs the columns {', '.join(_OWN_COLUMNS)};"
        " for other names, give --column time_s=HEADING and so on"
    )
