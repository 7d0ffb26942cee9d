"""Applies an edited site file to the topology of a running cluster.

The *description* is what the file said when it was last applied, under the ids and indexes that
its nodes and disks were found to have. It tells an edit from what commands have done since.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import count

from tiger.errors import ConflictError
from tiger.site.description import check_whole, default_copies, describe
from tiger.site.spec import SiteSpec
from tiger.topology.changes import within_limits
from tiger.topology.model import Topology, TopologyNode, TopologyVolume


def apply_site(
    spec: SiteSpec, topology: Topology, description: Topology | None
) -> tuple[Topology, Topology]:
    """The topology and the description to keep. The epoch stays if nothing has changed."""
    today = describe(spec)
    last = description.by_id if description else {}
    room = _in_room(topology, spec, today)
    found = _find_nodes(today, room, description)
    _refuse_missing_nodes(room, last, found, spec)
    _refuse_shifted_nodes(spec, today, last, found)
    nodes, described = dict(room.by_id), []
    new_ids, taken = count(room.next_id), {node.slot for node in room.live_nodes}
    free_slots = (slot for slot in count() if slot not in taken)
    for entry in today.nodes:
        if (node := found.get(entry.host)) is None:
            slot = next(free_slots) if entry.slot in taken else entry.slot
            node = entry = replace(entry, id=next(new_ids), slot=slot)
            taken.add(slot)
        elif not node.retired:
            node, entry = _edit_node(node, last.get(node.id), entry)
        nodes[node.id] = node
        described.append(replace(entry, id=node.id, slot=node.slot))
    level = spec.service.failure_domain or room.domain_level
    edited = replace(room, domain_level=level, nodes=tuple(nodes.values()))
    edited = replace(edited, copies=spec.service.copies or default_copies(edited, today))
    check_whole(spec, within_limits(edited))
    if edited != topology:
        edited = replace(edited, epoch=topology.epoch + 1)
    return edited, replace(edited, nodes=tuple(sorted(described, key=lambda node: node.id)))


def _in_room(topology: Topology, spec: SiteSpec, today: Topology) -> Topology:
    """Where racks have become taller or shorter, each node keeps its rack and its height."""
    old, new = topology.nodes_per_rack, today.nodes_per_rack
    nodes = []
    for node in topology.nodes:
        rack, height = divmod(node.slot, old)
        slot = rack * new + height
        if not node.retired and (height >= new or (slot != node.slot and spec.room.recirculation)):
            raise ConflictError(
                f"room.nodes_per_rack was {old} and is now {new}, which would move {node.host} "
                f"from slot {node.slot}; set it back, and add racks or rows instead"
            )
        nodes.append(replace(node, slot=slot))
    return replace(topology, racks=today.racks, nodes_per_rack=new, nodes=tuple(nodes))


def _find_nodes(
    today: Topology, topology: Topology, description: Topology | None
) -> dict[str, TopologyNode]:
    """By host in the file. An entry that is new or edited means the node that has its name now.

    Any other keeps the node that it had, which a command may have renamed or retired since.
    """
    last = {node.host: node for node in description.nodes} if description else {}
    found, by_host = {}, topology.by_host
    for entry in today.nodes:
        node, was = by_host.get(entry.host), last.get(entry.host)
        if node is None or (node.retired and description):
            continue
        if was is None or was.id == node.id or _hardware(was) != _hardware(entry):
            found[entry.host] = node
    claimed = {node.id for node in found.values()}
    for host in (entry.host for entry in today.nodes if entry.host not in found):
        if host in last and last[host].id not in claimed and last[host].id in topology.by_id:
            found[host] = topology.by_id[last[host].id]
            claimed.add(last[host].id)
    for entry in today.nodes:
        node = by_host.get(entry.host)
        if entry.host not in found and node and not node.retired:
            if node.id in claimed:
                raise ConflictError(
                    f"{node.host} was renamed; give each node its new name in hosts"
                )
            found[entry.host] = node
    return found


def _hardware(node: TopologyNode) -> Hashable:
    return node.chassis, tuple(volume.hardware for volume in node.volumes)


def _refuse_missing_nodes(
    topology: Topology,
    last: dict[int, TopologyNode],
    found: dict[str, TopologyNode],
    spec: SiteSpec,
) -> None:
    kept = {node.id for node in found.values()}
    for node in topology.live_nodes:
        if node.id in last and node.id not in kept:
            fix = "put it back, then retire or rename it with tiger node"
            ghost = next((host for host, other in found.items() if other.retired), None)
            if ghost in _unnamed(spec):
                fix = f"to take out the retired {ghost} instead, name the others with hosts = [...]"
            raise ConflictError(f"{node.host} has left the site file, but is not retired; {fix}")


def _refuse_shifted_nodes(
    spec: SiteSpec, today: Topology, last: dict[int, TopologyNode], found: dict[str, TopologyNode]
) -> None:
    """Unnamed nodes take their names from their positions, so a group that grows renames others."""

    def kind(node: TopologyNode) -> int:
        return kinds.setdefault(_hardware(node), len(kinds))

    kinds: dict[Hashable, int] = {}
    before = {node.id: kind(node) for node in last.values()}
    after = {node.host: kind(node) for node in today.nodes}
    suspects = [
        (host, before[node.id], after[host])
        for host in _unnamed(spec)
        if (node := found.get(host)) and node.id in last and not node.retired
    ]
    if host := _shifted(list(before.values()), list(after.values()), suspects):
        raise ConflictError(
            f"{host} now falls in another group of [[nodes]]; put new nodes in a group at the "
            "end, or name every node with hosts = [...]"
        )


def _unnamed(spec: SiteSpec) -> list[str]:
    return [host for host, group in spec.group_of_host.items() if not group.hosts]


def _shifted(
    before: Sequence[Hashable],
    after: Sequence[Hashable],
    suspects: Sequence[tuple[str, Hashable, Hashable]],
) -> str | None:
    """The first name whose hardware, old and new, seems to have changed only as a list moved."""
    old, new = Counter(before), Counter(after)
    for name, was, now in suspects:
        moved = old == new if len(before) == len(after) else now in old or was in new
        if was != now and moved:
            return name
    return None


def _edit_node(
    node: TopologyNode, last: TopologyNode | None, entry: TopologyNode
) -> tuple[TopologyNode, TopologyNode]:
    """The node with the edit, and the file's entry under the indexes of the node's volumes."""
    if node.volumes == entry.volumes and (last is None or last.volumes == entry.volumes):
        return replace(node, chassis=entry.chassis, volumes=entry.volumes), entry
    was, now = _by_enclosure(last.volumes if last else ()), _by_enclosure(entry.volumes)
    have, new_indexes = _by_enclosure(node.volumes), count(node.next_index)
    volumes, described = [], []
    for enclosure in sorted(was.keys() | now.keys()):
        listed = now[enclosure]
        found = _find_volumes(node.host, have[enclosure], was[enclosure] if last else None, listed)
        found += [replace(item, index=next(new_indexes)) for item in listed[len(found) :]]
        for volume, item in zip(found, listed, strict=True):
            described.append(replace(item, index=volume.index))
            if not volume.retired and (
                not volume.set_by_command or volume.hardware == item.hardware
            ):
                volumes.append(replace(volume, hardware=item.hardware, set_by_command=False))
    described.sort(key=lambda volume: volume.index)
    edited = replace(node, chassis=entry.chassis).with_volumes(volumes)
    return edited, replace(entry, volumes=tuple(described))


def _by_enclosure(volumes: Sequence[TopologyVolume]) -> dict[int, list[TopologyVolume]]:
    grouped = defaultdict(list)
    for volume in volumes:
        grouped[volume.enclosure].append(volume)
    return grouped


def _find_volumes(
    host: str,
    have: list[TopologyVolume],
    last: list[TopologyVolume] | None,
    listed: list[TopologyVolume],
) -> list[TopologyVolume]:
    """The volumes of one enclosure that the file's list stands for, as far as they exist.

    A list that grows first takes in what commands have added. One that shrinks loses the retired.
    """
    was = {volume.index: volume.hardware for volume in last or ()}
    known = have if last is None else [volume for volume in have if volume.index in was]
    surplus = len(known) - len(listed)
    retired = sum(volume.retired for volume in known)
    if last is not None and surplus > retired:
        gone = [volume for volume in known if not volume.retired][-1]
        raise ConflictError(
            f"the site file has {surplus} fewer volumes in enclosure {gone.enclosure} of {host}, "
            f"where {retired} are retired; put them back, then retire them with tiger volume"
        )
    found: list[TopologyVolume] = []
    for volume in known:
        if volume.retired and surplus > 0:
            retired -= 1
            next_listed = [item.hardware for item in listed[len(found) :][:1]]
            if retired < surplus or [was.get(volume.index, volume.hardware)] != next_listed:
                surplus -= 1
                continue
        found.append(volume)
    if last is not None:
        found += [volume for volume in have if volume.index not in was and not volume.retired]
    suspects = [
        (f"volume {volume.index}", was[volume.index], item.hardware)
        for volume, item in zip(found, listed, strict=False)
        if volume.index in was and not volume.retired and volume.hardware != item.hardware
    ]
    if name := _shifted(list(was.values()), [item.hardware for item in listed], suspects):
        raise ConflictError(
            f"{name} of {host} now falls on another disk of its list; add new disks at the end "
            "of an enclosure, and take out only retired ones"
        )
    return found[: len(listed)]
