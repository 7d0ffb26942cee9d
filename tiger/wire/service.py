"""A server's methods, with the checks that every request passes, apart from any network."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, BinaryIO, NamedTuple

from msgspec.msgpack import Decoder
from msgspec.structs import asdict, astuple

from tiger.errors import BusyError, InputError, UnavailableError, unknown
from tiger.wire import guard
from tiger.wire.auth import CALLER, Caller, Credential, Gate, Role
from tiger.wire.codec import pack, unpack
from tiger.wire.limits import REQUESTS_ACTIVE_MAX, REQUESTS_WAITING_MAX
from tiger.wire.methods import METHODS, Method, message_decoder
from tiger.wire.permits import Permits
from tiger.wire.scopes import Scope
from tiger.wire.transport import Stream

Handler = Callable[..., Awaitable[Any]]
Observer = Callable[[Caller, str, dict[str, Any], Callable[[], Awaitable[Any]]], Awaitable[Any]]
"""Is given a request's caller, method and message, and runs it."""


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
        self.observers: dict[str, Observer] = {}
        self.bind({"ping": _ping, "rotation": self._rotation})

    @property
    def methods(self) -> list[str]:
        return list(self._methods)

    def bind(self, handlers: Mapping[str, Handler], table: Mapping[str, Method] = METHODS) -> None:
        for name, handler in handlers.items():
            self._methods[name] = table[name], message_decoder(table[name]), handler

    @contextmanager
    def admit(self, credential: Credential, method: str) -> Iterator[None]:
        """Enter this before reading the message, so that strangers cost no memory."""
        needed = self._methods[method][0].role if method in self._methods else Role.READ
        caller = self.gate.check(credential, needed)
        if caller.scope and method not in guard.RULES:
            raise guard.refusal(method[:40])
        if self.refusal and method != "rotation":
            raise UnavailableError(self.refusal)
        if method not in self._methods:
            if method in METHODS:  # as while a recovery stands in for the master
                raise UnavailableError(f"the server at this address does not serve {method} now")
            raise InputError(unknown("method", method, self._methods))
        queued = _is_queued(self._methods[method][0])
        if queued and self._admitted >= REQUESTS_ACTIVE_MAX + REQUESTS_WAITING_MAX:
            raise BusyError(f"the server already has {self._admitted} requests")
        self._admitted += queued
        CALLER.set(caller)
        try:
            yield
        finally:
            self._admitted -= queued

    async def handle(self, name: str, packed: bytes, body: Stream) -> Any:
        """No slot is held while a client sends or receives, so a slow one holds up no other."""
        (method, decoder, handler), caller = self._methods[name], CALLER.get()
        try:
            if caller.scope:
                permits = Permits(self.gate, caller.access_key)
                packed = permits.take_from(packed)
            message = unpack(packed, decoder)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
        last = (body,) if method.takes_body else ()
        run: Callable[[], Awaitable[Any]]
        if caller.scope:
            run = partial(self._guarded, name, asdict(message), last, caller.scope, permits)
        else:
            run = partial(handler, *astuple(message), *last)
        async with self._slots if _is_queued(method) and not last else nullcontext():
            if observer := self.observers.get(name):
                return await observer(caller, name, asdict(message), run)
            return await run()

    async def _guarded(
        self,
        name: str,
        message: dict[str, Any],
        last: tuple[Stream, ...],
        scope: Scope,
        permits: Permits,
    ) -> Any:
        method, _, handler = self._methods[name]

        def run(**changed: Any) -> Awaitable[Any]:
            return handler(*(message | changed).values(), *last)

        return await guard.guarded(
            name, method, message, guard.Request(scope, permits, run, self._ask)
        )

    def _ask(self, name: str, /, **message: Any) -> Awaitable[Any]:
        _, decoder, handler = self._methods[name]
        return handler(*astuple(unpack(pack(message), decoder)))

    async def _rotation(self) -> tuple[list[str], int]:
        return self.gate.marks, self.gate.outdated_calls
