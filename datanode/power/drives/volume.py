"""The disks behind one volume, put to sleep, woken and watched as one."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from typing import Any

from datanode.power.drives.drive import Drive
from datanode.power.drives.locate import VolumeDisks
from datanode.power.drives.records import DriveRecord, DriveRecords
from datanode.power.drives.writes import WriteWatch
from monitor.sensors.smartctl import UNCHECKED, Observation
from tiger.errors import UnavailableError
from tiger.site.spec import SiteSpec
from tiger.units import DAY_S

Slot = Callable[[], AbstractAsyncContextManager[Any]]

_WORST_FIRST = ("missing", "failed", "awake", "unknown", "asleep")
_FAILED_TRIALS = {
    "ignores_standby": "it ignores the standby command",
    "stays_down": "a read does not wake it",
}

log = logging.getLogger(__name__)


class VolumeDrives:
    def __init__(
        self,
        index: int,
        disks: VolumeDisks,
        locate: Callable[[], VolumeDisks],
        spec: SiteSpec,
        records: DriveRecords,
        clock: Callable[[], float],
    ) -> None:
        self._index, self._locate, self._records, self._clock = index, locate, records, clock
        self._power, self._stale_s = spec.power, spec.sensors.stale_s
        self._seen: dict[Drive, Observation] = {}
        self._load_cycles_today: dict[Drive, int] = {}
        self._writes = WriteWatch(clock)
        self._busy = asyncio.Lock()
        self._temperature: tuple[float, float] | None = None
        self._delay = ""
        self.unpowered = False
        records.upgrade(index, disks.types)
        self._adopt(disks)

    @property
    def devices(self) -> list[str]:
        return [drive.device for drive in self._drives]

    @property
    def last(self) -> Observation:
        """The members' latest observations as one: the worst state and the highest figures."""
        seen = sorted(self._seen.values(), key=lambda one: _WORST_FIRST.index(one.state))
        if not seen:
            return Observation("unknown")
        return Observation(
            seen[0].state,
            max((one.temperature_c for one in seen if one.temperature_c), default=None),
            max((one.starts for one in seen if one.starts is not None), default=None),
            max((one.load_cycles for one in seen if one.load_cycles is not None), default=None),
            detail=seen[0].detail,
        )

    @property
    def left_asleep(self) -> bool:
        return self._index in self._records.stored.sleeping

    @property
    def probe_wakes(self) -> bool:
        """Asking wakes a member, so it is asked only while it is known to spin."""
        return any(self._record(drive).probe_wakes for drive in self._drives)

    @property
    def why_awake(self) -> str:
        """What keeps this volume from sleeping, if anything does."""
        return self._obstacle() or self._delay

    def temperature_age_s(self) -> float | None:
        return self._clock() - self._temperature[1] if self._temperature else None

    def temperature_c(self) -> float | None:
        fresh = self._temperature and self._clock() - self._temperature[1] <= self._stale_s
        return self._temperature[0] if self._temperature and fresh else None

    async def observe(self) -> Observation:
        """Ask each member that can be asked without waking it."""
        if self._power.control == "off" or self._busy.locked():
            return Observation("unknown")
        self._writes.quiet_in_s(self._disks)
        async with self._busy:
            return await self._observe()

    async def owns_disks(self) -> bool:
        """Look again, since mounts and the names of devices change while a node runs."""
        self._adopt(await asyncio.to_thread(self._locate))
        return not self._disks.why_awake

    def quiet_in_s(self) -> float:
        """How long until its filesystem has been still for long enough to stay so."""
        wait_s = self._writes.quiet_in_s(self._disks)
        self._delay = "its filesystem is still writing" if wait_s else ""
        return wait_s

    async def sleep(self, slot: Slot = nullcontext) -> bool:
        """Put every member in standby, or none. A trial spins the disks up inside `slot()`."""
        if self._disks.why_awake:
            return False
        if self._power.control == "observe":
            log.info("observe only: would put volume %d in standby", self._index)
        if self._power.control != "on":
            return False
        async with self._busy:
            try:
                return await self._sleep(slot)
            except (UnavailableError, OSError) as error:
                self._delay = f"standby failed: {error}"
                log.warning("volume %d: %s", self._index, self._delay)
        with suppress(UnavailableError):
            await self.wake()
        return False

    async def wake(self) -> None:
        """Return once every member can be read, or raise `UnavailableError`."""
        if self.left_asleep or (self._power.control == "on" and self.last.state == "asleep"):
            async with self._busy:
                await self.owns_disks()
                await self._wake()

    def _adopt(self, disks: VolumeDisks) -> None:
        types = disks.types or self._records.stored.sleeping.get(self._index, {})
        self._disks = disks
        self._drives = [Drive(*device, self._power.wake_timeout_s) for device in types.items()]
        self._seen = {one: self._seen.get(one, Observation("unknown")) for one in self._drives}

    async def _sleep(self, slot: Slot) -> bool:
        await self._observe()
        self._delay = ""
        if self._obstacle():
            return False
        if any(self._record(drive).trial is None for drive in self._drives):
            async with slot():
                await self._trial()
            if self._obstacle():
                return False
        await self._mark_asleep(True)
        await _together(drive.standby() for drive in self._drives)
        self._seen = dict.fromkeys(self._drives, Observation("asleep"))
        return True

    async def _trial(self) -> None:
        async def try_one(drive: Drive) -> None:
            record = self._record(drive)
            record.trial = await drive.trial(self._seen[drive])
            record.probe_wakes |= record.trial == "woken_by_probe"
            level = logging.INFO if record.trial == "passed" else logging.WARNING
            log.log(level, "%s: sleep trial: %s", drive.device, record.trial.replace("_", " "))

        await self._mark_asleep(True)
        await _together(try_one(d) for d in self._drives if self._record(d).trial is None)
        await self._wake()

    async def _wake(self) -> None:
        await _together(drive.wake() for drive in self._drives)
        self._seen = dict.fromkeys(self._drives, Observation("awake"))
        # The disks are up, and a full state folder must not fail the read that woke them.
        with suppress(OSError):
            await self._mark_asleep(False)

    async def _mark_asleep(self, asleep: bool) -> None:
        """Saved before a standby, so that after a crash we wake too much, never too little."""
        sleeping = self._records.stored.sleeping
        sleeping.pop(self._index, None)
        if asleep:
            sleeping[self._index] = {drive.device: drive.type for drive in self._drives}
        await self._records.save()

    async def _observe(self) -> Observation:
        seen = await asyncio.gather(*map(self._ask, self._drives))
        self._seen = dict(zip(self._drives, seen, strict=True))
        last = self.last
        if last.temperature_c is not None:
            self._temperature = last.temperature_c, self._clock()
        with suppress(OSError):
            await self._records.save()
        return last

    async def _ask(self, drive: Drive) -> Observation:
        record = self._record(drive)
        if self.unpowered or (record.probe_wakes and self.left_asleep):
            return Observation("asleep", detail="not asked")
        if record.probe_wakes and self._power.control != "on":
            return Observation("unknown", detail="not asked, since asking wakes it")
        seen = await drive.probe(spare_heads=self._heads_worn(drive))
        wakes = seen.detail == UNCHECKED
        if seen.state == "asleep" and self._seen[drive].state != "asleep":
            # Some bridges answer "standby" and start the disk as they do.
            seen = await drive.probe()
            wakes = seen.state == "awake"
        if wakes and not record.probe_wakes:
            log.warning("%s: asking its state wakes it; it is no longer asked", drive.device)
            record.probe_wakes = True
        self._note(drive, seen)
        return seen

    def _note(self, drive: Drive, seen: Observation) -> None:
        record, today = self._record(drive), int(self._clock() // DAY_S)
        if seen.serial and record.serial and seen.serial != record.serial:
            record.trial, record.load_cycles_before_day = None, None
        record.serial = seen.serial or record.serial
        if seen.load_cycles is not None:
            if record.day != today or record.load_cycles_before_day is None:
                record.day, record.load_cycles_before_day = today, seen.load_cycles
            self._load_cycles_today[drive] = seen.load_cycles - record.load_cycles_before_day

    def _heads_worn(self, drive: Drive) -> bool:
        today = self._record(drive).day == self._clock() // DAY_S
        return today and self._load_cycles_today.get(drive, 0) >= self._power.load_cycles_per_day

    def _obstacle(self) -> str:
        if self._power.control != "on":
            return f"power.control is {self._power.control}"
        if self._disks.why_awake:
            return self._disks.why_awake
        for drive, seen in self._seen.items():
            if fault := _FAILED_TRIALS.get(self._record(drive).trial or ""):
                return f"{drive.device} failed its sleep trial: {fault}"
            if self._heads_worn(drive):
                return f"{drive.device} has spent today's load cycles"
            # A disk that is failing, or that cannot be watched, may never start again.
            if seen.state not in ("awake", "asleep") and seen.detail:
                return f"{drive.device} is {seen.state}: {seen.detail}"
        return ""

    def _record(self, drive: Drive) -> DriveRecord:
        return self._records.drive(drive.device)


async def _together(steps: Iterable[Awaitable[None]]) -> None:
    """Let every step end before raising, so that no command overtakes a later one."""
    for outcome in await asyncio.gather(*steps, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome
