"""The `model` backend: requests wait as long as the disk model says."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from math import inf

from datanode.power.pace import wait_until
from datanode.power.spindle import Reach, Spindle
from tiger import disk
from tiger.errors import BusyError

_SLICE_WALL_S = 0.25


class ModelSpindle(Spindle):
    @property
    def spinning(self) -> bool:
        return self.clock.model_s() <= self.schedule.sleep_s

    def wake(self, cause: str) -> None:
        self._serve(cause, self.clock.model_s(), 0.0)

    @asynccontextmanager
    async def using(self, cause: str, access_s: float, model_bytes: float) -> AsyncIterator[Reach]:
        """Work is queued a slice at a time, so that other requests get their turns.

        At high speed one slice covers it all, and the gaps between the real reads or writes of
        a stream cannot pass for idle time.
        """
        work_s = access_s + model_bytes / self.spec.transfer_bytes_s
        slice_s = _SLICE_WALL_S * self.clock.speed
        queued_s = min(slice_s, work_s)
        done_s = self._queue(cause, queued_s)

        async def reach(share: float) -> None:
            nonlocal queued_s, done_s
            wanted_s = work_s - (1 - share) * (work_s - access_s)
            while wanted_s > queued_s and queued_s < work_s:
                await wait_until(self.clock, done_s)
                done_s = self._queue(cause, min(slice_s, work_s - queued_s))
                queued_s = min(queued_s + slice_s, work_s)
            await wait_until(self.clock, done_s - (queued_s - wanted_s))

        await reach(0)
        yield reach

    def touching(self, cause: str) -> AbstractAsyncContextManager[object]:
        return nullcontext()

    def _queue(self, cause: str, work_s: float) -> float:
        """Returns when the work will be done."""
        now_s = self.clock.model_s()
        if now_s > self.schedule.sleep_s:
            self._serve(cause, now_s, 0.0)
        if (self.schedule.free_s - now_s) / self.clock.speed > self.site.store.wake_deadline_s:
            doing = "waking" if now_s < self.schedule.ready_s else "busy"
            raise BusyError(f"{self.name} is {doing}; try again")
        self._serve(cause, now_s, work_s)
        return self.schedule.free_s

    def charge(self, model_bytes: float) -> None:
        if self.spinning:
            self._serve("", self.clock.model_s(), disk.service_s(self.spec, model_bytes, True))

    def retime(self) -> None:
        now_s = self.clock.model_s()
        if now_s <= self.schedule.sleep_s:
            self.settle(now_s)
            timeout_s = self._timeout_s(self.schedule.free_s)
            self.schedule = disk.retime(self.spec, self.schedule, now_s, timeout_s)

    def _serve(self, cause: str, now_s: float, work_s: float) -> None:
        if now_s <= self.schedule.sleep_s:
            self.settle(now_s)
            self._submit(now_s, work_s)
            return
        enclosure, since_s = self.enclosure, self.enclosure.off_since_s()
        enclosure.settle(now_s)
        powered_s = disk.powered_s(since_s, now_s, self.site.power.enclosure_on_s)
        self._start(cause, powered_s, work_s)
        for other in enclosure.spindles if since_s < now_s else ():
            if other is not self and isinstance(other, ModelSpindle):
                other._start("enclosure", powered_s, 0.0)

    def _start(self, cause: str, powered_s: float, work_s: float) -> None:
        self._count_start(cause)
        self._before, self._begins_s = self.schedule, max(powered_s, self._turn_s())
        self._submit(powered_s, work_s)

    def _submit(self, now_s: float, work_s: float) -> None:
        now_s = max(now_s, self._begins_s)
        self.schedule = disk.serve(self.spec, self.schedule, now_s, work_s, self._timeout_s(now_s))
        self.changed = True

    def _turn_s(self) -> float:
        """When fewer than the enclosure's limit will be spinning up."""
        ready_s = sorted(other.schedule.ready_s for other in self.enclosure.spindles)
        return ready_s[-self.enclosure.slots] if len(ready_s) > self.enclosure.slots else -inf
