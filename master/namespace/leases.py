"""The room that is held for uploads, and the versions that are held for downloads.

Both live in memory. A blob that is neither leased nor in the catalogue can never be committed, so
a repeated commit cannot bring a deleted file back, and leftovers are safe to collect.
"""

import asyncio
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from master.membership.capacity import Capacity, Claims
from tiger.errors import UnavailableError
from tiger.wire.limits import LEASES_MAX
from tiger.wire.messages import Part, Wanted


class Lease(NamedTuple):
    wanted: Wanted
    parts: list[Part]
    granted_s: float
    """The wall time that its copies' labels carry."""


class Expiries:
    """Ids, each of which lasts for the same time from when it was last renewed."""

    def __init__(self, lasts_s: float) -> None:
        self._lasts_s = lasts_s
        self.ends_s: dict[int, float] = {}
        """The soonest first."""

    def renew(self, ids: Iterable[int]) -> None:
        end_s = asyncio.get_running_loop().time() + self._lasts_s
        for one in ids:
            self.ends_s.pop(one, None)
            self.ends_s[one] = end_s

    def expired(self) -> list[int]:
        now_s, found = asyncio.get_running_loop().time(), []
        for one, end_s in self.ends_s.items():
            if end_s > now_s:
                break
            found.append(one)
        return found

    def check_room(self, more: int) -> None:
        if len(self.ends_s) + more > LEASES_MAX:
            raise UnavailableError(f"{len(self.ends_s)} transfers are already under way")


class Leases:
    def __init__(self, capacity: Capacity, lease_s: float) -> None:
        self._capacity, self.expiries = capacity, Expiries(lease_s)
        self.held: dict[int, Lease] = {}
        """By first blob."""
        self.by_write: dict[tuple[str, int], int] = {}
        """By name and stamp, the first blob of the one try of each write that may commit."""

    def grant(self, leases: Sequence[Lease]) -> None:
        for lease in leases:
            self.held[blob := lease.parts[0].blob] = lease
            self.by_write[lease.wanted.name, lease.wanted.begun] = blob
        self.expiries.renew(lease.parts[0].blob for lease in leases)
        self._capacity.reserve(claims(part for lease in leases for part in lease.parts))

    async def renew(self, blobs: list[int]) -> None:
        self.expiries.renew(blob for blob in blobs if blob in self.held)

    def find(self, blobs: Iterable[int]) -> dict[int, Lease]:
        return {blob: self.held[blob] for blob in blobs if blob in self.held}

    def may_commit(self, lease: Lease) -> bool:
        return self.by_write.get((lease.wanted.name, lease.wanted.begun)) == lease.parts[0].blob

    def void(self, write: Wanted) -> None:
        """Its lease goes on, since the next try may be reading from its copies."""
        self.by_write.pop((write.name, write.begun), None)

    def end(self, leases: dict[int, Lease]) -> None:
        for blob, (wanted, _, _) in leases.items():
            del self.held[blob], self.expiries.ends_s[blob]
            if self.by_write.get(write := (wanted.name, wanted.begun)) == blob:
                del self.by_write[write]
        if leases:
            self._capacity.release(claims(p for lease in leases.values() for p in lease.parts))

    def blobs(self) -> set[int]:
        return {part.blob for lease in self.held.values() for part in lease.parts}

    def stamps(self) -> Iterable[int]:
        return (begun for _, begun in self.by_write)


class Pins:
    """The blobs of the versions that are being downloaded, whose drops must wait."""

    def __init__(self, lasts_s: float) -> None:
        self._expiries = Expiries(lasts_s)

    async def pin(self, blobs: list[int]) -> None:
        self._expiries.check_room(len(blobs))
        self._expiries.renew(blobs)

    def current(self) -> set[int]:
        for blob in self._expiries.expired():
            del self._expiries.ends_s[blob]
        return set(self._expiries.ends_s)


def claims(parts: Iterable[Part]) -> Claims:
    places: list[int] = []
    size_bytes: list[int] = []
    for _, _, model_bytes, own in parts:
        places += own
        size_bytes += [model_bytes] * len(own)
    return places, size_bytes
