"""Rebuilds blobs from the other lanes of their stripes, for clients and for repairs."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

from datanode.parity.recipes import Block, Recipes
from datanode.parity.rounds import ROUND_BYTES, computed
from datanode.service.clients import Cause
from datanode.service.fetching import LaneSupply, Peers
from datanode.store.frames import Frames
from tiger.errors import InputError, TigerError, UnavailableError
from tiger.wire import blocks
from tiger.wire.limits import MESSAGE_BYTES_MAX
from tiger.wire.masters import Masters
from tiger.wire.service import Download, FileRange

_WINDOW_BLOCKS = 1024
"""The master is asked again after this many, so a long rebuild learns of moves and repairs."""
_SHARED_BYTES = 4 * ROUND_BYTES
"""Rounds shrink when many rebuilds run at once."""


class Rebuilder:
    def __init__(self, peers: Peers, masters: Masters) -> None:
        self._peers, self._masters = peers, masters
        self._running = 0

    async def download(
        self, blob: int, size_bytes: int, first_block: int, block_count: int
    ) -> Download:
        wanted = range(first_block, first_block + block_count)
        if wanted.stop > blocks.block_count(size_bytes):
            raise InputError(f"blob {blob} has {blocks.block_count(size_bytes)} blocks")
        start, stop = (
            min(index * blocks.FRAME_BYTES, blocks.framed_bytes(size_bytes))
            for index in (wanted.start, wanted.stop)
        )
        pieces = _begun(self.frames(blob, size_bytes, wanted, "rebuild"))
        await anext(pieces)
        return Download(stop - start, pieces)

    async def small(
        self, blobs: Sequence[tuple[int, int]], cause: Cause = "rebuild"
    ) -> list[bytes | TigerError]:
        """The frame of each blob, given with its size. One that fails may yet come by `frames`."""
        sizes = [size_bytes for _, size_bytes in blobs]
        if not all(0 < size_bytes <= blocks.BLOCK_BYTES for size_bytes in sizes):
            raise InputError("only blobs of one block are rebuilt in batches")
        if sum(sizes) > MESSAGE_BYTES_MAX:
            raise InputError(f"a reply holds at most {MESSAGE_BYTES_MAX} bytes")
        recipes = await self._recipes([(blob, 0, size_bytes) for blob, size_bytes in blobs])
        wanted = recipes.in_lane_order(Block(blob, size_bytes, 0) for blob, size_bytes in blobs)
        async with aclosing(self._rebuilt(recipes, wanted, cause, False)) as frames:
            by_blob = {block[:2]: await anext(frames) for block in wanted}
        return [by_blob[blob] for blob in blobs]

    async def frames(self, blob: int, size_bytes: int, wanted: range, cause: Cause) -> Frames:
        """A block that fails is tried again alone, patiently, and with fresh windows."""
        index, failed = wanted.start, False
        while index < wanted.stop:
            some = range(index, min(index + (1 if failed else _WINDOW_BLOCKS), wanted.stop))
            start = index * blocks.BLOCK_BYTES
            span_bytes = min(some.stop * blocks.BLOCK_BYTES, size_bytes) - start
            recipes = await self._recipes([(blob, start, span_bytes)])
            run = [Block(blob, size_bytes, at) for at in some]
            async with aclosing(self._rebuilt(recipes, run, cause, failed)) as frames:
                async for frame in frames:
                    if isinstance(frame, TigerError):
                        if failed:
                            raise frame
                        failed = True
                        break
                    yield frame
                    index, failed = index + 1, False

    async def _recipes(self, ranges: list[tuple[int, int, int]]) -> Recipes:
        windows = await self._masters.call("windows", ranges=ranges)
        return Recipes.for_rebuilding(windows, {blob for blob, _, _ in ranges})

    async def _rebuilt(
        self, recipes: Recipes, wanted: list[Block], cause: Cause, patient: bool
    ) -> AsyncGenerator[bytes | TigerError]:
        supply, self._running = LaneSupply(self._peers, cause, patient), self._running + 1
        round_bytes = min(ROUND_BYTES, _SHARED_BYTES // self._running)
        try:
            async with aclosing(computed(recipes, wanted, supply, round_bytes)) as made:
                for blob, size_bytes, number in wanted:
                    if lanes := await anext(made):
                        yield blocks.seal(blob, lanes[0], number)
                    elif recipes.knows(blob, size_bytes):
                        yield UnavailableError(f"blob {blob} cannot be rebuilt: {supply.fault}")
                    else:
                        yield UnavailableError(f"blob {blob} is in no stripe")
        finally:
            self._running -= 1


async def _begun(frames: Frames) -> AsyncGenerator[bytes | FileRange]:
    """Yields once, nothing, when the first frame is made. Until then a fault can be told."""
    async with aclosing(frames):
        first = await anext(frames, b"")
        yield b""
        yield first
        async for frame in frames:
            yield frame
