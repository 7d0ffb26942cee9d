"""Carries out one job: gather, write parity, commit, and only then drop.

A crash at any step leaves the blobs with the copies or the parity that they had.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from master.catalogue.edit import Edit
from master.catalogue.records import NEVER_MOVED_S, Blob, Coding, Replica, StripeRow
from master.catalogue.store import Catalogue
from master.durability.mover import Mover, Transfer
from master.durability.stripes.jobs import Job, Planned
from master.membership.authority import Authority
from master.membership.capacity import Capacity
from master.membership.members import Members
from tiger.errors import ConflictError, TigerError
from tiger.topology.places import node_of
from tiger.wire.limits import BATCH_MAX
from tiger.wire.messages import Copy, Label, Part, Source
from tiger.wire.stripes import CODE, PARITY, Extent, Stripe, Window, pack_labels
from tiger.wire.tickets import Tickets

log = logging.getLogger(__name__)

_ABSENT_SHARE_MAX = 0.05
"""A job goes on without so many of its new members, which wait for the next round."""


class _New(NamedTuple):
    row: StripeRow
    parity: list[Copy]


class Coder:
    def __init__(
        self,
        catalogue: Catalogue,
        authority: Authority,
        members: Members,
        capacity: Capacity,
        mover: Mover,
        tickets: Tickets,
    ) -> None:
        self._catalogue, self._authority, self._members = catalogue, authority, members
        self._capacity, self._mover, self._tickets = capacity, mover, tickets
        self.stamps: set[int] = set()
        """An id from before the parity of each job that is under way."""
        self.stripes_made = self.coded_bytes = self.failures = 0
        self.on_coded: Callable[[Iterable[Blob]], None] = lambda blobs: None

    async def run(self, job: Job) -> bool:
        """False if it failed, or if the cluster has changed so that it no longer fits."""
        parity = [(at, one.lane_model_bytes) for one in job.stripes for at in one.parity_places]
        claims = [place for place, _ in parity], [size_bytes for _, size_bytes in parity]
        self._capacity.reserve(claims)
        try:
            await self._gather(job.homes)
            with self._holding(job) as (new, kept):
                try:
                    for one in new:
                        await self._write_parity(one, job.homes)
                    async with self._catalogue.editing() as edit:
                        self._commit(edit, job, new, kept)
                except TigerError:
                    async with self._catalogue.editing() as edit:
                        for copy in (copy for one in new for copy in one.parity):
                            edit.drop(*copy[:3])
                    raise
        except TigerError as error:
            log.warning("%d parts of files are not coded yet: %s", len(job.homes), error)
            self.failures += 1
            return False
        finally:
            self._capacity.release(claims)
        self.on_coded(edit.blobs.values())
        self.stripes_made += len(new)
        self.coded_bytes += sum(
            m.size_bytes for n in new for lane in n.row.stripe.lanes for m in lane
        )
        return True

    async def _gather(self, homes: Mapping[int, int]) -> None:
        """Bring a copy to each home that lacks one, in place of the copy that matters least."""
        members, transfers = self._members, []
        with self._catalogue.reading() as view:
            blobs = self._catalogue.memo.blobs(view, homes)
        for blob in blobs.values():
            home, staying = homes[blob.id], members.safety(blob).staying
            if home not in staying and home in members.outlooks and staying:
                domain = members.outlooks[home].domain
                near = [place for place in staying if members.outlooks[place].domain == domain]
                free = [place for place in staying if node_of(place) not in members.held]
                transfers.append(Transfer(blob.id, (near or free or staying)[-1], home))
        for start in range(0, len(transfers), BATCH_MAX):
            await self._mover.carry(transfers[start : start + BATCH_MAX], "move", "to fill a lane")

    @contextmanager
    def _holding(self, job: Job) -> Iterator[tuple[list[_New], dict[int, Replica]]]:
        """Nothing else changes the members' copies meanwhile, and a delete leaves them stored."""
        catalogue, busy, stamp = self._catalogue, self._mover.busy, self._catalogue.next_id()
        with catalogue.reading() as view:
            blobs = catalogue.memo.blobs(view, job.homes)
            files = catalogue.memo.files(view, {blob.name for blob in blobs.values()})
        labels = {b.id: label for b in blobs.values() if b.name and (label := b.label(files))}
        kept = {b: copy for b in labels if (copy := self._home_copy(blobs[b], job.homes[b]))}
        absent = labels.keys() - kept.keys()
        if len(absent) > _ABSENT_SHARE_MAX * len(labels) or any(blobs[b].coding for b in absent):
            raise ConflictError(f"{len(absent)} are being moved, or their volumes are away")
        living = (planned.of_only(kept) for planned in job.stripes)
        new = [self._new_stripe(planned, labels) for planned in living if any(planned.lanes)]
        held = {*kept, *(copy.blob for one in new for copy in one.parity)}
        self.stamps.add(stamp)
        busy |= held
        catalogue.being_coded |= held
        try:
            yield new, kept
        finally:
            catalogue.being_coded -= held
            busy -= held
            self.stamps.remove(stamp)

    def _home_copy(self, blob: Blob, home: int) -> Replica | None:
        at_hand = home in self._members.standing and blob.id not in self._mover.busy
        sound = home in self._members.safety(blob).staying
        return blob.replicas[blob.places.index(home)] if at_hand and sound else None

    def _new_stripe(self, planned: Planned, labels: Mapping[int, Label]) -> _New:
        next_id, (lanes, places, _) = self._catalogue.next_id, planned
        packed = pack_labels({one.blob: labels[one.blob] for lane in lanes for one in lane})
        stripe = Stripe(next_id(), CODE, lanes, [next_id() for _ in places], packed)
        header = stripe.header()
        sizes = len(header) + stripe.lane_bytes, len(header) + stripe.lane_model_bytes
        parity = zip(places, stripe.parity, strict=True)
        copies = [Copy(place, blob, blob, *sizes, PARITY) for place, blob in parity]
        return _New(StripeRow(stripe, header), copies)

    async def _write_parity(self, new: _New, homes: Mapping[int, int]) -> None:
        """Members are read from the copies that they keep, which proves those sound."""
        (stripe, header, _), copies = new
        members, issued = self._members, self._catalogue.next_id()
        places = {homes[one.blob] for lane in stripe.lanes for one in lane}
        self._check_online([*places, *_places(new)])
        sources = {home: [Source(members.url(home), home)] for home in places}
        lanes: list[list[Extent]] = [[] for _ in (*stripe.lanes, *copies)]
        for lane, at_bytes, one in stripe.members():
            sizes = one.size_bytes, one.blob_bytes
            lanes[lane].append(
                Extent(at_bytes, one.blob, one.offset_bytes, *sizes, sources[homes[one.blob]])
            )
        urls, claim = [members.url(copy.place) for copy in copies], (*PARITY[:4], PARITY.modified_s)
        await self._authority.order(
            urls[0],
            "code",
            self._mover.patience_s(copies[:1] * len(lanes)),
            window=Window(CODE, len(stripe.lanes), lanes, header),
            copies=copies,
            urls=urls,
            tickets=[
                self._tickets.issue(issued, Part(one.blob, *one[3:5], [one.place]), claim)
                for one in copies
            ],
            bytes_per_s=members.site.spec.migration.bandwidth_bytes_s,
        )

    def _commit(self, edit: Edit, job: Job, new: list[_New], kept: Mapping[int, Replica]) -> None:
        edit.take_blobs(self._catalogue.memo.known_blobs(kept))
        edit.load_stripes(job.replaced)
        edit.load_blobs(kept)
        self._check(edit, job, new, kept)
        for row, parity in new:
            stripe = row.stripe
            edit.stripes[stripe.id], alone = row, Coding((stripe.id,))
            for blob in map(edit.blobs.__getitem__, stripe.blobs()[: -len(parity)]):
                for place, generation, _ in blob.replicas:
                    if place != kept[blob.id].place:
                        edit.drop(place, blob.id, generation)
                coding = Coding((*blob.coding.stripes, stripe.id)) if blob.coding else alone
                edit.blobs[blob.id] = Blob._make((*blob[:6], [kept[blob.id]], coding, blob.extra))
            for place, blob_id, generation, size_bytes, model_bytes, _ in parity:
                held = [Replica(place, generation)], Coding((stripe.id,), role="parity")
                sizes = size_bytes, model_bytes
                edit.blobs[blob_id] = Blob(blob_id, "", 0, *sizes, NEVER_MOVED_S, *held)
        for old in sorted(job.replaced):
            edit.remove_stripe(old)

    def _check(self, edit: Edit, job: Job, new: list[_New], kept: Mapping[int, Replica]) -> None:
        """What was planned from rows of a while ago is held against the rows as they are."""
        places = [replica.place for replica in kept.values()]
        self._check_online(places + [place for one in new for place in _places(one)])
        if job.replaced != edit.stripes.keys():
            raise ConflictError("a stripe that they were to leave has gone")
        for blob_id, replica in kept.items():
            blob = edit.blobs.get(blob_id)
            if blob is None or replica not in blob.replicas or self._is_leaving(blob):
                raise ConflictError("a copy that was to be kept is damaged or gone")
        for stripe in job.replaced:
            rest = map(edit.blobs.get, set(edit.stripes[stripe].stripe.blobs()) - kept.keys())
            if any(blob and not self._members.can_do_without_parity(blob) for blob in rest):
                raise ConflictError("a member of an old stripe still needs it")

    def _is_leaving(self, blob: Blob) -> bool:
        return blob.coding is not None and blob.coding.copies > 1

    def _check_online(self, places: list[int]) -> None:
        if not self._members.standing.keys() >= set(places):
            raise ConflictError("a volume of their stripe is away")


def _places(new: _New) -> list[int]:
    return [copy.place for copy in new.parity]
