"""The cores of a site and the jobs on them: what a scheduling policy sees."""

from typing import NamedTuple

import numpy as np
from numba import njit

from tiger.arrays import Floats, Ints
from tiger.errors import InputError
from tiger.scheduling.profiles import ALIKE, Costs, Profiles
from tiger.site.model import Site


class ComputeJob(NamedTuple):
    number: int
    submit_s: float
    run_s: float
    cores: int
    estimate_s: float
    """The time that the user asked for, and never less than `run_s`."""
    user: int = 0
    kind: int = 0


class RunningJob(NamedTuple):
    end_s: float
    job: ComputeJob
    due_s: float
    """When the job's estimate runs out."""
    nodes: Ints
    cores: Ints
    """On each of `nodes`."""


class NodeReadings(NamedTuple):
    """What sensors say at one time. Arrays have an entry a node."""

    time_s: float
    inlet_c: Floats
    temperature_c: Floats
    compute_w: Floats
    mean_compute_w: Floats
    """Since the last reading."""


class ComputeCluster:
    """Arrays have an entry a node. Policies read them; only the driver starts and ends jobs."""

    def __init__(self, site: Site, profiles: Profiles = ALIKE) -> None:
        self.site, self.costs = site, Costs.of(site, profiles)
        self.cores: Ints = site.nodes.cores.astype(np.int64)
        self.free: Ints = self.cores.copy()
        self.core_count = self.free_count = int(self.cores.sum())
        self.grain = grain_of(site)
        self.idle_w = site.node_w(site.volumes["idle_w"])
        self.compute_w = np.zeros(len(self.cores))
        self.slowdown_max: list[float] = self.costs.slowdown[:, self.cores > 0].max(axis=1).tolist()
        self.running: dict[int, RunningJob] = {}
        self.now_s = 0.0

    def start(self, job: ComputeJob, cores: Ints) -> RunningJob:
        """Give a job these cores of each node. It runs at the pace of the slowest."""
        nodes = cores.nonzero()[0]
        taken = cores[nodes]
        slowdown = _slowdown(self.free, nodes, taken, job.cores, self.costs.slowdown[job.kind])
        if not slowdown:
            raise InputError(f"job {job.number + 1} needs {job.cores} cores, all of them free")
        end_s, due_s = self.now_s + job.run_s * slowdown, self.now_s + job.estimate_s * slowdown
        run = self.running[job.number] = RunningJob(end_s, job, due_s, nodes, taken)
        self._occupy(run, 1)
        return run

    def end(self, run: RunningJob) -> None:
        self._occupy(self.running.pop(run.job.number), -1)

    def _occupy(self, run: RunningJob, sign: int) -> None:
        self.free_count -= sign * run.job.cores
        core_w = self.costs.core_w[run.job.kind]
        _occupy(self.free, self.compute_w, run.nodes, run.cores, core_w, sign)


def grain_of(site: Site) -> int:
    """The cores that are handed out as one."""
    sizes = {group.cores for group in site.nodes.chassis} - {0}
    if not sizes:
        raise InputError("the site has no cores; set cores in [[nodes]], or try the compute preset")
    if site.spec.jobs.whole_nodes and len(sizes) > 1:
        raise InputError("jobs.whole_nodes needs compute nodes that all have the same cores")
    return sizes.pop() if site.spec.jobs.whole_nodes else 1


@njit(cache=True)
def _slowdown(free: Ints, nodes: Ints, cores: Ints, wanted: int, slowdown: Floats) -> float:
    """Zero unless the cores are free and add up."""
    fits = cores.sum() == wanted and (cores > 0).all() and (cores <= free[nodes]).all()
    return float(slowdown[nodes].max()) if fits else 0.0


@njit(cache=True)
def _occupy(free: Ints, watts: Floats, nodes: Ints, cores: Ints, core_w: Floats, sign: int) -> None:
    for at, node in enumerate(nodes):
        free[node] -= sign * cores[at]
        watts[node] = max(watts[node] + sign * cores[at] * core_w[node], 0.0)
