"""Which copy a read takes. The master calls these as they are, and the simulator compiles them."""

from collections.abc import Sequence
from math import inf

READY, CROWDED, WAKING, ASLEEP, UNREADABLE = range(5)
"""How a copy's volume stands. `CROWDED` is awake, with more load than the plan gave it."""
ANY, AWAKE, FIRST = range(3)
"""Which copy a read takes: any at random, an awake one at random, or by the plan's order."""
FILES_AHEAD = 32
"""How far into its folder a cold read looks for volumes to start."""

# A wake costs energy and a start, so it must save as long again as it takes.
_WAKE_SPIN_UPS = 2
_CHOSEN_COLD_SHARE = 0.8
_READER_SLOWNESS, _STARTS_KEPT = 2, 2


def choose_copy(
    standings: Sequence[int],
    backlogs_s: Sequence[float],
    spin_up_s: float,
    rule: int,
    may_wake: bool,
    draw: float,
) -> int:
    """A position in a file's read order. `draw` is from [0, 1).

    Under `FIRST` a read takes the first copy that is awake, or else waking, or else asleep. If
    that is crowded, or has a queue as long as a spin-up, it takes the copy with the least wait.
    """
    first, worst = 0, ASLEEP
    if rule != ANY:
        for at in range(1, len(standings)):
            if max(standings[at], CROWDED) < max(standings[first], CROWDED):
                first = at
        if rule == FIRST and (standings[first] == CROWDED or backlogs_s[first] > spin_up_s):
            return _soonest(standings, backlogs_s, spin_up_s, may_wake, first)
        if rule == FIRST or standings[first] > CROWDED:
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


def takes_extra(
    standings: tuple[int, int], backlogs_s: tuple[float, float], spin_up_s: float, may_wake: bool
) -> bool:
    """Whether a read takes a file's extra copy, or the copy that it would have taken without."""
    return choose_copy(standings, backlogs_s, spin_up_s, FIRST, may_wake, 0.0) == 0


def may_go_cold(reads: float, cold_reads: float, cold_share_max: float) -> bool:
    """Whether one more cold read leaves some of the site's allowance for those with no choice."""
    return cold_share_max == 1 or cold_reads + 1 <= _CHOSEN_COLD_SHARE * cold_share_max * reads


def worth_waking(ahead_s: float, idle_timeout_s: float, starts_left: float) -> bool:
    """Whether to start a volume now for a later file of a folder that is being read.

    The reader may be slower than the disk, and must arrive before the volume sleeps again.
    """
    return _READER_SLOWNESS * ahead_s < idle_timeout_s and starts_left > _STARTS_KEPT


def _soonest(
    standings: Sequence[int],
    backlogs_s: Sequence[float],
    spin_up_s: float,
    may_wake: bool,
    first: int,
) -> int:
    """The copy with the least wait, or the first of equals."""
    soonest, least_s = first, inf
    for at in range(len(standings)):
        wait_s = backlogs_s[at]
        if standings[at] >= WAKING:
            if not (may_wake or at == first) or standings[at] >= UNREADABLE:
                continue
            wait_s += spin_up_s * (1 if standings[at] == WAKING else _WAKE_SPIN_UPS)
        if wait_s < least_s:
            soonest, least_s = at, wait_s
    return soonest
