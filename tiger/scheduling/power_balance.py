"""Power-balance (Zapater et al., algorithm 2): like jobs share a cooler."""

import numpy as np

from tiger.arrays import Floats, Ints
from tiger.scheduling.cluster import ComputeCluster, ComputeJob
from tiger.scheduling.fill import fill
from tiger.scheduling.scheduler import Scheduler, Starts


class PowerBalance(Scheduler):
    """A job fills the cooler whose running work is nearest its own, then the next."""

    def __init__(self, cluster: ComputeCluster) -> None:
        super().__init__(cluster)
        site, costs = cluster.site, cluster.costs
        self._cooler = site.nodes.rack // site.spec.plant.racks_per_cooler
        self._cpu_w = costs.core_w - costs.memory_w
        self._step = np.zeros(len(self._cooler))
        self._shares: dict[int, Floats] = {}
        """For each running job, a row for each of its nodes: node, cores, kind and end."""

    def dispatch(self) -> Starts:
        for job, cores in super().dispatch():
            yield job, cores
            run = self.cluster.running[job.number]
            columns = np.broadcast_arrays(run.nodes, run.cores, job.kind, run.end_s)
            self._shares[job.number] = np.column_stack(columns)

    def ended(self, job: ComputeJob) -> None:
        super().ended(job)
        del self._shares[job.number]

    def place(self, job: ComputeJob) -> Ints | None:
        cluster, distance = self.cluster, self._distance(job)
        return fill(job.cores, cluster.free, distance[self._cooler], self._step, cluster.grain)

    def _distance(self, job: ComputeJob) -> Floats:
        """Equations 7 and 8, for each cooler."""
        shares = np.concatenate([np.empty((0, 4)), *self._shares.values()])
        node, cores, kind = shares[:, :3].T.astype(int)
        memory_w, weight = self.cluster.costs.memory_w, self.settings.balance_cpu_weight
        apart_w = weight * abs(self._cpu_w[kind, node] - self._cpu_w[job.kind, node])
        apart_w += (1 - weight) * abs(memory_w[kind, node] - memory_w[job.kind, node])
        run_s = job.run_s * self.cluster.costs.slowdown[job.kind, node]
        together_s = np.minimum(shares[:, 3] - self.cluster.now_s, run_s)
        apart_j = cores * apart_w * together_s
        return np.bincount(self._cooler[node], apart_j, self._cooler[-1] + 1).astype(float)
