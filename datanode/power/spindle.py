"""What both backends share: a volume's timeline, its totals and its enclosure.

Totals are worked out from the timeline when they are wanted. Nothing ticks, so they are as exact
at any speed as the times of the requests.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from math import inf

from datanode.format.records import StoredPower, StoredSchedule
from monitor.control.estimator import decay
from tiger import disk
from tiger.clock import SteadyClock
from tiger.site.spec import SiteSpec

Reach = Callable[[float], Awaitable[None]]
"""Waits until the disk model has transferred a share of a request's bytes."""

_UTILIZATION_HALF_LIFE_S = 300.0


class EnclosurePower:
    def __init__(self, clock: SteadyClock, on_w: float, off_w: float | None, slots: int) -> None:
        """`off_w` is None if it must stay on. `slots` volumes may spin up at once."""
        self.clock, self.on_w, self.off_w, self.slots = clock, on_w, off_w, slots
        self.spindles: list[Spindle] = []
        self.joules = 0.0
        self.saved_joules = 0.0
        """What it and its volumes have saved by sleeping, in this run."""
        self.settled_s = clock.model_s()

    def off_since_s(self) -> float:
        if self.off_w is None:
            return inf
        return max(disk.stopped_s(one.spec, one.schedule) for one in self.spindles)

    def settle(self, now_s: float) -> None:
        """Bring all totals up to date. It must come before a wake, which ends a time off."""
        off_s = now_s - disk.off_s(self.off_since_s(), self.settled_s, now_s)
        for spindle in self.spindles:
            spindle.settle(off_s)
            spindle.settle(now_s, powered=False)
        self.joules += self.on_w * (off_s - self.settled_s) + (self.off_w or 0) * (now_s - off_s)
        self.saved_joules += (self.on_w - (self.off_w or 0)) * (now_s - off_s)
        self.settled_s = now_s

    def watts(self) -> float:
        if self.off_w is not None and self.off_since_s() <= self.clock.model_s():
            return self.off_w
        return self.on_w + sum(spindle.watts() for spindle in self.spindles)


