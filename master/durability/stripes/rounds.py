"""Runs coding in rounds, which are far apart so that each wakes its volumes for much work."""

import asyncio
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from math import inf
from typing import Any

from master.catalogue.store import Catalogue
from master.durability.courier import Courier
from master.durability.lanes import StripeReader
from master.durability.repair import Repair
from master.durability.stripes import batches
from master.durability.stripes.batches import Waiting
from master.durability.stripes.coder import Coder
from master.durability.stripes.conversion import Conversion
from master.durability.stripes.jobs import Candidate, Job, plan_jobs
from master.durability.stripes.review import Review
from master.membership.authority import Authority
from master.membership.capacity import Capacity
from master.membership.members import Members
from monitor.control.controller import Controller
from tiger.arrays import Ints
from tiger.clock import Clock, SteadyClock
from tiger.placement.parity.groups import reserve_bytes
from tiger.placement.parity.stripes import round_period_s
from tiger.placement.problem import Conditions
from tiger.progress import Progress, unwatched
from tiger.tasks import task_group

_JOBS_AT_ONCE = 4
_POLL_S = 0.05
_REPAIR_FIRST_S = 60.0
"""Repair may never run out of work, and a round must still end."""
_REST_FACTOR = 10
"""A round reads the whole catalogue, so one that codes nothing is followed by a longer rest."""
_HINT_QUIET_S = 60.0
"""Files of a cold class are coded once none has come for this long, so a batch takes one round."""
_HINTS_APART_S = 3600.0
"""A trickle of such files must not keep disks waking."""
_FRUITLESS_MAX = 3
_MEMBER_BYTES = 48
"""About what a member adds to its stripe's header, beside its label's text."""


