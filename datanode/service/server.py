"""A datanode process: one or more nodes behind one service and one heartbeat."""

import asyncio
import logging
from collections.abc import Collection, Sequence
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from datanode.format.filesystem import Filesystem
from datanode.service.clients import ClientMethods
from datanode.service.folder import NodeFolder
from datanode.service.heartbeat import Reporter
from datanode.service.node import Backend, RunningNode
from datanode.service.orders import MasterOrders
from datanode.service.places import Places
from datanode.service.snapshots import SnapshotStore
from datanode.tasks import BackgroundTasks
from tiger.clock import Clock
from tiger.errors import TigerError
from tiger.site.model import Site
from tiger.wire.auth import Gate
from tiger.wire.identity import Identity
from tiger.wire.masters import Masters
from tiger.wire.service import Service
from tiger.wire.transport import Transport
from tiger.wire.watching import WatchedTransport

_OPENING_S = 5.0
_CLOSING_S = 2.0
_TEND_MIN_S = 0.05

log = logging.getLogger(__name__)


class Datanode:
    """`open` it, serve its `service`, `run` it, and `close` it. `abandon` is a crash.

    In place of `run`, a test may call `reporter.beat`, `tend` and `tasks.finish`.
    """

    def __init__(
        self,
        site: Site,
        identity: Identity,
        nodes: Sequence[int],
        clock: Clock,
        transport: Transport,
        filesystem: Filesystem,
        root: Path,
        master_urls: Sequence[str],
        backend: Backend = "real",
    ) -> None:
        self.site, self.clock, self._backend = site, clock, backend
        self.tasks, self.places = BackgroundTasks(), Places()
        folders = [NodeFolder(filesystem, root, identity.cluster_id, node) for node in nodes]
        self.nodes = [RunningNode(site, folder, clock, self.tasks) for folder in folders]
        self.service = Service(Gate(identity.secret))
        self.reporter = Reporter(
            self.nodes, Masters(transport, master_urls), self.service.gate, clock
        )
        clients = ClientMethods(self.places, self.reporter.reads, clock, self.tasks)
        orders, kept = (
            MasterOrders(self.places, self.reporter, WatchedTransport(transport), clock),
            SnapshotStore(folders),
        )
        self.service.bind(
            {
                "read": clients.read,
                "download": clients.download,
                "awake": clients.awake,
                "suspect": clients.suspect,
                "prefetch": clients.prefetch,
                "write": clients.write,
                "upload": clients.upload,
                "copy": orders.copy,
                "drop": orders.drop,
                "relabel": orders.relabel,
                "inventory": orders.inventory,
                "labels": orders.labels,
                "beat": orders.beat,
                "wake_all": orders.wake_all,
                "scrub": orders.scrub,
                "save_snapshot": kept.save_snapshot,
                "snapshot_info": kept.snapshot_info,
                "load_snapshot": kept.load_snapshot,
            }
        )

    async def open(self, create: bool = False, replaced: Collection[int] = ()) -> None:
        """`replaced` holds places. A volume that is slow to open joins later."""
        await asyncio.gather(*(node.open(self._backend, create, replaced) for node in self.nodes))
        for node in self.nodes:
            self.service.gate.revoked |= node.revoked
            self.places.update({upkeep.volume.place: upkeep for upkeep in node.volumes})
        opening = [
            self.tasks.start((upkeep, "open"), upkeep.open) for upkeep in self.places.values()
        ]
        await asyncio.wait(opening, timeout=_OPENING_S)

    async def run(self, url: str) -> None:
        self.reporter.url = url
        await asyncio.gather(self.reporter.run(), self._keep_tending())

    def tend(self) -> float:
        """Start all background work that is due. Returns the wall time until the next pass."""
        next_s = min(upkeep.tend() for upkeep in self.places.values())
        for node in self.nodes:
            if node.dirty:
                self.tasks.start((node, "save"), node.save)
        return min(max(next_s, _TEND_MIN_S), self.site.spec.store.heartbeat_s)

    async def close(self) -> None:
        """Save what is only in memory, and leave real disks spinning for whatever comes next."""
        async with AsyncExitStack() as writing:
            with suppress(TimeoutError):
                async with asyncio.timeout(_CLOSING_S):
                    for upkeep in self.places.values():
                        await writing.enter_async_context(upkeep.volume.writing)
            self.tasks.cancel()
        real = [upkeep.real.awake("shutdown") for upkeep in self.places.values() if upkeep.real]
        faults = await asyncio.gather(*real, return_exceptions=True)
        saves = [upkeep.volume.index.sync() for upkeep in self.places.values()]
        saves += [node.save() for node in self.nodes]
        for fault in faults + await asyncio.gather(*saves, return_exceptions=True):
            if isinstance(fault, TigerError):
                log.warning("%s", fault)
            elif fault:
                raise fault

    def abandon(self) -> None:
        self.tasks.cancel()
        for upkeep in self.places.values():
            if upkeep.real:
                upkeep.real.tasks.cancel()

    async def _keep_tending(self) -> None:
        while True:
            await asyncio.sleep(self.tend())
