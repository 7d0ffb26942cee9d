"""Restores copies that are lost, damaged or being drained, the most endangered first."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
from sortedcontainers import SortedList

from master.catalogue.records import Blob
from master.catalogue.store import Catalogue
from master.durability.lanes import StripeReader
from master.durability.mover import Mover, Transfer
from master.membership.capacity import Capacity
from master.membership.members import Members
from monitor.control.controller import Controller
from tiger.arrays import Bools, Floats
from tiger.clock import SteadyClock
from tiger.errors import FullError
from tiger.placement.parity.groups import reserve_bytes
from tiger.placement.problem import NOWHERE, Files
from tiger.redundancy import Safety
from tiger.wire.messages import CopyId

_LANES = 4
_QUEUE_MAX = 200_000
_BATCH_BLOBS = 1000
_BATCH_BYTES = 2**30
_RETRY_MAX_S = 300.0


class Repair:
    def __init__(
        self,
        catalogue: Catalogue,
        members: Members,
        capacity: Capacity,
        mover: Mover,
        controller: Controller,
        clock: SteadyClock,
    ) -> None:
        self._catalogue, self._members, self._capacity = catalogue, members, capacity
        self._mover, self._controller, self._clock = mover, controller, clock
        self._queue = SortedList()
        self._turns: dict[int, tuple[int, int, int]] = {}
        self._stuck: dict[int, tuple[float, float, tuple[int, ...]]] = {}
        """For a blob that could not be helped: when to try again, the last pause, its stripes."""
        self.overflowed = False
        """Whether blobs were left out of the queue, for the next survey to find again."""
        self.working = self.left_parity = 0
        self.on_doubt: Callable[[int], None] = lambda blob: None

    @property
    def pending(self) -> int:
        return len(self._queue) + self.working

    @property
    def stuck(self) -> int:
        return len(self._stuck)

    @property
    def stuck_stripes(self) -> set[int]:
        return {stripe for _, _, stripes in self._stuck.values() for stripe in stripes}

    def is_stuck(self, blob: Blob) -> bool:
        return blob.id in self._stuck

    def needs_work(self, blob: Blob) -> bool:
        return self._members.safety(blob).needs_work

    def consider_new(self, blobs: Iterable[Blob]) -> None:
        members = self._members
        troubled, copies = members.lost or members.draining_places, members.site.topology.copies
        if doubtful := [blob for blob in blobs if troubled or len(blob.replicas) < copies]:
            self.consider(doubtful)

    def consider(self, blobs: Iterable[Blob], stripes: StripeReader | None = None) -> None:
        with self._catalogue.reading() as view:
            stripes = stripes or StripeReader(view, self._members)
            for blob in blobs:
                self._consider(blob, stripes)

    def _consider(self, blob: Blob, stripes: StripeReader) -> None:
        """Its urgency is how many failures would lose it. A stripe's blobs go together."""
        self.on_doubt(blob.id)
        if old := self._turns.pop(blob.id, None):
            self._queue.remove(old)
        if not (safety := self._members.safety(blob)).needs_work:
            self._stuck.pop(blob.id, None)
            return
        urgency, stripe = len(safety.sound), 0
        if blob.coding and blob.coding.stripes:
            urgency, stripe = max(urgency, stripes.spare(blob) + 1), blob.coding.stripes[0]
        self._turns[blob.id] = urgency, stripe, blob.id
        self._queue.add(self._turns[blob.id])
        if len(self._queue) > _QUEUE_MAX:
            del self._turns[self._queue.pop()[-1]]
            self.overflowed = True

    async def condemn(self, copies: Sequence[CopyId]) -> None:
        """Mark copies as damaged. They stay listed, as a last resort, until they are replaced."""
        async with self._catalogue.editing() as edit:
            edit.load_blobs(copy.blob for copy in copies)
            for place, blob_id, generation in copies:
                if blob := edit.blobs.get(blob_id):
                    stored = [
                        r._replace(damaged=True)
                        if r.place == place and r.generation <= generation
                        else r
                        for r in blob.stored
                    ]
                    extra = stored.pop(0) if blob.extra else None
                    edit.blobs[blob_id] = blob._replace(replicas=stored, extra=extra)
        self.consider(edit.blobs.values())

    async def work(self) -> None:
        """Until nothing more can be done for now."""

        async def lane() -> None:
            while await self.step():
                await asyncio.sleep(0)

        if self.pending or self.stuck:
            await asyncio.gather(*(lane() for _ in range(_LANES)))

    async def step(self) -> bool:
        """Work on the most endangered blobs. False if there were none."""
        now_s = asyncio.get_running_loop().time()
        due = (blob for blob, (at_s, _, _) in self._stuck.items() if at_s <= now_s)
        self.reconsider(islice(due, _BATCH_BLOBS))
        if not (blobs := self._take()):
            return False
        self.working += len(blobs)
        helped: set[int] = set()
        try:
            await self._trim([blob for blob in blobs if self._members.safety(blob).surplus])
            short = [blob for blob in blobs if self._members.safety(blob).missing]
            transfers, cramped = self._lane_transfers([blob for blob in short if blob.is_coded])
            transfers += self._transfers([blob for blob in short if not blob.is_coded])
            reason = "a copy was lost or damaged"
            helped = {copy.blob for copy in await self._mover.carry(transfers, "repair", reason)}
            await self.leave_parity(cramped)
            helped |= cramped.keys()
        finally:
            self.working -= len(blobs)
            self._requeue([blob.id for blob in blobs], helped)
        return True

    def _requeue(self, ids: list[int], helped: set[int]) -> None:
        """However a step ended, a blob that still needs work is not forgotten."""
        now_s = asyncio.get_running_loop().time()
        pauses_s = {blob: self._stuck.pop(blob, (0, 0.5, ()))[1] for blob in ids}
        with self._catalogue.reading() as view:
            blobs = view.blobs(ids)
        self.consider(blob for blob in blobs.values() if blob.id in helped)
        for blob in filter(self.needs_work, blobs.values()):
            if blob.id not in helped and len(self._stuck) < _QUEUE_MAX:  # or an audit finds it
                pause_s = min(2 * pauses_s[blob.id], _RETRY_MAX_S)
                stripes = blob.coding.stripes if blob.coding else ()
                self._stuck[blob.id] = now_s + pause_s, pause_s, stripes

    def reconsider(self, ids: Iterable[int]) -> None:
        ids = sorted(ids)
        with self._catalogue.reading() as view:
            blobs = view.blobs(ids)
        for gone in set(ids) - blobs.keys():
            self._stuck.pop(gone, None)
        self.consider(blobs.values())

    async def leave_parity(self, parity_lanes: Mapping[int, int]) -> None:
        """Give these coded blobs copies again. Each comes with its stripes' parity lanes."""
        if parity_lanes:
            async with self._catalogue.editing() as edit:
                edit.load_blobs(parity_lanes)
                for blob, count in parity_lanes.items():
                    edit.leave_parity(blob, count)
            self.left_parity += len(parity_lanes)
            self.consider(edit.blobs.values())

    def _take(self) -> list[Blob]:
        ids = [blob for *_, blob in self._queue[:_BATCH_BLOBS]]
        with self._catalogue.reading() as view:
            found = view.blobs(ids)
        blobs, size_bytes = [], 0
        for blob_id in ids:
            self._queue.remove(self._turns.pop(blob_id))
            if (blob := found.get(blob_id)) and self.needs_work(blob):
                blobs.append(blob)
                size_bytes += blob.model_bytes
            if size_bytes >= _BATCH_BYTES:
                break
        return blobs

    async def _trim(self, blobs: list[Blob]) -> None:
        """Let go of copies that are not needed, since enough others are sound and online."""
        if not blobs:
            return
        async with self._catalogue.editing() as edit:
            edit.load_blobs(blob.id for blob in blobs if blob.id not in self._mover.busy)
            for blob in list(edit.blobs.values()):
                surplus = self._members.safety(blob).surplus
                if blob.extra and blob.extra.place in surplus:
                    blob = edit.drop_extra(blob)
                for place, generation, _ in blob.replicas:
                    if place in surplus:
                        edit.drop(place, blob.id, generation)
                kept = [replica for replica in blob.replicas if replica.place not in surplus]
                edit.blobs[blob.id] = blob._replace(replicas=kept)
                if not self._members.copies_wanted(blob):
                    del edit.blobs[blob.id]

    def _lane_transfers(self, blobs: list[Blob]) -> tuple[list[Transfer], dict[int, int]]:
        """Coded blobs go where their lanes are, or else to a domain that their stripes leave free.

        Also gives those that have none, though there are domains enough for every lane.
        """
        members, transfers, cramped = self._members, list[Transfer](), dict[int, int]()
        if not blobs:
            return transfers, cramped
        usable = {one.domain for one in members.outlooks.values() if not (one.lost or one.draining)}
        writable, room_bytes = members.writable, self._capacity.room_bytes
        reserves_bytes = np.outer([0, 1], reserve_bytes(members.site))
        with self._catalogue.reading() as view:
            stripes = StripeReader(view, members, self._mover.bound)
            chosen: dict[object, int] = {}
            """A lane's blobs follow each other while there is room."""
            for blob in blobs:
                lane = tuple((one.row.stripe.id, one.lane_of(blob.id)) for one in stripes.of(blob))
                # Only a rebuild may take the reserve.
                kept_bytes = reserves_bytes[1 if members.safety(blob).sound else 0]
                volume = chosen.get(lane)
                if volume is None or room_bytes[volume] < blob.model_bytes + kept_bytes[volume]:
                    fits = writable & (room_bytes >= blob.model_bytes + kept_bytes)
                    volume = self._lane_volume(blob, stripes, fits, room_bytes)
                if volume is not None:
                    chosen[lane] = volume
                    room_bytes[volume] -= blob.model_bytes
                    stripes.take(blob, target := members.places[volume])
                    transfers.append(Transfer(blob.id, next(iter(blob.places), None), target))
                elif usable and usable <= stripes.closed_domains(blob):
                    widths = [lanes.width for lanes in stripes.of(blob)]
                    if len(usable) >= max(width.total for width in widths):
                        cramped[blob.id] = max(width.parity for width in widths)
        return transfers, cramped

    def _lane_volume(
        self, blob: Blob, stripes: StripeReader, fits: Bools, room_bytes: Floats
    ) -> int | None:
        domain, volume_at = self._members.site.failure_domain, self._members.volume_at
        own = np.array([volume_at[at] for at in stripes.lane_places(blob) & volume_at.keys()], int)
        merit = np.bincount(own, minlength=len(domain)) + np.isin(domain, domain[own])
        fits = fits & ~np.isin(domain, list(stripes.closed_domains(blob)))
        return int(np.lexsort((room_bytes, merit, fits))[-1]) if fits.any() else None

    def _transfers(self, blobs: list[Blob]) -> Iterator[Transfer]:
        """One new copy for each."""
        members, by_count = self._members, defaultdict(list)
        largest_bytes = self._capacity.largest_room_bytes(members.writable).tolist()
        for blob in blobs:
            safety = members.safety(blob)
            taken = {members.outlooks[place].domain for place in safety.staying}
            rooms = (room for domain, room in enumerate(largest_bytes) if domain not in taken)
            if any(room_bytes >= blob.model_bytes for room_bytes in rooms):
                by_count[len(safety.staying)].append((blob, safety))
        for count, group in by_count.items():
            yield from self._place(group, count)

    def _place(self, blobs: list[tuple[Blob, Safety]], count: int) -> list[Transfer]:
        members = self._members
        kept = [[members.volume_at[place] for place in safety.staying] for _, safety in blobs]
        size_bytes = np.array([blob.model_bytes for blob, _ in blobs], np.int64)
        volumes = np.array([[*row, NOWHERE] for row in kept], np.int32)
        files = Files(size_bytes, np.zeros(len(blobs)), volumes=volumes)
        conditions = self._capacity.conditions(self._clock.model_s())
        own_bytes = np.bincount(
            volumes[:, :-1].ravel(), size_bytes.repeat(count), len(members.places)
        )
        stored_bytes = np.maximum(conditions.stored_bytes - own_bytes, 0)
        try:
            conditions = replace(conditions, stored_bytes=stored_bytes)
            placed = self._controller.place(files, conditions, count + 1).tolist()
        except FullError:
            half = len(blobs) // 2
            return (
                self._place(blobs[:half], count) + self._place(blobs[half:], count) if half else []
            )
        transfers = []
        for (blob, safety), old, new in zip(blobs, kept, placed, strict=True):
            target = members.places[next(volume for volume in new if volume not in old)]
            transfers.append(Transfer(blob.id, self._to_replace(blob, safety), target))
        return transfers

    def _to_replace(self, blob: Blob, safety: Safety) -> int | None:
        """The least useful copy, once there is no free slot: a drained one is still whole."""
        if len(blob.replicas) < self._members.copies_wanted(blob):
            return None
        leaving = [replica for replica in blob.replicas if replica.place not in safety.staying]
        return min(leaving, key=lambda one: (one.place in safety.sound, not one.damaged)).place
