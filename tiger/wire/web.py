"""Puts a service on HTTP, beside `/health` and `/metrics`."""

import asyncio
from collections import deque
from collections.abc import Iterable
from contextlib import aclosing, suppress
from functools import cache
from typing import Any

from aiohttp import WSMsgType, web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Histogram, generate_latest

from tiger import errors
from tiger.wire import channels, connections, loans
from tiger.wire.auth import Credential
from tiger.wire.codec import decoder, pack, unpack
from tiger.wire.connections import Idle
from tiger.wire.limits import MESSAGE_BYTES_MAX
from tiger.wire.service import Download, FileRange, Service
from tiger.wire.transport import CONTENT_TYPE, MESSAGE_LENGTH, TIMEOUT_S

LATENCY_BUCKETS_S = (0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 60)

_REQUEST = decoder(tuple[str, str, str, bytes])
_STATUS = {
    errors.InputError: 400,
    errors.DeniedError: 403,
    errors.NotFoundError: 404,
    errors.ConflictError: 409,
    errors.UnavailableError: 503,
    errors.BusyError: 503,
    errors.FullError: 507,
}


class Monitoring:
    """The pages that need no credential, and the timings that every server exports."""

    PATHS = ("/health", "/metrics")

    def __init__(self, registry: CollectorRegistry, methods: Iterable[str] = ()) -> None:
        self._registry = registry
        latency = Histogram(
            "tiger_request_duration_seconds",
            "Wall time to answer a request.",
            ["method"],
            buckets=LATENCY_BUCKETS_S,
            registry=registry,
        )
        self.latency = cache(latency.labels)
        for method in methods:  # Prometheus's `increase()` misses a series that begins at 1
            self.latency(method)

    async def page(self, request: web.BaseRequest) -> web.Response:
        if request.path == "/health":
            return web.Response(text="ok\n")
        headers = {"Content-Type": CONTENT_TYPE_LATEST}
        return web.Response(body=generate_latest(self._registry), headers=headers)


def application(service: Service, registry: CollectorRegistry) -> web.Application:
    monitoring, app = Monitoring(registry, service.methods), web.Application()
    endpoint = _Endpoint(service, monitoring)
    app.router.add_get(channels.PATH, endpoint.channel)
    app.router.add_post("/v1/{method}", endpoint.post)
    app.add_routes(web.get(path, monitoring.page) for path in monitoring.PATHS)
    app.on_shutdown.append(endpoint.close_channels)
    return app


