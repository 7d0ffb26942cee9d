"""Downloads from a server on the same machine."""

import asyncio
import os
import random
from types import SimpleNamespace

import psutil
import pytest
from prometheus_client import CollectorRegistry
from yarl import URL

from tiger.errors import NotFoundError, UnavailableError
from tiger.wire import loans
from tiger.wire.auth import Gate, Role
from tiger.wire.listener import Listener, listening
from tiger.wire.methods import Method
from tiger.wire.service import Download, FileRange, Service
from tiger.wire.transport import HttpTransport
from tiger.wire.web import application

GATE = Gate("secret")
DATA = random.Random(0).randbytes(3_000_000)
PIECE_BYTES = 700_000


@pytest.fixture
async def server(tmp_path):
    (path := tmp_path / "file").write_bytes(b"head" + DATA)
    server = SimpleNamespace(path=path, asked=0, given=0)

    async def download(fails_at):
        async def pieces():
            with path.open("rb") as file:
                for start in range(0, len(DATA), PIECE_BYTES):
                    if server.given == fails_at:
                        raise UnavailableError("the disk has gone")
                    server.given += 1
                    yield FileRange(file, 4 + start, min(PIECE_BYTES, len(DATA) - start))

        server.asked += 1
        if fails_at == 0:
            raise NotFoundError("no such blob")
        return Download(len(DATA), pieces())

    service, transport = Service(GATE), HttpTransport(GATE.issue(Role.READ))
    service.bind({"download": download}, {"download": Method(Role.READ, {"fails_at": (int, -1)})})
    async with listening(application(service, CollectorRegistry()), Listener()) as url:
        server.download = lambda **message: transport.download(url, "download", message)
        server.port = URL(url).port
        server.ping = lambda: transport.call(url, "ping", {})
        yield server
        await transport.close()


async def test_a_loan_gives_the_bytes_however_they_are_cut_and_frees_its_channel(server):
    for size_bytes in (len(DATA), 100_000, 750_000):
        async with server.download() as stream:
            assert isinstance(stream, loans.Borrowed)
            pieces = [await stream.readexactly(size_bytes) for _ in DATA[::size_bytes]]
            assert await stream.read(1) == b""
        assert b"".join(pieces) == DATA
        assert await server.ping() is None
    ends = [one.raddr for one in psutil.Process().net_connections()]
    assert ends.count(("127.0.0.1", server.port)) == 1


async def test_a_server_stays_one_piece_ahead_and_lets_go_of_a_reader_that_leaves(server):
    async with server.download() as stream:
        assert await stream.readexactly(10) == DATA[:10]
        await asyncio.sleep(0.05)
        assert server.given == 2
    assert await server.ping() is None
    while str(server.path) in [one.path for one in psutil.Process().open_files()]:
        await asyncio.sleep(0.01)


@pytest.mark.parametrize("wrong", [{"process": 2**22 + 1}, {"identity": (0, 0)}])
async def test_a_file_that_is_out_of_reach_is_posted_from_then_on(server, monkeypatch, wrong):
    lend = loans.lend
    monkeypatch.setattr(loans, "lend", lambda *of, **how: lend(*of, **how)._replace(**wrong))
    for asked in (2, 3):
        async with server.download() as stream:
            assert await stream.readexactly(len(DATA)) == DATA
        assert server.asked == asked


async def test_a_refusal_and_a_fault_on_the_way_are_told(server):
    with pytest.raises(NotFoundError):
        async with server.download(fails_at=0):
            pass
    with pytest.raises(UnavailableError):
        async with server.download(fails_at=2) as stream:
            await stream.readexactly(len(DATA))
    assert await server.ping() is None


async def test_bytes_that_have_left_the_cache_are_not_read_from_the_disk(server, monkeypatch):
    def uncached(_descriptor, _buffers, _offset, flags):
        assert flags == os.RWF_NOWAIT
        raise BlockingIOError

    with pytest.raises(UnavailableError):
        async with server.download() as stream:
            monkeypatch.setattr(os, "preadv", uncached)
            await stream.readexactly(10)
