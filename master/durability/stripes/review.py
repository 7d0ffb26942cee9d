"""Removes the stripes that nothing needs, and finds the stale and the unwanted."""

import asyncio
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from math import inf

import numpy as np

from master.catalogue.records import Blob
from master.catalogue.store import Catalogue
from master.durability.lanes import StripeLayout, StripeReader
from master.durability.repair import Repair
from master.durability.stripes.batches import Waiting
from master.membership.members import Members
from tiger.placement.parity.stripes import to_rewrite
from tiger.placement.problem import Conditions
from tiger.wire.stripes import labels_bytes


@dataclass
class Reviewed:
    unwanted: list[Waiting] = field(default_factory=list)
    """Of another width than the site's, or of any if it has no parity."""
    stale: list[Waiting] = field(default_factory=list)
    unsettled: bool = False
    """Whether a stripe waits for its members' copies, or lacks a lane until it is rewritten."""


Worn = tuple[Waiting, int, float]
"""A stripe, its dead model bytes, and since when it has had some."""


class Review:
    def __init__(self, catalogue: Catalogue, members: Members, repair: Repair) -> None:
        self._catalogue, self._members, self._repair = catalogue, members, repair
        self._calm: dict[int, Worn | None] = {}
        """Stripes that needed nothing but perhaps a rewrite. They are read again if they change."""
        self._domains: dict[int, int] = {}
        catalogue.on_stripes = self._doubt

    async def run(self, conditions: Conditions, last_s: float) -> Reviewed:
        """`last_s` is when the last review began, at which a new death had not yet happened."""
        found, worn, site = Reviewed(), list[Worn](), self._members.site
        for stripe in self._stripes():
            if stripe in self._calm and not self._catalogue.damage:
                worn += filter(None, [self._calm[stripe]])
                continue
            await asyncio.sleep(0.002)  # lookups come first
            if (lanes := self._load(stripe)) is None or self._is_frozen(lanes):
                continue
            parity, wear = lanes.width.parity, None
            await self._repair.leave_parity({blob.id: parity for blob in lanes.intruders()})
            live = [blob for blob in lanes if blob.name and blob.is_coded]
            waits = any(blob.name and not blob.is_coded for blob in lanes)
            if not live:
                found.unsettled |= await self.remove([stripe]) is None
            elif lanes.width != site.spec.lanes:
                found.unwanted.append(_waiting(lanes, live))
            elif waits and not all(map(self._is_protected, lanes)):
                found.unsettled = True
            elif any(not blob.name and self._repair.is_stuck(blob) for blob in lanes):
                # A dead member cannot be rebuilt once another of its stripes has gone.
                found.unsettled = True
                worn.append((_waiting(lanes, live), 0, -inf))
            else:
                if dead := await self._wear(lanes, live, last_s, conditions.now_s):
                    worn.append(wear := (_waiting(lanes, live), *dead))
                if not waits and (now := self._load(stripe)) and now.blobs is lanes.blobs:
                    self._calm[stripe] = wear
        if worn:
            stripes, dead_bytes, dead_s = zip(*worn, strict=True)
            live_bytes = np.array([one.model_bytes for one in stripes])
            dead_for_s = conditions.now_s - np.array(dead_s)
            stale = to_rewrite(site, conditions, live_bytes, np.array(dead_bytes), dead_for_s)
            found.stale = [one for one, chosen in zip(stripes, stale, strict=True) if chosen]
        return found

    async def dissolve(self, stripes: Iterable[int]) -> None:
        """Have their members get copies, after which `remove` can let them go."""
        for lanes in filter(None, map(self._load, stripes)):
            parity = lanes.width.parity
            await self._repair.leave_parity({blob.id: parity for blob in lanes if blob.name})

    async def remove(self, stripes: Sequence[int]) -> list[Blob] | None:
        """Gives the blobs that are then in no stripe. None if some member needs its parity yet."""
        async with self._catalogue.editing() as edit:
            edit.load_stripes(stripes)
            if not all(map(self._members.can_do_without_parity, edit.blobs.values())):
                return None
            for stripe in list(edit.stripes):
                edit.remove_stripe(stripe)
        freed = [blob for blob in edit.blobs.values() if blob.coding is None]
        self._repair.consider(freed)
        return freed

    def _stripes(self) -> list[int]:
        """Doubts those that may have been harmed with no change to their rows."""
        old, outlooks = self._domains, self._members.outlooks
        self._domains = {place: outlook.domain for place, outlook in outlooks.items()}
        pairs = {(new, old[place]) for place, new in self._domains.items() if place in old}
        if len(pairs) > len(dict(pairs)):  # two domains have become one
            self._calm.clear()
        self._doubt(self._repair.stuck_stripes)
        with self._catalogue.reading() as view:
            return view.stripe_ids()

    def _doubt(self, stripes: Iterable[int]) -> None:
        for stripe in stripes:
            self._calm.pop(stripe, None)

    def _load(self, stripe: int) -> StripeLayout | None:
        with self._catalogue.reading() as view:
            return StripeReader(view, self._members).get(stripe)

    def _is_frozen(self, lanes: StripeLayout) -> bool:
        """A damaged row, or a volume that a recovery missed, may hide a file that needs it."""
        undecided = any(blob.coding and blob.coding.role == "undecided" for blob in lanes)
        missed = undecided and self._catalogue.settings.get("unscanned")
        return bool(missed or self._catalogue.damage)

    def _is_protected(self, blob: Blob) -> bool:
        return blob.is_coded or self._members.can_do_without_parity(blob)

    async def _wear(
        self, lanes: StripeLayout, live: list[Blob], last_s: float, now_s: float
    ) -> tuple[int, float] | None:
        """Its dead model bytes, and since when it has had some. None if it is as it was made."""
        row, living = lanes.row, {blob.id for blob in live}
        if not all(blob.is_coded for blob in lanes):
            return 0, -inf
        if not (dead := [one for *_, one in row.stripe.members() if one.blob not in living]):
            return None
        if row.dead_s > now_s:  # never noted, or noted by a clock that was ahead
            async with self._catalogue.editing() as edit:
                edit.load_stripes([row.stripe.id])
                edit.stripes[row.stripe.id] = row = row._replace(dead_s=last_s)
        return sum(one.model_bytes for one in dead), row.dead_s


def _waiting(lanes: StripeLayout, live: list[Blob]) -> Waiting:
    stripe, living = lanes.row.stripe, {blob.id for blob in live}
    sizes = [one.model_bytes for *_, one in stripe.members() if one.blob in living]
    place = next((place for blob in live for place in blob.places), 0)
    return Waiting(stripe.id, place, sum(sizes), labels_bytes(stripe), len(sizes), True)
