"""Finds files and reads them from datanodes."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from functools import partial

from tiger.client.link import Link, Patience, batches, checked
from tiger.client.renewal import Renewal
from tiger.errors import (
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
from tiger.wire.reading import MissingError, read_frames
from tiger.wire.watching import Copies

_STREAMS_MAX = 16
_PIN_PERIOD_S = 0.5
"""Well within `store.drop_delay_s`, for which any copy outlives its file."""

Lane = tuple[str, int | None]
"""Small reads that may share a message: a server's awake volumes, or one volume that sleeps."""


class Reader:
    def __init__(self, link: Link) -> None:
        self._link = link
        self.locate = Batcher(self.locate_many, BATCH_MAX, lanes=2)
        self.pins = Renewal(link.masters, "pin", _PIN_PERIOD_S)
        """The master drops no copy of a version that is pinned."""
        self._lanes: dict[Lane, Batcher[Part, bytes | None]] = {}

    async def locate_many(self, names: list[str]) -> list[Located | TigerError]:
        files, urls = await self._link.call("lookup", names=names)
        self._link.urls |= urls
        found: list[Located | TigerError] = with_errors(files)
        if self._link.transport.detours:
            for part in (part for one in found if isinstance(one, Located) for part in one.parts):
                part.places[:] = self._link.transport.in_read_order(part.places)
        return found

    async def read(self, file: str | Located, offset: int = 0, length: int | None = None) -> bytes:
        """A name reads the newest version; a `Located` reads that version or fails."""
        patience = Patience(self._link.patience_s)
        while True:
            located = await self.locate(file) if isinstance(file, str) else file
            if (lane := self._lane(located)) is not None:
                if lane not in self._lanes:
                    self._lanes[lane] = Batcher(
                        partial(self._read_lane, lane), BATCH_MAX, slow_lanes=64
                    )
                if (data := await self._lanes[lane](located.parts[0])) is not None:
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
        lanes: dict[Lane, dict[int, Part]] = defaultdict(dict)
        for at, file in enumerate(files):
            located = next(found) if isinstance(file, str) else file
            if (lane := self._lane(located)) is not None:
                lanes[lane][at] = located.parts[0]
        replies = await asyncio.gather(
            *(self._read_lane(lane, list(parts.values())) for lane, parts in lanes.items())
        )
        data = {
            at: block
            for parts, reply in zip(lanes.values(), replies, strict=True)
            for at, block in zip(parts, reply, strict=True)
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
        name, size_bytes = located.entry.name, located.entry.size_bytes
        end = size_bytes if length is None else min(offset + length, size_bytes)
        patience, parts = Patience(self._link.patience_s), located.parts
        with self.pins.holding([part.blob for part in parts]):
            while offset < end:
                began_at = offset
                try:
                    async with aclosing(self._blocks(parts, offset, end)) as pieces:
                        async for piece in pieces:
                            offset += len(piece)
                            yield piece
                except (CorruptError, UnavailableError) as error:
                    patience = Patience(self._link.patience_s) if offset > began_at else patience
                    parts = await self._look_again(name, parts, error, patience)

    async def _look_again(
        self, name: str, tried: list[Part], error: TigerError, patience: Patience
    ) -> list[Part]:
        """A version that has gone from the catalogue is still where it was, since it is pinned."""
        (found,) = await self.locate_many([name])
        if isinstance(found, Located) and found.parts[0].blob == tried[0].blob:
            parts = found.parts
            fault: TigerError = UnavailableError(f"{name!r} is offline: {error}")
        elif isinstance(found, Located | NotFoundError):
            gone = ConflictError(f"{name!r} was replaced or deleted, and {error}")
            if isinstance(error, MissingError):
                raise gone
            parts, fault = tried, gone
        else:
            raise found
        if isinstance(error, CorruptError) and _places(parts) == _places(tried):
            raise CorruptError(f"{name!r} is damaged in every copy that is online: {error}")
        await patience.wait(fault)
        return parts

    async def _blocks(self, parts: list[Part], start: int, end: int) -> AsyncGenerator[bytes]:
        for blob, size_bytes, _, places in parts:
            if start < size_bytes and end > 0:
                first = max(start, 0) // blocks.BLOCK_BYTES
                wanted = range(first, blocks.block_count(min(end, size_bytes)))
                sources = [self._link.source(place) for place in places]
                at = first * blocks.BLOCK_BYTES
                reading = read_frames(self._link.transport, sources, blob, size_bytes, wanted)
                async with aclosing(reading) as frames:
                    async for frame in frames:
                        block_bytes = len(frame) - blocks.CHECKSUM_BYTES
                        yield frame[max(start - at, 0) : min(end - at, block_bytes)]
                        at += block_bytes
            start, end = start - size_bytes, end - size_bytes

    def _lane(self, located: Located) -> Lane | None:
        _, size_bytes, _, places = located.parts[0]
        if len(located.parts) > 1 or not places or not 0 < size_bytes <= blocks.BLOCK_BYTES:
            return None
        return self._link.urls[node_of(places[0])], places[0] if located.cold else None

    async def _read_lane(self, lane: Lane, parts: list[Part]) -> list[bytes | None]:
        """Each part's bytes from its first copy, or None where `stream` must try harder."""
        transport, url = self._link.transport, lane[0]
        data: list[bytes | None] = []
        for batch in batches(parts, lambda part: part.size_bytes):
            frames = [None] * len(batch)
            with suppress(UnavailableError):
                wanted = [(part.places[0], part.blob) for part in batch]
                wait = transport.wait(url, others=partial(self._others, batch), blobs=len(batch))
                frames = await transport.call(url, "read", {"wanted": wanted}, wait=wait)
            data += map(_sound_block, batch, frames)
        return data

    def _others(self, parts: list[Part]) -> Copies:
        pairs = {(part.places[0], other) for part in parts for other in part.places[1:]}
        return [(place, self._link.source(other)) for place, other in pairs]


def _places(parts: list[Part]) -> list[set[int]]:
    return [set(part.places) for part in parts]


def _sound_block(part: Part, frame: object) -> bytes | None:
    if not isinstance(frame, bytes):
        return None
    block = frame[: -blocks.CHECKSUM_BYTES]
    sound = blocks.checksum(part.blob, 0, block) == frame[part.size_bytes :]
    return block if sound else None
