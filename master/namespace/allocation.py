"""Finds room for new files, and leases it to them."""

from collections.abc import Sequence
from math import inf

import numpy as np
from msgspec.structs import replace

from master.catalogue.store import Catalogue
from master.durability.courier import Courier
from master.membership.capacity import Capacity
from master.membership.members import Members
from master.namespace.leases import Lease, Leases, claims, new_lease
from master.steering.placing import Placing
from tiger.arrays import Bools
from tiger.errors import FullError, TigerError, UnavailableError
from tiger.placement.parity.groups import lane_bytes_max, reserve_bytes, whole_bytes_max
from tiger.topology.places import INDEX_BITS
from tiger.tuples import new
from tiger.units import format_bytes
from tiger.wire.blocks import BLOCK_BYTES
from tiger.wire.limits import PARTS_MAX
from tiger.wire.messages import Part, Wanted


class Allocator:
    def __init__(
        self,
        catalogue: Catalogue,
        members: Members,
        capacity: Capacity,
        placing: Placing,
        leases: Leases,
        courier: Courier,
    ) -> None:
        self._catalogue, self._members, self._capacity = catalogue, members, capacity
        self._placing, self._leases, self._courier = placing, leases, courier

    def allocate(
        self, files: Sequence[Wanted], avoid_places: list[int], avoid_nodes: list[int], now_s: float
    ) -> list[Lease | TigerError]:
        site, writable = self._members.site, self._writable(avoid_places, avoid_nodes)
        copies, needed = min(site.spec.copies, self._members.domain_count(writable)), self._needed
        if copies < needed:
            level = site.topology.domain_level
            fault = UnavailableError(f"a write needs {needed} {level}s, and {copies} can take it")
            return [fault] * len(files)
        results: dict[int, Lease] = {}
        whole_bytes = self._whole_bytes_max
        plain = [
            at for at, f in enumerate(files) if f.near is None and f.model_bytes <= whole_bytes
        ]
        try:
            placed = self._place([files[at] for at in plain], writable, copies) if plain else []
            leases = [
                new_lease(files[at], [one], now_s) for at, one in zip(plain, placed, strict=True)
            ]
            self._leases.grant(leases)
            results |= zip(plain, leases, strict=True)
        except FullError:
            pass  # one giant must not fail the rest, so each is tried alone
        return [
            results.get(at) or self._lease_alone(file, writable, copies, now_s)
            for at, file in enumerate(files)
        ]

    def _lease_alone(
        self, file: Wanted, writable: Bools, copies: int, now_s: float
    ) -> Lease | TigerError:
        try:
            self._leases.grant(
                [lease := new_lease(file, self._alone(file, writable, copies), now_s)]
            )
        except (FullError, UnavailableError) as error:
            return error
        return lease

    @property
    def _needed(self) -> int:
        return self._members.site.spec.min_copies

    @property
    def _whole_bytes_max(self) -> float:
        """Under parity a larger file is cut up, or it might wait for ever for its equals."""
        site = self._members.site
        return whole_bytes_max(site) if site.spec.lanes else inf

    def _writable(self, avoid_places: list[int], avoid_nodes: list[int]) -> Bools:
        """What has lately failed the client is left out, if enough remains."""
        writable, place = self._members.writable, self._members.site.volumes.place
        if not avoid_places:
            return writable
        avoid = np.isin(place, avoid_places) | np.isin(place >> INDEX_BITS, avoid_nodes)
        rest: Bools = writable & ~avoid
        return rest if self._members.domain_count(rest) >= self._needed else writable

    def _place(self, files: Sequence[Wanted], writable: Bools, copies: int) -> list[Part]:
        """One part a file, by the policy."""
        rows = self._members.site.volumes.place[self._placing.place(files, writable, copies)]
        return self._parts(files, rows.tolist())

    def _alone(self, file: Wanted, writable: Bools, copies: int) -> list[Part]:
        if beside := self._beside(file, writable, copies):
            return self._parts([file], [beside])
        for count in range(copies, self._needed - 1, -1):
            try:
                return self._split(file, writable, count)
            except FullError:
                continue
        site, capacity = self._members.site, self._capacity
        message = (
            f"the cluster is full: {file.name!r} needs {self._needed} x "
            f"{format_bytes(file.model_bytes)} in separate {site.topology.domain_level}s, "
            f"and {format_bytes(capacity.open_bytes[writable].sum())} is free"
        )
        if site.spec.lanes:
            kept = format_bytes(reserve_bytes(site).max())
            message += f" beyond the {kept} a volume that is kept for coding"
        could_fit = file.model_bytes * self._needed <= site.volumes.capacity_bytes[writable].sum()
        freeing = capacity.settling or self._courier.is_owing
        raise UnavailableError(message) if freeing and could_fit else FullError(message)

    def _beside(self, file: Wanted, writable: Bools, copies: int) -> list[int] | None:
        """The places of the file named `near`, if they will do."""
        if file.near is None or file.model_bytes > self._whole_bytes_max:
            return None
        with self._catalogue.reading() as view:
            blobs = view.blobs(
                b for near in view.files([file.near]).values() for b in near.blobs[-1:]
            )
        places = [at for blob in blobs.values() for at in self._members.safety(blob).staying]
        volumes = [self._members.volume_at[place] for place in places[:copies]]
        fits = writable[volumes] & (self._capacity.open_bytes[volumes] >= file.model_bytes)
        return places[:copies] if len(volumes) == copies and fits.all() else None

    def _split(self, file: Wanted, writable: Bools, copies: int) -> list[Part]:
        """As few parts as the free space allows: one, while the file fits a volume."""
        scale = file.model_bytes / max(file.size_bytes, 1)
        parts: list[Part] = []
        rest, part_bytes = file, inf
        if file.model_bytes > self._whole_bytes_max:
            fewest_bytes = (file.model_bytes // PARTS_MAX + BLOCK_BYTES * scale) * 2
            part_bytes = max(lane_bytes_max(self._members.site), fewest_bytes)
        try:
            while not parts or rest.size_bytes:
                room_bytes = np.sort(self._capacity.largest_room_bytes(writable))[-copies]
                piece, room_bytes = rest, min(room_bytes, part_bytes)
                if rest.model_bytes > room_bytes:
                    size_bytes = int(room_bytes / scale) // BLOCK_BYTES * BLOCK_BYTES
                    if not 0 < size_bytes < rest.size_bytes or len(parts) == PARTS_MAX:
                        raise FullError
                    piece = replace(
                        rest, size_bytes=size_bytes, model_bytes=int(size_bytes * scale)
                    )
                parts += self._place([piece], writable, copies)
                self._capacity.reserve(claims(parts[-1:]))
                rest = replace(
                    rest,
                    size_bytes=rest.size_bytes - piece.size_bytes,
                    model_bytes=rest.model_bytes - piece.model_bytes,
                )
        finally:
            self._capacity.release(claims(parts), written=False)
        return parts

    def _parts(self, files: Sequence[Wanted], places: list[list[int]]) -> list[Part]:
        placed = zip(self._catalogue.next_ids(len(files)), files, places, strict=True)
        return [new(Part, (blob, f.size_bytes, f.model_bytes, own)) for blob, f, own in placed]
