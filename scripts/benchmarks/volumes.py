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
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import psutil
from _measure import table
from prometheus_client import CollectorRegistry

from tiger.tables.site import load_site
from tiger.topology.records import node_record
from tiger.wire import blocks
from tiger.wire.auth import Gate
from tiger.wire.connection import Connection
from tiger.wire.identity import Identity
from tiger.wire.listener import Listener, listening
from tiger.wire.messages import Copy, Directives, Heartbeat, Label, Part, Position, Ticket
from tiger.wire.service import Service
from tiger.wire.tickets import Tickets
from tiger.wire.transport import HttpTransport
from tiger.wire.web import application

BATCH, SMALL_FILES = 250, 100_000
LARGE_BYTES, LARGE_BLOBS = 64 * 2**20, range(10**9, 10**9 + 8)


async def heartbeat(beat: Heartbeat) -> Directives:
    return Directives(Position(1, 0), [], [], [])


async def describe(node: int) -> dict:
    site = load_site("small", {"disks.nearline.capacity_bytes": "1TB"})
    return node_record(site.topology.node(node))


@asynccontextmanager
async def datanode(folder: Path):
    command = [sys.executable, "-m", "tiger", "datanode", "small", "--dir", folder, "--node", "0"]
    with subprocess.Popen([*command, "--create"], stdout=subprocess.PIPE) as process:
        try:
            announced = await asyncio.to_thread(process.stdout.readline)
            yield json.loads(announced)["url"], psutil.Process(process.pid)
        finally:
            process.kill()


class Load:
    def __init__(self, transport: HttpTransport, url: str, folder: Path) -> None:
        self.call, self.open = partial(transport.call, url), partial(transport.download, url)
        self.large = os.urandom(LARGE_BYTES)
        self.tickets = Tickets(Gate(Identity.load(folder).secret))

    def ticket(self, copy: Copy) -> Ticket:
        part = Part(copy.blob, copy.size_bytes, copy.model_bytes, [copy.place])
        return self.tickets.issue(1, part, (*copy.label[:4], copy.label.modified_s))

    async def write(self, data: bytes, first: int) -> None:
        blobs = range(first, first + BATCH)
        copies = [copy_of(blob, len(data)) for blob in blobs]
        frames = [blocks.seal(blob, data) for blob in blobs]
        message = {"copies": copies, "frames": frames, "tickets": list(map(self.ticket, copies))}
        assert not any(await self.call("write", message))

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

        copy = copy_of(blob, LARGE_BYTES)
        await self.call("upload", {"copy": copy, "ticket": self.ticket(copy)}, body=body())

    async def download(self, blob: int) -> None:
        count = blocks.block_count(LARGE_BYTES)
        message = {"place": 0, "blob": blob, "first_block": 0, "block_count": count}
        async with self.open("download", message) as stream:
            for index in range(count):
                blocks.unseal(blob, index, await stream.readexactly(blocks.FRAME_BYTES))


def copy_of(blob: int, size_bytes: int) -> Copy:
    label = Label(f"data/{blob:08d}", blob, 0, size_bytes, "0" * 32, 0.0, {})
    return Copy(0, blob, blob, size_bytes, size_bytes, label)


async def measure(process, job, items, amount: float, unit: str, lanes: int = 1):
    """The rate, and the datanode's CPU time."""

    async def lane() -> None:
        for item in waiting:
            await job(item)

    waiting, began_s, cpu_s = iter(items), time.perf_counter(), sum(process.cpu_times()[:2])
    await asyncio.gather(*(lane() for _ in range(lanes)))
    taken_s, cpu_s = time.perf_counter() - began_s, sum(process.cpu_times()[:2]) - cpu_s
    return f"{amount / taken_s:,.0f} {unit}", f"{cpu_s:.2f} s"


async def rows(folder: Path, transport: HttpTransport, count: int):
    async with datanode(folder) as (url, process):
        load, batches = Load(transport, url, folder), range(0, SMALL_FILES, BATCH)
        for name, job in [
            ("4 KiB synced writes, in batches", partial(load.write, os.urandom(4096))),
            ("4 KiB cached reads, in batches", load.read),
        ]:
            yield name, *await measure(process, job, batches, SMALL_FILES, "a second", 4)
        for name, job in [
            ("64 MiB synced uploads", load.upload),
            ("64 MiB downloads, from the disk", load.download),
            ("64 MiB downloads, cached", load.download),
        ]:
            megabytes = len(LARGE_BLOBS) * LARGE_BYTES / 1e6
            yield name, *await measure(process, job, LARGE_BLOBS, megabytes, "MB/s")
        await measure(
            process, partial(load.write, b"x"), range(SMALL_FILES, count, BATCH), 0, "", 4
        )
        yield f"Memory with {count:,} copies", f"{process.memory_info().rss / 2**20:.0f} MiB", ""
    began_s = time.perf_counter()
    async with datanode(folder) as (url, process):
        await Load(transport, url, folder).call("read", {"wanted": [(0, count - 1)]})
        yield (
            "Restart after `kill -9`",
            f"{time.perf_counter() - began_s:.1f} s",
            f"{sum(process.cpu_times()[:2]):.2f} s",
        )
        yield "Memory after it", f"{process.memory_info().rss / 2**20:.0f} MiB", ""


async def main(folder: Path, count: int) -> None:
    identity = Identity.create()
    identity.save(folder)
    master, transport = Service(Gate(identity.secret)), HttpTransport(identity.server_credential())
    master.bind({"heartbeat": heartbeat, "node_record": describe})
    async with listening(application(master, CollectorRegistry()), Listener()) as url:
        Connection(url).save(folder)
        table(
            ["Measure", "Result", "Datanode's CPU"],
            [row async for row in rows(folder, transport, count)],
        )
    await transport.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--copies", type=int, default=1_000_000)
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(Path(scratch), parser.parse_args().copies))
