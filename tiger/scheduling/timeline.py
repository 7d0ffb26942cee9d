"""When each core is next free, for the policies that book cores ahead."""

import heapq

import numpy as np
from numba import njit

from tiger.arrays import Bools, Floats, Ints
from tiger.scheduling.cluster import ComputeCluster, ComputeJob


class Timeline:
    """A slot is a core, or a whole node. Running jobs hold theirs until they are due."""

    def __init__(self, cluster: ComputeCluster) -> None:
        self._cluster, self._grain = cluster, cluster.grain
        slots, running = cluster.cores * ~cluster.closed // cluster.grain, cluster.running_parts()
        width = cluster.cores.max() // cluster.grain
        self.free_s: Floats = np.where(np.arange(width) < slots[:, None], cluster.now_s, np.inf)
        """A row for each node, in rising order. A slot that is absent or closed is never free."""
        # A job that has outrun its estimate still holds its cores.
        due_s = np.maximum(running.due_s, cluster.now_s + 1)
        _book(self.free_s, running.node, running.cores // cluster.grain, due_s)

    def delay(self, until_s: float | Floats) -> None:
        """Let no slot be free before one time, or before a time for each node."""
        np.maximum(self.free_s, np.reshape(until_s, (-1, 1)), out=self.free_s)

    def cores_by(self, time_s: float | Floats) -> Ints:
        """Each node's cores that are free by one time, or by a time for each node."""
        counts = _count(self.free_s, np.zeros(len(self.free_s)) + time_s)
        return np.asarray(counts * self._grain)

    def earliest(self, job: ComputeJob, among: Bools | bool = True) -> Ints | None:
        """The cores of these nodes on which a job can start soonest, or None if it never can."""
        cluster, part = self._cluster, self._cluster.part_of(job)
        most = cluster.usable(job, cluster.cores * (among & ~cluster.closed))
        if most.sum() < job.cores:
            return None
        return _earliest(self.free_s, job.cores // part, part // self._grain, most // part) * part

    def start_s(self, cores: Ints) -> float:
        """When these cores of each node are all free."""
        nodes = cores.nonzero()[0]
        return float(self.free_s[nodes, cores[nodes] // self._grain - 1].max())

    def book(self, cores: Ints, until_s: float) -> None:
        nodes = cores.nonzero()[0]
        _book(self.free_s, nodes, cores[nodes] // self._grain, np.full(len(nodes), until_s))


@njit(cache=True)
def _book(free_s: Floats, nodes: Ints, slots: Ints, until_s: Floats) -> None:
    for at, node in enumerate(nodes):
        row, count = free_s[node], slots[at]
        if row[0] < np.inf:
            end = max(np.searchsorted(row, until_s[at], side="right"), count)
            row[: end - count] = row[count:end]
            row[end - count : end] = until_s[at]


@njit(cache=True)
def _count(free_s: Floats, time_s: Floats) -> Ints:
    counts = np.zeros(len(free_s), np.int64)
    for node, row in enumerate(free_s):
        while counts[node] < len(row) and row[counts[node]] <= min(time_s[node], 1e300):
            counts[node] += 1
    return counts


@njit(cache=True)
def _earliest(free_s: Floats, wanted: int, slots: int, most: Ints) -> Ints:
    """How many parts, each of that many slots, to take on each node. Ties go to the first node."""
    taken = np.zeros(len(most), np.int64)
    heap = [(free_s[node, slots - 1], node) for node in range(len(most)) if most[node]]
    heapq.heapify(heap)
    for _ in range(wanted):
        node = heap[0][1]
        taken[node] += 1
        if taken[node] < most[node]:
            heapq.heapreplace(heap, (free_s[node, (taken[node] + 1) * slots - 1], node))
        else:
            heapq.heappop(heap)
    return taken
