"""A volume together with the background work that it needs."""

import asyncio
from collections.abc import Collection
from math import inf

from msgspec.structs import replace

from datanode.format import marker
from datanode.format.filesystem import Space
from datanode.format.records import StoredVolume
from datanode.power.real import RealSpindle
from datanode.store.scrub import Scrubber
from datanode.store.volume import VolumeStore
from datanode.store.writer import VolumeWriter
from datanode.tasks import BackgroundTasks
from tiger import disk
from tiger.errors import TigerError
from tiger.wire.messages import VolumeReport

_CHECK_HEARTBEATS = 5
_OPENING_S = 5.0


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

    def start(self) -> None:
        self.spindle.resume()
        self._tasks.start((self, "open"), self._open)

    async def opened(self) -> None:
        """Waits until it has been tried, or for a few seconds. One that is slow joins later."""
        if self._tasks.running((self, "open")):
            await asyncio.wait([self._tasks.start((self, "open"), self._open)], timeout=_OPENING_S)

    async def close(self) -> None:
        """For good: the volume is retired, or its disk is being replaced."""
        await self.volume.close()
        if self.real:
            self.real.tasks.cancel()

    async def _open(self) -> None:
        """A real volume that was left asleep stays so, unless its index has been lost."""
        volume = self.volume
        if self.real and not self.real.spinning:
            if volume.index.serial and volume.index.serial == volume.guard.expected.serial:
                return volume.trust_index()
            await self.real.awake("start")
        return await volume.check()

    def tend(self) -> float:
        """Start whatever is due. Returns the wall time in which it next needs this, if soon."""
        volume, now_s = self.volume, asyncio.get_running_loop().time()
        if self._tasks.running((self, "open")):
            return inf
        self.writer.end_hung_waits()
        if volume.index.dirty:
            self._tasks.start((self, "index"), volume.index.sync)
        if now_s - self._checked_s >= _CHECK_HEARTBEATS * self.spindle.site.store.heartbeat_s:
            self._checked_s = now_s
            if volume.health[0] != "ok" or self.spindle.wanted:
                self._tasks.start((self, "check"), self._check)
            else:
                volume.open_segments.clear()
                if self.real and self.real.spinning:
                    self._tasks.start((self, "check"), self._glance)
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

    async def make_durable(self) -> None:
        """Drops and labels go to the state folder or, if that fails, to the volume itself."""
        volume = self.volume
        try:
            await volume.index.sync()
        except TigerError:
            if volume.health[0] != "ok":
                raise
            async with volume.using("write", 0, 0), volume.writing:
                await self.writer.compactor.write_notes()
        self.start_chores()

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

    def save(self, known: StoredVolume, system_devices: Collection[int]) -> StoredVolume:
        volume, device = self.volume, self.volume.guard.device
        mounted = known.mounted if device is None else device not in system_devices
        scrub = replace(self.scrubber.progress)
        return StoredVolume(
            volume.guard.expected.serial, mounted, volume.free.space, self.spindle.save(), scrub
        )

    def restore(self, saved: StoredVolume) -> None:
        if saved.power:
            self.spindle.restore(saved.power)
        self._starts = self.spindle.starts
        self.scrubber.progress = saved.scrub or self.scrubber.progress
        self.volume.free.space = Space(*saved.space)

    async def _glance(self) -> None:
        if not await self.volume.is_undisturbed():
            await self._check()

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
