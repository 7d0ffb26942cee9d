"""A datanode with a stand-in master, and the calls that clients and masters make."""

import asyncio
import random
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from datanode.service.server import Datanode
from tests.datanode.memory import Disk, Inode
from tests.datanode.virtual import Network
from tiger.clock import Clock
from tiger.errors import TigerError, UnavailableError
from tiger.tables.site import load_site
from tiger.topology.records import node_record
from tiger.wire import blocks
from tiger.wire.auth import Gate
from tiger.wire.identity import Identity
from tiger.wire.messages import Copy, Directives, Label, Part, Position, Source
from tiger.wire.reading import read_frames
from tiger.wire.service import Service
from tiger.wire.tickets import Tickets

ROOT = Path("/cluster")
IDENTITY = Identity("cluster", "secret")
LARGE = 3 * blocks.BLOCK_BYTES + 5


class Blob(NamedTuple):
    copy: Copy
    data: bytes

    @property
    def frames(self):
        return blocks.seal(self.copy.blob, self.data)


def blob_of(blob, size_bytes, place=0, model_bytes=None, **label):
    fields = Label(f"file-{blob}", blob, 0, size_bytes, "etag", 0.0, {})._replace(**label)
    copy = Copy(place, blob, blob, size_bytes, model_bytes or size_bytes, fields)
    return Blob(copy, random.Random(blob).randbytes(size_bytes))


class FakeMaster:
    def __init__(self, identity, topology):
        self.position, self.topology = Position(1, 0), topology
        self.keep_awake, self.hot, self.revoked, self.beats = [], [], [], []
        self.up, self.next_id, self.tickets_from, self.changes_from = True, 100, 0, 0
        self.service = Service(Gate(identity.secret))
        self.service.bind({"heartbeat": self.heartbeat, "node_record": self.node_record})
        self._tickets = Tickets(self.service.gate)

    def ticket(self, copy):
        place, blob, _, size_bytes, model_bytes, label = copy
        claim = label.name, label.version, label.offset_bytes, label.file_bytes, label.modified_s
        self.next_id += 1
        part = Part(blob, size_bytes, model_bytes, [place])
        return self._tickets.issue(self.next_id - 1, part, claim)

    async def heartbeat(self, beat):
        self._require_up()
        self.beats.append(beat)
        told = self.position, self.keep_awake, self.hot, self.revoked, self.topology.epoch
        return Directives(*told, self.tickets_from, self.changes_from, self.next_id)

    async def node_record(self, node):
        self._require_up()
        return node_record(self.topology.node(node))

    def _require_up(self):
        if not self.up:
            raise UnavailableError("the master is down")


class Caller:
    def __init__(self, transport, url, master):
        self.transport, self.url, self.master = transport, url, master

    async def call(self, method, body=None, **message):
        if method == "write":
            message.setdefault("tickets", list(map(self.master.ticket, message["copies"])))
        elif method == "upload":
            message.setdefault("ticket", self.master.ticket(message["copy"]))
        return await self.transport.call(self.url, method, message, body=body)

    async def order(self, method, **message):
        return await self.call(method, position=self.master.position, **message)

    async def write(self, *blobs):
        copies, frames = [blob.copy for blob in blobs], [blob.frames for blob in blobs]
        return await self.call("write", copies=copies, frames=frames)

    async def upload(self, blob, frames=None):
        async def body():
            yield blob.frames if frames is None else frames

        await self.call("upload", body(), copy=blob.copy)

    async def read(self, *blobs, place=None):
        """Each one's bytes, checked, or its error."""
        wanted = [(one.copy.place if place is None else place, one.copy.blob) for one in blobs]
        frames = await self.call("read", wanted=wanted)
        return [
            frame
            if isinstance(frame, TigerError) or not frame
            else bytes(blocks.unseal(b, 0, frame))
            for (_, b), frame in zip(wanted, frames, strict=True)
        ]

    async def download(self, blob, place=None):
        own, number, _, size_bytes, *_ = blob.copy
        sources = [Source(self.url, own if place is None else place)]
        wanted = range(blocks.block_count(size_bytes))
        frames = read_frames(self.transport, sources, number, size_bytes, wanted)
        return b"".join([frame[: -blocks.CHECKSUM_BYTES] async for frame in frames])

    async def copy(self, blobs, target, generation, sources=None, bytes_per_s=1e12):
        return await self.order(
            "copy",
            copies=[blob.copy._replace(place=target, generation=generation) for blob in blobs],
            sources=[[Source(self.url, at) for at in sources or [one.copy.place]] for one in blobs],
            cause="move",
            bytes_per_s=bytes_per_s,
        )

    async def drop(self, *copies):
        await self.order("drop", copies=[copy[:3] for copy in copies])

    async def holds(self, place=0):
        """Blob, generation and whether quarantined; None if the volume is not listed."""
        listed = (await self.call("inventory", after_blob=-1, until_blob=2**62)).get(place)
        return None if listed is None else [tuple(one) for one in listed]

    async def report(self, place=0):
        await self.call("beat")
        nodes = self.master.beats[-1].nodes
        return next(one for node in nodes for one in node.volumes if one.place == place)


