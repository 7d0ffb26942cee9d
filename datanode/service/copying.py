"""Fetches copies from other datanodes or from parity, for moves and repairs."""

import asyncio
from collections import defaultdict
from contextlib import aclosing, suppress
from functools import partial

from datanode.power.pace import Pace
from datanode.service.clients import Cause, check_copy, check_frame
from datanode.service.fetching import Peers
from datanode.service.rebuilding import Rebuilder
from datanode.store.frames import Frames
from datanode.store.writer import Outcome, Small
from tiger.errors import BusyError, InputError, TigerError
from tiger.wire import blocks
from tiger.wire.messages import Copy, Source
from tiger.wire.reading import Parity, read_frames

_GROUP_BYTES_MAX = 8 * 2**20
_STREAMS_MAX = 4


class Copying:
    """One order. Small copies come in batches, and any that a batch fails to bring, singly."""

    def __init__(
        self,
        peers: Peers,
        rebuilder: Rebuilder,
        copies: list[Copy],
        sources: list[list[Source]],
        coded: set[int],
        cause: Cause,
        pace: Pace,
    ) -> None:
        if len(copies) != len(sources):
            raise InputError(f"{len(copies)} copies came with {len(sources)} lists of sources")
        self._places, self._transport, self._rebuilder = peers.places, peers.transport, rebuilder
        self._copies, self._sources, self._coded = copies, sources, coded
        self._cause, self._pace = cause, pace
        self._outcomes: list[Outcome] = [None] * len(copies)
        self._streams = asyncio.Semaphore(_STREAMS_MAX)

    async def run(self) -> list[Outcome]:
        singles, group, group_bytes = [], [], 0
        for at in filter(self._needed, range(len(self._copies))):
            size_bytes = self._copies[at].size_bytes
            if not 0 < size_bytes <= blocks.BLOCK_BYTES:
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
        """Returns those that neither their first source nor a batch of rebuilding gave."""
        by_url, given = defaultdict(list), dict[int, bytes | TigerError]()
        for at in group:
            for source in self._sources[at][:1]:
                by_url[source.url].append(at)
        await asyncio.gather(*(self._fetch(url, some, given) for url, some in by_url.items()))
        await self._rebuild([at for at in group if self._is_lost(at, given.get(at))], given)
        fetched = {at: frame for at, frame in given.items() if isinstance(frame, bytes)}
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

    async def _fetch(
        self, url: str, group: list[int], given: dict[int, bytes | TigerError]
    ) -> None:
        wanted = [(self._sources[at][0].place, self._copies[at].blob) for at in group]
        try:
            frames = await self._transport.call(
                url, "read", {"wanted": wanted, "cause": self._cause}
            )
        except TigerError as error:
            frames = [error] * len(group)
        for at, frame in zip(group, frames, strict=True):
            with suppress(TigerError):
                if isinstance(frame, bytes):
                    check_frame(self._copies[at], frame)
                given[at] = frame

    def _is_lost(self, at: int, given: bytes | TigerError | None) -> bool:
        """Damage that nobody has reported yet is left to the single try, which does."""
        coded, sources = self._copies[at].blob in self._coded, self._sources[at]
        failed = isinstance(given, TigerError) and not isinstance(given, BusyError)
        return coded and len(sources) == failed

    async def _rebuild(self, group: list[int], given: dict[int, bytes | TigerError]) -> None:
        if blobs := [(self._copies[at].blob, self._copies[at].size_bytes) for at in group]:
            with suppress(TigerError):
                frames = await self._rebuilder.small(blobs, self._cause)
                given.update(zip(group, frames, strict=True))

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
        rebuild = partial(self._rebuilder.frames, blob, size_bytes, cause=self._cause)
        parity = Parity(rebuild, True) if blob in self._coded else None
        frames = read_frames(
            self._transport, sources, blob, size_bytes, wanted, self._cause, parity
        )
        async with aclosing(frames):
            async for frame in frames:
                yield frame
                await self._pace.spend(model_bytes * len(frame) / blocks.framed_bytes(size_bytes))
