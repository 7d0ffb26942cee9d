"""Fetches the blocks of a stripe's lanes from datanodes, this one among them."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Mapping
from contextlib import aclosing, suppress
from functools import partial
from itertools import groupby

from datanode.parity.recipes import Block
from datanode.service.clients import Cause, ClientMethods
from datanode.service.places import ServedVolumes
from datanode.store import reader
from tiger.errors import BusyError, CorruptError, NotFoundError, TigerError, UnavailableError
from tiger.wire import blocks
from tiger.wire.blocks import Bytes
from tiger.wire.limits import BATCH_MAX
from tiger.wire.messages import Copy, Source, describe
from tiger.wire.reading import report_damage
from tiger.wire.stripes import Extent
from tiger.wire.transport import SLOWEST_BYTES_S, TIMEOUT_S, Transport
from tiger.wire.watching import PING_S, SILENCE_S

_BUSY_PAUSE_S = 0.5

Wanted = list[tuple[Source, Block]]


class Peers:
    """Reads from any datanode. It reads its own volumes without a socket."""

    def __init__(self, places: ServedVolumes, clients: ClientMethods, transport: Transport) -> None:
        self.places, self.clients, self.transport = places, clients, transport

    async def read(self, wanted: Wanted, cause: Cause) -> list[reader.Frame]:
        """Small blobs, all from one datanode."""
        source, blobs = wanted[0][0], [(source.place, block.blob) for source, block in wanted]
        if source.place in self.places:
            async with asyncio.timeout(TIMEOUT_S):
                return await self.clients.read(blobs, cause)
        message = {"wanted": blobs, "cause": cause}
        frames: list[reader.Frame] = await self.transport.call(source.url, "read", message)
        return frames

    async def frames(self, run: Wanted, cause: Cause) -> AsyncGenerator[Bytes]:
        """Consecutive frames of one copy."""
        (url, place), (blob, _, first) = run[0]
        if place in self.places:
            volume, wanted = self.places[place].volume, range(first, first + len(run))
            for frame in await reader.read_run(volume, blob, wanted, cause):
                yield frame
            return
        message = {"place": place, "blob": blob, "cause": cause}
        message |= {"first_block": first, "block_count": len(run)}
        async with self.transport.download(url, "download", message) as stream:
            for _, block in run:
                yield await stream.readexactly(block.size_bytes + blocks.CHECKSUM_BYTES)

    async def verify(self, source: Source, copy: Copy) -> None:
        message = {"place": copy.place, "blob": copy.blob, "size_bytes": copy.size_bytes}
        if source.place in self.places:
            await self.clients.verify(**message)
        else:
            timeout_s = 2 * TIMEOUT_S + max(copy[3:5]) / SLOWEST_BYTES_S
            await self.transport.call(source.url, "verify", message, timeout_s=timeout_s)

    async def stalled(self, source: Source) -> list[int]:
        """Those of its datanode's places whose disks have stopped answering."""
        if source.place in self.places:
            return await self.clients.stalled()
        with suppress(TigerError):
            return list(await self.transport.call(source.url, "stalled", {}, timeout_s=PING_S))
        return []

    async def suspect(self, source: Source, blob: int) -> None:
        if source.place in self.places:
            await self.clients.suspect(source.place, blob)
        else:
            await report_damage(self.transport, source, blob)


