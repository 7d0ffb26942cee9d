"""Slurm's nodes as arrays over the site's nodes."""

import re
from collections.abc import Sequence

import numpy as np

from master.engines.room import ELSEWHERE, EngineRoom, abridged
from master.engines.slurm.cluster import SlurmNode
from master.engines.slurm.jobs import NodeTraits
from tiger.arrays import Ints
from tiger.errors import InputError
from tiger.tables import hostlist

_TAKES_NO_JOBS = re.compile(
    r"\b(drain|down|fail|future|reboot|not_responding|maint|reserved|unknown|inval|blocked)"
)


class NodeView:
    """A node is open if it is in the partition, in service, cool, and as the site describes it."""

    def __init__(
        self,
        room: EngineRoom,
        listed: Sequence[SlurmNode],
        partition: str,
        config: dict[str, str],
        by_network: bool,
    ) -> None:
        self.partition, self.measured_c, cores = partition, room.measured_c, room.site.nodes.cores
        located = room.locate([node.name for node in listed], [node.host for node in listed])
        self._at: dict[str, int] = {}
        self.names = np.full(len(cores), "", object)
        self.busy, self.closed = np.zeros(len(cores), np.int64), np.ones(len(cores), bool)
        self.memory_mb, self.free_mb = np.zeros((2, len(cores)))
        for node, at in zip(listed, located.tolist(), strict=True):
            if at != ELSEWHERE and node.cpus == cores[at] and not self.names[at]:
                self._at[node.name], self.names[at], self.busy[at] = at, node.name, node.busy_cpus
                self.memory_mb[at], self.free_mb[at] = node.memory_mb, node.memory_mb - node.busy_mb
                out = partition not in node.partitions or _TAKES_NO_JOBS.search(node.state)
                self.closed[at] = bool(out)
        self.closed |= room.hot
        self.order = np.zeros(len(cores), np.int64)
        self.order[list(self._at.values())] = np.arange(len(self._at))
        members = [node for node in listed if partition in node.partitions]
        unlike = [
            f"{node.name} ({node.cpus} CPUs)" for node in members if node.name not in self._at
        ]
        fault = f"the site has no host with that name and as many cores: {abridged(unlike)}"
        if len(unlike) == len(members):
            raise InputError(f"no node of the partition {partition} can be given jobs, as {fault}")
        self.notes = [f"given no jobs, as {fault}"] if unlike else []
        members = [node for node in members if node.name in self._at]
        self.traits = NodeTraits(
            cpus_max=max(node.cpus for node in members),
            threads_per_core=max(node.threads_per_core for node in members),
            memory_min_mb=min(node.memory_mb for node in members),
            counts_memory="MEMORY" in config.get("SelectTypeParameters", "").upper(),
            whole_nodes=room.site.spec.jobs.whole_nodes,
            by_network=by_network,
        )

    def nodes_of(self, names: str) -> Ints:
        """Those of a host list that the site has."""
        return np.array([self._at[n] for n in hostlist.expand(names) if n in self._at], np.int64)
