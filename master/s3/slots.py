"""Bounds the transfers that run at once, without letting slow clients keep others out."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from master.s3.call import REPLY_DEADLINE_S
from master.s3.errors import S3Error
from tiger.wire.connections import close_slowest


class Slots:
    """One is held for a body that is longer than a block, since each buffers some megabytes."""

    def __init__(self, count: int, what: str) -> None:
        self._free, self._refusal = asyncio.Semaphore(count), f"{count} {what} are running"
        self._holders: dict[int, web.BaseRequest] = {}
        self._waiting = 0
        self._closing: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def held(self, request: web.BaseRequest) -> AsyncIterator[None]:
        await (self._wait() if self._free.locked() else self._free.acquire())
        self._holders[id(request)] = request
        try:
            yield
        finally:
            del self._holders[id(request)]
            self._free.release()

    async def _wait(self) -> None:
        self._waiting += 1
        if self._closing is None or self._closing.done():
            self._closing = asyncio.create_task(self._make_room())
        try:
            async with asyncio.timeout(REPLY_DEADLINE_S):
                await self._free.acquire()
        except TimeoutError:
            raise S3Error("SlowDown", self._refusal) from None
        finally:
            self._waiting -= 1

    async def _make_room(self) -> None:
        while self._waiting:
            await close_slowest(self._holders.values(), lambda: self._waiting)
            await asyncio.sleep(0.1)  # for their slots to come free
