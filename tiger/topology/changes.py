"""What an operator does to a topology. Each gives the next epoch, or an error with the cause."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import count
from math import isfinite
from typing import Literal

from tiger.errors import ConflictError, InputError
from tiger.topology.hardware import VolumeHardware
from tiger.topology.model import (
    DISKS_MAX,
    NODES_MAX,
    Topology,
    TopologyNode,
    TopologyVolume,
    VolumeState,
)
from tiger.topology.places import INDEX_BITS, index_of, node_of

_HOST_LENGTH_MAX = 253


def add_node(
    topology: Topology,
    host: str | None,
    like: TopologyNode,
    slot: int | None = None,
    node_id: int | None = None,
) -> Topology:
    """A node with the chassis and the live volumes of `like`.

    `node_id` is for one that already holds data. It keeps the indexes of `like`, and always
    finds a slot, past the end of a full room if need be.
    """
    volumes = like.live_volumes or like.volumes
    if node_id is None:
        node_id = topology.next_id
        volumes = [replace(volume, index=index) for index, volume in enumerate(volumes)]
        if slot is None and free_slot(topology) >= topology.racks * topology.nodes_per_rack:
            raise ConflictError(
                f"the room is full; give slot {free_slot(topology)} to put the node in a further "
                "rack, or enlarge [room] in the site file"
            )
    elif node_id in topology.by_id or node_id < 0:
        raise ConflictError(f"the id {node_id} is not free")
    host = f"node{node_id}" if host is None else host
    slot = free_slot(topology) if slot is None else slot
    _check_host(topology, host)
    _check_slot(topology, slot)
    fresh = tuple(replace(volume, state="active", same_disk_as=None) for volume in volumes)
    return within_limits(
        topology.with_nodes([TopologyNode(node_id, host, slot, like.chassis, fresh)])
    )


def add_volume(
    topology: Topology,
    node: int | str,
    hardware: VolumeHardware | None = None,
    enclosure: int | None = None,
    index: int | None = None,
) -> Topology:
    """By default it is like the node's last volume, and lies in the same enclosure.

    `index` is for one that already holds data.
    """
    owner = _live(topology, node)
    index = owner.next_index if index is None else index
    if not 0 <= index < 1 << INDEX_BITS or any(v.index == index for v in owner.volumes):
        raise ConflictError(f"volume {index} of {owner.host} is not free")
    last = max((volume.enclosure for volume in owner.volumes), default=0)
    if enclosure is None:
        enclosure = owner.live_volumes[-1].enclosure if owner.live_volumes else last
    if not 0 <= enclosure <= last + 1:
        raise InputError(f"the enclosure must be from 0 to {last}, or {last + 1} for a new one")
    usual = sibling_hardware(topology, node) if hardware is None else hardware
    volume = TopologyVolume(index, enclosure, usual, set_by_command=hardware is not None)
    return within_limits(topology.with_nodes([owner.with_volumes([volume])]))


def replace_volume(
    topology: Topology, place: int, hardware: VolumeHardware | None = None
) -> Topology:
    """Other disks in the same place, by default like the old ones. The state stays."""
    owner = _live(topology, node_of(place))
    volume = _live_volume(owner, index_of(place))
    if hardware and hardware != volume.hardware:
        volume = replace(volume, hardware=hardware, set_by_command=True)
    return topology.with_nodes([owner.with_volumes([volume])])


def share_disks(topology: Topology, node: int | str, groups: Iterable[Sequence[int]]) -> Topology:
    """Each group lists the indexes of volumes on one physical disk. The rest have their own."""
    owner = _live(topology, node)
    first = {owner.volume(index).index: min(group) for group in groups for index in group}
    volumes = [replace(volume, same_disk_as=first.get(volume.index)) for volume in owner.volumes]
    return topology.with_nodes([owner.with_volumes(volumes)])


def set_state(
    topology: Topology, places: Iterable[int], state: Literal["active", "draining"]
) -> Topology:
    return topology.with_nodes(_in_state(topology, places, state))


def hold_node(topology: Topology, node: int | str, until_s: float) -> Topology:
    """A time of 0 ends the hold."""
    if not isfinite(until_s):
        raise InputError("a hold must end at some time")
    return topology.with_nodes([replace(_live(topology, node), held_until_s=float(until_s))])


def rename_node(topology: Topology, node: int | str, host: str) -> Topology:
    named = _live(topology, node)
    if host != named.host:
        _check_host(topology, host)
    return topology.with_nodes([replace(named, host=host)])


def retire_node(topology: Topology, node: int | str, lanes: int = 0) -> Topology:
    """Its volumes retire with it, and its slot is free again."""
    old = _live(topology, node)
    volumes = tuple(replace(volume, state="retired") for volume in old.volumes)
    after = topology.with_nodes([replace(old, volumes=volumes, retired=True, held_until_s=0.0)])
    if not after.live_nodes:
        raise ConflictError(f"{old.host} is the last node")
    return _with_enough_domains(topology, after, old.host, lanes)


def retire_volume(topology: Topology, place: int, lanes: int = 0) -> Topology:
    after = topology.with_nodes(_in_state(topology, [place], "retired"))
    name = f"volume {index_of(place)} of {topology.node(node_of(place)).host}"
    return _with_enough_domains(topology, after, name, lanes)


def sibling_hardware(topology: Topology, node: int | str) -> VolumeHardware:
    """That of the node's last volume or, if it has none, of another node's."""
    for other in (topology.node(node), *topology.nodes):
        if volumes := other.live_volumes or other.volumes:
            return volumes[-1].hardware
    raise InputError("the site has no disk that the new one could be like")


def free_slot(topology: Topology) -> int:
    """The first, which is past the end of a full room."""
    taken = {node.slot for node in topology.live_nodes}
    return next(slot for slot in count() if slot not in taken)


def within_limits(topology: Topology) -> Topology:
    nodes = topology.live_nodes
    disks = sum(v.hardware.members for node in nodes for v in node.volumes if not v.retired)
    if len(nodes) > NODES_MAX or disks > DISKS_MAX:
        raise InputError(f"a site has at most {NODES_MAX:,} nodes and {DISKS_MAX:,} disks")
    return topology


def _live(topology: Topology, id_or_host: int | str) -> TopologyNode:
    node = topology.node(id_or_host)
    if node.retired:
        raise ConflictError(f"{node.host} is retired")
    return node


def _live_volume(node: TopologyNode, index: int) -> TopologyVolume:
    volume = node.volume(index)
    if volume.retired:
        raise ConflictError(f"volume {index} of {node.host} is retired")
    return volume


def _in_state(topology: Topology, places: Iterable[int], state: VolumeState) -> list[TopologyNode]:
    indexes = defaultdict(list)
    for place in places:
        indexes[node_of(place)].append(index_of(place))
    return [
        node.with_volumes(replace(_live_volume(node, at), state=state) for at in indexes[node.id])
        for node in (_live(topology, node_id) for node_id in indexes)
    ]


def _with_enough_domains(before: Topology, after: Topology, name: str, lanes: int) -> Topology:
    """Draining volumes do not count, since they may be on their way out too."""
    left = after.domains("active")
    retired = set(after.places("retired")).difference(before.places("retired"))
    touched = {before.domain(before.node(node_of(p)), before.volume(p)) for p in retired}
    for needed, what, key in (after.copies, "copies", "copies"), (lanes, "lanes", "parity"):
        if len(left) < needed and not touched <= left:
            raise ConflictError(
                f"{needed} {what} need as many {after.domain_level}s, and without {name} "
                f"{len(left)} would take writes; add one first, or lower service.{key}"
            )
    return after


def _check_host(topology: Topology, host: str) -> None:
    if not (0 < len(host) <= _HOST_LENGTH_MAX and host.isprintable()) or " " in host:
        raise InputError(f"{host[:_HOST_LENGTH_MAX]!r} is not a host name")
    if (other := topology.by_host.get(host)) and not other.retired:
        raise ConflictError(f"node {other.id} is already named {host}")


def _check_slot(topology: Topology, slot: int) -> None:
    """A node may start a further rack, so that a full room needs no restart."""
    per_rack = topology.nodes_per_rack
    racks = max(topology.racks, *(node.slot // per_rack + 1 for node in topology.nodes), 0)
    if not 0 <= slot < (racks + 1) * per_rack:
        raise InputError(f"there is no slot {slot}; the room's are 0 to {racks * per_rack - 1}")
    for node in topology.live_nodes:
        if node.slot == slot:
            raise ConflictError(f"slot {slot} holds {node.host}")
