"""Changes where a blob's copies are: copy, verify, commit, and only then drop.

Moves, repairs and drains all pass through here, one change to a blob at a time, so a crash at any
step leaves a spare copy and never a shortage.
"""

import asyncio
import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple

from master.catalogue.edit import Edit
from master.catalogue.records import Blob, Replica
from master.state import State
from monitor.control.reads import UNREADABLE
from tiger.errors import TigerError
from tiger.wire.messages import Copy, Source, describe
from tiger.wire.transport import TIMEOUT_S

log = logging.getLogger(__name__)

Cause = Literal["move", "repair"]
_SLOWEST_BYTES_S = 1e6


class Change(NamedTuple):
    blob: int
    source: int | None
    """The place whose copy the new one replaces, if any."""
    target: int


class Order(NamedTuple):
    source: int | None
    copy: Copy
    origins: list[Source]


class Mover:
    def __init__(self, state: State) -> None:
        self._state, self._fleet = state, state.fleet
        self.busy: set[int] = set()
        self.copies: Counter[Cause] = Counter()
        self.copied_bytes: Counter[Cause] = Counter()
        self.failures = 0

    async def carry(self, changes: Sequence[Change], cause: Cause, reason: str) -> list[Copy]:
        """Make the changes that are still possible and safe. Returns the new copies."""
        by_url = defaultdict(list)
        for order in self._prepare(changes):
            by_url[self._fleet.url(order.copy.place)].append(order)
        sends = [self._send(url, orders, cause, reason) for url, orders in by_url.items()]
        return [copy for made in await asyncio.gather(*sends) for copy in made]

    def _prepare(self, changes: Sequence[Change]) -> list[Order]:
        catalogue, fleet, orders = self._state.catalogue, self._fleet, []
        with catalogue.reading() as view:
            blobs = view.blobs(change.blob for change in changes)
            files = view.files({blob.name for blob in blobs.values()})
        room_bytes, writable = fleet.room_bytes, fleet.writable
        for blob_id, source, target in changes:
            blob, volume = blobs.get(blob_id), fleet.volume_at[target]
            if blob is None or blob_id in self.busy or blob.name not in files:
                continue
            fits = writable[volume] and room_bytes[volume] >= blob.model_bytes
            if fits and self._is_safe(blob, source, target) and (origins := self._origins(blob)):
                label = files[blob.name].label(blob.offset_bytes)
                copy = Copy(target, blob_id, catalogue.next_id(), *blob[3:5], label)
                orders.append(Order(source, copy, origins))
                room_bytes[volume] -= blob.model_bytes
                self.busy.add(blob_id)
        fleet.reserve(*self._claims(orders))
        return orders

    def _is_safe(self, blob: Blob, source: int | None, target: int) -> bool:
        """The source is still there, and the target shares a domain with no copy that stays."""
        if source is not None and source not in blob.places:
            return False
        staying = [replica.place for replica in self._fleet.staying(blob)]
        domains = {self._fleet.domain_at[place] for place in staying if place != source}
        return target not in staying and self._fleet.domain_at[target] not in domains

    def _origins(self, blob: Blob) -> list[Source]:
        standing = self._fleet.standing
        ranked = sorted(
            (standing[place] + UNREADABLE * damaged, place)
            for place, _, damaged in blob.replicas
            if place in standing
        )
        return [Source(self._fleet.url(place), place) for _, place in ranked]

    async def _send(self, url: str, orders: list[Order], cause: Cause, reason: str) -> list[Copy]:
        try:
            faults = await self._copy(url, orders, cause)
            async with self._state.catalogue.editing() as edit:
                edit.load_blobs(order.copy.blob for order in orders)
                edit.load_files([blob.name for blob in edit.blobs.values()])
                outcomes = zip(orders, faults, strict=True)
                made = [
                    order for order, fault in outcomes if self._settle(edit, order, fault, cause)
                ]
        finally:
            self.busy -= {order.copy.blob for order in orders}
            self._fleet.release(*self._claims(orders))
        self._tally(made, cause, reason)
        return [order.copy for order in made]

    async def _copy(self, url: str, orders: list[Order], cause: Cause) -> list[TigerError | None]:
        state, copies = self._state, [order.copy for order in orders]
        bytes_per_s = state.site.spec.migration.bandwidth_bytes_s
        model_s = sum(copy.model_bytes for copy in copies) / min(bytes_per_s, _SLOWEST_BYTES_S)
        real_s = sum(copy.size_bytes for copy in copies) / _SLOWEST_BYTES_S
        sending = asyncio.ensure_future(
            state.order(
                url,
                "copy",
                timeout_s=3 * TIMEOUT_S + real_s + model_s / state.clock.speed,
                copies=copies,
                sources=[order.origins for order in orders],
                cause=cause,
                bytes_per_s=bytes_per_s,
            )
        )
        try:
            # A large copy is silent for hours, so heartbeats are what show that its node lives.
            while not sending.done() and url in self._fleet.online_urls():
                await asyncio.wait([sending], timeout=state.site.spec.store.heartbeat_s)
            if not sending.done():
                raise TigerError(f"{url} went offline")
            faults: list[TigerError | None] = sending.result()
        except TigerError as error:
            faults = [error] * len(orders)
        finally:
            sending.cancel()
        if failed := [(copy, fault) for copy, fault in zip(copies, faults, strict=True) if fault]:
            self.failures += len(failed)
            copy, fault = failed[0]
            log.warning("%d copies failed, as to %s: %s", len(failed), describe(copy.place), fault)
        return faults

    def _settle(self, edit: Edit, order: Order, fault: TigerError | None, cause: Cause) -> bool:
        """Commit a copy if it was made and its blob still lives. Otherwise disown it."""
        target, blob_id, generation, *_ = order.copy
        blob = edit.blobs.get(blob_id)
        if blob is None or fault:
            # A drop would also take an older copy in the same place, which may yet be needed.
            if blob is None or target not in blob.places:
                edit.drop(target, blob_id, generation)
            return False
        replaced = target if target in blob.places else order.source
        new = Replica(target, generation)
        replicas = [new if old.place == replaced else old for old in blob.replicas]
        for old in blob.replicas:
            if old.place == replaced != target:
                edit.drop(old.place, blob_id, old.generation)
        moved_s = self._state.clock.model_s() if cause == "move" else blob.moved_s
        replicas += [] if new in replicas else [new]
        edit.blobs[blob_id] = blob = blob._replace(replicas=replicas, moved_s=moved_s)
        if edit.files[blob.name].label(blob.offset_bytes) != order.copy.label:
            edit.relabel(blob)
        return True

    def _tally(self, made: list[Order], cause: Cause, reason: str) -> None:
        self.copies[cause] += len(made)
        self.copied_bytes[cause] += sum(order.copy.model_bytes for order in made)
        verb, volume_at = "moved" if cause == "move" else "repaired", self._fleet.volume_at
        for source, copy, _ in made:
            origin = None if source is None else volume_at.get(source)
            target = [volume_at[copy.place]]
            self._state.record(verb, copy.label.name, volumes=target, reason=reason, source=origin)

    def _claims(self, orders: list[Order]) -> tuple[list[int], list[int]]:
        volumes = [self._fleet.volume_at[order.copy.place] for order in orders]
        return volumes, [order.copy.model_bytes for order in orders]
