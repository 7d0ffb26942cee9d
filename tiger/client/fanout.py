"""Streams one blob to all of its copies at once, at the pace of the slowest that still works."""

import asyncio
from collections.abc import AsyncIterator

from tiger.errors import TigerError, UnavailableError
from tiger.wire.messages import Copy, Ticket
from tiger.wire.transport import TIMEOUT_S, Transport

_CHUNKS_AHEAD = 2


class Branch:
    """The upload of one copy. Its failure is kept for `result`, and stops no other."""

    def __init__(self, transport: Transport, url: str, copy: Copy, ticket: Ticket) -> None:
        self.place = copy.place
        self._queue: asyncio.Queue[bytes] = asyncio.Queue(_CHUNKS_AHEAD)
        self._fault: TigerError | None = None
        self._task = asyncio.create_task(self._run(transport, url, copy, ticket))

    @property
    def failed(self) -> bool:
        return self._fault is not None

    async def send(self, frames: bytes) -> None:
        """Queue frames; an empty string ends the blob."""
        try:
            async with asyncio.timeout(TIMEOUT_S):
                if not self._task.done():
                    await self._queue.put(frames)
        except TimeoutError:
            self.cancel()

    async def result(self) -> TigerError | None:
        await asyncio.wait([self._task], timeout=2 * TIMEOUT_S)
        self.cancel()
        return self._fault if self.failed else self._task.result()

    def cancel(self) -> None:
        if self._task.cancel():
            self._fault = UnavailableError("the upload stalled")

    async def _run(self, transport: Transport, url: str, copy: Copy, ticket: Ticket) -> None:
        try:
            await transport.call(
                url, "upload", {"copy": copy, "ticket": ticket}, body=self._frames()
            )
        except TigerError as error:
            self._fault = error
        finally:
            while not self._queue.empty():  # let go of a sender that waits for room
                self._queue.get_nowait()

    async def _frames(self) -> AsyncIterator[bytes]:
        while frames := await self._queue.get():
            yield frames
