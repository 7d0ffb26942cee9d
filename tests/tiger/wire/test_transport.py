"""The HTTP transport, against a real service and against servers that misbehave."""

import asyncio
import gc
import random
import tracemalloc
from contextlib import asynccontextmanager

import pytest
from prometheus_client import CollectorRegistry

from tests.datanode.virtual import VirtualLoop
from tiger.errors import DeniedError, FullError, UnavailableError
from tiger.wire import channels, connections
from tiger.wire.auth import Gate, Role
from tiger.wire.batching import Batcher
from tiger.wire.listener import Listener, listening
from tiger.wire.memory import collecting_rarely
from tiger.wire.methods import Method
from tiger.wire.service import Download, Service
from tiger.wire.transport import HttpTransport, Stream
from tiger.wire.web import application

GATE = Gate("secret")
DATA = random.Random(0).randbytes(3_000_000)
POSTED = bytes(channels.MESSAGE_BYTES_MAX)
METHODS = {
    "echo": Method(Role.READ, {"data": bytes, "delay_s": (float, 0)}),
    "upload": Method(Role.READ, {"size_bytes": int}, takes_body=True),
    "download": Method(Role.READ),
    "zeros": Method(Role.READ, {"count": int}),
}
HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: application/msgpack\r\nContent-Length: %d\r\n\r\n"


async def echo(data: bytes, delay_s: float = 0):
    await asyncio.sleep(delay_s)
    return data


async def zeros(count: int):
    return bytes(count)


async def upload(size_bytes: int, body: Stream):
    if not size_bytes:
        raise FullError("no room")
    return await body.readexactly(size_bytes)


async def download():
    async def pieces():
        yield DATA

    return Download(len(DATA), pieces())


@pytest.fixture
async def transport():
    transport = HttpTransport(GATE.issue(Role.READ))
    yield transport
    await transport.close()


@pytest.fixture
async def url():
    service = Service(GATE)
    service.bind({"echo": echo, "upload": upload, "download": download, "zeros": zeros}, METHODS)
    async with listening(application(service, CollectorRegistry()), Listener()) as url:
        yield url


@asynccontextmanager
async def scripted(*pieces, pause_s=0.0, hang=False):
    async def serve(reader, writer):
        await reader.read(1000)
        for piece in pieces:
            writer.write(piece)
            await asyncio.sleep(pause_s)
        if hang:
            await reader.read()
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"


async def test_concurrent_calls_of_every_size_get_their_own_replies(transport, url):
    sent = [DATA[n : n + size] for n in range(3) for size in (0, 1, 65_400, 65_536, 2_000_000)]
    for _ in range(2):
        calls = [transport.call(url, "echo", {"data": data}) for data in sent]
        assert await asyncio.gather(*calls) == sent


async def test_an_abandoned_exchange_leaves_nothing_for_the_next(transport, url):
    async def endless():
        while True:
            yield DATA

    with pytest.raises(TimeoutError):
        await asyncio.wait_for(transport.call(url, "echo", {"data": b"1", "delay_s": 0.2}), 0.05)
    assert await transport.call(url, "echo", {"data": b"2", "delay_s": 0.3}) == b"2"
    async with transport.download(url, "download", {}) as stream:
        assert await stream.readexactly(10) == DATA[:10]
    assert await transport.call(url, "echo", {"data": b"3"}) == b"3"
    with pytest.raises(FullError):
        await transport.call(url, "upload", {"size_bytes": 0}, body=endless())
    assert await transport.call(url, "echo", {"data": b"4"}) == b"4"


async def test_streams_go_both_ways(transport, url):
    async def chunks():
        for chunk in (DATA[:5], b"", DATA[5:]):
            yield chunk

    assert await transport.call(url, "upload", {"size_bytes": len(DATA)}, body=chunks()) == DATA
    with pytest.raises(UnavailableError):
        async with transport.download(url, "download", {}) as stream:
            for start in range(0, len(DATA), 100_000):
                assert await stream.readexactly(100_000) == DATA[start : start + 100_000]
                await asyncio.sleep(0)
            await stream.readexactly(1)


