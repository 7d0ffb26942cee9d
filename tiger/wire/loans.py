"""A download between two processes of one machine, in which the bytes cross no socket.

The request goes over a channel. For each range that is ready in the page cache the server sends a
`Loan`, and it goes on once the client has answered. The client reads the server's own open file,
but only from the cache, so that it never waits for a disk. Nothing answers the answer to the last
loan. A reply of nil says that the download must be posted.
"""

import asyncio
import os
from contextlib import suppress
from typing import BinaryIO, NamedTuple

from aiohttp import ClientWebSocketResponse

from tiger.wire import channels
from tiger.wire.blocks import FRAME_BYTES
from tiger.wire.codec import decoder, is_error, unpack

TAKEN = b"\xc3"
"""The client's answer to a loan."""


class Loan(NamedTuple):
    process: int
    descriptor: int
    identity: tuple[int, int]
    """The file's device and inode, since a container may number its processes differently."""
    offset_bytes: int
    size_bytes: int
    is_last: bool


def lend(file: BinaryIO, offset_bytes: int, size_bytes: int, is_last: bool) -> Loan:
    identity = _identity(file.fileno())
    return Loan(os.getpid(), file.fileno(), identity, offset_bytes, size_bytes, is_last)


class Borrowed:
    """The stream of a download that is lent."""

    def __init__(self, channel: ClientWebSocketResponse, timeout_s: float) -> None:
        self._channel, self._timeout_s = channel, timeout_s
        self._descriptor: int | None = None
        self._at_bytes = self._end_bytes = 0
        self._buffer = memoryview(bytearray(FRAME_BYTES))
        self.is_over = False
        """Whether the server has no more to say, so that the channel can carry another call."""

    async def take_next(self) -> bool:
        """False if no more is lent. Raises `OutOfReachError` if the file cannot be opened."""
        if self.is_over:
            return False
        reply = await channels.receive(self._channel, self._timeout_s)
        self.is_over = True
        if is_error(reply):
            raise unpack(reply)
        if (loan := unpack(reply, _LOAN)) is None:
            return False
        self.is_over = False
        if self._descriptor is None:
            self._open(loan)
        await self._channel.send_bytes(TAKEN)
        self._at_bytes, self._end_bytes = loan.offset_bytes, loan.offset_bytes + loan.size_bytes
        self.is_over = loan.is_last
        return True

    async def read(self, n: int, /) -> bytes:
        if self._at_bytes == self._end_bytes and not await self.take_next():
            return b""
        assert self._descriptor is not None
        room = self._buffer[: min(n, self._end_bytes - self._at_bytes)]
        read_bytes = os.preadv(self._descriptor, [room], self._at_bytes, os.RWF_NOWAIT)
        self._at_bytes += read_bytes
        return bytes(room[:read_bytes])

    async def readexactly(self, n: int, /) -> bytes:
        data = b""
        while len(data) < n:
            if not (piece := await self.read(n - len(data))):
                raise asyncio.IncompleteReadError(data, n)
            data += piece
        return data

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)

    def _open(self, loan: Loan) -> None:
        path = f"/proc/{loan.process}/fd/{loan.descriptor}"
        with suppress(OSError):
            if _identity(path) == loan.identity:
                self._descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
                os.preadv(self._descriptor, [self._buffer[:1]], loan.offset_bytes, os.RWF_NOWAIT)
                return
        raise OutOfReachError


class OutOfReachError(Exception):
    """The server is another user's or behind a tunnel, or its filesystem has no cached reads."""


_LOAN = decoder(Loan | None)


def _identity(file: int | str) -> tuple[int, int]:
    found = os.stat(file)  # noqa: PTH116 - it may be a descriptor
    return found.st_dev, found.st_ino
