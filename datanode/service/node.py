"""One node: its enclosures and volumes, and what it keeps across a restart."""

import asyncio
from collections.abc import Collection
from dataclasses import replace
from math import inf
from typing import Literal

import numpy as np

from datanode.format.filesystem import explain
from datanode.power.drives import NodeDrives
from datanode.power.model import ModelSpindle
from datanode.power.real import RealEnclosure, RealSpindle
from datanode.power.spindle import EnclosurePower, Spindle
from datanode.service.folder import NodeFolder
from datanode.service.upkeep import VolumeUpkeep
from datanode.store.folder import VolumeFolder
from datanode.store.index import VolumeIndex
from datanode.store.scrub import Scrubber
from datanode.store.volume import VolumeStore
from datanode.tasks import BackgroundTasks
from tiger.clock import Clock, SteadyClock
from tiger.errors import InputError
from tiger.site.model import Site
from tiger.wire.messages import NodeReport, Position, describe, index_of, node_of, place_of

Backend = Literal["real", "model"]


class RunningNode:
    def __init__(
        self, site: Site, folder: NodeFolder, clock: Clock, tasks: BackgroundTasks
    ) -> None:
        self.site, self.folder, self.number = site, folder, folder.state.node
        self._clock, self._tasks = clock, tasks
        self._volume_ids = np.flatnonzero(site.volumes.node == self.number).tolist()
        if not self._volume_ids:
            raise InputError(f"the site has no node {self.number} with disks")
        self._group = site.spec.nodes[site.nodes.group[self.number]]
        self.volumes: list[VolumeUpkeep] = []
        self.enclosures: list[EnclosurePower] = []
        self.seen = Position(0, 0)
        self.revoked: set[str] = set()
        self._saving = asyncio.Lock()
        self._unsaved = False

    async def open(self, backend: Backend, create: bool, replaced: Collection[int]) -> None:
        """Reads the state folder. Each volume is opened afterwards."""
        folder, count = self.folder, len(self._volume_ids)
        own = [index_of(place) for place in replaced if node_of(place) == self.number]
        await asyncio.to_thread(folder.open, count, create, own)
        self.seen, self.revoked = Position(*folder.state.seen), set(folder.state.revoked)
        counters = folder.state.counters
        self.clock = SteadyClock(self._clock, counters.get("model_s", -inf))
        self._born_s = counters.get("born_s", self.clock.model_s())
        spindles = self._real_spindles() if backend == "real" else self._model_spindles()
        for at, (spindle, volume_id) in enumerate(zip(spindles, self._volume_ids, strict=True)):
            files = VolumeFolder(folder.filesystem, folder.volume_path(at), folder.cluster)
            index = VolumeIndex(folder.journal(f"index-{at}"))
            await asyncio.to_thread(index.load)
            volume = VolumeStore(folder.marker(at, count), files, index, spindle)
            capacity_bytes = int(self.site.volumes.capacity_bytes[volume_id])
            scrubber = Scrubber(volume, self._clock, int(self.site.volumes.enclosure[volume_id]))
            self.volumes.append(VolumeUpkeep(volume, capacity_bytes, scrubber, self._tasks))
        for upkeep, saved in zip(self.volumes, counters.get("volumes", ()), strict=False):
            upkeep.restore(saved)
        for enclosure, saved in zip(self.enclosures, counters.get("enclosures", ()), strict=False):
            enclosure.joules, enclosure.settled_s = saved
        for upkeep in self.volumes:
            upkeep.spindle.resume()

    def remember(self, position: Position, revoked: set[str]) -> None:
        if position > self.seen or not revoked <= self.revoked:
            self.seen, self.revoked = max(self.seen, position), self.revoked | revoked
            self._unsaved = True

    @property
    def dirty(self) -> bool:
        return self._unsaved or any(upkeep.spindle.changed for upkeep in self.volumes)

    async def save(self) -> None:
        await asyncio.shield(self._save())

    def joules(self, model_s: float) -> float:
        """Also brings every volume's totals up to that time, which is the present."""
        now_s = self.clock.at(model_s)
        for enclosure in self.enclosures:
            enclosure.settle(now_s)
        parts_j = sum(one.joules for one in self.enclosures)
        parts_j += sum(upkeep.spindle.joules for upkeep in self.volumes)
        return float(parts_j + self._group.base_w * (now_s - self._born_s))

    def watts(self) -> float:
        return float(self._group.base_w + sum(enclosure.watts() for enclosure in self.enclosures))

    def report(self, model_s: float) -> NodeReport:
        joules, node_id = self.joules(model_s), self.folder.state.node_id
        return NodeReport(
            self.number, node_id, joules, self.seen, [b.report() for b in self.volumes]
        )

    async def _save(self) -> None:
        async with self._saving:
            if not self.dirty:
                return
            self._unsaved = False
            counters = {
                "model_s": self.clock.model_s(),
                "born_s": self._born_s,
                "volumes": [upkeep.save() for upkeep in self.volumes],
                "enclosures": [(one.joules, one.settled_s) for one in self.enclosures],
            }
            expected = (upkeep.volume.expected for upkeep in self.volumes)
            ids = self.folder.state.volume_ids | {
                m.volume: m.volume_id for m in expected if m.volume_id
            }
            state = replace(
                self.folder.state,
                volume_ids=ids,
                seen=self.seen,
                revoked=sorted(self.revoked),
                counters=counters,
            )
            try:
                await asyncio.to_thread(self.folder.save, state)
            except OSError as error:
                self._unsaved = True
                raise explain(error, self.folder.state_path) from None
            self.folder.state = state

    def _enclosure_terms(self) -> tuple[SteadyClock, float, float | None, int]:
        group, power = self._group, self.site.spec.power
        off_w = group.enclosure_off_w if power.enclosure_off else None
        return self.clock, group.enclosure_w, off_w, max(power.spin_ups_max // group.members, 1)

    def _model_spindles(self) -> list[Spindle]:
        self.enclosures = [
            EnclosurePower(*self._enclosure_terms()) for _ in range(self._group.enclosures)
        ]
        spec, each = self.site.volumes.spec(self._volume_ids[0]), self._group.volumes_per_enclosure
        return [
            ModelSpindle(self._name(at), spec, self.site.spec, self.enclosures[at // each])
            for at in range(len(self._volume_ids))
        ]

    def _real_spindles(self) -> list[Spindle]:
        host, folder = self.site.hosts[self.number], self.folder
        drives = NodeDrives(self.site.spec, host, folder.state_path, self._clock.wall_s)
        switches = map(drives.enclosure, range(self._group.enclosures))
        enclosures = [RealEnclosure(*self._enclosure_terms(), switch) for switch in switches]
        self.enclosures = list(enclosures)
        spec, each = self.site.volumes.spec(self._volume_ids[0]), self._group.volumes_per_enclosure
        volumes = [
            drives.add_volume(at, at // each, folder.volume_path(at))
            for at in range(len(self._volume_ids))
        ]
        return [
            RealSpindle(
                self._name(at), spec, self.site.spec, enclosures[at // each], drive, self.save
            )
            for at, drive in enumerate(volumes)
        ]

    def _name(self, volume: int) -> str:
        return describe(place_of(self.number, volume))
