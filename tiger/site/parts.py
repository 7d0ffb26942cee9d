"""A topology as arrays, without what is retired. A position in them holds for one epoch only."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tiger.arrays import Bools, Floats, Ints
from tiger.disk import VolumeSpec
from tiger.topology.hardware import Chassis, VolumeHardware
from tiger.topology.model import Topology, TopologyNode, TopologyVolume
from tiger.topology.places import INDEX_BITS


@dataclass(frozen=True, eq=False)
class Nodes:
    """In order of id."""

    id: Ints
    group: Ints
    """An index into `chassis`."""
    chassis: list[Chassis]
    slot: Ints
    """In the room."""
    rack: Ints
    height: Ints
    """Slots above the floor."""
    base_w: Floats
    airflow_m3_s: Floats
    cores: Ints
    core_w: Floats

    def __len__(self) -> int:
        return len(self.id)

    @cached_property
    def position(self) -> dict[int, int]:
        """By id."""
        return {node_id: at for at, node_id in enumerate(self.id.tolist())}


@dataclass(frozen=True, eq=False)
class Enclosures:
    """Those that hold a volume. `index` counts within the node."""

    node: Ints
    index: Ints
    on_w: Floats
    off_w: Floats

    def __len__(self) -> int:
        return len(self.node)


@dataclass(frozen=True, eq=False)
class Volumes:
    """By node, then enclosure, then `index`. `node` and `enclosure` are positions."""

    place: Ints
    node: Ints
    index: Ints
    enclosure: Ints
    draining: Bools
    kind: Ints
    """An index into `kinds`, which all differ."""
    kinds: list[VolumeHardware]
    members: Ints
    capacity_bytes: Ints
    spins: Bools
    temperature_max_c: Floats
    specs: Floats
    """One row a volume, with the columns of `VolumeSpec`."""

    def __len__(self) -> int:
        return len(self.node)

    def spec(self, volume: int) -> VolumeSpec:
        return VolumeSpec(*self.specs[volume].tolist())

    def __getitem__(self, field: str) -> Floats:
        """One field of `VolumeSpec` for every volume, as in `volumes["idle_w"]`."""
        return self._columns[field]

    @cached_property
    def _columns(self) -> dict[str, Floats]:
        return dict(zip(VolumeSpec._fields, self.specs.T.copy(), strict=True))

    @cached_property
    def one_of_each_kind(self) -> list[int]:
        return [int((self.kind == kind).argmax()) for kind in range(len(self.kinds))]

    @cached_property
    def position(self) -> dict[int, int]:
        """By place."""
        return {place: at for at, place in enumerate(self.place.tolist())}


def nodes_of(topology: Topology) -> Nodes:
    live = topology.live_nodes
    shared = {id(node.chassis): node.chassis for node in live}
    chassis, numbers = list(shared.values()), {key: at for at, key in enumerate(shared)}
    group = np.array([numbers[id(node.chassis)] for node in live])
    ids, slot = np.array([node.id for node in live]), np.array([node.slot for node in live])
    keys = ("base_w", "airflow_m3_s", "cores", "core_w")
    columns = {key: np.array([getattr(each, key) for each in chassis])[group] for key in keys}
    rack, height = np.divmod(slot, topology.nodes_per_rack)
    return Nodes(ids, group, chassis, slot, rack, height, **columns)


def storage_of(
    live: Sequence[TopologyNode], nodes: Nodes, starts_per_day: float
) -> tuple[Enclosures, Volumes]:
    kinds: dict[VolumeHardware, int] = {}
    shared = {id(node.volumes): node.volumes for node in live}
    tables = {key: _table(volumes, kinds) for key, volumes in shared.items()}
    each = [tables[id(node.volumes)] for node in live]
    shelf, index, kind, draining = np.concatenate(each, axis=1)
    node = np.repeat(np.arange(len(live)), [table.shape[1] for table in each])
    first = np.ones(len(node), bool)
    first[1:] = (node[1:] != node[:-1]) | (shelf[1:] != shelf[:-1])
    group = nodes.group[node[first]]
    enclosures = Enclosures(
        node[first],
        shelf[first],
        on_w=np.array([chassis.enclosure_w for chassis in nodes.chassis])[group],
        off_w=np.array([chassis.switched_off_w for chassis in nodes.chassis])[group],
    )
    specs = np.array([hardware.spec(starts_per_day) for hardware in kinds], float)
    return enclosures, Volumes(
        place=nodes.id[node] << INDEX_BITS | index,
        node=node,
        index=index,
        enclosure=first.cumsum() - 1,
        draining=draining.astype(bool),
        kind=kind,
        kinds=list(kinds),
        members=np.array([hardware.members for hardware in kinds], np.int64)[kind],
        capacity_bytes=np.array([hardware.capacity_bytes for hardware in kinds], np.int64)[kind],
        spins=np.array([hardware.disk.spins for hardware in kinds], bool)[kind],
        temperature_max_c=np.array([hardware.disk.temperature_max_c for hardware in kinds])[kind],
        specs=specs.reshape(-1, len(VolumeSpec._fields)).take(kind, axis=0),
    )


def _table(volumes: Sequence[TopologyVolume], kinds: dict[VolumeHardware, int]) -> Ints:
    """Rows of enclosure, index, kind and draining for one node. New kinds are added to `kinds`."""
    live = [volume for volume in volumes if volume.state != "retired"]
    shared = {id(volume.hardware): volume.hardware for volume in live}
    kind = {key: kinds.setdefault(hardware, len(kinds)) for key, hardware in shared.items()}
    rows = (
        [volume.enclosure for volume in live],
        [volume.index for volume in live],
        [kind[id(volume.hardware)] for volume in live],
        [volume.state == "draining" for volume in live],
    )
    table = np.array(rows, np.int64)
    return table[:, table[0].argsort(kind="stable")]
