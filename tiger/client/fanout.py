"""Streams one blob to all of its copies at once, at the pace of the slowest that still works."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from functools import partial

from tiger.client.sources import CHUNK_BYTES, Feed
from tiger.errors import TigerError, UnavailableError
from tiger.wire.blocks import Sealer
from tiger.wire.messages import Copy, Source, Ticket
from tiger.wire.transport import TIMEOUT_S
from tiger.wire.watching import WatchedTransport

_CHUNKS_AHEAD = 2


class Fanout:
    """A copy that fails stops no other."""

    def __init__(
        self, transport: WatchedTransport, copies: Mapping[Source, Copy], ticket: Ticket
    ) -> None:
        self._transport, self._copies, self._ticket = transport, copies, ticket
        self._queues = {target: asyncio.Queue[bytes](_CHUNKS_AHEAD) for target in copies}
        """Of the copies that have not failed."""
        self._tasks: dict[Source, asyncio.Task[None]] = {}
        self._faults: dict[int, TigerError] = {}

    async def send(
        self,
        feed: Feed,
        digest: Callable[[bytes | memoryview], None],
        copies_needed: Callable[[], int],
        accept: Callable[[], Awaitable[None]] | None,
    ) -> dict[int, TigerError]:
        """Gives the faults by place. It stops once fewer copies work than are needed.

        `accept` may refuse the bytes once all are hashed, and before any copy is whole. A whole
        copy could be taken for a file by a recovery.
        """
        self._tasks = {target: asyncio.create_task(self._upload(target)) for target in self._copies}
        copy = next(iter(self._copies.values()))
        loop, hashing = asyncio.get_running_loop(), None
        sealer = Sealer(copy.blob, copy.size_bytes)
        try:
            while sealer.left_bytes:
                if len(self._copies) - len(self._faults) < copies_needed():
                    return self._faults
                chunk = await feed.take(min(CHUNK_BYTES, sealer.left_bytes))
                if hashing:
                    await hashing
                hashing = loop.run_in_executor(None, digest, chunk)  # the slowest step by far
                frames = sealer.seal(chunk)
                if accept and not sealer.left_bytes:
                    await hashing
                    await accept()
                await self._queue(frames)
            if hashing:
                await hashing
            await self._queue(b"")
            await asyncio.wait(self._tasks.values(), timeout=2 * TIMEOUT_S)
            for target, task in self._tasks.items():
                if not task.done():
                    self._stop(target)
                elif target.place not in self._faults:
                    task.result()
            return self._faults
        finally:
            for task in self._tasks.values():
                task.cancel()

    async def _queue(self, frames: bytes) -> None:
        """An empty string ends the blob."""
        for target, queue in list(self._queues.items()):
            try:
                async with asyncio.timeout(TIMEOUT_S):
                    if not self._tasks[target].done():
                        await queue.put(frames)
            except TimeoutError:
                self._stop(target)

    def _stop(self, target: Source) -> None:
        self._tasks[target].cancel()
        self._fail(target, UnavailableError("the upload stalled"))

    def _fail(self, target: Source, fault: TigerError) -> None:
        self._queues.pop(target, None)
        self._faults[target.place] = fault

    def _give_up(self, target: Source) -> bool:
        """Only while another server still takes the bytes, since a stream cannot be sent again."""
        if all(other.url == target.url for other in self._queues):
            return False
        self._queues.pop(target, None)
        return True

    async def _upload(self, target: Source) -> None:
        queue = self._queues[target]
        message = {"copy": self._copies[target], "ticket": self._ticket}
        wait = self._transport.wait(target.url, partial(self._give_up, target))
        try:
            await self._transport.call(target.url, "upload", message, body=_drain(queue), wait=wait)
        except TigerError as error:
            self._fail(target, error)
        finally:
            while not queue.empty():  # let go of a sender that waits for room
                queue.get_nowait()


async def _drain(queue: asyncio.Queue[bytes]) -> AsyncIterator[bytes]:
    while frames := await queue.get():
        yield frames
