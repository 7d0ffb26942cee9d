"""A datanode process: one or more nodes behind one service and one heartbeat."""

import asyncio
import logging
from collections.abc import Collection, Sequence
from contextlib import AsyncExitStack, suppress
from math import inf
from pathlib import Path

from datanode.format.filesystem import Filesystem
from datanode.service.clients import ClientMethods
from datanode.service.energy import Backend
from datanode.service.fetching import Peers
from datanode.service.heartbeat import Reporter
from datanode.service.node import NodeSetting
from datanode.service.nodes import NodeName, RunningNodes
from datanode.service.orders import MasterOrders
from datanode.service.places import ServedVolumes
from datanode.service.rebuilding import Rebuilder
from datanode.service.snapshots import SnapshotStore
from datanode.store.space import FreeSpaces
from datanode.tasks import BackgroundTasks
from tiger.clock import Clock, SteadyClock
from tiger.errors import TigerError
from tiger.site.model import Site
from tiger.topology.places import index_of, node_of
from tiger.wire.identity import Identity
from tiger.wire.masters import Masters
from tiger.wire.service import Service
from tiger.wire.transport import Transport
from tiger.wire.watching import WatchedTransport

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
        nodes: Sequence[NodeName],
        clock: Clock,
        transport: Transport,
        filesystem: Filesystem,
        root: Path,
        master_urls: Sequence[str],
        backend: Backend = "real",
    ) -> None:
        """Of the site it uses only the rules. Its hardware is what the master says."""
        self.site, self.clock = site, SteadyClock(clock)
        self.tasks, self.places = BackgroundTasks(), ServedVolumes()
        setting = NodeSetting(
            site.spec, backend, clock, self.clock, self.tasks, self.places, FreeSpaces()
        )
        masters = Masters(transport, master_urls)
        self.nodes = RunningNodes(setting, nodes, filesystem, root, identity.cluster_id, masters)
        self.service = Service(identity.gate())
        self.reporter = Reporter(setting, self.nodes, masters, self.service.gate)
        clients = ClientMethods(self.places, self.reporter, self.clock, self.tasks)
        peers = Peers(self.places, clients, WatchedTransport(transport))
        rebuilder = Rebuilder(peers, masters)
        orders = MasterOrders(setting, self.nodes, self.reporter, peers, rebuilder)
        kept = SnapshotStore(self.nodes)
        self.service.bind(
            {
                "read": clients.read,
                "download": clients.download,
                "rebuild": rebuilder.download,
                "rebuild_small": rebuilder.small,
                "awake": clients.awake,
                "stalled": clients.stalled,
                "verify": clients.verify,
                "suspect": clients.suspect,
                "prefetch": clients.prefetch,
                "write": clients.write,
                "upload": clients.upload,
                "copy": orders.copy,
                "code": orders.code,
                "drop": orders.drop,
                "relabel": orders.relabel,
                "inventory": orders.inventory,
                "labels": orders.labels,
                "beat": orders.beat,
                "wake_all": orders.wake_all,
                "scrub": orders.scrub,
                "save_changes": orders.save_changes,
                "load_changes": self.nodes.changes.page,
                "stand_down": self.reporter.stand_down,
                "node_records": orders.node_records,
                "examine": orders.examine,
                "prepare_volume": orders.prepare_volume,
                "save_snapshot": kept.save_snapshot,
                "snapshot_info": kept.snapshot_info,
                "load_snapshot": kept.load_snapshot,
            }
        )

    async def open(
        self, create: bool = False, replaced: Collection[int | tuple[NodeName, int]] = ()
    ) -> None:
        """`replaced` holds places, or nodes with indexes. A node with no record may join later."""
        self.nodes.create = create
        self.nodes.replaced = [
            (node_of(one), index_of(one)) if isinstance(one, int) else one for one in replaced
        ]
        await self.nodes.open()
        self.service.gate.revoked.update(*(node.revoked for node in self.nodes))

    async def run(self, url: str) -> None:
        self.reporter.url = url
        await asyncio.gather(self.reporter.run(), self._keep_tending(), self._join())

    def tend(self) -> float:
        """Start all background work that is due. Returns the wall time until the next pass."""
        next_s = min((upkeep.tend() for upkeep in self.places.values()), default=inf)
        for node in self.nodes:
            node.tend()
        if self.nodes.changes.untidy:
            self.tasks.start("changes", self.nodes.changes.tidy)
        return min(max(next_s, _TEND_MIN_S), self.site.spec.store.heartbeat_s)

    async def close(self) -> None:
        """Save what is only in memory, and leave real disks spinning for whatever comes next."""
        async with AsyncExitStack() as writing:
            with suppress(TimeoutError):
                async with asyncio.timeout(_CLOSING_S):
                    for upkeep in list(self.places.values()):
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

    async def _join(self) -> None:
        if await self.nodes.wait_for_records():
            with suppress(TigerError):
                await self.reporter.beat()
