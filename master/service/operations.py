"""An operator's long commands. Each runs as a job that the client polls."""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from functools import partial
from typing import Any

from master.background import Background
from master.catalogue.store import Catalogue
from master.durability.drain import Drain
from master.durability.fsck import Fsck
from master.durability.snapshots import Snapshots
from master.durability.stripes.rounds import Rounds
from master.membership.authority import Authority
from master.steering.driver import Steering
from tiger.errors import ConflictError
from tiger.progress import Progress

Result = dict[str, Any]

_JOBS_KEPT = 100


@dataclass
class _Running:
    task: asyncio.Task[Result] | None = None
    share: float = 0.0

    def progress(self, share: float) -> None:
        self.share = share


class Operations:
    def __init__(
        self,
        catalogue: Catalogue,
        authority: Authority,
        background: Background,
        steering: Steering,
        rounds: Rounds,
        drain: Drain,
        fsck: Fsck,
        snapshots: Snapshots,
    ) -> None:
        self._catalogue, self._authority, self._background = catalogue, authority, background
        self._steering, self._drain, self._fsck, self._snapshots = steering, drain, fsck, snapshots
        self._rounds = rounds
        self._jobs: dict[int, _Running] = {}

    async def outcome(self, job: int) -> Result | float:
        """A job's result, or after a short wait the share of it that is done."""
        if (found := self._jobs.get(job)) is None or found.task is None:
            raise ConflictError("the master restarted during this job; run the command again")
        await asyncio.wait([found.task], timeout=0.5)
        await self._authority.ready()
        return found.task.result() if found.task.done() else found.share

    async def wake(self, hold_s: float) -> Result:
        replies = await self._authority.tell_all("wake_all", timeout_s=30, hold_s=hold_s)
        faults = [str(reply) for reply in replies if isinstance(reply, Exception)]
        return {"datanodes": len(replies) - len(faults), "faults": faults}

    async def migrate(self, policy: str | None, dry_run: bool) -> int:
        async def move_and_code(progress: Progress) -> Result:
            return await self._steering.migrate(policy, progress) | await self._rounds.finish(
                progress
            )

        return await self._start(
            partial(self._steering.preview, policy) if dry_run else move_and_code
        )

    async def drain(self, node: int | str, volume: int | None, undo: bool) -> int:
        drain = self._drain
        return await self._start(
            partial(drain.undo if undo else drain.drain, drain.places(node, volume))
        )

    async def retire(self, node: int | str, volume: int | None, force: bool) -> int:
        return await self._start(partial(self._drain.retire, node, volume, force))

    async def fsck(self, verify: bool, collect: bool) -> int:
        return await self._start(partial(self._fsck.run, verify, collect))

    async def backup(self) -> int:
        return await self._start(lambda _: self._snapshots.prepare_backup())

    async def _start(self, run: Callable[[Progress], Coroutine[Any, Any, Result]]) -> int:
        await self._authority.ready()
        number, job = self._catalogue.next_id(), _Running()
        job.task = self._background.spawn(run(job.progress))
        self._jobs = dict(list(self._jobs.items())[-_JOBS_KEPT:]) | {number: job}
        return number
