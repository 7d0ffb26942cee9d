"""Decides about copies that the catalogue does not list.

Not knowing a copy is no reason to delete it: this catalogue may be the one at fault.
"""

from collections import Counter
from collections.abc import Callable
from math import inf

from master.catalogue.records import Blob
from master.catalogue.store import ID_MAX, Catalogue
from master.durability.mover import Mover
from master.membership.authority import Authority
from master.membership.members import Members
from tiger.clock import Clock
from tiger.wire.messages import CopyId, describe


class Leftovers:
    def __init__(
        self,
        catalogue: Catalogue,
        authority: Authority,
        members: Members,
        mover: Mover,
        leased: Callable[[], set[int]],
        clock: Clock,
    ) -> None:
        self._catalogue, self._authority, self._members = catalogue, authority, members
        self._mover, self._leased, self._clock = mover, leased, clock

    async def check_origin(self, copies: list[CopyId]) -> None:
        """A node that lost its state cannot say what it has seen, but its copies still show it."""
        catalogue = self._catalogue
        for place, _, generation in copies:
            if catalogue.recovered_term <= generation < ID_MAX and not catalogue.issued(generation):
                evidence = f"{describe(place)} holds data that this catalogue never saw"
                await self._authority.halt(evidence)
                await self._authority.ready()

    async def sort(self, copies: list[CopyId], collect: bool) -> Counter[str]:
        """Inside the edit no commit can race with the choice, and none is half done."""
        counts = Counter[str]()
        async with self._catalogue.editing() as edit:
            edit.load_blobs(copy.blob for copy in copies)
            in_use = self._leased() | self._mover.busy
            owed = edit.view.owed_drops(copies)
            unscanned = set(self._catalogue.settings.get("unscanned", ()))
            for copy in copies:
                blob = edit.blobs.get(copy.blob)
                if copy.blob in in_use or (blob and copy.place in blob.stored_places):
                    continue
                if copy.generation <= owed.get(copy[:2], 0):  # perhaps once a reader has finished
                    counts["collected_copies"] += 1
                elif copy.place in unscanned and copy.generation < self._catalogue.recovered_term:
                    counts["unrecovered_copies"] += 1
                elif self._is_disowned(copy, blob, collect):
                    edit.drop(*copy)
                    counts["collected_copies"] += 1
                else:
                    counts["leftover_copies"] += 1
        return counts

    def _is_disowned(self, copy: CopyId, blob: Blob | None, collect: bool) -> bool:
        catalogue, members, site = self._catalogue, self._members, self._members.site
        if blob is not None and members.safety(blob).readable < members.copies_wanted(blob):
            return False
        if collect or copy.generation >= catalogue.position.term:
            return True
        if blob is not None or not self._authority.everyone_heard:
            return self._authority.everyone_heard
        ended_s = next(
            (began_s for term, (_, began_s) in catalogue.terms.items() if term > copy.blob), inf
        )
        aged = self._clock.wall_s() - ended_s > site.spec.store.leftover_grace_s
        return aged and copy.blob >= catalogue.recovered_term
