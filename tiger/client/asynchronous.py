"""The client's public face, for asyncio."""

import asyncio
import secrets
from collections import defaultdict
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Awaitable,
    Callable,
    Iterable,
    Mapping,
    Sequence,
)
from contextlib import aclosing, suppress
from math import inf
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

from tiger.client import arguments, saving
from tiger.client.link import Link, batches, checked
from tiger.client.reader import Reader
from tiger.client.renewal import Hold
from tiger.client.sources import Content, own_bytes
from tiger.client.writer import Upload, Writer
from tiger.durable import replacing
from tiger.errors import InputError, TigerError, UnavailableError
from tiger.progress import Progress, unwatched
from tiger.units import as_seconds
from tiger.wire.batching import Batcher
from tiger.wire.blocks import BLOCK_BYTES
from tiger.wire.buckets import Bucket
from tiger.wire.codec import with_errors
from tiger.wire.connection import Connection
from tiger.wire.limits import BATCH_MAX, FILE_BYTES_MAX, check_metadata, check_name
from tiger.wire.memory import collecting_rarely, keep_buffers
from tiger.wire.messages import Entry, Located, Wanted
from tiger.wire.methods import METHODS
from tiger.wire.transport import HttpTransport, Transport
from tiger.wire.versions import RETAIN, Retention, Version, asking, copied, no_such_file

T = TypeVar("T")
R = TypeVar("R")

PATIENCE_S = 15.0
_BATCHES_AT_ONCE = 3


class Page(NamedTuple):
    entries: list[Entry]
    prefixes: list[str]
    """With a delimiter, the folders: names cut just after its first appearance past the prefix."""
    after: str | None
    """Where the next page starts, or None at the end."""


class VersionPage(NamedTuple):
    versions: list[Version]
    prefixes: list[str]
    after: tuple[str, str] | None


