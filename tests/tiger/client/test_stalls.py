"""Nodes that freeze, disks that hang and callers who go, with the client's waits cut short."""

import asyncio
import os
import random
import signal

import pytest

from tests.cluster import quick_cluster
from tests.tiger.client.meddling import Meddler
from tiger import AsyncClient, NotFoundError, UnavailableError
from tiger.client import sources
from tiger.wire import watching
from tiger.wire.messages import node_of

LARGE = random.Random(0).randbytes(24 * 2**20)
FILES = {"small": b"x" * 100, "large": LARGE}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """The master is slow to miss a node, so that the client has to notice by itself."""
    overrides = {"store.heartbeat_s": 30, "store.repair_after_s": 600}
    with quick_cluster(tmp_path_factory.mktemp("stalls"), overrides, processes=3) as cluster:
        with cluster.client() as client:
            client.put_many(FILES)
        yield cluster


@pytest.fixture
async def transport(cluster):
    return Meddler(cluster.connection.credential)


@pytest.fixture
async def client(cluster, transport, monkeypatch):
    for name, value in {"SILENCE_S": 0.1, "PING_S": 0.9, "DISK_SILENCE_S": 0.3}.items():
        monkeypatch.setattr(watching, name, value)
    async with AsyncClient(cluster.connection, transport=transport) as client:
        yield client


@pytest.fixture
def freeze(cluster):
    """Stops the process that serves a place, to the end of the test."""
    pids = []

    def freeze(place):
        server = next(server for server in cluster.servers if node_of(place) in server.nodes)
        pids.append(server.process.pid)
        os.kill(pids[-1], signal.SIGSTOP)
        return pids[-1]

    yield freeze
    for pid in pids:
        os.kill(pid, signal.SIGCONT)


def in_time(work):
    """Short of the transport's own timeout, which would otherwise end the wait."""
    return asyncio.wait_for(work, 45)


@pytest.mark.parametrize("name", FILES)
async def test_a_read_leaves_a_frozen_node(client, freeze, name):
    located = await client.locate(name)
    freeze(located.parts[0].places[0])
    assert await in_time(client.get(located)) == FILES[name]


async def test_a_read_leaves_a_node_that_freezes_midway(client, freeze):
    located = await client.locate("large")
    pieces = client.stream(located)
    first = await anext(pieces)
    freeze(located.parts[0].places[0])
    async with asyncio.timeout(45):
        assert first + b"".join([piece async for piece in pieces]) == LARGE


@pytest.mark.parametrize("name", FILES)
async def test_the_only_copy_is_waited_for(cluster, client, freeze, name):
    async with AsyncClient(cluster.connection, patience_s="0s") as hasty:
        located = await hasty.locate(name)
        del located.parts[0].places[1:]
        pid = freeze(located.parts[0].places[0])
        asyncio.get_running_loop().call_later(2, os.kill, pid, signal.SIGCONT)
        assert await in_time(hasty.get(located)) == FILES[name]


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("other_awake", [True, False])
async def test_a_silent_disk_is_left_only_for_one_that_is_awake(
    client, transport, name, other_awake
):
    located, read = await client.locate(name), set()
    silent, other = located.parts[0].places

    async def before(url, method, message):
        if method == "awake" and not other_awake:
            raise UnavailableError("nothing is")
        if method in ("read", "download"):
            place = message["place"] if method == "download" else message["wanted"][0][0]
            await asyncio.sleep((100 if other_awake else 1) if place == silent else 0)
            read.add(place)

    transport.before = before
    assert await in_time(client.get(located)) == FILES[name]
    assert read == {other if other_awake else silent}


@pytest.mark.parametrize(
    ("kind", "frozen_at"), [("small", 0), ("large", 0), ("stream", 0), ("stream", 12 * 2**20)]
)
async def test_a_write_leaves_a_frozen_node(client, transport, freeze, kind, frozen_at):
    data, targets = FILES.get(kind, LARGE), []

    async def before(url, method, message):
        if method in ("write", "upload") and not targets:
            targets.append((message.get("copy") or message["copies"][0]).place)
            if not frozen_at:
                freeze(*targets)

    async def stream():
        for start in range(0, len(data), 2**20):
            if start and start == frozen_at:
                freeze(*targets)
            yield data[start : start + 2**20]

    transport.before = before
    await in_time(client.put("new", stream() if kind == "stream" else data, size_bytes=len(data)))
    places = (await client.locate("new")).parts[0].places
    assert len(places) == 2 and targets[0] not in places
    assert await client.get("new") == data


async def test_a_slow_stream_reaches_datanodes_as_it_comes(client, transport, monkeypatch):
    monkeypatch.setattr(sources, "_GATHER_S", 0)
    data, passed, call = LARGE[:600_000], asyncio.Event(), transport.call

    async def watch(body):
        async for frames in body:
            passed.set()
            yield frames

    async def stream():
        for start in range(0, len(data), 4099):
            passed.clear()
            yield data[start : start + 4099]
            if start + 4099 < len(data):  # the last piece is held until the stream has ended
                await passed.wait()

    transport.call = lambda *request, body=None, **options: call(
        *request, body=body and watch(body), **options
    )
    await in_time(client.put("slow", stream(), size_bytes=len(data)))
    assert await client.get("slow") == data


@pytest.mark.parametrize("step", ["allocate", "write", "commit"])
async def test_a_cancelled_put_is_left_out_of_its_batch(client, transport, step):
    """At "commit", the master is away when it is first called."""
    names = [f"gone-at-{step}", f"kept-at-{step}"]
    gone, kept = (asyncio.create_task(client.put(name, b"x")) for name in names)

    async def before(url, method, message):
        if method == "allocate":
            assert len(message["files"]) == 2
        if method == step and gone.cancel() and step == "commit":
            raise UnavailableError("away")

    transport.before = before
    assert (await kept).name == names[1] and gone.cancelled()
    with pytest.raises(NotFoundError):
        await client.stat(names[0])