@pytest.mark.parametrize("hang", [False, True])
@pytest.mark.parametrize(
    "reply", [b"", b"SSH-2.0\r\n\r\n", b"x" * 100_000, b"HTTP/1.1 502 No\r\n\r\n", HEAD % 5 + b"1"]
)
@pytest.mark.parametrize("data", [b"", POSTED], ids=["short", "posted"])
async def test_a_bad_short_or_silent_server_is_unavailable(transport, reply, hang, data):
    async with scripted(reply, hang=hang) as url:
        with pytest.raises(UnavailableError):
            await transport.call(url, "echo", {"data": data}, timeout_s=0.1)


async def test_the_timeout_bounds_each_silence(transport):
    async with scripted(HEAD % 13, b"\xac", *[b"x"] * 12, pause_s=0.1) as url:
        assert await transport.call(url, "echo", {"data": POSTED}, timeout_s=1) == "x" * 12


@pytest.mark.parametrize("size_bytes", [*range(94, 102), 198, 1000])
async def test_a_reply_of_any_length_comes_whole_in_pieces(transport, url, monkeypatch, size_bytes):
    monkeypatch.setattr(channels, "PIECE_BYTES", 100)
    for data in (DATA[:size_bytes], b"next"):
        assert await transport.call(url, "echo", {"data": data}) == data


async def test_a_channel_that_its_server_has_closed_is_not_used(transport, url, monkeypatch):
    monkeypatch.setattr(connections, "STALL_S", 0.01)
    for _ in range(3):
        assert await transport.call(url, "echo", {"data": b"x"}) == b"x"
        await asyncio.sleep(0.3)


async def test_each_call_on_a_shared_channel_is_checked_with_its_own_key(transport, url):
    stranger = transport.acting_for(Gate("another").issue(Role.ADMIN))
    for _ in range(2):
        assert await transport.call(url, "echo", {"data": b"x"}) == b"x"
        with pytest.raises(DeniedError):
            await stranger.call(url, "echo", {"data": b"x"})


async def test_a_slow_batch_is_overtaken():
    woken = asyncio.Event()

    async def run(items):
        if "cold" in items:
            await woken.wait()
        return items

    batcher = Batcher(run, 10, slow_lanes=1)
    cold = batcher("cold")
    await asyncio.sleep(0)
    assert await batcher("warm") == "warm"
    woken.set()
    assert await cold == "cold"


@pytest.mark.parametrize("callers", [2, 6, 12])
def test_callers_in_a_loop_settle_into_one_batch_a_lane(callers):
    sizes = []

    async def run(items):
        sizes.append(len(items))
        await asyncio.sleep(0.01)
        return items

    async def call(batcher, number):
        await asyncio.sleep(number / 1000)
        for _ in range(20):
            await batcher(number)
            await asyncio.sleep(0.0005)

    async def story():
        batcher = Batcher(run, 100, lanes=2)
        await asyncio.gather(*(call(batcher, number) for number in range(callers)))

    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        runner.run(story())
    assert sum(sizes[8:16]) == 4 * callers


async def test_callers_who_return_a_turn_apart_stay_in_one_batch_and_a_lone_one_does_not_wait():
    sizes = []

    async def run(items):
        sizes.append(len(items))
        return items

    async def call(turns):
        for _ in range(5):
            await batcher(turns)
            for _ in range(turns):
                await asyncio.sleep(0)

    batcher = Batcher(run, 100)
    await asyncio.gather(*map(call, range(4)))
    assert sizes == [4] * 5
    await batcher("the first alone")
    lone = batcher("the second")
    await asyncio.sleep(0)
    assert lone.done()


def test_the_collector_gets_its_setting_back_after_batches_that_overlap():
    before, first, second = gc.get_threshold(), collecting_rarely(), collecting_rarely()
    first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
    assert gc.get_threshold() > before
    second.__exit__(None, None, None)
    assert gc.get_threshold() == before


async def test_a_channel_that_waits_does_not_hold_its_last_reply(transport, url):
    tracemalloc.start()
    try:
        assert await transport.call(url, "zeros", {"count": 2**23}) == bytes(2**23)
        await asyncio.sleep(0.05)
        assert tracemalloc.get_traced_memory()[0] < 2**22
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("data", [b"", POSTED], ids=["short", "posted"])
async def test_a_redirect_is_not_followed_since_the_key_would_go_too(transport, url, data):
    moved = f"HTTP/1.1 307 Moved\r\nLocation: {url}{channels.PATH}\r\nContent-Length: 0\r\n\r\n"
    async with scripted(moved.encode(), pause_s=0.1) as other:
        with pytest.raises(UnavailableError, match="HTTP 307"):
            await transport.call(other, "echo", {"data": data})
