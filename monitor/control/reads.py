"""Which copy a read takes. The master calls these as they are, and the simulator compiles them."""

from collections.abc import Sequence
from math import inf

READY, CROWDED, WAKING, ASLEEP, UNREADABLE = range(5)
"""How a copy's volume stands. `CROWDED` is awake, with more load than the plan gave it."""

# A wake costs energy and a start, so it must save as long again as it takes.
_WAKE_SPIN_UPS = 2
_CHOSEN_COLD_SHARE = 0.8
_READER_SLOWNESS, _STARTS_KEPT = 2, 2


def choose_copy(standings: Sequence[int], steer: bool, draw: float) -> int:
    """A position in a file's read order, given each copy's standing and a draw from [0, 1).

    A steered read takes the first copy that is awake, or else waking, or else asleep. If that copy
    is crowded, the awake copies share the reads. Any other read takes a readable copy at random.
    """
    worst = ASLEEP
    if steer:
        first = 0
        for at in range(1, len(standings)):
            if max(standings[at], CROWDED) < max(standings[first], CROWDED):
                first = at
        if standings[first] != CROWDED:
            return first
        worst = CROWDED
    choices = 0
    for standing in standings:
        choices += standing <= worst
    skip = int(draw * choices)
    for at in range(len(standings)):
        skip -= standings[at] <= worst
        if skip < 0:
            return at
    return 0


def is_jammed(standing: int, backlog_s: float, spin_up_s: float) -> bool:
    """Whether a read should leave the copy that it chose for the `soonest_copy`."""
    return standing < WAKING and backlog_s > spin_up_s


def may_go_cold(reads: int, cold_reads: int, max_cold_read_share: float) -> bool:
    """Whether one more cold read leaves some of the site's allowance for those with no choice."""
    return cold_reads + 1 <= _CHOSEN_COLD_SHARE * max_cold_read_share * reads


def worth_waking(ahead_s: float, idle_timeout_s: float, starts_left: float) -> bool:
    """Whether to start a volume now for a later file of a folder that is being read.

    The reader may be slower than the disk, and must arrive before the volume sleeps again.
    """
    return _READER_SLOWNESS * ahead_s < idle_timeout_s and starts_left > _STARTS_KEPT


def soonest_copy(
    standings: Sequence[int], backlogs_s: Sequence[float], spin_up_s: float, cold: bool
) -> int:
    """The copy with the least wait, or the first of equals. `cold` allows one that is not awake."""
    soonest, least_s = 0, inf
    for at in range(len(standings)):
        wait_s = backlogs_s[at]
        if standings[at] >= WAKING:
            if not cold or standings[at] >= UNREADABLE:
                continue
            wait_s += spin_up_s * (1 if standings[at] == WAKING else _WAKE_SPIN_UPS)
        if wait_s < least_s:
            soonest, least_s = at, wait_s
    return soonest
