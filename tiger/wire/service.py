"""A server's methods, with the checks that every request passes, apart from any network."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, BinaryIO, NamedTuple

from pydantic import ConfigDict, ValidationError, validate_call

from tiger.errors import InputError, UnavailableError, unknown
from tiger.wire.auth import Credential, Gate, Role
from tiger.wire.limits import REQUESTS_ACTIVE_MAX, REQUESTS_WAITING_MAX
from tiger.wire.transport import Stream

Handler = Callable[..., Awaitable[Any]]

_CHECKS = ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False, defer_build=True)


class FileRange(NamedTuple):
    file: BinaryIO
    offset_bytes: int
    size_bytes: int


class Download(NamedTuple):
    """A reply of raw bytes. A file's range goes by `sendfile`."""

    size_bytes: int
    pieces: AsyncGenerator[bytes | FileRange]


class Service:
    """A handler takes the message's keys as arguments, checked against its annotations.

    One with a `body: Stream` parameter also gets the bytes that follow the message.
    """

    def __init__(self, gate: Gate, refusal: str = "") -> None:
        self.gate, self.refusal = gate, refusal
        self._methods: dict[str, tuple[Role, Handler, bool]] = {}
        self._slots = asyncio.Semaphore(REQUESTS_ACTIVE_MAX)
        self._admitted = 0

    @property
    def methods(self) -> list[str]:
        return list(self._methods)

    def add(self, role: Role, *handlers: Handler) -> None:
        for handler in handlers:
            checked = validate_call(config=_CHECKS)(handler)
            self._methods[handler.__name__] = role, checked, "body" in handler.__annotations__

    @asynccontextmanager
    async def admit(self, credential: Credential, method: str) -> AsyncIterator[None]:
        """Enter this before reading the message, so that strangers and queues cost no memory."""
        needed = self._methods[method][0] if method in self._methods else Role.READ
        self.gate.check(credential, needed)
        if self.refusal:
            raise UnavailableError(self.refusal)
        if method not in self._methods:
            raise InputError(unknown("method", method, self._methods))
        if needed == Role.SERVER:  # heartbeats and repair must not queue behind clients
            yield
            return
        if self._admitted >= REQUESTS_ACTIVE_MAX + REQUESTS_WAITING_MAX:
            raise UnavailableError(f"the server already has {self._admitted} requests")
        self._admitted += 1
        try:
            async with self._slots:
                yield
        finally:
            self._admitted -= 1

    async def handle(self, method: str, message: Any, body: Stream) -> Any:
        _, handler, takes_body = self._methods[method]
        if not isinstance(message, dict) or not all(isinstance(key, str) for key in message):
            raise InputError(f"{method}: a message is a map with text keys")
        try:
            return await handler(**(message | {"body": body} if takes_body else message))
        except ValidationError as error:
            fault = error.errors()[0]
            place = ".".join(map(str, fault["loc"]))
            raise InputError(f"{method}: {place}: {fault['msg']}") from None
