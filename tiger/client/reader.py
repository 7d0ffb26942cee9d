"""Finds files and reads them from datanodes."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from functools import partial

from tiger.client.link import Link, Patience, batches, checked
from tiger.client.renewal import Renewal
from tiger.errors import (
    BusyError,
    ConflictError,
    CorruptError,
    NotFoundError,
    TigerError,
    UnavailableError,
)
from tiger.wire import blocks
from tiger.wire.batching import Batcher
from tiger.wire.codec import with_errors
from tiger.wire.limits import BATCH_MAX
from tiger.wire.messages import Located, Part, node_of
from tiger.wire.permits import attach
from tiger.wire.reading import MissingError, Parity, read_frames, rebuilt_frames
from tiger.wire.watching import Copies

_STREAMS_MAX = 16
_PIN_PERIOD_S = 0.5
"""Well within `store.drop_delay_s`, for which any copy outlives its file."""

Route = tuple[str, int | None]
"""Small reads that may share a message: a server's awake volumes, or one volume that sleeps."""
_REBUILT: Route = "", None


class Reader:
    def __init__(self, link: Link) -> None:
        self._link = link
        self.locate = Batcher(self.locate_many, BATCH_MAX)
        self.pins = Renewal(link.masters, "pin", _PIN_PERIOD_S)
        """The master drops no copy of a version that is pinned."""
        self._routes: dict[Route, Batcher[Located, bytes | None]] = {}

    async def locate_many(self, names: list[str]) -> list[Located | TigerError]:
        files, urls, permits = await self._link.call("lookup", names=names)
        self._link.urls |= urls
        found: list[Located | TigerError] = with_errors(files)
        if permits:
            attach(files, permits)
        if self._link.transport.detours:
            for part in (part for one in found if isinstance(one, Located) for part in one.parts):
                part.places[:] = self._link.transport.in_read_order(part.places)
        return found

    async def read(self, file: str | Located, offset: int = 0, length: int | None = None) -> bytes:
        """A name reads the newest version; a `Located` reads that version or fails."""
        patience = Patience(self._link.patience_s)
        while True:
            located = await self.locate(file) if isinstance(file, str) else file
            if (route := self._route(located)) is not None:
                if route not in self._routes:
                    self._routes[route] = Batcher(
                        partial(self._read_small, route), BATCH_MAX, slow_lanes=64
                    )
                if (data := await self._routes[route](located)) is not None:
                    return data[offset:][:length]
            try:
                return b"".join([block async for block in self.stream(located, offset, length)])
            except ConflictError as error:
                if not isinstance(file, str):
                    raise
                await patience.wait(error)

    async def read_many(self, files: Sequence[str | Located]) -> list[bytes]:
        """One batch. Small files take a message for each datanode; the rest are read singly."""
        names = [file for file in files if isinstance(file, str)]
        found = iter(checked(await self.locate_many(names)) if names else ())
        routes: dict[Route, dict[int, Located]] = defaultdict(dict)
        for at, file in enumerate(files):
            located = next(found) if isinstance(file, str) else file
            if (route := self._route(located)) is not None:
                routes[route][at] = located
        replies = await asyncio.gather(
            *(self._read_small(route, list(some.values())) for route, some in routes.items())
        )
        data = {
            at: block
            for some, reply in zip(routes.values(), replies, strict=True)
            for at, block in zip(some, reply, strict=True)
            if block is not None
        }
        left = [at for at in range(len(files)) if at not in data]
        for start in range(0, len(left), _STREAMS_MAX):
            rest = left[start : start + _STREAMS_MAX]
            read = await asyncio.gather(*(self.read(files[at]) for at in rest))
            data.update(zip(rest, read, strict=True))
        return [data[at] for at in range(len(files))]

    async def stream(
        self, located: Located, offset: int = 0, length: int | None = None
    ) -> AsyncGenerator[bytes]:
        """Yield checked blocks. When no copy answers, look the file up again: it may have moved."""
        size_bytes = located.entry.size_bytes
        end = size_bytes if length is None else min(offset + length, size_bytes)
        patience, current = Patience(self._link.patience_s), False
        with self.pins.holding([part.blob for part in located.parts]):
            while offset < end:
                began_at = offset
                try:
                    async with aclosing(self._blocks(located, offset, end, current)) as pieces:
                        async for piece in pieces:
                            offset += len(piece)
                            yield piece
                except (CorruptError, UnavailableError) as error:
                    patience = Patience(self._link.patience_s) if offset > began_at else patience
                    found = await self._look_again(located, current, error, patience)
                    located, current = found, _places(found) == _places(located)

    async def _look_again(
        self, tried: Located, current: bool, error: TigerError, patience: Patience
    ) -> Located:
        """A version that has gone from the catalogue is still where it was, since it is pinned."""
        name = tried.entry.name
        (found,) = await self.locate_many([name])
        if isinstance(found, Located) and found.parts[0].blob == tried.parts[0].blob:
            fault: TigerError = UnavailableError(f"{name!r} is offline: {error}")
        elif isinstance(found, Located | NotFoundError):
            gone = ConflictError(f"{name!r} was replaced or deleted, and {error}")
            if isinstance(error, MissingError) and (current or not tried.rebuilders):
                raise gone
            found, fault = tried, gone
        else:
            raise found
        if (
            isinstance(error, CorruptError)
            and _places(found) == _places(tried)
            and not found.rebuilders
        ):
            raise CorruptError(f"{name!r} is damaged in every copy that is online: {error}")
        await patience.wait(fault)
        return found

    async def _blocks(
        self, located: Located, start: int, end: int, current: bool
    ) -> AsyncGenerator[bytes]:
        transport, urls = self._link.transport, self._rebuilders(located)
        for blob, size_bytes, _, places in located.parts:
            if start < size_bytes and end > 0:
                first = max(start, 0) // blocks.BLOCK_BYTES
                wanted = range(first, blocks.block_count(min(end, size_bytes)))
                sources = [self._link.source(place) for place in places]
                rebuild = partial(rebuilt_frames, transport, urls, blob, size_bytes)
                parity = Parity(rebuild, current) if urls else None
                at = first * blocks.BLOCK_BYTES
                reading = read_frames(transport, sources, blob, size_bytes, wanted, parity=parity)
                async with aclosing(reading) as frames:
                    async for frame in frames:
                        block_bytes = len(frame) - blocks.CHECKSUM_BYTES
                        yield frame[max(start - at, 0) : min(end - at, block_bytes)]
                        at += block_bytes
            start, end = start - size_bytes, end - size_bytes

    def _rebuilders(self, located: Located) -> list[str]:
        return [*dict.fromkeys(self._link.urls[node] for node in located.rebuilders)]

    def _route(self, located: Located) -> Route | None:
        _, size_bytes, _, places = located.parts[0]
        if len(located.parts) > 1 or not 0 < size_bytes <= blocks.BLOCK_BYTES:
            return None
        if not places:
            return _REBUILT if located.rebuilders else None
        return self._link.urls[node_of(places[0])], places[0] if located.cold else None

    async def _read_small(self, route: Route, files: list[Located]) -> list[bytes | None]:
        """Each one's bytes from its first copy or from parity. None if `stream` must try harder."""
        data: list[bytes | None] = []
        for batch in batches(files, lambda file: file.parts[0].size_bytes):
            parts = [file.parts[0] for file in batch]
            frames = await self._first_copies(route[0], batch, parts)
            lost = [
                at
                for at, frame in enumerate(frames)
                if not isinstance(frame, bytes | BusyError | NotFoundError)
                and len(parts[at].places) <= 1
            ]
            for at, frame in (await self._rebuild({at: batch[at] for at in lost})).items():
                frames[at] = frame
            data += map(_sound_block, parts, frames)
        return data

    async def _first_copies(
        self, url: str, files: list[Located], parts: list[Part]
    ) -> list[object]:
        if not url:
            return [None] * len(parts)
        transport, wanted = self._link.transport, [(part.places[0], part.blob) for part in parts]
        coded = {file.parts[0].places[0] for file in files if file.rebuilders}
        others = partial(self._others, parts)
        wait = transport.wait(url, others=others, blobs=len(parts), coded=coded)
        try:
            return list(await transport.call(url, "read", {"wanted": wanted}, wait=wait))
        except UnavailableError as error:
            return [error] * len(parts)

    async def _rebuild(self, files: dict[int, Located]) -> dict[int, object]:
        """Any datanode can rebuild any blob, and neighbours in a lane share their reads."""
        coded = {at: file for at, file in files.items() if file.rebuilders}
        blobs = [file.parts[0][:2] for file in coded.values()]
        for url in self._rebuilders(next(iter(coded.values()))) if coded else ():
            with suppress(UnavailableError):
                frames = await self._link.transport.call(url, "rebuild_small", {"blobs": blobs})
                return dict(zip(coded, frames, strict=True))
        return {}

    def _others(self, parts: list[Part]) -> Copies:
        pairs = {(part.places[0], other) for part in parts for other in part.places[1:]}
        return [(place, self._link.source(other)) for place, other in pairs]


def _places(located: Located) -> list[set[int]]:
    return [set(part.places) for part in located.parts]


def _sound_block(part: Part, frame: object) -> bytes | None:
    if not isinstance(frame, bytes):
        return None
    block = frame[: -blocks.CHECKSUM_BYTES]
    sound = blocks.checksum(part.blob, 0, block) == frame[part.size_bytes :]
    return block if sound else None
