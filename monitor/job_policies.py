"""Job policies by name, with the forecaster and the availability rule plugged in."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from monitor.availability import Availability
from tiger import plugins
from tiger.arrays import Floats, Ints
from tiger.errors import InputError, require_extra
from tiger.scheduling.cluster import ComputeCluster, ComputeJob
from tiger.scheduling.grid import Grid
from tiger.scheduling.heat import rise_c_per_w
from tiger.scheduling.scheduler import Scheduler
from tiger.scheduling.tasa import Tasa

ENTRY_POINT_GROUP = "tiger.job_policies"
BUILT_IN = {
    "fcfs": "tiger.scheduling.scheduler:Scheduler",
    "tash": "tiger.scheduling.tash:Tash",
    "thadoop": "tiger.scheduling.tash:THadoop",
    "tasa": f"{__name__}:tasa",
    "grid": f"{__name__}:grid",
    "milp": "tiger.scheduling.milp:Milp",
    "power-balance": "tiger.scheduling.power_balance:PowerBalance",
    "min-energy": "tiger.scheduling.min_energy:MinEnergy",
}

JobPolicy = Callable[[ComputeCluster, ComputeJob], Any]
"""A user's policy: the cores to take on each node, or None to leave the job waiting."""


def load_scheduler(policy: str | JobPolicy) -> Callable[[ComputeCluster], Scheduler]:
    """The policy of that name, or of `FILE.py[:FUNCTION]`, or the function itself."""
    if not isinstance(policy, str):
        return partial(_UserPolicy, policy)
    found = plugins.find(policy, BUILT_IN, ENTRY_POINT_GROUP)
    return found if policy in BUILT_IN else partial(_UserPolicy, found)


def tasa(cluster: ComputeCluster) -> Tasa:
    return Tasa(cluster, _TrainedForecaster(cluster))


def grid(cluster: ComputeCluster) -> Grid:
    return Grid(cluster, Availability.of_nodes(cluster.site))


class _TrainedForecaster:
    """The forecaster, retrained whenever it asks to be. At first the site's model stands in."""

    def __init__(self, cluster: ComputeCluster) -> None:
        from monitor.forecast.online import Forecaster, positions

        site, self._c_per_w = cluster.site, rise_c_per_w(cluster)
        self._decay = np.exp(-site.spec.jobs.tasa_interval_s / site.per_node("time_constant_s"))
        self._felt_w: Floats | None = None
        """The steady load that would give each node its present temperature."""
        self._forecaster = Forecaster(len(site.nodes), positions(site))
        if network := site.spec.jobs.tasa_network:
            require_extra("sklearn", "forecast")
        self._network = network

    def observe(self, reading_c: Floats, load_w: Floats) -> None:
        self._forecaster.observe(reading_c, load_w)
        felt_w = load_w if self._felt_w is None else self._felt_w
        self._felt_w = load_w + (felt_w - load_w) * self._decay
        if self._forecaster.due:
            self._forecaster.retrain(self._network)

    def path(self, coming_load_w: Floats, steps: int) -> Floats:
        path_c, model = self._forecaster.path(coming_load_w, steps), self._forecaster.model
        if self._felt_w is None or (model and model.kind != "last reading"):
            return path_c
        reached = 1 - self._decay ** np.arange(1, steps + 1)[:, None]
        return np.asarray(path_c + reached * self._c_per_w * (coming_load_w - self._felt_w))


class _UserPolicy(Scheduler):
    reason = "the policy's answer"

    def __init__(self, function: JobPolicy, cluster: ComputeCluster) -> None:
        super().__init__(cluster)
        self._function = function

    def place(self, job: ComputeJob) -> Ints | None:
        cluster, free = self.cluster, self.cluster.free
        usable = cluster.usable(job)
        # The function sees as free only the cores that this job could take.
        cluster.free = usable.copy()
        try:
            answer, changed = self._function(cluster, job), (cluster.free != usable).any()
        finally:
            cluster.free = free
        if changed:
            raise InputError("the policy changed cluster.free; it must work on a copy")
        if answer is None:
            return None
        cores = np.asarray(answer)
        if cores.shape != free.shape or cores.dtype.kind not in "iuf" or (cores % 1).any():
            raise InputError(f"the policy must return None, or {len(free)} whole numbers of cores")
        return cores.astype(np.int64)
