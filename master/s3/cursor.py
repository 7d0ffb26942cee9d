"""A request's bytes as they arrive, and a way to take them apart."""

import asyncio
from collections.abc import AsyncIterator

from aiohttp import ClientPayloadError, web
from aiohttp.http import HttpProcessingError

from master.s3.errors import S3Error
from tiger.wire.transport import TIMEOUT_S

LINE_BYTES_MAX = 4096

_BROKEN = (ConnectionError, HttpProcessingError, ClientPayloadError, web.RequestPayloadError)


async def arriving(request: web.BaseRequest) -> AsyncIterator[bytes]:
    if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    content = request.content
    try:
        while not content.at_eof():
            if not (piece := content.read_nowait()):
                async with asyncio.timeout(TIMEOUT_S):
                    piece = await content.readany()
            yield piece
    except TimeoutError:
        raise S3Error("RequestTimeout", "the body stopped arriving") from None
    except _BROKEN:
        raise incomplete("ended early") from None


class Cursor:
    """Reads lines and runs of bytes out of pieces that were cut anywhere."""

    def __init__(self, pieces: AsyncIterator[bytes], first: bytes = b"") -> None:
        self._pieces, self._held, self._at = pieces, first, 0

    async def some(self, most_bytes: int) -> bytes:
        while self._at == len(self._held):
            if not await self._extend():
                raise incomplete("ended inside a chunk")
        return self._take(min(self._at + most_bytes, len(self._held)))

    async def line(self) -> bytes:
        """What is left, if the body ends first."""
        while (end := self._held.find(b"\n", self._at, self._at + LINE_BYTES_MAX) + 1) == 0:
            if len(self._held) - self._at >= LINE_BYTES_MAX:
                raise incomplete("is not aws-chunked")
            if not await self._extend():
                end = len(self._held)
                break
        return self._take(end)

    async def until(self, delimiter: bytes) -> AsyncIterator[bytes]:
        """What comes before the delimiter, which is then passed over."""
        while (end := self._held.find(delimiter, self._at)) < 0:
            yield self._take(max(len(self._held) - len(delimiter), self._at))
            if not await self._extend():
                raise incomplete("ended inside a field")
        yield self._take(end)
        self._at += len(delimiter)

    def _take(self, end: int) -> bytes:
        piece, self._at = self._held[self._at : end], end
        return piece

    async def _extend(self) -> bool:
        if (piece := await anext(self._pieces, None)) is not None:
            self._held, self._at = self._held[self._at :] + piece, 0
        return piece is not None


def incomplete(why: str) -> S3Error:
    return S3Error("IncompleteBody", f"the body {why}")