class LaneSupply:
    """Remembers what has failed: a volume, a copy or one block. It waits for disks to wake."""

    def __init__(self, peers: Peers, cause: Cause, patient: bool = True) -> None:
        """Unless `patient`, it gives up on a disk that has hung, since another lane may do."""
        self._peers, self._cause, self._patient = peers, cause, patient
        self._failed: set[tuple[int, ...]] = set()
        """Each is a place, with a blob and then a block's number if no more than that failed."""
        self._busy_since_s: dict[int, float] = {}
        self._busy = False
        self.fault: TigerError = UnavailableError("too few of its stripe's lanes are online")

    def obtainable(self, extent: Extent, block: Block) -> bool:
        return self._source(extent, block) is not None

    async def fetch(self, wanted: Mapping[Block, Extent]) -> dict[Block, Bytes]:
        smalls: dict[str, Wanted] = defaultdict(list)
        large: Wanted = []
        for block in sorted(wanted):
            if source := self._source(wanted[block], block):
                one_block = block.blob_bytes <= blocks.BLOCK_BYTES
                (smalls[source.url] if one_block else large).append((source, block))
        got: dict[Block, Bytes] = {}
        reads = [
            (self._read, some[start : start + BATCH_MAX])
            for some in smalls.values()
            for start in range(0, len(some), BATCH_MAX)
        ]
        reads += [(self._download, run) for run in _runs(large)]
        await asyncio.gather(*(self._try(partial(read, some, got), some) for read, some in reads))
        if self._busy:
            self._busy = False
            await asyncio.sleep(_BUSY_PAUSE_S)
        return got

    def _source(self, extent: Extent, block: Block) -> Source | None:
        for source in extent.sources:
            key = source.place, block.blob, block.number
            if not self._failed or self._failed.isdisjoint((key[:1], key[:2], key)):
                return source
        return None

    async def _try(self, read: Callable[[], Awaitable[None]], wanted: Wanted) -> None:
        try:
            await (read() if self._patient else self._unless_hung(read(), wanted))
        except (TigerError, TimeoutError) as error:
            fault = error if isinstance(error, TigerError) else UnavailableError("it is silent")
            for source, block in wanted:
                self._fail(source, block, fault)

    async def _unless_hung(self, read: Awaitable[None], wanted: Wanted) -> None:
        """The other volumes of the same read have not failed, and are asked again."""
        reading = asyncio.ensure_future(read)
        try:
            while not (await asyncio.wait([reading], timeout=SILENCE_S))[0]:
                stalled = await self._peers.stalled(wanted[0][0])
                if not reading.done() and (hung := [w for w in wanted if w[0].place in stalled]):
                    for source, block in hung:
                        self._fail(source, block, UnavailableError("it has stopped answering"))
                    return
            await reading
        finally:
            reading.cancel()

    async def _read(self, wanted: Wanted, got: dict[Block, Bytes]) -> None:
        frames = await self._peers.read(wanted, self._cause)
        for (source, block), frame in zip(wanted, frames, strict=True):
            if isinstance(frame, TigerError):
                self._fail(source, block, frame)
            elif not self._accept(source, block, memoryview(frame), got):
                await self._peers.suspect(source, block.blob)

    async def _download(self, wanted: Wanted, got: dict[Block, Bytes]) -> None:
        async with aclosing(self._peers.frames(wanted, self._cause)) as frames:
            sound = [self._accept(*one, await anext(frames), got) for one in wanted]
            await anext(frames, None)  # which frees the connection for the next run
        if not all(sound):
            source, block = wanted[0]
            await self._peers.suspect(source, block.blob)

    def _accept(self, source: Source, block: Block, frame: Bytes, got: dict[Block, Bytes]) -> bool:
        try:
            if len(frame) != block.size_bytes + blocks.CHECKSUM_BYTES:
                raise CorruptError(f"block {block.number} of blob {block.blob} is cut short")
            got[block] = blocks.unseal(block.blob, block.number, frame)
        except CorruptError as error:
            self._fail(source, block, error)
            return False
        self._busy_since_s.pop(source.place, None)
        return True

    def _fail(self, source: Source, block: Block, error: TigerError) -> None:
        now_s, key = asyncio.get_running_loop().time(), (source.place, block.blob, block.number)
        if isinstance(error, BusyError):
            self._busy = True
            if now_s < self._busy_since_s.setdefault(source.place, now_s) + TIMEOUT_S:
                return
        damaged = isinstance(error, CorruptError)
        self._failed.add(key if damaged else key[: 1 + isinstance(error, NotFoundError)])
        kind = CorruptError if damaged else UnavailableError
        self.fault = kind(f"{describe(source.place)}: {error}")


def _runs(wanted: Wanted) -> Iterator[Wanted]:
    def run_of(numbered: tuple[int, tuple[Source, Block]]) -> object:
        at, (source, block) = numbered
        return source, block.blob, block.number - at

    return ([one for _, one in run] for _, run in groupby(enumerate(wanted), run_of))