class Spindle(ABC):
    """The power state of one volume."""

    def __init__(
        self, name: str, spec: disk.VolumeSpec, site: SiteSpec, enclosure: EnclosurePower
    ) -> None:
        self.name, self.spec, self.site, self.enclosure = name, spec, site, enclosure
        self.clock = enclosure.clock
        self.settled_s = self.clock.model_s()
        self.schedule = disk.spinning(spec, self.settled_s, site.power.idle_timeout_s)
        self.seconds = [0.0] * len(disk.STATES)
        self.joules = self.utilization = 0.0
        self.wakes: Counter[str] = Counter()
        self.starts = 0
        self.wake_cause = ""
        self.fault = ""
        self.kept = False
        self.spins = True
        self.changed = True
        """Since it was last saved."""
        self._before, self._begins_s = self.schedule, -inf
        """A wake that waits for its turn leaves the old timeline in force until then."""
        self._holds: Counter[str] = Counter()
        self._awake_until_s = -inf
        enclosure.spindles.append(self)

    @property
    @abstractmethod
    def spinning(self) -> bool:
        """Whether I/O would cause no wake, nor have to wait for one to be commanded."""

    @property
    def wanted(self) -> bool:
        """Whether it spins for our sake, so that a look at it cannot be what keeps it up."""
        return self.spinning

    @abstractmethod
    def wake(self, cause: str) -> None:
        """Start waking it, or restart its idle timer."""

    @abstractmethod
    def using(
        self, cause: str, access_s: float, model_bytes: float
    ) -> AbstractAsyncContextManager[Reach]:
        """Do I/O inside this. It is entered once the volume is awake and has sought."""

    def touching(self, cause: str) -> AbstractAsyncContextManager[object]:
        """Do one step of a stream inside this, once `using` has accepted the whole of it."""
        return self.using(cause, 0, 0)

    @abstractmethod
    def retime(self) -> None:
        """The idle timer has changed."""

    def resume(self) -> None:
        """The node has started, and any hold from its last run is over."""
        self.retime()

    def charge(self, model_bytes: float) -> None:  # noqa: B027
        """Count work that was done while it was held, and that nothing waits for."""

    def keep(self, kept: bool) -> None:
        if kept != self.kept:
            self.kept = self.changed = True
            if kept:
                self.wake("policy")
            self.kept = kept
            self.retime()

    def wake_for(self, hold_s: float) -> None:
        self._awake_until_s = self.clock.model_s() + hold_s
        self.wake("operator")

    @contextmanager
    def held(self, reason: str) -> Iterator[None]:
        """It starts no sleep inside this. The idle timer runs on."""
        self._holds[reason] += 1
        self.retime()
        try:
            yield
        finally:
            self._holds -= Counter([reason])
            self.retime()

    def state(self) -> int:
        now_s = self.clock.model_s()
        return disk.state(
            self.spec, self._before if now_s < self._begins_s else self.schedule, now_s
        )

    def watts(self) -> float:
        spec = self.spec
        down_w = spec.spin_down_j / spec.spin_down_s if spec.spin_down_s else 0.0
        up_w = spec.spin_up_j / spec.spin_up_s if spec.spin_up_s else 0.0
        return (spec.active_w, spec.idle_w, down_w, spec.sleep_w, up_w)[self.state()]

    def starts_left(self) -> float:
        return disk.starts_left(self.spec, self.schedule, self.clock.model_s())

    def why_awake(self) -> str:
        if not self.spinning:
            return ""
        if not self.spins:
            return "it does not spin"
        if self.kept:
            return "the policy keeps it awake"
        if self._holds:
            return next(iter(self._holds))
        if self.clock.model_s() < self._awake_until_s:
            return "an operator woke it"
        return "its idle timer is running" if self.starts_left() else "its start budget is spent"

    def temperature_c(self) -> float | None:
        return None

    def settle(self, now_s: float, powered: bool = True) -> None:
        if self.settled_s < self._begins_s:
            self._add(self._before, min(now_s, self._begins_s), powered)
        self._add(self.schedule, now_s, powered)

    def save(self) -> StoredPower:
        self.changed = False
        return StoredPower(
            schedule=_stored(self.schedule),
            before=_stored(self._before),
            begins_s=self._begins_s,
            settled_s=self.settled_s,
            seconds=self.seconds,
            joules=self.joules,
            wakes=dict(self.wakes),
            wake_cause=self.wake_cause,
            kept=self.kept,
            awake_until_s=self._awake_until_s,
        )

    def restore(self, saved: StoredPower) -> None:
        self.schedule, self._before = _schedule(saved.schedule), _schedule(saved.before)
        self._begins_s, self.settled_s = saved.begins_s, saved.settled_s
        self.seconds, self.joules = saved.seconds, saved.joules
        self.wake_cause, self.kept = saved.wake_cause, saved.kept
        self._awake_until_s = saved.awake_until_s
        if self.schedule.free_s == inf:  # real I/O, or a real wake, was under way
            ready_s = min(self.schedule.ready_s, self.settled_s)
            self.schedule = self.schedule._replace(ready_s=ready_s, free_s=self.settled_s)
        self.wakes = Counter(saved.wakes)
        self.starts = self.wakes.total()

    def _timeout_s(self, from_s: float) -> float:
        if self.kept or self._holds:
            return inf
        return max(self.site.power.idle_timeout_s, self._awake_until_s - from_s)

    def _count_start(self, cause: str) -> None:
        self.wakes[cause] += 1
        self.starts += 1
        self.wake_cause, self.changed = cause, True

    def _add(self, schedule: disk.Schedule, to_s: float, powered: bool) -> None:
        from_s = self.settled_s
        if to_s <= from_s:
            return
        seconds = disk.seconds(self.spec, schedule, from_s, to_s)
        self.seconds = [total + more for total, more in zip(self.seconds, seconds, strict=True)]
        joules = disk.joules(self.spec, schedule, from_s, to_s)
        used_joules = sum(joules) - (0 if powered else joules[disk.ASLEEP])
        self.joules += used_joules
        spinning_joules = joules[disk.ACTIVE] + self.spec.idle_w * (
            sum(seconds) - seconds[disk.ACTIVE]
        )
        self.enclosure.saved_joules += spinning_joules - used_joules
        weight = 1 - decay(to_s - from_s, _UTILIZATION_HALF_LIFE_S)
        self.utilization += weight * (seconds[disk.ACTIVE] / (to_s - from_s) - self.utilization)
        self.settled_s = to_s


def _stored(was: disk.Schedule) -> StoredSchedule:
    return StoredSchedule(was.wake_s, was.ready_s, was.free_s, was.sleep_s, was.day, was.starts)


def _schedule(was: StoredSchedule) -> disk.Schedule:
    return disk.Schedule(was.wake_s, was.ready_s, was.free_s, was.sleep_s, was.day, was.starts)
