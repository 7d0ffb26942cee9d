"""How a message reaches a server. Fault simulations put their own network in place of HTTP."""

import ssl
from collections.abc import AsyncIterable, AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from copy import copy
from typing import Any, Protocol, Self, runtime_checkable
from urllib.parse import quote

import aiohttp

from tiger.errors import DeniedError, TigerError, UnavailableError
from tiger.wire.auth import Credential
from tiger.wire.blocks import FRAME_BYTES
from tiger.wire.codec import pack, unpack
from tiger.wire.limits import REQUESTS_ACTIVE_MAX
from tiger.wire.methods import METHODS, unpack_reply

CONTENT_TYPE = "application/msgpack"
MESSAGE_LENGTH = "Tiger-Message-Length"
"""The header that says where the message ends, when bytes follow it."""
TIMEOUT_S = 60.0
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
    """Each call is `POST /v1/METHOD`."""

    def __init__(
        self,
        credential: Credential,
        ca_file: str | None = None,
        connections_per_server: int = REQUESTS_ACTIVE_MAX,
    ) -> None:
        trust = ssl.create_default_context(cafile=ca_file) if ca_file else True
        self._session, self._unqueued_session = (
            aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, limit_per_host=most, ssl=trust),
                skip_auto_headers=("Accept", "Accept-Encoding", "User-Agent"),
                cookie_jar=aiohttp.DummyCookieJar(),
                read_bufsize=FRAME_BYTES,
            )
            for most in (connections_per_server, 0)
        )
        self.sign_in(credential)

    def sign_in(self, credential: Credential) -> None:
        self._authorization = "Bearer " + quote(":".join(credential), safe=":")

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
        async with self._post(url, method, message, body, timeout_s) as response:
            return unpack_reply(method, await response.read())

    @asynccontextmanager
    async def download(
        self, url: str, method: str, message: Message, *, timeout_s: float = TIMEOUT_S
    ) -> AsyncIterator[Stream]:
        async with self._post(url, method, message, None, timeout_s) as response:
            yield response.content

    async def close(self) -> None:
        await self._session.close()
        await self._unqueued_session.close()

    @asynccontextmanager
    async def _post(
        self,
        url: str,
        method: str,
        message: Message,
        body: AsyncIterable[bytes] | None,
        timeout_s: float,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        packed = pack(message)
        session = self._unqueued_session if method in _UNQUEUED else self._session
        try:
            async with session.post(
                f"{url}/v1/{method}",
                data=packed if body is None else _then(packed, body),
                headers={"Authorization": self._authorization, MESSAGE_LENGTH: str(len(packed))},
                timeout=aiohttp.ClientTimeout(sock_connect=min(timeout_s, 5), sock_read=timeout_s),
                allow_redirects=False,
            ) as response:
                if response.content_type != CONTENT_TYPE:
                    raise UnavailableError(f"{url} answered HTTP {response.status}, not as TIGER")
                if response.status != 200:
                    error: TigerError = unpack(await response.read())
                    raise error
                yield response
        except aiohttp.ClientConnectorCertificateError as error:
            raise DeniedError(f"{url} has an untrusted certificate: {error.__cause__}") from None
        except (aiohttp.ClientError, TimeoutError, EOFError) as error:
            raise UnavailableError(f"{url} did not answer: {str(error) or 'timed out'}") from None


async def _then(first: bytes, rest: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    yield first
    async for chunk in rest:
        yield chunk
