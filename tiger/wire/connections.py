"""Accepts connections, and when there are too many, closes those that do least."""

import asyncio
import logging
import resource
import socket
import ssl
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from contextvars import ContextVar
from math import inf
from typing import Any

from aiohttp import web

from tiger.wire.hosts import is_loopback

log = logging.getLogger(__name__)

CONNECTIONS_MAX = 16_384
STALL_S = 120.0
"""A connection that brings no request, or takes no byte of a reply, is closed after this."""
SAMPLE_S = 2.0
SLOW_BYTES_S = 64 * 1024

_DESCRIPTORS_EACH = 4
"""A request may need a file, or a connection to each copy."""
_CLOSED_MAX = 512
"""At a time, and many, since more of their kind may be queued ahead of the next client."""
_UNSENT_BYTES_MAX = 2**19
_WARNING_PERIOD_S = 60.0

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]


def connections_max() -> int:
    """Also raises this process's limit on descriptors as far as it may."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = CONNECTIONS_MAX * _DESCRIPTORS_EACH
    allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    if 0 < soft < allowed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
    return allowed // _DESCRIPTORS_EACH


async def close_slowest(requests: Collection[web.BaseRequest], most: Callable[[], int]) -> None:
    """Of the transfers in a live collection, end those that move least over the next seconds."""
    before = [(request, _moved_bytes(request)) for request in requests if _transfers(request)]
    await asyncio.sleep(SAMPLE_S)
    running = set(map(id, requests))
    moved = [(_moved_bytes(one) - count, one) for one, count in before if id(one) in running]
    for count_bytes, request in sorted(moved, key=lambda pair: pair[0])[: most()]:
        if count_bytes < SLOW_BYTES_S * SAMPLE_S and request.transport:
            _shut(request.transport.get_extra_info("socket").fileno())


def _transfers(request: web.BaseRequest) -> bool:
    """Otherwise it waits for the server, as for a disk to wake."""
    return request.writer.output_size > 0 or not request.content.is_eof()


def _moved_bytes(request: web.BaseRequest) -> int:
    return request.content.total_bytes + request.writer.output_size


def _shut(descriptor: int) -> None:
    """Its owner then closes it, whether that is in a handshake, a read or a `sendfile`."""
    with suppress(OSError, ValueError):
        connection = socket.socket(fileno=descriptor)
        try:
            connection.shutdown(socket.SHUT_RDWR)
        finally:
            connection.detach()


class _ReportingSocket(socket.socket):
    on_close: Callable[[], None]

    def close(self) -> None:
        self.on_close()
        super().close()

    def detach(self) -> int:
        """This is how uvloop ends one."""
        self.on_close()
        return super().detach()


class Acceptor:
    """asyncio's own would take connections until descriptors ran out, and then log each failure."""

    def __init__(self, server: web.Server, tls: ssl.SSLContext | None) -> None:
        self._server, self._tls, self._most = server, tls, connections_max()
        self._handler, server.request_handler = server.request_handler, self._handle
        self._sockets: dict[object, socket.socket] = {}
        self._idle: dict[object, None] = {}
        """Longest idle first. Like `_busy`, it is keyed by the connection's protocol."""
        self._busy: dict[object, web.BaseRequest] = {}
        self._opening: set[asyncio.Task[None]] = set()
        self._warned_s = -inf

    async def run(self, listening: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        _ACCEPTOR.set(self)
        try:
            while True:
                while len(self._sockets) >= self._most:
                    await self._make_room(f"{self._most} connections are open")
                try:
                    accepted, _ = await loop.sock_accept(listening)
                except ConnectionError:
                    continue
                except OSError as error:
                    await self._make_room(f"cannot accept a connection: {error.strerror}")
                else:
                    self._add(accepted)
        finally:
            for task in self._opening:
                task.cancel()

    def _add(self, accepted: socket.socket) -> None:
        protocol, connection = self._server(), _ReportingSocket(fileno=accepted.detach())
        connection.on_close = lambda: self._forget(protocol)
        self._sockets[protocol], self._idle[protocol] = connection, None
        self._opening.add(task := asyncio.create_task(self._open(protocol, connection)))
        task.add_done_callback(self._opening.discard)

    async def _open(self, protocol: asyncio.Protocol, connection: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        with suppress(OSError):  # a handshake that fails
            await loop.connect_accepted_socket(lambda: protocol, connection, ssl=self._tls)

    def _forget(self, protocol: object) -> None:
        self._sockets.pop(protocol, None)
        self._idle.pop(protocol, None)

    def mark_busy(self, request: web.BaseRequest) -> None:
        self._idle.pop(protocol := request.protocol, None)
        self._busy[protocol] = request

    def mark_idle(self, request: web.BaseRequest) -> None:
        del self._busy[protocol := request.protocol]
        if protocol in self._sockets:
            self._idle[protocol] = None

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        self.mark_busy(request)
        try:
            return await self._handler(request)
        finally:
            self.mark_idle(request)

    async def _make_room(self, why: str) -> None:
        """The newest idle connections are spared, since their requests may be on the way."""
        if (now_s := asyncio.get_running_loop().time()) > self._warned_s + _WARNING_PERIOD_S:
            self._warned_s = now_s
            log.warning("%s; closing the idlest and slowest", why)
        if len(self._idle) > self._most // 4 or not self._busy:
            for protocol in list(self._idle)[: self._most // 8]:
                del self._idle[protocol]
                _shut(self._sockets[protocol].fileno())
        else:
            await close_slowest(self._busy.values(), lambda: min(self._most * 3 // 4, _CLOSED_MAX))
        await asyncio.sleep(0.01)  # for them to close


_ACCEPTOR = ContextVar[Acceptor]("acceptor")


class Idle:
    """Around the waits of a handler that serves many calls on its connection."""

    def __init__(self, request: web.BaseRequest) -> None:
        self._request, self._acceptor = request, _ACCEPTOR.get()

    def __enter__(self) -> None:
        self._acceptor.mark_idle(self._request)

    def __exit__(self, *_: object) -> None:
        self._acceptor.mark_busy(self._request)


def listen(bound: socket.socket) -> None:
    """Connections inherit these options, with which Linux bounds what a stalled reader holds."""
    options: dict[str, Any] = {
        "TCP_USER_TIMEOUT": int(STALL_S * 1000),
        "TCP_NOTSENT_LOWAT": _UNSENT_BYTES_MAX,
    }
    if is_loopback(bound.getsockname()[0]):
        # Nothing congests here, and pacing, as BBR does, doubles the cost of each byte.
        options["TCP_CONGESTION"] = b"reno"
    for name, value in options.items():
        if hasattr(socket, name):
            bound.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    bound.listen(4096)
