"""Short messages go over WebSockets that stay open, which costs much less than a POST each.

A channel carries one call at a time. A request is one frame: a msgpack array of the method, the
access key, the secret key and the message. A reply is cut into frames of `PIECE_BYTES`, and the
first shorter one ends it, so that a timeout bounds each silence.
"""

import asyncio
from collections import defaultdict

import aiohttp
from aiohttp import ClientWebSocketResponse, WSMsgType

PATH = "/v1/channel"
PIECE_BYTES = 2**20
MESSAGE_BYTES_MAX = 2**17
"""A longer one is posted, so that a server holds little for a caller whom it has yet to check."""

_IDLE_S = 15.0
"""An older channel is not used, since its server or a firewall may have dropped it."""
_NO_GOODBYE = aiohttp.ClientWSTimeout(ws_close=1e-9)


class Channels:
    """A client's channels that are free, for each server."""

    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session = session
        self._free: dict[str, list[tuple[ClientWebSocketResponse, float]]] = defaultdict(list)

    async def exchange(self, url: str, request: bytes, timeout_s: float) -> bytes:
        """Raises `aiohttp.ClientError`, `OSError` or `EOFError` when no whole reply comes."""
        channel = await self.take(url, timeout_s)
        try:
            await channel.send_bytes(request)
            reply = await receive(channel, timeout_s)
        except BaseException:
            await channel.close()
            raise
        self.give_back(url, channel)
        return reply

    def give_back(self, url: str, channel: ClientWebSocketResponse) -> None:
        self._free[url].append((channel, asyncio.get_running_loop().time() + _IDLE_S))

    async def close(self) -> None:
        free, self._free = self._free, defaultdict(list)
        await asyncio.gather(*(channel.close() for some in free.values() for channel, _ in some))

    async def take(self, url: str, timeout_s: float) -> ClientWebSocketResponse:
        free, now_s = self._free[url], asyncio.get_running_loop().time()
        while free and free[0][1] < now_s:
            await free.pop(0)[0].close()
        while free:
            channel, _ = free.pop()
            if channel.get_extra_info("socket"):
                return channel
            await channel.close()
        async with asyncio.timeout(timeout_s):
            return await self._session.ws_connect(url + PATH, timeout=_NO_GOODBYE)


async def receive(channel: ClientWebSocketResponse, timeout_s: float) -> bytes:
    pieces: list[bytes] = []
    while not pieces or len(pieces[-1]) == PIECE_BYTES:
        kind, piece, _ = await channel.receive(timeout_s)
        if kind != WSMsgType.BINARY:
            raise EOFError("the connection was closed")
        pieces.append(piece)
    return b"".join(pieces)
