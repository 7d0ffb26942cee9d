"""A site as arrays: one entry for each node, enclosure and volume."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tiger.arrays import Bools, Floats, Ints
from tiger.disk import VolumeSpec
from tiger.site.spec import SiteSpec
from tiger.thermal import recirculation


@dataclass(frozen=True, eq=False)
class Nodes:
    group: Ints
    rack: Ints
    slot: Ints
    base_w: Floats
    airflow_m3_s: Floats
    cores: Ints
    core_w: Floats

    def __len__(self) -> int:
        return len(self.group)


@dataclass(frozen=True, eq=False)
class Enclosures:
    node: Ints
    on_w: Floats
    off_w: Floats

    def __len__(self) -> int:
        return len(self.node)


@dataclass(frozen=True, eq=False)
class Volumes:
    """Volumes in node order. The position is the volume's id; `index` counts within its node."""

    node: Ints
    index: Ints
    enclosure: Ints
    members: Ints
    capacity_bytes: Ints
    specs: Floats
    """One row a volume, with the columns of `VolumeSpec`."""

    def __len__(self) -> int:
        return len(self.node)

    def spec(self, volume: int) -> VolumeSpec:
        return VolumeSpec(*self.specs[volume].tolist())

    def __getitem__(self, field: str) -> Floats:
        """One field of `VolumeSpec` for every volume, as in `volumes["idle_w"]`."""
        return self.specs[:, VolumeSpec._fields.index(field)]


@dataclass(frozen=True, eq=False)
class Site:
    spec: SiteSpec
    given_rise_c_per_w: Floats | None = None

    @cached_property
    def nodes(self) -> Nodes:
        groups = self.spec.nodes
        group = np.repeat(np.arange(len(groups)), [g.count for g in groups])
        rack, slot = np.divmod(np.arange(len(group)), self.spec.room.nodes_per_rack)
        keys = ("base_w", "airflow_m3_s", "cores", "core_w")
        columns = {key: np.array([getattr(g, key) for g in groups])[group] for key in keys}
        return Nodes(group, rack, slot, **columns)

    @cached_property
    def enclosures(self) -> Enclosures:
        groups = self.spec.nodes
        counts = np.array([g.enclosures if g.disk else 0 for g in groups])[self.nodes.group]
        node = np.repeat(np.arange(len(self.nodes)), counts)
        on_w = [g.enclosure_w for g in groups]
        off_w = [g.enclosure_w if g.enclosure_off_w is None else g.enclosure_off_w for g in groups]
        group = self.nodes.group[node]
        return Enclosures(node, np.array(on_w)[group], np.array(off_w)[group])

    @cached_property
    def volumes(self) -> Volumes:
        groups = self.spec.nodes
        specs = np.zeros((len(groups), len(VolumeSpec._fields)))
        capacity_bytes = np.zeros(len(groups), np.int64)
        for at, g in enumerate(groups):
            if g.disk:
                specs[at] = g.volume_spec(self.spec.disks[g.disk], self.spec.power.starts_per_day)
                capacity_bytes[at] = self.spec.disks[g.disk].capacity_bytes * g.data_disks
        per_group = np.array([g.volumes_per_enclosure for g in groups])
        per_enclosure = per_group[self.nodes.group[self.enclosures.node]]
        enclosure = np.repeat(np.arange(len(self.enclosures)), per_enclosure)
        node = self.enclosures.node[enclosure]
        index = np.arange(len(node)) - np.searchsorted(node, node)
        group = self.nodes.group[node]
        members = np.array([g.members for g in groups])[group]
        return Volumes(node, index, enclosure, members, capacity_bytes[group], specs[group])

    @cached_property
    def failure_domain(self) -> Ints:
        """For each volume, what no two copies may share: its rack, or its node if racks are few."""
        rack = self.nodes.rack[self.volumes.node]
        return rack if len(np.unique(rack)) >= self.spec.copies else self.volumes.node

    @cached_property
    def rise_c_per_w(self) -> Floats:
        """The rise at the row's inlet for each watt of the column's node."""
        if self.given_rise_c_per_w is not None:
            return self.given_rise_c_per_w
        row, column = np.divmod(self.nodes.rack, self.spec.room.racks_per_row)
        height = (self.nodes.slot + 0.5) / self.spec.room.nodes_per_rack
        return recirculation.estimate(row, column, height, self.nodes.airflow_m3_s)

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
        """For each node, the limit of its disks; infinite where it has none."""
        disks = [self.spec.disks.get(group.disk or "") for group in self.spec.nodes]
        limits_c = [disk.temperature_max_c if disk else np.inf for disk in disks]
        return np.array(limits_c)[self.nodes.group]

    def per_node(self, key: str) -> Floats:
        """One key of the node groups, for every node."""
        return np.array([getattr(group, key) for group in self.spec.nodes], float)[self.nodes.group]

    def node_w(self, volume_w: Floats, enclosure_off: Bools | None = None) -> Floats:
        """Add volumes, enclosures and chassis. Disks in an enclosure that is off draw nothing."""
        enclosures = self.enclosures
        watts = np.bincount(self.volumes.enclosure, volume_w, len(enclosures)) + enclosures.on_w
        if enclosure_off is not None:
            watts = np.where(enclosure_off, enclosures.off_w, watts)
        return self.nodes.base_w + np.bincount(enclosures.node, watts, len(self.nodes))
