"""Idle, slow and stalled clients of a real listener, with its limits cut down."""

import asyncio
import socket
from contextlib import ExitStack, asynccontextmanager
from urllib.parse import urlsplit

import pytest
from prometheus_client import CollectorRegistry

from tiger.wire import channels, connections, listener, service
from tiger.wire.auth import Gate, Role
from tiger.wire.codec import pack
from tiger.wire.listener import Listener, listening
from tiger.wire.methods import Method
from tiger.wire.service import Download, FileRange, Service
from tiger.wire.transport import MESSAGE_LENGTH, HttpTransport
from tiger.wire.web import application

GATE = Gate("secret")
KEY = GATE.issue(Role.READ)
METHODS = {
    "download": Method(Role.READ),
    "upload": Method(Role.READ, takes_body=True),
    "work": Method(Role.READ, {"delay_s": (float, 0)}),
}
SIZE_BYTES = 2**28


def request(method, body_bytes=0, sent_bytes=1):
    head = f"POST /v1/{method} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {':'.join(KEY)}\r\n"
    head += f"{MESSAGE_LENGTH}: 1\r\nContent-Length: {1 + body_bytes}\r\n\r\n"
    return head.encode() + pack({})[:sent_bytes]


def frame(method):
    """A binary WebSocket frame, masked with zeros."""
    packed = pack((method, *KEY, pack({})))
    return bytes([0x82, 0x80 + len(packed), 0, 0, 0, 0]) + packed


UPGRADE = (
    f"GET {channels.PATH} HTTP/1.1\r\nHost: x\r\nUpgrade: websocket\r\nConnection: upgrade\r\n"
    f"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: {'A' * 22}==\r\n\r\n"
).encode()
STALLS = {
    "idle": b"",
    "headers": request("work")[:30],
    "message": request("work", sent_bytes=0),
    "upload": request("upload", 100),
    "download": request("download"),
    "channel": UPGRADE,
    "frame": UPGRADE + frame("work")[:-1],
}


class Served:
    def __init__(self, path, stack):
        self.path, self.stack, self.done, self.downloads = path, stack, 0, 0
        with path.open("wb") as file:
            file.truncate(SIZE_BYTES)

    async def work(self, delay_s):
        self.done += 1
        await asyncio.sleep(delay_s)
        return "done"

    async def upload(self, body):
        await body.readexactly(100)

    async def download(self):
        async def pieces():
            self.downloads += 1
            try:
                with self.path.open("rb") as file:
                    yield FileRange(file, 0, SIZE_BYTES)
            finally:
                self.downloads -= 1

        return Download(SIZE_BYTES, pieces())

    def connect(self, sent):
        address = urlsplit(self.url)
        client = self.stack.enter_context(
            socket.create_connection((address.hostname, address.port))
        )
        client.sendall(sent)
        client.setblocking(False)
        return client

    def call(self, **message):
        return asyncio.wait_for(self.transport.call(self.url, "work", message), 45)


@pytest.fixture
def serving(tmp_path):
    @asynccontextmanager
    async def serving():
        served, methods = Served(tmp_path / "file", ExitStack()), Service(GATE)
        methods.bind({name: getattr(served, name) for name in METHODS}, METHODS)
        async with listening(application(methods, CollectorRegistry()), Listener()) as served.url:
            served.transport = HttpTransport(KEY)
            with served.stack:
                yield served
            await served.transport.close()

    return serving


async def until(check):
    async with asyncio.timeout(45):
        while not check():
            await asyncio.sleep(0.01)


@pytest.mark.parametrize("kind", STALLS)
@pytest.mark.parametrize("most", [16, 1000])
async def test_stalled_clients_keep_no_other_out(serving, monkeypatch, caplog, kind, most):
    monkeypatch.setattr(connections, "connections_max", lambda: most)
    monkeypatch.setattr(connections, "SAMPLE_S", 0.02)
    monkeypatch.setattr(service, "REQUESTS_ACTIVE_MAX", 4)
    async with serving() as served:
        waiting_for_server = asyncio.create_task(served.call(delay_s=0.5))
        await until(lambda: served.done)
        for _ in range(40):
            served.connect(STALLS[kind])
        assert await served.call() == "done" and await waiting_for_server == "done"
        assert served.downloads <= most
    assert len(caplog.records) == (most == 16)


@pytest.mark.parametrize("kind", ["idle", "headers"])
async def test_a_connection_that_brings_no_request_is_closed(serving, monkeypatch, kind):
    monkeypatch.setitem(listener._HTTP, "keepalive_timeout", 0.1)
    async with serving() as served, asyncio.timeout(45):
        assert await asyncio.get_running_loop().sock_recv(served.connect(STALLS[kind]), 1) == b""


@pytest.mark.skipif(not hasattr(socket, "TCP_USER_TIMEOUT"), reason="only Linux has the option")
async def test_a_download_that_stalls_is_ended_and_a_slow_one_is_not(serving, monkeypatch):
    monkeypatch.setattr(connections, "STALL_S", 1.0)
    async with serving() as served, asyncio.timeout(45):
        served.connect(STALLS["download"])
        slow = served.connect(STALLS["download"])
        await until(lambda: served.downloads == 2)
        for turn in range(4000):
            assert await asyncio.get_running_loop().sock_recv(slow, 2**16)
            await asyncio.sleep(0.01)
            if turn > 200 and served.downloads < 2:
                break
        assert served.downloads == 1


async def test_a_request_whose_caller_went_before_it_was_read_is_not_run(serving):
    async with serving() as served:
        served.connect(request("work")).close()
        await served.call()
        await asyncio.sleep(0.05)
        assert served.done == 1


@pytest.mark.parametrize("stays", [False, True])
async def test_a_call_on_a_channel_is_run_only_if_its_caller_stays(serving, stays):
    async with serving() as served:
        client = served.connect(UPGRADE)
        await asyncio.get_running_loop().sock_recv(client, 1000)
        client.sendall(frame("work"))
        if not stays:
            client.close()
        await served.call()
        await asyncio.sleep(0.05)
        assert served.done == 1 + stays
