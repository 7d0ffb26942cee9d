"""An immutable topology. What is retired stays in it, so that no id is ever used twice."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf
from typing import Literal

from tiger.errors import InputError, unknown
from tiger.topology.hardware import Chassis, VolumeHardware
from tiger.topology.places import index_of, node_of, place_of

NODES_MAX = 10_000
DISKS_MAX = 1_000_000

DomainLevel = Literal["rack", "node", "volume"]
VolumeState = Literal["active", "draining", "retired"]


@dataclass(frozen=True, slots=True)
class TopologyVolume:
    index: int
    enclosure: int
    """Counts within the node, as `index` does."""
    hardware: VolumeHardware
    state: VolumeState = "active"
    set_by_command: bool = False
    """Whether a command gave the hardware, which the site file then leaves alone."""
    same_disk_as: int | None = None
    """The lowest index of the node's volumes that share its physical disk, if any do."""

    @property
    def disk_number(self) -> int:
        return self.index if self.same_disk_as is None else self.same_disk_as

    @property
    def retired(self) -> bool:
        return self.state == "retired"


@dataclass(frozen=True, slots=True)
class TopologyNode:
    id: int
    host: str
    slot: int
    """Counts through the room: up each rack from the floor, and along each row in turn."""
    chassis: Chassis
    volumes: tuple[TopologyVolume, ...] = ()
    """In order of index."""
    retired: bool = False
    held_until_s: float = 0.0

    @property
    def live_volumes(self) -> list[TopologyVolume]:
        return [volume for volume in self.volumes if not volume.retired]

    @property
    def next_index(self) -> int:
        return self.volumes[-1].index + 1 if self.volumes else 0

    def volume(self, index: int) -> TopologyVolume:
        for volume in self.volumes:
            if volume.index == index:
                return volume
        raise InputError(f"{self.host} has no volume {index}")

    def with_volumes(self, volumes: Iterable[TopologyVolume]) -> "TopologyNode":
        """With these added, or in place of those with their indexes."""
        by_index = {volume.index: volume for volume in (*self.volumes, *volumes)}
        return replace(self, volumes=tuple(by_index[index] for index in sorted(by_index)))


@dataclass(frozen=True)
class Topology:
    epoch: int
    domain_level: DomainLevel
    copies: int
    """Of each file, and so the fewest failure domains that there may be."""
    racks: int
    nodes_per_rack: int
    nodes: tuple[TopologyNode, ...]
    """In order of id."""

    @cached_property
    def live_nodes(self) -> list[TopologyNode]:
        return [node for node in self.nodes if not node.retired]

    @property
    def next_id(self) -> int:
        return self.nodes[-1].id + 1 if self.nodes else 0

    @cached_property
    def by_id(self) -> dict[int, TopologyNode]:
        return {node.id: node for node in self.nodes}

    @cached_property
    def by_host(self) -> dict[str, TopologyNode]:
        """A retired node answers to its name until a live one takes it."""
        return {node.host: node for node in (*self.nodes, *self.live_nodes)}

    def node(self, id_or_host: int | str) -> TopologyNode:
        """Text is a host name or, failing that, an id. The node may be retired."""
        text = str(id_or_host)
        if isinstance(id_or_host, str) and text in self.by_host:
            return self.by_host[text]
        if not text.isdecimal():
            raise InputError(unknown("node", text, [node.host for node in self.live_nodes]))
        if int(text) not in self.by_id:
            raise InputError(f"there is no node {text}")
        return self.by_id[int(text)]

    def volume(self, place: int) -> TopologyVolume:
        return self.node(node_of(place)).volume(index_of(place))

    def places(self, *states: VolumeState) -> list[int]:
        """Of the volumes in any of these states."""
        return [place_of(n.id, v.index) for n in self.nodes for v in n.volumes if v.state in states]

    @cached_property
    def on_one_disk(self) -> bool:
        disks = {(n.id, v.disk_number) for n in self.live_nodes for v in n.live_volumes}
        return len(disks) == 1

    def domain(self, node: TopologyNode, volume: TopologyVolume) -> int:
        """A number that volumes share if they may fail as one."""
        if self.domain_level == "volume":
            # On a single disk, copies in separate folders still guard against losing a folder.
            return place_of(node.id, volume.index if self.on_one_disk else volume.disk_number)
        return node.id if self.domain_level == "node" else node.slot // self.nodes_per_rack

    def domains(self, *states: VolumeState, enough: float = inf) -> set[int]:
        """Those with a volume in any of these states. The search ends once it has `enough`."""
        found: set[int] = set()
        for node in self.live_nodes:
            if len(found) >= enough:
                break
            for volume in node.volumes:
                if volume.state in states:
                    found.add(self.domain(node, volume))
                    if self.domain_level != "volume":
                        break
        return found

    def with_nodes(self, nodes: Iterable[TopologyNode]) -> "Topology":
        """The next epoch, with these added, or in place of those with their ids."""
        by_id = self.by_id | {node.id: node for node in nodes}
        return replace(
            self, epoch=self.epoch + 1, nodes=tuple(map(by_id.__getitem__, sorted(by_id)))
        )
