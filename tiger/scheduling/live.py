"""Runs a policy against a real queue. Each round starts afresh from what the engine reports."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

import numpy as np

from tiger.arrays import Bools, Floats, Ints
from tiger.errors import InputError
from tiger.scheduling.cluster import ComputeCluster, ComputeJob, NodeReadings, RunningJob
from tiger.scheduling.heat import NodeHeat
from tiger.scheduling.scheduler import Scheduler
from tiger.thermal.cooling import cool

_UNEXPLAINED_S = 60.0
"""How long cores that no listed job holds are taken to stay busy."""


class PlacedJob(NamedTuple):
    """A job whose nodes are known, but not its cores on each."""

    job: ComputeJob
    nodes: Ints


@dataclass(frozen=True, eq=False)
class QueueState:
    """Arrays have an entry a node. Times count from the first round, and job numbers are unique."""

    now_s: float
    busy: Ints
    memory_mb: Floats
    free_mb: Floats
    closed: Bools
    """Nodes that may take no job: hot, out of service or not the engine's."""
    measured_c: Floats
    """Inlets. NaN where no sensor tells."""
    order: Ints
    """Each node's place in the engine's own list."""
    running: Sequence[PlacedJob] = ()
    """The estimate of each is the time that it has left."""
    starting: Sequence[PlacedJob] = ()
    """Given their nodes in an earlier round, and not yet counted in `busy`."""
    waiting: Sequence[ComputeJob] = ()


class NodeChoice(NamedTuple):
    job: ComputeJob
    nodes: Ints | None
    """None leaves the choice to the engine."""
    reason: str


class LiveScheduler:
    def __init__(
        self, cluster: ComputeCluster, policy: Callable[[ComputeCluster], Scheduler]
    ) -> None:
        self.cluster, self._policy = cluster, policy(cluster)
        self._heat: NodeHeat | None = None
        self._unread_j, self._read_s, self._reading_s = np.zeros(len(cluster.cores)), 0.0, 0.0

    def choose(self, state: QueueState) -> list[NodeChoice]:
        """What to do now. A waiting job that gets no choice waits on."""
        cluster, policy, elapsed_s = self.cluster, self._policy, state.now_s - self.cluster.now_s
        self._restore(state)
        choices = list(self._resume(state))
        if policy.reading_period_s < inf:
            self._read(state, elapsed_s)
        policy.restart()
        choices += self._submit(state)
        try:
            for job, cores in policy.dispatch() if cluster.free_count else ():
                if not cluster.fits(job, cores):
                    choices.append(NodeChoice(job, None, "the policy's cores do not fit it"))
                    continue
                nodes = cores.nonzero()[0]
                cluster.start(job, self._packed(job, nodes, state.order))
                choices.append(NodeChoice(job, nodes, policy.reason + _inlet(state, nodes)))
        except InputError as error:
            return _with_the_rest(state, choices, f"the policy failed: {error}")
        if not cluster.running and policy.reading_period_s == inf:
            return _with_the_rest(state, choices, policy.refusal)
        return choices

    def _restore(self, state: QueueState) -> None:
        cluster = self.cluster
        cluster.reset(state.now_s, state.free_mb)
        left = np.minimum(-(-state.busy // cluster.grain) * cluster.grain, cluster.cores)
        # The narrowest first, since only a job of one node has a certain share.
        for job, nodes in sorted(state.running, key=lambda placed: len(placed.nodes)):
            even = -(-job.cores // (len(nodes) * cluster.grain)) * cluster.grain
            cores = np.minimum(left[nodes], even)
            left[nodes] -= cores
            self._hold(job, nodes, cores)
        self._hold(ComputeJob(-1, 0, 0, 0, _UNEXPLAINED_S, -1), left.nonzero()[0], left[left > 0])
        cluster.close(state.closed)

    def _resume(self, state: QueueState) -> Iterator[NodeChoice]:
        for job, nodes in state.starting:
            if self.cluster.fits(job, cores := self._packed(job, nodes, state.order)):
                self.cluster.start(job, cores)
            else:
                yield NodeChoice(job, None, "its nodes are hot, out of service or taken")

    def _hold(self, job: ComputeJob, nodes: Ints, cores: Ints) -> None:
        if total := int(cores.sum()):
            end_s, job = self.cluster.now_s + job.estimate_s, job._replace(cores=total)
            self.cluster.hold(RunningJob(end_s, job, end_s, nodes[cores > 0], cores[cores > 0]))

    def _read(self, state: QueueState, elapsed_s: float) -> None:
        """Only inlets have sensors, so a node's own temperature is modelled from its inlet."""
        cluster, compute_w = self.cluster, self.cluster.compute_w.copy()
        modelled_c = cool(cluster.site, cluster.idle_w + compute_w).inlet_c
        inlet_c = np.where(np.isnan(state.measured_c), modelled_c, state.measured_c)
        heat = self._heat = self._heat or NodeHeat(cluster, inlet_c)
        if elapsed_s > 0:
            heat.follow(inlet_c[None], compute_w[None], np.array([elapsed_s]))
            self._unread_j += compute_w * elapsed_s
        if state.now_s >= self._reading_s:
            period_s, unread_s = self._policy.reading_period_s, state.now_s - self._read_s
            mean_w = self._unread_j / unread_s if unread_s else compute_w
            on_time_s = state.now_s // period_s * period_s
            self._policy.observe(
                NodeReadings(on_time_s, inlet_c, heat.node_c.copy(), compute_w, mean_w)
            )
            self._unread_j[:], self._read_s, self._reading_s = 0, state.now_s, on_time_s + period_s

    def _submit(self, state: QueueState) -> Iterator[NodeChoice]:
        """Queue each job, but for those that would hold up the rest to no end."""
        cluster = self.cluster
        open_cores = cluster.cores * ~state.closed
        for job in state.waiting:
            if cluster.usable(job, open_cores, state.memory_mb).sum() < job.cores:
                yield NodeChoice(job, None, "the nodes that are in service and cool cannot hold it")
            elif state.now_s - job.submit_s > self._policy.settings.wait_max_s:
                yield NodeChoice(job, None, "it has waited for jobs.wait_max_s")
            else:
                self._policy.submit(job)

    def _packed(self, job: ComputeJob, nodes: Ints, order: Ints) -> Ints:
        """How Slurm shares a job among given nodes: a part each, and the rest in node order."""
        cores, part = np.zeros_like(self.cluster.free), self.cluster.part_of(job)
        nodes = nodes[order[nodes].argsort()]
        room = np.maximum(self.cluster.usable(job)[nodes] - part, 0)
        rest = job.cores - part * len(nodes)
        cores[nodes] = part + np.diff(np.minimum(room.cumsum(), rest), prepend=0)
        return cores


def _with_the_rest(state: QueueState, choices: list[NodeChoice], reason: str) -> list[NodeChoice]:
    chosen = {choice.job.number for choice in choices}
    rest = [job for job in state.waiting if job.number not in chosen]
    return choices + [NodeChoice(job, None, reason) for job in rest]


def _inlet(state: QueueState, nodes: Ints) -> str:
    inlet_c = np.fmax.reduce(state.measured_c[nodes])
    return "" if np.isnan(inlet_c) else f"; inlet {inlet_c:.1f} °C"
