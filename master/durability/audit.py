"""Walks the catalogue a page at a time, and holds it against what the nodes say they store."""

import asyncio
from collections import Counter
from dataclasses import dataclass, field
from math import inf

from master.catalogue.records import Blob, DamageError
from master.catalogue.store import Catalogue
from master.catalogue.view import LAST_ID, View
from master.durability.lanes import StripeReader
from master.durability.leftovers import Leftovers
from master.durability.repair import Repair
from master.membership.authority import Authority
from master.membership.members import Members
from tiger.progress import Progress, unwatched
from tiger.wire.messages import CopyId

_PAGE_BLOBS = 1000
_NAMES_MAX = 100
_UNLISTED_MAX = 100_000
"""More wait for the next audit."""
_RETRY_S = 60.0
_ROUTINE_CODED_BLOBS = 200_000
"""A routine audit stops after so many, and the next goes on from there."""

Inventory = dict[int, dict[int, tuple[int, bool]]]
"""By place, then by blob: the generation held, and whether it is quarantined."""


@dataclass
class Findings:
    counts: Counter[str] = field(default_factory=Counter)
    draining: Counter[int] = field(default_factory=Counter)
    """By place, the copies that are still on draining volumes."""
    unreadable: list[str] = field(default_factory=list)
    """The first files found that neither a copy nor parity can give now."""
    unlisted: list[CopyId] = field(default_factory=list)
    unchecked: set[int] = field(default_factory=set)
    """Online places that gave no inventory."""
    warnings: list[str] = field(default_factory=list)
    reached: int = 0
    """The id up to which the catalogue has been walked."""

    def add(self, blob: Blob, readable: bool, protected: bool) -> None:
        """Parity and dead members matter only through the files that they leave short."""
        if blob.name:
            self.counts["short_of_copies"] += readable and not protected
            self.counts["unreadable"] += not readable
            if not readable and len(self.unreadable) < _NAMES_MAX:
                self.unreadable.append(blob.name)


