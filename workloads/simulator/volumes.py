"""Runs `tiger.disk` for every volume, and adds what a volume shares with its enclosure."""

from math import inf

from monitor.control import reads
from tiger import disk
from tiger.arrays import Bools, Floats
from tiger.disk import ACTIVE, ASLEEP, IDLE, Schedule, VolumeSpec
from workloads.simulator.compiled import as_tuple, inner, kernel, outlined
from workloads.simulator.state import Disks, Simulation

_SPEC_FIELDS, _SCHEDULE_FIELDS = len(VolumeSpec._fields), len(Schedule._fields)


@inner
def spec_of(disks: Disks, at: int) -> VolumeSpec:
    return VolumeSpec(*as_tuple(disks.specs[at], _SPEC_FIELDS))


@inner
def schedule_of(disks: Disks, at: int) -> Schedule:
    return Schedule(*as_tuple(disks.schedules[at], _SCHEDULE_FIELDS))


@inner
def standing(disks: Disks, at: int, now_s: float) -> int:
    schedule = schedule_of(disks, at)
    if now_s > schedule.sleep_s:
        return reads.ASLEEP
    if now_s < schedule.ready_s:
        return reads.WAKING
    return reads.CROWDED if disks.volumes[at].crowded else reads.READY


@inner
def backlog_s(disks: Disks, at: int, now_s: float) -> float:
    schedule = schedule_of(disks, at)
    return max(schedule.free_s - max(now_s, schedule.ready_s), 0.0)


@inner
def _reschedule(disks: Disks, at: int, schedule: Schedule) -> None:
    for field in range(_SCHEDULE_FIELDS):
        disks.schedules[at, field] = schedule[field]


@inner
def _book(disks: Disks, at: int, state: int, seconds: float, joules: float) -> None:
    disks.seconds[at, state] += seconds
    disks.joules[at, state] += joules


@inner
def _charge(disks: Disks, at: int, schedule: Schedule, to_s: float) -> None:
    volume, spec = disks.volumes[at], spec_of(disks, at)
    from_s, volume.settled_s = volume.settled_s, to_s
    seconds = disk.seconds(spec, schedule, from_s, to_s)
    if schedule.ready_s < from_s and to_s < schedule.sleep_s:
        # It spun all the while, as it does between most requests.
        _book(disks, at, ACTIVE, seconds[ACTIVE], seconds[ACTIVE] * spec.active_w)
        _book(disks, at, IDLE, seconds[IDLE], seconds[IDLE] * spec.idle_w)
    elif disk.stopped_s(spec, schedule) < from_s:
        _book(disks, at, ASLEEP, seconds[ASLEEP], seconds[ASLEEP] * spec.sleep_w)
    else:
        joules = disk.joules(spec, schedule, from_s, to_s)
        for state in range(len(seconds)):
            _book(disks, at, state, seconds[state], joules[state])
    if volume.held:
        needed_s = max(volume.used_s, volume.scrub_until_s) + volume.timeout_s
        volume.held_s += disk.overlap_s(needed_s, schedule.sleep_s, from_s, to_s)
    if volume.scrub_left_s > 0:
        # A scrub yields to requests, so it only turns idle time into active time.
        scrub_s = min(volume.scrub_left_s, seconds[IDLE] * volume.scrub_duty)
        volume.scrub_left_s -= scrub_s
        volume.coding_left_s = max(volume.coding_left_s - scrub_s, 0.0)
        _book(disks, at, IDLE, -scrub_s, -scrub_s * spec.idle_w)
        _book(disks, at, ACTIVE, scrub_s, scrub_s * spec.active_w)


@outlined
def settle(disks: Disks, at: int, to_s: float) -> None:
    """Bring a volume's totals up to a time."""
    volume, schedule = disks.volumes[at], schedule_of(disks, at)
    if volume.settled_s < schedule.wake_s:
        # It may sleep on while it waits for its turn to spin up, which a `Schedule` cannot say.
        before = Schedule(-inf, -inf, -inf, volume.slept_s, 0.0, 0.0)
        _charge(disks, at, before, min(to_s, schedule.wake_s))
    _charge(disks, at, schedule, to_s)


@inner
def settle_often(disks: Disks, at: int, to_s: float) -> None:
    """`settle` for the busiest loops, where a call would cost as much as the work."""
    schedule = schedule_of(disks, at)
    if disks.volumes[at].settled_s < schedule.wake_s:
        settle(disks, at, to_s)
    else:
        _charge(disks, at, schedule, to_s)


@outlined
def off_since_s(disks: Disks, enclosure: int) -> float:
    """When the last of its volumes stops."""
    since_s = -inf
    for at in range(disks.enclosures[enclosure].first, disks.enclosures[enclosure].end):
        since_s = max(since_s, disk.stopped_s(spec_of(disks, at), schedule_of(disks, at)))
    return since_s


@outlined
def settle_enclosure(disks: Disks, at: int, to_s: float) -> None:
    enclosure = disks.enclosures[at]
    off_s, enclosure.settled_s = disk.off_s(off_since_s(disks, at), enclosure.settled_s, to_s), to_s
    enclosure.off_s += off_s
    for member in range(enclosure.first, enclosure.end):
        disks.joules[member, ASLEEP] -= off_s * spec_of(disks, member).sleep_w


@inner
def _timeout_s(state: Simulation, at: int, now_s: float, draw: float) -> float:
    volume, run = state.disks.volumes[at], state.run[0]
    if volume.held or draw >= run.sleep_share:
        return inf
    busy_until_s = max(now_s, schedule_of(state.disks, at).free_s)
    return float(run.idle_timeout_s + max(volume.scrub_until_s - busy_until_s, 0.0))


