"""Power-balance (Zapater et al., algorithm 2): jobs of like power share a cooler."""

import numpy as np
from numba import njit

from tiger.arrays import Floats, Ints
from tiger.scheduling.cluster import ComputeCluster, ComputeJob, RunningParts
from tiger.scheduling.scheduler import Scheduler


class PowerBalance(Scheduler):
    """A job fills the cooler whose running work is nearest its own, then the next."""

    reason = "under the cooler with the likest work"

    def __init__(self, cluster: ComputeCluster) -> None:
        super().__init__(cluster)
        site, costs = cluster.site, cluster.costs
        self._cooler = site.nodes.rack // site.spec.plant.racks_per_cooler
        weight = self.settings.balance_cpu_weight
        self._cpu_w = weight * (costs.core_w - costs.memory_w)
        self._memory_w = (1 - weight) * costs.memory_w
        self._step = np.zeros(len(self._cooler))

    def place(self, job: ComputeJob) -> Ints | None:
        cluster = self.cluster
        run_s = job.run_s * cluster.costs.slowdown[job.kind]
        running = cluster.running_parts()
        apart_j = _apart_j(running, job.kind, run_s, cluster.now_s, self._cpu_w, self._memory_w)
        cooler_j = np.bincount(self._cooler, apart_j).astype(float)
        return cluster.fill(job, cooler_j[self._cooler], self._step)


@njit(cache=True)
def _apart_j(
    running: RunningParts, kind: int, run_s: Floats, now_s: float, cpu_w: Floats, memory_w: Floats
) -> Floats:
    """Equations 7 and 8, for the work on each node."""
    apart_j = np.zeros(len(run_s))
    for at, node in enumerate(running.node):
        other = running.kind[at]
        apart_w = abs(cpu_w[other, node] - cpu_w[kind, node])
        apart_w += abs(memory_w[other, node] - memory_w[kind, node])
        apart_j[node] += running.cores[at] * apart_w * min(running.end_s[at] - now_s, run_s[node])
    return apart_j
