"""Replays a job log on a site, event by event."""

import heapq
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import inf
from typing import Any

import numpy as np

from monitor.job_policies import JobPolicy, load_scheduler
from tiger.arrays import Floats, Ints
from tiger.errors import InputError
from tiger.progress import Progress, unwatched
from tiger.scheduling.cluster import ComputeCluster, ComputeJob, RunningJob
from tiger.scheduling.profiles import ALIKE, Profiles
from tiger.scheduling.scheduler import Scheduler
from tiger.site.model import Site
from tiger.units import DAY_S, HOUR_S, YEAR_S, as_seconds
from workloads.jobs.log import JobLog
from workloads.jobs.room import RoomSeries, RoomTracker

TOO_WIDE = "it needs more cores than the site has"
SPAN_MAX_S = 30 * YEAR_S
_SERIES_CELLS_MAX = 10**8
# How long a policy that waits on temperatures may keep an idle site from a job.
_PATIENCE_S = DAY_S


@dataclass(frozen=True, eq=False)
class JobsResult:
    """Times count from the first submission. They are NaN for a job that was refused."""

    submit_s: Floats
    start_s: Floats
    end_s: Floats
    nodes: dict[int, Ints]
    """Of each job that ran, by its place in the log."""
    refused: Counter[str]
    _room: RoomTracker = field(repr=False)

    @cached_property
    def series(self) -> RoomSeries:
        return self._room.series()

    @property
    def peak_inlet_c(self) -> Floats:
        """For each node."""
        return self._room.peak_inlet_c

    @property
    def peak_node_c(self) -> float:
        return self._room.peak_node_c

    def until(self, time_s: float) -> "JobsResult":
        """The same run with the site idle until a later time, to compare it with a longer one."""
        return replace(self, _room=self._room.ended_at(time_s))

    def summary(self) -> dict[str, Any]:
        ran, series = ~np.isnan(self.start_s), self.series
        response_s = (self.end_s - self.submit_s)[ran]
        return {
            "jobs": int(ran.sum()),
            "refused_jobs": self.refused.total(),
            "refused": dict(self.refused),
            "span_s": float(series.length_s.sum()),
            "makespan_s": float(self.end_s[ran].max(initial=0)),
            "it_energy_j": series.integral("it_w"),
            "cooling_energy_j": series.integral("cooling_w"),
            "mean_supply_c": series.mean("supply_c"),
            "peak_inlet_c": float(self.peak_inlet_c.max()),
            "mean_inlet_c": series.mean("mean_inlet_c"),
            "peak_node_c": self.peak_node_c,
            "mean_node_c": series.mean("mean_node_c"),
            "overheated_s": series.integral("overheated"),
            "mean_wait_s": float((self.start_s - self.submit_s)[ran].mean()) if ran.any() else None,
            "mean_response_s": float(response_s.mean()) if ran.any() else None,
            "p99_response_s": float(np.quantile(response_s, 0.99)) if ran.any() else None,
            "utilization": series.mean("utilization"),
        }


def simulate_jobs(
    site: Site,
    log: JobLog,
    policy: str | JobPolicy = "min-energy",
    profiles: Profiles = ALIKE,
    *,
    seed: int = 0,
    step_s: float | str | None = None,
    progress: Progress = unwatched,
) -> JobsResult:
    """Run or refuse every job. `seed` draws the kinds that the log lacks."""
    cluster, step_s = ComputeCluster(site, profiles), as_seconds(step_s or 0)
    jobs = log.jobs(profiles, cluster.grain, seed)
    work_s = sum(job.run_s * job.cores for job in jobs if job.cores <= cluster.core_count)
    span_s = max(work_s / cluster.core_count, *(job.submit_s + job.run_s for job in jobs))
    if span_s > SPAN_MAX_S:
        raise InputError(
            "the log would take over 30 years on this site; check its times, or scale it"
        )
    if step_s and span_s / step_s * len(cluster.cores) > _SERIES_CELLS_MAX:
        raise InputError(f"steps of {step_s:g} s are too many for this log; take longer ones")
    step_s = step_s or next((step for step in (10, 60, 600) if span_s < 1_000 * step), HOUR_S)
    result = LogReplay(cluster, load_scheduler(policy)(cluster), jobs, step_s).run(progress)
    result.refused.update(log.skipped)
    return result


