"""Stands in for the master, to learn from the datanodes. It answers no heartbeat, so none obeys."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from master.durability.recovery.candidates import Candidate, best_first, readable
from master.membership.roster import first_topology, with_nodes, with_places
from tiger.errors import TigerError, UnavailableError
from tiger.site.model import Site
from tiger.topology.model import Topology, TopologyNode
from tiger.topology.places import node_of
from tiger.topology.records import node_from_record, node_record
from tiger.wire import blocks
from tiger.wire.auth import Gate
from tiger.wire.messages import Copy, Heartbeat, NodeReport, Position, Source, describe
from tiger.wire.reading import read_frames
from tiger.wire.service import Service
from tiger.wire.stripes import header_bytes
from tiger.wire.transport import Transport

_POLL_S = 0.1
_QUIET_S = 1.0
"""Datanodes call four times a second, so by now any that the topology lacks have been heard."""
_CHUNK_BYTES = 2**20


class Gathering:
    def __init__(
        self, file: Site, cluster_id: str, gate: Gate, transport: Transport, snapshot: Path
    ) -> None:
        self._file, self._cluster_id, self.gate = file, cluster_id, gate
        self._transport, self._snapshot = transport, snapshot
        self.candidates: list[Candidate] = []
        self.reports: dict[int, NodeReport] = {}
        self._urls: dict[int, str] = {}
        self._records: dict[int, TopologyNode] = {}
        self._asked: set[str] = set()
        self._fetched = Position(0, 0)
        self.service = Service(gate)
        self.service.bind({"heartbeat": self._heartbeat, "node_record": self._node_record})

    @property
    def topology(self) -> Topology:
        """The best catalogue's, or else the site file's, with all that the nodes know of."""
        known = best_first(self.candidates)
        stored = next((one.topology for one in known if one.topology), None)
        topology = stored or first_topology(self._file, known[0].settings if known else {})
        nodes = (
            _merged(topology.by_id.get(node.id) if stored else None, node)
            for node in self._records.values()
        )
        topology = with_nodes(topology.with_nodes(nodes), self.reports)
        return with_places(topology, (v.place for r in self.reports.values() for v in r.volumes))

    @property
    def online(self) -> set[int]:
        sound = {v.place for r in self.reports.values() for v in r.volumes if v.health == "ok"}
        return sound.intersection(self.topology.places("active", "draining"))

    @property
    def absent(self) -> list[int]:
        return sorted(set(self.topology.places("active", "draining")) - self.online)

    async def wait_for_volumes(self, wait_s: float, force: bool) -> None:
        now_s = asyncio.get_running_loop().time
        end_s, quiet_s = now_s() + wait_s, now_s() + _QUIET_S
        while True:
            for url in sorted(set(self._urls.values()) - self._asked):
                with suppress(UnavailableError):
                    await self._ask(url)
                    self._asked.add(url)
                    quiet_s = now_s() + _QUIET_S
            everyone_asked = self._asked.issuperset(self._urls.values())
            if now_s() > end_s or (now_s() > quiet_s and everyone_asked and not self.absent):
                break
            await asyncio.sleep(_POLL_S)
        if (absent := self.absent) and not (force and self.online):
            raise TigerError(
                f"{len(absent)} volumes have not reported, such as {describe(absent[0])}: start "
                "their datanodes, or give --force to go on without them"
            )

    async def changes(self) -> dict[int, bytes]:
        found: dict[int, bytes] = {}
        for candidate in self.candidates:
            found |= candidate.changes()
        for url in sorted(set(self._urls.values())):
            after = 0
            while page := await self._transport.call(url, "load_changes", {"after_id": after}):
                found.update(page)
                after = page[-1][0]
        return found

    async def labels(self, place: int, after_blob: int) -> list[Copy]:
        message = {"place": place, "after_blob": after_blob}
        page: list[Copy] = await self._transport.call(self._urls[node_of(place)], "labels", message)
        return page

    async def header(self, parity: Copy) -> bytes:
        """That of the stripe which this is a lane of."""
        start = await self._start_of(parity, 1)
        if (size_bytes := header_bytes(start)) > len(start):
            start = await self._start_of(parity, size_bytes)
        return start[:size_bytes]

    async def _start_of(self, copy: Copy, size_bytes: int) -> bytes:
        place, wanted = copy.place, range(blocks.block_count(size_bytes))
        source = Source(self._urls[node_of(place)], place)
        frames = read_frames(
            self._transport, [source], copy.blob, copy.size_bytes, wanted, "repair"
        )
        return b"".join([frame[: -blocks.CHECKSUM_BYTES] async for frame in frames])

    async def _heartbeat(self, beat: Heartbeat) -> None:
        for report in beat.nodes:
            self.reports[report.node], self._urls[report.node] = report, beat.url
        self.gate.revoked.update(beat.revoked)
        raise UnavailableError("the catalogue is being recovered")

    async def _node_record(self, node: int | str) -> dict[str, Any]:
        """For a node that has lost its own. It adds whatever other volumes its markers name."""
        numbered = [int(node)] if str(node).isdecimal() else []
        return node_record(with_nodes(self.topology, numbered).node(node))

    async def _ask(self, url: str) -> None:
        await self._transport.call(url, "stand_down", {})
        for node in map(node_from_record, await self._transport.call(url, "node_records", {})):
            self._records[node.id] = node
        offer = await self._transport.call(url, "snapshot_info", {})
        if offer and offer[0] > self._fetched:
            path = self._snapshot.with_suffix(f".{len(self.candidates)}.db")
            with suppress(TigerError):  # another node may have a sound one
                await self._download(url, path, offer[1])
                if fetched := readable([path], self._cluster_id):
                    self.candidates, self._fetched = self.candidates + fetched, offer[0]

    async def _download(self, url: str, path: Path, size_bytes: int) -> None:
        with path.open("wb") as file:
            async with self._transport.download(url, "load_snapshot", {}) as stream:
                for start in range(0, size_bytes, _CHUNK_BYTES):
                    file.write(await stream.readexactly(min(_CHUNK_BYTES, size_bytes - start)))


def _merged(stored: TopologyNode | None, cached: TopologyNode) -> TopologyNode:
    """Either may be the newer. Volumes are only ever added or retired, so both count."""
    if stored is None:
        return cached
    indexes = {volume.index for volume in stored.volumes}
    news = [volume for volume in cached.volumes if volume.retired or volume.index not in indexes]
    return replace(stored.with_volumes(news), retired=stored.retired or cached.retired)
