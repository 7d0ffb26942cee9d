"""One datanode over HTTP, with no master's work: batches, streams, and a restart when large."""

import argparse
import asyncio
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import psutil
from _measure import table
from prometheus_client import CollectorRegistry

from tiger.wire import blocks
from tiger.wire.auth import Gate
from tiger.wire.connection import Connection
from tiger.wire.identity import Identity
from tiger.wire.listener import Listener, listening
from tiger.wire.messages import Copy, Directives, Heartbeat, Label, Position
from tiger.wire.service import Service
from tiger.wire.transport import HttpTransport
from tiger.wire.web import application

BATCH, SMALL_FILES = 250, 100_000
LARGE_BYTES, LARGE_BLOBS = 64 * 2**20, range(10**9, 10**9 + 8)


async def heartbeat(beat: Heartbeat) -> Directives:
    return Directives(Position(1, 0), [], [], [])


@contextmanager
def datanode(folder: Path):
    command = [sys.executable, "-m", "tiger", "datanode", "small", "--dir", folder, "--node", "0"]
    options = ["--create", "--set", "disks.nearline.capacity_bytes=1TB"]
    with subprocess.Popen(command + options, stdout=subprocess.PIPE) as process:
        try:
            yield json.loads(process.stdout.readline())["url"], psutil.Process(process.pid)
        finally:
            process.kill()


class Load:
    def __init__(self, transport: HttpTransport, url: str) -> None:
        self.call, self.open = partial(transport.call, url), partial(transport.download, url)
        self.large = os.urandom(LARGE_BYTES)

    async def write(self, data: bytes, first: int) -> None:
        blobs = range(first, first + BATCH)
        copies = [copy_of(blob, len(data)) for blob in blobs]
        frames = [blocks.seal(blob, data) for blob in blobs]
        assert not any(await self.call("write", {"copies": copies, "frames": frames}))

    async def read(self, _: int) -> None:
        wanted = [(0, blob) for blob in random.choices(range(SMALL_FILES), k=BATCH)]
        for (_, blob), frame in zip(
            wanted, await self.call("read", {"wanted": wanted}), strict=True
        ):
            blocks.unseal(blob, 0, frame)

    async def upload(self, blob: int) -> None:
        async def body():
            for at in range(0, LARGE_BYTES, 2**20):
                yield blocks.seal(
                    blob, memoryview(self.large)[at : at + 2**20], at // blocks.BLOCK_BYTES
                )

        await self.call("upload", {"copy": copy_of(blob, LARGE_BYTES)}, body=body())

    async def download(self, blob: int) -> None:
        count = blocks.block_count(LARGE_BYTES)
        message = {"place": 0, "blob": blob, "first_block": 0, "block_count": count}
        async with self.open("download", message) as stream:
            for index in range(count):
                blocks.unseal(blob, index, await stream.readexactly(blocks.FRAME_BYTES))


def copy_of(blob: int, size_bytes: int) -> Copy:
    label = Label(f"data/{blob:08d}", blob, 0, size_bytes, "0" * 32, 0.0, {})
    return Copy(0, blob, blob, size_bytes, size_bytes, label)


async def seconds(job, items, lanes: int = 1) -> float:
    async def lane() -> None:
        for item in waiting:
            await job(item)

    waiting, began_s = iter(items), time.perf_counter()
    await asyncio.gather(*(lane() for _ in range(lanes)))
    return time.perf_counter() - began_s


async def rows(folder: Path, transport: HttpTransport, count: int):
    with datanode(folder) as (url, process):
        load, batches = Load(transport, url), range(0, SMALL_FILES, BATCH)
        taken_s = await seconds(partial(load.write, os.urandom(4096)), batches, 4)
        yield "4 KiB synced writes, in batches", f"{SMALL_FILES / taken_s:,.0f} a second"
        taken_s = await seconds(load.read, batches, 4)
        yield "4 KiB cached reads, in batches", f"{SMALL_FILES / taken_s:,.0f} a second"
        for name, job in [
            ("64 MiB synced uploads", load.upload),
            ("64 MiB downloads, from the disk", load.download),
            ("64 MiB downloads, cached", load.download),
        ]:
            taken_s = await seconds(job, LARGE_BLOBS)
            yield name, f"{len(LARGE_BLOBS) * LARGE_BYTES / 1e6 / taken_s:,.0f} MB/s"
        await seconds(partial(load.write, b"x"), range(SMALL_FILES, count, BATCH), 4)
        yield f"Memory with {count:,} copies", f"{process.memory_info().rss / 2**20:.0f} MiB"
    began_s = time.perf_counter()
    with datanode(folder) as (url, process):
        await Load(transport, url).call("read", {"wanted": [(0, count - 1)]})
        yield "Restart after `kill -9`", f"{time.perf_counter() - began_s:.1f} s"
        yield "Memory after it", f"{process.memory_info().rss / 2**20:.0f} MiB"


async def main(folder: Path, count: int) -> None:
    identity = Identity.create()
    identity.save(folder)
    master, transport = Service(Gate(identity.secret)), HttpTransport(identity.server_credential())
    master.bind({"heartbeat": heartbeat})
    async with listening(application(master, CollectorRegistry()), Listener()) as url:
        Connection(url).save(folder)
        table(["Measure", "Result"], [row async for row in rows(folder, transport, count)])
    await transport.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--copies", type=int, default=1_000_000)
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(Path(scratch), parser.parse_args().copies))
