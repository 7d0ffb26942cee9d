"""Jobs wait in a partition that starts none. Each is given its nodes and moved on.

One `scontrol update` does both, and marks the job. All state is thus in Slurm, and a crash at any
moment leaves each job either waiting or moved.
"""

import asyncio
import re
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from master.engines.engine import JobRound, SettingChange
from master.engines.room import EngineRoom
from master.engines.slurm import cluster
from master.engines.slurm.jobs import (
    JobDetails,
    NotModelledError,
    SlurmJob,
    check_modelled,
    read_details,
    read_jobs,
    shaped,
)
from master.engines.slurm.nodes import NodeView
from tiger.errors import InputError
from tiger.scheduling.cluster import ComputeCluster, ComputeJob
from tiger.scheduling.live import LiveScheduler, PlacedJob, QueueState
from tiger.scheduling.profiles import Profiles
from tiger.scheduling.scheduler import Scheduler
from tiger.tables.profiles import profiles_for

PARTITION = "tiger"
START_MAX_S = 120
"""Twice Slurm's default `sched_interval`. A job that has not started by then loses its nodes."""

_WAITING_MAX = 2_000
_AT_ONCE = 8
_MARK = re.compile(r" ?tiger-placed-at-(\d+)$")


class _Update(NamedTuple):
    job: SlurmJob
    outcome: str
    change: SettingChange
    words: list[str]


class SlurmQueue:
    def __init__(
        self,
        policy: Callable[[ComputeCluster], Scheduler] | None = None,
        profiles_path: str | None = None,
    ) -> None:
        self.schedules = policy is not None
        self._policy, self._profiles_path = policy, profiles_path
        self._live: tuple[LiveScheduler, Profiles] | None = None
        self._began_s: float | None = None
        self._details: dict[SlurmJob, JobDetails] = {}
        self._refused: set[str] = set()
        """Jobs that Slurm would not update. They must not keep cores from others."""

    async def prepare(self, room: EngineRoom) -> None:
        assert self._policy
        await _read_target()
        profiles = profiles_for(room.site, self._profiles_path)
        self._live = LiveScheduler(ComputeCluster(room.site, profiles), self._policy), profiles

    async def dispatch(self, room: EngineRoom, applying: bool) -> JobRound:
        target, config = await _read_target(), await cluster.read_config()
        waiting, placed = await _pending(target)
        await self._learn([*placed, *waiting[:_WAITING_MAX]])
        # In this order, a job that starts meanwhile is counted twice rather than never.
        running = await read_jobs("RUNNING,CONFIGURING")
        listed, by_network = await cluster.read_nodes(), await cluster.places_by_network(config)
        view = NodeView(room, listed, target, config, by_network)
        updates = await asyncio.to_thread(self._choose, view, running, placed, waiting)
        result = await self._send(updates) if applying else _round(updates)
        moved = sum(outcome in ("placed", "passed") for outcome, _ in result.outcomes)
        return result._replace(waiting=len(waiting) - moved, notes=[*view.notes, *result.notes])

    async def release(self) -> JobRound:
        partitions = await cluster.read_partitions()
        if PARTITION not in partitions:
            return _round([])
        target = _target(partitions)
        waiting, placed = await _pending(target)
        updates = [_unpinned(job, "undo") for job in placed]
        result = await self._send(updates + [_passed(job, target, "undo") for job in waiting])
        if partitions[PARTITION]["State"] == "DOWN":
            advice = f"scontrol update PartitionName={PARTITION} State=INACTIVE Alternate={target}"
            return result._replace(notes=[*result.notes, f"new jobs will wait until: {advice}"])
        return result

    async def _learn(self, jobs: Sequence[SlurmJob]) -> None:
        details = {job: self._details[job] for job in jobs if self._details.get(job)}
        new = [job for job in jobs if job not in details]
        for at in range(0, len(new), _AT_ONCE):
            some = new[at : at + _AT_ONCE]
            details |= zip(some, await asyncio.gather(*map(read_details, some)), strict=True)
        self._details = details

    def _choose(
        self,
        view: NodeView,
        running: list[SlurmJob],
        placed: list[SlurmJob],
        waiting: list[SlurmJob],
    ) -> list[_Update]:
        assert self._live
        (live, profiles), now_s = self._live, time.time()
        began_s = self._began_s = self._began_s or now_s
        kinds = {kind: row for row, kind in enumerate(profiles.kinds)}
        started = {job.id for job in running}
        pending = [job for job in placed + waiting if job.id not in started]
        pending = [job for job in pending if self._details.get(job)]
        self._refused &= {job.id for job in waiting}

        def modelled(number: int, job: SlurmJob) -> ComputeJob:
            kind, left_s = kinds.get(job.name), job.left_s
            run_s = left_s if kind is None else min(float(profiles.run_s[kind, 0]), left_s)
            submit_s = min(float(job.submitted), now_s) - began_s
            return ComputeJob(
                number, submit_s, run_s, int(job.cpus), left_s, int(job.user), kind or 0
            )

        updates, starting, queued = [], [], []
        for number, job in enumerate(pending):
            try:
                if job.partition == PARTITION:
                    check_modelled(self._details[job], view.traits)
                    if job.id in self._refused:
                        raise NotModelledError("Slurm refused to give it nodes")
                    queued.append(shaped(modelled(number, job), self._details[job], view.traits))
                elif now_s - _placed_s(job) > START_MAX_S or job.reason == "BadConstraints":
                    raise NotModelledError(f"it has not started on them ({job.reason})")
                else:
                    needs = shaped(modelled(number, job), self._details[job], view.traits)
                    starting.append(PlacedJob(needs, view.nodes_of(job.required_nodes)))
            except NotModelledError as error:
                updates.append(_left_to_slurm(job, view.partition, str(error)))
        held = [
            PlacedJob(modelled(number, job), nodes)
            for number, job in enumerate(running, len(pending))
            if len(nodes := view.nodes_of(job.nodes))
        ]
        arrays = view.busy, view.memory_mb, view.free_mb, view.closed, view.measured_c, view.order
        chosen = []
        for choice in live.choose(QueueState(now_s - began_s, *arrays, held, starting, queued)):
            job = pending[choice.job.number]
            if choice.nodes is None:
                updates.append(_left_to_slurm(job, view.partition, choice.reason))
            else:
                names = ",".join(view.names[choice.nodes])
                chosen.append(_placed(job, view.partition, names, choice.reason, now_s))
        # Those with nodes go first, before the others can take them.
        return chosen + updates

    async def _send(self, updates: Sequence[_Update]) -> JobRound:
        outcomes, notes = [], []
        for job, outcome, change, words in updates:
            sent = await cluster.update_job(job.update_id(), *words)
            if not sent.status:
                outcomes.append((outcome, change))
            elif outcome != "unpinned" or await _still_pending(job):
                self._refused.add(job.id)
                outcomes.append(("refused", change))
                notes.append(f"Slurm refused to update job {job.id}: {sent.errors.strip()}")
        return JobRound(outcomes, notes)


