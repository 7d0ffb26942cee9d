"""Frozen and slow servers, on the virtual clock."""

import asyncio
from collections import Counter
from contextlib import asynccontextmanager

import pytest

from tests.datanode.virtual import simulated
from tiger.errors import UnavailableError
from tiger.wire.watching import FrozenError, WatchedTransport


class Servers:
    """Each answer takes `delay_s`, and none comes from a server while it is frozen."""

    def __init__(self):
        self.frozen, self.calls, self.deaf = set(), Counter(), False

    async def call(self, url, method, message, *, body=None, timeout_s=None):
        self.calls[method] += 1
        await asyncio.sleep(1e6 if self.deaf and method == "ping" else message.get("delay_s", 0))
        await self.thawed(url)
        return method

    @asynccontextmanager
    async def download(self, url, method, message, *, timeout_s=None):
        servers = self

        class Bytes:
            async def readexactly(self, n):
                await servers.thawed(url)
                return bytes(n)

        await self.call(url, method, message)
        yield Bytes()

    async def thawed(self, url):
        while url in self.frozen:
            await asyncio.sleep(0.01)


def now_s():
    return asyncio.get_running_loop().time()


@simulated
async def test_calls_to_a_frozen_server_fail_until_it_answers_again():
    transport = WatchedTransport(servers := Servers())
    servers.frozen.add("a")
    calls = [transport.call(url, "work", {}) for url in "a" * 50 + "b"]
    *faults, reply = await asyncio.gather(*calls, return_exceptions=True)
    assert {type(fault) for fault in faults} == {FrozenError} and reply == "work"
    assert now_s() <= 5 and servers.calls["ping"] <= 2
    with pytest.raises(FrozenError):
        await transport.call("a", "work", {})
    assert now_s() <= 5 and servers.calls["work"] == 51
    servers.frozen.clear()
    await asyncio.sleep(0.1)
    assert await transport.call("a", "work", {}) == "work"


@simulated
async def test_a_download_fails_when_its_server_freezes_but_not_when_its_reader_rests():
    transport = WatchedTransport(servers := Servers())
    async with transport.download("a", "download", {}) as stream:
        await asyncio.sleep(100)
        assert await stream.readexactly(1) == b"\0" and not servers.calls["ping"]
        servers.frozen.add("a")
        with pytest.raises(UnavailableError):
            await asyncio.create_task(stream.readexactly(1))
    assert now_s() <= 105


@simulated
async def test_quick_calls_send_no_ping_and_slow_ones_get_their_time():
    transport = WatchedTransport(servers := Servers())
    for _ in range(100):
        await transport.call("a", "work", {"delay_s": 0.5})
    assert not servers.calls["ping"]
    assert await transport.call("a", "work", {"delay_s": 40}) == "work"


@simulated
async def test_a_server_that_answers_other_calls_is_not_frozen():
    transport = WatchedTransport(servers := Servers())
    servers.deaf = True
    calls = [transport.call("a", "work", {"delay_s": delay_s}) for delay_s in range(0, 30, 2)]
    assert set(await asyncio.gather(*calls)) == {"work"}


@simulated
async def test_a_caller_with_no_other_server_keeps_waiting():
    transport = WatchedTransport(servers := Servers())
    servers.frozen.add("a")
    asyncio.get_running_loop().call_later(30, servers.frozen.clear)
    assert await transport.call("a", "work", {}, wait=transport.wait("a", lambda: False)) == "work"


@simulated
async def test_a_cancelled_call_stays_cancelled():
    transport = WatchedTransport(servers := Servers())
    servers.frozen.add("a")

    def cancel_too():
        return call.cancel()

    call = asyncio.create_task(
        transport.call("a", "work", {}, wait=transport.wait("a", cancel_too))
    )
    await asyncio.wait([call])
    assert call.cancelled()
