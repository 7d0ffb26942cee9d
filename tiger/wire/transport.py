"""How a message reaches a server. Fault simulations put their own network in place of HTTP."""

import asyncio
import ssl
from collections import defaultdict
from collections.abc import AsyncIterable, AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from copy import copy
from typing import Any, Protocol, Self, runtime_checkable
from urllib.parse import quote, urlsplit

import aiohttp

from tiger.errors import DeniedError, TigerError, UnavailableError
from tiger.wire import channels
from tiger.wire.auth import Credential
from tiger.wire.blocks import FRAME_BYTES
from tiger.wire.codec import is_error, pack, unpack
from tiger.wire.hosts import is_loopback
from tiger.wire.limits import REQUESTS_ACTIVE_MAX
from tiger.wire.loans import Borrowed, OutOfReachError
from tiger.wire.methods import METHODS, unpack_reply

CONTENT_TYPE = "application/msgpack"
MESSAGE_LENGTH = "Tiger-Message-Length"
"""The header that says where the message ends, when bytes follow it."""
SLOWEST_BYTES_S = 1e6
"""A transfer is given the time that it would take at this speed."""
TIMEOUT_S = 60.0
_CONNECT_S = 5.0
_LENT = "download"
_UNQUEUED = {name for name, method in METHODS.items() if not method.queued}

Message = Mapping[str, Any]


@runtime_checkable
class Stream(Protocol):
    async def read(self, n: int, /) -> bytes:
        """What has arrived, up to `n` bytes. It is empty only at the end."""

    async def readexactly(self, n: int, /) -> bytes:
        """Raises `asyncio.IncompleteReadError` if the stream ends first."""


class Transport(Protocol):
    """Raises the server's own error, or `UnavailableError` when the outcome is unknown.

    `timeout_s` bounds each silence, not the whole exchange.
    """

    async def call(
        self,
        url: str,
        method: str,
        message: Message,
        *,
        body: AsyncIterable[bytes] | None = None,
        timeout_s: float = TIMEOUT_S,
    ) -> Any: ...

    def download(
        self, url: str, method: str, message: Message, *, timeout_s: float = TIMEOUT_S
    ) -> AbstractAsyncContextManager[Stream]: ...

    async def close(self) -> None: ...


class HttpTransport:
    """Short calls and `loans` go over `channels`. Any other is `POST /v1/METHOD`."""

    def __init__(
        self,
        credential: Credential,
        ca_file: str | None = None,
        calls_per_server: int = REQUESTS_ACTIVE_MAX,
    ) -> None:
        trust = ssl.create_default_context(cafile=ca_file) if ca_file else True
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=trust),
            skip_auto_headers=("Accept", "Accept-Encoding", "User-Agent"),
            cookie_jar=aiohttp.DummyCookieJar(),
            read_bufsize=FRAME_BYTES,
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_S),
            middlewares=[_refuse_redirects],
        )
        self._channels = channels.Channels(self._session)
        self._out_of_reach: set[str] = set()
        """The servers on loopback whose files this process cannot open."""
        self._turns: dict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(calls_per_server)
        )
        self.sign_in(credential)

    def sign_in(self, credential: Credential) -> None:
        self._credential = credential

    def acting_for(self, credential: Credential) -> Self:
        """It shares this one's connections, so only this one is closed."""
        other = copy(self)
        other.sign_in(credential)
        return other

    async def call(
        self,
        url: str,
        method: str,
        message: Message,
        *,
        body: AsyncIterable[bytes] | None = None,
        timeout_s: float = TIMEOUT_S,
    ) -> Any:
        packed = pack(message)
        if body is not None or len(packed) > channels.MESSAGE_BYTES_MAX:
            async with self._post(url, method, packed, body, timeout_s) as response:
                return unpack_reply(method, await response.read())
        try:
            async with self._turn(url, method):
                request = pack((method, *self._credential, packed))
                reply = await self._channels.exchange(url, request, timeout_s)
        except (aiohttp.ClientError, OSError, EOFError) as error:
            raise _explained(url, error) from None
        if is_error(reply):
            raise unpack(reply)
        return unpack_reply(method, reply)

    @asynccontextmanager
    async def download(
        self, url: str, method: str, message: Message, *, timeout_s: float = TIMEOUT_S
    ) -> AsyncIterator[Stream]:
        if (
            method == _LENT
            and url not in self._out_of_reach
            and is_loopback(urlsplit(url).hostname)
        ):
            async with self._borrow(url, pack(message), timeout_s) as borrowed:
                if borrowed:
                    yield borrowed
                    return
        async with self._post(url, method, pack(message), None, timeout_s) as response:
            yield response.content

    async def close(self) -> None:
        await self._channels.close()
        await self._session.close()

    def _turn(self, url: str, method: str) -> AbstractAsyncContextManager[None]:
        return nullcontext() if method in _UNQUEUED else self._turns[url]

    @asynccontextmanager
    async def _borrow(
        self, url: str, packed: bytes, timeout_s: float
    ) -> AsyncIterator[Borrowed | None]:
        try:
            async with self._turn(url, _LENT):
                channel = await self._channels.take(url, timeout_s)
                borrowed = Borrowed(channel, timeout_s)
                try:
                    await channel.send_bytes(pack((_LENT, *self._credential, packed)))
                    try:
                        is_lent = await borrowed.take_next()
                    except OutOfReachError:
                        self._out_of_reach.add(url)
                        is_lent = False
                    yield borrowed if is_lent else None
                finally:
                    borrowed.close()
                    if borrowed.is_over:
                        self._channels.give_back(url, channel)
                    else:
                        await channel.close()
        except (aiohttp.ClientError, OSError, EOFError) as error:
            raise _explained(url, error) from None

    @asynccontextmanager
    async def _post(
        self,
        url: str,
        method: str,
        packed: bytes,
        body: AsyncIterable[bytes] | None,
        timeout_s: float,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        token = quote(":".join(self._credential), safe=":")
        limits = aiohttp.ClientTimeout(sock_connect=min(timeout_s, _CONNECT_S), sock_read=timeout_s)
        try:
            async with (
                self._turn(url, method),
                self._session.post(
                    f"{url}/v1/{method}",
                    data=packed if body is None else _then(packed, body),
                    headers={"Authorization": f"Bearer {token}", MESSAGE_LENGTH: str(len(packed))},
                    timeout=limits,
                ) as response,
            ):
                if response.content_type != CONTENT_TYPE:
                    raise _stranger(url, response.status)
                if response.status != 200:
                    raise unpack(await response.read())
                yield response
        except (aiohttp.ClientError, TimeoutError, EOFError) as error:
            raise _explained(url, error) from None


async def _refuse_redirects(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """A channel would take the secret key to the new address, even one without TLS."""
    response = await send(request)
    if 300 <= response.status < 400:
        response.close()
        raise _stranger(str(request.url.origin()), response.status)
    return response


def _explained(url: str, error: Exception) -> TigerError:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return DeniedError(f"{url} has an untrusted certificate: {error.__cause__}")
    if isinstance(error, aiohttp.WSServerHandshakeError):
        return _stranger(url, error.status)
    return UnavailableError(f"{url} did not answer: {str(error) or 'timed out'}")


def _stranger(url: str, status: int) -> UnavailableError:
    return UnavailableError(f"{url} answered HTTP {status}, not as TIGER")


async def _then(first: bytes, rest: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    yield first
    async for chunk in rest:
        yield chunk
