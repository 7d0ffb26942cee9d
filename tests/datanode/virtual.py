"""An event loop on which waiting takes no time, and a network with no sockets."""

import asyncio
import functools
import selectors
from contextlib import aclosing, asynccontextmanager

from tiger.errors import UnavailableError
from tiger.wire.codec import pack
from tiger.wire.methods import unpack_reply


class _Selector(selectors.SelectSelector):
    now_s = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "every task is waiting for another"
        self.now_s += timeout
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    """Work for a thread runs inline, on the next turn."""

    def __init__(self):
        super().__init__(_Selector())
        self._clock_resolution = 1e-6

    def time(self):
        return self._selector.now_s

    def run_in_executor(self, executor, call, *arguments):
        async def inline():
            return call(*arguments)

        return self.create_task(inline())


def simulated(test):
    @functools.wraps(test)
    def run(*arguments, **keywords):
        with asyncio.Runner(loop_factory=VirtualLoop) as runner:
            return runner.run(test(*arguments, **keywords))

    return run


class Pieces:
    def __init__(self, pieces):
        self._pieces, self._buffer = pieces, bytearray()

    async def read(self, n):
        if not self._buffer:
            self._buffer += await anext(self._pieces, b"")
        return await self.readexactly(min(n, len(self._buffer)))

    async def readexactly(self, n):
        while len(self._buffer) < n:
            piece = await anext(self._pieces, None)
            if piece is None:
                raise asyncio.IncompleteReadError(bytes(self._buffer), n)
            self._buffer += piece
        data = bytes(self._buffer[:n])
        del self._buffer[:n]
        return data


class Network:
    """A transport to `services`, by URL. Messages are packed and unpacked as on the wire."""

    def __init__(self, credential):
        self.credential, self.services = credential, {}

    async def call(self, url, method, message, *, body=None, timeout_s=None):
        return unpack_reply(method, pack(await self._handle(url, method, message, body)))

    @asynccontextmanager
    async def download(self, url, method, message, *, timeout_s=None):
        download = await self._handle(url, method, message, None)
        async with aclosing(download.pieces) as pieces:
            yield Pieces(pieces)

    async def _handle(self, url, method, message, body):
        if url not in self.services:
            raise UnavailableError(f"{url} did not answer")
        service = self.services[url]
        with service.admit(self.credential, method):
            return await service.handle(method, pack(message), Pieces(body))
