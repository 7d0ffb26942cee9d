"""`tiger datanode` as a real process, on a real filesystem and over HTTP."""

import asyncio
import json
import subprocess
import sys
from contextlib import asynccontextmanager

import aiohttp
import pytest
from prometheus_client import CollectorRegistry

from tests.datanode.rig import Caller, FakeMaster, blob_of
from tests.support import program, tiger_error
from tiger.errors import DeniedError, FullError
from tiger.tables.site import load_site
from tiger.wire.auth import Gate, Role
from tiger.wire.blocks import FRAME_BYTES
from tiger.wire.connection import Connection
from tiger.wire.identity import Identity
from tiger.wire.listener import Listener, listening
from tiger.wire.loans import Borrowed
from tiger.wire.messages import CopyId, place_of
from tiger.wire.transport import HttpTransport
from tiger.wire.web import application


@pytest.fixture
async def master(tmp_path):
    identity = Identity.create().at_speed(1000)
    identity.save(tmp_path)
    fake = FakeMaster(identity, load_site("small").topology)
    async with listening(application(fake.service, CollectorRegistry()), Listener()) as url:
        Connection(url).save(tmp_path)
        yield fake


@asynccontextmanager
async def running(folder, master, *options):
    """Ends with `kill -9`."""
    command = [sys.executable, "-m", "tiger", "datanode", "small", "--dir", folder]
    transport = HttpTransport(Identity.load(folder).server_credential())
    with subprocess.Popen(
        [*command, "--node", "0", "--node", "1", *options], stdout=subprocess.PIPE
    ) as process:
        try:
            announced = await asyncio.to_thread(process.stdout.readline)
            caller = Caller(transport, json.loads(announced)["url"], master)
            await caller.call("beat")
            yield caller
        finally:
            process.kill()
            await transport.close()


@pytest.mark.parametrize("backend", ["real", "model"])
async def test_bytes_survive_a_move_and_a_kill(tmp_path, master, backend):
    sizes = [0, 1, 4096, 2**18, 2**18 + 1, 9_000_000]
    blobs = [blob_of(at, size) for at, size in enumerate(sizes, 1)]
    target = place_of(1, 2)
    async with running(tmp_path, master, "--create", "--backend", backend) as node:
        assert await node.write(*blobs[:3]) == [None] * 3
        for blob in blobs[3:]:
            await node.upload(blob)
        assert await node.copy(blobs, target, generation=50) == [None] * 6
        await node.drop(*(CopyId(0, one.copy.blob, one.copy.blob) for one in blobs))
    async with running(tmp_path, master, "--backend", backend) as node:
        assert await node.holds(0) == []
        for blob in blobs:
            assert await node.download(blob, target) == blob.data
        assert await node.read(*blobs[:4], place=target) == [blob.data for blob in blobs[:4]]


@pytest.mark.parametrize("is_near", [True, False])
async def test_a_download_is_lent_to_this_machine_and_posted_to_others(
    tmp_path, master, monkeypatch, is_near
):
    monkeypatch.setattr("tiger.wire.transport.is_loopback", lambda _: is_near)
    blob = blob_of(1, 9_000_000)
    async with running(tmp_path, master, "--create") as node:
        await node.upload(blob)
        assert await node.download(blob) == blob.data
        message = {"place": 0, "blob": 1, "first_block": 3, "block_count": 20}
        async with node.transport.download(node.url, "download", message) as stream:
            assert isinstance(stream, Borrowed) == is_near
            frames = await stream.readexactly(20 * FRAME_BYTES)
            assert await stream.read(1) == b""
        assert frames == blob.frames[3 * FRAME_BYTES : 23 * FRAME_BYTES]


async def test_an_early_answer_reaches_a_client_that_is_still_sending(tmp_path, master):
    blob = blob_of(1, 20_000_000, model_bytes=1_500_000_000)
    async with running(tmp_path, master, "--create") as node:
        await node.upload(blob)
        await node.upload(blob)
        with pytest.raises(FullError, match="node 0 volume 0 is full"):
            await node.upload(blob._replace(copy=blob.copy._replace(blob=2, generation=2)))


async def test_metrics_pass_promtool_and_only_they_are_open(tmp_path, master):
    async with running(tmp_path, master, "--create") as node, aiohttp.ClientSession() as session:
        await node.write(blob_of(1, 10))
        text = await (await session.get(f"{node.url}/metrics")).text()
        reader = HttpTransport(Gate(Identity.load(tmp_path).secret).issue(Role.READ))
        with pytest.raises(DeniedError):
            await Caller(reader, node.url, master).write(blob_of(2, 10))
        await reader.close()
        assert "in use" in tiger_error("datanode", "small", "--dir", tmp_path, "--node", 1)
    assert 'tiger_disk_stored_bytes{node="0",volume="0"} 10.0' in text
    subprocess.run([program("promtool"), "check", "metrics"], input=text, text=True, check=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--node", 0], "give --create"),
        (["--node", 6, "--create"], "no node 6"),
        (["--node", "nod1"], "did you mean 'node1'"),
        (["--node", 0, "--replaced", "0"], "NODE:VOLUME"),
        (["--node", 0, "--replaced", "node0:9"], "no volume 9"),
        (["--node", 0, "--host", "192.0.2.1"], "--tls-cert"),
    ],
)
async def test_a_bad_start_names_its_cause(tmp_path, master, options, message):
    command = "datanode", "small", "--dir", tmp_path, *options
    assert message in await asyncio.to_thread(tiger_error, *command)
