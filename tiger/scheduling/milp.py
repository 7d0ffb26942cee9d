"""Section V-B of Zapater, Ayala and Moya as a policy: each set of new jobs books its cores."""

import heapq
from itertools import count, groupby
from math import ceil

import numpy as np

from tiger.arrays import Ints
from tiger.scheduling.cluster import ComputeCluster, ComputeJob
from tiger.scheduling.mixed.packing import greedy
from tiger.scheduling.mixed.problem import KINDS_MAX, CoreSet, TaskSet
from tiger.scheduling.mixed.search import allocate
from tiger.scheduling.profiles import task_energy_j
from tiger.scheduling.scheduler import Scheduler, Starts
from tiger.scheduling.timeline import Timeline

_SET_MAX = 1_000
_TOGETHER_S = 60
"""New jobs that were submitted in the same such interval are one set."""


class Milp(Scheduler):
    """A slot is a core, or a whole node, and a model is a node group.

    The programme is for jobs of one slot. A wider job goes to the model where it adds least to the
    same objective. Bookings are kept, so the queue order and backfilling play no part.
    """

    reason = "least task and idle energy for its set"

    def __init__(self, cluster: ComputeCluster) -> None:
        super().__init__(cluster)
        nodes, costs, computes = cluster.site.nodes, cluster.costs, cluster.cores > 0
        groups, first = np.unique(nodes.group[computes], return_index=True)
        self._model, self._sample = groups.searchsorted(nodes.group), computes.nonzero()[0][first]
        self._models = [nodes.group == group for group in groups]
        self._core_w = task_energy_j(nodes.airflow_m3_s, costs.rise_c, np.ones(len(nodes)))
        self._idle_w = float(cluster.idle_w.sum())
        self._order = count()
        self.restart()

    def restart(self) -> None:
        super().restart()
        self._timeline = Timeline(self.cluster)
        self._last_s = max([self.cluster.now_s, *self.cluster.running_parts().due_s.tolist()])
        self._arrived: list[ComputeJob] = []
        self._booked: list[tuple[float, int, ComputeJob, Ints, Ints]] = []

    def submit(self, job: ComputeJob) -> None:
        self._arrived.append(job)

    def dispatch(self) -> Starts:
        cluster = self.cluster
        if self._arrived:
            self._book_arrivals()
        while self._booked and self._booked[0][0] <= cluster.now_s:
            *_, job, nodes, taken = self._booked[0]
            if (taken > cluster.free[nodes]).any():
                return  # A job of no length has yet to hand them back.
            heapq.heappop(self._booked)
            cores = np.zeros_like(cluster.free)
            cores[nodes] = taken
            if cluster.fits(job, cores):
                yield job, cores
            else:
                self._book_alone(job)  # The programme does not count memory.

    def _book_arrivals(self) -> None:
        """Several sets come only after a restart. The first alone is solved, to bound the time."""
        self._timeline.delay(self.cluster.now_s)
        self._last_s = max(self._last_s, self.cluster.now_s)
        sets = groupby(self._arrived, lambda job: ceil(job.submit_s / _TOGETHER_S))
        for earlier_sets, jobs in enumerate([list(jobs) for _, jobs in sets]):
            narrow = []
            for job in jobs:
                if job.cores == self.cluster.grain and job.run_s and len(jobs) > 1:
                    narrow.append(job)
                else:
                    self._book_alone(job)
            for at in range(0, len(narrow), _SET_MAX):
                self._book_set(narrow[at : at + _SET_MAX], solve=not earlier_sets)
        self._arrived.clear()

    def _book_set(self, jobs: list[ComputeJob], solve: bool) -> None:
        cluster, free_s = self.cluster, self._timeline.free_s
        jobs.sort(key=lambda job: (job.run_s, job.kind))
        shapes, counts = np.unique([(j.run_s, j.kind) for j in jobs], axis=0, return_counts=True)
        cells = np.ix_(shapes[:, 1].astype(int), self._sample)
        run_s = shapes[:, :1] * cluster.costs.slowdown[cells]
        tasks = TaskSet(counts, run_s, run_s * self._core_w[cells] * cluster.grain)
        node, slot = self._earliest_slots(len(jobs))
        cores = CoreSet(self._model[node], free_s[node, slot] - cluster.now_s, self._idle_w)
        solve &= len(counts) <= KINDS_MAX
        chosen = (allocate(tasks, cores).schedule if solve else greedy(tasks, cores)).core
        for job, at in zip(jobs, chosen.tolist(), strict=True):
            start_s, nodes = free_s[node[at], slot[at]], node[at, None]
            free_s[node[at], slot[at]] = self._note(job, nodes, np.array([job.cores]), start_s)
        free_s.sort()

    def _earliest_slots(self, jobs: int) -> tuple[Ints, Ints]:
        """No set can use more of a model's slots than it has jobs, but the last to end counts."""
        cluster, taken = self.cluster, np.zeros(len(self._model), np.int64)
        for among in self._models:
            if cores := min(jobs * cluster.grain, int(cluster.cores @ (among & ~cluster.closed))):
                taken += np.asarray(self._timeline.earliest(ComputeJob(0, 0, 0, cores, 0), among))
        free_s = self._timeline.free_s
        wanted = np.arange(free_s.shape[1]) < taken[:, None] // cluster.grain
        wanted.flat[np.where(free_s < np.inf, free_s, -1).argmax()] = True
        node, slot = wanted.nonzero()
        return node, slot

    def _book_alone(self, job: ComputeJob) -> None:
        timeline = self._timeline

        def added_j(cores: Ints) -> tuple[float, float]:
            run_s = self._run_s(job, cores.nonzero()[0])
            end_s, task_j = timeline.start_s(cores) + run_s, run_s * self._core_w[job.kind] @ cores
            return task_j + self._idle_w * max(end_s - self._last_s, 0), end_s

        options = [timeline.earliest(job, among) for among in self._models]
        options += [timeline.earliest(job)] if len(options) > 1 else []
        if possible := [cores for cores in options if cores is not None]:
            cores = min(possible, key=added_j) if len(possible) > 1 else possible[0]
            nodes = cores.nonzero()[0]
            timeline.book(cores, self._note(job, nodes, cores[nodes], timeline.start_s(cores)))

    def _run_s(self, job: ComputeJob, nodes: Ints) -> float:
        return job.run_s * float(self.cluster.costs.slowdown[job.kind, nodes].max())

    def _note(self, job: ComputeJob, nodes: Ints, cores: Ints, start_s: float) -> float:
        """Keep a booking, and give its end."""
        heapq.heappush(self._booked, (float(start_s), next(self._order), job, nodes, cores))
        end_s = start_s + self._run_s(job, nodes)
        self._last_s = max(self._last_s, end_s)
        return end_s
