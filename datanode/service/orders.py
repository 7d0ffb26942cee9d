"""The methods that the master calls."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path
from typing import Any, Literal

from datanode.format.filesystem import Filesystem
from datanode.power.pace import Pace
from datanode.service.clients import check_label
from datanode.service.coding import Coding
from datanode.service.copying import Copying
from datanode.service.fetching import Peers
from datanode.service.heartbeat import Reporter
from datanode.service.node import NodeSetting
from datanode.service.nodes import RunningNodes
from datanode.service.rebuilding import Rebuilder
from datanode.store import reader
from datanode.store.writer import Outcome
from tiger.blockdevices import backing
from tiger.errors import InputError
from tiger.topology.records import node_from_record
from tiger.wire.limits import BATCH_MAX
from tiger.wire.messages import Copy, CopyId, Label, Position, Source, Ticket
from tiger.wire.stripes import Window


class MasterOrders:
    def __init__(
        self,
        setting: NodeSetting,
        nodes: RunningNodes,
        reporter: Reporter,
        peers: Peers,
        rebuilder: Rebuilder,
    ) -> None:
        self._places, self._clock = setting.places, setting.clock
        self._nodes, self._reporter = nodes, reporter
        self._peers, self._rebuilder = peers, rebuilder

    async def copy(
        self,
        position: Position,
        copies: list[Copy],
        sources: list[list[Source]],
        cause: Literal["move", "repair"],
        bytes_per_s: float,
        coded: list[int],
    ) -> list[Outcome]:
        await self._reporter.obey(position)
        pace = Pace(self._clock, bytes_per_s)
        copying = Copying(self._peers, self._rebuilder, copies, sources, set(coded), cause, pace)
        return await copying.run()

    async def code(
        self,
        position: Position,
        window: Window,
        copies: list[Copy],
        urls: list[str],
        tickets: list[Ticket],
        bytes_per_s: float,
    ) -> None:
        await self._reporter.obey(position)
        pace = Pace(self._clock, bytes_per_s)
        await Coding(self._peers, window, copies, urls, tickets, pace).run()

    async def drop(self, position: Position, copies: list[CopyId]) -> None:
        groups = defaultdict(list)
        for place, blob, generation in copies:
            groups[place].append((blob, generation))
        await self._admit(position, groups)
        self._reporter.admission.drop(copies)
        for place, drops in groups.items():
            self._places[place].volume.drop(drops)
        await self._sync(groups)

    async def relabel(self, position: Position, labels: list[tuple[int, int, Label]]) -> None:
        groups = defaultdict(list)
        for place, blob, label in labels:
            check_label(label)
            groups[place].append((blob, label))
        await self._admit(position, groups)
        for place, changes in groups.items():
            self._places[place].volume.index.relabel(changes)
        await self._sync(groups)

    async def inventory(
        self, after_blob: int, until_blob: int, places: list[int] | None
    ) -> dict[int, list[tuple[int, int, bool]]]:
        wanted = set(places or self._places)
        return {
            place: [
                (row.blob, row.generation, row.quarantined)
                for row in takewhile(
                    lambda row: row.blob <= until_blob, upkeep.volume.index.table.after(after_blob)
                )
            ]
            for place, upkeep in self._places.items()
            if upkeep.volume.health[0] == "ok" and place in wanted
        }

    async def labels(self, place: int, after_blob: int) -> list[Copy]:
        volume = self._places[place].volume
        volume.require_readable()
        return await reader.read_labels(volume, after_blob, BATCH_MAX)

    async def beat(self) -> None:
        await self._reporter.beat()

    async def wake_all(self, hold_s: float) -> None:
        """`hold_s` is in model time."""
        for upkeep in self._places.values():
            upkeep.spindle.wake_for(hold_s)
            upkeep.start_chores()

    async def scrub(self, places: list[int], asked_s: float | None) -> dict[int, int]:
        """For each place whose pass is unfinished, a number that grows as it advances."""
        asked_s = self._clock.model_s() if asked_s is None else asked_s
        unfinished = {}
        for upkeep in [self._places[place] for place in places]:
            if (steps := upkeep.scrubber.demand(asked_s)) is not None:
                unfinished[upkeep.volume.place] = steps
                upkeep.start_chores()
        return unfinished

    async def save_changes(self, position: Position, changes: list[tuple[int, bytes]]) -> None:
        await self._reporter.obey(position)
        await self._nodes.changes.save(changes)

    async def node_records(self) -> list[dict[str, Any]]:
        return [node.record for node in self._nodes]

    async def examine(self, path: str) -> dict[str, int | bool | None]:
        return await asyncio.to_thread(_examine, self._nodes.filesystem, _absolute(path))

    async def prepare_volume(
        self, position: Position, record: dict[str, Any], index: int, path: str | None, old: bool
    ) -> None:
        node, target = self._nodes[node_from_record(record).id], path and _absolute(path)
        await self._reporter.obey(position)
        await asyncio.shield(node.prepare(record, index, target or None, old))

    async def _admit(self, position: Position, places: Iterable[int]) -> None:
        """An order that names a volume which is not here changes nothing."""
        for place in places:
            self._places[place]
        await self._reporter.obey(position)

    async def _sync(self, places: Iterable[int]) -> None:
        await asyncio.gather(*(self._places[place].make_durable() for place in places))


def _absolute(path: str) -> Path:
    if not Path(path).is_absolute():
        raise InputError(f"{path} is read on the node, so it must start with /")
    return Path(path)


def _examine(filesystem: Filesystem, folder: Path) -> dict[str, int | bool | None]:
    try:
        capacity_bytes = filesystem.space(folder).total_bytes
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}; is its disk mounted?") from None
    found = backing(folder)
    return {"capacity_bytes": capacity_bytes, "spins": found.spins if found.disks else None}
