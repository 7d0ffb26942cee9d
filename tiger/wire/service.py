"""A server's methods, with the checks that every request passes, apart from any network."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, nullcontext
from typing import Any, BinaryIO, NamedTuple

from msgspec.msgpack import Decoder
from msgspec.structs import astuple

from tiger.errors import BusyError, InputError, UnavailableError, unknown
from tiger.wire.auth import Credential, Gate, Role
from tiger.wire.codec import unpack
from tiger.wire.limits import REQUESTS_ACTIVE_MAX, REQUESTS_WAITING_MAX
from tiger.wire.methods import METHODS, Method, message_decoder
from tiger.wire.transport import Stream

Handler = Callable[..., Awaitable[Any]]


class FileRange(NamedTuple):
    file: BinaryIO
    offset_bytes: int
    size_bytes: int


class Download(NamedTuple):
    """A reply of raw bytes. A file's range goes by `sendfile`."""

    size_bytes: int
    pieces: AsyncGenerator[bytes | FileRange]


async def _ping() -> None:
    pass


def _is_queued(method: Method) -> bool:
    """Heartbeats, repair and pings must not wait behind clients."""
    return method.queued and method.role != Role.SERVER


class Service:
    def __init__(self, gate: Gate, refusal: str = "") -> None:
        self.gate, self.refusal = gate, refusal
        self._methods: dict[str, tuple[Method, Decoder[Any], Handler]] = {}
        self._slots = asyncio.Semaphore(REQUESTS_ACTIVE_MAX)
        self._admitted = 0
        self.bind({"ping": _ping})

    @property
    def methods(self) -> list[str]:
        return list(self._methods)

    def bind(self, handlers: Mapping[str, Handler], table: Mapping[str, Method] = METHODS) -> None:
        for name, handler in handlers.items():
            self._methods[name] = table[name], message_decoder(table[name]), handler

    @asynccontextmanager
    async def admit(self, credential: Credential, method: str) -> AsyncIterator[None]:
        """Enter this before reading the message, so that strangers cost no memory."""
        needed = self._methods[method][0].role if method in self._methods else Role.READ
        self.gate.check(credential, needed)
        if self.refusal:
            raise UnavailableError(self.refusal)
        if method not in self._methods:
            if method in METHODS:  # as while a recovery stands in for the master
                raise UnavailableError(f"the server at this address does not serve {method} now")
            raise InputError(unknown("method", method, self._methods))
        if not _is_queued(self._methods[method][0]):
            yield
            return
        if self._admitted >= REQUESTS_ACTIVE_MAX + REQUESTS_WAITING_MAX:
            raise BusyError(f"the server already has {self._admitted} requests")
        self._admitted += 1
        try:
            yield
        finally:
            self._admitted -= 1

    async def handle(self, name: str, packed: bytes, body: Stream) -> Any:
        """No slot is held while a client sends or receives, so a slow one holds up no other."""
        method, decoder, handler = self._methods[name]
        try:
            values = astuple(unpack(packed, decoder))
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
        if method.takes_body:
            return await handler(*values, body)
        async with self._slots if _is_queued(method) else nullcontext():
            return await handler(*values)
