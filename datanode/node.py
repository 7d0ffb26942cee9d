"""One node: its enclosures and volumes, and what it keeps across a restart."""

import asyncio
from collections.abc import Collection
from dataclasses import replace
from math import inf
from typing import Literal

import numpy as np

from datanode.bay import Bay
from datanode.filesystem import explain
from datanode.folder import Folder
from datanode.identity import Home
from datanode.index import Index
from datanode.power.drives import NodeDrives
from datanode.power.model import ModelSpindle
from datanode.power.real import RealEnclosure, RealSpindle
from datanode.power.spindle import Enclosure, Spindle, SteadyClock
from datanode.scrub import Scrubber
from datanode.tasks import Tasks
from datanode.volume import Volume
from tiger.clock import Clock
from tiger.errors import InputError
from tiger.site.model import Site
from tiger.wire.messages import NodeReport, Position, describe, index_of, node_of, place_of

Backend = Literal["real", "model"]


class Node:
    def __init__(self, site: Site, home: Home, clock: Clock, tasks: Tasks) -> None:
        self.site, self.home, self.number = site, home, home.state.node
        self._clock, self._tasks = clock, tasks
        self._volume_ids = np.flatnonzero(site.volumes.node == self.number).tolist()
        if not self._volume_ids:
            raise InputError(f"the site has no node {self.number} with disks")
        self._group = site.spec.nodes[site.nodes.group[self.number]]
        self.bays: list[Bay] = []
        self.enclosures: list[Enclosure] = []
        self.seen = Position(0, 0)
        self.revoked: set[str] = set()
        self._saving = asyncio.Lock()
        self._unsaved = False

    async def open(self, backend: Backend, create: bool, replaced: Collection[int]) -> None:
        """Reads the state folder. Each volume is opened afterwards."""
        home, count = self.home, len(self._volume_ids)
        own = [index_of(place) for place in replaced if node_of(place) == self.number]
        await asyncio.to_thread(home.open, count, create, own)
        self.seen, self.revoked = Position(*home.state.seen), set(home.state.revoked)
        counters = home.state.counters
        self.clock = SteadyClock(self._clock, counters.get("model_s", -inf))
        self._born_s = counters.get("born_s", self.clock.model_s())
        spindles = self._real_spindles() if backend == "real" else self._model_spindles()
        for at, (spindle, volume_id) in enumerate(zip(spindles, self._volume_ids, strict=True)):
            folder = Folder(home.filesystem, home.volume_path(at), home.cluster)
            index = Index(home.journal(f"index-{at}"))
            await asyncio.to_thread(index.load)
            volume = Volume(home.marker(at, count), folder, index, spindle)
            capacity_bytes = int(self.site.volumes.capacity_bytes[volume_id])
            scrubber = Scrubber(volume, self._clock, int(self.site.volumes.enclosure[volume_id]))
            self.bays.append(Bay(volume, capacity_bytes, scrubber, self._tasks))
        for bay, saved in zip(self.bays, counters.get("volumes", ()), strict=False):
            bay.restore(saved)
        for enclosure, saved in zip(self.enclosures, counters.get("enclosures", ()), strict=False):
            enclosure.joules, enclosure.settled_s = saved
        for bay in self.bays:
            bay.spindle.resume()

    def remember(self, position: Position, revoked: set[str]) -> None:
        if position > self.seen or not revoked <= self.revoked:
            self.seen, self.revoked = max(self.seen, position), self.revoked | revoked
            self._unsaved = True

    @property
    def dirty(self) -> bool:
        return self._unsaved or any(bay.spindle.changed for bay in self.bays)

    async def save(self) -> None:
        await asyncio.shield(self._save())

    def joules(self, model_s: float) -> float:
        """Also brings every volume's totals up to that time, which is the present."""
        now_s = self.clock.at(model_s)
        for enclosure in self.enclosures:
            enclosure.settle(now_s)
        parts_j = sum(one.joules for one in self.enclosures)
        parts_j += sum(bay.spindle.joules for bay in self.bays)
        return float(parts_j + self._group.base_w * (now_s - self._born_s))

    def watts(self) -> float:
        return float(self._group.base_w + sum(enclosure.watts() for enclosure in self.enclosures))

    def report(self, model_s: float) -> NodeReport:
        joules, node_id = self.joules(model_s), self.home.state.node_id
        return NodeReport(self.number, node_id, joules, self.seen, [b.report() for b in self.bays])

    async def _save(self) -> None:
        async with self._saving:
            if not self.dirty:
                return
            self._unsaved = False
            counters = {
                "model_s": self.clock.model_s(),
                "born_s": self._born_s,
                "volumes": [bay.save() for bay in self.bays],
                "enclosures": [(one.joules, one.settled_s) for one in self.enclosures],
            }
            expected = (bay.volume.expected for bay in self.bays)
            ids = self.home.state.volume_ids | {
                m.volume: m.volume_id for m in expected if m.volume_id
            }
            state = replace(
                self.home.state,
                volume_ids=ids,
                seen=self.seen,
                revoked=sorted(self.revoked),
                counters=counters,
            )
            try:
                await asyncio.to_thread(self.home.save, state)
            except OSError as error:
                self._unsaved = True
                raise explain(error, self.home.state_path) from None
            self.home.state = state

    def _enclosure_terms(self) -> tuple[SteadyClock, float, float | None, int]:
        group, power = self._group, self.site.spec.power
        off_w = group.enclosure_off_w if power.enclosure_off else None
        return self.clock, group.enclosure_w, off_w, max(power.spin_ups_max // group.members, 1)

    def _model_spindles(self) -> list[Spindle]:
        self.enclosures = [
            Enclosure(*self._enclosure_terms()) for _ in range(self._group.enclosures)
        ]
        spec, each = self.site.volumes.spec(self._volume_ids[0]), self._group.volumes_per_enclosure
        return [
            ModelSpindle(self._name(at), spec, self.site.spec, self.enclosures[at // each])
            for at in range(len(self._volume_ids))
        ]

    def _real_spindles(self) -> list[Spindle]:
        drives = NodeDrives(self.site, self.number, self.home.state_path, self._clock.wall_s)
        enclosures = [RealEnclosure(*self._enclosure_terms(), one) for one in drives.enclosures]
        self.enclosures = list(enclosures)
        spec, each = self.site.volumes.spec(self._volume_ids[0]), self._group.volumes_per_enclosure
        return [
            RealSpindle(
                self._name(at), spec, self.site.spec, enclosures[at // each], drive, self.save
            )
            for at, drive in enumerate(drives.volumes)
        ]

    def _name(self, volume: int) -> str:
        return describe(place_of(self.number, volume))
