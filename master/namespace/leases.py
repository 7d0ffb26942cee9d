"""The room that is held for uploads, and the versions that are held for downloads.

Both live in memory. A blob that is neither leased nor in the catalogue can never be committed, so
a repeated commit cannot bring a deleted file back, and leftovers are safe to collect.
"""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec import Struct

from master.membership.capacity import Capacity, Claims
from tiger.errors import UnavailableError
from tiger.wire.limits import LEASES_MAX
from tiger.wire.messages import Part, Wanted


class Lease(Struct, gc=False):
    wanted: Wanted
    parts: list[Part]
    granted_s: float
    """The wall time that its copies' labels carry."""
    blob: int
    """The first."""
    write: tuple[str, int]
    """The name and stamp."""


def new_lease(wanted: Wanted, parts: list[Part], now_s: float) -> Lease:
    return Lease(wanted, parts, now_s, parts[0][0], (wanted.name, wanted.begun))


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
            self.held[lease.blob], self.by_write[lease.write] = lease, lease.blob
        self.expiries.renew([lease.blob for lease in leases])
        self._capacity.reserve(claims(_parts(leases)))

    async def renew(self, blobs: list[int]) -> None:
        self.expiries.renew(blob for blob in blobs if blob in self.held)

    def find(self, blobs: Iterable[int]) -> dict[int, Lease]:
        return {blob: self.held[blob] for blob in blobs if blob in self.held}

    def may_commit(self, lease: Lease) -> bool:
        return self.by_write.get(lease.write) == lease.blob

    def void(self, write: Wanted) -> None:
        """Its lease goes on, since the next try may be reading from its copies."""
        self.by_write.pop((write.name, write.begun), None)

    def end(self, leases: dict[int, Lease]) -> None:
        for blob, lease in leases.items():
            del self.held[blob], self.expiries.ends_s[blob]
            if self.by_write.get(lease.write) == blob:
                del self.by_write[lease.write]
        if leases:
            self._capacity.release(claims(_parts(leases.values())))

    def blobs(self) -> set[int]:
        return {part.blob for part in _parts(self.held.values())}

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
    size_bytes = defaultdict[int, int](int)
    for part in parts:
        for place in part.places:
            size_bytes[place] += part.model_bytes
    return list(size_bytes), list(size_bytes.values())


def _parts(leases: Iterable[Lease]) -> list[Part]:
    return [part for lease in leases for part in lease.parts]
