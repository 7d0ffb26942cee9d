"""A volume together with the background work that it needs."""

import asyncio
from dataclasses import astuple
from math import inf
from typing import Any

from datanode.format import marker
from datanode.format.filesystem import Space
from datanode.power.real import RealSpindle
from datanode.store.scrub import Scrubber, ScrubProgress
from datanode.store.volume import VolumeStore
from datanode.store.writer import VolumeWriter
from datanode.tasks import BackgroundTasks
from tiger import disk
from tiger.wire.messages import VolumeReport

_CHECK_HEARTBEATS = 5


class VolumeUpkeep:
    def __init__(
        self, volume: VolumeStore, capacity_bytes: int, scrubber: Scrubber, tasks: BackgroundTasks
    ) -> None:
        self.volume, self.spindle, self._tasks = volume, volume.spindle, tasks
        self.real = volume.spindle if isinstance(volume.spindle, RealSpindle) else None
        self.writer = VolumeWriter(volume, capacity_bytes, dedicated=self.real is not None)
        self.scrubber = scrubber
        self._checked_s = asyncio.get_running_loop().time()
        self._starts = 0
        volume.after_use = self.start_chores

    async def open(self) -> None:
        """A real volume that was left asleep stays so, unless its index has been lost."""
        volume = self.volume
        if self.real and not self.real.spinning:
            if volume.index.volume_id and volume.index.volume_id == volume.expected.volume_id:
                return volume.trust_index()
            await self.real.awake("start")
        return await volume.check()

    def tend(self) -> float:
        """Start whatever is due. Returns the wall time in which it next needs this, if soon."""
        volume, now_s = self.volume, asyncio.get_running_loop().time()
        if self._tasks.running((self, "open")):
            return inf
        if volume.index.dirty:
            self._tasks.start((self, "index"), volume.index.sync)
        if now_s - self._checked_s >= _CHECK_HEARTBEATS * self.spindle.site.store.heartbeat_s:
            self._checked_s = now_s
            if volume.health[0] != "ok" or self.spindle.wanted:
                self._tasks.start((self, "check"), self._check)
            else:
                volume.open_segments.clear()
        self.start_chores()
        due_in_s = self.real.due_in_s() if self.real else inf
        if real := due_in_s <= 0 and self.real:
            real.tasks.start("tend", lambda: real.tend(self._flush))
        return due_in_s

    def start_chores(self) -> None:
        volume = self.volume
        # At high speed a modelled wake can be over before its request has been served.
        woke = self._starts != self.spindle.starts and not self.real
        self._starts = self.spindle.starts
        wanted = volume.unchecked or self.writer.compactor.due
        if wanted and (woke or self.spindle.spinning) and volume.health[0] == "ok":
            self._tasks.start((self, "tidy"), self._tidy)
        if self.scrubber.due:
            self._tasks.start((self, "scrub"), self.scrubber.scrub)

    def report(self) -> VolumeReport:
        spindle, (health, fault) = self.spindle, self.volume.health
        if self.real and not fault and self.real.drive.last.state in ("missing", "failed"):
            fault = f"its drive is {self.real.drive.last.state}: {self.real.drive.last.detail}"
        return VolumeReport(
            place=self.volume.place,
            health=health,
            fault=fault,
            state="unknown" if self.real and spindle.fault else disk.STATES[spindle.state()],
            stored_bytes=self.volume.index.model_bytes,
            free_bytes=self.writer.free_bytes() if health == "ok" else 0,
            seconds=spindle.seconds,
            joules=spindle.joules,
            starts=spindle.starts,
            starts_left=spindle.starts_left(),
            wake_cause=spindle.wake_cause,
            why_awake=spindle.why_awake(),
            temperature_c=spindle.temperature_c(),
            scrubbed_s=self.scrubber.progress.scrubbed_s,
            backlog_s=self.volume.backlog.left_s,
        )

    def save(self) -> dict[str, Any]:
        scrub = astuple(self.scrubber.progress)
        return {"power": self.spindle.save(), "scrub": scrub, "space": self.volume.space}

    def restore(self, saved: dict[str, Any]) -> None:
        self.spindle.restore(saved["power"])
        self._starts = self.spindle.starts
        self.scrubber.progress = ScrubProgress(*saved["scrub"])
        self.volume.space = Space(*saved["space"])

    async def _check(self) -> None:
        if self.real and not self.real.spinning:
            return
        with self.spindle.held("its marker is being checked"):
            await self.volume.check()

    async def _tidy(self) -> None:
        if not self.real or self.real.spinning:
            with self.spindle.held("it is being tidied"):
                await self.volume.check_after_wake()
                await self.writer.compactor.tidy()

    async def _flush(self) -> None:
        volume = self.volume
        volume.require_writable()
        await self._tidy()
        await volume.index.sync()
        volume.open_segments.clear()
        await volume.run(volume.folder.filesystem.sync_all, volume.folder.path / marker.FILE)
