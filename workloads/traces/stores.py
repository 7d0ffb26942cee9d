"""The logs of object stores: MinIO's audit log, and Ceph RGW's ops and beast logs."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar
from urllib.parse import unquote

import polars as pl
from msgspec import Struct, field

from tiger.progress import Progress
from tiger.tables import text
from tiger.tables.dates import Date
from tiger.tables.dialect import Dialect
from workloads.traces.records import read_records
from workloads.traces.trace import DELETE, READ, WRITE

Entry = TypeVar("Entry")

MARKS = {
    "minio": rb'(?m)^(?:[^"{\n]*\{.*|[ \t]*)"api"\s*:\s*\{',
    "rgw": rb'(?m)^(?:[^"{\n]*\{.*|[ \t]*)"http_status"\s*:',
    "beast": rb" beast: 0x|framework: beast|starting handler: beast",
}
"""What shows each format."""

_NO_OP = "the request is not a read, write or delete"
_FAILED = "the reply holds no file"
_COPY = "the size of a copy is not logged"
_SCHEMA = {"time": pl.String, "op": pl.Int8, "name": pl.String, "size_bytes": pl.Int64}
_BEAST = re.compile(r'beast: \w+: .*? \[([^\]]+)\] "([A-Z]+ .*?) HTTP/[\d.]+" (\d{3}) (\d+)')
# Any other key names something beside the object's bytes, as `acl` and `tagging` do.
_PLAIN_KEY = re.compile(
    r"(?i)(x-|response-|rgwx-|temp_url).*|versionId|partNumber|uploadId|AWSAccessKeyId|Signature"
    r"|Expires|"
)


class _Requests:
    """Gathers requests. The parts of an upload become one write, at its end."""

    def __init__(self, skipped: Counter[str]) -> None:
        self.skipped = skipped
        self._rows: list[tuple[str, int, str, int, int]] = []
        self._parts: dict[tuple[str, str], dict[str, int]] = defaultdict(dict)
        self._completed: dict[tuple[str, str], str] = {}

    def add(self, time: str, op: int, name: str, size_bytes: int = 0, whole_bytes: int = 0) -> None:
        if max(size_bytes, whole_bytes) < 2**63:
            self._rows.append((time, op, name, max(size_bytes, 0), max(whole_bytes, 0)))
        else:
            self.skipped["the size is too large"] += 1

    def add_part(self, name: str, query: dict[str, str], size_bytes: int) -> None:
        self._parts[name, query.get("uploadId", "")][query.get("partNumber", "")] = size_bytes

    def complete(self, time: str, name: str, query: dict[str, str]) -> None:
        self._completed[name, query.get("uploadId", "")] = time

    def frames(
        self, batches: Iterable[Iterable[Entry]], take: Callable[["_Requests", Entry], str | None]
    ) -> Iterator[pl.DataFrame]:
        """`take` adds an entry's requests, or gives the reason to skip it."""
        for batch in batches:
            self.skipped.update(filter(None, (take(self, entry) for entry in batch)))
            yield self._frame()
        # Servers' logs may have been joined, so a part can come after the end of its upload.
        for upload, time in self._completed.items():
            self.add(time, WRITE, upload[0], sum(self._parts[upload].values()))
        yield self._frame()

    def _frame(self) -> pl.DataFrame:
        rows, self._rows = self._rows, []
        frame = pl.DataFrame(rows, _SCHEMA | {"whole_bytes": pl.Int64}, orient="row")
        if rows:
            frame = frame.with_columns(time_s=Date("time_s").parse(frame["time"], Dialect()))
            self.skipped += Counter({"the time is not a date": frame["time_s"].null_count()})
            return frame.drop_nulls("time_s")
        return frame.with_columns(time_s=0.0)


class _MinioObject(Struct, rename="camel"):
    object_name: str


class _MinioApi(Struct, rename="camel"):
    name: str = ""
    bucket: str = ""
    object: str = ""
    objects: list[_MinioObject] | None = None
    status_code: int = 200
    """An expiry has none."""
    rx: int | None = None
    tx: int | None = None


class _Headers(Struct):
    length: str = field(name="Content-Length", default="")
    decoded_length: str = field(name="X-Amz-Decoded-Content-Length", default="")
    range: str = field(name="Content-Range", default="")


class _MinioEntry(Struct, rename="camel"):
    time: str
    api: _MinioApi
    request_query: dict[str, str] = {}
    request_header: _Headers = field(default_factory=_Headers)
    response_header: _Headers = field(default_factory=_Headers)


