"""One node: the volumes that it runs, and what it keeps across a restart."""

import asyncio
import logging
from collections.abc import Collection, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from datanode.format.filesystem import Space
from datanode.format.journal import StateJournal
from datanode.format.records import NodeState, StoredVolume
from datanode.power.drives import NodeDrives
from datanode.service.energy import Backend, NodePower
from datanode.service.folder import NodeFolder
from datanode.service.places import ServedVolumes
from datanode.service.upkeep import VolumeUpkeep
from datanode.store.folder import VolumeFolder
from datanode.store.index import VolumeIndex
from datanode.store.scrub import Scrubber
from datanode.store.space import FreeSpaces
from datanode.store.volume import VolumeStore
from datanode.tasks import BackgroundTasks
from tiger.clock import Clock, SteadyClock
from tiger.disk import scrub_lead_share
from tiger.errors import ConflictError, InputError, TigerError
from tiger.site.spec import SiteSpec
from tiger.topology.model import TopologyVolume
from tiger.topology.places import place_of
from tiger.topology.records import node_from_record
from tiger.units import format_bytes
from tiger.wire.messages import NodeReport, Position, describe

_STATE_FREE_BYTES_MIN = 16 * 2**20
"""Only to give each enclosure in the room its own time to scrub."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class NodeSetting:
    """What the nodes of one process share."""

    spec: SiteSpec
    backend: Backend
    wall_clock: Clock
    clock: SteadyClock
    tasks: BackgroundTasks
    places: ServedVolumes
    spaces: FreeSpaces


class RunningNode:
    def __init__(
        self, setting: NodeSetting, folder: NodeFolder, record: dict[str, Any], create: bool
    ) -> None:
        """`folder` has been loaded. `create` lets blank volumes that are new be initialised."""
        self.folder, self.number, self._setting, self._create = (
            folder,
            folder.state.node,
            setting,
            create,
        )
        self.record, self.record_of = record, folder.state.record_of
        self.described = node_from_record(record)
        self.volumes: dict[int, VolumeUpkeep] = {}
        self.seen, self.revoked = Position(*folder.state.seen), set(folder.state.revoked)
        spec, host, drives = setting.spec, self.described.host, None
        if setting.backend == "real":
            drives = NodeDrives(spec, host, folder.state_path, setting.wall_clock.wall_s)
        chassis = self.described.chassis
        self.power = NodePower(spec, chassis, setting.clock, drives, folder.state, self.save)
        self._running: dict[int, TopologyVolume] = {}
        self._state_space = Space(0, 0)
        self._saving, self._changing = asyncio.Lock(), asyncio.Lock()
        self._unsaved = True

    async def open(self, replaced: Collection[int]) -> None:
        """Each volume is opened afterwards, in the background."""
        folder = self.folder
        await asyncio.to_thread(folder.recognise)
        for index in set(replaced) - self._wanted().keys():
            raise InputError(f"--replaced: node {self.number} has no volume {index}")
        folder.state.record = self.record
        await asyncio.to_thread(folder.claim, self._create or bool(replaced))
        await self._initialise(replaced)
        await self._match()
        self.power.started()

    async def adopt(self, record: dict[str, Any], record_of: tuple[int, int]) -> None:
        """Follow the master's description of this node."""
        async with self._changing:
            await self._adopt(record)
            self.record_of = record_of

    async def prepare(
        self, record: dict[str, Any], index: int, target: Path | None, replacing: bool
    ) -> None:
        """Make a blank folder a volume, and open it. It is harmless to repeat."""
        described, folder = node_from_record(record), self.folder
        if described.volume(index).retired:
            raise ConflictError(f"volume {index} of {described.host} is retired")
        async with self._changing:
            path, old = target or folder.volume_path(index), self.volumes.get(index)
            used = bool(old and old.volume.index.table)
            done = await asyncio.to_thread(folder.holds, index, path) and not (used and replacing)
            if not done:
                if used and not replacing:
                    raise ConflictError(f"volume {index} of {described.host} exists; replace it")
                await asyncio.to_thread(folder.check_new, index, target, list(self.volumes))
            try:
                if old and not done:
                    await self._remove(index)
                async with self._saving:
                    if target:
                        await asyncio.to_thread(folder.link, index, target)
                    if not done:
                        await asyncio.to_thread(folder.initialise, index)
            except TigerError:
                await self._match()
                raise
            # The master may yet fail to commit the record, so it is asked for again.
            self.record_of = 0, 0
            await self._adopt(record)
            upkeep = self.volumes[index]
        await upkeep.opened()

    def remember(self, position: Position, revoked: set[str]) -> None:
        if position > self.seen or not revoked <= self.revoked:
            self.seen, self.revoked = max(self.seen, position), self.revoked | revoked
            self._unsaved = True

    def tend(self) -> None:
        self._setting.tasks.start((self, "space"), self._measure)
        if self._dirty:
            self._setting.tasks.start((self, "save"), self.save)

    async def save(self) -> None:
        await asyncio.shield(self._save())

    def report(self, model_s: float, shared: Iterable[StateJournal]) -> NodeReport:
        """`shared` are files that the process keeps in its nodes' state folders."""
        joules, serial = self.power.joules(model_s), self.folder.state.serial
        volumes = [self.volumes[index].report() for index in sorted(self.volumes)]
        faults, energy = self._faults(shared), self.power.tally(model_s)
        return NodeReport(self.number, serial, joules, self.seen, volumes, faults, energy)

    def _faults(self, shared: Iterable[StateJournal]) -> tuple[str, ...]:
        path, (total_bytes, free_bytes) = self.folder.state_path, self._state_space
        if free_bytes < min(_STATE_FREE_BYTES_MIN, total_bytes // 16):
            return (f"the state folder {path} is full: {format_bytes(free_bytes)} are left",)
        indexes = (upkeep.volume.index.journal for upkeep in self.volumes.values())
        for journal in (self.folder.state_journal, *indexes, *shared):
            if journal.fault and journal.path.parent == path:
                return (f"the state folder cannot be written: {journal.fault}",)
        return ()

    async def _measure(self) -> None:
        self._state_space = await asyncio.to_thread(
            self.folder.filesystem.space, self.folder.state_path
        )

    async def _adopt(self, record: dict[str, Any]) -> None:
        self.described, self.record, self._unsaved = node_from_record(record), record, True
        self.power.set_chassis(self.described.chassis)
        await self._initialise(())
        await self._match()

    def _wanted(self) -> dict[int, TopologyVolume]:
        """Those of the record, and any other that a marker has named, as like a sibling."""
        described = self.described
        if described.retired:
            return {}
        known = {volume.index: volume for volume in described.volumes}
        for sibling in (described.live_volumes or described.volumes)[-1:]:
            for index in self.folder.state.volumes.keys() - known.keys():
                like = replace(sibling, index=index, state="active")
                known[index] = self._running.get(index, like)
        return {index: known[index] for index in sorted(known) if not known[index].retired}

    async def _initialise(self, replaced: Collection[int]) -> None:
        folder, wanted = self.folder, self._wanted()
        for index in wanted:
            new = index not in folder.state.volumes and index not in self.volumes
            if index in replaced or (self._create and new):
                try:
                    async with self._saving:
                        await asyncio.to_thread(folder.check_new, index, None, wanted)
                        await asyncio.to_thread(folder.initialise, index)
                except TigerError as error:
                    log.error("volume %d was not initialised: %s", index, error)

    async def _match(self) -> None:
        wanted = self._wanted()
        for index in sorted(self.volumes.keys() - wanted.keys()):
            log.info("%s is retired", self.volumes[index].volume.name)
            await self._remove(index)
        for index in {volume.index for volume in self.described.volumes} - wanted.keys():
            await asyncio.to_thread(self.folder.remove_index, index)
        fresh = [volume for index, volume in wanted.items() if index not in self.volumes]
        indexes = [VolumeIndex(self.folder.index_journal(one.index)) for one in fresh]
        for loaded in indexes:
            await asyncio.to_thread(loaded.load)
        with ExitStack() as starting:  # once their enclosures have all their counters back
            for volume, loaded in zip(fresh, indexes, strict=True):
                self._add(volume, loaded)
                starting.callback(self.volumes[volume.index].start)
        for index, volume in wanted.items():
            if volume.hardware != self._running[index].hardware:
                self.power.refit(self.volumes[index].spindle, volume.hardware)
                self.volumes[index].writer.capacity_bytes = volume.hardware.capacity_bytes
            self._running[index] = volume

    def _add(self, described: TopologyVolume, loaded: VolumeIndex) -> None:
        folder, setting, index = self.folder, self._setting, described.index
        place, path = place_of(self.number, index), folder.volume_path(index)
        saved = folder.state.volumes.get(index, StoredVolume())
        spindle = self.power.add(describe(place), described, path)
        files = VolumeFolder(folder.filesystem, path, folder.cluster)
        marker = folder.marker(index, saved.serial)
        volume = VolumeStore(marker, files, loaded, spindle, setting.spaces)
        scrubber = Scrubber(volume, scrub_lead_share(self.number, described.enclosure))
        upkeep = VolumeUpkeep(volume, described.hardware.capacity_bytes, scrubber, setting.tasks)
        upkeep.restore(saved)
        self.volumes[index] = setting.places[place] = upkeep
        self._running[index] = described

    async def _remove(self, index: int) -> None:
        upkeep = self.volumes[index]
        await upkeep.close()
        async with self._saving:
            self.power.remove(index, upkeep.spindle)
            self.folder.state = self._state()
            del self.volumes[index], self._setting.places[upkeep.volume.place]
            self._unsaved = True

    @property
    def _dirty(self) -> bool:
        return self._unsaved or any(upkeep.spindle.changed for upkeep in self.volumes.values())

    def _state(self) -> NodeState:
        old = self.folder.state
        state = msgspec.structs.replace(
            old,
            seen=self.seen,
            revoked=sorted(self.revoked),
            model_s=self._setting.clock.model_s(),
            record=self.record,
            record_of=self.record_of,
            volumes=dict(old.volumes),
        )
        self.power.save(state)
        for index, upkeep in self.volumes.items():
            saved = upkeep.save(old.volumes.get(index, StoredVolume()), self.folder.system_devices)
            if saved.serial or index in old.volumes:  # or else --create may yet initialise it
                state.volumes[index] = saved
        return state

    async def _save(self) -> None:
        async with self._saving:
            if self._dirty:
                self._unsaved, state = False, self._state()
                try:
                    await asyncio.to_thread(self.folder.save, state)
                except TigerError:
                    self._unsaved = True
                    raise
                self.folder.state = state