def volume_path(volume=0, node=0):
    return ROOT / "nodes" / str(node) / "volumes" / str(volume)


STATE = ROOT / "nodes" / "0" / "state"


@cache
def _site(settings):
    return load_site("small", dict(settings))


class Rig(Caller):
    """Node 0 of the `small` preset, in memory. Settings are site keys, with `__` for the dot."""

    def __init__(self, disk=None, speed=1.0, backend="model", identity=IDENTITY, **settings):
        self.site = _site(tuple((key.replace("__", "."), one) for key, one in settings.items()))
        master = FakeMaster(identity, self.site.topology)
        super().__init__(Network(identity.server_credential()), "node", master)
        self.transport.services["master"] = master.service
        self.disk, self.backend, self.identity = disk or Disk(), backend, identity
        self.clock = Clock(speed=speed, wall_s=asyncio.get_running_loop().time)
        self.server = self._running = None

    async def start(self, create=True, replaced=(), run=False, nodes=(0,)):
        """Without `run`, background work happens only in `settle`."""
        parts = self.site, self.identity, nodes, self.clock, self.transport, self.disk.mount()
        self.server = Datanode(*parts, ROOT, ["master"], self.backend)
        await self.server.open(create, replaced)
        self.transport.services[self.url] = self.server.service
        with suppress(UnavailableError):
            await self.call("beat")
        self._running = asyncio.create_task(self.server.run(self.url)) if run else None
        return self

    async def settle(self):
        await self.server.tasks.finish()
        self.server.tend()
        await self.server.tasks.finish()

    def crash(self, keep_share=0.5):
        if self._running:
            self._running.cancel()
        self.server.abandon()
        self.disk.crash(keep_share)

    async def restart(self, keep_share=0.0, **options):
        self.crash(keep_share)
        await self.start(**{"create": False} | options)

    def copy_of(self, folder):
        """What `restore` takes."""
        return {name: bytes(inode.data) for name, inode in self.disk.folders[folder].items()}

    def restore(self, folder, files):
        self.disk.folders[folder] = {name: Inode(data) for name, data in files.items()}
        self.disk.sync_folder(folder)

    async def faults(self):
        await self.settle()
        await self.call("beat")
        return self.master.beats[-1].nodes[0].faults

    def lose_state(self):
        self.disk.move_folder(STATE, ROOT / "lost")

    def watch(self, folder=None):
        """A list that gains each call on a volume."""
        calls = []
        inside = folder or volume_path().parent
        self.disk.hook = lambda call, path: path.is_relative_to(inside) and calls.append(call)
        return calls

    def files(self, volume=0):
        return sorted(set(self.disk.folders[volume_path(volume)]) - {"volume.json"})
