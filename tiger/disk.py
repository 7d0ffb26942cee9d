"""The disk model, as plain functions of scalars.

The simulator compiles these with numba and datanodes call them as they are, so they use only
floats and named tuples. A volume's future is fixed until its next request, so nothing ticks:

    spinning down | spinning up | active | idle | spinning down | asleep
                wake_s       ready_s  free_s  sleep_s

To keep totals, add `seconds` and `joules` up to the present before each `serve` or `retime`.
"""

from math import floor, inf
from typing import NamedTuple

from tiger.units import DAY_S

STATES = ("active", "idle", "spinning_down", "asleep", "spinning_up")
ACTIVE, IDLE, SPINNING_DOWN, ASLEEP, SPINNING_UP = range(len(STATES))
_GOLDEN_RATIO = (1 + 5**0.5) / 2
_EARLY_SCRUB_SHARE = 0.05


class VolumeSpec(NamedTuple):
    """One disk, or the members of a RAID array taken together."""

    access_s: float
    write_access_s: float
    transfer_bytes_s: float
    active_w: float
    idle_w: float
    sleep_w: float
    spin_up_s: float
    spin_up_j: float
    spin_down_s: float
    spin_down_j: float
    starts_per_day: float


class Schedule(NamedTuple):
    """What a volume will do if no more requests come. `starts` counts those made on `day`."""

    wake_s: float
    ready_s: float
    free_s: float
    sleep_s: float
    day: float
    starts: float


def service_s(spec: VolumeSpec, size_bytes: float, write: bool) -> float:
    access_s = spec.write_access_s if write else spec.access_s
    return access_s + size_bytes / spec.transfer_bytes_s


def within_budget_s(spec: VolumeSpec, day: float, starts: float, sleep_s: float) -> float:
    """Put off a sleep whose wake would overspend the day's starts. No read is ever refused."""
    if starts < spec.starts_per_day:
        return sleep_s
    return max(sleep_s, (day + 1) * DAY_S) if spec.starts_per_day > 0 else inf


def spinning(spec: VolumeSpec, now_s: float, timeout_s: float) -> Schedule:
    """A volume that has just become idle, with its whole budget."""
    day = now_s // DAY_S
    sleep_s = within_budget_s(spec, day, 0.0, now_s + timeout_s)
    return Schedule(-inf, -inf, now_s, sleep_s, day, 0.0)


def serve(
    spec: VolumeSpec, was: Schedule, now_s: float, work_s: float, timeout_s: float
) -> Schedule:
    """Queue a request. It ends at the new `free_s`, and is cold if `now_s` is before `ready_s`.

    A `timeout_s` of infinity holds the volume awake; a `work_s` of zero only wakes it.
    """
    wake_s, ready_s, day, starts = was.wake_s, was.ready_s, was.day, was.starts
    if now_s > was.sleep_s:
        wake_s = max(now_s, was.sleep_s + spec.spin_down_s)
        ready_s = wake_s + spec.spin_up_s
        day = float(floor(wake_s / DAY_S))  # compiled, `//` takes several times as long
        starts = starts + 1 if day == was.day else 1.0
    free_s = max(now_s, ready_s, was.free_s) + work_s
    sleep_s = within_budget_s(spec, day, starts, free_s + timeout_s)
    return Schedule(wake_s, ready_s, free_s, sleep_s, day, starts)


def retime(spec: VolumeSpec, was: Schedule, now_s: float, timeout_s: float) -> Schedule:
    """Change the idle timer of a spinning volume. One that is going to sleep still does."""
    if now_s > was.sleep_s:
        return was
    sleep_s = within_budget_s(spec, was.day, was.starts, max(now_s, was.free_s + timeout_s))
    return Schedule(was.wake_s, was.ready_s, was.free_s, sleep_s, was.day, was.starts)


def stopped_s(spec: VolumeSpec, schedule: Schedule) -> float:
    return schedule.sleep_s + spec.spin_down_s


def off_s(off_since_s: float, from_s: float, to_s: float) -> float:
    """An enclosure is off from when the last of its volumes stops, and they then draw nothing."""
    return overlap_s(off_since_s, inf, from_s, to_s)


def powered_s(off_since_s: float, now_s: float, enclosure_on_s: float) -> float:
    """When a volume that is wanted now has power. If its enclosure is off, the others that it
    holds then start too, each in its turn and against its own budget."""
    return now_s + enclosure_on_s if off_since_s < now_s else now_s


def scrub_lead_share(node: int, enclosure: int) -> float:
    """How much of a period early its volumes are first scrubbed, so that enclosures take turns."""
    return (0.5 + node * _GOLDEN_RATIO + enclosure * 2**0.5) % 1


def scrub_is_due(age_s: float, takes_s: float, period_s: float, awake: bool) -> bool:
    """A pass ends within a period of the last one's start. It begins early to save a start."""
    return age_s + takes_s >= period_s * (1 - _EARLY_SCRUB_SHARE * awake)


def starts_left(spec: VolumeSpec, schedule: Schedule, now_s: float) -> float:
    spent = schedule.starts if now_s // DAY_S <= schedule.day else 0.0
    return max(spec.starts_per_day - spent, 0.0)


def state(spec: VolumeSpec, schedule: Schedule, now_s: float) -> int:
    """An index into `STATES`."""
    if now_s < schedule.wake_s:
        return SPINNING_DOWN
    if now_s < schedule.ready_s:
        return SPINNING_UP
    if now_s < schedule.free_s:
        return ACTIVE
    if now_s <= schedule.sleep_s:
        return IDLE
    return SPINNING_DOWN if now_s < stopped_s(spec, schedule) else ASLEEP


def overlap_s(start_s: float, end_s: float, from_s: float, to_s: float) -> float:
    return max(min(end_s, to_s) - max(start_s, from_s), 0.0)


def seconds(
    spec: VolumeSpec, schedule: Schedule, from_s: float, to_s: float
) -> tuple[float, float, float, float, float]:
    """Time in each of `STATES`, over a span that begins at or after the last request."""
    wake_s, ready_s, free_s, sleep_s, _, _ = schedule
    still_s = stopped_s(spec, schedule)
    return (
        overlap_s(ready_s, free_s, from_s, to_s),
        overlap_s(free_s, sleep_s, from_s, to_s),
        overlap_s(-inf, wake_s, from_s, to_s) + overlap_s(sleep_s, still_s, from_s, to_s),
        overlap_s(still_s, inf, from_s, to_s),
        overlap_s(wake_s, ready_s, from_s, to_s),
    )


def transition_share(start_s: float, length_s: float, from_s: float, to_s: float) -> float:
    """How much of a transition falls in a span. An instant one still costs its energy once."""
    if length_s > 0:
        return overlap_s(start_s, start_s + length_s, from_s, to_s) / length_s
    return 1.0 if from_s <= start_s < to_s else 0.0


def joules(
    spec: VolumeSpec, schedule: Schedule, from_s: float, to_s: float
) -> tuple[float, float, float, float, float]:
    """Energy in each of `STATES`, over the same span as `seconds`."""
    active_s, idle_s, down_s, asleep_s, _ = seconds(spec, schedule, from_s, to_s)
    if spec.spin_down_s > 0:
        downs = down_s / spec.spin_down_s
    else:
        downs = transition_share(schedule.sleep_s, 0.0, from_s, to_s)
    return (
        active_s * spec.active_w,
        idle_s * spec.idle_w,
        downs * spec.spin_down_j,
        asleep_s * spec.sleep_w,
        transition_share(schedule.wake_s, spec.spin_up_s, from_s, to_s) * spec.spin_up_j,
    )
