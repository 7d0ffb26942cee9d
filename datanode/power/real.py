"""The `real` backend: no added delay, and a timeline that follows what the drives really do."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from math import inf

from datanode.power import drives
from datanode.power.spindle import EnclosurePower, Reach, Spindle
from datanode.tasks import BackgroundTasks
from tiger import disk
from tiger.clock import SteadyClock
from tiger.errors import BusyError, TigerError, UnavailableError
from tiger.site.spec import SiteSpec

Step = Callable[[], Awaitable[None]]

_RETRY_MIN_S = 1.0

log = logging.getLogger(__name__)


class RealEnclosure(EnclosurePower):
    def __init__(
        self,
        clock: SteadyClock,
        on_w: float,
        off_w: float | None,
        slots: int,
        switch: drives.EnclosureSwitch,
    ) -> None:
        super().__init__(clock, on_w, off_w, slots)
        self.switch, self._queue, self._started = switch, asyncio.Lock(), asyncio.Event()
        self._disks_starting = 0
        self.wanted = 0
        """Wakes that are waiting or under way."""

    def off_since_s(self) -> float:
        return self.settled_s if self.switch.is_off and self.off_w is not None else inf

    @asynccontextmanager
    async def turn(self, disks: int, disks_max: int) -> AsyncIterator[None]:
        """Spin up inside this. An array with more than `disks_max` members starts alone."""
        async with self._queue:
            while self._disks_starting and self._disks_starting + disks > disks_max:
                self._started.clear()
                await self._started.wait()
            self._disks_starting += disks
        try:
            yield
        finally:
            self._disks_starting -= disks
            self._started.set()

    async def rest(self) -> None:
        if self.off_w is not None and not self.wanted:
            self.settle(self.clock.model_s())
            await self.switch.off()


class RealSpindle(Spindle):
    """`sleep_s` is infinite until a drive has obeyed, and `free_s` while I/O is under way."""

    enclosure: RealEnclosure

    def __init__(
        self,
        name: str,
        spec: disk.VolumeSpec,
        site: SiteSpec,
        enclosure: RealEnclosure,
        drive: drives.VolumeDrives,
        save: Step,
    ) -> None:
        super().__init__(name, spec, site, enclosure)
        self.drive, self._save = drive, save
        self.tasks = BackgroundTasks()
        """Its own, since a power command must not be cut off when other work is."""
        self._changing = asyncio.Lock()
        self._users = 0
        self._idle_since_s, self._polled_s, self._retry_s = self.settled_s, -inf, -inf

    def resume(self) -> None:
        """After a restart, the drives' own record says whether they were left asleep."""
        asleep_s = min(self.schedule.sleep_s, self.clock.model_s())
        self.schedule = self.schedule._replace(sleep_s=asleep_s if self.drive.left_asleep else inf)
        if self.kept:
            self.wake("policy")

    @property
    def spinning(self) -> bool:
        return self.schedule.sleep_s == inf and not self._changing.locked()

    @property
    def wanted(self) -> bool:
        return self.spinning and self.clock.model_s() < self._timer_ends_s()

    def wake(self, cause: str) -> None:
        self._idle_since_s = self.clock.model_s()
        if not self.spinning:
            self.tasks.start("wake", lambda: self._wake(cause))

    @asynccontextmanager
    async def using(self, cause: str, access_s: float, model_bytes: float) -> AsyncIterator[Reach]:
        self._users += 1
        try:
            if not self.spinning:
                await self.awake(cause, self.site.store.wake_deadline_s)
            if self.schedule.free_s < inf:
                self._set(free_s=inf)
            yield _at_once
        finally:
            self._users -= 1
            self._idle_since_s = self.clock.model_s()
            if not self._users and self.schedule.ready_s < self.schedule.free_s == inf:
                self._set(free_s=self._idle_since_s)

    async def awake(self, cause: str, deadline_s: float | None = None) -> None:
        waking = self.tasks.start("wake", lambda: self._wake(cause))
        await asyncio.wait([waking], timeout=deadline_s)
        if not self.spinning:
            kind = UnavailableError if self.fault else BusyError
            raise kind(f"{self.name}: {self.fault or 'still waking; try again'}")

    def retime(self) -> None:
        """`tend` works the timer out afresh each time."""

    def why_awake(self) -> str:
        return (self.spinning and self.drive.why_awake) or super().why_awake()

    def temperature_c(self) -> float | None:
        return self.drive.temperature_c()

    def due_in_s(self) -> float:
        """The wall time until `tend` has something to do."""
        if self.site.power.control == "off":
            return inf
        poll_s = self._polled_s + self.site.power.poll_s - asyncio.get_running_loop().time()
        return min(poll_s, self._rest_in_s())

    async def tend(self, flush: Step) -> None:
        """`flush` leaves nothing unwritten that would later need the volume."""
        if (now_s := asyncio.get_running_loop().time()) >= self._polled_s + self.site.power.poll_s:
            self._polled_s = now_s
            if not self.fault:
                await self._observe()
            elif self.starts_left():
                self.wake("retry")
        if self._rest_in_s() <= 0:
            await self._sleep(flush)

    def _timer_ends_s(self) -> float:
        return inf if self._users else self._idle_since_s + self._timeout_s(self._idle_since_s)

    def _rest_in_s(self) -> float:
        rest_s, was = max(self._timer_ends_s(), self._retry_s), self.schedule
        rest_s = disk.within_budget_s(self.spec, was.day, was.starts, rest_s)
        return (rest_s - self.clock.model_s()) / self.clock.speed if self.spinning else inf

    async def _sleep(self, flush: Step) -> None:
        """If the flush fails or the drive refuses, it tries again after another timeout."""
        idle_since_s = self._idle_since_s
        pause_s = max(self.site.power.idle_timeout_s, _RETRY_MIN_S * self.clock.speed)
        self._retry_s = self.clock.model_s() + pause_s
        if not await self.drive.owns_disks():
            return
        await flush()
        if self._idle_since_s != idle_since_s or self._timer_ends_s() == inf:
            self._retry_s = -inf
            return
        if wait_s := self.drive.quiet_in_s():
            self._retry_s = self.clock.model_s() + wait_s * self.clock.speed
            return
        async with self._changing:
            if await self.drive.sleep(self._trial):
                self._set(sleep_s=self.clock.model_s())
                self._retry_s = -inf
        if not self._users:
            await self.enclosure.rest()

    def _turn(self) -> AbstractAsyncContextManager[None]:
        return self.enclosure.turn(len(self.drive.devices), self.site.power.spin_ups_max)

    @asynccontextmanager
    async def _trial(self) -> AsyncIterator[None]:
        async with self._turn():
            self._started("trial")
            yield

    async def _wake(self, cause: str) -> None:
        self.enclosure.wanted += 1
        try:
            async with self._changing:
                if self.schedule.sleep_s < inf or self.fault:
                    async with self._turn():
                        await self._spin_up(cause)
        finally:
            self.enclosure.wanted -= 1

    async def _spin_up(self, cause: str) -> None:
        self._started(cause)
        self._set(ready_s=inf, free_s=inf)
        try:
            # A crash must not forget a start, but a full state folder must not refuse a read.
            with suppress(TigerError):
                await self._save()
            await self.enclosure.switch.on()
            await self.drive.wake()
            self.fault = ""
        except UnavailableError as error:
            self.fault = str(error)
            self._set(sleep_s=self.clock.model_s())
            raise
        finally:
            now_s = self._idle_since_s = min(self.clock.model_s(), self.schedule.sleep_s)
            self._set(ready_s=now_s, free_s=now_s)

    async def _observe(self) -> None:
        before = self.starts, self.schedule.sleep_s
        seen = await self.drive.observe()
        if before != (self.starts, self.schedule.sleep_s) or self._changing.locked():
            return
        if seen.state == "awake" and not self.spinning:
            log.warning("%s was woken by something else", self.name)
            await self._wake("external")
        elif seen.state == "asleep" and self.spinning and not (self._users or self._holds):
            self._set(sleep_s=self.clock.model_s())
            if self.kept and self.starts_left():
                self.wake("policy")

    def _started(self, cause: str) -> None:
        now_s = self.clock.model_s()
        self.enclosure.settle(now_s)
        self._count_start(cause)
        stopped = self.schedule._replace(sleep_s=-inf)
        woken = disk.serve(self.spec, stopped, now_s, 0.0, inf)
        self.schedule = woken._replace(ready_s=now_s, free_s=now_s)

    def _set(self, **times_s: float) -> None:
        self.settle(self.clock.model_s())
        self.schedule, self.changed = self.schedule._replace(**times_s), True


async def _at_once(_share: float) -> None:
    pass
