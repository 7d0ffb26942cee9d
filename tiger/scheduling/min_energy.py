"""Our policy: keep the load where the room optimiser finds it cheapest."""

import numpy as np

from tiger.arrays import Bools, Floats, Ints
from tiger.placement.room import Switchables, optimise
from tiger.scheduling.cluster import ComputeCluster, ComputeJob
from tiger.scheduling.scheduler import Scheduler

_LOAD_LEVELS = 20
# The dearest node stands as far behind the cheapest as if it were this many times over its share.
_PRICE_WEIGHT = 2.0


class MinEnergy(Scheduler):
    """A core goes to a node that is short of its share at this load, and cheap at every load.

    The second matters because jobs never move, and outlive the load at which they were placed.
    """

    reason = "cheapest to power and cool"

    def __init__(self, cluster: ComputeCluster) -> None:
        super().__init__(cluster)
        costs, computes = cluster.costs, cluster.cores > 0
        share, price = _optima(cluster)
        self._spare, self._step = cluster.cores - share, np.ones(len(computes))
        core_j = price * costs.core_w * costs.slowdown
        spread_j = np.ptp(core_j[:, computes], axis=1, keepdims=True) + 1e-9
        self._handicap = _PRICE_WEIGHT * cluster.cores.max() * core_j / spread_j
        self._held_w = price * (costs.core_w + cluster.idle_w / np.maximum(cluster.cores, 1))
        self._paces = [
            [(pace, slowdown <= pace) for pace in np.unique(slowdown[computes]).tolist()]
            for slowdown in costs.slowdown
        ]
        """For each kind, fastest first: a slowdown, and the nodes that can keep that pace."""

    def place(self, job: ComputeJob) -> Ints | None:
        cluster, paces = self.cluster, self._paces[job.kind]
        busy = cluster.core_count - cluster.free_count + job.cores
        spare = self._spare[(busy * _LOAD_LEVELS - 1) // cluster.core_count]
        level = spare - cluster.free + self._handicap[job.kind]
        if len(paces) == 1:
            return cluster.fill(job, level, self._step)
        offers = [
            (pace, cluster.fill(job, level, self._step, cluster.free * nodes))
            for pace, nodes in paces
        ]
        held_w = self._held_w[job.kind]
        possible = [(pace, cores) for pace, cores in offers if cores is not None]
        pace, cores = min(possible, key=lambda offer: offer[0] * (offer[1] @ held_w))
        fastest = possible[0][0]
        for faster, nodes in paces:
            if faster < fastest and self._free_within(job, nodes, job.estimate_s * (pace - faster)):
                return None
        return cores

    def _free_within(self, job: ComputeJob, nodes: Bools, wait_s: float) -> bool:
        """Whether, by the estimates, these nodes will have the job's cores after that wait."""
        cluster = self.cluster
        running = cluster.running_parts()
        ending = running.cores * (running.due_s < cluster.now_s + wait_s)
        free = cluster.free + np.bincount(running.node, ending, len(nodes)).astype(np.int64)
        return bool(cluster.usable(job, free) @ (nodes & ~cluster.closed) >= job.cores)


def _optima(cluster: ComputeCluster) -> tuple[Floats, Floats]:
    """Each node's best busy cores at each load, and the mean cost of its watt with cooling."""
    costs, nodes = cluster.costs, np.arange(len(cluster.cores))
    core_w = costs.core_w.mean(axis=0)
    slower_w = (costs.core_w * costs.slowdown).mean(axis=0) - core_w
    options = Switchables(nodes, core_w, cluster.cores.astype(float), 0 * nodes, slower_w)
    loads = cluster.core_count * np.arange(1, _LOAD_LEVELS + 1)[:, None] / _LOAD_LEVELS
    optima = [optimise(cluster.site, cluster.idle_w, options, load) for load in loads]
    prices = [1 + optimum.degree_w * optimum.rise_c_per_w for optimum in optima]
    return np.array([optimum.amount for optimum in optima]), np.mean(prices, axis=0)
