"""TASH, and tHadoop's slot form of it (chapter 5 and section 7.2 of the dissertation)."""

import numpy as np

from tiger.arrays import Ints
from tiger.scheduling.capacity import capacity, weights
from tiger.scheduling.cluster import ComputeCluster, ComputeJob
from tiger.scheduling.scheduler import Scheduler

# A node of no weight is used last rather than never, so that every job can run.
_SLOTS_MIN = 1e-9


class Tash(Scheduler):
    """Each core goes to the node with the most left of its reduced capacity."""

    reason = "most capacity left, after the cut for recirculation"

    def __init__(self, cluster: ComputeCluster) -> None:
        super().__init__(cluster)
        computes, offered = cluster.cores > 0, np.zeros(len(cluster.cores))
        offered[computes] = capacity(
            cluster.site.recirculated_share[computes], cluster.cores[computes]
        )
        self._withheld, self._step = cluster.cores - offered, np.ones(len(offered))

    def place(self, job: ComputeJob) -> Ints | None:
        return self.cluster.fill(job, self._withheld - self.cluster.free, self._step)


class THadoop(Scheduler):
    """Each node's slots are the cluster's load factor times its cores, times its weight."""

    reason = "most slots left, weighted by recirculation"

    def __init__(self, cluster: ComputeCluster) -> None:
        super().__init__(cluster)
        computes, slots = cluster.cores > 0, cluster.cores.astype(float)
        slots[computes] *= weights(cluster.site.recirculated_share[computes])
        self._step = 1 / np.maximum(slots, _SLOTS_MIN)

    def place(self, job: ComputeJob) -> Ints | None:
        cluster = self.cluster
        load_factor = (cluster.cores - cluster.free + cluster.part_of(job)) * self._step
        return cluster.fill(job, load_factor, self._step)