class Rounds:
    def __init__(
        self,
        catalogue: Catalogue,
        authority: Authority,
        members: Members,
        capacity: Capacity,
        coder: Coder,
        repair: Repair,
        courier: Courier,
        controller: Controller,
        clock: Clock,
        steady: SteadyClock,
    ) -> None:
        self._catalogue, self._authority, self._members = catalogue, authority, members
        self._capacity, self._coder, self._repair = capacity, coder, repair
        self._courier, self._controller = courier, controller
        self._clock, self._steady = clock, steady
        self._review, self._turn = Review(catalogue, members, repair), asyncio.Lock()
        self._conversion = Conversion(catalogue, members, capacity)
        parity, ran_s = catalogue.settings.get("coded", (None, -inf))
        believed = parity == members.site.spec.service.parity and ran_s <= steady.model_s()
        self._ran_s: float = ran_s if believed else -inf
        self._due_wall_s = clock.wall_s()
        self._reviewed: object = None
        self._again_s, self._rest_until_s, self._pause_s = inf, 0.0, 0.0
        self._failed = self._retrying = False
        self._padded: list[Waiting] = []
        """Stale stripes of this round that are better coded afresh than rewritten."""
        self.warning = ""
        self._hinted_s, self._obeyed_s = inf, -inf
        catalogue.on_cold_file = self._hurry

    async def run_if_due(self) -> None:
        """Between rounds, stripes are only looked at, after a change that may have harmed one."""
        now_s = asyncio.get_running_loop().time()
        if not self._has_work or self._turn.locked() or now_s < self._rest_until_s:
            return
        anew = self._steady.model_s() - self._ran_s >= round_period_s(self._members.site)
        if now_s >= max(self._hinted_s, self._obeyed_s + _HINTS_APART_S):
            anew, self._hinted_s, self._obeyed_s = True, inf, now_s
        due = anew or now_s >= self._again_s
        if not due and self._reviewed == self._situation:
            return
        fruitful = False
        try:
            async with self._turn:
                fruitful = await self._round(anew, unwatched) if due else await self._look()
        finally:
            end_s = asyncio.get_running_loop().time()
            self._rest_until_s = end_s + _REST_FACTOR * (end_s - now_s) * (not fruitful)

    async def finish(self, progress: Progress) -> dict[str, Any]:
        """For `tiger migrate`: rounds until all that is due is coded, or nothing more can be."""
        before_bytes, fruitless, anew = self._coder.coded_bytes, 0, True
        while self._has_work and fruitless < _FRUITLESS_MAX:
            async with self._turn:
                fruitless = 0 if await self._round(anew, progress) else fruitless + 1
                await self._until_dropped()
            if self._again_s == inf:
                break
            anew = False
        return {"coded_bytes": self._coder.coded_bytes - before_bytes}

    def _hurry(self) -> None:
        self._hinted_s = asyncio.get_running_loop().time() + _HINT_QUIET_S

    @property
    def _has_work(self) -> bool:
        return bool(self._members.site.spec.lanes or self._catalogue.totals.stripes)

    @property
    def _situation(self) -> object:
        return self._members.site.epoch, self._repair.left_parity, self._repair.stuck

    async def _round(self, anew: bool, progress: Progress) -> bool:
        """Hold `_turn`. Gives whether it changed anything.

        Unless `anew`, it only finishes the last: files that have come due since wait, or steady
        writes would keep rounds going and disks awake.
        """
        await self._authority.ready()
        site, now_s = self._members.site, asyncio.get_running_loop().time
        began_s, situation, store = self._steady.model_s(), self._situation, site.spec.store
        self._due_wall_s = self._clock.wall_s() if anew else self._due_wall_s
        self._retrying, self._failed, self._padded, self.warning = self._failed, False, [], ""
        work, freeing = self._work_done, self._courier.is_owing or self._capacity.settling
        room_bytes = self._least_room_bytes
        reviewed = await self._review.run(
            self._conditions(0), self._ran_s if self._ran_s > -inf else began_s
        )
        waiting, stale, due_bytes = list[Waiting](), reviewed.stale, 0
        if site.spec.lanes:
            lots = batches.due_blobs(self._catalogue, site, self._clock, self._due_wall_s)
            async for due in lots:
                due_bytes += sum(item.model_bytes for item in due)
                waiting, stale = await self._code([*stale, *waiting, *due], progress), []
            await self._code(stale, progress)
        await self._convert(self._padded + reviewed.unwanted, waiting, progress)
        if anew:
            await self._catalogue.set(coded=[site.spec.service.parity, began_s])
            self._ran_s = began_s
        self._reviewed = situation
        fruitful = self._work_done != work
        # A full cluster codes a little at a time, and each round frees room for the next.
        with self._catalogue.reading() as view:
            undone = {item.id for item in reviewed.stale}.intersection(view.stripe_ids())
        room_bytes, lanes = min(room_bytes, self._least_room_bytes), site.spec.lanes
        cramped = waiting and lanes and room_bytes * lanes.data <= due_bytes
        short = bool(undone or self.warning or cramped)
        more = short and (fruitful or freeing)
        if more or self._failed or reviewed.unsettled or (self._padded and fruitful):
            least_s = store.heartbeat_s + (store.drop_delay_s + 2 * store.heartbeat_s) * short
            self._pause_s = least_s if fruitful else max(2 * self._pause_s, least_s)
            self._again_s = now_s() + self._pause_s
        else:
            self._again_s, self._pause_s = inf, 0.0
        return fruitful

    @property
    def _least_room_bytes(self) -> float:
        """The fullest volume may limit every lane of a stripe."""
        return float(self._capacity.open_bytes[self._members.writable].min(initial=inf))

    @property
    def _work_done(self) -> object:
        return self._coder.stripes_made, self._catalogue.totals.stripes

    async def _look(self) -> bool:
        """Gives whether a round is needed."""
        situation = self._situation
        reviewed = await self._review.run(self._conditions(0), self._ran_s)
        self._reviewed, needed = situation, bool(reviewed.unwanted or reviewed.unsettled)
        if needed and self._again_s == inf:
            self._again_s = 0.0
        return needed and not self._again_s

    async def _convert(self, old: list[Waiting], left: list[Waiting], progress: Progress) -> None:
        """A few stripes at a time go back to copies, and their blobs are coded afresh if wanted.

        It stops when coding does, or it would fill the cluster with copies.
        """
        rest = deque(old)
        while rest and not self._failed:
            if obstacle := self._conversion.obstacle(rest[0]):
                self.warning = f"files keep their parity, since {obstacle}"
                break
            await self._review.dissolve(some := self._conversion.take_slice(rest))
            await self._until_repaired(inf)
            for stripe in some:
                freed = await self._review.remove([stripe])
                self._failed |= freed is None
                with self._catalogue.reading() as view:
                    left += [batches.waiting(*one) for one in batches.codable(view, freed or ())]
            left = await self._code(left, unwatched) if self._members.site.spec.lanes else []
            progress(1 - len(rest) / len(old))

    async def _code(self, items: list[Waiting], progress: Progress) -> list[Waiting]:
        """Gives the blobs that are too few to fill lanes."""
        site = self._members.site
        try:
            dealt = batches.by_group(site, items)
            left = await self._code_batches(dealt, False, lambda done: progress(done / 2))
            dealt = batches.in_order(site, sorted(left))
            left = await self._code_batches(dealt, True, lambda done: progress((1 + done) / 2))
        finally:
            self._catalogue.memo.clear()
        return left[: batches.WAITING_MAX]

    async def _code_batches(
        self, dealt: list[list[Waiting]], may_move: bool, progress: Progress
    ) -> list[Waiting]:
        left, slots = list[Waiting](), asyncio.Semaphore(_JOBS_AT_ONCE)

        async def run(job: Job) -> None:
            members, coded = self._members, False
            try:
                coded = await self._coder.run(job)
                self._failed |= not coded
            finally:
                slots.release()
                if not coded or members.draining_places or not members.online.all():
                    self._repair.reconsider(job.homes)

        async with task_group() as running:
            for done, batch in enumerate(dealt):
                await self._until_repaired(_REPAIR_FIRST_S)
                async with slots:
                    jobs = [
                        job
                        for job in self._plan(batch, may_move)
                        if not self._sets_aside(job, batch)
                    ]
                taken = {blob for job in jobs for blob in job.homes}
                left += [item for item in batch if not item.is_stripe and item.id not in taken]
                for job in jobs:
                    await slots.acquire()
                    running.create_task(run(job))
                await asyncio.sleep(0)
                progress(done / len(dealt))
        return left

    def _sets_aside(self, job: Job, batch: Sequence[Waiting]) -> bool:
        """Only what a delete or a repair has made stale is coded afresh, so this ends."""
        old = [item for item in batch if item.is_stripe and item.id in job.replaced]
        if not (old and job.is_padded) or self._retrying:
            return False
        if sum(item.model_bytes for item in old) >= self._conversion.slice_bytes:
            return False
        self._padded += old
        return True

    def _plan(self, batch: Sequence[Waiting], may_move: bool) -> list[Job]:
        members = self._members
        with self._catalogue.reading() as view:
            stripes = StripeReader(view, members)
            old = [stripes.get(item.id) for item in batch if item.is_stripe]
            blobs = self._catalogue.memo.blobs(view, (one.id for one in batch if not one.is_stripe))
        candidates: list[Candidate] = []
        for lanes in filter(None, old):
            ranges = [
                Candidate(blob, member, lanes.row.stripe.id)
                for *_, member in lanes.row.stripe.members()
                if (blob := lanes.blobs.get(member.blob)) and blob.name and blob.is_coded
            ]
            candidates += ranges if all(map(self._is_at_hand, ranges)) else []
        fresh = (Candidate.whole(blob) for blob in blobs.values() if batches.may_be_coded(blob))
        # Only a rewrite may use all of the reserve, so that there is always room for one.
        kept_bytes = reserve_bytes(members.site) // 2 * (not candidates)
        header_bytes = sum(item.label_bytes + item.members * _MEMBER_BYTES for item in batch)
        conditions = self._conditions(kept_bytes + header_bytes)
        candidates += filter(self._is_at_hand, fresh)
        return plan_jobs(candidates, members, self._controller, conditions, may_move)

    def _is_at_hand(self, one: Candidate) -> bool:
        return not self._members.standing.keys().isdisjoint(self._members.safety(one.blob).staying)

    def _conditions(self, kept_bytes: Ints | int) -> Conditions:
        site = self._members.site
        room_bytes = self._capacity.room_bytes - kept_bytes
        conditions = self._capacity.conditions(self._steady.model_s())
        return replace(conditions, stored_bytes=site.volumes.capacity_bytes - room_bytes.clip(0))

    async def _until_repaired(self, most_s: float) -> None:
        end_s = asyncio.get_running_loop().time() + most_s
        while self._repair.pending and asyncio.get_running_loop().time() < end_s:
            await asyncio.sleep(_POLL_S)

    async def _until_dropped(self) -> None:
        """A download may keep its copies for as long as it runs, so this does not insist."""
        store, now_s = self._members.site.spec.store, asyncio.get_running_loop().time
        end_s = now_s() + store.drop_delay_s + 4 * store.heartbeat_s
        while self._courier.is_owing and now_s() < end_s:
            await asyncio.sleep(_POLL_S)
        for _ in range(2):  # after which the room that they left is counted
            await self._authority.tell_all("beat")
