"""Changes where a blob's copies are: copy, verify, commit, and only then drop.

Moves, repairs and drains all pass through here, one change to a blob at a time, so a crash at any
step leaves a spare copy and never a shortage.
"""

import asyncio
import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from master.catalogue.edit import Edit
from master.catalogue.records import Blob, Replica
from master.catalogue.store import Catalogue
from master.durability.lanes import StripeReader
from master.membership.authority import Authority
from master.membership.capacity import Capacity, Claims
from master.membership.members import Members
from tiger.clock import SteadyClock
from tiger.errors import TigerError
from tiger.topology.places import node_of
from tiger.wire.messages import Copy, Source, describe
from tiger.wire.transport import SLOWEST_BYTES_S, TIMEOUT_S

log = logging.getLogger(__name__)

Cause = Literal["move", "repair"]
Recorder = Callable[[str, str, Sequence[int], str, int | None], None]
"""Takes what was done, to which file, the places, the reason, and the place that a copy left."""


class Transfer(NamedTuple):
    blob: int
    source: int | None
    """The place whose copy the new one replaces, if any."""
    target: int
    is_extra: bool = False


class _Order(NamedTuple):
    source: int | None
    copy: Copy
    origins: list[Source]
    rebuildable: bool
    is_extra: bool


class Mover:
    def __init__(
        self,
        catalogue: Catalogue,
        authority: Authority,
        members: Members,
        capacity: Capacity,
        clock: SteadyClock,
        record: Recorder,
    ) -> None:
        self._catalogue, self._authority, self._members = catalogue, authority, members
        self._capacity, self._clock, self._record = capacity, clock, record
        self.busy: set[int] = set()
        self.bound: dict[int, int] = {}
        """The target of each blob that is being copied, unless for an extra copy."""
        self.copies: Counter[Cause] = Counter()
        self.copied_bytes: Counter[Cause] = Counter()
        self.failures = 0

    async def carry(self, transfers: Sequence[Transfer], cause: Cause, reason: str) -> list[Copy]:
        """Make those that are still possible and safe. Returns the new copies."""
        by_url = defaultdict(list)
        for order in self._prepare(transfers, cause):
            by_url[self._members.url(order.copy.place)].append(order)
        sends = [self._send(url, orders, cause, reason) for url, orders in by_url.items()]
        return [copy for made in await asyncio.gather(*sends) for copy in made]

    async def drop_extras(self, blobs: Sequence[int]) -> None:
        """One that may have the last of a blob's bytes stays."""
        async with self._catalogue.editing() as edit:
            edit.load_blobs(blobs)
            for blob in list(edit.blobs.values()):
                if self._members.safety(blob).readable:
                    edit.drop_extra(blob)

    def patience_s(self, copies: Sequence[Copy]) -> float:
        """A large copy is silent for hours, so the transport's pings show that its node lives."""
        bytes_per_s = self._members.site.spec.migration.bandwidth_bytes_s
        model_s = sum(copy.model_bytes for copy in copies) / min(bytes_per_s, SLOWEST_BYTES_S)
        real_s = sum(copy.size_bytes for copy in copies) / SLOWEST_BYTES_S
        return 3 * TIMEOUT_S + real_s + model_s / self._clock.speed

    def _prepare(self, transfers: Sequence[Transfer], cause: Cause) -> list[_Order]:
        catalogue, members, orders = self._catalogue, self._members, []
        room_bytes, writable = self._capacity.room_bytes, members.writable
        with catalogue.reading() as view:
            blobs, files = view.sound_blobs(transfer.blob for transfer in transfers)
            stripes = StripeReader(view, members, self.bound)
            for blob_id, source, target, is_extra in transfers:
                blob, volume = blobs.get(blob_id), members.volume_at.get(target)
                if blob is None or volume is None or blob_id in self.busy:
                    continue
                if cause == "move" and not self._may_move(blob, source):
                    continue
                label, origins = blob.label(files), members.sources(blob)
                fits = writable[volume] and room_bytes[volume] >= blob.model_bytes
                readable = origins or blob.coding
                if not (label and fits and readable) or (is_extra and not _may_gain(blob, target)):
                    continue
                if is_extra or self._is_safe(blob, source, target, stripes):
                    copy = Copy(target, blob_id, catalogue.next_id(), *blob[3:5], label)
                    orders.append(_Order(source, copy, origins, blob.coding is not None, is_extra))
                    room_bytes[volume] -= blob.model_bytes
                    self.busy.add(blob_id)
                    if not is_extra:
                        self.bound[blob_id] = target
        self._capacity.reserve(_claims(orders))
        return orders

    def _may_move(self, blob: Blob, source: int | None) -> bool:
        """Until a blob that is leaving parity has all of its copies, its lane needs the first."""
        held = source is not None and node_of(source) in self._members.held
        return not held and (blob.coding is None or blob.is_coded)

    def _is_safe(self, blob: Blob, source: int | None, target: int, stripes: StripeReader) -> bool:
        """The source is still there, and the target shares a domain with no copy that stays, nor
        with another lane of the blob's stripes."""
        if source is not None and source not in blob.places:
            return False
        staying, outlooks = self._members.safety(blob).staying, self._members.outlooks
        domain = outlooks[target].domain
        if target in staying or any(
            outlooks[at].domain == domain for at in staying if at != source
        ):
            return False
        if blob.is_coded and not (source in outlooks and outlooks[source].domain == domain):
            if domain in stripes.closed_domains(blob):
                return False
            stripes.take(blob, target)
        return True

    async def _send(self, url: str, orders: list[_Order], cause: Cause, reason: str) -> list[Copy]:
        try:
            faults = await self._copy(url, orders, cause)
            async with self._catalogue.editing() as edit:
                edit.load_blobs(order.copy.blob for order in orders)
                edit.load_files([blob.name for blob in edit.blobs.values() if blob.name])
                outcomes = zip(orders, faults, strict=True)
                made = [
                    order for order, fault in outcomes if self._settle(edit, order, fault, cause)
                ]
        finally:
            for order in orders:
                self.busy.remove(order.copy.blob)
                self.bound.pop(order.copy.blob, None)
            self._capacity.release(_claims(orders))
        self.copies[cause] += len(made)
        self.copied_bytes[cause] += sum(order.copy.model_bytes for order in made)
        for source, copy, _, _, is_extra in made:
            verb, why = "moved" if cause == "move" else "repaired", reason
            if is_extra:
                why = f"{reason}: an extra copy, since it is busy"
            elif cause == "repair" and source in self._members.draining_places:
                verb, why = "drained", "its volume is being drained"
            self._record(verb, copy.label.name or f"({copy.label.etag})", [copy.place], why, source)
        return [order.copy for order in made]

    async def _copy(self, url: str, orders: list[_Order], cause: Cause) -> list[TigerError | None]:
        copies = [order.copy for order in orders]
        bytes_per_s = self._members.site.spec.migration.bandwidth_bytes_s
        faults: list[TigerError | None]
        try:
            faults = await self._authority.order(
                url,
                "copy",
                timeout_s=self.patience_s(copies),
                copies=copies,
                sources=[order.origins for order in orders],
                cause=cause,
                bytes_per_s=bytes_per_s,
                coded=[order.copy.blob for order in orders if order.rebuildable],
            )
        except TigerError as error:
            faults = [error] * len(orders)
        if failed := [(copy, fault) for copy, fault in zip(copies, faults, strict=True) if fault]:
            self.failures += len(failed)
            copy, fault = failed[0]
            log.warning("%d copies failed, as to %s: %s", len(failed), describe(copy.place), fault)
        return faults

    def _settle(self, edit: Edit, order: _Order, fault: TigerError | None, cause: Cause) -> bool:
        """Commit a copy if it was made and its blob still lives. Otherwise disown it."""
        target, blob_id, generation, *_ = order.copy
        blob = edit.blobs.get(blob_id)
        unwanted = blob and order.is_extra and not _may_gain(blob, target)
        if blob is None or fault or unwanted or target not in self._members.volume_at:
            # A drop would also take an older copy in the same place, which may yet be needed.
            if blob is None or target not in blob.stored_places:
                edit.drop(target, blob_id, generation)
            return False
        new = Replica(target, generation)
        blob = blob._replace(extra=new) if order.is_extra else _with(edit, blob, new, order.source)
        moved_s = self._clock.model_s() if cause == "move" else blob.moved_s
        edit.blobs[blob_id] = blob = blob._replace(moved_s=moved_s)
        if blob.label(edit.files) != order.copy.label:
            edit.relabel(blob)
        return True


def _may_gain(blob: Blob, target: int) -> bool:
    return bool(blob.name) and blob.extra is None and target not in blob.places


def _with(edit: Edit, blob: Blob, new: Replica, source: int | None) -> Blob:
    """The new copy has overwritten any that its volume had, be that the extra one."""
    replaced = new.place if new.place in blob.places else source
    replicas = [new if old.place == replaced else old for old in blob.replicas]
    for old in blob.replicas:
        if old.place == replaced != new.place:
            edit.drop(old.place, blob.id, old.generation)
    replicas += [] if new in replicas else [new]
    extra = None if blob.extra and blob.extra.place == new.place else blob.extra
    return blob._replace(replicas=replicas, extra=extra)


def _claims(orders: list[_Order]) -> Claims:
    return [order.copy.place for order in orders], [order.copy.model_bytes for order in orders]
