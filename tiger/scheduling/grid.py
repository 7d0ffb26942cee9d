"""The grid dispatcher (Chaliane, section 8.5): round robin among the hosts that stay cool."""

from typing import Protocol

import numpy as np

from tiger.arrays import Bools, Floats, Ints
from tiger.scheduling.cluster import ComputeCluster, ComputeJob, NodeReadings
from tiger.scheduling.scheduler import Scheduler, Starts


class AvailabilityRule(Protocol):
    available: Bools

    @property
    def reliability(self) -> Floats: ...

    def record(self, temperature_c: Floats) -> Bools: ...


class Grid(Scheduler):
    """Each core of a job is a work unit. A host requests `grid_request_s` for each free core."""

    reason = "next in turn among the hosts that stay cool"
    refusal = "too few hosts are available, or request that much work, even on an idle site"

    def __init__(self, cluster: ComputeCluster, rule: AvailabilityRule) -> None:
        super().__init__(cluster)
        self.reading_period_s = cluster.site.spec.sensors.period_s
        self._rule = rule
        self._hosts: Ints = np.arange(len(cluster.cores))
        """The next to be served comes first."""
        self._requested_s: Floats = np.zeros(len(cluster.cores))
        self._turn = np.full(len(cluster.cores), len(cluster.cores) / cluster.grain)

    def observe(self, reading: NodeReadings) -> None:
        self._rule.record(reading.inlet_c)

    def dispatch(self) -> Starts:
        cluster, rule = self.cluster, self._rule
        self._hosts = self._hosts[np.argsort(-rule.reliability[self._hosts], kind="stable")]
        self._requested_s = np.where(rule.available, cluster.free * self.settings.grid_request_s, 0)
        for job, cores in super().dispatch():
            self._requested_s -= cores * self._work_s(job)
            # Each unit sent its host to the back of the list.
            self._hosts = self._hosts[np.argsort(cores[self._hosts], kind="stable")]
            yield job, cores

    def place(self, job: ComputeJob) -> Ints | None:
        cluster = self.cluster
        units = np.minimum(self._requested_s // self._work_s(job), cluster.free).astype(np.int64)
        position = np.argsort(self._hosts).astype(float)
        return cluster.fill(job, position, self._turn, units)

    def _work_s(self, job: ComputeJob) -> Floats:
        """The work that one unit adds to each host."""
        return np.asarray(max(job.run_s, 1.0) * self.cluster.costs.slowdown[job.kind])
