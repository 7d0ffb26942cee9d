"""Fetches copies from other datanodes, for moves and repairs."""

import asyncio
from collections import defaultdict
from contextlib import aclosing, suppress

from datanode.power.pace import Pace
from datanode.service.clients import check_copy, check_frame
from datanode.service.places import ServedVolumes
from datanode.store.frames import Frames
from datanode.store.writer import Outcome, Small
from tiger.errors import InputError, TigerError
from tiger.wire import blocks
from tiger.wire.messages import Copy, Source
from tiger.wire.reading import read_frames
from tiger.wire.transport import Transport

_GROUP_BYTES_MAX = 8 * 2**20
_STREAMS_MAX = 4


class Copying:
    """One order. Small copies come in batches, and any that a batch fails to bring, singly."""

    def __init__(
        self,
        places: ServedVolumes,
        transport: Transport,
        copies: list[Copy],
        sources: list[list[Source]],
        cause: str,
        pace: Pace,
    ) -> None:
        if len(copies) != len(sources):
            raise InputError(f"{len(copies)} copies came with {len(sources)} lists of sources")
        self._places, self._transport, self._cause, self._pace = places, transport, cause, pace
        self._copies, self._sources = copies, sources
        self._outcomes: list[Outcome] = [None] * len(copies)
        self._streams = asyncio.Semaphore(_STREAMS_MAX)

    async def run(self) -> list[Outcome]:
        singles, group, group_bytes = [], [], 0
        for at in filter(self._needed, range(len(self._copies))):
            size_bytes = self._copies[at].size_bytes
            if not self._sources[at] or not 0 < size_bytes <= blocks.BLOCK_BYTES:
                singles.append(at)
                continue
            group.append(at)
            if (group_bytes := group_bytes + size_bytes) >= _GROUP_BYTES_MAX:
                singles += await self._copy_group(group)
                group, group_bytes = [], 0
        singles += await self._copy_group(group)
        await asyncio.gather(*map(self._copy_one, singles))
        return self._outcomes

    def _needed(self, at: int) -> bool:
        copy = self._copies[at]
        try:
            check_copy(copy)
            upkeep = self._places[copy.place]
            upkeep.volume.require_writable()
            return upkeep.writer.needs(copy)
        except TigerError as error:
            self._outcomes[at] = error
            return False

    async def _copy_group(self, group: list[int]) -> list[int]:
        """Returns those that their first source did not give."""
        by_url, fetched = defaultdict(list), dict[int, bytes]()
        for at in group:
            by_url[self._sources[at][0].url].append(at)
        await asyncio.gather(*(self._fetch(url, some, fetched) for url, some in by_url.items()))
        by_place: dict[int, list[tuple[int, Small]]] = defaultdict(list)
        for at, frame in sorted(fetched.items()):
            by_place[self._copies[at].place].append((at, (self._copies[at], frame)))
        await self._places.scatter(
            by_place,
            lambda upkeep, smalls: upkeep.writer.write(smalls, self._cause),
            self._outcomes,
        )
        await self._pace.spend(sum(self._copies[at].model_bytes for at in fetched))
        return [at for at in group if at not in fetched]

    async def _fetch(self, url: str, group: list[int], fetched: dict[int, bytes]) -> None:
        wanted = [(self._sources[at][0].place, self._copies[at].blob) for at in group]
        with suppress(TigerError):
            frames = await self._transport.call(
                url, "read", {"wanted": wanted, "cause": self._cause}
            )
            for at, frame in zip(group, frames, strict=True):
                if isinstance(frame, bytes):
                    with suppress(TigerError):
                        check_frame(self._copies[at], frame)
                        fetched[at] = frame

    async def _copy_one(self, at: int) -> None:
        copy = self._copies[at]
        try:
            async with self._streams:
                await self._places[copy.place].writer.store(copy, self._frames(at), self._cause)
        except TigerError as error:
            self._outcomes[at] = error

    async def _frames(self, at: int) -> Frames:
        _, blob, _, size_bytes, model_bytes, _ = self._copies[at]
        wanted, sources = range(blocks.block_count(size_bytes)), self._sources[at]
        frames = read_frames(self._transport, sources, blob, size_bytes, wanted, self._cause)
        async with aclosing(frames):
            async for frame in frames:
                yield frame
                await self._pace.spend(model_bytes * len(frame) / blocks.framed_bytes(size_bytes))
