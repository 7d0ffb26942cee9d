"""Job policies by name, with the forecaster and the availability rule plugged in."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from monitor.availability import Availability
from tiger import plugins
from tiger.arrays import Floats, Ints
from tiger.errors import InputError
from tiger.scheduling.cluster import ComputeCluster, ComputeJob
from tiger.scheduling.grid import Grid
from tiger.scheduling.scheduler import Scheduler
from tiger.scheduling.tasa import Tasa
from tiger.site.model import Site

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
        return partial(_Plugged, policy)
    found = plugins.find(policy, BUILT_IN, ENTRY_POINT_GROUP)
    return found if policy in BUILT_IN else partial(_Plugged, found)


def tasa(cluster: ComputeCluster) -> Tasa:
    return Tasa(cluster, _Forecast(cluster.site))


def grid(cluster: ComputeCluster) -> Grid:
    return Grid(cluster, Availability.of_nodes(cluster.site))


class _Forecast:
    """The forecaster, retrained whenever it asks to be."""

    def __init__(self, site: Site) -> None:
        from monitor.forecast.online import Forecaster, positions

        self._forecaster = Forecaster(len(site.nodes), positions(site))

    def observe(self, reading_c: Floats, load_w: Floats) -> None:
        self._forecaster.observe(reading_c, load_w)
        if self._forecaster.due:
            self._forecaster.retrain(network=False)

    def predict(self, coming_load_w: Floats) -> Floats:
        return self._forecaster.predict(coming_load_w)


class _Plugged(Scheduler):
    def __init__(self, function: JobPolicy, cluster: ComputeCluster) -> None:
        super().__init__(cluster)
        self._function = function

    def place(self, job: ComputeJob) -> Ints | None:
        free = self.cluster.free.copy()
        answer = self._function(self.cluster, job)
        if (self.cluster.free != free).any():
            raise InputError("the policy changed cluster.free; it must work on a copy")
        if answer is None:
            return None
        cores = np.asarray(answer)
        if cores.shape != free.shape or cores.dtype.kind not in "iuf" or (cores % 1).any():
            raise InputError(f"the policy must return None, or {len(free)} whole numbers of cores")
        return cores.astype(np.int64)