def minio(path: Path, skipped: Counter[str], progress: Progress) -> Iterator[pl.DataFrame]:
    return _Requests(skipped).frames(read_records(path, _MinioEntry, skipped, progress), _minio)


def _minio(requests: _Requests, entry: _MinioEntry) -> str | None:
    api, time, sent, reply = entry.api, entry.time, entry.request_header, entry.response_header
    name = f"{api.bucket}/{api.object}"
    if not 200 <= api.status_code < 300:
        return _FAILED
    # `rx` counts the signatures of a body that is sent in chunks.
    received_bytes = _count(sent.decoded_length) or api.rx or _count(sent.length)
    match api.name:
        case "GetObject":
            sent_bytes = _count(reply.length) if api.tx is None else api.tx
            whole_bytes = _count(reply.range.rpartition("/")[2] or reply.length)
            requests.add(time, READ, name, sent_bytes, whole_bytes)
        case "PutObject" | "PostPolicyBucket":
            requests.add(time, WRITE, name, received_bytes)
        case "PutObjectPart":
            requests.add_part(name, entry.request_query, max(received_bytes, 0))
        case "CompleteMultipartUpload":
            requests.complete(time, name, entry.request_query)
        case "DeleteObject" | "ILMExpiry":
            requests.add(time, DELETE, name)
        case "DeleteMultipleObjects" if api.objects:
            for one in api.objects:
                requests.add(time, DELETE, f"{api.bucket}/{one.object_name}")
        case _:
            return _COPY if api.name.startswith("CopyObject") else _NO_OP
    return None


def _count(digits: str) -> int:
    return int(digits) if digits.isdecimal() and len(digits) < 19 else 0


class _RgwDeleted(Struct):
    key: str
    error: bool = False


class _RgwDetail(Struct):
    objects: list[_RgwDeleted] = []


class _RgwEntry(Struct):
    time: str
    uri: str
    http_status: str
    bytes_sent: int
    bytes_received: int
    bucket: str = ""
    operation: str = ""
    object_size: int = 0
    op_data: _RgwDetail | None = None


def rgw(path: Path, skipped: Counter[str], progress: Progress) -> Iterator[pl.DataFrame]:
    return _Requests(skipped).frames(read_records(path, _RgwEntry, skipped, progress), _rgw)


def beast(path: Path, skipped: Counter[str], progress: Progress) -> Iterator[pl.DataFrame]:
    """Its one count is of the bytes sent and received, of which a file's are nearly all."""

    def take(requests: _Requests, line: str) -> str | None:
        if not (found := _BEAST.search(line)):
            return "the line is not of a request" if line.strip() else None
        time, uri, status, size = found.groups()
        return _rgw(requests, _RgwEntry(time, uri, status, _count(size), _count(size)))

    blocks = text.blocks(path, progress=progress)
    return _Requests(skipped).frames(
        (b.decode(errors="replace").splitlines() for b in blocks), take
    )


def _rgw(requests: _Requests, entry: _RgwEntry) -> str | None:
    if not entry.http_status.startswith("2"):
        return _FAILED
    time, bucket = entry.time, entry.bucket.rpartition("/")[2]  # after any tenant
    if entry.op_data and entry.op_data.objects:
        for one in entry.op_data.objects:
            if not one.error:
                requests.add(time, DELETE, f"{bucket}/{one.key}")
        return None
    method, _, target = entry.uri.rsplit(" HTTP/", 1)[0].partition(" ")
    path, asked, *_ = *target.split("?"), ""  # the ops log repeats the query
    name = unquote(path).removeprefix("/swift/v1").removeprefix("/")
    if bucket and name.partition("/")[0] != bucket:  # it was in the host's name
        name = f"{bucket}/{name}"
    query = dict(pair.partition("=")[::2] for pair in asked.split("&")) if asked else {}
    if not name.partition("/")[2] or not all(map(_PLAIN_KEY.fullmatch, query)):
        return _NO_OP
    match method, "uploadId" in query:
        case "GET", False:
            requests.add(time, READ, name, entry.bytes_sent, entry.object_size)
        case "PUT", _ if entry.operation == "copy_obj":
            return _COPY
        case "PUT", False:
            requests.add(time, WRITE, name, entry.object_size or entry.bytes_received)
        case "PUT", True:
            requests.add_part(name, query, entry.object_size or entry.bytes_received)
        case "POST", True:
            requests.complete(time, name, query)
        case "DELETE", False:
            requests.add(time, DELETE, name)
        case _:
            return _NO_OP
    return None
