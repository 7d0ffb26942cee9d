"""Which files are unreadable or short of redundancy, and how their repair is going.

The catalogue is surveyed when a volume goes away. After that only the blobs that a survey, a scrub
or a write has put in doubt are read again.
"""

import asyncio
from array import array
from typing import Any

import numpy as np

from master.catalogue.records import Blob
from master.catalogue.store import Catalogue
from master.durability.audit import Audit
from master.durability.lanes import StripeReader
from master.membership.members import Members
from tiger.clock import SteadyClock
from tiger.wire.limits import HIDDEN
from tiger.wire.messages import file_key
from tiger.wire.versions import split

_PAGE_BLOBS = 1000
_NAMES_MAX = 100
_REST_RATIO = 4
"""A count is followed by a rest so many times as long, which spares a large catalogue."""


class Risk:
    def __init__(
        self, catalogue: Catalogue, members: Members, audit: Audit, clock: SteadyClock
    ) -> None:
        self._catalogue, self._members, self._audit = catalogue, members, audit
        self._clock, self._now_s = clock, asyncio.get_running_loop().time
        self._doubted, self._unsafe = array("q"), np.zeros(0, np.int64)
        self._surveyed_away: set[int] = set()
        self._counted: object = None
        self._rest_until_s = 0.0
        self._unreadable_files = self._short_files = self._most_blobs = 0
        self._names: tuple[list[str], list[str]] = [], []
        self._most_s = 0.0
        """The last time at which the most blobs were unsafe, and so when their repair began."""
        self._safe_since_s: float | None = None

    def doubt(self, blob: int) -> None:
        self._doubted.append(blob)

    async def review(self) -> None:
        away = self._away()
        if away - self._surveyed_away:
            await self._audit.survey()
            self._rest_until_s = 0.0
        began_s = self._now_s()
        situation = self._catalogue.position, away
        stale = self._doubted or (self._unsafe.size and situation != self._counted)
        if stale and began_s >= self._rest_until_s:
            await self._count()
            self._counted = situation
            self._rest_until_s = self._now_s() + _REST_RATIO * (self._now_s() - began_s)
        self._surveyed_away = away
        if self._unsafe.size >= self._most_blobs or not self._unsafe.size:
            self._most_blobs, self._most_s = self._unsafe.size, self._now_s()

    def summary(self) -> dict[str, Any]:
        left, done = self._unsafe.size, max(self._most_blobs - self._unsafe.size, 0)
        return {
            "counting": bool(self._away() - self._surveyed_away),
            "unreadable_files": self._unreadable_files,
            "short_files": self._short_files,
            "unreadable_names": self._names[0],
            "short_names": self._names[1],
            "repaired_share": done / (done + left) if left else 1.0,
            "safe_in_s": (self._now_s() - self._most_s) * left / done if left and done else None,
            "safe_since_s": self._safe_since_s,
        }

    def _away(self) -> set[int]:
        return self._members.volume_at.keys() - self._members.standing.keys()

    async def _count(self) -> None:
        taken = len(self._doubted)
        ids = np.union1d(self._unsafe, np.array(self._doubted, np.int64))
        unsafe, keys, seen = array("q"), (array("q"), array("q")), set[int]()
        names: tuple[set[str], set[str]] = set(), set()
        for start in range(0, len(ids), _PAGE_BLOBS):
            page = ids[start : start + _PAGE_BLOBS].tolist()
            for blob, readable in self._unsafe_among(page, seen):
                unsafe.append(blob.id)
                keys[readable].append(file_key(blob.name))
                if len(names[readable]) < _NAMES_MAX:
                    names[readable].add(blob.name)
            await asyncio.sleep(0.002)  # lookups come first
        del self._doubted[:taken]
        if unsafe or self._unsafe.size:
            self._safe_since_s = None if unsafe else self._clock.model_s()
        unreadable, short = (np.unique(np.array(each, np.int64)) for each in keys)
        self._unsafe, self._unreadable_files = np.array(unsafe, np.int64), unreadable.size
        self._short_files = np.setdiff1d(short, unreadable, assume_unique=True).size
        only_short = (name for name in names[1] if file_key(name) not in unreadable)
        self._names = sorted(map(_shown, names[0])), sorted(map(_shown, only_short))

    def _unsafe_among(self, ids: list[int], seen: set[int]) -> list[tuple[Blob, bool]]:
        """The parts of files that lack redundancy, each with whether it can be read.

        A stripe is judged whole, and once: `seen` has the blobs that need no second look.
        """
        unsafe = []
        with self._catalogue.reading() as view:
            stripes = StripeReader(view, self._members)
            for blob in view.apart(view.blobs, set(ids) - seen)[0].values():
                if blob.id in seen:
                    continue
                fellows = {one.id: one for lanes in stripes.of(blob) for one in lanes}
                seen.update(fellows)
                for part in fellows.values() or [blob]:
                    readable, protected = stripes.protection(part)
                    if not protected and _is_of_a_file(part):
                        unsafe.append((part, readable))
        return unsafe


def _is_of_a_file(blob: Blob) -> bool:
    """An old version counts as one. Parity, dead members and unfinished uploads do not."""
    return split(blob.name)[0][:1] not in ("", HIDDEN)


def _shown(name: str) -> str:
    own, version = split(name)
    return own + f" (version {version})" * bool(version)
