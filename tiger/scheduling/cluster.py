"""The cores of a site and the jobs on them: what a scheduling policy sees."""

from itertools import islice
from typing import NamedTuple

import numpy as np
from numba import njit

from tiger.arrays import Bools, Floats, Ints
from tiger.errors import InputError
from tiger.scheduling.fill import fill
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
    part_cores: int = 1
    """The job is made of parts of this many cores, and no part spans nodes."""
    apart: bool = False
    """Whether each part needs a node of its own."""
    core_mb: float = 0.0
    node_mb: float = 0.0
    """Memory for each core, and for each node. Only a live queue tells these."""


class RunningJob(NamedTuple):
    end_s: float
    job: ComputeJob
    due_s: float
    """When the job's estimate runs out."""
    nodes: Ints
    cores: Ints
    """On each of `nodes`."""


class RunningParts(NamedTuple):
    """An entry for each node of each running job."""

    node: Ints
    cores: Ints
    kind: Ints
    end_s: Floats
    due_s: Floats


_NO_PARTS = RunningParts._make(np.zeros(0, kind) for kind in (int, int, int, float, float))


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
        self.core_count, self.grain = int(self.cores.sum()), grain_of(site)
        self.idle_w = site.node_w(site.volumes["idle_w"])
        self.slowdown_max: list[float] = self.costs.slowdown[:, self.cores > 0].max(axis=1).tolist()
        self.reset(0.0, np.full(len(self.cores), np.inf))

    def reset(self, now_s: float, free_mb: Floats) -> None:
        """Run nothing, with every node open."""
        self.now_s, self.free_mb = now_s, free_mb.astype(float)
        self.free: Ints = self.cores.copy()
        self.free_count = self.core_count
        self.closed: Bools = np.zeros(len(self.cores), bool)
        self.compute_w = np.zeros(len(self.cores))
        self.running: dict[int, RunningJob] = {}
        self._parts, self._listed = _NO_PARTS, 0

    def close(self, nodes: Bools) -> None:
        """Offer no more of these nodes' cores."""
        self.closed |= nodes
        self.free[nodes] = 0
        self.free_count = int(self.free.sum())

    def part_of(self, job: ComputeJob) -> int:
        return job.part_cores if job.part_cores > self.grain else self.grain

    def usable(
        self, job: ComputeJob, free: Ints | None = None, free_mb: Floats | None = None
    ) -> Ints:
        """How many of each node's free cores the job could take, by its parts and its memory."""
        free = self.free if free is None else free
        if job.part_cores == self.grain == 1 and not (job.apart or job.core_mb or job.node_mb):
            return free
        free_mb, part = self.free_mb if free_mb is None else free_mb, self.part_of(job)
        return _usable(free, free_mb, part, job.apart, float(job.core_mb), float(job.node_mb))

    def fill(
        self, job: ComputeJob, level: Floats, step: Floats, free: Ints | None = None
    ) -> Ints | None:
        """Give each part in turn to the node with the lowest level. See `fill`."""
        return fill(job.cores, self.usable(job, free), level, step, self.part_of(job))

    def fits(self, job: ComputeJob, cores: Ints) -> bool:
        return _fits(cores, self.usable(job), job.cores, job.part_cores)

    def running_parts(self) -> RunningParts:
        """Built when asked for, since few policies ask."""
        if runs := list(islice(self.running.values(), self._listed, None)):
            end_s, jobs, due_s, nodes, cores = zip(*runs, strict=True)
            widths = list(map(len, nodes))
            each = (np.repeat(by_job, widths) for by_job in ([j.kind for j in jobs], end_s, due_s))
            added = zip(self._parts, (nodes, cores, *([column] for column in each)), strict=True)
            self._parts = RunningParts._make(np.concatenate([old, *new]) for old, new in added)
            self._listed = len(self.running)
        return self._parts

    def start(self, job: ComputeJob, cores: Ints) -> RunningJob:
        """Give a job these cores of each node. It runs at the pace of the slowest."""
        nodes = cores.nonzero()[0]
        taken = cores[nodes]
        slowdown = _slowdown(self.free, nodes, taken, job.cores, self.costs.slowdown[job.kind])
        if not slowdown:
            raise InputError(f"job {job.number + 1} needs {job.cores} cores, all of them free")
        end_s, due_s = self.now_s + job.run_s * slowdown, self.now_s + job.estimate_s * slowdown
        run = RunningJob(end_s, job, due_s, nodes, taken)
        self.hold(run)
        return run

    def hold(self, run: RunningJob) -> None:
        self.running[run.job.number] = run
        self._occupy(run, 1)

    def end(self, run: RunningJob) -> None:
        self._occupy(self.running.pop(run.job.number), -1)
        self._parts, self._listed = _NO_PARTS, 0

    def _occupy(self, run: RunningJob, sign: int) -> None:
        job = run.job
        self.free_count -= sign * job.cores
        _occupy(self.free, self.compute_w, run.nodes, run.cores, self.costs.core_w[job.kind], sign)
        if job.core_mb or job.node_mb:
            self.free_mb[run.nodes] -= sign * (job.node_mb + job.core_mb * run.cores)


def grain_of(site: Site) -> int:
    """The cores that are handed out as one."""
    sizes = {group.cores for group in site.nodes.chassis} - {0}
    if not sizes:
        raise InputError("the site has no cores; set cores in [[nodes]], or try the compute preset")
    if site.spec.jobs.whole_nodes and len(sizes) > 1:
        raise InputError("jobs.whole_nodes needs compute nodes that all have the same cores")
    return sizes.pop() if site.spec.jobs.whole_nodes else 1


@njit(cache=True)
def _usable(
    free: Ints, free_mb: Floats, part: int, apart: bool, core_mb: float, node_mb: float
) -> Ints:
    usable = np.zeros(len(free), np.int64)
    for node in range(len(free)):
        spare_mb = free_mb[node] - node_mb
        if spare_mb >= 0:
            cores = int(min(free[node], spare_mb / core_mb)) if core_mb else free[node]
            usable[node] = (min(cores // part, 1) if apart else cores // part) * part
    return usable


@njit(cache=True)
def _fits(cores: Ints, usable: Ints, wanted: int, part: int) -> bool:
    for node in cores.nonzero()[0]:
        if not 0 < cores[node] <= usable[node] or cores[node] % part:
            return False
    return bool(cores.sum() == wanted)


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