class AsyncClient:
    """Concurrent calls share messages, so many small ones cost little more than one batch.

    `cluster` is the folder with `cluster.json`; the default is `TIGER_CLUSTER`. While a server is
    away, a call keeps trying for `patience_s` and then raises `UnavailableError`.
    """

    def __init__(
        self,
        cluster: str | Path | Connection | None = None,
        *,
        patience_s: float | str = PATIENCE_S,
        transport: Transport | None = None,
    ) -> None:
        patience_s = arguments.real_number(as_seconds(patience_s), "patience_s", inf)
        found = cluster if isinstance(cluster, Connection) else Connection.find(cluster)
        transport = transport or HttpTransport(found.credential, found.ca_file)
        self._link = Link(transport, found.master_urls, patience_s)
        self._reader, self._writer = Reader(self._link), Writer(self._link)
        self._stat = Batcher(self._stat_batch, BATCH_MAX, lanes=2)
        self._save = Batcher(saving.save_small, saving.SMALL_AT_ONCE, lanes=2)
        keep_buffers()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        self._reader.pins.close()
        self._writer.leases.close()
        await self._link.transport.close()

    async def put(
        self,
        name: str,
        content: Content,
        *,
        size_bytes: int | None = None,
        metadata: Mapping[str, str] | None = None,
        rate_per_s: float | None = None,
        model_bytes: int | None = None,
        if_version: int | None = None,
        near: str | None = None,
        expect_md5: str | None = None,
    ) -> Entry:
        """Store bytes, a local file or a stream. It returns once copies and catalogue are synced.

        `rate_per_s` hints how often the file will be read. `if_version` writes only over that
        version, where 0 means that the name must be free. Tags and locks go in `metadata`, as
        `tiger.wire.versions.asking` gives them.
        """
        metadata = {} if metadata is None else metadata
        check_name(name)
        check_metadata(metadata)
        content, size_bytes = arguments.sized(content, size_bytes)
        model_bytes = arguments.whole_number(
            model_bytes or size_bytes, "model_bytes", size_bytes, FILE_BYTES_MAX
        )
        if_version = arguments.optional_number(if_version, "if_version")
        near = None if near is None else arguments.name(near)
        wanted = Wanted(
            name, size_bytes, model_bytes, arguments.rate(rate_per_s), near, 0, if_version
        )
        return await self._writer.put(Upload(wanted, content, metadata, expect_md5))

    async def put_many(self, files: Mapping[str, bytes]) -> list[Entry]:
        if not isinstance(files, Mapping):
            raise InputError("put_many takes a mapping of names to bytes")
        files = {arguments.name(name): own_bytes(data) for name, data in files.items()}

        def put_batch(names: list[str]) -> Awaitable[list[Entry | TigerError]]:
            sizes = [(name, len(files[name])) for name in names]
            return self._writer.put_small(
                [Upload(Wanted(name, size, size), files[name], {}) for name, size in sizes]
            )

        small = [name for name, data in files.items() if len(data) <= BLOCK_BYTES]
        stored = iter(checked(await _in_batches(put_batch, small)))
        return [
            next(stored) if len(data) <= BLOCK_BYTES else await self.put(name, data)
            for name, data in files.items()
        ]

    async def get(self, file: str | Located, offset: int = 0, length: int | None = None) -> bytes:
        return await self._reader.read(arguments.readable(file), *arguments.span(offset, length))

    async def get_many(self, files: Iterable[str | Located]) -> list[bytes]:
        wanted = map(arguments.readable, arguments.several(files))
        return await _in_batches(self._reader.read_many, wanted)

    async def stream(
        self, file: str | Located, offset: int = 0, length: int | None = None
    ) -> AsyncGenerator[bytes]:
        """Yield one version of a file in checked blocks, in constant memory."""
        offset, length = arguments.span(offset, length)
        located = await self._located(file)
        async with aclosing(self._reader.stream(located, offset, length)) as pieces:
            async for piece in pieces:
                yield piece

    async def download(self, file: str | Located, path: str | Path) -> Entry:
        """Save a file. `path` changes only once every byte has been checked."""
        located = await self._located(file)
        if located.entry.size_bytes <= BLOCK_BYTES:  # these share messages and syncs
            with await self.pin(located):
                data = await self.get(located)
            await self._save((Path(path), data))
        else:
            async with aclosing(self.stream(located)) as pieces:
                await saving.save_stream(Path(path), pieces)
        return located.entry

    async def copy(self, file: str | Located, name: str) -> Entry:
        """Store a file again under another name, with its metadata. The bytes pass through here."""
        located = await self._located(file)
        size_bytes, metadata = located.entry.size_bytes, copied(located.entry.metadata)
        with await self.pin(located):
            async with aclosing(self.stream(located)) as pieces:
                return await self.put(name, pieces, size_bytes=size_bytes, metadata=metadata)

    async def locate(self, name: str) -> Located:
        """Find the present version. Reading through the result skips the master."""
        check_name(name)
        return await self._reader.locate(name)

    async def locate_many(self, names: Iterable[str]) -> list[Located]:
        wanted = map(arguments.name, arguments.several(names))
        return checked(await _in_batches(self._reader.locate_many, wanted))

    async def pin(self, file: Located) -> Hold:
        """Keep a version readable, even if it is replaced or deleted, until `release`."""
        return self._reader.pins.holding([part.blob for part in file.parts])

    async def prefetch(self, names: Iterable[str]) -> None:
        """Start waking the disks that these files will be read from."""
        asleep: dict[str, set[int]] = defaultdict(set)
        for located in await self.locate_many(names):
            for part in located.parts:
                for url, place in map(self._link.source, part.places[:1]):
                    asleep[url].add(place)
        for url, places in asleep.items():
            with suppress(UnavailableError):
                await self._link.transport.call(url, "prefetch", {"places": sorted(places)})

    async def stat(self, name: str) -> Entry:
        check_name(name)
        return await self._stat(name)

    async def page(
        self, prefix: str = "", *, after: str = "", delimiter: str = "", limit: int = BATCH_MAX
    ) -> Page:
        """Names in byte order. Like `stat`, it wakes no disk."""
        message = {"prefix": prefix, "after": after, "delimiter": delimiter, "limit": limit}
        return Page._make(await self._link.call("page", **message))

    async def ls(self, prefix: str = "") -> AsyncIterator[Entry]:
        after: str | None = ""
        while after is not None:
            entries, _, after = await self.page(prefix, after=after)
            for entry in entries:
                yield entry

    async def version_page(
        self,
        prefix: str = "",
        *,
        after: tuple[str, str] = ("", ""),
        delimiter: str = "",
        limit: int = BATCH_MAX,
    ) -> VersionPage:
        """As `page`, with each name's versions and markers, newest first.

        `after` is a name and a version's id; with an empty id, all of that name is passed over.
        """
        message = {"prefix": prefix, "delimiter": delimiter, "limit": limit}
        reply = await self._link.call("versions", after=after[0], after_version=after[1], **message)
        return VersionPage._make(reply)

    async def versions(self, prefix: str = "") -> AsyncIterator[Version]:
        """Every version and marker. Reads and deletes take a version's `address` as a name."""
        after: tuple[str, str] | None = "", ""
        while after is not None:
            found, _, after = await self.version_page(prefix, after=after)
            for version in found:
                yield version

    async def as_of(self, prefix: str, wall_s: float) -> AsyncIterator[Version]:
        """The files as they were at that time, so far as their versions have been kept."""
        last = None
        async for version in self.versions(prefix):
            if version.entry.name != last and version.entry.modified_s <= wall_s:
                last = version.entry.name
                if not version.is_marker:
                    yield version

    async def delete(self, name: str, *, bypass_governance: bool = False) -> None:
        """Under versioning a name gets a marker, and only an address destroys a version."""
        begun, (exists,) = await self._link.call("begin", names=[arguments.name(name)])
        if not exists:
            raise no_such_file(name)
        checked(await self._delete(begun, [(name, None)], bypass_governance))

    async def delete_many(self, files: Iterable[str | Entry]) -> None:
        """Delete whatever each name holds, and each entry if its name still holds those bytes."""
        checked(await self.delete_each(files))

    async def delete_each(
        self, files: Iterable[str | Entry], *, bypass_governance: bool = False
    ) -> list[Entry | TigerError | None]:
        """As `delete_many`, with outcomes: the marker made, the version destroyed, or an error.

        It is None if there was nothing to do, and for a name without versioning.
        """
        named = [
            one[:2] if isinstance(one, Entry) else (arguments.name(one), None)
            for one in arguments.several(files)
        ]
        outcomes = []
        for wanted in batches(named):
            begun, _ = await self._link.call("begin")
            outcomes += await self._delete(begun, wanted, bypass_governance)
        return outcomes

    async def set_tags(self, name: str, tags: Mapping[str, str]) -> Entry:
        """Replace a version's tags. Like the next two, it wakes no disk and makes no version."""
        return await self._amend(name, asking(tags=tags))

    async def set_retention(
        self, name: str, retention: Retention | None, *, bypass_governance: bool = False
    ) -> Entry:
        """Anyone may lengthen one. Only governance can be weakened, by an admin who bypasses it."""
        asked = asking(retention=retention) if retention else {RETAIN: ""}
        return await self._amend(name, asked, bypass_governance)

    async def set_hold(self, name: str, hold: bool) -> Entry:
        """Place a legal hold, or with an admin's key lift one."""
        return await self._amend(name, asking(hold=hold))

    async def bucket(self, bucket: str) -> Bucket:
        """The settings of a top folder, whether or not it has files."""
        settings: Bucket = await self._link.call("bucket", bucket=bucket)
        return settings

    async def configure(self, /, bucket: str, **changes: Any) -> Bucket:
        """Replace these fields of a bucket's settings. `ConflictError` if its state forbids it."""
        return await self._configure(bucket, changes)

    async def forget_bucket(self, bucket: str) -> None:
        """Clear all its settings. `ConflictError` while it has any file, version or marker."""
        await self._configure(bucket, None)

    async def annotate(self, file: Entry, metadata: Mapping[str, str]) -> Entry:
        """Replace a file's metadata, waking no disk. Versioning forbids it: use `copy`."""
        check_metadata(metadata)
        name, version, *_ = arguments.entry(file)
        message = {"name": name, "version": version, "metadata": dict(metadata)}
        entry: Entry = await self._link.change("annotate", **message)
        return entry

    async def compose(
        self,
        name: str,
        sources: Sequence[Entry],
        *,
        etag: str,
        metadata: Mapping[str, str] | None = None,
        if_version: int | None = None,
    ) -> Entry:
        """Join files into one, which replaces them. No byte moves."""
        versions = [arguments.entry(source)[:2] for source in arguments.several(sources)]
        message = {"name": name, "sources": versions, "etag": etag}
        if_version = arguments.optional_number(if_version, "if_version")
        begun, _ = await self.call("begin")
        entry: Entry = await self._link.change(
            "compose", **message, begun=begun, metadata=metadata or {}, if_version=if_version
        )
        return entry

    async def status(self, fresh: bool = False) -> dict[str, Any]:
        """Nodes, volumes, power and temperatures. `fresh` first asks every node for a heartbeat."""
        status: dict[str, Any] = await self.call("status", fresh=fresh)
        return status

    async def migrate(self, policy: str | None = None, dry_run: bool = False) -> dict[str, Any]:
        """Replan, switching to `policy` if one is given, and wait for the moves."""
        return await self.run("migrate", policy=policy, dry_run=dry_run)

    async def backup(self, path: str | Path) -> None:
        """Save a consistent copy of the catalogue."""
        await self.run("backup")
        url = self._link.masters.url
        with replacing(Path(path), mode=0o600) as target:
            async with self._link.transport.inner.download(url, "saved_backup", {}) as stream:
                size_bytes = int.from_bytes(await stream.readexactly(8))
                for start in range(0, size_bytes, BLOCK_BYTES):
                    target.write(await stream.readexactly(min(BLOCK_BYTES, size_bytes - start)))

    async def call(self, method: str, /, **message: Any) -> Any:
        """Any method of the master."""
        if method in METHODS and "token" in METHODS[method].keys:
            message["token"] = secrets.randbits(62)
        return await self._link.call(method, **message)

    async def run(
        self, method: str, /, progress: Progress = unwatched, **message: Any
    ) -> dict[str, Any]:
        """Start one of the master's long jobs, and wait for its result."""
        job = await self.call(method, **message)
        while not isinstance(outcome := await self.call("outcome", job=job), dict):
            progress(outcome)
        return outcome

    async def _delete(
        self, begun: int, files: Sequence[tuple[str, int | None]], bypass: bool
    ) -> list[Entry | TigerError | None]:
        return with_errors(await self._link.call("delete", begun=begun, files=files, bypass=bypass))

    async def _amend(self, name: str, asked: dict[str, str], bypass: bool = False) -> Entry:
        check_name(name)
        entry: Entry = await self._stamped("amend", name=name, asked=asked, bypass=bypass)
        return entry

    async def _configure(self, bucket: str, changes: dict[str, Any] | None) -> Bucket:
        settings: Bucket = await self._stamped("configure", bucket=bucket, changes=changes)
        return settings

    async def _stamped(self, method: str, /, **message: Any) -> Any:
        """The master gives None for a change that another has overtaken, so it begins again."""
        while True:
            begun, _ = await self._link.call("begin")
            if (reply := await self._link.call(method, begun=begun, **message)) is not None:
                return reply

    async def _located(self, file: str | Located) -> Located:
        return file if isinstance(file, Located) else await self.locate(file)

    async def _stat_batch(self, names: list[str]) -> list[Entry | TigerError]:
        return with_errors(await self._link.call("stat", names=names))


async def _in_batches(run: Callable[[list[T]], Awaitable[list[R]]], items: Iterable[T]) -> list[R]:
    """A few batches at a time, so that client, master and datanodes work side by side."""
    slots = asyncio.Semaphore(_BATCHES_AT_ONCE)

    async def run_batch(batch: list[T]) -> list[R]:
        async with slots:
            return await run(batch)

    tasks = [asyncio.ensure_future(run_batch(batch)) for batch in batches(items)]
    try:
        with collecting_rarely():
            return [result for results in await asyncio.gather(*tasks) for result in results]
    finally:
        for task in tasks:
            task.cancel()