class Audit:
    def __init__(
        self,
        catalogue: Catalogue,
        authority: Authority,
        members: Members,
        leftovers: Leftovers,
        repair: Repair,
    ) -> None:
        self._catalogue, self._authority, self._members = catalogue, authority, members
        self._leftovers, self._repair = leftovers, repair
        self.warnings: list[str] = []
        """Those of the last audit."""
        self._surveyed: object = set(), members.site.epoch, b"", 0
        self._arrived, self._unchecked, self._again_s = set[int](), set[int](), inf
        self._arrivals, self._has_run, self._routine = 0, False, Findings()
        members.on_arrival = self._note_arrival

    async def survey_if_changed(self) -> None:
        """Look for work when volumes are lost or drained, and when some return that could help."""
        members, repair = self._members, self._repair
        helpers = members.writable.tobytes() if repair.stuck else b""
        situation = members.lost, members.site.epoch, helpers, self._arrivals * bool(repair.stuck)
        if situation != self._surveyed or (repair.overflowed and not repair.pending):
            repair.overflowed = False
            await self.survey()
            self._surveyed = situation

    async def check_arrivals(self) -> None:
        """A volume may have come back empty. A new master checks everything."""
        now_s = asyncio.get_running_loop().time()
        places = self._arrived | (self._unchecked if now_s >= self._again_s else set())
        if not places:
            return
        self._arrived = set()
        try:
            if self._has_run and places.isdisjoint(self._catalogue.settings.get("unscanned", ())):
                await self._walk(findings := Findings(), places, compared=places)
            else:
                findings = await self.run()
        except BaseException:
            self._arrived |= places
            raise
        self._unchecked, self._has_run = self._unchecked - places | findings.unchecked, True
        self._again_s = now_s + _RETRY_S

    async def survey(self) -> Findings:
        """Queue every blob that needs repair, by the catalogue alone."""
        with self._catalogue.reading() as view:
            homes = view.homes() if self._catalogue.totals.stripes else set()
        # A job under way may yet make a draining volume a home, and a drain must count it.
        unwell = homes - self._members.standing.keys() | self._members.draining_places
        await self._walk(findings := Findings(), unwell, compared=set())
        return findings

    async def go_on(self) -> None:
        """The routine audit. Leftovers and hidden rows are looked for when it reaches the end."""
        await self._walk(self._routine, coded_max=_ROUTINE_CODED_BLOBS)
        if self._routine.reached == LAST_ID:
            findings, self._routine = self._routine, Findings()
            await self._conclude(findings, collect=False)
        else:
            await self.survey()

    async def run(self, collect: bool = False, progress: Progress = unwatched) -> Findings:
        """Check every row, compare each node's inventory, and count the files that are short."""
        hurt = await self._walk(findings := Findings(), progress=progress)
        for stripe in sorted(hurt):
            self._count_members(stripe, hurt, findings)
            await asyncio.sleep(0.002)
        return await self._conclude(findings, collect)

    def _note_arrival(self, place: int) -> None:
        self._arrived.add(place)
        self._arrivals += 1

    async def _conclude(self, findings: Findings, collect: bool) -> Findings:
        counts, unlisted = findings.counts, findings.unlisted
        counts["unchecked_volumes"] = len(findings.unchecked)
        try:
            await asyncio.to_thread(self._catalogue.check_whole)
        except DamageError as error:
            # Files may be hidden, and each further write to such pages could spread the damage.
            await self._authority.halt(f"the catalogue is damaged, as {error.evidence}")
        # Leftovers wait for the whole pass, since any page may show the catalogue to be wrong.
        for start in range(0, 0 if self._catalogue.damage else len(unlisted), _PAGE_BLOBS):
            counts += await self._leftovers.sort(unlisted[start : start + _PAGE_BLOBS], collect)
        if unseen := counts["unrecovered_copies"]:
            findings.warnings.append(
                f"{unseen} copies are on volumes that the last recovery could not read, and may "
                "hold files that are not listed: run `tiger recover` again"
            )
        self.warnings = list(findings.warnings)
        if self._catalogue.damage:
            counts["leftover_copies"] = len(unlisted)
            findings.warnings.append(self._catalogue.damage)
        return findings

    async def _walk(
        self,
        findings: Findings,
        homes: set[int] | None = None,
        compared: set[int] | None = None,
        coded_max: float = inf,
        progress: Progress = unwatched,
    ) -> set[int]:
        """Over the blobs of `homes` and the loose ones, with the inventories of the `compared`.

        None stands for every place. Gives the stripes that lack something.
        """
        await self._authority.ready()
        hurt, expected = set[int](), self._catalogue.totals.blobs + 1
        while findings.reached < LAST_ID and coded_max > 0:
            with self._catalogue.reading() as view:
                blobs, until = view.sound_blobs_after(findings.reached, _PAGE_BLOBS, homes)
            if compared is None:
                await self._check_files(blobs)
            if compared is None or compared:
                blobs = await self._compare(blobs, until, compared, findings)
            hurt |= self._count(blobs, findings)
            progress(min(findings.counts["blobs"] / expected, 1))
            findings.reached, coded_max = until, coded_max - sum(blob.is_coded for blob in blobs)
            await asyncio.sleep(0.002)  # lookups come first
        for stripe in sorted(hurt):
            with self._catalogue.reading() as view:
                stripes = StripeReader(view, self._members)
                if lanes := stripes.get(stripe):
                    self._repair.consider(lanes.where(self._is_amiss), stripes)
            await asyncio.sleep(0.002)
        return hurt

    async def _check_files(self, blobs: list[Blob]) -> None:
        """A commit since the page was read also looks like a broken link, so look again."""
        try:
            with self._catalogue.reading() as view:
                suspects = _unlinked(view, blobs)
            if suspects:
                async with self._catalogue.editing() as edit:
                    fresh = list(edit.view.blobs(blob.id for blob in suspects).values())
                    for blob in _unlinked(edit.view, fresh):
                        raise DamageError(f"{blob.name!r} does not match its parts")
        except DamageError:
            pass  # it has been noted, and the other rows still need their repairs

    def _count(self, blobs: list[Blob], findings: Findings) -> set[int]:
        """Gives the stripes that lack something, whose blobs are considered stripe by stripe."""
        members, plain, hurt = self._members, [], set[int]()
        findings.counts["blobs"] += len(blobs)
        for blob in filter(self._is_amiss, blobs):
            findings.counts["damaged_copies"] += sum(one.damaged for one in blob.stored)
            findings.draining.update(members.draining_places.intersection(blob.stored_places))
            if blob.coding and blob.coding.stripes:
                hurt.update(blob.coding.stripes)
            else:
                plain.append(blob)
                safety, copies = members.safety(blob), members.copies_wanted(blob)
                findings.add(blob, safety.has_source, safety.readable >= copies)
        self._repair.consider(plain)
        return hurt

    def _is_amiss(self, blob: Blob) -> bool:
        safety, copies = self._members.safety(blob), self._members.copies_wanted(blob)
        exact = safety.readable == len(safety.staying) == len(blob.replicas) == copies
        return not exact or bool(safety.surplus)

    def _count_members(self, stripe: int, hurt: set[int], findings: Findings) -> None:
        members = self._members
        with self._catalogue.reading() as view:
            stripes = StripeReader(view, members)
            blobs = [
                blob
                for blob in stripes.get(stripe) or ()
                if blob.coding and min(hurt.intersection(blob.coding.stripes), default=0) == stripe
            ]
            for blob in blobs:
                findings.add(blob, *stripes.protection(blob))

    async def _compare(
        self, blobs: list[Blob], until: int, places: set[int] | None, findings: Findings
    ) -> list[Blob]:
        # The page was read first, so a copy that it lists was on its node before the inventory.
        held = await self._inventory(findings.reached, until, places)
        silent = self._members.standing.keys() - held.keys()
        findings.unchecked |= silent if places is None else silent & places
        bad = []
        for blob in blobs:
            for place, generation, damaged in blob.stored:
                if place in held:
                    _, quarantined = held[place].pop(blob.id, (0, True))
                    if quarantined and not damaged:
                        bad.append(CopyId(place, blob.id, generation))
        unlisted = [
            CopyId(place, blob, generation)
            for place, copies in held.items()
            for blob, (generation, _) in copies.items()
        ]
        await self._leftovers.check_origin(unlisted)
        findings.unlisted += unlisted[: _UNLISTED_MAX - len(findings.unlisted)]
        if not bad:
            return blobs
        await self._repair.condemn(bad)
        with self._catalogue.reading() as view:
            return list(view.blobs(blob.id for blob in blobs).values())

    async def _inventory(self, after: int, until: int, places: set[int] | None) -> Inventory:
        replies = await self._authority.tell_all(
            "inventory", 30, after_blob=after, until_blob=until, places=places and sorted(places)
        )
        return {
            place: {blob: (generation, quarantined) for blob, generation, quarantined in copies}
            for reply in replies
            if isinstance(reply, dict)
            for place, copies in reply.items()
            if place in self._members.volume_at
        }


def _unlinked(view: View, blobs: list[Blob]) -> list[Blob]:
    """Those that their files do not list, or list last though they end elsewhere."""
    blobs = [blob for blob in blobs if blob.name]
    files = view.files({blob.name for blob in blobs})
    return [
        blob
        for blob in blobs
        if not (file := files.get(blob.name))
        or blob.id not in file.blobs
        or (blob.id == file.blobs[-1] and blob.offset_bytes + blob.size_bytes != file.size_bytes)
    ]