async def _read_target() -> str:
    partitions = await cluster.read_partitions()
    if partitions.get(PARTITION, {}).get("State", "UP") == "UP":
        raise InputError(
            "--schedule needs a partition that accepts jobs and starts none; put in slurm.conf: "
            f"PartitionName={PARTITION} Nodes=ALL State=DOWN Alternate=YOUR_PARTITION"
        )
    return _target(partitions)


def _target(partitions: dict[str, dict[str, str]]) -> str:
    """Where jobs run: where Slurm itself would send them if the partition were inactive."""
    defaults = [name for name, partition in partitions.items() if partition["Default"] == "YES"]
    for name in (partitions[PARTITION].get("Alternate"), *defaults):
        if name in partitions and name != PARTITION:
            return name
    raise InputError(f"set Alternate of the partition {PARTITION} to the one that runs its jobs")


async def _pending(target: str) -> tuple[list[SlurmJob], list[SlurmJob]]:
    """The jobs that wait for us, and those that have nodes from us and have yet to start."""
    jobs = await read_jobs("PENDING", f"--partition={PARTITION},{target}")
    waiting = [job for job in jobs if job.partition == PARTITION]
    return waiting, [job for job in jobs if job.partition == target and _placed_s(job)]


async def _still_pending(job: SlurmJob) -> bool:
    return (await read_details(job)).get("JobState") == "PENDING"


def _placed_s(job: SlurmJob) -> float:
    mark = _MARK.search(job.admin_comment)
    return float(mark[1]) if mark and job.required_nodes else 0


def _comment(job: SlurmJob) -> str:
    """The administrator's own comment, without our mark."""
    return _MARK.sub("", job.admin_comment.removeprefix("(null)"))


def _placed(job: SlurmJob, target: str, names: str, reason: str, now_s: float) -> _Update:
    """Nothing else may change: Slurm waives its limits on any size or time that we would set."""
    comment = f"{_comment(job)} tiger-placed-at-{now_s:.0f}".lstrip()
    words = [f"Partition={target}", f"ReqNodeList={names}", f"AdminComment={comment}"]
    return _Update(job, "placed", SettingChange("nodes", f"job {job.id}", "", names, reason), words)


def _passed(job: SlurmJob, target: str, reason: str) -> _Update:
    change = SettingChange("partition", f"job {job.id}", PARTITION, target, reason)
    return _Update(job, "passed", change, [f"Partition={target}"])


def _unpinned(job: SlurmJob, reason: str) -> _Update:
    """Never another list of nodes: if the job had just started, that would shrink it."""
    change = SettingChange("nodes", f"job {job.id}", job.required_nodes, "", reason)
    return _Update(job, "unpinned", change, ["ReqNodeList=", f"AdminComment={_comment(job)}"])


def _left_to_slurm(job: SlurmJob, target: str, reason: str) -> _Update:
    return _passed(job, target, reason) if job.partition == PARTITION else _unpinned(job, reason)


def _round(updates: Sequence[_Update]) -> JobRound:
    return JobRound([(update.outcome, update.change) for update in updates])
