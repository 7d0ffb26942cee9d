"""Section V-B of Zapater, Ayala and Moya as a policy: each set of new jobs books its cores."""

import heapq

import numpy as np

from tiger.arrays import Floats, Ints
from tiger.scheduling.cluster import ComputeCluster, ComputeJob
from tiger.scheduling.mixed.packing import greedy
from tiger.scheduling.mixed.problem import CoreSet, TaskSet
from tiger.scheduling.mixed.search import KINDS_MAX, allocate
from tiger.scheduling.profiles import task_energy_j
from tiger.scheduling.scheduler import Scheduler, Starts

_SET_MAX = 1_000


class Milp(Scheduler):
    """A slot is a core, or a whole node, and a model is a node group.

    The programme is for jobs of one slot. A wider job goes to the model where it adds least to the
    same objective. Bookings are kept, so the queue order and backfilling play no part.
    """

    def __init__(self, cluster: ComputeCluster) -> None:
        super().__init__(cluster)
        nodes, costs = cluster.site.nodes, cluster.costs
        self._node = np.repeat(np.arange(len(nodes)), cluster.cores // cluster.grain)
        _, first, self._model = np.unique(
            nodes.group[self._node], return_index=True, return_inverse=True
        )
        sample = self._node[first]
        self._slowdown = costs.slowdown[:, sample]
        rise_c = costs.rise_c[:, sample] * cluster.grain
        self._slot_w = task_energy_j(nodes.airflow_m3_s[sample], rise_c, np.ones(len(sample)))
        self._idle_w = float(cluster.idle_w.sum())
        every = np.arange(len(self._node))
        self._choices = [*np.split(every, first[1:]), every][: None if len(first) > 1 else 1]
        self._free_s = np.zeros(len(every))
        self._arrived: list[ComputeJob] = []
        self._booked: list[tuple[float, int, ComputeJob, Ints]] = []
        self._bookings = 0

    def submit(self, job: ComputeJob) -> None:
        self._arrived.append(job)

    def dispatch(self) -> Starts:
        cluster = self.cluster
        self._book_arrivals()
        while self._booked and self._booked[0][0] <= cluster.now_s:
            _, _, job, slots = self._booked[0]
            cores = np.bincount(self._node[slots], minlength=len(cluster.free)) * cluster.grain
            if (cores > cluster.free).any():
                return  # A job of no length has yet to hand them back.
            heapq.heappop(self._booked)
            yield job, cores

    def _book_arrivals(self) -> None:
        np.maximum(self._free_s, self.cluster.now_s, out=self._free_s)
        narrow = []
        for job in self._arrived:
            if job.cores == self.cluster.grain and job.run_s and len(self._arrived) > 1:
                narrow.append(job)
            else:
                self._book(job, self._cheapest(job))
        for at in range(0, len(narrow), _SET_MAX):
            self._book_set(narrow[at : at + _SET_MAX])
        self._arrived.clear()

    def _book_set(self, jobs: list[ComputeJob]) -> None:
        jobs.sort(key=lambda job: (job.run_s, job.kind))
        shapes, count = np.unique([(j.run_s, j.kind) for j in jobs], axis=0, return_counts=True)
        kind = shapes[:, 1].astype(int)
        run_s = shapes[:, :1] * self._slowdown[kind]
        # No set can use more of a model's slots than it has jobs, but the last to end counts.
        earliest = [self._earliest(slots, len(jobs)) for slots in self._choices]
        slots = np.unique(np.concatenate([*earliest, [self._free_s.argmax()]]))
        fleet = CoreSet(self._model[slots], self._free_s[slots] - self.cluster.now_s, self._idle_w)
        tasks = TaskSet(count, run_s, run_s * self._slot_w[kind])
        solvable = len(count) <= KINDS_MAX
        schedule = allocate(tasks, fleet).schedule if solvable else greedy(tasks, fleet)
        for job, slot in zip(jobs, slots[schedule.core, None], strict=True):
            self._book(job, slot)

    def _cheapest(self, job: ComputeJob) -> Ints:
        wanted, last_s = job.cores // self.cluster.grain, self._free_s.max()

        def added_j(slots: Ints) -> tuple[float, float]:
            start_s, run_s = self._times_s(job, slots)
            task_j = run_s * self._slot_w[job.kind, self._model[slots]].sum()
            return task_j + self._idle_w * max(start_s + run_s - last_s, 0), start_s + run_s

        options = [self._earliest(slots, wanted) for slots in self._choices if len(slots) >= wanted]
        return min(options, key=added_j)

    def _earliest(self, slots: Ints, count: int) -> Ints:
        return slots[np.argsort(self._free_s[slots], kind="stable")[:count]]

    def _times_s(self, job: ComputeJob, slots: Ints) -> tuple[float, float]:
        slowdown: Floats = self._slowdown[job.kind, self._model[slots]]
        return float(self._free_s[slots].max()), job.run_s * float(slowdown.max())

    def _book(self, job: ComputeJob, slots: Ints) -> None:
        start_s, run_s = self._times_s(job, slots)
        self._free_s[slots] = start_s + run_s
        self._bookings += 1
        heapq.heappush(self._booked, (start_s, self._bookings, job, slots))
