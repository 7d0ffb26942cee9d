"""When each core is next free, for the policies that book cores ahead."""

import heapq

import numpy as np
from numba import njit

from tiger.arrays import Bools, Floats, Ints
from tiger.scheduling.cluster import ComputeCluster, ComputeJob, RunningParts


class Timeline:
    """A slot is a core, or a whole node. Running jobs hold theirs until they are due."""

    def __init__(self, cluster: ComputeCluster) -> None:
        self._cluster, self._grain = cluster, cluster.grain
        self._open_cores = cluster.cores * ~cluster.closed
        slots, width = self._open_cores // cluster.grain, cluster.cores.max() // cluster.grain
        self.free_s: Floats = np.where(np.arange(width) < slots[:, None], cluster.now_s, np.inf)
        """A row for each node, in rising order. A slot that is absent or closed is never free."""
        _book_running(self.free_s, cluster.running_parts(), cluster.grain, cluster.now_s)

    def delay(self, until_s: float | Floats) -> None:
        """Let no slot be free before one time, or before a time for each node."""
        np.maximum(self.free_s.T, until_s, out=self.free_s.T)

    def cores_by(self, times_s: Floats) -> Ints:
        """Each node's cores that are free by its own time."""
        return _cores_by(self.free_s, times_s, self._grain)

    def earliest(self, job: ComputeJob, among: Bools | None = None) -> Ints | None:
        """The cores of these nodes on which a job can start soonest, or None if it never can."""
        part, cores = self._cluster.part_of(job), self._open_cores
        most = self._cluster.usable(job, cores if among is None else cores * among)
        return _earliest(self.free_s, job.cores, part, self._grain, most)

    def start_s(self, cores: Ints) -> float:
        """When these cores of each node are all free."""
        return _start_s(self.free_s, cores, self._grain)

    def book(self, cores: Ints, until_s: float) -> None:
        _book_job(self.free_s, cores, self._grain, until_s)


@njit(cache=True)
def _book(row: Floats, slots: int, until_s: float) -> None:
    if row[0] < np.inf:
        end = max(int(np.searchsorted(row, until_s, side="right")), slots)
        for at in range(end):
            row[at] = row[at + slots] if at + slots < end else until_s


@njit(cache=True)
def _book_job(free_s: Floats, cores: Ints, grain: int, until_s: float) -> None:
    for node in cores.nonzero()[0]:
        _book(free_s[node], cores[node] // grain, until_s)


@njit(cache=True)
def _book_running(free_s: Floats, running: RunningParts, grain: int, now_s: float) -> None:
    """A job that has outrun its estimate still holds its cores."""
    for at, node in enumerate(running.node):
        _book(free_s[node], running.cores[at] // grain, max(running.due_s[at], now_s + 1))


@njit(cache=True)
def _start_s(free_s: Floats, cores: Ints, grain: int) -> float:
    return float(max([free_s[node, cores[node] // grain - 1] for node in cores.nonzero()[0]]))


@njit(cache=True)
def _cores_by(free_s: Floats, times_s: Floats, grain: int) -> Ints:
    cores = np.zeros(len(free_s), np.int64)
    for node, row in enumerate(free_s):
        side = np.searchsorted(row, times_s[node], side="right")
        cores[node] = grain * min(side, np.searchsorted(row, np.inf))
    return cores


@njit(cache=True)
def _earliest(free_s: Floats, wanted: int, part: int, grain: int, most: Ints) -> Ints | None:
    """Each part goes where it can start first. Ties go to the first node."""
    if most.sum() < wanted:
        return None
    taken = np.zeros(len(most), np.int64)
    heap = [(free_s[node, part // grain - 1], node) for node in range(len(most)) if most[node]]
    heapq.heapify(heap)
    for _ in range(wanted // part):
        node = heap[0][1]
        taken[node] += part
        if taken[node] < most[node]:
            heapq.heapreplace(heap, (free_s[node, (taken[node] + part) // grain - 1], node))
        else:
            heapq.heappop(heap)
    return taken
