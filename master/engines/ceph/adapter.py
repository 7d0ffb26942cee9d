"""Reads and changes a cluster with the `ceph` command, or reads one from saved JSON."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from master.engines.ceph import dumps, planner
from master.engines.ceph.crush import Crush
from master.engines.ceph.dumps import Balancer, CephDumps, CrushMap, Groups, OsdMap, SomeDump, Usage
from master.engines.engine import EngineState, JobQueue, Originals, Proposal, SettingChange
from master.engines.room import EngineRoom
from tiger.policies import load_policy
from tiger.progress import Progress
from tiger.units import HOUR_S

_SAMPLE_STEPS = 100


@dataclass
class Ceph:
    saved: Path | None
    sample_s: float
    policy: str | None
    upmaps_max: int
    device_class: str | None
    name: str = "ceph"
    period_s: float | None = HOUR_S
    queue: JobQueue | None = None
    _latest: Groups | None = field(default=None, init=False)

    @property
    def writable(self) -> bool:
        return self.saved is None

    async def read(self) -> EngineState:
        osd_map = await self._get(OsdMap)
        return EngineState(osd_map.fsid, planner.settings_of(osd_map), planner.outages(osd_map))

    async def plan(self, room: EngineRoom, originals: Originals, progress: Progress) -> Proposal:
        load_policy(self.policy, room.site)
        earlier = await self._earlier(room, progress)
        groups = self._latest = await self._get(Groups)
        maps = await self._get(OsdMap), await self._get(CrushMap), await self._get(Usage)
        snapshot = CephDumps(*maps, await self._get(Balancer), earlier, groups)
        options = self.policy, self.upmaps_max, self.device_class
        return await asyncio.to_thread(planner.plan, snapshot, room, originals, *options)

    async def write(self, changes: Sequence[SettingChange], progress: Progress) -> None:
        """One at a time, so that few groups peer at once."""
        for done, change in enumerate(changes):
            progress(done / len(changes))
            verb = change.setting if change.after else f"rm-{change.setting}"
            await dumps.run("osd", verb, change.target, *change.after.split())

    async def _get(self, kind: type[SomeDump]) -> SomeDump:
        return dumps.load(kind, self.saved) if self.saved else await dumps.ask(kind)

    async def _earlier(self, room: EngineRoom, progress: Progress) -> Groups:
        """Ceph keeps only totals, so a rate takes two readings."""
        if self.saved:
            return dumps.load(Groups, self.saved, "-earlier")
        if self._latest:
            return self._latest
        # Hosts that the site lacks should fail before the wait.
        room.locate(list(Crush(await dumps.ask(CrushMap)).host.values()))
        first = await dumps.ask(Groups)
        for step in range(_SAMPLE_STEPS):
            progress(step / _SAMPLE_STEPS)
            await asyncio.sleep(self.sample_s / _SAMPLE_STEPS)
        return first
