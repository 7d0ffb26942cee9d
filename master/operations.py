"""What an operator asks of the master. Long work runs as a job that the client polls."""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from math import inf
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from master.repair import Repair
from master.snapshots import Snapshots
from master.state import State
from master.steering import Steering
from master.survey import Survey
from monitor.control.triggers import Trigger
from tiger.errors import ConflictError, InputError, TigerError
from tiger.policies import policy_names
from tiger.progress import Progress
from tiger.wire.messages import node_of

Result = dict[str, Any]

_JOBS_KEPT = 100
_POLL_S = 0.05
_FSCK_FAULTS = "unreadable", "short_of_copies", "damaged_copies", "unchecked_volumes"
_FSCK_COUNTS = "blobs", *_FSCK_FAULTS, "leftover_copies", "collected_copies"


@dataclass
class Job:
    task: asyncio.Task[Result] | None = None
    share: float = 0.0

    def progress(self, share: float) -> None:
        self.share = share


class Operations:
    def __init__(
        self, state: State, steering: Steering, survey: Survey, repair: Repair, snapshots: Snapshots
    ) -> None:
        self._state, self._steering, self._survey = state, steering, survey
        self._repair, self._snapshots = repair, snapshots
        self._jobs: dict[int, Job] = {}
        state.fleet.draining = np.isin(
            state.fleet.places, state.catalogue.settings.get("draining", ())
        )

    async def outcome(self, job: int) -> Result | float:
        """A job's result, or after a short wait the share of it that is done."""
        if (found := self._jobs.get(job)) is None or found.task is None:
            raise ConflictError("the master restarted during this job; run the command again")
        await asyncio.wait([found.task], timeout=0.5)
        await self._state.ready()
        return found.task.result() if found.task.done() else found.share

    async def policy(self, name: str | None = None) -> Result:
        if name is not None:
            await self._state.ready()
            await self._steering.switch(name)
        return {"policy": self._state.controller.policy, "policies": policy_names(self._state.site)}

    async def wake(self, hold_s: Annotated[float, Field(ge=0)]) -> Result:
        replies = await self._state.tell_all("wake_all", timeout_s=30, hold_s=hold_s)
        faults = [str(reply) for reply in replies if isinstance(reply, Exception)]
        return {"datanodes": len(replies) - len(faults), "faults": faults}

    async def migrate(self, policy: str | None, dry_run: bool) -> int:
        async def run(progress: Progress) -> Result:
            if dry_run:
                return await self._steering.preview(policy)
            if (migration := await self._steering.replan(Trigger.MANUAL, policy)) is None:
                raise ConflictError("the policy was switched while this plan was made")
            summary = self._steering.last_plan or {}
            while not migration.finished:
                progress(migration.moved_bytes / max(migration.total_bytes, 1))
                await asyncio.sleep(_POLL_S)
            skipped = migration.total_copies - migration.moved_copies
            counts = {"moved_files": migration.moved_files, "moved_bytes": migration.moved_bytes}
            return summary | counts | {"skipped_moves": skipped}

        return await self._start(run)

    async def drain(self, node: int, volume: int | None, undo: bool) -> int:
        """Draining lasts until it is undone, so that the volumes can be taken out at leisure."""
        fleet, volumes = self._state.fleet, self._state.site.volumes
        chosen = (volumes.node == node) & (volume is None or volumes.index == volume)
        if not chosen.any():
            raise InputError(
                f"the site has no node {node}" + f" with a volume {volume}" * (volume is not None)
            )

        async def run(progress: Progress) -> Result:
            fleet.draining = fleet.draining & ~chosen if undo else fleet.draining | chosen
            await self._state.catalogue.set(
                draining=np.array(fleet.places)[fleet.draining].tolist()
            )
            return {"drained_copies": 0 if undo else await self._empty(progress)}

        return await self._start(run)

    async def fsck(self, verify: bool, collect: bool) -> int:
        async def run(progress: Progress) -> Result:
            if verify:
                await self._scrub_all(progress)
            await self._state.tell_all("beat")
            findings = await self._survey.run(audit=True, collect=collect, progress=progress)
            counts = {key: findings.counts[key] for key in _FSCK_COUNTS}
            return counts | {
                "files": self._state.catalogue.settings["usage"][""][0],
                "offline_volumes": int((~self._state.fleet.online).sum()),
                "unreadable_files": sorted(set(findings.unreadable)),
                "warnings": findings.warnings,
                "ok": not (findings.warnings or any(counts[key] for key in _FSCK_FAULTS)),
            }

        return await self._start(run)

    async def backup(self) -> int:
        return await self._start(lambda _: self._snapshots.prepare_backup())

    async def _start(self, run: Callable[[Progress], Coroutine[Any, Any, Result]]) -> int:
        await self._state.ready()
        number, job = self._state.catalogue.next_id(), Job()
        job.task = self._state.spawn(run(job.progress))
        self._jobs = dict(list(self._jobs.items())[-_JOBS_KEPT:]) | {number: job}
        return number

    async def _empty(self, progress: Progress) -> int:
        """Repair until no copy is left on a draining volume, or three passes have moved none."""
        state, fleet = self._state, self._state.fleet
        first = left = await self._draining_copies()
        # Uploads and moves that are under way may still land there.
        while fleet.reserved_bytes[fleet.draining].any():
            await asyncio.sleep(5 * _POLL_S)
        await state.catalogue.set()  # waits out the commit of the last
        fruitless = 0
        while True:
            before, left = left, await self._draining_copies()
            if not left:
                return first
            fruitless = fruitless + 1 if left >= before else 0
            if fruitless > 3:
                raise TigerError(
                    f"{left} copies have nowhere to go: no other rack or node that is online has "
                    "room. They are kept, and will move when there is"
                )
            await asyncio.sleep(state.site.spec.store.heartbeat_s * (fruitless > 1))
            while self._repair.pending and not state.halted:
                progress(max(1 - self._repair.pending / max(first, 1), 0))
                await asyncio.sleep(_POLL_S)

    async def _draining_copies(self) -> int:
        return (await self._survey.run(audit=False)).counts["draining_copies"]

    async def _scrub_all(self, progress: Progress) -> None:
        """Waits for the volumes that were asked, each by its own node's clock."""
        state, fleet = self._state, self._state.fleet
        await state.tell_all("beat")
        asked_s = {place: fleet.members[node_of(place)].clock_s for place in fleet.standing}
        for url in fleet.online_urls():
            places = [place for place in asked_s if fleet.url(place) == url]
            await state.transport.call(url, "scrub", {"places": places})
        while True:
            await state.tell_all("beat")
            waiting = sum(
                report.scrubbed_s < asked_s.get(report.place, -inf)
                for report, up in zip(fleet.reports, fleet.online & ~fleet.hot, strict=True)
                if report and up
            )
            if not waiting:
                return
            progress(1 - waiting / len(asked_s))
            await asyncio.sleep(10 * _POLL_S)
