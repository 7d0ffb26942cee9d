"""The nodes of one process. Each runs by the master's record of it, and never by the site file."""

import asyncio
import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from datanode.format.filesystem import Filesystem, explain
from datanode.service.changes import KeptChanges
from datanode.service.folder import NodeFolder, cached_records
from datanode.service.node import NodeSetting, RunningNode
from tiger.errors import InputError, UnavailableError
from tiger.topology.model import TopologyNode
from tiger.topology.records import node_from_record
from tiger.wire.masters import Masters

NodeName = int | str
"""An id, or a host name."""

_RETRY_S = 0.25
_TIMEOUT_S = 10.0

log = logging.getLogger(__name__)


class RunningNodes:
    def __init__(
        self,
        setting: NodeSetting,
        names: Sequence[NodeName],
        filesystem: Filesystem,
        root: Path,
        cluster_id: str,
        masters: Masters,
    ) -> None:
        self._setting, self._masters, self._waiting = setting, masters, list(names)
        self.filesystem, self._root, self._cluster_id = filesystem, root, cluster_id
        self._nodes: dict[int, RunningNode] = {}
        self.changes = KeptChanges()
        self.create = False
        self.replaced: Collection[tuple[NodeName, int]] = ()
        self.hold: Callable[[Path], object] = lambda _: None
        """Takes a state folder for this process."""

    def __iter__(self) -> Iterator[RunningNode]:
        return iter(list(self._nodes.values()))

    def __getitem__(self, node: int) -> RunningNode:
        if node not in self._nodes:
            raise UnavailableError(f"node {node} is not on this datanode")
        return self._nodes[node]

    async def open(self) -> str:
        """Open those whose records are at hand. Returns why the others must wait, if any do."""
        cached = await asyncio.to_thread(
            cached_records, self.filesystem, self._root, self._cluster_id
        )
        found, fault = {}, ""
        for name in self._waiting:
            known = (one for one in cached if _answers_to(node_from_record(one), name))
            if record := next(known, None):
                found[name] = record
            elif not fault:
                try:
                    found[name] = await self._ask(name)
                except UnavailableError as error:
                    fault = f"node {name} waits for the master, or for `tiger recover`: {error}"
        self._waiting = [name for name in self._waiting if name not in found]
        await self._open_all({record["id"]: record for record in found.values()})
        if not self._waiting and self.replaced:
            name, index = next(iter(self.replaced))
            raise InputError(f"--replaced {name}:{index}: this server does not run that node")
        return fault

    async def wait_for_records(self) -> bool:
        """Returns whether any node had to."""
        said, waited = "", bool(self._waiting)
        while self._waiting:
            if fault := await self.open():
                if fault != said:
                    log.warning("%s", said := fault)
                await asyncio.sleep(_RETRY_S)
        return waited

    async def refresh(self, node: RunningNode, record_of: tuple[int, int]) -> None:
        await node.adopt(await self._ask(node.number), record_of)
        if node.described.retired:
            self._nodes.pop(node.number, None)
            others = (one.folder for one in self if not one.described.retired)
            await self.changes.release(node.folder, others)
            _say_retired(node.described)
            await node.save()

    async def _ask(self, name: NodeName) -> dict[str, Any]:
        try:
            async with asyncio.timeout(_TIMEOUT_S):
                record: dict[str, Any] = await self._masters.call("node_record", node=name)
                return record
        except TimeoutError:
            raise UnavailableError(f"the master did not answer in {_TIMEOUT_S:g} s") from None

    async def _open_all(self, records: dict[int, dict[str, Any]]) -> None:
        loaded = []
        for number, record in sorted(records.items()):
            if (described := node_from_record(record)).retired:
                _say_retired(described)
            elif number not in self._nodes:
                folder = NodeFolder(self.filesystem, self._root, self._cluster_id, number)
                await asyncio.to_thread(self._load, folder)
                self._setting.clock.advance_to(folder.state.model_s)
                loaded.append(RunningNode(self._setting, folder, record, self.create))
        for node in loaded:
            await self.changes.load(node.folder)
            own = [one for one in self.replaced if _answers_to(node.described, one[0])]
            self.replaced = [one for one in self.replaced if one not in own]
            await node.open([index for _, index in own])
        await asyncio.gather(*(one.opened() for node in loaded for one in node.volumes.values()))
        self._nodes |= {node.number: node for node in loaded}

    def _load(self, folder: NodeFolder) -> None:
        try:
            self.filesystem.make_folder(folder.state_path)
            self.hold(folder.state_path)
            folder.load()
            for path in (self._root, folder.state_path):
                self._setting.spaces[self.filesystem.device(path)].has_others = True
        except OSError as error:
            raise explain(error, folder.state_path) from None


def _answers_to(node: TopologyNode, name: NodeName) -> bool:
    return name in (node.id, node.host) and not node.retired


def _say_retired(node: TopologyNode) -> None:
    log.warning("node %d, %s, is retired and no longer served", node.id, node.host)