def over_one_span(results: Mapping[str, JobsResult]) -> dict[str, JobsResult]:
    """A site that finishes sooner still draws its idle power, so ending sooner is no saving."""
    end_s = max(result.summary()["makespan_s"] for result in results.values())
    return {name: result.until(end_s) for name, result in results.items()}


class LogReplay:
    def __init__(
        self, cluster: ComputeCluster, scheduler: Scheduler, jobs: list[ComputeJob], step_s: float
    ) -> None:
        self.cluster, self.scheduler, self.jobs = cluster, scheduler, jobs
        self.period_s = scheduler.reading_period_s
        self.room = RoomTracker(cluster, step_s, self.period_s, scheduler.observe)
        self.coming = jobs[::-1]
        self.ends: list[RunningJob] = []
        self.waiting = 0
        self.reading_s = self.period_s
        self.idle_since_s = 0.0
        self.times_s = np.full((2, len(jobs)), np.nan)
        self.nodes: dict[int, Ints] = {}
        self.refused: Counter[str] = Counter()

    def run(self, progress: Progress) -> JobsResult:
        events = 0
        while self.coming or self.ends or self.waiting:
            self._advance()
            if self.waiting:
                self._dispatch()
            if (events := events + 1) % 1_000 == 0:
                progress(1 - (len(self.coming) + self.waiting) / len(self.jobs))
        room = self.room.ended_at(1.0)  # Even a log of instant jobs has a mean temperature.
        submit_s, (start_s, end_s) = np.array([job.submit_s for job in self.jobs]), self.times_s
        return JobsResult(submit_s, start_s, end_s, self.nodes, self.refused, room)

    def _advance(self) -> None:
        """Go to the next event, and take the ends and then the arrivals at that time."""
        cluster, coming, ends = self.cluster, self.coming, self.ends
        now_s = cluster.now_s = min(
            coming[-1].submit_s if coming else inf,
            ends[0].end_s if ends else inf,
            self.reading_s if self._awaits_reading() else inf,
        )
        self.room.hold_until(now_s)
        while ends and ends[0].end_s <= now_s:
            run = heapq.heappop(ends)
            cluster.end(run)
            self.scheduler.ended(run.job)
            self.idle_since_s = now_s
        while coming and coming[-1].submit_s <= now_s:
            job = coming.pop()
            if job.cores > cluster.core_count:
                self.refused[TOO_WIDE] += 1
            else:
                self.scheduler.submit(job)
                self.waiting += 1

    def _awaits_reading(self) -> bool:
        """A reading can only start a job that is not waiting for cores."""
        if not self.waiting or self.period_s == inf:
            return False
        return self.scheduler.cores_needed() <= self.cluster.free_count

    def _dispatch(self) -> None:
        now_s = self.cluster.now_s
        if now_s >= self.reading_s:
            self.room.settle()
            self.reading_s = (now_s // self.period_s + 1) * self.period_s
        while True:
            for job, cores in self.scheduler.dispatch():
                run = self.cluster.start(job, cores)
                heapq.heappush(self.ends, run)
                self.times_s[0, job.number], self.times_s[1, job.number] = now_s, run.end_s
                self.nodes[job.number] = run.nodes
                self.waiting -= 1
            if self.ends or not self.waiting or not self._hopeless(job := self.scheduler.first()):
                return
            self.scheduler.withdraw(job)
            self.refused[self.scheduler.refusal] += 1
            self.waiting -= 1

    def _hopeless(self, job: ComputeJob) -> bool:
        """Whether a job that an idle site does not start never will."""
        if self.period_s == inf:
            return True
        since_s = max(self.idle_since_s, job.submit_s)
        return self.cluster.now_s - since_s >= _PATIENCE_S + self.period_s