@outlined
def _wake(state: Simulation, at: int, now_s: float, work_s: float, timeout_s: float) -> Schedule:
    """An enclosure that is off takes time to return, and then starts all of its volumes."""
    disks, run, index = state.disks, state.run[0], state.disks.volumes[at].enclosure
    settle_enclosure(disks, index, now_s)
    since_s = off_since_s(disks, index)
    powered_s = disk.powered_s(since_s, now_s, run.enclosure_on_s)
    schedule = _start(disks, at, powered_s, work_s, timeout_s)
    if since_s < now_s:
        for other in range(disks.enclosures[index].first, disks.enclosures[index].end):
            if other != at:
                settle(disks, other, now_s)
                idle_s = _timeout_s(state, other, now_s, 0.0)
                _reschedule(disks, other, _start(disks, other, powered_s, 0.0, idle_s))
    return schedule


@outlined
def _start(disks: Disks, at: int, now_s: float, work_s: float, timeout_s: float) -> Schedule:
    """Start a sleeping volume as soon as its enclosure allows another spin-up."""
    volume, was = disks.volumes[at], schedule_of(disks, at)
    slots_s, slot = disks.spin_up_slots_s[volume.enclosure], 0
    for other in range(1, disks.enclosures[volume.enclosure].slots):
        slot = other if slots_s[other] < slots_s[slot] else slot
    schedule = disk.serve(spec_of(disks, at), was, max(now_s, slots_s[slot]), work_s, timeout_s)
    slots_s[slot], volume.slept_s = schedule.ready_s, was.sleep_s
    volume.starts += 1
    volume.peak_starts = max(volume.peak_starts, int(schedule.starts))
    return schedule


@inner
def enqueue(state: Simulation, at: int, now_s: float, work_s: float, draw: float) -> Schedule:
    """Queue work on a volume. A `draw` of `sleep_share` or more keeps it spinning afterwards."""
    disks, was = state.disks, schedule_of(state.disks, at)
    settle_often(disks, at, now_s)
    timeout_s = _timeout_s(state, at, now_s, draw)
    if now_s <= was.sleep_s:
        schedule = disk.serve(spec_of(disks, at), was, now_s, work_s, timeout_s)
    elif state.run[0].enclosure_off:
        schedule = _wake(state, at, now_s, work_s, timeout_s)
    else:
        schedule = _start(disks, at, now_s, work_s, timeout_s)
    _reschedule(disks, at, schedule)
    if work_s > 0:
        disks.volumes[at].used_s = schedule.free_s
    return schedule


@outlined
def submit(state: Simulation, at: int, now_s: float, work_s: float, draw: float) -> Schedule:
    """`enqueue` for all but reads, which are too many to hand the whole state to a call."""
    return enqueue(state, at, now_s, work_s, draw)


@outlined
def retime(state: Simulation, at: int, now_s: float) -> None:
    """For a settled volume whose hold or scrub has changed."""
    disks, volume, was = state.disks, state.disks.volumes[at], schedule_of(state.disks, at)
    timeout_s = state.run[0].idle_timeout_s + max(volume.scrub_until_s - was.free_s, 0.0)
    schedule = disk.retime(spec_of(disks, at), was, now_s, inf if volume.held else timeout_s)
    _reschedule(disks, at, schedule)


@kernel
def power_on(state: Simulation, now_s: float, asleep: Bools, draws: Floats) -> None:
    """Every volume starts idle with its whole budget, or else long asleep if it may be."""
    for at in range(len(asleep)):
        timeout_s = _timeout_s(state, at, now_s, draws[at])
        wake_s, ready_s, free_s, sleep_s, day, starts = disk.spinning(
            spec_of(state.disks, at), now_s, timeout_s
        )
        if asleep[at] and sleep_s < inf:
            free_s = sleep_s = -inf
        _reschedule(state.disks, at, Schedule(wake_s, ready_s, free_s, sleep_s, day, starts))


@kernel
def hold(state: Simulation, now_s: float, keep_awake: Bools) -> None:
    """Wake and hold these volumes, and return the rest to the idle timer."""
    disks = state.disks
    for at in range(len(keep_awake)):
        if keep_awake[at] == disks.volumes[at].held:
            continue
        settle(disks, at, now_s)
        disks.volumes[at].held = keep_awake[at]
        if keep_awake[at]:
            submit(state, at, now_s, 0.0, 0.0)
        else:
            retime(state, at, now_s)


@kernel
def add_coding(state: Simulation, now_s: float, work_s: Floats, awake_s: Floats) -> None:
    """Like a scrub, coding yields to requests. A volume spins for `awake_s` to do its work."""
    for at in range(len(work_s)):
        if work_s[at] > 0:
            settle(state.disks, at, now_s)
            volume = state.disks.volumes[at]
            duty = work_s[at] / awake_s[at]
            volume.scrub_duty = max(duty, volume.scrub_duty) if volume.scrub_left_s > 0 else duty
            volume.scrub_left_s += work_s[at]
            volume.coding_left_s += work_s[at]
            volume.scrub_until_s = now_s + max(volume.scrub_left_s / volume.scrub_duty, awake_s[at])
            submit(state, at, now_s, 0.0, 0.0)


@kernel
def settle_all(disks: Disks, now_s: float) -> None:
    for at in range(len(disks.volumes)):
        settle(disks, at, now_s)


@kernel
def drain(disks: Disks, end_s: float) -> None:
    """Charge the work that is still queued when the trace ends."""
    for at in range(len(disks.volumes)):
        settle(disks, at, max(end_s, schedule_of(disks, at).free_s))
