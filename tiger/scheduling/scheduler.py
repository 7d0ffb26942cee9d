"""The queue that every policy shares, and `fcfs`, the baseline."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import chain, islice
from math import inf
from operator import attrgetter

import numpy as np
from sortedcontainers import SortedKeyList

from tiger.arrays import Ints
from tiger.scheduling.cluster import ComputeCluster, ComputeJob, NodeReadings

Starts = Iterator[tuple[ComputeJob, Ints]]
"""Jobs with their cores on each node. The driver starts each before it asks for the next."""


class Scheduler:
    """First come, first served, on the least-loaded nodes. Most policies override only `place`."""

    reading_period_s = inf
    """How often `observe` is called."""
    reason = "least loaded"
    """Why a job got its nodes."""
    refusal = "the policy finds it no cores, even on an idle site"

    def __init__(self, cluster: ComputeCluster) -> None:
        self.cluster, self.settings = cluster, cluster.site.spec.jobs
        self._lines: dict[int, SortedKeyList] = defaultdict(lambda: SortedKeyList(key=self.rank))
        """Waiting jobs in order: a line for each user if the order is fair, and otherwise one."""
        self._heads: dict[int, tuple[int, tuple[float, ...], ComputeJob]] = {}
        """For each line, the cores that it holds, and its first job with that job's rank."""
        self._held: Counter[int] = Counter()
        self._is_fair = self.settings.order == "fair"
        self._core_share = 1 / np.maximum(cluster.cores, 1)

    def place(self, job: ComputeJob) -> Ints | None:
        """The cores to take on each node, or None to wait. It must change nothing."""
        cluster, share = self.cluster, self._core_share
        load = (cluster.cores - cluster.free) * share
        return cluster.fill(job, load, share)

    def rank(self, job: ComputeJob) -> tuple[float, ...]:
        return (job.number,)

    def observe(self, reading: NodeReadings) -> None:
        """Take the next reading. Readings come in order, and before any later `dispatch`."""

    def restart(self) -> None:
        """Forget the queue, and take the running jobs from the cluster. What was learnt stays."""
        self._lines.clear()
        self._heads.clear()
        self._held.clear()
        for run in self.cluster.running.values():
            self._held[self._line(run.job)] += run.job.cores

    def submit(self, job: ComputeJob) -> None:
        line = self._line(job)
        self._lines[line].add(job)
        if line not in self._heads or self.rank(job) < self._heads[line][1]:
            self._update(job)

    def ended(self, job: ComputeJob) -> None:
        if self._is_fair:  # a single line has no rival for its turn
            self._update(job, -job.cores)

    def dispatch(self) -> Starts:
        while self._heads:
            job = self.first()
            if job.cores > self.cluster.free_count or (cores := self.place(job)) is None:
                if self.settings.backfill and self.cluster.free_count:
                    yield from self._backfill(job)
                return
            self.withdraw(job, job.cores)
            yield job, cores

    def first(self) -> ComputeJob:
        return min(self._heads.values())[-1]

    def cores_needed(self) -> int:
        """No waiting job can start while fewer cores are free."""
        return 1 if self.settings.backfill else self.first().cores

    def withdraw(self, job: ComputeJob, cores: int = 0) -> None:
        """Take a job out of the queue, to run on that many cores or to be refused."""
        self._lines[self._line(job)].remove(job)
        self._update(job, cores)

    def _line(self, job: ComputeJob) -> int:
        return job.user if self._is_fair else -1

    def _update(self, job: ComputeJob, taken: int = 0) -> None:
        line = self._line(job)
        self._held[line] += taken
        if jobs := self._lines[line]:
            head = jobs[0]
            self._heads[line] = self._held[line], self.rank(head), head
        else:
            self._heads.pop(line, None)

    def _backfill(self, first: ComputeJob) -> Starts:
        """EASY backfilling: a later job starts if, by the estimates, `first` is not delayed."""
        cluster, (reserved_s, spare) = self.cluster, self._reservation(first)
        lines = (self._lines[self._line(job)] for *_, job in sorted(self._heads.values()))
        for job in list(islice(chain.from_iterable(lines), 1, 1 + self.settings.backfill_depth)):
            if job.cores > cluster.free_count:
                continue
            longest_s = job.estimate_s * cluster.slowdown_max[job.kind]
            needed = job.cores if cluster.now_s + longest_s > reserved_s else 0
            if needed <= spare and (cores := self.place(job)) is not None:
                spare -= needed
                self.withdraw(job, job.cores)
                yield job, cores

    def _reservation(self, job: ComputeJob) -> tuple[float, int]:
        """When the job will have its cores at the latest, and how many more are free by then."""
        time_s, free = self.cluster.now_s, self.cluster.free_count
        for run in sorted(self.cluster.running.values(), key=attrgetter("due_s")):
            if free >= job.cores and run.due_s > time_s:
                break
            time_s, free = run.due_s, free + run.job.cores
        return time_s, free - job.cores
