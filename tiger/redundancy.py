"""How safe a blob is, and what it needs. Repair, moves, the audit and drains all ask here."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

CopyOf = tuple[int, int, bool]
"""A copy: its place, its generation, and whether it is damaged."""


class Outlook(NamedTuple):
    """What a volume means for the copies on it. A place that has none has been retired."""

    domain: int
    online: bool
    lost: bool
    """It has been away too long for its copies to count."""
    draining: bool


class Safety(NamedTuple):
    readable: int
    """How many domains have a sound copy online."""
    sound: list[int]
    """The places of copies that are neither damaged nor lost. One that is briefly away counts."""
    staying: list[int]
    """Of those, the ones that are not being drained, at most one in each domain."""
    missing: int
    """How many more copies it needs."""
    surplus: list[int]
    """The places of copies that may go now, since enough others are staying and online."""
    extra_serves: bool = False
    """Whether its extra copy is sound and online. That copy counts in none of the figures."""

    @property
    def has_source(self) -> bool:
        return self.readable > 0 or self.extra_serves

    @property
    def needs_work(self) -> bool:
        return bool(self.missing or self.surplus)


def assess(
    copies: Sequence[CopyOf],
    outlooks: Mapping[int, Outlook],
    wanted: int,
    extra: CopyOf | None = None,
) -> Safety:
    """Copies are in read order, and the first are the ones kept."""
    sound, readable = [], set()
    staying: dict[int, int] = {}
    for place, _, damaged in copies:
        if damaged or (outlook := outlooks.get(place)) is None or outlook.lost:
            continue
        domain, online, _, draining = outlook
        sound.append(place)
        if online:
            readable.add(domain)
        if not draining and (domain not in staying or online > outlooks[staying[domain]].online):
            staying[domain] = place
    surplus = []
    if len(copies) > wanted:
        kept = [place for place in staying.values() if outlooks[place].online][:wanted]
        if len(kept) == wanted:
            surplus = [place for place, _, _ in copies if place not in kept]
    missing, serves = max(wanted - len(staying), 0), False
    if extra:
        place, _, damaged = extra
        outlook = outlooks.get(place)
        serves = outlook is not None and outlook.online and not damaged
        # It is not repaired, but it stays while it may have the last of the bytes.
        if outlook is None or (readable and (damaged or outlook.lost or outlook.draining)):
            surplus.append(place)
    return Safety(len(readable), sound, list(staying.values()), missing, surplus, serves)


class LaneGaps:
    """Where a stripe's lanes lack bytes. Gaps at different offsets do not add up."""

    def __init__(self, gaps: Iterable[tuple[int, int]]) -> None:
        steps = Counter[int]()
        for start_bytes, end_bytes in gaps:
            steps[start_bytes] += 1
            steps[end_bytes] -= 1
        self._edges_bytes = sorted(steps)
        self._depths = [0, *accumulate(map(steps.__getitem__, self._edges_bytes))]

    def most(self, start_bytes: int, end_bytes: int) -> int:
        """The greatest number of lanes that lack one byte of this span."""
        first = bisect_right(self._edges_bytes, start_bytes)
        return max(self._depths[first : bisect_left(self._edges_bytes, end_bytes) + 1], default=0)