class _Endpoint:
    def __init__(self, service: Service, monitoring: Monitoring) -> None:
        self._service, self._latency = service, monitoring.latency
        self._idle: set[asyncio.Transport] = set()
        """Of the channels that wait for a request."""
        self._closing = False

    async def post(self, request: web.Request) -> web.StreamResponse:
        method = request.match_info["method"]
        try:
            with self._service.admit(_credential(request), method), self._latency(method).time():
                message = await _message(request)
                _require_connected(request)
                reply = await self._service.handle(method, message, request.content)
                if isinstance(reply, Download):
                    return await _send(request, reply)
                return _reply(reply, 200)
        except errors.TigerError as error:
            return _reply(error, _STATUS.get(type(error), 500))
        except (EOFError, ConnectionError, TimeoutError):
            return _reply(errors.UnavailableError("the request was cut short"), 408)

    async def channel(self, request: web.Request) -> web.StreamResponse:
        channel = web.WebSocketResponse(
            compress=False, max_msg_size=2 * channels.MESSAGE_BYTES_MAX, timeout=1e-9
        )
        try:
            await channel.prepare(request)
        except ConnectionError:
            return web.Response(status=408)
        request.writer.output_size = 0  # so that a call that waits is not taken for a slow transfer
        reply = deque[memoryview]()
        with suppress(ConnectionError, TimeoutError):
            while asked := await self._next_request(request, channel, reply):
                await asyncio.sleep(0)  # the end of its connection may be right behind it
                _require_connected(request)
                reply = await self._answer(request, channel, asked)
        return channel

    async def close_channels(self, _: web.Application) -> None:
        self._closing = True
        for transport in self._idle:
            transport.close()

    async def _next_request(
        self, request: web.Request, channel: web.WebSocketResponse, reply: deque[memoryview]
    ) -> bytes | None:
        """Sends any reply first, and lets go of it. Meanwhile this may be closed to make room."""
        self._idle.add(transport := _require_connected(request))
        try:
            with Idle(request):
                while reply:
                    await channel.send_bytes(reply.popleft())  # type: ignore[arg-type]
                if self._closing:
                    return None
                kind, asked, _ = await channel.receive(connections.STALL_S)
        finally:
            self._idle.discard(transport)
        return asked if kind == WSMsgType.BINARY else None

    async def _answer(
        self, request: web.Request, channel: web.WebSocketResponse, asked: bytes
    ) -> deque[memoryview]:
        try:
            method, access_key, secret_key, message = unpack(asked, _REQUEST)
            credential = Credential(access_key, secret_key)
            with self._service.admit(credential, method), self._latency(method).time():
                reply = await self._service.handle(method, message, request.content)
                if isinstance(reply, Download):
                    return await self._lend(request, channel, reply)
                return _in_pieces(reply)
        except errors.TigerError as error:
            return _in_pieces(error)
        except (EOFError, TimeoutError):
            return _in_pieces(errors.UnavailableError("the request was cut short"))

    async def _lend(
        self, request: web.Request, channel: web.WebSocketResponse, download: Download
    ) -> deque[memoryview]:
        """A failure ends the channel, since its client may already take it to be free."""
        left_bytes = download.size_bytes
        try:
            async with aclosing(download.pieces) as pieces:
                async for piece in pieces:
                    if not isinstance(piece, FileRange):
                        break
                    left_bytes -= piece.size_bytes
                    loan = _in_pieces(loans.lend(*piece, is_last=not left_bytes))
                    if await self._next_request(request, channel, loan) != loans.TAKEN:
                        raise EOFError
                    if not left_bytes:
                        return deque()
        except (errors.TigerError, OSError, EOFError):
            raise ConnectionResetError from None
        return _in_pieces(None)


def _in_pieces(reply: object) -> deque[memoryview]:
    whole, step = memoryview(pack(reply)), channels.PIECE_BYTES
    return deque(whole[start : start + step] for start in range(0, len(whole) + 1, step))


def _credential(request: web.Request) -> Credential:
    token = request.headers.get("Authorization", "").removeprefix("Bearer ")
    access_key, _, secret_key = token.partition(":")
    return Credential(access_key, secret_key)


async def _message(request: web.Request) -> bytes:
    length = request.headers.get(MESSAGE_LENGTH, request.headers.get("Content-Length", ""))
    if not length.isdecimal() or len(length) > 20 or int(length) > MESSAGE_BYTES_MAX:
        raise errors.InputError(
            f"a message has a stated length of at most {MESSAGE_BYTES_MAX} bytes"
        )
    if request.content.is_eof():  # as most messages are, by now
        return await request.content.readexactly(int(length))
    async with asyncio.timeout(TIMEOUT_S):
        return await request.content.readexactly(int(length))


def _require_connected(request: web.Request) -> asyncio.Transport:
    """A request may have waited in the socket, as behind a freeze, until its caller had gone."""
    if request.transport is None or request.transport.is_closing():
        raise ConnectionResetError
    return request.transport


def _reply(message: Any, status: int) -> web.Response:
    return web.Response(body=pack(message), status=status, content_type=CONTENT_TYPE)


async def _send(request: web.Request, download: Download) -> web.StreamResponse:
    response = web.StreamResponse()
    response.content_type, response.content_length = CONTENT_TYPE, download.size_bytes
    try:
        async with aclosing(download.pieces) as pieces:
            await response.prepare(request)
            async for piece in pieces:
                await _send_piece(request, response, piece)
    except (errors.TigerError, OSError, EOFError):
        # The status has gone, so a short body is the only way left to say that this failed.
        if request.transport:
            request.transport.abort()
    return response


async def _send_piece(
    request: web.Request, response: web.StreamResponse, piece: bytes | FileRange
) -> None:
    if not isinstance(piece, FileRange):
        await response.write(piece)
    elif piece.size_bytes:
        sent_bytes = await asyncio.get_running_loop().sendfile(_require_connected(request), *piece)
        request.writer.output_size += sent_bytes
        if sent_bytes < piece.size_bytes:
            raise EOFError
