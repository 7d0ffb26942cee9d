"""A site file's settings together with a topology, as arrays."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tiger.arrays import Bools, Floats, Ints
from tiger.site import recirculation
from tiger.site.description import describe
from tiger.site.parts import Enclosures, Nodes, Volumes, nodes_of, storage_of
from tiger.site.spec import SiteSpec
from tiger.topology.model import Topology
from tiger.topology.places import place_of


@dataclass(frozen=True, eq=False)
class Site:
    spec: SiteSpec
    """The file. Its `nodes`, `disks` and `hosts` need not be those of the topology."""
    given_rise_c_per_w: Floats | None = None
    """Measured, with a row and a column for each of the room's first slots."""
    given_hosts: tuple[str, ...] = ()
    """The hosts that those rows stand for instead, where the matrix names them."""
    given_topology: Topology | None = None

    def __repr__(self) -> str:
        return f"Site of {len(self.nodes):,} nodes and {len(self.volumes):,} volumes"

    @cached_property
    def topology(self) -> Topology:
        return self.given_topology or describe(self.spec)

    def with_topology(self, topology: Topology) -> "Site":
        """The topology also settles `spec.copies`, whose default follows the file's nodes."""
        service = self.spec.service.model_copy(update={"copies": topology.copies})
        spec = self.spec.model_copy(update={"service": service})
        return replace(self, spec=spec, given_topology=topology)

    @property
    def epoch(self) -> int:
        return self.topology.epoch

    @cached_property
    def hosts(self) -> list[str]:
        return [node.host for node in self.topology.live_nodes]

    @cached_property
    def nodes(self) -> Nodes:
        return nodes_of(self.topology)

    @cached_property
    def enclosures(self) -> Enclosures:
        return self._storage[0]

    @cached_property
    def volumes(self) -> Volumes:
        return self._storage[1]

    @cached_property
    def _storage(self) -> tuple[Enclosures, Volumes]:
        return storage_of(self.topology.live_nodes, self.nodes, self.spec.power.starts_per_day)

    @cached_property
    def may_switch_off(self) -> Bools:
        """For each enclosure. One that holds flash never does, since flash never sleeps."""
        flash = np.bincount(self.volumes.enclosure, ~self.volumes.spins, len(self.enclosures))
        return np.asarray((flash == 0) & self.spec.power.enclosure_off)

    @cached_property
    def spin_up_s(self) -> float:
        """Of the slowest volume."""
        return float(self.volumes["spin_up_s"].max(initial=0))

    @cached_property
    def failure_domain(self) -> Ints:
        """For each volume, what no two copies may share: its rack, its node or its disk."""
        node, level = self.volumes.node, self.topology.domain_level
        if level == "volume":
            topology = self.topology
            domains = {
                place_of(owner.id, volume.index): topology.domain(owner, volume)
                for owner in topology.live_nodes
                for volume in owner.live_volumes
            }
            in_order = [domains[place] for place in self.volumes.place.tolist()]
            return np.unique(np.array(in_order, np.int64), return_inverse=True)[1]
        return node if level == "node" else self.nodes.rack[node]

    @cached_property
    def given_rows(self) -> Ints:
        """Each node's row of the measured matrix, or -1."""
        if self.given_hosts:
            rows = {host.casefold(): row for row, host in enumerate(self.given_hosts)}
            return np.array([rows.get(host.casefold(), -1) for host in self.hosts])
        size = 0 if self.given_rise_c_per_w is None else len(self.given_rise_c_per_w)
        return np.where(self.nodes.slot < size, self.nodes.slot, -1)

    @cached_property
    def rise_c_per_w(self) -> Floats:
        """The rise at the row's inlet for each watt of the column's node."""
        nodes, given, rows = self.nodes, self.given_rise_c_per_w, self.given_rows
        if given is not None and np.array_equal(rows, np.arange(len(given))):
            return given
        row, column = np.divmod(nodes.rack, self.spec.room.racks_per_row)
        height = (nodes.height + 0.5) / self.topology.nodes_per_rack
        estimated = recirculation.estimate(row, column, height, nodes.airflow_m3_s)
        if given is None:
            return estimated
        covered = rows >= 0
        measured = given[np.ix_(rows[covered], rows[covered])]
        return recirculation.extend(measured, covered, estimated)

    @cached_property
    def recirculated_share(self) -> Floats:
        """The share of each node's outlet heat that reaches an inlet (equation 4.3)."""
        fraction = recirculation.fraction_from_rise(self.rise_c_per_w, self.nodes.airflow_m3_s)
        return np.asarray(fraction.sum(axis=1))

    @cached_property
    def peak_node_w(self) -> Floats:
        """Node power with every disk active and every core busy."""
        return self.node_w(self.volumes["active_w"]) + self.nodes.cores * self.nodes.core_w

    @property
    def expected_compute_w(self) -> Floats:
        """For each node, the watts of its cores at their usual utilisation."""
        return self.nodes.cores * self.nodes.core_w * self.per_node("core_utilization")

    @cached_property
    def disk_max_c(self) -> Floats:
        """For each node, the lowest limit of its disks; infinite where it has none."""
        limit_c = np.full(len(self.nodes), np.inf)
        np.minimum.at(limit_c, self.volumes.node, self.volumes.temperature_max_c)
        return limit_c

    def per_node(self, key: str) -> Floats:
        """One key of the chassis, for every node."""
        return np.array([getattr(each, key) for each in self.nodes.chassis], float)[
            self.nodes.group
        ]

    def node_w(self, volume_w: Floats, enclosure_off: Bools | None = None) -> Floats:
        """Add volumes, enclosures and chassis. Disks in an enclosure that is off draw nothing."""
        enclosures = self.enclosures
        watts = np.bincount(self.volumes.enclosure, volume_w, len(enclosures)) + enclosures.on_w
        if enclosure_off is not None:
            watts = np.where(enclosure_off, enclosures.off_w, watts)
        return self.nodes.base_w + np.bincount(enclosures.node, watts, len(self.nodes))
